"""Distributes the realtime data of one trip among the legs into which a task has split it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from .id_map import IdMap
from .messages import TripDescriptor, TripUpdate, VehiclePosition

# The message types that have a start_date and a start_time.
TripStart = TripDescriptor | TripDescriptor.ModifiedTripSelector | TripUpdate.TripProperties

_CANCELED_RELATIONSHIPS = (TripDescriptor.CANCELED, TripDescriptor.DELETED)


def split_update(update: TripUpdate, leg_ids: Sequence[str], id_map: IdMap) -> Iterator[TripUpdate]:
    """Yield one update per leg that `update` affects. Its stop ids are already translated."""
    sequences = list(_resolve_stop_sequences(update, leg_ids, id_map))
    for leg_id in leg_ids:
        leg = id_map.trips[leg_id]
        leg_update = deepcopy(update)
        assign_leg(leg_update.trip, leg_id, leg_ids, id_map)
        del leg_update.stop_time_update[:]
        delay = None
        for sequence, stop in zip(sequences, update.stop_time_update, strict=True):
            if leg.first_sequence <= sequence <= leg.last_sequence:
                leg_update.stop_time_update.append(stop)
            elif sequence < leg.first_sequence and stop.schedule_relationship != stop.SKIPPED:
                event = stop.departure if stop.HasField("departure") else stop.arrival
                delay = event.delay if event.HasField("delay") else None
        # A delay propagates to later stops, but consumers do not propagate it to another trip.
        if delay is not None and leg.first_sequence not in sequences:
            propagated_stop = TripUpdate.StopTimeUpdate(stop_sequence=leg.first_sequence)
            propagated_stop.departure.delay = delay
            leg_update.stop_time_update.insert(0, propagated_stop)
        is_canceled = leg_update.trip.schedule_relationship in _CANCELED_RELATIONSHIPS
        if leg_update.stop_time_update or leg_update.HasField("delay") or is_canceled:
            yield leg_update


def _resolve_stop_sequences(
    update: TripUpdate, leg_ids: Sequence[str], id_map: IdMap
) -> Iterator[int]:
    """Yield the stop_sequence of each stop time update.

    If the field is unset, use the next stop time with that stop_id, or else the previous value.
    """
    stop_times = sorted({pair for leg_id in leg_ids for pair in id_map.leg_stop_times[leg_id]})
    current_sequence = -1
    for stop in update.stop_time_update:
        if stop.HasField("stop_sequence"):
            current_sequence = stop.stop_sequence
        else:
            for sequence, stop_id in stop_times:
                if sequence > current_sequence and stop_id == stop.stop_id:
                    current_sequence = sequence
                    break
        yield current_sequence


def find_vehicle_leg(
    vehicle: VehiclePosition, leg_ids: Sequence[str], id_map: IdMap, gtfs_seconds: float
) -> str:
    """Return the id of the vehicle's leg, found by its stop or else by the time `gtfs_seconds`."""
    for leg_id in leg_ids:
        for sequence, stop_id in id_map.leg_stop_times[leg_id]:
            if vehicle.HasField("current_stop_sequence"):
                if sequence == vehicle.current_stop_sequence:
                    return leg_id
            elif stop_id == vehicle.stop_id:
                return leg_id
    departed_ids = [leg_id for leg_id in leg_ids if id_map.trips[leg_id].departure <= gtfs_seconds]
    return departed_ids[-1] if departed_ids else leg_ids[0]


def assign_leg(trip: TripDescriptor, leg_id: str, leg_ids: Sequence[str], id_map: IdMap) -> None:
    """Modify `trip`, which describes the whole trip, to describe only the leg `leg_id`."""
    leg = id_map.trips[leg_id]
    trip.trip_id = leg_id
    if trip.route_id:
        trip.route_id = leg.route_id
    shift_start_time(trip, leg.departure - id_map.trips[leg_ids[0]].departure)


def shift_start_time(trip: TripStart, seconds: int) -> None:
    """Add `seconds` to `trip.start_time`. An unset field stays unset."""
    shifted_time = shift_time(trip.start_time, seconds)
    if shifted_time != trip.start_time:
        trip.start_time = shifted_time


def shift_time(time: str, seconds: int) -> str:
    """Add `seconds` to an HH:MM:SS time. A malformed `time` is returned unchanged."""
    parsed_seconds = parse_time(time)
    if parsed_seconds is None:
        return time
    total = parsed_seconds + seconds
    return f"{total // 3600:02}:{total // 60 % 60:02}:{total % 60:02}"


def parse_time(time: str) -> int | None:
    """Return an HH:MM:SS time in seconds, or None if it is malformed."""
    parts = str(time).split(":")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        return None
    return int(parts[0]) * 3600 + int(parts[1]) * 60 + int(parts[2])
