"""Uploads, archiving and hook commands."""

import hashlib
import json
import re
import sys
from pathlib import Path

import fsspec
import pytest
from feeds import ROUTES_HEADER, STOPS_HEADER, Feed, make_timetable, make_zip_bytes
from servers import WEED_PATH, Reply, serve_s3

from mergefeed import InputNotModified, Publish
from mergefeed.errors import ConfigError, WorkspaceError
from mergefeed.tasks import SaveGTFS
from mergefeed.workspace.layout import Workspace

pytestmark = pytest.mark.slow


def test_documented_config_uploads_archives_and_runs_hooks(tmp_path, server, cli):
    page = (Path(__file__).parents[2] / "docs/publishing.md").read_text("utf-8")
    (tmp_path / "mergefeed.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    for name in ("notify", "alert"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$(basename "$1")" >> hook_log\n')
        (tmp_path / name).chmod(0o755)
    upload_directory = tmp_path / "www/feed"

    def run_prepare(today, status=0):
        """Run the job, and return the lines that its hooks logged."""
        (tmp_path / "hook_log").write_text("")
        url = f"{server.url}/gtfs.zip"
        cli(
            "prepare", "--today", f"2030-{today}", "--no-validate", status=status, CITY_FEED_URL=url
        )
        return (tmp_path / "hook_log").read_text().splitlines()

    def serve_version(start, hour):
        stops = [STOPS_HEADER, "X,PLACE OF ARMS NE,52,21", "Y,HARBOUR,52.01,21"]
        files = make_timetable(
            start, hour, routes=[ROUTES_HEADER, "R,A,1,3", "F,A,2,4"], stops=stops
        )
        files["trips.txt"] = files["trips.txt"].replace("R,WK,T0", "F,WK,T0")
        server.pages["/gtfs.zip"] = make_zip_bytes(files)

    serve_version("01-01", 8)
    assert run_prepare("01-10") == ["notify gtfs.zip"]
    feed = Feed(upload_directory / "gtfs.zip")
    assert feed.get_values("stops", "stop_name") == ["Harbour", "Place of Arms NE"]
    assert feed.get_active_trip_ids("01-10") == ["T1", "T2", "T3"]
    for line in (upload_directory / "SHA256SUMS").read_text().splitlines():
        digest, name = line[:64], line[66:]
        assert hashlib.sha256((upload_directory / name).read_bytes()).hexdigest() == digest
    assert {path.name for path in upload_directory.iterdir()} == {
        "gtfs.zip",
        "id_map.csv",
        "report.json",
        "report.html",
        "SHA256SUMS",
    }
    assert run_prepare("01-11") == []

    serve_version("02-01", 9)
    upload_directory.rename(tmp_path / "unmounted")
    upload_directory.write_text("a file where a directory is expected")
    assert run_prepare("01-20", status=3) == run_prepare("01-21", status=3) == ["alert report.json"]
    assert "the upload to www/feed failed" in (tmp_path / "report.json").read_text()
    upload_directory.unlink()
    assert run_prepare("01-22") == ["notify gtfs.zip"]
    assert Feed(upload_directory / "gtfs.zip").get_first_hours("01-31", "02-01") == [8, 9]
    archived_dates = sorted(path.name[:10] for path in (tmp_path / "archive").iterdir())
    assert archived_dates == ["2030-01-10", "2030-01-20"]

    server.pages["/gtfs.zip"] = Reply(status=404)
    assert run_prepare("01-23", status=3) == ["alert report.json"]


@pytest.fixture
def runner(runner):
    runner.add_version("a", "01-01", make_timetable("01-01"))
    return runner


def make_python_command(code, *arguments):
    return [sys.executable, "-c", f"import sys, pathlib, time; {code}", *arguments]


def format_delivery_problems(runner):
    return "\n".join(
        problem.message for problem in runner.report.problems if problem.kind == "undelivered"
    )


def test_failed_hook_is_retried_until_it_succeeds(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret-value")
    code = "print(sys.argv[1]); pathlib.Path('../ready').rename('../done')"
    runner.settings["publish"] = Publish(on_change=make_python_command(code, "${KEY}; echo $HOME"))
    runner.run()
    assert "${KEY}; echo $HOME" in format_delivery_problems(runner)
    assert runner.report.needs_attention
    (tmp_path / "ready").touch()
    job = runner.build_job()
    with pytest.raises(InputNotModified):
        job.prepare()
    assert job.last_report.delivered == ["on_change"]
    assert (tmp_path / "done").exists()
    runner.run()
    assert (runner.report.delivered, format_delivery_problems(runner)) == ([], "")


def test_missed_feeds_are_archived_on_later_run(runner, tmp_path):
    archive = tmp_path / "archive"
    outputs_by_name = {}
    runner.settings["publish"] = Publish(archive=f"{archive}/{{date}}.zip")
    archive.write_text("a file where a directory is expected")
    for today, hour in (("01-10", 8), ("01-11", 9)):
        runner.add_version("a", "01-01", make_timetable("01-01", hour))
        runner.run(today)
        assert "archive failed" in format_delivery_problems(runner)
        outputs_by_name[f"2030-{today}.zip"] = Path(runner.source.feed.outputs[0]).read_bytes()
    archive.unlink()
    runner.run("01-12")
    assert {path.name: path.read_bytes() for path in archive.iterdir()} == outputs_by_name
    assert len(set(outputs_by_name.values())) == 2
    assert not any((tmp_path / "ws/unarchived").iterdir())


def test_hook_is_terminated_at_timeout(runner):
    runner.settings["publish"] = Publish(
        on_change=make_python_command("time.sleep(99)"), timeout=0.2
    )
    runner.run()
    assert "exceeded the timeout of 0.2 s" in format_delivery_problems(runner)


def test_on_problem_runs_when_workspace_is_locked(runner, tmp_path):
    copy_command = make_python_command(
        "import shutil; shutil.copy(*sys.argv[1:])", "{report}", str(tmp_path / "report_copy")
    )
    runner.settings["publish"] = Publish(on_problem=copy_command)
    with Workspace.open_locked(tmp_path / "ws"), pytest.raises(WorkspaceError):
        runner.run()
    assert "the lock" in json.loads((tmp_path / "report_copy").read_bytes())["error"]


def test_unknown_placeholder_is_rejected():
    with pytest.raises(ConfigError, match=r"not \{day\}"):
        Publish(archive="{day}.zip")


@pytest.mark.skipif(not WEED_PATH, reason="SeaweedFS is not installed")
@pytest.mark.filterwarnings("ignore")  # the S3 libraries do not close their connections
def test_upload_and_archive_to_s3(runner, tmp_path):
    (tmp_path / "s3").mkdir()
    runner.final_tasks = [SaveGTFS(tmp_path / "unzipped")]
    runner.add_version("a", "01-01", make_timetable("01-01", notes=["stop_id,note", "X,old"]))
    with serve_s3(tmp_path / "s3") as options:
        s3 = fsspec.filesystem("s3", use_listings_cache=False, **options)
        runner.settings["publish"] = Publish(
            to=["s3://bucket/feed"],
            archive="s3://bucket/{date}.zip",
            storage_options={"s3": options},
        )
        s3.mkdir("bucket")
        runner.run()
        assert format_delivery_problems(runner) == ""
        assert s3.exists("bucket/feed/unzipped/notes.txt")
        runner.add_version("a", "01-01", make_timetable("01-01", hour=9))
        runner.run("01-16")
        copies = [s3.cat(f"bucket/{name}.zip") for name in ("feed/gtfs", "2030-01-16")]
        assert copies == [runner.output.read_bytes()] * 2
        assert not s3.exists("bucket/feed/unzipped/notes.txt")
        assert b"unzipped/stops.txt" in s3.cat("bucket/feed/SHA256SUMS")
