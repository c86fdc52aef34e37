import os
import signal
import sqlite3
import threading
from datetime import date, timedelta
from decimal import Decimal

import pandas as pd
import pytest
from feeds import STOP_TIMES_HEADER, STOPS_HEADER, TRIPS_HEADER, Feed, make_feed, make_stop_times
from hypothesis import given, strategies as st
from pydantic import ValidationError

from mergefeed import DataError, rows
from mergefeed.gtfs import schema
from mergefeed.rows import (
    Agency,
    Calendar,
    CalendarDate,
    FareAttribute,
    Route,
    Row,
    Stop,
    StopTime,
    Trip,
)
from mergefeed.tasks import ExecuteSQL, SaveGTFS

LINKED_FEED = make_feed(
    stops=[
        f"{STOPS_HEADER},location_type,parent_station,zone_id",
        "S,Market,52,21,1,,",
        "X,Market,52,21,0,S,1",
        "Y,Harbour,52.01,21,0,,2",
    ],
    trips=[f"{TRIPS_HEADER},shape_id", "R,WK,T,P", "R,WK,U,P"],
    stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", "25:00")],
    shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", "P,52,21,1", "P,53,21,2"],
    calendar_dates=["service_id,date,exception_type", "WK,20300101,2"],
    transfers=["from_trip_id,to_trip_id,transfer_type", "T,U,4"],
    fare_attributes=["fare_id,price,currency_type", "F,2.50,EUR", "ALL,9.00,EUR"],
    fare_rules=["fare_id,contains_id", "F,1", "F,2"],
    translations=[
        "table_name,field_name,language,translation,record_id",
        "stops,stop_name,de,Markt,X",
        "routes,route_desc,de,x,R",
    ],
    notes=["trip_id,note", "T,x"],
)


@pytest.mark.parametrize("cls", [c for c in Row.__subclasses__() if c.__module__ == rows.__name__])
def test_row_class_fields_match_schema_columns(cls):
    assert list(cls.model_fields) == list(schema.TABLES[cls.table])


def test_insert_typed_rows_builds_feed(run):
    def import_feed(r):
        r.db.insert(
            Agency(agency_name="Buses", agency_url="https://example.com", agency_timezone="UTC")
        )
        r.db.insert(Route(route_id=7, route_short_name="7", route_type=3))
        r.db.insert(
            Calendar(
                service_id="WK", monday=True, start_date="20300101", end_date=date(2030, 12, 31)
            )
        )
        r.db.insert(
            FareAttribute(fare_id="F", price=Decimal("2.5"), currency_type="EUR", payment_method=0)
        )
        for index, time in enumerate(["8:05", 30000, timedelta(hours=25)] * 5):
            r.db.insert(
                StopTime(
                    trip_id="T",
                    stop_id=f"S{index % 3}",
                    stop_sequence=index,
                    arrival_time=time,
                    departure_time=time,
                )
            )
            if not r.db.get(Stop, f"S{index % 3}"):
                r.db.insert(
                    Stop(stop_id=f"S{index % 3}", stop_name="x", stop_lat=0.00001, stop_lon=21)
                )
        r.db.insert(Trip(trip_id="T", route_id="7", service_id="WK"))

    output = run(None, import_feed)
    assert [row["arrival_time"] for row in output["stop_times"][:3]] == [
        "08:05:00",
        "08:20:00",
        "25:00:00",
    ]
    assert output.files["stops.txt"].splitlines()[:2] == [
        b"stop_id,stop_name,stop_lat,stop_lon",
        b"S0,x,0.00001,21",
    ]
    assert output.get_values("fare_attributes", "price") == ["2.50"]
    assert output.get_active_trip_ids("01-07") == ["T"]


@pytest.mark.parametrize(
    "invalid_fields", [{"arrival_time": "8h"}, {"arrival_time": -1}, {"arival_time": 5}]
)
def test_typed_row_rejects_invalid_field(invalid_fields):
    with pytest.raises(ValidationError):
        StopTime(trip_id="T", stop_sequence=1, **invalid_fields)


