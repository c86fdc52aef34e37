"""Tests of catalogue and bucket providers, against local mocks of the documented APIs."""

import json
import tomllib
from urllib.parse import parse_qs

import pytest
from feeds import make_timetable, make_zip_bytes
from job_runner import FAST_RETRIES
from servers import Reply

from mergefeed import write_config
from mergefeed.errors import FetchError
from mergefeed.providers import (
    CkanProvider,
    GtfsDataJpProvider,
    IndexProvider,
    ManifestProvider,
    MobilityDatabaseProvider,
    TransitlandProvider,
    TransportDataGouvProvider,
)

JANUARY_ZIP = make_zip_bytes(make_timetable("01-01"))
FEBRUARY_ZIP = make_zip_bytes(make_timetable("02-01", hour=9))


def list_start_dates(provider):
    return sorted((feed.version, str(feed.start_date)) for feed in provider.needed())


@pytest.fixture
def add_transitland_version(server, runner):
    """A function that adds a version to a mock Transitland API, which lists one per page."""
    versions = []

    def handle_listing(request):
        if request.headers["apikey"] != "the key":
            return Reply(status=401)
        index = int(parse_qs(request.query).get("after", [0])[0])
        response = {"feed_versions": versions[index : index + 1]}
        if index + 1 < len(versions):
            response["meta"] = {"after": index + 1, "next": "?apikey=the key"}
        return json.dumps(response)

    def add_version(sha1, day, content):
        versions.insert(0, {"sha1": sha1, "fetched_at": f"2030-{day}T03:00:00Z"})
        server.pages[f"/signed/{sha1}"] = content
        redirect = Reply(status=302, headers={"Location": f"/signed/{sha1}?signature=1"})
        server.pages["/feeds/f-city/download_latest_feed_version"] = redirect
        server.pages[f"/feed_versions/{sha1}/download"] = redirect

    server.pages["/feeds/f-city/feed_versions"] = handle_listing
    runner.provider = TransitlandProvider("f-city", "the key", server.url, retries=FAST_RETRIES)
    return add_version


def test_transitland_downloads_each_hash_once(add_transitland_version, runner, server):
    add_transitland_version("aaa", "01-01", JANUARY_ZIP)
    runner.run("01-10")
    add_transitland_version("bbb", "01-20", FEBRUARY_ZIP)
    for today in ("01-21", "01-22"):
        runner.run(today)
        assert runner.get_first_hours("01-31", "02-01") == [8, 9]
    assert (server.download_counts["/signed/aaa"], server.download_counts["/signed/bbb"]) == (1, 1)


@pytest.mark.parametrize(("is_paid", "expected_hours"), [(True, [8, 9]), (False, [None, 9])])
def test_transitland_skips_older_versions_without_paid_key(
    add_transitland_version, runner, server, is_paid, expected_hours
):
    add_transitland_version("aaa", "01-01", JANUARY_ZIP)
    add_transitland_version("bbb", "01-20", FEBRUARY_ZIP)
    if not is_paid:
        server.pages["/feed_versions/aaa/download"] = Reply(status=403)
    runner.run("01-21")
    assert runner.get_first_hours("01-31", "02-01") == expected_hours
    assert not runner.report.needs_attention


def test_transitland_reports_empty_listing_and_invalid_key(add_transitland_version, runner):
    with pytest.raises(FetchError, match="lists no versions"):
        runner.run()
    runner.provider.token = "wrong"
    with pytest.raises(FetchError, match="401; check the value of token"):
        runner.run()


def test_gtfs_data_jp_downloads_once_and_falls_back_on_errors(server, runner):
    files = [
        {"gtfs_file_uid": uid, "from_date": start, "to_date": "2030-04-30", "gtfs_url": f"/{uid}"}
        for uid, start in (("one", "2030-01-01"), ("two", "2030-02-01"))
    ]
    path = "/organizations/town/feeds/bus"
    server.pages = {"/one": JANUARY_ZIP, "/two": FEBRUARY_ZIP}
    server.pages[path] = json.dumps({"code": 200, "body": {"gtfs_files": files}})
    runner.provider = GtfsDataJpProvider("town", "bus", server.url, retries=FAST_RETRIES)
    runner.run()
    assert runner.run() == []
    assert runner.get_first_hours("01-31", "02-01") == [8, 9]
    assert server.download_counts["/one"] == 1
    assert "max_next" in server.requests[0].query
    for reply, message in [
        (json.dumps({"code": 404, "body": "no such feed"}), "response code 404"),
        (json.dumps({"code": 200, "body": {"gtfs_files": []}}), "lists no versions"),
        (Reply(status=403), "403"),
    ]:
        server.pages[path] = reply
        runner.assert_fallback(message)


def test_transport_data_gouv_lists_captures_of_gtfs_resource(server, runner):
    def make_history_row(resource_id, link, day):
        payload = {"permanent_url": link, "download_datetime": f"2030-{day}T03:00:00Z"}
        return {"resource_id": resource_id, "payload": payload}

    def serve_dataset(history, *extra_resources):
        resources = [{"id": 7, "format": "GTFS", "url": "/latest"}, {"id": 8, "format": "NeTEx"}]
        dataset = {"resources": [*resources, *extra_resources], "history": history}
        server.pages[f"/api/datasets/{'a' * 24}"] = json.dumps(dataset)

    server.pages = {"/one": JANUARY_ZIP, "/two": FEBRUARY_ZIP, "/latest": FEBRUARY_ZIP}
    server.pages["/api/datasets"] = json.dumps([{"id": "a" * 24, "slug": "ville"}])
    runner.provider = TransportDataGouvProvider("ville", url=server.url, retries=FAST_RETRIES)
    serve_dataset(
        [
            make_history_row(7, "/two", "01-14"),
            make_history_row(8, "/netex", "01-05"),
            make_history_row(7, "/one", "01-01"),
        ]
    )
    runner.run()
    assert runner.get_first_hours("01-31", "02-01") == [8, 9]
    serve_dataset(
        [make_history_row(8, "/netex", "01-16")]
    )  # the history now has only another resource
    runner.run("01-17")
    assert runner.get_first_hours("01-31", "02-01") == [8, 9]
    serve_dataset([], {"id": 9, "format": "GTFS"})
    runner.assert_fallback("resources are: 7, 9", "01-17")


