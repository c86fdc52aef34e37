"""Tests that each input of a task invalidates the cache, and that built-in tasks are cached."""

import csv
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas
import pytest
from feeds import make_feed

from mergefeed import LocalResource, tasks
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow


@pytest.fixture
def runner(runner):
    runner.add_version("a", "01-01", make_feed())
    (runner.directory / "ws").mkdir()
    return runner


def assert_output_tracks_changes(runner, set_name):
    """Assert that each `set_name(name)` causes one rebuild, whose output has that stop name."""
    for name in ("Old", "Newer"):
        set_name(name)
        assert runner.run()
        assert name in runner.feed.get_values("stops", "stop_name")
        assert runner.run() == []


def make_rename_task(read_name):
    """Return a task that sets the name of stop X to the result of `read_name()`."""
    return lambda r: r.db.execute(
        "UPDATE stops SET stop_name = ? WHERE stop_id = 'X'", [read_name()]
    )


def read_with_open(path):
    with open(path) as file:  # noqa: PTH123
        return list(csv.reader(file))[1][1]


def read_with_descriptor(path):
    with os.fdopen(os.open(path, os.O_RDONLY)) as file:
        return file.read().split(",")[-1]


def read_in_thread(path):
    with ThreadPoolExecutor() as pool:
        return pool.submit(read_with_open, path).result()


@pytest.mark.parametrize("stage", ["tasks", "final_tasks"])
@pytest.mark.parametrize(
    "read_name",
    [
        read_with_open,
        read_with_descriptor,
        read_in_thread,
        lambda path: Path(path).read_text().split(",")[-1],
        lambda path: pandas.read_csv(path)["name"][0],
    ],
)
def test_tracks_opened_file(runner, tmp_path, read_name, stage):
    path = tmp_path / "names.csv"
    setattr(runner, stage, [make_rename_task(lambda: read_name(str(path)))])
    assert_output_tracks_changes(runner, lambda name: path.write_text(f"id,name\nX,{name}"))


def test_tracks_file_existence(runner, tmp_path):
    path = tmp_path / "flag"
    runner.tasks = [make_rename_task(lambda: "Newer" if path.exists() else "Old")]
    assert_output_tracks_changes(runner, lambda name: name == "Newer" and path.touch())


def test_tracks_directory_listing(runner, tmp_path):
    (directory := tmp_path / "names").mkdir()
    runner.tasks = [make_rename_task(lambda: min(path.name for path in directory.glob("*")))]
    assert_output_tracks_changes(runner, lambda name: (directory / name).touch())


def test_tracks_sqlite_database(runner, tmp_path):
    def execute_sql(sql):
        connection = sqlite3.connect(tmp_path / "names.db", isolation_level=None)
        row = connection.execute(sql).fetchone()
        connection.close()
        return row and row[0]

    execute_sql("CREATE TABLE names (name)")
    runner.tasks = [make_rename_task(lambda: execute_sql("SELECT min(name) FROM names"))]
    assert_output_tracks_changes(
        runner, lambda name: execute_sql(f"INSERT INTO names VALUES ('{name}')")
    )


@pytest.mark.parametrize(
    "read_name",
    [
        lambda: os.environ["STOP_NAME"],
        lambda: os.getenv("STOP_NAME"),
        lambda: dict(os.environ)["STOP_NAME"],
    ],
)
def test_tracks_environment_variable_without_storing_value(runner, monkeypatch, read_name):
    runner.tasks = [make_rename_task(read_name)]
    assert_output_tracks_changes(runner, lambda name: monkeypatch.setenv("STOP_NAME", name))
    runner.tasks = [lambda r: read_name()]
    monkeypatch.setenv("STOP_NAME", "Secret")
    runner.run()
    records = (runner.directory / "ws").rglob("*.json")
    assert not any(b"Secret" in record.read_bytes() for record in records)


