"""Checks that fares cause few duplicate rows. test_answers.py checks that prices are correct."""

import json

import pytest
from feeds import (
    CALENDAR_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
    make_stop_times,
)
from oracle import FeedOracle

FARE_ATTRIBUTES_HEADER = "fare_id,price,currency_type,payment_method,transfers"
FARE_RULES_HEADER = "fare_id,route_id,origin_id,destination_id"
FARE_PRODUCTS_HEADER = "fare_product_id,amount,currency"
FARE_LEG_RULES_HEADER = "network_id,from_area_id,to_area_id,fare_product_id"


def make_zoned_feed(zones="123", **overrides):
    """Return a feed with route R from X to Y, and route Q from Y to Z.

    `zones` has each stop's zone_id. A fourth zone extends route Q to stop W.
    """
    stop_ids = "XYZW"[: len(zones)]
    rows = [
        f"{stop_id},{stop_id},52.0{index},21,{zones[index]}"
        for index, stop_id in enumerate(stop_ids)
    ]
    tables = {
        "stops": [f"{STOPS_HEADER},zone_id", *rows],
        "routes": [ROUTES_HEADER, "R,A,1,3", "Q,A,2,3"],
        "trips": [f"{TRIPS_HEADER},trip_headsign", "R,WK,T,T", "Q,WK,U,U"],
        "stop_times": [
            STOP_TIMES_HEADER,
            *make_stop_times("T"),
            *make_stop_times("U", stop_ids=stop_ids[1:]),
        ],
    }
    return make_feed(**tables | overrides)


def make_v1_feed(prices, *rules, transfers="0", **overrides):
    """Return a feed with Fares v1. `prices` has the price of each fare_id."""
    rows = [f"{fare_id},{price},EUR,0,{transfers}" for fare_id, price in prices.items()]
    rule_rows = [FARE_RULES_HEADER, *rules] if rules else None
    return make_zoned_feed(
        fare_attributes=[FARE_ATTRIBUTES_HEADER, *rows], fare_rules=rule_rows, **overrides
    )


def get_fare_rules(output):
    return output.get_values("fare_rules", *FARE_RULES_HEADER.split(","))


def test_changed_flat_fare_is_restricted_to_routes(merge):
    output = merge(make_v1_feed({"F": 2}), make_v1_feed({"F": 3}), make_v1_feed({"F": 3}))
    assert get_fare_rules(output) == ["B:F,B:Q,,", "B:F,B:R,,", "F,Q,,", "F,R,,"]
    assert len(output["stops"]) == 3
    assert "keep 2 routes apart" in output.notes


def test_only_route_with_changed_price_is_split(merge):
    output = merge(*(make_v1_feed({"F": 2, "G": price}, "F,,1,2", "G,,2,3") for price in (3, 4)))
    assert output.get_values("routes", "route_id") == ["B:Q", "Q", "R"]
    assert get_fare_rules(output) == ["B:G,B:Q,2,3", "F,,1,2", "G,Q,2,3"]


def test_restricted_fare_with_transfers_lists_every_route(merge):
    output = merge(*(make_v1_feed({"F": price}, "F,,1,3", transfers="") for price in (2, 3)))
    assert [rule for rule in get_fare_rules(output) if rule[0] == "F"] == ["F,Q,1,3", "F,R,1,3"]


def test_new_zone_splits_no_route(merge):
    output = merge(
        make_v1_feed({"F": 2}, "F,,1,2"), make_v1_feed({"F": 2}, "F,,1,2", "F,,2,4", zones="1234")
    )
    assert (len(output["routes"]), get_fare_rules(output)) == (2, ["F,,1,2", "F,,2,4"])


@pytest.mark.parametrize(
    "version_b",
    [
        make_v1_feed({"X": 2}, "X,,2,1", zones="213"),
        make_zoned_feed(),
        make_zoned_feed(zones="789"),
    ],
    ids=["renamed_fare_and_zones", "no_fares", "no_fares_and_renamed_zones"],
)
def test_renamed_or_missing_fares_split_nothing(merge, version_b):
    output = merge(make_v1_feed({"F": 2}, "F,,1,2"), version_b)
    assert (len(output["stops"]), len(output["trips"]), get_fare_rules(output)) == (
        3,
        2,
        ["F,,1,2"],
    )


def test_stop_with_changed_zone_is_split(merge):
    output = merge(make_v1_feed({"F": 2}, "F,,1,2"), make_v1_feed({"F": 2}, "F,,1,2", zones="122"))
    assert [split_stop.cause for split_stop in output.source.feed.twins] == ["another fare zone"]
    assert (len(output["stops"]), len(output["routes"])) == (4, 2)


def test_leading_fares_merge_routes_and_report_mispriced_journeys(merge):
    version_a = make_v1_feed({"F": 2, "G": 3}, "F,R,,", "G,Q,,")
    version_b = make_v1_feed({"F": 2, "G": 4, "H": 5}, "F,R,,", "G,Q,,", "H,N,,")
    version_b["routes.txt"] += "N,A,3,3\n"
    output = merge(version_a, version_b, fares="leading")
    assert get_fare_rules(output) == ["F,R,,", "G,Q,,", "H,N,,"]
    assert "50.0% of the other versions' journeys have a wrong price (1 of 2)" in output.notes


