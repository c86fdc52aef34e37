"""Finds trips that two sources both have, with the same stop positions, times and dates."""

from collections import defaultdict
from collections.abc import Iterator

from ..._support.formatting import MAX_EXAMPLES, format_count
from ...db import integrity
from ...db.hashes import hash_rows_sql
from ...geo.spatial_index import GridIndex, filter_near_other_sources
from ...gtfs.days import Days
from ..findings import Note
from ..inputs import Inputs, Relation
from ..output import Output

# Agencies record different coordinates for one stop. A generous distance is safe, because the times
# at every stop must be equal too.
_MAX_STOP_DISTANCE_M = 50


def find_duplicate_trips(output: Output) -> None:
    """Add a note per pair of sources, and record the duplicate dates of each later trip."""
    inputs = output.inputs
    if len(inputs.feeds) == 1 or not inputs.has_table("stop_times"):
        return
    trips_by_ranks: dict[tuple[int, int], set[str]] = defaultdict(set)
    for first_rank, first_service, rank, service, trip_id in _find_equal_trip_pairs(output):
        first_days = _get_service_days(inputs, first_rank, first_service)
        days = first_days & _get_service_days(inputs, rank, service)
        if days:
            trips_by_ranks[first_rank, rank].add(trip_id)
            duplicate_days = output.notes.duplicate_days_by_trip
            duplicate_days[trip_id] = duplicate_days.get(trip_id, Days()) | days
    is_dropped = output.settings.duplicate_trips == "drop"
    for (first_rank, rank), trip_ids in sorted(trips_by_ranks.items()):
        message = (
            f"{format_count(len(trip_ids), 'trip')} of {inputs.feeds[rank].name} "
            f"{'omitted on the dates when' if is_dropped else 'duplicated:'} "
            f"{inputs.feeds[first_rank].name} has the same stop positions and times"
        )
        examples = sorted(trip_ids)[:MAX_EXAMPLES]
        output.notes.add_note(
            Note("doubled trips", message, len(trip_ids), examples, warning=not is_dropped)
        )


def _get_service_days(inputs: Inputs, rank: int, service_id: str) -> Days:
    service = inputs.services[rank].get(service_id)
    return service.days if service else Days()


def _find_equal_trip_pairs(output: Output) -> list[tuple[int, str, int, str, str]]:
    """Return the pairs of trips with equal stop positions, times and frequencies.

    Each row has the earlier source's rank and service_id, then the later source's rank, service_id
    and output trip_id.
    """
    inputs, layout = output.inputs, output.store.read_layout()
    patterns = _create_pattern_pairs(inputs)
    if not inputs.store.count_rows(patterns):
        return []
    headway_hash = hash_rows_sql("start_time", "end_time", "headway_secs")
    return inputs.store.execute(f"""
        WITH paired_patterns AS (
            SELECT rank, pattern FROM {patterns}
            UNION
            SELECT first_rank, first_pattern FROM {patterns}),
        candidates AS (
            SELECT rank, pattern, service_id, output_id AS trip_id
            FROM summaries.trips
            JOIN summaries.profiles USING (rank, profile)
            SEMI JOIN paired_patterns USING (rank, pattern)
            JOIN (SELECT rank, source_id AS trip_id, output_id FROM {output.plan.ids["trip"]})
                USING (rank, trip_id)),
        times AS (
            SELECT trip_id, {hash_rows_sql("arrival_time", "departure_time")} AS times
            FROM {integrity.build_standard_table_sql(layout, "stop_times")}
            SEMI JOIN candidates USING (trip_id)
            GROUP BY trip_id
            HAVING count(departure_time) > 0),
        headways AS (
            SELECT trip_id, {headway_hash} AS headways
            FROM {integrity.build_standard_table_sql(layout, "frequencies")}
            GROUP BY trip_id),
        timed_trips AS (
            FROM candidates JOIN times USING (trip_id) LEFT JOIN headways USING (trip_id))
        SELECT DISTINCT earlier.rank, earlier.service_id,
                        later.rank, later.service_id, later.trip_id
        FROM {patterns} AS pair
        JOIN timed_trips AS earlier
            ON earlier.rank = pair.first_rank AND earlier.pattern = pair.first_pattern
        JOIN timed_trips AS later
            ON later.rank = pair.rank AND later.pattern = pair.pattern
           AND later.times = earlier.times
           AND later.headways IS NOT DISTINCT FROM earlier.headways""")


def _create_pattern_pairs(inputs: Inputs) -> Relation:
    """Create a table (first_rank, first_pattern, rank, pattern) of patterns at equal positions."""
    columns = "first_rank INTEGER, first_id VARCHAR, rank INTEGER, id VARCHAR"
    nearby = inputs.create_table_from_rows(
        "steps.nearby_stops", columns, _find_nearby_stops(inputs)
    )
    return inputs.create_table(
        "steps.pattern_pairs",
        f"""
        WITH stops AS (FROM summaries.patterns WHERE field = 'stop_id'),
        shared AS (SELECT rank, id FROM {nearby} UNION SELECT first_rank, first_id FROM {nearby}),
        with_unshared_stop AS (
            SELECT DISTINCT rank, pattern FROM stops ANTI JOIN shared USING (rank, id)),
        pattern_stops AS (
            SELECT rank, pattern, id, count(*) OVER whole_pattern AS stop_count,
                   row_number() OVER (whole_pattern ORDER BY stop_sequence) AS stop_index
            FROM stops
            ANTI JOIN with_unshared_stop USING (rank, pattern)
            WINDOW whole_pattern AS (PARTITION BY rank, pattern))
        SELECT earlier.rank AS first_rank, earlier.pattern AS first_pattern,
               later.rank, later.pattern
        FROM {nearby} AS nearby
        JOIN pattern_stops AS earlier
            ON earlier.rank = nearby.first_rank AND earlier.id = nearby.first_id
        JOIN pattern_stops AS later
            ON later.rank = nearby.rank AND later.id = nearby.id
           AND later.stop_index = earlier.stop_index AND later.stop_count = earlier.stop_count
        GROUP BY earlier.rank, earlier.pattern, later.rank, later.pattern, earlier.stop_count
        HAVING count(*) = earlier.stop_count""",
    )


def _find_nearby_stops(inputs: Inputs) -> Iterator[tuple[int, str, int, str]]:
    grid: GridIndex[tuple[int, str]] = GridIndex(_MAX_STOP_DISTANCE_M)
    stops = inputs.store.execute("""
        SELECT rank, stop_id, (stop_lat, stop_lon) FROM staged.stops
        SEMI JOIN (SELECT rank, id AS stop_id FROM summaries.patterns) USING (rank, stop_id)
        WHERE stop_lat + stop_lon IS NOT NULL
        ORDER BY rank""")
    points = [(stop, stop[0], stop[2]) for stop in stops]
    for rank, stop_id, position in filter_near_other_sources(
        inputs.store, points, _MAX_STOP_DISTANCE_M
    ):
        yield from (
            (*neighbor, rank, stop_id)
            for _, neighbor in grid.find_nearby(position)
            if neighbor[0] != rank
        )
        grid.add(position, (rank, stop_id))
