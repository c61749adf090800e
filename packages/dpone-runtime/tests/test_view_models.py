"""`mode: view`: a SQL model as a plain view, and the way from a table to a view and back."""

from contextlib import suppress
from itertools import count

import pytest

from dpone.contracts.design import Design
from dpone.contracts.errors import DponeError
from testbed.faults import WRITES, Dead, around_statements, death
from testbed.fixtures_loads import append, gate, numbers, query, step

quick = pytest.mark.parametrize("dw", ["http"], indirect=True)


def view(source, **options):
    return step(source, "view", allow_empty=True, **options)


def engine(dw):
    return dw.value("SELECT engine FROM system.tables WHERE database = 'dw' AND name = 't'")


@pytest.mark.parametrize("dw", ["native", "http-25.8"], indirect=True)
def test_a_view_follows_its_sql_and_the_columns_that_it_reads(dw):
    dw.execute(f"CREATE TABLE dw.raw ENGINE = MergeTree ORDER BY id AS {numbers(1).sql}")
    everything = view(query("SELECT * FROM dw.raw -- all"), design=Design(comment="It's all."))
    assert dw.load(everything).status == "loaded"
    dw.load(step(numbers(2), into="raw"))
    with around_statements(WRITES) as sent:
        assert dw.load(everything).status == "unchanged"
    assert (engine(dw), dw.rows(), sent) == ("View", ["0|a", "1|a"], ["etl_state.dpone_loads"])
    assert dw.value("SELECT comment FROM system.tables WHERE name = 't'") == "It's all."
    dw.execute("ALTER TABLE dw.raw ADD COLUMN w UInt8 DEFAULT 7")
    assert dw.load(everything).status == "loaded"
    assert dw.rows() == ["0|a|7", "1|a|7"]
    dw.load(view(query("SELECT * FROM dw.raw", predicate="id > 0", exclude_columns=("v",))))
    dw.refuse(view(query("SELECT nothing FROM dw.raw")), "DPONE_CLICKHOUSE_ERROR")
    assert dw.rows() == ["1|7"]


@quick
def test_an_outer_join_keeps_its_setting_for_every_reader(dw):
    joined = "SELECT id, w FROM (SELECT 1 AS id) a LEFT JOIN (SELECT 2 AS id, 5 AS w) b USING id"
    for use_nulls, row in ((1, "1|NULL"), (0, "1|0")):
        dw.load(view(query(f"{joined} SETTINGS join_use_nulls = {use_nulls}")))
        assert dw.rows() == [row]


@quick
def test_gates_judge_the_rows_on_every_run_and_keep_a_bad_view_out(dw):
    gates = (gate("unique", "id"),)
    dw.execute(f"CREATE TABLE dw.raw ENGINE = MergeTree ORDER BY id AS {numbers(2).sql}")
    good = view(query("SELECT id FROM dw.raw"), gates=gates)
    assert dw.load(good).target_rows == 2
    dw.refuse(view(query("SELECT 1 AS id FROM dw.raw"), gates=gates), "DPONE_GATE_FAILED")
    dw.execute("INSERT INTO dw.raw VALUES (1, 'again')")
    dw.refuse(good, "DPONE_GATE_FAILED")


@quick
def test_verify_compares_the_definition(dw):
    dw.load(load := view(numbers(2)))
    assert (dw.verify(load).target_rows, dw.verify(load).differences) == (2, ())
    dw.execute("CREATE OR REPLACE VIEW dw.t AS SELECT 1 AS id")
    with pytest.raises(DponeError, match="is not the view"):
        dw.verify(load)
    dw.refuse(step(numbers(2)), "DPONE_TARGET_ENGINE_UNSUPPORTED")
    dw.load(load)
    assert dw.rows() == ["0|a", "1|a"]


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)
def test_a_model_switches_between_a_table_and_a_view_and_is_never_missing(dw):
    loads = [(step(numbers(1)), "MergeTree"), (view(numbers(2)), "View")]
    dw.load(loads[1][0])
    for at in count(1, 2):
        finished = 0
        for rows, (load, kind) in enumerate(loads, 1):
            with suppress(Dead), death(at + rows - 1):
                finished += dw.run(load).passed
            assert len(dw.rows()) in (1, 2)
            dw.load(load)
            assert (engine(dw), len(dw.rows())) == (kind, rows)
        if finished == len(loads):
            break


@quick
@pytest.mark.parametrize(
    ("load", "then"),
    [
        (append(numbers(2)), "SELECT 1"),
        (step(numbers(2)), "INSERT INTO dw.t VALUES (7, 'mine')"),
    ],
)
def test_a_table_whose_rows_may_exist_nowhere_else_does_not_become_a_view(dw, load, then):
    dw.load(load)
    dw.execute(then)
    rows = dw.rows()
    problem = dw.refuse(view(numbers(1)), "DPONE_TARGET_IS_TABLE", full_refresh=True)
    dw.execute(problem.fixes[0].description.splitlines()[1])
    dw.load(view(numbers(1)))
    assert dw.rows(table="t_old") == rows


@quick
def test_a_table_that_a_materialized_view_reads_does_not_become_a_view(dw):
    dw.load(step(numbers(1)))
    dw.execute("CREATE MATERIALIZED VIEW dw.m ENGINE = MergeTree ORDER BY id AS SELECT * FROM dw.t")
    assert "dw.m needs" in dw.refuse(view(numbers(1)), "DPONE_TARGET_IS_TABLE").message
