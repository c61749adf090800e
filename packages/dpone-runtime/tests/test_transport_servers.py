"""What only the server transports do: log-in, TLS, lost replies, and the real wire."""

import socket
import sys
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pytest

from dpone.contracts.errors import DponeError, Exit
from dpone.runtime.clickhouse import errors
from dpone.runtime.clickhouse.connect import connect, open_transport
from dpone.runtime.clickhouse.server import normalize_types
from dpone.runtime.clickhouse.session import Session
from dpone.runtime.clickhouse.settings import negotiate
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.url import from_url
from dpone.runtime.query import run_query
from dpone.runtime.sources.clickhouse import open_reader
from testbed.clickhouse import User, listener, with_tls
from testbed.fixtures_loads import gate, merge, query, warehouse_at
from testbed.relay import relay

CUT_SHORT = {"result_overflow_mode": "break"}
USERS = {
    "reader": User({"readonly": 1}),
    "cloud": User({"cloud_mode": 1}),
    "capped": User({**CUT_SHORT, "max_result_rows": 1, "max_block_size": 10, "limit": 3}),
    "locked": User(CUT_SHORT, locked=list(CUT_SHORT)),
}


@pytest.fixture(params=["http", "clickhouse"])
def scheme(request):
    return request.param


@pytest.fixture(scope="module")
def started():
    with listener(USERS) as plain, with_tls(plain) as server:
        yield server


@pytest.fixture
def server(started):
    started.reset()
    return started


def endpoint(server, scheme, user="dpone", **changes):
    return replace(from_url("warehouse", server.url(scheme, user)), **changes)


def answer(endpoint, statement="SELECT 1"):
    with closing(connect(endpoint)) as client:
        return client.query(statement)


def failure(call, *arguments):
    with pytest.raises(DponeError) as caught:
        call(*arguments)
    return caught.value


@contextmanager
def scripted(reply, asked=b"SELECT 1"):
    """A transport to a server that answers one request with these bytes, and hangs up."""

    def serve():
        with suppress(OSError), door.accept()[0] as connection:
            request = b""
            while not request.endswith(asked):
                request += connection.recv(1 << 16)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=serve, daemon=True).start()
        port = door.getsockname()[1]
        with closing(open_transport(Endpoint("w", "clickhouse", None, "127.0.0.1", port))) as wire:
            yield wire


def test_tls_is_verified(server, scheme):
    trusting = endpoint(server, f"{scheme}s")
    assert answer(trusting) == [(1,)]
    for doubtful in (replace(trusting, ca_file=None), replace(trusting, host="localhost")):
        error = failure(answer, doubtful)
        assert (error.code, error.retryable) == ("DPONE_CLICKHOUSE_TLS", False)
        assert "certificate" in str(error)
    assert answer(replace(trusting, ca_file=None, options={"verify": "false"})) == [(1,)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ca_file": "missing.pem"}, "there is no file missing.pem"),
        ({"secure": False}, "does not use TLS"),
        ({"options": {"conect_timeout": "1"}}, "`conect_timeout` is unknown"),
        ({"options": {"connect_timeout": "soon"}}, "`connect_timeout` is invalid"),
        ({"options": {"async_insert": "1"}}, "`async_insert` is one that dpone sets"),
    ],
)
def test_a_bad_option_is_named(server, scheme, changes, cause):
    error = failure(answer, endpoint(server, f"{scheme}s", **changes))
    assert (error.exit_code, cause in str(error)) == (Exit.INVALID, True)


def test_options_set_settings_and_the_database(server, scheme):
    tuned = endpoint(server, scheme, database="system", options={"max_threads": "7"})
    assert answer(tuned, "SELECT currentDatabase(), getSetting('max_threads')") == [("system", 7)]
    assert failure(answer, replace(tuned, database="missing")).code == "DPONE_CLICKHOUSE_LOGIN"


def test_no_profile_can_cut_a_result_short(server, scheme):
    nine = "SELECT number FROM numbers(9) SETTINGS max_result_rows = 0"
    assert len(answer(endpoint(server, scheme, "capped"), nine)) == 9
    too_many = failure(answer, endpoint(server, scheme, "capped"), "SELECT * FROM numbers(99)")
    assert too_many.code == "DPONE_CLICKHOUSE_LIMIT"
    assert "result_overflow_mode = break" in str(
        failure(answer, endpoint(server, scheme, "locked"))
    )


@pytest.mark.parametrize(
    ("user", "values"),
    [("dpone", ["2", "throw", "0"]), ("cloud", ["3", "throw_only_active", "1"])],
)
def test_only_cloud_reads_in_sequence_and_passes_over_idle_replicas(server, scheme, user, values):
    names = "'alter_sync', 'distributed_ddl_output_mode', 'select_sequential_consistency'"
    ask = f"SELECT value FROM system.settings WHERE name IN ({names}) ORDER BY name"
    assert [value for (value,) in answer(endpoint(server, scheme, user), ask)] == values


