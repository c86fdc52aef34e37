"""Derives the report's rows and problems from a source's plan."""

import shlex
from collections.abc import Callable

from ..report import Problem, VersionReport
from ..versions.loading import Build
from ..versions.model import PlannedVersion, SourcePlan, Version
from .merge_stages import get_version_labels

GetBuild = Callable[[Version], Build | None]


def build_version_reports(plan: SourcePlan, get_build: GetBuild) -> list[VersionReport]:
    """Return a row for each planned, held and undated version, in the order of their starts."""
    held_names = {held.version.name for held in plan.held}
    rows = []
    for planned, label in zip(plan.versions, get_version_labels(plan.versions), strict=True):
        version, build = planned.version, get_build(planned.version)
        row = _create_row(label, planned, build)
        row.leading = planned is plan.leading
        replaces_held_content = version.name in held_names and not planned.is_fallback
        row.stands_in = replaces_held_content or bool(build and build.fallback)
        row.warnings += [d.message for d in plan.diagnostics if d.version == version.id]
        rows.append(row)
    rows += [_create_row(version.name, None, get_build(version)) for version in plan.undated]
    for held in plan.held:
        row = _create_row(held.version.name, held.potential_window, get_build(held.version))
        row.status, row.error = "held", held.reason
        rows.append(row)
    return sorted(rows, key=lambda row: (row.start_date is None, row.start_date))


def build_hold_problems(plan: SourcePlan, source_label: str) -> list[Problem]:
    """Return a problem for each held version. `source_label` is empty for a sole source."""
    problems = []
    for held in plan.held:
        name = held.version.name
        problem = Problem(kind="held", version=name, message=f"{name} is held back: {held.reason}")
        if held.can_be_accepted:
            qualified_name = f"{source_label}/{name}" if source_label else name
            problem.accept_with = f"--accept-loss {shlex.quote(qualified_name)}"
        problems.append(problem)
    return problems


def format_diagnostics(plan: SourcePlan) -> list[str]:
    """Return each diagnostic's message, after the label of its version if it has one."""
    version_ids = (planned.version.id for planned in plan.versions)
    labels = dict(zip(version_ids, get_version_labels(plan.versions), strict=True))
    return [
        f"{labels[diagnostic.version]}: {diagnostic.message}"
        if diagnostic.version
        else diagnostic.message
        for diagnostic in plan.diagnostics
    ]


def _create_row(label: str, planned: PlannedVersion | None, build: Build | None) -> VersionReport:
    row = VersionReport(version=label)
    if planned:
        row.start, row.end = planned.window.start, planned.window.end
        row.interruptions = [(span.start, span.end) for span in planned.window.interruptions]
        row.start_date, row.start_source = planned.start, planned.start_source
    if not build:
        return row
    row.reasons = list(build.reasons)
    if build.is_stale:
        row.status = "to build"
    elif build.stage.record:
        result = build.stage.record.result
        row.warnings = list(result.warnings)
        row.feed_version = result.metadata.feed_version if result.metadata else None
        if build.has_run:
            row.status, row.seconds = "built", round(result.seconds, 3)
    return row
