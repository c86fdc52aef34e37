"""Fetches a resource conditionally into the scratch directory, and hashes what arrives."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from .._support import files
from ..errors import DataError, FetchError
from ..resources import LocalResource, Resource
from ..resources.fetcher import attempt_fetch
from ..resources.wrappers import TIME_LIMIT_KEYS
from ..workspace.content import ContentHashes, hash_content
from ..workspace.records import CachedFile
from .session import Session

# Some servers answer 304 to every conditional request, so validators expire.
MAX_VALIDATOR_AGE_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Download:
    path: Path  # in the scratch directory; it does not exist if the resource was not modified
    hashes: ContentHashes | None  # None if the resource was not modified
    validators: Any
    time: float  # Unix seconds

    @property
    def size(self) -> int:
        """The number of bytes that were fetched."""
        if not self.hashes:
            return 0
        return sum(file.stat().st_size for _, file in files.iter_files(self.path))

    def matches(self, cached: CachedFile) -> bool:
        """Return whether the resource still has the content of `cached`."""
        return not self.hashes or self.hashes.all_files == cached.content_hash

    def get_refreshed_fields(self, cached: CachedFile) -> dict[str, Any]:
        """Return the fields of `cached` that change when its content is confirmed."""
        if not self.hashes:
            return {"validators": self.validators or cached.validators}
        return {"validators": self.validators or {}, "download_time": self.time}

    def get_record_fields(self, stem: str, resource_name: str) -> dict[str, Any]:
        """Return the fields of a CachedFile for this content. The checksum is set on storing."""
        assert self.hashes
        suffix = PurePosixPath(resource_name).suffix
        if self.path.is_dir() or not re.fullmatch(r"\.[A-Za-z0-9]{1,7}", suffix):
            suffix = ".input"
        return {
            "file": stem + suffix,
            "size": self.size,
            "checksum": None,
            "content_hash": self.hashes.all_files,
            "validators": self.validators or {},
            "last_modified": self._get_last_modified(),
            "fetch_time": self.time,
        }

    def _get_last_modified(self) -> float:
        """Return the time that the validators state, or else the time of the download."""
        try:
            last_modified = float(self.validators["last_modified"])
        except (TypeError, LookupError, ValueError):
            return self.time
        return last_modified if 0 <= last_modified <= self.time else self.time


def download_resource(
    session: Session,
    resource: Resource,
    file_name: str,
    cached: CachedFile | None,
    on_arrival: Callable[[], None] = lambda: None,
) -> Download:
    """Fetch `resource`, unless the validators of `cached` show that it is not modified.

    If `file_name` ends in .zip, anything but a zip is refused. `on_arrival` is called once content
    has arrived, before it is hashed.
    """
    now = session.now.timestamp()
    previous = {}
    if cached and not session.options.force_run:
        previous = _get_trusted_validators(cached, resource, now)
    path = files.make_temp_path(session.workspace.scratch)

    def attempt_download() -> Download:
        validators = attempt_fetch(resource, path, previous)
        if not path.exists():
            return Download(path, None, validators, now)
        on_arrival()
        try:
            return Download(path, hash_content(path, file_name), validators, now)
        except DataError as error:
            origin = getattr(resource, "path", None) or repr(resource)
            raise FetchError(f"{origin}: {error}") from None

    download = session.fetcher.run_with_retries(resource, attempt_download)
    if not download.hashes and not cached:
        raise FetchError(f"{resource!r} wrote nothing, and there is no cached copy")
    return download


def _get_trusted_validators(cached: CachedFile, resource: Resource, now: float) -> Any:
    age_seconds = now - (cached.download_time or cached.fetch_time)
    if isinstance(resource, LocalResource) or 0 <= age_seconds < MAX_VALIDATOR_AGE_SECONDS:
        return cached.validators
    if not isinstance(cached.validators, Mapping):
        return {}
    # The user set a TimeLimitedResource's interval, so it applies however long it is.
    return {key: cached.validators[key] for key in TIME_LIMIT_KEYS if key in cached.validators}
