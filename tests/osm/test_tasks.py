import math
import re
from dataclasses import replace

import maps
import networkx as nx
import numpy as np
import pytest
from feeds import ROUTES_HEADER, STOP_TIMES_HEADER, STOPS_HEADER, make_feed, make_stop_times
from hypothesis import given, strategies as st
from maps import parse_positions, write_map

from mergefeed.osm import GenerateShapes, ModifyStopsFromOSM, Way, graph
from mergefeed.osm.arrays import compute_distances_m
from mergefeed.osm.profiles import PROFILES
from mergefeed.osm.routing import route_legs

pytestmark = pytest.mark.slow

ROAD = {"highway": "primary"}
# The stops are X and Y. The short path is via B and C, and the long path via E and F.
DEFAULT_DRAWING = """
AXB C
    Y
E   F
"""
WAYS = {"AB": ROAD, "BC": ROAD, "CF": ROAD, "AEF": ROAD}


@pytest.fixture
def trace_shape(run, tmp_path, monkeypatch):
    """A function that generates a shape, and returns the map letters of its points.

    A point that is no letter's position is "?". The output feed is stored in its `output`.
    """
    monkeypatch.chdir(tmp_path)

    def trace_shape(ways, restrictions=(), *, drawing=DEFAULT_DRAWING, route_type=3, stops="XY"):
        positions = parse_positions(drawing)
        stop_rows = [
            f"{stop},{stop},{positions[stop][0]},{positions[stop][1]}"
            for stop in dict.fromkeys(stops)
        ]
        files = make_feed(
            routes=[ROUTES_HEADER, f"R,A,1,{route_type}"],
            stops=[STOPS_HEADER, *stop_rows],
            stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=stops)],
        )
        tagged_ways = {way: tags for way, tags in ways.items() if tags}
        path = write_map(tmp_path / "m.osm.pbf", drawing, tagged_ways, restrictions)
        trace_shape.output = output = run(files, GenerateShapes("map"), map=path.read_bytes())
        assert not output.get_validator_errors()
        letters = {position: letter for letter, position in positions.items()}
        return "".join(
            letters.get((float(point["shape_pt_lat"]), float(point["shape_pt_lon"])), "?")
            for point in output["shapes"]
        )

    return trace_shape


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (ROAD, "XCY"),
        (ROAD | {"oneway": "yes"}, "XCY"),
        (ROAD | {"oneway": "-1"}, "XAEFY"),
        (ROAD | {"oneway": "-1", "oneway:bus": "no"}, "XCY"),
        (ROAD | {"access": "private"}, "XAEFY"),
        (ROAD | {"access": "no", "psv": "yes"}, "XCY"),
        ({"highway": "footway"}, "XAEFY"),
        ({"highway": "pedestrian", "bus": "yes"}, "XCY"),
        ({"railway": "tram"}, "XAEFY"),
    ],
)
def test_bus_shape_respects_access_and_oneway_tags(trace_shape, tags, expected):
    assert trace_shape(WAYS | {"BC": tags}) == expected


@pytest.mark.parametrize(
    ("restriction", "expected"),
    [
        (("BC", "C", "CF", {"restriction": "no_right_turn"}), "XAEFY"),
        (("BC", "C", "CF", {"restriction": "no_right_turn", "except": "bicycle;psv"}), "XCY"),
        (("BC", "C", "CF", {"restriction:hgv": "no_right_turn"}), "XCY"),
        (("BC", "C", "BC", {"restriction": "only_u_turn"}), "XAEFY"),
        (("AB", "BC", "CF", {"restriction": "no_u_turn"}), "XAEFY"),
        (("CF", "BC", "AB", {"restriction": "no_u_turn"}), "XCY"),
    ],
)
def test_shape_respects_turn_restrictions(trace_shape, restriction, expected):
    assert trace_shape(WAYS, [restriction]) == expected


def test_shape_loops_to_upstream_stop_on_one_way_street(trace_shape):
    assert trace_shape({"ABCDA": ROAD | {"oneway": "yes"}}, drawing="AYXB\nD  C") == "XBCDAY"


