"""check, plan, run and query on a small project, and the demo."""

import csv
import json
import re
import signal
import subprocess
import sys
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import pytest

from dpone import api


def query(sql):
    options = f'{{query: {{mode: inline, sql: "{sql}"}}}}'
    return f"{{type: clickhouse, connection_ref: clickhouse_dev, options: {options}}}"


@pytest.fixture
def shop(pipeline, write):
    """By name, each pipeline sorts before the one that it reads."""
    write({"orders.csv": "id,amount\n1,10\n2,20\n"})
    pipeline(
        "orders",
        "{type: file, path: orders.csv}",
        strategy="{mode: incremental_merge, unique_key: id}",
        gates="[{type: not_null, column: amount}]",
    )
    pipeline("mart", query("SELECT sum(amount) AS total FROM analytics.orders"))
    pipeline("board", query("SELECT total FROM analytics.mart"))
    pipeline("zero", query("SELECT 0 AS n"))


def test_check_puts_one_pipeline_at_the_top_level_and_writes_nothing(cli, shop, snapshot):
    before = snapshot()
    documents = [
        cli(f"check {ref} --format json").json
        for ref in ("orders", "pipelines/orders", "pipelines/orders/pipeline.yaml")
    ]
    assert documents[0] == documents[1] == documents[2]
    assert (
        documents[0].items()
        >= {
            "passed": True,
            "authoring_mode": "flow",
            "source_kind": "dpone.flow.v1",
            "canonical_kind": "dpone.batch.v1",
        }.items()
    )
    assert documents[0]["source_fingerprint"] != documents[0]["semantic_fingerprint"]
    assert snapshot() == before


def test_check_reports_pipelines_environments_and_tests_at_once(cli, pipeline, write):
    pipeline("orders", "{type: postgres, connection_ref: crm, table: {schema: a, name: b}}")
    [warning] = cli("check --format json").json["warnings"]
    assert warning["code"] == "DPONE_CONNECTION_UNLISTED"
    pipeline("orders", "{type: file, paht: a.csv}")
    write(
        {
            "environments/prod.yaml": "schema: dpone.environment.v1\nconections: {}",
            "tests/a.test.yaml": "{kind: dpone.test.v1, pipeline: orders, input: {}, expct: {}}",
        }
    )
    assert [error["path"] for error in cli("check orders --format json").json["errors"]] == [
        "pipelines/orders/pipeline.yaml",
        "environments/prod.yaml",
        "tests/a.test.yaml",
    ]


def test_plan_and_manifest_list(cli, shop):
    assert cli("plan --select +id:mart").out == (
        "orders\n"
        "  1. orders\n"
        "     look     stop here if a small read shows that nothing has changed\n"
        "     lock     analytics.orders on clickhouse_dev\n"
        "     read     file orders.csv\n"
        "     gate     not_null_amount\n"
        "     publish  merge on id, in one swap\n"
        "\n"
        "mart, after orders\n"
        "  1. mart\n"
        "     lock     analytics.mart on clickhouse_dev\n"
        "     read     clickhouse query of analytics.orders on clickhouse_dev\n"
        "     publish  replace all rows, in one swap\n"
        "\n"
        "Next: dpone run --select +id:mart\n"
    )
    assert cli("manifest list orders").out == (
        "pipeline  process  source           target            strategy\n"
        "orders    orders   file orders.csv  analytics.orders  incremental_merge\n"
        "\n"
        "Next: dpone plan orders\n"
    )


@pytest.mark.slow
def test_a_failure_skips_only_what_depends_on_it(cli, shop, write):
    assert api.run(select=["+id:board"]).passed
    write({"orders.csv": "id,amount\n3,\n"})
    result = cli("run --format json")
    statuses = {step["pipeline"]: step["status"] for step in result.json["steps"]}
    assert statuses == {"orders": "failed", "mart": "skipped", "board": "skipped", "zero": "loaded"}
    assert result.status == 1
    assert result.json["errors"][0]["message"].startswith("orders: ")
    assert cli("query --format json", "SELECT * FROM analytics.board").json["rows"] == [["30"]]


@pytest.mark.slow
def test_a_full_refresh_forgets_old_rows(cli, shop, write):
    cli("run orders")
    write({"orders.csv": "id,amount\n3,30\n"})
    assert re.sub(r" +\d+\.\ds", " TIME", cli("run orders --full-refresh").out).splitlines()[
        1:
    ] == [
        "orders   analytics.orders  loaded     1        1          1 TIME",
        "",
        "Next: dpone query 'SELECT * FROM analytics.orders LIMIT 10'",
    ]


def test_an_interval_reaches_the_sql_in_utc(cli, pipeline):
    pipeline("day", query("SELECT toString({interval_start:DateTime}, 'UTC') AS start"))
    ran = cli("run day --interval-start 2025-03-01T06:00+01:00 --interval-end 2025-03-02")
    assert ran.status == 0
    shown = cli("query --format json", "SELECT * FROM analytics.day")
    assert shown.json["rows"] == [["2025-03-01 05:00:00"]]


@pytest.mark.parametrize(
    ("ref", "status"), [("orders", 3), ("pipelines/orders", 3), ("nope", 2), ("../orders", 4)]
)
def test_a_sample_needs_an_overlay(cli, shop, snapshot, ref, status):
    before = snapshot()
    assert cli(f"run {ref} --sample 10 --target temporary").status == status
    assert snapshot() == before


