"""Assigns an output id to each match group."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import TypeVar

from ..db.sql import quote_value
from .inputs import Inputs, Relation
from .plan import MATCH_COLUMNS, NO_IDS, NO_MATCHES, SourceId

GroupKey = TypeVar("GroupKey")


def assign_ids(inputs: Inputs, id_kind: str, matches: Relation, *, part: str = "0") -> Relation:
    """Create and return the table `plan.{id_kind}_ids` from a matcher's result.

    A match group gets the id of its canonical row. If several groups have the same id, the one with
    the lowest rank keeps it, and the others get their feed's prefix. `part` is a column of
    `matches` that distinguishes groups with the same canonical row.
    """
    if matches == NO_MATCHES and id_kind not in inputs.dangling_kinds:
        return NO_IDS
    match_groups = _add_dangling_ids(inputs, id_kind, matches, part)
    prefixed = _prefix_conflicting_ids(inputs, id_kind, match_groups)
    if inputs.store.count_rows(prefixed):
        prefixed = _suffix_conflicting_ids(inputs, id_kind, match_groups, prefixed)
    return inputs.create_table(
        f"plan.{id_kind}_ids",
        f"""
        SELECT match_groups.*,
               coalesce(prefixed.output_id, feeds.source_prefix || canonical_id) AS output_id
        FROM {match_groups} AS match_groups
        JOIN summaries.feeds ON feeds.rank = match_groups.canonical_rank
        LEFT JOIN {prefixed} AS prefixed USING (canonical_rank, canonical_id, part, is_dangling)""",
    )


def assign_group_ids(
    inputs: Inputs, id_kind: str, members: Mapping[GroupKey, Sequence[SourceId]]
) -> tuple[Relation, dict[GroupKey, str]]:
    """Call `assign_ids` for match groups built in Python, and also return each group's output id.

    The first member of a group is its canonical row. If an id is canonical in several groups, the
    first of them has priority for it.
    """
    group_counts: Counter[SourceId] = Counter()
    group_keys, rows = {}, []
    for group_key, source_ids in members.items():
        canonical_id = source_ids[0]
        part = group_counts[canonical_id]
        group_keys[*canonical_id, part] = group_key
        rows += [(*source_id, *canonical_id, part) for source_id in source_ids]
        group_counts[canonical_id] += 1
    matches = inputs.create_table_from_rows(
        f"steps.{id_kind}_matches", f"{MATCH_COLUMNS}, part INTEGER", rows
    )
    ids = assign_ids(inputs, id_kind, matches, part="part")
    output_ids = inputs.store.execute(f"""
        SELECT DISTINCT (canonical_rank, canonical_id, part), output_id
        FROM {ids} WHERE NOT is_dangling""")
    return ids, {group_keys[key]: output_id for key, output_id in output_ids}


def _add_dangling_ids(inputs: Inputs, id_kind: str, matches: Relation, part: str) -> Relation:
    """Add a match group for each dangling id, so that it cannot resolve to another feed's row."""
    return inputs.create_table(
        f"steps.{id_kind}_match_groups",
        f"""
        WITH matches AS (FROM {matches}),
        dangling AS (
            SELECT DISTINCT rank, id AS source_id FROM summaries.dangling
            WHERE id_kind = {quote_value(id_kind)})
        SELECT rank, source_id, canonical_rank, canonical_id, {part} AS part, false AS is_dangling
        FROM matches
        UNION ALL
        SELECT rank, source_id, min(rank) OVER (PARTITION BY source_prefix, source_id), source_id,
               0, true
        FROM dangling
        JOIN summaries.feeds USING (rank)
        ANTI JOIN matches USING (rank, source_id)""",
    )


def _prefix_conflicting_ids(inputs: Inputs, id_kind: str, match_groups: Relation) -> Relation:
    """Return the match groups whose id goes to another group, each with a prefixed id."""
    return inputs.create_table(
        f"steps.{id_kind}_prefixed",
        f"""
        SELECT canonical_rank, canonical_id, part, is_dangling, prefix || canonical_id AS output_id
        FROM {match_groups}
        JOIN summaries.feeds USING (rank)
        WHERE rank = canonical_rank AND source_id = canonical_id
        QUALIFY row_number() OVER (
            PARTITION BY source_prefix || canonical_id
            ORDER BY canonical_rank > 0, is_dangling, canonical_rank, part) > 1""",
    )


def _suffix_conflicting_ids(
    inputs: Inputs, id_kind: str, match_groups: Relation, prefixed: Relation
) -> Relation:
    """Append ~2, ~3 and so on to each prefixed id that a feed or another group already uses."""
    store = inputs.store
    existing_ids = f"""
        SELECT source_id FROM {inputs.build_defined_ids_sql(id_kind)}
        UNION ALL
        SELECT source_prefix || source_id FROM {match_groups} JOIN summaries.feeds USING (rank)
        WHERE is_dangling OR source_prefix <> ''"""
    priority_order = "ORDER BY canonical_rank, canonical_id, NOT is_dangling, part"
    conflicts = store.execute(f"""
        SELECT rowid, output_id FROM {prefixed}
        QUALIFY row_number() OVER (PARTITION BY output_id {priority_order}) > 1
             OR output_id IN ({existing_ids})
        {priority_order}""")
    if not conflicts:
        return prefixed
    used_ids = set(store.fetch_column(f"{existing_ids} UNION ALL SELECT output_id FROM {prefixed}"))
    replacements = []
    for row, conflicting_id in conflicts:
        candidates = (f"{conflicting_id}~{suffix}" for suffix in count(2))
        unique_id = next(candidate for candidate in candidates if candidate not in used_ids)
        used_ids.add(unique_id)
        replacements.append((row, unique_id))
    suffixed = inputs.create_table_from_rows(
        f"steps.{id_kind}_suffixed", "row BIGINT, unique_id VARCHAR", replacements
    )
    return f"""(
        SELECT prefixed.* REPLACE (coalesce(unique_id, output_id) AS output_id)
        FROM {prefixed} AS prefixed
        LEFT JOIN {suffixed} AS suffixed ON suffixed.row = prefixed.rowid)"""
