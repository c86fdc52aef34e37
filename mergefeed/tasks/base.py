"""The task base classes, and the runtime that a task receives."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .. import reads
from ..errors import ConfigError
from ..options import PipelineOptions
from .context import TaskContext
from .managed_resource import ManagedResource

if TYPE_CHECKING:
    from ..editing.database import Database


class _TaskNameDescriptor:
    """Stores a task's explicit name. The default is the name of the task's class."""

    def __get__(self, task: object, owner: type) -> str:
        return "" if task is None else vars(task).get("name") or owner.__name__

    def __set__(self, task: object, name: str | None) -> None:
        if name:
            vars(task)["name"] = name


class Task(ABC):
    """A step of a pipeline. A function that takes the runtime can be used in place of a Task."""

    name = _TaskNameDescriptor()

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    @property
    def logger(self) -> logging.Logger:
        return logging.getLogger(f"mergefeed.task.{get_task_name(self)}")

    @abstractmethod
    def execute(self, r: "TaskRuntime") -> None: ...


@dataclass(kw_only=True)
class BuiltInTask(Task):
    """Base class of the dataclass tasks. Adds the keyword-only argument `name`."""

    name: Any = _TaskNameDescriptor()  # set and read as a str


AnyTask = Task | Callable[["TaskRuntime"], object]


def get_task_name(task: object) -> str:
    """Return the name that identifies `task` in log and error messages."""
    function = getattr(task, "func", task)  # the config loader wraps functions in a partial
    explicit_name = getattr(task, "__dict__", {}).get("name")
    return str(explicit_name or getattr(function, "__name__", type(task).__name__))


class TaskRuntime:
    """The argument `r` of a task. Each read, except of `now`, becomes a dependency of the stage."""

    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.now = context.now
        self.logger = logging.getLogger("mergefeed.task")

    @cached_property
    def db(self) -> "Database":
        from ..editing.database import Database

        return Database(self.context.edit_session)

    @property
    def resources(self) -> Mapping[str, ManagedResource]:
        return _TrackedResources(self.context)

    @property
    def options(self) -> PipelineOptions:
        return cast(PipelineOptions, _TrackingProxy("options", self.context))

    @property
    def feed(self) -> Any:
        """The IntermediateFeed that is being built; None in a final pipeline."""
        return _TrackingProxy("feed", self.context) if self.context.feed else None

    @property
    def today(self) -> date:
        """The date in the agency's time zone. A stage that reads it is rebuilt each day."""
        from ..db.feed_metadata import read_timezone

        self.context.dependencies.job_inputs.add(reads.TODAY)
        self.context.flush_edits()
        return self.context.options.get_today(read_timezone(self.context.store), self.now)

    def error(self, problem: str) -> None:
        """Record a data problem and continue. When the task ends, it fails with all of them."""
        self.context.problems.append(problem)

    def output(self, target: str | os.PathLike[str]) -> Path:
        """Return a staging path. The file or directory written there replaces `target` whole."""
        staging_path = self.context.outputs.stage(Path(target))
        for path in (staging_path, Path(target).absolute(), Path(target).resolve()):
            self.context.dependencies.record_write(path)
        return staging_path


class _TrackedResources(Mapping[str, ManagedResource]):
    """A mapping of the job's resources that records each access as a dependency."""

    def __init__(self, context: TaskContext) -> None:
        self._resources = context.resources
        self._dependency_keys = context.dependencies.job_inputs

    def __getitem__(self, name: str) -> ManagedResource:
        # A missing resource is a dependency too: adding it must invalidate the stage.
        self._dependency_keys.add(f"resource {name}")
        if name not in self._resources:
            available = ", ".join(self._resources) or "none"
            raise _UnknownResourceError(f"unknown resource {name!r}; available: {available}")
        return self._resources[name]

    def __iter__(self) -> Iterator[str]:
        self._dependency_keys.add(reads.RESOURCE_NAMES)
        return iter(self._resources)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _UnknownResourceError(ConfigError, KeyError):
    """Raised for an unknown resource name. It is a KeyError so that `get` and `in` work."""


class _TrackingProxy:
    """Proxies the attribute `target_name` of `context`, and records each read as a dependency."""

    def __init__(self, target_name: str, context: TaskContext) -> None:
        self.__dict__.update(target_name=target_name, context=context)

    def __getattribute__(self, name: str) -> Any:
        state = object.__getattribute__(self, "__dict__")
        if name == "__dict__":
            return state
        context, target_name = state["context"], state["target_name"]
        if not name.startswith("__"):
            context.dependencies.job_inputs.add(f"{target_name}.{name}")
        return getattr(getattr(context, target_name), name)
