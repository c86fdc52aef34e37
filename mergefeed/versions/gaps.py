"""`fill_gaps`: gives the dates that the version in force does not cover to one that does."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from ..gtfs.days import Span, add_days
from ..merge.windows import Window
from .model import PlannedVersion, Version
from .start_dates import find_first_covered_day
from .windows import subtract_spans


def fill_gaps(versions: Sequence[PlannedVersion]) -> list[PlannedVersion]:
    """Return the versions with their new windows.

    A date goes to the nearest version that covers it. On a tie it goes to the later one, which
    was published with more recent knowledge. A fallback never gets another version's date.
    """
    covered_spans = [get_covered_span(planned.version) for planned in versions]
    spans_by_index: list[list[Span]] = [[] for _ in versions]
    uncovered_spans: list[Span] = []
    for index, planned in enumerate(versions):
        remaining = planned.window.spans
        if remaining and not remaining[0].start:  # the dates before the first version are no gap
            spans_by_index[index].append(remaining[0] & Span(end=planned.start))
            remaining = [*subtract_spans(remaining[0], spans_by_index[index]), *remaining[1:]]
        by_distance = sorted(range(len(versions)), key=lambda n: (abs(n - index), n < index))
        for candidate in by_distance:
            if candidate != index and versions[candidate].is_fallback:
                continue
            overlaps = (span & covered_spans[candidate] for span in remaining)
            assigned = [span for span in overlaps if not span.is_empty]
            spans_by_index[candidate] += assigned
            remaining = [part for span in remaining for part in subtract_spans(span, assigned)]
            if not remaining:
                break
        uncovered_spans += remaining
    # Dates that no version covers join the preceding span, so that windows stay contiguous.
    for gap in uncovered_spans:
        spans_by_index[_find_preceding_index(gap, spans_by_index)].append(gap)
    return list(map(_replace_window, versions, spans_by_index))


def get_covered_span(version: Version) -> Span:
    """Return the dates that the version's calendars cover. All dates, if it has not been read."""
    if not version.metadata:
        return Span()
    return Span(find_first_covered_day(version), version.metadata.calendar_end)


def _find_preceding_index(gap: Span, spans_by_index: list[list[Span]]) -> int:
    """Return the index of the version with the span that starts last before `gap`."""
    starts = [
        (span.start or date.min, index)
        for index, spans in enumerate(spans_by_index)
        for span in spans
        if (span.start or date.min) < (gap.start or date.min)
    ]
    return max(starts)[1] if starts else 0


def _replace_window(planned: PlannedVersion, spans: list[Span]) -> PlannedVersion:
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start or date.min):
        if joined and add_days(joined[-1].end or date.max, 1) >= (span.start or date.min):
            span = Span(joined.pop().start, span.end)
        joined.append(span)
    empty_window = Window(planned.start, add_days(planned.start, -1))
    return replace(planned, window=Window.from_spans(joined) if joined else empty_window)
