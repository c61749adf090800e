"""The SQL Server source against a server, with both readers."""

# ruff: noqa: E501, F811

import logging
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dpone.contracts.errors import DponeError, Exit
from dpone.contracts.plan import QuerySource, Table, TableSource
from dpone.runtime.sources import locks
from dpone.runtime.sources import mssql as database
from dpone.runtime.sources.mssql import metadata, tsql
from dpone.runtime.sources.source import Window
from testbed.fixtures_mssql import CONNECTION, mssql, scratch_database  # noqa: F401
from testbed.source_conformance import DatabaseConformance, SnapshotConformance

pytestmark = [pytest.mark.mssql, pytest.mark.slow]


def table(server, name="t", **options):
    named = Table(schema_name=server.schema, name=name)
    return TableSource(connection=CONNECTION, table=named, **options)


def query(server, sql, **options):
    return QuerySource(connection=CONNECTION, sql=server.sql(sql), **options)


def rows(reader, window=None):
    batches = reader.read(reader.describe({}), window)
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def read(server, source=None, endpoint=None):
    with database.open_reader(source or table(server), endpoint or server.endpoint) as reader:
        return rows(reader)


def refusal(server, source=None, endpoint=None):
    with pytest.raises(DponeError) as caught:
        read(server, source, endpoint)
    return caught.value


def needs_sql_server(server, feature):
    if server.babelfish:
        pytest.skip(f"Babelfish has no {feature}")


def numbers(count):
    digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
    places = range(len(str(count - 1)))
    value = " + ".join(f"{10**place} * d{place}.n" for place in places)
    joined = " CROSS JOIN ".join(f"{digits} AS d{place}(n)" for place in places)
    return f"(SELECT n FROM (SELECT {value} AS n FROM {joined}) AS a WHERE n < {count}) AS numbers"


class Subject:
    TYPES = {
        "integer": "bigint",
        "text": "nvarchar(max)",
        "decimal": "decimal(18, 2)",
        "date": "date",
        "timestamp": "datetime2(6)",
    }

    def __init__(self, server):
        self.server, self.database = server, database
        # The driver keeps trying a refused connection for this long.
        self.endpoint = server.at(login_timeout="5").endpoint
        self.source = table(server, "Order Lines")
        self.sql_name = tsql.table(self.source.table)

    def create(self, columns, values):
        quoted = map(tsql.name, columns)
        types = [self.TYPES[kind] for kind in columns.values()]
        declared = ", ".join(f"{n} {t} NULL" for n, t in zip(quoted, types, strict=True))
        tuples = [f"({', '.join(map(literal, row))})" for row in values]
        inserts = [
            f"INSERT INTO {self.sql_name} VALUES {', '.join(tuples[at : at + 500])}"
            for at in range(0, len(tuples), 500)
        ]
        self.server.execute(f"CREATE TABLE {self.sql_name} ({declared})", *inserts)

    def open(self):
        return database.open_reader(self.source, self.endpoint)


def literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, int | Decimal):
        return str(value)
    return "N'" + str(value).replace("'", "''") + "'"


class TestConformance(DatabaseConformance, SnapshotConformance):
    @pytest.fixture
    def subject(self, mssql):
        return Subject(mssql)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


