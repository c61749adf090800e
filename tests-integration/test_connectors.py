"""A connector is one package and one row, and a plugin can do all that a built-in can."""

import ast
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dpone.cli.main import invoke
from dpone.contracts.bindings import Bindings, Connection
from dpone.contracts.connectors import CLICKHOUSE, CONNECTORS, PLUGIN
from dpone.contracts.plan import ConnectionRef, QuerySource
from dpone.runtime.sources.registry import origin
from testbed import toy_connector

PACKAGES = Path(__file__).parents[1] / "packages"
TOY = Path(toy_connector.__file__).read_text()
TABLE = {"schema": "main", "name": "t"}
HOOK = {"id": "add", "type": "sql", "mutates_source": True}
HOOK |= {"sql": "INSERT INTO t SELECT max(id) + 1, 0 FROM t; UPDATE t SET v = 9 WHERE v = 0"}
UNSUPPORTED = (1, "DPONE_CONNECTOR_UNSUPPORTED")


class Site:
    """A project in the current folder, beside a SQLite database."""

    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys
        self.write("dpone.yaml", {"schema": "dpone.project.v1"})
        with closing(sqlite3.connect(root / "toy.db")) as toy:
            toy.executescript(
                "CREATE TABLE t (id, v); INSERT INTO t VALUES (1, 5), (2, 6), (3, 7);"
                "CREATE TABLE u AS SELECT * FROM t"
            )

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(content if isinstance(content, str) else json.dumps(content))

    def environment(self, plugins, **connections):
        connections["dw"] = {"type": "clickhouse", "embedded": "dw"}
        file = {"schema": "dpone.environment.v1", "connections": connections, "plugins": plugins}
        self.write("environments/dev.yaml", file)

    def pipeline(self, type, **options):
        source = {"type": type, "connection_ref": "toy", "table": TABLE, "options": options}
        sink = {"type": "clickhouse", "connection_ref": "dw", "table": TABLE}
        sink["strategy"] = {"mode": "incremental_merge", "unique_key": ["id"]}
        process = {"name": "t", "source": source, "sink": sink}
        flow = {"kind": "dpone.flow.v1", "metadata": {"id": "toy"}, "processes": [process]}
        self.write("pipelines/toy/pipeline.yaml", flow)

    def json(self, line, *words):
        status = invoke([*line.split(), *words, "--format", "json"])
        document = json.loads(self.capsys.readouterr().out)
        return document | {"outcome": (status, *(error["code"] for error in document["errors"]))}

    def rows(self):
        return [":".join(row) for row in self.json("query", "FROM main.t ORDER BY id")["rows"]]


@pytest.fixture
def site(tmp_path, monkeypatch, capsys):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Site(tmp_path / "project", capsys)


