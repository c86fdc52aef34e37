"""Matches stops that are within the distance threshold and have equal attributes.

Feeds are matched in order of rank. `stop_groups` compares the values in a stop's own row. The other
requirements involve other tables and other stops' match groups, so each `StopConstraint` checks
them afterwards. If a stop violates one, its group is rejected for it and the feed is matched again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from ...db.hashes import hash_values_sql
from ...db.unused import find_unused_stops
from ...gtfs.timezones import have_same_utc_offsets
from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, DroppedRows, SourceId
from ..settings import MergeSettings
from .stations import StationConstraint
from .stop_groups import MatchedFeed, Stop, StopGroups
from .transfers import TransferConstraint, build_transfer_stops_sql
from .zones import ZoneConstraint

# Agencies that share a stop registry give one stop different coordinates. Beyond this distance,
# equal ids are a coincidence.
_MAX_SHARED_ID_DISTANCE_M = 500
_NORMALIZED_NAME_SQL = r"""
    regexp_replace(
        replace(translate(lower(strip_accents(t.stop_name)), 'łøđħı', 'lodhi'),
                'ß', 'ss'),
        '[^\pL\pN]', '', 'g')"""


class StopConstraint(Protocol):
    """Requires some data outside a stop's row to be equal in all feeds that share the stop."""

    cause: str  # the report's text for a stop that this constraint splits

    def find_conflicts(self, feed: MatchedFeed) -> Collection[str]:
        """Return the ids of the stops of `feed` that must leave their match groups."""

    def add_feed(self, feed: MatchedFeed) -> None:
        """Record the data of `feed`, which has no remaining conflicts."""


class StopMatches(NamedTuple):
    """The matches of stops and of fare zones."""

    stops: Relation
    zones: Relation
    rejections: Relation  # (rank, source_id, cause) of the stops that violated a `StopConstraint`


def match_version_stops(
    inputs: Inputs,
    dropped: DroppedRows,
    max_distance_m: float,
    route_matches: Relation,
    *,
    preserve_zones: bool,
) -> StopMatches:
    """Match the stops and fare zones of a source's versions.

    If `preserve_zones` is true, a stop matches only if that leaves its fare zone unchanged.
    """
    stops = _summarize_stops(inputs, dropped, is_exclusive_sql="false")
    zones = ZoneConstraint(inputs, f"(FROM {stops} WHERE is_unchanged)", is_enforced=preserve_zones)
    constraints: list[StopConstraint] = [
        zones,
        StationConstraint(inputs),
        TransferConstraint(inputs, route_matches),
    ]
    matches, rejections = _match_stops(inputs, stops, StopGroups(max_distance_m), constraints)
    return StopMatches(matches, zones.create_matches(), rejections)


def match_source_stops(inputs: Inputs, dropped: DroppedRows, settings: MergeSettings) -> Relation:
    """Match the stops of a region's sources, as `settings.shared_stops` selects.

    A stop is never shared if its source attaches fares, transfers or pathways to it.
    """
    if settings.shared_stops == "none":
        return NO_MATCHES
    max_distance_m = settings.distance_between_similar_stops_m
    needs_equal_ids = settings.shared_stops == "id"
    if needs_equal_ids:
        max_distance_m = max(_MAX_SHARED_ID_DISTANCE_M, max_distance_m)
    exclusive_queries = [build_transfer_stops_sql(inputs)]
    if inputs.has_table("stop_areas", "stop_id"):
        exclusive_queries.append("SELECT rank, stop_id FROM staged.stop_areas")
    if inputs.has_table("pathways"):
        exclusive_queries.append(f"""
            SELECT rank, coalesce(parent_station, stop_id) FROM staged.stops
            SEMI JOIN {_build_pathway_stops_sql(inputs)} USING (rank, stop_id)""")
    is_exclusive_sql = f"t.zone_id IS NOT NULL OR {_build_membership_sql(exclusive_queries)}"
    stops = _summarize_stops(inputs, dropped, is_exclusive_sql)
    groups = StopGroups(max_distance_m, needs_equal_ids=needs_equal_ids)
    matches, _ = _match_stops(inputs, stops, groups, [StationConstraint(inputs)])
    return matches


