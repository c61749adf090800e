"""Materialized views on a target: their tables agree with it, or the load is refused first."""

from contextlib import suppress

import pytest

from dpone.contracts.design import Design
from testbed.faults import STATEMENTS, WRITES, Dead, around_statements
from testbed.fixtures_loads import append, merge, query, step, table

REFUSED = "DPONE_MATERIALIZED_VIEW"
quick = pytest.mark.parametrize("dw", ["http"], indirect=True)

TABLE = (
    "CREATE TABLE dw.t (id UInt64, day Date, v Int64) ENGINE = MergeTree"
    " PARTITION BY toYYYYMM(day) ORDER BY id"
)
DAILY = "SELECT day, sum(v) AS total, count() AS n FROM dw.t GROUP BY day"
SUMS = "SELECT day, sum(total), sum(n) FROM dw.daily GROUP BY day"
MERGE = {"delete_missing": True, "allow_empty": True}


def source(rows, **options):
    """Each row is an id, a day of 2024 as MM-DD or any whole date, and a value."""
    values = ", ".join(f"({i}, '{'2024-' * (len(day) == 5)}{day}', {v})" for i, day, v in rows)
    typed = "'id UInt64, day Date, v Int64'"
    return query(
        f"SELECT * FROM values({typed}, {values or '(0, 0, 0)'}) LIMIT {len(rows)}", **options
    )


A, B, C, D = (1, "01-01", 10), (2, "01-01", 20), (3, "02-01", 30), (4, "03-01", 40)
B2, OLD = (2, "01-01", 25), (0, "1999-01-01", 7)


def rollup(
    dw, select=DAILY, engine="SummingMergeTree", table=TABLE, parts="toYYYYMM(day)", more=""
):
    dw.execute(
        table,
        f"CREATE TABLE dw.daily (day Date, total Int64, n UInt64{more}) ENGINE = {engine}"
        f" PARTITION BY {parts} ORDER BY day",
        f"CREATE MATERIALIZED VIEW dw.to_daily TO dw.daily AS {select}",
    )


def insert(dw, *rows, into="t"):
    """Far cheaper than a load, and ClickHouse fires the views."""
    dw.execute(f"INSERT INTO dw.{into} {source(rows).sql}")


def result(dw, select):
    return sorted(row for (row,) in dw.client.query(f"SELECT toString(tuple(*)) FROM ({select})"))


def agree(dw, kept=SUMS, fresh=DAILY):
    assert result(dw, kept) == result(dw, fresh)


def refuse(dw, load, words, **options):
    before = result(dw, SUMS)
    problem = dw.refuse(load, REFUSED, **options)
    assert words in problem.message
    assert result(dw, SUMS) == before
    return problem


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)
def test_a_chain_of_views_agrees_with_its_table_under_every_strategy(dw):
    rollup(dw)
    dw.execute(
        "CREATE DATABASE marts",
        "CREATE MATERIALIZED VIEW marts.monthly ENGINE = AggregatingMergeTree PARTITION BY month"
        " ORDER BY month AS SELECT toStartOfMonth(day) AS month, sumState(total) AS total,"
        " uniqState(day) AS days FROM dw.daily GROUP BY month",
    )
    loads = [
        append(source([A, B, C])),
        merge(source([B2, (3, "04-01", 30), D]), **MERGE),
        step(source([C, D])),
        step(source([(5, "03-02", 1)]), "partition_replace", partition_by="toYYYYMM(day)"),
        step(source([]), allow_empty=True),
    ]
    for load in loads:
        assert dw.load(load).warnings == ()
        agree(dw)
        agree(
            dw,
            "SELECT month, sumMerge(total), uniqMerge(days) FROM marts.monthly GROUP BY month",
            "SELECT toStartOfMonth(day) AS month, sum(v), uniq(day) FROM dw.t GROUP BY month",
        )
    dw.execute("INSERT INTO dw.t VALUES (9, '2024-09-09', 9)")  # The views still fire.
    agree(dw)
    assert dw.value("SELECT sumMerge(total) FROM marts.monthly") == 9


