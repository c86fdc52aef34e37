"""Deletes the captures that have not been needed for `retention_days`.

No other code deletes input content.
"""

from collections.abc import Collection
from datetime import date

from .._support import files
from ..workspace.source_records import Retention, VersionId
from .store import VersionStore
from .stored_files import get_capture_number


def delete_expired_captures(
    store: VersionStore,
    retention: Retention,
    needed_ids: Collection[VersionId],
    system_date: date,
    retention_days: int,
) -> Retention:
    """Record a successful run, delete the captures that expire with it, and return the new record.

    A capture expires if no run needed it on the last `retention_days` distinct system dates with a
    successful run. Dates are counted, not subtracted, so a clock that jumps adds only one. A `url`
    provider's captures never expire. `store` must not be used afterwards.
    """
    earlier_dates = [day for day in retention.run_dates if day != system_date]
    run_dates = (*earlier_dates, system_date)[-retention_days:]
    last_needed = {_format_key(version_id): system_date for version_id in needed_ids}
    for stored in store.capture_files:
        if get_capture_number(stored.record):
            continue
        key = _format_key(stored.record.id)
        # Content that no successful run has needed counts from the first one that finds it.
        needed_on = last_needed.get(key) or retention.last_needed.get(key, system_date)
        if needed_on in run_dates:
            last_needed[key] = needed_on
        else:
            files.remove_path(stored.path)
            stored.metadata_path.unlink(missing_ok=True)
    return Retention(run_dates=run_dates, last_needed=dict(sorted(last_needed.items())))


def _format_key(version_id: VersionId) -> str:
    return f"{version_id.name} {version_id.content_hash}"
