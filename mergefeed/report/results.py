"""The objects that users get from a run and from a comparison: a model, with methods to render it.

`html` is imported late, because jinja2 is slow to import.
"""

from dataclasses import dataclass, field

import pydantic_core

from ..merge.differences import Difference, Position
from . import diff_text, text
from .models import RunReport


class Report(RunReport):
    """The result of a run. docs/report.md describes the fields."""

    def as_json(self) -> str:
        """Return the content of report.json."""
        return self.model_dump_json(indent=1)

    def as_text(self) -> str:
        """Return the plan and the summary, as the command prints them."""
        return "\n".join(text.iter_report_lines(self))

    def as_html(self) -> str:
        """Return the content of report.html."""
        from . import html

        return html.render_report(self)


@dataclass
class Diff(Difference):
    """How the new feed differs from the old one. docs/history.md describes the fields."""

    background: list[Position] = field(default_factory=list, repr=False)  # stops, for the map

    def as_json(self) -> str:
        """Return all fields except `background` as JSON."""
        return pydantic_core.to_json(self, exclude={"background"}).decode()

    def as_text(self) -> str:
        """Return a summary that fits on one screen."""
        return diff_text.format_difference(self)

    def as_html(self) -> str:
        """Return a self-contained HTML page."""
        from . import html

        return html.render_diff(self, self.background)
