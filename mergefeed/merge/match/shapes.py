"""Matches shapes that have the same points, regardless of their ids."""

from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, DroppedRows


def match_shapes(inputs: Inputs, dropped: DroppedRows) -> Relation:
    """Match each shape to a shape with equal points in the lowest-ranked version that uses one.

    If that version has several, the one with the same shape_id is preferred.
    """
    if not inputs.has_table("shapes"):
        return NO_MATCHES
    unused = dropped.build_unused_ids_sql("shape")
    return f"""(
        WITH shapes AS (SELECT rank, shape_id AS source_id, content FROM summaries.shapes),
        used_shapes AS (FROM shapes ANTI JOIN {unused} USING (rank, source_id)),
        first_shapes AS (
            SELECT content, min(rank) AS canonical_rank,
                   arg_min(source_id, (rank, source_id)) AS first_id
            FROM used_shapes
            GROUP BY content)
        SELECT shapes.rank, shapes.source_id, canonical_rank,
               coalesce(same_id.source_id, first_id) AS canonical_id
        FROM shapes
        JOIN first_shapes USING (content)
        LEFT JOIN used_shapes AS same_id
            ON same_id.rank = canonical_rank
           AND same_id.source_id = shapes.source_id
           AND same_id.content = shapes.content
        WHERE canonical_rank <> shapes.rank OR same_id.source_id IS NOT NULL)"""
