"""Matches the zones that fares use by their stops, regardless of their ids.

A stop has one zone in the output, so a version can share a stop only if its fares remain correct
with that zone.
"""

from collections import Counter, defaultdict

from ..inputs import Inputs, Relation
from ..plan import MATCH_COLUMNS, SourceId
from .stop_groups import MatchedFeed


class ZoneConstraint:
    """A `StopConstraint` that matches zones, and tracks the output zone of each stop group."""

    cause = "another fare zone"

    def __init__(self, inputs: Inputs, unchanged_stops: Relation, *, is_enforced: bool) -> None:
        """Read which zones the fare rules refer to.

        `unchanged_stops` are equal in every version, so their zones match by id. If `is_enforced`
        is false, zones are still matched, but there are no conflicts.
        """
        self._inputs = inputs
        self._is_enforced = is_enforced
        zone_ids = inputs.store.fetch_column(f"SELECT DISTINCT zone_id FROM {unchanged_stops}")
        self._unchanged_zones = {zone_id: SourceId(0, zone_id) for zone_id in zone_ids if zone_id}
        self._zones_by_stop_group: dict[SourceId, SourceId] = {}
        self._zones_by_id: dict[str, list[SourceId]] = defaultdict(list)
        self._matches: list[tuple[int, str, SourceId]] = []

        rules = inputs.get_staged_relation("fare_rules")
        self._referenced_ids_by_rank: dict[int, set[str]] = defaultdict(set)
        for rank, zone_id in inputs.store.execute(f"""
            SELECT DISTINCT rank, zone_id
            FROM {rules} UNPIVOT (zone_id FOR role IN (origin_id, destination_id, contains_id))"""):
            self._referenced_ids_by_rank[rank].add(zone_id)
        # contains_id rules list all zones of a journey, so they also depend on the omitted zones.
        ranks_sql = f"SELECT DISTINCT rank FROM {rules} WHERE contains_id IS NOT NULL"
        self._ranks_using_all_zones = set(inputs.store.fetch_column(ranks_sql))

    def find_conflicts(self, feed: MatchedFeed) -> list[str]:
        """Return the ids of the shared stops whose output zone would change the feed's fares."""
        if not self._is_enforced or feed.rank not in self._referenced_ids_by_rank:
            return []
        zones = self._match_zones(feed)
        used_zones = {zone for zone_id, zone in zones.items() if self._is_used(feed.rank, zone_id)}
        uses_all_zones = feed.rank in self._ranks_using_all_zones
        conflicts = []
        for stop, group in feed.iter_shared_stops():
            feed_zone = zones.get(stop.zone_id or "")
            output_zone = self._zones_by_stop_group.get(group)
            affects_fares = uses_all_zones or feed_zone in used_zones or output_zone in used_zones
            if feed_zone != output_zone and affects_fares:
                conflicts.append(stop.stop_id)
        return conflicts

    def add_feed(self, feed: MatchedFeed) -> None:
        """Record the zone matches of `feed`, and the zone of each stop group that it creates."""
        zones = self._match_zones(feed)
        for zone_id, zone in zones.items():
            self._matches.append((feed.rank, zone_id, zone))
            if zone not in self._zones_by_id[zone_id]:
                self._zones_by_id[zone_id].append(zone)
        for stop_id, group in feed.groups.items():
            stop = feed.stops[stop_id]
            if stop.zone_id and group.rank == feed.rank:
                self._zones_by_stop_group[group] = zones[stop.zone_id]

    def create_matches(self) -> Relation:
        """Create the table of matches for the zones that contain an output stop."""
        output_zones = {*self._zones_by_stop_group.values(), *self._unchanged_zones.values()}
        rows = [
            (rank, zone_id, *zone) for rank, zone_id, zone in self._matches if zone in output_zones
        ]
        return self._inputs.create_table_from_rows("steps.zone_matches", MATCH_COLUMNS, rows)

    def _is_used(self, rank: int, zone_id: str) -> bool:
        """Return whether the fares of the feed `rank` depend on its zone `zone_id`."""
        if rank in self._ranks_using_all_zones:
            return True
        return zone_id in self._referenced_ids_by_rank.get(rank, ())

    def _match_zones(self, feed: MatchedFeed) -> dict[str, SourceId]:
        """Return the match group of each zone_id of `feed`.

        Zones match one to one: first those that share the most stops, then those with equal ids.
        """
        shared_stop_counts = Counter(
            (stop.zone_id, self._zones_by_stop_group[group])
            for stop, group in feed.iter_shared_stops()
            if stop.zone_id and group in self._zones_by_stop_group
            if self._is_used(feed.rank, stop.zone_id)
        )

        def get_sort_key(pair: tuple[str, SourceId]) -> tuple[int, bool, tuple[str, SourceId]]:
            zone_id, zone = pair
            return -shared_stop_counts[pair], zone_id != zone.id, pair

        zone_ids = sorted({stop.zone_id for stop in feed.stops.values() if stop.zone_id})
        candidates = [
            *sorted(shared_stop_counts, key=get_sort_key),
            *((zone_id, zone) for zone_id in zone_ids for zone in self._zones_by_id[zone_id]),
            *((zone_id, SourceId(feed.rank, zone_id)) for zone_id in zone_ids),
        ]
        zones = dict(self._unchanged_zones)
        matched_zones = set(zones.values())
        for zone_id, zone in candidates:
            if zone_id not in zones and zone not in matched_zones:
                zones[zone_id] = zone
                matched_zones.add(zone)
        return zones
