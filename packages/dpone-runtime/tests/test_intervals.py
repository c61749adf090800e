"""A run that covers one interval changes that interval's rows, and no others."""

from datetime import datetime

import pytest

from dpone.contracts.plan import QuerySource
from dpone.contracts.run import Interval
from testbed.fixtures_loads import CLICKHOUSE, POSTGRES, file, merge, query, step, table

pytestmark = pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)

START, END = "{interval_start:DateTime('UTC')}", "{interval_end:DateTime('UTC')}"


def between(start, end):
    return Interval(start=datetime.fromisoformat(start), end=datetime.fromisoformat(end))


def days(first, last):
    return between(f"2024-01-{first:02}T00:00Z", f"2024-01-{last:02}T00:00Z")


def daily(where=f"d >= toDate({START}) AND d < toDate({END})", **options):
    nine = "SELECT number + 1 AS id, toDate('2024-01-01') + number AS d FROM numbers(9)"
    return query(f"{nine} WHERE {where}", **options)


def monthly(source):
    return step(source, "partition_replace", partition_by="toYYYYMM(d)")


def test_one_interval_never_stands_for_the_whole_source(dw):
    dw.load(merge(daily()), interval=days(1, 5))
    dw.refuse(merge(daily(), delete_missing=True), "DPONE_INTERVAL_PARTIAL", interval=days(4, 5))
    dw.refuse(merge(daily()), "DPONE_INTERVAL_PARTIAL", interval=days(4, 5), full_refresh=True)
    assert dw.load(merge(daily()), interval=days(1, 6), full_refresh=True).target_rows == 5


def test_sql_that_looks_back_does_not_replace_a_whole_month(dw):
    dw.load(monthly(daily()), interval=days(1, 9))
    recent = daily(f"d >= toDate({START}) - 2 AND d < toDate({END})")
    dw.refuse(monthly(recent), "DPONE_PARTITION_WIDER_THAN_INTERVAL", interval=days(8, 9))
    whole = daily(f"toYYYYMM(d) = toYYYYMM({START})")
    assert dw.load(monthly(whole), interval=days(8, 9)).target_rows == 9


def test_a_repeated_interval_does_not_double_rows_without_a_cursor(dw):
    rows = query(
        f"SELECT arrayJoin([NULL, NULL, toDate({START})]) AS d, {START} AS run", cursor="d"
    )
    for first in (1, 2, 2):
        dw.load(monthly(rows), interval=days(first, first + 1))
    assert dw.rows("count(), count(d)") == ["6|2"]


def test_sql_that_takes_days_in_another_zone_spares_the_next_day(dw):
    start, end = (
        f"toDate({{interval_{side}:DateTime('America/New_York')}})" for side in ("start", "end")
    )
    load = monthly(daily(f"d >= {start} AND d < {end}", cursor="d"))
    dw.load(load, interval=days(2, 6))
    dw.load(load, interval=days(3, 4))
    assert dw.rows("id") == ["1", "2", "3", "4"]


def test_a_day_whose_rows_are_all_gone_is_emptied(dw):
    dw.load(monthly(daily(cursor="d")), interval=days(1, 4))
    gone = daily(f"d >= toDate({START}) AND d < toDate({END}) AND id != 2", cursor="d")
    dw.load(monthly(gone), interval=days(2, 3))
    assert dw.rows("id") == ["1", "3"]


def test_an_interval_needs_a_cursor_of_time(dw):
    dw.refuse(monthly(daily(cursor="id")), "DPONE_CURSOR_INVALID", interval=days(1, 2))


@pytest.mark.parametrize("hour", [1, 2])
def test_a_bound_in_an_hour_that_the_targets_zone_skips_loses_nothing(dw, shop, hour):
    shop.execute(
        "CREATE TABLE t (id int, d timestamp);"
        "INSERT INTO t VALUES (1, '2024-03-31 01:30'), (2, '2024-03-31 03:30')"
    )
    zoned = {"partition_by": "toYYYYMM(d)", "column_types": {"d": "DateTime('Europe/Berlin')"}}
    load = step(table(cursor="d"), "partition_replace", **zoned)
    dw.load(load)
    shop.execute("UPDATE t SET id = 9, d = '2024-03-31 01:31' WHERE id = 1")
    dw.load(load, interval=between(f"2024-03-31T0{hour}:00Z", f"2024-03-31T0{hour + 1}:00Z"))
    assert dw.rows("id") == (["2", "9"] if hour == 1 else ["1", "2"])


