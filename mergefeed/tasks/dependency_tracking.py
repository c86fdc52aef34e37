"""Records a user task's use of files, environment variables, the network and subprocesses.

Python's audit events cover most of these. They do not cover `os.stat`, which every file existence
check calls, or `os.environ`, so both are patched with recording wrappers.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from .. import reads
from .._support.formatting import is_user_file
from ..reads import Dependencies

_READ_EVENTS = {"os.listdir", "os.scandir", "sqlite3.connect", "mergefeed.read"}
# The index of the written path in the event's arguments.
_PATH_INDEX_BY_WRITE_EVENT = {"os.mkdir": 0, "os.rename": 1, "os.remove": 0}
_REASON_BY_UNTRACKABLE_EVENT = {
    "socket.connect": "a task uses the network",
    "socket.sendto": "a task uses the network",
    "subprocess.Popen": "a task starts a subprocess",
    "os.system": "a task starts a subprocess",
    "os.posix_spawn": "a task starts a subprocess",
    "os.spawn": "a task starts a subprocess",
    "os.fork": "a task starts a subprocess",
}
_TRACKED_EVENTS = {
    "open",
    *_READ_EVENTS,
    *_PATH_INDEX_BY_WRITE_EVENT,
    *_REASON_BY_UNTRACKABLE_EVENT,
}
# A caller of these functions depends on a file's size and times, not only on its existence.
_METADATA_FUNCTIONS = {"stat", "lstat", "getmtime", "getctime", "getsize"}
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")


@dataclass
class _Tracker:
    """The tracking state of one running task."""

    dependencies: Dependencies
    caller_module: str  # the module that calls the task
    thread: threading.Thread
    preexisting_threads: set[threading.Thread]


_active_trackers: list[_Tracker] = []
_install_lock = threading.Lock()


@contextmanager
def track_dependencies(dependencies: Dependencies, caller_module: str) -> Iterator[None]:
    """Record in `dependencies` the reads of the code that `caller_module` calls in this block.

    Reads on threads that start during the block are recorded too.
    """
    with _install_lock:
        _install_hooks()
    dependencies.ran_user_code = True
    tracker = _Tracker(
        dependencies, caller_module, threading.current_thread(), set(threading.enumerate())
    )
    _active_trackers.append(tracker)
    try:
        yield
    finally:
        _active_trackers.remove(tracker)


@functools.cache
def _install_hooks() -> None:
    """Install the hooks once. An audit hook cannot be removed, so they are no-ops between tasks."""
    sys.addaudithook(_handle_audit_event)
    for name in ("stat", "lstat", "access"):
        _wrap_stat_function(name)
    _wrap_untrackable_function("readlink", lambda _: True)
    _wrap_untrackable_function("open", lambda kwargs: kwargs.get("dir_fd") is not None)
    os.environ.__class__ = _TrackedEnvironment
    if os.supports_bytes_environ:
        os.environb.__class__ = _TrackedEnvironment


def _find_active_dependencies(frame: FrameType | None) -> list[Dependencies]:
    """Return the Dependencies of each running task to which a read in `frame` is attributed."""
    if not _active_trackers:
        return []
    thread = threading.current_thread()
    trackers = [
        tracker
        for tracker in _active_trackers
        if tracker.thread is thread or thread not in tracker.preexisting_threads
    ]
    has_user_frame = False
    while trackers and frame:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] == "mergefeed" and module != __name__:
            # mergefeed code other than the task's caller, such as `r.db`, records its own reads.
            matches = [
                tracker.dependencies
                for tracker in trackers
                if tracker.thread is thread and tracker.caller_module == module
            ]
            return matches[-1:]  # the innermost task
        if module.startswith("importlib._bootstrap") and not has_user_frame:
            return []  # imported code is covered by the task's fingerprint
        has_user_frame = has_user_frame or is_user_file(frame.f_code.co_filename)
        frame = frame.f_back
    return [tracker.dependencies for tracker in trackers]


def _parse_user_path(argument: object) -> Path | None:
    """Return `argument` as an absolute path, or None for a file descriptor or a non-user file."""
    if not isinstance(argument, str | bytes | os.PathLike):
        return None
    path = os.path.abspath(os.fsdecode(argument))  # noqa: PTH100 (Path keeps "..")
    if path.startswith(_SYSTEM_DIRECTORIES) or "\0" in path:
        return None
    return Path(path) if is_user_file(path) else None


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _TRACKED_EVENTS or not _active_trackers:
        return
    if event == "mergefeed.read":  # raised by mergefeed's own reader, which a task may call
        active_dependencies = [tracker.dependencies for tracker in _active_trackers]
    else:
        active_dependencies = _find_active_dependencies(sys._getframe(1))
    for dependencies in active_dependencies:
        if event in _REASON_BY_UNTRACKABLE_EVENT:
            dependencies.untracked.add(_REASON_BY_UNTRACKABLE_EVENT[event])
        elif path := _parse_user_path(arguments[_PATH_INDEX_BY_WRITE_EVENT.get(event, 0)] or "."):
            if event == "open":
                _record_open(dependencies, path, flags=arguments[2])
            elif event in _READ_EVENTS:
                dependencies.record_path(reads.FILE, path)
            elif event != "os.mkdir" or not path.exists():
                dependencies.record_write(path)


def _record_open(dependencies: Dependencies, path: Path, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        dependencies.record_path(reads.FILE, path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        dependencies.record_write(path)


def _wrap_stat_function(name: str) -> None:
    """Patch `os.<name>` to record a dependency on its path's existence or metadata."""
    original: Callable[..., Any] = getattr(os, name)

    @functools.wraps(original)
    def wrapper(path: Any, *args: Any, **kwargs: Any) -> Any:
        if _active_trackers:
            frame = sys._getframe(1)
            for dependencies in _find_active_dependencies(frame):
                if user_path := _parse_user_path(path):
                    reads_metadata = _find_entry_function_name(frame, name) in _METADATA_FUNCTIONS
                    kind = reads.FILE_TIME if reads_metadata else reads.PRESENCE
                    dependencies.record_path(kind, user_path)
        return original(path, *args, **kwargs)

    _patch_os_function(name, wrapper)


