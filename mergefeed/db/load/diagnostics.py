"""Collects the warnings and bad rows of one input file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..._support.formatting import MAX_EXAMPLES, format_count
from ...errors import DataError


class BadRowsError(DataError):
    """The input has invalid rows, which `bad_rows = "drop"` would drop."""


@dataclass
class _Occurrences:
    """How often one problem occurs, and its first few examples."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, examples: Iterable[str], count: int) -> None:
        self.count += count
        self.examples = [*self.examples, *examples][:MAX_EXAMPLES]


class FileDiagnostics:
    """The problems in the file `file_name`. An example starts with its location, e.g. "line 4"."""

    def __init__(self, file_name: str, *, drops_bad_rows: bool = False) -> None:
        self.file_name = file_name
        self.drops_bad_rows = drops_bad_rows
        self.dropped_ids: set[str] = set()  # the entity ids of the bad rows
        self._warnings: dict[str, _Occurrences] = {}  # by message template
        self._bad_rows: dict[str, _Occurrences] = {}  # by category

    def add_warning(self, template: str, examples: Iterable[str] = (), row_count: int = 1) -> None:
        """Record a problem that removes no trip. `{}` in `template` becomes "1 row" or "2 rows"."""
        if row_count:
            self._warnings.setdefault(template, _Occurrences()).add(examples, row_count)

    def add_bad_rows(self, category: str, examples: Iterable[str], row_count: int = 1) -> None:
        """Record invalid rows. `category` names the invalid part, such as a column or "key"."""
        self._bad_rows.setdefault(category, _Occurrences()).add(examples, row_count)

    def raise_unless_dropped(self) -> None:
        """Raise `BadRowsError` if there are bad rows and `drops_bad_rows` is false."""
        if not self.drops_bad_rows:
            BadRowsError.raise_if_any(self._format_errors())

    def _format_errors(self) -> Iterator[str]:
        for category, occurrences in self._bad_rows.items():
            yield from (f"{self.file_name} {example}" for example in occurrences.examples)
            if omitted_count := occurrences.count - len(occurrences.examples):
                yield f"{self.file_name}, {category}: {format_count(omitted_count, 'more error')}"

    def format_warnings(self) -> list[str]:
        """Return one message for each warning and for each category of dropped rows."""
        messages = [self._format_warning(*warning) for warning in self._warnings.items()]
        for category, occurrences in self._bad_rows.items():
            template = f"dropped {{}} because of invalid {category}"
            messages.append(self._format_warning(template, occurrences))
        return messages

    def _format_warning(self, template: str, occurrences: _Occurrences) -> str:
        message = template.replace("{}", format_count(occurrences.count, "row"), 1)
        if occurrences.examples:
            message += f" ({'; '.join(occurrences.examples)})"
        return f"{self.file_name}: {message}"
