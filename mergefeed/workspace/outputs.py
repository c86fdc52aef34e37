"""Publishes each of a job's outputs atomically, and restores the old ones if the job fails."""

import glob
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._support import files
from ..errors import ConfigError

_TEMPORARY_SUFFIX = ".mergefeed-tmp"


@dataclass
class StagedOutput:
    target: Path  # with symlinks resolved
    staged: Path  # in the directory of `target`, because a rename cannot cross file systems

    @property
    def is_unchanged(self) -> bool:
        return files.have_same_content(self.staged, self.target)


class OutputTransaction:
    """The outputs of one job. Call `stage` for each, then `publish`, and finally `close`."""

    def __init__(self) -> None:
        self.staged: dict[Path, StagedOutput] = {}  # by the path that the task requested
        self.published: list[Path] = []  # requested paths, including those of unchanged outputs
        self._backups: dict[Path, Path] = {}  # by target, the path of its previous content

    @property
    def has_changes(self) -> bool:
        return bool(self._backups)

    def stage(self, path: Path) -> Path:
        """Return the temporary path at which to write the output that is to appear at `path`."""
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        # A killed run leaves its temporary files behind.
        temp_pattern = f".{glob.escape(target.name)}.????????{_TEMPORARY_SUFFIX}*"
        for temp_path in target.parent.glob(temp_pattern):
            if temp_path != self._backups.get(target):
                files.remove_path(temp_path)
        self.staged = {
            key: output for key, output in self.staged.items() if output.target != target
        }
        staged = _make_sibling_temp_path(target)
        self.staged[path.absolute()] = StagedOutput(target, staged)
        return staged

    def publish(self) -> None:
        """Move each staged output to its target. A target with equal content is not modified."""
        for output in self.staged.values():
            _check_replaceable(output)
        for path, output in list(self.staged.items()):
            if output.is_unchanged:
                files.remove_path(output.staged)
            else:
                self._replace_target(output)
            del self.staged[path]
            if path not in self.published:
                self.published.append(path)

    def _replace_target(self, output: StagedOutput) -> None:
        if output.staged.is_dir():
            backup = output.staged  # `commit_path` swaps the two directories
        else:
            backup = _make_sibling_temp_path(output.target)
            if output.target.exists():
                files.link_or_copy(output.target, backup)
        files.commit_path(output.staged, output.target)
        if output.target in self._backups:
            files.remove_path(backup)  # a second save: the first backup has the original content
        else:
            self._backups[output.target] = backup

    def close(self, *, succeeded: bool) -> None:
        """Remove the temporary files. Unless the job `succeeded`, first restore the old outputs."""
        if not succeeded:
            self._roll_back()
        for path in (*self._backups.values(), *(output.staged for output in self.staged.values())):
            with suppress(OSError):
                files.remove_path(path)

    def _roll_back(self) -> None:
        for target, backup in self._backups.items():
            if backup.exists():
                files.commit_path(backup, target)
            else:
                files.remove_path(target)


def _make_sibling_temp_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.urandom(4).hex()}{_TEMPORARY_SUFFIX}")


def _check_replaceable(output: StagedOutput) -> None:
    target = output.target
    if target.exists() and target.is_dir() != output.staged.is_dir():
        staged_type = "directory" if output.staged.is_dir() else "file"
        target_type = "directory" if target.is_dir() else "file"
        raise ConfigError(
            f"cannot write a {staged_type} to {target}: the path is an existing {target_type}; "
            "move it, or choose another output path"
        )
    if output.staged.is_dir():
        _claim_directory(target, output.staged)


def _claim_directory(target: Path, staged: Path) -> None:
    """Raise ConfigError if `target` has files that mergefeed did not write: it is replaced whole.

    A hidden manifest next to `target` lists the files that mergefeed has written there.
    """
    manifest = target.with_name(f".{target.name}.mergefeed")
    managed_files = {name for name, _ in files.iter_files(staged)}
    with suppress(OSError, ValueError, TypeError):
        managed_files |= set(json.loads(manifest.read_text("utf-8")))
    existing_files = {
        path.relative_to(target).as_posix() for path in target.rglob("*") if not path.is_dir()
    }
    if unmanaged_files := sorted(existing_files - managed_files - {".DS_Store"}):
        raise ConfigError(
            f"{target} contains files that mergefeed did not write, such as {unmanaged_files[0]}; "
            "move them, or choose another output path"
        )
    files.write_atomically(manifest, json.dumps(sorted(managed_files)), manifest.parent)