def _wrap_untrackable_function(name: str, is_untrackable: Callable[[dict[str, Any]], bool]) -> None:
    """Patch `os.<name>` to record a direct call from user code as an untracked dependency.

    `is_untrackable` receives the call's keyword arguments, and returns whether the result cannot
    be represented by a path and its content.
    """
    original: Callable[..., Any] = getattr(os, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        if (
            _active_trackers
            and is_untrackable(kwargs)
            and _find_entry_function_name(frame, name) == name
        ):
            for dependencies in _find_active_dependencies(frame):
                dependencies.untracked.add(f"a task calls os.{name}")
        return original(*args, **kwargs)

    _patch_os_function(name, wrapper)


def _patch_os_function(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `os.<name>` with `wrapper`, and add it to the original's `os.supports_*` sets."""
    original = getattr(os, name)
    setattr(os, name, wrapper)
    for supported_functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in supported_functions:
            supported_functions.add(wrapper)


def _find_entry_function_name(frame: FrameType | None, innermost_name: str) -> str:
    """Return the name of the function through which user code reached `innermost_name`."""
    name = innermost_name
    while frame and not is_user_file(frame.f_code.co_filename):
        name = frame.f_code.co_name
        frame = frame.f_back
    return name


class _TrackedEnvironment(type(os.environ)):  # type: ignore[misc]
    """Replaces the class of `os.environ`, to record each lookup and iteration."""

    def __getitem__(self, name: str | bytes) -> Any:
        for dependencies in _find_active_dependencies(sys._getframe(1)):
            dependencies.record_external(f"{reads.VARIABLE} {os.fsdecode(name)}")
        return super().__getitem__(name)

    def __iter__(self) -> Any:
        for dependencies in _find_active_dependencies(sys._getframe(1)):
            dependencies.record_external(reads.VARIABLE_NAMES)
        return super().__iter__()
