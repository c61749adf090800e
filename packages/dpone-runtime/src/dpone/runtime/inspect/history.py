"""What the audit tables tell of processes' past loads, read for many processes at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from dpone.contracts.plan import Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.inspect.missed_intervals import joined, missed_intervals
from dpone.runtime.publish import lease
from dpone.runtime.publish.audit import GATES, INTERVALS, LOADS, PARTIAL
from dpone.runtime.target.catalogue import Catalogue

RECENT_LOADS = 20
_STARTED = "toUnixTimestamp64Milli(started_at)"
_KEY = "pipeline, process, target"
_LOAD = (
    "started, load_id, status, rows_read, rows_written, rows_rejected, target_rows, seconds,"
    " error_code, error"
)
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class FailedGate:
    """Its `detail` may quote a row."""

    started_at: datetime
    name: str
    severity: str
    detail: str


@dataclass(frozen=True)
class Load:
    """Its `error` may quote a row."""

    started_at: datetime
    load_id: str
    status: str
    rows_read: int
    rows_written: int
    rows_rejected: int
    target_rows: int | None
    seconds: float
    error_code: str
    error: str
    failed_gates: tuple[FailedGate, ...]

    @property
    def ended_at(self) -> datetime:
        return self.started_at + timedelta(seconds=self.seconds)


@dataclass(frozen=True)
class LoadHistory:
    """`recent` starts with the last load. `failure` is the last of the `failures` that stand.

    A failure stands until a later load has read the source as far as it would have. So neither a
    replay nor a backfill of an earlier interval makes up for it, or counts as `succeeded_at`.
    That of one interval stands until all of it has been loaded, and those parts are `missing`.
    `warned` are the `warn` gates that failed, until a later load has given them rows to judge.
    """

    recent: list[Load] = field(default_factory=list)
    succeeded_at: datetime | None = None  # The start of that load.
    read_at: datetime | None = None  # The start of the last good load, even a backfill.
    changed_at: datetime | None = None  # The end of the last load that changed the target.
    failure: Load | None = None
    failing_since: datetime | None = None
    failures: int = 0
    warned: tuple[FailedGate, ...] = ()
    missing: tuple[Interval, ...] = ()


def read_histories(
    client: Client, catalogue: Catalogue, steps: Sequence[tuple[str, Step]]
) -> list[LoadHistory]:
    """One for each pipeline and step, in their order."""
    pipelines = defaultdict[str, set[str]](set)
    former = [_last_loaded_as(client, catalogue, pipeline, step) for pipeline, step in steps]
    for (pipeline, step), was in zip(steps, former, strict=True):
        pipelines[step.target.state_schema] |= {pipeline, was[0]}
    found = {
        (database, *key): history
        for database, names in pipelines.items()
        for key, history in _read(client, catalogue, database, sorted(names))
    }
    histories = []
    for (pipeline, step), was in zip(steps, former, strict=True):
        key = step.target.state_schema, pipeline, step.name, str(step.target.table)
        history = found.get(key) or found.get((key[0], *was), LoadHistory())
        for load_id in _killed_loads(client, catalogue, pipeline, step):
            history = _with_killed(history, load_id)
        histories.append(history)
    return histories


def _last_loaded_as(
    client: Client, catalogue: Catalogue, pipeline: str, step: Step
) -> tuple[str, str, str]:
    """The pipeline, process and target under which the audit has it, if any has been renamed."""
    listing, process = catalogue.listing(client, step.target), step.name
    if not step.target.shared and len(listing.entry.writers) == 1:
        pipeline, _, process = next(iter(listing.entry.writers)).partition("/")
    return pipeline, process, listing.loaded_as or str(step.target.table)


def start_of(load_id: str) -> datetime:
    return datetime.fromisoformat(load_id.partition("-")[0]).replace(tzinfo=UTC)


def _killed_loads(client: Client, catalogue: Catalogue, pipeline: str, step: Step) -> list[str]:
    """The IDs of the loads that left their lease behind."""
    if not catalogue.listing(client, step.target).busy:
        return []
    table = step.target.table
    labels = lease.abandoned(Scratch(catalogue.schema(client, table.schema_name), table.name))
    named = (label.rpartition(" ") for label in labels)
    return [load_id for writer, _, load_id in named if writer == f"{pipeline}/{step.name}"]


def _with_killed(history: LoadHistory, load_id: str) -> LoadHistory:
    """A load that has an audit row came to its end, and only failed to drop its lease."""
    if any(load.load_id == load_id for load in history.recent):
        return history
    why = "The run was killed, or lost its connection to ClickHouse, before it ended."
    started = start_of(load_id)
    killed = Load(started, load_id, "failed", 0, 0, 0, None, 0, "DPONE_RUNTIME_STOPPED", why, ())
    # An ID has its time to the second, so a load of that same second counts as the earlier one.
    later = [load for load in history.recent if start_of(load.load_id) > started]
    return replace(
        history,
        recent=[*later, killed, *history.recent[len(later) :]],
        failure=history.failure if history.failure in later else killed,
        failing_since=min(started, history.failing_since or started),
        failures=history.failures + 1,
    )


def _read(
    client: Client, catalogue: Catalogue, database: str, pipelines: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], LoadHistory]]:
    tables, state = catalogue.state_tables(client, database), catalogue.schema(client, database)
    if LOADS not in tables:
        return
    ours = f"WHERE pipeline IN ({sql.literals(pipelines)})"
    gates = defaultdict[tuple[str, str], list[FailedGate]](list)
    if GATES in tables:
        for pipeline, process, started, *gate in client.query(
            f"SELECT pipeline, process, {_STARTED}, gate, severity, toValidUTF8(detail)"
            f" FROM {state.sql(GATES)} {ours} AND NOT passed"
            " ORDER BY started_at DESC, gate LIMIT 200 BY pipeline, process"
        ):
            gates[pipeline, process].append(FailedGate(_moment(started), *gate))

    def load(pipeline: str, process: str, started: int, *values: Any) -> Load:
        at = _moment(started)
        failed = tuple(gate for gate in gates[pipeline, process] if gate.started_at == at)
        fields: list[Any] = [at, *values, failed]
        return Load(*fields)

    loads, recent = _judged_loads(state, ours, PARTIAL in tables), defaultdict(list)
    missed = missed_intervals(state, loads, ours) if INTERVALS in tables else {}
    if ids := [each.load_id for found in missed.values() for each in found]:
        stands = f"stands OR load_id IN ({sql.literals(ids)})"
        loads = f"SELECT * REPLACE ({stands} AS stands) FROM ({loads})"
    for pipeline, process, target, *values in client.query(
        f"SELECT {_KEY}, {_LOAD} FROM ({loads}) ORDER BY ended DESC LIMIT {RECENT_LOADS} BY {_KEY}"
    ):
        recent[pipeline, process, target].append(load(pipeline, process, *values))
    for pipeline, process, target, failures, failure, *times in client.query(
        f"SELECT {_KEY}, countIf(stands), argMaxIf(tuple({_LOAD}), ended, stands),"
        " argMaxIf(started, (covered, ended), good AND covered > 0),"
        " maxIf(started, good AND covered > 0), maxIf(ended, status = 'loaded'),"
        " minIf(started, stands), maxIf(started, good),"
        " maxIf(started, status = 'loaded' OR (status = 'unchanged' AND rows_read > 0))"
        f" FROM ({loads}) GROUP BY {_KEY}"
    ):
        succeeded, read, changed, since = (_moment(at) if at else None for at in times[:4])
        passed, judged = map(_moment, times[4:])
        warned = {
            gate.name: gate
            for gate in reversed(gates[pipeline, process])
            if gate.severity == "warn" and judged <= gate.started_at <= passed
        }
        gaps = missed.get((pipeline, process, target), [])
        spans = joined([span for each in gaps for span in each.spans])
        history = LoadHistory(
            recent[pipeline, process, target],
            succeeded_at=succeeded,
            read_at=read,
            changed_at=changed,
            failure=load(pipeline, process, *failure) if failures else None,
            failing_since=since,
            failures=failures,
            warned=tuple(warned.values()),
            missing=tuple(Interval(start=_moment(a), end=_moment(b)) for a, b in spans),
        )
        for killed in sorted(each.load_id for each in gaps if each.killed):
            history = _with_killed(history, killed)
        yield (pipeline, process, target), history


def _judged_loads(state: Schema, where: str, any_partial: bool) -> str:
    """SQL for the loads, with the time that each `covered` and whether its failure `stands`."""
    rows, covered = state.sql(LOADS), "ended"
    if any_partial:
        until = "toNullable(toUnixTimestamp64Milli(covers_until)) AS until"
        ends = f"SELECT load_id, {until} FROM {state.sql(PARTIAL)} {where}"
        rows += f" AS loads LEFT JOIN ({ends}) AS ends USING load_id"
        covered = "least(ifNull(until, ended), ended)"
    later = f"PARTITION BY {_KEY} ORDER BY ended DESC ROWS UNBOUNDED PRECEDING"
    return (
        f"SELECT *, max(if(good, covered, -1)) OVER ({later}) < covered AND NOT good AS stands"
        f" FROM (SELECT {_KEY}, {_STARTED} AS {_LOAD}, started + toInt64(seconds * 1000) AS ended,"
        f" {covered} AS covered, status != 'failed' AS good FROM {rows} {where})"
    )


def _moment(milliseconds: float) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)
