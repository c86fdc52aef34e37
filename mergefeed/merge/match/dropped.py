"""Finds the trips that have no date in their version's window, and the rows that only they use."""

from ...db.sql import build_in_sql, quote_name, quote_value
from ..inputs import Inputs, Relation
from ..plan import DroppedRows
from .flex import build_group_members_sql

_SERVICE_COLUMNS = "rank INTEGER, service_id VARCHAR"
_UNUSED_COLUMNS = "id_kind VARCHAR, rank INTEGER, source_id VARCHAR"


def drop_nothing(inputs: Inputs) -> DroppedRows:
    """Return a `DroppedRows` whose tables are empty."""
    return DroppedRows(
        inputs.create_table_from_rows("plan.inactive_services", _SERVICE_COLUMNS, []),
        inputs.create_table_from_rows("plan.unused", _UNUSED_COLUMNS, []),
    )


def drop_outside_windows(inputs: Inputs) -> DroppedRows:
    """Return the rows that the windows exclude. The leading version loses only trips."""
    inactive_rows = [
        (rank, service_id)
        for rank, services in inputs.services.items()
        for service_id in services
        if not inputs.get_days_in_force(rank, service_id)
    ]
    inactive_services = inputs.create_table_from_rows(
        "plan.inactive_services", _SERVICE_COLUMNS, inactive_rows
    )
    # If pre-merge tasks have truncated a feed, meta.released has the deleted trips' references.
    databases = inputs.store.find_databases_with_table("released", "meta")
    truncated_ranks = {int(database.removeprefix("v")) for database in databases} - {0}
    inactive_ranks = {rank for rank, _ in inactive_rows} - {0}
    ranks = sorted(inactive_ranks | truncated_ranks)
    references_sql = _build_trip_references_sql(inputs, inactive_services, ranks)
    for rank in sorted(truncated_ranks):
        references_sql += f" UNION ALL SELECT {rank}, id_kind, id, false FROM v{rank}.meta.released"
    unused_sql = f"""
        WITH trip_references AS ({references_sql}),
        member_references AS (
            SELECT rank, 'stop', member_id, coalesce(bool_or(is_active), true)
            FROM {build_group_members_sql(inputs)}
            LEFT JOIN (FROM trip_references WHERE id_kind = 'stop') USING (rank, source_id)
            WHERE rank > 0
            GROUP BY rank, source_id, member_id)
        SELECT id_kind, rank, source_id
        FROM (FROM trip_references UNION ALL FROM member_references)
        GROUP BY id_kind, rank, source_id
        HAVING NOT bool_or(is_active)"""
    return DroppedRows(inactive_services, inputs.create_table("plan.unused", unused_sql))


def _build_trip_references_sql(
    inputs: Inputs, inactive_services: Relation, ranks: list[int]
) -> str:
    """Return a query for (rank, id_kind, source_id, is_active) of the ids that trips refer to.

    It covers the feeds in `ranks`. `is_active` is true if a referring trip runs in the window.
    """
    column_queries = "".join(
        f"""
        UNION ALL
        SELECT rank, {quote_value(column.id_kind)}, {quote_name(column.name)}::VARCHAR,
               bool_or(is_active)
        FROM profiles
        GROUP BY ALL"""
        for column in inputs.get_columns("trips")
        if column.is_reference
    )
    return f"""
        WITH profiles AS (
            SELECT profiles.*, inactive.service_id IS NULL AS is_active
            FROM summaries.profiles
            LEFT JOIN {inactive_services} AS inactive USING (rank, service_id)
            WHERE {build_in_sql("rank", ranks)})
        SELECT rank, id_kind, id AS source_id, bool_or(is_active) AS is_active
        FROM summaries.patterns
        JOIN (SELECT rank, pattern, bool_or(is_active) AS is_active FROM profiles GROUP BY ALL)
            USING (rank, pattern)
        GROUP BY ALL
        {column_queries}"""
