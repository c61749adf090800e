"""`changes: log` from the command line: check, set up, run, watch and drop."""

# ruff: noqa: F811

import json
import shutil
from pathlib import Path

import pytest
import yaml

from dpone.cli.main import invoke
from testbed.fixtures_loads import large  # noqa: F401
from testbed.fixtures_postgres import shared_server
from testbed.postgres import postgres_server

MIRROR = {"mode": "incremental_merge", "unique_key": "id", "delete_missing": True}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    def run(line, status=0, text=False):
        ended = invoke([*line.split(), *([] if text else ["--format", "json"])])
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return out if text else json.loads(out)

    monkeypatch.chdir(tmp_path)
    Path("environments").mkdir()
    Path("dpone.yaml").write_text("schema: dpone.project.v1")
    connections = {"dw": {"type": "clickhouse", "embedded": "dw"}}
    connections["shop"] = {"type": "postgres", "host": "127.0.0.1"}
    environment = {"schema": "dpone.environment.v1", "connections": connections}
    Path("environments/dev.yaml").write_text(yaml.dump(environment))
    return run


def pipeline(name, connection="shop", strategy=MIRROR, sink_options=(), **options):
    source = {
        "type": "postgres",
        "connection_ref": connection,
        "table": {"schema": "public", "name": name},
    }
    sink = {"type": "clickhouse", "connection_ref": "dw", "table": {"schema": "dw", "name": name}}
    process = {
        "source": source | {"options": {"changes": "log", **options}},
        "sink": sink | {"strategy": strategy, "options": dict(sink_options)},
    }
    Path("pipelines", name).mkdir(parents=True)
    Path("pipelines", name, "pipeline.yaml").write_text(yaml.dump(process))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"strategy": {"mode": "full_refresh"}}, "does not apply changes"),
        ({"incremental_column": "at"}, "takes the place of the cursor"),
        ({"query": {"sql": "SELECT 1 AS id"}}, "none of a query"),
        ({"custom_predicate": "at >= {interval_start:DateTime}"}, "selects one interval"),
        ({"changes": "cursor"}, "No cursor is named"),
        ({"sink_options": {"mask": {"id": "hash"}}}, "would be in clear"),
    ],
)
def test_check_refuses_a_log_that_would_do_nothing_or_harm(cli, keys, words):
    pipeline("orders", **keys)
    [error] = cli("check", 1)["errors"]
    assert "source.options.changes" in error["message"] and words in error["message"]


@pytest.mark.slow
def test_the_life_of_a_log(cli, pg, monkeypatch, large):
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    for name in ("orders", "items"):
        pg.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, v int)")
        pg.execute(f"INSERT INTO {name} SELECT generate_series(1, 5), 0")
        pipeline(name)
    assert "by their keys in the source's log" in cli("plan orders", text=True)
    assert {e["code"] for e in cli("check --live", 3)["errors"]} == {"DPONE_CHANGES_NOT_SET_UP"}

    script = cli("changes setup", text=True)
    assert pg.query("TABLE pg_publication") == []
    for statement in script.splitlines()[1:]:
        pg.execute(statement)
    assert cli("changes setup --apply", text=True).startswith("Every log is set up.")
    cli("check --live")
    for _ in range(3):
        cli("run")
    pg.execute("DELETE FROM orders WHERE id = 1; UPDATE orders SET v = 1 WHERE id = 2")
    pg.execute("INSERT INTO orders VALUES (6, 0), (7, 0)")
    assert "2 inserted, 1 updated, 1 deleted, by log" in cli("run orders", text=True)
    cli("verify")
    assert "held in the source" in cli("status", text=True)

    shutil.rmtree("pipelines/items")
    cli("changes drop items --apply")
    assert pg.query("SELECT tablename FROM pg_publication_tables") == [("orders",)]
    shutil.rmtree("pipelines/orders")
    cli("changes drop --apply")
    slots = "SELECT FROM pg_replication_slots WHERE database = current_database()"
    assert pg.query("TABLE pg_publication") == pg.query(slots) == []


@pytest.mark.slow
def test_status_warns_of_a_slot_before_the_server_gives_it_up(cli, monkeypatch):
    with postgres_server(max_slot_wal_keep_size="32MB", max_wal_size="32MB") as source:
        monkeypatch.setenv("DPONE_CONN_SHOP", source.url)
        source.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
        pipeline("orders")
        cli("changes setup --apply")
        cli("run")
        assert cli("status")["warnings"] == []

        def fill(segments):
            for _ in range(segments):
                source.execute("UPDATE orders SET id = id + 1; SELECT pg_switch_wal()")

        fill(2)
        assert "over halfway" in cli("status")["warnings"][0]["message"]
        fill(4)
        source.execute("CHECKPOINT")
        assert "given up" in cli("status")["warnings"][0]["message"]
        assert cli("run", 3)["errors"][0]["code"] == "DPONE_CHANGES_NOT_SET_UP"
        cli("changes setup --apply")
        cli("run")
        cli("verify")


@pytest.mark.slow
def test_a_slot_that_no_pipeline_reads_is_reported_and_dropped(cli, pg, monkeypatch):
    slots = "SELECT FROM pg_replication_slots WHERE database = current_database()"
    with shared_server().fresh_database() as crm:
        for name, source in {"shop": pg, "crm": crm}.items():
            monkeypatch.setenv(f"DPONE_CONN_{name.upper()}", source.url)
            source.execute(
                f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)"
            )
            pipeline(name, connection=name)
        with Path("environments/dev.yaml").open("r+") as environment:
            listed = yaml.safe_load(environment)
            listed["connections"]["crm"] = listed["connections"]["shop"].copy()
            environment.seek(0)
            yaml.dump(listed, environment)
        cli("changes setup --apply")
        cli("run")
        shutil.rmtree("pipelines/shop")
        pipeline("shop", changes=None)
        for command in ("status", "check --live"):
            [warning] = cli(command)["warnings"]
            assert "'shop' is read by no pipeline" in warning["message"]
        assert cli("status")["unowned_logs"] == [warning["message"].split()[2]]
        cli(warning["fixes"][0]["description"].split("`")[1].removeprefix("dpone "))
        assert (len(pg.query(slots)), len(crm.query(slots))) == (0, 1)
