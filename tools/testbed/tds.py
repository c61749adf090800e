"""A scripted TDS peer on loopback, which Microsoft's real drivers take for a SQL Server.

It runs no SQL. It knows the statements that dpone sends by a phrase in each, and has one table,
`dbo.t`, with the columns `id` and `body`. A statement that it does not know gets an error.
"""

import re
import socket
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_BATCH, _RPC, _REPLY, _ATTENTION, _LOGIN, _PRELOGIN = 1, 3, 4, 6, 16, 18
_MORE, _FAILED, _COUNTED, _CANCELLED = 1, 2, 16, 32
_COLLATION = bytes.fromhex("0904d00034")
_PACKET = 4096
_RECEIPT = r";SELECT ROWCOUNT_BIG.* AS dpone_error"


@dataclass
class Error:
    number: int
    text: str


class Peer:
    """`script` maps a pattern to an answer, and is tried before the peer's own.

    An answer is rows, an `Error`, None for no result, or a function from the statement to one of
    these. An `Error` may also be the last of the rows.
    """

    def __init__(self, tls):
        self.rows, self.body_length, self.instance, self.plan = [], 100, None, plan()
        self.script, self.statements, self.cancelled = {}, [], threading.Event()
        self._tls, self._listener = tls, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError, EOFError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link, state = _Link(client), {"rows": 0, "error": 0, "plans": False}
            while True:
                kind, request = link.receive()
                if kind == _PRELOGIN:
                    link.send(_prelogin(encrypted=bool(self._tls)))
                    if self._tls:
                        link.encrypt(self._tls)
                elif kind == _LOGIN:
                    link.send(_logged_in())
                elif kind == _ATTENTION:
                    self.cancelled.set()
                    link.send(_done(_CANCELLED))
                else:
                    link.send(*self._reply(kind, request, state))

    def _reply(self, kind, request, state):
        """A list of tokens. An RPC's text is only searched, since its parameters lie around it."""
        body = request[int.from_bytes(request[:4], "little") :]
        if kind == _RPC:
            runs = re.findall(rb"(?:[\n -~]\0){4,}|[ -~]{4,}", body)
            body = b" ".join(runs).replace(b"\0", b"")
        text, tokens = body.decode("ascii" if kind == _RPC else "utf-16-le"), []
        if "sp_describe_undeclared_parameters" in text:  # The drivers then use their own types.
            return [_error(Error(11503, "No parameter is described.")), _done(_FAILED)]
        if shown := re.fullmatch("SET SHOWPLAN_XML (ON|OFF)", text):
            state["plans"] = shown[1] == "ON"
            return [_done(0)]
        receipts = re.findall(_RECEIPT, text)
        for statement in (re.sub(_RECEIPT, "", text), *receipts):
            self.statements.append(statement)
            answer = [(self.plan,)] if state["plans"] else self._answer(statement, state)
            rows = [answer] if isinstance(answer, Error) else answer or []
            error = rows[-1] if rows and isinstance(rows[-1], Error) else None
            rows = rows[:-1] if error else rows
            if rows or answer == []:
                tokens += _result(rows, statement)
            tokens += [_error(error)] if error else []
            state.update(rows=0 if error else len(rows), error=error.number if error else 0)
            status = _FAILED if error else _COUNTED * (answer is not None)
            tokens.append(_done(status | _MORE, len(rows), 0xFF if kind == _RPC else 0xFD))
        if kind == _RPC:
            return [*tokens, b"\x79\0\0\0\0", _done(0, token=0xFE)]
        return [*tokens[:-1], _done(status, len(rows))]

    def _answer(self, statement, state):
        columns = [
            (7, "t", "id", "bigint", None, None, 19, 0, 0),
            (7, "t", "body", "nvarchar", None, self.body_length, None, None, 1),
        ]
        described = [
            (0, 1, "id", 0, 127, "bigint", 8, 19, 0, *[None] * 5),
            (0, 2, "body", 1, 231, "nvarchar(100)", 200, 0, 0, *[None] * 5),
        ]
        own = {
            "ROWCOUNT_BIG": lambda _: [(state["rows"], state["error"])],
            "@@SPID": lambda sql: [(51, int(re.findall(r"\d+", sql)[-1]))],
            "InstanceName": [(self.instance,)],
            "sp_describe_first_result_set": described,
            r"FROM \[dbo\]\.\[t\]": self._selected,
            r"SELECT OBJECT_ID\(": [(7, 7)],
            "INFORMATION_SCHEMA.COLUMNS": columns,
            "sys.sql_modules": lambda sql: [described_as("U")] if sql.count("[dbo].[t]") else [],
            "snapshot_isolation_state": [(1, 0, "READ_WRITE")],
            "'SHOWPLAN'": [(0, 1)],
            "hobt_id": [(1,)],
            "dm_tran_database_transactions": [],
            r"^SELECT CAST\(DATABASEPROPERTYEX": [("READ_WRITE",)],
            "sys.partitions": [(7, len(self.rows))],
            "is_primary_key": [(7, "id")],
            "is_masked": [],
            "sys.computed_columns": [],
            r"^\W*(SET|BEGIN|IF|WHILE)\b": None,
        }
        for pattern, answer in (*self.script.items(), *own.items()):
            if re.search(pattern, statement):
                return answer(statement) if callable(answer) else answer
        return Error(102, f"The peer has no answer to: {statement[:500]}")

    def _selected(self, statement):
        rows = self.rows
        if since := re.search(r"\[id\] >= CAST\((-?\d+)", statement):
            rows = [row for row in rows if row[0] >= int(since[1])]
        if size := re.search(r"(NOT \()?ISNULL\(DATALENGTH\(\[body\]\), 0\) <= (\d+)", statement):
            rows = [row for row in rows if (2 * len(row[1]) > int(size[2])) == bool(size[1])]
        return [(len(rows),)] if "COUNT_BIG" in statement else rows


