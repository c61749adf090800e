"""Real DAG runs, in Airflow environments that hold no compiler, runtime or database driver."""

import json
import random
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from testbed.airflow import VERSIONS, airflow_in
from testbed.fixtures_clickhouse import shared_listener
from testbed.kubernetes import kubernetes_cluster

pytestmark = pytest.mark.slow

RUNTIME = str(Path(sys.executable).with_name("dpone-runtime"))
CONNECTIONS = {
    "shop": {"type": "postgres", "airflow": "shop-db"},
    "warehouse": {"type": "clickhouse", "airflow": "ClickHouse"},
}
SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
    CREATE TABLE orders (id int PRIMARY KEY, customer int, day date NOT NULL, amount int);
    INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bo');
    INSERT INTO orders VALUES (1, 1, '2025-01-01', 10), (2, 1, '2025-01-02', 20),
                              (3, 2, '2025-01-02', 40), (4, 2, '2025-01-03', 80);
"""
# It waits for a lock that a test may hold, and fails if it is run twice.
HOOK = "SELECT pg_advisory_xact_lock(1); INSERT INTO orders VALUES (5, 2, '2025-01-04', 160)"
MART = """
    SELECT name, sum(amount) AS total
    FROM raw.orders AS o JOIN raw.customers AS c ON c.id = o.customer GROUP BY name
"""
DAILY = """
    SELECT day, sum(amount) AS total FROM raw.orders
    WHERE day >= {interval_start:DateTime} AND day < {interval_end:DateTime} GROUP BY day
"""
EXAMPLE = Path(__file__).parents[1] / "examples" / "orders"
SKIPS = """
from dpone.sdk import Action, Pipeline, Sink, Source

def skip(failure):
    return Action.SKIP

class Skips(Pipeline):
    on_failure = skip
    absent = Source(type="postgres", connection_ref="shop", table="public.absent")
    optional = Sink(
        absent, connection_ref="warehouse", table="raw.absent", strategy={"mode": "full_refresh"}
    )
"""
FROM_PACK = """
from airflow.providers.common.compat.sdk import DAG
from dpone_airflow_pack import build_dpone_gitops_task_group_from_pack

dag = DAG("by_hand")
build_dpone_gitops_task_group_from_pack({path!r}, dag=dag)
"""
# Airflow takes seconds to start, so one process runs several commands.
COMMANDS = """
import shlex, sys
from airflow.cli.cli_parser import get_parser

for command in sys.argv[1:]:
    arguments = get_parser().parse_args(shlex.split(command))
    arguments.func(arguments)
