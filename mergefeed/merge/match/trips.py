"""Matches trips that have the same content, including all rows that depend on them.

Each active trip gets a *key*, a hash to which each step adds more data. A table of keys has the
columns (rank, trip_id, key).
"""

from ...db import integrity
from ...db.hashes import hash_rows_sql, hash_values_sql
from ...db.sql import quote_name, quote_value
from ...gtfs import schema
from ...gtfs.schema import ANY_KIND
from ..inputs import Inputs, Relation, quote_staged_name
from ..plan import DroppedRows, Ids
from ..renaming import build_all_ids_sql, build_renamed_rows_sql
from .generic import match_by_key


def match_trips(
    inputs: Inputs,
    dropped: DroppedRows,
    ids: Ids,
    digests: Relation | None,
    *,
    needs_equal_ids: bool,
) -> Relation:
    """Return the matches of the trips that run in their version's window.

    `ids` has the ids of every kind that a trip can refer to, except services. If there are
    `digests` for stable ids, those must be equal too, because a match group has only one id.
    """
    keys = _create_content_keys(inputs, dropped, ids, needs_equal_ids)
    if digests:
        keys = _combine_keys(inputs, "steps.trip_keys_with_digests", keys, f"FROM {digests}")
    keys = _add_dependent_rows(inputs, ids, keys)
    keys = _add_linked_trips(inputs, keys)
    return match_by_key(f"FROM {keys}", has_duplicates=not needs_equal_ids)


def _create_content_keys(
    inputs: Inputs, dropped: DroppedRows, ids: Ids, needs_equal_ids: bool
) -> Relation:
    """Create keys that hash each trip's row and stop times, with references as output ids."""
    profile_hashes = _hash_profiles(inputs, dropped, ids)
    id_hash = hash_values_sql("trip_id") if needs_equal_ids else "0"
    return inputs.create_table(
        "steps.trip_keys",
        f"""
        SELECT rank, trip_id, xor(xor(content, references_hash), {id_hash}) AS key
        FROM summaries.trips
        JOIN {profile_hashes} USING (rank, profile)""",
    )


def _hash_profiles(inputs: Inputs, dropped: DroppedRows, ids: Ids) -> Relation:
    """Create (rank, profile, references_hash), a hash of each active profile's references."""
    reference_columns = [column for column in inputs.get_columns("trips") if column.is_reference]
    expressions = ", ".join(
        f"{quote_name(column.name)} AS {quote_staged_name(column)}" for column in reference_columns
    )
    # A profile without a service represents stop times whose trip does not exist.
    profiles_as_trips = f"""(
        SELECT rank, profile AS source_row, pattern, {expressions}
        FROM summaries.profiles
        ANTI JOIN {dropped.inactive_services} USING (rank, service_id)
        WHERE service_id IS NOT NULL
        UNION ALL BY NAME
        FROM staged.trips WHERE false)"""
    unchanged_columns = {"shape_id": "t.shape_id", "pattern": "t.pattern"}
    renamed_profiles = build_renamed_rows_sql(
        inputs, "trips", ids, replace=unchanged_columns, source=profiles_as_trips
    )

    # A trip whose service_id is dangling must not match a trip with a service and get its dates.
    dangling_service_id = """
        CASE WHEN (t.rank, t.service_id) IN (
            SELECT (rank, id) FROM summaries.dangling WHERE id_kind = 'service')
        THEN t.service_id END"""
    renamed_references = [
        f"t.{quote_staged_name(column)}"
        for column in reference_columns
        if column.name not in ("service_id", "shape_id")
    ]
    references_hash = hash_values_sql(
        *renamed_references,
        "pattern_hashes.hash",
        "coalesce(hex(shapes.content), t.shape_id)",
        dangling_service_id,
    )
    stop_time_kinds = {column.id_kind for column in inputs.get_columns("stop_times")} & ids.keys()
    stop_time_ids = build_all_ids_sql(
        {id_kind: ids[id_kind] for id_kind in sorted({"stop", *stop_time_kinds})}
    )
    return inputs.create_table(
        "steps.profile_hashes",
        f"""
        WITH changed_ids AS (
            SELECT id_kind, rank, source_id AS id, output_id FROM {stop_time_ids}
            WHERE output_id <> source_id),
        pattern_hashes AS (
            SELECT rank, pattern,
                   {hash_rows_sql("field", "coalesce(output_id, id)", "stop_sequence")} AS hash
            FROM summaries.patterns
            LEFT JOIN changed_ids USING (id_kind, rank, id)
            GROUP BY rank, pattern)
        SELECT t.rank, t.source_row AS profile, {references_hash} AS references_hash
        FROM {renamed_profiles} AS t
        LEFT JOIN pattern_hashes
            ON pattern_hashes.rank = t.rank AND pattern_hashes.pattern = t.pattern
        LEFT JOIN summaries.shapes ON shapes.rank = t.rank AND shapes.shape_id = t.shape_id""",
    )


