"""The in-memory id map of one publication, for looking up ids by service date."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import duckdb

from ..db import calendars
from ..db.id_map import TABLES_BY_ID_KIND
from ..db.sql import quote_value
from ..db.store import Store
from ..errors import ConfigError, WorkspaceError
from ..gtfs.days import Days, Span, add_days
from ..gtfs.timezones import find_timezone
from ..workspace.layout import REALTIME_MAP

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400


class PublishedTrip(NamedTuple):
    """A published trip. Its times are in seconds from the start of its service day."""

    route_id: str
    service_id: str
    departure: int
    arrival: int
    first_sequence: int
    last_sequence: int
    # Offsets from the source's service date and times. None unless the time zone was converted.
    days_earlier: int | None
    seconds_later: int | None

    def to_output_date(self, source_date: date) -> date:
        """Return the published service date that corresponds to `source_date`."""
        return add_days(source_date, -(self.days_earlier or 0))


@dataclass(eq=False)  # compared and hashed by identity, because it is used as a cache key
class WindowIds:
    """The id mapping that applies during one version's window."""

    span: Span
    # The published ids, by table and then by source id.
    ids: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=lambda: defaultdict(dict))


_EMPTY_WINDOW = WindowIds(Span())


@dataclass
class IdMap:
    """Maps one source's ids to the ids in the published feed."""

    feed_version: str | None
    timezone: str | None
    windows: Sequence[WindowIds]  # sorted by start date
    published_ids: Mapping[str, Collection[str]]  # by table; includes the ids of all sources
    trips: Mapping[str, PublishedTrip]
    # The (stop_sequence, stop_id) pairs of each leg of a split trip, by published trip id.
    leg_stop_times: Mapping[str, Sequence[tuple[int, str]]]
    services: Mapping[str, Days]

    def __post_init__(self) -> None:
        self._window_starts = [window.span.start or date.min for window in self.windows]
        self._zone_info = find_timezone(self.timezone)
        latest_arrival = max((trip.arrival for trip in self.trips.values()), default=0)
        self._max_overflow_days = latest_arrival // _SECONDS_PER_DAY
        self._has_shifted_trips = any(
            trip.seconds_later is not None for trip in self.trips.values()
        )

    @classmethod
    def read(cls, workspace: str | os.PathLike[str] = ".", source: str | None = None) -> Self:
        """Read the id map of the last publication in `workspace`. A region requires `source`."""
        path = Path(workspace, REALTIME_MAP).absolute()
        if not path.exists():
            raise WorkspaceError(f"{path.parent} has no id map yet: run mergefeed prepare first")
        try:
            with Store() as store:
                store.execute(f"ATTACH {quote_value(path)} AS map (TYPE duckdb, READ_ONLY)")
                return cls._from_store(store, _resolve_source_name(store, source))
        except duckdb.Error:
            raise WorkspaceError(f"{path} is corrupt: run mergefeed prepare again") from None

    @classmethod
    def _from_store(cls, store: Store, source: str | None) -> Self:
        ((feed_version, timezone),) = store.execute("FROM map.feed")
        published_ids = store.execute(
            "SELECT id_kind, list(DISTINCT output_id) FROM map.ids GROUP BY 1"
        )
        leg_stop_times = store.execute("""
            SELECT trip_id, list((stop_sequence, stop_id) ORDER BY stop_sequence)
            FROM map.leg_calls
            GROUP BY trip_id""")
        services = calendars.read_grouped_services(
            store, store.read_layout("map"), "map.main", "0"
        )[0]
        return cls(
            feed_version,
            timezone,
            _read_windows(store, source),
            defaultdict(
                set, {TABLES_BY_ID_KIND[id_kind]: set(ids) for id_kind, ids in published_ids}
            ),
            {
                trip_id: PublishedTrip(*values)
                for trip_id, *values in store.execute("FROM map.trips")
            },
            dict(leg_stop_times),
            {service_id: service.days for service_id, service in services.items()},
        )

    def lookup(self, table: str, source_id: str, service_date: date) -> tuple[str, ...]:
        """Return the published ids for `source_id` in the version that applies on `service_date`.

        The result usually has one id. A split trip has one per leg, in order; an unknown id none.
        """
        if table not in TABLES_BY_ID_KIND.values():
            table_names = ", ".join(TABLES_BY_ID_KIND.values())
            raise ConfigError(f"table must be one of {table_names}, got {table!r}")
        ids = self.find_window(service_date).ids[table].get(source_id, ())
        if table == "trips" and self._has_shifted_trips:
            # A converted trip has one copy for each UTC offset difference during the year.
            active_ids = tuple(
                trip_id for trip_id in ids if self._is_running(trip_id, service_date)
            )
            return active_ids or ids[:1]
        return ids

    def _is_running(self, trip_id: str, source_date: date) -> bool:
        """Return whether the published trip has service on the source's date `source_date`."""
        trip = self.trips.get(trip_id)
        return bool(
            trip and trip.to_output_date(source_date) in self.services.get(trip.service_id, ())
        )

    def find_window(self, day: date) -> WindowIds:
        """Return the window that contains `day`, or an empty mapping if there is none."""
        index = bisect_right(self._window_starts, day) - 1
        if index < 0:
            return _EMPTY_WINDOW
        window = self.windows[index]
        return window if day <= (window.span.end or date.max) else _EMPTY_WINDOW

    def to_local_date(self, timestamp: float) -> date:
        """Return the date of `timestamp` in the published feed's time zone."""
        return datetime.fromtimestamp(timestamp, self._zone_info).date()

    def needs_service_date(self, today: date) -> bool:
        """Return whether the ids of trips in progress on `today` can depend on the service date."""
        if self._has_shifted_trips:
            return True
        return len({self.find_window(day) for day in self._list_candidate_dates(today)}) > 1

    def _list_candidate_dates(self, today: date) -> list[date]:
        """Return the service dates of trips that may be delayed, in progress or about to depart."""
        return [today + timedelta(days) for days in range(-max(self._max_overflow_days, 1), 2)]

    def infer_service_date(self, source_trip_id: str, timestamp: float) -> date:
        """Return the service date of the trip instance that is nearest in time to `timestamp`."""
        candidates = []
        for day in self._list_candidate_dates(self.to_local_date(timestamp)):
            ids = self.lookup("trips", source_trip_id, day)
            if legs := [self.trips[trip_id] for trip_id in ids if self._is_running(trip_id, day)]:
                seconds = self.to_gtfs_seconds(legs[0].to_output_date(day), timestamp)
                gap_seconds = max(legs[0].departure - seconds, seconds - legs[-1].arrival, 0)
                candidates.append((gap_seconds, day))
        return min(candidates)[1] if candidates else self.to_local_date(timestamp)

    def compute_source_day_start(self, source_date: date) -> float | None:
        """Return the timestamp at which the source's service day `source_date` starts.

        Return None if no trip on that date was converted to another time zone.
        """
        if not self._has_shifted_trips:
            return None
        for trip_id in chain.from_iterable(self.find_window(source_date).ids["trips"].values()):
            trip = self.trips.get(trip_id)
            if trip and trip.seconds_later is not None and self._is_running(trip_id, source_date):
                output_day_start = -self.to_gtfs_seconds(trip.to_output_date(source_date), 0)
                return output_day_start + trip.seconds_later
        return None

    def to_gtfs_seconds(self, service_date: date, timestamp: float) -> float:
        """Return `timestamp` as a GTFS time: seconds since noon on `service_date` minus 12 h."""
        noon = datetime.combine(service_date, time(12), self._zone_info)
        return timestamp - noon.timestamp() + 12 * _SECONDS_PER_HOUR


