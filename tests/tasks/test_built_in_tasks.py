"""Tests for task resources, and for the editing, calendar and trip tasks."""

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_date_range,
    make_feed,
    make_stop_times,
    make_zip_bytes,
)

from mergefeed import DataError, MergefeedError
from mergefeed.rows import Attribution
from mergefeed.tasks import (
    AddEntity,
    AssignDirections,
    ExtendCalendars,
    GenerateTripHeadsign,
    LoadGTFS,
    ModifyFromCSV,
    ModifyRoutesFromCSV,
    ModifyStopsFromCSV,
    RemoveUnusedEntities,
    SetFeedInfo,
    SimplifyCalendars,
    SplitTripLegs,
)


def test_task_can_repair_resource_before_load(run, tmp_path):
    output = run(
        None,
        lambda r: r.resources["raw"].path.write_bytes(make_zip_bytes(make_feed())),
        LoadGTFS("raw"),
        raw="broken",
    )
    assert (output.get_active_trip_ids("01-01"), (tmp_path / "raw").read_text()) == (
        ["T"],
        "broken",
    )


def test_resource_is_readable_as_text_json_and_csv(run):
    def check_resources(r):
        assert (r.resources["a"].json(), r.resources["a"].text()) == ({"ż": 1}, '{"ż": 1}')
        assert list(r.resources["b"].csv(columns=["id"])) == [
            {"id": "007", "name": "a;b"},
            {"id": "8", "name": ""},
        ]
        assert "c" not in r.resources

    run(
        None,
        check_resources,
        a='\ufeff{"ż": 1}',
        b='\ufeffStops\r\nID; name\r\n 007 ;"a;b"\r\n;\r\n8',
    )


def test_add_entity_and_set_feed_info(run):
    output = run(
        make_feed(),
        AddEntity(Attribution(organization_name="Us", is_producer=1)),
        AddEntity(
            table="calendar_dates",
            values={"service_id": "WK", "date": "20300101", "exception_type": 2},
        ),
        SetFeedInfo(
            feed_publisher_name="Us",
            feed_publisher_url="https://example.com",
            feed_lang="en",
            feed_end_date=make_date("12-31"),
        ),
        SetFeedInfo(feed_version=7, feed_id="own"),
    )
    assert output.get_values("attributions", "organization_name") == ["Us"]
    assert output.get_active_trip_ids("01-01") == []
    assert output.get_values(
        "feed_info", "feed_publisher_name", "feed_end_date", "feed_version", "feed_id"
    ) == ["Us,20301231,7,own"]
    with pytest.raises(MergefeedError, match="did you mean feed_version"):
        SetFeedInfo(feed_verison="1")
    with pytest.raises(DataError, match="must also set feed_lang"):
        run(make_feed(), SetFeedInfo(feed_version="1"))


@pytest.mark.parametrize(
    "csv_text",
    [
        "stop_id,stop_name,stop_lat,city\nX,,52.5,Gdynia\nGONE,a,1,b\n",
        (
            "\ufeffCorrections\r\n\r\nSTOP_ID;Stop_Name;stop_lat;city;;\r\n X"
            " ;;52,5;Gdynia;;\r\n;;;;;\r\nGONE;a;1;b;;\r\n"
        ),
        'stop_id,stop_lat,city\nX,"52,5",Gdynia\nX,52.5,Gdynia\nGONE,1,b',
    ],
)
def test_modify_stops_accepts_csv_dialects(run, caplog, csv_text):
    output = run(make_feed(), ModifyStopsFromCSV("csv"), csv=csv_text)
    assert output.get_values("stops", "stop_name", "stop_lat", "city") == [
        "Harbour,52.01,",
        "Market,52.5,Gdynia",
    ]
    assert "1 row without a match in stops (first: stop_id GONE)" in caplog.text


def test_modify_from_csv_updates_any_table(run):
    output = run(
        make_feed(),
        ModifyRoutesFromCSV("a"),
        ModifyFromCSV("b", "stop_times"),
        ModifyFromCSV("c", "stops", key=["stop_name"]),
        a="route_id,route_color,route_text_color\nR,8000,#FFFFFF",
        b="trip_id,stop_sequence,departure_time\nT,2,8:07",
        c="stop_name,stop_id\nMarket,M",
    )
    assert output.get_values("routes", "route_color", "route_text_color") == ["008000,FFFFFF"]
    assert output.get_values("stop_times", "stop_id", "departure_time") == [
        "M,08:00:00",
        "Y,08:07:00",
    ]


