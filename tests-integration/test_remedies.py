"""Every `fix:` works: provoke a common error, do what its message says, and rerun.

Each remedy takes its keys, values and commands from the message, through a pattern's groups.
"""

import ast
import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import click
import pytest
import yaml

from dpone.cli.main import dpone, invoke
from dpone.manifest.grammar.process import Process
from dpone.manifest.reading.validation import _fields, _type_at
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.endpoint import Endpoint

PIPELINE, ENVIRONMENT = "pipelines/orders/pipeline.yaml", "environments/dev.yaml"
ROWS = "id,amount,day\n1,10,2025-01-13\n2,20,2025-01-14\n"
MERGE = "sink.strategy: {mode: incremental_merge, unique_key: id}"
APPEND = "sink.strategy.mode: incremental_append"
POSTGRES = "source: {type: postgres, connection_ref: shop, table: {schema: public, name: orders}}"
OWN_TABLE = "CREATE TABLE shop.orders (id Int64, amount Int64, day Date) ORDER BY id"
MACRO = "{% macro cents(x) %}{{ x }} * 100{% endmacro %}"


class Project:
    """One pipeline, which loads orders.csv into shop.orders. `line` is the command under test."""

    def __init__(self, warehouse, request):
        self.warehouse, self.fixture = warehouse, request.getfixturevalue
        self.line, self.error, self.output = "run", {}, self.fixture("capsys")

    def dpone(self, line):
        invoke([*shlex.split(line), "--format", "json"])
        return json.loads(self.output.readouterr().out)["errors"]

    def set(self, path, value, file=PIPELINE):
        """Sets a dotted key. In a pipeline, those of a process go into its first one."""
        document = block = yaml.safe_load(Path(file).read_text())
        *parents, last = path.split(".")
        if path.startswith(("source", "sink", "quality")):
            block = block["processes"][0]
        for key in parents:
            block = block.setdefault(key, {})
        old, block[last] = block.get(last), value
        if value is None:
            del block[last]
        Path(file).write_text(yaml.dump(document, sort_keys=False))
        return old


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """It stays open, since starting the engine takes longer than a case."""
    folder = str(tmp_path_factory.mktemp("warehouse"))
    with closing(connect(Endpoint("dw", "clickhouse", embedded=folder))) as client:
        yield client


@pytest.fixture
def project(warehouse, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(warehouse, request)
    connection = {"type": "clickhouse", "embedded": warehouse.endpoint.embedded}
    environment = {"schema": "dpone.environment.v1", "connections": {"dw": connection}}
    sink = "{type: clickhouse, connection_ref: dw, table: {schema: shop, name: orders}}"
    for step in (
        file("dpone.yaml", "schema: dpone.project.v1"),
        file(ENVIRONMENT, yaml.dump(environment)),
        file(PIPELINE, "kind: dpone.flow.v1\nmetadata: {id: orders}\nprocesses: [{name: orders}]"),
        rows(ROWS),
        keys("source: {type: file, path: orders.csv}", f"sink: {sink}"),
        keys("sink.strategy.mode: full_refresh"),
    ):
        step(project)
    yield project
    for (name,) in warehouse.query("SHOW DATABASES"):
        if name.endswith(("shop", "etl_state")):
            warehouse.command(f"DROP DATABASE {name} SYNC")


# What a user does before the error.


def file(path, text):
    def write(_):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)

    return write


def edit(old, new, to=PIPELINE):
    return lambda p: file(to, Path(PIPELINE).read_text().replace(old, new))(p)


def rows(text):
    return file("orders.csv", text)


def keys(*lines, at=PIPELINE):
    return lambda p: [p.set(*pair, at) for line in lines for pair in yaml.safe_load(line).items()]


def query(sql):
    source = {"type": "clickhouse", "connection_ref": "dw", "options": {"query": {"sql": sql}}}
    return lambda p: p.set("source", source)


