"""The audit tables: a row for every load, for each of its gates, and for what it leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa

from dpone.contracts.run import Interval, StepReport
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.target.catalogue import Catalogue

LOADS, GATES, PARTIAL = "dpone_loads", "dpone_gates", "dpone_partial_loads"
INTERVALS = "dpone_interval_loads"
_COUNTS = ("rows_read", "rows_loaded", "rows_rejected", "rows_written", "rows_deleted")
_NAMED = {
    **dict.fromkeys(("pipeline", "process", "load_id"), "String"),
    "started_at": "DateTime64(3, 'UTC')",
}
_COLUMNS = {
    LOADS: {
        **_NAMED,
        **dict.fromkeys(("run_id", "target", "status"), "String"),
        **dict.fromkeys(_COUNTS, "UInt64"),
        "target_rows": "Nullable(UInt64)",
        "adjusted_values": "UInt64",
        "watermark": "String",
        "seconds": "Float64",
        **dict.fromkeys(("error_code", "error"), "String"),
    },
    GATES: {
        **_NAMED,
        **dict.fromkeys(("gate", "type", "severity"), "String"),
        "passed": "Bool",
        "detail": "String",
    },
    PARTIAL: {**_NAMED, "covers_until": "DateTime64(3, 'UTC')"},
    INTERVALS: {
        **_NAMED,
        "target": "String",
        **dict.fromkeys(("since", "until"), "DateTime64(3, 'UTC')"),
    },
}
_ARROW = {
    "UInt64": pa.uint64(),
    "Nullable(UInt64)": pa.uint64(),
    "Float64": pa.float64(),
    "Bool": pa.bool_(),
    "DateTime64(3, 'UTC')": pa.timestamp("ms", "UTC"),
}


@dataclass(frozen=True)
class Audited:
    """`covers_until` is set for a load that does not read its source up to the present."""

    report: StepReport
    started: datetime
    run_id: str | None
    covers_until: datetime | None


def record(client: Client, catalogue: Catalogue, database: str, loads: Sequence[Audited]) -> None:
    gates = [
        {**_named(load), "gate": gate.name, **gate.model_dump(exclude={"name"})}
        for load in loads
        for gate in load.report.gates
    ]
    ends = [
        {**_named(load), "covers_until": int(load.covers_until.timestamp() * 1000)}
        for load in loads
        if load.covers_until
    ]
    for table, rows in ((PARTIAL, ends), (LOADS, list(map(_row, loads))), (GATES, gates)):
        if rows:
            _insert(client, catalogue, database, table, rows)


def record_interval(
    client: Client, catalogue: Catalogue, database: str, load: Audited, interval: Interval
) -> None:
    """For a load that leaves the rows of all other intervals as they are."""
    span = {"since": interval.start, "until": interval.end}
    row = {name: int(time.timestamp() * 1000) for name, time in span.items()}
    named = {**_named(load), "target": load.report.target}
    _insert(client, catalogue, database, INTERVALS, [named | row])


def _insert(
    client: Client, catalogue: Catalogue, database: str, table: str, rows: list[dict[str, Any]]
) -> None:
    state = catalogue.state(client, database, table, partial(_definition, table))
    types = _COLUMNS[table]
    schema = pa.schema((name, _ARROW.get(of, pa.string())) for name, of in types.items())
    client.insert(state.table(table), [pa.RecordBatch.from_pylist(rows, schema)], types)


def _named(load: Audited) -> dict[str, Any]:
    return {
        "pipeline": load.report.pipeline,
        "process": load.report.step,
        "load_id": load.report.load_id or "",
        "started_at": int(load.started.timestamp() * 1000),
    }


def _row(load: Audited) -> dict[str, Any]:
    report = load.report
    return {
        **_named(load),
        **report.model_dump(include={"target", "target_rows", "seconds", *_COUNTS}),
        "status": "failed" if report.passed_over else report.status,
        "run_id": load.run_id or "",
        "adjusted_values": sum(report.adjusted.values()),
        "watermark": report.watermark or "",
        "error_code": report.failures[0].code if report.failures else "",
        "error": "\n".join(problem.message for problem in report.failures),
    }


def _definition(table: str, state: Schema) -> str:
    columns = ", ".join(f"{name} {of}" for name, of in _COLUMNS[table].items())
    engine = state.merge_tree("(pipeline, process, started_at)")
    return f"({columns}) {engine} COMMENT 'dpone.audit.v1'"
