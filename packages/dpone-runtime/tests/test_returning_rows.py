"""Rows that a target has lost, and its rollup still counts, are not counted again."""

import pytest

from dpone.contracts.design import Design
from dpone.runtime.views import history
from testbed.fixtures_loads import append, file, merge, query, step

pytestmark = pytest.mark.parametrize("dw", ["http"], indirect=True)

REFUSED = "DPONE_MATERIALIZED_VIEW"
TTL = "day + INTERVAL {} YEAR"
A, B, OLD = (1, "2024-01-01", 10), (2, "2024-01-02", 20), (0, "1999-01-01", 7)


def source(*rows):
    return query(f"SELECT * FROM values('id UInt64, day Date, v Int64', {str(list(rows))[1:-1]})")


def create(dw, engine="MergeTree", ttl=""):
    columns = "(id UInt64, day Date, v Int64)"
    dw.execute(f"CREATE TABLE dw.t {columns} ENGINE = {engine} ORDER BY id {ttl and 'TTL ' + ttl}")


def add_rollup(dw, populate=""):
    dw.execute(
        f"CREATE MATERIALIZED VIEW dw.daily ENGINE = SummingMergeTree ORDER BY d {populate} AS"
        " SELECT assumeNotNull(day) AS d, sum(assumeNotNull(v)) AS total FROM dw.t GROUP BY d"
    )


def total(dw):
    return dw.value("SELECT sum(total) FROM dw.daily")


@pytest.mark.parametrize(
    ("engine", "ttl"), [("MergeTree", TTL.format(20)), ("ReplacingMergeTree", "")]
)
def test_a_part_is_dropped_from_a_table_whose_rows_vanish_by_themselves(dw, engine, ttl):
    create(dw, engine, ttl)
    add_rollup(dw)
    dw.execute(f"INSERT INTO dw.t VALUES {A}")
    dw.load(load := merge(source(A, B)))
    dw.execute(f"ALTER TABLE dw.t DROP PART '{dw.value('SELECT _part FROM dw.t WHERE id = 2')}'")
    dw.load(load)
    assert total(dw) == 30


@pytest.mark.parametrize(
    ("engine", "ttl", "merged"),
    [("MergeTree", "", True), ("MergeTree", TTL.format(20), False), ("ReplacingMergeTree", "", 0)],
)
def test_inserts_by_others_do_not_hide_a_dropped_part(dw, engine, ttl, merged):
    create(dw, engine, ttl)
    add_rollup(dw)
    dw.execute(f"INSERT INTO dw.t VALUES {A}")
    dw.load(load := merge(source(A, B)))
    dw.execute(
        f"ALTER TABLE dw.t DROP PART '{dw.value('SELECT _part FROM dw.t WHERE id = 2')}'",
        "INSERT INTO dw.t VALUES (3, '2024-01-03', 1)",
        *["OPTIMIZE TABLE dw.t FINAL"] * merged,
    )
    dw.load(load)
    assert total(dw) == 31


def test_nor_does_one_that_gets_the_dropped_parts_number(dw):
    create(dw)
    dw.load(load := merge(source(A)))
    add_rollup(dw, "POPULATE")
    dw.execute(
        "ALTER TABLE etl_state.dpone_journal UPDATE written_at = written_at - 9 WHERE 1"
        " SETTINGS mutations_sync = 1",
        "TRUNCATE TABLE dw.t",
        "DETACH TABLE dw.t SYNC",
        "ATTACH TABLE dw.t",
        "INSERT INTO dw.t VALUES (3, '2024-01-03', 1)",
    )
    assert dw.value("SELECT _part FROM dw.t") == "all_1_1_0"
    dw.load(load)
    assert total(dw) == 11


def test_an_insert_by_others_is_not_taken_for_a_loss(dw):
    create(dw)
    add_rollup(dw)
    dw.load(append(source(A)))
    dw.execute(
        "SYSTEM STOP MERGES dw.t",
        f"INSERT INTO dw.t VALUES {B}",
        "INSERT INTO dw.daily VALUES ('2024-01-01', 100)",
    )
    dw.load(append(source((3, "2024-01-01", 1))))
    assert total(dw) == 131


