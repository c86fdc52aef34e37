"""The SQL hashes have no collisions in large sets of similar inputs."""

import pytest
from feeds import STOP_TIMES_HEADER, STOPS_HEADER, make_feed, make_stop_times

from mergefeed.db import hashes
from mergefeed.db.store import Store

# 20**3 ids that differ only in three bytes, which start at `offset` and are `stride` bytes apart.
SIMILAR_IDS_SQL = """(
    SELECT repeat('x', {offset}) || concat_ws(repeat(':', {stride} - 1), chr(a), chr(b), chr(c))
           || repeat('y', 9) AS id
    FROM (SELECT range::INT AS a FROM range(48, 68)), (SELECT range::INT AS b FROM range(48, 68)),
         (SELECT range::INT AS c FROM range(48, 68)))"""


@pytest.mark.parametrize(
    "hash_sql",
    [
        f"any_value({hashes.hash_values_sql('id', '1')})",
        f"any_value({hashes.hash_named_values_sql({'stop_id': 'id'})})",
        hashes.hash_rows_sql("id"),
        hashes.hash_distinct_rows_sql(["1"], {"stop_id": "id"}),
    ],
    ids=["values", "named values", "rows", "distinct rows"],
)
def test_similar_ids_have_distinct_hashes(hash_sql):
    with Store() as store:
        for stride in (1, 4, 8, 16):
            for offset in range(8):
                ids = SIMILAR_IDS_SQL.format(offset=offset, stride=stride)
                distinct_hashes = f"(SELECT DISTINCT {hash_sql} FROM {ids} GROUP BY id)"
                assert store.count_rows(distinct_hashes) == 20**3


def test_swapped_or_shifted_times_have_distinct_hashes():
    rows = """(SELECT a.range AS a, b.range AS b, n, if(n = 1, a, b) AS time
               FROM range(0, 18000, 60) AS a, range(0, 18000, 60) AS b,
                    (VALUES (1), (2)) AS t(n))"""
    hash_sql = hashes.hash_distinct_rows_sql(["n", "time", "time"], {})
    distinct_hashes = f"(SELECT DISTINCT {hash_sql} FROM {rows} GROUP BY a, b)"
    with Store() as store:
        assert store.count_rows(distinct_hashes) == 300**2


def test_merge_distinguishes_stop_ids_that_differ_in_every_eighth_byte(merge):
    old_id, new_id = "de:00200:6118:12:1", "de:00209:6118:19:1"
    stops = [
        STOPS_HEADER,
        f"{old_id},Old Town,52,21",
        f"{new_id},Airport,52.05,21",
        "Y,Harbour,52.01,21",
    ]

    def make_version(first_stop_id):
        stop_times = make_stop_times("T", stop_ids=[first_stop_id, "Y"])
        return make_feed(stops=stops, stop_times=[STOP_TIMES_HEADER, *stop_times])

    output = merge(make_version(old_id), make_version(new_id))
    assert f"B:T,{new_id}" in output.get_values("stop_times", "trip_id", "stop_id")
