"""What the merge does with an inferred start date, and with stale dates in feed_info.txt."""

import csv

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
    make_stop_times,
    make_timetable,
)
from oracle import FeedOracle

from mergefeed.realtime import IdMap
from mergefeed.tasks import ExecuteSQL

REGULAR_TRIPS = [f"T{number}" for number in range(8)]
INFERRED_STARTS = [None, None]


def build_coming_version(route="S,A,Shuttle,3", other_trips=(), shuttle_end="20301231", **changes):
    """Return a version that starts on 1 March. Its trip S0 starts on 1 February."""
    route_id = route.partition(",")[0]
    trips = [f"{route_id},EARLY,S0", *other_trips, *(f"R,WK,{trip}" for trip in REGULAR_TRIPS)]
    trip_ids = [row.rpartition(",")[2] for row in trips]
    return make_feed(
        routes=[ROUTES_HEADER, "R,A,1,3", route],
        calendar=[
            CALENDAR_HEADER,
            make_daily_service("20300301"),
            make_daily_service("20300201", shuttle_end, "EARLY"),
        ],
        trips=[f"{TRIPS_HEADER},trip_headsign", *map("{},{}".format, trips, trip_ids)],
        stop_times=[
            STOP_TIMES_HEADER,
            *(row for trip in trip_ids for row in make_stop_times(trip, "09:00")),
        ],
        **changes,
    )


@pytest.mark.parametrize("today", ["01-15", "03-01"])
@pytest.mark.parametrize("other_trips", [(), ["R,EARLY,X"]], ids=["own service", "shared service"])
@pytest.mark.parametrize("pre_merge_tasks", [[], [ExecuteSQL("SELECT 1")]], ids=["", "pre-merge"])
def test_new_route_runs_from_its_first_day(merge, today, other_trips, pre_merge_tasks):
    output = merge(
        make_feed(),
        build_coming_version(other_trips=other_trips),
        today=today,
        starts=INFERRED_STARTS,
        pre_merge_pipeline_tasks_factory=lambda _: pre_merge_tasks,
    )
    assert output.get_active_trip_ids("01-31") == ["T"]
    assert output.get_active_trip_ids("02-01") == output.get_active_trip_ids("02-28") == ["S0", "T"]
    assert len(output.get_active_trip_ids("03-01")) == 9 + len(other_trips)
    assert ("earlier service is omitted" in output.notes) == bool(other_trips)


def test_new_route_may_end_before_its_version_starts(merge):
    output = merge(
        make_feed(), build_coming_version(shuttle_end="20300210"), starts=INFERRED_STARTS
    )
    assert (output.get_active_trip_ids("02-10"), output.get_active_trip_ids("02-11")) == (
        ["S0", "T"],
        ["T"],
    )


@pytest.mark.parametrize("route", ["S,A,Express,3", "renumbered,A,SHUTTLE,3"])
def test_route_with_known_id_or_name_is_not_doubled(merge, route):
    current = make_feed(routes=[ROUTES_HEADER, "S,A,Shuttle,3"], trips=[TRIPS_HEADER, "S,WK,T"])
    output = merge(current, build_coming_version(route), starts=INFERRED_STARTS)
    assert output.get_active_trip_ids("02-10") == ["T"]


def test_new_route_waits_for_a_listed_start_date(merge):
    output = merge(make_feed(), build_coming_version(), starts=[None, "03-01"])
    assert output.get_active_trip_ids("02-10") == ["T"]


def test_new_route_has_its_versions_prices_before_the_switch(merge):
    def build_fares(amount):
        return {
            "fare_products": ["fare_product_id,amount,currency", f"single,{amount},EUR"],
            "fare_leg_rules": ["fare_product_id", "single"],
        }

    current = make_feed(trips=[f"{TRIPS_HEADER},trip_headsign", "R,WK,T,T"], **build_fares("2.00"))
    output = merge(current, build_coming_version(**build_fares("3.00")), starts=INFERRED_STARTS)
    answers = FeedOracle(output).evaluate_queries(make_date("02-10"))
    for trip, version in zip(["T", "S0"], output.inputs, strict=True):
        query = "fare_leg_rules", trip, 0, 1
        assert answers[query] == FeedOracle(version).evaluate_queries(make_date("02-10"))[query]


def test_new_route_is_in_the_id_map_before_the_switch(merge):
    output = merge(make_feed(), build_coming_version(), starts=INFERRED_STARTS, trip_ids="stable")
    workspace = output.path.with_name("ws")
    [stable_id] = (trip for trip in output.get_active_trip_ids("02-10") if trip.startswith("S0"))
    assert IdMap.read(workspace).lookup("trips", "S0", make_date("02-10")) == (stable_id,)
    with (workspace / "id_map.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["source_id"] == "S0"]
    assert [(row["version"], row["end_date"]) for row in rows] == [("B", "2030-02-28"), ("B", "")]


@pytest.mark.parametrize(
    "earlier_versions", [[], [make_timetable("01-01", days=31)]], ids=["sole", ""]
)
def test_stale_feed_info_dates_are_not_published(merge, earlier_versions):
    stale = make_timetable(
        "02-01", hour=9, days=28, feed_info=[FEED_INFO_HEADER, "p,u,en,20300101,20300131,"]
    )
    output = merge(*earlier_versions, stale, starts=INFERRED_STARTS)
    expected_start = "20300101" if earlier_versions else "20300201"
    assert output.get_values("feed_info", "feed_start_date", "feed_end_date") == [
        f"{expected_start},20300228"
    ]
    assert output.get_first_hours("01-31", "02-01") == [8 if earlier_versions else None, 9]
    assert (
        "feed_info.txt (2030-01-01 to 2030-01-31) are ignored"
        in output.source.versions[-1].warnings[0]
    )
