"""The Impuls counterparts of the benchmark jobs. They run in an environment without mergefeed.

usage: impuls_jobs.py JOB [ARGUMENT...]
"""

import csv
import io
import sys
import time
import zipfile
from pathlib import Path

import impuls
from impuls.model import Agency, Calendar, Date, Route, Stop, StopTime, TimePoint, Trip
from impuls.multi_file import IntermediateFeed, MultiFile
from impuls.tasks import GenerateShapes, LoadGTFS, SaveGTFS

SUPPORTED_TABLES = [
    "agency",
    "calendar",
    "calendar_dates",
    "feed_info",
    "routes",
    "shapes",
    "stop_times",
    "stops",
    "trips",
]
UNSUPPORTED_COLUMNS = {"info", "direction_name", "route_desc", "route_url", "stop_desc", "stop_url"}


class DirectoryProvider:
    def __init__(self, path):
        self.paths = sorted(Path(path).glob("*.zip"))

    def needed(self):
        return [
            IntermediateFeed(
                impuls.LocalResource(path), path.name, path.stem, Date.from_ymd_str(path.stem)
            )
            for path in self.paths
        ]


def read_headers(path):
    """Return the feed's supported columns by file name. Impuls's `SaveGTFS` requires them."""
    with zipfile.ZipFile(path) as archive:
        headers = {
            name: next(csv.reader(io.TextIOWrapper(archive.open(name), "utf-8-sig")))
            for name in archive.namelist()
            if name.removesuffix(".txt") in SUPPORTED_TABLES
        }
    headers["calendar_dates.txt"] = ["service_id", "date", "exception_type"]
    return {
        name: [column for column in header if column not in UNSUPPORTED_COLUMNS]
        for name, header in headers.items()
    }


def run_merge(versions_directory, workspace, output):
    provider = DirectoryProvider(versions_directory)
    Path(workspace).mkdir(exist_ok=True)
    try:
        intermediates, final = MultiFile(
            options=impuls.PipelineOptions(workspace_directory=Path(workspace)),
            intermediate_provider=provider,
            intermediate_pipeline_tasks_factory=lambda feed: [LoadGTFS(feed.resource_name)],
            final_pipeline_tasks_factory=lambda _: [
                SaveGTFS(read_headers(provider.paths[0]), output)
            ],
        ).prepare()
    except impuls.errors.InputNotModified:
        return
    for pipeline in (*intermediates, final):
        pipeline.run()


class TimedTask(impuls.Task):
    """Calls `function` with the runtime, and prints `label=seconds`."""

    def __init__(self, label, function):
        super().__init__(label)
        self.function = function

    def execute(self, r):
        start_time = time.perf_counter()
        self.function(r)
        print(f"{self.name}={time.perf_counter() - start_time}")


def run_typed_rows(workspace):
    def insert_base_rows(r):
        r.db.create(Agency("a", "a", "u", "UTC"))
        r.db.create(Route("r", "a", "1", "", Route.Type.BUS))
        r.db.create(Calendar("c"))
        r.db.create_many(Stop, (Stop(f"S{index}", "n", 1.0, 1.0) for index in range(5000)))

    def insert_stop_times(r):
        with r.db.transaction():
            for trip_index in range(20_000):
                r.db.create(Trip(f"T{trip_index}", "r", "c"))
                for sequence in range(25):
                    offset = TimePoint(seconds=trip_index + sequence)
                    r.db.create(
                        StopTime(
                            f"T{trip_index}",
                            f"S{(trip_index + sequence) % 5000}",
                            sequence,
                            offset,
                            offset,
                        )
                    )

    def update_stops(r):
        with r.db.transaction():
            for stop in list(r.db.retrieve_all(Stop)):
                stop.name += "x"
                r.db.update(stop)

    def read_stop_times(r):
        query = "SELECT * FROM :table WHERE trip_id = ? ORDER BY stop_sequence"
        trips = list(r.db.retrieve_all(Trip))
        stop_times = (list(r.db.typed_out_execute(query, StopTime, (trip.id,))) for trip in trips)
        assert sum(map(len, stop_times)) == 500_000

    tasks = [
        TimedTask("setup", insert_base_rows),
        TimedTask("insert", insert_stop_times),
        TimedTask("update", update_stops),
        TimedTask("read", read_stop_times),
    ]
    run_pipeline(tasks, {}, workspace)


def run_shape_generation(feed_path, map_path, workspace):
    import routx

    task = GenerateShapes(
        routes=impuls.selector.Routes(),
        id_prefix="s",
        osm_resource="map.osm.pbf",
        osm_profile=routx.OsmProfile.BUS,
    )
    columns = read_headers(feed_path)
    columns["shapes.txt"] = (
        "shape_id shape_pt_lat shape_pt_lon shape_pt_sequence shape_dist_traveled".split()
    )
    columns["trips.txt"].append("shape_id")
    columns["stop_times.txt"].append("shape_dist_traveled")
    tasks = [
        LoadGTFS("feed.zip"),
        TimedTask("task", task.execute),
        SaveGTFS(columns, f"{workspace}.zip"),
    ]
    run_pipeline(tasks, {"feed.zip": feed_path, "map.osm.pbf": map_path}, workspace)


def run_pipeline(tasks, resource_paths, workspace):
    Path(workspace).mkdir(exist_ok=True)
    options = impuls.PipelineOptions(force_run=True, workspace_directory=Path(workspace))
    resources = {name: impuls.LocalResource(path) for name, path in resource_paths.items()}
    impuls.Pipeline(tasks, resources, options).run()


JOBS = {"merge": run_merge, "rows": run_typed_rows, "shapes": run_shape_generation}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
