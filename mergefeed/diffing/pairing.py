"""Pairs old items with new items one to one, in passes with progressively weaker criteria."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Pairing(Generic[T]):
    """The state of a pairing. `old` and `new` hold the unpaired items, by id."""

    def __init__(self, old: Iterable[T], new: Iterable[T], get_id: Callable[[T], str]) -> None:
        self.old = {get_id(item): item for item in old}
        self.new = {get_id(item): item for item in new}
        self.pairs: list[tuple[T, T]] = []
        self._get_id = get_id

    @property
    def has_candidates(self) -> bool:
        """Whether both sides have unpaired items."""
        return bool(self.old and self.new)

    def add_pairs(self, candidates: Iterable[tuple[T, T]]) -> None:
        """Pair each of `candidates` in order, if both of its items are still unpaired."""
        for old, new in candidates:
            old_id, new_id = self._get_id(old), self._get_id(new)
            if old_id in self.old and new_id in self.new:
                self.pairs.append((self.old.pop(old_id), self.new.pop(new_id)))

    def group_unpaired(self, key: Callable[[T], Hashable]) -> Iterator[tuple[list[T], list[T]]]:
        """Yield the unpaired (old items, new items) for each `key` on both sides, except None."""
        if not self.has_candidates:
            return
        old_keys = list(map(key, self.old.values()))
        new_keys = list(map(key, self.new.values()))
        shared_keys = set(old_keys).intersection(new_keys) - {None}
        if not shared_keys:
            return
        groups: dict[Hashable, tuple[list[T], list[T]]] = {}
        for item, item_key in zip(self.old.values(), old_keys, strict=True):
            if item_key in shared_keys:
                groups.setdefault(item_key, ([], []))[0].append(item)
        for item, item_key in zip(self.new.values(), new_keys, strict=True):
            if item_key in shared_keys:
                groups[item_key][1].append(item)
        yield from groups.values()

    def pair_by_unique_key(self, key: Callable[[T], Hashable]) -> None:
        """Pair the items whose `key` occurs exactly once on each side."""
        self.add_pairs(
            (old[0], new[0]) for old, new in self.group_unpaired(key) if len(old) == len(new) == 1
        )
