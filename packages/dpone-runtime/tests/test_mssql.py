"""The SQL Server source without a server: its T-SQL, type map, log-in text and errors."""

# ruff: noqa: E501, F811

import os
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import Mock

import mssql_python
import pyarrow as pa
import pyodbc
import pytest

from dpone.contracts.errors import DponeError, Exit
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import batches, isolation, metadata, tsql
from dpone.runtime.sources.mssql.connection import connect, connection_string, unheeded_instance
from dpone.runtime.sources.mssql.errors import classified
from dpone.runtime.sources.mssql.reader import by_size, select
from dpone.runtime.sources.mssql.session import SqlServerSession
from dpone.runtime.sources.mssql.types import RULES, ServerColumn, kind_of
from dpone.runtime.sources.mssql.window import condition
from dpone.runtime.sources.source import Window
from testbed.fixtures_mssql import odbc_driver
from testbed.fixtures_postgres import pg  # noqa: F401

ENDPOINT = Endpoint("shop", "mssql", host="db.example.com", secure=True)


def code_of(call, *arguments):
    with pytest.raises(DponeError) as caught:
        call(*arguments)
    return caught.value.code


def test_the_map_covers_every_built_in_type_that_can_be_read_exactly():
    built_in = """bigint binary bit char date datetime datetime2 datetimeoffset decimal float
    geography geometry hierarchyid image int json money nchar ntext numeric nvarchar real
    smalldatetime smallint smallmoney sql_variant sysname text time timestamp tinyint
    uniqueidentifier varbinary varchar vector xml"""
    assert [name for name in built_in.split() if kind_of(name, None) not in RULES] == ["vector"]


@pytest.mark.parametrize(
    ("system_type", "user_type", "kind"),
    [
        ("varchar(7)", "Code", "varchar"),
        (None, "geography", "geography"),
        ("varbinary", "vector", "vector"),
        ("timestamp", None, "rowversion"),
    ],
)
def test_aliases_and_clr_types_are_resolved(system_type, user_type, kind):
    assert kind_of(system_type, user_type) == kind


@pytest.mark.parametrize(
    ("field", "type_", "selected"),
    [
        (ServerColumn("c", "int", nullable=False), "Int32", "c"),
        (ServerColumn("c", "numeric", 0, 38, 10), "Nullable(Decimal(38, 10))", "c"),
        (ServerColumn("c", "money"), "Nullable(Decimal(19, 4))", "CAST(c AS decimal(19, 4))"),
        (ServerColumn("c", "varchar", 4000), "Nullable(String)", "CAST(c AS nvarchar(4000))"),
        (ServerColumn("c", "varchar", 4001), "Nullable(String)", "CAST(c AS nvarchar(max))"),
        (ServerColumn("c", "varchar", -1), "Nullable(String)", "CAST(c AS nvarchar(max))"),
        (ServerColumn("c", "datetime2", scale=6), "Nullable(DateTime64(6, 'UTC'))", "c"),
        (ServerColumn("c", "datetime2", scale=7), "Nullable(DateTime64(7, 'UTC'))", "CAST(c AS nvarchar(27))"),
        (ServerColumn("c", "datetimeoffset", scale=7), "Nullable(DateTime64(7, 'UTC'))", "CAST(CAST(SWITCHOFFSET(c, '+00:00') AS datetime2(7)) AS nvarchar(27))"),
        (ServerColumn("c", "rowversion", nullable=False), "UInt64", "CAST(CAST(c AS binary(8)) AS bigint)"),
    ],
)  # fmt: skip
def test_awkward_types_are_converted_by_the_server(field, type_, selected):
    assert (field.column().type, field.select("c")) == (type_, selected)