"""
ADD_CONNECTIONS = "connections import connections.json"


def process(name, source, schema="raw", mode="full_refresh", options=None, **more):
    sink = {"type": "clickhouse", "connection_ref": "warehouse", "strategy": {"mode": mode}}
    sink |= {"table": {"schema": schema, "name": name}, "options": options or {}}
    return {"name": name, "source": source, "sink": sink, **more}


def table(name, **options):
    source = {"type": "postgres", "connection_ref": "shop", "options": options}
    return source | {"table": {"schema": "public", "name": name}}


def sql(**query):
    return {"type": "clickhouse", "connection_ref": "warehouse", "options": {"query": query}}


class Project:
    def __init__(self, root, dpone):
        self.root, self.dpone = root, dpone
        self.write("dpone.yaml", {"schema": "dpone.project.v1", "airflow": {"enabled": True}})
        self.environment()

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def environment(self, **more):
        document = {"schema": "dpone.environment.v1", "connections": CONNECTIONS, **more}
        self.write("environments/dev.yaml", document)

    def pipeline(self, name, *processes, **more):
        document = {"kind": "dpone.flow.v1", "metadata": {"id": name}, "processes": processes}
        self.write(f"pipelines/{name}/pipeline.yaml", document | more)

    def run(self, *arguments, **env):
        result = self.dpone(*arguments, "--format", "json", cwd=self.root, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    def shop(self, **orders):
        hook = {"id": "prepare", "sql_file": "prepare.sql", "mutates_source": True}
        hooks = {"pre_hook": [hook | {"execution": {"airflow": "separate_task"}}]}
        self.write("pipelines/shop/prepare.sql", HOOK)
        self.pipeline(
            "shop",
            process("customers", table("customers")),
            process("orders", table("orders", hooks=hooks, **orders)),
            verify={"cron": "0 5 * * 0"},
        )

    def shop_and_marts(self):
        self.shop()
        self.pipeline("mart", process("totals", sql(mode="inline", sql=MART), "marts"))
        by_day = {"partition_by": "day", "order_by": ["day"]}
        daily = process(
            "daily", sql(mode="inline", sql=DAILY), "marts", "partition_replace", by_day
        )
        # With catchup off, the only run that the scheduler adds is for a day with no orders.
        self.pipeline("daily", daily, schedule={"cron": "0 0 * * *"})
        self.pipeline(
            "partial",
            process("missing", table("absent"), "partial"),
            process("dependent", table("customers"), "partial", depends_on=["missing"]),
            process("unrelated", table("customers"), "partial"),
            schedule={"retries": 3},
        )


@pytest.fixture
def site(tmp_path, dpone, pg):
    """A project, its two databases, and a way to get an Airflow with a file of connections."""
    server = shared_listener()
    server.reset()
    pg.execute(SHOP)
    connections = {
        "shop-db": {
            "conn_type": "postgres",
            **{"host": pg.host, "port": pg.port, "schema": pg.database},
            **{"login": pg.username, "password": pg.password},
        },
        "ClickHouse": {
            "conn_type": "generic",
            **{"host": "127.0.0.1", "port": server.ports["clickhouse"]},
            **{"login": "dpone", "password": server.password},
        },
    }
    project = Project(tmp_path / "project", dpone)

    def airflow(version, **variables):
        found = airflow_in(tmp_path / "airflow", version, DPONE_RUNTIME=RUNTIME, **variables)
        (found.home / "connections.json").write_text(json.dumps(connections))
        return found

    def query(text):
        return project.run("query", text, "--connection", "ch", DPONE_CONN_CH=server.url())["rows"]

    passwords = (pg.password, server.password)
    secrets = [*passwords, *(quote(password, safe="") for password in passwords)]
    return SimpleNamespace(project=project, airflow=airflow, query=query, secrets=secrets, pg=pg)


def rows(airflow, query):
    with closing(sqlite3.connect(airflow.database, timeout=60)) as database:
        return database.execute(query).fetchall()


def tasks(airflow, dag):
    query = f"SELECT task_id, state, try_number FROM task_instance WHERE dag_id = '{dag}'"
    return {task: (state, tries) for task, state, tries in rows(airflow, query)}


def summary(airflow, task):
    since_3_4 = rows(airflow, "SELECT 1 FROM sqlite_master WHERE name = 'xcom_v2'")
    xcom = "xcom_v2 JOIN task_instance t ON t.id = task_instance_id" if since_3_4 else "xcom"
    query = f"SELECT value FROM {xcom} WHERE task_id = '{task}' AND key = 'return_value'"
    query += " AND dag_id <> 'shop.verify'"
    return json.loads(rows(airflow, query)[0][0])


def logs(airflow):
    files = [*airflow.home.glob("*.out"), *airflow.home.glob("logs/**/*.log")]
    return "\n".join(path.read_text(errors="replace") for path in files)


def wait_for(airflow, condition):
    deadline = time.monotonic() + 400
    while not condition():
        failed = "SELECT * FROM task_instance WHERE state = 'failed' AND task_id <> 'missing'"
        failed += " AND dag_id <> 'shop.verify'"
        assert time.monotonic() < deadline and not rows(airflow, failed), logs(airflow)[-20_000:]
        time.sleep(0.2)


def check_loads(site, airflow):
    assert site.query("SELECT * FROM marts.totals ORDER BY 1") == [["Ada", "30"], ["Bo", "280"]]
    assert (summary(airflow, "orders")["status"], summary(airflow, "orders")["rows_read"]) == (
        "loaded",
        5,
    )
    partial = tasks(airflow, "partial")
    assert partial["missing"] == ("failed", 1)
    assert (partial["dependent"][0], partial["unrelated"][0]) == ("upstream_failed", "success")
    assert partial["dpone_loaded"][0] == "upstream_failed"
    verified = tasks(airflow, "shop.verify")
    assert (verified["customers"][0], verified["orders"]) == ("success", ("failed", 1))
    assert "raw.orders differs from its source" in logs(airflow)
    with closing(sqlite3.connect(airflow.database)) as database:
        stored = "\n".join(line for line in database.iterdump() if '"connection"' not in line[:30])
    everything = logs(airflow) + stored
    assert "shop.orders: loaded, 5 rows read" in everything
    assert [secret for secret in site.secrets if secret in everything] == []


def check_backfill(site):
    assert site.query("SELECT * FROM marts.daily ORDER BY 1") == [
        ["2025-01-01", "10"],
        ["2025-01-02", "60"],
    ]


def test_the_scheduler_of_airflow_3(site, tmp_path):
    """A manual run that outlasts a deploy, the run that its asset triggers, and a backfill.

    The example project runs too, with its portable step.
    """
    site.project.shop_and_marts()
    add_python_pipelines(site)
    events = {"type": "file", "log_file_path": str(tmp_path / "events"), "append": True}
    airflow = site.airflow(
        "3",
        AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION="True",
        AIRFLOW__OPENLINEAGE__DISABLED="False",
        AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT="120",
        AIRFLOW__OPENLINEAGE__INCLUDE_FULL_TASK_INFO="True",
        AIRFLOW__OPENLINEAGE__TRANSPORT=json.dumps(events),
    )
    first = site.project.run("airflow", "deploy", airflow.dags)["release"]

    def unpause(*dags):
        with closing(sqlite3.connect(airflow.database, timeout=60)) as database, database:
            database.executemany("UPDATE dag SET is_paused = 0 WHERE dag_id = ?", zip(dags))

    def ended(dag):
        query = f"SELECT run_type, state FROM dag_run WHERE dag_id = '{dag}' ORDER BY 1"
        return [run for run in rows(airflow, query) if run[1] in ("success", "failed")]

    with ExitStack() as running:
        lock = running.enter_context(site.pg.connect())
        lock.execute("SELECT pg_advisory_lock(1)")
        _, log = running.enter_context(airflow.started("airflow", "api-server", "--apps=execution"))
        dates = "--from-date=2025-01-01 --to-date=2025-01-02"
        commands = [
            ADD_CONNECTIONS,
            "dags reserialize",
            """dags trigger shop --conf='{"full_refresh": ["orders"]}'""",
            "dags trigger partial",
            "dags trigger orders",
            f"backfill create --dag-id=daily {dates} --max-active-runs=1",
        ]
        airflow.run("python", "-c", COMMANDS, *commands)
        unpause("shop", "mart", "partial")
        wait_for(airflow, lambda: "running on" in log.read_text())
        running.enter_context(airflow.started("airflow", "scheduler", "--skip-serve-logs"))

        wait_for(airflow, lambda: site.pg.query("SELECT 1 FROM pg_locks WHERE NOT granted"))
        site.project.shop(custom_predicate="id = 1")
        second = site.project.run("airflow", "deploy", airflow.dags)["release"]
        lock.execute("SELECT pg_advisory_unlock(1)")
        wait_for(airflow, lambda: ended("mart") and ended("partial"))

        unpause("daily", "orders", "shop.verify")
        wait_for(airflow, lambda: ended("daily").count(("backfill", "success")) == 2)
        wait_for(airflow, lambda: ended("orders") and ended("shop.verify"))

    assert ended("shop") == ended("orders") == [("manual", "success")]
    assert site.query("SELECT sum(revenue) = 25.25 FROM analytics.revenue") == [["1"]]
    assert ended("partial") == [("manual", "failed")]
    assert ended("shop.verify") == [("scheduled", "failed")]
    assert ended("mart") == [("asset_triggered", "success")]
    assert summary(airflow, "orders")["release"] == first
    assert summary(airflow, "totals")["release"] == second != first
    lineage = (tmp_path / "events").read_text()
    assert f'"name": "{site.pg.database}.public.orders"' in lineage
    assert '"name": "marts.totals"' in lineage
    assert [secret for secret in site.secrets if secret in lineage] == []
    check_loads(site, airflow)
    check_backfill(site)


RUN_DAGS = """
import sys
from airflow.models.dagbag import DagBag

