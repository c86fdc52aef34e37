"""A cached stage: tasks that run again only if an input or a dependency has changed.

A version's build, its pre-merge tasks, a source's merge, the regional merge and a plain pipeline
are all stages. A stage's *key* is a hash of its inputs and of the dependencies that its tasks read.
A later stage that uses its database has that key among its own inputs.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .. import reads
from .._support import files, secrets
from ..tasks.base import AnyTask
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.libraries import hash_common_code
from ..workspace.records import Json, Record
from .findings import Findings, FindingsCollector
from .gates import Gates
from .job import FinishedJob, Job, JobResult
from .session import Session

logger = logging.getLogger("mergefeed.run")

CODE_INPUT_NAME = "mergefeed"  # every stage has this input: the hash of mergefeed's own code


class StageFile(NamedTuple):
    """A file that a stage's tasks can read as a resource."""

    path: Path
    digest: str  # changes whenever the content does
    is_summarized: bool = False  # True for the database of an earlier stage


class StageRecord(Record):
    """`stages/NAME.json`: the inputs, dependencies and result of a stage's last run."""

    key: str
    run_id: str
    finished_at: datetime
    inputs: dict[str, str | None]
    dependencies: dict[str, str]  # the value of each at the time of the run
    untracked_dependencies: list[str]
    database_checksum: str | None = None
    outline_checksum: str | None = None
    result: JobResult

    @classmethod
    def migrate(cls, data: Json) -> None:
        """Discard the record: a new release runs every stage again."""


