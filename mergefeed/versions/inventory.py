"""Combines a listing with the stored contents into the planner's list of versions."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

from ..providers.feed import Feed, IntermediateFeed
from ..resources import LocalResource
from ..workspace.source_records import VersionRecord
from .fetching import VersionFetcher
from .listing import Listing
from .model import ListingStatus, LoadLevel, Version
from .store import VersionStore
from .stored_files import get_capture_number


@dataclass(frozen=True)
class Inventory:
    """A view of one source's versions. It reads only records that are in memory."""

    listing: Listing
    store: VersionStore
    fetcher: VersionFetcher
    is_archive: bool

    @property
    def is_url_source(self) -> bool:
        """Whether the provider overwrites one URL, each of whose contents is a version."""
        if self.listing.feeds is None:
            return bool(self.store.url_captures) and not self.store.inputs
        return any(feed.is_overwritten for feed in self.listing.feeds)

    def list_versions(self, today: date) -> list[Version]:
        """Return every listed and every retained version. Contents of one URL come oldest first."""
        listed = self._list_current_versions(today)
        listed_ids = {version.id for version in listed}
        captures = [
            record
            for record in self.store.captures
            if record.id not in listed_ids and not get_capture_number(record)
        ]
        captures.sort(key=lambda record: record.captured or date.min)
        listed_names = {version.name for version in listed}
        latest_captures = {record.version: record for record in captures}
        retained = []
        for record in captures:
            is_latest = record is latest_captures[record.version]
            status = self._get_capture_status(record, listed_names, is_latest)
            retained.append(self._create_stored_version(record, status, today))
        return [*retained, *self._list_url_captures(today), *listed]

    def _list_current_versions(self, today: date) -> list[Version]:
        if self.listing.feeds is None:
            records = (self.fetcher.get_current_record(name) for name in self._get_cached_names())
            versions = [
                self._create_stored_version(record, ListingStatus.LISTED, today)
                for record in records
                if record and self.store.get_file(record.id)
            ]
        else:
            feeds = (feed for feed in self.listing.feeds if not feed.is_overwritten)
            versions = [self._create_listed_version(feed, today) for feed in feeds]
        return _order_catalogue_copies(versions)

    def _get_cached_names(self) -> list[str]:
        records = [*self.store.inputs, *self.store.captures]
        return sorted({record.version for record in records})

    def _create_listed_version(self, feed: Feed, today: date) -> Version:
        record = self.fetcher.get_current_record(feed.version)
        if not record:
            return Version(feed, first_seen=feed.captured)
        if self.is_archive and feed.captured:
            feed = replace(feed, captured=max(feed.captured, record.captured or date.min))
        has_expired = record.metadata is not None and not self.store.get_input(feed.version)
        return replace(_create_version(feed, record, today), has_expired=has_expired)

    def _list_url_captures(self, today: date) -> list[Version]:
        records = self.store.url_captures
        is_url_source = self.is_url_source
        versions = []
        for record in records:
            if not is_url_source:  # the source has another provider now
                status = ListingStatus.ARCHIVED if self.is_archive else ListingStatus.WITHDRAWN
            else:
                status = ListingStatus.LISTED if record is records[-1] else ListingStatus.REPLACED
            version = self._create_stored_version(record, status, today)
            # The first content was in force before any run saw it.
            captured = date.min if record is records[0] else version.first_seen
            feed = replace(version.feed, captured=captured)
            versions.append(replace(version, feed=feed, first_seen=captured))
        return versions

    def _get_capture_status(
        self, record: VersionRecord, listed_names: Collection[str], is_latest: bool
    ) -> ListingStatus:
        """Return the status of a capture. `is_latest` is among the captures with its name.

        New content under a dated name, or in the user's own directory, is a correction. Under any
        other name it is the next version, and the earlier content runs until it starts.
        """
        if record.version not in listed_names:
            if not self.is_archive:
                return ListingStatus.WITHDRAWN
            if is_latest:
                return ListingStatus.ARCHIVED
        has_dated_name = record.start_date and not record.dates_are_guessed
        is_corrected = has_dated_name or record.is_local
        return ListingStatus.WITHDRAWN if is_corrected else ListingStatus.REPLACED

    def _create_stored_version(
        self, record: VersionRecord, status: ListingStatus, today: date
    ) -> Version:
        """Describe a content that needs no fetch, as its provider last listed it."""
        stored = self.store.get_file(record.id)
        assert stored
        feed = IntermediateFeed(
            LocalResource(stored.path),
            record.resource_name,
            record.version,
            record.start_date,
            record.uploaded,
            record.start_source,
            end_date=record.end_date,
            dates_are_guessed=record.dates_are_guessed,
            captured=record.captured,
        )
        level = LoadLevel.NONE
        if record.metadata:
            level = LoadLevel.TRIPS if record.metadata.includes_stop_times else LoadLevel.DATES
        version = _create_version(feed, record, today)
        return replace(version, status=status, level=level, metadata=record.metadata)


def _create_version(feed: Feed, record: VersionRecord, today: date) -> Version:
    first_seen = record.first_seen
    if first_seen and first_seen > today:  # it was stored under a wrong clock, or with --today
        first_seen = min(record.earlier_run_date or today, today)
    return Version(
        feed,
        record.content_hash,
        hash_without_dates=record.hash_without_dates,
        first_seen=feed.captured or first_seen,
        was_published=record.was_published,
        cached_metadata=record.metadata,
    )


def _order_catalogue_copies(versions: list[Version]) -> list[Version]:
    """Put a catalogue's copies of one URL last, oldest first. All but the newest are replaced."""
    copies = [version for version in versions if version.feed.captured]
    earliest_time = datetime.min.replace(tzinfo=UTC)
    copies.sort(key=lambda version: (version.feed.captured, version.feed.uploaded or earliest_time))
    replaced = [replace(version, status=ListingStatus.REPLACED) for version in copies[:-1]]
    return [
        *(version for version in versions if not version.feed.captured),
        *replaced,
        *copies[-1:],
    ]


def compute_first_seen_changes(
    record: VersionRecord, today: date, source_start: date
) -> dict[str, date | None]:
    """Return the changes to a record's `first_seen` that a successful run on `today` implies.

    If a run is dated before `first_seen`, one of the two dates is wrong. A second such run, on a
    later date, shows that `first_seen` is. `source_start` is the earliest `first_seen` of the
    source: a run dated before that had a wrong clock.
    """
    if not record.first_seen or record.first_seen <= today:
        return {"earlier_run_date": None}
    earlier_run_date = record.earlier_run_date
    if earlier_run_date and source_start <= earlier_run_date < today:
        return {"first_seen": earlier_run_date, "earlier_run_date": None}
    return {"earlier_run_date": today}
