"""Plans the output's timeframes: each version's rows on its dates, and rows that date the fares.

A *dated* timeframe group is limited to the fare periods of its fare set: see `cutovers.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, time
from typing import NamedTuple

from ...gtfs.days import Days, Span, add_days
from ..ids import assign_group_ids
from ..inputs import Inputs, Relation
from ..plan import SourceId, Timeframe
from .cutovers import MAX_TRIP_DAYS, Cutovers, PeriodStarts
from .networks import NetworkPlan
from .normalized_fares import NormalizedFares

_SECONDS_PER_DAY = 86400
_SYNTHETIC_ID = "fares"  # of the group and the service that date a rule without a timeframe

# A leg rule's from_timeframe_group_id, which is '' if it has none, and an output network_id.
_RuleKey = tuple[SourceId, str]


class _Group(NamedTuple):
    """A timeframe group of the output."""

    fare_set: int
    normalized_value: str  # '' for the whole day
    period_starts: PeriodStarts = ()  # empty unless the group is dated


class TimeframePlan(NamedTuple):
    """The output's timeframe rows, and the id tables of their groups."""

    rows: list[Timeframe]
    ids: Relation  # of the undated groups
    dated_ids: Relation  # see `FaresV2Plan.dated_groups`


def plan_timeframes(
    inputs: Inputs,
    normalized: NormalizedFares,
    fare_sets: Mapping[int, int],
    network_plan: NetworkPlan,
    cutovers: Cutovers,
) -> TimeframePlan:
    """Build the output's timeframe groups and rows. `fare_sets` has each rank's fare set."""
    timeframes = _SourceTimeframes(inputs, normalized, fare_sets)
    rule_groups = dict(_find_rule_groups(inputs, timeframes, network_plan))
    groups = sorted({*_find_undated_groups(inputs, timeframes, rule_groups), *rule_groups.values()})
    members = {group: timeframes.find_members(group) for group in groups}
    ids, output_ids = assign_group_ids(inputs, "timeframe_group", members)

    rows = []
    for group in groups:
        if group.period_starts:
            rows_by_version = timeframes.build_dated_rows(group, cutovers.ranks)
        else:
            rows_by_version = timeframes.build_undated_rows(group)
        rows += [replace(row, group_id=output_ids[group]) for row in _merge_rows(rows_by_version)]
    dated_ids = inputs.create_table_from_rows(
        "plan.dated_timeframe_groups",
        "rank INTEGER, source_id VARCHAR, network_id VARCHAR, output_id VARCHAR",
        (
            (*source, network_id, output_ids[group])
            for (source, network_id), group in rule_groups.items()
            if group.period_starts
        ),
    )
    undated_ids = f"(FROM {ids} ANTI JOIN {dated_ids} USING (output_id))"
    return TimeframePlan(rows, undated_ids, dated_ids)


class _SourceTimeframes:
    """The timeframes of the input versions, indexed by undated output group and by rank."""

    def __init__(
        self, inputs: Inputs, normalized: NormalizedFares, fare_sets: Mapping[int, int]
    ) -> None:
        self._inputs = inputs
        self.fare_sets = fare_sets
        self.groups: dict[SourceId, _Group] = {}
        self._rows: dict[_Group, dict[int, list[Timeframe]]] = defaultdict(
            lambda: defaultdict(list)
        )
        timeframes = inputs.get_staged_relation("timeframes")
        rows = inputs.store.execute(f"""
            SELECT rank, source_id, coalesce(normalized_value, '=' || source_id), source_row,
                   coalesce(try_cast(start_time AS INTEGER), 0),
                   coalesce(try_cast(end_time AS INTEGER), {_SECONDS_PER_DAY}), service_id
            FROM (SELECT *, timeframe_group_id AS source_id FROM {timeframes})
            LEFT JOIN {normalized.timeframe_groups} USING (rank, source_id)
            WHERE source_id IS NOT NULL
            ORDER BY rank, source_id, service_id, source_row""")
        for rank, group_id, normalized_value, source_row, start, end, service_id in rows:
            group = _Group(fare_sets[rank], normalized_value)
            self.groups[SourceId(rank, group_id)] = group
            service = inputs.services[rank].get(service_id)
            days = service.days if service else Days()
            timeframe = Timeframe(start, end, days, SourceId(rank, service_id), (rank, source_row))
            self._rows[group][rank].append(timeframe)

    def find_members(self, group: _Group) -> list[SourceId]:
        """Return the input groups that the output `group` replaces, in order of rank."""
        if not group.normalized_value:
            return [SourceId(group.fare_set, _SYNTHETIC_ID)]
        undated_group = group._replace(period_starts=())
        return [source for source, candidate in self.groups.items() if candidate == undated_group]

    def build_undated_rows(self, group: _Group) -> Iterator[list[Timeframe]]:
        """Yield each version's rows, limited to its window and the days that its trips run into."""
        inputs = self._inputs
        ranks = sorted(
            rank for rank, fare_set in self.fare_sets.items() if fare_set == group.fare_set
        )
        fare_set_days = Days.union(inputs.window_days[rank] for rank in ranks)
        for rank in ranks:
            spans = inputs.feeds[rank].window.spans
            spans += [
                Span(early_days.first, early_days.last)
                for (service_rank, _), early_days in inputs.early_days.items()
                if service_rank == rank
            ]
            extended_days = Days.union(_add_trip_margins(span).to_days() for span in spans)
            days = inputs.window_days[rank] | (extended_days - fare_set_days)
            yield [replace(row, days=row.days & days) for row in self._get_rows(group, rank)]

    def build_dated_rows(self, group: _Group, ranks: tuple[int, ...]) -> Iterator[list[Timeframe]]:
        """Yield the rows for each fare period of the group's fare set, clipped to the second.

        `ranks` has the version of each fare period.
        """
        period_ends = [*group.period_starts[1:], datetime.max]
        for rank, start, end in zip(ranks, group.period_starts, period_ends, strict=True):
            if self.fare_sets[rank] == group.fare_set:
                rows = self._get_rows(group._replace(period_starts=()), rank)
                yield [clipped for row in rows for clipped in _clip_timeframe(row, start, end)]

    def _get_rows(self, group: _Group, rank: int) -> list[Timeframe]:
        """Return a version's rows of `group`, or the lowest-ranked version's if it has none.

        The whole-day group has one synthetic row, which covers all of the version's service dates.
        """
        if group.normalized_value:
            rows_by_rank = self._rows[group]
            return rows_by_rank.get(rank) or rows_by_rank[min(rows_by_rank)]
        days = Days.union(service.days for service in self._inputs.services[rank].values())
        if days:
            days = _add_trip_margins(Span(days.first, days.last)).to_days()
        return [Timeframe(0, _SECONDS_PER_DAY, days, SourceId(group.fare_set, _SYNTHETIC_ID))]


