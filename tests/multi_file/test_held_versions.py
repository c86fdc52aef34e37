"""A defective version is held, the last good data covers its dates, and the rest is published."""

import shutil
from contextlib import suppress

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    make_daily_service,
    make_date,
    make_stop_times,
    make_timetable,
    write_feed,
)

from mergefeed import InputNotModified, LocalResource, VersionOverride
from mergefeed.errors import BuildError, GateError
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

# By test id: the arguments of `make_timetable` that cause a defect, and a fragment of the message.
DEFECTS = {
    "no stops": ({"stops": [STOPS_HEADER]}, "are unusable"),
    "missing stop": ({"stops": [STOPS_HEADER, "X,Market,52,21"]}, "are unusable"),
    "no routes": ({"routes": [ROUTES_HEADER]}, "are unusable"),
    "missing agency": ({"routes": [ROUTES_HEADER, "R,missing,1,3"]}, "are unusable"),
    "no stop times": ({"stop_times": [STOP_TIMES_HEADER]}, "are unusable"),
    "truncated stop times": (
        {
            "stop_times": [
                STOP_TIMES_HEADER,
                *make_stop_times("T0", "09:00"),
                *make_stop_times("T1"),
                *make_stop_times("T2"),
                make_stop_times("T3")[0],
            ]
        },
        "1 of its 4 trips are unusable",
    ),
    "few trips": ({"trips": 1}, "in the week from"),
    "service gap": (
        {
            "calendar_dates": [
                "service_id,date,exception_type",
                *(f"WK,203003{day:02},2" for day in range(4, 25)),
            ]
        },
        "in the week from 2030-03-05",
    ),
    "unreadable": ({"calendar": ["service_id", "WK"]}, "calendar.txt"),
    "different time zone": (
        {"agency": [AGENCY_HEADER, "A,Buses,https://example.com,Asia/Tokyo"]},
        "time zone",
    ),
}


@pytest.fixture
def runner(runner):
    """A runner that has published version a."""
    runner.settings["keep_history"] = False
    runner.add_version("a", "01-01", make_timetable("01-01"))
    runner.run("01-10")
    return runner


@pytest.mark.parametrize("defect", DEFECTS)
def test_future_version_is_held_while_correction_is_published(runner, defect):
    changes, reason = DEFECTS[defect]
    runner.add_version("a", "01-01", make_timetable("01-01", hour=7))
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, **changes))
    for today in ("01-15", "02-05"):
        runner.run(today)
        assert runner.held_versions == ["b"]
        assert runner.report.needs_attention
        assert runner.get_first_hours(today, "02-10", "03-10") == [7, 7, 7]
    assert defect == "service gap" or reason in runner.format_problems("held")
    runner.add_version("b", "02-01", make_timetable("02-01", hour=10))
    runner.run("02-06")
    assert runner.get_first_hours("02-06") == [10]
    assert not runner.report.needs_attention


@pytest.mark.parametrize("defect", DEFECTS)
def test_defective_replacement_of_leading_version_falls_back_to_last_good_copy(runner, defect):
    changes, reason = DEFECTS[defect]
    runner.add_version("a", "01-01", make_timetable("01-01", hour=9, **changes))
    runner.add_version("b", "04-01", make_timetable("04-01", hour=10))
    runner.run("01-15")
    assert reason in runner.format_problems("held")
    assert runner.get_first_hours("01-15", "03-10", "04-01") == [8, 8, 10]
    assert [row.version for row in runner.source.versions if row.stands_in] == ["a"]
    assert (runner.run("01-16"), runner.held_versions, runner.report.status) == ([], ["a"], "stale")
    assert runner.run("01-16", force_run=True)
    assert runner.get_first_hours("01-16") == [8]
    assert runner.run("01-16", from_cache=True)
    assert runner.get_first_hours("01-16") == [8]


def test_replacement_ending_within_one_week_is_held(runner):
    runner.add_version("a", "01-01", make_timetable("01-01", hour=9, days=19))
    runner.run("01-15")
    assert "cuts the service left from 106 days to 5" in runner.format_problems("held")
    assert runner.get_first_hours("01-15", "02-01") == [8, 8]


ONE_IN_TWENTY_UNUSABLE = {
    "trips": 20,
    "stop_times": make_timetable("02-01", 9, 19)["stop_times.txt"],
}


@pytest.mark.parametrize("changes", [{"trips": 2}, {"days": 30}, ONE_IN_TWENTY_UNUSABLE])
def test_version_without_significant_loss_is_not_held(runner, changes):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, **changes))
    runner.run("01-15")
    assert (runner.held_versions, runner.get_first_hours("02-01")) == ([], [9])


