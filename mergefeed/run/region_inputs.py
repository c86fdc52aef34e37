"""The databases that go into a regional merge: one for each source, all in one time zone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .._support import files, threads
from .._support.formatting import format_error
from ..engine.session import Session
from ..engine.stage import CODE_INPUT_NAME, Stage, StageFile, StageRecord
from ..errors import WorkspaceError
from ..gtfs.timezones import find_timezone
from ..report import Problem
from ..tasks.load import LoadDB
from ..tasks.timezones import ConvertTimeZone
from ..workspace.layout import MERGE_RECORD, MERGED_DATABASE
from ..workspace.libraries import hash_common_code
from ..workspace.names import make_hashed_name
from ..workspace.source_records import Publication
from .source import SourceRun

Databases = dict[str, StageFile]  # by the source's name, in the order of the sources

# In the region's directory.
_CONVERTED_DIRECTORY = "converted"  # databases that were converted to the region's time zone
_PUBLISHED_DIRECTORY = "published"  # a link to each database of the published regional feed


class RegionInputs:
    """Converts the sources' databases, and retains those of the published regional feed."""

    def __init__(
        self, session: Session, directory: Path, sources: Sequence[SourceRun], timezone: str
    ) -> None:
        """`directory` is the region's. An empty `timezone` selects the first source's."""
        self._session = session
        self._directory = directory
        self._sources = {source.report.name: source for source in sources}
        self._merged = {
            name: database
            for name, source in self._sources.items()
            if (database := find_merged_database(source))
        }
        source_timezones = {name: _get_timezone(self._sources[name]) for name in self._merged}
        timezone = timezone or next(filter(find_timezone, source_timezones.values()), None) or ""
        self._conversions = {
            name: self._create_conversion(name, timezone)
            for name, source_timezone in source_timezones.items()
            if timezone and source_timezone and source_timezone != timezone
        }

    def _create_conversion(self, name: str, timezone: str) -> Stage:
        stem = self._directory / _CONVERTED_DIRECTORY / make_hashed_name(name)
        return Stage(
            self._session,
            name,
            stem.with_suffix(".json"),
            [LoadDB(MERGED_DATABASE), ConvertTimeZone(timezone)],
            {"its feed": self._merged[name].digest, "the time zone": timezone},
            {MERGED_DATABASE: self._merged[name]},
            self._session.run_merge_in_worker,
            database=stem.with_suffix(".db"),
        )

    def get_if_converted(self) -> Databases | None:
        """Return the databases, unless one is yet to be converted."""
        if any(stage.get_stale_reasons() for stage in self._conversions.values()):
            return None
        return self._merged | {n: stage.as_resource() for n, stage in self._conversions.items()}

    def convert_timezones(self) -> tuple[Databases, dict[str, BaseException]]:
        """Return the databases, and the error of each source that could not be converted."""

        def convert(stage: Stage) -> StageFile:
            if reasons := stage.get_stale_reasons():
                stage.run(reasons)
            return stage.as_resource()

        databases, errors = dict(self._merged), {}
        futures = threads.run_concurrently(convert, self._conversions.values())
        for name, future in zip(self._conversions, futures, strict=True):
            if error := future.exception():
                errors[name] = error
            else:
                databases[name] = future.result()
        return databases, errors

    def find_published(self, publication: Publication | None) -> Databases:
        """Return the databases that the published feed is made from, if they still exist."""
        versions = publication.versions if publication else []
        return {
            version.version: StageFile(path, version.content_hash)
            for version in versions
            if (path := self._get_link_path(version.content_hash)).exists()
        }

    def report_held_sources(
        self, errors: Mapping[str, BaseException], stand_ins: Databases
    ) -> None:
        """Report that each source in `errors` is used as last published, or else omitted."""
        for name, error in errors.items():
            report = self._sources[name].report
            outcome = "its last good data is used" if name in stand_ins else "it is left out"
            report.error = f"it cannot join the regional feed, so {outcome}: {format_error(error)}"
            report.status = "stale" if name in stand_ins else "failed"
            report.problems.append(Problem(kind="held", message=report.error))

    def retain_published(self, databases: Databases) -> None:
        """Retain `databases` as the last good ones, and delete the older ones."""
        if self._session.workspace.is_temporary:
            return
        needed = {stage.database for stage in self._conversions.values()}
        needed |= {stage.record_path for stage in self._conversions.values()}
        (self._directory / _PUBLISHED_DIRECTORY).mkdir(parents=True, exist_ok=True)
        for database in databases.values():
            link = self._get_link_path(database.digest)
            needed.add(link)
            if not link.exists():
                staged = files.make_temp_path(self._session.workspace.scratch)
                files.link_or_copy(database.path, staged)
                staged.replace(link)
        for directory in (_CONVERTED_DIRECTORY, _PUBLISHED_DIRECTORY):
            for path in set(self._directory.glob(f"{directory}/*")) - needed:
                files.remove_path(path)

    def _get_link_path(self, digest: str) -> Path:
        return self._directory / _PUBLISHED_DIRECTORY / f"{make_hashed_name(digest)}.db"


def _get_timezone(source: SourceRun) -> str | None:
    record = source.publisher.merge_record or StageRecord.read(source.directory / MERGE_RECORD)
    return record.result.timezone if record else None


def find_merged_database(source: SourceRun) -> StageFile | None:
    """Return a source's merged database: this run's, or else the last good one."""
    path = source.directory / MERGED_DATABASE
    if source.publisher.merge_record:
        return StageFile(path, source.publisher.merge_record.key, is_summarized=True)
    try:
        record = StageRecord.read(source.directory / MERGE_RECORD)
        checksum = files.compute_checksum(path)
    except (WorkspaceError, OSError):  # the source has reported that, and must stop no other
        return None
    if not checksum or (record and record.database_checksum != checksum):
        return None
    if record and record.inputs.get(CODE_INPUT_NAME) == hash_common_code():
        return StageFile(path, record.key, is_summarized=True)
    return StageFile(path, checksum)  # another release made it, so it needs a new summary
