"""The provider for a dataset on a CKAN portal."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from ..errors import ConfigError, FetchError
from .access import Download
from .base import ListingProvider
from .catalogues import CatalogueProvider, ResponseModel, parse_timestamp
from .feed import Feed
from .names import apply_pattern, build_named_feed, disambiguate_names, find_date

_LocalizedText = str | dict[str, str | None] | None  # a dict has one text per language


def _select_translation(text: _LocalizedText) -> str:
    """Return the English text, or else the first non-empty one in order of language code."""
    if isinstance(text, dict):
        return text.get("en") or next((text[key] for key in sorted(text) if text[key]), None) or ""
    return text or ""


class _CkanResource(ResponseModel):
    id: str | None = None
    url: str | None = None
    name: _LocalizedText = None
    description: _LocalizedText = None
    format: str | None = None
    created: str | None = None
    last_modified: str | None = None


class _Package(ResponseModel):
    resources: list[_CkanResource]


class _PackageShow(ResponseModel):
    success: bool
    result: _Package | None = None


@dataclass
class CkanProvider(ListingProvider, CatalogueProvider):
    """Lists the zip resources of a CKAN dataset, or those whose name matches `pattern`.

    `url` is the portal's URL (with `dataset`), the dataset's page, or the package_show API URL.
    """

    dataset: str | None = None
    pattern: str | None = None
    token: str | None = field(default=None, repr=False)

    def list_versions(self, url: str) -> list[Feed]:
        headers = {"Authorization": self.token} if self.token else {}
        listing = self.resource_at(self._build_package_show_url(url), headers)
        response = self.read_response(listing, _PackageShow)
        if not response.success or not response.result:
            raise FetchError(f"{listing} returned success=false or no result")
        feeds, qualified_names = [], []
        for resource in response.result.resources:
            if feed := self._build_feed(listing, resource):
                feeds.append(feed)
                qualified_names.append(f"{feed.version} {resource.id}")
        return disambiguate_names(feeds, qualified_names)

    def _build_package_show_url(self, url: str) -> str:
        if "package_show" in url:
            lacks_dataset = "?" not in url
            return f"{url}?id={quote(self.dataset)}" if self.dataset and lacks_dataset else url
        portal_url, _, dataset_path = re.split("[?#]", url)[0].rstrip("/").partition("/dataset/")
        dataset = self.dataset or unquote(dataset_path.partition("/")[0])
        if not dataset:
            raise ConfigError(
                "the ckan provider needs a dataset; set dataset, or set url to the dataset's page"
            )
        return f"{portal_url}/api/3/action/package_show?id={quote(dataset)}"

    def _build_feed(self, listing: Download, resource: _CkanResource) -> Feed | None:
        """Return the version for a CKAN resource, or None if the resource is not selected."""
        if not resource.url:
            return None
        file_name = unquote(PurePosixPath(re.split("[?#]", resource.url)[0]).name)
        title = _select_translation(resource.name) or file_name
        file_format = (resource.format or "").strip(".").lower()
        is_zip = file_name.lower().endswith(".zip") or file_format in ("zip", "gtfs")
        if not is_zip and not (self.pattern and re.search(self.pattern, title)):
            return None
        download = self.build_version_resource(listing, resource.url)
        uploaded = parse_timestamp(resource.last_modified) or parse_timestamp(resource.created)
        feed = apply_pattern(build_named_feed(download, title, uploaded), title, self.pattern)
        if not feed:
            file_feed = build_named_feed(download, file_name, uploaded)
            feed = apply_pattern(file_feed, file_name, self.pattern)
        if not feed:
            return None
        feed = replace(feed, resource_name="feed.zip", start_source="its name")
        if feed.start_date:
            return feed
        if start_date := find_date(file_name):
            return replace(feed, start_date=start_date, start_source="file name")
        # A date in the description may also be the feed's creation date or end date.
        guessed_start = find_date(_select_translation(resource.description))
        return replace(
            feed, start_date=guessed_start, start_source="its description", dates_are_guessed=True
        )
