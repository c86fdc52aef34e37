"""Times each built-in task and each `r.db` method on one feed, and prints `label=seconds`.

usage: calls.py FEED
"""

import sys
import tempfile
from datetime import date
from pathlib import Path

from jobs import add_timer

from mergefeed import LocalResource, Pipeline, tasks
from mergefeed.rows import Route, Stop, StopTime, Trip

CALL_COUNT = 1000  # the number of calls to each single-row method


def select_ids(r, table, column):
    return r.db.execute(f"SELECT {column} FROM {table} ORDER BY 1 LIMIT {CALL_COUNT}").column()


def get_trips_and_routes(r):
    for entity_id in select_ids(r, "trips", "trip_id"):
        r.db.get(Route, r.db.get(Trip, entity_id).route_id)


def get_and_update_stops(r):
    for entity_id in select_ids(r, "stops", "stop_id"):
        stop = r.db.get(Stop, entity_id)
        stop.stop_desc = "seen"
        r.db.update(stop)


def get_stop_times(r):
    for entity_id in select_ids(r, "trips", "trip_id"):
        r.db.get(StopTime, entity_id, 1)


def query_stop_times_by_trip(r):
    for entity_id in select_ids(r, "trips", "trip_id"):
        r.db.execute("SELECT stop_id FROM stop_times WHERE trip_id = ?", [entity_id])


def list_stop_times_by_trip(r):
    for entity_id in select_ids(r, "trips", "trip_id"):
        list(r.db.all(StopTime, "trip_id = ?", [entity_id]))


def update_trips_with_sql(r):
    for entity_id in select_ids(r, "trips", "trip_id"):
        r.db.execute("UPDATE trips SET trip_headsign = ? WHERE trip_id = ?", ["x", entity_id])


def delete_trips(r):
    for trip in list(r.db.all(Trip))[:CALL_COUNT]:
        r.db.delete(trip)


def rename_stops(r):
    for entity_id in select_ids(r, "stops", "stop_id"):
        r.db.rename("stops", entity_id, f"new {entity_id}")


def update_all_trips(r):
    for trip in r.db.all(Trip):
        trip.trip_short_name = "x"
        r.db.update(trip)


def run_transactions(r):
    for entity_id in select_ids(r, "trips", "trip_id")[:100]:
        with r.db.transaction():
            r.db.execute("UPDATE trips SET trip_headsign = ? WHERE trip_id = ?", ["x", entity_id])


def update_from_frame(r):
    frame = r.db.frame("SELECT trip_id, stop_sequence, arrival_time FROM stop_times")
    r.db.update_frame("stop_times", frame)


def insert_from_frame(r):
    frame = r.db.frame("stop_times")
    r.db.execute("DELETE FROM stop_times")
    r.db.insert_frame("stop_times", frame)


def read_filter_values(feed_path):
    """Return the feed's sorted route ids, and the first quartile of its stops' latitudes."""
    sql = """
        SELECT (SELECT list(route_id ORDER BY route_id) FROM routes), quantile(stop_lat, 0.25)
        FROM stops
    """
    values = []
    Pipeline(
        [tasks.LoadGTFS("feed"), lambda r: values.extend(r.db.execute(sql).one())],
        {"feed": LocalResource(feed_path)},
    ).run()
    return values


