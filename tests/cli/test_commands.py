"""Tests of the mergefeed command and of App, each run in a subprocess."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from feeds import (
    STOP_TIMES_HEADER,
    Feed,
    make_feed,
    make_feed_departing,
    make_zip_bytes,
    write_feed,
)

EXAMPLE_WORKSPACE = Path(__file__).parents[2] / "workspace.example"


def test_merge_applies_start_dates_and_writes_all_outputs_and_report(tmp_path, cli):
    write_feed(tmp_path / "gtfs_20300101.zip", make_feed_departing("08:00"))
    write_feed(tmp_path / "nowy ż.zip", make_feed_departing("09:00"))
    output_flags = []
    for name in ("o.zip", "o.sqlite", "o.duckdb", "o.parquet", "o"):
        output_flags += ["-o", name]
    result = cli(
        "merge",
        "nowy ż.zip@2030-02-01",
        "gtfs_20300101.zip",
        *output_flags,
        "--report",
        "r/report.json",
        "--today",
        "2030-01-15",
    )
    plan_rows = [" ".join(line.split()) for line in result.stdout.splitlines()[1:3]]
    assert plan_rows == [
        "gtfs_20300101 (leading) 2030-01-01 to 2030-01-31 file name built: it is new",
        "nowy ż 2030-02-01 to open given built: it is new",
    ]
    assert Feed(tmp_path / "o.zip").get_active_trip_ids("02-01") == ["nowy ż:T"]
    assert {"o.sqlite", "o.duckdb", "o.parquet", "o"} < {path.name for path in tmp_path.iterdir()}
    report = json.loads((tmp_path / "r/report.json").read_bytes())
    assert report["sources"][0]["feed"]["days_left"] == 351
    id_map_rows = (tmp_path / "r/id_map.csv").read_text("utf-8").splitlines()
    assert ",nowy ż,2030-02-01,,trips,T,nowy ż:T" in id_map_rows


def test_merge_escapes_non_ascii_messages_in_ascii_locale(tmp_path, cli):
    write_feed(
        tmp_path / "a.zip", make_feed(trips=["route_id,service_id,trip_id", "R,WK,T", "Żuraw,WK,U"])
    )
    result = cli(
        "merge",
        "a.zip",
        "-o",
        "o.zip",
        "--report",
        "r.json",
        LC_ALL="C",
        PYTHONUTF8="0",
        PYTHONCOERCECLOCALE="0",
    )
    assert "\\u017buraw" in result.stderr
    assert "Żuraw" in Feed(tmp_path / "o.zip").get_values("trips", "route_id")


def test_merge_side_by_side_prefixes_ids_with_input_names(tmp_path, cli):
    for name in ("bus", "tram"):
        write_feed(tmp_path / name / "gtfs.zip", make_feed())
    cli("merge", "--side-by-side", "bus/gtfs.zip", "tram/gtfs.zip", "-o", "o.zip")
    assert Feed(tmp_path / "o.zip").get_active_trip_ids("01-01") == ["bus-gtfs:T", "tram-gtfs:T"]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (
            "merge bad.zip -o o.zip",
            1,
            "bad: stop_times.txt line 2, arrival_time: 'x' is not a time",
        ),
        ("merge none.zip -o o.zip", 2, "none.zip does not exist"),
        ("merge bad.zip@1.2.2030 -o o.zip", 2, "is not a date (YYYY-MM-DD)"),
        ("merge bad.zip -o o.xlsx", 2, "must end in .zip"),
        ("merge bad.zip -o bad.zip", 2, "both an input and an output"),
        ("merge bad.zip -o o.zip --encoding klingon", 2, "unknown text encoding"),
        ("merge bad.zip -o o.zip --stop-distance -1", 2, "from 0 to"),
        ("prepare", 2, "mergefeed init"),
        ("prepare --memory-limit lots", 2, "not a size"),
        ("status", 2, "not a workspace"),
    ],
)
def test_error_prints_message_without_traceback(tmp_path, cli, args, status, message):
    write_feed(tmp_path / "bad.zip", make_feed(stop_times=[STOP_TIMES_HEADER, "T,x,,X,1"]))
    stderr = cli(*args.split(), status=status).stderr
    assert message in stderr
    assert "Traceback" not in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.zip"]


@pytest.mark.parametrize("today", ["2020-01-01", "2026-07-01", "2050-01-01"])
def test_prepare_publishes_example_workspace_on_any_date(tmp_path, cli, today):
    shutil.copytree(EXAMPLE_WORKSPACE / "versions", tmp_path / "versions")
    shutil.copy(EXAMPLE_WORKSPACE / "mergefeed.toml", tmp_path)
    assert "to build" in cli("prepare", "--dry-run", "--today", today).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mergefeed.toml", "versions"]
    cli("prepare", "--today", today)
    output = Feed(tmp_path / "gtfs.zip")
    assert [output.get_departures(d) for d in ("2026-01-05", "2026-06-01", "2026-09-07")] == [
        ["07:00", "17:00"],
        ["07:10", "17:00"],
        ["07:10", "07:30", "17:00"],
    ]
    assert len(output["stops"]) == 5
    assert output.get_validator_errors() == set()
    result = cli("prepare", "--today", today, "-q", "--not-modified-exit-code", "9", status=9)
    assert result.text == ""


def test_init_config_works_with_prepare_and_status(tmp_path, cli, server):
    server.pages["/gtfs.zip"] = make_zip_bytes(make_feed())
    write_feed(tmp_path / "feeds" / "2030-01-01.zip", make_feed())
    for workspace, source in (("a", "feeds"), ("b", f"{server.url}/gtfs.zip"), ("feeds", "feeds")):
        cli("init", source, "-w", workspace)
        cli("prepare", "-w", workspace)
        assert "Up to date" in cli("prepare", "-w", workspace).stdout
        result = cli("status", "-w", workspace, "--today", "2030-12-30")
        assert "service until 2030-12-31, 2 days left" in result.stdout
    assert "already exists" in cli("init", "feeds", "-w", "a", status=2).stderr
    (tmp_path / "a" / "gtfs.zip").unlink()
    (source,) = json.loads(cli("status", "-w", "a", "--json").stdout)["sources"]
    assert list(source["published"]["outputs"].values()) == ["edited or missing"]


def test_version_and_completion_print_to_stdout(cli):
    assert cli("--version").stdout.startswith("mergefeed 0.")
    assert "--from-cache" in cli("completion", "bash").stdout


def test_merge_shows_progress_bars_on_terminal(tmp_path):
    write_feed(tmp_path / "a.zip", make_feed())
    master_fd, terminal_fd = pty.openpty()
    command = [sys.executable, "-m", "mergefeed", "merge", "a.zip", "-o", "o.zip"]
    subprocess.run(
        command, cwd=tmp_path, stderr=terminal_fd, check=True, env=os.environ | {"TERM": "xterm"}
    )
    assert b"Building a" in os.read(master_fd, 1 << 16)


def test_app_accepts_prepare_flags_and_custom_flags(tmp_path):
    write_feed(tmp_path / "in.zip", make_feed())
    (tmp_path / "app.py").write_text("""
