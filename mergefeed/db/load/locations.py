"""Loads locations.geojson, the only GTFS file that is not CSV."""

import json
from typing import Any

from ...errors import DataError
from ..store import Store


def load_locations(store: Store, content: bytes, encoding: str) -> None:
    """Append each feature to the table `locations`, and store the other members in `meta.files`."""
    try:
        text = content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
        collection = json.loads(text) if text.strip() else {"features": []}
    except (ValueError, RecursionError) as error:
        raise DataError(f"locations.geojson is not valid {encoding} JSON: {error}") from None
    if not isinstance(collection, dict) or not isinstance(collection.get("features"), list):
        raise DataError("locations.geojson is not a FeatureCollection with a list of features")
    features: dict[str, str] = {}
    problems = []
    for number, feature in enumerate(collection.pop("features"), 1):
        raw_id = feature.pop("id", None) if isinstance(feature, dict) else None
        feature_id = str(raw_id).strip() if isinstance(raw_id, str | int) else ""
        feature_json = _serialize_canonical_json(feature)
        prefix = f"locations.geojson, feature {number}"
        if not feature_id or not feature_id.isprintable():
            problems.append(f"{prefix}: an id is required")
        elif features.setdefault(feature_id, feature_json) != feature_json:
            problems.append(f"{prefix}: an earlier, different feature has the id {feature_id!r}")
    DataError.raise_if_any(problems)
    store.create_table("meta.incoming", "id VARCHAR, feature VARCHAR", features.items())
    store.append_query("locations", "FROM meta.incoming")
    store.execute("DROP TABLE meta.incoming")
    envelope = _serialize_canonical_json(collection).encode()
    store.insert_rows("meta.files", [("locations.geojson", envelope)])


def _serialize_canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
