"""`dpone demo`: an example project, loaded over two days."""

import os
import shlex
from pathlib import Path

import click

from dpone import api
from dpone.cli.commands.query import result_table
from dpone.cli.commands.run import summary
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.progress import progress
from dpone.cli.scaffolding import scaffold, shop
from dpone.cli.text import Line, Span, indent
from dpone.contracts.plan import ConnectionRef
from dpone.contracts.run import RunReport
from dpone.gitops.bindings import load_bindings
from dpone.manifest.project import PROJECT_FILE, find_project
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.query import run_query

_TITLES = (
    "Day 1: mirror the shop's CSV files, then build a rollup and a mart",
    "Day 2: orders are added, changed and deleted, and the rollup follows",
)
_ROLLUP = "SELECT * FROM shop.daily FINAL ORDER BY day"
_MART = "SELECT * FROM marts.revenue_by_country ORDER BY revenue DESC"


@click.command("demo")
@click.argument(
    "folder",
    metavar="[DIR]",
    default="dpone-demo",
    type=click.Path(file_okay=False, path_type=Path),
)
def command(folder: Path) -> Outcome:
    """Create an example project in DIR (dpone-demo), load it, and show the result."""
    if (folder / PROJECT_FILE).exists():
        raise usage_error(
            f"{folder} already holds a project.",
            "Name a new folder: dpone demo DIR",
            "DPONE_SCAFFOLD_CONFLICT",
        )
    # The demo belongs on its own embedded engine, whatever this shell is set up for.
    os.environ.pop("DPONE_CONN_CLICKHOUSE_DEV", None)
    root = folder.resolve()
    project = scaffold.project_files(airflow=True) | scaffold.template("demo")
    scaffold.create(root, project, scaffold.support_files(root))
    text: list[Line] = [f"Created a project in {folder}."]
    warehouse = ConnectionRef(name="clickhouse_dev", type="clickhouse")
    endpoint = resolve(warehouse, load_bindings(find_project(root)))
    runs: list[RunReport] = []
    rollups = []
    written: set[str] = set()
    for title, arrivals in zip(_TITLES, shop.days(), strict=True):
        for path in written & arrivals.keys():
            (root / path).unlink()
        written.update(scaffold.create(root, arrivals))
        with progress(quiet=True) as on_event:
            runs.append(api.run(cwd=root, on_event=on_event))
        text += ["", Span(title, "bold"), *indent(summary(runs[-1]))]
        if not runs[-1].passed:
            return Outcome(text, {"runs": runs}, runs[-1].errors)
        rollup = run_query(endpoint, _ROLLUP, 100)
        rollups.append(rollup.rows)
        text += ["", *indent(["The rollup shop.daily now holds:", *result_table(rollup)])]
    mart = run_query(endpoint, _MART, 100)
    data = {"folder": str(root), "runs": runs, "rollups": rollups}
    return Outcome(
        text=[*text, "", Span(_MART, "bold"), *indent(result_table(mart))],
        data={**data, "columns": mart.columns, "rows": mart.rows},
        next_command=f"cd {shlex.quote(str(folder))} && dpone test",
    )
