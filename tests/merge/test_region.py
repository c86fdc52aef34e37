"""The merge of several sources into a regional feed."""

import csv
import html
import re

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_feed,
    make_feed_departing,
    make_stop_times,
    make_stops,
)

from mergefeed import LocalResource
from mergefeed.tasks import GroupStops

pytestmark = pytest.mark.slow

FARE_ATTRIBUTES_HEADER = "fare_id,price,currency_type,payment_method,transfers"
FARE_PRODUCTS = ["fare_product_id,amount,currency", "P,1.00,EUR", "Q,2.00,EUR"]


def get_transfers(output):
    return output.get_values("transfers", "from_stop_id", "to_stop_id", "min_transfer_time")


def test_ids_are_prefixed_and_only_stops_are_shared(region, tmp_path):
    feed_with_block = make_feed(trips=[f"{TRIPS_HEADER},block_id", "R,WK,T,1"])
    output = region(
        feed_with_block,
        feed_with_block | {"stops.txt": "\n".join(make_stops(north_m=50))},
        shared_stops="nearby",
    )
    assert output.get_values("trips", "trip_id", "route_id", "service_id", "block_id") == [
        "a:T,a:R,a:WK,a:1",
        "b:T,b:R,b:WK,b:1",
    ]
    assert output.get_values("stops", "stop_id") == ["a:X", "a:Y", "b:X"]
    with (tmp_path / "ws" / "id_map.csv").open() as file:
        assert ["b", "v1", "", "", "stops", "Y", "a:Y"] in list(csv.reader(file))
    extended_output = region(
        feed_with_block,
        feed_with_block | {"stops.txt": "\n".join(make_stops(north_m=50))},
        make_feed(),
        shared_stops="nearby",
    )
    assert all(
        row in extended_output[table]
        for table in ("trips", "stops", "stop_times")
        for row in output[table]
    )


def test_prefix_can_be_custom_or_empty(region):
    output = region(make_feed(), make_feed(), make_feed(), prefixes={"a": "", "b": "", "c": "C-"})
    assert output.get_active_trip_ids("01-15") == ["C-T", "T", "b:T"]


def test_fares_v1_and_zones_are_scoped_to_their_source(region):
    zoned_feed = make_feed(
        stops=[f"{STOPS_HEADER},zone_id", "X,Market,52,21,1", "Y,Harbour,52.01,21,"],
        fare_attributes=[FARE_ATTRIBUTES_HEADER, "F,1.00,EUR,0,"],
        fare_rules=["fare_id,origin_id", "F,1"],
    )
    output = region(
        make_feed(fare_attributes=[FARE_ATTRIBUTES_HEADER, "F,2.00,EUR,0,"]),
        zoned_feed,
        zoned_feed,
        shared_stops="nearby",
    )
    assert output.get_values("fare_rules", "fare_id", "route_id", "origin_id") == [
        "a:F,a:R,",
        "b:F,,b:1",
        "c:F,,c:1",
    ]
    assert output.get_values("stops", "stop_id", "zone_id") == [
        "a:X,",
        "a:Y,",
        "b:X,b:1",
        "c:X,c:1",
    ]
    assert output.get_values("fare_attributes", "agency_id") == ["a:A", "b:A", "c:A"]


def test_fares_v2_wildcards_are_expanded(region):
    a = make_feed(
        routes=[f"{ROUTES_HEADER},network_id", "R,A,1,3,", "N,A,2,3,night"],
        areas=["area_id", "in"],
        stop_areas=["area_id,stop_id", "in,X"],
        fare_products=FARE_PRODUCTS,
        fare_leg_rules=[
            "leg_group_id,network_id,from_area_id,fare_product_id",
            "day,,,P",
            "night,night,in,Q",
        ],
        fare_transfer_rules=["from_leg_group_id,to_leg_group_id,fare_transfer_type", "day,,0"],
    )
    b = make_feed(
        fare_products=FARE_PRODUCTS,
        fare_leg_rules=["network_id,fare_product_id,rule_priority", ",P,1"],
    )
    output = region(a, b)
    assert output.get_values("route_networks", "route_id", "network_id") == [
        "a:N,a:night",
        "a:R,a:other routes",
        "b:R,b:other routes",
    ]
    rules = set(
        output.get_values("fare_leg_rules", "network_id", "from_area_id", "fare_product_id")
    )
    assert rules == {
        "a:night,a:in,a:Q",
        "a:other routes,a:other origins,a:P",
        "b:other routes,,b:P",
    }
    assert output.get_values("fare_transfer_rules", "to_leg_group_id", "transfer_count") == [
        "a:day,-1",
        "a:night,",
    ]


