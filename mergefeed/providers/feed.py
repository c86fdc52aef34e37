"""IntermediateFeed, which is a version as a provider lists it, and the provider protocol."""

from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Generic, NotRequired, Protocol, TypedDict, TypeVar, runtime_checkable

from ..resources import LocalResource, Resource
from ..resources.fetcher import Fetcher

R_co = TypeVar("R_co", bound=Resource, covariant=True)


class CachedFeedMetadata(TypedDict):
    """The part of `{version}.metadata` that describes the version. Times are Unix seconds."""

    version: str
    start_date: str | None
    last_modified: float
    fetch_time: float
    resource_name: NotRequired[str]


@dataclass(frozen=True)
class IntermediateFeed(Generic[R_co]):
    """One version of a timetable. Tasks refer to `resource` by `resource_name`."""

    resource: R_co
    resource_name: str
    version: str
    start_date: date | None = None  # if None, it is read from the feed
    # Breaks ties between equal start dates.
    uploaded: datetime | None = field(default=None, compare=False)
    start_source: str = field(default="provider", compare=False)  # shown in the plan
    _: KW_ONLY
    # Makes the version temporary: after this date, the preceding version applies again.
    end_date: date | None = None
    # If true, the dates in the feed override these once the feed has been read.
    dates_are_guessed: bool = False
    # For a catalogue that downloads one URL repeatedly: the date of this capture.
    captured: date | None = None
    # If true, `resource` is a single URL, and each distinct content of it is a version.
    is_overwritten: bool = False
    # Set by prune_outdated_feeds: its `today` argument, and the versions that it removed.
    pruned: "tuple[date, list[IntermediateFeed[Any]]] | None" = field(
        default=None, compare=False, repr=False
    )

    def __fingerprint__(self) -> object:
        return self.resource, self.resource_name, self.version, self.start_date

    def as_local_resource(
        self, stored_at: str | PathLike[str]
    ) -> "IntermediateFeed[LocalResource]":
        """Return a copy of this version whose resource is the local file `stored_at`."""
        local_resource = LocalResource(stored_at)
        local_resource.last_modified = getattr(self.resource, "last_modified", None)
        local_resource.fetch_time = getattr(self.resource, "fetch_time", None)
        feed: IntermediateFeed[Any] = self
        return replace(feed, resource=local_resource, pruned=None)

    def as_cached_feed_metadata(self) -> CachedFeedMetadata:
        last_modified = getattr(self.resource, "last_modified", None)
        fetch_time = getattr(self.resource, "fetch_time", None)
        return {
            "version": self.version,
            "start_date": self.start_date.isoformat() if self.start_date else None,
            "last_modified": last_modified.timestamp() if last_modified else 0.0,
            "fetch_time": fetch_time.timestamp() if fetch_time else 0.0,
            "resource_name": self.resource_name,
        }

    @staticmethod
    def from_cached_feed_metadata(
        resource: LocalResource, metadata: CachedFeedMetadata
    ) -> "IntermediateFeed[LocalResource]":
        resource.last_modified = datetime.fromtimestamp(metadata["last_modified"], UTC)
        resource.fetch_time = datetime.fromtimestamp(metadata["fetch_time"], UTC)
        start = date.fromisoformat(metadata["start_date"]) if metadata["start_date"] else None
        resource_name = metadata.get("resource_name", resource.path.name)
        return IntermediateFeed(resource, resource_name, metadata["version"], start)


Feed = IntermediateFeed[Any]
LocalFeed = IntermediateFeed[LocalResource]


@runtime_checkable
class IntermediateFeedProvider(Protocol):
    """Lists versions. `keep_history`, `min_interval`, `attach` and `address` (str) are optional."""

    def needed(self) -> list[Feed]:
        """Return the versions to merge, in any order."""


@dataclass(frozen=True)
class ProviderContext:
    """Passed to a provider's `attach` method, if it has one, before each listing."""

    scratch_directory: Path
    fetcher: Fetcher
    today: date


def prune_outdated_feeds(feeds: list[Feed], today: date) -> None:
    """Sort `feeds` by start date in place, and remove the versions that end before `today`.

    Only the listed dates are known here. If the version that appears to be in effect does not
    cover `today`, or is held, MultiFile falls back to the preceding one.
    """
    feeds.sort(key=lambda feed: feed.start_date or date.max)
    past_starts = [f.start_date for f in feeds if f.start_date and f.start_date <= today]
    outdated_count = sum(start < past_starts[-1] for start in past_starts)
    outdated_feeds = feeds[:outdated_count]
    del feeds[:outdated_count]
    for feed in feeds:
        object.__setattr__(feed, "pruned", (today, outdated_feeds))  # the dataclass is frozen
