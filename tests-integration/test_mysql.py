"""A new user's way from a MySQL database to loaded and verified tables."""

# ruff: noqa: E501

import json
from pathlib import Path

import pytest
import yaml

from dpone.cli.main import invoke
from testbed.fixtures_mysql import my as my

pytestmark = [pytest.mark.mysql, pytest.mark.slow]

# A table's name, what follows it in CREATE TABLE, and its rows.
TABLES = [
    ("flags", "(id int PRIMARY KEY, on_ tinyint(1), b bit(1))", "(1, 5, 1), (2, -3, 0), (3, 0, NULL)"),
    ("limits", "(id bigint unsigned PRIMARY KEY, m mediumint unsigned)", f"({2**64 - 1}, 16777215)"),
    ("money", "(id decimal(20) PRIMARY KEY, d decimal(65,30))", f"(1, -{'9' * 35}.{'9' * 30})"),
    ("floats", "(id int PRIMARY KEY, f float, d double, r double(9,2))", "(1, 1.2345678, 5e-324, 0.1)"),
    ("dates", "(day date PRIMARY KEY, y year)", "('1000-01-01', 0), ('9999-12-31', 2155)"),
    ("moments", "(at datetime(6) PRIMARY KEY, ts timestamp NULL)", "('9999-12-31 23:59:59.999999', '2038-01-19')"),
    ("durations", "(t time PRIMARY KEY, f time(3))", "('-838:59:59', '-00:00:00.001'), ('25:00:00', NULL)"),
    ("choices", "(e enum('1','it''s') PRIMARY KEY, s set('a','b'))", "('it''s', 'a,b'), ('1', '')"),
    ("documents", "(id int PRIMARY KEY, j json)", """(1, '{"a": [1.0]}'), (2, 'null'), (3, NULL)"""),
    ("uuids", "(id binary(16) PRIMARY KEY, v varbinary(9))", "(X'FF00', X'C328'), (X'00', X'')"),
    ("blobs", "(id int PRIMARY KEY, b longblob, t mediumtext)", "(1, REPEAT(X'FF', 300000), REPEAT('😀', 70000))"),
    ("places", "(id int PRIMARY KEY, p point, g geometry)", "(1, POINT(1, 2), ST_GeomFromText('LINESTRING(0 0,1 1)'))"),
    ("latin", "(name varchar(9) PRIMARY KEY, c char(3)) CHARSET latin1", "('Größe €', 'a ')"),
    ("Заказы", "(`ключ` varchar(9) PRIMARY KEY) CHARSET cp1251", "('Привет'), ('?')"),
    ("Order Items", "(`order` int, `Line #` int, `a.b` text, PRIMARY KEY (`Line #`, `order`))", "(1, 2, '\\\\N')"),
    ("keyless", "(note text, n int zerofill)", "('a', 1), ('a', 1), (NULL, NULL)"),
    ("legacy", "(id int PRIMARY KEY, bits bit(64)) ENGINE = MyISAM", f"(1, {2**64 - 1})"),
    ("derived", "(id int PRIMARY KEY, twice bigint AS (id * 2), hidden int INVISIBLE DEFAULT 7)", "(1, DEFAULT)"),
    ("parted", "(id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3", "(1), (2), (3)"),
    ("unused", "(id int PRIMARY KEY, updated_at timestamp NULL)", ""),
]  # fmt: skip


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    def run(line):
        status = invoke([*line.split(), "--format", "json"])
        out, err = capsys.readouterr()
        assert status == 0, out + err
        return json.loads(out)

    monkeypatch.chdir(tmp_path)
    run("init project")
    return run


