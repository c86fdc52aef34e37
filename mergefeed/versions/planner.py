"""Decides which versions of a source are merged, in which windows, and which are held.

This is a pure function of its arguments: it reads no file and no clock, and changes nothing. Each
run decides anew from all retained content, so a wrong decision lasts for one run only.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date

from ..merge.windows import find_leading_index
from ..workspace.source_records import Decisions, Hold, Publication
from . import decisions as decision_rules
from .checks import Checker, compute_accepted_days
from .fallbacks import (
    add_held_fallbacks,
    add_published_fallbacks,
    add_withdrawn_fallbacks,
    compute_replaced_fallback_days,
)
from .findings import find_diagnostics, find_lost_version, list_held_versions
from .model import (
    Failure,
    FailureKind,
    LoadLevel,
    MetadataRequest,
    PlanSettings,
    SourcePlan,
    Version,
)
from .schedule import MetadataMissing, Scheduler, Selection, require_levels
from .start_dates import plan_start
from .windows import count_trips_per_day
from .withdrawals import (
    exclude_unneeded_withdrawals,
    exclude_unpublished_withdrawals,
    find_stand_ins,
)


def plan_source(
    versions: Iterable[Version],
    publication: Publication | None,
    decisions: Decisions,
    settings: PlanSettings,
    today: date,
) -> SourcePlan | MetadataRequest:
    """Return the plan of a source, or the versions that must be loaded before it can be made.

    `versions` has the listed and the retained ones, with the contents of one URL oldest first.
    New versions are checked against `publication`; with None, none is held by a check.
    """
    scheduler = Scheduler(tuple(_apply_overrides(versions, settings)), publication, settings, today)
    try:
        return _plan(scheduler, decisions)
    except MetadataMissing as missing:
        return MetadataRequest(missing.levels)


def _apply_overrides(versions: Iterable[Version], settings: PlanSettings) -> Iterable[Version]:
    for version in versions:
        if override := settings.overrides.get(version.name):
            if override.skip:
                continue
            version = replace(version, feed=override.apply_to(version.feed))
        if version.metadata and not version.failure and not plan_start(version):
            message = "it has no dates of its own, so it needs a start date"
            version = replace(version, failure=Failure(FailureKind.INVALID_CONTENT, message))
        yield version


def _plan(scheduler: Scheduler, decisions: Decisions) -> SourcePlan:
    decisions = decision_rules.update_drops(
        decisions, scheduler.versions, scheduler.settings, scheduler.today
    )
    dropped_ids = {drop.id for drop in decisions.dropped}
    loadable = [v for v in scheduler.versions if not v.failure and v.id not in dropped_ids]
    holds, decisions = _check_versions(scheduler, loadable, decisions)

    usable = frozenset(loadable).difference(holds)
    stand_ins = find_stand_ins(scheduler, usable)
    current = exclude_unpublished_withdrawals(scheduler, Selection(usable), stand_ins)
    selection = exclude_unneeded_withdrawals(scheduler, current, stand_ins)
    selection = add_withdrawn_fallbacks(scheduler, selection, usable - current.versions, decisions)
    held_for_loss = [version for version, hold in holds.items() if hold.code == "service_loss"]
    selection = add_held_fallbacks(scheduler, selection, held_for_loss)
    return _complete_plan(scheduler, selection, holds, decisions)


def _check_versions(
    scheduler: Scheduler, versions: list[Version], decisions: Decisions
) -> tuple[dict[Version, Hold], Decisions]:
    """Return the versions that are held, and `decisions` with the new holds and acceptances."""
    holds: dict[Version, Hold] = {}
    pending_holds = decision_rules.find_active_holds(versions, decisions)
    while True:
        for version, hold in pending_holds.items():
            if decision_rules.is_accepted_by_flag(version, scheduler.settings):
                decisions = decision_rules.add_acceptance(decisions, version, scheduler.today)
                continue
            holds[version] = hold
            # A verdict on content whose tasks have not run is not stored.
            if not version.is_build_stale and hold not in decisions.holds:
                decisions = decision_rules.add_hold(decisions, hold)

        usable = frozenset(versions).difference(holds)
        stand_ins = find_stand_ins(scheduler, usable)
        selection = exclude_unpublished_withdrawals(scheduler, Selection(usable), stand_ins)
        selection = add_published_fallbacks(scheduler, selection, versions)
        scheduled = scheduler.schedule(selection, LoadLevel.BUILT)
        pending_holds = Checker(scheduler, selection, decisions).find_held_versions(scheduled)
        if not pending_holds:
            return holds, decisions


def _complete_plan(
    scheduler: Scheduler, selection: Selection, holds: Mapping[Version, Hold], decisions: Decisions
) -> SourcePlan:
    scheduled = scheduler.schedule(selection)
    require_levels({planned.version: LoadLevel.BUILT for planned in scheduled})
    regular = [planned for planned in scheduled if not planned.is_fallback]
    # These have passed the checks, whatever an earlier run found.
    passed_ids = {planned.version.id for planned in regular if not planned.version.is_build_stale}
    decisions = decision_rules.remove_holds(decisions, passed_ids)

    held = list_held_versions(scheduler, selection, scheduled, holds)
    windows = [planned.window for planned in scheduled]
    unread = [v for v in scheduler.versions if v in selection.versions and not v.metadata]
    return SourcePlan(
        today=scheduler.today,
        needed_from=scheduler.needed_from,
        versions=tuple(scheduled),
        leading=scheduled[find_leading_index(windows, scheduler.today)] if scheduled else None,
        held=tuple(held),
        undated=tuple(version for version in unread if not plan_start(version)),
        decisions=decisions,
        unchecked_days=compute_accepted_days(scheduler, regular, decisions)
        | compute_replaced_fallback_days(scheduler, scheduled),
        input_trips=count_trips_per_day(scheduled),
        lost_version=find_lost_version(scheduler, scheduled, held),
        diagnostics=tuple(find_diagnostics(scheduler, scheduled, holds, held)),
    )
