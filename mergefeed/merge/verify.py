"""Checks the tables and the summary of the merged feed against the inputs."""

from collections.abc import Iterator

from ..db import calendars, integrity
from ..db.sql import quote_name
from ..errors import GateError
from ..gtfs import schema
from ..gtfs.days import DayCounts, Days
from .output import Output
from .renaming import build_all_ids_sql


def verify_output(output: Output) -> None:
    """Raise GateError if the merge changed trip counts, broke references or duplicated keys."""
    problems = [
        *_check_trip_counts(output),
        *_check_dangling_ids(output),
        *_check_duplicate_keys(output),
    ]
    if problems:
        raise GateError(
            f"the merged feed failed verification and is not published: {'; '.join(problems)}. "
            "This is a bug in mergefeed; please report it."
        )


def _check_trip_counts(output: Output) -> Iterator[str]:
    inputs, store = output.inputs, output.store
    # Windows can overlap in a user-defined Merge. Those versions share trips, so their counts do
    # not add up.
    windows_overlap = sum(map(len, inputs.window_days)) > len(Days.union(inputs.window_days))
    if windows_overlap and output.plan.services:
        return
    # Input trips have negative weights, so each date must sum to zero.
    weighted_days = []
    input_counts = "SELECT rank, service_id, sum(trips) FROM summaries.profiles GROUP BY ALL"
    for rank, service_id, trip_count in store.execute(input_counts):
        if service_id in inputs.services[rank]:
            weighted_days.append((inputs.get_days_in_force(rank, service_id), -trip_count))
    if inputs.has_table("trips", "service_id"):
        output_services = calendars.read_services(store)
        output_counts = "SELECT service_id, count(*) FROM trips GROUP BY 1"
        for service_id, trip_count in store.execute(output_counts):
            if service := output_services.get(service_id):
                weighted_days.append((service.days, trip_count))
    difference = DayCounts.from_weighted_days(weighted_days)
    if difference:
        day = difference.find_days().first
        yield f"the number of trips on {day} is off by {difference[day]}"


def _check_dangling_ids(output: Output) -> Iterator[str]:
    for field, example in output.store.execute(f"""
        WITH dangling_in_inputs AS (
            SELECT id_kind, coalesce(ids.output_id, id) AS id
            FROM summaries.dangling
            LEFT JOIN (SELECT *, source_id AS id FROM {build_all_ids_sql(output.plan.ids)}) AS ids
                USING (id_kind, rank, id)
            UNION ALL
            SELECT id_kind, prefix || id FROM summaries.dangling JOIN summaries.feeds USING (rank))
        SELECT field, min(id)
        FROM summary.dangling
        ANTI JOIN dangling_in_inputs USING (id_kind, id)
        WHERE known
        GROUP BY field"""):
        yield f"{field} references {example!r}, which does not exist"


def _check_duplicate_keys(output: Output) -> Iterator[str]:
    store = output.store
    for table, types in store.read_layout().items():
        key = schema.get_key(table, types)
        rows = quote_name(table)
        if table in schema.BULK_TABLES:  # each trip or shape is copied whole from one feed
            rows = "summary.shapes" if table == "shapes" else "summary.trips"
            key = key[:1]
        must_be_unique = key and not schema.allows_duplicate_keys(table)
        if must_be_unique and integrity.has_duplicates(store, rows, table, key):
            duplicate_keys = integrity.build_duplicate_keys_sql(rows, table, key)
            for row in store.execute(f"{duplicate_keys} LIMIT 1"):
                yield f"{table} has the key {row} more than once"
