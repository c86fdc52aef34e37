"""Reads a feed's `FeedMetadata`: its dates, and the number of usable trips on each date."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from datetime import date
from itertools import accumulate
from typing import Any, NamedTuple

from ..gtfs.days import DayCounts, Days, add_days
from ..gtfs.feed_metadata import FeedMetadata
from . import integrity, summary
from .calendars import Service, read_services
from .store import Layout, Store

_SECONDS_PER_DAY = 86_400
_YEAR_DAYS = 364  # a multiple of 7


class _ServiceTripCounts(NamedTuple):
    service_id: str
    trip_count: int
    usable_trip_count: int
    usable_departure_count: int  # a trip in frequencies.txt has several departures
    last_arrival: int  # seconds from the start of the service day


def read_timezone(store: Store, database: str = "feed") -> str | None:
    """Return the agency_timezone of `database`, which is the feed or an attached database."""
    if "agency_timezone" not in store.read_layout(database).get("agency", ()):
        return None
    return store.fetch_value(f"SELECT min(agency_timezone) FROM {database}.agency") or None


def read_feed_metadata(store: Store, *, with_stop_times: bool = True) -> FeedMetadata:
    """Read the metadata. Without `with_stop_times`, each trip's stop times are assumed valid."""
    layout = store.read_layout()
    services = read_services(store)
    service_counts = [
        counts
        for counts in _count_trips(store, layout, with_stop_times)
        if counts.service_id in services and services[counts.service_id].days
    ]
    used_services = [services[counts.service_id] for counts in service_counts]
    all_trips_per_day = DayCounts.from_weighted_days(
        (services[counts.service_id].days, counts.trip_count) for counts in service_counts
    )
    usable_departures_per_day = DayCounts.from_weighted_days(
        (services[counts.service_id].days, counts.usable_departure_count)
        for counts in service_counts
    )
    trip_count = sum(counts.trip_count for counts in service_counts)
    usable_trip_count = sum(counts.usable_trip_count for counts in service_counts)
    last_arrival = max((counts.last_arrival for counts in service_counts), default=0)
    feed_start_date = _read_feed_info_date(store, layout, "feed_start_date")
    return FeedMetadata(
        calendar_start=_find_first_calendar_date(services.values()),
        calendar_end=_find_last_calendar_date(services.values()),
        feed_start_date=feed_start_date,
        feed_end_date=_read_feed_info_date(store, layout, "feed_end_date"),
        calendar_start_in_period=(
            _find_first_calendar_date(used_services, feed_start_date) if feed_start_date else None
        ),
        usual_service_start=_find_usual_service_start(
            all_trips_per_day, [service.days for service in used_services]
        ),
        timezone=read_timezone(store),
        feed_version=read_feed_version(store, layout),
        trips_per_day=usable_departures_per_day,
        trip_count=trip_count,
        unusable_trip_count=trip_count - usable_trip_count,
        max_trip_midnights=last_arrival // _SECONDS_PER_DAY if with_stop_times else None,
    )


def read_feed_version(store: Store, layout: Layout) -> str | None:
    if "feed_version" not in layout.get("feed_info", ()):
        return None
    return store.fetch_value("SELECT min(feed_version)::VARCHAR FROM feed_info") or None


def _read_feed_info_date(store: Store, layout: Layout, column: str) -> date | None:
    if column not in layout.get("feed_info", ()):
        return None
    value: Any = store.fetch_value(f"SELECT min({column}) FROM feed_info")
    return value if isinstance(value, date) else None


def _find_first_calendar_date(services: Iterable[Service], since: date = date.min) -> date | None:
    """Return the first date on or after `since` that is an exception or within a calendar row."""
    dates: list[date] = []
    for service in services:
        dates += service.added_dates + service.removed_dates
        if service.calendar_row and service.calendar_row.end >= since:
            dates.append(max(service.calendar_row.start, since))
    return min((day for day in dates if day >= since), default=None)


def _find_last_calendar_date(services: Collection[Service]) -> date | None:
    dates = [day for service in services for day in service.added_dates]
    dates += [service.calendar_row.end for service in services if service.calendar_row]
    return max(dates, default=None)


