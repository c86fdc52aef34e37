import json
import re

import pytest
from feeds import (
    AGENCY_HEADER,
    CALENDAR_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    Feed,
    make_daily_service,
    make_feed,
    make_stop_times,
    make_zip_bytes,
)

from mergefeed import DataError, LocalResource, Pipeline
from mergefeed.tasks import LoadGTFS, SaveGTFS

CANONICAL_FEED = make_feed(
    stops=[STOPS_HEADER, '007,"Market, ""Old"" Żabia",52.1,21.5', "Y,Harbour,52.01,21"],
    stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=["007", "Y"])],
    extra=["stop_id,colour", "007,red"],
)


def transform_files(transform):
    """Return `CANONICAL_FEED` with `transform` applied to the text of each file."""
    return {name: transform(text) for name, text in CANONICAL_FEED.items()}


def replace_delimiter(text, delimiter):
    return re.sub(r",(?! )", delimiter, text)


def make_delimited_feed(delimiter):
    return transform_files(lambda text: replace_delimiter(text, delimiter))


def convert_header_to_uppercase(text):
    header, _, rows = text.partition("\n")
    return f"{header.upper()}\n{rows}"


FORMAT_VARIANTS = {
    "BOM": transform_files(lambda text: "\ufeff" + text),
    "CRLF": transform_files(lambda text: text.replace("\n", "\r\n")),
    "CR": transform_files(lambda text: text.replace("\n", "\r")),
    "mixed line endings": transform_files(lambda text: text.replace("\n", "\r\n", 1)),
    "no final newline": transform_files(str.rstrip),
    "blank lines": transform_files(lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n")),
    "space padding": make_delimited_feed("  ,  "),
    "tab and no-break space padding": make_delimited_feed("\t,\xa0"),
    "uppercase column names": transform_files(convert_header_to_uppercase)
    | {"extra.txt": CANONICAL_FEED["extra.txt"]},
    "uppercase file names": {
        n if n == "extra.txt" else n.upper(): t for n, t in CANONICAL_FEED.items()
    },
    "trailing fields": transform_files(lambda text: text.replace("\n", ",,,\n")),
    "trailing fields in rows only": transform_files(
        lambda text: text.replace("\n", ",, \n").replace(",, \n", "\n", 1)
    ),
    "abbreviated times": transform_files(
        lambda text: text.replace("08:00:00", "8:00:00").replace("08:05:00", "08:05")
    ),
    "ISO dates": transform_files(lambda text: re.sub(r"(2030)(\d\d)(\d\d)", r"\1-\2-\3", text)),
    "semicolon delimiter": make_delimited_feed(";"),
    "decimal commas": transform_files(
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", replace_delimiter(text, ";"))
    ),
    "tab delimiter": make_delimited_feed("\t"),
    "title line": transform_files(lambda text: "Exported timetable, winter\n\n" + text),
    "sep= line": transform_files(lambda text: "sep=;\n" + replace_delimiter(text, ";")),
    "duplicate rows": transform_files(lambda text: text + text.partition("\n")[2]),
    "repeated header": transform_files(lambda text: text + text),
    "integers as floats": CANONICAL_FEED
    | {"routes.txt": CANONICAL_FEED["routes.txt"].replace(",3", ",3.0")},
    "exponents": CANONICAL_FEED
    | {"routes.txt": CANONICAL_FEED["routes.txt"].replace(",3", ",3E+00")},
    "subdirectory": {f"feed/{name}": text for name, text in CANONICAL_FEED.items()},
    "nested zip": {"export/feed.zip": make_zip_bytes(CANONICAL_FEED)},
    "OS metadata files": CANONICAL_FEED
    | {"__MACOSX/._stops.txt": "x", ".DS_Store": "x", "Thumbs.db": "x"},
    "empty optional files": CANONICAL_FEED | {"transfers.txt": "", "shapes.txt": "shape_id\n"},
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variant_gives_canonical_output(run, variant):
    assert run(FORMAT_VARIANTS[variant]).files == run(CANONICAL_FEED).files


def test_canonical_feed_round_trips_unchanged(run):
    assert run(CANONICAL_FEED).files == {
        name: text.encode() for name, text in CANONICAL_FEED.items()
    }


def test_directory_and_zip_give_same_output(tmp_path, run):
    directory = tmp_path / "feed[1]"
    directory.mkdir()
    for name, text in CANONICAL_FEED.items():
        (directory / name).write_text(text, "utf-8")
    tasks = [LoadGTFS("in"), SaveGTFS(tmp_path / "x.zip")]
    Pipeline(tasks, {"in": LocalResource(directory)}).run()
    assert Feed(tmp_path / "x.zip").files == run(CANONICAL_FEED).files


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16"])
def test_non_utf8_input_requires_explicit_encoding(run, encoding):
    files = transform_files(lambda text: text.encode(encoding))
    with pytest.raises(
        DataError, match=r"stops.txt line \d: byte \w+ is not valid utf-8.*--encoding stops.txt="
    ):
        run(files)
    assert run(files, encoding=encoding).files == run(CANONICAL_FEED).files


def test_short_rows_and_multiline_values_are_loaded(run):
    output = run(
        make_feed(
            stops=[f"{STOPS_HEADER},stop_desc", 'X,Market,52,21,"two\nlines"', "Y,Harbour,52,21"]
        )
    )
    assert output.get_values("stops", "stop_desc") == ["", "two\nlines"]


def test_uninterpreted_values_and_files_are_preserved(run):
    files = make_feed(
        trips=[f"{TRIPS_HEADER},direction_id,Own Column", "R,WK,T,north,01.50"],
        fare_attributes=[
            "fare_id,price,currency_type",
            "a,2.50,EUR",
            "b,200,JPY",
            "c,200.00,EUR",
            "d,1.5,EUR",
        ],
        levels=["level_id,level_index", "L,-1.0"],
        **{"license.txt": b"Copyright, 2030\r\n\xff", "docs/a.pdf": b"%PDF"},
    )
    output = run(files)
    assert output.files == {
        name: content if isinstance(content, bytes) else content.encode()
        for name, content in files.items()
    }


def test_all_errors_are_reported_together_with_line_numbers(run):
    files = make_feed(
        stops=[STOPS_HEADER, "X,Market,52,21", "", "Y,Harbour,north,21"],
        trips=[TRIPS_HEADER, "R,WK,T", "R,SU,T"],
        stop_times=[STOP_TIMES_HEADER, "T,8h,08:00:00,X,1", "T,08:05:00,08:65:00,Y,1.5"],
        calendar=[CALENDAR_HEADER, make_daily_service(end="01/02/2030")],
        routes=None,
    )
    with pytest.raises(DataError) as exception_info:
        run(files)
    assert sorted(exception_info.value.problems) == [
        "calendar.txt line 2, end_date: '01/02/2030' is not a date (YYYYMMDD)",
        "routes.txt is missing",
        "stop_times.txt line 2, arrival_time: '8h' is not a time (HH:MM:SS)",
        "stop_times.txt line 3, departure_time: '08:65:00' is not a time (HH:MM:SS)",
        "stop_times.txt line 3, stop_sequence: '1.5' is not an integer",
        "stops.txt line 4, stop_lat: 'north' is not a number",
        "trips.txt lines 2 and 3: trip_id 'T' has conflicting rows: service_id 'WK' and 'SU'",
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (
            {"stops": [STOPS_HEADER, "X,Market, old,52,21"]},
            "stops.txt line 2: extra field '21' after the last column",
        ),
        (
            {"stops": [STOPS_HEADER, 'X,"Market,52,21', "Y,b,52,21"]},
            "stops.txt line 2: misplaced quote",
        ),
        ({"stops": [f"{STOPS_HEADER},Stop_Name"]}, "the column stop_name appears more than once"),
        (
            {"stops": [STOPS_HEADER, ",Market,52,21"]},
            "stops.txt line 2, stop_id: a value is required",
        ),
        ({"trips": ["route_id,trip_id", "R,T"]}, "the column service_id is missing"),
        ({"trips": ""}, "trips.txt is empty"),
        ({"stops": ""}, "stops.txt is empty"),
        ({"calendar": None}, "calendar.txt or calendar_dates.txt is missing"),
        ({"stop_times": [STOP_TIMES_HEADER, "T,8:00:00 PM,,X,1"]}, "'8:00:00 PM' is not a time"),
        (
            {"calendar": [CALENDAR_HEADER, make_daily_service(end="20300230")]},
            "'20300230' is not a date",
        ),
        (
            {"calendar_dates": ["service_id,date,exception_type", "WK,20300101,3"]},
            "'3' is not 1 or 2",
        ),
        (
            {
                "calendar_dates": [
                    "service_id,date,exception_type",
                    "WK,20300101,1",
                    "WK,2030-01-01,2",
                ]
            },
            "lines 2 and 3",
        ),
        (
            {"agency": [AGENCY_HEADER, ",a,u,UTC", ",b,u,UTC"]},
            "an empty agency_id has conflicting rows",
        ),
        ({"locations.geojson": "{"}, "locations.geojson is not valid utf-8 JSON"),
        ({"locations.geojson": json.dumps({"features": [{}]})}, "feature 1: an id is required"),
        ({"STOPS.TXT": "x"}, "two files are named stops.txt"),
    ],
)
def test_invalid_input_raises_data_error(run, overrides, expected_message):
    with pytest.raises(DataError, match=re.escape(expected_message)):
        run(make_feed(**overrides))


def test_file_and_column_names_are_quoted_in_sql(run):
    files = make_feed(**{'it\'s "mine".txt': ['stop_id,"a""; DROP TABLE stops; --"', "X,'"]})
    assert run(files).files['it\'s "mine".txt'] == files['it\'s "mine".txt'].encode()


def test_translation_record_sub_id_matches_normalized_stop_sequence(run):
    files = make_feed(
        stop_times=[
            f"{STOP_TIMES_HEADER},stop_headsign",
            "T,08:00,08:00,X,01,Port",
            "T,08:05,08:05,Y,02,",
        ],
        translations=[
            "table_name,field_name,language,translation,record_id,record_sub_id",
            "stop_times,stop_headsign,de,Hafen,T,01",
        ],
    )
    output = run(files)
    assert (
        output.get_values("translations", "record_sub_id")
        == output.get_values("stop_times", "stop_sequence")[:1]
    )
