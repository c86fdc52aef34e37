"""Fingerprints of the code of Python, of mergefeed and of installed libraries."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .._support.formatting import is_user_file

_PACKAGE_DIRECTORY = Path(__file__).parents[1]

# The version number does not change between releases, so mergefeed's source is hashed instead.
# These paths cover the code that any job can run. A test checks them against the imports.
_COMMON_SOURCE_PATHS = [
    *("gtfs", "db", "editing", "transforms", "geo", "tasks", "engine", "workspace", "_support"),
    *("rows.py", "reads.py", "errors.py", "options.py"),
]
# By module prefix: the additional source paths and the libraries that a built-in task depends on.
_TASK_CODE_DEPENDENCIES = {
    "mergefeed.tasks.merging": (
        ["merge", "diffing", "resources", "run/findings.py", "__init__.py"],
        ["networkx", "pyproj"],
    ),
    "mergefeed.tasks.stations": (["merge"], ["pyproj"]),
    "mergefeed.tasks.calendars": ([], ["holidays"]),
    "mergefeed.tasks.joining": ([], ["pyproj"]),
    "mergefeed.tasks.save": ([], ["zlib_ng"]),
    "mergefeed.osm": (["osm"], ["numpy", "osmium", "pyproj", "scipy", "shapely"]),
}


@cache
def hash_common_code() -> str:
    """Hash the code that any job runs, including DuckDB, whose hashes the databases store."""
    return _hash_code(_COMMON_SOURCE_PATHS, ["duckdb"])


@cache
def get_library_fingerprint(module: str | None) -> str | None:
    """Return a fingerprint of the library that contains `module`, or None for a user module."""
    if not module or module == "__main__":
        return None
    package = module.partition(".")[0]
    if package != _PACKAGE_DIRECTORY.name:
        return _hash_library(package)
    for prefix, (paths, libraries) in _TASK_CODE_DEPENDENCIES.items():
        if module.startswith(prefix):
            return _hash_code(paths, libraries)
    return package


def find_module_file(module: str) -> Path | None:
    """Return the file that `module` is, or would be, loaded from."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file)
    with suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(module)
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin)
    return None


def _hash_code(paths: Iterable[str], libraries: Iterable[str]) -> str:
    """Hash the mergefeed source files under `paths`, and the installed `libraries`."""
    source_files = []
    for path in (_PACKAGE_DIRECTORY / name for name in paths):
        source_files += [*path.rglob("*.py"), *path.rglob("*.txt")] if path.is_dir() else [path]
    library_hashes = [str(_hash_installed_package(name)) for name in libraries]
    return " ".join([_hash_files(source_files), *library_hashes])


@cache
def _hash_library(package: str) -> str | None:
    module_file = find_module_file(package)
    if module_file and is_user_file(str(module_file.absolute())):
        return None
    return sys.version if package in sys.stdlib_module_names else _hash_installed_package(package)


def _hash_installed_package(package: str) -> str | None:
    """Hash the package's RECORD file, which lists the hash of each file, or else its source."""
    module_file = find_module_file(package)
    if not module_file:
        return None
    root = module_file.parent if module_file.name.startswith("__init__.") else module_file
    record_files = list(root.parent.glob(f"{package.lstrip('_')}-*.dist-info/RECORD"))
    return _hash_files(record_files or (root.rglob("*.py") if root.is_dir() else [root]))


def _hash_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()
