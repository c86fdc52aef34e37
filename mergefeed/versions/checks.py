"""The checks that a new version must pass, or else be held. They do no I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from ..gtfs.days import Days, Span
from ..gtfs.feed_metadata import FeedMetadata
from ..gtfs.service_loss import ServiceLoss, find_service_loss
from ..gtfs.timezones import have_same_utc_offsets
from ..workspace.source_records import Decisions, Hold, HoldCode
from .model import PlannedVersion, Version
from .schedule import Scheduler, Selection
from .start_dates import plan_start
from .windows import count_trips_per_day

_MAX_UNUSABLE_SHARE_INCREASE = Fraction(1, 10)  # of a version's trips


def is_hold_valid(hold: Hold, version: Version) -> bool:
    """Return whether the version still has the service and the start date that were checked."""
    if not version.metadata or hold.service_hash != version.metadata.service_hash:
        return False
    planned = plan_start(version)
    return not planned or hold.start in (None, planned.start)


def compute_accepted_days(
    scheduler: Scheduler, scheduled: list[PlannedVersion], decisions: Decisions
) -> Days:
    """Return the dates on which a decision of the user changes the published feed."""
    accepted_ids = {decision.id for decision in decisions.accepted} - scheduler.published_ids
    days = [planned.window.to_days() for planned in scheduled if planned.version.id in accepted_ids]
    dropped_ids = {decision.id for decision in decisions.dropped}
    for published in scheduler.publication.versions if scheduler.publication else ():
        if published.id in dropped_ids:
            days.append(Span(published.start, published.end).to_days())
    return Days.union(days)


@dataclass(frozen=True)
class Checker:
    """Compares the new versions of a selection with their predecessors and the published feed."""

    scheduler: Scheduler
    selection: Selection
    decisions: Decisions

    def find_held_versions(self, scheduled: list[PlannedVersion]) -> dict[Version, Hold]:
        """Return the first versions that fail a check.

        Omitting them changes the other windows, so the caller repeats this until none is left.
        """
        new_versions = [planned.version for planned in scheduled if self._is_new(planned.version)]
        # A run that builds nothing may not have read the stop times.
        can_check = all(v.metadata and v.metadata.includes_stop_times for v in new_versions)
        if not self.scheduler.publication or not new_versions or not can_check:
            return {}
        for planned in scheduled:
            if hold := self.check_content(planned, scheduled):
                return {planned.version: hold}
        return self._find_causes_of_loss(scheduled)

    def check_content(
        self, planned: PlannedVersion, scheduled: list[PlannedVersion]
    ) -> Hold | None:
        """Return a hold if `planned` is new and fails a check of its own content."""
        version, metadata = planned.version, planned.version.metadata
        is_relevant = not planned.window.is_empty and not planned.has_ended(self.scheduler.today)
        if not metadata or not is_relevant or not self._is_new(version):
            return None
        predecessor = self._find_predecessor(version, scheduled[: scheduled.index(planned)])
        if not version.was_published and self._has_more_unusable_trips(metadata, predecessor):
            reason = (
                f"{metadata.unusable_trip_count:,} of its {metadata.trip_count:,} trips are "
                "unusable: they lack stop times, or their stops, route or agency do not exist"
            )
            return _create_hold(version, "unusable_trips", reason)
        timezone = metadata.timezone
        previous_timezone = predecessor.timezone if predecessor else None
        year = planned.start.year
        if (
            timezone
            and previous_timezone
            and not have_same_utc_offsets(timezone, previous_timezone, year)
        ):
            reason = (
                f"its time zone is {timezone}, but the previous version's is {previous_timezone}"
            )
            return _create_hold(version, "timezone_changed", reason)
        if (metadata.last_service_day or date.min) < planned.start:
            reason = f"it has no service from its start on {planned.start}"
            return _create_hold(version, "service_loss", reason)
        return self._copy_hold_for_renamed_version(version)

    def _is_new(self, version: Version) -> bool:
        """Return whether the version is neither published nor accepted."""
        if self.scheduler.is_published(version) or version in self.selection.fallback_starts:
            return False
        return all(decision.id != version.id for decision in self.decisions.accepted)

    def _has_more_unusable_trips(
        self, metadata: FeedMetadata, predecessor: FeedMetadata | None
    ) -> bool:
        publication = self.scheduler.publication
        published_share = publication.unusable_share if publication else None
        previous_share = predecessor.unusable_share if predecessor else published_share
        if previous_share is None:
            return False
        return metadata.unusable_share - previous_share >= _MAX_UNUSABLE_SHARE_INCREASE

    def _copy_hold_for_renamed_version(self, version: Version) -> Hold | None:
        for hold in self.decisions.holds:
            is_renamed = hold.content_hash == version.content_hash and hold.version != version.name
            if is_renamed and is_hold_valid(hold, version):
                return _create_hold(version, hold.code, hold.reason)
        return None

    def _find_predecessor(
        self, version: Version, earlier: list[PlannedVersion]
    ) -> FeedMetadata | None:
        """Return the metadata of the valid content that `version` replaces, or else follows."""
        versions = self.scheduler.versions
        replaced = [
            other
            for other in versions[: versions.index(version)]
            if other.url_key == version.url_key
            if other.was_published or self.scheduler.is_published(other)
        ]
        published = [other for other in versions if self.scheduler.is_published(other)]
        by_preference = [*published, *(planned.version for planned in earlier), *replaced]
        for candidate in reversed(by_preference):
            metadata = candidate.known_metadata
            if metadata and metadata.includes_stop_times:
                return metadata
        return None

    def _find_causes_of_loss(self, scheduled: list[PlannedVersion]) -> dict[Version, Hold]:
        """Return the new versions that cause the first loss of service.

        If no set of them explains it, the tasks or the dates do, and the merge's gate handles it.
        """
        assert self.scheduler.publication
        published_trips = self.scheduler.publication.input_trips
        holds: dict[Version, Hold] = {}
        while loss := self._find_first_loss(scheduled):
            version = self._find_main_cause(scheduled, loss, holds)
            if not version:
                return {}
            holds[version] = _create_hold(version, "service_loss", f"it {loss.reason}")
            scheduled = self.scheduler.schedule(self.selection.exclude(holds))
            trip_count = count_trips_per_day(scheduled).sum_over(loss.days)
            if 2 * trip_count >= published_trips.sum_over(loss.days):
                break
        return holds

    def _find_first_loss(self, scheduled: list[PlannedVersion]) -> ServiceLoss | None:
        scheduler = self.scheduler
        assert scheduler.publication
        accepted_days = compute_accepted_days(scheduler, scheduled, self.decisions)
        required_trips = scheduler.publication.input_trips.restrict_to(
            Span().to_days() - accepted_days
        )
        return find_service_loss(required_trips, count_trips_per_day(scheduled), scheduler.today)

    def _find_main_cause(
        self, scheduled: list[PlannedVersion], loss: ServiceLoss, excluded: Collection[Version]
    ) -> Version | None:
        """Return the new version whose omission restores most trips, or else has most lost days."""
        trip_count = count_trips_per_day(scheduled).sum_over(loss.days)
        scores = {}
        for planned in scheduled:
            version = planned.version
            if self._is_new(version) and version.metadata:
                alternative = self.scheduler.schedule(self.selection.exclude([*excluded, version]))
                restored_count = count_trips_per_day(alternative).sum_over(loss.days) - trip_count
                lost_day_count = len(planned.window.to_days() & loss.days)
                if restored_count > 0 or lost_day_count:
                    scores[version] = restored_count, lost_day_count
        return max(scores, key=scores.__getitem__, default=None)


def _create_hold(version: Version, code: HoldCode, reason: str) -> Hold:
    assert version.metadata
    planned = plan_start(version)
    return Hold(
        version=version.name,
        content_hash=version.content_hash,
        code=code,
        reason=reason,
        service_hash=version.metadata.service_hash,
        start=planned.start if planned else None,
    )
