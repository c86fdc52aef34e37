"""Tasks that apply user-supplied edits: SQL, literal rows and CSV files."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._support.formatting import format_count
from ..db.sql import quote_name, quote_names
from ..errors import ConfigError, DataError
from ..gtfs import schema
from ..gtfs.csv_text import CsvFile
from .base import BuiltInTask, Task, TaskRuntime

_MAX_REPORTED_ROWS = 100
_PLACEHOLDER = re.compile(r"\{(date|version|fetched)(?::([^{}]*))?\}")


@dataclass
class ExecuteSQL(BuiltInTask):
    """Executes one SQL statement with `parameters`, or several statements without parameters."""

    statement: str
    parameters: Sequence[Any] | Mapping[str, Any] = ()

    def execute(self, r: TaskRuntime) -> None:
        r.db.execute(self.statement, self.parameters)


@dataclass
class AddEntity(BuiltInTask):
    """Inserts the typed row `entity`, or a row with `values` into `table`."""

    entity: Any = None
    table: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        has_values = bool(self.table and self.values)
        if has_values == (self.entity is not None):
            raise ConfigError("AddEntity requires either entity (a typed row), or table and values")
        ConfigError.raise_if_any(_find_misspelled_columns(self.table, self.values))

    def execute(self, r: TaskRuntime) -> None:
        if self.entity is not None:
            r.db.insert(self.entity)
            return
        r.context.edit_session.guard.ensure_columns(self.table, self.values)
        placeholders = ", ".join("?" * len(self.values))
        r.db.execute(
            f"INSERT INTO {quote_name(self.table)} ({quote_names(self.values)}) "
            f"VALUES ({placeholders})",
            [*self.values.values()],
        )


class SetFeedInfo(Task):
    """Sets columns of feed_info from keyword arguments, and creates the row if it is missing.

    A string value may contain the placeholders {date}, {version} and {fetched}. A date format may
    follow a colon, as in {date:%Y%m%d}.
    """

    def __init__(self, *, name: str | None = None, **values: Any) -> None:
        super().__init__(name)
        if not values:
            raise ConfigError("SetFeedInfo requires at least one column, such as feed_version")
        ConfigError.raise_if_any(_find_misspelled_columns("feed_info", values))
        self.values = values

    def execute(self, r: TaskRuntime) -> None:
        rows = r.db.execute("SELECT _row FROM feed_info AS _row LIMIT 1")
        if rows:
            values = {name: value for name, value in rows.value().items() if value is not None}
        else:
            values = {}
            DataError.raise_if_any(
                f"SetFeedInfo must also set {name}: it is required, and feed_info has no row"
                for name, column in schema.TABLES["feed_info"].items()
                if column.is_required and not self.values.get(name)
            )
        new_values = {name: _expand_placeholders(value, r) for name, value in self.values.items()}
        r.db.execute("DELETE FROM feed_info")
        AddEntity(table="feed_info", values=values | new_values).execute(r)


def _expand_placeholders(value: Any, r: TaskRuntime) -> Any:
    """Return `value` with its placeholders replaced. A non-string value is returned unchanged."""

    def expand_match(match: re.Match[str]) -> str:
        placeholder, date_format = match.groups()
        context = r.context
        if placeholder == "date":
            return format(r.today, date_format or "")
        if placeholder == "fetched":
            fetch_time = context.feed.resource.fetch_time if context.feed else context.fetch_time
            return format(fetch_time or r.now, date_format or "%Y-%m-%dT%H:%M:%SZ")
        version = r.feed.version if context.feed else context.leading_version
        if not version:
            raise ConfigError(
                "{version} is defined only for a single source: "
                "move SetFeedInfo to that source's tasks"
            )
        return str(version)

    return _PLACEHOLDER.sub(expand_match, value) if isinstance(value, str) else value


@dataclass
class AddFromCSV(BuiltInTask):
    """Inserts a CSV resource's rows into `table`. With `replace`, they replace all its rows."""

    resource: str
    table: str
    replace: bool = False
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        self.table = self.table.removesuffix(".txt")
        suggestions = difflib.get_close_matches(self.table.lower(), schema.TABLES, n=1, cutoff=0.9)
        if suggestions and self.table not in schema.TABLES:
            raise ConfigError(f"unknown table {self.table}; did you mean {suggestions[0]}?")

    def execute(self, r: TaskRuntime) -> None:
        from ..transforms import curated

        curated.insert_from_csv(
            r.context.edit_session.guard,
            _read_csv_resource(self, r),
            self.table,
            replace=self.replace,
        )


