"""The merge of tables that have no dates: fares, translations, attributions and unknown files."""

import pytest
from feeds import (
    CALENDAR_HEADER,
    FEED_INFO_HEADER,
    ROUTES_HEADER,
    STOP_TIMES_HEADER,
    TRIPS_HEADER,
    make_daily_service,
    make_date,
    make_feed,
    make_feed_departing,
    make_stop_times,
    make_stops,
)

pytestmark = pytest.mark.slow

FARE_PRODUCTS_HEADER = "fare_product_id,amount,currency"
TRANSLATIONS_HEADER = (
    "table_name,field_name,language,translation,record_id,record_sub_id,field_value"
)
TWO_ROUTES = [ROUTES_HEADER, "R,A,1,3", "N,A,2,3"]


def test_fare_product_keeps_all_its_media(merge):
    a = make_feed(
        fare_media=["fare_media_id,fare_media_type", "a,0", "b,1", "c,2"],
        fare_products=[
            f"{FARE_PRODUCTS_HEADER},fare_media_id",
            "P,1.00,EUR,a",
            "P,2.00,EUR,b",
            "P,3.00,EUR,c",
        ],
    )
    assert merge(a, a).get_values("fare_products", "amount") == ["1.00", "2.00", "3.00"]


def test_timeframe_service_covers_dates_of_all_versions(merge):
    def make_version(end):
        return make_feed(
            calendar=[CALENDAR_HEADER, make_daily_service(), f"PEAK,1,1,1,1,1,0,0,20300101,{end}"],
            timeframes=[
                "timeframe_group_id,start_time,end_time,service_id",
                "G,07:00:00,09:00:00,PEAK",
            ],
        )

    output = merge(make_version("20300228"), make_version("20301231"))
    assert output.get_values("timeframes", "service_id") == ["PEAK"]
    assert [
        "PEAK" in output.get_active_service_ids(make_date(day))
        for day in ("01-07", "01-06", "06-03")
    ] == [
        True,
        False,
        True,
    ]


def test_booking_rule_service_is_not_truncated(merge):
    def make_version(time):
        return make_feed(
            stop_times=[
                f"{STOP_TIMES_HEADER},pickup_booking_rule_id",
                *(f"{line},K" for line in make_stop_times("T", time)),
            ],
            booking_rules=["booking_rule_id,booking_type,prior_notice_service_id", "K,2,WK"],
        )

    output = merge(make_version("08:00"), make_version("09:00"), today="02-15")
    (service_id,) = output.get_values("booking_rules", "prior_notice_service_id")
    assert service_id in output.get_active_service_ids(
        make_date("01-31")
    ) & output.get_active_service_ids(make_date("02-01"))
    assert output.get_departures("01-31") == ["08:00"]
    assert output.get_departures("02-01") == ["09:00"]


@pytest.mark.parametrize("today", ["01-15", "02-15"])
def test_networks_use_representation_of_leading_version(merge, today):
    a = make_feed(routes=[f"{ROUTES_HEADER},network_id", "R,A,1,3,city", "O,A,3,3,old"])
    b = make_feed(
        routes=TWO_ROUTES,
        networks=["network_id", "city"],
        route_networks=["network_id,route_id", "city,R", "city,N"],
    )
    output = merge(a, b, today=today)
    table = "routes" if today == "01-15" else "route_networks"
    assert output.get_values(table, "route_id", "network_id") == ["N,city", "O,old", "R,city"]
    assert not output.get_validator_errors()


