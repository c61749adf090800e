"""Mirrors through a pooler, on a standby, and across a crash or a wraparound."""

import time

import pytest

from dpone.runtime.inspect import logs
from dpone.runtime.sources.postgres import reader, version_scan
from dpone.runtime.strategies import incremental_merge
from testbed.fixtures_loads import merge, table
from testbed.pgbouncer import pgbouncer
from testbed.postgres import crash, near_wraparound, postgres_server, standby

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, 99), 0"
BY_VERSIONS = merge(table(), delete_missing=True, name="versions", into="versions")
BY_LOG = merge(table(changes="log"), delete_missing=True, name="log", into="log")


@pytest.fixture
def server(monkeypatch):
    with postgres_server() as source:
        monkeypatch.setenv("DPONE_CONN_SHOP", source.url)
        yield source


def start(dw, source):
    source.execute(TABLE)
    assert not logs.set_up([BY_LOG], dw.bindings, apply=True)[0].errors
    follow(dw, source)


def follow(dw, source, loads=(BY_VERSIONS, BY_LOG)):
    """Loads each mirror, and compares it. Returns the means and the number of rows of each read."""
    reports = [dw.load(load) for load in loads]
    rows = sorted(f"{id}|{v}" for id, v in source.query("TABLE t"))
    assert all(dw.rows(table=load.name) == rows for load in loads)
    return [(report.read_by, report.rows_read) for report in reports]


def test_behind_a_pooler_that_shares_connections(dw, server, monkeypatch):
    with pgbouncer(server) as pooled:
        monkeypatch.setenv("DPONE_CONN_SHOP", pooled.url)
        start(dw, pooled)
        pooled.execute("UPDATE t SET v = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
        assert follow(dw, pooled) == [("row versions", 1), ("log", 1)]
        assert server.query("SELECT FROM pg_locks WHERE locktype = 'advisory'") == []


@pytest.mark.parametrize("connections", [1, 2])
def test_a_large_table_is_split_if_the_pool_has_room(dw, server, monkeypatch, connections):
    monkeypatch.setattr(version_scan, "SPLIT_PAGES", 1)
    monkeypatch.setattr(incremental_merge, "LARGE_ROWS", 0)
    server.execute(TABLE)
    with pgbouncer(server, connections) as pooled:
        monkeypatch.setenv("DPONE_CONN_SHOP", pooled.url)
        follow(dw, server, [BY_VERSIONS])
        server.execute("UPDATE t SET v = 1; INSERT INTO t SELECT generate_series(100, 109), 0")
        report = dw.load(BY_VERSIONS)
        assert (report.rows_written, report.rows_updated, report.target_rows) == (109, 99, 109)
        server.execute("UPDATE t SET v = 2; UPDATE t SET id = 200 WHERE id = 2")
        assert follow(dw, server, [BY_VERSIONS]) == [("row versions", 109)]


@pytest.mark.parametrize(
    "setting", ["enable_seqscan = on", "enable_tidscan = off", "track_counts = off"]
)
@pytest.mark.parametrize("slow_leader", [True, False])
def test_one_scan_finds_the_changes_and_counts_every_row_once(
    dw, server, monkeypatch, setting, slow_leader
):
    def counting(self, window):
        totals.append(count(self, window))
        return totals[-1]

    def after_a_pause(self, *arguments):
        """Lets the second connection log in, and take its half."""
        batches = aside(self, *arguments)
        time.sleep(0.5)
        return batches

    count, aside, totals = reader._Reader.count, version_scan.VersionScan._aside, []
    monkeypatch.setattr(reader._Reader, "count", counting)
    monkeypatch.setattr(version_scan, "SPLIT_PAGES", 2)
    monkeypatch.setattr(version_scan.VersionScan, "_aside", after_a_pause if slow_leader else aside)
    server.execute(f"ALTER DATABASE {server.database} SET {setting}")
    server.execute(f"{TABLE}; INSERT INTO t SELECT generate_series(100, 2000), 0")
    follow(dw, server, [BY_VERSIONS])
    server.execute("DELETE FROM t WHERE id % 2 = 0; UPDATE t SET v = 1 WHERE id % 100 = 1")
    assert follow(dw, server, [BY_VERSIONS]) == [("row versions", 20)]
    assert set(totals) == {1000}


def test_across_a_wraparound_of_transaction_numbers(dw, server):
    near_wraparound(server, left=40)
    start(dw, server)
    for first in (1, 31, 61):
        with server.connect() as connection:
            for id in range(first, first + 25):
                connection.execute("UPDATE t SET v = 1 WHERE id = %s", [id])
            connection.execute("DELETE FROM t WHERE id = %s", [first + 25])
        assert follow(dw, server) == [("row versions", 25), ("log", 25)]
    assert server.query("SELECT txid_current()")[0][0] > 2**32


def test_a_crash_that_may_have_lost_commits_is_seen(dw, server):
    start(dw, server)
    crash(server)
    assert follow(dw, server) == [(None, 99), (None, 99)]


def test_row_versions_work_on_a_standby_and_the_log_says_that_it_does_not(dw, server, monkeypatch):
    server.execute(TABLE)
    with standby(server) as replica:
        monkeypatch.setenv("DPONE_CONN_SHOP", replica.url)
        follow(dw, replica, [BY_VERSIONS])
        server.execute("SET synchronous_commit = on; DELETE FROM t WHERE id = 2")
        while replica.query("SELECT FROM t WHERE id = 2"):
            pass
        assert follow(dw, server, [BY_VERSIONS]) == [("row versions", 0)]
        assert "standby" in dw.refuse(BY_LOG, "DPONE_CHANGES_UNAVAILABLE").message
