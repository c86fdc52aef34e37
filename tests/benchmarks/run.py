"""Benchmarks mergefeed and comparable tools (peers), and prints a Markdown row for each result.

Generated inputs and the peers' environments are cached in --folder. Run on an idle machine.
"""

import argparse
import json
import random
import re
import shutil
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

SCRIPT_DIRECTORY = Path(__file__).absolute().parent
sys.path.append(str(SCRIPT_DIRECTORY.parent))

from generate import FIRST_START_DATE, Workload, write_corrections, write_series  # noqa: E402
from measure import (  # noqa: E402
    ensure_node_gtfs,
    ensure_peer_python,
    get_size_mb,
    measure_command,
    select_median,
)
from servers import Reply, Server  # noqa: E402

EXAMPLE_WORKSPACE = SCRIPT_DIRECTORY.parents[1] / "workspace.example"
CITY = Workload()
NATIONAL = Workload(
    version_count=3, stop_time_count=13_000_000, stop_count=40_000, route_count=2000, seed=2
)
ARCHIVE = Workload(
    version_count=366,
    interval_days=1,
    stop_time_count=100_000,
    stop_count=900,
    route_count=30,
    retimed_fraction=0.04,
    moved_fraction=0.003,
    seed=4,
)
TODAY_ARGUMENTS = ["--today", "2030-01-25"]
CONFIG = """output = "gtfs.zip"
validate = false
[[source]]
name = "city"
provider = "directory"
path = "../versions"
keep_history = true
"""
REGION_CONFIG_HEADER = 'output = "region.zip"\nvalidate = false\n'


@dataclass(frozen=True)
class Harness:
    """The directories and commands that one benchmark uses."""

    cache_directory: Path  # generated inputs and the peers' environments
    temp_directory: Path  # empty when the benchmark starts
    real_directory: Path | None
    mergefeed_command: list[str]

    def ensure_series(self, name, workload):
        """Return the paths of the workload's versions, generating them unless they are cached."""
        return self._ensure_zips(name, lambda directory: write_series(directory, workload))

    def ensure_corrections(self, name, workload, version_index):
        """Return the paths of one version's corrections, generating them unless they are cached."""
        return self._ensure_zips(
            f"{name}-corrections",
            lambda directory: write_corrections(directory, workload, version_index),
        )

    def _ensure_zips(self, name, write_zips):
        directory = self.cache_directory / name
        if not (directory / "done").exists():
            write_zips(directory)
            (directory / "done").touch()
        return sorted(directory.glob("*.zip"))

    def list_real_versions(self):
        return sorted(self.real_directory.glob("*.zip")) if self.real_directory else []

    def measure_mergefeed(self, *arguments, **options):
        return measure_command(*self.mergefeed_command, *arguments, **options)

    def measure_merge(self, inputs, *flags, output="mergefeed.zip", run_count=3):
        """Return the median run of `merge`. With `run_count=1`, for long runs, sample memory."""
        arguments = "merge", *inputs, "-o", self.temp_directory / output, *TODAY_ARGUMENTS, *flags
        sample_memory = run_count == 1
        return select_median(
            [
                self.measure_mergefeed(*arguments, sample_memory=sample_memory)
                for _ in range(run_count)
            ]
        )

    def measure_impuls_job(self, *arguments):
        python = ensure_peer_python(self.cache_directory, "impuls", "2.5.1")
        return measure_command(python, SCRIPT_DIRECTORY / "impuls_jobs.py", *arguments)

    def measure_impuls_merge(self, versions_directory):
        workspace, output = self.temp_directory / "impuls", self.temp_directory / "impuls.zip"
        return self.measure_impuls_job("merge", versions_directory, workspace, output)

    def create_workspace(self, inputs):
        """Create a workspace with copies of `inputs`. Return a function that measures `prepare`."""
        versions_directory, workspace = self.temp_directory / "versions", self.temp_directory / "ws"
        versions_directory.mkdir()
        workspace.mkdir()
        for path in inputs:
            shutil.copy(path, versions_directory)
        (workspace / "mergefeed.toml").write_text(CONFIG)
        return partial(self.measure_mergefeed, "prepare", "-w", workspace, *TODAY_ARGUMENTS)

    def create_region_workspace(self, workspace, feed_paths):
        """Create a workspace with a source per feed. Return a function that measures `prepare`."""
        config = REGION_CONFIG_HEADER
        for index, feed_path in enumerate(feed_paths):
            name = f"town{index}"
            (workspace / name).mkdir(parents=True)
            shutil.copy(feed_path, workspace / name)
            config += f'[[source]]\nname = "{name}"\nprovider = "directory"\npath = "{name}"\n'
        (workspace / "mergefeed.toml").write_text(config)
        return partial(self.measure_mergefeed, "prepare", "-w", workspace, *TODAY_ARGUMENTS)


