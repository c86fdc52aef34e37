"""Writes the database as GTFS files. The output is deterministic: equal rows give equal bytes."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from math import inf
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..._support import files
from ...errors import DataError
from ...gtfs import archive, schema, zip_writer
from ...gtfs.zip_blocks import BlockCache
from ...gtfs.zip_writer import Chunk, Member
from .. import summary, values
from ..sql import build_in_sql, materialize_union, quote_name, quote_names, quote_value
from ..store import Layout, Store
from . import blocks
from .blocks import Block

T = TypeVar("T")
ColumnSelection = Mapping[str, Sequence[str]]  # file or table name -> the columns to write

CSV_OPTIONS = "FORMAT csv, HEADER, COMPRESSION none, NEW_LINE '\\n', USE_TMP_FILE false"
_ALWAYS_WRITTEN_TABLES = ("agency", "stops", "routes", "trips", "stop_times")  # even if empty
_MAX_SHORT_ID_BYTES = 30
# Estimates of a sort's memory use, with headroom for a second, concurrent sort.
_SORT_BYTES_PER_VALUE = 40
_SORT_BYTES_PER_BRANCH = 3_000_000  # a deferred table has one UNION branch per attached database
_MAX_BATCHES = 16  # each batch may have to scan the entire table


class _OutputTable(NamedTuple):
    name: str
    column_types: dict[str, str]
    output_columns: Sequence[str]

    def build_column_expressions(self) -> dict[str, str]:
        """Return SQL for the GTFS text of each output column of the table alias `t`."""
        DataError.raise_if_any(
            f"cannot write the selected column {name!r}: it does not exist in {self.name}"
            for name in self.output_columns
            if name not in self.column_types and not schema.get_column(self.name, name).is_standard
        )
        return {name: self._build_column_sql(name) for name in self.output_columns}

    def _build_column_sql(self, column_name: str) -> str:
        if column_name not in self.column_types:
            return "NULL"
        column = schema.get_column(self.name, column_name)
        return values.build_output_text_sql(self.name, column, self.column_types)


def find_output_tables(store: Store) -> Layout:
    """Return the tables that are written as files, in output order."""
    layout = store.read_layout()
    return {
        table: layout[table]
        for table in schema.sort_tables(layout)
        if table in _ALWAYS_WRITTEN_TABLES or summary.count_rows(store, table)
    }


def build_sorted_rows_sql(store: Store, table: str, column_types: dict[str, str]) -> str:
    """Return the SQL after FROM that reads `table`, aliased `t`, in output order."""
    relation = quote_name(table)
    if table in store.deferred_tables:
        value_count = summary.count_rows(store, table) * len(column_types)
        relation = _build_sort_input_sql(store, relation, value_count)
    return f"{relation} AS t ORDER BY {_build_order_by_sql(table, column_types)}"


def _build_order_by_sql(table: str, column_types: dict[str, str]) -> str:
    """Return the ORDER BY list for `table`, aliased `t`."""
    if table not in schema.TABLES:
        return "t.rowid"  # row order may be significant in a non-standard table
    key = schema.get_key(table, column_types)
    if table in schema.TIMETABLE_TABLES and key:
        return quote_names(key, alias="t")
    return quote_names(dict.fromkeys([*key, *column_types]), alias="t")


def _build_sort_input_sql(store: Store, relation: str, value_count: int) -> str:
    """Return the union `relation`, materialized if sorting it may have to spill to disk."""
    branch_bytes = len(store.attached_databases) * _SORT_BYTES_PER_BRANCH
    required_bytes = value_count * _SORT_BYTES_PER_VALUE + branch_bytes
    fits_in_memory = store.memory_limit is None or required_bytes < store.memory_limit
    return relation if fits_in_memory else materialize_union(f"FROM {relation}")


def write_zip(
    store: Store,
    path: Path,
    columns: ColumnSelection | None = None,
    cache: BlockCache | None = None,
) -> None:
    """Write the feed as a zip. With a `cache`, unchanged blocks come from the previous zip."""
    if cache:
        summary.create_summary(store)
    temp_directory = store.scratch_directory / "files"

    def write_member(thread_store: Store, table: _OutputTable, csv_path: Path) -> Member:
        key = schema.BULK_TABLES.get(table.name)
        if key and set(key) <= table.column_types.keys() & table.output_columns:
            return _write_in_blocks(thread_store, table, csv_path, cache)
        _write_table(thread_store, table, csv_path)
        return Member.from_file(csv_path, temp_directory)

    with closing(_write_files(store, temp_directory, columns, write_member)) as results:
        members = (
            Member.from_file(result, temp_directory) if isinstance(result, Path) else result
            for result in results
        )
        zip_writer.write_members(members, path, store.thread_count or 2, cache)


def write_directory(
    store: Store, output_directory: Path, columns: ColumnSelection | None = None
) -> None:
    """Write the feed as a directory. A table that `columns` omits has all of its columns."""
    list(_write_files(store, output_directory, columns, _write_table))


def _write_files(
    store: Store,
    directory: Path,
    columns: ColumnSelection | None,
    write_table: Callable[[Store, _OutputTable, Path], T],
) -> Generator[T | Path, None, None]:
    """Write each file of the feed. Yields `write_table`'s result for a CSV file, else the path."""
    selected_columns = {key.removesuffix(".txt"): names for key, names in (columns or {}).items()}
    tables = find_output_tables(store)
    other_files = dict(
        store.execute("SELECT name, first(content ORDER BY rowid) FROM meta.files GROUP BY name")
    )
    geojson_envelope = other_files.pop("locations.geojson", None)

    def write_file(thread_store: Store, table_name: str) -> T | Path:
        path = prepare_output_path(directory, archive.get_file_name(table_name))
        if table_name == "locations":
            path.write_bytes(_serialize_locations(thread_store, geojson_envelope))
            return path
        column_types = tables[table_name]
        all_columns = [column.name for column in schema.get_columns(table_name, column_types)]
        output_columns = selected_columns.get(table_name) or all_columns
        table = _OutputTable(table_name, column_types, output_columns)
        return write_table(thread_store, table, path)

    yield from store.map_parallel(write_file, tables)
    for file_name in sorted(other_files.keys() - map(archive.get_file_name, tables)):
        path = prepare_output_path(directory, file_name)
        path.write_bytes(other_files[file_name])
        yield path