# A declared type, a literal, the ClickHouse type, and the value that arrives.
VALUES = [
    ("bit", "1", "Bool", True),
    ("tinyint", "255", "UInt8", 255),
    ("smallint", "-32768", "Int16", -32768),
    ("int", "2147483647", "Int32", 2**31 - 1),
    ("bigint", "9223372036854775807", "Int64", 2**63 - 1),
    ("real", "16777215e0", "Float32", 16777215.0),
    ("real", "1e-1", "Float32", 0.10000000149011612),
    ("float", "1.7976931348623157e308", "Float64", 1.7976931348623157e308),
    ("decimal(38, 0)", "-" + "9" * 38, "Decimal(38, 0)", Decimal("-" + "9" * 38)),
    ("numeric(38, 37)", "0." + "0" * 36 + "1", "Decimal(38, 37)", Decimal("1e-37")),
    ("money", "-922337203685477.5808", "Decimal(19, 4)", Decimal("-922337203685477.5808")),
    ("smallmoney", "214748.3647", "Decimal(10, 4)", Decimal("214748.3647")),
    ("date", "'0001-01-01'", "Date32", date.min),
    ("date", "'9999-12-31'", "Date32", date.max),
    ("smalldatetime", "'2079-06-06T23:59:00'", "DateTime64(0, 'UTC')", utc(2079, 6, 6, 23, 59)),
    ("datetime", "'1753-01-02T00:00:00.003'", "DateTime64(3, 'UTC')", utc(1753, 1, 2, 0, 0, 0, 3000)),
    ("datetime", "'2025-01-02T00:00:00.997'", "DateTime64(3, 'UTC')", utc(2025, 1, 2, 0, 0, 0, 997000)),
    ("datetime2(2)", "'0001-01-01T00:00:00.12'", "DateTime64(2, 'UTC')", utc(1, 1, 1, 0, 0, 0, 120000)),
    ("datetimeoffset(3)", "'2025-01-01T00:15:00.123+05:45'", "DateTime64(3, 'UTC')", utc(2024, 12, 31, 18, 30, 0, 123000)),
    ("time(6)", "'23:59:59.999999'", "String", "23:59:59.999999"),
    ("char(3)", "'é'", "String", "é  "),
    ("varchar(8000)", "REPLICATE('€', 8000)", "String", "€" * 8000),
    ("varchar(20) COLLATE Cyrillic_General_CI_AS", "N'Привет'", "String", "Привет"),
    ("nchar(3)", "N'ы'", "String", "ы  "),
    ("nvarchar(9)", "NCHAR(65279) + N'😀' + NCHAR(65533)", "String", "\ufeff😀\ufffd"),
    ("sysname", "N'ы'", "String", "ы"),
    ("text", "'é'", "String", "é"),
    ("ntext", "N'ы'", "String", "ы"),
    ("xml", "N'<a>ы</a>'", "String", "<a>ы</a>"),
    ("binary(3)", "0x00FF", "String", b"\0\xff\0"),
    ("varbinary(max)", "0x00FF", "String", b"\0\xff"),
    ("image", "0x00FF", "String", b"\0\xff"),
    ("uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", "UUID", "00112233-4455-6677-8899-aabbccddeeff"),
    ("$.Code", "'abc'", "String", "abc"),
    ("sql_variant", "CAST(N'ы' AS nvarchar(5))", "String", "ы"),
    ("sql_variant", "CAST(42 AS int)", "String", "42"),
    ("sql_variant", "CAST(1.2345 AS money)", "String", "1.2345"),
    ("sql_variant", "CAST('2025-01-02T03:04:05.007' AS datetime)", "String", "2025-01-02 03:04:05.007"),
]  # fmt: skip
BEYOND_BABELFISH = [
    ("datetime2(7)", "'9999-12-31T23:59:59.9999999'", "DateTime64(7, 'UTC')", "9999-12-31 23:59:59.9999999"),
    ("datetimeoffset(7)", "'2025-01-01T00:15:00.1234567+05:45'", "DateTime64(7, 'UTC')", "2024-12-31 18:30:00.1234567"),
    ("time(7)", "'23:59:59.9999999'", "String", "23:59:59.9999999"),
    ("nvarchar(5)", "N'a' + NCHAR(0) + N'b'", "String", "a\0b"),
    ("varchar(max)", "'a' + CHAR(0) + 'b'", "String", "a\0b"),
    ("hierarchyid", "'/1/2.5/'", "String", "/1/2.5/"),
    ("geography", "geography::Point(52.5, 13.25, 4326)", "String", "SRID=4326;POINT (13.25 52.5)"),
    ("geometry", "geometry::STGeomFromText('POINT (1 2 3 4)', 0)", "String", "SRID=0;POINT (1 2 3 4)"),
    ("sql_variant", "CAST(0x00FF AS varbinary(2))", "String", "0x00FF"),
]  # fmt: skip


@pytest.mark.parametrize("cases", [VALUES, BEYOND_BABELFISH], ids=["common", "beyond"])
def test_each_type_arrives_exactly_from_a_table_and_a_query(mssql, cases):
    if cases is BEYOND_BABELFISH:
        needs_sql_server(mssql, "seventh digit, NUL or CLR type")
    declared, literals, types, expected = zip(*cases, strict=True)
    columns = ", ".join(f"c{n} {type_} NULL" for n, type_ in enumerate(declared))
    mssql.execute(
        "CREATE TYPE $.Code FROM varchar(7)",
        f"CREATE TABLE $.t ({columns})",
        "INSERT INTO $.t (c0) VALUES (NULL)",
        f"INSERT INTO $.t VALUES ({', '.join(literals)})",
    )
    for source in (table(mssql), query(mssql, "SELECT * FROM $.t")):
        with database.open_reader(source, mssql.endpoint) as reader:
            assert [c.type for c in reader.describe({})] == [f"Nullable({t})" for t in types]
            empty, full = sorted(rows(reader), key=lambda row: row[0] is not None)
            assert set(empty) == {None}
            for type_, got, wanted in zip(declared, full, expected, strict=True):
                assert got == wanted, type_