def test_index_provider_paginates_bucket_listing(server):
    def handle_listing(request):
        query = parse_qs(request.query)
        assert query["prefix"] == ["gtfs/"]
        key, pagination = "2030-01-07", "<IsTruncated>true</IsTruncated>"
        if "continuation-token" in query:
            key, pagination = "2030-02-04 #2", "<IsTruncated>false</IsTruncated>"
        elif "list-type" in query:
            pagination += "<NextContinuationToken>a+b=</NextContinuationToken>"
        return f"""<?xml version="1.0"?>
            <ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{pagination}
            <Contents><Key>gtfs/</Key></Contents><Contents><Key>gtfs/{key}.zip</Key></Contents>
            </ListBucketResult>"""

    server.pages["/bucket"] = handle_listing
    provider = IndexProvider(f"{server.url}/bucket?prefix=gtfs/")
    assert list_start_dates(provider) == [
        ("2030-01-07", "2030-01-07"),
        ("2030-02-04 #2", "2030-02-04"),
    ]
    assert provider.needed()[1].resource.url == f"{server.url}/bucket/gtfs/2030-02-04%20%232.zip"


def test_index_provider_handles_shift_jis_backslashes_and_duplicate_links(server):
    links = ["files\\バス20300107.zip", "files/バス20300107.zip?download=1", "%83o%83X20300204.zip"]
    page = '<meta charset="Shift_JIS">' + "".join(f'<a href="{link}">' for link in links)
    server.pages["/"] = page.encode("shift_jis")
    assert [name for name, _ in list_start_dates(IndexProvider(server.url))] == [
        "バス20300107",
        "バス20300204",
    ]


def test_revision_suffix_breaks_tie_between_equal_start_dates(runner):
    runner.add_version("2030-01-07", "01-07", make_timetable("01-07"))
    runner.add_version("2030-01-07a", "01-07", make_timetable("01-07", hour=9))
    runner.run()
    assert runner.get_first_hours("01-15") == [9]
    assert "same day as 2030-01-07," in runner.source.versions[0].warnings[0]


def test_ckan_handles_localized_names_and_missing_urls(server):
    resources = [
        {
            "name": {"de": "Fahrplan 2030-01-07", "en": ""},
            "description": {"de": "x"},
            "url": "/a.zip",
        },
        {"name": "no URL", "format": "ZIP", "url": ""},
    ]
    response = {"success": True, "result": {"resources": resources}}
    server.pages["/api/3/action/package_show"] = json.dumps(response)
    provider = CkanProvider(f"{server.url}/dataset/buses?language=de")
    assert list_start_dates(provider) == [("Fahrplan 2030-01-07", "2030-01-07")]
    assert server.requests[0].query == "id=buses"


def test_manifest_skips_older_row_without_start_date(server):
    server.pages["/"] = "feed_start_date,feed_version,archive_url\n20300107,new,/a\n,old,/b\n"
    assert list_start_dates(ManifestProvider(server.url)) == [("new", "2030-01-07")]


def test_mobility_database_follows_deprecated_feed_and_reports_invalid_token(server):
    def make_datasets_json(dataset_id, day):
        return json.dumps([{"id": dataset_id, "hosted_url": "/a", "downloaded_at": f"2030-{day}"}])

    redirect = {"status": "deprecated", "redirects": [{"target_id": "mdb-2"}]}
    server.pages = {
        "/v1/tokens": json.dumps({"access_token": "access"}),
        "/v1/gtfs_feeds/mdb-1": json.dumps(redirect),
        "/v1/gtfs_feeds/mdb-1/datasets": make_datasets_json("old", "01-01"),
        "/v1/gtfs_feeds/mdb-2/datasets": make_datasets_json("new", "02-01"),
    }
    provider = MobilityDatabaseProvider(
        "mdb-1", "refresh", server.url, headers={"X-Team": "a"}, retries=FAST_RETRIES
    )
    assert [feed.version for feed in provider.needed()] == ["old", "new"]
    assert {request.headers["X-Team"] for request in server.requests} == {"a"}
    server.pages["/v1/tokens"] = Reply(status=500)
    with pytest.raises(FetchError, match="check the value of token"):
        provider.needed()


@pytest.mark.parametrize(
    ("url", "expected_keys"),
    [
        (
            "https://www.transit.land/feeds/f-9q9-bart",
            {"provider": "transitland", "feed": "f-9q9-bart"},
        ),
        ("https://mobilitydatabase.org/feeds/gtfs/mdb-53", {"feed": "mdb-53"}),
        ("https://api.gtfs-data.jp/v2/organizations/town/feeds/bus", {"organization": "town"}),
        ("https://transport.data.gouv.fr/datasets/ville?locale=en", {"dataset": "ville"}),
        ("https://example.com/bucket?list-type=2&prefix=gtfs", {"provider": "index"}),
    ],
)
def test_init_infers_provider_from_catalogue_url(tmp_path, url, expected_keys):
    [source] = tomllib.loads(write_config(tmp_path, url).read_text("utf-8"))["source"]
    assert expected_keys.items() <= source.items()
