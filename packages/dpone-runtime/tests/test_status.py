"""Which loads count as good runs, and what is known of a run that never came to its end."""

from datetime import UTC, datetime

import pytest

from dpone.contracts.run import Interval
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.inspect.status import read_status
from dpone.runtime.inspect.unowned import read_unowned
from dpone.runtime.target.catalogue import Catalogue
from testbed.faults import Dead
from testbed.fixtures_loads import merge, query, step

pytestmark = pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)

ONE, BROKEN = merge(query("SELECT 1 AS id")), merge(query("SELECT no_such_name AS id"))


def status(dw, load=ONE):
    return read_status(dw.client, Catalogue(), "shop", load)


def day(number):
    start, end = (datetime(2025, 1, n, tzinfo=UTC) for n in (number, number + 1))
    return Interval(start=start, end=end)


def test_a_replay_makes_up_for_no_failure(dw):
    dw.load(ONE)
    good = status(dw).succeeded_at
    dw.run(BROKEN)
    dw.load(ONE, replay=True)
    assert (status(dw).status, status(dw).succeeded_at) == ("failed", good)
    dw.load(ONE, interval=day(1))  # A merge reads up to the present, whatever its interval.
    assert status(dw).status == "unchanged"


def test_nor_does_a_backfill_of_an_earlier_interval(dw):
    def daily(value):
        source = query(f"SELECT toDate({{interval_start:DateTime}}) AS day, {value} AS n")
        return step(source, "partition_replace", partition_by="day")

    dw.run(daily(1))  # It lacks an interval, so any other run mends that.
    dw.load(daily(1), interval=day(5))
    good = status(dw)
    assert good.status == "loaded"
    dw.run(daily("no_such_name"), interval=day(6))
    dw.load(daily(1), interval=day(2))
    found = status(dw)
    assert (found.status, found.succeeded_at) == ("failed", good.succeeded_at)
    assert "no_such_name" in found.error
    dw.load(daily(1), interval=day(6))
    assert status(dw).status == "loaded"


def by_day(value=1, mode="incremental_merge"):
    return step(
        query(f"SELECT toDate({{interval_start:DateTime}}) AS id, {value} AS n"), mode, "id"
    )


def test_a_failed_interval_stands_until_it_is_loaded(dw):
    def missing():
        found = status(dw, by_day())
        assert (found.status == "failed") == bool(found.missing_intervals)
        return [(each.start.day, each.end.day) for each in found.missing_intervals]

    dw.load(by_day(), interval=day(2))
    dw.run(by_day("no_such_name"), interval=Interval(start=day(1).start, end=day(3).end))
    dw.load(by_day(), interval=day(5))
    assert missing() == [(1, 4)]
    dw.load(by_day(), interval=day(2))
    assert missing() == [(1, 2), (3, 4)]
    for number in (3, 1):
        dw.load(by_day(), interval=day(number))
    assert missing() == []
    dw.run(by_day("no_such_name"), interval=day(4))
    dw.load(by_day(mode="full_refresh"), interval=day(6))
    assert missing() == []


def test_so_does_one_whose_run_was_killed(dw, monkeypatch):
    def kill(event):
        if event.phase == "stage":
            assert status(dw, by_day()).status == "loaded"
            patch.setattr(Schema, "drop", lambda *_, **__: None)
            raise Dead

    dw.load(by_day(), interval=day(1))
    with monkeypatch.context() as patch, pytest.raises(Dead):
        dw.run(by_day(), on_event=kill, interval=day(2))
    dw.load(by_day(), interval=day(3))
    found = status(dw, by_day())
    assert (found.error_code, found.missing_intervals) == ("DPONE_RUNTIME_STOPPED", (day(2),))
    dw.load(by_day(), interval=day(2))
    assert status(dw, by_day()).status == "loaded"


@pytest.mark.parametrize(
    ("how", "code"), [(Dead, "DPONE_RUNTIME_STOPPED"), (KeyboardInterrupt, "DPONE_INTERRUPTED")]
)
def test_a_run_that_is_stopped_has_failed(dw, monkeypatch, how, code):
    def stop(event):
        if event.phase == "stage":
            assert status(dw).status == "loaded"
            if how is Dead:
                patch.setattr(Schema, "drop", lambda *_, **__: None)
            raise how

    dw.load(ONE)
    with monkeypatch.context() as patch, pytest.raises(how):
        dw.run(ONE, on_event=stop, full_refresh=True)
    assert (status(dw).status, status(dw).error_code) == ("failed", code)
    dw.load(ONE)
    assert status(dw).status == "unchanged"


def test_a_rollup_is_not_a_table_that_has_lost_its_pipeline(dw):
    dw.load(merge(query("SELECT 1 AS id, 1 AS n")))
    dw.execute(
        "CREATE TABLE dw.r ORDER BY id AS SELECT * FROM dw.t",
        "CREATE MATERIALIZED VIEW dw.v TO dw.r AS SELECT * FROM dw.t",
    )
    dw.load(merge(query("SELECT 1 AS id, 2 AS n")))
    assert [each.table.name for each in read_unowned(dw.client, Catalogue(), "etl_state", ())] == [
        "t"
    ]