def _add_dependent_rows(inputs: Inputs, ids: Ids, keys: Relation) -> Relation:
    """Return `keys` combined with the rows that depend on each trip, like frequencies or transfers.

    In those rows, each trip id is replaced with that trip's key before hashing.
    """
    dependent_columns = [
        (table, column)
        for table, column in integrity.iter_id_columns(inputs.layout)
        if column.role == "needs" and column.id_kind in ("trip", ANY_KIND)
        if table not in schema.BULK_TABLES
    ]
    if not dependent_columns:
        return keys
    referenced_trips_sql = " UNION ".join(
        f"SELECT rank, {quote_staged_name(column)} FROM staged.{quote_name(table)}"
        for table, column in dependent_columns
    )
    keys_as_ids = inputs.create_table(
        "steps.trip_keys_as_ids",
        f"""
        SELECT rank, trip_id AS source_id, rank AS canonical_rank, hex(key) AS output_id
        FROM {keys}
        SEMI JOIN ({referenced_trips_sql}) AS referenced(rank, trip_id) USING (rank, trip_id)
        UNION ALL
        SELECT DISTINCT rank, id, rank, id FROM summaries.dangling WHERE id_kind = 'trip'""",
    )
    hash_queries = []
    for table, column in dependent_columns:
        id_kind = integrity.build_id_kind_sql(column, schema.TABLES.get(table, ()))
        trip_id = f"CASE WHEN {id_kind} = 'trip' THEN t.{quote_staged_name(column)} END"
        rows = build_renamed_rows_sql(
            inputs, table, {**ids, "trip": keys_as_ids}, replace={"parent_trip_id": trip_id}
        )
        defining_columns = [
            candidate.name for candidate in inputs.get_columns(table) if candidate.role == "defines"
        ]
        field = quote_value(f"{table}.{column.name}")
        content_hash = inputs.build_content_hash_sql(
            table, without=defining_columns, extra_sql=field
        )
        hash_queries.append(f"SELECT rank, parent_trip_id, {content_hash} FROM {rows} AS t")
    hashes_sql = " UNION ALL ".join(hash_queries)
    return _combine_keys(inputs, "steps.trip_keys_with_rows", keys, hashes_sql)


def _add_linked_trips(inputs: Inputs, keys: Relation) -> Relation:
    """Return `keys` combined with the keys of all trips connected by in-seat transfers.

    A connected component then matches entirely or not at all. GTFS requires the trips on one side
    of a link to share a service, which a partial match would violate.
    """
    if not inputs.has_table("transfers"):
        return keys
    links = inputs.store.execute(f"""
        SELECT (t.rank, from_trip_id), (t.rank, to_trip_id)
        FROM staged.transfers AS t
        SEMI JOIN {keys} AS from_trip
            ON from_trip.rank = t.rank AND from_trip.trip_id = from_trip_id
        SEMI JOIN {keys} AS to_trip ON to_trip.rank = t.rank AND to_trip.trip_id = to_trip_id
        WHERE transfer_type::VARCHAR IN ('4', '5')""")
    if not links:
        return keys
    import networkx

    components = networkx.connected_components(networkx.Graph(links))
    linked_trips = inputs.create_table_from_rows(
        "steps.linked_trip_components",
        "component INTEGER, rank INTEGER, trip_id VARCHAR",
        ((index, *trip) for index, component in enumerate(components) for trip in component),
    )
    hashes_sql = f"""
        SELECT rank, trip_id, {hash_rows_sql("hex(key)")} OVER (PARTITION BY component)
        FROM {linked_trips}
        JOIN {keys} USING (rank, trip_id)"""
    return _combine_keys(inputs, "steps.trip_keys_with_links", keys, hashes_sql)


def _combine_keys(inputs: Inputs, table: str, keys: Relation, hashes_sql: str) -> Relation:
    """Create `table` from `keys` and each trip's rows in `hashes_sql` (rank, trip_id, hash)."""
    return inputs.create_table(
        table,
        f"""
        SELECT rank, trip_id, xor(key, coalesce(rows_hash, 0)) AS key
        FROM {keys}
        LEFT JOIN (SELECT rank, trip_id, {hash_rows_sql("hash")} AS rows_hash
                   FROM ({hashes_sql}) AS t(rank, trip_id, hash)
                   GROUP BY rank, trip_id) USING (rank, trip_id)""",
    )
