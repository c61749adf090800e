"""A SummingMergeTree adds in a column's own type, so each total must fit that."""

import pytest

from dpone.contracts.design import Design
from testbed.fixtures_loads import merge, query, step

pytestmark = pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)

SUMMING, OVERFLOW = Design(engine="SummingMergeTree"), "DPONE_SUM_OVERFLOW"


def rows(count, value, part=1):
    return query(f"SELECT {part} AS part, 'a' AS shop, {value} AS n FROM numbers({count})")


def test_a_total_that_a_declared_type_cannot_hold_is_refused_and_the_remedy_works(dw):
    def load(count, value, of):
        keys = {"order_by": ("part", "shop"), "column_types": {"n": of}}
        return step(rows(count, value), design=SUMMING, **keys)

    dw.load(load(255, 1, "UInt8"))
    for value, narrow, wide in [(-9, "Decimal(3, 1)", "Decimal(38, 1)"), (1, "UInt8", "Int64")]:
        assert wide in dw.refuse(load(256, value, narrow), OVERFLOW).fixes[0].description
    dw.load(load(256, 1, "Int64"))
    assert dw.rows("sum(n)") == ["256"]


def test_so_is_one_in_a_table_made_by_hand(dw):
    dw.execute(
        "CREATE TABLE dw.t (part UInt8, shop String, n Int8, odd UInt8 MATERIALIZED part % 2)"
        " ENGINE = SummingMergeTree(n) PARTITION BY part ORDER BY (odd, shop)"
    )
    dw.load(step(rows(127, 1), "partition_replace", partition_by="part"))
    dw.refuse(step(rows(128, 1), "partition_replace", partition_by="part"), OVERFLOW)


def test_and_one_of_old_rows_that_a_new_engine_would_fold(dw):
    keys = {"partition_by": "part", "order_by": ("shop",), "column_types": {"n": "UInt8"}}
    dw.load(step(rows(256, 1), "partition_replace", **keys))
    dw.refuse(step(rows(1, 1, part=2), "partition_replace", design=SUMMING, **keys), OVERFLOW)


@pytest.mark.parametrize(
    ("value", "narrow", "most"), [("1", "UInt8", 255), ("toDecimal64(1, 1)", "Decimal(3, 1)", 99)]
)
def test_a_rollup_does_not_wrap_either(dw, value, narrow, most):
    def load(count, first=0):
        select = f"SELECT number AS id, 'a' AS shop, {value} AS v FROM numbers({first}, {count})"
        return merge(query(select), delete_missing=bool(first))

    dw.load(load(1))
    dw.execute(
        f"CREATE TABLE dw.r (shop String, n {narrow}) ENGINE = SummingMergeTree ORDER BY shop",
        "CREATE MATERIALIZED VIEW dw.v TO dw.r AS SELECT shop, sum(v) AS n FROM dw.t GROUP BY shop",
    )
    dw.load(load(most))
    computed_again = dw.refuse(load(most + 1, first=1), "DPONE_MATERIALIZED_VIEW")
    assert f"n does not fit its {narrow}" in computed_again.message
    dw.execute(dw.refuse(load(most + 1), OVERFLOW).fixes[0].description.partition("run: ")[2])
    dw.load(load(most + 1))
    assert dw.value("SELECT toInt64(sum(n)) FROM dw.r") == most + 1


def values(*each, of="Int64"):
    listed = ", ".join(f"({n}, 'a', '{value}')" for n, value in enumerate(each))
    return query(f"SELECT * FROM values('id UInt8, shop String, v {of}', {listed})")


def add_rollup(dw, total, column, engine="SummingMergeTree", rest="GROUP BY ALL", key="shop"):
    dw.execute(
        f"CREATE TABLE dw.r (shop String, n {column}) ENGINE = {engine} ORDER BY {key}",
        f"CREATE MATERIALIZED VIEW dw.v TO dw.r AS SELECT shop, {total} AS n FROM dw.t {rest}",
    )


@pytest.mark.parametrize(
    ("of", "large", "total", "column", "engine"),
    [
        ("Int64", -(2**62) - 1, "sum(v)", "Int64", "Summing"),
        ("UInt64", 2**63, "any(v)", "UInt64", "Summing"),
        ("Decimal(38, 2)", 9 * 10**35, "sum(v)", "Decimal(38, 2)", "Summing"),
        ("Int256", 2**254, "sum(v)", "Int256", "Summing"),
        ("Int64", 2**62, "sumSimpleState(v)", "SimpleAggregateFunction(sum, Int64)", "Aggregating"),
        (
            "Int32",
            1,
            "sumState(v * 5000000000000000000)",
            "AggregateFunction(sum, Int64)",
            "Summing",
        ),
    ],
)
def test_nor_does_a_wide_one_as_it_folds(dw, of, large, total, column, engine):
    dw.load(merge(values(large, of=of)))
    add_rollup(dw, total, column, f"{engine}MergeTree")
    dw.load(merge(values(large, of=of)))
    before = dw.rows("hex(toString(n))", "r")
    fix = dw.refuse(merge(values(large, large, of=of)), OVERFLOW).fixes[0].description
    assert dw.rows("hex(toString(n))", "r") == before
    if "State(v *" not in total and of != "Int256":
        dw.execute(fix.partition("run: ")[2])
        dw.load(merge(values(large, large, of=of)))
        assert dw.value("SELECT toString(sum(n)) FROM dw.r") == str(2 * large)


