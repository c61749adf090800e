"""PyMySQL's connection, made to stream a prepared statement's rows and to wait interruptibly.

The driver logs in and runs small statements. It takes 9 µs for a row, so the rows of a read are
cut from the socket's bytes here, and decoded a column at a time.
"""

import selectors
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import chain, count, repeat, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND, CR
from pymysql.protocol import FieldDescriptorPacket, MysqlPacket

from dpone.runtime.interrupts import POLL_SECONDS, checkpoint
from dpone.runtime.sources.mysql.binary import Integers, decode, numbers

Row = tuple[Any, ...]

# Well below 16 MB, from where the server splits a row over several packets.
_BATCH_BYTES = 4 << 20
# The server sends 16 KB at a time. Waking for each costs both sides more CPU.
_GATHER_SECONDS = 0.001
_HEADER = struct.Struct("<I").unpack_from  # A packet's length in three bytes, and its number.
# Warnings that the server has cut a value or a result short: in GROUP_CONCAT, at
# max_allowed_packet, and at MariaDB's limits on recursion and on examined rows.
CUT_SHORT = (1260, 1301, 1931)


class Connection(pymysql.connections.Connection):  # type: ignore[misc]
    """One statement runs at a time. The next one, from any thread, ends an unfinished read."""

    _next_seq_id: int
    watching: Callable[[], AbstractContextManager[None]] = nullcontext
    interrupt: Callable[[], None] | None = None  # Has the server stop the statement in flight.

    def __init__(self, tls: ssl.SSLContext, **settings: Any) -> None:
        self._tls, self._buffer = tls, bytearray()
        self._lock, self._stopping = threading.RLock(), False
        self._login_ends: float | None = None
        self._unread: list[bytes] = []
        self._in_flight = False
        self._statement = b""  # The last prepared one.
        self._reading = False  # Whether its rows are on their way.
        self._short = True  # Whether all of them so far were under 256 bytes.
        super().__init__(**settings, defer_connect=True, write_timeout=60, autocommit=True)
        self._read_timeout = 0

    def log_in(self) -> None:
        self._login_ends = time.monotonic() + self.connect_timeout
        self.connect()
        self._login_ends = None

    def rows(self, statement: str, *values: object) -> list[Row]:
        """The result of a small statement. With `values`, each takes the place of a %s."""
        with self._next_statement(), self.cursor() as cursor:
            cursor.execute(statement, values or None)
            self._in_flight = False
            return list(cursor.fetchall())

    @property
    def fields(self) -> list[Any]:
        """The columns of the last result of `rows`."""
        return list(self._result.fields)

    def stream(self, select: str) -> Iterator[list[pa.Array]]:
        """Batches of columns. Ends only at the server's own mark for the end of the rows."""
        with self._next_statement():
            fields, statement = self._start(select), self._statement
        while True:
            with self._lock:
                if not self._reading or self._statement != statement:
                    raise _lost("the read was cancelled")
                data, starts = self._next_rows()
                if not len(starts):
                    return self._require_whole(warnings=int.from_bytes(data[1:3], "little"))
            yield decode(data, starts + 4, fields)

    def packets(self) -> Iterator[tuple[bytes, int]]:
        """What is left of the binary log's stream: some data, and where in it a packet starts."""
        batches = takewhile(lambda batch: len(batch[1]), iter(self._next_rows, None))
        return chain.from_iterable(zip(repeat(bytes(data)), at.tolist()) for data, at in batches)

    def unread(self, payload: bytes) -> None:
        """Make this the next packet that the driver reads."""
        self._unread.append(payload)

    def close(self) -> None:
        """Closing alone would leave a statement running until it next writes."""
        self._stopping = True
        with self._lock:
            if self._in_flight and self.interrupt:
                self.interrupt()
            self._in_flight = self._reading = False
            with suppress(pymysql.Error):
                super().close()

    @contextmanager
    def _next_statement(self) -> Iterator[None]:
        """First drops the rest of an unfinished read. The transaction keeps its snapshot."""
        self._stopping = self._reading
        with self._lock:
            self._stopping = False
            for batch in count():
                if not (self._reading and self.open):
                    break
                if batch == 1 and self.interrupt:
                    self.interrupt()
                with suppress(pymysql.Error):
                    self._next_rows()
            self._in_flight = True
            yield

    def _start(self, select: str) -> list[Any]:
        if self._statement:
            self._execute_command(COMMAND.COM_STMT_CLOSE, self._statement)
        self._execute_command(COMMAND.COM_STMT_PREPARE, select)
        self._statement, *lists = struct.unpack_from("<x4sHH", self._read_packet().get_all_data())
        for _ in range(sum(length + 1 for length in lists if length)):
            self._read_packet()  # Each column and parameter, and a mark after each list.
        self._execute_command(COMMAND.COM_STMT_EXECUTE, self._statement + b"\0\1\0\0\0")
        columns = self._read_packet().read_length_encoded_integer()
        fields = [self._read_packet(FieldDescriptorPacket) for _ in range(columns)]
        self._read_packet()
        self._reading = self._short = True
        return fields

    def _next_rows(self) -> tuple[bytearray, Integers]:
        """A batch of packets and where each starts; or else the end mark, and no starts."""
        data, at, found = self._buffer, 0, []
        while True:
            end = min(len(data), _BATCH_BYTES)
            starts, at = self._walk(at, end - 4)
            # Only the last packet can be incomplete, or be an end mark or an error.
            done = end == _BATCH_BYTES
            if len(starts) and (at > end or data[starts[-1] + 4]):
                starts, at = starts[:-1], int(starts[-1])
                done |= data[at + 4] != 0
            found.append(starts)
            if done:
                break
            self._receive(1 << 18, gather=True)
        if len(starts := np.concatenate(found)):
            self._next_seq_id = (self._next_seq_id + len(starts)) % 256
            self._buffer = data[at:]
            return data, starts
        # The driver raises an error, joins a long row's packets, and checks that none was lost.
        packet = bytearray(self._read_packet().get_all_data())
        if packet[0] == 0:
            return bytearray(4) + packet, np.zeros(1, np.int64)
        self._in_flight = self._reading = False
        return packet, starts

    def _walk(self, first: int, end: int) -> tuple[Integers, int]:
        """Where the buffer's packets start, from the `first` to before `end`, and the next one."""
        data, at, starts = self._buffer, first, []
        # It takes half the time to read one byte of each length, and then check the others.
        while self._short and at < end:
            starts.append(at)
            at += data[at] + 4
        while at < end:
            starts.append(at)
            at += (_HEADER(data, at)[0] & 0xFFFFFF) + 4
        found = np.frombuffer(struct.pack(f"{len(starts)}q", *starts), np.int64)
        if self._short and starts and numbers(data, found + 1, "u2").any():
            self._short = False
            return self._walk(first, end)
        return found, at

    def _require_whole(self, warnings: int) -> None:
        for _, code, message in self.rows("SHOW WARNINGS") if warnings else ():
            if code in CUT_SHORT:
                raise pymysql.DataError(code, message)

    def _receive(self, most: int, *, gather: bool = False) -> None:
        """Add at least a byte to the buffer."""
        with ExitStack() as waiting:
            selector, waits = None, 0
            while True:
                checkpoint()
                if self._stopping or not self._sock:
                    raise _lost("the read was cancelled")
                try:
                    if received := self._sock.recv(most):
                        self._buffer += received
                        return
                    raise ConnectionError("the server closed the connection")
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    waits += 1
                except OSError as error:
                    self._force_close()
                    raise _lost(str(error)) from error
                if self._login_ends and time.monotonic() > self._login_ends:
                    raise _lost("the server did not answer the log-in")
                if gather and waits == 1:
                    time.sleep(_GATHER_SECONDS)
                    continue
                if selector is None:
                    selector = waiting.enter_context(selectors.DefaultSelector())
                    selector.register(self._sock, selectors.EVENT_READ)
                if waits == 3:  # A watch is a thread, which a quick statement can do without.
                    waiting.enter_context(self.watching())
                selector.select(POLL_SECONDS)

    def _read_packet(self, *of_type: Any) -> Any:
        if self._unread:
            return MysqlPacket(self._unread.pop(), self.encoding)
        try:
            return super()._read_packet(*of_type)
        except BaseException as error:
            if (
                isinstance(error, pymysql.Error)
                and self.open
                and error.args[0] != CR.CR_SERVER_LOST
            ):
                self._in_flight = self._reading = False  # The server has ended the statement.
            else:
                self._force_close()  # The rest of this packet could pass for the next one.
            raise

    def _read_bytes(self, size: int) -> bytes:
        while (lacking := size - len(self._buffer)) > 0:
            # Bytes that were read ahead of the TLS handshake would pass for encrypted ones.
            self._receive(lacking if self._login_ends else 1 << 16)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _create_ssl_ctx(self, _: object) -> ssl.SSLContext:
        return self._tls


def _lost(why: str) -> Exception:
    error: Exception = pymysql.OperationalError(CR.CR_SERVER_LOST, f"Lost the connection: {why}")
    return error