def _find_rule_groups(
    inputs: Inputs, timeframes: _SourceTimeframes, network_plan: NetworkPlan
) -> Iterator[tuple[_RuleKey, _Group]]:
    """Yield the output group that becomes the from_timeframe_group_id of each kind of leg rule.

    It is dated if several fare sets share the rule's network.
    """
    networks_by_source = defaultdict(list)
    for network in network_plan.networks:
        for network_source in network.sources:
            networks_by_source[network_source].append(network)
    for rank, group_id, network_id in inputs.store.execute(f"""
        SELECT DISTINCT rank, coalesce(from_timeframe_group_id, ''), network_id
        FROM {inputs.get_staged_relation("fare_leg_rules")}"""):
        source = SourceId(rank, group_id)
        whole_day_group = _Group(timeframes.fare_sets[rank], "")
        group = timeframes.groups.get(source) if group_id else whole_day_group
        if group is None:
            continue
        for network in networks_by_source[SourceId(rank, network_id)]:
            rule_key = source, network.output_id
            if network.is_shared:
                yield rule_key, group._replace(period_starts=network.period_starts)
            elif group_id:
                yield rule_key, group


def _find_undated_groups(
    inputs: Inputs, timeframes: _SourceTimeframes, rule_groups: Mapping[_RuleKey, _Group]
) -> Iterator[_Group]:
    """Yield the groups that are a to_timeframe_group_id, or that `rule_groups` does not cover."""
    leg_rules = inputs.get_staged_relation("fare_leg_rules")
    to_groups = inputs.store.execute(
        f"SELECT DISTINCT rank, to_timeframe_group_id FROM {leg_rules}"
    )
    from_only_groups = {source for source, _ in rule_groups} - set(to_groups)
    return (group for source, group in timeframes.groups.items() if source not in from_only_groups)


def _add_trip_margins(span: Span) -> Span:
    """Return the calendar days on which the trips of the service days in `span` may run."""
    start = span.start and add_days(span.start, -1)
    end = span.end and add_days(span.end, MAX_TRIP_DAYS)
    return Span(start, end)


def _clip_timeframe(row: Timeframe, start: datetime, end: datetime) -> Iterator[Timeframe]:
    """Yield `row` clipped to [`start`, `end`): a row for whole days, then rows for partial days."""
    first_whole_day = add_days(start.date(), 0 if start.time() == time() else 1)
    last_whole_day = add_days(end.date(), -1)
    whole_days = Span(first_whole_day, last_whole_day).to_days() if start < end else Days()
    yield replace(row, days=row.days & whole_days)
    for day in sorted({start.date(), end.date()}):
        midnight = datetime.combine(day, time())
        start_s = max(row.start, int((start - midnight).total_seconds()))
        end_s = min(row.end, int((end - midnight).total_seconds()))
        if start_s < end_s and day in row.days and day not in whole_days:
            yield replace(row, start=start_s, end=end_s, days=Days.from_dates([day]))


def _merge_rows(rows_by_version: Iterator[list[Timeframe]]) -> list[Timeframe]:
    """Merge the rows of different versions that have the same start and end time.

    Rows without dates are dropped, but a group always retains at least one row.
    """
    merged_rows: dict[tuple[int, int, int], Timeframe] = {}
    for version_rows in rows_by_version:
        occurrences: Counter[tuple[int, int]] = Counter()
        for row in version_rows:
            occurrences[row.start, row.end] += 1
            key = row.start, row.end, occurrences[row.start, row.end]
            merged_row = merged_rows.setdefault(key, row)
            merged_rows[key] = replace(merged_row, days=merged_row.days | row.days)
    rows = list(merged_rows.values())
    return [row for row in rows if row.days] or rows[:1]
