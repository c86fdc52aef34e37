"""Runs with many sources: failures of single sources, and builds on a Dask cluster."""

import json
from contextlib import ExitStack

import pytest
from feeds import Feed, make_feed, make_feed_departing, make_zip_bytes, write_feed
from servers import Reply, Server

pytestmark = pytest.mark.slow

CONFIG_HEADER = 'output = "region.zip"\nvalidate = false\n'


def format_source_config(name, url, extra_settings=""):
    return f"""
[[source]]
name = "{name}"
provider = "list"
versions = [{{ version = "1", url = "{url}" }}]
retries = {{ attempts = 1, timeout = 3 }}
{extra_settings}"""


def test_three_failing_sources_do_not_block_other_37(tmp_path, cli):
    (tmp_path / "user_tasks.py").write_text("import os\ndef crash(r): os._exit(1)")
    with ExitStack() as stack:
        servers = [stack.enter_context(Server()) for _ in range(40)]
        for server in servers:
            server.pages["/gtfs.zip"] = make_zip_bytes(make_feed())
        servers[0].pages["/gtfs.zip"] = Reply(delay=600)
        servers[1].pages["/gtfs.zip"] = make_zip_bytes(make_feed())[:-40]
        extra_settings = {
            2: 'tasks = [{ task = "user_tasks:crash" }]',
            3: 'output = "one_source.zip"',
        }
        sources = (
            format_source_config(
                f"s{index}", f"{server.url}/gtfs.zip", extra_settings.get(index, "")
            )
            for index, server in enumerate(servers)
        )
        (tmp_path / "mergefeed.toml").write_text(CONFIG_HEADER + "".join(sources))
        result = cli("prepare", status=3)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error")]
    assert len(errors) == 3
    for index, cause in enumerate(["timed out", "zip", "died"]):
        assert f"s{index}:" in errors[index]
        assert cause in errors[index]
    table = result.stdout[result.stdout.index("source  status") :].splitlines()[1:5]
    assert [row.split()[:2] for row in table[:3]] == [[f"s{index}", "failed"] for index in range(3)]
    assert table[3] == "40 sources: 3 failed, 37 updated"
    expected_trip_ids = sorted(f"s{index}:T" for index in range(3, 40))
    assert Feed(tmp_path / "region.zip").get_active_trip_ids("01-15") == expected_trip_ids
    assert Feed(tmp_path / "one_source.zip").get_active_trip_ids("01-15") == ["T"]


def test_failed_source_falls_back_to_last_good_data(tmp_path, cli, server):
    server.pages = {
        "/a": make_zip_bytes(make_feed_departing("08:00")),
        "/b": make_zip_bytes(make_feed_departing("09:00")),
    }
    config = CONFIG_HEADER + format_source_config("a", f"{server.url}/a")
    (tmp_path / "mergefeed.toml").write_text(config)
    cli("prepare")
    config += format_source_config("b", f"{server.url}/b")
    (tmp_path / "mergefeed.toml").write_text(config)
    report = json.loads(cli("prepare", "--json").stdout)
    assert report["sources"][0]["versions"][0]["status"] == "cached"
    cli("prepare", "--not-modified-exit-code", "7", status=7)
    server.pages = {"/a": Reply(status=500), "/b": make_zip_bytes(make_feed_departing("10:00"))}
    assert "--strict" in cli("prepare", "--strict", status=1).stderr
    report = json.loads(cli("prepare", "--json", status=3).stdout)
    assert [source["status"] for source in report["sources"]] == ["stale", "unchanged"]
    assert Feed(tmp_path / "region.zip").get_departures("01-15") == ["08:00", "10:00"]
    assert "a failed in that run" in cli("status").stdout
    server.pages.clear()
    assert cli("prepare", "-q", status=3).stderr.count("returned HTTP 404") == 2


def test_builds_survive_loss_of_dask_worker(tmp_path, cli):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "user_tasks.py").write_text("""
import os, pathlib, signal
def kill_worker_once(r):
    marker = pathlib.Path(__file__).with_name("killed")
    if r.feed.version == "2030-02-01" and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    from distributed import get_worker
    r.logger.warning("built on %s", get_worker().address)
""")
    source_config = """
[[source]]
name = "a"
provider = "directory"
path = "versions"
tasks = [{ task = "user_tasks:kill_worker_once" }]
"""
    (tmp_path / "mergefeed.toml").write_text(CONFIG_HEADER + source_config)
    for month in (1, 2, 3):
        path = tmp_path / "versions" / f"2030-0{month}-01.zip"
        write_feed(path, make_feed_departing(f"1{month}:00"))
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path / "dask",
    ) as cluster:
        result = cli("prepare", "--today", "2030-01-15", "--scheduler", cluster.scheduler_address)
    assert (tmp_path / "killed").exists()
    assert result.stderr.count("built on tcp://127.0.0.1") == 3
    assert Feed(tmp_path / "region.zip").get_departures("02-15") == ["12:00"]