def test_an_option_cannot_stop_the_wait_for_replicas(server, scheme):
    hasty = endpoint(server, scheme, options={"distributed_ddl_task_timeout": "0"})
    assert "is one that dpone sets" in str(failure(answer, hasty))


def test_a_value_that_a_constraint_forbids_is_not_sent():
    known = [
        ["cloud_mode", "0", "0", None, None],
        ["distributed_ddl_task_timeout", "0", "0", None, None],
        ["max_memory_usage", "0", "0", None, None],
        ["max_memory_usage_for_user", "0", "0", None, None],
        ["max_sessions_for_user", "0", "0", None, None],
        ["max_concurrent_queries_for_user", "0", "0", None, None],
        ["alter_sync", "1", "0", None, None, "0", "2"],
        ["max_query_size", "262144", "0", None, "1000000"],
        ["max_table_size_to_drop", "1", "1", None, None],
        ["mutations_sync", "0", "0", "0", "2"],
    ]
    server = SimpleNamespace(
        endpoint=Endpoint("w", "clickhouse"), preferences={}, rows=lambda _: [(known,)]
    )
    sent = negotiate(server, readonly=False).session
    assert sent == {"mutations_sync": "2", "distributed_ddl_task_timeout": "180"}


def test_a_user_who_may_set_nothing_can_read(server, scheme):
    with closing(connect(endpoint(server, scheme, "reader"), readonly=True)) as client:
        assert client.query("SELECT 1") == [(1,)]
        assert next(client.stream("SELECT 'a' AS s")).to_pylist() == [{"s": b"a"}]
        nested = "Array(Tuple(a Enum8(',\\n' = 1), b Tuple(c String, d UInt8)))"
        assert normalize_types(client, [nested])[nested].text == nested


def test_a_user_who_may_set_nothing_can_be_queried_and_be_a_source(server, scheme):
    reader, select = endpoint(server, scheme, "reader"), "SELECT (1, 2)::Tuple(a Int8, b Int8) AS t"
    assert run_query(reader, select, 1).types == ("Tuple(a Int8, b Int8)",)
    with open_reader(query(select), reader) as source:
        assert [column.type for column in source.describe({})] == ["Tuple(a Int8, b Int8)"]


def test_a_profile_may_make_empty_aggregates_null(server, tmp_path):
    with warehouse_at(f"{server.url()}?aggregate_functions_null_for_empty=1", tmp_path) as dw:
        for rows in (0, 2, 2, 3, 0):
            select = f"SELECT number AS id, toDateTime(number) AS at FROM numbers({rows})"
            gates = (gate("unique", "id"), gate("not_null", "at"))
            dw.load(merge(query(select, cursor="at"), gates=gates))
        assert dw.rows("id") == ["0", "1", "2"]


def test_a_key_leaves_the_partitions_in_which_final_hides_it(server, tmp_path):
    with warehouse_at(f"{server.url()}?final=1", tmp_path) as dw:
        dw.execute(
            "CREATE OR REPLACE TABLE dw.t (id UInt8, p UInt8, v UInt8)"
            " ENGINE = ReplacingMergeTree(v) PARTITION BY p ORDER BY id",
            "INSERT INTO dw.t VALUES (1, 1, 5), (1, 2, 6)",
        )
        dw.load(merge(query("SELECT 1 AS id, 3 AS p, 0 AS v")))
        assert dw.rows() == ["1|3|0"]
        dw.execute("DROP TABLE dw.t")


@pytest.mark.parametrize(("no_proxy", "reached"), [("", True), ("127.0.0.1", False)])
def test_http_goes_through_a_proxy_unless_the_host_is_exempt(monkeypatch, no_proxy, reached):
    """Only the proxy answers: the connection's own port refuses."""
    with scripted(ok(b'{"data": [[1]]}')) as proxy, socket.socket() as closed:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.endpoint.port}")
        monkeypatch.setenv("no_proxy", no_proxy)
        closed.bind(("127.0.0.1", 0))
        with closing(open_transport(replace(proxy.endpoint, port=closed.getsockname()[1]))) as wire:
            if reached:
                assert wire.rows("SELECT 1") == [(1,)]
            else:
                assert failure(wire.rows, "SELECT 1").code == "DPONE_CLICKHOUSE_UNREACHABLE"


def test_nothing_is_sent_again_after_a_lost_reply(server, scheme):
    with (
        relay(server.ports[scheme]) as link,
        closing(connect(endpoint(server, scheme, port=link.port))) as client,
    ):
        client.command("CREATE TABLE t (n UInt8) ENGINE = Memory")
        for statement in ("INSERT INTO t SELECT 1", "SELECT 'lost'"):
            link.cut(statement.encode())
            error = failure(client.query, statement)
            assert (error.number, error.exit_code, error.retryable) == (None, Exit.LIVE, True)
        assert client.query("SELECT count() FROM t") == [(1,)]


def test_only_the_reply_time_out_ends_a_slow_statement(server, scheme):
    hasty = endpoint(server, scheme, options={"connect_timeout": "0.9"})
    assert answer(hasty, "SELECT sleep(1)") == [(0,)]
    hasty = replace(hasty, options={"send_receive_timeout": "0.05"})
    assert "timed out" in str(failure(answer, hasty, "SELECT sleep(0.5)"))


