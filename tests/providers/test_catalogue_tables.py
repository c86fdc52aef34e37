"""Tests of [[catalogue]] tables, which generate a source for each selected feed."""

import base64
import json

import pytest
from feeds import Feed, make_date, make_feed, make_feed_departing, make_zip_bytes
from servers import Reply

from mergefeed import MergefeedError, load_config

pytestmark = pytest.mark.slow

BOX_COLUMNS = ",".join(
    f"location.bounding_box.{limit}_{axis}"
    for axis in ("latitude", "longitude")
    for limit in ("minimum", "maximum")
)
HEADER = (
    f"id,data_type,provider,location.country_code,location.subdivision_name,{BOX_COLUMNS},status,"
    "redirect.id,urls.direct_download,urls.latest,urls.license,urls.authentication_type,"
    "urls.api_key_parameter_name"
)


@pytest.fixture
def load_job(tmp_path, threads, server):
    """A function that loads a configuration with one [[catalogue]] table, given its keys."""

    def load(config, **options):
        server.pages.setdefault("/a.zip", make_zip_bytes(make_feed()))
        text = f'output = "gtfs.zip"\nvalidate = false\n[[catalogue]]\n{config}'
        (tmp_path / "mergefeed.toml").write_text(text.replace("SERVER", server.url))
        return load_config(tmp_path, today=make_date("01-15"), executor=threads, **options)

    return load


def serve_catalogue(server, *rows):
    """Serve `rows` as the Mobility Database's CSV file. SERVER is replaced with the base URL."""
    server.pages["/feeds.csv"] = "\n".join([HEADER, *rows]).replace("SERVER", server.url)


def make_row(
    name,
    location="PL,Mazowieckie,52,53,20,21",
    status="active,",
    urls="SERVER/a.zip,",
    authentication=",",
):
    """Return a CSV row. Each argument after `name` holds several adjacent columns of HEADER."""
    licence_url = "https://example.com/terms"
    return f"{name},gtfs,Firm {name},{location},{status},{urls},{licence_url},{authentication}"


@pytest.mark.parametrize(
    ("keys", "expected_ids"),
    [
        ('countries = ["pl"]', ["north", "warsaw"]),
        ('countries = ["PL"]\nsubdivisions = ["Pomorskie"]', ["north"]),
        ("box = [13, 52, 20.5, 52.5]", ["berlin", "warsaw"]),
        ('ids = ["old", "closed"]', ["warsaw", "north", "closed"]),
        ('ids = ["berlin"]\nsubdivisions = ["Pomorskie"]', ["berlin", "north"]),
    ],
)
def test_catalogue_selects_feeds_by_id_and_location(load_job, server, keys, expected_ids):
    serve_catalogue(
        server,
        make_row("warsaw"),
        make_row("north", "PL,Pomorskie,,,,"),
        make_row("berlin", "DE,Berlin,52,53,13,14"),
        make_row("old", status="deprecated,warsaw|north"),
        make_row("closed", status="inactive,"),
        make_row("live").replace("gtfs", "gtfs_rt"),
    )
    assert list(load_job(f'url = "SERVER/feeds.csv"\n{keys}').sources) == expected_ids


def test_catalogue_parses_csv_exported_by_spreadsheet(load_job, server):
    location = "PL,Mazowieckie,52|5,53,20,21"
    rows = (
        make_row("open", location, "Active,"),
        make_row("locked", location, authentication="1.0,key"),
    )
    text = "\n".join([HEADER.upper(), *rows]).replace(",", ";").replace("|", ",")
    server.pages["/feeds.csv"] = text.replace("SERVER", server.url)
    region = load_job('url = "SERVER/feeds.csv"\nbox = [20, 52, 21, 53]')
    assert list(region.sources) == ["open"]
    assert list(region.catalogue_result.left_out) == ["locked"]


