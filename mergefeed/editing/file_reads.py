"""Tracks the files that a task's SQL opens, using DuckDB's file system log."""

import filecmp
import glob
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from .._support import files
from ..db.sql import quote_value
from ..db.store import Store
from ..errors import DataError
from ..reads import FILE, Dependencies
from .statements import Statement

# These functions return no rows for a missing file, so the log has no entry to track.
_READERS_IGNORING_MISSING_FILES = {"read_text", "read_blob"}


def resolve_shadowed_paths(sql: str, statement: Statement, workspace: Path) -> str:
    """Return `sql` with each shadowed relative path replaced by its absolute workspace path.

    DuckDB would otherwise prefer the file of the same name in the current directory.
    """
    encoded = sql.encode()
    for token in reversed(statement.tokens):
        if token.text[0] in "'\"" and _is_shadowed(token.value, workspace):
            token_end = token.start + len(token.text.encode())
            replacement = quote_value(workspace / token.value).encode()
            encoded = encoded[: token.start] + replacement + encoded[token_end:]
    return encoded.decode()


def _is_shadowed(name: str, workspace: Path) -> bool:
    """Return whether `name` is a different file in the current directory and in `workspace`."""
    try:
        return not filecmp.cmp(name, workspace / name, shallow=False) and Path(name).is_file()
    except (OSError, ValueError):
        return False  # one of the files is missing, or `name` is not a valid path


@contextmanager
def track_file_access(
    store: Store,
    dependencies: Dependencies,
    words: Collection[str],
    string_values: Collection[str],
    workspace: Path,
) -> Iterator[None]:
    """Record in `dependencies` the files that the statement executed in the block accesses.

    `words` are its keywords and identifiers. `string_values` are its literals and parameters.
    """
    store.execute("CALL enable_logging('FileSystem')")
    yield
    log = store.execute("SELECT DISTINCT op, path FROM duckdb_logs_parsed('FileSystem')")
    store.execute("CALL disable_logging(); CALL truncate_duckdb_logs()")
    database_paths = store.fetch_column(
        "SELECT path FROM duckdb_databases() WHERE database_name = 'feed'"
    )
    opened_paths = {path for operation, path in log if operation == "OPEN"} - set(database_paths)
    for name in opened_paths:
        path = files.encode_path(name)
        if ("WRITE", name) in log:
            dependencies.record_write(path.absolute())
        elif _is_shadowed(name, workspace):
            raise DataError(
                f"{name} is both in the workspace and in the current directory; "
                "use an absolute path"
            )
        elif not path.is_relative_to(store.scratch_directory):
            dependencies.record_path(FILE, path.absolute())
            # A file created later in the workspace would take precedence.
            dependencies.record_path(FILE, workspace / path)
    patterns = [f"*{value}" for value in string_values if glob.has_magic(value)]
    uses_glob = "glob" in words or any(
        fnmatch(name, pattern) for name in opened_paths for pattern in patterns
    )
    ignored_missing_file = not opened_paths and _READERS_IGNORING_MISSING_FILES.intersection(words)
    if uses_glob or ignored_missing_file:
        dependencies.untracked.add("a task's SQL lists files")
