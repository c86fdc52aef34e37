"""The checks that a feed must pass before it is published."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._support.formatting import format_count
from ..errors import GateError
from ..gtfs.days import DayCounts
from ..gtfs.feed_metadata import FeedMetadata
from ..gtfs.service_loss import count_days_left, find_service_loss
from ..options import PipelineOptions

if TYPE_CHECKING:
    from ..db.store import Store


class ServiceLossError(GateError):
    """The feed loses too much service, so the last one stays published. The run continues."""


class ValidatedInput(NamedTuple):
    """An input of a merge. The validator accepts the output's errors that an input has too."""

    database: Path
    original: Path | None = None  # the fetched file that `database` was built from


@dataclass
class Gates:
    """The gates of one merge, with the data that they compare its output with."""

    today: date
    published_trips: DayCounts = field(default_factory=DayCounts)  # the baseline for service loss
    inputs: Sequence[ValidatedInput] = ()

    def check_service(self, store: "Store", metadata: FeedMetadata) -> None:
        """Raise GateError if the feed is empty, or loses too much of `published_trips`."""
        if not metadata.trips_per_day and not _has_timetable(store):
            raise GateError("the feed is empty: no trip runs on any date, so nothing is published")
        if loss := find_service_loss(self.published_trips, metadata.trips_per_day, self.today):
            raise ServiceLossError(loss.reason)

    def check_strict_mode(
        self, options: PipelineOptions, trips: DayCounts, gaps: Sequence[tuple[date, date]]
    ) -> None:
        """With `options.strict`, raise GateError if the feed has a gap or is about to expire.

        An idle run calls this too, because the result depends on the date.
        """
        if not options.strict:
            return
        problems = [f"there is a gap from {start} to {end}" for start, end in gaps]
        days_left = count_days_left(trips, self.today)
        if days_left < options.expiry_days:
            problems.append(
                f"the feed is about to expire, with {format_count(days_left, 'day')} of service "
                f"left (expiry_days is {options.expiry_days})"
            )
        if problems:
            raise GateError(f"refused by --strict: {'; '.join(problems)}")


def _has_timetable(store: "Store") -> bool:
    """Return whether the feed has an agency, a route, a stop and a trip that runs on some date.

    This distinguishes an empty feed from one in which every trip has a dangling reference.
    """
    from ..db import calendars, integrity

    layout = store.read_layout()

    def build_table_sql(table: str) -> str:
        return integrity.build_standard_table_sql(layout, table)

    def has_rows(table: str) -> bool:
        return store.count_rows(build_table_sql(table)) > 0

    services = calendars.read_services(store)
    service_ids = store.fetch_column(f"""
        SELECT DISTINCT service_id FROM {build_table_sql("trips")}
        SEMI JOIN {build_table_sql("stop_times")} USING (trip_id)""")
    has_active_trip = any(
        services[service_id].days for service_id in service_ids if service_id in services
    )
    has_stops = has_rows("stops") or has_rows("locations")
    return has_active_trip and has_stops and has_rows("routes") and has_rows("agency")
