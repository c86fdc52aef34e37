"""Matches the entities of the new feed with those of the old feed, for each id kind.

An entity's *content* is a hash of its rows (its *parts*), excluding its id. Entities with equal
content are the same, and the content is their identity. An entity whose content has changed is
paired with an old one if possible, and inherits that identity.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..db.hashes import hash64_numbers_sql, hash64_text_sql
from ..db.sql import quote_value
from ..geo.distance import Point, compute_distance_m
from ..geo.pairing import pair_items_nearest_first
from ..gtfs import schema
from ..merge.inputs import Relation
from ..merge.match.split_stops import MAX_SPLIT_STOP_DISTANCE_M
from ..merge.plan import NO_IDS, Ids
from .feed_pairs import (
    FeedPairs,
    build_identity_join_sql,
    build_identity_sql,
    build_unmatched_rows_sql,
)
from .pairing import Pairing

# Each kind follows the kinds that its rows reference. Trips get their identities in `trips.py`.
_ID_KINDS = """
    agency level stop zone route booking_rule pathway fare area network timeframe_group
    fare_media rider_category fare_product leg_group attribution""".split()
# By id kind: the table whose rows belong to an entity without defining its id.
_CHILD_TABLES = {"fare": "fare_rules", "area": "stop_areas", "network": "route_networks"}
# The similarity key of stops and routes. For other tables it is every column except prices.
_SIMILARITY_KEYS = {
    "stops": [hash64_text_sql("lower(t.stop_name)")],
    "routes": [hash64_text_sql("coalesce(t.route_short_name, t.route_long_name)")],
}
_MAX_ENTITIES_PER_PART = 20  # a more common part is weak evidence, and expensive to join


class Entity(NamedTuple):
    id: str
    content: int
    similarity_key: int
    merged_id: str | None  # the output id in the merge plan
    location_type: str | None
    position: Point | None


def identify_entities(pairs: FeedPairs, merged_ids: Ids) -> None:
    """Fill steps.identities. `merged_ids` has the plan's tables for agencies, stops and routes."""
    for id_kind in _ID_KINDS:
        if parts := _build_parts_sql(pairs, id_kind):
            _identify_kind(pairs, id_kind, parts, merged_ids.get(id_kind, NO_IDS))
            pairs.identified_kinds.add(id_kind)


def _build_parts_sql(pairs: FeedPairs, id_kind: str) -> Relation | None:
    """Return a relation with the hashes of each part of `id_kind`, or None if there is no table."""
    inputs = pairs.inputs
    columns = [(table, column.name) for table, column in inputs.find_defining_columns(id_kind)]
    if id_kind in _CHILD_TABLES and inputs.has_table(_CHILD_TABLES[id_kind], f"{id_kind}_id"):
        columns.append((_CHILD_TABLES[id_kind], f"{id_kind}_id"))
    queries = []
    for table, column in dict.fromkeys(columns):
        rows, expressions = pairs.build_normalized_sql(table, without=[column])
        entity_column = schema.get_entity_column(table)
        # A stop or route that is a part of another entity, such as a zone, counts only by its id.
        if table in _SIMILARITY_KEYS and entity_column and entity_column.name != column:
            expressions = {
                name: expression
                for name, expression in expressions.items()
                if name == entity_column.name
            }
        is_stop = table == "stops" and id_kind == "stop"
        if table == f"{id_kind}s" and table in _SIMILARITY_KEYS:
            similarity_key = _SIMILARITY_KEYS[table]
        else:
            similarity_key = [
                expression
                for name, expression in expressions.items()
                if schema.get_column(table, name).type != "money"
            ]
        queries.append(f"""
            SELECT sides.*, t.{column} AS id,
                   {hash64_numbers_sql(*expressions.values())} AS content,
                   {hash64_numbers_sql(*similarity_key)} AS similarity_key,
                   {"coalesce(t.location_type::VARCHAR, '0')" if is_stop else "NULL"} AS type,
                   {"t.stop_lat" if is_stop else "NULL"} AS lat,
                   {"t.stop_lon" if is_stop else "NULL"} AS lon
            FROM {rows}
            WHERE t.{column} IS NOT NULL""")
    return f"({' UNION ALL '.join(queries)})" if queries else None