def main(feed_path, output_directory):
    def write_stops_csv(r):
        rows = r.db.frame("SELECT stop_id, 'x' AS stop_desc FROM stops")
        rows.to_csv(output_directory / "stops.csv", index=False)

    ten_routes_condition = "route_id IN (SELECT route_id FROM routes ORDER BY 1 LIMIT 10)"
    route_ids, latitude = read_filter_values(feed_path)
    tasks_by_label = {
        "`SaveGTFS`": tasks.SaveGTFS(output_directory / "x.zip"),
        "`SaveDB`": tasks.SaveDB(output_directory / "x.duckdb"),
        "`SaveParquet`": tasks.SaveParquet(output_directory / "x.parquet"),
        "`SaveSQLite`": tasks.SaveSQLite(output_directory / "x.sqlite"),
        "`TruncateCalendars`": tasks.TruncateCalendars(date(2030, 1, 7), date(2030, 1, 8)),
        "`ExecuteSQL`, deleting ten routes": tasks.ExecuteSQL(
            f"DELETE FROM routes WHERE {ten_routes_condition}"
        ),
        "`ExecuteSQL`, renaming every trip": tasks.ExecuteSQL(
            "UPDATE trips SET trip_id = 'x' || trip_id"
        ),
        "`AddEntity`": tasks.AddEntity(table="attributions", values={"organization_name": "x"}),
        "`SetFeedInfo`": tasks.SetFeedInfo(
            feed_publisher_name="x", feed_publisher_url="x", feed_lang="en"
        ),
        "`ModifyStopsFromCSV`": tasks.ModifyStopsFromCSV("stops"),
        "`RemoveUnusedEntities`": tasks.RemoveUnusedEntities(),
        "`GenerateTripHeadsign`": tasks.GenerateTripHeadsign(),
        "`AssignDirections`": tasks.AssignDirections(overwrite=True),
        "`SplitTripLegs`": tasks.SplitTripLegs("stop_sequence = 2"),
        "`SimplifyCalendars`": tasks.SimplifyCalendars(),
        "`ExtendCalendars`": tasks.ExtendCalendars(365, date(2030, 1, 7)),
        "`KeepTrips`, by route": tasks.KeepTrips(routes=route_ids[: len(route_ids) // 2 + 1]),
        "`DropTrips`, by area": tasks.DropTrips(area=[-180, -90, 180, latitude]),
        "`MergeStops`, within 250 m": tasks.MergeStops(distance=250),
        "`MergeRoutes`, all of a type": tasks.MergeRoutes(by=["route_type"]),
        "`AddFromCSV`": tasks.AddFromCSV("stops", "stop_notes"),
        "`ReplaceText`": tasks.ReplaceText("o", "oo"),
        "`TitleCase`": tasks.TitleCase(leave=["STOP"]),
        "`RemoveImpossibleTrips`": tasks.RemoveImpossibleTrips(),
        "`JoinEqualTrips`": tasks.JoinEqualTrips(),
        "`get`, a trip and its route": get_trips_and_routes,
        "`get` and `update`, a stop": get_and_update_stops,
        "`get`, a stop time": get_stop_times,
        "`execute`, a query for one trip": query_stop_times_by_trip,
        "`all`, for one trip": list_stop_times_by_trip,
        "`execute`, an update of one trip": update_trips_with_sql,
        "`delete`, a trip": delete_trips,
        "`rename`, a stop": rename_stops,
        "`transaction`, 100 times": run_transactions,
        "`all` and `update`, every trip": update_all_trips,
        "`trips_with_stop_times`": lambda r: sum(1 for _ in r.db.trips_with_stop_times()),
        "`frame` and `update_frame`, every stop time": update_from_frame,
        "`frame` and `insert_frame`, every stop time": insert_from_frame,
    }
    load_task = tasks.LoadGTFS("feed")
    resources = {"feed": LocalResource(feed_path)}
    Pipeline([*add_timer("`LoadGTFS`", load_task), write_stops_csv], resources).run()
    resources["stops"] = LocalResource(output_directory / "stops.csv")
    set_rail_task = tasks.ExecuteSQL(
        f"UPDATE routes SET route_type = 2 WHERE {ten_routes_condition}"
    )
    for label, task in tasks_by_label.items():
        Pipeline([load_task, set_rail_task, *add_timer(label, task)], resources).run()
    database_resources = {"db": LocalResource(output_directory / "x.duckdb")}
    Pipeline(add_timer("`LoadDB`", tasks.LoadDB("db")), database_resources).run()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        main(sys.argv[1], Path(temp_directory))
