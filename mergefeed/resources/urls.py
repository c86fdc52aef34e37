"""Expands environment variables in URLs, and redacts URLs for messages."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from .._support import secrets
from ..errors import ConfigError

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_DEFAULT_PORTS = {"http": 80, "https": 443}
# A run of 12 alphanumerics with both letters and digits is more likely a key than a directory name.
_API_KEY_PATTERN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}", re.I)
_SIGNATURE_PARAMETER_PATTERN = re.compile(r"[?&][\w-]*(sig|signature)=", re.I)


def expand_variables(text: str) -> str:
    """Replace each ${NAME} with that environment variable, and register the value as a secret."""
    return _VARIABLE_PATTERN.sub(_read_variable, text)


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Apply `transform` to each string in `value`, recursing into lists and mappings."""
    if isinstance(value, Mapping):
        return {key: map_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value


def expand_url_variables(template: str) -> str:
    """Expand each ${NAME} in a URL, escaping values so that they cannot change its structure.

    In `user:password`, that includes `#`, `/` and `@`. Elsewhere only `#` is escaped.
    """
    scheme, separator, rest = template.partition("://")
    if not separator:
        return expand_variables(template)
    userinfo_end = rest.partition("/")[0].rfind("@")

    def expand_and_escape(match: re.Match[str]) -> str:
        value = _read_variable(match)
        is_in_userinfo = match.start() < userinfo_end
        return quote(value, safe="%:") if is_in_userinfo else value.replace("#", "%23")

    return expand_variables(scheme) + separator + _VARIABLE_PATTERN.sub(expand_and_escape, rest)


def register_variables(text: str) -> None:
    """Register the value of each ${NAME} in `text` as a secret, even if the run never uses it."""
    for match in _VARIABLE_PATTERN.finditer(text):
        secrets.register(os.environ.get(match[1], "").strip(), replacement=match[0])


def _read_variable(match: re.Match[str]) -> str:
    value = os.environ.get(match[1], "").strip()
    if not value:
        raise ConfigError(f"the environment variable {match[1]} is not set")
    secrets.register(value, replacement=match[0])
    return value


def escape_password(url: str) -> str:
    """Percent-encode a literal `#`, `?` or `/` in the password of `user:password@host`."""
    match = re.fullmatch(r"(\w+://[^:/?#@\[]*:)([^/?#]*[/?#].*)@([^@]*)", url, re.S)
    if not match:
        return url
    prefix, password, suffix = match.groups()
    is_port_and_path = re.match(r"(\d*|.*@[^/?#]*)(/|\?.*=)", password)
    return url if is_port_and_path else f"{prefix}{quote(password, safe='%')}@{suffix}"


def redact_url(url: str, secret_segments: Collection[str] = ()) -> str:
    """Return `url` for a message, without credentials, query, `;parameters` or keys in its path.

    `secret_segments` are path segments that are known to be secret.
    """
    without_query = re.split("[?#]", escape_password(url))[0]
    scheme, separator, rest = without_query.rpartition("://")
    authority, *segments = re.sub(r";[^/]*", "", secrets.mask(rest)).split("/")
    for index, segment in enumerate(segments):
        is_file_name = index == len(segments) - 1 and "." in segment
        if segment in secret_segments or (_API_KEY_PATTERN.search(segment) and not is_file_name):
            segments[index] = "***"
    return "/".join([scheme + separator + authority.rpartition("@")[2], *segments])


def hash_file_url(url: str) -> str:
    """Return a hash that identifies the file at `url`.

    The query of a signed URL is ignored, because it differs on each request.
    """
    unsigned_url = url.partition("?")[0] if _SIGNATURE_PARAMETER_PATTERN.search(url) else url
    return hashlib.sha256(unsigned_url.encode()).hexdigest()


def get_path_segments(url: str) -> set[str]:
    """Return the non-empty segments of the path of `url`."""
    return set(urlsplit(url).path.split("/")) - {""}


def is_same_origin(url: str, target_url: str) -> bool:
    """Return whether credentials for `url` may be sent to `target_url`.

    The scheme, host and port must be equal, except for an upgrade to HTTPS on the default ports.
    """
    source, target = urlsplit(url), urlsplit(target_url)
    source_endpoint = source.scheme, source.port or _DEFAULT_PORTS.get(source.scheme)
    target_endpoint = target.scheme, target.port or _DEFAULT_PORTS.get(target.scheme)
    is_https_upgrade = source_endpoint == ("http", 80) and target_endpoint == ("https", 443)
    is_same_host = source.hostname == target.hostname
    return is_same_host and (source_endpoint == target_endpoint or is_https_upgrade)
