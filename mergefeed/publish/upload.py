"""Copies files to a local directory, or uploads them to a remote one through fsspec."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._support import files, secrets
from ..errors import ConfigError
from ..resources import urls
from ..workspace.outputs import OutputTransaction

# An upload to these is atomic. Elsewhere, a file is uploaded under a temporary name and renamed.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss")


def is_remote(destination: str) -> bool:
    return "://" in destination and not destination.startswith("file://")


def check_destination(destination: str) -> None:
    """Raise ConfigError if `destination` needs a library that is not installed."""
    if is_remote(destination) and not find_spec("fsspec"):
        raise ConfigError(
            f"{urls.redact_url(destination)} needs the package fsspec: install mergefeed[remote]"
        )


def put_files(
    destination: str,
    sources: Mapping[str, Path],
    root: Path,
    storage_options: Mapping[str, Mapping[str, Any]],
    previous_names: Collection[str] = (),
) -> list[str]:
    """Copy `sources` to `destination` in order, each under its key. Return all file names.

    A relative `destination` is resolved against `root`. `previous_names` is the result of the last
    call: those of its files that a source directory no longer contains are deleted.
    """
    files_by_name = {
        f"{name}/{relative_name}" if source.is_dir() else name: file
        for name, source in sources.items()
        for relative_name, file in files.iter_files(source)
    }
    if is_remote(destination):
        obsolete_names = [
            name
            for name in previous_names
            if name not in files_by_name and name.partition("/")[0] in sources
        ]
        url = urls.expand_url_variables(destination)
        _upload_to_url(url, files_by_name, obsolete_names, storage_options)
    else:
        directory = Path(urls.expand_variables(destination).removeprefix("file://"))
        _copy_to_directory(root / directory.expanduser(), sources)
    return list(files_by_name)


def _copy_to_directory(directory: Path, sources: Mapping[str, Path]) -> None:
    """Stage all `sources`, and then publish them together, like the outputs of a job."""
    transaction = OutputTransaction()
    succeeded = False
    try:
        for name, source in sources.items():
            files.copy_path(source, transaction.stage(directory / name))
        transaction.publish()
        succeeded = True
    finally:
        transaction.close(succeeded=succeeded)


def _upload_to_url(
    url: str,
    files_by_name: Mapping[str, Path],
    obsolete_names: Collection[str],
    storage_options: Mapping[str, Mapping[str, Any]],
) -> None:
    import fsspec

    url_parts = urlsplit(url)
    secrets.register(url_parts.password or "")
    options = urls.map_strings(storage_options.get(url_parts.scheme, {}), urls.expand_variables)
    file_system, directory = fsspec.core.url_to_fs(url, skip_instance_cache=True, **options)
    for name, file in files_by_name.items():
        target = f"{directory.rstrip('/')}/{name}"
        if url_parts.scheme in _OBJECT_STORES:
            file_system.put_file(str(file), target)
            continue
        parent, _, file_name = target.rpartition("/")
        file_system.makedirs(parent, exist_ok=True)
        staged = f"{parent}/.{file_name}.mergefeed-tmp"
        file_system.put_file(str(file), staged)
        file_system.mv(staged, target)
    for name in obsolete_names:
        if file_system.exists(target := f"{directory.rstrip('/')}/{name}"):
            file_system.rm_file(target)