@pytest.mark.parametrize("type", ["timestamp", "timestamptz", "date"])
def test_postgresql_may_select_the_interval_itself(dw, shop, type):
    shop.execute(
        f"CREATE TABLE t AS SELECT n AS id, (date '2024-01-01' + n)::{type} AS d, 'old' AS v"
        " FROM generate_series(0, 8) n;"
        f"ALTER DATABASE {shop.database} SET TimeZone = 'America/Denver'"
    )
    where = "d >= {interval_start:DateTime} AND d < {interval_end:DateTime}"
    load = monthly(table(predicate=f"{where} AND v <> '{{interval_end:DateTime}}'", cursor="d"))
    assert dw.load(load, interval=days(1, 6)).rows_read == 5
    shop.execute("UPDATE t SET v = 'new'; DELETE FROM t WHERE id = 2")
    dw.load(load, interval=days(3, 5))
    assert dw.rows("id, v") == ["0|old", "1|old", "3|new", "4|old"]


def snapshots(source, values):
    """Key 1 has these values from the first day on, and each day has a key of its own too."""
    rows = [(1, day, v) for day, v in enumerate(values, 1)]
    rows += [(10 + day, day, v) for _, day, v in rows]
    listed = " UNION ALL ".join(
        f"SELECT {id} AS id, CAST('2024-01-0{day}' AS date) AS d, '{v}' AS v" for id, day, v in rows
    )
    sql = f"SELECT id, v FROM ({listed}) AS t WHERE d >= {START} AND d < {END}"
    return QuerySource(connection=source, sql=sql)


def current(dw):
    closed = " WHERE __dpone__valid_to IS NULL" * ("__dpone__valid_to" in dw.types())
    return dict(dw.client.query(f"SELECT id, v FROM dw.t{closed}"))


@pytest.mark.parametrize(
    ("source", "mode", "options"),
    [
        (CLICKHOUSE, "incremental_merge", {"column_names": "snake_case"}),
        (POSTGRES, "incremental_merge", {"lineage": "standard"}),
        (POSTGRES, "scd2", {}),
    ],
)
@pytest.mark.slow
def test_an_old_interval_replaces_no_newer_version(dw, shop, source, mode, options):
    def merged(values):
        return step(snapshots(source, values), mode, "id", **options)

    dw.load(merged("aba"), interval=days(1, 2))
    assert dw.load(merged("aba"), interval=days(3, 4)).rows_updated == 0
    refused = dw.refuse(merged("aba"), "DPONE_INTERVAL_CONFLICT", interval=days(2, 3))
    assert "id=1." in refused.message
    dw.load(merged("aaa"), interval=days(2, 3))
    assert current(dw) == {1: "a", 11: "a", 12: "a", 13: "a"}
    assert dw.rows("count()") == ["4"]
    dw.load(merged("aay"), interval=days(3, 4))
    assert current(dw) == {1: "y", 11: "a", 12: "a", 13: "y"}


def test_a_conflict_of_intervals_ends_with_a_cursor_or_with_an_interval_that_spans_both(dw):
    dw.execute(
        "CREATE TABLE dw.s ORDER BY id AS SELECT 1 AS id, toDate('2024-01-05') AS d, 'old' AS v"
    )
    sql = f"SELECT * FROM dw.s WHERE d >= {START} AND d < {END}"
    dw.load(merge(query(sql)), interval=days(5, 6))
    dw.execute("ALTER TABLE dw.s UPDATE d = '2024-01-02', v = 'moved' WHERE 1")
    dw.refuse(merge(query(sql)), "DPONE_INTERVAL_CONFLICT", interval=days(2, 3))
    dw.load(merge(query(sql)), interval=days(2, 6))
    assert current(dw) == {1: "moved"}
    dw.execute("INSERT INTO dw.s VALUES (1, '2024-01-01', 'older')")
    dw.refuse(merge(query(sql)), "DPONE_INTERVAL_CONFLICT", interval=days(1, 2))
    dw.execute("INSERT INTO dw.s VALUES (1, '2024-01-04', 'within the wide interval')")
    dw.refuse(merge(query(sql)), "DPONE_INTERVAL_CONFLICT", interval=days(4, 5))
    dw.load(merge(query(sql, cursor="d")), interval=days(1, 2))
    assert current(dw) == {1: "moved"}


