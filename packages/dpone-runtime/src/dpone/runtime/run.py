"""Runs a plan's steps in order, with their hooks, retries and audit rows."""

import logging
import secrets
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, failure, interrupted
from dpone.contracts.plan import Hook, Plan, Step, Strategy
from dpone.contracts.run import Event, RunOptions, RunReport, StepFinished, StepReport
from dpone.contracts.writes import effect_of
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.clickhouse.schema import Schema, open_schema
from dpone.runtime.connections.prefix import require_confined, require_followed
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.interrupts import waiting_for
from dpone.runtime.lifecycle import Lifecycle, OpenReader
from dpone.runtime.load import load
from dpone.runtime.publish.audit import Audited
from dpone.runtime.request import Reporter, blank_report
from dpone.runtime.sources import interval, registry
from dpone.runtime.sources.scan import is_current
from dpone.runtime.strategies import choose_strategy
from dpone.runtime.target.catalogue import Catalogues
from dpone.runtime.views.outdated import require_as_written
from dpone.runtime.views.unprefixed import require_own_rows
from dpone.runtime.webhook import notify
from dpone.runtime.worker import Worker
from dpone.sdk.lifecycle import Action

FIRST_BACK_OFF_SECONDS = 0.5
# For a Python pipeline's failure callback.
MAX_ATTEMPTS, QUARANTINE_ROWS = 10, 100
_DEFAULTS = RunOptions()
_LAST_AUDIT_SECONDS = 2
# These judge a whole read, which a replay of a few rejected rows is not.
_NOT_ON_REPLAY = ("min_rows", "freshness", "row_count_reconciliation")
log = logging.getLogger(__name__)


def run_plan(
    plan: Plan,
    bindings: Bindings,
    options: RunOptions = _DEFAULTS,
    *,
    on_event: Callable[[Event], None] | None = None,
    open_source: registry.OpenSource | None = None,
    worker: Worker | None = None,
    blocked: bool = False,
) -> RunReport:
    """A step that fails is in the report, and stops only the steps that depend on it.

    All are skipped if the plan is `blocked` by a failure outside it.
    """
    names = {_step(plan, name).name for name in options.steps or ()}
    steps = [step for step in plan.steps if options.steps is None or step.name in names]
    reports: dict[str, StepReport] = {}
    emit = on_event or (lambda _: None)
    with ExitStack() as stack:
        if worker is None:
            catalogues = Catalogues((step.target for step in steps), looking=True)
            worker = stack.enter_context(closing(Worker.loading(bindings, catalogues, {})))
        python = Lifecycle(plan, bindings, stack)
        opener = (lambda s: open_source(s, bindings)) if open_source else worker.sessions.reader
        run = _Run(plan, bindings, options, emit, worker, python, opener)
        for step in steps:
            before = [reports[name].status for name in step.depends_on if name in reports]
            skipped = blocked or "failed" in before or "skipped" in before
            report = reports[step.name] = (
                blank_report(plan.pipeline, step) if skipped else run.step(step)
            )
            notify(bindings, report, options.run_id)
            emit(StepFinished(report=report))
    return RunReport(steps=tuple(reports.values()))


def run_hook(
    plan: Plan, bindings: Bindings, step: str, hook: str, options: RunOptions = _DEFAULTS
) -> None:
    """Run one hook alone, as an Airflow task of its own does."""
    owner = _step(plan, step)
    if bindings.prefix and bindings.prefix.hooks.get(hook) == "skip":
        log.info("This environment skips the hook %s.", hook)
        return
    hooks = {hook.id: hook for hook in (*owner.pre_hooks, *owner.post_hooks)}
    if hook not in hooks:
        raise _unknown("hook", hook, hooks)
    require_confined(hooks[hook], owner, bindings)
    _execute(hooks[hook], bindings, options)


