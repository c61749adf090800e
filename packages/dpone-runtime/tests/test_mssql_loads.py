"""Values and cursors from a SQL Server, through whole runs, into the embedded ClickHouse."""

# ruff: noqa: F811

from contextlib import closing

import pytest

from dpone.contracts.bindings import Bindings, Connection
from dpone.contracts.plan import ConnectionRef, Plan, Step, Strategy, Table, TableSource, Target
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.run import run_plan
from testbed.fixtures_mssql import CONNECTION, mssql  # noqa: F401

pytestmark = [pytest.mark.mssql, pytest.mark.slow]

WAREHOUSE = ConnectionRef(name="warehouse", type="clickhouse")
MERGE = Strategy(mode="incremental_merge", unique_key=("id",))
APPEND = Strategy(mode="incremental_append")


class Route:
    """Loads the table `t` into `dwh.t`."""

    def __init__(self, schema, client, bindings):
        self.schema, self.client, self.bindings = schema, client, bindings

    def load(self, strategy=MERGE, column_types=(), **options):
        table = Table(schema_name=self.schema, name="t")
        target = Table(schema_name="dwh", name="t")
        step = Step(
            name="t",
            source=TableSource(connection=CONNECTION, table=table, **options),
            target=Target(
                connection=WAREHOUSE,
                table=target,
                strategy=strategy,
                column_types=dict(column_types),
            ),
        )
        (report,) = run_plan(Plan(pipeline="shop", steps=(step,)), self.bindings).steps
        assert not report.errors, report.errors
        return report

    def values(self, expression):
        return [row[0] for row in self.client.query(f"SELECT {expression} FROM dwh.t ORDER BY id")]


@pytest.fixture
def route(mssql, tmp_path, monkeypatch):
    # Babelfish lists no transactions.
    monkeypatch.setenv("DPONE_CONN_SHOP", mssql.at(trust_lookback=str(mssql.babelfish)).url)
    embedded = Connection(type="clickhouse", embedded=str(tmp_path / "data"))
    bindings = Bindings(file_root=str(tmp_path), connections={"warehouse": embedded})
    with closing(connect(resolve(WAREHOUSE, bindings))) as client:
        yield Route(mssql.schema, client, bindings)


def test_awkward_values_arrive_unchanged(mssql, route):
    nine, seven = ("", "") if mssql.babelfish else ("9", "7")  # Babelfish keeps six digits.
    guid, least = "00112233-4455-6677-8899-aabbccddeeff", "-922337203685477.5808"
    end, emoji = f"9999-12-31 23:59:59.999999{nine}", "😀" * 70_000
    cases = {
        "net $": ("money", least, least),
        "net %": ("int", "0", "0"),
        "first": ("date", "'0001-01-01'", "0001-01-01"),
        "old": ("date", "'1899-12-31'", "1899-12-31"),
        "epoch": ("date", "'1970-01-01'", "1970-01-01"),
        "far": ("date", "'2300-01-01'", "2300-01-01"),
        "last": ("date", "'9999-12-31'", "9999-12-31"),
        "end": ("datetime2(7)", f"'{end}'", end),
        "tick": ("datetime", "'1753-01-01T00:00:00.003'", "1753-01-01 00:00:00.003"),
        "zoned": (
            "datetimeoffset(7)",
            f"'2025-01-01 00:15:00.123456{seven} +05:45'",
            f"2024-12-31 18:30:00.123456{seven}",
        ),
        "guid": ("uniqueidentifier", f"'{guid}'", guid),
        "emoji": ("nvarchar(max)", f"N'{emoji}'", emoji),
        "empty": ("nvarchar(5)", "N''", ""),
        "cyrillic": ("varchar(9) COLLATE Cyrillic_General_CI_AS", "N'Привет'", "Привет"),
    }
    if not mssql.babelfish:
        cases["nul"] = ("nvarchar(5)", "N'a' + NCHAR(0) + N'b'", "a\0b")
    columns = ", ".join(f"[{name}] {case[0]} NULL" for name, case in cases.items())
    mssql.execute(
        f"CREATE TABLE $.t (id int PRIMARY KEY, {columns})",
        "INSERT INTO $.t (id) VALUES " + ", ".join(f"({n})" for n in range(200)),
        f"INSERT INTO $.t VALUES (200, {', '.join(case[1] for case in cases.values())})",
    )
    route.load()
    for name, (_, _, expected) in cases.items():
        assert route.values(f"toString(`{name}`)") == [None] * 200 + [expected], name
    assert route.values("toTypeName(`net $`)")[0] == "Nullable(Decimal(19, 4))"
    assert route.values("toTypeName(guid)")[0] == "Nullable(UUID)"


@pytest.mark.parametrize("strategy", [MERGE, APPEND], ids=["merge", "append"])
@pytest.mark.parametrize(
    ("type_", "first", "second"),
    [("datetime2(7)", "00.1234567", "01.0000009"), ("datetime", "00.003", "01.007")],
)
@pytest.mark.usefixtures("large")
def test_a_cursor_misses_and_repeats_nothing(mssql, route, strategy, type_, first, second):
    if mssql.babelfish:
        first, second = first[:9], second[:9]
    first, second = f"2025-02-01 10:00:{first}", f"2025-02-01 10:00:{second}"

    def insert(*rows):
        literals = (
            f"({key}, " + (f"'{at.replace(' ', 'T')}')" if at else "NULL)") for key, at in rows
        )
        mssql.execute(f"INSERT INTO $.t VALUES {', '.join(literals)}")

    mssql.execute(f"CREATE TABLE $.t (id int PRIMARY KEY, at {type_} NULL)")
    insert((0, "2020-01-01 00:00:00"), (1, first), (2, "2099-01-01 00:00:00"))
    assert route.load(strategy, cursor="at").watermark == first
    insert((3, first), (4, second), (5, None), (6, "2025-02-01 09:59:00"))
    for _ in range(2):
        report = route.load(strategy, cursor="at")
        assert (report.rows_read, report.watermark) == (6, second)
        assert route.values("id") == list(range(7))


def test_a_time_with_no_zone_shows_as_written_in_a_column_of_another(mssql, route):
    types = {"a": "smalldatetime", "b": "datetime", "c": "datetime2(3)", "d": "datetime2(7)"}
    types["e"] = "datetimeoffset(7)"
    mssql.execute(
        f"CREATE TABLE $.t (id int PRIMARY KEY, {', '.join(map(' '.join, types.items()))})",
        "INSERT INTO $.t VALUES (1" + ", '2025-02-01T10:00:00'" * len(types) + ")",
    )
    route.load(column_types=dict.fromkeys(types, "DateTime64(7, 'Asia/Tokyo')"))
    assert route.values("[toHour(a), toHour(b), toHour(c), toHour(d), toHour(e)]") == [
        [10, 10, 10, 10, 19]
    ]


def test_a_rowversion_waits_for_an_open_transaction(mssql, route):
    mssql.execute(
        "CREATE TABLE $.t (id int PRIMARY KEY, n int, version rowversion)",
        "INSERT INTO $.t (id, n) VALUES (1, 0), (2, 0)",
    )
    route.load(cursor="version")
    with mssql.connect() as slow:
        slow.command(mssql.sql("BEGIN TRANSACTION; UPDATE $.t SET n = 1 WHERE id = 1"))
        mssql.execute("UPDATE $.t SET n = 2 WHERE id = 2")
        route.load(cursor="version")
        assert route.values("n") == [0, 2]
        slow.command("COMMIT TRANSACTION")
    route.load(cursor="version")
    assert route.values("n") == [1, 2]