def test_a_closed_or_silent_port_is_unreachable(server, scheme):
    with socket.socket() as door:
        door.bind(("127.0.0.1", 0))
        port = door.getsockname()[1]
        there = endpoint(server, scheme, port=port, options={"connect_timeout": "0.1"})
        refused = failure(answer, there)
        door.listen()
        for error in (refused, failure(answer, there)):
            assert (error.code, error.retryable) == ("DPONE_CLICKHOUSE_UNREACHABLE", True)
            assert f"(warehouse) at 127.0.0.1:{port}" in str(error)


def test_a_password_in_an_error_is_hidden(server, scheme):
    error = failure(answer, endpoint(server, scheme), f"SELECT throwIf(1, '{server.password}')")
    assert "***" in str(error)
    assert server.password not in f"{error} {error.detail} {error.problems}"


def test_a_result_that_the_native_driver_cannot_read_is_the_statements_fault(server):
    error = failure(answer, endpoint(server, "clickhouse"), "SELECT toDate32('0000-01-01')")
    assert (error.exit_code, "Cast it to String" in str(error)) == (Exit.INVALID, True)


LATE = b"Code: 241. DB::Exception: Memory limit exceeded. (MEMORY_LIMIT_EXCEEDED) (version 25.8)\n"


def ok(body, more=0):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body) + more, body)


ARROW = pa.record_batch({"n": [1]})
UNFINISHED = ARROW.schema.serialize().to_pybytes() + ARROW.serialize().to_pybytes()


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        (ok(LATE), 241),
        (ok(UNFINISHED + LATE), 241),
        (ok(UNFINISHED[:-4] + b"\r\n__exception__\r\nT\r\n" + LATE + b"9 T\r\n", more=5), 241),
        (ok(UNFINISHED, more=5), None),
        (b"HTTP/1.1 200 OK\r\nX-ClickHouse-Progress: {}\r\n", None),
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n", None),
        (b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 3\r\n\r\n<p>", None),
    ],
    ids=["body", "after rows", "tagged", "cut", "cut in the headers", "proxy", "web page"],
)
def test_a_reply_that_starts_well_can_still_fail(reply, number):
    with scripted(reply) as wire:
        assert failure(wire.run, "SELECT 1").number == number
    with scripted(reply) as wire:
        assert failure(list, wire.batches("SELECT 1")).number == number


def test_a_stream_needs_its_end_mark():
    with scripted(ok(UNFINISHED)) as wire:
        assert "cut short" in str(failure(list, wire.batches("SELECT 1")))


def test_a_message_loses_its_stack_trace_and_keeps_its_cause():
    text = "Code: 497. DB::Exception: etl: Not enough privileges. Stack trace:\n\n0. 0x1 DB::f()"
    error = errors.refusal(Endpoint("w", "clickhouse"), text)
    assert str(error) == "ClickHouse (w), error 497: etl: Not enough privileges"
    assert (error.code, error.exit_code) == ("DPONE_CLICKHOUSE_DENIED", Exit.LIVE)


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        ("Distributed DDL task /ddl/query-1 is not finished on 1 of 2 hosts", "BUSY"),
        ("Timeout exceeded: elapsed 2 ms, maximum: 1 ms", "LIMIT"),
    ],
)
def test_a_replica_that_is_down_is_no_limit_to_raise(cause, code):
    error = errors.refusal(Endpoint("w", "clickhouse"), f"Code: 159. DB::Exception: {cause}")
    assert error.code == f"DPONE_CLICKHOUSE_{code}"


def test_a_missing_driver_names_its_extra(server, monkeypatch):
    monkeypatch.delitem(sys.modules, "dpone.runtime.clickhouse.native", raising=False)
    monkeypatch.setitem(sys.modules, "clickhouse_driver", None)
    error = failure(answer, endpoint(server, "clickhouse"))
    assert "dpone-runtime[clickhouse]" in error.problems[0].fixes[0].description


def test_an_old_server_is_refused():
    with scripted(ok(b'{"data": [["25.3.1.1"]]}'), b"SELECT version()") as wire:
        error = failure(lambda: Session(wire, readonly=False))
    assert error.code == "DPONE_CLICKHOUSE_TOO_OLD"
    assert "reaches ClickHouse 25.3.1.1, and dpone needs 25.8 or later" in str(error)


def test_a_wrong_password_is_no_reason_to_retry(server, scheme):
    error = failure(answer, endpoint(server, scheme, password="wrøng"))
    assert (error.code, error.retryable) == ("DPONE_CLICKHOUSE_LOGIN", False)


def test_the_other_protocols_port_is_a_clear_error(server, scheme):
    other = server.ports["clickhouse" if scheme == "http" else "http"]
    error = failure(answer, endpoint(server, scheme, port=other, options={"connect_timeout": "1"}))
    assert "protocol" in error.problems[0].fixes[0].description
