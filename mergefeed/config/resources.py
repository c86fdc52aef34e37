"""Builds a resource from an item of `resources` in mergefeed.toml."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ..providers.access import AccessOptions
from ..providers.local import build_local_resource, split_member
from ..resources import Resource, TimeLimitedResource, ZippedResource
from .arguments import build_config_error, call_with_table
from .toml_file import Table


@dataclass
class _ResourceKeys(AccessOptions):
    url: str | None = None
    path: Path | None = None
    member: str | None = None


def build_resource(spec: str | Table, location: str, workspace: Path, today: date) -> Resource:
    """Return the resource for `spec`: a path, a URL, or a table with either and fetch options.

    `location` names `spec` in error messages, and `today` replaces {date}.
    """
    table = spec
    if isinstance(table, str):
        table = {"url": table} if "://" in table else {"path": table}
    keys = call_with_table(_ResourceKeys, table, location, workspace)
    if (keys.url is None) == (keys.path is None):
        raise build_config_error(location, "set exactly one of url and path")
    keys.today = today
    if keys.url:
        resource = keys.build_file_resource(keys.url)
    else:
        resource = build_local_resource(*split_member(keys.path or workspace))
    if keys.min_interval:
        resource = TimeLimitedResource(resource, keys.min_interval)
    return ZippedResource(resource, keys.member) if keys.member else resource
