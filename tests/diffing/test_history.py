"""Tests the differences between runs, the history tables, and `fill_gaps`."""

import sqlite3
from contextlib import closing

import duckdb
import pytest
from feeds import (
    CALENDAR_HEADER,
    Feed,
    make_daily_service,
    make_date,
    make_feed,
    make_feed_departing,
    make_stops,
    make_timetable,
    write_feed,
)

from mergefeed import LocalResource, Pipeline
from mergefeed.db.store import Store
from mergefeed.diffing import switches
from mergefeed.tasks import ExecuteSQL, ExtendCalendars, LoadDB, SaveDB, SaveGTFS

pytestmark = pytest.mark.slow


def test_run_reports_difference_from_published_feed(runner):
    runner.settings = {"keep_history": False}
    runner.add_version("a", "01-01", make_feed_departing("08:00"))
    runner.run()
    assert runner.source.feed.difference is None
    runner.add_version("b", "02-01", make_feed_departing("08:10"))
    runner.run()
    assert runner.source.feed.difference.counts == {"trips retimed": 1}
    assert runner.source.feed.switches[0].difference.counts == {"trips retimed": 1}
    assert "Changed since the last feed: 1 trips retimed" in runner.report.as_text()
    runner.run("02-05")  # b becomes the leading version, and a is dropped
    assert runner.source.feed.difference.counts == {"trips expired": 1}
    runner.final_tasks = [ExecuteSQL("UPDATE stops SET stop_name = 'Opera' WHERE stop_id = 'X'")]
    runner.run("02-05")
    assert runner.source.feed.difference.counts == {"stops renamed": 1}
    assert "Market -&gt; Opera" in runner.report.as_html()
    runner.run("02-05")
    assert runner.source.feed.difference is None


def test_run_publishes_feed_when_diff_runs_out_of_memory(runner, monkeypatch, caplog):
    runner.add_version("a", "01-01", make_feed_departing("08:00"))
    runner.run()
    runner.add_version("a", "01-01", make_feed_departing("08:10"))
    monkeypatch.setattr(Store, "open_small_store", lambda _: Store(memory_limit=1_000_000))
    runner.run()
    assert runner.feed.get_departures("01-15") == ["08:10"]
    assert runner.source.feed.difference is None
    assert "not compared with the last one" in caplog.text


@pytest.mark.parametrize("task_list", ["tasks", "final_tasks"])
def test_report_marks_extended_calendar_days(runner, task_list):
    setattr(runner, task_list, [ExtendCalendars(30)])
    runner.add_version("a", "01-01", make_timetable("01-01", days=20))
    runner.run()
    assert runner.source.feed.made_up_days == [(make_date("01-21"), make_date("02-13"))]
    assert 'class="extended"' in runner.report.as_html()


@pytest.fixture
def archive(tmp_path, cli):
    """Merge four versions in which a stop moves and gets a new id, is absent, and returns."""
    moved = {
        "stops": make_stops(north_m=60, stop_id="M"),
        "calendar": [CALENDAR_HEADER, make_daily_service(end="99991231")],
    }
    moved_stop_times = make_feed(**moved)["stop_times.txt"].replace(",X,", ",M,")
    versions = {
        "01-01": make_feed(),
        "02-01": make_feed(**moved, stop_times=moved_stop_times),
        "03-01": make_feed(stops=make_stops(north_m=5000, name="Hill")),
        "04-01": make_feed(**moved, stop_times=moved_stop_times),
    }
    paths = [write_feed(tmp_path / f"2030-{start}.zip", files) for start, files in versions.items()]
    outputs = [f"-oout.{suffix}" for suffix in ("zip", "duckdb", "sqlite", "parquet")]
    cli("merge", *paths, "--history", "--today", "2030-01-15", *outputs)
    return tmp_path


