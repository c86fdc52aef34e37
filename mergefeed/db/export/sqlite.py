"""Writes the database as an SQLite file, and loads the timetable tables from such a file."""

import sqlite3
from contextlib import closing
from itertools import chain
from pathlib import Path

from ...errors import DataError
from ...gtfs import schema
from .. import values
from ..sql import quote_name, quote_names
from ..store import Store
from . import writer

_AFFINITY_BY_TYPE = {
    "INTEGER": "INTEGER",
    "BIGINT": "INTEGER",
    "BOOLEAN": "INTEGER",
    "DOUBLE": "REAL",
}
# In addition to the indexes on keys and references: for a stop's departures in time order, and
# for the exceptions on a date.
_EXTRA_INDEXES: dict[str, list[tuple[str, ...]]] = {
    "stop_times": [("stop_id", "departure_time")],
    "calendar_dates": [("date",)],
}
_MAX_PARAMETERS = 999  # per statement; every SQLite version supports this many
_STATEMENTS_PER_FETCH = 100


def write_sqlite(store: Store, path: Path) -> None:
    tables = writer.find_output_tables(store)
    DataError.raise_if_any(
        f"cannot save {table}.txt as SQLite, which reserves table names that start with sqlite_; "
        "rename the file"
        for table in tables
        if table.lower().startswith("sqlite_")
    )
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        # The file is renamed to its final path only when it is complete, so it needs no journal.
        connection.executescript(f"""
            PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            PRAGMA cache_size = -32000; PRAGMA threads = {store.thread_count or 1}; BEGIN""")
        for table, column_types in tables.items():
            _write_table(store, connection, table, column_types)
        connection.commit()
        connection.executescript("PRAGMA analysis_limit = 1000; ANALYZE")


def _write_table(
    store: Store, connection: sqlite3.Connection, table: str, column_types: dict[str, str]
) -> None:
    quoted_table = quote_name(table)
    columns = schema.get_columns(table, column_types)
    definitions = ", ".join(
        f"{quote_name(column.name)} {_AFFINITY_BY_TYPE.get(column_types[column.name], 'TEXT')}"
        for column in columns
    )
    key = [column.name for column in columns if column.is_key]
    # Rows are inserted in key order, so a clustered primary key needs no sorting.
    is_clustered = bool(key) and set(key) <= set(schema.get_essential_columns(table))
    if is_clustered:
        definitions += f", PRIMARY KEY ({quote_names(key)})"
        connection.execute(f"CREATE TABLE {quoted_table} ({definitions}) WITHOUT ROWID")
    else:
        connection.execute(f"CREATE TABLE {quoted_table} ({definitions})")
    _copy_rows(store, connection, table, column_types)

    indexes = [tuple(key)] if key and not is_clustered else []
    indexes += [i for i in _EXTRA_INDEXES.get(table, ()) if set(i) <= column_types.keys()]
    indexed_columns = {index[0] for index in indexes} | set(key[:1])
    for column in columns:
        needs_index = column.role == "needs" or column.name in ("shape_id", "block_id")
        if needs_index and column.name not in indexed_columns:
            indexes.append((column.name,))
    for index in indexes:
        index_name = quote_name(f"{table} by {index[0]}, {len(index)}")
        connection.execute(f"CREATE INDEX {index_name} ON {quoted_table} ({quote_names(index)})")


def _copy_rows(
    store: Store, connection: sqlite3.Connection, table: str, column_types: dict[str, str]
) -> None:
    """Copy `table` with multi-row INSERT statements, which are much faster than executemany."""
    select_list = ", ".join(
        _build_column_sql(table, column, column_types)
        for column in schema.get_columns(table, column_types)
    )
    sorted_rows = writer.build_sorted_rows_sql(store, table, column_types)
    result = store.connection.execute(f"SELECT {select_list} FROM {sorted_rows}")
    insert_prefix = f"INSERT INTO {quote_name(table)} VALUES "
    row_placeholders = f"({', '.join('?' * len(column_types))})"
    batch_size = max(1, _MAX_PARAMETERS // len(column_types))
    while page := result.fetchmany(batch_size * _STATEMENTS_PER_FETCH):
        for start in range(0, len(page), batch_size):
            batch = page[start : start + batch_size]
            placeholders = ", ".join([row_placeholders] * len(batch))
            connection.execute(insert_prefix + placeholders, list(chain(*batch)))


def _build_column_sql(table: str, column: schema.Column, column_types: dict[str, str]) -> str:
    if column.type == "money":  # stored as TEXT, because REAL is inexact
        return values.build_output_text_sql(table, column, column_types)
    if column_types[column.name] in (*_AFFINITY_BY_TYPE, "VARCHAR"):
        return f"t.{quote_name(column.name)}"
    return f"t.{quote_name(column.name)}::VARCHAR"


def load_timetable(store: Store, path: Path) -> None:
    """Load the ids, dates and times of the timetable tables from a file of `write_sqlite`."""
    tables = sorted({*schema.TIMETABLE_TABLES, "locations", "location_groups"} - {"shapes"})
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            for table in tables:
                names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
                columns = list(filter(_is_timetable_column, schema.get_columns(table, names)))
                if columns:
                    definitions = ", ".join(f"{c.name} {c.sql_type}" for c in columns)
                    query = f"SELECT {quote_names(c.name for c in columns)} FROM {table}"
                    store.create_table(table, definitions, connection.execute(query))
    except sqlite3.Error:
        raise DataError(f"{path.name} is not a valid SQLite database") from None


def _is_timetable_column(column: schema.Column) -> bool:
    if not column.is_standard:
        return False
    if column.type == "enum" and column.name not in values.ALLOWED_VALUES:
        return False
    return column.is_required or bool(column.id_kind) or column.type == "time"
