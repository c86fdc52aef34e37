"""Copies the files that are not tables, such as licenses."""

from ..inputs import build_all_feeds_sql
from ..output import Output

# The features of this file are rows of the table `locations`. meta.files has only the enclosing
# JSON object.
_GEOJSON_NAME_SQL = "'locations.geojson'"


def write_for_versions(output: Output) -> None:
    """Copy the leading version's files, and note the other versions' files that differ."""
    files = build_all_feeds_sql("meta.files", len(output.inputs.feeds))
    output.store.execute(f"""
        INSERT INTO meta.files
        SELECT name, arg_min(content, rank) FROM ({files})
        WHERE rank = 0 OR name = {_GEOJSON_NAME_SQL}
        GROUP BY name""")
    output.notes.add_query_note(
        output.store,
        "not carried",
        "omitted {count file}: non-table files are copied only from the leading version",
        f"""
        SELECT feeds.name || ': ' || omitted.name
        FROM (FROM ({files}) ANTI JOIN meta.files USING (name, content)) AS omitted
        JOIN summaries.feeds USING (rank)
        WHERE omitted.name <> {_GEOJSON_NAME_SQL}""",
        warning=False,
    )


def write_for_sources(output: Output) -> None:
    """Copy every source's files. If names conflict, later ones are prefixed with their source."""
    output.store.execute(rf"""
        INSERT INTO meta.files
        SELECT if(rank = min(rank) OVER (PARTITION BY lower(file.name)),
                  file.name,
                  regexp_replace(feeds.name, '[^\w-]', '_', 'g') || '-' || file.name),
               content
        FROM ({build_all_feeds_sql("meta.files", len(output.inputs.feeds))}) AS file
        JOIN summaries.feeds USING (rank)
        QUALIFY rank = min(rank) OVER (
            PARTITION BY file.name, if(file.name = {_GEOJSON_NAME_SQL}, NULL, content))""")
