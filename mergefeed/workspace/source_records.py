"""The records in a source's directory: its contents, its holds and its last publication."""

from datetime import date, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from ..gtfs.days import DayCounts
from ..gtfs.feed_metadata import FeedMetadata
from . import migrations
from .records import CachedFile, Json, Record

HoldCode = Literal["service_loss", "unusable_trips", "timezone_changed"]


class VersionId(NamedTuple):
    """Identifies one content of a version, wherever its file is."""

    name: str
    content_hash: str  # empty until the version has been fetched


class _FrozenModel(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class ContentReference(_FrozenModel):
    """The base of the models that refer to one content of a version."""

    version: str  # the name under which the provider lists it
    content_hash: str

    @property
    def id(self) -> VersionId:
        return VersionId(self.version, self.content_hash)


class BuildFailure(_FrozenModel):
    """A build failed because of the content, and would fail again with the same inputs."""

    inputs_hash: str  # of the build's tasks, resources and code
    message: str


class VersionRecord(CachedFile):
    """Describes one content in `intermediate_inputs/` or `captures/`."""

    version: str
    resource_name: str
    hash_without_dates: str | None = None
    sequence: int = 0  # orders a source's contents by arrival, whatever the clock said
    is_redundant: bool = False  # a corrupt or duplicate copy; another file has this content

    # What the provider listed, without the user's overrides.
    start_date: date | None = None
    start_source: str = ""
    end_date: date | None = None
    dates_are_guessed: bool = False
    uploaded: datetime | None = None
    captured: date | None = None
    is_local: bool = False

    # What runs have found.
    first_seen: date | None = None
    earlier_run_date: date | None = None  # of a later run that was dated before `first_seen`
    metadata: FeedMetadata | None = None
    build_failure: BuildFailure | None = None
    was_published: bool = False

    @property
    def id(self) -> VersionId:
        return VersionId(self.version, self.content_hash)

    @classmethod
    def migrate(cls, data: Json) -> Json:
        return migrations.migrate_version_record(data)


class Hold(ContentReference):
    """A content failed a check."""

    code: HoldCode
    reason: str
    # What was checked. If tasks or overrides change either value, it is checked again.
    service_hash: str
    start: date | None = None


class Decision(ContentReference):
    """What the user said about a content with `--accept-loss`."""

    decided_on: date | None = None


class Decisions(Record):
    """`decisions.json`: the holds, and the user's decisions. Unlike a cache, it must be kept."""

    model_config = ConfigDict(frozen=True)

    holds: tuple[Hold, ...] = ()
    accepted: tuple[Decision, ...] = ()  # published although they fail a check
    dropped: tuple[Decision, ...] = ()  # withdrawn, and not published although service is lost


class PublishedVersion(ContentReference):
    start: date | None = None
    end: date | None = None
    is_fallback: bool = False  # it ran only on dates that no other version covered


class Publication(_FrozenModel):
    """What a source or a region last published. The next run is compared with it."""

    at: datetime  # when it was merged
    versions: tuple[PublishedVersion, ...] = ()
    needed_from: date | None = None  # the versions that ended before this date were omitted
    input_trips: DayCounts  # of the versions in their windows
    output_trips: DayCounts  # after the final tasks
    unusable_share: float | None = None  # of its trips, if it was read back from an output
    outputs: dict[str, str | None] = {}  # checksums by path


class ListingRecord(_FrozenModel):
    """The last listing whose versions could all be fetched. `min_interval` counts from it."""

    at: datetime
    settings_hash: str


class Retention(_FrozenModel):
    """When each content was last needed. If this is lost, the retention period starts again."""

    run_dates: tuple[date, ...] = ()  # distinct system dates of successful runs; the latest last
    last_needed: dict[str, date] = {}  # by version name and content hash


class State(Record):
    """`state.json`."""

    model_config = ConfigDict(frozen=True)

    source_name: str | None = None
    today: date | None = None  # in the last successful run
    published: Publication | None = None
    last_listing: ListingRecord | None = None
    # By name, the listed versions that are not in `intermediate_inputs/`. Their validators and
    # metadata save a download on each run.
    expired: dict[str, VersionRecord] = Field(default_factory=dict)
    retention: Retention = Field(default_factory=Retention)

    @classmethod
    def migrate(cls, data: Json) -> Json:
        return migrations.migrate_state(data)
