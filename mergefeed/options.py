"""The settings of a run. They are not dependencies of a stage, except for the date."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from importlib.util import find_spec
from pathlib import Path

from ._support.limits import GB, MB
from .errors import ConfigError
from .gtfs.timezones import find_timezone

_PROCESS_BASE_BYTES = 130 * MB  # a process that has imported the libraries and holds no data
_MIN_WORKER_BYTES = 400 * MB
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def read_system_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class PipelineOptions:
    force_run: bool = False
    from_cache: bool = False
    workspace_directory: Path = Path("_mergefeed_workspace")
    today: date | None = None  # by default, the date in the agency's time zone
    jobs: int | None = None  # by default, as many as the CPUs and memory allow
    memory_limit: int = 2 * GB  # bytes, over all processes
    timeout: float = 3600  # seconds for one listing, one build or one merge
    executor: Executor | None = None  # runs the builds instead of mergefeed's workers
    strict: bool = False
    accept_loss: bool | Collection[str] = False  # True for all, or names of versions or sources
    validate: bool | None = None  # by default, if gtfs-guru is installed
    expiry_days: int = 7  # with fewer days of service left, a source is about to expire
    day_starts_at: time = time(0)  # when the date changes, in the agency's time zone
    retention_days: int = 30  # lifetime of an unneeded capture, in dates with a successful run
    clock: Callable[[], datetime] = read_system_clock  # returns an aware datetime

    def __post_init__(self) -> None:
        object.__setattr__(self, "workspace_directory", Path(self.workspace_directory).absolute())
        if isinstance(self.accept_loss, str):
            object.__setattr__(self, "accept_loss", [self.accept_loss])
        if isinstance(self.day_starts_at, str):
            object.__setattr__(self, "day_starts_at", _parse_time_of_day(self.day_starts_at))
        if self.jobs is not None and self.jobs < 1:
            raise ConfigError(f"jobs must be at least 1, got {self.jobs!r}")
        if not self.timeout > 0:
            raise ConfigError(f"timeout must be greater than 0 seconds, got {self.timeout!r}")
        if self.expiry_days < 0:
            raise ConfigError(f"expiry_days must be at least 0, got {self.expiry_days!r}")
        check_retention_days(self.retention_days)
        if self.validate and not find_spec("gtfs_guru"):
            raise ConfigError("validate needs the package gtfs-guru: install mergefeed[validate]")
        if self.memory_limit < _MIN_WORKER_BYTES:
            raise ConfigError(
                f"memory_limit must be at least {_MIN_WORKER_BYTES // MB}MB, "
                f"got {self.memory_limit:,} bytes"
            )

    def get_today(self, timezone: str | None, now: datetime) -> date:
        """Return `today` if it is set, or else the date in `timezone` or the system time zone."""
        day_start = timedelta(hours=self.day_starts_at.hour, minutes=self.day_starts_at.minute)
        return self.today or (now.astimezone(find_timezone(timezone)) - day_start).date()

    def copy_for_worker(self) -> "PipelineOptions":
        """Return the options without the objects that belong to the calling process."""
        return replace(self, executor=None, clock=read_system_clock)

    @property
    def accepted_names(self) -> Collection[str]:
        """The names listed in `accept_loss`."""
        return () if isinstance(self.accept_loss, bool) else self.accept_loss

    @property
    def worker_count(self) -> int:
        """The maximum number of concurrent worker processes."""
        max_by_memory = (self.usable_memory - _PROCESS_BASE_BYTES) // _MIN_WORKER_BYTES
        return self.jobs or max(1, min(get_cpu_count(), max_by_memory))

    @property
    def usable_memory(self) -> int:
        """`memory_limit` in bytes, or less if the machine or its container has less memory."""
        limits = [self.memory_limit]
        if hasattr(os, "sysconf"):
            limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4)
        if _CGROUP_MEMORY_LIMIT_PATH.is_file():
            cgroup_limit = _CGROUP_MEMORY_LIMIT_PATH.read_text("ascii").strip()
            if cgroup_limit.isdigit():
                limits.append(int(cgroup_limit))
        return min(limits)

    def compute_database_memory(self, process_count: int) -> int:
        """Return the bytes that DuckDB may use in each of `process_count` processes."""
        bytes_per_process = (self.usable_memory - _PROCESS_BASE_BYTES) // process_count
        data_bytes = bytes_per_process - _PROCESS_BASE_BYTES
        # DuckDB's memory accounting omits some of its allocations.
        return max(128 * MB, int(data_bytes * 0.7))


def check_retention_days(retention_days: int) -> None:
    if retention_days < 1:
        raise ConfigError(f"retention_days must be at least 1, got {retention_days!r}")


def _parse_time_of_day(text: str) -> time:
    try:
        return datetime.strptime(text, "%H:%M:%S" if text.count(":") == 2 else "%H:%M").time()
    except ValueError:
        raise ConfigError(f"day_starts_at must be a time like 04:00, got {text!r}") from None


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
