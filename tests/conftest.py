import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import input_guard
import pytest
from feeds import Feed, make_clock, make_date, write_feed
from hypothesis import HealthCheck, settings
from job_runner import JobRunner
from servers import Server

from mergefeed import IntermediateFeed, LocalResource, MultiFile, Pipeline, PipelineOptions, Region
from mergefeed.tasks import LoadGTFS, SaveGTFS

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("EXAMPLES", "30")),
)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and the subprocesses that tests interrupt would inherit
# that disposition.
signal.signal(signal.SIGINT, signal.default_int_handler)

DEFAULT_START_DATES = ["01-01", "02-01", "03-01", "04-01", "05-01"]


@pytest.fixture(autouse=True)
def protect_input_content():
    """Fail the test if `input_guard` recorded a violation during it."""
    input_guard.violations.clear()
    yield
    assert input_guard.violations == []


@pytest.fixture(scope="session")
def threads():
    """An executor that builds in a thread, which avoids the cost of starting a worker process."""
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
def merge(tmp_path, threads):
    """A function that merges versions A, B, C, …, which start on January 1, February 1, …

    It returns the output `Feed`, with the extra attributes `inputs` (a `Feed` for each version),
    `source` (the source's report) and `notes` (the report's notes as text).
    """
    run_numbers = itertools.count()

    def merge_versions(*versions, today="01-15", starts=DEFAULT_START_DATES, **settings):
        directory = tmp_path / str(next(run_numbers))
        listed_feeds = [
            IntermediateFeed(
                LocalResource(write_feed(directory / f"{name}.zip", files)),
                "in.zip",
                name,
                start and make_date(start),
            )
            for name, files, start in zip("ABCDE", versions, starts, strict=False)
        ]
        report = MultiFile(
            PipelineOptions(
                workspace_directory=directory / "ws",
                clock=make_clock(today),
                executor=threads,
                validate=False,
            ),
            SimpleNamespace(needed=lambda: listed_feeds),
            lambda feed: [LoadGTFS(feed.resource_name)],
            final_pipeline_tasks_factory=lambda _: [SaveGTFS(directory / "out.zip")],
            **settings,
        ).run()
        output = Feed(directory / "out.zip")
        output.inputs = [Feed(feed.resource.path) for feed in listed_feeds]
        output.source = report.sources[0]
        notes = output.source.feed.notes
        output.notes = "\n".join(f"{note.message} {note.examples}" for note in notes)
        return output

    return merge_versions


@pytest.fixture
def region(tmp_path, threads):
    """A function that merges sources a, b, c into a region, and asserts no new validator errors.

    It returns the output `Feed`, with the extra attributes `inputs` and `report`.
    """

    def merge_sources(*feeds, tasks=(), **settings):
        options = PipelineOptions(
            workspace_directory=tmp_path / "ws",
            clock=make_clock("01-15"),
            executor=threads,
            validate=False,
        )
        sources = {}
        inputs = []
        for name, files in zip("abc", feeds, strict=False):
            path = write_feed(tmp_path / f"{name}.zip", files)
            listed_feeds = [IntermediateFeed(LocalResource(path), "in.zip", "v1")]
            provider = SimpleNamespace(needed=listed_feeds.copy)
            sources[name] = MultiFile(options, provider, lambda feed: [LoadGTFS("in.zip")])
            inputs.append(Feed(path))
        final_tasks = [*tasks, SaveGTFS(tmp_path / "out.zip")]
        report = Region(options, sources, final_tasks, **settings).run()
        assert not report.failed_sources
        output = Feed(tmp_path / "out.zip")
        output.inputs = inputs
        output.report = report
        input_errors = {code for feed in inputs for code in feed.get_validator_errors()}
        assert output.get_validator_errors() <= input_errors
        return output

    return merge_sources


@pytest.fixture
def run(tmp_path):
    """A function that loads `files`, runs `tasks`, and returns the saved `Feed`.

    Each additional keyword argument is a resource's name and content.
    """

    def run_tasks(files, *tasks, today="01-15", encoding="utf-8", bad_rows="refuse", **resources):
        paths = {"in": write_feed(tmp_path / "in.zip", files)} if files else {}
        for name, content in resources.items():
            paths[name] = tmp_path / name
            paths[name].write_bytes(content.encode() if isinstance(content, str) else content)
        load_tasks = [LoadGTFS("in", encoding, bad_rows)] if files else []
        Pipeline(
            [*load_tasks, *tasks, SaveGTFS(tmp_path / "out.zip")],
            {name: LocalResource(path) for name, path in paths.items()},
            PipelineOptions(clock=make_clock(today)),
        ).run()
        return Feed(tmp_path / "out.zip")

    return run_tasks


@pytest.fixture
def cli(tmp_path):
    """A function that runs mergefeed in a subprocess, and asserts that it exits with `status`.

    Additional keyword arguments are environment variables. It returns the `CompletedProcess`, with
    stdout and stderr concatenated in the extra attribute `text`.
    """

    def run_command(*args, status=0, **env):
        result = subprocess.run(
            [sys.executable, "-m", "mergefeed", *map(str, args)],
            cwd=tmp_path,
            env=os.environ | env,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        result.text = result.stdout + result.stderr
        assert result.returncode == status, result.text
        return result

    return run_command


@pytest.fixture
def runner(tmp_path, threads):
    return JobRunner(tmp_path, threads)


@pytest.fixture
def server():
    with Server() as http_server:
        yield http_server
