"""Notes the effects of preserving each version's fares, or of using the leading version's."""

from ...db.hashes import hash_rows_sql
from ..findings import Note
from ..inputs import Relation
from ..output import Output


def describe_fares(output: Output) -> None:
    plan = output.plan
    note_mixed_fare_models(output)
    if plan.fares_v1 and output.settings.fares == "leading":
        _note_mispriced_journeys(output)
    elif plan.fares_v1:
        output.notes.add_query_note(
            output.store,
            "fares",
            "Fares v1 have no dates, so different prices keep {count route} apart",
            f"""
            SELECT output_id FROM {plan.ids["route"]}
            SEMI JOIN {plan.fares_v1.split_routes} USING (rank, source_id)""",
            warning=False,
        )
    if plan.fares_v2:
        output.notes.add_query_note(
            output.store,
            "fares",
            "the Fares v2 of {count version} differ from the leading version's, "
            "and are restricted to their dates with timeframes",
            f"""
            SELECT name FROM summaries.feeds JOIN {plan.fares_v2.fare_sets} USING (rank)
            WHERE fare_set > 0""",
            warning=False,
        )


def note_mixed_fare_models(output: Output) -> None:
    """Warn about inputs that have only Fares v1, if the output also has Fares v2."""
    inputs = output.inputs
    leg_rules = inputs.get_staged_relation("fare_leg_rules")
    if inputs.has_table("fare_attributes") and output.store.count_rows(leg_rules):
        output.notes.add_query_note(
            output.store,
            "fares",
            "apps ignore Fares v1 in a feed that has Fares v2, so they show no fares for "
            "{count input} with only Fares v1",
            """
            SELECT name FROM summaries.feeds
            SEMI JOIN staged.fare_attributes USING (rank)
            ANTI JOIN staged.fare_leg_rules USING (rank)""",
        )


def _note_mispriced_journeys(output: Output) -> None:
    """Note how many journeys of non-leading versions have different fares in the output.

    A journey goes from any stop of a trip to any later stop.
    """
    inputs = output.inputs
    source_fares = _build_journey_fares_sql(
        "staged.fare_attributes", inputs.get_staged_relation("fare_rules"), "original"
    )
    output_fares = _build_journey_fares_sql(
        _build_output_table_sql(output, "fare_attributes"),
        _build_output_table_sql(output, "fare_rules"),
        "merged",
    )
    [(total_count, mispriced_count)] = output.store.execute(f"""
        WITH journeys AS (
            SELECT *, row_number() OVER () AS journey FROM ({_build_journeys_sql(output)}))
        SELECT sum(journey_count),
               sum(journey_count) FILTER (original.fares IS DISTINCT FROM merged.fares)
        FROM journeys
        LEFT JOIN {source_fares} AS original USING (journey)
        LEFT JOIN {output_fares} AS merged USING (journey)""")
    if mispriced_count:
        share = mispriced_count / total_count
        message = (
            f"with the leading version's fares, {share:.1%} of the other versions' "
            f"journeys have a wrong price ({mispriced_count:,} of {total_count:,})"
        )
        output.notes.add_note(Note("fares", message, mispriced_count))


def _build_output_table_sql(output: Output, table: str) -> Relation:
    """Return the output `table` in staged form, with all standard columns and rank 0."""
    queries = [f"FROM {output.inputs.get_staged_relation(table)} WHERE false"]
    if output.inputs.has_table(table):
        standard_columns = ", ".join(
            column.name for column in output.inputs.get_columns(table) if column.is_standard
        )
        queries.append(f"SELECT 0 AS rank, {standard_columns} FROM {table}")
    return f"({' UNION ALL BY NAME '.join(queries)})"


def _build_journeys_sql(output: Output) -> str:
    """Return a query for the `journey_count` per route and zones, both `original` and `merged`."""
    ids = output.plan.ids
    contains_rules = (
        f"{output.inputs.get_staged_relation('fare_rules')} WHERE contains_id IS NOT NULL"
    )
    has_contains = bool(output.store.count_rows(contains_rules))

    def build_journey_sql(rank: str, route: str, zones: str) -> str:
        contained_zones = "['']"
        if has_contains:
            contained_zones = f"list_sort(list_distinct({zones}[start : finish]))"
        return f"""{{rank: {rank}, route: {route}, origin: {zones}[start],
                     destination: {zones}[finish], contained_zones: {contained_zones}}}"""

    return f"""
        WITH patterns AS (
            SELECT t.rank, pattern, list(stops.zone_id ORDER BY stop_sequence) AS source_zones,
                   list(zone.output_id ORDER BY stop_sequence) AS output_zones
            FROM summaries.patterns AS t
            JOIN staged.stops ON stops.rank = t.rank AND stops.stop_id = t.id
            JOIN {ids["stop"]} AS stop ON stop.rank = t.rank AND stop.source_id = t.id
            JOIN staged.stops AS canonical
                ON canonical.rank = stop.canonical_rank AND canonical.stop_id = stop.canonical_id
            LEFT JOIN {ids["zone"]} AS zone
                ON zone.rank = canonical.rank AND zone.source_id = canonical.zone_id
            WHERE t.rank > 0 AND t.rank IN (SELECT rank FROM staged.fare_attributes)
            GROUP BY ALL),
        trips AS (
            SELECT t.rank, pattern, route_id, output_id, sum(trips) AS trips
            FROM (FROM summaries.profiles
                  ANTI JOIN {output.plan.dropped.inactive_services} USING (rank, service_id)) AS t
            JOIN {ids["route"]} AS ids ON ids.rank = t.rank AND ids.source_id = route_id
            GROUP BY ALL),
        starts AS (
            SELECT *, unnest(range(1, len(source_zones))) AS start
            FROM trips JOIN patterns USING (rank, pattern))
        SELECT {build_journey_sql("rank", "route_id", "source_zones")} AS original,
               {build_journey_sql("0", "output_id", "output_zones")} AS merged,
               sum(trips) AS journey_count
        FROM (SELECT *, unnest(range(start + 1, len(source_zones) + 1)) AS finish FROM starts)
        GROUP BY ALL"""


def _build_journey_fares_sql(fares: Relation, rules: Relation, side: str) -> Relation:
    """Return each `journey` with a hash `fares` of the fares that apply to it.

    `side` is the column of `journeys` to price: "original" or "merged".
    """
    return f"""(
        WITH offers AS (
            SELECT rank, (price, currency_type, transfers, transfer_duration) AS terms,
                   coalesce(route_id, '') AS route, coalesce(origin_id, '') AS origin,
                   coalesce(destination_id, '') AS destination,
                   list_sort(list(contains_id)) AS contained_zones,
                   count(contains_id) < count(*) AS allows_any_zones
            FROM {fares} LEFT JOIN {rules} AS rules USING (rank, fare_id)
            GROUP BY rank, fare_id, terms, route, origin, destination),
        lookups AS (
            SELECT journey, {side}.rank, {side}.contained_zones, route, origin, destination
            FROM journeys, unnest([{side}.route, '']) AS r(route),
                 unnest([{side}.origin, '']) AS o(origin),
                 unnest([{side}.destination, '']) AS d(destination))
        SELECT journey, {hash_rows_sql("terms")} AS fares
        FROM (SELECT DISTINCT journey, terms
              FROM lookups JOIN offers USING (rank, route, origin, destination)
              WHERE allows_any_zones OR offers.contained_zones = lookups.contained_zones)
        GROUP BY journey)"""
