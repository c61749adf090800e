"""The lock on a target: a table named with a generation number, kept alive by a heartbeat."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.model import sha256
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.server import clock
from dpone.runtime.interrupts import checkpoint

LEASE_SECONDS = 60
HEARTBEAT_SECONDS = 10
_TABLE_ALREADY_EXISTS = 57
_HOST = sha256(socket.gethostname().encode())[:12]
_held_here: set[str] = set()


@dataclass(frozen=True)
class _Holder:
    table: str
    generation: int
    token: str
    host: str
    pid: int
    silent_seconds: int


@dataclass
class Lease:
    """`leftovers` are the other tables that stood beside the target when it was taken."""

    table: str
    leftovers: list[str]
    confirmed_at: float = field(default_factory=time.monotonic)


@contextmanager
def hold(
    scratch: Scratch, on_wait: Callable[[], None], now: int | None = None, label: str = ""
) -> Iterator[Lease]:
    """Wait for the target's lease, and keep it. A stalled holder can lose it: see `confirm`.

    A caller that expects the lease to be free saves two statements by giving the server's time.
    The `label` is what `abandoned` tells of this holder, should it die.
    """
    _held_here.add(scratch.token)
    stop, lease = threading.Event(), None
    try:
        lease = (_claim(scratch, 1, now, label) if now else None) or _acquire(
            scratch, on_wait, label
        )
        if not scratch.schema.client.endpoint.embedded:
            threading.Thread(target=_beat, args=(scratch, lease.table, stop), daemon=True).start()
        yield lease
    except BaseException:
        lease = None
        raise
    finally:
        stop.set()
        try:
            # A lease that cannot be dropped expires.
            with suppress(DponeError):
                if lease and time.monotonic() - lease.confirmed_at < HEARTBEAT_SECONDS:
                    scratch.schema.drop(lease.table)
                else:
                    _release(scratch)
        finally:
            _held_here.discard(scratch.token)


def confirm(scratch: Scratch) -> None:
    holders, _ = _look(scratch)
    if not holders or holders[-1].token != scratch.token:
        raise failure(
            "DPONE_LEASE_LOST",
            f"This run stalled, and another took over {scratch.schema.table(scratch.target)}.",
            "The other run's rows stand. Run again if the source has changed since.",
            stage="publish",
            exit_code=Exit.SAFETY,
        )


def is_held(scratch: Scratch) -> bool:
    return any(_alive(scratch, holder) for holder in _look(scratch)[0])


def abandoned(scratch: Scratch) -> list[str]:
    """The labels of the leases whose holders died. The target's next load drops those."""
    dead = [holder.table for holder in _look(scratch)[0] if not _alive(scratch, holder)]
    # Asked afterwards, since a holder that has just ended well would look dead too.
    labels = (
        scratch.schema.client.query(
            f"SELECT comment FROM system.tables WHERE {scratch.schema.holding(name, 'name')}"
        )
        for name in dead
    )
    return [label for rows in labels for (label,) in rows]


def _acquire(scratch: Scratch, on_wait: Callable[[], None], label: str) -> Lease:
    pause, table = 0.05, scratch.schema.table(scratch.target)
    with scratch.schema.waiting_for(f"another run to release its lock on {table}"):
        while True:
            holders, _ = _look(scratch)
            if not any(_alive(scratch, holder) for holder in holders):
                generation = holders[-1].generation + 1 if holders else 1
                if lease := _claim(scratch, generation, clock(scratch.schema.client), label):
                    return lease
            on_wait()
            # The jitter parts two runs that claimed at the same moment.
            time.sleep(pause * (1 + int(scratch.token[:2], 16) / 256))
            pause = min(pause * 2, 1)
            checkpoint()


def _claim(scratch: Scratch, generation: int, stamp: int, label: str) -> Lease | None:
    lease = f"{scratch.prefix}lease_{generation}"
    # The lease says when it was renewed: a Shared database has no file whose time could tell.
    column = f"{_column(scratch)} UInt8 COMMENT '{stamp}'"
    try:
        scratch.schema.create(lease, f"({column}) ENGINE = Null COMMENT {sql.literal(label)}")
    except ClickHouseError as error:
        if error.number != _TABLE_ALREADY_EXISTS:
            raise
        return None
    # Numbers start again after a release, so a run that stalled since it looked may be out of turn.
    holders, tables = _look(scratch)
    others = [holder for holder in holders if holder.token != scratch.token]
    if len(others) == len(holders) or any(
        other.generation >= generation or _alive(scratch, other) for other in others
    ):
        _release(scratch)
        return None
    return Lease(lease, [other.table for other in others] + tables)


def _release(scratch: Scratch) -> None:
    for holder in _look(scratch)[0]:
        if holder.token == scratch.token:
            scratch.schema.drop(holder.table)


def _column(scratch: Scratch) -> str:
    """The holder's name is the lease's only column, so nobody else's heartbeat can renew it."""
    return f"held_by_{scratch.token}_{_HOST}_{os.getpid()}"


def _beat(scratch: Scratch, lease: str, stop: threading.Event) -> None:
    while not stop.wait(HEARTBEAT_SECONDS):
        with suppress(DponeError), closing(connect(scratch.schema.client.endpoint)) as client:
            renewal = f"COMMENT COLUMN {_column(scratch)} '{clock(client)}'"
            replace(scratch.schema, client=client).alter(lease, [renewal])


def _look(scratch: Scratch) -> tuple[list[_Holder], list[str]]:
    """Asks for columns, which the server knows even where a full disk lost a table's definition."""
    holders, tables = [], []
    for name, column, stamp, now in scratch.schema.client.query(
        "SELECT table, name, comment, toUnixTimestamp(now()) FROM system.columns"
        f" WHERE database = {sql.literal(scratch.schema.name)}"
        f" AND startsWith(table, {sql.literal(scratch.prefix)}) AND position = 1"
    ):
        held = re.fullmatch(r"held_by_(\w+)_(\w+)_(\d+)", column)
        if held and "_lease_" in name:
            generation, silent = int(name.rpartition("_")[2]), now - int(stamp)
            holders.append(_Holder(name, generation, held[1], held[2], int(held[3]), silent))
        else:
            tables.append(name)
    return sorted(holders, key=lambda holder: holder.generation), tables


def _alive(scratch: Scratch, holder: _Holder) -> bool:
    """A wrong "no" costs the holder its run, never any rows: it is fenced out before a write."""
    if scratch.schema.client.endpoint.embedded:
        # Only one process has the folder at a time.
        return holder.token in _held_here
    if holder.silent_seconds > LEASE_SECONDS:
        return False
    if holder.host != _HOST or os.name != "posix":
        return True
    if holder.pid == os.getpid():
        return holder.token in _held_here
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