@dataclass(frozen=True)
class _Run:
    plan: Plan
    bindings: Bindings
    options: RunOptions
    emit: Callable[[Event], None]
    worker: Worker
    python: Lifecycle
    open_reader: OpenReader

    def step(self, step: Step) -> StepReport:
        started, clock, sessions = datetime.now(UTC), time.monotonic(), self.worker.sessions
        step = step.implemented(self.bindings.implementations)
        reporter = Reporter(blank_report(self.plan.pipeline, step), self.emit)
        reporter.update(load_id=f"{started:%Y%m%dT%H%M%S}-{secrets.token_hex(4)}")
        self.worker.write_audit_before(step)
        attempted, covers_until = False, _covers_until(step, self.options)

        def audited() -> Audited:
            reporter.update(seconds=round(time.monotonic() - clock, 3))
            return Audited(reporter.report, started, self.options.run_id, covers_until)

        @cache
        def note_interval() -> None:
            """Once: when the load has its lock, or else at its end."""
            span, adds = self.options.interval, not self.options.replay and step.target.audit
            replaces = covers_until and choose_strategy(step, self.options).reading.replaces
            if span and covers_until and adds and not replaces:
                now = Audited(reporter.report, datetime.now(UTC), None, None)
                self.worker.audit_interval(step.target, now, span)

        try:
            self.python.before(step)
            # A failure callback is owed each failure, and real attempts if it asks for more.
            if not (self.plan.program and self.plan.program.on_failure):
                sessions.require_alive(step)
            if not self.options.replay:
                registry.require_hooks(step, self.bindings)
                require_followed(step, self.bindings)
                require_own_rows(step, sessions)
            attempted = True
            self.attempts(step, reporter, note_interval)
            if not reporter.report.passed_over:
                self.hooks(list(step.post_hooks), f" {step.target.table} is already published.")
        except DponeError as error:
            errors = tuple(each.met_in(self.bindings.environment) for each in error.problems)
            reporter.update(status="failed", errors=errors)
            sessions.note_failure(step, error)
        except BaseException as error:
            self.python.after(None)
            if isinstance(error, KeyboardInterrupt) and step.target.audit:
                reporter.update(status="failed", errors=interrupted().problems)
                # Whoever has stopped the run must not be kept waiting by a silent server.
                with waiting_for("the audit row", _LAST_AUDIT_SECONDS, interrupted):
                    if sessions.has_target(step.target.connection):
                        note_interval()
                        self.worker.audit(step.target, audited())
            raise
        row, ref = audited(), step.target.connection
        report = row.report
        self.python.after(report)
        # Tables made now would be in the way once the connection had its `cluster`.
        refused = any(problem.code == "DPONE_TOPOLOGY_UNSUPPORTED" for problem in report.failures)
        # A step that failed before its first attempt has yet to connect to its target.
        reached = ref not in sessions.dead and (sessions.has_target(ref) or not attempted)
        if step.target.audit and reached and not refused:
            note_interval()
            self.worker.audit(step.target, row)
        return report

    def attempts(self, step: Step, reporter: Reporter, when_locked: Callable[[], None]) -> None:
        """Try again after a passing fault, and then as a Python pipeline's callback says."""
        blank, hooks = reporter.report, list(step.pre_hooks)
        retries = failures = 0

        def pre_hooks() -> None:
            when_locked()
            if hooks:
                reporter.progress("hooks")
            self.hooks(hooks)

        def schema() -> Schema:
            client, catalogue = self.worker.server_of(step)
            return catalogue.schema(client, step.target.table.schema_name)

        while True:
            try:
                asked = _for_replay(step) if self.options.replay else step
                opener = partial(self.python.open, step.target, schema, self.open_reader)
                return load(self.worker.request(asked, self.options, reporter, opener), pre_hooks)
            except DponeError as error:
                self.worker.catalogues[step.target.connection].forget()
                if retries < self.options.retries and _may_pass(error):
                    pause, retries = FIRST_BACK_OFF_SECONDS * 4**retries, retries + 1
                    log.warning("%s: %s Trying again in %g s.", step.name, error, pause)
                    time.sleep(pause)
                    reporter.report = blank
                    continue
                action = self.python.decide(step, failures := failures + 1, error)
                if action in (Action.SKIP, Action.CONTINUE):
                    # What the attempt counted was never published.
                    gates, reporter.report = reporter.report.gates, blank
                    status = "skipped" if action is Action.SKIP else "unchanged"
                    reporter.update(status=status, passed_over=True, gates=gates)
                    return reporter.warn(*error.problems)
                if action is Action.QUARANTINE and step.target.max_rejected_rows is None:
                    target = step.target.model_copy(update={"max_rejected_rows": QUARANTINE_ROWS})
                    step = step.model_copy(update={"target": target})
                elif action is not Action.RETRY or failures >= MAX_ATTEMPTS:
                    raise
                log.warning("%s: %s Trying again (%s).", step.name, error, action.value)
                reporter.report, retries, hooks[:] = blank, 0, step.pre_hooks

    def hooks(self, waiting: list[Hook], note: str = "") -> None:
        """Takes each hook off the list as it runs, so that a retry does not repeat it."""
        while waiting and not self.options.replay:
            try:
                _execute(waiting.pop(0), self.bindings, self.options, note)
            finally:
                self.worker.catalogues.forget()


