"""Opens a source's `decisions.json`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import WorkspaceError
from ..workspace import migrations
from ..workspace.layout import CAPTURES, DECISIONS, INPUTS, STATE, RecordFile, Workspace
from ..workspace.records import Json, list_file_names, read_if_exists
from ..workspace.source_records import Decisions
from .stored_files import METADATA_SUFFIX


def open_decisions(workspace: Workspace, directory: Path) -> RecordFile[Decisions]:
    """Return the holds and decisions of the source in `directory`, creating the file if needed.

    Call this before the source's other records are written, as format 2 has the decisions in them.
    """
    path = directory / DECISIONS
    decisions_file = RecordFile(workspace, path, Decisions)
    content = read_if_exists(path)
    if content is None:
        decisions = Decisions(**migrations.extract_decisions(_read_raw_records(directory)))
        decisions_file.update(**dict(decisions))
    elif not Decisions.parse(content, path):
        raise WorkspaceError(
            f"{path} is not a valid record of holds and acceptances; restore it from a backup, "
            "or delete it to have the unpublished versions checked again"
        )
    return decisions_file


def _read_raw_records(directory: Path) -> Iterator[Json]:
    """Yield the JSON of each version's record, without migrating it."""
    for subdirectory in (directory / INPUTS, directory / CAPTURES):
        for name in list_file_names(subdirectory):
            if name.endswith(METADATA_SUFFIX) and (record := _read_json(subdirectory / name)):
                yield record
    yield from _read_json(directory / STATE).get("expired", {}).values()


def _read_json(path: Path) -> Json:
    """Return the record at `path` if it has format 2, and else an empty one."""
    with suppress(ValueError, LookupError, TypeError):
        data: Json = json.loads(read_if_exists(path) or "")
        if data["format"] == 2:
            return data
    return {}
