"""Compares two feeds' trips per day, to detect a loss of service."""

from dataclasses import dataclass
from datetime import date

from .._support.formatting import format_count
from .days import DayCounts, Days, Span, add_days

WEEK_DAYS = 7  # GTFS recommends that a feed be valid for at least this many days ahead


@dataclass(frozen=True)
class ServiceLoss:
    days: Days  # the affected dates
    reason: str  # a clause without its subject, such as "leaves 7 trips in the week from ..."


def count_days_left(trips: DayCounts, today: date) -> int:
    """Count the days from `today` to the last date with a trip, both included."""
    return max(0, (trips.find_days().last - today).days + 1) if trips else 0


def find_service_loss(published: DayCounts, new: DayCounts, today: date) -> ServiceLoss | None:
    """Return the first loss: under a week of service left, or under half of some week's trips.

    Weeks are counted from `today`, until either `published` or `new` ends.
    """
    published_days_left = count_days_left(published, today)
    new_days_left = count_days_left(new, today)
    required_days_left = min(WEEK_DAYS, published_days_left)
    if new_days_left < required_days_left:
        lost_span = Span(add_days(today, new_days_left), add_days(today, required_days_left - 1))
        published_days_text = format_count(published_days_left, "day")
        reason = f"cuts the service left from {published_days_text} to {new_days_left}"
        return ServiceLoss(lost_span.to_days(), reason)

    common_day_count = min(published_days_left, new_days_left)
    for offset in _find_week_offsets(published, new, today, common_day_count):
        # If the new feed ends within this week, its last seven days are compared instead.
        week_start = add_days(today, max(0, min(offset, new_days_left - WEEK_DAYS)))
        # A week that has both Christmas and New Year only at this exact offset is not a loss.
        adjacent_starts = add_days(week_start, -1), add_days(week_start, 1)
        is_adjacent_halved = (_is_halved(published, new, start) for start in adjacent_starts)
        if _is_halved(published, new, week_start) and any(is_adjacent_halved):
            return _build_week_loss(published, new, week_start)
    return None


def _build_week_loss(published: DayCounts, new: DayCounts, week_start: date) -> ServiceLoss:
    week = _get_week(week_start)
    trip_count_text = format_count(new.sum_over(week), "trip")
    reason = (
        f"leaves {trip_count_text} in the week from {week_start}, "
        f"where the published feed has {published.sum_over(week):,}"
    )
    return ServiceLoss(week, reason)


def _get_week(week_start: date) -> Days:
    return Span(week_start, add_days(week_start, WEEK_DAYS - 1)).to_days()


def _is_halved(published: DayCounts, new: DayCounts, week_start: date) -> bool:
    week = _get_week(week_start)
    return 2 * new.sum_over(week) < published.sum_over(week)


def _find_week_offsets(
    published: DayCounts, new: DayCounts, today: date, day_count: int
) -> list[int]:
    """Return the offsets from `today` of the weeks that differ from the previous week.

    A calendar may run to the year 9999, so comparing every week would be too slow.
    """
    week_numbers = {0, (day_count - 1) // WEEK_DAYS}
    week_numbers |= {
        (day - today).days // WEEK_DAYS
        for day in published.find_change_dates() | new.find_change_dates()
    }
    offsets = (number * WEEK_DAYS for number in sorted(week_numbers))
    return [offset for offset in offsets if 0 <= offset < day_count]
