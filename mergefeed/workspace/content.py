"""Checks a fetched file, and hashes its content."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .._support import files
from ..errors import DataError
from ..gtfs import archive

_HTML_SUFFIX_PATTERN = re.compile(r"\.(x?html?|xls)$", re.I)
_FILES_WITH_DATES = {"calendar.txt", "calendar_dates.txt", "feed_info.txt"}
_CHUNK_BYTES = 1 << 18


class ContentHashes(NamedTuple):
    """Hashes of an archive's members. They do not depend on how the archive was compressed."""

    all_files: str
    without_dates: str  # excludes _FILES_WITH_DATES, so postponing a timetable keeps it


def hash_content(path: Path, name: str) -> ContentHashes:
    """Hash the file, zip or directory at `path`. The suffix of `name` gives the expected type.

    Raises DataError if it is a corrupt zip, or an unexpected HTML page.
    """
    if not path.is_dir():
        if archive.is_html_file(path) and not _HTML_SUFFIX_PATTERN.search(name):
            raise DataError("it is a web page (HTML), not a data file")
        if not archive.is_probable_zip(path) and not name.lower().endswith(".zip"):
            digest = files.compute_sha256(path)
            return ContentHashes(digest, digest)
    all_files, without_dates = hashlib.sha256(), hashlib.sha256()
    with archive.open_files(path) as openers:
        for member, opener in openers.items():
            entry = os.fsencode(member) + b"\0" + _hash_member(opener)
            all_files.update(entry)
            if PurePosixPath(member.lower()).name not in _FILES_WITH_DATES:
                without_dates.update(entry)
    return ContentHashes(all_files.hexdigest(), without_dates.hexdigest())


def _hash_member(opener: archive.Opener) -> bytes:
    digest = hashlib.sha256()
    with opener() as content:
        while chunk := content.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.digest()
