"""A content's file with its metadata: how it is named, read, verified and recovered."""

import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from .._support import files
from ..errors import DataError
from ..providers.names import find_date
from ..workspace.content import ContentHashes, hash_content
from ..workspace.records import describe_read_error, list_file_names
from ..workspace.source_records import VersionRecord

METADATA_SUFFIX = ".metadata"
URL_RESOURCE_NAME = "feed.zip"
URL_DATA_SUFFIX = ".data"  # of a `url` capture that is no zip, and is read by an importer
# The stem of a `url` provider's capture: a number, then the version's name, which is the date on
# which it was first seen and the start of its hash.
_URL_CAPTURE_STEM = re.compile(r"(?P<number>\d+)_(?P<version>(?P<date>\d{4}-\d\d-\d\d)_\w+)")
# The stem of any other capture: its stem as an input, the start of its hash, and perhaps a counter.
_CAPTURE_STEM = re.compile(r"(?P<input_stem>.*?)~[0-9a-f]{8}(~\d+)?")


class StoredFile(NamedTuple):
    path: Path
    record: VersionRecord

    @property
    def metadata_path(self) -> Path:
        return self.path.with_name(self.record.stem + METADATA_SUFFIX)


class IntegrityFault(NamedTuple):
    message: str
    is_corrupt: bool  # False for an I/O error, which says nothing about the content


def read_stored_files(directory: Path) -> list[StoredFile]:
    """Return the contents in `directory` that have valid metadata."""
    file_names = list_file_names(directory)
    existing_names = set(file_names)
    stored_files = []
    for name in file_names:
        record = VersionRecord.read(directory / name) if name.endswith(METADATA_SUFFIX) else None
        if record and name == record.stem + METADATA_SUFFIX and record.file in existing_names:
            stored_files.append(StoredFile(directory / record.file, record))
    return stored_files


def get_capture_number(record: VersionRecord) -> int | None:
    """Return the number of a `url` provider's capture, or None for any other content."""
    match = _URL_CAPTURE_STEM.fullmatch(record.stem)
    return int(match["number"]) if match and match["version"] == record.version else None


def verify_checksum(stored: StoredFile) -> IntegrityFault | None:
    if stored.record.checksum is None:
        return None
    try:
        if files.compute_checksum(stored.path) == stored.record.checksum:
            return None
    except OSError as error:
        return IntegrityFault(describe_read_error(stored.path, error), is_corrupt=False)
    return IntegrityFault(f"{stored.path} is corrupt: its checksum differs", is_corrupt=True)


def describe_capture(path: Path) -> VersionRecord | None:
    """Return a record for a file in `captures/`, or None if its name is not a capture's."""
    match = _URL_CAPTURE_STEM.fullmatch(path.stem)
    if match and path.suffix in (".zip", URL_DATA_SUFFIX):
        record = describe_file(path, match["version"])
        return record.model_copy(
            update={
                "resource_name": URL_RESOURCE_NAME,
                "start_date": None,
                "first_seen": date.fromisoformat(match["date"]),
            }
        )
    if match := _CAPTURE_STEM.fullmatch(path.stem):
        record = describe_file(path, match["input_stem"])
        # A file without the hash in its name is corrupt, or is the user's own.
        return record if f"~{record.content_hash[:8]}" in path.stem else None
    return None


def describe_file(path: Path, name: str) -> VersionRecord:
    """Return a record for a content of the version `name` whose metadata was lost."""
    try:
        hashes = hash_content(path, path.name)
    except DataError:  # if it is needed, its build will report the cause
        hashes = ContentHashes(files.compute_sha256(path), files.compute_sha256(path))
    modified_time = path.stat().st_mtime
    return VersionRecord(
        version=name,
        resource_name=name + path.suffix,
        file=path.name,
        size=sum(file.stat().st_size for _, file in files.iter_files(path)),
        checksum=files.compute_checksum(path),
        content_hash=hashes.all_files,
        hash_without_dates=hashes.without_dates,
        last_modified=modified_time,
        fetch_time=modified_time,
        start_date=find_date(name),
        start_source="file name",
    )
