"""Connections to MySQL: logging in, the settings of a read, waits for locks, and hooks."""

import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial

import pymysql

from dpone.contracts.errors import DponeError
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources import locks
from dpone.runtime.sources.mysql.errors import classified, number, refusal
from dpone.runtime.sources.mysql.options import Options, options, tls_context
from dpone.runtime.sources.mysql.wire import Connection, Row

_DAY = 86_400
_SERVER = "CONCAT_WS(' ', @@hostname, @@port, @@server_id)"
_FACTS = f"SELECT CONNECTION_ID(), {_SERVER}, VERSION(), @@sql_mode, @@lock_wait_timeout"
# The server's own sql_mode stays, since it says what the user's SQL means, but for these.
# They pad a CHAR or turn a zero date into NULL, or bring back those that do.
_LOSSY_MODES = {"PAD_CHAR_TO_FULL_LENGTH", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "TRADITIONAL"}
# sql_select_limit cuts a result without a word. The timeouts would hang up on a slow reader.
# MySQL would give a table's size and the time of its last write as they were up to a day ago.
_READING = f"""
SET lock_wait_timeout = %s, sql_mode = %s, time_zone = '+00:00', sql_auto_is_null = 0,
  sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741823, sql_notes = 0,
  net_write_timeout = {_DAY}, wait_timeout = {_DAY}
  /*M! , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */
  /*!80003 , information_schema_stats_expiry = 0 */
"""
# A peer that vanishes is noticed in two minutes, where the system would wait two hours.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


@dataclass(frozen=True)
class MySqlSession:
    """`server` tells this server from others that answer at the same address."""

    endpoint: Endpoint
    options: Options
    connection: Connection
    server: str
    is_mariadb: bool
    version: tuple[int, ...]
    watch: locks.LockWatch

    def rows(self, statement: str, *values: object) -> list[Row]:
        with classified(self.endpoint):
            return self.connection.rows(statement, *values)

    def rows_if_granted(self, statement: str, *values: object) -> list[Row] | None:
        try:
            return self.rows(statement, *values)
        except DponeError as error:
            if error.code != "DPONE_SOURCE_PERMISSION_DENIED":
                raise
            return None

    @cached_property
    def started(self) -> int:
        """When the server started. It tells only its uptime, so that is read within one second."""
        for _ in range(10):
            [(before,)] = self.rows("SELECT UNIX_TIMESTAMP()")
            [(_, uptime)] = self.rows("SHOW GLOBAL STATUS LIKE 'Uptime'")
            if self.rows("SELECT UNIX_TIMESTAMP()") == [(before,)]:
                break
        return int(before) - int(uptime)

    @contextmanager
    def undecoded(self) -> Iterator[None]:
        """In here, text comes as its bytes in UTF-8, valid or not."""
        self.connection.use_unicode = False
        try:
            yield
        finally:
            self.connection.use_unicode = True


@contextmanager
def connect(endpoint: Endpoint, *, reading: bool = True) -> Iterator[MySqlSession]:
    """Unless it is for `reading`, a session has the server's own settings, and may write."""
    with closing(log_in(endpoint)) as connection:
        chosen = options(endpoint)
        with classified(endpoint):
            [(thread, server, version, modes, own_limit)] = connection.rows(_FACTS)
            # The servers' defaults are a day and a year.
            limit = chosen.lock_seconds or (
                own_limit if own_limit < _DAY else locks.DEFAULT_SECONDS
            )
            if reading:
                kept = [mode for mode in modes.split(",") if mode not in _LOSSY_MODES]
                connection.rows(_READING, limit, ",".join(kept))
                connection.rows(
                    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                )
            else:
                rows = f", innodb_lock_wait_timeout = {limit}" if chosen.lock_seconds else ""
                connection.rows(f"SET lock_wait_timeout = {limit}{rows}")
        looks = partial(_looks, endpoint, server, thread, lambda: watch.subject)
        watch: locks.LockWatch = locks.LockWatch(endpoint, limit, looks, "a table")
        connection.watching = watch.watching
        connection.interrupt = partial(_interrupt, endpoint, server, thread)
        numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
        yield MySqlSession(
            endpoint, chosen, connection, server, "MariaDB" in version, numbers, watch
        )


def log_in(endpoint: Endpoint) -> Connection:
    chosen = options(endpoint)
    context = tls_context(endpoint, chosen)
    connection = Connection(
        context,
        host=endpoint.host or "localhost",
        port=endpoint.port,
        unix_socket=chosen.unix_socket,
        user=endpoint.username,
        password=(endpoint.password or "").encode(),  # The driver would take it for Latin-1.
        database=endpoint.database,
        connect_timeout=chosen.connect_timeout,
        program_name="dpone",
        ssl=None if chosen.ssl_mode == "preferred" else context,
        ssl_disabled=chosen.ssl_mode == "disabled",
    )
    code = "DPONE_SOURCE_LOGIN_FAILED"
    with classified(endpoint):
        try:
            connection.log_in()
        except RuntimeError as error:
            fix = "This account's way of logging in needs: pip install 'pymysql[rsa,ed25519]'"
            raise refusal(endpoint, code, str(error), fix) from None
        except pymysql.Error as error:
            if number(error) not in (1044, 1049):
                raise
            fix = "Check the connection's database, and that its user has a right in it."
            raise refusal(endpoint, code, error.args[1], fix) from None
    for name, value in _KEEPALIVE.items():
        with suppress(AttributeError, OSError):  # Each system has some, and a socket file none.
            connection._sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


def execute(statements: Sequence[str], endpoint: Endpoint) -> None:
    with connect(endpoint, reading=False) as session:
        # Unlike BEGIN, this also covers what follows a statement that commits by itself.
        for statement in ("SET autocommit = 0", *statements, "COMMIT"):
            session.rows(statement)


def _interrupt(endpoint: Endpoint, server: str, thread: int) -> None:
    with suppress(DponeError, pymysql.Error), closing(log_in(endpoint)) as other:
        # Behind a load balancer, that number may be a stranger's on another server.
        if other.rows(f"SELECT {_SERVER}") == [(server,)]:
            other.rows(f"KILL QUERY {thread}")


def _looks(endpoint: Endpoint, server: str, thread: int, subject: Callable[[], str]) -> locks.Looks:
    state = f"SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = %s AND {_SERVER} = %s"
    with closing(log_in(endpoint)) as other, classified(endpoint):
        while found := other.rows(state, thread, server):
            waits = (found[0][0] or "").startswith("Waiting for") and found[0][0].endswith("lock")
            yield f"a lock on {subject()}" if waits else ""
