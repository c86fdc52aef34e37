"""Tests for the tasks that filter trips, merge duplicate rows and transform text."""

import csv
import json

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    Feed,
    make_daily_service,
    make_date,
    make_feed,
    make_stop_times,
    make_stops,
    write_feed,
)

from mergefeed import DataError, LocalResource, tasks
from mergefeed.errors import ConfigError

pytestmark = pytest.mark.slow

TRANSFERS_HEADER = "from_stop_id,to_stop_id,transfer_type,min_transfer_time"
TWO_AGENCY_FEED = make_feed(
    agency=[
        AGENCY_HEADER,
        *(f"{name[0]},{name},https://example.com,UTC" for name in ("Autos", "Boats")),
    ],
    stops=[STOPS_HEADER, "X,a,52,21", "Y,b,52.01,21", "Z,c,52.02,21", "N,never,52.5,21"],
    routes=[ROUTES_HEADER, "R,A,1,3", "F,B,2,4"],
    trips=[TRIPS_HEADER, "R,WK,T", "F,SU,U"],
    calendar=[CALENDAR_HEADER, make_daily_service(), make_daily_service(service="SU")],
    stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", stop_ids="YZ")],
    transfers=[TRANSFERS_HEADER, "Y,Z,2,60"],
)


def build_ring(south, north):
    return [[20, south], [22, south], [22, north], [20, north], [20, south]]


# A polygon that contains stop X, with a hole around stops Y and Z.
AREA_GEOJSON = json.dumps(
    {"type": "Polygon", "coordinates": [build_ring(51, 53), build_ring(52.005, 52.03)]}
)


@pytest.mark.parametrize(
    "task",
    [
        tasks.KeepTrips(agencies=["A"]),
        tasks.KeepTrips(routes=["R", "2"], route_types=[3]),
        tasks.KeepTrips(area=[20, 51, 22, 52.005]),
        tasks.KeepTrips(area="area"),
        tasks.DropTrips(agencies=["Boats"]),
        tasks.DropTrips(routes=["2"]),
        tasks.DropTrips(area=[20, 52.015, -170, 53]),
    ],
)
def test_filter_keeps_whole_trips_and_removes_orphaned_entities(run, task):
    output = run(TWO_AGENCY_FEED, task, area=AREA_GEOJSON)
    assert output.get_values("stop_times", "trip_id", "stop_id") == ["T,X", "T,Y"]
    assert output.get_values("stops", "stop_id") == ["N", "X", "Y"]
    row_counts = [len(output[table]) for table in ("agency", "routes", "calendar", "transfers")]
    assert row_counts == [1, 1, 1, 0]


def test_unmatched_selector_logs_warning_with_task_name(run, caplog):
    output = run(TWO_AGENCY_FEED, tasks.DropTrips(routes=["it's gone"], name="no ferries"))
    assert len(output["trips"]) == 2
    assert caplog.messages == ["no ferries: routes: it's gone matches no trip"]


def test_filter_matches_route_by_pre_merge_id(runner):
    runner.add_version("a", "01-01", TWO_AGENCY_FEED)
    runner.add_version(
        "b",
        "02-01",
        TWO_AGENCY_FEED | {"routes.txt": TWO_AGENCY_FEED["routes.txt"].replace("F,B,2", "F,B,9")},
    )
    runner.final_tasks = [tasks.DropTrips(routes=["F"])]
    runner.run()
    assert runner.feed.get_values("routes", "route_id") == ["R"]


def test_merge_command_accepts_filter_flags(tmp_path, cli):
    write_feed(tmp_path / "in.zip", TWO_AGENCY_FEED)
    (tmp_path / "area.json").write_text(AREA_GEOJSON)
    for flags in (
        ["--keep-area", "area.json"],
        ["--keep-area=-9,0,22,53", "--drop-route-type", "4"],
    ):
        cli("merge", "in.zip", "-o", "out.zip", *flags)
        assert Feed(tmp_path / "out.zip").get_values("trips", "trip_id") == ["T"]


@pytest.mark.parametrize(
    ("make_task", "message"),
    [
        (tasks.KeepTrips, "requires agencies, routes"),
        (lambda: tasks.KeepTrips(routes="R"), "must be lists"),
        (lambda: tasks.KeepTrips(area=[1, 2, 3]), "west, south, east, north"),
        (lambda: tasks.KeepTrips(area="text"), "text is not valid JSON"),
        (lambda: tasks.ReplaceText("("), r"invalid pattern '\('"),
        (lambda: tasks.ReplaceText("a", r"\1"), "or replacement"),
        (lambda: tasks.TitleCase(columns=["stops.stop_id"]), "must name text columns"),
        (lambda: tasks.TitleCase(columns=["stops.name"]), "no column stops.name"),
        (lambda: tasks.MergeStops("text"), "text has no column keep"),
        (lambda: tasks.MergeStops(by=["name"]), "stops has no column name"),
        (lambda: tasks.AddFromCSV("text", "stops"), "text line 1: the column stop_id is missing"),
        (lambda: tasks.ExtendCalendars(holidays_resource="text"), "text line 2"),
        (lambda: tasks.ExtendCalendars(country="Atlantis"), "ATLANTIS"),
        (lambda: lambda r: r.db.merge("stops", "X", "Q"), "no stop_id 'Q'"),
    ],
)
def test_invalid_argument_raises_and_writes_no_output(run, tmp_path, make_task, message):
    with pytest.raises((ConfigError, DataError), match=message):
        run(TWO_AGENCY_FEED, make_task(), text="some,words\n1/2/2030,b")
    assert not (tmp_path / "out.zip").exists()


