"""Writes translations.txt. Other versions can add to the leading one's, but not override them."""

from collections.abc import Iterable

from ...db.sql import quote_name, quote_value
from ...gtfs import schema
from ..inputs import Inputs, Relation
from ..output import Output
from .passthrough import copy_rows

_TRANSLATED_TABLES = ("agency", "stops", "routes", "trips", "stop_times", "levels", "pathways")
_TRANSLATED_SUFFIXES = ("name", "desc", "headsign", "url", "signposted_as")


def write_for_versions(output: Output) -> None:
    """Write the leading version's translations, plus those for new entities, texts or languages."""
    inputs = output.inputs
    if not inputs.has_table("translations"):
        return
    if inputs.find_ranks_with_column("translations", "table_name"):
        convert_to_new_layout(inputs)
    if _has_old_layout(inputs.layout["translations"]):
        is_new_text = 'rank = min(rank) OVER (PARTITION BY "+trans_id")'
        has_lowest_rank = 'rank = min(rank) OVER (PARTITION BY "+trans_id", "+lang")'
        is_new_language = _build_is_new_language_sql(inputs, '"+lang"')
        copy_rows(
            output, "translations", f"{is_new_text} OR {has_lowest_rank} AND {is_new_language}"
        )
        return
    fields = inputs.store.execute("""
        SELECT DISTINCT table_name, field_name FROM staged.translations
        WHERE field_value IS NOT NULL AND rank > 0""")
    field_values = build_field_values_sql(inputs, fields)
    is_new_text = f"""(table_name, field_name, field_value) IN (
        SELECT (table_name, field_name, field_value) FROM {field_values}
        GROUP BY table_name, field_name, field_value
        HAVING min(rank) > 0)"""
    is_new_language = _build_is_new_language_sql(inputs, "language")
    copy_rows(
        output, "translations", f"references_non_leading OR {is_new_text} OR {is_new_language}"
    )


def _build_is_new_language_sql(inputs: Inputs, column: str) -> str:
    """Return the SQL condition that the leading version has no text in the language in `column`.

    Both its translations and its feed_lang count.
    """
    return f"""lower({column}) NOT IN (
        SELECT lower(language)
        FROM (SELECT rank, {column} AS language FROM staged.translations
              UNION SELECT rank, feed_lang FROM {inputs.get_staged_relation("feed_info")})
        WHERE rank = 0 AND language IS NOT NULL)"""


def build_field_values_sql(inputs: Inputs, fields: Iterable[tuple[str, str]]) -> Relation:
    """Return (rank, table_name, field_name, field_value) for each (table, field) in `fields`."""
    queries = [
        "SELECT 0 AS rank, '' AS table_name, '' AS field_name, '' AS field_value WHERE false"
    ]
    for table, field in fields:
        queries += [
            f"""SELECT DISTINCT {rank}, {quote_value(table)}, {quote_value(field)},
                       {quote_name(field)}::VARCHAR
                FROM v{rank}.{quote_name(table)}"""
            for rank in inputs.find_ranks_with_column(table, field)
        ]
    return f"({' UNION ALL '.join(queries)})"


def _has_old_layout(columns: Iterable[str]) -> bool:
    names = set(columns)
    return names >= {"trans_id", "lang"} and "table_name" not in names


def convert_to_new_layout(inputs: Inputs) -> None:
    """Convert rows in the legacy layout (trans_id, lang, translation) to the standard layout."""
    if not any(_has_old_layout(layout.get("translations", ())) for layout in inputs.layouts):
        return
    fields = [
        (table, column.name)
        for table in _TRANSLATED_TABLES
        for column in schema.TABLES[table].values()
        if column.name.endswith(_TRANSLATED_SUFFIXES)
    ]
    inputs.store.execute(f"""
        INSERT INTO staged.translations BY NAME
        SELECT texts.*, source_row, "+lang" AS language, translation
        FROM staged.translations AS t
        JOIN {build_field_values_sql(inputs, fields)} AS texts
            ON texts.rank = t.rank AND texts.field_value = "+trans_id"
        WHERE t.table_name IS NULL;
        DELETE FROM staged.translations WHERE table_name IS NULL""")
    inputs.declare_columns("translations", "table_name", "field_name", "language", "field_value")
    del inputs.layout["translations"]["trans_id"], inputs.layout["translations"]["lang"]
