"""The benchmark jobs that use mergefeed's Python API. Timed tasks print `label=seconds`.

usage: jobs.py JOB [ARGUMENT...]
"""

import asyncio
import sys
import time
from datetime import date, timedelta

from mergefeed import LocalResource, Pipeline, PipelineOptions
from mergefeed.tasks import LoadGTFS, SaveGTFS


def add_timer(label, task):
    """Return `task` between two tasks that time it and print `label=seconds`.

    The timer stops when the next task starts, so it includes flushing and constraint checks.
    """
    start_times = []
    return [
        lambda r: start_times.append(time.perf_counter()),
        task,
        lambda r: print(f"{label}={time.perf_counter() - start_times[0]}"),
    ]


def run_load(feed_path):
    tasks = add_timer("load", LoadGTFS("feed", bad_rows="drop"))
    Pipeline(tasks, {"feed": LocalResource(feed_path)}).run()


def run_multi_file(versions_directory, workspace):
    from mergefeed import MultiFile
    from mergefeed.providers import DirectoryProvider

    MultiFile(
        PipelineOptions(workspace_directory=workspace, today=date(2030, 1, 25), validate=False),
        DirectoryProvider(versions_directory, keep_history=True),
        lambda feed: [LoadGTFS(feed.resource_name)],
        final_pipeline_tasks_factory=lambda _: [SaveGTFS(f"{workspace}.zip")],
    ).prepare().run()


def run_typed_rows():
    from mergefeed.rows import Agency, Calendar, Route, Stop, StopTime, Trip

    def insert_base_rows(r):
        r.db.insert(Agency(agency_id="a", agency_name="a", agency_url="u", agency_timezone="UTC"))
        r.db.insert(Route(route_id="r", agency_id="a", route_short_name="1", route_type=3))
        r.db.insert(Calendar(service_id="c", start_date="20300101", end_date="20301231"))
        for index in range(5000):
            r.db.insert(Stop(stop_id=f"S{index}", stop_name="n", stop_lat=1, stop_lon=1))

    def insert_stop_times(r):
        for trip_index in range(20_000):
            r.db.insert(Trip(trip_id=f"T{trip_index}", route_id="r", service_id="c"))
            for sequence in range(25):
                offset = timedelta(seconds=trip_index + sequence)
                r.db.insert(
                    StopTime(
                        trip_id=f"T{trip_index}",
                        stop_id=f"S{(trip_index + sequence) % 5000}",
                        stop_sequence=sequence,
                        arrival_time=offset,
                        departure_time=offset,
                    )
                )

    def update_stops(r):
        for stop in r.db.all(Stop):
            stop.stop_name += "x"
            r.db.update(stop)

    def read_stop_times(r):
        assert sum(len(stop_times) for _, stop_times in r.db.trips_with_stop_times()) == 500_000

    Pipeline(
        [
            insert_base_rows,
            *add_timer("insert", insert_stop_times),
            *add_timer("update", update_stops),
            *add_timer("read", read_stop_times),
        ]
    ).run()


def run_shape_generation(feed_path, map_path, workspace):
    from mergefeed.osm import GenerateShapes

    tasks = [
        LoadGTFS("feed"),
        *add_timer("task", GenerateShapes("map")),
        SaveGTFS(f"{workspace}.zip"),
    ]
    resources = {"feed": LocalResource(feed_path), "map": LocalResource(map_path)}
    Pipeline(tasks, resources, PipelineOptions(workspace_directory=workspace)).run()


def run_osm_stream(path):
    from mergefeed.osm import read_osm

    asyncio.run(read_osm(path, lambda batch: asyncio.sleep(0.02)))


def run_pandas_baseline(output_directory, *urls):
    """Fetch the feeds sequentially and convert them to Parquet, without mergefeed."""
    import io
    import zipfile

    import pandas as pd
    import requests

    for index, url in enumerate(urls):
        with zipfile.ZipFile(io.BytesIO(requests.get(url, timeout=60).content)) as archive:
            for name in archive.namelist():
                frame = pd.read_csv(archive.open(name), dtype=str)
                frame.to_parquet(f"{output_directory}/{index}-{name}.parquet")


JOBS = {
    "load": run_load,
    "multi_file": run_multi_file,
    "rows": run_typed_rows,
    "shapes": run_shape_generation,
    "stream": run_osm_stream,
    "with_pandas": run_pandas_baseline,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