def test_short_values_of_max_columns_are_read_apart_from_long_ones():
    fields = [
        ServerColumn("id", "int"),
        ServerColumn("a", "nvarchar", -1),
        ServerColumn("b", "image"),
    ]
    (short, (if_short,)), (long, (if_long,)) = by_size(fields)
    assert [field.select("c") for field in short] == [
        "c",
        "CAST(c AS nvarchar(4000))",
        "CAST(c AS varbinary(4000))",
    ]
    assert if_short == "ISNULL(DATALENGTH([a]), 0) <= 4000 AND ISNULL(DATALENGTH([b]), 0) <= 4000"
    assert [field.select("c") for field in long] == ["c", "c", "CAST(c AS varbinary(max))"]
    assert if_long == f"NOT ({if_short})" and batches.fetch_rows(long) <= 16
    assert len(by_size([*fields, ServerColumn("x", "xml")])) == len(by_size(fields[:1])) == 1


@pytest.mark.parametrize(("unmask", "type_"), [([], None), ([(1,)], "Int32")])
def test_a_masked_or_computed_column_is_read_only_with_its_real_values(unmask, type_):
    columns = [(7, "t", name, "int", None, None, 10, 0, 0) for name in ("id", "pay", "tax")]
    maskable = [("pay", True), ("tax", False)]
    session = Mock(**{"query.side_effect": [[(7, 7)], columns, maskable, unmask]})
    fields = metadata.table_fields(session, Table(schema_name="dbo", name="t"))
    assert [field.column().type for field in fields] == ["Int32", type_, type_]


def test_an_unknown_type_has_no_mapping():
    column = ServerColumn("c", "vector").column()
    assert (column.type, column.source_type) == (None, "vector")


@pytest.mark.parametrize(
    ("field", "bound", "literal"),
    [
        (ServerColumn("c", "date"), "2025-02-01", "'2025-02-01' AS date"),
        (ServerColumn("c", "date"), "0000-12-31", "'0001-01-01' AS date"),
        (ServerColumn("c", "datetime"), "2025-02-01 10:00:00", "'2025-02-01T10:00:00' AS datetime"),
        (ServerColumn("c", "datetime"), "1752-12-31 23:45:00", "'1753-01-01T00:00:00' AS datetime"),
        (ServerColumn("c", "smalldatetime"), "2025-02-01 10:00:01", "'2025-02-01T10:01:00' AS smalldatetime"),
        (ServerColumn("c", "smalldatetime"), "2079-06-06 23:59:01", None),
        (ServerColumn("c", "datetimeoffset", scale=7), "2025-02-01 10:00:00", "'2025-02-01T10:00:00+00:00' AS datetimeoffset(7)"),
        (ServerColumn("c", "tinyint"), "-5", "0 AS tinyint"),
        (ServerColumn("c", "tinyint"), "256", None),
        (ServerColumn("c", "numeric", 0, 38, 2), "9" * 35 + ".111", "9" * 35 + ".12 AS numeric(38, 2)"),
        (ServerColumn("c", "rowversion"), str(2**63), "0x8000000000000000 AS binary(8)"),
    ],
)  # fmt: skip
def test_a_bound_is_cast_to_the_columns_own_type(field, bound, literal):
    expected = f"[c] >= CAST({literal})" if literal else "1 = 0"
    assert condition(field, Window(field.column(), bound)) == f"({expected} OR [c] IS NULL)"


