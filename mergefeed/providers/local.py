"""Providers that list versions from a local directory or from the configuration."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from .._support.files import decode_path
from ..errors import ConfigError, FetchError
from ..resources import LocalResource, Resource, ZippedResource, urls
from .base import Provider, RemoteProvider
from .feed import Feed, IntermediateFeed
from .names import apply_pattern, build_named_feed, disambiguate_names, find_date

_IGNORED_PREFIXES = (".", "__MACOSX", "~$")


@dataclass
class DirectoryProvider(Provider):
    """Lists each zip and subdirectory of `path`, or each entry that matches `pattern`."""

    path: Path
    pattern: str | None = None

    def needed(self) -> list[Feed]:
        directory = Path(self.path)
        if not directory.is_dir():
            raise FetchError(f"path {directory} is not a directory")
        feeds = []
        for entry in sorted(directory.iterdir()):
            if entry.name.startswith(_IGNORED_PREFIXES):
                continue
            if not (self.pattern or entry.is_dir() or entry.suffix.lower() == ".zip"):
                continue
            name = decode_path(entry.name)
            named_feed = build_named_feed(LocalResource(entry), name)
            if feed := apply_pattern(named_feed, name, self.pattern):
                feeds.append(feed)
        return feeds


@dataclass
class FilesProvider(Provider):
    """Lists the zips or directories in `paths`. `PATH@YYYY-MM-DD` sets a start date."""

    paths: Sequence[Path]

    def needed(self) -> list[Feed]:
        feeds = [_parse_input(str(path)) for path in self.paths]
        # Disambiguate by directory (a/gtfs.zip, b/gtfs.zip), then by date (one file, two dates).
        qualified_names = [
            f"{decode_path(feed.resource.path.parent.name)}-{feed.version}" for feed in feeds
        ]
        feeds = disambiguate_names(feeds, qualified_names)
        return disambiguate_names(feeds, [f"{feed.version}-{feed.start_date}" for feed in feeds])


def _parse_input(argument: str) -> Feed:
    """Return the version for an argument of the form `PATH[#MEMBER][@YYYY-MM-DD]`."""
    path, start_date = Path(argument), None
    if "@" in argument and not path.exists():
        path_text, _, date_text = argument.rpartition("@")
        try:
            path, start_date = Path(path_text), date.fromisoformat(date_text)
        except ValueError:
            raise ConfigError(f"{argument}: {date_text!r} is not a date (YYYY-MM-DD)") from None
    path, member = split_member(path)
    if not path.exists():
        raise ConfigError(f"{path} does not exist")
    path = Path(os.path.normpath(path.absolute()))  # not resolved, so a symlink keeps its name
    resource_name = decode_path(path.name)
    version = decode_path(path.name if path.is_dir() else path.stem)
    if member:
        version += f"-{Path(member).stem}"
        resource_name = f"{version}.zip"
    feed = IntermediateFeed(build_local_resource(path, member), resource_name, version)
    return _assign_start_date(feed, start_date)


def split_member(path: Path) -> tuple[Path, str]:
    """Split `all.zip#bus.zip` into the archive's path and the member, unless `path` exists."""
    archive_path, separator, member = str(path).rpartition("#")
    return (Path(archive_path), member) if separator and not path.exists() else (path, "")


def build_local_resource(path: Path, member: str) -> Resource:
    """Return the resource for `member` of the zip at `path`, or for `path` if `member` is empty."""
    return ZippedResource(LocalResource(path), member) if member else LocalResource(path)


def _assign_start_date(feed: Feed, explicit_start: date | None) -> Feed:
    """Return `feed` with `explicit_start`, or else with the date in its resource name."""
    if explicit_start:
        return replace(feed, start_date=explicit_start, start_source="given")
    return replace(feed, start_date=find_date(feed.resource_name), start_source="file name")


@dataclass
class ListedVersion:
    """One item of a ListProvider's `versions`."""

    version: str
    start_date: date | None = None
    url: str | None = None
    path: Path | None = None
    end_date: date | None = None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.path is None):
            raise ConfigError(f"version {self.version}: set exactly one of url and path")


@dataclass
class ListProvider(RemoteProvider):
    """Lists `versions`, each of which is a ListedVersion or a dict of its fields."""

    versions: Sequence[ListedVersion]

    def needed(self) -> list[Feed]:
        listed = (ListedVersion(**v) if isinstance(v, dict) else v for v in self.versions)
        return list(map(self._build_feed, listed))

    def _build_feed(self, listed: ListedVersion) -> Feed:
        if listed.url:
            resource = self.build_file_resource(listed.url)
            host_and_path = urls.redact_url(listed.url).partition("://")[2]
            url_path = host_and_path.partition("/")[2]
            name = url_path.rpartition("/")[2]
        else:
            path, member = split_member(Path(listed.path or ""))
            resource, name = build_local_resource(path, member), path.name
        feed = IntermediateFeed(
            resource, name or "feed.zip", listed.version, end_date=listed.end_date
        )
        return _assign_start_date(feed, listed.start_date)
