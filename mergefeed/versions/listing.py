"""Asks a provider for its versions."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, timedelta

from .._support import secrets, threads
from ..engine.session import Session
from ..errors import ConfigError, DataError, FetchError
from ..providers.feed import Feed, IntermediateFeedProvider, ProviderContext
from ..resources import ZippedResource
from ..workspace.source_records import ListingRecord, State
from .spec import SourceSpec
from .store import VersionStore


@dataclass(frozen=True)
class Listing:
    """A provider's response."""

    feeds: tuple[Feed, ...] | None = None  # None: the cached inputs are used instead
    pruned_on: date | None = None  # the provider needs no version that ended before this date
    error: Exception | None = None  # why there are no feeds
    record: ListingRecord | None = None  # to store, if the provider has a `min_interval`


def fetch_listing(spec: SourceSpec, session: Session, store: VersionStore, state: State) -> Listing:
    """Return the provider's versions, or the error that prevented the listing."""
    if session.options.from_cache or _is_within_min_interval(spec, session, store, state):
        return Listing()
    try:
        feeds = _call_provider(spec.intermediate_provider, session)
    except ConfigError:
        raise
    except Exception as error:
        return Listing(error=error)
    # The planner may need a version that the provider pruned, if a later one is held.
    pruned_on, pruned_feeds = next((feed.pruned for feed in feeds if feed.pruned), (None, []))
    names = {feed.version for feed in feeds}
    feeds += [feed for feed in pruned_feeds if feed.version not in names]
    if spec.member:
        feeds = [replace(f, resource=ZippedResource(f.resource, spec.member)) for f in feeds]
    record = None
    if _get_min_interval(spec):
        record = ListingRecord(at=session.now, settings_hash=_hash_listing_settings(spec))
    return Listing(tuple(map(_mask_secrets, feeds)), pruned_on, record=record)


def _get_min_interval(spec: SourceSpec) -> timedelta:
    return getattr(spec.intermediate_provider, "min_interval", timedelta())


def _hash_listing_settings(spec: SourceSpec) -> str:
    """Hash the provider, `member`, `overrides` and `keep_history`.

    `min_interval` applies only while this hash is unchanged.
    """
    settings = repr([spec.intermediate_provider, spec.member, spec.overrides, spec.keep_history])
    return hashlib.sha256(settings.encode()).hexdigest()


def _is_within_min_interval(
    spec: SourceSpec, session: Session, store: VersionStore, state: State
) -> bool:
    """Return whether the last listing is recent, and the store has every published version."""
    last_listing = state.last_listing
    if not last_listing or not state.published or session.options.force_run:
        return False
    is_recent = timedelta() <= session.now - last_listing.at < _get_min_interval(spec)
    if not is_recent or last_listing.settings_hash != _hash_listing_settings(spec):
        return False
    return not any(store.needs_download(version.id) for version in state.published.versions)


def _call_provider(provider: IntermediateFeedProvider, session: Session) -> list[Feed]:
    if attach := getattr(provider, "attach", None):
        today = session.options.get_today(None, session.now)
        attach(ProviderContext(session.workspace.scratch, session.fetcher, today))
    future = threads.start_daemon(provider.needed)
    if not threads.wait_until_done(future, session.options.timeout):
        raise FetchError(f"the listing timed out after {session.options.timeout:g} s")
    feeds = list(future.result())
    if not feeds:
        raise FetchError("the provider lists no versions")
    name_counts = Counter(feed.version for feed in feeds)
    DataError.raise_if_any(
        f"the provider lists the version {name} {count} times"
        for name, count in name_counts.items()
        if count > 1
    )
    return feeds


def _mask_secrets(feed: Feed) -> Feed:
    """Mask secrets in the names, which end up in file names, the report and the feed's ids."""
    version, resource_name = secrets.mask(feed.version), secrets.mask(feed.resource_name)
    if (version, resource_name) == (feed.version, feed.resource_name):
        return feed
    return replace(feed, version=version, resource_name=resource_name)
