"""The HTTP transport: Arrow over urllib3.

clickhouse-connect would send a read again when the connection drops, and is slow to import.
"""

import http.client
import json
import re
import socket
import time
import uuid
from base64 import b64encode
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any
from urllib.parse import urlencode
from urllib.request import getproxies, proxy_bypass

import pyarrow as pa
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Timeout, disable_warnings
from urllib3.exceptions import HTTPError, InsecureRequestWarning

from dpone.runtime.clickhouse import errors
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.transport import Options, Rows, json_rows
from dpone.runtime.connections.endpoint import Endpoint

_END_OF_ARROW = b"\xff\xff\xff\xff\0\0\0\0"
_CODE_HEADER = "x-clickhouse-exception-code"
_TAIL = 1 << 16  # A server cuts an exception in a body at 16 KiB.
_PIECE = 1 << 18  # urllib3 copies each piece of a body, and a small one stays in the CPU's cache.
_EXCEPTION = re.compile(rb"Code: \d+[.,] (?:e\.displayText\(\) = )?DB::\w*Exception: [^\r]*")
# How a body ends when the statement failed after the status was sent: from 25.11, and before.
_FAILED = re.compile(
    rb"__exception__\r?\n|Code: \d+\. DB::\w*Exception: .*\(version .*\)\n\Z", re.S
)
# Servers close an idle connection after a few seconds, and a statement sent just then is lost.
_FRESH_SECONDS = 2
_TCP = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,
    "TCP_KEEPINTVL": 30,
    "TCP_KEEPCNT": 3,
}
# A long statement gets a progress header every 30 seconds, and Python would take only 100.
vars(http.client)["_MAXHEADERS"] = 10_000


class _Pieces:
    """A file that cuts Arrow's large buffers without copying them, and joins the small ones."""

    closed = False

    def __init__(self) -> None:
        self.held: list[Any] = [bytearray()]

    def write(self, data: bytes | pa.Buffer) -> None:
        if len(data) < _TAIL:
            self.held[-1] += data
        else:
            whole = memoryview(data)
            self.held += [whole[at : at + _PIECE] for at in range(0, len(whole), _PIECE)]
            self.held.append(bytearray())

    def take(self) -> Iterator[Any]:
        held, self.held = self.held, [bytearray()]
        return filter(None, held)


def _arrow_stream(rows: Rows) -> Iterator[Any]:
    with pa.ipc.new_stream(pieces := _Pieces(), rows.schema) as stream:
        for chunk in rows.chunks:
            stream.write_table(chunk)
            yield from pieces.take()
    yield from pieces.take()


