"""A zip that reuses compressed blocks of the previous zip is identical to a clean build's."""

import pytest
from feeds import STOP_TIMES_HEADER, TRIPS_HEADER, make_feed, make_stop_times, make_stops
from hypothesis import given, settings, strategies as st
from job_runner import JobRunner

from mergefeed.db.export import blocks, writer
from mergefeed.gtfs.zip_blocks import BlockCache
from mergefeed.tasks import ExecuteSQL

pytestmark = pytest.mark.slow

TRIP_IDS = [f"T{index}" for index in range(12)]
# Values of stop_headsign, pickup_type and timepoint. Some differ only in their original text, and
# one contains a line that looks like a block separator.
OPTIONAL_FIELDS = [",0,", ",00,", ",x,", ",,1", ",1,0", '"a\n,,,,,,,\nb",,']
LOWERCASE_STOP_IDS = ExecuteSQL("UPDATE stops SET stop_id = lower(stop_id)")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_IDS_PER_BLOCK", {"stop_times": 3, "shapes": 2})
    monkeypatch.setattr(blocks, "_CHUNK_BYTES", 50)


def make_version(optional_fields=(), north_m=0, sequence_step=1, late_trips=()):
    """Return a feed with a shape for each trip.

    `optional_fields` has (trip id, values) pairs. `late_trips` depart an hour after the others.
    """
    stop_times = [
        f"{row},{dict(optional_fields).get(trip_id, ',,')}"
        for trip_id in TRIP_IDS
        for row in make_stop_times(trip_id, "09:00" if trip_id in late_trips else "08:00")
    ]
    points = [
        f"{trip_id},52,{21 + point},{point * sequence_step}"
        for trip_id in TRIP_IDS
        for point in (1, 2)
    ]
    return make_feed(
        stops=make_stops(north_m=north_m),
        trips=[f"{TRIPS_HEADER},shape_id", *(f"R,WK,{trip_id},{trip_id}" for trip_id in TRIP_IDS)],
        stop_times=[f"{STOP_TIMES_HEADER},stop_headsign,pickup_type,timepoint", *stop_times],
        shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", *points],
    )


trip_ids = st.sampled_from(TRIP_IDS)
versions = st.builds(
    make_version,
    optional_fields=st.lists(st.tuples(trip_ids, st.sampled_from(OPTIONAL_FIELDS)), max_size=2),
    north_m=st.sampled_from([0, 0, 60]),
    sequence_step=st.sampled_from([1, 1, 10]),
    late_trips=st.lists(trip_ids, max_size=2),
)


@settings(max_examples=max(1, settings().max_examples // 3))
@given(initial=versions, upcoming=versions, corrected=versions, has_edits=st.booleans())
def test_incremental_run_equals_clean_build(
    tmp_path_factory, threads, initial, upcoming, corrected, has_edits
):
    incremental, clean = (JobRunner(tmp_path_factory.mktemp("job"), threads) for _ in range(2))
    runs = [(initial, upcoming), (corrected, upcoming)]
    for runner, inputs in ((incremental, runs), (clean, runs[-1:])):
        runner.final_tasks = [LOWERCASE_STOP_IDS] if has_edits else []
        for earlier, later in inputs:
            runner.add_version("a", "01-01", earlier)
            runner.add_version("b", "02-01", later)
            runner.run()
    assert incremental.output.read_bytes() == clean.output.read_bytes()


@pytest.mark.parametrize("corrupt_file", [None, "zip", "index"])
def test_only_changed_blocks_are_rewritten(runner, monkeypatch, corrupt_file):
    runner.add_version("a", "01-01", make_version())
    runner.run()
    (index_path,) = runner.directory.glob("ws/stages/blocks/*.json")
    if corrupt_file:
        path = runner.output if corrupt_file == "zip" else index_path
        path.write_bytes(path.read_bytes()[::-1])
    reused_blocks = []
    read_block = BlockCache.read_block

    def record_read(*arguments):
        reused_blocks.append(arguments)
        return read_block(*arguments)

    monkeypatch.setattr(BlockCache, "read_block", record_read)
    runner.add_version("a", "01-01", make_version(late_trips=["T3"]))
    runner.run()
    assert runner.feed.get_departures("01-15") == ["08:00"] * 11 + ["09:00"]
    # The index has one JSON array for each block, and one block changed.
    expected_count = 0 if corrupt_file else index_path.read_text().count(": [") - 1
    assert len(reused_blocks) == expected_count


@pytest.mark.parametrize("has_edits", [False, True])
@pytest.mark.parametrize("version_count", [1, 2])
def test_batched_sort_gives_identical_output(runner, monkeypatch, version_count, has_edits):
    runner.final_tasks = [LOWERCASE_STOP_IDS] if has_edits else []
    runner.add_version("a", "01-01", make_version())
    if version_count == 2:
        runner.add_version("b", "02-01", make_version(late_trips=TRIP_IDS[::2]))
    runner.run()
    unbatched_output = runner.output.read_bytes()
    runner.output.unlink()
    monkeypatch.setattr(writer, "_SORT_BYTES_PER_VALUE", 10**12)
    runner.run()
    assert runner.output.read_bytes() == unbatched_output
