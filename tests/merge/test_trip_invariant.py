"""On each date, the output runs exactly the trips of that date's version."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import pytest
from feeds import (
    CALENDAR_HEADER,
    DEGREES_PER_METER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_date,
    make_date_range,
    make_feed,
    make_stop_times,
)
from hypothesis import given, strategies as st

from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

DATE_RANGE = make_date_range("01-01", "02-10")
dates = st.sampled_from(DATE_RANGE)
# The pools are small and include ids that look prefixed, to make collisions frequent.
STOP_IDS = ["X", "Y", "B:X"]
TRIP_IDS = ["T", "U", "A:T", "B:T"]
SERVICE_IDS = ["WK", "SU", "A:WK"]


@st.composite
def draw_version(draw):
    def draw_choice(*choices):
        return draw(st.sampled_from(choices))

    weekday_flags = ("1,1,1,1,1,1,1", "1,1,1,1,1,0,0", "0,0,0,0,0,0,1", "0,0,0,0,0,0,0")
    calendar = [
        f"{service_id},{draw_choice(*weekday_flags)},20300101,{draw(dates):%Y%m%d}"
        for service_id in SERVICE_IDS[1:]
    ]
    calendar.append(f"WK,{draw_choice(*weekday_flags[:2])},20300101,20300210")
    exceptions = draw(
        st.dictionaries(
            st.tuples(st.sampled_from(SERVICE_IDS), dates), st.sampled_from("12"), max_size=4
        )
    )
    exceptions["WK", DATE_RANGE[-1]] = "1"  # a version that ends early would be inferred temporary
    trip_ids = ["T", *draw(st.sets(st.sampled_from(TRIP_IDS[1:])).map(sorted))]
    calendar_dates = ["service_id,date,exception_type"]
    for (service_id, day), exception_type in exceptions.items():
        calendar_dates.append(f"{service_id},{day:%Y%m%d},{exception_type}")
    stops = [STOPS_HEADER]
    for stop_id in STOP_IDS:
        name = draw_choice("a", "a", "b")
        latitude = 52 + draw_choice(0, 0, 6, 12, 40) * DEGREES_PER_METER
        stops.append(f"{stop_id},{name},{latitude},21")
    trips = [f"{TRIPS_HEADER},shape_id"]
    stop_times = [STOP_TIMES_HEADER]
    frequencies = ["trip_id,start_time,end_time,headway_secs"]
    for trip_id in trip_ids:
        route_id = draw_choice("R", "R", "Q")
        service_id = "WK" if trip_id == "T" else draw_choice(*SERVICE_IDS)
        shape_id = draw_choice("", "", "S", "P")
        trips.append(f"{route_id},{service_id},{trip_id},{shape_id}")
        departure = draw_choice("08:00", "08:00", "25:10")
        stop_times += make_stop_times(trip_id, departure, draw_choice(STOP_IDS, STOP_IDS[:2]))
        if draw_choice(False, False, False, True):
            frequencies.append(f"{trip_id},08:00:00,09:00:00,{draw_choice(60, 90)}")
    return make_feed(
        stops=stops,
        routes=[ROUTES_HEADER, *(f"{route_id},A,{draw_choice(1, 1, 2)},3" for route_id in "RQ")],
        calendar=[CALENDAR_HEADER, *calendar],
        calendar_dates=calendar_dates,
        trips=trips,
        stop_times=stop_times,
        shapes=[
            "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence",
            *(f"{shape_id},{draw_choice(52, 53)},21,1" for shape_id in "SP"),
        ],
        frequencies=frequencies,
    )


class TripSummary(NamedTuple):
    schedule: tuple  # route name, shape latitude, headway and departure times
    positions_m: list[float]  # of each stop, north of the equator
    ids: tuple  # of the trip, its route, its shape and its stops
    stop_names: list[str]


def summarize_trips(feed):
    """Return a `TripSummary` by trip id."""
    stops_by_id = {row["stop_id"]: row for row in feed["stops"]}
    route_names = {row["route_id"]: row["route_short_name"] for row in feed["routes"]}
    shape_latitudes = {row["shape_id"]: row["shape_pt_lat"] for row in feed["shapes"]}
    headways = {row["trip_id"]: row["headway_secs"] for row in feed["frequencies"]}
    summaries = {}
    for trip in feed["trips"]:
        trip_id, route_id, shape_id = trip["trip_id"], trip["route_id"], trip["shape_id"]
        stop_times = [row for row in feed["stop_times"] if row["trip_id"] == trip_id]
        stops = [stops_by_id[row["stop_id"]] for row in stop_times]
        departures = tuple(row["departure_time"] for row in stop_times)
        summaries[trip_id] = TripSummary(
            schedule=(
                route_names[route_id],
                shape_latitudes.get(shape_id),
                headways.get(trip_id),
                departures,
            ),
            positions_m=[float(stop["stop_lat"]) / DEGREES_PER_METER for stop in stops],
            ids=(trip_id, route_id, shape_id, [stop["stop_id"] for stop in stops]),
            stop_names=[stop["stop_name"] for stop in stops],
        )
    return summaries


def is_equivalent(actual, expected):
    """Return whether two trips have the same schedule, and each pair of stops is within 10 m."""
    positions = zip(actual.positions_m, expected.positions_m, strict=True)
    return actual.schedule == expected.schedule and all(abs(a - b) <= 10 for a, b in positions)


@given(
    st.lists(draw_version(), min_size=1, max_size=4),
    st.lists(st.integers(1, 30), min_size=3, max_size=3, unique=True),
    dates,
    st.sampled_from(["id", "content"]),
    st.sampled_from([[], [ExecuteSQL("SELECT 1")]]),
)
def test_each_date_runs_trips_of_its_version(
    merge, series, offsets, today, join_trips, pre_merge_tasks
):
    start_offsets = [0, *sorted(offsets)][: len(series)]
    starts = [make_date("01-01") + timedelta(offset) for offset in start_offsets]
    output = merge(
        *series,
        starts=list(map(str, starts)),
        today=str(today),
        join_trips=join_trips,
        pre_merge_pipeline_tasks_factory=lambda _: pre_merge_tasks,
    )
    merged_trips = summarize_trips(output)
    input_trips = [summarize_trips(version) for version in output.inputs]
    assert len(merged_trips) == len(output["trips"])
    for service_date in [make_date("2029-12-31"), *DATE_RANGE, make_date("02-11")]:
        version_index = sum(start <= service_date for start in starts) - 1
        expected = []
        if version_index >= 0:
            trip_ids = output.inputs[version_index].get_active_trip_ids(service_date)
            expected = [input_trips[version_index][trip_id] for trip_id in trip_ids]
        actual = [merged_trips[trip_id] for trip_id in output.get_active_trip_ids(service_date)]
        expected_schedules = Counter(trip.schedule for trip in expected)
        assert Counter(trip.schedule for trip in actual) == expected_schedules
        for expected_trip in expected:
            assert any(is_equivalent(trip, expected_trip) for trip in actual)
        if service_date == today:
            assert [trip.ids for trip in actual] == [trip.ids for trip in expected]
            assert [trip.stop_names for trip in actual] == [trip.stop_names for trip in expected]
