"""Judges each process by its own loads and those upstream. `status` and the site both show this."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from dpone.api.lineage import Lineage, Process
from dpone.contracts.model import Model
from dpone.contracts.run import Interval
from dpone.gitops.dependencies import Node as ProcessId
from dpone.manifest.graph import reach, reverse
from dpone.runtime.gates import SUCH_AS
from dpone.runtime.inspect.history import FailedGate, Load, LoadHistory
from dpone.runtime.inspect.status import Status

Health = Literal["failed", "stale", "unknown", "never_run", "warning", "ok"]
WORST_FIRST: tuple[Health, ...] = get_args(Health)
# The audit tables round a load's start and its length to milliseconds.
_ROUNDING = timedelta(milliseconds=2)
_NEVER = datetime.min.replace(tzinfo=UTC)


class Cause(Model):
    """What is wrong at one process. The `reason` follows its table's name, and quotes no row.

    With `waits`, none of that table's rows lead here, but runs are skipped while it fails.
    """

    pipeline: str
    step: str
    table: str
    health: Health
    reason: str
    gates: tuple[str, ...] = ()
    waits: bool = False

    @property
    def process(self) -> ProcessId:
        return self.pipeline, self.step


class ProcessHealth(Status):
    """`status` tells of its last load alone. The `causes` of its `health` may lie upstream."""

    health: Health
    causes: tuple[Cause, ...] = ()


def worst(healths: Iterable[Health]) -> Health:
    return min(healths, key=WORST_FIRST.index, default="ok")


def judge(
    lineage: Lineage,
    statuses: Mapping[ProcessId, Status | None],
    histories: Mapping[ProcessId, LoadHistory],
    unowned: Collection[str] = (),
    max_age: timedelta | None = None,
) -> dict[ProcessId, ProcessHealth]:
    """The `statuses` cover all that is upstream of any of them. None is for a silent server.

    `unowned` are the keys of tables that no pipeline loads any more.
    """
    processes = {id: each for id, each in lineage.processes.items() if id in statuses}
    known = {id: status for id, status in statuses.items() if status}
    readers = reverse({id: lineage.feeders(each) for id, each in processes.items()})
    waiters = reverse({id: lineage.blockers(each) for id, each in processes.items()})
    newer = {id: _newer_inputs(lineage, processes[id], known, histories[id]) for id in known}
    causes = defaultdict[ProcessId, list[Cause]](list)

    def skipped_for(failed: ProcessId, since: datetime) -> Iterator[ProcessId]:
        """Those that wait for it and have not run since, unless they have missed nothing.

        A mart waits for every table of a pipeline, and is still right if its own are unchanged.
        """
        idle = {id for id, each in known.items() if (each.succeeded_at or _NEVER) < since}
        blocked = reach([failed], {id: idle.intersection(ids) for id, ids in waiters.items()})
        for id in blocked:
            behind = newer[id] or known[id].status == "never_run"
            told_to_wait = lineage.awaited(processes[id]) - lineage.feeders(processes[id])
            if behind or blocked & told_to_wait:
                yield id

    def spread(cause: Cause, skipped: Iterable[ProcessId] = ()) -> None:
        downstream = reach([cause.process], readers)
        waiting = cause.model_copy(update={"waits": True})
        for id in downstream | reach(skipped, readers):
            causes[id].append(cause if id in downstream else waiting)

    for id, process in processes.items():
        if id not in known:
            spread(_cause(process, "unknown", "is on a server that could not be read"))
        elif known[id].status == "target_lost":
            spread(_cause(process, "failed", "was dropped, emptied or replaced"))
        elif known[id].status == "failed" and (load := histories[id].failure):
            spread(_failure(process, load, histories[id].missing), skipped_for(id, load.started_at))
    explained = {id for id in known if any(each.health == "failed" for each in causes[id])}
    for id in (id for id in processes if id in known):
        process, read_at = processes[id], known[id].succeeded_at
        if newer[id] and id not in explained:
            spread(_cause(process, "stale", f"is older than {', '.join(newer[id])}"))
        elif max_age and read_at and datetime.now(UTC) - read_at > max_age and id not in explained:
            spread(_cause(process, "stale", f"has had no good run for over {max_age}"))
        left = sorted(lineage.datasets[key].name for key in process.inputs if key in unowned)
        causes[id] += _warnings(process, known[id], histories[id], left)
    return {id: _judged(each, known.get(id), causes[id]) for id, each in processes.items()}


def _newer_inputs(
    lineage: Lineage, process: Process, known: Mapping[ProcessId, Status], history: LoadHistory
) -> list[str]:
    """The tables that have changed since it read them. A view shows its inputs as they are now."""
    read_at = max(filter(None, [known[process.id].succeeded_at, history.read_at]), default=None)
    # Without the audit, a run that changed nothing leaves no trace.
    if not read_at or _is_view(process) or not process.step.target.audit:
        return []
    own, feeders = process.target, list(lineage.feeders(process))
    for each in (lineage.processes[id] for id in feeders):
        feeders += lineage.feeders(each).difference(feeders) if _is_view(each) else ()
    others = (known[id] for id in known.keys() & feeders if lineage.processes[id].target != own)
    return sorted({s.target for s in others if (s.changed_at or _NEVER) > read_at + _ROUNDING})


def _is_view(process: Process) -> bool:
    return process.step.target.strategy.mode == "view"


def _failure(process: Process, load: Load, missing: Sequence[Interval]) -> Cause:
    if gates := [gate for gate in load.failed_gates if gate.severity == "error"]:
        cause = _of_gates(process, "failed", "failed the gate", gates)
    else:
        # The message may quote a row, and the code's words tell what kind of fault it was.
        words = load.error_code.removeprefix("DPONE_").replace("_", " ").lower()
        cause = _cause(process, "failed", f"failed to load: {words}")
    if not missing:
        return cause
    lacks = f"{missing[0].start:%F %R} to {missing[0].end:%F %R}{' and more' * (len(missing) > 1)}"
    return cause.model_copy(update={"reason": f"{cause.reason}, and lacks {lacks}"})


def _warnings(
    process: Process, status: Status, history: LoadHistory, unowned: Collection[str]
) -> Iterator[Cause]:
    names = {gate.name for gate in process.step.gates}
    if gates := [gate for gate in history.warned if gate.name in names]:
        yield _of_gates(process, "warning", "has a warning from the gate", gates)
    if status.queued:
        rows = f"{status.queued:,} row{'s' * (status.queued != 1)}"
        yield _cause(process, "warning", f"has {rows} in its dead-letter queue")
    if unowned:
        reason = f"reads {', '.join(unowned)}, which no pipeline loads any more"
        yield _cause(process, "warning", reason)


def _of_gates(process: Process, health: Health, verb: str, gates: list[FailedGate]) -> Cause:
    # The rows that a gate quotes come last in what it found.
    told = (f"{gate.name} ({gate.detail.partition(SUCH_AS)[0]})" for gate in gates)
    reason = f"{verb}{'s' * (len(gates) > 1)} {', '.join(told)}"
    return _cause(process, health, reason, tuple(gate.name for gate in gates))


def _cause(process: Process, health: Health, reason: str, gates: tuple[str, ...] = ()) -> Cause:
    (pipeline, step), table = process.id, str(process.step.target.table)
    return Cause(
        pipeline=pipeline, step=step, table=table, health=health, reason=reason, gates=gates
    )


def _judged(process: Process, status: Status | None, causes: list[Cause]) -> ProcessHealth:
    healths: list[Health] = ["never_run"] if status and status.status == "never_run" else []
    for cause in causes:
        inherited = cause.process != process.id and cause.health == "failed"
        healths.append("stale" if inherited else cause.health)
    causes.sort(key=lambda each: (WORST_FIRST.index(each.health), each.process != process.id))
    status = status or never_run(process)
    return ProcessHealth(**dict(status), health=worst(healths), causes=tuple(causes))


def never_run(process: Process) -> Status:
    pipeline, step = process.id
    return Status(pipeline=pipeline, step=step, target=str(process.step.target.table))
