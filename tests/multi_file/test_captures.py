"""Captures of a URL whose content is overwritten, tested with each provider that supports it."""

import json
import shutil
from datetime import date

import pytest
from feeds import AGENCY_HEADER, FEED_INFO_HEADER, Feed, make_timetable, make_zip_bytes
from job_runner import FAST_RETRIES
from servers import Reply

from mergefeed import load_config
from mergefeed.providers import CkanProvider, IndexProvider, MobilityDatabaseProvider, UrlProvider

pytestmark = pytest.mark.slow


def set_up_url_provider(server):
    """Return a provider, and a function that replaces the content that it serves."""

    def publish_content(content, today):
        server.pages["/gtfs.zip"] = content

    return UrlProvider(f"{server.url}/gtfs.zip", retries=FAST_RETRIES), publish_content


def set_up_index_provider(server):
    server.pages["/"] = '<a href="gtfs.zip">'
    return IndexProvider(server.url, retries=FAST_RETRIES), set_up_url_provider(server)[1]


def set_up_ckan_provider(server):
    resources = [{"id": "1", "name": "GTFS", "url": f"{server.url}/gtfs.zip"}]
    response = {"success": True, "result": {"resources": resources}}
    server.pages["/api/3/action/package_show"] = json.dumps(response)
    return CkanProvider(server.url, "buses", retries=FAST_RETRIES), set_up_url_provider(server)[1]


def set_up_mobility_database_provider(server):
    datasets = []

    def publish_content(content, today):
        name = f"copy{len(datasets)}"
        server.pages[f"/{name}"] = content
        dataset = {
            "id": name,
            "hosted_url": f"{server.url}/{name}",
            "downloaded_at": f"2030-{today}T01:{len(datasets):02}:00Z",
        }
        datasets.insert(0, dataset)

    server.pages["/v1/tokens"] = json.dumps({"access_token": "access"})
    server.pages["/v1/gtfs_feeds/mdb-1/datasets"] = lambda _: json.dumps(datasets)
    provider = MobilityDatabaseProvider("mdb-1", "refresh", server.url, retries=FAST_RETRIES)
    return provider, publish_content


@pytest.fixture(
    params=[
        set_up_url_provider,
        set_up_index_provider,
        set_up_ckan_provider,
        set_up_mobility_database_provider,
    ]
)
def overwrite_and_run(request, runner, server):
    """A function that replaces the content at the URL, and then runs the job on `today`."""
    runner.provider, publish_content = request.param(server)

    def overwrite_and_run(today, files, **options):
        publish_content(make_zip_bytes(files), today)
        runner.run(today, **options)

    overwrite_and_run("01-10", make_timetable("01-01"))
    return overwrite_and_run


