"""Converts a timetable to another time zone, preserving the instant of every departure.

The difference between the two UTC offsets can vary during the year. A trip then gets one *copy* per
shift, which runs on the dates of that shift. The first copy keeps the trip's id. A trip that is
booked days in advance also gets one copy per *lead time*: the number of calendar days back to its
booking time, and the *drift*, which is the change in the offset difference over those days.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..db import calendars, id_map, integrity
from ..db.sql import quote_name, quote_value
from ..db.store import Store
from ..editing import cascade
from ..gtfs import schema
from ..gtfs.days import Days, Span, add_days
from ..gtfs.schema import ANY_KIND
from ..gtfs.timezones import Shift, TimezoneConversion
from . import booking_times
from .booking_times import Notice

_SECONDS_PER_DAY = 86_400
_TRIP_COPIES = "temp.trip_copies"  # (old, new, suffix, service_id, days_earlier, seconds_later)
_LEAD_TIMES = "temp.lead_times"  # (trip_id, days, service_id, calendar_days, drift)
# Two copies on one service day share a date only if they have the same shift.
_COPIES_MAY_SHARE_DATE = """coalesce(copy_0.days_earlier <> copy_1.days_earlier
                                     OR copy_0.seconds_later = copy_1.seconds_later, true)"""


class _TripCopy(NamedTuple):
    shift: Shift
    days: Days  # the service dates in the old time zone
    lead_times: dict[Notice, tuple[int, int]]  # (calendar days, drift in seconds)


def convert_timezone(store: Store, old_timezone: ZoneInfo, new_timezone: ZoneInfo) -> None:
    """Convert the feed from `old_timezone`, its agencies' time zone, to `new_timezone`."""
    services = calendars.read_services(store)
    all_days = Days.union(service.days for service in services.values())
    days_by_service = {service_id: service.days for service_id, service in services.items()}
    notices_by_trip = booking_times.read_trip_notices(store)
    calendar_days_by_notice = {
        notice: notice.group_dates_by_calendar_days(days_by_service)
        for notice in set(chain(*notices_by_trip.values()))
    }
    max_notice_days = max(chain(*calendar_days_by_notice.values()), default=0)
    first_day = all_days.first and add_days(all_days.first, -max_notice_days)
    conversion = TimezoneConversion(old_timezone, new_timezone, Span(first_day, all_days.last))
    store.execute("UPDATE agency SET agency_timezone = ?", [new_timezone.key])
    if conversion.is_identity:
        return
    _set_stop_timezones(store, old_timezone)
    if not store.has_table("trips"):
        return
    replaced_service_ids = _plan_trip_copies(
        store, conversion, days_by_service, notices_by_trip, calendar_days_by_notice
    )
    _copy_trip_rows(store)
    booking_times.shift_booking_rules(store, _TRIP_COPIES, _LEAD_TIMES)
    id_map.record_trip_shifts(store, _TRIP_COPIES)
    _remove_unused_services(store, replaced_service_ids)
    if "feed_start_date" in store.read_layout().get("feed_info", ()):
        store.execute(f"""
            UPDATE feed_info
            SET feed_start_date = feed_start_date - (SELECT coalesce(max(days_earlier), 0)
                                                     FROM {_TRIP_COPIES})
            WHERE feed_start_date > DATE '0001-01-03'""")
    store.execute(f"DROP TABLE {_TRIP_COPIES}; DROP TABLE {_LEAD_TIMES}")


def _set_stop_timezones(store: Store, timezone: ZoneInfo) -> None:
    """Set stop_timezone to `timezone` for the top-level stops that have none.

    Times shown to riders and fare timeframes both use a stop's local time, which must not change.
    """
    columns = store.read_layout().get("stops")
    if columns:
        has_no_parent = "parent_station IS NULL" if "parent_station" in columns else "true"
        store.execute(f"""
            ALTER TABLE stops ADD COLUMN IF NOT EXISTS stop_timezone VARCHAR;

            UPDATE stops SET stop_timezone = {quote_value(timezone.key)}
            WHERE stop_timezone IS NULL AND {has_no_parent}""")


