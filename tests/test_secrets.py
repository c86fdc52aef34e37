"""Tests that a secret in any part of a URL leaks into no message, report, file name or output."""

import json
import zipfile

import pytest
from feeds import make_timetable, make_zip_bytes, write_feed
from servers import Reply, serve_ftp

pytestmark = pytest.mark.slow

# The API key heuristic does not match this value, and its `#` must be escaped in a URL.
SECRET = "canary#canary"


@pytest.fixture
def prepare(tmp_path, cli):
    """A function that runs a source with the given TOML keys, and returns its stderr.

    It asserts that the secret is not in the command's output, a file name or a file's content.
    """

    def run_source(keys, status=0):
        config = f'output = "gtfs.zip"\nvalidate = false\n[[source]]\nname = "city"\n{keys}'
        (tmp_path / "mergefeed.toml").write_text(config + "\nretries = { attempts = 1 }")
        result = cli("prepare", "-v", "--today", "2030-02-01", status=status, API_KEY=SECRET)
        contents = [result.text.encode(), cli("status").text.encode()]
        for path in tmp_path.rglob("*"):
            contents.append(path.name.encode())
            if path.is_file() and path.name != "mergefeed.toml":
                contents.append(path.read_bytes())
        if (tmp_path / "gtfs.zip").exists():
            with zipfile.ZipFile(tmp_path / "gtfs.zip") as output:
                contents += map(output.read, output.namelist())
        assert not [content for content in contents if b"canary" in content]
        return result.stderr

    return run_source


def test_secret_in_index_path_does_not_leak(prepare, server):
    server.pages = {
        f"/{SECRET}/": '<a href="gtfs.zip"><a href="next/gtfs.zip">',
        f"/{SECRET}/gtfs.zip": make_zip_bytes(make_timetable("01-01")),
        f"/{SECRET}/next/gtfs.zip": make_zip_bytes(make_timetable("02-01", hour=9)),
    }
    keys = f'provider = "index"\nurl = "{server.url}/${{API_KEY}}/"'
    prepare(keys)
    del server.pages[f"/{SECRET}/next/gtfs.zip"]
    assert "404" in prepare(keys, status=3)


def test_secret_in_file_name_does_not_leak(prepare, server):
    server.pages = {
        "/": '<a href="canary%23canary-1.zip"><a href="canary%23canary-2.zip">',
        f"/{SECRET}-1.zip": make_zip_bytes(make_timetable("01-01")),
        f"/{SECRET}-2.zip": make_zip_bytes(make_timetable("02-01", hour=9)),
    }
    prepare(f'provider = "index"\nurl = "{server.url}/?key=${{API_KEY}}"')


@pytest.mark.parametrize(
    "keys",
    [
        'provider = "url"\nurl = "http://HOST/${API_KEY}/gtfs.zip"',
        'provider = "url"\nurl = "http://HOST/${API_KEY}"',
        'provider = "url"\nurl = "http://HOST/gtfs.zip;key=canary"',
        'provider = "url"\nurl = "http://HOST/gtfs.zip?key=canarycanary"',
        'provider = "url"\nurl = "http://user:${API_KEY}@HOST/gtfs.zip"',
        'provider = "url"\nurl = "http://user:canary#canary@HOST/gtfs.zip"',
        'provider = "url"\nurl = "http://HOST/"\nheaders = { X-Key = "canary\\ncanary" }',
        'provider = "list"\nversions = [{ version = "1", url = "http://HOST/${API_KEY}.zip" }]',
        'provider = "ckan"\nurl = "http://HOST/${API_KEY}/dataset/buses"\ntoken = "canarycanary"',
        'provider = "manifest"\nurl = "http://HOST/${API_KEY}/m.csv"',
        'provider = "mobility-database"\nfeed = "f"\ntoken = "canarycanary"\nurl = "http://HOST/${API_KEY}"',
    ],
)
def test_secret_in_failing_url_does_not_leak(prepare, server, keys):
    assert "error: " in prepare(keys.replace("HOST", server.url.removeprefix("http://")), status=1)


def test_secret_in_failing_link_or_redirect_does_not_leak(prepare, server):
    resources = [
        {"name": "GTFS", "url": f"{server.url}/canary%23canary/a.zip?signature=canarycanary"}
    ]
    server.pages = {
        "/api/3/action/package_show": json.dumps(
            {"success": True, "result": {"resources": resources}}
        ),
        f"/{SECRET}/a.zip": Reply(status=302, headers={"Location": "/canarycanary/b.zip"}),
    }
    keys = f'provider = "ckan"\nurl = "{server.url}"\ndataset = "d"\ntoken = "${{API_KEY}}"'
    assert "404" in prepare(keys, status=1)


@pytest.mark.parametrize("password", ["${API_KEY}", SECRET], ids=["variable", "literal"])
def test_ftp_password_does_not_leak(prepare, tmp_path_factory, password):
    directory = tmp_path_factory.mktemp("ftp")
    write_feed(directory / "2030-01-01.zip", make_timetable("01-01"))
    with serve_ftp(directory, password=SECRET) as ftp:
        url = ftp.url.replace("//", f"//rider:{password}@")
        keys = f'provider = "ftp"\nurl = "{url}"'
        prepare(keys)
        assert "login failed" in prepare(keys.replace("rider", "driver"), status=3)