def test_read_update_and_delete_typed_rows(run):
    def edit_rows(r):
        for trip, stop_times in r.db.trips_with_stop_times("trip_id = ?", ["U"]):
            assert [stop_time.departure_time for stop_time in stop_times] == [
                timedelta(hours=25),
                timedelta(hours=25, minutes=5),
            ]
            trip.trip_headsign = r.db.get(Stop, stop_times[-1].stop_id).stop_name
            r.db.update(trip)
        for stop in r.db.all(Stop):
            stop.stop_name += "!"
            r.db.update(stop)
            assert r.db.get(Stop, stop.stop_id) == stop
        assert r.db.get(Stop, "missing") is None
        assert r.db.get(CalendarDate, "WK", date(2030, 1, 1)).exception_type == 2
        assert r.db.get(FareAttribute, "F").price == Decimal("2.5")
        max_time_sql = "SELECT clock(max(arrival_time)) FROM stop_times WHERE arrival_time < ?"
        assert r.db.execute(max_time_sql, [timedelta(days=1)]).value() == "08:05:00"
        count_sql = "SELECT count(*) FROM stop_times WHERE arrival_time >= seconds('24:00')"
        assert r.db.execute(count_sql).value() == 2
        r.db.delete(r.db.get(Trip, "T"))

    output = run(LINKED_FEED, edit_rows)
    assert output.get_values("trips", "trip_id", "trip_headsign") == ["U,Harbour"]
    assert output.get_values("stops", "stop_name") == ["Harbour!", "Market!", "Market!"]


def test_row_subclasses_add_custom_columns_and_tables(run):
    class CityStop(Stop):
        city: str | None = None

    class Depot(Row):
        table, key = "depots", ("depot",)
        depot: int
        stop_id: str
        opened: date

    def add_custom_data(r):
        r.db.update(CityStop(**dict(r.db.get(Stop, "X")), city="Gdynia"))
        r.db.insert(Depot(depot=1, stop_id="X", opened=date(2030, 1, 1)))
        r.db.rename("stops", "X", "Z")
        assert r.db.get(Depot, 1).stop_id == "Z"
        r.db.execute("CREATE TEMP TABLE scratch AS SELECT 1; SELECT * FROM pathways, trips")

    output = run(make_feed(), add_custom_data)
    assert output.get_values("stops", "stop_id", "city") == ["Y,", "Z,Gdynia"]
    assert output.files["depots.txt"] == b"depot,stop_id,opened\n1,Z,20300101\n"
    assert output.files.keys() - make_feed().keys() == {"depots.txt"}
    assert output.files["trips.txt"] == make_feed()["trips.txt"].encode()


def test_read_insert_and_update_data_frames(run):
    def edit_frames(r):
        times = r.db.frame("stop_times")
        times["departure_time"] += 30
        r.db.update_frame("stop_times", times[["trip_id", "stop_sequence", "departure_time"]])
        r.db.insert_frame(
            "stops",
            pd.DataFrame(
                {"stop_id": [1.0, 2.0], "wheelchair_boarding": [1, None], "city": ["a", None]}
            ),
        )
        r.db.insert_frame(
            "frequencies",
            pd.DataFrame(
                {
                    "trip_id": ["T"],
                    "start_time": ["8:00"],
                    "end_time": [pd.Timedelta(hours=25)],
                    "headway_secs": [60],
                }
            ),
        )

    output = run(make_feed(), edit_frames)
    assert output.get_values("stop_times", "departure_time") == ["08:00:30", "08:05:30"]
    assert output.get_values("stops", "stop_id", "wheelchair_boarding", "city")[:2] == [
        "1,1,a",
        "2,,",
    ]
    assert output.get_values("frequencies", "start_time", "end_time") == ["08:00:00,25:00:00"]


