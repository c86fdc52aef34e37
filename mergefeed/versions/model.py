"""The frozen types that go into the planner and come out of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from enum import Enum, IntEnum, auto

from ..gtfs.csv_text import check_encoding
from ..gtfs.days import DayCounts, Days
from ..gtfs.feed_metadata import FeedMetadata
from ..merge.windows import Window
from ..providers.feed import Feed
from ..resources import LocalResource
from ..workspace.source_records import Decisions, VersionId


class ListingStatus(Enum):
    LISTED = auto()  # the provider has this content now
    REPLACED = auto()  # its URL has newer content, and it runs until that starts
    ARCHIVED = auto()  # it was delisted, and the source is an archive, which keeps merging it
    WITHDRAWN = auto()  # it was delisted or corrected, and runs only if service would be lost


class LoadLevel(IntEnum):
    """How much of a version has been read. Each level costs more than the previous one."""

    NONE = 0
    DATES = 1  # it is fetched, and its metadata is known, except what needs stop_times.txt
    TRIPS = 2  # its metadata is complete
    BUILT = 3  # its tasks have run, and its metadata describes their result


class FailureKind(Enum):
    NOT_OFFERED = auto()  # the provider lists it, but will never serve it to this user
    INVALID_CONTENT = auto()  # the same content would fail again
    OTHER = auto()  # such as a network error, an I/O error, a timeout or a killed worker


@dataclass(frozen=True)
class Failure:
    """Why a version cannot be used in this run."""

    kind: FailureKind
    message: str


@dataclass(frozen=True, eq=False)
class Version:
    """One content of a timetable, and what is known about it so far."""

    feed: Feed  # as the provider lists it, or last listed it
    content_hash: str = ""  # empty if it has never been fetched
    status: ListingStatus = ListingStatus.LISTED
    hash_without_dates: str | None = None
    first_seen: date | None = None
    was_published: bool = False  # by any run
    has_expired: bool = False  # it is listed, but an earlier run did not need it

    level: LoadLevel = LoadLevel.NONE
    metadata: FeedMetadata | None = None  # as of this run
    cached_metadata: FeedMetadata | None = None  # from an earlier run; a fetch may outdate it
    is_build_stale: bool = False  # its level is BUILT, but this run builds nothing
    failure: Failure | None = None

    @property
    def name(self) -> str:
        return self.feed.version

    @property
    def id(self) -> VersionId:
        return VersionId(self.name, self.content_hash)

    @property
    def url_key(self) -> str | None:
        """What the successive contents of one URL share: the name, or None if each has its own."""
        return None if self.feed.captured else self.name

    @property
    def known_metadata(self) -> FeedMetadata | None:
        return self.metadata or self.cached_metadata

    @property
    def is_local(self) -> bool:
        """Whether it can be read without a download."""
        return isinstance(self.feed.resource, LocalResource)


@dataclass(frozen=True)
class VersionOverride:
    """Corrects what a provider lists for one version."""

    start_date: date | None = None
    end_date: date | None = None
    skip: bool = False
    encoding: str | Mapping[str, str] | None = None  # replaces that of its LoadGTFS task

    def __post_init__(self) -> None:
        check_encoding(self.encoding or {})

    def apply_to(self, feed: Feed) -> Feed:
        """Return `feed` with the dates of this override. Its guessed dates are discarded."""
        if self.start_date:
            feed = replace(
                feed,
                start_date=self.start_date,
                start_source="given",
                end_date=None if feed.dates_are_guessed else feed.end_date,
                dates_are_guessed=False,
                captured=date.min if feed.captured else None,
            )
        if self.end_date:
            start_date = None if feed.dates_are_guessed else feed.start_date
            feed = replace(
                feed, start_date=start_date, end_date=self.end_date, dates_are_guessed=False
            )
        return feed


@dataclass(frozen=True)
class PlanSettings:
    """What the configuration and the flags say about one source's plan."""

    source_name: str = ""
    overrides: Mapping[str, VersionOverride] = field(default_factory=dict)  # by version name
    accept_loss: bool | Collection[str] = False  # as in PipelineOptions
    drops_history: bool = True  # the versions that ended before yesterday are omitted
    needed_from: date | None = None  # so are those that ended before this date
    is_archive: bool = False
    fills_gaps: bool = False


@dataclass(frozen=True, eq=False)
class PlannedVersion:
    """A version with its start date and its window."""

    version: Version
    stated_start: date  # orders the versions
    start: date  # `stated_start`, or the first date that the version covers if that is later
    start_source: str  # for the report
    window: Window = field(default_factory=Window)
    is_start_inferred: bool = False  # from the first day of usual service
    temporary_end: date | None = None  # after it, the previous version is in force again
    is_postponed: bool = False  # the same timetable has been published again with later dates
    is_fallback: bool = False  # it starts late, where the other versions' service ends
    revised_names: tuple[str, ...] = ()  # versions with the same start date and an earlier name

    @property
    def is_withdrawn(self) -> bool:
        """Whether it is merged only if service would be lost without it."""
        return self.is_postponed or self.version.status is ListingStatus.WITHDRAWN

    @property
    def calendar_end(self) -> date | None:
        metadata = self.version.metadata
        return metadata.calendar_end if metadata else self.version.feed.end_date

    def has_ended(self, day: date | None) -> bool:
        """Return whether the window closed before `day`."""
        return bool(day and self.window.end and self.window.end < day)


@dataclass(frozen=True)
class HeldVersion:
    """A version that would be in force, but failed a check or cannot be loaded."""

    version: Version
    reason: str
    potential_window: PlannedVersion | None = None  # its window, if its start date is known
    can_be_accepted: bool = False


@dataclass(frozen=True)
class Diagnostic:
    """Something about a plan that the user should know, but need not act on."""

    code: str
    message: str
    version: VersionId | None = None


@dataclass(frozen=True)
class MetadataRequest:
    """The planner cannot decide until these versions have been loaded to these levels."""

    levels: Mapping[Version, LoadLevel]


@dataclass(frozen=True)
class SourcePlan:
    """Everything that a run has decided about one source."""

    today: date
    needed_from: date | None  # the versions that ended before this date are omitted
    versions: tuple[PlannedVersion, ...]  # to merge, in the order of their start dates
    leading: PlannedVersion | None
    held: tuple[HeldVersion, ...]
    undated: tuple[Version, ...]  # only their tasks can date them, and this run builds nothing
    decisions: Decisions  # with this run's holds and acceptances
    # Where the merge's gate allows a loss: the user has accepted it, or no good data is left.
    unchecked_days: Days
    input_trips: DayCounts  # of the versions in their windows
    lost_version: str | None  # the name of a published version that has no valid content left
    diagnostics: tuple[Diagnostic, ...]

    @property
    def needed_versions(self) -> list[Version]:
        """The versions whose contents and databases the workspace must keep at hand."""
        planned_versions = [planned.version for planned in self.versions]
        return [*planned_versions, *self.undated, *(held.version for held in self.held)]