def test_a_digest_changes_with_a_value_of_any_type(mssql):
    cases = [(declared, "NULL", literal) for declared, literal, *_ in VALUES]
    cases += [("float", "1e0", "1.000000000001e0"), ("varchar(9)", "'a'", "'A'")]
    cases += [("datetime", "'20250201 10:00:01'", "'20250201 10:00:02'")]
    columns = ", ".join(f"c{n} {case[0]} NULL" for n, case in enumerate(cases))
    mssql.execute(
        "CREATE TYPE $.Code FROM varchar(7)",
        f"CREATE TABLE $.t (id int, {columns})",
        f"INSERT INTO $.t VALUES (1, {', '.join(case[1] for case in cases)})",
    )
    digests = set()
    for change in ("id = 2", *(f"c{n} = {case[2]}" for n, case in enumerate(cases))):
        mssql.execute(f"UPDATE $.t SET {change}")
        with database.open_reader(table(mssql), mssql.endpoint) as reader:
            described = reader.describe({})
            digests.add(reader.digest(described, Window(described[0], "0")))
    assert len(digests) == len(cases) + 1


def test_a_float_in_a_variant_keeps_every_digit(mssql):
    mssql.execute(
        "CREATE TABLE $.t (v sql_variant)", "INSERT INTO $.t VALUES (1e0 / 3e0 + CAST(0 AS float))"
    )
    assert float(read(mssql)[0][0]) == mssql.query("SELECT CAST(v AS float) FROM $.t")[0][0]


def test_json_is_text_and_a_vector_is_refused(mssql):
    if not mssql.query("SELECT 1 FROM sys.types WHERE name = 'vector' AND is_user_defined = 0"):
        pytest.skip("json and vector came with SQL Server 2025")
    mssql.execute(
        "CREATE TABLE $.t (j json, v vector(2))", """INSERT INTO $.t VALUES ('{"a":1}', '[1,2]')"""
    )
    with database.open_reader(table(mssql), mssql.endpoint) as reader:
        document, vector = reader.describe({})
        assert vector.type is None
        assert next(reader.read([document], None)).to_pylist() == [{"j": '{"a":1}'}]


def test_half_a_surrogate_pair_is_refused(mssql):
    needs_sql_server(mssql, "UTF-16")
    mssql.execute(
        "CREATE TABLE $.t (body nvarchar(9))",
        "INSERT INTO $.t VALUES (NCHAR(65533)), (CAST(0x61003DD8 AS nvarchar(9)))",
    )
    error = refusal(mssql)
    assert error.code == "DPONE_SOURCE_TEXT_INVALID" and "'body'" in str(error)


def test_max_values_of_every_length_arrive_whole(mssql):
    sizes = [0, 1, 1999, 2000, 2001, 3999, 4000, 4001, 8001]
    expected = [(n, "a" * n, "ы" * (8001 - n), b"\0" * n) for n in sizes]
    expected += [(n + 10_000, "é" * n, None, b"\0" * n) for n in sizes]
    expected += [(n + 20_000, None, "a" * n, None) for n in sizes]

    mssql.execute(
        "CREATE TABLE $.t (id int, a varchar(max), b nvarchar(max), c varbinary(max))",
        *(f"INSERT INTO $.t VALUES ({', '.join(map(literal, row))})" for row in expected),
    )
    assert sorted(read(mssql)) == expected


def test_large_values_after_small_ones_come_in_small_batches(mssql):
    mssql.execute(
        "CREATE TABLE $.t (n int PRIMARY KEY, body varchar(max))",
        "INSERT INTO $.t SELECT n, REPLICATE(CAST('x' AS varchar(max)),"
        f" CASE WHEN n < 850 THEN 1 ELSE 1000000 END) FROM {numbers(1000)}",
    )
    for source in (table(mssql), query(mssql, "SELECT * FROM $.t")):
        with database.open_reader(source, mssql.endpoint) as reader:
            sizes = sorted(batch.nbytes for batch in reader.read(reader.describe({}), None))
        # One fetch may be under way as the values turn large.
        assert sum(sizes) > 150e6 and sizes[-1] < 75e6 and sizes[-2] < 12e6


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id FROM $.t ORDER BY id DESC -- why", [2, 3]),
        ("SELECT TOP 2 id FROM $.t ORDER BY id", [2]),
        ("SELECT id FROM $.t ORDER BY id OFFSET 2 ROWS FETCH NEXT 1 ROWS ONLY", [3]),
        ("/* a /* b */ ( */ ;WITH a AS (SELECT id FROM $.t), b (id) AS (SELECT id + 1 FROM a)"
         " SELECT id FROM b ORDER BY 1", [2, 3, 4]),
        ("SELECT id FROM $.t UNION SELECT 9 ORDER BY id OPTION (MAXDOP 1)", [2, 3, 9]),
        ("SELECT id FROM $.v", [2, 3]),
    ],
)  # fmt: skip
def test_a_query_is_nested_whatever_its_clauses(mssql, sql, expected):
    mssql.execute(
        "CREATE TABLE $.t (id int); INSERT INTO $.t VALUES (1), (2), (3)",
        "CREATE VIEW $.v AS SELECT id FROM $.t",
    )
    with database.open_reader(query(mssql, sql), mssql.endpoint) as reader:
        window = Window(reader.describe({})[0], "2")
        assert sorted(rows(reader, window)) == [(n,) for n in expected]
        assert reader.count(window) == len(expected)


