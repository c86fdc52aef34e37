"""Pairs and classifies the trips of one route that have no equivalent in the other feed."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import chain, starmap
from operator import attrgetter
from typing import NamedTuple

from ..gtfs.days import DayCounts, Days
from .pairing import Pairing
from .schedules import Schedule

_MAX_SHIFT_SECONDS = 3600  # trips with different ids are paired only within this departure shift
_MAX_NEIGHBORS = 6  # the number of candidates on each side of a departure


@dataclass(slots=True)
class Trip:
    id: str
    content: int  # a hash of everything except the id and the dates
    stop_pattern: int  # a hash of the stop sequence
    timing: int  # a hash of the times and frequencies
    departure: int
    schedule: Schedule
    # The part of the schedule in which the other feed has fewer trips with this content:
    days: Days
    weekdays: frozenset[int]

    @property
    def differs_on_all_days(self) -> bool:
        return self.days == self.schedule.days and self.weekdays == self.schedule.weekdays


class Outcome(NamedTuple):
    change: str
    old: Trip | None
    new: Trip | None


def pair_trips(
    old: list[Trip], new: list[Trip], stops_by_pattern: Mapping[int, tuple[int, ...]]
) -> Iterator[Outcome]:
    """Yield the outcome of each trip.

    `old` and `new` are sorted by departure, and contain no equivalent trips.
    """
    unpaired_old: list[Trip] = []
    # Expired trips are paired last, only with the new trips that remain unpaired.
    for has_expired in (False, True):
        old_trips = (trip for trip in old if trip.schedule.has_expired == has_expired)
        pairing = Pairing(old_trips, new, attrgetter("id"))
        _pair_by_similarity(pairing, stops_by_pattern)
        yield from (Outcome(_classify_change(*pair), *pair) for pair in pairing.pairs)
        unpaired_old += pairing.old.values()
        new = list(pairing.new.values())
    for trip in unpaired_old:
        change = "expired" if trip.schedule.has_expired else "removed"
        yield Outcome(change if trip.differs_on_all_days else "redated", trip, None)
    for trip in new:
        yield Outcome("added" if trip.differs_on_all_days else "redated", None, trip)


def _classify_change(old: Trip, new: Trip) -> str:
    if old.stop_pattern != new.stop_pattern:
        return "rerouted"
    if old.timing != new.timing:
        return "retimed"
    return "redated" if old.content == new.content else "edited"


def remove_equivalent_trips(
    old: list[Trip], new: list[Trip]
) -> tuple[list[Trip], list[Trip], set[Days]]:
    """Remove the trips that the other feed also runs, however its calendars are partitioned.

    For each trip, `old` and `new` must include all trips with the same content. A trip that differs
    only on isolated dates is removed too, and those dates are returned as the third value. A new
    holiday is then reported as one changed date, not as a thousand changed trips.
    """
    isolated_days = set()
    equivalent_ids: tuple[set[str], set[str]] = (set(), set())
    for same_content in Pairing(old, new, attrgetter("id")).group_unpaired(attrgetter("content")):
        pairing = Pairing(*same_content, attrgetter("id"))
        pairing.pair_by_unique_key(attrgetter("id", "schedule.number"))
        for same_schedule in pairing.group_unpaired(attrgetter("schedule.number")):
            pairing.add_pairs(zip(*same_schedule, strict=False))
        trip_counts = [
            _count_trips_by_day(tuple(trip.schedule.days for trip in trips))
            for trips in same_content
        ]
        for side, unpaired in enumerate((pairing.old, pairing.new)):
            surplus_days = _find_surplus_days(trip_counts[side], trip_counts[1 - side])
            weekdays = frozenset().union(
                *(trip.schedule.weekdays for trip in same_content[1 - side])
            )
            for trip in same_content[side]:
                if trip.days:
                    trip.days &= surplus_days
                    differs = bool(trip.days)
                else:
                    trip.weekdays -= weekdays
                    differs = bool(trip.weekdays)
                if trip.id not in unpaired or not differs:
                    equivalent_ids[side].add(trip.id)
                elif trip.days and not trip.differs_on_all_days and _are_isolated_days(trip.days):
                    equivalent_ids[side].add(trip.id)
                    isolated_days.add(trip.days)
    old = [trip for trip in old if trip.id not in equivalent_ids[0]]
    new = [trip for trip in new if trip.id not in equivalent_ids[1]]
    return old, new, isolated_days


@lru_cache(4096)
def _are_isolated_days(days: Days) -> bool:
    """Return whether no two of `days` are a week apart and no three are consecutive."""
    return not days & days.shift_by(7) and not days & days.shift_by(1) & days.shift_by(2)


@lru_cache(4096)
def _count_trips_by_day(days: tuple[Days, ...]) -> DayCounts:
    return DayCounts.from_weighted_days((trip_days, 1) for trip_days in days)


_find_surplus_days = lru_cache(4096)(DayCounts.find_days_above)


def _pair_by_similarity(
    pairing: Pairing[Trip], stops_by_pattern: Mapping[int, tuple[int, ...]]
) -> None:
    """Pair trips in several passes, from the strictest criterion to the loosest."""

    def pair_by_key(
        key: Callable[[Trip], Hashable], is_plausible: Callable[[Trip, Trip], bool]
    ) -> None:
        candidates = chain.from_iterable(
            starmap(_list_nearest_candidates, pairing.group_unpaired(key))
        )
        pairing.add_pairs(pair for pair in candidates if is_plausible(*pair))

    def have_close_departures(old: Trip, new: Trip) -> bool:
        shift_seconds = abs(old.departure - new.departure)
        return shift_seconds <= _MAX_SHIFT_SECONDS and _have_common_days(old, new)

    def have_similar_stops(old: Trip, new: Trip) -> bool:
        return have_close_departures(old, new) and _are_similar_patterns(
            stops_by_pattern[old.stop_pattern], stops_by_pattern[new.stop_pattern]
        )

    pair_by_key(attrgetter("content"), lambda old, new: True)
    pair_by_key(attrgetter("stop_pattern", "timing"), _have_common_days)
    pair_by_key(attrgetter("stop_pattern", "id"), _have_common_days)
    pair_by_key(attrgetter("departure", "id"), _have_common_days)
    pair_by_key(attrgetter("timing"), _have_common_days)
    # If all trips shift by some minutes, the nearest departure may be the previous trip's. So
    # groups of equal size are paired in order.
    for old, new in pairing.group_unpaired(attrgetter("stop_pattern", "schedule.number")):
        if len(old) == len(new) and all(map(have_close_departures, old, new)):
            pairing.add_pairs(zip(old, new, strict=True))
    pair_by_key(attrgetter("stop_pattern", "schedule.number"), have_close_departures)
    pair_by_key(attrgetter("stop_pattern"), have_close_departures)
    pair_by_key(attrgetter("schedule.number"), have_similar_stops)
    pair_by_key(lambda trip: True, have_similar_stops)


def _list_nearest_candidates(old: Sequence[Trip], new: Sequence[Trip]) -> list[tuple[Trip, Trip]]:
    """Return candidate pairs of trips with close departures, sorted by departure shift."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    departures = [trip.departure for trip in new]
    candidates = []
    for trip in old:
        index = bisect_left(departures, trip.departure)
        neighbors = new[max(0, index - _MAX_NEIGHBORS) : index + _MAX_NEIGHBORS]
        candidates += [(trip, neighbor) for neighbor in neighbors]
    return sorted(candidates, key=lambda pair: abs(pair[0].departure - pair[1].departure))


def _have_common_days(old: Trip, new: Trip) -> bool:
    if old.days and new.days:
        return old.days is new.days or _have_overlap(old.days, new.days)
    return bool(old.weekdays & new.weekdays)


@lru_cache(4096)
def _have_overlap(days: Days, other_days: Days) -> bool:
    return bool(days & other_days)


@lru_cache(4096)
def _are_similar_patterns(stops: tuple[int, ...], other_stops: tuple[int, ...]) -> bool:
    """Return whether two stop patterns share more than half of their stops, in the same order."""
    return SequenceMatcher(None, stops, other_stops, autojunk=False).ratio() > 0.5
