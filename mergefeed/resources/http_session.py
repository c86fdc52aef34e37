"""Sends one HTTP request. Credentials go only to the request's origin, and never into a message.

This module imports `requests`, so import it only when a request is about to be sent.
"""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import urllib3

from .. import __version__
from ..errors import FetchError
from . import tls, urls
from .base import StatusError, TemporaryError

_SUCCESS_STATUSES = (200, 203, 304)
_RETRYABLE_STATUSES = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_MAX_REDIRECTS = 10


@dataclass(frozen=True, kw_only=True, repr=False)  # a generated repr would contain credentials
class RequestSpec:
    """The parameters of one request."""

    method: str
    url: str
    label: str  # the redacted URL, for messages
    origin_headers: Mapping[str, str]  # sent only to the origin of `url`
    params: Mapping[str, str]
    data: Mapping[str, str] | str | bytes | None
    json: Any
    timeout: float
    ca_file: Path | None
    conditional_headers: Mapping[str, str]  # sent only to the URL with `cached_url_hash`
    cached_url_hash: str  # `urls.hash_file_url` of the URL that served the cached copy


class _SSLContextAdapter(requests.adapters.HTTPAdapter):
    """Trusts a context's certificates as well as the default ones, which `verify=` would drop."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host_params, pool_kwargs = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host_params, {**pool_kwargs, "ssl_context": self._context}


class _Session(requests.Session):
    """A session that recomputes the request headers at each redirect."""

    def __init__(self, spec: RequestSpec) -> None:
        super().__init__()
        self.max_redirects = _MAX_REDIRECTS
        self.headers["User-Agent"] = f"mergefeed/{__version__}"
        self.hooks["response"].append(_discard_redirect_body)
        # Without an auth handler, requests would apply any .netrc entry, even the default one.
        self.auth = lambda request: request
        if spec.ca_file:
            self.mount("https://", _SSLContextAdapter(tls.create_context(spec.ca_file)))
        self._spec = spec

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared_request = super().prepare_request(request)
        self._set_conditional_headers(prepared_request)
        return prepared_request

    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        """Set the headers of a redirected request. The base method strips only Authorization."""
        spec = self._spec
        redirect_url = prepared_request.url or ""
        if not redirect_url.lower().startswith(("http://", "https://")):
            raise FetchError(f"{spec.label} redirects to a URL that is not HTTP or HTTPS")
        if urls.is_same_origin(spec.url, redirect_url):
            prepared_request.headers.update(spec.origin_headers)
        elif prepared_request.body:
            raise FetchError(
                f"{spec.label} redirects to another host, to which the request body is not sent"
            )
        else:
            for name in ("Authorization", *spec.origin_headers):
                prepared_request.headers.pop(name, None)
        self._set_conditional_headers(prepared_request)

    def _set_conditional_headers(self, request: requests.PreparedRequest) -> None:
        """Send validators only to the URL that returned them: another may have the same ETag."""
        for name in self._spec.conditional_headers:
            request.headers.pop(name, None)
        if urls.hash_file_url(request.url or "") == self._spec.cached_url_hash:
            request.headers.update(self._spec.conditional_headers)


def _discard_redirect_body(response: requests.Response, **_: Any) -> None:
    """Close a redirect response, whose whole body requests would otherwise read into memory."""
    if response.is_redirect:
        response.close()


@contextmanager
def send_request(spec: RequestSpec) -> Iterator[requests.Response]:
    """Send the request, follow redirects, and yield the final response with its body unread.

    Raises TemporaryError for a retryable status, and StatusError for any other failure status.
    """
    with (
        _translate_errors(spec),
        _Session(spec) as session,
        session.request(
            spec.method,
            spec.url,
            headers=dict(spec.origin_headers),
            params=spec.params,
            data=spec.data,
            json=spec.json,
            stream=True,
            timeout=spec.timeout,
        ) as response,
    ):
        message = f"{spec.label} returned HTTP {response.status_code}"
        if response.status_code in _RETRYABLE_STATUSES:
            raise TemporaryError(message, _parse_retry_after(response))
        if response.status_code not in _SUCCESS_STATUSES and not _is_full_range(response):
            error = StatusError(message)
            error.status = response.status_code
            raise error
        yield response


def _is_full_range(response: requests.Response) -> bool:
    """Return whether the response is a 206 (Partial Content) whose range is the whole file."""
    match = re.fullmatch(r"bytes 0-(\d+)/(\d+)", response.headers.get("Content-Range", "").strip())
    return response.status_code == 206 and match is not None and int(match[1]) + 1 == int(match[2])


def _parse_retry_after(response: requests.Response) -> float:
    """Return the Retry-After header in seconds, or 0 if it is missing or invalid."""
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0


@contextmanager
def _translate_errors(spec: RequestSpec) -> Iterator[None]:
    """Replace errors of requests and urllib3, whose messages quote the URL and header values."""
    label = spec.label
    try:
        yield
    except requests.exceptions.SSLError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise tls.build_certificate_error(label, cause) from None
        raise TemporaryError(f"{label}: the TLS connection failed") from None
    except (requests.Timeout, urllib3.exceptions.TimeoutError):
        raise TemporaryError(f"{label} timed out: no data for {spec.timeout:g} s") from None
    except requests.ConnectionError:
        raise TemporaryError(f"{label}: the connection failed or was closed") from None
    except urllib3.exceptions.HTTPError:
        raise TemporaryError(f"{label}: the download is truncated or corrupt") from None
    except requests.TooManyRedirects:
        raise FetchError(f"{label} redirects more than {_MAX_REDIRECTS} times") from None
    except (requests.RequestException, ValueError) as error:
        raise FetchError(f"{label}: the request is not valid ({type(error).__name__})") from None
