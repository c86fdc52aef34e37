"""Selects the feeds of a [[catalogue]] table, and builds a [[source]] table for each."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from urllib.parse import quote, urlsplit

from .._support.formatting import format_error
from ..errors import ConfigError, DataError, FetchError
from ..providers.access import AccessOptions
from ..resources import LocalResource, urls
from ..resources.fetcher import Fetcher
from ..run.spec import CatalogueResult
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.records import CatalogueEntry
from .catalogue_formats import read_entries
from .toml_file import Table

_ACTIVE_STATUSES = ("active", "future")
# `$` and braces get percent-encoded, so a catalogue's URL cannot expand environment variables.
_URL_SAFE_CHARACTERS = "%/:?#[]@!&'()*+,;=~"


@dataclass
class Catalogue:
    """The keys of a [[catalogue]] table.

    A feed is selected if it is in `ids`, or if it matches all location filters that are set.
    """

    url: str | None = None
    path: Path | None = None
    ids: list[str] = field(default_factory=list)
    countries: list[str] = field(default_factory=list)
    subdivisions: list[str] = field(default_factory=list)
    box: tuple[float, float, float, float] | None = None  # west, south, east, north
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # API keys by feed id

    def __post_init__(self) -> None:
        if (self.url is None) == (self.path is None):
            raise ConfigError("set exactly one of url and path")

    @property
    def label(self) -> str:
        return self.path.name if self.path else urls.redact_url(self.url or "")

    def select_entries(
        self, result: CatalogueResult, today: date, *, from_cache: bool
    ) -> list[CatalogueEntry]:
        """Return the selected feeds, and record them in `result.current`.

        The entries in `result.previous` are the fallback if the catalogue cannot be read, or no
        longer lists a feed.
        """
        catalogue_hash = compute_fingerprint([self.path.name if self.path else self.url]) or ""
        cached = {entry.id: entry for entry in result.previous.entries.get(catalogue_hash, ())}
        listed = cached
        if not (from_cache and self.url):
            try:
                listed = {entry.id: entry for entry in self._read_entries(today)}
            except (FetchError, DataError) as error:
                if not cached:
                    raise
                result.fallbacks.append(
                    f"cannot read the catalogue, using its cached entries: {format_error(error)}"
                )
        entries = cached | listed
        selected = {entry.id: entry for entry in self._filter_entries(entries, result)}
        for feed_id in sorted(selected.keys() - listed.keys()):
            result.fallbacks.append(
                f"{self.label} no longer lists {feed_id}; using its cached entry"
            )
        # A deprecated feed in `ids` is not selected, but is recorded for its `replaced_by`.
        requested = [entries[feed_id] for feed_id in self.ids if feed_id in entries]
        recorded = result.current.entries.setdefault(catalogue_hash, [])
        recorded.extend([*selected.values(), *requested])
        return list(selected.values())

    def _read_entries(self, today: date) -> list[CatalogueEntry]:
        with tempfile.TemporaryDirectory(prefix="mergefeed-") as temp_name:
            temp_directory = Path(temp_name)
            if self.path:
                path = LocalResource(self.path).require_path()
                return read_entries(path, self.label, temp_directory)
            access = AccessOptions()
            access.today = today
            path = temp_directory / "catalogue"
            Fetcher().fetch(access.resource_at(self.url or ""), path, {})
            return read_entries(path, urlsplit(self.label).path.lstrip("/"), temp_directory)

    def _filter_entries(
        self, entries: Mapping[str, CatalogueEntry], result: CatalogueResult
    ) -> Iterator[CatalogueEntry]:
        """Yield the feeds in `ids` or their successors, then the active ones that match."""
        pending_ids, visited_ids = list(self.ids), set()
        while pending_ids:
            feed_id = pending_ids.pop(0)
            if feed_id in visited_ids:
                continue
            visited_ids.add(feed_id)
            if feed_id not in entries:
                result.left_out[feed_id] = f"{self.label} has no GTFS feed with this id"
            elif entries[feed_id].status == "deprecated" and entries[feed_id].replaced_by:
                pending_ids[:0] = entries[feed_id].replaced_by
            else:
                yield entries[feed_id]
        has_location_filter = self.countries or self.subdivisions or self.box
        if has_location_filter and not any(e.country or e.box for e in entries.values()):
            raise ConfigError(
                f"{self.label} has no feed locations, so countries, subdivisions and box cannot "
                "be used; select feeds with ids"
            )
        if has_location_filter or not self.ids:
            for feed_id in sorted(entries):
                entry = entries[feed_id]
                if entry.status in _ACTIVE_STATUSES and self._matches_location(entry):
                    yield entry

    def _matches_location(self, entry: CatalogueEntry) -> bool:
        if self.box and not (entry.box and _has_overlap(entry.box, self.box)):
            return False
        matches_country = _matches_filter(entry.country, self.countries)
        return matches_country and _matches_filter(entry.subdivision, self.subdivisions)

    def find_exclusion_reason(self, entry: CatalogueEntry, *, was_source: bool) -> str | None:
        """Return why the feed cannot be a source, or None if it can.

        `was_source` is whether it was one in the previous run. Such a feed remains a source if its
        API key's variable is unset, so that its fetch fails and falls back to the cached data.
        """
        if entry.forbids_redistribution:
            return "its licence forbids redistribution"
        if not entry.url:
            return "the catalogue has no URL for it"
        if not entry.key_place:
            return None
        if entry.key_place not in ("header", "query_param", "basic_auth"):
            return (
                f"its authorization type {entry.key_place} is not supported; "
                "add a [[source]] table for it"
            )
        try:
            api_key = urls.expand_variables(self.keys.get(entry.id, ""))
        except ConfigError as error:
            return None if was_source else f"it needs an API key, but {error}"
        return None if api_key else "it needs an API key; add one to keys in [[catalogue]]"

    def build_source_table(self, entry: CatalogueEntry) -> Table:
        """Return the [[source]] table that fetches the feed of `entry`."""
        url = quote(entry.url, safe=_URL_SAFE_CHARACTERS)
        api_key = self.keys.get(entry.id, "")
        table: Table = {"name": entry.id, "provider": "url", "prefix": f"{entry.id}:"}
        if entry.key_place == "header":
            table["headers"] = {entry.key_name: api_key}
        elif entry.key_place == "basic_auth":
            url = url.replace("://", f"://{api_key}@", 1)
        elif entry.key_place == "query_param":
            base_url, fragment_separator, fragment = url.partition("#")
            query_separator = "&" if "?" in base_url else "?"
            parameter = f"{quote(entry.key_name, safe='')}={api_key}"
            url = f"{base_url}{query_separator}{parameter}{fragment_separator}{fragment}"
        if entry.fallback_url:
            table["fallback_url"] = quote(entry.fallback_url, safe=_URL_SAFE_CHARACTERS)
        return table | {"url": url}


def _matches_filter(value: str, allowed_values: list[str]) -> bool:
    """Return whether `value` is allowed, ignoring case. An empty list allows every value."""
    return not allowed_values or value.casefold() in map(str.casefold, allowed_values)


def _has_overlap(box: Sequence[float], other_box: Sequence[float]) -> bool:
    """Return whether two bounding boxes (west, south, east, north) intersect."""
    west, south, east, north = box
    other_west, other_south, other_east, other_north = other_box
    return not (
        west > other_east or east < other_west or south > other_north or north < other_south
    )
