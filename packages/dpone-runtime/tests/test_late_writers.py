"""A watermark waits for whatever may still add rows below it, whatever `lookback` is."""

import time
from dataclasses import replace

import pytest

from testbed.fixtures_loads import append, merge, query, table
from testbed.postgres import postgres_server, standby

pytestmark = [
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]

TABLE = "CREATE TABLE t (id serial PRIMARY KEY, v text, at timestamptz DEFAULT now())"
ADD = "INSERT INTO t (v) VALUES ('new')"
OLD = "INSERT INTO t (v, at) VALUES ('old', '2020-01-01'), ('old', '2021-01-01')"


def as_reader(shop, monkeypatch):
    name = f"reader_{shop.database}"
    shop.execute(f"CREATE USER {name} PASSWORD 'p'; GRANT SELECT ON t TO {name}")
    monkeypatch.setenv("DPONE_CONN_SHOP", replace(shop, username=name, password="p").url)


def ids(source):
    return sorted(str(id) for (id,) in source.query("SELECT id FROM t"))


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(("strategy", "cursor"), [(merge, "at"), (append, "id")])
def test_a_transaction_may_outlast_lookback(dw, shop, monkeypatch, strategy, cursor, hidden):
    shop.execute(f"{TABLE}; {OLD}")
    if hidden:
        as_reader(shop, monkeypatch)
    load = strategy(table(cursor=cursor, lookback_seconds=1))
    dw.load(load)
    with shop.connect() as slow, slow.transaction():
        [(drawn,)] = slow.execute("SELECT nextval('t_id_seq')")
        for _ in range(2):
            time.sleep(1.1)
            shop.execute(ADD)
            dw.load(load)
        slow.execute(f"INSERT INTO t VALUES ({drawn}, 'late')")
    dw.load(load)
    assert dw.rows("id") == ids(shop)
    assert dw.load(load).rows_read < len(ids(shop))


def test_a_transaction_of_unknown_age_costs_one_whole_read(dw, shop, monkeypatch, caplog):
    shop.execute(f"{TABLE}; {OLD}")
    as_reader(shop, monkeypatch)
    load = merge(table(cursor="at"))
    with shop.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO t (v, at) VALUES ('late', '2020-06-01')")
        dw.load(load)
    assert [dw.load(load).rows_read for _ in range(2)] == [3, 1]
    assert "may have added rows below the watermark" in caplog.text


@pytest.mark.parametrize(
    "column", ["int GENERATED ALWAYS AS IDENTITY (CACHE 20)", "int DEFAULT nextval('shared')"]
)
def test_a_sequence_with_a_cache_is_not_trusted(dw, shop, column, caplog):
    shop.execute(f"CREATE SEQUENCE shared CACHE 20; CREATE TABLE t (id {column}, v text)")
    with shop.connect() as first, shop.connect() as second:
        for _ in range(3):
            for writer in (first, second):
                writer.execute(ADD)
            dw.load(append(table(cursor="id", lookback_seconds=0)))
    assert dw.rows("id") == ids(shop)
    assert "the CACHE of the sequence" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "load",
    [merge(table(cursor="at", lookback_seconds=0)), merge(table(), delete_missing=True)],
    ids=["cursor", "row versions"],
)
def test_a_standby_may_pause(dw, load, monkeypatch):
    with postgres_server(wal_level="replica", max_wal_senders="4") as main, standby(main) as copy:

        def catch_up():
            while ids(copy) != ids(main):
                time.sleep(0.02)

        monkeypatch.setenv("DPONE_CONN_SHOP", f"{copy.url}?trust_lookback=true")
        main.execute(f"{TABLE}; {OLD}; INSERT INTO t (v, at) VALUES ('soon', now() + '1.5 s')")
        while not copy.query("SELECT FROM pg_tables WHERE tablename = 't'"):
            time.sleep(0.02)
        copy.execute("SELECT pg_wal_replay_pause()")
        main.execute(ADD)
        time.sleep(2.5)
        dw.load(load)
        copy.execute("SELECT pg_wal_replay_resume()")
        catch_up()
        assert dw.load(load).rows_read <= 2
        assert dw.rows("id") == ids(main)


@pytest.mark.parametrize("strategy", [merge, append])
@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t (v, at) SELECT 'late', max(at) - interval '1 minute' FROM t",
        "INSERT INTO t (v, at) VALUES ('unstamped', NULL)",
        "DELETE FROM t WHERE id = 5; INSERT INTO t (v) VALUES ('new')",
    ],
)
def test_rows_that_one_statement_stamped_long_ago_are_not_read_again(dw, shop, strategy, change):
    month_ago = "date_trunc('second', now()) - interval '30 days' + interval '0.5 seconds'"
    shop.execute(f"{TABLE}; {OLD}")
    shop.execute(f"INSERT INTO t (at) SELECT {month_ago} FROM generate_series(1, 2000)")
    load = strategy(table(cursor="at"))
    assert [dw.load(load).rows_read for _ in range(3)] == [2002, 0, 0]
    shop.execute(change)
    assert dw.load(load).rows_written == 1


def test_many_old_rows_of_a_clickhouse_table_are_read_again_only_if_one_changes(dw):
    rows = "SELECT number AS id, [0] AS v, toDateTime('2024-01-01') AS at FROM numbers(2000)"
    dw.execute(f"CREATE TABLE dw.s ENGINE MergeTree ORDER BY id AS {rows}")
    load = merge(query("SELECT * FROM dw.s", cursor="at"))
    assert [dw.load(load).rows_read for _ in range(3)] == [2000, 2000, 0]
    dw.execute("ALTER TABLE dw.s UPDATE v = [1] WHERE id = 5 SETTINGS mutations_sync = 1")
    assert dw.load(load).rows_written == 1


@pytest.mark.parametrize("lookback", [900, 7 * 86400])
def test_the_lookback_catches_a_row_that_is_restated_among_many_old_ones(dw, shop, lookback):
    shop.execute(TABLE)
    shop.execute(
        "INSERT INTO t (at) SELECT now() - interval '3 days' FROM generate_series(1, 2000)"
    )
    dw.load(load := merge(table(cursor="at", lookback_seconds=lookback)))
    assert dw.load(load).rows_read == 0
    shop.execute("UPDATE t SET v = 'restated' WHERE id = 5")
    assert dw.load(load).rows_written == 1


@pytest.mark.slow
def test_a_transaction_on_the_primary_holds_back_a_standbys_watermark(dw, monkeypatch, caplog):
    def replayed():
        primary.execute(f"SET synchronous_commit = on; {ADD}")
        while ids(replica) != ids(primary):
            pass

    with postgres_server() as primary:
        primary.execute(TABLE)
        with standby(primary) as replica, primary.connect() as slow:
            monkeypatch.setenv("DPONE_CONN_SHOP", f"{replica.url}?trust_lookback=true")
            with slow.transaction():
                slow.execute("INSERT INTO t (v, at) VALUES ('late', now() - interval '1 day')")
                replayed()
                dw.load(load := merge(table(cursor="at")))
            replayed()
            dw.load(load)
            assert dw.rows("id") == ids(primary)

            # One that has not written yet leaves no trace there.
            monkeypatch.setenv("DPONE_CONN_SHOP", replica.url)
            with slow.transaction():
                replayed()
                dw.load(load)
                slow.execute("INSERT INTO t (v, at) VALUES ('late', now() - interval '1 day')")
            replayed()
            dw.load(load)
            assert dw.rows("id") == ids(primary) and "trust_lookback" in caplog.text