def _plan_trip_copies(
    store: Store,
    conversion: TimezoneConversion,
    days_by_service: dict[str, Days],
    notices_by_trip: Mapping[str, tuple[Notice, ...]],
    calendar_days_by_notice: Mapping[Notice, Mapping[int, Days]],
) -> set[str]:
    """Create `_TRIP_COPIES`, `_LEAD_TIMES` and the copies' services.

    Return the ids of the services that the new ones replace.
    """
    new_services: dict[str, Days] = {}
    replaced_service_ids = set()
    service_ids = _IdAllocator(days_by_service)
    trip_ids = _IdAllocator(store.fetch_column("SELECT trip_id FROM trips"))
    compute_shifts = cache(conversion.compute_shifts)

    @cache
    def get_or_create_service(service_id: str, shift: Shift, days: Days) -> str:
        shifted_days = days.shift_by(-shift.days_earlier)
        if shifted_days == days_by_service.get(service_id, Days()):
            return service_id
        new_service_id = service_ids.allocate_id(service_id + _format_suffix(shift))
        new_services[new_service_id] = shifted_days
        replaced_service_ids.add(service_id)
        return new_service_id

    @cache
    def group_dates_by_lead_time(notice: Notice) -> dict[tuple[int, int], Days]:
        return {
            (days_before, drift): dates & drift_dates
            for days_before, dates in calendar_days_by_notice[notice].items()
            for drift, drift_dates in conversion.compute_drifts(days_before).items()
        }

    @cache
    def plan_copies(
        service_id: str, earliest_time: int, notices: tuple[Notice, ...]
    ) -> list[tuple[str, _TripCopy]]:
        """Return the copies of a trip, each with its service_id."""
        shifts = compute_shifts(earliest_time)
        service_days = days_by_service.get(service_id, Days())
        copies = [
            _TripCopy(shift, common_days, {})
            for shift, days in shifts.items()
            if (common_days := days & service_days)
        ]
        for notice in booking_times.select_calendar_day_notices(notices, shifts):
            copies = [
                _TripCopy(copy.shift, common_days, {**copy.lead_times, notice: lead_time})
                for copy in copies
                for lead_time, days in group_dates_by_lead_time(notice).items()
                if (common_days := days & copy.days)
            ]
        copies = copies or [_TripCopy(next(iter(shifts)), Days(), {})]
        return [(get_or_create_service(service_id, copy.shift, copy.days), copy) for copy in copies]

    copy_rows, lead_time_rows = [], set()
    for trip_id, service_id, earliest_time in _read_earliest_trip_times(store):
        copies = plan_copies(service_id, earliest_time, notices_by_trip.get(trip_id, ()))
        for index, (copy_service_id, copy) in enumerate(copies):
            copy_id = trip_id
            if index > 0:
                copy_id = trip_ids.allocate_id(trip_id + _format_suffix(copy.shift))
            suffix = copy_id.removeprefix(trip_id)
            copy_rows.append((trip_id, copy_id, suffix, copy_service_id, *copy.shift))
            for notice, lead_time in copy.lead_times.items():
                lead_time_rows.add((copy_id, notice.days, notice.service_id, *lead_time))
    columns = """trip_id VARCHAR, days INTEGER, service_id VARCHAR,
                 calendar_days INTEGER, drift INTEGER"""
    store.create_table(_LEAD_TIMES, columns, lead_time_rows)
    columns = """old VARCHAR, new VARCHAR, suffix VARCHAR, service_id VARCHAR,
                 days_earlier INTEGER, seconds_later INTEGER"""
    store.create_table(_TRIP_COPIES, columns, copy_rows)
    calendars.add_services(store, new_services)
    return replaced_service_ids


def _format_suffix(shift: Shift) -> str:
    return f"~{shift.seconds_later // 60:+}m"


class _IdAllocator:
    """Allocates unique ids, appending "~" to an id until it is unused."""

    def __init__(self, used_ids: Iterable[str]) -> None:
        self._used_ids = set(used_ids)

    def allocate_id(self, candidate: str) -> str:
        while candidate in self._used_ids:
            candidate += "~"
        self._used_ids.add(candidate)
        return candidate