from mergefeed import App, LocalResource, Pipeline
from mergefeed.tasks import LoadGTFS, SaveGTFS
resources = {"in": LocalResource("in.zip")}
app = App(lambda args, options: Pipeline([LoadGTFS("in"), SaveGTFS(args.to)], resources))
app.parser.add_argument("--to", default="a.zip")
app.run()
""")

    def run_app(*args):
        return subprocess.run(
            [sys.executable, "app.py", "--not-modified-exit-code=5", *args], cwd=tmp_path
        ).returncode

    assert run_app() == 0
    assert run_app() == 5
    assert run_app("-f") == 0
    assert run_app("--to=b.zip") == 0
    assert run_app("--unknown-flag") == 2
    (tmp_path / "in.zip").write_text("x")
    assert run_app() == 1


def test_app_overrides_only_options_set_by_flags(tmp_path):
    write_feed(tmp_path / "versions/2030-01-01.zip", make_feed())
    (tmp_path / "app.py").write_text("""
from mergefeed import App, MultiFile, PipelineOptions
from mergefeed.providers import DirectoryProvider
from mergefeed.tasks import LoadGTFS, SaveGTFS
options = PipelineOptions(strict=True, validate=False)
job = MultiFile(options, DirectoryProvider("versions"), lambda f: [LoadGTFS(f.resource_name)],
                final_pipeline_tasks_factory=lambda _: [SaveGTFS("o.zip")])
App(lambda args, options: job).run()
""")
    command = [sys.executable, "app.py", "--today", "2030-12-30"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "refused by --strict" in result.stderr
