"""The MySQL source against a real server: snapshots, failures, locks, TLS and the catalogue."""

import json
import logging
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import ConnectionRef
from dpone.contracts.run import Interval
from dpone.runtime import interrupts
from dpone.runtime.connections.airflow import from_airflow
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.connections.url import from_url
from dpone.runtime.sources import locks, mysql
from dpone.runtime.sources.interval import with_values
from dpone.runtime.sources.mysql.options import options
from dpone.runtime.sources.mysql.types import quoted
from dpone.runtime.sources.source import Window
from testbed.fixtures_mysql import my as my
from testbed.fixtures_mysql import query, table
from testbed.mysql import mariadb_server
from testbed.source_conformance import DatabaseConformance, SnapshotConformance, values

pytestmark = pytest.mark.mysql

TYPES = {
    "integer": "bigint",
    "text": "longtext",
    "decimal": "decimal(18, 2)",
    "timestamp": "datetime(6)",
}
TEN = "(SELECT 0 AS n UNION SELECT " + " UNION SELECT ".join("123456789") + ")"
LONG = f"SELECT a.n, REPEAT('x', 5000) AS body FROM {TEN} a, {TEN} b, {TEN} c, {TEN} d"
RUNNING = "FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND ID <> CONNECTION_ID()"


def endpoint(my, **changes):
    return replace(from_url("shop", my.url), **changes)


def read(source, at):
    with mysql.open_reader(source, at) as reader:
        return values(reader, reader.describe({}))


def refusal(source, at):
    with pytest.raises(DponeError) as caught:
        read(source, at)
    return caught.value


def wait_for(my, condition):
    deadline = time.monotonic() + 60
    while not my.query(f"SELECT {condition}")[0][0]:
        assert time.monotonic() < deadline, condition
        time.sleep(0.02)


class Subject:
    database = mysql

    def __init__(self, my):
        self.my, self.endpoint, self.source = my, endpoint(my), table(my, "Odd `name` %s")
        self.sql_name = quoted(my.database, self.source.table.name)

    def create(self, columns, rows):
        declared = ", ".join(f"{quoted(name)} {TYPES.get(k, k)}" for name, k in columns.items())
        with self.my.connect() as connection:
            connection.query(f"CREATE TABLE {self.sql_name} ({declared})")
            if rows:
                listed = ", ".join(map(connection.escape, rows))
                connection.query(f"INSERT INTO {self.sql_name} VALUES {listed}")

    def open(self):
        return mysql.open_reader(self.source, self.endpoint)


class TestConformance(DatabaseConformance, SnapshotConformance):
    @pytest.fixture
    def subject(self, my):
        return Subject(my)


def test_values_of_any_length_come_in_small_batches(my):
    # A length takes 1, 3, 4 or 9 bytes, and a row of 16 MB takes several packets.
    sizes = [0, 250, 251, 65535, 65536, *[10**6] * 9, 2**24 - 11, 2**24 - 1, 2**24, 5]
    listed = " UNION ALL ".join(f"SELECT {n} AS id, {size} AS size" for n, size in enumerate(sizes))
    source = query(f"SELECT id, REPEAT('x', size) AS body FROM ({listed}) sizes")
    with mysql.open_reader(source, endpoint(my)) as reader:
        batches = list(reader.read(reader.describe({}), None))
    found = [(row["id"], row["body"]) for batch in batches for row in batch.to_pylist()]
    assert [(n, len(body), body.strip("x")) for n, body in sorted(found)] == [
        (n, size, "") for n, size in enumerate(sizes)
    ]
    assert all(batch.nbytes < 5_000_000 or batch.num_rows == 1 for batch in batches)


@pytest.mark.parametrize(
    ("kill", "code"), [("CONNECTION", "UNREACHABLE"), ("QUERY", "QUERY_FAILED")]
)
def test_a_killed_read_is_never_a_short_one(my, kill, code):
    with mysql.open_reader(query(LONG), endpoint(my)) as reader:
        batches = reader.read(reader.describe({}), None)
        next(batches)
        my.execute(f"KILL {kill} {my.query(f'SELECT MAX(ID) {RUNNING}')[0][0]}")
        with pytest.raises(DponeError) as caught:
            list(batches)
    assert caught.value.code == f"DPONE_SOURCE_{code}"


def test_a_result_that_the_server_cut_short_fails(my):
    my.execute("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2000000000)")
    error = refusal(query("SELECT REPEAT('x', n) AS body FROM t"), endpoint(my))
    assert "max_allowed_packet" in str(error) and not error.retryable


