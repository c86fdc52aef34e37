"""Replays real series run by run, with each version listed ten days before its start date.

usage: real_runs.py DIRECTORY [--quick]

DIRECTORY contains feeds/series/NAME/DATE.zip. No valid version may be held.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

from real_feeds import is_small

LEAD_TIME = timedelta(10)
# One version of this series has a real service loss: the line was closed.
EXPECTED_HELD_COUNTS = {"us-detroit-people-mover": 1}


def find_held_versions(series):
    """Run `prepare` on each date when a version is listed or starts.

    Return the first problem message of each version, ignoring problems about expiry.
    """
    paths_by_start = {date.fromisoformat(path.stem): path for path in sorted(series.glob("*.zip"))}
    run_dates = {*paths_by_start, *(start - LEAD_TIME for start in paths_by_start)}
    messages_by_version = {}
    with tempfile.TemporaryDirectory() as workspace:
        versions_directory = Path(workspace, "versions")
        versions_directory.mkdir()
        mergefeed = [sys.executable, "-m", "mergefeed"]
        subprocess.run([*mergefeed, "init", "-q", "versions"], cwd=workspace, check=True)
        for today in sorted(run_dates):
            for start, path in paths_by_start.items():
                if start - LEAD_TIME <= today:
                    shutil.copyfile(path, versions_directory / path.name)
            command = [*mergefeed, "prepare", "--json", "--today", str(today)]
            result = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
            assert result.returncode in (0, 3), f"{series.name} on {today}: {result.stderr}"
            for problem in json.loads(result.stdout)["sources"][0]["problems"]:
                if problem["kind"] not in ("expiring", "expired"):
                    messages_by_version.setdefault(problem["version"], problem["message"])
    return messages_by_version


def check_series(series):
    """Print the result for the directory `series`, and return whether it passed."""
    messages_by_version = find_held_versions(series)
    passed = len(messages_by_version) == EXPECTED_HELD_COUNTS.get(series.name, 0)
    print("ok" if passed else "FAILED", series.name, *messages_by_version.values(), flush=True)
    return passed


def main():
    series_directories = sorted(Path(sys.argv[1], "feeds/series").iterdir())
    if "--quick" in sys.argv:
        series_directories = [series for series in series_directories if is_small(series.iterdir())]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(check_series, series_directories))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
