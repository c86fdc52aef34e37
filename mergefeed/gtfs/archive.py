"""Opens a feed's files in a zip or a directory, and enforces the limits on input size."""

import errno
import io
import lzma
import os
import re
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from zlib_ng import zlib_ng

from .._support import limits
from ..errors import DataError, LimitError
from . import schema

Opener = Callable[[], IO[bytes]]

# Hidden files, and the metadata and backup files of operating systems and editors.
_IGNORED_FILE_PATTERN = re.compile(
    r"(^|/)(\.(?!\.?/)|~\$|__MACOSX/|(thumbs\.db|desktop\.ini)$)|~$", re.I
)
_HTML_PATTERN = re.compile(
    rb"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body)\b", re.I | re.S
)
# The exceptions that reading a corrupt archive raises.
_CORRUPTION_ERRORS: Any = (
    zipfile.BadZipFile,
    zlib_ng.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
)
_UNSUPPORTED_ERRORS = (NotImplementedError, ValueError)
_DEFLATE64 = 9  # the compression method that Windows uses for large files
_ENCRYPTED_FLAG = 1
_CHUNK_BYTES = 1 << 16
_MAX_DIRECTORY_ENTRY_BYTES = 1024  # on average
_TOO_MANY_MEMBERS_MESSAGE = f"the zip has more members than the limit of {limits.MAX_ZIP_MEMBERS:,}"


def get_file_name(table: str) -> str:
    return "locations.geojson" if table == "locations" else f"{table}.txt"


GTFS_FILES = {get_file_name(table): table for table in schema.TABLES}  # file name -> table


def is_html_file(path: Path) -> bool:
    return bool(_HTML_PATTERN.match(_read_file_prefix(path))) and not zipfile.is_zipfile(path)


def is_probable_zip(path: Path) -> bool:
    """Return whether the file has a zip signature, or is a zip that a server wrapped in markup."""
    prefix = _read_file_prefix(path)
    if prefix.startswith(b"PK\3\4"):
        return True
    return prefix.lstrip().startswith(b"<") and zipfile.is_zipfile(path)


def _read_file_prefix(path: Path) -> bytes:
    """Return the first bytes of the file, without a UTF-8 byte order mark."""
    with path.open("rb") as file:
        return file.read(2048).removeprefix(b"\xef\xbb\xbf")


@contextmanager
def open_files(path: Path) -> Iterator[dict[str, Opener]]:
    """Yield an opener for each file in the zip or directory `path`, by sorted relative name."""
    if path.is_dir():
        paths = {p.relative_to(path).as_posix(): p for p in path.rglob("*") if p.is_file()}
        names = sorted(name for name in paths if not _IGNORED_FILE_PATTERN.search(name))
        yield {name: partial(_open_file, paths[name]) for name in names}
        return
    with path.open("rb") as file:
        try:
            with _open_zip(file) as archive:
                members = sorted(_list_members(archive).items())
                yield {name: partial(_open_member, path, archive, info) for name, info in members}
        except _CORRUPTION_ERRORS as error:
            raise DataError(f"not a valid zip file ({error})") from None


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.compress_type != zipfile.ZIP_DEFLATED:
        return archive.open(info)
    return io.BufferedReader(_Inflater(path, info), _CHUNK_BYTES)


