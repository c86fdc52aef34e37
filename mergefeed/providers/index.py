"""The provider for an HTML page that links to versions, or for an S3 bucket listing."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from html.parser import HTMLParser
from pathlib import PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

from ..resources import HTTPResource, urls
from . import buckets
from .access import Download
from .base import ListingProvider
from .feed import Feed
from .names import apply_pattern, build_named_feed, disambiguate_names, find_date


class _LinkParser(HTMLParser):
    """Collects the `href` of each `<a>` element, and of the first `<base>` element."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []
        self.base_url = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip().partition("#")[0]
        path, separator, query = href.partition("?")
        href = path.replace("\\", "/") + separator + query  # as browsers do
        if tag == "a" and href:
            self.links.append(href)
        elif tag == "base":
            self.base_url = self.base_url or href


@dataclass
class IndexProvider(ListingProvider):
    """Lists each link to a zip as a version, or each link that matches `pattern`."""

    pattern: str | None = None

    def list_versions(self, url: str) -> list[Feed]:
        listing = self.resource_at(url)
        encoding, links = self._read_links(listing)
        feeds_by_url: dict[str, Feed] = {}
        for link, uploaded in links:
            resource = self.resource_of_link(listing, link)
            feed = self._build_feed(resource, link, encoding) if resource else None
            if resource and feed:
                feeds_by_url.setdefault(resource.url, replace(feed, uploaded=uploaded))
        feeds = _disambiguate_by_directory(listing, _deduplicate_links(feeds_by_url))
        return disambiguate_names(feeds, [f"{feed.version}-{_hash_url(feed)}" for feed in feeds])

    def _read_links(self, listing: Download) -> tuple[str, list[tuple[str, datetime | None]]]:
        """Return the page's encoding and its links, each with its modification time if known."""
        from w3lib.encoding import html_to_unicode

        content = self.read_bytes(listing)
        encoding, text = html_to_unicode(getattr(listing, "content_type", None), content)
        if buckets.is_bucket_listing(text) and isinstance(listing, HTTPResource):
            return encoding, list(buckets.iter_bucket_links(listing, text, self.read_text))
        parser = _LinkParser()
        parser.feed(text)
        links = []
        for link in parser.links:
            with suppress(ValueError):  # the link is not a valid URL
                links.append(urljoin(parser.base_url, link))
        return encoding, [(link, None) for link in links]

    def _build_feed(self, resource: Download, link: str, encoding: str) -> Feed | None:
        """Return the version for `link`, or None if the link is not selected."""
        path = urlsplit(link).path
        quoted_name = PurePosixPath(path).name.partition(";")[0]
        file_name = unquote(quoted_name)
        if "\N{REPLACEMENT CHARACTER}" in file_name:  # percent-encoded in the page's encoding
            file_name = unquote(quoted_name, encoding)
        if not file_name or path.endswith(("/", "..")):
            return None  # a link to a directory, or one that only changes the sort order
        named_feed = build_named_feed(resource, file_name)
        if not self.pattern:
            return named_feed if file_name.lower().endswith(".zip") else None
        if feed := apply_pattern(named_feed, file_name, self.pattern):
            return feed
        # The pattern may match a date in the link's directory or query instead.
        feed = apply_pattern(named_feed, unquote(link), self.pattern)
        return feed and replace(feed, version=str(feed.start_date or file_name))


def _deduplicate_links(feeds_by_url: dict[str, Feed]) -> list[Feed]:
    """Return one version per file, dropping duplicate links such as one with ?download=1.

    If a name has no date, the query may select the version. Such a link is a duplicate only if
    the page also has the link without a query.
    """
    feeds_by_file: dict[object, Feed] = {}
    # Links without a query come first, so they are the ones that remain.
    for url, feed in sorted(feeds_by_url.items(), key=lambda item: "?" in item[0]):
        url_without_query = url.partition("?")[0]
        is_query_redundant = feed.start_date or url_without_query in feeds_by_url
        file_url = url_without_query if is_query_redundant else url
        feeds_by_file.setdefault((file_url, feed.start_date), feed)
    return list(feeds_by_file.values())


def _hash_url(feed: Feed) -> str:
    return hashlib.sha256(feed.resource.url.encode()).hexdigest()[:8]


def _disambiguate_by_directory(listing: Download, feeds: list[Feed]) -> list[Feed]:
    """Prefix duplicate version names with their directory, which may also supply the start date.

    A path segment of the listing's URL is never used as a prefix, because it may be an API key.
    """
    listing_segments = urls.get_path_segments(listing.url)
    directories = [PurePosixPath(urlsplit(feed.resource.url).path).parent.name for feed in feeds]
    qualified_names = []
    for feed, directory in zip(feeds, directories, strict=True):
        is_usable = directory and directory not in listing_segments
        prefix = f"{unquote(directory)}-" if is_usable else ""
        qualified_names.append(prefix + feed.version)
    result = disambiguate_names(feeds, qualified_names)
    for index, (feed, directory) in enumerate(zip(feeds, directories, strict=True)):
        had_duplicate_name = result[index] is not feed
        if had_duplicate_name and not feed.start_date:
            result[index] = replace(result[index], start_date=find_date(unquote(directory)))
    return result
