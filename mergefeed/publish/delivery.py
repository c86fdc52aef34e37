"""Uploads and archives a published feed, and runs the `on_change` and `on_problem` hooks."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .._support import files, threads
from .._support.formatting import format_error
from ..errors import ConfigError, MergefeedError
from ..report import Problem, Report
from ..resources import urls
from ..workspace.layout import DELIVERIES, ID_MAP, REPORT, UNARCHIVED, Workspace
from ..workspace.records import DeliveriesRecord, Delivery
from . import upload
from .hooks import run_hook

_CHECKSUMS_FILE_NAME = "SHA256SUMS"
_PENDING_ARCHIVE_NAME = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)_(?P<hash>[0-9a-f]{12})")
_HOOK_GRACE_SECONDS = 5
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


@dataclass(frozen=True, kw_only=True)
class Publish:
    """The destinations of the outputs, and the hooks. Paths are relative to the workspace."""

    to: Sequence[str | os.PathLike[str]] = ()  # directories, as paths or fsspec URLs
    archive: str | None = None  # a file's path or URL, with {date} and {hash}
    on_change: Sequence[str] = ()  # a program and its arguments, with {output} and {report}
    on_problem: Sequence[str] = ()
    timeout: float = 600  # seconds for one destination or one hook
    storage_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for key in ("to", "on_change", "on_problem"):
            if isinstance(getattr(self, key), str | os.PathLike):
                raise ConfigError(f"{key} must be a list, got a single string or path")
        if not self.timeout > 0:
            raise ConfigError(f"timeout must be greater than 0 seconds, got {self.timeout!r}")
        for destination in (*self.to, self.archive or ""):
            upload.check_destination(os.fspath(destination))
            urls.register_variables(os.fspath(destination))
        placeholders = set(_PLACEHOLDER.findall(self.archive or ""))
        ConfigError.raise_if_any(
            f"archive supports the placeholders {{date}} and {{hash}}, not {{{name}}}"
            for name in sorted(placeholders - {"date", "hash"})
        )


class _DeliveryStep(NamedTuple):
    name: str  # for messages
    key: str  # identifies the step in deliveries.json
    content_hash: str  # of the delivered content
    # Takes the names of the files that the step uploaded last time, and returns the current ones.
    action: Callable[[list[str]], list[str]]


class Deliverer:
    """Delivers a run's outputs. A failed step is reported, and is retried in the next run."""

    def __init__(self, publish: Publish, workspace: Workspace, report: Report, root: Path) -> None:
        self._publish = publish
        self._workspace = workspace
        self._report = report
        self._root = root
        feeds = [report.region, *(source.feed for source in report.sources)]
        self._outputs = [files.encode_path(name) for feed in feeds if feed for name in feed.outputs]

    def deliver_outputs(self) -> None:
        """Run each upload, the archive and `on_change`, unless it has delivered this content."""
        if not self._outputs:
            return
        record_path = self._workspace.root / DELIVERIES
        record = DeliveriesRecord.read(record_path) or DeliveriesRecord()
        checksums = _format_checksums(self._outputs)
        copy_steps = list(self._iter_copy_steps(checksums))
        has_failed_upload = False
        for step in (*copy_steps, *self._iter_hook_steps(checksums)):
            previous = record.done.get(step.key, Delivery())
            if previous.content == step.content_hash:
                continue
            if has_failed_upload and step not in copy_steps:
                continue  # `on_change` must not announce a feed that a destination lacks
            try:
                uploaded_names = self._run_with_timeout(partial(step.action, previous.files))
            except Exception as error:
                # The step may be partly done, so it must run again even if the feed reverts.
                record.done[step.key] = Delivery(files=previous.files)
                self._workspace.save_record(record_path, record)
                if not step.key.startswith("archive"):
                    has_failed_upload = True
                message = f"{step.name} failed, and the next run tries again: {format_error(error)}"
                self._report.problems.append(Problem(kind="undelivered", message=message))
            else:
                record.done[step.key] = Delivery(content=step.content_hash, files=uploaded_names)
                self._workspace.save_record(record_path, record)
                self._report.delivered.append(step.name)

    def run_problem_hook(self) -> None:
        """Run `on_problem`. If it fails, add a problem to the report."""
        try:
            self._run_hook(self._publish.on_problem)
        except MergefeedError as error:
            problem = Problem(kind="undelivered", message=f"on_problem failed: {error}")
            self._report.problems.append(problem)

    def _iter_copy_steps(self, checksums: str) -> Iterator[_DeliveryStep]:
        """Yield the uploads and the archive step. `checksums` lists the outputs."""
        upload_checksums = checksums + _format_checksums(self._list_id_maps())
        for destination in map(str, self._publish.to):
            label = urls.redact_url(destination) if "://" in destination else destination
            yield _DeliveryStep(
                name=f"the upload to {label}",
                key=f"to {_hash_text(destination)}",
                content_hash=_hash_text(upload_checksums),
                action=partial(self._upload_outputs, destination, upload_checksums),
            )
        if template := self._publish.archive:
            yield _DeliveryStep(
                name="archive",
                key=f"archive {_hash_text(template)}",
                content_hash=_hash_text(checksums),
                action=partial(self._archive_output, template),
            )

    def _list_id_maps(self) -> list[Path]:
        id_map = self._workspace.root / ID_MAP
        return [id_map] if id_map.exists() else []

    def _iter_hook_steps(self, checksums: str) -> Iterator[_DeliveryStep]:
        if command := self._publish.on_change:
            yield _DeliveryStep(
                "on_change", "on_change", _hash_text(checksums), lambda _: self._run_hook(command)
            )

    def _run_with_timeout(self, action: Callable[[], list[str]]) -> list[str]:
        future = threads.start_daemon(action)
        # A hook enforces the timeout itself, and needs the grace period to kill its process.
        if not threads.wait_until_done(future, self._publish.timeout + _HOOK_GRACE_SECONDS):
            raise MergefeedError(f"it exceeded the timeout of {self._publish.timeout:g} s")
        return future.result()

    def _upload_outputs(
        self, destination: str, checksums: str, previous_names: list[str]
    ) -> list[str]:
        """Upload the outputs, the id map and the reports, and return the file names."""
        sources = [
            *self._outputs,
            *self._list_id_maps(),
            self._write_temp_file(REPORT, self._report.as_json()),
            self._write_temp_file("report.html", self._report.as_html()),
            # Last, so that a client that sees the checksums finds every file that they list.
            self._write_temp_file(_CHECKSUMS_FILE_NAME, checksums),
        ]
        sources_by_name = {}
        for source in sources:
            if source.name in sources_by_name:
                raise MergefeedError(
                    f"two files to upload are named {source.name}; rename one of the outputs"
                )
            sources_by_name[source.name] = source
        return upload.put_files(
            destination, sources_by_name, self._root, self._publish.storage_options, previous_names
        )

    def _archive_output(self, template: str, _previous_names: list[str]) -> list[str]:
        """Archive the output with the suffix of `template`, after those pending from earlier runs.

        A copy stays in the workspace until it is uploaded, since the next run replaces the output.
        """
        suffix = PurePosixPath(template).suffix.lower()
        output = next((path for path in self._outputs if path.suffix.lower() == suffix), None)
        if not output:
            raise MergefeedError(
                f"no output is a {suffix or 'directory'}; archive must have the suffix of an output"
            )
        today = self._report.sources[0].today or date.today()
        digest = _compute_sha256(output)[:12]
        pending_directory = self._workspace.root / UNARCHIVED
        pending_directory.mkdir(exist_ok=True)
        if not any(pending_directory.glob(f"*_{digest}{suffix}")):
            staged = files.make_temp_path(self._workspace.scratch)
            files.copy_path(output, staged)
            files.commit_path(staged, pending_directory / f"{today}_{digest}{suffix}")
        for pending in sorted(pending_directory.iterdir(), key=lambda p: p.stat().st_mtime_ns):
            if match := _PENDING_ARCHIVE_NAME.fullmatch(pending.name.removesuffix(suffix)):
                target = _substitute_placeholders(template, **match.groupdict())
                directory, slash, name = target.rpartition("/")
                upload.put_files(
                    directory or slash, {name: pending}, self._root, self._publish.storage_options
                )
                files.remove_path(pending)
        return []

    def _run_hook(self, command: Sequence[str]) -> list[str]:
        output = str(self._outputs[0]) if self._outputs else ""
        report = self._workspace.root / REPORT
        with suppress(OSError):  # the hook must also run if the disk is full
            files.write_atomically(report, self._report.as_json(), self._workspace.scratch)
        arguments = [
            _substitute_placeholders(
                urls.expand_variables(argument), output=output, report=str(report)
            )
            for argument in command
        ]
        run_hook(arguments, self._root, self._publish.timeout)
        return []

    def _write_temp_file(self, name: str, content: str) -> Path:
        directory = files.make_temp_path(self._workspace.scratch)
        directory.mkdir()
        (directory / name).write_text(content, "utf-8")
        return directory / name


def _substitute_placeholders(text: str, **values: str) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def _format_checksums(paths: Sequence[Path]) -> str:
    """Return the lines that `sha256sum --check` reads."""
    return "".join(
        f"{_compute_sha256(file)}  {files.decode_path(file.relative_to(path.parent).as_posix())}\n"
        for path in paths
        for _, file in files.iter_files(path)
    )


def _compute_sha256(path: Path) -> str:
    if path.is_dir():
        return files.compute_sha256(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_text(text: str) -> str:
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()
