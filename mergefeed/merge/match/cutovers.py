"""Finds the local times at which one Fares v2 fare set replaces another.

Versions switch by service day, but timeframes apply by the local time at the rider's stop. The old
prices therefore apply until the last boarding of the old version's trips that run past midnight.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from ...gtfs.days import add_days
from ...gtfs.timezones import find_timezone
from ..inputs import Inputs, Relation
from ..new_routes import find_early_starts

MAX_TRIP_DAYS = 7
_ONE_SECOND = timedelta(seconds=1)

PeriodStarts = tuple[datetime, ...]  # the start of each fare period, in local time


class _BoardingRange(NamedTuple):
    """The first and last boarding of a route's trips, for one service and one stop time zone."""

    route_id: str  # the output id
    service_id: str
    timezone: str | None
    earliest_s: int
    latest_s: int


@dataclass(frozen=True)
class Cutovers:
    """The timeline as consecutive *fare periods*, in each of which one version's prices apply."""

    ranks: tuple[int, ...] = ()  # the version of each period
    default_starts: PeriodStarts = ()
    # The routes for which `default_starts` would misprice a trip.
    starts_by_route: Mapping[str, PeriodStarts] = field(default_factory=dict)
    # (switch date, route_id) where old and new boardings overlap, so that no cutover is exact.
    mispriced_routes: tuple[tuple[date, str], ...] = ()

    def get_period_starts(self, route_id: str) -> PeriodStarts:
        """Return the start of each fare period for the output route `route_id`."""
        return self.starts_by_route.get(route_id, self.default_starts)


def find_cutovers(inputs: Inputs, fare_sets: Mapping[int, int], route_ids: Relation) -> Cutovers:
    """Compute a fare period for each span of each window. `fare_sets` has each rank's fare set."""
    span_starts = _list_span_starts(inputs)
    ranks = tuple(rank for _, rank in span_starts)
    reader = _BoardingReader(inputs, route_ids)
    default_starts = [datetime.min]
    overrides: dict[str, dict[int, datetime]] = defaultdict(dict)  # by route and period index
    mispriced_routes = []
    for (previous_day, old_rank), (day, new_rank) in pairwise(span_starts):
        midnight = datetime.combine(day, time())
        if fare_sets[old_rank] == fare_sets[new_rank] or day == previous_day:
            default_starts.append(max(midnight, default_starts[-1]))
            continue
        days_before = [add_days(day, -offset) for offset in range(1, MAX_TRIP_DAYS + 1)]
        old_boardings = reader.compute_boarding_times(old_rank, days_before)
        new_boardings = reader.compute_boarding_times(new_rank, [day])
        old_ends = {route_id: max(times) + _ONE_SECOND for route_id, times in old_boardings.items()}
        default_starts.append(max(midnight, default_starts[-1], *old_ends.values()))
        for route_id, times in sorted(new_boardings.items()):
            new_start = min(times)
            if new_start >= default_starts[-1]:
                continue
            # This route's new trips start before the default cutover. Use midnight, or its first
            # new boarding if that is earlier, but no time before its last old boarding.
            cutover = max(old_ends.get(route_id, datetime.min), min(midnight, new_start))
            if cutover > new_start:
                mispriced_routes.append((day, route_id))
                if new_rank <= old_rank:  # the version with the lower rank keeps exact prices
                    cutover = new_start
            overrides[route_id][len(default_starts) - 1] = cutover
    if len(set(fare_sets.values())) > 1:
        # A route that runs before its version's window has that version's prices from its start.
        for (rank, route_id), first_day in find_early_starts(inputs, route_ids).items():
            route_start = datetime.combine(first_day, time())
            for index in range(1, ranks.index(rank) + 1):
                overrides[route_id][index] = min(default_starts[index], route_start)
    starts_by_route = {
        route_id: tuple(starts.get(index, default) for index, default in enumerate(default_starts))
        for route_id, starts in overrides.items()
    }
    return Cutovers(ranks, tuple(default_starts), starts_by_route, tuple(mispriced_routes))


def _list_span_starts(inputs: Inputs) -> list[tuple[date, int]]:
    """Return (start date, rank) for each span of each window, in chronological order.

    Of spans that start on the same date, the lowest rank sorts last, so its period gets the days.
    """
    span_starts = [
        (span.start or date.min, rank)
        for rank, feed in enumerate(inputs.feeds)
        for span in feed.window.spans
    ]
    return sorted(span_starts, key=lambda span_start: (span_start[0], -span_start[1]))


