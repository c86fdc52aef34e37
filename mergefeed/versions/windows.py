"""Gives each version its window, and omits those that have ended. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta

from ..gtfs.days import DayCounts, Span, add_days
from ..merge.windows import Window
from .model import ListingStatus, PlannedVersion, Version
from .start_dates import has_listed_start, plan_start
from .succession import is_correction, resolve_contents_of_url, sort_by_start

TEMPORARY_DAYS = 14  # a version whose service ends sooner after its start may be temporary
# Assumed for a version that has not been read, if reading it takes no download.
_MAX_TRIP_MIDNIGHTS = 14
# Feeds that each cover one week look temporary too. Without this limit, every older one would be
# fetched in search of their base version.
_MAX_TEMPORARIES_ON_UNKNOWN_BASE = 3
_WEEKEND = timedelta(3)  # from a Friday to a Monday


def assign_windows(
    versions: Iterable[Version], fallback_starts: Mapping[Version, date], needed_from: date | None
) -> list[PlannedVersion]:
    """Return the versions in order, each with its window. Those without a start date are omitted.

    Contents of one URL must come oldest first. `fallback_starts` replaces some start dates.
    `needed_from` only excuses duplicate start dates before it.
    """
    contents_by_url = defaultdict(list)
    fallbacks = []
    for version in versions:
        if start := fallback_starts.get(version):
            source = "first day without other service"
            fallbacks.append(PlannedVersion(version, start, start, source, is_fallback=True))
        elif planned := plan_start(version):
            contents_by_url[version.url_key].append(planned)
    applicable = [
        planned
        for contents in contents_by_url.values()
        for planned in resolve_contents_of_url(contents)
    ]
    ordered = [*sort_by_start(applicable, needed_from), *fallbacks]
    ordered.sort(key=lambda planned: planned.stated_start)
    return _compute_windows(_mark_temporaries(ordered))


def count_trips_per_day(versions: Iterable[PlannedVersion]) -> DayCounts:
    """Count the trips that the versions run, each in its own window."""
    return DayCounts.sum(
        planned.version.metadata.trips_per_day.restrict_to(planned.window.to_days())
        for planned in versions
        if planned.version.metadata
    )


def subtract_spans(span: Span, excluded: Iterable[Span]) -> list[Span]:
    """Return the parts of `span` that lie in none of `excluded`."""
    parts, remainder = [], span
    for start, end in sorted(excluded, key=lambda other: other.start or date.min):
        if start and start > date.min:
            parts.append(remainder & Span(end=add_days(start, -1)))
        if not end or end == date.max:
            break
        remainder &= Span(add_days(end, 1))
    else:
        parts.append(remainder)
    return [part for part in parts if not part.is_empty]


def _compute_windows(versions: list[PlannedVersion]) -> list[PlannedVersion]:
    """Give each version the dates from its start that no later version takes."""
    last_free_day: date | None = None  # before the later versions that are not temporary
    temporary_spans: list[Span] = []
    result = []
    for planned in reversed(versions):
        end = min(filter(None, [planned.temporary_end, last_free_day]), default=None)
        span = Span(planned.start, end)
        day_before = add_days(planned.start, -1)
        if free_spans := subtract_spans(span, temporary_spans):
            window = Window.from_spans(free_spans)
        else:
            window = Window(planned.start, min(end or day_before, day_before))
        result.append(replace(planned, window=window))
        if not planned.temporary_end:
            last_free_day = min(last_free_day or day_before, day_before)
        elif not span.is_empty:
            temporary_spans.append(span)
    return result[::-1]


def _mark_temporaries(versions: list[PlannedVersion]) -> list[PlannedVersion]:
    result: list[PlannedVersion] = []
    base: Version | None = None  # the last version that is not temporary
    consecutive_count = 0  # of the temporary versions that directly precede this one
    for planned in versions:
        previous_end = result[-1].temporary_end if result else None
        is_consecutive = previous_end and planned.start - previous_end <= _WEEKEND
        consecutive_count = consecutive_count + 1 if is_consecutive else 0
        feed = planned.version.feed
        end = None if feed.dates_are_guessed else feed.end_date
        if not end and base:
            may_assume_base = consecutive_count < _MAX_TEMPORARIES_ON_UNKNOWN_BASE
            end = _infer_temporary_end(planned, base, may_assume_base)
        result.append(replace(planned, temporary_end=end) if end else planned)
        if not end:
            base = planned.version
    return result


def _infer_temporary_end(
    planned: PlannedVersion, base: Version, may_assume_base: bool
) -> date | None:
    """Return the version's last day of service, if that is soon and before that of `base`.

    With `may_assume_base`, a base that has not been read counts as ending later, so it gets read.
    """
    metadata, base_metadata = planned.version.known_metadata, base.known_metadata
    end = metadata.last_service_day if metadata else None
    if not end or not planned.start <= end < add_days(planned.start, TEMPORARY_DAYS):
        return None
    if is_correction(planned.version, base):
        return None  # the same timetable, with an earlier end
    if not base_metadata:
        return end if may_assume_base else None
    return end if end < (base_metadata.last_service_day or date.min) else None


def select_needed(
    versions: list[PlannedVersion], needed_from: date | None, today: date
) -> list[PlannedVersion]:
    """Omit the versions that ended before `needed_from`, unless a trip is still under way."""
    needed = [
        planned
        for planned in versions
        if not planned.window.is_empty or planned.version.status is ListingStatus.LISTED
    ]
    if needed_from:
        needed = _omit_ended(needed, needed_from, today)
    return [_open_first_window(needed[0]), *needed[1:]] if needed else []


def _omit_ended(
    versions: list[PlannedVersion], needed_from: date, today: date
) -> list[PlannedVersion]:
    current = [planned for planned in versions if not planned.has_ended(needed_from)]
    ended = [
        planned
        for planned in versions
        if planned.has_ended(needed_from) and not planned.window.is_empty
    ]
    # If the user has given the last version an end date, it remains even after that date.
    needed = set(current or versions[-1:])
    usual_midnights = max((_get_trip_midnights(planned) or 0 for planned in current), default=0)
    for planned in ended:
        midnights = _get_trip_midnights(planned)
        if midnights is None:
            is_cheap_to_read = planned is ended[-1] and planned.version.is_local
            midnights = _MAX_TRIP_MIDNIGHTS if is_cheap_to_read else usual_midnights
        if midnights > 1 and not planned.has_ended(add_days(today, -midnights)):
            needed.add(planned)
    omitted_ends = [planned.window.end or date.min for planned in ended if planned not in needed]
    last_omitted_day = max(omitted_ends, default=date.min)
    return [_trim_window(planned, last_omitted_day) for planned in versions if planned in needed]


def _trim_window(planned: PlannedVersion, last_omitted_day: date) -> PlannedVersion:
    """Remove the window's spans before an omitted temporary version, which would leave a gap."""
    spans = [span for span in planned.window.spans if (span.end or date.max) > last_omitted_day]
    return replace(planned, window=Window.from_spans(spans)) if spans else planned


def _open_first_window(planned: PlannedVersion) -> PlannedVersion:
    """Let the first version run before its start date too, unless the listing gave that date."""
    if planned.window.is_empty or planned.is_fallback:
        return planned
    captured = planned.version.feed.captured
    if not has_listed_start(planned.version):
        start = None
    elif planned.is_start_inferred and planned.window.start == planned.start:
        start = None if captured == date.min else captured
    else:
        return planned
    return replace(planned, window=replace(planned.window, start=start))


def _get_trip_midnights(planned: PlannedVersion) -> int | None:
    metadata = planned.version.known_metadata
    return metadata.max_trip_midnights if metadata else None
