"""Computes the Unix timestamp of each stop time in a feed. Shares no code with mergefeed."""

from collections import Counter, defaultdict
from datetime import datetime, time
from zoneinfo import ZoneInfo


def parse_seconds(text):
    hour, minute, second = map(int, text.split(":"))
    return hour * 3600 + minute * 60 + second


def count_trip_instances(feed, dates, prefix=""):
    """Return a Counter of the trip instances on `dates` whose trip_id starts with `prefix`.

    A key is (route_id, ((stop_id, timestamp), ...)), with `prefix` removed from the ids.
    """
    timezone = ZoneInfo(feed["agency"][0]["agency_timezone"])
    departures_by_trip = _read_departures(feed, prefix)
    start_times_by_trip = _expand_frequencies(feed)
    trips_by_service = defaultdict(list)
    for trip in feed["trips"]:
        if trip["trip_id"].startswith(prefix) and departures_by_trip[trip["trip_id"]]:
            trips_by_service[trip["service_id"]].append(trip)

    counts = Counter()
    for day in dates:
        day_start = int(datetime.combine(day, time(12), timezone).timestamp()) - 12 * 3600
        for service_id in feed.get_active_service_ids(day):
            for trip in trips_by_service[service_id]:
                departures = departures_by_trip[trip["trip_id"]]
                _, first_departure = departures[0]
                for start_time in start_times_by_trip[trip["trip_id"]] or [first_departure]:
                    offset = day_start + start_time - first_departure
                    instance = tuple((stop_id, offset + seconds) for stop_id, seconds in departures)
                    counts[trip["route_id"].removeprefix(prefix), instance] += 1
    return counts


def _read_departures(feed, prefix):
    """Return each trip's (stop_id, seconds) pairs, ordered by stop_sequence."""
    departures_by_trip = defaultdict(list)
    for row in sorted(feed["stop_times"], key=lambda row: int(row["stop_sequence"])):
        for column in ("departure_time", "start_pickup_drop_off_window"):
            if row[column]:
                stop_id = row["stop_id"].removeprefix(prefix)
                departures_by_trip[row["trip_id"]].append((stop_id, parse_seconds(row[column])))
    return departures_by_trip


def _expand_frequencies(feed):
    """Return the start times, in seconds, of each trip in frequencies.txt."""
    start_times_by_trip = defaultdict(list)
    for row in feed["frequencies"]:
        start, end = parse_seconds(row["start_time"]), parse_seconds(row["end_time"])
        start_times_by_trip[row["trip_id"]] += range(start, end, int(row["headway_secs"]))
    return start_times_by_trip
