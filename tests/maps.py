"""Writes small OpenStreetMap files from ASCII drawings, in which each letter is a node."""

import osmium
from osmium.osm import mutable

DEGREES_PER_CHARACTER = 0.001  # about 110 m


def parse_positions(drawing):
    """Return the latitude and longitude of each letter in `drawing`."""
    rows = drawing.strip("\n").splitlines()
    return {
        letter: (round(2 - y * DEGREES_PER_CHARACTER, 6), round(1 + x * DEGREES_PER_CHARACTER, 6))
        for y, row in enumerate(rows)
        for x, letter in enumerate(row)
        if letter.isalpha()
    }


def write_map(path, drawing, ways, restrictions=(), tags=None):
    """Write a map to `path`, and return `path`.

    `ways` maps a string of node letters to the way's tags, and `tags` maps a letter to the node's.
    Each of `restrictions` is (from way, via node or way, to way, tags).
    """
    way_ids = {way: way_id for way_id, way in enumerate(ways, 1)}
    path.unlink(missing_ok=True)
    with osmium.SimpleWriter(path) as writer:
        for letter, (lat, lon) in sorted(parse_positions(drawing).items()):
            node_tags = (tags or {}).get(letter, {})
            writer.add_node(mutable.Node(id=ord(letter), location=(lon, lat), tags=node_tags))
        for way, way_tags in ways.items():
            writer.add_way(mutable.Way(id=way_ids[way], nodes=[*map(ord, way)], tags=way_tags))
        for relation_id, (from_way, via, to_way, restriction_tags) in enumerate(restrictions, 1):
            via_member = ("w", way_ids[via], "via") if via in way_ids else ("n", ord(via), "via")
            members = [("w", way_ids[from_way], "from"), via_member, ("w", way_ids[to_way], "to")]
            all_tags = {"type": "restriction"} | restriction_tags
            writer.add_relation(mutable.Relation(id=relation_id, members=members, tags=all_tags))
    return path


def write_nodes(path, node_count):
    """Write `node_count` tagged nodes to `path`, and return `path`."""
    with osmium.SimpleWriter(path) as writer:
        for node_id in range(1, node_count + 1):
            location = node_id % 997 / 1000, node_id % 991 / 1000
            writer.add_node(mutable.Node(id=node_id, location=location, tags={"ref": str(node_id)}))
    return path
