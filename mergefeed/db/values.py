"""Builds SQL that parses, converts, normalizes and formats GTFS values.

The parameters `text` and `value` are SQL expressions: a VARCHAR, and a typed value.
"""

from collections.abc import Collection

from ..gtfs import schema
from ..gtfs.csv_text import WHITESPACE
from ..gtfs.schema import Column
from .sql import build_in_sql, quote_name, quote_value

# Each column type as an error message describes it.
TYPE_DESCRIPTIONS = {
    "time": "a time (HH:MM:SS)",
    "date": "a date (YYYYMMDD)",
    "integer": "an integer",
    "enum": "an integer",
    "coordinate": "a number",
    "float": "a number",
    "money": "a currency amount",
}
# The enums that determine a trip's service dates. Any other value in them is an error.
ALLOWED_VALUES = {"exception_type": (1, 2)} | dict.fromkeys(schema.WEEKDAYS, (0, 1))
_DECIMAL_TYPES = ("float", "money", "coordinate")
# The ISO 4217 currencies whose number of decimal digits is not 2.
_CURRENCIES_BY_DECIMALS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF".split(),
    3: "BHD IQD JOD KWD LYD OMR TND".split(),
    4: "CLF UYW".split(),
}

# Parsing


def build_trim_sql(text: str, whitespace: Collection[str]) -> str:
    """Return SQL that trims `text`. `whitespace` has the characters that occur in the file."""
    if not whitespace:
        return text
    # trim() is slow, so it is applied only to the values that start or end with whitespace.
    conditions = (
        f"{function}({text}, {quote_value(character)})"
        for function in ("prefix", "suffix")
        for character in sorted(whitespace)
    )
    trimmed = f"nullif(trim({text}, {quote_value(WHITESPACE)}), '')"
    return f"CASE WHEN {' OR '.join(conditions)} THEN {trimmed} ELSE {text} END"


def build_decimal_point_sql(column: Column, text: str, delimiter: str) -> str:
    """Return SQL that replaces a decimal comma in `text` with a point: 52,1 becomes 52.1.

    The comma in 1,234 may be a thousands separator, so it is replaced only in a coordinate or if
    the file's `delimiter` is a semicolon.
    """
    if column.type not in _DECIMAL_TYPES:
        return text
    is_unambiguous = column.type == "coordinate" or delimiter == ";"
    pattern = r"^(-?\d+),(\d+)$" if is_unambiguous else r"^(-?\d+),(\d{1,2}|\d{4,})$"
    replaced = rf"regexp_replace({text}, '{pattern}', '\1.\2')"
    return f"CASE WHEN contains({text}, ',') THEN {replaced} ELSE {text} END"


def build_parse_sql(column: Column, text: str) -> str:
    """Return SQL that parses `text` as the column's type, and is NULL if `text` is invalid.

    DuckDB's casts alone are too lenient: they round numbers and guess formats.
    """
    match column.type:
        case "time":
            return _build_parse_time_sql(text)
        case "date":
            return _build_parse_date_sql(text)
        case "integer" | "enum":
            return _build_parse_integer_sql(column, text)
        case "float" | "coordinate":
            number = f"try_cast({text} AS DOUBLE)"
            return f"CASE WHEN isfinite({number}) THEN {number} END"
        case "money":
            is_exact = rf"regexp_full_match({text}, '[-+]?\d*(\.\d{{0,4}}0*)?')"
            return f"CASE WHEN {is_exact} THEN try_cast({text} AS {column.sql_type}) END"
    return text


def build_repair_sql(column: Column, text: str) -> str:
    """Return SQL that repairs a `text` that does not parse, and is NULL if no repair applies.

    The only repair is for a time with 60 seconds: 08:17:60 becomes 08:18:00.
    """
    if column.type != "time":
        return "NULL"
    without_seconds = _build_parse_time_sql(f"left({text}, -3)")
    return rf"CASE WHEN regexp_full_match({text}, '\d+:\d+:60') THEN {without_seconds} + 60 END"


def _build_parse_time_sql(text: str) -> str:
    # Fast path: GLOB is cheaper than a regular expression, and matches the common HH:MM:SS.
    is_canonical = f"{text} GLOB '[0-9][0-9]:[0-5][0-9]:[0-5][0-9]'"
    is_valid = rf"regexp_full_match({text}, '\d{{1,4}}:[0-5]\d(:[0-5]\d)?')"
    seconds = f"epoch({text}::INTERVAL)::INTEGER"
    return f"CASE WHEN {is_canonical} THEN {seconds} WHEN {is_valid} THEN {seconds} END"


def _build_parse_date_sql(text: str) -> str:
    iso_text = rf"regexp_replace({text}, '^(\d{{4}})(\d\d)(\d\d)(\.0)?$', '\1-\2-\3')"
    year_first_pattern = r"[1-9]\d{3}[-/]\d\d?[-/]\d\d?([ T]00:00(:00)?)?"
    is_date = f"regexp_full_match({iso_text}, '{year_first_pattern}')"
    return f"CASE WHEN {is_date} THEN try({iso_text}::DATE) END"


def _build_parse_integer_sql(column: Column, text: str) -> str:
    # Fast paths: the most frequent values are tested first, without a regular expression.
    zero_case = f"WHEN {text} = '0' THEN 0" if column.type == "enum" else ""
    is_short = f"strlen({text}) < 3 AND {text} >= '0'"
    is_number = rf"regexp_full_match({text}, '[-+]?[\d.]+([eE]\+?\d+)?')"
    is_integer = f"{is_number} AND try_cast({text} AS DOUBLE) % 1 = 0"
    number = f"try_cast({text} AS {column.sql_type})"
    return f"CASE {zero_case} WHEN {is_short} THEN {number} WHEN {is_integer} THEN {number} END"


