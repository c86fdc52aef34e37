"""The result of a run or a comparison: as an object, as JSON, as HTML and as text.

Imports go one way: `results` uses the renderers (`text`, `diff_text`, `html`, `charts`), and the
renderers use `models`.
"""

from .models import FeedReport, Problem, SourceReport, VersionReport
from .results import Diff, Report

__all__ = ["Diff", "FeedReport", "Problem", "Report", "SourceReport", "VersionReport"]
