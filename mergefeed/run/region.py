"""Brings many sources up to date in parallel, and merges them into the regional feed."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from .._support import files, threads
from .._support.formatting import format_error
from ..engine.gates import Gates, ServiceLossError, ValidatedInput
from ..engine.resource_cache import ResourceCache
from ..engine.session import Session
from ..engine.stage import Stage, StageFile
from ..errors import BuildError, ConfigError, WorkspaceError
from ..gtfs.days import DayCounts, Span
from ..gtfs.service_loss import count_days_left
from ..merge.settings import MergeSettings
from ..publish.baseline import read_publications
from ..publish.publisher import Publisher, raise_if_strict
from ..report import FeedReport, Problem, Report, SourceReport, VersionReport
from ..tasks.merging import DatabaseToMerge, MergeSideBySide
from ..tasks.save import SaveDB, SaveTask
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import CATALOGUES, MERGE_RECORD, MERGED_DATABASE, REGION
from ..workspace.source_records import Publication, PublishedVersion
from .bisection import find_failing_sources
from .findings import MergeFindingsCollector
from .merge_stages import BUILT_PREFIX, MergeTarget
from .region_inputs import Databases, RegionInputs, find_merged_database
from .source import SourceRun
from .spec import CatalogueResult, RegionSpec

logger = logging.getLogger("mergefeed.run")


class RegionRun:
    """No source can stop another: one that fails falls back on its last merged database."""

    def __init__(
        self, spec: RegionSpec, session: Session, directories: Mapping[str, Path], report: Report
    ) -> None:
        """`directories` has each source's, by its name."""
        if unknown_names := sorted(spec.prefixes.keys() - spec.sources.keys()):
            raise ConfigError(f"there is a prefix for {unknown_names[0]}, but no such source")
        self._spec = spec
        self._session = session
        self._report = report
        self._settings = MergeSettings.from_attributes(spec)
        self._directory = session.workspace.root / REGION
        self._publisher = Publisher(session, self._directory, lambda: self._read_output().get(""))
        self._resource_cache = ResourceCache(session, self._directory)
        self._output_publications: dict[str, Publication] | None = None
        self._output_lock = threading.Lock()
        self.sources = [self._create_source_run(name, directories[name]) for name in spec.sources]
        if spec.catalogue_result:
            self._record_catalogues(spec.catalogue_result)

    def _create_source_run(self, name: str, directory: Path) -> SourceRun:
        report = SourceReport(name=name)
        self._report.sources.append(report)
        return SourceRun(
            self._spec.sources[name],
            self._session,
            directory,
            report,
            MergeTarget(self._session.run_merge_in_worker, directory / MERGED_DATABASE),
            find_regional_publication=partial(self._find_source_publication, name, directory),
        )

    def _record_catalogues(self, result: CatalogueResult) -> None:
        report = self._report
        report.left_out = dict(result.left_out)
        report.problems += [Problem(kind="fallback", message=m) for m in result.fallbacks]
        for source in report.sources:
            source.licence = result.licences.get(source.name)
        self._session.workspace.save_record(self._directory / CATALOGUES, result.current)

    def update(self) -> None:
        """Do the whole job, except for retention."""
        self._run_sources(SourceRun.update)
        if not self._spec.tasks:
            return
        try:
            self._publish_mergeable_sources()
        except ServiceLossError as loss:
            problem = self._publisher.hold_feed("the regional feed", loss, "--accept-loss")
            self._report.problems.append(problem)
            self._report.region = self._publisher.describe_last_feed(self._today)

    def plan_dry_run(self) -> None:
        """Report what `update` would do."""
        self._run_sources(SourceRun.plan_dry_run)
        if not self._spec.tasks:
            return
        reasons = ["a source is to be merged"]
        is_idle = not any(source.feed and source.feed.reasons for source in self._report.sources)
        if is_idle and (databases := self._inputs.get_if_converted()):
            reasons = self._publisher.get_stale_reasons(self._create_stage(databases))
        self._report.region = FeedReport(reasons=reasons)

    # The sources

    def _run_sources(self, action: Callable[[SourceRun], None]) -> None:
        futures = threads.run_concurrently(partial(_run_timed, action), self.sources)
        for source, future in zip(self.sources, futures, strict=True):
            if error := future.exception():
                _report_source_failure(source, error)
        failed = [source for source in self._report.sources if source.status == "failed"]
        # A run without a workspace is asked for exactly these feeds.
        if len(failed) == len(self.sources) or (failed and self._session.workspace.is_temporary):
            raise BuildError("\n".join(f"{source.name}: {source.error}" for source in failed))
        raise_if_strict(self._session.options, self._report.list_problems())

    def _find_source_publication(self, name: str, directory: Path) -> Publication | None:
        """Read a source's last feed from its merged database, or else from the regional feed."""
        database_task = SaveDB(directory / MERGED_DATABASE)
        if publication := read_publications(self._session, [database_task]).get(""):
            return publication
        recorded = self._publisher.state.value.published
        if recorded and name not in (version.version for version in recorded.versions):
            return None
        prefix = self._spec.get_prefix(name)
        is_identifiable = prefix or len(self.sources) == 1
        return self._read_output().get(prefix) if is_identifiable else None

    def _read_output(self) -> dict[str, Publication]:
        """Describe the whole regional feed, under "", and each source's part, under its prefix."""
        with self._output_lock:
            if self._output_publications is None:
                spec = self._spec
                prefixes = {"", *map(spec.get_prefix, spec.sources)}
                self._output_publications = read_publications(self._session, spec.tasks, prefixes)
            return self._output_publications

    # The regional feed

    @property
    def _today(self) -> date:
        return self.sources[0].today

    @cached_property
    def _inputs(self) -> RegionInputs:
        return RegionInputs(self._session, self._directory, self.sources, self._settings.timezone)

    @cached_property
    def _resources(self) -> dict[str, StageFile]:
        resources = self._resource_cache.fetch_all(self._spec.resources)
        fallbacks = self._resource_cache.describe_fallbacks()
        self._report.problems += [Problem(kind="fallback", message=m) for m in fallbacks]
        return resources

    def _publish_mergeable_sources(self) -> None:
        """Publish the region. A source that breaks the merge is used as last published, if ever."""
        databases, errors = self._inputs.convert_timezones()
        if errors and self._session.workspace.is_temporary:
            raise BuildError("\n".join(f"{name}: {format_error(e)}" for name, e in errors.items()))
        last_good = self._inputs.find_published(self._publisher.state.value.published)
        databases = _substitute_last_good(databases, errors, last_good)
        self._inputs.report_held_sources(errors, last_good)
        try:
            self._publish(databases)
        except (ServiceLossError, BuildError, ConfigError, WorkspaceError, OSError):
            raise  # no source causes these
        except Exception:
            errors = self._find_failing_sources(databases, last_good)
            if not errors or not (databases := _substitute_last_good(databases, errors, last_good)):
                raise
            self._inputs.report_held_sources(errors, last_good)
            self._publish(databases)

    def _find_failing_sources(
        self, databases: Databases, last_good: Databases
    ) -> dict[str, BaseException]:
        session = self._session
        if session.workspace.is_temporary or session.options.strict:
            return {}
        changed_sources = [
            name
            for name, database in databases.items()
            if name not in last_good or last_good[name].digest != database.digest
        ]
        # The user's tasks may need every source, so they are tried only if they once succeeded.
        tasks = list(takewhile(lambda task: not isinstance(task, SaveTask), self._spec.tasks))
        tasks = tasks if last_good else []

        def try_merge(included: Collection[str]) -> Exception | None:
            excluded = set(changed_sources).difference(included)
            trial_databases = _substitute_last_good(databases, excluded, last_good)
            if not trial_databases:
                return None
            stage = self._create_stage(trial_databases)
            trial_stage = replace(
                stage,
                record_path=files.make_temp_path(session.workspace.scratch),
                tasks=[stage.tasks[0], *tasks],
                writes_id_map=False,
                gates=None,
            )
            try:
                trial_stage.run(["a trial"])
            except Exception as error:
                return error
            return None

        return find_failing_sources(changed_sources, try_merge)

    def _publish(self, databases: Databases) -> None:
        self._require_published_sources(databases)
        stage = self._create_stage(databases)
        versions = [
            PublishedVersion(version=name, content_hash=database.digest)
            for name, database in databases.items()
        ]
        input_trips = self._count_input_trips(databases)
        self._report.region = self._publisher.publish(stage, versions, input_trips)
        self._inputs.retain_published(databases)
        self._resource_cache.delete_unused()

    def _require_published_sources(self, databases: Databases) -> None:
        """Raise LossError if a source with published service left has no database."""
        if self._session.options.accept_loss is True:
            return
        for source in self.sources:
            name = source.report.name
            if name in databases:
                continue
            try:
                publication = source.publisher.publication
                has_service = publication and count_days_left(publication.output_trips, self._today)
            except (WorkspaceError, OSError):  # it has published, but its files are unreadable
                has_service = True
            if has_service and self._publisher.publication:
                raise ServiceLossError(f"would lack {name}, of which no good data is left")

    def _count_input_trips(self, databases: Databases) -> DayCounts:
        publications = (_get_publication(s) for s in self.sources if s.report.name in databases)
        return DayCounts.sum(
            publication.output_trips for publication in publications if publication
        )

    def _get_required_trips(self, databases: Databases) -> DayCounts:
        """Return the published trips that the region's own tasks must not lose.

        Where the sources themselves have fewer, they have passed their checks or were removed.
        """
        publication = self._publisher.publication
        if not publication or self._session.options.accept_loss is True:
            return DayCounts()
        reduced_days = publication.input_trips.find_days_above(self._count_input_trips(databases))
        return publication.output_trips.restrict_to(Span().to_days() - reduced_days)

    def _create_stage(self, databases: Databases) -> Stage:
        spec, session, resources = self._spec, self._session, self._resources
        raise_if_strict(session.options, self._report.list_problems())
        merge = MergeSideBySide(
            {
                name: DatabaseToMerge(BUILT_PREFIX + name, spec.get_prefix(name))
                for name in databases
            },
            self._settings,
        )
        inputs = {
            "a source": compute_fingerprint([database.digest for database in databases.values()]),
            "a setting": compute_fingerprint(merge),
            "a task": compute_fingerprint(list(spec.tasks)),
        }
        validated_inputs = [ValidatedInput(database.path) for database in databases.values()]
        return Stage(
            session,
            "",
            self._directory / MERGE_RECORD,
            [merge, *spec.tasks],
            inputs,
            resources | {BUILT_PREFIX + name: database for name, database in databases.items()},
            session.run_merge_in_process,
            writes_id_map=True,
            gates=Gates(self._today, self._get_required_trips(databases), validated_inputs),
            create_findings_collector=MergeFindingsCollector,
        )


