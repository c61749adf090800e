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
