"""The jobs that keep a merged feed up to date, and the types that a provider needs."""

from ..providers.feed import (
    CachedFeedMetadata,
    IntermediateFeed,
    IntermediateFeedProvider,
    prune_outdated_feeds,
)
from ..versions.model import VersionOverride
from ..versions.spec import empty_tasks_factory
from .jobs import MultiFile, Region
from .pipelines import Pipelines

__all__ = [
    "CachedFeedMetadata",
    "IntermediateFeed",
    "IntermediateFeedProvider",
    "MultiFile",
    "Pipelines",
    "Region",
    "VersionOverride",
    "empty_tasks_factory",
    "prune_outdated_feeds",
]
