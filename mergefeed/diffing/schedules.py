"""The service dates of two feeds, restricted to the period in which they are comparable."""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from ..db.calendars import Service
from ..gtfs.days import DayCounts, Days, Span, add_days
from ..merge.differences import DayChange

# A date has regular service if the busiest date has at most this many times its departures.
_MAX_PEAK_RATIO = 10
# Counted from the first date that differs, because a calendar can extend to the year 9999.
_MAX_LISTED_DAYS = 3 * 366


class Schedule(NamedTuple):
    """The comparable dates of one service."""

    number: int  # an arbitrary id that equal schedules share
    days: Days  # restricted to the dates that both feeds cover
    weekdays: frozenset[int]  # the weekdays on which the service usually runs
    has_expired: bool  # true if the service ended before the new feed began


class Schedules:
    """The schedules of both feeds. On dates that only one covers, only weekdays are compared."""

    def __init__(
        self, services: list[Mapping[str, Service]], departures: list[Mapping[str, int]]
    ) -> None:
        """`services` and `departures` are [old feed, new feed], each keyed by service_id."""
        service_days = list(map(_get_used_service_days, services, departures))
        self._departures = [
            DayCounts.from_weighted_days(
                (days, counts[service_id]) for service_id, days in days_by_id.items()
            )
            for days_by_id, counts in zip(service_days, departures, strict=True)
        ]
        feed_days = [Days.union(set(days_by_id.values())) for days_by_id in service_days]
        self.spans = [Span(days.first, days.last) if days else Span() for days in feed_days]
        old_span, new_span = map(_compute_regular_span, self._departures)
        self._shared_days = Days()
        if all(feed_days):
            # The new feed counts up to its last date, so an earlier drop in service is a change.
            self._shared_days = (old_span & Span(new_span.start, self.spans[1].end)).to_days()
        self._new_start = new_span.start or date.min
        self._numbers: dict[tuple[Days, frozenset[int] | None], int] = {}
        schedules = {
            days: self._build_schedule(days)
            for days_by_id in service_days
            for days in set(days_by_id.values())
        }
        self.by_service_id = [
            {service_id: schedules[days] for service_id, days in days_by_id.items()}
            for days_by_id in service_days
        ]

    def _build_schedule(self, days: Days) -> Schedule:
        shared_days, weekdays = days & self._shared_days, days.find_usual_weekdays()
        has_shared_week = len(self._shared_days) >= 7
        key = shared_days, None if has_shared_week and shared_days else weekdays
        has_expired = has_shared_week and days.last < self._new_start
        number = self._numbers.setdefault(key, len(self._numbers))
        return Schedule(number, shared_days, weekdays, has_expired)

    @property
    def has_different_departure_counts(self) -> bool:
        """Whether the departure counts differ on any date, including dates outside the overlap."""
        return self._departures[0] != self._departures[1]

    def find_changed_days(self, isolated_days: Days) -> tuple[int, list[DayChange]]:
        """Return the number of changed dates that both feeds cover, and the first of those dates.

        A date has changed if its departure count differs or if it is in `isolated_days`.
        """
        old, new = self._departures
        days = old.find_days_above(new) | new.find_days_above(old) | isolated_days
        days &= self._shared_days
        if not days:
            return 0, []
        listed_days = days & Span(end=add_days(days.first, _MAX_LISTED_DAYS)).to_days()
        return len(days), [DayChange(day, old[day], new[day]) for day in listed_days]


def _get_used_service_days(
    services: Mapping[str, Service], departures: Mapping[str, int]
) -> dict[str, Days]:
    """Return the dates of each service that has both departures and dates, by service_id."""
    return {
        service_id: services[service_id].days
        for service_id in departures
        if service_id in services and services[service_id].days
    }


def _compute_regular_span(departures: DayCounts) -> Span:
    """Return the span of a feed's regular service, which a few residual trips do not extend."""
    if not departures:
        return Span()
    regular_days = departures.find_days(min_count=max(departures.counts) / _MAX_PEAK_RATIO)
    padded_span = Span(add_days(regular_days.first, -6), add_days(regular_days.last, 6))
    service_days = departures.find_days() & padded_span.to_days()
    return Span(service_days.first, service_days.last)
