"""Ends a load that has nothing new, with no lock and no DDL.

A load is a function of the pipeline, the rows read and the target, and doing it twice changes
nothing. So the look repeats the last read, and compares a digest of all three with the journal's.
"""

from dpone.contracts.connectors import connector
from dpone.contracts.errors import DponeError, Exit
from dpone.contracts.plan import Step
from dpone.contracts.run import GateResult
from dpone.runtime.extract.digest import ReadDigest
from dpone.runtime.extract.extract import find_shape, start_read
from dpone.runtime.extract.growth import Outgrown
from dpone.runtime.extract.means import ReadPlan, open_source
from dpone.runtime.extract.mirror import read_keys
from dpone.runtime.gates import REPEATABLE
from dpone.runtime.request import Request
from dpone.runtime.sources.changes import Checkpoint, Read
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.sources.source import WrongGuess
from dpone.runtime.strategies.strategy import LoadStrategy
from dpone.runtime.target.state import TargetState


class _TooMuch(Exception):
    """Leaves the source by an error, so that its read is cancelled."""


def applies_to(step: Step, strategy: LoadStrategy) -> bool:
    """Whether the same rows would give the same table and the same verdicts."""
    if step.target.strategy.mode == "view":
        return not (step.gates or step.pre_hooks)
    # A Python step or a hook may do anything, and a rewritten row gets new lineage.
    if step.source.runs_python or step.pre_hooks or (strategy.rewrites and step.target.lineage):
        return False
    if any(connector(ref.type).may_be_queue for ref in step.source.connections):
        return False
    return all(gate.type in REPEATABLE for gate in step.gates)


def may_repeat(request: Request, strategy: LoadStrategy, target: TargetState) -> bool:
    # A rewritten row gets new values in the columns that the table computes.
    recomputes = strategy.rewrites and not target.own
    return applies_to(request.step, strategy) and not (recomputes or request.options.replay)


def nothing_new(request: Request, strategy: LoadStrategy) -> bool:
    """If so, the report is complete."""
    step, listing = request.step, request.catalogue.listing(request.client, request.step.target)
    if request.options.full_refresh or listing.busy or not listing.contents:
        return False
    target = TargetState.of(listing.info, listing.entry, request.writer_name, step.target)
    seen = target.writer.fingerprint
    if not (seen and may_repeat(request, strategy, target)):
        return False
    digest = _read_again(request, strategy.reading, target, seen.since)
    if not digest or digest.leaving(listing.contents) != seen.digest:
        return False
    request.reporter.update(
        status="unchanged",
        target_rows=target.entry.rows,
        watermark=watermark(target.writer.position),
        gates=tuple(
            GateResult(name=gate.name, type=gate.type, severity=gate.severity, passed=True)
            for gate in step.gates
        ),
    )
    return True


def _read_again(
    request: Request, plan: ReadPlan, target: TargetState, since: Checkpoint | None
) -> ReadDigest | None:
    server = request.catalogue.server(request.client)
    try:
        with open_source(request, plan, target, server) as (source, guessing), guessing():
            shape = find_shape(request, plan, source, target)
            if not shape or shape.evolves:
                return None
            digest = ReadDigest(request, shape)
            read = start_read(request, plan, source, shape, since)
            _drain(read, digest)
            if request.step.target.strategy.delete_missing and read.covers != "everything":
                if read.total:
                    digest.noting(read.total())
                else:
                    _drain(read_keys(source, shape, read), digest)
            return digest
    except (_TooMuch, WrongGuess, Outgrown):
        return None
    except DponeError as error:
        # The load would wait as long for the same server. Any other fault is for it to judge.
        if error.exit_code == Exit.LIVE:
            raise
        return None


def _drain(read: Read, digest: ReadDigest) -> None:
    rows = digest.watching(read).rows
    for _ in () if callable(rows) else rows:
        if not digest.usable:
            break
    if not digest.usable:
        raise _TooMuch
