"""Parses OPL, the line-based text format of libosmium, into elements."""

import re

import numpy as np

from .elements import Batch, FloatArray, Member, Node, Relation, Way

_ESCAPE = re.compile("%([0-9a-f]+)%")
_NODE_LIST_TO_ROWS = bytes.maketrans(b"xy,", b"  \n")


def parse_lines(lines: list[bytes]) -> Batch:
    """Parse lines such as "n7 Tref=1 x21.5 y52.1", "w8 Tk=v Nn7x21.5y52.1" and "r9 T Mw8@from"."""
    rows = [line.decode().split(" ") for line in lines]
    # Parse the nodes of all ways in one call, and give each way a slice of the result.
    node_table = _parse_node_lists([row[2][1:] for row in rows if row[0][0] == "w"])
    node_ids, points = node_table[:, 0].astype(np.int64), node_table[:, :0:-1]
    end = 0
    batch: Batch = []
    for typed_id, tag_list, *fields in rows:
        element_type, osm_id = typed_id[0], int(typed_id[1:])
        tags = dict(_parse_pairs(tag_list, "="))
        if element_type == "w":
            start, end = end, end + fields[0].count("n")
            batch.append(Way(osm_id, tags, node_ids[start:end], points[start:end]))
        elif element_type == "r":
            members = [
                Member(ref[0], int(ref[1:]), role) for ref, role in _parse_pairs(fields[0], "@")
            ]
            batch.append(Relation(osm_id, tags, members))
        elif fields[0] != "x":  # skip a node without a position
            batch.append(Node(osm_id, tags, lat=float(fields[1][1:]), lon=float(fields[0][1:])))
    return batch


def _parse_node_lists(node_lists: list[str]) -> FloatArray:
    """Return rows of id, longitude and latitude, from node lists such as n7x21.5y52.1,n8xy."""
    if not (text := ",".join(filter(None, node_lists))):
        return np.empty((0, 3))
    rows = text.encode().replace(b"xy", b"xNANyNAN").translate(_NODE_LIST_TO_ROWS, delete=b"n")
    return np.loadtxt(rows.decode().splitlines(), ndmin=2)


def _parse_pairs(field: str, separator: str) -> list[list[str]]:
    """Split a field such as Ta=b,c=d into pairs. Its first letter is the field type."""
    pairs = [pair.split(separator) for pair in field[1:].split(",")] if len(field) > 1 else []
    return [[*map(_unescape_text, pair)] for pair in pairs] if "%" in field else pairs


def _unescape_text(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
