"""Stores a source's input contents, in `intermediate_inputs/` and `captures/`.

A stored file is immutable. This module adds files and moves them between the two directories, and
never overwrites or deletes one. Only `retention.delete_expired_captures` deletes any.

Each step leaves a state that the next run can read, even if the process is killed after it.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

from ..workspace.layout import CAPTURES, INPUTS, Workspace
from ..workspace.names import choose_stem, make_portable_file_name
from ..workspace.records import list_file_names
from ..workspace.source_records import VersionId, VersionRecord
from .stored_files import (
    METADATA_SUFFIX,
    URL_RESOURCE_NAME,
    IntegrityFault,
    StoredFile,
    describe_capture,
    describe_file,
    get_capture_number,
    read_stored_files,
    verify_checksum,
)


class VersionStore:
    """The contents of one source. Its methods may be called from several threads."""

    def __init__(
        self,
        workspace: Workspace,
        directory: Path,
        on_move: Callable[[str, str], None] = lambda old_stem, new_stem: None,
    ) -> None:
        self._workspace = workspace
        self._input_directory = directory / INPUTS
        self._capture_directory = directory / CAPTURES
        self._on_move = on_move
        self._lock = threading.RLock()
        self._inputs: dict[str, StoredFile] = {}  # by version name
        self._captures: dict[VersionId, StoredFile] = {}
        self._redundant: list[StoredFile] = []  # captures whose content another file has too
        self._integrity_faults: dict[VersionId, IntegrityFault | None] = {}
        for stored in read_stored_files(self._capture_directory):
            self._index_capture(stored)
        self._recover_captures()
        for stored in read_stored_files(self._input_directory):
            self._index_input(stored)

    @property
    def inputs(self) -> list[VersionRecord]:
        with self._lock:
            return [stored.record for stored in self._inputs.values()]

    @property
    def captures(self) -> list[VersionRecord]:
        """The distinct contents in `captures/`, in the order of their arrival."""
        with self._lock:
            records = [stored.record for stored in self._captures.values()]
        return sorted(records, key=lambda record: (record.sequence, record.fetch_time))

    @property
    def url_captures(self) -> list[VersionRecord]:
        """The captures of a `url` provider, oldest first."""
        numbered = [record for record in self.captures if get_capture_number(record)]
        return sorted(numbered, key=lambda record: get_capture_number(record) or 0)

    @property
    def capture_files(self) -> list[StoredFile]:
        """Every file in `captures/` that the store knows, including redundant copies."""
        with self._lock:
            return [*self._captures.values(), *self._redundant]

    def get_input(self, name: str) -> VersionRecord | None:
        stored = self._inputs.get(name)
        return stored.record if stored else None

    def get_file(self, version_id: VersionId) -> StoredFile | None:
        with self._lock:
            stored = self._inputs.get(version_id.name)
            if stored and stored.record.id == version_id:
                return stored
            return self._captures.get(version_id)

    def find_integrity_fault(self, version_id: VersionId) -> IntegrityFault | None:
        """Compare a stored content with its checksum, once in a run."""
        if version_id not in self._integrity_faults:
            stored = self.get_file(version_id)
            assert stored
            self._integrity_faults[version_id] = verify_checksum(stored)
        return self._integrity_faults[version_id]

    def needs_download(self, version_id: VersionId) -> bool:
        """Return whether the content is missing or corrupt. An unreadable file is neither."""
        if not self.get_file(version_id):
            return True
        fault = self.find_integrity_fault(version_id)
        return bool(fault and fault.is_corrupt)

    def update_record(self, version_id: VersionId, **changes: object) -> None:
        with self._lock:
            stored = self.get_file(version_id)
            assert stored
            record = stored.record.model_copy(update=changes)
            if record != stored.record:
                self._save(StoredFile(stored.path, record))

    def choose_input_stem(self, name: str) -> str:
        with self._lock:
            others = (s.record.stem for other, s in self._inputs.items() if other != name)
            return choose_stem(name, others)

    # Adding and moving contents

    def add_input(self, record: VersionRecord, download: Path) -> None:
        """Make a download the current content of its version. The previous one becomes a capture.

        If the store has this content already, that file is used, and `download` is not.
        """
        is_stored = not self.needs_download(record.id)
        with self._lock:
            existing = self.get_file(record.id)
            if existing and self._is_latest_content(existing.record):
                record = record.model_copy(update=_get_preserved_fields(existing.record))
            else:
                record = record.model_copy(update={"sequence": self._get_next_sequence()})
            if existing and is_stored:
                file_fields = existing.record.model_dump(include={"file", "size", "checksum"})
                self.update_record(record.id, **dict(record) | file_fields)
                self.move_to_inputs(record.id)
                return
            if existing:
                self._quarantine_file(existing)
            self.move_to_captures(record.version)
            stem = self.choose_input_stem(record.version)
            self._add(record, download, self._find_free_path(self._input_directory, stem, record))

    def add_url_capture(self, record: VersionRecord, download: Path) -> None:
        """Store a download under the file name in `record`. A corrupt copy of it is set aside."""
        with self._lock:
            if existing := self.get_file(record.id):
                self._quarantine_file(existing)
            path = self._find_free_path(self._capture_directory, record.stem, record)
            self._add(record, download, path)

    def add_external_input(self, record: VersionRecord, path: Path) -> None:
        """Use the user's own file where it is. Only a temporary workspace may do that."""
        assert self._workspace.is_temporary
        with self._lock:
            stem = self.choose_input_stem(record.version)
            record = record.model_copy(update={"file": f"{stem}.input"})
            self._inputs[record.version] = StoredFile(path, record)

    def move_to_captures(self, name: str) -> None:
        """Move the current content of this version out of `intermediate_inputs/`, if it has one."""
        with self._lock:
            if stored := self._inputs.get(name):
                moved = self._move(stored, self._find_capture_path(stored.record))
                del self._inputs[name]
                self._captures[moved.record.id] = moved
                self._on_move(stored.record.stem, moved.record.stem)

    def move_to_inputs(self, version_id: VersionId) -> None:
        """Make a capture the current content of its version again."""
        with self._lock:
            if stored := self._captures.get(version_id):
                self.move_to_captures(version_id.name)
                stem = self.choose_input_stem(version_id.name)
                path = self._find_free_path(self._input_directory, stem, stored.record)
                moved = self._move(stored, path)
                del self._captures[version_id]
                self._inputs[version_id.name] = moved
                self._on_move(stored.record.stem, moved.record.stem)

    def _add(self, record: VersionRecord, download: Path, path: Path) -> None:
        checksum = self._workspace.commit_file(download, path)
        self._integrity_faults[record.id] = None
        record = record.model_copy(update={"file": path.name, "checksum": checksum})
        self._save(StoredFile(path, record))

    def _move(self, stored: StoredFile, path: Path) -> StoredFile:
        moved = StoredFile(path, stored.record.model_copy(update={"file": path.name}))
        path.parent.mkdir(exist_ok=True)
        # Metadata without its file is ignored, so the content has valid metadata at every step.
        self._workspace.save_record(moved.metadata_path, moved.record)
        stored.path.rename(path)
        stored.metadata_path.unlink(missing_ok=True)
        return moved

    def _quarantine_file(self, stored: StoredFile) -> None:
        """Move a corrupt or duplicate copy to `captures/`, where it is retained but not used."""
        record = stored.record.model_copy(update={"is_redundant": True})
        moved = self._move(StoredFile(stored.path, record), self._find_capture_path(record))
        self._redundant.append(moved)
        if self._inputs.get(record.version) == stored:
            del self._inputs[record.version]
        elif self._captures.get(record.id) == stored:
            del self._captures[record.id]

    def _save(self, stored: StoredFile) -> None:
        self._workspace.save_record(stored.metadata_path, stored.record)
        if stored.path.parent == self._capture_directory:
            self._captures[stored.record.id] = stored
        else:
            self._inputs[stored.record.version] = stored

    def _find_capture_path(self, record: VersionRecord) -> Path:
        stem = f"{record.stem}~{record.content_hash[:8]}"
        return self._find_free_path(self._capture_directory, stem, record)

    def _find_free_path(self, directory: Path, stem: str, record: VersionRecord) -> Path:
        """Return a path with the suffix of `record` at which neither a file nor its metadata is."""
        suffix = record.file.removeprefix(record.stem)
        stored_files = [*self._inputs.values(), *self.capture_files]
        used_stems = {s.record.stem.lower() for s in stored_files if s.path.parent == directory}
        stems = (f"{stem}~{number}" if number > 1 else stem for number in count(1))
        paths = (directory / (stem + suffix) for stem in stems if stem.lower() not in used_stems)
        return next(path for path in paths if not path.exists() and not path.is_symlink())

    def _get_next_sequence(self) -> int:
        stored_files = [*self._inputs.values(), *self._captures.values()]
        return max((stored.record.sequence for stored in stored_files), default=0) + 1

    def _is_latest_content(self, record: VersionRecord) -> bool:
        """Return whether no other content has arrived under this name since `record` did."""
        namesakes = [capture for capture in self.captures if capture.version == record.version]
        return (self.get_input(record.version) or namesakes[-1]).id == record.id

    # Reading the directories

    def _index_capture(self, stored: StoredFile) -> None:
        if stored.record.is_redundant or stored.record.id in self._captures:
            self._redundant.append(stored)
        else:
            self._captures[stored.record.id] = stored

    def _index_input(self, stored: StoredFile) -> None:
        record = stored.record
        # Workspace format 1 kept a copy of each `url` capture among the inputs.
        is_url_copy = record.resource_name == URL_RESOURCE_NAME and any(
            capture.version == record.version for capture in self.url_captures
        )
        if is_url_copy or record.version in self._inputs:
            self._quarantine_file(stored)
            return
        self._inputs[record.version] = stored
        if duplicate := self._captures.pop(record.id, None):
            self._redundant.append(duplicate)

    def _recover_captures(self) -> None:
        """Describe each capture without metadata from its file name and its bytes."""
        for path in list(self._find_undescribed_files(self._capture_directory)):
            if record := describe_capture(path):
                stored = StoredFile(path, record)
                self._workspace.save_record(stored.metadata_path, record)
                self._index_capture(stored)

    def recover_inputs(self, known_names: Iterable[str]) -> None:
        """Describe the inputs of these versions that lack metadata. Other files are the user's."""
        names_by_stem = {make_portable_file_name(name): name for name in known_names}
        for path in list(self._find_undescribed_files(self._input_directory)):
            if path.stem in names_by_stem:
                record = describe_file(path, names_by_stem[path.stem])
                record = record.model_copy(update={"sequence": self._get_next_sequence()})
                self._index_input(StoredFile(path, record))
                if self.get_input(record.version) == record:
                    self._save(StoredFile(path, record))

    def _find_undescribed_files(self, directory: Path) -> Iterator[Path]:
        described = {stored.path for stored in (*self._inputs.values(), *self.capture_files)}
        for name in list_file_names(directory):
            if not name.endswith(METADATA_SUFFIX) and directory / name not in described:
                yield directory / name


def _get_preserved_fields(record: VersionRecord) -> dict[str, object]:
    """Return the fields that stay valid when the same content is downloaded again."""
    names = "sequence", "fetch_time", "first_seen", "earlier_run_date", "metadata", "was_published"
    return {name: getattr(record, name) for name in names}
