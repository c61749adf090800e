"""A view never falls behind in silence when its table is renamed, or its hook is edited."""

import re

import pytest

from dpone.contracts.plan import Hook
from testbed.fixtures_loads import CLICKHOUSE, merge, query

OUTDATED = "DPONE_VIEW_OUTDATED"
CREATE = (
    "CREATE MATERIALIZED VIEW IF NOT EXISTS dw.total ENGINE = SummingMergeTree ORDER BY tuple()"
    " POPULATE AS SELECT SUM(v) AS v FROM dw.{}"
)


def load(value, *statements, into="t", of="Int32"):
    hooks = (Hook(id="h", connection=CLICKHOUSE, statements=statements),)
    return merge(query(f"SELECT 1 AS id, {value}::{of} AS v"), into=into, post_hooks=hooks)


def total(dw):
    return dw.value("SELECT toString(sum(v)) FROM dw.total")


def commands(problem):
    return re.findall(r"`((?:DROP|TRUNCATE) [^`]+)`", str(problem))


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_a_renamed_table_forgets_a_view_that_was_dropped(dw):
    dw.load(load(1, CREATE.format("t")))
    dw.execute("RENAME TABLE dw.t TO dw.u", "DROP VIEW dw.total")
    dw.load(load(2, into="u"))
    dw.execute("CREATE TABLE dw.other ORDER BY v AS SELECT 7 AS v", CREATE.format("other"))
    dw.load(load(3, into="u"))
    assert total(dw) == "7"


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_the_remedy_for_a_renamed_table_agrees_with_the_renamed_hook(dw):
    dw.load(load(1, CREATE.format("t")))
    dw.execute("RENAME TABLE dw.t TO dw.u")
    renamed = load(2, CREATE.format("u"), into="u")
    [problem] = dw.run(renamed).errors
    dw.execute(problem.fixes[0].description.partition("run: ")[2])
    dw.load(renamed)
    assert total(dw) == "2"


@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_a_rollup_is_not_left_behind_with_the_old_table(dw):
    dw.load(load(1, CREATE.format("t")))
    moved = load(2, CREATE.format("u"), into="u")
    [problem] = dw.run(moved).errors
    dw.execute(*commands(problem))
    dw.load(moved)
    assert (problem.code, total(dw)) == (OUTDATED, "2")


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_a_hook_fails_while_its_view_has_other_sql(dw):
    create = (
        "CREATE MATERIALIZED VIEW IF NOT EXISTS dw.feed TO dw.total AS SELECT {} AS v FROM dw.t"
    )
    dw.execute("CREATE TABLE dw.total (v Int64) ENGINE = SummingMergeTree ORDER BY tuple()")
    dw.load(load(1, create.format("sum(v - 202)")))
    edited = load(2, create.format("sum(202 - v)"))
    [problem] = dw.run(edited).errors
    assert problem.code == OUTDATED
    dw.execute(*commands(problem))
    dw.load(edited)
    dw.load(edited)
    assert total(dw) == "200"


@pytest.mark.parametrize("dw", ["http", "http-25.8"], indirect=True)
def test_what_the_server_respells_is_no_edit(dw):
    dw.execute(
        "CREATE TABLE IF NOT EXISTS default.bare (i Int8) ENGINE = Memory",
        "CREATE OR REPLACE FUNCTION twice AS x -> 2 * x",
    )
    selects = (
        "SELECT COUNT(*) n, lcase('A.b') AS l, substr('abc', 1, 2) FROM dw.t GROUP BY ALL",
        "WITH 2 AS k, c AS (SELECT v FROM dw.t) SELECT v * k AS w, now() FROM c WHERE v IN c",
        "(select *, v::String AS s from dw.t, bare where v in bare) comment 'Why'",
        "SELECT date_trunc('day', now() + interval 1 day), count(distinct v) FROM dw.t"
        " SETTINGS join_use_nulls = 1",
        "SELECT twice(v) FROM dw.t",
        "SELECT currentDatabase() AS d, v FROM dw.t",
    )
    views = (f"create view if not exists dw.v{n} as {each}" for n, each in enumerate(selects))
    try:
        dw.load(load(1, *views))
    finally:
        dw.execute("DROP FUNCTION twice", "DROP TABLE default.bare")


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_a_hooks_rollup_is_made_anew_for_a_wider_column(dw):
    dw.load(load(1.25, CREATE.format("t"), of="Decimal(9, 2)"))
    wider = load(1.125, CREATE.format("t"), of="Decimal(12, 3)")
    dw.execute(*commands(dw.refuse(wider, "DPONE_MATERIALIZED_VIEW")))
    dw.load(wider)
    assert total(dw) == "1.125"


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http", "http-25.8"], indirect=True)
def test_no_edit_is_too_small_to_notice(dw):
    select = (
        "WITH c AS (SELECT id - v AS x, id AS X FROM dw.t) SELECT (x + 1) * 2 AS y, 'a.b' AS s"
        " FROM c ORDER BY y ASC UNION ALL SELECT toInt64(COUNT()), ''"
    )
    create = f"CREATE VIEW IF NOT EXISTS dw.v AS {select}"
    dw.load(load(1, create, create.replace("id - v", "((id) - v)")))
    edits = {"id - v": "v - id", "(x + 1)": "x + 1", "(x": "(X", "a.b": "A.b", "ASC": "DESC"}
    for old, new in edits.items():
        [problem] = dw.run(load(1, create.replace(old, new))).errors
        assert (problem.code, dw.leftovers()) == (OUTDATED, [])
