"""Tasks that export the database. An output is either written completely or not at all."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ConfigError
from .base import Task, TaskRuntime

if TYPE_CHECKING:
    from ..db.store import Store


class SaveTask(Task):
    """Base class of the tasks that write the feed to `target` without modifying it."""

    def __init__(self, target: Path | str, *, name: str | None = None) -> None:
        super().__init__(name)
        self.target = Path(target).absolute()

    def execute(self, r: TaskRuntime) -> None:
        self.write_output(r.context.finish_edits(), r.output(self.target))

    @abstractmethod
    def write_output(self, store: "Store", path: Path) -> None:
        """Write the feed in `store` to the staging path `path`."""

    @abstractmethod
    def load_output(self, store: "Store") -> None:
        """Load the existing output at `target` into `store`, which must be empty."""


class SaveGTFS(SaveTask):
    """Writes a GTFS zip, or a directory if `target` does not end in .zip.

    `columns` maps a file name to the columns to write, in order. Other files keep all columns.
    """

    def __init__(
        self,
        target: Path | str,
        columns: Mapping[str, Sequence[str]] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(target, name=name)
        self.columns = columns

    def execute(self, r: TaskRuntime) -> None:
        if self.target.suffix.lower() != ".zip":
            super().execute(r)
            return
        from ..db.export import writer

        store, cache = r.context.finish_edits(), r.context.open_block_cache(self.target)
        writer.write_zip(store, r.output(self.target), self.columns, cache)
        if cache:
            cache.save_index(store.scratch_directory)

    def write_output(self, store: "Store", path: Path) -> None:
        from ..db.export import writer

        writer.write_directory(store, path, self.columns)

    def load_output(self, store: "Store") -> None:
        from ..db.load import reader

        reader.load_feed(store, self.target)


class SaveDB(SaveTask):
    """Writes a DuckDB file."""

    def write_output(self, store: "Store", path: Path) -> None:
        from ..db import history
        from ..db.export import duckdb_files

        with history.expose_tables(store):
            duckdb_files.write_duckdb(store, path)

    def load_output(self, store: "Store") -> None:
        from ..db.export import duckdb_files

        duckdb_files.load_duckdb(store, self.target, self.target.name)


class SaveSQLite(SaveTask):
    """Writes an SQLite file, with the indexes that timetable queries need."""

    def write_output(self, store: "Store", path: Path) -> None:
        from ..db import history
        from ..db.export import sqlite

        with history.expose_tables(store):
            sqlite.write_sqlite(store, path)

    def load_output(self, store: "Store") -> None:
        from ..db.export import sqlite

        sqlite.load_timetable(store, self.target)


class SaveParquet(SaveTask):
    """Writes a directory with a Parquet file for each table."""

    def write_output(self, store: "Store", path: Path) -> None:
        from ..db import history
        from ..db.export import duckdb_files

        with history.expose_tables(store):
            duckdb_files.write_parquet(store, path)

    def load_output(self, store: "Store") -> None:
        from ..db.export import duckdb_files

        duckdb_files.load_parquet(store, self.target)


_TASKS_BY_SUFFIX: dict[str, Callable[[Path], SaveTask]] = {
    ".zip": SaveGTFS,
    "": SaveGTFS,
    ".duckdb": SaveDB,
    ".sqlite": SaveSQLite,
    ".parquet": SaveParquet,
}


def save_as(target: str | os.PathLike[str]) -> SaveTask:
    """Return the save task for the format that the suffix of `target` indicates."""
    path = Path(target)
    if path.suffix.lower() in _TASKS_BY_SUFFIX:
        return _TASKS_BY_SUFFIX[path.suffix.lower()](path)
    if str(target).endswith(("/", os.sep)) or path.is_dir():
        return SaveGTFS(path)
    raise ConfigError(
        f"the output {target} must end in .zip, .sqlite, .duckdb or .parquet, or be a directory"
    )
