"""The provider for a single URL whose content the agency overwrites."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from .base import RemoteProvider
from .feed import Feed, IntermediateFeed


@dataclass
class UrlProvider(RemoteProvider):
    """Treats each new content of `url` as a version, stored in the workspace's `captures/`."""

    url: str

    def needed(self) -> list[Feed]:
        # A resource named *.zip is validated as a zip. Other URLs may serve data for an importer.
        name = "latest.zip" if urlsplit(self.url).path.lower().endswith(".zip") else "latest"
        return [
            IntermediateFeed(
                self.build_file_resource(self.url), name, "latest", is_overwritten=True
            )
        ]
