"""The provider for a CSV file that lists versions."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from ..tasks.managed_resource import ManagedResource
from .base import ListingProvider
from .catalogues import CatalogueProvider
from .feed import Feed, IntermediateFeed
from .names import disambiguate_names, find_date

logger = logging.getLogger("mergefeed")


@dataclass
class ManifestProvider(ListingProvider, CatalogueProvider):
    """Lists the rows of a CSV file with feed_start_date, feed_version and archive_url.

    The rows must be ordered newest first.
    """

    def list_versions(self, url: str) -> list[Feed]:
        listing = self.resource_at(url)
        with self.download_listing(listing) as path:
            manifest = ManagedResource(listing.label, path, path.parent)
            required_columns = ["feed_start_date", "archive_url"]
            rows = list(manifest.csv(columns=required_columns, optional=["feed_version"]))
        newest_feeds: dict[tuple[str, object], Feed] = {}  # by name and start date
        for row_index, row in enumerate(rows):
            start = find_date(row["feed_start_date"])
            version = row.get("feed_version") or str(start or "undated")
            # The newest row may be in effect, so it stays, and its start is read from the feed.
            if not start and row_index > 0:
                logger.warning(
                    "%s: skipping version %s, which has no feed_start_date", listing, version
                )
                continue
            resource = self.build_version_resource(listing, row["archive_url"])
            # Rows have no timestamps, so derive synthetic ones from their order.
            uploaded = datetime.fromtimestamp(len(rows) - row_index, UTC)
            feed = IntermediateFeed(
                resource, "feed.zip", version, start, uploaded, start_source="manifest"
            )
            newest_feeds.setdefault((version, start), feed)
        feeds = list(newest_feeds.values())
        return disambiguate_names(feeds, [f"{feed.version} {feed.start_date}" for feed in feeds])
