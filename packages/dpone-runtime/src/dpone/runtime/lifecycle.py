"""A run's Python: started when first needed, with its middleware and its failure callback."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Plan, Source, Step, Target
from dpone.contracts.run import StepReport
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.sources.source import Reader
from dpone.sdk.lifecycle import Action, Failure, StepContext

if TYPE_CHECKING:
    from dpone.runtime.sources.python.program import Code

OpenReader = Callable[[Source], AbstractContextManager[Reader]]

log = logging.getLogger(__name__)


@dataclass
class Lifecycle:
    """For a plan with no program, each method does only the work that it is given."""

    plan: Plan
    bindings: Bindings
    stack: ExitStack
    _code: "Code | DponeError | None" = None
    _middleware: list[tuple[Any, ExitStack]] = field(default_factory=list)

    @property
    def code(self) -> "Code":
        """A start that failed is not tried again, since it may have had effects."""
        from dpone.runtime.sources.python.program import Code

        assert self.plan.program
        if self._code is None:
            try:
                self._code = Code(self.plan, self.plan.program, self.bindings, self.stack)
            except DponeError as error:
                self._code = error
        if isinstance(self._code, DponeError):
            raise self._code
        return self._code

    def open(
        self, target: Target, schema: Callable[[], Schema], opener: OpenReader, source: Source
    ) -> AbstractContextManager[Reader]:
        """`schema` is the target's, where the inputs of SQL steps are staged."""
        if not source.all_functions:
            return opener(source)
        from dpone.runtime.sources.python.reader import open_any
        from dpone.runtime.sources.python.staging import Staging

        return open_any(source, lambda: self.code, opener, Staging(target, schema))

    def before(self, step: Step) -> None:
        program = self.plan.program
        if not (program and (program.lifespan or program.middleware)):
            return
        code = self.code
        for name in program.middleware:
            resources = self.stack.enter_context(ExitStack())
            context = StepContext(*self._place(step))
            generator = code.call(code.function(name), dict(code.lasting), resources, context)
            code.start(generator)
            self._middleware.append((generator, resources))

    def after(self, report: StepReport | None) -> None:
        """Each middleware gets a copy of the report, or None if the run is interrupted."""
        while self._middleware:
            generator, resources = self._middleware.pop()
            try:
                with resources:
                    self.code.finish(generator, report and report.model_copy(deep=True))
            except DponeError as error:
                log.warning("%s", error)

    def decide(self, step: Step, attempt: int, error: DponeError) -> Action:
        """What the failure callback says to do."""
        name = self.plan.program and self.plan.program.on_failure
        if not name or error.exit_code == Exit.SAFETY or error is self._code:
            return Action.FAIL
        failed = Failure(*self._place(step), attempt, error.problems)
        try:
            with ExitStack() as resources:
                code = self.code
                action = code.call(code.function(name), dict(code.lasting), resources, failed)
            if isinstance(action, Action | None):
                return action or Action.FAIL
            message, fix = f"{name} returned no Action.", "Return one, such as Action.RETRY."
            raise failure("DPONE_PYTHON_FAILED", message, fix, stage="python")
        except DponeError as own:
            raise DponeError(*error.problems, *own.problems) from None

    def _place(self, step: Step) -> tuple[str, str, str, str]:
        return self.plan.pipeline, step.name, str(step.target.table), self.bindings.environment
