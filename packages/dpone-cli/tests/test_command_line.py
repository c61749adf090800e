"""What holds for every command: help, usage errors, JSON, colour and escapes."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from dpone.cli.main import COMMANDS
from dpone.cli.problems import describe
from dpone.contracts.errors import failure

DPONE = Path(sys.executable).with_name("dpone")


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from dpone.cli.main import invoke; invoke(['--help']);"
        "print({'pydantic', 'rich', 'yaml'} & sys.modules.keys())"
    )
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown.endswith("set()\n")
    assert all(f"  {name} " in shown for name in COMMANDS)


def test_check_needs_no_engine_or_driver(cli):
    cli("init pipeline orders --recipe clickhouse-sql-transform")
    script = (
        "import sys; sys.modules.update(chdb=None, pyarrow=None);"
        "from dpone.cli.main import invoke;"
        "sys.exit(any(invoke(line.split()) for line in sys.argv[1:]))"
    )
    lines = ["init pipeline more", "check", "manifest list", "recipe list"]
    assert subprocess.run([sys.executable, "-c", script, *lines]).returncode == 0
    script = script.replace("pyarrow=None", "psycopg=None, clickhouse_driver=None")
    assert subprocess.run([sys.executable, "-c", script, "plan"]).returncode == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(cli, name):
    result = cli(f"{name} --help")
    assert (result.status, result.out.split()[:3]) == (0, ["Usage:", "dpone", name])


def test_version(cli):
    assert cli("--version").out == "dpone 0.2.0\n"


@pytest.mark.parametrize(
    "line",
    [
        "chek",
        "check --bogus",
        "check one two",
        "init pipeline",
        "init pipeline orders --airflow --no-airflow",
        "init pipeline orders --authoring xml",
        "init pipeline orders --param x",
        "migrate authoring orders",
        "run --sample 0 --target temporary",
        "run --sample 10",
        "run --interval-start yesterday --interval-end 2025-01-01",
        "run --interval-start 2025-01-01",
        "run --interval-start 2025-01-02 --interval-end 2025-01-01",
        "query 1",
    ],
)
@pytest.mark.parametrize("flag", ["--format json", "--format=json"])
def test_a_usage_error_is_one_json_document(cli, line, flag):
    result = cli(f"{line} {flag}")
    [error] = result.json["errors"]
    assert (result.status, result.json["passed"], result.err) == (2, False, "")
    assert (error["schema"], error["code"], error["exit_code"]) == (
        "dpone.error.v1",
        "DPONE_USAGE",
        2,
    )
    assert error["fixes"]


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert "Did you mean 'check'?" in cli("chek").err


def test_a_bug_exits_5_without_the_text_of_its_exception(cli, monkeypatch):
    secret = "hunter" + "2"

    def broken(*_, **__):
        raise RuntimeError(secret)

    monkeypatch.setattr("dpone.api.check", broken)
    result = cli("check --format json")
    assert (result.status, result.codes) == (5, ["DPONE_UNEXPECTED"])
    assert secret not in result.out + result.err


def test_an_error_shows_its_line(cli, pipeline):
    pipeline("orders", "{type: file, path: a.csv}", strategy="{mode: full_refersh}")
    result = cli("check")
    assert (result.status, result.out) == (1, "")
    assert result.err.splitlines()[1:] == [
        "  at pipelines/orders/pipeline.yaml:10:18",
        "  10 |       strategy: {mode: full_refersh}",
        "     |                  ^",
        "  fix: Did you mean 'full_refresh'?",
    ]


@pytest.mark.parametrize(
    "key", ["password: hunter2", "url: 'postgresql://etl:hunter2@db/shop'", "api_key: hunter2"]
)
def test_a_line_that_may_hold_a_secret_is_not_shown(cli, pipeline, key):
    pipeline("orders", f"{{type: file, path: a.csv, {key}}}")
    result = cli("check")
    assert result.status == 1
    assert "pipeline.yaml:5" in result.err
    assert "hunter2" not in result.err


def on_a_terminal(*words, **env):
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    subprocess.run([DPONE, *words], stderr=theirs, env={**inherited, "TERM": "xterm", **env})
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return shown


def test_colour_is_for_a_terminal_without_no_color():
    assert on_a_terminal("chek").startswith(b"\x1b[")
    assert on_a_terminal("chek", NO_COLOR="1").startswith(b"error: ")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("dpone pl", "plan"), ("dpone check or", "orders"), ("dpone run --env d", "dev")],
)
def test_shell_completion(cli, typed, offered):
    cli("init project")
    cli("init pipeline orders")
    asked = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    env = {**os.environ, **asked, "_DPONE_COMPLETE": "bash_complete"}
    assert f"plain,{offered}" in subprocess.check_output([DPONE], env=env, text=True).split()


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM mysql('h:3306', 'db', 't', 'etl', 'hunter2')",
        "SELECT * FROM s3('https://b/x)', 'id',\n  'hunter2')",
        "sql: 'SELECT * FROM mysql(''h'', ''db'', ''t'', ''etl'',\n  ''hunter2'')'",
        'SQL = """it\'s\nSELECT decrypt(\'aes-128-ecb\', v,\n  \'hunter2\')"""',
        "CREATE USER u IDENTIFIED BY\n  'hunter2'",
        "EXEC sp_addlogin 'etl', 'hunter2'",
    ],
)
def test_an_excerpt_leaves_out_a_secret_that_has_no_name(cli, write, root, text):
    cli("init project")
    write({"a.sql": f"SELECT 'shown';\n{text};\n"})
    errors = [
        failure("DPONE_SQL_INVALID", "Wrong.", "Fix.", stage="check", path="a.sql", line=line)
        for line in range(1, 5)
    ]
    shown = repr(describe([error.problems[0] for error in errors], root))
    assert "'shown'" in shown
    assert "hunter2" not in shown
