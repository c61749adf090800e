"""The binary log's stream, as the events that may have changed a row.

The replication library opens the stream and decodes the tables' definitions. It takes 15 µs for
any event, and fails on fields that newer servers add, so the other events are cut up here.
"""

import logging
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from pymysql.cursors import DictCursor
from pymysqlreplication import BinLogStreamReader

from dpone.runtime.sources.mysql import row_images
from dpone.runtime.sources.mysql.errors import refusal
from dpone.runtime.sources.mysql.positions import Position
from dpone.runtime.sources.mysql.session import MySqlSession, connect
from dpone.runtime.sources.mysql.wire import Connection

# Event types, by their numbers in the protocol.
_QUERY, _ROTATE, _FORMAT, _TABLE_MAP, PARTIAL_UPDATE = 2, 4, 15, 19, 39
INSERTS, UPDATES, DELETES = (23, 30), (24, 31), (25, 32)
_ROWS = {*INSERTS, *UPDATES, *DELETES, PARTIAL_UPDATE}
# These change no row: the edges of files and transactions, heartbeats, and a statement's context.
_HARMLESS = {3, 5, 13, 14, 16, *range(27, 30), *range(33, 39), 41, 42, *range(160, 165)}
# An event's type, its size and where it ends. Five bytes of the packet's come before the event.
_HEADER, _BODY = struct.Struct("<9xB4xII").unpack_from, 24
_QUERY_HEADER = struct.Struct("<8xB2xH")  # The sizes of the database's name and of the settings.

# It warns that the log lacks column names, which are not needed here.
logging.getLogger("pymysqlreplication").setLevel(logging.ERROR)


Rows = tuple[int, tuple[str, str], tuple[int, ...], bytes]
"""The event's type, its table, and that table's widths and the body for `row_images`.

A table has no widths if a column's type is unknown.
"""
Event = Rows | str | int
"""Changed rows, a statement, or the type of an event that is not understood."""


class EndedEarly(Exception):
    """The server's stream ended before the position that it had reported."""


def events(
    session: MySqlSession,
    wanted: Callable[[tuple[str, str]], object],
    start: Position,
    end: Position,
) -> Iterator[tuple[int, Event]]:
    """Each with the version of its last byte. Rows are only those of the `wanted` tables."""
    tables: dict[bytes, tuple[tuple[str, str], tuple[int, ...]] | None] = {}
    file, after, last, checksum = start.version - start.offset, start.version, end.version, 0
    with _opened(session, start) as (stream, link):
        for data, at in link.packets():
            kind, size, offset = _HEADER(data, at)
            if offset:  # It is 0 in a made-up event, and from MariaDB 11.4 inside a transaction.
                after = file + offset
            if after > last:
                return
            if kind in _HARMLESS:
                continue
            body = data[at + _BODY : at + 5 + size - checksum]
            if kind in _ROWS:
                if table := tables[body[:6]]:
                    # In their second version, they have further fields of a stated size.
                    skip = 8 + (int.from_bytes(body[8:10], "little") if kind >= 30 else 0)
                    yield after - 1, (kind, table[0], table[1], body[skip:])
            elif kind == _TABLE_MAP:
                if body[:6] not in tables:  # A table gets a new number when it is altered.
                    tables[body[:6]] = None
                    if wanted(names := _names(body)):
                        link.unread(data[at + 4 : at + 5 + size])
                        tables[body[:6]] = names, _widths(stream)
            elif kind == _QUERY:
                text = body[_QUERY_HEADER.size + sum(_QUERY_HEADER.unpack_from(body)) + 1 :]
                if text != b"BEGIN":
                    yield after - 1, text.decode(errors="backslashreplace")
            elif kind == _ROTATE:
                file = Position(body[8:].decode(errors="replace"), 0).version
                after = file + int.from_bytes(body[:8], "little")
            elif kind == _FORMAT:  # Each file says whether its events end in a checksum.
                checksum = 4 if data[at + size] == 1 else 0
            else:
                yield after - 1, kind
    if after < last:
        raise EndedEarly


class _BorrowedConnection:
    """The reader's own connection, for the library's few questions. That saves a log-in."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self.cursor = connection, partial(connection.cursor, DictCursor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def close(self) -> None:
        """Does nothing, since the reader still needs the connection."""


@contextmanager
def _opened(session: MySqlSession, start: Position) -> Iterator[tuple[Any, Connection]]:
    """The library's stream, and the connection that it arrives on."""
    with connect(session.endpoint) as other:
        # The library takes one connection for the stream and then one for its questions.
        link, unused = other.connection, [_BorrowedConnection(session.connection), other.connection]

        def take_connection(**_: Any) -> Any:
            """Left to itself, it would reconnect for ever."""
            if not unused or other.server != session.server:
                said = "The link to the binary log was lost, or led to another server"
                fix = "Run again. The connection must always lead to the same server."
                code = "DPONE_SOURCE_UNREACHABLE"
                raise refusal(session.endpoint, code, said, fix, retryable=True)
            return unused.pop()

        stream = BinLogStreamReader(
            {},
            server_id=0,  # Any other number would throw out a replica that has it.
            pymysql_wrapper=take_connection,
            log_file=start.file,
            log_pos=start.offset,
            resume_stream=True,
            enable_logging=False,
        )
        with closing(stream):
            if not stream.fetchone():  # The first event only repeats where the stream starts.
                raise EndedEarly
            yield stream, link


def _names(table_map: bytes) -> tuple[str, str]:
    """The database and the table. Each has its length before it, and a zero byte after."""
    at = 10 + table_map[8]
    return table_map[9 : at - 1].decode(), table_map[at + 1 : at + 1 + table_map[at]].decode()


def _widths(stream: Any) -> tuple[int, ...]:
    with suppress(Exception):  # The library has no error of its own for what it cannot parse.
        return row_images.widths(stream.fetchone().columns)
    return ()
