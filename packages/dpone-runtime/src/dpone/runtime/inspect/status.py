"""A process's last load, its watermark, and the rows in its dead-letter queue."""

from datetime import UTC, datetime
from typing import Any, Literal

from dpone.contracts.model import Model
from dpone.contracts.plan import Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.inspect.history import LoadHistory, read_histories, start_of
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.sources.queue import queued_rows
from dpone.runtime.target.catalogue import Catalogue
from dpone.runtime.target.state import TargetState

_AUDITED = ("load_id", "status", "rows_read", "rows_written", "target_rows", "error_code", "error")


class Status(Model):
    """Without `audited`, no audit row tells of the last load, and only the journal speaks.

    A failure counts as the last load for as long as it stands, as `LoadHistory` says.
    `succeeded_at` is when its last good load began, and `changed_at` when the target last changed.
    """

    pipeline: str
    step: str
    target: str
    status: Literal["never_run", "loaded", "unchanged", "failed", "target_lost"] = "never_run"
    audited: bool = False
    load_id: str | None = None
    started_at: datetime | None = None
    succeeded_at: datetime | None = None
    changed_at: datetime | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    target_rows: int | None = None
    watermark: str | None = None
    files: int | None = None
    latest_files: tuple[str, ...] = ()
    queued: int = 0
    error_code: str = ""
    error: str = ""
    missing_intervals: tuple[Interval, ...] = ()


class RejectedRow(Model):
    load_id: str
    key: str
    reason: str
    row: dict[str, str | None]


class Queue(Model):
    """`reasons` counts every row, and `rows` are the first few."""

    pipeline: str
    step: str
    target: str
    reasons: dict[str, int] = {}
    rows: tuple[RejectedRow, ...] = ()


def read_status(
    client: Client,
    catalogue: Catalogue,
    pipeline: str,
    step: Step,
    history: LoadHistory | None = None,
) -> Status:
    history = history or read_histories(client, catalogue, [(pipeline, step)])[0]
    target, table = _target(client, catalogue, pipeline, step), step.target.table
    state = catalogue.schema(client, step.target.state_schema)
    rows = catalogue.schema(client, table.schema_name).count(table.name) if target.info else None
    emptied = rows == 0 and target.entry.rows > 0
    writer, (maker, made, read_at) = target.writer, target.entry.made_by or ("", "", 0)
    last: dict[str, Any] = {}
    published = datetime.fromtimestamp(read_at, UTC) if made else None
    for newest in history.recent[:1]:
        last = {"audited": True} | {n: getattr(history.failure or newest, n) for n in _AUDITED}
    is_later = all(read_at > e.ended_at.timestamp() and made != e.load_id for e in history.recent)
    # A load that died after its swap wrote no audit row.
    if maker == f"{pipeline}/{step.name}" and is_later and not history.missing:
        last = {"status": "loaded", "load_id": made}
    elif writer.columns and not last:
        last = {"status": "loaded"}
    made_any = last.get("target_rows") is not None or (last and step.target.strategy.mode == "view")
    had_rows = made_any and last["status"] != "failed"
    if emptied or (had_rows and not target.entry.writers):
        last["status"] = "target_lost"
    last["target_rows"] = rows
    unaudited = last.get("status") == "loaded" and "audited" not in last
    return Status(
        pipeline=pipeline,
        step=step.name,
        target=str(step.target.table),
        started_at=start_of(last["load_id"]) if "load_id" in last else None,
        succeeded_at=published if unaudited else history.succeeded_at,
        changed_at=max(filter(None, [history.changed_at, published]), default=None),
        watermark=None if emptied else watermark(writer.position),
        missing_intervals=history.missing,
        files=(writer.position or {}).get("files"),
        latest_files=(writer.position or {}).get("latest", ()),
        queued=state.value(f"SELECT count() {queued_rows(state, writer.rejected)}")
        if writer.rejected
        else 0,
        **last,
    )


def read_queue(
    client: Client, catalogue: Catalogue, pipeline: str, step: Step, limit: int
) -> Queue:
    named: dict[str, Any] = {"pipeline": pipeline, "step": step.name}
    named["target"] = str(step.target.table)
    writer = _target(client, catalogue, pipeline, step).writer
    if not writer.rejected:
        return Queue(**named)
    queue = queued_rows(catalogue.schema(client, step.target.state_schema), writer.rejected)
    reasons = client.query(f"SELECT reason, count() {queue} GROUP BY 1 ORDER BY 2 DESC, 1")
    rows = client.query(
        "SELECT load_id, toValidUTF8(key), reason, mapKeys(row),"
        f" arrayMap(value -> toValidUTF8(value), mapValues(row)) {queue}"
        f" ORDER BY rejected_at, length(key), key, toString(row) LIMIT {limit}"
    )
    listed = tuple(
        RejectedRow(load_id=load, key=key, reason=reason, row=dict(zip(names, values, strict=True)))
        for load, key, reason, names, values in rows
    )
    return Queue(**named, reasons=dict(reasons), rows=listed)


def _target(client: Client, catalogue: Catalogue, pipeline: str, step: Step) -> TargetState:
    listing = catalogue.listing(client, step.target)
    return TargetState.of(listing.info, listing.entry, f"{pipeline}/{step.name}", step.target)
