"""Errors that occur in real feeds: malformed CSV, duplicate keys and invalid values."""

import zipfile

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_feed,
    make_stop_times,
    make_zip_bytes,
    write_feed,
)

from mergefeed import DataError
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

STOP_Y = "Y,Harbour,52.01,21"
SHAPES_HEADER = "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence"
FREQUENCIES_HEADER = "trip_id,start_time,end_time,headway_secs"


@pytest.mark.parametrize(
    ("field", "expected_name"),
    [
        ('"Pier "North""', 'Pier "North"'),
        ('"Miller"s"', 'Miller"s'),
        ('"Miller"s, East"', 'Miller"s, East'),
        ('"Pier "North", East"', 'Pier "North", East'),
        ('""Old" Pier"', '"Old" Pier'),
        ('"Old" Pier', '"Old" Pier'),
        (' "Miller"s" ', 'Miller"s'),
    ],
)
def test_unescaped_quote_is_read_as_text(run, caplog, field, expected_name):
    output = run(make_feed(stops=[STOPS_HEADER, f"X,{field},52,21", '"Y","Harbour","52.01","21"']))
    assert output.get_values("stops", "stop_name", "stop_lat") == sorted(
        [f"{expected_name},52", "Harbour,52.01"]
    )
    assert "stops.txt: read an unescaped quote as text in 1 row (line 2" in caplog.text


def test_unmatched_quotes_on_two_lines_do_not_join_rows(run):
    files = make_feed(stops=[STOPS_HEADER, 'Z,"Zoo,52,21', 'X,Market 12",52,21', STOP_Y])
    with pytest.raises(DataError, match="line 2: misplaced quote"):
        run(files)
    assert run(files, bad_rows="drop").get_values("stops", "stop_name") == ["Harbour", 'Market 12"']


def test_unclosed_quote_after_literal_quote_drops_only_its_line(run):
    files = make_feed(stops=[STOPS_HEADER, 'Z,12",",52,21', "X,Market,52,21", STOP_Y])
    assert run(files, bad_rows="drop").get_values("stops", "stop_id") == ["X", "Y"]


def test_line_numbers_include_lines_of_multiline_values(run):
    files = make_feed(stops=[STOPS_HEADER, 'X,"Old\n\nMarket",52,21', "", "Y,Harbour,north,21"])
    with pytest.raises(DataError, match="line 6, stop_lat"):
        run(files)


def test_time_with_60_seconds_is_repaired(run, caplog):
    output = run(
        make_feed(
            stop_times=[STOP_TIMES_HEADER, "T,07:59:60,7:59:60,X,1", "T,08:05:00,08:05:00,Y,2"]
        )
    )
    assert (
        output.get_values("stop_times", "arrival_time", "departure_time")[0] == "08:00:00,08:00:00"
    )
    assert "line 2: 07:59:60" in caplog.text


def test_duplicate_shape_sequences_are_renumbered_in_file_order(run):
    points = ["S,52.4,21,10", "S,52.1,21,1", "S,52.3,21,2", "S,52.2,21,2", "S,52.5,21,3"]
    output = run(make_feed(shapes=[SHAPES_HEADER, *points]))
    actual = [(row["shape_pt_lat"], row["shape_pt_sequence"]) for row in output["shapes"]]
    assert actual == [("52.1", "1"), ("52.3", "2"), ("52.2", "3"), ("52.5", "4"), ("52.4", "10")]


def test_duplicate_keys_are_retained_in_unreferenced_tables(merge):
    files = make_feed(
        transfers=[
            "from_stop_id,to_stop_id,transfer_type,min_transfer_time",
            "X,Y,2,60",
            "X,Y,2,300",
        ],
        frequencies=[FREQUENCIES_HEADER, "T,08:00:00,09:00:00,600", "T,08:00:00,10:00:00,900"],
    )
    tasks = [ExecuteSQL("UPDATE transfers SET from_stop_id = from_stop_id")]
    output = merge(files, files, pre_merge_pipeline_tasks_factory=lambda _: tasks)
    assert (len(output["transfers"]), len(output["frequencies"]), len(output["trips"])) == (2, 2, 1)
    assert "kept all 2 rows with duplicate keys" in output.source.versions[0].warnings[0]