@pytest.mark.parametrize(
    ("csv_text", "message"),
    [
        ("stop_id,stop_nmae\nX,a", "did you mean stop_name"),
        ("stop_id,stop_lat\nX,north", "csv line 2, stop_lat: 'north' is not a number"),
        ("stop_id,stop_name\nX,a\nX,b", "csv lines 2 and 3"),
        ("stop_name\na", "the column stop_id is missing"),
        ("stop_id,stop_name\nX,a", "has no row for stop_id Y"),
    ],
)
def test_modify_stops_reports_invalid_csv(run, csv_text, message):
    with pytest.raises(DataError, match=message):
        run(make_feed(), ModifyStopsFromCSV("csv", must_curate_all=True), csv=csv_text)


def test_remove_unused_entities(run):
    files = make_feed(
        agency=[AGENCY_HEADER, "A,a,u,UTC", "B,b,u,UTC"],
        routes=[ROUTES_HEADER, "R,A,1,3", "Q,B,2,3"],
        stops=[
            f"{STOPS_HEADER},location_type,parent_station",
            "X,x,1,1,,S",
            "Y,y,1,1,,",
            "S,s,1,1,1,",
            "E,e,1,1,2,S",
            "Z,z,1,1,,D",
            "D,d,1,1,1,",
            "F,f,1,1,2,D",
        ],
        trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,", "Q,WK,SHORT,P", "Q,NEVER,N,"],
        stop_times=[
            STOP_TIMES_HEADER,
            *make_stop_times("T"),
            *make_stop_times("SHORT", stop_ids="Z"),
            *make_stop_times("N"),
        ],
        calendar=[
            CALENDAR_HEADER,
            make_daily_service(),
            make_daily_service(service="PEAK"),
            make_daily_service(service="IDLE"),
            "NEVER,0,0,0,0,0,0,0,20300101,20301231",
        ],
        shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", "P,1,1,1"],
        timeframes=["timeframe_group_id,service_id", "G,PEAK"],
    )
    output = run(files, RemoveUnusedEntities())
    remaining_ids = {
        table: output.get_values(table, id_column)
        for table, id_column in (
            ("agency", "agency_id"),
            ("routes", "route_id"),
            ("trips", "trip_id"),
            ("stops", "stop_id"),
            ("calendar", "service_id"),
            ("shapes", "shape_id"),
        )
    }
    assert remaining_ids == {
        "agency": ["A"],
        "routes": ["R"],
        "trips": ["T"],
        "stops": ["E", "S", "X", "Y"],
        "calendar": ["PEAK", "WK"],
        "shapes": [],
    }


BIDIRECTIONAL_FEED = make_feed(
    trips=[f"{TRIPS_HEADER},trip_headsign", "R,WK,T,", "R,WK,U,Town"],
    stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", stop_ids="YX")],
)


def test_generate_trip_headsign(run):
    output = run(BIDIRECTIONAL_FEED, GenerateTripHeadsign())
    assert output.get_values("trips", "trip_headsign") == ["Harbour", "Town"]


def test_assign_directions(run):
    def assign_directions(task):
        return run(BIDIRECTIONAL_FEED, task).get_values("trips", "trip_id", "direction_id")

    assert assign_directions(AssignDirections([("Y", "X")])) == ["T,1", "U,0"]
    assert assign_directions(AssignDirections()) == ["T,0", "U,1"]
    assert assign_directions(AssignDirections(routes=["Q"])) == ["T,", "U,"]
    with pytest.raises(DataError, match="trip T visits no pair in outbound_stop_pairs"):
        run(BIDIRECTIONAL_FEED, AssignDirections([("X", "Z")]))


