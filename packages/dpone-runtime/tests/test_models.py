"""SQL models: one that reads its own target, the names of a join's columns, and two gates."""

import pytest

from dpone.contracts.plan import Table, TableSource
from dpone.runtime.inspect.live import try_step
from testbed.fixtures_loads import CLICKHOUSE, append, gate, merge, numbers, query, step

embedded = pytest.mark.parametrize("dw", ["embedded"], indirect=True)
both_versions = pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)

# Each must load every row once. The first rows lie at or below what max() gives for no rows.
READING_ITSELF = [
    "SELECT * FROM dw.s WHERE id > (SELECT max(id)::Int32 FROM dw.t)",
    "SELECT * FROM dw.s WHERE id < 9 AND (at >= (SELECT max(at) FROM `dw`.t o) - INTERVAL 3 DAY)",
    "SELECT * FROM dw.s WHERE id > (SELECT coalesce(max(t.id), -5) FROM dw.t)",
    "WITH (SELECT max(at) FROM dw.t) AS last SELECT * FROM dw.s WHERE at > addDays(last, -1)",
    "WITH w AS (SELECT max(id) AS m FROM dw.t) SELECT * FROM dw.s WHERE id > (SELECT m FROM w)",
    "WITH w AS (SELECT max(id) AS m FROM dw.t) SELECT id, at FROM dw.s CROSS JOIN w WHERE id > m",
    "SELECT s.* FROM dw.s s JOIN (SELECT max(at) AS m FROM dw.t FINAL) w ON s.at > w.m",
    "SELECT * FROM dw.s WHERE ifNull(id, 0) BETWEEN (SELECT id FROM dw.t ORDER BY 1 LIMIT 1) AND 9",
    "SELECT * FROM dw.s WHERE NOT (id <= (SELECT max(id) FROM dw.t))",
    "SELECT * FROM dw.s WHERE id > (SELECT quantileExact(1)(id) FROM dw.t)",
    "SELECT * FROM dw.s WHERE greater(id, (SELECT max(x) FROM (SELECT id AS x FROM dw.t)))",
    "WITH old AS (SELECT * FROM dw.t) SELECT * FROM dw.s WHERE id > (SELECT max(id) FROM old)",
    "SELECT * FROM dw.s WHERE id NOT IN (SELECT id FROM dw.s WHERE id<=(SELECT max(id) FROM dw.t))",
    "SELECT * FROM dw.s WHERE if(id > ALL (SELECT id FROM dw.t), 1, 0)",
    "SELECT * FROM dw.s WHERE id NOT IN (SELECT id FROM dw.t)",
    "SELECT s.* FROM dw.s AS s LEFT ANTI JOIN dw.t USING (id)",
    "SELECT DISTINCT * FROM (SELECT * FROM dw.t UNION ALL SELECT * FROM dw.s)",
]
FORGET = "TRUNCATE etl_state.dpone_journal"


def fill_source(dw):
    dw.execute(
        "CREATE TABLE dw.s (id Int32, at DateTime64(0, 'UTC')) ORDER BY id",
        "INSERT INTO dw.s VALUES (-1, '1960-01-01 00:00:00'), (0, '2024-01-01 00:00:00')",
    )


@pytest.mark.slow
@pytest.mark.parametrize(("dw", "start"), [("embedded", 1), ("http-25.8", 0)], indirect=["dw"])
def test_a_model_reads_its_own_target_on_its_first_run(dw, start):
    fill_source(dw)
    for text in READING_ITSELF[start::2]:
        dw.execute("DROP TABLE IF EXISTS dw.t")
        dw.load(merge(query(text)))
        assert dw.rows("id") == ["-1", "0"], text
        assert dw.types() == dw.types("s"), text


@embedded
def test_it_goes_on_from_its_rows_and_a_full_refresh_starts_again(dw):
    fill_source(dw)
    source = TableSource(
        connection=CLICKHOUSE,
        table=Table(schema_name="dw", name="s"),
        predicate="id > (SELECT max(id) FROM dw.t)",
    )
    model = append(source)
    with dw.worker(model) as worker:
        assert try_step(worker, "shop", model, ()) == []
    dw.load(model)
    dw.execute("INSERT INTO dw.s VALUES (1, '2024-02-01 00:00:00')")
    assert dw.load(model).rows_read == 1
    assert dw.load(model, full_refresh=True).rows_read == 3
    dw.execute("TRUNCATE dw.t")
    dw.load(model)
    assert dw.rows("id") == ["-1", "0", "1"]


@embedded
def test_a_first_run_keeps_the_start_that_the_sql_gives(dw):
    fill_source(dw)
    dw.load(merge(query("SELECT * FROM dw.s WHERE id > ifNull((SELECT max(id) FROM dw.t), -1)")))
    assert dw.rows("id") == ["0"]


