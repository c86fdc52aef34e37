"""Tasks that derive shapes and stop positions from OpenStreetMap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._support.formatting import format_count
from ..geo.distance import compute_distance_m
from ..tasks.base import BuiltInTask, TaskRuntime
from ..tasks.filters import build_id_or_name_condition
from ..workspace.libraries import get_library_fingerprint
from .elements import Batch, Node, Select
from .reader import read_osm_sync

_STATION_TAGS = [
    ("public_transport", "station"),
    ("amenity", "bus_station"),
    ("railway", "station"),
    ("railway", "halt"),
]
_PLATFORM_TAGS = [
    ("public_transport", "platform"),
    ("highway", "bus_stop"),
    ("highway", "platform"),
    ("railway", "platform"),
]
_STOP_POSITION_TAGS = [
    ("public_transport", "stop_position"),
    ("railway", "tram_stop"),
    ("railway", "stop"),
    ("amenity", "ferry_terminal"),
]
_ENTRANCE_TAGS = [("railway", "subway_entrance"), ("railway", "train_station_entrance")]
# A stop is often mapped as several nodes with the same ref, so the groups are in priority order.
_TAG_GROUPS_BY_LOCATION_TYPE = {"1": [_STATION_TAGS], "2": [_ENTRANCE_TAGS]}
_DEFAULT_TAG_GROUPS = [_PLATFORM_TAGS, _STOP_POSITION_TAGS, _STATION_TAGS]


@dataclass
class GenerateShapes(BuiltInTask):
    """Generates a shape along the streets or tracks for each trip that has none."""

    resource: str
    max_snap_m: float = 100  # a stop with no usable way within this distance gets straight lines
    tolerance_m: float = 1  # the maximum deviation of a simplified shape
    routes: Sequence[str] = ()  # by id or short name; by default, all
    overwrite: bool = False  # whether to replace existing shapes

    def execute(self, r: TaskRuntime) -> None:
        from . import graph, shapes

        path = r.resources[self.resource].source
        cache_directory = r.context.options.workspace_directory / "osm_graphs"
        load_graph = partial(
            graph.load_graph,
            path,
            cache_directory=cache_directory,
            code_hash=str(get_library_fingerprint(__name__)),
        )
        self._select_trips(r)
        shapes.generate_shapes(
            r.db, r.context.store, load_graph, self.max_snap_m, self.tolerance_m, r.logger
        )

    def _select_trips(self, r: TaskRuntime) -> None:
        """Create the temporary table `selected_trips`, of the trips to generate a shape for."""
        conditions = {
            name: build_id_or_name_condition(r, "route", name, "route_short_name")
            for name in self.routes
        }
        for name, condition in conditions.items():
            if not r.db.execute(f"SELECT 1 FROM routes WHERE {condition}"):
                r.logger.warning("routes: %s matches no route", name)
        r.db.execute(f"""
            CREATE OR REPLACE TEMP TABLE selected_trips AS
            SELECT trips.trip_id, trips.shape_id,
                   try_cast(route.route_type AS INTEGER) AS route_type
            FROM trips
            JOIN (SELECT route_id, route_type FROM routes
                  WHERE {" OR ".join(conditions.values()) or "true"}) AS route USING (route_id)
            WHERE {self.overwrite} OR coalesce(trips.shape_id, '') = ''""")


@dataclass
class ModifyStopsFromOSM(BuiltInTask):
    """Moves each stop to the node whose `tag` equals the stop's `column`."""

    resource: str
    tag: str = "ref"
    column: str = "stop_id"
    names: bool = False
    max_jump_m: float = 500

    def execute(self, r: TaskRuntime) -> None:
        from ..db.sql import quote_name

        nodes_by_tag_value = self._read_stop_nodes(r.resources[self.resource].source)
        stop_ids_by_problem = defaultdict(list)
        updates = []
        for stop_id, tag_value, location_type, stop_name, lat, lon in r.db.execute(f"""
            SELECT stop_id, {quote_name(self.column)}::VARCHAR, location_type::VARCHAR, stop_name,
                   stop_lat, stop_lon
            FROM stops WHERE coalesce(location_type::VARCHAR, '0') NOT IN ('3', '4')
            ORDER BY stop_id"""):
            nodes = nodes_by_tag_value.get(tag_value, ())
            groups = [
                [node for node in nodes if node.tags.items() & set(tags)]
                for tags in _TAG_GROUPS_BY_LOCATION_TYPE.get(location_type, _DEFAULT_TAG_GROUPS)
            ]
            nearby_groups = (
                [node for node in group if self._is_within_max_jump(node, lat, lon)]
                for group in groups
            )
            match next(filter(None, nearby_groups), []):
                case [node]:
                    new_name = node.tags.get("name", stop_name) if self.names else stop_name
                    updates.append((node.lat, node.lon, new_name, stop_id))
                    continue
                case [] if any(groups):
                    problem = f"no matching node within max_jump_m={self.max_jump_m:g}"
                case []:
                    problem = f"no node with a matching {self.tag} tag"
                case _:
                    problem = "several matching nodes"
            stop_ids_by_problem[problem].append(stop_id)
        r.db.execute_many(
            "UPDATE stops SET stop_lat = ?, stop_lon = ?, stop_name = ? WHERE stop_id = ?", updates
        )
        for problem, stop_ids in stop_ids_by_problem.items():
            stop_count = format_count(len(stop_ids), "stop")
            examples = ", ".join(stop_ids[:10])
            r.logger.warning("%s left unchanged (%s): %s", stop_count, problem, examples)

    def _read_stop_nodes(self, path: Path) -> dict[str, list[Node]]:
        """Return the nodes tagged as stops, keyed by each semicolon-separated value of `tag`."""
        nodes = defaultdict(list)

        def index_nodes(batch: Batch) -> None:
            for node in batch:
                assert isinstance(node, Node)
                for value in {value.strip() for value in node.tags[self.tag].split(";")}:
                    nodes[value].append(node)

        stop_tags = [*_STATION_TAGS, *_PLATFORM_TAGS, *_STOP_POSITION_TAGS, *_ENTRANCE_TAGS]
        read_osm_sync(path, Select(["node"], [self.tag], stop_tags), index_nodes)
        return nodes

    def _is_within_max_jump(self, node: Node, lat: float | None, lon: float | None) -> bool:
        """Return whether `node` is within `max_jump_m` of a stop, or the stop has no position."""
        if lat is None or lon is None or (lat, lon) == (0, 0):
            return True
        return compute_distance_m((lat, lon), (node.lat, node.lon)) <= self.max_jump_m
