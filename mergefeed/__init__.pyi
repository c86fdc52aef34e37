# The public names. __init__.py reads this file, and imports each name when it is first used.

from .cli.app import App as App
from .config.loader import load_config as load_config
from .config.template import write_config as write_config
from .engine.pipeline import Pipeline as Pipeline
from .errors import (
    DataError as DataError,
    InputNotModified as InputNotModified,
    MergefeedError as MergefeedError,
)
from .feed_diff import diff as diff
from .multi_file import (
    MultiFile as MultiFile,
    Pipelines as Pipelines,
    Region as Region,
    VersionOverride as VersionOverride,
    empty_tasks_factory as empty_tasks_factory,
)
from .options import PipelineOptions as PipelineOptions
from .providers.feed import (
    CachedFeedMetadata as CachedFeedMetadata,
    IntermediateFeed as IntermediateFeed,
    IntermediateFeedProvider as IntermediateFeedProvider,
    prune_outdated_feeds as prune_outdated_feeds,
)
from .publish.delivery import Publish as Publish
from .report import Diff as Diff, Report as Report
from .resources import (
    FTPResource as FTPResource,
    HTTPResource as HTTPResource,
    LocalResource as LocalResource,
    Resource as Resource,
    TimeLimitedResource as TimeLimitedResource,
    ZippedResource as ZippedResource,
)
from .run.status import read_status as read_status
from .tasks.base import Task as Task, TaskRuntime as TaskRuntime
from .tasks.merging import DatabaseToMerge as DatabaseToMerge

__version__: str