@pytest.mark.parametrize(
    "task",
    [
        tasks.MergeStops("pairs"),
        tasks.MergeStops(by=["stop_name"]),
        tasks.MergeStops(distance=20),
        lambda r: r.db.merge("stops", "X", ["X2"]),
    ],
)
def test_merge_stops_updates_references_transfers_and_id_map(runner, tmp_path, task):
    (tmp_path / "pairs").write_text("Keep;Drop\nX;X2\nX;gone")
    runner.settings["additional_resources"] = {"pairs": LocalResource(tmp_path / "pairs")}
    files = make_feed(
        stops=[*make_stops(), "X2,Market,52.0001,21"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=["X2", "Y"])],
        transfers=[TRANSFERS_HEADER, "X2,Y,2,60", "X,Y,2,90", "X,X2,2,120", "Y,X2,2,30"],
    )
    runner.add_version("a", "01-01", files)
    runner.final_tasks = [task]
    runner.run()
    assert (
        runner.feed.get_values("stop_times", "stop_id")
        == runner.feed.get_values("stops", "stop_id")
        == ["X", "Y"]
    )
    assert runner.feed.get_values("transfers", *TRANSFERS_HEADER.split(",")) == [
        "X,Y,2,90",
        "Y,X,2,30",
    ]
    with (tmp_path / "ws/id_map.csv").open() as file:
        assert ["stops", "X2", "X"] in [row[-3:] for row in csv.reader(file)]


def test_merge_stops_by_distance_is_not_transitive(run):
    rows = [f"{stop_id},a,{52 + index * 0.0001},21" for index, stop_id in enumerate("XYZ")]
    output = run(make_feed(stops=[STOPS_HEADER, *rows]), tasks.MergeStops(distance=15))
    assert output.get_values("stops", "stop_id") == ["X", "Z"]


def test_merge_routes_updates_trips_and_fare_rules(run):
    files = make_feed(
        routes=[ROUTES_HEADER, "R,A,1,3", "S,A,1,3", "TRAM,A,1,0"],
        trips=[TRIPS_HEADER, "S,WK,T"],
        fare_attributes=["fare_id,price,currency_type,payment_method,transfers", "F,1,EUR,0,0"],
        fare_rules=["fare_id,route_id", "F,R", "F,S"],
    )
    output = run(files, tasks.MergeRoutes(by=["route_short_name"]))
    assert output.get_values("routes", "route_id") == ["R", "TRAM"]
    assert (
        output.get_values("trips", "route_id")
        == output.get_values("fare_rules", "route_id")
        == ["R"]
    )


def test_add_from_csv_appends_or_replaces_rows(run):
    added = run(
        make_feed(), tasks.AddFromCSV("csv", "stops"), csv=f"{STOPS_HEADER}\nZ,Zoo,52.10,21"
    )
    assert added.get_values("stops", "stop_id", "stop_lat")[-1] == "Z,52.10"
    replace_task = tasks.AddFromCSV("csv", "stops", replace=True)
    replaced = run(make_feed(), replace_task, csv=f"{STOPS_HEADER}\nX,a,52,21\nY,b,52,21")
    assert replaced.get_values("stops", "stop_name") == ["a", "b"]
    assert len(replaced["stop_times"]) == 2
    with pytest.raises(DataError, match=r"stop_times.stop_id: dangling references .* 'Y'"):
        run(make_feed(), replace_task, csv=f"{STOPS_HEADER}\nX,a,52,21")


@pytest.mark.parametrize(
    ("task", "original_name", "expected_name"),
    [
        (
            tasks.TitleCase(),
            "ST JOHN'S / O'BRIEN-ÉCOLE 5TH AVE 12A",
            "St John's / O'Brien-École 5th Ave 12A",
        ),
        (
            tasks.TitleCase(leave=["de la", "NE"]),
            "McDonald DE LA GARE ne",
            "McDonald de la Gare NE",
        ),
        (
            tasks.ReplaceText(r"\bSt\b\.?", "Street", leave=["St John"]),
            "St John St.",
            "St John Street",
        ),
        (tasks.ReplaceText(r"(.*) Station", r"\1"), "Mill Station", "Mill"),
    ],
)
def test_text_transform_updates_names_and_translations(run, task, original_name, expected_name):
    translations = [
        "table_name,field_name,language,translation,field_value",
        f"stops,stop_name,de,x,{original_name}",
    ]
    output = run(make_feed(stops=make_stops(name=original_name), translations=translations), task)
    assert (output["stops"][0]["stop_name"], output["translations"][0]["field_value"]) == (
        expected_name,
        expected_name,
    )


