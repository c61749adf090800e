"""Warnings about tables and columns that the project does not load."""

import pytest
import yaml

from dpone.contracts.lexer import tokenize
from dpone.manifest.sql.results import result_columns

TOTALS = "SELECT o.customer, sum(amount) AS revenue, count() orders FROM analytics.orders AS o"


@pytest.fixture(scope="module")
def said(shared_work):
    work = shared_work
    view = "CREATE VIEW analytics.recent AS SELECT * FROM analytics.orders"
    hooks = {"sink.options.hooks": {"post_hook": [{"id": "view", "sql": view}]}}
    work.flow("shop", work.process("orders", hooks))
    renamed = work.transform(
        "renamed", "WITH t AS (SELECT * FROM analytics.totals) SELECT * FROM t"
    )
    renamed["sink"]["options"] = {"rename": {"revenue": "income"}}
    work.flow("totals", work.transform("totals", TOTALS), renamed)
    columns = {"schema": "dpone.columns.v1", "tables": {"analytics.by_hand": {}}}
    work.write("pipelines/mart/columns.yaml", columns)

    def warnings(sql, **keys):
        work.flow("mart", work.transform("mart", sql) | keys)
        return [(w.code, w.fixes[0].description) for w in work.build(spelling=True).warnings]

    return warnings


@pytest.mark.parametrize(
    ("sql", "meant"),
    [
        ("SELECT * FROM analytics.ordrs", "analytics.orders"),
        ("SELECT * FROM analytics.Orders", "analytics.orders"),
        ("SELECT * FROM ordrs", "analytics.orders"),
        ("SELECT * FROM analytcs.orders", "analytics.orders"),
        ("SELECT 1 WHERE 1 IN (SELECT 1 FROM analytics.recnt)", "analytics.recent"),
        ("SELECT revenu FROM analytics.totals", "revenue"),
        ("SELECT 1 FROM analytics.totals GROUP BY custmer", "customer"),
        ("SELECT t.ordrs FROM analytics.totals t JOIN analytics.orders AS o USING id", "orders"),
        ("SELECT incme FROM analytics.renamed", "income"),
    ],
)
def test_a_slip_gets_a_suggestion(said, sql, meant):
    [(_, fix)] = said(sql)
    assert fix.startswith(f"Did you mean '{meant}'?")


def test_a_table_like_no_other_and_a_column_that_was_renamed(said):
    assert [code for code, _ in said("SELECT * FROM analytics.xyz")] == ["DPONE_TABLE_NOT_LOADED"]
    assert [code for code, _ in said("SELECT revenue FROM analytics.renamed")] == [
        "DPONE_COLUMN_UNKNOWN"
    ]


def test_the_advised_columns_file_ends_the_warning(work):
    work.flow("mart", work.transform("mart", "SELECT * FROM analytics.xyz"))
    [warning] = work.build(spelling=True).warnings
    advised = yaml.safe_load(warning.fixes[0].description.split("`")[-2])
    work.write("pipelines/mart/columns.yaml", advised)
    assert not work.build(spelling=True).warnings


def test_gates_name_the_columns_of_models(said):
    gate = {"type": "relationships", "column": "buyr", "to": "analytics.totals", "field": "custmer"}
    found = said("SELECT 1 AS buyer", quality={"gates": [gate]})
    assert [fix for _, fix in found] == ["Did you mean 'buyer'?", "Did you mean 'customer'?"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT anything FROM analytics.orders, analytics.recent, analytics.totals",
        "SELECT * FROM elsewhere.things, system.one, numbers(3), analytics.by_hand, analytics.mart",
        "SELECT anything FROM analytics.by_hand",
        "WITH ordrs AS (SELECT 1 AS a) SELECT a FROM ordrs",
        "SELECT arrayMap(x -> x + revenue, [1]) y, __dpone__loaded_at FROM analytics.totals",
        "SELECT dateDiff(second, now(), now()) FROM analytics.totals SETTINGS max_threads = 1",
    ],
)
def test_sound_sql_gets_no_warning(said, sql):
    assert said(sql) == []


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT DISTINCT a, t.b, f(x, y) AS `c d`, 2 * x e, count(*) FROM d.t", "a|b|c d|e"),
        ("SELECT a IS DISTINCT FROM b AS c, t.from FROM d.t AS t", "c|from"),
        ("SELECT (a), (1 AS b) FROM d.t", "AS|1|a|b"),
        ("SELECT a FROM d.t UNION ALL SELECT b FROM d.t", "a"),
        ("SELECT * EXCEPT (a), 1 AS c FROM d.t WHERE a GROUP BY a, b", "b|c"),
        ("WITH 1 AS k, u AS (SELECT a AS z FROM d.t) SELECT * FROM u JOIN d.t ON k", "a|b|z"),
        ("SELECT s.* FROM (SELECT * FROM d.t) AS s", "a|b"),
        ("SELECT * FROM d.other", None),
        ("SELECT * FROM d.t, numbers(1)", None),
        ("SELECT * FROM d.t ARRAY JOIN a AS x", None),
        ("SELECT * FROM (SELECT 1) AS s (x)", None),
        ("SELECT * APPLY sum FROM d.t", None),
        ("SELECT COLUMNS('a'), untuple(b) FROM d.t", None),
        ("FROM d.t SELECT a", None),
    ],
)
def test_the_columns_of_a_result(sql, expected):
    found = result_columns(tokenize(sql, "clickhouse"), lambda t: "ab" if t.name == "t" else None)
    assert found == (expected and set(expected.split("|")))
