"""Vehicle profiles: the ways, directions and turns that each kind of vehicle may use."""

from collections.abc import Mapping
from dataclasses import dataclass

Tags = Mapping[str, str]

_ACCESS_DENIED = {"no", "private", "agricultural", "forestry", "emergency", "military", "delivery"}
_ACCESS_ALLOWED = {"yes", "designated", "permissive", "official"}
_EXCLUDED_SERVICE_TYPES = {"driveway", "parking_aisle", "drive-through", "emergency_access"}
_ROUNDABOUT_JUNCTIONS = {"roundabout", "circular"}
_FORWARD, _BACKWARD, _BOTH = (True, False), (False, True), (True, True)
_ONEWAY_DIRECTIONS = {
    "yes": _FORWARD,
    "true": _FORWARD,
    "1": _FORWARD,
    "-1": _BACKWARD,
    "reverse": _BACKWARD,
}


@dataclass(frozen=True)
class Profile:
    """The routing rules for one kind of vehicle."""

    key: str  # the tag that classifies its ways
    cost_factors: Mapping[str, float]  # by the value of `key`: the cost per meter, at least 1
    modes: tuple[str, ...]  # the access tags that apply, the most specific first
    sharp_turn_degrees: float  # a turn by a larger angle is sharp
    sharp_turn_penalty_m: float  # the extra cost of a sharp turn, such as a U-turn

    def get_cost_factor(self, tags: Tags) -> float | None:
        """Return the cost per meter of a way with `tags`, or None if the vehicle may not use it."""
        if tags.get("area") == "yes" or self.key not in tags:
            return None
        mode = next(filter(tags.__contains__, self.modes), "access")
        if tags.get(mode) in _ACCESS_DENIED:
            return None
        if self.key == "highway" and mode in ("bus", "psv") and tags[mode] in _ACCESS_ALLOWED:
            return 1.0
        if tags.get("service") in _EXCLUDED_SERVICE_TYPES:
            return None
        cost_factor = self.cost_factors.get(tags[self.key])
        service_factor = 1.5 if tags.get("service") in ("yard", "siding", "spur") else 1
        return cost_factor and cost_factor * service_factor

    def get_allowed_directions(self, tags: Tags) -> tuple[bool, bool]:
        """Return whether a way with `tags` may be used forward, and whether backward."""
        for mode in self.modes:
            if oneway := tags.get(f"oneway:{mode}"):
                return _ONEWAY_DIRECTIONS.get(oneway, _BOTH)
        is_implicitly_oneway = (
            tags.get("junction") in _ROUNDABOUT_JUNCTIONS or tags.get("highway") == "motorway"
        )
        oneway = tags.get("oneway", "yes" if is_implicitly_oneway else "no")
        if oneway not in _ONEWAY_DIRECTIONS or (
            self.key == "highway" and _has_contraflow_lane(tags)
        ):
            return _BOTH
        return _ONEWAY_DIRECTIONS[oneway]

    def get_restriction_kind(self, tags: Tags) -> str | None:
        """Return "no" or "only" if a relation with `tags` restricts this vehicle, else None."""
        if {mode.strip() for mode in tags.get("except", "").split(";")}.intersection(self.modes):
            return None
        keys = (*(f"restriction:{mode}" for mode in self.modes), "restriction")
        kind = next((tags[key] for key in keys if key in tags), "").partition("_")[0]
        return kind if kind in ("no", "only") else None


def _has_contraflow_lane(tags: Tags) -> bool:
    lanes = (tags.get(key, "") for key in ("busway", "busway:left", "busway:right"))
    has_backward_lanes = any(
        tags.get(f"lanes:{mode}:backward", "0") != "0" for mode in ("bus", "psv")
    )
    return has_backward_lanes or any(lane.startswith("opposite") for lane in lanes)


_MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
_ROAD_COST_FACTORS = dict.fromkeys(
    [*_MAIN_ROADS, *(f"{road}_link" for road in _MAIN_ROADS), "busway", "bus_guideway"], 1.0
) | {"unclassified": 1.15, "road": 1.15, "residential": 1.3, "service": 1.6, "living_street": 2.0}
PROFILES = {
    "bus": Profile(
        "highway", _ROAD_COST_FACTORS, ("bus", "psv", "motor_vehicle", "vehicle"), 160, 300
    ),
    "tram": Profile("railway", {"tram": 1, "light_rail": 1}, ("tram",), 100, 500),
    "subway": Profile(
        "railway", {"subway": 1, "light_rail": 1, "monorail": 1}, ("subway",), 100, 500
    ),
    "rail": Profile(
        "railway", {"rail": 1, "light_rail": 1.2, "narrow_gauge": 1.2}, ("train",), 100, 1000
    ),
}
# Basic route types are keyed by route_type, and extended ones by route_type // 100.
_PROFILE_BY_BASIC_TYPE = {
    0: "tram",
    1: "subway",
    2: "rail",
    3: "bus",
    5: "tram",
    11: "bus",
    12: "subway",
}
_PROFILE_BY_EXTENDED_TYPE = {
    1: "rail",
    2: "bus",
    3: "rail",
    4: "subway",
    5: "subway",
    6: "subway",
    7: "bus",
    8: "bus",
    9: "tram",
}


def get_profile_name(route_type: int | None) -> str | None:
    """Return the name of the profile for `route_type`. Ferries and lifts have none."""
    if route_type is None:
        return None
    return (
        _PROFILE_BY_BASIC_TYPE.get(route_type)
        if route_type < 100
        else _PROFILE_BY_EXTENDED_TYPE.get(route_type // 100)
    )
