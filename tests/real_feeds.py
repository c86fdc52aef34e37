"""Merges a directory of real feeds, and runs independent checkers on each output.

usage: real_feeds.py DIRECTORY [--quick]

DIRECTORY contains check_*.py, feeds/series/NAME/DATE.zip and feeds/single/NAME.zip.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

# --quick skips the cases whose inputs total this size or more.
MAX_QUICK_BYTES = 2_000_000
# Journeys can be compared exactly on these networks. On a denser one, the router finds walking
# transfers through the stops of other versions.
JOURNEY_CHECK_FEEDS = ("bart", "path", "wkd", "donan")
# These inputs are ambiguous, so the merge must fail with a message that contains the fragment.
EXPECTED_ERRORS = {
    "no-atb-region-nord": "--encoding",
    "us-amazon-shuttle": "calendar_dates.txt lines 2 and 3",
}


class Case(NamedTuple):
    name: str
    inputs: list[Path]
    today_arguments: list[str]  # empty for a single feed


def is_small(paths):
    """Return whether --quick includes a case with these input files."""
    return sum(path.stat().st_size for path in paths) < MAX_QUICK_BYTES


def iter_cases(directory, is_quick):
    """Yield each series with its first, middle and last version leading, then each single feed."""
    for series in sorted((directory / "feeds/series").iterdir()):
        inputs = sorted(series.glob("*.zip"))
        middle = len(inputs) // 2
        for index in [middle] if is_quick else sorted({0, middle, len(inputs) - 1}):
            start = date.fromisoformat(inputs[index].stem)
            next_date = start + timedelta(1)
            lasts_one_day = (series / f"{next_date}.zip").exists()
            today = start if lasts_one_day else next_date
            yield Case(series.name, inputs, ["--today", str(today)])
    paths = [*directory.glob("feeds/single/*.zip"), *directory.glob("feeds/awkward/*.zip")]
    for path in sorted(paths):
        yield Case(path.stem, [path], [])


def iter_checker_commands(case, output):
    """Yield the script name and arguments of each checker that applies to `case`."""
    yield "check_merge.py", output, *case.inputs, "--validate", *case.today_arguments
    if case.today_arguments:
        yield "check_meaning.py", output, *case.inputs, *case.today_arguments
        if any(fragment in case.name for fragment in JOURNEY_CHECK_FEEDS):
            yield "check_journeys.py", output, output.with_name("id_map.csv"), *case.inputs


def run_python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True)


def find_failures(directory, case, output):
    """Merge and check `case`. Return the completed processes that had an unexpected result."""
    flags = "-o", output, "--report", output.with_name("report.json"), *case.today_arguments
    merge = run_python("-m", "mergefeed", "merge", *case.inputs, *flags)
    if case.name in EXPECTED_ERRORS:
        is_expected = merge.returncode == 1 and EXPECTED_ERRORS[case.name] in merge.stderr
        return [] if is_expected else [merge]
    if merge.returncode:
        return [merge]
    results = [
        run_python(directory / script, *args)
        for script, *args in iter_checker_commands(case, output)
    ]
    return [result for result in results if result.returncode]


def check_case(directory, case):
    """Print the result of `case`, and return whether it passed."""
    with tempfile.TemporaryDirectory() as temp_directory:
        failures = find_failures(directory, case, Path(temp_directory, "out.zip"))
    print("FAILED" if failures else "ok", case.name, *case.today_arguments, flush=True)
    for failure in failures:
        print(failure.stdout, failure.stderr, flush=True)
    return not failures


def main():
    directory = Path(sys.argv[1])
    is_quick = "--quick" in sys.argv
    cases = [
        case for case in iter_cases(directory, is_quick) if not is_quick or is_small(case.inputs)
    ]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda case: check_case(directory, case), cases))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
