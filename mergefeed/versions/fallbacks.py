"""Gives the dates on which no selected version has service to an excluded one. No I/O.

Two kinds of version can be such a fallback: withdrawn content that the workspace still retains,
and content that is held only for `service_loss`, because fewer trips are better than none.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from ..gtfs.days import Days, Span, add_days
from ..gtfs.feed_metadata import FeedMetadata
from ..gtfs.service_loss import WEEK_DAYS
from ..workspace.source_records import Decisions
from .checks import Checker
from .model import LoadLevel, PlannedVersion, Version
from .schedule import Scheduler, Selection, find_planned_version, require_levels
from .start_dates import plan_start
from .withdrawals import is_needed_for_service


@dataclass(frozen=True)
class _Proposal:
    """How an excluded version would run if it were added to a selection."""

    scheduled: list[PlannedVersion]  # the selection's schedule with the version
    planned: PlannedVersion  # the version's entry in `scheduled`
    start: date  # the first date on which only this version has service


def add_published_fallbacks(
    scheduler: Scheduler, selection: Selection, candidates: Collection[Version]
) -> Selection:
    """Add the last publication's fallbacks, so that the checks do not count their trips as lost.

    They get only dates on which `selection` has no service, or they would hide a new version.
    """
    published_versions = scheduler.publication.versions if scheduler.publication else ()
    fallback_ids = {version.id for version in published_versions if version.is_fallback}
    fallbacks = [v for v in candidates if v.id in fallback_ids and v not in selection.versions]
    return add_held_fallbacks(scheduler, selection, fallbacks)


def compute_replaced_fallback_days(scheduler: Scheduler, scheduled: list[PlannedVersion]) -> Days:
    """Return the dates that have a fallback both in the published feed and in `scheduled`."""
    published_versions = scheduler.publication.versions if scheduler.publication else ()
    published_days = Days.union(
        Span(version.start, version.end).to_days()
        for version in published_versions
        if version.is_fallback
    )
    return published_days & Days.union(p.window.to_days() for p in scheduled if p.is_fallback)


def add_withdrawn_fallbacks(
    scheduler: Scheduler,
    selection: Selection,
    candidates: Collection[Version],
    decisions: Decisions,
) -> Selection:
    """Add each withdrawn candidate that closes a gap, such as one that a wrong date has left."""
    for version in _list_current_candidates(scheduler, selection, candidates):
        proposal = _propose_fallback(scheduler, selection, version)
        if not proposal:
            continue
        if proposal.start > proposal.planned.start:
            extended = selection.add_fallback(version, proposal.start)
        else:
            extended = selection.include([version])
        checker = Checker(scheduler, selection, decisions)
        is_faulty = checker.check_content(proposal.planned, proposal.scheduled)
        if not is_faulty and is_needed_for_service(scheduler, version, extended, selection):
            selection = extended
    return selection


def add_held_fallbacks(
    scheduler: Scheduler, selection: Selection, candidates: Collection[Version]
) -> Selection:
    """Add each held candidate on the dates of its window after the valid data has ended."""
    for version in _list_current_candidates(scheduler, selection, candidates):
        proposal = _propose_fallback(scheduler, selection, version)
        if not proposal:
            continue
        extended = selection.add_fallback(version, proposal.start)
        if proposal.planned.is_withdrawn and not is_needed_for_service(
            scheduler, version, extended, selection
        ):
            continue
        selection = extended
    return selection


def _list_current_candidates(
    scheduler: Scheduler, selection: Selection, candidates: Collection[Version]
) -> list[Version]:
    """Return the candidates, latest first, except those that are corrected or have run out."""
    if not candidates:
        return []
    extended = selection.include(candidates)
    require_levels({version: LoadLevel.DATES for version in candidates if not plan_start(version)})
    return [
        planned.version
        for planned in reversed(scheduler.assign_windows(extended)[0])
        if planned.version in candidates and not planned.window.is_empty
        if (planned.calendar_end or date.max) >= (scheduler.needed_from or date.min)
    ]


def _propose_fallback(
    scheduler: Scheduler, selection: Selection, version: Version
) -> _Proposal | None:
    """Return how `version` would run, or None if it adds no date of service to `selection`."""
    scheduled = scheduler.schedule(selection.include([version]))
    planned = find_planned_version(scheduled, version)
    if not planned:
        return None
    start = _find_fallback_start(scheduler, selection, planned)
    return _Proposal(scheduled, planned, start) if start else None


def _find_fallback_start(
    scheduler: Scheduler, selection: Selection, candidate: PlannedVersion
) -> date | None:
    """Return the first date on which `candidate` has service left and `selection` has none."""
    metadata = candidate.version.metadata
    if not metadata or not metadata.last_service_day:
        return None
    free_days = (
        candidate.window.to_days() & Span(candidate.start, metadata.last_service_day).to_days()
    )
    for planned in scheduler.assign_windows(selection)[0]:
        if overlap := free_days & planned.window.to_days():
            other_metadata = planned.version.known_metadata
            service_end = _find_service_end(other_metadata) if other_metadata else None
            free_days -= overlap & Span(end=service_end).to_days()
    return free_days.first if free_days else None


def _find_service_end(metadata: FeedMetadata) -> date:
    """Return the last day of service, ignoring a few stray dates over a week after the others."""
    service_days = metadata.trips_per_day.find_days()
    if not service_days:
        return date.min
    service_end = day = service_days.last
    for _ in range(min(WEEK_DAYS, (len(service_days) - 1) // 2)):
        previous_day = (service_days & Span(end=add_days(day, -1)).to_days()).last
        if (day - previous_day).days > WEEK_DAYS + 1:
            service_end = previous_day
        day = previous_day
    return service_end
