"""Indexes the deflated blocks of an output zip, so that the next run can copy unchanged ones."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zlib_ng import zlib_ng

from .._support import files
from ..errors import WorkspaceError


class DeflatedBlock(NamedTuple):
    """A segment of a deflate stream that has no back-references to earlier segments."""

    data: bytes
    size: int  # of the uncompressed data
    crc: int  # of the uncompressed data


class _IndexEntry(NamedTuple):
    """The location of a block in the zip. The index file stores the fields in this order."""

    offset: int
    compressed_size: int
    checksum: int  # see `_compute_checksum`
    size: int  # of the uncompressed data
    crc: int  # of the uncompressed data


class BlockCache:
    """Looks up blocks by key in `previous_zip`, and records the index for the zip that replaces it.

    Each block is verified before use, so a missing or corrupt zip or index only causes cache
    misses. `code_version` identifies the code that formats and compresses blocks. An index from
    another version is ignored.
    """

    def __init__(self, previous_zip: Path, index_path: Path, code_version: str) -> None:
        self._previous_zip = previous_zip
        self._index_path = index_path
        self._code_version = code_version
        self._entries: dict[str, _IndexEntry] = {}
        self._new_entries: dict[str, _IndexEntry] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            index = json.loads(index_path.read_bytes())[code_version]
            self._entries = {key: _IndexEntry(*fields) for key, fields in index.items()}

    def get_block_size(self, key: str | None) -> int | None:
        """Return the uncompressed size of the block, or None on a cache miss."""
        block = self._find_block(key) if key else None
        return block.size if block else None

    def read_block(self, key: str) -> DeflatedBlock:
        """Return a block for which `get_block_size` reported a cache hit."""
        block = self._find_block(key)
        if not block:
            raise WorkspaceError(
                f"{self._previous_zip} was modified during the run; run the command again"
            )
        return block

    def _find_block(self, key: str) -> DeflatedBlock | None:
        with suppress(KeyError, OSError, TypeError, ValueError):
            entry = self._entries[key]
            with self._previous_zip.open("rb", buffering=0) as file:
                file.seek(entry.offset)
                block = DeflatedBlock(file.read(entry.compressed_size), entry.size, entry.crc)
            return block if _compute_checksum(key, block) == entry.checksum else None
        return None

    def record_block(self, key: str, offset: int, block: DeflatedBlock) -> None:
        """Record that the new zip has `block` at the byte `offset`."""
        checksum = _compute_checksum(key, block)
        entry = _IndexEntry(offset, len(block.data), checksum, block.size, block.crc)
        self._new_entries[key] = entry

    def save_index(self, scratch_directory: Path) -> None:
        """Replace the index file with the entries from `record_block`."""
        self._index_path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps({self._code_version: self._new_entries})
        files.write_atomically(self._index_path, content, scratch_directory)


def _compute_checksum(key: str, block: DeflatedBlock) -> int:
    """Return a CRC-32 of the block's key, metadata and compressed data."""
    metadata = f"{key} {block.size} {block.crc}".encode()
    return zlib_ng.crc32(block.data, zlib_ng.crc32(metadata))
