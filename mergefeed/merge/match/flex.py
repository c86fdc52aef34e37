"""Matches the GTFS-Flex entities. Matching is exact, so any difference keeps two rows separate."""

from ...db.hashes import hash_rows_sql
from ..inputs import Inputs, Relation
from ..plan import NO_MATCHES, DroppedRows
from .generic import match_by_id_and_content, match_by_key


def build_group_members_sql(inputs: Inputs) -> Relation:
    """Return a query for (rank, source_id, member_id) of the stops in each location group.

    An area counts as a location group if a stop time refers to it.
    """
    queries = ["SELECT 0 AS rank, '' AS source_id, '' AS member_id WHERE false"]
    if inputs.has_table("location_group_stops"):
        queries.append("SELECT rank, location_group_id, stop_id FROM staged.location_group_stops")
    # Drafts of GTFS-Flex listed the members in location_groups.txt, or used an area_id as stop_id.
    if inputs.has_table("location_groups", "location_id"):
        queries.append('SELECT rank, location_group_id, "+location_id" FROM staged.location_groups')
    if inputs.has_table("stop_areas"):
        queries.append("""
            SELECT rank, area_id, stop_id FROM staged.stop_areas
            WHERE (rank, area_id) IN (
                SELECT (rank, id) FROM summaries.dangling WHERE field = 'stop_times.stop_id')""")
    return f"({' UNION ALL '.join(queries)})"


def _build_member_hashes_sql(inputs: Inputs, stop_matches: Relation) -> Relation:
    """Return a query for (rank, source_id, members_hash), which hashes the stops' match groups."""
    return f"""(
        SELECT membership.rank, membership.source_id,
               {hash_rows_sql("canonical_rank", "coalesce(canonical_id, member_id)")}
                   AS members_hash
        FROM {build_group_members_sql(inputs)} AS membership
        LEFT JOIN {stop_matches} AS stop
            ON stop.rank = membership.rank AND stop.source_id = member_id
        GROUP BY ALL)"""


def match_flex_locations(inputs: Inputs, dropped: DroppedRows, stop_matches: Relation) -> Relation:
    """Return `stop_matches` plus the matches of GeoJSON locations and location groups.

    The three share one id namespace.
    """
    matches = stop_matches
    unused = dropped.build_unused_ids_sql("stop")
    if inputs.has_table("locations"):
        locations_sql = "SELECT rank, id, feature FROM staged.locations"
        matches = match_by_id_and_content(locations_sql, unused, existing_matches=matches)
    if inputs.has_table("location_groups", "location_group_id"):
        content_hash = inputs.build_content_hash_sql("location_groups", without=["location_id"])
        groups_sql = f"""
            SELECT rank, source_id, ({hash_rows_sql("content")}, any_value(members_hash))
            FROM (SELECT rank, location_group_id AS source_id, {content_hash} AS content
                  FROM staged.location_groups AS t)
            LEFT JOIN {_build_member_hashes_sql(inputs, matches)} USING (rank, source_id)
            GROUP BY rank, source_id"""
        matches = match_by_id_and_content(groups_sql, unused, existing_matches=matches)
    return matches


def match_areas(
    inputs: Inputs, dropped: DroppedRows, stop_ids: Relation, priced_areas: Relation
) -> Relation:
    """Match areas by their `key` in `priced_areas`, or by id if they have none.

    An area that a stop time refers to, as in drafts of GTFS-Flex, must also have the same stops.
    """
    if not inputs.has_table("areas", "area_id"):
        return NO_MATCHES
    keys_sql = f"""
        SELECT rank, source_id, (coalesce(key, '=' || source_id), members_hash)
        FROM (SELECT DISTINCT rank, area_id AS source_id FROM staged.areas)
        LEFT JOIN {priced_areas} USING (rank, source_id)
        LEFT JOIN {_build_member_hashes_sql(inputs, stop_ids)} USING (rank, source_id)"""
    return match_by_key(keys_sql, dropped.build_unused_ids_sql("area"))


def apply_area_ids_to_stops(inputs: Inputs, stop_ids: Relation, area_ids: Relation) -> Relation:
    """Return `stop_ids` with the area's output id for each stop_id that refers to an area."""
    if "stop" not in inputs.dangling_kinds:
        return stop_ids
    members = build_group_members_sql(inputs)
    return f"""(
        SELECT stop.* REPLACE (coalesce(area.output_id, stop.output_id) AS output_id,
                               coalesce(area.canonical_rank, stop.canonical_rank) AS canonical_rank)
        FROM {stop_ids} AS stop
        LEFT JOIN (FROM {area_ids} SEMI JOIN {members} USING (rank, source_id)) AS area
            ON area.rank = stop.rank AND area.source_id = stop.source_id AND stop.is_dangling)"""


def match_booking_rules(inputs: Inputs, dropped: DroppedRows) -> Relation:
    """Match booking rules that are equal in all columns and in their prior notice dates."""
    if not inputs.has_table("booking_rules", "booking_rule_id"):
        return NO_MATCHES
    notice_rows = []
    services_sql = "SELECT DISTINCT rank, prior_notice_service_id FROM staged.booking_rules"
    for rank, service_id in inputs.store.execute(services_sql):
        service = inputs.services[rank].get(service_id)
        notice_rows.append((rank, service_id, str(service.days.edges) if service else service_id))
    columns = "rank INTEGER, prior_notice_service_id VARCHAR, days VARCHAR"
    notice_days = inputs.create_table_from_rows("steps.notice_days", columns, notice_rows)
    content_hash = inputs.build_content_hash_sql(
        "booking_rules", without=["prior_notice_service_id"], extra_sql="days"
    )
    rules_sql = f"""
        SELECT rank, booking_rule_id, list_sort(list({content_hash}))
        FROM staged.booking_rules AS t
        LEFT JOIN {notice_days} USING (rank, prior_notice_service_id)
        GROUP BY rank, booking_rule_id"""
    return match_by_id_and_content(rules_sql, dropped.build_unused_ids_sql("booking_rule"))
