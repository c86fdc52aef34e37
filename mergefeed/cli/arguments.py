"""Defines the commands' arguments and help texts, and converts the parsed values."""

import argparse
import dataclasses
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, get_args

from .. import PipelineOptions, __version__
from ..errors import ConfigError
from ..merge.settings import MergeSettings

_EXIT_STATUS_HELP = """exit status:
  0  published, or up to date
  1  failed; the previous output is unchanged
  2  usage or configuration error
  3  the output exists but needs attention: a version is held, or the feed is stale or expired
"""
_MERGE_EXAMPLES = """examples:
  mergefeed merge 2030-01-07.zip 2030-02-04.zip -o gtfs.zip
  mergefeed merge old.zip new.zip@2030-02-04 -o gtfs.zip -o gtfs.sqlite
  mergefeed merge --side-by-side buses.zip trams.zip -o region.zip
"""
_DIFF_EXIT_STATUS_HELP = """exit status:
  0  success; with --exit-code, the feeds are equal
  1  failed; with --exit-code, the feeds differ
  2  usage error; with --exit-code, any failure
"""


def _parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date (YYYY-MM-DD)") from None


def _parse_size(text: str) -> int:
    """Return the number of bytes in a size such as 500MB or 2GiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(i?)B?", text.strip(), re.I)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 500MB or 2GB")
    number, prefix, is_binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1
    return int(float(number) * (1024 if is_binary else 1000) ** power)


def extract_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the PipelineOptions fields that flags set. An absent flag parses as None."""
    names = (field.name for field in dataclasses.fields(PipelineOptions))
    options = {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}
    if True in options.get("accept_loss", ()):
        options["accept_loss"] = True  # --accept-loss without a version name accepts all versions
    return options


def _parse_area(text: str) -> list[float] | str:
    """Return the coordinates of a bounding box, or else `text` as the path of a GeoJSON file."""
    try:
        return [float(degrees) for degrees in text.split(",")]
    except ValueError:
        return text


FILTER_ACTIONS = ("keep", "drop")
# The flag suffix, metavar and value parser of each argument of KeepTrips and DropTrips.
_SELECTORS: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "agencies": ("agency", "ID_OR_NAME", str),
    "routes": ("route", "ID_OR_NAME", str),
    "route_types": ("route-type", "N", int),
    "area": ("area", "W,S,E,N_OR_GEOJSON", _parse_area),
}


def extract_selectors(args: argparse.Namespace, action: str) -> dict[str, Any]:
    """Return the arguments of KeepTrips or DropTrips. `action` is one of FILTER_ACTIONS."""
    values = {selector: getattr(args, f"{action}_{selector}") for selector in _SELECTORS}
    return {selector: value for selector, value in values.items() if value}


def extract_encodings(args: argparse.Namespace) -> dict[str, str]:
    """Return the encodings by file name, with "*" for an --encoding that names no file."""
    pairs = (value.rpartition("=") for value in args.encoding or ())
    return {name or "*": encoding for name, _, encoding in pairs}


def extract_merge_settings(args: argparse.Namespace) -> MergeSettings:
    """Return the settings that the flags of `merge` specify.

    Raises ConfigError if a regional flag is given without --side-by-side.
    """
    for setting, option in MergeSettings.list_options():
        is_set = getattr(args, setting.name) != setting.default
        if is_set and option.is_regional and not args.side_by_side:
            raise ConfigError(f"{_format_flag(option.key)} requires --side-by-side")
    return MergeSettings.from_attributes(args)


