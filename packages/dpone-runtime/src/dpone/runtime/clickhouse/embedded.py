"""The embedded transport: chDB, inside this process."""

import errno
import fcntl
import json
import logging
import math
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa

from dpone.runtime.clickhouse import errors, settings
from dpone.runtime.clickhouse.sql import name
from dpone.runtime.clickhouse.transport import (
    SERVER_OPTIONS,
    Rows,
    json_rows,
    misconfigured,
    seconds,
)
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.interrupts import checkpoint, in_background

# The engine's allocator reads this as it loads. By default it keeps 300 MB of freed memory in an
# arena for each core, while each insert pays the kernel for fresh pages.
_ONE_ARENA = "percpu_arena:disabled,narenas:1,oversize_threshold:16777216"
_allocator = os.environ.setdefault("JE_MALLOC_CONF", _ONE_ARENA)
try:
    import chdb.state
finally:
    if _allocator == _ONE_ARENA:  # A hook's programs must not inherit it.
        del os.environ["JE_MALLOC_CONF"]

_log = logging.getLogger(__name__)

_LONGEST_WAIT = 3600
_PIPE_BYTES = 1 << 20
_START_UP = (
    # chDB would queue four parts of a DELETE at a time, and sleep in between: 10 s for 70 parts.
    "background_merges_mutations_concurrency_ratio=32"
    # A dropped table's files would stay for eight minutes, which is longer than most runs.
    "&database_atomic_delay_before_drop_table_sec=0"
)
_IN_USE = errors.Kind("FOLDER_IN_USE", "Let the other process end, then run again.", retryable=True)
_UNUSABLE = errors.Kind("FOLDER", "Name a folder that this user can write to.")
_SECOND = errors.Kind("SECOND_FOLDER", "Give both connections one folder, or move one to a server.")


@dataclass
class _Engine:
    folder: Path
    path: str
    resources: ExitStack
    sessions: int = 0


_engine: _Engine | None = None  # chDB runs one per process.
_turn = Lock()
_inlets: set[int] = set()
_forking = Lock()


def _close_inlets() -> None:
    """The engine reads a pipe to its end, so it would wait for any fork that held one open."""
    while _inlets:
        os.close(_inlets.pop())
    _forking.release()


os.register_at_fork(
    before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_close_inlets
)


