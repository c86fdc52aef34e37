"""Runs a `MultiFile` job repeatedly in one workspace, while a test changes its inputs."""

import re
from dataclasses import replace

from feeds import Feed, make_clock, make_date, write_feed

from mergefeed import HTTPResource, IntermediateFeed, LocalResource, MultiFile, PipelineOptions
from mergefeed.resources import Retries
from mergefeed.tasks import LoadGTFS, SaveGTFS

FAST_RETRIES = Retries(attempts=3, backoff=0.01, timeout=2, deadline=5)


class JobRunner:
    """A job's mutable configuration, and the results of its last run.

    The runner is also the default provider: it lists the versions given to `add_version`.
    `tasks` run on each version, `final_tasks` run on the merged feed, and `settings` are keyword
    arguments of `MultiFile`. `run` sets `report`, and `source` to the report's only source.
    """

    def __init__(self, directory, executor=None):
        self.directory = directory
        self.output = directory / "gtfs.zip"
        self.options = PipelineOptions(
            workspace_directory=directory / "ws", executor=executor, validate=False
        )
        self.provider = self
        self.listed_feeds = {}
        self.tasks = []
        self.final_tasks = []
        self.settings = {}

    @property
    def feed(self):
        """The published feed."""
        return Feed(self.output)

    @property
    def held_versions(self):
        """The names of the versions that the last run held."""
        return [row.version for row in self.source.versions if row.status == "held"]

    def needed(self):
        return list(self.listed_feeds.values())

    def add_version(self, version, start, source, **feed_options):
        """Add or replace a listed version. `source` is a dict of files, a URL or a resource."""
        if isinstance(source, dict):
            # Hex encoding gives a valid file name for any version name.
            path = self.directory / "published" / f"{version.encode().hex()[:99]}.zip"
            source = LocalResource(write_feed(path, source))
        elif isinstance(source, str):
            source = HTTPResource.get(source, retries=FAST_RETRIES)
        self.listed_feeds[version] = IntermediateFeed(
            source, "in.zip", version, start and make_date(start), **feed_options
        )

    def build_job(self, system_date="01-15", **options):
        """Return the `MultiFile`. `options` override fields of `self.options`."""
        return MultiFile(
            replace(self.options, clock=make_clock(system_date), **options),
            self.provider,
            lambda feed: [LoadGTFS(feed.resource_name), *self.tasks],
            final_pipeline_tasks_factory=lambda _: [*self.final_tasks, SaveGTFS(self.output)],
            **self.settings,
        )

    def run(self, system_date="01-15", **options):
        """Run the job. Return the names of the built versions, plus "merge" if it merged."""
        self.report = self.build_job(system_date, **options).run()
        (self.source,) = self.report.sources
        built_versions = [row.version for row in self.source.versions if row.status == "built"]
        return [*built_versions, "merge"] if self.source.feed.reasons else built_versions

    def format_problems(self, kind):
        """Return the last run's problems of that `kind`, one on each line."""
        return "\n".join(str(problem) for problem in self.source.problems if problem.kind == kind)

    def get_first_hours(self, *dates):
        """Return the hour of the published feed's first departure on each date, or None."""
        return self.feed.get_first_hours(*dates)

    def assert_fallback(self, pattern, today="01-15", **options):
        """Run, and assert that the output is unchanged and a fallback problem matches `pattern`."""
        previous_output = self.output.read_bytes()
        self.run(today, **options)
        assert re.search(pattern, self.format_problems("fallback"))
        assert (self.report.status, self.report.needs_attention) == ("stale", True)
        assert self.output.read_bytes() == previous_output

    def list_cached_files(self, subdirectory="intermediate_inputs"):
        """Return the sorted file names in a subdirectory of the workspace."""
        return sorted(path.name for path in (self.directory / "ws" / subdirectory).iterdir())
