"""Windows, start dates and the encoding of services in a merge of versions."""

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_date_range,
    make_feed,
    make_feed_departing,
    make_stop_times,
)

from mergefeed import MergefeedError

CALENDAR_DATES_HEADER = "service_id,date,exception_type"


def test_version_ends_on_day_before_next_version_starts(merge):
    a = make_feed_departing("08:00", calendar=[CALENDAR_HEADER, make_daily_service(end="20300630")])
    b = make_feed_departing("09:00", calendar=[CALENDAR_HEADER, make_daily_service("20300501")])
    output = merge(a, b, starts=["01-01", "05-01"])
    assert output.get_departures("04-30") == ["08:00"]
    assert output.get_departures("05-01") == ["09:00"]


def test_service_outside_window_is_removed_with_its_dependents(merge):
    a = make_feed(
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,", "Q,LATE,U,S"],
        routes=["route_id,route_short_name,route_type", "R,1,3", "Q,2,3"],
        stops=[
            "stop_id,stop_name,stop_lat,stop_lon",
            "X,Market,52,21",
            "Y,Harbour,52.01,21",
            "Z,Zoo,52.1,21",
            "N,Never served,52.2,21",
        ],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", stop_ids="XZ")],
        calendar_dates=[CALENDAR_DATES_HEADER, "LATE,20300601,1"],
        shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", "S,52,21,1"],
        frequencies=["trip_id,start_time,end_time,headway_secs", "U,08:00:00,09:00:00,600"],
        notes=["trip_id,note", "U,late"],
    )
    output = merge(a, make_feed(), today="02-15")
    assert output.get_values("trips", "trip_id") == ["T"]
    assert output.get_values("routes", "route_id") == ["R"]
    assert output.get_values("stops", "stop_id") == ["N", "X", "Y"]
    assert (
        not {"frequencies.txt", "shapes.txt", "notes.txt", "calendar_dates.txt"}
        & output.files.keys()
    )
    assert merge(a, make_feed()).get_values("stops", "stop_id") == [
        "N",
        "X",
        "Y",
        "Z",
    ]  # a leads, so Z stays


def test_calendar_dates_only_feed_with_removal_only_service(merge):
    a = make_feed(
        calendar=None,
        calendar_dates=[CALENDAR_DATES_HEADER, "WK,20300105,1", "WK,20300109,1", "NO,20300106,2"],
        trips=[TRIPS_HEADER, "R,WK,T", "R,NO,U"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U")],
    )
    for output in (merge(a), merge(a, make_feed())):
        assert [
            day for day in make_date_range("01-01", "01-31") if output.get_active_trip_ids(day)
        ] == [
            make_date("01-05"),
            make_date("01-09"),
        ]


@pytest.mark.parametrize("end", ["20991231", "99991231"])
def test_endless_calendar_is_written_as_one_row(merge, end):
    endless_feed = make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end=end)])
    output = merge(endless_feed, endless_feed)
    assert output.get_values("calendar", "service_id", "start_date", "end_date") == [
        f"WK,20300101,{end}"
    ]
    assert not output["calendar_dates"]


def test_calendar_dates_are_encoded_as_calendar_row_with_exceptions(merge):
    weekdays = [
        day
        for day in make_date_range("01-01", "03-29")
        if day.weekday() < 5 and day != make_date("01-17")
    ]
    dates_only_feed = make_feed(
        calendar=None,
        calendar_dates=[CALENDAR_DATES_HEADER, *(f"WK,{day:%Y%m%d},1" for day in weekdays)],
    )
    output = merge(dates_only_feed, dates_only_feed)
    assert output.files["calendar.txt"].endswith(b"WK,1,1,1,1,1,0,0,20300101,20300329\n")
    assert output.get_values("calendar_dates", "date", "exception_type") == ["20300117,2"]


def test_service_and_holiday_names_are_preserved(merge):
    named_feed = make_feed(
        calendar=[f"{CALENDAR_HEADER},service_name", "WK,1,1,1,1,1,0,0,20300101,20301231,Weekdays"],
        calendar_dates=[f"{CALENDAR_DATES_HEADER},holiday_name", "WK,20300101,2,New Year"],
    )
    output = merge(named_feed, named_feed)
    assert output.get_values("calendar", "service_name") == ["Weekdays"]
    assert output.get_values("calendar_dates", "date", "exception_type", "holiday_name") == [
        "20300101,2,New Year"
    ]


