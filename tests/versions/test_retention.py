"""Input content is moved and never deleted, until its retention period ends."""

import ast
import os
import shutil
import signal
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import input_guard
import pytest
from feeds import make_clock, make_date, make_timetable, make_zip_bytes, write_feed

import mergefeed
from mergefeed import VersionOverride, load_config, multi_file
from mergefeed._support import files
from mergefeed.errors import ConfigError, MergefeedError, WorkspaceError
from mergefeed.providers import IndexProvider, UrlProvider
from mergefeed.publish.run_log import read_inputs, read_runs
from mergefeed.resources import Retries
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

JANUARY = make_timetable("01-01")
FEBRUARY = make_timetable("02-01", hour=9)
NO_RETRIES = Retries(attempts=1)


@pytest.fixture
def serve(runner, server):
    """Return a function that replaces the files on the source's index page."""
    runner.provider = IndexProvider(server.url, retries=NO_RETRIES)

    def serve(feeds_by_name):
        server.pages = {
            f"/{name}.zip": make_zip_bytes(feed) for name, feed in feeds_by_name.items()
        }
        server.pages["/"] = "".join(f'<a href="{name}.zip">' for name in feeds_by_name)

    return serve


def is_stored(runner, feed):
    return any(
        path.read_bytes() == make_zip_bytes(feed)
        for path in (runner.directory / "ws").rglob("*.zip")
    )


def test_guard_detects_removal_outside_retention(tmp_path):
    files.remove_path(write_feed(tmp_path / "captures/a.zip", JANUARY))
    files.commit_path(
        write_feed(tmp_path / "new.zip", FEBRUARY), write_feed(tmp_path / "captures/a.zip", JANUARY)
    )
    assert len(input_guard.violations) == 2
    input_guard.violations.clear()


def test_only_the_store_and_its_readers_know_the_content_directories():
    package = Path(mergefeed.__file__).parent
    modules = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if getattr(node, "id", getattr(node, "attr", None)) in ("INPUTS", "CAPTURES")
    }
    read_only_modules = {"multi_file/jobs.py", "run/status.py", "versions/decision_file.py"}
    assert modules == {"workspace/layout.py", "versions/store.py", *read_only_modules}


def test_multi_file_exports_the_public_classes():
    for name in multi_file.__all__:
        assert getattr(multi_file, name) is getattr(mergefeed, name)


@pytest.mark.parametrize("cause", ["corrected", "delisted", "skipped", "ended", "held", "failed"])
def test_content_is_retained_for_retention_days(runner, serve, cause):
    content = {
        "held": make_timetable("01-01", trips=1),
        "failed": make_timetable("01-01", calendar=["service_id", "WK"]),
    }.get(cause, make_timetable("01-01", hour=7))
    serve({"2029-12-01": make_timetable("2029-12-01", days=400)})
    runner.run("01-09", retention_days=3)
    serve({"2029-12-01": make_timetable("2029-12-01", days=400), "2030-01-01": content})
    runner.run("01-10", retention_days=3)
    listing = {"2029-12-01": make_timetable("2029-12-01", days=400), "2030-01-01": JANUARY}
    if cause == "delisted":
        del listing["2030-01-01"]
    elif cause in ("skipped", "ended"):
        listing["2030-01-01"] = content
        listing |= {"2030-01-05": make_timetable("01-05")} if cause == "ended" else {}
        runner.settings["overrides"] = {"2030-01-01": VersionOverride(skip=cause == "skipped")}
    serve(listing)
    is_stored_by_run = []
    for system_date in ("01-11", "01-11", "01-20", "01-21"):
        runner.run(system_date, retention_days=3)
        is_stored_by_run.append(is_stored(runner, content))
    assert is_stored_by_run == [True, True, True, False]


def test_today_option_and_failed_runs_expire_nothing(runner, serve):
    serve({"2030-01-01": JANUARY, "2030-02-01": FEBRUARY})
    runner.run("01-10", retention_days=2)
    serve({"2030-02-01": FEBRUARY})
    for today in ("03-01", "03-02", "03-03"):
        runner.run("01-10", today=make_date(today), retention_days=2)
    runner.final_tasks = [ExecuteSQL("SELECT error('failed')")]
    for system_date in ("03-04", "03-05"):
        with pytest.raises(Exception, match="failed"):
            runner.run(system_date, retention_days=2)
    runner.final_tasks = []
    runner.run("01-11", retention_days=2)
    assert runner.get_first_hours("01-12", "02-01") == [8, 9]


