import zipfile

import duckdb
import pytest

from mergefeed.db.export import duckdb_files, writer
from mergefeed.db.store import Store

pytestmark = pytest.mark.slow

FEED_COUNT = 200
STOP_TIMES_PER_FEED = 20_000
TOTAL_ROW_COUNT = FEED_COUNT * STOP_TIMES_PER_FEED


@pytest.fixture
def merged_store(tmp_path):
    """A store whose deferred stop_times exceed its memory limit, although each feed's fit."""
    union_query = " UNION ALL ".join(
        f"""SELECT '{feed_index}:' || range // 50 AS trip_id, 'S' || range % 999 AS stop_id,
                   (range % 50)::INTEGER AS stop_sequence
            FROM meta.numbers"""
        for feed_index in range(FEED_COUNT)
    )

    def build_query(_, selected_ids):
        if not selected_ids:
            return union_query
        return f"FROM ({union_query}) WHERE trip_id IN (SELECT id FROM {selected_ids})"

    with Store(scratch_directory=tmp_path, memory_limit=200_000_000, thread_count=2) as store:
        store.execute(f"CREATE TABLE meta.numbers AS FROM range({STOP_TIMES_PER_FEED})")
        store.defer_table("stop_times", build_query)
        yield store


def test_write_zip_handles_table_larger_than_memory(merged_store, tmp_path):
    writer.write_zip(merged_store, tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.read("stop_times.txt").count(b"\n") == 1 + TOTAL_ROW_COUNT


def test_write_parquet_handles_table_larger_than_memory(merged_store, tmp_path):
    duckdb_files.write_parquet(merged_store, tmp_path / "out")
    with duckdb.connect() as connection:
        rows = connection.read_parquet(str(tmp_path / "out" / "stop_times.parquet"))
        assert rows.count("*").fetchall() == [(TOTAL_ROW_COUNT,)]
