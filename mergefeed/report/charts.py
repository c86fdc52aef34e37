"""Lays out the report's charts and maps. `templates/charts.html` renders them as SVG."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from math import ceil, cos, radians
from typing import NamedTuple

from ..gtfs.days import Span, add_days
from ..merge.differences import MAX_PLOTTED_STOPS, DayChange, Difference, Position, RowChange
from ..merge.windows import Window
from .models import FeedReport, VersionReport

_WIDTH = 960
_LEFT, _RIGHT = 72, _WIDTH - 4  # of the time axis; the left margin fits a seven-digit label
_TRAILING_DAYS = 120  # shown past the last switch and past today
_MAX_SWITCH_LINES = 50  # more lines would hide the trips, so they are drawn as ticks
_CHARACTER_WIDTH = 7
_MAX_ROUTES_DRAWN = 300
_PATTERN_LEGEND = {
    "added": "new stop pattern",
    "removed": "old stop pattern",
    "retimed": "same pattern, changed trips",
}


@dataclass
class Shape:
    """An SVG element."""

    tag: str
    attributes: dict[str, object]
    text: str = ""
    title: str = ""  # the tooltip


@dataclass
class Chart:
    label: str
    height: int
    shapes: list[Shape]
    width: int = _WIDTH


class _RouteLine(NamedTuple):
    """A stop pattern on the map of changes."""

    change: str  # a key of _PATTERN_LEGEND
    route_name: str
    path: list[Position]


def _make_text(
    x: float, y: float, text: object, css_class: str | None = None, anchor: str = "start"
) -> Shape:
    position = {"x": round(x, 1), "y": round(y, 1)}
    return Shape("text", {**position, "class": css_class, "text-anchor": anchor}, str(text))


def _make_rectangle(
    left: float, right: float, top: float, bottom: float, css_class: str, title: str
) -> Shape:
    size = {"width": round(max(right - left, 1), 1), "height": bottom - top}
    return Shape("rect", {"x": round(left, 1), "y": top, **size, "class": css_class}, title=title)


def _make_vertical_line(
    x: float, top: float, bottom: float, css_class: str, title: str = ""
) -> Shape:
    return Shape("path", {"d": f"M{x:.1f} {top}V{bottom}", "class": css_class}, title=title)


def _make_circle(x: float, y: float, css_class: str, title: str = "") -> Shape:
    attributes = {"cx": round(x, 1), "cy": round(y, 1), "r": 4, "class": css_class}
    return Shape("circle", attributes, title=title)


class _TimeAxis:
    """Maps dates to x coordinates, identically for the timeline and the trips-per-day chart."""

    def __init__(self, feed: FeedReport, today: date | None) -> None:
        self.first_day = min(feed.trips_per_day)
        event_days = [switch.day for switch in feed.switches]
        event_days += [start for start, _ in feed.made_up_days]
        last_event = max([self.first_day, today or self.first_day, *event_days])
        self.last_day = min(max(feed.trips_per_day), add_days(last_event, _TRAILING_DAYS))
        self._day_count = (self.last_day - self.first_day).days + 1
        self._today = today

    def get_start_x(self, day: date) -> float:
        return self._compute_x((day - self.first_day).days)

    def get_end_x(self, day: date) -> float:
        return self._compute_x((day - self.first_day).days + 1)

    def _compute_x(self, offset: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * min(max(offset / self._day_count, 0), 1)

    def make_band(
        self, start: date, end: date, top: float, bottom: float, css_class: str, label: str
    ) -> Shape:
        """Return a rectangle that covers the dates from `start` to `end`."""
        left, right = self.get_start_x(start), self.get_end_x(end)
        return _make_rectangle(left, right, top, bottom, css_class, f"{label}: {start} to {end}")

    def iter_ticks(self, top: float, bottom: float) -> Iterator[Shape]:
        """Yield about seven date labels below the chart, and a line for today."""
        end_offset = self._day_count - self._day_count // 12  # a later label would not fit
        for offset in range(0, end_offset, ceil(self._day_count / 7)):
            x = self._compute_x(offset)
            yield _make_vertical_line(x, bottom, bottom + 5, "tick")
            yield _make_text(x, bottom + 18, add_days(self.first_day, offset))
        if self._today and self.first_day <= self._today <= self.last_day:
            x = (self.get_start_x(self._today) + self.get_end_x(self._today)) / 2
            yield _make_vertical_line(x, top, bottom, "today")
            yield _make_text(x, top - 4, "today", anchor="middle")


def build_timeline_chart(
    versions: Sequence[VersionReport], feed: FeedReport, today: date | None
) -> Chart:
    """Build a chart with a bar for each span of each version's window."""
    axis = _TimeAxis(feed, today)
    shapes = []
    used_versions = [version for version in versions if version.status not in ("held", "failed")]
    for index, version in enumerate(used_versions):
        css_class = "leading" if version.leading else ("even", "odd")[index % 2]
        interruptions = tuple(Span(*days) for days in version.interruptions)
        for span in Window(version.start, version.end, interruptions).spans:
            start, end = span.start or axis.first_day, span.end or axis.last_day
            if start > axis.last_day or end < axis.first_day:
                continue
            left, right = axis.get_start_x(start), axis.get_end_x(end)
            shapes.append(
                _make_rectangle(left, right, 18, 48, css_class, f"{version.version}: {span}")
            )
            if right - left > _CHARACTER_WIDTH * len(version.version) + 10:
                shapes.append(_make_text(left + 6, 37, version.version, f"on-{css_class}"))
    return Chart("Version windows", 72, [*shapes, *axis.iter_ticks(16, 48)])


