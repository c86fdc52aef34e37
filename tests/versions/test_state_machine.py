"""Seeded histories of uploads, faults and wrong clocks, through each kind of source."""

import shutil
import tempfile
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import input_guard
import pytest
from feeds import (
    FEED_INFO_HEADER,
    STOPS_HEADER,
    make_date,
    make_stops,
    make_timetable,
    make_zip_bytes,
    write_feed,
)
from hypothesis import Phase, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from job_runner import JobRunner
from servers import Reply

from mergefeed import VersionOverride
from mergefeed.errors import FetchError, MergefeedError
from mergefeed.providers import DirectoryProvider, IndexProvider, UrlProvider
from mergefeed.resources import Retries
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

FIRST_DAY = make_date("01-01")
RETENTION_DAYS = 3
NO_RETRIES = Retries(attempts=1)
FAULTS = [
    {"trips": 1},
    {"stops": [STOPS_HEADER]},
    {"calendar": ["service_id", "WK"]},
    {"days": 3},
    {"days": 16},
]
RECORD_PATTERNS = ["state.json", "workspace.json", "merge.json", "*.json", "*.metadata", "*.db"]
version_indexes = st.integers(0, 3)  # versions start ten days apart


class DyingExecutor:
    """Fails every build as a killed worker does."""

    def submit(self, *_):
        future = Future()
        future.set_exception(EOFError())
        return future


