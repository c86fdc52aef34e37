"""Repairs or removes the lines of a CSV file that a strict parser would reject or misread.

Each line is one row, unless a quoted value unambiguously contains a line break.
"""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from .csv_text import UNDECODABLE_CHARACTERS, WHITESPACE, CsvFile

_BLOCK_CHARACTERS = 1 << 16  # also the maximum length of a multiline value
_MISPLACED_QUOTE_MESSAGE = 'misplaced quote; inside a quoted value, escape a quote as ""'


class MalformedLine(NamedTuple):
    number: int
    text: str
    problem: str | None  # None if the line was repaired
    is_undecodable: bool = False


def repair_lines(file: CsvFile, column_count: int) -> Iterator[MalformedLine]:
    """Rewrite `file` so that each line is empty or a valid row of at most `column_count` fields.

    Yields each line that is repaired or replaced with an empty one. Line numbers do not change.
    """
    parser = _RowParser(file, column_count)
    repaired_path = file.path.with_name(file.path.name + ".repaired")
    with (
        file.path.open(encoding="utf-8", errors="surrogatepass", newline="\n") as source,
        repaired_path.open("w", encoding="utf-8", newline="\n") as output,
    ):
        line_number = file.first_line
        text = _read_block(source)
        while text:
            position, block_end = 0, len(text)
            text += _read_block(source)  # a multiline value may continue in the next block
            while position < block_end:
                start = position
                position = parser.skip_valid_lines(text, start, block_end)
                output.write(text[start:position])
                line_number += text.count("\n", start, position)
                if position >= block_end:
                    break
                row, malformed_line = parser.repair_row(text, position, line_number)
                line_count = row.count("\n")
                file.continuation_lines.update(range(line_number + 1, line_number + line_count))
                position += len(malformed_line.text) + 1 if malformed_line else len(row)
                line_number += line_count
                output.write(row)
                if malformed_line:
                    yield malformed_line
            text = text[position:] or _read_block(source)
    repaired_path.replace(file.path)


def _read_block(source: IO[str]) -> str:
    """Return the next block of complete lines, or "" at the end of the file."""
    block = source.read(_BLOCK_CHARACTERS) + source.readline()
    return block if not block or block.endswith("\n") else block + "\n"