def measure_script(name, *arguments, **options):
    return measure_command(sys.executable, SCRIPT_DIRECTORY / name, *arguments, **options)


def measure_job(*arguments, **options):
    return measure_script("jobs.py", *arguments, **options)


def print_row(label, value, peer_value=None, unit="s"):
    peer_columns = " | "
    if peer_value:
        peer_columns = f"{peer_value:.3g} {unit} | {peer_value / value:.1f} times"
    print(f"| {label} | {value:.3g} {unit} | {peer_columns} |", flush=True)


def format_peak(measurement):
    return f"peak {measurement.peak_mb / 1000:.2f} GB"


def make_town_workloads(town_count, stop_time_count):
    """Return a single-version workload for each town. Every tenth has a different time zone."""
    return [
        Workload(
            version_count=1,
            stop_time_count=stop_time_count,
            stop_count=stop_time_count // 300,
            route_count=stop_time_count // 6000,
            # Neighboring towns overlap slightly.
            southwest_corner=(48 + index // 20 * 0.06, 14 + index % 20 * 0.1),
            timezone="Europe/London" if index % 10 == 9 else "Europe/Warsaw",
            seed=index,
        )
        for index in range(town_count)
    ]


def measure_city(harness):
    directory = harness.temp_directory
    inputs = harness.ensure_series("city", CITY)
    measure_prepare = harness.create_workspace(inputs)
    measure_peer = partial(harness.measure_impuls_merge, directory / "versions")
    peer_seconds = measure_peer().seconds
    print_row("City, cold `merge`", harness.measure_merge(inputs).seconds, peer_seconds)
    output_sizes = get_size_mb(directory / "mergefeed.zip"), get_size_mb(directory / "impuls.zip")
    print_row("City, size of the output", *output_sizes, "MB")
    print_row("City, cold `prepare`", measure_prepare().seconds, peer_seconds)
    multi_file = measure_job("multi_file", directory / "versions", directory / "py")
    print_row("City, cold `MultiFile`", multi_file.seconds, peer_seconds)
    workspace_sizes = get_size_mb(directory / "ws"), get_size_mb(directory / "impuls")
    print_row("City, size of the workspace", *workspace_sizes, "MB")
    print_row(
        "City, nothing changed",
        median(measure_prepare().seconds for _ in range(9)),
        median(measure_peer().seconds for _ in range(9)),
    )
    runs = []
    for correction in harness.ensure_corrections("city", CITY, len(inputs) - 1):
        shutil.copy(correction, directory / "versions" / inputs[-1].name)
        runs.append(measure_prepare())
    print_row(
        "City, 12% of one version's routes retimed",
        select_median(runs).seconds,
        measure_peer().seconds,
    )


def measure_real_series(harness):
    if harness.real_directory:
        result = harness.measure_merge(harness.list_real_versions(), run_count=5)
        peer = harness.measure_impuls_merge(harness.real_directory)
        print_row(f"`{harness.real_directory.name}`, cold", result.seconds, peer.seconds)


def measure_renumbered_ids(harness):
    inputs = harness.ensure_series("renumbered", replace(CITY, renumber_ids=True, seed=3))
    print_row(
        "City, renumbered in each version",
        harness.measure_merge(inputs).seconds,
        harness.measure_impuls_merge(inputs[0].parent).seconds,
    )


def measure_national(harness):
    result = harness.measure_merge(harness.ensure_series("national", NATIONAL), run_count=1)
    print_row(f"National, cold, {format_peak(result)}", result.seconds)


def measure_low_memory(harness):
    inputs = harness.ensure_series("national", NATIONAL)
    limited = harness.measure_merge(inputs, "--memory-limit", "1GB", run_count=1)
    print_row(f"National with `--memory-limit 1GB`, {format_peak(limited)}", limited.seconds)
    export = harness.measure_merge(inputs[:1], output="x.sqlite", run_count=1)
    print_row(f"13 million stop times to SQLite, {format_peak(export)}", export.seconds)


def measure_archive(harness):
    inputs = harness.ensure_series("archive", ARCHIVE)
    print_row("Archive, 90 daily versions", harness.measure_merge(inputs[:90], run_count=1).seconds)
    measure_prepare = harness.create_workspace(inputs[:-1])
    cold = measure_prepare(sample_memory=True)
    print_row(f"Archive, 365 daily versions, {format_peak(cold)}", cold.seconds)
    shutil.copy(inputs[-1], harness.temp_directory / "versions")
    print_row("Archive, adding the 366th", measure_prepare().seconds)


def measure_atypical_inputs(harness):
    baseline = replace(CITY, version_count=2, seed=5)
    changes_by_label = {
        "Two city versions": {},
        "… with ids of 70 characters": {"id_padding": 64},
        "… with unsorted stop times": {"shuffle_stop_times": True},
        "… with 20,000 services": {"service_count": 20_000},
        "… with 5 million shape points": {"points_per_leg": 300},
        "… with a million fare rules": {"fare_rule_count": 1_000_000},
        "… whose prices all rise": {"fare_rule_count": 1_000_000, "price_increase": 1},
        "… and a quarter of those rules": {"fare_rule_count": 250_000, "price_increase": 1},
        "… with 50,000 stops under 20 names": {"stop_count": 50_000, "stop_name_count": 20},
        "… with 500,000 stops under 20 names": {"stop_count": 500_000, "stop_name_count": 20},
        "… with every moved stop past 10 m": {"moved_far_fraction": 1},
    }
    for label, changes in changes_by_label.items():
        name = "-".join(["atypical", *changes, *map(str, changes.values())])
        inputs = harness.ensure_series(name, replace(baseline, **changes))
        result = harness.measure_merge(inputs, run_count=1)
        print_row(f"{label}, {format_peak(result)}", result.seconds)


def write_with_bad_rows(source_path, output_path):
    """Copy a feed, corrupting 100 stop times: half get an invalid time, half an extra field."""
    with (
        zipfile.ZipFile(source_path) as source,
        zipfile.ZipFile(output_path, "w", zipfile.ZIP_DEFLATED) as output,
    ):
        for name in source.namelist():
            lines = source.read(name).split(b"\n")
            if name == "stop_times.txt":
                indexes = random.Random(1).sample(range(1, len(lines) - 1), 100)
                for index in indexes[::2]:
                    lines[index] = lines[index].replace(b":", b"h", 1)
                for index in indexes[1::2]:
                    lines[index] += b",surplus"
            output.writestr(name, b"\n".join(lines))


def measure_bad_rows(harness):
    clean_path = harness.ensure_series("city", CITY)[0]
    corrupt_path = harness.temp_directory / clean_path.name
    write_with_bad_rows(clean_path, corrupt_path)
    paths_by_label = {"Loading one city version": clean_path, "… with 100 bad rows": corrupt_path}
    for label, path in paths_by_label.items():
        runs = [measure_job("load", path) for _ in range(5)]
        print_row(label, median(run.get_reported_seconds("load") for run in runs))


def measure_example(harness):
    runs = []
    for index in range(5):
        workspace = harness.temp_directory / str(index)
        shutil.copytree(EXAMPLE_WORKSPACE / "versions", workspace / "versions")
        shutil.copy(EXAMPLE_WORKSPACE / "mergefeed.toml", workspace)
        runs.append(harness.measure_mergefeed("prepare", "-w", workspace, "--no-validate"))
    print_row("The example workspace, cold", select_median(runs).seconds)


def measure_typed_rows(harness):
    runs = [measure_job("rows") for _ in range(3)]
    peer_runs = [harness.measure_impuls_job("rows", harness.temp_directory) for _ in range(3)]
    labels_by_operation = {
        "insert": "Insert 500,000 stop times",
        "update": "Update 5,000 stops",
        "read": "Read every trip's stop times",
    }
    for operation, label in labels_by_operation.items():
        print_row(
            label,
            median(run.get_reported_seconds(operation) for run in runs),
            median(run.get_reported_seconds(operation) for run in peer_runs),
        )


def measure_api_calls(harness):
    feed_paths = [
        EXAMPLE_WORKSPACE / "versions" / "2026-01-05",
        *harness.list_real_versions()[:1],
        harness.ensure_series("city", CITY)[0],
    ]
    runs = [measure_script("calls.py", path) for path in feed_paths]
    for label in re.findall("^(.*)=", runs[0].output, re.M):
        columns = [f"{run.get_reported_seconds(re.escape(label)):.2f} |" for run in runs]
        print(f"| {label} |", *columns)


def measure_subcommands(harness):
    inputs = harness.list_real_versions() or harness.ensure_series("city", CITY)
    measure_prepare = harness.create_workspace(inputs)
    measure_prepare()
    flags = "-w", harness.temp_directory / "ws", *TODAY_ARGUMENTS
    for command in (["status"], ["prepare", "--dry-run"], ["prepare", "--from-cache"]):
        runs = [harness.measure_mergefeed(*command, *flags) for _ in range(3)]
        print_row(f"`{' '.join(command)}`", select_median(runs).seconds)
    new_workspace = harness.temp_directory / "new"
    print_row("`init`", harness.measure_mergefeed("init", "-w", new_workspace).seconds)
    print_row("`completion`", harness.measure_mergefeed("completion", "bash").seconds)


def measure_providers(harness):
    from publishers import serve_versions

    inputs = harness.list_real_versions() or harness.ensure_series("city", CITY)
    with serve_versions(inputs[0].parent) as settings_by_provider:
        for provider, settings in settings_by_provider.items():
            workspace = harness.temp_directory / provider
            workspace.mkdir()
            config = CONFIG.replace("directory", provider).replace('path = "../versions"', settings)
            (workspace / "mergefeed.toml").write_text(config)
            cold, *warm = [harness.measure_mergefeed("prepare", "-w", workspace) for _ in range(4)]
            print(f"| `{provider}` | {cold.seconds:.2f} | {select_median(warm).seconds:.2f} |")


def measure_exports(harness):
    directory = harness.temp_directory
    feed_path = harness.ensure_series("city", CITY)[0]
    node_gtfs = ensure_node_gtfs(harness.cache_directory)
    peer = measure_command(
        node_gtfs, "--gtfsPath", feed_path, "--sqlitePath", directory / "node.sqlite", cwd=directory
    )
    result = harness.measure_merge([feed_path], output="x.sqlite")
    print_row("One city version to SQLite (peer: node-gtfs)", result.seconds, peer.seconds)
    for output in ("x.zip", "x.duckdb", "x.parquet", "directory"):
        result = harness.measure_merge([feed_path], output=output)
        print_row(f"One city version to `{output}`", result.seconds)


def measure_region(harness):
    workspace = harness.temp_directory
    rng = random.Random(1)
    sizes = [round(50_000 * 40 ** (index / 39)) for index in range(40)]
    workloads = [
        Workload(
            version_count=1,
            stop_time_count=size,
            stop_count=size // 310,
            route_count=size // 6700,
            seed=index,
        )
        for index, size in enumerate(sizes)
    ]
    feed_paths = [
        harness.ensure_series(f"region/{index}", workload)[0]
        for index, workload in enumerate(workloads)
    ]
    measure_prepare = partial(
        harness.measure_mergefeed, "prepare", "-w", workspace, *TODAY_ARGUMENTS
    )
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(f"127.0.0.{index + 2}")) for index in range(40)]
        config = REGION_CONFIG_HEADER
        for index, (server, feed_path) in enumerate(zip(servers, feed_paths, strict=True)):
            server.pages["/gtfs.zip"] = Reply(
                feed_path.read_bytes(), headers={"ETag": "1"}, delay=rng.uniform(3, 20)
            )
            url = f"{server.url}/gtfs.zip"
            version = f'{{ version = "1", start_date = {FIRST_START_DATE}, url = "{url}" }}'
            config += f'[[source]]\nname = "s{index}"\nprovider = "list"\nversions = [{version}]\n'
        (workspace / "mergefeed.toml").write_text(config)
        cold = measure_prepare(sample_memory=True)
        report = json.loads((workspace / "report.json").read_bytes())
        correction = harness.ensure_corrections("region", workloads[20], 0)[0]
        reply = servers[20].pages["/gtfs.zip"]
        reply.body = correction.read_bytes()
        reply.headers = {"ETag": "2"}
        incremental = measure_prepare()
        urls = [f"{server.url}/gtfs.zip" for server in servers]
        peer = measure_job("with_pandas", workspace, *urls)
    print_row(
        "Forty feeds fetched and built (peer: pandas)",
        max(source["seconds"] for source in report["sources"]),
        peer.seconds,
    )
    print_row(
        f"The regional merge of the forty feeds, {format_peak(cold)}", report["region"]["seconds"]
    )
    print_row("Forty feeds and their merge again, with one changed", incremental.seconds)


