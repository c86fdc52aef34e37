"""The GTFS reference as data. `schema.txt` drives loading, id renaming, pruning and writing."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

SQL_TYPES = {
    "text": "VARCHAR",
    "id": "VARCHAR",
    "enum": "INTEGER",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "coordinate": "DOUBLE",
    "money": "DECIMAL(18,4)",
    "date": "DATE",
    "time": "INTEGER",  # seconds from the start of the service day
}
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The tables that define the timetable. Their keys are exactly the standard ones, and non-empty.
TIMETABLE_TABLES = frozenset(
    "agency stops routes trips stop_times calendar calendar_dates shapes frequencies".split()
)
# The tables that may have millions of rows, each with its id column and its sequence column.
BULK_TABLES = {
    "stop_times": ("trip_id", "stop_sequence"),
    "shapes": ("shape_id", "shape_pt_sequence"),
}
# The values of stops.location_type.
PLATFORM, STATION, ENTRANCE, NODE, BOARDING_AREA = range(5)
# The id kind of a polymorphic column, whose actual id kind depends on another column of the row.
ANY_KIND = "*"


@dataclass(frozen=True)
class Column:
    name: str
    type: str = "text"
    is_key: bool = False
    is_required: bool = False
    role: str = ""  # see schema.txt; "follows" is for a non-standard column named like a GTFS id
    id_kind: str = ""  # ids of one kind share a namespace: "stop", "trip" and so on
    default: str | None = None  # the value that an empty field is equivalent to
    is_standard: bool = False  # whether the GTFS reference defines the column

    @property
    def sql_type(self) -> str:
        return SQL_TYPES[self.type]

    @property
    def is_reference(self) -> bool:
        """Whether the column is a foreign key to an id that another column defines."""
        return self.role in ("needs", "uses", "follows")

    @property
    def defines_id(self) -> bool:
        """Whether each value in the column defines an id."""
        return self.role in ("defines", "names")


def _read_schema() -> dict[str, dict[str, Column]]:
    tables: dict[str, dict[str, Column]] = {}
    for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines():
        if not line or line.startswith("#"):
            continue
        fields = [field.strip("-") for field in line.split()]
        table, name, value_type, flags, role_and_kind, default = fields
        role, _, id_kind = role_and_kind.partition(":")
        tables.setdefault(table, {})[name] = Column(
            name,
            value_type,
            is_key="key" in flags,
            is_required="required" in flags,
            role=role,
            id_kind=id_kind,
            default=default or None,
            is_standard=True,
        )
    return tables


TABLES = _read_schema()

# The id kind for each standard id column name. It also applies in non-standard files.
ID_KINDS_BY_COLUMN = {
    column.name: column.id_kind
    for columns in TABLES.values()
    for column in columns.values()
    if column.id_kind not in ("", ANY_KIND)
}
del ID_KINDS_BY_COLUMN["id"]  # "id" is a GTFS id only in locations.geojson


def get_entity_column(table: str) -> Column | None:
    """Return the table's first key column if it is an id, such as trip_id for stop_times."""
    key_columns = (column for column in TABLES.get(table, {}).values() if column.is_key)
    column = next(key_columns, None)
    return column if column and column.id_kind else None


# The id kinds in translations.record_id and record_sub_id, by the row's table_name.
TRANSLATION_ID_KINDS = {
    "record_id": {table: key.id_kind for table in TABLES if (key := get_entity_column(table))},
    "record_sub_id": {"fare_rules": "route", "transfers": "stop"},
}


def get_column(table: str, name: str) -> Column:
    """Return the definition of a column. For a non-standard one it is inferred from `name`."""
    if name in TABLES.get(table, ()):
        return TABLES[table][name]
    id_kind = ID_KINDS_BY_COLUMN.get(name.lower())
    if id_kind:
        return Column(name, "id", role="follows" if table in TABLES else "needs", id_kind=id_kind)
    # In a non-standard file, a name such as start_trip_id is a reference too. In a standard file
    # it is not: original_trip_id identifies a trip in another system.
    if table not in TABLES:
        for id_column_name, id_kind in ID_KINDS_BY_COLUMN.items():
            if name.lower().endswith(f"_{id_column_name}"):
                return Column(name, "id", role="follows", id_kind=id_kind)
    return Column(name)


def get_columns(table: str, column_names: Iterable[str]) -> list[Column]:
    """Return the definitions: standard columns in schema order, then the others in input order."""
    names = list(column_names)
    standard_names = TABLES.get(table, {})
    sorted_names = [name for name in standard_names if name in names]
    sorted_names += [name for name in names if name not in standard_names]
    return [get_column(table, name) for name in sorted_names]


def get_key(table: str, column_names: Iterable[str]) -> list[str]:
    """Return those of `column_names` that form the primary key, or [] if the table has none."""
    columns = get_columns(table, column_names)
    standard_key = [column.name for column in columns if column.is_key]
    if table in TIMETABLE_TABLES or not standard_key:
        return standard_key
    # Drafts of the other files had additional key columns, which the GTFS reference dropped.
    return standard_key + [column.name for column in columns if not column.is_standard]


def allows_duplicate_keys(table: str) -> bool:
    """Return whether rows with equal keys can all be retained, since nothing references the key."""
    if table in BULK_TABLES or table == "route_networks":
        return False
    defined_kinds = {c.id_kind for c in TABLES.get(table, {}).values() if c.is_key and c.defines_id}
    return not any(
        column.is_reference and column.id_kind in defined_kinds
        for columns in TABLES.values()
        for column in columns.values()
    )


def sort_tables(tables: Iterable[str]) -> list[str]:
    """Return the standard tables in schema order, and then the others sorted by name."""
    names = set(tables)
    return [name for name in TABLES if name in names] + sorted(names - TABLES.keys())


def is_id_column(name: str) -> bool:
    return name.lower() in ID_KINDS_BY_COLUMN


def get_essential_columns(table: str) -> list[str]:
    """Return the required columns that identify a timetable row, its references or its dates."""
    if table not in TIMETABLE_TABLES:
        return []
    return [
        c.name
        for c in TABLES[table].values()
        if c.is_required
        and (c.is_key or c.is_reference or c.type == "date" or c.name == "exception_type")
    ]
