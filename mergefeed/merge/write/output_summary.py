"""Derives the output's summary from the inputs' summaries, without reading any stop time.

db/summary.py describes the tables. Their hashes exclude ids, so only the id columns need renaming.
"""

from ...db import summary
from ...db.hashes import hash64_numbers_sql
from ...db.sql import build_in_sql
from ..output import Output
from .timetable import build_canonical_ids_sql, build_changed_ids_sql, find_ranks_with_exact_times


def summarize_output(output: Output) -> None:
    inputs, store = output.inputs, output.store
    id_kinds = {
        column.id_kind
        for column in inputs.get_columns("stop_times")
        if column.is_reference and not column.is_key
    }
    changed_ids = [
        f"SELECT '{id_kind}' AS id_kind, * FROM {build_changed_ids_sql(output, id_kind)}"
        for id_kind in sorted({"stop", *id_kinds} & output.plan.ids.keys())
    ]
    gains_timepoints = build_in_sql("trips.rank", find_ranks_with_exact_times(output))
    canonical_trips = f"""(
        SELECT trips.* REPLACE (output_id AS trip_id)
        FROM summaries.trips
        JOIN {build_canonical_ids_sql(output, "trip")} AS canonical
            ON canonical.rank = trips.rank AND canonical.source_id = trips.trip_id)"""
    store.execute(f"""
        CREATE SCHEMA summary;

        CREATE TEMP TABLE _output_patterns AS
        SELECT *, row_number() OVER ()::INTEGER AS number
        FROM (SELECT DISTINCT rank, pattern FROM summaries.profiles
              SEMI JOIN {canonical_trips} USING (rank, profile)
              WHERE pattern IS NOT NULL);

        CREATE TABLE summary.patterns AS
        SELECT number AS pattern, stop_sequence, field, id_kind, coalesce(output_id, id) AS id
        FROM summaries.patterns
        JOIN _output_patterns USING (rank, pattern)
        LEFT JOIN (SELECT *, source_id AS id FROM ({" UNION ALL ".join(changed_ids)}))
            USING (rank, id_kind, id);

        CREATE TABLE summary.shapes AS
        SELECT output_id AS shape_id, shapes.* EXCLUDE (rank, shape_id)
        FROM summaries.shapes
        JOIN {build_canonical_ids_sql(output, "shape")} AS canonical
            ON canonical.rank = shapes.rank AND canonical.source_id = shapes.shape_id""")
    summary.complete_summary(
        store,
        f"""
        SELECT number AS pattern, has_timepoints OR {gains_timepoints} AS has_timepoints,
               {hash64_numbers_sql("spelling", gains_timepoints)} AS spelling,
               trips.* EXCLUDE (rank, profile, spelling)
        FROM {canonical_trips} AS trips
        JOIN (FROM summaries.profiles LEFT JOIN _output_patterns USING (rank, pattern)) AS profiles
            ON profiles.rank = trips.rank AND profiles.profile = trips.profile""",
    )
    store.execute("DROP TABLE _output_patterns")