@pytest.mark.slow
def test_the_servers_defaults_change_no_row(my):
    my.execute(
        "CREATE TABLE t (id int, code char(5), day date);"
        "INSERT INTO t VALUES (1, 'a', '2020-01-02'), (2, 'b\\\\', NULL)"
    )
    modes = "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL"
    limits = {"sql_select_limit": 1, "net_write_timeout": 1, "wait_timeout": 1}
    with my.setting(sql_mode=modes, **limits):
        found = read(table(my, predicate='"id" > 0'), endpoint(my))
        assert [row[1] for row in found] == ["a", "b\\"]
        with mysql.open_reader(query(LONG), endpoint(my)) as reader:
            batches = reader.read(reader.describe({}), None)
            first = next(batches)
            time.sleep(2.2)
            assert first.num_rows + sum(batch.num_rows for batch in batches) == 10_000


def test_the_snapshot_outlives_an_abandoned_read(my):
    my.execute("CREATE TABLE t AS SELECT 1 AS id")
    with mysql.open_reader(query(f"{LONG}, t"), endpoint(my)) as reader:
        abandoned = reader.read(reader.describe({}), None)
        next(abandoned)
        my.execute("INSERT INTO t VALUES (2)")
        assert reader.count(None) == 10_000
        with pytest.raises(DponeError):
            next(abandoned)


@pytest.mark.parametrize("size", [256, 65_536])
def test_a_long_row_among_short_ones_arrives_whole(my, size):
    values = [b"a", b"", b"\0" * size, b"b"]
    my.execute("CREATE TABLE t (v mediumblob); INSERT INTO t VALUES (%s), (%s), (%s), (%s)", values)
    with mysql.open_reader(table(my), endpoint(my)) as reader:
        batches = reader.read(reader.describe({}), None)
        assert [value for batch in batches for value in batch["v"].to_pylist()] == values


def test_a_myisam_table_is_read_as_of_one_moment(my):
    my.execute(f"CREATE TABLE t ENGINE = MyISAM AS {LONG} WHERE a.n < 5")
    with mysql.open_reader(table(my), endpoint(my)) as reader, ThreadPoolExecutor() as pool:
        batches = reader.read(reader.describe({}), None)
        seen = set(next(batches)["n"].to_pylist())
        update = pool.submit(my.execute, "UPDATE t SET n = 7")
        wait_for(my, f"COUNT(*) {RUNNING} AND STATE LIKE 'Waiting%'")
        seen.update(*(batch["n"].to_pylist() for batch in batches))
        update.result()
        assert (seen, reader.count(None)) == (set(range(5)), None)


@pytest.mark.parametrize("how", ["leaving", "interrupt"])
def test_a_read_in_another_thread_is_cancelled_on_the_server(my, how):
    my.execute("CREATE TABLE t AS SELECT 100 AS n UNION SELECT 101")
    stop = threading.Event()

    def work(reader):
        interrupts.obey(stop)
        return list(reader.read(reader.describe({}), None))

    with ThreadPoolExecutor() as pool:
        with mysql.open_reader(table(my, predicate="SLEEP(n)"), endpoint(my)) as reader:
            reading = pool.submit(work, reader)
            wait_for(my, f"COUNT(*) {RUNNING} AND STATE = 'User sleep'")
            if how == "interrupt":
                stop.set()
                assert isinstance(reading.exception(), KeyboardInterrupt)
        assert reading.exception()
    assert not my.query(f"SELECT 1 {RUNNING} AND STATE = 'User sleep'")


def test_sources_on_one_connection_each_get_a_snapshot_and_release_their_table(my):
    my.execute("CREATE TABLE t AS SELECT 1 AS id")
    with mysql.open_readers(endpoint(my)) as opener:
        for rows in (1, 2):
            with opener(table(my)) as reader:
                assert len(values(reader, reader.describe({}))) == rows
            my.execute(f"ALTER TABLE t ADD c{rows} int; INSERT INTO t (id) VALUES (2)")


def test_a_wait_for_a_lock_is_told_and_limited(my, monkeypatch, caplog):
    monkeypatch.setattr(locks, "LOOK_SECONDS", 0.1)
    my.execute("CREATE TABLE t (id int)")
    with my.connect() as holder, caplog.at_level(logging.WARNING):
        holder.query("LOCK TABLES t WRITE")
        error = refusal(table(my), endpoint(my, options={"lock_timeout_seconds": "1"}))
    assert (error.code, error.retryable) == ("DPONE_SOURCE_LOCKED", False)
    assert f"waits for a lock on {my.database}.t, and gives up after 1 s" in caplog.text