def test_future_content_starts_on_its_start_date(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    assert runner.get_first_hours("01-20", "01-31", "02-01") == [8, 8, 9]
    assert runner.run("01-21") == []
    runner.run("02-05")
    assert len(runner.source.versions) == 1
    assert not runner.report.needs_attention


def test_feed_start_date_takes_precedence_over_earlier_calendar_start(runner, overwrite_and_run):
    overwrite_and_run(
        "01-15", make_timetable("01-01", hour=9, feed_info=[FEED_INFO_HEADER, "p,u,en,20300201,,"])
    )
    assert runner.get_first_hours("01-15", "01-31", "02-01") == [8, 8, 9]


def test_correction_applies_from_today(runner, overwrite_and_run):
    overwrite_and_run("01-15", make_timetable("01-01", hour=9))
    assert runner.get_first_hours("01-15", "03-01") == [9, 9]


def test_reverting_to_earlier_content_applies_it_again(runner, overwrite_and_run):
    for today, hour in (("01-10", 9), ("01-10", 8), ("01-11", 9), ("01-12", 8)):
        overwrite_and_run(today, make_timetable("01-01", hour))
        assert runner.get_first_hours(today, "03-01") == [hour, hour]


def test_reverted_future_version_is_withdrawn(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    overwrite_and_run("01-22", make_timetable("01-01"))
    assert runner.get_first_hours("01-22", "02-01", "03-01") == [8, 8, 8]


def test_postponement_withdraws_earlier_start_date(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    overwrite_and_run("01-25", make_timetable("02-18", hour=9))
    for today in ("01-26", "02-10"):
        runner.run(today)
        assert runner.get_first_hours("02-10", "02-17", "02-18") == [8, 8, 9]


def test_postponement_also_withdraws_corrected_content(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    overwrite_and_run("01-21", make_timetable("02-01", hour=10))
    overwrite_and_run("01-25", make_timetable("02-18", hour=10))
    assert runner.get_first_hours("02-10", "02-18") == [8, 10]


def test_postponement_on_original_start_date_withdraws_it(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    overwrite_and_run("02-01", make_timetable("02-18", hour=9))
    assert runner.get_first_hours("02-10", "02-18") == [8, 9]


def test_two_distinct_future_versions_both_apply(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    overwrite_and_run("01-25", make_timetable("02-18", hour=10))
    assert runner.get_first_hours("01-31", "02-01", "02-17", "02-18") == [8, 9, 9, 10]


def test_previous_version_resumes_after_short_closure(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9, days=3))
    assert runner.get_first_hours("01-31", "02-03", "02-04") == [8, 9, 8]
    runner.run("02-20")
    assert runner.get_first_hours("02-20") == [8]
    assert not runner.report.needs_attention


@pytest.mark.parametrize("defect", [{"trips": 1}, {"calendar": ["service_id", "WK"]}], ids=str)
def test_held_content_stays_excluded_after_being_replaced(runner, overwrite_and_run, defect):
    overwrite_and_run("01-11", make_timetable("01-12", hour=9, **defect))
    assert (len(runner.held_versions), runner.get_first_hours("01-13")) == (1, [8])
    overwrite_and_run("01-12", make_timetable("01-14", hour=10))
    for today in ("01-12", "01-13"):
        runner.run(today)
        assert runner.get_first_hours("01-13", "01-14") == [8, 10]
    runner.run("01-20")
    assert not runner.report.needs_attention


def test_held_content_can_be_accepted(runner, overwrite_and_run):
    overwrite_and_run("01-11", make_timetable("01-01", hour=9, trips=1))
    runner.run("01-12", accept_loss=runner.held_versions)
    runner.run("01-13")
    assert runner.get_first_hours("01-13") == [9]
    assert not runner.report.needs_attention


def test_leading_version_changes_on_start_date_while_server_fails(
    runner, server, overwrite_and_run
):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    server.pages = {}
    runner.run("01-21")
    assert runner.get_first_hours("01-21", "02-01") == [8, 9]
    runner.run("02-01")
    assert "T0" in runner.feed.get_active_trip_ids("02-01")
    assert runner.report.needs_attention


def test_run_with_future_date_deletes_no_capture(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    runner.run("03-01")
    runner.run("01-21")
    assert runner.get_first_hours("01-21", "02-01") == [8, 9]


def test_captures_survive_loss_of_databases_and_state(runner, overwrite_and_run):
    overwrite_and_run("01-20", make_timetable("02-01", hour=9))
    for name in ("intermediate_dbs", "stages"):
        shutil.rmtree(runner.directory / "ws" / name)
    (runner.directory / "ws/state.json").unlink()
    runner.run("01-21")
    assert runner.get_first_hours("01-21", "02-01") == [8, 9]
    assert not runner.report.needs_attention


def test_run_with_future_date_does_not_postdate_capture(runner, server):
    runner.provider, publish_content = set_up_url_provider(server)
    for today, hour in (("01-10", 8), ("02-20", 9), ("01-12", 9)):
        publish_content(make_zip_bytes(make_timetable("01-01", hour)), today)
        runner.run(today)
    assert runner.get_first_hours("01-12") == [9]


def test_url_of_expired_version_can_be_reused(runner, server):
    server.pages = {
        "/": '<a href="winter.zip"><a href="summer.zip">',
        "/winter.zip": make_zip_bytes(make_timetable("01-01", days=150)),
        "/summer.zip": make_zip_bytes(make_timetable("06-01", hour=9, days=200)),
    }
    runner.provider = IndexProvider(server.url)
    runner.run("06-10")
    server.pages["/winter.zip"] = make_zip_bytes(make_timetable("10-01", hour=11))
    runner.run("09-25")
    assert runner.get_first_hours("09-30", "10-01") == [9, 11]


@pytest.fixture
def run_sources(tmp_path, server, threads):
    """A function that runs a job with a `url` source for each keyword argument `name=path`."""

    def run_sources(today, accept_loss=False, **paths):
        tables = "".join(
            f'[[source]]\nname = "{name}"\nprovider = "url"\nurl = "{server.url}/{path}"\n'
            for name, path in paths.items()
        )
        (tmp_path / "mergefeed.toml").write_text(f'output = "gtfs.zip"\n{tables}')
        options = {"executor": threads, "validate": False, "accept_loss": accept_loss}
        load_config(tmp_path, today=date.fromisoformat(f"2030-{today}"), **options).run()
        return Feed(tmp_path / "gtfs.zip")

    server.pages["/ferry"] = make_zip_bytes(make_timetable("01-01", hour=20))
    return run_sources


@pytest.mark.parametrize("other_sources", [{}, {"ferry": "ferry"}], ids=["single source", "region"])
@pytest.mark.parametrize("new_sources", [{"renamed": "town"}, {"town": "moved"}], ids=str)
def test_source_keeps_captures_if_name_or_url_is_unchanged(
    server, run_sources, other_sources, new_sources
):
    server.pages["/town"] = make_zip_bytes(make_timetable("01-01"))
    run_sources("01-10", town="town", **other_sources)
    server.pages["/town"] = server.pages["/moved"] = make_zip_bytes(make_timetable("02-01", hour=9))
    output = run_sources("01-20", **new_sources, **other_sources)
    assert output.get_first_hours("01-20", "02-01") == [8, 9]


@pytest.mark.parametrize(
    "new_sources",
    [
        {"ferry": "town", "town": "ferry"},
        {"ferry": "town", "boat": "ferry"},
        {"bus": "town", "boat": "ferry", "town": "tram"},
    ],
    ids=["names swapped", "name reused by existing URL", "name reused by new URL"],
)
def test_captures_follow_url_when_source_name_is_reassigned(server, run_sources, new_sources):
    server.pages["/town"] = make_zip_bytes(make_timetable("01-01"))
    run_sources("01-10", town="town", ferry="ferry")
    server.pages["/town"] = make_zip_bytes(make_timetable("02-01", hour=9))
    server.pages["/tram"] = make_zip_bytes(make_timetable("01-01", hour=12))
    hours_by_path = {"town": "08", "ferry": "20", "tram": "12"}
    for today in ("01-20", "01-21"):
        output = run_sources(today, **new_sources)
        stop_times = output.get_values("stop_times", "trip_id", "departure_time")
        trip_ids = output.get_active_trip_ids(today)
        for name, path in new_sources.items():
            trip_id = next(trip_id for trip_id in trip_ids if trip_id.startswith(f"{name}:"))
            assert any(
                stop_time.startswith(f"{trip_id},{hours_by_path[path]}") for stop_time in stop_times
            )
        assert len(trip_ids) == 4 * len(new_sources)


def test_source_with_new_name_and_url_inherits_no_captures(server, run_sources):
    coast_agency = [AGENCY_HEADER, "A,Coast,https://example.com,Europe/Warsaw"]
    server.pages["/town"] = make_zip_bytes(make_timetable("01-01"))
    server.pages["/coast"] = make_zip_bytes(make_timetable("02-01", hour=9, agency=coast_agency))
    run_sources("01-10", town="town")
    output = run_sources("01-11", accept_loss=True, coast="coast")
    assert output.get_first_hours("01-12", "02-01") == [None, 9]
    assert output.get_values("agency", "agency_name") == ["Coast"]


def test_held_source_does_not_block_other_sources(server, run_sources):
    server.pages["/town"] = make_zip_bytes(make_timetable("01-01"))
    run_sources("01-10", town="town", ferry="ferry")
    server.pages["/ferry"] = make_zip_bytes(make_timetable("01-01", hour=21))
    for bad_response in (
        make_zip_bytes(make_timetable("01-01", hour=9, trips=1)),
        Reply(status=404),
    ):
        server.pages["/town"] = bad_response
        times = run_sources("01-11", town="town", ferry="ferry").get_departures("01-12")
        assert [time[:2] for time in times] == ["08"] * 4 + ["21"] * 4
