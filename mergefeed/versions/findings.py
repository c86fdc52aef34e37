"""Derives what the user is told about a schedule: held versions and diagnostics. No I/O."""

from collections.abc import Iterator, Mapping

from .._support.formatting import format_count
from ..workspace.source_records import Hold
from .model import (
    Diagnostic,
    FailureKind,
    HeldVersion,
    ListingStatus,
    PlannedVersion,
    Version,
)
from .schedule import Scheduler, Selection
from .start_dates import has_stale_feed_info, plan_start


def list_held_versions(
    scheduler: Scheduler,
    selection: Selection,
    scheduled: list[PlannedVersion],
    holds: Mapping[Version, Hold],
) -> list[HeldVersion]:
    """Return the versions that would be in force but for a hold, a failure or a start date."""
    _, start_date_conflicts = scheduler.assign_windows(selection)
    held = []
    for version in scheduler.versions:
        can_be_accepted = False
        if version.failure and _needs_attention(scheduler, version):
            reason = version.failure.message
        elif version in start_date_conflicts:
            reason = start_date_conflicts[version]
        elif version in holds and version.status is ListingStatus.LISTED:
            reason, can_be_accepted = holds[version].reason, True
        else:
            continue
        potential_window = scheduler.find_potential_window(version, scheduled)
        if potential_window or not plan_start(version):
            held.append(HeldVersion(version, reason, potential_window, can_be_accepted))
    return held


def _needs_attention(scheduler: Scheduler, version: Version) -> bool:
    """Return whether the version's failure affects riders, and the user could end it."""
    assert version.failure
    if version.failure.kind is FailureKind.NOT_OFFERED:
        return False
    if version.status is ListingStatus.LISTED or scheduler.is_published(version):
        return True
    if version.failure.kind is FailureKind.INVALID_CONTENT or not plan_start(version):
        return False
    return version.status is not ListingStatus.WITHDRAWN or version.was_published


def find_lost_version(
    scheduler: Scheduler, scheduled: list[PlannedVersion], held: list[HeldVersion]
) -> str | None:
    """Return the name of a published version that is held, with no valid content to replace it.

    Content that the published version had corrected does not count as valid.
    """
    missing_ids = scheduler.published_ids - {version.id for version in scheduler.versions}
    scheduled_names = {planned.version.name for planned in scheduled}
    missing_names = {version_id.name for version_id in missing_ids} - scheduled_names
    for version in (item.version for item in held):
        if version.name in missing_names or (version.failure and scheduler.is_published(version)):
            return version.name
    return None


def find_diagnostics(
    scheduler: Scheduler,
    scheduled: list[PlannedVersion],
    holds: Mapping[Version, Hold],
    held: list[HeldVersion],
) -> Iterator[Diagnostic]:
    held_names = {item.version.name for item in held}
    for planned in scheduled:
        version = planned.version
        is_expected = scheduler.settings.is_archive or version.name in held_names
        if version in holds:
            message = (
                f"it is held for service_loss, but runs from {planned.start}, because no other "
                "version has service then"
            )
            yield Diagnostic("held_version_in_force", message, version.id)
        elif (planned.is_withdrawn or planned.is_fallback) and not is_expected:
            message = "the provider has withdrawn it, but it is kept while riders need it"
            yield Diagnostic("version_withdrawn", message, version.id)
        for code, message in _describe_dates(planned):
            yield Diagnostic(code, message, version.id)

    yield from _describe_unlisted_omissions(scheduler, scheduled, holds)
    failures = [version.failure for version in scheduler.versions if version.failure]
    if not_offered := [f.message for f in failures if f.kind is FailureKind.NOT_OFFERED]:
        message = f"left out {format_count(len(not_offered), 'version')}: {not_offered[0]}"
        yield Diagnostic("version_not_offered", message)


def _describe_unlisted_omissions(
    scheduler: Scheduler, scheduled: list[PlannedVersion], holds: Mapping[Version, Hold]
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each replaced or archived content that would be in force if usable."""
    scheduled_versions = {planned.version for planned in scheduled}
    for version in scheduler.versions:
        if version.status not in (ListingStatus.REPLACED, ListingStatus.ARCHIVED):
            continue
        if version in holds and version not in scheduled_versions:
            reason = holds[version].reason
        elif version.failure and version.failure.kind is FailureKind.INVALID_CONTENT:
            reason = version.failure.message
        else:
            continue
        potential_window = scheduler.find_potential_window(version, scheduled)
        if potential_window and not potential_window.has_ended(scheduler.today):
            message = f"{version.name} is skipped, and has been replaced: {reason}"
            yield Diagnostic("replaced_version_skipped", message)


def _describe_dates(planned: PlannedVersion) -> Iterator[tuple[str, str]]:
    """Yield a code and a message for each date of the window that the user may not expect."""
    version = planned.version
    if planned.revised_names:
        names = " and ".join(planned.revised_names)
        yield "version_revised", f"it starts on the same day as {names}, and its later name wins"
    if planned.temporary_end and planned.temporary_end != version.feed.end_date:
        message = (
            f"its service ends on {planned.temporary_end}, so it is treated as a temporary "
            "version, and the previous version runs again afterwards"
        )
        yield "temporary_version", message
    if version.metadata and has_stale_feed_info(version):
        metadata = version.metadata
        message = (
            f"the dates in feed_info.txt ({metadata.feed_start_date or 'open'} to "
            f"{metadata.feed_end_date or 'open'}) are ignored, because the calendars have service "
            f"from {metadata.usual_service_start} to {metadata.last_service_day}"
        )
        yield "stale_feed_info", message