def test_version_no_worse_than_predecessor_is_not_held(runner):
    half_unusable = {
        "stop_times": [
            STOP_TIMES_HEADER,
            *make_stop_times("T0", "09:00"),
            *make_stop_times("T1", "09:01"),
        ]
    }
    runner.add_version("a", "01-01", make_timetable("01-01", **half_unusable))
    runner.run("01-15", accept_loss=True)
    runner.add_version("b", "02-01", make_timetable("02-01", **half_unusable))
    assert (runner.run("01-16"), runner.held_versions) == (["b", "merge"], [])


def test_accept_loss_applies_to_named_version_until_its_content_changes(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, trips=1))
    runner.add_version("c", "03-01", make_timetable("03-01", hour=10, stops=[STOPS_HEADER]))
    runner.run("01-15")
    assert runner.held_versions == ["b", "c"]
    assert "--accept-loss b" in runner.format_problems("held")
    runner.run("01-15", accept_loss=["b"])
    assert (runner.held_versions, runner.get_first_hours("02-01", "03-01")) == (["c"], [9, 9])
    runner.run("01-16", force_run=True)
    assert (runner.held_versions, runner.get_first_hours("02-01")) == (["c"], [9])
    runner.add_version(
        "b", "02-01", make_timetable("02-01", hour=11, trips=1, stops=[STOPS_HEADER])
    )
    runner.run("01-17")
    assert (runner.held_versions, runner.get_first_hours("02-01")) == (["b", "c"], [9])


def test_unreadable_version_cannot_be_accepted(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", calendar=["service_id", "WK"]))
    runner.run("01-15", accept_loss=True)
    assert runner.held_versions == ["b"]
    assert "--accept-loss" not in runner.format_problems("held")


def test_version_held_for_service_loss_runs_after_the_good_data_ends(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, trips=1, days=300))
    runner.run("01-15")
    assert runner.get_first_hours("02-01", "04-30", "05-01") == [8, 8, 9]
    runner.run("06-01")
    assert runner.held_versions == ["b"]
    assert runner.get_first_hours("06-01") == [9]
    assert runner.format_problems("expired") == ""
    assert runner.run("06-02") == []


def test_version_held_for_unusable_trips_never_runs(runner):
    runner.add_version(
        "b", "02-01", make_timetable("02-01", days=300, **DEFECTS["truncated stop times"][0])
    )
    runner.run("01-15")
    runner.run("06-01")
    assert (runner.held_versions, runner.get_first_hours("06-01")) == (["b"], [None])
    assert "no service is left" in runner.format_problems("expired")


def test_hold_stops_needing_attention_when_later_version_starts(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, trips=1))
    runner.add_version("c", "03-01", make_timetable("03-01", hour=10))
    runner.run("02-10")
    assert (runner.held_versions, runner.get_first_hours("02-10", "03-01")) == (["b"], [8, 10])
    runner.run("03-05")
    assert not runner.report.needs_attention
    assert runner.get_first_hours("03-05") == [10]


@pytest.mark.parametrize(
    "patterns", ["state.json", "*.json", "*.metadata", "*.json *.metadata *.db"]
)
def test_held_content_stays_excluded_when_records_are_lost(runner, patterns):
    runner.add_version("a", "01-01", make_timetable("01-01", hour=9, trips=1))
    runner.run("01-15")
    for pattern in patterns.split():
        for path in (runner.directory / "ws").rglob(pattern):
            path.unlink()
    for today in ("01-16", "01-17"):
        runner.run(today)
        assert runner.get_first_hours(today) == [8]
        assert runner.report.needs_attention


def test_published_file_is_baseline_when_workspace_is_lost(runner):
    shutil.rmtree(runner.directory / "ws")
    runner.add_version("a", "01-01", make_timetable("01-01", hour=9, trips=1))
    for today in ("01-16", "01-17"):
        runner.run(today)
        assert runner.get_first_hours(today) == [8]
        assert runner.report.needs_attention
    runner.run("01-17", accept_loss=True)
    assert runner.get_first_hours("01-17") == [9]
    assert not runner.report.needs_attention


def test_unreadable_version_fails_run_when_nothing_is_published(runner):
    shutil.rmtree(runner.directory / "ws")
    runner.output.unlink()
    runner.add_version("b", "02-01", make_timetable("02-01", calendar=["service_id", "WK"]))
    with pytest.raises(BuildError, match=r"^b: "):
        runner.run()
    assert not runner.output.exists()


