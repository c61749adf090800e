"""Targets that lose rows, readers and writers that linger, and a disk that fills up."""

import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import Table
from dpone.runtime import interrupts
from dpone.runtime.clickhouse import feed
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.publish import cleanup, swap
from testbed import faults
from testbed.clickhouse import listener
from testbed.fixtures_loads import (
    append,
    at,
    file,
    merge,
    numbers,
    query,
    step,
    warehouse_at,
    with_options,
)

over_http = pytest.mark.parametrize("dw", ["http"], indirect=True)


def by_id(dw, rows, **options):
    """A merge from a source of that many rows. A later run reads from the last row before."""
    dw.execute(f"CREATE OR REPLACE VIEW dw.source AS {numbers(rows).sql}")
    source = query("SELECT * FROM dw.source", cursor="id", lookback_seconds=0)
    return merge(source, partition_by="id % 3", **options)


def remedies(problem):
    return problem.fixes[0].description.splitlines()[1:]


@contextmanager
def running(dw, start, work):
    """Another session does `work`, whose statement has that `start`. At the end it is cancelled."""
    ours = f"startsWith(query, '{start}')"

    def run():
        with closing(connect(dw.client.endpoint)) as client, suppress(DponeError):
            work(client)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        while not dw.value(f"SELECT count() FROM system.processes WHERE {ours} AND elapsed > 0.5"):
            assert thread.is_alive()
            time.sleep(0.05)
        yield thread
    finally:
        with suppress(DponeError):  # There may be nothing left to kill.
            dw.execute(f"KILL QUERY WHERE {ours}")
        thread.join()


@pytest.mark.parametrize("full_refresh", [False, True])
def test_a_detached_partition_stops_a_run_until_it_is_back(dw, full_refresh):
    dw.load(by_id(dw, 6))
    dw.execute("ALTER TABLE dw.t DETACH PARTITION 1")
    problem = dw.refuse(by_id(dw, 7), "DPONE_DETACHED_PARTS", full_refresh=full_refresh)
    dw.execute(remedies(problem)[0])
    report = dw.load(by_id(dw, 7))  # An attached part looks like another writer's insert.
    assert (report.rows_read, report.rows_written) == (7, 1)
    assert dw.rows("id") == list("0123456")


@over_http
@pytest.mark.parametrize("moment", ["publish", "swap"])
def test_a_partition_that_is_detached_during_a_run_is_not_destroyed(dw, moment, monkeypatch):
    def detach():
        dw.execute("ALTER TABLE dw.t DETACH PARTITION 1")

    dw.load(by_id(dw, 6))
    dw.execute("ALTER TABLE dw.t MODIFY TTL toDate('2100-01-01') + toUInt8(id)")
    if moment == "swap":
        exchange = swap.swap
        monkeypatch.setattr(swap, "swap", lambda *a, **k: detach() or exchange(*a, **k))
    assert not dw.run(by_id(dw, 7), on_event=at(moment, detach)).passed
    assert dw.value("SELECT count() FROM system.detached_parts WHERE database = 'dw'") == 1


@pytest.mark.slow
@pytest.mark.parametrize("ttl", [False, True])
def test_the_rows_of_a_damaged_part_are_loaded_again(tmp_path, ttl):
    with listener(folder=tmp_path / "ch") as server, warehouse_at(server.url(), tmp_path) as dw:
        dw.execute(
            "CREATE TABLE dw.t (id UInt64, v String) PARTITION BY id % 3 ORDER BY id"
            + " TTL toDate('2100-01-01') + toUInt8(id)" * ttl
        )
        dw.load(by_id(dw, 1500))
        parts = "SELECT path FROM system.parts WHERE table = 't' AND active AND partition = '1'"
        part = Path(dw.value(parts))
    (part / "data.bin").write_bytes(b"")
    with listener(folder=tmp_path / "ch") as server, warehouse_at(server.url(), tmp_path) as dw:
        assert dw.value("SELECT count() FROM dw.t") == 1000
        problem = dw.refuse(by_id(dw, 1516), "DPONE_DETACHED_PARTS")
        assert "set aside as broken" in problem.message
        dw.execute(*remedies(problem))
        assert dw.load(by_id(dw, 1516)).target_rows == 1516


def test_rows_that_vanish_are_loaded_again_and_deleted_rows_are_not(dw):
    dw.load(by_id(dw, 6))
    dw.load(by_id(dw, 7))
    dw.execute("ALTER TABLE dw.t DROP PARTITION 1")
    report = dw.load(by_id(dw, 7))
    assert [problem.code for problem in report.warnings] == ["DPONE_TARGET_LOST_ROWS"]
    assert dw.rows("id") == list("0123456")
    dw.execute("DELETE FROM dw.t WHERE id = 0")
    assert dw.load(by_id(dw, 7)).warnings == ()
    assert dw.rows("id") == list("123456")
    dw.execute("ALTER TABLE dw.t DROP PARTITION 2", "ALTER TABLE dw.t UPDATE v = 'a' WHERE 1")
    assert dw.load(by_id(dw, 7)).rows_read == 7


