"""Translates an update for each trip around BART's switch of 2018-09-10, with each run's id map.

usage: real_switch.py DIRECTORY

DIRECTORY contains feeds/series/us-bart. With stable ids, each translated update must identify the
original trip both in the zip published before the switch and in the zip published after it.
"""

import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import date, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

from feeds import Feed
from google.transit.gtfs_realtime_pb2 import FeedMessage
from oracle import parse_seconds

from mergefeed.realtime import IdMap, translate

# The leading version on the day before the switch, and on the day of the switch.
FILE_NAMES_BY_DATE = {date(2018, 9, 9): "2018-05-26.zip", date(2018, 9, 10): "2018-09-10.zip"}
CONFIG = """output = "gtfs.zip"
trip_ids = "stable"
validate = false
[[source]]
name = "bart"
provider = "directory"
path = "versions"
"""


def read_stop_times(feed, service_date):
    """Return the (arrival, latitude) pairs of each trip on `service_date`, by trip id."""
    latitudes = {stop["stop_id"]: round(float(stop["stop_lat"]), 2) for stop in feed["stops"]}
    active_trip_ids = set(feed.get_active_trip_ids(service_date))
    stop_times_by_trip = defaultdict(list)
    for row in sorted(feed["stop_times"], key=lambda row: int(row["stop_sequence"])):
        if row["trip_id"] in active_trip_ids:
            arrival = parse_seconds(row["arrival_time"])
            stop_times_by_trip[row["trip_id"]].append((arrival, latitudes[row["stop_id"]]))
    return stop_times_by_trip


def translate_trip_id(trip_id, service_date, stop_times, id_map):
    """Translate an update without a start_date, timestamped at the trip's last stop."""
    midnight = datetime.combine(service_date, time(), ZoneInfo("America/Los_Angeles")).timestamp()
    message = FeedMessage(
        header={"gtfs_realtime_version": "2.0", "timestamp": int(midnight) + stop_times[-1][0]},
        entity=[{"id": "1", "trip_update": {"trip": {"trip_id": trip_id}}}],
    )
    return translate(message, id_map).entity[0].trip_update.trip.trip_id


def main():
    outputs, id_maps = [], []
    with tempfile.TemporaryDirectory() as workspace:
        versions_directory = Path(workspace, "versions")
        versions_directory.mkdir()
        for name in FILE_NAMES_BY_DATE.values():
            shutil.copyfile(
                Path(sys.argv[1], "feeds/series/us-bart", name), versions_directory / name
            )
        Path(workspace, "mergefeed.toml").write_text(CONFIG)
        for today in FILE_NAMES_BY_DATE:
            command = [sys.executable, "-m", "mergefeed", "prepare", "-q", "--today", str(today)]
            subprocess.run(command, cwd=workspace, check=True)
            outputs.append(Feed(Path(workspace, "gtfs.zip")))
            id_maps.append(IdMap.read(workspace))
        trips_by_date = {
            service_date: read_stop_times(Feed(versions_directory / name), service_date)
            for service_date, name in FILE_NAMES_BY_DATE.items()
        }
    update_count = mismatch_count = 0
    for service_date, trips in trips_by_date.items():
        for published_trips in (read_stop_times(feed, service_date) for feed in outputs):
            for trip_id, stop_times in trips.items():
                for id_map in id_maps:
                    update_count += 1
                    translated_trip_id = translate_trip_id(
                        trip_id, service_date, stop_times, id_map
                    )
                    if published_trips.get(translated_trip_id) != stop_times:
                        mismatch_count += 1
    print(f"{mismatch_count} of {update_count} updates identify the wrong trip")
    return mismatch_count > 0 or not update_count


if __name__ == "__main__":
    sys.exit(main())
