"""A connection to one feed's DuckDB database."""

import copy
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import duckdb

from .._support.files import decode_path
from .sql import materialize_union, quote_name, quote_value

Layout = dict[str, dict[str, str]]  # table -> column -> SQL type
Parameters = Sequence[object] | Mapping[str, object]
# Builds a query for a bulk table's rows. The second argument is None for all rows, or a relation
# whose `id` column lists the trips or shapes to select.
RowQueryBuilder = Callable[["Store", str | None], str]

T = TypeVar("T")
R = TypeVar("R")

_MAX_UNPAGED_ROWS = 200
_PAGE_ROW_COUNT = 20_000
_MAX_CONNECTIONS = 4
_MIN_MEMORY_BYTES = 150_000_000
_INTERRUPT_INTERVAL_SECONDS = 0.02
_OUT_OF_MEMORY_MESSAGE = (
    "the database ran out of memory, or of disk space for temporary data; "
    "increase --memory-limit or free disk space"
)
_DISABLE_PROGRESS_BAR_SQL = "SET enable_progress_bar = false"
# The schema `main` has the GTFS tables, and `meta` has the rest of the feed: the files that are
# not tables, the original text of decimal numbers (`spellings`), and the id aliases of id_map.py.
_CREATE_META_SQL = """
    CREATE SCHEMA IF NOT EXISTS meta;
    CREATE TABLE IF NOT EXISTS meta.files (name VARCHAR, content BLOB);
    CREATE TABLE IF NOT EXISTS meta.spellings (field VARCHAR, plain VARCHAR, written VARCHAR);
    CREATE TABLE IF NOT EXISTS meta.aliases (
        id_kind VARCHAR, source_id VARCHAR, id VARCHAR,
        days_earlier INTEGER, seconds_later INTEGER);"""

# DuckDB parallelizes by row group, and `trips` would fit in a single one of the default size.
_ROW_GROUP_OPTION = "ROW_GROUP_SIZE 32768"
# A file is renamed to its final path only when it is complete, so it needs no write-ahead log.
_NEW_FILE_OPTIONS = (
    f"TYPE duckdb, BLOCK_SIZE 65536, RECOVERY_MODE no_wal_writes, {_ROW_GROUP_OPTION}"
)