@embedded
def test_sql_that_cannot_start_from_an_empty_target_fails(dw):
    fill_source(dw)
    marks = "(SELECT id, max(at) AS m FROM dw.t GROUP BY id) AS w ON w.id = s.id WHERE s.at > w.m"
    by_key = f"SELECT s.* FROM dw.s AS s LEFT JOIN {marks}"
    nulls, reads = " SETTINGS join_use_nulls = 1", (Table(schema_name="dw", name="s"),)
    for text in (
        by_key + nulls,
        "SELECT s.* FROM dw.s s, (SELECT id AS m FROM dw.t ORDER BY 1 LIMIT 1) w WHERE id > m",
        "SELECT * FROM dw.s WHERE CASE WHEN id > (SELECT max(id) FROM dw.t) THEN 1 ELSE 0 END",
        "SELECT * FROM dw.s WHERE id = (SELECT max(id) + 1 FROM dw.t)",
    ):
        dw.refuse(merge(query(text, reads=reads)), "DPONE_OWN_TARGET_PARTIAL")
    assert dw.load(merge(query(f"{by_key} OR w.m IS NULL{nulls}", reads=reads))).rows_read == 2

    # No rows are no fault where the SQL is known to skip none, or where the source has none.
    dw.execute("TRUNCATE dw.t", FORGET)
    dw.load(merge(query("SELECT * FROM dw.s WHERE id > 5 AND id > (SELECT max(id) FROM dw.t)")))
    # An empty table's sum is 0 indeed.
    budget = query("SELECT * FROM dw.s WHERE id < (SELECT sum(id) FROM dw.t)")
    assert dw.load(merge(budget)).rows_read == 1
    dw.execute("TRUNCATE dw.t", "TRUNCATE dw.s", FORGET)
    dw.load(merge(query(by_key + nulls, reads=reads)))


@embedded
def test_so_does_one_such_branch_of_a_union(dw):
    fill_source(dw)
    marks = "(SELECT id, max(at) AS m FROM dw.t GROUP BY id)"
    stuck, plain = "SELECT s.* FROM dw.s s JOIN {} w ON w.id = s.id", "SELECT 7 AS id, now() AS at"
    new = "SELECT * FROM dw.s WHERE id NOT IN (SELECT id FROM dw.t)"
    for text in (
        f"{plain} UNION ALL\n{stuck.format(marks)}",
        f"WITH k AS {marks}\n{stuck.format('k')} UNION ALL {new}",
        f"WITH a AS ({stuck.format(marks)}) SELECT * FROM ({plain} UNION ALL\n(SELECT * FROM a))",
        f"WITH (SELECT max(id) FROM dw.t) AS n {plain}\nUNION ALL SELECT * FROM dw.s WHERE id=n+1",
        f"{plain} UNION ALL\nSELECT s.* FROM dw.t, dw.s s WHERE t.id = s.id",
    ):
        assert "line 2" in dw.refuse(merge(query(text)), "DPONE_OWN_TARGET_PARTIAL").message, text
    mended = stuck.format("k").replace("JOIN", "LEFT JOIN") + " WHERE s.at > m OR m IS NULL"
    for text in (
        f"WITH k AS {marks} SELECT * FROM ({plain} UNION ALL {mended}) SETTINGS join_use_nulls = 1",
        f"{stuck.format('dw.t')} UNION ALL {new}",
        "SELECT * FROM dw.s UNION ALL SELECT * FROM dw.t WHERE id NOT IN (SELECT id FROM dw.s)",
    ):
        dw.execute("DROP TABLE IF EXISTS dw.t", FORGET)
        dw.load(merge(query(text)))
        assert {"-1", "0"} <= {*dw.rows("id")}, text


@embedded
def test_rows_that_the_sql_skips_are_not_taken_for_deleted(dw):
    fill_source(dw)
    unseen = "id NOT IN (SELECT id FROM dw.t)"
    for text in ("id >= (SELECT max(id) FROM dw.t)", unseen, f"{unseen} UNION ALL SELECT 7, now()"):
        source = query(f"SELECT * FROM dw.s WHERE {text}")
        dw.load(merge(source))
        dw.refuse(merge(source, delete_missing=True), "DPONE_OWN_TARGET_PARTIAL")
    dw.refuse(step(source), "DPONE_OWN_TARGET_PARTIAL")


@embedded
def test_a_full_refresh_of_a_history_reads_all_of_a_source_that_reads_it(dw):
    fill_source(dw)
    history = step(query("SELECT * FROM dw.s WHERE id > (SELECT max(id) FROM dw.t)"), "scd2", "id")
    dw.load(history)
    dw.execute(
        "ALTER TABLE dw.s UPDATE at = '2000-01-01' WHERE id = -1 SETTINGS mutations_sync = 1"
    )
    report = dw.load(history, full_refresh=True)
    assert (report.rows_read, dw.rows("id")) == (2, ["-1", "-1", "0"])


