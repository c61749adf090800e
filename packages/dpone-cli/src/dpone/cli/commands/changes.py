"""`dpone changes`: print or run the SQL that a source needs for `changes: log`."""

from collections.abc import Sequence
from typing import Any

import click

from dpone.api import changes
from dpone.cli import options
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.text import Line, Span
from dpone.runtime.inspect.logs import ConnectionScript

_apply = click.option("--apply", is_flag=True, help="Run the SQL as the connection's user.")


@click.group("changes")
def command() -> None:
    """Prepare the sources' logs for `changes: log`, or remove that again."""


@command.command("setup")
@options.selection
@options.env
@_apply
def setup(ref: str | None, env: str, apply: bool, **selection: Any) -> Outcome:
    """Print the SQL that prepares a source's log for the tables of REF, or of the whole project."""
    scripts = changes.setup(ref, env=env, apply=apply, **selection)
    nothing = "Every log is set up." if scripts else "No process has `changes: log`."
    return _outcome(scripts, nothing, options.again("run") if scripts else None)


@command.command("drop")
@options.selection
@options.env
@click.option(
    "--databases",
    is_flag=True,
    help="Also drop the project's databases under the environment's database_prefix.",
)
@_apply
def drop(ref: str | None, env: str, databases: bool, apply: bool, **selection: Any) -> Outcome:
    """Print the SQL that removes the set-up of REF, which may have gone, or of the whole project.

    It also removes whatever no pipeline uses any more. For that alone, give `unused` as REF.
    """
    if not databases:
        scripts = changes.drop(ref, env=env, apply=apply, **selection)
    elif ref or any(selection.values()):
        raise usage_error("--databases is for the whole project.", "Give no REF and no selector.")
    else:
        scripts = changes.drop_prefix(env=env, apply=apply)
    return _outcome(scripts, "There is nothing to remove.", None)


def _outcome(scripts: Sequence[ConnectionScript], nothing: str, then: str | None) -> Outcome:
    """The text is valid SQL, so that it can be saved and handed to an administrator."""
    text: list[Line] = []
    for script in scripts:
        total = len(script.statements)
        state = f"ran {script.applied} of {total}" if script.applied else "to run, or pass --apply"
        text += [Span(f"-- {script.connection}: {state}", "dim")] * bool(total)
        text += [f"{statement};" for statement in script.statements]
    errors = [error for script in scripts for error in script.errors]
    waiting = any(script.applied < len(script.statements) for script in scripts)
    return Outcome(
        text=text or [nothing] * (not errors),
        data={"connections": [each.model_dump(exclude={"errors", "warnings"}) for each in scripts]},
        errors=errors,
        warnings=[warning for script in scripts for warning in script.warnings],
        next_command=None if waiting else then,
    )
