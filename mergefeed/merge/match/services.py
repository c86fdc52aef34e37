"""Plans the output's services: one for each set of dates that a trip, timeframe or rule needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...gtfs import schema
from ...gtfs.days import Days
from ..ids import assign_group_ids
from ..inputs import Inputs, Relation
from ..plan import Ids, OutputService, ServicePlan, SourceId, Timeframe
from ..renaming import build_renamed_rows_sql

# A rank, the number of a row or service set in that feed, and its output service.
RowService = tuple[int, int, OutputService]

UNDATED_TABLES = schema.TABLES.keys() - schema.TIMETABLE_TABLES


class _ServiceRegistry:
    """Creates output services on request. Requests for equal dates share a service."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._services_by_days: dict[Days, list[OutputService]] = defaultdict(list)
        self.services: list[OutputService] = []

    def has_service(self, source: SourceId) -> bool:
        """Return whether the input service `source` exists."""
        return source.id in self.inputs.services[source.rank]

    def get_days(self, source: SourceId) -> Days:
        """Return all dates of the input service `source`."""
        return self.inputs.services[source.rank][source.id].days

    def get_days_in_window(self, source: SourceId) -> Days:
        """Return the dates of the input service `source` on which its version is in force."""
        return self.inputs.get_days_in_force(*source)

    def request_service(
        self, days: Days, sources: list[SourceId], *, keep_separate: bool = False
    ) -> OutputService:
        """Return a service that runs on `days`. A new one is named after the first of `sources`.

        A service with equal dates but a different id is reused, unless the first source is in the
        leading version or `keep_separate` is true.
        """
        first_source = sources[0]
        candidates = self._services_by_days[days]
        with_same_id = (
            candidate for candidate in candidates if candidate.named_after.id == first_source.id
        )
        service = next(with_same_id, None)
        if not service and candidates and first_source.rank > 0 and not keep_separate:
            service = candidates[0]
        if not service:
            service = OutputService(first_source, days)
            self.services.append(service)
            candidates.append(service)
        service.sources.update(sources)
        return service


def plan_services(inputs: Inputs, ids: Ids, timeframes: Sequence[Timeframe]) -> ServicePlan:
    """Create the output's services. `ids` has the ids of trips and of all that they depend on."""
    registry = _ServiceRegistry(inputs)
    trip_service_sets, set_services = _request_trip_services(registry, ids["trip"])
    timeframe_services = list(_request_timeframe_services(registry, timeframes))
    booking_rule_services = list(_request_booking_rule_services(registry, ids))
    undated_services = dict(_request_undated_services(registry))
    _request_unreferenced_services(registry)

    service_ids = _assign_service_ids(registry)
    undated_ids = inputs.create_table_from_rows(
        "plan.undated_service_ids",
        "rank INTEGER, source_id VARCHAR, canonical_rank INTEGER, output_id VARCHAR",
        [
            (*source, service.named_after.rank, service.output_id)
            for source, service in undated_services.items()
        ],
    )
    timeframes_table = _create_timeframes_table(inputs, timeframe_services)
    return ServicePlan(
        registry.services,
        service_ids,
        _create_trips_table(inputs, trip_service_sets, set_services, service_ids),
        _create_row_services_table(inputs, "plan.booking_rule_services", booking_rule_services),
        timeframes_table,
        undated_ids,
    )


def _assign_service_ids(registry: _ServiceRegistry) -> Relation:
    """Set each service's `output_id`, and return the plan's table of service ids."""
    inputs = registry.inputs
    members = {
        service: [service.named_after, *(service.sources - {service.named_after})]
        for service in registry.services
    }
    service_ids, output_ids = assign_group_ids(inputs, "service", members)
    for service in registry.services:
        service.output_id = output_ids[service]
        service.sources = set(filter(registry.has_service, service.sources))
    # A synthetic service for a timeframe corresponds to no input service.
    inputs.store.execute(f"""
        DELETE FROM {service_ids}
        WHERE NOT is_dangling AND (rank, source_id) NOT IN (
            SELECT (rank, source_id) FROM {inputs.build_defined_ids_sql("service")})""")
    return service_ids


def _create_row_services_table(
    inputs: Inputs, table: str, row_services: list[RowService]
) -> Relation:
    """Create `table` with the output service_id of each of `row_services`."""
    columns = "rank INTEGER, source_row BIGINT, service_id VARCHAR"
    rows = ((rank, source_row, service.output_id) for rank, source_row, service in row_services)
    return inputs.create_table_from_rows(table, columns, rows)


def _create_timeframes_table(
    inputs: Inputs, timeframe_services: list[tuple[Timeframe, OutputService | None]]
) -> Relation:
    """Create plan.timeframes. service_id is NULL where the input's reference is dangling."""
    columns = """group_id VARCHAR, start_time INTEGER, end_time INTEGER, service_id VARCHAR,
                 rank INTEGER, source_row BIGINT"""
    rows = []
    for timeframe, service in timeframe_services:
        service_id = service.output_id if service else None
        source = timeframe.source or (None, None)
        rows.append((timeframe.group_id, timeframe.start, timeframe.end, service_id, *source))
    return inputs.create_table_from_rows("plan.timeframes", columns, rows)