def test_twenty_awkward_tables_load_and_verify_with_no_edit(cli, my, monkeypatch):
    for name, definition, rows in TABLES:
        my.execute(f"CREATE TABLE `{name}` {definition}")
        my.execute(f"INSERT INTO `{name}` VALUES {rows}" if rows else "DO 0")
    my.execute("CREATE VIEW totals AS SELECT b, SUM(on_) / 3 AS part FROM flags GROUP BY b")
    with my.user(f"SELECT ON {my.database}.*") as user:
        monkeypatch.setenv("DPONE_CONN_MYSQL_DEV", user.url.replace("mysql:", "mariadb:"))
        made = cli(f"init pipeline shop --from mysql_dev:{my.database}.*")
        assert (len(made["added"]), made["warnings"]) == (21, [])
        for command in ("check --live", "test"):
            assert cli(command)["warnings"] == []
        assert [step["status"] for step in cli("run")["steps"]] == ["loaded"] * 21
        assert len(cli("verify")["steps"]) == 21  # A difference would make it exit with 1.


@pytest.mark.parametrize(
    ("rights", "means"),
    [("PROCESS, REPLICATION CLIENT, REPLICATION SLAVE", "log"), ("PROCESS", "cursor")],
)
def test_a_scaffold_only_suggests_a_means_that_can_miss_changes(
    cli, my, monkeypatch, capsys, rights, means
):
    monkeypatch.setattr("dpone.runtime.inspect.survey._TIME_CURSOR_FROM", 0)
    my.execute("CREATE TABLE t (id int PRIMARY KEY, updated_at datetime)")
    with my.user(f"SELECT ON {my.database}.*", f"{rights} ON *.*") as user:
        monkeypatch.setenv("DPONE_CONN_MYSQL_DEV", user.url)
        assert invoke(["init", "pipeline", "shop", "--from", f"mysql_dev:{my.database}.*"]) == 0
    assert f"t the source option `changes: {means}`" in capsys.readouterr().out
    path = Path("pipelines/shop/pipeline.yaml")
    assert "changes" not in path.read_text()
    written = yaml.safe_load(path.read_text())
    [entry] = written["schemas"][my.database]["tables"]
    entry["overrides"].setdefault("source", {"options": {}})["options"]["changes"] = means
    path.write_text(yaml.safe_dump(written))
    assert cli("plan")["plans"][0]["steps"][0]["source"]["changes"] == means


@pytest.mark.parametrize("kind", ["mssql", "mysql"])
def test_a_recipe_trusts_no_cursor_unasked(cli, kind):
    for name, given in {"whole": "", "logged": "--param changes=log"}.items():
        cli(f"init pipeline {name} --recipe {kind}-to-clickhouse-incremental {given}")
    sources = (plan["steps"][0]["source"] for plan in cli("plan")["plans"])
    assert {(s.get("cursor"), s.get("changes")) for s in sources} == {(None, None), (None, "log")}


def test_the_recipe_runs_and_is_sampled(cli, my, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("DPONE_CONN_MYSQL_DEV", my.url)
    my.execute(
        "CREATE TABLE orders (id int PRIMARY KEY, paid bit(1), updated_at datetime);"
        "INSERT INTO orders VALUES (1, 1, '2025-01-01'), (2, 0, '2025-01-02'), (3, 1, NULL)"
    )
    cli("init pipeline orders --recipe mysql-to-clickhouse-incremental")
    pipeline = Path("pipelines/orders/pipeline.yaml")
    pipeline.write_text(pipeline.read_text().replace("schema: shop", f"schema: {my.database}"))
    keys = tmp_path_factory.mktemp("keys")
    monkeypatch.setenv("DPONE_PLATFORM_PUBLIC_KEY", f"{keys}/platform.pub")
    cli(f"platform keygen {keys}")
    cli(
        f"platform sign --key {keys}/platform.key --max-rows 9 --expires 1h --output {keys}/overlay"
        f" --connection mysql_dev=mysql://{my.username}@{my.host}:{my.port}/{my.database}"
        f" --connection clickhouse_dev=chdb://{Path.cwd()}/.dpone/data"
    )
    [sample] = cli(f"run orders --sample 2 --target temporary --overlay {keys}/overlay")["steps"]
    assert [row[:2] for row in sample["rows"]] == [["1", "true"], ["2", "false"]]
    assert [step["rows_loaded"] for step in cli("run orders")["steps"]] == [3]