def test_text_is_no_cursor():
    field = ServerColumn("c", "varchar", 5)
    assert code_of(condition, field, Window(field.column(), "1")) == "DPONE_CURSOR_INVALID"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a FROM t ORDER BY a", "SELECT x FROM (SELECT a FROM t ) AS [source] WHERE p"),
        ("SELECT TOP 5 a FROM t ORDER BY a", "SELECT x FROM (SELECT TOP 5 a FROM t ORDER BY a ) AS [source] WHERE p"),
        ("SELECT a FROM t ORDER BY a OFFSET 1 ROW", "SELECT x FROM (SELECT a FROM t ORDER BY a OFFSET 1 ROW ) AS [source] WHERE p"),
        ("SELECT offset FROM t ORDER BY offset", "SELECT x FROM (SELECT offset FROM t ) AS [source] WHERE p"),
        ("SELECT TOP 1 a FROM t UNION SELECT 1 ORDER BY a", "SELECT x FROM (SELECT TOP 1 a FROM t UNION SELECT 1 ) AS [source] WHERE p"),
        ("SELECT RANK() OVER (ORDER BY a) [order], 'order by (' s FROM t", "SELECT x FROM (SELECT RANK() OVER (ORDER BY a) [order], 'order by (' s FROM t ) AS [source] WHERE p"),
        ("/* /* ( */ */ ;with a (n) as (select 1), b as (select 2) select n from a order by n option (maxrecursion 0)",
         "with a (n) as (select 1), b as (select 2) SELECT x FROM (select n from a ) AS [source] WHERE p option (maxrecursion 0)"),
        ("WITH a AS (SELECT 1 n) (SELECT n FROM a)", "WITH a AS (SELECT 1 n) SELECT x FROM ((SELECT n FROM a) ) AS [source] WHERE p"),
        ("WITH XMLNAMESPACES ('u' AS p) SELECT 1 n", "WITH XMLNAMESPACES ('u' AS p) SELECT x FROM (SELECT 1 n ) AS [source] WHERE p"),
    ],
)  # fmt: skip
def test_a_query_is_nested(sql, expected):
    assert " ".join(select(["x"], tsql.nested(sql), ["p"]).split()) == expected


def test_parentheses_must_match():
    for predicate in ("a = 1) OR (b = 2", "a = { 1) OR (b = 2 }"):
        assert code_of(tsql.tokens, predicate) == "DPONE_SOURCE_QUERY_INVALID"


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("SELECT a FROM t WITH (INDEX(1), nolock)", "NOLOCK"),
        ("SELECT a FROM t(READPAST)", "READPAST"),
        ("SELECT a FROM t WITH (REPEATABLEREAD)", "REPEATABLEREAD"),
        ("SELECT a FROM t OPTION (TABLE HINT (t, READUNCOMMITTED))", "READUNCOMMITTED"),
        ("SELECT nolock, ('NOLOCK'), ([nolock]), (t.nolock) FROM t -- (NOLOCK)", None),
    ],
)
def test_hints_are_told_from_names_and_text(sql, hint):
    assert tsql.unsafe_hint(sql) == hint


def test_the_names_in_from_clauses_are_found():
    sql = """SELECT a, b FROM [s].[t 1] x, u JOIN (v CROSS APPLY s.f(c, d)) ON e IN (g, h),
    (SELECT i, j FROM other..w) y WHERE k = 1 ORDER BY l, m"""
    names = list(tsql.sources(sql))
    assert names == ["[s].[t 1]", "u", "v", "s.f", "other..w"]
    assert tsql.parts("[a.b]..[c]]d]") == ["a.b", "", "c]d"]
    calls = tsql.functions("SELECT f(1), db /* x */ . s.g(1.5), db.$PARTITION.h(a), 1. FROM t")
    assert list(calls) == ["db.s.g", "db.$PARTITION.h"]


@pytest.mark.parametrize(
    ("versioning", "reach", "level"),
    [
        ((1, False, "READ_WRITE"), "THIS_DATABASE", "SNAPSHOT"),
        ((0, True, "READ_WRITE"), "THIS_DATABASE", "READ COMMITTED"),
        ((0, False, "READ_ONLY"), "THIS_DATABASE", "READ COMMITTED"),
        ((0, True, "READ_WRITE"), "OTHER_DATABASES", "SERIALIZABLE"),
        ((3, False, "READ_WRITE"), "THIS_DATABASE", "SERIALIZABLE"),
        ((0, False, "READ_WRITE"), "THIS_DATABASE", "SERIALIZABLE"),
    ],
)
def test_a_read_is_versioned_or_else_serializable(versioning, reach, level):
    session = Mock(**{"query.return_value": [versioning]})
    assert isolation.level(session, ENDPOINT, isolation.Reach[reach], lambda: 100_000) == level


