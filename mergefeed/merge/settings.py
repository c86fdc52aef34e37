"""The settings that affect the output of a merge."""

from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args

from ..errors import ConfigError
from ..gtfs.timezones import find_timezone

_MAX_NUMERIC_VALUE = 10_000  # the upper bound of every numeric setting


class Option(NamedTuple):
    """The user interface of a setting: `key` in mergefeed.toml, and --key of `mergefeed merge`."""

    key: str
    help: str
    is_regional: bool = False  # true if it applies only to a merge of several sources
    unit: str = "m"  # the unit of a numeric value


def _define_setting(default: object, key: str, help: str, **option_fields: Any) -> Any:
    return field(default=default, metadata={"option": Option(key, help, **option_fields)})


def _define_regional_setting(default: object, key: str, help: str, **option_fields: Any) -> Any:
    return _define_setting(default, key, help, is_regional=True, **option_fields)


@dataclass(frozen=True)
class MergeSettings:
    """The validated settings. Each is a Literal, a bool, a float or a str.

    Add a new setting to `MergeKeywords` or `RegionKeywords` too.
    """

    separator: str = ":"  # between a version's name and a conflicting id
    feed_version_separator: str = "/"
    distance_between_similar_stops_m: float = _define_setting(
        10.0, "stop_distance", "the maximum distance between merged stops"
    )
    join_trips: Literal["id", "content"] = _define_setting(
        "id", "join_trips", "whether equal trips also need equal ids to be merged"
    )
    fares: Literal["exact", "leading"] = _define_setting(
        "exact", "fares", "whether each version keeps its Fares v1, or uses the leading version's"
    )
    trip_ids: Literal["leading", "stable"] = _define_setting(
        "leading", "trip_ids", "whether trips have the leading version's ids, or stable ids"
    )
    history: bool = _define_setting(False, "history", "add history tables to database outputs")
    fill_gaps: bool = _define_setting(
        False, "fill_gaps", "fill dates that a version does not cover from an adjacent version"
    )
    shared_stops: Literal["none", "id", "nearby"] = _define_regional_setting(
        "none", "shared_stops", "which stops of different agencies are merged"
    )
    duplicate_trips: Literal["keep", "drop"] = _define_regional_setting(
        "keep", "duplicate_trips", "whether to keep a trip that an earlier agency also has"
    )
    timezone: str = _define_regional_setting(
        "", "timezone", "the output's time zone, if not the first agency's", unit="zone"
    )
    walking_transfers_m: float = _define_regional_setting(
        0.0,
        "walking_transfers",
        "add transfers between different agencies' stops within this distance",
    )
    # Distances are straight lines, so the default is low to allow for detours and crossings.
    walking_speed: float = _define_regional_setting(
        1.0, "walking_speed", "the speed on walking transfers", unit="m/s"
    )
    min_transfer_time: float = _define_regional_setting(
        60.0, "min_transfer_time", "the minimum time of a walking transfer", unit="s"
    )

    def __post_init__(self) -> None:
        for setting, option in self.list_options():
            value, choices = getattr(self, setting.name), get_args(setting.type)
            if choices and value not in choices:
                allowed_values = " or ".join(map(repr, choices))
                raise ConfigError(f"{option.key} must be {allowed_values}, not {value!r}")
            if setting.type is float and not 0 <= value <= _MAX_NUMERIC_VALUE:
                raise ConfigError(
                    f"{option.key} must be from 0 to {_MAX_NUMERIC_VALUE:,} {option.unit}, "
                    f"not {value:g}"
                )
        if self.walking_speed < 0.01:
            raise ConfigError(
                f"walking_speed must be at least 0.01 m/s, not {self.walking_speed:g}"
            )
        if self.timezone and not find_timezone(self.timezone):
            raise ConfigError(
                f"there is no time zone {self.timezone!r}; "
                "set timezone to an IANA name such as 'Europe/Warsaw'"
            )

    @classmethod
    def list_options(cls) -> list[tuple[Field[Any], Option]]:
        """Return the settings that have a TOML key and a command-line flag."""
        return [
            (setting, setting.metadata["option"]) for setting in fields(cls) if setting.metadata
        ]

    @classmethod
    def from_attributes(cls, instance: object, **overrides: Any) -> "MergeSettings":
        """Build and validate the settings from the attributes of `instance` and `overrides`."""
        names = (setting.name for setting in fields(cls) if hasattr(instance, setting.name))
        return cls(**{name: getattr(instance, name) for name in names} | overrides)

    def get_arguments_for(self, target_class: Any) -> dict[str, Any]:
        """Return the settings that are also fields of the dataclass `target_class`."""
        names = {argument.name for argument in fields(target_class)}
        return {name: value for name, value in vars(self).items() if name in names}


@dataclass(kw_only=True)
class MergeKeywords:
    """The keyword-only settings of both MultiFile and Merge.

    Settings that can also be positional are fields of those classes.
    """

    fares: Literal["exact", "leading"] = MergeSettings.fares
    trip_ids: Literal["leading", "stable"] = MergeSettings.trip_ids
    history: bool = MergeSettings.history


@dataclass(kw_only=True)
class RegionKeywords:
    """The keyword-only settings of Region."""

    shared_stops: Literal["none", "id", "nearby"] = MergeSettings.shared_stops
    duplicate_trips: Literal["keep", "drop"] = MergeSettings.duplicate_trips
    timezone: str = MergeSettings.timezone
    walking_speed: float = MergeSettings.walking_speed
    min_transfer_time: float = MergeSettings.min_transfer_time