@embedded
def test_a_running_total_needs_its_type_once(dw):
    fill_source(dw)
    total = query(
        "SELECT s.id AS id, old.runs + 1 AS runs FROM dw.s AS s LEFT JOIN dw.t old ON old.id = s.id"
        " SETTINGS join_use_nulls = 0"
    )
    assert "column_types" in dw.refuse(step(total), "DPONE_OWN_TARGET_UNKNOWN").fixes[0].description
    for _ in range(2):
        dw.load(step(total, column_types={"runs": "UInt32"}))
    assert dw.rows() == ["-1|2", "0|2"]
    wrong = query("SELECT nmae FROM dw.s WHERE id NOT IN (SELECT id FROM dw.u)")
    assert "nmae" in dw.refuse(merge(wrong, into="u"), "DPONE_OWN_TARGET_UNKNOWN").message


@both_versions
def test_a_joins_columns_get_plain_names(dw):
    dw.execute(
        "CREATE TABLE dw.a ORDER BY () AS SELECT 1 AS id, 2 AS last_update, [3] AS `n.x`",
        "CREATE TABLE dw.c ORDER BY () AS SELECT 1 AS id, 4 AS last_update",
    )
    joined = "FROM dw.a JOIN dw.c AS c ON c.id = a.id"
    text = f"SELECT a.id, c.last_update, n.x, 5 AS `c.own` {joined}"
    model = merge(query(text, cursor="last_update", predicate="last_update = 4"))
    with dw.worker(model) as worker:
        assert try_step(worker, "shop", model, ()) == []
    dw.load(model)
    assert ([*dw.types()], dw.rows()) == (["id", "last_update", "n.x", "c.own"], ["1|4|[3]|5"])

    error = dw.refuse(step(query(f"SELECT * {joined}"), into="u"), "DPONE_COLUMN_REPEATED")
    assert "c.id under source.options.exclude_columns" in error.fixes[0].description
    dw.load(step(query(f"SELECT * {joined}", exclude_columns=("c.id", "c.last_update")), into="u"))

    # A table that has such a column already keeps it.
    dw.execute("CREATE TABLE dw.old (id UInt8, `c.last_update` UInt8) ORDER BY id")
    dw.load(merge(query(f"SELECT a.id, c.last_update {joined}"), into="old"))
    assert dw.rows(table="old") == ["1|4"]


def refers(to, *columns, fields=("id",)):
    return gate("relationships", *columns, to=Table(schema_name="dw", name=to), fields=fields)


@both_versions
def test_relationships(dw):
    dw.execute(
        "CREATE TABLE dw.shops ORDER BY () AS"
        " SELECT * FROM values('id Nullable(UInt8), v String', (1, 'a'), (NULL, 'a'))"
    )
    rows = query(
        "SELECT * FROM values('id Int64, shop Nullable(Int64), v String',"
        " (1, 1, 'a'), (2, NULL, 'b'), (257, 257, 'a'))"
    )
    gates = {
        refers("shops", "shop"): "dw.shops has no match for 1 row, such as shop=257",
        refers("shops", "id", "v", fields=("id", "v")): "dw.shops has no match for 2 rows",
        refers("t", "shop"): "",
        refers("shop", "shop"): "dw.shop does not exist",
        refers("shops", "shop", fields=("ID",)): "dw.shops has no column ID",
    }
    report = dw.run(merge(rows, gates=tuple(gates))).steps[0]
    assert report.status == "failed"
    for result, detail in zip(report.gates, gates.values(), strict=True):
        assert (result.detail[: len(detail)], result.passed) == (detail, not detail)


@embedded
def test_relationships_notices_a_parent_that_goes_later(dw):
    dw.execute("CREATE TABLE dw.shops ORDER BY () AS SELECT number AS id FROM numbers(2)")
    gates = (refers("shops", "id"),)
    dw.load(merge(numbers(2), gates=gates))
    dw.execute("DELETE FROM dw.shops WHERE id = 1")
    error = dw.refuse(merge(numbers(1), gates=gates), "DPONE_GATE_FAILED")
    assert "no match for 1 row, such as id=1" in error.message
    # A closed version may point to a row that is gone.
    dw.load(step(numbers(1), "scd2", "id", delete_missing=True, gates=gates))


@embedded
def test_max_shrink(dw):
    gates = (gate("max_shrink", percent=20),)
    dw.load(step(numbers(10), gates=gates))
    dw.load(step(numbers(8), gates=gates))
    for shrinking in (
        step(numbers(6), gates=gates),
        merge(numbers(6), delete_missing=True, gates=gates),
    ):
        error = dw.refuse(shrinking, "DPONE_GATE_FAILED")
        assert "would lose 25.0% of its rows, from 8 to 6, and may lose 20%" in error.message
    dw.load(merge(numbers(1, "'b'"), gates=gates))
