"""The workspace's JSON files, which are called records."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ..errors import WorkspaceError
from . import migrations
from .migrations import Json as Json

FORMAT = 3


class Record(BaseModel):
    """The content of one JSON file."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the record in the current format, or None if the file is missing or corrupt.

        Raises WorkspaceError if the file cannot be read, so that no caller overwrites it.
        """
        content = read_if_exists(path)
        return cls.parse(content, path) if content else None

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self | None:
        """Return the record in `content`, or None if it is corrupt. `path` is for messages."""
        try:
            data = json.loads(content)
            if data["format"] > FORMAT:
                raise WorkspaceError(
                    f"{path} has format {data['format']}, from a newer mergefeed; this one reads "
                    f"format {FORMAT}. Upgrade mergefeed, or use another workspace."
                )
            if data["format"] < FORMAT:
                data = cls.migrate(data)
                if data is None:
                    return None
                data["format"] = FORMAT
            return cls.model_validate(data)
        except (ValueError, LookupError, TypeError):
            return None

    @classmethod
    def migrate(cls, data: Json) -> Json | None:
        """Convert a record of an older format. Returning None discards it."""
        return data


def read_if_exists(path: Path) -> bytes | None:
    """Return a workspace file's bytes. Raises WorkspaceError if it exists but cannot be read."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise WorkspaceError(describe_read_error(path, error)) from None


def list_file_names(directory: Path) -> list[str]:
    """Return the sorted names in a workspace directory, or none if it does not exist.

    Path.glob would report an unreadable directory as empty.
    """
    try:
        return sorted(path.name for path in directory.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise WorkspaceError(describe_read_error(directory, error)) from None


def describe_read_error(path: Path, error: OSError) -> str:
    return f"cannot read {path}: {error.strerror}; check its permissions and its disk"


class SourceIdentity(BaseModel):
    """Identifies a source across renames, and locates its directory."""

    model_config = ConfigDict(defer_build=True)

    address: str | None = None  # a hash of its provider's URL or path
    is_at_top: bool = False  # True if its directory is the workspace root
    folder: str | None = None  # its directory in `sources/`, if not derived from its name


class WorkspaceRecord(Record):
    """`workspace.json`."""

    sources: dict[str, SourceIdentity] = {}  # by name

    @classmethod
    def migrate(cls, data: Json) -> Json:
        return migrations.migrate_workspace_record(data)


class CachedFile(Record):
    """The `.metadata` file beside a fetched file or directory."""

    model_config = ConfigDict(frozen=True)

    file: str  # its name
    size: int
    checksum: str | None  # of its bytes; None in a temporary workspace
    content_hash: str
    validators: Any = {}
    # Unix seconds.
    last_modified: float
    fetch_time: float  # of the first download of this content
    download_time: float | None = None  # of the latest one

    @property
    def stem(self) -> str:
        """The name of the file, of its metadata and of its database, without the suffix."""
        return self.file.rpartition(".")[0]


class ResourceRecord(CachedFile):
    """Describes the cached copy of a resource that tasks read."""

    name: str

    @classmethod
    def migrate(cls, data: Json) -> Json:
        return migrations.migrate_resource_record(data)


class Delivery(BaseModel):
    """The state of one delivery step."""

    model_config = ConfigDict(defer_build=True)

    content: str = ""  # a hash of the delivered content; empty after a failure
    files: list[str] = []  # the names of the files that it uploaded


class DeliveriesRecord(Record):
    """`deliveries.json`: the last success of each upload, of the archive and of `on_change`."""

    done: dict[str, Delivery] = {}


class Licence(BaseModel):
    """A feed's licence terms, according to a catalogue."""

    model_config = ConfigDict(defer_build=True)

    name: str = ""  # an SPDX identifier
    url: str = ""
    attribution: str = ""  # the text that the publisher requires


class CatalogueEntry(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str
    url: str
    licence: Licence
    fallback_url: str = ""
    provider: str = ""
    country: str = ""
    subdivision: str = ""
    box: list[float] | None = None  # west, south, east, north
    status: str = "active"
    replaced_by: list[str] = []
    forbids_redistribution: bool = False
    key_place: str = ""  # where to send the API key: header, query_param or basic_auth
    key_name: str = ""


class CatalogueRecord(Record):
    """`region/catalogues.json`: the entries that the last run selected, by catalogue hash."""

    entries: dict[str, list[CatalogueEntry]] = {}
    sources: list[str] = []  # the ids of the feeds that became sources
