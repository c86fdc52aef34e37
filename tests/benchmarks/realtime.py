"""Times the translation of 5,000 trip updates of 30 stops each.

usage: realtime.py WORKSPACE VERSION.zip DATE

Prints a JSON list of two durations: parsing, translating and serializing; and the same without
translating.
"""

import csv
import io
import json
import sys
import timeit
import zipfile
from itertools import groupby, islice

from google.transit.gtfs_realtime_pb2 import FeedMessage

from mergefeed.realtime import IdMap, translate

TRIP_COUNT = 5000
STOPS_PER_TRIP = 30


def build_trip_updates(feed_path, service_date):
    """Return a serialized message that delays the feed's first `TRIP_COUNT` long enough trips."""
    message = FeedMessage(header={"gtfs_realtime_version": "2.0"})
    with zipfile.ZipFile(feed_path) as archive, archive.open("stop_times.txt") as file:
        rows = csv.DictReader(io.TextIOWrapper(file))
        trips = (list(stop_times) for _, stop_times in groupby(rows, lambda row: row["trip_id"]))
        long_trips = (stop_times for stop_times in trips if len(stop_times) >= STOPS_PER_TRIP)
        for stop_times in islice(long_trips, TRIP_COUNT):
            trip_id = stop_times[0]["trip_id"]
            update = message.entity.add(id=trip_id).trip_update
            update.trip.trip_id = trip_id
            update.trip.start_date = service_date
            for stop_time in stop_times[:STOPS_PER_TRIP]:
                stop_update = update.stop_time_update.add(stop_id=stop_time["stop_id"])
                stop_update.stop_sequence = int(stop_time["stop_sequence"])
                stop_update.arrival.delay = stop_update.departure.delay = 60
    assert len(message.entity) == TRIP_COUNT
    return message.SerializeToString()


def measure_round_trip(content, transform):
    """Return the minimum of nine timings of parsing, transforming and serializing `content`."""

    def run_round_trip():
        transform(FeedMessage.FromString(content)).SerializeToString()

    return min(timeit.repeat(run_round_trip, number=1, repeat=9))


def main():
    workspace, feed_path, service_date = sys.argv[1:]
    id_map = IdMap.read(workspace)
    content = build_trip_updates(feed_path, service_date)
    translation_seconds = measure_round_trip(content, lambda message: translate(message, id_map))
    baseline_seconds = measure_round_trip(content, lambda message: message)
    print(json.dumps([translation_seconds, baseline_seconds]))


if __name__ == "__main__":
    main()
