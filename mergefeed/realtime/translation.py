"""Replaces the source ids in a GTFS-Realtime message with the published ids.

An id that is not in the id map is left unchanged, because an agency may announce entities that its
timetable lacks. If the published feed uses that id for a different entity, the field or message
that contains it is removed instead.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from datetime import date
from functools import cache
from itertools import product
from typing import Any

from ..gtfs.days import DAY
from . import legs, trip_modifications
from .id_map import IdMap, PublishedTrip, WindowIds
from .messages import (
    Alert,
    EntitySelector,
    FeedEntity,
    FeedMessage,
    TripDescriptor,
    TripModifications,
    TripUpdate,
    VehiclePosition,
)

_NEW_TRIP_RELATIONSHIPS = (TripDescriptor.ADDED, TripDescriptor.NEW)
_TABLE_BY_SELECTOR_FIELD = {"agency_id": "agency", "route_id": "routes", "stop_id": "stops"}
_MAX_TIMESTAMP = 32_503_680_000  # year 3000; a larger value is in milliseconds or invalid

UnplacedCounts = Counter[tuple[str, str]]  # occurrences of each unmapped (table, id)


def translate(
    message: FeedMessage, id_map: IdMap, unplaced: UnplacedCounts | None = None
) -> FeedMessage:
    """Return a copy of `message` with the published ids. Count unmapped ids in `unplaced`."""
    translated = deepcopy(message)
    now = _find_valid_timestamp(message.header.timestamp) or time.time()
    translator = _Translator(id_map, now, Counter() if unplaced is None else unplaced)
    translator.rewrite_message(translated)
    return translated


class _Translator:
    """Rewrites one message in place. `now` is the message's timestamp."""

    def __init__(self, id_map: IdMap, now: float, unplaced: UnplacedCounts) -> None:
        self._id_map = id_map
        self._now = now
        self._unplaced = unplaced
        self._needs_service_date = cache(id_map.needs_service_date)
        self._compute_source_day_start = cache(id_map.compute_source_day_start)
        self._parse_date = cache(_parse_date)
        self._find_unchanged_stop_ids = cache(_find_unchanged_stop_ids)

    def rewrite_message(self, message: FeedMessage) -> None:
        message.header.ClearField("feed_version")
        if self._id_map.feed_version:
            message.header.feed_version = self._id_map.feed_version
        cleared_indexes = []
        new_entities: list[FeedEntity] = []
        for index, entity in enumerate(message.entity):
            if entity.HasField("trip_update") and not self._rewrite_update(entity, new_entities):
                entity.ClearField("trip_update")
                cleared_indexes.append(index)
            if entity.HasField("vehicle"):
                self._rewrite_vehicle(entity.vehicle)
            if entity.HasField("trip_modifications"):
                first, *extra_partitions = self._translate_modifications(entity)
                entity.id = first.id
                entity.trip_modifications.CopyFrom(first.trip_modifications)
                new_entities += extra_partitions
            if entity.HasField("alert") and not self._rewrite_alert(entity.alert):
                entity.ClearField("alert")
                cleared_indexes.append(index)
        for index in sorted(set(cleared_indexes), reverse=True):
            if not any(map(message.entity[index].HasField, ("trip_update", "vehicle", "alert"))):
                del message.entity[index]
        message.entity.extend(new_entities)

    # Ids

    def _translate_id(self, day: date, table: str, source_id: str) -> Sequence[str]:
        """Return the ids to write for `source_id`. Empty if it would identify another entity."""
        if ids := self._id_map.lookup(table, source_id, day):
            return ids
        self._unplaced[table, source_id] += 1
        return () if source_id in self._id_map.published_ids[table] else (source_id,)

    def _rewrite_field(self, message: Any, field: str, day: date, table: str) -> None:
        """Translate the id in `field` of `message`, or clear the field if it has no valid id."""
        if source_id := getattr(message, field):
            if ids := self._translate_id(day, table, source_id):
                setattr(message, field, ids[0])
            else:
                message.ClearField(field)

    def _rewrite_trip(self, trip: TripDescriptor, day: date) -> Sequence[str]:
        """Rewrite `trip` to the published route and first leg, and return the ids of all legs.

        An empty result means that the descriptor must be removed.
        """
        source_id = trip.trip_id
        if trip.HasField("modified_trip"):
            self._rewrite_modified_trip(trip.modified_trip, day)
        if not source_id:  # the trip is identified by its route and start time
            self._convert_unmapped_start(trip, day)
            has_route = bool(trip.route_id)
            self._rewrite_field(trip, "route_id", day, "routes")
            return () if has_route and not trip.route_id else ("",)
        if trip.schedule_relationship in _NEW_TRIP_RELATIONSHIPS:
            self._convert_unmapped_start(trip, day)
            self._rewrite_field(trip, "route_id", day, "routes")
            return (source_id,)
        ids = self._translate_id(day, "trips", source_id)
        if ids:
            trip.trip_id = ids[0]
            published_trip = self._id_map.trips.get(ids[0])
            _convert_start_to_output_timezone(trip, published_trip, day)
            if published_trip and trip.route_id:
                trip.route_id = published_trip.route_id
            else:
                self._rewrite_field(trip, "route_id", day, "routes")
        return ids

    def _convert_unmapped_start(self, start: legs.TripStart, day: date) -> None:
        """Convert `start` to the output time zone when no published trip provides the offset."""
        source_seconds = legs.parse_time(start.start_time)
        if source_seconds is None or (day_start := self._compute_source_day_start(day)) is None:
            return
        while (seconds := self._id_map.to_gtfs_seconds(day, day_start + source_seconds)) < 0:
            day -= DAY
        legs.shift_start_time(start, int(seconds) - source_seconds)
        if start.start_date:
            start.start_date = f"{day:%Y%m%d}"

    def _rewrite_modified_trip(self, trip: TripDescriptor.ModifiedTripSelector, day: date) -> None:
        self._rewrite_field(trip, "affected_trip_id", day, "trips")
        _convert_start_to_output_timezone(trip, self._id_map.trips.get(trip.affected_trip_id), day)
        if trip.modifications_id:
            key = self._compute_partition_key(trip.affected_trip_id, day)
            trip.modifications_id += key.id_suffix

    def _resolve_service_date(self, trip: TripDescriptor, timestamp: float) -> date:
        """Return the trip's service date, or any date that has the same ids."""
        if start_date := self._parse_date(trip.start_date or trip.modified_trip.start_date):
            return start_date
        day = self._id_map.to_local_date(timestamp)
        if not self._needs_service_date(day):
            return day
        return self._id_map.infer_service_date(
            trip.trip_id or trip.modified_trip.affected_trip_id, timestamp
        )

    # Entities

    def _rewrite_update(self, entity: FeedEntity, new_entities: list[FeedEntity]) -> bool:
        """Rewrite the trip update of `entity`, and return False if it must be removed.

        The updates for additional legs of a split trip are appended to `new_entities`.
        """
        update = entity.trip_update
        trip = update.trip
        timestamp = self._now if trip.start_date else _get_predicted_timestamp(update) or self._now
        day = self._resolve_service_date(trip, timestamp)
        leg_ids = self._rewrite_trip(trip, day)
        if not leg_ids:
            return False
        self._rewrite_stops(update, day)
        if update.HasField("trip_properties"):
            self._rewrite_field(update.trip_properties, "shape_id", day, "shapes")
            properties_date = self._parse_date(update.trip_properties.start_date) or day
            self._convert_unmapped_start(update.trip_properties, properties_date)
        if len(leg_ids) == 1:
            return True
        if leg_updates := list(legs.split_update(update, leg_ids, self._id_map)):
            update.CopyFrom(leg_updates[0])
            new_entities += [
                FeedEntity(id=f"{entity.id}~{number}", trip_update=leg_update)
                for number, leg_update in enumerate(leg_updates[1:], 2)
            ]
        return True

    def _rewrite_stops(self, update: TripUpdate, day: date) -> None:
        """Translate the stop ids, and remove stop time updates that no longer identify a stop."""
        unchanged_ids = self._find_unchanged_stop_ids(self._id_map.find_window(day))
        unidentified_stops = []
        for stop in update.stop_time_update:
            if stop.stop_id not in unchanged_ids:
                self._rewrite_field(stop, "stop_id", day, "stops")
                if not stop.stop_id and not stop.HasField("stop_sequence"):
                    unidentified_stops.append(stop)
            if stop.HasField("stop_time_properties"):
                self._rewrite_field(stop.stop_time_properties, "assigned_stop_id", day, "stops")
        for stop in unidentified_stops:
            update.stop_time_update.remove(stop)

    def _rewrite_vehicle(self, vehicle: VehiclePosition) -> None:
        timestamp = _find_valid_timestamp(vehicle.timestamp) or self._now
        day = self._resolve_service_date(vehicle.trip, timestamp)
        self._rewrite_field(vehicle, "stop_id", day, "stops")
        if not vehicle.HasField("trip"):
            return
        trip, source_id = vehicle.trip, vehicle.trip.trip_id
        leg_ids = self._rewrite_trip(trip, day)
        if not leg_ids:
            vehicle.ClearField("trip")
        elif len(leg_ids) > 1:
            start_date = self._parse_date(trip.start_date)
            day = start_date or self._id_map.infer_service_date(source_id, timestamp)
            seconds = self._id_map.to_gtfs_seconds(day, timestamp)
            leg_id = legs.find_vehicle_leg(vehicle, leg_ids, self._id_map, seconds)
            legs.assign_leg(trip, leg_id, leg_ids, self._id_map)

    def _compute_partition_key(self, trip_id: str, day: date) -> trip_modifications.PartitionKey:
        return trip_modifications.PartitionKey.from_trip(
            self._id_map, trip_id, day, today=self._id_map.to_local_date(self._now)
        )

    def _translate_modifications(self, entity: FeedEntity) -> Iterator[FeedEntity]:
        """Yield one entity for each version and time zone offset that the modifications cover."""
        modifications = entity.trip_modifications
        today = self._id_map.to_local_date(self._now)
        days = sorted(filter(None, map(self._parse_date, modifications.service_dates))) or [today]
        instances_by_key = defaultdict(list)
        for day, (index, selection) in product(days, enumerate(modifications.selected_trips)):
            for source_id in selection.trip_ids:
                for trip_id in self._translate_id(day, "trips", source_id):
                    instance = trip_modifications.TripInstance(day, index, trip_id)
                    instances_by_key[self._compute_partition_key(trip_id, day)].append(instance)
        if not instances_by_key:
            instances_by_key[trip_modifications.PartitionKey()] = []
        for key, instances in instances_by_key.items():
            partition = trip_modifications.build_partition(modifications, key, instances)
            source_date = instances[0].source_date if instances else today
            self._rewrite_modification_ids(partition, source_date)
            yield FeedEntity(id=entity.id + key.id_suffix, trip_modifications=partition)

    def _rewrite_modification_ids(self, partition: TripModifications, day: date) -> None:
        for selection in partition.selected_trips:
            self._rewrite_field(selection, "shape_id", day, "shapes")
        for modification in partition.modifications:
            selectors = modification.start_stop_selector, modification.end_stop_selector
            for stop in (*selectors, *modification.replacement_stops):
                self._rewrite_field(stop, "stop_id", day, "stops")

    def _rewrite_alert(self, alert: Alert) -> bool:
        """Translate the selectors of `alert`, and return False if all of them were removed."""
        if not alert.informed_entity:
            return True
        timestamp = self._find_next_active_timestamp(alert)
        selectors = [
            translated
            for selector in alert.informed_entity
            for translated in self._translate_selector(selector, timestamp)
        ]
        del alert.informed_entity[:]
        alert.informed_entity.extend(selectors)
        return bool(selectors)

    def _find_next_active_timestamp(self, alert: Alert) -> float:
        starts = [
            max(_find_valid_timestamp(period.start), self._now)
            for period in alert.active_period
            if not period.end or period.end > self._now
        ]
        return min(starts, default=self._now)

    def _translate_selector(
        self, original: EntitySelector, timestamp: float
    ) -> Iterator[EntitySelector]:
        """Yield a selector for each published entity that `original` refers to."""
        selector = deepcopy(original)
        day = self._resolve_service_date(selector.trip, timestamp)
        fields = [field for field in _TABLE_BY_SELECTOR_FIELD if getattr(selector, field)]
        ids_per_field = [
            self._translate_id(day, _TABLE_BY_SELECTOR_FIELD[field], getattr(selector, field))
            for field in fields
        ]
        leg_ids = self._rewrite_trip(selector.trip, day) if selector.HasField("trip") else [""]
        for leg_id, *ids in product(leg_ids, *ids_per_field):
            translated = deepcopy(selector)
            for field, output_id in zip(fields, ids, strict=True):
                setattr(translated, field, output_id)
            if len(leg_ids) > 1:
                legs.assign_leg(translated.trip, leg_id, leg_ids, self._id_map)
                if translated.route_id not in ("", self._id_map.trips[leg_id].route_id):
                    continue
            yield translated


