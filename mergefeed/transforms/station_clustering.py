"""Clusters nearby, similarly named stops of different sources into station candidates."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from ..db import id_map, integrity
from ..db.store import Store
from ..geo.distance import Point
from ..geo.spatial_index import GridIndex, filter_near_other_sources
from ..merge.findings import StationCandidate

DEFAULT_MAX_DISTANCE_M = 200
_MIN_NAME_SIMILARITY = 0.85


class RootStop(NamedTuple):
    """A station, or a stop without a parent station."""

    stop_id: str
    name: str
    position: Point
    is_station: bool
    timezone: str | None
    source: str | None
    exclusion_reason: str | None  # why it cannot be assigned to another station


def read_root_stops(store: Store) -> dict[str, RootStop]:
    """Return the root stops, keyed by their own stop_id and by that of each of their children."""
    layout = store.read_layout()
    stops, pathways, transfers, stop_areas = (
        integrity.build_standard_table_sql(layout, table)
        for table in ("stops", "pathways", "transfers", "stop_areas")
    )
    sources = "SELECT '' AS stop_id, '' AS source WHERE false"
    if id_map.has_id_map(store):
        sources = """
            SELECT output_id AS stop_id, min(source) AS source FROM meta.id_map
            WHERE id_kind = 'stop'
            GROUP BY output_id"""
    # A station's transfers and areas apply to all of its stops, so added stops would inherit them.
    rows = store.execute(f"""
        WITH stops AS (FROM {stops}),
        pathway_stops AS (SELECT unnest([from_stop_id, to_stop_id]) AS stop_id FROM {pathways}),
        with_pathways AS (
            SELECT coalesce(parent.parent_station, stops.parent_station, stops.stop_id)
            FROM stops
            SEMI JOIN pathway_stops USING (stop_id)
            LEFT JOIN stops AS parent ON parent.stop_id = stops.parent_station),
        with_rules AS (
            SELECT unnest([from_stop_id, to_stop_id]) FROM {transfers}
            UNION
            SELECT stop_id FROM {stop_areas})
        SELECT stop_id, coalesce(stop_name, ''), (stop_lat, stop_lon),
               coalesce(location_type::VARCHAR = '1', false) AS is_station, stop_timezone, source,
               CASE WHEN stop_id IN (FROM with_pathways) THEN 'it has pathways'
                    WHEN is_station AND stop_id IN (FROM with_rules)
                        THEN 'transfers or fare areas reference its station' END
        FROM stops
        LEFT JOIN ({sources}) USING (stop_id)
        WHERE parent_station IS NULL AND stop_lat + stop_lon IS NOT NULL
          AND coalesce(location_type::VARCHAR, '0') IN ('0', '1')
        ORDER BY stop_id""")
    root_stops = {row[0]: RootStop(*row) for row in rows}
    children = store.execute(
        f"SELECT stop_id, parent_station FROM {stops} WHERE parent_station NOT NULL"
    )
    return root_stops | {
        child_id: root_stops[parent_id]
        for child_id, parent_id in children
        if parent_id in root_stops
    }


def find_candidates(
    store: Store, root_stops: dict[str, RootStop], max_distance_m: float
) -> Iterator[StationCandidate]:
    """Yield the members of each cluster of nearby stops with similar names and several sources.

    Every member is within `max_distance_m` of the cluster's first stop, its seed. That prevents
    a cluster from chaining along a street.
    """
    seed_index: GridIndex[int] = GridIndex(max_distance_m)
    clusters: list[list[RootStop]] = []
    seed_names: list[list[str]] = []
    eligible = [stop for stop in dict.fromkeys(root_stops.values()) if not stop.exclusion_reason]
    points = [(stop, stop.source or stop.stop_id, stop.position) for stop in eligible]
    for stop in filter_near_other_sources(store, points, 2 * max_distance_m):
        words = _tokenize_name(stop.name)
        for _, index in sorted(seed_index.find_nearby(stop.position)):
            has_same_timezone = clusters[index][0].timezone == stop.timezone
            if has_same_timezone and _are_names_similar(words, seed_names[index]):
                clusters[index].append(stop)
                break
        else:
            seed_index.add(stop.position, len(clusters))
            clusters.append([stop])
            seed_names.append(words)
    for cluster in clusters:
        seed = cluster[0]
        sources = {stop.source for stop in cluster}
        if len(cluster) > 1 and (len(sources) > 1 or not seed.source):
            station_id = f"station:{seed.stop_id}"
            for stop in cluster:
                yield StationCandidate(station_id, seed.name, stop.stop_id, stop.name)


def _tokenize_name(name: str) -> list[str]:
    """Return the words of `name`, case-folded and without diacritics."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.findall(r"\w+", "".join(letters).casefold())


def _are_names_similar(words: list[str], other_words: list[str]) -> bool:
    """Return whether one name contains all words of the other, or both are nearly identical.

    Nearly identical names must also contain the same numbers.
    """
    if not words or not other_words:
        return False
    if set(words) <= set(other_words) or set(other_words) <= set(words):
        return True
    text, other_text = " ".join(words), " ".join(other_words)
    if re.findall(r"\d+", text) != re.findall(r"\d+", other_text):
        return False
    return SequenceMatcher(None, text, other_text).ratio() >= _MIN_NAME_SIMILARITY
