"""A workspace's directory layout, its lock, and the methods that write files into it."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout

from .._support import files
from ..errors import WorkspaceError
from .records import Record, WorkspaceRecord

RecordT = TypeVar("RecordT", bound=Record)

# In the workspace root.
CONFIGURATION = "mergefeed.toml"
WORKSPACE_RECORD = "workspace.json"
REPORT = "report.json"
ID_MAP = "id_map.csv"
REALTIME_MAP = "id_map.duckdb"
DELIVERIES = "deliveries.json"
UNARCHIVED = "unarchived"
RUN_LOG = "runs.jsonl"
SOURCES = "sources"
REGION = "region"
PIPELINES = "pipelines"
_PRIVATE_DIRECTORY = ".mergefeed"
# In each source's directory. For a sole source, that is the workspace root.
INPUTS = "intermediate_inputs"
DATABASES = "intermediate_dbs"
CAPTURES = "captures"
RESOURCES = "resources"
STAGES = "stages"
STATE = "state.json"
DECISIONS = "decisions.json"
INPUT_LOG = "inputs.jsonl"
MERGED_DATABASE = "merged.db"
MERGE_RECORD = f"{STAGES}/merge.json"  # the region has one too
# In the region's directory.
CATALOGUES = "catalogues.json"

_DRY_RUN_PATHS = (
    *(WORKSPACE_RECORD, ID_MAP, REALTIME_MAP, SOURCES, REGION, PIPELINES),
    *(INPUTS, DATABASES, CAPTURES, RESOURCES, STAGES, STATE, DECISIONS, INPUT_LOG, MERGED_DATABASE),
)


@dataclass
class Workspace:
    """A run's directories. `scratch` is on the file system of `root`, and is deleted afterwards."""

    root: Path
    scratch: Path
    is_temporary: bool = False  # True if it is deleted after the run
    needs_id_map: bool = True

    @classmethod
    @contextmanager
    def open_locked(cls, root: Path) -> Iterator["Workspace"]:
        """Open and lock the workspace for one run. The OS releases the lock if the process dies."""
        WorkspaceRecord.read(root / WORKSPACE_RECORD)  # raises if the format is newer
        workspace = cls(root, root / _PRIVATE_DIRECTORY / "scratch")
        with _lock_workspace(root):
            shutil.rmtree(workspace.scratch, ignore_errors=True)  # left by a run that was killed
            workspace.scratch.mkdir(exist_ok=True)
            try:
                record = WorkspaceRecord.read(root / WORKSPACE_RECORD) or WorkspaceRecord()
                workspace.save_record(root / WORKSPACE_RECORD, record)
                yield workspace
            finally:
                shutil.rmtree(workspace.scratch, ignore_errors=True)

    @classmethod
    @contextmanager
    def open_temporary(cls, *, needs_id_map: bool = False) -> Iterator["Workspace"]:
        """Open an empty workspace that is deleted afterwards."""
        with tempfile.TemporaryDirectory(prefix="mergefeed-") as directory:
            scratch = Path(directory, "scratch")
            scratch.mkdir()
            yield cls(Path(directory), scratch, is_temporary=True, needs_id_map=needs_id_map)

    @classmethod
    @contextmanager
    def open_shadow_copy(cls, root: Path) -> Iterator["Workspace"]:
        """Open a temporary workspace with symlinks to the files in `root`, for a dry run.

        A run only replaces, renames or removes files, so it changes nothing but the symlinks.
        """
        WorkspaceRecord.read(root / WORKSPACE_RECORD)
        with cls.open_temporary() as temporary:
            for name in _DRY_RUN_PATHS:
                if (root / name).is_dir():
                    shutil.copytree(
                        root / name, temporary.root / name, copy_function=_symlink_or_copy
                    )
                elif (root / name).exists():
                    _symlink_or_copy(root / name, temporary.root / name)
            yield cls(temporary.root, temporary.scratch)

    @property
    def private_directory(self) -> Path:
        """A directory that persists between runs, for caches that may be deleted at any time."""
        return self.scratch.parent

    @property
    def id_map_paths(self) -> list[Path]:
        """The id map files to write. Realtime translation needs a persistent workspace."""
        paths = [self.root / ID_MAP] if self.needs_id_map else []
        if not self.is_temporary:
            paths.append(self.root / REALTIME_MAP)
        return paths

    def save_record(self, path: Path, record: Record) -> None:
        """Write `record` to `path`, unless the file already has that content."""
        if self.is_temporary:
            return
        content = record.model_dump_json(indent=1)
        with suppress(OSError):
            if path.read_bytes() == content.encode():
                return
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, content, self.scratch)

    def commit_file(self, staged: Path, target: Path) -> str | None:
        """Move `staged` to `target`. Return its checksum, or None in a temporary workspace."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.is_temporary:
            staged.rename(target)
            return None
        checksum = files.compute_checksum(staged)
        files.commit_path(staged, target)
        return checksum


class RecordFile(Generic[RecordT]):
    """The current value of a frozen record. It is read on first use, and saved on each update."""

    def __init__(self, workspace: Workspace, path: Path, record_class: type[RecordT]) -> None:
        self._workspace = workspace
        self._path = path
        self._record_class = record_class

    @cached_property
    def value(self) -> RecordT:
        return self._record_class.read(self._path) or self._record_class()

    def update(self, **changes: object) -> None:
        self.value = self.value.model_copy(update=changes)
        self._workspace.save_record(self._path, self.value)


@contextmanager
def _lock_workspace(root: Path) -> Iterator[None]:
    """Hold the lock on `root`. Raises WorkspaceError at once if another run holds it."""
    (root / _PRIVATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    holder_path = root / _PRIVATE_DIRECTORY / "holder"
    lock = FileLock(root / _PRIVATE_DIRECTORY / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        holder = "another run"
        with suppress(OSError):
            holder = holder_path.read_text("utf-8") or holder
        raise WorkspaceError(f"the lock on {root} is held by {holder}") from None
    try:
        since = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        holder_path.write_text(
            f"process {os.getpid()} on {socket.gethostname()}, since {since}", "utf-8"
        )
        yield
    finally:
        holder_path.unlink(missing_ok=True)
        lock.release()


def _symlink_or_copy(target: str | Path, link: str | Path) -> None:
    try:
        Path(link).symlink_to(target)
    except OSError:  # on Windows, creating a symlink requires a privilege
        shutil.copyfile(target, link)
