"""Each fingerprint is computed in a new process, as it is in separate runs."""

import os
import subprocess
import sys

import pytest

JOB_SCRIPT = """
import enum, functools, logging, re
from dataclasses import dataclass
import helper
from mergefeed import Task
from mergefeed.rows import Stop
from mergefeed.workspace.fingerprint import compute_fingerprint

log = logging.getLogger("job")
NAMES = {"a", "b", "c", "d"}
PATTERN = re.compile("x+")

class Mode(enum.Enum):
    BUS = 3

class CustomStop(Stop):
    city: str = "Gdynia"

@functools.cache
def get_cached():
    return "cached"

def get_unused():
    return "unused"

@dataclass
class ExampleTask(Task):
    amount: int = 5

    @property
    def label(self):
        return "label"

    def execute(self, r):
        from package import lazy
        names = [helper.add_suffix(name) for name in NAMES]
        log.info("%s", names, PATTERN, Mode.BUS, CustomStop, get_cached(), lazy)

def make_closure(value):
    return lambda r: value

tasks = [ExampleTask(7), make_closure("enclosed"), functools.partial(max, 11)]
print(compute_fingerprint(tasks))
"""
FILES = {
    "job.py": JOB_SCRIPT,
    "helper.py": "import nested\ndef add_suffix(name): return nested.X + 'helper'",
    "nested.py": "X = 'nested'",
    "package/__init__.py": "",
    "package/lazy.py": "from . import sibling",
    "package/sibling.py": "Y = 'sibling'",
}


def run_fingerprint_script(directory, files, hash_seed):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    env = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    return subprocess.check_output(
        [sys.executable, "-B", "job.py"], cwd=directory, env=env, text=True
    ).strip()


@pytest.fixture(scope="module")
def original_fingerprint(tmp_path_factory):
    return run_fingerprint_script(tmp_path_factory.mktemp("original"), FILES, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ExampleTask(7)", "ExampleTask(8)"),
        ('"d"', '"e"'),
        ("x+", "y+"),
        ("BUS = 3", "BUS = 4"),
        ("Gdynia", "Sopot"),
        ('"cached"', '"x"'),
        ('"label"', '"x"'),
        ("enclosed", "x"),
        ("11", "12"),
        ("'helper'", "'x'"),
        ("'nested'", "'x'"),
        ("'sibling'", "'x'"),
        ("log.info", "log.debug"),
    ],
)
def test_change_to_reachable_value_changes_fingerprint(tmp_path, original_fingerprint, old, new):
    edited_files = {name: text.replace(old, new) for name, text in FILES.items()}
    assert run_fingerprint_script(tmp_path, edited_files, 1) not in (original_fingerprint, "None")


def test_comment_unused_function_and_hash_seed_are_ignored(tmp_path, original_fingerprint):
    script = "# a comment\n\n" + JOB_SCRIPT.replace('"unused"', '"still unused"')
    assert original_fingerprint != "None"
    assert run_fingerprint_script(tmp_path, FILES | {"job.py": script}, 2) == original_fingerprint


def test_dynamic_import_cannot_be_fingerprinted(tmp_path):
    script = JOB_SCRIPT.replace("lambda r: value", "lambda r: __import__(value)")
    assert run_fingerprint_script(tmp_path, FILES | {"job.py": script}, 1) == "None"


@pytest.mark.parametrize("decorator", ["cache", "lru_cache", "lru_cache(maxsize=1)"])
@pytest.mark.parametrize("reader", ["lambda path: {'name': path.read_text()}", "Path.read_text"])
def test_existing_cache_entries_change_fingerprint(tmp_path, decorator, reader):
    script = f"""
import functools
from pathlib import Path
from mergefeed.workspace.fingerprint import compute_fingerprint

read = functools.{decorator}({reader})
read(Path("name.txt"))
print(compute_fingerprint(lambda r: read(Path("name.txt"))))
"""
    first, repeated, changed = (
        run_fingerprint_script(tmp_path, {"job.py": script, "name.txt": content}, hash_seed)
        for hash_seed, content in enumerate("aab")
    )
    assert first == repeated != changed
