"""The pairs of feeds to compare, and SQL builders that work for any of their tables.

All pairs are compared in the same queries. A feed can be in two pairs, so a row is identified by
the pair's `number` and by `is_new`, not by its rank.

steps.sides (number, is_new, rank)
steps.identities (number, is_new, id_kind, id, identity)
    Within a pair, ids with the same identity denote the same entity.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..db import hashes, integrity, values
from ..db.sql import quote_name
from ..gtfs.schema import ANY_KIND
from ..merge.inputs import Inputs, Relation, quote_staged_name


@dataclass
class FeedPairs:
    inputs: Inputs
    ranks: Sequence[tuple[int, int]]  # (old rank, new rank), indexed by pair number
    stop_distance_m: float  # a stop that shifts by at most this distance is not reported as moved
    list_all_changes: bool = (
        False  # if false, trips are only counted, and only the first rows are listed
    )
    identified_kinds: set[str] = field(default_factory=set)  # the id kinds in steps.identities

    def __post_init__(self) -> None:
        self.inputs.create_table_from_rows(
            "steps.sides",
            "number INTEGER, is_new BOOLEAN, rank INTEGER",
            [
                (number, is_new, ranks[is_new])
                for number, ranks in enumerate(self.ranks)
                for is_new in (False, True)
            ],
        )
        self.inputs.create_table_from_rows(
            "steps.identities",
            "number INTEGER, is_new BOOLEAN, id_kind VARCHAR, id VARCHAR, identity UBIGINT",
            [],
        )

    def build_normalized_sql(
        self, table: str, without: Collection[str] = ()
    ) -> tuple[Relation, dict[str, str]]:
        """Return a FROM clause for both sides' rows `t` of `table`, and an expression per column.

        Each expression is a number that represents the normalized value. An id is represented by
        its identity. The columns in `without` are omitted, as are ids of a kind that has no
        identities.
        """
        joins: list[str] = []
        expressions = {}
        for column in self.inputs.get_columns(table):
            value = f"t.{quote_staged_name(column)}"
            if column.name in without:
                continue
            if column.id_kind in (*self.identified_kinds, ANY_KIND):
                alias = f"ids_{len(joins)}"
                id_kind = integrity.build_id_kind_sql(column, self.inputs.layout[table])
                joins.append(build_identity_join_sql(alias, id_kind, value))
                expressions[column.name] = build_identity_sql(alias, value)
            elif not column.id_kind:
                value = values.build_normalize_sql(column, value)
                is_text = self.inputs.layout[table][column.name] == "VARCHAR"
                expressions[column.name] = hashes.hash64_text_sql(value) if is_text else value
        rows = f"steps.sides JOIN staged.{quote_name(table)} AS t ON t.rank = sides.rank"
        return " ".join([rows, *joins]), expressions


def read_feed_versions(inputs: Inputs) -> dict[int, str | None]:
    """Return the feed_version of each feed that has feed_info, by rank."""
    feed_info = inputs.get_staged_relation("feed_info")
    query = f"SELECT rank, min(feed_version) FROM {feed_info} GROUP BY rank"
    return dict(inputs.store.execute(query))


def build_identity_join_sql(alias: str, id_kind: str, value: str) -> str:
    """Return a join that looks up the identity of an id. `id_kind` and `value` are SQL.

    The enclosing query must have the alias `sides`.
    """
    return f"""
        LEFT JOIN steps.identities AS {alias}
            ON {alias}.number = sides.number AND {alias}.is_new = sides.is_new
           AND {alias}.id_kind = {id_kind} AND {alias}.id = {value}::VARCHAR"""


def build_identity_sql(alias: str, value: str) -> str:
    """Return SQL for the identity in the join `alias`. A dangling id gets the hash of its text."""
    return f"coalesce({alias}.identity, {hashes.hash64_text_sql(value)})"


def build_unmatched_rows_sql(rows: Relation, order: str = "id") -> str:
    """Return a query for the `rows` (number, is_new, id, content) that the other side lacks.

    Among rows with equal content, those whose id is on both sides are matched first, and then the
    last ones by `order`.
    """
    return f"""
        WITH unbalanced AS (
            SELECT number, content FROM {rows}
            GROUP BY number, content
            HAVING sum(if(is_new, 1, -1)) <> 0),
        candidates AS (
            SELECT *, count(*) OVER (PARTITION BY number, content, id) AS same_id_count,
                   sum(if(is_new, 1, -1)) OVER (PARTITION BY number, content) AS surplus
            FROM {rows}
            SEMI JOIN unbalanced USING (number, content))
        FROM candidates
        QUALIFY row_number() OVER (PARTITION BY number, content, is_new
                                   ORDER BY same_id_count, {order})
            <= if(is_new, surplus, -surplus)"""