@quick
def test_an_update_in_one_of_24_partitions_recomputes_only_that_partition(dw):
    def months(changed):
        return query(
            "SELECT number AS id, addMonths(toDate('2023-01-01'), id % 24) AS day,"
            f" toInt64(id = {changed}) AS v FROM numbers(24000)"
        )

    def parts():
        asked = "SELECT partition, groupArray(hex(hash_of_all_files)) FROM system.parts"
        return dict(dw.client.query(f"{asked} WHERE table = 'daily' AND active GROUP BY 1"))

    rollup(dw)
    dw.load(merge(months(-1)))
    before = parts()
    with around_statements(WRITES) as sent:
        dw.load(merge(months(5)))
    agree(dw)
    assert [name for name, files in parts().items() if files != before[name]] == ["202306"]
    inserts = (text for text in sent if text.startswith("INSERT"))
    [recompute] = [text for text in inserts if "_candidate`" in text and "sum(v)" in text]
    dw.execute("SYSTEM FLUSH LOGS")
    logged = "SELECT query, read_rows FROM system.query_log WHERE type = 'QueryFinish'"
    [read] = [rows for text, rows in dw.client.query(logged) if text.strip() == recompute]
    assert 1000 <= read < 1100


@quick
def test_a_view_may_be_written_in_many_ways(dw):
    nullable = "PARTITION BY (id % 2, nullIf(v, 10)) ORDER BY id SETTINGS allow_nullable_key = 1"
    views = {
        "SELECT * FROM dw.t WHERE v > 10": "ORDER BY id",
        "SELECT dw.t.id, t.v, twice, at, k FROM dw.t ARRAY JOIN [1, 2] AS k": "ORDER BY id",
        "WITH c AS (SELECT x.id, v FROM dw.t AS x) SELECT * FROM (SELECT * FROM c)": nullable,
    }
    extra = ", twice Int64 MATERIALIZED v * 2, at UUID DEFAULT generateUUIDv4())"
    dw.execute(TABLE.replace(")", extra, 1))
    for n, (select, keys) in enumerate(views.items()):
        dw.execute(f"CREATE MATERIALIZED VIEW dw.v{n} ENGINE = MergeTree {keys} AS {select}")
    for rows in ([A, B], [B2, C]):
        dw.load(merge(source(rows), **MERGE))
        for n, select in enumerate(views):
            agree(dw, f"SELECT * FROM dw.v{n}", select)


@quick
def test_a_view_that_is_new_or_emptied_is_filled_even_when_nothing_else_is_new(dw, shop):
    shop.execute("CREATE TABLE t AS SELECT 1 AS id, date '2024-01-01' AS day, 5 AS v")
    dw.load(load := merge(table()))
    rollup(dw, table="SELECT 1")
    for _ in range(2):
        dw.load(load)
        agree(dw)
        with around_statements(WRITES) as sent:
            dw.load(load)
        assert sent == ["etl_state.dpone_loads"]
        dw.execute("TRUNCATE TABLE dw.daily")


@quick
def test_a_rollup_that_clickhouse_filled_is_adopted_if_it_follows_from_the_table(dw):
    select = (
        "SELECT day, sum(v / 7) AS part, avgState(v / 3) AS mean, groupUniqArrayState(id) AS ids"
    )
    dw.execute(
        TABLE,
        "CREATE MATERIALIZED VIEW dw.daily ENGINE = SummingMergeTree ORDER BY day"
        f" AS {select} FROM dw.t GROUP BY day",
        *(f"INSERT INTO dw.t VALUES ({i}, '2024-01-01', {i * 11})" for i in (7, 3, 5, 2)),
    )
    dw.load(merge(source([B2])))
    assert dw.value("SELECT toInt64(round(sum(part) * 7)) FROM dw.daily") == 190


@quick
def test_totals_that_depend_on_the_inserts_are_recomputed_while_only_dpone_wrote_them(dw):
    rollup(dw, engine="MergeTree")
    for rows in ([A], [B], [B2]):
        dw.load(merge(source(rows)))
        agree(dw)
    dw.execute("INSERT INTO dw.daily VALUES ('2024-01-09', 1, 1)")
    problem = refuse(
        dw, merge(source([B])), "do not follow from the table's, in the partition 202401"
    )
    assert "`TRUNCATE TABLE dw.daily`" in problem.fixes[0].description
    dw.execute("TRUNCATE TABLE dw.daily")
    dw.load(merge(source([B])))
    agree(dw)


