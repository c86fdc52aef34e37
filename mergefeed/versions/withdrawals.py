"""Decides which withdrawn versions are still merged, so that no service is lost. No I/O.

A version is withdrawn if the provider has delisted, corrected or postponed it.
"""

from collections.abc import Collection
from datetime import date

from ..gtfs.days import Days, Span, add_days
from ..gtfs.service_loss import find_service_loss
from .gaps import get_covered_span
from .model import ListingStatus, PlannedVersion, Version
from .schedule import Scheduler, Selection, find_planned_version
from .start_dates import plan_start
from .windows import count_trips_per_day


def find_stand_ins(scheduler: Scheduler, usable: Collection[Version]) -> set[Version]:
    """Return the last usable content of each version whose current content is not usable."""
    last_usable: dict[str, Version] = {}
    stand_ins = set()
    for version in scheduler.versions:
        is_current = version.status in (ListingStatus.LISTED, ListingStatus.ARCHIVED)
        if version in usable:
            last_usable[version.name] = version
        elif is_current and version.name in last_usable:
            stand_ins.add(last_usable[version.name])
    return stand_ins


def exclude_unpublished_withdrawals(
    scheduler: Scheduler, selection: Selection, stand_ins: Collection[Version]
) -> Selection:
    """Exclude the withdrawn versions that are not in the published feed.

    Retained content must not displace a version in force, so these return only as fallbacks.
    """

    def is_dispensable(version: Version) -> bool:
        return version not in stand_ins and not scheduler.is_published(version)

    withdrawn = (v for v in selection.versions if v.status is ListingStatus.WITHDRAWN)
    selection = selection.exclude(filter(is_dispensable, withdrawn))
    while postponed := [
        planned
        for planned in scheduler.estimate_schedule(selection)
        if planned.is_postponed and is_dispensable(planned.version)
    ]:
        selection = selection.exclude(_add_corrected_contents(scheduler, postponed[-1]))
    return selection


def exclude_unneeded_withdrawals(
    scheduler: Scheduler, selection: Selection, stand_ins: Collection[Version]
) -> Selection:
    """Exclude each withdrawn version without which no service is lost, the latest first."""
    scheduled = scheduler.schedule(selection)
    retained = set(stand_ins)
    # One that has ended must not take over again from a later one that is excluded below.
    unscheduled = selection.versions - retained - {planned.version for planned in scheduled}
    selection = selection.exclude(v for v in unscheduled if v.status is ListingStatus.WITHDRAWN)
    if scheduler.settings.is_archive:  # what has been in force is history
        retained |= {planned.version for planned in scheduled if planned.start < scheduler.today}
    while undecided := [
        planned
        for planned in scheduler.schedule(selection)
        if planned.is_withdrawn and planned.version not in retained
    ]:
        planned = undecided[-1]
        reduced = selection.exclude(_add_corrected_contents(scheduler, planned))
        if is_needed_for_service(scheduler, planned.version, selection, reduced):
            retained.add(planned.version)
        else:
            selection = reduced
    return selection


def is_needed_for_service(
    scheduler: Scheduler, version: Version, with_version: Selection, without_version: Selection
) -> bool:
    """Return whether omitting `version` would fail the service loss check, or open a gap."""
    today = scheduler.today
    scheduled = scheduler.schedule(with_version)
    planned = find_planned_version(scheduled, version)
    if not planned or not version.metadata:
        return planned is not None
    alternative = scheduler.schedule(without_version)
    alternative_trips = count_trips_per_day(alternative)
    if find_service_loss(count_trips_per_day(scheduled), alternative_trips, today):
        return True

    service_days = version.metadata.trips_per_day.find_days() & planned.window.to_days()
    for other in scheduled:
        end = other.temporary_end if other.start > planned.start else None
        if end and service_days & Span(max(today, end)).to_days():
            return True  # it resumes after a temporary version

    # A gap of a few days passes the check above. So does the loss of yesterday's late trips.
    first_day = add_days(today, -(version.metadata.max_trip_midnights or 0))
    last_day = alternative_trips.find_days().last if alternative_trips else None
    relevant_span = Span(None if scheduler.settings.is_archive else first_day, last_day)
    covered_days = Days.union(
        other.window.to_days() & get_covered_span(other.version).to_days() for other in alternative
    )
    return bool((service_days & relevant_span.to_days()) - covered_days)


def _add_corrected_contents(scheduler: Scheduler, planned: PlannedVersion) -> list[Version]:
    """Return the version and, if it is postponed, the earlier contents that it corrected."""
    version = planned.version
    if not planned.is_postponed:
        return [version]
    earlier = scheduler.versions[: scheduler.versions.index(version)]
    corrected = [
        other
        for other in earlier
        if other.url_key == version.url_key and _get_start(other) == planned.start
    ]
    return [version, *corrected]


def _get_start(version: Version) -> date | None:
    planned = plan_start(version)
    return planned.start if planned else None
