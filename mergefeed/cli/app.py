"""App, which runs a user's job as a script with the flags of `mergefeed prepare`."""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from .. import MultiFile, Pipeline, PipelineOptions, Region
from ..errors import ConfigError
from . import arguments, console, jobs

Runnable = MultiFile | Region | Pipeline


class App:
    """A command-line script for one job.

    Pass `prepare`, a function that takes the parsed arguments and the options and returns the job,
    or override that method. Add custom arguments to `parser`, or override `add_arguments`.
    """

    def __init__(
        self,
        prepare: Callable[[argparse.Namespace, PipelineOptions], Runnable] | None = None,
        *,
        description: str | None = None,
        workspace: str | os.PathLike[str] = PipelineOptions.workspace_directory,
    ) -> None:
        self._prepare = prepare
        self.parser = argparse.ArgumentParser(description=description)
        arguments.add_prepare_arguments(self.parser, Path(workspace))
        self.parser.set_defaults(quiet=False, verbose=False, json=False)
        self.add_arguments(self.parser)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add custom arguments to `parser`. Subclasses may override this."""

    def prepare(self, args: argparse.Namespace, options: PipelineOptions) -> Runnable:
        """Return the job to run."""
        if not self._prepare:
            raise ConfigError("App has no job; pass a prepare function, or override prepare()")
        return self._prepare(args, options)

    def run(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the job, and exit with its status."""
        args = self.parser.parse_args(argv)
        raise SystemExit(console.run_command(lambda: self._run_job(args), args))

    def _run_job(self, args: argparse.Namespace) -> int:
        with jobs.open_options(args) as flag_options:
            if args.workspace != PipelineOptions.workspace_directory:
                flag_options["workspace_directory"] = args.workspace
            job = self.prepare(args, PipelineOptions(**flag_options))
            # Explicit flags apply even if `prepare` ignored the options that it was passed.
            job.options = replace(job.options, **flag_options)
            if isinstance(job, Pipeline):
                return jobs.run_pipeline(job, args)
            return jobs.run_job(job, args)