@pytest.mark.parametrize("dw", ["http-25.8"], indirect=True)
def test_history_that_a_ttl_has_removed_from_the_table_is_never_lost(dw):
    rollup(dw, table=f"{TABLE} TTL day + INTERVAL 20 YEAR")
    dw.load(append(source([OLD, A])))
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.rows("id") == ["1"]
    [warning] = dw.load(append(source([OLD, A, B]))).warnings
    assert warning.code == "DPONE_EXPIRED_ROWS"
    for load in (merge(source([A, B2])), step(source([OLD, B, C]))):
        dw.load(load)
        fresh = result(dw, DAILY.replace("GROUP", "WHERE id > 0 GROUP"))
        assert result(dw, SUMS) == ["('1999-01-01',7,1)", *fresh]


@quick
def test_a_ttl_that_the_load_itself_brings_costs_no_history(dw):
    dw.load(step(source([OLD, A])))
    rollup(dw, table="SELECT 1")
    dw.execute(f"INSERT INTO dw.daily {DAILY}")
    dw.load(step(source([OLD, B]), design=Design(ttl="day + INTERVAL 20 YEAR")))
    assert result(dw, SUMS) == ["('1999-01-01',7,1)", "('2024-01-01',20,1)"]


@quick
def test_history_in_the_same_partition_as_a_change_refuses_it(dw):
    rollup(dw, table=f"{TABLE} TTL day + INTERVAL 20 YEAR", parts="tuple()")
    insert(dw, OLD, A, B)
    for load in (merge(source([B2])), step(source([A]))):
        refuse(dw, load, "do not follow")
    dw.load(step(source([A, B, C])))
    assert dw.value("SELECT sum(total) FROM dw.daily") == 67


@quick
def test_a_table_with_two_feeders_takes_new_rows_and_no_changes(dw):
    rollup(dw)
    dw.execute(
        TABLE.replace("dw.t", "dw.other"),
        f"CREATE MATERIALIZED VIEW dw.second TO dw.daily AS {DAILY.replace('dw.t', 'dw.other')}",
    )
    insert(dw, A, into="other")
    for load in (merge(source([B])), step(source([B, C])), step(source([B, C]))):
        dw.load(load)
    assert result(dw, SUMS) == ["('2024-01-01',30,2)", "('2024-02-01',30,1)"]
    refuse(dw, merge(source([B2])), "the view dw.second writes into dw.daily too")
    dw.load(merge(source([(20, "01-01", 20), C]), **MERGE))  # No view reads the id.
    dw.load(merge(source([(20, "01-01", 1)]), materialized_views="insert"))
    assert result(dw, SUMS) == ["('2024-01-01',31,3)", "('2024-02-01',30,1)"]


@quick
def test_a_view_that_cannot_be_repeated_takes_new_rows_and_no_changes(dw):
    fading = TABLE.replace("v Int64", "v Int64, w Int64 TTL day + INTERVAL 50 YEAR")
    rollup(dw, table=fading)
    sums = "ENGINE = SummingMergeTree ORDER BY day AS"
    views = {
        "joins": f"{sums} {DAILY.replace('GROUP', 'JOIN system.one ON dummy = v * 0 GROUP')}",
        "fills at with now()": f"TO dw.stamped AS {DAILY}",
        "a TTL changes": f"{sums} {DAILY.replace('sum(v)', 'sum(v + w)')}",
        "filters or groups by total": f"{sums} SELECT day, total FROM dw.daily WHERE total > 0",
    }
    dw.execute(
        "CREATE TABLE dw.stamped (day Date, total Int64, n UInt64, at DateTime DEFAULT now())"
        " ENGINE = SummingMergeTree ORDER BY day",
        *(f"CREATE MATERIALIZED VIEW dw.v{n} {rest}" for n, rest in enumerate(views.values())),
    )
    dw.load(merge(source([B])))
    assert [dw.rows("total", f"v{n}") for n in range(4)] == [["20"]] * 4
    left = dict(enumerate(views))
    while left:
        message = refuse(dw, merge(source([B2])), "cannot be computed again").message
        [n] = [n for n, words in left.items() if words in message]
        dw.execute(f"DROP VIEW dw.v{n}")
        del left[n]


