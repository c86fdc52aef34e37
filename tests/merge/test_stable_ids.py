"""With stable ids, a published trip id always identifies the same stop times."""

import pytest
from feeds import (
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_feed,
    make_feed_departing,
    make_stop_times,
    make_stops,
)
from hypothesis import HealthCheck, given, settings, strategies as st

pytestmark = pytest.mark.slow

FARE_ATTRIBUTES_HEADER = "fare_id,price,currency_type,payment_method,transfers"
TRANSFERS_HEADER = "from_stop_id,to_stop_id,transfer_type,min_transfer_time"


def merge_with_stable_ids(merge, *versions, **merge_settings):
    return merge(*versions, trip_ids="stable", **merge_settings)


def test_ids_equal_those_of_earlier_releases(merge):
    full_feed = make_feed(
        trips=[f"{TRIPS_HEADER},shape_id,trip_headsign", "R,WK,T,S,Harbour"],
        shapes=[
            "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence",
            "S,52,21,1",
            "S,52.01,21,2",
        ],
        frequencies=["trip_id,start_time,end_time,headway_secs", "T,08:00:00,09:00:00,600"],
        fare_attributes=[FARE_ATTRIBUTES_HEADER, "F,1.50,PLN,0,0"],
        transfers=[TRANSFERS_HEADER, "X,Y,2,60"],
    )
    output = merge_with_stable_ids(merge, make_feed())
    assert output.get_values("trips", "trip_id", "original_trip_id") == ["T_e45b92d565e3,T"]
    assert merge_with_stable_ids(merge, full_feed).get_values("trips", "trip_id") == [
        "T_7360f2e9298e"
    ]


@pytest.mark.parametrize(
    "version_b",
    [
        make_feed(stops=make_stops(name="Old Market")),
        make_feed(
            stops=make_stops(stop_id="Z"),
            stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="ZY")],
        ),
        make_feed(
            routes=[f"{ROUTES_HEADER},route_color", "Q,A,1,3,FF0000"],
            trips=[TRIPS_HEADER, "Q,WK,T"],
        ),
        make_feed(trips=[f"{TRIPS_HEADER},trip_headsign,bikes_allowed", "R,WK,T,,0"]),
        make_feed(
            stops=[STOPS_HEADER, "Y,Harbour,52.0100,21.0", "X,Market,52,21", "Z,Depot,53,21"]
        ),
    ],
    ids=[
        "stop_name",
        "stop_id",
        "route_id_and_color",
        "default_values",
        "stop_order_and_formatting",
    ],
)
def test_labels_and_referenced_ids_do_not_affect_id(merge, version_b):
    (expected_trip_id,) = merge_with_stable_ids(merge, make_feed()).get_values("trips", "trip_id")
    for today in ("01-15", "02-15"):
        output = merge_with_stable_ids(merge, make_feed(), version_b, today=today)
        assert output.get_values("trips", "trip_id") == [expected_trip_id]


@pytest.mark.parametrize("join_trips", ["id", "content"])
@pytest.mark.parametrize(
    "version_b",
    [
        make_feed_departing("09:00"),
        make_feed(stops=make_stops(north_m=60)),
        make_feed(fare_attributes=[FARE_ATTRIBUTES_HEADER, "F,2.00,PLN,0,0"]),
        make_feed(transfers=[TRANSFERS_HEADER, "X,Y,2,60"]),
    ],
    ids=["departure_time", "moved_stop", "fare", "transfer"],
)
def test_split_trips_have_same_ids_as_in_single_version_output(merge, version_b, join_trips):
    output = merge_with_stable_ids(merge, make_feed(), version_b, join_trips=join_trips)
    for date, version in (("01-20", make_feed()), ("02-20", version_b)):
        single_output = merge_with_stable_ids(merge, version, join_trips=join_trips)
        assert output.get_active_trip_ids(date) == single_output.get_active_trip_ids(date)
    assert output.get_active_trip_ids("01-20") != output.get_active_trip_ids("02-20")


def test_digest_collision_appends_version_name_to_later_trip(merge):
    version_b = make_feed(stops=make_stops(north_m=1))
    output = merge_with_stable_ids(
        merge, make_feed(), version_b, distance_between_similar_stops_m=0
    )
    (trip_id,) = output.get_active_trip_ids("01-20")
    assert output.get_active_trip_ids("02-20") == [f"{trip_id}~B"]


def test_duplicate_trips_get_numbered_ids_when_joined_by_content(merge):
    version_b = make_feed(
        trips=[TRIPS_HEADER, "R,WK,T", "R,WK,U"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U")],
    )
    output = merge_with_stable_ids(merge, make_feed(), version_b, join_trips="content")
    (trip_id,) = output.get_active_trip_ids("01-20")
    assert output.get_active_trip_ids("02-20") == [trip_id, f"{trip_id}_2"]


@st.composite
def draw_version(draw):
    """Generate a feed. Each trip has a departure time and a sequence of stop ids."""
    trips = draw(
        st.dictionaries(
            st.sampled_from("TUV"),
            st.tuples(st.sampled_from(["08:00", "24:30"]), st.sampled_from(["XY", "YX"])),
            min_size=2,
        )
    )
    return make_feed(
        stops=make_stops(north_m=draw(st.sampled_from([0, 60])), name=draw(st.sampled_from("MN"))),
        trips=[TRIPS_HEADER, *(f"R,WK,{trip_id}" for trip_id in trips)],
        stop_times=[
            STOP_TIMES_HEADER,
            *(
                row
                for trip_id, (time, stop_ids) in trips.items()
                for row in make_stop_times(trip_id, time, stop_ids)
            ),
        ],
        fare_attributes=[FARE_ATTRIBUTES_HEADER, f"F,{draw(st.integers(1, 2))},PLN,0,0"],
    )


def read_stop_times_by_trip(output):
    """Return the (stop_lat, arrival_time) of each stop time, by trip_id."""
    latitudes = {stop["stop_id"]: float(stop["stop_lat"]) for stop in output["stops"]}
    stop_times = {}
    for row in output["stop_times"]:
        stop_time = latitudes[row["stop_id"]], row["arrival_time"]
        stop_times.setdefault(row["trip_id"], []).append(stop_time)
    return stop_times


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(draw_version(), min_size=3, max_size=3), st.sampled_from(["id", "content"]))
def test_ids_are_stable_across_publications(merge, versions, join_trips):
    """An id always has the same stop times, and a date's trips always have the same ids."""
    stop_times_by_id, ids_by_date = {}, {}
    runs = (1, "01-15"), (2, "01-31"), (3, "02-01"), (3, "02-15"), (3, "03-15")
    for version_count, today in runs:
        output = merge_with_stable_ids(
            merge, *versions[:version_count], today=today, join_trips=join_trips
        )
        for trip_id, stop_times in read_stop_times_by_trip(output).items():
            assert stop_times_by_id.setdefault(trip_id, stop_times) == stop_times
        for date in ("01-31", "02-20", "03-20")[:version_count]:
            if date >= today:
                trip_ids = output.get_active_trip_ids(date)
                assert ids_by_date.setdefault(date, trip_ids) == trip_ids