def make_v2_feed(price, area_id="in", network_id="city", **overrides):
    """Return a feed with Fares v2, in which a leg from stop X on route R costs `price`."""
    tables = {
        "routes": [f"{ROUTES_HEADER},network_id", f"R,A,1,3,{network_id}", "Q,A,2,3,"],
        "areas": ["area_id", area_id],
        "stop_areas": ["area_id,stop_id", f"{area_id},X"],
        "fare_products": [FARE_PRODUCTS_HEADER, f"{area_id},{price},EUR"],
        "fare_leg_rules": [FARE_LEG_RULES_HEADER, f"{network_id},{area_id},,{area_id}"],
    }
    return make_zoned_feed(**tables | overrides)


@pytest.mark.parametrize(
    "version_b",
    [
        make_v2_feed("2.00"),
        make_v2_feed("2.0", area_id="centre", network_id="town"),
        make_v2_feed("2.00", zones="1234", stop_areas=["area_id,stop_id", "in,X", "in,W"]),
        make_zoned_feed(),
    ],
    ids=["identical", "renamed_ids", "extra_stop", "no_fares"],
)
def test_equal_prices_are_not_dated(merge, version_b):
    output = merge(make_v2_feed("2.00"), version_b)
    assert output.files["fare_leg_rules.txt"] == make_v2_feed("2.00")["fare_leg_rules.txt"].encode()
    assert (len(output["fare_products"]), len(output["areas"]), output["timeframes"]) == (1, 1, [])


def make_departing_v2_feed(price, departure_time):
    """Return a feed with Fares v2 whose priced trip departs at `departure_time`."""
    rows = [*make_stop_times("T", departure_time), *make_stop_times("U", stop_ids="YZ")]
    return make_v2_feed(price, stop_times=[STOP_TIMES_HEADER, *rows])


def test_trip_after_midnight_has_price_of_its_service_day(merge):
    output = merge(make_departing_v2_feed("2.00", "24:20"), make_departing_v2_feed("3.00", "24:20"))
    assert (len(output["stops"]), len(output["routes"]), len(output["trips"])) == (3, 2, 2)
    prices = [
        FeedOracle(output).evaluate_queries(make_date(day))["fare_leg_rules", "T", 0, 1]
        for day in ("01-31", "02-01")
    ]
    assert prices == [{2}, {3}]
    assert not output.get_validator_errors()


def test_overlapping_boardings_at_switch_are_reported(merge):
    output = merge(make_departing_v2_feed("2.00", "24:20"), make_departing_v2_feed("3.00", "00:10"))
    assert "R on 2030-02-01" in output.notes


def test_equal_timeframes_are_merged(merge):
    def make_version(end_date):
        return make_v2_feed(
            "2.00",
            calendar=[CALENDAR_HEADER, make_daily_service(end=end_date)],
            timeframes=[
                "timeframe_group_id,start_time,end_time,service_id",
                "G,07:00:00,09:00:00,WK",
            ],
            fare_leg_rules=["from_timeframe_group_id,fare_product_id", "G,in"],
        )

    output = merge(make_version("20300131"), make_version("20301231"))
    assert output.get_values("timeframes", "timeframe_group_id", "service_id") == ["G,WK"]


def test_wildcard_rule_is_retained_for_flex_location(merge):
    ring = [[21, 52], [22, 52], [21, 53], [21, 52]]
    feature = {
        "type": "Feature",
        "id": "L",
        "properties": {},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }

    def make_version(price):
        return make_v2_feed(
            price,
            stop_times=[
                "trip_id,stop_id,location_id,stop_sequence",
                "T,,L,1",
                "T,,L,2",
                "U,X,,1",
                "U,Y,,2",
            ],
            fare_leg_rules=[FARE_LEG_RULES_HEADER, "city,,,in", "city,in,,in"],
            **{
                "locations.geojson": json.dumps(
                    {"type": "FeatureCollection", "features": [feature]}
                )
            },
        )

    output = merge(make_version("2.00"), make_version("3.00"))
    wildcard_rules = [rule for rule in output["fare_leg_rules"] if not rule["from_area_id"]]
    actual = sorted((rule["fare_product_id"], rule["rule_priority"]) for rule in wildcard_rules)
    assert actual == [("B:in", "0"), ("in", "0")]


def test_area_stays_excluded_from_wildcard_if_its_rule_matches_no_network(merge):
    def make_version(price):
        return make_v2_feed(
            price,
            routes=[f"{ROUTES_HEADER},network_id", "R,A,1,3,city", "Q,A,2,3,city"],
            fare_leg_rules=[FARE_LEG_RULES_HEADER, "city,,,in", ",in,,in"],
        )

    output = merge(make_version("2.00"), make_version("3.00"))
    results = FeedOracle(output).evaluate_queries(make_date("01-15"))
    assert [results["fare_leg_rules", trip_id, 0, 1] for trip_id in "TU"] == [set(), {2}]