class _BoardingReader:
    """Reads and caches each version's boarding ranges.

    They are not part of the feed summary, because only dated fares need them.
    """

    def __init__(self, inputs: Inputs, route_ids: Relation) -> None:
        self._inputs = inputs
        self._route_ids = route_ids
        self._ranges_by_rank: dict[int, list[_BoardingRange]] = {}
        timezone_name = inputs.store.fetch_value("SELECT min(agency_timezone) FROM staged.agency")
        self._agency_timezone = find_timezone(timezone_name) or UTC

    def compute_boarding_times(self, rank: int, days: list[date]) -> dict[str, list[datetime]]:
        """Return each route's first and last boardings on the service days `days` in local time."""
        if rank not in self._ranges_by_rank:
            self._ranges_by_rank[rank] = list(self._read_boarding_ranges(rank))
        services = self._inputs.services[rank]
        days = [day for day in days if day in self._inputs.window_days[rank]]
        times_by_route = defaultdict(list)
        for boarding_range in self._ranges_by_rank[rank]:
            stop_timezone = find_timezone(boarding_range.timezone) or self._agency_timezone
            service_id = boarding_range.service_id
            for day in days:
                if service_id not in services or day not in services[service_id].days:
                    continue
                # GTFS times count from noon minus 12 hours in the agency's time zone.
                noon = datetime.combine(day, time(12), self._agency_timezone).astimezone(UTC)
                for seconds in (boarding_range.earliest_s, boarding_range.latest_s):
                    utc_time = noon + timedelta(hours=-12, seconds=seconds)
                    local_time = utc_time.astimezone(stop_timezone).replace(tzinfo=None)
                    times_by_route[boarding_range.route_id].append(local_time)
        return times_by_route

    def _read_boarding_ranges(self, rank: int) -> Iterator[_BoardingRange]:
        """Yield a version's boarding ranges. A trip's last stop time is not a boarding."""
        inputs = self._inputs
        if "stop_times" not in inputs.layouts[rank]:
            return
        columns = inputs.layouts[rank]["stop_times"]

        def build_time_sql(window_column: str) -> str:
            candidates = ("departure_time", "arrival_time", window_column)
            present = [column for column in candidates if column in columns]
            return f"try_cast(coalesce({', '.join([*present, 'NULL'])}) AS INTEGER)"

        stop_id = "stop_id" if "stop_id" in columns else "NULL::VARCHAR"
        rows = inputs.store.execute(f"""
            WITH timed_stops AS (
                SELECT trip_id, {stop_id} AS stop_id, stop_sequence,
                       {build_time_sql("start_pickup_drop_off_window")} AS earliest,
                       {build_time_sql("end_pickup_drop_off_window")} AS latest
                FROM v{rank}.stop_times),
            trip_ends AS (
                SELECT trip_id, max(stop_sequence) AS last_sequence, min(earliest) AS departure
                FROM timed_stops
                GROUP BY trip_id),
            headways AS (
                SELECT trip_id, min(start_time) AS first_start, max(end_time) - 1 AS last_start
                FROM {inputs.get_staged_relation("frequencies")}
                WHERE rank = {rank}
                GROUP BY trip_id),
            stop_timezones AS (
                SELECT t.stop_id, if(parent.stop_id IS NULL, t.stop_timezone, parent.stop_timezone)
                           AS timezone
                FROM staged.stops AS t
                LEFT JOIN staged.stops AS parent
                    ON parent.rank = t.rank AND parent.stop_id = t.parent_station
                WHERE t.rank = {rank})
            SELECT ids.output_id, service_id, timezone,
                   min(earliest + coalesce(first_start - departure, 0)),
                   max(latest + coalesce(last_start - departure, 0))
            FROM timed_stops
            JOIN trip_ends USING (trip_id)
            JOIN (FROM staged.trips WHERE rank = {rank}) AS trips USING (trip_id)
            JOIN {self._route_ids} AS ids ON ids.rank = {rank} AND ids.source_id = route_id
            LEFT JOIN headways USING (trip_id)
            LEFT JOIN stop_timezones USING (stop_id)
            WHERE stop_sequence < last_sequence AND earliest + latest IS NOT NULL
            GROUP BY ALL""")
        yield from map(_BoardingRange._make, rows)
