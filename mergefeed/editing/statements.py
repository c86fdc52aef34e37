"""Tokenizes a task's SQL with DuckDB's tokenizer, and detects whether it can be batched.

`effects` derives a statement's effects from its plan. DuckDB can plan a statement only if its
tables exist, so the tokens determine which GTFS tables and columns to create first.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import duckdb

# The three statement forms that are batched. A statement that matches none is executed separately.
_NAME = r'"?(\w+)"?'
_EQUALS_PARAMETER = rf"{_NAME} = ?\?"
_ASSIGNMENTS = rf"(?P<columns>{_EQUALS_PARAMETER}(?: , {_EQUALS_PARAMETER})*)"
_WHERE = rf"where (?P<where>{_EQUALS_PARAMETER}(?: and {_EQUALS_PARAMETER})*)"
_BATCHABLE_PATTERNS = {
    "insert": rf"insert into {_NAME} \((?P<columns>[\w\", ]+)\) values \((?P<params>[?, ]+)\)",
    "update": rf"update {_NAME} set {_ASSIGNMENTS} {_WHERE}",
    "delete": rf"delete from {_NAME} {_WHERE}",
}


class Token(NamedTuple):
    text: str  # the original text
    start: int  # the byte offset in the UTF-8 encoded SQL

    @property
    def is_string(self) -> bool:
        return self.text.endswith(("'", "$")) and len(self.text) > 1

    @property
    def value(self) -> str:
        """The text without its quotes."""
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "'\"" else self.text


@dataclass(frozen=True)
class BatchableStatement:
    """A statement that uses its parameters only as column values or in equality conditions."""

    verb: str  # "insert", "update" or "delete"
    table: str
    columns: tuple[str, ...]  # the columns that it sets
    where_columns: tuple[str, ...]  # the columns that it compares


@dataclass(frozen=True)
class Statement:
    """The properties of a statement that its tokens determine."""

    tokens: tuple[Token, ...]  # without comments
    words: frozenset[str]  # its identifiers and keywords, in lower case
    first_words: tuple[str, ...]  # the first two
    created_table: str | None
    uses_all_columns: bool  # such as `SELECT *`, or an INSERT without a column list
    batchable: BatchableStatement | None


@lru_cache(1024)
def parse_statement(sql: str) -> Statement:
    tokens = tuple(_tokenize_sql(sql))
    words = [token.value.lower() for token in tokens if not token.is_string]
    first_words = tuple(words[:2])
    has_star = any(word == "*" and previous != "(" for previous, word in pairwise(words))
    has_explicit_columns = first_words[:1] in (("select",), ("update",), ("delete",))
    return Statement(
        tokens,
        frozenset(words),
        first_words,
        created_table=_find_created_table(words),
        uses_all_columns=has_star or not has_explicit_columns,
        batchable=_parse_batchable(" ".join(token.text for token in tokens).lower().rstrip("; ")),
    )


def _tokenize_sql(sql: str) -> Iterator[Token]:
    encoded = sql.encode()
    token_starts = duckdb.tokenize(sql)
    ends = [start for start, _ in token_starts[1:]] + [len(encoded)]
    for (start, token_type), end in zip(token_starts, ends, strict=False):
        if token_type != duckdb.token_type.comment:
            yield Token(encoded[start:end].decode().strip(), start)


def _find_created_table(words: list[str]) -> str | None:
    """Return the feed table that the statement creates, which must not be created in advance."""
    for prefix in (["create", "table"], ["create", "or", "replace", "table"], ["rename", "to"]):
        for index in range(len(words) - len(prefix)):
            if words[index : index + len(prefix)] == prefix:
                rest = words[index + len(prefix) :]
                name = rest[2] if rest[:2] == ["main", "."] and rest[2:] else rest[0]
                return None if name == "if" else name
    return None


def _parse_batchable(normalized_sql: str) -> BatchableStatement | None:
    """Match `normalized_sql`, lowercase tokens joined by spaces, against the batchable forms."""
    for verb, pattern in _BATCHABLE_PATTERNS.items():
        if match := re.fullmatch(pattern, normalized_sql):
            groups = match.groupdict()
            columns = tuple(re.findall(r"\w+", groups.get("columns", "")))
            where_columns = tuple(re.findall(_EQUALS_PARAMETER, groups.get("where", "")))
            if verb != "insert" or len(columns) == groups["params"].count("?"):
                return BatchableStatement(verb, match[1], columns, where_columns)
    return None