class _Inflater(io.RawIOBase):
    """Reads a deflated member with zlib-ng, which is twice as fast as zipfile's zlib."""

    def __init__(self, path: Path, info: zipfile.ZipInfo) -> None:
        self._info = info
        self._decompressor = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
        self._size = 0
        self._crc = 0
        self._file = path.open("rb")
        # The data follows the 30-byte local header, the file name and the extra field. The header
        # ends with the lengths of those two.
        self._file.seek(info.header_offset + 26)
        name_length, extra_length = struct.unpack("<HH", self._file.read(4))
        self._file.seek(name_length + extra_length, os.SEEK_CUR)

    def close(self) -> None:
        self._file.close()
        super().close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._decompressor.eof:
            compressed = self._decompressor.unconsumed_tail or self._file.read(_CHUNK_BYTES // 4)
            data = self._decompressor.decompress(compressed, len(buffer))
            if not compressed:
                break
        self._size += len(data)
        self._crc = zlib_ng.crc32(data, self._crc)
        matches_header = (self._size, self._crc) == (self._info.file_size, self._info.CRC)
        if self._size > self._info.file_size or (not data and not matches_header):
            raise zipfile.BadZipFile(
                f"{self._info.filename} does not match its declared size and CRC-32"
            )
        buffer[: len(data)] = data
        return len(data)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    # zipfile loads the entire central directory into memory, so its size is checked first.
    if _read_central_directory_size(file) > limits.MAX_ZIP_MEMBERS * _MAX_DIRECTORY_ENTRY_BYTES:
        raise LimitError(_TOO_MANY_MEMBERS_MESSAGE)
    try:
        return zipfile.ZipFile(file)
    except _UNSUPPORTED_ERRORS as error:
        raise zipfile.BadZipFile(error) from None


def _read_central_directory_size(file: IO[bytes]) -> int:
    """Return the size from the end-of-central-directory record, or 0 if there is no such record."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - 66_000))  # a comment of up to 65,535 bytes follows the record
    tail = file.read()
    end_record_offset = tail.rfind(b"PK\5\6")
    if end_record_offset < 0:
        return 0
    zip64_record_offset = tail.rfind(b"PK\6\6", max(0, end_record_offset - 100), end_record_offset)
    if zip64_record_offset >= 0:
        return int(struct.unpack_from("<Q", tail, zip64_record_offset + 40)[0])
    return int(struct.unpack_from("<I", tail, end_record_offset + 12)[0])


def _list_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Validate the members, and return them by name, without directories and ignored files."""
    _check_sizes(archive.infolist())
    members: dict[str, zipfile.ZipInfo] = {}
    for info in archive.infolist():
        posix_name = info.filename.replace("\\", "/")
        path = PurePosixPath(posix_name.lstrip("/"))
        if ".." in path.parts or re.match(r"[A-Za-z]:", posix_name):
            raise DataError(f"the path of the zip member {info.filename!r} points outside the zip")
        if posix_name.endswith("/") or not path.name or _IGNORED_FILE_PATTERN.search(str(path)):
            continue
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise DataError(f"{path} is encrypted; create the zip without a password")
        if info.compress_type == _DEFLATE64:
            raise DataError(
                f"{path} is compressed with Deflate64, which is not supported; extract the zip "
                "with another program, and use the directory as input"
            )
        if members.setdefault(str(path), info).CRC != info.CRC:
            raise DataError(f"the zip contains two different files named {path}")
        try:
            archive.open(info).close()
        except (*_UNSUPPORTED_ERRORS, OSError) as error:
            # A corrupt offset makes the seek fail with EINVAL. Other I/O errors are not corruption.
            if isinstance(error, OSError) and error.errno != errno.EINVAL:
                raise
            raise zipfile.BadZipFile(f"{path}: {error}") from None
    return members


def _check_sizes(members: list[zipfile.ZipInfo]) -> None:
    """Raise `LimitError` if the member count or the declared sizes exceed the limits.

    The declared sizes are upper bounds, because no member is read beyond its declared size.
    """
    if len(members) > limits.MAX_ZIP_MEMBERS:
        raise LimitError(_TOO_MANY_MEMBERS_MESSAGE)
    uncompressed_bytes = sum(info.file_size for info in members)
    if uncompressed_bytes > limits.MAX_UNPACKED_BYTES:
        raise LimitError(
            f"the zip's uncompressed size of {uncompressed_bytes:,} bytes exceeds the limit of "
            f"{limits.MAX_UNPACKED_BYTES:,} bytes"
        )
    if uncompressed_bytes <= limits.MIN_BYTES_FOR_RATIO_CHECK:
        return
    compressed_bytes = sum(info.compress_size for info in members)
    if uncompressed_bytes > limits.MAX_COMPRESSION_RATIO * compressed_bytes:
        raise LimitError(
            f"the zip's compression ratio exceeds the limit of {limits.MAX_COMPRESSION_RATIO} to 1 "
            f"({uncompressed_bytes:,} bytes from {compressed_bytes:,})"
        )


@contextmanager
def open_feed(path: Path, scratch_directory: Path) -> Iterator[dict[str, Opener]]:
    """Like `open_files`, for a feed that may be in a subdirectory or a nested zip of `path`."""
    with open_files(path) as outer_files:
        zip_names = [name for name in outer_files if name.lower().endswith(".zip")]
        if not zip_names or any(map(_is_gtfs_file, outer_files)):
            yield _select_feed_files(outer_files)
            return
        if len(zip_names) > 1:
            raise _make_multiple_feeds_error(zip_names)
        with tempfile.TemporaryDirectory(dir=scratch_directory) as temp_directory:
            inner_zip = Path(temp_directory, "feed.zip")
            with outer_files.pop(zip_names[0])() as source, inner_zip.open("wb") as destination:
                shutil.copyfileobj(source, destination)
            with open_files(inner_zip) as inner_files:
                yield _select_feed_files(outer_files | inner_files)


def _make_multiple_feeds_error(names: Collection[str]) -> DataError:
    example = min(names)
    return DataError(
        f"the input contains multiple feeds: {', '.join(sorted(names)[:20])}. Select one with "
        f'#{example} after the URL or path, or with member = "{example}" in mergefeed.toml'
    )


def _select_feed_files(openers: dict[str, Opener]) -> dict[str, Opener]:
    """Return `openers` by name relative to the feed's root directory, with GTFS names lowercase."""
    directories = {name.rpartition("/")[0] for name in openers if _is_gtfs_file(name)}
    if "" not in directories and len(directories) > 1:
        raise _make_multiple_feeds_error(directories)
    root = "" if "" in directories or not directories else f"{directories.pop()}/"
    feed_files: dict[str, Opener] = {}
    # Files outside the root, such as a license, are included. Those inside it are sorted last, so
    # that they take precedence.
    for name in sorted(openers, key=lambda name: name.startswith(root)):
        relative_name = name.removeprefix(root)
        lowercase_name = relative_name.lower()
        if lowercase_name in GTFS_FILES:
            if lowercase_name in feed_files:
                raise DataError(f"two files are named {lowercase_name}, ignoring case; remove one")
            feed_files[lowercase_name] = openers[name]
        elif not _is_gtfs_file(relative_name):
            feed_files[relative_name] = openers[name]
    DataError.raise_if_any(_check_file_names(feed_files))
    return feed_files


def _is_gtfs_file(name: str) -> bool:
    return PurePosixPath(name.lower()).name in GTFS_FILES


def _check_file_names(names: Collection[str]) -> Iterator[str]:
    """Yield an error message for each name that is valid in a zip but not in a file system."""
    max_bytes = limits.MAX_FILE_NAME_BYTES
    for name in names:
        path = PurePosixPath(name)
        has_long_part = any(len(os.fsencode(part)) > max_bytes for part in path.parts)
        if has_long_part or len(name) > 4 * max_bytes:
            yield f"the file name {name[:40]}… is longer than the limit of {max_bytes} bytes"
        for parent in map(str, path.parents):
            if parent in names:
                yield f"{parent} is both a file and a parent directory of {name}"
