"""Runs a merge: copies the inputs into staging tables, matches their rows, and writes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..db.store import Store
from . import verify
from .describe import id_map
from .describe.dates import describe_dates
from .describe.duplicate_trips import find_duplicate_trips
from .describe.fares import describe_fares, note_mixed_fare_models
from .describe.history import copy_source_history
from .describe.labels import describe_labels
from .describe.rows import describe_rows, note_trips_without_stop_times
from .describe.switches import SwitchComparator, describe_switches
from .inputs import InputFeed, Inputs
from .match.plans import match_sources, match_versions
from .new_routes import extend_new_routes
from .notes import Notes
from .output import Output
from .plan import Plan
from .settings import MergeSettings
from .write import (
    agencies,
    fares_v1,
    fares_v2,
    feed_info,
    files,
    identity,
    networks,
    passthrough,
    scoping,
    timetable,
    transfers,
    translations,
    walking_transfers,
)
from .write.output_summary import summarize_output

Step = Callable[[Output], None]


@dataclass(frozen=True)
class MergeMode:
    """The steps that differ between merging versions and merging sources."""

    prepare: Callable[[Inputs], None]  # rewrites staged rows without changing their semantics
    match: Callable[[Inputs, MergeSettings], Plan]
    undated_writers: Sequence[Step]  # each writes tables that have no dates
    write_other_table: Callable[[Output, str], None]  # writes a table that has no writer
    final_steps: Sequence[Step]  # each modifies tables that are already written
    map_ids: Step


def merge_feeds(
    store: Store, feeds: Sequence[InputFeed], settings: MergeSettings, mode: MergeMode
) -> Output:
    """Merge `feeds` into the empty `store`. They are in rank order, attached as v0, v1 and so on.

    The output can be saved immediately. Call `describe_versions` or `describe_sources` before
    modifying it.
    """
    inputs = Inputs.from_attached(store, feeds)
    mode.prepare(inputs)
    plan = mode.match(inputs, settings)
    output = Output(inputs, plan, settings, Notes())
    if plan.is_identity:
        identity.copy_feed(output)
        mode.map_ids(output)
    else:
        _apply_plan(output, mode)
        output.run_in_parallel(verify.verify_output, mode.map_ids)
    return output


def describe_versions(output: Output, compare_switches: SwitchComparator) -> Notes:
    """Return the notes on a merge in VERSIONS_MODE, and drop its working schemas.

    `compare_switches` is a parameter because `diffing`, which implements it, imports this package.
    """
    with output.store.ignore_insertion_order():
        describe_dates(output)
        note_trips_without_stop_times(output)
        describe_switches(output, compare_switches)
        describe_labels(output)
        describe_fares(output)
        describe_rows(output)
    output.inputs.drop_working_schemas()
    return output.notes


def describe_sources(output: Output) -> Notes:
    """Return the notes on a merge in SOURCES_MODE, and drop its working schemas."""
    with output.store.ignore_insertion_order():
        note_mixed_fare_models(output)
        find_duplicate_trips(output)
        copy_source_history(output)
        describe_rows(output)
    output.inputs.drop_working_schemas()
    return output.notes


def _apply_plan(output: Output, mode: MergeMode) -> None:
    timetable.write_timetable(output)
    for write_tables in mode.undated_writers:
        write_tables(output)
    for table in sorted(output.inputs.layout.keys() - output.store.read_layout().keys()):
        mode.write_other_table(output, table)
    for run_step in mode.final_steps:
        run_step(output)
    summarize_output(output)


def _prepare_versions(inputs: Inputs) -> None:
    agencies.prepare_versions(inputs)
    extend_new_routes(inputs)


def _prepare_sources(inputs: Inputs) -> None:
    agencies.prepare_sources(inputs)
    if len(inputs.feeds) > 1:
        scoping.scope_to_sources(inputs)


VERSIONS_MODE = MergeMode(
    prepare=_prepare_versions,
    match=match_versions,
    undated_writers=[
        fares_v1.write_fares,
        fares_v2.write_for_versions,
        transfers.write_transfers,
        passthrough.write_for_versions,
        translations.write_for_versions,
        feed_info.write_for_versions,
        files.write_for_versions,
    ],
    write_other_table=passthrough.copy_rows_by_first_column,
    final_steps=[networks.convert_to_leading_form, timetable.add_original_trip_ids],
    map_ids=id_map.map_versions,
)
SOURCES_MODE = MergeMode(
    prepare=_prepare_sources,
    match=match_sources,
    undated_writers=[fares_v1.write_fares, feed_info.write_for_sources, files.write_for_sources],
    write_other_table=passthrough.copy_all_rows,
    final_steps=[networks.convert_to_network_tables, walking_transfers.add_walking_transfers],
    map_ids=id_map.map_sources,
)
