"""Quotes identifiers and values for SQL, and builds common SQL fragments."""

import re
from collections.abc import Iterable
from pathlib import Path

from .._support.files import decode_path


def quote_name(name: str) -> str:
    """Quote a table or column name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_names(names: Iterable[str], alias: str = "") -> str:
    """Return a comma-separated list of quoted columns, qualified by the table `alias` if given."""
    prefix = f"{alias}." if alias else ""
    return ", ".join(prefix + quote_name(name) for name in names)


def quote_value(value: object) -> str:
    """Quote `value` as an SQL string literal."""
    text = decode_path(value) if isinstance(value, Path) else str(value)
    return "'" + text.replace("'", "''") + "'"


def quote_glob_path(path: Path) -> str:
    """Quote `path` for a DuckDB function that expands globs, escaping `*`, `?` and `[`."""
    return re.sub(r"[*?[]", r"[\g<0>]", quote_value(path))


def build_in_sql(expression: str, values: Iterable[str | int]) -> str:
    """Return the condition `expression IN (values)`, or `false` if `values` is empty."""
    literals = [quote_value(value) if isinstance(value, str) else str(value) for value in values]
    return f"{expression} IN ({', '.join(literals)})" if literals else "false"


def build_null_safe_equal_sql(columns: Iterable[str], left_alias: str, right_alias: str) -> str:
    """Return a join condition on `columns` under which NULL equals NULL."""
    conditions = (
        f"{left_alias}.{column} IS NOT DISTINCT FROM {right_alias}.{column}"
        for column in map(quote_name, columns)
    )
    return " AND ".join(conditions) or "true"


def materialize_union(union_query: str) -> str:
    """Wrap `union_query` in a materialized subquery, so that its consumer has a single input.

    Otherwise CREATE TABLE and ORDER BY allocate memory for each branch of the union, and cannot
    spill it to disk.
    """
    return f"(WITH union_rows AS MATERIALIZED ({union_query}) FROM union_rows)"