def test_a_view_is_read_like_a_table(mssql):
    mssql.execute(
        "CREATE TABLE $.t (id int); INSERT INTO $.t VALUES (1), (2)",
        "CREATE VIEW $.v AS SELECT id FROM $.t",
    )
    assert read(mssql, table(mssql, "v", predicate="v.id > 1")) == [(2,)]
    with mssql.connect() as session:
        assert metadata.table_fields(session, table(mssql, "v").table) == []


def test_a_synonym_and_a_stale_view_have_their_tables_present_types(mssql):
    needs_sql_server(mssql, "synonym or stale view")
    mssql.execute(
        "CREATE TABLE $.t (code varchar(2))",
        "CREATE VIEW $.v AS SELECT code FROM $.t",
        "CREATE SYNONYM $.s FOR $.t",
        "ALTER TABLE $.t ALTER COLUMN code varchar(9)",
        "INSERT INTO $.t VALUES ('longer')",
    )
    assert read(mssql, table(mssql, "v")) == read(mssql, table(mssql, "s")) == [("longer",)]


@pytest.mark.parametrize(
    ("type_", "stored", "counts"),
    [
        ("tinyint", ["0", "255"], {"-900": 2, "1": 1, "255": 1, "256": 0}),
        ("numeric(4, 1)", ["-999.9", "1.1"], {"-1000000": 2, "1.1": 1, "1.11": 0, "1000": 0}),
        ("date", ["'00010101'", "'20250201'"], {"0000-12-31": 2, "2025-02-01": 1, "2025-02-02": 0}),
        ("smalldatetime", ["'19000101'", "'20250201 10:00'"],
         {"1899-12-31 23:45:00": 2, "2025-02-01 10:00:00": 1, "2025-02-01 10:00:01": 0, "2099-01-01 00:00:00": 0}),
        ("datetime", ["'17530101'", "'20250201 10:00:00.003'"],
         {"1752-12-31 23:45:00": 2, "2025-02-01 10:00:00": 1, "2025-02-01 10:00:01": 0}),
        ("datetime2(7)", ["'00010101'", "'20250201 10:00:00.0000009'"],
         {"0000-12-31 23:45:00": 2, "2025-02-01 10:00:00": 1, "2025-02-01 10:00:01": 0}),
        ("datetimeoffset(7)", ["'2025-02-01T10:00:00+05:45'", "'2025-02-01T01:00:00-08:00'"],
         {"2025-02-01 04:15:00": 2, "2025-02-01 09:00:00": 1, "2025-02-01 09:00:01": 0}),
    ],
)  # fmt: skip
def test_a_bound_is_exact_in_any_language_and_beyond_the_type(mssql, type_, stored, counts):
    mssql.execute(f"CREATE TABLE $.t (c {type_}); INSERT INTO $.t VALUES ({'), ('.join(stored)})")
    with database.open_reader(table(mssql), mssql.endpoint) as reader:
        reader._session.command("SET LANGUAGE German; SET DATEFORMAT dmy")
        (cursor,), lowest = reader.describe({}), next(iter(counts))
        assert {bound: len(rows(reader, Window(cursor, bound))) for bound in counts} == counts
        for bound, count in counts.items():
            assert reader.count(Window(cursor, lowest, bound)) == 2 - count


def test_the_ceiling_of_a_rowversion_stays_below_an_open_transaction(mssql):
    mssql.execute("CREATE TABLE $.t (id int, rv rowversion)", "INSERT INTO $.t (id) VALUES (1)")
    with mssql.connect() as slow:
        slow.command(mssql.sql("BEGIN TRANSACTION; INSERT INTO $.t (id) VALUES (2)"))
        mssql.execute("INSERT INTO $.t (id) VALUES (3)")
        with database.open_reader(table(mssql), mssql.endpoint) as reader:
            cursor = reader.describe({})[1]
            ceiling, versions = reader.ceiling(cursor), dict(rows(reader))
            assert "UInt64" in cursor.type and sorted(versions) == [1, 3]
            assert rows(reader, Window(cursor, str(versions[1] + 1))) == [(3, versions[3])]
    assert ceiling == (None if mssql.babelfish else str(versions[1]))