def test_conflicting_rows_are_an_error_only_if_a_trip_uses_them(run):
    def make_conflict(stop_id, latitude):
        return make_feed(
            stops=[STOPS_HEADER, "X,a,52,21", STOP_Y, "Z,b,52,21", f"{stop_id},c,{latitude},21"]
        )

    assert run(make_conflict("Z", 53)).get_values("stops", "stop_name") == ["Harbour", "a", "b"]
    with pytest.raises(DataError, match=r"(?s)lines 2 and 5: stop_id 'X'.*--bad-rows drop"):
        run(make_conflict("X", 52))
    assert run(make_conflict("X", 52), bad_rows="drop").get_active_trip_ids("01-15") == ["T"]
    assert run(make_conflict("X", 53), bad_rows="drop").get_active_trip_ids("01-15") == []


@pytest.mark.parametrize(
    ("overrides", "expected_warning"),
    [
        (
            {"stops": [STOPS_HEADER, "X,Market,120,21", STOP_Y]},
            "1 stop with coordinates out of range (X at 120.0, 21.0)",
        ),
        (
            {"stops": [STOPS_HEADER, "X,Market,0,0", STOP_Y]},
            "1 stop served by a trip but located at 0,0",
        ),
        (
            {"stops": [STOPS_HEADER, "X,Market,52,21", STOP_Y, "End of list"]},
            "no position (End of list)",
        ),
        (
            {"stop_times": [STOP_TIMES_HEADER, *make_stop_times("T"), "Total,,,,3"]},
            "no stop or location id (Total)",
        ),
        ({"shapes": [SHAPES_HEADER, "S,52,200,1"]}, "1 shape with coordinates out of range (S)"),
        (
            {"stop_times": [STOP_TIMES_HEADER, "T,,09:00:00,X,1", "T,,,X,2", "T,08:00:00,,Y,3"]},
            "decreasing times (T)",
        ),
        (
            {"stop_times": [STOP_TIMES_HEADER, "T,08:00:00,,Y,2", "T,,09:00:00,X,1"]},
            "decreasing times (T)",
        ),
        (
            {"stop_times": [STOP_TIMES_HEADER, "T,08:01:00,08:00:00,X,1", "T,09:00:00,,Y,2"]},
            "decreasing times (T)",
        ),
        (
            {"calendar": [CALENDAR_HEADER, make_daily_service().replace(",1,", ",,", 1)]},
            "(WK: monday)",
        ),
        ({"frequencies": [FREQUENCIES_HEADER, "T,08:00:00,09:00:00,0"]}, "headway_secs <= 0"),
    ],
)
def test_impossible_value_logs_warning(run, caplog, overrides, expected_warning):
    run(make_feed(**overrides))
    assert expected_warning in caplog.text


def test_unsorted_stop_times_log_no_warning(run, caplog):
    run(make_feed(stop_times=[STOP_TIMES_HEADER, *reversed(make_stop_times("T", stop_ids="XYX"))]))
    assert caplog.text == ""


