"""Sets of dates, and integer counts per date, stored as intervals.

Each date maps to an integer *position*, ordered by weekday first: all Mondays, then all Tuesdays,
and so on. A calendar row is therefore at most seven intervals of positions, whether it ends next
week or in the year 9999. Time and memory depend on the number of intervals, not of dates.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

DAY = timedelta(1)
_POSITIONS_PER_WEEKDAY = 1 << 20  # greater than the number of weeks up to the year 9999
_EVERY_WEEKDAY = (True,) * 7


def add_days(day: date, day_count: int) -> date:
    """Return `day` plus `day_count` days, clamped to `date.min` and `date.max`."""
    ordinal = day.toordinal() + day_count
    return date.fromordinal(min(max(ordinal, 1), date.max.toordinal()))


def _to_position(day: date) -> int:
    week, weekday = divmod(day.toordinal() - 1, 7)
    return weekday * _POSITIONS_PER_WEEKDAY + week


def _to_date(position: int) -> date:
    weekday, week = divmod(position, _POSITIONS_PER_WEEKDAY)
    return date.fromordinal(week * 7 + weekday + 1)


class Span(NamedTuple):
    """The date range from `start` to `end`, inclusive. None means unbounded."""

    start: date | None = None
    end: date | None = None

    @property
    def is_empty(self) -> bool:
        return (self.start or date.min) > (self.end or date.max)

    def __and__(self, other: "Span") -> "Span":
        """Return the intersection."""
        start = max(filter(None, [self.start, other.start]), default=None)
        end = min(filter(None, [self.end, other.end]), default=None)
        return Span(start, end)

    def to_days(self) -> "Days":
        return Days.from_calendar_row(self.start or date.min, self.end or date.max)

    def __str__(self) -> str:
        return "never" if self.is_empty else f"{self.start or 'open'} to {self.end or 'open'}"


class CalendarRow(NamedTuple):
    """The date range and weekdays of a row of calendar.txt."""

    start: date
    end: date
    weekdays: tuple[bool, ...] = _EVERY_WEEKDAY


@dataclass(frozen=True, order=True, slots=True)
class Days:
    """An immutable set of dates.

    Generated service ids contain a hash of its repr(), so renaming the class or `edges` changes
    the output.
    """

    edges: tuple[int, ...] = ()  # alternating start and end positions of half-open intervals

    @staticmethod
    @lru_cache(65_536)  # many services have equal rows, and each calendar is read several times
    def from_calendar_row(
        start: date, end: date, weekdays: tuple[bool, ...] = _EVERY_WEEKDAY
    ) -> "Days":
        """Return the dates from `start` to `end`, inclusive, that fall on `weekdays`."""
        first_index, last_index = start.toordinal() - 1, end.toordinal() - 1
        intervals = []
        for weekday in range(7):
            if weekdays[weekday]:
                first_week = (first_index - weekday + 6) // 7
                last_week = (last_index - weekday) // 7
                offset = weekday * _POSITIONS_PER_WEEKDAY
                intervals.append((offset + first_week, offset + last_week + 1))
        return Days._from_intervals(intervals)

    @classmethod
    def from_dates(cls, dates: Iterable[date]) -> "Days":
        positions = map(_to_position, dates)
        return cls._from_intervals((position, position + 1) for position in positions)

    @classmethod
    def union(cls, day_sets: Iterable["Days"]) -> "Days":
        return cls._from_intervals(chain.from_iterable(map(Days._iter_intervals, day_sets)))

    @classmethod
    def _from_intervals(cls, intervals: Iterable[tuple[int, int]]) -> "Days":
        """Return the union of half-open `intervals`, which may overlap or be empty."""
        edges: list[int] = []
        previous_end = -1
        for start, end in sorted(intervals):
            if end <= previous_end or end <= start:
                continue
            if start <= previous_end:
                edges[-1] = end
            else:
                edges += start, end
            previous_end = end
        return cls(tuple(edges))

    def _iter_intervals(self) -> Iterator[tuple[int, int]]:
        edges = iter(self.edges)
        return zip(edges, edges)  # noqa: B905 (the number of edges is always even)

    def __or__(self, other: "Days") -> "Days":
        return Days.union((self, other))

    def __and__(self, other: "Days") -> "Days":
        edges: list[int] = []
        for start, end in other._iter_intervals():
            if start == end:
                continue
            # A position is inside an interval of `self` if an odd number of edges precede it.
            left = bisect_right(self.edges, start)
            right = bisect_left(self.edges, end)
            if left % 2:
                edges.append(start)
            edges += self.edges[left:right]
            if right % 2:
                edges.append(end)
        return Days(tuple(edges))

    def __sub__(self, other: "Days") -> "Days":
        if self == other:
            return Days()
        complement = Days((0, *other.edges, 7 * _POSITIONS_PER_WEEKDAY))
        return self & complement

    def __contains__(self, day: date) -> bool:
        return bisect_right(self.edges, _to_position(day)) % 2 == 1

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __iter__(self) -> Iterator[date]:
        positions = (p for start, end in self._iter_intervals() for p in range(start, end))
        return iter(sorted(map(_to_date, positions)))

    @property
    def first(self) -> date:
        return min(self.get_range_starts())

    @property
    def last(self) -> date:
        return max(_to_date(end - 1) for end in self.edges[1::2])

    def shift_by(self, day_count: int) -> "Days":
        """Return the set with `day_count` days added to each date, dropping dates that overflow."""
        if not day_count:
            return self
        valid_span = Span(add_days(date.min, -day_count), add_days(date.max, -day_count))
        return Days._from_intervals(
            (_to_position(add_days(first, day_count)), _to_position(add_days(last, day_count)) + 1)
            for first, last in (self & valid_span.to_days()).get_weekly_ranges()
        )

    def get_weekly_ranges(self) -> list[tuple[date, date]]:
        """Return the set as inclusive (first, last) ranges with a step of seven days."""
        return [(_to_date(start), _to_date(end - 1)) for start, end in self._iter_intervals()]

    def get_range_starts(self) -> list[date]:
        """Return each date in the set for which the date seven days earlier is not in the set."""
        return [_to_date(start) for start in self.edges[::2]]

    def to_calendar_rows(
        self, candidate_spans: Iterable[Span] = ()
    ) -> tuple[CalendarRow | None, "Days", "Days"]:
        """Encode the set in few rows, as (calendar row, added dates, removed dates).

        The calendar row covers the entire set, or its part in one of `candidate_spans` if that
        needs fewer rows in total.
        """
        best_encoding: tuple[CalendarRow | None, Days, Days] = (None, self, Days())
        min_row_count = len(self)
        for span in (None, *dict.fromkeys(candidate_spans)):
            if min_row_count <= 1:
                break
            subset = self & span.to_days() if span else self
            if not subset:
                continue
            row = subset._fit_calendar_row()
            row_days = Days.from_calendar_row(*row)
            added_days, removed_days = self - row_days, row_days - self
            row_count = 1 + len(added_days) + len(removed_days)
            if row_count < min_row_count:
                best_encoding, min_row_count = (row, added_days, removed_days), row_count
        return best_encoding

    def _fit_calendar_row(self) -> CalendarRow:
        """Return a row from `first` to `last` with the weekdays that are over half in the set."""
        first, last = self.first, self.last
        active_counts = self._count_by_weekday()
        total_counts = Days.from_calendar_row(first, last)._count_by_weekday()
        weekdays = tuple(2 * active_counts[weekday] > total_counts[weekday] for weekday in range(7))
        return CalendarRow(first, last, weekdays)

    def find_usual_weekdays(self) -> frozenset[int]:
        """Return the weekdays that occur more than half as often as the most frequent weekday."""
        counts = self._count_by_weekday()
        max_count = max(counts.values(), default=0)
        return frozenset(weekday for weekday, count in counts.items() if 2 * count > max_count)

    def _count_by_weekday(self) -> Counter[int]:
        counts: Counter[int] = Counter()
        for start, end in self._iter_intervals():
            counts[start // _POSITIONS_PER_WEEKDAY] += end - start
        return counts


@dataclass(frozen=True)
class DayCounts:
    """An integer for every date, such as the number of trips, stored as a step function."""

    positions: tuple[int, ...] = ()  # the positions at which the count changes
    counts: tuple[int, ...] = ()  # the count from each of `positions` on; the last one is 0

    @classmethod
    def from_weighted_days(cls, weighted_days: Iterable[tuple[Days, int]]) -> "DayCounts":
        """Return, for each date, the total weight of the (days, weight) pairs that contain it."""
        deltas = defaultdict[int, int](int)
        for days, weight in weighted_days:
            for start, end in days._iter_intervals():
                deltas[start] += weight
                deltas[end] -= weight
        return cls._from_deltas(deltas)

    @classmethod
    def _from_deltas(cls, deltas: Mapping[int, int]) -> "DayCounts":
        """Integrate `deltas`, which maps a position to the change of the count there."""
        positions = sorted(filter(deltas.__getitem__, deltas))
        return cls(tuple(positions), tuple(accumulate(map(deltas.__getitem__, positions))))

    @classmethod
    def sum(cls, terms: Iterable["DayCounts"]) -> "DayCounts":
        return cls._sum_weighted((term, 1) for term in terms)

    @classmethod
    def _sum_weighted(cls, weighted_terms: Iterable[tuple["DayCounts", int]]) -> "DayCounts":
        deltas = defaultdict[int, int](int)
        for term, weight in weighted_terms:
            for start, end, count in term._iter_intervals():
                deltas[start] += weight * count
                deltas[end] -= weight * count
        return cls._from_deltas(deltas)

    def _iter_intervals(self) -> Iterator[tuple[int, int, int]]:
        """Yield (start, end, count) for each half-open interval. The count may be 0."""
        return zip(self.positions, self.positions[1:], self.counts, strict=False)

    def __getitem__(self, day: date) -> int:
        index = bisect_right(self.positions, _to_position(day))
        return self.counts[index - 1] if index else 0

    def __bool__(self) -> bool:
        return bool(self.positions)

    def restrict_to(self, days: Days) -> "DayCounts":
        """Return the same counts on `days`, and 0 on all other dates."""
        return DayCounts.from_weighted_days(
            (days & Days((start, end)), count)
            for start, end, count in self._iter_intervals()
            if count
        )

    def sum_over(self, days: Iterable[date]) -> int:
        return sum(self[day] for day in days)

    def find_days(self, min_count: float = 1) -> Days:
        """Return the dates whose count is non-zero and at least `min_count` in absolute value."""
        return Days._from_intervals(
            (start, end)
            for start, end, count in self._iter_intervals()
            if count and abs(count) >= min_count
        )

    def find_days_above(self, other: "DayCounts") -> Days:
        """Return the dates whose count is greater than in `other`."""
        difference = DayCounts._sum_weighted([(self, 1), (other, -1)])
        return Days._from_intervals(
            (start, end) for start, end, count in difference._iter_intervals() if count > 0
        )

    def find_change_dates(self) -> set[date]:
        """Return the dates whose count differs from the count seven days earlier."""
        last_week = _to_position(date.max) % _POSITIONS_PER_WEEKDAY
        return {_to_date(p) for p in self.positions if p % _POSITIONS_PER_WEEKDAY < last_week}
