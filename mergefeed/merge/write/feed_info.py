"""Writes the single row of the output's feed_info.txt."""

from datetime import date

from ...db.sql import build_in_sql
from ...gtfs.days import Span
from ..inputs import Inputs, Relation
from ..output import Output


def write_for_versions(output: Output) -> None:
    """Write feed_info. With several versions, feed_version also names the leading version.

    That tells consumers which version's ids the feed uses.
    """
    _write_feed_info(output, append_leading_version=len(output.inputs.feeds) > 1)


def write_for_sources(output: Output) -> None:
    _write_feed_info(output, append_leading_version=False)


def _write_feed_info(output: Output, *, append_leading_version: bool) -> None:
    """Write the row with the lowest rank, with the output's dates and every feed_version."""
    inputs, store = output.inputs, output.store
    row_count = store.count_rows("staged.feed_info") if inputs.has_table("feed_info") else 0
    if not row_count:
        return
    is_single_untruncated_feed = len(inputs.feeds) == 1 and not output.plan.services
    is_unchanged = (
        row_count == 1 and is_single_untruncated_feed and not inputs.feeds[0].has_stale_feed_info
    )
    values: dict[str, object] = {}
    if not is_unchanged:
        values = _compute_feed_dates(inputs) | _compute_feed_version(output, append_leading_version)
    overrides = {column: value for column, value in values.items() if value}
    inputs.declare_columns("feed_info", *overrides)
    output.write_table(
        "feed_info", f"FROM {output.build_rows_sql('feed_info')} ORDER BY rank, source_row LIMIT 1"
    )
    for column, value in overrides.items():
        store.execute(f"UPDATE feed_info SET {column} = ?", [value])


def _compute_feed_version(output: Output, append_leading_version: bool) -> dict[str, object]:
    joined_versions = """
        SELECT string_agg(feed_version, ? ORDER BY position, source_row)
        FROM staged.feed_info
        JOIN summaries.feeds USING (rank)"""
    feed_version = output.store.fetch_value(
        joined_versions, [output.settings.feed_version_separator]
    )
    if feed_version and append_leading_version:
        leading_version = output.store.fetch_value(
            "SELECT min(feed_version) FROM staged.feed_info WHERE rank = 0"
        )
        feed_version += f"@{leading_version or output.inputs.feeds[0].name}"
    return {"feed_version": feed_version}


def _compute_feed_dates(inputs: Inputs) -> dict[str, object]:
    """Return the first and the last date that any feed covers, as feed_info columns.

    A feed's coverage does not extend past its own feed_end_date.
    """
    end_dates_sql = (
        f"SELECT rank, min(feed_end_date) FROM {_build_valid_rows_sql(inputs)} GROUP BY rank"
    )
    end_dates = dict(inputs.store.execute(end_dates_sql))
    starts, ends = [], []
    for rank, span in enumerate(compute_covered_spans(inputs)):
        if span.start and span.end and not span.is_empty:
            starts.append(span.start)
            ends.append(min(span.end, end_dates.get(rank) or date.max))
    if not ends:
        return {}
    return {"feed_start_date": min(*starts, max(ends)), "feed_end_date": max(ends)}


def _build_valid_rows_sql(inputs: Inputs) -> Relation:
    """Return the rows of feed_info whose dates are not stale."""
    stale_ranks = [rank for rank, feed in enumerate(inputs.feeds) if feed.has_stale_feed_info]
    return f"(FROM staged.feed_info WHERE NOT {build_in_sql('rank', stale_ranks)})"


def compute_covered_spans(inputs: Inputs, *, include_feed_info: bool = True) -> list[Span]:
    """Return, by rank, the part of each window that the feed's calendars cover.

    With `include_feed_info`, the dates in feed_info count as covered too.
    """
    dates_by_rank: list[list[date]] = [[] for _ in inputs.feeds]
    for rank, services in inputs.services.items():
        for service in services.values():
            dates_by_rank[rank] += service.added_dates
            if service.calendar_row:
                dates_by_rank[rank] += service.calendar_row.start, service.calendar_row.end
    if include_feed_info and inputs.has_table("feed_info"):
        feed_dates_sql = (
            f"SELECT rank, feed_start_date, feed_end_date FROM {_build_valid_rows_sql(inputs)}"
        )
        for rank, *dates in inputs.store.execute(feed_dates_sql):
            dates_by_rank[rank] += filter(None, dates)
    return [
        Span(min(dates, default=date.max), max(dates, default=date.min))
        & Span(feed.window.start, feed.window.end)
        for dates, feed in zip(dates_by_rank, inputs.feeds, strict=True)
    ]
