"""Rows that arrive past their table's TTL reach a rollup that cannot have counted them, once."""

import pytest

from dpone.contracts.design import Design
from testbed.fixtures_loads import append, file, merge, query, step

pytestmark = [pytest.mark.parametrize("dw", ["http"], indirect=True), pytest.mark.slow]

TTL, EXPIRED = "day + INTERVAL 20 YEAR", ["DPONE_EXPIRED_ROWS"]
OLDER, OLD, NEW = (1, "1999-01-01", "a", 1), (2, "1999-01-02", "a", 10), (3, "2024-01-01", "a", 100)
COLUMNS = "id UInt64, day Date, shop String, v Int64"


def source(*rows, **options):
    return query(f"SELECT * FROM values('{COLUMNS}', {str(list(rows))[1:-1]})", **options)


def by_day(source):
    return step(source, "partition_replace", partition_by="day")


def add_rollup(dw, *, with_table=True, key="(day, shop)"):
    table = f"CREATE TABLE dw.t ({COLUMNS}) ENGINE MergeTree PARTITION BY day ORDER BY id TTL {TTL}"
    dw.execute(
        *[table] * with_table,
        f"CREATE MATERIALIZED VIEW dw.r ENGINE = SummingMergeTree(total) ORDER BY {key}"
        " AS SELECT day, shop, sum(v) AS total FROM dw.t GROUP BY ALL",
    )


def loaded(dw, load, **options):
    """The rollup's total and the load's warnings. The expired rows then leave the table."""
    warnings = [each.code for each in dw.load(load, **options).warnings]
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    return dw.value("SELECT sum(total) FROM dw.r"), warnings


@pytest.mark.parametrize("strategy", [step, merge, append, by_day])
def test_a_first_load_brings_its_whole_history_and_no_later_one_repeats_it(dw, strategy):
    add_rollup(dw)
    load = strategy(source(OLDER, OLD, NEW))
    assert loaded(dw, load) == (111, [])
    assert loaded(dw, load)[0] == loaded(dw, load, full_refresh=True)[0] == 111


def test_a_rollup_that_came_later_gets_the_history_from_a_whole_read(dw):
    load = merge(source(OLD, NEW, cursor="id"), design=Design(ttl=TTL))
    dw.load(load)
    add_rollup(dw, with_table=False)
    assert loaded(dw, load)[0] in (100, 110)
    dw.execute("TRUNCATE TABLE dw.r")
    assert loaded(dw, load, full_refresh=True) == (110, [])


@pytest.mark.parametrize("strategy", [append, by_day])
def test_days_that_the_rollup_lacks_can_be_backfilled(dw, strategy):
    add_rollup(dw)
    dw.load(strategy(source(NEW)))
    assert loaded(dw, strategy(source(OLDER))) == (101, [])
    assert loaded(dw, strategy(source(OLD))) == (111, [])
    assert loaded(dw, strategy(source(OLD))) == (111, EXPIRED)


def test_the_rows_of_a_new_file_are_new_however_old(dw):
    add_rollup(dw, key="shop")
    for name, row in {"a": NEW, "b": OLD}.items():
        dw.write(f"id,day,shop,v\n{','.join(map(str, row))}\n", f"{name}.csv")
        assert loaded(dw, load := append(file("*.csv")))[1] == []
    assert loaded(dw, load)[0] == 110


@pytest.mark.parametrize("strategy", [merge, by_day])
def test_a_new_version_of_an_expired_row_is_not_counted_beside_the_old_one(dw, strategy):
    add_rollup(dw)
    loaded(dw, strategy(source(OLD, NEW)))
    assert loaded(dw, strategy(source((2, "1999-01-02", "b", 10), NEW))) == (110, EXPIRED)


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_a_late_row_past_every_cursor_is_counted_once_beside_others_of_its_day(dw, cursor):
    """Each run reads old rows again. No watermark passes `at`, which is ahead of the clock."""

    def load(count, more=""):
        at = "toDateTime(if(id = 0, '2024-01-01', '2100-01-01'), 'Asia/Tokyo') + id"
        return append(
            query(
                f"SELECT number AS id, {at} AS at, toDate('1999-01-01') AS day, 'a' AS shop,"
                f" toInt64(exp10(id)) AS v{more} FROM numbers({count})",
                cursor=cursor,
            ),
            design=Design(ttl=TTL),
        )

    add_rollup(dw)
    runs = [load(2), load(3), load(3), load(4, ", 1 AS added"), load(4, ", 1 AS added")]
    assert [loaded(dw, each)[0] for each in runs] == [11, 111, 111, 1111, 1111]
    assert loaded(dw, runs[-1], full_refresh=True)[0] == 1111
