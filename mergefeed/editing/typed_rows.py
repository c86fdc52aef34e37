"""Converts between table rows and instances of Row classes."""

import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ..db.sql import quote_name
from ..errors import DataError
from ..gtfs import schema
from ..rows import Row

R = TypeVar("R", bound=Row)

_SQL_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    Decimal: "DECIMAL(18,4)",
    datetime: "TIMESTAMP",
    date: "DATE",
    timedelta: "INTERVAL",
}

# `construct_row` sets pydantic's slots directly. A test compares its rows with those of
# model_construct(), and pyproject.toml excludes pydantic's next major release.
_set_values = vars(BaseModel)["__dict__"].__set__
_set_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


class _TimedeltaCache(dict[int | None, timedelta | None]):
    """Caches timedeltas by seconds. Constructing each one would double the cost of a row."""

    def __missing__(self, seconds: int | None) -> timedelta | None:
        self[seconds] = None if seconds is None else timedelta(seconds=seconds)
        return self[seconds]


_timedeltas = _TimedeltaCache()


class RowModel(Generic[R]):
    """The table mapping of one Row class: its SQL types, key and defaults."""

    mark_unchanged = vars(Row)["__changed_fields__"].__set__  # called as (row, ())

    def __init__(self, cls: type[R]) -> None:
        if not (isinstance(cls, type) and issubclass(cls, Row) and hasattr(cls, "table")):
            raise TypeError(f"expected a subclass of mergefeed.rows.Row with a table, got {cls!r}")
        self.cls = cls
        self.table = cls.table
        fields = cls.model_fields
        self.types = {field: _get_sql_type(info.annotation) for field, info in fields.items()}
        self.key = cls.key or tuple(
            c.name for c in schema.get_columns(self.table, fields) if c.is_key
        )
        self.key_is_text = all(self.types[field] == "VARCHAR" for field in self.key)
        self.defaults = {
            field: None if info.is_required() else info.get_default(call_default_factory=True)
            for field, info in fields.items()
        }
        self.always_set_fields = {
            field
            for field, info in fields.items()
            if info.is_required() or self.defaults[field] is not None
        }

    def require_key(self) -> None:
        if not self.key and self.table != "feed_info":
            raise TypeError(f"{self.cls.__name__} has no key; set one, such as key = ('id',)")

    def get_key(self, row: Row) -> tuple[Any, ...]:
        return tuple(map(vars(row).get, self.key))

    def check_key_unchanged(self, row: Row) -> None:
        """Raise DataError if a key field of `row` was modified: it would match a different row."""
        for field in getattr(row, "__changed_fields__", ()):
            if field in self.key:
                raise DataError(
                    f"a typed row cannot change {field}, which is part of its key; "
                    "use rename() or SQL, and then read the row again"
                )

    def validate_key(self, key: Sequence[object]) -> tuple[Any, ...]:
        """Return `key` converted to the field types, such as a date for "20300107"."""
        row = self.construct_row(dict.fromkeys(self.types), ())
        for field, value in zip(self.key, key, strict=True):
            if value is not None:
                setattr(row, field, value)
        return self.get_key(row)

    def build_key_condition_sql(self, key: Sequence[object]) -> str:
        """Return a WHERE condition with one parameter for each value of `key`."""
        self.require_key()
        if len(key) != len(self.key):
            key_fields = ", ".join(self.key) or "empty"
            raise TypeError(f"the key of {self.cls.__name__} is {key_fields}, got {tuple(key)!r}")
        operator = "IS NOT DISTINCT FROM" if None in key else "="
        return " AND ".join(f"{quote_name(field)} {operator} ?" for field in self.key) or "true"

    def build_select_list(self, columns: Iterable[str]) -> tuple[list[str], str]:
        """Return the fields that exist in `columns`, and a select list for them on the row `t`."""
        column_names = {column.lower() for column in columns}
        fields = [field for field in self.types if field.lower() in column_names]
        expressions = (
            f"t.{quote_name(field)}::BOOLEAN"
            if self.types[field] == "BOOLEAN"
            else f"t.{quote_name(field)}"
            for field in fields
        )
        return fields, ", ".join(expressions) or "NULL"

    def convert_to_dicts(
        self, fields: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> Iterator[dict[str, Any]]:
        """Convert `rows`, selected with `build_select_list`, to dicts of all the class's fields."""
        time_fields = [
            field for field in fields if schema.get_column(self.table, field).type == "time"
        ]
        copy_defaults = self.defaults.copy
        for row in rows:
            values = copy_defaults()
            values.update(zip(fields, row, strict=False))
            for field in time_fields:
                values[field] = _timedeltas[values[field]]
            yield values

    def construct_row(self, values: dict[str, Any], fields_set: Iterable[str]) -> R:
        """Construct a row like model_construct(), but without its slow lookup of defaults."""
        row = object.__new__(self.cls)
        _set_values(row, values)
        _set_fields_set(row, set(fields_set))
        _set_extra(row, None)
        _set_private(row, None)
        self.mark_unchanged(row, ())
        return row


def _get_sql_type(annotation: Any) -> str:
    while typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
        annotation = next(
            member for member in typing.get_args(annotation) if member is not type(None)
        )
    for python_type, sql_type in _SQL_TYPES.items():
        if isinstance(annotation, type) and issubclass(annotation, python_type):
            return sql_type
    return "VARCHAR"
