"""Finds the trips that differ, and the dates on which the number of departures differs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..db import integrity
from ..db.hashes import hash64_numbers_sql, hash64_text_sql
from ..gtfs.days import Days
from ..gtfs.schema import ANY_KIND
from ..merge.differences import TRIP_CHANGES, Difference, Position, RouteTrips, TripChange
from ..merge.inputs import Relation
from .feed_pairs import FeedPairs, build_identity_join_sql, build_identity_sql
from .rows import list_compared_tables
from .schedules import Schedules
from .trip_pairing import Outcome, Trip, pair_trips, remove_equivalent_trips

_RouteKey = tuple[int, int]  # (pair number, route identity)


def compare_trips(pairs: FeedPairs, differences: list[Difference]) -> None:
    """Add the trip and service changes to `differences`, which has one entry per pair.

    Also assign identities to trips if another table references them.
    """
    schedules = _read_schedules(pairs)
    stop_patterns = _hash_stop_patterns(pairs)
    trips = _hash_trips(pairs, stop_patterns, schedules)
    candidates = _read_candidate_trips(pairs, trips, schedules)
    stops_by_pattern = _read_pattern_stops(pairs, stop_patterns, candidates)
    outcomes = {}
    isolated_days: list[set[Days]] = [set() for _ in differences]
    for (number, route_identity), sides in candidates.items():
        old, new, days = remove_equivalent_trips(*sides)
        isolated_days[number] |= days
        if old or new:
            outcomes[number, route_identity] = list(pair_trips(old, new, stops_by_pattern))
    for number, route in _describe_routes(pairs, trips, stop_patterns, outcomes):
        differences[number].trips.append(route)
    for difference, pair_schedules, days in zip(differences, schedules, isolated_days, strict=True):
        difference.changed = pair_schedules.has_different_departure_counts
        difference.old.first_day, difference.old.last_day = pair_schedules.spans[0]
        difference.new.first_day, difference.new.last_day = pair_schedules.spans[1]
        for change in TRIP_CHANGES:
            if count := sum(route.counts.get(change, 0) for route in difference.trips):
                difference.counts[f"trips {change}"] = count
        count, difference.service = pair_schedules.find_changed_days(Days.union(days))
        if count:
            difference.counts["days with other service"] = count
    _identify_trips(pairs, trips, outcomes)


def _build_headways_sql(pairs: FeedPairs) -> Relation:
    """Return a relation with each trip's frequency hash and its number of departures."""
    headway = "try_cast(headway_secs AS DOUBLE)"
    is_exact = "coalesce(exact_times::VARCHAR, '0') = '1'"
    return f"""(
        SELECT rank, trip_id,
               sum({hash64_numbers_sql("start_time", "end_time", headway, is_exact)}) AS headways,
               sum(ceil((end_time - start_time) / {headway})) FILTER ({headway} > 0) AS departures
        FROM {pairs.inputs.get_staged_relation("frequencies")}
        GROUP BY rank, trip_id)"""


def _read_schedules(pairs: FeedPairs) -> list[Schedules]:
    inputs = pairs.inputs
    departures: dict[int, dict[str, int]] = defaultdict(dict)
    for rank, service_id, count in inputs.store.execute(f"""
        SELECT rank, service_id, sum(greatest(departures, 1))::BIGINT
        FROM summaries.trips
        JOIN summaries.profiles USING (rank, profile)
        LEFT JOIN {_build_headways_sql(pairs)} USING (rank, trip_id)
        WHERE pattern IS NOT NULL
        GROUP BY rank, service_id"""):
        departures[rank][service_id] = count
    return [
        Schedules([inputs.services[rank] for rank in ranks], [departures[rank] for rank in ranks])
        for ranks in pairs.ranks
    ]


def _hash_stop_patterns(pairs: FeedPairs) -> Relation:
    """Create a table with each pattern's `stops`, their hash, and a hash of its `other_ids`."""
    entity = build_identity_sql("entities", "patterns.id")
    return pairs.inputs.create_table(
        "steps.stop_patterns",
        f"""
        WITH pattern_entries AS (
            SELECT sides.*, pattern, {entity} AS entity, field,
                   patterns.id_kind = 'stop' AS is_stop,
                   dense_rank() OVER (PARTITION BY sides.number, sides.is_new, pattern
                                      ORDER BY stop_sequence) AS stop_index
            FROM steps.sides
            JOIN summaries.patterns USING (rank)
            {build_identity_join_sql("entities", "patterns.id_kind", "patterns.id")})
        SELECT number, is_new, rank, pattern,
               hash(sum({hash64_numbers_sql("stop_index", "entity")}) FILTER (is_stop))
                   AS stop_pattern,
               sum({hash64_numbers_sql("stop_index", "entity", hash64_text_sql("field"))})
                   FILTER (NOT is_stop) AS other_ids,
               list_sort(list((stop_index, entity)) FILTER (is_stop)) AS stops
        FROM pattern_entries
        GROUP BY number, is_new, rank, pattern""",
    )


