"""Tasks that load a file into the database."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..errors import ConfigError
from ..gtfs.csv_text import check_encoding
from .base import BuiltInTask, TaskRuntime


@dataclass
class LoadGTFS(BuiltInTask):
    """Loads a GTFS zip or directory, including its unknown files and columns.

    `encoding` may be a mapping from file name to encoding, in which "*" is the default.
    """

    resource: str
    encoding: str | Mapping[str, str] = "utf-8"
    bad_rows: Literal["refuse", "drop"] = "refuse"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.bad_rows not in ("refuse", "drop"):
            raise ConfigError(f"bad_rows must be 'refuse' or 'drop', got {self.bad_rows!r}")

    def execute(self, r: TaskRuntime) -> None:
        from ..db.load.reader import load_feed
        from ..db.load.value_checks import find_impossible_values
        from ..transforms.bad_rows import remove_dependent_rows

        store, source = r.context.finish_edits(), r.resources[self.resource].source
        result = load_feed(store, source, self.encoding, drops_bad_rows=self.bad_rows == "drop")
        warnings = [*result.warnings, *remove_dependent_rows(store, result.dropped_ids)]
        for warning in [*warnings, *find_impossible_values(store)]:
            r.logger.warning("%s", warning)


@dataclass
class LoadDB(BuiltInTask):
    """Loads a database that SaveDB wrote."""

    resource: str

    def execute(self, r: TaskRuntime) -> None:
        from ..db.export import duckdb_files

        source = r.resources[self.resource].source
        duckdb_files.load_duckdb(r.context.finish_edits(), source, self.resource)