def _match_stops(
    inputs: Inputs, stops: Relation, groups: StopGroups, constraints: Sequence[StopConstraint]
) -> tuple[Relation, Relation]:
    """Match `stops`, a result of `_summarize_stops`, and return the matches and the rejections."""
    matches = inputs.create_table(
        "steps.stop_matches",
        f"""SELECT rank, stop_id AS source_id, 0 AS canonical_rank, stop_id AS canonical_id
            FROM {stops} WHERE is_unchanged""",
    )
    causes: dict[SourceId, str] = {}
    for rank, feed_stops, unused_stop_ids in _read_stops_to_match(inputs, stops):
        rejected: dict[str, set[SourceId]] = defaultdict(set)
        feed = groups.match_feed(rank, feed_stops, unused_stop_ids, rejected)
        while conflicts := _find_first_conflicts(constraints, feed):
            for stop_id, cause in conflicts.items():
                rejected[stop_id].add(feed.groups[stop_id])
                causes.setdefault(SourceId(rank, stop_id), cause)
            feed = groups.match_feed(rank, feed_stops, unused_stop_ids, rejected)
        groups.add_feed(feed)
        for constraint in constraints:
            constraint.add_feed(feed)
        rows = ((rank, stop_id, *group) for stop_id, group in feed.groups.items())
        inputs.store.insert_rows(matches, rows)
    rejections = inputs.create_table_from_rows(
        "plan.stop_rejections",
        "rank INTEGER, source_id VARCHAR, cause VARCHAR",
        ((*source, cause) for source, cause in causes.items()),
    )
    return matches, rejections


def _find_first_conflicts(
    constraints: Sequence[StopConstraint], feed: MatchedFeed
) -> dict[str, str]:
    """Return the cause by stop_id for the first of `constraints` that `feed` violates.

    The later constraints are skipped, because resolving these conflicts may resolve theirs.
    """
    for constraint in constraints:
        if conflicts := constraint.find_conflicts(feed):
            return dict.fromkeys(conflicts, constraint.cause)
    return {}


def _read_stops_to_match(
    inputs: Inputs, stops: Relation
) -> Iterator[tuple[int, dict[str, Stop], set[str]]]:
    """Yield each feed's rank, its stops that need matching, and the ids of the unused ones."""
    stops_by_rank: list[dict[str, Stop]] = [{} for _ in inputs.feeds]
    for rank, *values in inputs.store.execute(f"""
        WITH unmatched AS (FROM {stops} WHERE NOT is_unchanged),
        names AS (
            SELECT stop_name, {_NORMALIZED_NAME_SQL} AS name
            FROM (SELECT DISTINCT stop_name FROM unmatched) AS t)
        SELECT rank, stop_id, parent_station, location_type, coalesce(name, ''), attributes_hash,
               codes, position, zone_id, is_unserved
        FROM unmatched
        LEFT JOIN names USING (stop_name)
        ORDER BY rank, stop_id"""):
        stop = Stop._make(values)
        stops_by_rank[rank][stop.stop_id] = stop
    pathway_stop_ids = defaultdict(set)
    for rank, stop_id in inputs.store.execute(f"FROM {_build_pathway_stops_sql(inputs)}"):
        pathway_stop_ids[rank].add(stop_id)
    for rank, feed_stops in enumerate(stops_by_rank):
        unserved_ids = {stop.stop_id for stop in feed_stops.values() if stop.is_unserved}
        unused_ids: set[str] = set()
        if unserved_ids:
            unused_ids = find_unused_stops(feed_stops, unserved_ids, pathway_stop_ids[rank])
        yield rank, feed_stops, unused_ids