@contextmanager
def tds_peer(tls=None):
    """With a server's `tls` context, it demands encryption. Without, it offers none."""
    peer = Peer(tls)
    try:
        yield peer
    finally:
        peer.close()


def plan(policy="false", scalar="[shop].[dbo].[t].[body]"):
    """The parts of an XML plan that show a security policy and a mask."""
    return (
        f'<ShowPlanXML><StmtSimple SecurityPolicyApplied="{policy}">'
        f'<ScalarOperator ScalarString="{scalar}"/></StmtSimple></ShowPlanXML>'
    )


def described_as(type_, sql=None, reads_tables=None, encrypted=None, column=None, formula=None):
    """The catalogue's row for an object in `dbo`."""
    return type_, "dbo", sql, None, reads_tables, encrypted, column, formula


def packet_ends(reply):
    """Where each TDS packet of these bytes ends."""
    ends = [0]
    while ends[-1] < len(reply):
        ends.append(ends[-1] + int.from_bytes(reply[ends[-1] + 2 : ends[-1] + 4], "big"))
    return ends[1:]


class _Link:
    def __init__(self, client):
        self._client, self._read, self._write = client, client.recv, client.sendall

    def receive(self):
        message, last = b"", False
        while not last:
            kind, status, size = struct.unpack(">BBH4x", self._exactly(8))
            message, last = message + self._exactly(size - 8), status & 1
        return kind, message

    def send(self, *tokens, kind=_REPLY):
        """A packet ends with a whole token where it can, since that is the cut that looks clean."""
        packets, room = [b""], _PACKET - 8
        for token in tokens:
            if len(packets[-1]) + len(token) <= room:
                packets[-1] += token
            else:
                packets += [token[at : at + room] for at in range(0, len(token), room)]
        packets = [packet for packet in packets if packet]
        for number, packet in enumerate(packets, 1):
            last = number == len(packets)
            header = struct.pack(">BBHHBx", kind, last, len(packet) + 8, 51, number % 256)
            self._write(header + packet)

    def encrypt(self, context):
        """The handshake travels inside TDS packets, and then TDS travels inside TLS."""
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(incoming, outgoing, server_side=True)
        while not tls.version():
            incoming.write(self.receive()[1])
            with suppress(ssl.SSLWantReadError):
                tls.do_handshake()
            self.send(outgoing.read(), kind=_PRELOGIN)

        def read(size):
            while True:
                with suppress(ssl.SSLWantReadError):
                    return tls.read(size)
                if not incoming.write(self._client.recv(1 << 16)):
                    return b""

        def write(data):
            tls.write(data)
            self._client.sendall(outgoing.read())

        self._read, self._write = read, write

    def _exactly(self, size):
        data = b""
        while len(data) < size:
            if not (more := self._read(size - len(data))):
                raise EOFError
            data += more
        return data


def _prelogin(encrypted):
    """The options VERSION and ENCRYPTION, which is 3 for required and 2 for not supported."""
    options = struct.pack(">BHHBHHB", 0, 11, 6, 1, 17, 1, 0xFF)
    return options + bytes([16, 0, 3, 232, 0, 0, 3 if encrypted else 2])


def _logged_in():
    changes = [b"\x07\x05" + _COLLATION + b"\0", b"\x04" + _short(str(_PACKET)) * 2]
    accepted = b"\x01\x74\0\0\x04" + _short("Microsoft SQL Server") + bytes([16, 0, 3, 232])
    return b"".join(_sized(0xE3, each) for each in changes) + _sized(0xAD, accepted) + _done(0)


def _result(rows, statement):
    """A column is a bigint, or else an nvarchar, which is of (max) only for long values."""
    unbounded = any(len(str(value)) > 2000 for row in rows for value in row)
    texts = [any(isinstance(value, str) for value in column) for column in zip(*rows, strict=True)]
    texts = texts or [False, True]
    names = re.findall(r" AS (dpone_\w+)", statement) or [f"c{n}" for n in range(len(texts))]
    text_type = b"\xe7" + struct.pack("<H", 0xFFFF if unbounded else 8000) + _COLLATION
    columns = b"".join(
        struct.pack("<IH", 0, 1) + (text_type if text else b"\x26\x08") + _short(name)
        for name, text in zip(names, texts, strict=True)
    )
    tokens = [b"\x81" + struct.pack("<H", len(texts)) + columns]
    for row in rows:
        values = (_value(*each, unbounded) for each in zip(row, texts, strict=True))
        tokens.append(b"\xd1" + b"".join(values))
    return tokens


def _value(value, text, unbounded):
    if not text:
        return b"\0" if value is None else struct.pack("<Bq", 8, value)
    if value is None:
        return b"\xff" * (8 if unbounded else 2)
    data = value.encode("utf-16-le")
    if unbounded:
        return struct.pack("<QI", len(data), len(data)) + data + bytes(4 * bool(data))
    return struct.pack("<H", len(data)) + data


def _error(error):
    text = struct.pack("<H", len(error.text)) + error.text.encode("utf-16-le")
    return _sized(0xAA, struct.pack("<IBB", error.number, 1, 16) + text + bytes(6))


def _done(status, rows=0, token=0xFD):
    return struct.pack("<BHHQ", token, status, 0xC1 if status & _COUNTED else 0, rows)


def _short(text):
    return bytes([len(text)]) + text.encode("utf-16-le")


def _sized(token, data):
    return struct.pack("<BH", token, len(data)) + data