@pytest.mark.parametrize(
    ("route_type", "railway"), [(0, "tram"), (900, "tram"), (1, "subway"), (2, "rail")]
)
def test_route_type_selects_profile(trace_shape, route_type, railway):
    assert trace_shape(WAYS | {"BAEFC": {"railway": railway}}, route_type=route_type) == "XAEFY"


def test_gap_or_excessive_detour_falls_back_to_straight_line(trace_shape, caplog):
    assert trace_shape({"AB": ROAD, "CF": ROAD}) == "XY"
    assert trace_shape({"XABY": ROAD}, drawing="X" + " " * 20 + "A\nY" + " " * 20 + "B") == "XY"
    assert trace_shape({}) == "XY"
    assert caplog.text.count("1 of 1 bus legs are straight lines") == 3


def test_stop_time_distances_match_shape_distances(trace_shape):
    assert trace_shape(WAYS, stops="XYYA") == "XCYCA"
    distances = [row["shape_dist_traveled"] for row in trace_shape.output["shapes"]]
    assert [row["shape_dist_traveled"] for row in trace_shape.output["stop_times"]] == [
        distances[0],
        distances[2],
        "",
        distances[4],
    ]
    assert float(distances[2]) == pytest.approx(445, abs=1)


def test_graph_is_loaded_from_cache(trace_shape, monkeypatch):
    trace_shape(WAYS)
    monkeypatch.setattr(graph, "read_osm_sync", None)
    assert trace_shape(WAYS, stops="YX") == "YCX"


def test_modify_stops_moves_only_unambiguous_nearby_matches(run, tmp_path, caplog):
    stop = {"highway": "bus_stop"}
    tags = {
        "A": stop | {"ref": "X;other", "name": "New name"},
        "B": {"public_transport": "stop_position", "ref": "X"},
        "C": stop | {"ref": "twice"},
        "D": stop | {"ref": "twice"},
        "E": stop | {"ref": "far;unplaced"},
        "F": {"amenity": "post_box", "ref": "Y"},
    }
    path = write_map(tmp_path / "m.osm.pbf", " ABCDEF", {}, tags=tags)
    files = make_feed(
        stops=[
            STOPS_HEADER,
            "X,x,2,1",
            "Y,y,2,1.005",
            "twice,t,2,1.002",
            "far,f,2,2",
            "unplaced,u,,",
        ]
    )
    output = run(files, ModifyStopsFromOSM("map", names=True), map=path.read_bytes())
    assert output.get_values("stops", "stop_name", "stop_lon") == [
        "New name,1.001",
        "f,2",
        "t,1.002",
        "u,1.005",
        "y,1.005",
    ]
    assert sorted(caplog.messages) == [
        "1 stop left unchanged (no matching node within max_jump_m=500): far",
        "1 stop left unchanged (no node with a matching ref tag): Y",
        "1 stop left unchanged (several matching nodes): twice",
        "stops.txt: 1 stop with no position (unplaced)",
    ]


def test_stop_nearest_to_opposite_track_uses_alternative_snap_point(trace_shape, monkeypatch):
    monkeypatch.setattr(maps, "DEGREES_PER_CHARACTER", 0.0001)
    one_way = {"railway": "tram", "oneway": "yes"}
    assert trace_shape({"AB": one_way, "DC": one_way}, drawing="AX  B\nC  YD", route_type=0) == "X?"


