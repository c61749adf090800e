"""Takes from the source all that a load needs, so that it is closed before the target changes."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from dpone.contracts.checkpoints import must_miss_nothing
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Step
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.extract import mirror
from dpone.runtime.extract.arrays import read_with_flags, with_flags
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.digest import ReadDigest
from dpone.runtime.extract.evolution import Evolution
from dpone.runtime.extract.growth import Outgrown, require_read_again
from dpone.runtime.extract.history import require_history_kept
from dpone.runtime.extract.logged_keys import forget_masked_keys
from dpone.runtime.extract.mask_changes import require_same_masks
from dpone.runtime.extract.means import ReadPlan, open_source, why_not_by_cursor
from dpone.runtime.extract.rewinds import require_not_rewound
from dpone.runtime.extract.shape import Shape, choose_or_explain, match
from dpone.runtime.extract.stage import Staged, stage
from dpone.runtime.extract.staging_table import (
    create_staging,
    require_same_keys,
    stages_as_target,
)
from dpone.runtime.request import Request
from dpone.runtime.sources.changes import ChangeSource, Checkpoint, Read
from dpone.runtime.sources.queue import queued_rows
from dpone.runtime.sources.scan import cursor_field
from dpone.runtime.sources.source import Column, WrongGuess
from dpone.runtime.target.state import TargetState

LARGE_ROWS = 1_000_000


@dataclass(frozen=True)
class Extracted:
    """If the staged table is `publishable`, it can take the target's place as it is.

    `deletes` says which of the target's keys are to go.
    `source_rows` is an exact count, if a gate needs one, and never an estimate.

    The read began `since` one checkpoint, and the next goes on from `checkpoint`.
    """

    attempt: Attempt
    plan: ReadPlan
    read: Read
    staged: Staged
    publishable: bool
    source_rows: int | None
    deletes: mirror.Deletes
    since: Checkpoint | None
    checkpoint: Checkpoint | None
    digest: ReadDigest


def extract(
    request: Request, plan: ReadPlan, scratch: Scratch, target: TargetState
) -> Extracted | None:
    """None for a replay of an empty queue, and where there is neither a file nor a target."""
    if request.options.replay and not target.writer.rejected:
        return None
    if not plan.replaces:
        require_same_masks(request, target)
    forget_masked_keys(request, target)
    first = 0
    while True:
        try:
            extracted = _extract(request, plan, scratch, target)
        except Outgrown as outgrown:
            first = max(first, *scratch.rows.values(), 0)
            scratch.drop(*scratch.rows)
            target = replace(target, needs=target.needs | outgrown.needs)
        else:
            require_read_again(request.step, first, extracted.staged.read if extracted else 0)
            return extracted


def _extract(
    request: Request, plan: ReadPlan, scratch: Scratch, target: TargetState
) -> Extracted | None:
    # A watermark counts its lookback from these clocks, so they are read before the snapshot.
    server, started = request.catalogue.server(request.client), datetime.now(UTC)
    with open_source(request, plan, target, server) as (source, guessing):

        def read() -> Extracted | None:
            if shape := find_shape(request, plan, source, target):
                load_id = request.reporter.report.load_id or ""
                attempt = Attempt(request.step, load_id, started, scratch, server, shape)
                try:
                    since = _starting_point(request, shape, target)
                    return _read(request, plan, source, target, attempt, since)
                except mirror.RowsMissed:
                    request.reporter.reading_everything("the cursor has missed rows")
                    scratch.drop(*scratch.rows)
                    return _read(request, plan, source, target, attempt, None)
            if plan.replaces and not request.step.target.strategy.allow_empty:
                raise empty_source(request.step)
            return None

        try:
            with guessing():
                return read()
        except WrongGuess:
            scratch.drop(*scratch.rows)
        return read()


def find_shape(
    request: Request, plan: ReadPlan, source: ChangeSource, target: TargetState
) -> Shape | None:
    """None if there are no columns to be had: no files, and no target either."""
    step, rules = request.step, Evolution(request.step, request.options, target, plan.replaces)
    declared = request.catalogue.types(request.client, step.target.column_types.values())
    if described := source.describe(rules.wanted(declared)):
        columns = choose_or_explain(rules, with_flags(described, rules.flags))
    elif target.info:
        have = target.info.columns
        names = [n for n in rules.loaded or have if n in have and not have[n].computed]
        columns = [Column(name, have[name].type.text, have[name].type.text) for name in names]
    else:
        return None
    require_history_kept(step.target, target, columns if described else ())
    types = declared | request.catalogue.types(request.client, [c.type or "" for c in columns])
    return match(rules, columns, types)


def check_plan(request: Request, plan: ReadPlan, shape: Shape) -> None:
    """Refuse a read that cannot give what the strategy needs."""
    step, cursor = request.step, cursor_field(request.step, shape.fields)
    if request.selected and step.target.strategy.delete_missing:
        raise partial_source(
            f"delete_missing would remove every other interval's rows from {step.target.table}",
            "Remove delete_missing, or use partition_replace with an incremental_column.",
        )
    if plan.by_partition and cursor and not cursor.type.temporal:
        raise failure(
            "DPONE_CURSOR_INVALID",
            f"partition_replace picks an interval by {cursor.name}, which is no date or time.",
            "Set incremental_column to a date or time column, or remove it.",
            stage="stage",
        )


def start_read(
    request: Request, plan: ReadPlan, source: ChangeSource, shape: Shape, since: Checkpoint | None
) -> Read:
    # An interval picks the rows to replace, or widens a read from a checkpoint.
    interval = request.options.interval if plan.by_interval or since else None
    return read_with_flags(
        shape.fields, request.step.target, partial(source.read, since=since, interval=interval)
    )


def _read(
    request: Request,
    plan: ReadPlan,
    source: ChangeSource,
    target: TargetState,
    attempt: Attempt,
    since: Checkpoint | None,
) -> Extracted:
    step, shape, reporter = request.step, attempt.shape, request.reporter
    check_plan(request, plan, shape)
    as_target = stages_as_target(step.target, target, replaces=plan.replaces)
    require_same_keys(attempt.schema, step.target, target)
    digest = ReadDigest(request, shape)
    read = digest.watching(start_read(request, plan, source, shape, since))
    if read.by in ("log", "row versions") and target.entry.rows > LARGE_ROWS:
        digest.usable = False  # A look would take as long as the load's own search for changes.
    if shape.evolves and target.writer.position and plan.incremental and read.covers != "changes":
        reporter.reading_everything("the target's columns are changing")
    if read.why_everything:
        reporter.reading_everything(read.why_everything)
        since = None
    if alike := not as_target and _may_replace(target, shape, step, read):
        table = attempt.scratch.create("staged", f"AS {attempt.schema.sql(step.target.table.name)}")
    else:
        role, by_partition = "candidate" if as_target else "staged", plan.by_partition
        table = create_staging(
            attempt, role, target.info, as_target=as_target, by_partition=by_partition
        )
    reporter.progress("stage", 0, read.estimate)
    staged = stage(attempt, read, table, lambda n: reporter.progress("stage", n, read.estimate))
    reporter.update(
        rows_read=staged.read,
        rows_loaded=staged.rows,
        rows_rejected=staged.read - staged.rows,
        adjusted=dict(staged.adjusted),
        read_by=read.by,
    )
    if target.table:
        require_not_rewound(attempt, read, staged.table, target.table)
    if parts := read.parts:
        columns = {**dict.fromkeys(shape.kept), **{each.name: each.type for each in shape.fields}}
        if others := read.superseded(attempt.scratch, staged.table, columns):
            read = replace(read, parts=replace(parts, names=[*parts.names, *others], new=False))
    source_rows, deletes = None, mirror.Deletes()
    if any(gate.type == "row_count_reconciliation" for gate in step.gates):
        # A read that ran to its end is a count too.
        source_rows = read.count()
        source_rows = (
            staged.read if source_rows is None and not callable(read.rows) else source_rows
        )
    if plan.by_key and target.table and not plan.replaces:
        rejects = target.writer.rejected or (staged.rejects and staged.read > staged.rows)
        queued = _queued(request, target) + staged.read - staged.rows if rejects else None
        deletes = mirror.Comparison(attempt, source, read, staged, target.table, digest).deletes(
            queued
        )
    checkpoint = read.checkpoint(staged.aggregate)
    distrusted = plan.has_cursor(step) and not (plan.uses_checkpoint(step) or checkpoint)
    if distrusted and staged.rows and not (digest.usable or request.options.replay):
        reporter.reading_everything(why_not_by_cursor(step))
    publishable = as_target or (alike and not staged.rejects)
    return Extracted(
        attempt,
        plan,
        read,
        staged,
        publishable,
        source_rows,
        deletes,
        since,
        checkpoint,
        digest,
    )


def _may_replace(target: TargetState, shape: Shape, step: Step, read: Read) -> bool:
    """Whether a mirror's staged rows are all that its target will hold, in a plain table."""
    info = target.info
    if not (info and info.keeps_every_row and target.own and step.target.strategy.delete_missing):
        return False
    plain = not (info.partition_key or shape.evolves) and info.columns.keys() == set(shape.names)
    return plain and read.current and read.covers == "everything"