def _read_earliest_trip_times(store: Store) -> list[tuple[str, str, int]]:
    """Return the trip_id, service_id and earliest time of each trip.

    All trips of a block get the block's earliest time, so that they move to the same service day:
    a block exists only within one service day.
    """
    layout = store.read_layout()
    stop_times, frequencies, trips = (
        integrity.build_standard_table_sql(layout, table)
        for table in ("stop_times", "frequencies", "trips")
    )
    return store.execute(f"""
        WITH times AS (
            SELECT trip_id, least(arrival_time, departure_time, start_pickup_drop_off_window,
                                  end_pickup_drop_off_window) AS time
            FROM {stop_times}
            UNION ALL
            SELECT trip_id, start_time FROM {frequencies}),
        earliest AS (SELECT trip_id, min(time) AS time FROM times GROUP BY trip_id)
        SELECT trip_id, service_id,
               coalesce(if(block_id IS NULL, time, min(time) OVER (PARTITION BY block_id)),
                        {_SECONDS_PER_DAY})
        FROM {trips}
        LEFT JOIN earliest USING (trip_id)
        ORDER BY trip_id""")


def _copy_trip_rows(store: Store) -> None:
    """Duplicate every row that references a trip for each copy of the trip, shifting its times."""
    layout = store.read_layout()
    trip_columns_by_table = defaultdict(list)
    for table, column in integrity.iter_id_columns(layout):
        if column.id_kind in ("trip", ANY_KIND):
            trip_columns_by_table[table].append(column)
    for table, trip_columns in trip_columns_by_table.items():
        expressions, joins = {}, []
        for index, column in enumerate(trip_columns):
            alias = f"copy_{index}"
            trip_id = f"t.{quote_name(column.name)}"
            is_trip = f"{integrity.build_id_kind_sql(column, layout[table])} = 'trip'"
            condition = f"{is_trip} AND {alias}.old = {trip_id}"
            joins.append(f"LEFT JOIN {_TRIP_COPIES} AS {alias} ON {condition}")
            expressions[column.name] = f"coalesce({alias}.new, {trip_id})"
        for column in schema.get_columns(table, layout[table]):
            if column.type == "time":
                expressions[column.name] = f"t.{column.name} + coalesce(copy_0.seconds_later, 0)"
            elif column.role == "defines" and column.id_kind != "trip":
                expressions[column.name] = f"t.{column.name} || coalesce(copy_0.suffix, '')"
        if table == "trips":
            expressions["service_id"] = "copy_0.service_id"
        replacements = ", ".join(
            f"{value} AS {quote_name(name)}" for name, value in expressions.items()
        )
        # A non-standard table has no key to sort by on export, so preserve its row order here.
        order = "" if table in schema.TABLES else "ORDER BY t.rowid, copy_0.new"
        store.execute(f"""
            CREATE OR REPLACE TABLE {quote_name(table)} AS
            SELECT t.* REPLACE ({replacements})
            FROM {quote_name(table)} AS t
            {" ".join(joins)}
            WHERE {_COPIES_MAY_SHARE_DATE if len(joins) > 1 else "true"}
            {order}""")


def _remove_unused_services(store: Store, service_ids: set[str]) -> None:
    """Delete those of `service_ids` that no row references."""
    layout = store.read_layout()
    used_ids = {
        service_id
        for table, column in integrity.iter_id_columns(layout)
        if column.id_kind == "service" and column.is_reference
        for service_id in store.fetch_column(
            f"SELECT DISTINCT {quote_name(column.name)} FROM {quote_name(table)}"
        )
    }
    store.create_table(
        "temp.unused_services",
        "id VARCHAR",
        ((service_id,) for service_id in service_ids - used_ids),
    )
    for table in layout.keys() & {"calendar", "calendar_dates"}:
        cascade.delete_rows(store, table, "t.service_id IN (FROM temp.unused_services)")
    store.execute("DROP TABLE temp.unused_services")
