"""Formats a difference between two feeds, and its parts, as plain text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._support.formatting import format_count
from ..merge.differences import (
    TRIP_CHANGES,
    ComparedFeed,
    Difference,
    RouteTrips,
    RowChange,
    TripChange,
)

_MAX_SECTION_LINES = 5
_MAX_MINOR_SECTION_LINES = 2  # for the sections of `get_row_sections`
_MAX_LINE_WIDTH = 100
_MAX_NAME_WIDTH = 28  # of a feed's path or URL


def format_difference(difference: Difference) -> str:
    """Return a summary of `difference` that fits on one screen."""
    return "\n".join(map(_sanitize_line, _iter_lines(difference)))


def _sanitize_line(line: str) -> str:
    """Truncate `line`, and replace control characters so that a feed cannot inject escape codes."""
    line = "".join(character if character.isprintable() else " " for character in line)
    return line if len(line) <= _MAX_LINE_WIDTH else f"{line[: _MAX_LINE_WIDTH - 3]}..."


def _iter_lines(difference: Difference) -> Iterator[str]:
    for title, feed in (("Old", difference.old), ("New", difference.new)):
        yield f"{title}: {format_feed(replace(feed, name=_truncate_start(feed.name)))}"
    if not difference.counts:
        yield "Only the dates differ." if difference.changed else "No difference."
    for title, rows in (("Stops", difference.stops), ("Routes", difference.routes)):
        counts = format_table_counts(difference, title.lower())
        yield from _format_section(title, counts, _format_rows(rows))
    route_lines = [
        f"{format_route_name(route)}: {format_trip_counts(route)}"
        for route in sort_routes_by_change_count(difference)
    ]
    yield from _format_section("Trips", format_table_counts(difference, "trips"), route_lines)
    if difference.service:
        yield f"Service: {format_service_change(difference)}"
    for title, rows in get_row_sections(difference).items():
        counts = format_counts_by_table(difference, rows)
        yield from _format_section(title, counts, _format_rows(rows), _MAX_MINOR_SECTION_LINES)


def _format_rows(rows: Sequence[RowChange]) -> list[str]:
    return [f"{row.change} {format_row_change(row)}" for row in sort_distinct_changes_first(rows)]


def _truncate_start(name: str) -> str:
    """Keep the end of `name`, which is the most specific part of a path or a URL."""
    return name if len(name) <= _MAX_NAME_WIDTH else f"...{name[3 - _MAX_NAME_WIDTH :]}"


def _format_section(
    title: str, counts: str, lines: list[str], max_lines: int = _MAX_SECTION_LINES
) -> Iterator[str]:
    if lines:
        yield f"{title}: {counts}"
        yield from (f"  {line}" for line in lines[:max_lines])
    if len(lines) > max_lines:
        yield "  ..."


def sort_distinct_changes_first(rows: Sequence[RowChange]) -> list[RowChange]:
    """Sort `rows` so that the first row of each table and kind of change precedes the rest."""
    first_rows = {(row.table, row.change): row for row in reversed(rows)}
    first_row_ids = set(map(id, first_rows.values()))
    return sorted(rows, key=lambda row: id(row) not in first_row_ids)


def get_row_sections(difference: Difference) -> dict[str, list[RowChange]]:
    return {"Fares": difference.fares, "Transfers": difference.transfers, "Other": difference.other}


def format_table_counts(difference: Difference, table: str) -> str:
    """Return the counts of changes in `table`, such as "2 added, 1 moved"."""
    parts = []
    for key, count in difference.counts.items():
        key_table, _, change = key.rpartition(" ")
        if key_table == table:
            parts.append(f"{count:,} {change}")
    return ", ".join(parts)


def format_counts_by_table(difference: Difference, rows: Sequence[RowChange]) -> str:
    tables = list(dict.fromkeys(row.table for row in rows))
    if tables == ["transfers"]:
        return format_table_counts(difference, "transfers")
    return "; ".join(f"{table} {format_table_counts(difference, table)}" for table in tables)


def format_headline(difference: Difference) -> str:
    """Return all counts of `difference` in one line."""
    counts = ", ".join(f"{count:,} {change}" for change, count in difference.counts.items())
    return counts or ("only the dates" if difference.changed else "nothing")


def format_feed(feed: ComparedFeed) -> str:
    version = f" (version {feed.feed_version[:24]})" if feed.feed_version else ""
    service = f"{feed.first_day} to {feed.last_day}" if feed.first_day else "no service"
    return f"{feed.name}{version}, {service}"


def format_row_change(row: RowChange) -> str:
    subject = row.new_id if row.change == "renamed" else format_row_subject(row)
    return ": ".join(filter(None, [subject, format_row_edits(row)]))


def format_row_subject(row: RowChange) -> str:
    """Identify a row: by name and id for a stop or a route, or else by its unchanged values."""
    if row.table in ("stops", "routes"):
        return f"{row.name} ({row.new_id or row.old_id})".lstrip()
    values = row.new or row.old or {}
    return " ".join(
        f"{column}={value[:60]}" for column, value in values.items() if column not in row.columns
    )


def format_row_edits(row: RowChange) -> str:
    """Return the distance that a stop moved, or else each changed column's old and new value."""
    if row.metres is not None:
        return f"{row.metres:,.0f} m"
    old, new = row.old or {}, row.new or {}
    edits = []
    for column in row.columns:
        edit = f"{old.get(column, '(empty)')[:80]} -> {new.get(column, '(empty)')[:80]}"
        edits.append(edit if row.change == "renamed" else f"{column} {edit}")
    return "; ".join(edits)


def sort_routes_by_change_count(difference: Difference) -> list[RouteTrips]:
    return sorted(difference.trips, key=lambda route: -sum(route.counts.values()))


def format_route_name(route: RouteTrips) -> str:
    return f"{route.name} ({route.new_id or route.old_id})".lstrip()


def format_trip_counts(route: RouteTrips) -> str:
    counts = route.counts | {"unchanged": route.unchanged}
    return ", ".join(f"{count:,} {change}" for change, count in counts.items() if count)


def list_trip_change_kinds(difference: Difference) -> list[str]:
    return [change for change in TRIP_CHANGES if f"trips {change}" in difference.counts]


def format_trip_change(trip: TripChange) -> str:
    sides = (trip.old_departure, trip.old_id), (trip.new_departure, trip.new_id)
    labels = (f"{departure or ''} ({trip_id})".lstrip() for departure, trip_id in sides if trip_id)
    return f"{trip.change} {' -> '.join(labels)}"


def format_service_change(difference: Difference) -> str:
    days = format_count(difference.counts["days with other service"], "day")
    largest = max(difference.service, key=lambda day: abs(day.new - day.old))
    return (
        f"departures differ on {days}, most on {largest.day} ({largest.old:,} -> {largest.new:,})"
    )