TWO_TRIP_TABLES = {
    "stops": [
        f"{STOPS_HEADER},location_type,parent_station",
        "X,a,52,21,0,S",
        STOP_Y,
        "Z,b,52,21",
        "S,s,52,21,1",
    ],
    "trips": [f"{TRIPS_HEADER},shape_id", "R,WK,T,P", "R,SU,U,P"],
    "calendar": [CALENDAR_HEADER, make_daily_service(), make_daily_service(service="SU")],
    "stop_times": [STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", stop_ids="YZ")],
    "shapes": [SHAPES_HEADER, "P,52,21,1", "P,53,21,2"],
    "frequencies": [FREQUENCIES_HEADER, "U,08:00:00,09:00:00,600"],
    "fare_attributes": ["fare_id,price,currency_type,payment_method,transfers", "F,1,EUR,0,0"],
    "fare_rules": ["fare_id,route_id", "F,R"],
}


@pytest.mark.parametrize(
    ("table", "valid_text", "invalid_text", "expected_trip_ids"),
    [
        ("stop_times", "U,08:05:00", "U,noon", "T"),
        ("stop_times", "Z,2", "Z,2,extra", "T"),
        ("stop_times", "Z,2", "Z,1", "T"),
        ("stop_times", "Z,2", "Z\udcff,2", "T"),
        ("stops", "Z,b,52", "Z,b,north", "T"),
        ("stops", "S,s,52", "S,s,north", "TU"),
        ("trips", "R,SU,U", "R,,U", "T"),
        ("calendar", "SU,1", "SU,yes", "T"),
        ("frequencies", "09:00:00", "nine", "T"),
        ("shapes", "53", "north", "TU"),
        ("fare_rules", "F,R", "F,R,extra", "TU"),
    ],
)
def test_bad_row_raises_or_is_dropped_with_its_dependents(
    run, caplog, table, valid_text, invalid_text, expected_trip_ids
):
    files = make_feed(**TWO_TRIP_TABLES)
    text = files[f"{table}.txt"].replace(valid_text, invalid_text)
    files[f"{table}.txt"] = text.encode(errors="surrogateescape")
    with pytest.raises(DataError, match=rf"(?s){table}.txt line.*--bad-rows drop"):
        run(files)
    output = run(files, bad_rows="drop")
    assert output.get_values("stop_times", "trip_id") == sorted(expected_trip_ids * 2)
    assert len(output["fare_attributes"]) == len(output["fare_rules"])
    assert f"{table}.txt: dropped" in caplog.text
    assert not output.get_validator_errors()


def test_wrong_encoding_raises_even_with_bad_rows_drop(run):
    stops = "\n".join([STOPS_HEADER, "X,a,52,21", STOP_Y, *(f"{n},Ø,52,21" for n in range(20))])
    with pytest.raises(DataError, match=r"--encoding stops.txt="):
        run(make_feed(stops=stops.encode("cp1252")), bad_rows="drop")


def test_encoding_option_applies_to_one_file(tmp_path, cli):
    agency = f"{AGENCY_HEADER}\nA,Café,https://example.com,Europe/Warsaw\n".encode("cp1252")
    write_feed(
        tmp_path / "in.zip",
        make_feed(agency=agency, stops=[STOPS_HEADER, "X,Żabia,52,21", STOP_Y]),
    )
    assert "--encoding agency.txt=" in cli("merge", "in.zip", "-o", "out", status=1).stderr
    cli("merge", "in.zip", "-o", "out", "--encoding", "agency.txt=cp1252")
    assert "Café" in (tmp_path / "out/agency.txt").read_text("utf-8")
    assert "Żabia" in (tmp_path / "out/stops.txt").read_text("utf-8")


@pytest.mark.parametrize("member", ["rail.zip", "tram", "tram/"])
def test_member_selects_one_of_multiple_feeds(tmp_path, cli, member):
    subdirectory_files = {f"tram/{name}": text for name, text in make_feed().items()}
    subdirectory_files |= {f"ferry/{name}": text for name, text in make_feed().items()}
    nested_zips = {"bus.zip": b"other", "rail.zip": make_zip_bytes(make_feed())}
    write_feed(tmp_path / "all.zip", nested_zips if member.endswith(".zip") else subdirectory_files)
    assert "member = " in cli("merge", "all.zip", "-o", "out", status=1).stderr
    cli("merge", f"all.zip#{member}", "-o", "out")
    assert (tmp_path / "out/trips.txt").read_text() == make_feed()["trips.txt"]


def test_deflate64_error_names_the_method(tmp_path, cli):
    method = zipfile.ZIP_DEFLATED.to_bytes(2, "little")
    content = make_zip_bytes(make_feed(), compression=zipfile.ZIP_DEFLATED)
    (tmp_path / "in.zip").write_bytes(content.replace(b"\x14\0\0\0" + method, b"\x14\0\0\0\x09\0"))
    assert "Deflate64" in cli("merge", "in.zip", "-o", "out", status=1).stderr