def measure_diff(harness):
    old, new = harness.ensure_series("city", CITY)[:2]
    python = ensure_peer_python(harness.cache_directory, "gtfs-diff-engine", "0.2.0")
    peer_output = harness.temp_directory / "diff.json"
    peer = measure_command(python.with_name("gtfs-diff"), old, new, "-o", peer_output)
    measure_run = partial(harness.measure_mergefeed, "diff", old, new, "--json")
    peak = format_peak(measure_run(sample_memory=True))
    result = select_median([measure_run() for _ in range(3)])
    print_row(f"Two city versions compared, {peak}", result.seconds, peer.seconds)


def measure_parquet(harness):
    feed_path = harness.ensure_series("city", CITY)[0]
    python = ensure_peer_python(harness.cache_directory, "gtfs-parquet", "0.7.2")
    code = "import sys, gtfs_parquet; gtfs_parquet.convert_gtfs_zip(*sys.argv[1:])"
    peer_output = harness.temp_directory / "peer"
    peer_runs = [measure_command(python, "-c", code, feed_path, peer_output) for _ in range(5)]
    result = harness.measure_merge([feed_path], output="x.parquet", run_count=5)
    print_row("One city version to Parquet", result.seconds, select_median(peer_runs).seconds)
    size_mb = get_size_mb(harness.temp_directory / "x.parquet")
    print_row("… its size", size_mb, get_size_mb(peer_output), "MB")


