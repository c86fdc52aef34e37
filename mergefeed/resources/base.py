"""The Resource protocol, its errors, LocalResource, and the base class of remote resources."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from .._support import files, limits, progress, secrets
from ..errors import FetchError
from . import urls

# Values that show whether a cached copy is current, such as an ETag. Any JSON is allowed.
Validators = Mapping[str, Any]


class Resource(Protocol):
    """An object with a `fetch` method. The attributes `host` and `retries` are optional."""

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        """Write the content to `to`, and return the validators for the next fetch.

        `previous` has the validators of the cached copy, and is empty if nothing is cached.
        If that copy is still current, write nothing and return None, or newer validators.
        """


class TemporaryError(FetchError):
    """A transient failure. The fetch is retried after at least `wait` seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class StatusError(FetchError):
    """An HTTP response whose `status` is a failure that is not retried."""

    status = 0


@dataclass(frozen=True)
class Retries:
    """The retry policy and the time limits of a fetch."""

    attempts: int = 4
    backoff: float = 1  # seconds before the second attempt; doubles after each attempt
    timeout: float = 60  # seconds to wait for a connection or for more data
    deadline: float = 1800  # seconds for all attempts together


def build_deadline_error(resource: object, retries: Retries) -> FetchError:
    return FetchError(f"{resource!r} exceeded the deadline of {retries.deadline:g} s")


class LocalResource:
    """A local file or directory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        # These are set on the cached copy of another resource.
        self.last_modified: datetime | None = None
        self.fetch_time: datetime | None = None

    def __repr__(self) -> str:
        return f"LocalResource({str(self.path)!r})"

    def __fingerprint__(self) -> Any:
        return self.path

    def require_path(self) -> Path:
        """Return `path`, or raise FetchError if it does not exist."""
        if not self.path.exists():
            raise FetchError(f"{self.path} does not exist")
        return self.path

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        # A copy or a checkout makes modification times unreliable, so compare the content.
        if previous and previous.get("sha256") == files.compute_sha256(self.require_path()):
            return None
        files.copy_path(self.require_path(), to)
        return {"sha256": files.compute_sha256(to), "last_modified": str(self.path.stat().st_mtime)}


@dataclass(repr=False)
class RemoteResource:
    """A download. Its repr is `label`, so that no message contains the full URL."""

    url: str
    _: KW_ONLY
    retries: Retries = field(default_factory=Retries)
    max_bytes: int = limits.MAX_DOWNLOAD_BYTES
    ca_file: Path | None = None  # certificates to trust in addition to the default ones
    label: str = ""  # for messages; defaults to the redacted URL

    def __post_init__(self) -> None:
        self.url = urls.escape_password(self.url)
        self.label = self.label or urls.redact_url(self.url)
        secrets.register(urlsplit(self.url).password or "")
        urls.register_variables(self.url)

    def __repr__(self) -> str:
        return self.label

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def _write_chunks(self, chunks: Iterable[bytes], to: Path, expected_size: int | None) -> None:
        """Stream `chunks` to the file `to`, enforcing `max_bytes` and `retries.deadline`."""
        size_error = FetchError(f"{self} is larger than the limit of {self.max_bytes:,} bytes")
        if expected_size and expected_size > self.max_bytes:
            raise size_error
        deadline = time.monotonic() + self.retries.deadline
        title = f"Downloading {self.label.rpartition('/')[2]}"
        with to.open("wb") as output_file, progress.show_bar(title, expected_size) as advance:
            for chunk in chunks:
                advance(output_file.write(chunk))
                if output_file.tell() > self.max_bytes:
                    raise size_error
                if time.monotonic() > deadline:
                    raise build_deadline_error(self, self.retries)
