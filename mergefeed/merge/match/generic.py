"""Matchers that work for any id kind."""

from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, Ids
from ..renaming import build_renamed_rows_sql


def match_as_singletons(
    inputs: Inputs, id_kind: str, existing_matches: Relation = NO_MATCHES
) -> Relation:
    """Return `existing_matches` plus a match group of one row for every other id of `id_kind`."""
    if not inputs.find_defining_columns(id_kind):
        return NO_MATCHES
    return f"""(
        FROM {existing_matches}
        UNION ALL
        SELECT DISTINCT rank, source_id, rank, source_id
        FROM {inputs.build_defined_ids_sql(id_kind)}
        ANTI JOIN {existing_matches} USING (rank, source_id))"""


def match_by_id(inputs: Inputs, id_kind: str, ids: Ids) -> Relation:
    """Match equal ids of `id_kind`, for a kind whose ids identify the same entity in every feed.

    A row is omitted if it refers to an id that `ids` drops.
    """
    queries = []
    for table, column in inputs.find_defining_columns(id_kind):
        rows = build_renamed_rows_sql(inputs, table, ids)
        queries.append(f"SELECT DISTINCT rank, {column.name} AS id FROM {rows}")
    if not queries:
        return NO_MATCHES
    return match_by_key(f"SELECT rank, id, id FROM ({' UNION '.join(queries)})")


def match_by_id_and_content(
    query: str, unused: Relation, existing_matches: Relation = NO_MATCHES
) -> Relation:
    """Match the rows of `query`, which selects (rank, id, content), that are equal in both.

    A row in `unused` cannot be a canonical row. The result includes `existing_matches`, whose rows
    are not matched again.
    """
    return f"""(
        FROM {existing_matches}
        UNION ALL
        SELECT rank, source_id,
               min(rank) FILTER (unused.rank IS NULL) OVER (PARTITION BY source_id, content)
                   AS canonical_rank,
               source_id
        FROM ({query}) AS t(rank, source_id, content)
        ANTI JOIN {existing_matches} USING (rank, source_id)
        LEFT JOIN {unused} AS unused USING (rank, source_id)
        QUALIFY canonical_rank IS NOT NULL)"""


def match_by_key(
    query: str, unused: Relation = NO_MATCHES, *, has_duplicates: bool = True
) -> Relation:
    """Match the rows of `query`, which selects (rank, id, key), by key and regardless of id.

    Rows of one feed with the same key stay separate: the n-th matches the other feeds' n-th. They
    are ordered by the number of feeds that have their id, so that equal ids match. Pass
    `has_duplicates=False` to skip this if keys are unique in each feed. A row in `unused` cannot
    be a canonical row.
    """
    numbered_sql = "SELECT *, 1 AS ordinal FROM keys"
    if has_duplicates:
        numbered_sql = """
            SELECT *, row_number() OVER (
                PARTITION BY rank, key ORDER BY feed_count DESC, min_rank, source_id) AS ordinal
            FROM (SELECT *, count(*) OVER same_id AS feed_count, min(rank) OVER same_id AS min_rank
                  FROM keys
                  WINDOW same_id AS (PARTITION BY key, source_id))"""
    return f"""(
        WITH keys AS (FROM ({query}) AS t(rank, source_id, key) WHERE source_id IS NOT NULL),
        numbered AS ({numbered_sql}),
        canonical_rows AS (
            SELECT key, ordinal,
                   min(rank) AS canonical_rank, arg_min(source_id, rank) AS canonical_id
            FROM numbered
            ANTI JOIN {unused} USING (rank, source_id)
            GROUP BY key, ordinal)
        SELECT rank, source_id, canonical_rank, canonical_id
        FROM numbered
        JOIN canonical_rows USING (key, ordinal))"""
