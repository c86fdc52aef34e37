"""The provider for the Mobility Database, which captures agencies' feeds daily."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date
from urllib.parse import quote

from .._support import secrets
from ..errors import FetchError
from ..gtfs.timezones import find_timezone
from ..resources import HTTPResource, urls
from ..resources.base import StatusError
from .catalogues import CatalogueProvider, ResponseModel, parse_timestamp
from .feed import Feed, IntermediateFeed

logger = logging.getLogger("mergefeed")

_MAX_REDIRECTS = 5
_PAGE_SIZE = 500  # the API's maximum
_MAX_DATASETS = 40 * _PAGE_SIZE
# The API returns 500 for an invalid token. After retries, only the message has that status.
_INVALID_TOKEN_PATTERN = re.compile(r"returned HTTP (40[013]|500)\b")


class _Token(ResponseModel):
    access_token: str


class _Redirect(ResponseModel):
    target_id: str


class _Feed(ResponseModel):
    status: str | None = None
    redirects: list[_Redirect] | None = None


class _Dataset(ResponseModel):
    id: str | None = None
    hosted_url: str | None = None
    downloaded_at: str | None = None
    hash: str | None = None
    service_date_range_start: str | None = None
    service_date_range_end: str | None = None
    agency_timezone: str | None = None


@dataclass
class MobilityDatabaseProvider(CatalogueProvider):
    """Lists the Mobility Database's captures of one feed. `token` is the refresh token."""

    feed: str
    token: str = field(default="${MOBILITY_DATABASE_REFRESH_TOKEN}", repr=False)
    url: str = "https://api.mobilitydatabase.org"

    def needed(self) -> list[Feed]:
        token = self._fetch_access_token()
        datasets = [  # oldest first
            dataset
            for feed_id in self._follow_redirects(token)
            for dataset in reversed(list(self._iter_datasets(feed_id, token)))
        ]
        default_timezone = next((d.agency_timezone for d in datasets if d.agency_timezone), None)
        # Downloads are public, so they must not inherit the API's headers.
        base_request = self._build_request("")
        base_request.headers = {}
        feeds: list[Feed] = []
        previous_hash = None
        for dataset in datasets:
            timezone = dataset.agency_timezone or default_timezone
            calendar_start = _parse_local_date(dataset.service_date_range_start, timezone)
            captured = _parse_local_date(dataset.downloaded_at, timezone) or calendar_start
            is_unchanged = dataset.hash and dataset.hash == previous_hash
            if not dataset.hosted_url or not captured or is_unchanged:
                continue
            previous_hash = dataset.hash
            feed = IntermediateFeed(
                self.build_version_resource(base_request, dataset.hosted_url),
                "feed.zip",
                dataset.id or str(captured),
                # The range of the calendars, which may differ from the period of validity.
                start_date=calendar_start or captured,
                end_date=_parse_local_date(dataset.service_date_range_end, timezone),
                dates_are_guessed=True,
                start_source="catalogue",
                uploaded=parse_timestamp(dataset.downloaded_at),
                # The oldest content was already in effect before it was captured.
                captured=captured if feeds else date.min,
            )
            feeds.append(feed)
        return feeds

    def _build_request(self, path: str, token: str = "") -> HTTPResource:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.build_api_request(self.url, path, headers)

    def _fetch_access_token(self) -> str:
        try:
            try:
                return self._request_token("/v1/tokens")
            except StatusError as error:
                # The service's README and its OpenAPI file document different paths.
                if error.status not in (404, 405):
                    raise
                return self._request_token("/v1/tokens/access")
        except FetchError as error:
            if not _INVALID_TOKEN_PATTERN.search(str(error)):
                raise
            raise FetchError(
                f"{error}; check the value of token, which must be the refresh token"
            ) from None

    def _request_token(self, path: str) -> str:
        request = self._build_request(path)
        request.method = "POST"
        request.json = {"refresh_token": urls.expand_variables(self.token)}
        token = self.read_response(request, _Token).access_token
        secrets.register(token)
        return token

    def _follow_redirects(self, token: str) -> list[str]:
        """Return the id of `feed`, followed by its chain of successors if it is deprecated."""
        feed_ids = [self.feed]
        with suppress(FetchError):  # listing the datasets does not depend on this request
            while len(feed_ids) <= _MAX_REDIRECTS:
                request = self._build_request(
                    f"/v1/gtfs_feeds/{quote(feed_ids[-1], safe='')}", token
                )
                feed_record = self.read_response(request, _Feed)
                if feed_record.status != "deprecated":
                    break
                target_ids = [redirect.target_id for redirect in feed_record.redirects or ()]
                successors = " and ".join(target_ids) or "no other feed"
                logger.warning("%s is deprecated, and redirects to %s", feed_ids[-1], successors)
                if len(target_ids) != 1 or target_ids[0] in feed_ids:
                    break
                feed_ids += target_ids
        return feed_ids

    def _iter_datasets(self, feed_id: str, token: str) -> Iterator[_Dataset]:
        """Yield the feed's datasets, newest first."""
        for offset in range(0, _MAX_DATASETS, _PAGE_SIZE):
            listing = self._build_request(
                f"/v1/gtfs_feeds/{quote(feed_id, safe='')}/datasets", token
            )
            listing.params = {"limit": str(_PAGE_SIZE), "offset": str(offset)}
            page = self.read_response(listing, list[_Dataset])
            yield from page
            if len(page) < _PAGE_SIZE:
                return
        raise FetchError(f"{self.feed} has more datasets than the limit of {_MAX_DATASETS:,}")


def _parse_local_date(text: str | None, timezone: str | None) -> date | None:
    """Return the date of the timestamp `text` in `timezone` (default UTC), or None if invalid.

    A date without a time is not converted.
    """
    timestamp = parse_timestamp(text)
    if not timestamp:
        return None
    has_time = len(text or "") > len("YYYY-MM-DD")
    if has_time:
        with suppress(OverflowError):
            timestamp = timestamp.astimezone(find_timezone(timezone) or UTC)
    return timestamp.date()
