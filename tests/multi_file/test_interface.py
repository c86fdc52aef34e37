"""The Python API of `MultiFile`, `Merge` and `IntermediateFeed`."""

import json
from concurrent.futures import Executor
from datetime import date

import pytest
from feeds import (
    CALENDAR_HEADER,
    Feed,
    make_daily_service,
    make_date,
    make_feed,
    make_feed_departing,
    write_feed,
)

from mergefeed import (
    DatabaseToMerge,
    InputNotModified,
    IntermediateFeed,
    LocalResource,
    MergefeedError,
    Pipeline,
    PipelineOptions,
    prune_outdated_feeds,
    read_status,
)
from mergefeed.tasks import ExecuteSQL, LoadGTFS, Merge, SaveDB, SaveGTFS, TruncateCalendars

pytestmark = pytest.mark.slow


@pytest.fixture
def runner(runner):
    runner.add_version("a", "01-01", make_feed_departing("08:00"))
    runner.add_version("b", "02-01", make_feed_departing("09:00"))
    return runner


def test_prepare_returns_only_stale_pipelines(runner):
    job = runner.build_job(executor=None)
    pipelines = job.prepare()
    assert [pipeline.name for pipeline in pipelines.intermediates] == ["a", "b"]
    first_database = pipelines.final.tasks[0].databases_to_merge[0]
    assert first_database.prefix == "a"
    assert first_database.pre_merge_pipeline.tasks == [
        TruncateCalendars(make_date("01-01"), make_date("01-31"))
    ]
    assert not runner.output.exists()
    pipelines.run()
    assert runner.feed.get_active_trip_ids("02-01") == ["b:T"]
    assert sorted(path.name for path in job.intermediate_dbs_path().iterdir()) == ["a.db", "b.db"]
    metadata = json.loads((job.intermediate_inputs_path() / "a.metadata").read_text("utf-8"))
    assert metadata["version"] == "a"
    assert metadata["start_date"] == "2030-01-01"
    assert metadata["format"] == 3
    assert {"last_modified", "fetch_time", "content_hash"} < metadata.keys()
    with pytest.raises(InputNotModified):
        job.prepare()
    runner.add_version("b", "02-01", make_feed_departing("10:00"))
    assert [pipeline.name for pipeline in job.prepare().intermediates] == ["b"]


def test_pipelines_can_run_individually(runner):
    intermediates, final = runner.build_job().prepare()
    for pipeline in (*intermediates, final):
        pipeline.run()
    assert runner.run() == []


def test_prepared_pipelines_fail_after_another_run(runner):
    pipelines = runner.build_job().prepare()
    runner.add_version("a", "01-01", make_feed_departing("07:00"))
    runner.run()
    with pytest.raises(MergefeedError, match="another run has published since prepare"):
        pipelines.run()


def test_force_run_and_from_cache(runner):
    runner.run()
    assert runner.run(force_run=True) == ["a", "b", "merge"]
    runner.provider = None
    (runner.build_job().intermediate_dbs_path() / "b.db").unlink()
    assert runner.run(from_cache=True) == ["b", "merge"]
    assert runner.run(from_cache=True) == ["merge"]


def test_pruning_keeps_leading_version():
    feeds = [
        IntermediateFeed(LocalResource("x"), "x", str(day), date(2030, 1, day))
        for day in (20, 1, 10)
    ]
    prune_outdated_feeds(feeds, date(2030, 1, 10))
    assert [feed.version for feed in feeds] == ["10", "20"]


@pytest.mark.parametrize("entry_point", ["prepare", "run"])
def test_pruned_version_is_restored_if_successor_does_not_cover_today(runner, entry_point):
    runner.add_version(
        "b",
        "01-15",
        make_feed_departing("09:00", calendar=[CALENDAR_HEADER, make_daily_service("20300120")]),
    )

    def list_pruned_feeds():
        feeds = list(runner.listed_feeds.values())
        prune_outdated_feeds(feeds, make_date("01-18"))
        return feeds

    runner.needed = list_pruned_feeds
    job = runner.build_job("01-18")
    runnable = job.prepare() if entry_point == "prepare" else job
    runnable.run()
    assert runner.feed.get_departures("01-19") == ["08:00"]
    assert runner.feed.get_departures("01-20") == ["09:00"]
    assert runner.run("01-18") == []


def test_metadata_round_trip():
    listed_feed = IntermediateFeed(LocalResource("remote/a.zip"), "a.zip", "a", date(2030, 1, 7))
    cached_feed = listed_feed.as_local_resource("cache/a.zip")
    metadata = cached_feed.as_cached_feed_metadata()
    assert IntermediateFeed.from_cached_feed_metadata(cached_feed.resource, metadata) == cached_feed


@pytest.mark.parametrize(
    "version",
    ["../x", "a/b", "Fall 2024, 12:00+01", "A", "con", "x" * 300, "", 'it\'s "ż"', "a.zip"],
)
def test_any_version_name_maps_to_file_inside_workspace(runner, version):
    runner.add_version(version, "03-01", make_feed_departing("10:00"))
    runner.run()
    assert runner.feed.get_active_trip_ids("03-01") == [f"{version}:T"]
    assert len({name.lower() for name in runner.list_cached_files()}) == 6
    assert {path.name for path in runner.directory.iterdir()} == {"gtfs.zip", "published", "ws"}
    assert runner.run() == []


