"""A step to load, with what the run that asks for it provides."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from dpone.contracts.errors import Problem
from dpone.contracts.plan import Step
from dpone.contracts.run import Event, Interval, RunOptions, StepProgress, StepReport
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.sources.mapped import ColumnMap
from dpone.runtime.sources.source import Reader
from dpone.runtime.target.catalogue import Catalogue

log = logging.getLogger(__name__)


def blank_report(pipeline: str, step: Step) -> StepReport:
    """The report of a step that has not run."""
    where: dict[str, Any] = {
        "target": str(step.target.table),
        "connection": step.target.connection.name,
    }
    return StepReport(pipeline=pipeline, step=step.name, status="skipped", **where)


@dataclass
class Reporter:
    """Builds a step's report as the load goes, so that a failure still has what was counted."""

    report: StepReport
    emit: Callable[[Event], None]

    def update(self, **fields: Any) -> None:
        self.report = self.report.model_copy(update=fields)

    def warn(self, *problems: Problem) -> None:
        warnings = [each.as_warning() for each in problems]
        self.update(warnings=(*self.report.warnings, *warnings))

    def reading_everything(self, why: str) -> None:
        log.warning("%s: reading the whole source, since %s.", self.report.step, why)

    def progress(self, phase: Any, rows: int = 0, estimate: int | None = None) -> None:
        where: dict[str, Any] = {"pipeline": self.report.pipeline, "step": self.report.step}
        self.emit(StepProgress(**where, phase=phase, rows=rows, estimated_rows=estimate))


@dataclass(frozen=True)
class Request:
    """`step` has the interval's values in its SQL, and `selected` is set if its source had any.

    `origin` says which database the source's connection means, in this `environment`.
    `step` names each column as the target does, and `columns.step` as the pipeline does.
    """

    step: Step
    options: RunOptions
    selected: Interval | None
    origin: str
    environment: str
    client: Client
    catalogue: Catalogue
    open_reader: Callable[[], AbstractContextManager[Reader]]
    reporter: Reporter
    columns: ColumnMap
    database_prefix: str = ""

    @property
    def writer_name(self) -> str:
        return f"{self.reporter.report.pipeline}/{self.step.name}"
