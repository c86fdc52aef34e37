"""Orders versions that compete for dates: contents of one URL, or equal start dates. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby

from ..errors import DataError
from ..gtfs.days import add_days
from .model import ListingStatus, PlannedVersion, Version
from .start_dates import find_content_start, has_listed_start

# A date, then optionally a revision number and a letter: 2030-01-07, 2030-01-07a, 20300107_v2.
_REVISION_PATTERN = re.compile(
    r"(?P<stem>.*?\d{4}[-_.]?\d\d[-_.]?\d\d)([-_. ]?(v|r|rev)(?P<number>\d+))?(?P<letter>[a-z])?",
    re.I,
)


class DuplicateStartDateError(DataError):
    """Listed versions have the same start date, and nothing says which is newer."""

    versions: Sequence[Version] = ()


def resolve_contents_of_url(contents: Sequence[PlannedVersion]) -> list[PlannedVersion]:
    """Return the contents of one URL that still apply. `contents` has the oldest first.

    Earlier content runs until later content starts. If it has not started by then, it starts when
    the later content's calendars end.
    """
    applicable: list[PlannedVersion] = []
    for content in contents:
        overtaken: list[PlannedVersion] = []
        while applicable and applicable[-1].start >= content.start:
            overtaken.insert(0, applicable.pop())
        for index, earlier in enumerate(applicable):
            if _is_postponement(content, earlier):
                applicable[index] = replace(earlier, is_postponed=True)
        applicable.append(content)
        applicable += filter(None, (_defer(earlier, content) for earlier in overtaken))
    return applicable


def is_correction(later: Version, earlier: Version) -> bool:
    """Return whether `later` is content of the same URL that is meant to replace `earlier`."""
    if later.url_key != earlier.url_key:
        return False
    if later.url_key is not None and has_listed_start(later):
        return True  # the date in its name says that it is the same version
    if not later.known_metadata or not earlier.known_metadata:
        return False
    return find_content_start(later) == find_content_start(earlier)


def _is_postponement(later: PlannedVersion, earlier: PlannedVersion) -> bool:
    """Return whether `later` arrived before `earlier` started, and differs only in its dates."""
    later_hash, arrival = later.version.hash_without_dates, later.version.first_seen
    if not later_hash or later_hash != earlier.version.hash_without_dates:
        return False
    if not arrival or arrival == date.min:
        return False
    was_announced = date.min < (earlier.version.first_seen or date.max) < earlier.start
    return earlier.start > arrival or (earlier.start == arrival and was_announced)


def _defer(earlier: PlannedVersion, later: PlannedVersion) -> PlannedVersion | None:
    """Return `earlier`, starting when `later` ends, or None if it has nothing left to cover."""
    later_end, earlier_end = later.calendar_end, earlier.calendar_end
    if not (later_end and earlier_end and later.start <= later_end < earlier_end):
        return None
    if is_correction(later.version, earlier.version):
        return None
    start = max(earlier.start, add_days(later_end, 1))
    is_start_inferred = earlier.is_start_inferred and start == earlier.start
    return replace(earlier, stated_start=start, start=start, is_start_inferred=is_start_inferred)


def sort_by_start(
    versions: Sequence[PlannedVersion], needed_from: date | None
) -> list[PlannedVersion]:
    """Sort by start date. Of listed versions with the same one, only the newest remains.

    Raises DuplicateStartDateError if that is ambiguous, unless a later version has started by
    `needed_from`.
    """
    ascending = sorted(versions, key=lambda planned: planned.stated_start)
    result: list[PlannedVersion] = []
    for _, group in groupby(reversed(ascending), lambda planned: planned.stated_start):
        is_past = bool(needed_from and result and result[0].start <= needed_from)
        result[:0] = _resolve_equal_starts(list(group)[::-1], is_past=is_past)
    return result


def _resolve_equal_starts(group: list[PlannedVersion], *, is_past: bool) -> list[PlannedVersion]:
    """Return the versions of one start date that remain, with the one that takes over last."""
    if len(group) == 1:
        return group
    listed = [planned for planned in group if planned.version.status is ListingStatus.LISTED]
    archived = [planned for planned in group if planned.version.status is ListingStatus.ARCHIVED]
    candidates = listed or archived
    if not candidates:
        return group
    newest = _choose_newest(candidates, must_be_certain=bool(listed) and not is_past)
    names = [planned.version.name for planned in candidates]
    if len(names) > 1 and newest.version.name == _find_latest_revision(names):
        revised_names = tuple(name for name in names if name != newest.version.name)
        newest = replace(newest, revised_names=revised_names)
    return [*(planned for planned in group if planned not in candidates), newest]


def _choose_newest(candidates: list[PlannedVersion], *, must_be_certain: bool) -> PlannedVersion:
    if len(candidates) == 1:
        return candidates[0]
    uploads = [planned.version.feed.uploaded for planned in candidates]
    upload_times = [upload.timestamp() for upload in uploads if upload]
    if len(upload_times) == len(candidates) and upload_times.count(max(upload_times)) == 1:
        return candidates[upload_times.index(max(upload_times))]
    names = [planned.version.name for planned in candidates]
    if latest_name := _find_latest_revision(names):
        return candidates[names.index(latest_name)]
    content_hashes = {planned.version.content_hash for planned in candidates}
    have_equal_content = len(content_hashes) == 1 and all(content_hashes)
    if have_equal_content or not must_be_certain:
        return candidates[-1]
    error = DuplicateStartDateError(
        f"{' and '.join(sorted(names))} start on the same day, {candidates[0].stated_start}, and "
        "nothing says which is newer; remove one, or give it another start date"
    )
    error.versions = [planned.version for planned in candidates]
    raise error


def _find_latest_revision(names: list[str]) -> str | None:
    """Return the last of `names` if they differ only in a revision mark after their date."""
    names_by_revision = {}
    for name in names:
        match = _REVISION_PATTERN.fullmatch(name)
        if not match:
            return None
        revision = match["stem"], int(match["number"] or 0), (match["letter"] or "").lower()
        names_by_revision[revision] = name
    stems = {stem for stem, _, _ in names_by_revision}
    is_unambiguous = len(names_by_revision) == len(names) and len(stems) == 1
    return names_by_revision[max(names_by_revision)] if is_unambiguous else None
