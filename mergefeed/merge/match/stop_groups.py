"""Assigns each stop of a feed to a match group that a feed of lower rank has created."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, get_args

from ...db.unused import iter_stop_layers
from ...geo.distance import Point, compute_distance_m
from ...geo.pairing import pair_items_nearest_first
from ..plan import SourceId

Codes = tuple[str | None, ...]  # stop_code and platform_code
MatchKey = tuple[int, SourceId | None]  # must be equal: `attributes_hash` and the parent's group
RejectedGroups = Mapping[str, Collection[SourceId]]  # by stop_id, the groups that it must not join

# The cases in which a stop's code is compatible with a group's, in order of preference.
CodeMatch = Literal["equal", "stop_blank", "group_blank"]
_CODE_MATCHES: tuple[CodeMatch, ...] = get_args(CodeMatch)


class Stop(NamedTuple):
    """The attributes of an input stop that matching needs."""

    stop_id: str
    parent_id: str | None
    location_type: int
    name: str  # lowercase, without accents, punctuation and whitespace
    attributes_hash: int  # of the values in the stop's row that must be equal
    codes: Codes
    position: Point
    zone_id: str | None
    is_unserved: bool  # only trips outside the window serve it


@dataclass(frozen=True)
class MatchedFeed:
    """One feed's stops and their match groups. An unused stop without a match has no group."""

    rank: int
    stops: Mapping[str, Stop]
    unused_stop_ids: Collection[str]
    groups: dict[str, SourceId]  # by stop_id

    def iter_shared_stops(self) -> Iterator[tuple[Stop, SourceId]]:
        """Yield (stop, group) for each stop that joins the group of a feed of lower rank."""
        for stop_id, group in self.groups.items():
            if group.rank != self.rank:
                yield self.stops[stop_id], group

    def get_match_key(self, stop: Stop) -> MatchKey:
        """Return the key that all stops of a group share. The parent must be matched already."""
        if not stop.parent_id:
            return stop.attributes_hash, None
        missing_parent = SourceId(-1, stop.parent_id)  # a placeholder that is equal in every feed
        return stop.attributes_hash, self.groups.get(stop.parent_id, missing_parent)


