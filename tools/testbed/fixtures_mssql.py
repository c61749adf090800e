"""The fixture `mssql`, on the SQL Server that DPONE_TEST_MSSQL_URL names, and a scripted `peer`."""

import atexit
import os
import platform
import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from dpone.contracts.bindings import Bindings
from dpone.contracts.plan import ConnectionRef
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.sources.mssql.connection import connect
from dpone.runtime.sources.mssql.session import SqlServerSession
from testbed.tds import Peer, tds_peer

CONNECTION = ConnectionRef(name="shop", type="mssql")


@dataclass(frozen=True)
class SqlServer:
    """A database, with an administrator's log-in, and the schema in it that a test may fill."""

    url: str
    schema: str = "dbo"

    @property
    def endpoint(self) -> Endpoint:
        return resolve(CONNECTION, Bindings(file_root="/"), {"DPONE_CONN_SHOP": self.url})

    @property
    def babelfish(self) -> bool:
        return _is_babelfish()

    def connect(self) -> closing[SqlServerSession]:
        session = SqlServerSession(self.endpoint)
        if self.babelfish:
            session.command("EXEC sp_babelfish_configure 'escape_hatch_rowversion', 'ignore'")
        return closing(session)

    def execute(self, *batches: str) -> None:
        """Run each batch, with `$.` standing for the schema."""
        with self.connect() as session:
            for batch in batches:
                session.command(self.sql(batch))

    def query(self, select: str) -> list[tuple[Any, ...]]:
        with self.connect() as session:
            return [tuple(row) for row in session.query(self.sql(select))]

    def sql(self, text: str) -> str:
        return text.replace("$.", f"{self.schema}.")

    def at(self, database: str | None = None, **options: str) -> "SqlServer":
        """The same server, with another database or further options."""
        parts = urlsplit(self.url)
        query = urlencode(dict(parse_qsl(parts.query)) | options, quote_via=quote)
        path = f"/{database}" if database else parts.path
        return SqlServer(parts._replace(path=path, query=query).geturl(), self.schema)


def odbc_driver() -> str:
    """Microsoft's ODBC driver as mssql-python ships it, which pyodbc loads by its path."""
    machine = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
    folder = Path(str(files("mssql_python_odbc")), "libs/linux/debian_ubuntu", machine, "lib")
    return str(next(folder.glob("libmsodbcsql-*")))


def _server() -> SqlServer:
    return SqlServer(os.environ["DPONE_TEST_MSSQL_URL"])


@cache
def _is_babelfish() -> bool:
    with closing(SqlServerSession(_server().endpoint)) as session:
        return "Babelfish" in session.query("SELECT @@VERSION")[0][0]


@cache
def scratch_database(*, snapshots: bool = True) -> str:
    """A database of this process's own, dropped when the process ends."""
    server, name = _server(), f"dpone_test_{secrets.token_hex(4)}"
    server.execute(f"CREATE DATABASE {name}")
    # Threads cannot start once the interpreter is exiting, so this goes past `SqlServerSession`.
    atexit.register(_drop, server.endpoint, name)
    if snapshots and not server.babelfish:
        server.execute(f"ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON")
    return name


def _drop(endpoint: Endpoint, database: str) -> None:
    with closing(connect(endpoint)) as connection:
        connection.execute(f"DROP DATABASE {database}")


@pytest.fixture(params=["arrow", "pyodbc"])
def mssql(request: pytest.FixtureRequest) -> SqlServer:
    """An empty schema, reached through each of the two readers."""
    if not os.environ.get("DPONE_TEST_MSSQL_URL"):
        pytest.skip("DPONE_TEST_MSSQL_URL names no SQL Server")
    named = _server().endpoint.options.get("driver")
    driver = "" if request.param == "arrow" else named or odbc_driver()
    url = _server().at(scratch_database(), driver=driver).url
    server = SqlServer(url, f"s{secrets.token_hex(4)}")
    server.execute(f"CREATE SCHEMA {server.schema}")
    return server


@pytest.fixture(params=["arrow", "pyodbc"])
def driver(request: pytest.FixtureRequest) -> str:
    """The option `driver` for each of the two readers."""
    return "" if request.param == "arrow" else odbc_driver()


@pytest.fixture
def peer() -> Iterator[Peer]:
    with tds_peer() as running:
        yield running


def at_port(port: int, driver: str, **options: str) -> SqlServer:
    """A scripted peer, or a relay to one."""
    return SqlServer(f"mssql://etl:hunter2@127.0.0.1:{port}/shop").at(driver=driver, **options)
