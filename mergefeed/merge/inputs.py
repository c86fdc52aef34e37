"""The input feeds of a merge, attached to one connection.

Each feed is identified by its *rank*. Rank 0 is the leading feed, and the lower rank wins a
conflict. The databases are attached as v0, v1 and so on. Two schemas hold the rows of all feeds,
with a `rank` column:

staged
    Every table except stop_times and shapes. `source_row` is the row's index in its own feed.
    All standard columns are present. The name of a non-standard column starts with "+", so that it
    cannot collide with an internal column or with a column of a joined table.
summaries
    The tables that db/summary.py describes, and `feeds (rank, name, prefix, source_prefix,
    position)`. `switches (number, old_rank, new_rank)` lists the switches in date order.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from ..db import calendars, summary, values
from ..db.calendars import Service
from ..db.hashes import hash_values_sql
from ..db.sql import materialize_union, quote_name
from ..db.store import Layout, Store
from ..gtfs import schema
from ..gtfs.days import Days
from ..gtfs.schema import Column
from .windows import Window, find_switches

Relation = str  # SQL that can follow FROM: a table name or a parenthesized query

_ALWAYS_STAGED = ("agency", "stops", "routes", "trips")
_SCHEMAS = ("staged", "summaries", "steps", "plan")


@dataclass(frozen=True)
class InputFeed:
    """One input: a version, or a source in a regional merge."""

    name: str
    prefix: str  # added to an id that conflicts with another feed's
    window: Window
    position: int  # the index in date order, or in the list of sources
    # If the start date is inferred: the earliest date on which the routes that are new in this
    # version may run.
    new_routes_from: date | None = None
    has_stale_feed_info: bool = False  # if true, the dates in feed_info.txt are ignored
    source_prefix: str = ""  # added to every id
    database_hash: str = ""  # identifies the database, or is empty if it is not cached


def quote_staged_name(column: Column) -> str:
    """Return the quoted name of `column` in the schema `staged`."""
    return quote_name(column.name if column.is_standard else f"+{column.name}")


@dataclass(frozen=True)
class Inputs:
    """The staged input feeds, with SQL builders for their tables."""

    store: Store
    feeds: Sequence[InputFeed]  # indexed by rank, like the next three fields
    layouts: Sequence[Layout]
    services: Mapping[int, dict[str, Service]]
    window_days: Sequence[Days]
    layout: Layout  # the output's tables and columns: those of any feed, plus declared ones
    dangling_kinds: Collection[str]  # the id kinds that have a dangling reference
    # By (rank, service_id): the dates before the window on which a service of new routes runs.
    early_days: dict[tuple[int, str], Days] = field(default_factory=dict)

    @classmethod
    def from_attached(cls, store: Store, feeds: Sequence[InputFeed]) -> "Inputs":
        """Stage the small tables and the summaries of the databases attached to `store`."""
        attached = store.read_layouts()
        layouts = [attached.get(f"v{rank}", {}) for rank in range(len(feeds))]
        layout: Layout = {table: {} for table in _ALWAYS_STAGED} | _merge_layouts(layouts)
        store.execute(";".join(f"CREATE SCHEMA {name}" for name in _SCHEMAS))
        store.create_table(
            "summaries.feeds",
            "rank INTEGER, name VARCHAR, prefix VARCHAR, source_prefix VARCHAR, position INTEGER",
            [
                (rank, feed.name, feed.prefix, feed.source_prefix, feed.position)
                for rank, feed in enumerate(feeds)
            ],
        )
        switches = find_switches([feed.window for feed in feeds])
        store.create_table(
            "summaries.switches",
            "number INTEGER, old_rank INTEGER, new_rank INTEGER",
            [(number, switch.old, switch.new) for number, switch in enumerate(switches)],
        )
        statements = [
            _build_staging_sql(table, layout, layouts)
            for table in sorted(layout.keys() - schema.BULK_TABLES)
        ]
        for table in summary.TABLES:
            rows = materialize_union(build_all_feeds_sql(f"summary.{table}", len(feeds)))
            statements.append(f"CREATE TABLE summaries.{table} AS FROM {rows}")
        statements.append(f"""
            INSERT INTO meta.spellings
            SELECT field, plain, arg_min(written, (rank, written))
            FROM ({build_all_feeds_sql("meta.spellings", len(feeds))})
            GROUP BY field, plain""")
        list(store.map_parallel(Store.execute, statements))
        return cls(
            store,
            feeds,
            layouts,
            calendars.read_grouped_services(store, layout, "staged", "rank"),
            [feed.window.to_days() for feed in feeds],
            layout,
            set(store.fetch_column("SELECT DISTINCT id_kind FROM summaries.dangling")),
        )

    def drop_working_schemas(self) -> None:
        """Drop every table that the merge created, except the output."""
        self.store.execute(";".join(f"DROP SCHEMA {name} CASCADE" for name in _SCHEMAS))

    def create_table(self, table: str, query: str) -> Relation:
        """Create `table` from `query` and return its name.

        The table belongs in the schema `plan`, or in `steps` if it is an intermediate result.
        """
        self.store.execute(f"CREATE TABLE {table} AS {query}")
        return table

    def create_table_from_rows(
        self, table: str, columns: str, rows: Iterable[Sequence[object]]
    ) -> Relation:
        """Create `table` from SQL column definitions and Python `rows`, and return its name."""
        self.store.execute(f"CREATE TABLE {table} ({columns})")
        self.store.insert_rows(table, rows)
        return table

    def get_days_in_force(self, rank: int, service_id: str) -> Days:
        """Return the dates on which the output runs the trips of a service."""
        days = self.services[rank][service_id].days & self.window_days[rank]
        early_days = self.early_days.get((rank, service_id))
        return days | early_days if early_days else days

    def has_table(self, table: str, column: str | None = None) -> bool:
        """Return whether any feed has `table`, including `column` if that is given."""
        return table in self.layout and (column is None or column in self.layout[table])

    def get_columns(self, table: str) -> list[Column]:
        return schema.get_columns(table, self.layout.get(table, ()))

    def build_column_list_sql(self, table: str) -> str:
        """Return the staged names of the columns of `table`, separated by commas."""
        return ", ".join(map(quote_staged_name, self.get_columns(table)))

    def find_ranks_with_column(self, table: str, column: str) -> list[int]:
        return [rank for rank, layout in enumerate(self.layouts) if column in layout.get(table, ())]

    def get_staged_relation(self, table: str) -> Relation:
        """Return the staged standard `table`, or an empty relation if no feed has it."""
        if self.has_table(table):
            return f"staged.{table}"
        types = {column.name: column.sql_type for column in schema.TABLES[table].values()}
        return f"({build_empty_table_sql(table, types)})"

    def declare_columns(self, table: str, *columns: str) -> None:
        """Add a standard table and its `columns` to the output, even if no feed has them."""
        if table not in self.layout:
            self.layout[table] = {}
            self.store.execute(_build_staging_sql(table, self.layout, []))
        for column in columns:
            self.layout[table].setdefault(column, schema.get_column(table, column).sql_type)

    def find_defining_columns(self, id_kind: str) -> list[tuple[str, Column]]:
        """Return (table, column) for each column that defines ids of `id_kind`."""
        return [
            (table, column)
            for table in schema.sort_tables(self.layout.keys() & schema.TABLES)
            for column in schema.TABLES[table].values()
            if column.defines_id and column.id_kind == id_kind
            # An agency is defined even without an agency_id column.
            if column.role == "defines" or self.has_table(table, column.name)
        ]

    def build_defined_ids_sql(self, id_kind: str) -> Relation:
        """Return a relation (rank, source_id) of all defined ids of `id_kind`."""
        queries = ["SELECT 0 AS rank, NULL::VARCHAR AS source_id"]
        for table, column in self.find_defining_columns(id_kind):
            rows = "summaries.shapes" if table == "shapes" else f"staged.{table}"
            queries.append(f"SELECT rank, {column.name} FROM {rows}")
        return f"(FROM ({' UNION ALL '.join(queries)}) WHERE source_id IS NOT NULL)"

    def make_unique_id(self, id_kind: str, preferred_id: str) -> str:
        """Return `preferred_id`, with "~" appended until no feed defines it."""
        query = f"SELECT DISTINCT source_id FROM {self.build_defined_ids_sql(id_kind)}"
        used_ids = set(self.store.fetch_column(query))
        unique_id = preferred_id
        while unique_id in used_ids:
            unique_id += "~"
        return unique_id

    def compute_first_year(self) -> int:
        """Return the year from which equivalent time zones must have the same UTC offsets."""
        start_dates = [feed.window.start for feed in self.feeds if feed.window.start]
        services = (
            service
            for feed_services in self.services.values()
            for service in feed_services.values()
        )
        dates = start_dates or [service.days.last for service in services if service.days]
        return min((day.year for day in dates), default=2000)

    def build_content_hash_sql(
        self, table: str, *, without: Collection[str] = (), extra_sql: str = "''"
    ) -> str:
        """Return SQL for a hash of the normalized values of the staged row `t`.

        The hash excludes the columns in `without`, and includes the SQL expression `extra_sql`.
        """
        expressions = [
            values.build_normalize_sql(column, f"t.{quote_staged_name(column)}")
            for column in self.get_columns(table)
            if column.name not in without
        ]
        return hash_values_sql(*expressions, extra_sql)

    def build_feed_rows_sql(self, rank: int, table: str) -> str:
        """Return a query for one feed's `table` in staged form. The table's alias is `t`."""
        return _build_staged_rows_sql(rank, table, self.layouts[rank][table], self.layout[table])


def build_all_feeds_sql(table: str, feed_count: int) -> str:
    """Return a query for the rows of `table` in all attached databases, with their `rank`."""
    return " UNION ALL BY NAME ".join(
        f"SELECT {rank} AS rank, * FROM v{rank}.{table}" for rank in range(feed_count)
    )


def build_empty_table_sql(table: str, types: Mapping[str, str]) -> str:
    """Return a query with no rows and the staged form of the columns in `types`."""
    expressions = ["0 AS rank", "0::BIGINT AS source_row"]
    expressions += [
        f"NULL::{types[column.name]} AS {quote_staged_name(column)}"
        for column in schema.get_columns(table, types)
    ]
    return f"SELECT {', '.join(expressions)} WHERE false"


def _build_staging_sql(table: str, layout: Layout, layouts: Sequence[Layout]) -> str:
    """Return the statement that creates `table` in the schema `staged`."""
    standard_types = {
        column.name: column.sql_type for column in schema.TABLES.get(table, {}).values()
    }
    queries = [build_empty_table_sql(table, standard_types | layout[table])]
    for rank, feed_layout in enumerate(layouts):
        for name, types in feed_layout.items():
            if name.lower() == table.lower():
                queries.append(_build_staged_rows_sql(rank, name, types, layout[table]))
    rows = materialize_union(" UNION ALL BY NAME ".join(queries))
    return f"CREATE TABLE staged.{quote_name(table)} AS FROM {rows}"


def _build_staged_rows_sql(
    rank: int, table: str, types: dict[str, str], output_types: dict[str, str]
) -> str:
    expressions = [f"{rank} AS rank", "t.rowid AS source_row"]
    for column in schema.get_columns(table, types):
        value = f"t.{quote_name(column.name)}"
        if output_types.get(column.name) == "VARCHAR" and types[column.name] != "VARCHAR":
            value = f"({values.build_output_text_sql(table, column, types)})::VARCHAR"
        expressions.append(f"{value} AS {quote_staged_name(column)}")
    return f"SELECT {', '.join(expressions)} FROM v{rank}.{quote_name(table)} AS t"


def _merge_layouts(layouts: Iterable[Layout]) -> Layout:
    """Return the union of `layouts`. Each name has the letter case of the first feed that has it.

    A column that is VARCHAR in any feed is VARCHAR in the output.
    """
    union: Layout = {}
    table_names: dict[str, str] = {}
    for layout in layouts:
        for name, types in layout.items():
            table = union.setdefault(table_names.setdefault(name.lower(), name), {})
            column_names = {column.lower(): column for column in table}
            for column, sql_type in types.items():
                column = column_names.get(column.lower(), column)
                table[column] = sql_type if table.get(column, sql_type) == sql_type else "VARCHAR"
    return union
