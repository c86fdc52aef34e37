"""Renders a report or a difference as one HTML file, with no scripts and no external resources."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import jinja2

from ..merge.differences import Difference, Position
from . import charts, diff_text, text
from .models import RunReport

_MAX_TABLE_ROWS = 2000  # some tables can have a row for every stop


def render_report(report: RunReport, cache_directory: Path | None = None) -> str:
    """Return the report's page. Templates compile slowly, so `cache_directory` caches them."""
    return _create_environment(cache_directory).get_template("report.html").render(report=report)


def render_diff(difference: Difference, background: Sequence[Position]) -> str:
    """Return the page of `difference`. `background` has the stop positions behind its map."""
    template = _create_environment(None).get_template("diff.html")
    return template.render(difference=difference, background=background)


@lru_cache(maxsize=1)
def _create_environment(cache_directory: Path | None) -> jinja2.Environment:
    cache = jinja2.FileSystemBytecodeCache(str(cache_directory)) if cache_directory else None
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        bytecode_cache=cache,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts, diff_text=diff_text, text=text, max_rows=_MAX_TABLE_ROWS
    )
    environment.filters["format_number"] = text.format_number
    return environment
