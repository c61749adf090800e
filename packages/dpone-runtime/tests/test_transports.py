"""The conformance suite: what every ClickHouse transport does, on every supported engine."""

import multiprocessing
import os
import signal
import struct
import threading
import time
from contextlib import closing
from itertools import repeat

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dpone.contracts.errors import Exit
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import feed, sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.clickhouse.settings import GUARDS
from dpone.runtime.connections.url import from_url
from testbed.clickhouse import User, listener
from testbed.fixtures_clickhouse import empty_server

TABLE = Table(schema_name="d", name="t")
ENDLESS = "SELECT count() FROM system.numbers WHERE sipHash64(number) = 1"


@pytest.fixture(params=["embedded", "http", "native", "http-25.8"])
def client(request, tmp_path_factory):
    endpoint = from_url("warehouse", empty_server(request.param, tmp_path_factory))
    with closing(connect(endpoint)) as client:
        client.command("CREATE DATABASE d")
        yield client


def create(client, columns, engine="Memory"):
    listed = ", ".join(f"{sql.name(name)} {type_}" for name, type_ in columns.items())
    client.command(f"CREATE OR REPLACE TABLE d.t ({listed}) ENGINE = {engine}")


def is_oldest(client):
    return client.query("SELECT version()")[0][0].startswith("25.8")


def refusal(call, *arguments):
    with pytest.raises(ClickHouseError) as caught:
        call(*arguments)
    return caught.value


def test_results_are_plain_values(client):
    rows = client.query(
        "SELECT toUInt64(18446744073709551615), toInt64(-9223372036854775808), 'é\\n\\0\u2028',"
        " NULL, ['a', NULL], toLowCardinality('x'), CAST('b', 'Enum8(''b'' = 1)')"
    )
    assert rows == [(2**64 - 1, -(2**63), "é\n\0\u2028", None, ["a", None], "x", "b")]
    assert client.query("SELECT 1 WHERE 0") == []


def test_percent_signs_and_braces_stay_text(client):
    text = "100% %(a)s %s {a} {a:String} $a$ Code: 1. DB::Exception: __exception__"
    assert client.query(f"SELECT '{text}'") == [(text,)]


def test_literals_arrive_as_written(client):
    for value in ("", "it's", "\\N", "a\\b\t\n\r\0", "'; DROP TABLE x --", "é&=+%20 😀", "'a'"):
        assert client.query(f"SELECT {sql.literal(value)}") == [(value,)]


def test_a_session_keeps_its_state_through_an_error(client):
    client.command("CREATE TEMPORARY TABLE kept (n UInt8)")
    client.command("INSERT INTO kept VALUES (1), (2)")
    assert refusal(client.command, "SELECT * FROM d.missing").number == 60
    assert str(refusal(client.command, "SELECT '\udcff'")) == "The SQL is not valid UTF-8."
    assert client.query("SELECT sum(n) FROM kept") == [(3,)]


def test_every_guard_that_the_engine_knows_is_in_force(client, request):
    ask = f"SELECT name, value FROM system.settings WHERE name IN ({sql.literals(GUARDS)})"
    in_force = dict(client.query(ask))
    expected = dict(GUARDS)
    if is_oldest(client):
        del expected["deduplicate_insert"], expected["deduplicate_insert_select"]
    if request.node.callspec.params["client"] == "http-25.8":
        expected["database_atomic_wait_for_drop_and_detach_synchronously"] = "0"  # By the front.
    assert in_force == expected


@pytest.mark.parametrize(
    ("statement", "number", "exit_code", "retryable"),
    [
        ("SELEKT 1", 62, Exit.INVALID, False),
        ("SELECT max(number) FROM numbers(9) SETTINGS max_rows_to_read = 1", 158, Exit.LIVE, False),
        (
            "SELECT groupArray(number) FROM numbers(9000000) SETTINGS max_memory_usage = 1000000",
            *(241, Exit.LIVE, False),
        ),
    ],
)
def test_errors_are_classified(client, statement, number, exit_code, retryable):
    error = refusal(client.query, statement)
    assert (error.number, error.exit_code, error.retryable) == (number, exit_code, retryable)
    assert str(error).startswith(f"ClickHouse (warehouse), error {number}: ")
    assert "DB::" not in str(error)
    assert len(str(error)) < 400


def test_any_legal_name_works_and_columns_match_by_name(client):
    names = [
        "a.b",
        "a",
        "A",
        "back`tick",
        "net $",
        "net %",
        "{x:Int8}",
        "it's\\",
        "имя\n",
        "FORMAT x",
    ]
    names += ["dpone_column_1"]
    create(client, dict.fromkeys(reversed(names), "Int8"), "MergeTree ORDER BY ()")
    client.insert(TABLE, [pa.record_batch({name: [index] for index, name in enumerate(names)})])
    assert client.query(f"SELECT {sql.names(names)} FROM d.t") == [tuple(range(len(names)))]
    error = refusal(client.insert, TABLE, [pa.record_batch({"missing": [1]})])
    assert error.number == 16 and "column missing" in str(error)


