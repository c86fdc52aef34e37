"""Typed rows for the tables that importers write. A subclass can add custom columns."""

import datetime as dt
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema


def _parse_compact_date(value: Any) -> Any:
    # pydantic would interpret 20300107 as a Unix timestamp.
    is_compact = isinstance(value, str | int) and re.fullmatch(r"\d{8}", str(value))
    return dt.date.fromisoformat(str(value)) if is_compact else value


def _parse_time(value: Any) -> dt.timedelta:
    text = value.strip() if isinstance(value, str) else ""
    match = re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d))?", text)
    if not match:
        raise ValueError(f"expected a time as H:MM or H:MM:SS, got {value!r}")
    hours, minutes, seconds = map(int, match.groups("0"))
    return dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)


_TIME_SCHEMA = core_schema.union_schema(
    [
        core_schema.timedelta_schema(strict=True, ge=dt.timedelta()),
        core_schema.no_info_after_validator_function(
            lambda seconds: dt.timedelta(seconds=seconds), core_schema.int_schema(strict=True, ge=0)
        ),
        core_schema.no_info_plain_validator_function(_parse_time),
    ],
    mode="left_to_right",
    custom_error_type="time",
    custom_error_message="Input should be a timedelta, whole seconds, or text like 25:10:00",
)

Date = Annotated[dt.date, BeforeValidator(_parse_compact_date)]
# The offset from the start of the service day.
Time = Annotated[dt.timedelta, GetPydanticSchema(lambda *_: _TIME_SCHEMA)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]


