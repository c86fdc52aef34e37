"""Parses the XML listing of an S3 bucket."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from xml.etree import ElementTree

from ..errors import FetchError
from ..resources import HTTPResource
from .catalogues import parse_timestamp

_MAX_PAGES = 100


def is_bucket_listing(page: str) -> bool:
    return "<ListBucketResult" in page[:1000]


def iter_bucket_links(
    listing: HTTPResource, page: str, fetch_page: Callable[[HTTPResource], str]
) -> Iterator[tuple[str, datetime | None]]:
    """Yield the URL and modification time of each object. `page` is the listing's first page."""
    url_parts = urlsplit(listing.final_url or listing.url)
    bucket_url = url_parts._replace(query="", fragment="").geturl().rstrip("/")
    query = dict(parse_qsl(url_parts.query)) | {"list-type": "2"}
    for _ in range(_MAX_PAGES):
        try:
            root = ElementTree.fromstring(page.strip())
        except ElementTree.ParseError as error:
            raise FetchError(
                f"{listing} returned a truncated or invalid S3 bucket listing: {error}"
            ) from None
        for entry in root.iterfind("{*}Contents"):
            key = entry.findtext("{*}Key", "")
            yield f"{bucket_url}/{quote(key)}", parse_timestamp(entry.findtext("{*}LastModified"))
        if root.findtext("{*}IsTruncated") != "true":
            return
        # A ListObjects v1 response has no token. The listing then restarts with list-type=2.
        if token := root.findtext("{*}NextContinuationToken"):
            query["continuation-token"] = token
        next_url = url_parts._replace(query=urlencode(query)).geturl()
        page = fetch_page(replace(listing, url=next_url))
    raise FetchError(f"{listing} has more pages than the limit of {_MAX_PAGES}")