def test_daily_replacements_leave_the_last_retention_days(runner, serve):
    contents = [make_timetable("01-01", days=200 + number) for number in range(12)]
    for number, content in enumerate(contents):
        serve({"gtfs": content})
        runner.run(make_date("01-01") + timedelta(number), retention_days=5)
    assert [is_stored(runner, content) for content in contents] == [False] * 7 + [True] * 5
    assert len(runner.list_cached_files("captures")) == 2 * 4
    assert runner.list_cached_files("intermediate_dbs") == ["gtfs.db"]


@pytest.mark.parametrize("kind", ["archive", "url"])
def test_archive_and_url_source_retain_everything(runner, serve, server, kind):
    if kind == "url":
        runner.provider = UrlProvider(f"{server.url}/gtfs.zip")
    runner.settings["keep_history"] = kind == "archive"
    for number in range(4):
        serve({"gtfs": make_timetable("01-01", hour=number)})
        runner.run(make_date("01-10") + timedelta(number), retention_days=1)
    assert all(is_stored(runner, make_timetable("01-01", hour=number)) for number in range(4))


def test_archive_merges_delisted_versions(runner, serve, server):
    runner.settings["keep_history"] = True
    serve(
        {"2030-01-01": JANUARY, "2030-02-01": FEBRUARY, "2030-03-01": make_timetable("03-01", 10)}
    )
    runner.run("03-10")
    expected = runner.output.read_bytes()
    serve({"2030-03-01": make_timetable("03-01", 10)})
    assert (runner.run("03-11"), runner.output.read_bytes()) == ([], expected)
    server.pages = {}
    assert (runner.run("03-12"), runner.output.read_bytes()) == ([], expected)


@pytest.mark.parametrize("is_server_down", [False, True])
@pytest.mark.parametrize("wrong_date", ["2020-01-01", "03-15", "2040-01-01"])
@pytest.mark.parametrize("names", [["2030-01-01", "2030-02-01"], ["gtfs", "gtfs"]], ids=str)
def test_wrong_clock_loses_no_service(runner, serve, server, names, wrong_date, is_server_down):
    for name, content in zip(names, [JANUARY, FEBRUARY], strict=True):
        serve({name: content})
        runner.run("01-10")
    expected = runner.output.read_bytes()
    runner.run(wrong_date)
    if is_server_down:
        server.pages = {}
    runner.run("01-11")
    assert runner.output.read_bytes() == expected


@pytest.mark.parametrize(
    ("system_dates", "expected_start"),
    [(["10-01", "01-15", "01-16", "10-02"], "01-15"), (["01-15", "01-12", "01-16"], "01-15")],
    ids=["stored under a wrong clock", "followed by a wrong clock"],
)
def test_one_wrong_clock_does_not_move_a_capture(
    runner, serve, server, system_dates, expected_start
):
    runner.provider = UrlProvider(f"{server.url}/gtfs.zip", keep_history=True)
    serve({"gtfs": make_timetable("01-01", days=365)})
    runner.run("01-10")
    serve({"gtfs": make_timetable("01-01", hour=9, days=365)})
    for system_date in system_dates:
        runner.run(system_date)
    assert runner.source.versions[1].start == make_date(expected_start)


@pytest.mark.parametrize(
    "override",
    [VersionOverride(skip=True), VersionOverride(end_date=make_date("01-02"))],
    ids=["skip", "end_date"],
)
def test_override_for_one_run_is_reversible(runner, serve, override):
    serve({"2030-01-01": JANUARY, "2030-02-01": FEBRUARY})
    runner.run("01-30")
    runner.settings["overrides"] = {"2030-01-01": override}
    runner.run("01-30")
    assert runner.get_first_hours("01-31") == [None]
    serve({"2030-02-01": FEBRUARY})
    runner.settings["overrides"] = {}
    runner.run("01-30")
    assert runner.get_first_hours("01-31") == [8]


