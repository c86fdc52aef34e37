"""The provider for Japan's GTFS Data Repository, which lists versions with their dates."""

from dataclasses import dataclass
from urllib.parse import quote

from ..errors import FetchError
from ..resources.wrappers import FixedResource
from .access import Download
from .catalogues import CatalogueProvider, ResponseModel, parse_timestamp
from .feed import Feed, IntermediateFeed
from .names import find_date

_MAX_VERSIONS_PER_DIRECTION = 100  # before and after the current version


class _File(ResponseModel):
    gtfs_file_uid: str
    gtfs_url: str
    from_date: str | None = None
    published_at: str | None = None


class _Feed(ResponseModel):
    gtfs_files: list[_File] | None = None


class _FeedResponse(ResponseModel):
    code: int = 200
    body: _Feed | str | None = None


@dataclass
class GtfsDataJpProvider(CatalogueProvider):
    """Lists the past, current and future versions of one organization's feed."""

    organization: str
    feed: str
    url: str = "https://api.gtfs-data.jp/v2"

    def needed(self) -> list[Feed]:
        path = (
            f"/organizations/{quote(self.organization, safe='')}/feeds/{quote(self.feed, safe='')}"
        )
        listing = self.build_api_request(self.url, path)
        listing.params = dict.fromkeys(("max_prev", "max_next"), str(_MAX_VERSIONS_PER_DIRECTION))
        response = self.read_response(listing, _FeedResponse)
        if response.code != 200 or not isinstance(response.body, _Feed):
            raise FetchError(f"{listing} returned no feed (response code {response.code})")
        return [self._build_feed(listing, file) for file in response.body.gtfs_files or ()]

    def _build_feed(self, listing: Download, file: _File) -> Feed:
        download = self.build_version_resource(listing, file.gtfs_url)
        return IntermediateFeed(
            FixedResource(download, identity=file.gtfs_file_uid),
            "feed.zip",
            file.gtfs_file_uid,
            start_date=find_date(file.from_date or ""),
            uploaded=parse_timestamp(file.published_at),
            start_source="catalogue",
        )