def test_a_row_that_was_dropped_shortly_before_it_would_expire(dw, monkeypatch):
    """The last census was taken so long ago that it cannot vouch for the row."""
    now, take = dw.value("SELECT toInt64(now())"), history.take_census
    monkeypatch.setattr(history, "take_census", lambda *a: take(*a[:2], now - 2**25 - 2**18, a[3]))
    soon = (2, dw.value("SELECT toString(today() - INTERVAL 20 YEAR + 9)"), 20)
    gone = (9, dw.value("SELECT toString(today() - INTERVAL 20 YEAR - 1)"), 0)
    create(dw, ttl=f"{TTL.format(20)} SETTINGS max_number_of_merges_with_ttl_in_pool = 0")
    add_rollup(dw)
    dw.execute(f"INSERT INTO dw.t VALUES {A}")
    dw.load(append(source(A, soon, gone)))
    dw.execute(f"ALTER TABLE dw.t DROP PART '{dw.value('SELECT _part FROM dw.t WHERE id = 2')}'")
    dw.load(append(source(A, (3, "2024-01-01", 1))))
    dw.load(append(source(A, soon)))
    assert total(dw) == 31


def test_rows_that_expire_are_not_taken_for_lost_ones(dw):
    create(dw, ttl=TTL.format(20))
    dw.execute(
        "CREATE MATERIALIZED VIEW dw.daily ENGINE = SummingMergeTree ORDER BY k"
        " AS SELECT 1 AS k, sum(v) AS total FROM dw.t",
    )
    dw.load(append(source(OLD, A)))
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    dw.load(append(source(A, B)))
    assert total(dw) == 37


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_longer_ttl_lets_expired_rows_back_in(dw, by_hand):
    short, long = (Design(ttl=TTL.format(years)) for years in (20, 60))
    dw.load(append(source(OLD, A)))
    add_rollup(dw, "POPULATE")
    if by_hand:
        dw.execute(f"ALTER TABLE dw.t MODIFY TTL {short.ttl}")
        dw.load(append(source(A, B)))
        dw.execute(f"ALTER TABLE dw.t MODIFY TTL {long.ttl}")
        dw.load(append(source(OLD, A, B)))
        assert total(dw) == 37
    else:
        dw.load(append(source(A), design=short))
        dw.execute("OPTIMIZE TABLE dw.t FINAL", "INSERT INTO dw.daily VALUES ('1990-01-01', 1)")
        dw.refuse(append(source(OLD, A), design=long), REFUSED)


@pytest.mark.parametrize("loaded_before", [True, False])
def test_the_journal_knows_nothing_of_the_rows_that_the_rollup_counts(dw, loaded_before):
    if loaded_before:
        dw.load(step(source(A)))
        add_rollup(dw, "POPULATE")
        dw.execute("DROP TABLE dw.t")
    else:
        create(dw)
        add_rollup(dw)
        dw.execute(f"INSERT INTO dw.t VALUES {A}", "TRUNCATE TABLE dw.t")
    dw.refuse(append(source(A, (3, "2024-01-01", 1))), REFUSED)
    dw.load(append(source(A, B)))
    assert total(dw) == 30


def test_a_file_that_comes_again_may_bring_deleted_rows_back_and_a_new_one_cannot(dw):
    def deliver(name, *rows):
        dw.write("id,day,v\n" + "".join(f"{i},2024-01-01,{v}\n" for i, v in rows), name)

    load = append(file("*.csv"))
    deliver("a.csv", (1, 10), (2, 20))
    dw.load(load)
    add_rollup(dw, "POPULATE")
    (dw.folder / "a.csv").unlink()
    dw.execute("DELETE FROM dw.t WHERE id = 1")
    deliver("b.csv", (3, 1))
    dw.load(load)
    assert total(dw) == 31
    deliver("a.csv", (1, 10), (2, 20), (5, 4))
    dw.refuse(load, REFUSED)