def _starting_point(request: Request, shape: Shape, target: TargetState) -> Checkpoint | None:
    step, writer, options = request.step, target.writer, request.options
    if options.replay:
        return writer.position
    if shape.ttl_changes and writer.position:
        request.reporter.reading_everything("rows that had expired may now be kept")
        return None
    # Reading all of a small table costs less than finding its changes and deletes.
    small = writer.fingerprint and writer.fingerprint.since is None
    exact = must_miss_nothing(step)
    return None if options.full_refresh or shape.evolves or (small and exact) else writer.position


def _queued(request: Request, target: TargetState) -> int:
    if not target.writer.rejected:
        return 0
    state = request.catalogue.schema(request.client, request.step.target.state_schema)
    return int(state.value(f"SELECT count() {queued_rows(state, target.writer.rejected)}"))


def partial_source(harm: str, fix: str) -> DponeError:
    message = f"The SQL selects one interval, so {harm}."
    return failure("DPONE_INTERVAL_PARTIAL", message, fix, stage="stage", exit_code=Exit.SAFETY)


def empty_source(step: Step) -> DponeError:
    strategy = step.target.strategy
    allowed = strategy.mode == "full_refresh" or strategy.delete_missing
    return failure(
        "DPONE_SOURCE_EMPTY",
        f"The source has no rows to load, which would leave {step.target.table} empty.",
        "Check the source. If it may be empty, set sink.strategy.allow_empty: true."
        if allowed
        else "Check the source, or run without --full-refresh.",
        stage="gates",
    )