def test_the_snapshot_is_taken_after_the_wait_for_a_lock(my):
    my.execute("CREATE TABLE t (id int)")
    with ThreadPoolExecutor() as pool, my.connect() as holder:
        holder.query("LOCK TABLES t WRITE")
        reading = pool.submit(read, table(my), endpoint(my))
        wait_for(my, f"COUNT(*) {RUNNING} AND STATE LIKE 'Waiting%'")
        for statement in ("TRUNCATE t", "INSERT INTO t VALUES (1)", "UNLOCK TABLES"):
            holder.query(statement)
        assert reading.result() == [(1,)]


def test_a_read_cannot_write(my):
    my.execute(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE FUNCTION wipe() RETURNS int DETERMINISTIC"
        " BEGIN DELETE FROM t; RETURN 1; END"
    )
    for sql in ("SELECT wipe() AS n", "SELECT 1 AS n) s; DELETE FROM t; SELECT * FROM (SELECT 1"):
        assert refusal(query(sql), endpoint(my)).code == "DPONE_SOURCE_QUERY_FAILED"
    assert my.query("SELECT * FROM t") == [(1,)]


def test_a_failed_hook_commits_nothing(my):
    my.execute("CREATE TABLE t (id int PRIMARY KEY)")
    with pytest.raises(DponeError, match="Duplicate entry"):
        mysql.execute(["INSERT INTO t VALUES (1)"] * 2, endpoint(my))
    assert my.query("SELECT * FROM t") == []


def test_an_interval_is_the_same_instant_in_a_hook_and_in_a_read(my):
    start = datetime(2025, 1, 2, tzinfo=UTC)
    moment = with_values(
        "{interval_start:DateTime}", Interval(start=start, end=datetime.now(UTC)), "mysql"
    )
    my.execute("CREATE TABLE t (at timestamp NULL)")
    mysql.execute([f"INSERT INTO t VALUES ({moment})"], endpoint(my))
    assert read(table(my, predicate=f"at = {moment}"), endpoint(my)) == [(datetime(2025, 1, 2),)]


def test_refusals_name_their_cause(my):
    my.execute("CREATE TABLE orders (id int, secret int); CREATE TABLE other (id int)")
    by_subquery = table(my, "other", predicate="id IN (SELECT 1 FROM no)")
    with my.user("SELECT (id) ON orders") as user:
        assert read(table(my, "orders"), endpoint(user)) == []
        for source, at, code, said in [
            (table(my, "other"), endpoint(user), "PERMISSION_DENIED", "other"),
            (table(my, "order"), endpoint(my), "TABLE_MISSING", f"mean {my.database}.orders?"),
            (by_subquery, endpoint(my), "TABLE_MISSING", ".no"),
            (query("SELECT id, id FROM orders"), endpoint(my), "DUPLICATE_COLUMN", "'id'"),
            (query("SELECT 1"), endpoint(user, password="hunter2"), "LOGIN_FAILED", "denied"),
            (query("SELECT 1"), endpoint(my, database="nowhere"), "LOGIN_FAILED", "nowhere"),
        ]:
            error = refusal(source, at)
            assert (error.code, error.retryable) == (f"DPONE_SOURCE_{code}", False)
            assert said in str(error) and "hunter2" not in str(error)


def test_a_server_that_never_greets_is_given_up(my):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {"host": "127.0.0.1", "port": silent.getsockname()[1]}
        error = refusal(table(my), endpoint(my, **address, options={"connect_timeout": "1"}))
    assert (error.code, error.retryable) == ("DPONE_SOURCE_UNREACHABLE", True)


@pytest.mark.parametrize(
    "given",
    [
        {"sslmode": "require"},
        {"ssl_mode": "yes"},
        {"ssl_mode": "verify_ca"},
        {"ssl": "true"},
        {"ssl_ca": "/no/such/file"},
        {"charset": "latin1"},
        {"lock_timeout_seconds": "0"},
    ],
)
def test_a_bad_option_is_refused(my, given):
    assert refusal(table(my), endpoint(my, options=given)).code == "DPONE_CONNECTION_INVALID"


