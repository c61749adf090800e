"""`dpone.error.v1`: what went wrong, where, and what to do next."""

import re
import shlex
from enum import IntEnum
from typing import Literal

from dpone.contracts.model import Model

# The commands that a fix may quote and that take --env.
_IN_ENVIRONMENT = re.compile(r"(?<=`)dpone (?:changes|run|verify|status|dlq)\b[^`]*(?=`)")


class Exit(IntEnum):
    OK = 0
    INVALID = 1
    USAGE = 2
    LIVE = 3
    SAFETY = 4
    UNEXPECTED = 5
    INTERRUPTED = 130


class Fix(Model):
    """A next step. A safe one can be applied without judgement."""

    id: str
    safety: Literal["safe", "manual"] = "manual"
    description: str
    command: str | None = None


class Problem(Model):
    schema_: Literal["dpone.error.v1"] = "dpone.error.v1"
    code: str
    stage: str
    severity: Literal["error", "warning"] = "error"
    message: str
    exit_code: Exit = Exit.INVALID
    fixes: tuple[Fix, ...] = ()
    retryable: bool = False
    path: str | None = None
    line: int | None = None
    column: int | None = None

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.path, self.line, self.column) if part)

    def as_warning(self, **changes: object) -> "Problem":
        return self.model_copy(update={"severity": "warning", **changes})

    def met_in(self, environment: str) -> "Problem":
        """With --env in the commands that its fixes quote, which would otherwise act on dev."""

        def with_option(command: re.Match[str]) -> str:
            needed = environment != "dev" and " --env " not in command[0]
            return command[0] + f" --env {shlex.quote(environment)}" * needed

        fixes = (
            fix.model_copy(
                update={"description": _IN_ENVIRONMENT.sub(with_option, fix.description)}
            )
            for fix in self.fixes
        )
        return self.model_copy(update={"fixes": tuple(fixes)})


class DponeError(Exception):
    """One or more problems that the user can act on. Anything else raised is a bug."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(problem.message for problem in problems))
        self.problems = problems

    @property
    def code(self) -> str:
        return self.problems[0].code

    @property
    def stage(self) -> str:
        return self.problems[0].stage

    @property
    def exit_code(self) -> Exit:
        return max(problem.exit_code for problem in self.problems)

    @property
    def retryable(self) -> bool:
        return all(problem.retryable for problem in self.problems)


def failure(
    code: str,
    message: str,
    fix: str,
    *,
    stage: str,
    exit_code: Exit = Exit.INVALID,
    retryable: bool = False,
    path: str | None = None,
    line: int | None = None,
) -> DponeError:
    """An error with one cause and one manual next step."""
    return DponeError(
        Problem(
            code=code,
            stage=stage,
            message=message,
            exit_code=exit_code,
            fixes=(Fix(id=code.removeprefix("DPONE_").lower(), description=fix),),
            retryable=retryable,
            path=path,
            line=line,
        )
    )


def interrupted() -> DponeError:
    return failure(
        "DPONE_INTERRUPTED",
        "Interrupted. No table is left half loaded.",
        "Run it again to finish.",
        stage="run",
        exit_code=Exit.INTERRUPTED,
        retryable=True,
    )
