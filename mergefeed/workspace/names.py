"""Derives portable file names from names that users choose."""

import hashlib
import re
from collections.abc import Iterable

_DEVICE_NAME = r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)"  # reserved on Windows
_PORTABLE_NAME = re.compile(rf"(?!{_DEVICE_NAME})[a-z0-9_][a-z0-9_.-]{{0,79}}(?<!\.)", re.I | re.A)


def make_portable_file_name(name: str) -> str:
    """Return `name` if it matches `_PORTABLE_NAME`, or else `make_hashed_name(name)`."""
    return name if _PORTABLE_NAME.fullmatch(name) else make_hashed_name(name)


def make_hashed_name(name: str) -> str:
    """Return a file name that is unique to `name`, even on a case-insensitive file system."""
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:12]
    return f"{re.sub('[^A-Za-z0-9-]+', '_', name)[:60]}~{digest}"


def choose_stem(name: str, used_stems: Iterable[str]) -> str:
    """Return a file stem for `name` that differs from `used_stems` even if case is ignored."""
    is_used = name.lower() in map(str.lower, used_stems)
    return make_hashed_name(name) if is_used else make_portable_file_name(name)
