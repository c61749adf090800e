"""Times `dpone --help`, `check` and `airflow preview`, beside a Python that does nothing.

Run it as `python tools/benchmarks/authoring.py`, with the Python that dpone is installed in.
Each figure is the best of several fresh processes. The pipelines are what `dpone init` writes,
tests included, for each built-in recipe and YAML mode in turn.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

from dpone.cli.scaffolding import scaffold
from dpone.manifest.recipes.catalogue import find_recipe

DPONE = Path(sysconfig.get_path("scripts"), "dpone")
MODES = ("flow", "classic", "folder")
RECIPES = (
    "mssql-to-clickhouse-incremental",
    "mssql-to-clickhouse-full-refresh",
    "postgres-to-clickhouse-incremental",
    "postgres-to-clickhouse-full-refresh",
    "file-to-clickhouse",
    "clickhouse-sql-transform",
)


def project(root: Path, size: int) -> Path:
    root.mkdir()
    files = scaffold.project_files(airflow=True)
    kinds = cycle(product(MODES, [find_recipe(root, name) for name in RECIPES]))
    for number, (mode, recipe) in zip(range(size), kinds, strict=False):
        files |= scaffold.pipeline_files(root, f"p{number}", recipe, {}, mode, airflow=True)
    scaffold.create(root, files, scaffold.support_files(root))
    return root


def cpu_so_far() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best(command: list[str | Path], root: Path, repeats: int) -> tuple[float, float]:
    """Wall and CPU seconds. No run finds a release that an earlier one wrote."""
    walls, cpus = [], []
    for _ in range(repeats):
        shutil.rmtree(root / ".dpone", ignore_errors=True)
        wall, cpu = time.perf_counter(), cpu_so_far()
        subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_so_far() - cpu)
    return min(walls), min(cpus)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=100, help="and then ten times as many")
    parser.add_argument("--repeats", type=int, default=5)
    size, repeats = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        bare = best([sys.executable, "-c", "pass"], folder, repeats)

        def show(label: str, taken: tuple[float, float], note: str = "") -> None:
            wall, cpu = taken
            print(f"{label:<34} {wall:7.3f} {cpu:7.3f} {wall / bare[0]:8.1f}x  {note}".rstrip())

        print(f"{'':<34} {'wall s':>7} {'CPU s':>7} {'vs Python':>9}")
        show("python -c pass", bare)
        show("dpone --help", best([DPONE, "--help"], folder, repeats))
        roots = [project(folder / str(each), each) for each in (size, 10 * size)]
        for command in ("check", "airflow preview"):
            few, many = (best([DPONE, *command.split()], root, repeats) for root in roots)
            show(f"{command}, {size:,} pipelines", few)
            growth = f"{many[0] / few[0]:.1f}x the time of {size:,}"
            show(f"{command}, {10 * size:,} pipelines", many, growth)


if __name__ == "__main__":
    main()
