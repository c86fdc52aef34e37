"""Matches levels that have the same id and content."""

from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES
from .generic import match_by_id_and_content


def match_levels(inputs: Inputs, stop_ids: Relation) -> Relation:
    """Return the levels' matches.

    A level of a non-leading version is unused if none of its stops is a canonical row. A level that
    had no stops in the input is retained, unless the leading version has its id.
    """
    if not inputs.has_table("levels"):
        return NO_MATCHES
    unused = f"""(
        SELECT levels.rank, levels.level_id AS source_id
        FROM staged.levels
        LEFT JOIN staged.stops USING (rank, level_id)
        LEFT JOIN {stop_ids} AS ids ON ids.rank = stops.rank AND ids.source_id = stops.stop_id
        WHERE levels.rank > 0
        GROUP BY levels.rank, levels.level_id
        HAVING count(*) FILTER (ids.canonical_rank = levels.rank) = 0
           AND (count(stops.stop_id) > 0
                OR levels.level_id IN (SELECT level_id FROM staged.levels WHERE rank = 0)))"""
    content_hash = inputs.build_content_hash_sql("levels")
    levels_sql = f"SELECT rank, level_id, {content_hash} FROM staged.levels AS t"
    return match_by_id_and_content(levels_sql, unused)