def test_without_snapshots_a_writer_waits_for_the_read(mssql, caplog):
    needs_sql_server(mssql, "database without snapshots")
    server = mssql.at(scratch_database(snapshots=False))
    server.execute(
        f"CREATE SCHEMA {server.schema}",
        "CREATE TABLE $.t (id int PRIMARY KEY); INSERT INTO $.t VALUES (5)",
    )
    with (
        caplog.at_level(logging.WARNING),
        database.open_reader(table(server), server.endpoint) as reader,
    ):
        assert rows(reader) == [(5,)]
        with pytest.raises(DponeError) as caught:
            server.execute("SET LOCK_TIMEOUT 0", "INSERT INTO $.t VALUES (1)")
    assert caught.value.code == "DPONE_SOURCE_LOCKED" and "ALLOW_SNAPSHOT_ISOLATION" in caplog.text
    assert refusal(server, query(server, "SELECT id FROM $.t")).code == "DPONE_SOURCE_WOULD_BLOCK"


def test_a_declared_isolation_level_is_used(mssql):
    mssql.execute("CREATE TABLE $.t (id int)")
    with database.open_reader(
        table(mssql), mssql.at(isolation="read_committed").endpoint
    ) as reader:
        assert reader.count(None) == 0
        mssql.execute("INSERT INTO $.t VALUES (1)")
        assert reader.count(None) == 1
    assert refusal(mssql, None, mssql.at(isolation="dirty").endpoint).exit_code == Exit.INVALID


def test_a_dirty_read_is_refused_wherever_its_hint_stands(mssql):
    mssql.execute(
        "CREATE TABLE $.t (id int)",
        "CREATE VIEW $.dirty AS SELECT id FROM $.t WITH (NOLOCK)",
        "CREATE VIEW $.v AS SELECT id FROM $.dirty",
    )
    for source in (
        query(mssql, "SELECT id FROM $.t WITH (READPAST)"),
        table(mssql, predicate=mssql.sql("id IN (SELECT id FROM $.t (nolock))")),
        query(mssql, f"SELECT id FROM {mssql.endpoint.database}.$.v"),
        table(mssql, "v"),
    ):
        error = refusal(mssql, source)
        assert error.code == "DPONE_SOURCE_DIRTY_READ"
    assert mssql.sql("$.dirty") in str(error)


@pytest.mark.parametrize("where", ["function", "bare name", "other database"])
def test_a_hint_that_is_added_behind_a_source_is_refused(mssql, where):
    owner = mssql.at(scratch_database(snapshots=False)) if where == "other database" else mssql
    if owner is not mssql:
        owner.execute(f"CREATE SCHEMA {owner.schema}")
    function = "CREATE FUNCTION $.f () RETURNS int AS BEGIN RETURN (SELECT MAX(id) FROM {}) END"
    view = "CREATE VIEW $.w AS WITH c AS (SELECT id FROM $.t {}) SELECT id FROM c"
    owner.execute("CREATE TABLE $.t (id int); INSERT INTO $.t VALUES (7)", view.format(""))
    owner.execute(function.format("w" if where == "bare name" else "$.w"))
    sql = f"SELECT id FROM {owner.endpoint.database}.$.w" if owner is not mssql else "SELECT $.f() AS id"  # fmt: skip
    source, endpoint = query(mssql, sql), mssql.at(isolation="serializable").endpoint
    assert read(mssql, source, endpoint) == [(7,)]
    owner.execute("DROP VIEW $.w", view.format("WITH (NOLOCK)"))
    error = refusal(mssql, source, endpoint)
    assert error.code == "DPONE_SOURCE_DIRTY_READ" and mssql.sql("$.w, a read") in str(error)


@pytest.mark.parametrize("more", ["", ", CAST(n AS nvarchar(max)) AS long"], ids=["short", "max"])
def test_an_error_among_the_rows_fails_the_read(mssql, more):
    mssql.execute(f"SELECT n INTO $.t FROM {numbers(1000)}")
    error = refusal(mssql, query(mssql, f"SELECT 1 / (n - 900) AS q{more} FROM $.t"))
    assert (error.code, error.retryable) == ("DPONE_SOURCE_QUERY_FAILED", False)


def test_a_hook_runs_procedures_to_their_end_and_commits(mssql):
    mssql.execute("CREATE TABLE $.t (id int)")
    statements = [
        "CREATE PROCEDURE $.p AS BEGIN PRINT 'a'; SELECT SYSDATETIMEOFFSET(), CAST(1 AS sql_variant);"
        " INSERT INTO $.t VALUES (1); END",
        "EXEC $.p",
        "BEGIN TRANSACTION; INSERT INTO $.t VALUES (2)",
    ]
    database.execute([mssql.sql(statement) for statement in statements], mssql.endpoint)
    assert sorted(read(mssql)) == [(1,), (2,)]


