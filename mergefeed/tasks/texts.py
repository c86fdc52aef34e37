"""Tasks that transform rider-facing text, such as stop names and headsigns."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..db.sql import quote_name, quote_names, quote_value
from ..errors import ConfigError, DataError
from ..gtfs import schema
from .base import BuiltInTask, TaskRuntime

_DEFAULT_COLUMNS = (
    "stops.stop_name",
    "routes.route_long_name",
    "trips.trip_headsign",
    "stop_times.stop_headsign",
)
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
# Letters and digits, with any combining accents, and with apostrophes between them.
_WORD_PATTERN = re.compile(
    rf"(?:[^\W_][\u0300-\u036f]*)+(?:[{_APOSTROPHES}](?:[^\W_][\u0300-\u036f]*)+)*"
)
_ORDINAL_PATTERN = re.compile(r"\d+(st|nd|rd|th)", re.I)


@dataclass
class _TextTransform(BuiltInTask):
    """Base class of the tasks that apply `transform_text` to each distinct value in `columns`."""

    columns: Sequence[str] = field(default=_DEFAULT_COLUMNS, kw_only=True)  # each as table.column
    leave: Sequence[str] = field(default=(), kw_only=True)  # words excluded from the transform

    def __post_init__(self) -> None:
        if isinstance(self.columns, str) or isinstance(self.leave, str):
            raise ConfigError(
                f"columns and leave must be lists, got columns={self.columns!r}, "
                f"leave={self.leave!r}"
            )
        for name in self.columns:
            table, _, column_name = name.partition(".")
            if not column_name or schema.get_column(table, column_name).type != "text":
                raise ConfigError(
                    f"columns must name text columns, such as stops.stop_name, got {name!r}"
                )

    @abstractmethod
    def transform_text(self, text: str) -> str: ...

    def execute(self, r: TaskRuntime) -> None:
        store = r.context.finish_edits()
        layout = store.read_layout()
        for name in self.columns:
            table, _, column = name.partition(".")
            if column not in layout.get(table, ()):
                if not schema.get_column(table, column).is_standard:
                    raise DataError(f"columns: the feed has no column {name}")
                continue
            texts = store.fetch_column(
                f"SELECT DISTINCT {quote_name(column)}::VARCHAR FROM {quote_name(table)}"
            )
            pairs = ((text, self.transform_text(text) or None) for text in texts if text)
            changes = ((old, new) for old, new in pairs if old != new)
            store.create_table("temp.texts", "old VARCHAR, new VARCHAR", changes)
            r.db.execute(f"""
                UPDATE {quote_name(table)} AS t SET {quote_name(column)} = texts.new FROM temp.texts
                WHERE t.{quote_name(column)} = texts.old""")
            _update_translations(r, layout.get("translations", {}), table, column)
        store.execute("DROP TABLE IF EXISTS temp.texts")

    def _compile_leave_pattern(self) -> re.Pattern[str]:
        """Return a case-insensitive pattern that captures any whole word or phrase in `leave`."""
        longest_first = sorted(filter(None, self.leave), key=len, reverse=True)
        alternatives = "|".join(map(re.escape, longest_first)) or "(?!)"  # (?!) never matches
        return re.compile(rf"(?<!\w)({alternatives})(?!\w)", re.I)


def _update_translations(
    r: TaskRuntime, column_types: dict[str, str], table: str, column: str
) -> None:
    """Apply `temp.texts` to the translations that are keyed by a value of `table.column`.

    `column_types` is the layout of the translations table.
    """
    store = r.context.store
    if column_types.keys() >= {"table_name", "field_name", "field_value"}:
        match_condition = f"""
            t.table_name = {quote_value(table)} AND t.field_name = {quote_value(column)}
            AND t.field_value = texts.old"""
        store.execute(
            f"""
            DELETE FROM translations AS t USING temp.texts
            WHERE {match_condition} AND texts.new IS NULL;
            UPDATE translations AS t SET field_value = texts.new FROM temp.texts
            WHERE {match_condition}"""
        )
        key = schema.get_key("translations", column_types)
    elif column_types.keys() >= {"trans_id", "lang"}:
        # In the legacy format a row applies to all tables, so the original row is retained.
        store.execute("""
            INSERT INTO translations
            SELECT t.* REPLACE (texts.new AS trans_id) FROM translations AS t
            JOIN temp.texts ON t.trans_id = texts.old AND texts.new IS NOT NULL""")
        key = ["trans_id", "lang"]
    else:
        return
    store.execute(f"""
        DELETE FROM translations WHERE rowid IN (
            SELECT rowid FROM translations
            QUALIFY row_number() OVER (PARTITION BY {quote_names(key)} ORDER BY rowid) > 1)""")


@dataclass
class ReplaceText(_TextTransform):
    """Replaces each match of a regular expression, except within the words in `leave`."""

    pattern: str
    replacement: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.pattern).sub(self.replacement, "")
        except (re.error, IndexError) as error:
            raise ConfigError(
                f"invalid pattern {self.pattern!r} or replacement {self.replacement!r}: {error}"
            ) from None

    def transform_text(self, text: str) -> str:
        protected_spans = [match.span() for match in self._compile_leave_pattern().finditer(text)]

        def expand_match(match: re.Match[str]) -> str:
            is_protected = any(
                start < match.end() and match.start() < end for start, end in protected_spans
            )
            return match[0] if is_protected else match.expand(self.replacement)

        return re.sub(self.pattern, expand_match, text).strip()


@dataclass
class TitleCase(_TextTransform):
    """Capitalizes each word. A word in `leave` gets the letter case that it has in that list."""

    def transform_text(self, text: str) -> str:
        leave_by_lowercase = {word.lower(): word for word in self.leave}
        parts = self._compile_leave_pattern().split(text)  # odd indexes are the words in `leave`
        return "".join(
            leave_by_lowercase.get(part.lower(), part)
            if index % 2
            else _WORD_PATTERN.sub(_capitalize_word, part)
            for index, part in enumerate(parts)
        )


def _capitalize_word(match: re.Match[str]) -> str:
    word = match[0]
    if _ORDINAL_PATTERN.fullmatch(word):
        return word.lower()
    if not (word.isupper() or word.islower()) or any(map(str.isdigit, word)):
        return word  # the case of "McDonald" or "12A" is intentional
    if len(word) > 3 and word[1] in _APOSTROPHES:  # O'Brien, but John's
        return word[:2].upper() + word[2:].capitalize()
    return word.capitalize()