def _request_trip_services(
    registry: _ServiceRegistry, trip_ids: Relation
) -> tuple[Relation, list[RowService]]:
    """Request a service for each merged trip, with the dates of all trips in its match group.

    The input services of a match group are its *service set*. Returns a table with the service set
    of each canonical trip, and the output service of each service set.
    """
    inputs = registry.inputs
    sources = sorted(
        SourceId(rank, service_id)
        for rank, version_services in inputs.services.items()
        for service_id in version_services
    )
    days_by_index = list(map(registry.get_days_in_window, sources))
    service_indexes = inputs.create_table_from_rows(
        "steps.service_indexes",
        "service_index INTEGER, rank INTEGER, service_id VARCHAR",
        ((index, *source) for index, source in enumerate(sources)),
    )
    trip_service_sets = inputs.create_table(
        "steps.trip_service_sets",
        f"""
        SELECT *, dense_rank() OVER (ORDER BY service_indexes) AS service_set
        FROM (SELECT canonical_rank AS rank, canonical_id AS trip_id,
                     list_sort(list(service_index)) AS service_indexes
              FROM {trip_ids} AS ids
              JOIN staged.trips ON trips.rank = ids.rank AND trips.trip_id = ids.source_id
              JOIN {service_indexes} AS services
                  ON services.rank = trips.rank AND services.service_id = trips.service_id
              GROUP BY canonical_rank, canonical_id)""",
    )
    set_services = []
    # If a service is split, the part with the most trips is requested first, and so keeps the id.
    for rank, service_set, indexes in inputs.store.execute(f"""
        SELECT rank, service_set, service_indexes FROM {trip_service_sets}
        GROUP BY ALL
        ORDER BY rank, count(*) DESC, service_set"""):
        days = Days.union(days_by_index[index] for index in indexes)
        service = registry.request_service(days, [sources[index] for index in indexes])
        set_services.append((rank, service_set, service))
    return trip_service_sets, set_services


def _create_trips_table(
    inputs: Inputs,
    trip_service_sets: Relation,
    set_services: list[RowService],
    service_ids: Relation,
) -> Relation:
    """Create plan.trips, including the trips whose service_id is dangling."""
    services = _create_row_services_table(inputs, "steps.set_services", set_services)
    return inputs.create_table(
        "plan.trips",
        f"""
        SELECT t.rank, trip_id, service_id
        FROM {trip_service_sets} AS t
        JOIN {services} AS services ON services.source_row = t.service_set
        UNION ALL
        SELECT trips.rank, trip_id, ids.output_id
        FROM staged.trips
        JOIN {service_ids} AS ids ON ids.rank = trips.rank AND ids.source_id = trips.service_id
        WHERE is_dangling""",
    )


def _request_timeframe_services(
    registry: _ServiceRegistry, timeframes: Sequence[Timeframe]
) -> Iterator[tuple[Timeframe, OutputService | None]]:
    """Yield each timeframe with a service for its dates, or None if its service_id is dangling.

    Services with different ids stay separate, because two timeframes with overlapping times must
    not share one.
    """
    for timeframe in timeframes:
        if timeframe.source and not timeframe.days and not registry.has_service(timeframe.service):
            yield timeframe, None
            continue
        service = registry.request_service(timeframe.days, [timeframe.service], keep_separate=True)
        yield timeframe, service


def _request_booking_rule_services(registry: _ServiceRegistry, ids: Ids) -> Iterator[RowService]:
    """Request the prior notice service of each canonical booking rule.

    It is not truncated to the window, because notice is counted on days before the trip.
    """
    inputs = registry.inputs
    if not inputs.has_table("booking_rules", "prior_notice_service_id"):
        return
    for rank, source_row, service_id in inputs.store.execute(f"""
        SELECT rank, source_row, prior_notice_service_id
        FROM {build_renamed_rows_sql(inputs, "booking_rules", ids)}
        WHERE is_canonical
        ORDER BY rank, booking_rule_id"""):
        source = SourceId(rank, service_id)
        if registry.has_service(source):
            service = registry.request_service(registry.get_days(source), [source])
            service.needs_calendar_row = True
            yield rank, source_row, service


def _request_undated_services(
    registry: _ServiceRegistry,
) -> Iterator[tuple[SourceId, OutputService]]:
    """Request the services that fare rules refer to in drafts of Fares v2.

    In each version's window, such a service has the dates of that version's service with the same
    id, if there is one.
    """
    inputs = registry.inputs
    referenced_services: set[SourceId] = set()
    for table in UNDATED_TABLES - {"timeframes"}:
        if inputs.has_table(table, "service_id"):
            rows = inputs.store.execute(f'SELECT DISTINCT rank, "+service_id" FROM staged.{table}')
            referenced_services.update(filter(registry.has_service, map(SourceId._make, rows)))
    services_by_id: dict[str, OutputService] = {}
    for source in sorted(referenced_services):
        if source.id not in services_by_id:
            days_by_rank = []
            for rank, window_days in enumerate(inputs.window_days):
                version_source = SourceId(rank, source.id)
                if not registry.has_service(version_source):
                    version_source = source
                days_by_rank.append(window_days & registry.get_days(version_source))
            days = Days.union(days_by_rank) or registry.get_days(source)
            services_by_id[source.id] = registry.request_service(days, [source])
        yield source, services_by_id[source.id]


def _request_unreferenced_services(registry: _ServiceRegistry) -> None:
    """Request the leading version's remaining services, which are retained even if unused."""
    requested_sources = {service.named_after for service in registry.services}
    for service_id in sorted(registry.inputs.services[0]):
        source = SourceId(0, service_id)
        if source not in requested_sources and (days := registry.get_days_in_window(source)):
            registry.request_service(days, [source])
