"""A failed or killed run cannot corrupt the output. These tests run the CLI in subprocesses."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
from feeds import Feed, make_feed_departing, write_feed

pytestmark = pytest.mark.slow

CONFIG = """
output = "gtfs.zip"
validate = false
[[source]]
name = "city"
provider = "directory"
path = "versions"
[[source.tasks]]
task = "user_tasks:fail_on_demand"
"""
# Fails the build of the second version in the way that the file "failure_mode" specifies.
FAILING_TASK_SOURCE = """
import logging, os, pathlib, time

def fail_on_demand(r):
    mode_path = pathlib.Path(__file__).with_name("failure_mode")
    if r.feed.version == "2030-02-01" and mode_path.exists():
        logging.getLogger("user_tasks").warning("about to fail")
        mode_path.with_name("worker").write_text(str(os.getpid()))
        is_child = os.fork() == 0  # the run must also terminate the worker's children
        if is_child or mode_path.read_text() == "hang":
            time.sleep(600)
        if mode_path.read_text() == "exit":
            os._exit(9)
        1 / 0
"""
PREPARE_ARGUMENTS = ["prepare", "--today", "2030-01-15"]


@pytest.fixture
def previous_output(tmp_path, cli):
    """The bytes of a published feed. Both of its input versions have changed since."""
    (tmp_path / "mergefeed.toml").write_text(CONFIG)
    (tmp_path / "user_tasks.py").write_text(FAILING_TASK_SOURCE)
    write_versions(tmp_path, "08:00", "09:00")
    cli(*PREPARE_ARGUMENTS)
    write_versions(tmp_path, "10:00", "11:00")
    return (tmp_path / "gtfs.zip").read_bytes()


def write_versions(directory, *times):
    """Write one version for each departure time, starting in January, February, …"""
    for month, departure in enumerate(times, 1):
        write_feed(directory / "versions" / f"2030-0{month}-01.zip", make_feed_departing(departure))


def start_prepare(directory, *args, **options):
    """Start `prepare` in a new session. `options` are passed to `subprocess.Popen`."""
    command = [sys.executable, "-m", "mergefeed", *PREPARE_ARGUMENTS, *args]
    return subprocess.Popen(
        command,
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_worker_alive(directory):
    """Return whether the process group in the file "worker" has a member that is not a zombie."""
    group_id = (directory / "worker").read_text()
    result = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
    return any(
        line.split()[0] == group_id and "Z" not in line for line in result.stdout.splitlines()
    )


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [("raise", 'user_tasks.py", line 14'), ("exit", "its worker died"), ("hang", "timed out")],
)
def test_failed_build_falls_back_and_other_versions_are_published(
    tmp_path, cli, previous_output, failure_mode, message
):
    (tmp_path / "failure_mode").write_text(failure_mode)
    result = cli(*PREPARE_ARGUMENTS, "--timeout", "5" if failure_mode == "hang" else "60", status=3)
    assert message in result.stderr
    assert "2030-02-01: about to fail" in result.stderr
    output = Feed(tmp_path / "gtfs.zip")
    assert output.get_departures("01-31") == ["10:00"]
    assert output.get_departures("02-01") == ["09:00"]
    wait_until(lambda: not is_worker_alive(tmp_path))
    (tmp_path / "failure_mode").unlink()
    summary_lines = cli(*PREPARE_ARGUMENTS).stdout.splitlines()
    assert "cached" in summary_lines[1]
    assert "built" in summary_lines[2]
    assert Feed(tmp_path / "gtfs.zip").get_departures("02-01") == ["11:00"]


@pytest.mark.parametrize("interruption", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_concurrent_run_is_rejected_and_interrupted_run_leaves_no_process(
    tmp_path, cli, previous_output, interruption
):
    (tmp_path / "failure_mode").write_text("hang")
    with start_prepare(tmp_path) as process:
        wait_until((tmp_path / "worker").exists)
        assert f"held by process {process.pid} on" in cli(*PREPARE_ARGUMENTS, status=1).stderr
        if interruption == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.send_signal(getattr(signal, interruption))
        log = process.communicate(timeout=30)[0]
    if interruption != "SIGKILL":
        assert process.returncode == 130
        assert "Traceback" not in log
    wait_until(lambda: not is_worker_alive(tmp_path))
    assert (tmp_path / "gtfs.zip").read_bytes() == previous_output


@pytest.mark.parametrize(("max_file_bytes", "status"), [(300, 1), (100_000, 3)])
def test_full_disk_leaves_output_unchanged(tmp_path, cli, previous_output, max_file_bytes, status):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    with start_prepare(tmp_path, preexec_fn=limit_file_size) as process:
        log = process.communicate(timeout=60)[0]
    assert process.returncode == status, log
    assert "Traceback" not in log
    assert "too large" in log
    assert (tmp_path / "gtfs.zip").read_bytes() == previous_output
    assert "Published" in cli(*PREPARE_ARGUMENTS).stdout


def test_kill_at_any_time_leaves_previous_or_new_output(tmp_path, cli, previous_output):
    start_time = time.monotonic()
    cli(*PREPARE_ARGUMENTS)
    duration = time.monotonic() - start_time
    rng = random.Random(1)
    valid_outputs = [previous_output, (tmp_path / "gtfs.zip").read_bytes()]
    kill_count = int(os.environ.get("KILLS", "16"))
    for index in range(kill_count):
        write_versions(tmp_path, *(("10:00", "11:00") if index % 2 else ("08:00", "09:00")))
        with start_prepare(tmp_path) as process:
            time.sleep(duration * (index + rng.random()) / kill_count)
            os.killpg(process.pid, signal.SIGKILL)
        assert (tmp_path / "gtfs.zip").read_bytes() in valid_outputs
        cli(*PREPARE_ARGUMENTS)
        assert (tmp_path / "gtfs.zip").read_bytes() == valid_outputs[index % 2]
        assert not [*tmp_path.glob(".gtfs.zip*"), *tmp_path.glob(".mergefeed/scratch/*")]


def test_sys_exit_in_final_task_fails_run(tmp_path, cli, previous_output):
    (tmp_path / "user_tasks.py").write_text(
        FAILING_TASK_SOURCE + "def call_exit(r): raise SystemExit(0)"
    )
    (tmp_path / "mergefeed.toml").write_text(CONFIG + '[[tasks]]\ntask = "user_tasks:call_exit"')
    assert "call_exit called sys.exit(0)" in cli(*PREPARE_ARGUMENTS, status=1).stderr
    assert (tmp_path / "gtfs.zip").read_bytes() == previous_output


def test_non_ascii_workspace_path_works_in_ascii_locale(tmp_path, cli):
    directory = tmp_path / "żuraw"
    write_versions(directory, "08:00", "09:00")
    (directory / "mergefeed.toml").write_text(CONFIG)
    (directory / "user_tasks.py").write_text(FAILING_TASK_SOURCE)
    write_feed(directory / "versions" / "łoś 2030-03-01.zip", make_feed_departing("10:00"))
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    cli(*PREPARE_ARGUMENTS, "-w", directory, **ascii_locale)
    assert "łoś 2030-03-01:T" in Feed(directory / "gtfs.zip").get_values("trips", "trip_id")
    assert "Up to date" in cli(*PREPARE_ARGUMENTS, "-w", directory, **ascii_locale).stdout


def test_script_works_with_lambdas_and_without_main_guard(tmp_path):
    write_versions(tmp_path, "08:00", "09:00")
    (tmp_path / "job.py").write_text("""
