"""What each release has stored, in stored/<version>, still opens and means the same."""

import hmac
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dpone.cli.main import invoke
from dpone.contracts.dag_spec import DagSpec
from dpone.contracts.deployment import Store
from dpone.contracts.document import read_artifact, read_document
from dpone.contracts.pack import parse_pack
from dpone.contracts.release import dag_file, pack_file
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.endpoint import Endpoint
from testbed import bucket as moto

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/project"))
MODES = {"erp": "classic", "events": "folder", "orders": "flow", "paid": "flow", "totals": "python"}


def of(versions):
    return pytest.mark.parametrize("stored", versions, ids=lambda each: each.name, indirect=True)


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """A copy of one version's samples, with its project as the current folder."""
    folder = shutil.copytree(request.param, tmp_path / request.param.name)
    monkeypatch.chdir(folder / "project")
    for name in [name for name in os.environ if name.startswith(("DPONE_", "AIRFLOW_CONN_"))]:
        monkeypatch.delenv(name)
    return folder


@pytest.fixture
def cli(stored, capsys):
    def run(*words, status=0):
        ended = invoke([*map(str, words), "--format", "json"])
        document = json.loads(capsys.readouterr().out)
        assert ended == status, document
        return document

    return run


@pytest.fixture
def sql(stored):
    """Runs statements on the stored tables, and returns the rows of the last."""

    def run(*statements):
        endpoint = Endpoint("warehouse", "clickhouse", str(stored / "project/.dpone/data"))
        with closing(connect(endpoint)) as client:
            for statement in statements[:-1]:
                client.command(statement)
            return client.query(statements[-1])

    run(*(stored / "tables.sql").read_text().removesuffix(";\n").split(";\n"), "SELECT 1")
    return run


def release(stored):
    store = Store(stored, "dpone-compiler")
    deployment = store.deployment(store.current().deployment)
    return deployment, store.index(deployment.release), store.release_path(deployment.release)


