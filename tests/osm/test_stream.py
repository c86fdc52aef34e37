import asyncio
import os
import queue
import subprocess
import sys
from itertools import chain

import pytest
from maps import write_map, write_nodes

from mergefeed import DataError
from mergefeed.osm import Member, Node, Relation, Select, opl, read_osm

NODE_COUNT = 60_000


@pytest.fixture(scope="module")
def nodes_path(tmp_path_factory):
    return write_nodes(tmp_path_factory.mktemp("osm") / "nodes.osm.pbf", NODE_COUNT)


def read_elements(path, **options):
    elements = []

    async def consume_batch(batch):
        elements.extend(batch)

    asyncio.run(read_osm(path, consume_batch, **options))
    return elements


def find_decoder_processes():
    """Return the `ps` lines of the decoder processes that this process started."""
    lines = subprocess.check_output(["ps", "-Aww", "-o", "ppid=,args="], text=True).splitlines()
    return [line for line in lines if line.split()[0] == str(os.getpid()) and "decoder" in line]


def test_each_batch_goes_to_exactly_one_consumer(nodes_path):
    ids_by_consumer = [[], [], []]
    first_batch_barrier = asyncio.Barrier(3)

    def make_consumer(node_ids):
        async def consume_batch(batch):
            if not node_ids:
                await first_batch_barrier.wait()
            node_ids.extend(node.id for node in batch)

        return consume_batch

    asyncio.run(read_osm(nodes_path, *map(make_consumer, ids_by_consumer)))
    assert all(ids_by_consumer)
    assert sorted(chain(*ids_by_consumer)) == list(range(1, NODE_COUNT + 1))


@pytest.mark.parametrize("name", ["a.osm.pbf", "a.osm", "a.osm.gz"])
def test_select_filters_elements_in_each_format(tmp_path, name):
    ways = {"AB": {"highway": "primary"}, "BZ": {"highway": "service"}, "BA": {"building": "yes"}}
    path = write_map(tmp_path / name, "A B", ways, [("AB", "B", "BZ", {})])
    path = path.rename(tmp_path / "no_extension")
    assert len(read_elements(path)) == 6
    select = Select(keys=["highway"], tags=[("highway", "service")], locations=True)
    [(way_id, tags, nodes, points)] = read_elements(path, select=select)
    assert (way_id, tags, nodes.tolist()) == (2, ways["BZ"], [66, 90])
    assert str(points.tolist()) == "[[2.0, 1.002], [nan, nan]]"
    members = [Member("w", 1, "from"), Member("n", 66, "via"), Member("w", 2, "to")]
    assert read_elements(path, select=Select(["relation"])) == [
        Relation(1, {"type": "restriction"}, members)
    ]


def test_tags_preserve_special_characters(tmp_path):
    tags = {"name": "Töölö, 100% = a@b\n東京 🚌", "a b": "", "%20%": "x y"}
    [node] = read_elements(write_map(tmp_path / "m.osm.pbf", "A", {}, tags={"A": tags}))
    assert node == Node(65, tags, 2, 1)


def test_slow_consumer_blocks_decoder_and_cancellation_kills_it(nodes_path, monkeypatch):
    batches, parse = queue.SimpleQueue(), opl.parse_lines
    monkeypatch.setattr(opl, "parse_lines", lambda lines: batches.put(lines) or parse(lines))

    async def read_and_cancel():
        async def block_forever(batch):
            await asyncio.Future()

        task = asyncio.create_task(
            read_osm(nodes_path, block_forever, batch_size=100, queue_size=2)
        )
        for _ in range(4):
            await asyncio.to_thread(batches.get)
        # One batch is in the consumer, two are queued, and the producer is blocked on the fourth.
        assert len(find_decoder_processes()) == 1
        assert batches.empty()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(read_and_cancel())
    assert not find_decoder_processes()


def test_consumer_error_cancels_other_consumers(nodes_path):
    async def block_forever(batch):
        await asyncio.Future()

    async def raise_error(batch):
        raise KeyError("consumer error")

    with pytest.raises(KeyError, match="consumer error"):
        asyncio.run(read_osm(nodes_path, block_forever, raise_error))
    assert not find_decoder_processes()


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: data[:-50], lambda _: b"", lambda _: b"PK\3\4 a zip", lambda _: b"<html></html>"],
)
def test_invalid_file_raises_data_error(nodes_path, tmp_path, corrupt_data):
    (tmp_path / "x.pbf").write_bytes(corrupt_data(nodes_path.read_bytes()))
    with pytest.raises(DataError, match=r"x\.pbf is truncated or not an OpenStreetMap file"):
        read_elements(tmp_path / "x.pbf")


def test_core_modules_do_not_import_osmium():
    code = "import sys, mergefeed.cli.app, mergefeed.merge.driver; print('osmium' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
