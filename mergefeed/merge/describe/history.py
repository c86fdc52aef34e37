"""Copies the history tables of the sources into a regional feed."""

from ...db import history
from ...db.sql import quote_value
from ..output import Output


def copy_source_history(output: Output) -> None:
    """Copy each source's history rows, with the source's name in `source` and `lineage`."""
    store = output.store
    databases = store.find_databases_with_table("history_versions", "meta")
    ranks = [int(database.removeprefix("v")) for database in databases]
    if ranks:
        history.create_tables(store)
    for rank in ranks:
        name = quote_value(output.inputs.feeds[rank].name)
        for table, columns in history.STORED_TABLES.items():
            lineage = f", {name} || ':' || lineage AS lineage" if "lineage" in columns else ""
            store.execute(f"""
                INSERT INTO meta.{table}
                SELECT * REPLACE ({name} AS source{lineage}) FROM v{rank}.meta.{table}""")