def test_random_values_round_trip(client):
    row = st.tuples(
        st.none() | st.binary(max_size=300),
        st.none() | st.integers(-(2**63), 2**63 - 1),
        st.floats(allow_nan=False),
    )

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=8,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.lists(row, min_size=2, max_size=30))
    def round_trip(rows):
        create(client, {"b": "Nullable(String)", "i": "Nullable(Int64)", "f": "Float64"})
        schema = pa.schema({"b": pa.binary(), "i": pa.int64(), "f": pa.float64()})
        client.insert(TABLE, [pa.record_batch(list(zip(*rows, strict=True)), schema=schema)[1:]])
        back = pa.Table.from_batches(client.stream("SELECT * FROM d.t")).to_pylist()
        assert [(each["b"], each["i"], struct.pack("d", each["f"])) for each in back] == [
            (b, i, struct.pack("d", f)) for b, i, f in rows[1:]
        ]

    round_trip()


def test_batches_gather_into_few_parts_and_twins_are_kept(client, monkeypatch):
    monkeypatch.setattr(feed, "PART_ROWS", 1024)
    engine = "MergeTree ORDER BY () SETTINGS non_replicated_deduplication_window = 100"
    create(client, {"n": "Int64"}, engine)
    client.command("SYSTEM STOP MERGES d.t")
    client.insert(TABLE, [])
    client.insert(TABLE, [pa.record_batch({"n": [1] * rows}) for rows in [0, *[128] * 16, 2048]])
    assert client.query("SELECT count(), uniqExact(_part) FROM d.t") == [(4096, 5)]


@pytest.mark.parametrize("bad", [0, 1, 2, 3])
def test_an_error_in_any_part_fails_the_insert_and_leaves_the_session_usable(
    client, monkeypatch, bad
):
    monkeypatch.setattr(feed, "PART_ROWS", 1024)
    columns = f"n Int64, CONSTRAINT good CHECK n != {bad}"
    client.command(f"CREATE TABLE d.t ({columns}) ENGINE = MergeTree ORDER BY ()")
    with pytest.raises(ClickHouseError, match="good"):
        client.insert(TABLE, [pa.record_batch({"n": [n] * 1024}) for n in range(4)])
    assert client.query(f"SELECT countIf(n = {bad}) FROM d.t") == [(0,)]
    assert client.query("SELECT count() FROM system.processes WHERE query_kind = 'Insert'") == [
        (0,)
    ]


@pytest.mark.parametrize("scheme", ["http", "clickhouse"])
def test_a_user_with_one_session_inserts_every_part(monkeypatch, scheme):
    monkeypatch.setattr(feed, "PART_ROWS", 1024)
    with (
        listener({"single_user": User({"max_sessions_for_user": 1})}) as server,
        closing(connect(from_url("warehouse", server.url(scheme, "single_user")))) as client,
    ):
        client.command("CREATE DATABASE d")
        create(client, {"n": "Int64"})
        client.insert(TABLE, [pa.record_batch({"n": range(4096)})])
        assert client.query("SELECT count(), uniqExact(n) FROM d.t") == [(4096, 4096)]


def test_an_insert_may_span_over_a_hundred_partitions(client):
    create(client, {"n": "Int64"}, "MergeTree PARTITION BY n ORDER BY ()")
    client.insert(TABLE, [pa.record_batch({"n": range(101)})])
    assert client.query("SELECT uniqExact(_partition_id) FROM d.t") == [(101,)]


def test_a_chunk_is_sent_while_the_source_is_read_and_its_error_comes_through(client, monkeypatch):
    monkeypatch.setattr(feed, "PART_ROWS", 1)
    create(client, {"n": "Int64"})
    broken = OSError("the source died")

    def batches():
        yield pa.record_batch({"n": [1, 2]})
        with closing(connect(client.endpoint)) as other:
            while other.query("SELECT count() FROM d.t") == [(0,)]:
                time.sleep(0.01)
        yield pa.record_batch({"n": [3]})
        raise broken

    with pytest.raises(OSError) as caught:
        client.insert(TABLE, batches())
    assert caught.value is broken
    assert client.query("SELECT min(n) FROM d.t") == [(1,)]


def test_no_statement_stays_open_while_a_source_is_silent(client, monkeypatch):
    monkeypatch.setattr(feed, "OPEN_SECONDS", 0.05)
    create(client, {"n": "Int64"})

    def batches():
        yield pa.record_batch({"n": range(10_000)})
        with closing(connect(client.endpoint)) as other:
            while other.query("SELECT count() FROM d.t") == [(0,)]:
                time.sleep(0.01)
        yield pa.record_batch({"n": [-1]})

    client.insert(TABLE, batches())
    assert client.query("SELECT count(), min(n) FROM d.t") == [(10_001, -1)]


