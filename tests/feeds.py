"""Builders of minimal GTFS feeds for tests, and an independent reader for any feed."""

import csv
import io
import zipfile
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

WEEKDAY_COLUMNS = "monday,tuesday,wednesday,thursday,friday,saturday,sunday"
CALENDAR_HEADER = f"service_id,{WEEKDAY_COLUMNS},start_date,end_date"
STOPS_HEADER = "stop_id,stop_name,stop_lat,stop_lon"
ROUTES_HEADER = "route_id,agency_id,route_short_name,route_type"
TRIPS_HEADER = "route_id,service_id,trip_id"
STOP_TIMES_HEADER = "trip_id,arrival_time,departure_time,stop_id,stop_sequence"
AGENCY_HEADER = "agency_id,agency_name,agency_url,agency_timezone"
FEED_INFO_HEADER = (
    "feed_publisher_name,feed_publisher_url,feed_lang,feed_start_date,feed_end_date,feed_version"
)
DEGREES_PER_METER = 1 / 111_267  # of latitude, at 52 degrees north


def make_stop_times(trip, time="08:00", stop_ids="XY"):
    """Return the stop_times.txt lines of a trip that starts at `time`, with 5 minutes per leg."""
    hour, minute = time.split(":")
    lines = []
    for index, stop_id in enumerate(stop_ids):
        departure = f"{hour}:{int(minute) + 5 * index:02}:00"
        lines.append(f"{trip},{departure},{departure},{stop_id},{index + 1}")
    return lines


def make_daily_service(start="20300101", end="20301231", service="WK"):
    """Return a calendar.txt line for a service that runs every day from `start` to `end`."""
    return f"{service},1,1,1,1,1,1,1,{start},{end}"


def make_stops(north_m=0, name="Market", stop_id="X"):
    """Return stops.txt with two stops. The parameters move, rename and re-identify the first."""
    latitude = 52 + north_m * DEGREES_PER_METER
    return [STOPS_HEADER, f"{stop_id},{name},{latitude:.8f},21", "Y,Harbour,52.01,21"]


def make_feed(**overrides):
    """Return the content by file name of a feed with one daily trip T from stop X to stop Y.

    Each override replaces or adds a table or file. Its value is a list of lines, the raw content,
    or None to omit the file.
    """
    tables = {
        "agency": [AGENCY_HEADER, "A,Buses,https://example.com,Europe/Warsaw"],
        "stops": make_stops(),
        "routes": [ROUTES_HEADER, "R,A,1,3"],
        "trips": [TRIPS_HEADER, "R,WK,T"],
        "stop_times": [STOP_TIMES_HEADER, *make_stop_times("T")],
        "calendar": [CALENDAR_HEADER, make_daily_service()],
    } | overrides
    files = {}
    for name, content in tables.items():
        if content is not None:
            file_name = name if "." in name else f"{name}.txt"
            files[file_name] = "\n".join(content) + "\n" if isinstance(content, list) else content
    return files


def make_feed_departing(time, **overrides):
    """Return the default feed with trip T departing at `time` (HH:MM)."""
    return make_feed(stop_times=[STOP_TIMES_HEADER, *make_stop_times("T", time)], **overrides)


def make_timetable(start, hour=8, trips=4, days=120, **overrides):
    """Return a feed with `trips` daily trips T0, T1, … that runs for `days` days from `start`.

    The trips depart one minute apart, beginning at `hour`.
    """
    start_date = make_date(start)
    end_date = start_date + timedelta(days - 1)
    service = make_daily_service(f"{start_date:%Y%m%d}", f"{end_date:%Y%m%d}")
    tables = {
        "trips": [TRIPS_HEADER],
        "stop_times": [STOP_TIMES_HEADER],
        "calendar": [CALENDAR_HEADER, service],
    }
    for index in range(trips):
        tables["trips"].append(f"R,WK,T{index}")
        tables["stop_times"] += make_stop_times(f"T{index}", f"{hour:02}:{index:02}")
    return make_feed(**(tables | overrides))


def make_zip_bytes(files, **options):
    """Return a reproducible zip of `files`. `options` are passed to `zipfile.ZipFile`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", **options) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, options.get("compression"))
    return buffer.getvalue()


def write_feed(path, files):
    """Write `files` as a zip, creating parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(make_zip_bytes(files))
    return path


def make_date(text):
    """Parse YYYY-MM-DD, or MM-DD as a date in 2030."""
    return date.fromisoformat(text if len(text) > 5 else f"2030-{text}")


def make_clock(today):
    """Return a clock that is frozen at 11:00 UTC on `today`."""
    now = datetime.combine(make_date(str(today)), time(11), UTC)
    return lambda: now


def make_date_range(first, last):
    """Return the dates from `first` to `last` inclusive. Both are in the format of `make_date`."""
    first_date = make_date(first)
    day_count = (make_date(last) - first_date).days + 1
    return [first_date + timedelta(offset) for offset in range(day_count)]


class Feed:
    """Reads a zip's tables as lists of dicts. It shares no code with mergefeed."""

    def __init__(self, path):
        self.path = Path(path)
        with zipfile.ZipFile(path) as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}

    def __getitem__(self, table):
        """Return the table's rows. A missing table has none, and a missing column reads as ""."""
        text = self.files.get(f"{table}.txt", b"").decode()
        return [defaultdict(str, row) for row in csv.DictReader(io.StringIO(text))]

    def get_values(self, table, *columns):
        """Return each row's values in `columns`, joined by commas, as a sorted list."""
        return sorted(",".join(row[column] for column in columns) for row in self[table])

    def get_active_service_ids(self, service_date):
        date_text = f"{service_date:%Y%m%d}"
        weekday_column = WEEKDAY_COLUMNS.split(",")[service_date.weekday()]
        service_ids = {
            row["service_id"]
            for row in self["calendar"]
            if row["start_date"] <= date_text <= row["end_date"] and row[weekday_column] == "1"
        }
        for row in self["calendar_dates"]:
            if row["date"] != date_text:
                continue
            if row["exception_type"] == "1":
                service_ids.add(row["service_id"])
            else:
                service_ids.discard(row["service_id"])
        return service_ids

    def get_active_trip_ids(self, service_date):
        """Return the sorted ids of the trips on `service_date`: a date, or text for `make_date`."""
        if isinstance(service_date, str):
            service_date = make_date(service_date)
        service_ids = self.get_active_service_ids(service_date)
        return sorted(row["trip_id"] for row in self["trips"] if row["service_id"] in service_ids)

    def get_departures(self, service_date):
        """Return the sorted first departure times (HH:MM) of the trips on `service_date`."""
        departures = {}
        for row in self["stop_times"]:
            departures.setdefault(row["trip_id"], row["departure_time"][:5])
        trip_ids = self.get_active_trip_ids(service_date)
        return sorted(departures[trip_id] for trip_id in trip_ids if trip_id in departures)

    def get_first_hours(self, *dates):
        """Return the hour of the first departure on each date, or None if no trip runs."""
        return [
            min((int(time[:2]) for time in self.get_departures(service_date)), default=None)
            for service_date in dates
        ]

    def get_validator_errors(self):
        """Return the codes of the errors that gtfs-guru reports."""
        import gtfs_guru

        return {notice.code for notice in gtfs_guru.validate(str(self.path)).errors()}
