"""A failure in the regional merge is attributed to the source that causes it."""

import duckdb
import pytest
from feeds import AGENCY_HEADER, Feed, make_date, make_feed_departing, make_stops, write_feed

from mergefeed import load_config
from mergefeed.run.bisection import find_failing_sources

pytestmark = pytest.mark.slow

FAILING_TASK_CONFIG = """[[tasks]]
task = "ExecuteSQL"
statement = "UPDATE stops SET stop_name = if(stop_name = 'Bad', error('bad name'), stop_name)"
"""


@pytest.fixture
def run_region(tmp_path, threads):
    """A function that replaces the feeds of sources a, b and c by keyword, and runs the region.

    It returns the output's departures, and the problem message of each source that has one.
    """

    def run_job(config="", **changed_feeds):
        for name, files in changed_feeds.items():
            write_feed(tmp_path / name / "2030-01-01.zip", files)
        for name in "abc":
            config += f'[[source]]\nname = "{name}"\nprovider = "directory"\npath = "{name}"\n'
        (tmp_path / "mergefeed.toml").write_text(f'output = "gtfs.zip"\nvalidate = false\n{config}')
        report = load_config(tmp_path, today=make_date("01-15"), executor=threads).run()
        problems = {name: problem.message for name, problem in report.list_problems()}
        return Feed(tmp_path / "gtfs.zip").get_departures("01-20"), problems

    return run_job


def make_feed_with_invalid_timezone(time):
    return make_feed_departing(
        time, agency=[AGENCY_HEADER, "A,Buses,https://example.com,Europe/Warsw"]
    )


def test_source_with_invalid_timezone_falls_back_to_last_good_data(run_region):
    run_region(
        a=make_feed_departing("06:00"),
        b=make_feed_departing("07:00"),
        c=make_feed_departing("08:00"),
    )
    new_feeds = {"a": make_feed_with_invalid_timezone("06:30"), "c": make_feed_departing("08:30")}
    for changes in (new_feeds, {}):
        departures, problems = run_region(**changes)
        assert departures == ["06:00", "07:00", "08:30"]
        assert list(problems) == ["a"]
        assert "Europe/Warsw" in problems["a"]
    assert run_region(a=make_feed_departing("06:45")) == (["06:45", "07:00", "08:30"], {})


def test_failing_source_without_good_data_is_excluded(run_region):
    departures, problems = run_region(
        a=make_feed_departing("06:00"),
        b=make_feed_with_invalid_timezone("07:00"),
        c=make_feed_departing("08:00"),
    )
    assert departures == ["06:00", "08:00"]
    assert "left out" in problems["b"]


def test_source_that_fails_regional_task_is_held(run_region):
    run_region(
        FAILING_TASK_CONFIG,
        a=make_feed_departing("06:00"),
        b=make_feed_departing("07:00"),
        c=make_feed_departing("08:00"),
    )
    bad_feed = make_feed_departing("07:30", stops=make_stops(name="Bad"))
    departures, problems = run_region(
        FAILING_TASK_CONFIG,
        a=make_feed_departing("06:30"),
        b=bad_feed,
        c=make_feed_departing("08:30"),
    )
    assert departures == ["06:30", "07:00", "08:30"]
    assert list(problems) == ["b"]
    assert "bad name" in problems["b"]


def test_task_failing_on_all_sources_fails_run(run_region):
    run_region(
        a=make_feed_departing("06:00"),
        b=make_feed_departing("07:00"),
        c=make_feed_departing("08:00"),
    )
    with pytest.raises(duckdb.Error, match="bad name"):
        run_region(FAILING_TASK_CONFIG.replace("'Bad'", "'Market'"), a=make_feed_departing("06:30"))


def test_bisection_finds_one_of_300_sources_in_few_attempts():
    attempts = []

    def try_merge(source_names):
        attempts.append(source_names)
        return ValueError() if "217" in source_names else None

    assert list(find_failing_sources(list(map(str, range(300))), try_merge)) == ["217"]
    assert len(attempts) <= 20
