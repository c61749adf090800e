"""Given a folder with a project/, records beside it what this version of dpone stores for it."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import chdb.state

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
from testbed import bucket as moto
from testbed.postgres import postgres_server

SOURCE = """
CREATE DATABASE shop;
CREATE TABLE shop.orders (id Int64, status String, updated_at DateTime('UTC')) ORDER BY id;
INSERT INTO shop.orders VALUES (1, 'paid', '2025-01-01 10:00:00'),
  (2, 'lost', '2025-01-02 10:00:00'), (3, 'placed', '2025-01-03 10:00:00')
"""
YEAR = "--interval-start 2025-01-01 --interval-end 2026-01-01"
SALES = """
CREATE TABLE sales (id int PRIMARY KEY, day date NOT NULL, amount int NOT NULL);
INSERT INTO sales VALUES (1, '2025-01-01', 10), (2, '2025-01-01', 20), (3, '2025-01-02', 5)
"""


def dpone(line: str, project: Path, **variables: str) -> None:
    command = [Path(sys.executable).with_name("dpone"), *line.split()]
    subprocess.run(command, cwd=project, env=os.environ | variables, check=True)


def record(folder: Path, project: Path) -> None:
    shutil.copytree(folder / "project", project)
    dpone("airflow deploy dags --env prod", project)
    shutil.rmtree(folder / "dpone_store", ignore_errors=True)
    shutil.copytree(project / "dags/dpone_store", folder / "dpone_store")
    dpone("gitops airflow pack paid --env pr", project)
    for name in ("airflow-pack.json", "bindings.json"):
        shutil.copy(project / ".dpone/gitops/airflow/paid" / name, folder)
    with closing(chdb.state.connect(str(project / ".dpone/data"))) as engine:
        engine.query(SOURCE)
    dpone("run orders", project)
    load_under_a_prefix(project)
    with closing(chdb.state.connect(str(project / ".dpone/data"))) as engine:
        (folder / "tables.sql").write_text(";\n\n".join(statements(engine)) + ";\n")


def load_under_a_prefix(project: Path) -> None:
    """Runs `web` twice, so that its history has two versions, and its log a change."""
    with postgres_server() as site, moto.bucket() as lake:
        variables = {"DPONE_CONN_SITE": site.url, "DPONE_CONN_LAKE": lake.url(), "MASK_KEY": "k"}
        site.execute(SALES)
        lake.put("members.csv", "ID,EMail,Plan\n1,anna@example.com,free\n")
        lake.put("prices_2.csv", "id,price\n1,20\n")
        for number in range(101):  # The journal itself would hold 100.
            lake.put(f"2025/{number}.csv", f"id\n{number}\n")
        for line in ("changes setup web --apply", f"run web {YEAR}"):
            dpone(f"{line} --env pr", project, **variables, **moto.ENVIRONMENT)
        site.execute("UPDATE sales SET amount = 25 WHERE id = 2")
        lake.put("members.csv", "ID,EMail,Plan\n1,anna@example.com,paid\n")
        lake.put("2025/101.csv", "id\n101\n")
        lake.delete("2025/50.csv")
        dpone(f"run web {YEAR} --env pr", project, **variables, **moto.ENVIRONMENT)


def statements(engine):
    def text(query: str, form: str = "TSVRaw") -> str:
        return engine.query(query, form).bytes().decode().strip()

    engine.query("SET show_table_uuid_in_table_create_query_if_not_nil = 1")
    for database in ("shop", "analytics", "etl_state", "pr1_web", "pr1_etl_state"):
        yield f"CREATE DATABASE {database}"
        # Views come last, or the inserts would pass through them again.
        tables = (
            f"SELECT name, engine LIKE '%View' FROM system.tables WHERE database = '{database}'"
        )
        for name, is_view in map(str.split, text(f"{tables} ORDER BY 2, 1").splitlines()):
            yield text(f"SHOW CREATE TABLE {database}.{name}")
            if is_view == "0" and (rows := text(f"SELECT * FROM {database}.{name}", "Values")):
                yield f"INSERT INTO {database}.{name} VALUES\n{rows}"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).resolve(), Path(scratch, "project"))
