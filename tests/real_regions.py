"""Merges real feeds into regions, and checks that the merge preserves each source's semantics.

usage: real_regions.py DIRECTORY [--quick]

DIRECTORY has the layout that real_feeds.py requires, plus feeds/history/us-amtrak.
"""

import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from feeds import Feed, make_date_range
from instants import count_trip_instances

# A region's sources have the same UTC offsets, which check_meaning.py requires.
REGIONS = {
    "Pacific": [
        "single/us-ctran-flex",
        "single/us-lincoln-county-flex",
        "single/us-sandy-flex-fares-v2",
        "series/us-bart",
    ],
    "Eastern": [
        "single/us-hart-tampa",
        "single/us-wmata-rail",
        "series/us-path",
        "series/us-detroit-people-mover",
        "series/ca-transcollines",
        "series/us-metro-north",
        "history/us-amtrak",
    ],
    "Central European": ["single/de-vbb-extract", "series/pl-wkd"],
    "Baltic": ["single/lv-riga", "series/lt-vilnius"],
}
AMTRAK_PATH = "history/us-amtrak/2018-08-28.zip"
BART_PATH = "series/us-bart/2018-09-10.zip"
START_DATE = date(2018, 9, 10)


def merge_sources(paths_by_name, temp_directory, today):
    """Return the paths of the regional feed and of its inputs: copies named after the sources."""
    inputs = [
        shutil.copy(path, temp_directory / f"{name}.zip") for name, path in paths_by_name.items()
    ]
    output = temp_directory / "region.zip"
    command = "-m", "mergefeed", "merge", "--side-by-side", *inputs, "-o", output, "--today", today
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return output, inputs


def find_new_validator_errors(output, inputs):
    input_errors = set().union(*(Feed(path).get_validator_errors() for path in inputs))
    return sorted(Feed(output).get_validator_errors() - input_errors)


def check_region(directory, relative_paths, temp_directory):
    """Merge the sources, using the latest version of a series, and return the problems found."""
    paths_by_name = {}
    for relative_path in relative_paths:
        path = directory / "feeds" / relative_path
        paths_by_name[path.name] = max(path.glob("*.zip"), default=path.with_suffix(".zip"))
    output, inputs = merge_sources(paths_by_name, temp_directory, "2018-01-01")
    checker_command = directory / "check_meaning.py", output, *inputs, "--side-by-side"
    result = subprocess.run(
        [sys.executable, *checker_command, "--today", "2018-01-01"], capture_output=True, text=True
    )
    problems = [result.stdout + result.stderr] if result.returncode else []
    return problems + find_new_validator_errors(output, inputs)


def count_instances_in_year(path, prefix):
    """Count the instances of the trips with that id `prefix` in the year from `START_DATE`.

    Time zone conversion can move an instance to another service date, so the year is delimited by
    timestamps.
    """
    end_date = START_DATE + timedelta(366)
    margin = timedelta(4)
    start_timestamp, end_timestamp = (
        (day - date(1970, 1, 1)).total_seconds() for day in (START_DATE, end_date)
    )
    dates = make_date_range(str(START_DATE - margin), str(end_date + margin))
    instances = count_trip_instances(Feed(path), dates, prefix)
    return {
        (route, stop_times): count
        for (route, stop_times), count in instances.items()
        if start_timestamp <= stop_times[0][1] < end_timestamp
    }


def check_timezone_conversion(directory, temp_directory):
    """Merge Amtrak and BART, and return the problems found in a year of departure timestamps."""
    paths_by_name = {
        "bart": directory / "feeds" / BART_PATH,
        "amtrak": directory / "feeds" / AMTRAK_PATH,
    }
    output, inputs = merge_sources(paths_by_name, temp_directory, str(START_DATE))
    problems = find_new_validator_errors(output, inputs)
    for name, path in paths_by_name.items():
        expected = count_instances_in_year(path, "")
        actual = count_instances_in_year(output, f"{name}:")
        print(f"{name}: {len(expected):,} trip instances", flush=True)
        if not expected or expected != actual:
            problems.append(
                f"{name}: {len(expected.items() ^ actual.items()):,} trip instances differ"
            )
    return problems


def main():
    directory = Path(sys.argv[1])
    names = ["Pacific"] if "--quick" in sys.argv else list(REGIONS)
    failure_count = 0
    for name in [*names, "Amtrak and BART"]:
        with tempfile.TemporaryDirectory() as temp_directory:
            if name in REGIONS:
                problems = check_region(directory, REGIONS[name], Path(temp_directory))
            else:
                problems = check_timezone_conversion(directory, Path(temp_directory))
        print("FAILED" if problems else "ok", name, *problems, flush=True)
        failure_count += bool(problems)
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main())