def _covers_until(step: Step, options: RunOptions) -> datetime | None:
    """The end of the interval, if the load reads nothing later. 1970 if it reads no source."""
    if not options.replay:
        with suppress(DponeError):  # It needs an interval and has none, as the load will say.
            selects = interval.bind(step, options.interval).source != step.source
            narrows = step.source.cursor and is_current(step)
            limited = selects or (narrows and choose_strategy(step, options).reading.by_interval)
            return options.interval.end if options.interval and limited else None
    return datetime.fromtimestamp(0, UTC)


def _may_pass(error: DponeError) -> bool:
    """A hook may have done part of its work, and a wait that ran out would take as long again."""
    return error.retryable and error.stage != "hooks" and error.code != "DPONE_TARGET_BUSY"


def _execute(hook: Hook, bindings: Bindings, options: RunOptions, note: str = "") -> None:
    statements = interval.statements(hook, options.interval)
    try:
        if bindings.prefix and hook.connection.is_clickhouse:
            _create_databases(hook, bindings, bindings.prefix.text)
        registry.database(hook.connection, bindings).execute(statements)
        if hook.connection.is_clickhouse:
            # One that holds the interval is another statement in each run.
            fixed = (each for each in statements if each in hook.statements)
            require_as_written(fixed, lambda: connect(resolve(hook.connection, bindings)))
    except DponeError as error:
        failed = f"The hook {hook.id} failed.{note}"
        problems = (
            problem.model_copy(update={"stage": "hooks", "message": f"{failed} {problem.message}"})
            for problem in error.problems
        )
        raise DponeError(*problems) from None


def _create_databases(hook: Hook, bindings: Bindings, prefix: str) -> None:
    """A hook may count on a database that someone made by hand, and so without the prefix."""
    made = [table for statement in hook.statements for table in effect_of(statement).creates]
    needed = {t.schema_name for t in made if t.schema_name.startswith(prefix)}
    for name in needed - {t.schema_name for t in made if not t.name}:
        with closing(connect(resolve(hook.connection, bindings))) as client:
            open_schema(client, name)


def _for_replay(step: Step) -> Step:
    """The step without what only a read of its source needs. Rows that still fail stay queued."""
    unread = step.source.rewritten(lambda *_: "")
    source = unread.model_copy(update={"columns": None, "exclude_columns": ()})
    key = step.target.strategy.unique_key
    adding = Strategy(mode="incremental_merge" if key else "incremental_append", unique_key=key)
    if step.target.strategy.keeps_history:
        adding = Strategy(mode="scd2", unique_key=key)
    target = step.target.model_copy(update={"strategy": adding, "max_rejected_rows": sys.maxsize})
    gates = tuple(gate for gate in step.gates if gate.type not in _NOT_ON_REPLAY)
    return step.model_copy(update={"source": source, "target": target, "gates": gates})


def _step(plan: Plan, name: str) -> Step:
    steps = {step.name: step for step in plan.steps}
    if name not in steps:
        raise _unknown("process", name, steps)
    return steps[name]


def _unknown(kind: str, name: str, known: Iterable[str]) -> DponeError:
    return failure(
        f"DPONE_{kind.upper()}_UNKNOWN",
        f"There is no {kind} named {name}.",
        f"Use one of: {', '.join(known)}.",
        stage="run",
        exit_code=Exit.USAGE,
    )
