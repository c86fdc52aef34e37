import gc
import threading

import duckdb
import pytest

from mergefeed.db.store import Store

ENDLESS_QUERY = "SELECT sum(hash(range)) FROM range(1000000000000000)"
ORDER_SETTING_QUERY = "SELECT current_setting('preserve_insertion_order')"


def test_map_parallel_interrupts_statements_that_start_after_a_failure():
    started, interrupted = threading.Event(), threading.Event()

    def run_or_fail(thread_store, should_fail):
        if should_fail:
            started.wait()
            raise ValueError("first")
        started.set()
        for _ in range(2):  # the second statement is guaranteed to start after the failure
            with pytest.raises(duckdb.InterruptException):
                thread_store.execute(ENDLESS_QUERY)
        interrupted.set()

    with Store(thread_count=2) as store, pytest.raises(ValueError, match="first"):
        list(store.map_parallel(run_or_fail, [True, False]))
    assert interrupted.is_set()


def test_ignore_insertion_order_applies_per_connection_and_is_inherited():
    def read_both_settings(thread_store, query):
        with thread_store.ignore_insertion_order():
            return thread_store.fetch_value(query), store.fetch_value(query)

    queries = [ORDER_SETTING_QUERY]
    with Store(thread_count=2) as store:
        assert list(store.map_parallel(read_both_settings, queries)) == [(False, True)]
        with store.ignore_insertion_order():
            assert list(store.map_parallel(Store.fetch_value, queries)) == [False]
        assert list(store.map_parallel(Store.fetch_value, queries)) == [True]


def test_out_of_memory_error_names_memory_limit_flag():
    with (
        Store(memory_limit=20_000_000) as store,
        pytest.raises(MemoryError, match="--memory-limit"),
    ):
        store.execute("SELECT list(range) FROM range(100000000)")


def test_failed_insert_discards_buffered_rows():
    def generate_rows():
        yield (1,)
        raise ValueError("invalid row")

    with Store() as store:
        with pytest.raises(ValueError, match="invalid row"):
            store.create_table("temp.numbers", "number INTEGER", generate_rows())
        gc.collect()  # an appender with buffered rows would emit a ResourceWarning here
        assert store.execute("SELECT count(*) FROM temp.numbers") == [(0,)]
