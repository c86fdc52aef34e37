"""Takes one source from its provider's listing to its published feed."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path

from .._support.formatting import format_error
from ..engine.gates import Gates, ServiceLossError, ValidatedInput
from ..engine.pipeline import Pipeline
from ..engine.session import Session
from ..engine.stage import Stage
from ..errors import BuildError
from ..gtfs.days import DayCounts, Span
from ..publish.baseline import read_publications
from ..publish.publisher import Publisher, find_expiry_problem, raise_if_strict
from ..publish.run_log import SourceInputs, read_inputs
from ..report import FeedReport, Problem, SourceReport
from ..versions.model import LoadLevel, SourcePlan, Version
from ..versions.resolver import Resolver, RunCache
from ..versions.spec import SourceSpec
from ..workspace.source_records import ContentReference, Publication, PublishedVersion
from .merge_stages import (
    BUILT_PREFIX,
    MergeStages,
    MergeTarget,
    create_final_pipeline,
    get_version_labels,
)
from .version_reports import build_hold_problems, build_version_reports, format_diagnostics

logger = logging.getLogger("mergefeed")


class SourceRun:
    """Updates one source in one session. `report` keeps partial results if a method raises."""

    def __init__(
        self,
        spec: SourceSpec,
        session: Session,
        directory: Path,
        report: SourceReport,
        target: MergeTarget,
        run_cache: RunCache | None = None,
        find_regional_publication: Callable[[], Publication | None] = lambda: None,
    ) -> None:
        """`find_regional_publication` is called if the source's records and outputs are lost."""
        self.directory = directory
        self.report = report
        self.publisher = Publisher(session, directory, self._recover_publication)
        self.plan: SourcePlan | None = None
        self._spec = spec
        self._session = session
        self._target = target
        self._run_cache = run_cache or RunCache()
        self._find_regional_publication = find_regional_publication
        # In a region, messages must say which source they are about.
        self._label = report.name if target.database else ""
        self._final_pipeline: Pipeline | None = None
        self._start_time = time.monotonic()

    @property
    def today(self) -> date:
        session = self._session
        return self.plan.today if self.plan else session.options.get_today(None, session.now)

    @property
    def is_published(self) -> bool:
        """Whether the outputs are now those of this run's plan."""
        return self.publisher.merge_record is not None

    def update(self) -> None:
        """Select, build and publish the versions. This does not apply retention."""
        self.open_resolver(LoadLevel.BUILT)
        self.select_versions()
        self.publish()

    def plan_dry_run(self) -> None:
        """Report what `update` would do."""
        self.open_resolver(LoadLevel.TRIPS)
        self.select_versions()
        self.report.status = "planned"
        self.report.feed = FeedReport(reasons=self.get_stale_reasons())

    # Deciding what to publish

    def open_resolver(self, max_level: LoadLevel) -> Resolver:
        """List the versions and fetch the resources. Below BUILT, no version will be built."""
        state = self.publisher.state
        self._resolver = Resolver(
            self._spec,
            self._session,
            self.directory,
            state,
            self._run_cache,
            self.report.name,
            self._label,
            max_level,
        )
        return self._resolver

    def select_versions(self) -> SourcePlan:
        """Fetch and build the versions that are needed, and hold those that fail a check."""
        resolver, report = self._resolver, self.report
        recorded = self.publisher.state.value.published
        self.plan = resolver.resolve(recorded)
        # Without a record, the publication is recovered from the outputs. That needs a first
        # plan, because the output paths come from its final tasks.
        if not recorded and self.publisher.publication:
            self.plan = resolver.resolve(self.publisher.publication)
            self._final_pipeline = None
        plan = self.plan
        resolver.save_decisions(plan)

        report.today = plan.today
        report.bytes = resolver.fetched_byte_count
        report.versions = build_version_reports(plan, resolver.get_build)
        if not self.publisher.publication:
            self._require_complete_plan(plan)
        fallbacks = resolver.describe_fallbacks(plan)
        report.problems = [Problem(kind="fallback", version=v, message=m) for v, m in fallbacks]
        report.problems += build_hold_problems(plan, self._label)
        report.error = "\n".join(message for _, message in fallbacks) or None
        return plan

    def _recover_publication(self) -> Publication | None:
        """Read the last publication from the outputs, and its versions from the input log."""
        tasks = []
        if self.plan:
            try:
                tasks = self.get_final_pipeline().tasks
            except Exception:  # a factory may fail on no versions; otherwise the merge reports it
                logger.debug("the final tasks cannot be created", exc_info=True)
        publication = read_publications(self._session, tasks).get("")
        publication = publication or self._find_regional_publication()
        if not publication:
            return None
        logged_inputs = (record.inputs for record in read_inputs(self.directory))
        versions = next((inputs.versions for inputs in logged_inputs if inputs.is_published), ())
        return publication.model_copy(update={"versions": versions})

    def _require_complete_plan(self, plan: SourcePlan) -> None:
        """Raise if any version is unusable: with nothing published, there is no fallback."""
        for row in self.report.versions:
            if row.status == "held":
                row.status = "failed"
        if plan.held:
            raise BuildError("\n".join(f"{held.version.name}: {held.reason}" for held in plan.held))
        if not plan.versions and not plan.undated:
            raise BuildError("\n".join(format_diagnostics(plan)) or "no version can be used")

    def get_unbuilt_versions(self) -> list[Version]:
        """Return the versions whose builds are stale, in a session that builds nothing."""
        versions = {version.id: version for version in self._require_plan().needed_versions}
        return [version for version in versions.values() if version.is_build_stale]

    def _require_plan(self) -> SourcePlan:
        assert self.plan
        return self.plan

    # Merging

    def get_final_pipeline(self) -> Pipeline:
        """Return the Merge of the planned versions, followed by the user's final tasks."""
        if not self._final_pipeline:
            plan = self._require_plan()
            versions = [*(planned.version for planned in plan.versions), *plan.undated]
            feeds = list(map(self._resolver.loader.create_local_feed, versions))
            self._final_pipeline = create_final_pipeline(self._spec, self._session, plan, feeds)
        return self._final_pipeline

    def get_stale_reasons(self) -> list[str]:
        """Return why `publish` would have work to do."""
        if self.get_unbuilt_versions():
            return ["a version is to be built"]
        if self._find_merge_rejection_reason():
            return []
        stages = self._create_merge_stages(self.get_final_pipeline())
        for stage in stages.pre_merge.values():
            if reasons := stage.get_stale_reasons():
                return reasons
        return self.publisher.get_stale_reasons(self._create_final_stage(stages))

    def publish(self, pipeline: Pipeline | None = None) -> None:
        """Bring the outputs up to date, with the final pipeline or with an edited `pipeline`."""
        plan, report = self._require_plan(), self.report
        for message in format_diagnostics(plan):
            logger.warning("%s", f"{self._label}: {message}" if self._label else message)
        if not self._label:  # a region checks all of its sources together
            raise_if_strict(self._session.options, [("", problem) for problem in report.problems])
        try:
            if rejection_reason := self._find_merge_rejection_reason():
                raise ServiceLossError(rejection_reason)
            report.feed = self._merge(pipeline or self.get_final_pipeline())
        except ServiceLossError as loss:
            accept_flag = f"--accept-loss {shlex.quote(self._label) if self._label else ''}".strip()
            accept_with = accept_flag if plan.versions else None
            report.problems.append(self.publisher.hold_feed("the new feed", loss, accept_with))
            report.feed = self.publisher.describe_last_feed(plan.today)
            report.status = "stale"
        else:
            report.status = "updated" if report.feed.reasons else "unchanged"
            self._maintain_workspace(self._resolver.record_success)
        if report.error:
            report.status = "stale"
        self.report_expiry()
        report.seconds = round(time.monotonic() - self._start_time, 3)

    def _find_merge_rejection_reason(self) -> str | None:
        """Return why the plan must not be merged, as a clause without its subject."""
        plan = self._require_plan()
        if not plan.versions:
            return "has no version that can be used"
        if plan.lost_version and not self._is_service_loss_accepted:
            return f"would lack {plan.lost_version}, of which no valid copy is stored"
        return None

    @property
    def _is_service_loss_accepted(self) -> bool:
        options = self._session.options
        return options.accept_loss is True or self.report.name in options.accepted_names

    def _merge(self, pipeline: Pipeline) -> FeedReport:
        plan, stages = self._require_plan(), self._create_merge_stages(pipeline)
        for resource_name, stage in stages.pre_merge.items():
            label = resource_name.removeprefix(BUILT_PREFIX)
            if reasons := stage.get_stale_reasons():
                try:
                    stage.run(reasons)
                except Exception as error:
                    error.add_note(f"before merging {label}")
                    raise
            row = next(r for r in self.report.versions if r.version == label and not r.error)
            row.warnings += stage.record.result.warnings if stage.record else []
        stage, versions = self._create_final_stage(stages), self._build_version_records()
        feed = self.publisher.publish(stage, versions, plan.input_trips, plan.needed_from)
        feed.made_up_days = sorted([*feed.made_up_days, *self._find_extended_spans()])
        return feed

    def _build_version_records(self) -> tuple[PublishedVersion, ...]:
        return tuple(
            PublishedVersion(
                version=planned.version.name,
                content_hash=planned.version.content_hash,
                start=planned.start,
                end=planned.window.end,
                is_fallback=planned.is_fallback,
            )
            for planned in self._require_plan().versions
        )

    def _get_build_stages(self) -> list[Stage]:
        """Return the build of each planned version."""
        builds = (self._resolver.get_build(p.version) for p in self._require_plan().versions)
        return [build.stage for build in builds if build]

    def _find_extended_spans(self) -> Iterator[tuple[date, date]]:
        """Yield the published dates that ExtendCalendars has filled in a version's build."""
        planned_versions = self._require_plan().versions
        for planned, stage in zip(planned_versions, self._get_build_stages(), strict=True):
            for extension in stage.record.result.extended_periods if stage.record else ():
                for first, last in (span & Span(*extension) for span in planned.window.spans):
                    if first and last and first <= last:
                        yield first, last

    def _create_merge_stages(self, pipeline: Pipeline) -> MergeStages:
        labels = get_version_labels(self._require_plan().versions)
        resource_names = [BUILT_PREFIX + label for label in labels]
        build_stages = dict(zip(resource_names, self._get_build_stages(), strict=True))
        return MergeStages(pipeline, self._resolver.builds, build_stages, self._target)

    def _create_final_stage(self, stages: MergeStages) -> Stage:
        plan, publication = self._require_plan(), self.publisher.publication
        required_trips = DayCounts()
        if publication and not self._is_service_loss_accepted:
            required_trips = publication.output_trips.restrict_to(
                Span().to_days() - plan.unchecked_days
            )
        inputs = [
            ValidatedInput(stage.as_resource().path, stage.feed.resource.path)
            for stage in self._get_build_stages()
        ]
        gates = Gates(plan.today, required_trips, inputs)
        return stages.create_merge_stage(self._session, self._label, self.directory, gates)

    # After the merge

    def report_expiry(self) -> None:
        """Add a problem if the published feed is about to expire. An archive never does."""
        publication = self.publisher.publication
        if publication and not self._spec.is_archive:
            expiry_days = self._session.options.expiry_days
            if problem := find_expiry_problem(publication.output_trips, self.today, expiry_days):
                self.report.problems.append(problem)

    def apply_retention(self) -> None:
        """Delete the expired captures, if this source was published. Call this last."""
        if self.is_published:
            self._maintain_workspace(self._resolver.apply_retention)

    def _maintain_workspace(self, action: Callable[[SourcePlan], None]) -> None:
        """Run a cleanup step. The feed is in place, so an I/O error does not fail the run."""
        if self._session.workspace.is_temporary:
            return
        try:
            action(self._require_plan())
        except OSError as error:
            message = (
                f"the feed is published, but the workspace cleanup failed: {format_error(error)}"
            )
            self.report.problems.append(Problem(kind="failed", message=message))

    def build_run_log_inputs(self) -> SourceInputs | None:
        """Return what the run log records for this source, or None if it has no plan."""
        if not self.plan:
            return None
        held_versions = (held.version for held in self.plan.held)
        return SourceInputs(
            is_published=self.is_published,
            versions=self._build_version_records(),
            held=tuple(
                ContentReference(version=version.name, content_hash=version.content_hash)
                for version in held_versions
            ),
            resources=dict(sorted(self._run_cache.fetched_resources.content_hashes.items())),
        )