bag = DagBag()
assert not bag.import_errors, bag.import_errors
bag.sync_to_db()
for name in sys.argv[1:]:
    bag.dags[name].test()
"""
RUN_VERIFY = """
from airflow.models.dagbag import DagBag

DagBag().dags["shop.verify"].test()
"""


def add_python_pipelines(site):
    """The example, with names that the other pipelines have not taken, and one that skips."""
    site.pg.execute((EXAMPLE / "shop.sql").read_text().replace(" orders ", " web_orders "))
    text = (EXAMPLE / "pipelines/orders/pipeline.py").read_text()
    text = text.replace("public.orders", "public.web_orders")
    text = text.replace("cleaned.result,", 'cleaned.result, name="web_orders",')
    site.project.write("pipelines/orders/pipeline.py", text)
    site.project.write("pipelines/skips/pipeline.py", SKIPS)


def test_airflow_2(site):
    """The same DAGs, a bare manifest's pack in a hand-written DAG, and a backfill."""
    project = site.project
    project.shop_and_marts()
    by_id = {"type": "clickhouse", "connection_type": "airflow", "connection_id": "ClickHouse"}
    query = {"mode": "sql_file", "sql_file": "../sql/best.sql", "render": {"engine": "jinja"}}
    query["render"]["context"] = {"sources": {"totals": "marts.totals"}}
    sink = {"table": {"schema": "marts", "name": "best"}, "strategy": {"mode": "full_refresh"}}
    manifest = {"source": by_id | {"options": {"query": query}}, "sink": by_id | sink}
    project.write("manifests/best.yaml", manifest)
    project.write("sql/best.sql", "SELECT name FROM {{ sources.totals }} WHERE total > 100")
    (pack,) = project.run("gitops", "airflow", "pack", "manifests/best.yaml")["files"]

    add_python_pipelines(site)

    airflow = site.airflow("2.11")
    project.run("airflow", "deploy", airflow.dags)
    (airflow.dags / "by_hand.py").write_text(FROM_PACK.format(path=str(project.root / pack)))
    airflow.run("python", "-c", COMMANDS, ADD_CONNECTIONS)
    airflow.run("python", "-c", RUN_DAGS, "shop", "mart", "partial", "by_hand", "orders", "skips")
    site.pg.execute("UPDATE orders SET amount = 0 WHERE id = 1")
    backfill = "dags backfill daily -s 2025-01-01 -e 2025-01-02"
    airflow.run("python", "-c", COMMANDS + RUN_VERIFY, backfill)

    assert site.query("SELECT * FROM marts.best") == [["Bo"]]
    assert site.query("SELECT sum(revenue) = 25.25 FROM analytics.revenue") == [["1"]]
    assert tasks(airflow, "skips")["optional"][0] == "skipped"
    assert rows(airflow, "SELECT target_dag_id FROM dataset_dag_run_queue") == [("mart",)]
    check_loads(site, airflow)
    check_backfill(site)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_pod_runs_500_kb_of_sql_from_a_pipeline_of_200_tables(site, tmp_path, version):
    project, noise = site.project, random.Random(0)
    words = [noise.randbytes(48).hex() for _ in range(5000)]
    project.write("pipelines/big/big.sql", f"SELECT length({words}) AS words")
    assert (project.root / "pipelines/big/big.sql").stat().st_size >= 500_000
    tables = [process(f"table_{number}", table("customers")) for number in range(200)]
    tables.append(process("words", sql(mode="sql_file", sql_file="big.sql")))
    project.pipeline("big", *tables, verify={"cron": "@weekly"})
    project.environment(launcher={"type": "kubernetes", "image": "runtime", "namespace": "etl"})

    with kubernetes_cluster(tmp_path / "pods", {"dpone-runtime": [RUNTIME]}) as cluster:
        airflow = site.airflow(version, AIRFLOW_CONN_KUBERNETES_DEFAULT=cluster.airflow_connection)
        project.run("airflow", "deploy", airflow.dags)
        cluster.log_fault = "cut"
        tests = ("tasks test big words", "tasks test big.verify words")
        output = airflow.run("python", "-c", COMMANDS, ADD_CONNECTIONS, *tests)

    assert "big.words: loaded, 1 rows read" in output, output[-20_000:]
    assert "big.words: verified, with 1 rows in the source" in output
    # With the log cut, only the termination message can say that the load passed.
    assert "result was cut short" in output and "DPONE_RUNTIME_STOPPED" not in output
    assert site.query("SELECT * FROM raw.words") == [["5000"]]
    pod = json.dumps(cluster.created[0])
    assert len(pod) < 3000
    assert [secret for secret in site.secrets if secret in pod + output] == []
    assert (cluster.pods, cluster.secrets) == ({}, {})