def test_translations_and_attributions_are_scoped_to_their_source(region):
    def make_source(translations):
        return make_feed(
            trips=[f"{TRIPS_HEADER},trip_headsign", "R,WK,T,Centre"],
            feed_info=[FEED_INFO_HEADER, "p,https://example.com,en,,,"],
            attributions=["organization_name,is_operator", "Operator,1"],
            translations=translations,
            **{"LICENSE.md": str(translations)},
        )

    output = region(
        make_source(
            [
                "table_name,field_name,language,translation,field_value",
                "trips,trip_headsign,de,Mitte,Centre",
            ]
        ),
        make_source(["trans_id,lang,translation", "Centre,de,Zentrum"]),
        make_source(None),
    )
    assert output.get_values("translations", "record_id", "translation", "field_value") == [
        "a:T,Mitte,",
        "b:T,Zentrum,",
    ]
    assert output.get_values("attributions", "agency_id") == ["a:A", "b:A", "c:A"]
    assert {"LICENSE.md", "b-LICENSE.md", "c-LICENSE.md"} < output.files.keys()


def test_walking_transfers_link_nearby_stops(region):
    b = make_feed(
        stops=[*make_stops(north_m=90)[:2], "Z,Zoo,53,21"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="XZ")],
    )
    output = region(make_feed(), b, walking_transfers_m=200)
    # Dropping the last digit accepts any time from 90 to 99 seconds.
    assert [transfer[:-1] for transfer in get_transfers(output)] == ["a:X,b:X,9", "b:X,a:X,9"]


def test_default_keeps_stops_separate_and_links_nearby_ones(region):
    output = region(make_feed(), make_feed_departing("09:00", stops=make_stops(north_m=50)))
    assert output.get_values("stops", "stop_id") == ["a:X", "a:Y", "b:X", "b:Y"]
    assert get_transfers(output) == ["a:Y,b:Y,60", "b:Y,a:Y,60"]


def test_shared_stops_by_id_requires_equal_id_and_proximity(region):
    other_feed = make_feed(
        stops=[
            *make_stops(north_m=50, name="Square")[:2],
            "Z,Harbour,52.01,21",
            "Y,Elsewhere,53,21",
        ],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="XZY")],
    )
    output = region(make_feed(), other_feed, shared_stops="id")
    assert output.get_values("stops", "stop_id") == ["a:X", "a:Y", "b:Y", "b:Z"]


def make_feed_with_pathways():
    """Return a feed whose pathways take 100 s from the entrance to platform X, and 200 s back."""
    return make_feed_departing(
        "09:00",
        stops=[
            f"{STOPS_HEADER},location_type,parent_station",
            *("S,Market,52,21,1,", "X,Market,52,21,0,S", "E,Door,52,21,2,S", "Y,Zoo,53,21,0,"),
        ],
        pathways=[
            "pathway_id,from_stop_id,to_stop_id,pathway_mode,is_bidirectional,traversal_time",
            *("down,E,X,2,0,100", "up,X,E,2,0,200"),
        ],
    )


def test_transfer_time_includes_pathways_and_walking_speed(region):
    settings = {"walking_transfers_m": 100, "walking_speed": 2, "min_transfer_time": 130}
    output = region(make_feed(stops=make_stops(north_m=39)), make_feed_with_pathways(), **settings)
    assert get_transfers(output) == ["a:X,b:X,130", "b:X,a:X,220"]