def requires_typed_values(table: str, column: Column) -> bool:
    """Return whether the merge computes with the column, so that it cannot fall back to text."""
    is_timetable_key = table in schema.TIMETABLE_TABLES and (
        column.is_key or column.name in ALLOWED_VALUES
    )
    return is_timetable_key or column.type in ("time", "date", "coordinate")


# Converting the values that a task writes


def build_convert_sql(column: Column, value: str, sql_type: str) -> str:
    """Return SQL that converts `value` from `sql_type` to the column's type, or raises an error."""
    if sql_type == "INTERVAL" or (sql_type == "TIME" and column.type == "time"):
        return f"epoch({value})::{column.sql_type}"
    if sql_type == "BOOLEAN":
        return f"{value}::INTEGER"
    if sql_type in ('"NULL"', column.sql_type) or sql_type.startswith("TIMESTAMP"):
        return f"{value}::{column.sql_type}"
    text = f"nullif(trim({value}::VARCHAR), '')"
    if sql_type in ("DOUBLE", "FLOAT"):
        # pandas converts an integer column to floats if any value is missing.
        text = f"regexp_replace(nullif({text}, 'nan'), '[.]0$', '')"
    attempts = [build_parse_sql(column, text)]
    if column.type == "time":
        attempts.append(f"CASE WHEN regexp_full_match({text}, '[0-9]+') THEN {text}::INTEGER END")
    message_prefix = quote_value(f"{column.name}: ")
    message_suffix = quote_value(f" is not {TYPE_DESCRIPTIONS.get(column.type)}")
    attempts.append(f"error({message_prefix} || {text} || {message_suffix})")
    return f"CASE WHEN {text} IS NOT NULL THEN coalesce({', '.join(attempts)}) END"


# Normalizing


def build_normalize_sql(column: Column, value: str) -> str:
    """Return SQL that maps the column's default to NULL, so that it equals an empty value."""
    return value if column.default is None else f"nullif({value}, {quote_value(column.default)})"


# Formatting


def build_format_sql(table: str, column: Column, column_types: dict[str, str]) -> str:
    """Return SQL that formats the column of the table alias `t` as canonical GTFS text."""
    value = f"t.{quote_name(column.name)}"
    match column_types[column.name].partition("(")[0]:
        case "VARCHAR":
            return f"nullif({value}::VARCHAR, '')"
        case "DATE":
            return f"strftime({value}, '%Y%m%d')"
        case "BOOLEAN":
            return f"{value}::INTEGER"
        case "INTERVAL":
            return f"to_seconds(epoch({value}))"
        case "INTEGER" if column.type == "time":
            return f"to_seconds({value})"
        case "DOUBLE":  # without a trailing ".0" and without an exponent
            return f"""CASE
                WHEN {value} = trunc({value}) AND abs({value}) < 1e15 THEN {value}::BIGINT::VARCHAR
                WHEN abs({value}) < 1e-4 THEN rtrim(printf('%.20f', {value}), '0')
                ELSE {value}::VARCHAR END"""
        case "DECIMAL" if column.type == "money":
            return _build_format_money_sql(value, find_currency_column(table, column_types))
    return value


def _build_format_money_sql(amount: str, currency_column: str | None) -> str:
    """Return SQL that formats `amount` with the currency's decimal digits, or more if non-zero."""
    currency_code = f"t.{currency_column}" if currency_column else "''"
    cases = " ".join(
        f"WHEN {build_in_sql(currency_code, codes)} THEN {digit_count}"
        for digit_count, codes in _CURRENCIES_BY_DECIMALS.items()
    )
    decimal_digits = f"(CASE {cases} ELSE 2 END)"
    text = f"{amount}::VARCHAR"  # always has four decimal digits
    significant_length = f"strlen(rtrim({text}, '0'))"
    standard_length = f"strlen({text}) - 4 + {decimal_digits}"
    return f"rtrim(left({text}, greatest({significant_length}, {standard_length})), '.')"


def find_currency_column(table: str, column_names: Collection[str]) -> str | None:
    """Return the table's standard currency column, if it is among `column_names`."""
    standard_names = schema.TABLES.get(table, ())
    currency_names = (name for name in standard_names if name.startswith("currency"))
    return next((name for name in currency_names if name in column_names), None)


def preserves_original_text(table: str, column: Column, sql_type: str) -> bool:
    """Return whether the column's decimals are written as they were read: 12.50, not 12.5.

    That would be too slow for the bulk tables.
    """
    is_decimal = column.type in _DECIMAL_TYPES and sql_type != "VARCHAR"
    return is_decimal and table not in schema.BULK_TABLES


def build_output_text_sql(table: str, column: Column, column_types: dict[str, str]) -> str:
    """Return SQL like `build_format_sql` that prefers the original text where it is preserved."""
    canonical_text = build_format_sql(table, column, column_types)
    if not preserves_original_text(table, column, column_types[column.name]):
        return canonical_text
    original_text = f"""
        SELECT min(spellings.written) FROM meta.spellings
        WHERE spellings.field = {quote_value(f"{table}.{column.name}")}
          AND spellings.plain = ({canonical_text})"""
    return f"coalesce(({original_text}), {canonical_text})"
