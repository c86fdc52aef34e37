"""Assigns a directory to each source. A source keeps it if its name or its location is unchanged.

A location is a hash of a provider's URL or path. It is stored as `SourceIdentity.address`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from .layout import SOURCES, STATE, WORKSPACE_RECORD, Workspace
from .names import make_hashed_name, make_portable_file_name
from .records import SourceIdentity, WorkspaceRecord
from .source_records import State


def get_source_directory(root: Path, name: str, identity: SourceIdentity) -> Path:
    if identity.is_at_top:
        return root
    if identity.folder:
        return root / SOURCES / identity.folder
    is_lower_case = name.islower() or name.isdigit()  # some file systems ignore case
    return (
        root
        / SOURCES
        / (make_portable_file_name(name) if is_lower_case else make_hashed_name(name))
    )


def assign_directories(
    workspace: Workspace, locations: Mapping[str, str | None]
) -> dict[str, Path]:
    """Return each source's directory, and record the assignment. `locations` is by source name.

    The first sole source gets the workspace root, and keeps it when more sources are added.
    """
    root = workspace.root
    record = WorkspaceRecord.read(root / WORKSPACE_RECORD) or WorkspaceRecord()
    identities = record.sources
    _reassign_swapped_names(root, locations, identities)
    for name, location in locations.items():
        if name not in identities:
            identities[name] = _identify_new_source(root, name, locations, identities)
        identities[name].address = location
    workspace.save_record(root / WORKSPACE_RECORD, record)
    return {name: get_source_directory(root, name, identities[name]) for name in locations}


def _reassign_swapped_names(
    root: Path, locations: Mapping[str, str | None], identities: dict[str, SourceIdentity]
) -> None:
    """If a source's former location now has another name, give its directory to that name.

    Only `identities` changes, because a rename cannot swap two directories atomically.
    """
    changed_names = [
        name
        for name, location in locations.items()
        if name not in identities or identities[name].address != location
    ]
    names_by_location = {locations[name]: name for name in changed_names if locations[name]}
    reassigned = {}
    for name in changed_names:
        if name not in identities:
            continue
        if new_name := names_by_location.pop(identities[name].address, None):
            reassigned[new_name] = _pin_directory(root, name, identities.pop(name))
    identities.update(reassigned)


def _pin_directory(root: Path, name: str, identity: SourceIdentity) -> SourceIdentity:
    """Return an identity that resolves to the same directory under any source name."""
    if identity.is_at_top:
        return identity
    return SourceIdentity(folder=get_source_directory(root, name, identity).name)


def _identify_new_source(
    root: Path,
    name: str,
    locations: Mapping[str, str | None],
    identities: dict[str, SourceIdentity],
) -> SourceIdentity:
    """Return the identity for a new `name`. A renamed source keeps its former directory's files."""
    default_directory = get_source_directory(root, name, SourceIdentity())
    is_in_use = any(identity.folder == default_directory.name for identity in identities.values())
    if default_directory.exists() and not is_in_use:
        return SourceIdentity()
    former_name = _find_former_name(locations[name], locations, identities)
    if former_name is None and is_in_use:
        return SourceIdentity(folder=f"{default_directory.name}~{os.urandom(6).hex()}")
    if former_name is None:
        is_root_free = not any(identity.is_at_top for identity in identities.values())
        # If workspace.json was lost, state.json still says which source has the root directory.
        may_use_root = len(locations) == 1 or _read_root_source_name(root) == name
        return SourceIdentity(is_at_top=is_root_free and may_use_root)
    identity = identities.pop(former_name)
    if identity.is_at_top or is_in_use:
        return _pin_directory(root, former_name, identity)
    former_directory = get_source_directory(root, former_name, identity)
    if former_directory.exists():
        former_directory.rename(default_directory)
    return SourceIdentity()


def _read_root_source_name(root: Path) -> str | None:
    return (State.read(root / STATE) or State()).source_name


def _find_former_name(
    location: str | None,
    locations: Mapping[str, str | None],
    identities: Mapping[str, SourceIdentity],
) -> str | None:
    removed = {name: identity for name, identity in identities.items() if name not in locations}
    for name, identity in removed.items():
        if location and identity.address == location:
            return name
    if len(locations) == len(identities) == len(removed) == 1:
        [(name, identity)] = removed.items()
        if not location or not identity.address:
            return name  # the only source, and no evidence that it is a different one
    return None
