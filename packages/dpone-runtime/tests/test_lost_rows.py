"""A target tells a loss from its own upkeep, and from the inserts of other writers."""

import time
from contextlib import suppress
from unittest.mock import patch

import pytest

from dpone.contracts.design import Design
from dpone.contracts.plan import Hook
from dpone.runtime import losses
from dpone.runtime.publish import commit
from testbed import faults
from testbed.fixtures_loads import CLICKHOUSE, append, merge, query, step, table

pytestmark = [
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]
ROWS = "SELECT number AS id, toDateTime('2024-01-01', 'UTC') + number AS at FROM numbers({})"


def source(rows):
    return query(ROWS.format(rows), cursor="at", lookback_seconds=0)


@pytest.mark.parametrize(
    ("strategy", "design"),
    [
        (merge, Design(engine="ReplacingMergeTree")),
        (merge, Design(ttl="at + INTERVAL 50 YEAR")),
        (append, Design(ttl="at + INTERVAL 50 YEAR")),
    ],
)
def test_rows_that_vanish_are_loaded_again_and_deleted_rows_are_not(dw, strategy, design):
    load = strategy(source(6), design=design, partition_by="intDiv(id, 2)")
    dw.load(load)
    assert dw.load(load).rows_read == 1
    dw.execute("ALTER TABLE dw.t DROP PARTITION 1")
    assert [problem.code for problem in dw.load(load).warnings] == ["DPONE_TARGET_LOST_ROWS"]
    assert dw.rows("id") == list("012345")
    dw.execute("DELETE FROM dw.t WHERE id = 0")
    assert dw.load(load).warnings == ()
    assert dw.rows("id") == list("12345")


@pytest.mark.parametrize("ttl", [None, "at + INTERVAL 50 YEAR"])
def test_a_delete_hides_no_dropped_partition(dw, ttl):
    load = merge(source(8), design=Design(ttl=ttl), partition_by="toSecond(at)")
    dw.load(load)
    dw.execute("DELETE FROM dw.t WHERE toSecond(at) = 1")
    dw.load(load)
    dw.execute("ALTER TABLE dw.t DROP PARTITION 3", "DELETE FROM dw.t WHERE id = 50")
    problem = dw.refuse(load, "DPONE_TARGET_LOST")
    dw.execute(problem.fixes[0].description.partition("with: ")[2])
    dw.load(load)
    assert dw.rows("id") == list("024567")
    retention = "DELETE FROM dw.t WHERE at < '2024-01-01 00:00:01'"
    dw.execute(retention, "DELETE FROM dw.t IN PARTITION 5 WHERE 1", "OPTIMIZE TABLE dw.t FINAL")
    assert dw.load(load).target_rows == 4
    dw.execute("ALTER TABLE dw.t DROP PARTITION 4", retention)
    dw.refuse(load, "DPONE_TARGET_LOST")
    assert dw.load(load, full_refresh=True).target_rows == 8


@pytest.mark.parametrize("ttl", [None, "at + INTERVAL 50 YEAR"])
@pytest.mark.parametrize("loss", ["DROP TABLE dw.t", "TRUNCATE TABLE dw.t"])
def test_an_append_that_was_lost_comes_back_smaller_only_when_told(dw, loss, ttl):
    for rows in (4, 6):
        dw.load(append(source(rows), design=Design(ttl=ttl)))
        dw.execute(loss)
    purged = append(source(3), design=Design(ttl=ttl))
    for _ in range(2):
        assert "had 6 rows" in dw.refuse(purged, "DPONE_TARGET_LOST").message
    dw.load(purged, full_refresh=True)
    dw.execute("DELETE FROM dw.t WHERE 1")
    dw.load(append(source(2), design=Design(ttl=ttl)))
    dw.execute(loss)
    dw.refuse(merge(source(1)), "DPONE_TARGET_LOST")
    assert dw.load(merge(source(1), delete_missing=True)).target_rows == 1


@pytest.mark.parametrize(
    ("mode", "cursor"), [("incremental_append", "id"), ("incremental_append", None), ("scd2", None)]
)
def test_new_rows_do_not_hide_that_a_dropped_table_would_lack_old_ones(dw, shop, mode, cursor):
    shop.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)")
    dw.load(load := step(table(cursor=cursor), mode, "id" if mode == "scd2" else ()))
    dw.execute("DROP TABLE dw.t")
    shop.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3), (4)")
    dw.refuse(load, "DPONE_TARGET_LOST")
    assert dw.load(load, full_refresh=True).target_rows == 3


