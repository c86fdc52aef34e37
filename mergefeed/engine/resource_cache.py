"""The cached copies of the resources that tasks read."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import is_zipfile

from .._support import files, threads
from .._support.formatting import format_error
from ..errors import ConfigError, FetchError
from ..resources import LocalResource, Resource
from ..workspace.layout import RESOURCES
from ..workspace.names import choose_stem, make_hashed_name
from ..workspace.records import ResourceRecord, list_file_names
from .download import Download, download_resource
from .session import Session
from .stage import StageFile


@dataclass
class FetchLog:
    """What a run has fetched, by name, so that its later sessions do not fetch it again."""

    content_hashes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # the cached copy is used for these


class ResourceCache:
    def __init__(
        self, session: Session, directory: Path, fetch_log: FetchLog | None = None
    ) -> None:
        """`directory` is that of a source, of the region or of a pipeline."""
        self.fetch_log = fetch_log or FetchLog()
        self._session = session
        self._directory = directory / RESOURCES
        self._lock = threading.Lock()
        self._records: dict[str, ResourceRecord] = {}  # by cache key
        for file_name in list_file_names(self._directory):
            if file_name.endswith(".metadata"):
                record = ResourceRecord.read(self._directory / file_name)
                if record and file_name == f"{record.stem}.metadata":
                    self._records[record.name] = record

    def fetch_all(self, resources: Mapping[str, Resource], scope: str = "") -> dict[str, StageFile]:
        """Return the current copy of each resource, or its cached copy if the fetch fails.

        Such a failure is added to `fetch_log`. `scope` separates one pipeline's resources from
        others with the same names.
        """

        def fetch_one(name: str) -> StageFile:
            return self._get_file(f"{scope} {name}".strip(), name, resources[name])

        futures = threads.run_concurrently(fetch_one, resources)
        return {name: future.result() for name, future in zip(resources, futures, strict=True)}

    def describe_fallbacks(self) -> list[str]:
        """Return a message for each resource whose cached copy is used."""
        return [
            f"the resource {name} cannot be fetched, so its last copy is used: {error}"
            for name, error in self.fetch_log.failures.items()
        ]

    def delete_unused(self) -> None:
        """Delete the copies of the resources that this run did not request."""
        for key in self._records.keys() - self.fetch_log.content_hashes.keys():
            record = self._records.pop(key)
            files.remove_path(self._directory / record.file)
            self._get_metadata_path(record).unlink(missing_ok=True)

    def _get_file(self, key: str, name: str, resource: Resource) -> StageFile:
        if self._session.workspace.is_temporary and isinstance(resource, LocalResource):
            # No later run compares anything with it, so it is neither copied nor hashed.
            return StageFile(resource.require_path().absolute(), make_hashed_name(key))
        record = self._records.get(key)
        if not record or record.content_hash != self.fetch_log.content_hashes.get(key):
            record = self._fetch_with_fallback(key, name, resource)
            self.fetch_log.content_hashes[key] = record.content_hash
        return StageFile(self._directory / record.file, record.content_hash)

    def _fetch_with_fallback(self, key: str, name: str, resource: Resource) -> ResourceRecord:
        cached = self._records.get(key)
        if cached and files.compute_checksum(self._directory / cached.file) != cached.checksum:
            cached = None
        is_local = isinstance(resource, LocalResource) and resource.path.exists()
        if self._session.options.from_cache and not is_local:
            if cached:
                return cached
            raise FetchError(f"the resource {name} is not in the cache; run without --from-cache")
        try:
            return self._refresh(key, name, resource, cached)
        except Exception as error:
            if not cached or isinstance(error, ConfigError):
                raise
            self.fetch_log.failures[key] = format_error(error)
            return cached

    def _refresh(
        self, key: str, name: str, resource: Resource, cached: ResourceRecord | None
    ) -> ResourceRecord:
        # An error page with status 200 must not replace a zip, whatever the resource's name.
        must_be_zip = (
            cached
            and not isinstance(resource, LocalResource)
            and is_zipfile(self._directory / cached.file)
        )
        file_name = f"{name}.zip" if must_be_zip else name
        download = download_resource(self._session, resource, file_name, cached)
        with self._lock:
            if cached and download.matches(cached):
                record = cached.model_copy(update=download.get_refreshed_fields(cached))
            else:
                record = self._store_download(key, name, download)
            self._records[key] = record
        self._session.workspace.save_record(self._get_metadata_path(record), record)
        return record

    def _store_download(self, key: str, name: str, download: Download) -> ResourceRecord:
        previous = self._records.get(key)
        used_stems = (record.stem for record in self._records.values())
        stem = previous.stem if previous else choose_stem(key, used_stems)
        fields = download.get_record_fields(stem, name)
        path = self._directory / fields["file"]
        fields["checksum"] = self._session.workspace.commit_file(download.path, path)
        if previous and previous.file.lower() != path.name.lower():
            files.remove_path(self._directory / previous.file)
        return ResourceRecord(name=key, **fields)

    def _get_metadata_path(self, record: ResourceRecord) -> Path:
        return self._directory / f"{record.stem}.metadata"
