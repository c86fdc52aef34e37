"""Reports progress to the registered display. By default there is none."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]  # advances a bar by the given amount
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

_displays: list[Display] = []


@contextmanager
def use_display(display: Display) -> Iterator[None]:
    """Use `display` inside the block. It is called with each bar's label and total."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)


@contextmanager
def show_bar(label: str, total: int | None = None) -> Iterator[Advance]:
    """Show a progress bar during the block, and yield the function that advances it."""
    if not _displays:
        yield lambda amount: None
        return
    with _displays[-1](label, total) as advance:
        yield advance