def _substitute_last_good(
    databases: Databases, held_names: Collection[str], last_good: Databases
) -> Databases:
    """Return `databases` with the last good one for each held source, or else without it."""
    return {
        name: last_good[name] if name in held_names else database
        for name, database in databases.items()
        if name not in held_names or name in last_good
    }


def _run_timed(action: Callable[[SourceRun], None], source: SourceRun) -> None:
    start_time = time.monotonic()
    try:
        action(source)
    finally:
        source.report.seconds = round(time.monotonic() - start_time, 3)


def _get_publication(source: SourceRun) -> Publication | None:
    """Return what the source last published. An unreadable file of its own must stop no other."""
    with suppress(WorkspaceError, OSError):
        return source.publisher.publication
    return None


def _report_source_failure(source: SourceRun, error: BaseException) -> None:
    """Report a source's failure, and its last good data if it has any."""
    report = source.report
    logger.debug("%s failed", report.name, exc_info=error)
    report.status, report.error = "failed", format_error(error)
    report.problems = [Problem(kind="failed", message=report.error)]
    if not find_merged_database(source):
        return
    report.status = "stale"
    if publication := _get_publication(source):
        report.feed = source.publisher.describe_last_feed(source.today)
        report.versions = report.versions or [
            VersionReport(version=v.version, start=v.start, start_date=v.start, end=v.end)
            for v in publication.versions
        ]
        source.report_expiry()
