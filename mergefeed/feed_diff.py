"""`mergefeed.diff`: fetches and loads two feeds, and compares them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ._support import files, threads
from ._support.limits import GB
from .config.resources import build_resource
from .db.store import Store
from .diffing.feeds import compare_outlines
from .engine.job import Job
from .errors import ConfigError, DataError
from .merge.settings import MergeSettings
from .options import PipelineOptions, get_cpu_count
from .providers.local import split_member
from .report import Diff
from .resources import LocalResource, urls
from .resources.fetcher import Fetcher
from .tasks.load import LoadDB, LoadGTFS
from .workspace.layout import Workspace


def diff(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    stop_distance: float = MergeSettings.distance_between_similar_stops_m,
    encoding: str | Mapping[str, str] = "utf-8",
    bad_rows: Literal["refuse", "drop"] = "refuse",
    memory_limit: int = GB,
) -> Diff:
    """Compare two feeds semantically. Each is a GTFS zip or directory, a .duckdb output, or a URL.

    `stop_distance` is the maximum distance in meters between two stops that are matched.
    """
    MergeSettings(distance_between_similar_stops_m=stop_distance)  # validates stop_distance
    options = PipelineOptions(memory_limit=memory_limit)
    load_task = LoadGTFS("", encoding, bad_rows)
    locations = [os.fspath(old), os.fspath(new)]
    with Workspace.open_temporary() as workspace:
        futures = threads.run_concurrently(
            lambda location: _build_outline(location, load_task, options, workspace.scratch),
            locations,
        )
        outlines = [
            (_format_location(location), future.result())
            for location, future in zip(locations, futures, strict=True)
        ]
        database_memory = options.compute_database_memory(1)
        with Store(
            scratch_directory=workspace.scratch,
            memory_limit=database_memory,
            thread_count=get_cpu_count(),
        ) as store:
            difference, background = compare_outlines(
                store, outlines, stop_distance, list_all_changes=True
            )
    return Diff(**vars(difference), background=background)


def _format_location(location: str) -> str:
    return urls.redact_url(location) if "://" in location else files.decode_path(location)


def _build_outline(
    location: str, load_task: LoadGTFS, options: PipelineOptions, scratch: Path
) -> Path:
    """Fetch and load a feed, and return the path of its outline file."""
    now, label = datetime.now(UTC), _format_location(location)
    if "://" not in location and not split_member(Path(location))[0].exists():
        raise ConfigError(f"{label} does not exist")
    resource = build_resource(location, label, Path(), options.get_today(None, now))
    if isinstance(resource, LocalResource):
        path = resource.require_path()
    else:
        path = files.make_temp_path(scratch)
        Fetcher().fetch(resource, path, {})
    task = LoadDB(label) if label.endswith(".duckdb") else replace(load_task, resource=label)
    job = Job(
        label, [task], {label: path}, options, now, scratch, keeps_outline=True, process_count=2
    )
    try:
        outline = job.run(concurrent_job_count=2).outline
    except DataError as error:
        error.add_note(f"of {label}")
        raise
    assert outline
    return outline
