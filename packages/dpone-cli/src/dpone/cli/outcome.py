"""What a command ends with, printed as text or as one JSON document."""

import json
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from dpone.cli.problems import describe
from dpone.cli.text import Line, Span, write
from dpone.contracts.errors import DponeError, Exit, Problem, failure, interrupted


@dataclass(frozen=True)
class Outcome:
    """`text`, and after success `next_command`, are for people. `data` is for the JSON document."""

    text: Sequence[Line] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    errors: Sequence[Problem] = ()
    warnings: Sequence[Problem] = ()
    next_command: str | None = None


def report(outcome: Outcome, *, as_json: bool, environment: str) -> int:
    """Print the outcome, and return the exit status."""
    errors = [problem.met_in(environment) for problem in outcome.errors]
    warnings = [problem.met_in(environment) for problem in outcome.warnings]
    outcome = replace(outcome, errors=errors, warnings=warnings)
    try:
        _print_json(outcome) if as_json else _print_text(outcome)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return max((problem.exit_code for problem in outcome.errors), default=Exit.OK).value


def _print_json(outcome: Outcome) -> None:
    document = {
        "passed": not outcome.errors,
        **outcome.data,
        "errors": [_known_fields(problem) for problem in outcome.errors],
        "warnings": [_known_fields(problem) for problem in outcome.warnings],
    }
    click.echo(json.dumps(document, indent=2, default=lambda model: model.model_dump(mode="json")))


def _known_fields(problem: Problem) -> dict[str, Any]:
    return problem.model_dump(mode="json", exclude_none=True)


def _print_text(outcome: Outcome) -> None:
    problems = describe([*outcome.warnings, *outcome.errors], Path.cwd())
    write(outcome.text)
    write(["", *problems] if outcome.text and problems else problems, err=True)
    if outcome.next_command and not outcome.errors:
        write(["", ("Next: ", Span(outcome.next_command, "bold"))])


def from_exception(error: Exception) -> Outcome:
    problems = _explained(error).problems
    return Outcome(
        errors=[problem for problem in problems if problem.severity == "error"],
        warnings=[problem for problem in problems if problem.severity == "warning"],
    )


def usage_error(message: str, fix: str, code: str = "DPONE_USAGE") -> DponeError:
    return failure(code, message, fix, stage="cli", exit_code=Exit.USAGE)


def _explained(error: Exception) -> DponeError:
    match error:
        case DponeError():
            return error
        case click.exceptions.NoArgsIsHelpError(ctx=click.Context(command=click.Group() as group)):
            choices = ", ".join(f"{error.ctx.command_path} {name}" for name in group.commands)
            return usage_error("A subcommand is missing.", f"Use one of: {choices}")
        case click.UsageError(ctx=context):
            command = context.command_path if context else "dpone"
            return usage_error(error.format_message(), f"See: {command} --help")
        case click.Abort(__cause__=KeyboardInterrupt()):
            return interrupted()
        case OSError(filename=str(filename), strerror=str(reason)):
            return failure(
                "DPONE_FILE_ERROR",
                f"Cannot use {filename}: {reason}.",
                "Check the path, its permissions and the free space.",
                stage="cli",
            )
    # The exception's own text may hold a secret or a row, so only its frames are shown.
    traceback.print_tb(error.__traceback__)
    if os.environ.get("DPONE_DEBUG"):
        traceback.print_exception(error, limit=0)
    return failure(
        "DPONE_UNEXPECTED",
        f"dpone met a bug of its own ({type(error).__name__}).",
        "Report it with the traceback above. DPONE_DEBUG=1 adds the exception's text.",
        stage="cli",
        exit_code=Exit.UNEXPECTED,
    )
