"""Stages a source as a run would, and reports how the target differs from it."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from dpone.contracts.errors import DponeError, Problem, failure
from dpone.contracts.model import Model
from dpone.contracts.plan import Source, Step
from dpone.contracts.run import RunOptions
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import extract
from dpone.runtime.extract.lineage import is_current_row
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.extract.row_gates import queued_gates
from dpone.runtime.inspect.compare import Difference, Example, compare
from dpone.runtime.inspect.pending import find_pending
from dpone.runtime.publish import cleanup, lease
from dpone.runtime.request import Reporter, Request
from dpone.runtime.sources.python.reader import open_without_python
from dpone.runtime.sources.python.staging import Staging
from dpone.runtime.sources.queue import queued_rows
from dpone.runtime.sources.source import Reader
from dpone.runtime.strategies import choose_strategy
from dpone.runtime.strategies.duplicates import one_row_per_key
from dpone.runtime.strategies.partition_replace import covered_rows
from dpone.runtime.strategies.row_intervals import superseded
from dpone.runtime.target.checks import require_all_visible
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.model import is_view, verify_view
from dpone.runtime.worker import Worker


class Verdict(Model):
    """`queued` of the source's rows are in the dead-letter queue, and so no difference.

    `extra_expected` says why the target may hold rows that the source lacks, if it may.
    """

    pipeline: str
    step: str
    target: str
    key: tuple[str, ...] = ()
    source_rows: int | None = None
    target_rows: int | None = None
    queued: int = 0
    differences: tuple[Difference, ...] = ()
    extra_expected: str | None = None
    errors: tuple[Problem, ...] = ()


def judge_step(
    worker: Worker, step: Step, options: RunOptions, reporter: Reporter, limit: int, extra: bool
) -> Verdict:
    """Its `errors` hold any failure, and any difference but pending or expected `extra` rows."""
    try:
        worker.sessions.require_alive(step)
        found = verify_step(worker, step, options, reporter, limit)
        return found.model_copy(update={"errors": _judged(found, extra)})
    except DponeError as error:
        worker.sessions.note_failure(step, error)
        named = reporter.report.model_dump(include={"pipeline", "step", "target"})
        return Verdict(**named, errors=error.problems)


def _judged(verdict: Verdict, allow_extra: bool) -> tuple[Problem, ...]:
    real = [each for each in verdict.differences if each.kind != "pending"]
    only_expected = verdict.extra_expected and {each.kind for each in real} == {"extra"}
    if not real or (only_expected and allow_extra):
        return ()
    counts = ", ".join(f"{each.count:,} {each.kind}" for each in real)
    return failure(
        "DPONE_VERIFY_DIFFERS",
        f"{verdict.target} differs from its source: {counts}.",
        "To accept rows that are kept on purpose, pass --allow-extra or, for a DAG, set"
        " verify.allow_extra: true in the pipeline."
        if only_expected
        else "Run the pipeline, and verify again. If it still differs, run with --full-refresh,"
        " which deletes every row that the source no longer has.",
        stage="verify",
    ).problems


def verify_step(
    worker: Worker, step: Step, options: RunOptions, reporter: Reporter, limit: int
) -> Verdict:
    """With an interval, only its rows are compared, where SQL or a cursor can pick them."""
    step = step.implemented(worker.sessions.bindings.implementations)
    table = step.target.table
    request = worker.request(_only_reading(step), options, reporter, partial(_open, worker, step))
    if is_view(request):
        named = reporter.report.model_dump(include={"pipeline", "step", "target"})
        rows = verify_view(request)
        return Verdict(**named, source_rows=rows, target_rows=rows)
    if not request.catalogue.listing(request.client, step.target).info:
        raise _unloaded("DPONE_TARGET_MISSING", f"{table} does not exist.")
    scratch = Scratch(request.catalogue.schema(request.client, table.schema_name), table.name)
    with lease.hold(scratch, lambda: reporter.progress("wait")):
        try:
            return _compare(request, worker.request(step, options, reporter), scratch, limit)
        finally:
            # The tables carry the target's prefix, so its next run drops any that stay.
            with suppress(DponeError):
                scratch.schema.drop(*cleanup.own_tables(scratch))


def _open(worker: Worker, step: Step, source: Source) -> AbstractContextManager[Reader]:
    client, catalogue = worker.server_of(step)
    schema = partial(catalogue.schema, client, step.target.table.schema_name)
    return open_without_python(source, worker.sessions.reader, Staging(step.target, schema))


def _only_reading(step: Step) -> Step:
    """The step without what matters only for a change to the target."""
    strategy = step.target.strategy.model_copy(update={"delete_missing": False})
    plain = {"strategy": strategy, "order_by": None, "partition_by": None}
    target = step.target.model_copy(update=plain)
    return step.model_copy(update={"target": target, "gates": tuple(queued_gates(step))})


def _compare(request: Request, as_run: Request, scratch: Scratch, limit: int) -> Verdict:
    """`as_run` is the request that a run would make, for which the checkpoint holds."""
    step = as_run.step
    schema, table = scratch.schema, step.target.table
    listing = request.catalogue.listing(request.client, step.target, fresh=True)
    target = TargetState.of(listing.info, listing.entry, request.writer_name, step.target)
    pending, extracted = None, None
    if target.info:
        # Both reads see one snapshot, so that no change falls between them.
        with request.open_reader() as reader:
            changes, whole = (
                replace(each, open_reader=lambda: nullcontext(reader)) for each in (as_run, request)
            )
            pending = find_pending(changes, scratch, target)
            extracted = extract(whole, ReadPlan(by_interval=True), scratch, target)
    if not (target.info and extracted):
        raise _unloaded("DPONE_TARGET_MISSING", f"{table} does not exist.")
    if (shape := extracted.attempt.shape).evolves:
        changed = ", ".join([*shape.added, *shape.retyped, *shape.dropped])
        message = f"{table} and its source differ in their columns: {changed}."
        raise _unloaded("DPONE_VERIFY_COLUMNS_DIFFER", message)
    request.reporter.progress("gates", extracted.staged.read)
    schema.catch_up(table.name)
    require_all_visible(schema, target.info)
    extracted = one_row_per_key(extracted)
    attempt, staged, inside = extracted.attempt, extracted.staged, covered_rows(extracted)
    within = f"({inside or 1}) AND {is_current_row(step.target)}"
    state = request.catalogue.schema(request.client, step.target.state_schema)
    unfit = _unfit(attempt, staged.rejects, state, target.writer.rejected, limit)
    newer = superseded(extracted, target.info)
    verdict = Verdict(
        pipeline=request.reporter.report.pipeline,
        step=step.name,
        target=str(table),
        key=step.target.strategy.unique_key,
        source_rows=staged.read,
        target_rows=schema.count(table.name, within),
        queued=staged.read - staged.rows - sum(each.count for each in unfit),
        differences=(*compare(attempt, staged, target.info, within, limit, pending, newer), *unfit),
        extra_expected=_why_extra(step, bool(request.selected) and not inside),
    )
    lease.confirm(scratch)
    scratch.require_whole()
    return verdict


def _unfit(
    attempt: Attempt, rejects: str | None, state: Schema, queue: str | None, limit: int
) -> list[Difference]:
    """The rows that a run would reject, and that the dead-letter queue does not hold."""
    if not rejects:
        return []
    sides = (
        "SELECT __dpone__row AS row, __dpone__reason AS reason, 1 AS side"
        f" FROM {attempt.schema.sql(rejects)}"
    )
    if queue:
        sides += f" UNION ALL SELECT row, '', -1 {queued_rows(state, queue)}"
    rows = (
        f"FROM (SELECT row, max(reason) AS why, sum(side) AS copies FROM ({sides})"
        " GROUP BY row HAVING copies > 0)"
    )
    if not (count := attempt.schema.value(f"SELECT sum(copies) {rows}")):
        return []
    names = attempt.step.target.strategy.unique_key or attempt.shape.names
    texts = ", ".join(f"substringUTF8(toValidUTF8(row[{sql.literal(n)}]), 1, 200)" for n in names)
    examples = tuple(
        Example(values=dict(zip(names, values, strict=True)), detail=(why,))
        for why, *values in attempt.schema.client.query(
            f"SELECT why, {texts} {rows} ORDER BY 2 LIMIT {limit}"
        )
    )
    return [Difference(kind="unfit", count=count, examples=examples)]


def _why_extra(step: Step, other_intervals: bool) -> str | None:
    if step.target.shared:
        return "other processes load this table too"
    keeps = choose_strategy(step, RunOptions()).keeps
    if not keeps or step.target.strategy.delete_missing:
        return None
    return (
        "the SQL selects one interval, and the target holds others too"
        if other_intervals
        else keeps
    )


def _unloaded(code: str, message: str) -> DponeError:
    return failure(code, message, "Run the pipeline, and verify again.", stage="verify")
