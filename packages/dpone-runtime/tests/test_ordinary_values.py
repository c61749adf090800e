"""Values that ClickHouse has no plain place for: NULL arrays and keys, and unsized numbers."""

from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpone.runtime.clickhouse.keys import among
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.source import Column
from testbed.fixtures_loads import append, file, gate, merge, query, step, table
from testbed.fixtures_postgres import shared_server

on_one = pytest.mark.parametrize("dw", ["http"], indirect=True)


@pytest.mark.parametrize(
    ("dw", "strategy"), [("native", step), ("http", merge), ("http-25.8", append)], indirect=["dw"]
)
def test_a_null_array_stays_distinct_from_an_empty_one(dw, shop, strategy):
    load = strategy(table(columns=("id", "tags")))
    shop.execute("CREATE TABLE t (id int PRIMARY KEY, tags text[]); INSERT INTO t VALUES (1, '{}')")
    dw.load(load)
    assert list(dw.types()) == ["id", "tags"]
    shop.execute("INSERT INTO t VALUES (2, NULL), (3, '{a,NULL}')")
    dw.load(load)
    assert dw.rows() == ["1|[]|false", "2|[]|true", "3|['a',NULL]|false"]
    assert dw.verify(load).differences == ()
    if strategy is not append:
        shop.execute("UPDATE t SET tags = '{}' WHERE id = 2")
        dw.load(load)
        assert dw.rows("countIf(tags__is_null), count()") == ["0|3"]


@on_one
def test_a_null_list_loads_from_parquet_and_json(dw):
    lists = {"id": [1, 2, 3], "n": [[1], [], None], "deep": [[None], [[1]], None]}
    pq.write_table(pa.table(lists), dw.folder / "t.parquet")
    problem = dw.refuse(step(file("t.parquet")), "DPONE_NULL_NOT_ALLOWED")
    assert "column_types.deep to String" in problem.fixes[0].description
    dw.load(step(file("t.parquet"), column_types={"deep": "String"}))
    assert dw.rows() == ["1|[1]|false|[null]", "2|[]|false|[[1]]", "3|[]|true|NULL"]
    dw.write('{"id": 1, "n": [1]}\n{"id": 2, "n": null}\n', "t.jsonl")
    dw.load(step(file("t.jsonl"), into="j", column_types={"n": "Array(Int8)"}))
    assert dw.rows(table="j") == ["1|[1]|false", "2|[]|true"]


@on_one
def test_a_null_array_passes_through_the_dead_letter_queue(dw, shop):
    shop.execute("CREATE TABLE t (id int, v int[]); INSERT INTO t VALUES (1, NULL), (2, '{}')")
    dw.load(merge(table(), max_rejected_rows=1, gates=(gate("not_null", "v"),)))
    assert dw.rows() == ["2|[]|false"]
    dw.load(merge(table(), max_rejected_rows=1), replay=True)
    assert dw.rows() == ["1|[]|true", "2|[]|false"] and dw.types()["v__is_null"] == "Bool"


@on_one
def test_a_gate_or_a_contract_still_refuses_a_null_array(dw, shop):
    shop.execute("CREATE TABLE t (v int[]); INSERT INTO t VALUES (NULL), ('{}')")
    problem = dw.refuse(step(table(), gates=(gate("not_null", "v"),)), "DPONE_GATE_FAILED")
    assert "1 offending row" in problem.message
    types = {"v": "Array(Int32)"}
    fixed = step(table(columns=("v",)), column_types=types, contracted=True)
    assert "v__is_null" in dw.refuse(fixed, "DPONE_NULL_NOT_ALLOWED").fixes[0].description
    types |= {"v__is_null": "Bool"}
    dw.load(step(table(columns=tuple(types)), column_types=types, contracted=True))
    assert dw.rows() == ["[]|false", "[]|true"]


@on_one
@pytest.mark.parametrize("strategy", [step, merge])
def test_an_array_loads_at_the_depth_of_its_values(dw, shop, strategy):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, deep int[], flat int[][], mixed int[]);"
        " INSERT INTO t VALUES (1, '{{1},{2}}', '{1}', '{1}'), (2, '{}', '{2}', '{{1}}')"
    )
    for key in (3, 4):
        shop.execute(f"UPDATE t SET id = {key} WHERE id = {key - 1}")
        dw.load(strategy(table(), delete_missing=strategy is merge))
        assert dw.rows() == ["1|[[1],[2]]|[1]|{1}", f"{key}|[]|[2]|{{{{1}}}}"]


@on_one
def test_the_depth_of_arrays_that_were_all_empty_is_not_final(dw, shop):
    shop.execute("CREATE TABLE t (id int, v int[]); INSERT INTO t VALUES (1, '{}')")
    load = append(table(), rename={"v": "grid"})
    dw.load(load)
    shop.execute("INSERT INTO t VALUES (2, '{{1}}')")
    dw.load(load)
    assert dw.rows() == ["1|[]", "2|[[1]]"]
    shop.execute("INSERT INTO t VALUES (3, '{1}')")
    dw.refuse(load, "DPONE_VALUE_OUT_OF_RANGE")


