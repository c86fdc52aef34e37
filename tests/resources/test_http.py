"""Tests of HTTP caching, retries and redirects, and of custom and wrapped resources."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest
from feeds import make_feed, make_feed_departing, make_zip_bytes
from job_runner import FAST_RETRIES
from servers import Reply, Server

from mergefeed import HTTPResource, TimeLimitedResource, ZippedResource
from mergefeed.resources.fetcher import MAX_FETCHES_PER_HOST

pytestmark = pytest.mark.slow

OLD_ZIP = make_zip_bytes(make_feed_departing("08:00"))
NEW_ZIP = make_zip_bytes(make_feed_departing("09:00"))


@pytest.fixture
def runner(runner, server):
    """A runner that lists the version "a" at the server's path /a."""
    runner.add_version("a", "01-01", f"{server.url}/a")
    return runner


@pytest.mark.parametrize(("headers", "expected_download_count"), [({}, 2), ({"ETag": '"1"'}, 1)])
def test_unchanged_content_is_not_rebuilt(runner, server, headers, expected_download_count):
    server.pages["/a"] = Reply(OLD_ZIP, headers=headers)
    assert runner.run() == ["a", "merge"]
    assert runner.run() == []
    assert server.download_counts["/a"] == expected_download_count


def test_new_content_with_older_last_modified_is_fetched(runner, server):
    def make_handler(body, year):
        headers = {"Last-Modified": f"Wed, 01 Jan {year} 00:00:00 GMT"}
        return lambda r: Reply(body, 304 if "If-Modified-Since" in r.headers else 200, headers)

    server.pages["/a"] = make_handler(OLD_ZIP, 2020)
    assert runner.run() == ["a", "merge"]
    assert runner.run() == []
    assert server.download_counts["/a"] == 1
    server.pages["/a"] = make_handler(NEW_ZIP, 2014)
    assert runner.run() == ["a", "merge"]


def test_validators_are_not_reused_after_url_change(runner, server):
    server.pages = {
        "/a": Reply(OLD_ZIP, headers={"ETag": "same"}),
        "/b": Reply(NEW_ZIP, headers={"ETag": "same"}),
    }
    runner.run()
    runner.add_version("a", "01-01", f"{server.url}/b")
    assert runner.run() == ["a", "merge"]


def test_stale_etag_is_ignored_on_forced_run_and_after_a_week(runner, server):
    server.pages["/a"] = Reply(OLD_ZIP, headers={"ETag": "stuck"})
    runner.run()
    server.pages["/a"] = Reply(NEW_ZIP, headers={"ETag": "stuck"})
    assert runner.run() == []
    runner.run(force_run=True)
    assert runner.feed.get_departures("01-15") == ["09:00"]
    server.pages["/a"] = Reply(OLD_ZIP, headers={"ETag": "stuck"})
    assert runner.run("01-21") == []
    assert runner.run("01-22") == ["a", "merge"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(NEW_ZIP, truncate_at=200), "truncated"),
        (Reply(NEW_ZIP[:-30]), "not a valid zip file"),
        (Reply(NEW_ZIP.replace(b"Harbour", b"Harbouz")), "not a valid zip file"),
        (Reply("\n<!DOCTYPE html><p>Maintenance"), "a web page"),
        (Reply(b""), "not a valid zip file"),
        (Reply(status=404), "returned HTTP 404"),
        (Reply(status=503), r"returned HTTP 503 \(3 attempts\)"),
        (Reply(status=429, headers={"Retry-After": "3600"}), "would exceed the deadline"),
        (Reply(status=302, headers={"Location": "/a"}), "redirects more than"),
        (Reply(headers={"Content-Length": str(10**13)}), "larger than the limit"),
        (Reply(delay=30), "timed out: no data for 0.3 s"),
        (Reply(is_endless=True), "exceeded the deadline of 2 s"),
    ],
    ids=[
        "truncated_body",
        "truncated_zip",
        "crc_mismatch",
        "html_page",
        "empty_body",
        "http_404",
        "http_503",
        "long_retry_after",
        "redirect_loop",
        "too_large",
        "timeout",
        "endless_body",
    ],
)
def test_failed_download_does_not_replace_cached_copy(runner, server, reply, message):
    server.pages["/a"] = OLD_ZIP
    runner.run()
    server.pages["/a"] = reply
    original_feed = runner.listed_feeds["a"]
    retries = replace(FAST_RETRIES, timeout=0.3 if reply.delay else 2, deadline=2)
    runner.add_version("a", "01-01", HTTPResource(f"{server.url}/a?key=canary", retries=retries))
    runner.assert_fallback(message)
    assert "canary" not in runner.report.as_json()
    assert (runner.directory / "ws/intermediate_inputs/a.zip").read_bytes() == OLD_ZIP
    server.pages["/a"] = NEW_ZIP
    runner.listed_feeds["a"] = original_feed
    assert runner.run() == ["a", "merge"]


def test_redirect_to_file_url_is_rejected(runner, server, tmp_path):
    server.pages["/a"] = OLD_ZIP
    runner.run()
    local_path = tmp_path / "local.zip"
    local_path.write_bytes(NEW_ZIP)
    server.pages["/a"] = Reply(status=302, headers={"Location": local_path.as_uri()})
    runner.assert_fallback("not HTTP")
    assert (runner.directory / "ws/intermediate_inputs/a.zip").read_bytes() == OLD_ZIP


