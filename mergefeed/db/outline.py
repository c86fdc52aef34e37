"""Writes a feed's *outline*: its small tables, and the summary of trips, stop times and shapes.

A diff reads only the outline, which is a small fraction of the size of the database.
"""

from collections.abc import Iterable
from pathlib import Path

from ..gtfs import schema
from . import summary
from .sql import quote_name
from .store import Store

_SUMMARIZED_TABLES = ("trips", *schema.BULK_TABLES)
_TRIP_COLUMNS = "trip_id, profile, timing, details, departure"


def write_outline(store: Store, tables: Iterable[str], path: Path) -> None:
    """Write the outline of `tables` to the DuckDB file `path`. `store` must have a summary."""
    with store.attach_new_database(path, "outline"):
        statements = [
            "CREATE SCHEMA outline.summary",
            "CREATE SCHEMA outline.meta",
            "CREATE TABLE outline.meta.spellings AS FROM meta.spellings LIMIT 0",
        ]
        for table in tables:
            limit = "LIMIT 0" if table in _SUMMARIZED_TABLES else ""
            query = f"FROM feed.main.{quote_name(table)} {limit}"
            statements.append(f"CREATE TABLE outline.main.{quote_name(table)} AS {query}")
        for table in summary.TABLES:
            columns = _TRIP_COLUMNS if table == "trips" else "*"
            query = f"SELECT {columns} FROM feed.summary.{table}"
            statements.append(f"CREATE TABLE outline.summary.{table} AS {query}")
        store.execute(";".join(statements))