def test_delisted_version_is_retained_while_needed(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9))
    runner.run("01-15")
    del runner.listed_feeds["a"]
    runner.run("01-30")
    assert runner.get_first_hours("01-31", "02-01") == [8, 9]
    assert "kept while riders need it" in runner.source.versions[0].warnings[0]
    runner.run("02-03")
    assert [row.version for row in runner.source.versions] == ["b"]


def test_delisted_version_is_dropped_if_predecessor_covers_its_dates(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9))
    runner.run("01-15")
    del runner.listed_feeds["b"]
    runner.run("01-16")
    assert runner.get_first_hours("02-01") == [8]
    assert not runner.report.needs_attention


def test_service_loss_from_final_task_holds_whole_feed(runner):
    runner.final_tasks = [ExecuteSQL("DELETE FROM trips WHERE trip_id <> 'T0'")]
    for _ in range(2):
        runner.run("01-15")
        assert "the new feed is held back" in runner.format_problems("held")
        assert len(runner.feed.get_active_trip_ids("01-15")) == 4
    runner.run("01-15", accept_loss=True)
    runner.run("01-16")
    assert runner.feed.get_active_trip_ids("01-16") == ["T0"]
    assert not runner.report.needs_attention


def test_service_loss_from_changed_resource_holds_feed(runner, tmp_path):
    def drop_listed_trips(r):
        for trip_id in r.resources["drop"].text().split():
            r.db.execute("DELETE FROM trips WHERE trip_id = ?", [trip_id])

    runner.settings["additional_resources"] = {"drop": LocalResource(tmp_path / "drop")}
    runner.tasks = [drop_listed_trips]
    for dropped_ids, trip_count, is_held in (
        ("T0", 3, False),
        ("T0 T1 T2", 3, True),
        ("", 4, False),
    ):
        (tmp_path / "drop").write_text(dropped_ids)
        runner.run("01-15")
        assert len(runner.feed.get_active_trip_ids("01-15")) == trip_count
        assert runner.report.needs_attention == is_held


def test_leading_version_changes_on_start_date_while_listing_fails(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9))
    runner.run("01-15")
    runner.needed = lambda: 1 / 0
    runner.run("02-01")
    assert "T0" in runner.feed.get_active_trip_ids("02-01")
    assert "the listing failed" in runner.format_problems("fallback")


def test_failed_resource_falls_back_to_cached_copy(runner, tmp_path):
    (tmp_path / "name").write_text("Square")
    runner.settings["additional_resources"] = {"name": LocalResource(tmp_path / "name")}
    sql = "UPDATE stops SET stop_name = ?"
    runner.tasks = [lambda r: r.db.execute(sql, [r.resources["name"].text()])]
    runner.run()
    (tmp_path / "name").unlink()
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9))
    assert runner.run() == ["b", "merge"]
    assert set(runner.feed.get_values("stops", "stop_name")) == {"Square"}
    assert "the resource name cannot be fetched" in runner.format_problems("fallback")


def test_new_version_with_duplicate_start_date_is_held(runner):
    runner.add_version("copy", "01-01", make_timetable("01-01", hour=9))
    runner.run()
    assert (runner.held_versions, runner.get_first_hours("01-15")) == (["copy"], [8])


def test_held_version_can_be_skipped(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", trips=1))
    runner.run()
    runner.settings["overrides"] = {"b": VersionOverride(skip=True)}
    assert runner.run() == ["merge"]
    assert runner.held_versions == []
    assert runner.get_first_hours("05-01") == [None]


def test_strict_fails_run_when_version_is_held(runner):
    runner.add_version("a", "01-01", make_timetable("01-01", hour=7))
    runner.add_version("b", "02-01", make_timetable("02-01", trips=1))
    with pytest.raises(GateError, match="--strict: b is held back"):
        runner.run(strict=True)
    assert runner.get_first_hours("01-15") == [8]


@pytest.mark.parametrize("defect", ["few trips", "unreadable", "no stops"])
def test_prepare_holds_same_versions_as_run(runner, defect):
    runner.add_version("a", "01-01", make_timetable("01-01", hour=7))
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9, **DEFECTS[defect][0]))
    job = runner.build_job()
    job.prepare().run()
    assert runner.get_first_hours("01-15", "02-01") == [7, 7]
    assert job.last_report.needs_attention
    with suppress(InputNotModified):  # not raised if a failed build is retried
        job.prepare().run()
    assert job.last_report.needs_attention


