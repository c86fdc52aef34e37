"""Builds the query that replaces the source ids in a staged table with output ids."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..db import integrity
from ..db.sql import build_in_sql, quote_name, quote_value
from ..gtfs import schema
from ..gtfs.schema import ANY_KIND, Column
from .inputs import Inputs, Relation, quote_staged_name
from .plan import Ids


def build_renamed_rows_sql(
    inputs: Inputs,
    table: str,
    ids: Ids,
    *,
    replace: Mapping[str, str] | None = None,
    source: Relation | None = None,
) -> Relation:
    """Return the rows of `table` with output ids, except those that reference an omitted entity.

    `replace` overrides or adds columns, as SQL expressions over the staged row `t`. `source` is
    read instead of the staged table. Each row gets these additional columns:

    is_canonical
        The row is the canonical row of the id that it defines.
    references_same_feed
        The row references an entity whose canonical row is in the same feed.
    references_non_leading
        The row references an entity that the leading feed does not have.
    """
    query = _RenamingQuery(table, ids)
    output_columns = inputs.layout[table]
    replacements = dict(replace or {})
    for column in schema.get_columns(table, {**schema.TABLES.get(table, {}), **output_columns}):
        # A single agency has a canonical row even if no feed has an agency_id column.
        is_relevant = column.name in output_columns or column.role == "defines"
        if column.is_standard and column.name in replacements:
            value = replacements.pop(column.name)
        elif is_relevant and (column.id_kind in ids or column.id_kind == ANY_KIND):
            value = query.add_id_join(column)
        else:
            value = f"t.{quote_staged_name(column)}"
        query.column_expressions.append(f"{value} AS {quote_staged_name(column)}")
    query.column_expressions += [f"{value} AS {name}" for name, value in replacements.items()]
    return query.build_sql(source or f"staged.{quote_name(table)}")


@dataclass
class _RenamingQuery:
    """The clauses of the renaming query. Each id column adds one join."""

    table: str
    ids: Ids
    column_expressions: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    canonical_conditions: list[str] = field(default_factory=list)
    referenced_ranks: list[str] = field(default_factory=list)

    def add_id_join(self, column: Column) -> str:
        """Join the id table of `column`, and return SQL for the column's output value."""
        value = f"t.{quote_staged_name(column)}"
        alias = f"ids_{len(self.joins)}"
        join_condition = f"{alias}.rank = t.rank AND {alias}.source_id = {value}::VARCHAR"
        is_retained = f"{value} IS NULL OR {alias}.output_id IS NOT NULL"
        if column.id_kind == ANY_KIND:
            id_kind = integrity.build_id_kind_sql(column, schema.TABLES[self.table])
            join_condition += f" AND {alias}.id_kind = {id_kind}"
            is_retained += f" OR NOT coalesce({build_in_sql(id_kind, sorted(self.ids))}, false)"
        self.joins.append(
            f"LEFT JOIN {self._get_id_relation(column)} AS {alias} ON {join_condition}"
        )

        if column.is_reference:
            self.referenced_ranks.append(f"{alias}.canonical_rank")
        elif column.role == "defines":
            self.canonical_conditions.append(
                f"if({value} IS NULL, t.rank = 0, {alias}.canonical_rank = t.rank)"
            )

        if column.role == "follows":
            # The row is retained even if its target was omitted. The prefix prevents the id from
            # resolving to another feed's entity.
            prefix = "(SELECT prefix FROM summaries.feeds WHERE feeds.rank = t.rank)"
            return f"coalesce({alias}.output_id, {prefix} || {value})"
        self.conditions.append(f"({is_retained})")
        return f"coalesce({alias}.output_id, {value}::VARCHAR)"

    def _get_id_relation(self, column: Column) -> Relation:
        if column.id_kind == ANY_KIND:
            return build_all_ids_sql(self.ids)
        if column.role == "follows":  # a split service must not duplicate the row
            return f"""(
                SELECT rank, source_id,
                       min(output_id) AS output_id, min(canonical_rank) AS canonical_rank
                FROM {self.ids[column.id_kind]}
                GROUP BY rank, source_id)"""
        return self.ids[column.id_kind]

    def build_sql(self, source: Relation) -> Relation:
        in_same_feed = " OR ".join(f"{rank} = t.rank" for rank in self.referenced_ranks)
        not_in_leading_feed = " OR ".join(f"{rank} > 0" for rank in self.referenced_ranks)
        return f"""(
            SELECT t.rank, t.source_row,
                   {" AND ".join(self.canonical_conditions) or "true"} AS is_canonical,
                   coalesce({in_same_feed or "false"}, false) AS references_same_feed,
                   coalesce({not_in_leading_feed or "false"}, false) AS references_non_leading,
                   {", ".join(self.column_expressions)}
            FROM {source} AS t
            {" ".join(self.joins)}
            WHERE {" AND ".join(self.conditions) or "true"})"""


def build_all_ids_sql(ids: Ids) -> Relation:
    """Return the union of the id tables in `ids`, with an `id_kind` column."""
    columns = "rank, source_id, canonical_rank, output_id"
    queries = [
        f"SELECT {quote_value(id_kind)} AS id_kind, {columns} FROM {table}"
        for id_kind, table in ids.items()
    ]
    return f"({' UNION ALL '.join(queries)})"
