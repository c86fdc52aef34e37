"""Tests of TLS, authentication, retries, and the keys of mergefeed.toml that control fetching."""

import json
import os
import socket
import subprocess
import sys
import threading
from base64 import b64encode

import pytest
import trustme
from feeds import Feed, make_date, make_timetable, make_zip_bytes
from job_runner import FAST_RETRIES
from servers import VSFTPD_PATH, Reply, Server, run_vsftpd

from mergefeed import HTTPResource, load_config
from mergefeed.errors import FetchError
from mergefeed.providers import FtpProvider
from mergefeed.resources import FTPResource, TemporaryError, ftp_session
from mergefeed.resources.fetcher import Fetcher

pytestmark = pytest.mark.slow

FEED_ZIP = make_zip_bytes(make_timetable("01-01"))


@pytest.fixture
def fetch(tmp_path):
    """A function that fetches a resource with retries, and returns its content."""

    def fetch_content(resource):
        Fetcher().fetch(resource, tmp_path / "fetched", {})
        return (tmp_path / "fetched").read_bytes()

    return fetch_content


@pytest.fixture
def authority(tmp_path):
    """A certificate authority, whose certificate is in the file `pem_path`."""
    authority = trustme.CA()
    authority.pem_path = tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(authority.pem_path)
    return authority


@pytest.fixture
def prepare(tmp_path, threads):
    """A function that runs a source with the given TOML keys, and returns the report."""

    def run_source(keys, today="01-15", **options):
        source = f'[[source]]\nname = "city"\n{keys}'
        (tmp_path / "mergefeed.toml").write_text(f'output = "gtfs.zip"\n{source}', "utf-8")
        job = load_config(
            tmp_path, today=make_date(today), executor=threads, validate=False, **options
        )
        return job.run()

    return run_source


@pytest.mark.skipif(not VSFTPD_PATH, reason="vsftpd is not installed")
@pytest.mark.parametrize("is_implicit", [False, True])
def test_ftps_fetches_from_vsftpd_with_ca_file(
    tmp_path, authority, fetch, monkeypatch, is_implicit
):
    directory = tmp_path / "public"
    directory.mkdir()
    (directory / os.fsdecode("horaires_été_20300107.zip".encode("latin-1"))).write_bytes(FEED_ZIP)
    banner = tmp_path / "banner"
    banner.write_text("Bienvenue à bord\n", "latin-1")
    settings = {"banner_file": banner, "implicit_ssl": "YES" if is_implicit else "NO"}
    with run_vsftpd(directory, authority.issue_cert("127.0.0.1"), **settings) as port:
        if is_implicit:
            monkeypatch.setattr(ftp_session, "_IMPLICIT_TLS_PORT", port)
        url = f"ftps://127.0.0.1:{port}/"
        with pytest.raises(FetchError, match=r"certificate is not trusted .*ca_file"):
            FtpProvider(url).needed()
        [version] = FtpProvider(url, ca_file=authority.pem_path).needed()
        assert version.start_date == make_date("01-07")
        assert fetch(version.resource) == FEED_ZIP


