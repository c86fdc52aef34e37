"""Tasks that rewrite the calendars."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from ..db.sql import quote_name
from ..errors import ConfigError, DataError
from ..gtfs.days import Days, Span, add_days
from .base import BuiltInTask, TaskRuntime

_SATURDAY, _SUNDAY = 5, 6
_LOOKBACK_WEEKS = 4


@dataclass
class TruncateCalendars(BuiltInTask):
    """Keeps only the service dates from `start` to `end` inclusive, and the trips active then."""

    start: date | None = None
    end: date | None = None

    def execute(self, r: TaskRuntime) -> None:
        from ..transforms.truncate import truncate_calendars

        truncate_calendars(r.context.finish_edits(), Span(self.start, self.end))


@dataclass
class SimplifyCalendars(BuiltInTask):
    """Merges services that have the same dates, and rewrites each in a compact form."""

    def execute(self, r: TaskRuntime) -> None:
        from ..db import calendars, id_map, integrity

        store = r.context.finish_edits()
        layout = store.read_layout()
        services = calendars.read_services(store)
        # Two timeframes must not end up sharing a service, and booking rules need a calendar row.
        protected_ids = calendars.find_protected_services(store)
        canonical_id_by_days: dict[Days, str] = {}
        replacements = {}
        for service_id in sorted(services.keys() - protected_ids):
            canonical_id = canonical_id_by_days.setdefault(services[service_id].days, service_id)
            if canonical_id != service_id:
                replacements[service_id] = canonical_id

        store.create_table("temp.replaced", "old VARCHAR, new VARCHAR", replacements.items())
        for table, column in integrity.iter_id_columns(layout):
            if column.id_kind == "service" and column.is_reference:
                store.execute(f"""
                    UPDATE {quote_name(table)} AS t SET {quote_name(column.name)} = replaced.new
                    FROM temp.replaced
                    WHERE t.{quote_name(column.name)} = replaced.old""")
        id_map.rename_ids(store, "service", "temp.replaced")
        retained_services = {
            service_id: (services[service_id].days, services[service_id].spans)
            for service_id in sorted(services.keys() - replacements.keys())
        }
        calendars.rewrite_services(store, retained_services, calendar_service_ids=protected_ids)
        if "record_id" in layout.get("translations", ()):
            store.execute("""
                DELETE FROM translations
                WHERE table_name LIKE 'calendar%'
                  AND record_id IN (SELECT old FROM temp.replaced)""")


@dataclass
class ExtendCalendars(BuiltInTask):
    """Extends the service past the feed's last date, to cover `duration_days` from `start_date`.

    Each new date copies the services of its template day: the feed's last date with the same
    weekday that was not a holiday. A holiday uses the template day for Sunday.
    """

    duration_days: int = 30
    start_date: date | None = None  # default: today
    holidays: Sequence[date] = ()
    holidays_resource: str | None = None  # a text resource with one date per line
    country: str | None = None  # adds the public holidays of this country code, such as "PL"
    region: str | None = None  # a subdivision of `country`, such as "BY" in "DE"

    def __post_init__(self) -> None:
        if not 0 < self.duration_days <= 3660:
            raise ConfigError(f"duration_days must be from 1 to 3660, got {self.duration_days}")
        if self.region and not self.country:
            raise ConfigError(f"region = {self.region!r} requires country to be set")

    def execute(self, r: TaskRuntime) -> None:
        from ..db import calendars

        start = self.start_date or r.today
        end = add_days(start, self.duration_days - 1)
        used_ids = r.db.execute("SELECT DISTINCT service_id FROM trips").column()
        services = calendars.read_services(r.context.finish_edits())
        days_by_service = {
            service_id: services[service_id].days
            for service_id in used_ids
            if service_id in services
        }
        active_days = Days.union(days_by_service.values())
        if not active_days:
            raise DataError("cannot extend the calendars: no trip has a service date")
        years = range(active_days.last.year - 1, end.year + 1)
        holidays = Days.from_dates(self._iter_holidays(r, years))
        if active_days.last >= end:
            return

        template_days = _TemplateDaySelector(days_by_service, holidays).select_by_weekday()
        # A calendar may extend past the last active date and remove a date there on purpose.
        removed_days = Days.from_dates(
            day for service_id in days_by_service for day in services[service_id].removed_dates
        )
        first_new_day = max(add_days(active_days.last, 1), add_days(start, -1))
        rows = []
        for day in Span(first_new_day, end).to_days() - removed_days:
            template_day = template_days.get(_SUNDAY if day in holidays else day.weekday())
            if not template_day:
                continue
            for service_id, service in services.items():
                is_unspecified = day not in service.days and day not in service.removed_dates
                if template_day in service.days and is_unspecified:
                    rows.append((service_id, day, 1))
        r.db.execute_many(
            "INSERT INTO calendar_dates (service_id, date, exception_type) VALUES (?, ?, ?)", rows
        )
        r.context.extended_periods.append((first_new_day, end))
        r.db.execute("UPDATE feed_info SET feed_end_date = $1 WHERE feed_end_date < $1", [end])

    def _iter_holidays(self, r: TaskRuntime, years: range) -> Iterator[date]:
        yield from self.holidays
        if self.holidays_resource:
            yield from _parse_date_lines(
                self.holidays_resource, r.resources[self.holidays_resource].text()
            )
        if self.country:
            import holidays

            try:
                yield from holidays.country_holidays(self.country.upper(), self.region, years)
            except NotImplementedError as error:
                raise ConfigError(
                    f"no holiday data for country={self.country!r}, region={self.region!r}: {error}"
                ) from None


def _parse_date_lines(resource_name: str, text: str) -> Iterator[date]:
    """Yield the date on each line. A first line without digits is a header; # starts a comment."""
    lines = [line.partition("#")[0].strip(' \t,;"') for line in text.splitlines()]
    first_line_number = next((number for number, line in enumerate(lines, 1) if line), 0)
    for line_number, line in enumerate(lines, 1):
        is_header = line_number == first_line_number and not re.search(r"\d", line)
        if not line or is_header:
            continue
        match = re.search(r"(?<![\d/.-])(\d{4})[-/]?(\d\d)[-/]?(\d\d)(?!\d)", line)
        try:
            if not match:
                raise ValueError(line)
            yield date(*map(int, match.groups()))
        except ValueError:
            raise DataError(
                f"{resource_name} line {line_number}: expected a date such as 2030-01-31, "
                f"got {line[:60]!r}"
            ) from None


