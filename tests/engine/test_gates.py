"""A gate that fails leaves the published output unchanged."""

import pytest
from feeds import CALENDAR_HEADER, make_daily_service, make_feed

from mergefeed.errors import GateError
from mergefeed.merge.write import timetable
from mergefeed.tasks import ExecuteSQL


@pytest.fixture
def runner(runner):
    runner.add_version("a", "01-01", make_feed())
    runner.run()
    return runner


def assert_gate_error(runner, message, **options):
    published_bytes = runner.output.read_bytes()
    with pytest.raises(GateError, match=message):
        runner.run(**options)
    assert runner.output.read_bytes() == published_bytes


@pytest.mark.parametrize("table", ["trips", "stop_times"])
def test_empty_feed_is_rejected(runner, table):
    runner.final_tasks = [ExecuteSQL(f"DELETE FROM {table}")]
    assert_gate_error(runner, "the feed is empty")


def test_strict_rejects_expiring_feed_and_gap(runner):
    assert runner.run(strict=True) == []
    assert_gate_error(runner, "about to expire, with 2 days", strict=True, system_date="12-30")
    runner.add_version(
        "b",
        "2031-02-01",
        make_feed(calendar=[CALENDAR_HEADER, make_daily_service("20310201", "20311231")]),
    )
    assert_gate_error(runner, "a gap from 2031-01-01 to 2031-01-31", strict=True)
    runner.run()
    # This run is idle, so it reads the gap from the stage record.
    assert_gate_error(runner, "a gap from 2031-01-01 to 2031-01-31", strict=True)


@pytest.mark.parametrize(
    ("corrupting_sql", "message"),
    [
        (
            "DELETE FROM calendar_dates; UPDATE calendar SET monday = 0",
            "the number of trips on 2030-01-07 is off by -1",
        ),
        ("DELETE FROM stops", "stop_times.stop_id references 'X'"),
        ("INSERT INTO stops FROM stops", "stops has the key"),
    ],
)
def test_verification_detects_corrupt_merge_output(runner, monkeypatch, corrupting_sql, message):
    write_timetable = timetable.write_timetable

    def write_corrupt_timetable(output):
        write_timetable(output)
        output.store.execute(corrupting_sql)

    monkeypatch.setattr(timetable, "write_timetable", write_corrupt_timetable)
    runner.add_version("b", "02-01", make_feed())
    assert_gate_error(runner, message)
