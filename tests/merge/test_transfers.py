import pytest
from feeds import (
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    STOPS_HEADER,
    TRIPS_HEADER,
    make_feed,
    make_stop_times,
    make_stops,
)

pytestmark = pytest.mark.slow

TRANSFERS_HEADER = "from_stop_id,to_stop_id,transfer_type,min_transfer_time"


def make_transfers_feed(*rules, **overrides):
    return make_feed(transfers=[TRANSFERS_HEADER, *rules] if rules else None, **overrides)


def get_transfers(output):
    return output.get_values("transfers", *TRANSFERS_HEADER.split(","))


@pytest.mark.parametrize(
    ("rules_a", "rules_b"),
    [
        (["X,Y,2,60"], ["X,Y,2,60"]),
        (["X,Y,2,60"], ["X,Y,2,119"]),
        (["X,Y,2,60"], ["X,Y,2,60", "X,X,0,"]),
        (["X,Y,2,60"], []),
    ],
    ids=["identical", "within_tolerance", "extra_default_rule", "no_transfers"],
)
def test_equivalent_rules_split_no_stop_and_add_no_row(merge, rules_a, rules_b):
    output = merge(make_transfers_feed(*rules_a), make_transfers_feed(*rules_b))
    assert output.get_values("stops", "stop_id") == ["X", "Y"]
    assert get_transfers(output) == rules_a


def test_differing_rule_splits_one_endpoint(merge):
    output = merge(
        make_transfers_feed("X,Y,2,60"),
        make_transfers_feed("X,Y,2,120"),
        make_transfers_feed("X,Y,2,120"),
    )
    assert get_transfers(output) == ["B:X,X,0,", "B:X,Y,2,120", "X,B:X,0,", "X,Y,2,60"]
    [split_stop] = output.source.feed.twins
    assert (split_stop.before, split_stop.after) == ("X", "B:X")
    assert split_stop.cause == "other transfer rules"


def test_leading_version_does_not_inherit_rules(merge):
    output = merge(make_feed(), make_transfers_feed("X,X,3,"))
    assert get_transfers(output) == ["B:X,B:X,3,", "B:X,X,0,", "X,B:X,0,"]


@pytest.mark.parametrize(
    ("north_m", "expected_links"), [(50, ["B:X,X,2,90", "X,B:X,2,90"]), (260, [])]
)
def test_split_stop_link_copies_same_stop_rule(merge, north_m, expected_links):
    output = merge(
        make_transfers_feed("X,X,2,90"), make_transfers_feed("X,X,2,90", stops=make_stops(north_m))
    )
    assert get_transfers(output) == sorted(["B:X,B:X,2,90", "X,X,2,90", *expected_links])


def test_split_stop_link_does_not_override_station_rule(merge):
    def make_version(platform_lat):
        rows = [f"X,Market,{platform_lat},21,0,S", "S,Market,52,21,1,", "Y,Harbour,52.01,21,0,"]
        return make_transfers_feed(
            "S,S,2,300", stops=[f"{STOPS_HEADER},location_type,parent_station", *rows]
        )

    output = merge(make_version(52), make_version(52.0005))
    assert get_transfers(output) == ["B:X,X,2,300", "S,S,2,300", "X,B:X,2,300"]


def test_stop_with_same_name_does_not_join_group_of_split_stop(merge):
    version_b = make_transfers_feed("N,N,1,", stops=[*make_stops(), "N,Market,52,21"])
    output = merge(make_transfers_feed("X,X,1,"), version_b)
    assert "X,B:X,0," in get_transfers(output)


def test_in_seat_transfer_links_trips_across_switch(merge):
    def make_version(late_departure):
        return make_feed(
            routes=[ROUTES_HEADER, "R,A,1,3"],
            trips=[TRIPS_HEADER, "R,WK,LATE", "R,WK,EARLY"],
            stop_times=[
                STOP_TIMES_HEADER,
                *make_stop_times("LATE", late_departure),
                *make_stop_times("EARLY", "00:10", "YX"),
            ],
            transfers=["from_trip_id,to_trip_id,transfer_type", "LATE,EARLY,4"],
        )

    output = merge(make_version("23:40"), make_version("23:45"))
    expected_links = ["B:LATE,B:EARLY", "LATE,B:EARLY", "LATE,EARLY"]
    assert output.get_values("transfers", "from_trip_id", "to_trip_id") == expected_links
    assert not output.get_validator_errors()
