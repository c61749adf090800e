"""The command, from a SQL Server into the embedded ClickHouse."""

# ruff: noqa: F811

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from testbed.fixtures_mssql import mssql  # noqa: F401

pytestmark = [pytest.mark.mssql, pytest.mark.slow]

PIPELINE = """
kind: dpone.flow.v1
metadata: {id: orders}
processes:
  - name: orders
    source:
      type: mssql
      connection_ref: shop
      table: {schema: SCHEMA, name: Orders}
      options:
        incremental_column: UpdatedAt
        hooks:
          pre_hook:
            - {id: settle, type: sql, connector: source, sql_file: settle.sql, mutates_source: true}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: dwh, name: orders}
      strategy: {mode: incremental_merge, unique_key: Id}
    quality:
      gates: [{type: row_count_reconciliation}]
"""


@pytest.fixture
def env(mssql, tmp_path):
    """A project with the pipeline, and the variables that it runs with."""
    folder = tmp_path / "pipelines/orders"
    folder.mkdir(parents=True)
    (tmp_path / "dpone.yaml").write_text("schema: dpone.project.v1\n")
    (folder / "pipeline.yaml").write_text(PIPELINE.replace("SCHEMA", mssql.schema))
    (folder / "settle.sql").write_text(mssql.sql("SELECT 1\nGO\nEXEC $.Settle\nGO\n"))
    url = mssql.at(trust_lookback=str(mssql.babelfish)).url  # Babelfish lists no transactions.
    return {"DPONE_CONN_SHOP": url, "DPONE_CONN_WAREHOUSE": f"chdb://{tmp_path}/data"}


def test_a_full_run_and_then_an_incremental_one(mssql, dpone, env):
    def run(*args):
        done = dpone(*args, "--format", "json", env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    mssql.execute(
        "CREATE TABLE $.Orders (Id int PRIMARY KEY, Total money, UpdatedAt datetime2(7) NOT NULL)",
        "CREATE PROCEDURE $.Settle AS UPDATE $.Orders SET Total = 0 WHERE Total IS NULL",
        "INSERT INTO $.Orders VALUES (1, NULL, '2025-01-01'), (2, 2.5, '2025-02-01')",
    )
    assert run("run", "orders")["steps"][0]["rows_read"] == 2
    mssql.execute(
        "UPDATE $.Orders SET Total = 2.0001, UpdatedAt = '2025-03-01' WHERE Id = 2",
        "INSERT INTO $.Orders VALUES (3, 3, '2025-03-01')",
    )
    assert run("run", "orders")["steps"][0]["rows_read"] == 2
    select = "SELECT Id, toString(Total) FROM dwh.orders ORDER BY Id"
    rows = run("query", select, "--connection", "warehouse")["rows"]
    assert rows == [["1", "0"], ["2", "2.0001"], ["3", "3"]]


def test_ctrl_c_ends_a_run_that_waits_for_a_lock(mssql, env, tmp_path):
    mssql.execute("CREATE TABLE $.Orders (Id int)", "CREATE TABLE $.Started (Id int)")
    hook = "COMMIT\nGO\nINSERT INTO $.Started VALUES (1)\nGO\nDELETE FROM $.Orders"
    (tmp_path / "pipelines/orders/settle.sql").write_text(mssql.sql(hook))
    command = [Path(sys.executable).with_name("dpone"), "run", "orders"]
    with mssql.connect() as other:
        other.command(mssql.sql("BEGIN TRANSACTION; ALTER TABLE $.Orders ADD extra int"))
        run = subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, stderr=subprocess.PIPE)
        try:
            while run.poll() is None and not mssql.query("SELECT Id FROM $.Started"):
                time.sleep(0.5)
            run.send_signal(signal.SIGINT)
            assert b"DPONE_INTERRUPTED" in run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert run.returncode == 130


def test_a_predicate_may_select_the_runs_interval(mssql, dpone, env, tmp_path):
    where = "UpdatedAt >= {interval_start:DateTime} AND UpdatedAt < {interval_end:DateTime}"
    path = tmp_path / "pipelines/orders/pipeline.yaml"
    path.write_text(
        path.read_text().replace("incremental_column: UpdatedAt", f"custom_predicate: '{where}'")
    )
    mssql.execute(
        "CREATE TABLE $.Orders (Id int PRIMARY KEY, UpdatedAt datetime2(7) NOT NULL)",
        "CREATE PROCEDURE $.Settle AS SELECT 1",
        "INSERT INTO $.Orders VALUES (1, '2025-01-02'), (2, '2025-01-02 23:00'), (3, '2025-01-01')",
    )
    day = "--interval-start 2025-01-02T00:00+01:00 --interval-end 2025-01-03T00:00+01:00"
    done = dpone("run", "orders", *day.split(), "--format", "json", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["steps"][0]["rows_read"] == 1
