"""Tests for the save tasks."""

import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import pytest
from feeds import Feed, make_feed, make_feed_departing

from mergefeed import MergefeedError
from mergefeed.tasks import LoadDB, SaveDB, SaveGTFS, SaveParquet, SaveSQLite

FEED_FILES = make_feed(
    fare_attributes=["fare_id,price,currency_type", "F,2.50,EUR"], **{"LICENSE.md": "x"}
)


def test_sqlite_is_typed_and_indexed(run, tmp_path):
    run(FEED_FILES, SaveSQLite(tmp_path / "x.sqlite"))
    with closing(sqlite3.connect(tmp_path / "x.sqlite")) as db:
        query = (
            "SELECT departure_time, stop_lat, start_date, price FROM stop_times NATURAL JOIN stops,"
            " calendar, fare_attributes"
        )
        assert db.execute(query).fetchall() == [
            (28800, 52.0, "2030-01-01", "2.50"),
            (29100, 52.01, "2030-01-01", "2.50"),
        ]
        for clause in (
            "stop_id = 'X' ORDER BY departure_time",
            "trip_id = 'T' ORDER BY stop_sequence",
        ):
            (plan_row,) = db.execute(f"EXPLAIN QUERY PLAN SELECT * FROM stop_times WHERE {clause}")
            assert plan_row[3].startswith("SEARCH")


def test_duckdb_round_trip(run, tmp_path):
    original = run(FEED_FILES, SaveDB(tmp_path / "x.duckdb"))
    assert run(None, LoadDB("db"), db=(tmp_path / "x.duckdb").read_bytes()).files == original.files
    with pytest.raises(MergefeedError, match="not a valid DuckDB database"):
        run(None, LoadDB("db"), db="text")


def test_parquet_writes_one_file_per_table(run, tmp_path):
    run(FEED_FILES, SaveParquet(tmp_path / "x.parquet"))
    assert len(list((tmp_path / "x.parquet").iterdir())) == 7
    with duckdb.connect() as db:
        assert db.execute(
            "SELECT end_date FROM read_parquet(?)", [str(tmp_path / "x.parquet/calendar.parquet")]
        ).fetchall() == [(date(2030, 12, 31),)]


def test_directory_is_replaced_unless_it_has_foreign_files(run, tmp_path):
    directory = tmp_path / "gtfs"
    run(FEED_FILES, SaveGTFS(directory))
    output = run(make_feed(), SaveGTFS(directory))
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == output.files
    (directory / "thesis.txt").write_text("mine")
    with pytest.raises(MergefeedError, match=r"did not write, such as thesis\.txt"):
        run(make_feed(), SaveGTFS(directory))
    assert (directory / "thesis.txt").exists()


def test_save_gtfs_selects_and_orders_columns(run, tmp_path):
    run(
        make_feed(),
        SaveGTFS(tmp_path / "x.zip", {"routes.txt": ["route_type", "route_id", "route_url"]}),
    )
    assert Feed(tmp_path / "x.zip").files["routes.txt"] == b"route_type,route_id,route_url\n3,R,\n"


@pytest.mark.parametrize("name", ["x.zip", "directory"])
def test_later_task_reads_new_output_and_failure_rolls_it_back(run, tmp_path, name):
    target = tmp_path / name

    def read_output():
        return (target / "stop_times.txt" if target.is_dir() else target).read_bytes()

    def fail_upload(r):
        assert read_output() != previous_content
        raise ConnectionError

    run(make_feed(), SaveGTFS(target))
    previous_content = read_output()
    with pytest.raises(ConnectionError):
        run(make_feed_departing("09:00"), SaveGTFS(target), fail_upload)
    assert read_output() == previous_content
    assert not list(tmp_path.glob("*tmp*"))
