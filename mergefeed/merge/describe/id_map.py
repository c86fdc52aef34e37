"""Creates the id map that db/id_map.py describes. Later tasks' renames and deletions update it."""

from ...db import id_map
from ...gtfs.days import Days
from ..inputs import Relation
from ..output import Output
from ..renaming import build_all_ids_sql


def map_versions(output: Output) -> None:
    """Map the ids of each version, for each contiguous span of its window."""
    feeds = output.inputs.feeds
    spans = output.inputs.create_table_from_rows(
        "steps.spans",
        "rank INTEGER, start_date DATE, end_date DATE",
        [(rank, *span) for rank, feed in enumerate(feeds) for span in feed.window.spans],
    )
    id_map.create_table(
        output.store,
        f"""
        SELECT name AS version, start_date, end_date, ids.* EXCLUDE (rank)
        FROM {_build_ids_with_aliases_sql(output)} AS ids
        JOIN summaries.feeds USING (rank)
        JOIN {spans} USING (rank)
        WHERE source_id <> ''""",
    )
    for (rank, service_id), days in sorted(output.inputs.early_days.items()):
        _map_new_routes(output, rank, service_id, days)


def _map_new_routes(output: Output, rank: int, service_id: str, days: Days) -> None:
    """Map the trips and routes that run before their version's window, in the earlier windows.

    If the version in force has the same id, its mapping takes precedence.
    """
    output.store.execute(
        f"""
        INSERT INTO meta.id_map BY NAME
        WITH early_ids AS (
            SELECT DISTINCT unnest(['trip', 'route']) AS id_kind,
                   unnest([trip_id, route_id]) AS source_id, rank
            FROM staged.trips
            WHERE rank = $rank AND service_id = $service_id),
        earlier_spans AS (
            SELECT start_date, end_date FROM steps.spans
            WHERE end_date >= $first_day AND coalesce(start_date <= $last_day, true))
        SELECT name AS version, start_date, end_date, ids.* EXCLUDE (rank)
        FROM {_build_ids_with_aliases_sql(output)} AS ids
        SEMI JOIN early_ids USING (id_kind, source_id, rank)
        JOIN summaries.feeds USING (rank)
        CROSS JOIN earlier_spans
        WHERE NOT EXISTS (
            FROM meta.id_map AS mapped
            WHERE mapped.end_date = earlier_spans.end_date
              AND mapped.id_kind = ids.id_kind AND mapped.source_id = ids.source_id)""",
        {"rank": rank, "service_id": service_id, "first_day": days.first, "last_day": days.last},
    )


def map_sources(output: Output) -> None:
    """Compose each source's id map with the output ids of the regional feed."""
    if maps := _build_meta_rows_sql(output, "id_map"):
        id_map.create_table(
            output.store,
            f"""
            SELECT map.* EXCLUDE (rank, survivor_id)
                         REPLACE (feeds.name AS source, ids.output_id AS output_id)
            FROM {maps} AS map
            JOIN summaries.feeds USING (rank)
            JOIN {_build_mapped_ids_sql(output)} AS ids
                ON ids.id_kind = map.id_kind AND ids.rank = map.rank
               AND ids.source_id = map.output_id""",
        )


def _build_ids_with_aliases_sql(output: Output) -> Relation:
    ids = _build_mapped_ids_sql(output)
    queries = [f"SELECT id_kind, rank, source_id, output_id, false AS is_added FROM {ids}"]
    if aliases := _build_meta_rows_sql(output, "aliases"):
        queries.append(f"""
            SELECT aliases.* EXCLUDE (id), output_id, true AS is_added
            FROM {aliases} AS aliases
            JOIN {ids} AS ids
                ON ids.id_kind = aliases.id_kind AND ids.rank = aliases.rank
               AND ids.source_id = aliases.id""")
    return f"({' UNION ALL BY NAME '.join(queries)})"


def _build_meta_rows_sql(output: Output, table: str) -> Relation | None:
    """Return the inputs' rows of `meta.{table}` with their ranks, or None if no input has it."""
    queries = [
        f"SELECT {name.removeprefix('v')} AS rank, * FROM {name}.meta.{table}"
        for name in output.store.find_databases_with_table(table, "meta")
        if name != "feed"
    ]
    return f"({' UNION ALL BY NAME '.join(queries)})" if queries else None


def _build_mapped_ids_sql(output: Output) -> Relation:
    return build_all_ids_sql(
        {id_kind: output.plan.ids[id_kind] for id_kind in id_map.TABLES_BY_ID_KIND}
    )