@pytest.mark.parametrize("kind", ["mysql", "mariadb"])
def test_an_airflow_connection_is_read_through(my, kind):
    login = {"login": my.username, "password": my.password, "schema": my.database}
    given = {"conn_type": kind, "host": my.host, "port": my.port, **login}
    given["extra"] = {"charset": "utf8mb4", "cursor": "sscursor", "local_infile": False}
    ref = ConnectionRef(name="shop", type="mysql", airflow=True)
    found = resolve(ref, Bindings(file_root="/"), {"AIRFLOW_CONN_SHOP": json.dumps(given)})
    assert [row[0] for row in read(query("SELECT DATABASE() AS d"), found)] == [my.database]


def test_airflows_extras_are_understood():
    extra = '{"ssl": {"ca": "ca.pem"}, "charset": "utf8", "client": "mysqlclient"}'
    given = f'{{"conn_type": "mysql", "host": "localhost", "schema": "shop", "extra": {extra}}}'
    found = from_airflow("shop", "postgres", given)
    assert (found.type, found.database) == ("mysql", "shop")
    assert (options(found).ssl_mode, options(found).ssl_ca) == ("verify_identity", "ca.pem")


@pytest.mark.slow
def test_tls_is_verified(tmp_path):
    def certificate(name, *more):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        files = f"-keyout {name}.key -out {name}.pem -subj /CN={name}"
        words = [*request.split(), *files.split(), *more]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
        return str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key")

    (authority, signer), (stranger, _) = certificate("authority"), certificate("stranger")
    ours, key = certificate("localhost", "-CA", authority, "-CAkey", signer)
    cipher = query(
        "SELECT VARIABLE_VALUE <> '' AS encrypted FROM information_schema.SESSION_STATUS"
        " WHERE VARIABLE_NAME = 'Ssl_cipher'"
    )
    with mariadb_server(ssl_cert=ours, ssl_key=key, ssl_ca=authority) as server:
        named = endpoint(server, host="localhost", secure=True, ca_file=authority)
        unnamed = replace(named, host="127.0.0.1")
        for at in (named, endpoint(server), replace(unnamed, options={"ssl-mode": "VERIFY_CA"})):
            assert read(cipher, at) == [(1,)]
        assert len(read(query(f"{LONG} WHERE a.n < 2"), replace(named, database="mysql"))) == 2000
        for at in (unnamed, replace(named, ca_file=stranger), replace(named, ca_file=None)):
            assert refusal(cipher, at).code == "DPONE_SOURCE_TLS_FAILED"
        server.execute("ALTER USER root REQUIRE X509")
        assert refusal(cipher, named).code == "DPONE_SOURCE_LOGIN_FAILED"
        assert read(cipher, replace(named, options={"ssl_cert": ours, "ssl_key": key})) == [(1,)]


def test_secure_never_falls_back_to_plain_text(my):
    assert refusal(query("SELECT 1"), endpoint(my, secure=True)).code == "DPONE_SOURCE_TLS_FAILED"


@pytest.mark.parametrize(("zone", "behind"), [("-08:00", 8), ("+09:00", 0)])
def test_a_ceiling_is_the_earlier_of_the_clocks(my, zone, behind):
    my.execute("CREATE TABLE t (instant timestamp NULL, clock datetime)")
    with my.setting(time_zone=zone), mysql.open_reader(table(my), endpoint(my)) as reader:
        ceilings = [datetime.fromisoformat(reader.ceiling(c)) for c in reader.describe({})]
    now = datetime.now(UTC).replace(tzinfo=None)
    assert [round((now - each) / timedelta(hours=1)) for each in ceilings] == [0, behind]


def test_a_window_tells_apart_numbers_that_are_one_double(my):
    my.execute(f"CREATE TABLE t (n decimal(30)); INSERT INTO t VALUES ({10**25}), ({10**25 + 1})")
    with mysql.open_reader(table(my), endpoint(my)) as reader:
        assert reader.count(Window(reader.describe({})[0], str(10**25 + 1))) == 1


def test_the_catalogue_has_keys_in_their_order_and_views(my):
    my.execute(
        "CREATE TABLE t (a int, b int, PRIMARY KEY (b, a)); CREATE VIEW v AS SELECT a FROM t"
    )
    listed = mysql.catalogue(my.database, endpoint(my))
    assert [(each.table.name, each.key, each.columns[0].type) for each in listed] == [
        ("t", ("b", "a"), "Int32"),
        ("v", (), "Nullable(Int32)"),
    ]
    with pytest.raises(DponeError, match=f"Did you mean {my.database}"):
        mysql.catalogue(my.database[:-1], endpoint(my))