@given(st.randoms(use_true_random=True))
def test_batched_routing_finds_shortest_paths(rng):
    """Compare with networkx on a 9 by 9 street grid with random gaps and one-way streets."""
    positions = {
        node: (2 + node // 9 / 999, 1 + node % 9 / 999 + rng.uniform(0, 3e-4)) for node in range(81)
    }
    builder = graph._GraphBuilder(replace(PROFILES["bus"], sharp_turn_penalty_m=0))
    reference_graph = nx.DiGraph()
    midpoints = {}
    neighbors = ((node, node + step) for node in positions for step in (1, 9))
    for way_id, (start, end) in enumerate(neighbors):
        is_in_grid = end in positions and (end % 9 or end - start == 9)
        if is_in_grid and rng.random() < 0.8:
            tags = ROAD | {"oneway": rng.choice(["no", "no", "yes"])}
            middle = 100 + way_id
            midpoints[middle] = np.add(positions[start], positions[end]) / 2
            points = np.array([positions[start], midpoints[middle], positions[end]])
            builder.add_batch([Way(way_id, tags, np.array([start, middle, end]), points)])
            half_length_m = compute_distances_m(points[:1], points[1:2])[0]
            nx.add_path(reference_graph, [start, middle, end], weight=half_length_m)
            if tags["oneway"] == "no":
                nx.add_path(reference_graph, [end, middle, start], weight=half_length_m)
    stops = rng.sample(sorted(midpoints), 30)
    legs = np.array([*{tuple(rng.sample(range(30), 2)) for _ in range(60)}])
    stop_positions = np.array([midpoints[stop] for stop in stops])
    lines = route_legs(builder.build_graph(), stop_positions, legs, max_snap_m=1)
    for leg_index, (start, end) in enumerate(legs):
        line = lines.points[lines.point_leg == leg_index]
        lengths_m = nx.single_source_dijkstra_path_length(reference_graph, stops[start])
        expected_m = lengths_m.get(stops[end], math.inf)
        if lines.is_routed[leg_index]:
            actual_m = compute_distances_m(line[:-1], line[1:]).sum()
            assert actual_m == pytest.approx(expected_m, abs=0.1)
        else:
            assert expected_m > 1500


@pytest.mark.parametrize("side_street", ["XE", "EX"])
def test_stop_on_junction_can_use_every_adjacent_street(trace_shape, side_street):
    ways = {side_street: ROAD | {"oneway": "yes"}, "AXBC": ROAD, "CF": ROAD}
    assert (trace_shape(ways), trace_shape(ways, stops="YX")) == ("XCY", "YCX")


def test_temp_directory_path_may_contain_comma(trace_shape, tmp_path, monkeypatch):
    (tmp_path / "a, b").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "a, b"))
    monkeypatch.setattr("tempfile.tempdir", None)
    assert trace_shape(WAYS) == "XCY"


JOSM_XML = """<?xml version='1.0' encoding='UTF-8'?>
<osm version='0.6' generator='JOSM'>
  <node id='-3' action='modify' lat='52.0' lon='21.0' />
  <node id='-2' action='modify' lat='52.005' lon='21.002' />
  <way id='-7' action='modify'><nd ref='-3' /><nd ref='-2' /><nd ref='5' />
    <tag k='highway' v='primary' /></way>
  <node id='5' lat='52.01' lon='21.0' />
  <way id='8' action='delete'><nd ref='-3' /><nd ref='5' /><tag k='highway' v='primary' /></way>
</osm>"""


@pytest.mark.parametrize(
    ("task", "expected_shape_ids"),
    [
        (GenerateShapes("map"), ["old", "new"]),
        (GenerateShapes("map", overwrite=True), ["new", "new"]),
        (GenerateShapes("map", routes=["1"], overwrite=True), ["new", ""]),
    ],
)
def test_generate_shapes_from_josm_file_for_selected_trips(
    run, tmp_path, monkeypatch, task, expected_shape_ids
):
    monkeypatch.chdir(tmp_path)
    files = make_feed(
        routes=[ROUTES_HEADER, "R,A,1,3", "Q,A,2,3"],
        trips=["route_id,service_id,trip_id,shape_id", "R,WK,T,old", "Q,WK,U,"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U")],
        shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", "old,52,21,1"],
    )
    output = run(files, task, map=JOSM_XML)
    shape_ids = [re.sub("bus_.*", "new", trip["shape_id"]) for trip in output["trips"]]
    assert shape_ids == expected_shape_ids
    assert ("old" in output.get_values("shapes", "shape_id")) == ("old" in expected_shape_ids)
    assert "52.005,21.002" in output.get_values("shapes", "shape_pt_lat", "shape_pt_lon")