def test_a_table_is_not_lost_if_it_was_renamed_never_published_or_emptied_by_its_hook(dw, shop):
    shop.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    with patch.object(commit.swap, "swap", side_effect=faults.Dead), suppress(faults.Dead):
        dw.run(append(table()))
    dw.load(append(table()))
    dw.execute("RENAME TABLE dw.t TO dw.u")
    dw.load(append(table()))
    hook = Hook(id="empty", connection=CLICKHOUSE, statements=("TRUNCATE TABLE dw.t",))
    assert dw.load(append(table(), pre_hooks=(hook,))).rows_written == 1
    hook = hook.model_copy(update={"statements": ("ALTER TABLE dw.t DROP INDEX IF EXISTS i",)})
    dw.execute("TRUNCATE TABLE dw.t")
    dw.refuse(append(table(), post_hooks=(hook,)), "DPONE_TARGET_LOST")


def test_a_dropped_append_is_judged_by_its_own_cursor_whatever_its_name(dw, shop):
    shop.execute("CREATE TABLE t (id int, at timestamp)")
    shop.execute("INSERT INTO t VALUES (1, '2024-01-01'), (2, '2099-01-01')")
    for name in ("load", "renamed"):
        assert dw.load(append(table(cursor="at"), name=name)).target_rows == 2
        dw.execute("DROP TABLE dw.t")
    dw.refuse(append(table(cursor="id")), "DPONE_TARGET_LOST")


UNMERGED = " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0"
OUTSIDE = "INSERT INTO dw.t SELECT number + 100, '2020-01-01' FROM numbers(9)"


def create(dw, engine="MergeTree"):
    dw.execute(
        f"CREATE TABLE dw.t (id UInt64, at DateTime('UTC')) ENGINE {engine} ORDER BY id{UNMERGED}"
    )


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(
    ("strategy", "engine"),
    [
        (merge, "MergeTree"),
        (merge, "ReplacingMergeTree"),
        (append, "MergeTree TTL at + INTERVAL 50 YEAR"),
    ],
)
def test_an_insert_by_others_hides_no_loss(dw, strategy, engine, merged):
    create(dw, engine)
    for rows in (2, 4, 6):
        dw.load(load := strategy(source(rows)))
    dw.execute(f"ALTER TABLE dw.t DROP PART '{dw.value('SELECT _part FROM dw.t WHERE id = 2')}'")
    dw.execute(OUTSIDE, *["OPTIMIZE TABLE dw.t FINAL"] * merged)
    assert dw.load(load).rows_written == 2
    assert sorted(map(int, dw.rows("id"))) == [*range(6), *range(100, 109)]
    assert dw.load(load).rows_read <= 1


@pytest.mark.parametrize("engine", ["MergeTree", "ReplacingMergeTree"])
def test_an_insert_by_others_keeps_the_watermark_while_the_loaded_rows_can_be_counted(dw, engine):
    create(dw, engine)
    dw.load(load := merge(source(6)))
    dw.execute(OUTSIDE)
    assert dw.load(load).rows_read == 1


def test_the_search_for_hidden_losses_doubles_no_edited_row(dw):
    dw.execute(f"CREATE TABLE dw.s ENGINE MergeTree ORDER BY at AS {ROWS.format(6)}")
    dw.load(load := append(query("SELECT * FROM dw.s", cursor="at", lookback_seconds=0)))
    dw.execute("ALTER TABLE dw.s UPDATE id = 50 WHERE id = 0 SETTINGS mutations_sync = 1")
    dw.execute(OUTSIDE, "OPTIMIZE TABLE dw.t FINAL")
    report = dw.load(load)
    assert (report.rows_read, report.rows_written) == (6, 0)


def test_a_hidden_loss_is_made_good_by_every_process(dw):
    options = {"shared": True, "partition_by": "intDiv(id, 2)"}
    one, other = merge(source(2), **options), merge(source(6), name="other", **options)
    assert dw.run(one, other).passed
    dw.execute("ALTER TABLE dw.t DROP PARTITION 1", OUTSIDE)
    dw.load(one)
    assert dw.load(other).rows_written == 2
    assert dw.load(other).rows_read <= 1


