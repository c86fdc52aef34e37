import pytest
from feeds import (
    AGENCY_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_feed,
    make_feed_departing,
    make_stop_times,
)

from mergefeed import MergefeedError
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

SHAPES_HEADER = "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence"
TRANSFERS_HEADER = "from_stop_id,to_stop_id,from_trip_id,to_trip_id,transfer_type"


def make_feed_with_trips(*trips, **overrides):
    """Return a feed with `trips`, each of which has the form `trip_id@departure_time`."""
    departures = [trip.split("@") for trip in trips]
    return make_feed(
        trips=[TRIPS_HEADER, *(f"R,WK,{trip_id}" for trip_id, _ in departures)],
        stop_times=[
            STOP_TIMES_HEADER,
            *(row for trip_id, time in departures for row in make_stop_times(trip_id, time)),
        ],
        **overrides,
    )


def test_equal_trips_are_merged(merge):
    output = merge(make_feed(), make_feed())
    assert output.get_values("trips", "trip_id", "service_id") == ["T,WK"]
    assert output.get_active_trip_ids("01-31") == output.get_active_trip_ids("02-01") == ["T"]


@pytest.mark.parametrize(
    ("today", "expected_trip_ids"),
    [("01-15", ["T", "B:T"]), ("02-15", ["A:T", "T"]), ("2029-01-01", ["T", "B:T"])],
)
def test_retimed_trip_is_split_and_leading_version_keeps_id(merge, today, expected_trip_ids):
    output = merge(make_feed_departing("08:00"), make_feed_departing("09:00"), today=today)
    trip_ids = output.get_active_trip_ids("01-31") + output.get_active_trip_ids("02-01")
    assert trip_ids == expected_trip_ids


def test_lower_rank_keeps_id_that_leading_version_lacks(merge):
    output = merge(
        make_feed_departing("08:00"),
        make_feed_departing("09:00"),
        make_feed_with_trips("U@10:00"),
        today="03-15",
    )
    assert output.get_active_trip_ids("01-15") + output.get_active_trip_ids("02-15") == ["A:T", "T"]


def test_prefixed_ids_do_not_collide_with_input_ids(merge):
    output = merge(make_feed_with_trips("T@08:00", "B:T@07:00"), make_feed_departing("09:00"))
    assert output.get_values("trips", "trip_id") == ["B:T", "B:T~2", "T"]
    assert output.get_departures("01-15") == ["07:00", "08:00"]
    assert output.get_departures("02-15") == ["09:00"]


def test_output_can_be_merged_again(merge):
    first_output = merge(make_feed_departing("08:00"), make_feed_departing("09:00"))
    output = merge(first_output.files, make_feed_departing("10:00"), starts=["01-01", "03-01"])
    departures = [output.get_departures(day) for day in ("01-15", "02-15", "03-15")]
    assert departures == [["08:00"], ["09:00"], ["10:00"]]
    assert len(set(output.get_values("trips", "trip_id"))) == 3


def test_trips_are_compared_by_normalized_values(merge):
    version_b = make_feed(
        stop_times=[
            f"{STOP_TIMES_HEADER},pickup_type,note",
            "T,8:05:00,8:05,Y,2,0,",
            "T,8:00:00,8:00:00,X,1,0,",
        ]
    )
    assert len(merge(make_feed(), version_b)["trips"]) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        {
            "stop_times": [
                f"{STOP_TIMES_HEADER},note",
                *(f"{row},x" for row in make_stop_times("T")),
            ]
        },
        {"stop_times": [STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="YX")]},
        {"trips": [f"{TRIPS_HEADER},block_id", "R,WK,T,1"]},
        {"frequencies": ["trip_id,start_time,end_time,headway_secs", "T,08:00:00,09:00:00,600"]},
        {
            "translations": [
                "table_name,field_name,language,translation,record_id",
                "trips,trip_headsign,de,Hafen,T",
            ]
        },
        {"notes": ["trip_id,note", "T,x"]},
    ],
    ids=[
        "unknown_column",
        "stop_order",
        "block_id",
        "frequencies",
        "translations",
        "unknown_table",
    ],
)
def test_any_content_difference_splits_trip(merge, overrides):
    output = merge(make_feed(), make_feed(**overrides))
    assert output.get_values("trips", "trip_id") == ["B:T", "T"]
    for table in overrides.keys() - {"trips", "stop_times"}:
        assert b"B:T" in output.files[f"{table}.txt"]


