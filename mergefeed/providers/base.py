"""Base classes of the built-in providers: downloading listings and resolving their links."""

import copy
import json
import logging
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from .._support import limits
from ..errors import ConfigError, FetchError
from ..resources import FTPResource, HTTPResource, urls
from ..resources.fetcher import Fetcher
from .access import AccessOptions, Download
from .feed import Feed, ProviderContext

logger = logging.getLogger("mergefeed")

_LISTING_DEADLINE_SECONDS = 60
# The fields that make up a provider's `address`.
_ADDRESS_KEYS = ("url", "path", "dataset", "feed", "organization", "resource")
_CREDENTIAL_KEYS = {"token", "user", "password"}


@dataclass
class Provider(ABC):
    """A provider whose `needed()` returns every version. MultiFile drops those that have ended."""

    keep_history: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._context: ProviderContext | None = None
        pattern = getattr(self, "pattern", None) or ""
        try:
            re.compile(pattern)
        except re.error as error:
            raise ConfigError(f"pattern {pattern!r} is not a regular expression: {error}") from None

    @property
    def address(self) -> str:
        """The location of the versions. Workspaces store its hash to identify a renamed source."""
        return " ".join(str(getattr(self, key)) for key in _ADDRESS_KEYS if hasattr(self, key))

    def attach(self, context: ProviderContext) -> None:
        self._context = context

    @abstractmethod
    def needed(self) -> list[Feed]: ...


@dataclass
class RemoteProvider(Provider, AccessOptions):
    """A provider that queries a server, with retries, limits and redaction of secrets."""

    def attach(self, context: ProviderContext) -> None:
        super().attach(context)
        self.today = context.today

    def resource_of_link(self, listing: Download, link: str) -> Download | None:
        """Return the resource for a `link` in `listing`, or None if it is no HTTP(S) or FTP(S) URL.

        The headers of `listing` are reused only for a link to the same origin.
        """
        try:
            url = urljoin(getattr(listing, "final_url", "") or listing.url, link.strip())
            scheme = urlsplit(url).scheme
            is_same_origin = urls.is_same_origin(listing.url, url)
        except ValueError:
            return None
        label = urls.redact_url(url, secret_segments=find_secret_segments(listing))
        if scheme in ("ftp", "ftps"):
            return FTPResource(url, retries=self.retries, label=label, ca_file=self.ca_file)
        if scheme in ("http", "https"):
            headers = getattr(listing, "origin_headers", {}) if is_same_origin else {}
            return HTTPResource(
                url, headers=headers, retries=self.retries, label=label, ca_file=self.ca_file
            )
        return None

    @contextmanager
    def download_listing(self, listing: Download) -> Iterator[Path]:
        """Fetch `listing` to a temporary file, with lower size and time limits than for a feed."""
        deadline = min(self.retries.deadline, _LISTING_DEADLINE_SECONDS)
        timeout = min(self.retries.timeout, deadline / 3)
        listing.retries = replace(self.retries, deadline=deadline, timeout=timeout)
        listing.max_bytes = limits.MAX_LISTING_BYTES
        fetcher = self._context.fetcher if self._context else Fetcher()
        scratch_directory = self._context.scratch_directory if self._context else None
        with tempfile.TemporaryDirectory(dir=scratch_directory) as temp_directory:
            path = Path(temp_directory, "listing")
            fetcher.fetch(listing, path, {})
            yield path

    def read_bytes(self, listing: Download) -> bytes:
        with self.download_listing(listing) as path:
            return path.read_bytes()

    def read_text(self, listing: Download) -> str:
        return self.read_bytes(listing).decode("utf-8-sig", "replace")

    def read_json(self, listing: Download) -> Any:
        try:
            return json.loads(self.read_text(listing))
        except (ValueError, RecursionError):
            raise FetchError(f"{listing} did not return valid JSON") from None


@dataclass
class ListingProvider(RemoteProvider):
    """A provider that reads a listing from `url`, or from `fallback_url` if that fails."""

    url: str

    @abstractmethod
    def list_versions(self, url: str) -> list[Feed]: ...

    def needed(self) -> list[Feed]:
        try:
            feeds = self.list_versions(self.url)
            if not feeds and self.fallback_url:
                raise FetchError("the provider lists no versions")
        except FetchError as error:
            if not self.fallback_url:
                raise
            logger.warning(
                "%s; trying the fallback URL %s", error, urls.redact_url(self.fallback_url)
            )
            return self._build_fallback_provider(self.fallback_url).needed()
        return feeds

    def _build_fallback_provider(self, url: str) -> "ListingProvider":
        """Return a copy that lists `url`. It has no credentials if `url` is on another origin."""
        fallback = copy.copy(self)
        fallback.url = url
        fallback.fallback_url = None
        if not urls.is_same_origin(self.resource_at(self.url).url, self.resource_at(url).url):
            fallback.headers = {}
            fallback.data = fallback.json = None
            for key in vars(fallback).keys() & _CREDENTIAL_KEYS:
                vars(fallback)[key] = None
        return fallback


def find_secret_segments(listing: Download) -> set[str]:
    """Return the path segments that the label of `listing` redacts, which its links may repeat."""
    return urls.get_path_segments(listing.url) - set(listing.label.split("/"))
