"""Finds a version's start date, from the listing or from the feed itself. It does no I/O."""

from datetime import date
from typing import NamedTuple

from ..gtfs.days import Span, add_days
from ..gtfs.feed_metadata import FeedMetadata
from ..gtfs.service_loss import WEEK_DAYS
from .model import PlannedVersion, Version

_FROM_FEED_INFO = "feed_start_date"
_FROM_SERVICE = "first day of usual service"
_FROM_FIRST_SEEN = "first seen"

# A period may open with a holiday or two on which nothing runs. More such dates mean that
# feed_start_date is left over from an earlier export.
_MAX_UNCOVERED_SERVICE_DAYS = 2
# A summer timetable has more than this share of the usual trips, and an early shuttle has less.
_MIN_SHARE_OF_USUAL_TRIPS = 1 / 3


class StartDate(NamedTuple):
    day: date
    source: str  # for the report


def plan_start(version: Version) -> PlannedVersion | None:
    """Return the version with its start date, or None if that must be read from the feed first."""
    stated = _find_stated_start(version)
    if not stated:
        return None
    first_covered_day = find_first_covered_day(version)
    if first_covered_day and first_covered_day > stated.day:
        source = f"first day covered; {stated.source} says {stated.day}"
        return PlannedVersion(version, stated.day, first_covered_day, source)
    is_inferred = stated.source == _FROM_SERVICE
    return PlannedVersion(
        version, stated.day, stated.day, stated.source, is_start_inferred=is_inferred
    )


def _find_stated_start(version: Version) -> StartDate | None:
    feed = version.feed
    content_start = find_content_start(version) if version.metadata else None
    if feed.start_date and not feed.dates_are_guessed:
        stated = StartDate(feed.start_date, feed.start_source)
    elif content_start:
        stated = content_start
    elif feed.start_date and (version.metadata or feed.captured):
        stated = StartDate(feed.start_date, feed.start_source)
    elif feed.captured and feed.captured > date.min:
        stated = StartDate(feed.captured, _FROM_FIRST_SEEN)
    else:
        return None
    if feed.captured and feed.captured > stated.day:
        return StartDate(feed.captured, _FROM_FIRST_SEEN)
    return stated


def find_content_start(version: Version) -> StartDate | None:
    """Return the start date that the version's own files give."""
    metadata = version.known_metadata
    if not metadata:
        return None
    if feed_start_date := _get_valid_feed_start_date(version, metadata):
        return StartDate(feed_start_date, _FROM_FEED_INFO)
    start = metadata.usual_service_start or metadata.calendar_start
    return StartDate(start, _FROM_SERVICE) if start else None


def find_first_covered_day(version: Version) -> date | None:
    """Return the earlier of a valid feed_start_date and the first date in the calendars."""
    metadata = version.metadata
    if not metadata:
        return None
    dates = _get_valid_feed_start_date(version, metadata), metadata.calendar_start
    return min(filter(None, dates), default=None)


def has_listed_start(version: Version) -> bool:
    """Return whether the provider or the user says when the version starts."""
    feed = version.feed
    return bool(feed.captured or (feed.start_date and not feed.dates_are_guessed))


def has_stale_feed_info(version: Version) -> bool:
    """Return whether the version's calendars contradict the dates in its feed_info.txt."""
    metadata = version.metadata
    if not metadata:
        return False
    return _is_start_contradicted(version, metadata) or _is_end_contradicted(metadata)


def _get_valid_feed_start_date(version: Version, metadata: FeedMetadata) -> date | None:
    start, end = metadata.feed_start_date, metadata.feed_end_date
    if not start or _is_start_contradicted(version, metadata):
        return None
    # A start date after the end date was updated alone, so only the end date is stale.
    is_period_stale = end and start <= end and _is_end_contradicted(metadata)
    return None if is_period_stale else start


def _is_start_contradicted(version: Version, metadata: FeedMetadata) -> bool:
    """Return whether feed_start_date is after all service, or well before the calendars begin."""
    start, last_service_day = metadata.feed_start_date, metadata.last_service_day
    if not start or not last_service_day:
        return False
    if start > last_service_day:
        return True
    calendar_start = metadata.calendar_start_in_period
    is_confirmed_by_listing = (
        version.feed.start_date == start and not version.feed.dates_are_guessed
    )
    if not calendar_start or calendar_start == start or is_confirmed_by_listing:
        return False
    # Three weeks have enough service days, even if the feed runs only once a week.
    last_uncovered_day = min(add_days(calendar_start, -1), add_days(start, 3 * WEEK_DAYS))
    service_weekdays = metadata.trips_per_day.find_days().find_usual_weekdays()
    uncovered_days = Span(start, last_uncovered_day).to_days()
    uncovered_count = sum(day.weekday() in service_weekdays for day in uncovered_days)
    return uncovered_count > _MAX_UNCOVERED_SERVICE_DAYS


def _is_end_contradicted(metadata: FeedMetadata) -> bool:
    """Return whether the period ends before the service begins."""
    end, service_start = metadata.feed_end_date, metadata.usual_service_start
    if not end:
        return False
    if end < (metadata.feed_start_date or date.min):
        return True
    if not service_start or end >= service_start:
        return False
    last_week = Span(add_days(end, 1 - WEEK_DAYS), end).to_days()
    usual_week = Span(service_start, add_days(service_start, WEEK_DAYS - 1)).to_days()
    trips = metadata.trips_per_day
    return trips.sum_over(last_week) < trips.sum_over(usual_week) * _MIN_SHARE_OF_USUAL_TRIPS
