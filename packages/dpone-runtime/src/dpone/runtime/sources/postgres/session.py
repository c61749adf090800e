"""Connections to PostgreSQL: logging in, read-only snapshots, and hooks."""

import os
import ssl
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from dpone.contracts.errors import failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.resolve import is_local
from dpone.runtime.interrupts import checkpoint
from dpone.runtime.sources import locks, lookback
from dpone.runtime.sources.postgres.errors import classified

_OWN_OPTIONS = ("row_security", "parallel_reads", locks.OPTION, lookback.OPTION)
_MOST_READS = 16
_DEFAULTS = {
    "application_name": "dpone",
    "connect_timeout": "15",
    # A peer that vanishes is noticed in two minutes, where the system would wait two hours.
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
# All LOCAL, so that nothing lingers on a pooled connection. lc_monetary is left alone: it says
# where the decimal point of a stored `money` value is.
_BEGIN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {snapshot}
SHOW TimeZone;
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO';
SET LOCAL IntervalStyle = 'iso_8601';
SET LOCAL extra_float_digits = 3;
SET LOCAL bytea_output = 'hex';
SET LOCAL standard_conforming_strings = on;
SET LOCAL jit = off;
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL row_security = {row_security}
"""
# The default, 0, is to wait for a lock for ever. Behind a pooler, only the server knows the PID.
_LIMIT = """
SELECT pg_backend_pid(), extract(epoch FROM set_config('lock_timeout',
  coalesce(%s::text, nullif(current_setting('lock_timeout'), '0'), %s::text), true)::interval)
"""
# A wait for a row is one for a transaction, during which the waiter has a `tuple` lock on the row.
_WAIT = """
SELECT (SELECT relation::regclass::text FROM pg_locks
        WHERE pid = %(pid)s AND relation IS NOT NULL AND (NOT granted OR locktype = 'tuple')
        LIMIT 1),
  blocker, usename, application_name
FROM unnest(pg_blocking_pids(%(pid)s)) blocker LEFT JOIN pg_stat_activity ON pid = blocker
ORDER BY xact_start LIMIT 1
"""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    subject = "a table"  # What its statements may wait for, in case no second connection can look.
    watch: locks.LockWatch | None = None

    @cached_property
    def types(self) -> dict[tuple[Any, ...], tuple[Any, ...]]:
        """What each declared type has been resolved to."""
        return {}

    @cached_property
    def loose_collations(self) -> list[int]:
        found = self.execute("SELECT oid::int8 FROM pg_collation WHERE NOT collisdeterministic")
        return [oid for (oid,) in found]

    def watching(self) -> AbstractContextManager[None]:
        return self.watch.watching() if self.watch else nullcontext()

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """psycopg resumes a statement ten times a second, which is when a thread can be stopped."""

        def interruptible() -> Generator[Any, Any, Any]:
            ready = None
            try:
                while True:
                    if not (ready := (yield gen.send(ready))):
                        checkpoint()
                        while unwatched:
                            slow.enter_context(unwatched.pop())
            except StopIteration as end:
                return end.value

        # A watch is a thread, which a statement that ends at once can do without.
        unwatched = [self.watching()]
        with ExitStack() as slow:
            return super().wait(interruptible(), *args, **options)


@contextmanager
def connect(endpoint: Endpoint) -> Iterator[Connection]:
    parallel_reads(endpoint)  # A bad value fails every use, not only a large read.
    lookback.is_trusted(endpoint)
    with classified(endpoint):
        connection = Connection.connect(
            psycopg.conninfo.make_conninfo("", **parameters(endpoint)),
            autocommit=True,
            prepare_threshold=None,
        )
    try:
        yield connection
    finally:
        cancel(connection)
        connection.close()


def parameters(endpoint: Endpoint) -> dict[str, Any]:
    """What libpq is told. A connection's own options win over dpone's defaults."""
    given = {
        "host": endpoint.host,
        "port": endpoint.port,
        "dbname": endpoint.database,
        "user": endpoint.username,
        "password": endpoint.password,
        "sslrootcert": endpoint.ca_file,
    }
    secure = endpoint.secure
    if secure is None:
        elsewhere = {"service", "hostaddr"} & endpoint.options.keys()
        secure = bool(elsewhere) or not is_local(endpoint.host or os.environ.get("PGHOST"))
    chosen: dict[str, Any] = {
        **_DEFAULTS,
        "sslmode": "verify-full" if secure else "prefer",
        **{key: value for key, value in given.items() if value is not None},
        **{key: value for key, value in endpoint.options.items() if key not in _OWN_OPTIONS},
        "client_encoding": "UTF8",
    }
    own_root = "PGSSLROOTCERT" in os.environ or Path("~/.postgresql/root.crt").expanduser().exists()
    if chosen["sslmode"] == "verify-full" and not own_root:
        # The OpenSSL inside psycopg's wheel does not know where this system keeps certificates.
        chosen.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile or "system")
    return chosen


def parallel_reads(endpoint: Endpoint) -> int:
    text = endpoint.options.get("parallel_reads", "1")
    if text not in map(str, range(1, _MOST_READS + 1)):
        raise failure(
            "DPONE_CONNECTION_INVALID",
            f"PostgreSQL connection {endpoint.name!r} has an invalid option `parallel_reads`.",
            f"Give a number of connections from 1 to {_MOST_READS}.",
            stage="source",
        )
    return int(text)


def begin(connection: Connection, endpoint: Endpoint, snapshot: str = "") -> str:
    """Start a read-only transaction with pinned settings, and return the server's time zone.

    With row_security off, a query that a policy would filter fails.
    """
    filtered = endpoint.options.get("row_security", "").lower() in ("true", "on", "1")
    cursor = connection.execute(_BEGIN.format(snapshot=snapshot, row_security=filtered))
    while not cursor.description:
        cursor.nextset()
    limit_lock_waits(connection, endpoint)
    return str(cursor.fetchall()[0][0])


def limit_lock_waits(connection: Connection, endpoint: Endpoint) -> int:
    """Set this transaction's limit, and return it in milliseconds.

    It is the connection's option, or else the user's own setting, or else ours.
    """
    declared = locks.declared_seconds(endpoint, endpoint.options.get(locks.OPTION))
    limits = [declared and f"{declared}s", f"{locks.DEFAULT_SECONDS}s"]
    [(pid, seconds)] = connection.execute(_LIMIT, limits)
    looks = partial(_looks, endpoint, pid)
    connection.watch = locks.LockWatch(endpoint, float(seconds), looks, connection.subject)
    return round(1000 * float(seconds))


def _looks(endpoint: Endpoint, pid: int) -> locks.Looks:
    with connect(endpoint) as other, classified(endpoint):
        while True:
            found = other.execute(_WAIT, {"pid": pid}).fetchone()
            yield locks.describe(found[0] or "a row or other object", *found[1:]) if found else ""


def cancel(connection: Connection) -> None:
    """Stop the statement in flight. Closing alone would leave it running until it next writes."""
    if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=5)


def execute(statements: Sequence[str], endpoint: Endpoint) -> None:
    with connect(endpoint) as connection, classified(endpoint):
        # Asked beforehand, since a hook's SET TRANSACTION must come before any query.
        limit = limit_lock_waits(connection, endpoint)
        # A lone statement is atomic already, and VACUUM and its kin refuse to be in a transaction.
        connection.autocommit = alone = len(statements) == 1
        try:
            for statement in statements:
                if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    connection.execute(f"SET {'' if alone else 'LOCAL'} lock_timeout = {limit}")
                connection.execute(statement)
            connection.commit()
        finally:
            # A pooler would hand the setting on to its next client.
            if alone and connection.pgconn.transaction_status == TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    connection.execute("RESET lock_timeout")
