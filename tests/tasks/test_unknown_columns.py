"""Tests that an unknown column may have any name, even one that GTFS or mergefeed's SQL uses."""

import csv
import io
import re
from functools import cache
from pathlib import Path

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    Feed,
    make_daily_service,
    make_date,
    make_feed,
    make_stop_times,
    write_feed,
)
from maps import write_map

import mergefeed
from mergefeed import LocalResource, MultiFile, Pipeline, PipelineOptions, Region, osm, tasks
from mergefeed.db.load.csv_loader import RESERVED_COLUMNS
from mergefeed.gtfs import schema
from mergefeed.providers import FilesProvider

pytestmark = pytest.mark.slow


def build_full_feed(time):
    """Return a feed with most GTFS tables. `time` sets trip T's departure and stop Y's latitude."""
    return make_feed(
        stops=[
            f"{STOPS_HEADER},location_type,parent_station,zone_id,level_id",
            "S,Market,52,21,1,,,",
            "X,Market,52,21,0,S,Z,L",
            "E,Gate,52,21,2,S,,L",
            f"Y,Harbour,52.0{time[1]},21,0,,Z,",
            "Q,Quarry,52.02,21,0,,Z,",
        ],
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,H", "R,WK,U,"],
        stop_times=[
            STOP_TIMES_HEADER,
            *make_stop_times("T", time, "XYQ"),
            *make_stop_times("U", "12:00", "QX"),
        ],
        calendar=[CALENDAR_HEADER, make_daily_service(end="20300210")],
        calendar_dates=["service_id,date,exception_type", "WK,20300105,2"],
        shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", "H,52,21,1", "H,53,21,2"],
        frequencies=["trip_id,start_time,end_time,headway_secs", "U,12:00:00,13:00:00,1800"],
        transfers=["from_stop_id,to_stop_id,from_trip_id,to_trip_id,transfer_type", "Q,Q,T,U,4"],
        pathways=["pathway_id,from_stop_id,to_stop_id,pathway_mode,is_bidirectional", "P,E,X,1,1"],
        levels=["level_id,level_index", "L,0"],
        fare_attributes=["fare_id,price,currency_type", "F,1,EUR"],
        fare_rules=["fare_id,route_id,contains_id", "F,R,Z"],
        areas=["area_id", "AR"],
        stop_areas=["area_id,stop_id", "AR,X"],
        networks=["network_id", "N"],
        route_networks=["network_id,route_id", "N,R"],
        timeframes=["timeframe_group_id,service_id", "TF,WK"],
        rider_categories=["rider_category_id,is_default_fare_category", "RC,1"],
        fare_products=["fare_product_id,rider_category_id,amount,currency", "FP,RC,1,EUR"],
        fare_leg_rules=["leg_group_id,from_area_id,fare_product_id", "G,AR,FP"],
        fare_transfer_rules=["from_leg_group_id,fare_transfer_type", "G,0"],
        location_groups=["location_group_id", "LG"],
        location_group_stops=["location_group_id,stop_id", "LG,X"],
        booking_rules=["booking_rule_id,booking_type,prior_notice_service_id", "K,2,WK"],
        translations=[
            "table_name,field_name,language,translation,field_value",
            "stops,stop_name,pl,Port,Harbour",
        ],
        attributions=["attribution_id,organization_name", "AT,Us"],
        feed_info=[FEED_INFO_HEADER, "p,u,en,20300101,20300210,1"],
    )


@cache
def collect_sql_names():
    """Return GTFS's table and column names, and the SQL aliases and columns in mergefeed."""
    names = {name for columns in schema.TABLES.values() for name in columns} | set(schema.TABLES)
    for source in Path(mergefeed.__file__).parent.rglob("*.py"):
        text = source.read_text("utf-8")
        names.update(re.findall(r"\bAS ([a-z_]+)\b", text))
        names.update(re.findall(r"\b([a-z_]+) (?:VARCHAR|INTEGER|BIGINT|DOUBLE|DATE)\b", text))
    names -= {*RESERVED_COLUMNS, *schema.ID_KINDS_BY_COLUMN}
    # Each id column adds a join to many queries, so only the most common join keys are tested.
    names |= {"agency_id", "route_id", "service_id", "stop_id", "trip_id"}
    return sorted(name for name in names if not name.startswith("_"))


