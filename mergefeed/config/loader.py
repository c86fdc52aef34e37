"""Builds a MultiFile or a Region from mergefeed.toml, through the Python interface."""

import copy
import dataclasses
import difflib
import inspect
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import time
from functools import partial
from pathlib import Path
from typing import Any, Literal

from .. import providers, tasks
from ..merge.settings import MergeSettings
from ..multi_file import MultiFile, Region, VersionOverride
from ..options import PipelineOptions
from ..providers.feed import LocalFeed
from ..publish.delivery import Publish
from ..resources import Resource, urls
from ..run.spec import CatalogueResult
from ..tasks.base import AnyTask
from ..tasks.credit import AddAttribution
from ..tasks.save import SaveTask, save_as
from ..workspace.layout import CATALOGUES, CONFIGURATION, REGION
from ..workspace.records import CatalogueRecord
from . import toml_file
from .arguments import (
    build_arguments,
    build_config_error,
    call_with_table,
    join_location,
    resolve_object,
    validate_value,
)
from .catalogue import Catalogue
from .resources import build_resource
from .toml_file import Table


def _format_provider_name(class_name: str) -> str:
    """Return a provider's name in TOML, such as "mobility-database"."""
    return "-".join(re.findall("[A-Z][a-z]*", class_name.removesuffix("Provider"))).lower()


_BUILT_IN_PROVIDERS = {
    _format_provider_name(name): f"mergefeed.providers:{name}"
    for name in dir(providers)
    if name != "RemoteProvider"
}
_BUILT_IN_TASKS = {
    name: f"mergefeed.tasks:{name}"
    for name in dir(tasks)
    if name not in ("DatabaseToMerge", "save_as")
}
_BUILT_IN_TASKS |= {
    name: f"mergefeed.osm:{name}" for name in ("GenerateShapes", "ModifyStopsFromOSM")
}
_SETTING_KEYS = [option.key for _, option in MergeSettings.list_options()]
# The keys in which a RemoteProvider expands variables itself, when it builds a request.
_REQUEST_KEYS = ("url", "fallback_url", "headers", "data", "json")


@dataclass
class _SharedKeys:
    """The keys that the top level and a source both have."""

    output: Path | list[Path] = field(default_factory=list)
    tasks: list[Table] = field(default_factory=list)
    resources: dict[str, str | Table] = field(default_factory=dict)
    retention_days: int | None = None

    @property
    def outputs(self) -> list[Path]:
        return self.output if isinstance(self.output, list) else [self.output]

    def select_fields(self, cls: Any) -> dict[str, Any]:
        """Return the values that are not None and are fields of the dataclass `cls`."""
        names = _get_field_names(cls)
        return {
            key: value for key, value in vars(self).items() if key in names and value is not None
        }


@dataclass
class _SourceKeys(_SharedKeys):
    name: str = ""
    provider: str = ""
    keep_history: bool = False
    encoding: str | dict[str, str] = "utf-8"
    bad_rows: Literal["refuse", "drop"] = "refuse"
    member: str | None = None
    prefix: str | None = None
    importer: str | None = None
    overrides: dict[str, VersionOverride] = field(default_factory=dict)


@dataclass
class _TopLevelKeys(_SharedKeys):
    source: list[Table] = field(default_factory=list)
    catalogue: list[Table] = field(default_factory=list)
    timeout: float | None = None
    strict: bool | None = None
    validate: bool | None = None
    expiry_days: int | None = None
    day_starts_at: time | str | None = None
    publish: Table | None = None


def load_config(workspace: str | os.PathLike[str] = ".", **options: Any) -> MultiFile | Region:
    """Return the job that a workspace's mergefeed.toml describes.

    `options` are fields of PipelineOptions. Like flags, they override the values in the file.
    """
    return _Loader(Path(workspace).absolute(), options).build_job()


def _get_field_names(cls: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}


def _split_table(table: Table, cls: Any) -> tuple[Table, Table]:
    """Return the items of `table` that are fields of the dataclass `cls`, and the other items."""
    names = _get_field_names(cls)
    field_items = {key: value for key, value in table.items() if key in names}
    other_items = {key: value for key, value in table.items() if key not in names}
    return field_items, other_items


