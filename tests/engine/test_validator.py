"""The validator obeys the memory limit and the timeout, and its notices are reported."""

import psutil
import pytest
from feeds import (
    CALENDAR_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_feed,
    make_stop_times,
)

from mergefeed.errors import GateError
from mergefeed.tasks import ExecuteSQL

SERVICE_IDS = [f"S{index}" for index in range(100)]
# The validator expands every service into its dates, which takes gigabytes for this feed.
FEED_UNTIL_9999 = make_feed(
    calendar=[
        CALENDAR_HEADER,
        *(make_daily_service(end="99991231", service=service_id) for service_id in SERVICE_IDS),
    ],
    trips=[TRIPS_HEADER, *(f"R,{service_id},{service_id}" for service_id in SERVICE_IDS)],
    stop_times=[
        STOP_TIMES_HEADER,
        *(row for service_id in SERVICE_IDS for row in make_stop_times(service_id)),
    ],
)


def test_report_contains_notices(runner):
    runner.add_version("a", "01-01", make_feed())
    runner.run(validate=None)
    runner.run(validate=None)  # an idle run reports the same notices
    codes = [notice.code for notice in runner.source.feed.validation.notices]
    assert "missing_recommended_file" in codes
    assert "missing_recommended_file" in runner.report.as_html()


def test_only_new_error_codes_block_publishing(runner):
    decreasing_times = [
        STOP_TIMES_HEADER.replace(",", ";"),
        "T;09:00;09:00;X;1",
        "T;08:00;08:00;Y;2",
    ]
    runner.add_version("a", "01-01", make_feed(stop_times=decreasing_times))
    assert runner.run(validate=True) == ["a", "merge"]
    assert runner.feed.get_validator_errors()
    runner.final_tasks = [ExecuteSQL("UPDATE routes SET route_color = 'red'")]
    with pytest.raises(GateError, match="new kinds of error: invalid_color"):
        runner.run(validate=None)
    assert "route_color" not in runner.feed["routes"][0]


def test_memory_limit_abort_is_warning_unless_validation_is_required(runner, caplog):
    runner.add_version("a", "01-01", FEED_UNTIL_9999)
    initial_children = psutil.Process().children()
    with pytest.raises(GateError, match="could not finish: it needs more memory"):
        runner.run(validate=True, memory_limit=400_000_000)
    assert not runner.output.exists()
    runner.run(validate=None, memory_limit=400_000_000)
    assert "more memory" in runner.source.feed.validation.unfinished
    assert "the validator could not finish" in caplog.text
    assert (runner.report.status, runner.report.needs_attention) == ("published", False)
    assert psutil.Process().children() == initial_children


def test_validator_is_killed_before_job_timeout(runner, monkeypatch):
    monkeypatch.setattr("mergefeed.engine.validator._REMAINING_TIME_FRACTION", 0.0001)
    runner.add_version("a", "01-01", FEED_UNTIL_9999)
    runner.run(validate=None)
    assert "more time" in runner.source.feed.validation.unfinished
