"""The dependencies that a stage's tasks read while they run. If one changes, the stage is stale.

A dependency's name is its kind and its subject, as in "file /srv/names.csv" or
"resource stops.csv". The name also appears in the stale reason that the user sees.
"""

import hashlib
import os
from copy import deepcopy
from datetime import date
from pathlib import Path

from ._support import files

TODAY = "today"
RESOURCE_NAMES = "the list of resources"

# The kinds of external dependency, which are outside the workspace.
FILE = "file"  # a file's content, or the names in a directory
PRESENCE = "presence-of"
FILE_TIME = "time-of"
VARIABLE = "variable"
VARIABLE_NAMES = "the list of environment variables"
SYSTEM_DATE = "the system's date"


class Dependencies:
    """Collects the dependencies of one job."""

    def __init__(self) -> None:
        self.job_inputs: set[str] = set()  # provided by the stage: resources, options, today
        self.external: dict[str, str] = {}  # the value of each at its first read
        self.untracked: set[str] = set()  # those with no comparable value, such as "the network"
        self.ran_user_code = False
        self._written_paths: set[Path] = set()

    def record_external(self, dependency: str) -> None:
        if dependency not in self.external:
            self.external[dependency] = evaluate_external(dependency) or ""

    def record_path(self, kind: str, path: Path) -> None:
        """Record a dependency of `kind` on `path`, unless the job itself wrote that path."""
        if self._written_paths.isdisjoint([path, *path.parents]):
            self.record_external(f"{kind} {files.decode_path(path)}")

    def record_write(self, path: Path) -> None:
        self._written_paths.add(path)

    def copy(self) -> "Dependencies":
        return deepcopy(self)

    def merge_external(self, other: "Dependencies") -> None:
        """Add the external and untracked dependencies of `other`. Existing values are kept."""
        self.external = other.external | self.external
        self.untracked |= other.untracked

    def intersect_external(self, other: "Dependencies") -> None:
        """Keep only the external and untracked dependencies that `other` has too."""
        self.external = {
            dependency: value
            for dependency, value in self.external.items()
            if dependency in other.external
        }
        self.untracked &= other.untracked

    def refresh_written_paths(self) -> None:
        """Re-evaluate each path that the job read and then wrote: only later changes count."""
        written_paths = set(map(files.decode_path, self._written_paths))
        for dependency in self.external:
            if dependency.partition(" ")[2] in written_paths:
                self.external[dependency] = evaluate_external(dependency) or ""


def format_dependency(dependency: str) -> str:
    """Return a dependency's name as it appears in messages."""
    kind, _, subject = dependency.partition(" ")
    return f"{FILE} {subject}" if kind in (PRESENCE, FILE_TIME) else dependency


def evaluate_external(dependency: str) -> str | None:
    """Return the current value of `dependency`, or None if it is not an external one."""
    kind, _, subject = dependency.partition(" ")
    if dependency == VARIABLE_NAMES:
        return _hash_value(sorted(os.environ))
    if dependency == SYSTEM_DATE:
        return str(date.today())
    if kind == VARIABLE:
        return _hash_value(os.environ.get(subject))  # hashed, because it may be a secret
    if kind in (FILE, PRESENCE, FILE_TIME):
        try:
            return _evaluate_path(kind, files.encode_path(subject))
        except OSError as error:
            return type(error).__name__
    return None


def _evaluate_path(kind: str, path: Path) -> str:
    stat_result = path.stat()
    if kind == FILE_TIME:
        return f"{stat_result.st_size} {stat_result.st_mtime_ns}"
    if kind == PRESENCE:
        return "directory" if path.is_dir() else "file"
    if path.is_dir():
        return _hash_value(sorted(entry.name for entry in path.iterdir()))
    if not path.is_file():
        return os.urandom(8).hex()  # hashing a pipe would consume the task's input
    return files.compute_sha256(path)


def _hash_value(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
