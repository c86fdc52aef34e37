"""Updates or inserts table rows from a manually maintained CSV file."""

from typing import NamedTuple

from ..db.load import duplicates
from ..db.load.csv_loader import CsvLoader
from ..db.sql import build_null_safe_equal_sql, quote_name, quote_value
from ..editing import batching
from ..editing.constraints import ConstraintGuard
from ..editing.effects import WriteEffects
from ..errors import DataError
from ..gtfs import schema
from ..gtfs.csv_text import CsvFile


class UnmatchedKeys(NamedTuple):
    """The keys found only in the file or only in the table, formatted for messages."""

    in_file: list[str]
    in_table: list[str]


def update_from_csv(
    guard: ConstraintGuard, file: CsvFile, table: str, key: list[str]
) -> UnmatchedKeys:
    """Update the rows of `table` that match `file` on `key`. An empty cell keeps the old value."""
    store = guard.store
    loader = CsvLoader(store, file, table, "meta.curated", strict=True)
    loader.load(key)
    if duplicates.drop_duplicate_rows(loader, key):
        duplicates.reject_conflicts(loader, key)
    columns = [name for name in loader.column_indexes if name not in key]
    if not columns:
        raise DataError(
            f"{file.name} has only key columns ({', '.join(key)}); add a column to update"
        )
    loader.record_original_texts()
    guard.ensure_columns(table, loader.column_indexes)
    types = {name.lower(): sql_type for name, sql_type in guard.layout[table].items()}
    expressions = {
        name: f"coalesce(({_build_value_sql(name)})::{types[name.lower()]}, t.{quote_name(name)})"
        for name in columns
    }
    condition = build_null_safe_equal_sql(key, "t", "b")
    batching.update_rows(guard, table, expressions, "meta.curated", condition)

    def find_unmatched_keys(source: str, alias: str, aliased_target: str) -> list[str]:
        key_parts = ", ".join(
            f"{quote_value(f'{name} ')} || {alias}.{quote_name(name)}" for name in key
        )
        return store.fetch_column(f"""
            SELECT concat_ws(', ', {key_parts})
            FROM {source} AS {alias}
            ANTI JOIN {aliased_target} ON {condition}
            ORDER BY 1""")

    unmatched = UnmatchedKeys(
        in_file=find_unmatched_keys("meta.curated", "b", f"{quote_name(table)} AS t"),
        in_table=find_unmatched_keys(quote_name(table), "t", "meta.curated AS b"),
    )
    store.execute("DROP TABLE meta.curated")
    return unmatched


def insert_from_csv(guard: ConstraintGuard, file: CsvFile, table: str, *, replace: bool) -> None:
    """Insert the rows of `file` into `table`.

    With `replace`, the existing rows are deleted first. The deletion does not cascade, so `file`
    must define every id that is still referenced.
    """
    store = guard.store
    loader = CsvLoader(store, file, table, "meta.curated", strict=True)
    standard_columns = schema.TABLES.get(table, {}).values()
    loader.load(
        [c.name for c in standard_columns if c.is_required and (c.is_key or c.is_reference)]
    )
    key = schema.get_key(table, loader.column_indexes)
    if duplicates.drop_duplicate_rows(loader, key):
        duplicates.reject_conflicts(loader, key)
    loader.record_original_texts()
    guard.ensure_columns(table, loader.column_indexes)
    expressions = ", ".join(
        f"{_build_value_sql(name)} AS {quote_name(name)}" for name in loader.column_indexes
    )
    with guard.track_write(WriteEffects({table.lower()}, inserts=True)):
        if replace:
            store.execute(f"DELETE FROM {quote_name(table)}")
        store.execute(
            f"INSERT INTO {quote_name(table)} BY NAME SELECT {expressions} FROM meta.curated AS b"
        )
    store.execute("DROP TABLE meta.curated")


def _build_value_sql(column: str) -> str:
    """Return an expression for `column` of the CSV row `b`, with colors normalized."""
    value = f"b.{quote_name(column)}"
    if not column.endswith("_color"):
        return value
    # Spreadsheets strip the leading zeros of 008000, and users often write #008000.
    return rf"""
        CASE WHEN regexp_full_match({value}, '\d{{1,5}}') THEN lpad({value}, 6, '0')
             ELSE ltrim({value}, '#') END"""