@on_one
def test_a_source_whose_rows_are_gone_once_read_is_not_taken_for_empty(dw):
    queue = iter([pa.record_batch({"id": [1, None]})])
    reader = SimpleNamespace(
        describe=lambda wanted: [Column("id", "Nullable(Int64)", "int")],
        read=lambda columns, window: queue,
        estimate=lambda: None,
        count=lambda window: None,
    )
    load, opener = merge(query("SELECT 1")), lambda *_: nullcontext(reader)
    dw.refuse(load, "DPONE_SOURCE_NOT_REPEATABLE", open_source=opener)


@on_one
def test_plain_numeric_can_be_computed_with_and_grows_when_it_must(dw, shop):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric, qty numeric);"
        " INSERT INTO t VALUES (1, 19.99, 3)"
    )
    average = "SELECT toString(sum(price * qty) / sum(qty)) FROM dw.t"
    dw.load(merge(table()))
    assert (dw.types()["price"], dw.value(average)) == ("Nullable(Decimal(38, 6))", "19.99")
    shop.execute("INSERT INTO t VALUES (2, 1 / 3.0, 3)")
    dw.load(merge(table()))
    assert dw.rows("price") == ["0.33333333333333333333", "19.99"]
    assert round(Decimal(dw.value(average)), 4) == Decimal("10.1617")


@on_one
@pytest.mark.parametrize("strategy", [step, merge])
def test_a_table_with_the_widest_decimal_keeps_it(dw, shop, strategy):
    shop.execute("CREATE TABLE t (id int, v numeric NOT NULL); INSERT INTO t VALUES (1, 1)")
    dw.load(strategy(table(), column_types={"v": "Decimal(76, 30)"}))
    dw.load(strategy(table()))
    assert dw.types()["v"] == "Decimal(76, 30)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dw", "key"),
    [("native", ("shop", "coupon")), ("http-25.8", ("coupon",))],
    indirect=["dw"],
)
def test_null_is_a_key_like_any_other(dw, shop, key):
    load = merge(table(), key, delete_missing=True)
    shop.execute(
        f"CREATE TABLE t (shop int NOT NULL, coupon text, n int, UNIQUE ({', '.join(key)}));"
        " INSERT INTO t VALUES (1, '', 1)"
    )
    dw.load(load)
    assert dw.types()["coupon"] == "String"
    shop.execute("INSERT INTO t VALUES (1, NULL, 2)")
    dw.load(load)
    dw.execute(
        "ALTER TABLE dw.t ADD COLUMN mine String", "ALTER TABLE dw.t UPDATE mine = 'kept' WHERE 1"
    )
    shop.execute("UPDATE t SET n = 3 WHERE coupon IS NULL")
    assert [each.kind for each in dw.verify(load).differences] == ["differing"]
    assert dw.load(load).rows_written == 1
    assert dw.rows() == ["1|NULL|3|kept", "1||1|kept"] and dw.verify(load).differences == ()
    shop.execute("INSERT INTO t VALUES (1, NULL, 4)")
    assert "coupon=NULL" in dw.refuse(load, "DPONE_DUPLICATE_KEY").message
    shop.execute("DELETE FROM t WHERE coupon IS NULL")
    dw.load(load)
    assert dw.rows() == ["1||1|kept"]


@pytest.mark.parametrize("dw", ["http", "http-25.8"], indirect=True)
def test_a_nullable_key_is_found_without_a_scan(dw):
    dw.load(merge(query("SELECT nullIf(number, 0) AS id FROM numbers(100000)")))
    wanted = "SELECT arrayJoin([7, NULL]::Array(Nullable(UInt64))) AS id"
    condition = among({"id": parse("Nullable(UInt64)")}, wanted)
    assert (
        dw.value(f"SELECT count() FROM dw.t WHERE {condition} SETTINGS max_rows_to_read = 50000")
        == 2
    )


@on_one
def test_a_query_may_give_a_null_key(dw):
    for value in (1, 2):
        dw.load(merge(query(f"SELECT nullIf(number, 0) AS id, {value} AS v FROM numbers(2)")))
    assert dw.rows() == ["1|2", "NULL|2"]


@on_one
def test_the_bytes_of_a_sql_ascii_database_arrive(dw, monkeypatch):
    server = shared_server()
    server.execute("CREATE DATABASE bytes ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    try:
        source = replace(server, database="bytes")
        monkeypatch.setenv("DPONE_CONN_SHOP", source.url)
        source.execute(
            r"CREATE TABLE t (id int PRIMARY KEY, v text, a text[]);"
            r" INSERT INTO t VALUES (1, E'K\xf6ln', ARRAY[E'\xf6']), (2, E'\xc3\xb6', '{}')"
        )
        load = merge(table(), delete_missing=True, gates=(gate("row_count_reconciliation"),))
        dw.load(load)
        assert dw.rows("hex(v), hex(a[1])") == ["4BF66C6E|F6", "C3B6|NULL"]
    finally:
        server.execute("DROP DATABASE bytes WITH (FORCE)")
