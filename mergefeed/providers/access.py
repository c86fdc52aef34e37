"""The keys of mergefeed.toml that control fetching, shared by providers and resources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import ConfigError
from ..resources import FTPResource, HTTPResource, Resource, Retries, ZippedResource, urls
from ..resources.wrappers import FallbackResource

Download = HTTPResource | FTPResource

_DATE_PLACEHOLDER = re.compile(r"(?<!\$)\{date(?::([^{}]+))?\}")


@dataclass(kw_only=True)
class AccessOptions:
    """Request options, and methods that build resources with them.

    URLs, `headers`, `data` and `json` may contain ${VARIABLE} and {date}. The headers and the body
    are sent only to the origin of the URL.
    """

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    retries: Retries = field(default_factory=Retries)
    ca_file: Path | None = None
    # If `data` or `json` is set, the method is POST.
    data: Mapping[str, str] | str | None = field(default=None, repr=False)
    json: Any = field(default=None, repr=False)
    min_interval: timedelta = timedelta()
    fallback_url: str | None = None
    today: date = field(default_factory=date.today, init=False, repr=False, compare=False)

    def resource_at(self, url: str, headers: Mapping[str, str] | None = None) -> Download:
        """Return the resource for a configured URL. `headers` are added to `self.headers`."""
        dated_url = self._expand_date(url)
        expanded_url = urls.escape_password(urls.expand_url_variables(dated_url))
        label = urls.redact_url(dated_url)
        parts = urlsplit(expanded_url)
        if parts.scheme not in ("http", "https", "ftp", "ftps") or not parts.hostname:
            raise ConfigError(f"{label} is not a valid http, https, ftp or ftps URL")
        if parts.scheme.startswith("ftp"):
            return FTPResource(
                expanded_url, retries=self.retries, label=label, ca_file=self.ca_file
            )
        return HTTPResource(
            expanded_url,
            "GET" if self.data is None and self.json is None else "POST",
            headers=self._expand_placeholders({**self.headers, **(headers or {})}),
            data=self._expand_placeholders(self.data),
            json=self._expand_placeholders(self.json),
            retries=self.retries,
            label=label,
            ca_file=self.ca_file,
        )

    def build_file_resource(self, template: str) -> Resource:
        """Return `resource_at(template)`, with `fallback_url` and any `#member` applied."""
        primary = self.resource_at(template)
        if not self.fallback_url:
            return _select_member(primary)
        fallback = self.resource_at(self.fallback_url)
        if isinstance(fallback, HTTPResource) and not urls.is_same_origin(
            primary.url, fallback.url
        ):
            # The headers and the body may contain credentials for the primary host.
            fallback.method = "GET"
            fallback.headers = {}
            fallback.data = fallback.json = None
        return FallbackResource(_select_member(primary), _select_member(fallback))

    def _expand_date(self, text: str) -> str:
        return _DATE_PLACEHOLDER.sub(lambda match: format(self.today, match[1] or "%Y-%m-%d"), text)

    def _expand_placeholders(self, value: Any) -> Any:
        return urls.map_strings(value, lambda text: urls.expand_variables(self._expand_date(text)))


def _select_member(download: Download) -> Resource:
    """Return the archive member that the URL's fragment names, or `download` if it has none."""
    member = unquote(urlsplit(download.url).fragment)
    return ZippedResource(download, member) if member else download
