"""Summarizes a feed's large tables once, so that a merge reads only the rows that it writes.

A merge may rename ids, so it has to compare the ids themselves. They are therefore excluded from
the hashes, and stored in `patterns` and `profiles`, which are small. The schema `summary` has:

patterns (pattern, stop_sequence, field, id_kind, id)
    Each distinct sequence of ids in a trip's stop times, which are mostly stop ids.
profiles (profile, route_id, service_id, ..., pattern, trips, has_timepoints)
    Each distinct combination of a trip's references and pattern. `trips` is the trip count.
    Stop times whose trip does not exist have a profile with a NULL service_id.
trips (trip_id, profile, ...)
    content: a hash of all other normalized values of the trip and its stop times.
    spelling: a 64-bit hash of the differences in original text that normalization removes.
    timing: a 64-bit hash of the times.
    details: a 64-bit hash of the content without any ids or sequence numbers.
    departure: the first departure_time.
    first_time, last_time: the time range, including Flex windows.
    first_sequence, last_sequence: the range of stop_sequence.
    calls: the number of stop times.
shapes (shape_id, content, spelling, points)
    The same hashes for each shape, and its number of points.
dangling (id_kind, id, field, known, rows)
    The result of `integrity.build_dangling_references_sql`.
"""

from ..gtfs import schema
from ..gtfs.schema import Column
from . import hashes, integrity, values
from .sql import build_null_safe_equal_sql, quote_name, quote_names, quote_value
from .store import Layout, Store

TABLES = ("patterns", "profiles", "trips", "shapes", "dangling")


def create_summary(store: Store) -> None:
    """Create the schema `summary` in the feed's database, unless it exists."""
    if store.has_summary:
        return
    layout = store.read_layout()
    store.execute("CREATE SCHEMA summary")
    with store.ignore_insertion_order():
        _summarize_shapes(store, _HashedTable(layout, "shapes"))
        _summarize_stop_times(store, _HashedTable(layout, "stop_times"))
        complete_summary(store, _build_trip_hashes_sql(_HashedTable(layout, "trips")))
    store.execute("DROP TABLE _stop_time_hashes; DROP TABLE _patterns")


def copy_summary(store: Store, database: str) -> None:
    """Copy the summary from the attached `database`, which must contain the same feed."""
    statements = (
        f"CREATE TABLE summary.{table} AS FROM {database}.summary.{table}" for table in TABLES
    )
    store.execute(";".join(["CREATE SCHEMA summary", *statements]))
    store.has_summary = True


def drop_summary(store: Store) -> None:
    """Drop the summary, if any. This must precede every change to the feed."""
    if store.has_summary:
        store.execute("DROP SCHEMA summary CASCADE")
        store.has_summary = False


def count_rows(store: Store, table: str) -> int:
    """Count the rows of `table`.

    For a deferred table the summary is used, because count(*) is as slow as materializing it.
    """
    if table not in store.deferred_tables or not store.has_summary:
        return store.count_rows(quote_name(table))
    if table == "shapes":
        return int(store.fetch_value("SELECT sum(points) FROM summary.shapes") or 0)
    return int(store.fetch_value("SELECT sum(calls) FROM summary.trips") or 0)


def build_output_hashes_sql(store: Store, table: str) -> str:
    """Return a query for (id, output_hash, row_count) of each trip or shape in the bulk `table`.

    `output_hash` covers everything that is written for the id. It is NULL if it is unknown.
    """
    if table == "shapes":
        # A merge renames the ids in a non-standard reference column without updating the hash.
        has_references = bool(_HashedTable(store.read_layout(), "shapes").reference_columns)
        output_hash = "NULL::HUGEINT" if has_references else "xor(content, spelling)"
        return f"""
            SELECT shape_id AS id, {output_hash} AS output_hash, points AS row_count
            FROM summary.shapes"""
    return f"""
        WITH patterns AS (
            SELECT pattern, {hashes.hash_rows_sql("stop_sequence", "field", "id")} AS ids_hash
            FROM summary.patterns
            GROUP BY pattern)
        SELECT trip_id AS id, xor(xor(content, spelling), coalesce(ids_hash, 0)) AS output_hash,
               calls AS row_count
        FROM summary.trips
        JOIN summary.profiles USING (profile)
        LEFT JOIN patterns USING (pattern)
        WHERE calls > 0"""