def test_dry_run_reports_held_version_and_changes_no_file(runner):
    runner.add_version("a", "01-01", make_timetable("01-01", hour=7))
    runner.add_version("b", "02-01", make_timetable("02-01", trips=1))

    def read_files():
        return {path: path.read_bytes() for path in runner.directory.rglob("*") if path.is_file()}

    before = read_files()
    report = runner.build_job().dry_run()
    assert [(row.version, row.status) for row in report.sources[0].versions] == [
        ("a", "to build"),
        ("b", "held"),
        ("b", "to build"),  # after a's service ends
    ]
    assert read_files() == before


def test_frequency_based_trips_count_as_their_departures(runner):
    hourly_frequency = ["trip_id,start_time,end_time,headway_secs", "T0,09:00:00,13:00:00,3600"]
    runner.add_version(
        "b", "02-01", make_timetable("02-01", hour=9, trips=1, frequencies=hourly_frequency)
    )
    assert (runner.run(), runner.held_versions) == (["b", "merge"], [])


def test_service_loss_is_detected_in_endless_calendar(runner):
    endless_calendar = [CALENDAR_HEADER, make_daily_service("20300101", "99991231")]
    runner.add_version("a", "01-01", make_timetable("01-01", calendar=endless_calendar))
    runner.run()
    runner.add_version(
        "b", "2040-01-01", make_timetable("01-01", trips=1, calendar=endless_calendar)
    )
    runner.run()
    assert runner.held_versions == ["b"]


CONFIG = """
output = "gtfs.zip"
validate = false
[[source]]
name = "city"
provider = "directory"
path = "versions"
"""


def test_cli_reports_problems_in_quiet_mode(tmp_path, cli):
    def run_prepare(today, *flags, status=0):
        return cli("prepare", "--today", f"2030-{today}", *flags, status=status)

    (tmp_path / "mergefeed.toml").write_text(CONFIG)
    write_feed(tmp_path / "versions/2030-01-01.zip", make_timetable("01-01"))
    assert run_prepare("01-10", "-q").text == ""
    write_feed(tmp_path / "versions/2030-02-01.zip", make_timetable("02-01", trips=1))
    remedy = "--accept-loss 2030-02-01"
    assert remedy in run_prepare("01-11", "-q", status=3).stderr
    summary = run_prepare("01-11", "--not-modified-exit-code", "9", status=3).stdout
    assert "held: it leaves" in summary
    assert remedy in summary
    assert remedy in cli("status").stdout
    assert remedy in (tmp_path / "report.html").read_text("utf-8")
    assert run_prepare("01-11", "-q", *remedy.split()).text == ""
    assert "the service ends on 2030-05-31" in run_prepare("05-27", "-q").stderr
    assert "it ended on 2030-05-31" in run_prepare("06-01", "-q", status=3).stderr
    (tmp_path / "mergefeed.toml").write_text("expiry_days = 30" + CONFIG)
    assert "with 22 days left" in run_prepare("05-10", "-q").stderr
    (tmp_path / "mergefeed.toml").write_text(CONFIG + "keep_history = true")
    assert run_prepare("06-01", "-q").text == ""


def test_held_content_stays_excluded_when_workspace_is_lost(runner):
    runner.add_version("a", "01-01", make_timetable("01-01", **DEFECTS["truncated stop times"][0]))
    shutil.rmtree(runner.directory / "ws")
    before = runner.output.read_bytes()
    runner.run("01-12")
    assert (runner.held_versions, runner.output.read_bytes()) == (["a"], before)


def test_held_content_stays_excluded_under_new_name(runner):
    reduced_feed = make_timetable("04-20", trips=1)
    runner.add_version("b", "04-20", reduced_feed)
    runner.run("01-11")
    del runner.listed_feeds["b"]
    runner.add_version("b_final", "04-20", reduced_feed)
    runner.run("05-20")
    assert runner.held_versions == ["b_final"]


def test_start_date_override_releases_hold(runner):
    runner.add_version("b", "12-04", make_timetable("02-04", hour=9))
    runner.run("01-11")
    assert runner.held_versions == ["b"]
    runner.settings["overrides"] = {"b": VersionOverride(start_date=make_date("02-04"))}
    runner.run("01-12")
    assert (runner.held_versions, runner.get_first_hours("02-04")) == ([], [9])


def test_accept_loss_does_not_drop_retained_delisted_version(runner):
    runner.add_version("b", "02-01", make_timetable("02-01", hour=9))
    del runner.listed_feeds["a"]
    runner.add_version("c", "03-01", make_timetable("03-01", calendar=["service_id", "WK"]))
    runner.run("01-11", accept_loss=True)
    assert runner.get_first_hours("01-12") == [8]
