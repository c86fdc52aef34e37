"""Version windows (the dates on which a version is in force), and the ranking of versions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import NamedTuple

from ..gtfs.days import DAY, Days, Span


@dataclass(frozen=True)
class Window:
    """The dates from `start` to `end`, except those on which a temporary version is in force.

    A bound of None is open. `interruptions` are sorted, and lie strictly between the bounds.
    """

    start: date | None = None
    end: date | None = None
    interruptions: tuple[Span, ...] = ()

    @classmethod
    def from_spans(cls, spans: Sequence[Span]) -> "Window":
        """Build a window from one or more sorted, non-adjacent `spans`."""
        interruptions = []
        for earlier, later in pairwise(spans):
            assert earlier.end and later.start
            interruptions.append(Span(earlier.end + DAY, later.start - DAY))
        return cls(spans[0].start, spans[-1].end, tuple(interruptions))

    @property
    def is_empty(self) -> bool:
        return Span(self.start, self.end).is_empty

    @property
    def spans(self) -> list[Span]:
        """The contiguous date ranges of the window, in order."""
        if self.is_empty:
            return []
        spans, start = [], self.start
        for interruption in self.interruptions:
            assert interruption.start and interruption.end
            spans.append(Span(start, interruption.start - DAY))
            start = interruption.end + DAY
        return [*spans, Span(start, self.end)]

    def to_days(self) -> Days:
        return Days.union(span.to_days() for span in self.spans)

    def __str__(self) -> str:
        return ", ".join(map(str, self.spans)) or "never"


def find_leading_index(windows: Sequence[Window], today: date) -> int:
    """Return the index of the window that contains `today`. `windows` are in date order.

    If `today` is in a gap, return the last window that has started, or the first if none has.
    """
    non_empty = [index for index, window in enumerate(windows) if not window.is_empty] or [0]
    started = [index for index in non_empty if (windows[index].start or date.min) <= today]
    for index in started:
        if today in windows[index].to_days():
            return index
    return started[-1] if started else non_empty[0]


def rank_by_distance(windows: Sequence[Window], leading_index: int) -> list[int]:
    """Return the indexes of `windows`: `leading_index` first, then by distance from that window.

    At equal distance, an upcoming window precedes a past one.
    """
    leading_start = windows[leading_index].start or date.min
    leading_end = windows[leading_index].end or date.max

    def get_sort_key(index: int) -> tuple[bool, bool, int, bool, int]:
        days_ahead = ((windows[index].start or date.min) - leading_end).days
        days_behind = (leading_start - (windows[index].end or date.max)).days
        distance = 0 if windows[index].is_empty else max(days_ahead, days_behind, 0)
        return index != leading_index, windows[index].is_empty, distance, days_ahead <= 0, index

    return sorted(range(len(windows)), key=get_sort_key)


class WindowSwitch(NamedTuple):
    """The date on which one window follows another. `old` and `new` are their indexes."""

    day: date
    old: int
    new: int


def find_switches(windows: Sequence[Window]) -> list[WindowSwitch]:
    """Return the switches between `windows`, in date order."""
    starts = sorted(
        (span.start or date.min, index)
        for index, window in enumerate(windows)
        for span in window.spans
    )
    return [
        WindowSwitch(day, old, new)
        for (_, old), (day, new) in pairwise(starts)
        if day > date.min and old != new
    ]
