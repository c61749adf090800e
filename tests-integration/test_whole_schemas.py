"""From a live catalogue to loaded, verified tables, and the commands that look after them."""

# ruff: noqa: F811

import json
import socket
from pathlib import Path

import pytest

from dpone.cli.main import invoke
from dpone.runtime.sources.postgres.session import Connection
from testbed.fixtures_mssql import mssql  # noqa: F401

SOURCE = Path("pipelines/shop/pipeline.yaml")
INIT = "init pipeline shop --from shop:public.*"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a new project, and gives its JSON or its text."""

    def run(line, status=0, text=False):
        ended = invoke([*line.split(), *([] if text else ["--format", "json"])])
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return out if text else json.loads(out)

    monkeypatch.chdir(tmp_path)
    run("init project")
    return run


@pytest.fixture
def shop(pg, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    pg.execute(
        "CREATE TABLE orders (id int PRIMARY KEY, total numeric(9, 2), updated_at timestamptz);"
        "INSERT INTO orders SELECT n, n * 100, '2025-01-01' FROM generate_series(1, 3) n;"
        "CREATE TABLE notes (note text); INSERT INTO notes VALUES ('a'), ('a')"
    )
    return pg


def edit(old, new):
    assert old in SOURCE.read_text()
    SOURCE.write_text(SOURCE.read_text().replace(old, new))


def statuses(document):
    return {step["step"]: step["status"] for step in document["steps"]}


@pytest.mark.slow
def test_awkward_names_give_a_pipeline_that_passes_and_runs(cli, shop):
    names = ["net $", "net %", "no", "2024", "---", "{{ x }}", "Заказы: 'a' #b`\\"]
    for name in names:
        shop.execute(f'CREATE TABLE "{name}" ("{{{{ key }}}}" int PRIMARY KEY)')
    shop.execute("CREATE TABLE hollow ()")
    made = cli(INIT)
    assert made["no_cursor"][0] == {"table": "notes", "rows": 2, "reason": "no primary key"}
    assert "hollow was left out" in made["warnings"][0]["message"]
    assert [test["passed"] for test in cli("test")["tests"]] == [True]
    loaded = [step["target"] for step in cli("run")["steps"]]
    assert sorted(loaded) == sorted(f"shop.{name}" for name in (*names, "notes", "orders"))


@pytest.mark.slow
def test_one_table_is_run_refreshed_and_verified_alone(cli, shop):
    cli(INIT)
    one = "shop --select process:orders"
    assert statuses(cli(f"run {one}")) == {"orders": "loaded"}
    assert statuses(cli("status")) == {"notes": "never_run", "orders": "loaded"}
    shop.execute("UPDATE orders SET total = 1, updated_at = '2020-01-01' WHERE id = 2")
    assert "shop.orders  behind" in cli(f"verify {one}", text=True)
    shop.execute("CLUSTER orders USING orders_pkey")  # Its row versions now prove nothing.
    assert cli(f"verify {one}", 1, text=True) == (
        "process      target       result   in source  in target  queued\n"
        "shop/orders  shop.orders  differs          3          3       -\n"
        "\n"
        "shop/orders: 1 key with differing values, in total (1), updated_at (1)\n"
        "  id  differs in\n"
        "  2   total, updated_at\n"
    )
    assert statuses(cli(f"run {one} --full-refresh")) == {"orders": "loaded"}
    cli(f"verify {one}")
    edit("delete_missing: true", "")
    shop.execute("DELETE FROM orders WHERE id = 1")
    assert "That is expected: without delete_missing" in cli(f"verify {one}", 1, text=True)
    cli(f"verify {one} --allow-extra")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_update_keeps_what_the_user_wrote(cli, shop, newline):
    cli(INIT)
    text = SOURCE.read_text()
    text = text[: text.index("      - table: notes")] + text[text.index("      - table: orders") :]
    mine = text.replace("unique_key: id", "unique_key: id  # ours") + "# The end\nvars: {a: 1}"
    SOURCE.write_text("\ufeff" + mine, newline=newline)
    shop.execute(
        "ALTER TABLE orders ADD paid bool; CREATE TABLE items AS SELECT 1 AS id;"
        "CREATE SCHEMA old; CREATE TABLE old.orders (id int)"
    )
    assert [each["table"] for each in cli(f"{INIT} --update")["added"]] == ["items"]
    items = "      - table: items\n        overrides:\n          sink:\n"
    items += "            strategy: {mode: full_refresh}\n"
    wanted = "\ufeff" + mine.replace("# The end", f"{items}# The end") + "\n"
    assert SOURCE.read_bytes().decode() == wanted.replace("\n", newline)
    assert "paid: Nullable(Bool)" in SOURCE.with_name("columns.yaml").read_text()
    assert cli(f"{INIT} --update")["updated"] == []
    cli("init pipeline shop --from shop:old.* --update")
    assert statuses(cli("status")).keys() == {"items", "orders", "old_orders"}
    assert cli("status -s process:old_orders")["steps"][0]["target"] == "shop.old_orders"


def test_an_update_names_the_columns_that_a_table_has_lost(cli, shop):
    cli(INIT)
    shop.execute("ALTER TABLE orders DROP total")
    [warning] = cli(f"{INIT} --update")["warnings"]
    assert warning["message"] == "public.orders has lost 1 column: total."
    assert not cli(f"{INIT} --update")["warnings"]


def test_an_update_refuses_a_list_that_it_would_have_to_rewrite(cli, shop):
    cli("init pipeline shop --from shop:public.NOTES")
    text = SOURCE.read_text()
    SOURCE.write_text(text[: text.index("    tables:")] + "    tables: [notes]\n")
    before = [file.read_text() for file in sorted(SOURCE.parent.iterdir())]
    assert cli(f"{INIT} --update", 2)["errors"][0]["code"] == "DPONE_SCAFFOLD_CONFLICT"
    assert [file.read_text() for file in sorted(SOURCE.parent.iterdir())] == before


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--from shop", 2, "--from takes"),
        ("--from postgresql://u:se.cret@localhost/db", 2, "--from takes"),
        ("--from shop:public.x*", 3, "matches x*"),
        ("--from shop:publik.*", 3, "Did you mean public?"),
        ("--from nowhere:public.*", 3, "DPONE_CONN_NOWHERE is not set"),
        ("--from shop:public.* --update", 2, "does not exist"),
        ("--from shop:public.* --authoring flow", 2, "writes a classic file"),
        ("--update", 2, "without --from"),
    ],
)
def test_a_wrong_request_writes_nothing(cli, shop, words, status, said):
    assert said in cli(f"init pipeline shop {words}", status)["errors"][0]["message"]
    assert not SOURCE.parent.exists()


def test_each_table_gets_the_cheapest_means_that_is_exact(cli, shop):
    for name in ("big", "small"):
        shop.execute(
            f"CREATE TABLE {name} (id int PRIMARY KEY, updated_at timestamptz);"
            f"CREATE TABLE {name}_child () INHERITS ({name});"
            f"INSERT INTO {name}_child VALUES (1, now())"
        )
    shop.execute("UPDATE pg_class SET reltuples = 5e6 WHERE relname = 'big'")
    said = " ".join(cli(INIT, text=True).split())
    assert "2 of them as mirrors" in said
    assert (
        "leave updated_at as it was" in said and "big the source option `changes: cursor`" in said
    )
    assert SOURCE.read_text().count("incremental_column") == 1
    shop.execute("INSERT INTO big VALUES (2, '2020-01-01')")
    loaded = {step["step"]: step["target_rows"] for step in cli("run")["steps"]}
    assert loaded == {"big": 2, "small": 1, "notes": 2, "orders": 3}
    shop.execute("UPDATE orders SET total = 0 WHERE id = 1; DELETE FROM orders WHERE id = 2")
    shop.execute("UPDATE big SET updated_at = '2019-01-01' WHERE id = 2")
    cli("run")
    cli("verify")


def test_a_live_check_places_every_problem(cli, shop, monkeypatch):
    cli(INIT)
    opened, connect = [], Connection.connect
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "connect", lambda *a, **k: opened.append(1) or connect(*a, **k))
        cli("check --live")
    assert (opened, Path(".dpone/data").exists()) == ([1], False)
    shop.execute("DROP TABLE notes; ALTER TABLE orders DROP id, DROP updated_at")
    lines = SOURCE.read_text().splitlines()
    assert [lines[error["line"] - 1].strip() for error in cli("check --live", 3)["errors"]] == [
        "- table: notes",
        "unique_key: id",
    ]
    monkeypatch.delenv("DPONE_CONN_SHOP")
    assert [e["code"] for e in cli("check --live", 3)["errors"]] == ["DPONE_CONNECTION_MISSING"]


@pytest.mark.slow
def test_rejected_rows_are_listed_and_replayed(cli, shop):
    cli("init pipeline shop --from shop:public.orders")
    options = "options: {dlq: {enabled: true}, column_types: {total: UInt8}}"
    edit("          sink:\n", f"          sink:\n            {options}\n")
    cli("run")
    assert cli("dlq list shop", text=True).startswith(
        "shop/orders: 1 row kept out of shop.orders\n  1  total does not fit Nullable(UInt8)\n"
    )
    assert "Still queued: 1 row." in cli("dlq replay shop", text=True)
    assert cli("verify")["steps"][0]["queued"] == 1
    edit("UInt8", "UInt16")
    assert cli("dlq replay shop")["steps"][0]["target_rows"] == 3
    assert cli("dlq list shop")["queues"] == cli("dlq replay shop")["steps"] == []
    cli("verify")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fix", "values"),
    [
        ("keep_as_text", ["infinity", "NaN", "[0:0]={1}"]),
        ("accept_loss", ["9999-12-31", None, "[0:0]={1}"]),
    ],
)
def test_the_entry_that_an_unfit_value_comes_with_makes_it_load(cli, shop, capsys, fix, values):
    shop.execute(
        'CREATE TABLE prices (id int PRIMARY KEY, "valid to" date, rate numeric, tags int[]);'
        "INSERT INTO prices VALUES (1, 'infinity', 'NaN', '[0:0]={1}')"
    )
    cli("init pipeline shop --from shop:public.prices")
    # The array stops the read, so the other columns come up in a second run.
    for wanted in ("keep_as_text", fix):
        error = cli("run", 1)["errors"][-1]
        [lines] = (f["description"].partition("\n")[2] for f in error["fixes"] if f["id"] == wanted)
        assert invoke(["run"]) == 1
        assert f"entry with:\n{lines}\n" in capsys.readouterr().err
        above = SOURCE.read_text().splitlines(keepends=True)[: error["line"] - 1]
        SOURCE.write_text("".join([*above, lines]))
    cli("run")
    assert cli("query SELECT*FROM`shop`.prices")["rows"] == [["1", *values]]


def test_a_dead_server_is_told_of_once(cli, shop, monkeypatch):
    cli(INIT)
    cli("run")
    monkeypatch.setattr("dpone.runtime.run.FIRST_BACK_OFF_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://etl@127.0.0.1:{closed.getsockname()[1]}/shop"
        monkeypatch.setenv("DPONE_CONN_SHOP", url)
        for result in (cli("run", 3), cli("verify", 3)):
            [told] = result["errors"]
            assert told["message"].endswith("\nIt stopped 2 processes: shop/notes, shop/orders")
            assert [step["errors"][0]["code"] for step in result["steps"]] == [told["code"]] * 2
    assert statuses(cli("status")) == {"notes": "failed", "orders": "failed"}
    [note] = [line for line in cli("status", text=True).splitlines() if told["code"] in line]
    assert note.startswith("shop/notes, shop/orders: PostgreSQL")


def test_a_run_checks_connections_and_names_its_own_in_the_hint(cli, shop):
    cli("init pipeline shop --from shop:public.notes")
    with Path("environments/dev.yaml").open("a") as file:
        file.write("  other: {type: clickhouse, embedded: .dpone/other}\n")
    assert cli("run", text=True).endswith("LIMIT 10' --connection clickhouse_dev\n")
    edit("connection_ref: shop", "connection_ref: other")
    [error] = cli("run", 1)["errors"]
    assert (error["code"], error["path"]) == ("DPONE_CONNECTION_TYPE_MISMATCH", SOURCE.as_posix())


@pytest.mark.mssql
@pytest.mark.slow
def test_a_sql_server_schema(cli, mssql, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", mssql.url)
    mssql.execute(
        "CREATE TABLE $.Orders (Id int PRIMARY KEY, ModifiedDate datetime, Version rowversion)",
        "CREATE TABLE $.[Order Lines] (Id int IDENTITY PRIMARY KEY, CreatedAt datetime2)",
        "INSERT INTO $.Orders (Id) VALUES (1)",
    )
    added = cli(f"init pipeline shop --from shop:{mssql.schema}.*")["added"]
    cursors = {each["table"].lower(): each["cursor"] for each in added}
    assert cursors == {"orders": "Version", "order lines": None}
    for command in ("check --live", "test", "run", "verify"):
        cli(command)


@pytest.mark.parametrize(
    "args",
    [
        ("init", "pipeline", "shop", "--from", "shop:public.*", "--to"),
        ("query", "SELECT 1", "--connection"),
    ],
    ids=["to", "connection"],
)
def test_a_url_in_place_of_a_connections_name_is_not_repeated(dpone, tmp_path, pg, args):
    (tmp_path / "dpone.yaml").write_text("schema: dpone.project.v1\n")
    done = dpone(*args, "http://etl:hunter2@127.0.0.1", env={"DPONE_CONN_SHOP": pg.url})
    assert done.returncode in (1, 2) and "URL" in done.stderr
    assert "hunter2" not in (done.stdout + done.stderr).lower()
