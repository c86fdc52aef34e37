"""The provider for Transitland, which captures agencies' feeds daily."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import FetchError, NotOffered
from ..resources import HTTPResource, Resource, Validators
from ..resources.base import StatusError
from .catalogues import (
    CatalogueCapture,
    CatalogueProvider,
    ResponseModel,
    build_capture_feeds,
    parse_timestamp,
)
from .feed import Feed

_MAX_PAGES = 200
_ACCESS_DENIED_STATUSES = (401, 402, 403)


class _FeedVersion(ResponseModel):
    sha1: str
    fetched_at: str


class _Meta(ResponseModel):
    after: str | None = None


class _Page(ResponseModel):
    feed_versions: list[_FeedVersion] | None = None
    meta: _Meta | None = None


@dataclass
class TransitlandProvider(CatalogueProvider):
    """Lists Transitland's captures of the feed whose Onestop ID is `feed`.

    Only a paid API key can download older captures. With any other key, the history starts at the
    first run, and each capture is retained while it is needed.
    """

    feed: str
    token: str = field(default="${TRANSITLAND_API_KEY}", repr=False)
    url: str = "https://transit.land/api/v2/rest"

    def needed(self) -> list[Feed]:
        feed_path = f"/feeds/{quote(self.feed, safe='~')}"
        access_denied = threading.Event()
        captures: list[CatalogueCapture] = []
        for version in self._iter_versions(feed_path):
            download: Resource = self._build_request(f"{feed_path}/download_latest_feed_version")
            if captures:  # every version but the latest
                request = self._build_request(
                    f"/feed_versions/{quote(version.sha1, safe='')}/download"
                )
                download = _PaidDownload(request, access_denied)
            if captured_at := parse_timestamp(version.fetched_at):
                captures.append(CatalogueCapture(download, version.sha1, captured_at))
        return build_capture_feeds(captures)

    def _build_request(self, path: str) -> HTTPResource:
        return self.build_api_request(self.url, path, {"apikey": self.token})

    def _iter_versions(self, feed_path: str) -> Iterator[_FeedVersion]:
        """Yield the feed's versions, newest first."""
        cursor = None  # `meta.next` is not used, because that URL contains the API key
        for _ in range(_MAX_PAGES):
            listing = self._build_request(f"{feed_path}/feed_versions")
            listing.params = {"after": cursor} if cursor else {}
            page = self.read_response(listing, _Page, token_setting="token")
            yield from page.feed_versions or ()
            cursor = page.meta.after if page.meta and page.feed_versions else None
            if not cursor:
                return
        raise FetchError(f"{self.feed} has more pages of versions than the limit of {_MAX_PAGES}")


@dataclass(repr=False)
class _PaidDownload:
    """A download that needs a paid API key. After one is denied, the others send no request."""

    download: HTTPResource
    access_denied: threading.Event  # shared by the downloads of one listing

    def __getattr__(self, name: str) -> Any:
        if name in ("host", "retries"):
            return getattr(self.download, name)
        raise AttributeError(name)

    def __repr__(self) -> str:
        return repr(self.download)

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        try:
            if not self.access_denied.is_set():
                return self.download.fetch(to, previous)
        except StatusError as error:
            if error.status not in _ACCESS_DENIED_STATUSES:
                raise
            self.access_denied.set()
        raise NotOffered("Transitland requires a paid API key to download older versions")
