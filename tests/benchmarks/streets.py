"""Generates a synthetic street network from a seed, and a feed without shapes that runs on it."""

import random
import zipfile

import osmium
from generate import DEGREES_PER_METER, FIRST_START_DATE, FeedGenerator, Workload

# Adjacent stops are three blocks apart.
_BLOCK_LAT_DEGREES = 350 / 3 * DEGREES_PER_METER
_BLOCK_LON_DEGREES = 560 / 3 * DEGREES_PER_METER
# The three layers of nodes: the intersections, and the bends north and east of each.
_LAYER_COUNT = 3
_NORTH_BEND_LAYER = 1
_EAST_BEND_LAYER = 2


def write_streets(path, grid_size=250, seed=1):
    """Write a grid with a bend in each block. Some streets are one-way, and some are footways."""
    rng = random.Random(seed)
    path.unlink(missing_ok=True)
    with osmium.SimpleWriter(path) as writer:
        _write_nodes(writer, grid_size, rng)
        _write_ways(writer, grid_size, rng)
    return path


def _write_nodes(writer, grid_size, rng):
    layer_size = grid_size * grid_size
    for index in range(_LAYER_COUNT * layer_size):
        layer, intersection = divmod(index, layer_size)
        row, column = divmod(intersection, grid_size)
        row += 0.5 if layer == _NORTH_BEND_LAYER else 0
        column += 0.5 if layer == _EAST_BEND_LAYER else 0
        lat = 52 + (row - 2) * _BLOCK_LAT_DEGREES + rng.uniform(-8, 8) * DEGREES_PER_METER
        lon = 21 + (column - 2) * _BLOCK_LON_DEGREES + rng.uniform(-8, 8) * DEGREES_PER_METER
        writer.add_node(osmium.osm.mutable.Node(id=index + 1, location=(lon, lat)))


def _write_ways(writer, grid_size, rng):
    """Write each street as ways of five blocks."""
    way_id = 0
    for layer, node_stride, street_stride in (
        (_NORTH_BEND_LAYER, grid_size, 1),
        (_EAST_BEND_LAYER, 1, grid_size),
    ):
        bend_offset = layer * grid_size * grid_size
        for street in range(grid_size):
            street_tags = {"highway": "secondary" if street % 3 == 2 else "residential"}
            if street % 6 in (0, 3):
                street_tags["oneway"] = "yes" if street % 6 else "-1"
            for first_block in range(0, grid_size - 5, 5):
                nodes = []
                for block in range(first_block, first_block + 6):
                    intersection = street * street_stride + block * node_stride + 1
                    nodes += [intersection, intersection + bend_offset]
                is_footway = street % 3 == 1 and rng.random() < 0.1
                tags = {"highway": "footway"} if is_footway else street_tags
                way_id += 1
                writer.add_way(osmium.osm.mutable.Way(id=way_id, nodes=nodes[:-1], tags=tags))


def write_feed_without_shapes(path, stop_time_count=200_000):
    """Write the default workload's 300 routes in both directions, which gives 600 patterns."""
    generator = FeedGenerator(Workload(stop_time_count=stop_time_count))
    files = generator.generate_files(0, FIRST_START_DATE)
    del files["shapes.txt"]
    # shape_id is the last column.
    files["trips.txt"] = [line.rpartition(",")[0] + "\n" for line in files["trips.txt"]]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in files.items():
            archive.writestr(name, "".join(lines))
    return path