@pytest.mark.parametrize(
    ("sql", "expected_row_counts"),
    [
        (
            "DELETE FROM routes",
            {
                "trips": 0,
                "stop_times": 0,
                "transfers": 0,
                "notes": 0,
                "translations": 1,
                "shapes": 2,
            },
        ),
        (
            (
                "WITH x AS (SELECT 'T' AS id) delete from \"trips\" where trip_id IN (FROM x) --"
                " UPDATE"
            ),
            {"stop_times": 2, "transfers": 0},
        ),
        (
            "DELETE FROM stops WHERE stop_id = 'S'",
            {"stops": 1, "stop_times": 2, "translations": 1, "fare_rules": 0, "fare_attributes": 1},
        ),
        ("EXPLAIN ANALYZE DELETE FROM routes", {"trips": 0, "stop_times": 0}),
        ("EXPLAIN DELETE FROM routes", {"routes": 1, "trips": 2}),
        ("PREPARE p AS DELETE FROM routes; EXECUTE p", {"trips": 0}),
        ("MERGE INTO routes USING agency USING (agency_id) WHEN MATCHED THEN DELETE", {"trips": 0}),
        ("DELETE FROM calendar", {"calendar_dates": 0, "trips": 0}),
        ("DELETE FROM calendar_dates", {"calendar": 1, "trips": 2}),
        ("TRUNCATE shapes", {"trips": 2}),
        ("DELETE FROM shapes WHERE shape_pt_sequence = 1", {"shapes": 1}),
        ("SELECT 'DELETE FROM trips'", {"trips": 2}),
    ],
)
def test_delete_cascades_to_dependent_rows(run, sql, expected_row_counts):
    output = run(LINKED_FEED, ExecuteSQL(sql))
    assert {table: len(output[table]) for table in expected_row_counts} == expected_row_counts
    assert set(output.get_values("trips", "shape_id")) <= {"P" if output["shapes"] else ""}


def test_id_update_cascades_to_all_references(run):
    output = run(
        LINKED_FEED,
        ExecuteSQL("""
            UPDATE trips SET trip_id = if(trip_id = 'T', 'U', 'T');
            UPDATE stops SET stop_id = lower(stop_id), zone_id = 'z' || zone_id;
            UPDATE calendar SET service_id = 'new';
            UPDATE shapes SET shape_id = 'Q'"""),
    )
    assert output.get_values("transfers", "from_trip_id", "to_trip_id") == ["U,T"]
    assert output.get_values("notes", "trip_id") == ["U"]
    assert "U,x,08:00:00" in output.get_values("stop_times", "trip_id", "stop_id", "arrival_time")
    assert output.get_values("stops", "parent_station") == ["", "", "s"]
    assert output.get_values("translations", "record_id") == ["R", "x"]
    assert output.get_values("fare_rules", "contains_id") == ["z1", "z2"]
    assert output.get_values("trips", "service_id", "shape_id") == ["new,Q"] * 2


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            ExecuteSQL("UPDATE trips SET route_id = 'Q'"),
            r"trips.route_id: dangling references in 2 rows \(undefined ids: 'Q'\)",
        ),
        (
            ExecuteSQL("UPDATE stops SET stop_id = 'Y' WHERE stop_id = 'X'"),
            "stops: duplicate key stop_id 'Y'",
        ),
        (
            ExecuteSQL("INSERT INTO stop_times FROM stop_times"),
            "stop_times: duplicate key trip_id 'T', stop_sequence '1'",
        ),
        (
            ExecuteSQL("INSERT INTO trips (trip_id) VALUES ('V')"),
            "trips: the required column route_id is empty in 1 row",
        ),
        (ExecuteSQL("DROP TABLE routes"), "trips.route_id: dangling"),
        (lambda r: r.db.update(Stop(stop_id="Q")), r"stops has no row with the key \['Q'\]"),
        (lambda r: [r.error("one"), r.error("two")], "2 problems:\n  one\n  two"),
    ],
)
def test_constraint_violation_fails_task(run, tmp_path, task, message):
    with pytest.raises(DataError, match=message):
        run(LINKED_FEED, task)
    assert not (tmp_path / "out.zip").exists()


def test_preexisting_dangling_reference_does_not_fail_task(run):
    output = run(
        make_feed(trips=[TRIPS_HEADER, "MISSING,WK,T"]),
        ExecuteSQL("UPDATE trips SET trip_id = 'U'"),
    )
    assert output.get_values("trips", "route_id", "trip_id") == ["MISSING,U"]


def test_transaction_rolls_back_on_error(run):
    def roll_back_edits(r):
        r.db.insert(Stop(stop_id="kept"))
        with pytest.raises(Exception, match="missing"), r.db.transaction():
            r.db.execute("DELETE FROM routes")
            r.db.insert(Stop(stop_id="rolled_back", stop_desc="x"))
            r.db.execute("SELECT * FROM missing")
        r.db.insert(Stop(stop_id="later", stop_desc="x"))

    output = run(make_feed(), roll_back_edits)
    assert output.get_values("stops", "stop_id") == ["X", "Y", "kept", "later"]
    assert len(output["stop_times"]) == 2


