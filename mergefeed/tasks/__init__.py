"""The built-in tasks. Each can be named in mergefeed.toml."""

from typing import TYPE_CHECKING

from .._support import lazy

if TYPE_CHECKING:
    from .calendars import ExtendCalendars, SimplifyCalendars, TruncateCalendars
    from .edit import (
        AddEntity,
        AddFromCSV,
        ExecuteSQL,
        ModifyFromCSV,
        ModifyRoutesFromCSV,
        ModifyStopsFromCSV,
        SetFeedInfo,
    )
    from .filters import DropTrips, KeepTrips
    from .joining import JoinEqualTrips, MergeRoutes, MergeStops
    from .legs import SplitTripLegs
    from .load import LoadDB, LoadGTFS
    from .merging import DatabaseToMerge, Merge
    from .save import SaveDB, SaveGTFS, SaveParquet, SaveSQLite, save_as
    from .stations import GroupStops
    from .texts import ReplaceText, TitleCase
    from .timezones import ConvertTimeZone
    from .trips import AssignDirections, GenerateTripHeadsign
    from .unused import RemoveImpossibleTrips, RemoveUnusedEntities

_NAMES_BY_MODULE = {
    "calendars": ["ExtendCalendars", "SimplifyCalendars", "TruncateCalendars"],
    "edit": [
        "AddEntity",
        "AddFromCSV",
        "ExecuteSQL",
        "ModifyFromCSV",
        "ModifyRoutesFromCSV",
        "ModifyStopsFromCSV",
        "SetFeedInfo",
    ],
    "filters": ["DropTrips", "KeepTrips"],
    "joining": ["JoinEqualTrips", "MergeRoutes", "MergeStops"],
    "legs": ["SplitTripLegs"],
    "load": ["LoadDB", "LoadGTFS"],
    "merging": ["DatabaseToMerge", "Merge"],
    "save": ["SaveDB", "SaveGTFS", "SaveParquet", "SaveSQLite", "save_as"],
    "stations": ["GroupStops"],
    "texts": ["ReplaceText", "TitleCase"],
    "timezones": ["ConvertTimeZone"],
    "trips": ["AssignDirections", "GenerateTripHeadsign"],
    "unused": ["RemoveImpossibleTrips", "RemoveUnusedEntities"],
}
__getattr__ = lazy.create_getattr(__name__, _NAMES_BY_MODULE)
__all__ = [
    "AddEntity",
    "AddFromCSV",
    "AssignDirections",
    "ConvertTimeZone",
    "DatabaseToMerge",
    "DropTrips",
    "ExecuteSQL",
    "ExtendCalendars",
    "GenerateTripHeadsign",
    "GroupStops",
    "JoinEqualTrips",
    "KeepTrips",
    "LoadDB",
    "LoadGTFS",
    "Merge",
    "MergeRoutes",
    "MergeStops",
    "ModifyFromCSV",
    "ModifyRoutesFromCSV",
    "ModifyStopsFromCSV",
    "RemoveImpossibleTrips",
    "RemoveUnusedEntities",
    "ReplaceText",
    "SaveDB",
    "SaveGTFS",
    "SaveParquet",
    "SaveSQLite",
    "SetFeedInfo",
    "SimplifyCalendars",
    "SplitTripLegs",
    "TitleCase",
    "TruncateCalendars",
    "save_as",
]
