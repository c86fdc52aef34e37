"""Atomic writes of files and directories, and hashes that detect changes to them."""

import ctypes
import filecmp
import hashlib
import logging
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # RENAME_SWAP on macOS has the same value


def decode_path(path: Path | str) -> str:
    """Decode `path` as UTF-8 regardless of the locale, as JSON and DuckDB require."""
    return os.fsencode(path).decode(errors="replace") if os.name == "posix" else str(path)


def encode_path(text: str) -> Path:
    """Return the path for a string that `decode_path` returned."""
    return Path(os.fsdecode(text.encode()))


def make_temp_path(directory: Path) -> Path:
    """Return a random, unused path in `directory`."""
    return directory / os.urandom(8).hex()


def remove_path(path: Path) -> None:
    """Remove a file or a directory, if it exists."""
    if path.is_dir() and not path.is_symlink():
        for directory, _, _ in os.walk(path):
            if not os.access(directory, os.W_OK):
                Path(directory).chmod(stat.S_IRWXU)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_path(source: Path, target: Path) -> None:
    """Copy a file, or a directory without its hidden files. Permissions are not copied."""
    if not source.is_dir():
        shutil.copyfile(source, target)
        return
    target.mkdir()
    for child in source.iterdir():
        if not child.name.startswith("."):
            copy_path(child, target / child.name)


def link_or_copy(file: Path, target: Path) -> None:
    try:
        target.hardlink_to(file)
    except OSError:  # not every file system supports hard links
        shutil.copy2(file, target)


def iter_files(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file under `path`, except hidden ones.

    If `path` is a file, yield it with an empty name.
    """
    if not path.is_dir():
        yield "", path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith("."):
            for relative_name, file in iter_files(child):
                yield f"{child.name}/{relative_name}".rstrip("/"), file


def compute_sha256(path: Path) -> str:
    """Hash the content of a file or a directory."""
    combined_hash = hashlib.sha256()
    for name, file in iter_files(path):
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").digest()
        combined_hash.update(os.fsencode(name) + b"\0" + digest)
    return combined_hash.hexdigest()


def compute_checksum(path: Path) -> str | None:
    """Return the size and CRC of a file or a directory, or None if it does not exist.

    A CRC detects corruption far faster than a hash would. Any other I/O error is raised, because
    it says nothing about the content.
    """
    size = crc = 0
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    try:
        for name, file in iter_files(path):
            crc = zlib_ng.crc32(os.fsencode(name), crc)
            with file.open("rb", buffering=0) as content:
                while byte_count := content.readinto(buffer):
                    size += byte_count
                    crc = zlib_ng.crc32(buffer[:byte_count], crc)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{size}:{crc:08x}"


def have_same_content(first: Path, second: Path) -> bool:
    """Return whether two files, or two directories, exist and are equal byte for byte."""
    try:
        first_files, second_files = dict(iter_files(first)), dict(iter_files(second))
        filecmp.clear_cache()  # its cache assumes that equal size and mtime mean equal content
        return first_files.keys() == second_files.keys() and all(
            filecmp.cmp(first_files[name], second_files[name], shallow=False)
            for name in first_files
        )
    except OSError:
        return False


def commit_path(staged: Path, target: Path) -> None:
    """Move `staged` over `target`, with the owner, group and mode that `target` had.

    If either is a directory, the old target is left at `staged`.
    """
    for _, file in iter_files(staged):
        _fsync_file(file)  # otherwise a power failure could leave `target` empty
    if not target.exists():
        staged.replace(target)
    elif target.is_dir() or staged.is_dir():
        if target.is_dir() and staged.is_dir():
            _inherit_directory_permissions(staged, target)
        _swap_paths(staged, target)
    else:
        _inherit_permissions(staged, target)
        staged.replace(target)


def write_atomically(target: Path, content: str, scratch: Path) -> None:
    """Replace the text file `target`. `scratch` is a directory on the same file system."""
    staged = make_temp_path(scratch)
    staged.write_text(content, "utf-8")
    commit_path(staged, target)


def _fsync_file(file: Path) -> None:
    with file.open("rb" if os.name == "posix" else "r+b") as content:
        os.fsync(content.fileno())


def _inherit_directory_permissions(staged: Path, target: Path) -> None:
    """Give each entry of `staged` the permissions of the same entry in `target`.

    A new directory gets those of `target` itself, and a new file those of its first file.
    """
    first_file = next((file for _, file in iter_files(target)), None)
    for entry in staged.rglob("*"):
        old = target / entry.relative_to(staged)
        if old.exists() and old.is_dir() == entry.is_dir():
            _inherit_permissions(entry, old)
        elif entry.is_dir():
            _inherit_permissions(entry, target)
        elif first_file:
            _inherit_permissions(entry, first_file)
    _inherit_permissions(staged, target)


def _inherit_permissions(new: Path, old: Path) -> None:
    old_stat, new_stat = old.stat(), new.stat()
    if old_stat.st_gid != new_stat.st_gid:
        try:
            os.chown(new, -1, old_stat.st_gid)
        except OSError:
            logger.warning(
                "cannot preserve group %d of %s: the current user is not a member",
                old_stat.st_gid,
                old,
            )
    if old_stat.st_uid != new_stat.st_uid:
        with suppress(OSError):  # only root may change a file's owner
            os.chown(new, old_stat.st_uid, -1)
    with suppress(PermissionError):  # some file systems have no permission bits
        shutil.copystat(old, new)  # unlike copymode, this copies an access control list
        os.utime(new, ns=(new_stat.st_atime_ns, new_stat.st_mtime_ns))


def _swap_paths(first: Path, second: Path) -> None:
    """Swap two paths. This is atomic on Linux and macOS; elsewhere `second` is briefly missing."""
    if sys.platform in ("linux", "darwin"):
        libc = ctypes.CDLL(None)
        first_name, second_name = os.fsencode(first), os.fsencode(second)
        if hasattr(libc, "renameat2"):
            if libc.renameat2(_AT_FDCWD, first_name, _AT_FDCWD, second_name, _RENAME_EXCHANGE) == 0:
                return
        elif (
            hasattr(libc, "renamex_np")
            and libc.renamex_np(first_name, second_name, _RENAME_EXCHANGE) == 0
        ):
            return
    temp_path = second.rename(first.with_name(first.name + "~"))
    first.rename(second)
    temp_path.rename(first)
