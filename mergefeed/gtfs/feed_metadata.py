"""A feed's dates and trip counts: enough to plan and check a version without opening it."""

import hashlib
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from functools import cached_property

from .days import DayCounts


@dataclass(frozen=True)
class FeedMetadata:
    # The first and the last date in calendar.txt or calendar_dates.txt.
    calendar_start: date | None = None
    calendar_end: date | None = None
    # From feed_info.txt. They may be stale.
    feed_start_date: date | None = None
    feed_end_date: date | None = None
    # The first date on or after feed_start_date in the calendar of any service that has trips.
    calendar_start_in_period: date | None = None
    # The first date with a substantial part of the usual service.
    usual_service_start: date | None = None
    timezone: str | None = None
    feed_version: str | None = None
    trips_per_day: DayCounts = field(default_factory=DayCounts)  # departures of usable trips
    trip_count: int = 0  # trips with at least one service date
    unusable_trip_count: int = 0  # a subset of trip_count
    # The latest arrival time divided by 24 hours, rounded down. None if stop_times.txt was not
    # read, in which case every trip's stop times are assumed valid.
    max_trip_midnights: int | None = None

    @property
    def includes_stop_times(self) -> bool:
        return self.max_trip_midnights is not None

    @cached_property
    def last_service_day(self) -> date | None:
        return self.trips_per_day.find_days().last if self.trips_per_day else None

    @property
    def unusable_share(self) -> Fraction:
        return Fraction(self.unusable_trip_count, self.trip_count or 1)

    @cached_property
    def service_hash(self) -> str:
        """A hash of the values that decide whether a version is held. Holds store it."""
        checked_values = (
            self.trips_per_day.positions,
            self.trips_per_day.counts,
            self.trip_count,
            self.unusable_trip_count,
            self.timezone,
        )
        return hashlib.sha256(repr(checked_values).encode()).hexdigest()
