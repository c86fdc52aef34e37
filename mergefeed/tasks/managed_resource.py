"""The task-facing interface of a fetched resource."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from .._support import files
from .._support.formatting import MAX_EXAMPLES
from ..errors import DataError
from ..gtfs.csv_lines import repair_lines
from ..gtfs.csv_text import WHITESPACE, CsvFile, read_csv_file


class ManagedResource:
    """The content of a resource. `source` is its file, which tasks must not modify."""

    def __init__(self, name: str, source: Path, scratch_directory: Path) -> None:
        self.name = name
        self.source = source
        self._scratch_directory = scratch_directory
        self._is_copied = False

    @property
    def path(self) -> Path:
        """The path of a private copy. Changes are visible to later tasks, but not to the cache."""
        if not self._is_copied:
            file_name = Path(self.name).name or "input"
            copy_path = files.make_temp_path(self._scratch_directory) / file_name
            copy_path.parent.mkdir()
            files.copy_path(self.source, copy_path)
            self.source = copy_path
            self._is_copied = True
        return self.source

    def bytes(self) -> bytes:
        return self.source.read_bytes()

    def text(self, encoding: str = "utf-8") -> str:
        try:
            return self.source.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}")
        except UnicodeError as error:
            raise DataError(f"{self.name} cannot be decoded as {encoding}: {error}") from None

    def json(self, encoding: str = "utf-8") -> Any:
        try:
            return json.loads(self.text(encoding))
        except ValueError as error:
            raise DataError(f"{self.name} is not valid JSON: {error}") from None

    def csv(
        self, encoding: str = "utf-8", columns: Collection[str] = (), optional: Collection[str] = ()
    ) -> Iterator[dict[str, str]]:
        """Yield each row as a dict, parsed as leniently as a GTFS file.

        `columns` are required. Names in `columns` and `optional` match case-insensitively.
        """
        name_by_lowercase = {column.lower(): column for column in (*columns, *optional)}
        file = self.open_csv_file(encoding, name_by_lowercase)
        header = [name_by_lowercase.get(name.lower(), name) for name in file.header]
        DataError.raise_if_any(
            f"{self.name} has no column {column}" for column in columns if column not in header
        )
        problems = [
            f"{self.name} line {line.number}: {line.problem}"
            for line in repair_lines(file, len(header))
            if line.problem
        ]
        DataError.raise_if_any(problems[:MAX_EXAMPLES])
        for row in file.read_rows():
            values = [value.strip(WHITESPACE) for value in row]
            if any(values):
                values += [""] * (len(header) - len(values))
                yield {name: value for name, value in zip(header, values, strict=False) if name}

    def open_csv_file(self, encoding: str, expected_columns: Collection[str]) -> CsvFile:
        """Locate the CSV header and rows in the file, for a task that loads them into a table."""
        with self.source.open("rb") as binary_file:
            copy_path = files.make_temp_path(self._scratch_directory)
            file = read_csv_file(binary_file, self.name, copy_path, encoding, expected_columns)
        if not file:
            raise DataError(f"{self.name} is empty")
        return file
