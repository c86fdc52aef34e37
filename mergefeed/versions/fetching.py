"""Downloads the listed versions of a source into its store."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from zipfile import is_zipfile

from .._support.formatting import format_error
from ..engine.download import Download, download_resource
from ..engine.resource_cache import FetchLog
from ..engine.session import Session
from ..errors import ConfigError, FetchError, WorkspaceError
from ..providers.feed import Feed
from ..resources import LocalResource
from ..workspace.names import make_hashed_name
from ..workspace.source_records import VersionId, VersionRecord
from .store import VersionStore
from .stored_files import URL_DATA_SUFFIX, URL_RESOURCE_NAME, get_capture_number


class VersionFetcher:
    """Knows the current content of each listed version. Versions may be fetched in parallel."""

    def __init__(
        self,
        session: Session,
        store: VersionStore,
        expired_records: Mapping[str, VersionRecord],
        fetch_log: FetchLog,
    ) -> None:
        """`expired_records` is `State.expired`."""
        self.fetch_log = fetch_log
        self._session = session
        self._store = store
        self._expired_records = dict(expired_records)
        self._download_sizes: list[int] = []
        self._locks = defaultdict[str, threading.Lock](threading.Lock)  # by version name
        self._errors: dict[str, Exception] = {}  # likewise

    @property
    def fetched_byte_count(self) -> int:
        return sum(self._download_sizes)

    def get_current_record(self, name: str) -> VersionRecord | None:
        """Return the record of the content that the provider last served under `name`."""
        if record := self._store.get_input(name):
            return record
        expired = self._expired_records.get(name)
        return self.get_record(expired.id) if expired else None

    def get_record(self, version_id: VersionId) -> VersionRecord | None:
        """Return a content's record, even if only the record has been retained."""
        if stored := self._store.get_file(version_id):
            return stored.record
        expired = self._expired_records.get(version_id.name)
        return expired if expired and expired.id == version_id else None

    def update_record(self, version_id: VersionId, **changes: object) -> None:
        if self._store.get_file(version_id):
            self._store.update_record(version_id, **changes)
        elif record := self.get_record(version_id):
            self._expired_records[version_id.name] = record.model_copy(update=changes)

    def verify_fetch_log(self) -> None:
        """Raise if another run has replaced a version that an earlier session has fetched."""
        for name, content_hash in self.fetch_log.content_hashes.items():
            record = self.get_current_record(name)
            if record and record.content_hash != content_hash:
                raise WorkspaceError(
                    f"{name} changed in the workspace since prepare(); call it again"
                )

    def fetch(self, feed: Feed, today: date, *, needs_file: bool) -> VersionRecord:
        """Bring a listed version up to date, and return its record.

        If the download fails, the stored content is used, and `fetch_log` has the error. Without
        `needs_file`, an expired version that has not changed is not stored again.
        """
        name = feed.version
        with self._locks[name]:
            if name in self._errors:
                raise self._errors[name]
            record = self.get_current_record(name)
            is_fetched = record is not None and name in self.fetch_log.content_hashes
            if (
                not record
                or not is_fetched
                or (needs_file and self._store.needs_download(record.id))
            ):
                record = self._refresh_or_fall_back(feed, today, needs_file)
            if needs_file:
                self._store.move_to_inputs(record.id)
            return self.get_record(record.id) or record

    def _refresh_or_fall_back(self, feed: Feed, today: date, needs_file: bool) -> VersionRecord:
        name = feed.version
        try:
            self._refresh(feed, today, needs_file)
        except Exception as error:
            record = self.get_current_record(name)
            is_usable = record and (not needs_file or self._store.get_file(record.id))
            if not is_usable or isinstance(error, ConfigError):
                self._errors[name] = error
                raise
            self.fetch_log.failures[name] = f"the download failed: {format_error(error)}"
        record = self.get_current_record(name)
        assert record
        self.fetch_log.content_hashes[name] = record.content_hash
        self.update_record(record.id, **_get_listed_fields(feed, record))
        return record

    def _refresh(self, feed: Feed, today: date, needs_file: bool) -> None:
        name, resource = feed.version, feed.resource
        if self._session.workspace.is_temporary and isinstance(resource, LocalResource):
            self._use_local_file(feed, resource)
            return
        current = self.get_current_record(name)
        stored = self._store.get_file(current.id) if current else None
        # An error page with status 200 must not replace a zip, whatever the URL ends in.
        must_be_zip = (
            stored is not None
            and stored.record.resource_name == feed.resource_name
            and not isinstance(resource, LocalResource)
            and is_zipfile(stored.path)
        )
        file_name = f"{feed.resource_name}.zip" if must_be_zip else feed.resource_name
        if current and needs_file and self._store.needs_download(current.id):
            current = None
        download = self._download(feed, file_name, current)
        if current and download.matches(current):
            changes = download.get_refreshed_fields(current)
            self.update_record(current.id, resource_name=feed.resource_name, **changes)
        else:
            record = _create_record(download, name, feed.resource_name, today)
            record = record.model_copy(update=_get_listed_fields(feed, record))
            self._store.add_input(record, download.path)

    def _use_local_file(self, feed: Feed, resource: LocalResource) -> None:
        """Use a file without copying or hashing it: no later run compares anything with it."""
        path = resource.require_path().absolute()
        record = VersionRecord(
            version=feed.version,
            resource_name=feed.resource_name,
            file=path.name,
            size=0,
            checksum=None,
            content_hash=make_hashed_name(feed.version),
            last_modified=path.stat().st_mtime,
            fetch_time=self._session.now.timestamp(),
        )
        self._store.add_external_input(record, path)

    def capture_url(self, feed: Feed, today: date) -> None:
        """Fetch a `url` provider's URL, once in a run, and store its content if that is new."""
        if feed.version in self.fetch_log.content_hashes:
            return
        try:
            self._capture_url(feed, today)
        except FetchError as error:
            if not self._store.url_captures:
                raise
            self.fetch_log.failures[feed.version] = f"the download failed: {error}"
        self.fetch_log.content_hashes[feed.version] = self._store.url_captures[-1].content_hash

    def _capture_url(self, feed: Feed, today: date) -> None:
        captures = self._store.url_captures
        latest = captures[-1] if captures else None
        is_intact = latest is not None and not self._store.needs_download(latest.id)
        # Once a URL has served a zip, anything else is an error page.
        file_name = "latest.zip" if latest and latest.file.endswith(".zip") else feed.resource_name
        download = self._download(feed, file_name, latest if is_intact else None)
        if latest and download.matches(latest):
            if not is_intact:
                self._store.add_url_capture(latest, download.path)
            self._store.update_record(latest.id, **download.get_refreshed_fields(latest))
            return

        assert download.hashes
        number = (get_capture_number(latest) or 0) + 1 if latest else 1
        name = f"{today}_{download.hashes.all_files[:8]}"
        if any(capture.version == name for capture in captures):
            name += f"_{number}"  # the URL has returned to this content within a day
        suffix = ".zip" if is_zipfile(download.path) else URL_DATA_SUFFIX
        record = _create_record(download, name, URL_RESOURCE_NAME, today)
        record = record.model_copy(update={"file": f"{number:04}_{name}{suffix}"})
        self._store.add_url_capture(record, download.path)

    def _download(self, feed: Feed, file_name: str, cached: VersionRecord | None) -> Download:
        session = self._session
        on_arrival = session.workers.prestart_worker
        download = download_resource(session, feed.resource, file_name, cached, on_arrival)
        self._download_sizes.append(download.size)
        return download


def _create_record(download: Download, name: str, resource_name: str, today: date) -> VersionRecord:
    """Describe a download. The store chooses its file's stem."""
    assert download.hashes
    return VersionRecord(
        version=name,
        resource_name=resource_name,
        hash_without_dates=download.hashes.without_dates,
        first_seen=today,
        **download.get_record_fields("download", resource_name),
    )


def _get_listed_fields(feed: Feed, record: VersionRecord) -> dict[str, object]:
    """Return what the provider lists about a content, which is needed once it is delisted."""
    # A catalogue gives the oldest copy that it still lists no date of capture.
    captured = record.captured if feed.captured == date.min and record.captured else feed.captured
    return {
        "start_date": feed.start_date,
        "start_source": feed.start_source,
        "end_date": feed.end_date,
        "dates_are_guessed": feed.dates_are_guessed,
        "uploaded": feed.uploaded,
        "captured": captured,
        "is_local": isinstance(feed.resource, LocalResource),
    }
