"""`dpone gitops airflow pack`: write the packs that hand-written DAG files read."""

from typing import Any

import click

from dpone.api.running import compiled
from dpone.cli import options
from dpone.cli.outcome import Outcome
from dpone.gitops.bindings import load_bindings
from dpone.gitops.pack import write_packs


@click.group("gitops")
def command() -> None:
    """Write artifacts that are committed and reviewed with their sources."""


@command.group()
def airflow() -> None:
    """Artifacts for Airflow."""


@airflow.command()
@options.selection
@click.option("--check", is_flag=True, help="Write nothing, and fail if a pack is stale.")
@click.option("--env", metavar="NAME", help="Write this environment's bindings beside each pack.")
def pack(ref: str | None, check: bool, env: str | None, **selection: Any) -> Outcome:
    """Write .dpone/gitops/airflow/<id>/airflow-pack.json."""
    project, build = compiled(ref, **selection)
    plans = [pipeline.plan for pipeline in build.pipelines]
    bindings = load_bindings(project, env, build) if env else None
    files = write_packs(project.root, plans, bindings, check=check)
    return Outcome(
        text=[f"{'Up to date' if check else 'Wrote'}: {name}" for name in files],
        data={"files": files},
        warnings=build.warnings,
        next_command=None if check else "git add --force .dpone/gitops",
    )
