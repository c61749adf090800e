"""Mirrors of SQL Server tables: Change Tracking, evidence, and keys that ignore case.

Babelfish has no Change Tracking, so there a trigger stands in for its four calls.
"""

# ruff: noqa: F811

import pytest

from dpone.contracts.plan import Table, TableSource
from dpone.runtime.inspect import logs
from dpone.runtime.sources.mssql import tracking
from testbed.fixtures_loads import merge
from testbed.fixtures_mssql import CONNECTION, mssql  # noqa: F401

pytestmark = [
    pytest.mark.mssql,
    pytest.mark.slow,
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]

STAND_IN = {
    "DATABASE": "SELECT 1",
    "TABLE": "SELECT 0, 1 WHERE OBJECT_ID(?) = OBJECT_ID(?)",
    "VERSIONS": "SELECT oldest, (SELECT ISNULL(MAX(version), 0) FROM $.changed) FROM $.kept"
    " WHERE OBJECT_ID(?) IS NOT NULL",
    "CHANGES": "(SELECT DISTINCT id FROM $.changed WHERE version > {version})",
}


@pytest.fixture
def source(mssql, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", mssql.url)
    mssql.execute(
        "CREATE TABLE $.t (id varchar(9) PRIMARY KEY, v nvarchar(max), n int NOT NULL DEFAULT 1)",
        "INSERT $.t (id, v) VALUES ('sku-7', 'a'), ('b', 'a'), ('c', 'a'), ('d', 'a')",
    )
    return mssql


def load_of(source, delete_missing=True, **options):
    table = Table(schema_name=source.schema, name="t")
    reading = TableSource(connection=CONNECTION, table=table, **options)
    return merge(reading, delete_missing=delete_missing)


@pytest.fixture
def tracked(dw, source, monkeypatch):
    if source.babelfish:
        source.execute(
            "CREATE TABLE $.changed (version int IDENTITY, id varchar(9))",
            "CREATE TABLE $.kept (oldest int); INSERT $.kept VALUES (0)",
            "CREATE TRIGGER $.tracks ON $.t AFTER INSERT, UPDATE, DELETE AS BEGIN"
            " INSERT $.changed (id) SELECT id FROM inserted UNION SELECT id FROM deleted END",
        )
        for name, statement in STAND_IN.items():
            monkeypatch.setattr(tracking, name, source.sql(statement))
    [script] = logs.set_up([load_of(source, changes="log")], dw.bindings, apply=True)
    assert not script.errors
    return source


def equal(dw, source, where="1 = 1"):
    rows = source.query(f"SELECT id, v FROM $.t WHERE {where}")
    return dw.rows("id, v") == sorted("|".join(row) for row in rows)


def test_tracked_changes_arrive(dw, tracked):
    dw.load(load := load_of(tracked, changes="log", predicate="v <> 'out'"))
    tracked.execute(
        "UPDATE $.t SET id = 'SKU-7' WHERE id = 'sku-7'; DELETE $.t WHERE id = 'b';"
        "UPDATE $.t SET v = 'out' WHERE id = 'c'; INSERT $.t (id, v) VALUES ('e', 'new')"
    )
    report = dw.load(load)
    assert (report.read_by, report.rows_read, report.rows_deleted) == ("log", 2, 3)
    assert equal(dw, tracked, "v <> 'out'")
    assert dw.load(load).rows_read == 0


def test_a_history_that_has_expired_has_a_gap(dw, tracked, caplog):
    dw.load(load := load_of(tracked, changes="log"))
    tracked.execute("INSERT $.t (id, v) VALUES ('e', 'x')", "TRUNCATE TABLE $.t")
    tracked.execute("INSERT $.t (id, v) VALUES ('f', 'y')")
    if tracked.babelfish:
        tracked.execute("UPDATE $.kept SET oldest = 1")
    assert (dw.load(load).read_by, dw.rows("id, v")) == (None, ["f|y"])
    assert "history has expired" in caplog.text


def test_a_column_that_is_dropped_and_added_again_is_read_again(dw, tracked):
    dw.load(load := load_of(tracked, changes="log"))
    tracked.execute("ALTER TABLE $.t DROP COLUMN v", "ALTER TABLE $.t ADD v nvarchar(max)")
    dw.load(load)
    assert set(dw.rows("v")) == {"NULL"}


def test_tracking_is_set_up_and_dropped_only_when_asked(dw, source):
    if source.babelfish:
        pytest.skip("Babelfish has no Change Tracking")
    dw.refuse(load := load_of(source, changes="log"), "DPONE_CHANGES_NOT_SET_UP")
    assert logs.set_up([load], dw.bindings, apply=True)[0].applied
    assert logs.set_up([load], dw.bindings, apply=False)[0].statements == ()
    assert not logs.drop([load], [], dw.bindings, apply=True)[0].errors
    dw.refuse(load, "DPONE_CHANGES_NOT_SET_UP")


def test_a_key_that_is_not_the_primary_key_is_refused(dw, source):
    source.execute("DROP TABLE $.t", "CREATE TABLE $.t (id int NOT NULL UNIQUE, v int)")
    dw.refuse(load_of(source, changes="log"), "DPONE_CHANGES_UNAVAILABLE")


@pytest.mark.parametrize("options", [{}, {"cursor": "n"}, {"cursor": "n", "delete_missing": False}])
def test_a_key_that_changes_only_its_case_stays_one_row(dw, source, options):
    dw.load(load := load_of(source, **options))
    source.execute("UPDATE $.t SET id = 'SKU-7', n = 2 WHERE id = 'sku-7'")
    dw.load(load)
    assert equal(dw, source)


def test_a_column_that_can_change_untracked_is_refused(dw, tracked):
    tracked.execute("ALTER TABLE $.t ADD old ntext")
    refusal = dw.refuse(load_of(tracked, changes="log"), "DPONE_CHANGES_UNAVAILABLE")
    assert "UPDATETEXT" in refusal.message
    dw.load(load_of(tracked, changes="log", exclude_columns=("old",)))
