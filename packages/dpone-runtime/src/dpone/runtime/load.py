"""One attempt at a step: look, lock, extract, apply, gates, commit, views."""

from collections.abc import Callable

from dpone.contracts.errors import DponeError
from dpone.runtime import gates, look, losses
from dpone.runtime.archive import require_archive_kept
from dpone.runtime.extract.extract import Extracted, extract
from dpone.runtime.lost_table import require_rows_back, with_lost_entry
from dpone.runtime.publish.candidate import build_candidate
from dpone.runtime.publish.commit import commit
from dpone.runtime.publish.lock import locked, read_target
from dpone.runtime.publish.queue import require_within_limit
from dpone.runtime.request import Request
from dpone.runtime.strategies import choose_strategy
from dpone.runtime.strategies.duplicates import one_row_per_key
from dpone.runtime.views.model import is_view, publish_view
from dpone.runtime.views.upkeep import Upkeep, views_wait


def load(request: Request, when_locked: Callable[[], None]) -> None:
    strategy, reporter = choose_strategy(request.step, request.options), request.reporter
    if is_view(request):
        publish_view(
            request, when_locked, lambda read: _run_gates(request, read, read.staged.table)
        )
        return
    if look.nothing_new(request, strategy) and not views_wait(request):
        return
    with locked(request) as lock:
        when_locked()
        views = Upkeep(request, lock)
        target = views.catch_up(read_target(request, lock, compares=not strategy.reading.replaces))
        target = with_lost_entry(request, lock, losses.unless_rows_are_lost(request, lock, target))
        reporter.update(status="unchanged", target_rows=target.table and target.table.rows)
        if not (extracted := extract(request, strategy.reading, lock.scratch, target)):
            return

        reporter.progress("gates", extracted.staged.read)
        # A step with a checkpoint meets its old rejects again whenever it must read everything.
        counted = target.writer.position and not request.options.replay
        require_within_limit(extracted, lock.state, target.writer.rejected if counted else None)
        require_archive_kept(request, extracted, target)
        require_rows_back(request, extracted, target)
        extracted = one_row_per_key(extracted)
        candidate = build_candidate(extracted, views.watching(strategy), target)
        _run_gates(request, extracted, candidate.table if candidate else None)

        reporter.progress("publish", extracted.staged.read)
        repeatable = look.may_repeat(request, strategy, target)
        with views.prepared(target, extracted, candidate) as prepared:
            owed = losses.with_census(prepared, target, extracted, candidate)
            uuid, entry = commit(
                request, lock, target, extracted, candidate, owed, repeatable=repeatable
            )
            views.finish(uuid, entry)


def _run_gates(request: Request, extracted: Extracted, candidate: str | None) -> None:
    results = gates.run_gates(extracted, candidate)
    request.reporter.update(gates=results)
    request.reporter.warn(*gates.problems(results, "warn"))
    if failed := gates.problems(results, "error"):
        raise DponeError(*failed)
