"""The arguments and options that commands share."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import click

from dpone.cli.outcome import usage_error
from dpone.cli.text import command_line
from dpone.contracts.run import Interval

Function = TypeVar("Function", bound=Callable[..., object])


def _complete_ref(_ctx: click.Context, _param: click.Parameter, incomplete: str) -> list[str]:
    from dpone.contracts.errors import DponeError
    from dpone.manifest.project import find_project

    try:
        folders = find_project(Path.cwd()).root.glob("pipelines/*/")
    except DponeError:
        return []
    return sorted(folder.name for folder in folders if folder.name.startswith(incomplete))


def _complete_env(_ctx: click.Context, _param: click.Parameter, incomplete: str) -> list[str]:
    from dpone.manifest.project import find_root

    files = find_root(Path.cwd()).glob("environments/*.y*ml")
    return sorted(file.stem for file in files if file.stem.startswith(incomplete))


_ref = click.argument("ref", required=False, shell_complete=_complete_ref)
required_ref = click.argument("ref", shell_complete=_complete_ref)

env = click.option(
    "--env",
    default="dev",
    show_default=True,
    metavar="NAME",
    shell_complete=_complete_env,
    help="Take connections from environments/NAME.yaml.",
)

_select = click.option(
    "--select",
    "-s",
    multiple=True,
    metavar="SELECTOR",
    help="Keep only what matches [+]method:value[+]. "
    "Methods: id, process, tag, domain, owner, source, state.",
)
_exclude = click.option(
    "--exclude", multiple=True, metavar="SELECTOR", help="Leave out what matches."
)
_state = click.option(
    "--state",
    type=click.Path(path_type=Path),
    metavar="RELEASE",
    help="The release that state:modified compares with.",
)


def selection(function: Function) -> Function:
    """Adds `ref`, `select`, `exclude` and `state`, named as `compile_project` names them."""
    return _ref(_select(_exclude(_state(function))))


def limit(default: int, help: str) -> Callable[[Function], Function]:
    kind = click.IntRange(1, 1_000_000)
    return click.option(
        "--limit", type=kind, default=default, show_default=True, metavar="N", help=help
    )


def _moment(_ctx: click.Context, _param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    from dpone.manifest.grammar.values import moment
    from dpone.manifest.reading.problems import Invalid

    try:
        return moment(text)
    except Invalid as error:
        raise click.BadParameter(f"{error} {error.fix}") from None


def interval(function: Function) -> Function:
    """Adds `interval_start` and `interval_end`, for `as_interval`."""
    for end, help in (
        ("end", "Not itself included."),
        ("start", "ISO 8601; UTC without an offset."),
    ):
        option = click.option(f"--interval-{end}", metavar="TIME", callback=_moment, help=help)
        function = option(function)
    return function


def as_interval(start: datetime | None, end: datetime | None) -> Interval | None:
    if start and end and start < end:
        return Interval(start=start, end=end)
    if start or end:
        raise usage_error(
            "An interval needs a start, and an end that comes after it.",
            "Give both: --interval-start 2025-03-01 --interval-end 2025-03-02",
        )
    return None


def given(*names: str) -> list[str]:
    """The words with which the running command was given these options, or with no names any."""
    context, words = click.get_current_context(), []
    for option in context.command.params:
        name, flag = option.name or "", option.opts[0]
        typed = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if typed and flag.startswith("--") and name in context.params and name in (names or [name]):
            for value in context.params[name] if option.multiple else [context.params[name]]:
                words += [flag] if value is True else [flag, str(value)]
    return words


def again(*command: str, ref: str | None = None) -> str:
    """Another command, for the same selection and environment as the running one."""
    ref = ref or click.get_current_context().params["ref"]
    return command_line(*command, ref, *given("select", "exclude", "state", "env"))
