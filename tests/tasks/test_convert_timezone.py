"""Tests for ConvertTimeZone, and for realtime translation of converted feeds."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    Feed,
    make_daily_service,
    make_date,
    make_date_range,
    make_feed,
    make_stop_times,
    write_feed,
)
from google.transit.gtfs_realtime_pb2 import FeedMessage
from hypothesis import HealthCheck, given, settings, strategies as st
from instants import count_trip_instances

from mergefeed import MergefeedError
from mergefeed.realtime import IdMap, translate
from mergefeed.tasks import ConvertTimeZone

pytestmark = pytest.mark.slow

TIMEZONES = """Europe/Warsaw America/New_York America/Phoenix Australia/Lord_Howe Asia/Kathmandu
    Africa/Casablanca Pacific/Kiritimati Pacific/Pago_Pago America/Santiago""".split()
FREQUENCIES_HEADER = "trip_id,start_time,end_time,headway_secs"
COMPARED_DATES = make_date_range("2029-12-28", "2031-01-03")
BOOKING_TABLES = dict(
    stop_times=[
        "trip_id,stop_id,stop_sequence,start_pickup_drop_off_window,"
        "end_pickup_drop_off_window,pickup_booking_rule_id",
        *("T,X,1,08:00:00,12:00:00,B", "T,Y,2,08:00:00,12:00:00,"),
    ],
    booking_rules=[
        "booking_rule_id,booking_type,prior_notice_last_day,prior_notice_last_time,"
        "prior_notice_start_day,prior_notice_start_time",
        "B,2,1,17:00:00,7,06:00:00",
    ],
)


def build_feed_in_timezone(timezone, **tables):
    return make_feed(agency=[AGENCY_HEADER, f"A,Buses,https://example.com,{timezone}"], **tables)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(TIMEZONES),
    st.sampled_from(TIMEZONES),
    st.lists(st.integers(0, 27), min_size=3, max_size=3),
    st.lists(st.sampled_from("01"), min_size=7, max_size=7),
    st.sampled_from(["", "block"]),
)
def test_conversion_preserves_departure_timestamps(
    run, tmp_path, source_timezone, target_timezone, hours, weekdays, block
):
    rows_per_trip = (
        make_stop_times(trip, f"{hour:02}:10") for trip, hour in zip("TUV", hours, strict=True)
    )
    files = build_feed_in_timezone(
        source_timezone,
        calendar=[
            CALENDAR_HEADER,
            make_daily_service(),
            f"S,{','.join(weekdays)},20300201,20301130",
        ],
        calendar_dates=["service_id,date,exception_type", "S,20300331,1", "WK,20301027,2"],
        trips=[f"{TRIPS_HEADER},block_id", f"R,WK,T,{block}", f"R,S,U,{block}", "R,WK,V,"],
        stop_times=[STOP_TIMES_HEADER, *(row for rows in rows_per_trip for row in rows)],
        frequencies=[FREQUENCIES_HEADER, "V,05:00:00,07:00:00,3600"],
    )
    output = run(files, ConvertTimeZone(target_timezone))
    source = Feed(write_feed(tmp_path / "source.zip", files))
    assert output.get_values("agency", "agency_timezone") == [target_timezone]
    assert count_trip_instances(output, COMPARED_DATES) == count_trip_instances(
        source, COMPARED_DATES
    )


def test_equal_utc_offsets_change_only_agency_timezone(run):
    converted_files = run(
        build_feed_in_timezone("Europe/Berlin"), ConvertTimeZone("Europe/Warsaw")
    ).files
    assert converted_files == run(make_feed()).files


def test_conversion_sets_stop_timezones_and_copies_dependent_rows(run):
    files = make_feed(
        stops=[
            f"{STOPS_HEADER},location_type,parent_station,stop_timezone",
            *("S,Market,52,21,1,,", "X,Market,52,21,0,S,", "Y,Harbour,52.01,21,0,,Europe/Kyiv"),
        ],
        trips=[TRIPS_HEADER, "R,WK,T", "R,WK,U"],
        stop_times=[
            STOP_TIMES_HEADER,
            *make_stop_times("T", "12:00"),
            *make_stop_times("U", "12:10", "YX"),
        ],
        transfers=["from_stop_id,to_stop_id,from_trip_id,to_trip_id,transfer_type", "Y,Y,T,U,1"],
        attributions=["attribution_id,trip_id,organization_name,is_operator", "a,T,Firm,1"],
    )
    output = run(files, ConvertTimeZone("America/New_York"))
    assert output.get_values("stops", "stop_timezone") == ["", "Europe/Kyiv", "Europe/Warsaw"]
    assert output.get_active_trip_ids("03-01") == ["T", "U"]
    assert output.get_departures("03-01") == ["06:00", "06:10"]
    assert output.get_departures("03-20") == ["07:00", "07:10"]
    assert output.get_values("transfers", "from_trip_id", "to_trip_id") == [
        "T,U",
        "T~-300m,U~-300m",
    ]
    assert output.get_values("attributions", "attribution_id", "trip_id") == [
        "a,T",
        "a~-300m,T~-300m",
    ]
    assert not output.get_validator_errors()


def test_conversion_shifts_flex_windows_and_booking_times(run):
    files = build_feed_in_timezone("Asia/Tokyo", **BOOKING_TABLES)
    output = run(files, ConvertTimeZone("UTC"))
    assert output.get_values("stop_times", "end_pickup_drop_off_window") == ["27:00:00", "27:00:00"]
    assert (output.get_active_trip_ids("2029-12-31"), output.get_active_trip_ids("12-31")) == (
        ["T"],
        [],
    )
    assert list(output["booking_rules"][0].values())[2:] == ["0", "08:00:00", "7", "21:00:00"]


def compute_booking_timestamps(feed, date):
    """Return (departure, latest booking, earliest booking) timestamps for the trips on `date`."""
    timezone = ZoneInfo(feed["agency"][0]["agency_timezone"])

    def compute_timestamp(days_before, gtfs_time, service_id=""):
        """With `service_id`, only that service's dates count toward `days_before`."""
        day, remaining_days = date, int(days_before)
        while remaining_days:
            day -= timedelta(1)
            if not service_id or service_id in feed.get_active_service_ids(day):
                remaining_days -= 1
        noon = datetime.combine(day, time(12), timezone)
        hours, minutes, _ = map(int, gtfs_time.split(":"))
        return noon.timestamp() + (hours - 12) * 3600 + minutes * 60

    rules = {rule["booking_rule_id"]: rule for rule in feed["booking_rules"]}
    active_trip_ids = feed.get_active_trip_ids(str(date))
    timestamps = []
    for stop_time in feed["stop_times"]:
        if stop_time["trip_id"] in active_trip_ids and stop_time["pickup_booking_rule_id"]:
            rule = rules[stop_time["pickup_booking_rule_id"]]
            notice = {name.removeprefix("prior_notice_"): value for name, value in rule.items()}
            service_id = notice.get("service_id")
            departure = compute_timestamp(0, stop_time["start_pickup_drop_off_window"])
            latest = compute_timestamp(notice["last_day"], notice["last_time"], service_id)
            earliest = compute_timestamp(notice["start_day"], notice["start_time"], service_id)
            timestamps.append((departure, latest, earliest))
    return timestamps


