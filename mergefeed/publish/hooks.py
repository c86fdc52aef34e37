"""Runs the `on_change` and `on_problem` commands, without a shell."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._support import secrets
from ..errors import MergefeedError

# Limits for the end of a failed command's output.
_MAX_BYTES_READ = 10_000
_MAX_CHARACTERS_REPORTED = 500


def run_hook(arguments: Sequence[str], working_directory: Path, timeout: float) -> None:
    """Run a command, and raise MergefeedError unless it exits with 0 within `timeout` seconds.

    On a timeout, its whole process group is killed.
    """
    program = arguments[0]
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                arguments,
                cwd=working_directory if working_directory.is_dir() else None,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise MergefeedError(f"{program} cannot be run: {error.strerror}") from None
        try:
            exit_status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise MergefeedError(f"{program} exceeded the timeout of {timeout:g} s") from None
        finally:
            _kill_process_group(process)
        if exit_status:
            log_size = log.seek(0, os.SEEK_END)
            log.seek(max(0, log_size - _MAX_BYTES_READ))
            output = secrets.mask(log.read().decode(errors="replace")).strip()
            details = f": {output[-_MAX_CHARACTERS_REPORTED:]}" if output else ""
            raise MergefeedError(f"{program} exited with {exit_status}{details}")


def _kill_process_group(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        with suppress(AttributeError, OSError):  # Windows has no process groups
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
