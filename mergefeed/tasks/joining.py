"""Tasks that merge duplicate stops, routes or trips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar

from .._support.formatting import MAX_EXAMPLES, format_count
from ..db.sql import quote_name
from ..errors import ConfigError, DataError
from ..geo.spatial_index import GridIndex
from ..gtfs import schema
from ..gtfs.days import Days
from .base import BuiltInTask, TaskRuntime


@dataclass
class _MergeRows(BuiltInTask):
    """Merges the `keep` and `drop` id pairs in a CSV resource, or rows with equal `by` columns."""

    resource: str | None = None
    by: Sequence[str] = ()

    table: ClassVar[str]
    id_kind: ClassVar[str]
    # SQL expressions that must be equal, in addition to `by`, for rows to match automatically.
    required_equal_expressions: ClassVar[Sequence[str]]
    # An SQL condition for the rows that may match automatically, without a resource.
    candidate_condition: ClassVar[str] = "true"

    def execute(self, r: TaskRuntime) -> None:
        from ..editing.join_rows import join_rows

        existing_columns = r.context.finish_edits().read_layout().get(self.table, {})
        DataError.raise_if_any(
            f"{self.table} has no column {column}; available: {', '.join(existing_columns)}"
            for column in self.by
            if column not in existing_columns
        )
        pairs = self._read_pairs(r, self.resource) if self.resource else dict(self._find_pairs(r))
        r.context.flush_edits()
        join_rows(r.context.edit_session.guard, self.table, pairs)

    def _read_pairs(self, r: TaskRuntime, resource: str) -> dict[str, str]:
        """Return the `keep` id for each `drop` id in `resource`. Warn about unknown ids."""
        existing_ids = set(r.db.execute(f"SELECT {self.id_kind}_id FROM {self.table}").column())
        pairs: dict[str, str] = {}
        unknown_ids = []
        for row in r.resources[resource].csv(columns=["keep", "drop"]):
            keep_id, drop_id = row["keep"], row["drop"]
            if not keep_id or not drop_id:
                raise DataError(
                    f"{resource}: the row with {keep_id or drop_id!r} must have both keep and drop"
                )
            if not {keep_id, drop_id} <= existing_ids:
                unknown_ids += sorted({keep_id, drop_id} - existing_ids)
            elif pairs.setdefault(drop_id, keep_id) != keep_id:
                raise DataError(
                    f"{resource}: {drop_id} is merged into both {pairs[drop_id]} and {keep_id}"
                )
        if unknown_ids:
            examples = ", ".join(unknown_ids[:MAX_EXAMPLES])
            r.logger.warning(
                "%s: %s not in %s: %s",
                resource,
                format_count(len(unknown_ids), "id"),
                self.table,
                examples,
            )
        return pairs

    def _find_pairs(self, r: TaskRuntime) -> Iterator[tuple[str, str]]:
        """Yield (duplicate id, canonical id) for the rows that match automatically."""
        for (canonical_id,), *duplicates in self._find_equal_groups(r):
            yield from ((duplicate_id, canonical_id) for (duplicate_id,) in duplicates)

    def _find_equal_groups(
        self, r: TaskRuntime, *extra_columns: str
    ) -> Iterator[list[tuple[Any, ...]]]:
        """Yield each match group as rows of (id, *extra_columns), with the canonical row first."""
        from ..db import id_map

        id_column = f"{self.id_kind}_id"
        by_columns = list(map(quote_name, self.by))
        group_key_sql = ", ".join([*self.required_equal_expressions, *by_columns])
        has_value_sql = " OR ".join(f"{column} IS NOT NULL" for column in by_columns) or "true"
        is_renamed_sql = id_map.build_is_renamed_sql(r.context.store, self.id_kind, id_column)
        rows = r.db.execute(f"""
            SELECT dense_rank() OVER (ORDER BY {group_key_sql}),
                   {", ".join([id_column, *extra_columns])}
            FROM {self.table}
            WHERE ({has_value_sql}) AND {self.candidate_condition}
            ORDER BY 1, {is_renamed_sql}, 2""")
        for _, group in groupby(rows, itemgetter(0)):
            yield [row[1:] for row in group]


@dataclass
class MergeStops(_MergeRows):
    """Merges the stop pairs in `resource`, or stops with equal `by` columns within `distance`."""

    distance: float | None = None  # maximum distance from the canonical stop, in meters

    table = "stops"
    id_kind = "stop"
    required_equal_expressions = ("coalesce(location_type::VARCHAR, '0')", "parent_station")
    # In a station with pathways, two adjacent platforms are reached by different pathways.
    candidate_condition = """coalesce(parent_station, stop_id) NOT IN (
        SELECT unnest([stop_id, coalesce(parent_station, stop_id)]) FROM stops
        WHERE stop_id IN (SELECT unnest([from_stop_id, to_stop_id]) FROM pathways))"""

    def __post_init__(self) -> None:
        if bool(self.resource) == (bool(self.by) or self.distance is not None):
            raise ConfigError(
                "MergeStops requires either resource, or at least one of by and distance"
            )
        if not 0 <= (self.distance or 0) <= 10_000:
            raise ConfigError(f"distance must be from 0 to 10,000 m, got {self.distance}")

    def _find_pairs(self, r: TaskRuntime) -> Iterator[tuple[str, str]]:
        if self.distance is None:
            yield from super()._find_pairs(r)
            return
        for group in self._find_equal_groups(r, "stop_lat", "stop_lon"):
            if len(group) < 2:
                continue
            canonical_stops: GridIndex[str] = GridIndex(self.distance)
            for stop_id, lat, lon in group:
                if lat is None or lon is None:
                    continue
                if nearest := min(canonical_stops.find_nearby((lat, lon)), default=None):
                    yield stop_id, nearest[1]
                else:
                    canonical_stops.add((lat, lon), stop_id)


@dataclass
class MergeRoutes(_MergeRows):
    """Merges the route pairs in `resource`, or routes with equal `by` columns."""

    table = "routes"
    id_kind = "route"
    required_equal_expressions = ("agency_id", "route_type")

    def __post_init__(self) -> None:
        if bool(self.resource) == bool(self.by):
            raise ConfigError("MergeRoutes requires exactly one of resource and by")


@dataclass
class JoinEqualTrips(BuiltInTask):
    """Merges trips that differ only in their service dates, unless they share a date."""

    def execute(self, r: TaskRuntime) -> None:
        from ..db import calendars, id_map
        from ..transforms.unused import delete_ids, remove_newly_unused

        store = r.context.finish_edits()
        services = calendars.read_services(store)
        # In reverse order, so that the lowest id wins among services with equal dates.
        service_id_by_days = {
            service.days: service_id
            for service_id, service in sorted(services.items(), reverse=True)
        }
        new_services: dict[str, Days] = {}
        canonical_by_duplicate: dict[str, str] = {}
        service_id_by_trip = {}
        for group in _find_equal_trip_groups(r):
            trip_days = [
                (trip_id, services[service_id].days)
                for trip_id, service_id in group
                if service_id in services
            ]
            for canonical_id, duplicate_ids, days in _group_disjoint_trips(trip_days):
                if days not in service_id_by_days:
                    new_service_id = calendars.make_service_id("joined", days)
                    service_id_by_days[days] = new_service_id
                    new_services[new_service_id] = days
                service_id_by_trip[canonical_id] = service_id_by_days[days]
                canonical_by_duplicate |= dict.fromkeys(duplicate_ids, canonical_id)
        if not canonical_by_duplicate:
            return
        calendars.add_services(store, new_services)
        store.create_table(
            "temp.joined_trips", "old VARCHAR, new VARCHAR", canonical_by_duplicate.items()
        )
        id_map.merge_ids(store, "trip", "temp.joined_trips")
        updates = [(service_id, trip_id) for trip_id, service_id in service_id_by_trip.items()]
        with remove_newly_unused(r.db, store):
            r.db.execute_many("UPDATE trips SET service_id = ? WHERE trip_id = ?", updates)
            delete_ids(r.db, "trips", "trip_id", canonical_by_duplicate)


def _find_equal_trip_groups(r: TaskRuntime) -> Iterator[list[tuple[str, str]]]:
    """Yield each group of trips with the same content, as (trip_id, service_id) pairs.

    A trip that another row references, such as a transfer or a translation, is excluded, because
    that row applies only on the trip's own dates.
    """
    from ..db import hashes, id_map, integrity, summary

    store = r.context.store
    layout = store.read_layout()
    reference_columns = ", ".join(
        quote_name(column.name)
        for column in schema.get_columns("trips", layout["trips"])
        if column.is_reference and column.name != "service_id"
    )
    referenced_trip_queries = ["SELECT '' WHERE false"]
    for table, column in integrity.iter_id_columns(layout):
        if column.is_reference and table not in ("trips", "stop_times", "frequencies"):
            id_kind_sql = integrity.build_id_kind_sql(column, layout[table])
            referenced_trip_queries.append(f"""
                SELECT t.{quote_name(column.name)} FROM {quote_name(table)} AS t
                WHERE {id_kind_sql} = 'trip'""")
    frequencies_hash_sql = hashes.hash_rows_sql(
        "start_time", "end_time", "headway_secs", "nullif(exact_times, '0')"
    )
    summary.create_summary(store)
    rows = store.execute(f"""
        SELECT dense_rank() OVER (ORDER BY content, pattern, headways, {reference_columns}),
               trip_id, service_id
        FROM summary.trips
        JOIN summary.profiles USING (profile)
        LEFT JOIN (SELECT trip_id, {frequencies_hash_sql} AS headways
                   FROM {integrity.build_standard_table_sql(layout, "frequencies")}
                   GROUP BY trip_id) USING (trip_id)
        ANTI JOIN ({" UNION ".join(referenced_trip_queries)}) AS referenced_trips(trip_id)
            USING (trip_id)
        QUALIFY count(*) OVER (PARTITION BY content, pattern) > 1
        ORDER BY 1, {id_map.build_is_renamed_sql(store, "trip", "trip_id")}, trip_id""")
    summary.drop_summary(store)
    for _, group in groupby(rows, itemgetter(0)):
        yield [row[1:] for row in group]


def _group_disjoint_trips(trips: list[tuple[str, Days]]) -> Iterator[tuple[str, list[str], Days]]:
    """Add each trip to the first group with which it shares no date.

    Yield (canonical id, duplicate ids, union of dates) for each group of two or more trips.
    """
    days_by_canonical: dict[str, Days] = {}
    duplicates_by_canonical = defaultdict(list)
    for trip_id, days in trips:
        disjoint_ids = (
            group_id for group_id, group_days in days_by_canonical.items() if not group_days & days
        )
        if canonical_id := next(disjoint_ids, None):
            duplicates_by_canonical[canonical_id].append(trip_id)
            days_by_canonical[canonical_id] |= days
        else:
            days_by_canonical[trip_id] = days
    for canonical_id, duplicate_ids in duplicates_by_canonical.items():
        yield canonical_id, duplicate_ids, days_by_canonical[canonical_id]