@pytest.mark.parametrize("trip_count", [2, 20])
@pytest.mark.parametrize("weekday_flags", ["1,1,1,1,1,1,1", "1,1,1,1,1,0,0"])
def test_early_minor_service_does_not_move_start_date(merge, trip_count, weekday_flags):
    trip_ids = [f"T{index}" for index in range(trip_count)]
    b = make_feed(
        calendar=[
            CALENDAR_HEADER,
            f"WK,{weekday_flags},20300211,20301231",
            make_daily_service("20300204", service="EARLY"),
        ],
        trips=[TRIPS_HEADER, "R,EARLY,S", *(f"R,WK,{trip_id}" for trip_id in trip_ids)],
        stop_times=[
            STOP_TIMES_HEADER,
            *(line for trip_id in ["S", *trip_ids] for line in make_stop_times(trip_id, "09:00")),
        ],
    )
    output = merge(make_feed(), b, starts=[None, None])
    assert output.get_active_trip_ids("02-10") == ["T"]
    assert output.get_active_trip_ids("02-11") == sorted(["S", *trip_ids])
    assert "7 days, from 2030-02-04 to 2030-02-10" in output.notes


def test_start_date_may_be_sunday_with_reduced_service(merge):
    trip_ids = [f"T{index}" for index in range(6)]
    b = make_feed(
        calendar=[
            CALENDAR_HEADER,
            "WK,1,1,1,1,1,0,0,20300203,20301231",
            "SU,0,0,0,0,0,0,1,20300203,20301231",
        ],
        trips=[TRIPS_HEADER, "R,SU,S", *(f"R,WK,{trip_id}" for trip_id in trip_ids)],
        stop_times=[
            STOP_TIMES_HEADER,
            *(line for trip_id in ["S", *trip_ids] for line in make_stop_times(trip_id)),
        ],
    )
    assert merge(make_feed(), b, starts=[None, None]).source.versions[1].start == make_date("02-03")


def test_feed_start_date_does_not_truncate_first_version(merge):
    def make_version(start, time):
        return make_feed_departing(
            time, feed_info=[FEED_INFO_HEADER, f"p,https://example.com,en,{start},,"]
        )

    output = merge(
        make_version("20300110", "08:00"), make_version("20300220", "09:00"), starts=[None, None]
    )
    assert [output.get_departures(day) for day in ("01-02", "02-19", "02-20")] == [
        ["08:00"],
        ["08:00"],
        ["09:00"],
    ]
    assert [row.start_source for row in output.source.versions] == ["feed_start_date"] * 2


def test_window_does_not_start_before_service_starts(merge):
    b = make_feed_departing("09:00", calendar=[CALENDAR_HEADER, make_daily_service("20300120")])
    output = merge(make_feed(), b, starts=["01-01", "01-15"], today="01-18")
    assert output.get_active_trip_ids("01-19") == ["T"]
    assert output.get_active_trip_ids("01-20") == ["B:T"]


def test_gap_is_reported(merge):
    a = make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="20300110")])
    b = make_feed(calendar=[CALENDAR_HEADER, make_daily_service("20300115")])
    output = merge(a, b, starts=["01-01", "01-15"])
    assert output.source.feed.gaps == [(make_date("01-11"), make_date("01-14"))]
    assert [bool(output.get_active_trip_ids(day)) for day in make_date_range("01-10", "01-15")] == [
        True,
        *[False] * 4,
        True,
    ]


def test_version_without_service_is_warning(merge):
    output = merge(
        make_feed(),
        make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="20300120")]),
        make_feed_departing("09:00"),
    )
    assert "B has no service in its window" in output.notes
    assert [output.get_departures(day) for day in ("01-31", "02-10", "03-01")] == [
        ["08:00"],
        [],
        ["09:00"],
    ]


def test_duplicate_start_date_is_error(merge):
    with pytest.raises(MergefeedError, match="A and B start on the same day"):
        merge(make_feed(), make_feed(), starts=["01-01", "01-01"])


@pytest.mark.parametrize(
    ("time_a", "time_b", "effect"), [("24:30", "00:30", "doubled"), ("00:30", "24:30", "lost")]
)
def test_overnight_trip_on_different_service_days_is_warning(merge, time_a, time_b, effect):
    assert (
        f"service on the night into 2030-02-01 may be {effect}"
        in merge(make_feed_departing(time_a), make_feed_departing(time_b)).notes
    )
    assert "night" not in merge(make_feed_departing(time_a), make_feed_departing(time_a)).notes


def test_version_without_stop_times_is_warning(merge):
    notes = merge(make_feed(), make_feed(stop_times=[STOP_TIMES_HEADER])).notes
    assert "B has no service in its window" in notes
    assert "there are no stop times for 1 trip ['B: T']" in notes


def test_feed_info_is_one_row_spanning_output(merge):
    def make_version(version):
        return make_feed(
            feed_info=[
                FEED_INFO_HEADER,
                f"by {version},https://example.com,en,20300101,20300301,{version}",
            ]
        )

    columns = "feed_publisher_name", "feed_start_date", "feed_end_date", "feed_version"
    assert merge(make_version("a"), make_version("b"), today="02-02").get_values(
        "feed_info", *columns
    ) == ["by b,20300101,20300301,a/b@b"]
    assert merge(make_feed(), make_version("b")).get_values("feed_info", *columns) == [
        "by b,20300101,20300301,b@A"
    ]
