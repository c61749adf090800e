"""Writes a load's queue and journal entry, and makes them current along with its rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from dpone.contracts.checkpoints import must_miss_nothing
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.model import sha256
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish import cleanup, queue, swap
from dpone.runtime.publish.candidate import Candidate
from dpone.runtime.publish.last_check import last_check
from dpone.runtime.publish.lock import Lock
from dpone.runtime.publish.redefine import authored_after
from dpone.runtime.request import Request
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.target import journal
from dpone.runtime.target.contents import Contents
from dpone.runtime.target.journal import Entry, Fingerprint, TableVersion, Views, Writer
from dpone.runtime.target.state import TargetState


def commit(
    request: Request,
    lock: Lock,
    target: TargetState,
    extracted: Extracted,
    candidate: Candidate | None,
    views: Views,
    *,
    repeatable: bool,
) -> tuple[str, Entry]:
    """Publish the candidate, or only the checkpoint. Returns the target's UUID and its entry.

    A look may skip a `repeatable` load.
    """
    scratch, reporter, name = lock.scratch, request.reporter, str(request.step.target.table)
    writer = _next_writer(request, lock, target, extracted)
    table = scratch.rename(candidate.table, swap.CANDIDATE) if candidate else None
    found = last_check(request, lock, target, table)
    if table:
        contents, entry = found[table], _new_entry(request, lock, target, extracted, found[table])
        rows = scratch.schema.count(table) if table in scratch.uncounted else scratch.rows[table]
    else:
        assert target.table
        contents, entry, rows = target.table.contents, target.entry, target.table.rows
    writer = _with_evidence(writer, request, target, extracted, contents, repeatable=repeatable)
    writers = {} if extracted.plan.replaces else target.entry.writers
    authored = authored_after(extracted.attempt, target, contents.definition)
    views = views.model_copy(update={"left": TableVersion.of(contents)})
    facts = {
        "rows": rows,
        "last_delete": contents.last_delete,
        "authored": authored,
        "views": views,
    }
    entry = entry.model_copy(update={**facts, "writers": writers | {request.writer_name: writer}})
    if journaled := bool(table) or entry != target.entry:
        entry = journal.write_entry(lock.state, name, contents.uuid, entry)
    old = None
    if candidate and table:
        old = swap.swap(scratch, lock.state, contents.uuid, first=scratch.target not in found)
        del scratch.rows[table]
        counts = {"rows_written": candidate.written, "rows_deleted": candidate.deleted}
        reporter.update(status="loaded", target_rows=rows, rows_updated=candidate.updated, **counts)
    reporter.update(watermark=watermark(writer.position))
    _tidy(request, lock, target, entry, old, journaled=journaled)
    return contents.uuid, entry


def _new_entry(
    request: Request, lock: Lock, target: TargetState, extracted: Extracted, candidate: Contents
) -> Entry:
    attempt, step = extracted.attempt, request.step
    model = step.source.as_query() if step.target.strategy.mode == "full_refresh" else None
    modelled = model and step.target.table not in model.reads
    return Entry(
        refreshed=TableVersion.of(candidate) if modelled else None,
        sequence=target.entry.sequence,
        own_definition=sha256(candidate.definition.encode()) if target.own else None,
        replaced=TableVersion.of(target.table.contents) if target.table else None,
        lingering=lock.lingering,
        made_by=(request.writer_name, attempt.load_id, attempt.started.timestamp()),
    )


def _with_evidence(
    writer: Writer,
    request: Request,
    target: TargetState,
    extracted: Extracted,
    contents: Contents,
    *,
    repeatable: bool,
) -> Writer:
    """Adds what the next run must know of the table that this one leaves."""
    step, report, digest = request.step, request.reporter.report, extracted.digest
    # Only a plain cursor leaves the target's rows to whoever else edits them.
    exact = must_miss_nothing(step)
    if writer.position and (target.writer.left if request.options.replay else exact):
        writer = writer.model_copy(update={"left": TableVersion.of(contents)})
    clean = not (writer.rejected or report.adjusted) and all(gate.passed for gate in report.gates)
    if repeatable and clean and digest.usable and extracted.read.covers_next(writer.position):
        seen = Fingerprint(digest=digest.leaving(contents), since=extracted.since)
        writer = writer.model_copy(update={"fingerprint": seen})
    return writer


def _tidy(
    request: Request,
    lock: Lock,
    before: TargetState,
    entry: Entry,
    old: str | None,
    *,
    journaled: bool,
) -> None:
    """`old` is the name that a swap gave the target's old version."""
    scratch, target = lock.scratch, request.step.target
    if old and before.info and before.info.has_dependents:
        with _as_warning(request):
            cleanup.reload_dictionaries(scratch.schema, scratch.target)
    with _as_warning(request):
        if old and before.entry.view:
            scratch.schema.drop(old, wait=bool(request.client.endpoint.embedded))
        if not (old and entry.replaced):
            scratch.drop(*scratch.rows)
        elif not cleanup.drop_old_version(scratch, old, entry.replaced, *scratch.rows):
            request.reporter.warn(*write_in_flight(str(target.table)).problems)
        if journaled:
            journal.prune(lock.state, str(target.table), entry.sequence)
    if before.writer.rejected or target.max_rejected_rows is not None:
        queue.drop_other_sets(scratch, lock.state, entry)


def _next_writer(request: Request, lock: Lock, target: TargetState, extracted: Extracted) -> Writer:
    """This process's part in the target once the staged rows are published. Stores its queue."""
    read, shape, before = extracted.read, extracted.attempt.shape, target.writer
    # Whether every row that was rejected before has been read again. A file may be gone by now.
    again = read.covers == "everything" and read.current
    again |= extracted.plan.replaces or request.options.replay
    return Writer(
        columns=before.columns if request.options.replay else (*shape.names, *shape.kept),
        kept=before.kept if request.options.replay else shape.kept,
        position=extracted.checkpoint,
        rejected=queue.write_queue(extracted, lock.state, None if again else before.rejected),
        masks=request.columns.masks,
        connection=request.step.target.connection.name,
    )


def write_in_flight(table: str) -> DponeError:
    return failure(
        "DPONE_WRITE_IN_FLIGHT",
        f"A statement that may be writing to {table} began before the swap and is still running,"
        " so the old table is kept.",
        "Run again when it has ended. That run says where any rows of it are.",
        stage="clean",
        exit_code=Exit.OK,
    )


@contextmanager
def _as_warning(request: Request) -> Iterator[None]:
    """For the server's errors once the load stands. The next run clears what they leave."""
    try:
        yield
    except ClickHouseError as error:
        request.reporter.warn(*error.problems)
