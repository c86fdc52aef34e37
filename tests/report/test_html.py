"""The content of report.html and report.json."""

import json
import os
import shutil
import subprocess

import pytest
from feeds import CALENDAR_HEADER, make_daily_service, make_feed, make_stops

HTML_INJECTION = "<img src=x onerror=document.write('injected')>"


@pytest.fixture
def page_path(runner):
    runner.add_version(
        "a",
        "01-01",
        make_feed(
            stops=make_stops(name=HTML_INJECTION),
            calendar=[CALENDAR_HEADER, make_daily_service(end="20300125")],
        ),
    )
    runner.add_version(
        HTML_INJECTION, "02-01", make_feed(stops=make_stops(north_m=50, name=HTML_INJECTION))
    )
    runner.run()
    path = runner.directory / "report.html"
    path.write_text(runner.report.as_html(), "utf-8")
    return path


def test_json_lists_changes_at_switch(runner, page_path):
    (source,) = json.loads((runner.directory / "ws" / "report.json").read_bytes())["sources"]
    (switch,) = source["feed"]["switches"]
    assert switch["changes"] == {"stops moved": {"count": 1, "examples": [f"X {HTML_INJECTION}"]}}
    assert source["feed"]["gaps"] == [["2030-01-26", "2030-01-31"]]
    assert [source["feed"]["trips_per_day"][day] for day in ("2030-01-25", "2030-01-26")] == [1, 0]
    assert [(shift["metres"], shift["merged"]) for shift in source["feed"]["shifts"]] == [
        (50.0, False)
    ]


def test_feed_text_is_escaped(page_path):
    text = page_path.read_text("utf-8")
    assert "<img" not in text
    assert "<script" not in text
    assert "http" not in text.replace("http-equiv", "")


def test_many_versions_and_switches_are_collapsed(runner, page_path):
    assert "<summary>All" not in page_path.read_text("utf-8")
    (source,) = runner.report.sources
    source.versions *= 10
    source.feed.switches *= 19
    text = runner.report.as_html()
    assert "<summary>All 20<" in text and "<summary>All 19<" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_renders_in_chromium(page_path, tmp_path):
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        " --disable-component-update --disable-sync"
    )
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        "chromium",
        *flags.split(),
        *(["--no-sandbox"] if is_root else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page_path.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    assert dom.count("<svg") == 4
    assert "<img" not in dom
    assert all(f'class="{css_class}"' in dom for css_class in ("leading", "gap", "switch", "moved"))
