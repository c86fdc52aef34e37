"""The provider for transport.data.gouv.fr, France's national access point."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from ..errors import FetchError
from .catalogues import (
    CatalogueCapture,
    CatalogueProvider,
    ResponseModel,
    build_capture_feeds,
    parse_timestamp,
)
from .feed import Feed, IntermediateFeed


class _Resource(ResponseModel):
    id: str
    format: str | None = None
    url: str | None = None


class _Payload(ResponseModel):
    permanent_url: str | None = None
    download_datetime: str | None = None


class _HistoryRow(ResponseModel):
    resource_id: str | None = None
    payload: _Payload


class _Dataset(ResponseModel):
    resources: list[_Resource]
    history: list[_HistoryRow] = []  # noqa: RUF012


class _ListedDataset(ResponseModel):
    id: str
    slug: str | None = None


@dataclass
class TransportDataGouvProvider(CatalogueProvider):
    """Lists the captures of a dataset's GTFS resource. `dataset` is an id or a slug.

    `resource` is the id of the resource to use, if the dataset has several.
    """

    dataset: str
    resource: str | None = None
    url: str = "https://transport.data.gouv.fr"

    def needed(self) -> list[Feed]:
        dataset_id = self._resolve_dataset_id()
        listing = self.build_api_request(self.url, f"/api/datasets/{quote(dataset_id, safe='')}")
        dataset = self.read_response(listing, _Dataset)
        resource = self._select_resource(dataset.resources)
        captures = []
        for row in dataset.history:
            captured_at = parse_timestamp(row.payload.download_datetime)
            link = row.payload.permanent_url
            if row.resource_id == resource.id and captured_at and link:
                download = self.build_version_resource(listing, link)
                name = f"{captured_at:%Y-%m-%dT%H%M%S}"
                captures.append(CatalogueCapture(download, name, captured_at))
        if captures:
            return build_capture_feeds(captures, "Europe/Paris")
        # The history has only the last 25 captures, which may all belong to other resources.
        latest = self.build_version_resource(listing, resource.url or "")
        return [IntermediateFeed(latest, "latest.zip", "latest", is_overwritten=True)]

    def _resolve_dataset_id(self) -> str:
        if re.fullmatch("[0-9a-f]{24}", self.dataset):
            return self.dataset
        try:
            listing = self.build_api_request(self.url, "/api/datasets")
            datasets = self.read_response(listing, list[_ListedDataset])
        except FetchError:
            return self.dataset  # it may be an id in another format
        matching_ids = (dataset.id for dataset in datasets if dataset.slug == self.dataset)
        return next(matching_ids, self.dataset)

    def _select_resource(self, resources: list[_Resource]) -> _Resource:
        """Return the GTFS resource with the id `self.resource`, or else the only GTFS resource."""
        gtfs_resources = [item for item in resources if (item.format or "").lower() == "gtfs"]
        matches = gtfs_resources
        if self.resource:
            matches = [item for item in gtfs_resources if item.id == str(self.resource)]
        if len(matches) == 1:
            return matches[0]
        # Not a ConfigError: the dataset may have changed, and a FetchError falls back to the cache.
        resource_ids = ", ".join(item.id for item in gtfs_resources) or "none"
        raise FetchError(
            f"set resource to the id of a GTFS resource of dataset {self.dataset}; "
            f"its GTFS resources are: {resource_ids}"
        )
