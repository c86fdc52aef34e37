"""Converts the JSON records of workspace formats 1 and 2 to the current format.

A record is converted when it is read, and written when it next changes. Fetched files are used as
they are. Databases are built again, as after any upgrade.
"""

from collections.abc import Iterable
from typing import Any

from ..gtfs.days import DayCounts, Days
from ..gtfs.feed_metadata import FeedMetadata

Json = dict[str, Any]


def migrate_workspace_record(data: Json) -> Json:
    if data["format"] > 1:
        return data
    name = data.get("first_source")
    return {"sources": {} if name is None else {name: {"is_at_top": True}}}


def migrate_resource_record(data: Json) -> Json:
    return data | {"name": data["version"]}


def migrate_version_record(data: Json) -> Json:
    # Format 1 did not count trips, so its metadata is read from the content again.
    metadata = data.get("facts") if data["format"] > 1 else None
    # Format 2 lacks the values that show whether feed_start_date is stale.
    if metadata and metadata["feed_start_date"] not in (None, metadata["busy_from"]):
        metadata = None
    return data | {"metadata": metadata and _migrate_feed_metadata(metadata)}


def migrate_state(data: Json) -> Json:
    if data["format"] == 1:
        return _migrate_format_1_state(data)
    expired = {name: migrate_version_record(record) for name, record in data["expired"].items()}
    return {
        "published": data["published"],
        "expired": {name: record | {"format": 3} for name, record in expired.items()},
    }


def extract_decisions(version_records: Iterable[Json]) -> Json:
    """Return `decisions.json` for format 2, which kept holds and acceptances in each record."""
    holds, accepted = [], []
    for record in version_records:
        reference = {"version": record["version"], "content_hash": record["content_hash"]}
        if record.get("is_accepted"):
            accepted.append(reference)
        hold = record.get("hold")
        # A hold without metadata stood for any failed build, which the next run now retries.
        if hold and hold["facts"]:
            holds.append(reference | _migrate_hold(hold))
    return {"holds": holds, "accepted": accepted}


def _migrate_hold(hold: Json) -> Json:
    reason = hold["reason"]
    if "cannot be ridden" in reason:
        code = "unusable_trips"
    elif "time zone" in reason:
        code = "timezone_changed"
    else:
        code = "service_loss"
    metadata = FeedMetadata(**_migrate_feed_metadata(hold["facts"]))
    return {
        "code": code,
        "reason": reason,
        "service_hash": metadata.service_hash,
        "start": hold["start"],
    }


def _migrate_feed_metadata(data: Json) -> Json:
    trips = data["trips_per_day"]
    return {
        "calendar_start": data["covers_from"],
        "calendar_end": data["covers_until"],
        "feed_start_date": data["feed_start_date"],
        "calendar_start_in_period": data["feed_start_date"],
        "usual_service_start": data["busy_from"],
        "timezone": data["timezone"],
        "feed_version": data["feed_version"],
        "trips_per_day": DayCounts(tuple(trips["positions"]), tuple(trips["counts"])),
        "trip_count": data["trips"],
        "unusable_trip_count": data["unrideable_trips"],
        "max_trip_midnights": data["nights_under_way"],
    }


def _migrate_format_1_state(data: Json) -> Json:
    final = data.get("final")
    if not final:
        return {}
    trips = DayCounts.from_weighted_days(
        (Days(tuple(edges)), count) for edges, count in final["service"]
    )
    versions = [
        {
            "version": version["version"],
            "content_hash": content_hash,
            "start": version["start_date"],
            "end": version["end"],
        }
        for version, content_hash in zip(final["versions"], final["inputs"], strict=False)
    ]
    outputs = {
        path: checksum
        for path, checksum in final["outputs"].items()
        if not path.endswith("id_map.csv")
    }
    published = {
        "at": final["finished"],
        "versions": versions,
        "input_trips": trips,
        "output_trips": trips,
        "outputs": outputs,
    }
    return {"published": published}
