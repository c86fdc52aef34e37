"""Implements the commands. `console.run_command` converts their exceptions to exit statuses.

The attributes of `mergefeed` are imported on first use, so that simple commands start quickly.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mergefeed

from .._support import files
from ..engine.process import prestart_workers
from ..errors import ConfigError
from ..options import get_cpu_count
from . import arguments, jobs


def run_merge(args: argparse.Namespace) -> int:
    options = mergefeed.PipelineOptions(**{"validate": False, **arguments.extract_options(args)})
    with prestart_workers(min(len(args.inputs), options.worker_count)):
        job = _build_merge_job(args, options)
        jobs.run_and_print_report(job, lambda: job.run_once(args.report), args)
    return 0


def _build_merge_job(
    args: argparse.Namespace, options: "mergefeed.PipelineOptions"
) -> "mergefeed.MultiFile | mergefeed.Region":
    from ..providers import FilesProvider
    from ..tasks import DropTrips, KeepTrips, LoadGTFS, save_as

    settings = arguments.extract_merge_settings(args)
    feeds = FilesProvider(args.inputs).needed()
    save_tasks = [save_as(output) for output in args.output]
    for feed in feeds:
        if any(feed.resource.path.resolve() == task.target.resolve() for task in save_tasks):
            raise ConfigError(f"{feed.resource.path} is both an input and an output")
    load_task = LoadGTFS("", arguments.extract_encodings(args), args.bad_rows)
    filter_tasks: list[KeepTrips | DropTrips] = []
    if selectors := arguments.extract_selectors(args, "keep"):
        filter_tasks.append(KeepTrips(**selectors))
    if selectors := arguments.extract_selectors(args, "drop"):
        filter_tasks.append(DropTrips(**selectors))
    area_resources: dict[str, Any] = {
        task.area: mergefeed.LocalResource(task.area)
        for task in filter_tasks
        if isinstance(task.area, str)
    }

    def build_source(versions: list[Any], final_tasks: list[Any]) -> mergefeed.MultiFile:
        return mergefeed.MultiFile(
            options,
            SimpleNamespace(needed=lambda: versions),
            lambda feed: [replace(load_task, resource=feed.resource_name)],
            final_pipeline_tasks_factory=lambda _: final_tasks,
            additional_resources=area_resources,
            keep_history=True,
            **settings.get_arguments_for(mergefeed.MultiFile),
        )

    if not args.side_by_side:
        return build_source(feeds, [*filter_tasks, *save_tasks])
    # A date in an agency's file name must not truncate its feed. An explicit @DATE does.
    agency_feeds = [
        feed if feed.start_source == "given" else replace(feed, start_date=None) for feed in feeds
    ]
    return mergefeed.Region(
        options,
        {feed.version: build_source([feed], []) for feed in agency_feeds},
        [*filter_tasks, *save_tasks],
        area_resources,
        **settings.get_arguments_for(mergefeed.Region),
    )


def run_prepare(args: argparse.Namespace) -> int:
    with jobs.open_options(args) as options:
        # Only a first run is certain to build. An up-to-date run must not start workers.
        is_first_run = not (args.workspace / "report.json").exists()
        will_build_locally = is_first_run and not args.dry_run and not args.scheduler
        worker_count = min(args.jobs or get_cpu_count(), 2) if will_build_locally else 0
        with prestart_workers(worker_count):
            return jobs.run_job(mergefeed.load_config(args.workspace, **options), args)


def run_init(args: argparse.Namespace) -> int:
    path = mergefeed.write_config(args.workspace, args.source)
    if args.json:
        print(json.dumps({"config": str(path)}))
    elif not args.quiet:
        workspace_flag = "" if args.workspace == Path() else f" -w {args.workspace}"
        print(f"Wrote {path}. Next: mergefeed prepare{workspace_flag}")
    return 0


def run_status(args: argparse.Namespace) -> int:
    options = mergefeed.PipelineOptions(workspace_directory=args.workspace, today=args.today)
    status = mergefeed.read_status(options)
    print(json.dumps(status.model_dump(), default=str) if args.json else status.as_text())
    return 0


def run_diff(args: argparse.Namespace) -> int:
    feed_diff = mergefeed.diff(
        args.old,
        args.new,
        stop_distance=args.stop_distance,
        encoding=arguments.extract_encodings(args),
        bad_rows=args.bad_rows,
        memory_limit=args.memory_limit,
    )
    if args.html:
        args.html.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(args.html, feed_diff.as_html(), args.html.parent)
    if args.json or not args.quiet:
        print(feed_diff.as_json() if args.json else feed_diff.as_text())
    return int(args.exit_code and feed_diff.changed)


def run_realtime(args: argparse.Namespace) -> int:
    from ..realtime import Relay

    relay = Relay(args.input, args.output, args.workspace, args.source)
    if args.every is not None:
        relay.run_every(args.every)
    result = relay.run_once()
    if args.json:
        print(json.dumps({"entities": result.entities, "unplaced": result.unplaced_by_table}))
    elif not args.quiet:
        print(f"Wrote {args.output}: {result}")
    return 0


def run_completion(args: argparse.Namespace) -> int:
    import shtab

    print(shtab.complete(arguments.build_parser(), args.shell))
    return 0


COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    "merge": run_merge,
    "prepare": run_prepare,
    "init": run_init,
    "status": run_status,
    "diff": run_diff,
    "realtime": run_realtime,
    "completion": run_completion,
}
