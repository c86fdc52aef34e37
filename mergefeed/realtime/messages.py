"""Re-exports the GTFS-Realtime protobuf types, and parses a FeedMessage."""

from ..errors import ConfigError, DataError

try:
    from google.protobuf.message import DecodeError
    from google.transit.gtfs_realtime_pb2 import (
        Alert,
        EntitySelector,
        FeedEntity,
        FeedMessage,
        TripDescriptor,
        TripModifications,
        TripUpdate,
        VehiclePosition,
    )
except ImportError:
    raise ConfigError(
        "realtime requires gtfs-realtime-bindings: install mergefeed with its realtime extra"
    ) from None

__all__ = [
    "Alert",
    "EntitySelector",
    "FeedEntity",
    "FeedMessage",
    "TripDescriptor",
    "TripModifications",
    "TripUpdate",
    "VehiclePosition",
    "parse_message",
]


def parse_message(content: bytes, label: str) -> FeedMessage:
    """Parse `content` as a FeedMessage. `label` identifies the input in error messages."""
    try:
        message = FeedMessage.FromString(content)
    except DecodeError:
        raise DataError(f"{label} is corrupt or is not a GTFS-Realtime message") from None
    if not message.header.HasField("gtfs_realtime_version"):  # empty input also parses
        raise DataError(f"{label} is not a GTFS-Realtime message: it has no header")
    return message