@quick
def test_a_replacing_rollup_needs_a_version_to_choose_among_rows(dw):
    latest = "SELECT day, v AS total, id AS n FROM dw.t"
    rollup(dw, latest, "ReplacingMergeTree")
    insert(dw, A, B)
    refuse(dw, merge(source([B2])), "the order in which rows were inserted")
    dw.execute("DROP TABLE dw.to_daily, dw.daily")
    rollup(dw, latest, "ReplacingMergeTree(n)", "SELECT 1")
    for rows in ([B2], [B]):
        dw.load(merge(source(rows)))
        assert result(dw, "SELECT total FROM dw.daily FINAL") == [f"({rows[0][2]})"]


@quick
def test_a_rollup_partitioned_by_an_aggregate_is_recomputed_whole(dw):
    select = "SELECT min(day) AS day, sum(v) AS total, id % 2 AS n FROM dw.t GROUP BY n"
    rollup(dw, select)
    insert(dw, A, C)
    dw.load(merge(source([(3, "02-01", 5)])))
    agree(dw, fresh=select)


@quick
@pytest.mark.parametrize("loss", ["DROP TABLE dw.t", "DELETE FROM dw.t WHERE id = 2"])
def test_rows_that_the_target_lost_are_not_counted_again_when_they_return(dw, loss):
    rollup(dw)
    dw.load(append(source([A, B, C])))
    dw.execute(loss)
    refuse(dw, append(source([A, B, C, (9, "01-01", 1)])), "may add rows again")
    dw.load(append(source([A, B, C, D])))
    agree(dw)


@quick
@pytest.mark.parametrize(
    ("cursor", "new"),
    [({}, (9, "02-01", 1)), ({"cursor": "id", "lookback_seconds": 0}, (9, "01-01", 1))],
)
def test_rows_that_were_deleted_for_good_stay_counted_and_new_ones_are_added(dw, shop, cursor, new):
    rollup(dw, parts="tuple()")
    shop.execute(
        "CREATE TABLE t (id int, day date, v int);"
        "INSERT INTO t VALUES (1, '2024-01-01', 10), (3, '2024-02-01', 30)"
    )
    dw.load(load := append(table(**cursor)))
    dw.execute("DELETE FROM dw.t WHERE id = 1")
    shop.execute(f"DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, '2024-{new[1]}', 1)")
    dw.load(load)
    assert dw.value("SELECT sum(total) FROM dw.daily") == 41


@quick
def test_a_null_table_passes_rows_on_and_two_views_of_the_target_may_share_a_table(dw):
    dw.execute(
        TABLE,
        "CREATE TABLE dw.pipe (day Date, v Int64, w Int64 DEFAULT -v) ENGINE = Null",
        "CREATE MATERIALIZED VIEW dw.to_pipe TO dw.pipe AS SELECT day + 1 AS day, v FROM dw.t",
    )
    rollup(dw, table="SELECT 1")
    undo = "SELECT day, w AS total, 1 AS n FROM dw.pipe"
    dw.execute(f"CREATE MATERIALIZED VIEW dw.undo TO dw.daily AS {undo}")
    both = "SELECT day, v FROM dw.t UNION ALL SELECT day + 1, -v FROM dw.t"
    for rows in ([A, B], [B2]):
        dw.load(merge(source(rows)))
        agree(dw, fresh=DAILY.replace("dw.t", f"({both})"))


@quick
def test_a_rollups_own_columns_are_computed_from_what_the_view_gives(dw):
    more = ", raw Int64 EPHEMERAL, twice Int64 MATERIALIZED raw * 2"
    rollup(dw, DAILY.replace("AS n", "AS n, total AS raw"), more=more)
    for rows in ([B], [B2]):
        dw.load(merge(source(rows)))
        assert dw.value("SELECT sum(twice) FROM dw.daily") == 2 * rows[0][2]