def _format_flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def build_parser() -> argparse.ArgumentParser:
    formatter_class = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "mergefeed",
        description="Merge the versions of a timetable into one continuous GTFS feed.",
        epilog=_EXIT_STATUS_HELP,
        formatter_class=formatter_class,
    )
    parser.add_argument("--version", action="version", version=f"mergefeed {__version__}")
    _add_output_flags(parser, default=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, epilog: str = "") -> argparse.ArgumentParser:
        return subparsers.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=formatter_class
        )

    merge_epilog = f"{_MERGE_EXAMPLES}\n{_EXIT_STATUS_HELP}"
    merge = add_command("merge", "merge the given feeds, without a workspace", merge_epilog)
    _add_merge_arguments(merge)
    prepare = add_command("prepare", "run the job that mergefeed.toml defines", _EXIT_STATUS_HELP)
    add_prepare_arguments(prepare)
    init = add_command("init", "write a mergefeed.toml for a directory of versions or a URL")
    _add_init_arguments(init)
    status = add_command("status", "show the cached and published versions, and the expiry date")
    _add_status_arguments(status)
    diff = add_command("diff", "show the differences between two feeds", _DIFF_EXIT_STATUS_HELP)
    _add_diff_arguments(diff)
    realtime = add_command("realtime", "translate a GTFS-Realtime feed to the published ids")
    _add_realtime_arguments(realtime)
    completion = add_command("completion", "print a shell completion script")
    completion.add_argument("shell", choices=["bash", "zsh", "tcsh"])
    return parser


def _add_merge_arguments(merge: argparse.ArgumentParser) -> None:
    merge.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT[@YYYY-MM-DD]",
        help="a GTFS zip or directory, optionally with its start date",
    )
    merge.add_argument(
        "-o",
        "--output",
        action="append",
        required=True,
        help="a .zip, .sqlite, .duckdb or .parquet path, or a directory; can be repeated",
    )
    _add_merge_setting_flags(merge)
    _add_input_flags(merge)
    _add_filter_flags(merge)
    merge.add_argument(
        "--side-by-side",
        action="store_true",
        help="treat the inputs as feeds of different agencies, not as versions",
    )
    merge.add_argument(
        "--report",
        type=Path,
        metavar="PATH",
        help="write the JSON report to PATH, with the HTML report and the id map in its directory",
    )
    _add_run_flags(merge)


def _add_merge_setting_flags(parser: argparse.ArgumentParser) -> None:
    for setting, option in MergeSettings.list_options():
        flag = _format_flag(option.key)
        if setting.type is bool:
            parser.add_argument(flag, dest=setting.name, action="store_true", help=option.help)
            continue
        choices = get_args(setting.type)
        help_prefix = "with --side-by-side, " if option.is_regional else ""
        help_suffix = " (default: %(default)s)" if setting.default != "" else ""
        parser.add_argument(
            flag,
            dest=setting.name,
            type=float if setting.type is float else str,
            choices=choices or None,
            default=setting.default,
            metavar=None if choices else option.unit.upper(),
            help=f"{help_prefix}{option.help}{help_suffix}",
        )


def _add_filter_flags(parser: argparse.ArgumentParser) -> None:
    for action in FILTER_ACTIONS:
        for selector, (flag_suffix, metavar, parse_value) in _SELECTORS.items():
            parser.add_argument(
                f"--{action}-{flag_suffix}",
                dest=f"{action}_{selector}",
                action="store" if selector == "area" else "append",
                type=parse_value,
                metavar=metavar,
                help=f"{action} the trips of this {flag_suffix.replace('-', ' ')}",
            )


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        action="append",
        metavar="[FILE=]E",
        help="text encoding of the inputs, or of FILE in each; can be repeated (default: utf-8)",
    )
    parser.add_argument(
        "--bad-rows",
        choices=["refuse", "drop"],
        default="refuse",
        help="fail on rows that cannot be parsed, or drop them (default: %(default)s)",
    )


def _add_diff_arguments(diff: argparse.ArgumentParser) -> None:
    diff.add_argument(
        "old", metavar="OLD", help="a GTFS zip or directory, a .duckdb output or a URL"
    )
    diff.add_argument(
        "new", metavar="NEW", help="the feed to compare with OLD, in the same formats"
    )
    diff.add_argument(
        "--html", type=Path, metavar="PATH", help="also write an HTML report with a map"
    )
    diff.add_argument("--exit-code", action="store_true", help="exit with 1 if the feeds differ")
    diff.add_argument(
        "--stop-distance",
        type=float,
        default=MergeSettings.distance_between_similar_stops_m,
        metavar="M",
        help="distance in meters above which a stop counts as moved (default: %(default)s)",
    )
    diff.add_argument(
        "--memory-limit",
        type=_parse_size,
        default="1GB",
        metavar="SIZE",
        help="memory limit (default: 1GB)",
    )
    _add_input_flags(diff)
    _add_output_flags(diff)