def test_join_by_content_ignores_ids_and_retains_duplicates(merge):
    version_a = make_feed_with_trips("T@08:00", "T2@08:00")
    version_b = make_feed_with_trips("U@08:00", "U2@08:00", "U3@08:00")
    assert len(merge(version_a, version_b)["trips"]) == 5
    output = merge(version_a, version_b, join_trips="content")
    assert output.get_active_trip_ids("01-15") == ["T", "T2"]
    assert output.get_active_trip_ids("02-15") == ["T", "T2", "U3"]


def test_shapes_match_by_all_points_regardless_of_id(merge):
    def make_version(shape_id, end_lat, first_sequence=1):
        return make_feed(
            trips=[f"{TRIPS_HEADER},shape_id", f"R,WK,T,{shape_id}"],
            shapes=[
                SHAPES_HEADER,
                f"{shape_id},52,21,{first_sequence}",
                f"{shape_id},{end_lat},21,{first_sequence + 1}",
            ],
        )

    output = merge(
        make_version("S", "52.01"), make_version("S", "52.02"), make_version("P", "52.0100", 7)
    )
    assert output.get_values("shapes", "shape_id", "shape_pt_lat") == [
        "B:S,52",
        "B:S,52.02",
        "S,52",
        "S,52.01",
    ]
    assert output.get_values("trips", "trip_id", "shape_id") == ["B:T,B:S", "T,S"]


def test_sole_agencies_match_if_only_one_has_agency_id(merge):
    version_a = make_feed(
        agency=[
            "agency_name,agency_url,agency_timezone",
            "Buses,https://example.com,Europe/Warsaw",
        ],
        routes=["route_id,route_short_name,route_type", "R,1,3"],
    )
    for today in ("01-15", "02-15"):
        output = merge(version_a, make_feed(), today=today)
        assert output.get_values("agency", "agency_id") == ["A"]
        assert output.get_values("routes", "agency_id") == ["A"]
        assert len(output["trips"]) == 1


def test_second_agency_adds_agency_id_to_all_routes(merge):
    version_a = make_feed(routes=["route_id,route_short_name,route_type", "R,1,3"])
    version_b = make_feed(
        agency=[
            AGENCY_HEADER,
            "A,Buses,https://example.com,Europe/Warsaw",
            "F,Ferries,https://example.com,Europe/Warsaw",
        ],
        routes=[ROUTES_HEADER, "R,A,1,3", "Q,F,2,4"],
    )
    output = merge(version_a, version_b)
    assert output.get_values("routes", "route_id", "agency_id") == ["Q,F", "R,A"]
    assert not output.get_validator_errors()


def test_agency_timezones_must_have_same_utc_offsets(merge):
    def make_version(timezone):
        return make_feed(agency=[AGENCY_HEADER, f"A,Buses,https://example.com,{timezone}"])

    output = merge(make_feed(), make_version("Poland"))
    assert output.get_values("agency", "agency_timezone") == ["Europe/Warsaw"]
    with pytest.raises(MergefeedError, match="A has Europe/Warsaw, and B has Europe/London"):
        merge(make_feed(), make_version("Europe/London"))


def test_timepoint_is_filled_for_version_without_column(merge):
    version_b = make_feed(
        stop_times=[
            f"{STOP_TIMES_HEADER},timepoint",
            *(f"{row},0" for row in make_stop_times("T")),
        ]
    )
    assert merge(make_feed(), version_b).get_values("stop_times", "trip_id", "timepoint") == [
        "B:T,0",
        "B:T,0",
        "T,1",
        "T,1",
    ]


@pytest.mark.parametrize(
    ("routes", "trip_route_id", "expected_route_ids"),
    [
        (["Q,A,1,3"], "Q", ["R"]),
        (["R,A,1,0"], "R", ["B:R", "R"]),
        (["R,A,2,3"], "R", ["B:R", "R"]),
        (["P,A,1,3", "Q,A,1,3"], "Q", ["P", "Q", "R"]),
        (["P,A,1,3", "R,A,1,3"], "R", ["P", "R"]),
    ],
    ids=[
        "new_id",
        "different_type",
        "different_name",
        "ambiguous_candidates",
        "equal_id_preferred",
    ],
)
def test_routes_match_only_if_unambiguous(merge, routes, trip_route_id, expected_route_ids):
    version_b = make_feed(
        routes=[ROUTES_HEADER, *routes], trips=[TRIPS_HEADER, f"{trip_route_id},WK,T"]
    )
    assert merge(make_feed(), version_b).get_values("routes", "route_id") == expected_route_ids


