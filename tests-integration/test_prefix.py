"""`database_prefix`: every command follows it, and no other environment's table changes."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from dpone.cli.main import invoke
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.endpoint import Endpoint

ROLLUP = """
CREATE MATERIALIZED VIEW IF NOT EXISTS rollups.total ENGINE = SummingMergeTree ORDER BY one
POPULATE AS SELECT 1 AS one, sum(assumeNotNull(amount)) AS total FROM shop.orders GROUP BY one
"""
REPORT = """
SELECT o.id AS id, (SELECT sum(total) FROM rollups.total) AS total, rate
FROM marts.large AS o, shop.rates
"""
NAMES = """
CREATE DICTIONARY IF NOT EXISTS shop.amounts (id Int64, amount Int64) PRIMARY KEY id
SOURCE(CLICKHOUSE(DB 'shop' TABLE 'orders')) LAYOUT(COMPLEX_KEY_DIRECT())
"""
# The input has the name of one of the project's tables, and is staged from a file.
PYTHON = """
from dpone.sdk import Data, Input, Output, Pipeline, Sink, Source, Transformation

class Row(Data):
    id: int

class Scaled(Transformation):
    orders: Input[Row]
    result: Output[Row]

@Scaled.implementation("sql")
def scaled_sql():
    return "SELECT id * dictGet('shop.amounts', 'amount', id) AS id FROM orders"

class Known(Transformation):
    rows: Input[Row]
    result: Output[Row]

@Known.portable
def known(rows):
    return rows.select("id")

class Steps(Pipeline):
    ids = Source(Row, type="file", path="ids.csv")
    loaded = Source(Row, type="clickhouse", connection_ref="dw", table="shop.orders")
    scaled = Scaled.step(orders=ids)
    known = Known.step(rows=loaded)
    a = Sink(scaled.result, connection_ref="dw", table="marts.a", strategy={"mode": "full_refresh"})
    b = Sink(known.result, connection_ref="dw", table="marts.b", strategy={"mode": "full_refresh"})