def sql(*statements):
    return lambda p: [p.warehouse.command(statement) for statement in statements]


def postgres(script):
    def execute(project):
        project.fixture("monkeypatch").setenv("DPONE_CONN_SHOP", project.fixture("pg").url)
        project.fixture("pg").execute(script)

    return execute


def moved(old, new):
    return lambda p: (file(new, Path(old).read_text())(p), Path(old).unlink())


def then(line):
    return lambda p: setattr(p, "line", line)


def loaded(project):
    assert not project.dpone("run")


# What a user does about it, given the groups of the pattern.


def sets(project, path, value):
    project.set(path, yaml.safe_load(value))


def pastes(under="", at=PIPELINE):
    def paste(project, text):
        for key, value in yaml.safe_load(text).items():
            project.set(f"{under}.{key}".strip("."), value, at)

    return paste


def gives(value, under=""):
    """For advice that names a key, and leaves its value to the user."""
    return lambda project, key: project.set(f"{under}.{key}".strip("."), value)


def respells(project, word):
    path, line, column = Path(project.error["path"]), project.error["line"], project.error["column"]
    lines = path.read_text().split("\n")
    before, rest = lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
    is_key = project.error["code"] == "DPONE_KEY_UNKNOWN"
    lines[line - 1] = before + re.sub(r"^\w+" if is_key else r"\w+$", word, rest)
    path.write_text("\n".join(lines))


def runs(project, command):
    assert not project.dpone(command.removeprefix("dpone "))


def executes(project, statement):
    project.warehouse.command(statement)


def adds(project, flags):
    project.line += f" {flags}"


def exports(project, name, value="a long random text"):
    project.fixture("monkeypatch").setenv(name, value)


CHECK = then("check")
MEANT = r"Did you mean '?(\w+)'?\?"
SET = r"[Ss]et ((?:source|sink)\.[\w.]+)(?: to|:) (\"[^\"]*\"|\{.*?\}|[\w(), -]*?\)|[\w-]+)"
YAML, COMMAND = r"`([\w.]+: [^`]+)`", r"`?(dpone [^`\n]+)"

