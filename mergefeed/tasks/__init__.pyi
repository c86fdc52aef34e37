# The public names. __init__.py reads this file, and imports each name when it is first used.

from .calendars import (
    ExtendCalendars as ExtendCalendars,
    SimplifyCalendars as SimplifyCalendars,
    TruncateCalendars as TruncateCalendars,
)
from .edit import (
    AddEntity as AddEntity,
    AddFromCSV as AddFromCSV,
    ExecuteSQL as ExecuteSQL,
    ModifyFromCSV as ModifyFromCSV,
    ModifyRoutesFromCSV as ModifyRoutesFromCSV,
    ModifyStopsFromCSV as ModifyStopsFromCSV,
    SetFeedInfo as SetFeedInfo,
)
from .filters import DropTrips as DropTrips, KeepTrips as KeepTrips
from .joining import (
    JoinEqualTrips as JoinEqualTrips,
    MergeRoutes as MergeRoutes,
    MergeStops as MergeStops,
)
from .legs import SplitTripLegs as SplitTripLegs
from .load import LoadDB as LoadDB, LoadGTFS as LoadGTFS
from .merging import DatabaseToMerge as DatabaseToMerge, Merge as Merge
from .save import (
    SaveDB as SaveDB,
    SaveGTFS as SaveGTFS,
    SaveParquet as SaveParquet,
    SaveSQLite as SaveSQLite,
    save_as as save_as,
)
from .stations import GroupStops as GroupStops
from .texts import ReplaceText as ReplaceText, TitleCase as TitleCase
from .timezones import ConvertTimeZone as ConvertTimeZone
from .trips import (
    AssignDirections as AssignDirections,
    GenerateTripHeadsign as GenerateTripHeadsign,
)
from .unused import (
    RemoveImpossibleTrips as RemoveImpossibleTrips,
    RemoveUnusedEntities as RemoveUnusedEntities,
)