"""
MIRROR = {"mode": "incremental_merge", "unique_key": "id", "delete_missing": True}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    def run(line, *words, status=0):
        ended = invoke([*line.split(), *words, "--format", "json"])
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return json.loads(out)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFIX", "pr_")
    Path("dpone.yaml").write_text("schema: dpone.project.v1")
    Path("orders.csv").write_text("id,amount\n1,10\n2,20\n")
    environment("dev")
    environment("pr", database_prefix={"env": "PREFIX"})
    return run


def environment(name, database=None, **keys):
    warehouse = {"type": "clickhouse", "embedded": "dw", "database": database}
    document = {"schema": "dpone.environment.v1", **keys}
    document["connections"] = {"dw": warehouse, "reader": dict(warehouse)}
    Path("environments").mkdir(exist_ok=True)
    Path("environments", f"{name}.yaml").write_text(yaml.dump(document))


def pipeline(target, source=None, strategy=None, hooks=(), gates=()):
    schema, name = target.split(".")
    if isinstance(source, str):
        source = {"type": "clickhouse", "connection_ref": "dw"} | {
            "options": {"query": {"sql": source}}
        }
    process = {
        "source": source or {"type": "file", "path": "orders.csv"},
        "sink": {
            "type": "clickhouse",
            "connection_ref": "dw",
            "table": {"schema": schema, "name": name},
            "strategy": strategy or {"mode": "full_refresh"},
            "options": {"hooks": {"post_hook": [{"id": "after", "sql": sql} for sql in hooks]}},
        },
        "quality": {"gates": list(gates)},
    }
    Path("pipelines", name).mkdir(parents=True, exist_ok=True)
    Path("pipelines", name, "pipeline.yaml").write_text(yaml.dump(process))


def opened():
    return closing(connect(Endpoint("dw", "clickhouse", embedded=str(Path("dw").resolve()))))


@pytest.fixture
def engine(cli):
    """Keeps the engine from starting anew for each command, until this is closed."""
    with ExitStack() as stack:
        stack.enter_context(opened())
        yield stack


def execute(*statements):
    with opened() as client:
        for statement in statements:
            client.command(statement)


def rows(cli, sql, env="dev"):
    return cli(f"query --connection dw --env {env}", sql)["rows"]


def unprefixed(cli):
    listed = "SELECT database, name, uuid, total_rows FROM system.tables"
    return rows(cli, f"{listed} WHERE database IN ('shop', 'marts', 'rollups', 'etl_state')")


@pytest.mark.slow
def test_every_command_follows_the_prefix(cli, engine):
    execute("CREATE DATABASE shop", "CREATE DATABASE rollups")
    execute("CREATE TABLE shop.rates ENGINE = MergeTree ORDER BY () AS SELECT 7 AS rate")
    known = {"type": "relationships", "column": "id", "to": "shop.orders", "field": "id"}
    subset = "SELECT id FROM staged WHERE id NOT IN (SELECT id FROM shop.orders)"
    gates = [known, {"type": "custom_sql", "name": "subset", "sql": subset}]
    table = {"schema": "shop", "name": "orders"}
    pipeline("shop.orders", strategy=MIRROR, hooks=[ROLLUP])
    pipeline("marts.large", "SELECT * FROM shop.orders WHERE amount > 10", {"mode": "view"})
    pipeline("marts.report", REPORT, gates=gates)
    pipeline("marts.copy", {"type": "clickhouse", "connection_ref": "reader", "table": table})
    cli("run")
    before = unprefixed(cli)

    Path("orders.csv").write_text("id,amount\n1,10\n3,30\n")
    planned = cli("plan report --env pr")["plans"][0]["steps"][0]
    assert planned["target"]["state_schema"] == "pr_etl_state"
    assert {step["status"] for step in cli("status --env pr")["steps"]} == {"never_run"}
    assert {step["target"][:3] for step in cli("run --env pr")["steps"]} == {"pr_"}
    assert rows(cli, "SELECT * FROM marts.report", "pr") == [["3", "40", "7"]]
    assert rows(cli, "SELECT max(id) FROM pr_marts.copy") == [["3"]]
    for line in ("check --live", "verify", "dlq list", "dlq replay", "docs"):
        cli(f"{line} --env pr")
    assert "pr_marts.report" in Path(".dpone/docs/index.html").read_text()

    # An Airflow task has one pack, and still finds the other pipelines' tables.
    pack = Path(".dpone/gitops/airflow/report/airflow-pack.json")
    cli("gitops airflow pack report --env dev")
    same = pack.read_bytes()
    cli("gitops airflow pack report --env pr")
    assert pack.read_bytes() == same
    execute("DROP TABLE pr_marts.report")
    runtime = Path(sys.executable).with_name("dpone-runtime")
    engine.close()
    subprocess.run([runtime, pack, "--bindings", pack.with_name("bindings.json")], check=True)
    engine.enter_context(opened())
    assert rows(cli, "SELECT * FROM pr_marts.report") == [["3", "40", "7"]]

    execute("CREATE MATERIALIZED VIEW pr_shop.v TO marts.copy AS SELECT * FROM pr_shop.orders")
    Path("orders.csv").write_text("id,amount\n4,40\n")
    [error] = cli("run orders --env pr", status=4)["errors"]
    assert "outside this environment's database_prefix" in error["message"]
    assert unprefixed(cli) == before
    assert rows(cli, "SELECT * FROM marts.report") == [["2", "30", "7"]]


@pytest.mark.slow
def test_only_the_databases_of_one_prefix_are_dropped(cli, engine, monkeypatch):
    def databases():
        return {name for [name] in rows(cli, "SELECT name FROM system.databases")}

    elsewhere = NAMES.replace("shop.amounts", "words.amounts")
    pipeline("shop.orders", hooks=[f"CREATE DATABASE IF NOT EXISTS words; {elsewhere}"])
    pipeline("shop.old")
    cli("run orders")
    monkeypatch.setenv("PREFIX", "pr42")
    cli("run orders --env pr")
    execute("CREATE DATABASE pr4notes")
    others = databases()
    monkeypatch.setenv("PREFIX", "pr4")
    cli("run --env pr")
    shutil.rmtree("pipelines/old")
    pipeline("shop.more", hooks=[f"CREATE DATABASE IF NOT EXISTS rollups; {ROLLUP}"])
    cli("run more --env pr")
    before, drop = databases(), "changes drop --databases"

    assert cli(f"{drop} --apply", status=4)["errors"][0]["code"] == "DPONE_PREFIX_INVALID"
    cli(f"{drop} orders --apply --env pr", status=2)
    assert len(cli(f"{drop} --env pr")["connections"][0]["statements"]) == 4
    execute("CREATE TABLE pr4shop.mine ORDER BY () AS SELECT 1")
    assert "pr4shop.mine" in cli(f"{drop} --apply --env pr", status=4)["errors"][0]["message"]
    assert databases() == before
    execute("RENAME TABLE pr4shop.mine TO pr4notes.mine")
    cli(f"{drop} --apply --env pr")
    assert databases() == others
    assert cli(f"{drop} --apply --env pr")["connections"][0]["statements"] == []


@pytest.mark.slow
def test_python_steps_dictionaries_and_bare_names_follow_it(cli, engine):
    execute("CREATE DATABASE shop")
    execute("CREATE TABLE shop.orders ORDER BY id AS SELECT 9 AS id, 9 AS amount", NAMES)
    environment("pr", "shop", database_prefix="pr_")
    pipeline("shop.orders", hooks=[NAMES])
    newer = "SELECT id FROM orders WHERE id > (SELECT coalesce(max(id), 0) FROM marts.recent)"
    pipeline("marts.recent", newer, {"mode": "incremental_merge", "unique_key": "id"})
    Path("ids.csv").write_text("id\n2\n")
    Path("pipelines/steps").mkdir()
    Path("pipelines/steps/pipeline.py").write_text(PYTHON)
    cli("run orders --env pr")
    cli("run --env pr")
    greatest = ", ".join(
        f"(SELECT max(id) FROM pr_marts.{name}) AS {name}" for name in ("a", "b", "recent")
    )
    assert rows(cli, f"SELECT {greatest}") == [["40", "2", "2"]]


def test_what_reads_production_behind_the_prefixs_back_is_refused(cli, engine):
    pipeline("shop.orders")
    readers = {
        "dictionary": "SELECT dictGet('prod.d', 'amount', 9) AS amount",
        "merge": "SELECT * FROM prod.m",
        "parameters": "SELECT * FROM prod.p(least = 0)",
        "chain": "SELECT * FROM prod.v",
        "function": "SELECT outer_total() AS amount",
        "pattern": "SELECT * FROM merge(REGEXP('^sh'), 'orders')",
        "unrelated": "SELECT * FROM prod.other",
    }
    for name, sql in readers.items():
        pipeline(f"marts.{name}", sql)
    execute(
        "CREATE DATABASE shop",
        "CREATE DATABASE prod",
        "CREATE TABLE shop.orders ORDER BY () AS SELECT 9 AS id, 9 AS amount",
        "CREATE DICTIONARY prod.d (id UInt64, amount UInt64) PRIMARY KEY id"
        " SOURCE(CLICKHOUSE(DB 'shop' TABLE 'orders')) LAYOUT(FLAT()) LIFETIME(0)",
        "CREATE TABLE prod.m AS shop.orders ENGINE = Merge('shop', '^orders$')",
        "CREATE VIEW prod.p AS SELECT * FROM shop.orders WHERE amount > {least:UInt8}",
        "CREATE VIEW prod.v AS SELECT * FROM prod.m",
        "CREATE VIEW prod.other AS SELECT 1 AS one",
        "CREATE FUNCTION inner_total AS () -> (SELECT sum(amount) FROM shop.orders)",
        "CREATE FUNCTION outer_total AS () -> inner_total()",
    )
    environment("pr", database_prefix="pr")  # With which the database prod begins too.
    errors = cli("run --env pr", status=4)["errors"]
    assert [each["code"] for each in errors] == ["DPONE_VIEW_UNPREFIXED"] * 6
    assert rows(cli, "SELECT * FROM prmarts.unrelated") == [["1"]]


def test_a_name_that_sql_computes_is_refused_and_the_current_database_follows(cli, engine):
    execute("CREATE DATABASE shop")
    execute("CREATE TABLE shop.orders ORDER BY id AS SELECT 9 AS id, 9 AS amount")
    environment("pr", "shop", database_prefix="pr_")
    pipeline("shop.orders")
    cli("run orders --env pr")
    for tables in ("merge(currentDatabase(), '^orders')", "merge('^ord' || 'ers')"):
        pipeline("marts.total", f"SELECT sum(amount) AS amount FROM {tables}")
        cli("run total --env pr")
        assert rows(cli, "SELECT * FROM pr_marts.total") == [["30"]]
    computed = "SELECT amount FROM merge(lower('SHOP'), '^orders')"
    gate = {"type": "custom_sql", "name": "gate", "sql": f"{computed}, staged WHERE 0"}
    for sql, more, code in (
        (computed, {}, "SQL"),
        ("SELECT 1 AS amount", {"gates": [gate]}, "SQL"),
        ("SELECT 1 AS amount", {"hooks": [f"INSERT INTO marts.total {computed}"]}, "HOOK"),
    ):
        pipeline("marts.total", sql, **more)
        [error] = cli("run total --env pr", status=4)["errors"]
        assert error["code"] == f"DPONE_{code}_UNPREFIXED"


def test_a_rollup_that_was_made_by_hand_is_not_read_in_place_of_the_prefixed_one(cli, engine):
    pipeline("shop.orders")
    pipeline("marts.sum", "SELECT sum(total) AS amount FROM rollups.total")
    execute("CREATE DATABASE shop", "CREATE DATABASE rollups")
    execute("CREATE TABLE shop.orders ORDER BY () AS SELECT 9 AS amount", ROLLUP)
    assert cli("run sum --env pr", status=4)["errors"][0]["code"] == "DPONE_VIEW_UNPREFIXED"
    pipeline("shop.orders", hooks=[ROLLUP])
    cli("run --env pr")
    assert rows(cli, "SELECT * FROM pr_marts.sum") == [["30"]]


def test_a_deploy_stops_before_it_replaces_the_dags_of_another_prefix(cli):
    pipeline("shop.orders")
    cli("airflow deploy dags")
    [error] = cli("airflow deploy dags --env pr", status=4)["errors"]
    assert error["code"] == "DPONE_PREFIX_CHANGED"
    cli("airflow deploy dags --env pr --yes")
    cli("airflow deploy dags --env pr")


@pytest.mark.parametrize("value", [None, "", " ", "feature/x"])
def test_a_prefix_that_did_not_arrive_stops_the_run(cli, monkeypatch, value):
    pipeline("shop.orders")
    monkeypatch.delenv("PREFIX") if value is None else monkeypatch.setenv("PREFIX", value)
    cli("check")
    assert cli("run --env pr", status=4)["errors"][0]["code"] == "DPONE_PREFIX_INVALID"
    assert not Path("dw").exists()


@pytest.mark.parametrize(
    "keys", [{"database_prefix": ""}, {"database_prefix": None}, {"hooks": {"after": "skip"}}]
)
def test_check_refuses_an_environment_that_only_looks_prefixed(cli, keys):
    pipeline("shop.orders")
    environment("pr", **keys)
    assert cli("check", status=1)["errors"][0]["path"] == "environments/pr.yaml"


def test_a_prefix_may_not_turn_one_of_the_databases_into_another(cli):
    pipeline("shop.orders")
    pipeline("pr_shop.items")
    assert "turns shop into pr_shop" in cli("run --env pr", status=4)["errors"][0]["message"]


@pytest.mark.parametrize(
    ("hook", "when_allowed"),
    [
        ("INSERT INTO shop.load_log VALUES (1)", 4),
        ("USE shop", 4),
        ("CREATE MATERIALIZED VIEW shop.v ENGINE = Null AS SELECT * FROM shop.events", 4),
        ("DROP TABLE IF EXISTS default.other", 0),
    ],
)
def test_a_hook_that_reaches_past_the_prefix_must_be_decided(cli, hook, when_allowed):
    pipeline("shop.orders", hooks=[hook])
    assert cli("run --env pr", status=4)["errors"][0]["code"] == "DPONE_HOOK_UNPREFIXED"
    environment("pr", database_prefix="pr_", hooks={"after": "run"})
    cli("run --env pr", status=when_allowed)


@pytest.mark.slow
def test_a_pull_request_leaves_the_sources_and_the_logs_of_others_alone(
    cli, engine, pg, monkeypatch
):
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    pg.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
    purge = {"id": "purge", "sql": "DELETE FROM orders", "mutates_source": True}
    source = {"type": "postgres", "connection_ref": "shop"}
    source["table"] = {"schema": "public", "name": "orders"}
    source["options"] = {"changes": "log", "hooks": {"post_hook": [purge]}}
    pipeline("shop.orders", source, MIRROR)
    assert cli("run --env pr", status=4)["errors"][0]["code"] == "DPONE_HOOK_UNPREFIXED"
    environment("pr", database_prefix={"env": "PREFIX"}, hooks={"purge": "skip"})
    slots = "SELECT slot_name, confirmed_flush_lsn::text FROM pg_replication_slots"
    slots += " WHERE database = current_database()"
    cli("changes setup --apply --env pr")
    others = pg.query(slots)

    monkeypatch.setenv("PREFIX", "pr2_")
    assert cli("run --env pr", status=3)["errors"][0]["code"] == "DPONE_CHANGES_NOT_SET_UP"
    for line in ("changes setup --apply", "run", "verify"):
        cli(f"{line} --env pr")
    assert not cli("status --env pr")["warnings"]
    cli("changes drop unused --apply --env pr")
    assert len(pg.query(slots)) == 2
    cli("changes drop --apply --env pr")
    assert pg.query(slots) == others
    assert len(pg.query("TABLE orders")) == 2
    monkeypatch.setenv("PREFIX", "pr_")
    cli("changes drop --apply --env pr")