class Http:
    preferences: Mapping[str, str] = {
        "send_progress_in_http_headers": "1",  # Keeps a load balancer from calling us idle.
        "http_headers_progress_interval_ms": "30000",
        "http_write_exception_in_output_format": "0",
        "cancel_http_readonly_queries_on_client_close": "1",
    }
    patience = 5.0

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._options = options = Options.of(endpoint)
        host, scheme = str(endpoint.host), "https" if endpoint.secure else "http"
        self._url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{endpoint.port}/"
        self._pool = _pool(endpoint, options, scheme)
        login = f"{endpoint.username or 'default'}:{endpoint.password or ''}"
        basic = b64encode(login.encode(errors="surrogateescape")).decode()
        self._headers = {
            "Authorization": f"Basic {basic}",
            "User-Agent": "dpone",
            "X-ClickHouse-Replica-Tag": str(uuid.uuid4()),  # Cloud may keep us on one replica.
        }
        self._settings = ""
        self._timeout = Timeout(connect=options.connect_timeout, read=options.connect_timeout)
        self._session_id, self._query_id, self._used = str(uuid.uuid4()), "", 0.0
        self._summary = ""

    def configure(self, values: Mapping[str, str]) -> None:
        # Sent with each request, since a load balancer may pick another server each time.
        self._settings = f"{urlencode(values)}&" if values else ""
        options = self._options
        self._timeout = Timeout(connect=options.connect_timeout, read=options.send_receive_timeout)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return json_rows(self.endpoint, self.post(sql.encode(), "JSONCompact"))

    def run(self, sql: str) -> int | None:
        self.post(sql.encode(), "Null")
        written = re.search(r'"written_rows":"(\d+)"', self._summary)
        return int(written[1]) if written else None

    def batches(self, sql: str) -> Generator[pa.RecordBatch]:
        with self._exchange(sql.encode(), {"default_format": "ArrowStream"}) as body:
            try:
                yield from pa.ipc.open_stream(pa.PythonFile(body, "r"))
            except (pa.ArrowException, OSError):
                body.damaged = True
            while body.read(_TAIL):
                pass
            if body.damaged or not body.tail.endswith(_END_OF_ARROW):
                raise self._failure(body.tail, "the result was cut short")

    def send(self, statement: Callable[[str], str], rows: Rows) -> None:
        head = f"{statement(f'input({rows.structure})')} FORMAT ArrowStream\n".encode()
        self.post(chain([head], _arrow_stream(rows)), "Null")

    def post(self, request: bytes | Iterable[Any], format_: str) -> bytes:
        """Send a statement, and any data after it, and return the whole reply."""
        fields = {"default_format": format_, "wait_end_of_query": "1"}
        with self._exchange(request, fields) as body:
            reply = b"".join(iter(lambda: body.read(1 << 20), b""))
            if body.damaged or _FAILED.search(body.tail):
                raise self._failure(body.tail, "the reply was cut short")
            if found := re.search(rb'\n\t"exception": (".*")\n', body.tail):
                raise errors.refusal(self.endpoint, json.loads(found[1]))
            return reply

    def cancel(self) -> None:
        self._session_id = str(uuid.uuid4())  # The old one is locked until its statement ends.
        kill = f"KILL QUERY WHERE query_id = '{self._query_id}'".encode()
        with suppress(HTTPError):
            self._pool.request(
                "POST", self._url, body=kill, headers=self._headers, retries=False, timeout=2
            )

    def close(self) -> None:
        self._pool.clear()

    @contextmanager
    def _exchange(
        self, request: bytes | Iterable[Any], fields: Mapping[str, str]
    ) -> Iterator["_Body"]:
        self._query_id = str(uuid.uuid4())
        query = {
            **fields,
            **({"database": self.endpoint.database} if self.endpoint.database else {}),
            "session_id": self._session_id,
            "session_timeout": "3600",
            "query_id": self._query_id,
        }
        if time.monotonic() - self._used > _FRESH_SECONDS:
            self._pool.clear()
        try:
            response = self._pool.request(
                "POST",
                f"{self._url}?{self._settings}{urlencode(query)}",
                body=request,
                headers=self._headers,
                timeout=self._timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
        except HTTPError as error:
            self._session_id = str(uuid.uuid4())
            raise errors.no_reply(self.endpoint, error) from None
        body, self._summary = _Body(response), response.headers.get("x-clickhouse-summary", "")
        try:
            self._check(response, body)
            yield body
        except GeneratorExit:
            self.cancel()
            raise
        finally:
            response.close()
            response.release_conn()
            self._used = time.monotonic()

    def _check(self, response: BaseHTTPResponse, body: "_Body") -> None:
        names = {name.lower() for name in response.headers}
        # Python takes a connection that closes among the progress headers for a whole reply.
        complete = names & {"content-length", "transfer-encoding"}
        page = response.headers.get("content-type", "").startswith("text/html")
        if response.status == 200 and complete and not (page or _CODE_HEADER in names):
            return
        text = body.read(_TAIL)
        cause = f"HTTP {response.status} {text[:200].decode(errors='replace')}"
        if response.status in (401, 403) and not _EXCEPTION.search(text):
            raise errors.error(errors.LOGIN, self.endpoint, f"The server answered {cause}")
        raise self._failure(text, cause if complete or text else "the connection closed")

    def _failure(self, text: bytes, otherwise: str) -> ClickHouseError:
        if found := _EXCEPTION.search(text):
            return errors.refusal(self.endpoint, found[0].decode(errors="replace"))
        self._session_id = str(uuid.uuid4())
        return errors.no_reply(self.endpoint, otherwise)


def _pool(endpoint: Endpoint, options: Options, scheme: str) -> PoolManager:
    tcp = [
        (socket.IPPROTO_TCP, getattr(socket, k), v) for k, v in _TCP.items() if hasattr(socket, k)
    ]
    arguments: dict[str, Any] = {
        "socket_options": [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *tcp],
        "maxsize": 2,  # A statement, and the request to cancel it.
        "cert_reqs": "CERT_REQUIRED" if options.verify else "CERT_NONE",
        "ca_certs": endpoint.ca_file,
        "cert_file": options.client_cert,
        "key_file": options.client_cert_key,
    }
    if not options.verify:
        disable_warnings(InsecureRequestWarning)
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(f"{endpoint.host}:{endpoint.port}"):
        return PoolManager(**arguments)
    return ProxyManager(proxy if "://" in proxy else f"{scheme}://{proxy}", **arguments)


class _Body:
    """A reply as a file that remembers its end, where a late exception is written."""

    closed = False

    def __init__(self, response: BaseHTTPResponse) -> None:
        self._response = response
        self.tail = b""
        self.damaged = False

    def read(self, size: int) -> bytes:
        pieces = []
        while size:
            try:
                # Unlike `read`, this hands over what arrived before the connection broke.
                piece = self._response.read1(min(size, 1 << 20))
            except HTTPError:
                piece, self.damaged = b"", True
            if not piece:
                break
            pieces.append(piece)
            self.tail = (self.tail + piece[-_TAIL:])[-_TAIL:]
            size -= len(piece)
        return b"".join(pieces)
