from datetime import timedelta

import pytest
from feeds import make_date, make_date_range

from mergefeed.gtfs.days import DayCounts, Days
from mergefeed.gtfs.service_loss import find_service_loss

SERVICE_DATES = make_date_range("2030-06-01", "2031-05-31")
MONDAY_TO_SUNDAY = make_date_range("2030-11-18", "2030-11-24")


def make_trip_counts(excluded_dates=(), weekday_count_in_2031=20):
    """Return 20 trips per weekday and 6 per weekend day, and none on `excluded_dates`."""

    def get_trip_count(day):
        if day.weekday() >= 5:
            return 6
        return 20 if day.year == 2030 else weekday_count_in_2031

    return DayCounts.from_weighted_days(
        (Days.from_dates([day]), get_trip_count(day))
        for day in SERVICE_DATES
        if day not in excluded_dates
    )


@pytest.mark.parametrize("today", MONDAY_TO_SUNDAY, ids=str)
def test_two_holidays_one_week_apart_are_not_a_service_loss(today):
    holidays = [
        *make_date_range("2030-12-24", "2030-12-26"),
        *make_date_range("2030-12-31", "2031-01-02"),
    ]
    published = make_trip_counts([make_date("2030-12-25")], weekday_count_in_2031=14)
    assert find_service_loss(published, make_trip_counts(holidays), today) is None


@pytest.mark.parametrize("today", MONDAY_TO_SUNDAY, ids=str)
def test_week_without_trips_is_a_service_loss_at_any_offset(today):
    for offset in range(14):
        excluded_dates = [today + timedelta(offset + index) for index in range(7)]
        loss = find_service_loss(make_trip_counts(), make_trip_counts(excluded_dates), today)
        assert loss and loss.days & Days.from_dates(excluded_dates)