def measure_next_version(harness):
    *earlier, last = harness.ensure_series("archive101", replace(ARCHIVE, version_count=101))
    measure_prepare = harness.create_workspace(earlier)
    print_row("An archive of 100 versions, cold", measure_prepare().seconds)
    shutil.copy(last, harness.temp_directory / "versions")
    print_row("… and its 101st", measure_prepare().seconds)


def measure_one_changed_source(harness):
    workloads = [replace(town, timezone=CITY.timezone) for town in make_town_workloads(30, 250_000)]
    feed_paths = [
        harness.ensure_series(f"thirty/{index}", workload)[0]
        for index, workload in enumerate(workloads)
    ]
    measure_prepare = harness.create_region_workspace(harness.temp_directory, feed_paths)
    print_row("30 sources of 250,000 stop times, cold", measure_prepare().seconds)
    runs = []
    for correction in harness.ensure_corrections("thirty", workloads[15], 0):
        shutil.copy(correction, harness.temp_directory / "town15" / feed_paths[15].name)
        runs.append(measure_prepare())
    print_row("… and with one of them retimed", select_median(runs).seconds)


def measure_country(harness):
    feed_paths = [
        harness.ensure_series(f"country/{index}", workload)[0]
        for index, workload in enumerate(make_town_workloads(300, 100_000))
    ]
    for source_count in (30, 300):
        workspace = harness.temp_directory / str(source_count)
        measure_prepare = harness.create_region_workspace(workspace, feed_paths[:source_count])
        for index in range(7, source_count, 15):  # simulate truncated downloads
            path = workspace / f"town{index}" / feed_paths[index].name
            path.write_bytes(path.read_bytes()[:200_000])
        cold = measure_prepare(sample_memory=True, expected_status=3)
        print_row(f"{source_count} sources, cold, {format_peak(cold)}", cold.seconds)
        unchanged = measure_prepare(expected_status=3)
        print_row(f"{source_count} sources, nothing changed", unchanged.seconds)
    report_path = harness.temp_directory / "300" / "report.html"
    shutil.copy(report_path, harness.cache_directory / "country.html")


