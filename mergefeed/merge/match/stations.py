"""Merges a station only as a whole, so that no date gets another version's elevator or entrance."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...db.unused import find_station_id
from ...gtfs.schema import PLATFORM
from ..inputs import Inputs
from ..plan import SourceId
from .stop_groups import MatchedFeed

# Ids and labels, which are not part of a pathway's content hash.
_IGNORED_PATHWAY_COLUMNS = (
    "pathway_id",
    "from_stop_id",
    "to_stop_id",
    "signposted_as",
    "reversed_signposted_as",
)


@dataclass
class _StationLayout:
    """A station's children and pathways, with each stop identified by its match group."""

    platforms: set[SourceId] = field(default_factory=set)
    other_children: set[SourceId] = field(default_factory=set)
    pathways: set[tuple[SourceId, SourceId, int]] = field(default_factory=set)  # (from, to, hash)

    def is_equivalent_to(self, other: "_StationLayout") -> bool:
        """Return whether the layouts are equal.

        Without pathways the platforms may differ, because no path can lead through one.
        """
        if self.pathways and self.platforms != other.platforms:
            return False
        return (self.other_children, self.pathways) == (other.other_children, other.pathways)

    def is_subset_of(self, other: "_StationLayout") -> bool:
        """Return whether `other` has all of these children. Platforms count if it has pathways."""
        if other.pathways and not self.platforms <= other.platforms:
            return False
        return self.other_children <= other.other_children


class StationConstraint:
    """A `StopConstraint` that requires matched stations to have equivalent layouts.

    A stop that is on a pathway but has no parent station is treated as a station.
    """

    cause = "other entrances, platforms or pathways"

    def __init__(self, inputs: Inputs) -> None:
        self._layouts_by_group: dict[SourceId, _StationLayout] = {}
        self._pathways_by_rank: dict[int, list[tuple[str, str, int]]] = defaultdict(list)
        if not inputs.has_table("pathways"):
            return
        for rank, from_id, to_id, content_hash, is_symmetric in inputs.store.execute(f"""
            SELECT rank, from_stop_id, to_stop_id,
                   {inputs.build_content_hash_sql("pathways", without=_IGNORED_PATHWAY_COLUMNS)},
                   is_bidirectional::VARCHAR = '1' AND stair_count IS NULL AND max_slope IS NULL
            FROM staged.pathways AS t"""):
            self._pathways_by_rank[rank].append((from_id, to_id, content_hash))
            if is_symmetric:
                self._pathways_by_rank[rank].append((to_id, from_id, content_hash))

    def find_conflicts(self, feed: MatchedFeed) -> list[str]:
        """Return the ids of the stations whose layout differs from that of their match group.

        A feed without any pathways inherits the group's, if its station has no additional child.
        """
        layouts = self._build_layouts(feed)
        empty_layout = _StationLayout()
        has_pathways = feed.rank in self._pathways_by_rank
        conflicts = []
        for stop, group in feed.iter_shared_stops():
            layout = layouts.get(stop.stop_id, empty_layout)
            group_layout = self._layouts_by_group.get(group, empty_layout)
            if group_layout.pathways and not has_pathways:
                is_compatible = layout.is_subset_of(group_layout)
            else:
                is_compatible = layout.is_equivalent_to(group_layout)
            if not is_compatible:
                conflicts.append(stop.stop_id)
        return conflicts

    def add_feed(self, feed: MatchedFeed) -> None:
        """Record the layouts of `feed` for the match groups that have none yet."""
        for station_id, layout in self._build_layouts(feed).items():
            if station_id in feed.groups:
                self._layouts_by_group.setdefault(feed.groups[station_id], layout)

    def _build_layouts(self, feed: MatchedFeed) -> dict[str, _StationLayout]:
        """Return the layout of each station of `feed`, by its stop_id."""
        layouts: dict[str, _StationLayout] = defaultdict(_StationLayout)
        for stop_id, group in feed.groups.items():
            stop = feed.stops[stop_id]
            if stop.parent_id:
                layout = layouts[find_station_id(stop_id, feed.stops) or stop.parent_id]
                if stop.location_type == PLATFORM:
                    layout.platforms.add(group)
                else:
                    layout.other_children.add(group)
        for from_id, to_id, content_hash in self._pathways_by_rank.get(feed.rank, ()):
            if from_id in feed.groups and to_id in feed.groups:
                pathway = feed.groups[from_id], feed.groups[to_id], content_hash
                for stop_id in (from_id, to_id):
                    layouts[find_station_id(stop_id, feed.stops) or stop_id].pathways.add(pathway)
        return layouts
