"""Parses the two catalogue formats: DMFR files, and the Mobility Database's CSV file."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from ..errors import DataError
from ..tasks.managed_resource import ManagedResource
from ..workspace.records import CatalogueEntry, Licence

_BOX_COLUMNS = ("minimum_longitude", "minimum_latitude", "maximum_longitude", "maximum_latitude")
_AUTHENTICATION_TYPES: dict[float | None, Literal["query_param", "header"]] = {
    1: "query_param",
    2: "header",
}


def read_entries(path: Path, label: str, scratch_directory: Path) -> list[CatalogueEntry]:
    """Return the GTFS feeds in a catalogue. The extension of `label` determines the format."""
    if path.is_dir():
        dmfr_paths = sorted(path.rglob("*.json"))
        entries = [entry for file in dmfr_paths for entry in _read_dmfr_file(file, file.name)]
    elif label.lower().endswith(".json"):
        entries = list(_read_dmfr_file(path, label))
    else:
        rows = ManagedResource(label, path, scratch_directory).csv(columns=["id", "data_type"])
        entries = [_parse_csv_row(row) for row in rows if row["data_type"] == "gtfs" and row["id"]]
    if not entries:
        raise DataError(f"{label} lists no GTFS feed")
    return entries


def _read_dmfr_file(path: Path, label: str) -> Iterator[CatalogueEntry]:
    try:
        for feed in json.loads(path.read_bytes()).get("feeds") or ():
            if feed.get("spec") == "gtfs":
                yield _parse_dmfr_feed(feed)
    except (ValueError, AttributeError, LookupError, TypeError, ValidationError):
        raise DataError(f"{label} is not a valid DMFR file") from None


def _parse_dmfr_feed(feed: Mapping[str, Any]) -> CatalogueEntry:
    license_fields = feed.get("license") or {}
    authorization = feed.get("authorization") or {}
    return CatalogueEntry(
        id=feed["id"],
        url=(feed.get("urls") or {}).get("static_current") or "",
        licence=Licence(
            name=license_fields.get("spdx_identifier") or "",
            url=license_fields.get("url") or "",
            attribution=license_fields.get("attribution_text") or "",
        ),
        forbids_redistribution=license_fields.get("redistribution_allowed") in ("no", False),
        key_place=authorization.get("type") or "",
        key_name=authorization.get("param_name") or "",
    )


def _parse_csv_row(raw_row: Mapping[str, str]) -> CatalogueEntry:
    row = {column.lower(): value for column, value in raw_row.items()}
    direct_url = row.get("urls.direct_download", "")
    mirror_url = row.get("urls.latest", "")
    bounds = [_parse_number(row.get(f"location.bounding_box.{name}", "")) for name in _BOX_COLUMNS]
    box = [bound for bound in bounds if bound is not None]
    authentication_code = _parse_number(row.get("urls.authentication_type", ""))
    key_place = _AUTHENTICATION_TYPES.get(authentication_code, "")
    return CatalogueEntry(
        id=row["id"],
        url=direct_url or mirror_url,
        fallback_url=mirror_url if direct_url else "",
        provider=row.get("provider", ""),
        country=row.get("location.country_code", ""),
        subdivision=row.get("location.subdivision_name", ""),
        box=box if len(box) == len(_BOX_COLUMNS) else None,
        status=row.get("status", "").lower() or "active",
        replaced_by=[feed_id for feed_id in row.get("redirect.id", "").split("|") if feed_id],
        licence=Licence(url=row.get("urls.license", "")),
        key_place=key_place if direct_url else "",
        key_name=row.get("urls.api_key_parameter_name", ""),
    )


def _parse_number(text: str) -> float | None:
    """Parse a number, or return None. Spreadsheets may write 52,5 for 52.5, and 1.0 for 1."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