def _read_csv_resource(task: "AddFromCSV | ModifyFromCSV", r: TaskRuntime) -> CsvFile:
    """Open the CSV resource of `task`. Raise DataError if a column name looks misspelled."""
    existing_columns = r.context.finish_edits().read_layout().get(task.table, {})
    expected_columns = {*schema.TABLES.get(task.table, {}), *map(str.lower, existing_columns)}
    file = r.resources[task.resource].open_csv_file(task.encoding, expected_columns)
    new_columns = set(file.header) - {"", *existing_columns}
    DataError.raise_if_any(
        f"{task.resource}: {problem}"
        for problem in _find_misspelled_columns(task.table, new_columns)
    )
    return file


@dataclass
class ModifyFromCSV(BuiltInTask):
    """Updates the rows of `table` from a CSV resource, matched by `key`. Skips empty values."""

    resource: str
    table: str
    key: Sequence[str] = ()  # default: the table's primary key
    must_curate_all: bool = False
    encoding: str = "utf-8"

    def execute(self, r: TaskRuntime) -> None:
        from ..transforms import curated

        standard_columns = schema.TABLES.get(self.table, {})
        default_key = [
            name
            for name, column in standard_columns.items()
            if column.is_key and (column.is_required or column.defines_id)
        ]
        key = list(self.key) or default_key
        if not key:
            raise ConfigError(f"ModifyFromCSV requires key: table {self.table} has no default key")
        file = _read_csv_resource(self, r)
        unmatched = curated.update_from_csv(r.context.edit_session.guard, file, self.table, key)
        if unmatched.in_file:
            r.logger.warning(
                "%s: %s without a match in %s (first: %s)",
                self.resource,
                format_count(len(unmatched.in_file), "row"),
                self.table,
                unmatched.in_file[0],
            )
        if self.must_curate_all:
            missing_keys = unmatched.in_table[:_MAX_REPORTED_ROWS]
            DataError.raise_if_any(
                f"{self.resource} has no row for {missing_key}" for missing_key in missing_keys
            )


class ModifyStopsFromCSV(ModifyFromCSV):
    """ModifyFromCSV for stops, matched by stop_id."""

    def __init__(
        self,
        resource: str,
        must_curate_all: bool = False,
        encoding: str = "utf-8",
        *,
        name: str = "",
    ) -> None:
        super().__init__(resource, "stops", (), must_curate_all, encoding, name=name)


class ModifyRoutesFromCSV(ModifyFromCSV):
    """ModifyFromCSV for routes, matched by route_id."""

    def __init__(
        self,
        resource: str,
        must_curate_all: bool = False,
        encoding: str = "utf-8",
        *,
        name: str = "",
    ) -> None:
        super().__init__(resource, "routes", (), must_curate_all, encoding, name=name)


def _find_misspelled_columns(table: str, columns: Iterable[str]) -> Iterator[str]:
    """Yield a message for each name that resembles a standard column. Other names are custom."""
    standard_columns = schema.TABLES.get(table, {})
    for column in sorted(columns):
        suggestions = difflib.get_close_matches(column.lower(), standard_columns, n=1, cutoff=0.86)
        if suggestions and column.lower() not in standard_columns:
            yield f"{table} has no column {column}; did you mean {suggestions[0]}?"
