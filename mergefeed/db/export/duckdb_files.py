"""Writes and loads an entire feed as a DuckDB file or a directory of Parquet files."""

from pathlib import Path

import duckdb

from ...errors import DataError
from ...gtfs import schema
from .. import history, id_map
from ..sql import quote_glob_path, quote_name, quote_names, quote_value
from ..store import Store, use_writable_path
from . import writer

# Without dictionary encoding, times are delta-encoded, which takes a fifth of the space.
_PARQUET_OPTIONS = """
    FORMAT parquet, PARQUET_VERSION v2, DICTIONARY_SIZE_LIMIT 0,
    COMPRESSION zstd, COMPRESSION_LEVEL 9"""
# Every DuckDB release since 1.0 can open this storage version.
_DUCKDB_OPTIONS = "TYPE duckdb, STORAGE_VERSION 'v1.0.0'"
_META_TABLES = ("files", "spellings", "aliases")


def write_duckdb(store: Store, path: Path) -> None:
    with use_writable_path(path) as writable_path:
        store.execute(f"ATTACH {quote_value(writable_path)} AS saved ({_DUCKDB_OPTIONS})")
        store.execute("CREATE SCHEMA saved.meta")
        for table, column_types in writer.find_output_tables(store).items():
            query = _build_export_sql(store, table, column_types)
            store.execute(f"CREATE TABLE saved.{quote_name(table)} AS {query}")
        for table in _META_TABLES:
            store.execute(f"CREATE TABLE saved.meta.{table} AS FROM meta.{table} ORDER BY ALL")
        if history.has_history(store):
            store.execute("CREATE TABLE saved.meta.has_history AS SELECT true AS has_history")
        store.execute("CHECKPOINT saved; DETACH saved")


def load_duckdb(store: Store, path: Path, display_name: str) -> None:
    """Append the tables of the DuckDB file `path` to the feed. Errors name it `display_name`."""
    try:
        store.execute(f"ATTACH {quote_value(path)} AS loaded (TYPE duckdb, READ_ONLY)")
    except duckdb.Error:
        raise DataError(f"{display_name} is not a valid DuckDB database") from None
    has_exported_history = store.has_table("has_history", "meta", "loaded")
    for table in store.read_layout("loaded"):
        if has_exported_history and table in history.TABLES:
            continue  # exported history tables are not part of the feed
        store.append_query(table, f"FROM loaded.main.{quote_name(table)}")
    if store.has_table("history_versions", "meta", "loaded") and not history.has_history(store):
        for table in history.STORED_TABLES:
            store.execute(f"CREATE TABLE meta.{table} AS FROM loaded.meta.{table}")
    for table in _META_TABLES:
        if store.has_table(table, "meta", "loaded"):
            store.execute(f"INSERT INTO meta.{table} FROM loaded.meta.{table}")
    if store.has_table("id_map", "meta", "loaded") and not id_map.has_id_map(store):
        id_map.create_table(store, "FROM loaded.meta.id_map")
    store.execute("DETACH loaded")


def write_parquet(store: Store, output_directory: Path) -> None:
    output_directory.mkdir()
    tables = writer.find_output_tables(store)

    def write_table(thread_store: Store, table: str) -> None:
        query = _build_export_sql(thread_store, table, tables[table])
        path = writer.prepare_output_path(output_directory, f"{table}.parquet")
        thread_store.execute(f"COPY ({query}) TO {quote_value(path)} ({_PARQUET_OPTIONS})")

    list(store.map_parallel(write_table, tables))


def load_parquet(store: Store, directory: Path) -> None:
    for path in sorted(directory.glob("*.parquet")):
        query = f"FROM read_parquet({quote_glob_path(path)}, hive_partitioning = false)"
        store.append_query(path.stem, query)


def _build_export_sql(store: Store, table: str, column_types: dict[str, str]) -> str:
    """Return a query for `table` with its columns and rows in output order."""
    columns = quote_names(column.name for column in schema.get_columns(table, column_types))
    return f"SELECT {columns} FROM {writer.build_sorted_rows_sql(store, table, column_types)}"