def test_duplicate_trips_are_counted_per_source_pair_and_can_be_dropped(region):
    january_feed = make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="20300131")])
    two_trip_feed = make_feed(
        stops=make_stops(north_m=30, name="Market Square"),
        trips=[TRIPS_HEADER, "R,WK,T", "R,WK,U"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", "08:01")],
    )
    notes = region(january_feed, two_trip_feed, january_feed).report.region.notes
    assert [(note.message.split(" has ")[0], note.warning) for note in notes] == [
        ("1 trip of b duplicated: a", True),
        ("1 trip of c duplicated: a", True),
        ("1 trip of c duplicated: b", True),
    ]
    output = region(january_feed, two_trip_feed, january_feed, duplicate_trips="drop")
    assert output.get_active_trip_ids("01-20") == ["a:T", "b:U"]
    assert output.get_active_trip_ids("02-20") == ["b:T", "b:U"]
    assert output.get_values("routes", "route_id") == ["a:R", "b:R"]


def test_trips_on_different_dates_or_stops_are_not_duplicates(region):
    january_feed = make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="20300131")])
    later_feed = make_feed(calendar=[CALENDAR_HEADER, make_daily_service(start="20300201")])
    moved_stop_feed = make_feed(stops=make_stops(north_m=80))
    assert not region(january_feed, later_feed, moved_stop_feed).report.region.notes


def make_feed_with_station(name):
    rows = (f"S,{name},52.0005,21,1,,1", "X,Platform,52.0005,21,0,S,", "Y,Zoo,53,21,0,,")
    header = f"{STOPS_HEADER},location_type,parent_station,wheelchair_boarding"
    return make_feed_departing("10:00", stops=[header, *rows])


def test_similarly_named_stops_are_grouped_unless_station_has_pathways(region):
    output = region(
        make_feed(),
        make_feed_with_pathways(),
        make_feed_with_station("MARKET Station"),
        tasks=[GroupStops(distance=99)],
    )
    assert output.get_values("stops", "stop_id", "parent_station", "wheelchair_boarding") == [
        *("a:X,station:a:X,", "a:Y,,", "b:E,b:S,", "b:S,,", "b:X,b:S,", "b:Y,station:b:Y,"),
        *("c:X,station:a:X,1", "c:Y,station:b:Y,", "station:a:X,,", "station:b:Y,,"),
    ]


def test_station_candidates_in_report_are_valid_group_stops_input(region, tmp_path, caplog):
    feeds = make_feed(), make_feed_with_pathways(), make_feed_with_station("Market")
    report = region(*feeds).report
    candidates_csv = html.unescape(
        re.search(r'<pre class="file">(.*?)</pre>', report.as_html(), re.S)[1]
    )
    (tmp_path / "stations.csv").write_text(
        candidates_csv + "station:a:X,,b:X,\nstation:a:X,,unknown,\n"
    )
    resources = {"stations": LocalResource(tmp_path / "stations.csv")}
    output = region(*feeds, tasks=[GroupStops("stations")], resources=resources)
    assert output.files == region(*feeds, tasks=[GroupStops(distance=200)]).files
    assert "b:X (it has pathways), unknown (it is not in the feed)" in caplog.text


def test_group_stops_accepts_uppercase_header(region, tmp_path):
    rows = "STATION_ID,STATION_NAME,STOP_ID\ncentral,Centre,a:X\ncentral,Centre,b:X\n"
    (tmp_path / "stations.csv").write_text(rows)
    resources = {"stations": LocalResource(tmp_path / "stations.csv")}
    output = region(make_feed(), make_feed(), tasks=[GroupStops("stations")], resources=resources)
    assert "central,Centre" in output.get_values("stops", "stop_id", "stop_name")


def test_stops_of_same_source_or_with_different_names_are_not_station_candidates(region):
    duplicate_stop_feed = make_feed(stops=[*make_stops(), "Z,Market,52.0001,21"])
    other_feed = make_feed(stops=[STOPS_HEADER, "X,Castle,52,21", "Y,Pier 1,52.01,21"])
    assert not region(duplicate_stop_feed, other_feed).report.region.station_candidates
