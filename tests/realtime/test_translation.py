"""Tests for IdMap and translate."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from feeds import (
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_date,
    make_feed,
    make_feed_departing,
    make_stop_times,
    make_stops,
)
from google.transit.gtfs_realtime_pb2 import FeedMessage

from mergefeed.errors import ConfigError
from mergefeed.gtfs.days import Span
from mergefeed.realtime import IdMap, translate
from mergefeed.realtime.id_map import WindowIds
from mergefeed.tasks import MergeStops, SplitTripLegs

pytestmark = pytest.mark.slow


def parse_timestamp(local_time):
    """Return the Unix timestamp of a Warsaw time in 2030, such as "01-31T12:00"."""
    local = datetime.fromisoformat(f"2030-{local_time}").replace(tzinfo=ZoneInfo("Europe/Warsaw"))
    return int(local.timestamp())


def build_message(local_time, *entities):
    return FeedMessage(
        header={"gtfs_realtime_version": "2.0", "timestamp": parse_timestamp(local_time)},
        entity=[{"id": str(number), **entity} for number, entity in enumerate(entities)],
    )


def build_trip_update(trip_id, *stop_updates, **trip):
    return {"trip_update": {"trip": {"trip_id": trip_id, **trip}, "stop_time_update": stop_updates}}


def get_trip_ids(translated):
    return [entity.trip_update.trip.trip_id for entity in translated.entity]


def publish_and_read_id_map(runner, today="01-15"):
    runner.run(today)
    return IdMap.read(runner.directory / "ws")


@pytest.fixture
def id_map(runner):
    """A map of two versions: trip T departs at 24:20 in A, and at 05:00 from a moved stop in B."""
    feed_info = [FEED_INFO_HEADER, "Buses,https://example.com,pl,,,winter"]
    runner.add_version("A", "01-01", make_feed_departing("24:20", feed_info=feed_info))
    runner.add_version("B", "02-01", make_feed_departing("05:00", stops=make_stops(north_m=60)))
    return publish_and_read_id_map(runner, "02-01")


def test_trip_modifications_are_partitioned_by_version(id_map):
    modifications = {
        "selected_trips": [{"trip_ids": ["T"]}],
        "service_dates": ["20300131", "20300201"],
        "modifications": [
            {"start_stop_selector": {"stop_id": "X"}, "replacement_stops": [{"stop_id": "new"}]}
        ],
    }
    trips = [
        {"modified_trip": {"modifications_id": "0", "affected_trip_id": "T", "start_date": date}}
        for date in modifications["service_dates"]
    ]
    updates = build_message("01-31T12:00", *({"trip_update": {"trip": trip}} for trip in trips))
    partitions = translate(
        build_message("01-31T12:00", {"trip_modifications": modifications}), id_map
    ).entity
    for entity, update_entity, date, prefix in zip(
        partitions,
        translate(updates, id_map).entity,
        modifications["service_dates"],
        ["A:", ""],
        strict=True,
    ):
        (modification,) = entity.trip_modifications.modifications
        assert entity.trip_modifications.service_dates == [date]
        assert entity.trip_modifications.selected_trips[0].trip_ids == [f"{prefix}T"]
        assert modification.start_stop_selector.stop_id == f"{prefix}X"
        assert modification.replacement_stops[0].stop_id == "new"
        assert not modification.HasField("end_stop_selector")
        assert update_entity.trip_update.trip.modified_trip.affected_trip_id == f"{prefix}T"
        assert update_entity.trip_update.trip.modified_trip.modifications_id == entity.id
    assert [entity.id for entity in partitions] == ["0", "0~v2"]


@pytest.mark.parametrize(
    ("date", "expected_ids"),
    [
        ("0001-01-01", ("A:X",)),
        ("01-31", ("A:X",)),
        ("02-01", ()),
        ("02-10", ("X",)),
        ("9999-12-31", ("X",)),
    ],
)
def test_lookup_handles_open_window_bounds_and_gaps(date, expected_ids):
    windows = [
        WindowIds(Span(None, make_date("01-31")), {"stops": {"X": ("A:X",)}}),
        WindowIds(Span(make_date("02-10"), None), {"stops": {"X": ("X",)}}),
    ]
    id_map = IdMap(None, "UTC", windows, published_ids={}, trips={}, leg_stop_times={}, services={})
    assert id_map.lookup("stops", "X", make_date(date)) == expected_ids


def test_lookup_uses_service_date(id_map, runner):
    assert id_map.lookup("trips", "T", make_date("01-31")) == ("A:T",)
    assert id_map.lookup("trips", "T", make_date("02-01")) == ("T",)
    assert id_map.lookup("trips", "none", make_date("02-01")) == ()
    assert [version.feed_version for version in runner.source.versions] == ["winter", None]
    with pytest.raises(ConfigError, match="stops, routes, trips"):
        id_map.lookup("trip", "T", make_date("02-01"))


@pytest.mark.parametrize(
    ("local_time", "trip", "stop", "expected_prefix"),
    [
        ("02-01T00:22", {}, {}, "A:"),
        ("02-01T01:30", {}, {}, "A:"),  # an hour late
        ("02-01T04:30", {}, {}, ""),
        ("02-01T00:22", {"start_date": "20300201"}, {}, ""),
        ("02-01T06:00", {"start_date": "20300131"}, {}, "A:"),
        ("02-01T00:22", {"start_date": "soon"}, {}, "A:"),
        ("02-01T00:22", {}, {"departure": {"time": parse_timestamp("02-01T05:01")}}, ""),
        ("02-20T00:22", {}, {}, ""),
    ],
)
def test_trip_update_is_translated_by_service_date(id_map, local_time, trip, stop, expected_prefix):
    message = build_message(
        local_time, build_trip_update("T", {"stop_id": "X", **stop}, {"stop_id": "Y"}, **trip)
    )
    original_bytes = message.SerializeToString()
    (entity,) = translate(message, id_map).entity
    assert entity.trip_update.trip.trip_id == f"{expected_prefix}T"
    assert [stop.stop_id for stop in entity.trip_update.stop_time_update] == [
        f"{expected_prefix}X",
        "Y",
    ]
    assert message.SerializeToString() == original_bytes


def test_translates_vehicles_alerts_and_header(id_map, runner):
    vehicle = {"trip": {"trip_id": "T", "route_id": "R"}, "stop_id": "X"}
    alert = {"informed_entity": [{"stop_id": "X", "agency_id": "A"}, {"trip": {"trip_id": "T"}}]}
    future_alert = alert | {"active_period": [{"start": parse_timestamp("02-10T08:00")}]}
    message = build_message(
        "01-31T23:59", {"vehicle": vehicle}, {"alert": alert}, {"alert": future_alert}
    )
    translated = translate(message, id_map)
    assert [translated.header.feed_version] == runner.feed.get_values("feed_info", "feed_version")
    assert (translated.entity[0].vehicle.trip.trip_id, translated.entity[0].vehicle.stop_id) == (
        "A:T",
        "A:X",
    )
    for entity, prefix in zip(translated.entity[1:], ["A:", ""], strict=True):
        stop, trip = entity.alert.informed_entity
        assert (stop.stop_id, stop.agency_id, trip.trip.trip_id) == (
            f"{prefix}X",
            "A",
            f"{prefix}T",
        )


def test_preserves_unknown_fields_and_extensions(id_map):
    extension = b"\xca\x3e\x03abc"  # field 1001
    message = build_message("02-01T00:22", build_trip_update("T", {"stop_id": "X"}))
    for submessage in (message.header, message.entity[0].trip_update.trip):
        submessage.MergeFromString(extension)
    assert translate(message, id_map).SerializeToString().count(extension) == 2


def test_unmapped_id_is_counted_and_removed_on_collision(runner):
    runner.add_version("A", "01-01", make_feed())
    runner.add_version(
        "B",
        "02-01",
        make_feed(
            trips=[TRIPS_HEADER, "R,WK,U"],
            stop_times=[STOP_TIMES_HEADER, *make_stop_times("U", "09:00")],
        ),
    )
    message = build_message(
        "01-15T08:00",
        build_trip_update("U"),
        build_trip_update("extra", {"stop_id": "nowhere"}),
        build_trip_update("new", schedule_relationship="ADDED"),
        {"alert": {"informed_entity": [{"trip": {"trip_id": "U"}}]}},
    )
    unplaced = Counter()
    translated = translate(message, publish_and_read_id_map(runner), unplaced)
    assert get_trip_ids(translated) == ["extra", "new"]
    assert unplaced == {("trips", "U"): 2, ("trips", "extra"): 1, ("stops", "nowhere"): 1}


def build_rail_replacement_feed():
    platforms = ["1", "BUS", "1", "1"]
    return make_feed(
        stops=[
            STOPS_HEADER,
            *(f"{name},{name},52.0{index},21" for index, name in enumerate("WXYZ")),
        ],
        routes=[ROUTES_HEADER, "R,A,1,2"],
        stop_times=[
            f"{STOP_TIMES_HEADER},platform",
            *(
                f"{row},{platform}"
                for row, platform in zip(
                    make_stop_times("T", stop_ids="WXYZ"), platforms, strict=True
                )
            ),
        ],
    )


@pytest.mark.parametrize("trip_ids", ["leading", "stable"])
@pytest.mark.parametrize("stage", ["tasks", "final_tasks"])
def test_split_trip_gets_one_update_per_leg(runner, stage, trip_ids):
    runner.add_version("A", "01-01", build_rail_replacement_feed())
    runner.settings["trip_ids"] = trip_ids
    getattr(runner, stage).append(SplitTripLegs())
    id_map = publish_and_read_id_map(runner)
    leg_ids = id_map.lookup("trips", "T", make_date("01-15"))
    assert sorted(leg_ids) == runner.feed.get_active_trip_ids("01-15")

    delayed_stop = {"stop_id": "X", "departure": {"delay": 120}}
    translated = translate(
        build_message(
            "01-15T08:06",
            build_trip_update("T", delayed_stop, route_id="R", start_time="08:00:00"),
            {"vehicle": {"trip": {"trip_id": "T"}, "current_stop_sequence": 3}},
            {"alert": {"informed_entity": [{"route_id": "R"}]}},
        ),
        id_map,
    )
    leg_updates = [
        (update.trip.trip_id, update.trip.route_id, update.trip.start_time, stop.departure.delay)
        for update in (entity.trip_update for entity in translated.entity)
        for stop in update.stop_time_update
    ]
    assert leg_updates == [
        (leg_ids[0], "R", "08:00:00", 120),
        (leg_ids[1], "R_BUS", "08:05:00", 120),
        (leg_ids[2], "R", "08:10:00", 120),
    ]
    assert len({entity.id for entity in translated.entity}) == len(translated.entity)
    assert translated.entity[1].vehicle.trip.trip_id == leg_ids[1]
    assert [selector.route_id for selector in translated.entity[2].alert.informed_entity] == [
        "R",
        "R_BUS",
    ]


@pytest.mark.parametrize("stage", ["tasks", "final_tasks"])
def test_lookup_resolves_merged_stop(runner, stage):
    runner.add_version("A", "01-01", make_feed(stops=[*make_stops(), "Z,Harbour,52.01,21"]))
    getattr(runner, stage).append(MergeStops(by=["stop_name"]))
    assert publish_and_read_id_map(runner).lookup("stops", "Z", make_date("01-15")) == ("Y",)


def test_id_map_is_published_and_rolled_back_with_feed(runner):
    runner.add_version("A", "01-01", make_feed())
    runner.run()
    runner.add_version(
        "A",
        "01-01",
        make_feed(
            trips=[TRIPS_HEADER, "R,WK,U"], stop_times=[STOP_TIMES_HEADER, *make_stop_times("U")]
        ),
    )
    lookup_results = []

    def fail_upload(r):
        lookup_results.append(
            IdMap.read(runner.directory / "ws").lookup("trips", "U", make_date("01-15"))
        )
        raise OSError("no connection")

    job = runner.build_job()
    create_tasks = job.final_pipeline_tasks_factory
    job.final_pipeline_tasks_factory = lambda feeds: [*create_tasks(feeds), fail_upload]
    with pytest.raises(Exception, match="no connection"):
        job.run()
    assert lookup_results[0] == ("U",)
    assert IdMap.read(runner.directory / "ws").lookup("trips", "T", make_date("01-15")) == ("T",)