class Embedded:
    preferences: Mapping[str, str] = {
        "implicit_select": "0",  # As on a server.
        "storage_file_read_method": "pread",  # A mapped file would count as the process's memory.
    }
    patience = math.inf  # The engine cannot be closed under a running statement.

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        for option in SERVER_OPTIONS:
            if option in endpoint.options:
                raise misconfigured(endpoint, f"`{option}` is for servers", "Remove that option.")
        # chDB takes no query ID, so `cancel` finds this session's statement by its comment.
        self._mark = f"dpone {uuid.uuid4()}"
        with ExitStack() as stack, self._classified():
            self._path = stack.enter_context(_shared_engine(endpoint))
            self._session = chdb.state.connect(self._path)
            stack.callback(self._session.close)
            if endpoint.database:
                self.run(f"USE {name(endpoint.database)}")
            self._resources = stack.pop_all()

    def configure(self, values: Mapping[str, str]) -> None:
        self.run(f"SET {settings.assignments({**values, 'log_comment': self._mark})}")

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._classified():
            reply = self._session.query(sql, "JSONCompact").bytes()
        return json_rows(self.endpoint, reply)

    def run(self, sql: str) -> int:
        with self._classified():
            return int(self._session.query(sql, "Null").rows_written())

    def batches(self, sql: str) -> Generator[pa.RecordBatch]:
        with (
            self._classified(),
            self._session.send_query(sql, "ArrowStream") as result,
        ):
            for piece in result:
                yield from pa.ipc.open_stream(piece.bytes())

    def send(self, statement: Callable[[str], str], rows: Rows) -> None:
        """chDB has no input(), so the engine reads the rows from a pipe."""
        with _forking:
            outlet, inlet = os.pipe()
            _inlets.add(inlet)
        with suppress(AttributeError, OSError):  # Only Linux can widen a pipe.
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        writing = in_background(partial(_write_to_pipe, rows, inlet), "clickhouse-rows")
        try:
            self.run(statement(f"file('/dev/fd/{outlet}', ArrowStream, {rows.structure})"))
        finally:
            os.close(outlet)
        writing.result()

    def cancel(self) -> None:
        with self._classified(), chdb.state.connect(self._path) as other:
            other.query(f"KILL QUERY WHERE Settings['log_comment'] = '{self._mark}'", "Null")

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _classified(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            text = str(error).removeprefix("Streaming query failed: ")
            if "Cannot lock file" in text:
                message = f"Another program has the folder {self.endpoint.embedded} open."
                raise errors.error(_IN_USE, self.endpoint, message) from None
            raise errors.refusal(self.endpoint, text) from None
        except OSError as error:
            message = f"Embedded ClickHouse cannot write to disk: {error}"
            kind = errors.DISK_FULL if error.errno == errno.ENOSPC else _UNUSABLE
            raise errors.error(kind, self.endpoint, message) from None


def _write_to_pipe(rows: Rows, inlet: int) -> None:
    """Write the rows to a pipe, and close it."""
    try:
        with open(inlet, "wb", closefd=False) as pipe, pa.ipc.new_stream(pipe, rows.schema) as out:
            for chunk in rows.chunks:
                out.write_table(chunk)
    finally:
        with _forking:
            _inlets.remove(inlet)
            os.close(inlet)


@contextmanager
def _shared_engine(endpoint: Endpoint) -> Iterator[str]:
    """Hold the folder for as long as any session of this process uses it."""
    global _engine
    folder = Path(str(endpoint.embedded)).resolve()
    with _turn:
        engine = _engine = _engine or _claim(endpoint, folder)
        if engine.folder != folder:
            message = (
                f"Connection {endpoint.name} needs the folder {folder} while {engine.folder} is"
                " open, and embedded ClickHouse can open one folder at a time."
            )
            raise errors.error(_SECOND, endpoint, message)
        engine.sessions += 1
    try:
        yield engine.path
    finally:
        with _turn:
            engine.sessions -= 1
            if not engine.sessions:
                _engine = None
                engine.resources.close()


def _claim(endpoint: Endpoint, folder: Path) -> _Engine:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        _lock(endpoint, stack.enter_context((folder / "dpone.lock").open("a")).fileno())
        # A CREATE DATABASE on a full disk leaves an empty file, with which the engine cannot start.
        for definition in folder.glob("metadata/*.sql"):
            if not definition.stat().st_size:
                definition.unlink()
        # The engine leaves a folder behind for each table that it has dropped.
        for emptied in folder.glob("store/*"):
            with suppress(OSError):
                emptied.rmdir()
        path = folder
        if "?" in str(folder):  # chDB would read the rest as options.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data")
            path.symlink_to(folder)
        address = f"{path}?{_START_UP}"
        session = stack.enter_context(chdb.state.connect(address))
        _unwrap_default(session, folder)
        stack.callback(_drop_merged_parts, session)
        return _Engine(folder, address, stack.pop_all())


def _unwrap_default(session: Any, folder: Path) -> None:
    """Make `default` what it is on a server, for as long as the engine runs.

    chDB starts with an Overlay around an Atomic database, which hides the UUIDs of its tables.
    Attaching the inner one by its own UUID keeps every table, for plain chDB too.
    """
    overlay = "name = 'default' AND engine = 'Overlay' AND notEmpty(uuid)"
    found = session.query(f"SELECT uuid FROM system.databases WHERE {overlay}", "TSV")
    if inner := found.bytes().decode().strip():
        definition = folder / "metadata" / "default.sql"
        defined = definition.exists()
        session.query("DETACH DATABASE default SYNC", "Null")
        session.query(f"ATTACH DATABASE default UUID '{inner}' ENGINE = Atomic", "Null")
        if not defined:  # An empty `default` gets a new UUID at each start.
            definition.unlink(missing_ok=True)


def _drop_merged_parts(session: Any) -> None:
    """A run ends before the engine would clear the parts that dpone's own tables have merged."""
    littered = (
        "SELECT database, table FROM system.parts WHERE NOT active"
        " AND table IN ('dpone_journal', 'dpone_loads', 'dpone_gates', 'dpone_partial_loads',"
        " 'dpone_interval_loads')"
        " GROUP BY ALL HAVING count() > 16"
    )
    # On a full disk, ALTER would empty the table's definition.
    littered += " AND filesystemAvailable() > 1e7"
    with suppress(RuntimeError):
        for found in json.loads(session.query(littered, "JSONCompact").bytes())["data"]:
            alter = f"ALTER TABLE {'.'.join(map(name, found))}"
            session.query(f"{alter} MODIFY SETTING old_parts_lifetime = 0", "Null")
            # Dropping any partition, even one that is not there, clears them at once.
            session.query(f"{alter} DROP PARTITION ID 'none'", "Null")


def _lock(endpoint: Endpoint, descriptor: int) -> None:
    limit = seconds(endpoint, "connect_timeout") or _LONGEST_WAIT
    deadline, announced = time.monotonic() + limit, False
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not announced:
                _log.warning("Waiting for another process to finish with %s", endpoint.embedded)
                announced = True
        if time.monotonic() > deadline:
            message = f"Another process still has the folder {endpoint.embedded} after {limit:g} s."
            raise errors.error(_IN_USE, endpoint, message)
        time.sleep(0.05)
        checkpoint()
