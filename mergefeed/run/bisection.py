"""Finds the sources that make a regional merge fail."""

from collections.abc import Callable, Collection, Sequence

# Merges with the new data of only these sources, and returns the error if there is one.
TrialMerge = Callable[[Collection[str]], Exception | None]


def find_failing_sources(
    changed_sources: Sequence[str], try_merge: TrialMerge
) -> dict[str, BaseException]:
    """Return each source that cannot be merged with those before it, with its error.

    Bisection finds one among hundreds in a few trials. If the merge fails without any of
    `changed_sources`, or succeeds with all of them, no source is the cause.
    """
    passed: list[str] = []
    errors: dict[str, BaseException] = {}

    def bisect(names: Sequence[str]) -> None:
        error = try_merge([*passed, *names])
        if not error:
            passed.extend(names)
        elif len(names) == 1:
            errors[names[0]] = error
        else:
            middle = len(names) // 2
            bisect(names[:middle])
            bisect(names[middle:])

    if changed_sources and not try_merge([]):
        bisect(changed_sources)
    return errors