# Each case: what goes wrong, the error's code, a pattern for its fix, and what to do with that.
CASES = {
    "a misspelt key": ([CHECK, keys("sink.options.oder_by: id")], "KEY_UNKNOWN", MEANT, respells),
    "a misspelt mode": (
        [CHECK, keys("sink.strategy.mode: full_refesh")],
        "VALUE_INVALID",
        MEANT,
        respells,
    ),
    "a misspelt type": (
        [CHECK, keys("sink.options.column_types.id: Sting")],
        "TYPE_INVALID",
        MEANT,
        respells,
    ),
    "a key in the wrong block": (
        [CHECK, keys("sink.engine: MergeTree")],
        "KEY_UNKNOWN",
        r"Move it under `([\w.]+)`",
        lambda p, home: p.set(f"{home}.engine", p.set("sink.engine", None)),
    ),
    "a dotted key, pasted as one": (
        [CHECK, edit("    strategy:", "    options.order_by: id\n    strategy:")],
        "KEY_UNKNOWN",
        YAML,
        lambda p, text: edit("options.order_by: id", text.replace("…", "id"))(p),
    ),
    "a merge without a key": (
        [keys("sink.strategy.mode: incremental_merge")],
        "KEY_MISSING",
        r"Add `(\w+)`",
        gives("id", "sink.strategy"),
    ),
    "no partitions to replace": (
        [keys("sink.strategy.mode: partition_replace"), query("SELECT today() AS ordered_on")],
        "KEY_MISSING",
        r"Add `(\w+)`, such as (.*)\.",
        lambda p, key, value: p.set(f"sink.options.{key}", value),
    ),
    "an engine that folds appended rows": (
        [keys(APPEND, "sink.options.engine: ReplacingMergeTree")],
        "DESIGN_INVALID",
        SET,
        sets,
    ),
    "a Replicated engine": (
        [CHECK, keys("sink.options.engine: ReplicatedMergeTree('/t', 'r')")],
        "DESIGN_INVALID",
        r"Write (\w+),",
        lambda p, engine: p.set("sink.options.engine", engine),
    ),
    "a macro that is imported from nowhere": (
        [
            file("macros/money.sql", MACRO),
            query("{% import 'money.sql' as m %}SELECT {{ m.cents(1) }} AS id"),
        ],
        "TEMPLATE_INVALID",
        YAML,
        pastes(at="dpone.yaml"),
    ),
    "a macro that is called from nowhere": (
        [file("macros/money.sql", MACRO), query("SELECT {{ cents(1) }} AS id")],
        "TEMPLATE_INVALID",
        YAML,
        pastes(at="dpone.yaml"),
    ),
    "a macro beside its model": (
        [
            file("macros/other.sql", ""),
            keys("sql.macros: macros", at="dpone.yaml"),
            file("pipelines/orders/money.sql", MACRO),
            query("{% import 'money.sql' as m %}SELECT {{ m.cents(1) }} AS id"),
        ],
        "TEMPLATE_INVALID",
        r"move it to (\S+),",
        lambda p, to: moved("pipelines/orders/money.sql", to)(p),
    ),
    "an Airflow template": (
        [CHECK, query("SELECT {{ ds }} AS id")],
        "TEMPLATE_INVALID",
        r"write (\{.*\})",
        lambda p, text: query(f"SELECT {text} AS id")(p),
    ),
    "a hook that writes to the source": (
        [CHECK, keys(POSTGRES, "source.options.hooks.pre_hook: [{id: a, sql: DELETE FROM t}]")],
        "HOOK_MUTATES_SOURCE",
        YAML,
        lambda p, text: edit("- id: a\n", f"- id: a\n          {text}\n")(p),
    ),
    "a file with no kind": (
        [CHECK, keys("kind: null")],
        "AUTHORING_KIND_UNSUPPORTED",
        YAML,
        pastes(),
    ),
    "a stale pack": ([then("gitops airflow pack --check --env dev")], "PACK_STALE", COMMAND, runs),
    "a stale pack under another folder": (
        [
            moved(PIPELINE, "my flows/orders.yaml"),
            then("gitops airflow pack 'my flows/orders.yaml' --check"),
        ],
        "PACK_STALE",
        COMMAND,
        runs,
    ),
    "a + without a selector": (
        [then("check +orders")],
        "PIPELINE_ID_INVALID",
        r"Write (--select .*)",
        lambda p, words: then(f"check {words}")(p),
    ),
    "half an interval": (
        [then("run --interval-start 2025-03-01")],
        "USAGE",
        r"Give both: (.*)",
        lambda p, words: then(f"run {words}")(p),
    ),
    "SQL that needs an interval": (
        [query("SELECT {interval_start:DateTime} AS id")],
        "INTERVAL_REQUIRED",
        r"Pass (\S+) and (\S+),",
        lambda p, start, end: adds(p, f"{start} 2025-01-01 {end} 2025-01-02"),
    ),
    "a connection that is nowhere": (
        [keys("sink.connection_ref: my-dw")],
        "CONNECTION_MISSING",
        r"Set (\w+) to its URL",
        lambda p, name: exports(p, name, f"chdb://{p.warehouse.endpoint.embedded}"),
    ),
    "a mask without a key": (
        [keys("sink.options.mask.amount: hash")],
        "MASK_KEY_MISSING",
        r"`(mask_key: \{env: (\w+)\})` in (\S+),",
        lambda p, text, name, at: (pastes(at=at)(p, text), exports(p, name)),
    ),
    "a prefix that is not set": (
        [keys("database_prefix.env: NO_PREFIX", at=ENVIRONMENT)],
        "PREFIX_INVALID",
        r"`export (\w+)=(\w+)`",
        exports,
    ),
    "a hook that reaches past a prefix": (
        [
            keys("database_prefix: me_", at=ENVIRONMENT),
            keys("sink.options.hooks.post_hook: [{id: a, sql: DROP TABLE b.c}]"),
        ],
        "HOOK_UNPREFIXED",
        YAML,
        pastes(at=ENVIRONMENT),
    ),
    "a model whose input was never loaded": (
        [
            edit(": orders\n", ": raw\n", to="pipelines/raw/pipeline.yaml"),
            query("SELECT * FROM shop.raw"),
            then("run orders"),
        ],
        "SOURCE_TABLE_MISSING",
        COMMAND,
        runs,
    ),
    "a file in another encoding": (
        [lambda _: Path("orders.csv").write_text("id,name\n1,café\n", "cp1252")],
        "FILE_ENCODING",
        r"Set ([\w.]+) to the file's, such as (\w+)",
        sets,
    ),
    "a title above the header": (
        [rows(f"Orders,,\n{ROWS}")],
        "FILE_HEADER",
        r"Set ([\w.]+) to .* seems to be (\d+)",
        sets,
    ),
    "dates in another spelling": (
        [rows("id,day\n1,01/02/2025\n"), keys("sink.options.column_types.day: Date")],
        "VALUE_OUT_OF_RANGE",
        r'set ([\w.]+), as in (".*?")',
        sets,
    ),
    "a value that does not fit": (
        [rows(f"{ROWS}3,300,2025-01-15\n"), keys("sink.options.column_types.amount: Int8")],
        "VALUE_OUT_OF_RANGE",
        r"accept the loss with ([\w.]+): (\w+)",
        sets,
    ),
    "a NULL where none may be": (
        [rows(f"{ROWS}3,,2025-01-15\n"), keys(MERGE), sql("CREATE DATABASE shop", OWN_TABLE)],
        "NULL_NOT_ALLOWED",
        r"aside with ([\w.]+): (\w+)",
        sets,
    ),
    "a NULL that the column should take": (
        [rows(f"{ROWS}3,,2025-01-15\n"), keys(MERGE), sql("CREATE DATABASE shop", OWN_TABLE)],
        "NULL_NOT_ALLOWED",
        r"Set ([\w.]+) to a Nullable type",
        gives("Nullable(Int64)"),
    ),
    "an empty source": ([loaded, rows("id,amount,day\n")], "SOURCE_EMPTY", SET, sets),
    "a column that has gone": (
        [keys(MERGE), loaded, rows("id,amount\n1,11\n")],
        "SCHEMA_DRIFT",
        SET,
        sets,
    ),
    "a renamed column, under its old name": (
        [keys(MERGE), loaded, rows(ROWS.replace("amount", "total"))],
        "SCHEMA_DRIFT",
        SET,
        sets,
    ),
    "a renamed column, under its new name": (
        [keys(MERGE), loaded, rows(ROWS.replace("amount", "total"))],
        "SCHEMA_DRIFT",
        r"run: (ALTER .*?)\. If",
        executes,
    ),
    "a new column under a strict schema": (
        [
            keys(MERGE, "sink.options.schema_evolution.mode: strict"),
            loaded,
            rows("id,amount,day,note\n1,1,2025-01-13,a\n"),
        ],
        "SCHEMA_DRIFT",
        SET,
        sets,
    ),
    "a new mask": (
        [keys(MERGE), loaded, keys("sink.options.mask.amount: 'null'")],
        "MASK_CHANGED",
        r"with (--full-refresh)",
        adds,
    ),
    **{
        f"a new column beside a mask, under {key}": (
            [
                keys("sink.options.mask.amount: 'null'"),
                loaded,
                rows("id,amount,day,Card no\n1,1,2025-01-13,a\n"),
            ],
            "MASK_UNDECIDED",
            rf"(\S+\.{key}: .*?[]}}])",
            lambda p, text: keys(text.replace("{", '{amount: "null", ', "mask" in text))(p),
        )
        for key in ("mask", "exclude_columns", "rename")
    },
    "a refresh after files were archived": (
        [
            keys(APPEND, "source.path: '*.csv'"),
            loaded,
            moved("orders.csv", "later.csv"),
            file("later.csv", "id,amount,day\n3,1,2025-01-15\n"),
            then("run --full-refresh"),
        ],
        "FILES_ARCHIVED",
        r"add (--[\w-]+)",
        adds,
    ),
    "a detached part": (
        [loaded, sql("ALTER TABLE shop.orders DETACH PARTITION ALL"), rows(ROWS[:-16])],
        "DETACHED_PARTS",
        r"(ALTER .* DROP .*)",
        executes,
    ),
    "a table where a view should be": (
        [keys(APPEND), loaded, query("SELECT 1 AS id"), keys("sink.strategy.mode: view")],
        "TARGET_IS_TABLE",
        r"(RENAME .*)",
        executes,
    ),
    "a view into an engine that dpone cannot fill": (
        [
            loaded,
            sql("CREATE MATERIALIZED VIEW shop.v ENGINE = Memory AS SELECT id FROM shop.orders"),
            rows(ROWS[:-16]),
        ],
        "MATERIALIZED_VIEW",
        r"with ([\w.]+): (\w+)",
        sets,
    ),
    "rows that were kept on purpose": (
        [keys(MERGE), loaded, rows(ROWS[:-16]), then("verify")],
        "VERIFY_DIFFERS",
        r"pass (--[\w-]+)",
        adds,
    ),
    "a log that is not set up, in another environment": (
        [
            postgres("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)"),
            keys(POSTGRES, "source.options.changes: log", MERGE),
            moved(ENVIRONMENT, "environments/prod.yaml"),
            then("run --env prod"),
        ],
        "CHANGES_NOT_SET_UP",
        COMMAND,
        runs,
    ),
    "a time that ClickHouse cannot hold": (
        [postgres("CREATE TABLE orders AS SELECT 'infinity'::date AS day"), keys(POSTGRES)],
        "VALUE_OUT_OF_RANGE",
        r"Set ([\w.]+) to .*\((String) holds any",
        sets,
    ),
}


