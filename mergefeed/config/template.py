"""Writes the initial mergefeed.toml for `mergefeed init`."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..errors import ConfigError
from ..workspace.layout import CONFIGURATION

_TEMPLATE = """\
# Run this with `mergefeed prepare`. Paths are relative to this file.

# A .zip, .sqlite, .duckdb or .parquet path, a directory, or a list of these.
output = "gtfs.zip"

[[source]]
name = "main"
{source}
# By default, a version is dropped after its last trip ends. To keep all versions:
# keep_history = true

# Tasks that run on each version after it is loaded.
# [[source.tasks]]
# task = "ExecuteSQL"
# statement = "DELETE FROM routes WHERE route_short_name = 'TEST'"

# Tasks that run after the merge.
# [[tasks]]
# task = "GenerateTripHeadsign"
"""
_PROVIDER_COMMENTS = {
    "directory": (
        "Each zip or subdirectory of path is a version. Name it by its start date: 2030-01-07.zip."
    ),
    "url": "A single URL that the agency overwrites. Each new content is stored in captures/.",
    "index": "An HTML page that links to each version's zip, or an S3 bucket listing.",
    "manifest": "A CSV file that lists the versions.",
    "ftp": "An FTP directory with a zip for each version.",
    "ckan": "A CKAN dataset with a resource for each version.",
    "mobility-database": "Set MOBILITY_DATABASE_REFRESH_TOKEN in the environment.",
    "transitland": "Set TRANSITLAND_API_KEY in the environment.",
    "gtfs-data-jp": "The repository lists each version with its start date.",
    "transport-data-gouv": "If the dataset has several GTFS resources, set resource to an id.",
}
# The URL of a feed's page or API in each catalogue. The named groups are the provider's keys.
_CATALOGUE_URL_PATTERNS = [
    ("mobility-database", r"(api\.)?mobilitydatabase\.org/.*feeds/(gtfs/)?(?P<feed>[\w-]+)"),
    ("transitland", r"transit\.land/(api/v2/rest/)?feeds/(?P<feed>[^/?#]+)"),
    (
        "gtfs-data-jp",
        r"api\.gtfs-data\.jp/v2/organizations/(?P<organization>[^/]+)/feeds/(?P<feed>[^/?#]+)",
    ),
    ("gtfs-data-jp", r"gtfs-data\.jp/.*target_feed=(?P<organization>[^*&]+)\*(?P<feed>[^&#]+)"),
    ("transport-data-gouv", r"transport\.data\.gouv\.fr/(api/)?datasets/(?P<dataset>[^/?#]+)"),
]


def write_config(workspace: str | os.PathLike[str], source: str) -> Path:
    """Write a commented mergefeed.toml in `workspace`, and return its path.

    `source` is a directory of versions or a URL. An existing file is never overwritten.
    """
    root = Path(workspace)
    path = root / CONFIGURATION
    if path.exists():
        raise ConfigError(f"{path} already exists; edit it, or delete it first")
    if "://" in source:
        provider, keys = _match_catalogue_url(source) or (_infer_provider(source), {"url": source})
    else:
        provider, keys = "directory", {"path": _resolve_versions_directory(root, Path(source))}
    lines = [
        f"# {_PROVIDER_COMMENTS[provider]}",
        f'provider = "{provider}"',
        *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()),
    ]
    if keys.get("path") == ".":
        lines.append("# Match only zips, and exclude the output.")
        lines.append(r"pattern = '(?i)^(?!gtfs\.zip$).*\.zip$'")
    root.mkdir(parents=True, exist_ok=True)
    path.write_text(_TEMPLATE.format(source="\n".join(lines)), "utf-8")
    return path


def _resolve_versions_directory(root: Path, directory: Path) -> str:
    """Return `directory` relative to `root`. The default, `versions`, is created if missing."""
    if directory == Path("versions") and not directory.exists():
        directory = root / directory
        directory.mkdir(parents=True, exist_ok=True)
    if not directory.is_dir():
        raise ConfigError(
            f"{directory} is neither a directory nor a URL, such as https://example.com/"
        )
    return Path(os.path.relpath(directory.resolve(), root.resolve())).as_posix()


def _match_catalogue_url(url: str) -> tuple[str, dict[str, str]] | None:
    """Return the provider name and keys for a catalogue's `url`, or None for any other URL."""
    for provider, pattern in _CATALOGUE_URL_PATTERNS:
        if match := re.match(rf"https?://(www\.)?{pattern}", unquote(url)):
            return provider, match.groupdict()
    return None


def _infer_provider(url: str) -> str:
    """Return a provider name based only on `url`. The file's comment states the assumption."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ftp", "ftps"):
        raise ConfigError(f"the URL scheme must be http, https, ftp or ftps, got {parts.scheme!r}")
    path = parts.path.lower()
    if path.endswith(".zip"):
        return "url"
    if parts.scheme.startswith("ftp"):
        return "ftp"
    if path.endswith((".txt", ".csv")):
        return "manifest"
    if re.search(r"package_show|/dataset/[^/]+/?$", path):
        return "ckan"
    is_bucket = re.search("(^|&)(list-type|prefix)=", parts.query)
    is_html_page = not path or path.endswith(("/", ".html", ".htm"))
    return "index" if is_bucket or is_html_page else "url"
