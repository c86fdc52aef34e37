"""The provider for a directory on an FTP server."""

from dataclasses import dataclass, field
from urllib.parse import quote

from ..errors import ConfigError
from ..resources import FTPResource, urls
from .base import ListingProvider
from .feed import Feed
from .names import apply_pattern, build_named_feed


@dataclass
class FtpProvider(ListingProvider):
    """Lists each zip in the directory as a version, or each file that matches `pattern`."""

    pattern: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    def list_versions(self, url: str) -> list[Feed]:
        lines = self.read_bytes(self._build_resource(url, b"")).splitlines()
        # Some servers list paths instead of file names.
        raw_names = {line.strip().rpartition(b"/")[2] for line in lines}
        feeds = []
        for raw_name in sorted(raw_names):
            name = raw_name.decode(errors="replace")
            if not name or name.startswith("."):
                continue
            if not self.pattern and not name.lower().endswith(".zip"):
                continue
            resource = self._build_resource(url, raw_name)
            if feed := apply_pattern(build_named_feed(resource, name), name, self.pattern):
                feeds.append(feed)
        return feeds

    def _build_resource(self, url: str, raw_name: bytes) -> FTPResource:
        """Return the resource for a file in `url`, or for the listing if `raw_name` is empty."""
        resource = self.resource_at(f"{url.rstrip('/')}/{quote(raw_name)}")
        if not isinstance(resource, FTPResource):
            raise ConfigError(
                f"url must start with ftp:// or ftps:// for the ftp provider, got {resource}"
            )
        resource.user = self.user and urls.expand_variables(self.user)
        resource.password = self.password and urls.expand_variables(self.password)
        return resource
