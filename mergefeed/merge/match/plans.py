"""Builds a `Plan` by calling the matchers in order: for versions, a region, or a single feed."""

from ...db import integrity
from ...gtfs.schema import ANY_KIND
from ..ids import assign_ids
from ..inputs import Inputs, Relation
from ..plan import Plan
from ..settings import MergeSettings
from ..write.identity import build_unchanged_ids
from . import (
    agencies,
    fares_v1,
    fares_v2,
    flex,
    generic,
    levels,
    pathways,
    routes,
    shapes,
    stable_ids,
    stops,
    trips,
)
from .dropped import drop_nothing, drop_outside_windows
from .services import plan_services
from .split_stops import find_split_stops


def match_versions(inputs: Inputs, settings: MergeSettings) -> Plan:
    """Return the plan for merging the versions of one source."""
    digests = None
    if settings.trip_ids == "stable":
        digests = stable_ids.compute_trip_digests(inputs, settings)
    if _is_single_untruncated_feed(inputs):
        return _plan_single_feed(inputs, settings, digests)
    dropped = drop_outside_windows(inputs)
    max_distance_m = settings.distance_between_similar_stops_m
    has_exact_fares = settings.fares == "exact"
    ids: dict[str, Relation] = {}

    def add_ids(id_kind: str, matches: Relation) -> None:
        ids[id_kind] = assign_ids(inputs, id_kind, matches)

    add_ids("agency", agencies.match_agencies(inputs, dropped))
    route_matches = routes.match_routes(inputs, dropped, ids["agency"])
    stop_matches = stops.match_version_stops(
        inputs, dropped, max_distance_m, route_matches, preserve_zones=has_exact_fares
    )
    add_ids("stop", flex.match_flex_locations(inputs, dropped, stop_matches.stops))
    add_ids("zone", stop_matches.zones)
    add_ids("level", levels.match_levels(inputs, ids["stop"]))
    split_stops = find_split_stops(inputs, ids["stop"], stop_matches.rejections, max_distance_m)

    v1_result = v2_result = None
    if inputs.has_table("fare_attributes", "fare_id"):
        v1_result = fares_v1.match_fares_v1(
            inputs, dropped, ids, route_matches, is_exact=has_exact_fares
        )
        add_ids("fare", v1_result.fares)
    add_ids("route", v1_result.routes if v1_result else route_matches)
    if fares_v2.has_fares_v2(inputs):
        v2_result = fares_v2.match_fares_v2(inputs, dropped, ids)
        ids |= v2_result.ids
        ids["stop"] = flex.apply_area_ids_to_stops(inputs, ids["stop"], ids["area"])

    add_ids("shape", shapes.match_shapes(inputs, dropped))
    add_ids("booking_rule", flex.match_booking_rules(inputs, dropped))
    needs_equal_ids = settings.join_trips == "id"
    trip_matches = trips.match_trips(inputs, dropped, ids, digests, needs_equal_ids=needs_equal_ids)
    add_ids("trip", trip_matches)
    if digests:
        stable_ids.apply_stable_ids(inputs, ids["trip"], digests, settings)
    add_ids("pathway", pathways.match_pathways(inputs, ids))
    add_ids("attribution", pathways.match_attributions(inputs, ids))
    services = plan_services(inputs, ids, v2_result.timeframes if v2_result else [])
    ids["service"] = services.ids
    # Block ids are never renamed.
    for id_kind in sorted(_collect_id_kinds(inputs) - ids.keys() - {"block"}):
        add_ids(id_kind, generic.match_by_id(inputs, id_kind, ids))
    return Plan(
        ids,
        dropped,
        services,
        split_stops,
        fares_v1=v1_result.plan if v1_result else None,
        fares_v2=v2_result.plan if v2_result else None,
    )


def match_sources(inputs: Inputs, settings: MergeSettings) -> Plan:
    """Return the plan for a regional merge. Only stops can match, as `shared_stops` selects."""
    dropped = drop_nothing(inputs)
    shared_stops = stops.match_source_stops(inputs, dropped, settings)
    stop_matches = generic.match_as_singletons(inputs, "stop", existing_matches=shared_stops)
    ids = _assign_singleton_ids(inputs, {"stop": assign_ids(inputs, "stop", stop_matches)})
    if len(inputs.feeds) > 1 and inputs.has_table("fare_attributes", "fare_id"):
        return Plan(ids, dropped, fares_v1=fares_v1.plan_source_fares(inputs))
    return Plan(ids, dropped)


def _is_single_untruncated_feed(inputs: Inputs) -> bool:
    """Return whether there is only one version, and its window contains all its service dates."""
    services = inputs.services[0].values()
    window_days = inputs.window_days[0]
    return len(inputs.feeds) == 1 and not any(service.days - window_days for service in services)


def _plan_single_feed(inputs: Inputs, settings: MergeSettings, digests: Relation | None) -> Plan:
    """Return a plan that changes nothing, except the trip ids if there are `digests`."""
    if not digests:
        ids = build_unchanged_ids(inputs, _collect_id_kinds(inputs))
        return Plan(ids, drop_nothing(inputs), is_identity=True)
    plan = Plan(_assign_singleton_ids(inputs, {}), drop_nothing(inputs))
    stable_ids.apply_stable_ids(inputs, plan.ids["trip"], digests, settings)
    return plan


def _assign_singleton_ids(inputs: Inputs, ids: dict[str, Relation]) -> dict[str, Relation]:
    """Return `ids` plus an id table for every other id kind, in which no rows are merged."""
    remaining_kinds = sorted(_collect_id_kinds(inputs) - ids.keys())
    return ids | {
        id_kind: assign_ids(inputs, id_kind, generic.match_as_singletons(inputs, id_kind))
        for id_kind in remaining_kinds
    }


def _collect_id_kinds(inputs: Inputs) -> set[str]:
    """Return the id kinds that every plan has, plus those of the inputs' id columns."""
    used_kinds = {column.id_kind for _, column in integrity.iter_id_columns(inputs.layout)}
    return {"agency", "route", "stop", "trip", "shape", "service", *used_kinds} - {ANY_KIND}
