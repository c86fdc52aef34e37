"""Tests for the `mergefeed realtime` command."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from feeds import Feed, make_date, make_feed, make_feed_departing, write_feed
from google.transit.gtfs_realtime_pb2 import FeedMessage
from servers import Reply

from mergefeed import PipelineOptions
from mergefeed._support import limits
from mergefeed.errors import ConfigError

pytestmark = pytest.mark.slow

SERIALIZED_UPDATE = FeedMessage(
    header={"gtfs_realtime_version": "2.0"},
    entity=[
        {
            "id": "1",
            "trip_update": {
                "trip": {"trip_id": "T", "route_id": "R", "start_date": "20300115"},
                "stop_time_update": [{"stop_id": "X"}, {"stop_id": "nowhere"}],
            },
        }
    ],
).SerializeToString()


def publish_sources(cli, directory, *names, departure_time="08:00"):
    """Publish a feed with one source per name, and return its active trip ids on 2030-01-15."""
    config = 'output = "gtfs.zip"\ntrip_ids = "stable"\nvalidate = false\nday_starts_at = "04:00"\n'
    for name in names:
        write_feed(
            directory / name / "2030-01-01.zip",
            make_feed_departing(departure_time) if name == "bus" else make_feed(),
        )
        config += f'[[source]]\nname = "{name}"\nprovider = "directory"\npath = "{name}"\n'
    (directory / "mergefeed.toml").write_text(config)
    cli("prepare", "--today", "2030-01-15")
    return Feed(directory / "gtfs.zip").get_active_trip_ids("01-15")


def read_first_trip(path):
    return FeedMessage.FromString(path.read_bytes()).entity[0].trip_update.trip


def test_region_requires_source_name(cli, tmp_path):
    (tmp_path / "in.pb").write_bytes(SERIALIZED_UPDATE)
    assert "run mergefeed prepare" in cli("realtime", "in.pb", "-o", "out.pb", status=1).text
    _, tram_trip_id = publish_sources(cli, tmp_path, "bus", "tram")
    assert "bus, tram" in cli("realtime", "in.pb", "-o", "out.pb", status=2).text
    process = cli("realtime", "in.pb", "-o", "out.pb", "--source", "tram", "--json")
    assert json.loads(process.stdout) == {"entities": 1, "unplaced": {"stops": 1}}
    trip = read_first_trip(tmp_path / "out.pb")
    assert (trip.trip_id, trip.route_id) == (tram_trip_id, "tram:R")
    assert tram_trip_id.startswith("tram:T_")


def test_invalid_message_keeps_previous_output(cli, tmp_path):
    publish_sources(cli, tmp_path, "bus")
    input_path, output_path = tmp_path / "in.pb", tmp_path / "out.pb"
    input_path.write_bytes(SERIALIZED_UPDATE)
    assert (
        "1 id not in the id map: stops 'nowhere'"
        in cli("realtime", input_path, "-o", output_path).text
    )
    previous_content = output_path.read_bytes()
    for content, expected_error in (
        (SERIALIZED_UPDATE[:-3], "corrupt"),
        (b"<html>", "corrupt"),
        (b"", "no header"),
    ):
        input_path.write_bytes(content)
        assert expected_error in cli("realtime", input_path, "-o", output_path, status=1).text
    with input_path.open("wb") as file:
        file.truncate(limits.MAX_REALTIME_BYTES + 1)
    assert "larger than the limit" in cli("realtime", input_path, "-o", output_path, status=1).text
    assert (
        "both the input and the output"
        in cli("realtime", output_path, "-o", output_path, status=2).text
    )
    assert output_path.read_bytes() == previous_content


def test_polling_continues_after_errors_and_reloads_id_map(cli, tmp_path, server):
    def wait_for_trip_id(trip_id):
        deadline = time.monotonic() + 60
        while not (output_path.exists() and read_first_trip(output_path).trip_id == trip_id):
            assert time.monotonic() < deadline and relay.poll() is None
            time.sleep(0.02)

    output_path = tmp_path / "out.pb"
    server.pages["/rt"] = [
        Reply(status=503),
        b"<html>",
        Reply(SERIALIZED_UPDATE, truncate_at=9),
        SERIALIZED_UPDATE,
    ]
    (first_trip_id,) = publish_sources(cli, tmp_path, "bus")
    command = ["realtime", f"{server.url}/rt?key=hunter22", "-o", "out.pb", "--every", "0.05"]
    with subprocess.Popen(
        [sys.executable, "-m", "mergefeed", *command], cwd=tmp_path, stderr=subprocess.PIPE
    ) as relay:
        try:
            wait_for_trip_id(first_trip_id)
            (second_trip_id,) = publish_sources(cli, tmp_path, "bus", departure_time="09:00")
            wait_for_trip_id(second_trip_id)
        finally:
            relay.terminate()
        log = relay.stderr.read().decode()
    assert first_trip_id != second_trip_id
    assert "503" in log and "corrupt" in log and "hunter22" not in log


def test_day_starts_at_delays_date_change():
    options = PipelineOptions(day_starts_at="04:00")
    dates = [
        options.get_today("Europe/Warsaw", datetime(2030, 2, 1, hour, minute, tzinfo=UTC))
        for hour, minute in ((2, 59), (3, 0))
    ]
    assert dates == [make_date("01-31"), make_date("02-01")]
    with pytest.raises(ConfigError, match="like 04:00"):
        PipelineOptions(day_starts_at="four")
