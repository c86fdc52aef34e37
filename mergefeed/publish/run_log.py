"""The append-only record of runs and of their inputs. Each line of its files is one JSON record.

The workspace's `runs.jsonl` has a line for each run. A source's `inputs.jsonl` gets a line only
when its inputs change, so a run's inputs are those of the last line with its id or a lower one.
"""

import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from ..report import Report
from ..workspace.layout import INPUT_LOG, RUN_LOG
from ..workspace.records import Record, read_if_exists
from ..workspace.source_records import ContentReference, PublishedVersion

RecordT = TypeVar("RecordT", bound=Record)


class SourceInputs(BaseModel):
    """What a run planned to merge for one source, by content hash."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    is_published: bool  # False if the merge failed or was held
    versions: tuple[PublishedVersion, ...]
    held: tuple[ContentReference, ...] = ()
    resources: dict[str, str] = {}  # content hashes by name


class InputRecord(Record):
    run_id: int
    inputs: SourceInputs


class LoggedProblem(BaseModel):
    model_config = ConfigDict(defer_build=True)

    source: str
    kind: str
    message: str


class RunRecord(Record):
    id: int  # from 1
    started: datetime
    seconds: float
    status: str
    error: str | None = None
    problems: list[LoggedProblem]
    changes: dict[str, dict[str, int]]  # by source, the counts of the feed's difference


def append_run(root: Path, report: Report, inputs: Mapping[Path, SourceInputs]) -> None:
    """Add a finished run to the log of the workspace `root`. `inputs` is by source directory."""
    last_run = next(read_runs(root), None)
    run_id = last_run.id + 1 if last_run else 1
    for directory, source_inputs in inputs.items():
        last_record = next(read_inputs(directory), None)
        if not last_record or last_record.inputs != source_inputs:
            _append(directory / INPUT_LOG, InputRecord(run_id=run_id, inputs=source_inputs))
    run = RunRecord(
        id=run_id,
        started=report.started,
        seconds=report.seconds,
        status=report.status,
        error=report.error,
        problems=[
            LoggedProblem(source=name, kind=problem.kind, message=problem.message)
            for name, problem in report.list_problems()
        ],
        changes={
            source.name: source.feed.difference.counts
            for source in report.sources
            if source.feed and source.feed.difference and source.feed.difference.changed
        },
    )
    _append(root / RUN_LOG, run)


def read_runs(root: Path) -> Iterator[RunRecord]:
    """Yield the runs of the workspace `root`, newest first."""
    return _read_newest_first(root / RUN_LOG, RunRecord)


def read_inputs(directory: Path) -> Iterator[InputRecord]:
    """Yield each change of the inputs of the source in `directory`, newest first."""
    return _read_newest_first(directory / INPUT_LOG, InputRecord)


def _read_newest_first(path: Path, record_class: type[RecordT]) -> Iterator[RecordT]:
    """A line that a killed run left incomplete is skipped."""
    for line in reversed((read_if_exists(path) or b"").splitlines()):
        if record := record_class.parse(line, path):
            yield record


def _append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    line = record.model_dump_json().encode() + b"\n"
    with path.open("a+b") as log:
        size = log.seek(0, os.SEEK_END)
        log.seek(max(0, size - 1))
        is_last_line_complete = log.read(1) in (b"", b"\n")
        log.write(line if is_last_line_complete else b"\n" + line)
