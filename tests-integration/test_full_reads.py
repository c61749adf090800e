"""A deploy says that a table will be read in full exactly when the runtime then reads it so."""

# ruff: noqa: F811

from typing import get_args

import pytest

from dpone.contracts.design import Design
from dpone.contracts.plan import Strategy
from dpone.contracts.run import RunOptions
from dpone.gitops.full_reads import BY_KEY, INCREMENTAL, DeployedStep, why_read_in_full
from dpone.runtime.strategies import choose_strategy
from testbed.fixtures_clickhouse import empty_server
from testbed.fixtures_loads import (  # noqa: F401
    file,
    gate,
    large,
    merge,
    shop,
    step,
    table,
    warehouse_at,
)

TTL = Design(ttl="toDate(at) + INTERVAL 50 YEAR")
# Each is a deploy after the one before it.
HISTORIES = {
    "cursor": [
        merge(table(cursor="at", lookback_seconds=0)),
        merge(
            table(cursor="at", lookback_seconds=1), name="renamed", gates=(gate("unique", "id"),)
        ),
        merge(table(cursor="at", predicate="id > 0")),
        merge(table(cursor="at", predicate="id > 0"), on_out_of_range="clamp"),
        merge(table(cursor="at", predicate="id > 0"), on_out_of_range="clamp", state_schema="s"),
    ],
    "versions": [
        merge(table(cursor="at")),
        merge(table(cursor="at"), delete_missing=True),
        merge(table()),
        merge(table(), delete_missing=True),
        merge(table(), gates=(gate("not_null", "id"),)),
        merge(table(), gates=(gate("not_null", "id"),), design=TTL),
        merge(table(), gates=(gate("not_null", "id"),)),
        step(table()),
    ],
    "files": [
        merge(file("t.csv")),
        merge(file("*.csv"), gates=(gate("not_null", "id"),)),
        merge(file("*.csv", delimiter=",")),
        merge(file("*.csv", delimiter=","), column_types={"id": "Int128"}),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HISTORIES)
def test_the_forecast_holds(name, shop, large, tmp_path, tmp_path_factory):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz NOT NULL); INSERT INTO t"
        " SELECT n, timestamptz '2020-01-01' + n * interval '1 day' FROM generate_series(1, 9) n"
    )
    with warehouse_at(empty_server("http", tmp_path_factory), tmp_path) as dw:
        dw.write("id\n" + "".join(f"{n}\n" for n in range(9)))
        before, forecasts, facts = None, [], []
        for each in HISTORIES[name]:
            load = DeployedStep("shop", each, dw.bindings)
            forecasts.append(why_read_in_full(before, load))
            facts.append(dw.load(each).rows_read == 9)
            before = load
    assert list(map(bool, forecasts)) == facts, forecasts
    assert not all(facts)


@pytest.mark.parametrize("mode", get_args(Strategy.model_fields["mode"].annotation))
def test_the_modes_that_keep_a_checkpoint(mode):
    reading = choose_strategy(step(table(), mode), RunOptions()).reading
    assert (reading.incremental, reading.by_key) == (mode in INCREMENTAL, mode in BY_KEY)