def _resolve_source_name(store: Store, name: str | None) -> str | None:
    """Return the `source` value to filter map.ids by. It is NULL in a single-source workspace."""
    names = store.fetch_column(
        "SELECT DISTINCT source FROM map.ids WHERE source NOT NULL ORDER BY 1"
    )
    if not names:
        return None
    if name is None and len(names) == 1:
        return str(names[0])
    if name not in names:
        problem = f"has no source {name!r}" if name else "has several sources"
        raise ConfigError(f"the feed {problem}; set source (--source) to one of {', '.join(names)}")
    return name


def _read_windows(store: Store, source: str | None) -> list[WindowIds]:
    """Return the id mapping of each window of `source`, sorted by start date."""
    windows: dict[tuple[date | None, date | None], WindowIds] = {}
    query = """
        SELECT start_date, end_date, id_kind, source_id, output_id
        FROM map.ids
        LEFT JOIN map.trips ON id_kind = 'trip' AND trip_id = output_id
        WHERE source IS NOT DISTINCT FROM ?
        ORDER BY start_date NULLS FIRST, first_sequence, is_added, output_id"""
    for start, end, id_kind, source_id, output_id in store.execute(query, [source]):
        if (start, end) not in windows:
            windows[start, end] = WindowIds(Span(start, end))
        ids = windows[start, end].ids[TABLES_BY_ID_KIND[id_kind]]
        output_ids = ids.get(source_id, ())
        if output_id not in output_ids:
            ids[source_id] = (*output_ids, output_id)
    return list(windows.values())
