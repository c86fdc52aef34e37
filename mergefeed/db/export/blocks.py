"""Partitions stop_times.txt and shapes.txt into blocks, which can be reused from the previous zip.

A block is a range of consecutive trips or shapes. Its boundaries depend only on their ids, so a
build without a cache has the same blocks, and a change to one trip affects only one block. A
block's *key* is a hash of its entire output, computed from the feed's summary.
"""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...gtfs import schema
from .. import summary
from ..hashes import hash64_text_sql, hash_distinct_rows_sql, hash_values_sql
from ..sql import quote_value
from ..store import Store

# The average number of ids in a block. Blocks smaller than about 100 KB compress worse.
_IDS_PER_BLOCK = {"stop_times": 256, "shapes": 32}
_CHUNK_BYTES = 1 << 22


class Block(NamedTuple):
    number: int
    key: str | None  # None if the feed has no summary
    row_count: int


def partition_table(store: Store, table: str, format_key: str) -> list[Block]:
    """Return the blocks of `table` in order, and create `temp.block_ids` (id, block) for them.

    `format_key` identifies everything else that determines the output bytes, such as the columns.
    """
    if store.has_summary:
        ids_query = summary.build_output_hashes_sql(store, table)
    else:
        id_column = schema.BULK_TABLES[table][0]
        ids_query = f"""
            SELECT {id_column} AS id, NULL AS output_hash, count(*) AS row_count
            FROM {table}
            GROUP BY {id_column}"""
    is_boundary = f"coalesce({hash64_text_sql('id')} % {_IDS_PER_BLOCK[table]} = 0, false)"
    store.execute(f"""
        CREATE OR REPLACE TEMP TABLE block_ids AS
        SELECT *, sum(({is_boundary})::INTEGER) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING)
                      ::INTEGER AS block
        FROM ({ids_query})""")
    content_hash = hash_distinct_rows_sql(["output_hash"], {"id": "id"})
    key = hash_values_sql(quote_value(format_key), content_hash)
    rows = store.execute(f"""
        SELECT block, CASE WHEN count(output_hash) = count(*) THEN hex({key}) END, sum(row_count)
        FROM temp.block_ids
        GROUP BY block
        ORDER BY block""")
    return list(map(Block._make, rows))


def read_blocks(paths: Sequence[Path], column_count: int) -> Iterator[bytes]:
    """Yield the first CSV file's header, then every file's blocks. Deletes each file once read."""
    for index, path in enumerate(paths):
        skipped_header_count = 1 if index else 0
        yield from islice(split_blocks(path, column_count), skipped_header_count, None)
        path.unlink()


def split_blocks(path: Path, column_count: int) -> Generator[bytes, None, None]:
    """Yield a CSV file's header, then its blocks. A row of empty fields precedes each block."""
    separator = b"\n" + b"," * (column_count - 1) + b"\n"
    buffer, search_start = bytearray(), 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            buffer += chunk
            while (index := buffer.find(separator, search_start)) >= 0:
                search_start = index + 1
                # find() is faster than count(), and most blocks have no quotes.
                is_quoted = buffer.find(b'"', 0, index) >= 0 and buffer.count(b'"', 0, index) % 2
                if not is_quoted:
                    yield bytes(memoryview(buffer)[: index + 1])
                    del buffer[: index + len(separator)]
                    search_start = 0
            search_start = max(search_start, len(buffer) - len(separator))
    yield bytes(buffer)
