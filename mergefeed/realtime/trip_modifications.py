"""Partitions a TripModifications message by version and by time zone offset."""

from collections.abc import Sequence
from copy import deepcopy
from datetime import date
from typing import NamedTuple, Self

from ..gtfs.days import add_days
from .id_map import IdMap
from .legs import shift_time
from .messages import TripModifications


class TripInstance(NamedTuple):
    """A published trip on one service date of a TripModifications message."""

    source_date: date
    selection_index: int  # index into selected_trips
    trip_id: str


class PartitionKey(NamedTuple):
    """The window and the offsets that all trip instances in one partition share."""

    window_number: int | None = None  # counts from 1; None for today's window
    days_earlier: int = 0
    seconds_later: int = 0

    @classmethod
    def from_trip(cls, id_map: IdMap, trip_id: str, day: date, today: date) -> Self:
        """Return the key of the published trip `trip_id` on the source's service date `day`."""
        window = id_map.find_window(day)
        window_number = None
        if window is not id_map.find_window(today) and window in id_map.windows:
            window_number = id_map.windows.index(window) + 1
        trip = id_map.trips.get(trip_id)
        if not trip:
            return cls(window_number)
        return cls(window_number, trip.days_earlier or 0, trip.seconds_later or 0)

    @property
    def id_suffix(self) -> str:
        """The suffix of the partition's entity id.

        It depends only on the key, so it can be derived for a trip update in another message.
        """
        window_suffix = f"~v{self.window_number}" if self.window_number else ""
        offset_suffix = f"~{self.seconds_later // 60:+}m" if self.seconds_later else ""
        return window_suffix + offset_suffix


def build_partition(
    modifications: TripModifications, key: PartitionKey, instances: Sequence[TripInstance]
) -> TripModifications:
    """Return a copy of `modifications` with only `instances`, in the output time zone."""
    partition = deepcopy(modifications)
    for index in reversed(range(len(partition.selected_trips))):
        trip_ids = dict.fromkeys(
            instance.trip_id for instance in instances if instance.selection_index == index
        )
        partition.selected_trips[index].trip_ids[:] = trip_ids
        if not trip_ids:
            del partition.selected_trips[index]
    if partition.service_dates and instances:
        output_dates = dict.fromkeys(
            add_days(instance.source_date, -key.days_earlier) for instance in instances
        )
        partition.service_dates[:] = [f"{day:%Y%m%d}" for day in output_dates]
    if key.seconds_later:
        partition.start_times[:] = [
            shift_time(time, key.seconds_later) for time in partition.start_times
        ]
    return partition
