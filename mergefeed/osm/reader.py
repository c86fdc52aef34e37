"""Streams an OpenStreetMap file to asynchronous consumers, with backpressure."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from .._support import threads
from ..errors import ConfigError, DataError
from . import opl
from .elements import Batch, Select

Consumer = Callable[[Batch], Awaitable[object]]

_SELECT_ALL = Select()
_CHUNK_BYTES = 1 << 18


async def read_osm(
    path: str | os.PathLike[str],
    *consumers: Consumer,
    select: Select = _SELECT_ALL,
    batch_size: int = 2000,
    queue_size: int = 4,
) -> None:
    """Read the file at `path`, and pass each batch of elements to exactly one idle consumer.

    The first error in the decoder or a consumer, or a cancellation, stops all of them and is raised
    to the caller.
    """
    if not consumers:
        raise ConfigError("read_osm requires at least one consumer")
    if min(batch_size, queue_size) < 1:
        raise ConfigError(
            f"batch_size and queue_size must be at least 1, got {batch_size} and {queue_size}"
        )
    if not select.types or not set(select.types) <= set(_SELECT_ALL.types):
        raise ConfigError(
            f"Select.types must be one or complete_lines of {', '.join(_SELECT_ALL.types)}, "
            f"got {select.types!r}"
        )
    # Dependency tracking cannot observe the subprocess that opens the file.
    sys.audit("mergefeed.read", os.fspath(path))
    queue: asyncio.Queue[Batch | None] = asyncio.Queue(queue_size)

    async def produce_batches() -> None:
        await _run_decoder(Path(path), select, batch_size, queue)
        for _ in consumers:
            await queue.put(None)

    async def consume_batches(consumer: Consumer) -> None:
        while (batch := await queue.get()) is not None:
            await consumer(batch)

    tasks = [
        asyncio.create_task(coroutine)
        for coroutine in (produce_batches(), *map(consume_batches, consumers))
    ]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():  # a second cancellation would interrupt its cleanup
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _run_decoder(
    path: Path, select: Select, batch_size: int, queue: "asyncio.Queue[Batch | None]"
) -> None:
    pipe = asyncio.subprocess.PIPE
    # Run the script by path, so that it imports pyosmium but not the mergefeed package.
    script = Path(__file__).with_name("decoder.py")
    with tempfile.TemporaryDirectory(prefix="mergefeed-") as scratch_directory:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", script, stdin=pipe, stdout=pipe, stderr=pipe, limit=_CHUNK_BYTES
        )
        assert process.stdin and process.stdout and process.stderr
        try:
            request = str(path.absolute()), vars(select), scratch_directory
            process.stdin.write(json.dumps(request, default=list).encode())
            process.stdin.close()
            async for lines in _read_line_batches(process.stdout, batch_size):
                await queue.put(await asyncio.to_thread(opl.parse_lines, lines))
            stderr = (await process.stderr.read()).decode(errors="replace").strip()
            exit_code = await process.wait()
            if exit_code and stderr:
                raise DataError(f"{path.name} is truncated or not an OpenStreetMap file ({stderr})")
            if exit_code:
                raise DataError(
                    f"the decoder exited with code {exit_code} while reading {path.name}"
                )
        finally:
            with suppress(ProcessLookupError):
                if process.returncode is None:
                    process.kill()
            await process.communicate()


async def _read_line_batches(
    stream: asyncio.StreamReader, batch_size: int
) -> AsyncIterator[list[bytes]]:
    """Yield lists of up to `batch_size` lines. Drop the partial last line of a crashed decoder."""
    lines, partial_line = [], b""
    while chunk := await stream.read(_CHUNK_BYTES):
        *complete_lines, partial_line = (partial_line + chunk).split(b"\n")
        lines += complete_lines
        while len(lines) >= batch_size:
            yield lines[:batch_size]
            del lines[:batch_size]
    if lines:
        yield lines


def read_osm_sync(path: Path, select: Select, on_batch: Callable[[Batch], None]) -> None:
    """Call `on_batch` with each batch, and block until done. Works inside a running event loop."""

    async def consume_batch(batch: Batch) -> None:
        on_batch(batch)

    threads.start_daemon(lambda: asyncio.run(read_osm(path, consume_batch, select=select))).result()