class StopGroups:
    """The match groups of the feeds added so far.

    A group's position is that of its canonical row, so small moves cannot accumulate over versions.
    """

    def __init__(self, max_distance_m: float, *, needs_equal_ids: bool = False) -> None:
        self._max_distance_m = max_distance_m
        self._needs_equal_ids = needs_equal_ids
        self._positions: dict[SourceId, Point] = {}
        self._codes: dict[SourceId, Codes] = {}
        self._names: dict[SourceId, tuple[str, ...]] = {}
        self._groups_by_id: dict[tuple[MatchKey, str], list[SourceId]] = {}
        self._groups_by_name: dict[tuple[MatchKey, str], list[SourceId]] = {}

    def match_feed(
        self,
        rank: int,
        stops: Mapping[str, Stop],
        unused_stop_ids: Collection[str],
        rejected: RejectedGroups,
    ) -> MatchedFeed:
        """Match `stops` one to one: by id and name, then by name and distance, then by id alone.

        A used stop without a match gets a new group. The result is not recorded until `add_feed`.
        """
        feed = MatchedFeed(rank, stops, unused_stop_ids, {})
        matched_groups: set[SourceId] = set()
        # A stop and a group that rejected it become a split stop. That group is reserved, so that
        # no other stop with the same name joins it.
        reserved_groups = {group for groups in rejected.values() for group in groups}

        # The matchers are generators that read `matched_groups` and `feed.groups` between pairs.
        def record_matches(pairs: Iterator[tuple[Stop, SourceId]]) -> None:
            for stop, group in pairs:
                feed.groups[stop.stop_id] = group
                matched_groups.add(group)

        def filter_unmatched(layer: list[Stop]) -> list[Stop]:
            return [stop for stop in layer if stop.stop_id not in feed.groups]

        for layer in iter_stop_layers(stops):
            if self._positions:
                record_matches(
                    self._match_by_id(feed, layer, matched_groups, rejected, needs_same_name=True)
                )
                if not self._needs_equal_ids:
                    unmatched = filter_unmatched(layer)
                    record_matches(
                        self._match_by_name(feed, unmatched, matched_groups, reserved_groups)
                    )
                unmatched = filter_unmatched(layer)
                record_matches(self._match_by_id(feed, unmatched, matched_groups, rejected))
            for stop in filter_unmatched(layer):
                if stop.stop_id not in unused_stop_ids:
                    feed.groups[stop.stop_id] = SourceId(rank, stop.stop_id)
        return feed

    def add_feed(self, feed: MatchedFeed) -> None:
        """Add the stops of `feed` to their groups, so later feeds can match ids, names or codes."""
        for stop_id, group in feed.groups.items():
            stop = feed.stops[stop_id]
            match_key = feed.get_match_key(stop)
            self._positions.setdefault(group, stop.position)
            codes = self._codes.setdefault(group, stop.codes)
            if codes != stop.codes:
                code_pairs = zip(codes, stop.codes, strict=True)
                self._codes[group] = tuple(old or new for old, new in code_pairs)
            names = self._names.get(group, ())
            if stop.name not in names:
                self._names[group] = (*names, stop.name)
                self._groups_by_name.setdefault((match_key, stop.name), []).append(group)
            groups_with_id = self._groups_by_id.setdefault((match_key, stop_id), [])
            if group not in groups_with_id:
                groups_with_id.append(group)

    def _match_by_id(
        self,
        feed: MatchedFeed,
        stops: list[Stop],
        matched_groups: Collection[SourceId],
        rejected: RejectedGroups,
        *,
        needs_same_name: bool = False,
    ) -> Iterator[tuple[Stop, SourceId]]:
        """Pair each stop with the first compatible group that has a member with its stop_id."""
        for stop in stops:
            for group in self._groups_by_id.get((feed.get_match_key(stop), stop.stop_id), ()):
                if group in matched_groups or group in rejected.get(stop.stop_id, ()):
                    continue
                if needs_same_name and stop.name not in self._names[group]:
                    continue
                if self._can_join(stop, group):
                    yield stop, group
                    break

    def _can_join(self, stop: Stop, group: SourceId) -> bool:
        """Return whether `stop` is near enough to `group`, and no non-blank code differs."""
        for stop_code, group_code in zip(stop.codes, self._codes[group], strict=True):
            if stop_code and group_code and stop_code != group_code:
                return False
        return compute_distance_m(stop.position, self._positions[group]) <= self._max_distance_m

    def _match_by_name(
        self,
        feed: MatchedFeed,
        stops: list[Stop],
        matched_groups: Collection[SourceId],
        reserved_groups: Collection[SourceId],
    ) -> Iterator[tuple[Stop, SourceId]]:
        """Pair the used stops with nearby groups that have a member with the same name."""
        stops_by_name = defaultdict(list)
        for stop in stops:
            if stop.stop_id not in feed.unused_stop_ids:
                stops_by_name[feed.get_match_key(stop), stop.name].append(stop)
        for key, candidates in stops_by_name.items():
            groups_with_name = self._groups_by_name.get(key, ())
            groups = [group for group in groups_with_name if group not in reserved_groups]
            # Try each combination of cases for stop_code and platform_code, equal codes first.
            for code_matches in product(_CODE_MATCHES, repeat=2):
                candidates = [stop for stop in candidates if stop.stop_id not in feed.groups]
                groups = [group for group in groups if group not in matched_groups]
                if not candidates or not groups:
                    break
                yield from self._match_by_codes(candidates, groups, code_matches)

    def _match_by_codes(
        self, stops: list[Stop], groups: list[SourceId], code_matches: tuple[CodeMatch, ...]
    ) -> Iterator[tuple[Stop, SourceId]]:
        """Pair `stops` and `groups` whose codes satisfy `code_matches`, the nearest first."""
        stops_by_codes = defaultdict(list)
        for stop in stops:
            codes = _mask_codes(stop.codes, code_matches, masked_case="group_blank")
            stops_by_codes[codes].append((stop.position, stop))
        groups_by_codes = defaultdict(list)
        for group in groups:
            codes = _mask_codes(self._codes[group], code_matches, masked_case="stop_blank")
            groups_by_codes[codes].append((self._positions[group], group))
        for codes, stop_points in stops_by_codes.items():
            if group_points := groups_by_codes.get(codes):
                yield from pair_items_nearest_first(stop_points, group_points, self._max_distance_m)


def _mask_codes(codes: Codes, code_matches: tuple[CodeMatch, ...], masked_case: CodeMatch) -> Codes:
    """Replace each code whose case is `masked_case` with None.

    Such a code may have any value, and its masked form equals only a blank on the other side.
    """
    pairs = zip(codes, code_matches, strict=True)
    return tuple(None if code_match == masked_case else code for code, code_match in pairs)
