"""`dpone init`: scaffold a project or a pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import click

from dpone.cli import options
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.scaffolding import scaffold
from dpone.cli.text import command_line
from dpone.contracts.errors import DponeError
from dpone.manifest.pipeline_id import PipelineId
from dpone.manifest.project import find_root, read_project
from dpone.manifest.reading.problems import holds_secret
from dpone.manifest.recipes.catalogue import find_recipe
from dpone.manifest.writing.layout import Mode

_DEFAULT_RECIPE = "file-to-clickhouse"


@click.group("init")
def command() -> None:
    """Scaffold a project or a pipeline. Only --update changes a file that exists."""


@command.command("project")
@click.option("--airflow", is_flag=True, help="Make pipelines into Airflow DAGs by default.")
def init_project(airflow: bool) -> Outcome:
    """Scaffold a project in the current folder."""
    root = Path.cwd().resolve()
    files = scaffold.project_files(airflow=airflow)
    created = scaffold.create(root, files, scaffold.support_files(root))
    return Outcome(
        text=scaffold.listing(created),
        data={"airflow": airflow, "created": created},
        next_command=f"dpone init pipeline orders --recipe {_DEFAULT_RECIPE}",
    )


@command.command("pipeline")
@click.argument("name", metavar="ID")
@click.option(
    "--recipe", default=_DEFAULT_RECIPE, show_default=True, help="See `dpone recipe list`."
)
@click.option(
    "--param", "pairs", multiple=True, metavar="NAME=VALUE", help="Set a parameter of the recipe."
)
@click.option(
    "--authoring",
    type=click.Choice([*get_args(Mode), "python"]),
    default="flow",
    show_default=True,
    help="The form in which the pipeline is written.",
)
@click.option(
    "--from",
    "origin",
    metavar="CONNECTION:SCHEMA.PATTERN",
    help="Load the matching tables, with keys and cursors from the catalogue.",
)
@click.option(
    "--to",
    metavar="CONNECTION[:DATABASE]",
    help="With --from. By default, the only ClickHouse connection and a database named ID.",
)
@click.option("--update", is_flag=True, help="With --from: add new tables, refresh columns.yaml.")
@options.env
@click.option("--airflow", is_flag=True, help="Make it a DAG, whatever dpone.yaml says.")
@click.option("--no-airflow", is_flag=True, help="Make it no DAG, whatever dpone.yaml says.")
def init_pipeline(
    name: str,
    recipe: str,
    pairs: Sequence[str],
    authoring: Mode | Literal["python"],
    origin: str | None,
    to: str | None,
    update: bool,
    env: str,
    airflow: bool,
    no_airflow: bool,
) -> Outcome:
    """Scaffold a pipeline's source, a test and its fixtures."""
    if not all("=" in pair and pair.isprintable() for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE, on one line.", param_hint="'--param'")
    if airflow and no_airflow:
        raise usage_error("--airflow and --no-airflow contradict each other.", "Give one of them.")
    if not origin:
        _refuse("without --from", "to", "update", "env")
    else:
        unused = ["authoring"] * (authoring != "classic")
        _refuse("with --from, which writes a classic file", "recipe", "pairs", *unused)
    if update:
        _refuse("with --update, which keeps the file's own choice", "to", "airflow", "no_airflow")
    pipeline = _pipeline_id(name)
    root = find_root(Path.cwd())
    enabled = airflow or (not no_airflow and read_project(root).airflow_enabled)
    if origin:
        from dpone.cli.scaffolding.from_catalogue import from_catalogue

        return from_catalogue(pipeline, origin, to, env, update=update, airflow=enabled)
    parameters = dict(pair.split("=", 1) for pair in pairs)
    files = scaffold.pipeline_files(
        root, pipeline, find_recipe(root, recipe), parameters, authoring, airflow=enabled
    )
    created = scaffold.create(root, files, scaffold.support_files(root))
    return Outcome(
        text=scaffold.listing(created),
        data={
            "pipeline_id": pipeline,
            "recipe": recipe,
            "authoring_mode": authoring,
            "airflow": enabled,
            "created": created,
        },
        next_command=command_line("check", pipeline),
    )


def _refuse(why: str, *names: str) -> None:
    if words := options.given(*names):
        raise usage_error(f"{words[0]} does nothing {why}.", "Leave it out.")


def _pipeline_id(name: str) -> str:
    """Checks the ID. For a bad one, suggests the whole command with a valid ID in its place."""
    try:
        return str(PipelineId.parse(name))
    except DponeError as error:
        [problem] = error.problems
        [fix] = problem.fixes
        rest = command_line(*options.given()).removeprefix("dpone")
        if not holds_secret(rest):
            fix = fix.model_copy(update={"command": f"{fix.command}{rest}"})
        raise DponeError(problem.model_copy(update={"fixes": (fix,)})) from None