class _TemplateDaySelector:
    """Selects a representative date for each weekday from the last `_LOOKBACK_WEEKS` of a feed."""

    def __init__(self, days_by_service: Mapping[str, Days], holidays: Days) -> None:
        self._days_by_service = days_by_service
        active_days = Days.union(days_by_service.values())
        self._last_day = active_days.last
        first_day = add_days(self._last_day, 1 - 7 * _LOOKBACK_WEEKS)
        self._recent_days = list((active_days - holidays) & Span(first_day).to_days())
        self._services_by_day = {
            day: frozenset(
                service_id for service_id, days in days_by_service.items() if day in days
            )
            for day in self._recent_days
        }

    def select_by_weekday(self) -> dict[int, date]:
        """Return each weekday's latest date that is not a holiday, or else its latest date.

        A weekday without trips in the lookback period has no service, and so has no entry.
        """
        latest_days = {day.weekday(): day for day in self._recent_days}
        latest_regular_days = {
            day.weekday(): day for day in self._recent_days if not self._is_holiday(day)
        }
        return latest_days | latest_regular_days

    def _is_holiday(self, day: date) -> bool:
        """Return whether `day` is an exception to its weekday's service, not a new timetable."""
        services = self._services_by_day[day]
        earlier_services = [
            self._services_by_day[earlier_day]
            for earlier_day in self._recent_days
            if earlier_day.weekday() == day.weekday() and earlier_day < day
        ]
        if not earlier_services or earlier_services[-1] == services:
            return False
        if len(earlier_services) > 1 and earlier_services[-2] == services:
            return self._has_weekend_service(day)  # otherwise the previous week had the holiday
        suspended_ids = earlier_services[-1] - services
        all_resume = all(
            self._days_by_service[service_id].last > day for service_id in suspended_ids
        )
        return all_resume or day == self._last_day or self._has_weekend_service(day)

    def _has_weekend_service(self, day: date) -> bool:
        """Return whether `day` is Monday to Friday and has an earlier weekend day's services."""
        return day.weekday() < _SATURDAY and any(
            self._services_by_day[earlier_day] == self._services_by_day[day]
            for earlier_day in self._recent_days
            if earlier_day.weekday() >= _SATURDAY and earlier_day < day
        )
