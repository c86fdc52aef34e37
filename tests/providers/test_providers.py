"""Tests of the built-in providers, against local directories and servers."""

import json
from dataclasses import replace
from datetime import date
from urllib.parse import parse_qs

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    make_daily_service,
    make_date,
    make_feed_departing,
    make_zip_bytes,
    write_feed,
)
from job_runner import FAST_RETRIES
from servers import Reply, Server, serve_ftp

from mergefeed.providers import (
    CkanProvider,
    DirectoryProvider,
    FtpProvider,
    IndexProvider,
    ListProvider,
    ManifestProvider,
    MobilityDatabaseProvider,
    UrlProvider,
)
from mergefeed.providers.names import find_date

pytestmark = pytest.mark.slow


def make_version_zip(start, time, end="20301231"):
    """Return a zip with one daily trip that departs at `time`, from `start` to `end`."""
    return make_zip_bytes(
        make_feed_departing(
            time,
            calendar=[CALENDAR_HEADER, make_daily_service(start, end)],
            feed_info=[FEED_INFO_HEADER, f"p,u,en,{start},,"],
        )
    )


def list_start_dates(provider):
    return sorted((feed.version, str(feed.start_date)) for feed in provider.needed())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gtfs_20300107.zip", date(2030, 1, 7)),
        ("2030.01.07-v2", date(2030, 1, 7)),
        ("203001071200", date(2030, 1, 7)),
        ("07-01-2030", None),
        ("20301399", None),
        ("120300107", None),
    ],
)
def test_find_date_accepts_only_valid_year_first_dates(name, expected):
    assert find_date(name) == expected


def test_directory_provider_lists_zips_subdirectories_and_pattern_matches(tmp_path):
    for name in (
        "2030-01-07.zip",
        "next.ZIP",
        ".2030-01-08.zip",
        "notes.txt",
        "2030-02-04/stops.txt",
        "7.3.2030.zip",
    ):
        write_feed(tmp_path / name, {})
    assert list_start_dates(DirectoryProvider(tmp_path)) == [
        ("2030-01-07", "2030-01-07"),
        ("2030-02-04", "2030-02-04"),
        ("7.3.2030", "None"),
        ("next", "None"),
    ]
    pattern = r"^(?P<day>\d\d?)\.(?P<month>\d+)\.(?P<year>\d+)"
    assert list_start_dates(DirectoryProvider(tmp_path, pattern)) == [("7.3.2030", "2030-03-07")]


def test_list_provider_fetches_paths_and_urls_without_storing_secrets(runner, server, monkeypatch):
    monkeypatch.setenv("KEY", "xyzzy")  # too short to be masked, so only the label hides it
    server.pages["/xyzzy/b.zip"] = make_zip_bytes(make_feed_departing("09:00"))
    local_path = write_feed(runner.directory / "2030-01-01.zip", make_feed_departing("08:00"))
    remote_version = {
        "version": "b",
        "start_date": make_date("02-01"),
        "url": server.url + "/${KEY}/b.zip",
    }
    runner.provider = ListProvider([{"version": "a", "path": local_path}, remote_version])
    assert runner.run() == ["a", "b", "merge"]
    server.pages.clear()
    runner.assert_fallback(r"/\$\{KEY\}/b.zip returned HTTP 404")
    assert not any(b"xyzzy" in p.read_bytes() for p in runner.directory.rglob("*") if p.is_file())


def test_index_provider_resolves_and_filters_links(server, tmp_path):
    links = [
        "../",
        "?C=M;O=A",
        "gtfs%202030-01-07.zip",
        "/x/2030-02-04.zip?a=1&amp;b=2",
        "old/2030-03-04/gtfs.zip",
        "old/2030-04-01/gtfs.zip",
        (tmp_path / "2030-01-01.zip").as_uri(),
        "notes.pdf",
    ]
    server.pages["/feeds"] = Reply(status=301, headers={"Location": "/feeds/"})
    server.pages["/feeds/"] = "".join(
        f'<A HREF="{link}">gtfs 2031-01..&gt;</a>' for link in links + links
    )
    provider = IndexProvider(f"{server.url}/feeds")
    assert [start for _, start in list_start_dates(provider)] == [
        "2030-02-04",
        "2030-03-04",
        "2030-04-01",
        "2030-01-07",
    ]
    assert provider.needed()[0].resource.url == f"{server.url}/feeds/gtfs%202030-01-07.zip"
    assert list_start_dates(IndexProvider(f"{server.url}/feeds/", r"old/([\d-]+)/")) == [
        ("2030-03-04",) * 2,
        ("2030-04-01",) * 2,
    ]


