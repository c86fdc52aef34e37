"""Tasks that merge databases."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from .. import reads
from .._support import files
from ..errors import DataError
from ..gtfs.days import Days, Span
from ..merge.findings import MergeFindings
from ..merge.settings import MergeKeywords, MergeSettings
from ..merge.windows import Window, find_leading_index, rank_by_distance
from ..resources import LocalResource, Resource
from ..resources.fetcher import Fetcher
from .base import AnyTask, BuiltInTask, Task, TaskRuntime
from .calendars import TruncateCalendars
from .context import TaskContext
from .load import LoadDB
from .runner import run_tasks

if TYPE_CHECKING:
    from ..db.store import Store

_SPARE_FILE_HANDLES = 200


class PreMergePipeline(Protocol):
    """The attributes of a `Pipeline` that a merge reads.

    The merge runs the tasks itself, on a copy of the database.
    """

    @property
    def tasks(self) -> Sequence[AnyTask]: ...
    @property
    def resources(self) -> Mapping[str, Resource]: ...
    @property
    def feed(self) -> Any: ...


@dataclass
class DatabaseToMerge:
    """A version's database. If its first task is TruncateCalendars, that defines its window."""

    resource_name: str
    prefix: str
    pre_merge_pipeline: PreMergePipeline | None = None
    interruptions: Sequence[Span] = ()  # the parts of the window that temporary versions replace
    new_routes_from: date | None = None  # see InputFeed for this field and the next
    has_stale_feed_info: bool = False

    @property
    def window(self) -> Window:
        first_task = next(iter(self._tasks), None)
        if type(first_task) is not TruncateCalendars:
            return Window()
        return Window(first_task.start, first_task.end, tuple(self.interruptions))

    @property
    def fetch_time(self) -> datetime | None:
        feed = self.pre_merge_pipeline.feed if self.pre_merge_pipeline else None
        return getattr(feed and feed.resource, "fetch_time", None)

    @property
    def pre_merge_tasks(self) -> Sequence[AnyTask]:
        """The tasks to run on a copy of the database.

        Empty if the only task truncates the calendars to the window, which the merge does itself.
        """
        only_truncates = [type(task) for task in self._tasks] == [TruncateCalendars]
        if only_truncates:
            return []
        if self.new_routes_from and self.window.start:  # the merge truncates the other routes
            return [TruncateCalendars(self.new_routes_from, self.window.end), *self._tasks[1:]]
        return self._tasks

    @property
    def _tasks(self) -> Sequence[AnyTask]:
        return self.pre_merge_pipeline.tasks if self.pre_merge_pipeline else []


@dataclass
class Merge(MergeKeywords, BuiltInTask):
    """Merges the versions of one timetable into the empty database."""

    databases_to_merge: Sequence[DatabaseToMerge]
    separator: str = MergeSettings.separator
    feed_version_separator: str = MergeSettings.feed_version_separator
    distance_between_similar_stops_m: float = MergeSettings.distance_between_similar_stops_m
    join_trips: Literal["id", "content"] = MergeSettings.join_trips
    leading: str | None = None  # the leading version's prefix; by default, the one in force today

    def __post_init__(self) -> None:
        MergeSettings.from_attributes(self)

    def execute(self, r: TaskRuntime) -> None:
        from ..diffing.switches import compare_switches
        from ..merge import driver
        from ..merge.inputs import InputFeed

        databases = sorted(
            self.databases_to_merge, key=lambda database: database.window.start or date.min
        )
        windows = [database.window for database in databases]
        paths = [_prepare_database(r, database) for database in databases]
        prefixes = [database.prefix for database in databases]
        if self.leading in prefixes:
            leading_index = prefixes.index(self.leading)
        else:
            leading_index = find_leading_index(windows, _get_agency_date(r, paths[0]))
        r.context.leading_version = prefixes[leading_index]
        r.context.fetch_time = databases[leading_index].fetch_time
        ranked_indexes = rank_by_distance(windows, leading_index)
        feeds = [
            InputFeed(
                name=prefixes[index],
                prefix=prefixes[index] + self.separator,
                window=windows[index],
                position=index,
                new_routes_from=databases[index].new_routes_from,
                has_stale_feed_info=databases[index].has_stale_feed_info,
                database_hash=_get_database_hash(r, databases[index]),
            )
            for index in ranked_indexes
        ]
        store = _attach_databases(r, [paths[index] for index in ranked_indexes])
        settings, logger = MergeSettings.from_attributes(self), r.logger
        with store.ignore_insertion_order():
            output = driver.merge_feeds(store, feeds, settings, driver.VERSIONS_MODE)
        comparator = partial(compare_switches, previous_switches=r.context.previous_switches)

        def describe_merge(connection: "Store") -> None:
            notes = driver.describe_versions(output.with_connection(connection), comparator)
            _report_findings(r.context, logger, notes.findings)

        if settings.history:  # this step writes the history tables, which are saved with the feed
            describe_merge(store)
        else:
            r.context.deferred_steps.append(describe_merge)