def test_or_as_the_rows_of_one_load_fold(dw):
    dw.load(merge(values(1)))
    add_rollup(dw, "v", "Int64", rest="", key="tuple()")
    dw.refuse(merge(values(2**62, 2**62)), OVERFLOW)
    dw.load(merge(values(2**62, 2**62 - 1, -(2**63))))
    assert dw.value("SELECT sum(n) FROM dw.r") == -1


@pytest.mark.parametrize(
    ("total", "column", "of"),
    [
        ("sum(v)", "Int256", "Int64"),
        ("sumIf(v, id < 9)", "Int64", "Nullable(Int64)"),
        ("sumState(v)", "AggregateFunction(sum, Int64)", "Int64"),
        ("avg(v)", "Float64", "Int64"),
        ("sum(v)", "Int64", "UInt64"),
    ],
)
def test_or_in_the_views_own_sum(dw, total, column, of):
    dw.load(merge(values(1, of=of)))
    add_rollup(dw, total, column, "MergeTree")
    dw.load(merge(values(1, 2**62, of=of)))
    for rows in ((2**62, 2**62), (1, 2**62, 2**62, 2**62)):
        problem = dw.refuse(merge(values(*rows, of=of)), "DPONE_MATERIALIZED_VIEW")
        assert "does not fit" in problem.message


def test_a_sum_that_is_wide_enough_or_has_no_name_is_left_as_it_is(dw):
    dw.load(merge(values(1)))
    dw.execute(
        "CREATE MATERIALIZED VIEW dw.r ENGINE = SummingMergeTree ORDER BY shop AS SELECT shop,"
        " sum(toInt256(v)), sum(id) + 1, sumWithOverflow(toUInt8(0)), round(sum(id / 2)) AS half"
        " FROM dw.t GROUP BY ALL"
    )
    dw.load(merge(values(2**62, 2**62, 1)))
    assert dw.rows(table="r") == [f"a|{2**63 + 1}|4|0|2"]


SIMPLE, HALF = "n SimpleAggregateFunction", 2**62


@pytest.mark.parametrize(
    ("columns", "values_of", "large"),
    [
        ("nMap Nested(k UInt8, v UInt8)", "[id % 2] AS `nMap.k`, [v] AS `nMap.v`", 200),
        (
            "nMap Nested(k String, aID UInt8, v Int32)",
            "['a'] AS `nMap.k`, [id % 2] AS `nMap.aID`, [v] AS `nMap.v`",
            2**30,
        ),
        (f"{SIMPLE}(sumMap, Map(UInt8, Int64))", "map(id % 2, v) AS n", HALF),
        (f"{SIMPLE}(sumMap, Tuple(Array(UInt8), Array(Int64)))", "([id % 2], [v]) AS n", HALF),
    ],
)
def test_nor_does_a_map_as_it_folds(dw, columns, values_of, large):
    dw.load(merge(values(large)))
    dw.execute(
        f"CREATE TABLE dw.r (shop String, {columns}) ENGINE = SummingMergeTree ORDER BY shop",
        f"CREATE MATERIALIZED VIEW dw.v TO dw.r AS SELECT shop, {values_of} FROM dw.t",
    )
    dw.load(merge(values(large, large)))
    load = merge(values(large, large, large))
    dw.execute(dw.refuse(load, OVERFLOW).fixes[0].description.partition("run: ")[2])
    dw.load(load)
    assert str(2 * large) in dw.value("SELECT toString(tuple(*)) FROM dw.r FINAL")


def test_or_a_sum_that_keeps_its_type(dw):
    dw.load(merge(values(200)))
    add_rollup(dw, "v", "SimpleAggregateFunction(sumWithOverflow, UInt8)", rest="")
    dw.refuse(merge(values(200, 200)), OVERFLOW)


@pytest.mark.parametrize(
    ("total", "column"),
    [
        ("sumForEach([v])", "Array(UInt8)"),
        ("sumMap(map('k', v))", "Map(String, UInt8)"),
        ("sumMap(['k'], [v])", "Map(String, UInt8)"),
        ("sumMap(['k'], [v])", "Tuple(k Array(String), v Array(Nullable(UInt8)))"),
        ("CAST((sum(v), 999), 'Tuple(a Int64, b Int64)')", "Tuple(b Int16, a UInt8)"),
    ],
)
def test_or_a_number_that_is_cast_within_an_array_or_a_map(dw, total, column):
    dw.load(merge(values(255)))
    add_rollup(dw, total, column, "MergeTree")
    dw.load(merge(values(255)))
    assert "255" in dw.value("SELECT toString(n) FROM dw.r")
    assert "does not fit" in dw.refuse(merge(values(256)), "DPONE_MATERIALIZED_VIEW").message
