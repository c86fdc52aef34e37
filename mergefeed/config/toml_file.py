"""Parses a TOML file, and adds hints to common syntax errors."""

import re
import tomllib
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..resources.urls import register_variables

Table = dict[str, Any]


def read_table(path: Path) -> Table:
    """Parse the file, and register the environment variables that it names as secrets."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(
            f"{path.name} not found in {path.parent}; create it with `mergefeed init`"
        ) from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    register_variables(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}{_format_hint(text, str(error))}") from None


def _format_hint(text: str, error_message: str) -> str:
    """Return a suffix for the `error_message` of parsing `text`, or "" if no hint applies."""
    line_match = re.search(r"line (\d+)", error_message)
    line = text.split("\n")[int(line_match[1]) - 1] if line_match else ""
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return '; use straight quotes (")'
    if "\N{NO-BREAK SPACE}" in line:
        return "; replace the no-break space (U+00A0), which is common in text from web pages"
    if "\\" in line:
        return "; put a value with backslashes in single quotes"
    if "Invalid value" in error_message:
        return "; strings must be quoted, and true and false must be lowercase"
    return ""
