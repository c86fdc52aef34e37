"""Everything that the user specifies about one source."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, TypeVar

from ..errors import ConfigError
from ..merge.settings import MergeKeywords, MergeSettings
from ..options import PipelineOptions, check_retention_days
from ..providers.feed import IntermediateFeedProvider, LocalFeed
from ..resources import Resource
from ..tasks.base import AnyTask
from .model import VersionOverride

T = TypeVar("T")

# Users' factories are called from several threads, but need not be thread-safe.
user_code_lock = threading.RLock()


def empty_tasks_factory(_: object) -> list[AnyTask]:
    return []


def call_task_factory(factory: Callable[[T], Iterable[AnyTask]], argument: T) -> list[AnyTask]:
    with user_code_lock:
        tasks = factory(argument)
        if not isinstance(tasks, Iterable):
            raise ConfigError(f"a factory must return a list of tasks, not {tasks!r}")
        return list(tasks)


@dataclass
class SourceSpec(MergeKeywords):
    options: PipelineOptions
    intermediate_provider: IntermediateFeedProvider
    intermediate_pipeline_tasks_factory: Callable[[LocalFeed], Sequence[AnyTask]]
    pre_merge_pipeline_tasks_factory: Callable[[LocalFeed], Sequence[AnyTask]] = empty_tasks_factory
    final_pipeline_tasks_factory: Callable[[list[LocalFeed]], Sequence[AnyTask]] = (
        empty_tasks_factory
    )
    additional_resources: Mapping[str, Resource] = field(default_factory=dict)
    merge_separator: str = MergeSettings.separator
    feed_version_separator: str = MergeSettings.feed_version_separator
    distance_between_similar_stops_m: float = MergeSettings.distance_between_similar_stops_m
    join_trips: Literal["id", "content"] = MergeSettings.join_trips
    # False omits the versions whose last trip has arrived. None leaves it to the provider.
    keep_history: bool | None = None
    _: KW_ONLY
    name: str = ""
    fill_gaps: bool = MergeSettings.fill_gaps
    overrides: Mapping[str, VersionOverride] = field(default_factory=dict)  # by version name
    member: str | None = None  # the zip or directory inside each version that is the feed
    retention_days: int | None = None  # None: that of the run's options

    def __post_init__(self) -> None:
        MergeSettings.from_attributes(self)
        if self.retention_days is not None:
            check_retention_days(self.retention_days)

    @property
    def merge_settings(self) -> MergeSettings:
        return MergeSettings.from_attributes(self, separator=self.merge_separator)

    @property
    def effective_keep_history(self) -> bool | None:
        """The user's `keep_history`, or else the provider's. None merges all that is listed."""
        if self.keep_history is not None:
            return self.keep_history
        return getattr(self.intermediate_provider, "keep_history", None)

    @property
    def is_archive(self) -> bool:
        return self.effective_keep_history is True