def measure_realtime(harness):
    inputs = harness.ensure_series("city", CITY)
    measure_prepare = harness.create_workspace(inputs)
    measure_prepare()
    workspace = harness.temp_directory / "ws"
    for role, index, service_date in (("leading", 1, "20300125"), ("next", 2, "20300208")):
        result = measure_script("realtime.py", workspace, inputs[index], service_date)
        print_row(f"Translate 5,000 trip updates of the {role} version", *json.loads(result.output))


def measure_osm(harness):
    from maps import write_nodes
    from streets import write_feed_without_shapes, write_streets

    directory = harness.temp_directory
    feed_path = write_feed_without_shapes(directory / "feed.zip")
    map_path = write_streets(directory / "streets.osm.pbf")
    arguments = "shapes", feed_path, map_path
    cold = select_median([measure_job(*arguments, directory / str(index)) for index in range(3)])
    peer = select_median(
        [harness.measure_impuls_job(*arguments, directory / "impuls") for _ in range(3)]
    )
    print_row("Shapes for 600 patterns, whole process", cold.seconds, peer.seconds)
    peer_task_seconds = peer.get_reported_seconds("task")
    print_row("… the task alone", cold.get_reported_seconds("task"), peer_task_seconds)
    cached_seconds = measure_job(*arguments, directory / "0").get_reported_seconds("task")
    print_row("… the task alone, with the graph cached", cached_seconds, peer_task_seconds)
    for node_count in (1_000_000, 10_000_000):
        path = harness.cache_directory / f"{node_count}.osm.pbf"
        if not path.exists():
            write_nodes(path, node_count)
        result = measure_job("stream", path, sample_memory=True)
        print_row(f"Streaming {node_count:,} nodes to a slow consumer", result.peak_mb, unit="MB")


