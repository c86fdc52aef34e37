"""Fills in the agency ids that a single-agency feed may omit, and unifies the time zones."""

from ...errors import DataError
from ...gtfs.timezones import have_same_utc_offsets
from ..inputs import Inputs

_SINGLE_AGENCIES_SQL = """(
    SELECT rank, min(agency_id) AS agency_id FROM staged.agency
    GROUP BY rank HAVING count(*) = 1)"""


def prepare_versions(inputs: Inputs) -> None:
    fill_agency_ids(inputs)
    if len(inputs.feeds) > 1:
        _unify_timezones(inputs)


def fill_agency_ids(inputs: Inputs) -> None:
    """Give an agency without an agency_id the id that it has in other versions."""
    store = inputs.store
    has_multiple_agencies = bool(
        store.count_rows("(SELECT 1 FROM staged.agency GROUP BY rank HAVING count(*) > 1)")
    )
    existing_id = store.fetch_value(f"SELECT arg_min(agency_id, rank) FROM {_SINGLE_AGENCIES_SQL}")
    default_id = existing_id or ("agency" if has_multiple_agencies else "")
    store.execute("UPDATE staged.agency SET agency_id = ? WHERE agency_id IS NULL", [default_id])
    if len(inputs.feeds) == 1:
        return
    route_reference_count = store.fetch_value("SELECT count(agency_id) FROM staged.routes")
    all_have_ids = all("agency_id" in layout.get("agency", ()) for layout in inputs.layouts)
    if default_id and (has_multiple_agencies or route_reference_count or not all_have_ids):
        _fill_agency_references(inputs)


def prepare_sources(inputs: Inputs) -> None:
    """Give every agency an agency_id, which GTFS requires in a feed with several agencies."""
    inputs.store.execute("UPDATE staged.agency SET agency_id = 'agency' WHERE agency_id IS NULL")
    _fill_agency_references(inputs)
    _unify_timezones(inputs)


def _fill_agency_references(inputs: Inputs) -> None:
    inputs.declare_columns("agency", "agency_id")
    for table in filter(inputs.has_table, ("routes", "fare_attributes")):
        inputs.declare_columns(table, "agency_id")
        inputs.store.execute(f"""
            UPDATE staged.{table} AS t SET agency_id = single_agency.agency_id
            FROM {_SINGLE_AGENCIES_SQL} AS single_agency
            WHERE t.rank = single_agency.rank AND t.agency_id IS NULL""")


def _unify_timezones(inputs: Inputs) -> None:
    """Replace equivalent time zone names with that of the leading feed.

    Raise DataError if a time zone has different UTC offsets.
    """
    timezones = inputs.store.execute("""
        SELECT min(rank), agency_zone
        FROM (SELECT rank, arg_min(agency_timezone, source_row) AS agency_zone
              FROM staged.agency GROUP BY rank)
        WHERE agency_zone IS NOT NULL
        GROUP BY agency_zone
        ORDER BY 1""")
    if len(timezones) < 2:
        return
    (first_rank, timezone), *other_timezones = timezones
    first_year = inputs.compute_first_year()
    DataError.raise_if_any(
        f"the time zones differ: {inputs.feeds[first_rank].name} has {timezone}, "
        f"and {inputs.feeds[rank].name} has {other_timezone}; "
        "merged feeds need the same agency_timezone"
        for rank, other_timezone in other_timezones
        if not have_same_utc_offsets(timezone, other_timezone, first_year)
    )
    inputs.store.execute("UPDATE staged.agency SET agency_timezone = ?", [timezone])
