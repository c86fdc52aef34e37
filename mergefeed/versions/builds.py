"""The stages that make one version's database: its build, and its pre-merge tasks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._support import files
from ..engine.job import FinishedJob, Job
from ..engine.pipeline import Pipeline
from ..engine.resource_cache import ResourceCache
from ..engine.session import Session
from ..engine.stage import CODE_INPUT_NAME, Stage, StageFile
from ..errors import ConfigError
from ..providers.feed import LocalFeed
from ..resources import Resource
from ..tasks.base import AnyTask
from ..tasks.load import LoadDB, LoadGTFS
from ..workspace.fingerprint import compute_fingerprint
from ..workspace.layout import DATABASES, STAGES
from ..workspace.source_records import VersionId, VersionRecord
from .spec import SourceSpec, call_task_factory, user_code_lock

_CONTENT_INPUT = "the input"  # the name under which a build depends on the version's content
_PRE_MERGE_SUFFIX = "~pre-merge"  # no version's stem ends with this

# The build pipeline of each content. `prepare()` lets users edit these.
BuildPipelines = dict[VersionId, Pipeline]


class Builds:
    """Creates the stages of one source's versions, and manages their cached databases."""

    def __init__(
        self,
        session: Session,
        directory: Path,
        source_label: str,
        spec: SourceSpec,
        resource_cache: ResourceCache,
        pipelines: BuildPipelines,
    ) -> None:
        """`source_label` starts each stage's name. It is empty if there is only one source."""
        self._session = session
        self._database_directory = directory / DATABASES
        self._record_directory = directory / STAGES / "versions"
        self._source_label = source_label
        self._spec = spec
        self._resource_cache = resource_cache
        self._pipelines = pipelines
        self._shared_files: dict[str, StageFile] = {}

    def fetch_shared_resources(self) -> None:
        self._shared_files = self._resource_cache.fetch_all(self._spec.additional_resources)

    def fetch_resources(
        self, resources: Mapping[str, Resource], scope: str
    ) -> dict[str, StageFile]:
        """Return the files of a pipeline's resources, and fetch those that are not shared."""
        shared = self._spec.additional_resources
        edited = {n: resource for n, resource in resources.items() if resource is not shared.get(n)}
        unedited = {name: self._shared_files[name] for name in resources if name not in edited}
        return unedited | self._resource_cache.fetch_all(edited, scope)

    def create_build_stage(self, record: VersionRecord, feed: LocalFeed) -> Stage:
        """Return the stage that runs the user's tasks on this content."""
        pipeline = self._get_pipeline(record.id, feed)
        resources = dict(pipeline.resources)
        input_file = {}
        if pipeline.feed and resources.get(feed.resource_name) is pipeline.feed.resource:
            del resources[feed.resource_name]
            input_file[feed.resource_name] = StageFile(feed.resource.path, record.content_hash)
        with user_code_lock:
            content = [record.content_hash, feed.resource_name, bool(input_file)]
            inputs = {
                _CONTENT_INPUT: compute_fingerprint(content),
                "the tasks": compute_fingerprint(list(pipeline.tasks)),
            }
        return Stage(
            self._session,
            f"{self._source_label} {feed.version}".strip(),
            self._get_record_path(record.stem),
            pipeline.tasks,
            inputs,
            self.fetch_resources(resources, scope=feed.version) | input_file,
            self._session.run_build,
            feed=feed,
            database=self._get_database_path(record.stem),
        )

    def _get_pipeline(self, version_id: VersionId, feed: LocalFeed) -> Pipeline:
        if version_id not in self._pipelines:
            shared = self._spec.additional_resources
            if feed.resource_name in shared:
                raise ConfigError(f"{feed.resource_name} names both an input and a resource")
            tasks = call_task_factory(self._spec.intermediate_pipeline_tasks_factory, feed)
            override = self._spec.overrides.get(feed.version)
            if override and override.encoding:
                tasks = [_override_encoding(task, override.encoding) for task in tasks]
            resources = {**shared, feed.resource_name: feed.resource}
            options = self._session.options
            self._pipelines[version_id] = Pipeline(tasks, resources, options, feed.version, feed)
        return self._pipelines[version_id]

    def create_pre_merge_stage(
        self,
        build: Stage,
        tasks: Sequence[AnyTask],
        resources: Mapping[str, StageFile],
        run_job: Callable[[Job], FinishedJob],
    ) -> Stage:
        """Return the stage that runs `tasks` on a copy of the database of `build`."""
        stem, database = build.record_path.stem + _PRE_MERGE_SUFFIX, build.as_resource()
        resource_name = f"built:{build.feed.version}"
        with user_code_lock:
            inputs = {
                "a version's database": database.digest,
                "a task": compute_fingerprint(list(tasks)),
            }
        return Stage(
            self._session,
            f"{build.name} before the merge",
            self._get_record_path(stem),
            [LoadDB(resource_name), *tasks],
            inputs,
            {**resources, resource_name: database},
            run_job,
            feed=build.feed,
            database=self._get_database_path(stem),
        )

    def rename(self, old_stem: str, new_stem: str) -> None:
        """Move a build along with its content. If that fails, the content is built again.

        The stage record is copied, so that the next content of `old_stem` reports why it is built.
        """
        with suppress(OSError):
            self._get_database_path(old_stem).replace(self._get_database_path(new_stem))
            staged = files.make_temp_path(self._session.workspace.scratch)
            files.copy_path(self._get_record_path(old_stem), staged)
            staged.replace(self._get_record_path(new_stem))

    def delete_except(self, stems: Collection[str]) -> None:
        """Delete the other databases. A file without a stage record is the user's, and stays."""
        for record_path in list(self._record_directory.glob("*.json")):
            if record_path.stem.removesuffix(_PRE_MERGE_SUFFIX) not in stems:
                self._get_database_path(record_path.stem).unlink(missing_ok=True)
                record_path.unlink()

    def _get_record_path(self, stem: str) -> Path:
        return self._record_directory / f"{stem}.json"

    def _get_database_path(self, stem: str) -> Path:
        return self._database_directory / f"{stem}.db"


def has_last_good_build(stage: Stage) -> bool:
    """Return whether the stage's database is of its content, and this release can merge it."""
    record = stage.record
    if not record:
        return False
    is_compatible = all(
        record.inputs.get(n) == stage.inputs[n] for n in (_CONTENT_INPUT, CODE_INPUT_NAME)
    )
    return is_compatible and stage.has_database()


def hash_build_inputs(stage: Stage) -> str | None:
    """Hash the content, tasks, resources and code of a build. None if they cannot be compared."""
    if None in stage.inputs.values():
        return None
    digests = {name: file.digest for name, file in stage.resources.items()}
    return compute_fingerprint([dict(stage.inputs), digests])


def _override_encoding(task: AnyTask, encoding: str | Mapping[str, str]) -> AnyTask:
    return replace(task, encoding=encoding) if isinstance(task, LoadGTFS) else task