def test_simplify_calendars(run):
    files = BIDIRECTIONAL_FEED | make_feed(
        trips=[TRIPS_HEADER, "R,A,T", "R,B,U"],
        stop_times=BIDIRECTIONAL_FEED["stop_times.txt"],
        calendar=[
            f"{CALENDAR_HEADER},name",
            make_daily_service(end="20300131", service="A") + ",January",
        ],
        calendar_dates=[
            "service_id,date,exception_type",
            *(f"B,{day:%Y%m%d},1" for day in make_date_range("01-01", "01-31")),
        ],
    )
    output = run(files, SimplifyCalendars())
    assert output.get_values("trips", "service_id") == ["A", "A"]
    assert output.get_values("calendar", "service_id", "name") == ["A,January"]
    assert output["calendar_dates"] == []


def test_extend_calendars(run):
    files = make_feed(
        trips=[TRIPS_HEADER, "R,WK,T", "R,SU,U"],
        calendar=[
            CALENDAR_HEADER,
            "WK,1,1,1,1,1,0,0,20300101,20300120",
            "SU,0,0,0,0,0,0,1,20300101,20300120",
        ],
        calendar_dates=["service_id,date,exception_type", "WK,20300115,2", "SU,20300115,1"],
        feed_info=[FEED_INFO_HEADER, "p,u,en,20300101,20300120,"],
    )
    output = run(files, ExtendCalendars(14, holidays=[make_date("01-15"), make_date("01-23")]))
    new_days = make_date_range("01-21", "01-29")
    trip_ids = ["".join(output.get_active_trip_ids(day)) for day in new_days]
    assert trip_ids == ["T", "T", "U", "T", "T", "", "U", "T", ""]
    assert output.get_values("feed_info", "feed_end_date") == ["20300128"]


def test_split_trip_legs(run):
    rail_stop_times = [
        "T,08:00:00,08:00:00,A,1,1",
        "T,08:10:00,08:15:00,B,2,BUS",
        "T,08:30:00,08:30:00,C,3,BUS",
        "T,08:40:00,08:45:00,D,4,2",
        "T,09:00:00,09:00:00,E,5,BUS",
    ]
    files = make_feed(
        routes=[ROUTES_HEADER, "R,A,1,2"],
        stops=[
            STOPS_HEADER,
            *(f"{name},{name},52.0{index},21" for index, name in enumerate("ABCDE")),
        ],
        trips=[TRIPS_HEADER, "R,WK,T", "R,WK,U"],
        stop_times=[
            f"{STOP_TIMES_HEADER},platform",
            *rail_stop_times,
            *make_stop_times("U", "10:00", "EA"),
        ],
        transfers=["from_stop_id,to_stop_id,from_trip_id,to_trip_id,transfer_type", "E,E,T,U,1"],
    )
    output = run(files, SplitTripLegs())
    assert output.get_values("trips", "trip_id", "route_id") == ["T,R", "T_2,R_BUS", "T_3,R", "U,R"]
    assert output.get_values("routes", "route_type") == ["2", "3"]
    rows = output.get_values("stop_times", "trip_id", "stop_id", "arrival_time", "departure_time")
    assert [row for row in rows if ",B," in row] == [
        "T,B,08:10:00,08:10:00",
        "T_2,B,08:15:00,08:15:00",
    ]
    assert output.get_values("transfers", "from_stop_id", "from_trip_id", "to_trip_id") == [
        "B,T,T_2",
        "D,T_2,T_3",
        "E,T_3,U",
    ]
    assert not output.get_validator_errors()


@pytest.mark.parametrize("holiday", ["20300305", "20300306"])
def test_extend_calendars_skips_final_week_holiday_as_template(run, holiday):
    files = make_feed(
        trips=[TRIPS_HEADER, "R,WK,T", "R,SU,U"],
        calendar=[
            CALENDAR_HEADER,
            "WK,1,1,1,1,1,1,0,20300107,20300306",
            "SU,0,0,0,0,0,0,1,20300107,20300306",
        ],
        calendar_dates=["service_id,date,exception_type", f"WK,{holiday},2", f"SU,{holiday},1"],
    )
    output = run(files, ExtendCalendars(), today="03-01")
    week = make_date_range("03-11", "03-17")
    assert "".join(output.get_active_trip_ids(day)[0] for day in week) == "TTTTTTU"
