"""Everything that the user specifies about a region."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from ..merge.settings import MergeSettings, RegionKeywords
from ..options import PipelineOptions
from ..resources import Resource
from ..tasks.base import AnyTask
from ..versions.spec import SourceSpec
from ..workspace.records import CatalogueRecord, Licence


@dataclass
class CatalogueResult:
    """What a configuration's catalogues returned, apart from their sources."""

    previous: CatalogueRecord  # of the last run
    current: CatalogueRecord = field(default_factory=CatalogueRecord)
    licences: dict[str, Licence] = field(default_factory=dict)  # by source name
    left_out: dict[str, str] = field(default_factory=dict)  # reasons by feed id
    fallbacks: list[str] = field(default_factory=list)


@dataclass
class RegionSpec(RegionKeywords):
    options: PipelineOptions
    sources: Mapping[str, SourceSpec]
    tasks: Sequence[AnyTask] = ()  # on the regional feed; with none, no regional feed is made
    resources: Mapping[str, Resource] = field(default_factory=dict)
    prefixes: Mapping[str, str] = field(default_factory=dict)  # by default "{source}:"
    distance_between_similar_stops_m: float = MergeSettings.distance_between_similar_stops_m
    walking_transfers_m: float = MergeSettings.walking_transfers_m
    _: KW_ONLY
    catalogue_result: CatalogueResult | None = field(default=None, repr=False)

    def get_prefix(self, source_name: str) -> str:
        default = f"{source_name}:" if len(self.sources) > 1 else ""
        return self.prefixes.get(source_name, default)
