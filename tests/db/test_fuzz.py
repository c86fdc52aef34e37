"""Corrupt rows never crash the reader, move a value to another row, or affect other trips."""

import csv
import io

import pytest
from feeds import (
    CALENDAR_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_feed,
    make_stop_times,
)
from hypothesis import given, strategies as st

from mergefeed import DataError

pytestmark = pytest.mark.slow

# Each trip has separate rows in every table, and each of those rows contains the trip's number.
TRIP_NUMBERS = range(700, 708)
TABLES = {
    "routes": [ROUTES_HEADER, *(f"R{n},A,{n},3" for n in TRIP_NUMBERS)],
    "calendar": [CALENDAR_HEADER, *(make_daily_service(service=f"C{n}") for n in TRIP_NUMBERS)],
    "stops": [STOPS_HEADER, *(f"{s}{n},Stop {n},52.{n},21" for n in TRIP_NUMBERS for s in "XY")],
    "trips": [f"{TRIPS_HEADER},trip_headsign", *(f"R{n},C{n},T{n},To {n}" for n in TRIP_NUMBERS)],
    "stop_times": [
        STOP_TIMES_HEADER,
        *(c for n in TRIP_NUMBERS for c in make_stop_times(f"T{n}", stop_ids=[f"X{n}", f"Y{n}"])),
    ],
}
REPLACEMENTS = [
    *(b'"', b'"', b'""', b",", b'",', b',"'),
    *(b"\n", b"\r", b"\0", b"\xff", b" ", b"x", b"-", b""),
]

mutation_strategy = st.tuples(
    st.sampled_from(list(TABLES)),
    st.integers(0, 15),  # row index
    st.integers(0, 45),  # byte offset in the row
    st.sampled_from([0, 0, 1, 1, 3, 50]),  # number of bytes to replace
    st.sampled_from(REPLACEMENTS),
)


def make_corrupt_feed(mutations, quoting):
    """Return the feed's files, and the numbers of the trips that have a mutated row."""
    tables, mutated_numbers = {}, set()
    for table, lines in TABLES.items():
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerows(csv.reader(lines))
        tables[table] = text.getvalue().encode().splitlines()
    for table, row_index, offset, length, replacement in mutations:
        lines = tables[table]
        row_count = len(lines) - 1
        row_index %= row_count
        line = lines[row_index + 1]
        offset %= len(line) + 1
        lines[row_index + 1] = line[:offset] + replacement + line[offset + length :]
        mutated_numbers.add(TRIP_NUMBERS[row_index * len(TRIP_NUMBERS) // row_count])
    contents = {table: b"\n".join(lines) + b"\n" for table, lines in tables.items()}
    return make_feed(**contents), mutated_numbers


@given(
    st.lists(mutation_strategy, min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_corrupt_rows_do_not_affect_other_trips(run, mutations, quoting):
    files, mutated_numbers = make_corrupt_feed(mutations, quoting)
    output = run(files, bad_rows="drop")
    for table, lines in TABLES.items():
        output_lines = output.files[f"{table}.txt"].decode().splitlines()
        intact_lines = [
            line for line in lines[1:] if not any(str(n) in line for n in mutated_numbers)
        ]
        assert set(intact_lines) <= set(output_lines)
        for row in output[table]:
            assert sum(str(n) in ",".join(row.values()) for n in TRIP_NUMBERS) <= 1
    try:
        assert run(files).files == output.files  # no row was dropped
    except DataError as error:
        assert " line" in str(error)
