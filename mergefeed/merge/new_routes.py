"""Lets the routes that are new in an upcoming version run before its inferred start date.

The inferred date is when most of the version's service begins. A route that no earlier version runs
cannot be duplicated by starting sooner, so it runs from its own first service date.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from ..gtfs.days import Days, Span, add_days
from .inputs import Inputs

_SERVICE_SUFFIX = "~new-routes"


class _Route(NamedTuple):
    route_id: str
    names: frozenset[str]  # the short and long name in lower case, where present
    service_ids: list[str]
    days: Days  # the dates with trips, regardless of the window


def extend_new_routes(inputs: Inputs) -> None:
    """Fill `inputs.early_days`. A service that other routes also use is copied for the new ones."""
    ranks = [rank for rank in range(len(inputs.feeds)) if _get_early_days(inputs, rank)]
    if not ranks:
        return
    routes_by_rank = _read_routes(inputs)
    for rank in ranks:
        early_days = _get_early_days(inputs, rank)
        routes = routes_by_rank[rank]
        new_route_ids = {
            route.route_id
            for route in routes
            if (days := route.days & early_days)
            if not _is_served_by_earlier_version(inputs, routes_by_rank, rank, route, days.first)
        }
        service_ids: set[str] = set()
        shared_ids: set[str] = set()
        for route in routes:
            if route.route_id in new_route_ids:
                service_ids.update(route.service_ids)
            else:
                shared_ids.update(route.service_ids)
        for service_id in sorted(service_ids):
            if days := inputs.services[rank][service_id].days & early_days:
                if service_id in shared_ids:
                    service_id = _copy_service(inputs, rank, service_id, sorted(new_route_ids))
                inputs.early_days[rank, service_id] = days


def find_early_starts(inputs: Inputs, route_ids: str) -> dict[tuple[int, str], date]:
    """Return the first date of each new route, by (rank, output id).

    `route_ids` is the plan's id table for routes.
    """
    starts: dict[tuple[int, str], date] = {}
    if not inputs.early_days:
        return starts
    for rank, route_id, service_id in inputs.store.execute(f"""
        SELECT DISTINCT profiles.rank, output_id, service_id
        FROM summaries.profiles
        JOIN {route_ids} AS ids ON ids.rank = profiles.rank AND ids.source_id = route_id"""):
        if days := inputs.early_days.get((rank, service_id)):
            starts[rank, route_id] = min(days.first, starts.get((rank, route_id), date.max))
    return starts


def _get_early_days(inputs: Inputs, rank: int) -> Days:
    """Return the dates before a version's window on which its new routes may run."""
    feed = inputs.feeds[rank]
    if not feed.new_routes_from or not feed.window.start or feed.window.is_empty:
        return Days()
    windows = (other.window for other in inputs.feeds if not other.window.is_empty)
    output_start = min(window.start or date.min for window in windows)
    return Span(max(feed.new_routes_from, output_start), add_days(feed.window.start, -1)).to_days()


def _read_routes(inputs: Inputs) -> dict[int, list[_Route]]:
    """Return the routes that have trips, by rank."""
    routes = defaultdict(list)
    for rank, route_id, short_name, long_name, used_ids in inputs.store.execute("""
        SELECT rank, route_id, lower(route_short_name), lower(route_long_name),
               list(DISTINCT service_id)
        FROM summaries.profiles
        JOIN staged.routes USING (rank, route_id)
        GROUP BY ALL"""):
        services = inputs.services[rank]
        service_ids = [service_id for service_id in used_ids if service_id in services]
        days = Days.union(services[service_id].days for service_id in service_ids)
        names = frozenset(filter(None, [short_name, long_name]))
        routes[rank].append(_Route(route_id, names, service_ids, days))
    return routes


def _is_served_by_earlier_version(
    inputs: Inputs, routes_by_rank: dict[int, list[_Route]], rank: int, route: _Route, start: date
) -> bool:
    """Return whether a version before `rank`, whose window ends on or after `start`, runs `route`.

    Routes match by id or by name, because agencies renumber and rename routes.
    """
    for other_rank, feed in enumerate(inputs.feeds):
        is_earlier = feed.position < inputs.feeds[rank].position
        if not is_earlier or (feed.window.end or date.max) < start:
            continue
        for other in routes_by_rank[other_rank]:
            is_same = other.route_id == route.route_id or other.names & route.names
            if is_same and other.days & inputs.window_days[other_rank]:
                return True
    return False


def _copy_service(inputs: Inputs, rank: int, service_id: str, route_ids: list[str]) -> str:
    """Move the trips of `route_ids` to a copy of the service, and return the copy's id."""
    copy_id = inputs.make_unique_id("service", service_id + _SERVICE_SUFFIX)
    inputs.services[rank][copy_id] = replace(inputs.services[rank][service_id])
    for table in ("staged.trips", "summaries.profiles"):
        inputs.store.execute(
            f"""
            UPDATE {table} SET service_id = ?
            WHERE rank = ? AND service_id = ? AND list_contains(?, route_id)""",
            [copy_id, rank, service_id, route_ids],
        )
    return copy_id
