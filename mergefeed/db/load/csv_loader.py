"""Loads one CSV file into one typed table, and reports its invalid lines and values."""

from collections.abc import Collection
from contextlib import nullcontext, suppress

import duckdb

from ..._support import limits
from ..._support.formatting import MAX_EXAMPLES
from ...errors import DataError
from ...gtfs import schema
from ...gtfs.csv_lines import MalformedLine, repair_lines
from ...gtfs.csv_text import WHITESPACE, CsvFile
from ...gtfs.schema import Column
from .. import values
from ..sql import build_in_sql, quote_glob_path, quote_name, quote_names, quote_value
from ..store import Store
from .diagnostics import FileDiagnostics

# The names of the auxiliary columns that mergefeed's SQL selects together with a feed's columns.
RESERVED_COLUMNS = ("_v", "_row", "rowid")
# Read past the header's last column. DuckDB ignores trailing fields only if they are empty, and
# not if they contain whitespace.
_EXTRA_FIELD_COUNT = 6
_INVALID_VALUE_MARKER = "invalid GTFS value"
# More undecodable lines than this indicate a wrong encoding rather than local corruption.
_MAX_UNDECODABLE_LINES = 10


class CsvLoader:
    """Loads `file` as rows of the GTFS table `table` into the new SQL table `target_table`.

    With `strict`, every invalid value is an error. Otherwise, a column that the merge does not
    compute with falls back to VARCHAR if any of its values is invalid.
    """

    def __init__(
        self,
        store: Store,
        file: CsvFile,
        table: str,
        target_table: str,
        *,
        strict: bool = False,
        drops_bad_rows: bool = False,
    ) -> None:
        self.store = store
        self.file = file
        self.table = table
        self.target_table = target_table
        self.diagnostics = FileDiagnostics(file.name, drops_bad_rows=drops_bad_rows)
        self.column_indexes: dict[str, int] = {}  # column name -> index in the header
        for index, name in enumerate(file.header):
            if not name:
                continue
            is_gtfs_name = name.lower() in schema.TABLES.get(table, ()) or schema.is_id_column(name)
            self.column_indexes[name.lower() if is_gtfs_name else name] = index
        self.columns = schema.get_columns(table, self.column_indexes)
        self._strict = strict
        self._column_count = max(self.column_indexes.values(), default=0) + 1
        self._required_columns: Collection[str] = ()
        self._text_fallback_columns: set[str] = set()
        self._is_in_file_order = table not in schema.BULK_TABLES

    @property
    def entity_column(self) -> Column | None:
        """The id column of the entity that a row belongs to, or None if the file lacks it."""
        column = schema.get_entity_column(self.table)
        return column if column in self.columns else None

    @property
    def types(self) -> dict[str, str]:
        """The SQL type of each column of `target_table`."""
        types = {column.name: column.sql_type for column in self.columns}
        return types | dict.fromkeys(self._text_fallback_columns, "VARCHAR")

    def load(self, required_columns: Collection[str]) -> None:
        """Create `target_table`. Each of `required_columns` must exist and have no empty value."""
        self._required_columns = required_columns
        self._check_header()
        try:
            if self.file.needs_repair or not self._try_load_unrepaired():
                self._repair_lines()
                if not self._try_create_table():
                    self._load_with_diagnostics()
        except duckdb.InvalidInputException as error:
            cause = "cannot parse the file as CSV"
            if "line size" in str(error):
                cause = f"a row is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes"
            raise DataError(f"{self.file.name}: {cause}") from None
        self.diagnostics.raise_unless_dropped()

    def _check_header(self) -> None:
        location = f"{self.file.name} line {self.file.first_line - 1}"
        missing = [name for name in self._required_columns if name not in self.column_indexes]
        reserved = [name for name in self.column_indexes if name.lower() in RESERVED_COLUMNS]
        DataError.raise_if_any(
            [f"{location}: the column {name} is missing" for name in missing]
            + [f"{location}: the column name {name} is reserved; rename it" for name in reserved]
        )
        if "" in self.file.header[: self._column_count]:
            self.diagnostics.add_warning("ignored a column that has no name in the header")

    def _try_load_unrepaired(self) -> bool:
        """Load the file if every line is a valid row, and return whether that succeeded."""
        with suppress(duckdb.InvalidInputException):
            if not self._try_create_table():
                return False
            if not self.file.has_quotes:
                return True
            # After an unclosed quote, DuckDB skips lines without raising an error.
            return self.store.count_rows(self.target_table) == self.file.count_lines()
        return False

    def reload_in_file_order(self) -> None:
        """Ensure that `target_table` is in file order. Bulk tables load faster without that."""
        if not self._is_in_file_order:
            self._is_in_file_order = True
            self._try_create_table()

    def drop_rows(self, condition: str) -> None:
        """Delete the rows that match `condition`, and record their entity ids as dropped."""
        if column := self.entity_column:
            query = f"SELECT DISTINCT {column.name} FROM {self.target_table} WHERE {condition}"
            self.diagnostics.dropped_ids.update(filter(None, self.store.fetch_column(query)))
        self.store.execute(f"DELETE FROM {self.target_table} WHERE {condition}")

    # SQL that reads the file

    def build_text_rows_sql(self, *, numbered: bool = False) -> str:
        """Return a subquery for the file's rows as trimmed text.

        `_v` has the text of any fields after the last column. With `numbered`, `_row` has the
        row number.
        """
        file = self.file
        extra_field_count = _EXTRA_FIELD_COUNT if file.whitespace else 1
        fields = [f"c{index}" for index in range(len(file.header) + extra_field_count)]
        select_list = []
        for column in self.columns:
            text = values.build_trim_sql(fields[self.column_indexes[column.name]], file.whitespace)
            select_list.append(f"{text} AS {quote_name(column.name)}")
        extra_fields = ", ".join(fields[self._column_count :])
        extra_text = f"nullif(trim(concat({extra_fields}), {quote_value(WHITESPACE)}), '')"
        select_list.append(
            f"CASE WHEN coalesce({extra_fields}) IS NOT NULL THEN {extra_text} END AS _v"
        )
        if numbered:
            select_list.append("row_number() OVER () AS _row")
        field_types = ", ".join(f"{name}: 'VARCHAR'" for name in fields)
        # DuckDB does not support null_padding in parallel if a quoted value might span lines.
        return f"""(
            SELECT {", ".join(select_list)}
            FROM read_csv({quote_glob_path(file.path)}, columns = {{{field_types}}},
                auto_detect = false, header = false, delim = {quote_value(file.delimiter)},
                quote = '"', escape = '"', new_line = '\\n',
                null_padding = true, hive_partitioning = false, parallel = {not file.has_quotes},
                max_line_size = {limits.MAX_LINE_BYTES},
                buffer_size = {4 * limits.MAX_LINE_BYTES}) AS csv)"""

    def _build_length_checked_rows_sql(self) -> str:
        """Return the subquery of `build_text_rows_sql`, but raising on a row with extra fields."""
        condition = "if(_v IS NULL, true, error('too many fields'))"
        return f"(FROM {self.build_text_rows_sql()} WHERE {condition})"

    @property
    def _is_data_row_sql(self) -> str:
        """A condition that the row is neither empty nor a repetition of the header."""
        is_header = " AND ".join(
            f"{quote_name(name)} = {quote_value(self.file.header[index])}"
            for name, index in self.column_indexes.items()
        )
        has_values = f"coalesce({quote_names(self.column_indexes)}, _v) IS NOT NULL"
        return f"CASE WHEN {is_header} THEN false ELSE {has_values} END"

    def _build_decimal_point_sql(self, column: Column) -> str:
        return values.build_decimal_point_sql(column, quote_name(column.name), self.file.delimiter)

    def build_typed_value_sql(self, column: Column) -> str:
        """Return SQL that parses `column` of a text row, and is NULL if the value is invalid."""
        if column.name in self._text_fallback_columns:
            return quote_name(column.name)
        value = values.build_parse_sql(column, self._build_decimal_point_sql(column))
        if column.is_standard and column.name in values.ALLOWED_VALUES:
            is_allowed = build_in_sql(value, values.ALLOWED_VALUES[column.name])
            return f"CASE WHEN {is_allowed} THEN {value} END"
        return value

    def _build_requires_value_sql(self, column: Column) -> str:
        """Return a condition under which the typed value of `column` must not be NULL."""
        if column.name in self._required_columns:
            return "true"
        return f"{quote_name(column.name)} IS NOT NULL"

    def _can_be_invalid(self, column: Column) -> bool:
        return column.sql_type != "VARCHAR" or column.name in self._required_columns

    # Malformed lines

    def _repair_lines(self) -> None:
        """Repair or remove the file's malformed lines, and record each in `diagnostics`."""
        decode_errors = []
        for line in repair_lines(self.file, self._column_count):
            if not line.problem:
                example = f"line {line.number}: {line.text[:80]}"
                self.diagnostics.add_warning("read an unescaped quote as text in {}", [example])
                continue
            problem = f"line {line.number}: {line.problem}"
            category = "encoding" if line.is_undecodable else "CSV syntax"
            self.diagnostics.add_bad_rows(category, [problem])
            self.diagnostics.dropped_ids.update(self._guess_entity_ids(line))
            if line.is_undecodable:
                decode_errors.append(problem)
            if len(decode_errors) > _MAX_UNDECODABLE_LINES:
                raise DataError(f"{self.file.name} {decode_errors[0]}")

    def _guess_entity_ids(self, line: MalformedLine) -> list[str]:
        """Return the fields that may be the entity id of `line`, indexed from either end."""
        if not self.entity_column:
            return []
        fields = line.text.split(self.file.delimiter)
        index = self.column_indexes[self.entity_column.name]
        index_from_end = index - len(self.file.header)
        candidates = fields[index:][:1] + fields[index_from_end:][:1]
        if index == 0:  # no malformed field can shift the first one
            candidates = candidates[:1]
        entity_ids = (field.strip(WHITESPACE + '"') for field in candidates)
        return [entity_id for entity_id in entity_ids if entity_id.isprintable()]

    # Invalid values

    def _try_create_table(self) -> bool:
        """Load in one pass, or return False at the first invalid value. Finding all is slower."""
        expressions = {}
        for column in self.columns:
            if self._can_be_invalid(column):
                requires_value = self._build_requires_value_sql(column)
                error_sql = f"CASE WHEN {requires_value} THEN error('{_INVALID_VALUE_MARKER}') END"
                typed_value = self.build_typed_value_sql(column)
                expressions[column.name] = f"coalesce({typed_value}, {error_sql})"
            else:
                expressions[column.name] = quote_name(column.name)
        data_rows = f"(FROM {self._build_length_checked_rows_sql()} WHERE {self._is_data_row_sql})"
        try:
            with nullcontext() if self._is_in_file_order else self.store.ignore_insertion_order():
                self._create_table(data_rows, expressions)
        except duckdb.InvalidInputException as error:
            if f"Error: {_INVALID_VALUE_MARKER}" not in str(error).partition("\n")[0]:
                raise
            return False
        return True

    def _create_table(self, text_rows: str, expressions: dict[str, str]) -> None:
        if self.table == "stop_times" and {"arrival_time", "departure_time"} <= expressions.keys():
            # The two are usually equal, and times are the slowest values to parse. The parsed
            # arrival time is aliased `_row`, the only reserved column name that is unused here.
            text_rows = f"(SELECT *, {expressions['arrival_time']} AS _row FROM {text_rows})"
            departure = f"if(departure_time = arrival_time, _row, {expressions['departure_time']})"
            expressions = expressions | {"arrival_time": "_row", "departure_time": departure}
        select_list = ", ".join(f"{sql} AS {quote_name(name)}" for name, sql in expressions.items())
        self.store.execute(
            f"CREATE OR REPLACE TABLE {self.target_table} AS SELECT {select_list} FROM {text_rows}"
        )

    def _load_with_diagnostics(self) -> None:
        """Load a file that has invalid values.

        Each one is repaired, makes its column fall back to text, or is recorded as a bad row.
        """
        checked_columns = list(filter(self._can_be_invalid, self.columns))
        invalid_texts = {column: f"_v[{n}]" for n, column in enumerate(checked_columns, 1)}
        self._create_marked_table(checked_columns)
        invalid_values = {
            column: self._find_invalid_values(column, text)
            for column, text in invalid_texts.items()
        }
        fallback_examples = {
            column: examples[0]
            for column, (row_count, examples) in invalid_values.items()
            if row_count and not self._must_be_typed(column)
        }
        if fallback_examples:
            for column, example in fallback_examples.items():
                self._text_fallback_columns.add(column.name)
                self.diagnostics.add_warning(f"{column.name} is passed through as text", [example])
            self._create_marked_table(checked_columns)
        bad_row_conditions = ["false"]
        for column, text in invalid_texts.items():
            if column in fallback_examples:
                continue
            self._repair_values(column, text)
            bad_row_conditions.append(f"{text} IS NOT NULL AND {quote_name(column.name)} IS NULL")
            row_count, examples = invalid_values[column]
            if row_count:
                self.diagnostics.add_bad_rows(column.name, examples, row_count)
        self.drop_rows(f"_v IS NOT NULL AND ({' OR '.join(bad_row_conditions)})")
        self.store.execute(f"""
            DELETE FROM {self.target_table} WHERE _v = [];
            ALTER TABLE {self.target_table} DROP _v""")

    def _create_marked_table(self, checked_columns: list[Column]) -> None:
        """Load every row in file order, with NULL for invalid values and a marker column `_v`.

        `_v` is NULL in a valid row, and an empty list in an empty row or a repeated header.
        Otherwise it lists, for each of `checked_columns`, the text if that is invalid or else NULL.
        """
        inner_list, outer_list, invalid_texts = [], [], []
        for index, column in enumerate(self.columns):
            value, text = f"value_{index}", f"text_{index}"
            inner_list.append(f"{self.build_typed_value_sql(column)} AS {value}")
            inner_list.append(f"{quote_name(column.name)} AS {text}")
            outer_list.append(f"{value} AS {quote_name(column.name)}")
            if column.name in self._required_columns:
                text = f"coalesce({text}, '')"
            if column in checked_columns:
                invalid_texts.append(f"if({value} IS NULL, {text}, NULL)")
        self.store.execute(f"""
            CREATE OR REPLACE TABLE {self.target_table} AS
            SELECT {", ".join(outer_list)},
                   CASE WHEN NOT is_data THEN []
                        WHEN coalesce({", ".join(invalid_texts)}) IS NOT NULL
                        THEN [{", ".join(invalid_texts)}] END AS _v
            FROM (SELECT {", ".join(inner_list)}, {self._is_data_row_sql} AS is_data
                  FROM {self._build_length_checked_rows_sql()})""")
        self._is_in_file_order = True

    def _must_be_typed(self, column: Column) -> bool:
        is_required = self._strict or column.name in self._required_columns
        return is_required or values.requires_typed_values(self.table, column)

    def _find_marked_rows(self, text: str, condition: str) -> tuple[int, list[tuple[int, str]]]:
        """Count the rows that have the invalid `text`, an element of `_v`, and match `condition`.

        Also returns the line number and text of the first few.
        """
        [(row_count, examples)] = self.store.execute(f"""
            SELECT count(*), min((rowid + 1, {text}), {MAX_EXAMPLES}) FROM {self.target_table}
            WHERE _v IS NOT NULL AND {text} IS NOT NULL AND {condition}""")
        examples = examples or []
        line_numbers = self.file.find_line_numbers([row_number for row_number, _ in examples])
        return row_count, [(line_numbers[row_number], value) for row_number, value in examples]

    def _find_invalid_values(self, column: Column, text: str) -> tuple[int, list[str]]:
        """Count the values of `column` that cannot be repaired, and describe the first few."""
        is_unrepairable = f"{values.build_repair_sql(column, text)} IS NULL"
        row_count, examples = self._find_marked_rows(text, is_unrepairable)
        return row_count, [
            f"line {line_number}, {column.name}: {_describe_invalid_value(column, value)}"
            for line_number, value in examples
        ]

    def _repair_values(self, column: Column, text: str) -> None:
        repaired_value = values.build_repair_sql(column, text)
        row_count, examples = self._find_marked_rows(text, f"{repaired_value} IS NOT NULL")
        if not row_count:
            return
        self.diagnostics.add_warning(
            f"converted 60 seconds to 1 minute in {column.name} of {{}}",
            [f"line {line_number}: {time}" for line_number, time in examples],
            row_count,
        )
        self.store.execute(
            f"UPDATE {self.target_table} SET {column.name} = {repaired_value} WHERE {text} NOT NULL"
        )

    # After loading

    def record_original_texts(self) -> None:
        """Store each decimal number's original text in `meta.spellings`, such as 2.50 for 2.5."""
        types = self.types
        currency_column = values.find_currency_column(self.table, types)
        for column in self.columns:
            if not values.preserves_original_text(self.table, column, types[column.name]):
                continue
            self.store.execute(f"""
                INSERT INTO meta.spellings
                SELECT {quote_value(f"{self.table}.{column.name}")}, plain,
                       arg_min(written, (written <> plain, written))
                FROM (SELECT {values.build_format_sql(self.table, column, types)} AS plain, written
                      FROM (SELECT
                                {self.build_typed_value_sql(column)} AS {quote_name(column.name)},
                                {self._build_decimal_point_sql(column)} AS written,
                                {currency_column or "NULL"}
                            FROM {self.build_text_rows_sql()}) AS t)
                WHERE plain IS NOT NULL
                GROUP BY plain""")


def _describe_invalid_value(column: Column, value: str | None) -> str:
    if not value:
        return "a value is required"
    if column.name in values.ALLOWED_VALUES:
        return f"{value!r} is not {' or '.join(map(str, values.ALLOWED_VALUES[column.name]))}"
    return f"{value!r} is not {values.TYPE_DESCRIPTIONS[column.type]}"
