"""A reference implementation of GTFS fares, transfers and pathways, for comparing feeds."""

from datetime import timedelta
from functools import cache
from itertools import combinations, product

SECONDS_PER_DAY = 86400


def parse_seconds(text):
    hours, minutes, seconds = map(int, text.split(":"))
    return hours * 3600 + minutes * 60 + seconds


class FeedOracle:
    """Evaluates queries as the GTFS reference defines them. Queries and results contain no ids.

    A query identifies a trip by its headsign, which must be unique on each date.
    """

    def __init__(self, feed):
        self.feed = feed
        self.get_rows = cache(feed.__getitem__)
        self._get_service_ids = cache(feed.get_active_service_ids)
        self._stops = {row["stop_id"]: row for row in self.get_rows("stops")}
        self._routes = {row["route_id"]: row for row in self.get_rows("routes")}

    def evaluate_queries(self, service_date):
        """Return the result of each query on `service_date`, for every leg, stop and transfer.

        A query is a tuple: the name of the table that decides it, then headsigns and stop indexes.
        """
        service_ids = self._get_service_ids(service_date)
        trips = [trip for trip in self.get_rows("trips") if trip["service_id"] in service_ids]
        results = {}
        visits = []
        for trip in trips:
            headsign = trip["trip_headsign"]
            stop_times = self._get_stop_times(trip)
            for first, last in combinations(range(len(stop_times)), 2):
                leg = stop_times[first : last + 1]
                results["fare_attributes", headsign, first, last] = self._find_v1_prices(trip, leg)
                results["fare_leg_rules", headsign, first, last] = self._find_v2_prices(
                    trip, leg[0], leg[-1], service_date
                )
            for index, stop_time in enumerate(stop_times):
                results["pathways", headsign, index] = self._find_access(stop_time["stop_id"])
                visits.append(((headsign, index), trip["route_id"], stop_time["stop_id"]))
        for arrival, departure in product(visits, repeat=2):
            from_key, from_route_id, from_stop_id = arrival
            to_key, to_route_id, to_stop_id = departure
            results["transfers", *from_key, *to_key] = self._find_transfer_rules(
                from_route_id, from_stop_id, to_route_id, to_stop_id
            )
        return results

    def _select_rows(self, table, column, value):
        return [row for row in self.get_rows(table) if row[column] == value]

    def _get_stop_times(self, trip):
        stop_times = self._select_rows("stop_times", "trip_id", trip["trip_id"])
        return sorted(stop_times, key=lambda row: int(row["stop_sequence"]))

    def _get_stop_and_parent(self, stop_id):
        return [stop_id, self._stops[stop_id]["parent_station"]]

    def _find_v1_prices(self, trip, stop_times):
        """Return the Fares v1 prices of the leg that consists of `stop_times`."""
        zones = [self._stops[stop_time["stop_id"]]["zone_id"] for stop_time in stop_times]
        leg = {"route_id": trip["route_id"], "origin_id": zones[0], "destination_id": zones[-1]}
        prices = set()
        for fare in self.get_rows("fare_attributes"):
            rules = self._select_rows("fare_rules", "fare_id", fare["fare_id"])
            contained_zones = {
                rule["contains_id"]
                for rule in rules
                if all(rule[column] in ("", value) for column, value in leg.items())
            }
            zones_match = contained_zones and contained_zones == set(zones) - {""}
            if not rules or "" in contained_zones or zones_match:
                prices.add(float(fare["price"]))
        return prices

    def _find_v2_prices(self, trip, start, end, service_date):
        """Return the Fares v2 prices of the leg between the stop times `start` and `end`."""
        rules = self.get_rows("fare_leg_rules")
        network_rows = self._select_rows("route_networks", "route_id", trip["route_id"])
        network_rows = network_rows or [self._routes[trip["route_id"]]]
        leg = {
            "network_id": {row["network_id"] for row in network_rows},
            "from_area_id": self._find_area_ids(start["stop_id"]),
            "to_area_id": self._find_area_ids(end["stop_id"]),
        }
        # With a rule_priority column, an empty field matches any value. Without it, an empty field
        # matches only the values that no rule lists.
        has_priority = b"rule_priority" in self.feed.files.get("fare_leg_rules.txt", b"")
        accepted = {}
        for column, values in leg.items():
            if has_priority:
                accepted[column] = values | {""}
            else:
                listed_values = {rule[column] for rule in rules} - {""}
                accepted[column] = (values & listed_values) or {""}
        accepted["from_timeframe_group_id"] = self._find_timeframe_ids(
            service_date, start["departure_time"]
        )
        accepted["to_timeframe_group_id"] = self._find_timeframe_ids(
            service_date, end["arrival_time"]
        )
        matches = [
            (rule["rule_priority"] or "0", rule["fare_product_id"])
            for rule in rules
            if all(rule[column] in values for column, values in accepted.items())
        ]
        max_priority = max((priority for priority, _ in matches), default="0")
        product_ids = {product_id for priority, product_id in matches if priority == max_priority}
        products = self.get_rows("fare_products")
        return {float(row["amount"]) for row in products if row["fare_product_id"] in product_ids}

    def _find_area_ids(self, stop_id):
        """Return the stop's areas, or its parent station's if it has none."""
        for candidate_id in self._get_stop_and_parent(stop_id):
            if rows := self._select_rows("stop_areas", "stop_id", candidate_id):
                return {row["area_id"] for row in rows}
        return set()

    def _find_timeframe_ids(self, service_date, time):
        """Return the ids of the timeframe groups that contain `time`, plus the wildcard ""."""
        day_offset, seconds = divmod(parse_seconds(time), SECONDS_PER_DAY)
        service_ids = self._get_service_ids(service_date + timedelta(day_offset))
        return {""} | {
            row["timeframe_group_id"]
            for row in self.get_rows("timeframes")
            if row["service_id"] in service_ids
            and seconds >= parse_seconds(row["start_time"] or "0:0:0")
            and seconds < parse_seconds(row["end_time"] or "24:0:0")
        }

    def _find_access(self, stop_id):
        """Return the longitudes of the station's entrances, and the pathway modes to the stop."""
        station_id = self._stops[stop_id]["parent_station"]
        children = self._select_rows("stops", "parent_station", station_id) if station_id else []
        entrances = {child["stop_lon"] for child in children if child["location_type"] == "2"}
        pathways = self._select_rows("pathways", "to_stop_id", stop_id)
        return entrances, {row["pathway_mode"] for row in pathways}

    def _find_transfer_rules(self, from_route_id, from_stop_id, to_route_id, to_stop_id):
        """Return the (type, minimum time) pairs of the most specific matching rules.

        A rule of type 0 without a time is equivalent to no rule, so it is omitted.
        """
        from_ids = self._get_stop_and_parent(from_stop_id)
        to_ids = self._get_stop_and_parent(to_stop_id)
        matches = [
            row
            for row in self.get_rows("transfers")
            if row["from_stop_id"] in from_ids
            and row["to_stop_id"] in to_ids
            and row["from_route_id"] in ("", from_route_id)
            and row["to_route_id"] in ("", to_route_id)
        ]

        def compute_specificity(row):
            route_count = bool(row["from_route_id"]) + bool(row["to_route_id"])
            station_count = from_ids.index(row["from_stop_id"]) + to_ids.index(row["to_stop_id"])
            return route_count, -station_count

        max_specificity = max(map(compute_specificity, matches), default=None)
        rules = (row for row in matches if compute_specificity(row) == max_specificity)
        return {(row["transfer_type"], row["min_transfer_time"]) for row in rules} - {("0", "")}
