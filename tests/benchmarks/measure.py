"""Times whole processes, and samples the memory of their process trees."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Measurement:
    seconds: float
    peak_mb: float
    output: str

    def get_reported_seconds(self, label_pattern):
        """Return a duration that the process measured itself and printed as `label=seconds`."""
        return float(re.search(rf"^{label_pattern}=(.*)", self.output, re.M)[1])


def measure_command(*command, cwd=None, sample_memory=False, expected_status=0):
    """Run `command` and return its `Measurement`. Exit if its status is not `expected_status`.

    Sampling uses a few percent of a core, so set `sample_memory` only where memory is reported.
    """
    peak_bytes = 0
    finished = threading.Event()

    def sample_peak_memory(process):
        nonlocal peak_bytes
        while sample_memory and not finished.wait(0.1):
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                rss_bytes = sum(member.memory_info().rss for member in process_tree)
                peak_bytes = max(peak_bytes, rss_bytes)

    with tempfile.TemporaryFile("w+") as log_file:
        start_time = time.perf_counter()
        process = psutil.Popen([*map(str, command)], cwd=cwd, stdout=log_file, stderr=log_file)
        threading.Thread(target=sample_peak_memory, args=[process], daemon=True).start()
        _, wait_status = os.waitpid(process.pid, 0)  # psutil's wait() polls, which adds latency
        seconds = time.perf_counter() - start_time
        finished.set()
        log_file.seek(0)
        output = log_file.read()
    status = os.waitstatus_to_exitcode(wait_status)
    if status != expected_status:
        sys.exit(f"{command} exited with status {status}, expected {expected_status}:\n{output}")
    return Measurement(seconds, peak_bytes / 1e6, output)


def select_median(measurements):
    """Return the measurement with the median duration."""
    return sorted(measurements, key=lambda item: item.seconds)[len(measurements) // 2]


def get_size_mb(path):
    """Return the size of a file, or the total size of the files under a directory."""
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return sum(file.stat().st_size for file in files) / 1e6


def ensure_peer_python(directory, package, version):
    """Install `package` in a separate virtual environment if needed, and return its interpreter."""
    python = directory / package / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", directory / package], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", f"{package}=={version}"], check=True)
    return python


def ensure_node_gtfs(directory):
    """Install node-gtfs if needed, and return the path of its import command."""
    command = directory / "node" / "node_modules" / ".bin" / "gtfs-import"
    if not command.exists():
        subprocess.run(["npm", "install", "--prefix", directory / "node", "gtfs@4.18"], check=True)
    return command