def test_impossible_trips_are_removed_and_logged(run, caplog):
    stops_by_trip = {"T": "XY", "FAST": "XF", "NULL": "X0", "LOST": "X?"}
    decreasing_rows = ["BACK,09:00:00,09:00:00,X,1", "BACK,08:00:00,08:00:00,Y,2"]
    files = make_feed(
        stops=[*make_stops(), "F,Far,53,21", "0,Nowhere,0,0"],
        trips=[TRIPS_HEADER, *(f"R,WK,{trip}" for trip in [*stops_by_trip, "BACK"])],
        stop_times=[
            STOP_TIMES_HEADER,
            *decreasing_rows,
            *(
                row
                for trip_id, stop_ids in stops_by_trip.items()
                for row in make_stop_times(trip_id, stop_ids=stop_ids)
            ),
        ],
    )
    output = run(files, tasks.RemoveImpossibleTrips())
    assert output.get_values("trips", "trip_id") == ["T"]
    assert output.get_values("stops", "stop_id") == ["X", "Y"]
    removed = [message.split()[-1] for message in caplog.messages if message.startswith("removed")]
    assert removed == ["LOST", "NULL", "BACK", "FAST"]


def test_join_equal_trips_merges_trips_with_disjoint_dates(run):
    service_by_trip = {"A": "WD", "B": "SA", "C": "SU", "D": "WD", "LATE": "SA"}
    weekdays_by_service = {"WD": "1,1,1,1,1,0,0", "SA": "0,0,0,0,0,1,0", "SU": "0,0,0,0,0,0,1"}
    files = make_feed(
        calendar=[
            CALENDAR_HEADER,
            *(
                f"{name},{weekdays},20300101,20301231"
                for name, weekdays in weekdays_by_service.items()
            ),
        ],
        trips=[TRIPS_HEADER, *(f"R,{service},{trip}" for trip, service in service_by_trip.items())],
        stop_times=[
            STOP_TIMES_HEADER,
            *(
                row
                for trip_id in service_by_trip
                for row in make_stop_times(trip_id, "09:00" if trip_id == "LATE" else "08:00")
            ),
        ],
    )
    output = run(files, tasks.JoinEqualTrips())
    assert [output.get_active_trip_ids(day) for day in ("01-04", "01-05", "01-06")] == [
        ["A", "D"],
        ["A", "LATE"],
        ["A"],
    ]
    assert "SU" not in output.get_values("calendar", "service_id")


@pytest.mark.parametrize(
    "holidays", [{"holidays_resource": "days"}, {"country": "DE", "region": "BY"}]
)
def test_extend_calendars_reads_holidays_from_resource_or_country(run, holidays):
    files = make_feed(calendar=[CALENDAR_HEADER, "WK,1,1,1,1,1,0,0,20301101,20301220"])
    task = tasks.ExtendCalendars(30, make_date("12-20"), **holidays)
    output = run(files, task, days="name,date\nEpiphany,2031-01-06\n\n# comment\n")
    assert output.get_active_trip_ids("2031-01-06") == []
    assert output.get_active_trip_ids("2031-01-07") == ["T"]


def test_set_feed_info_expands_placeholders(runner):
    runner.add_version("a", "01-01", make_feed(feed_info=[FEED_INFO_HEADER, "p,u,en,,,"]))
    runner.add_version("b", "02-01", make_feed())
    template = "{version} {date:%Y%m%d} {fetched:%Y} {other}"
    runner.final_tasks = [tasks.SetFeedInfo(feed_version=template, feed_start_date="{date}")]
    runner.run("02-02")
    expected = f"b 20300202 {runner.report.started.year} {{other}},20300202"
    assert runner.feed.get_values("feed_info", "feed_version", "feed_start_date") == [expected]


def test_configured_function_task_uses_explicit_name(tmp_path, cli):
    write_feed(tmp_path / "versions/a.zip", make_feed())
    (tmp_path / "custom.py").write_text("def fail(r, times=1):\n    r.error('no')")
    (tmp_path / "mergefeed.toml").write_text("""
        output = "gtfs.zip"
        source = [{ name = "city", provider = "directory", path = "versions" }]
        tasks = [{ task = "custom:fail", name = "the last check" }]""")
    assert "in the task the last check" in cli("prepare", status=1).stderr


def test_merge_stops_by_distance_skips_station_with_pathways(run):
    stops = [
        "stop_id,stop_name,stop_lat,stop_lon,location_type,parent_station",
        *("S,Market,52,21,1,", "E,Door,52,21,2,S", "X,Market,52,21,0,S", "W,Market,52,21,0,S"),
        *("Y,Harbour,52.01,21,0,", "Z,Harbour,52.01,21,0,"),
    ]
    pathways = ["pathway_id,from_stop_id,to_stop_id,pathway_mode,is_bidirectional", "P,E,X,1,1"]
    output = run(make_feed(stops=stops, pathways=pathways), tasks.MergeStops(distance=60))
    assert output.get_values("stops", "stop_id") == ["E", "S", "W", "X", "Y"]
