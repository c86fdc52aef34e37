"""Reads a feed's services as sets of dates, and writes sets of dates as compact calendar rows."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date

from ..gtfs import schema
from ..gtfs.days import CalendarRow, Days, Span
from .sql import quote_names
from .store import Layout, Store

_PLACEHOLDER_DATE = date(2000, 1, 1)  # a calendar row needs dates even if it is never active
_CALENDAR_TABLES = ("calendar", "calendar_dates")


@dataclass
class Service:
    """A service's calendar row and exceptions, and the resulting active `days`."""

    calendar_row: CalendarRow | None = None
    added_dates: list[date] = field(default_factory=list)
    removed_dates: list[date] = field(default_factory=list)
    days: Days = field(default_factory=Days)

    @property
    def spans(self) -> list[Span]:
        """The date range of the calendar row, or an empty list if there is no such row."""
        row = self.calendar_row
        return [Span(row.start, row.end)] if row else []


def read_services(store: Store) -> dict[str, Service]:
    """Return the feed's services by service_id."""
    return read_grouped_services(store, store.read_layout(), "main", group="0")[0]


def read_grouped_services(
    store: Store, layout: Layout, db_schema: str, group: str
) -> dict[int, dict[str, Service]]:
    """Return the services in `db_schema`, by the SQL expression `group` and then by service_id."""
    groups: dict[int, dict[str, Service]] = defaultdict(lambda: defaultdict(Service))
    if "calendar" in layout:
        weekday_flags = ", ".join(
            f"coalesce({weekday} = 1, false)" if weekday in layout["calendar"] else "false"
            for weekday in schema.WEEKDAYS
        )
        rows = store.execute(f"""
            SELECT {group}, service_id, start_date, end_date, {weekday_flags}
            FROM {db_schema}.calendar""")
        for group_key, service_id, start, end, *weekdays in rows:
            groups[group_key][service_id].calendar_row = CalendarRow(start, end, tuple(weekdays))
    if "calendar_dates" in layout:
        rows = store.execute(f"""
            SELECT {group} AS _group, service_id,
                   list(date) FILTER (exception_type = 1),
                   list(date) FILTER (exception_type = 2)
            FROM {db_schema}.calendar_dates
            GROUP BY 1, 2""")
        for group_key, service_id, added_dates, removed_dates in rows:
            groups[group_key][service_id].added_dates = added_dates or []
            groups[group_key][service_id].removed_dates = removed_dates or []
    for group_key, services in groups.items():
        groups[group_key] = dict(services)
        for service in services.values():
            service.days = _compute_days(service)
    return groups


def _compute_days(service: Service) -> Days:
    days = Days.from_calendar_row(*service.calendar_row) if service.calendar_row else Days()
    if service.added_dates:
        days |= Days.from_dates(service.added_dates)
    if service.removed_dates:
        days -= Days.from_dates(service.removed_dates)
    return days


def find_protected_services(store: Store) -> set[str]:
    """Return the ids of the services that a table other than `trips` references, e.g. timeframes.

    Their dates also apply on days without trips, so no task may truncate, merge or delete them.
    """
    service_ids = set()
    for table, column_types in store.read_layout().items():
        if table == "trips":
            continue
        for column in schema.get_columns(table, column_types):
            if column.is_standard and column.is_reference and column.id_kind == "service":
                query = f"SELECT DISTINCT {column.name} FROM {table}"
                service_ids.update(store.fetch_column(query))
    return service_ids - {None}


def rewrite_services(
    store: Store,
    services: Mapping[str, tuple[Days, list[Span]]],
    calendar_service_ids: Collection[str],
) -> None:
    """Replace the feed's calendar tables. See `write_services` for the parameters.

    A row whose key already existed keeps its values in non-standard columns.
    """
    layout = store.read_layout()
    write_services(store, "temp", services, calendar_service_ids)
    for table in _CALENDAR_TABLES:
        query = f"FROM temp.{table}"
        extra_columns = [name for name in layout.get(table, ()) if name not in schema.TABLES[table]]
        if extra_columns:
            key = quote_names(schema.get_key(table, schema.TABLES[table]))
            query = f"""
                SELECT new.*, {quote_names(extra_columns, alias="old")}
                FROM temp.{table} AS new
                LEFT JOIN feed.{table} AS old USING ({key})"""
        store.execute(f"CREATE OR REPLACE TABLE feed.{table} AS {query}")
        store.execute(f"DROP TABLE temp.{table}")


def make_service_id(prefix: str, days: Days) -> str:
    """Return a deterministic id for a new service: `prefix` and a hash of `days`."""
    return f"{prefix}_{hashlib.sha256(repr(days).encode()).hexdigest()[:10]}"


def add_services(store: Store, services: Mapping[str, Days]) -> None:
    """Append `services`, keyed by service_id, to the feed's calendar tables."""
    write_services(store, "temp", {service_id: (days, []) for service_id, days in services.items()})
    for table in _CALENDAR_TABLES:
        store.execute(f"ALTER TABLE temp.{table} RENAME TO new_rows")
        if store.count_rows("temp.new_rows"):
            store.append_query(table, "FROM temp.new_rows")
        store.execute("DROP TABLE temp.new_rows")


def write_services(
    store: Store,
    db_schema: str,
    services: Mapping[str, tuple[Days, list[Span]]],
    calendar_service_ids: Collection[str] = (),
) -> None:
    """Create the tables `calendar` and `calendar_dates` in `db_schema`.

    `services` maps each service_id to its active days and to candidate date ranges for its calendar
    row. The services in `calendar_service_ids` get a calendar row even without a weekly pattern.
    """
    calendar_rows, exception_rows = [], []
    for service_id, (days, spans) in services.items():
        row, added_days, removed_days = days.to_calendar_rows(spans)
        if not row and (service_id in calendar_service_ids or not days):
            start = days.first if days else _PLACEHOLDER_DATE
            end = days.last if days else _PLACEHOLDER_DATE
            row = CalendarRow(start, end, (False,) * 7)
        if row:
            calendar_rows.append((service_id, *map(int, row.weekdays), row.start, row.end))
        exception_rows += [(service_id, day, 1) for day in added_days]
        exception_rows += [(service_id, day, 2) for day in removed_days]
    weekday_columns = ", ".join(f"{weekday} INTEGER" for weekday in schema.WEEKDAYS)
    store.create_table(
        f"{db_schema}.calendar",
        f"service_id VARCHAR, {weekday_columns}, start_date DATE, end_date DATE",
        calendar_rows,
    )
    store.create_table(
        f"{db_schema}.calendar_dates",
        "service_id VARCHAR, date DATE, exception_type INTEGER",
        exception_rows,
    )
