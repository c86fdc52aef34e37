"""A workspace in format 1 is migrated without data loss.

The first release wrote format_1.zip in /srv/feed, with two `url` sources. On 2030-01-20 each source
had two captures, with these first departures:

town   8:00 from 2030-01-01, and 9:00 from 2030-02-01
ferry  20:00 from 2030-01-01, and 21:00 from 2030-02-10
"""

import shutil
from pathlib import Path

import pytest
from feeds import Feed, make_date, make_timetable, make_zip_bytes

from mergefeed import LocalResource, Pipeline, PipelineOptions, load_config, read_status
from mergefeed.tasks import LoadDB, SaveGTFS

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(tmp_path, server):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    for record in tmp_path.rglob("*.json"):
        record.write_text(record.read_text("utf-8").replace("/srv/feed", str(tmp_path)), "utf-8")
    sources = "".join(
        f'[[source]]\nname = "{name}"\nprovider = "url"\nurl = "{server.url}/{name}.zip"\n'
        for name in ("town", "ferry")
    )
    (tmp_path / "mergefeed.toml").write_text(f'output = "gtfs.zip"\nvalidate = false\n{sources}')
    server.pages = {
        "/town.zip": make_zip_bytes(make_timetable("02-01", 9)),
        "/ferry.zip": make_zip_bytes(make_timetable("02-10", 21)),
    }
    return tmp_path


def read_departure_hours(workspace):
    feed = Feed(workspace / "gtfs.zip")
    days = "01-25", "02-01", "02-10"
    return [sorted({int(time[:2]) for time in feed.get_departures(day)}) for day in days]


def read_captures(workspace):
    return {path: path.read_bytes() for path in workspace.rglob("captures/*.zip")}


@pytest.mark.parametrize("condition", ["online", "server down", "from cache", "service loss"])
def test_migration_preserves_captures(workspace, server, threads, condition):
    expected_captures = read_captures(workspace)
    if condition == "server down":
        server.pages = {}
    elif condition == "service loss":
        server.pages["/town.zip"] = make_zip_bytes(make_timetable("01-01", 10, trips=1))
    options = {"executor": threads, "from_cache": condition == "from cache"}
    for _ in range(2):
        report = load_config(workspace, today=make_date("01-21"), **options).run()
        assert read_departure_hours(workspace) == [[8, 20], [9, 20], [9, 21]]
        assert report.needs_attention == (condition in ("server down", "service loss"))
    assert len(expected_captures) == 4
    assert expected_captures.items() <= read_captures(workspace).items()


def test_output_is_unchanged_with_shared_stops_nearby(workspace, threads):
    config = workspace / "mergefeed.toml"
    config.write_text(f'shared_stops = "nearby"\n{config.read_text()}')
    assert load_config(workspace, today=make_date("01-21")).dry_run().status == "planned"
    expected_files = Feed(workspace / "gtfs.zip").files
    load_config(workspace, today=make_date("01-21"), executor=threads).run()
    assert Feed(workspace / "gtfs.zip").files == expected_files


def test_status_reads_unmigrated_workspace(workspace):
    status = read_status(PipelineOptions(workspace_directory=workspace, today=make_date("01-21")))
    assert [sum(version.published for version in source.versions) for source in status.sources] == [
        2,
        2,
    ]
    assert status.region.last_day == make_date("06-09")


def test_duckdb_output_loads(workspace):
    resources = {"old": LocalResource(workspace / "gtfs.duckdb")}
    Pipeline([LoadDB("old"), SaveGTFS(workspace / "reloaded.zip")], resources).run()
    assert Feed(workspace / "reloaded.zip").files == Feed(workspace / "gtfs.zip").files