class _HashedTable:
    """Builds hash expressions for a GTFS table.

    Missing standard columns are treated as NULL, so that hashes are comparable between feeds.
    """

    def __init__(self, layout: Layout, table: str) -> None:
        self.column_types = layout.get(table, {})
        columns = schema.get_columns(table, {**schema.TABLES[table], **self.column_types})
        self.reference_columns = [c for c in columns if c.is_reference and not c.is_key]
        self.value_columns = [c for c in columns if not c.is_reference and not c.is_key]
        self.sequence_columns = [c for c in columns if c.is_key and not c.id_kind]
        select_list = ", ".join(
            quote_name(column.name)
            if column.name in self.column_types
            else f"NULL::{column.sql_type} AS {quote_name(column.name)}"
            for column in columns
        )
        source = f"FROM {table}" if self.column_types else "WHERE false"
        self.rows_sql = f"(SELECT {select_list} {source})"

    def build_number_expressions(self, columns: list[Column]) -> list[str]:
        """Return SQL for the normalized value of each of `columns` that is numeric in GTFS."""
        return [
            values.build_normalize_sql(column, self._build_number_sql(column))
            for column in columns
            if column.sql_type != "VARCHAR"
        ]

    def build_text_expressions(self, columns: list[Column]) -> dict[str, str]:
        """Return SQL, by column name, for text columns and unparsable values in numeric columns."""
        expressions = {}
        for column in columns:
            if column.name not in self.column_types:
                continue
            text = quote_name(column.name)
            if column.sql_type == "VARCHAR":
                expressions[column.name.lower()] = f"nullif({text}::VARCHAR, '')"
            elif self._is_stored_as_text(column):
                number = self._build_number_sql(column)
                expressions[column.name] = f"if({number} IS NULL, {text}, NULL)"
        return expressions

    def _is_stored_as_text(self, column: Column) -> bool:
        return self.column_types.get(column.name) == "VARCHAR"

    def _build_number_sql(self, column: Column) -> str:
        if self._is_stored_as_text(column):
            return values.build_parse_sql(column, column.name)
        return column.name

    def hash_group_sql(self, sequence_column: str, columns: list[Column]) -> str:
        """Return an aggregate that hashes `columns` over rows with distinct `sequence_column`."""
        numbers = [sequence_column, *self.build_number_expressions(columns)]
        return hashes.hash_distinct_rows_sql(numbers, self.build_text_expressions(columns))

    def hash_original_text_sql(self) -> str:
        """Return an aggregate that hashes the differences that normalization removes.

        Those are 0 versus an empty value, 1 versus 01, and the sequence numbers.
        """
        expressions = []
        for column in (*self.sequence_columns, *self.value_columns):
            if column.sql_type == "VARCHAR":
                continue
            if self._is_stored_as_text(column):
                expressions.append(hashes.hash64_text_sql(column.name))
            elif column.is_key or column.default is not None:
                expressions.append(column.name)
        return f"hash(sum({hashes.hash64_numbers_sql(*expressions)}))"

    def hash64_row_sql(self, columns: list[Column]) -> str:
        """Return SQL for a 64-bit hash of `columns` in one row."""
        text_hash = hashes.hash_named_values_sql(self.build_text_expressions(columns))
        return hashes.hash64_numbers_sql(text_hash, *self.build_number_expressions(columns))


def _summarize_stop_times(store: Store, stop_times: _HashedTable) -> None:
    """Create `summary.patterns`, and the temporary tables that `_build_trip_hashes_sql` reads."""
    reference_structs = ", ".join(
        f"{{field: {quote_value(column.name.lower())}, id_kind: {quote_value(column.id_kind)},"
        f" id: t.{quote_name(column.name)}::VARCHAR}}"
        for column in stop_times.reference_columns
        if column.name == "stop_id" or column.name in stop_times.column_types
    )
    time_columns = [column for column in stop_times.value_columns if column.type == "time"]
    times = stop_times.build_number_expressions(time_columns)
    values_hash = stop_times.hash_group_sql("stop_sequence", stop_times.value_columns)
    ids_hash = stop_times.hash_group_sql("stop_sequence", stop_times.reference_columns)
    store.execute(f"""
        CREATE TEMP TABLE _stop_time_hashes AS
        SELECT trip_id,
               {values_hash} AS times_hash,
               {ids_hash} AS ids_hash,
               sum({hashes.hash64_numbers_sql(*times)}) AS timing,
               sum({stop_times.hash64_row_sql(stop_times.value_columns)}) AS details,
               {stop_times.hash_original_text_sql()} AS spelling,
               min(departure_time) AS departure,
               min(coalesce(departure_time, start_pickup_drop_off_window)) AS first_time,
               max(greatest(arrival_time, departure_time, end_pickup_drop_off_window)) AS last_time,
               min(stop_sequence) AS first_sequence,
               max(stop_sequence) AS last_sequence,
               count(*) AS calls,
               count(timepoint) > 0 AS has_timepoints
        FROM {stop_times.rows_sql} AS t
        GROUP BY t.trip_id;

        CREATE TEMP TABLE _patterns AS
        SELECT ids_hash, any_value(trip_id) AS trip_id, row_number() OVER ()::INTEGER AS pattern
        FROM _stop_time_hashes
        GROUP BY ids_hash;

        CREATE TABLE summary.patterns AS
        FROM (SELECT _patterns.pattern, t.stop_sequence,
                     unnest([{reference_structs}], recursive := true)
              FROM {stop_times.rows_sql} AS t
              JOIN _patterns USING (trip_id))
        WHERE id IS NOT NULL""")


