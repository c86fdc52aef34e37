import json

import pytest
from feeds import (
    DEGREES_PER_METER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    make_feed,
    make_stop_times,
    make_stops,
)

pytestmark = pytest.mark.slow

CHILD_STOPS_HEADER = f"{STOPS_HEADER},location_type,parent_station"
STOP_TIMES_FROM_Z = [STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="ZY")]
PATHWAYS_HEADER = "pathway_id,from_stop_id,to_stop_id,pathway_mode,is_bidirectional"


def make_station_feed(*extra_stops, north_m=0, pathways=("w,E,X,1,1",), **overrides):
    """Return a feed in which station S has platform X and entrance E."""
    lat = 52 + north_m * DEGREES_PER_METER
    rows = [
        "X,Market,52,21,0,S",
        f"S,Market,{lat:.10g},21,1,",
        "E,Gate,52,21.001,2,S",
        "Y,Harbour,52.01,21,0,",
    ]
    return make_feed(
        stops=[CHILD_STOPS_HEADER, *rows, *extra_stops],
        pathways=[PATHWAYS_HEADER, *pathways] if pathways else None,
        **overrides,
    )


@pytest.mark.parametrize(
    ("version_b", "expected_stop_ids"),
    [
        (make_feed(stops=make_stops(north_m=8)), ["X", "Y"]),
        (make_feed(stops=make_stops(north_m=9.99)), ["X", "Y"]),
        (make_feed(stops=make_stops(north_m=10.01)), ["B:X", "X", "Y"]),
        (make_feed(stops=make_stops(north_m=30)), ["B:X", "X", "Y"]),
        (make_feed(stops=make_stops(name="Square")), ["X", "Y"]),
        (
            make_feed(stops=make_stops(stop_id="Z", name="MÄR-KET "), stop_times=STOP_TIMES_FROM_Z),
            ["X", "Y"],
        ),
        (
            make_feed(stops=make_stops(stop_id="Z", name="Square"), stop_times=STOP_TIMES_FROM_Z),
            ["X", "Y", "Z"],
        ),
        (
            make_feed(stops=make_stops(stop_id="Z", north_m=3), stop_times=STOP_TIMES_FROM_Z),
            ["X", "Y"],
        ),
    ],
    ids=[
        "moved_8m",
        "just_within_threshold",
        "just_beyond_threshold",
        "moved_30m",
        "new_name",
        "new_id_with_equivalent_name",
        "new_id_and_name",
        "new_id_and_moved_3m",
    ],
)
def test_stops_match_by_distance_and_id_or_name(merge, version_b, expected_stop_ids):
    output = merge(make_feed(), version_b)
    assert output.get_values("stops", "stop_id") == expected_stop_ids
    assert len(output["trips"]) == len(expected_stop_ids) - 1
    assert "X,52.00000000" in output.get_values("stops", "stop_id", "stop_lat")


@pytest.mark.parametrize(
    ("column", "value_a", "value_b", "is_merged"),
    [
        ("stop_code", "1", "2", False),
        ("stop_code", "", "2", True),
        ("platform_code", "1", "2", False),
        ("platform_code", "1", "", True),
        ("wheelchair_boarding", "", "1", False),
        ("wheelchair_boarding", "", "0", True),
        ("stop_timezone", "", "Europe/Vilnius", False),
        ("stop_timezone", "", "Europe/Berlin", True),
        ("zone_id", "1", "2", True),  # no fare uses it
        ("stop_desc", "by the well", "by the church", True),
    ],
)
def test_differing_attributes_split_stops_but_labels_do_not(
    merge, column, value_a, value_b, is_merged
):
    def make_version(value):
        return make_feed(
            stops=[f"{STOPS_HEADER},{column}", f"X,Market,52,21,{value}", "Y,Harbour,52.01,21,"]
        )

    output = merge(make_version(value_a), make_version(value_b))
    assert len(output["stops"]) == (2 if is_merged else 3)
    expected_causes = [] if is_merged else [f"another {column}"]
    assert [split_stop.cause for split_stop in output.source.feed.twins] == expected_causes


def test_report_lists_replaced_label(merge):
    output = merge(
        make_feed(),
        make_feed(stops=make_stops(name="Square")),
        make_feed(stops=make_stops(name="Square")),
    )
    assert [vars(label) for label in output.source.feed.labels] == [
        {
            "table": "stops",
            "id": "X",
            "column": "stop_name",
            "version": "B",
            "was": "Square",
            "now": "Market",
        }
    ]


