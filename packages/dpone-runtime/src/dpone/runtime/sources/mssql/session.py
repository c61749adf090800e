"""One connection, whose statements an interrupt or another thread can cancel."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, nullcontext, suppress
from typing import Any, TypeVar, cast

import pyarrow as pa

from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.interrupts import DRIVER_THREAD, in_background, wait_for_any
from dpone.runtime.sources import locks
from dpone.runtime.sources.mssql import batches, blocking, connection
from dpone.runtime.sources.mssql.errors import cancelled, classified, cut_short
from dpone.runtime.sources.mssql.types import ServerColumn

T = TypeVar("T")
_CLOSE_SECONDS = 3
# When the link drops between two rows, mssql-python can end a result as if it were whole. So a
# result counts only if this one follows it, with the server's own account of that statement.
_RECEIPT = "\n;SELECT ROWCOUNT_BIG() AS dpone_rows, @@ERROR AS dpone_error"
# The default is to wait for a lock for ever.
_START = """
IF @@LOCK_TIMEOUT < 0 OR 1 = {declared:d} SET LOCK_TIMEOUT {seconds}000;
SELECT @@SPID, @@LOCK_TIMEOUT"""
_INSTANCE = "SELECT CAST(SERVERPROPERTY('InstanceName') AS nvarchar(128))"


class SqlServerSession:
    """Drivers are called on another thread: Python runs no signal handler inside them."""

    def __init__(self, endpoint: Endpoint, *, watched: bool = True) -> None:
        self._endpoint = endpoint
        seconds = locks.declared_seconds(endpoint, connection.option(endpoint, locks.OPTION))
        self._odbc = bool(connection.option(endpoint, "driver"))
        module = connection.driver_module(endpoint)
        self._errors = (module.Error, getattr(module, "ConnectionStringParseError", module.Error))
        self._busy = threading.Lock()
        self._closed: Future[None] = Future()
        self._cursor: Any = None
        self._stop: Callable[[], None] | None = None
        self._watch: locks.LockWatch | None = None
        self._connection = self._call(lambda: connection.connect(endpoint))
        try:
            start = _START.format(declared=bool(seconds), seconds=seconds or locks.DEFAULT_SECONDS)
            [(self._id, limit)] = self.query(start)
            if named := connection.unheeded_instance(endpoint):
                connection.check_instance(endpoint, named, self.query(_INSTANCE)[0][0])
        except BaseException:
            self.close()
            raise
        if watched:
            self._watch = locks.LockWatch(endpoint, limit / 1000, self._looks, "a table")

    def works_on(self, subject: str) -> None:
        """Name what the next statements may wait for, in case the server does not."""
        if self._watch:
            self._watch.subject = subject

    def query(self, sql: str, *parameters: str) -> list[Any]:
        def rows() -> list[Any]:
            results = _results(self._start(sql + _RECEIPT, *parameters))
            self._receipt(results)
            return [row for _, result in results[:-1] for row in result]

        return self._call(rows)

    def command(self, sql: str) -> None:
        """Run a batch as it is. Only a later `query` proves that the link outlived it."""
        self._call(lambda: self._drain(self._start(sql)))

    def plan(self, sql: str) -> str:
        """The statement's estimated plan, as XML. The statement does not run."""
        self.command("SET SHOWPLAN_XML ON")
        results = self._call(lambda: _results(self._start(sql)))
        self.command("SET SHOWPLAN_XML OFF")
        plan = "".join(row[0] for _, rows in results for row in rows)
        if not plan.rstrip().endswith("</ShowPlanXML>"):
            raise cut_short(self._endpoint, "the end of a plan never arrived")
        return plan

    def stream(self, sql: str, fields: Sequence[ServerColumn]) -> Iterator[pa.RecordBatch]:
        def read() -> Iterator[pa.RecordBatch]:
            cursor, received = self._start(sql + _RECEIPT), 0
            # mssql-python's `cancel` refuses to stop an Arrow fetch. Its handle's is ODBC's own.
            self._stop = cursor.cancel if self._odbc else lambda: cursor.hstmt._cancel()
            fetch = batches.from_rows if self._odbc else batches.from_arrow
            pieces = fetch(cursor, fields) if cursor.description else iter(())
            for batch in batches.gathered(pieces, fields):
                received += batch.num_rows
                yield batch
            sent = self._receipt(_results(cursor) if cursor.nextset() else [])
            self._stop = None
            if sent != received:
                raise cut_short(self._endpoint, f"{received:,} of its {sent:,} rows arrived")

        reading = read()
        while (batch := self._call(lambda: next(reading, None))) is not None:
            yield batch

    def close(self) -> None:
        """Stop what is running, roll back what is not committed, and disconnect."""
        self._closed.set_result(None)
        # A cancel waits for the server's answer, which a lost network never brings.
        wait([in_background(self._disconnect, DRIVER_THREAD)], timeout=_CLOSE_SECONDS)

    def _looks(self) -> locks.Looks:
        with closing(SqlServerSession(self._endpoint, watched=False)) as other:
            other.command("SET LOCK_TIMEOUT 1000")
            while self._watch:
                yield blocking.look(other.query, self._id, self._watch.subject)

    def _receipt(self, results: list[tuple[str, list[Any]]]) -> int:
        """How many rows the server says that it sent."""
        name, rows = results[-1] if results else ("", [])
        if name != "dpone_rows" or not rows:
            raise cut_short(self._endpoint, "its end never arrived")
        sent, error = rows[0]
        if error:
            raise cut_short(self._endpoint, f"the server ended it with error {error}")
        return int(sent)

    def _disconnect(self) -> None:
        # A cancel that comes just before its statement is lost, so it is repeated.
        while not self._busy.acquire(timeout=0.1):
            with suppress(*self._errors):
                if cursor := self._cursor:
                    (self._stop or cursor.cancel)()
        try:
            # ODBC lets a driver refuse to disconnect in a transaction, which would keep its locks.
            self._start("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION")
        finally:
            self._busy.release()
            self._connection.close()

    def _start(self, sql: str, *parameters: str) -> Any:
        self._release()
        self._cursor = self._connection.cursor()
        return self._cursor.execute(sql, *parameters)

    def _release(self) -> None:
        cursor, stop, self._cursor, self._stop = self._cursor, self._stop, None, None
        if stop:
            stop()  # Or closing the cursor would first read the rest of its rows.
        if cursor:
            cursor.close()

    def _drain(self, cursor: Any) -> None:
        """Any result may be an error, and the driver drops one among rows that are not fetched."""
        while True:
            if cursor.description and self._odbc:
                cursor.skip(2**31 - 1)  # Converts no value, so it meets no type that it lacks.
            elif cursor.description:
                while cursor.fetchone():
                    pass
            if not cursor.nextset():
                return

    def _call(self, work: Callable[[], T]) -> T:
        def alone() -> Any:
            with self._busy:
                return None if self._closed.done() else work()

        try:
            with self._watch.watching() if self._watch else nullcontext():
                outcome = in_background(alone, DRIVER_THREAD)
                wait_for_any(outcome, self._closed)
                # Asked first, since a cancelled read can look like a broken link.
                if self._closed.done():
                    raise cancelled(self._endpoint)
                return cast(T, outcome.result())
        except self._errors as error:
            raise classified(error, self._endpoint) from None
        except RuntimeError as error:  # mssql-python's, when the link drops inside a value.
            raise cut_short(self._endpoint, str(error)) from None


def _results(cursor: Any) -> list[tuple[str, list[Any]]]:
    """Each result from the cursor's present one on: its first column's name, and its rows."""
    results = []
    while True:
        if cursor.description:
            results.append((cursor.description[0][0], cursor.fetchall()))
        if not cursor.nextset():
            return results


def execute(statements: Sequence[str], endpoint: Endpoint) -> None:
    with closing(SqlServerSession(endpoint)) as session:
        session.works_on("a table that the hook uses")
        # Without XACT_ABORT, a batch would go on past most errors.
        session.command("SET XACT_ABORT ON")
        # The server refuses ALTER DATABASE in a transaction.
        if not (len(statements) == 1 and statements[0].upper().startswith("ALTER DATABASE")):
            session.command("BEGIN TRANSACTION")
        for statement in statements:
            session.command(statement)
        # Transactions nest, and only the outermost COMMIT commits.
        session.query("WHILE @@TRANCOUNT > 0 COMMIT TRANSACTION")
