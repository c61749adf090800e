"""Sets up a checkout, with nothing but Python, and runs the demo, the checks or any command."""

import argparse
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import system_packages

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv/bin"
HATCH = ROOT / ".hatch"
INSTALLERS = ["hatch==1.18.2", "uv==0.14.0"]
SPARK = "pyspark[connect]==4.3.0"

PROVIDER = "packages/dpone-airflow-provider/src"
# The signal of the first limit cannot interrupt a driver's C code; the second ends the worker.
TIME_LIMITS = "--timeout=300 -o faulthandler_timeout=330 -o faulthandler_exit_on_timeout=true"


def main() -> int:
    parser = argparse.ArgumentParser("python3 tools/dev.py", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run `dpone demo [DIR]`")
    check = commands.add_parser("check", help="run ruff, mypy and import-linter")
    test = commands.add_parser("test", help="run the checks, then pytest with any other arguments")
    for command in (check, test):
        command.add_argument("--quick", action="store_true", help="without Airflow or slow tests")
    commands.add_parser("run", help="run a program of the environment", add_help=False)
    arguments, rest = parser.parse_known_args()
    if arguments.command == "check" and rest:
        parser.error(f"unrecognized arguments: {shlex.join(rest)}")
    if arguments.command == "run" and not rest:
        parser.error("name a program to run")

    if arguments.command == "test":
        system_packages.require(system_packages.missing())
    prepare_environment()
    if arguments.command == "demo":
        activate = shlex.quote(os.path.relpath(BIN / "activate"))
        print(f"To put `dpone` on this shell's PATH: . {activate}\n", file=sys.stderr)
        os.execv(BIN / "dpone", ["dpone", "demo", *rest])
    if arguments.command == "run":
        try:
            os.execvp(rest[0], rest)
        except OSError as error:
            sys.exit(f"Cannot run {rest[0]}: {error.strerror}.")

    with ThreadPoolExecutor() as pool:
        wanted = arguments.command == "test" and not arguments.quick
        spark = pool.submit(install_spark) if wanted else None
        failed = failed_checks(quick=arguments.quick)
        if spark:
            spark.result()
    if arguments.command == "test":
        # Container images often set this, and each process of a test would compile all it imports.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        subset = ["-m", "not slow"] if arguments.quick else []
        workers = min((os.cpu_count() or 1) + 1, 8)  # One more, since tests wait for servers.
        spread = ["-n", str(workers), "--dist=worksteal"]
        pytest = ["pytest", *spread, *TIME_LIMITS.split(), "--durations=10", *subset, *rest]
        if subprocess.run(pytest, cwd=ROOT).returncode:
            failed.append("pytest")
    print(f"Failed: {', '.join(failed)}." if failed else "All passed.")
    return 1 if failed else 0


def prepare_environment() -> None:
    """Bring .venv up to date with a private hatch, and put it first on PATH."""
    stamp, wanted = HATCH / "installed", " ".join([*INSTALLERS, str(ROOT)])
    if not stamp.exists() or stamp.read_text() != wanted:
        print("Installing hatch in .hatch, and dpone in .venv.", file=sys.stderr)
        if not find_spec("ensurepip"):
            system_packages.require(["python3-venv"])
        python = HATCH / "bin/python"
        _set_up(sys.executable, "-m", "venv", "--clear", HATCH)
        _set_up(python, "-m", "pip", "install", "--quiet", "--no-compile", *INSTALLERS)
        stamp.write_text(wanted)
    _set_up(HATCH / "bin/hatch", "--data-dir", HATCH / "data", "run", "default:python", "-c", "0")
    follow_versions()
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"


def follow_versions() -> None:
    """Hatch does not install a wheel of ours again when only its version has changed."""
    for installed in BIN.parent.glob("lib/*/site-packages/dpone_*.dist-info"):
        name, _, version = installed.stem.partition("-")
        folder = ROOT / "packages" / name.replace("_", "-")
        project = folder / "pyproject.toml"
        if project.exists() and f'\nversion = "{version}"' not in project.read_text():
            install = ["pip", "install", "--quiet", "--no-deps", "--python", BIN / "python"]
            _set_up(BIN / "uv", *install, "--editable", folder)


def install_spark() -> None:
    """It takes 480 MB, so only the whole suite installs it."""
    # It comes as source, and most of the time would go into compressing a wheel of its jars.
    quick = "--config-settings-package=pyspark:--build-option=--compression=stored"
    _set_up(BIN / "uv", "pip", "install", "--quiet", "--python", BIN / "python", quick, SPARK)


def _set_up(*command: object) -> None:
    words = list(map(str, command))
    # Hatch takes an active environment, or a contributor's own settings, in place of ours.
    own = {name: value for name, value in os.environ.items() if not name.startswith("HATCH_")}
    if subprocess.run(words, cwd=ROOT, env=own, stdout=sys.stderr).returncode:
        sys.exit(f"Set-up stopped at: {shlex.join(words)}\nMend the cause above and try again.")


def failed_checks(*, quick: bool) -> list[str]:
    sources = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("packages/*/src"))]
    sources.remove(PROVIDER)
    checks = {
        "ruff check": "ruff check",
        "ruff format": "ruff format --check",
        "import-linter": f"PYTHONPATH={PROVIDER} lint-imports",
        "mypy": f"mypy {shlex.join(sources)}",
    }
    if not quick:
        checks["mypy on the provider"] = (
            "airflow=$(PYTHONPATH=tools python -m testbed.airflow 3) &&"
            f' mypy --cache-dir .mypy_cache/provider --python-executable "$airflow" {PROVIDER}'
        )
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(_passes, checks, checks.values()))
    return [name for name, passed in zip(checks, results, strict=True) if not passed]


def _passes(name: str, command: str) -> bool:
    start = time.monotonic()
    result = subprocess.run(
        command, shell=True, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    verdict = f"FAILED\n$ {command}\n{result.stdout}" if result.returncode else "passed"
    print(f"{name} ({time.monotonic() - start:.0f} s): {verdict}", flush=True)
    return not result.returncode


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"dpone needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