def test_name_match_takes_precedence_over_id_match(merge):
    def make_version(x_name, y_name):
        return make_feed(stops=[STOPS_HEADER, f"X,{x_name},52,21", f"Y,{y_name},52,21"])

    output = merge(make_version("East", "West"), make_version("West", "East"))
    assert output.get_values("stop_times", "trip_id", "stop_sequence", "stop_id")[:2] == [
        "B:T,1,Y",
        "B:T,2,X",
    ]


def test_renumbered_stop_skips_nearer_stop_with_different_code(merge):
    def make_version(*stops, stop_ids):
        rows = [
            f"{stop_id},Market,{52 + north_m * DEGREES_PER_METER},21,{code}"
            for stop_id, north_m, code in stops
        ]
        return make_feed(
            stops=[f"{STOPS_HEADER},stop_code", *rows],
            stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=stop_ids)],
        )

    version_a = make_version(("X", 0, "1"), ("Y", 6, ""), stop_ids="XY")
    output = merge(version_a, make_version(("P", 5, "1"), ("Q", 1, "2"), stop_ids="PQ"))
    assert (output.get_values("stops", "stop_id"), len(output["trips"])) == (["X", "Y"], 1)


@pytest.mark.parametrize("today", ["01-15", "02-15", "04-15"])
def test_small_moves_do_not_accumulate_across_versions(merge, today):
    offsets_m = [0, 8, 16, 24]
    versions = [make_feed(stops=make_stops(north_m=offset_m)) for offset_m in offsets_m]
    output = merge(*versions, today=today)
    output_offsets_m = {
        row["stop_id"]: (float(row["stop_lat"]) - 52) / DEGREES_PER_METER for row in output["stops"]
    }
    first_stop_ids = {row["trip_id"]: row["stop_id"] for row in reversed(output["stop_times"])}
    for month, offset_m in enumerate(offsets_m, start=1):
        (trip_id,) = output.get_active_trip_ids(f"{month:02}-15")
        assert abs(output_offsets_m[first_stop_ids[trip_id]] - offset_m) <= 10


def test_stops_match_one_to_one_with_equal_ids_first(merge):
    def make_version(*offsets_m, stop_ids="XZ"):
        rows = [
            f"{stop_id},Market,{52 + north_m * DEGREES_PER_METER},21"
            for stop_id, north_m in zip(stop_ids, offsets_m, strict=True)
        ]
        return make_feed(
            stops=[STOPS_HEADER, *rows, "Y,Harbour,52.01,21"],
            stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=stop_ids)],
        )

    for version_b in (make_version(0, 8), make_version(7, 1), make_version(1, 7, stop_ids="QP")):
        output = merge(make_version(0, 8), version_b)
        assert (output.get_values("stops", "stop_id"), len(output["trips"])) == (["X", "Y", "Z"], 1)


def test_platform_does_not_match_station(merge):
    version_b = make_feed(
        stops=[
            CHILD_STOPS_HEADER,
            "X,Market,52,21,1,",
            "P,Market,52,21,0,X",
            "Y,Harbour,52.01,21,,",
        ],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids="PY")],
    )
    assert merge(make_feed(), version_b).get_values("stops", "stop_id", "parent_station") == [
        "B:X,",
        "P,B:X",
        "X,",
        "Y,",
    ]


def test_moved_station_has_separate_children_and_pathways(merge):
    output = merge(make_station_feed(), make_station_feed(north_m=100))
    assert output.get_values("stops", "stop_id", "parent_station") == [
        "B:E,B:S",
        "B:S,",
        "B:X,B:S",
        "E,S",
        "S,",
        "X,S",
        "Y,",
    ]
    assert output.get_values("pathways", "pathway_id", "from_stop_id", "to_stop_id") == [
        "B:w,B:E,B:X",
        "w,E,X",
    ]
    assert not output.get_validator_errors()


@pytest.mark.parametrize(
    ("version_b", "expected_station_count"),
    [
        (make_station_feed(pathways=["renamed,X,E,1,1"]), 1),
        (make_station_feed(pathways=None), 1),  # it inherits the leading version's pathways
        (make_station_feed(pathways=["w,E,X,5,1"]), 2),
        (make_station_feed("L,Lift,52,21.002,2,S"), 2),
        (make_station_feed("P,Market 2,52,21,0,S", pathways=["w,E,P,1,1", "v,E,X,1,1"]), 2),
    ],
    ids=[
        "reversed_pathway",
        "no_pathways",
        "changed_pathway_mode",
        "extra_entrance",
        "extra_platform",
    ],
)
def test_stations_match_only_with_equivalent_layout(merge, version_b, expected_station_count):
    output = merge(make_station_feed(), version_b)
    assert output.get_values("stops", "location_type").count("1") == expected_station_count
    added_pathways = output.inputs[1]["pathways"] if expected_station_count == 2 else []
    assert len(output["pathways"]) == 1 + len(added_pathways)