def test_translations_follow_renamed_ids(merge):
    def make_version(name, time, north_m=0):
        rows = [
            f"stops,stop_name,de,{name} de,X,,",
            f"stop_times,stop_headsign,de,{time},T,1,",
            f"stops,stop_name,fr,{name} fr,,,{name}",
        ]
        return make_feed_departing(
            time, stops=make_stops(north_m, name), translations=[TRANSLATIONS_HEADER, *rows]
        )

    b = make_version("b", "09:00", north_m=50)
    b["translations.txt"] += "stops,stop_name,fr,Port,,,Harbour\n"
    output = merge(make_version("a", "08:00"), b)
    assert output.get_values("translations", "translation", "record_id") == [
        "08:00,T",
        "09:00,B:T",
        "a de,X",
        "a fr,",
        "b de,B:X",
        "b fr,",
    ]


def test_language_missing_from_leading_version_is_preserved(merge):
    def make_version(*rows):
        rows = [f"stops,stop_name,{row},X,," for row in rows]
        return make_feed(
            translations=[TRANSLATIONS_HEADER, *rows], feed_info=[FEED_INFO_HEADER, "p,u,en,,,"]
        )

    output = merge(make_version("de,Markt"), make_version("de,Platz", "fr,Marché", "en,Square"))
    assert output.get_values("translations", "translation") == ["Marché", "Markt"]


def test_legacy_translations_layout_is_merged(merge):
    def make_legacy_version(*rows, **changes):
        return make_feed(translations=["trans_id,lang,translation", *rows], **changes)

    b = make_legacy_version("Harbour,de,Port", "Square,de,Platz", stops=make_stops(name="Square"))
    assert merge(make_legacy_version("Harbour,de,Hafen"), b).get_values(
        "translations", "translation"
    ) == [
        "Hafen",
        "Platz",
    ]
    feed_info = [FEED_INFO_HEADER, "p,https://example.com,en,,,"]
    mixed_output = merge(
        make_feed(
            translations=[TRANSLATIONS_HEADER, "stops,stop_name,de,Markt,X,,"], feed_info=feed_info
        ),
        b,
    )
    assert mixed_output.get_values("translations", "translation", "field_value") == [
        "Markt,",
        "Platz,Square",
    ]
    assert not mixed_output.get_validator_errors()


def test_attributions_keep_their_targets(merge):
    header = "attribution_id,route_id,organization_name,is_operator"
    a = make_feed(attributions=[header, "1,,Old,1", ",R,x,1", ",R,y,1"])
    b = make_feed(routes=TWO_ROUTES, attributions=[header, "2,,New,1", "1,N,Night,1"])
    assert merge(a, b).get_values("attributions", "attribution_id", "organization_name") == [
        ",x",
        ",y",
        "1,Old",
        "2,New",
        "B:1,Night",
    ]


def test_shared_attribution_is_written_once(merge):
    header = "attribution_id,organization_name,is_producer"
    versions = [
        make_feed(attributions=[header, f"{attribution_id},Town,1", ",County,1"])
        for attribution_id in ("1", "2", "")
    ]
    assert merge(*versions).get_values("attributions", "attribution_id") == ["", "1"]


def test_unknown_files_and_columns_are_preserved(merge):
    def make_version(name, note):
        return make_feed(
            stops=make_stops(north_m=50 * int(note)),
            routes=[f"{ROUTES_HEADER},stop_id", "R,A,1,3,X"],
            trips=[f"{TRIPS_HEADER},Colour", f"R,WK,T,{name}"],
            stop_extras=["stop_id,city", f"X,{name}", "Y,same"],
            runs=["run,start_trip_id", f"{note},T"],
            notes=["note_id,text", "1,both", f"{note},own"],
            **{"LICENSE.md": name},
        )

    output = merge(make_version("a", "2"), make_version("b", "3"))
    assert output.get_values("trips", "trip_id", "Colour") == ["B:T,b", "T,a"]
    assert output.get_values("stop_extras", "stop_id", "city") == ["B:X,b", "X,a", "Y,same"]
    assert output.get_values("runs", "run", "start_trip_id") == ["2,T", "3,B:T"]
    assert output.get_values("notes", "note_id") == ["1", "2", "3"]
    assert output.files["LICENSE.md"] == b"a"
