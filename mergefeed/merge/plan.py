"""The merge plan: the result of matching, and the only part of it that writing uses.

Rows that merge into one form a *match group*. Only the group's *canonical row* is written. A
matcher returns its groups as *matches*, in which the last two columns identify the canonical row:

    (rank, source_id, canonical_rank, canonical_id)

A row that is not among the matches is omitted. `ids.assign_ids` then gives each group its output
id, which produces one table per id kind. The plan has these tables:

plan.{kind}_ids (rank, source_id, canonical_rank, canonical_id, output_id, is_dangling)
    A *dangling* id is referenced but not defined. A split service has several rows.
DroppedRows.inactive_services (rank, service_id)
    The services with no date in their feed's window. Their trips are omitted.
DroppedRows.unused (id_kind, rank, source_id)
    The entities that only those trips reference. They are omitted, unless they join a match group
    that is written anyway.
ServicePlan.trip_services (rank, trip_id, service_id), the table plan.trips
    Each written trip, with the output id of its service.
Plan.split_stops (switch, stop_id, old_rank, old_id, new_rank, new_id, is_linked, cause)
    Nearby stops that have the same id in consecutive versions and are not merged. They are not
    linked if one version has both, because a transfer would change that version's journeys.

`FaresV1Plan` and `FaresV2Plan` describe the tables for fares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from ..gtfs.days import Days
from .inputs import Relation

Ids = Mapping[str, Relation]  # the plan's id table, by id kind. Ids of other kinds are not changed.

MATCH_COLUMNS = "rank INTEGER, source_id VARCHAR, canonical_rank INTEGER, canonical_id VARCHAR"
NO_MATCHES = (
    "(SELECT 0 AS rank, '' AS source_id, 0 AS canonical_rank, '' AS canonical_id WHERE false)"
)
NO_IDS = f"(SELECT *, '' AS output_id, false AS is_dangling FROM {NO_MATCHES})"


class SourceId(NamedTuple):
    """An id in one input feed. A match group is identified by that of its canonical row."""

    rank: int
    id: str


@dataclass(frozen=True)
class DroppedRows:
    inactive_services: Relation
    unused: Relation

    def build_unused_ids_sql(self, id_kind: str) -> Relation:
        """Return a relation (rank, source_id) of the unused entities of `id_kind`."""
        return f"(SELECT rank, source_id FROM {self.unused} WHERE id_kind = '{id_kind}')"


@dataclass(eq=False)
class OutputService:
    named_after: SourceId  # the input service from which the output id is derived
    days: Days
    sources: set[SourceId] = field(default_factory=set)  # the input services that it represents
    needs_calendar_row: bool = False
    output_id: str = ""


@dataclass(frozen=True)
class Timeframe:
    """A row of the output's timeframes.txt, before a service is assigned to its dates."""

    start: int
    end: int
    days: Days
    service: SourceId  # the id from which that service's id is derived; it need not be defined
    source: tuple[int, int] | None = None  # (rank, source_row) of the input row, if there is one
    group_id: str = ""


@dataclass(frozen=True)
class ServicePlan:
    """The output's services, and their assignment to the rows that reference a service."""

    services: Sequence[OutputService]
    ids: Relation
    trip_services: Relation  # (rank, trip_id, service_id)
    booking_rule_services: Relation  # (rank, source_row, service_id)
    timeframes: Relation  # (group_id, start_time, end_time, service_id, rank, source_row)
    undated_ids: Relation  # like `ids`, for rows that also apply outside their feed's window


@dataclass(frozen=True)
class FaresV1Plan:
    fare_sets: Relation  # (rank, fare_set, has_fares): feeds with equal fares share a fare set
    dropped_rules: Relation  # (rank, source_row) of the omitted rules
    route_restricted_fares: Relation  # (rank, source_id) of the fares that must list their routes
    # (rank, source_id) of the routes that are not merged because their prices differ.
    split_routes: Relation = NO_MATCHES


@dataclass(frozen=True)
class FaresV2Plan:
    fare_sets: Relation  # as in FaresV1Plan
    priced_areas: Relation  # (rank, source_id) of the areas that leg rules reference
    route_networks: Relation  # (rank, route_id, network_id), with the output's network
    # (rank, source_id, network_id, output_id): the timeframe group that restricts a rule to its
    # version's dates, per output network. It replaces `source_id`, which is the rule's
    # from_timeframe_group_id, or '' if it has none.
    dated_groups: Relation
    mispriced_routes: Sequence[tuple[date, str]]  # (date, route_id) where no timeframe is exact


@dataclass(frozen=True)
class Plan:
    ids: Ids
    dropped: DroppedRows
    services: ServicePlan | None = None  # None if the calendars are copied unchanged
    split_stops: Relation | None = None
    fares_v1: FaresV1Plan | None = None  # None if fares are copied like any other table
    fares_v2: FaresV2Plan | None = None
    is_identity: bool = False  # true if there is one input feed and it is copied unchanged
