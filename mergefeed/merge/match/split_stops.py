"""Finds *split stops*: stops that have the same id in consecutive versions but are not merged."""

from ...geo.distance import compute_distance_m
from ..inputs import Inputs, Relation

MAX_SPLIT_STOP_DISTANCE_M = 250  # a stop that has moved farther counts as a different stop

# The column expressions that can prevent a match, each with the cause that the report shows.
# The most likely cause comes first.
_CAUSES_BY_EXPRESSION = {
    "nullif(location_type, '0')": "another location_type",
    "stop_code": "another stop_code",
    "platform_code": "another platform_code",
    "nullif(wheelchair_boarding, '0')": "another wheelchair_boarding",
    "stop_access": "another stop_access",
    "parent_output_id": "another station",
    "stop_timezone": "another stop_timezone",
    "level_id": "another level",
}
_NULL_MATCHES_ANY = ("stop_code", "platform_code")

_SPLIT_STOP_COLUMNS = """switch INTEGER, stop_id VARCHAR, old_rank INTEGER, old_id VARCHAR,
                         new_rank INTEGER, new_id VARCHAR, is_linked BOOLEAN, cause VARCHAR"""


def find_split_stops(
    inputs: Inputs, stop_ids: Relation, rejections: Relation, max_distance_m: float
) -> Relation:
    """Create plan.split_stops, with the cause of each split.

    `rejections` is `StopMatches.rejections`. `max_distance_m` is the distance within which stops
    could have matched.
    """
    compared_columns, cause_cases = [], []
    for index, (expression, cause) in enumerate(_CAUSES_BY_EXPRESSION.items()):
        alias = f"value_{index}"
        operator = "<>" if expression in _NULL_MATCHES_ANY else "IS DISTINCT FROM"
        compared_columns.append(f"{expression} AS {alias}")
        cause_cases.append(f"WHEN old.{alias} {operator} new.{alias} THEN '{cause}'")
    pairs = inputs.store.execute(f"""
        WITH split_ids AS (
            SELECT source_id FROM {stop_ids} GROUP BY source_id
            HAVING min(output_id) <> max(output_id)),
        ranks AS (SELECT output_id, list(rank) AS ranks FROM {stop_ids} GROUP BY output_id),
        split_stops AS (
            SELECT t.*, ids.output_id, parents.output_id AS parent_output_id, rejections.cause
            FROM staged.stops AS t
            SEMI JOIN split_ids ON split_ids.source_id = stop_id
            JOIN {stop_ids} AS ids ON ids.rank = t.rank AND ids.source_id = stop_id
            LEFT JOIN {stop_ids} AS parents
                ON parents.rank = t.rank AND parents.source_id = parent_station
            LEFT JOIN {rejections} AS rejections
                ON rejections.rank = t.rank AND rejections.source_id = stop_id
            WHERE coalesce(location_type::VARCHAR, '0') IN ('0', '1')
              AND stop_lat + stop_lon IS NOT NULL),
        stops AS (
            SELECT rank, stop_id, output_id, ranks, cause, (stop_lat, stop_lon) AS position,
                   {", ".join(compared_columns)}
            FROM split_stops JOIN ranks USING (output_id))
        SELECT old.position, new.position,
               coalesce(CASE {" ".join(cause_cases)} END, old.cause, new.cause),
               number, old.stop_id, old_rank, old.output_id, new_rank, new.output_id,
               NOT list_has_any(old.ranks, new.ranks)
        FROM summaries.switches
        JOIN stops AS old ON old.rank = old_rank
        JOIN stops AS new ON new.rank = new_rank AND new.stop_id = old.stop_id
        WHERE old.output_id <> new.output_id""")
    rows = []
    for old_position, new_position, cause, *values in pairs:
        distance_m = compute_distance_m(old_position, new_position)
        if distance_m <= MAX_SPLIT_STOP_DISTANCE_M:
            if distance_m > max_distance_m or not cause:
                cause = f"moved {distance_m:.0f} m" if distance_m else "matched with another stop"
            rows.append((*values, cause))
    return inputs.create_table_from_rows("plan.split_stops", _SPLIT_STOP_COLUMNS, rows)
