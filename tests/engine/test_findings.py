"""The engine stores a merge's findings as opaque JSON, and does not depend on their types."""

import json

import pytest
from feeds import make_feed, make_stops
from import_graph import find_transitive_imports, list_modules


@pytest.fixture
def runner(runner):
    runner.add_version("a", "01-01", make_feed())
    runner.add_version("b", "02-01", make_feed(stops=make_stops(north_m=50)))
    runner.run()
    return runner


def test_engine_does_not_import_merge_or_diffing():
    imports = find_transitive_imports(list_modules("mergefeed.engine"))
    assert imports.isdisjoint(list_modules("mergefeed.merge") + list_modules("mergefeed.diffing"))


def test_idle_run_reports_same_findings(runner):
    merged_feed = runner.source.feed
    assert runner.run() == []
    assert merged_feed.switches and merged_feed.shifts
    for field in ("switches", "shifts", "stops", "twins", "notes", "merged"):
        assert getattr(runner.source.feed, field) == getattr(merged_feed, field)


def test_invalid_findings_are_omitted_and_recomputed_by_next_merge(runner, caplog):
    expected_switches = runner.source.feed.switches
    record_path = runner.directory / "ws/stages/merge.json"
    record = json.loads(record_path.read_bytes())
    record["result"]["findings"]["switches"] = [{"day": "invalid"}]
    record_path.write_text(json.dumps(record))
    assert runner.run() == []
    assert runner.source.feed.switches == []
    assert runner.source.feed.trips_per_day
    assert "the report omits the merge's findings" in caplog.text
    runner.output.unlink()
    assert runner.run() == ["merge"]
    assert runner.source.feed.switches == expected_switches