def build_trips_per_day_chart(feed: FeedReport, today: date | None) -> Chart:
    """Build a step chart of the trip counts, with the gaps, extended periods and switches."""
    axis = _TimeAxis(feed, today)
    top, bottom = 18, 168
    trip_counts = {day: count for day, count in feed.trips_per_day.items() if day <= axis.last_day}
    max_count = max(1, *trip_counts.values())
    steps = "".join(
        f"V{bottom - (bottom - top) * count / max_count:.1f}H{axis.get_end_x(day):.1f}"
        for day, count in trip_counts.items()
    )
    shapes = [Shape("path", {"d": f"M{_LEFT} {bottom}{steps}V{bottom}z", "class": "trips"})]
    for start, end in feed.gaps:
        shapes.append(axis.make_band(start, end, top, bottom, "gap", "gap"))
    for start, end in feed.made_up_days:
        label = "added by ExtendCalendars"
        shapes.append(axis.make_band(start, end, top, bottom, "extended", label))
    line_top = top if len(feed.switches) <= _MAX_SWITCH_LINES else bottom - 4
    for switch in feed.switches:
        x, title = axis.get_start_x(switch.day), f"{switch.day}: {switch.after}"
        shapes.append(_make_vertical_line(x, line_top, bottom, "switch", title))
    legend = "Dashed lines are version switches, and red bands are gaps."
    if feed.made_up_days:
        legend += " Amber bands are days added by ExtendCalendars."
    shapes += [
        _make_text(_LEFT - 6, top + 8, f"{max_count:,}", anchor="end"),
        _make_text(_LEFT - 6, bottom, 0, anchor="end"),
        *axis.iter_ticks(top, bottom),
        _make_text(_LEFT, bottom + 38, legend),
    ]
    return Chart("Trips per day", bottom + 42, shapes)


def build_moved_stops_map(feed: FeedReport) -> Chart:
    """Build a map of the stops that moved, with the other stops as the background."""
    points = [*feed.stops, *((shift.lat, shift.lon) for shift in feed.shifts)]
    projection = _Projection(points)
    shapes = [projection.make_background(feed.stops)]
    for shift in sorted(feed.shifts, key=lambda shift: not shift.merged):
        title = f"{shift.stop_id} {shift.name or ''}: {shift.metres} m in {shift.version}"
        x, y = projection.project(shift.lat, shift.lon)
        shapes.append(_make_circle(x, y, "merged" if shift.merged else "moved", title))
    merged_count = sum(shift.merged for shift in feed.shifts)
    split_count = len(feed.shifts) - merged_count
    shapes += [
        _make_circle(8, 12, "merged"),
        _make_text(18, 16, f"{merged_count:,} moved slightly, and merged"),
        _make_circle(8, 32, "moved"),
        _make_text(18, 36, f"{split_count:,} moved or changed, and split"),
    ]
    return Chart("Stops that merged and moved", _Projection.HEIGHT, shapes)


def build_changes_map(difference: Difference, background: Sequence[Position]) -> Chart | None:
    """Build a map of changed stops and of routes with changed trips. Return None if it is empty."""
    changed_stops = [
        (row, position)
        for row in difference.stops[:MAX_PLOTTED_STOPS]
        if (position := _get_position(row)) and row.change != "edited"
    ]
    route_lines = list(_iter_route_lines(difference))
    points = [position for _, position in changed_stops]
    points += [point for line in route_lines for point in line.path]
    if not points:
        return None
    projection = _Projection([*background, *points])
    shapes = [projection.make_background(background)]
    for line in sorted(route_lines, key=lambda line: line.change != "retimed"):
        if line.path:
            path_data = "M" + "L".join(map(projection.format_point, line.path))
            attributes: dict[str, object] = {"d": path_data, "class": f"pattern {line.change}"}
            shapes.append(Shape("path", attributes, title=line.route_name))
    for row, position in changed_stops:
        title = f"{row.change}: {row.name} ({row.new_id or row.old_id})"
        shapes.append(_make_circle(*projection.project(*position), row.change, title))
    stop_changes = dict.fromkeys(row.change for row, _ in changed_stops)
    shapes += _iter_legend(stop_changes, sorted({line.change for line in route_lines}))
    return Chart("Stops and routes that changed", _Projection.HEIGHT, shapes)


