"""How a run's steps are named in its events and problems."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from dpone.contracts.errors import Exit, Problem
from dpone.contracts.run import Event

OnEvent = Callable[[Event], None] | None


def label(pipeline: str, step: str) -> str:
    return step if step == pipeline else f"{pipeline}/{step}"


def labelled(found: Iterable[tuple[str, str, Problem]]) -> list[Problem]:
    """Each problem with its pipeline and step. A server's problem is listed only once."""
    names = defaultdict(list)
    for pipeline, step, problem in found:
        names[problem].append(label(pipeline, step))
    told = []
    for problem, each in names.items():
        messages = [f"{name}: {problem.message}" for name in each]
        if len(each) > 1 and (problem.severity, problem.exit_code) == ("error", Exit.LIVE):
            messages = [f"{problem.message}\nIt stopped {len(each):,} processes: {', '.join(each)}"]
        told += [problem.model_copy(update={"message": message}) for message in messages]
    return told
