"""Fills the tables of db/history.py: the versions, their changes, and stop and route labels.

A *lineage* identifies one stop or route across all versions. It is named `{version}:{id}` after the
first version that has the entity, so adding a later version does not change it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter

from ..db import history
from ..merge.differences import Difference
from ..merge.output import Output
from ..merge.windows import WindowSwitch
from .feed_pairs import read_feed_versions
from .pairing import Pairing

Lineages = dict[int, dict[str, str]]  # by rank and source id

# SQL for the rider-facing values (name, long_name, lat, lon), by id kind.
_LABEL_COLUMNS = {
    "stop": "stop_name, NULL, stop_lat, stop_lon",
    "route": "coalesce(route_short_name, route_long_name), route_long_name, NULL, NULL",
}


def record_history(
    output: Output, switches: Sequence[WindowSwitch], differences: Sequence[Difference]
) -> None:
    """Fill the history tables. `differences` has one entry for each of `switches`."""
    store, inputs = output.store, output.inputs
    history.create_tables(store)
    feed_versions = read_feed_versions(inputs)
    store.insert_rows(
        "meta.history_versions",
        [
            (None, feed.name, *span, feed_versions.get(rank), rank == 0)
            for rank, feed in enumerate(inputs.feeds)
            for span in feed.window.spans
        ],
    )
    lineages = {
        f"{id_kind}s": _compute_lineages(output, id_kind, switches) for id_kind in _LABEL_COLUMNS
    }
    for id_kind in _LABEL_COLUMNS:
        _record_labels(output, id_kind, lineages[f"{id_kind}s"])
    for switch, difference in zip(switches, differences, strict=True):
        switch_values = None, switch.day, difference.old.name, difference.new.name
        changes = _list_changes(switch, difference, lineages)
        store.insert_rows("meta.history_changes", [(*switch_values, *change) for change in changes])


def _compute_lineages(output: Output, id_kind: str, switches: Sequence[WindowSwitch]) -> Lineages:
    """Assign a lineage to each entity of `id_kind`, propagating lineages across each switch.

    An entity that is absent from one version recovers its lineage through the plan's output id.
    """
    inputs = output.inputs
    merged_ids: dict[int, dict[str, str | None]] = defaultdict(dict)
    for rank, source_id, output_id in output.store.execute(f"""
        SELECT t.rank, {id_kind}_id, output_id
        FROM staged.{id_kind}s AS t
        LEFT JOIN {output.plan.ids[id_kind]} AS ids
            ON ids.rank = t.rank AND source_id = {id_kind}_id
        ORDER BY ALL"""):
        merged_ids[rank][source_id] = output_id
    first_switch_numbers: dict[int, int] = {}
    for switch_number, switch in enumerate(switches):
        first_switch_numbers.setdefault(switch.new, switch_number)
    lineages: Lineages = {}
    lineages_by_merged_id: dict[str | None, str] = {}
    for rank, feed in sorted(enumerate(inputs.feeds), key=lambda pair: pair[1].position):
        feed_lineages = lineages[rank] = {}
        number = first_switch_numbers.get(rank)
        if number is not None and (old_lineages := lineages.get(switches[number].old)):
            successors = _find_successors(output, id_kind, number)
            feed_lineages |= {
                new_id: old_lineages[old_id]
                for old_id, new_id in successors
                if old_id in old_lineages and new_id in merged_ids[rank]
            }
        used_lineages = {"", *feed_lineages.values()}
        for source_id, merged_id in merged_ids[rank].items():
            if source_id not in feed_lineages:
                lineage = lineages_by_merged_id.get(merged_id, "")
                if lineage in used_lineages:
                    lineage = feed.prefix + source_id
                feed_lineages[source_id] = lineage
                used_lineages.add(lineage)
            if merged_id:
                lineages_by_merged_id[merged_id] = feed_lineages[source_id]
    return lineages


def _find_successors(output: Output, id_kind: str, number: int) -> Iterator[tuple[str, str]]:
    """Yield (old id, new id) for each entity on both sides of the switch `number`."""
    sides: tuple[list[tuple[str, int]], list[tuple[str, int]]] = ([], [])
    for is_new, *entity in output.store.execute(f"""
        SELECT is_new, id, identity FROM steps.identities
        WHERE number = {number} AND id_kind = '{id_kind}'
        ORDER BY id"""):
        sides[is_new].append(tuple(entity))
    pairing = Pairing(*sides, itemgetter(0))
    pairing.pair_by_unique_key(lambda entity: entity)
    for same_identity in pairing.group_unpaired(itemgetter(1)):
        pairing.add_pairs(zip(*same_identity, strict=False))
    return ((old[0], new[0]) for old, new in pairing.pairs)


def _record_labels(output: Output, id_kind: str, lineages: Lineages) -> None:
    lineage_table = output.inputs.create_table_from_rows(
        f"steps.{id_kind}_lineages",
        f"rank INTEGER, {id_kind}_id VARCHAR, lineage VARCHAR",
        (
            (rank, *pair)
            for rank, feed_lineages in lineages.items()
            for pair in feed_lineages.items()
        ),
    )
    output.store.execute(f"""
        INSERT INTO meta.history_labels
        SELECT NULL, feeds.name, '{id_kind}s', {id_kind}_id, lineage, {_LABEL_COLUMNS[id_kind]}
        FROM staged.{id_kind}s
        JOIN {lineage_table} USING (rank, {id_kind}_id)
        JOIN summaries.feeds USING (rank)""")


def _list_changes(
    switch: WindowSwitch, difference: Difference, lineages: dict[str, Lineages]
) -> Iterator[tuple[object, ...]]:
    """Yield (table, change, lineage, old_id, new_id, name, count, metres) for one switch."""

    def get_lineage(table: str, old_id: str | None, new_id: str | None) -> str | None:
        rank, source_id = (switch.new, new_id) if new_id else (switch.old, old_id)
        return lineages[table][rank].get(source_id or "")

    for row in (*difference.stops, *difference.routes):
        lineage = get_lineage(row.table, row.old_id, row.new_id)
        yield row.table, row.change, lineage, row.old_id, row.new_id, row.name, 1, row.metres
    for route in difference.trips:
        ids = route.old_id, route.new_id
        for change, count in route.counts.items():
            yield "trips", change, get_lineage("routes", *ids), *ids, route.name, count, None
    other_rows = (*difference.fares, *difference.transfers, *difference.other)
    for table, change in {(row.table, row.change) for row in other_rows}:
        yield table, change, None, None, None, None, difference.counts[f"{table} {change}"], None