def _convert_start_to_output_timezone(
    start: legs.TripStart, published_trip: PublishedTrip | None, day: date
) -> None:
    """Shift start_date and start_time, if `published_trip` was converted to another time zone."""
    if published_trip and published_trip.seconds_later is not None:
        legs.shift_start_time(start, published_trip.seconds_later)
        if start.start_date:
            start.start_date = f"{published_trip.to_output_date(day):%Y%m%d}"


def _find_unchanged_stop_ids(window: WindowIds) -> set[str]:
    return {source_id for source_id, ids in window.ids["stops"].items() if ids[0] == source_id}


def _parse_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except (TypeError, ValueError):  # protobuf returns invalid UTF-8 as bytes
        return None


def _find_valid_timestamp(*timestamps: int) -> int:
    """Return the first timestamp that is set and below `_MAX_TIMESTAMP`, or else 0."""
    return next((timestamp for timestamp in timestamps if 0 < timestamp < _MAX_TIMESTAMP), 0)


def _get_predicted_timestamp(update: TripUpdate) -> int:
    """Return the predicted time of the first stop time update, or 0 if there is none."""
    if not update.stop_time_update:
        return 0
    stop = update.stop_time_update[0]
    return _find_valid_timestamp(stop.departure.time, stop.arrival.time)
