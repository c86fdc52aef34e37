"""Runs a job with the parsed arguments, prints its report, and returns the exit status."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError, InputNotModified
from . import arguments, console

if TYPE_CHECKING:
    from .. import MultiFile, Pipeline, Region, Report


@contextmanager
def open_options(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield the PipelineOptions fields that flags set, with a Dask executor for --scheduler."""
    options = arguments.extract_options(args)
    if not args.scheduler:
        yield options
        return
    try:
        from distributed import Client
    except ImportError:
        raise ConfigError(
            "--scheduler requires Dask; install mergefeed with its dask extra"
        ) from None
    with Client(args.scheduler, set_as_default=False) as client:  # type: ignore[no-untyped-call]
        yield options | {"executor": client.get_executor(pure=False)}


def run_job(job: "MultiFile | Region", args: argparse.Namespace) -> int:
    report = run_and_print_report(job, job.dry_run if args.dry_run else job.run, args)
    if report.needs_attention:
        return console.EXIT_NEEDS_ATTENTION
    return args.not_modified_exit_code if report.status == "up to date" else 0


def run_and_print_report(
    job: "MultiFile | Region", run: Callable[[], "Report"], args: argparse.Namespace
) -> "Report":
    """Call `run`, which runs `job`, and print the job's report even if `run` raises."""
    try:
        with console.show_progress_bars(args):
            return run()
    finally:
        report = job.last_report
        if report and report.sources:
            _print_report(report, args)


def _print_report(report: "Report", args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(report.model_dump(mode="json")))
        args.has_printed_json = True  # so that `console.run_command` prints no second document
    elif not args.quiet and (text := report.as_text()):
        print(text, flush=True)


def run_pipeline(pipeline: "Pipeline", args: argparse.Namespace) -> int:
    try:
        with console.show_progress_bars(args):
            reasons = pipeline.dry_run() if args.dry_run else pipeline.run_if_changed()
    except InputNotModified:
        reasons = []
    status, verb = ("planned", "Would run") if args.dry_run else ("published", "Ran")
    if args.json:
        print(json.dumps({"status": status if reasons else "up to date", "reasons": reasons}))
    elif not args.quiet:
        print(f"{verb}: {', '.join(reasons)}" if reasons else "Up to date")
    return 0 if reasons else args.not_modified_exit_code