def _count_trips(store: Store, layout: Layout, with_stop_times: bool) -> list[_ServiceTripCounts]:
    """Count each service's trips and usable trips.

    A trip is usable if it has at least two stop times, and its stops, route and agency exist.
    """
    trips, frequencies, agency, routes = (
        integrity.build_standard_table_sql(layout, table)
        for table in ("trips", "frequencies", "agency", "routes")
    )
    if with_stop_times:
        summary.create_summary(store)
        trip_times = _build_trip_times_sql(layout)
    else:
        trip_times = f"""
            SELECT trip_id, true AS has_valid_stop_times, 0 AS departure, 0 AS arrival
            FROM {trips}"""
    rows = store.execute(f"""
        WITH trip_times AS ({trip_times}),
        headways AS (
            SELECT trip_id, max(end_time) AS last_departure,
                   sum(ceil((end_time - start_time) / try_cast(headway_secs AS DOUBLE)))
                       FILTER (try_cast(headway_secs AS DOUBLE) > 0) AS departure_count
            FROM {frequencies}
            GROUP BY trip_id),
        agencies AS (FROM {agency}),
        -- If agency_id is NULL on either side, the feed has only one agency.
        valid_routes AS (
            SELECT route_id FROM {routes} AS routes
            SEMI JOIN agencies ON coalesce(routes.agency_id = agencies.agency_id, true)),
        checked_trips AS (
            SELECT service_id, departure_count,
                   has_valid_stop_times AND route_id IN (FROM valid_routes) AS is_usable,
                   greatest(arrival, last_departure + arrival - departure) AS last_arrival
            FROM {trips}
            LEFT JOIN trip_times USING (trip_id)
            LEFT JOIN headways USING (trip_id))
        SELECT service_id, count(*), count(*) FILTER (is_usable),
               coalesce(sum(greatest(departure_count, 1)) FILTER (is_usable), 0)::BIGINT,
               coalesce(max(last_arrival), 0)
        FROM checked_trips
        GROUP BY service_id""")
    return [_ServiceTripCounts(*row) for row in rows]


def _build_trip_times_sql(layout: Layout) -> str:
    """Return a query for each trip's `departure`, `arrival` and `has_valid_stop_times`."""
    # Drafts of GTFS-Flex put area ids in stop_id.
    location_ids = f"SELECT id FROM ({integrity.build_defined_ids_sql(layout, ['stop', 'area'])})"
    return f"""
        WITH valid_counts AS (
            SELECT pattern, count(DISTINCT stop_sequence) AS valid_count FROM summary.patterns
            WHERE field IN ('stop_id', 'location_id', 'location_group_id')
              AND id IN ({location_ids})
            GROUP BY pattern)
        SELECT trip_id, calls > 1 AND calls = valid_count AS has_valid_stop_times,
               first_time AS departure, last_time AS arrival
        FROM summary.trips
        JOIN summary.profiles USING (profile)
        LEFT JOIN valid_counts USING (pattern)"""


def _find_usual_service_start(trips_per_day: DayCounts, service_days: list[Days]) -> date | None:
    """Return the first service start date whose day and week have near-median trip counts.

    A service that resumes after a gap has another start date there, so that an isolated holiday
    from an earlier timetable does not mask the actual start.
    """
    start_dates = sorted({day for days in set(service_days) for day in _find_service_starts(days)})
    if not start_dates:
        return None
    last_start = max(days.first for days in service_days)
    median_week = _find_median_week(trips_per_day, start_dates[0], last_start)
    peak_count = max(median_week)
    for day in start_dates:
        is_typical_for_weekday = trips_per_day[day] > median_week[day.weekday()] / 2 > 0
        # A holiday has far fewer trips than a weekday, and new timetables often start on one.
        threshold = peak_count / (10 if is_typical_for_weekday else 3)
        if trips_per_day[day] <= threshold:
            continue
        if sum(_get_week_counts(trips_per_day, day)) > sum(median_week) / 2:
            return day
    return trips_per_day.find_days(min_count=peak_count / 2).first


def _find_service_starts(days: Days) -> list[date]:
    """Return the dates in `days` that have no other date in the preceding seven days."""
    return [
        day
        for day in days.get_range_starts()
        if not any(add_days(day, -offset) in days for offset in range(1, 7))
    ]


def _find_median_week(trips_per_day: DayCounts, first_start: date, last_start: date) -> list[int]:
    """Return the trip counts, Monday to Sunday, of the median week.

    The weeks range from `first_start`, but at most three years before `last_start`, to one year
    after `last_start`.
    """
    first_day = max(first_start, add_days(last_start, -3 * _YEAR_DAYS))
    monday = add_days(first_day, -first_day.weekday())
    offsets = range(0, (last_start - monday).days + _YEAR_DAYS, 7)
    weeks = [_get_week_counts(trips_per_day, add_days(monday, offset)) for offset in offsets]
    weeks.sort(key=sum)
    # Weighting the median by trip count keeps months with a single shuttle from determining it.
    cumulative_counts = list(accumulate(map(sum, weeks)))
    return weeks[bisect_left(cumulative_counts, cumulative_counts[-1] / 2)]


def _get_week_counts(trips_per_day: DayCounts, first_day: date) -> list[int]:
    return [trips_per_day[add_days(first_day, offset)] for offset in range(7)]