@contextmanager
def use_writable_path(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary path that is moved to `path` on exit if DuckDB cannot use it.

    DuckDB parses a `?` as the start of a URL query string, and cannot write to such a path.
    """
    if "?" not in str(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mergefeed-") as temp_directory:
        temp_path = Path(temp_directory, "database")
        yield temp_path
        shutil.move(temp_path, path)


class Store:
    """A DuckDB database that is attached as `feed`, in memory or in the file `path`.

    Data beyond `memory_limit` bytes spills to disk. The store creates a private subdirectory of
    `scratch_directory` for temporary files, and deletes it on exit.
    """

    def __init__(
        self,
        path: Path | None = None,
        *,
        scratch_directory: Path | None = None,
        memory_limit: int | None = None,
        thread_count: int | None = None,
    ) -> None:
        private_directory = tempfile.mkdtemp(prefix="db-", dir=scratch_directory)
        self.scratch_directory = Path(private_directory).absolute()
        self.memory_limit = memory_limit
        self.thread_count = thread_count
        self.in_transaction = False
        self.has_summary = False  # see summary.py
        self.deferred_tables: dict[str, RowQueryBuilder] = {}  # see `defer_table`
        self.attached_databases: list[str] = []
        self._is_on_disk = bool(path)
        self._preserves_order = True
        self._temp_table_counter = itertools.count()
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.scratch_directory, ignore_errors=True)
        if path:
            path = self._cleanup.enter_context(use_writable_path(path))
        self.connection = self._cleanup.enter_context(duckdb.connect(config=self._build_settings()))
        self.execute(_DISABLE_PROGRESS_BAR_SQL)
        if path:
            self.execute(f"ATTACH {quote_value(path)} AS feed ({_NEW_FILE_OPTIONS})")
        else:
            self.execute(f"ATTACH ':memory:' AS feed ({_ROW_GROUP_OPTION})")
        self.execute(f"USE feed; {_CREATE_META_SQL}")

    def _build_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "temp_directory": decode_path(self.scratch_directory / "spill"),
            "checkpoint_threshold": "1TB",  # the only checkpoint is the one in __exit__
            "fsync_mode": "NONE",  # a file is synced when it is renamed to its final path
            "write_buffer_row_group_count": 1,  # compress rows while they are in the CPU cache
            "scheduler_process_partial": True,  # otherwise Ctrl-C may wait for the query to end
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,  # never resolve a table name to a Python variable
        }
        if self.memory_limit:
            settings["memory_limit"] = f"{self.memory_limit}B"
        if self.thread_count:
            settings["threads"] = self.thread_count
        return settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        with self._cleanup:
            if self._is_on_disk and not exception_type:
                # The implicit checkpoint on close would not report a full disk.
                self.execute("CHECKPOINT feed")

    def open_separate_store(self, path: Path | None = None) -> "Store":
        """Open an empty store with the same limits, for use while this one is idle."""
        return Store(
            path,
            scratch_directory=self.scratch_directory,
            memory_limit=self.memory_limit,
            thread_count=self.thread_count,
        )

    def open_small_store(self) -> "Store":
        """Open an empty store with one thread and less memory, for use concurrently with this."""
        limit = self.memory_limit
        if limit:
            limit = max(limit // 4, min(limit, _MIN_MEMORY_BYTES))
        return Store(scratch_directory=self.scratch_directory, memory_limit=limit, thread_count=1)

    # Statements

    def execute(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Execute one or more statements, and return the rows of the last one."""
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except duckdb.OutOfMemoryException as error:
            # DuckDB's message recommends SQL settings, which do not help a mergefeed user.
            raise MemoryError(_OUT_OF_MEMORY_MESSAGE) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def fetch_value(self, sql: str, parameters: Parameters = ()) -> Any:
        """Return the first column of the first row, or None if the result has no rows."""
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    def fetch_column(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.execute(sql, parameters)]

    def count_rows(self, relation: str) -> int:
        """Count the rows of `relation`, which is any SQL that can follow FROM."""
        return int(self.fetch_value(f"SELECT count(*) FROM {relation}"))

    def stream_rows(self, query: str, parameters: Parameters = ()) -> Iterator[Any]:
        """Iterate over a snapshot of the query's rows. Other statements may run in between."""
        first_rows = self.execute(f"{query} LIMIT {_MAX_UNPAGED_ROWS + 1}", parameters)
        if len(first_rows) <= _MAX_UNPAGED_ROWS:
            return iter(first_rows)
        table = self.make_temp_table_name()
        numbered_query = f"SELECT *, row_number() OVER () AS _row FROM ({query})"
        row_count = self.fetch_value(f"CREATE TEMP TABLE {table} AS {numbered_query}", parameters)
        return self._read_pages(table, row_count)

    def _read_pages(self, table: str, row_count: int) -> Iterator[Any]:
        """Yield the rows of the temporary `table`, and drop it after fetching the last page."""
        for start in range(0, row_count, _PAGE_ROW_COUNT):
            end = start + _PAGE_ROW_COUNT
            page = self.execute(f"""
                SELECT * EXCLUDE (_row) FROM {table} WHERE _row BETWEEN {start + 1} AND {end}""")
            if end >= row_count:
                self.execute(f"DROP TABLE {table}")
            yield from page

    @contextmanager
    def ignore_insertion_order(self) -> Iterator[None]:
        """Disable `preserve_insertion_order` on this connection, which allows more parallelism."""
        previous_value = self._preserves_order
        self._set_preserve_order(False)
        try:
            yield
        finally:
            self._set_preserve_order(previous_value)

    def _set_preserve_order(self, preserves_order: bool) -> None:
        self._preserves_order = preserves_order
        self.execute(f"SET SESSION preserve_insertion_order = {preserves_order}")

    def map_parallel(self, function: Callable[[Self, T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(store, item)` for each item, computed on parallel connections.

        DuckDB executes a small statement on one thread, so several at once finish sooner.
        """
        if self.in_transaction:  # other connections would not see the uncommitted changes
            yield from (function(self, item) for item in items)
            return
        with self.submit_background(function, items) as futures:
            yield from (future.result() for future in futures)

    @contextmanager
    def submit_background(
        self, function: Callable[[Self, T], R], items: Iterable[T]
    ) -> Iterator[list[Future[R]]]:
        """Submit `function(store, item)` for each item to a thread pool, and yield the futures.

        Each `store` is a copy of this one with a separate connection to the same database.
        On exit, pending calls are cancelled and running ones are interrupted.
        """
        cursors = []

        def call_with_new_connection(thread_store: Self, item: T) -> R:
            with self.connection.cursor() as cursor:
                cursors.append(cursor)
                thread_store.connection = cursor
                thread_store.execute(f"{_DISABLE_PROGRESS_BAR_SQL}; USE feed")
                thread_store._set_preserve_order(thread_store._preserves_order)
                return function(thread_store, item)

        with ThreadPoolExecutor(min(self.thread_count or 1, _MAX_CONNECTIONS)) as pool:
            futures = [pool.submit(call_with_new_connection, copy.copy(self), i) for i in items]
            try:
                yield futures
            finally:
                started_futures = [future for future in futures if not future.cancel()]
                # An interrupt stops only the current statement, so it has to be repeated.
                while wait(started_futures, _INTERRUPT_INTERVAL_SECONDS).not_done:
                    for cursor in cursors:
                        with suppress(duckdb.Error):  # the cursor is already closed
                            cursor.interrupt()

    # Tables

    def make_temp_table_name(self) -> str:
        """Return a new, unique name for a temporary table."""
        return f"temp._{next(self._temp_table_counter)}"

    def create_table(
        self, table: str, column_definitions: str, rows: Iterable[Sequence[object]]
    ) -> None:
        """Create or replace `table`, and insert `rows`."""
        table_type = "TEMP TABLE" if table.startswith("temp.") else "TABLE"
        self.execute(f"CREATE OR REPLACE {table_type} {table} ({column_definitions})")
        self.insert_rows(table, rows)

    def insert_rows(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        appender = self.connection.appender(table)
        try:
            appender.append_rows(rows)
            appender.flush()
        finally:
            appender.clear()  # after an error, buffered rows would cause a ResourceWarning

    def append_query(self, table: str, query: str) -> None:
        """Insert the rows of `query` into a feed table, creating the table or columns if missing.

        An existing column becomes VARCHAR if the query's column of that name is VARCHAR.
        """
        quoted_table = quote_name(table)
        layout = {name.lower(): types for name, types in self.read_layout().items()}
        if table.lower() not in layout:
            self.execute(f"CREATE TABLE {quoted_table} AS {query}")
            return
        types = {column.lower(): sql_type for column, sql_type in layout[table.lower()].items()}
        for column, sql_type, *_ in self.execute(f"DESCRIBE {query}"):
            quoted_column = quote_name(column)
            if column.lower() not in types:
                self.execute(f"ALTER TABLE {quoted_table} ADD COLUMN {quoted_column} {sql_type}")
            elif sql_type == "VARCHAR" and types[column.lower()] != "VARCHAR":
                self.execute(f"ALTER TABLE {quoted_table} ALTER {quoted_column} TYPE VARCHAR")
        self.execute(f"INSERT INTO {quoted_table} BY NAME {query}")

    def attach_databases(self, paths: Sequence[Path]) -> None:
        """Attach the database files read-only, under the names v0, v1 and so on."""
        self.attached_databases = [f"v{index}" for index in range(len(paths))]
        statements = (
            f"ATTACH {quote_value(path)} AS {name} (TYPE duckdb, READ_ONLY)"
            for name, path in zip(self.attached_databases, paths, strict=True)
        )
        self.execute(";".join(statements))

    @contextmanager
    def attach_new_database(self, path: Path, name: str) -> Iterator[None]:
        """Create a database file and attach it as `name`. On exit, checkpoint and detach it."""
        with use_writable_path(path) as writable_path:
            self.execute(f"ATTACH {quote_value(writable_path)} AS {name} ({_NEW_FILE_OPTIONS})")
            yield
            self.execute(f"CHECKPOINT {name}; DETACH {name}")

    def defer_table(self, table: str, build_query: RowQueryBuilder) -> None:
        """Create `table` as a view over the attached databases, until `detach_databases`.

        Most jobs only export the table, and so need no copy of its rows. Any auxiliary tables that
        the view reads belong in the schema `deferred`.
        """
        self.execute(f"CREATE VIEW feed.main.{table} AS {build_query(self, None)}")
        self.deferred_tables[table] = build_query

    def detach_databases(self) -> None:
        """Materialize the deferred tables, and detach the attached databases."""
        for table in list(self.deferred_tables):
            build_query = self.deferred_tables.pop(table)
            relation = materialize_union(build_query(self, None))
            with self.ignore_insertion_order():
                self.execute(f"DROP VIEW {table}; CREATE TABLE {table} AS FROM {relation}")
        if self.attached_databases:
            self.execute("DROP SCHEMA IF EXISTS deferred CASCADE")
            self.execute(";".join(f"DETACH {name}" for name in self.attached_databases))
            self.attached_databases = []

    # Catalog queries. With a simple comparison on `database_name` as the `database_filter`,
    # DuckDB does not read the catalog of every attached database.

    def has_table(self, table: str, db_schema: str = "main", database: str = "feed") -> bool:
        if (database, db_schema) == ("feed", "main") and table in self.deferred_tables:
            return True
        database_filter = f"database_name = {quote_value(database)}"
        return bool(self._find_databases(table, db_schema, database_filter))

    def find_databases_with_table(self, table: str, db_schema: str) -> list[str]:
        """Return the names of the attached databases, except `feed`, that have `table`."""
        return self._find_databases(table, db_schema, "database_name <> 'feed'")

    def _find_databases(self, table: str, db_schema: str, database_filter: str) -> list[str]:
        return self.fetch_column(f"""
            SELECT database_name FROM duckdb_tables()
            WHERE {database_filter} AND schema_name = {quote_value(db_schema)}
              AND lower(table_name) = lower({quote_value(table)})""")

    def read_layout(self, database: str = "feed") -> Layout:
        """Return the GTFS tables of `database`, with their columns and SQL types."""
        return self.read_layouts(f"database_name = {quote_value(database)}").get(database, {})

    def read_layouts(self, database_filter: str = "true") -> dict[str, Layout]:
        """Return the layout of each database that matches the SQL condition `database_filter`."""
        condition = f"{database_filter} AND schema_name = 'main'"
        base_tables = self.execute(
            f"SELECT database_name, table_name FROM duckdb_tables() WHERE {condition}"
        )
        tables = {*base_tables, *(("feed", table) for table in self.deferred_tables)}
        layouts: dict[str, Layout] = {}
        for database, table, column, sql_type in self.execute(f"""
            SELECT database_name, table_name, column_name, data_type FROM duckdb_columns()
            WHERE {condition}
            ORDER BY table_name, column_index"""):
            if (database, table) in tables:  # skips the views that are not deferred tables
                layouts.setdefault(database, {}).setdefault(table, {})[column] = sql_type
        return layouts
