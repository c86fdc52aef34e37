"""Describes a workspace, without taking its lock or fetching anything."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path

from pydantic import BaseModel

from .._support import files
from .._support.formatting import format_count
from ..errors import ConfigError
from ..gtfs.service_loss import count_days_left
from ..options import PipelineOptions
from ..report import Problem, Report, SourceReport
from ..report.text import format_table
from ..versions.stored_files import read_stored_files
from ..workspace import layout
from ..workspace.records import SourceIdentity, WorkspaceRecord
from ..workspace.source_directories import get_source_directory
from ..workspace.source_records import Publication, State


class LastRun(BaseModel):
    started: datetime
    status: str
    error: str | None


class VersionStatus(BaseModel):
    version: str
    start: date | None
    end: date | None
    bytes: int
    fetched: datetime
    built: bool
    published: bool
    held: str | None  # the reason


class FeedStatus(BaseModel):
    at: datetime
    outputs: dict[str, str]  # "as published", or "edited or missing"
    last_day: date | None
    days_left: int


class SourceStatus(BaseModel):
    name: str
    versions: list[VersionStatus]
    published: FeedStatus | None
    error: str | None  # in the last run, as are the problems
    problems: list[Problem]


class Status(BaseModel):
    last_run: LastRun | None
    sources: list[SourceStatus]
    region: FeedStatus | None
    problems: list[Problem]  # of the regional feed itself

    def as_text(self) -> str:
        """Return the status as the command prints it."""
        return "\n".join(_format_status(self))


def read_status(options: PipelineOptions) -> Status:
    """Describe the workspace in `options.workspace_directory`, as of `options.today`."""
    root = options.workspace_directory
    if not any((root / name).exists() for name in (layout.CONFIGURATION, layout.WORKSPACE_RECORD)):
        raise ConfigError(f"{root} is not a workspace; `mergefeed init` makes one")
    identities = (WorkspaceRecord.read(root / layout.WORKSPACE_RECORD) or WorkspaceRecord()).sources
    report = _read_last_report(root)
    last_sources = report.sources if report and report.sources else []
    sources = []
    for source in last_sources or [SourceReport(name=name) for name in identities or [""]]:
        identity = identities.get(source.name, SourceIdentity(is_at_top=len(last_sources) < 2))
        directory = get_source_directory(root, source.name, identity)
        sources.append(_build_source_status(source, directory, options))
        if report and report.error:
            sources[-1].error = None  # the run's error is the same
    region = None
    if report and report.is_regional:
        region = (State.read(root / layout.REGION / layout.STATE) or State()).published
    return Status(
        last_run=LastRun.model_validate(report, from_attributes=True) if report else None,
        sources=sources,
        region=_build_feed_status(region, options.get_today(None, options.clock())),
        problems=report.problems if report else [],
    )


def _read_last_report(root: Path) -> Report | None:
    try:
        return Report.model_validate_json((root / layout.REPORT).read_bytes())
    except (OSError, ValueError):
        return None


def _build_source_status(
    last_report: SourceReport, directory: Path, options: PipelineOptions
) -> SourceStatus:
    published = (State.read(directory / layout.STATE) or State()).published
    published_versions = (
        {version.id: version for version in published.versions} if published else {}
    )
    hold_reasons = {row.version: row.error for row in last_report.versions if row.status == "held"}
    inputs = [stored.record for stored in read_stored_files(directory / layout.INPUTS)]
    captures = [stored.record for stored in read_stored_files(directory / layout.CAPTURES)]
    records = {record.id: record for record in (*captures, *inputs) if not record.is_redundant}
    # The last content to arrive under a held name is the held one.
    by_arrival = [*sorted(captures, key=lambda record: record.sequence), *inputs]
    latest_ids = {record.version: record.id for record in by_arrival}
    input_ids = {record.id for record in inputs}
    versions, timezone = {}, None
    for record in records.values():
        window = published_versions.get(record.id)
        is_latest = latest_ids[record.version] == record.id
        hold_reason = hold_reasons.get(record.version) if is_latest else None
        if record.metadata:
            timezone = timezone or record.metadata.timezone
        if record.id in input_ids or window or hold_reason:
            versions[record.id] = VersionStatus(
                version=record.version,
                start=window.start if window else None,
                end=window.end if window else None,
                bytes=record.size,
                fetched=datetime.fromtimestamp(record.fetch_time, UTC),
                built=(directory / layout.DATABASES / f"{record.stem}.db").exists(),
                published=window is not None,
                held=hold_reason,
            )
    return SourceStatus(
        name=last_report.name,
        versions=sorted(versions.values(), key=lambda version: version.start or date.max),
        published=_build_feed_status(published, options.get_today(timezone, options.clock())),
        error=last_report.error,
        # `published` has the days left as of today, which outdates these two kinds.
        problems=[p for p in last_report.problems if p.kind not in ("expiring", "expired")],
    )


def _build_feed_status(published: Publication | None, today: date) -> FeedStatus | None:
    if not published:
        return None
    trips = published.output_trips
    outputs = {}
    for path, checksum in published.outputs.items():
        is_intact = files.compute_checksum(files.encode_path(path)) == checksum
        outputs[path] = "as published" if is_intact else "edited or missing"
    last_day = trips.find_days().last if trips else None
    return FeedStatus(
        at=published.at, outputs=outputs, last_day=last_day, days_left=count_days_left(trips, today)
    )


def _format_status(status: Status) -> Iterator[str]:
    if run := status.last_run:
        cause = f": {run.error.splitlines()[0]}" if run.error else ""
        yield f"Last run: {run.started:%Y-%m-%d %H:%M} UTC, {run.status}{cause}"
    for source in status.sources:
        if source.error:
            name = source.name or "The source"
            yield f"{name} failed in that run: {source.error.splitlines()[0]}"
        if source.versions:
            header = [f"{source.name} version".strip(), "window", "bytes", "fetched", "cached"]
            yield from format_table(header, map(_format_version_row, source.versions))
        yield from (str(problem) for problem in source.problems if problem.kind == "held")
        yield from _format_feed_status(source.name or "The feed", source.published)
    yield from map(str, status.problems)
    if status.region:
        yield from _format_feed_status("The regional feed", status.region)


def _format_version_row(version: VersionStatus) -> list[object]:
    window = "held back" if version.held else "not published"
    if version.published:
        window = f"{version.start} to {version.end or 'open'}"
    cached = "input and database" if version.built else "input"
    return [version.version, window, version.bytes, f"{version.fetched:%Y-%m-%d %H:%M}", cached]


def _format_feed_status(name: str, feed: FeedStatus | None) -> Iterator[str]:
    if not feed:
        yield f"{name}: nothing is published yet"
        return
    yield from (f"{path}: {state}" for path, state in feed.outputs.items())
    time_left = f"{format_count(feed.days_left, 'day')} left" if feed.days_left else "expired"
    yield f"{name}: merged {feed.at:%Y-%m-%d %H:%M} UTC; service until {feed.last_day}, {time_left}"