def _summarize_stops(inputs: Inputs, dropped: DroppedRows, is_exclusive_sql: str) -> Relation:
    """Create a table with the attributes of each stop that matching needs.

    `is_exclusive_sql` is a condition on the stop `t` that prevents it from matching any other.
    `is_unchanged` marks a stop that is equal in every feed and independent of other stops' groups.
    """
    # After a rename, a stop could not be distinguished from a Flex location with the same id.
    flex_id_queries = [
        f"SELECT rank, {column} FROM staged.{table}"
        for table, column in (("locations", "id"), ("location_groups", "location_group_id"))
        if inputs.has_table(table)
    ]
    attributes_hash = hash_values_sql(
        "nullif(t.location_type, '0')",
        "coalesce(nullif(t.wheelchair_boarding, '0'), nullif(parent.wheelchair_boarding, '0'))",
        "t.stop_access",
        "CASE WHEN parent.stop_id IS NULL THEN timezones.timezone END",
        "level.normalized_value",
        f"CASE WHEN {is_exclusive_sql} OR {_build_membership_sql(flex_id_queries)} THEN t.rank END",
    )
    is_referenced = _build_membership_sql(
        [
            "SELECT rank, parent_station FROM staged.stops",
            f"FROM {_build_pathway_stops_sql(inputs)}",
            build_transfer_stops_sql(inputs),
        ]
    )
    return inputs.create_table(
        "steps.stops",
        f"""
        WITH stops AS (
            SELECT t.rank, t.stop_id, t.parent_station, t.stop_name, t.zone_id,
                   {attributes_hash} AS attributes_hash,
                   coalesce(try_cast(t.location_type AS INTEGER), 0) AS location_type,
                   (t.stop_code, t.platform_code) AS codes,
                   (coalesce(t.stop_lat, 0), coalesce(t.stop_lon, 0)) AS position,
                   unserved.source_id IS NOT NULL AS is_unserved,
                   t.parent_station IS NULL AND NOT {is_referenced} AS is_independent
            FROM staged.stops AS t
            LEFT JOIN staged.stops AS parent
                ON parent.rank = t.rank AND parent.stop_id = t.parent_station
            LEFT JOIN {_create_canonical_timezones(inputs)} AS timezones
                ON timezones.stop_timezone = t.stop_timezone
            LEFT JOIN {_build_levels_sql(inputs)} AS level
                ON level.rank = t.rank AND level.level_id = t.level_id
            LEFT JOIN {dropped.build_unused_ids_sql("stop")} AS unserved
                ON unserved.rank = t.rank AND unserved.source_id = t.stop_id),
        unchanged AS (
            SELECT stop_id FROM stops
            WHERE is_independent
            GROUP BY stop_id, stop_name, zone_id, attributes_hash, codes, position
            HAVING count(*) = {len(inputs.feeds)})
        SELECT *, stop_id IN (FROM unchanged) AS is_unchanged FROM stops""",
    )


def _build_membership_sql(queries: list[str]) -> str:
    """Return a condition that one of `queries`, which select (rank, stop_id), has the stop `t`."""
    if not queries:
        return "false"
    return f"""EXISTS (
        FROM ({" UNION ALL ".join(queries)}) AS members(rank, stop_id)
        WHERE members.rank = t.rank AND members.stop_id = t.stop_id)"""


def _build_pathway_stops_sql(inputs: Inputs) -> Relation:
    """Return a query for (rank, stop_id) of the endpoints of pathways."""
    return f"""(
        SELECT DISTINCT rank, unnest([from_stop_id, to_stop_id]) AS stop_id
        FROM {inputs.get_staged_relation("pathways")})"""


def _build_levels_sql(inputs: Inputs) -> Relation:
    """Return a query for (rank, level_id, normalized_value), the level's index and name."""
    return f"""(
        SELECT rank, level_id, min((level_index, level_name)) AS normalized_value
        FROM {inputs.get_staged_relation("levels")}
        GROUP BY rank, level_id)"""


def _create_canonical_timezones(inputs: Inputs) -> Relation:
    """Map each `stop_timezone` to one `timezone` for all names with the same UTC offsets.

    A name that is equivalent to the agency's time zone has no row.
    """
    store = inputs.store
    agency_timezone = store.fetch_value("SELECT min(agency_timezone) FROM staged.agency") or ""
    timezones = store.fetch_column("SELECT DISTINCT stop_timezone FROM staged.stops ORDER BY 1")
    canonical_timezones = [agency_timezone]
    rows = []
    for timezone in filter(None, timezones):
        first_year = inputs.compute_first_year()
        equivalents = (
            candidate
            for candidate in canonical_timezones
            if have_same_utc_offsets(candidate, timezone, first_year)
        )
        canonical = next(equivalents, None)
        if canonical is None:
            canonical_timezones.append(timezone)
        if canonical != agency_timezone:
            rows.append((timezone, canonical or timezone))
    columns = "stop_timezone VARCHAR, timezone VARCHAR"
    return inputs.create_table_from_rows("steps.canonical_timezones", columns, rows)