@pytest.fixture
def plugin(site, monkeypatch):
    """Installs the toy connector as the plugin `acme`, without the members that are named."""

    def install(*without):
        site.write("lib/acme.py", "\ndel ".join([TOY, *without]))
        site.write("lib/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
        site.write("lib/acme-1.dist-info/entry_points.txt", "[dpone.sources]\nacme = acme\n")
        monkeypatch.syspath_prepend(site.root / "lib")
        toy = {"type": "plugin", "plugin": "acme", "database": "toy.db"}
        site.environment({"acme": "1"}, toy=toy)

    yield install
    sys.modules.pop("acme", None)


# The folder stands for dpone/runtime/sources/, and the row for a line in connectors.py.
WITH_A_NEW_CONNECTOR = """
import sys
from dpone.contracts.connectors import CONNECTORS, Connector, Scheme, Syntax
from dpone.runtime import sources

sources.__path__.append("more")
syntax = Syntax(nested_comments=False, sqlglot="sqlite")
CONNECTORS["toy"] = Connector("toy", (Scheme("sqlite"),), syntax=syntax)

from dpone.cli.main import invoke

sys.exit(any(invoke(line.split(" ", line.startswith("query") or -1)) for line in sys.argv[1:]))
"""


@pytest.mark.slow
def test_a_new_connector_is_one_package_and_one_row(site, monkeypatch):
    site.write("more/toy/__init__.py", TOY)
    site.environment({}, toy={"type": "toy", "host": "localhost"})
    monkeypatch.setenv("DPONE_CONN_TOY", "sqlite:///toy.db")
    query = {"sql": "SELECT /* comments /* do not nest */ id, v * 10 AS v FROM `t`"}
    site.pipeline("toy", query=query, custom_predicate="id > 1", hooks={"pre_hook": [HOOK]})
    lines = ("check --live", "plan", "run", "verify", "docs", "init pipeline all --from toy:main.u")
    command = [sys.executable, "-c", WITH_A_NEW_CONNECTOR, *lines]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = "SELECT arraySort(groupArray(v)) FROM main.t"
    done = subprocess.run([*command[:3], f"query {shown}"], capture_output=True, text=True)
    assert "[60,70,90]" in done.stdout


def test_a_plugin_takes_a_query_a_predicate_a_cursor_and_a_hook(site, plugin):
    plugin()
    query, hooks = {"sql": "SELECT id, v + 1 AS v FROM t"}, {"pre_hook": [HOOK]}
    site.pipeline(
        "plugin", query=query, custom_predicate="id > 1", incremental_column="id", hooks=hooks
    )
    assert site.json("check --live")["outcome"] == (0,)
    assert [site.json("run")["steps"][0]["rows_read"] for _ in range(2)] == [3, 2]
    assert site.rows() == ["2:7", "3:8", "4:10", "5:10"]
    assert site.json("verify")["outcome"] == (0,)
    site.pipeline("plugin", custom_predicate="absent > 1")
    assert site.json("check --live")["outcome"] == (3, "DPONE_SOURCE_QUERY_FAILED")
    site.pipeline("plugin", query={"sql": "DELETE FROM t"})
    assert site.json("check")["outcome"] == (1, "DPONE_SQL_NOT_READ_ONLY")


def test_a_plugin_lists_its_tables_and_reads_them_over_one_connection(site, plugin):
    plugin()
    assert site.json("init pipeline all --from toy:main.*")["outcome"] == (0,)
    site.write("log-ins", "")
    assert [step["rows_read"] for step in site.json("run --jobs 1")["steps"]] == [3, 3]
    assert (site.root / "log-ins").read_text() == "."


def test_a_plugin_is_sampled_only_if_the_overlay_names_it(site, plugin, monkeypatch):
    plugin()
    site.pipeline("plugin")
    folder = site.root.parent
    monkeypatch.setenv("DPONE_PLATFORM_OVERLAY", f"{folder}/overlay.json")
    monkeypatch.setenv("DPONE_PLATFORM_PUBLIC_KEY", f"{folder}/keys/platform.pub")
    site.json(f"platform keygen {folder}/keys")

    def sample(name):
        site.json(
            f"platform sign --key {folder}/keys/platform.key --max-rows 9 --expires 1h"
            f" --connection dw=chdb://{site.root}/dw --connection toy=plugin+{name}:///toy.db"
            f" --output {folder}/overlay.json"
        )
        return site.json("run toy --sample 2 --target temporary")

    assert sample("other")["outcome"] == (4, "DPONE_SAFE_SAMPLE_OVERLAY_EXCEEDED")
    assert not (site.root / "log-ins").exists()
    assert sample("acme")["steps"][0]["rows_read"] == 2


def test_a_url_does_not_get_a_plugin_past_the_environment(site, plugin, monkeypatch):
    plugin()
    site.pipeline("plugin")
    site.environment({})
    monkeypatch.setenv("DPONE_CONN_TOY", "plugin+acme:///toy.db")
    assert site.json("run")["outcome"] == (4, "DPONE_PLUGIN_NOT_ALLOWED")
    assert "acme" not in sys.modules


@pytest.mark.parametrize(
    "options",
    [
        {"query": {"sql": "SELECT 1 AS id"}},
        {"custom_predicate": "id > 1"},
        {"hooks": {"post_hook": [HOOK]}},
    ],
    ids=["query", "predicate", "hook"],
)
def test_what_a_plugin_does_not_support_is_refused_before_a_load(site, plugin, options):
    plugin("SUPPORTS", "open_readers", "execute", "catalogue")
    site.pipeline("plugin", **options)
    assert site.json("check --live")["outcome"] == site.json("run")["outcome"] == UNSUPPORTED
    assert site.json("query", "EXISTS main.t")["rows"] == [["0"]]
    assert site.json("init pipeline all --from toy:main.*")["outcome"] == UNSUPPORTED


def test_another_instance_of_sql_server_is_another_origin():
    source = QuerySource(connection=ConnectionRef(name="erp", type="mssql"), sql="SELECT 1")

    def of(**options):
        erp = Connection(type="mssql", host="db", database="erp", options=options)
        return origin(source, Bindings(file_root="", connections={"erp": erp}))

    # A watermark is stored with its origin, so the first must never change.
    assert of() == of(login_timeout=5) == "db:None/erp"
    others = [of(instance="A"), of(Instance="B"), of(Server="x"), of(DSN="y"), of(Database="z")]
    assert len({of(), *others}) == 6


def test_a_plugins_options_are_part_of_its_origin_but_for_credentials():
    source = QuerySource(connection=ConnectionRef(name="crm", type="plugin"), sql="SELECT 1")

    def of(**options):
        crm = Connection(type="plugin", plugin="toy", options=options)
        return origin(source, Bindings(file_root="", connections={"crm": crm}))

    assert of(tenant="a", token="1") == of(token="2", tenant="a") != of(tenant="b")


def source_files(*but):
    files = [*PACKAGES.glob("*/src/**/*.py"), *PACKAGES.glob("*/src/**/*.html")]
    return [file for file in files if not any(part in file.as_posix() for part in but)]


def test_only_the_sources_ask_what_class_a_source_is():
    classes = r"\b((File|Table|Query|Python|Stored|Database)Source|\w*Reader)\b"
    asks = re.compile(
        rf"\b(isinstance|issubclass)\([^\n]*{classes}|\bcase [\w.]*{classes}"
        r"|\b(getattr|hasattr)\([\w.]*(source|reader), \""
        r"|\btype\([\w.]*(source|reader)\)(?! is not int)"
        r"|source\.(kind *(==|!=|in |not in |\])|__class__)"
        r"|kind *(==|!=) *\"(table|query|file)\""
    )
    found = [
        f"{file.name}: {match[0]}"
        for file in source_files("/runtime/sources/")
        for match in asks.finditer(file.read_text())
    ]
    assert found == []


def test_only_its_row_and_its_package_name_a_connector():
    """ClickHouse is the sink as well, and a plugin is also a key of a connection."""
    names = CONNECTORS.keys() - {CLICKHOUSE.type, PLUGIN.type}
    found = [
        f"{file.name}:{node.lineno}"
        for file in source_files("/connectors.py", ".html", *(f"/sources/{n}/" for n in names))
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert found == []