def test_rows_that_expire_or_fold_are_no_loss(dw):
    soon = int(time.time()) + 1
    dw.execute(
        "CREATE TABLE dw.t (id UInt64, at DateTime('UTC')) ENGINE ReplacingMergeTree ORDER BY id"
        f" TTL greatest(at, toDateTime({soon}, 'UTC')) DELETE WHERE id = 0"
    )
    dw.load(load := merge(source(4)))
    dw.execute("INSERT INTO dw.t SELECT * FROM dw.t WHERE id = 1")
    dw.load(load)
    time.sleep(max(soon + 0.1 - time.time(), 0))
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    report = dw.load(load)
    assert (report.warnings, report.rows_read, dw.rows("id")) == ((), 1, list("123"))


@pytest.mark.parametrize(
    "engine", ["ReplacingMergeTree(n)", "ReplacingMergeTree(n) TTL at + INTERVAL 50 YEAR"]
)
def test_a_lost_part_of_newer_versions_is_told_from_a_fold(dw, engine):
    dw.execute(
        f"CREATE TABLE dw.t (id UInt64, at DateTime('UTC'), n UInt8) ENGINE {engine}"
        " ORDER BY id PARTITION BY id SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0"
    )
    rows = f"SELECT *, 5 AS n FROM ({ROWS.format(3)})"
    dw.load(load := merge(query(rows, cursor="at", lookback_seconds=0)))
    loaded = dw.value("SELECT _part FROM dw.t WHERE id = 1")
    dw.execute("INSERT INTO dw.t SELECT id, at, 4 FROM dw.t WHERE id < 2")
    dw.load(load)
    dw.execute("ALTER TABLE dw.t ADD COLUMN x UInt8", "OPTIMIZE TABLE dw.t PARTITION 0 FINAL")
    report = dw.load(load)
    assert (report.warnings, report.rows_read, report.target_rows) == ((), 1, 4)
    dw.execute(f"ALTER TABLE dw.t DROP PART '{loaded}'")
    assert [problem.code for problem in dw.load(load).warnings] == ["DPONE_TARGET_LOST_ROWS"]
    assert dw.rows("n") == list("555")
    loaded = dw.value("SELECT _part FROM dw.t WHERE id = 1")
    dw.execute("INSERT INTO dw.t SELECT id, at, 4, 0 FROM dw.t WHERE id = 1")
    dw.load(load)
    dw.execute(f"ALTER TABLE dw.t DROP PART '{loaded}'", "INSERT INTO dw.t VALUES (9, now(), 5, 0)")
    dw.load(load)
    assert dw.rows("n") == list("5555")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "ttl"), [("MergeTree", "at"), ("ReplacingMergeTree", "at WHERE id < 9")]
)
def test_a_lost_row_is_told_from_its_expired_neighbours_however_soon_it_expires(
    dw, monkeypatch, engine, ttl
):
    """The census is years old, and so coarse that one span has all of these rows."""
    now, take = dw.value("SELECT toInt64(now())"), losses.take_census
    monkeypatch.setattr(losses, "take_census", lambda *a: take(*a[:2], now - 2**27 - 2**20, a[3]))
    times = [now + seconds for seconds in (-9, 300, -5, 200, 100, 900)]
    rows = f"SELECT number AS id, toDateTime({times}[number + 1], 'UTC') AS at FROM numbers(6)"
    dw.execute(
        f"CREATE TABLE dw.t (id UInt64, at DateTime('UTC')) ENGINE {engine} ORDER BY id"
        f" PARTITION BY intDiv(id, 2) TTL {ttl} SETTINGS max_number_of_merges_with_ttl_in_pool = 0"
    )
    dw.load(load := merge(query(rows, cursor="id", lookback_seconds=0)))
    dw.execute("OPTIMIZE TABLE dw.t PARTITION 0 FINAL")
    report = dw.load(load)
    assert (report.warnings, report.rows_read, dw.rows("id")) == ((), 1, list("12345"))
    dw.execute("ALTER TABLE dw.t DROP PARTITION 1")
    assert [problem.code for problem in dw.load(load).warnings] == ["DPONE_TARGET_LOST_ROWS"]
    assert {*dw.rows("id")} >= {*"1345"}
    dw.execute(
        "ALTER TABLE dw.t MODIFY TTL at - 150 SETTINGS mutations_sync = 1",
        f"ALTER TABLE dw.t MODIFY TTL {ttl} SETTINGS mutations_sync = 1",
    )
    assert "4" not in dw.rows("id")
    dw.load(load)
    assert {*dw.rows("id")} >= {*"1345"}