@pytest.mark.parametrize(
    "failing",
    ["RAISERROR('late', 16, 1)", "THROW 50001, 'late', 1", "SELECT 1 / (n - 900) FROM $.n"],
)
def test_a_hooks_late_error_is_raised_and_undoes_the_hook(mssql, failing):
    mssql.execute("CREATE TABLE $.t (id int)", f"SELECT n INTO $.n FROM {numbers(1000)}")
    statements = ["INSERT INTO $.t VALUES (1)", f"SELECT 1; SELECT 2; {failing}; SELECT 3"]
    with pytest.raises(DponeError, match=r"late|zero"):
        database.execute([mssql.sql(statement) for statement in statements], mssql.endpoint)
    assert read(mssql) == []


def test_the_catalogue_has_keys_in_order_and_sizes(mssql):
    mssql.execute(
        "CREATE TABLE $.Lines (Pos int NOT NULL, OrderId int NOT NULL, Code int UNIQUE,"
        " PRIMARY KEY (OrderId, Pos)); INSERT INTO $.Lines VALUES (1, 1, 1), (2, 1, 2)",
        "CREATE VIEW $.seen AS SELECT Pos FROM $.Lines",
    )
    listed = database.catalogue(mssql.schema, mssql.endpoint)
    # Babelfish's sizes are PostgreSQL's statistics, which a new table does not have yet.
    assert [(t.table.name, t.key, t.estimated_rows) for t in listed] == [
        ("Lines", ("OrderId", "Pos"), None if mssql.babelfish else 2),
        ("seen", (), None),
    ]
    assert [c.type for c in listed[0].columns] == ["Int32", "Int32", "Nullable(Int32)"]


def test_a_misspelt_table_gets_a_suggestion(mssql):
    mssql.execute("CREATE TABLE $.Orders (id int)")
    assert f"Did you mean {mssql.schema}.Orders?" in str(refusal(mssql, table(mssql, "ordres")))
    error = refusal(mssql, query(mssql, "SELECT id FROM $.ordres"))
    assert (error.code, error.exit_code) == ("DPONE_SOURCE_TABLE_MISSING", Exit.LIVE)


@contextmanager
def login(server, password):
    name = f"dpone_{secrets.token_hex(4)}"
    server.execute(
        f"CREATE LOGIN {name} WITH PASSWORD = {literal(password)}",
        f"CREATE USER {name} FOR LOGIN {name}",
    )
    try:
        yield replace(server.endpoint, username=name, password=password)
    finally:
        server.execute("DROP TABLE $.t, $.u", f"DROP USER {name}", f"DROP LOGIN {name}")


def test_any_password_logs_in_and_refusals_are_told_apart(mssql):
    mssql.execute(
        "CREATE TABLE $.t (id int PRIMARY KEY); INSERT INTO $.t VALUES (1)",
        "CREATE TABLE $.u (id int)",
    )
    with login(mssql, " {a;B}}=1'\"ы\\%} ") as user:
        mssql.execute(
            f"GRANT SELECT ON $.t TO {user.username}", f"GRANT INSERT ON $.u TO {user.username}"
        )
        assert read(mssql, None, user) == [(1,)]
        errors = [
            refusal(mssql, query(mssql, "SELECT id FROM $.u"), user),
            refusal(mssql, None, replace(user, password="hunter2")),
            refusal(mssql, None, replace(user, database="no_such_database")),
        ]
    assert [(e.code, e.exit_code, e.retryable) for e in errors] == [
        (f"DPONE_SOURCE_{cause}", Exit.LIVE, False)
        for cause in ("PERMISSION_DENIED", "LOGIN_FAILED", "LOGIN_FAILED")
    ]


def test_a_view_of_a_view_that_the_user_cannot_see_is_refused_unless_declared(mssql):
    mssql.execute(
        "CREATE TABLE $.t (id int); CREATE TABLE $.u (id int); INSERT INTO $.t VALUES (1)",
        "CREATE VIEW $.dirty AS SELECT id FROM $.t WITH (NOLOCK)",
        "CREATE VIEW $.v AS SELECT id FROM $.dirty",
    )
    with login(mssql, "Throwaway-1") as user:
        mssql.execute(*(f"GRANT SELECT ON $.{name} TO {user.username}" for name in "tv"))
        source = table(mssql, predicate=mssql.sql("id IN (SELECT id FROM $.v)"))
        user = declaring(user, "row_security", "masked_values")
        error = refusal(mssql, source, user)
        assert error.code == "DPONE_SOURCE_DIRTY_READ" and mssql.sql("$.v, and so") in str(error)
        accepting = replace(user, options={**user.options, "isolation": "read_committed"})
        assert read(mssql, source, accepting) == [(1,)]
        if not mssql.babelfish:
            mssql.execute(f"GRANT VIEW DEFINITION TO {user.username}")
            assert mssql.sql("NOLOCK in $.dirty") in str(refusal(mssql, source, user))
        mssql.execute("DROP VIEW $.v", "DROP VIEW $.dirty")


