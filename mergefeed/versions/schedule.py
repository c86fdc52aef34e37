"""Computes the windows of any selection of a source's versions. It does no I/O.

The planner compares many selections, such as all versions except one. If a schedule depends on
metadata that has not been loaded, MetadataMissing ends that attempt at a plan.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from ..gtfs.days import add_days
from ..workspace.source_records import Publication, VersionId
from .gaps import fill_gaps
from .model import LoadLevel, PlannedVersion, PlanSettings, Version
from .start_dates import plan_start
from .succession import DuplicateStartDateError
from .windows import assign_windows, select_needed


class MetadataMissing(Exception):
    """Planning can continue once these versions have been loaded to these levels."""

    def __init__(self, levels: Mapping[Version, LoadLevel]) -> None:
        super().__init__()
        self.levels = levels


@dataclass(frozen=True)
class Selection:
    """The versions that may be merged."""

    versions: frozenset[Version]
    # The versions among them that start late, where the others' service ends.
    fallback_starts: Mapping[Version, date] = field(default_factory=dict)

    def include(self, versions: Iterable[Version]) -> "Selection":
        return Selection(self.versions.union(versions), self.fallback_starts)

    def exclude(self, versions: Iterable[Version]) -> "Selection":
        return Selection(self.versions.difference(versions), self.fallback_starts)

    def add_fallback(self, version: Version, start: date) -> "Selection":
        return Selection(self.versions | {version}, {**self.fallback_starts, version: start})


@dataclass(frozen=True)
class Scheduler:
    """The planner's arguments, and the schedules that follow from them."""

    versions: tuple[Version, ...]  # contents of one URL come oldest first
    publication: Publication | None
    settings: PlanSettings
    today: date

    @cached_property
    def needed_from(self) -> date | None:
        """The first date that the output must cover, or None for all dates."""
        # Yesterday's trips still run after midnight.
        yesterday = add_days(self.today, -1) if self.settings.drops_history else None
        return max(filter(None, [self.settings.needed_from, yesterday]), default=None)

    @cached_property
    def published_ids(self) -> frozenset[VersionId]:
        """The contents of the last publication, except its fallbacks."""
        versions = self.publication.versions if self.publication else ()
        return frozenset(version.id for version in versions if not version.is_fallback)

    def is_published(self, version: Version) -> bool:
        return version.id in self.published_ids

    def schedule(
        self, selection: Selection, level: LoadLevel = LoadLevel.TRIPS
    ) -> list[PlannedVersion]:
        """Return the selected versions that are needed, in order, each with its window.

        Raises MetadataMissing until they are loaded to `level`. A version that may turn out to be
        unneeded is not required beyond TRIPS.
        """
        scheduled = self.estimate_schedule(selection)
        require_levels(self._get_required_levels(selection, scheduled, level))
        return fill_gaps(scheduled) if self.settings.fills_gaps else scheduled

    def estimate_schedule(self, selection: Selection) -> list[PlannedVersion]:
        """Like `schedule`, from what is known so far, and without filling gaps."""
        return select_needed(self.assign_windows(selection)[0], self.needed_from, self.today)

    def assign_windows(
        self, selection: Selection
    ) -> tuple[list[PlannedVersion], dict[Version, str]]:
        """Return the selected versions with their windows, including those that have ended.

        Also returns a message for each new version that is omitted because a published version
        has the same start date.
        """
        conflicts: dict[Version, str] = {}
        while True:
            versions = [v for v in self.versions if v in selection.versions and v not in conflicts]
            try:
                planned = assign_windows(versions, selection.fallback_starts, self.needed_from)
            except DuplicateStartDateError as error:
                new_versions = self._select_new_duplicates(error.versions)
                if not new_versions:
                    raise
                conflicts |= dict.fromkeys(new_versions, str(error))
            else:
                return planned, conflicts

    def find_potential_window(
        self, version: Version, scheduled: Iterable[PlannedVersion]
    ) -> PlannedVersion | None:
        """Return the window that `version` would have among `scheduled`, unless it has ended."""
        others = {planned.version for planned in scheduled if not planned.is_fallback}
        versions = [other for other in self.versions if other is version or other in others]
        try:
            windows = assign_windows(versions, {}, self.needed_from)
        except DuplicateStartDateError:
            return plan_start(version)
        needed = select_needed(windows, self.needed_from, self.today)
        planned = find_planned_version(needed, version)
        return planned if planned and not planned.has_ended(self.needed_from) else None

    def _select_new_duplicates(self, duplicates: Collection[Version]) -> list[Version]:
        """Return those of the versions with one start date that yield to a published one."""
        if not self.published_ids:
            return []
        published_names = {version_id.name for version_id in self.published_ids}
        if new_names := [version for version in duplicates if version.name not in published_names]:
            return new_names
        new_contents = [version for version in duplicates if not self.is_published(version)]
        return new_contents if len(new_contents) < len(duplicates) else []

    def _get_required_levels(
        self, selection: Selection, scheduled: list[PlannedVersion], level: LoadLevel
    ) -> dict[Version, LoadLevel]:
        selected = [version for version in self.versions if version in selection.versions]
        unread = [version for version in selected if not version.metadata]
        # If no version is omitted for its age, reading only the dates first would save nothing.
        undated_level = LoadLevel.DATES if self.needed_from else level
        levels = {version: undated_level for version in unread if not plan_start(version)}

        # A catalogue's last copy may reach past the schedule, even if a later copy starts first.
        schedule_end = (scheduled[-1].calendar_end if scheduled else None) or date.max
        longer_copies = [
            version
            for version in selected
            if version.feed.captured and (version.feed.end_date or date.min) > schedule_end
        ]
        levels |= dict.fromkeys(longer_copies[-1:], LoadLevel.DATES)

        for planned in scheduled:
            levels[planned.version] = min(level, self._get_useful_level(planned))
        return levels

    def _get_useful_level(self, planned: PlannedVersion) -> LoadLevel:
        """Return how far to load a scheduled version now, given that it may yet be omitted."""
        version = planned.version
        if planned.is_withdrawn:
            return LoadLevel.TRIPS
        if planned.has_ended(self.needed_from) and version.level < LoadLevel.TRIPS:
            return LoadLevel.TRIPS  # it is needed only if one of its trips is still under way
        may_have_ended = version.feed.dates_are_guessed and self.needed_from and planned.window.end
        if not version.level and (version.has_expired or may_have_ended):
            return LoadLevel.DATES
        metadata = version.known_metadata
        last_service_day = (metadata.last_service_day if metadata else None) or date.max
        if version.was_published and last_service_day < (self.needed_from or date.min):
            return LoadLevel.TRIPS  # a fallback may have taken over from it
        return LoadLevel.BUILT


def find_planned_version(
    scheduled: Iterable[PlannedVersion], version: Version
) -> PlannedVersion | None:
    """Return the entry of `version` in `scheduled`, or None if it has none."""
    return next((planned for planned in scheduled if planned.version is version), None)


def require_levels(levels: Mapping[Version, LoadLevel]) -> None:
    """Raise MetadataMissing if a version has not been loaded to its level."""
    if missing := {version: level for version, level in levels.items() if version.level < level}:
        raise MetadataMissing(missing)
