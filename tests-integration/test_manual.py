"""The manual's links lead somewhere, its commands parse, and its examples compile and run."""

import gzip
import hashlib
import hmac
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import yaml

from dpone.cli.main import dpone as top
from dpone.cli.main import invoke
from dpone.gitops.bindings import load_bindings
from dpone.manifest.project import find_project
from testbed import bucket as moto

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
each_page = pytest.mark.parametrize("page", PAGES)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)
    return [text for language, text in found if not languages or language in languages]


def commands(text):
    lines = (line.removeprefix("$ ") for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dpone ")]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in readme] == []


def test_every_test_that_a_page_names_exists():
    code = "".join(path.read_text() for path in ROOT.glob("packages/*/tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", "".join(path.read_text() for path in PAGES.values()))
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []


@pytest.mark.parametrize("page", [page for page in PAGES if "reference-" not in page])
def test_commands_and_their_options_exist(page):
    for words in (words for text in blocks(page) for words in commands(text)):
        command = top
        while isinstance(command, click.Group) and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command is not None, words
        known = {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known


class Reader:
    """Follows one page in the current folder, running its commands in this process."""

    def __init__(self, page, capsys):
        self.page, self.capsys = page, capsys

    def block(self, holding):
        [text] = (text for text in blocks(self.page) if holding in text)
        return text

    def dpone(self, *words, status=0):
        ended = invoke(words)
        out, err = self.capsys.readouterr()
        assert ended == status, (words, out, err)
        return out

    def follow(self, text, status=0):
        """Run each dpone command of a text, and give what the last one printed."""
        return [self.dpone(*words, status=status) for words in commands(text)][-1]

    def rows(self, sql):
        return json.loads(self.dpone("query", sql, "--format=json"))["rows"]

    def write(self, path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)

    def save(self, text):
        """A block that opens with a path in a comment is that file."""
        self.write(re.match(r"(?:#|--) (\S+)\n", text)[1], text)

    def load(self, *parts, status=0):
        """Run a process, made of these YAML texts, into main.t. Gives its report."""
        table = {"schema": "main", "name": "t"}
        sink = {"type": "clickhouse", "connection_ref": "clickhouse_dev", "table": table}
        process = {"sink": sink | {"strategy": {"mode": "incremental_append"}}}
        for part in map(yaml.safe_load, parts):
            process |= {k: process[k] | v if k in process else v for k, v in part.items()}
        self.write("load.yaml", json.dumps(process))
        ran = self.dpone("run", "load.yaml", "--format=json", status=status)
        return json.loads(ran)["steps"][0]


@pytest.fixture
def reading(tmp_path, monkeypatch, capsys):
    """`reading(page)` starts in a new project, unless it is told of other commands."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in [name for name in os.environ if name.startswith(("DPONE_CONN_", "AIRFLOW_CONN_"))]:
        monkeypatch.delenv(name)

    def start(page, first="dpone init project"):
        reader = Reader(page if page in PAGES else f"docs/{page}.md", capsys)
        if first:
            reader.follow(first)
        return reader

    return start


@pytest.fixture
def shop(reading, pg, tmp_path, monkeypatch):
    """The manual's names for a PostgreSQL, and for a warehouse, lead to this test's own."""
    pg.execute(
        "CREATE TABLE orders (id int PRIMARY KEY, customer_id int, total numeric(9, 2),"
        " card_number text, updated_at timestamptz);"
        "INSERT INTO orders SELECT n, 7, n * 100, 'x', '2025-01-01' FROM generate_series(1, 3) n"
    )
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    monkeypatch.setenv("DPONE_CONN_POSTGRES_DEV", pg.url)
    monkeypatch.setenv("DPONE_CONN_WAREHOUSE", f"chdb://{tmp_path}/project/.dpone/data")
    return pg


def test_whole_examples_pass_check(reading, monkeypatch):
    monkeypatch.setenv("DPONE_PREFIX", "pr42_")
    reader = reading("README.md")
    for page, text in [(each, block) for each in PAGES for block in blocks(each, "yaml")]:
        value, env = yaml.safe_load(text), Path(page).stem
        heading = isinstance(value, dict) and (value.get("kind") or value.get("schema"))
        # Those that need other files are run below.
        if heading in ("dpone.flow.v1", "dpone.batch.v1") and "sql_file" not in text:
            reader.write(path := f"pipelines/{value['metadata']['id']}/pipeline.yaml", text)
            reader.dpone("check", value["metadata"]["id"])
            Path(path).unlink()  # Another page may load the same table.
        elif heading == "dpone.environment.v1":
            reader.write(f"environments/{env}.yaml", text)
            assert load_bindings(find_project(Path.cwd()), env).environment == env


def without_times(report):
    return re.sub(r"[\d.]+s\b", "", report).split()


@pytest.mark.slow
def test_readme(reading, shop):
    reader = reading("README.md", None)
    shop.execute(
        "INSERT INTO orders SELECT n, 7, 1, repeat('x', 600) FROM generate_series(4, 10000) n;"
        "ANALYZE orders"  # A table under 4 MB would be read whole.
    )
    reader.follow(reader.block("dpone init project"))
    shop.execute(
        "INSERT INTO orders (id) VALUES (0), (-1), (-2);"
        "UPDATE orders SET total = 5 WHERE id < 3 AND id > 0; DELETE FROM orders WHERE id = 3"
    )
    command, _, shown = reader.block("deleted").partition("\n")
    printed = reader.follow(command).partition("\n\n")[0]
    assert without_times(printed) == without_times(shown), printed


def test_the_first_dag_is_the_journey_that_the_installed_wheels_run():
    journey = (ROOT / "tests-integration/test_wheels.py").read_text()
    steps = commands(blocks("docs/first-dag.md")[0])
    assert "".join(f'    "{" ".join(words)}",\n' for words in steps) in journey
    assert len(steps) == 5


def test_authoring(reading, shop):
    reader = reading("authoring")
    reader.write("pipelines/shop/pipeline.yaml", reader.block("dpone.flow.v1"))
    reader.write("pipelines/shop/columns.yaml", reader.block("dpone.columns.v1"))
    # PostgreSQL stands in for SQL Server.
    classic = reader.block("dpone.batch.v1").replace(
        "mssql, connection_ref: erp", "postgres, connection_ref: shop"
    )
    reader.write("pipelines/erp/pipeline.yaml", classic)
    shop.execute(
        'CREATE SCHEMA dbo; CREATE TABLE dbo."Regions" AS SELECT 1 AS "Id";'
        'CREATE TABLE dbo."Orders" AS SELECT 2 AS "Id", now() AS "ModifiedAt"'
    )
    assert "Applied." in reader.follow(reader.block("dpone migrate"))
    reader.dpone("run")
    assert reader.rows("SELECT r.Id, o.Id FROM raw_dbo.regions r, raw_dbo.orders o") == [["1", "2"]]
    assert [len(row) for row in reader.rows("SELECT * FROM analytics.orders")] == [4, 4, 4]


@pytest.mark.slow
def test_the_pages_that_start_from_the_demo(reading, monkeypatch):
    reader = reading("marts", "dpone demo")
    monkeypatch.chdir("dpone-demo")
    reader.save(reader.block("-- sql/"))
    reader.save(reader.block("# pipelines/"))
    assert reader.follow(reader.block("dpone run")).endswith("3 rows\n")

    reader.write("data/customers.csv", "id,country\n9999,Peru\n")
    reader.dpone("run", "shop", "--select", "process:customers")
    query = {"mode": "inline", "sql": reader.block("LEFT JOIN")}
    hooks = yaml.safe_load(reader.block("pre_hook").replace("../../", ""))
    reader.write("sql/refresh_snapshot.sql", "INSERT INTO shop.customers (id) VALUES (9998)")
    source = {"type": "clickhouse", "connection_ref": "clickhouse_dev"}
    reader.load(json.dumps({"source": source | {"options": {"query": query, **hooks}}}))
    assert reader.rows("SELECT * FROM main.t ORDER BY 1") == [["9998", "0"], ["9999", "0"]]

    reader = reading("ci", None)
    reader.write("tests/revenue_by_country.test.yaml", reader.block("pipeline: revenue_by_country"))
    expected = Path("tests/fixtures/revenue_by_country.csv")
    expected.write_text(expected.read_text().replace("5.05", "5.5"))
    assert reader.dpone("test", status=1).startswith(reader.block("FAIL"))

    reader = reading("operations", None)
    reader.write("environments/prod.yaml", Path("environments/dev.yaml").read_text())
    reader.follow(reader.block("dpone docs"))
    assert "marts.best_customers" in Path("public/index.html").read_text()


@pytest.mark.slow
def test_masking(reading, monkeypatch):
    reader = reading("masking")
    reader.write("customers.csv", reader.block("CustomerID,"))
    reader.save(reader.block("# pipelines/"))
    reader.dpone("run", "customers", status=3)
    with Path("environments/dev.yaml").open("a") as environment:
        environment.write(reader.block("mask_key:"))
    monkeypatch.setenv("MASK_KEY", "k")
    reader.dpone("check", "--live")
    reader.follow(reader.block("dpone run"))
    hashes = {key: hmac.digest(key, b"anna@example.com", "sha256").hex() for key in (b"k", b"test")}
    assert reader.rows("SELECT * FROM crm.customers") == [["1", hashes[b"k"], None, "2025-03-01"]]

    reader.write("tests/old.csv", "customer_id,email,phone,signed_up\n2,tom,5,2025-01-01\n")
    reader.write("tests/all.csv", f"customer_id,email\n1,{hashes[b'test']}\n")
    test = (
        "kind: dpone.test.v1\npipeline: customers\ninput: {fixture: ../customers.csv%s}\nexpect: %s"
    )
    reader.write("tests/a.test.yaml", test % ("", "{output_fixture: all.csv}"))
    reader.write("tests/b.test.yaml", test % (", initial_target: old.csv", "{rows: 2}"))
    reader.dpone("test")


@pytest.mark.slow
def test_history(reading):
    reader = reading("history")
    reader.save(reader.block("# pipelines/"))
    states = re.findall(r"printf '(.*)'", reader.block("printf"))
    for name, text in zip(("old", "new"), states, strict=True):
        for path in ("plans.csv", f"tests/{name}.csv"):
            reader.write(path, text.replace("\\n", "\n"))
        reader.dpone("run", "plans")
    rows = reader.rows("SELECT * FROM crm.plans ORDER BY id, __dpone__valid_from")
    first, second = rows[0][2:]
    assert rows == [["1", "free", first, second], ["1", "paid", second, None], ["2", *rows[0][1:]]]
    reader.dpone("verify", "plans")

    reader.save(reader.block("# tests/"))
    reader.write("tests/expected.csv", reader.block("id,plan,__dpone__valid_to"))
    reader.dpone("test")
    # Versions that the initial target has closed already stay as they are.
    closed = "1,trial,2024-01-01 00:00:00\n"
    reader.write("tests/old.csv", f"id,plan,__dpone__valid_to\n{closed}1,free,\n2,free,\n")
    reader.write("tests/expected.csv", reader.block("id,plan,__dpone__valid_to") + closed)
    reader.dpone("test")


@pytest.mark.slow
def test_a_macro_in_a_model_that_reads_its_own_target(reading):
    reader = reading("marts")
    with Path("dpone.yaml").open("a") as project:
        project.write(reader.block("sql: {macros"))
    reader.save(reader.block("-- macros/"))
    reader.write("orders.csv", "id,amount,updated_at\n1,2.5,2025-01-01\n2,1,2025-03-01\n")
    reader.load(
        "source: {type: file, path: orders.csv}", "sink: {table: {schema: shop, name: orders}}"
    )
    sql = reader.block("marts.recent").replace("amount", "{{ in_cents('amount') }} AS cents")
    reader.write("recent.sql", sql)
    model = (
        "source: {type: clickhouse, connection_ref: clickhouse_dev}",
        "source: {options: {query: {sql_file: recent.sql}}}",
        "sink: {table: {schema: marts, name: recent}}",
        "sink: {strategy: {mode: incremental_merge, unique_key: id}}",
    )
    assert [reader.load(*model)["rows_read"] for _ in range(2)] == [2, 1]
    assert reader.rows("SELECT cents FROM marts.recent ORDER BY id") == [["250"], ["100"]]


def test_strategies(reading):
    reader = reading("strategies")
    source = "source: {type: file, path: a.csv, options: {incremental_column: at}}"
    reader.write("a.csv", "customer_id,status,at\n1,paid,2025-01-01\n")
    report = reader.load(source, reader.block("gates:"))
    assert [gate["passed"] for gate in report["gates"]] == [True, True, False]
    reader.write("a.csv", "customer_id,status,at\n1,lost,2025-01-02\n")
    assert "lost" in reader.load(source, reader.block("gates:"), status=1)["errors"][0]["message"]


def test_tables(reading):
    reader = reading("tables")
    designed = reader.block("One row per order.")
    reader.write("orders.csv", "id,ordered_on,status,note\n1,2025-01-05,paid,\n")
    reader.load(designed)
    assert "ordered_on + toIntervalYear(50)" in str(reader.rows("SHOW CREATE main.t"))
    reader.write("orders.csv", "id,ordered_on,status,note\nA2,2025-01-06,new,\n")
    reader.load(designed, reader.block("{id: String}"))
    assert reader.rows("SELECT id FROM main.t ORDER BY id") == [["1"], ["A2"]]
    reader.load(reader.block("uniqState"), "sink: {table: {schema: main, name: buyers}}")
    assert reader.rows("SELECT uniqMerge(buyers) FROM main.buyers") == [["10"]]


def test_files(reading, monkeypatch):
    reader = reading("files")
    reader.write("data/orders_1.csv", "amount;day\n1.234,5;01/02/2024\n")
    reader.load(reader.block("date_format"))
    assert reader.rows("SELECT amount, day FROM main.t") == [["1234.500000", "2024-02-01"]]

    for name, value in {**moto.ENVIRONMENT, "LAKE_SECRET": moto.SECRET}.items():
        monkeypatch.setenv(name, value)
    with moto.bucket() as bucket:
        lake = yaml.safe_load(reader.block("type: s3"))["connections"]["lake"]
        lake |= {"bucket": bucket.name, "endpoint": bucket.endpoint, "region": moto.REGION}
        lake |= {"username": moto.KEY, "password": {"env": "LAKE_SECRET"}}
        with Path("environments/dev.yaml").open("a") as environment:
            environment.write(f"  lake: {json.dumps(lake)}\n")
        bucket.put("prod/events/day=2025-01-05/a.csv.gz", gzip.compress(b"id,page\n1,home\n"))
        reader.save(reader.block("# pipelines/"))
        reader.follow(reader.block("dpone run"))
    assert reader.rows("SELECT id, day FROM raw.events") == [["1", "2025-01-05"]]


def test_backfill_then_rename_and_retire(reading, shop):
    reader = reading("backfill")
    shop.execute("ALTER TABLE orders RENAME updated_at TO ordered_at")
    shop.execute("UPDATE orders SET ordered_at = '2025-02-15' WHERE id = 3")
    reader.save(pipeline := reader.block("# pipelines/"))
    reader.follow(reader.block("--full-refresh"))
    shop.execute("UPDATE orders SET total = 1")
    reader.follow(reader.block("--interval-start"))
    assert reader.rows("SELECT sum(total) FROM shop.orders") == [["302.00"]]

    reader = reading("rename-and-retire", None)
    # The page's RENAME runs as a hook, since `dpone query` only reads.
    hook = {"id": "rename", "sql": reader.block("RENAME TABLE")}
    reader.load(
        reading("source-postgres", None).block("type: postgres").replace("updated_", "ordered_"),
        json.dumps({"sink": {"options": {"hooks": {"post_hook": [hook]}}}}),
    )
    renamed = pipeline.replace("shop, name: orders", "shop, name: sales")
    reader.write("pipelines/sales/pipeline.yaml", renamed.replace("id: orders", "id: sales"))
    listing, _, after = reader.block("manifest list").partition("rm -r")
    reader.follow(listing)
    shutil.rmtree("pipelines/orders")
    shutil.copy("environments/dev.yaml", "environments/prod.yaml")
    reader.follow(after)
    [step] = json.loads(reader.dpone("status", "--format=json"))["steps"]
    assert (step["target"], step["status"]) == ("shop.sales", "loaded")


@pytest.mark.slow
def test_ci(reading, shop, monkeypatch):
    reader = reading("ci")
    recipe = "--recipe postgres-to-clickhouse-incremental --param source_table=orders"
    reader.follow(f"dpone init pipeline orders_daily {recipe}")
    reader.write("tests/orders_daily.test.yaml", reader.block("newer_row_wins"))
    old, new, other = (
        json.dumps({"id": id, "amount": amount, "updated_at": f"2025-01-0{day} 00:00:00"}) + "\n"
        for id, amount, day in ((1, 5, 1), (1, 6.5, 2), (2, 7, 1))
    )
    for name, rows in {"before": old + other, "orders": new, "after": new + other}.items():
        reader.write(f"tests/fixtures/{name}.jsonl", rows)
    # The block of Python below checks and tests, so only the last command is needed here.
    reader.dpone(*commands(reader.block("dpone check"))[-1])
    [release] = Path(".dpone/releases").glob("*/airflow-index.json")
    changed = Path("pipelines/orders_daily/pipeline.yaml")
    changed.write_text(changed.read_text().replace("0 3 * * *", "0 4 * * *"))
    *words, _ = commands(reader.block("state:modified"))[0]
    assert "orders_daily" in reader.dpone("manifest", "list", *words[1:], str(release.parent))
    exec(reader.block("import api"), names := {})
    assert names["report"].steps[0].rows_written == 3

    reader.save(reader.block("database_prefix"))
    monkeypatch.setenv("DPONE_PREFIX", "pr42_")
    monkeypatch.setenv("DPONE_CONN_CLICKHOUSE_DEV", os.environ["DPONE_CONN_WAREHOUSE"])
    reader.follow(reader.block("--env pr"))
    assert reader.rows("SELECT count() FROM pr42_analytics.orders_daily") == [["3"]]


@pytest.mark.slow
def test_python_pipelines_and_their_contract(reading):
    reader = reading("python-pipelines")
    reader.follow(reader.block("dpone init"))
    path, code = "pipelines/orders/pipeline.py", reader.block("class Large")
    reader.write("data/orders/example.csv", "id,amount\n1,9.99\n2,10\n")
    reader.write("environments/pandas.yaml", reader.block("implementations:"))
    reader.write(path, code)
    assert "large() in polars" in reader.dpone("plan", "--env", "pandas")

    # The page's hooks, around the pipeline above.
    hooks, wiring = reader.block("def lifespan").split("class Orders(Pipeline):\n")
    hooks = re.sub(r"@Enrich.*\n.*\n", "", hooks)
    imports = "from io import StringIO as Session\n"
    imports += "from dpone.sdk import Action, Failure, Resource, StepContext\n"
    code = code.replace("(orders, least)", "(orders, least, session=Resource(client))")
    reader.write(path, imports + hooks + code + wiring)
    reader.dpone("run")
    assert reader.rows("SELECT * FROM analytics.large_orders") == [["2", "10.00"]]

    reader = reading("portable-steps", None)
    reader.write("data/orders/example.csv", "id,shop,amount\n1,a,9.99\n2,b,10\n3,a,0\n")
    reader.write("environments/spark.yaml", reader.block("implementations:"))
    reader.write(path, reader.block("class Shops") + reader.block('("pyspark")'))
    assert "totals_on_spark() in pyspark" in reader.dpone("plan", "--env", "spark")
    reader.dpone("run")
    assert reader.rows("SELECT shop FROM analytics.shops ORDER BY place") == [["b"], ["a"]]

    reader = reading("contracts", None)
    exported = reader.follow(reader.block("dpone contract").partition(">")[0])
    assert yaml.safe_load(exported)["version"] == "1.2.0"
    reader.write("orders.odcs.yaml", reader.block("DataContract"))
    reader.load("source: {type: file, path: data/orders/example.csv}", reader.block("contract: "))
    assert reader.rows("SELECT any(toTypeName(amount)) FROM main.t") == [["Decimal(12, 2)"]]


@pytest.mark.slow
def test_mirroring_a_schema_then_recovering_and_verifying(reading, shop):
    reader = reading("mirrors", "dpone init project --airflow")
    reader.follow(scaffolding := reader.block("--from"))
    shop.execute("CREATE TABLE prices AS SELECT 'infinity'::date AS valid_to")
    reader.dpone(*commands(scaffolding)[0], "--update")
    reader = reading("recover", None)
    assert invoke(["run", "--select", "process:prices"]) == 1
    assert reader.block("entry with:") in reader.capsys.readouterr().err
    assert reader.follow(reader.block("dpone dlq")).startswith("No rows are in the dead-letter")

    reader = reading("operations", None)
    shop.execute("UPDATE orders SET total = 1, updated_at = now() WHERE id = 2")
    command, _, shown = reader.block("$ dpone verify").partition("\n")
    assert reader.follow(command) == shown
    with Path("pipelines/shop/pipeline.yaml").open("a") as pipeline:
        pipeline.write(reader.block("verify: {"))
    assert "shop.verify" in reader.dpone("airflow", "preview")


def test_recipes(reading):
    reader = reading("recipes")
    reader.follow(reader.block("dpone recipe list"))
    recipe = reader.block("dpone.recipe.v1")
    reader.write("platform/crm-table.yaml", recipe)
    pin = reader.block("sha256").replace(
        "<the file's digest>", hashlib.sha256(recipe.encode()).hexdigest()
    )
    reader.write("dpone.yaml", f"schema: dpone.project.v1\n{pin}")
    reader.follow("dpone init pipeline leads --recipe crm-table --param table=leads\ndpone check")
    assert Path("pipelines/leads/README.md").read_text() == "Loads crm.leads."


def test_safe_sample(reading, shop, tmp_path, monkeypatch):
    reader = reading("safe-sample")
    recipe = "--recipe postgres-to-clickhouse-incremental --param source_table=orders"
    reader.follow(f"dpone init pipeline orders_daily {recipe}")
    signing = reader.block("keygen").replace("~", str(tmp_path))
    signing = re.sub(r"postgresql://\S+", re.sub(r":[^:/]+@", "@", shop.url), signing)
    reader.follow(re.sub(r"https://\S+", os.environ["DPONE_CONN_WAREHOUSE"], signing))
    monkeypatch.setenv("DPONE_PLATFORM_PUBLIC_KEY", f"{tmp_path}/keys/platform.pub")
    assert "sampled 3 rows" in reader.follow(reader.block("--sample 1000"))
