"""Base classes and functions for providers that query a catalogue's JSON API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from ..errors import ConfigError, FetchError
from ..gtfs.timezones import find_timezone
from ..resources import HTTPResource, Resource
from ..resources.base import StatusError
from ..resources.wrappers import FixedResource
from .access import Download
from .base import RemoteProvider
from .feed import Feed, IntermediateFeed

T = TypeVar("T")


class ResponseModel(BaseModel):
    """An object in a catalogue's JSON response. Undeclared fields are ignored."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


@dataclass
class CatalogueProvider(RemoteProvider):
    """A provider that reads structured records, each with the URL of a version."""

    def build_api_request(
        self, base_url: str, path: str, headers: Mapping[str, str] | None = None
    ) -> HTTPResource:
        """Return the request for `path` of the API at `base_url`."""
        if self.fallback_url:
            raise ConfigError(
                f"{type(self).__name__} does not support fallback_url; remove that key"
            )
        resource = self.resource_at(base_url.rstrip("/") + path, headers)
        if not isinstance(resource, HTTPResource):
            raise ConfigError(f"url must start with http:// or https://, got {resource}")
        return resource

    def build_version_resource(self, listing: Download, link: str) -> Download:
        """Return the resource for a version's `link`.

        An invalid link raises FetchError, because skipping the version would leave a service gap.
        """
        resource = self.resource_of_link(listing, link) if link else None
        if not resource:
            raise FetchError(f"{listing} lists a version whose URL is not http, https, ftp or ftps")
        return resource

    def read_response(
        self, listing: Download, response_type: type[T], token_setting: str = ""
    ) -> T:
        """Fetch JSON from `listing`, and validate it as `response_type`.

        `token_setting` is the configuration key to name in the error for HTTP 401 or 403.
        """
        try:
            return TypeAdapter(response_type).validate_python(self.read_json(listing))
        except StatusError as error:
            if token_setting and error.status in (401, 403):
                raise FetchError(f"{error}; check the value of {token_setting}") from None
            raise
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"])) or "top level"
            raise FetchError(
                f"{listing} returned JSON that does not match the API's schema: "
                f"{location}: {first_error['msg']}"
            ) from None


class CatalogueCapture(NamedTuple):
    """A copy of an agency's feed that a catalogue downloaded at `captured_at`."""

    download: Resource
    name: str
    captured_at: datetime


def build_capture_feeds(
    newest_first: Sequence[CatalogueCapture], timezone: str | None = None
) -> list[Feed]:
    """Return a version for each capture, oldest first, dated in `timezone` (default UTC).

    Each is downloaded only once, because its name identifies its content.
    """
    feeds: dict[str, Feed] = {}
    for capture in reversed(newest_first):
        capture_date = capture.captured_at.astimezone(find_timezone(timezone) or UTC).date()
        feeds.pop(capture.name, None)  # repeated content gets its latest capture date
        feeds[capture.name] = IntermediateFeed(
            FixedResource(capture.download, identity=capture.name),
            "feed.zip",
            capture.name,
            start_date=capture_date,
            dates_are_guessed=True,
            start_source="catalogue",
            uploaded=capture.captured_at,
            # The oldest content was already in effect before it was captured.
            captured=capture_date if feeds else date.min,
        )
    return list(feeds.values())


def parse_timestamp(text: str | None) -> datetime | None:
    """Parse an ISO 8601 timestamp, in UTC if it has no UTC offset. Return None if invalid."""
    try:
        timestamp = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
