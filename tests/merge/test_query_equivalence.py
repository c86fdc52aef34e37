"""On each date, the output has the fares, transfers and pathways of that date's version."""

import pytest
from feeds import (
    CALENDAR_HEADER,
    DEGREES_PER_METER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
)
from hypothesis import given, strategies as st
from oracle import FeedOracle

pytestmark = pytest.mark.slow

# Route R runs past midnight and Q starts just after midnight, so their service days overlap and no
# single switch time separates the versions for both.
TRIPS_BY_ROUTE = {
    "R": {
        "day": {"X": "08:00", "Y": "08:10", "Z": "08:20"},
        "night": {"Z": "23:50", "Y": "24:30", "X": "24:40"},
    },
    "Q": {"early": {"Y": "00:05", "Z": "00:15"}},
    "N": {"new": {"X": "17:00", "Z": "17:10"}},
}
LEG_RULES_HEADER = (
    "leg_group_id,network_id,from_area_id,to_area_id,"
    "from_timeframe_group_id,to_timeframe_group_id,fare_product_id"
)


def make_subset_strategy(*rows):
    """Return a strategy for up to four distinct items of `rows`."""
    return st.lists(st.sampled_from(rows), unique=True, max_size=4)


def make_mapping_strategy(keys, *choices):
    """Return a strategy for a dict that maps each of `keys` to one of `choices`."""
    return st.fixed_dictionaries({key: st.sampled_from(choices) for key in keys})


TRANSFERS = st.dictionaries(
    st.sampled_from(["X,X,,", "Y,Y,,", "S,S,,", "X,Y,,", "Y,Z,,", "Y,Y,R,Q", "Z,Z,R,"]),
    st.sampled_from(["0,", "1,", "2,60", "2,600", "3,"]),
    max_size=3,
)
V1_RULES = make_subset_strategy("R,,,", "Q,,,", "N,,,", ",1,2,", ",2,1,", ",1,,", "R,1,2,", ",,,")
V2_RULES = make_subset_strategy(
    *(",,,,", "n,,,,", "m,,,,", ",a,,,", ",a,b,,", ",,b,,", "n,b,,,", ",,,peak,", "n,,,,peak")
)
FEATURES = {
    "routes": st.sampled_from(["RQ", "RQN"]),
    "north_m": make_mapping_strategy("XYZ", 0, 0, 0, 40),
    "station": st.sampled_from([None, "bare", "stairs", "lift"]),
    "transfers": TRANSFERS,
    "zones": make_mapping_strategy("XYZ", "1", "2", "2", ""),
    "v1": st.dictionaries(
        st.sampled_from("fg"), st.tuples(st.sampled_from(["2,0", "3,0", "2,"]), V1_RULES)
    ),
    "contains": st.sampled_from(["", "", "1", "12"]),
    "networks": make_mapping_strategy("RQN", "n", "m", ""),
    "areas": make_mapping_strategy("XYZS", "a", "b", "ab", ""),
    "v2": st.dictionaries(st.sampled_from("pq"), st.tuples(st.sampled_from("23"), V2_RULES)),
    "peak": st.sampled_from(["00:00:00,09:00:00", "08:05:00,24:00:00"]),
    "priority": st.booleans(),
    "network_files": st.booleans(),
}


@st.composite
def draw_series(draw):
    """Draw two or three versions. Each changes few features, so that most entities match."""
    features = draw(st.fixed_dictionaries(FEATURES))
    versions = [make_version(features)]
    for _ in range(draw(st.integers(1, 2))):
        changed = draw(st.lists(st.sampled_from(list(FEATURES)), max_size=3))
        features = features | {name: draw(FEATURES[name]) for name in changed}
        versions.append(make_version(features))
    return versions


def make_version(features):
    trips = {
        (route, trip_id): stop_times
        for route in features["routes"]
        for trip_id, stop_times in TRIPS_BY_ROUTE[route].items()
    }
    return make_feed(
        calendar=[CALENDAR_HEADER, make_daily_service()],
        trips=[
            f"{TRIPS_HEADER},trip_headsign",
            *(f"{route},WK,{trip_id},{trip_id}" for route, trip_id in trips),
        ],
        stop_times=[
            STOP_TIMES_HEADER,
            *(
                f"{trip_id},{time}:00,{time}:00,{stop},{index}"
                for (_, trip_id), stop_times in trips.items()
                for index, (stop, time) in enumerate(stop_times.items())
            ),
        ],
        **make_stop_tables(features),
        **make_fares_v1_tables(features),
        **make_fares_v2_tables(features),
    )


def make_table(header, rows):
    """Return the table's lines, or None to omit the file if `rows` is empty."""
    rows = list(rows)
    return [header, *rows] if rows else None


