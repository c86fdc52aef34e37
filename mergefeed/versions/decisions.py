"""Derives new holds, acceptances and drops from the stored ones. It does no I/O."""

from collections.abc import Collection, Iterable
from datetime import date

from ..workspace.source_records import Decision, Decisions, Hold, VersionId
from .checks import is_hold_valid
from .model import ListingStatus, LoadLevel, PlanSettings, Version


def find_active_holds(versions: Iterable[Version], decisions: Decisions) -> dict[Version, Hold]:
    """Return the holds that keep these versions out of the schedule.

    A listed version is fetched and built first, because its content or its tasks may have changed.
    """
    holds_by_id = {hold.id: hold for hold in decisions.holds}
    active_holds = {}
    for version in versions:
        hold = holds_by_id.get(version.id)
        if not hold:
            continue
        is_confirmed = version.level is LoadLevel.BUILT and is_hold_valid(hold, version)
        if is_confirmed or version.status is not ListingStatus.LISTED:
            active_holds[version] = hold
    return active_holds


def is_accepted_by_flag(version: Version, settings: PlanSettings) -> bool:
    """Return whether `--accept-loss` covers this version, if it is held."""
    # Content that the provider no longer lists is not reported as held, so no flag means it.
    if version.status is not ListingStatus.LISTED:
        return False
    if isinstance(settings.accept_loss, bool):
        return settings.accept_loss
    return settings.source_name in settings.accept_loss or _is_named(version, settings)


def add_acceptance(decisions: Decisions, version: Version, today: date) -> Decisions:
    accepted = (*decisions.accepted, _create_decision(version, today))
    return remove_holds(decisions, [version.id]).model_copy(update={"accepted": accepted})


def add_hold(decisions: Decisions, hold: Hold) -> Decisions:
    other_holds = remove_holds(decisions, [hold.id]).holds
    return decisions.model_copy(update={"holds": (*other_holds, hold)})


def remove_holds(decisions: Decisions, version_ids: Collection[VersionId]) -> Decisions:
    holds = tuple(hold for hold in decisions.holds if hold.id not in version_ids)
    return decisions.model_copy(update={"holds": holds})


def update_drops(
    decisions: Decisions, versions: Collection[Version], settings: PlanSettings, today: date
) -> Decisions:
    """Drop the unlisted versions that `--accept-loss` names. A drop ends if one is listed again."""
    listed = [version for version in versions if version.status is ListingStatus.LISTED]
    listed_names = {version.name for version in listed}
    dropped = {drop.id: drop for drop in decisions.dropped if drop.version not in listed_names}
    for version in versions:
        if version.name not in listed_names and _is_named(version, settings):
            dropped.setdefault(version.id, _create_decision(version, today))
    return decisions.model_copy(update={"dropped": tuple(dropped.values())})


def _is_named(version: Version, settings: PlanSettings) -> bool:
    if isinstance(settings.accept_loss, bool):
        return False
    names = {version.name, f"{settings.source_name}/{version.name}"}
    return not names.isdisjoint(settings.accept_loss)


def _create_decision(version: Version, today: date) -> Decision:
    return Decision(version=version.name, content_hash=version.content_hash, decided_on=today)
