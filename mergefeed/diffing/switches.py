"""Compares the two versions at each switch of a merge, reusing the previous run's results."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .._support.formatting import MAX_EXAMPLES
from ..merge.differences import Difference
from ..merge.findings import Change, Switch
from ..merge.output import Output
from ..merge.windows import WindowSwitch, find_switches
from .feed_pairs import FeedPairs
from .feeds import compare_pairs
from .history import record_history

_MAX_DETAILED_SWITCHES = 12  # an archive has hundreds of switches, and every run reads the report


def compare_switches(output: Output, previous_switches: Sequence[Switch] = ()) -> list[Switch]:
    """Return the changes at each switch, in date order, and record the history if it is enabled.

    Only the switches nearest to the leading version keep their full `difference`. An entry of
    `previous_switches` is reused if neither of its versions has changed.
    """
    switches = find_switches([feed.window for feed in output.inputs.feeds])
    nearest_first = sorted(switches, key=lambda switch: max(switch.old, switch.new))
    detailed = nearest_first[:_MAX_DETAILED_SWITCHES]

    results = {}
    if not output.settings.history:  # the history needs the identities that a comparison computes
        cache = {previous.key: previous for previous in previous_switches if previous.key}
        for switch in switches:
            cached = cache.get(_compute_cache_key(output, switch))
            if cached and (cached.difference or switch not in detailed):
                results[switch] = cached

    uncached = [switch for switch in switches if switch not in results]
    differences = _compare_versions(output, uncached)
    if output.settings.history:
        record_history(output, uncached, differences)
    for switch, difference in zip(uncached, differences, strict=True):
        results[switch] = Switch(
            day=switch.day,
            before=difference.old.name,
            after=difference.new.name,
            changes=_count_changes(difference),
            difference=difference,
            key=_compute_cache_key(output, switch),
        )
    return [
        replace(
            results[switch],
            day=switch.day,
            difference=results[switch].difference if switch in detailed else None,
        )
        for switch in switches
    ]


def _compute_cache_key(output: Output, switch: WindowSwitch) -> str:
    """Return a hash of all inputs of the comparison, or "" if a database has no hash."""
    old, new = output.inputs.feeds[switch.old], output.inputs.feeds[switch.new]
    if not old.database_hash or not new.database_hash:
        return ""
    stop_distance_m = output.settings.distance_between_similar_stops_m
    key = repr([old.name, old.database_hash, new.name, new.database_hash, stop_distance_m])
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _compare_versions(output: Output, switches: list[WindowSwitch]) -> list[Difference]:
    if not switches:
        return []
    ranks = [(switch.old, switch.new) for switch in switches]
    pairs = FeedPairs(output.inputs, ranks, output.settings.distance_between_similar_stops_m)
    merged_ids = {id_kind: output.plan.ids[id_kind] for id_kind in ("agency", "stop", "route")}
    return compare_pairs(pairs, merged_ids)


def _count_changes(difference: Difference) -> dict[str, Change]:
    """Return the counts of `difference`, with examples for stops and routes."""
    examples = defaultdict(list)
    for row in (*difference.stops, *difference.routes):
        example = f"{row.new_id or row.old_id} {row.name}".strip()
        examples[f"{row.table} {row.change}"].append(example)
    return {
        key: Change(count, sorted(examples[key])[:MAX_EXAMPLES])
        for key, count in sorted(difference.counts.items())
    }