def test_a_masked_column_is_refused_until_the_user_may_unmask_it(mssql):
    needs_sql_server(mssql, "data masking")
    mssql.execute(
        "CREATE TABLE $.t (pay int MASKED WITH (FUNCTION = 'default()'), twice AS pay * 2)",
        "CREATE TABLE $.u (id int)",
        "INSERT INTO $.t VALUES (7)",
    )
    with login(mssql, "Throwaway-1") as user:
        mssql.execute(f"ALTER ROLE db_datareader ADD MEMBER {user.username}")
        with database.open_reader(table(mssql), user) as reader:
            assert [column.type for column in reader.describe({})] == [None, None]
        mssql.execute(f"GRANT SHOWPLAN TO {user.username}")
        assert read(mssql, None, declaring(user, "masked_values")) == [(0, 0)]
        mssql.execute(f"GRANT UNMASK TO {user.username}")
        assert read(mssql, None, user) == [(7, 14)]


def declaring(user, *names):
    return replace(user, options={**user.options, **dict.fromkeys(names, "true")})


@pytest.mark.parametrize("grant", [None, "VIEW DEFINITION", "SHOWPLAN"])
def test_masks_behind_a_view_or_query_are_refused_unless_declared(mssql, grant):
    needs_sql_server(mssql, "data masking")
    mssql.execute(
        "CREATE TABLE $.t (id int PRIMARY KEY, pay int MASKED WITH (FUNCTION = 'default()'))",
        "CREATE TABLE $.u (id int PRIMARY KEY)",
        "INSERT INTO $.t VALUES (1, 7); INSERT INTO $.u VALUES (1)",
        "CREATE VIEW $.v AS SELECT id, pay + 1 AS more FROM $.t",
    )
    sources = [table(mssql, "v"), query(mssql, "SELECT id, pay + 1 AS more FROM $.t")]
    with login(mssql, "Throwaway-1") as user:
        rights = [f"SELECT ON $.{name}" for name in "tuv"] + [grant] * bool(grant)
        mssql.execute(*(f"GRANT {right} TO {user.username}" for right in rights))
        assert read(mssql, query(mssql, "SELECT id FROM $.u"), user) == [(1,)]
        mssql.execute(f"GRANT VIEW DEFINITION ON $.v TO {user.username}")
        user = declaring(user, "row_security")
        for source in sources:
            assert refusal(mssql, source, user).code == "DPONE_SOURCE_MASKED"
            assert read(mssql, source, declaring(user, "masked_values")) == [(1, 0)]
        mssql.execute(f"GRANT SHOWPLAN TO {user.username}")
        with database.open_reader(sources[0], user) as reader:
            assert next(reader.read(reader.describe({})[:1], None)).to_pylist() == [{"id": 1}]
        mssql.execute(f"GRANT UNMASK TO {user.username}")
        assert [read(mssql, source, user) for source in sources] == [[(1, 8)]] * 2


@pytest.mark.parametrize("grant", [None, "VIEW DEFINITION", "SHOWPLAN", "ALTER ON $.t"])
def test_a_policy_on_any_table_that_is_read_is_refused_unless_declared(mssql, grant):
    needs_sql_server(mssql, "security policy")
    mssql.execute(
        "CREATE TABLE $.t (id int PRIMARY KEY); CREATE TABLE $.u (id int PRIMARY KEY)",
        "INSERT INTO $.t VALUES (1), (2); INSERT INTO $.u VALUES (1), (2)",
        "CREATE VIEW $.v AS SELECT id FROM $.t",
        "CREATE FUNCTION $.f (@id int) RETURNS TABLE WITH SCHEMABINDING"
        " AS RETURN SELECT 1 AS ok WHERE @id = 1",
    )
    sources = [
        table(mssql),
        table(mssql, "v"),
        table(mssql, "u", predicate=mssql.sql("id IN (SELECT id FROM $.t)")),
        query(mssql, "SELECT u.id FROM $.u JOIN $.t ON t.id = u.id"),
    ]
    with login(mssql, "Throwaway-1") as user:
        rights = [f"SELECT ON $.{name}" for name in "tuv"] + [grant] * bool(grant)
        mssql.execute(*(f"GRANT {right} TO {user.username}" for right in rights))
        mssql.execute(f"GRANT VIEW DEFINITION ON $.v TO {user.username}")
        mssql.execute("CREATE SECURITY POLICY $.p ADD FILTER PREDICATE $.f(id) ON $.t")
        try:
            for source in sources:
                assert refusal(mssql, source, user).code == "DPONE_SOURCE_ROW_SECURITY"
                declared = declaring(user, "row_security", "masked_values")
                assert read(mssql, source, declared) == [(1,)]
            assert refusal(mssql).code == "DPONE_SOURCE_ROW_SECURITY"  # It binds the owner too.
            assert sorted(read(mssql, table(mssql, "u"), user)) == [(1,), (2,)]
        finally:
            mssql.execute("DROP SECURITY POLICY $.p")
        mssql.execute(f"GRANT SHOWPLAN TO {user.username}")
        assert [len(read(mssql, source, user)) for source in sources] == [2] * 4