def build_booking_feed(service_id):
    header, rule = BOOKING_TABLES["booking_rules"]
    return make_feed(
        calendar=[
            CALENDAR_HEADER,
            make_daily_service(start="20300402"),
            "OFFICE,1,1,1,1,1,0,0,20300101,20301231",
        ],
        calendar_dates=["service_id,date,exception_type", "OFFICE,20301101,2"],
        stop_times=BOOKING_TABLES["stop_times"],
        booking_rules=[f"{header},prior_notice_service_id", f"{rule},{service_id}"],
    )


def test_prior_notice_keeps_service_id_when_conversion_is_exact(run):
    (rule,) = run(build_booking_feed("OFFICE"), ConvertTimeZone("Europe/London"))["booking_rules"]
    assert list(rule.values())[2:] == ["1", "16:00:00", "7", "05:00:00", "OFFICE"]


@pytest.mark.parametrize("notice_service_id", ["", "OFFICE"])
@pytest.mark.parametrize("timezone", ["America/New_York", "Asia/Tokyo", "UTC", "Europe/London"])
def test_conversion_preserves_booking_timestamps(run, tmp_path, timezone, notice_service_id):
    files = build_booking_feed(notice_service_id)
    output = run(files, ConvertTimeZone(timezone))
    source = Feed(write_feed(tmp_path / "source.zip", files))
    dates = make_date_range("01-01", "12-31")
    actual, expected = (
        sorted(row for date in dates for row in compute_booking_timestamps(feed, date))
        for feed in (output, source)
    )
    assert actual == expected
    assert len(expected) > 250


def test_conversion_copies_booking_rule_translations(run):
    rule_id = BOOKING_TABLES["booking_rules"][1].split(",")[0]
    translations = [
        "table_name,field_name,language,translation,record_id",
        f"booking_rules,message,pl,Zadzwon,{rule_id}",
    ]
    output = run(make_feed(translations=translations, **BOOKING_TABLES), ConvertTimeZone("UTC"))
    rule_ids = sorted(output.get_values("booking_rules", "booking_rule_id"))
    assert len(rule_ids) > 1
    assert sorted(output.get_values("translations", "record_id")) == rule_ids


def test_open_ended_calendar_produces_bounded_row_count(run):
    output = run(
        make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="99991231")]),
        ConvertTimeZone("America/Denver"),
    )
    assert len(output["calendar_dates"]) < 5000
    assert len(output.get_active_trip_ids("9000-06-01")) == 1


