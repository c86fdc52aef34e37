"""Collects the findings of a merge for the report."""

import re

from .._support.formatting import MAX_EXAMPLES, format_count
from ..db.store import Store
from ..gtfs.days import Days
from .findings import MergeFindings, Note

_COUNT_PLACEHOLDER = re.compile(r"\{count (\w+)\}")


class Notes:
    def __init__(self) -> None:
        self.findings = MergeFindings()
        # By output trip_id: the dates on which an earlier source has the same trip.
        self.duplicate_days_by_trip: dict[str, Days] = {}

    def add_note(self, note: Note) -> None:
        self.findings.notes.append(note)

    def add_query_note(
        self, store: Store, kind: str, message: str, query: str, *, warning: bool = True
    ) -> None:
        """Add a note if `query` returns rows. Its single text column provides the examples.

        In `message`, {count trip} is replaced with the row count: "1 trip" or "2 trips".
        """
        [(row_count, examples)] = store.execute(
            f"SELECT count(*), min(example, {MAX_EXAMPLES}) FROM ({query}) AS t(example)"
        )
        if row_count:
            message = _COUNT_PLACEHOLDER.sub(
                lambda match: format_count(row_count, match[1]), message
            )
            self.add_note(Note(kind, message, row_count, examples, warning))
