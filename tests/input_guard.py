"""Observes this process's file operations, to protect input content and to inject read errors.

An audit hook sees every removal, rename and open, whichever function makes it. conftest.py fails
any test in which code other than the retention function removes or overwrites input content.
"""

import errno
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import mergefeed

CONTENT_DIRECTORIES = {"intermediate_inputs", "captures"}
PACKAGE_DIRECTORY = str(Path(mergefeed.__file__).parent)
RETENTION_FUNCTION = "delete_expired_captures"
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR

violations = []
_unreadable_paths = set()


@contextmanager
def make_unreadable(path):
    """Make opening `path` fail. File modes would not, as the tests may run as root."""
    _unreadable_paths.add(str(path))
    try:
        yield
    finally:
        _unreadable_paths.discard(str(path))


def _audit(event, arguments):
    if event == "open":
        path, _, flags = arguments
        if _unreadable_paths and str(path) in _unreadable_paths:
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        if flags & WRITE_FLAGS:
            _check_target(event, path)
    elif event in ("os.remove", "os.truncate", "shutil.rmtree"):
        _check_target(event, arguments[0])
    elif event == "os.rename":
        source, target = arguments[:2]
        _check_target(event, target)
        if not _is_content_path(target):
            _check_target(event, source)


def _is_content_path(path):
    if not isinstance(path, str | os.PathLike):
        return False
    is_metadata = str(path).endswith(".metadata")
    return not is_metadata and not CONTENT_DIRECTORIES.isdisjoint(Path(path).parts)


def _check_target(event, path):
    if not _is_content_path(path) or not os.path.lexists(path):
        return
    function_names = []
    frame = sys._getframe()
    while frame:
        if frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            function_names.append(frame.f_code.co_name)
        frame = frame.f_back
    if function_names and RETENTION_FUNCTION not in function_names:
        violations.append(f"{event} of {path} in {function_names[0]}")


sys.addaudithook(_audit)
