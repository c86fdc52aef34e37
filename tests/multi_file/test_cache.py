"""After each successful run the output equals a clean build's, and only stale stages have run."""

import json
import threading
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from feeds import make_feed_departing, make_zip_bytes

from mergefeed import LocalResource, MergefeedError
from mergefeed.tasks import ExecuteSQL
from mergefeed.workspace import libraries

pytestmark = pytest.mark.slow


@pytest.fixture
def runner(runner):
    """A runner that has published versions a and b."""
    runner.add_version("a", "01-01", make_feed_departing("08:00"))
    runner.add_version("b", "02-01", make_feed_departing("09:00"))
    assert runner.run() == ["a", "b", "merge"]
    return runner


def test_only_changed_version_is_rebuilt(runner):
    assert runner.run("01-16") == []
    runner.add_version("b", "02-01", make_feed_departing("10:00"))
    assert runner.run() == ["b", "merge"]
    assert runner.source.versions[1].reasons == ["the input changed"]


def test_listing_change_merges_without_rebuilding(runner):
    runner.add_version("b", "02-03", runner.listed_feeds["b"].resource)
    assert runner.run() == ["merge"]
    assert runner.source.feed.reasons == ["a window changed"]
    assert runner.run("02-03") == ["merge"]
    assert runner.source.feed.reasons == ["the leading version changed"]
    del runner.listed_feeds["b"]
    assert runner.run("02-03") == ["merge"]
    assert runner.list_cached_files() == ["a.metadata", "a.zip"]
    assert runner.list_cached_files("intermediate_dbs") == ["a.db"]


def test_version_expires_after_its_last_overnight_trip(runner):
    runner.settings["keep_history"] = False
    runner.add_version("a", "01-01", make_feed_departing("24:22"))
    runner.run("02-01")
    assert runner.feed.get_departures("01-31") == ["24:22"]
    assert runner.run("02-02") == ["merge"]
    assert runner.feed.get_departures("01-31") == []
    assert runner.list_cached_files() == ["b.metadata", "b.zip"]


def test_stage_depends_only_on_resources_it_read(runner, tmp_path):
    for name in ("early", "late", "unread"):
        (tmp_path / name).write_text("1")
    runner.settings["additional_resources"] = {
        name: LocalResource(tmp_path / name) for name in ("early", "late", "unread")
    }
    runner.tasks = [
        lambda r: r.feed.version == "b" and r.resources["early"].text(),
        lambda r: r.now,
    ]
    runner.final_tasks = [lambda r: r.resources["late"].text()]
    runner.run()
    for name, expected_stages in (("unread", []), ("late", ["merge"]), ("early", ["b", "merge"])):
        (tmp_path / name).write_text("2")
        assert runner.run() == expected_stages
    assert runner.source.versions[1].reasons == ["resource early changed"]
    runner.add_version("b", "02-02", runner.listed_feeds["b"].resource)
    assert runner.run() == ["merge"]


def test_task_reading_today_reruns_each_day(runner):
    runner.final_tasks = [lambda r: r.today]
    runner.run()
    assert (runner.run(), runner.run("01-16")) == ([], ["merge"])


def test_changed_tasks_and_settings_invalidate_cache(runner):
    runner.final_tasks = [ExecuteSQL("UPDATE stops SET stop_desc = 'x'")]
    assert runner.run() == ["merge"]
    runner.tasks = [ExecuteSQL("UPDATE stops SET stop_code = 'x'")]
    assert runner.run() == ["a", "b", "merge"]
    runner.settings["distance_between_similar_stops_m"] = 5
    assert runner.run() == ["merge"]
    runner.settings["pre_merge_pipeline_tasks_factory"] = lambda feed: [ExecuteSQL("SELECT 1")]
    assert (runner.run(), runner.run()) == (["merge"], [])


def test_tasks_without_fingerprint_always_rebuild(runner):
    lock = threading.Lock()
    runner.tasks = [lambda r: lock.locked()]
    runner.run()
    assert runner.run() == ["a", "b", "merge"]
    assert runner.source.versions[0].reasons == ["the tasks cannot be fingerprinted"]