class Row(BaseModel):
    """A row of the table named by `table`. Only a custom table needs to set `key`."""

    model_config = ConfigDict(
        extra="forbid",
        validate_assignment=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )
    table: ClassVar[str]
    key: ClassVar[tuple[str, ...]] = ()

    # The fields modified since the row was read or written. An update with a modified key would
    # overwrite a different row.
    __slots__ = ("__changed_fields__",)

    def __setattr__(self, name: str, value: Any) -> None:
        old_value = self.__dict__.get(name)
        super().__setattr__(name, value)
        if self.__dict__.get(name) != old_value:
            _mark_changed(self, [name])

    def __copy__(self) -> Self:
        return _mark_changed(super().__copy__(), _get_changed_fields(self))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return _mark_changed(super().__deepcopy__(memo), _get_changed_fields(self))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the values of `update`, which are validated like assignments."""
        copied = super().model_copy(deep=deep)
        for name, value in (update or {}).items():
            setattr(copied, name, value)
        return copied


_RowT = TypeVar("_RowT", bound=Row)


def _get_changed_fields(row: Row) -> Collection[str]:
    try:
        changed: Collection[str] = object.__getattribute__(row, "__changed_fields__")
    except AttributeError:
        return ()
    return changed


def _mark_changed(row: _RowT, fields: Collection[str]) -> _RowT:
    object.__setattr__(row, "__changed_fields__", {*fields, *_get_changed_fields(row)})
    return row


class Agency(Row):
    table = "agency"
    agency_id: str | None = None
    agency_name: str
    agency_url: str
    agency_timezone: str
    agency_lang: str | None = None
    agency_phone: str | None = None
    agency_fare_url: str | None = None
    agency_email: str | None = None
    cemv_support: int | None = None


class Stop(Row):
    table = "stops"
    stop_id: str
    stop_code: str | None = None
    stop_name: str | None = None
    tts_stop_name: str | None = None
    stop_desc: str | None = None
    stop_lat: Latitude | None = None
    stop_lon: Longitude | None = None
    zone_id: str | None = None
    stop_url: str | None = None
    location_type: int | None = None
    parent_station: str | None = None
    stop_timezone: str | None = None
    wheelchair_boarding: int | None = None
    level_id: str | None = None
    platform_code: str | None = None
    stop_access: int | None = None


class Route(Row):
    table = "routes"
    route_id: str
    agency_id: str | None = None
    route_short_name: str | None = None
    route_long_name: str | None = None
    route_desc: str | None = None
    route_type: int
    route_url: str | None = None
    route_color: str | None = None
    route_text_color: str | None = None
    route_sort_order: int | None = None
    continuous_pickup: int | None = None
    continuous_drop_off: int | None = None
    network_id: str | None = None
    cemv_support: int | None = None


class Trip(Row):
    table = "trips"
    route_id: str
    service_id: str
    trip_id: str
    trip_headsign: str | None = None
    trip_short_name: str | None = None
    direction_id: int | None = None
    block_id: str | None = None
    shape_id: str | None = None
    wheelchair_accessible: int | None = None
    bikes_allowed: int | None = None
    cars_allowed: int | None = None
    safe_duration_factor: float | None = None
    safe_duration_offset: float | None = None


class StopTime(Row):
    table = "stop_times"
    trip_id: str
    arrival_time: Time | None = None
    departure_time: Time | None = None
    stop_id: str | None = None
    location_group_id: str | None = None
    location_id: str | None = None
    stop_sequence: int
    stop_headsign: str | None = None
    start_pickup_drop_off_window: Time | None = None
    end_pickup_drop_off_window: Time | None = None
    pickup_type: int | None = None
    drop_off_type: int | None = None
    continuous_pickup: int | None = None
    continuous_drop_off: int | None = None
    shape_dist_traveled: float | None = None
    timepoint: int | None = None
    pickup_booking_rule_id: str | None = None
    drop_off_booking_rule_id: str | None = None


class Calendar(Row):
    table = "calendar"
    service_id: str
    monday: bool = False
    tuesday: bool = False
    wednesday: bool = False
    thursday: bool = False
    friday: bool = False
    saturday: bool = False
    sunday: bool = False
    start_date: Date
    end_date: Date


class CalendarDate(Row):
    table = "calendar_dates"
    service_id: str
    date: Date
    exception_type: int


class ShapePoint(Row):
    table = "shapes"
    shape_id: str
    shape_pt_lat: Latitude
    shape_pt_lon: Longitude
    shape_pt_sequence: int
    shape_dist_traveled: float | None = None


class Frequency(Row):
    table = "frequencies"
    trip_id: str
    start_time: Time
    end_time: Time
    headway_secs: int
    exact_times: int | None = None


class Transfer(Row):
    table = "transfers"
    from_stop_id: str | None = None
    to_stop_id: str | None = None
    from_route_id: str | None = None
    to_route_id: str | None = None
    from_trip_id: str | None = None
    to_trip_id: str | None = None
    transfer_type: int | None = None
    min_transfer_time: int | None = None


class FareAttribute(Row):
    table = "fare_attributes"
    fare_id: str
    price: Decimal
    currency_type: str
    payment_method: int
    transfers: int | None = None
    agency_id: str | None = None
    transfer_duration: int | None = None


class FareRule(Row):
    table = "fare_rules"
    fare_id: str
    route_id: str | None = None
    origin_id: str | None = None
    destination_id: str | None = None
    contains_id: str | None = None


class Translation(Row):
    table = "translations"
    table_name: str
    field_name: str
    language: str
    translation: str
    record_id: str | None = None
    record_sub_id: str | None = None
    field_value: str | None = None


class FeedInfo(Row):
    table = "feed_info"
    feed_publisher_name: str
    feed_publisher_url: str
    feed_lang: str
    default_lang: str | None = None
    feed_start_date: Date | None = None
    feed_end_date: Date | None = None
    feed_version: str | None = None
    feed_contact_email: str | None = None
    feed_contact_url: str | None = None


class Attribution(Row):
    table = "attributions"
    attribution_id: str | None = None
    agency_id: str | None = None
    route_id: str | None = None
    trip_id: str | None = None
    organization_name: str
    is_producer: int | None = None
    is_operator: int | None = None
    is_authority: int | None = None
    attribution_url: str | None = None
    attribution_email: str | None = None
    attribution_phone: str | None = None