def make_stop_tables(features):
    station = features["station"]
    stops = []
    for index, stop_id in enumerate("XYZ"):
        latitude = 52 + index / 100 + features["north_m"][stop_id] * DEGREES_PER_METER
        zone_id = features["zones"][stop_id]
        parent_id = "S" if station and stop_id == "Y" else ""
        stops.append(f"{stop_id},{stop_id},{latitude},21,{zone_id},0,{parent_id}")
    pathways = []
    if station:
        stops += ["S,S,52.01,21,,1,", "E,E,52.01,21.001,,2,S"]
    if station in ("stairs", "lift"):
        pathways.append("stairs,E,Y,2,1")
    if station == "lift":
        stops.append("L,L,52.01,21.002,,2,S")
        pathways.append("lift,L,Y,1,1")
    return {
        "stops": [f"{STOPS_HEADER},zone_id,location_type,parent_station", *stops],
        "pathways": make_table(
            "pathway_id,from_stop_id,to_stop_id,pathway_mode,is_bidirectional", pathways
        ),
        "transfers": make_table(
            "from_stop_id,to_stop_id,from_route_id,to_route_id,transfer_type,min_transfer_time",
            (
                f"{key},{rule}"
                for key, rule in features["transfers"].items()
                if station or "S" not in key
            ),
        ),
    }


def make_fares_v1_tables(features):
    known_ids = {"", *features["routes"], *features["zones"].values()}
    fares = [
        f"{fare_id},{price_and_transfers},EUR,0"
        for fare_id, (price_and_transfers, _) in features["v1"].items()
    ]
    rules = [
        f"{fare_id},{rule}"
        for fare_id, (_, fare_rules) in features["v1"].items()
        for rule in fare_rules
        if set(rule.split(",")) <= known_ids
    ]
    if features["contains"] and set(features["contains"]) <= known_ids:
        fares.append("c,7,0,EUR,0")
        rules += [f"c,,,,{zone}" for zone in features["contains"]]
    return {
        "fare_attributes": make_table(
            "fare_id,price,transfers,currency_type,payment_method", fares
        ),
        "fare_rules": make_table("fare_id,route_id,origin_id,destination_id,contains_id", rules),
    }


def make_fares_v2_tables(features):
    networks = {route: features["networks"][route] for route in features["routes"]}
    rules = [
        f"{product_id},{rule},{product_id}" + (f",{index % 2}" if features["priority"] else "")
        for product_id, (_, product_rules) in features["v2"].items()
        for index, rule in enumerate(product_rules)
        if rule.split(",")[0] in {"", *networks.values()}
    ]
    tables = {
        "routes": [
            f"{ROUTES_HEADER},network_id",
            *(f"{route},A,{route},3,{network}" for route, network in networks.items()),
        ]
    }
    if features["network_files"]:
        tables = {
            "routes": [ROUTES_HEADER, *(f"{route},A,{route},3" for route in networks)],
            "networks": make_table("network_id", sorted(set(networks.values()) - {""})),
            "route_networks": make_table(
                "route_id,network_id",
                (f"{route},{network}" for route, network in networks.items() if network),
            ),
        }
    if not rules:
        return tables
    priority_column = ",rule_priority" if features["priority"] else ""
    stop_areas = (
        f"{area},{stop}"
        for stop, areas in features["areas"].items()
        for area in areas
        if features["station"] or stop != "S"
    )
    return tables | {
        "fare_leg_rules": [LEG_RULES_HEADER + priority_column, *rules],
        "fare_products": make_table(
            "fare_product_id,amount,currency",
            (f"{product_id},{amount}.00,EUR" for product_id, (amount, _) in features["v2"].items()),
        ),
        "areas": ["area_id", "a", "b"],
        "stop_areas": make_table("area_id,stop_id", stop_areas),
        "timeframes": [
            "timeframe_group_id,start_time,end_time,service_id",
            f"peak,{features['peak']},WK",
        ],
    }


def assert_same_results(source, merged, service_date, *, is_leading=True):
    """Assert that the oracle `merged` gives the results of the oracle `source` on `service_date`.

    A non-leading version inherits the leading version's rules for a table that it lacks, so the
    queries on such a table are skipped.
    """
    results = merged.evaluate_queries(service_date)
    for query, expected in source.evaluate_queries(service_date).items():
        if is_leading or source.get_rows(query[0]):
            assert results[query] == expected, (service_date, query)


@pytest.mark.parametrize("leading_index", [0, 1])
@given(draw_series())
def test_each_date_has_query_results_of_its_version(merge, leading_index, versions):
    output = merge(*versions, today=f"0{leading_index + 1}-15")
    window_bounds = [("01-01", "01-31"), ("02-01", "02-28"), ("03-01", "03-31")]
    for index, source in enumerate(output.inputs):
        for service_date in map(make_date, window_bounds[index]):
            assert_same_results(
                FeedOracle(source),
                FeedOracle(output),
                service_date,
                is_leading=index == leading_index,
            )
    input_errors = {code for feed in output.inputs for code in feed.get_validator_errors()}
    assert output.get_validator_errors() <= input_errors


@given(draw_series())
def test_region_preserves_query_results_of_each_source(region, sources):
    def add_headsign_suffix(files, suffix):
        header, *rows = files["trips.txt"].splitlines()
        return files | {"trips.txt": "\n".join([header, *(row + suffix for row in rows)])}

    output = region(*map(add_headsign_suffix, sources, "abc"))
    for source in output.inputs:
        assert_same_results(FeedOracle(source), FeedOracle(output), make_date("01-15"))