@quick
def test_a_view_that_fails_or_cannot_be_fed_stops_the_load_first(dw):
    rollup(dw, DAILY.replace("sum(v)", "sum(intDiv(v, v))"))
    insert(dw, A)
    refuse(dw, merge(source([(2, "01-01", 0)])), "Division by zero")
    dw.execute("CREATE MATERIALIZED VIEW dw.log ENGINE = Memory AS SELECT id FROM dw.t")
    refuse(dw, merge(source([B])), "Memory engine")
    refuse(dw, merge(source([B]), materialized_views="fail"), "materialized_views: fail")
    dw.load(merge(source([B]), materialized_views="bypass"))
    assert dw.value("SELECT sum(n) FROM dw.daily") == 1


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_refreshable_views_are_refreshed_in_order_unless_they_take_snapshots(dw):
    rollup(dw)
    refreshed = (
        "REFRESH EVERY 1 YEAR {} ENGINE = MergeTree ORDER BY () EMPTY AS SELECT sum({}) AS total"
    )
    dw.execute(
        f"CREATE MATERIALIZED VIEW dw.z {refreshed.format('', 'total')} FROM dw.daily",
        f"CREATE MATERIALIZED VIEW dw.a {refreshed.format('', 'total')} FROM dw.z",
        f"CREATE MATERIALIZED VIEW dw.snapshots {refreshed.format('APPEND', 'v')} FROM dw.t",
    )
    dw.load(merge(source([A, B])))
    assert (dw.rows(table="a"), dw.rows(table="snapshots")) == (["30"], [])


@quick
def test_a_refresh_that_fails_is_owed_and_does_not_block_the_load_that_mends_it(dw):
    dw.execute(
        TABLE,
        "CREATE MATERIALIZED VIEW dw.f REFRESH EVERY 1 YEAR SETTINGS refresh_retries = 0 ENGINE ="
        " MergeTree ORDER BY () EMPTY AS SELECT intDiv(100, v) AS part FROM dw.t",
    )
    for _ in range(2):
        [problem] = dw.run(merge(source([(1, "01-01", 0)]))).errors
        assert problem.code == "DPONE_VIEW_BEHIND"
    dw.load(merge(source([A])))
    assert dw.rows(table="f") == ["10"]


def die_after_the_swap(dw, load):
    def die(number):
        if any(text.startswith("EXCHANGE") for text in sent[:number]):
            raise Dead

    with suppress(Dead), around_statements(WRITES, before=die) as sent:
        dw.run(load)


@quick
def test_the_look_does_not_end_a_table_that_owes_rows(dw, shop):
    def refuse_to_move(number):
        if "MOVE PARTITION" in sent[number]:
            raise Dead

    rollup(dw)
    shop.execute("CREATE TABLE t AS SELECT 1 AS id, date '2024-01-01' AS day, 5 AS v")
    dw.load(merge(table()))
    shop.execute("INSERT INTO t VALUES (2, '2024-01-01', 6)")
    with suppress(Dead), around_statements(WRITES, before=refuse_to_move) as sent:
        dw.run(merge(table()))
    assert result(dw, SUMS) != result(dw, DAILY)
    dw.load(merge(table()))
    agree(dw)


@quick
@pytest.mark.slow
def test_a_write_between_a_kill_and_the_rerun_is_never_lost(dw):
    rollup(dw)
    die_after_the_swap(dw, merge(source([A, B])))
    dw.execute("INSERT INTO dw.t VALUES (8, '2024-01-01', 1)")
    dw.load(merge(source([B])))
    agree(dw)
    for key, row in ((9, B2), (10, B)):
        die_after_the_swap(dw, load := merge(source([row])))
        dw.execute(f"INSERT INTO dw.t VALUES ({key}, '2024-01-01', 1)")
        assert [each.code for each in dw.run(load).errors] == ["DPONE_VIEW_BEHIND"]
        if row == B2:
            dw.execute("TRUNCATE TABLE dw.daily")
            dw.load(load)
            agree(dw)
    dw.load(merge(source([B]), materialized_views="bypass"))
    assert dw.value("SELECT sum(total) FROM dw.daily") == 38


@quick
def test_an_append_under_a_rollup_reads_no_old_rows_for_it(dw):
    rollup(dw)
    insert(dw, A)
    with around_statements(STATEMENTS) as sent:
        dw.load(append(source([B])))
    through_the_view = [text for text in sent if "sum(v)" in text]
    assert through_the_view
    assert not any("`dw`.`t`" in text or "_candidate`" in text for text in through_the_view)