def _pop_merge_settings(
    table: Table, defaults: MergeSettings, location: str, *, is_top_level: bool
) -> MergeSettings:
    """Remove the merge settings from `table`, and return `defaults` updated with them."""
    values = {}
    for setting, option in MergeSettings.list_options():
        if option.key in table and (is_top_level or not option.is_regional):
            key_location = join_location(location, option.key)
            values[setting.name] = validate_value(table.pop(option.key), setting.type, key_location)
    return dataclasses.replace(defaults, **values)


def _expand_provider_variables(provider: Any, keys: Table) -> Table:
    """Expand each ${NAME} in the `keys` of a custom provider, except those it expands itself."""
    is_remote = isinstance(provider, type) and issubclass(provider, providers.RemoteProvider)
    unexpanded_keys = _REQUEST_KEYS if is_remote else ()
    return {
        key: value if key in unexpanded_keys else urls.map_strings(value, urls.expand_variables)
        for key, value in keys.items()
    }


class _Loader:
    """Builds the job of one workspace. `options` override the PipelineOptions in its file."""

    def __init__(self, workspace: Path, options: Mapping[str, Any]) -> None:
        self._workspace = workspace
        table = toml_file.read_table(workspace / CONFIGURATION)
        for key in ("source", "catalogue"):
            if isinstance(table.get(key), dict):
                raise build_config_error(
                    "", f"{key} must be an array of tables; write [[{key}]], not [{key}]"
                )
        self._settings = _pop_merge_settings(table, MergeSettings(), "", is_top_level=True)
        self._top_level = call_with_table(_TopLevelKeys, table, "", workspace, _SETTING_KEYS)
        file_options = self._top_level.select_fields(PipelineOptions)
        self._options = PipelineOptions(
            **{**file_options, **options, "workspace_directory": workspace}
        )
        self._attribution_tasks: dict[str, AnyTask] = {}  # by source name
        self._catalogue_result = CatalogueResult(
            CatalogueRecord.read(workspace / REGION / CATALOGUES) or CatalogueRecord()
        )

    def build_job(self) -> MultiFile | Region:
        top_level = self._top_level
        tables = self._collect_source_tables()
        if not tables:
            reasons = "".join(
                f"; {name}: {reason}" for name, reason in self._catalogue_result.left_out.items()
            )
            raise build_config_error("", f"at least one [[source]] table is required{reasons}")
        sources = [self._build_source(table, number) for number, table in enumerate(tables, 1)]
        final_tasks = [
            *self._build_tasks(top_level.tasks, "tasks"),
            *map(save_as, top_level.outputs),
        ]
        has_save_task = any(isinstance(task, SaveTask) for task in final_tasks)
        self._check_outputs_and_names([keys for keys, _ in sources], has_save_task)

        keys, first_source = sources[0]
        is_single_source = len(sources) == 1 and not top_level.catalogue
        has_separate_outputs = keys.outputs and top_level.outputs
        if is_single_source and not keys.prefix and not has_separate_outputs:
            source_tasks = [*final_tasks, *map(save_as, keys.outputs)]
            first_source.final_pipeline_tasks_factory = lambda _: source_tasks
            first_source.publish = self._build_publish()
            return first_source
        if top_level.tasks and not has_save_task:
            raise build_config_error(
                "", "[[tasks]] run on the regional feed, so they need a top-level output"
            )
        return Region(
            self._options,
            {keys.name: source for keys, source in sources},
            final_tasks,
            self._build_resources(top_level.resources),
            {keys.name: keys.prefix for keys, _ in sources if keys.prefix is not None},
            publish=self._build_publish(),
            catalogue_result=self._catalogue_result if top_level.catalogue else None,
            **self._settings.get_arguments_for(Region),
        )

    def _collect_source_tables(self) -> list[Table]:
        """Return the file's [[source]] tables, followed by those generated from catalogues.

        An explicit table whose name is a catalogue feed's id overrides keys of the generated table.
        If it has `provider`, it replaces the generated table.
        """
        explicit_tables = {str(table.get("name")): table for table in self._top_level.source}
        generated_tables: dict[str, Table] = {}
        for number, table in enumerate(self._top_level.catalogue, 1):
            source_tables = self._expand_catalogue(table, f"catalogue {number}", explicit_tables)
            for name, source_table in source_tables.items():
                generated_tables.setdefault(name, source_table)
        # A feed that one catalogue excludes may come from another, or from an explicit table.
        exclusions = self._catalogue_result.left_out
        for name in list(exclusions):
            if name in generated_tables or "provider" in explicit_tables.get(name, ()):
                del exclusions[name]
        tables = []
        for table in self._top_level.source:
            if table.get("name") in exclusions:
                continue
            if "provider" in table:
                tables.append(table)
            else:
                tables.append(generated_tables.get(str(table.get("name")), {}) | table)
        tables += [table for name, table in generated_tables.items() if name not in explicit_tables]
        return tables

    def _expand_catalogue(
        self, table: Table, location: str, explicit_tables: Mapping[str, Table]
    ) -> dict[str, Table]:
        """Return a [[source]] table for each usable feed of a [[catalogue]] table, by feed id.

        Also records the feeds' licences and attribution tasks, and the excluded feeds.
        """
        catalogue_keys, source_defaults = _split_table(table, Catalogue)
        catalogue = call_with_table(Catalogue, catalogue_keys, location, self._workspace)
        today = self._options.get_today(None, self._options.clock())
        result = self._catalogue_result
        tables = {}
        for entry in catalogue.select_entries(result, today, from_cache=self._options.from_cache):
            licence = entry.licence
            result.licences[entry.id] = licence
            if licence.name or licence.url or licence.attribution:
                organization = licence.attribution or entry.provider
                self._attribution_tasks[entry.id] = AddAttribution(
                    organization, licence.name, licence.url
                )
            has_explicit_url = "url" in explicit_tables.get(entry.id, ())
            was_source = entry.id in result.previous.sources
            if has_explicit_url and not entry.forbids_redistribution:
                tables[entry.id] = source_defaults | {"provider": "url", "prefix": f"{entry.id}:"}
            elif reason := catalogue.find_exclusion_reason(entry, was_source=was_source):
                result.left_out[entry.id] = reason
            else:
                source_table = catalogue.build_source_table(entry)
                headers = source_defaults.get("headers", {}) | source_table.get("headers", {})
                tables[entry.id] = source_defaults | source_table | {"headers": headers}
        result.current.sources += tables
        return tables

    def _build_publish(self) -> Publish | None:
        if not (table := self._top_level.publish):
            return None
        destinations = table.get("to", [])
        if isinstance(destinations, str):
            destinations = [destinations]
        return call_with_table(Publish, table | {"to": destinations}, "publish", self._workspace)

    def _check_outputs_and_names(self, sources: list[_SourceKeys], has_save_task: bool) -> None:
        """Raise ConfigError if nothing is saved, or if a source name or an output is repeated."""
        outputs = [str(path) for keys in (self._top_level, *sources) for path in keys.outputs]
        if not outputs and not has_save_task:
            raise build_config_error(
                "", 'output is missing; add output = "gtfs.zip" above the first [[source]]'
            )
        source_names = [keys.name for keys in sources]
        for kind, values in (("source name", source_names), ("output", outputs)):
            if duplicates := [value for value, count in Counter(values).items() if count > 1]:
                raise build_config_error("", f"duplicate {kind} {duplicates[0]}")

    def _build_source(self, table: Table, number: int) -> tuple[_SourceKeys, MultiFile]:
        """Return the keys and the job of a [[source]] table. `number` counts from 1."""
        location = f"source {table.get('name') or number}"
        settings = _pop_merge_settings(table, self._settings, location, is_top_level=False)
        source_table, provider_table = _split_table(table, _SourceKeys)
        keys = call_with_table(_SourceKeys, source_table, location, self._workspace)
        for key in ("name", "provider"):
            if not getattr(keys, key):
                close_matches = difflib.get_close_matches(key, provider_table, n=1, cutoff=0.7)
                hint = f"; is {close_matches[0]} a typo for it?" if close_matches else ""
                raise build_config_error(location, f"the required key {key} is missing{hint}")

        provider = self._build_provider(keys.provider, provider_table, location)
        outputs = [*self._top_level.outputs, *keys.outputs]
        self._check_input_excludes_outputs(provider, outputs, location)

        importer_tables = [{"task": keys.importer}] if keys.importer else []
        importer_tasks = self._build_tasks(importer_tables, f"{location}, importer")
        version_tasks = self._build_tasks(keys.tasks, f"{location}, tasks")
        load_task = tasks.LoadGTFS("", keys.encoding, keys.bad_rows)

        def build_tasks(feed: LocalFeed) -> list[AnyTask]:
            if importer_tasks:
                return [*importer_tasks, *version_tasks]
            return [dataclasses.replace(load_task, resource=feed.resource_name), *version_tasks]

        attribution_task = self._attribution_tasks.get(keys.name)
        final_tasks = [attribution_task] if attribution_task else []
        final_tasks += map(save_as, keys.outputs)
        return keys, MultiFile(
            self._options,
            provider,
            build_tasks,
            final_pipeline_tasks_factory=lambda _: final_tasks,
            additional_resources=self._build_resources(self._top_level.resources | keys.resources),
            keep_history=keys.keep_history,
            name=keys.name,
            overrides=keys.overrides,
            member=keys.member,
            retention_days=keys.retention_days,
            **settings.get_arguments_for(MultiFile),
        )

    def _build_provider(self, name: str, table: Table, location: str) -> Any:
        """Return the provider `name`. A class or a factory function is called with `table`."""
        provider = resolve_object(name, _BUILT_IN_PROVIDERS, "provider", location, self._workspace)
        if name not in _BUILT_IN_PROVIDERS:
            table = _expand_provider_variables(provider, table)
        if isinstance(provider, type) or (callable(provider) and not hasattr(provider, "needed")):
            other_keys = [*_get_field_names(_SourceKeys), *_SETTING_KEYS]
            provider = call_with_table(provider, table, location, self._workspace, other_keys)
        if not hasattr(provider, "needed"):
            raise build_config_error(location, f"provider {name} has no needed() method")
        return provider

    def _check_input_excludes_outputs(
        self, provider: object, outputs: list[Path], location: str
    ) -> None:
        if not isinstance(provider, providers.DirectoryProvider) or provider.pattern:
            return
        if provider.path in (self._workspace, *(output.parent for output in outputs)):
            raise build_config_error(
                location,
                f"path {provider.path} contains the output or the cache, which would be read as "
                "versions; move the versions to a separate directory, or set pattern",
            )

    def _build_resources(self, specs: Mapping[str, str | Table]) -> dict[str, Resource]:
        today = self._options.get_today(None, self._options.clock())
        return {
            name: build_resource(spec, f"resources, {name}", self._workspace, today)
            for name, spec in specs.items()
        }

    def _build_tasks(self, tables: list[Table], location: str) -> list[AnyTask]:
        return [
            self._build_task(table, f"{location} {number}")
            for number, table in enumerate(tables, 1)
        ]

    def _build_task(self, table: Table, location: str) -> AnyTask:
        arguments = dict(table)
        name = arguments.pop("task", None)
        if not isinstance(name, str):
            raise build_config_error(
                location, 'the required key task is missing, such as task = "ExecuteSQL"'
            )
        task: AnyTask = resolve_object(name, _BUILT_IN_TASKS, "task", location, self._workspace)
        location = f"{location} ({name})"
        takes_name = callable(task) and "name" in inspect.signature(task).parameters
        display_name = None if takes_name else arguments.pop("name", None)
        if isinstance(task, type):
            task = call_with_table(task, arguments, location, self._workspace)
        elif callable(task) and (arguments or display_name):
            # The function's first parameter is the runtime.
            keywords = build_arguments(task, arguments, location, self._workspace, skip_count=1)
            task = partial(task, **keywords)
        if display_name:
            task = copy.copy(task)  # the file may refer to the same object more than once
            vars(task)["name"] = str(display_name)
        return task