@pytest.mark.parametrize("corrupt", [Path.unlink, lambda path: path.write_bytes(b"x")])
@pytest.mark.parametrize(
    ("relative_path", "expected_stages"),
    [
        ("gtfs.zip", ["merge"]),
        ("ws/state.json", []),
        ("ws/stages/merge.json", ["merge"]),
        ("ws/stages/versions/a.json", ["a"]),
        ("ws/workspace.json", []),
        ("ws/intermediate_inputs/a.zip", []),
        ("ws/intermediate_inputs/a.metadata", []),
        ("ws/intermediate_dbs/a.db", ["a"]),
    ],
)
def test_missing_or_corrupt_file_is_recreated(runner, corrupt, relative_path, expected_stages):
    expected_output = runner.output.read_bytes()
    corrupt(runner.directory / relative_path)
    assert runner.run() == expected_stages
    assert runner.output.read_bytes() == expected_output
    assert runner.run(from_cache=True) == ["merge"]


def test_rezipped_identical_files_do_not_invalidate_cache(runner):
    files = dict(reversed(make_feed_departing("08:00").items())) | {".DS_Store": "x"}
    runner.listed_feeds["a"].resource.path.write_bytes(
        make_zip_bytes(files, compression=zipfile.ZIP_DEFLATED)
    )
    assert runner.run() == []


def test_task_overwriting_its_input_does_not_corrupt_cache(runner):
    runner.tasks = [lambda r: r.resources["in.zip"].path.write_bytes(b"overwritten")]
    runner.run()
    assert runner.run(from_cache=True, force_run=True) == ["a", "b", "merge"]


def test_newer_upload_takes_precedence_on_same_start_date(runner):
    for version, hour in (("new", 11), ("b", 10)):
        runner.add_version(
            version,
            "02-01",
            make_feed_departing(f"{hour}:00"),
            uploaded=datetime(2030, 1, 1, hour, tzinfo=UTC),
        )
    runner.run()
    assert runner.feed.get_departures("02-01") == ["11:00"]


def test_unrelated_files_in_workspace_are_not_deleted(runner):
    user_files = [
        runner.directory / "ws" / subdirectory / "notes.db"
        for subdirectory in ("intermediate_inputs", "intermediate_dbs", ".")
    ]
    for path in user_files:
        path.write_text("user data")
    del runner.listed_feeds["b"]
    runner.run()
    assert [path.read_text() for path in user_files] == ["user data"] * 3


def test_newer_workspace_format_is_rejected(runner):
    (runner.directory / "ws" / "workspace.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(MergefeedError, match="format 4, from a newer mergefeed"):
        runner.run()


def test_identical_merge_result_does_not_rewrite_output(runner):
    before = runner.output.stat()
    runner.final_tasks = [ExecuteSQL("SELECT 1")]
    assert (runner.run(), runner.report.status) == (["merge"], "up to date")
    after = runner.output.stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_compressor_upgrade_rewrites_zip_without_rebuilding(runner, monkeypatch):
    hash_installed_package = libraries._hash_installed_package
    upgraded_hashes = {"zlib_ng": "another release"}
    monkeypatch.setattr(
        libraries,
        "_hash_installed_package",
        lambda name: upgraded_hashes.get(name) or hash_installed_package(name),
    )
    libraries.get_library_fingerprint.cache_clear()
    try:
        assert runner.run() == ["merge"]
    finally:
        libraries.get_library_fingerprint.cache_clear()


def test_moved_workspace_stays_up_to_date(runner):
    moved_directory = (runner.directory / "ws").rename(runner.directory / "with ? and [brackets]")
    assert runner.run(workspace_directory=moved_directory) == []
    runner.add_version("b", "02-01", make_feed_departing("10:00"))
    assert runner.run(workspace_directory=moved_directory) == ["b", "merge"]