def test_expired_version_is_downloaded_again_only_if_changed(runner, server):
    server.pages = {
        "/": '<a href="a.zip"></a><a href="b.zip"></a>',
        "/a.zip": Reply(make_version_zip("20300101", "08:00"), headers={"ETag": "1"}),
        "/b.zip": make_version_zip("20300110", "09:00"),
    }
    runner.provider = IndexProvider(server.url)
    assert runner.run() == ["b", "merge"]
    assert runner.run() == []
    assert server.download_counts["/a.zip"] == 1
    assert runner.list_cached_files() == ["b.metadata", "b.zip"]
    server.pages["/a.zip"] = Reply(make_version_zip("20300201", "10:00"), headers={"ETag": "2"})
    assert runner.run() == ["a", "merge"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("<p>nothing", "no versions"),
        (Reply(status=503), "503"),
        (Reply(status=429), "429"),
        (Reply(delay=30), "timed out|deadline"),
        (Reply(headers={"Content-Length": "99999999"}), "limit"),
    ],
    ids=["no_links", "http_503", "http_429", "timeout", "too_large"],
)
def test_failed_listing_leaves_cache_and_output_unchanged(runner, server, reply, message):
    server.pages = {
        "/": [Reply(status=503), '<a href="2030-01-01.zip">'],
        "/2030-01-01.zip": make_version_zip("20300101", "08:00"),
    }
    runner.provider = IndexProvider(server.url, retries=replace(FAST_RETRIES, deadline=2))
    runner.run()
    cached_files = runner.list_cached_files()
    server.pages["/"] = reply
    runner.assert_fallback(message)
    assert runner.list_cached_files() == cached_files


def test_manifest_provider_uses_newest_row_per_date_and_rejects_file_urls(runner, server):
    header = "feed_start_date,feed_end_date,feed_version,archive_url,archive_note\n"
    rows = [
        '20300201,20301231,"Winter, 12:00+01",/c.zip,',
        "20300201,20301231,superseded,/x.zip,",
        "20300131,20300131,one day,/b.zip,",
        "20300101,20300130,first,/a.zip,",
    ]
    server.pages = {
        f"/{name}.zip": make_version_zip("20300101", f"1{n}:00") for n, name in enumerate("abc")
    }
    server.pages["/m.txt"] = header + "\n".join(rows)
    runner.provider = ManifestProvider(f"{server.url}/m.txt")
    runner.run()
    assert [runner.feed.get_departures(d) for d in ("01-30", "01-31", "02-01")] == [
        ["10:00"],
        ["11:00"],
        ["12:00"],
    ]
    local_path = write_feed(runner.directory / "local.zip", make_feed_departing("13:00"))
    server.pages["/m.txt"] = header + f"20300101,20301231,v,{local_path.as_uri()},"
    runner.assert_fallback("not http")


@pytest.mark.parametrize(
    ("disabled_commands", "expected_download_count"), [((), 2), (("MDTM", "MLSD", "SIZE"), 4)]
)
def test_ftp_provider_caches_by_mtime_and_reports_failed_login(
    runner, tmp_path, disabled_commands, expected_download_count
):
    for name, time in (("2030-01-01", "08:00"), ("new 2030-02-01", "09:00")):
        write_feed(tmp_path / "ftp" / "gtfs" / f"{name}.zip", make_feed_departing(time))
    with serve_ftp(tmp_path / "ftp", disabled_commands) as ftp:
        runner.provider = FtpProvider(f"{ftp.url}/gtfs", user="rider", password="ticket")
        assert len(runner.run()) == 3
        assert runner.run() == []
        runner.provider.password = "wrong"
        runner.assert_fallback("login failed; check user and password")
    assert len(ftp.sent_files) == expected_download_count


def test_ckan_provider_prefers_newer_upload_and_sends_token_only_to_portal(runner, server):
    with Server() as other_server:
        resources = [
            {
                "id": "1",
                "name": "GTFS 2030-01-01",
                "url": f"{server.url}/1",
                "format": "ZIP",
                "last_modified": None,
                "created": "2029-12-01T10:00:00",
            },
            {
                "id": "2",
                "name": "GTFS",
                "description": "from 2030-02-01",
                "url": f"{other_server.url}/2.zip",
                "created": "2030-01-05T10:00:00",
            },
            {
                "id": "3",
                "name": "GTFS",
                "url": f"{other_server.url}/3.zip",
                "last_modified": "2030-01-06T10:00:00.123",
            },
            {"id": "4", "name": "Licence", "url": f"{server.url}/l.pdf", "format": "PDF"},
        ]
        server.pages = {
            "/api/3/action/package_show": json.dumps(
                {"success": True, "result": {"resources": resources}}
            ),
            "/1": make_version_zip("20300101", "08:00"),
        }
        other_server.pages = {
            "/2.zip": make_version_zip("20300201", "09:00"),
            "/3.zip": make_version_zip("20300201", "10:00"),
        }
        runner.provider = CkanProvider(f"{server.url}/dataset/buses", token="canary")
        runner.run()
    assert runner.feed.get_departures("01-31") == ["08:00"]
    assert runner.feed.get_departures("02-01") == ["10:00"]
    assert server.requests[0].query == "id=buses"
    assert {request.headers["Authorization"] for request in server.requests} == {"canary"}
    assert {request.headers["Authorization"] for request in other_server.requests} == {None}