def test_ftp_connection_limit_raises_temporary_error(tmp_path):
    def reject_login(listener):
        connection, _ = listener.accept()
        with connection:
            connection.sendall(b"220 Ready\r\n")
            connection.recv(100)
            connection.sendall(b"530 Sorry, the maximum number of clients (1) are connected\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=reject_login, args=[listener], daemon=True).start()
        resource = FTPResource(f"ftp://127.0.0.1:{listener.getsockname()[1]}/a.zip")
        with pytest.raises(TemporaryError, match="too many connections"):
            resource.fetch(tmp_path / "a", {})


def test_certificate_is_trusted_only_with_ca_file(authority, prepare):
    with Server(certificate=authority.issue_cert("127.0.0.1")) as server:
        server.pages = {"/": '<a href="a.zip">', "/a.zip": FEED_ZIP}
        keys = f'provider = "index"\nurl = "{server.url}/"'
        assert prepare(f'{keys}\nca_file = "ca.pem"').status == "published"
        assert "unable to get local issuer certificate" in prepare(keys).sources[0].error


def test_failed_tls_handshake_is_retried(server, fetch):
    with pytest.raises(FetchError, match="3 attempts"):
        fetch(HTTPResource(server.url.replace("http", "https"), retries=FAST_RETRIES))


@pytest.mark.parametrize("status", [520, 522, 524])
def test_proxy_error_status_is_retried(server, fetch, status):
    server.pages["/"] = [Reply(status=status), b"content"]
    assert fetch(HTTPResource(server.url, retries=FAST_RETRIES)) == b"content"


def test_http_206_is_accepted_only_for_full_range(server, fetch):
    server.pages["/"] = [Reply(b"ab", 206, {"Content-Range": f"bytes 0-1/{n}"}) for n in (2, 3)]
    assert fetch(HTTPResource(server.url)) == b"ab"
    with pytest.raises(FetchError, match="206"):
        fetch(HTTPResource(server.url))


def test_netrc_ignores_default_entry_and_keeps_authorization_header(
    tmp_path, server, fetch, monkeypatch
):
    (tmp_path / "netrc").write_text("default login me password canary\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.pages["/"] = lambda request: request.headers["Authorization"] or "none"
    assert fetch(HTTPResource(server.url, headers={"Authorization": "token"})) == b"token"
    assert fetch(HTTPResource(server.url)) == b"none"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password canary\n")
    assert fetch(HTTPResource(server.url)) == b"Basic " + b64encode(b"me:canary")


def test_basic_auth_follows_only_same_origin_redirect(server, fetch):
    with Server() as other_server:
        for host in (server, other_server):
            host.pages["/echo"] = lambda request: request.headers["Authorization"] or "none"
        for host, expected in ((server, b"Basic " + b64encode(b"me:a@b")), (other_server, b"none")):
            server.pages["/"] = Reply(status=302, headers={"Location": f"{host.url}/echo"})
            assert fetch(HTTPResource(server.url.replace("//", "//me:a%40b@"))) == expected


def test_placeholders_are_expanded_in_url_and_post_body(server, prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "the key")
    server.pages = {"/20300115.zip": FEED_ZIP, "/2030-01-15": "stop_id,stop_name\nX,Square"}
    prepare(f"""
        provider = "url"
        url = "{server.url}/{{date:%Y%m%d}}.zip"
        json = {{ key = "${{KEY}}" }}
        resources.names = {{ url = "{server.url}/{{date}}", data = {{ day = "{{date}}" }} }}
        tasks = [{{ task = "ModifyStopsFromCSV", resource = "names" }}]""")
    assert {(r.method, r.body) for r in server.requests} == {
        ("POST", b'{"key": "the key"}'),
        ("POST", b"day=2030-01-15"),
    }
    assert "Square" in Feed(tmp_path / "gtfs.zip").get_values("stops", "stop_name")


@pytest.mark.parametrize(("provider", "path"), [("url", "/a.zip"), ("index", "/")])
def test_min_interval_skips_requests_unless_run_is_forced(
    server, prepare, tmp_path, provider, path
):
    server.pages = {"/": '<a href="a.zip">', "/a.zip": FEED_ZIP, "/notes": "a"}
    keys = f"""
        provider = "{provider}"
        url = "{server.url}{path}"
        min_interval = "6h"
        resources.notes = {{ url = "{server.url}/notes", min_interval = 600 }}"""
    prepare(keys)
    server.requests.clear()
    assert prepare(keys).status == "up to date"
    assert server.requests == []
    prepare(keys, force_run=True)
    assert server.requests


@pytest.mark.parametrize(
    "failure", [Reply(status=503), "<html>Down for maintenance"], ids=["http_503", "html_page"]
)
@pytest.mark.parametrize(("provider", "path"), [("url", "/a.zip"), ("index", "/")])
def test_fallback_url_on_other_origin_receives_no_headers(server, prepare, provider, path, failure):
    server.pages[path] = failure
    with Server() as mirror:
        mirror.pages = {"/": '<a href="a.zip">', "/a.zip": FEED_ZIP}
        report = prepare(f"""
            provider = "{provider}"
            url = "{server.url}{path}"
            fallback_url = "{mirror.url}{path}"
            headers = {{ X-Key = "canary" }}
            retries = {{ attempts = 2, backoff = 0.01 }}""")
    assert (report.status, report.needs_attention) == ("published", False)
    assert [request.headers["X-Key"] for request in mirror.requests] in ([None], [None, None])


@pytest.mark.parametrize(
    ("fragment", "extra_keys"),
    [("#bus.zip", ""), ("", 'member = "bus.zip"')],
    ids=["fragment", "key"],
)
def test_change_in_other_archive_member_creates_no_version(server, prepare, fragment, extra_keys):
    keys = f'provider = "url"\nurl = "{server.url}/all.zip{fragment}"\n{extra_keys}'
    for rail_content, expected_status in ((b"one", "published"), (b"two", "up to date")):
        server.pages["/all.zip"] = make_zip_bytes({"bus.zip": FEED_ZIP, "rail.zip": rail_content})
        assert prepare(keys).status == expected_status


def test_override_sets_encoding_of_one_version(server, prepare, tmp_path):
    files = make_timetable("01-01")
    files["stops.txt"] = files["stops.txt"].replace("Market", "Marché").encode("cp1252")
    server.pages = {"/": '<a href="a.zip">', "/a.zip": make_zip_bytes(files)}
    prepare(f'provider = "index"\nurl = "{server.url}/"\noverrides.a = {{ encoding = "cp1252" }}')
    assert "Marché" in Feed(tmp_path / "gtfs.zip").get_values("stops", "stop_name")


CUSTOM_MODULE = """
from dataclasses import dataclass
from mergefeed import IntermediateFeed
from mergefeed.providers import RemoteProvider

@dataclass
class ApiProvider(RemoteProvider):
    url: str
    token: str

    def needed(self):
        listing = self.resource_at(f"{self.url}/{self.today}", {"X-Key": self.token})
        links = self.read_json(listing)
        return [IntermediateFeed(self.resource_of_link(listing, n), "in.zip", n) for n in links]

def import_json(r):
    import zipfile
    from mergefeed.tasks import LoadGTFS

    resource = r.resources[r.feed.resource_name]
    files = resource.json()
    with zipfile.ZipFile(resource.path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    LoadGTFS(r.feed.resource_name).execute(r)
"""


def test_prepare_uses_custom_provider_and_importer(server, tmp_path, cli):
    def prepare(keys):
        config = f'output = "gtfs.zip"\n[[source]]\nname = "city"\n{keys}'
        (tmp_path / "mergefeed.toml").write_text(config)
        cli("prepare", "--today", "2030-01-15", "--no-validate", KEY="the key")
        return Feed(tmp_path / "gtfs.zip").get_first_hours("01-31", "02-01")

    (tmp_path / "custom.py").write_text(CUSTOM_MODULE)
    for start, hour in (("01-01", 8), ("02-01", 9)):
        server.pages["/api"] = json.dumps(make_timetable(start, hour))
        hours = prepare(
            f'provider = "url"\nurl = "{server.url}/api"\nimporter = "custom:import_json"'
        )
    assert hours == [8, 9]
    server.pages = {"/2030-01-15": '["a"]', "/a": FEED_ZIP}
    assert (
        prepare(f'provider = "custom:ApiProvider"\nurl = "{server.url}"\ntoken = "${{KEY}}"')[0]
        == 8
    )
    assert server.requests[-1].headers["X-Key"] == "the key"


def test_network_libraries_are_not_imported_before_first_fetch():
    script = """
import sys
from mergefeed.providers import FtpProvider, IndexProvider
from mergefeed.resources import FTPResource, HTTPResource
print(sorted({"requests", "ftplib"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
