"""Tests of loading mergefeed.toml."""

import json
import re
from typing import get_args

import pytest
from feeds import Feed, make_date, make_feed, make_feed_departing, make_timetable, write_feed

from mergefeed import load_config
from mergefeed.errors import ConfigError
from mergefeed.merge.settings import MergeSettings
from mergefeed.tasks import Merge

VALID_CONFIG = """output = "gtfs.zip"

[[source]]
name = "city"
provider = "directory"
path = "versions"
"""
SOURCE_TABLE = VALID_CONFIG.partition("\n")[2]  # the same without `output`


@pytest.fixture
def load(tmp_path, threads):
    """A function that writes mergefeed.toml from str or bytes, and returns its job."""

    def load_text(text):
        content = text if isinstance(text, bytes) else text.encode()
        (tmp_path / "mergefeed.toml").write_bytes(content)
        return load_config(tmp_path, today=make_date("01-15"), executor=threads, validate=False)

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_CONFIG,
        VALID_CONFIG.replace("\n", "\r\n"),
        VALID_CONFIG.replace('"versions"', r"'.\versions\'"),
    ],
    ids=["bom", "crlf", "backslashes"],
)
def test_load_accepts_windows_conventions(load, tmp_path, text):
    assert load(text).intermediate_provider.path == tmp_path / "versions"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CONFIG.replace("output", "ouptut"), "unknown key ouptut; did you mean output?"),
        (
            VALID_CONFIG + "keep_histroy = true",
            "source city: unknown key keep_histroy; did you mean keep_history?",
        ),
        (VALID_CONFIG.replace("path", "Path"), "did you mean path?"),
        (
            VALID_CONFIG.replace("provider", "provder"),
            "provider is missing; is provder a typo for it?",
        ),
        (VALID_CONFIG.replace('"directory"', '"dir ectory"'), "did you mean directory?"),
        (VALID_CONFIG.replace('path = "versions"', ""), "path is missing"),
        (VALID_CONFIG.replace('"versions"', '"."'), "contains the output or the cache"),
        (VALID_CONFIG.replace("[[source]]", "[source]"), "write [[source]], not [source]"),
        (
            VALID_CONFIG.replace('"city"', "\u201ccity\u201d"),
            "line 4, column 8); use straight quotes",
        ),
        (VALID_CONFIG.replace('"versions"', r'"C:\gtfs"'), "single quotes"),
        (VALID_CONFIG.encode("utf-16"), "save it as UTF-8"),
        (
            VALID_CONFIG + "keep_history = 'perhaps'",
            "keep_history: input should be a valid boolean",
        ),
        (VALID_CONFIG + "pattern = '('", "not a regular expression"),
        (VALID_CONFIG + SOURCE_TABLE, "duplicate source name city"),
        (SOURCE_TABLE, "output is missing"),
        (VALID_CONFIG + "[[tasks]]\ntask = 'ExecuteSql'", "did you mean ExecuteSQL?"),
        (
            VALID_CONFIG + "[[tasks]]\ntask = 'ExecuteSQL'\nstatment = ''",
            "tasks 1 (ExecuteSQL): unknown key statment",
        ),
        (VALID_CONFIG + "[[tasks]]\ntask = 'nowhere:x'", "module nowhere is not in"),
    ],
)
def test_invalid_config_raises_specific_error(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(text)


def test_config_runs_built_in_and_custom_tasks_with_custom_provider(load, tmp_path):
    write_feed(tmp_path / "in.zip", make_feed())
    (tmp_path / "names.csv").write_text("stop_id,stop_name\nX,Square")
    (tmp_path / "custom_config.py").write_text("""
from pathlib import Path
from mergefeed import IntermediateFeed, LocalResource

class SingleFileProvider:
    def __init__(self, file: Path):
        self.file = file

    def needed(self):
        return [IntermediateFeed(LocalResource(self.file), "in.zip", "1")]

def set_description(r, text: str):
    r.db.execute("UPDATE routes SET route_desc = ?", [text])
""")
    job = load("""
output = ["gtfs.zip", "gtfs.sqlite"]
tasks = [
    { task = "custom_config:set_description", text = "custom" },
    { task = "SetFeedInfo", feed_publisher_name = "U", feed_publisher_url = "u", feed_lang = "en" },
    { task = "AddEntity", table = "attributions", values = { organization_name = "Us" } },
    { task = "ExtendCalendars", start_date = 2031-01-01, duration_days = 3 },
    { task = "AssignDirections", outbound_stop_pairs = [["Y", "X"]] },
    { task = "GenerateTripHeadsign" },
    { task = "RemoveUnusedEntities" },
    { task = "SimplifyCalendars" },
    { task = "SplitTripLegs", bus = "stop_headsign = 'Bus'" },
    { task = "SaveDB", target = "copy.duckdb" },
]
[[source]]
name = "city"
provider = "custom_config:SingleFileProvider"
file = "in.zip"
resources = { "names.csv" = "names.csv" }
tasks = [{ task = "ModifyStopsFromCSV", resource = "names.csv" }]
""")
    job.run()
    output = Feed(tmp_path / "gtfs.zip")
    assert output.get_values("routes", "route_desc") == ["custom"]
    assert output.get_values("stops", "stop_name") == ["Harbour", "Square"]
    assert output.get_values("trips", "direction_id", "trip_headsign") == ["1,Harbour"]
    assert output.get_values("calendar", "end_date") == ["20310103"]
    assert (tmp_path / "gtfs.sqlite").exists()
    assert (tmp_path / "copy.duckdb").exists()


def test_option_argument_overrides_config_file(tmp_path):
    (tmp_path / "mergefeed.toml").write_text("timeout = 5\n" + VALID_CONFIG)
    assert load_config(tmp_path).options.timeout == 5
    assert load_config(tmp_path, timeout=3600).options.timeout == 3600


def test_string_annotations_are_resolved_and_validated(load, tmp_path):
    (tmp_path / "quoted.py").write_text("""
from __future__ import annotations
from pathlib import Path
def task(r, file: Path, path_or_str: Path | str, times: int = 1): ...
""")
    table = (
        VALID_CONFIG + '[[tasks]]\ntask = "quoted:task"\nfile = "a.csv"\npath_or_str = "b.csv"\n'
    )
    task, _ = load(table).final_pipeline_tasks_factory([])
    assert task.keywords == {"file": tmp_path / "a.csv", "path_or_str": tmp_path / "b.csv"}
    with pytest.raises(ConfigError, match="times: input should be a valid integer"):
        load(table + 'times = "often"')


def test_task_after_save_reads_new_output_and_runs_only_on_change(load, tmp_path, server):
    (tmp_path / "uploader.py").write_text(f"""
from pathlib import Path
import requests
def upload(r, file: Path):
    requests.post("{server.url}/", file.read_bytes()).raise_for_status()
""")
    server.pages["/"] = ""
    tasks = """tasks = [
        { task = "SaveGTFS", target = "gtfs.zip" }, { task = "uploader:upload", file = "gtfs.zip" }
    ]"""
    for time in ("08:00", "08:00", "09:00"):
        write_feed(tmp_path / "versions/2030-01-01.zip", make_feed_departing(time))
        load(VALID_CONFIG.replace('output = "gtfs.zip"', tasks)).run()
        assert server.requests[-1].body == (tmp_path / "gtfs.zip").read_bytes()
    assert len(server.requests) == 2


def test_overrides_set_dates_and_skip_versions(load, tmp_path):
    for name, hour in (("2030-01-01", 8), ("2030-02-01", 9), ("2030-03-01", 10)):
        write_feed(tmp_path / f"versions/{name}.zip", make_timetable("01-01", hour))
    overrides = """[source.overrides]
"2030-02-01" = { start_date = 2030-02-11, end_date = 2030-02-13 }
"2030-03-01" = { skip = true }"""
    load(VALID_CONFIG + overrides).run()
    hours = Feed(tmp_path / "gtfs.zip").get_first_hours("02-10", "02-11", "02-13", "02-14", "03-01")
    assert hours == [8, 9, 9, 8, 8]


@pytest.mark.parametrize(("setting", "option"), MergeSettings.list_options())
def test_each_merge_setting_is_passed_to_job(load, setting, option):
    values_by_type = {float: 25.0, bool: True, str: "Asia/Tokyo"}
    value = values_by_type.get(setting.type) or get_args(setting.type)[-1]  # else a Literal
    second_source = SOURCE_TABLE.replace("city", "town")
    region = load(f"{option.key} = {json.dumps(value)}\n{VALID_CONFIG}{second_source}")
    job = region if option.is_regional else region.sources["town"]
    assert getattr(MergeSettings.from_attributes(job), setting.name) == value != setting.default
    is_planner_setting = setting.name == "fill_gaps"
    assert (
        option.is_regional
        or is_planner_setting
        or setting.name in MergeSettings().get_arguments_for(Merge)
    )
