"""Caches a table's rows in memory after a task has made several lookups by key."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..rows import Row
    from .typed_rows import RowModel

_LOOKUPS_BEFORE_CACHING = 8

RowsByKey = dict[tuple[Any, ...], dict[str, Any]]


class RowCache:
    """The field values of each row, by row model and key."""

    def __init__(self) -> None:
        self.by_model: dict[RowModel[Any], RowsByKey] = {}
        self._lookup_counts: Counter[RowModel[Any]] = Counter()

    def get_rows(
        self, model: "RowModel[Any]", read_rows: Callable[[], Iterable["Row"]]
    ) -> RowsByKey | None:
        """Return each row's values by key, or None while single-row queries are cheaper.

        `read_rows` is called to fill the cache.
        """
        self._lookup_counts[model] += 1
        if model not in self.by_model and self._lookup_counts[model] > _LOOKUPS_BEFORE_CACHING:
            self.by_model[model] = {model.get_key(row): vars(row) for row in read_rows()}
        return self.by_model.get(model)

    def record_write(self, model: "RowModel[Any]", row: "Row") -> None:
        """Cache an inserted or updated `row`, and invalidate other models of the same table."""
        for cached_model in list(self.by_model):
            if cached_model is model:
                self.by_model[model][model.get_key(row)] = vars(row).copy()
            elif cached_model.table == model.table:
                del self.by_model[cached_model]

    def clear(self) -> None:
        self.by_model.clear()
        self._lookup_counts.clear()
