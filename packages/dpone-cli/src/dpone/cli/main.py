"""The entry point: a table of commands, each imported only when it is called."""

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from itertools import pairwise, takewhile

import click
from click.shell_completion import CompletionItem

# `dpone NAME` is the `command` of dpone.cli.commands.NAME.
COMMANDS = {
    "demo": "Create an example project, load it, and show the result.",
    "init": "Scaffold a project or a pipeline.",
    "check": "Find every mistake: offline, or with --live in the databases too.",
    "test": "Run fixtures through the real runtime on a throwaway engine.",
    "plan": "Show the steps that a run would take.",
    "run": "Load pipelines, in dependency order.",
    "status": "Show last loads, watermarks and queues.",
    "verify": "Compare targets with their sources, value for value.",
    "dlq": "Show and reload rejected rows.",
    "changes": "Set up or remove the sources' logs of changes.",
    "query": "Show the result of a read-only query.",
    "airflow": "Preview, deploy and roll back Airflow DAGs.",
    "gitops": "Write packs for hand-written DAG files.",
    "manifest": "List the processes that the sources compile to.",
    "recipe": "List the recipes that a pipeline can start from.",
    "contract": "Export a pipeline's tables as an ODCS data contract.",
    "docs": "Write a static site of lineage, steps and recent loads.",
    "migrate": "Change a pipeline's authoring mode.",
    "platform": "Make a platform key, and sign overlays that permit samples.",
}
OWN_PROCESS = "own process"
# `invoke` prints each command's outcome, so all take this option and none is told of it.
_FORMAT = click.Option(
    ["--format"],
    type=click.Choice(["text", "json"]),
    default="text",
    expose_value=False,
    help="With json, print one document on standard output.",
)


def _with_format(command: click.Command) -> click.Command:
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _with_format(each)
    elif _FORMAT not in command.params:
        command.params.append(_FORMAT)
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return _with_format(import_module(f"dpone.cli.commands.{cmd_name}").command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name]) for name in names] + options


@click.group(
    "dpone",
    cls=_LazyGroup,
    # Stand-ins, from which click suggests the nearest name for a mistyped command.
    commands=[click.Command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""New here? Run: dpone demo

    \b
    Shell completion, for zsh and fish too:
      eval "$(_DPONE_COMPLETE=bash_source dpone)"
    """,
)
@click.version_option(package_name="dpone-cli", message="dpone %(version)s")
def dpone() -> None:
    """Exact, atomic loads into ClickHouse, from short files that also become Airflow DAGs."""


def invoke(args: Sequence[str], setting: str | None = None) -> int:
    """Run one command line, print what came of it, and return the exit status."""
    try:
        result = dpone.main(args or ["--help"], "dpone", standalone_mode=False, obj=setting)
    except Exception as error:
        result = error
    if isinstance(result, int):
        return result

    from dpone.cli.outcome import from_exception, report

    outcome = from_exception(result) if isinstance(result, Exception) else result
    environment = _option(args, "--env") or "dev"
    return report(outcome, as_json=_option(args, "--format") == "json", environment=environment)


def _option(args: Sequence[str], name: str) -> str | None:
    """Read from the raw words, so that a line that does not parse is answered in JSON too."""
    given = takewhile(lambda word: word != "--", args)
    words = (part for word in given for part in word.split("=", word.startswith(f"{name}=")))
    return dict(pairwise(words)).get(name)


def main() -> None:
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        """A wrapper such as `timeout` sends its signal twice, which must not cut the clean-up."""
        nonlocal deaf_until
        if time.monotonic() > deaf_until:
            deaf_until = time.monotonic() + 1
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage, and what is left at the end goes with the process.
    gc.set_threshold(250_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every package.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # NumPy's idle threads would spin.
    status = invoke(sys.argv[1:], OWN_PROCESS)
    # Only a command that has reached a database has this module, and the rest start without it.
    if interrupts := sys.modules.get("dpone.runtime.interrupts"):
        interrupts.exit_if_stuck(status)
    gc.freeze()
    sys.exit(status)