def add_unknown_columns(files):
    """Return `files` with each collected name added as a column. Added id columns are empty."""
    result = {}
    for file, text in files.items():
        header, *rows = text.splitlines()
        added = [name for name in collect_sql_names() if name not in schema.TABLES[file[:-4]]]
        values = ["" if schema.is_id_column(name) else "7" for name in added]
        lines = [",".join([header, *added]), *(",".join([row, *values]) for row in rows)]
        result[file] = "\n".join(lines)
    return result


def read_known_columns(feed):
    """Return the rows of each file, with only the non-empty values of standard columns."""
    rows_by_file = {}
    for file, content in feed.files.items():
        standard_columns = schema.TABLES[file[:-4]]
        rows = csv.DictReader(io.StringIO(content.decode()))
        rows_by_file[file] = [
            {name: row[name] for name in row if name in standard_columns and row[name]}
            for row in rows
        ]
    return rows_by_file


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    """The DuckDB file contents of the feed without and with unknown columns, loaded once."""
    directory = tmp_path_factory.mktemp("databases")
    contents = []
    for files in (build_full_feed("08:00"), add_unknown_columns(build_full_feed("08:00"))):
        resources = {"in": LocalResource(write_feed(directory / "in.zip", files))}
        Pipeline([tasks.LoadGTFS("in"), tasks.SaveDB(directory / "x.duckdb")], resources).run()
        contents.append((directory / "x.duckdb").read_bytes())
    return contents


@pytest.mark.parametrize(
    "task",
    [
        tasks.AddFromCSV("added", "stops"),
        tasks.DropTrips(routes=["R"], area=[20, 53, 22, 54]),
        tasks.ConvertTimeZone("America/New_York"),
        tasks.GroupStops(distance=2000),
        tasks.JoinEqualTrips(),
        tasks.KeepTrips(agencies=["A"], route_types=[3]),
        tasks.MergeRoutes(by=["route_short_name"]),
        tasks.MergeStops(distance=2000),
        tasks.RemoveImpossibleTrips(),
        tasks.ReplaceText("Harbour", "Port"),
        tasks.TitleCase(),
        tasks.AssignDirections(),
        tasks.AssignDirections([("X", "Q")], routes=["R"]),
        tasks.ExecuteSQL("DELETE FROM stops WHERE stop_id = 'S'; UPDATE routes SET route_id = 'r'"),
        tasks.ExtendCalendars(),
        tasks.GenerateTripHeadsign(),
        tasks.ModifyStopsFromCSV("curated"),
        tasks.RemoveUnusedEntities(),
        tasks.SetFeedInfo(feed_lang="pl"),
        tasks.SimplifyCalendars(),
        tasks.SplitTripLegs("stop_sequence = 2"),
        tasks.TruncateCalendars(make_date("01-10"), make_date("01-20")),
        osm.GenerateShapes("map"),
        osm.ModifyStopsFromOSM("map"),
    ],
    ids=lambda task: task.name,
)
def test_unknown_columns_do_not_affect_task(run, tmp_path, task, monkeypatch, databases):
    monkeypatch.chdir(tmp_path)
    write_map(tmp_path / "m.osm.pbf", "A B", {"AB": {"highway": "primary"}})
    resources = {
        "added": "stop_id,stop_name\nN,New",
        "curated": "stop_id,stop_name\nX,Square",
        "map": (tmp_path / "m.osm.pbf").read_bytes(),
    }
    expected, actual = (
        read_known_columns(run(None, tasks.LoadDB("db"), task, db=database, **resources))
        for database in databases
    )
    assert actual == expected


def test_unknown_columns_do_not_affect_merge(merge):
    versions = build_full_feed("08:00"), build_full_feed("09:00")
    expected = read_known_columns(merge(*versions))
    actual = read_known_columns(merge(*map(add_unknown_columns, versions)))
    for table in ("stops", "routes", "trips", "stop_times", "transfers", "fare_leg_rules"):
        assert actual[f"{table}.txt"] == expected[f"{table}.txt"]


def test_unknown_columns_do_not_affect_region(tmp_path, threads):
    def run_region(name, files):
        options = PipelineOptions(today=make_date("01-15"), executor=threads, validate=False)
        provider = FilesProvider([write_feed(tmp_path / f"{name}.zip", files)])
        source = MultiFile(options, provider, lambda feed: [tasks.LoadGTFS(feed.resource_name)])
        save = tasks.SaveGTFS(tmp_path / "out.zip")
        Region(options, {"a": source, "b": source}, [save], walking_transfers_m=50).run_once()
        return read_known_columns(Feed(save.target))

    files = build_full_feed("08:00")
    assert run_region("extended", add_unknown_columns(files)) == run_region("original", files)