def test_a_query_shows_text_as_text(cli, shop):
    sql = r"SELECT number * 10 AS n, NULL AS nothing, '[red]\x1b[2J\n漢' AS `[b]` FROM numbers(3)"
    assert cli("query --limit 2", sql).out == (
        " n  nothing  [b]\n"
        " 0  NULL     [red]\\x1b[2J\\n漢\n"
        "10  NULL     [red]\\x1b[2J\\n漢\n"
        "The first 2 rows. Raise --limit for more.\n"
    )
    assert cli("query", "CREATE DATABASE written").status != 0


@pytest.mark.slow
def test_sigterm_acts_as_ctrl_c(cli, pipeline):
    pipeline(
        "slow", query("SELECT sleepEachRow(0.5) AS n FROM numbers(600) SETTINGS max_block_size=1")
    )
    command = [Path(sys.executable).with_name("dpone"), "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "slow: reading\n"
        process.send_signal(signal.SIGTERM)
        assert "DPONE_INTERRUPTED" in process.stderr.read()
    assert process.returncode == 130
    left = cli("query --format json", "SELECT name FROM system.tables WHERE database = 'analytics'")
    assert left.json["rows"] == []


@pytest.mark.slow
def test_jobs_run_side_by_side_and_a_doubled_signal_stops_them_cleanly(cli, pipeline):
    endless = query("SELECT sleepEachRow(0.1) AS n FROM numbers(6000) SETTINGS max_block_size=1")
    pipeline("one", endless)
    pipeline("two", endless)
    command = [Path(sys.executable).with_name("dpone"), "run", "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        started = {process.stderr.readline(), process.stderr.readline()}
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        assert "DPONE_INTERRUPTED" in process.stderr.read()
    assert (started, process.returncode) == ({"one: reading\n", "two: reading\n"}, 130)
    left = cli("query --format json", "SELECT name FROM system.tables WHERE database = 'analytics'")
    assert left.json["rows"] == []


def test_a_run_imports_nothing_heavy_that_it_does_not_use(shop):
    code = "from dpone.cli.main import *; invoke(['run'], OWN_PROCESS); print(*sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", f"import sys; {code}"], text=True).split()
    assert {"loaded", "pyarrow"} <= set(said)
    assert not {"failed", "pandas", "rich.progress", "dpone.gitops.build"} & set(said)


@pytest.mark.slow
def test_a_process_of_its_own_reports_mistakes_and_advice_as_an_embedded_one(cli, write, pipeline):
    def errors():
        done = subprocess.run(["dpone", "run", "mart", "--format", "json"], stdout=subprocess.PIPE)
        embedded = cli("run mart --format json")
        assert done.returncode == embedded.status != 0
        assert json.loads(done.stdout)["errors"][0]["fixes"] == embedded.json["errors"][0]["fixes"]
        return embedded.out

    write({"orders.csv": "id\n1\n"})
    pipeline("orders", "{type: file, path: orders.csv}")
    query = "{mode: inline, sql: SELECT * FROM analytics.orders}"
    source = f"{{type: clickhouse, connection_ref: clickhouse_dev, options: {{query: {query}}}}}"
    pipeline("mart", source)
    assert "--select +id:mart" in errors()
    pipeline("mart", source, strategy="{mode: full_refersh}")
    assert "full_refresh" in errors()


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_the_demo_adds_up_and_leaves_an_ordinary_project(cli, root, tmp_path, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_CLICKHOUSE_DEV", f"chdb://{tmp_path}/real")
    shown = cli("demo --format json").json
    data = root / "dpone-demo/data"
    countries = {row["id"]: row["country"] for row in rows_of(data / "customers.csv")}
    first, second = map(rows_of, sorted(data.glob("orders_*.csv")))
    paid = defaultdict(list)
    for order in first + second:
        if order["status"] == "paid":
            paid[countries[order["customer_id"]]].append(order)
    assert {country: tuple(map(Decimal, figures)) for country, *figures in shown["rows"]} == {
        country: (
            len({order["customer_id"] for order in orders}),
            len(orders),
            sum(Decimal(order["amount"]) for order in orders),
        )
        for country, orders in paid.items()
    }
    assert shown["runs"][1]["steps"][1]["rows_deleted"] == 5000 - len(first) > 0
    assert [(int(count), Decimal(total)) for _, count, total in shown["rollups"][1]] == [
        (len(day), sum(Decimal(order["amount"]) for order in day)) for day in (first, second)
    ]
    assert not (tmp_path / "real").exists()
    assert cli("demo").status == 2
    monkeypatch.chdir(root / "dpone-demo")
    result = cli("test")
    assert (result.status, result.err) == (0, "")


def test_advice_reaches_a_manifest_outside_pipelines(cli, pipeline, root):
    pipeline("orders", "{type: file, path: orders.csv}")
    (root / "pipelines").rename(root / "loads")
    assert "pipeline_paths" in cli("check").err
    preview = cli("airflow preview loads/orders")
    assert preview.out.endswith("Next: dpone test loads/orders/pipeline.yaml\n")
