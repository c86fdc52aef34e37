"""Runs tasks in order on one database."""

import logging
from collections.abc import Callable, Sequence

from ..errors import BuildError, ConfigError, DataError
from .base import AnyTask, TaskRuntime, get_task_name
from .context import TaskContext
from .dependency_tracking import track_dependencies
from .save import SaveTask


def run_tasks(
    tasks: Sequence[AnyTask],
    context: TaskContext,
    before_save: Callable[[], None] = lambda: None,
    before_change: Callable[[], None] = lambda: None,
) -> None:
    """Run `tasks` in order on the store of `context`.

    `before_save` is called before each SaveTask, and `before_change` before every other task,
    because such a task may modify the feed, or read or upload a saved file.
    """
    runtime = TaskRuntime(context)
    for task in tasks:
        if isinstance(task, SaveTask):
            before_save()
        else:
            before_change()
            context.prepare_for_changes()
        _run_task(task, runtime)


def _run_task(task: AnyTask, runtime: TaskRuntime) -> None:
    """Run one task and validate its edits. After a failure, the job's database is never reused."""
    name, context = get_task_name(task), runtime.context
    runtime.logger = logging.getLogger(f"mergefeed.task.{name}")
    runtime.logger.debug("Running %s", name)
    explicit_name = getattr(task, "__dict__", {}).get("name")
    if explicit_name not in (None, type(task).__name__):
        runtime.logger.addFilter(_prefix_task_name)
    execute = getattr(task, "execute", task)
    is_built_in = getattr(execute, "__module__", "").startswith("mergefeed.")
    try:
        if isinstance(task, type) or not callable(execute):
            raise ConfigError(f"{task!r} is not a task: pass a Task instance or a function")
        if is_built_in:
            execute(runtime)
        else:
            with track_dependencies(context.dependencies, caller_module=__name__):
                execute(runtime)
        DataError.raise_if_any(context.problems)
        context.finish_edits()
    except SystemExit as error:  # exit status 0 would look like a successful publication
        raise BuildError(f"the task {name} called sys.exit({error.code!r})") from error
    except Exception as error:
        error.add_note(f"in the task {name}")
        raise


def _prefix_task_name(record: logging.LogRecord) -> bool:
    """Prefix the message of `record` with the task's name. A logging filter; it drops nothing."""
    record.msg = f"{record.name.removeprefix('mergefeed.task.')}: {record.getMessage()}"
    record.args = ()
    return True
