"""Converts the times of day in booking rules to another time zone, for `timezones`.

A notice period in business days stays in business days if the conversion changes no date. Otherwise
it is converted to calendar days, whose number depends on the date: one business day before a Monday
is more calendar days than one before a Tuesday.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..db.store import Store
from ..gtfs.days import Days, Span
from ..gtfs.timezones import Shift

_SECONDS_PER_DAY = 86_400
_RULE_COLUMNS = ("pickup_booking_rule_id", "drop_off_booking_rule_id")  # in stop_times
_SERVICE_COLUMN = "prior_notice_service_id"


class Notice(NamedTuple):
    """The earliest or latest booking time: `time` of day, `days` days before the trip."""

    days: int
    service_id: str | None  # the service that defines business days; None for calendar days
    time: int | None

    def group_dates_by_calendar_days(self, services: Mapping[str, Days]) -> dict[int, Days]:
        """Group trip dates by the length of the notice period in calendar days."""
        all_days = Span().to_days()
        business_days = services.get(self.service_id or "")
        if not business_days or not self.days:
            return {self.days: all_days}
        # Outside the date range of the service, every day counts as a business day.
        business_days |= all_days - Span(business_days.first, business_days.last).to_days()
        dates_by_calendar_days = {}
        calendar_days = 0
        # Step back one calendar day at a time, tracking each date's remaining business days.
        dates_by_remaining = {self.days: all_days.shift_by(self.days)}
        while dates_by_remaining:
            calendar_days += 1
            counted_dates = business_days.shift_by(calendar_days)
            next_by_remaining = defaultdict[int, Days](Days)
            for remaining, dates in dates_by_remaining.items():
                next_by_remaining[remaining] |= dates - counted_dates
                next_by_remaining[remaining - 1] |= dates & counted_dates
            if completed_dates := next_by_remaining.pop(0, None):
                dates_by_calendar_days[calendar_days] = completed_dates
            dates_by_remaining = {
                remaining: dates for remaining, dates in next_by_remaining.items() if dates
            }
        return dates_by_calendar_days


def select_calendar_day_notices(
    notices: Sequence[Notice], shifts: Mapping[Shift, Days]
) -> Sequence[Notice]:
    """Return the `notices` of a trip that are expressed in calendar days after the conversion."""
    shift, *other_shifts = shifts
    times = [notice.time or 0 for notice in notices if notice.service_id]
    keeps_dates = all(0 <= time + shift.seconds_later < _SECONDS_PER_DAY for time in times)
    if other_shifts or shift.days_earlier or not keeps_dates:
        return notices
    return [notice for notice in notices if not notice.service_id]


class _NoticeColumns(NamedTuple):
    """The booking_rules columns of the earliest or the latest booking time."""

    day: str
    time: str

    @property
    def days_before_sql(self) -> str:
        return f"try_cast({self.day} AS SMALLINT)"


def _find_booking_columns(store: Store) -> tuple[list[str], list[_NoticeColumns]]:
    """Return the rule id columns of stop_times, and the notice columns of booking_rules."""
    layout = store.read_layout()
    rule_columns = [column for column in _RULE_COLUMNS if column in layout.get("stop_times", ())]
    candidates = (
        _NoticeColumns(f"prior_notice_{bound}_day", f"prior_notice_{bound}_time")
        for bound in ("last", "start")
    )
    existing_names = layout.get("booking_rules", {}).keys()
    return rule_columns, [columns for columns in candidates if {*columns} <= existing_names]


def _build_trip_rules_sql(rule_columns: list[str]) -> str:
    """Return a subquery that joins each trip_id to the booking rules that the trip uses."""
    return f"""(
        FROM (SELECT DISTINCT trip_id, unnest([{", ".join(rule_columns)}]) AS booking_rule_id
              FROM stop_times)
        JOIN booking_rules USING (booking_rule_id))"""


def _build_service_id_sql(store: Store) -> str:
    has_column = _SERVICE_COLUMN in store.read_layout()["booking_rules"]
    return _SERVICE_COLUMN if has_column else "NULL::VARCHAR"


def read_trip_notices(store: Store) -> dict[str, tuple[Notice, ...]]:
    """Return, by trip_id, the notices whose date or UTC offset may differ from the trip's."""
    rule_columns, notice_columns = _find_booking_columns(store)
    if not rule_columns or not notice_columns:
        return {}
    notice_structs = ", ".join(
        f"{{days: {columns.days_before_sql}, time: {columns.time}}}" for columns in notice_columns
    )
    rows = store.execute(f"""
        WITH notices AS (
            SELECT trip_id, {_build_service_id_sql(store)} AS service_id,
                   unnest([{notice_structs}], recursive := true)
            FROM {_build_trip_rules_sql(rule_columns)})
        SELECT trip_id, list_sort(list(DISTINCT (days, service_id, time)))
        FROM notices
        WHERE if(service_id IS NULL, days > 0 AND time IS NOT NULL, days >= 0)
        GROUP BY trip_id""")
    return {trip_id: tuple(map(Notice._make, notices)) for trip_id, notices in rows}


