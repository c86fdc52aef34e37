"""Writes a zip file deterministically: equal input files give equal bytes.

zipfile compresses on one thread, and does not accept precompressed blocks. This module therefore
writes the format's records itself, as PKWARE's APPNOTE specifies them.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

from .zip_blocks import BlockCache, DeflatedBlock

_CHUNK_BYTES = 1 << 20
_MAX_PENDING_CHUNKS = 8
_COMPRESSION_LEVEL = 5  # output is within 1% of the default level's size, in half the time
_END_OF_STREAM = b"\3\0"  # an empty final deflate block
# Older readers do not support ZIP64, so only members that may end after this offset use it.
ZIP64_THRESHOLD_BYTES = 4_000_000_000

_ZIP64_SENTINEL = 0xFFFF_FFFF  # in a 32-bit field: the value is in the ZIP64 record
_FLAGS = 0x0808  # the name is UTF-8, and the sizes are in a data descriptor after the data
_METHOD_DEFLATE = 8
_DOS_TIME, _DOS_DATE = 0, 0x21  # 1980-01-01 00:00, the earliest timestamp in the format
_HOST_UNIX = 3
_FILE_MODE = 0o100644 << 16


@dataclass
class _Entry:
    """The metadata of one member, which it packs into the zip's records."""

    name: bytes
    offset: int
    is_zip64: bool
    crc: int = 0
    size: int = 0
    compressed_size: int = 0

    def pack_local_header(self) -> bytes:
        extra = struct.pack("<HHQQ", 1, 16, 0, 0) if self.is_zip64 else b""
        return b"PK\3\4" + self._pack_shared_fields(0, 0, 0, extra) + self.name + extra

    def pack_data_descriptor(self) -> bytes:
        struct_format = "<IQQ" if self.is_zip64 else "<III"
        return b"PK\7\x08" + struct.pack(struct_format, self.crc, self.compressed_size, self.size)

    def pack_directory_entry(self) -> bytes:
        extra, offset = b"", self.offset
        if self.is_zip64:
            extra = struct.pack("<HHQQQ", 1, 24, self.size, self.compressed_size, self.offset)
            offset = _ZIP64_SENTINEL
        made_by = struct.pack("<BB", self._version, _HOST_UNIX)
        shared_fields = self._pack_shared_fields(self.crc, self.compressed_size, self.size, extra)
        attributes_and_offset = struct.pack("<HHHII", 0, 0, 0, _FILE_MODE, offset)
        return b"PK\1\2" + made_by + shared_fields + attributes_and_offset + self.name + extra

    @property
    def _version(self) -> int:
        return 45 if self.is_zip64 else 20

    def _pack_shared_fields(self, crc: int, compressed_size: int, size: int, extra: bytes) -> bytes:
        """Pack the fields that the local header and the central directory entry have in common."""
        sizes = (_ZIP64_SENTINEL, _ZIP64_SENTINEL) if self.is_zip64 else (compressed_size, size)
        prefix = struct.pack("<HHHHH", self._version, _FLAGS, _METHOD_DEFLATE, _DOS_TIME, _DOS_DATE)
        return prefix + struct.pack("<IIIHH", crc, *sizes, len(self.name), len(extra))


class Chunk(NamedTuple):
    """A part of a member's content that is compressed independently."""

    key: str | None  # the key to look up or record in the `BlockCache`; None if not cacheable
    data: bytes | None  # uncompressed; None if the cache has the block


class Member(NamedTuple):
    """A file to write to the zip."""

    name: str
    size: int
    chunks: Iterator[Chunk]

    @classmethod
    def from_file(cls, path: Path, root_directory: Path) -> "Member":
        """Return a member named relative to `root_directory`. Reading it deletes the file."""

        def read_chunks() -> Iterator[Chunk]:
            with path.open("rb") as file:
                while data := file.read(_CHUNK_BYTES):
                    yield Chunk(None, data)
            path.unlink()

        return cls(path.relative_to(root_directory).as_posix(), path.stat().st_size, read_chunks())


def write_members(
    members: Iterable[Member], path: Path, thread_count: int, cache: BlockCache | None
) -> None:
    """Write `members` to the new zip `path`, and record its cacheable blocks in `cache`."""
    entries = []
    with path.open("wb") as output, ThreadPoolExecutor(thread_count) as pool:
        for member in members:
            is_zip64 = output.tell() + member.size > ZIP64_THRESHOLD_BYTES
            entry = _Entry(member.name.encode(), output.tell(), is_zip64)
            output.write(entry.pack_local_header())
            data_offset = output.tell()
            # Concatenated sync-flushed blocks form one valid deflate stream.
            for key, block in _deflate_chunks(member.chunks, pool, cache):
                if cache and key:
                    cache.record_block(key, output.tell(), block)
                output.write(block.data)
                entry.crc = zlib_ng.crc32_combine(entry.crc, block.crc, block.size)
                entry.size += block.size
            output.write(_END_OF_STREAM)
            entry.compressed_size = output.tell() - data_offset
            output.write(entry.pack_data_descriptor())
            entries.append(entry)
        _write_central_directory(entries, output)


def _deflate_chunks(
    chunks: Iterable[Chunk], pool: Executor, cache: BlockCache | None
) -> Iterator[tuple[str | None, DeflatedBlock]]:
    """Compress `chunks` in `pool`, and yield each one's key and block in order."""

    def deflate_chunk(chunk: Chunk) -> tuple[str | None, DeflatedBlock]:
        if chunk.data is None:
            assert cache and chunk.key
            return chunk.key, cache.read_block(chunk.key)
        compressor = zlib_ng.compressobj(_COMPRESSION_LEVEL, wbits=-zlib_ng.MAX_WBITS)
        compressed = compressor.compress(chunk.data) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)
        return chunk.key, DeflatedBlock(compressed, len(chunk.data), zlib_ng.crc32(chunk.data))

    pending: deque[Future[tuple[str | None, DeflatedBlock]]] = deque()
    for chunk in chunks:
        pending.append(pool.submit(deflate_chunk, chunk))
        if len(pending) > _MAX_PENDING_CHUNKS:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _write_central_directory(entries: list[_Entry], output: BinaryIO) -> None:
    """Write the central directory and the end-of-central-directory records."""
    start = output.tell()
    output.writelines(entry.pack_directory_entry() for entry in entries)
    end = output.tell()
    size, count = end - start, len(entries)
    if count >= 0xFFFF or any(entry.is_zip64 for entry in entries):
        zip64_record = struct.pack("<QHHIIQQQQ", 44, 45, 45, 0, 0, count, count, size, start)
        zip64_locator = struct.pack("<IQI", 0, end, 1)
        output.write(b"PK\6\6" + zip64_record + b"PK\6\7" + zip64_locator)
        count, size, start = 0xFFFF, _ZIP64_SENTINEL, _ZIP64_SENTINEL
    output.write(b"PK\5\6" + struct.pack("<HHHHIIH", 0, 0, count, count, size, start, 0))