def test_unknown_timezone_is_reported(run):
    with pytest.raises(MergefeedError, match=r"timezone must be .* got 'Mars'"):
        ConvertTimeZone("Mars")
    with pytest.raises(MergefeedError, match=r"agency_timezone must be .* got 'Europe/Warsw'"):
        run(build_feed_in_timezone("Europe/Warsw"), ConvertTimeZone("UTC"))


@pytest.mark.parametrize(("timezone", "expected"), [("", "Europe/Warsaw"), ("UTC", "UTC")])
def test_region_converts_source_timezones(region, timezone, expected):
    output = region(make_feed(), build_feed_in_timezone("America/New_York"), timezone=timezone)
    assert set(output.get_values("agency", "agency_timezone")) == {expected}
    for prefix, source in zip(("a:", "b:"), output.inputs, strict=True):
        expected_instances = count_trip_instances(source, COMPARED_DATES)
        assert count_trip_instances(output, COMPARED_DATES, prefix) == expected_instances


def translate_trip_start(id_map, start_date):
    """Return the translated (trip_id, start_date, start_time) of trip T, departing at 08:00."""
    trip = {"trip_id": "T", "start_date": start_date, "start_time": "08:00:00"}
    message = FeedMessage(entity=[{"id": "1", "vehicle": {"trip": trip}}])
    trip = translate(message, id_map).entity[0].vehicle.trip
    return trip.trip_id, trip.start_date, trip.start_time


def test_realtime_translates_converted_source(region, tmp_path):
    region(build_feed_in_timezone("America/Los_Angeles"), make_feed())
    id_map = IdMap.read(tmp_path / "ws", "b")
    assert translate_trip_start(id_map, "20300301") == ("b:T", "20300228", "23:00:00")
    assert translate_trip_start(id_map, "20300320") == ("b:T~-480m", "20300320", "00:00:00")


@pytest.mark.parametrize(
    ("source_start", "expected"),
    [
        (("20300301", "08:30:00"), ("20300228", "23:30:00")),
        (("20300301", "12:00:00"), ("20300301", "03:00:00")),
        (("20300320", "12:00:00"), ("20300320", "04:00:00")),
    ],
)
def test_realtime_converts_start_without_published_trip(region, tmp_path, source_start, expected):
    region(build_feed_in_timezone("America/Los_Angeles"), make_feed())
    start = {"start_date": source_start[0], "start_time": source_start[1]}
    updates = [
        {"trip": {"trip_id": "extra", "schedule_relationship": "NEW", **start}},
        {"trip": {"route_id": "R", **start}},
        {"trip": {"trip_id": "T", "schedule_relationship": "DUPLICATED"}, "trip_properties": start},
    ]
    message = FeedMessage(entity=[{"id": "1", "trip_update": update} for update in updates])
    translated = translate(message, IdMap.read(tmp_path / "ws", "b"))
    added, by_route, duplicated = (entity.trip_update for entity in translated.entity)
    for actual in (added.trip, by_route.trip, duplicated.trip_properties):
        assert (actual.start_date, actual.start_time) == expected


def test_trip_modifications_are_partitioned_by_utc_offset(region, tmp_path):
    region(build_feed_in_timezone("America/Los_Angeles"), make_feed())
    modifications = {
        "selected_trips": [{"trip_ids": ["T"]}],
        "service_dates": ["20300301", "20300302", "20300320"],
        "start_times": ["08:00:00"],
    }
    selector = {"modifications_id": "D", "affected_trip_id": "T", "start_date": "20300302"}
    trip = {"modified_trip": {**selector, "start_time": "08:00:00"}}
    entities = [
        {"id": "V", "vehicle": {"trip": trip}},
        {"id": "D", "trip_modifications": modifications},
    ]
    message = FeedMessage(header={"timestamp": 1_898_600_000}, entity=entities)
    vehicle, winter, spring = translate(message, IdMap.read(tmp_path / "ws", "b")).entity
    assert [
        [*partition.selected_trips[0].trip_ids, *partition.service_dates, *partition.start_times]
        for partition in (winter.trip_modifications, spring.trip_modifications)
    ] == [["b:T", "20300228", "20300301", "23:00:00"], ["b:T~-480m", "20300320", "00:00:00"]]
    modified = vehicle.vehicle.trip.modified_trip
    assert modified.modifications_id == winter.id != spring.id
    assert (modified.start_date, modified.start_time) == ("20300301", "23:00:00")


def test_realtime_translates_converted_version(runner):
    runner.add_version("A", "01-01", make_feed())
    runner.tasks.append(ConvertTimeZone("America/Los_Angeles"))
    runner.run()
    id_map = IdMap.read(runner.directory / "ws")
    assert translate_trip_start(id_map, "20300301") == ("T", "20300228", "23:00:00")
    assert id_map.lookup("trips", "T", make_date("03-20")) == ("T~-480m",)
