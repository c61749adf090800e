"""A client over any transport: guarded settings, overlapped inserts, and cancellation."""

import logging
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import pyarrow as pa

from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import errors, settings
from dpone.runtime.clickhouse import sql as text
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.feed import Feed, chunks, in_parts
from dpone.runtime.clickhouse.insert import Inserter, Layout
from dpone.runtime.clickhouse.transport import Transport
from dpone.runtime.interrupts import in_background, wait_for_any

T = TypeVar("T")

_log = logging.getLogger(__name__)
_SILENT_SECONDS = 60
_OLDEST = (25, 8)
_TOO_OLD = errors.Kind("TOO_OLD", "Upgrade the server.")
_UNDECODED = re.compile(r"[\ud800-\udfff]")  # How Python keeps a bad byte of an argument.
# Matched against the server's own layout of a statement, where no string holds a line break.
_WRITES_ELSEWHERE = re.compile(r"\A(INSERT|BACKUP|RESTORE)\b|^\s*INTO OUTFILE '", re.MULTILINE)


class Session:
    """Statements run on a thread of their own, so that the caller's can take an interrupt."""

    def __init__(self, transport: Transport, *, readonly: bool) -> None:
        self.endpoint = transport.endpoint
        self._transport = transport
        self._readonly = readonly
        self._running: Future[Any] | None = None
        self._feed: Feed[tuple[int, Layout]] | None = None
        self._streaming: Generator[pa.RecordBatch] | None = None
        try:
            self._settings = self._call(self._greet)
        except BaseException:
            transport.close()
            raise
        self.memory = self._settings.memory

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        self._prepare(sql)
        return self._call(partial(self._transport.rows, sql))

    def command(self, sql: str) -> int | None:
        self._prepare(sql)
        return self._call(partial(self._transport.run, sql))

    def insert(
        self,
        table: Table,
        batches: Iterable[pa.RecordBatch],
        types: Mapping[str, str] | None = None,
    ) -> None:
        types = types or dict(row[:2] for row in self.query(f"DESCRIBE TABLE {text.table(table)}"))
        # A server writes a part on one core, while a second session takes the next.
        in_turns = self._settings.allows_two_inserts
        with self._cancelling(), ExitStack() as stack:
            sessions = [self]
            for turn, rows in groupby(in_parts(chunks(batches)), lambda each: each[0] * in_turns):
                if turn == 1:
                    sessions.append(stack.enter_context(self._second_session()))
                sessions[turn % 2]._send(table, types, rows)
            for session in sessions:
                session._end_feed()

    def stream(self, sql: str) -> Iterator[pa.RecordBatch]:
        self._prepare(sql)
        self._streaming = batches = self._transport.batches(sql)
        try:
            while (batch := self._call(lambda: next(batches, None))) is not None:
                if batch.num_rows:
                    yield pa.record_batch(list(map(_binary, batch.columns)), batch.schema.names)
                if self._streaming is not batches:
                    raise RuntimeError("Another statement ended this session's stream.")
        finally:
            if self._streaming is batches:
                self._end_stream()

    def close(self) -> None:
        self._end_stream()
        self._transport.close()

    def _greet(self) -> settings.Settings:
        try:
            ((version,),) = self._transport.rows("SELECT version()")
        except ClickHouseError as error:
            if error.number != 81:  # The connection's own database is unknown.
                raise
            raise errors.error(errors.LOGIN, self.endpoint, str(error), error.number) from None
        if tuple(map(int, version.split(".")[:2])) < _OLDEST:
            message = (
                f"Connection {self.endpoint.name} reaches ClickHouse {version}, and dpone needs"
                f" {_OLDEST[0]}.{_OLDEST[1]} or later."
            )
            raise errors.error(_TOO_OLD, self.endpoint, message)
        agreed = settings.negotiate(self._transport, readonly=self._readonly)
        self._transport.configure(agreed.session)
        return agreed

    def _prepare(self, sql: str) -> None:
        self._end_feed()  # An insert's batches may come from code that uses the session.
        self._end_stream()
        if _UNDECODED.search(sql):
            raise errors.error(errors.STATEMENT, self.endpoint, "The SQL is not valid UTF-8.")
        if self._readonly:
            # The `readonly` setting protects tables, but not files and table functions.
            ask = f"SELECT formatQuery({text.literal(sql)})"
            ((formatted,),) = self._call(partial(self._transport.rows, ask))
            if _WRITES_ELSEWHERE.search(formatted):
                message = "The statement would write, and this session is read-only."
                raise errors.error(errors.READ_ONLY, self.endpoint, message, 164)

    @contextmanager
    def _second_session(self) -> Iterator["Session"]:
        other = Session(type(self._transport)(self.endpoint), readonly=self._readonly)
        with closing(other), other._cancelling():
            yield other

    def _send(
        self, table: Table, types: Mapping[str, str], rows: Iterable[tuple[int, pa.Table]]
    ) -> None:
        """Returns once the chunks are on their way. Each comes with the number of its part."""
        self._end_feed()
        inserter = Inserter(self._transport, table, types, self._settings.insert)
        for part, chunk in rows:
            layout, plain = inserter.prepare(chunk)
            if self._feed is None:
                self._end_stream()
                self._feed = Feed()
                self._start(partial(self._feed.drain, lambda of, some: inserter.write(of[1], some)))
            if not self._feed.put((part, layout), plain):
                self._end_feed()  # Raises the statement's error.
        if self._feed:
            self._feed.end()

    def _end_feed(self) -> None:
        if self._feed and self._running:
            self._feed.end()
            _result(self._running)
            self._feed = None

    def _end_stream(self) -> None:
        batches, self._streaming = self._streaming, None
        if batches:
            # A ValueError says that a thread still waits in it for a server that never answered.
            with suppress(ClickHouseError, ValueError):
                batches.close()

    def _call(self, work: Callable[[], T]) -> T:
        with self._cancelling():
            future = self._start(work)
            if not wait_for_any(future, seconds=_SILENT_SECONDS):
                _log.warning("ClickHouse (%s) is still working on a statement.", self.endpoint.name)
            return _result(future)

    def _start(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._running = future
        return in_background(work, "clickhouse", future)

    @contextmanager
    def _cancelling(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._feed:
                self._feed.end(discard=True)
                self._feed = None
            running, deadline = self._running, time.monotonic() + self._transport.patience
            if running:
                running.cancel()  # This stops only work that has not begun.
            # Repeated, since a request to cancel can overtake the statement.
            while running and not running.done() and time.monotonic() < deadline:
                with suppress(ClickHouseError):
                    self._transport.cancel()
                wait([running], 0.2)
            self._running = None
            raise


def _result(future: Future[T]) -> T:
    wait_for_any(future)
    return future.result()


def _binary(column: pa.Array) -> pa.Array:
    textual = pa.types.is_string(column.type) or pa.types.is_fixed_size_binary(column.type)
    return column.cast(pa.binary()) if textual else column
