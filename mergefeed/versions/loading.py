"""Loads one version to the level that the planner requests: fetches, reads and builds it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

from .._support.formatting import format_error
from ..engine.session import Session
from ..engine.stage import Stage
from ..errors import ConfigError, DataError, FetchError, NotOffered, WorkspaceError
from ..gtfs.feed_metadata import FeedMetadata
from ..providers.feed import Feed, LocalFeed
from ..workspace.source_records import BuildFailure, VersionId, VersionRecord
from .builds import Builds, has_last_good_build, hash_build_inputs
from .fetching import VersionFetcher
from .model import Failure, FailureKind, ListingStatus, LoadLevel, Version
from .store import VersionStore

logger = logging.getLogger("mergefeed.run")


@dataclass(frozen=True)
class Build:
    """A version's build stage, and what this run did with it."""

    stage: Stage
    reasons: tuple[str, ...] = ()  # why it was, or has to be, run
    has_run: bool = False
    fallback: str | None = None  # why its last database is used without further checks

    @property
    def is_stale(self) -> bool:
        return bool(self.reasons) and not self.has_run and not self.fallback


@dataclass(frozen=True)
class LoadResult:
    version_id: VersionId  # a fetch may have brought other content than was requested
    level: LoadLevel
    metadata: FeedMetadata | None = None
    build: Build | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class VersionLoader:
    """Does the I/O for one source's versions. Different versions may be loaded in parallel."""

    session: Session
    store: VersionStore
    fetcher: VersionFetcher
    builds: Builds
    listed_feeds: Mapping[str, Feed]  # by name; empty if there is no listing
    max_level: LoadLevel  # below BUILT, it only finds out which builds are stale
    published_ids: frozenset[VersionId]

    def load(
        self, version: Version, level: LoadLevel, today: date, *, is_current: bool
    ) -> LoadResult | None:
        """Load a version. Any failure of its own is in the result, and is not raised.

        `is_current` is whether the listing has this content, as opposed to a capture. Returns
        None if the provider has returned to a capture's content, which makes it current.
        """
        version_id = version.id
        try:
            if is_current:
                version_id = self._fetch(version, today, needs_file=level is LoadLevel.BUILT).id
            elif self._has_become_current(version, today):
                return None
            metadata = self._get_cached_metadata(version_id, level)
            if metadata and level < LoadLevel.BUILT:
                return LoadResult(version_id, level, metadata)
            if is_current:
                version_id = self._fetch(version, today, needs_file=True).id
            return self._load_file(replace(version, content_hash=version_id.content_hash), level)
        except (ConfigError, WorkspaceError):
            raise
        except Exception as error:
            logger.debug("%s failed", version.name, exc_info=error)
            return LoadResult(version_id, level, failure=_create_failure(error))

    def create_local_feed(self, version: Version) -> LocalFeed:
        """Return a stored version as users' factories and tasks receive it."""
        stored = self.store.get_file(version.id)
        assert stored
        # A dry run sees the workspace through links, and a task's fingerprint may hold this path.
        feed = version.feed.as_local_resource(stored.path.resolve())
        feed.resource.last_modified = datetime.fromtimestamp(stored.record.last_modified, UTC)
        feed.resource.fetch_time = datetime.fromtimestamp(stored.record.fetch_time, UTC)
        return feed

    def _fetch(self, version: Version, today: date, *, needs_file: bool) -> VersionRecord:
        return self.fetcher.fetch(self.listed_feeds[version.name], today, needs_file=needs_file)

    def _has_become_current(self, capture: Version, today: date) -> bool:
        """Fetch the listed version with a capture's name, which may move the capture's file."""
        if capture.name in self.listed_feeds:
            with suppress(Exception):  # the error is raised again if that version is loaded
                return self._fetch(capture, today, needs_file=False).id == capture.id
        return False

    def _get_record(self, version_id: VersionId) -> VersionRecord:
        record = self.fetcher.get_record(version_id)
        assert record
        return record

    def _get_cached_metadata(self, version_id: VersionId, level: LoadLevel) -> FeedMetadata | None:
        metadata = self._get_record(version_id).metadata
        needs_stop_times = min(level, self.max_level) >= LoadLevel.TRIPS
        return (
            metadata
            if metadata and (metadata.includes_stop_times or not needs_stop_times)
            else None
        )

    def _load_file(self, version: Version, level: LoadLevel) -> LoadResult:
        is_known_invalid = self._get_record(version.id).build_failure is not None
        if level < LoadLevel.BUILT and not is_known_invalid:
            metadata = self._read_metadata(version, level)
            if metadata:
                return LoadResult(version.id, level, metadata)
        # Only its tasks can read a version that is not plain GTFS.
        build = self._build(version)
        if build.is_stale:
            metadata = self._get_cached_metadata(version.id, self.max_level)
            metadata = metadata or self._read_metadata(version, self.max_level)
        else:
            assert build.stage.record
            metadata = build.stage.record.result.metadata
            # Later builds replace this only once they are published, in case their tasks are wrong.
            if not self._get_cached_metadata(version.id, LoadLevel.TRIPS):
                self.fetcher.update_record(version.id, metadata=metadata)
        return LoadResult(version.id, LoadLevel.BUILT, metadata, build)

    def _read_metadata(self, version: Version, level: LoadLevel) -> FeedMetadata | None:
        """Read the metadata from the file itself. Returns None if only its tasks can read it."""
        from ..db.load.reader import read_input_metadata
        from ..db.store import Store

        self._require_intact_file(version.id)
        path = self.create_local_feed(version).resource.path
        session = self.session
        memory = session.options.compute_database_memory(session.options.worker_count + 1)
        with_stop_times = min(level, self.max_level) >= LoadLevel.TRIPS
        with (
            session.metadata_semaphore,
            Store(
                scratch_directory=session.workspace.scratch, memory_limit=memory, thread_count=1
            ) as database,
        ):
            metadata = read_input_metadata(database, path, with_stop_times=with_stop_times)
        if metadata:
            self.fetcher.update_record(version.id, metadata=metadata)
        return metadata

    def _require_intact_file(self, version_id: VersionId) -> None:
        if fault := self.store.find_integrity_fault(version_id):
            raise FetchError(fault.message)

    def _build(self, version: Version) -> Build:
        """Bring the version's database up to date, or only find out that it is not."""
        record = self._get_record(version.id)
        stage = self.builds.create_build_stage(record, self.create_local_feed(version))
        reasons = tuple(stage.get_stale_reasons())
        if not reasons:
            fault = self.store.find_integrity_fault(version.id)
            fallback = f"{fault.message}; its last build is used" if fault else None
            return Build(stage, fallback=fallback)
        self._raise_known_failure(version, stage)
        if self.max_level < LoadLevel.BUILT:
            return Build(stage, reasons)
        try:
            self._require_intact_file(version.id)
            stage.run(reasons)
        except Exception as error:
            if version.id in self.published_ids and has_last_good_build(stage):
                fallback = f"it cannot be built, so its last build is used: {format_error(error)}"
                return Build(stage, reasons, fallback=fallback)
            if isinstance(error, DataError) and (inputs_hash := hash_build_inputs(stage)):
                failure = BuildFailure(inputs_hash=inputs_hash, message=format_error(error))
                self.fetcher.update_record(version.id, build_failure=failure)
            raise
        self.fetcher.update_record(version.id, build_failure=None)
        return Build(stage, reasons, has_run=True)

    def _raise_known_failure(self, version: Version, stage: Stage) -> None:
        """Raise instead of building replaced content again that has been found invalid.

        The current content is always tried again, as the user may have removed the cause.
        """
        if version.status is ListingStatus.LISTED or self.session.options.force_run:
            return
        failure = self._get_record(version.id).build_failure
        is_needed = version.id in self.published_ids
        if failure and not is_needed and failure.inputs_hash == hash_build_inputs(stage):
            raise DataError(failure.message)


def _create_failure(error: Exception) -> Failure:
    if isinstance(error, NotOffered):
        return Failure(FailureKind.NOT_OFFERED, format_error(error))
    kind = FailureKind.INVALID_CONTENT if isinstance(error, DataError) else FailureKind.OTHER
    return Failure(kind, format_error(error))
