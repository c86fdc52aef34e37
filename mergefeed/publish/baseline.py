"""Reads what was last published from the outputs themselves, if `state.json` is lost."""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from .._support import files
from ..engine.session import Session
from ..gtfs.feed_metadata import FeedMetadata
from ..tasks.base import AnyTask
from ..tasks.save import SaveTask
from ..workspace.source_records import Publication

logger = logging.getLogger("mergefeed.run")


def read_publications(
    session: Session, tasks: Iterable[AnyTask], prefixes: Iterable[str] = ("",)
) -> dict[str, Publication]:
    """Describe the first valid feed that the save tasks among `tasks` would replace.

    Returns a publication for each of `prefixes` that some trip id there starts with.
    """
    if session.workspace.is_temporary:
        return {}
    for task in tasks:
        # The checksum raises for an unreadable file, which must not pass for a corrupt one.
        if not isinstance(task, SaveTask) or not files.compute_checksum(task.target):
            continue
        try:
            metadata_by_prefix = _read_metadata(session, task, prefixes)
        except Exception as error:  # whatever the file is, it is no feed that riders use
            logger.debug("%s is not a valid feed", task.target, exc_info=error)
            continue
        return {
            prefix: Publication(
                at=datetime.fromtimestamp(task.target.stat().st_mtime, UTC),
                input_trips=metadata.trips_per_day,
                output_trips=metadata.trips_per_day,
                unusable_share=float(metadata.unusable_share),
                outputs={str(task.target): None},
            )
            for prefix, metadata in metadata_by_prefix.items()
            if metadata.trips_per_day
        }
    return {}


def _read_metadata(
    session: Session, task: SaveTask, prefixes: Iterable[str]
) -> dict[str, FeedMetadata]:
    from ..db.feed_metadata import read_feed_metadata
    from ..db.store import Store

    memory = session.options.compute_database_memory(session.options.worker_count + 1)
    with (
        session.metadata_semaphore,
        Store(scratch_directory=session.workspace.scratch, memory_limit=memory) as store,
    ):
        task.load_output(store)
        store.execute("CREATE TEMP TABLE all_trips AS FROM trips")
        metadata_by_prefix = {}
        for prefix in prefixes:
            query = "FROM all_trips WHERE starts_with(trip_id, ?)"
            store.execute(f"CREATE OR REPLACE TABLE trips AS {query}", [prefix])
            metadata_by_prefix[prefix] = read_feed_metadata(store)
        return metadata_by_prefix
