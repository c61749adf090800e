"""The part of ClickHouse's HTTP interface that dpone uses, for the 25.8 engine, which has none.

It checks no password. It serves until standard input closes, and writes its port to ./ports.
"""

import fcntl
import os
import re
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb.state
import pyarrow as pa

_NOT_SETTINGS = {
    *("query_id", "database", "default_format", "session_id", "session_timeout"),
    "wait_end_of_query",
    # This build has no task that deletes dropped tables, so a wait for one never ends.
    "database_atomic_wait_for_drop_and_detach_synchronously",
}
_INPUT = re.compile(rb"(INSERT .* FROM )input\(('(?:[^'\\]|\\.)*')\)(.*) FORMAT (\w+)\n", re.S)
_KEPT_SESSIONS = 32

_sessions, _sessions_lock = {}, threading.Lock()


class Session:
    def __init__(self):
        self.busy, self.query_id, self.mark = threading.Lock(), None, str(uuid.uuid4())
        self._settings = {}
        # A server's default. With chDB's two threads, a DELETE sleeps between its parts.
        self.connection = chdb.state.connect(f"{Path.cwd()}/data?background_pool_size=16")
        self.query(f"SET implicit_select = 0, log_comment = '{self.mark}'")

    def configure(self, settings):
        if settings != self._settings:
            self.query("SET " + ", ".join(f"{name} = '{to}'" for name, to in settings.items()))
            self._settings = settings

    def query(self, sql, format_="Null"):
        if sql.startswith("DROP "):
            sql = re.sub(r" SYNC(?= SETTINGS |$)", "", sql)
        return self.connection.query(sql, format_).bytes()

    def insert(self, statement, data):
        """The engine has no input(), so a pipe stands in for the rest of the request."""
        start, structure, end, format_ = (part.decode() for part in statement.groups())
        outlet, inlet = os.pipe()
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, 1 << 20)
        sql = f"{start}file('/dev/fd/{outlet}', {format_}, {structure}){end}"
        with ThreadPoolExecutor(1) as thread:
            inserting = thread.submit(self.query, sql)
            inserting.add_done_callback(lambda _: os.close(outlet))
            with suppress(BrokenPipeError), os.fdopen(inlet, "wb") as pipe:
                pipe.writelines(data)
        if inserting.exception():
            self.query("SELECT 1")  # This engine lists a failed statement until the next one.
        inserting.result()


def session_named(name):
    with _sessions_lock:
        _sessions[name] = session = _sessions.pop(name, None) or Session()
        for old in list(_sessions)[:-_KEPT_SESSIONS]:
            if _sessions[old].busy.acquire(blocking=False):
                _sessions.pop(old).connection.close()
        return session


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        fields, body = dict(parse_qsl(urlsplit(self.path).query)), self._body()
        request, session = next(body), session_named(fields.get("session_id"))
        if kill := re.fullmatch(rb"KILL QUERY WHERE query_id = '(.*)'", request):
            marks = [s.mark for s in list(_sessions.values()) if s.query_id == kill[1].decode()]
            request = f"KILL QUERY WHERE has({marks}, Settings['log_comment'])".encode()
        settings = {name: value for name, value in fields.items() if name not in _NOT_SETTINGS}
        format_, self.started = fields.get("default_format", "TSV"), False
        try:
            with session.busy:
                session.query_id = fields.get("query_id")
                session.configure(settings)
                if statement := _INPUT.fullmatch(request):
                    session.insert(statement, body)
                elif format_ == "ArrowStream":
                    self._stream(session, request.decode())
                else:
                    self._send(session.query(request.decode(), format_))
        except OSError:
            raise
        except Exception as error:
            for _ in body:
                pass
            self._send(f"{str(error).removeprefix('Streaming query failed: ')}\n".encode(), 500)
        self._send(b"")
        self.wfile.write(b"0\r\n\r\n")

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers["Content-Length"]))
            return
        while line := self.rfile.readline():
            piece = self.rfile.read(int(line, 16))
            self.rfile.readline()
            if not piece:
                return
            yield piece
        raise ConnectionResetError

    def _stream(self, session, sql):
        """The engine gives each block as a stream of its own."""
        with closing(session.connection.send_query(sql, "ArrowStream")) as result:
            readers = (pa.ipc.open_stream(piece.bytes()) for piece in result)
            first = next(readers, None) or pa.table({}).to_reader()
            self._send(first.schema.serialize())
            for batch in chain(first, chain.from_iterable(readers)):
                self._send(batch.serialize())
        self._send(b"\xff\xff\xff\xff\0\0\0\0")

    def _send(self, data, status=200):
        if not self.started:
            self.started = True
            self.send_response(status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
        if len(data):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), bytes(data)))


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def finish_request(self, request, address):
        with suppress(OSError):  # A client may hang up at any time.
            super().finish_request(request, address)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
    Path("ports").write_text(f"{server.server_port}\n")
    sys.stdin.read()
    os._exit(0)