def test_batches_may_come_from_code_that_uses_the_session(client):
    create(client, {"n": "Int64"})

    def batches():
        for _ in range(3):
            [(count,)] = client.query("SELECT count() FROM d.t")
            yield pa.record_batch({"n": [count] * 10_000})

    client.insert(TABLE, batches())
    assert client.query("SELECT DISTINCT n FROM d.t ORDER BY n") == [(0,), (10_000,), (20_000,)]


def test_chunks_with_and_without_nulls_make_one_part_in_their_order(client):
    create(client, {"n": "Nullable(Int64)"}, "MergeTree ORDER BY ()")
    values = [None if n == 15_000 else n for n in range(30_000)]
    client.insert(TABLE, pa.table({"n": values}).to_batches(10_000))
    assert client.query("SELECT uniqExact(_part), groupArray(ifNull(n, 15000)) FROM d.t") == [
        (1, list(range(30_000)))
    ]


@pytest.mark.parametrize("client", ["embedded"], indirect=True)
def test_an_insert_does_not_wait_for_a_process_that_its_source_forked(client):
    create(client, {"n": "Int64"})
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))

    def batches():
        # More than may wait unsent, so a statement is open by now.
        yield pa.record_batch({"n": range(600_000)})
        worker.start()

    client.insert(TABLE, batches())
    outlived = worker.is_alive()
    worker.kill()
    worker.join()
    assert (outlived, client.query("SELECT count() FROM d.t")) == (True, [(600_000,)])


def test_batches_of_one_row_do_not_pile_up():
    row = pa.record_batch({f"c{n}": [True] for n in range(100)})
    assert next(feed.chunks(repeat(row))).num_rows < 50


def test_a_refusal_stops_the_reading_of_an_endless_source(client):
    client.command("CREATE TABLE d.t (n Int64, CONSTRAINT small CHECK n < 9) ENGINE = Memory")
    with pytest.raises(ClickHouseError, match="small"):
        client.insert(TABLE, repeat(pa.record_batch({"n": range(100_000)})))
    assert client.query("SELECT count() FROM d.t") == [(0,)]


def test_a_stream_gives_typed_batches(client):
    batches = list(
        client.stream(
            "SELECT toInt32(number) AS n, if(n = 0, NULL, unhex('ff')) AS s, n / 2 AS f,"
            " toLowCardinality('a') AS l FROM numbers(70000)"
        )
    )
    table = pa.Table.from_batches(batches)
    assert len(batches) > 1
    assert table.schema.types == [pa.int32(), pa.binary(), pa.float64(), pa.binary()]
    assert table["n"].to_pylist() == list(range(70000))
    assert table["s"][:2].to_pylist() == [None, b"\xff"]
    assert list(client.stream("SELECT 1 WHERE 0")) == []


def test_a_stream_that_fails_late_raises(client):
    late = "SELECT throwIf(number = 5000, 'late') FROM numbers(9999) SETTINGS max_block_size = 100"
    error = refusal(list, client.stream(late))
    assert (error.number, "late" in str(error)) == (395, True)
    assert client.query("SELECT 1") == [(1,)]


def test_an_abandoned_stream_never_looks_complete(client):
    stream = client.stream("SELECT number FROM system.numbers")
    next(stream)
    assert client.query("SELECT 1") == [(1,)]
    with pytest.raises(RuntimeError, match="ended this session's stream"):
        next(stream)


def test_an_interrupt_cancels_the_statement(client):
    ask = f"SELECT count() FROM system.processes WHERE query = '{ENDLESS}' AND NOT is_cancelled"

    def interrupt():
        while watcher.query(ask) == [(0,)]:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts a background job with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with closing(connect(client.endpoint)) as watcher, pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        client.command(ENDLESS)
    signal.signal(signal.SIGINT, before)
    for _ in range(1000):
        if client.query(ask) == [(0,)]:
            break
        time.sleep(0.01)
    assert client.query(ask) == [(0,)]


def test_a_read_only_session_writes_nothing(client, tmp_path):
    create(client, {"n": "Int64"})
    file = sql.literal(str(tmp_path / "out.csv"))
    writes = [
        "INSERT INTO d.t VALUES (1)",
        "DROP TABLE d.t",
        "SET readonly = 0",
        f"SELECT 1 into /* a comment */ outfile {file}",
        f"SELECT 1; SELECT 1 INTO OUTFILE {file}",
        f"INSERT INTO FUNCTION file({file}, CSV) SELECT 1",
    ]
    with closing(connect(client.endpoint, readonly=True)) as reader:
        assert {refusal(reader.command, write).number for write in writes} == {62, 164}
        assert refusal(reader.insert, TABLE, [pa.record_batch({"n": [1]})]).number == 164
        harmless = "SELECT '\nINTO OUTFILE ''x''', count() FROM d.t SETTINGS max_threads = 1"
        assert reader.query(harmless) == [("\nINTO OUTFILE 'x'", 0)]
    assert list(tmp_path.iterdir()) == []