def _iter_route_lines(difference: Difference) -> Iterator[_RouteLine]:
    """Yield a line for each route with changed trips, or an old and a new one if it is rerouted."""
    for route in difference.trips[:_MAX_ROUTES_DRAWN]:
        if "rerouted" in route.counts:
            yield _RouteLine("removed", route.name, route.old_path)
            change = "added"
        elif route.old_id and route.new_id:
            change = "retimed"
        else:
            change = "added" if route.new_id else "removed"
        yield _RouteLine(change, route.name, route.new_path or route.old_path)


def _iter_legend(stop_changes: Iterable[str], route_changes: Iterable[str]) -> Iterator[Shape]:
    y_coordinates = iter(range(12, _Projection.HEIGHT, 20))
    for change, y in zip(stop_changes, y_coordinates, strict=False):
        yield _make_circle(8, y, change)
        yield _make_text(22, y + 4, f"stop {change}")
    for change, y in zip(route_changes, y_coordinates, strict=False):
        yield Shape("path", {"d": f"M0 {y}H16", "class": f"pattern {change}"})
        yield _make_text(22, y + 4, _PATTERN_LEGEND[change])


def _get_position(stop: RowChange) -> Position | None:
    values = stop.new or stop.old or {}
    if "stop_lat" in values and "stop_lon" in values:
        return float(values["stop_lat"]), float(values["stop_lon"])
    return None


def build_service_chart(changes: Sequence[DayChange]) -> Chart:
    """Build a chart with a bar for each day: upwards if it gained departures, else downwards."""
    zero_y, max_bar_height = 56, 44
    chart_top, chart_bottom = zero_y - max_bar_height, zero_y + max_bar_height
    first_day, last_day = changes[0].day, changes[-1].day
    day_width = min((_RIGHT - _LEFT) / ((last_day - first_day).days + 1), 24)
    max_delta = max(1, *(abs(change.new - change.old) for change in changes))
    shapes = [Shape("path", {"d": f"M{_LEFT} {zero_y}H{_RIGHT}", "class": "tick"})]
    for change in changes:
        delta = change.new - change.old
        left = _LEFT + (change.day - first_day).days * day_width
        top, bottom = sorted([zero_y, round(zero_y - max_bar_height * delta / max_delta, 1)])
        css_class = "added" if delta > 0 else "removed"
        title = f"{change.day}: {change.old:,} to {change.new:,}"
        shapes.append(_make_rectangle(left, left + day_width * 0.8, top, bottom, css_class, title))
    caption = f"Departures gained and lost, from {first_day} to {last_day}"
    shapes += [
        _make_text(_LEFT - 6, chart_top + 8, f"+{max_delta:,}", anchor="end"),
        _make_text(_LEFT - 6, chart_bottom, f"-{max_delta:,}", anchor="end"),
        _make_text(_LEFT, chart_bottom + 16, caption),
    ]
    return Chart("Departures gained and lost on each day", chart_bottom + 22, shapes)


class _Projection:
    """Projects positions onto the area of a map that is beside its legend."""

    HEIGHT = 340
    _WIDTH = 700
    _CENTER_X = 580
    _MARGIN = 5

    def __init__(self, points: list[tuple[float, float]]) -> None:
        # Outliers, such as stops at 0, 0, must not set the scale. They are clamped to the edge.
        outlier_count = len(points) // 100
        lats, lons = (sorted(values) for values in zip(*points, strict=True))
        south, north = lats[outlier_count], lats[-1 - outlier_count]
        west, east = lons[outlier_count], lons[-1 - outlier_count]
        self._center_lat, self._center_lon = (south + north) / 2, (west + east) / 2
        self._longitude_factor = abs(cos(radians(self._center_lat)))
        self._scale = min(
            (self.HEIGHT - 30) / max(north - south, 1e-4),
            self._WIDTH / max((east - west) * self._longitude_factor, 1e-4),
        )

    def make_background(self, stops: Sequence[Position]) -> Shape:
        """Return one path with a dot for each of `stops`."""
        dots = "".join(f"M{self.format_point(stop)}h0" for stop in stops)
        return Shape("path", {"d": dots, "class": "stops"})

    def format_point(self, position: Position) -> str:
        """Return the coordinates of `position` as SVG path data."""
        x, y = self.project(*position)
        return f"{x:.0f} {y:.0f}"

    def project(self, lat: float, lon: float) -> tuple[float, float]:
        """Return the x and y coordinates of a position, clamped to the map."""
        x = self._CENTER_X + (lon - self._center_lon) * self._longitude_factor * self._scale
        y = self.HEIGHT / 2 - (lat - self._center_lat) * self._scale
        return (
            min(max(x, self._MARGIN), _WIDTH - self._MARGIN),
            min(max(y, self._MARGIN), self.HEIGHT - self._MARGIN),
        )
