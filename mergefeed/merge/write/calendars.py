"""Writes the planned services as calendar.txt and calendar_dates.txt."""

from collections import defaultdict
from collections.abc import Sequence

from ...db import calendars
from ...db.sql import quote_name
from ...gtfs.days import Span
from ...gtfs.schema import Column
from ..inputs import Inputs, Relation, quote_staged_name
from ..plan import OutputService, SourceId


def write_calendars(inputs: Inputs, services: Sequence[OutputService]) -> None:
    """Write each service compactly, and preserve its values in non-standard columns."""
    calendar_service_ids = {service.output_id for service in services if service.needs_calendar_row}
    descriptions = _build_descriptions_sql(inputs, services)
    if descriptions:
        calendar_service_ids.update(
            inputs.store.fetch_column(f"SELECT output_id FROM {descriptions}")
        )
    days = {
        service.output_id: (service.days, _get_candidate_spans(inputs, service))
        for service in services
    }
    calendars.write_services(inputs.store, "main", days, calendar_service_ids)

    for table in ("calendar", "calendar_dates"):
        for column in _get_nonstandard_columns(inputs, table):
            sql_type = inputs.layout[table][column.name]
            inputs.store.execute(f"ALTER TABLE {table} ADD {quote_name(column.name)} {sql_type}")
    if descriptions:
        columns = _get_nonstandard_columns(inputs, "calendar")
        assignments = ", ".join(
            f"{quote_name(column.name)} = source.{quote_staged_name(column)}" for column in columns
        )
        inputs.store.execute(f"""
            UPDATE calendar
            SET {assignments}
            FROM {descriptions} AS source
            WHERE calendar.service_id = source.output_id""")
    if _get_nonstandard_columns(inputs, "calendar_dates"):
        _write_described_dates(inputs, services)


def _get_nonstandard_columns(inputs: Inputs, table: str) -> list[Column]:
    return [column for column in inputs.get_columns(table) if not column.is_standard]


def _get_candidate_spans(inputs: Inputs, service: OutputService) -> list[Span]:
    """Return the date ranges to try for a weekly pattern: those of the first and last source."""
    sources = sorted(
        service.sources, key=lambda source: (inputs.feeds[source.rank].position, source)
    )
    first_and_last = dict.fromkeys([sources[0], sources[-1]] if sources else [])
    return [
        span for source in first_and_last for span in inputs.services[source.rank][source.id].spans
    ]


def _build_descriptions_sql(inputs: Inputs, services: Sequence[OutputService]) -> Relation | None:
    """Return each `output_id` with the non-standard calendar.txt values of its `named_after`."""
    column_list = ", ".join(map(quote_staged_name, _get_nonstandard_columns(inputs, "calendar")))
    if not column_list:
        return None
    name_sources = inputs.create_table_from_rows(
        "steps.service_name_sources",
        "output_id VARCHAR, rank INTEGER, service_id VARCHAR",
        ((service.output_id, *service.named_after) for service in services),
    )
    return f"""(
        SELECT output_id, {column_list} FROM {name_sources}
        JOIN staged.calendar USING (rank, service_id)
        WHERE concat({column_list}) <> '')"""


def _write_described_dates(inputs: Inputs, services: Sequence[OutputService]) -> None:
    """Write the calendar_dates rows with non-standard values, such as the name of a holiday.

    Such a row is written even if it changes no service date.
    """
    services_by_source: dict[SourceId, list[OutputService]] = defaultdict(list)
    for service in services:
        for source in service.sources:
            services_by_source[source].append(service)
    column_list = ", ".join(
        map(quote_staged_name, _get_nonstandard_columns(inputs, "calendar_dates"))
    )
    retained_rows = {}  # for each date, the lowest rank comes last and overwrites the others
    for rank, service_id, day, exception_type, *extra_values in inputs.store.execute(f"""
        SELECT rank, service_id, date, exception_type, {column_list} FROM staged.calendar_dates
        WHERE concat({column_list}) <> ''
        ORDER BY rank DESC, service_id DESC"""):
        for service in services_by_source[SourceId(rank, service_id)]:
            if day in inputs.window_days[rank] and (day in service.days) == (exception_type == 1):
                key = service.output_id, day
                retained_rows[key] = (*key, exception_type, *extra_values)
    table = inputs.create_table("steps.described_dates", "FROM calendar_dates LIMIT 0")
    inputs.store.insert_rows(table, retained_rows.values())
    inputs.store.execute(f"""
        DELETE FROM calendar_dates
        WHERE (service_id, date) IN (SELECT (service_id, date) FROM {table});
        INSERT INTO calendar_dates FROM {table}""")