def test_task_that_empties_a_delisted_version_for_one_run_is_reversible(runner, serve):
    serve({"2030-01-01": JANUARY, "2030-02-01": FEBRUARY})
    runner.run("01-30")
    serve({"2030-02-01": FEBRUARY})
    runner.tasks = [ExecuteSQL("DELETE FROM calendar WHERE start_date < '2030-02-01'")]
    runner.run("01-30")
    runner.tasks = []
    runner.run("01-30")
    assert runner.get_first_hours("01-31") == [8]


def test_unreadable_file_is_left_unchanged(runner, serve):
    serve({"2030-01-01": JANUARY})
    runner.run("01-10")
    serve({"2030-02-01": FEBRUARY})
    runner.run("01-10")
    expected_output = runner.output.read_bytes()
    paths = [path for path in runner.directory.rglob("*") if path.is_file()]
    for path in paths:
        if ".mergefeed" in path.parts or path.stem == "report":
            continue
        expected = path.stat().st_ino, path.read_bytes()
        with input_guard.make_unreadable(path), suppress(MergefeedError, OSError):
            runner.run("01-10")
        assert (path.stat().st_ino, path.read_bytes()) == expected, path
        assert runner.run("01-10") == [], path
        assert runner.output.read_bytes() == expected_output, path


def test_unreadable_record_of_one_source_stops_no_other(tmp_path, threads):
    sources = "".join(
        f'[[source]]\nname = "{name}"\nprovider = "directory"\npath = "{name}"\n' for name in "ab"
    )
    (tmp_path / "mergefeed.toml").write_text(f'output = "gtfs.zip"\nvalidate = false\n{sources}')
    for name in "ab":
        write_feed(tmp_path / name / "2030-01-01.zip", JANUARY)
    options = {"executor": threads, "clock": make_clock("01-10")}
    load_config(tmp_path, **options).run()
    write_feed(tmp_path / "b/2030-01-01.zip", make_timetable("01-01", hour=9))
    with input_guard.make_unreadable(tmp_path / "sources/a/state.json"):
        report = load_config(tmp_path, **options).run()
    assert (report.status, [source.status for source in report.sources]) == (
        "published",
        ["stale", "updated"],
    )
    assert "cannot read" in report.sources[0].error


def test_corrupt_capture_falls_back_on_its_build(runner, serve):
    serve({"2030-01-01": JANUARY})
    runner.run("01-10")
    serve({"2030-02-01": FEBRUARY})
    runner.run("01-10")
    [capture] = (runner.directory / "ws/captures").glob("*.zip")
    capture.write_bytes(b"corrupt")
    runner.assert_fallback("is corrupt", "01-11")
    assert capture.read_bytes() == b"corrupt"


def test_contents_without_metadata_are_recovered(runner, serve):
    serve({"2030-01-01": JANUARY})
    runner.run("01-10")
    serve({"2030-02-01": FEBRUARY})
    runner.run("01-10")
    for path in (runner.directory / "ws").rglob("*.metadata"):
        path.unlink()
    serve({"2030-02-01": make_timetable("02-01", hour=10)})
    runner.run("01-11")
    assert runner.get_first_hours("01-12", "02-01") == [8, 10]
    assert is_stored(runner, FEBRUARY)


def test_killed_build_is_retried_after_its_content_is_replaced(runner, serve, tmp_path):
    marker = tmp_path / "marker"
    marker.write_text("9")

    def kill_worker(r):
        hour = r.db.execute("SELECT min(departure_time) // 3600 FROM stop_times").value()
        if marker.read_text() == str(hour):
            os.kill(os.getpid(), signal.SIGKILL)

    runner.tasks = [kill_worker]
    for content in (JANUARY, FEBRUARY, make_timetable("03-01", hour=10)):
        serve({"gtfs": content})
        runner.run("01-10", executor=None)
    assert "its worker died" in runner.format_problems("held")
    marker.write_text("")
    runner.run("01-11", executor=None)
    assert (runner.get_first_hours("01-31", "02-01", "03-01"), runner.held_versions) == (
        [8, 9, 10],
        [],
    )