class SourceHistory(RuleBasedStateMachine):
    """Each rule changes the source or disturbs one run, and then checks a normal run."""

    def __init__(self, kind, is_archive, directory, server, threads):
        super().__init__()
        self.kind, self.is_archive, self.server, self.threads = kind, is_archive, server, threads
        self.runner = JobRunner(Path(tempfile.mkdtemp(dir=directory)), threads)
        self.workspace = self.runner.directory / "ws"
        self.version_directory = self.runner.directory / "versions"
        self.runner.provider = {
            "directory": DirectoryProvider(self.version_directory),
            "index": IndexProvider(server.url, retries=NO_RETRIES),
            "url": UrlProvider(f"{server.url}/latest", retries=NO_RETRIES),
        }[kind]
        self.runner.settings = {"keep_history": is_archive, "retention_days": RETENTION_DAYS}
        self.today = make_date("01-05")
        self.uploads = {}  # (file name, tables) by version index
        self.is_server_down = self.has_lost_records = False
        # For each content seen, the system dates of the successful runs since it was last an input.
        self.dates_since_input = {}
        self.publish(0, 8, 0, is_dated=True)

    # The agency

    @rule(
        index=version_indexes,
        hour=st.integers(8, 9),
        north=st.sampled_from([0, 30]),
        is_dated=st.booleans(),
    )
    def publish(self, index, hour, north, is_dated):
        self.upload(index, is_dated, hour=hour, stops=make_stops(north))
        self.check_run()

    @rule(index=version_indexes, fault=st.sampled_from(FAULTS))
    def publish_faulty_version(self, index, fault):
        self.upload(index, True, hour=11, **fault)
        self.check_run()

    def upload(self, index, is_dated, **changes):
        start = FIRST_DAY + timedelta(10 * index)
        tables = make_timetable(
            str(start), feed_info=[FEED_INFO_HEADER, f"p,u,en,{start:%Y%m%d},,"], **changes
        )
        self.uploads.pop(index, None)
        self.uploads[index] = f"{start if is_dated else index}.zip", tables

    @precondition(lambda self: self.kind != "url")
    @rule(index=version_indexes)
    def delist(self, index):
        self.uploads.pop(index, None)
        self.check_run()

    @rule()
    def toggle_server(self):
        self.is_server_down = not self.is_server_down
        self.check_run()

    # The user

    @rule(pattern=st.sampled_from(RECORD_PATTERNS))
    def delete_records(self, pattern):
        for path in self.workspace.rglob(pattern):
            path.unlink()
        self.has_lost_records = True
        self.check_run()

    @rule(code=st.sampled_from("xy"), is_final=st.booleans())
    def edit_task(self, code, is_final):
        task = ExecuteSQL(f"UPDATE stops SET stop_code = '{code}'")
        setattr(self.runner, "final_tasks" if is_final else "tasks", [task])
        self.check_run()

    @rule(day_count=st.integers(1, 12))
    def advance(self, day_count):
        self.today += timedelta(day_count)
        self.check_run()

    @rule()
    def accept(self):
        self.check_run(accept_loss=True)

    # Disturbances of one run

    @rule(index=version_indexes, is_dated=st.booleans(), deletes_databases=st.booleans())
    def kill_builds(self, index, is_dated, deletes_databases):
        self.upload(index, is_dated, hour=10)
        if deletes_databases:
            shutil.rmtree(self.workspace / "intermediate_dbs", ignore_errors=True)
        expected_counts = self.count_trips_by_day()
        self.run_disturbed(self.today, executor=DyingExecutor())
        self.assert_service_is_retained(expected_counts)
        self.check_run()
        assert "worker died" not in self.runner.format_problems("held")

    @rule(file_index=st.integers(0, 100))
    def fail_to_read(self, file_index):
        paths = sorted(path for path in self.workspace.rglob("*") if path.is_file())
        paths = [path for path in paths if ".mergefeed" not in path.parts]
        expected_counts = self.count_trips_by_day()
        self.run_disturbed(self.today, unreadable_path=paths[file_index % len(paths)])
        self.assert_service_is_retained(expected_counts)
        self.check_run()

    @rule(offset=st.sampled_from([-400, -8, 15, 45, 400]), uses_today_option=st.booleans())
    def jump_clock(self, offset, uses_today_option):
        expected_counts = self.count_trips_by_day()
        wrong_date = self.today + timedelta(offset)
        if uses_today_option:
            self.run_disturbed(self.today, today=wrong_date)
        else:
            self.run_disturbed(wrong_date)
        self.check_run(expected_counts)

    @rule(row_index=st.integers(0, 3), skips=st.booleans())
    def override_once(self, row_index, skips):
        rows = self.runner.source.versions
        name = rows[row_index % len(rows)].version.partition("~")[0] if rows else ""
        override = VersionOverride(skip=True) if skips else VersionOverride(make_date("03-15"))
        expected_counts = self.count_trips_by_day()
        self.runner.settings["overrides"] = {name: override}
        self.run_disturbed(self.today)
        del self.runner.settings["overrides"]
        self.check_run(expected_counts)

    # Running and checking

    def serve(self):
        shutil.rmtree(self.version_directory, ignore_errors=True)
        pages = {"/": "".join(f'<a href="{name}">' for name, _ in self.uploads.values())}
        for name, tables in self.uploads.values():
            pages[f"/{name}"] = pages["/latest"] = make_zip_bytes(tables)
            if not self.is_server_down:
                write_feed(self.version_directory / name, tables)
        self.server.pages = (
            dict.fromkeys(pages, Reply(status=503)) if self.is_server_down else pages
        )

    def run(self, system_date, unreadable_path=None, **options):
        self.serve()
        self.server.download_counts.clear()
        successful_dates = set()
        try:
            with input_guard.make_unreadable(unreadable_path):
                built = self.runner.run(system_date, **options)
            successful_dates.add(system_date)
            return built
        finally:
            self.assert_content_is_retained(successful_dates)

    def run_disturbed(self, system_date, **options):
        with suppress(MergefeedError, OSError):
            self.run(system_date, **options)

    def check_run(self, expected_counts=None, **options):
        runner = self.runner
        if expected_counts is None:
            expected_counts = self.count_trips_by_day() if runner.output.exists() else []
        try:
            self.run(self.today, **options)
        except FetchError:
            # With no listing and no record of the cache, there is nothing to work with.
            assert self.has_lost_records and (self.is_server_down or not self.uploads)
            return
        if not options:
            self.assert_service_is_retained(expected_counts)
        self.assert_equals_clean_build()
        expected_output = runner.output.read_bytes()
        assert (self.run(self.today), runner.output.read_bytes()) == ([], expected_output)

    def assert_content_is_retained(self, successful_dates):
        def read_contents(directory_name):
            return {path.read_bytes() for path in self.workspace.glob(f"{directory_name}/*.zip")}

        inputs, captures = read_contents("intermediate_inputs"), read_contents("captures")
        pages = self.server.pages
        downloads = {
            pages[path]
            for path in self.server.download_counts
            if isinstance(pages.get(path), bytes)
        }
        for content in inputs | captures | downloads:
            self.dates_since_input.setdefault(content, set())
        for content, dates in self.dates_since_input.items():
            dates |= successful_dates
            if content not in inputs | captures:
                assert self.kind != "url" and not self.is_archive
                assert len(dates) >= RETENTION_DAYS
            elif content in inputs:
                dates.clear()

    def count_trips_by_day(self):
        """Return the number of usable trips on each date, from today to the last with any."""
        feed = self.runner.feed
        stop_ids = set(feed.get_values("stops", "stop_id"))
        unusable = {row["trip_id"] for row in feed["stop_times"] if row["stop_id"] not in stop_ids}
        running = (feed.get_active_trip_ids(self.today + timedelta(offset)) for offset in range(60))
        counts = [len(set(trips) - unusable) for trips in running]
        while counts and not counts[-1]:
            counts.pop()
        return counts

    def assert_service_is_retained(self, expected_counts):
        counts = self.count_trips_by_day()
        assert len(counts) >= min(len(expected_counts), 7)
        for offset, (expected, actual) in enumerate(zip(expected_counts, counts, strict=False)):
            assert 2 * actual >= expected, f"{self.today + timedelta(offset)} has lost its trips"

    def assert_equals_clean_build(self):
        """Compare with a new workspace, unless content that is not listed is being merged."""
        runner, rows = self.runner, self.runner.source.versions
        listed_names = {name.removesuffix(".zip") for name, _ in self.uploads.values()}
        uses_retained = any(row.version not in listed_names or row.warnings for row in rows)
        if self.kind == "url" or runner.report.needs_attention or uses_retained:
            return
        clean = JobRunner(runner.directory / "clean", self.threads)
        shutil.rmtree(clean.directory, ignore_errors=True)
        for name in ("provider", "tasks", "final_tasks", "settings"):
            setattr(clean, name, getattr(runner, name))
        clean.run(self.today)
        assert runner.output.read_bytes() == clean.output.read_bytes()


@pytest.mark.parametrize("is_archive", [False, True], ids=["current", "archive"])
@pytest.mark.parametrize("kind", ["directory", "index", "url"])
def test_service_and_content_survive_any_history(kind, is_archive, tmp_path, server, threads):
    # A failure is not shrunk, which would take hours: each step is several merges.
    run_state_machine_as_test(
        lambda: SourceHistory(kind, is_archive, tmp_path, server, threads),
        settings=settings(
            max_examples=settings().max_examples // 15,
            stateful_step_count=12,
            phases=[Phase.generate],
        ),
    )