@pytest.mark.parametrize(
    ("sql", "external"),
    [
        ("SELECT 1 FROM far.shop.dbo.t, OPENQUERY(far, 'x')", ["far.shop.dbo.t", "OPENQUERY"]),
        ("SELECT 1 FROM OPENROWSET(BULK 'f', SINGLE_CLOB) f CROSS APPLY dbo.t.x.nodes('a') n(c)", []),
        ("WITH EXECUTE AS OWNER AS BEGIN EXEC @n = dbo.f RETURN @n END", ["EXEC"]),
    ],
)  # fmt: skip
def test_what_leaves_the_server_is_found(sql, external):
    assert list(tsql.external(sql)) == external


def test_a_column_is_read_by_its_name_or_a_star():
    lists = ["t.[Tax]", "*", "t.*, 1", "CHECKSUM(*)", "COUNT(*)", "a * 2", "'tax'"]
    assert [tsql.may_read(f"SELECT {each} FROM t", "tax") for each in lists] == [True] * 4 + [False] * 3  # fmt: skip


@pytest.mark.parametrize("rows", [100_001, None])
def test_writers_are_blocked_for_long_only_when_that_is_declared(rows):
    session = Mock(**{"query.return_value": [(0, False, "READ_WRITE")]})
    rest = (isolation.Reach.THIS_DATABASE, lambda: rows)
    assert code_of(isolation.level, session, ENDPOINT, *rest) == "DPONE_SOURCE_WOULD_BLOCK"
    declared = replace(ENDPOINT, options={"isolation": "serializable"})
    assert isolation.level(session, declared, *rest) == "SERIALIZABLE"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"username": "etl", "password": "a;b}c={"}, "server=db.example.com;encrypt=yes;trustservercertificate=no;connectretrycount=0;uid=etl;pwd={a;b}}c={};app=dpone"),
        ({"secure": None, "host": "localhost", "port": 1}, "server=localhost,1;encrypt=no;trustservercertificate=yes;connectretrycount=0;app=dpone"),
        ({"options": {"instance": "A", "Trusted_Connection": "true", "isolation": "snapshot", "Encrypt": "strict"}},
         "server=db.example.com\\A;encrypt=strict;trustservercertificate=no;connectretrycount=0;app=dpone;trusted_connection=yes"),
        ({"options": {"driver": "FreeTDS", "Servername": "shop"}},
         "driver=FreeTDS;encryption=require;tds_version=7.4;clientcharset=UTF-8;app=dpone;servername=shop"),
        ({"secure": None, "host": None, "options": {"Driver": "{ODBC Driver 18}", "Server": "far"}},
         "driver={ODBC Driver 18};server=far;encrypt=yes;trustservercertificate=no;connectretrycount=0;app=dpone"),
        ({"secure": None, "host": None, "options": {"driver": "FreeTDS", "Servername": "far"}},
         "driver=FreeTDS;encryption=require;tds_version=7.4;clientcharset=UTF-8;app=dpone;servername=far"),
    ],
)  # fmt: skip
def test_connection_strings(changes, expected):
    assert connection_string(replace(ENDPOINT, **changes)) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"options": {"a=b;Encrypt": "no"}},
        {"options": {"driver": "FreeTDS"}},
        {"options": {"no_such_keyword": "1"}},
        {"options": {"login_timeout": "soon"}},
        {"options": {"lock_timeout_seconds": "0"}},
        {"password": "a\0b"},
        {"ca_file": "/no/such/file"},
    ],
)
def test_a_bad_connection_is_refused_before_it_is_tried(changes):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = replace(ENDPOINT, host="127.0.0.1", port=deaf.getsockname()[1], **changes)
        assert code_of(SqlServerSession, endpoint) == "DPONE_CONNECTION_INVALID"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"host": "db\\A"}, None),
        ({"host": "db\\A", "port": 1433}, "A"),
        ({"host": "tcp:db\\A, 1433"}, "A"),
        ({"host": "db,1433\\A"}, "A"),
        ({"host": "np:\\\\db\\pipe\\sql\\query", "port": 1433}, None),
        ({"options": {"Server": "db\\A,1433"}}, "A"),
        ({"options": {"Server": "db", "Instance": "A"}}, "A"),
        ({"port": 1433}, None),
    ],
)
def test_an_instance_is_checked_wherever_a_driver_may_ignore_it(changes, named):
    assert unheeded_instance(replace(ENDPOINT, **changes)) == named


