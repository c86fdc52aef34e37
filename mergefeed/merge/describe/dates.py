"""Notes the dates on which the merged versions provide no service."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date

from ..._support.formatting import format_count
from ...gtfs.days import DAY, Days, Span
from ..findings import Note
from ..inputs import InputFeed, Inputs
from ..output import Output
from ..write.feed_info import compute_covered_spans


def describe_dates(output: Output) -> None:
    inputs = output.inputs
    service_days = _compute_service_days(inputs)
    # New routes already run before the window, so their early dates are not omitted.
    truncatable_days = service_days
    if inputs.early_days:
        truncatable_days = _compute_service_days(inputs, inputs.early_days)
    stated_spans = compute_covered_spans(inputs)
    calendar_spans = compute_covered_spans(inputs, include_feed_info=False)
    covered_spans = []
    for rank, feed in sorted(enumerate(inputs.feeds), key=lambda pair: pair[1].position):
        if service_days[rank] & inputs.window_days[rank]:
            coverage = Span(stated_spans[rank].start, calendar_spans[rank].end)
            covered_spans += [span & coverage for span in feed.window.spans]
        else:
            message = f"{feed.name} has no service in its window ({feed.window})"
            output.notes.add_note(Note("no service", message))
        _note_early_service(output, feed, truncatable_days[rank])
    for first, last in _find_gaps(covered_spans):
        output.notes.findings.gaps.append((first, last))
        message = f"gap: no version covers {first} to {last}"
        output.notes.add_note(Note("gap", message, (last - first).days + 1))


def _compute_service_days(inputs: Inputs, excluded: Collection[tuple[int, str]] = ()) -> list[Days]:
    """Return, by rank, the dates on which a trip with stop times runs, regardless of the window.

    `excluded` lists the (rank, service_id) to ignore.
    """
    days = defaultdict(list)
    used_services = (
        "SELECT DISTINCT rank, service_id FROM summaries.profiles WHERE pattern IS NOT NULL"
    )
    for rank, service_id in inputs.store.execute(used_services):
        service = inputs.services[rank].get(service_id)
        if service and (rank, service_id) not in excluded:
            days[rank].append(service.days)
    return [Days.union(days[rank]) for rank in range(len(inputs.feeds))]


def _note_early_service(output: Output, feed: InputFeed, service_days: Days) -> None:
    """Note the `service_days` before the inferred start date of `feed`, which are omitted."""
    early_days = service_days - Span(feed.window.start).to_days()
    if early_days and feed.new_routes_from:
        message = (
            f"{feed.name} starts on {feed.window.start}, when most of its service begins. "
            f"Its earlier service is omitted: {format_count(len(early_days), 'day')}, "
            f"from {early_days.first} to {early_days.last}"
        )
        output.notes.add_note(Note("early service", message, len(early_days)))


def _find_gaps(spans: list[Span]) -> list[tuple[date, date]]:
    bounds = sorted(
        (span.start or date.min, span.end or date.max) for span in spans if not span.is_empty
    )
    gaps, covered_until = [], None
    for start, end in bounds:
        if covered_until and (start - covered_until).days > 1:
            gaps.append((covered_until + DAY, start - DAY))
        covered_until = max(covered_until or end, end)
    return gaps
