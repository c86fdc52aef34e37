"""Replays real captures of one URL through an external checker. No version may be held.

usage: real_captures.py CHECKER_DIRECTORY CAPTURE_DIRECTORY

CHECKER_DIRECTORY contains check_replay.py. CAPTURE_DIRECTORY contains zips named by capture date.
"""

import os
import subprocess
import sys
from pathlib import Path


def main():
    checker_directory, capture_directory = sys.argv[1:]
    result = subprocess.run(
        [sys.executable, Path(checker_directory, "check_replay.py"), capture_directory],
        env=os.environ | {"MERGEFEED": str(Path(sys.executable).with_name("mergefeed"))},
        stdout=subprocess.PIPE,
        text=True,
    )
    print(result.stdout, end="")
    return result.returncode or "is held" in result.stdout


if __name__ == "__main__":
    sys.exit(main())
