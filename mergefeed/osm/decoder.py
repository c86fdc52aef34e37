"""Decodes a file in a subprocess, and writes the selected elements to stdout as OPL text.

A thread is not sufficient: pyosmium holds the GIL while it decodes, so a large file would block the
event loop for seconds and could not be cancelled.
"""

import json
import mmap
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import osmium

_ENTITY_BITS = {"node": osmium.osm.NODE, "way": osmium.osm.WAY, "relation": osmium.osm.RELATION}
_FORMAT_BY_MAGIC = {b"<": "osm", b"\xef\xbb\xbf<": "osm", b"\x1f\x8b": "osm.gz", b"BZh": "osm.bz2"}
_FIRST_NEW_ID = 10**13  # far above the ids in OpenStreetMap
_BUFFER_BYTES = 1 << 18  # the writer queues 20 buffers before it blocks on the pipe


def _decode_file(path: Path, select: dict[str, Any], scratch_directory: Path) -> None:
    with path.open("rb") as file:
        header = file.read(64).lstrip()
    # A cached file is named after its resource, so its extension may not indicate the format.
    formats = (name for magic, name in _FORMAT_BY_MAGIC.items() if header.startswith(magic))
    file_format = next(formats, "pbf")
    if file_format == "osm" and _has_editor_changes(path):
        path = _apply_editor_changes(
            path, scratch_directory / "edited.osm", renumber=select["locations"]
        )
    entity_bits = osmium.osm.NOTHING
    for name in select["types"]:
        entity_bits |= _ENTITY_BITS[name]
    handlers: list[Any] = [osmium.filter.EntityFilter(entity_bits)]
    if select["locations"]:
        # Use a relative file name: a comma in the directory's path would end the name.
        os.chdir(scratch_directory)
        location_index = osmium.index.create_map("sparse_file_array,locations")
        handlers.insert(0, osmium.NodeLocationsForWays(location_index))
        handlers[0].ignore_errors()  # an extract lacks the nodes outside its boundary
        entity_bits |= osmium.osm.NODE
    if select["keys"]:
        handlers.append(osmium.filter.KeyFilter(*select["keys"]))
    if select["tags"]:
        handlers.append(osmium.filter.TagFilter(*map(tuple, select["tags"])))
    with (
        osmium.io.Reader(osmium.io.File(str(path), file_format), entity_bits) as reader,
        osmium.SimpleWriter(
            osmium.io.File("-", "opl,add_metadata=false,locations_on_ways=true"), _BUFFER_BYTES
        ) as writer,
    ):
        osmium.apply(reader, *handlers, writer)


def _has_editor_changes(path: Path) -> bool:
    """Return whether the XML file has negative ids or deleted elements, as JOSM saves them."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.search(rb"""(id=['"]-|action=['"]delete)""", content))


def _apply_editor_changes(path: Path, output_path: Path, *, renumber: bool) -> Path:
    """Copy a JOSM file to `output_path` without its deleted elements, and with nodes first.

    The location index supports only positive ids, so `renumber` maps negative ids to large ones.
    """
    tree = ElementTree.parse(path)
    root = tree.getroot()
    retained = [element for element in root if element.get("action") != "delete"]
    root[:] = sorted(retained, key=lambda element: ["node", "way", element.tag].index(element.tag))
    if renumber:
        for element in root.iter():
            for key in ("id", "ref"):
                if element.get(key, "").startswith("-"):
                    element.set(key, str(_FIRST_NEW_ID - int(element.attrib[key])))
    tree.write(output_path, "utf-8", xml_declaration=True)
    return output_path


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent kills this process
    path, select, scratch_directory = json.load(sys.stdin)
    try:
        _decode_file(Path(path), select, Path(scratch_directory))
    except (RuntimeError, ValueError, OSError, SyntaxError, osmium.InvalidLocationError) as error:
        sys.exit(str(error))
