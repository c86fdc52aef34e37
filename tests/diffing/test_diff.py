"""Tests that the diff reports each edit, and ignores new ids, row order and calendar encoding."""

import copy
import json
import random

import pytest
from feeds import (
    CALENDAR_HEADER,
    DEGREES_PER_METER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date_range,
    make_feed,
    make_stop_times,
    make_stops,
    make_timetable,
    make_zip_bytes,
    write_feed,
)
from hypothesis import given, strategies as st

import mergefeed

pytestmark = pytest.mark.slow

WEEKDAY_MASKS = {"WK": "1111100", "SA": "0000010", "SU": "0000001"}
ID_KINDS = {
    **dict.fromkeys(["parent_station", "from_stop_id", "to_stop_id"], "stop_id"),
    **dict.fromkeys(["origin_id", "destination_id"], "zone_id"),
    **dict.fromkeys(["from_trip_id", "to_trip_id"], "trip_id"),
}


def make_tables(rng):
    """Return a feed as lists of dicts. Weekend trips have the same times as weekday trips."""
    tables = {name: [] for name in "stops routes trips stop_times shapes fare_rules".split()}
    tables["agency"] = [dict(agency_id="A", agency_name="Buses", agency_timezone="Europe/Warsaw")]
    for index in range(12):  # in pairs, 25 m apart
        position = dict(
            stop_lat=52 + (index // 2 * 600 + index % 2 * 25) * DEGREES_PER_METER, stop_lon=21
        )
        stop = dict(stop_id=f"S{index}", stop_name=f"Stop {index // 2}", zone_id=f"Z{index // 4}")
        tables["stops"].append(stop | position)
    for route_index in range(3):
        names = dict(route_short_name=f"{route_index}", route_long_name=f"Line {route_index}")
        tables["routes"].append(
            dict(route_id=f"R{route_index}", agency_id="A", route_type=3, **names)
        )
        stop_indexes = rng.sample(range(10), 5)
        tables["shapes"] += [
            dict(
                shape_id=f"P{route_index}",
                shape_pt_lat=52 + index / 99,
                shape_pt_lon=21,
                shape_pt_sequence=sequence,
            )
            for sequence, index in enumerate(stop_indexes)
        ]
        for service in WEEKDAY_MASKS:
            for hour in range(6, 6 + 3 * rng.randint(2, 3), 3):
                trip_id = f"T{route_index}{service}{hour}"
                ids = dict(
                    route_id=f"R{route_index}",
                    service_id=service,
                    trip_id=trip_id,
                    shape_id=f"P{route_index}",
                )
                tables["trips"].append(
                    ids | dict(block_id=f"B{route_index}", trip_headsign="Centre")
                )
                for sequence, index in enumerate(stop_indexes):
                    times = dict.fromkeys(
                        ["arrival_time", "departure_time"], f"{hour}:{sequence}{route_index}:00"
                    )
                    stop_time = dict(
                        trip_id=trip_id, stop_id=f"S{index}", stop_sequence=sequence + 1
                    )
                    tables["stop_times"].append(stop_time | times)
    tables["calendar_dates"] = [
        dict(service_id=service, date=f"{day:%Y%m%d}", exception_type=1)
        for service, weekday_mask in WEEKDAY_MASKS.items()
        for day in make_date_range("01-07", "03-03")
        if weekday_mask[day.weekday()] == "1"
    ]
    tables["fare_attributes"] = [
        dict(fare_id=f"F{index}", price=index + 2, currency_type="EUR", payment_method=0)
        for index in range(2)
    ]
    tables["fare_rules"] = [
        dict(
            fare_id=f"F{int(origin != destination)}",
            origin_id=f"Z{origin}",
            destination_id=f"Z{destination}",
        )
        for origin in range(3)
        for destination in range(3)
    ]
    tables["transfers"] = [
        dict(from_stop_id="S0", to_stop_id="S1", transfer_type=2, min_transfer_time=120),
        dict(from_trip_id="T0WK6", to_trip_id="T1WK9", transfer_type=4),
    ]
    return tables


def make_equivalent_tables(tables, rng):
    """Return an equivalent feed with permuted ids, shuffled rows and different calendars."""
    tables = copy.deepcopy(tables)
    split_sunday_service(tables)
    id_fields = [
        (ID_KINDS.get(column, column), row, column)
        for rows in tables.values()
        for row in rows
        for column in row
        if column.endswith("_id") or column in ID_KINDS
    ]
    new_ids = {}
    for kind in sorted({kind for kind, _, _ in id_fields}):
        ids = sorted({row[column] for field_kind, row, column in id_fields if field_kind == kind})
        new_ids[kind] = dict(zip(ids, rng.sample(ids, len(ids)), strict=True))
    for kind, row, column in id_fields:
        row[column] = new_ids[kind][row[column]]
    for row in (*tables["stop_times"], *tables["shapes"]):
        row["stop_sequence" if "trip_id" in row else "shape_pt_sequence"] *= 10
    for rows in tables.values():
        rng.shuffle(rows)
    return tables


def split_sunday_service(tables):
    """Move the February dates of the Sunday service to a new service with copies of its trips."""
    for row in tables["calendar_dates"]:
        if row["service_id"] == "SU" and row["date"].startswith("203002"):
            row["service_id"] = "FEB"
    sunday_trip_ids = {trip["trip_id"] for trip in tables["trips"] if trip["service_id"] == "SU"}
    for table, overrides in (("trips", {"service_id": "FEB"}), ("stop_times", {})):
        rows = [row for row in tables[table] if row["trip_id"] in sunday_trip_ids]
        tables[table] += [row | overrides | {"trip_id": row["trip_id"] + "+"} for row in rows]


def format_csv_files(tables):
    files = {}
    for name, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
        files[f"{name}.txt"] = "\n".join(",".join(map(str, line)) for line in lines)
    return files


def get_stop_times(tables, trip_id):
    return [stop_time for stop_time in tables["stop_times"] if stop_time["trip_id"] == trip_id]


def retime_trip(tables, trip):
    for stop_time in get_stop_times(tables, trip["trip_id"]):
        stop_time["arrival_time"] = stop_time["departure_time"] = (
            stop_time["arrival_time"][:-2] + "30"
        )
    return {"trips retimed": 1}


def reroute_trip(tables, trip):
    get_stop_times(tables, trip["trip_id"])[2]["stop_id"] = "S11"
    return {"trips rerouted": 1}


def skip_first_stop(tables, trip):
    tables["stop_times"].remove(get_stop_times(tables, trip["trip_id"])[0])
    return {"trips rerouted": 1}


def change_headsign(tables, trip):
    trip["trip_headsign"] = "Depot"
    return {"trips edited": 1}


def remove_trip(tables, trip):
    tables["trips"].remove(trip)
    tables["stop_times"] = [
        row for row in tables["stop_times"] if row["trip_id"] != trip["trip_id"]
    ]
    return {"trips removed": 1, "days with other service": 8}


def add_trip(tables, trip):
    tables["trips"].append(trip | {"trip_id": "late"})
    for stop_time in get_stop_times(tables, trip["trip_id"]):
        time = "23" + stop_time["arrival_time"][-6:]
        tables["stop_times"].append(
            stop_time | dict(trip_id="late", arrival_time=time, departure_time=time)
        )
    return {"trips added": 1, "days with other service": 8}


def add_holiday(tables, _):
    next(row for row in tables["calendar_dates"] if row["date"] == "20300116")["service_id"] = "SA"
    return {"days with other service": 1}


def make_value_edit(table, column, transform, expected_key):
    """Return an edit that applies `transform` to one value, and returns the expected counts."""

    def edit_value(tables, trip):
        rows = tables[table][:1] if table == "transfers" else tables[table]
        row = rows[len(trip["trip_id"] * 7 + trip["block_id"]) % len(rows)]
        row[column] = transform(row.get(column))
        return {expected_key: 1} if expected_key else {}

    edit_value.__name__ = f"{column} {expected_key}"
    return edit_value


def add_stop(tables, _):
    tables["stops"].append(dict(stop_id="N", stop_name="Stop 1", stop_lat=53, stop_lon=21))
    return {"stops added": 1}


EDITS = [
    *(
        retime_trip,
        reroute_trip,
        skip_first_stop,
        change_headsign,
        remove_trip,
        add_trip,
        add_holiday,
        add_stop,
    ),
    make_value_edit("stops", "stop_name", lambda name: "Opera", "stops renamed"),
    make_value_edit("stops", "stop_lon", lambda lon: lon + 0.001, "stops moved"),
    make_value_edit("stops", "stop_lon", lambda lon: lon + 0.00005, None),
    make_value_edit("stops", "wheelchair_boarding", lambda _: 1, "stops edited"),
    make_value_edit("routes", "route_short_name", lambda name: "X", "routes renamed"),
    make_value_edit("routes", "route_color", lambda _: "FF0000", "routes edited"),
    make_value_edit(
        "fare_attributes", "price", lambda price: price + 0.5, "fare_attributes edited"
    ),
    make_value_edit("transfers", "min_transfer_time", lambda _: 300, "transfers edited"),
    make_value_edit("agency", "agency_timezone", lambda _: "Asia/Tokyo", "agency edited"),
]


@pytest.fixture
def diff(tmp_path):
    def diff_feeds(old, new, **options):
        paths = write_feed(tmp_path / "old.zip", old), write_feed(tmp_path / "new.zip", new)
        return mergefeed.diff(*paths, **options)

    return diff_feeds


@given(seed=st.integers(0, 10**6), edit=st.sampled_from([None, *EDITS]), renumber=st.booleans())
def test_diff_reports_only_the_applied_edit(diff, seed, edit, renumber):
    assert_edit_reported(diff, seed, edit, renumber)


@pytest.mark.parametrize("edit", [None, *EDITS])
def test_diff_reports_each_edit_in_renumbered_feed(diff, edit):
    assert_edit_reported(diff, 1, edit, renumber=True)


def assert_edit_reported(diff, seed, edit, renumber):
    rng = random.Random(seed)
    old = make_tables(rng)
    new = copy.deepcopy(old)
    saturday_trips = [trip for trip in new["trips"] if trip["service_id"] == "SA"]
    expected = edit(new, rng.choice(saturday_trips)) if edit else {}
    if renumber:
        new = make_equivalent_tables(new, rng)
    difference = diff(format_csv_files(old), format_csv_files(new))
    assert (difference.counts, difference.changed) == (expected, bool(expected))


def make_ten_minute_feed(first_minute):
    trip_ids = [f"{first_minute}{index}" for index in range(4)]
    stop_times = [
        row
        for index, trip_id in enumerate(trip_ids)
        for row in make_stop_times(trip_id, f"08:{first_minute + 10 * index:02}")
    ]
    return make_feed(
        trips=[TRIPS_HEADER, *(f"R,WK,{trip_id}" for trip_id in trip_ids)],
        stop_times=[STOP_TIMES_HEADER, *stop_times],
    )


def test_diff_reports_shifted_timetable_as_retimed(diff):
    (route,) = diff(make_ten_minute_feed(0), make_ten_minute_feed(7)).trips
    assert route.counts == {"retimed": 4}
    assert (route.changes[0].old_departure, route.changes[0].new_departure) == (
        "08:00:00",
        "08:07:00",
    )


def test_diff_compares_disjoint_feeds_by_weekday(diff):
    old = make_feed(calendar=[CALENDAR_HEADER, make_daily_service("20290101", "20290630")])
    difference = diff(old, make_feed())
    assert (difference.changed, difference.counts) == (True, {})
    weekdays = make_feed(calendar=[CALENDAR_HEADER, "WK,1,1,1,1,1,0,0,20300101,99991231"])
    assert diff(old, weekdays).counts == {"trips redated": 1}
    open_ended = diff(
        make_feed(calendar=[CALENDAR_HEADER, make_daily_service(end="99991231")]), weekdays
    )
    assert open_ended.counts["trips redated"] == 1 and len(open_ended.service) < 400


def test_diff_reports_trip_ending_before_new_feed_as_expired(diff):
    old = make_feed(
        calendar=[
            CALENDAR_HEADER,
            make_daily_service("20290101"),
            make_daily_service("20290101", "20290201", "OLD"),
        ],
        trips=[TRIPS_HEADER, "R,WK,T", "R,OLD,U"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", "12:00")],
    )
    assert diff(old, make_feed()).counts == {"trips expired": 1}


def test_diff_reports_changed_headway_as_retimed(diff):
    header = "trip_id,start_time,end_time,headway_secs"
    old, new = (
        make_feed(frequencies=[header, f"T,08:00:00,09:00:00,{seconds}"]) for seconds in (600, 1200)
    )
    difference = diff(old, new)
    assert difference.trips[0].counts == {"retimed": 1}
    assert (difference.service[0].old, difference.service[0].new) == (6, 3)


def test_diff_command_output_and_exit_status(cli, tmp_path, server):
    write_feed(tmp_path / "old.zip", make_feed())
    server.pages["/new.zip"] = make_zip_bytes(
        make_feed(stops=make_stops(north_m=60, name="<b>\x1b[2J"))
    )
    new = f"{server.url}/new.zip?key=${{KEY}}"
    result = cli(
        "diff", "old.zip", new, "--exit-code", "--html", "d.html", status=1, KEY="hunter22"
    )
    assert "Stops: 1 moved, 1 renamed" in result.stdout and ": 60 m" in result.stdout
    page = (tmp_path / "d.html").read_text()
    assert (
        "&lt;b&gt;" in page and "hunter22" not in page + result.text and "\x1b" not in result.text
    )
    unchanged_result = json.loads(cli("diff", "old.zip", "old.zip", "--json", "--exit-code").stdout)
    assert unchanged_result["changed"] is False
    write_feed(tmp_path / "bad.zip", make_feed(trips=None))
    assert "bad.zip" in cli("diff", "old.zip", "bad.zip", "--exit-code", status=2).stderr
    assert "gone.zip does not exist" in cli("diff", "gone.zip", "old.zip", status=2).stderr


def test_residual_trip_does_not_extend_compared_period(diff):
    old, new = make_timetable("2029-01-01", trips=20, days=365), make_timetable("01-01", trips=20)
    new["calendar.txt"] += make_daily_service("20290101", "20290301", "OLD") + "\n"
    new["trips.txt"] += "R,OLD,U\n"
    new["stop_times.txt"] += "\n".join(make_stop_times("U", "15:00"))
    assert diff(old, new).counts == {"trips added": 1}