def _add_init_arguments(init: argparse.ArgumentParser) -> None:
    init.add_argument(
        "source",
        nargs="?",
        default="versions",
        metavar="DIRECTORY_OR_URL",
        help="the directory or URL that has the versions (default: versions)",
    )
    _add_workspace_flag(init, Path())
    _add_output_flags(init)


def _add_status_arguments(status: argparse.ArgumentParser) -> None:
    status.add_argument(
        "--today",
        type=_parse_date,
        metavar="D",
        help="the date from which to count the remaining days of service",
    )
    _add_workspace_flag(status, Path())
    _add_output_flags(status)


def _add_realtime_arguments(realtime: argparse.ArgumentParser) -> None:
    realtime.add_argument(
        "input", metavar="INPUT", help="a GTFS-Realtime file or URL that uses the source's ids"
    )
    realtime.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    realtime.add_argument(
        "--source", metavar="NAME", help="in a region, the source that INPUT belongs to"
    )
    realtime.add_argument(
        "--every", type=float, metavar="SECONDS", help="repeat at this interval until interrupted"
    )
    _add_workspace_flag(realtime, Path())
    _add_output_flags(realtime)


def add_prepare_arguments(parser: argparse.ArgumentParser, workspace: Path = Path()) -> None:
    """Add the flags of `prepare`, which App shares. `workspace` is the default of --workspace."""
    _add_workspace_flag(parser, workspace)
    parser.add_argument(
        "-f",
        "--force-run",
        action="store_true",
        default=None,
        help="fetch and rebuild every version",
    )
    parser.add_argument(
        "-c",
        "--from-cache",
        action="store_true",
        default=None,
        help="merge the cached versions without fetching",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the plan without changing any file"
    )
    parser.add_argument(
        "--accept-loss",
        action="append",
        nargs="?",
        const=True,
        metavar="VERSION",
        help="publish all held versions, or only VERSION; can be repeated",
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="build on a Dask cluster that shares the workspace directory",
    )
    parser.add_argument(
        "--not-modified-exit-code",
        type=int,
        default=0,
        metavar="N",
        help="the exit status if nothing changed (default: 0)",
    )
    _add_run_flags(parser)


def _add_workspace_flag(parser: argparse.ArgumentParser, default: Path) -> None:
    parser.add_argument(
        "-w",
        "--workspace",
        type=Path,
        default=default,
        help="the workspace directory (default: %(default)s)",
    )


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--today",
        type=_parse_date,
        metavar="D",
        help="the date that selects the leading version (default: today in the agency's time zone)",
    )
    parser.add_argument(
        "--day-starts-at",
        metavar="HH:MM",
        help="the time of day before which the previous date still applies (default: 00:00)",
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=int,
        help="number of worker processes (default: based on CPU count and memory limit)",
    )
    parser.add_argument(
        "--memory-limit",
        type=_parse_size,
        metavar="SIZE",
        help="total memory limit of all processes (default: 2GB)",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="timeout for each build and each merge (default: 3600)",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        default=None,
        help="fail on a service gap, a held or stale input, or a feed that is about to expire",
    )
    parser.add_argument(
        "--validate",
        action=argparse.BooleanOptionalAction,
        help=(
            "fail on validator error codes that are new "
            "(default: on for prepare if gtfs-guru is installed)"
        ),
    )
    _add_output_flags(parser)


def _add_output_flags(parser: argparse.ArgumentParser, default: object = argparse.SUPPRESS) -> None:
    """Add the flags that are accepted both before and after the command name.

    With the default SUPPRESS, a subparser does not overwrite a value that the main parser has set.
    """
    parser.add_argument(
        "-q",
        "--quiet",
        action="store_true",
        default=default,
        help="print only errors and problems that need attention",
    )
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        default=default,
        help="print every step, and tracebacks",
    )
    parser.add_argument(
        "--json", action="store_true", default=default, help="print the result as JSON"
    )
