"""Tests the plan and individual matchers, without writing an output."""

from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest
from feeds import (
    CALENDAR_HEADER,
    DEGREES_PER_METER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
    make_stop_times,
    write_feed,
)

from mergefeed.db import summary
from mergefeed.db.load import reader
from mergefeed.db.sql import quote_value
from mergefeed.db.store import Store
from mergefeed.merge.ids import assign_ids
from mergefeed.merge.inputs import InputFeed, Inputs
from mergefeed.merge.match import routes, shapes
from mergefeed.merge.match.dropped import drop_nothing, drop_outside_windows
from mergefeed.merge.match.plans import match_versions
from mergefeed.merge.plan import MATCH_COLUMNS, NO_IDS
from mergefeed.merge.settings import MergeSettings
from mergefeed.merge.windows import Window

ID_COLUMNS = "rank, source_id, canonical_rank, canonical_id, output_id"


@pytest.fixture
def make_inputs(tmp_path):
    """A function that returns the `Inputs` of versions A, B and C, which start a month apart.

    A is the leading version.
    """
    with ExitStack() as stack:

        def load_versions(*versions):
            store = stack.enter_context(Store())
            feeds = []
            for rank, (name, files) in enumerate(zip("ABC", versions, strict=False)):
                with Store(tmp_path / name) as database:
                    reader.load_feed(database, write_feed(tmp_path / "in.zip", files))
                    summary.create_summary(database)
                store.execute(f"ATTACH {quote_value(tmp_path / name)} AS v{rank} (READ_ONLY)")
                start = make_date(f"0{rank + 1}-01")
                end = None if files is versions[-1] else make_date(f"0{rank + 2}-01") - timedelta(1)
                feeds.append(InputFeed(name, f"{name}:", Window(start, end), rank))
            return Inputs.from_attached(store, feeds)

        yield load_versions


def fetch_rows(inputs, relation, columns="*"):
    return inputs.store.execute(f"SELECT {columns} FROM {relation} ORDER BY ALL")


def test_plan_equals_example_in_architecture_page(make_inputs):
    def make_version(x_north_m, y_north_m, last_stop_id):
        return make_feed(
            stops=[
                STOPS_HEADER,
                f"X,Market,{52 + x_north_m * DEGREES_PER_METER},21",
                f"Y,Bridge,{52.01 + y_north_m * DEGREES_PER_METER},21",
                f"{last_stop_id},Harbour,52.02,21",
            ],
            trips=[TRIPS_HEADER, "R,WK,T", "R,WK,U"],
            stop_times=[
                STOP_TIMES_HEADER,
                *make_stop_times("T", stop_ids=f"XY{last_stop_id}"),
                *make_stop_times("U", stop_ids=f"X{last_stop_id}"),
            ],
        )

    inputs = make_inputs(make_version(0, 0, "Z"), make_version(3, 60, "Q"))
    plan = match_versions(inputs, MergeSettings())
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
    for table, columns in (("stop_ids", ID_COLUMNS), ("trip_ids", ID_COLUMNS), ("trips", "*")):
        documented_lines = (
            page.split(f"That is `plan.{table}`:")[1].split("\n\n")[1].splitlines()[2:]
        )
        actual_rows = fetch_rows(inputs, f"plan.{table}", columns)
        assert [f"| {' | '.join(map(str, row))} |" for row in actual_rows] == documented_lines
    assert sorted(len(service.days) for service in plan.services.services) == [31, 334, 365]
    assert inputs.store.read_layout() == {}


def test_single_untruncated_version_has_identity_plan(make_inputs):
    inputs = make_inputs(make_feed())
    plan = match_versions(inputs, MergeSettings())
    assert plan.services is None
    assert fetch_rows(inputs, plan.ids["stop"], ID_COLUMNS) == [
        (0, "X", 0, "X", "X"),
        (0, "Y", 0, "Y", "Y"),
    ]


def test_rows_used_only_outside_window_are_unused(make_inputs):
    version_b = make_feed(
        stops=[STOPS_HEADER, "X,Market,52,21", "Y,Harbour,52.01,21", "Z,Old,53,21"],
        routes=[ROUTES_HEADER, "R,A,1,3", "OLD,A,2,3"],
        trips=[TRIPS_HEADER, "R,WK,T", "OLD,JAN,U"],
        stop_times=[STOP_TIMES_HEADER, *make_stop_times("T"), *make_stop_times("U", stop_ids="XZ")],
        calendar=[
            CALENDAR_HEADER,
            make_daily_service(),
            make_daily_service(end="20300131", service="JAN"),
        ],
    )
    inputs = make_inputs(make_feed(), version_b)
    dropped = drop_outside_windows(inputs)
    assert fetch_rows(inputs, dropped.inactive_services) == [(1, "JAN")]
    assert fetch_rows(inputs, dropped.unused) == [
        ("route", 1, "OLD"),
        ("service", 1, "JAN"),
        ("stop", 1, "Z"),
    ]


def test_routes_with_different_ids_match_only_if_unambiguous(make_inputs):
    inputs = make_inputs(
        make_feed(routes=[ROUTES_HEADER, "R,A,1,3", "S,A,2,3"]),
        make_feed(routes=[ROUTES_HEADER, "new,A,1,3", "R,A,2,3", "also,A,2,3"]),
    )
    matches = routes.match_routes(inputs, drop_nothing(inputs), agency_ids=NO_IDS)
    assert fetch_rows(inputs, matches)[2:] == [
        (1, "R", 1, "R"),
        (1, "also", 1, "also"),
        (1, "new", 0, "R"),
    ]


def test_shapes_match_by_points(make_inputs):
    def make_version(**latitudes):
        points = [
            f"{shape_id},{lat},21,{sequence}"
            for shape_id, lat in latitudes.items()
            for sequence in (1, 2)
        ]
        return make_feed(shapes=["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", *points])

    inputs = make_inputs(make_version(P=52), make_version(P=53, Q=52))
    matches = shapes.match_shapes(inputs, drop_nothing(inputs))
    assert fetch_rows(inputs, matches) == [(0, "P", 0, "P"), (1, "P", 1, "P"), (1, "Q", 0, "P")]


def test_conflicting_id_gets_prefix_and_then_suffix(make_inputs):
    stops = [STOPS_HEADER, "X,Market,52,21", "Y,Harbour,52.01,21", "B:X,Odd,52,22"]
    inputs = make_inputs(
        make_feed(stops=stops),
        make_feed(stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", stop_ids=["X", "B:X"])]),
    )
    sources = [(0, "X"), (0, "Y"), (0, "B:X"), (1, "X"), (1, "Y")]
    singleton_rows = [(*source, *source) for source in sources]
    matches = inputs.create_table_from_rows("steps.test_matches", MATCH_COLUMNS, singleton_rows)
    ids = assign_ids(inputs, "stop", matches)
    assert fetch_rows(inputs, f"{ids} WHERE rank = 1", "source_id, output_id, is_dangling") == [
        ("B:X", "B:B:X", True),
        ("X", "B:X~2", False),
        ("Y", "B:Y", False),
    ]
