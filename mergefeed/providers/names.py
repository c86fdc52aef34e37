"""Derives version names and start dates from file names."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

from ..resources import Resource
from .feed import Feed, IntermediateFeed

# Year, month and day, with the same separator or none. HHMM or HHMMSS may follow directly.
_DATE_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?:(?!\d)|(?=\d{4}(?:\d\d)?(?!\d)))"
)


def find_date(name: str) -> date | None:
    """Return the first year-first date in `name`, or None. 01-02-2030 is ambiguous, and ignored."""
    for match in _DATE_PATTERN.finditer(name):
        with suppress(ValueError):
            return date(int(match[1]), int(match[3]), int(match[4]))
    return None


def build_named_feed(resource: Resource, name: str, uploaded: datetime | None = None) -> Feed:
    """Return a version whose name and start date come from the file name `name`."""
    version = re.sub(r"(?i)\.zip$", "", name)
    return IntermediateFeed(resource, name, version, find_date(name), uploaded, "file name")


def apply_pattern(feed: Feed, name: str, pattern: str | None) -> Feed | None:
    """Return `feed` with the start date that `pattern` finds in `name`, or None if no match.

    Without a pattern, `feed` is returned unchanged.
    """
    if not pattern:
        return feed
    match = re.search(pattern, name)
    return replace(feed, start_date=find_date(_extract_date_text(match))) if match else None


def _extract_date_text(match: re.Match[str]) -> str:
    """Return the date text that the groups of `match` capture, or the whole name if it has none."""
    groups = match.groupdict()
    if groups.keys() >= {"year", "month", "day"}:
        return f"{groups['year']:0>4}-{groups['month']:0>2}-{groups['day']:0>2}"
    if not match.groups():
        return match.string
    return groups.get("date") or match[1] or ""


def disambiguate_names(feeds: Sequence[Feed], qualified_names: Sequence[str]) -> list[Feed]:
    """Rename each version with a duplicate name to its item in `qualified_names`."""
    name_counts = Counter(feed.version for feed in feeds)
    return [
        replace(feed, version=qualified_name) if name_counts[feed.version] > 1 else feed
        for feed, qualified_name in zip(feeds, qualified_names, strict=True)
    ]
