"""Runs that would end green with a wrong table are put right, or refused with a remedy."""

from datetime import datetime

import pytest

from dpone.contracts.design import Design
from dpone.contracts.run import Interval
from dpone.runtime.query import run_query
from testbed.fixtures_loads import append, file, merge, numbers, query, step, table

both = pytest.mark.parametrize("dw", ["http", "http-25.8"], indirect=True)
one = pytest.mark.parametrize("dw", ["http"], indirect=True)

START, END = "{interval_start:DateTime('UTC')}", "{interval_end:DateTime('UTC')}"
HOURS = "SELECT toDateTime('2024-01-01', 'UTC') + number * 3600 AS at, toDate(at) AS d"


def hours(first, last):
    start, end = (
        datetime.fromisoformat(f"2024-01-0{1 + h // 24}T{h % 24:02}Z") for h in (first, last)
    )
    return Interval(start=start, end=end)


def by_day(where, cursor=None):
    rows = query(f"{HOURS} FROM numbers(72) WHERE {where}", cursor=cursor)
    return step(rows, "partition_replace", partition_by="d")


@both
def test_a_view_that_reads_a_renamed_tables_old_name_stops_the_load(dw):
    dw.load(append(numbers(2), into="old"))
    dw.execute(
        "CREATE MATERIALIZED VIEW dw.n ENGINE = SummingMergeTree ORDER BY () POPULATE"
        " AS SELECT count(old.id) AS n FROM dw.old",
        "RENAME TABLE dw.old TO dw.t",
    )
    problem = dw.refuse(append(numbers(3)), "DPONE_MATERIALIZED_VIEW")
    dw.execute(problem.fixes[0].description.partition("run: ")[2])
    dw.load(append(numbers(3)))
    assert dw.value("SELECT sum(n) FROM dw.n") == 3


@one
def test_a_partition_of_the_interval_that_has_become_empty_does_not_stay(dw):
    dw.load(by_day(f"at >= {START} AND at < {END}"), interval=hours(0, 72))
    emptied = f"at >= {START} AND at < {END} AND d != '2024-01-02'"
    dw.load(by_day(emptied), interval=hours(0, 24))
    for interval in (hours(24, 48), hours(0, 72)):
        dw.refuse(by_day(emptied), "DPONE_PARTITION_EMPTIED", interval=interval)
    assert dw.load(by_day(emptied, "d"), interval=hours(0, 72)).target_rows == 48


@one
@pytest.mark.parametrize("where", ["1", f"at >= {START} AND at < {END}"])
def test_a_dropped_table_does_not_come_back_as_one_interval(dw, where):
    dw.load(load := by_day(where, "at"), interval=hours(24, 48))
    dw.execute("DROP TABLE dw.t")
    dw.refuse(load, "DPONE_TARGET_LOST", interval=hours(48, 72))
    dw.load(load, interval=hours(48, 72), full_refresh=True)
    dw.load(load, interval=hours(0, 48))
    assert dw.rows("count()") == ["72"]


@one
@pytest.mark.parametrize(("cursor", "edges"), [("d", (0, 1, 2)), (None, (3, 27, 51))])
def test_a_part_of_a_day_does_not_replace_the_whole_day(dw, cursor, edges):
    first, second = hours(*edges[:2]), hours(*edges[1:])
    part = f"at >= {START} AND at < {END}"
    dw.load(by_day(part, cursor), interval=first)
    dw.refuse(by_day(part, cursor), "DPONE_PARTITION_WIDER_THAN_INTERVAL", interval=second)
    assert dw.load(by_day(part, "at"), interval=second).target_rows == edges[2] - edges[0]
    for start in (f"toDate({START})", "{interval_start:Date}", f"{START}::date"):
        dw.load(by_day(f"d >= {start} AND at < {END}", cursor), interval=second)


@one
def test_intervals_may_be_merged_in_any_order(dw):
    load = merge(query(f"SELECT 1 AS id, {START} AS at", cursor="at"))
    for interval in (hours(2, 3), hours(3, 4), hours(1, 2)):
        dw.load(load, interval=interval)
    assert dw.rows("toHour(at)") == ["3"]


@both
def test_json_keeps_its_texts_and_refuses_a_number_that_it_would_round(dw):
    def load(text):
        dw.write('id,j\n1,"' + text.replace('"', '""') + '"\n')
        return step(file(), column_types={"j": "JSON"})

    texts = '"d":"2025-02-30","t":"2025-01-01T10:00:00+02:00"'
    dw.load(load(f'{{"a":[1.50,-1e2,0],"b":true,{texts},"z":null}}'))
    assert dw.value(f"SELECT position(toString(j), '{texts}') > 0 AS kept FROM dw.t")
    for value in ("0.12345678901234567890123", "[9007199254740993, 0.5]"):
        dw.refuse(load(f'{{"a": {value}}}'), "DPONE_VALUE_OUT_OF_RANGE")


@both
@pytest.mark.parametrize(
    ("of", "span"), [("DateTime", "INTERVAL 140 YEAR"), ("Date", "toIntervalDay(66000)")]
)
def test_a_ttl_that_wraps_past_its_own_start_keeps_the_row(dw, of, span):
    dw.load(step(query(f"SELECT to{of}('2020-01-01') AS day"), design=Design(ttl=f"day + {span}")))
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.rows("count()") == ["1"]


@one
@pytest.mark.parametrize("cursor", ["id", None])
def test_a_full_refresh_of_an_append_gives_up_purged_rows_only_when_told(dw, shop, cursor):
    shop.execute("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    dw.load(load := append(table(cursor=cursor)))
    dw.load(load, full_refresh=True)
    shop.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'c'), (4, 'd')")
    assert " 1 rows" in dw.refuse(load, "DPONE_ROWS_ARCHIVED", full_refresh=True).message
    dw.load(load, full_refresh=True, drop_archived=True)
    assert dw.rows("id") == ["2", "3", "4"]


@both
def test_a_query_may_have_columns_that_only_the_server_names(dw):
    text = (
        "SELECT (SELECT 1), (SELECT toDecimal32(2, 2)), NULL, 3, 3, n FROM values('n Int8', 4, 5)"
    )
    result = run_query(dw.client.endpoint, f"{text} ORDER BY n DESC", 1)
    assert (result.rows, result.truncated) == ([("1", "2.00", None, "3", "3", "5")], True)