class _RowParser:
    """Matches and repairs rows, given one file's delimiter and column count."""

    def __init__(self, file: CsvFile, column_count: int) -> None:
        self._file = file
        self._column_count = column_count
        sep = file.delimiter
        space = f"[{WHITESPACE.replace(sep, '')}]*+"
        unquoted_value = rf'(?!{space}")[^{sep}\n{UNDECODABLE_CHARACTERS}]*+'
        trailing_empty_fields = rf'(?:{sep}(?:""|{space}))*+'

        def build_row_pattern(quoted_value: str) -> str:
            field = f"(?:{quoted_value}|{unquoted_value})"
            return rf"{field}(?:{sep}{field}){{0,{column_count - 1}}}+{trailing_empty_fields}\n"

        self._quoted_value = re.compile(rf'"(?:[^"{UNDECODABLE_CHARACTERS}]++|"")*+"')
        self._multiline_row = re.compile(build_row_pattern(self._quoted_value.pattern))
        single_line_value = rf'"(?:[^"\n{UNDECODABLE_CHARACTERS}]++|"")*+"'
        self._valid_lines = re.compile(f"(?:{build_row_pattern(single_line_value)})*+")
        # A field does not end if the text after the delimiter ends with an unmatched closing
        # quote, as in `"Pier "North", East"`.
        field_end = rf'{space}(?=$|{sep}(?!{space}[^"{sep}][^{sep}]*"(?:{sep}|$)))'
        field_patterns = [
            rf'"(?P<quoted>(?:[^"]++|"")*+)"{field_end}',  # "Miller""s"
            rf'"(?P<unescaped>[^{sep}]*?)"{field_end}',  # "Miller"s"
            rf'(?P<leading_quote>"[^"{sep}]*"[^"{sep}]+?){field_end}',  # "Old" Pier
            rf'"(?P<unescaped_with_delimiter>.*?)"{field_end}',  # "Miller"s, East"
            rf'(?!")(?P<unquoted>[^{sep}]*+)',
        ]
        self._lenient_field = re.compile(f"{space}(?:{'|'.join(field_patterns)})")
        # 0xED is the first UTF-8 byte of each surrogate that represents an undecodable byte.
        self._non_structural_bytes = bytes(set(range(256)) - {*f'{sep}"\n\0'.encode(), 0xED})

    def skip_valid_lines(self, text: str, start: int, end: int) -> int:
        """Return the index after the valid single-line rows at the start of `text[start:end]`."""
        if start == 0:
            # Fast path: most blocks have no quote, no undecodable byte and no extra field.
            encoded = text[:end].encode(errors="surrogatepass")
            structure = encoded.translate(None, self._non_structural_bytes)
            too_many_delimiters = self._file.delimiter.encode() * self._column_count
            markers = b'"', b"\0", b"\xed", too_many_delimiters
            if not any(marker in structure for marker in markers):
                return end
        match = self._valid_lines.match(text, start, end)
        assert match
        return match.end()

    def repair_row(
        self, text: str, start: int, line_number: int
    ) -> tuple[str, MalformedLine | None]:
        """Return the output text for the row at `start`, and its diagnostic if it is malformed."""
        match = self._multiline_row.match(text, start)
        if match and not self._is_multiple_rows(match[0]):
            return match[0], None
        line = text[start : text.index("\n", start)]
        if undecodable := re.search(f"[{UNDECODABLE_CHARACTERS}]", line):
            problem = self._file.describe_decode_error(undecodable[0])
            return "\n", MalformedLine(line_number, line, problem, is_undecodable=True)
        fields = self._split_leniently(line) if len(line) < _BLOCK_CHARACTERS else None
        if fields is None:
            return "\n", MalformedLine(line_number, line, _MISPLACED_QUOTE_MESSAGE)
        if extra_fields := [f for f in fields[self._column_count :] if f.strip(WHITESPACE)]:
            problem = (
                f"extra field {extra_fields[0][:60]!r} after the last column; quote any value that "
                f"contains {self._file.delimiter!r}"
            )
            return "\n", MalformedLine(line_number, line, problem)
        quoted_fields = ('"' + f.replace('"', '""') + '"' for f in fields[: self._column_count])
        self._file.has_quotes = True
        repaired_row = self._file.delimiter.join(quoted_fields) + "\n"
        return repaired_row, MalformedLine(line_number, line, None)

    def _is_multiple_rows(self, row: str) -> bool:
        """Return whether a multiline `row` is actually separate rows with two unmatched quotes.

        It is if its first line and some later line each have enough delimiters for a full row.
        """
        delimiter = self._file.delimiter
        unquoted_text = self._quoted_value.sub("", row)
        min_delimiter_count = min(unquoted_text.count(delimiter), self._column_count - 1)
        lines = row.split("\n")[:-1]
        is_full_row = [line.count(delimiter) >= min_delimiter_count for line in lines]
        return is_full_row[0] and any(is_full_row[1:])

    def _split_leniently(self, line: str) -> list[str] | None:
        """Split `line`, reading a quote as text unless it ends a field.

        Returns None if that fails, or if it might have moved values into the wrong columns.
        """
        fields = []
        position = 0
        has_consumed_delimiter = False
        while position <= len(line):
            match = self._lenient_field.match(line, position)
            if not match or not match.lastgroup:
                return None
            field = match[match.lastgroup]
            is_quoted = match.lastgroup in ("quoted", "unescaped", "unescaped_with_delimiter")
            fields.append(field.replace('""', '"') if is_quoted else field)
            has_consumed_delimiter |= match.lastgroup == "unescaped_with_delimiter"
            position = match.end() + 1
        return None if has_consumed_delimiter and len(fields) < self._column_count else fields
