"""The built wheels, installed outside the checkout: together, and each alone."""

import json
import os
import shutil
import subprocess

import pytest
import wheels

pytestmark = pytest.mark.slow

WITHOUT_AIRFLOW = {"dpone-cli", "dpone-compiler", "dpone-contracts", "dpone-runtime"}
JOURNEY = [
    "init project --airflow",
    "init pipeline orders_daily --recipe mssql-to-clickhouse-incremental",
    "check orders_daily",
    "airflow preview orders_daily",
    "test orders_daily",
]
PIPELINE = """
kind: dpone.flow.v1
metadata: {id: shop, airflow: true}
processes:
  - name: orders
    source: {type: file, path: orders.csv}
    sink:
      type: clickhouse
      connection_ref: dw
      table: {schema: raw, name: orders}
      strategy: {mode: full_refresh}
"""
PACK = ".dpone/gitops/airflow/shop/airflow-pack.json"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return wheels.build(WITHOUT_AIRFLOW, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def install(tmp_path):
    """Makes environments, and removes them: where uv must copy, each takes a gigabyte."""
    folder = tmp_path / "environments"
    yield lambda name, *requirements: wheels.environment(folder / name, *requirements)
    shutil.rmtree(folder)


@pytest.fixture
def run(tmp_path):
    """Runs a program in an empty folder, with nothing that leads back to the checkout."""
    (tmp_path / "work").mkdir()
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("DPONE_", "AIRFLOW_CONN_", "PYTHON", "PYTEST_", "GIT_"))
    }

    def run(*command, cwd=tmp_path / "work", status=0, **variables):
        result = subprocess.run(
            command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return run


def site_packages(programs):
    return next(programs.parent.glob("lib/python*/site-packages"))


def ours_in(programs):
    """Our wheels in an environment. An index gives no direct_url.json, so none came from one."""
    found = list(site_packages(programs).glob("dpone*.dist-info"))
    assert all((each / "direct_url.json").exists() for each in found)
    return {each.name.split("-")[0].replace("_", "-") for each in found}


def modules_in(programs, package):
    site = site_packages(programs)
    return [
        ".".join(path.relative_to(site).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted((site / "dpone" / package).rglob("*.py"))
    ]


def importing(programs, modules):
    return programs / "python", "-c", f"import {', '.join(modules)}"


def assert_the_demo_runs(run, programs):
    report = json.loads(run(programs / "dpone", "demo", "--format", "json"))
    assert report["passed"]
    assert len(report["runs"]) == 2
    assert report["rows"]


def test_pip_installs_from_git_and_the_demo_runs(tmp_path, built, install, run):
    # A repository of the files as they are now, committed or not.
    origin = tmp_path / "origin"
    leftovers = shutil.ignore_patterns("__pycache__", "tests", ".*")
    shutil.copytree(wheels.ROOT / "packages", origin / "packages", ignore=leftovers)
    shutil.copy(wheels.ROOT / "pyproject.toml", origin)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *command, cwd=origin)
    # Unpacking other projects' wheels would take pip a minute, so uv does that beforehand.
    runtime = f"dpone-runtime[all] @ {built['dpone-runtime'].as_uri()}"
    # The pip of a new Python 3.11 environment, which matches extras to paths less well than later.
    programs = install("git", "pip==23.2.1", runtime, *built.values())
    wheels.uv("pip", "uninstall", "--python", programs.parent, *built)

    run(programs / "pip", "install", "--no-compile", f"git+{origin.as_uri()}")

    assert ours_in(programs) == WITHOUT_AIRFLOW | {"dpone-workspace"}
    assert not (site_packages(programs) / "airflow").exists()
    assert_the_demo_runs(run, programs)


def test_the_cli_with_only_its_dependencies_runs_the_journey_and_the_demo(built, install, run):
    programs = install("cli", *wheels.alone("dpone-cli", built))
    assert ours_in(programs) == WITHOUT_AIRFLOW
    for connector in ("psycopg", "pyodbc*", "mssql_python", "clickhouse_*", "airflow"):
        assert not list(site_packages(programs).glob(connector))
    run(*importing(programs, modules_in(programs, "cli") + modules_in(programs, "api")))
    assert_the_demo_runs(run, programs)
    empty = programs.parent.with_name("journey")
    empty.mkdir()
    for command in JOURNEY:
        run(programs / "dpone", *command.split(), cwd=empty)


def test_the_contracts_alone(built, install, run):
    programs = install("contracts", *wheels.alone("dpone-contracts", built))
    assert ours_in(programs) == {"dpone-contracts"}
    run(*importing(programs, modules_in(programs, ".")))


def test_the_compiler_alone_passes_its_tests(built, install, run):
    programs = install("compiler", *wheels.alone("dpone-compiler", built))
    assert ours_in(programs) == {"dpone-compiler", "dpone-contracts"}
    run(*importing(programs, modules_in(programs, ".")))
    wheels.uv("pip", "install", "--python", programs.parent, *wheels.pinned(*wheels.TEST_TOOLS))
    tests = wheels.ROOT / "packages/dpone-compiler/tests"
    assert " passed" in run(programs / "pytest", "-p", "no:cacheprovider", "-mnot slow", tests)


def test_the_runtime_alone_runs_what_the_compiler_alone_packed(tmp_path, built, install, run):
    project = tmp_path / "work"
    (project / "pipelines/shop").mkdir(parents=True)
    (project / "pipelines/shop/pipeline.yaml").write_text(PIPELINE)
    (project / "dpone.yaml").write_text("schema: dpone.project.v1")
    (project / "orders.csv").write_text("id,amount\n1,19.90\n2,5.00\n")
    run(install("compiler", *wheels.alone("dpone-compiler", built)) / "dpone-compile", "pack")
    shutil.rmtree(project / "pipelines")
    connection = {"DPONE_CONN_DW": f"chdb://{tmp_path}/data"}

    programs = install("runtime", *wheels.alone("dpone-runtime", built))
    assert ours_in(programs) == {"dpone-runtime", "dpone-contracts"}
    refused = json.loads(run(programs / "dpone-runtime", PACK, status=3, **connection))
    assert [error["code"] for error in refused["errors"]] == ["DPONE_CONNECTOR_MISSING"]

    embedded = wheels.alone("dpone-runtime", built, ["embedded"])
    wheels.uv("pip", "install", "--python", programs.parent, *embedded)
    result = json.loads(run(programs / "dpone-runtime", PACK, **connection))
    assert [step["rows_written"] for step in result["steps"]] == [2]


@pytest.mark.parametrize(
    ("extra", "prefixes"),
    [
        ("clickhouse", ("clickhouse.http", "clickhouse.native", "sources.clickhouse")),
        ("postgres", ("sources.postgres",)),
        ("mssql", ("sources.mssql",)),
        ("all", ("",)),
    ],
)
def test_each_extra_of_the_runtime_is_enough_for_its_modules(built, install, run, extra, prefixes):
    programs = install(extra, *wheels.alone("dpone-runtime", built, [extra]))
    wanted = tuple(f"dpone.runtime.{prefix}" for prefix in prefixes)
    modules = [name for name in modules_in(programs, "runtime") if name.startswith(wanted)]
    run(*importing(programs, modules))
