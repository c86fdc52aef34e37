"""Counts the rows that were merged or omitted, or that are invalid in their input feed."""

from ..._support.formatting import MAX_EXAMPLES, format_count
from ..findings import Note
from ..output import Output
from ..renaming import build_all_ids_sql

_COUNTED_KINDS = ("route", "shape", "stop", "trip")


def describe_rows(output: Output) -> None:
    _count_merged_rows(output)
    _note_dangling_ids(output)
    _note_dropped_rows(output)


def note_trips_without_stop_times(output: Output) -> None:
    inactive_services = output.plan.dropped.inactive_services
    profiles = f"""
        summaries.profiles ANTI JOIN {inactive_services} USING (rank, service_id)
        WHERE pattern IS NULL"""
    message = "there are no stop times for {count trip}"
    output.notes.add_query_note(
        output.store, "no stop times", message, _build_trip_names_sql(profiles)
    )


def _count_merged_rows(output: Output) -> None:
    ids = build_all_ids_sql({id_kind: output.plan.ids[id_kind] for id_kind in _COUNTED_KINDS})
    counts = f"SELECT id_kind || 's', count(*) FROM {ids} WHERE canonical_rank <> rank GROUP BY 1"
    output.notes.findings.merged = dict(sorted(output.store.execute(counts)))


def _note_dangling_ids(output: Output) -> None:
    for field, row_count, feeds, examples in output.store.execute(f"""
        SELECT field, sum(rows), list_sort(list(DISTINCT name)), min(DISTINCT id, {MAX_EXAMPLES})
        FROM summaries.dangling
        JOIN summaries.feeds USING (rank)
        WHERE known
        GROUP BY field
        ORDER BY field"""):
        location = feeds[0] if len(feeds) == 1 else f"{len(feeds)} versions"
        message = (
            f"{field} references a missing id in {format_count(row_count, 'row')} of {location}"
        )
        output.notes.add_note(Note("dangling", message, row_count, examples))


def _note_dropped_rows(output: Output) -> None:
    dropped, store = output.plan.dropped, output.store
    output.notes.add_query_note(
        store,
        "cut",
        "omitted {count trip} with no service date in the version's window",
        _build_trip_names_sql(
            f"summaries.profiles SEMI JOIN {dropped.inactive_services} USING (rank, service_id)"
        ),
        warning=False,
    )
    retained_ids = {id_kind: output.plan.ids[id_kind] for id_kind in ("stop", "route", "shape")}
    output.notes.add_query_note(
        store,
        "cut",
        "omitted {count row} of stops, routes and shapes that only omitted trips used",
        f"""
        SELECT name || ': ' || id_kind || ' ' || source_id
        FROM {dropped.unused}
        ANTI JOIN {build_all_ids_sql(retained_ids)} USING (id_kind, rank, source_id)
        JOIN summaries.feeds USING (rank)
        WHERE id_kind IN ('stop', 'route', 'shape')""",
        warning=False,
    )


def _build_trip_names_sql(profiles: str) -> str:
    """Return a query for "version: trip_id" of each trip in `profiles`, a FROM clause."""
    return f"""
        SELECT name || ': ' || trip_id
        FROM summaries.trips
        SEMI JOIN (FROM {profiles}) USING (rank, profile)
        JOIN summaries.feeds USING (rank)"""
