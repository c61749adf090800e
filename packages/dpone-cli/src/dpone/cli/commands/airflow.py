"""`dpone airflow`: preview a release, deploy it to a DAG folder, or roll that folder back."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dpone.api.running import compiled
from dpone.cli import options
from dpone.cli.outcome import Outcome
from dpone.cli.text import Line, Span, command_line, count, indent, table
from dpone.contracts.dag_spec import END_TASK, PIN_TASK, DagSpec, verify_dag_id
from dpone.contracts.errors import Problem
from dpone.contracts.plan import Step
from dpone.gitops import deploy as deployments
from dpone.gitops.bindings import load_bindings
from dpone.gitops.changes import Changes
from dpone.gitops.release import RELEASES_FOLDER, build_release, write_release

# It parses the folder itself. Airflow 3's `dags list` shows only what the scheduler has parsed.
_LOOK = "airflow dags report"
_dags_dir = click.argument("dags_dir", type=click.Path(file_okay=False, path_type=Path))
_dry_run = click.option("--dry-run", is_flag=True, help="Only show what would change.")
_yes = click.option("--yes", is_flag=True, help="Go on even if a DAG would lose its trigger.")


@click.group("airflow")
def command() -> None:
    """Preview, deploy and roll back the project's Airflow DAGs."""


@command.command()
@options.selection
def preview(ref: str | None, **selection: Any) -> Outcome:
    """Build a release, and draw its DAGs. Airflow is not needed."""
    project, build = compiled(ref, spelling=True, **selection)
    if not build.pipelines:
        return Outcome(["No pipeline is selected."], {"dags": []}, warnings=build.warnings)
    release = build_release(project.root, build)
    folder = write_release(release, project.root / RELEASES_FOLDER).relative_to(project.root)
    dags = {dag.dag_id: dag for dag in release.dags}
    text: list[Line] = []
    for pipeline in build.pipelines:
        name = pipeline.plan.pipeline
        if name in dags:
            text += [*_drawn(dags[name], pipeline.selected_steps), ""]
        else:
            text += [(Span(name, "bold"), "  has no DAG: set `metadata.airflow: true` for one"), ""]
        if verifying := dags.get(verify_dag_id(name)):
            text += [*_drawn(verifying, pipeline.selected_steps), ""]
    text.append(f"Release of {count(len(dags), 'DAG')}: {folder.as_posix()}")
    unlisted = ref and not pipeline.path.startswith("pipelines/")
    return Outcome(
        text=text,
        data={"release": release.id, "path": folder.as_posix(), "dags": release.dags},
        warnings=release.warnings,
        next_command=command_line("test", pipeline.path if unlisted else pipeline.id)
        if len(build.pipelines) == 1
        else "dpone airflow deploy DAGS_DIR",
    )


@command.command()
@_dags_dir
@options.env
@_dry_run
@_yes
def deploy(dags_dir: Path, env: str, dry_run: bool, yes: bool) -> Outcome:
    """Show what changes, and put the project's release with an environment in a DAG folder."""
    project, build = compiled(None, spelling=True)
    bindings = load_bindings(project, env, build)
    unlisted = deployments.check_environment(project, build, bindings)
    release = build_release(project.root, build)
    changes = deployments.deploy_changes(release, bindings, dags_dir)
    data = {"release": release.id, "environment": env, "dags": [d.dag_id for d in release.dags]}
    shown = _shown(changes, yes, data, (*release.warnings, *unlisted))
    if shown.errors or dry_run:
        return replace(shown, text=[*shown.text, "Nothing was deployed."])
    return _done(
        shown,
        {"deployment": deployments.deploy(release, bindings, dags_dir)},
        f"Deployed {count(len(release.dags), 'DAG')} to {dags_dir}:"
        f" release {release.id[:12]}, environment {env}.",
        f"To undo it: dpone airflow rollback {shlex.quote(str(dags_dir))}",
    )


@command.command()
@_dags_dir
@_dry_run
@_yes
def rollback(dags_dir: Path, dry_run: bool, yes: bool) -> Outcome:
    """Show what changes, and return a DAG folder to the deployment before the current one."""
    shown = _shown(deployments.rollback_changes(dags_dir), yes, {}, ())
    if shown.errors or dry_run:
        return replace(shown, text=[*shown.text, "Nothing was rolled back."])
    deployment_id, deployment = deployments.rollback(dags_dir)
    release, env = deployment.release, deployment.bindings.environment
    return _done(
        shown,
        {"deployment": deployment_id, "release": release, "environment": env},
        f"Rolled {dags_dir} back to release {release[:12]}, environment {env}.",
    )


def _shown(
    changes: Changes, yes: bool, data: dict[str, Any], warnings: Sequence[Problem]
) -> Outcome:
    return Outcome(
        text=[*(line if line[0] == " " else Span(line, "bold") for line in changes.lines()), ""],
        data={**data, "changes": changes},
        errors=() if yes else changes.stops,
        warnings=(*warnings, *(changes.warnings() if yes else changes.unread)),
    )


def _done(shown: Outcome, data: dict[str, Any], *text: str) -> Outcome:
    return replace(
        shown, text=[*shown.text, *text], data={**data, **shown.data}, next_command=_LOOK
    )


def _drawn(dag: DagSpec, steps: Sequence[Step]) -> list[Line]:
    targets = {step.name: step.target for step in steps}
    tasks = [task for task in dag.tasks if task.step in targets]
    rows = [(PIN_TASK, "", "", Span("first: fixes the run's deployment", "dim"))]
    rows += [
        (
            task.id,
            "hook" if task.hook else "verify" if dag.verifies else targets[task.step].strategy.mode,
            "" if task.hook else f"→ {targets[task.step].table}",
            Span(f"after {', '.join(task.upstream)}" if task.upstream else "", "dim"),
        )
        for task in tasks
    ]
    if len(dag.leaves) > 1:
        rows.append((END_TASK, "", "", Span("last: marks the pipeline loaded", "dim")))
    rows = [(f"{'└─' if row is rows[-1] else '├─'} {row[0]}", *row[1:]) for row in rows]
    return [(Span(dag.dag_id, "bold"), f"  runs {dag.trigger}"), *indent(table((), rows))]