def test_mobility_database_paginates_and_skips_unchanged_datasets(runner, server, monkeypatch):
    monkeypatch.setenv("MOBILITY_DATABASE_REFRESH_TOKEN", "refresh")

    def make_dataset(dataset_id, download_date, start, content_hash):
        return {
            "id": dataset_id,
            "hosted_url": f"{server.url}/{content_hash}",
            "hash": content_hash,
            "downloaded_at": f"{download_date}T05:00:00Z",
            "service_date_range_start": f"{start}T23:00:00Z",
            "agency_timezone": "Europe/Warsaw",
        }

    datasets = [
        make_dataset("new", "2030-01-12", "2030-01-31", "b"),
        *[make_dataset(f"same{n}", "2030-01-11", "2029-12-31", "a") for n in range(600)],
        make_dataset("old", "2030-01-10", "2029-12-31", "a"),
        {"id": "broken"},
    ]

    def handle_datasets(request):
        assert request.headers["Authorization"] == "Bearer access"
        offset, limit = (int(parse_qs(request.query)[key][0]) for key in ("offset", "limit"))
        return json.dumps(datasets[offset : offset + limit])

    def handle_token(request):
        assert json.loads(request.body) == {"refresh_token": "refresh"}
        return json.dumps({"access_token": "access"})

    server.pages = {
        "/v1/tokens/access": handle_token,
        "/v1/gtfs_feeds/mdb-1/datasets": handle_datasets,
        "/a": make_version_zip("20300101", "08:00"),
        "/b": make_version_zip("20300201", "09:00"),
    }
    runner.provider = MobilityDatabaseProvider("mdb-1", url=server.url)
    assert runner.run() == ["old", "new", "merge"]
    assert runner.feed.get_departures("01-31") == ["08:00"]
    assert runner.feed.get_departures("02-01") == ["09:00"]
    assert server.requests[-1].headers["Authorization"] is None


@pytest.fixture
def overwrite_and_run(runner, server):
    """A function that replaces the content of a `url` provider's URL, and runs on `today`."""
    runner.provider = UrlProvider(f"{server.url}/gtfs.zip")

    def run(today, start, time, end="20301231"):
        server.pages["/gtfs.zip"] = make_version_zip(start, time, end)
        runner.run(today)

    return run


def get_first_departures(runner, *dates):
    return [runner.feed.get_departures(service_date)[0] for service_date in dates]


def test_url_provider_retains_content_that_is_overwritten_early(runner, overwrite_and_run):
    overwrite_and_run("01-10", "20300101", "08:00")
    overwrite_and_run("01-20", "20300201", "09:00")
    assert get_first_departures(runner, "01-20", "01-31", "02-01") == ["08:00", "08:00", "09:00"]
    overwrite_and_run("02-10", "20300201", "10:00")
    assert get_first_departures(runner, "02-09", "02-10") == ["09:00", "10:00"]
    overwrite_and_run("02-10", "20300201", "11:00")
    assert get_first_departures(runner, "02-09", "02-10") == ["09:00", "11:00"]
    assert runner.run("02-10") == []
    assert sum(name.endswith(".zip") for name in runner.list_cached_files("captures")) == 4


@pytest.mark.parametrize(
    ("end", "february_departure"), [("20300131", "09:00"), ("20301231", "10:00")]
)
def test_latest_url_content_applies_until_its_calendars_end(
    runner, overwrite_and_run, end, february_departure
):
    overwrite_and_run("01-10", "20300101", "08:00")
    overwrite_and_run("01-11", "20300201", "09:00")
    overwrite_and_run("01-12", "20300101", "10:00", end)
    assert get_first_departures(runner, "01-12", "02-01") == ["10:00", february_departure]


def test_captures_are_used_after_cache_is_deleted(runner, overwrite_and_run):
    overwrite_and_run("01-10", "20300101", "08:00")
    overwrite_and_run("01-20", "20300201", "09:00")
    for path in list((runner.directory / "ws").rglob("*")):
        if path.is_file() and not path.match("captures/*.zip"):
            path.unlink()
    runner.run("01-21")
    assert get_first_departures(runner, "01-21", "02-01") == ["08:00", "09:00"]
    assert len(runner.list_cached_files("captures")) == 4


def test_invalid_capture_is_held_until_it_is_replaced(runner, overwrite_and_run):
    overwrite_and_run("01-10", "20300101", "08:00")
    overwrite_and_run("01-11", "20300101", "xx:00")
    assert get_first_departures(runner, "01-11") == ["08:00"]
    assert "not a time" in runner.format_problems("held")
    overwrite_and_run("01-12", "20300201", "09:00")
    assert get_first_departures(runner, "01-11", "01-31", "02-01") == ["08:00", "08:00", "09:00"]
    assert not runner.report.needs_attention
    assert runner.run("01-12") == []
    assert runner.run("01-12", from_cache=True) == ["merge"]