def _hash_trips(pairs: FeedPairs, stop_patterns: Relation, schedules: list[Schedules]) -> Relation:
    """Create a table with the hashes of each trip that has stop times and dates."""
    inputs = pairs.inputs
    schedule_numbers = inputs.create_table_from_rows(
        "steps.schedules",
        "number INTEGER, is_new BOOLEAN, service_id VARCHAR, schedule INTEGER",
        [
            (number, is_new, service_id, schedule.number)
            for number, pair_schedules in enumerate(schedules)
            for is_new in (False, True)
            for service_id, schedule in pair_schedules.by_service_id[is_new].items()
        ],
    )
    return inputs.create_table(
        "steps.compared_trips",
        f"""
        WITH profiles AS MATERIALIZED (
            SELECT sides.*, profile, service_id, schedule, stop_pattern,
                   {build_identity_sql("routes", "route_id")} AS route, route_id,
                   {hash64_numbers_sql("route", "stop_pattern", "other_ids", "shapes.content")}
                       AS profile_hash
            FROM {stop_patterns} AS stop_patterns
            JOIN steps.sides USING (number, is_new, rank)
            JOIN summaries.profiles USING (rank, pattern)
            JOIN {schedule_numbers} USING (number, is_new, service_id)
            LEFT JOIN summaries.shapes USING (rank, shape_id)
            {build_identity_join_sql("routes", "'route'", "route_id")})
        SELECT number, is_new, rank, trip_id AS id, profile, schedule, route,
               {hash64_numbers_sql("profile_hash", "details", "headways")} AS content,
               {hash64_numbers_sql("timing", "headways")} AS timing,
               departure, stop_pattern, service_id
        FROM summaries.trips
        JOIN profiles USING (rank, profile)
        LEFT JOIN {_build_headways_sql(pairs)} USING (rank, trip_id)""",
    )


def _read_candidate_trips(
    pairs: FeedPairs, trips: Relation, schedules: list[Schedules]
) -> dict[_RouteKey, tuple[list[Trip], list[Trip]]]:
    """Return, by route, the old and new trips whose content runs on different schedules."""
    candidates: dict[_RouteKey, tuple[list[Trip], list[Trip]]] = defaultdict(lambda: ([], []))
    rows = pairs.inputs.store.execute(f"""
        WITH unbalanced AS (
            SELECT number, content FROM {trips}
            GROUP BY number, content, schedule
            HAVING sum(if(is_new, 1, -1)) <> 0)
        SELECT number, route, is_new, service_id, id, content, stop_pattern, timing,
               coalesce(departure, -1)
        FROM {trips}
        SEMI JOIN unbalanced USING (number, content)
        ORDER BY departure NULLS FIRST, id""")
    for number, route, is_new, service_id, trip_id, content, pattern, timing, departure in rows:
        schedule = schedules[number].by_service_id[is_new][service_id]
        days, weekdays = schedule.days, schedule.weekdays
        trip = Trip(trip_id, content, pattern, timing, departure, schedule, days, weekdays)
        candidates[number, route][is_new].append(trip)
    return candidates


def _read_pattern_stops(
    pairs: FeedPairs,
    stop_patterns: Relation,
    candidates: dict[_RouteKey, tuple[list[Trip], list[Trip]]],
) -> dict[int, tuple[int, ...]]:
    """Return the stop identities of each stop pattern that `candidates` use."""
    requested_patterns = {
        (trip.stop_pattern,) for sides in candidates.values() for side in sides for trip in side
    }
    if not requested_patterns:
        return {}
    pairs.inputs.create_table_from_rows(
        "steps.changed_patterns", "stop_pattern UBIGINT", requested_patterns
    )
    rows = pairs.inputs.store.execute(f"""
        SELECT DISTINCT ON (stop_pattern) stop_pattern, stops
        FROM {stop_patterns} SEMI JOIN steps.changed_patterns USING (stop_pattern)""")
    return {stop_pattern: tuple(stop for _, stop in stops or ()) for stop_pattern, stops in rows}


