"""The planner's decisions, from versions that exist only in memory."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta

import pytest
from feeds import make_date
from hypothesis import given, strategies as st

from mergefeed import IntermediateFeed, VersionOverride
from mergefeed.gtfs.days import DayCounts, Days, Span
from mergefeed.gtfs.feed_metadata import FeedMetadata
from mergefeed.versions.model import (
    Failure,
    FailureKind,
    ListingStatus,
    LoadLevel,
    MetadataRequest,
    PlanSettings,
    Version,
)
from mergefeed.versions.planner import plan_source
from mergefeed.versions.succession import DuplicateStartDateError
from mergefeed.versions.windows import count_trips_per_day
from mergefeed.workspace.source_records import Decisions, Publication, PublishedVersion

REPLACED = ListingStatus.REPLACED
ARCHIVED = ListingStatus.ARCHIVED
WITHDRAWN = ListingStatus.WITHDRAWN


def make_version(
    name, start, end="12-31", trips=10, *, is_dated=True, content="", extra_date=None, **metadata
):
    """Return a built version with `trips` daily trips from `start` to `end`."""
    service_days = Span(make_date(start), make_date(end)).to_days() | Days.from_dates(
        [make_date(extra_date or end)]
    )
    metadata = {
        "calendar_start": make_date(start),
        "calendar_end": service_days.last,
        "calendar_start_in_period": max(
            make_date(start), metadata.get("feed_start_date", date.min)
        ),
        "usual_service_start": make_date(start),
        "timezone": "Europe/Warsaw",
        "trips_per_day": DayCounts.from_weighted_days([(service_days, trips)]),
        "trip_count": trips,
        "max_trip_midnights": 0,
    } | metadata
    feed = IntermediateFeed(None, "feed.zip", name, make_date(start) if is_dated else None)
    return Version(feed, content or name, level=LoadLevel.BUILT, metadata=FeedMetadata(**metadata))


def with_status(version, status):
    return replace(version, status=status)


def with_failure(version, kind=FailureKind.OTHER):
    return replace(version, failure=Failure(kind, "its worker died"))


def with_feed_info(start, end=None):
    return {
        "feed_start_date": make_date(start),
        "feed_end_date": end and make_date(end),
        "is_dated": False,
    }


def make_publication(plan):
    versions = [
        PublishedVersion(
            version=planned.version.name,
            content_hash=planned.version.content_hash,
            start=planned.start,
            end=planned.window.end,
            is_fallback=planned.is_fallback,
        )
        for planned in plan.versions
    ]
    return Publication(
        at=datetime(2030, 1, 1, tzinfo=UTC),
        versions=versions,
        input_trips=plan.input_trips,
        output_trips=plan.input_trips,
    )


def format_windows(plan):
    """Return "content start..end" for each planned version, without the years."""
    return [
        f"{planned.version.content_hash} {str(span.start or '')[5:]}..{str(span.end or '')[5:]}"
        for planned in plan.versions
        for span in planned.window.spans
    ]


@dataclass
class Case:
    versions: list
    windows: list
    held: list = field(default_factory=list)
    diagnostics: list = field(default_factory=list)
    today: str = "01-20"
    published: list = field(default_factory=list)  # the versions of the previous run
    published_on: str = "01-10"
    settings: dict = field(default_factory=dict)
    lost_version: str | None = None


A = make_version("a", "01-01")
B = make_version("b", "02-01")
C = make_version("c", "03-01")
SHORT_A = make_version("a", "01-01", "02-17")
THIN_B = make_version("b", "02-01", trips=2)
BROKEN_B = make_version("b", "02-01", unusable_trip_count=5)
CORRECTED_A = make_version("a", "01-01", content="a2")
ARCHIVE = {"is_archive": True, "drops_history": False}

CASES = {
    "each version runs until the next starts": Case([B, A], ["a 01-01..01-31", "b 02-01.."]),
    "a version that ended yesterday is needed": Case(
        [A, B], ["a 01-01..01-31", "b 02-01.."], today="02-01"
    ),
    "an ended version is omitted": Case([A, B], ["b 02-01.."], today="02-02"),
    "a long trip keeps an ended version": Case(
        [make_version("a", "01-01", max_trip_midnights=5), B],
        ["a 01-01..01-31", "b 02-01.."],
        today="02-05",
    ),
    "a short version is temporary": Case(
        [A, make_version("b", "02-01", "02-03")],
        ["a 01-01..01-31", "a 02-04..", "b 02-01..02-03"],
        diagnostics=["temporary_version"],
    ),
    "an override skips a version": Case(
        [A, B], ["a 01-01.."], settings={"overrides": {"b": VersionOverride(skip=True)}}
    ),
    "an override moves a start": Case(
        [A, B],
        ["a 01-01..02-09", "b 02-10.."],
        settings={"overrides": {"b": VersionOverride(start_date=make_date("02-10"))}},
    ),
    # Start dates
    "feed_start_date is used": Case(
        [A, make_version("b", "01-05", **with_feed_info("02-01", "06-30"))],
        ["a 01-01..01-31", "b 02-01.."],
    ),
    "feed_start_date may be a holiday before the calendars": Case(
        [A, make_version("b", "02-03", **with_feed_info("02-01"))], ["a 01-01..01-31", "b 02-01.."]
    ),
    "a period that ends before the service is ignored": Case(
        [A, make_version("b", "02-01", **with_feed_info("01-01", "01-31"))],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["stale_feed_info"],
    ),
    "a period that starts weeks before the calendars is ignored": Case(
        [A, make_version("b", "02-01", **with_feed_info("01-10", "12-31"))],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["stale_feed_info"],
    ),
    "a period that starts after the service is ignored": Case(
        [A, make_version("b", "02-01", "06-30", **with_feed_info("08-01"))],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["stale_feed_info"],
    ),
    "a start date after a stale end date is used": Case(
        [A, make_version("b", "01-05", **with_feed_info("02-01", "01-31"))],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["stale_feed_info"],
    ),
    # Holds
    "a version with unusable trips is held": Case(
        [A, BROKEN_B], ["a 01-01.."], ["b"], published=[A]
    ),
    "a version in another time zone is held": Case(
        [A, make_version("b", "02-01", timezone="Asia/Tokyo")], ["a 01-01.."], ["b"], published=[A]
    ),
    "a version with few trips is held": Case([A, THIN_B], ["a 01-01.."], ["b"], published=[A]),
    "nothing is checked on the first run": Case([A, THIN_B], ["a 01-01..01-31", "b 02-01.."]),
    "accepting a version publishes it": Case(
        [A, THIN_B], ["a 01-01..01-31", "b 02-01.."], published=[A], settings={"accept_loss": ["b"]}
    ),
    "a new version with a published start date is held": Case(
        [A, make_version("copy", "01-01")], ["a 01-01.."], ["copy"], published=[A]
    ),
    "the last good content stands in": Case(
        [with_status(A, WITHDRAWN), make_version("a", "01-01", trips=1, content="a2")],
        ["a 01-01.."],
        ["a"],
        published=[A],
    ),
    # Held versions as fallbacks
    "a version held for service loss runs after the good data": Case(
        [SHORT_A, THIN_B],
        ["a 01-01..02-17", "b 02-18.."],
        ["b"],
        ["held_version_in_force"],
        published=[SHORT_A],
    ),
    "it runs only until the next good version": Case(
        [SHORT_A, THIN_B, C],
        ["a 01-01..02-17", "b 02-18..02-28", "c 03-01.."],
        ["b"],
        ["held_version_in_force"],
        published=[SHORT_A],
    ),
    "a stray late date does not extend the good data": Case(
        [make_version("a", "01-01", "02-17", extra_date="12-25"), THIN_B],
        ["a 01-01..02-17", "b 02-18.."],
        ["b"],
        ["held_version_in_force"],
        published=[SHORT_A],
    ),
    "a held correction runs after the content that it corrects": Case(
        [with_status(SHORT_A, WITHDRAWN), make_version("a", "01-01", trips=1, content="a2")],
        ["a 01-01..02-17", "a2 02-18.."],
        ["a"],
        ["held_version_in_force"],
        published=[SHORT_A],
    ),
    "a version held for unusable trips never runs": Case(
        [SHORT_A, BROKEN_B], ["a 01-01.."], ["b"], published=[SHORT_A]
    ),
    # Withdrawn versions
    "a delisted version in force is kept": Case(
        [with_status(A, WITHDRAWN), B],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["version_withdrawn"],
        published=[A, B],
    ),
    "a delisted version is dropped if the previous one covers its dates": Case(
        [with_status(B, WITHDRAWN), A], ["a 01-01.."], published=[A, B]
    ),
    "naming a delisted version drops it": Case(
        [with_status(A, WITHDRAWN), B],
        ["b 02-01.."],
        published=[A, B],
        settings={"accept_loss": ["a"]},
    ),
    "accepting everything drops no delisted version": Case(
        [with_status(A, WITHDRAWN), B],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["version_withdrawn"],
        published=[A, B],
        settings={"accept_loss": True},
    ),
    "retained content returns after a run with a later date": Case(
        [with_status(A, WITHDRAWN), B],
        ["a 01-01..01-31", "b 02-01.."],
        diagnostics=["version_withdrawn"],
        published=[A, B],
        published_on="06-01",
    ),
    "retained content does not displace a delisted version in force": Case(
        [with_status(A, WITHDRAWN), with_status(B, WITHDRAWN), C],
        ["b 02-01..02-28", "c 03-01.."],
        diagnostics=["version_withdrawn"],
        today="02-20",
        published=[A, B],
        published_on="02-10",
    ),
    "retained content runs only after the listed service ends": Case(
        [with_status(B, WITHDRAWN), SHORT_A],
        ["a 01-01..02-17", "b 02-18.."],
        diagnostics=["version_withdrawn"],
        today="02-15",
        published=[SHORT_A],
    ),
    "corrected content does not return": Case(
        [with_status(A, WITHDRAWN), make_version("a", "01-01", "02-17", content="a2")],
        ["a2 01-01.."],
        today="02-15",
        published=[make_version("a", "01-01", "02-17", content="a2")],
    ),
    "an archive merges delisted versions": Case(
        [with_status(A, ARCHIVED), B],
        ["a 01-01..01-31", "b 02-01.."],
        today="06-01",
        published=[A, B],
        settings=ARCHIVE,
    ),
    "an archive keeps the later revision of delisted versions": Case(
        [with_status(make_version(name, "01-01"), ARCHIVED) for name in ("20300101b", "20300101")],
        ["20300101b 01-01.."],
        diagnostics=["version_revised"],
        settings=ARCHIVE,
    ),
    # Failures
    "a new version that fails is held": Case(
        [A, with_failure(B)], ["a 01-01.."], ["b"], published=[A]
    ),
    "replaced content that was killed is held": Case(
        [A, with_status(with_failure(B), REPLACED)], ["a 01-01.."], ["b"], published=[A]
    ),
    "replaced content that is invalid is only mentioned": Case(
        [A, with_status(with_failure(B, FailureKind.INVALID_CONTENT), REPLACED)],
        ["a 01-01.."],
        diagnostics=["replaced_version_skipped"],
        published=[A],
    ),
    "corrected content does not stand in for a published version that fails": Case(
        [with_status(A, WITHDRAWN), with_failure(CORRECTED_A)],
        ["a 01-01.."],
        ["a"],
        published=[CORRECTED_A],
        lost_version="a",
    ),
}


def plan_case(case, publication, decisions):
    settings = PlanSettings(**case.settings)
    return plan_source(case.versions, publication, decisions, settings, make_date(case.today))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_plan_source(case):
    publication = None
    if case.published:
        settings = PlanSettings(**case.settings | {"accept_loss": False})
        earlier = plan_source(
            case.published, None, Decisions(), settings, make_date(case.published_on)
        )
        publication = make_publication(earlier)
    plan = plan_case(case, publication, Decisions())
    assert format_windows(plan) == case.windows
    assert [held.version.name for held in plan.held] == case.held
    assert [diagnostic.code for diagnostic in plan.diagnostics] == case.diagnostics
    assert plan.lost_version == case.lost_version

    # The next run, without any flag, must decide the same.
    next_case = replace(case, settings=case.settings | {"accept_loss": False})
    next_publication = publication if plan.lost_version else make_publication(plan)
    next_plan = plan_case(next_case, next_publication, plan.decisions)
    assert format_windows(next_plan) == case.windows
    assert [held.version.name for held in next_plan.held] == case.held
    assert next_plan.decisions == plan.decisions


def unload(version):
    return replace(version, level=LoadLevel.NONE, metadata=None)


UNDATED_B = make_version("b", "02-01", is_dated=False)
REQUEST_CASES = {
    "needed versions are built": ([unload(A), unload(B)], "01-20", {"a": "BUILT", "b": "BUILT"}),
    "an ended version is not fetched": ([unload(A), unload(B)], "06-01", {"b": "BUILT"}),
    "an undated version is read first": ([A, unload(UNDATED_B)], "01-20", {"b": "DATES"}),
    "a withdrawn version is read before it is built": (
        [with_status(unload(A), WITHDRAWN), B],
        "01-20",
        {"a": "TRIPS"},
    ),
}


@pytest.mark.parametrize(
    ("versions", "today", "expected"), REQUEST_CASES.values(), ids=REQUEST_CASES
)
def test_plan_source_requests_metadata(versions, today, expected):
    request = plan_source(versions, None, Decisions(), PlanSettings(), make_date(today))
    assert isinstance(request, MetadataRequest)
    assert {version.name: level.name for version, level in request.levels.items()} == expected


def test_new_version_is_checked_against_a_published_fallback():
    versions = [SHORT_A, make_version("b", "02-01", trips=4), make_version("c", "03-01", trips=1)]
    today = make_date("01-20")
    plan = plan_source(versions[:1], None, Decisions(), PlanSettings(), today)
    for version_count in (2, 3):
        publication = make_publication(plan)
        plan = plan_source(
            versions[:version_count], publication, plan.decisions, PlanSettings(), today
        )
    assert [held.version.name for held in plan.held] == ["b", "c"]
    assert format_windows(plan) == ["a 01-01..02-17", "b 02-18..02-28", "c 03-01.."]
    assert plan.unchecked_days.first == make_date("02-18")


def test_duplicate_start_date_is_an_error_on_the_first_run():
    versions = [A, make_version("copy", "01-01")]
    with pytest.raises(DuplicateStartDateError, match="a and copy start on the same day"):
        plan_source(versions, None, Decisions(), PlanSettings(), make_date("01-20"))


@st.composite
def draw_versions(draw):
    versions = []
    for index in range(draw(st.integers(1, 5))):
        start = make_date("01-01") + timedelta(20 * index)
        end = start + timedelta(draw(st.sampled_from([2, 15, 40, 200])))
        version = make_version(str(index), str(start), str(end), draw(st.sampled_from([2, 10])))
        versions.append(with_status(version, draw(st.sampled_from(list(ListingStatus)))))
    return versions


@given(draw_versions(), st.integers(1, 5), st.integers(0, 120), st.integers(0, 120))
def test_repeated_runs_converge_without_losing_service(versions, listed_count, first_day, next_day):
    first_date, today = (make_date("01-01") + timedelta(offset) for offset in (first_day, next_day))
    listed = [with_status(version, ListingStatus.LISTED) for version in versions[:listed_count]]
    plans = [plan_source(listed, None, Decisions(), PlanSettings(), first_date)]
    for _ in range(6):
        publication, decisions = make_publication(plans[-1]), plans[-1].decisions
        plans.append(plan_source(versions, publication, decisions, PlanSettings(), today))
        windows = [planned.window.to_days() for planned in plans[-1].versions]
        assert sum(map(len, windows)) == len(Days.union(windows)), "windows overlap"
    assert format_windows(plans[-1]) == format_windows(plans[-2])
    next_week = Span(today, today + timedelta(6)).to_days()
    first_days, last_days = (count_trips_per_day(plans[n].versions).find_days() for n in (1, -1))
    assert not (first_days & next_week) - last_days