def test_history_tables_track_lineages_and_stay_out_of_gtfs(archive):
    with duckdb.connect(archive / "out.duckdb") as db:
        assert db.sql("""
            SELECT version[6:], source_id, lineage FROM history_labels
            WHERE "table" = 'stops' AND source_id <> 'Y' ORDER BY 1""").fetchall() == [
            ("01-01", "X", "2030-01-01:X"),
            ("02-01", "M", "2030-01-01:X"),
            ("03-01", "X", "2030-03-01:X"),
            ("04-01", "M", "2030-01-01:X"),
        ]
        assert db.sql("""
            SELECT "table", change, lineage, old_id, new_id, metres FROM history_changes
            WHERE date = '2030-02-01'""").fetchall() == [
            ("stops", "moved", "2030-01-01:X", "X", "M", 60)
        ]
        ids_query = "SELECT DISTINCT output_id FROM history_ids WHERE lineage = '2030-01-01:X'"
        assert sorted(db.sql(ids_query).fetchall()) == [("M",), ("X",)]
        dates_query = "SELECT version, count(*) FROM history_service_dates GROUP BY 1 ORDER BY 1"
        counts = db.sql(dates_query).fetchall()
        assert [count for _, count in counts] == [31, 28, 31, 1099]
    with closing(sqlite3.connect(archive / "out.sqlite")) as db:
        assert db.execute(dates_query).fetchall() == counts
    assert len(list((archive / "out.parquet").glob("history_*"))) == 5

    resources = {"db": LocalResource(archive / "out.duckdb")}
    Pipeline([LoadDB("db"), SaveGTFS(archive / "again.zip")], resources).run()
    assert Feed(archive / "again.zip").files == Feed(archive / "out.zip").files
    assert not any("history" in name for name in Feed(archive / "out.zip").files)


def test_regional_merge_prefixes_source_history(tmp_path, cli):
    write_feed(tmp_path / "a.zip", make_feed())
    write_feed(
        tmp_path / "b.zip", make_feed(agency=make_feed()["agency.txt"].replace("Warsaw", "London"))
    )
    cli("merge", "--side-by-side", "a.zip", "b.zip", "--history", "-o", "out.duckdb")
    with duckdb.connect(tmp_path / "out.duckdb") as db:
        ids_query = "SELECT source, output_id, lineage FROM history_ids WHERE source_id = 'X'"
        assert db.sql(ids_query).fetchall() == [("a", "a:X", "a:a:X"), ("b", "b:X", "b:b:X")]
        dates_query = "SELECT source, count(*) FROM history_service_dates GROUP BY 1 ORDER BY 1"
        assert db.sql(dates_query).fetchall() == [("a", 365), ("b", 365)]


def test_final_task_rename_updates_history_ids(runner):
    runner.settings = {"history": True}
    rename = ExecuteSQL("UPDATE stops SET stop_id = 'Q' WHERE stop_id = 'X'")
    runner.final_tasks = [rename, SaveDB(runner.directory / "out.duckdb")]
    runner.add_version("a", "01-01", make_feed())
    runner.run()
    with duckdb.connect(runner.directory / "out.duckdb") as db:
        assert db.sql("SELECT output_id FROM history_ids WHERE lineage = 'a:X'").fetchall() == [
            ("Q",)
        ]


@pytest.mark.parametrize(
    ("first_day_count", "second", "third", "expected_hours", "expected_gaps"),
    [
        (20, ("01-10", 90), ("03-01", 60), [8, 9, 9, 9, 10], []),  # the next version starts earlier
        (120, ("02-01", 20), ("03-01", 60), [8, 8, 9, 8, 10], []),  # the previous version resumes
        (120, ("02-01", 20), ("02-10", 60), [8, 8, 9, 10, 10], []),  # the later neighbor wins
        (20, ("01-28", 90), ("03-01", 60), [8, None, 9, 9, 10], [("01-21", "01-27")]),
    ],
)
def test_fill_gaps(merge, first_day_count, second, third, expected_hours, expected_gaps):
    versions = [
        make_timetable("01-01", 8, days=first_day_count),
        make_timetable(second[0], 9, days=second[1]),
        make_timetable(third[0], 10, days=third[1]),
    ]
    output = merge(*versions, fill_gaps=True)
    assert output.get_first_hours("01-15", "01-25", "02-05", "02-25", "03-05") == expected_hours
    assert output.source.feed.gaps == [
        (make_date(first), make_date(last)) for first, last in expected_gaps
    ]
    assert merge(*versions).source.feed.gaps != output.source.feed.gaps


def test_switch_is_recompared_only_if_its_versions_change(runner, monkeypatch):
    for name, start, time in (
        ("a", "01-01", "08:00"),
        ("b", "02-01", "08:10"),
        ("c", "03-01", "08:10"),
    ):
        runner.add_version(name, start, make_feed_departing(time))
    runner.run()
    first_switch = runner.source.feed.switches[0]
    compared_ranks = []
    compare_pairs = switches.compare_pairs

    def record_ranks(pairs, merged_ids):
        compared_ranks.extend(pairs.ranks)
        return compare_pairs(pairs, merged_ids)

    monkeypatch.setattr(switches, "compare_pairs", record_ranks)
    runner.add_version("c", "03-01", make_feed_departing("08:20"))
    runner.run()
    assert compared_ranks == [(1, 2)]
    assert runner.source.feed.switches[0] == first_switch
    assert list(runner.source.feed.switches[1].changes) == ["trips retimed"]