def _describe_routes(
    pairs: FeedPairs,
    trips: Relation,
    stop_patterns: Relation,
    outcomes: dict[_RouteKey, list[Outcome]],
) -> Iterator[tuple[int, RouteTrips]]:
    """Yield (pair number, changes) for each route whose trips differ."""
    if not outcomes:
        return
    common_patterns = pairs.inputs.create_table_from_rows(
        "steps.changed_routes",
        "number INTEGER, route UBIGINT, is_new BOOLEAN, stop_pattern UBIGINT",
        [
            (*route, is_new, _find_most_common_pattern(route_outcomes, is_new))
            for route, route_outcomes in outcomes.items()
            for is_new in (False, True)
        ],
    )
    paths = _read_paths(pairs, stop_patterns, common_patterns)
    for number, route, old_id, new_id, name, new_trip_count in pairs.inputs.store.execute(f"""
        WITH trip_counts AS (
            SELECT number, route, is_new, rank, profile, count(*) AS trips FROM {trips}
            SEMI JOIN {common_patterns} USING (number, route)
            GROUP BY ALL),
        route_ids AS (
            SELECT number, route, is_new, rank, route_id, trip_counts.trips
            FROM trip_counts JOIN summaries.profiles USING (rank, profile)
            UNION ALL
            SELECT number, route, is_new, rank, id, 0
            FROM (SELECT *, identity AS route FROM steps.identities WHERE id_kind = 'route')
            JOIN steps.sides USING (number, is_new)
            SEMI JOIN {common_patterns} USING (number, route))
        SELECT number, route, min(route_id) FILTER (NOT is_new) AS old_id,
               min(route_id) FILTER (is_new) AS new_id,
               arg_max(concat_ws(' ', route_short_name, route_long_name), is_new) AS name,
               coalesce(sum(trips) FILTER (is_new), 0)
        FROM route_ids
        LEFT JOIN staged.routes USING (rank, route_id)
        GROUP BY number, route
        ORDER BY number, name, new_id, old_id"""):
        route_outcomes = outcomes[number, route]
        counts = Counter(outcome.change for outcome in route_outcomes)
        changed_trip_count = sum(outcome.new is not None for outcome in route_outcomes)
        yield (
            number,
            RouteTrips(
                old_id,
                new_id,
                name,
                unchanged=new_trip_count - changed_trip_count,
                counts={change: counts[change] for change in TRIP_CHANGES if counts[change]},
                changes=list(map(_to_trip_change, route_outcomes))
                if pairs.list_all_changes
                else [],
                old_path=paths.get((number, route, False), []),
                new_path=paths.get((number, route, True), []),
            ),
        )


def _find_most_common_pattern(outcomes: list[Outcome], is_new: bool) -> int | None:
    """Return the stop pattern to plot: the most common among rerouted, or else changed, trips."""
    rerouted = [outcome for outcome in outcomes if outcome.change == "rerouted"]
    stop_patterns = Counter(
        trip.stop_pattern
        for outcome in rerouted or outcomes
        if (trip := outcome.new if is_new else outcome.old)
    )
    return stop_patterns.most_common(1)[0][0] if stop_patterns else None


def _read_paths(
    pairs: FeedPairs, stop_patterns: Relation, common_patterns: Relation
) -> dict[tuple[int, int, bool], list[Position]]:
    rows = pairs.inputs.store.execute(f"""
        WITH plotted_patterns AS (
            SELECT number, route, is_new, rank, min(pattern) AS pattern
            FROM {common_patterns} JOIN {stop_patterns} USING (number, is_new, stop_pattern)
            GROUP BY ALL)
        SELECT (number, route, is_new),
               list((round(stop_lat, 5), round(stop_lon, 5)) ORDER BY stop_sequence)
        FROM plotted_patterns
        JOIN summaries.patterns USING (rank, pattern)
        JOIN staged.stops ON stops.rank = patterns.rank AND stop_id = id AND field = 'stop_id'
        WHERE isfinite(stop_lat + stop_lon)
        GROUP BY number, route, is_new""")
    return dict(rows)


def _to_trip_change(outcome: Outcome) -> TripChange:
    change, old, new = outcome
    return TripChange(
        change,
        old.id if old else None,
        new.id if new else None,
        _format_departure(old),
        _format_departure(new),
    )


def _format_departure(trip: Trip | None) -> str | None:
    if not trip or trip.departure < 0:  # a Flex trip may have only pickup windows
        return None
    return f"{trip.departure // 3600:02}:{trip.departure // 60 % 60:02}:{trip.departure % 60:02}"


def _identify_trips(
    pairs: FeedPairs, trips: Relation, outcomes: dict[_RouteKey, list[Outcome]]
) -> None:
    """Add trips to steps.identities, so that retiming does not change a transfer or translation."""
    layout = {table: pairs.inputs.layout[table] for table in list_compared_tables(pairs)}
    if not any(
        column.id_kind in ("trip", ANY_KIND) for _, column in integrity.iter_id_columns(layout)
    ):
        return
    successors = pairs.inputs.create_table_from_rows(
        "steps.trip_successors",
        "number INTEGER, is_new BOOLEAN, id VARCHAR, identity UBIGINT",
        [
            (number, True, new.id, old.content)
            for (number, _), route_outcomes in outcomes.items()
            for _, old, new in route_outcomes
            if old and new
        ],
    )
    pairs.inputs.store.execute(f"""
        INSERT INTO steps.identities
        SELECT number, is_new, 'trip', id, coalesce(identity, content)
        FROM {trips}
        LEFT JOIN {successors} USING (number, is_new, id)""")
    pairs.identified_kinds.add("trip")
