"""Opens a source, and chooses the means by which its changes are found."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

from dpone.contracts.checkpoints import log_facts, may_use_versions, trusts_cursor
from dpone.contracts.connectors import connector
from dpone.contracts.plan import Step
from dpone.runtime.clickhouse.server import Server, clock
from dpone.runtime.extract.destination import destination
from dpone.runtime.extract.logged_keys import store_of
from dpone.runtime.extract.mask_changes import known_columns
from dpone.runtime.request import Request
from dpone.runtime.sources.changes import ChangeSource
from dpone.runtime.sources.cursor import CursorSource
from dpone.runtime.sources.log import Log
from dpone.runtime.sources.own_target import for_a_load
from dpone.runtime.sources.queue import QueueSource
from dpone.runtime.sources.registry import (
    cursor_shows_all,
    guessing_types,
    history_of,
    lacks_snapshot,
    ledger_of,
    log_of,
)
from dpone.runtime.sources.scan import Scan, is_current
from dpone.runtime.sources.source import Reader
from dpone.runtime.sources.tracked import TrackedSource
from dpone.runtime.target.state import TargetState

Guessing = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class ReadPlan:
    """What a strategy asks of a read.

    It `replaces` all of the target's rows or not. A cursor lets it go on from a checkpoint if it
    is `incremental`, and picks the run's interval if it goes `by_interval`.
    """

    replaces: bool = False
    incremental: bool = False
    by_key: bool = False  # A row that is read again replaces itself, so row versions will do.
    by_interval: bool = False
    by_partition: bool = False  # Staging needs the target's partitions.

    def has_cursor(self, step: Step) -> bool:
        return self.incremental and bool(step.source.cursor) and is_current(step)

    def uses_checkpoint(self, step: Step) -> bool:
        return self.has_cursor(step) and trusts_cursor(step)


@contextmanager
def open_source(
    request: Request, plan: ReadPlan, target: TargetState, server: Server
) -> Iterator[tuple[ChangeSource, Guessing]]:
    step, client, writer = request.columns.step, request.client, target.writer
    if request.options.replay:
        state = request.catalogue.schema(client, step.target.state_schema)
        yield QueueSource.of(state, step, writer.rejected or "", writer.columns), nullcontext
        return
    with request.open_reader() as reader:
        empty = _starts_from_nothing(request, plan, target)
        reader = for_a_load(reader, client.endpoint, step.target, target.info, empty=empty)
        scan = Scan(reader, step, client.endpoint, request.selected, plan.by_interval)
        source: ChangeSource = scan
        history, whole = history_of(reader), not request.selected
        # By its cursor, a mirror would take its rows from one moment and its keys from another.
        torn = step.target.strategy.delete_missing and lacks_snapshot(reader)
        by_cursor = whole and plan.has_cursor(step) and not torn
        by_cursor = by_cursor and (trusts_cursor(step) or cursor_shows_all(reader))
        by_versions = whole and bool(history) and plan.by_key and may_use_versions(step)
        log = _log(request, reader, server) if whole and plan.by_key else None
        if with_ledger := ledger_of(reader):
            source = with_ledger(scan, destination(request, plan, target))
        if by_cursor:
            source = CursorSource(scan, request.origin, server, partial(clock, client), history)
        # An append that read old rows again would add a second copy of each edited one.
        if plan.by_key and (by_cursor or by_versions or log):
            facts = _log_evidence(step, target) if log else {}
            source = TrackedSource(source, scan, history, request.origin, by_versions, log, facts)
        known = known_columns(step.target, target)
        yield request.columns.wrap(source, known), partial(guessing_types, reader)


def why_not_by_cursor(step: Step) -> str:
    """For a merge that has a cursor, and whose read left no checkpoint."""
    source = step.source
    why = f"an update may leave {source.cursor} as it was"
    has_log = source.table and connector(source.connections[0].type).change_log
    log = ", or put `changes: log` in its place" if has_log else ""
    return f"{why}. To trust it, add `changes: cursor`{log}"


def _log_evidence(step: Step, target: TargetState) -> dict[str, str]:
    """A log would never repeat the rows that expired either."""
    return log_facts(step) | ({"target": str(target.info.expires_rows)} if target.info else {})


def _starts_from_nothing(request: Request, plan: ReadPlan, target: TargetState) -> bool:
    """SQL that reads its own target must not take rows for loaded that are about to go."""
    strategy = request.step.target.strategy
    rebuilding = plan.replaces and strategy.mode != "full_refresh"
    rebuilding |= request.options.full_refresh and strategy.keeps_history
    return rebuilding or not target.info or bool(target.table and not target.table.rows)


def _log(
    request: Request, reader: Reader, server: Server
) -> Callable[[tuple[str, ...]], Log] | None:
    """None too for a sample or a test, whose reader stands in for the source's."""
    step, logged = request.step, log_of(reader)
    if not (logged and step.source.changes == "log"):
        return None
    return cache(partial(logged.log, store=store_of(request, server.now)))
