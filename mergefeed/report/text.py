"""Formats a run's plan and summary as plain text."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields

from .._support.formatting import format_count
from ..merge.findings import StationCandidate, Switch
from .diff_text import format_headline
from .models import FeedReport, RunReport, SourceReport, VersionReport

SOURCE_COLUMNS = ("source", "status", "days left", "bytes", "trips", "stop times", "seconds")
_MAX_SOURCES_LISTED = 30
_MAX_VERSIONS_LISTED = 30
_COUNTED_TABLES = {"routes": "route", "stops": "stop", "trips": "trip", "stop_times": "stop time"}


def iter_report_lines(report: RunReport) -> Iterator[str]:
    """Yield the lines that the command prints after a run."""
    if report.is_regional:
        yield from _format_sources(report)
    else:
        yield from _format_plan(report.sources[0], "version")
    if report.status == "failed":
        return
    for feed, needs_attention in _iter_listed_feeds(report):
        idle_label = "Unchanged" if needs_attention else "Up to date"
        if report.status == "planned":
            yield f"Would merge: {', '.join(feed.reasons)}" if feed.reasons else idle_label
        else:
            yield from _format_summary(feed, idle_label)
    if report.delivered:
        yield f"Done: {', '.join(report.delivered)}"


def _iter_listed_feeds(report: RunReport) -> Iterator[tuple[FeedReport, bool]]:
    """Yield each feed that gets a summary, and whether it needs attention.

    A source of a region gets one only if it has outputs of its own.
    """
    if report.region:
        yield report.region, report.needs_attention
    for source in report.sources:
        if source.feed and (source.feed.outputs or not report.is_regional):
            yield source.feed, source.needs_attention


def _format_sources(report: RunReport) -> Iterator[str]:
    """Yield the plans and the source table. Above a limit, list only sources with problems."""
    listed_sources = sort_by_urgency(report.sources)
    is_abridged = len(listed_sources) > _MAX_SOURCES_LISTED
    if is_abridged:
        listed_sources = [source for source in listed_sources if source.problems]
    for source in listed_sources:
        if is_abridged:
            yield from _format_remedies(source)
        elif source.status != "unchanged" or source.problems:
            yield from _format_plan(source, f"{source.name} version")
    if listed_sources:
        yield from format_table(SOURCE_COLUMNS, map(build_source_row, listed_sources))
    yield from (f"Left out {name}: {reason}" for name, reason in report.left_out.items())
    if is_abridged:
        status_counts = count_statuses(report.sources)
        counts = ", ".join(f"{count:,} {status}" for status, count in status_counts.items())
        yield f"{format_count(len(report.sources), 'source')}: {counts}"


def sort_by_urgency(sources: Iterable[SourceReport]) -> list[SourceReport]:
    """Sort stably: first the sources that need attention, then those that are about to expire."""

    def get_sort_key(source: SourceReport) -> tuple[bool, bool, int]:
        days_left = source.feed.days_left if source.feed and source.problems else 0
        return not source.needs_attention, not source.problems, days_left

    return sorted(sources, key=get_sort_key)


def count_statuses(sources: Iterable[SourceReport]) -> Counter[str]:
    return Counter(source.status for source in sort_by_urgency(sources))


def format_switch_changes(switch: Switch) -> str:
    return ", ".join(f"{change.count:,} {kind}" for kind, change in switch.changes.items())


def format_candidates_csv(candidates: Iterable[StationCandidate]) -> str:
    """Return `candidates` as a CSV file that GroupStops can read."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(field.name for field in fields(StationCandidate))
    writer.writerows(map(astuple, candidates))
    return buffer.getvalue()


def format_number(value: object) -> object:
    """Return an integer with thousands separators, and any other value unchanged."""
    return f"{value:,}" if isinstance(value, int) else value


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield the lines of a table whose columns are aligned."""
    cells = [list(header)]
    cells += [[str(format_number(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _format_plan(source: SourceReport, title: str) -> Iterator[str]:
    """Yield the table of a source's versions. `title` is the header of its first column."""
    versions = source.versions
    if len(versions) > _MAX_VERSIONS_LISTED:
        versions = [
            version for version in versions if version.status != "cached" or version.leading
        ]
    if versions:
        header = [title, "window", "date from", "status"]
        yield from format_table(header, map(format_version_row, versions))
    if omitted_count := len(source.versions) - len(versions):
        yield f"and {omitted_count} more, all cached"
    yield from _format_remedies(source)


def _format_remedies(source: SourceReport) -> Iterator[str]:
    for problem in source.problems:
        if problem.accept_with:
            yield f"To publish the held data, run again with {problem.accept_with}"


def format_version_row(version: VersionReport) -> list[str]:
    """Return a version's name, window, source of its start date, and status."""
    name = f"{version.version} (leading)" if version.leading else version.version
    return [name, _format_window(version), version.start_source, _format_status(version)]


def _format_status(version: VersionReport) -> str:
    if version.status == "held" and version.error:
        return f"held: {version.error.splitlines()[0]}"
    if version.stands_in:
        return f"{version.status}: the last good copy"
    if version.reasons and not version.error:
        return f"{version.status}: {', '.join(version.reasons)}"
    return version.status


def _format_window(version: VersionReport) -> str:
    if not version.start_date:
        return "not known yet"
    if version.start and version.end and version.start > version.end:
        return "never in force"
    start = version.start or f"open ({version.start_date})"
    interruptions = "".join(f", not {first} to {last}" for first, last in version.interruptions)
    return f"{start} to {version.end or 'open'}{interruptions}"


def build_source_row(source: SourceReport) -> list[object]:
    """Return a source's value for each of SOURCE_COLUMNS."""
    row_counts = source.feed.rows if source.feed else {}
    return [
        source.name,
        source.status,
        source.feed.days_left if source.feed else 0,
        source.bytes,
        row_counts.get("trips", 0),
        row_counts.get("stop_times", 0),
        f"{source.seconds:.1f}",
    ]


def _format_summary(feed: FeedReport, idle_label: str) -> Iterator[str]:
    """Yield a feed's summary. Its last line starts with `idle_label` if no output changed."""
    if feed.reasons:
        counts = [
            format_count(feed.rows.get(table, 0), noun) for table, noun in _COUNTED_TABLES.items()
        ]
        yield f"Merged ({', '.join(feed.reasons)}): {', '.join(counts)}"
    if feed.reasons and feed.merged:
        counts = [
            format_count(count, table.removesuffix("s")) for table, count in feed.merged.items()
        ]
        yield f"Merged duplicates: {', '.join(counts)}"
    if feed.difference:
        yield f"Changed since the last feed: {format_headline(feed.difference)}"
    outputs = ", ".join(feed.outputs) or "the feed"
    service = "no trip is usable"
    if feed.last_day:
        days_left = format_count(feed.days_left, "day")
        service = f"service from {feed.first_day} to {feed.last_day}, {days_left} left"
    prefix = "Published" if feed.changed else f"{idle_label}:"
    yield f"{prefix} {outputs}; {service}"