import multiprocessing
from mergefeed import *
from mergefeed.providers import DirectoryProvider
from mergefeed.tasks import *
multiprocessing.set_start_method("spawn")
sql, headsign = "UPDATE trips SET trip_headsign = ?", "from a lambda"
MultiFile(
    PipelineOptions(),
    DirectoryProvider("versions", keep_history=True),
    lambda feed: [LoadGTFS(feed.resource_name), lambda r: r.db.execute(sql, [headsign])],
    final_pipeline_tasks_factory=lambda feeds: [SaveGTFS("gtfs.zip")],
).prepare().run()
""")
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
    assert Feed(tmp_path / "gtfs.zip").get_values("trips", "trip_headsign") == ["from a lambda"] * 2


BLOCKING_TASKS_SOURCE = """
import ctypes, os, pathlib
def block_with_gil(r):
    pathlib.Path(__file__).with_name("worker").write_text(str(os.getpgid(0)))
    ctypes.PyDLL(None).pause()  # keeps the GIL, so no other Python thread can run
def run_endless_sql(r):
    r.db.execute("SELECT sum(hash(range)) FROM range(1000000000000000)")
"""


def test_worker_holding_gil_is_terminated_on_parent_exit_or_timeout(tmp_path, cli, previous_output):
    (tmp_path / "user_tasks.py").write_text(BLOCKING_TASKS_SOURCE)
    (tmp_path / "mergefeed.toml").write_text(CONFIG.replace("fail_on_demand", "block_with_gil"))
    with start_prepare(tmp_path) as process:
        wait_until(lambda: (tmp_path / "worker").exists() and (tmp_path / "worker").read_text())
        process.kill()
    wait_until(lambda: not is_worker_alive(tmp_path))
    assert "timed out" in cli(*PREPARE_ARGUMENTS, "--timeout", "1", status=3).stderr
    wait_until(lambda: not is_worker_alive(tmp_path))


@pytest.mark.parametrize("task", ["block_with_gil", "run_endless_sql"])
def test_blocked_final_stage_times_out(tmp_path, cli, previous_output, task):
    (tmp_path / "blocking.py").write_text(BLOCKING_TASKS_SOURCE)
    (tmp_path / "mergefeed.toml").write_text(CONFIG + f'[[tasks]]\ntask = "blocking:{task}"')
    assert "timed out" in cli(*PREPARE_ARGUMENTS, "--timeout", "3", status=1).stderr
    assert (tmp_path / "gtfs.zip").read_bytes() == previous_output
