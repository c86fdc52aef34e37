"""Describes the effects of the merge at each switch between versions."""

from collections.abc import Callable
from dataclasses import replace

from ..._support.formatting import MAX_EXAMPLES, format_count
from ..findings import Change, Note, Switch
from ..output import Output
from .stops import find_stop_shifts, list_split_stops

# Returns one Switch per row of summaries.switches, in order, with the versions' differences.
SwitchComparator = Callable[[Output], list[Switch]]

_JOINED_TRIPS_KEY = "trips joined"
_NIGHT_END_SECONDS = 6 * 3600  # after midnight


def describe_switches(output: Output, compare_switches: SwitchComparator) -> None:
    """Record the result of `compare_switches`, and add the findings that depend on the plan."""
    switches = compare_switches(output)
    if not switches:
        return
    output.notes.findings.switches = list(map(_remove_joined_trips, switches))
    _note_night_trips(output)
    _count_joined_trips(output)
    find_stop_shifts(output)
    list_split_stops(output)


def _remove_joined_trips(switch: Switch) -> Switch:
    """Return a copy of `switch` without the joined trip count, which may be a previous run's."""
    changes = {key: change for key, change in switch.changes.items() if key != _JOINED_TRIPS_KEY}
    return replace(switch, changes=changes)


def _note_night_trips(output: Output) -> None:
    """Warn if one version writes a departure as 24:30 and the other as 00:30.

    The two belong to different service days, so the switch duplicates or loses the trip.
    """
    rows = output.store.execute(f"""
        WITH night_trips AS (
            SELECT trips.rank, ids.output_id AS route, departure % 86400 AS time_of_day,
                   bool_or(departure >= 86400) AS is_late, bool_or(departure < 86400) AS is_early
            FROM summaries.trips
            JOIN summaries.profiles USING (rank, profile)
            JOIN {output.plan.ids["route"]} AS ids
                ON ids.rank = trips.rank AND ids.source_id = profiles.route_id
            WHERE departure % 86400 < {_NIGHT_END_SECONDS}
            GROUP BY ALL
            HAVING is_late <> is_early)
        SELECT number, old.is_late, count(*),
               min(old.route || ' at ' || to_seconds(old.time_of_day), {MAX_EXAMPLES})
        FROM summaries.switches
        JOIN night_trips AS old ON old.rank = old_rank
        JOIN night_trips AS new
            ON new.rank = new_rank AND new.route = old.route AND new.time_of_day = old.time_of_day
        WHERE old.is_late <> new.is_late
        GROUP BY ALL
        ORDER BY number, old.is_late""")
    for number, is_duplicated, trip_count, examples in rows:
        switch = output.notes.findings.switches[number]
        if is_duplicated:
            late_version, early_version, effect = switch.before, switch.after, "doubled"
        else:
            late_version, early_version, effect = switch.after, switch.before, "lost"
        message = (
            f"{late_version} writes {format_count(trip_count, 'night trip')} after 24:00 that "
            f"{early_version} writes after 00:00, so service on the night into {switch.day} "
            f"may be {effect}"
        )
        output.notes.add_note(Note("boundary night", message, trip_count, examples))


def _count_joined_trips(output: Output) -> None:
    """Count, for each switch, the trips of the two versions that share an output trip."""
    trip_ids = output.plan.ids["trip"]
    for number, trip_count, examples in output.store.execute(f"""
        SELECT number, count(*), min(new.source_id, {MAX_EXAMPLES})
        FROM summaries.switches
        JOIN {trip_ids} AS new ON new.rank = new_rank
        SEMI JOIN {trip_ids} AS old ON old.rank = old_rank AND old.output_id = new.output_id
        WHERE NOT new.is_dangling
        GROUP BY number"""):
        switch = output.notes.findings.switches[number]
        switch.changes[_JOINED_TRIPS_KEY] = Change(trip_count, examples)