@over_http
def test_rows_that_vanish_reset_the_watermark_of_every_process(dw):
    one, other = by_id(dw, 3, shared=True), by_id(dw, 6, shared=True, name="other")
    assert dw.run(one, other).passed
    dw.execute("ALTER TABLE dw.t DROP PARTITION 1")
    dw.load(one)
    dw.load(other)
    assert dw.rows("id") == list("012345")


LOSSES = {
    "full_refresh": lambda source: step(source),
    "append": lambda source: append(source),
    "mirror": lambda source: merge(source, delete_missing=True),
    "partition_replace": lambda source: step(source, "partition_replace", partition_by="id % 2"),
}


@pytest.mark.slow
@over_http
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_no_work_table_can_lose_its_rows_unnoticed(dw, name, streamed):
    """After each statement that writes, in turn, every work table is emptied."""

    def load(rows):
        dw.write("id,v\n" + "".join(f"{number},a\n" for number in range(rows)))
        return LOSSES[name](file() if streamed else numbers(rows))

    dw.load(load(2))
    for strike in count():
        old, rows = dw.rows("id, v"), 3 + strike

        def empty(number, session, strike=strike):
            if number == strike and not any("EXCHANGE" in each for each in sent):
                for (table,) in dw.leftovers():
                    dw.execute(f"TRUNCATE TABLE dw.{table}")

        with faults.around_statements(faults.WRITES, after=empty) as sent:
            report = dw.run(load(rows))
        new = sorted(f"{number}|a" for number in range(rows))
        assert dw.rows("id, v") == (new if report.passed else old), f"statement {strike}"
        if any("EXCHANGE" in each for each in sent[: strike + 1]):
            break
    assert strike > 3


@pytest.mark.parametrize("dw", ["embedded", "http", "native"], indirect=True)
def test_a_long_select_does_not_hold_up_a_run(dw):
    dw.load(step(numbers(200)))
    slow = "SELECT sleepEachRow(1) FROM dw.t SETTINGS function_sleep_max_microseconds_per_block = 0"
    with running(dw, "SELECT sleep", lambda client: client.command(slow)) as select:
        assert dw.load(step(numbers(2))).warnings == ()
        assert select.is_alive()
    assert dw.rows("id") == ["0", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["embedded", "native"], indirect=True)
@pytest.mark.parametrize("lands", [True, False])
def test_an_insert_that_outlasts_a_swap_is_judged_by_a_later_run(dw, lands, monkeypatch):
    def rows():
        yield pa.record_batch({"id": pa.array([9] * 10_000, pa.uint64())})
        finish.wait(100)
        if not lands:
            raise DponeError

    monkeypatch.setattr(cleanup, "_GRACE_POLLS", 1)
    monkeypatch.setattr(feed, "OPEN_SECONDS", 100)
    finish, target = threading.Event(), Table(schema_name="dw", name="t")
    dw.load(step(numbers(1)))
    with running(dw, "INSERT INTO", lambda client: client.insert(target, rows())) as insert:
        [report] = dw.run(step(numbers(2))).steps
        assert [problem.code for problem in report.warnings] == ["DPONE_WRITE_IN_FLIGHT"]
        assert dw.run(step(numbers(3))).passed
        finish.set()
        insert.join()
    while dw.value("SELECT count() FROM system.processes WHERE query_kind = 'Insert'"):
        time.sleep(0.05)
    # A cancelled insert may have written its rows by then.
    kept = "SELECT max(total_rows) FROM system.tables WHERE endsWith(name, '_retired')"
    assert dw.value(kept) == 10_001 or not lands
    if dw.value(kept) > 2:
        [problem] = dw.run(step(numbers(4))).errors
        assert problem.code == "DPONE_LATE_WRITE"
        assert len(dw.rows(table=re.search(r"is in dw\.(\w+)", problem.message)[1])) == 10_001
    assert dw.load(step(numbers(4))).target_rows == 4


@over_http
def test_a_mutation_that_never_ends_is_named_and_waited_for_once(dw, monkeypatch, caplog):
    dw.load(merge(numbers(3)))
    dw.execute(
        "SYSTEM STOP MERGES dw.t", "ALTER TABLE dw.t DELETE WHERE 1 SETTINGS mutations_sync = 0"
    )
    monkeypatch.setattr(interrupts, "SILENT_SECONDS", 0)
    monkeypatch.setenv("DPONE_CONN_WAREHOUSE", with_options(lock_timeout_seconds=1))
    problem = dw.refuse(merge(numbers(4)), "DPONE_TARGET_BUSY", retries=2)
    assert "lock_timeout" in problem.fixes[0].description
    assert caplog.messages == ["Waiting up to 1 s for a mutation of dw.t (see system.mutations)."]


@pytest.mark.slow
def test_a_full_disk_is_named_and_a_run_works_once_there_is_space(tmp_path):
    """The disk is a small tmpfs, in a mount namespace that ends with the test."""
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$1" -m testbed.full_disk "$0"'
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        unshare = ["sudo", "--non-interactive", "unshare", "--mount"]
    done = subprocess.run(
        [*unshare, "sh", "-c", script, tmp_path, sys.executable],
        cwd=Path(faults.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"DPONE_CLICKHOUSE_DISK_FULL"}