def test_an_instance_is_named_once():
    twice = replace(ENDPOINT, host="db\\A", options={"instance": "B"})
    assert code_of(connection_string, twice) == "DPONE_CONNECTION_INVALID"


def test_a_missing_odbc_driver_is_named():
    endpoint = replace(ENDPOINT, host="127.0.0.1", options={"driver": "No Such Driver"})
    assert code_of(SqlServerSession, endpoint) == "DPONE_CONNECTOR_MISSING"


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["", odbc_driver()], ids=["arrow", "pyodbc"])
def test_a_certificate_is_trusted_only_with_its_ca_file(tmp_path, driver):
    """With Encrypt=strict, TLS comes before TDS, so a plain TLS server will do."""

    def certificate(name, *signer):
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name}"
        subprocess.run([*request.split(), *signer], cwd=tmp_path, check=True, capture_output=True)

    certificate("authority")
    certificate("localhost", "-CA", "authority.pem", "-CAkey", "authority.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "localhost.pem", tmp_path / "localhost.key")
    context.set_alpn_protocols(["tds/8.0"])
    options = {
        "driver": driver,
        "Encrypt": "strict",
        "login_timeout": "5",
    }

    def attempt(ca_file):
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
            port = listener.getsockname()[1]
            endpoint = replace(
                ENDPOINT, host="localhost", port=port, ca_file=ca_file, options=options
            )
            code, received = pool.submit(code_of, SqlServerSession, endpoint), b""
            listener.settimeout(10)
            with (
                suppress(OSError),
                context.wrap_socket(listener.accept()[0], server_side=True) as peer,
            ):
                received = peer.recv(1)
            return code.result(), bool(received)

    before = os.environ.get("SSL_CERT_FILE")
    assert attempt(None) == ("DPONE_SOURCE_TLS_FAILED", False)
    assert attempt(str(tmp_path / "authority.pem"))[1]
    assert attempt(None) == ("DPONE_SOURCE_TLS_FAILED", False)
    assert os.environ.get("SSL_CERT_FILE") == before


@pytest.mark.parametrize(
    ("state", "number", "cause", "retryable"),
    [
        ("40001", 1205, "BUSY", True),
        ("HYT00", 1222, "LOCKED", False),
        ("42000", 40613, "BUSY", True),
        ("42000", 3948, "BUSY", True),
        ("08S01", 10054, "UNREACHABLE", True),
        ("HYT00", 0, "UNREACHABLE", True),
        ("28000", 18456, "LOGIN_FAILED", False),
        ("42000", 4060, "LOGIN_FAILED", False),
        ("42000", 229, "PERMISSION_DENIED", False),
        ("42S02", 208, "TABLE_MISSING", False),
        ("42000", 3952, "SNAPSHOT_REFUSED", False),
        ("42000", 7420, "SNAPSHOT_REFUSED", False),
        ("42000", 102, "QUERY_FAILED", False),
    ],
)
def test_both_drivers_errors_are_classified_alike(state, number, cause, retryable):
    text = "[Microsoft][ODBC Driver 18 for SQL Server][SQL Server]No [Lines], hunter2."
    for raised in (
        pyodbc.Error(state, f"[{state}] {text} ({number}) (SQLExecDirectW)"),
        mssql_python.DatabaseError("Failed", text, sqlstate=state, native_error=number),
    ):
        error = classified(raised, replace(ENDPOINT, password="hunter2"))
        assert (error.code, error.retryable, error.exit_code) == (
            f"DPONE_SOURCE_{cause}",
            retryable,
            Exit.LIVE,
        )
        assert str(error).startswith("SQL Server connection 'shop': No [Lines], ***.")


def odbc_batches(pg, sql, fields):
    options = {"driver": "PostgreSQL Unicode", "port": str(pg.port), "BoolsAsChar": "0"}
    endpoint = Endpoint("shop", "mssql", **pg.endpoint_fields | {"port": None}, options=options)
    with closing(connect(endpoint)) as connection:
        return list(batches.gathered(batches.from_rows(connection.execute(sql), fields), fields))


def test_pyodbc_rows_become_typed_batches_over_a_real_driver(pg):
    cases = [
        (ServerColumn("flag", "bit"), "true", True),
        (ServerColumn("amount", "numeric", 0, 38, 4), "-922337203685477.5808", Decimal("-922337203685477.5808")),
        (ServerColumn("day", "date"), "date '0001-01-01'", date.min),
        (ServerColumn("at", "datetime"), "timestamp '2025-01-01 00:00:00.003'", datetime(2025, 1, 1, 0, 0, 0, 3000, UTC)),
        (ServerColumn("body", "nvarchar", -1), "repeat('😀', 70000)", "😀" * 70000),
        (ServerColumn("blob", "varbinary", 2), "'\\x00ff'::bytea", b"\0\xff"),
        (ServerColumn("guid", "uniqueidentifier"), "upper('00112233-4455-6677-8899-aabbccddeeff')", "00112233-4455-6677-8899-aabbccddeeff"),
        (ServerColumn("version", "rowversion"), "-1::bigint", 2**64 - 1),
    ]  # fmt: skip
    fields, literals, expected = zip(*cases, strict=True)
    values = ", ".join(f"CASE WHEN n = 200 THEN {literal} END" for literal in literals)
    sql = f"SELECT {values} FROM generate_series(1, 200) n"
    table = pa.Table.from_batches(odbc_batches(pg, sql, fields))
    assert table.schema.types == [field.arrow for field in fields]
    rows = [tuple(row.values()) for row in table.to_pylist()]
    assert rows == [(None,) * len(fields)] * 199 + [expected]


def test_pyodbc_fetches_large_values_a_few_at_a_time(pg):
    sql = "SELECT repeat('x', CASE WHEN n > 100 THEN 1000000 END) FROM generate_series(1, 130) n"
    sizes = [batch.nbytes for batch in odbc_batches(pg, sql, [ServerColumn("c", "nvarchar", -1)])]
    assert sum(sizes) > 30e6 and max(sizes) < 12e6


def test_a_value_that_does_not_fit_its_description_is_refused(pg):
    fields = [ServerColumn("c", "numeric", 0, 5, 2)]
    assert code_of(odbc_batches, pg, "SELECT 1.234", fields) == "DPONE_SOURCE_TYPE_MISMATCH"


def test_half_a_surrogate_pair_is_noticed():
    text = pa.array(["\ufffd\ufffd", None, "\ufeff", "a\ufffd"], pa.large_string())
    assert batches.replacements(text) == 3
    cursor = Mock(**{"fetchmany.side_effect": lambda size: b"\x3d\xd8".decode("utf-16-le")})
    rows = batches.from_rows(
        cursor, [ServerColumn("id", "int"), ServerColumn("body", "nvarchar", 5)]
    )
    with pytest.raises(DponeError, match="Column 'body' holds half"):
        list(rows)
