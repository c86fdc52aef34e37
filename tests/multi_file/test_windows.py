"""Version windows: temporary versions, multi-day trips and start dates."""

import pytest
from feeds import FEED_INFO_HEADER, STOP_TIMES_HEADER, make_date, make_timetable

pytestmark = pytest.mark.slow


@pytest.fixture
def runner(runner):
    runner.settings["keep_history"] = False
    runner.add_version("a", "01-01", make_timetable("01-01"))
    return runner


def test_base_version_resumes_after_short_version(runner):
    runner.add_version("closure", "02-01", make_timetable("02-01", hour=9, days=3))
    for today, leading_version in (("01-20", "a"), ("02-02", "closure")):
        runner.run(today)
        assert runner.get_first_hours("02-01", "02-03", "02-04") == [9, 9, 8]
        assert [row.version for row in runner.source.versions if row.leading] == [leading_version]
        assert "temporary" in runner.source.versions[1].warnings[0]
        assert runner.source.feed.gaps == []
    switches = [(switch.day, switch.before, switch.after) for switch in runner.source.feed.switches]
    assert switches == [(make_date("02-01"), "a", "closure"), (make_date("02-04"), "closure", "a")]
    runner.run("02-20")
    assert [row.version for row in runner.source.versions] == ["a"]
    assert runner.get_first_hours("02-20") == [8]


def test_base_version_is_used_even_if_never_built(runner):
    runner.add_version("closure", "02-01", make_timetable("02-01", hour=9, days=3))
    runner.run("02-20")
    assert runner.get_first_hours("02-20") == [8]


@pytest.mark.parametrize(("day_count", "expected_hour"), [(14, 8), (15, None)])
def test_version_is_inferred_temporary_up_to_14_days(runner, day_count, expected_hour):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, days=day_count))
    runner.run()
    assert runner.get_first_hours("02-20") == [expected_hour]


def test_end_date_makes_any_version_temporary(runner):
    runner.add_version(
        "works", "02-01", make_timetable("02-01", hour=9), end_date=make_date("03-10")
    )
    runner.add_version(
        "festival", "02-10", make_timetable("02-10", hour=10), end_date=make_date("02-11")
    )
    runner.add_version("b", "04-01", make_timetable("04-01", hour=11))
    runner.run()
    dates = "01-31", "02-01", "02-10", "02-12", "03-10", "03-11", "04-01"
    assert runner.get_first_hours(*dates) == [8, 9, 10, 9, 9, 8, 11]
    assert not any(version.warnings for version in runner.source.versions)
    rows = (runner.directory / "ws/id_map.csv").read_text("utf-8").splitlines()
    assert [row.split(",")[2:4] for row in rows if ",a," in row and ",trips,T0," in row] == [
        ["2030-01-01", "2030-01-31"],
        ["2030-03-11", "2030-03-31"],
    ]


def test_uncovered_dates_of_temporary_version_are_gap(runner):
    runner.add_version(
        "works", "02-01", make_timetable("02-01", hour=9, days=5), end_date=make_date("02-07")
    )
    runner.run()
    assert runner.source.feed.gaps == [(make_date("02-06"), make_date("02-07"))]


@pytest.mark.parametrize("has_run_before", [False, True])
def test_version_is_retained_until_its_last_trip_arrives(runner, has_run_before):
    multi_day_stop_times = [
        STOP_TIMES_HEADER,
        "T0,20:00:00,20:00:00,X,1",
        "T0,149:00:00,149:00:00,Y,2",
    ]
    runner.add_version(
        "a", "01-01", make_timetable("01-01", trips=1, stop_times=multi_day_stop_times)
    )
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, trips=1))
    if has_run_before:
        runner.run("01-20")
    runner.run("02-06")
    assert runner.get_first_hours("01-31") == [20]
    runner.run("02-07")
    assert runner.get_first_hours("01-31") == [None]


@pytest.mark.parametrize(
    "calendar_dates",
    [["WK,20290903,1"], ["WK,20290903,2"], ["WK,20291225,1", "WK,20300101,1"]],
    ids=str,
)
def test_outdated_calendar_date_does_not_move_start_date(runner, calendar_dates):
    holidays = ["service_id,date,exception_type", *calendar_dates]
    runner.add_version("next", None, make_timetable("02-01", hour=9, calendar_dates=holidays))
    runner.run()
    assert runner.get_first_hours("01-25", "01-31", "02-01") == [8, 8, 9]


def test_feed_start_date_overrides_guessed_date(runner):
    files = make_timetable("01-05", hour=9, feed_info=[FEED_INFO_HEADER, "p,u,en,20300201,,"])
    runner.add_version("b", "01-05", files, dates_are_guessed=True)
    runner.run()
    assert runner.get_first_hours("01-31", "02-01") == [8, 9]


@pytest.mark.parametrize("earlier_run_dates", [["01-10", "01-12", "01-19", "01-26", "02-02"], []])
def test_base_version_is_retained_through_many_closures(runner, earlier_run_dates):
    for start in ("01-12", "01-19", "01-26", "02-02", "02-09"):
        runner.add_version(start, start, make_timetable(start, hour=9, days=2))
    for today in [*earlier_run_dates, "02-12"]:
        runner.run(today, strict=True)
    assert (runner.get_first_hours("02-12"), runner.source.feed.gaps) == ([8], [])


def test_delisted_base_version_is_retained_under_temporary_version(runner):
    runner.run("01-20")
    del runner.listed_feeds["a"]
    runner.add_version("works", "02-01", make_timetable("02-01", hour=9, days=10))
    for today in ("02-01", "02-06", "02-15"):
        runner.run(today)
        assert runner.get_first_hours("02-15") == [8]


def test_identical_content_under_two_names_is_not_held(runner):
    for name in ("current", "next"):
        runner.add_version(name, None, make_timetable("02-01", hour=9))
    runner.run()
    assert (runner.get_first_hours("02-01"), runner.held_versions) == ([9], [])