def shift_booking_rules(store: Store, trip_copies_table: str, lead_times_table: str) -> None:
    """Shift the times of day in booking rules, copying a rule for each distinct shift of its trips.

    `timezones` creates `trip_copies_table` and `lead_times_table`, and documents their columns.
    """
    rule_columns, notice_columns = _find_booking_columns(store)
    if not rule_columns or not notice_columns:
        return
    service_id = _build_service_id_sql(store)
    shifts, calendar_days, joins = [], [], []
    expressions = ["coalesce(copy.new, t.booking_rule_id) AS booking_rule_id"]
    for index, columns in enumerate(notice_columns, 1):  # SQL lists are indexed from 1
        alias = f"lead_time_{index}"
        joins.append(f"""
            LEFT JOIN {lead_times_table} AS {alias}
              ON {alias}.trip_id = rules.trip_id AND {alias}.days = {columns.days_before_sql}
             AND {alias}.service_id IS NOT DISTINCT FROM {service_id}""")
        shifts.append(f"seconds_later + coalesce({alias}.drift, 0)")
        calendar_days.append(f"{alias}.calendar_days")
        converted_days = f"notice_days[{index}]"
        days_before = f"coalesce({converted_days}, {columns.days_before_sql})::BIGINT"
        # The booking time in seconds, relative to the start of the trip's new service day.
        offset = f"({columns.time} + shifts[{index}] - {days_before} * {_SECONDS_PER_DAY})"
        days = f"greatest(0, ceil(-{offset} / {_SECONDS_PER_DAY}))::BIGINT"
        new_day = f"cast_to_type(if({offset} IS NULL, {converted_days}, {days}), {columns.day})"
        new_time = f"{offset} + {days} * {_SECONDS_PER_DAY}"
        expressions.append(f"coalesce({new_day}, {columns.day}) AS {columns.day}")
        expressions.append(f"coalesce({new_time}, {columns.time})::INTEGER AS {columns.time}")
    if service_id == _SERVICE_COLUMN:
        is_unconverted = "list_any_value(notice_days) IS NULL"
        expressions.append(f"if({is_unconverted}, {service_id}, NULL) AS {service_id}")
    store.execute(f"""
        CREATE TEMP TABLE rule_uses AS
        SELECT rules.trip_id, booking_rule_id AS old, copies.suffix,
               [{", ".join(shifts)}] AS shifts, [{", ".join(calendar_days)}] AS notice_days
        FROM {_build_trip_rules_sql(rule_columns)} AS rules
        JOIN {trip_copies_table} AS copies ON copies.new = rules.trip_id
        {" ".join(joins)}
        WHERE coalesce({", ".join(columns.time for columns in notice_columns)}) IS NOT NULL;

        CREATE TEMP TABLE rule_copies AS
        SELECT old, shifts, notice_days,
               row_number() OVER (PARTITION BY old ORDER BY min(suffix), shifts, notice_days)
                   AS copy_number,
               if(copy_number = 1, old, concat(old, '~', copy_number)) AS new
        FROM rule_uses
        GROUP BY old, shifts, notice_days;

        CREATE OR REPLACE TABLE booking_rules AS
        SELECT t.* REPLACE ({", ".join(expressions)})
        FROM booking_rules AS t
        LEFT JOIN rule_copies AS copy ON copy.old = t.booking_rule_id""")
    for column in rule_columns:
        store.execute(f"""
            UPDATE stop_times AS t SET {column} = rule_copies.new
            FROM rule_uses
            JOIN rule_copies USING (old, shifts, notice_days)
            WHERE rule_uses.trip_id = t.trip_id AND rule_uses.old = t.{column}""")
    if {"table_name", "record_id"} <= store.read_layout().get("translations", {}).keys():
        store.execute("""
            INSERT INTO translations
            SELECT t.* REPLACE (copy.new AS record_id)
            FROM translations AS t
            JOIN rule_copies AS copy ON copy.old = t.record_id AND copy.new <> copy.old
            WHERE t.table_name = 'booking_rules'""")
    store.execute("DROP TABLE rule_uses; DROP TABLE rule_copies")