def test_tracks_reads_in_worker_process(runner, tmp_path):
    path = tmp_path / "name"
    runner.options = runner.build_job(executor=None).options
    runner.tasks = [make_rename_task(lambda: path.read_text())]
    assert_output_tracks_changes(runner, path.write_text)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE stops SET stop_name = n.name FROM 'names.csv' n WHERE stop_id = n.id",
        'UPDATE stops SET stop_name = n.name FROM agency, "names.csv" n WHERE stop_id = n.id',
        "UPDATE stops SET stop_name = (SELECT name FROM read_csv(['names.csv']))",
        """MERGE INTO stops USING 'names.csv' AS n ON stop_id = n.id
           WHEN MATCHED THEN UPDATE SET stop_name = n.name""",
        """CREATE TEMP TABLE n (id TEXT, name TEXT); COPY n FROM 'names.csv' (HEADER);
           UPDATE stops SET stop_name = (SELECT name FROM n)""",
        """CREATE TEMP VIEW n AS FROM 'names.csv';
           UPDATE stops SET stop_name = (SELECT name FROM n)""",
    ],
)
def test_tracks_workspace_file_read_by_sql(runner, sql, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.csv").write_text("id,name\nX,Current directory\n")
    runner.tasks = [ExecuteSQL(sql)]
    assert_output_tracks_changes(
        runner, lambda name: (tmp_path / "ws/names.csv").write_text(f"id,name\nX,{name}\n")
    )


def test_tracks_path_computed_in_sql(runner, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sql = "UPDATE stops SET stop_name = (SELECT name FROM read_csv('names' || '.csv'))"
    runner.tasks = [ExecuteSQL(sql)]
    assert_output_tracks_changes(
        runner, lambda name: (tmp_path / "ws/names.csv").write_text(f"id,name\nX,{name}\n")
    )
    (tmp_path / "names.csv").write_text("id,name\nX,Current directory\n")
    runner.assert_fallback("names.csv is both in the workspace and in the current", force_run=True)


@pytest.mark.parametrize(
    "task",
    [
        ExecuteSQL("UPDATE stops SET stop_desc = now()::VARCHAR"),
        ExecuteSQL("DELETE FROM stops WHERE random() > 1"),
        ExecuteSQL("SELECT * FROM glob('*.csv')"),
        lambda r: subprocess.run(["true"], check=True),
    ],
)
def test_untrackable_dependency_forces_rebuild(runner, task):
    runner.tasks = [task]
    assert runner.run() == runner.run() == ["a", "merge"]


def test_network_access_forces_rebuild(runner, server):
    from urllib.request import urlopen

    url = server.url
    runner.tasks = [make_rename_task(lambda: urlopen(url).read().decode())]
    for name in ("Old", "New"):
        server.pages["/"] = name
        runner.run()
        assert name in runner.feed.get_values("stops", "stop_name")


@pytest.mark.parametrize(
    "task",
    [
        ExecuteSQL("UPDATE stops SET stop_desc = 'now() read_csv(''x.csv'')' -- random()"),
        ExecuteSQL("DELETE FROM calendar WHERE end_date < current_date - 9999"),
        tasks.AddEntity(table="attributions", values={"organization_name": "Us"}),
        tasks.DropTrips(routes=["R"], area=[20, 52.015, 22, 53]),
        tasks.JoinEqualTrips(),
        tasks.KeepTrips(agencies=["A"], route_types=[3]),
        tasks.MergeRoutes(by=["route_short_name"]),
        tasks.MergeStops(distance=2000),
        tasks.RemoveImpossibleTrips(),
        tasks.ReplaceText("Harbour", "Port"),
        tasks.TitleCase(),
        tasks.AssignDirections(),
        tasks.AssignDirections([("X", "Y")]),
        tasks.ExtendCalendars(),
        tasks.GenerateTripHeadsign(),
        tasks.ModifyStopsFromCSV("stops.csv"),
        tasks.RemoveUnusedEntities(),
        tasks.SetFeedInfo(feed_publisher_name="Us", feed_publisher_url="u", feed_lang="en"),
        tasks.SimplifyCalendars(),
        tasks.SplitTripLegs("stop_headsign = 'Bus'"),
        tasks.TruncateCalendars(),
    ],
    ids=lambda task: task.name,
)
def test_built_in_tasks_are_cached(runner, tmp_path, task):
    (tmp_path / "stops.csv").write_text("stop_id,stop_name\nX,Square")
    runner.settings["additional_resources"] = {"stops.csv": LocalResource(tmp_path / "stops.csv")}
    runner.tasks = runner.final_tasks = [task]
    assert (runner.run(), runner.run()) == (["a", "merge"], [])


def test_appended_log_file_is_not_dependency(runner, tmp_path):
    def append_to_log(r):
        with (tmp_path / "log").open("a") as log:
            log.write("ran\n")

    runner.tasks = runner.final_tasks = [append_to_log]
    assert (runner.run(), runner.run()) == (["a", "merge"], [])


def test_tracks_environb_variable(runner, monkeypatch):
    runner.tasks = [make_rename_task(lambda: os.environb[b"NAME"].decode())]
    assert_output_tracks_changes(runner, lambda name: monkeypatch.setenv("NAME", name))


def test_readlink_forces_rebuild(runner, tmp_path):
    link = tmp_path / "link"
    runner.tasks = [make_rename_task(lambda: str(link.readlink()))]
    for name in ("Old", "Newer"):
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        runner.run()
        assert name in runner.feed.get_values("stops", "stop_name")


def test_tracks_file_size(runner, tmp_path):
    path = tmp_path / "name"
    runner.tasks = [make_rename_task(lambda: {3: "Old", 5: "Newer"}[path.stat().st_size])]
    assert_output_tracks_changes(runner, path.write_text)
