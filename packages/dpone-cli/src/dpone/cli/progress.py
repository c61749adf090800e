"""A run's progress on standard error: a bar on a terminal, a line a step elsewhere."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dpone.api.reporting import OnEvent, label
from dpone.cli.text import visible, write
from dpone.contracts.run import Event, StepFinished, StepProgress

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PHASES = {
    "lock": "locking",
    "wait": "waiting for another run",
    "hooks": "running hooks",
    "stage": "reading",
    "gates": "checking",
    "publish": "publishing",
}


class _AsText(logging.Handler):
    """The runtime's notes, such as of a retry, may quote a server or a user."""

    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        # A note about a connection comes again for each of its tables.
        if (note := record.getMessage()) != self.last:
            write([note], err=True)
        self.last = note


_NOTES = _AsText(logging.WARNING)


@contextmanager
def progress(*, quiet: bool = False) -> Iterator[OnEvent]:
    _NOTES.last = ""
    logging.getLogger("dpone").addHandler(_NOTES)
    if not sys.stderr.isatty():
        yield None if quiet else _logger()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bars:
        yield _drawer(bars)


def _logger() -> Callable[[Event], None]:
    said: set[str] = set()

    def log(event: Event) -> None:
        if isinstance(event, StepProgress) and event.phase in ("wait", "stage"):
            line = f"{label(event.pipeline, event.step)}: {_PHASES[event.phase]}"
            if line not in said:
                said.add(line)
                write([line], err=True)

    return log


def _drawer(bars: "Progress") -> Callable[[Event], None]:
    tasks: dict[str, TaskID] = {}

    def draw(event: Event) -> None:
        if isinstance(event, StepFinished):
            if (name := label(event.report.pipeline, event.report.step)) in tasks:
                bars.remove_task(tasks.pop(name))
            return
        name = label(event.pipeline, event.step)
        if name not in tasks:
            tasks[name] = bars.add_task("", total=None)
        bars.update(
            tasks[name],
            description=visible(f"{name}: {_PHASES[event.phase]}"),
            completed=event.rows or None,
            # A bar that reaches its total stops its clock, and an estimate may be too low.
            total=max(event.estimated_rows, event.rows + 1) if event.estimated_rows else None,
        )

    return draw