PARAMETER_COUNT_BY_SQL = {
    "INSERT INTO custom (a, b) VALUES (?, ?)": 2,
    "UPDATE custom SET b = ? WHERE a = ?": 2,
    "UPDATE custom SET a = ? WHERE a = ?": 2,
    "UPDATE custom SET a = ? WHERE a = ? AND b = ?": 3,
    "DELETE FROM custom WHERE b = ?": 1,
}


@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(PARAMETER_COUNT_BY_SQL)),
            st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=6),
        ),
        max_size=6,
    )
)
def test_batched_statements_match_sequential_execution(run, steps):
    def compare_with_sqlite(r):
        sqlite_db = sqlite3.connect(":memory:")
        for db in (sqlite_db, r.db):
            db.execute("CREATE TABLE custom (a INTEGER, b INTEGER)")
            db.execute("INSERT INTO custom VALUES (0, 0), (1, 1), (2, 1)")
            for sql, parameter_sets in steps:
                for params in parameter_sets:
                    db.execute(sql, params[: PARAMETER_COUNT_BY_SQL[sql]])
        query = "SELECT * FROM custom"
        assert sorted(r.db.execute(query)) == sorted(sqlite_db.execute(query))
        sqlite_db.close()

    run(None, compare_with_sqlite)


def test_calendar_delete_keeps_service_with_added_dates(run):
    sql = """INSERT INTO calendar_dates VALUES ('WK', '2030-01-05', 1); DELETE FROM calendar"""
    output = run(make_feed(), ExecuteSQL(sql))
    assert (output.get_active_trip_ids("01-04"), output.get_active_trip_ids("01-05")) == ([], ["T"])


def test_execute_accepts_sqlite_ddl_and_rejects_negative_times(run):
    sql = """CREATE INDEX i ON stop_times (trip_id);
             CREATE TABLE transfers (from_stop_id TEXT, to_stop_id TEXT, transfer_type INT);
             INSERT INTO transfers VALUES ('X', 'Y', 0)"""
    assert run(make_feed(), ExecuteSQL(sql)).get_values("transfers", "to_stop_id") == ["Y"]
    with pytest.raises(DataError, match="arrival_time is negative in 2 rows"):
        run(make_feed(), ExecuteSQL("UPDATE stop_times SET arrival_time = arrival_time - 86400"))


def test_sigint_during_query_raises_keyboard_interrupt(run):
    def interrupt_query(r):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        r.db.execute("SELECT sum(hash(n)) FROM range(100_000_000_000) AS t(n)")

    with pytest.raises(KeyboardInterrupt):
        run(None, interrupt_query)


def test_update_and_delete_reject_modified_key(run):
    def modify_key(r):
        stop = r.db.get(Stop, "X")
        stop.stop_id = "Y"
        for method in (r.db.update, r.db.delete):
            with pytest.raises(DataError, match="cannot change stop_id"):
                method(stop)
        assert r.db.get(Stop, stop.parent_station) is None
        stop.stop_id = "copy"
        r.db.insert(stop)
        stop.stop_name = "A copy"
        r.db.update(stop)

    original_stops = run(make_feed()).get_values("stops", "stop_id", "stop_name")
    assert run(make_feed(), modify_key).get_values("stops", "stop_id", "stop_name") == [
        *original_stops,
        "copy,A copy",
    ]


def test_rename_rejects_unknown_id(run):
    with pytest.raises(DataError, match=r"stops has no row with the key \['missing'\] to rename"):
        run(make_feed(), lambda r: r.db.rename("stops", "missing", "Z"))


@pytest.mark.parametrize("method", ["update", "delete"])
def test_update_and_delete_reject_ambiguous_key(run, method):
    def write_first_row(r):
        getattr(r.db, method)(next(r.db.all(rows.Attribution)))

    with pytest.raises(DataError, match="several rows of attributions have the same key"):
        run(make_feed(attributions=["organization_name", "City", "Maps"]), write_first_row)


