"""Compares time zones, and converts GTFS service dates and times between them."""

from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from typing import NamedTuple
from zoneinfo import ZoneInfo

from .days import Days, Span, add_days

_COMPARISON_HOURS = 3 * 366 * 24
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2099, 12, 31)


def find_timezone(name: str | None) -> ZoneInfo | None:
    """Return the IANA time zone `name`, or None if `name` is empty or unknown."""
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        return None


def have_same_utc_offsets(first_name: str, second_name: str, start_year: int) -> bool:
    """Return whether two time zones have equal UTC offsets for three years from `start_year`."""
    if first_name == second_name:
        return True
    first_timezone, second_timezone = find_timezone(first_name), find_timezone(second_name)
    if not first_timezone or not second_timezone:
        return False
    start = datetime(min(start_year, 2100), 1, 1, tzinfo=UTC)
    instants = (start + timedelta(hours=hour) for hour in range(_COMPARISON_HOURS))
    return all(
        instant.astimezone(first_timezone).utcoffset()
        == instant.astimezone(second_timezone).utcoffset()
        for instant in instants
    )


class Shift(NamedTuple):
    """The change to a trip's service date and times when it is converted to another time zone."""

    days_earlier: int
    seconds_later: int


class TimezoneConversion:
    """Converts service dates and times from `old_timezone` to `new_timezone`.

    A GTFS time counts from 12 hours before noon, so comparing the instants of noon is sufficient.
    Offsets are computed for the dates in `span`, clamped to 1970-2099. All other dates are assumed
    to have the most frequent offsets.
    """

    def __init__(self, old_timezone: ZoneInfo, new_timezone: ZoneInfo, span: Span) -> None:
        first_day = min(max(span.start or _FIRST_DAY, _FIRST_DAY), _LAST_DAY)
        last_day = max(min(span.end or _LAST_DAY, _LAST_DAY), add_days(first_day, 365))
        # offsets[n] is the number of seconds from the start of the service day n days earlier in
        # `new_timezone` to the start of this service day in `old_timezone`.
        dates_by_offsets = defaultdict(list)
        for day in Span(first_day, last_day).to_days():
            old_noon = _compute_noon_timestamp(day, old_timezone)
            offsets = tuple(
                old_noon - _compute_noon_timestamp(add_days(day, -days_earlier), new_timezone)
                for days_earlier in range(3)
            )
            dates_by_offsets[offsets].append(day)
        by_frequency = sorted(dates_by_offsets, key=lambda offsets: -len(dates_by_offsets[offsets]))
        exceptions = {key: Days.from_dates(dates_by_offsets[key]) for key in by_frequency[1:]}
        default_days = Span().to_days() - Days.union(exceptions.values())
        self._days_by_offsets = {by_frequency[0]: default_days, **exceptions}

    @property
    def is_identity(self) -> bool:
        """Whether the conversion changes no date and no time."""
        return all(offsets[0] == 0 for offsets in self._days_by_offsets)

    def compute_shifts(self, earliest_time: int) -> dict[Shift, Days]:
        """Return a trip's shifts with the dates on which each applies, the most frequent first.

        If the trip's `earliest_time` would become negative, it moves to an earlier service date.
        """
        days_by_shift: dict[Shift, Days] = {}
        for offsets, days in self._days_by_offsets.items():
            shift = next(
                Shift(days_earlier, offset)
                for days_earlier, offset in enumerate(offsets)
                if earliest_time + offset >= 0
            )
            days_by_shift[shift] = days_by_shift.get(shift, Days()) | days
        return days_by_shift

    def compute_drifts(self, days_before: int) -> dict[int, Days]:
        """Group all dates by drift: the offset `days_before` days earlier minus the date's offset.

        A drift is in seconds, and is non-zero only if a UTC offset changed between the two dates.
        """
        days_by_drift: dict[int, Days] = {}
        pairs = product(self._days_by_offsets.items(), repeat=2)
        for (offsets, days), (earlier_offsets, earlier_days) in pairs:
            drift = earlier_offsets[0] - offsets[0]
            if drift and (drift_days := days & earlier_days.shift_by(days_before)):
                days_by_drift[drift] = days_by_drift.get(drift, Days()) | drift_days
        return {0: Span().to_days() - Days.union(days_by_drift.values()), **days_by_drift}


def _compute_noon_timestamp(day: date, timezone: ZoneInfo) -> int:
    return int(datetime.combine(day, time(12), timezone).timestamp())