def test_trip_transfers_are_merged_and_dropped_with_their_trips(merge):
    version_a = make_feed_with_trips(
        "T@08:00", "U@09:00", "V@10:00", transfers=[TRANSFERS_HEADER, "Y,X,T,U,1", "Y,X,T,V,1"]
    )
    assert len(merge(version_a, version_a)["transfers"]) == 2
    assert len(merge(version_a, version_a)["trips"]) == 3
    with_inactive_trip = version_a | {
        "trips.txt": version_a["trips.txt"].replace("WK,V", "LATE,V"),
        "calendar_dates.txt": "service_id,date,exception_type\nLATE,20300601,1\n",
    }
    output = merge(with_inactive_trip, make_feed())
    assert output.get_values("transfers", "from_trip_id", "to_trip_id") == ["T,U"]


def test_linked_trips_match_all_or_none(merge):
    links = [TRANSFERS_HEADER, ",,T,U,4", ",,U,V,4", ",,U,W,4"]
    version_a = make_feed_with_trips("T@07:00", "U@08:00", "V@09:00", "W@09:00", transfers=links)
    version_b = make_feed_with_trips("T@07:00", "U@08:00", "V@09:00", "W@09:10", transfers=links)
    output = merge(version_a, version_b)
    assert output.get_active_trip_ids("02-15") == ["B:T", "B:U", "B:V", "B:W"]
    assert len(output["transfers"]) == 6


def test_dangling_reference_is_retained_and_stays_dangling(merge):
    version_a = make_feed(
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,S", "R,GONE,U,"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("ORPHAN")],
    )
    version_b = make_feed(
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,S", "R,WK,ORPHAN,S"],
        shapes=[SHAPES_HEADER, "S,52,21,1"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("ORPHAN")],
    )
    output = merge(version_a, version_b)
    assert output.get_values("trips", "trip_id", "shape_id") == [
        "B:ORPHAN,B:S",
        "B:T,B:S",
        "T,S",
        "U,",
    ]
    assert "trips.shape_id references a missing id in 1 row of A" in output.notes
    assert merge(version_a, version_b, today="02-15").get_values(
        "trips", "trip_id", "shape_id"
    ) == [
        "A:T,A:S",
        "ORPHAN,S",
        "T,S",
        "U,",
    ]


def test_output_is_identical_while_leading_version_is_unchanged(merge):
    versions = [make_feed_departing(time) for time in ("08:00", "09:00", "10:00")]
    first_output = merge(*versions, today="02-01")
    last_output = merge(*versions, today="02-28")
    assert first_output.path.read_bytes() == last_output.path.read_bytes()


def test_pre_merge_tasks_receive_truncated_version(merge):
    end_dates = []

    def record_end_date(r):
        end_date = r.db.execute("SELECT max(end_date)::VARCHAR FROM calendar").value()
        end_dates.append((r.feed.version, end_date))

    def create_tasks(feed):
        tasks = [record_end_date]
        if feed.version == "B":
            tasks.append(ExecuteSQL("UPDATE stop_times SET departure_time = departure_time + 60"))
        return tasks

    output = merge(make_feed(), make_feed(), pre_merge_pipeline_tasks_factory=create_tasks)
    assert end_dates == [("A", "2030-01-31"), ("B", "2030-12-31")]
    assert (output.get_departures("01-15"), output.get_departures("02-15")) == (
        ["08:00"],
        ["08:01"],
    )


def test_unused_shape_is_dropped_even_if_equal_shape_is_retained(merge):
    version_b = make_feed(
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,S", "R,PAST,U,P"],
        calendar_dates=["service_id,date,exception_type", "PAST,20300101,1"],
        shapes=[SHAPES_HEADER, "S,52,21,1", "P,52,21,1"],
    )
    assert merge(make_feed(), version_b).get_values("shapes", "shape_id") == ["S"]


def test_agency_id_is_not_added_if_no_version_has_it(merge):
    files = make_feed(
        agency=["agency_name,agency_url,agency_timezone", "Buses,https://example.com,UTC"],
        routes=["route_id,route_short_name,route_type", "R,1,3"],
    )
    assert merge(files, files).files == {name: text.encode() for name, text in files.items()}


def test_unknown_columns_may_have_internal_column_names(merge):
    columns = "calls,kind,pattern,content,key,ids,trips,_pattern,_ids,_times,_departure"
    files = make_feed(
        trips=[f"{TRIPS_HEADER},{columns}", f"R,WK,T,{columns.upper()}"],
        stop_times=[
            f"{STOP_TIMES_HEADER},{columns}",
            *(f"{row},{columns.upper()}" for row in make_stop_times("T")),
        ],
    )
    assert merge(files, files).get_values("trips", "trip_id", "calls") == ["T,CALLS"]