def runtime(stored, *arguments):
    """Runs a pack on the stored tables, and returns its steps' reports by name."""
    result = subprocess.run(
        [Path(sys.executable).with_name("dpone-runtime"), *arguments],
        env=os.environ | {"DPONE_CONN_WAREHOUSE": f"chdb://{stored}/project/.dpone/data"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return {each["step"]: each for each in json.loads(result.stdout)["steps"]}


@of(VERSIONS)
def test_the_project_compiles_to_what_it_did(stored, cli):
    assert cli("check")["warnings"] == []
    _, index, folder = release(stored)
    assert {name: index.pipelines[name].authoring_mode for name in MODES} == MODES
    modified = cli("plan", "--select", "state:modified", "--state", folder)["plans"]
    # In 0.1, a SQL step did not yet hold its inputs to their models.
    assert [plan["pipeline"] for plan in modified] == (["totals"] if stored.name == "0.1" else [])
    cli("init", "pipeline", "customers", "--recipe", "copy")
    assert cli("plan", "customers")["plans"][0]["steps"][0]["name"] == "customers"


@of(VERSIONS)
def test_its_test_file_passes(cli):
    assert "unknown_status_is_rejected" in json.dumps(cli("test"))


@of(VERSIONS)
def test_the_deployment_opens_and_can_be_returned_to(stored, cli):
    deployment, index, folder = release(stored)
    assert deployment.bindings.connections["erp"].password.env == "ERP_PASSWORD"
    assert deployment.bindings.launcher.image.startswith("dpone-runtime:")
    for name, each in index.pipelines.items():
        path, wheel = folder / pack_file(name), "dpone-airflow-provider"
        pack = parse_pack(read_artifact(path, each.pack_sha256), path, wheel=wheel)
        dag = read_document(DagSpec, folder / dag_file(name), wheel=wheel, digest=each.dag_sha256)
        assert (pack.plan.pipeline, dag.dag_id) == (name.removesuffix(".verify"), name)
        assert dag.verifies if name.endswith(".verify") else dag == pack.dag
    cli("airflow", "deploy", stored, "--env", "dev")
    assert release(stored)[0] != deployment
    cli("airflow", "rollback", stored)
    assert release(stored)[0] == deployment


@pytest.mark.slow
@of(VERSIONS)
def test_the_runtime_runs_the_pack(stored, sql):
    runtime(stored, stored / "airflow-pack.json")
    assert sql("SELECT id FROM marts.paid") == [(1,)]


@of(VERSIONS)
def test_the_tables_are_read_and_a_run_continues_from_their_watermark(cli, sql):
    [status] = cli("status", "orders")["steps"]
    assert (status["status"], status["audited"], status["rows_read"]) == ("loaded", True, 3)
    assert (status["target_rows"], status["queued"]) == (2, 1)
    assert status["watermark"].startswith("2025-01-03 10:00:00")
    [queue] = cli("dlq", "list", "orders")["queues"]
    assert [(each["row"]["id"], each["row"]["status"]) for each in queue["rows"]] == [("2", "lost")]

    # Only a run that lost the watermark would read the first of these.
    sql(
        "INSERT INTO shop.orders VALUES"
        " (0, 'paid', '2024-01-01 10:00:00'), (4, 'paid', '2025-01-04 10:00:00')",
        "SELECT 1",
    )
    cli("run", "orders")
    [status] = cli("status", "orders")["steps"]
    assert (status["rows_read"], status["queued"]) == (2, 1)
    assert sql(
        "SELECT (SELECT arraySort(groupArray(id)) FROM analytics.orders),"
        " (SELECT count() FROM etl_state.dpone_loads), (SELECT count() FROM etl_state.dpone_gates)"
    ) == [([1, 3, 4], 2, 2)]


@pytest.mark.slow
@of(VERSIONS[1:])
def test_the_runtime_runs_a_portable_step(stored, sql):
    runtime(stored, release(stored)[2] / pack_file("totals"))
    assert sql("SELECT * FROM marts.totals ORDER BY status") == [("paid", 1), ("placed", 1)]


@pytest.mark.slow
@of(VERSIONS[1:])
def test_a_pack_continues_a_log_a_ledger_a_history_and_a_rollup(stored, cli, sql, pg, monkeypatch):
    found = {each["step"]: each for each in cli("status", "web", "--env", "pr")["steps"]}
    assert {each["health"] for each in found.values()} == {"ok"}
    assert found["visits"]["files"] == 102

    # This is another server, so the log's stored position must not be trusted.
    pg.execute(
        "CREATE TABLE sales (id int PRIMARY KEY, day date NOT NULL, amount int NOT NULL);"
        "INSERT INTO sales VALUES (1, '2025-01-01', 10), (2, '2025-01-01', 30)"
        ", (4, '2025-01-03', 7)"
    )
    with moto.bucket() as lake:
        variables = {"DPONE_CONN_SITE": pg.url, "DPONE_CONN_LAKE": lake.url(), "MASK_KEY": "k"}
        for name, value in (variables | moto.ENVIRONMENT).items():
            monkeypatch.setenv(name, value)
        cli("changes", "setup", "web", "--apply", "--env", "pr")
        lake.put("members.csv", "ID,EMail,Plan\n1,anna@example.com,team\n")
        lake.put("prices_1.csv", "id,price\n1,10\n")  # Late, which the pack allows.
        for number in (7, 101, 102):  # In the ledger's table, in the journal, and new.
            lake.put(f"2025/{number}.csv", f"id\n{number}\n")
        lake.put("2025/again.csv", "id\r\n50\r\n")  # The ledger has a sample of 50.csv.
        pack = release(stored)[2] / pack_file("web")
        year = "--interval-start=2025-01-01T00:00Z", "--interval-end=2026-01-01T00:00Z"
        reports = runtime(stored, pack, "--bindings", stored / "bindings.json", *year)
        assert lake.fetched() == ["2025/102.csv", "2025/again.csv", "members.csv", "prices_1.csv"]

    assert reports["takings"]["status"] == "unchanged"
    totals = "SELECT (SELECT count() FROM pr1_web.visits), sum(cents) FROM pr1_web.takings"
    assert sql(totals) == [(103, 4700)]
    assert sql("SELECT price FROM pr1_web.prices") == [(10,)]
    email = hmac.digest(b"k", b"anna@example.com", "sha256").hex()
    assert sql(
        "SELECT email, plan, __dpone__valid_to IS NULL FROM pr1_web.members"
        " ORDER BY __dpone__valid_from"
    ) == [(email, "free", False), (email, "paid", False), (email, "team", True)]


@of(VERSIONS[:1])
def test_a_newer_journal_entry_asks_for_an_upgrade(cli, sql):
    sql(
        "INSERT INTO etl_state.dpone_journal SELECT * REPLACE (sequence + 1 AS sequence,"
        " replaceRegexpOne(entry, 'journal[.]v[0-9]+', 'journal.v99') AS entry)"
        " FROM etl_state.dpone_journal",
        "SELECT 1",
    )
    for command in ("run", "status"):
        [error] = cli(command, "orders", status=1)["errors"]
        assert error["code"] == "DPONE_ARTIFACT_TOO_NEW"
        assert "etl_state.dpone_journal has the format dpone.journal.v99" in error["message"]
        assert error["fixes"][0]["description"].startswith("Upgrade dpone-runtime")


@of(VERSIONS[:1])
def test_new_tables_name_their_formats(cli, sql):
    sql("DROP DATABASE etl_state SYNC", "SELECT 1")
    cli("run", "orders")
    assert dict(sql("SELECT name, comment FROM system.tables WHERE database = 'etl_state'")) == {
        "dpone_gates": "dpone.audit.v1",
        "dpone_journal": "dpone.journal.v1",
        "dpone_loads": "dpone.audit.v1",
        "dpone_rejected": "dpone.rejected.v1",
    }
