"""A workspace in format 2 opens with its captures, holds and acceptances.

Release 0.2.0 wrote format_2.zip in /srv/feed on 2030-01-20. The cached databases are omitted.

source  provider  first departure  start date  state
town    index     08:00            2030-01-01  delisted, and retained in captures/
town    index     09:00            2030-02-01  one trip; accepted
town    index     10:00            2030-03-01  no stops; held
ferry   url       20:00            2030-01-01  replaced
ferry   url       21:00            2030-02-01  one trip; held, and then replaced
ferry   url       22:00            2030-02-10  current
"""

import shutil
from pathlib import Path

import pytest
from feeds import STOPS_HEADER, Feed, make_date, make_timetable, make_zip_bytes

from mergefeed import LocalResource, Pipeline, PipelineOptions, load_config, read_status
from mergefeed.tasks import LoadDB, SaveGTFS

pytestmark = pytest.mark.slow

CONFIG = """
output = "gtfs.zip"
validate = false
[[source]]
name = "town"
provider = "index"
url = "{url}/town/"
[[source]]
name = "ferry"
provider = "url"
url = "{url}/ferry.zip"
"""


@pytest.fixture
def workspace(tmp_path, server):
    shutil.unpack_archive(Path(__file__).with_name("format_2.zip"), tmp_path)
    for record in tmp_path.rglob("*.json"):
        record.write_text(record.read_text("utf-8").replace("/srv/feed", str(tmp_path)), "utf-8")
    (tmp_path / "mergefeed.toml").write_text(CONFIG.format(url=server.url))
    server.pages = {
        "/town/": '<a href="2030-02-01.zip"><a href="2030-03-01.zip">',
        "/town/2030-02-01.zip": make_zip_bytes(make_timetable("02-01", 9, trips=1)),
        "/town/2030-03-01.zip": make_zip_bytes(make_timetable("03-01", 10, stops=[STOPS_HEADER])),
        "/ferry.zip": make_zip_bytes(make_timetable("02-10", 22)),
    }
    return tmp_path


def read_input_contents(workspace):
    patterns = "captures/*.zip", "intermediate_inputs/*.zip"
    return {path.read_bytes() for pattern in patterns for path in workspace.rglob(pattern)}


@pytest.mark.parametrize("condition", ["online", "server down", "from cache", "state deleted"])
def test_migration_preserves_feed_and_hold(workspace, server, threads, condition):
    expected_contents = read_input_contents(workspace)
    expected_files = Feed(workspace / "gtfs.zip").files
    if condition == "server down":
        server.pages = {}
    elif condition == "state deleted":
        for path in workspace.rglob("state.json"):
            path.unlink()
    options = {"executor": threads, "from_cache": condition == "from cache"}
    for _ in range(2):
        report = load_config(workspace, today=make_date("01-21"), **options).run()
        problems = [problem for _, problem in report.list_problems() if problem.kind == "held"]
        assert [problem.accept_with for problem in problems] == ["--accept-loss town/2030-03-01"]
        assert Feed(workspace / "gtfs.zip").files == expected_files
    assert len(expected_contents) == 6
    assert read_input_contents(workspace) == expected_contents


def test_migrated_hold_can_be_accepted(workspace, threads):
    options = {"executor": threads, "today": make_date("01-21")}
    load_config(workspace, accept_loss=["town/2030-03-01"], **options).run()
    town, _ = load_config(workspace, **options).run().sources
    assert [version.status for version in town.versions] == ["cached"] * 3


def test_status_reads_unmigrated_workspace(workspace):
    status = read_status(PipelineOptions(workspace_directory=workspace, today=make_date("01-21")))
    town, ferry = status.sources
    assert [(version.published, bool(version.held)) for version in town.versions] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert [version.published for version in ferry.versions] == [True, True]


def test_duckdb_output_loads(workspace):
    resources = {"old": LocalResource(workspace / "gtfs.duckdb")}
    Pipeline([LoadDB("old"), SaveGTFS(workspace / "reloaded.zip")], resources).run()
    assert Feed(workspace / "reloaded.zip").files == Feed(workspace / "gtfs.zip").files
