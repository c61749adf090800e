"""What the audit tables tell of processes' past loads, read for many processes at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from dpone.contracts.plan import Step
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.publish.audit import GATES, LOADS
from dpone.runtime.target.catalogue import Catalogue

RECENT_LOADS = 20
_STARTED = "toUnixTimestamp64Milli(started_at)"
_ENDED = f"{_STARTED} + toInt64(seconds * 1000)"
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
class History:
    """`recent` starts with the last load. The `failures` are those since the last success.

    `warned` are the `warn` gates that failed, until a later load has given them rows to judge.
    """

    recent: list[Load] = field(default_factory=list)
    succeeded_at: datetime | None = None  # The start of that load.
    changed_at: datetime | None = None  # The end of the last load that changed the target.
    failing_since: datetime | None = None
    failures: int = 0
    warned: tuple[FailedGate, ...] = ()


def read_histories(
    client: Client, catalogue: Catalogue, steps: Sequence[tuple[str, Step]]
) -> list[History]:
    """One for each pipeline and step, in their order."""
    pipelines = defaultdict(set)
    for pipeline, step in steps:
        pipelines[step.target.state_schema].add(pipeline)
    found = {
        (database, *key): history
        for database, names in pipelines.items()
        for key, history in _read(client, catalogue, database, sorted(names))
    }
    return [
        found.get((s.target.state_schema, pipeline, s.name, str(s.target.table)), History())
        for pipeline, s in steps
    ]


def _read(
    client: Client, catalogue: Catalogue, database: str, pipelines: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], History]]:
    tables, state = catalogue.state_tables(client, database), catalogue.schema(client, database)
    if LOADS not in tables:
        return
    ours, key = f"WHERE pipeline IN ({sql.literals(pipelines)})", "pipeline, process, target"
    gates = defaultdict[tuple[str, str], list[FailedGate]](list)
    if GATES in tables:
        for pipeline, process, started, *gate in client.query(
            f"SELECT pipeline, process, {_STARTED}, gate, severity, toValidUTF8(detail)"
            f" FROM {state.sql(GATES)} {ours} AND NOT passed"
            " ORDER BY started_at DESC, gate LIMIT 200 BY pipeline, process"
        ):
            gates[pipeline, process].append(FailedGate(_moment(started), *gate))
    recent = defaultdict(list)
    for pipeline, process, target, started, *load in client.query(
        f"SELECT {key}, {_STARTED}, load_id, status, rows_read, rows_written, rows_rejected,"
        f" target_rows, seconds, error_code, error FROM {state.sql(LOADS)} {ours}"
        f" ORDER BY {_ENDED} DESC LIMIT {RECENT_LOADS} BY {key}"
    ):
        at = _moment(started)
        load.append(tuple(gate for gate in gates[pipeline, process] if gate.started_at == at))
        recent[pipeline, process, target].append(Load(at, *load))
    for pipeline, process, target, succeeded, changed, judged, since, failures in client.query(
        f"WITH arrayFilter(at -> at > succeeded, groupArrayIf({_STARTED}, status = 'failed'))"
        f" AS bad SELECT {key}, maxIf({_STARTED}, status != 'failed') AS succeeded,"
        f" maxIf({_ENDED}, status = 'loaded'),"
        f" maxIf({_STARTED}, status = 'loaded' OR (status = 'unchanged' AND rows_read > 0)),"
        f" arrayMin(bad), length(bad) FROM {state.sql(LOADS)} {ours} GROUP BY {key}"
    ):
        warned = [
            gate
            for gate in gates[pipeline, process]
            if gate.severity == "warn" and _moment(judged) <= gate.started_at <= _moment(succeeded)
        ]
        yield (
            (pipeline, process, target),
            History(
                recent[pipeline, process, target],
                succeeded_at=_moment(succeeded) if succeeded else None,
                changed_at=_moment(changed) if changed else None,
                failing_since=_moment(since) if failures else None,
                failures=failures,
                warned=tuple({gate.name: gate for gate in reversed(warned)}.values()),
            ),
        )


def _moment(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)
