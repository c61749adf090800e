"""What a deploy and a rollback show first, and where they stop."""

import json
import shutil
from pathlib import Path

import pytest

NIGHTLY = {"cron": "0 3 * * *"}
DEPLOY = "airflow deploy dags --format json"
POINTER = Path("dags/dpone_store/current.json")
ROLLUP = "CREATE MATERIALIZED VIEW raw.mv TO raw.daily AS SELECT id FROM raw.orders"


def pipeline(name, table, sql=None, *, hook=None, airflow=True, **header):
    source = {"type": "file", "path": f"{name}.csv"}
    if sql:
        source = {"type": "clickhouse", "connection_ref": "ch", "options": {"query": {"sql": sql}}}
    sink = {"type": "clickhouse", "connection_ref": "ch", "table": {"schema": "raw", "name": table}}
    sink["strategy"] = {"mode": "full_refresh"}
    if hook:
        sink["options"] = {"hooks": {"post_hook": [{"id": "ddl", "sql": hook}]}}
    header["metadata"] = {"id": name, "airflow": airflow}
    path = Path("pipelines", name, "pipeline.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"source": source, "sink": sink, **header}))


@pytest.fixture
def project(root):
    Path("dpone.yaml").write_text("schema: dpone.project.v1")
    pipeline("shop", "orders", hook=ROLLUP, schedule=NIGHTLY)
    pipeline("crm", "users", schedule=NIGHTLY)
    pipeline("mart", "totals", "SELECT * FROM raw.orders")
    pipeline("report", "report", "SELECT * FROM raw.totals")


def renamed():
    pipeline("shop", "sales", hook=ROLLUP, schedule=NIGHTLY)


def removed():
    shutil.rmtree("pipelines/shop")


def without_a_dag():
    pipeline("shop", "orders", hook=ROLLUP, airflow=False, schedule=NIGHTLY)


@pytest.mark.parametrize("edit", [renamed, removed, without_a_dag])
@pytest.mark.parametrize(
    ("sql", "header"),
    [
        ("SELECT * FROM raw.orders", {}),
        ("SELECT * FROM orders, raw.users", {}),
        ("SELECT * FROM raw.daily", {"schedule": NIGHTLY}),
    ],
)
def test_a_reader_of_a_table_that_loses_its_load_stops_the_deploy(cli, project, edit, sql, header):
    pipeline("mart", "totals", sql, **header)
    assert cli(DEPLOY).status == 0
    before = POINTER.read_bytes()
    edit()
    result = cli(DEPLOY)
    assert (result.status, result.codes, POINTER.read_bytes()) == (
        4,
        ["DPONE_TRIGGER_LOST"],
        before,
    )
    assert "mart reads raw.orders, which will no longer" in result.json["errors"][0]["message"]


def test_a_deploy_names_each_new_pipeline_that_has_no_dag(cli, project):
    pipeline("rates", "rates", airflow=False, schedule=NIGHTLY)
    assert "  rates  has no DAG: set `metadata.airflow: true`" in cli("airflow deploy dags").out
    assert cli(DEPLOY).json["changes"]["added_without_dag"] == {}


def test_a_stop_names_all_that_it_halts_and_yes_goes_on(cli, project):
    cli(DEPLOY)
    pipeline("shop", "orders", hook=ROLLUP)
    stopped = cli("airflow deploy dags")
    assert "  shop  runs when triggered by hand; ran on 0 3 * * * (UTC)" in stopped.out
    assert "That stops mart, report too." in " ".join(stopped.err.split())
    done = cli(f"{DEPLOY} --yes").json
    assert done["passed"] and "DPONE_TRIGGER_LOST" in [each["code"] for each in done["warnings"]]
    assert cli("airflow deploy dags").out.startswith("No DAG, schedule or load changes.")


def test_a_rename_with_its_readers_is_shown_and_goes_through(cli, project):
    cli(DEPLOY)
    before = POINTER.read_bytes()
    removed()
    pipeline("store", "sales", schedule=NIGHTLY, verify={"cron": "@weekly"})
    pipeline("mart", "totals", "SELECT * FROM raw.sales")
    assert cli(f"{DEPLOY} --dry-run").json["changes"] == {
        "environment": {},
        "dags_added": {"store": "runs on 0 3 * * * (UTC)", "store.verify": "runs on @weekly (UTC)"},
        "added_without_dag": {},
        "dags_removed": {"shop": "ran on 0 3 * * * (UTC)"},
        "schedules": {"mart": "runs after store; ran after shop"},
        "pipelines_changed": {"mart": "changes mart"},
        "targets_left_behind": {"raw.orders": "was loaded by shop/shop"},
        "read_in_full": {"store/store": "into raw.sales: it is new"},
    }
    assert POINTER.read_bytes() == before
    assert cli(DEPLOY).status == 0
    back = cli("airflow rollback dags --format json").json
    assert list(back["changes"]["dags_removed"]) == ["store", "store.verify"]
    assert back["deployment"] == json.loads(before)["deployment"]


def test_a_target_that_moves_to_a_pipeline_with_no_schedule(cli, project):
    pipeline("mart", "totals", "SELECT * FROM raw.orders, raw.users")
    cli(DEPLOY)
    removed()
    pipeline("store", "orders")
    [error] = cli(DEPLOY).json["errors"]
    assert error["message"].startswith("store takes over raw.orders from a scheduled DAG")


def test_a_rollback_stops_as_a_deploy_does(cli, project):
    pipeline("crm", "users")
    cli(DEPLOY)
    pipeline("crm", "users", schedule=NIGHTLY)
    cli(DEPLOY)
    before = POINTER.read_bytes()
    assert cli("airflow rollback dags --format json").codes == ["DPONE_TRIGGER_LOST"]
    assert cli("airflow rollback dags --yes --dry-run").status == 0
    assert POINTER.read_bytes() == before
    assert cli("airflow rollback dags --yes").status == 0
    assert POINTER.read_bytes() != before


def test_another_prefix_leaves_every_target_behind(cli, project, write):
    cli(DEPLOY)
    write({"environments/pr.yaml": "{schema: dpone.environment.v1, database_prefix: pr_}"})
    changes = cli(f"{DEPLOY} --env pr").json["changes"]
    assert changes["environment"] == {"pr": "was dev"}
    assert len(changes["targets_left_behind"]) == len(changes["read_in_full"]) == 4
    assert changes["read_in_full"]["shop/shop"].startswith("into pr_raw.orders")


@pytest.mark.parametrize(
    ("connection", "why"),
    [
        ("host: a, port: 1433, pool: slow", None),
        ("host: b", "the source's address changed"),
        ("host: a, options: {Instance: x}", "the source's address changed"),
    ],
)
def test_a_source_at_another_address_is_read_in_full(cli, project, write, connection, why):
    process = json.loads(Path("pipelines/crm/pipeline.yaml").read_text())
    source = {"type": "mssql", "connection_ref": "crm", "table": {"schema": "dbo", "name": "users"}}
    process["source"] = source | {"options": {"incremental_column": "at"}}
    process["sink"]["strategy"] = {"mode": "incremental_merge", "unique_key": "id"}
    write({"pipelines/crm/pipeline.yaml": json.dumps(process)})
    for keys in ("host: a", connection):
        listed = f"connections: {{crm: {{type: mssql, {keys}}}}}"
        write({"environments/dev.yaml": f"schema: dpone.environment.v1\n{listed}"})
        found = cli(DEPLOY).json["changes"]["read_in_full"]
    assert found == ({"crm/crm": f"into raw.users: {why}"} if why else {})


def test_check_suggests_a_table_and_passes(cli, project):
    pipeline("mart", "totals", "SELECT * FROM raw.ordrs")
    result = cli("check mart")
    assert (result.status, "Did you mean 'raw.orders'?" in result.err) == (0, True)


def test_a_scaffold_runs_by_itself(cli):
    cli("init project --airflow")
    cli("init pipeline orders --param sink_schema=raw --authoring python")
    cli("init pipeline follows --recipe clickhouse-sql-transform")
    cli("init pipeline alone --recipe clickhouse-sql-transform --param source_schema=outside")
    assert cli(DEPLOY).json["changes"]["dags_added"] == {
        "alone": "runs on 0 3 * * * (UTC)",
        "orders": "runs on 0 3 * * * (UTC)",
        "follows": "runs after orders",
    }