def _build_trip_hashes_sql(trips: _HashedTable) -> str:
    """Return a query that combines the hashes of each trips row with those of its stop times."""
    trip_hash = hashes.hash_row_sql(
        trips.build_number_expressions(trips.value_columns),
        trips.build_text_expressions(trips.value_columns),
    )
    trip_details = trips.hash64_row_sql(
        [c for c in trips.value_columns if not c.id_kind and c.name != "original_trip_id"]
    )
    return f"""
        SELECT trip_id, pattern, has_timepoints, xor(trip_hash, coalesce(times_hash, 0)) AS content,
               spelling, hash(timing) AS timing,
               {hashes.hash64_numbers_sql("trip_details", "details")} AS details,
               departure, first_time, last_time, first_sequence, last_sequence, calls
        FROM (SELECT trip_id, {trip_hash} AS trip_hash, {trip_details} AS trip_details
              FROM {trips.rows_sql})
        FULL JOIN _stop_time_hashes USING (trip_id)
        LEFT JOIN (SELECT ids_hash, pattern FROM _patterns) USING (ids_hash)"""


def _summarize_shapes(store: Store, shapes: _HashedTable) -> None:
    """Create `summary.shapes`. `content` depends on point order, not on the sequence numbers."""
    content_hash = shapes.hash_group_sql("_row", shapes.reference_columns + shapes.value_columns)
    store.execute(f"""
        CREATE TABLE summary.shapes AS
        SELECT shape_id, {content_hash} AS content,
               {shapes.hash_original_text_sql()} AS spelling, count(*) AS points
        FROM (SELECT *, row_number() OVER (PARTITION BY shape_id ORDER BY shape_pt_sequence) AS _row
              FROM {shapes.rows_sql}) AS t
        GROUP BY t.shape_id""")


def complete_summary(store: Store, trip_hashes_query: str) -> None:
    """Create `profiles`, `trips` and `dangling` in a summary that has `patterns` and `shapes`.

    `trip_hashes_query` has the columns of `summary.trips`, with `pattern` and `has_timepoints`
    instead of `profile`.
    """
    layout = store.read_layout()
    trips = _HashedTable(layout, "trips")
    references = [column.name for column in trips.reference_columns]
    store.execute(f"""
        CREATE TEMP TABLE _trips AS
        SELECT hashed.*, {quote_names(references, alias="t")}
        FROM ({trip_hashes_query}) AS hashed
        LEFT JOIN {trips.rows_sql} AS t ON t.trip_id = hashed.trip_id;

        CREATE TABLE summary.profiles AS
        SELECT row_number() OVER ()::INTEGER AS profile, {quote_names(references)}, pattern,
               count(*) AS trips, bool_or(has_timepoints) AS has_timepoints
        FROM _trips
        GROUP BY {quote_names(references)}, pattern;

        CREATE TABLE summary.trips AS
        SELECT profile, _trips.* EXCLUDE ({quote_names(references)}, pattern, has_timepoints)
        FROM _trips
        JOIN summary.profiles
          ON {build_null_safe_equal_sql([*references, "pattern"], "_trips", "profiles")};

        DROP TABLE _trips;

        CREATE TABLE summary.dangling AS {_build_dangling_references_sql(layout, trips)}""")
    store.has_summary = True


def _build_dangling_references_sql(layout: Layout, trips: _HashedTable) -> str:
    """Return a query for all dangling references that reads the summary for the large tables."""
    stop_time_references = """
        SELECT id_kind, id, field, sum(trips) AS _rows FROM summary.patterns
        JOIN (SELECT pattern, sum(trips) AS trips FROM summary.profiles GROUP BY pattern)
            USING (pattern)
        GROUP BY ALL"""
    substitutes = {
        ("stop_times", column.name): f"""(
            SELECT id AS {quote_name(column.name)}, _rows FROM ({stop_time_references})
            WHERE field = {quote_value(column.name.lower())})"""
        for column in _HashedTable(layout, "stop_times").reference_columns
    }
    substitutes["stop_times", "trip_id"] = """(
        SELECT trip_id, calls AS _rows FROM summary.trips
        SEMI JOIN (FROM summary.profiles WHERE service_id IS NULL) USING (profile))"""
    substitutes["shapes", "shape_id"] = "summary.shapes"
    for column in trips.reference_columns:
        substitutes["trips", column.name] = "(SELECT *, trips AS _rows FROM summary.profiles)"
    return integrity.build_dangling_references_sql(layout, substitutes=substitutes)