def test_text_dates_and_times_convert_in_assignments_and_keys(run):
    def set_end_time(r):
        assert r.db.get(rows.CalendarDate, "WK", "20300107").exception_type == 2
        frequency = r.db.get(rows.Frequency, "T", "6:00")
        frequency.end_time = "25:10"
        r.db.update(frequency)

    files = make_feed(
        calendar_dates=["service_id,date,exception_type", "WK,20300107,2"],
        frequencies=["trip_id,start_time,end_time,headway_secs", "T,06:00:00,07:00:00,600"],
    )
    assert run(files, set_end_time).get_values("frequencies", "end_time") == ["25:10:00"]


def test_save_inside_transaction_includes_uncommitted_changes(run, tmp_path):
    def save_in_transaction(r):
        with r.db.transaction():
            r.db.execute("UPDATE stops SET stop_name = 'new'")
            SaveGTFS(tmp_path / "inside.zip").execute(r)

    run(make_feed(), save_in_transaction)
    assert set(Feed(tmp_path / "inside.zip").get_values("stops", "stop_name")) == {"new"}


def test_save_sorts_rows_with_long_ids(run):
    ids_sql = """SELECT 'a rather long id, "' || hash(n) AS id FROM range(50_000) AS t(n)"""
    insert_trips = ExecuteSQL(f"""
        INSERT INTO trips SELECT t.* REPLACE (id AS trip_id) FROM trips AS t,
            ({ids_sql});
        INSERT INTO stop_times SELECT t.* REPLACE (id AS trip_id) FROM stop_times AS t,
            ({ids_sql})""")
    output_keys = [
        (row["trip_id"], row["stop_sequence"])
        for row in run(make_feed(), insert_trips)["stop_times"]
    ]
    assert output_keys == sorted(set(output_keys))
    assert len(output_keys) == 100_002


def test_update_rejects_copy_with_modified_key(run):
    def update_copy(r):
        r.db.update(r.db.get(Stop, "X").model_copy(update={"stop_id": "Y"}))

    with pytest.raises(DataError, match="cannot change stop_id"):
        run(make_feed(), update_copy)


def test_fetched_row_equals_model_construct_result(run):
    """`construct_row` sets pydantic's slots directly, and a pydantic release could change them."""

    def compare_rows(r):
        fetched = r.db.get(Stop, "X")
        expected = Stop.model_construct(fetched.model_fields_set, **vars(fetched))
        assert fetched == expected
        assert fetched.model_dump() == expected.model_dump()
        assert fetched.__getstate__() == expected.__getstate__()
        assert fetched.model_copy(deep=True) == fetched

    run(make_feed(), compare_rows)


def test_moving_last_stop_of_zone_keeps_target_zone_fares(run):
    files = make_feed(
        stops=[f"{STOPS_HEADER},zone_id", "X,Market,52,21,inner", "Y,Harbour,52.01,21,outer"],
        fare_attributes=["fare_id,price,currency_type", "cheap,1,EUR", "expensive,5,EUR"],
        fare_rules=["fare_id,origin_id", "cheap,inner", "expensive,outer"],
    )
    output = run(files, ExecuteSQL("UPDATE stops SET zone_id = 'outer' WHERE stop_id = 'X'"))
    assert output.get_values("fare_rules", "fare_id", "origin_id") == ["expensive,outer"]


def test_id_map_records_stop_replaced_by_sql(runner):
    stops = [
        STOPS_HEADER,
        "X,Market,52,21",
        "Y,Harbour,52.01,21",
        "Z,Market Square,52,21",
        "Q,Q,52,22",
    ]
    runner.add_version("a", "01-01", make_feed(stops=stops))
    runner.final_tasks = [
        ExecuteSQL("""UPDATE stop_times SET stop_id = 'Z' WHERE stop_id = 'X';
                      DELETE FROM stops WHERE stop_id IN ('X', 'Q')""")
    ]
    runner.run()
    rows = (runner.directory / "ws/id_map.csv").read_text("utf-8").splitlines()
    assert [row.partition(",stops,")[2] for row in rows if ",stops," in row] == [
        "X,Z",
        "Y,Y",
        "Z,Z",
    ]


def test_session_remains_usable_after_failed_statement(run, tmp_path):
    def recover_from_error(r):
        with pytest.raises(Exception, match="missing"):
            r.db.execute("FROM read_csv(?)", [str(tmp_path / "missing.csv")])
        r.db.execute("DELETE FROM routes")

    assert run(make_feed(), recover_from_error)["trips"] == []
