"""Formats counts and exceptions for messages."""

import site
import sysconfig
import traceback
from functools import cache
from itertools import dropwhile
from pathlib import Path

from ..errors import MergefeedError
from . import secrets

MAX_EXAMPLES = 5  # per problem, in a message or a note


def format_count(count: int, noun: str) -> str:
    """Return "1 trip" or "2,000 trips"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_error(error: BaseException) -> str:
    """Return an error's message, with a traceback if it was raised through user code."""
    message = secrets.mask(_format_unmasked_error(error))
    # A path that the locale cannot decode contains surrogates, which UTF-8 cannot encode.
    return message.encode(errors="surrogateescape").decode(errors="replace")


def _format_unmasked_error(error: BaseException) -> str:
    notes = getattr(error, "__notes__", ())
    context = f" ({', '.join(notes)})" if notes else ""
    if isinstance(error, MergefeedError):
        first_line, newline, rest = str(error).partition("\n")
        colon = ":" if first_line.endswith(":") else ""
        return f"{first_line.removesuffix(':')}{context}{colon}{newline}{rest}"
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = list(dropwhile(lambda frame: not is_user_file(frame.filename), frames))
    if not user_frames:
        return f"{str(error).strip() or type(error).__name__}{context}"
    stack_trace = "".join(traceback.format_list(user_frames)).rstrip()
    return f"{type(error).__name__}: {error}{context}\n{stack_trace}"


def is_user_file(file: str) -> bool:
    """Return whether `file` is outside mergefeed, the standard library and installed packages."""
    if file == "<dynamic-code>":  # cloudpickle's file name for a function defined in a script
        return True
    path = Path(file)
    return path.is_absolute() and not any(map(path.is_relative_to, _get_library_directories()))


@cache
def _get_library_directories() -> list[Path]:
    python_directories = [
        sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")
    ]
    directories = [*python_directories, *site.getsitepackages(), site.getusersitepackages()]
    return [Path(__file__).parents[1], *map(Path, directories)]