BENCHMARKS = {
    "city": measure_city,
    "real": measure_real_series,
    "renumbered": measure_renumbered_ids,
    "national": measure_national,
    "small_memory": measure_low_memory,
    "archive": measure_archive,
    "odd_shapes": measure_atypical_inputs,
    "bad_rows": measure_bad_rows,
    "example": measure_example,
    "rows": measure_typed_rows,
    "calls": measure_api_calls,
    "commands": measure_subcommands,
    "providers": measure_providers,
    "exports": measure_exports,
    "region": measure_region,
    "country": measure_country,
    "realtime": measure_realtime,
    "osm": measure_osm,
    "diff": measure_diff,
    "parquet": measure_parquet,
    "next_version": measure_next_version,
    "one_source": measure_one_changed_source,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"the benchmarks to run: {', '.join(BENCHMARKS)} (default: all)",
    )
    parser.add_argument(
        "--folder",
        dest="cache_directory",
        type=Path,
        default=Path(tempfile.gettempdir(), "mergefeed-benchmarks"),
        help="the directory for generated inputs and the peers' environments",
    )
    parser.add_argument(
        "--real", type=Path, help="a directory of real versions, each named YYYY-MM-DD.zip"
    )
    parser.add_argument(
        "--command", help="the mergefeed executable to time, such as that of an earlier release"
    )
    args = parser.parse_args()
    mergefeed_command = [args.command] if args.command else [sys.executable, "-m", "mergefeed"]
    args.cache_directory.mkdir(parents=True, exist_ok=True)
    print("| Workload | mergefeed | Peer | Ratio |\n|---|---|---|---|")
    for name in args.names or BENCHMARKS:
        with tempfile.TemporaryDirectory(dir=args.cache_directory) as temp_directory:
            harness = Harness(
                args.cache_directory, Path(temp_directory), args.real, mergefeed_command
            )
            BENCHMARKS[name](harness)


if __name__ == "__main__":
    main()