def test_merge_and_truncate_work_in_plain_pipeline(tmp_path):
    for name, time in (("a", "08:00"), ("b", "09:00")):
        source = LocalResource(write_feed(tmp_path / "in.zip", make_feed_departing(time)))
        Pipeline([LoadGTFS("in"), SaveDB(tmp_path / f"{name}.duckdb")], {"in": source}).run()
    before = (tmp_path / "a.duckdb").read_bytes()
    merge = Merge(
        [
            DatabaseToMerge(
                "a",
                "old",
                Pipeline(
                    [
                        TruncateCalendars(end=make_date("01-31")),
                        ExecuteSQL("UPDATE trips SET trip_headsign = 'x'"),
                    ]
                ),
            ),
            DatabaseToMerge("b", "new", Pipeline([TruncateCalendars(make_date("02-01"))])),
        ],
        separator="/",
    )
    resources = {name: LocalResource(tmp_path / f"{name}.duckdb") for name in "ab"}
    Pipeline(
        [merge, SaveGTFS(tmp_path / "out.zip")],
        resources,
        PipelineOptions(today=make_date("02-02")),
    ).run()
    output = Feed(tmp_path / "out.zip")
    assert output.get_active_trip_ids("01-31") == ["old/T"]
    assert output.get_active_trip_ids("02-01") == ["T"]
    assert (tmp_path / "a.duckdb").read_bytes() == before


def test_truncate_keeps_service_dates_of_booking_rules(run):
    files = make_feed(
        booking_rules=["booking_rule_id,booking_type,prior_notice_service_id", "K,2,WK"]
    )
    output = run(files, TruncateCalendars(make_date("02-01"), make_date("02-02")))
    trip_ids = [output.get_active_trip_ids(day) for day in ("01-31", "02-01", "02-02", "02-03")]
    assert trip_ids == [[], ["T"], ["T"], []]
    assert "WK" in output.get_active_service_ids(make_date("01-31"))


def test_factory_returning_single_task_is_rejected(runner):
    runner.settings = {"pre_merge_pipeline_tasks_factory": lambda _: LoadGTFS("x")}
    with pytest.raises(MergefeedError, match="must return a list of tasks"):
        runner.run()


def test_edits_to_prepared_pipelines_take_effect(runner):
    pipelines = runner.build_job().prepare()
    pipelines.intermediates[1].tasks.append(ExecuteSQL("UPDATE trips SET trip_headsign = 'built'"))
    merge = pipelines.final.tasks[0]
    merge.separator = "/"
    pre_merge_pipeline = merge.databases_to_merge[0].pre_merge_pipeline
    pre_merge_pipeline.tasks.append(ExecuteSQL("UPDATE trips SET trip_headsign = 'pre-merge'"))
    pipelines.final.tasks.insert(1, ExecuteSQL("UPDATE routes SET route_desc = 'final'"))
    pipelines.run()
    assert runner.feed.get_values("trips", "trip_id", "trip_headsign") == [
        "T,pre-merge",
        "b/T,built",
    ]
    assert runner.feed.get_values("routes", "route_desc") == ["final"]
    runner.run()
    assert runner.feed.get_values("trips", "trip_id", "trip_headsign") == ["T,", "b:T,"]


def test_outdated_pipelines_do_not_overwrite_output_or_delete_input(runner):
    outdated_pipelines = runner.build_job().prepare()
    runner.add_version("c", "03-01", make_feed_departing("10:00"))
    runner.run()
    with pytest.raises(MergefeedError, match="call it again"):
        outdated_pipelines.run()
    assert runner.feed.get_departures("03-01") == ["10:00"]
    assert "c.zip" in runner.list_cached_files()


def test_merge_without_windows_handles_endless_calendars(tmp_path):
    resources = {}
    for name, time in (("a", "08:00"), ("b", "09:00")):
        files = make_feed_departing(
            time, calendar=[CALENDAR_HEADER, make_daily_service(end="99991231")]
        )
        source = LocalResource(write_feed(tmp_path / "in.zip", files))
        Pipeline([LoadGTFS("in"), SaveDB(tmp_path / f"{name}.duckdb")], {"in": source}).run()
        resources[name] = LocalResource(tmp_path / f"{name}.duckdb")
    merge = Merge([DatabaseToMerge(name, name) for name in resources])
    Pipeline([merge, SaveGTFS(tmp_path / "out.zip")], resources).run()
    assert Feed(tmp_path / "out.zip").get_departures("9999-12-31") == ["08:00", "09:00"]


def test_executor_may_run_build_twice(runner, threads):
    class DoubleSubmitExecutor(Executor):
        def submit(self, function, *arguments):
            threads.submit(function, *arguments).result()
            return threads.submit(function, *arguments)

    assert runner.run(executor=DoubleSubmitExecutor()) == ["a", "b", "merge"]
    assert runner.feed.get_departures("02-01") == ["09:00"]


def test_dry_run_html_report_and_status_are_available_from_python(runner):
    assert "Would merge" in runner.build_job().dry_run().as_text()
    assert not (runner.directory / "ws").exists()
    runner.run()
    assert (runner.directory / "ws/report.html").read_text("utf-8") == runner.report.as_html()
    (source,) = read_status(runner.build_job().options).sources
    assert [version.published for version in source.versions] == [True, True]
