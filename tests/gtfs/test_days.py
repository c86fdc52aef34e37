from datetime import date, timedelta

from hypothesis import given, settings, strategies as st

from mergefeed.gtfs.days import DayCounts, Days, Span
from mergefeed.merge.windows import Window, find_leading_index

dates = st.dates(date(2030, 1, 1), date(2030, 3, 1))
date_sets = st.sets(dates, max_size=50)


@settings(max_examples=200)
@given(date_sets, date_sets)
def test_days_operations_match_builtin_set(left_set, right_set):
    left, right = Days.from_dates(left_set), Days.from_dates(right_set)
    assert left | right == Days.from_dates(left_set | right_set)
    assert left & right == Days.from_dates(left_set & right_set)
    assert left - right == Days.from_dates(left_set - right_set)
    assert list(left) == sorted(left_set)
    assert len(left) == len(left_set)
    assert all((day in left) == (day in left_set) for day in right_set)
    if left_set:
        assert (left.first, left.last) == (min(left_set), max(left_set))
    counts = DayCounts.from_weighted_days([(left, 2), (right, 3)])
    for day in left_set | right_set:
        assert counts[day] == 2 * (day in left_set) + 3 * (day in right_set)


@settings(max_examples=200)
@given(dates, dates, st.tuples(*[st.booleans()] * 7), date_sets)
def test_to_calendar_rows_round_trips(start, end, weekdays, extra_dates):
    all_dates = (start + timedelta(offset) for offset in range((end - start).days + 1))
    weekly_days = Days.from_calendar_row(start, end, weekdays)
    assert list(weekly_days) == [day for day in all_dates if weekdays[day.weekday()]]
    days = weekly_days | Days.from_dates(extra_dates)
    row, added_days, removed_days = days.to_calendar_rows([Span(start, end)])
    row_days = Days.from_calendar_row(*row) if row else Days()
    assert (row_days | added_days) - removed_days == days
    assert bool(row) + len(added_days) + len(removed_days) <= len(days)


def test_unbounded_span_covers_date_min_to_date_max():
    all_days = Span().to_days()
    assert (all_days.first, all_days.last) == (date.min, date.max)
    assert len(all_days) == date.max.toordinal()
    assert not all_days - all_days


def test_leading_version_is_first_until_next_window_starts():
    windows = [Window(date(2030, 1, 1), date(2030, 1, 9)), Window(date(2030, 1, 10))]
    current_dates = [date(2029, 1, 1), date(2030, 1, 9), date(2030, 1, 10)]
    assert [find_leading_index(windows, today) for today in current_dates] == [0, 0, 1]
