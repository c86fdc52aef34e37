"""Matches pathways and attributions, which have ids but depend entirely on other entities."""

from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, Ids
from ..renaming import build_renamed_rows_sql
from .generic import match_by_key


def match_pathways(inputs: Inputs, ids: Ids) -> Relation:
    """Return a match group of one row for each pathway to write.

    Stations are merged only as a whole, so a station's pathways come from the version that has its
    canonical row.
    """
    if not inputs.has_table("pathways"):
        return NO_MATCHES
    return f"""(
        SELECT DISTINCT rank, pathway_id AS source_id,
                        rank AS canonical_rank, pathway_id AS canonical_id
        FROM {build_renamed_rows_sql(inputs, "pathways", ids)}
        WHERE (rank = 0 OR references_same_feed) AND pathway_id IS NOT NULL)"""


def match_attributions(inputs: Inputs, ids: Ids) -> Relation:
    """Match attributions with equal content.

    If the lowest-ranked of them has no attribution_id, the ids of the others are dropped.
    """
    if not inputs.has_table("attributions"):
        return NO_MATCHES
    return match_by_key(f"""
        SELECT rank, attribution_id, list_sort(list(content))
        FROM (SELECT rank, attribution_id, {build_attribution_hash_sql(inputs)} AS content
              FROM {build_renamed_rows_sql(inputs, "attributions", ids)} AS t
              WINDOW same_content AS (PARTITION BY content)
              QUALIFY min(rank) OVER same_content
                  = min(rank) FILTER (attribution_id NOT NULL) OVER same_content)
        GROUP BY rank, attribution_id""")


def build_attribution_hash_sql(inputs: Inputs) -> str:
    """Return SQL for a hash of the attribution row `t`, without its attribution_id."""
    return inputs.build_content_hash_sql("attributions", without=["attribution_id"])
