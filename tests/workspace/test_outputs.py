"""A new output keeps the permissions and symlinks of the one that it replaces."""

import os
import stat

import pytest
from feeds import Feed, make_feed_departing

from mergefeed.tasks import SaveGTFS


def publish_feed(runner, departure_time):
    runner.add_version("a", "01-01", make_feed_departing(departure_time))
    assert runner.run() == ["a", "merge"]


def read_permissions(path):
    stat_result = path.stat()
    return stat.S_IMODE(stat_result.st_mode), stat_result.st_uid, stat_result.st_gid


@pytest.mark.parametrize("mode", [0o640, 0o444])
def test_file_keeps_owner_group_and_mode(runner, mode):
    publish_feed(runner, "08:00")
    runner.output.chmod(mode)
    if os.geteuid() == 0:
        os.chown(runner.output, 33, 34)
    expected_permissions = read_permissions(runner.output)
    publish_feed(runner, "09:00")
    assert read_permissions(runner.output) == expected_permissions
    assert runner.feed.get_departures("01-15") == ["09:00"]


def test_directory_keeps_modes_regardless_of_umask(runner, tmp_path):
    runner.final_tasks = [SaveGTFS(tmp_path / "gtfs")]
    publish_feed(runner, "08:00")
    paths = [tmp_path / "gtfs", *(tmp_path / "gtfs").iterdir()]
    expected_permissions = list(map(read_permissions, paths))
    original_umask = os.umask(0o077)
    try:
        publish_feed(runner, "09:00")
    finally:
        os.umask(original_umask)
    assert list(map(read_permissions, paths)) == expected_permissions


def test_output_follows_current_symlink_target(runner, tmp_path):
    runner.add_version("a", "01-01", make_feed_departing("08:00"))
    for release in ("one", "two"):
        (tmp_path / release).mkdir()
        runner.output.unlink(missing_ok=True)
        runner.output.symlink_to(tmp_path / release / "gtfs.zip")
        runner.run()
        assert Feed(tmp_path / release / "gtfs.zip").get_departures("01-15") == ["08:00"]
        assert runner.output.is_symlink()
