"""Tests of the Fetcher's concurrency limits."""

import queue
import threading
from types import SimpleNamespace

from mergefeed._support import threads
from mergefeed.resources.fetcher import MAX_FETCHES_PER_HOST, Fetcher


def test_per_host_limit_does_not_block_other_hosts():
    fetcher = Fetcher()
    release_event = threading.Event()
    started_hosts = queue.SimpleQueue()

    def start_fetch(host):
        def wait_for_release():
            started_hosts.put(host)
            return release_event.wait()

        return threads.start_daemon(
            lambda: fetcher.run_with_retries(SimpleNamespace(host=host), wait_for_release)
        )

    futures = [start_fetch("busy") for _ in range(MAX_FETCHES_PER_HOST + 3)]
    assert [started_hosts.get() for _ in range(MAX_FETCHES_PER_HOST)] == [
        "busy"
    ] * MAX_FETCHES_PER_HOST
    futures.append(start_fetch("other"))
    assert started_hosts.get() == "other"
    assert started_hosts.empty()
    release_event.set()
    assert all(future.result() for future in futures)


def test_fetch_blocks_while_build_queue_is_full():
    fetcher = Fetcher(max_queued_builds=2)
    with fetcher.track_queued_build():
        with fetcher.track_queued_build():
            future = threads.start_daemon(
                lambda: fetcher.run_with_retries(SimpleNamespace(), lambda: "fetched")
            )
            assert not threads.wait_until_done(future, 0.2)
        assert future.result(5) == "fetched"