def test_dmfr_catalogue_applies_licences_api_keys_defaults_and_overrides(
    load_job, server, tmp_path, monkeypatch
):
    def make_dmfr_feed(name, **fields):
        return {
            "id": name,
            "spec": "gtfs",
            "urls": {"static_current": f"{server.url}/{name}"},
        } | fields

    license_fields = {"spdx_identifier": "CC-BY-4.0", "attribution_text": "Data: City"}
    feeds = [
        make_dmfr_feed("open", license=license_fields),
        make_dmfr_feed("closed", license={"redistribution_allowed": "no"}),
        make_dmfr_feed("header", authorization={"type": "header", "param_name": "X-Key"}),
        make_dmfr_feed("query", authorization={"type": "query_param", "param_name": "token"}),
        make_dmfr_feed("basic", authorization={"type": "basic_auth"}),
        make_dmfr_feed("unset", authorization={"type": "header", "param_name": "X-Key"}),
        make_dmfr_feed("moved"),
        make_dmfr_feed("variable", urls={"static_current": server.url + "/a.zip?x=${KEY}"}),
        make_dmfr_feed("live", spec="gtfs-rt"),
    ]
    (tmp_path / "atlas").mkdir()
    (tmp_path / "atlas/x.dmfr.json").write_text(json.dumps({"feeds": feeds}))
    for name in ("open", "header", "query", "basic"):
        server.pages[f"/{name}"] = make_zip_bytes(make_feed_departing("09:00"))
    monkeypatch.setenv("KEY", "hunter22")
    report = load_job("""path = "atlas"
        keys = { header = "${KEY}", query = "${KEY}", basic = "me:${KEY}", unset = "${NO_KEY}" }
        tasks = [{ task = "ExecuteSQL", statement = "UPDATE routes SET route_short_name = 'x'" }]
        [[source]]
        name = "moved"
        url = "SERVER/a.zip"
        prefix = "m-"
        """).run()

    output = Feed(tmp_path / "gtfs.zip")
    assert output.get_active_trip_ids("01-15") == [
        "basic:T",
        "header:T",
        "m-T",
        "open:T",
        "query:T",
        "variable:T",
    ]
    assert set(output.get_values("routes", "route_short_name")) == {"x"}
    assert output.get_values("attributions", "agency_id", "organization_name") == [
        "open:A,Data: City (CC-BY-4.0)"
    ]
    assert {s.name: s.licence.name for s in report.sources}["open"] == "CC-BY-4.0"
    assert "Left out closed: its licence forbids redistribution" in report.as_text()
    assert "NO_KEY is not set" in report.left_out["unset"]
    requests_by_path = {request.path: request for request in server.requests}
    assert requests_by_path["/header"].headers["X-Key"] == "hunter22"
    assert requests_by_path["/query"].query == "token=hunter22"
    credentials = base64.b64encode(b"me:hunter22").decode()
    assert requests_by_path["/basic"].headers["Authorization"] == f"Basic {credentials}"
    assert not any("hunter22" in r.query for r in server.requests if r.path == "/a.zip")
    assert not any(b"hunter22" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    "reply",
    [Reply(status=404), "<html>Sorry</html>", HEADER, "truncated"],
    ids=["http_404", "html_page", "header_only", "truncated"],
)
def test_invalid_catalogue_falls_back_to_cached_entries(load_job, server, tmp_path, reply):
    config = 'url = "SERVER/feeds.csv"\ncountries = ["PL"]'
    serve_catalogue(server, make_row("one"), make_row("two", urls="SERVER/gone.zip,SERVER/a.zip"))
    assert not load_job(config).run().needs_attention
    if reply == "truncated":
        serve_catalogue(server, make_row("one"))
    else:
        server.pages["/feeds.csv"] = reply
    for _ in range(2):
        assert [problem.kind for problem in load_job(config).run().problems] == ["fallback"]
        assert Feed(tmp_path / "gtfs.zip").get_active_trip_ids("01-15") == ["one:T", "two:T"]
    server.requests.clear()
    assert not load_job(config, from_cache=True).run().needs_attention
    assert not server.requests


def test_invalid_catalogue_table_raises_specific_error(load_job, tmp_path):
    (tmp_path / "x.json").write_text('{"feeds": [{"id": "a", "spec": "gtfs"}]}')
    for config, message in [
        ("", "exactly one of url and path"),
        ('path = "x.json"\ncountries = ["PL"]', "has no feed locations"),
        ('path = "x.json"\nids = ["b"]', "b: x.json has no GTFS feed with this id"),
    ]:
        with pytest.raises(MergefeedError, match=message):
            load_job(config)


@pytest.mark.parametrize("authentication", ["1,token", "2,X-Key"])
def test_published_feed_falls_back_when_api_key_is_unset(
    load_job, server, tmp_path, monkeypatch, authentication
):
    serve_catalogue(server, make_row("open"), make_row("keyed", authentication=authentication))
    config = 'url = "SERVER/feeds.csv"\nkeys = { keyed = "${KEY}" }'
    monkeypatch.setenv("KEY", "hunter22")
    assert not load_job(config).run().needs_attention
    monkeypatch.delenv("KEY")
    for _ in range(2):
        ((name, problem),) = load_job(config).run().list_problems()
        assert name == "keyed" and "KEY is not set" in problem.message
        assert Feed(tmp_path / "gtfs.zip").get_active_trip_ids("01-15") == ["keyed:T", "open:T"]
