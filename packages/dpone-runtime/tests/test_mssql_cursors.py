"""What a SQL Server cursor is trusted for.

Babelfish has no list of transactions, no replicas and no SWITCH, so statements stand in for them.
"""

# ruff: noqa: F811

import time

import pytest

from dpone.contracts.plan import Table, TableSource
from dpone.runtime.sources.mssql import history, reader
from testbed.fixtures_loads import merge
from testbed.fixtures_mssql import CONNECTION, mssql  # noqa: F401

pytestmark = [
    pytest.mark.mssql,
    pytest.mark.slow,
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.parametrize("mssql", ["arrow"], indirect=True),
    pytest.mark.usefixtures("large"),
]
COLUMNS = "(id int PRIMARY KEY, v int, at datetime2(0), version rowversion)"
ROWS = "(id, v, at) VALUES (1, 0, '2020-01-01'), (2, 0, '2021-01-01')"


@pytest.fixture
def source(mssql, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", mssql.url)
    if mssql.babelfish:
        monkeypatch.setattr(reader, "_ROWVERSION", "SELECT CAST(9e18 AS bigint)")
    mssql.execute(f"CREATE TABLE $.t {COLUMNS}", f"INSERT $.t {ROWS}")
    return mssql


def load_of(source, cursor, name="t", delete_missing=True, **options):
    table = Table(schema_name=source.schema, name=name)
    reading = TableSource(connection=CONNECTION, table=table, cursor=cursor, **options)
    return merge(reading, delete_missing=delete_missing)


@pytest.mark.parametrize(
    ("writers", "updates", "said"),
    [
        ("SELECT 1, 1 WHERE 1 = 0", "READ_WRITE", None),
        ("SELECT 1, 1 FROM sys.refused", "READ_WRITE", "grant VIEW SERVER STATE"),
        ("SELECT 1, 1 WHERE 1 = 0", "READ_ONLY", "read the primary"),
    ],
)
def test_transactions_that_cannot_be_seen_have_everything_read(
    dw, source, monkeypatch, caplog, writers, updates, said
):
    monkeypatch.setattr(history, "WRITERS", writers)
    monkeypatch.setattr(history, "UPDATES", f"SELECT '{updates}'")
    dw.load(load := load_of(source, "at", delete_missing=False))
    assert dw.load(load).rows_read == (2 if said else 1)
    assert said in caplog.text if said else "whole source" not in caplog.text
    monkeypatch.setenv("DPONE_CONN_SHOP", source.at(trust_lookback="true").url)
    dw.load(load)
    assert dw.load(load).rows_read == 1


def test_a_transaction_that_outlasts_the_lookback_is_not_lost(dw, source):
    load = load_of(source, "at", delete_missing=False, lookback_seconds=0)
    add = "INSERT $.t (id, at) VALUES ({}, GETDATE())"
    with source.connect() as slow:
        slow.command(source.sql(f"BEGIN TRANSACTION; {add.format(3)}"))
        time.sleep(2)
        source.execute(add.format(4))
        time.sleep(1)
        dw.load(load)
        slow.command("COMMIT TRANSACTION")
    dw.load(load)
    assert dw.rows("id") == list("1234")


@pytest.mark.parametrize(
    ("cursor", "name", "predicate", "by"),
    [
        ("version", "t", "v >= 0", "cursor"),
        ("version", "t", "at < GETDATE()", None),
        ("version", "v", None, None),
        ("at", "t", None, None),
    ],
)
def test_a_mirror_goes_only_by_the_rowversion_of_a_table(dw, source, cursor, name, predicate, by):
    source.execute("CREATE VIEW $.v AS SELECT * FROM $.t")
    dw.load(load := load_of(source, cursor, name, predicate=predicate))
    source.execute("UPDATE $.t SET v = 1 WHERE id = 1")
    assert (dw.load(load).read_by, dw.rows("id, v")) == (by, ["1|1", "2|0"])


def test_rows_that_are_switched_in_with_old_rowversions_are_read(dw, source, monkeypatch, caplog):
    source.execute(f"CREATE TABLE $.u {COLUMNS}", f"INSERT $.u {ROWS.replace(', 0,', ', 7,')}")
    source.execute("UPDATE $.t SET v = 1")
    dw.load(load := load_of(source, "version"))
    if source.babelfish:
        monkeypatch.setattr(history, "STORAGE", "SELECT OBJECT_ID(?)")
        source.execute("UPDATE $.t SET v = 7")
    else:
        source.execute("TRUNCATE TABLE $.t", "ALTER TABLE $.u SWITCH TO $.t")
    assert (dw.load(load).read_by, dw.rows("id, v")) == (None, ["1|7", "2|7"])
    assert "table was replaced" in caplog.text