@dataclass
class MergeSideBySide(Task):
    """Merges the feeds of different agencies into the empty database, each with its own prefix."""

    databases: Mapping[str, DatabaseToMerge]  # by source name
    settings: MergeSettings

    def execute(self, r: TaskRuntime) -> None:
        from ..merge import driver
        from ..merge.inputs import InputFeed
        from ..transforms import station_clustering

        paths = [_prepare_database(r, database) for database in self.databases.values()]
        feeds = [
            InputFeed(
                name, database.prefix or f"{name}:", Window(), index, source_prefix=database.prefix
            )
            for index, (name, database) in enumerate(self.databases.items())
        ]
        store = _attach_databases(r, paths)
        with store.ignore_insertion_order():
            output = driver.merge_feeds(store, feeds, self.settings, driver.SOURCES_MODE)
        notes = driver.describe_sources(output)
        if self.settings.duplicate_trips == "drop":
            _remove_trip_days(r, notes.duplicate_days_by_trip)
        _report_findings(r.context, r.logger, notes.findings)

        def find_station_candidates(connection: "Store") -> None:
            root_stops = station_clustering.read_root_stops(connection)
            candidates = station_clustering.find_candidates(
                connection, root_stops, station_clustering.DEFAULT_MAX_DISTANCE_M
            )
            notes.findings.station_candidates += candidates

        if len(feeds) > 1:
            r.context.deferred_steps.append(find_station_candidates)


def _remove_trip_days(r: TaskRuntime, days_by_trip: Mapping[str, Days]) -> None:
    """Remove the dates in `days_by_trip` from each trip.

    A trip with no remaining date is deleted, along with the entities that only it used.
    """
    from ..db import calendars
    from ..transforms.unused import delete_ids, remove_newly_unused

    if not days_by_trip:
        return
    r.context.prepare_for_changes()
    store = r.context.store
    services = calendars.read_services(store)
    new_services, service_updates, deleted_trip_ids = {}, [], []
    for trip_id, service_id in store.execute("SELECT trip_id, service_id FROM trips ORDER BY 1"):
        if trip_id not in days_by_trip:
            continue
        if days := services[service_id].days - days_by_trip[trip_id]:
            new_service_id = calendars.make_service_id(service_id, days)
            new_services[new_service_id] = days
            service_updates.append((new_service_id, trip_id))
        else:
            deleted_trip_ids.append(trip_id)
    calendars.add_services(store, new_services)
    with remove_newly_unused(r.db, store):
        r.db.execute_many("UPDATE trips SET service_id = ? WHERE trip_id = ?", service_updates)
        delete_ids(r.db, "trips", "trip_id", deleted_trip_ids)


def _get_database_hash(r: TaskRuntime, database: DatabaseToMerge) -> str:
    """Return the hash of `database` if it is an unmodified stage output, and otherwise ""."""
    if database.pre_merge_tasks:
        return ""
    return r.context.summarized_digests.get(database.resource_name, "")


def _prepare_database(r: TaskRuntime, database: DatabaseToMerge) -> Path:
    """Return the path of a summarized database with its pre-merge tasks applied.

    The result is a temporary copy, unless the original needs no change.
    """
    from ..db import summary

    path = r.resources[database.resource_name].source
    if _get_database_hash(r, database):
        return path
    store, pipeline = r.context.store, database.pre_merge_pipeline
    copy_path = files.make_temp_path(store.scratch_directory)
    with store.open_separate_store(copy_path) as copy_store:
        resources = _fetch_resources(
            pipeline.resources if pipeline else {}, copy_store.scratch_directory
        )
        for resource in resources.values():
            r.context.dependencies.record_path(reads.FILE, resource.absolute())
        context = r.context.copy_for_store(copy_store, resources, pipeline and pipeline.feed)
        try:
            run_tasks([LoadDB(database.resource_name), *database.pre_merge_tasks], context)
        except Exception as error:
            error.add_note(f"before merging {database.prefix}")
            raise
        summary.create_summary(copy_store)
    return copy_path


def _fetch_resources(resources: Mapping[str, Resource], directory: Path) -> dict[str, Path]:
    paths = {}
    for name, resource in resources.items():
        if isinstance(resource, LocalResource):
            paths[name] = resource.require_path()
        else:
            paths[name] = files.make_temp_path(directory)
            Fetcher().fetch(resource, paths[name], {})
    return paths


def _get_agency_date(r: TaskRuntime, database: Path) -> date:
    """Return today's date in the agency time zone of `database`."""
    from ..db.feed_metadata import read_timezone

    store = _attach_databases(r, [database])
    timezone = read_timezone(store, "v0")
    store.detach_databases()
    r.context.dependencies.job_inputs.add(reads.TODAY)
    return r.context.options.get_today(timezone, r.now)


def _attach_databases(r: TaskRuntime, paths: Sequence[Path]) -> "Store":
    """Attach `paths` to the job's empty database as v0, v1 and so on, and return its store."""
    store = r.context.finish_edits()
    if store.read_layout():
        raise DataError("a merge needs an empty database, so it must be its pipeline's first task")
    _raise_open_file_limit(len(paths) + _SPARE_FILE_HANDLES)
    store.attach_databases(paths)
    return store


def _raise_open_file_limit(file_count: int) -> None:
    """Raise the soft RLIMIT_NOFILE to `file_count`. An archive of daily versions can exceed it."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft_limit < file_count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (file_count, hard_limit))


def _report_findings(context: TaskContext, logger: logging.Logger, findings: MergeFindings) -> None:
    context.merge_findings = findings
    for note in findings.notes:
        if note.warning:
            example = f" (example: {note.examples[0]})" if note.examples else ""
            logger.warning("%s%s", note.message, example, extra={"is_in_report": True})
