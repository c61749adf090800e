"""Mirrors and merges by row versions, and the evidence that a checkpoint needs."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from dpone.contracts.run import Interval
from dpone.runtime.sources.postgres import reader
from dpone.runtime.strategies import incremental_merge
from testbed.fixtures_loads import append, at, gate, merge, table
from testbed.postgres import postgres_server, restoring

pytestmark = [
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]

MIRROR = merge(table(), delete_missing=True)
BY_TIME = table(cursor="at", lookback_seconds=0)
ROWS = "SELECT n, 'a', timestamp '2024-01-01' + n * interval '1 day' FROM generate_series({}, {}) n"


@pytest.fixture
def source(shop):
    shop.execute("CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp)")
    shop.execute(f"INSERT INTO t {ROWS.format(1, 20)}")
    return shop


def equal(dw, source, columns="id, v"):
    return dw.rows(columns) == sorted(
        "|".join(map(str, row)) for row in source.query(f"SELECT {columns} FROM t")
    )


@pytest.mark.parametrize("load", [MIRROR, merge(BY_TIME, delete_missing=True)])
def test_a_mirror_reads_only_the_rows_that_were_written(dw, source, load):
    dw.load(load)
    source.execute("VACUUM FREEZE t")
    report = dw.load(load)
    assert (report.status, report.rows_read) == ("unchanged", 0)
    source.execute("UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET id = 99 WHERE id = 2")
    source.execute(f"DELETE FROM t WHERE id = 3; INSERT INTO t {ROWS.format(0, 0)}")
    report = dw.load(load)
    assert (report.rows_read, report.rows_written, report.rows_deleted) == (3, 3, 2)
    assert equal(dw, source)


def test_a_merge_with_no_cursor_goes_by_row_versions_and_keeps_deleted_keys(dw, source):
    dw.load(merge(table()))
    source.execute("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert dw.load(merge(table())).rows_read == 1
    assert {"1|b", "2|a"} < set(dw.rows("id, v"))


def test_a_transaction_may_stay_open_over_any_number_of_runs(dw, source):
    with source.connect() as slow, slow.transaction():
        with slow.transaction():  # A savepoint.
            slow.execute("UPDATE t SET v = 'late' WHERE id = 1")
        for key in (2, 3):
            source.execute(f"UPDATE t SET v = 'b' WHERE id = {key}")
            dw.load(MIRROR)
    assert dw.load(MIRROR).rows_written == 1
    assert equal(dw, source)


def test_a_user_with_only_select_can_go_by_row_versions(dw, source, monkeypatch):
    name = f"reader_{source.database}"
    source.execute(f"CREATE USER {name} PASSWORD 'p'; GRANT SELECT ON t TO {name}")
    monkeypatch.setenv("DPONE_CONN_SHOP", replace(source, username=name, password="p").url)
    assert [dw.load(MIRROR).rows_read for _ in range(2)] == [20, 0]
    source.execute(f"REVOKE SELECT ON t FROM {name}; GRANT SELECT (id, v, at) ON t TO {name}")
    assert dw.load(MIRROR).rows_read == 20


def test_partitions_come_and_go_with_their_old_rows(dw, shop):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp) PARTITION BY RANGE (id);"
        "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE b (LIKE t);"
        f"INSERT INTO t {ROWS.format(0, 9)}; INSERT INTO b {ROWS.format(10, 14)}"
    )
    dw.load(MIRROR)
    for _ in range(2):
        shop.execute("ALTER TABLE t ATTACH PARTITION b FOR VALUES FROM (10) TO (20)")
        assert (dw.load(MIRROR).rows_read, equal(dw, shop)) == (5, True)
        shop.execute("ALTER TABLE t DETACH PARTITION b")
        assert (dw.load(MIRROR).rows_deleted, equal(dw, shop)) == (5, True)


@pytest.mark.parametrize(
    ("prepare", "load"),
    [
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", MIRROR),
        ("CREATE TABLE child () INHERITS (t)", MIRROR),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", MIRROR),
        ("ALTER TABLE t RENAME TO u; CREATE VIEW t AS SELECT * FROM u", MIRROR),
        ("SELECT", merge(table(predicate="at < now()"), delete_missing=True)),
        ("SELECT", merge(table(cursor="at", predicate="at < 'today'"), delete_missing=True)),
        ("SELECT", merge(table(), gates=(gate("min_rows", threshold=20),))),
    ],
)
def test_where_row_versions_could_mislead_everything_is_read(dw, source, prepare, load):
    source.execute(prepare)
    assert [dw.load(load).rows_read for _ in range(2)] == [20, 20]


@pytest.mark.parametrize("load", [MIRROR, merge(BY_TIME), merge(BY_TIME, delete_missing=True)])
@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("ALTER TABLE t ALTER v TYPE char(6)", "ALTER TABLE t ALTER v TYPE varchar(20)"),
        ("SELECT", "ALTER TABLE t ALTER v TYPE text USING v || 'x'"),
        ("SELECT", "ALTER TABLE t DROP v, ADD v text DEFAULT 'new'"),
        (
            "CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ALTER v TYPE e USING v::e",
            "ALTER TYPE e RENAME VALUE 'a' TO 'b'",
        ),
        (
            "CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u SELECT id, 'u', at FROM t",
            "DROP TABLE t; ALTER TABLE u RENAME TO t",
        ),
    ],
)
def test_a_change_that_gives_old_rows_new_values_is_seen(dw, source, load, before, change, caplog):
    source.execute(before)
    dw.load(load)
    source.execute(change)
    dw.load(load)
    assert equal(dw, source)
    assert "reading the whole source, since" in caplog.text


@pytest.mark.parametrize("reading", [table(), table(cursor="at", changes="cursor")])
def test_a_key_and_a_time_that_change_their_types_keep_every_row(dw, source, reading):
    source.execute("ALTER TABLE t ALTER id TYPE char(6)")
    dw.load(load := merge(reading, delete_missing=True))
    source.execute("ALTER TABLE t ALTER id TYPE varchar(20)")
    dw.load(load)
    assert equal(dw, source)
    source.execute("ALTER TABLE t ALTER at TYPE timestamptz USING at AT TIME ZONE 'Asia/Tokyo'")
    dw.load(load)
    assert dw.rows("toHour(at)") == ["15"] * 20


@pytest.mark.slow
@pytest.mark.parametrize("load", [MIRROR, merge(BY_TIME)])
def test_a_source_that_was_restored_from_a_backup_is_read_again(dw, load, monkeypatch, caplog):
    with postgres_server() as source:
        monkeypatch.setenv("DPONE_CONN_SHOP", source.url)
        source.execute("CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp)")
        source.execute(f"INSERT INTO t {ROWS.format(1, 20)}")
        with restoring(source):
            source.execute("UPDATE t SET v = 'lost'")
            dw.load(load)
        for _ in range(20):  # The new history soon has more transactions than the lost one.
            source.execute("SELECT txid_current()")
        dw.load(load)
        assert equal(dw, source)
    assert "may have been restored" in caplog.text


@pytest.mark.parametrize(
    "meddling", ["ALTER TABLE dw.t UPDATE v = 'x' WHERE id = 1", "DELETE FROM dw.t WHERE id = 1"]
)
def test_a_mirror_undoes_what_others_do_to_it(dw, source, meddling):
    dw.load(MIRROR)
    dw.execute(meddling)
    dw.load(MIRROR)
    assert equal(dw, source)
    assert dw.load(MIRROR).rows_read == 0


def test_a_mirror_by_cursor_gets_back_rows_that_return_with_their_old_stamps(dw, source, caplog):
    load = merge(table(cursor="at", lookback_seconds=0, changes="cursor"), delete_missing=True)
    dw.load(load)
    source.execute("DELETE FROM t WHERE id < 10")
    assert dw.load(load).rows_read == 1
    source.execute(f"INSERT INTO t {ROWS.format(1, 9)}; UPDATE t SET id = 99 WHERE id = 11")
    dw.load(load)
    assert equal(dw, source)
    assert "the cursor has missed rows" in caplog.text


def test_a_rejected_row_hides_no_delete(dw, source):
    load = merge(
        table(), delete_missing=True, column_types={"v": "FixedString(1)"}, max_rejected_rows=1
    )
    source.execute("UPDATE t SET v = 'long' WHERE id = 1")
    dw.load(load)
    source.execute("DELETE FROM t WHERE id = 2")
    assert dw.load(load).rows_deleted == 1


@pytest.mark.parametrize("strategy", [merge, append])
def test_a_run_with_a_past_interval_reads_that_again(dw, source, strategy):
    dw.load(strategy(BY_TIME))
    source.execute("INSERT INTO t VALUES (0, 'found', '2024-01-05 12:00')")
    day = Interval(start=datetime(2024, 1, 5, tzinfo=UTC), end=datetime(2024, 1, 6, tzinfo=UTC))
    assert dw.load(strategy(BY_TIME), interval=day).rows_written == 1
    assert equal(dw, source)
    assert dw.load(strategy(BY_TIME)).rows_read == 1


def test_a_mirror_that_must_read_everything_reads_beyond_its_interval(dw, source):
    day = Interval(start=datetime(2024, 1, 5, tzinfo=UTC), end=datetime(2024, 1, 6, tzinfo=UTC))
    dw.load(load := merge(BY_TIME, delete_missing=True))
    source.execute("ALTER TABLE t ALTER v TYPE text USING 'b'")
    dw.load(load, interval=day)
    assert equal(dw, source)


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_an_append_does_not_read_edited_rows_again_after_maintenance(dw, source, cursor):
    dw.load(load := append(table(cursor=cursor, lookback_seconds=0)))
    source.execute("UPDATE t SET v = 'b' WHERE id < 10")
    source.execute("VACUUM FULL t")
    assert dw.load(load).target_rows == 20


@pytest.mark.parametrize("last", [5, 25])
def test_an_append_loses_no_row_whose_number_is_given_out_again(dw, source, last):
    dw.load(load := append(table(cursor="id", lookback_seconds=0), rename={"id": "n"}))
    source.execute(f"TRUNCATE t; INSERT INTO t {ROWS.format(1, last)}; UPDATE t SET v = 'b'")
    assert dw.load(load).target_rows == 20 + last
    assert dw.load(load).rows_read == 1


def test_only_the_types_in_use_are_evidence(dw, source):
    source.execute(
        "CREATE TYPE other AS ENUM ('x'); CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (e e[]);"
        "ALTER TABLE t ALTER v TYPE c USING ROW(ARRAY[v::e])::c"
    )
    dw.load(MIRROR)
    source.execute("ALTER TYPE other RENAME VALUE 'x' TO 'y'")
    assert dw.load(MIRROR).rows_read == 0
    source.execute("ALTER TYPE e RENAME VALUE 'a' TO 'b'")
    assert dw.load(MIRROR).rows_written == 20


def test_a_whole_read_counts_only_new_rejects_against_the_limit(dw, source):
    load = merge(BY_TIME, column_types={"v": "FixedString(1)"}, max_rejected_rows=1)
    for n in (30, 40):
        source.execute(
            f"INSERT INTO t {ROWS.format(n, n + 1)}; UPDATE t SET v = 'long' WHERE id = {n}"
        )
        dw.load(load)
    source.execute("VACUUM FULL t")
    assert dw.load(load).rows_rejected == 2
    source.execute("UPDATE t SET v = 'long', at = '2025-01-01' WHERE id < 3")
    dw.refuse(load, "DPONE_DLQ_LIMIT")


@pytest.mark.parametrize(
    ("engine", "then"),
    [
        ("ReplacingMergeTree PARTITION BY intDiv(id, 10)", "DROP PARTITION 1"),
        ("MergeTree TTL toDateTime(at) + INTERVAL 1 DAY DELETE WHERE id < 10", "REMOVE TTL"),
    ],
)
def test_a_mirror_gets_back_rows_whose_loss_was_no_surprise(dw, source, engine, then):
    columns = "id Int32, v Nullable(String), at DateTime64(6, 'UTC')"
    dw.execute(f"CREATE TABLE dw.t ({columns}) ENGINE {engine} ORDER BY id")
    for _ in range(2):
        dw.load(MIRROR)
        dw.execute("OPTIMIZE TABLE dw.t FINAL")
    dw.load(MIRROR)
    dw.execute(f"ALTER TABLE dw.t {then}")
    dw.load(MIRROR)
    assert equal(dw, source)


def test_an_emptied_queue_hides_no_delete(dw, source):
    load = merge(
        table(), delete_missing=True, column_types={"v": "FixedString(1)"}, max_rejected_rows=1
    )
    source.execute("UPDATE t SET v = 'long' WHERE id = 1")
    dw.load(load)
    dw.execute("TRUNCATE TABLE etl_state.dpone_rejected")
    source.execute("DELETE FROM t WHERE id = 2")
    dw.load(load)
    assert "2" not in dw.rows("id")


def test_the_queue_forgets_a_row_that_the_source_has_deleted(dw, source):
    gates = (gate("accepted_values", "v", values=("a",)),)
    load = merge(table(), delete_missing=True, gates=gates, max_rejected_rows=2)
    source.execute("UPDATE t SET v = 'z' WHERE id < 3")
    dw.load(load)
    source.execute("DELETE FROM t WHERE id = 1")
    dw.load(load)
    assert dw.value("SELECT groupArray(row['id']) FROM etl_state.dpone_rejected") == ["2"]


def test_two_keys_that_become_one_fail_the_run(dw, shop):
    shop.execute("CREATE TABLE t (id text PRIMARY KEY, v text)")
    shop.execute("INSERT INTO t SELECT md5(v)::uuid, v FROM unnest('{a,b}'::text[]) v")
    load = merge(table(), delete_missing=True, column_types={"id": "UUID"})
    dw.load(load)
    shop.execute("UPDATE t SET id = upper(md5('a')::uuid::text) WHERE v = 'b'")
    assert not dw.run(load).passed


@pytest.mark.parametrize("type", ["uuid", "text", "bigint"])
def test_common_keys_go_by_row_versions(dw, shop, type):
    shop.execute(f"CREATE TABLE t (id {type} PRIMARY KEY); INSERT INTO t VALUES ('{1:032}')")
    assert [dw.load(MIRROR).rows_read for _ in range(2)] == [1, 0]


def test_row_versions_start_from_a_whole_read(dw, source):
    load = merge(BY_TIME, delete_missing=True)
    source.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    dw.load(load)
    source.execute("ALTER TABLE t ADD PRIMARY KEY (id); UPDATE t SET v = 'b' WHERE id = 1")
    assert [dw.load(load).rows_read for _ in range(2)] == [20, 0]
    assert equal(dw, source)


def test_a_predicate_on_the_row_alone_goes_by_row_versions(dw, source):
    load = merge(table(predicate="lower(v) IN ('a', 'b') OR id = 20"), delete_missing=True)
    source.execute("UPDATE t SET v = 'out' WHERE id = 1")
    dw.load(load)
    source.execute("UPDATE t SET v = CASE id WHEN 1 THEN 'b' ELSE 'out' END WHERE id < 3")
    report = dw.load(load)
    assert (report.read_by, report.rows_read, report.rows_deleted) == ("row versions", 1, 1)


def test_a_label_that_only_the_predicate_reads_is_evidence(dw, source):
    source.execute("CREATE TYPE e AS ENUM ('in', 'out'); ALTER TABLE t ADD kind e DEFAULT 'in'")
    source.execute("UPDATE t SET kind = 'out' WHERE id > 10")
    load = merge(table(predicate="KIND = 'in'", exclude_columns=("kind",)), delete_missing=True)
    dw.load(load)
    source.execute("ALTER TYPE e RENAME VALUE 'in' TO 'x'; ALTER TYPE e RENAME VALUE 'out' TO 'in'")
    dw.load(load)
    assert dw.value("SELECT min(id) FROM dw.t") == 11


def test_a_mirror_of_a_view_misses_no_update_that_leaves_its_cursor(dw, source):
    source.execute("ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u")
    dw.load(load := merge(BY_TIME, delete_missing=True))
    source.execute("UPDATE u SET v = 'b' WHERE id = 1")
    dw.load(load)
    assert equal(dw, source)


@pytest.mark.parametrize(
    "load",
    [MIRROR, merge(table()), merge(BY_TIME), merge(table(predicate="at < now()"))],
)
def test_a_key_that_changes_only_its_case_stays_one_row(dw, shop, load):
    shop.execute(
        "CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, v text, at timestamp);"
        "INSERT INTO t VALUES ('sku-7', 'a', '2024-01-01'), ('cafe', 'a', '2024-01-01')"
    )
    dw.load(load)
    shop.execute("UPDATE t SET id = 'SKU-7', at = '2024-01-02' WHERE id = 'sku-7'")
    shop.execute("INSERT INTO t VALUES ('café', 'b', '2024-01-02')")
    dw.load(load)
    assert dw.rows("id") == ["SKU-7", "cafe", "café"]


def test_a_partition_that_is_attached_during_a_run_hides_no_delete(dw, shop):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp) PARTITION BY RANGE (id);"
        "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE b (LIKE t);"
        f"INSERT INTO t {ROWS.format(0, 9)}; INSERT INTO b {ROWS.format(10, 10)}"
    )
    dw.load(MIRROR)
    shop.execute("DELETE FROM t WHERE id = 1")
    attach = "ALTER TABLE t ATTACH PARTITION b FOR VALUES FROM (10) TO (20)"
    dw.load(MIRROR, on_event=at("stage", lambda: shop.execute(attach)))
    assert "1" not in dw.rows("id")
    dw.load(MIRROR)
    assert equal(dw, shop)


@pytest.mark.parametrize(
    ("type", "first", "step"),
    [("int2", -70, 1), ("int8", 2**63 - 200, 1), ("int8", -(2**63), 1), ("int8", 0, 10**15)],
)
def test_deleted_integer_keys_are_found_wherever_they_lie(dw, shop, type, first, step):
    shop.execute(f"CREATE TABLE t (id {type} PRIMARY KEY, v int)")
    shop.execute(
        f"INSERT INTO t SELECT {first} + n * {step}, n FROM generate_series(0::int8, 199) n"
    )
    dw.load(MIRROR)
    shop.execute("DELETE FROM t WHERE v % 7 = 0 OR v BETWEEN 64 AND 135 OR v = 199")
    report = dw.load(MIRROR)
    assert (report.rows_read, report.rows_deleted, equal(dw, shop)) == (0, 92, True)


def test_many_written_rows_of_a_large_table_are_not_compared(dw, source, monkeypatch):
    monkeypatch.setattr(incremental_merge, "LARGE_ROWS", 10)
    monkeypatch.setattr(incremental_merge, "_MANY_ROWS", 2)
    dw.load(MIRROR)
    source.execute("UPDATE t SET v = CASE id WHEN 1 THEN 'b' ELSE v END WHERE id < 4")
    source.execute(f"DELETE FROM t WHERE id = 9; INSERT INTO t {ROWS.format(0, 0)}")
    report = dw.load(MIRROR)
    assert (report.rows_written, report.rows_updated, report.rows_deleted) == (4, 3, 1)
    assert equal(dw, source)
    # With no delete, the counts alone say how many keys are new.
    source.execute(f"UPDATE t SET v = 'c' WHERE id < 3; INSERT INTO t {ROWS.format(9, 9)}")
    report = dw.load(MIRROR)
    assert (report.rows_written, report.rows_updated, report.rows_deleted) == (4, 3, 0)
    assert equal(dw, source)


def test_a_float_key_is_not_trusted_to_counts(dw, shop):
    shop.execute("CREATE TABLE t (id float8 PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'a')")
    dw.load(MIRROR)
    shop.execute("UPDATE t SET id = '-0'")
    assert (dw.load(MIRROR).read_by, dw.rows("id")) == (None, ["-0"])


@pytest.mark.parametrize("type", ["email", "text COLLATE blind"])
def test_a_domain_or_collation_may_ignore_case_too(dw, shop, type):
    shop.execute(
        "CREATE EXTENSION citext; CREATE DOMAIN email AS citext; CREATE COLLATION blind"
        " (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        f"CREATE TABLE t (id {type} PRIMARY KEY); INSERT INTO t VALUES ('sku-7')"
    )
    dw.load(merge(table()))
    shop.execute("UPDATE t SET id = 'SKU-7'")
    dw.load(merge(table()))
    assert dw.rows() == ["SKU-7"]


def test_a_backfill_reads_rows_that_were_stamped_together(dw, source):
    source.execute("INSERT INTO t SELECT generate_series(100, 1100), 'a', '2024-03-01 00:05'")
    dw.load(load := merge(table(cursor="at")))
    source.execute("UPDATE t SET v = 'fixed' WHERE id > 1000")
    day = Interval(start=datetime(2024, 3, 1, tzinfo=UTC), end=datetime(2024, 3, 2, tzinfo=UTC))
    assert dw.load(load, interval=day).rows_updated == 100


def test_a_second_read_of_one_snapshot_keeps_the_first_ones_ceiling(dw, source, monkeypatch):
    """On SQL Server, the ceiling of a rowversion moves on while the snapshot stays."""
    ceilings = iter(["20", "20", "21", "21"])
    monkeypatch.setattr(reader._Reader, "ceiling", lambda *_: next(ceilings))
    dw.load(load := merge(table(cursor="id", changes="cursor"), delete_missing=True))
    source.execute(f"INSERT INTO t {ROWS.format(0, 0)} UNION ALL {ROWS.format(21, 21)}")
    assert dw.load(load).watermark == "20"
