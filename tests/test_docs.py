"""Runs each example in the README and the docs in a new directory, and checks the references."""

import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from feeds import Feed, make_date, make_feed_departing, write_feed
from maps import write_map

from mergefeed import load_config, tasks
from mergefeed._support import limits
from mergefeed.cli import arguments
from mergefeed.report import FeedReport, Report, SourceReport, VersionReport

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# Groups: the file name in an optional `save:` comment, the language, and the code.
CODE_BLOCK_PATTERN = re.compile(r"(?:<!-- save: (\S+) -->\n)?```(\w+)\n(.*?)```", re.S)


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


@pytest.mark.parametrize(
    "page", sorted(page for page, text in PAGES.items() if CODE_BLOCK_PATTERN.search(text))
)
def test_examples_run(page, tmp_path, cli):
    write_feed(tmp_path / "versions/2030-01-07.zip", make_feed_departing("08:00"))
    write_feed(tmp_path / "versions/2030-02-04.zip", make_feed_departing("09:00"))
    write_text_file(tmp_path / "curated/stops.csv", "stop_id,stop_name\nX,Square")
    write_map(tmp_path / "city.osm.pbf", "A B", {"AB": {"highway": "primary"}})
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    query_results = []
    for name, language, code in CODE_BLOCK_PATTERN.findall(PAGES[page]):
        if name:
            write_text_file(tmp_path / name, code)
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        elif language == "sh" and ".venv" not in code:
            subprocess.run(["sh", "-ec", code], cwd=tmp_path, env=env, check=True)
        elif language == "sql" and "?" not in code:
            with duckdb.connect(tmp_path / "archive.duckdb") as archive:
                query_results.append(archive.sql(code).fetchall())
        elif language == "toml":
            (tmp_path / "mergefeed.toml").write_text(code, "utf-8")
            load_config(tmp_path)
            if "${" not in code:
                cli("prepare")
    if page == "history.md":
        weekly_counts, headways, stop_history = query_results
        assert (weekly_counts[0], len(weekly_counts)) == ((make_date("01-07"), "1", 7), 52)
        assert headways == [("R", 8, 1, None)]
        assert [row[:3] for row in stop_history] == [
            (make_date(start), "X", "Market") for start in ("01-07", "02-04")
        ]
    if page == "tutorial.md":
        for output in ("gtfs.zip", "ferry.zip"):
            trip_ids = Feed(tmp_path / output).get_values("trips", "trip_id")
            assert trip_ids == ["2030-06-03:early", "early", "late"]


def test_links_have_valid_targets():
    for text in PAGES.values():
        for page, anchor in re.findall(r"\]\((?:docs/)?([\w-]*(?:\.md)?)(?:#([\w-]+))?\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[page] if page else text, re.M)
            anchors = [heading.lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors


def test_reference_pages_are_complete():
    assert [name for name in tasks.__all__ if f"{name}(" not in PAGES["tasks.md"]] == []
    commands = arguments.build_parser()._subparsers._group_actions[0].choices.values()
    flags = [action.option_strings for parser in commands for action in parser._actions[1:]]
    undocumented_flags = [
        names
        for names in flags
        if names and not any(name in PAGES["commands.md"] for name in names)
    ]
    assert undocumented_flags == []
    models = Report, SourceReport, VersionReport, FeedReport
    report_keys = [key for model in models for key in model.model_fields]
    assert [key for key in report_keys if f"`{key}`" not in PAGES["report.md"]] == []
    assert f"| {limits.MAX_ZIP_MEMBERS:,} |" in PAGES["input.md"]


def test_ci_runs_readme_test_command():
    (command,) = (line for line in PAGES["README.md"].splitlines() if line.endswith("pytest"))
    assert command in (ROOT / ".ci/run").read_text("utf-8")