def _identify_kind(pairs: FeedPairs, id_kind: str, parts: Relation, merged_ids: Relation) -> None:
    inputs = pairs.inputs
    entities = inputs.create_table(
        f"steps.{id_kind}_entities",
        f"""
        SELECT number, is_new, rank, id, hash(sum(content)) AS content,
               hash(sum(similarity_key)) AS similarity_key,
               min(type) AS type, min(lat) AS lat, min(lon) AS lon
        FROM {parts}
        GROUP BY number, is_new, rank, id""",
    )
    changed: dict[int, tuple[list[Entity], list[Entity]]] = defaultdict(lambda: ([], []))
    for number, is_new, *fields in inputs.store.execute(f"""
        SELECT number, is_new, id, content, similarity_key, output_id, type,
               CASE WHEN abs(lat) <= 90 AND isfinite(lon) THEN (lat, lon) END
        FROM ({build_unmatched_rows_sql(entities)}) AS t
        LEFT JOIN {merged_ids} AS merged_ids
            ON merged_ids.rank = t.rank AND merged_ids.source_id = t.id
        ORDER BY number, id"""):
        changed[number][is_new].append(Entity._make(fields))
    pairings = {
        number: Pairing(*sides, lambda entity: entity.id) for number, sides in changed.items()
    }
    for pairing in pairings.values():
        _pair_by_name_and_position(pairing, pairs.stop_distance_m)
    if id_kind != "stop" and any(pairing.has_candidates for pairing in pairings.values()):
        _pair_by_shared_parts(pairs, id_kind, parts, pairings)
    for pairing in pairings.values():
        # A distant stop with a different name is a different stop that reuses the id.
        pairing.pair_by_unique_key(lambda entity: None if entity.position else entity.id)

    successors = inputs.create_table_from_rows(
        f"steps.{id_kind}_successors",
        "number INTEGER, is_new BOOLEAN, id VARCHAR, identity UBIGINT",
        [
            (number, True, new.id, old.content)
            for number, pairing in pairings.items()
            for old, new in pairing.pairs
        ],
    )
    inputs.store.execute(f"""
        INSERT INTO steps.identities
        SELECT number, is_new, {quote_value(id_kind)}, id, coalesce(identity, content)
        FROM {entities}
        LEFT JOIN {successors} USING (number, is_new, id)""")


def _pair_by_name_and_position(pairing: Pairing[Entity], stop_distance_m: float) -> None:
    """Pair the entities that the merge joins, then equivalent ones that it keeps separate."""

    def pair_nearest(max_distance_m: float, *fields: str) -> None:
        def get_key(entity: Entity) -> tuple[object, ...] | None:
            return entity.position and (
                entity.location_type,
                *(getattr(entity, name) for name in fields),
            )

        for old, new in pairing.group_unpaired(get_key):
            pairing.add_pairs(_pair_nearest_first(old, new, max_distance_m))

    pairing.pair_by_unique_key(lambda entity: entity.merged_id)
    pair_nearest(MAX_SPLIT_STOP_DISTANCE_M, "id", "similarity_key")
    pair_nearest(MAX_SPLIT_STOP_DISTANCE_M, "similarity_key")
    pairing.pair_by_unique_key(lambda entity: (entity.id, entity.similarity_key))
    pairing.pair_by_unique_key(lambda entity: None if entity.position else entity.similarity_key)
    pair_nearest(stop_distance_m)
    pair_nearest(MAX_SPLIT_STOP_DISTANCE_M, "id")


def _pair_nearest_first(
    old: list[Entity], new: list[Entity], max_distance_m: float
) -> Iterator[tuple[Entity, Entity]]:
    """Yield one-to-one pairs within `max_distance_m`, preferring the nearest."""
    old_items = [(entity.position, entity) for entity in old if entity.position]
    new_items = [(entity.position, entity) for entity in new if entity.position]
    if len(old_items) == len(new_items) == 1:  # the usual case needs no spatial index
        if compute_distance_m(old_items[0][0], new_items[0][0]) <= max_distance_m:
            yield old_items[0][1], new_items[0][1]
        return
    yield from pair_items_nearest_first(old_items, new_items, max_distance_m)


def _pair_by_shared_parts(
    pairs: FeedPairs, id_kind: str, parts: Relation, pairings: dict[int, Pairing[Entity]]
) -> None:
    """Pair entities that share their id and at least one part, or at least half of their parts."""
    unpaired = pairs.inputs.create_table_from_rows(
        f"steps.unpaired_{id_kind}_entities",
        "number INTEGER, is_new BOOLEAN, id VARCHAR",
        [
            (number, is_new, entity_id)
            for number, pairing in pairings.items()
            for is_new, entities in ((False, pairing.old), (True, pairing.new))
            for entity_id in entities
        ],
    )
    if id_kind == "route":  # a route's parts are the stops that it serves
        parts = f"""(
            SELECT sides.*, route_id AS id,
                   {build_identity_sql("stops", "patterns.id")} AS similarity_key
            FROM steps.sides
            JOIN (SELECT DISTINCT rank, route_id, pattern FROM summaries.profiles) USING (rank)
            JOIN summaries.patterns USING (rank, pattern)
            {build_identity_join_sql("stops", "patterns.id_kind", "patterns.id")})"""
    for number, old_id, new_id in pairs.inputs.store.execute(f"""
        WITH unpaired_parts AS (
            SELECT DISTINCT number, is_new, id, similarity_key FROM {parts}
            SEMI JOIN {unpaired} USING (number, is_new, id)),
        distinctive_parts AS (
            SELECT *, count(*) OVER (PARTITION BY number, is_new, id) AS part_count
            FROM unpaired_parts
            QUALIFY count(*) OVER (PARTITION BY number, similarity_key) <= {_MAX_ENTITIES_PER_PART})
        SELECT number, old.id, new.id
        FROM (FROM distinctive_parts WHERE NOT is_new) AS old
        JOIN (FROM distinctive_parts WHERE is_new) AS new USING (number, similarity_key)
        GROUP BY number, old.id, new.id, old.part_count, new.part_count
        HAVING old.id = new.id OR 2 * count(*) >= greatest(old.part_count, new.part_count)
        ORDER BY number, old.id <> new.id,
                 count(*) / greatest(old.part_count, new.part_count) DESC, 2, 3"""):
        pairing = pairings[number]
        if old_id in pairing.old and new_id in pairing.new:
            pairing.add_pairs([(pairing.old[old_id], pairing.new[new_id])])
