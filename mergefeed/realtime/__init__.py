"""Translates the ids in GTFS-Realtime messages from a source's to the published feed's."""

from .id_map import IdMap
from .relay import Relay
from .translation import translate

__all__ = ["IdMap", "Relay", "translate"]
