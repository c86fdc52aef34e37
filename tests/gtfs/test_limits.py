"""Input that exceeds a limit is rejected with bounded memory, and corrupt input never crashes."""

import contextlib
import io
import json
import subprocess
import sys
import zipfile

import pytest
from feeds import STOPS_HEADER, make_feed, make_zip_bytes
from hypothesis import given, settings, strategies as st

from mergefeed import DataError
from mergefeed._support import limits
from mergefeed.tasks import LoadGTFS, SaveSQLite

pytestmark = pytest.mark.slow

# Loads a feed, and prints any error and then the peak resident memory in MiB.
LOAD_SCRIPT = """
import sys
from mergefeed import *
from mergefeed.tasks import LoadGTFS
try:
    Pipeline([LoadGTFS("in")], {"in": LocalResource(sys.argv[1])}).run()
except DataError as error:
    print(error)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""


def make_zip_bomb():
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("stops.txt", "w") as file,
    ):
        for _ in range(100):
            file.write(b"0" * 1_000_000)
    return buffer.getvalue()


def make_zip_with_wrong_size(declared_size):
    """Return a zip whose central directory has `declared_size` as the uncompressed size."""
    data = bytearray(make_zip_bomb())
    offset = data.rindex(b"PK\1\2") + 24
    data[offset : offset + 4] = declared_size.to_bytes(4, "little")
    return bytes(data)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize(
    ("make_content", "expected_message"),
    [
        (make_zip_bomb, "compression ratio exceeds the limit"),
        (lambda: make_zip_with_wrong_size(1000), "does not match its declared size and CRC-32"),
        (
            lambda: make_zip_bytes({f"{n}.txt": "" for n in range(limits.MAX_ZIP_MEMBERS + 1)}),
            "more members than the limit",
        ),
        (
            lambda: make_zip_bytes(make_feed(stops=[STOPS_HEADER, "x" * 9_000_000])),
            "a line longer than the limit",
        ),
        (
            lambda: make_zip_bytes(make_feed(stops=[STOPS_HEADER, '"' + "x\n" * 4_000_000 + '"'])),
            "misplaced quote",
        ),
        (
            lambda: make_zip_bytes(
                make_feed(stops=[STOPS_HEADER + "".join(f",c{n}" for n in range(1000))])
            ),
            "more columns than the limit",
        ),
        (lambda: make_zip_bytes(make_feed(**{"../x.txt": "x"})), "points outside the zip"),
        (lambda: make_zip_bytes(make_feed(**{"C:\\x.txt": "x"})), "points outside the zip"),
    ],
)
def test_oversized_or_unsafe_zip_is_rejected_with_bounded_memory(
    tmp_path, make_content, expected_message
):
    (tmp_path / "in.zip").write_bytes(make_content())
    command = [sys.executable, "-c", LOAD_SCRIPT, tmp_path / "in.zip"]
    stdout = subprocess.check_output(command, text=True)
    assert expected_message in stdout
    peak_memory_mib = int(stdout.split()[-1])
    assert peak_memory_mib < 300


def test_uncompressed_size_over_limit_is_rejected(run, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DataError, match=r"uncompressed size .* exceeds the limit of 100 bytes"):
        run(make_feed())


LOCATIONS = {"features": [{"id": "Z", "properties": {}, "geometry": None}]}
FILES = make_feed(
    extra=["stop_id,note", 'X,"a, b"'], **{"locations.geojson": json.dumps(LOCATIONS)}
)
REPLACEMENTS = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\t",
    b" ",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"-",
    b"9" * 25,
    b":",
    b"'",
    b"stop_id",
    b"\\ud800",
    b"",
]


def build_mutations_strategy(lengths, replacements, max_count):
    """Return a strategy for the `mutations` argument of `apply_mutations`."""
    mutation = st.tuples(st.integers(0, 9999), lengths, replacements)
    return st.lists(mutation, min_size=1, max_size=max_count)


def apply_mutations(content, mutations):
    for offset, length, replacement in mutations:
        offset %= len(content) + 1
        content = content[:offset] + replacement + content[offset + length :]
    return content


@settings(max_examples=3 * settings().max_examples)
@given(
    st.sampled_from(sorted(FILES)),
    build_mutations_strategy(st.integers(0, 3), st.sampled_from(REPLACEMENTS), max_count=4),
)
def test_corrupt_file_is_rejected_or_output_round_trips(run, file_name, mutations):
    with contextlib.suppress(DataError):
        output = run(FILES | {file_name: apply_mutations(FILES[file_name].encode(), mutations)})
        try:
            assert run(output.files).files == output.files
        except DataError as error:
            raise AssertionError("the output feed cannot be loaded") from error


@settings(max_examples=3 * settings().max_examples)
@given(build_mutations_strategy(st.just(1), st.binary(min_size=1, max_size=1), max_count=3))
def test_corrupt_zip_is_rejected_or_retains_its_trips(run, mutations):
    content = apply_mutations(make_zip_bytes(FILES, compression=zipfile.ZIP_DEFLATED), mutations)
    with contextlib.suppress(DataError):
        output = run(None, LoadGTFS("zip"), zip=content)
        assert output.get_active_trip_ids("01-01") == ["T"]


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        ({"x" * 300: "x"}, "longer than"),
        ({"a": "x", "a/b": "x"}, "both a file and a parent directory"),
    ],
)
def test_member_name_invalid_in_file_system_is_rejected(run, members, expected_message):
    with pytest.raises(DataError, match=expected_message):
        run(make_feed() | members)


def test_reserved_sqlite_table_name_fails_only_in_save_sqlite(run, tmp_path):
    files = make_feed(sqlite_master=["stop_id,note", "X,x"])
    assert run(files).get_values("sqlite_master", "note") == ["x"]
    with pytest.raises(DataError, match="sqlite_master"):
        run(files, SaveSQLite(tmp_path / "x.sqlite"))
