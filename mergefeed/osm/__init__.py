"""OpenStreetMap: a streaming reader, and tasks built on it. Requires the `osm` extra."""

from importlib.util import find_spec

from ..errors import ConfigError

if not all(map(find_spec, ("numpy", "osmium", "scipy", "shapely"))):
    raise ConfigError(
        "mergefeed.osm requires numpy, osmium, scipy and shapely; install mergefeed[osm]"
    )

from .elements import Batch, Member, Node, Relation, Select, Way
from .reader import read_osm
from .tasks import GenerateShapes, ModifyStopsFromOSM

__all__ = [
    "Batch",
    "GenerateShapes",
    "Member",
    "ModifyStopsFromOSM",
    "Node",
    "Relation",
    "Select",
    "Way",
    "read_osm",
]