def test_the_default_instance_is_not_taken_for_a_named_one(mssql):
    assert read(mssql, query(mssql, "SELECT 1 AS n")) == [(1,)]
    error = refusal(mssql, None, mssql.at(instance="ELSEWHERE").endpoint)
    assert error.code == "DPONE_CONNECTION_INVALID" and "ELSEWHERE" in str(error)


@contextmanager
def locked(server):
    """Reading the table blocks until this ends, whatever the reader's isolation level."""
    with server.connect() as other:
        other.command(server.sql("BEGIN TRANSACTION; ALTER TABLE $.t ADD extra int"))
        yield other.query("SELECT @@SPID")[0][0]


@pytest.mark.parametrize("work", ["table", "query", "hook"])
def test_a_wait_for_a_lock_is_named_and_then_given_up(mssql, work, caplog, monkeypatch):
    monkeypatch.setattr(locks, "LOOK_SECONDS", 0.2)
    mssql.execute("CREATE TABLE $.t (id int)")
    endpoint = mssql.at(lock_timeout_seconds="5").endpoint
    with locked(mssql) as holder, pytest.raises(DponeError) as caught:
        if work == "hook":
            database.execute([mssql.sql("DELETE FROM $.t")], endpoint)
        else:
            read(mssql, query(mssql, "SELECT id FROM $.t") if work == "query" else None, endpoint)
    error = caught.value
    assert (error.code, error.retryable) == ("DPONE_SOURCE_LOCKED", False)
    named = "a table that the hook uses" if work == "hook" and mssql.babelfish else mssql.sql("$.t")
    for said in (caplog.text, str(error)):
        assert f"a lock on {named}, behind session {holder} (" in said and " 5 s." in said


def test_a_read_of_max_values_that_is_given_up_leaves_the_snapshot_usable(mssql):
    mssql.execute(f"SELECT n INTO $.t FROM {numbers(30)}")
    sql = "SELECT CAST(REPLICATE(CAST('x' AS varchar(max)), 1000000) AS varchar(max)) AS body FROM $.t"
    with database.open_reader(query(mssql, sql), mssql.endpoint) as reader:
        reading = reader.read(reader.describe({}), None)
        assert next(reading).num_rows < 30
        assert reader.count(None) == 30
        reading.close()
        assert len(rows(reader)) == 30


def test_leaving_the_reader_cancels_a_read_on_another_thread(mssql):
    mssql.execute("CREATE TABLE $.t (id int)")
    opened = database.open_reader(table(mssql), mssql.endpoint)
    reader = opened.__enter__()
    with ThreadPoolExecutor(1) as pool, locked(mssql):
        reading = pool.submit(rows, reader)
        with pytest.raises(TimeoutError):
            reading.result(0.5)
        opened.__exit__(None, None, None)
        assert reading.exception(30).code == "DPONE_SOURCE_CANCELLED"
        if not mssql.babelfish:  # Which hears a cancel only between statements.
            blocked = "blocking_session_id > 0 AND database_id = DB_ID()"
            assert mssql.query(f"SELECT 1 FROM sys.dm_exec_requests WHERE {blocked}") == []


def test_an_interrupt_cancels_a_hook_and_undoes_it(mssql):
    mssql.execute("CREATE TABLE $.t (id int)", "CREATE TABLE $.done (id int)")
    statements = [mssql.sql(f"INSERT INTO $.{name} (id) VALUES (1)") for name in ("done", "t")]
    interrupt = threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with locked(mssql), pytest.raises(KeyboardInterrupt):
        interrupt.start()
        database.execute(statements, mssql.endpoint)
    signal.signal(signal.SIGINT, previous)
    assert read(mssql, table(mssql, "done")) == []