@dataclass
class Stage:
    session: Session
    name: str  # for messages
    record_path: Path
    tasks: Sequence[AnyTask]
    # A fingerprint of each input, by the name that appears in the reason "NAME changed".
    # None marks an input that cannot be fingerprinted.
    inputs: Mapping[str, str | None]
    resources: Mapping[str, StageFile]
    run_job: Callable[[Job], FinishedJob]
    feed: Any = None  # `r.feed` in the tasks
    database: Path | None = None  # where to store the job's database
    outline: Path | None = None  # where to store its outline, for comparison in the next run
    writes_id_map: bool = False
    gates: Gates | None = None
    # Called before each run with the previous run's findings, which are empty if not reusable.
    create_findings_collector: Callable[[Findings], FindingsCollector] | None = None

    def __post_init__(self) -> None:
        self.inputs = {**self.inputs, CODE_INPUT_NAME: hash_common_code()}

    @cached_property
    def record(self) -> StageRecord | None:
        """The record of the stage's last run."""
        return StageRecord.read(self.record_path)

    def as_resource(self) -> StageFile:
        """Return the stage's database as a resource for a later stage. The stage must have run."""
        assert self.database and self.record
        return StageFile(self.database, self.record.key, is_summarized=True)

    def has_database(self) -> bool:
        """Return whether the last run's database exists and has its recorded checksum."""
        return self.record is not None and _is_intact(self.database, self.record.database_checksum)

    def get_stale_reasons(self) -> list[str]:
        """Return the reasons why the stage must run. The list is empty if it is up to date."""
        record = self.record
        if not record:
            return ["it is new"]
        changed_inputs = [
            name for name, value in self.inputs.items() if record.inputs.get(name) != value
        ]
        if record.run_id == self.session.run_id and not changed_inputs:
            return self._find_damaged_files(record)
        if self.session.options.force_run:
            return ["forced"]
        unhashable_inputs = [name for name, value in self.inputs.items() if value is None]
        reasons = [f"{name} cannot be fingerprinted" for name in unhashable_inputs]
        reasons += [f"{name} changed" for name in changed_inputs if name not in unhashable_inputs]
        return (
            reasons
            or record.untracked_dependencies
            or self._find_changed_dependencies(record)
            or self._find_damaged_files(record)
        )

    def _find_changed_dependencies(self, record: StageRecord) -> list[str]:
        """Return a stale reason for each dependency whose value differs from that in `record`."""
        return [
            f"{reads.format_dependency(dependency)} changed"
            for dependency, value in record.dependencies.items()
            if self._evaluate_dependency(dependency, record.result.timezone) != value
        ]

    def _find_damaged_files(self, record: StageRecord) -> list[str]:
        """Return a stale reason for each file of the last run that is missing or modified."""
        result, root = record.result, self.session.workspace.root
        checksums = {files.encode_path(path): checksum for path, checksum in result.outputs.items()}
        checksums |= {root / name: checksum for name, checksum in result.id_maps.items()}
        reasons = [
            f"{path.name} was {'edited' if path.exists() else 'deleted'}"
            for path, checksum in checksums.items()
            if not _is_intact(path, checksum)
        ]
        if self.database and not self.has_database():
            reasons.append("its database is damaged or missing")
        return reasons

    def _evaluate_dependency(self, dependency: str, timezone: str | None) -> str:
        """Return the current value of the dependency with this name."""
        session = self.session
        if dependency == reads.TODAY:
            return str(session.options.get_today(timezone, session.now))
        if dependency == reads.RESOURCE_NAMES:
            return _compute_fingerprint_or_nonce(sorted(self.resources))
        if dependency.startswith("resource "):
            resource = self.resources.get(dependency.removeprefix("resource "))
            return resource.digest if resource else ""
        object_name, _, attribute = dependency.partition(".")
        if object_name in ("feed", "options"):
            instance = self.feed if object_name == "feed" else session.options.copy_for_worker()
            return _compute_fingerprint_or_nonce(getattr(instance, attribute, None))
        return reads.evaluate_external(dependency) or ""

    def run(self, reasons: Sequence[str]) -> StageRecord:
        """Run the tasks, store their files and save the record. A failure changes nothing."""
        logger.info("Running %s: %s", self.name or "the merge", ", ".join(reasons))
        workspace = self.session.workspace
        finished = self.run_job(self._create_job())
        record = self._build_record(finished)
        if self.database and finished.database:
            record.database_checksum = workspace.commit_file(finished.database, self.database)
        if self.outline and finished.outline:
            record.outline_checksum = workspace.commit_file(finished.outline, self.outline)
        workspace.save_record(self.record_path, record)
        self.record = record
        return record

    def _create_job(self) -> Job:
        session, workspace = self.session, self.session.workspace
        job = Job(
            self.name,
            self.tasks,
            {name: resource.path for name, resource in self.resources.items()},
            session.options,
            session.now,
            workspace.scratch,
            feed=self.feed,
            summarized_digests={
                name: file.digest for name, file in self.resources.items() if file.is_summarized
            },
            keeps_database=bool(self.database),
            keeps_outline=bool(self.outline),
            previous_outline=self._find_previous_outline(),
            id_map_paths=workspace.id_map_paths if self.writes_id_map else (),
            gates=self.gates,
        )
        if self.gates and not workspace.is_temporary:
            job.block_index_directory = self.record_path.with_name("blocks")
        if self.create_findings_collector:
            job.findings_collector = self.create_findings_collector(self._get_reusable_findings())
        return job

    def _get_compatible_record(self) -> StageRecord | None:
        """Return the last run's record, unless other code wrote it: its hashes may differ."""
        record = self.record
        if record and record.inputs.get(CODE_INPUT_NAME) == self.inputs[CODE_INPUT_NAME]:
            return record
        return None

    def _get_reusable_findings(self) -> Findings:
        record = self._get_compatible_record()
        return record.result.findings if record and not self.session.options.force_run else {}

    def _find_previous_outline(self) -> Path | None:
        """Return the last run's outline, if it is intact and comparable with a new one."""
        record = self._get_compatible_record()
        if record and _is_intact(self.outline, record.outline_checksum):
            return self.outline
        return None

    def _build_record(self, finished: FinishedJob) -> StageRecord:
        result, dependencies = finished.result, finished.dependencies
        result.warnings = list(map(secrets.mask, result.warnings))
        values = {
            dependency: self._evaluate_dependency(dependency, result.timezone)
            for dependency in dependencies.job_inputs
        }
        values = dict(sorted((values | dependencies.external).items()))
        is_reproducible = not dependencies.untracked and None not in self.inputs.values()
        key = _compute_fingerprint_or_nonce([dict(self.inputs), values])
        return StageRecord(
            key=key if is_reproducible else _make_nonce(),
            run_id=self.session.run_id,
            finished_at=self.session.options.clock(),
            inputs=dict(self.inputs),
            dependencies=values,
            untracked_dependencies=sorted(dependencies.untracked),
            result=result,
        )


def _is_intact(path: Path | None, checksum: str | None) -> bool:
    return path is not None and checksum is not None and files.compute_checksum(path) == checksum


def _compute_fingerprint_or_nonce(value: object) -> str:
    return compute_fingerprint(value) or _make_nonce()


def _make_nonce() -> str:
    """Return a random value, which equals no fingerprint of any other run."""
    return os.urandom(16).hex()