def test_updated_version_is_published_when_another_fetch_fails(runner, server):
    runner.add_version("b", "02-01", f"{server.url}/b")
    server.pages = {"/a": OLD_ZIP, "/b": OLD_ZIP}
    runner.run()
    server.pages = {"/a": NEW_ZIP, "/b": Reply(status=500)}
    assert runner.run() == ["a", "merge"]
    assert runner.format_problems("fallback").startswith("b: ")
    assert runner.feed.get_departures("01-15") == ["09:00"]
    assert runner.feed.get_departures("02-15") == ["08:00"]
    server.pages["/b"] = NEW_ZIP
    assert runner.run() == ["b", "merge"]
    assert runner.feed.get_departures("01-15") == runner.feed.get_departures("02-15") == ["09:00"]


def test_retry_honors_retry_after_and_releases_host_permit(runner, server):
    request_times = {}
    for index in range(MAX_FETCHES_PER_HOST + 2):
        runner.add_version(str(index), f"02-0{index + 1}", f"{server.url}/{index}")

    def handle_request(request):
        request_times.setdefault(request.path, []).append(time.monotonic())
        is_retry = len(request_times[request.path]) > 1
        return OLD_ZIP if is_retry else Reply(status=429, headers={"Retry-After": "2"})

    server.pages = {f"/{name}": handle_request for name in runner.listed_feeds}
    runner.run()
    assert all(second - first >= 2 for first, second in request_times.values())
    first_times, retry_times = zip(*request_times.values(), strict=True)
    assert max(first_times) < min(retry_times)


def test_headers_follow_only_same_origin_redirect(runner, server):
    with Server() as other_server:
        server.pages = {
            "/a": Reply(status=307, headers={"Location": "/b"}),
            "/b": Reply(status=302, headers={"Location": f"{other_server.url}/c"}),
        }
        other_server.pages["/c"] = OLD_ZIP
        runner.add_version(
            "a",
            "01-01",
            HTTPResource.post(
                f"{server.url}/a",
                headers={"X-Key": "canary"},
                params={"k": "canary"},
                data={"q": "1"},
            ),
        )
        runner.run()
    received = [
        (r.method, r.headers["X-Key"], r.query, r.body)
        for r in server.requests + other_server.requests
    ]
    assert received == [
        ("POST", "canary", "k=canary", b"q=1"),
        ("POST", "canary", "", b"q=1"),
        ("GET", None, "", b""),
    ]
    assert not any(b"canary" in p.read_bytes() for p in runner.directory.rglob("*") if p.is_file())


def test_zipped_resource_wraps_time_limited_resource(runner, server):
    server.pages["/a"] = make_zip_bytes({"bus.zip": OLD_ZIP, "tram.zip": NEW_ZIP})

    def run_with_member(member, interval_seconds):
        resource = TimeLimitedResource(
            HTTPResource(f"{server.url}/a"), timedelta(seconds=interval_seconds)
        )
        runner.add_version("a", "01-01", ZippedResource(resource, member))
        return runner.run()

    assert run_with_member("bus.zip", 999) == ["a", "merge"]
    assert run_with_member("bus.zip", 999) == []
    assert len(server.requests) == 1
    assert run_with_member("bus.zip", 0) == []
    assert len(server.requests) == 2
    assert run_with_member("tram.zip", 999) == ["a", "merge"]
    run_with_member("ferry.zip", 0)
    expected_message = "no member ferry.zip; set member to one of: bus.zip, tram.zip"
    assert expected_message in runner.format_problems("fallback")


def test_custom_resource_is_cached_by_its_validators(runner):
    class CustomResource:
        def fetch(self, to, previous):
            if previous.get("edition") != "1":
                to.write_bytes(make_zip_bytes(make_feed()))
                return {"edition": "1"}
            return None

    runner.add_version("a", "01-01", CustomResource())
    assert runner.run() == ["a", "merge"]
    assert runner.run() == []


def test_error_body_does_not_replace_cached_zip_without_zip_extension(runner, server):
    runner.listed_feeds["a"] = replace(runner.listed_feeds["a"], resource_name="download")
    server.pages["/a"] = [OLD_ZIP, '{"error": "quota"}']
    runner.run()
    runner.assert_fallback("not a valid zip file")
    assert runner.run(from_cache=True) == ["merge"]


@pytest.mark.parametrize(
    "validators", [{"edition": 7}, {"last_modified": "2030-01-07"}, {"a": [None]}]
)
def test_validators_accept_any_json(runner, validators):
    class CustomResource:
        def fetch(self, to, previous):
            if previous != validators:
                to.write_bytes(make_zip_bytes(make_feed()))
                return validators
            return None

    runner.add_version("a", "01-01", CustomResource())
    assert runner.run() == ["a", "merge"]
    assert runner.run() == []
    assert runner.source.bytes == 0


def test_changed_redirect_target_with_same_etag_is_fetched(runner, server):
    server.pages = {
        "/a": Reply(status=302, headers={"Location": "/old"}),
        "/old": Reply(OLD_ZIP, headers={"ETag": "same"}),
        "/new": Reply(NEW_ZIP, headers={"ETag": "same"}),
    }
    assert runner.run() == ["a", "merge"]
    assert runner.run() == []
    assert server.download_counts["/old"] == 1
    server.pages["/a"] = Reply(status=302, headers={"Location": "/new"})
    assert runner.run() == ["a", "merge"]
