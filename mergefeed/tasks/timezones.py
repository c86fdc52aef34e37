"""Converts a feed to another time zone."""

from dataclasses import dataclass

from ..errors import ConfigError, DataError
from ..gtfs.timezones import find_timezone
from .base import BuiltInTask, TaskRuntime


@dataclass
class ConvertTimeZone(BuiltInTask):
    """Sets agency_timezone to `timezone`, preserving each departure's instant on every date."""

    timezone: str

    def __post_init__(self) -> None:
        if not find_timezone(self.timezone):
            raise ConfigError(f"timezone must be an IANA time zone name, got {self.timezone!r}")

    def execute(self, r: TaskRuntime) -> None:
        from ..db.feed_metadata import read_timezone
        from ..transforms.timezones import convert_timezone

        store = r.context.finish_edits()
        name = read_timezone(store)
        source_timezone, target_timezone = find_timezone(name), find_timezone(self.timezone)
        if not source_timezone or not target_timezone:
            raise DataError(f"agency_timezone must be an IANA time zone name, got {name or ''!r}")
        convert_timezone(store, source_timezone, target_timezone)