def test_invalid_replaced_content_is_built_again_only_if_its_tasks_change(runner, serve, server):
    runner.provider = UrlProvider(f"{server.url}/gtfs.zip")
    invalid = make_timetable(
        "01-11", hour=9, **{"stops.txt": "stop_id,stop_name\nX,Å\nY,B".encode("cp1252")}
    )
    for system_date, content in (("01-10", JANUARY), ("01-11", invalid), ("01-12", FEBRUARY)):
        serve({"gtfs": content})
        runner.run(system_date)
    assert not runner.report.needs_attention
    assert runner.run("01-13", executor=FailingExecutor()) == []
    assert not runner.report.needs_attention
    [name] = (path.stem[5:] for path in (runner.directory / "ws/captures").glob("0002*.zip"))
    runner.settings["overrides"] = {name: VersionOverride(encoding="cp1252")}
    assert runner.run("01-14") == [name, "merge"]


class FailingExecutor:
    def submit(self, *_):
        raise RuntimeError("no build was expected")


def test_decisions_outlive_the_caches(runner, serve):
    serve({"2030-01-01": JANUARY})
    runner.run("01-10")
    serve({"2030-01-01": JANUARY, "2030-02-01": make_timetable("02-01", hour=9, trips=1)})
    runner.final_tasks = [ExecuteSQL("SELECT error('failed')")]
    with pytest.raises(Exception, match="failed"):
        runner.run("01-10", accept_loss=["2030-02-01"])
    runner.final_tasks = []
    for name in ("intermediate_inputs", "intermediate_dbs", "stages", "state.json"):
        path = runner.directory / "ws" / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    runner.run("01-11")
    assert (runner.get_first_hours("02-01"), runner.report.needs_attention) == ([9], False)


def test_dropping_a_delisted_version_is_remembered(runner, serve):
    serve({"2030-01-01": JANUARY, "2030-02-01": FEBRUARY})
    runner.run("01-10")
    serve({"2030-02-01": FEBRUARY})
    for options in ({"accept_loss": ["2030-01-01"]}, {}):
        runner.run("01-11", **options)
        assert (runner.get_first_hours("01-12"), runner.report.needs_attention) == ([None], False)


def test_corrupt_decisions_are_not_reset(runner, serve):
    serve({"2030-01-01": JANUARY})
    runner.run("01-10")
    (runner.directory / "ws/decisions.json").write_text("<<<<<<< HEAD")
    with pytest.raises(WorkspaceError, match=r"decisions\.json is not a valid record"):
        runner.run("01-11")


def test_run_log_records_each_run_and_each_change_of_inputs(runner, serve):
    workspace = runner.directory / "ws"
    serve({"gtfs": JANUARY})
    runner.run("01-10")
    with (workspace / "runs.jsonl").open("a") as log:
        log.write('{"format": 3, "id"')  # a killed run's
    runner.run("01-11")
    runner.build_job("01-11").dry_run()
    serve({"gtfs": make_timetable("01-01", trips=1)})
    runner.run("01-12")
    assert [(run.id, run.status, run.started.date()) for run in read_runs(workspace)] == [
        (3, "stale", make_date("01-12")),
        (2, "up to date", make_date("01-11")),
        (1, "published", make_date("01-10")),
    ]
    latest, first = read_inputs(workspace)
    assert (latest.run_id, first.run_id) == (3, 1)
    assert latest.inputs.versions == first.inputs.versions
    assert latest.inputs.held[0].content_hash != first.inputs.versions[0].content_hash


@pytest.mark.parametrize("level", ["top", "source"])
def test_retention_days_must_be_positive(tmp_path, level):
    keys = {level: "retention_days = 0\n"}
    (tmp_path / "mergefeed.toml").write_text(
        f'output = "gtfs.zip"\n{keys.get("top", "")}'
        f'[[source]]\nname = "a"\nprovider = "directory"\npath = "a"\n{keys.get("source", "")}'
    )
    with pytest.raises(ConfigError, match="retention_days must be at least 1, got 0"):
        load_config(tmp_path)
