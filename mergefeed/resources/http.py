"""The resource for http:// and https:// URLs. It uses conditional requests where possible."""

import hashlib
import json
import netrc
import os
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote_to_bytes, urlsplit

from ..errors import FetchError
from . import urls
from .base import RemoteResource, Validators

if TYPE_CHECKING:
    from requests import Response

_CHUNK_BYTES = 1 << 18
_NOT_MODIFIED = 304


@dataclass(repr=False)
class HTTPResource(RemoteResource):
    """An HTTP download. `headers` are sent only to the origin of `url`, even after a redirect."""

    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, str] | str | bytes | None = None
    json: Any = None
    # Set by a download: the URL after redirects, and the response's Content-Type.
    final_url: str = field(default="", init=False)
    content_type: str | None = field(default=None, init=False)

    @classmethod
    def get(cls, url: str, **options: Any) -> Self:
        return cls(url, "GET", **options)

    @classmethod
    def post(cls, url: str, **options: Any) -> Self:
        return cls(url, "POST", **options)

    @property
    def origin_headers(self) -> dict[str, str]:
        """`headers`, plus basic authentication if `url` or .netrc has credentials."""
        credentials = self._find_credentials()
        if not credentials or any(name.lower() == "authorization" for name in self.headers):
            return dict(self.headers)
        return {**self.headers, "Authorization": f"Basic {b64encode(credentials).decode()}"}

    def _find_credentials(self) -> bytes | None:
        """Return `user:password` from `url`, or else from .netrc, or None."""
        parts = urlsplit(self.url)
        if parts.username:
            return unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        with suppress(OSError, netrc.NetrcParseError, KeyError, UnicodeError):
            # Use only this host's entry: the `default` entry would be sent to every host.
            user, _, password = netrc.netrc(os.environ.get("NETRC")).hosts[parts.hostname or ""]
            return f"{user}:{password}".encode()
        return None

    @property
    def identity(self) -> str:
        """A hash of the request. Validators apply only to the request that they came from."""
        parts = [self.method, self.url, dict(self.params), repr(self.data), self.json]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def fetch(self, to: Path, previous: Validators) -> Validators | None:
        conditional_headers = self._build_conditional_headers(previous)
        cached_url_hash = previous.get("file", "")
        with self._send_request(self.method, conditional_headers, cached_url_hash) as response:
            if response.status_code != _NOT_MODIFIED:
                self._save_body(response, to)
                return self._extract_validators(response)
            if not conditional_headers.keys() & response.request.headers.keys():
                raise FetchError(f"{self} returned HTTP 304 to an unconditional request")
        # If-Modified-Since is not an equality test: new content may have an older date.
        if "ETag" in previous or self._is_confirmed_by_head(previous):
            return None
        return self.fetch(to, {})

    def _build_conditional_headers(self, previous: Validators) -> dict[str, str]:
        """Return the headers that allow a 304 response. Empty if `previous` does not apply."""
        if previous.get("request") != self.identity or self.method != "GET":
            return {}
        if "ETag" in previous:
            return {"If-None-Match": previous["ETag"]}
        if "Last-Modified" in previous:
            return {"If-Modified-Since": previous["Last-Modified"]}
        return {}

    def _is_confirmed_by_head(self, previous: Validators) -> bool:
        """Return whether a HEAD request returns the same validators, including Last-Modified."""
        with suppress(FetchError), self._send_request("HEAD", {}, "") as response:
            current = self._extract_validators(response)
            shared_keys = previous.keys() & current.keys()
            are_equal = all(previous[key] == current[key] for key in shared_keys)
            return "Last-Modified" in shared_keys and are_equal
        return False

    def _extract_validators(self, response: "Response") -> Validators:
        from email.utils import parsedate_to_datetime

        names = ("ETag", "Last-Modified", "Content-Length")
        validators = {name: response.headers[name] for name in names if name in response.headers}
        if response.status_code not in (200, 206) or validators.get("Content-Length") == "0":
            validators.pop("Content-Length", None)
        with suppress(KeyError, ValueError, OverflowError):
            modified_at = parsedate_to_datetime(validators["Last-Modified"]).timestamp()
            validators["last_modified"] = str(modified_at)
            if abs(time.time() - modified_at) < 2:
                # The header's resolution is 1 s, so a second change could get the same value.
                del validators["Last-Modified"]
        return validators | {"request": self.identity, "file": urls.hash_file_url(response.url)}

    def _save_body(self, response: "Response", to: Path) -> None:
        size = response.headers.get("Content-Length", "")
        chunks = iter(lambda: response.raw.read1(_CHUNK_BYTES, decode_content=True), b"")
        self._write_chunks(chunks, to, int(size) if size.isdecimal() else None)
        self.final_url = response.url
        self.content_type = response.headers.get("Content-Type")

    def _send_request(
        self, method: str, conditional_headers: Mapping[str, str], cached_url_hash: str
    ) -> AbstractContextManager["Response"]:
        # Imported late, so that a run on local files does not load requests.
        from . import http_session

        spec = http_session.RequestSpec(
            method=method,
            url=self.url,
            label=self.label,
            origin_headers=self.origin_headers,
            params=self.params,
            data=self.data,
            json=self.json,
            timeout=self.retries.timeout,
            ca_file=self.ca_file,
            conditional_headers=conditional_headers,
            cached_url_hash=cached_url_hash,
        )
        return http_session.send_request(spec)
