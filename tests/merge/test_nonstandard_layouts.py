"""Draft layouts of Flex and Fares v2, partial files, and columns that collide with SQL aliases."""

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
    make_feed_departing,
    make_stop_times,
    make_stops,
)

pytestmark = pytest.mark.slow

STOP_TIMES_AT_GROUP = ["trip_id,stop_id,stop_sequence", "T,G,1", "T,G,2"]
FARE_PRODUCTS_HEADER = "fare_product_id,amount,currency"


def test_location_group_with_inline_members_is_merged(merge):
    def make_version(north_m):
        members = ["location_group_id,location_id", "G,X", "G,Y"]
        return make_feed(
            stops=make_stops(north_m), stop_times=STOP_TIMES_AT_GROUP, location_groups=members
        )

    assert len(merge(make_version(0), make_version(5))["trips"]) == 1
    output = merge(make_version(0), make_version(500))
    assert output.get_values("location_groups", "location_group_id", "location_id") == [
        "B:G,B:X",
        "B:G,Y",
        "G,X",
        "G,Y",
    ]


def test_area_referenced_by_stop_times_is_merged(merge):
    def make_version(*members):
        return make_feed(
            stop_times=STOP_TIMES_AT_GROUP,
            areas=["area_id", "G"],
            stop_areas=["area_id,stop_id", *(f"G,{stop_id}" for stop_id in members)],
        )

    assert len(merge(make_version("X"), make_version("X"))["trips"]) == 1
    output = merge(make_version("X", "Y"), make_version("X"))
    assert output.get_values("stop_areas", "area_id", "stop_id") == ["B:G,X", "G,X", "G,Y"]
    assert set(output.get_values("stop_times", "trip_id", "stop_id")) == {"B:T,B:G", "T,G"}


def test_service_of_fare_leg_rule_extends_beyond_leading_window(merge):
    fares = {
        "fare_products": [FARE_PRODUCTS_HEADER, "P,1.00,EUR"],
        "fare_leg_rules": ["fare_product_id,service_id", "P,WK"],
    }
    output = merge(make_feed_departing("08:00", **fares), make_feed_departing("09:00", **fares))
    (service_id,) = output.get_values("fare_leg_rules", "service_id")
    assert service_id in output.get_active_service_ids(
        make_date("01-31")
    ) & output.get_active_service_ids(make_date("02-01"))


def test_overlapping_timeframes_keep_distinct_services(merge):
    timeframes = [
        "timeframe_group_id,start_time,end_time,service_id",
        "G,06:00:00,09:00:00,WK",
        "G,08:00:00,10:00:00,SA",
    ]
    b = make_feed(
        calendar=[CALENDAR_HEADER, make_daily_service(), make_daily_service(service="SA")],
        timeframes=timeframes,
    )
    assert not merge(make_feed(), b).get_validator_errors()


@pytest.mark.parametrize(
    ("table", "lines"),
    [
        ("timeframes", ["start_time,timeframe_id", "06:00:00,peak"]),
        ("fare_products", ["amount", "1.00"]),
        ("route_networks", ["network_id", "N"]),
        ("location_group_stops", ["stop_id", "X"]),
        ("levels", ["level_name", "a"]),
        ("booking_rules", ["message", "a"]),
        ("location_groups", ["location_group_name", "a"]),
        ("readme", ["Licence, terms", "", "Free to use, with credit"]),
    ],
)
def test_file_without_id_column_is_preserved(merge, table, lines):
    files = make_feed(**{table: lines})
    for output in (merge(files), merge(files, files)):
        assert output.files[f"{table}.txt"] == files[f"{table}.txt"].encode()


def test_non_numeric_value_in_one_version_preserves_number_text_in_others(merge):
    def make_version(amount, distance):
        stop_times = [
            f"{STOP_TIMES_HEADER},shape_dist_traveled",
            *(f"{line},{distance}" for line in make_stop_times("T")),
        ]
        return make_feed(
            fare_products=[FARE_PRODUCTS_HEADER, f"P,{amount},USD"], stop_times=stop_times
        )

    output = merge(make_version("2.50", "1"), make_version("$2.50", "NULL"))
    assert output.get_values("fare_products", "amount") == ["2.50"]
    assert set(output.get_values("stop_times", "shape_dist_traveled")) == {"1", "NULL"}


def test_unknown_columns_may_collide_with_internal_names(merge):
    column_names = (
        "pattern id space live owner departure out place key content name first member own".split()
    )

    def make_version(time):
        files = make_feed_departing(
            time,
            trips=[TRIPS_HEADER, "R,WK,T"],
            feed_info=[FEED_INFO_HEADER, "p,u,en,,,1"],
            location_groups=["location_group_id", "G"],
            location_group_stops=["location_group_id,stop_id", "G,X"],
            areas=["area_id", "Z"],
        )
        extra_header = "," + ",".join(column_names)
        extra_values = ",x" * len(column_names)
        return {
            name: text.replace("\n", f"{extra_values}\n").replace(extra_values, extra_header, 1)
            for name, text in files.items()
        }

    output = merge(make_version("08:00"), make_version("09:00"))
    assert output.get_values("trips", "trip_id", "owner") == ["B:T,x", "T,x"]
