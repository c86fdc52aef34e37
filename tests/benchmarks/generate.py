"""Generates synthetic series of feed versions for the benchmarks, deterministically from a seed."""

import math
import random
import zipfile
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

FIRST_START_DATE = date(2030, 1, 7)
DEGREES_PER_METER = 1 / 111_195  # of latitude


@dataclass(frozen=True)
class Workload:
    """The generator's parameters. Fractions and `price_increase` apply at each new version."""

    version_count: int = 4
    interval_days: int = 14
    stop_time_count: int = 2_000_000
    stop_count: int = 6_500
    route_count: int = 300
    retimed_fraction: float = 0.12  # of the routes
    moved_fraction: float = 0.02  # of the stops
    moved_far_fraction: float = 0.1  # of the moved stops; these exceed the 10 m threshold
    renamed_fraction: float = 0.002  # of the stops
    renumber_ids: bool = False  # every trip and shape has a new id in each version
    id_padding: int = 0
    shuffle_stop_times: bool = False
    service_count: int = 3
    points_per_leg: int = 12
    fare_rule_count: int = 0
    price_increase: int = 0  # of every fare
    stop_name_count: int = 0  # distinct names; 0 makes every name unique
    southwest_corner: tuple[float, float] = (52, 21)
    timezone: str = "Europe/Warsaw"
    seed: int = 1


