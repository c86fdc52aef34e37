"""The loop that loads what the planner requests, until it returns a plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from .._support import threads
from .._support.formatting import format_error
from ..engine.resource_cache import FetchLog, ResourceCache
from ..engine.session import Session
from ..errors import FetchError
from ..gtfs.days import add_days
from ..workspace.layout import RecordFile
from ..workspace.source_records import Publication, Retention, State, VersionId
from .builds import BuildPipelines, Builds
from .decision_file import open_decisions
from .fetching import VersionFetcher
from .inventory import Inventory, compute_first_seen_changes
from .listing import Listing, fetch_listing
from .loading import Build, LoadResult, VersionLoader
from .model import (
    Failure,
    ListingStatus,
    LoadLevel,
    MetadataRequest,
    PlanSettings,
    SourcePlan,
    Version,
)
from .planner import plan_source
from .retention import delete_expired_captures
from .spec import SourceSpec
from .store import VersionStore


@dataclass
class RunCache:
    """What the sessions of one run share: those of `prepare()` and of its pipelines."""

    listing: Listing | None = None
    fetched_versions: FetchLog = field(default_factory=FetchLog)
    fetched_resources: FetchLog = field(default_factory=FetchLog)
    build_pipelines: BuildPipelines = field(default_factory=dict)


class Resolver:
    """Lists, fetches and builds one source's versions in one session."""

    def __init__(
        self,
        spec: SourceSpec,
        session: Session,
        directory: Path,
        state: RecordFile[State],
        run_cache: RunCache,
        source_name: str,
        source_label: str,
        max_level: LoadLevel,
    ) -> None:
        """Fetch the listing and the shared resources.

        `source_label` is the name to put in messages, which is empty for a sole source.
        With a `max_level` below BUILT, no version is built.
        """
        self._spec = spec
        self._session = session
        self._state = state
        self._source_name = source_name
        self._decisions = open_decisions(session.workspace, directory)
        self._results: dict[VersionId, LoadResult] = {}
        self.resources = ResourceCache(session, directory, run_cache.fetched_resources)
        self.builds = Builds(
            session, directory, source_label, spec, self.resources, run_cache.build_pipelines
        )
        self._store = VersionStore(session.workspace, directory, on_move=self.builds.rename)
        self._fetcher = VersionFetcher(
            session, self._store, state.value.expired, run_cache.fetched_versions
        )
        self._fetcher.verify_fetch_log()

        run_cache.listing = run_cache.listing or fetch_listing(
            spec, session, self._store, state.value
        )
        self._listing = run_cache.listing
        self._inventory = Inventory(self._listing, self._store, self._fetcher, spec.is_archive)
        feeds = {
            feed.version: feed for feed in self._listing.feeds or () if not feed.is_overwritten
        }
        published = state.value.published
        published_ids = frozenset(v.id for v in published.versions) if published else frozenset()
        self.loader = VersionLoader(
            session, self._store, self._fetcher, self.builds, feeds, max_level, published_ids
        )
        self._store.recover_inputs([*feeds, *(version.name for version in published_ids)])
        self._apply_listing()
        self.builds.fetch_shared_resources()

    @property
    def today(self) -> date:
        """The date in the agency's time zone, or in the machine's until a version has been read."""
        records = [*self._store.inputs, *reversed(self._store.captures)]
        records.sort(key=lambda record: not record.was_published)
        timezones = (record.metadata.timezone for record in records if record.metadata)
        return self._session.options.get_today(
            next(filter(None, timezones), None), self._session.now
        )

    @property
    def fetched_byte_count(self) -> int:
        return self._fetcher.fetched_byte_count

    def resolve(self, publication: Publication | None) -> SourcePlan:
        """Return the source's plan. Its new versions are checked against `publication`."""
        while True:
            today = self.today
            settings = self._get_plan_settings(today)
            versions = self._list_versions()
            result = plan_source(versions, publication, self._decisions.value, settings, today)
            if not isinstance(result, MetadataRequest):
                return result
            self._load(result.levels)

    def _list_versions(self) -> list[Version]:
        """Return the listed and the retained versions, with what has been loaded of them."""
        return list(map(self._add_load_result, self._inventory.list_versions(self.today)))

    def _load(self, levels: Mapping[Version, LoadLevel]) -> None:
        """Load versions in parallel. One's failure does not stop the others."""
        today = self.today
        current_ids = set(map(self._get_current_id, self.loader.listed_feeds))

        def load_version(version: Version) -> LoadResult | None:
            is_current = version.id in current_ids
            return self.loader.load(version, levels[version], today, is_current=is_current)

        # The newest version most often needs a build, so it starts first.
        for future in threads.run_concurrently(load_version, list(levels)[::-1]):
            if result := future.result():
                self._results[result.version_id] = result

    def build_version(self, version_id: VersionId) -> Failure | None:
        """Build one version without planning, and return its failure if it has one."""
        [version] = (version for version in self._list_versions() if version.id == version_id)
        if override := self._spec.overrides.get(version.name):
            version = replace(version, feed=override.apply_to(version.feed))
        self._load({version: LoadLevel.BUILT})
        result = self._results.get(version_id)
        return result.failure if result else None

    def get_build(self, version: Version) -> Build | None:
        result = self._results.get(version.id)
        return result.build if result else None

    def describe_fallbacks(self, plan: SourcePlan) -> list[tuple[str | None, str]]:
        """Return each failure that an older copy makes up for, with its version's name if any."""
        fallbacks: list[tuple[str | None, str]] = []
        if self._listing.error:
            fallbacks.append((None, f"the listing failed: {format_error(self._listing.error)}"))
        planned_names = {planned.version.name for planned in plan.versions}
        for name, message in sorted(self._fetcher.fetch_log.failures.items()):
            feed = self.loader.listed_feeds.get(name)
            if not feed:  # the URL of a `url` provider
                fallbacks.append((None, message))
            elif name in planned_names or not feed.start_date:
                fallbacks.append((name, f"{name}: {message}"))
        for version in (planned.version for planned in plan.versions):
            build = self.get_build(version)
            if build and build.fallback:
                fallbacks.append((version.name, f"{version.name}: {build.fallback}"))
        return fallbacks + [(None, message) for message in self.resources.describe_fallbacks()]

    def save_decisions(self, plan: SourcePlan) -> None:
        self._decisions.update(**dict(plan.decisions))

    def record_success(self, plan: SourcePlan) -> None:
        """Record that `plan` is published, and move the unneeded inputs to captures."""
        self._update_records(plan)
        needed_ids = {version.id for version in plan.needed_versions}
        needed_files = filter(None, map(self._store.get_file, needed_ids))
        self.builds.delete_except({stored.record.stem for stored in needed_files})
        self.resources.delete_unused()

        state = self._state.value
        names = self.loader.listed_feeds.keys()
        last_listing = None
        if self._listing.feeds is None:
            names = (
                state.expired | {record.version: record for record in self._store.inputs}
            ).keys()
            last_listing = state.last_listing
        elif not self.describe_fallbacks(plan) and not any(h.version.failure for h in plan.held):
            last_listing = self._listing.record
        records = filter(None, map(self._fetcher.get_current_record, names))
        expired = {
            record.version: record
            for record in records
            if record.id not in needed_ids or not self._store.get_input(record.version)
        }
        self._state.update(
            source_name=self._source_name,
            today=plan.today,
            expired=expired,
            last_listing=last_listing,
        )
        for name in expired:
            self._store.move_to_captures(name)

    def apply_retention(self, plan: SourcePlan) -> None:
        """Delete the expired captures. Call this last, and only if the whole run has succeeded."""
        retention = Retention()  # so the period starts anew if the source stops keeping everything
        if not self._spec.is_archive and not self._inventory.is_url_source:
            retention = delete_expired_captures(
                self._store,
                self._state.value.retention,
                {version.id for version in plan.needed_versions},
                self._session.now.astimezone().date(),
                self._spec.retention_days or self._session.options.retention_days,
            )
        self._state.update(retention=retention)

    def _apply_listing(self) -> None:
        """Capture a `url` provider's content, and move the delisted inputs to captures."""
        listing, store = self._listing, self._store
        if listing.feeds is not None:
            for feed in listing.feeds:
                if feed.is_overwritten:
                    self._fetcher.capture_url(feed, self.today)
            for record in store.inputs:
                if record.version not in self.loader.listed_feeds:
                    store.move_to_captures(record.version)
        elif self._session.options.from_cache:
            for record in store.inputs:
                if fault := store.find_integrity_fault(record.id):
                    raise FetchError(f"{fault.message}; run without --from-cache")

        names = {version.name for version in self._inventory.list_versions(self.today)}
        if not names:
            raise listing.error or FetchError("nothing is cached yet; run without --from-cache")
        if names <= {name for name, override in self._spec.overrides.items() if override.skip}:
            raise FetchError("every version is skipped")

    def _get_current_id(self, name: str) -> VersionId:
        record = self._fetcher.get_current_record(name)
        return record.id if record else VersionId(name, "")

    def _add_load_result(self, version: Version) -> Version:
        result = self._results.get(version.id)
        if not result:
            return version
        return replace(
            version,
            level=max(result.level, version.level),
            metadata=version.known_metadata if result.failure else result.metadata,
            is_build_stale=bool(result.build and result.build.is_stale),
            failure=result.failure,
        )

    def _get_plan_settings(self, today: date) -> PlanSettings:
        spec, options, state = self._spec, self._session.options, self._state.value
        needed_from = self._listing.pruned_on
        if self._listing.feeds is None and state.published:
            needed_from = state.published.needed_from
            if needed_from and state.today and state.today > today:  # that run's date was wrong
                needed_from = min(needed_from, add_days(today, -1))
        merges_whole_cache = options.from_cache and state.published is not None
        return PlanSettings(
            source_name=self._source_name,
            overrides=spec.overrides,
            accept_loss=options.accept_loss,
            drops_history=spec.effective_keep_history is False and not merges_whole_cache,
            needed_from=needed_from,
            is_archive=spec.is_archive,
            fills_gaps=spec.fill_gaps,
        )

    def _update_records(self, plan: SourcePlan) -> None:
        """Store what a successful run has found out about each content."""
        held_ids = {hold.id for hold in plan.decisions.holds}
        planned_ids = {planned.version.id for planned in plan.versions}
        for version in self._list_versions():
            is_planned = version.id in planned_ids
            if is_planned and version.id not in held_ids:
                self._fetcher.update_record(version.id, was_published=True)
            # Retained content is dropped or kept by its stored metadata, without a build. So a
            # build whose result was not published must not change that.
            is_confirmed = is_planned or version.status is ListingStatus.LISTED
            if is_confirmed and version.metadata:
                self._fetcher.update_record(version.id, metadata=version.metadata)

        records = [*self._store.inputs, *self._store.captures]
        source_start = min((record.first_seen or date.max for record in records), default=date.max)
        for record in records:
            changes = compute_first_seen_changes(record, plan.today, source_start)
            self._store.update_record(record.id, **changes)
