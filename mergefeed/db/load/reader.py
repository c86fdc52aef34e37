"""Loads an entire GTFS feed from a zip or a directory."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..._support import files, limits
from ...errors import DataError, LimitError
from ...gtfs import archive, schema
from ...gtfs.archive import GTFS_FILES, Opener
from ...gtfs.csv_text import CsvFile, Encodings, get_encoding, read_csv_file, split_header
from ...gtfs.feed_metadata import FeedMetadata
from .. import values
from ..feed_metadata import read_feed_metadata
from ..sql import quote_name, quote_value
from ..store import Store
from . import duplicates
from .csv_loader import RESERVED_COLUMNS, CsvLoader
from .diagnostics import BadRowsError
from .locations import load_locations

_HEADER_SEARCH_LINES = 4  # in a non-standard file, where title lines may precede the header
_BAD_ROWS_REMEDY = (
    'to drop invalid rows and continue, use --bad-rows drop (bad_rows = "drop" in mergefeed.toml)'
)
# A feed needs at least one file from each of these lists.
_CALENDAR_FILES = ["calendar.txt", "calendar_dates.txt"]
_OTHER_REQUIRED_FILES = [
    ["agency.txt"],
    ["stops.txt", "locations.geojson"],
    ["routes.txt"],
    ["trips.txt"],
    ["stop_times.txt"],
]
# The tables that `read_input_metadata` loads: always, and only if `with_stop_times` is true.
_CALENDAR_METADATA_TABLES = (
    "agency routes trips calendar calendar_dates feed_info frequencies".split()
)
_STOP_TIME_METADATA_TABLES = "stop_times stops locations location_groups areas".split()


class FeedLoadResult(NamedTuple):
    warnings: list[str]
    dropped_ids: dict[str, set[str]]  # table -> the entity ids of its dropped rows


def load_feed(
    store: Store, path: Path, encodings: Encodings = "utf-8", *, drops_bad_rows: bool = False
) -> FeedLoadResult:
    """Append the feed at `path` to `store`, or raise one `DataError` with all of its problems."""
    feed_loader = _FeedLoader(store, encodings, drops_bad_rows)
    with archive.open_feed(path, store.scratch_directory) as openers:
        feed_loader.problems += _check_required_files(openers)
        feed_loader.load_gtfs_files(openers)
        feed_loader.load_other_files(openers)
    feed_loader.finish_loading()
    if not store.has_table("stops") and not store.has_table("locations"):
        raise DataError("stops.txt is empty")
    if "translations.txt" in openers:
        _normalize_record_sub_ids(store)
    result = FeedLoadResult(warnings=[], dropped_ids={})
    for table, loader in feed_loader.loaders.items():
        result.warnings.extend(loader.diagnostics.format_warnings())
        result.dropped_ids[table] = loader.diagnostics.dropped_ids
    return result


def read_input_metadata(store: Store, path: Path, *, with_stop_times: bool) -> FeedMetadata | None:
    """Read the metadata of the feed at `path`, using the empty `store`.

    Returns None if loading with the default settings fails. The version's tasks may still load it.
    """
    tables = [*_CALENDAR_METADATA_TABLES, *(_STOP_TIME_METADATA_TABLES if with_stop_times else ())]
    feed_loader = _FeedLoader(store, "utf-8", drops_bad_rows=False)
    try:
        with archive.open_feed(path, store.scratch_directory) as openers:
            DataError.raise_if_any(_check_required_files(openers))
            file_names = openers.keys() & map(archive.get_file_name, tables)
            feed_loader.load_gtfs_files({name: openers[name] for name in file_names})
        feed_loader.finish_loading()
    except DataError:
        return None
    return read_feed_metadata(store, with_stop_times=with_stop_times)


def _check_required_files(file_names: Collection[str]) -> Iterator[str]:
    """Yield an error message for each required file that is not in `file_names`."""
    if not any(name in GTFS_FILES for name in file_names):
        content = f"contains {', '.join(list(file_names)[:5])}" if file_names else "is empty"
        yield f"no GTFS files found: the input {content}"
        return
    for alternatives in (*_OTHER_REQUIRED_FILES, _CALENDAR_FILES):
        if not any(name in file_names for name in alternatives):
            yield f"{' or '.join(alternatives)} is missing"


class _FeedLoader:
    """Loads the files of one feed, and collects their problems until `finish_loading`."""

    def __init__(self, store: Store, encodings: Encodings, drops_bad_rows: bool) -> None:
        self.loaders: dict[str, CsvLoader] = {}  # by table
        self.problems: list[str] = []
        self._store = store
        self._encodings = encodings
        self._drops_bad_rows = drops_bad_rows
        self._conflicting_tables: set[str] = set()  # those with different rows for one key
        self._has_bad_rows = False

    @contextmanager
    def _collect_problems(self) -> Iterator[None]:
        """Append a `DataError` to `problems` instead of raising it, except for a `LimitError`."""
        try:
            yield
        except LimitError:
            raise
        except DataError as error:
            self.problems += error.problems
            self._has_bad_rows |= isinstance(error, BadRowsError)

    def load_gtfs_files(self, openers: Mapping[str, Opener]) -> None:
        """Load the standard GTFS files in `openers`, in parallel."""

        def try_load_file(thread_store: Store, name: str) -> CsvLoader | DataError | None:
            try:
                return self._load_gtfs_file(thread_store, name, openers[name])
            except DataError as error:
                return error

        # The largest file starts first, so that other threads load the rest while it decompresses.
        names = sorted(openers.keys() & GTFS_FILES, key=lambda n: (n != "stop_times.txt", n))
        results = dict(zip(names, self._store.map_parallel(try_load_file, names), strict=True))
        for _, result in sorted(results.items()):
            with self._collect_problems():
                if isinstance(result, DataError):
                    raise result
                if result:
                    result.store = self._store  # the thread's connection is closed
                    self.loaders[result.table] = result

    def load_other_files(self, openers: Mapping[str, Opener]) -> None:
        """Load each non-standard file in `openers` as a table, or else into `meta.files`."""
        remaining_bytes = limits.MAX_OTHER_FILE_BYTES
        for name, opener in openers.items():
            with self._collect_problems():
                if name not in GTFS_FILES and not self._load_unknown_table(name, opener):
                    content = _read_limited_bytes(name, opener, remaining_bytes)
                    remaining_bytes -= len(content)
                    self._store.insert_rows("meta.files", [(name, content)])

    def finish_loading(self) -> None:
        """Resolve conflicting rows, raise any `problems`, and move staged rows to their tables."""
        for table in schema.sort_tables(self._conflicting_tables & self.loaders.keys()):
            with self._collect_problems():
                duplicates.resolve_conflicts(self.loaders[table], self.loaders)
        DataError.raise_if_any(self.problems, _BAD_ROWS_REMEDY if self._has_bad_rows else "")
        for table, loader in self.loaders.items():
            if loader.target_table != quote_name(table):
                self._store.append_query(table, f"FROM {loader.target_table}")
                self._store.execute(f"DROP TABLE {loader.target_table}")
            loader.file.path.unlink(missing_ok=True)

    def _load_gtfs_file(self, store: Store, name: str, opener: Opener) -> CsvLoader | None:
        """Load one file. Returns None for locations.geojson and for an empty optional file."""
        table = GTFS_FILES[name]
        encoding = get_encoding(name, self._encodings)
        if table == "locations":
            content = _read_limited_bytes(name, opener, limits.MAX_OTHER_FILE_BYTES)
            load_locations(store, content, encoding)
            return None
        with opener() as stream:
            temp_path = store.scratch_directory / name
            file = read_csv_file(stream, name, temp_path, encoding, schema.TABLES[table])
        if not file:
            if [name] in _OTHER_REQUIRED_FILES:
                raise DataError(f"{name} is empty")
            return None
        has_rows = file.path.stat().st_size > 0
        if not has_rows and not any(name in alternatives for alternatives in _OTHER_REQUIRED_FILES):
            return None
        loader = self._load_csv(store, file, table, drops_bad_rows=self._drops_bad_rows)
        lacks_agency_id = table == "agency" and not loader.entity_column
        if lacks_agency_id and store.count_rows(loader.target_table) > 1:
            raise DataError("agency.txt has more than one agency, so it needs the column agency_id")
        return loader

    def _load_csv(
        self, store: Store, file: CsvFile, table: str, *, drops_bad_rows: bool
    ) -> CsvLoader:
        """Load `file` into `table`, or into a staging table if an earlier load created `table`."""
        target_table = quote_name(table)
        if store.has_table(table):
            target_table = f"meta.{quote_name(f'incoming {table}')}"
        loader = CsvLoader(store, file, table, target_table, drops_bad_rows=drops_bad_rows)
        loader.load(schema.get_essential_columns(table))
        loader.record_original_texts()
        if duplicates.drop_duplicate_rows(loader, schema.get_key(table, loader.column_indexes)):
            self._conflicting_tables.add(table)
        else:
            file.path.unlink()
        return loader

    def _load_unknown_table(self, name: str, opener: Opener) -> bool:
        """Load a non-standard file as a table, or return False if it is not one: license.txt."""
        table = name[: -len(".txt")]
        encoding = get_encoding(name, self._encodings)
        if not re.fullmatch(r"[^/]+\.txt", name, re.I) or table.lower() in schema.TABLES:
            return False
        header_index, columns = _find_unknown_header(opener, encoding)
        if not columns:
            return False
        # If a file with id columns were copied verbatim, the merge would not rename its ids.
        must_be_table = header_index == 0 and any(map(schema.is_id_column, columns))
        is_new_table = not self._store.has_table(table)
        try:
            with opener() as stream:
                expected_columns = {column.lower() for column in columns}
                temp_path = files.make_temp_path(self._store.scratch_directory)
                file = read_csv_file(stream, name, temp_path, encoding, expected_columns)
            if not file or any(column.lower() in RESERVED_COLUMNS for column in file.header):
                return False
            drops_bad_rows = self._drops_bad_rows and must_be_table
            loader = self._load_csv(self._store, file, table, drops_bad_rows=drops_bad_rows)
        except DataError:
            if must_be_table:
                raise
            if is_new_table:
                self._store.execute(f"DROP TABLE IF EXISTS {quote_name(table)}")
            return False
        self.loaders[table] = loader
        return True


def _normalize_record_sub_ids(store: Store) -> None:
    """Format translations.record_sub_id as the referenced key will be written: 01 becomes 1."""
    column_names = store.read_layout().get("translations", {}).keys()
    if not column_names >= {"table_name", "record_sub_id"}:
        return
    for table in ("stop_times", "calendar_dates", "frequencies"):
        sub_key = [column for column in schema.TABLES[table].values() if column.is_key][1]
        typed_value = values.build_parse_sql(sub_key, "record_sub_id")
        canonical_text = values.build_format_sql(table, sub_key, {sub_key.name: sub_key.sql_type})
        store.execute(f"""
            UPDATE translations
            SET record_sub_id = ({canonical_text})
            FROM (SELECT rowid AS _row, {typed_value} AS {sub_key.name}
                  FROM translations WHERE table_name = {quote_value(table)}) AS t
            WHERE translations.rowid = t._row AND t.{sub_key.name} IS NOT NULL""")


def _find_unknown_header(opener: Opener, encoding: str) -> tuple[int, list[str]]:
    """Detect a header in a non-standard file.

    Returns its index among the non-blank lines and its column names, or (0, []) if there is none.
    """
    with opener() as stream:
        prefix = stream.read(8192).decode(encoding, "replace").lstrip("\N{BYTE ORDER MARK}")
    lines = [line for line in prefix.splitlines() if line.strip(' \t,;"')]
    for index, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        names = [name for name in split_header(line, schema.ID_KINDS_BY_COLUMN).names if name]
        has_id_column = any(map(schema.is_id_column, names))
        are_identifiers = all(map(str.isidentifier, names))
        # "License, terms" is prose. Column names are lowercase or contain underscores.
        is_header_like = are_identifiers and len(names) > 1 and (line.islower() or "_" in line)
        if has_id_column and are_identifiers:
            return index, names
        if index == 0 and (has_id_column or is_header_like):
            return index, names
    return 0, []


def _read_limited_bytes(name: str, opener: Opener, max_bytes: int) -> bytes:
    """Return the content of a non-CSV file, or raise `LimitError` if it exceeds `max_bytes`."""
    content = bytearray()
    with opener() as stream:
        while chunk := stream.read(1 << 20):
            content += chunk
            if len(content) > max_bytes:
                raise LimitError(
                    f"{name}: the size of the non-CSV files exceeds the limit of "
                    f"{limits.MAX_OTHER_FILE_BYTES:,} bytes"
                )
    return bytes(content)
