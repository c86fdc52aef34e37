"""Detects a CSV file's header and delimiter, and copies its rows to a temporary UTF-8 file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, count, filterfalse, islice, pairwise
from pathlib import Path
from typing import IO, NamedTuple

from .._support import limits
from ..errors import ConfigError, DataError, LimitError

WHITESPACE = " \t\N{NO-BREAK SPACE}"
# The body of a regex character class: the surrogates that represent undecodable bytes, and NUL,
# because UTF-16 without a byte order mark decodes as UTF-8 with a NUL next to every letter.
UNDECODABLE_CHARACTERS = "\0\udc80-\udcff"
# One encoding for all files, or encodings by file name with "*" as the default.
Encodings = str | Mapping[str, str]

_DELIMITERS = ",;\t"
_HEADER_SEARCH_LINES = 50
_CHUNK_CHARACTERS = 1 << 16
_BYTES_EXCEPT_QUOTE_AND_NEWLINE = bytes(set(range(256)) - set(b'"\n'))


@dataclass
class CsvFile:
    """A CSV file whose rows, without the header, have been copied to the temporary file `path`."""

    name: str  # for messages
    path: Path
    header: list[str]  # "" for a column without a name
    delimiter: str
    first_line: int  # the line number of the first row in the original file
    encoding: str  # of the original file
    has_quotes: bool = False
    whitespace: set[str] = field(default_factory=set)  # the WHITESPACE characters that occur
    needs_repair: bool = False  # some line has an undecodable byte or an odd number of quotes
    # The numbers of the lines that start inside a multiline value.
    continuation_lines: set[int] = field(default_factory=set)

    def describe_decode_error(self, character: str) -> str:
        """Return the error message for `character`, which is in `UNDECODABLE_CHARACTERS`."""
        return _describe_decode_error(self.name, self.encoding, character)

    def read_rows(self) -> Iterator[list[str]]:
        """Yield the fields of each row. `csv_lines.repair_lines` must have processed the file."""
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
        with self.path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file, delimiter=self.delimiter)

    def count_lines(self) -> int:
        """Count the lines, excluding trailing empty lines."""
        newline_count, last_chunk = 0, b""
        with self.path.open("rb") as file:
            while chunk := file.read(1 << 20):
                newline_count += chunk.count(b"\n")
                last_chunk = chunk
        last_text = last_chunk.rstrip(b"\n")
        trailing_newline_count = len(last_chunk) - len(last_text)
        return newline_count - trailing_newline_count + (1 if last_text else 0)

    def find_line_numbers(self, row_numbers: Collection[int]) -> dict[int, int]:
        """Map `row_numbers`, which count non-empty rows from 1, to original line numbers."""
        with self.path.open("rb") as file:
            # These iterators run in C, which matters for files with millions of lines.
            is_non_empty = map(b"\n".__ne__, file)
            non_empty_lines = compress(count(self.first_line), is_non_empty)
            row_start_lines = filterfalse(self.continuation_lines.__contains__, non_empty_lines)
            return {
                number: next(islice(row_start_lines, number - previous_number - 1, None), number)
                for previous_number, number in pairwise([0, *sorted(row_numbers)])
            }


class Header(NamedTuple):
    delimiter: str
    names: list[str]

    def count_matches(self, expected_columns: Collection[str]) -> int:
        return sum(name.lower() in expected_columns for name in self.names)


def check_encoding(encodings: Encodings) -> None:
    """Raise `ConfigError` if any name in `encodings` is not a text encoding."""
    for name in [encodings] if isinstance(encodings, str) else encodings.values():
        try:
            b"a".decode(name, "ignore")
        except LookupError:
            raise ConfigError(
                f"unknown text encoding {name!r}; use a Python codec name, such as cp1252"
            ) from None


def get_encoding(file_name: str, encodings: Encodings) -> str:
    """Return the encoding for `file_name`. Keys are case-insensitive, and may omit ".txt"."""
    if isinstance(encodings, str):
        return encodings
    by_name = {name.lower(): encoding for name, encoding in encodings.items()}
    stem = file_name.lower().removesuffix(".txt")
    return by_name.get(file_name.lower()) or by_name.get(stem) or by_name.get("*", "utf-8")


def _describe_decode_error(file_name: str, encoding: str, character: str) -> str:
    byte = ord(character) & 0xFF
    return f"byte {byte:#04x} is not valid {encoding} text; {_format_encoding_hint(file_name)}"


def _format_encoding_hint(file_name: str) -> str:
    return (
        f"set the encoding of this file, as in --encoding {file_name}=cp1252, or of all files "
        "(encoding = in mergefeed.toml)"
    )


def read_csv_file(
    stream: IO[bytes],
    file_name: str,
    temp_path: Path,
    encoding: str,
    expected_columns: Collection[str] = (),
) -> CsvFile | None:
    """Find the header in `stream`, and copy the rows after it to `temp_path`.

    The lowercase `expected_columns` identify the header. Returns None if the file is blank.
    """
    try:
        with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            first_lines = [_read_line(text, file_name) for _ in range(_HEADER_SEARCH_LINES)]
            first_lines[0] = first_lines[0].lstrip("\N{BYTE ORDER MARK}")
            index = _find_header(first_lines, expected_columns)
            if index is None:
                return None
            location = f"{file_name} line {index + 1}"
            _check_decoded(first_lines[index], location, file_name, encoding)
            header = split_header(first_lines[index], expected_columns)
            _check_header(header, location, file_name)
            first_line = index + 2  # the line after the header, counted from 1
            file = CsvFile(
                file_name, temp_path, header.names, header.delimiter, first_line, encoding
            )
            first_chunk = "".join(first_lines[index + 1 :])
            _copy_rows(_read_line_chunks(first_chunk, text, file_name), file)
            return file
    except UnicodeError as error:
        hint = _format_encoding_hint(file_name)
        raise DataError(f"{file_name} is not valid {encoding} text ({error}); {hint}") from None


def _read_line(text: IO[str], file_name: str) -> str:
    line = text.readline(limits.MAX_LINE_BYTES)
    if len(line) >= limits.MAX_LINE_BYTES:
        raise LimitError(
            f"{file_name} has a line longer than the limit of {limits.MAX_LINE_BYTES:,} bytes"
        )
    return line


def _read_line_chunks(first_chunk: str, text: IO[str], file_name: str) -> Iterator[str]:
    """Yield `first_chunk`, and then the rest of `text` in chunks of complete lines."""
    yield first_chunk
    while chunk := text.read(_CHUNK_CHARACTERS):
        yield chunk + _read_line(text, file_name)


def _check_decoded(line: str, location: str, file_name: str, encoding: str) -> None:
    if match := re.search(f"[{UNDECODABLE_CHARACTERS}]", line):
        raise DataError(f"{location}: {_describe_decode_error(file_name, encoding, match[0])}")


def split_header(line: str, expected_columns: Collection[str]) -> Header:
    """Split `line` by the delimiter that yields the most `expected_columns`, then most names."""
    headers = []
    for delimiter in _DELIMITERS:
        fields = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
        headers.append(Header(delimiter, [name.strip(WHITESPACE + "\n") for name in fields]))
    return max(headers, key=lambda h: (h.count_matches(expected_columns), sum(map(bool, h.names))))


def _find_header(lines: list[str], expected_columns: Collection[str]) -> int | None:
    """Return the index of the first line with two `expected_columns`, or else with the most."""
    best_index, best_match_count = None, -1
    for index, line in enumerate(lines):
        is_blank = not line.strip(WHITESPACE + _DELIMITERS + '"\n')
        if is_blank or line.lower().startswith("sep="):  # Excel's delimiter declaration
            continue
        match_count = split_header(line, expected_columns).count_matches(expected_columns)
        if match_count > 1:
            return index
        if match_count > best_match_count:
            best_index, best_match_count = index, match_count
    return best_index


def _check_header(header: Header, location: str, file_name: str) -> None:
    if len(header.names) > limits.MAX_COLUMNS:
        raise LimitError(f"{file_name} has more columns than the limit of {limits.MAX_COLUMNS:,}")
    name_counts = Counter(name.lower() for name in header.names if name)
    DataError.raise_if_any(
        f"{location}: the column {name} appears more than once"
        for name, name_count in name_counts.items()
        if name_count > 1
    )


def _copy_rows(chunks: Iterable[str], file: CsvFile) -> None:
    """Write `chunks` to `file.path`, and set its `whitespace`, `has_quotes` and `needs_repair`."""
    whitespace = WHITESPACE.replace(file.delimiter, "")
    # DuckDB does not recognize a quoted value that has whitespace outside its quotes.
    padded_value_pattern = re.compile(
        rf'(?<![^{file.delimiter}\n])[{whitespace}]*+("(?:[^"\n]++|"")*+")[{whitespace}]*+'
        rf"(?![^{file.delimiter}\n])"
    )
    with file.path.open("wb") as output:
        for chunk in chunks:
            file.whitespace.update(character for character in whitespace if character in chunk)
            has_quotes = '"' in chunk
            if has_quotes and any(f'{c}"' in chunk or f'"{c}' in chunk for c in file.whitespace):
                chunk = padded_value_pattern.sub(r"\1", chunk)
            try:
                encoded = chunk.encode()
            except UnicodeEncodeError:
                encoded = chunk.encode(errors="surrogatepass")
                file.needs_repair = True
            file.has_quotes |= has_quotes
            if b"\0" in encoded or (has_quotes and _has_unbalanced_quotes(encoded)):
                file.needs_repair = True
            output.write(encoded)


def _has_unbalanced_quotes(lines: bytes) -> bool:
    """Return whether a line has an odd number of quotes. DuckDB would join it with the next."""
    return b'"' in lines.translate(None, _BYTES_EXCEPT_QUOTE_AND_NEWLINE).replace(b'""', b"")