def test_station_without_pathways_accepts_new_platform(merge):
    output = merge(
        make_station_feed(pathways=None), make_station_feed("P,Market 2,52,21,0,S", pathways=None)
    )
    assert output.get_values("stops", "stop_id") == ["E", "P", "S", "X", "Y"]


@pytest.mark.parametrize("today", ["01-15", "02-15"])
def test_station_is_split_if_merging_makes_platform_unreachable(merge, today):
    version_a = make_station_feed("N,,,,3,S", pathways=["w,E,N,1,1", "v,N,X,1,1"])
    output = merge(version_a, make_station_feed("P,Market 2,52,21,0,S", pathways=None), today=today)
    assert output.get_values("stops", "location_type").count("1") == 2
    assert not output.get_validator_errors()


def test_unusual_valid_rows_are_unchanged(merge):
    files = make_station_feed(
        "N,,,,3,S",
        "Z,,,,4,X",
        pathways=None,
        routes=["route_id,agency_id,route_short_name,route_type", "R,A,1,700"],
        stop_times=[
            STOP_TIMES_HEADER,
            "T,08:00:00,08:00:00,X,1",
            "T,,,Y,2",
            "T,25:10:00,25:10:00,X,5",
        ],
    )
    expected = {name: sorted(text.splitlines()) for name, text in files.items()}
    for output in (merge(files), merge(files, files)):
        actual = {name: sorted(data.decode().splitlines()) for name, data in output.files.items()}
        assert actual == expected


def test_differing_level_splits_level_and_stop(merge):
    def make_version(level_index, stop_name):
        return make_feed(
            stops=[f"{STOPS_HEADER},level_id", f"X,{stop_name},52,21,L", "Y,Harbour,52.01,21,"],
            levels=["level_id,level_index", f"L,{level_index}"],
        )

    output = merge(make_version(0, "a"), make_version(0, "b"))
    assert output.get_values("levels", "level_id") == ["L"]
    output = merge(make_version(0, "a"), make_version(-1, "b"))
    assert output.get_values("levels", "level_id", "level_index") == ["B:L,-1", "L,0"]
    assert "B:X,B:L" in output.get_values("stops", "stop_id", "level_id")


def make_flex_feed(corner_lon, member_ids, notice_minutes):
    """Return a feed whose trip uses a GeoJSON location, a location group and a booking rule."""
    ring = [[21, 52], [corner_lon, 52], [21, 53], [21, 52]]
    feature = {
        "type": "Feature",
        "id": "Z",
        "properties": {},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    return make_feed(
        stop_times=[
            "trip_id,stop_id,location_id,location_group_id,stop_sequence,pickup_booking_rule_id",
            "T,,Z,,1,call",
            "T,,,G,2,",
        ],
        location_groups=["location_group_id", "G"],
        location_group_stops=[
            "location_group_id,stop_id",
            *(f"G,{stop_id}" for stop_id in member_ids),
        ],
        booking_rules=[
            "booking_rule_id,booking_type,prior_notice_duration_min",
            f"call,1,{notice_minutes}",
        ],
        **{
            "locations.geojson": json.dumps(
                {"type": "FeatureCollection", "name": "zones", "features": [feature]}
            )
        },
    )


def test_flex_entities_match_only_if_equal(merge):
    columns = "trip_id", "stop_id", "location_id", "location_group_id", "pickup_booking_rule_id"
    output = merge(make_flex_feed(22, "XY", 30), make_flex_feed(22, "YX", 30))
    assert output.get_values("stop_times", *columns) == ["T,,,G,", "T,,Z,,call"]
    output = merge(make_flex_feed(22, "XY", 30), make_flex_feed(23, "X", 60))
    assert output.get_values("stop_times", *columns) == [
        "B:T,,,B:G,",
        "B:T,,B:Z,,B:call",
        "T,,,G,",
        "T,,Z,,call",
    ]
    assert output.get_values("location_group_stops", "location_group_id", "stop_id") == [
        "B:G,X",
        "G,X",
        "G,Y",
    ]
    locations = json.loads(output.files["locations.geojson"])
    assert locations["name"] == "zones"
    corner_lons = {
        feature["id"]: feature["geometry"]["coordinates"][0][1][0]
        for feature in locations["features"]
    }
    assert corner_lons == {"Z": 22, "B:Z": 23}