def test_a_table_gains_the_interval_and_its_rollup_stays_right(dw):
    dw.load(merge(query("SELECT 1 AS id, 'c' AS v")))
    dw.execute(
        "CREATE MATERIALIZED VIEW dw.r ENGINE = SummingMergeTree ORDER BY v POPULATE"
        " AS SELECT v, count() AS n FROM dw.t GROUP BY v"
    )
    load = merge(snapshots(CLICKHOUSE, "accc"))
    for first in (1, 2, 4, 3):
        dw.load(load, interval=days(first, first + 1))
    assert current(dw) == {1: "c", 11: "a", 12: "c", 13: "c", 14: "c"}
    totals = dict(dw.client.query("SELECT v, sum(n) FROM dw.r GROUP BY v"))
    assert totals == {"a": 1, "c": 4}
    wider = between("2024-01-03T12:00Z", "2024-01-09T00:00Z")
    assert [each.kind for each in dw.verify(load, wider).differences] == ["extra"]
    dw.load(merge(snapshots(CLICKHOUSE, "accz")), interval=wider)
    assert current(dw)[1] == "z"
    dw.load(merge(query("SELECT 1 AS id, 'end' AS v")))
    assert current(dw)[1] == "end"


def test_each_file_has_the_time_in_its_path(dw):
    load = merge(file("{interval_start:%d-%m-%Y}_*.csv"), allow_empty=True)
    both = between("2024-01-30T03:00Z", "2024-02-03T03:00Z")
    dw.write("id,v\n1,first\n2,first\n", "30-01-2024_a.csv")
    dw.write("id,v\n1,last\n", "01-02-2024_a.csv")
    dw.load(load, interval=both)
    dw.write("id,v\n1,late\n2,late\n", "31-01-2024_a.csv")
    dw.load(load, interval=both)
    assert current(dw) == {1: "last", 2: "late"}
    dw.write("id,v\n1,mended\n", "01-02-2024_a.csv")
    dw.load(load, interval=between("2024-02-01T00:00Z", "2024-02-02T00:00Z"))
    assert current(dw) == {1: "mended", 2: "late"}
    first = between("2024-01-30T00:00Z", "2024-01-31T00:00Z")
    assert not dw.verify(load, first).differences
    dw.write("id,v\n1,first\n2,edited\n", "31-01-2024_a.csv")
    [found] = dw.verify(load, between("2024-01-31T00:00Z", "2024-02-01T00:00Z")).differences
    assert [each.values for each in found.examples] == [{"id": "2"}]


@pytest.mark.parametrize("mode", ["incremental_append", "scd2"])
def test_a_model_takes_no_new_row_from_a_later_interval_of_the_same_row(dw, mode):
    load = merge(snapshots(CLICKHOUSE, "aa"))
    model = step(query("SELECT * FROM dw.t"), mode, *["id"] * (mode == "scd2"), into="m")
    for first in (1, 2):
        dw.load(load, interval=days(first, first + 1))
        dw.load(model)
    assert sorted(dw.rows("id, v", table="m")) == ["11|a", "12|a", "1|a"]
    dw.load(step(query("SELECT id, __dpone__interval FROM dw.t"), into="named"))
    assert dw.rows("count(__dpone__interval)", table="named") == ["3"]


def test_a_table_with_a_unique_key_always_gives_the_newest_row(dw, shop):
    shop.execute("CREATE TABLE t (id int PRIMARY KEY, d date, v text)")
    shop.execute("INSERT INTO t VALUES (1, '2024-01-05', 'old')")
    load = merge(table(predicate=f"d >= {START} AND d < {END}"))
    dw.load(load, interval=days(5, 6))
    shop.execute("UPDATE t SET d = '2024-01-02', v = 'new'")
    dw.load(load, interval=days(2, 3))
    assert dw.rows() == ["1|2024-01-02|new"]


@pytest.mark.parametrize("values", ["1x", "x2"])
def test_a_rejected_row_keeps_its_interval(dw, values):
    def load(type):
        source = snapshots(CLICKHOUSE, values)
        return merge(source, column_types={"v": type}, max_rejected_rows=9)

    for first in (2, 1):
        dw.load(load("UInt8"), interval=days(first, first + 1))
    dw.load(load("String"), replay=True)
    assert current(dw) == {1: values[1], 11: values[0], 12: values[1]}