def write_series(directory: Path, workload: Workload) -> list[Path]:
    """Write one zip for each version, named by its start date, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    generator = FeedGenerator(workload)
    paths = []
    for version_index in range(workload.version_count):
        start = FIRST_START_DATE + timedelta(version_index * workload.interval_days)
        paths.append(directory / f"{start}.zip")
        _write_zip(paths[-1], generator.generate_files(version_index, start))
        generator.advance_version()
    return paths


def write_corrections(directory: Path, workload: Workload, version_index: int) -> None:
    """Write three later exports of one version, each with different routes retimed."""
    directory.mkdir(parents=True, exist_ok=True)
    generator = FeedGenerator(workload)
    for _ in range(version_index):
        generator.advance_version()
    start = FIRST_START_DATE + timedelta(version_index * workload.interval_days)
    for index in range(3):
        generator.retime_routes()
        _write_zip(directory / f"{index}.zip", generator.generate_files(version_index, start))


def _write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in files.items():
            with archive.open(name, "w", force_zip64=True) as file:
                for text in lines:
                    file.write(text.encode())


class FeedGenerator:
    """A network with stops on a jittered grid. Each route is a random walk, run both ways."""

    def __init__(self, workload):
        self.workload = workload
        self.rng = random.Random(workload.seed)
        self.grid_size = math.isqrt(workload.stop_count - 1) + 1
        self.positions = [self._generate_position(stop) for stop in range(workload.stop_count)]
        # Shapes use these, so that moving a stop does not change a shape.
        self.initial_positions = list(self.positions)
        self.paths = [
            self._generate_path(self.rng.randint(17, 40)) for _ in range(workload.route_count)
        ]
        self.timing_seeds = [self.rng.random() for _ in self.paths]
        total_path_length = sum(map(len, self.paths))
        self.trips_per_route = max(2, round(workload.stop_time_count / total_path_length))
        self.rename_counts = [0] * workload.stop_count
        self.padding = "x" * workload.id_padding

    def retime_routes(self):
        for route in self._sample_indexes(self.paths, self.workload.retimed_fraction):
            self.timing_seeds[route] = self.rng.random()

    def advance_version(self):
        """Retime routes, and move and rename stops, as between two consecutive versions."""
        self.retime_routes()
        for stop in self._sample_indexes(self.positions, self.workload.moved_fraction):
            is_far = self.rng.random() < self.workload.moved_far_fraction
            distance_m = 60 if is_far else self.rng.uniform(2, 9)
            lat, lon = self.positions[stop]
            self.positions[stop] = (lat + distance_m * DEGREES_PER_METER, lon)
        for stop in self._sample_indexes(self.positions, self.workload.renamed_fraction):
            self.rename_counts[stop] += 1

    def generate_files(self, version_index, start):
        """Return an iterable of text chunks for each file name."""
        workload = self.workload
        id_prefix = self.padding + (f"v{version_index}_" if workload.renumber_ids else "")
        files = {
            "agency.txt": [
                "agency_id,agency_name,agency_url,agency_timezone\n",
                f"city,City Transit,https://example.com,{workload.timezone}\n",
            ],
            "feed_info.txt": [
                "feed_publisher_name,feed_publisher_url,feed_lang,feed_version\n",
                f"City Transit,https://example.com,en,{start}\n",
            ],
            "calendar.txt": self._generate_calendar(start),
            "stops.txt": self._generate_stops(),
            "routes.txt": [
                "route_id,agency_id,route_short_name,route_long_name,route_type\n",
                *(f"R{n},city,{n},Line {n},3\n" for n in range(workload.route_count)),
            ],
            "trips.txt": self._generate_trips(id_prefix),
            "stop_times.txt": self._generate_stop_times(id_prefix),
            "shapes.txt": self._generate_shapes(id_prefix),
        }
        if workload.fare_rule_count:
            min_price = 1 + version_index * workload.price_increase
            files["fare_attributes.txt"] = [
                "fare_id,price,currency_type,payment_method,transfers,agency_id\n",
                *(f"F{fare},{min_price + fare}.50,EUR,0,,city\n" for fare in range(20)),
            ]
            files["fare_rules.txt"] = self._generate_fare_rules()
        return files

    def _generate_position(self, stop):
        south, west = self.workload.southwest_corner
        row, column = divmod(stop, self.grid_size)
        return (
            south + (row * 350 + self.rng.uniform(-99, 99)) * DEGREES_PER_METER,
            west + (column * 560 + self.rng.uniform(-99, 99)) * DEGREES_PER_METER,
        )

    def _generate_path(self, length):
        """Return the stop indexes of a random walk on the grid, preferring unvisited stops."""
        size = self.grid_size
        path = [self.rng.randrange(len(self.positions))]
        while len(path) < length:
            current = path[-1]
            neighbors = [
                stop
                for stop in (current + 1, current - 1, current + size, current - size)
                if 0 <= stop < len(self.positions) and abs(stop % size - current % size) < 2
            ]
            unvisited = [stop for stop in neighbors if stop not in path]
            path.append(self.rng.choice(unvisited or neighbors))
        return path

    def _sample_indexes(self, items, fraction):
        return self.rng.sample(range(len(items)), round(len(items) * fraction))

    def _generate_calendar(self, start):
        yield "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,"
        yield "start_date,end_date\n"
        for service in range(self.workload.service_count):
            weekdays = ("1,1,1,1,1,0,0", "0,0,0,0,0,1,0", "0,0,0,0,0,0,1")[service % 3]
            end = start + timedelta(90 + service // 3)
            yield f"C{service},{weekdays},{start:%Y%m%d},{end:%Y%m%d}\n"

    def _generate_stops(self):
        yield "stop_id,stop_name,stop_lat,stop_lon,zone_id\n"
        name_count = self.workload.stop_name_count or len(self.positions)
        for stop, (lat, lon) in enumerate(self.positions):
            name = f"{stop % name_count}{' New' * self.rename_counts[stop]}"
            yield f"{self.padding}S{stop},Stop {name},{lat:.6f},{lon:.6f},Z{stop % 1000}\n"

    def _generate_fare_rules(self):
        yield "fare_id,origin_id,destination_id\n"
        for rule in range(self.workload.fare_rule_count):
            yield f"F{rule % 20},Z{rule // 1000},Z{rule % 1000}\n"

    def _generate_trips(self, id_prefix):
        yield "route_id,service_id,trip_id,trip_headsign,direction_id,shape_id\n"
        for route, path in enumerate(self.paths):
            for trip in range(self.trips_per_route):
                service = (route * self.trips_per_route + trip) // 2 % self.workload.service_count
                direction = trip % 2
                last_stop = path[0 if direction else -1]
                trip_id = f"{id_prefix}R{route}_{trip}"
                shape_id = f"{id_prefix}P{route}_{direction}"
                yield f"R{route},C{service},{trip_id},Stop {last_stop},{direction},{shape_id}\n"

    def _generate_stop_times(self, id_prefix):
        yield "trip_id,arrival_time,departure_time,stop_id,stop_sequence,"
        yield "pickup_type,drop_off_type\n"
        time_texts = [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in range(30 * 3600)]
        for route, path in enumerate(self.paths):
            rng = random.Random(self.timing_seeds[route])
            leg_seconds = [rng.randrange(60, 181, 30) for _ in path]
            lines = []
            for trip in range(self.trips_per_route):
                trip_id = f"{id_prefix}R{route}_{trip}"
                seconds = (270 + trip * 1170 // self.trips_per_route + rng.randrange(5)) * 60
                for index, stop in enumerate(reversed(path) if trip % 2 else path):
                    time = time_texts[seconds]
                    lines.append(f"{trip_id},{time},{time},{self.padding}S{stop},{index + 1},0,0\n")
                    seconds += leg_seconds[index]
            if self.workload.shuffle_stop_times:
                rng.shuffle(lines)
            yield "".join(lines)

    def _generate_shapes(self, id_prefix):
        yield "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\n"
        step_count = self.workload.points_per_leg
        for route, path in enumerate(self.paths):
            rng = random.Random(route)
            points = [
                [
                    a + (b - a) * step / step_count + rng.uniform(-9, 9) * DEGREES_PER_METER
                    for a, b in zip(origin, destination, strict=True)
                ]
                for origin, destination in pairwise(self.initial_positions[stop] for stop in path)
                for step in range(step_count)
            ]
            for direction in (0, 1):
                yield "".join(
                    f"{id_prefix}P{route}_{direction},{lat:.6f},{lon:.6f},{index}\n"
                    for index, (lat, lon) in enumerate(reversed(points) if direction else points)
                )
