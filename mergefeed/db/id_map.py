"""Maintains the id map from each version's ids to output ids, as tasks change the output.

A merge creates it as `meta.id_map`. `create_table` lists the columns, including:

survivor_id
    Replaces `output_id` if a task merges the row into another row and then deletes it.
is_added
    True if a task derived the row from the version's row, such as a later leg of a split trip.
days_earlier, seconds_later
    The shift of a trip that was converted to another time zone.

Before the merge there is no id map, so ids that tasks merge or derive are recorded in
`meta.aliases`: each row states that `source_id` also maps to the row whose id is `id`.

In this module, `id_pairs` is a relation with the columns `old` and `new`.
"""

from pathlib import Path

from .export.writer import CSV_OPTIONS
from .sql import quote_value
from .store import Store

# The id kinds that are mapped, each with its value in the published map's `table` column.
TABLES_BY_ID_KIND = {
    "agency": "agency",
    "service": "calendar",
    "stop": "stops",
    "route": "routes",
    "trip": "trips",
    "shape": "shapes",
}
_TABLE_CASES_SQL = " ".join(
    f"WHEN '{id_kind}' THEN '{table}'" for id_kind, table in TABLES_BY_ID_KIND.items()
)
# The id map with the columns that are published.
PUBLISHED_ROWS_SQL = f"""
    SELECT source, version, start_date, end_date, CASE id_kind {_TABLE_CASES_SQL} END AS "table",
           source_id, output_id
    FROM (SELECT DISTINCT source, version, start_date, end_date, id_kind, source_id, output_id
          FROM meta.id_map)"""
# A task merges one row into another by updating these foreign keys to the other row's id.
MAIN_REFERENCES = {
    ("routes", "agency_id"),
    ("stops", "parent_station"),
    ("stop_times", "stop_id"),
    ("trips", "route_id"),
    ("trips", "service_id"),
    ("trips", "shape_id"),
}


def create_table(store: Store, query: str) -> None:
    """Create `meta.id_map` with the rows of `query`, which may omit columns."""
    store.execute(f"""
        CREATE TABLE meta.id_map (
            source VARCHAR, version VARCHAR, start_date DATE, end_date DATE, id_kind VARCHAR,
            source_id VARCHAR, output_id VARCHAR, survivor_id VARCHAR,
            is_added BOOLEAN DEFAULT false, days_earlier INTEGER, seconds_later INTEGER);

        INSERT INTO meta.id_map BY NAME {query}""")


def has_id_map(store: Store) -> bool:
    return store.has_table("id_map", "meta")


def find_output_ids(store: Store, id_kind: str, source_id: str) -> list[str]:
    """Return the output ids that `source_id` maps to. In a region its format is source:id."""
    if not has_id_map(store):
        return []
    query = """
        SELECT DISTINCT output_id FROM meta.id_map
        WHERE id_kind = $1 AND $2 = concat(source || ':', source_id)"""
    return store.fetch_column(query, [id_kind, source_id])


def build_is_renamed_sql(store: Store, id_kind: str, column: str) -> str:
    """Return a condition that the id in `column` is not the unchanged id of any version.

    The leading version's ids are always unchanged.
    """
    if not has_id_map(store):
        return f"{column} IS NULL"
    return f"""{column} NOT IN (
        SELECT output_id FROM meta.id_map
        WHERE id_kind = {quote_value(id_kind)} AND output_id = concat(source || ':', source_id))"""


def rename_ids(store: Store, id_kind: str, id_pairs: str) -> None:
    """Replace each `old` id with its `new` id, in the id map or else in the aliases."""
    if has_id_map(store):
        table, columns = "id_map", ("output_id", "survivor_id")
    else:
        table, columns = "aliases", ("source_id", "id")
    for column in columns:
        store.execute(f"""
            UPDATE meta.{table} SET {column} = pairs.new
            FROM {id_pairs} AS pairs
            WHERE id_kind = {quote_value(id_kind)} AND {column} = pairs.old""")


def merge_ids(store: Store, id_kind: str, id_pairs: str) -> None:
    """Record that each `old` row is merged into its `new` row. Call before deleting the former."""
    if has_id_map(store):
        rename_ids(store, id_kind, id_pairs)
    else:
        add_derived_ids(store, id_kind, id_pairs)


def add_derived_ids(store: Store, id_kind: str, id_pairs: str) -> None:
    """Record that every source id that maps to an `old` id also maps to its `new` id."""
    kind_filter = f"id_kind = {quote_value(id_kind)}"
    if has_id_map(store):
        store.execute(f"""
            INSERT INTO meta.id_map
            SELECT map.* REPLACE (pairs.new AS output_id, NULL AS survivor_id, true AS is_added)
            FROM meta.id_map AS map
            JOIN {id_pairs} AS pairs ON {kind_filter} AND output_id = pairs.old""")
        return
    store.execute(f"""
        INSERT INTO meta.aliases
        SELECT {quote_value(id_kind)}, old, new, NULL, NULL FROM {id_pairs}
        UNION
        SELECT aliases.* REPLACE (pairs.new AS id)
        FROM meta.aliases
        JOIN {id_pairs} AS pairs ON {kind_filter} AND id = pairs.old AND pairs.old <> pairs.new""")


def record_trip_shifts(store: Store, trip_copies: str) -> None:
    """Record the trips that were converted to another time zone.

    `trip_copies` is a table with the columns `old`, `new`, `days_earlier` and `seconds_later`.
    """
    if has_id_map(store):
        table, id_column = "id_map", "output_id"
        id_pairs = f"(FROM {trip_copies} WHERE old <> new)"
    else:
        table, id_column = "aliases", "id"
        # A trip that keeps its id also needs an alias row, which stores its shift.
        id_pairs = f"(FROM {trip_copies})"
    add_derived_ids(store, "trip", id_pairs)
    store.execute(f"""
        UPDATE meta.{table} AS map
        SET days_earlier = coalesce(map.days_earlier, 0) + copies.days_earlier,
            seconds_later = coalesce(map.seconds_later, 0) + copies.seconds_later
        FROM {trip_copies} AS copies
        WHERE id_kind = 'trip' AND {id_column} = copies.new""")


def record_survivors(store: Store, id_kind: str, id_pairs: str) -> None:
    """Record that all references to each `old` id were updated to its `new` id."""
    store.execute(f"""
        UPDATE meta.id_map SET survivor_id = pairs.new
        FROM {id_pairs} AS pairs
        WHERE id_kind = {quote_value(id_kind)} AND coalesce(survivor_id, output_id) = pairs.old""")


def delete_ids(store: Store, id_kind: str, id_table: str) -> None:
    """Replace each output id in `id_table` with its `survivor_id`, or else delete its rows."""
    if not has_id_map(store):
        return
    kind_filter = f"id_kind = {quote_value(id_kind)}"
    store.execute(f"""
        UPDATE meta.id_map SET survivor_id = NULL
        WHERE {kind_filter} AND survivor_id IN (FROM {id_table});

        UPDATE meta.id_map SET output_id = survivor_id
        WHERE {kind_filter} AND output_id IN (FROM {id_table});

        DELETE FROM meta.id_map WHERE output_id IS NULL""")


def write_csv(store: Store, path: Path) -> None:
    """Write the published columns of the id map to `path`."""
    order_by = 'source, start_date NULLS FIRST, version, "table", source_id, output_id'
    query = f"FROM ({PUBLISHED_ROWS_SQL}) ORDER BY {order_by}"
    store.execute(f"COPY ({query}) TO {quote_value(path)} ({CSV_OPTIONS})")
