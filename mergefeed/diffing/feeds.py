"""Runs a comparison, either of the versions in a merge or of two standalone feeds."""

from collections.abc import Sequence
from pathlib import Path

from ..db.store import Store
from ..merge.describe.stops import sample_stops
from ..merge.differences import ComparedFeed, Difference, Position
from ..merge.ids import assign_ids
from ..merge.inputs import InputFeed, Inputs
from ..merge.match import agencies, routes, stops
from ..merge.match.dropped import drop_nothing
from ..merge.plan import Ids
from ..merge.windows import Window
from ..merge.write.agencies import fill_agency_ids
from .feed_pairs import FeedPairs, read_feed_versions
from .identities import identify_entities
from .rows import compare_rows
from .trips import compare_trips


def compare_pairs(pairs: FeedPairs, merged_ids: Ids) -> list[Difference]:
    """Return the difference of each pair.

    `merged_ids` has the plan's id tables for agencies, stops and routes.
    """
    inputs = pairs.inputs
    feed_versions = read_feed_versions(inputs)

    def describe_feed(rank: int) -> ComparedFeed:
        return ComparedFeed(inputs.feeds[rank].name, feed_versions.get(rank), None, None)

    differences = [
        Difference(False, describe_feed(old), describe_feed(new)) for old, new in pairs.ranks
    ]
    identify_entities(pairs, merged_ids)
    compare_trips(pairs, differences)
    compare_rows(pairs, differences)
    for difference in differences:
        difference.changed |= bool(difference.counts)
    return differences


def compare_outlines(
    store: Store,
    outlines: Sequence[tuple[str, Path]],
    stop_distance_m: float,
    *,
    list_all_changes: bool,
) -> tuple[Difference, list[Position]]:
    """Return the difference between two (name, path) `outlines`, and stop positions for its map.

    `store` must be empty, and cannot be reused afterwards.
    """
    store.attach_databases([path for _, path in outlines])
    feeds = [InputFeed(name, f"{rank}:", Window(), rank) for rank, (name, _) in enumerate(outlines)]
    with store.ignore_insertion_order():
        inputs = Inputs.from_attached(store, feeds)
        merged_ids = _match_entities(inputs, stop_distance_m)
        (difference,) = compare_pairs(
            FeedPairs(inputs, [(0, 1)], stop_distance_m, list_all_changes), merged_ids
        )
    return difference, sample_stops(inputs, rank=1)


def _match_entities(inputs: Inputs, stop_distance_m: float) -> Ids:
    """Return the id tables that a merge would create for agencies, routes and stops."""
    fill_agency_ids(inputs)
    dropped = drop_nothing(inputs)
    ids = {"agency": assign_ids(inputs, "agency", agencies.match_agencies(inputs, dropped))}
    route_matches = routes.match_routes(inputs, dropped, ids["agency"])
    stop_matches = stops.match_version_stops(
        inputs, dropped, stop_distance_m, route_matches, preserve_zones=False
    )
    ids["route"] = assign_ids(inputs, "route", route_matches)
    ids["stop"] = assign_ids(inputs, "stop", stop_matches.stops)
    return ids