@pytest.mark.parametrize(("steps", "code", "pattern", "remedy"), CASES.values(), ids=CASES)
def test_the_fix_works(project, steps, code, pattern, remedy):
    for step in steps:
        step(project)
    project.error, *_ = project.dpone(project.line)
    fixes = project.error["fixes"]
    advice = "\n".join(f"{fix['description']}\n{fix.get('command', '')}" for fix in fixes)
    assert project.error["code"] == f"DPONE_{code}"
    found = re.search(pattern, advice)
    assert found, advice
    remedy(project, *found.groups())
    assert not project.dpone(project.line)


def quoted_in_source(pattern):
    """Each match in the wheels' strings."""
    for path in Path(__file__).parents[1].glob("packages/*/src/**/*.py"):
        if re.search(pattern, text := path.read_text()):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield from re.findall(pattern, node.value)


def test_every_key_that_a_message_names_exists():
    paths = set(quoted_in_source(r"\b(?:source|sink)\.(?:options|strategy)(?:\.[a-z_]+)+"))
    assert len(paths) > 20
    for path in paths:
        *parents, last = path.split(".")
        assert last in _fields(_type_at(Process, tuple(parents))), path


def test_every_command_that_a_message_quotes_exists():
    lines = set(quoted_in_source(r"`dpone ([a-z][^`]*)`"))
    assert len(lines) > 10
    for line in lines:
        command, words = dpone, line.split()
        while isinstance(command, click.Group) and words:
            command = command.get_command(None, words.pop(0))
        assert command, line
        known = {flag for option in command.params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
