"""Matches agencies that have the same id, or that are each the only agency of their version."""

from collections import defaultdict

from ..inputs import Inputs, Relation
from ..plan import MATCH_COLUMNS, DroppedRows, SourceId


def match_agencies(inputs: Inputs, dropped: DroppedRows) -> Relation:
    """Return the agencies' matches. A match group has at most one agency of each version."""
    groups_by_id: dict[str, SourceId] = {}
    sole_agency_group: SourceId | None = None  # of the first version that has only one agency
    matches = []
    for rank, agencies in _read_agencies(inputs, dropped).items():
        is_sole_agency = len(agencies) == 1
        matched_groups = set()
        for agency_id, is_unused in agencies:
            group = groups_by_id.get(agency_id) or (sole_agency_group if is_sole_agency else None)
            if not group or group in matched_groups:
                if is_unused and not is_sole_agency:
                    continue
                group = SourceId(rank, agency_id)
            groups_by_id.setdefault(agency_id, group)
            matched_groups.add(groups_by_id[agency_id])
            if is_sole_agency and not sole_agency_group:
                sole_agency_group = group
            matches.append((rank, agency_id, *group))
    return inputs.create_table_from_rows("steps.agency_matches", MATCH_COLUMNS, matches)


def _read_agencies(inputs: Inputs, dropped: DroppedRows) -> dict[int, list[tuple[str, bool]]]:
    """Return (agency_id, whether all its routes are unused) for each agency, by rank."""
    agencies = defaultdict(list)
    for rank, agency_id, is_unused in inputs.store.execute(f"""
        SELECT agency.rank, agency.agency_id, bool_and(unused.source_id IS NOT NULL)
        FROM staged.agency
        LEFT JOIN staged.routes USING (rank, agency_id)
        LEFT JOIN {dropped.build_unused_ids_sql("route")} AS unused
            ON unused.rank = agency.rank AND unused.source_id = routes.route_id
        GROUP BY ALL
        ORDER BY ALL"""):
        agencies[rank].append((agency_id, is_unused))
    return agencies
