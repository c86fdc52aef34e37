"""Lists the stops that move or are split at a switch, and samples stops for the report's maps."""

from math import isfinite

from ..._support.formatting import MAX_EXAMPLES, format_count
from ...geo.distance import compute_distance_m
from ..differences import MAX_PLOTTED_STOPS, Position
from ..findings import Note, SplitStop, StopShift
from ..inputs import Inputs
from ..output import Output


def find_stop_shifts(output: Output) -> None:
    """Record the stops whose position changes at a switch, with the unmerged ones first."""
    findings = output.notes.findings
    for stop_id, name, rank, old_point, new_point, is_merged in output.store.execute(f"""
        WITH stops AS (
            SELECT t.rank, stop_id AS id, output_id, stop_name AS label,
                   stop_lat AS lat, stop_lon AS lon
            FROM staged.stops AS t
            LEFT JOIN {output.plan.ids["stop"]} AS ids
                ON ids.rank = t.rank AND source_id = stop_id),
        -- Without MATERIALIZED, DuckDB first joins the stops of all versions by id.
        old AS MATERIALIZED (FROM summaries.switches JOIN stops ON rank = old_rank)
        SELECT new.id, new.label, new_rank, (old.lat, old.lon), (new.lat, new.lon),
               old.output_id = new.output_id AS is_merged
        FROM old
        JOIN stops AS new ON new.rank = new_rank AND new.id = old.id
        WHERE (old.lat <> new.lat OR old.lon <> new.lon) AND is_merged IS NOT NULL
          AND old.lat + old.lon + new.lat + new.lon IS NOT NULL
        ORDER BY is_merged, new_rank, new.id, number
        LIMIT {MAX_PLOTTED_STOPS}"""):
        distance_m = round(compute_distance_m(new_point, old_point), 1)
        if isfinite(distance_m):  # not finite if a latitude is out of range
            version = output.inputs.feeds[rank].name
            lat, lon = new_point
            shift = StopShift(stop_id, name, version, lat, lon, distance_m, is_merged)
            findings.shifts.append(shift)
    findings.stops = sample_stops(output.inputs, rank=0)


def list_split_stops(output: Output) -> None:
    """Record the plan's split stops. `findings.switches` must already be filled."""
    findings = output.notes.findings
    split_stops = findings.twins
    for number, stop_id, name, old_id, new_id, cause, is_linked in output.store.execute(f"""
        SELECT switch, stop_id, stop_name, old_id, new_id, cause, is_linked
        FROM (SELECT *, new_rank AS rank FROM {output.plan.split_stops})
        JOIN staged.stops USING (rank, stop_id)
        ORDER BY switch, stop_id"""):
        day = findings.switches[number].day
        split_stops.append(SplitStop(stop_id, name, day, old_id, new_id, cause, is_linked))
    if split_stops:
        message = (
            f"{format_count(len(split_stops), 'stop')} not merged between versions, "
            "because of a different position or different rules"
        )
        examples = [f"{stop.stop_id}: {stop.cause}" for stop in split_stops[:MAX_EXAMPLES]]
        output.notes.add_note(Note("twins", message, len(split_stops), examples, warning=False))


def sample_stops(inputs: Inputs, rank: int) -> list[Position]:
    """Return a deterministic sample of a feed's stop positions, as the background of a map."""
    return inputs.store.execute(f"""
        SELECT round(stop_lat, 4), round(stop_lon, 4) FROM staged.stops
        WHERE rank = {rank} AND isfinite(stop_lat + stop_lon)
        ORDER BY hash(stop_id), stop_id
        LIMIT {MAX_PLOTTED_STOPS}""")
