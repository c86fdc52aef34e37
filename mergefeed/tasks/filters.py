"""Tasks that keep or drop whole trips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..db.sql import build_in_sql, quote_value
from ..errors import ConfigError
from . import areas
from .base import BuiltInTask, TaskRuntime


@dataclass
class _TripFilter(BuiltInTask):
    """Base class of the trip filters. A trip is selected if it matches every non-empty selector."""

    agencies: Sequence[str] = ()  # by id or name
    routes: Sequence[str] = ()  # by id or short name
    route_types: Sequence[int] = ()
    area: Sequence[float] | str | None = None  # west, south, east, north; or a GeoJSON resource

    def __post_init__(self) -> None:
        if isinstance(self.agencies, str) or isinstance(self.routes, str):
            raise ConfigError(
                f"agencies and routes must be lists, got agencies={self.agencies!r}, "
                f"routes={self.routes!r}"
            )
        if not (self.agencies or self.routes or self.route_types or self.area):
            raise ConfigError(
                f"{type(self).__name__} requires agencies, routes, route_types or area"
            )
        if self.area and not isinstance(self.area, str):
            areas.validate_bounding_box(self.area)

    def _remove_trips(self, r: TaskRuntime, *, selected: bool) -> None:
        """Remove the selected trips if `selected` is true, and all other trips otherwise."""
        from ..transforms.unused import remove_trips

        store = r.context.finish_edits()
        conditions = []
        for selector, condition_by_value in self._build_selector_conditions(r):
            for value, condition in condition_by_value.items():
                query = f"SELECT 1 FROM {_TRIP_ATTRIBUTES_SQL} WHERE {condition} LIMIT 1"
                if not r.db.execute(query):
                    r.logger.warning("%s: %s matches no trip", selector, value)
            conditions.append(f"coalesce({' OR '.join(condition_by_value.values())}, false)")
        is_selected = " AND ".join(conditions)
        trip_ids = r.db.execute(
            f"SELECT trip_id FROM {_TRIP_ATTRIBUTES_SQL} WHERE ({is_selected}) = {selected}"
        ).column()
        remove_trips(r.db, store, trip_ids)

    def _build_selector_conditions(self, r: TaskRuntime) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name of each non-empty selector, with an SQL condition for each value."""
        if self.agencies:
            conditions = {
                agency: build_id_or_name_condition(r, "agency", agency, "agency_name")
                for agency in self.agencies
            }
            yield "agencies", conditions
        if self.routes:
            conditions = {
                route: build_id_or_name_condition(r, "route", route, "route_short_name")
                for route in self.routes
            }
            yield "routes", conditions
        if self.route_types:
            conditions = {
                str(route_type): f"route_type = '{int(route_type)}'"
                for route_type in self.route_types
            }
            yield "route_types", conditions
        if self.area:
            yield "area", {str(self.area): areas.build_area_condition(r, self.area)}


def build_id_or_name_condition(r: TaskRuntime, id_kind: str, name: str, name_column: str) -> str:
    """Return an SQL condition that `name` is a row's id, pre-merge id or `name_column` value."""
    from ..db import id_map

    ids = [name, *id_map.find_output_ids(r.context.store, id_kind, name)]
    return f"({build_in_sql(f'{id_kind}_id', ids)} OR {name_column} = {quote_value(name)})"


# A route without an agency_id belongs to the feed's only agency.
_TRIP_ATTRIBUTES_SQL = """(
    SELECT trips.trip_id, routes.route_id, routes.route_short_name,
           routes.route_type::VARCHAR AS route_type, agency.agency_id, agency.agency_name
    FROM trips
    LEFT JOIN routes ON routes.route_id = trips.route_id
    LEFT JOIN agency ON coalesce(agency.agency_id = routes.agency_id, true))"""


@dataclass
class KeepTrips(_TripFilter):
    """Removes the trips that are not selected, and the entities that only they used."""

    def execute(self, r: TaskRuntime) -> None:
        self._remove_trips(r, selected=False)


@dataclass
class DropTrips(_TripFilter):
    """Removes the selected trips, and the entities that only they used."""

    def execute(self, r: TaskRuntime) -> None:
        self._remove_trips(r, selected=True)
