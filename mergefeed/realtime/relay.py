"""Fetches, translates and writes a realtime feed, once or at a fixed interval."""

import logging
import math
import os
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .._support import limits
from .._support.formatting import MAX_EXAMPLES, format_count, format_error
from ..errors import ConfigError, DataError, MergefeedError
from ..resources import HTTPResource, LocalResource, Retries, urls
from ..resources.fetcher import Fetcher
from ..workspace.layout import REALTIME_MAP
from ..workspace.outputs import OutputTransaction
from . import messages
from .id_map import IdMap
from .translation import UnplacedCounts, translate

logger = logging.getLogger(__name__)

# No retries: the next poll returns fresher data than a late response.
_RETRIES = Retries(attempts=1, timeout=10, deadline=30)


@dataclass(frozen=True)
class RelayResult:
    """The entity count of one translated message, and the ids that the id map lacks."""

    entities: int
    unplaced: UnplacedCounts

    @property
    def unplaced_by_table(self) -> dict[str, int]:
        """The number of distinct unmapped ids in each table."""
        return dict(Counter(table for table, _ in self.unplaced))

    def __str__(self) -> str:
        text = f"{self.entities:,} {'entity' if self.entities == 1 else 'entities'}"
        examples = ", ".join(
            f"{table} {source_id!r}" for table, source_id in list(self.unplaced)[:MAX_EXAMPLES]
        )
        text += f", {format_count(len(self.unplaced), 'id')} not in the id map"
        return f"{text}: {examples}" if examples else text


class Relay:
    """Writes to `output` a translation of the feed at `place`, which is a file path or a URL."""

    def __init__(
        self,
        place: str | os.PathLike[str],
        output: str | os.PathLike[str],
        workspace: str | os.PathLike[str] = ".",
        source: str | None = None,
    ) -> None:
        self._output = Path(output)
        self._workspace = Path(workspace)
        self._source = source
        self._id_map: IdMap | None = None
        self._id_map_signature: tuple[int, ...] = ()  # inode and mtime of the loaded id map file
        self._input: HTTPResource | LocalResource
        if "://" in str(place):
            url = urls.expand_url_variables(str(place))
            self._input = HTTPResource(url, retries=_RETRIES, max_bytes=limits.MAX_REALTIME_BYTES)
        elif Path(place).resolve() == self._output.resolve():
            raise ConfigError(f"{output} is both the input and the output: use another output path")
        else:
            self._input = LocalResource(place)

    def run_once(self) -> RelayResult:
        """Translate one message and replace the output. On an error, the output is unchanged."""
        id_map, unplaced = self._load_current_id_map(), UnplacedCounts()
        message = translate(self._fetch_message(), id_map, unplaced)
        transaction = OutputTransaction()
        try:
            # Real feeds omit required fields, and consumers tolerate that.
            transaction.stage(self._output).write_bytes(message.SerializePartialToString())
            transaction.publish()
        finally:
            transaction.close(succeeded=not transaction.staged)
        return RelayResult(len(message.entity), unplaced)

    def run_every(self, seconds: float) -> NoReturn:
        """Call `run_once` every `seconds` forever. A failure is logged and keeps the output."""
        if not 0 < seconds < math.inf:
            raise ConfigError(
                f"the interval must be a finite number of seconds greater than 0, got {seconds!r}"
            )
        last_status: object = None  # an unchanged status is not logged again
        while True:
            start_time = time.monotonic()
            try:
                result = self.run_once()
                if last_status != result.unplaced_by_table:
                    logger.info("Wrote %s: %s", self._output, result)
                last_status = result.unplaced_by_table
            except (MergefeedError, OSError) as error:
                if isinstance(error, ConfigError) and not self._id_map:
                    raise
                if last_status != format_error(error):
                    logger.error("%s; keeping the previous output", format_error(error))
                last_status = format_error(error)
            time.sleep(max(0, start_time + seconds - time.monotonic()))

    def _load_current_id_map(self) -> IdMap:
        """Return the cached id map, after reloading it if a publication has replaced its file."""
        path = self._workspace / REALTIME_MAP
        stat = path.stat() if path.exists() else None
        signature = (stat.st_ino, stat.st_mtime_ns) if stat else self._id_map_signature
        if not self._id_map or signature != self._id_map_signature:
            self._id_map = IdMap.read(self._workspace, self._source)
            self._id_map_signature = signature
        return self._id_map

    def _fetch_message(self) -> messages.FeedMessage:
        if isinstance(self._input, LocalResource):
            return _read_message(self._input.require_path(), str(self._input.path))
        with tempfile.TemporaryDirectory(prefix="mergefeed-") as directory:
            Fetcher().fetch(self._input, Path(directory, "response"), {})
            return _read_message(Path(directory, "response"), self._input.label)


def _read_message(path: Path, label: str) -> messages.FeedMessage:
    with path.open("rb") as file:
        content = file.read(limits.MAX_REALTIME_BYTES + 1)
    if len(content) > limits.MAX_REALTIME_BYTES:
        raise DataError(f"{label} is larger than the limit of {limits.MAX_REALTIME_BYTES:,} bytes")
    return messages.parse_message(content, label)