def prepare_output_path(directory: Path, file_name: str) -> Path:
    """Return `directory / file_name` and create its parent. Raises if it is outside `directory`."""
    path = directory / file_name
    if not path.resolve().is_relative_to(directory.resolve()):
        raise DataError(f"invalid file name {file_name!r}: it points outside the output directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_table(store: Store, table: _OutputTable, path: Path) -> None:
    relation = build_sorted_rows_sql(store, table.name, table.column_types)
    if table.name in schema.BULK_TABLES:
        # Sort before formatting, because typed rows are smaller than text. The other tables cannot:
        # their lookup in meta.spellings does not preserve row order.
        relation = f"(FROM {relation}) AS t"
    _copy_to_csv(store, table.build_column_expressions(), relation, path)


def _copy_to_csv(store: Store, expressions: Mapping[str, str], relation: str, path: Path) -> None:
    select_list = ", ".join(f"{sql} AS {quote_name(name)}" for name, sql in expressions.items())
    query = f"SELECT {select_list} FROM {relation}"
    store.execute(f"COPY ({query}) TO {quote_value(path)} ({CSV_OPTIONS})")


def _write_in_blocks(
    store: Store, table: _OutputTable, path: Path, cache: BlockCache | None
) -> Member:
    """Write the uncached blocks of a bulk table, and return a zip member with all of its blocks."""
    expressions = table.build_column_expressions()
    column_count = len(expressions)
    format_key = repr([table.column_types, expressions])
    all_blocks = blocks.partition_table(store, table.name, format_key)
    cached_sizes = {
        block: size for block in all_blocks if cache and (size := cache.get_block_size(block.key))
    }
    uncached_blocks = [block for block in all_blocks if block not in cached_sizes]
    batch_paths = []
    for batch in _group_into_batches(store, uncached_blocks, column_count):
        batch_path = files.make_temp_path(store.scratch_directory)
        _write_blocks(store, table, batch, batch_path, is_whole_table=len(batch) == len(all_blocks))
        batch_paths.append(batch_path)

    def iter_chunks() -> Iterator[Chunk]:
        written_blocks = blocks.read_blocks(batch_paths, column_count)
        yield Chunk(None, next(written_blocks))  # the header
        for block in all_blocks:
            yield Chunk(block.key, None if block in cached_sizes else next(written_blocks))
        next(written_blocks, None)  # exhausting the generator deletes the last file

    separator_bytes = len(uncached_blocks) * column_count
    written_bytes = sum(batch_path.stat().st_size for batch_path in batch_paths) - separator_bytes
    return Member(path.name, written_bytes + sum(cached_sizes.values()), iter_chunks())


def _group_into_batches(
    store: Store, uncached_blocks: list[Block], column_count: int
) -> list[list[Block]]:
    """Group the blocks into batches that can be sorted in memory, which is faster than spilling."""
    branch_bytes = len(store.attached_databases) * _SORT_BYTES_PER_BRANCH
    max_value_count = ((store.memory_limit or inf) - branch_bytes) / _SORT_BYTES_PER_VALUE
    total_row_count = sum(block.row_count for block in uncached_blocks)
    max_row_count = max(max_value_count / column_count, total_row_count / _MAX_BATCHES)
    batches: list[list[Block]] = [[]]
    row_count = 0
    for block in uncached_blocks:
        row_count += block.row_count
        if row_count >= max_row_count and batches[-1]:
            batches.append([])
            row_count = block.row_count
        batches[-1].append(block)
    return batches


def _write_blocks(
    store: Store, table: _OutputTable, batch: list[Block], path: Path, *, is_whole_table: bool
) -> None:
    """Write `batch` as a CSV file, with a separator row of empty fields before each block."""
    id_column, sequence_column = schema.BULK_TABLES[table.name]
    is_in_batch = build_in_sql("block", (block.number for block in batch))
    batch_ids = f"(FROM temp.block_ids WHERE {is_in_batch})"
    if is_whole_table:
        query = f"FROM {table.name}"
    elif table.name in store.deferred_tables:
        query = store.deferred_tables[table.name](store, batch_ids)
    else:
        query = f"FROM {table.name} WHERE {id_column} IN (SELECT id FROM {batch_ids})"

    # A separator row has only the block's first id, so it sorts first. That id is not written.
    separators = f"SELECT min(id) AS {id_column} FROM {batch_ids} GROUP BY block"
    relation = f"(FROM ({query}) UNION ALL BY NAME {separators})"
    relation = _encode_long_ids(store, relation, id_column)
    expressions = table.build_column_expressions()
    value_count = sum(block.row_count for block in batch) * len(expressions)
    relation = _build_sort_input_sql(store, relation, value_count)
    id_text = expressions[id_column]
    expressions[id_column] = f"CASE WHEN t.{sequence_column} IS NOT NULL THEN {id_text} END"
    sorted_rows = f"(FROM {relation} ORDER BY {id_column}, {sequence_column} NULLS FIRST) AS t"
    _copy_to_csv(store, expressions, sorted_rows, path)


def _encode_long_ids(store: Store, relation: str, id_column: str) -> str:
    """Return `relation` with `id_column` cast to an ENUM if the ids are long, to sort faster."""
    max_id_bytes = store.fetch_value("SELECT max(strlen(id)) FROM temp.block_ids") or 0
    if max_id_bytes <= _MAX_SHORT_ID_BYTES:
        return relation
    store.execute(
        "CREATE OR REPLACE TEMP TYPE ids AS ENUM (SELECT id FROM temp.block_ids ORDER BY 1)"
    )
    return f"(SELECT * REPLACE ({id_column}::ids AS {id_column}) FROM {relation})"


def _serialize_locations(store: Store, envelope: bytes | None) -> bytes:
    """Return locations.geojson. `envelope` is the original FeatureCollection without features."""
    rows = store.execute("SELECT id, feature FROM locations ORDER BY id")
    features = [{"id": feature_id, **json.loads(feature)} for feature_id, feature in rows]
    collection = {"type": "FeatureCollection", **json.loads(envelope or "{}"), "features": features}
    return json.dumps(collection, separators=(",", ":")).encode()
