"""`changes: log` on MySQL and MariaDB."""

import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pymysql
import pytest

from dpone.runtime.connections.url import from_url
from dpone.runtime.extract import digest
from dpone.runtime.inspect import logs
from dpone.runtime.sources import key_store, mysql
from dpone.runtime.sources.mysql import binlog, events, keys, log, positions, wire
from testbed import faults
from testbed.fixtures_loads import gate, merge, relayed
from testbed.fixtures_mysql import MYSQL, table
from testbed.fixtures_mysql import my as my
from testbed.mysql import mariadb_server

pytestmark = [
    pytest.mark.mysql,
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]
ROWS = ", ".join(f"({n}, 'a')" for n in range(1, 10))
START = f"CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES {ROWS}"


def logged(my, name="t", key="id", predicate=None, **options):
    source = table(my, name, changes="log", predicate=predicate)
    options = {"delete_missing": True, "allow_empty": True, "audit": False, **options}
    return merge(source, key, name=name, into=name, **options)


def equal(dw, my, name="t", where="TRUE"):
    rows = my.query(f"SELECT * FROM `{name}` WHERE {where}")
    texts = ("|".join("NULL" if v is None else str(v) for v in row) for row in rows)
    return dw.rows(table=name) == sorted(texts)


@pytest.fixture
def mirror(dw, my):
    my.execute(START)
    dw.load(logged(my))
    return logged(my)


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_inserts_updates_and_deletes_arrive(dw, my, mirror, image):
    my.execute(
        f"SET binlog_row_image = '{image}'; UPDATE t SET v = 'b' WHERE id = 1; FLUSH BINARY LOGS;"
        "UPDATE t SET id = 99 WHERE id = 2; DELETE FROM t WHERE id = 3; CREATE TABLE tt (n int);"
        "INSERT INTO t VALUES (0, NULL), (-1, 'brief'); DELETE FROM t WHERE id = -1;"
        "INSERT INTO tt VALUES (4); ANALYZE TABLE t; FLUSH BINARY LOGS"
    )
    report = dw.load(mirror)
    assert (report.read_by, report.rows_read, report.rows_deleted) == ("log", 3, 2)
    assert equal(dw, my)
    assert dw.load(mirror).rows_read == 0


KEYS = {
    "mediumint": "-2",
    "bigint unsigned": str(2**64 - 1),
    "decimal(30,11)": "-1234567890123.00000000045",
    "decimal(4,4)": "0.05",
    "year": "2155",
    "date": "'2021-00-09'",
    "datetime(3)": "'9999-12-31 23:59:58.012'",
    "timestamp(6)": "'2024-03-01 10:00:00.000056'",
    "char(70)": "'it''s \\\\ 😀 %s'",
    "varchar(9) CHARSET latin1": "'Größe €'",
    "char(4) CHARSET cp1251": "X'C098'",
    "char(4) CHARSET utf16": "'Я'",
    "binary(4)": "X'00FF'",
    "enum('2', '1', 'it''s')": "'it''s'",
}
OTHERS = {
    "bit(9)": "5",
    "float": "1.5",
    "double": "NULL",
    "time(1)": "'-1:00:00.5'",
    "json": "'[1]'",
    "mediumblob": "REPEAT('x', 70000)",
    "varchar(300)": "'v'",
    "set('a', 'b')": "'b'",
    "point": "POINT(1, 2)",
    "int AS (id + 1) VIRTUAL": "DEFAULT",
}


def test_keys_of_every_kind_find_their_rows_behind_values_of_every_kind(dw, my):
    has_uuid = my.is_mariadb and not my.query("SELECT VERSION()")[0][0].startswith("10.6.")
    columns = (
        OTHERS | KEYS | ({"uuid": "'123e4567-e89b-12d3-a456-426655440000'"} if has_uuid else {})
    )
    names = [f"c %{n}" for n in range(len(columns))]
    key = [*names[len(OTHERS) :], "id"]
    declared = ", ".join(f"`{name}` {of}" for name, of in zip(names, columns, strict=True))
    rows = ", ".join(f"({', '.join(columns.values())}, {n}, 'a')" for n in (1, 2, 3))
    my.execute(
        f"CREATE TABLE t ({declared}, id int, v text, PRIMARY KEY (`{'`, `'.join(key)}`));"
        f"INSERT INTO t VALUES {rows}"
    )
    as_text = {names[list(columns).index("date")]: "String"}
    dw.load(mirror := logged(my, key=key, column_types=as_text))
    with my.setting(binlog_row_metadata="MINIMAL"):  # MySQL's default.
        my.execute("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2")
    assert [(each.kind, each.count) for each in dw.verify(mirror).differences] == [("pending", 2)]
    assert dw.load(mirror).read_by == "log"
    assert dw.rows("id, v") == ["2|b", "3|a"]
    assert not dw.verify(mirror).differences


@pytest.mark.parametrize("delete_missing", [True, False])
def test_a_key_that_changes_its_spelling_stays_one_row(dw, my, monkeypatch, delete_missing):
    monkeypatch.setattr(keys, "_AT_ONCE", 1)
    my.execute(
        "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY);"
        "INSERT INTO t VALUES ('sku-é'), ('other')"
    )
    dw.load(mirror := logged(my, delete_missing=delete_missing))
    my.execute("UPDATE t SET id = 'SKU-E ' WHERE id = 'sku-é'")
    report = dw.load(mirror)
    assert (report.read_by, report.rows_read, equal(dw, my)) == ("log", 1, True)


@pytest.mark.parametrize(("limit", "value"), [("_MANY_KEYS", 2), ("_SHORT", 9)])
def test_many_or_long_keys_are_fetched_whole(dw, my, mirror, monkeypatch, limit, value):
    monkeypatch.setattr(key_store, limit, value)
    monkeypatch.setattr(key_store, "_MOST_SHARE", 9)
    my.execute("UPDATE t SET v = 'b' WHERE id < 5")
    assert dw.load(mirror).read_by == "log" and equal(dw, my)


def test_a_row_that_leaves_the_predicate_leaves_the_mirror(dw, my):
    my.execute(START)
    dw.load(mirror := logged(my, predicate="v = 'a'"))
    my.execute("UPDATE t SET v = 'b' WHERE id = 1")
    assert dw.load(mirror).read_by == "log" and equal(dw, my, where="v = 'a'")


def test_one_pass_serves_all_tables_and_a_failing_one_loses_nothing(dw, my, mirror, monkeypatch):
    my.execute("CREATE TABLE u (id int PRIMARY KEY, v text); CREATE TABLE private LIKE u")
    dw.load(other := logged(my, "u", gates=(gate("not_null", "v"),)))
    my.execute(
        "INSERT INTO u VALUES (1, 'x'), (2, NULL); DELETE FROM t WHERE id = 1;"
        "INSERT INTO private VALUES (7, 'x')"
    )
    passes, real = [], binlog.changes
    monkeypatch.setattr(binlog, "changes", lambda *given: passes.append(1) or real(*given))
    assert not dw.run(other).passed
    assert (dw.load(mirror).read_by, len(passes), equal(dw, my)) == ("log", 1, True)
    my.execute("UPDATE u SET v = 'y' WHERE id = 2")
    assert dw.load(other).read_by == "log" and equal(dw, my, "u")
    assert not dw.value("SELECT count() FROM etl_state.dpone_changes WHERE key LIKE '%07000000%'")


CHANGE = "UPDATE t SET v = 'b' WHERE id = 1"


def compressed(my):
    long = "CREATE TABLE long_ AS SELECT REPEAT('x', 999) AS x"
    if not my.is_mariadb:
        return f"SET binlog_transaction_compression = ON; {CHANGE}; {long}"
    on = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10"
    return f"{on}; {CHANGE}; {long}; SET GLOBAL log_bin_compress = OFF"


def purged(my):
    my.execute(f"{CHANGE}; FLUSH BINARY LOGS")
    while len(files := my.query("SHOW BINARY LOGS")) > 1:  # MariaDB keeps a file for a moment.
        my.execute(f"FLUSH ENGINE LOGS; PURGE BINARY LOGS TO '{files[-1][0]}'")
        time.sleep(0.05)
    return "DO 0"


def reset(my):
    return f"{CHANGE}; RESET {'MASTER' if my.is_mariadb else 'BINARY LOGS AND GTIDS'}"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"SET binlog_format = 'STATEMENT'; /* why */ {CHANGE}", "logged a statement"),
        (f"XA START 'x'; {CHANGE}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'", "XA transaction"),
        ("INSERT INTO t VALUES (20, 'x'); TRUNCATE t; INSERT INTO t VALUES (21, 'y')", "truncated"),
        (
            "ALTER TABLE t MODIFY v varchar(9) FIRST; UPDATE t SET v = 'b' WHERE id = 1;"
            "ALTER TABLE t MODIFY id int FIRST",
            "since",
        ),
        (compressed, "compressed"),
        (purged, "purged"),
        (reset, "reset"),
    ],
    ids=["statement", "xa", "truncate", "ddl", "compressed", "purged", "reset"],
)
def test_what_gives_no_keys_has_everything_read_once(dw, my, mirror, caplog, script, said):
    my.execute(script(my) if callable(script) else script)
    assert dw.load(mirror).read_by != "log" and equal(dw, my)
    assert said in caplog.text
    my.execute("INSERT INTO t VALUES (30, 'z')")
    assert dw.load(mirror).read_by == "log" and equal(dw, my)


@pytest.mark.parametrize(
    ("module", "name", "value", "said"),
    [
        (events, "_HARMLESS", events._HARMLESS - {16}, "an event of type 16"),
        (events, "_TABLE_MAP", None, "cannot be decoded"),
        (log, "_too_long", lambda *_: 99 << 20, "99 MB of log"),
    ],
    ids=["unknown", "undecodable", "long"],
)
def test_a_log_that_is_not_read_is_not_skipped(dw, my, mirror, caplog, module, name, value, said):
    my.execute(f"{CHANGE}; ANALYZE TABLE t")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, value)
        assert dw.load(mirror).read_by != "log" and equal(dw, my)
    assert said in caplog.text


def test_a_wide_table_with_a_long_row_is_followed_while_checksums_come_and_go(dw, my):
    others = "".join(f"c{n} bool, " for n in range(260))
    my.execute(f"CREATE TABLE t ({others} v longblob, id int PRIMARY KEY)")
    dw.load(mirror := logged(my))
    with my.setting(binlog_checksum="NONE"):
        my.execute("INSERT INTO t (id, v) VALUES (1, REPEAT('x', 17e6)), (2, 'a')")
    my.execute("SET binlog_row_image = 'MINIMAL'; UPDATE t SET v = 'b', id = 3 WHERE id = 1")
    assert (dw.load(mirror).read_by, dw.rows("id, v")) == ("log", ["2|a", "3|b"])


def test_events_in_the_shapes_of_other_servers_give_their_keys(dw, my, mirror, monkeypatch):
    """MySQL's row events, BEGIN and tagged GTIDs, with no position, as MariaDB 11.4 has it."""

    def event(kind, body):
        return struct.pack("<9xB4xI6x", kind, 19 + len(body)) + body, 0

    def reshaped(link, real=wire.Connection.packets):
        for data, at in real(link):
            kind, size = struct.unpack_from("<9xB4xI", data, at)
            if kind in (23, 24, 25):
                body, partition = data[at + 24 : at + 5 + size], b"\5\0\1\7\0"
                yield event(35, b"\1\1\0\0\0\0\0\1" + bytes(38))
                yield event(2, struct.pack("<8xB2xH", 2, 3) + b"\x83\0\0db\0BEGIN" + bytes(4))
                yield event(kind + 7, body[:8] + partition + body[8:])
            else:
                yield data, at

    monkeypatch.setattr(wire.Connection, "packets", reshaped)
    my.execute(f"{CHANGE}; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0, 'c')")
    assert dw.load(mirror).read_by == "log" and equal(dw, my)


def test_a_definition_that_cannot_be_decoded_costs_only_its_table(dw, my, mirror, monkeypatch):
    """The library fails so on what MySQL logs about a `vector`."""
    my.execute("CREATE TABLE u (id int PRIMARY KEY, v text)")
    dw.load(other := logged(my, "u"))
    my.execute("INSERT INTO u VALUES (1, 'x')")
    monkeypatch.setattr("pymysqlreplication.row_event.Column", None)
    assert dw.load(mirror).read_by == "log"
    assert dw.load(other).read_by != "log" and equal(dw, my, "u")


@pytest.mark.slow
def test_a_write_that_the_log_lacks_has_a_quiet_table_read_once(dw, my, monkeypatch, caplog):
    my.execute(START)
    dw.load(mirror := logged(my))
    monkeypatch.setattr(digest, "MOST_BYTES", 1 << 20)  # A look would repeat the next read.
    my.execute(CHANGE)
    assert dw.load(mirror).read_by == "log"
    time.sleep(1)
    my.execute("SET sql_log_bin = 0; UPDATE t SET v = 'c' WHERE id = 2; DELETE FROM t WHERE id = 3")
    dw.load(mirror)
    assert equal(dw, my) and "sql_log_bin" in caplog.text
    caplog.clear()
    assert dw.load(mirror).status == "unchanged" and "sql_log_bin" not in caplog.text


def test_a_virtual_column_that_follows_the_clock_stays_current(dw, my):
    """MySQL allows no such column."""
    formula = "TO_DAYS(NOW()) + MICROSECOND(NOW(6))" if my.is_mariadb else "id"
    my.execute(f"CREATE TABLE t (id int PRIMARY KEY, age int AS ({formula}) VIRTUAL)")
    my.execute("INSERT INTO t (id) VALUES (1)")
    dw.load(logged(my))
    assert dw.load(logged(my)).rows_read == my.is_mariadb


FAMILY = """
CREATE TABLE `grand-я` (id int PRIMARY KEY, code int UNIQUE, note int);
CREATE TABLE parent (id int PRIMARY KEY, grand int, code int UNIQUE,
  FOREIGN KEY (grand) REFERENCES `grand-я` (id) ON DELETE CASCADE,
  FOREIGN KEY (code) REFERENCES `grand-я` (code) ON UPDATE CASCADE);
CREATE TABLE t (id int PRIMARY KEY, parent int, code int,
  FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE SET NULL,
  FOREIGN KEY (code) REFERENCES parent (code) ON UPDATE CASCADE);
INSERT INTO `grand-я` VALUES (1, 1, 0), (2, 2, 0);
INSERT INTO parent VALUES (1, 1, NULL), (2, NULL, 2);
INSERT INTO t VALUES (1, 1, NULL), (2, NULL, 2)
"""


def test_cascades_are_followed_though_the_log_omits_them(dw, my):
    my.execute(FAMILY)
    dw.load(mirror := logged(my))
    for change, harmless in [
        ("UPDATE `grand-я` SET note = 1; INSERT INTO parent VALUES (3, 2, NULL)", True),
        ("UPDATE `grand-я` SET code = 5 WHERE id = 2", False),
        ("DELETE FROM `grand-я` WHERE id = 1", False),
    ]:
        my.execute(change)
        assert (dw.load(mirror).read_by == "log") >= harmless and equal(dw, my), change


def test_a_commit_that_is_logged_but_not_yet_visible_is_taken_again(dw, my, mirror, monkeypatch):
    """A prepared XA transaction stays in that state. Its commit is made to pass unnoticed."""
    monkeypatch.setattr(positions, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(binlog._Pass, "_affected", lambda *_: ())
    with my.connect() as slow:
        for statement in ("XA START 'x'", CHANGE, "XA END 'x'", "XA PREPARE 'x'"):
            slow.query(statement)
        try:
            assert dw.load(mirror).read_by == "log" and equal(dw, my)
        finally:
            slow.query("XA COMMIT 'x'")
    assert dw.load(mirror).read_by == "log" and equal(dw, my)


def test_no_cut_in_the_log_loses_a_change(dw, my, mirror, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", f"{my.url}?ssl_mode=disabled")
    with relayed(MYSQL) as link:
        dw.load(mirror)
        my.execute("; ".join(f"UPDATE t SET v = 'b' WHERE id = {n}" for n in range(1, 10)))
        for after in range(0, 1500, 290):
            fault = link.cut(b"\0\0\0\0binlog.0", after, "reset" if after % 20 else "close")
            dw.refuse(mirror, "DPONE_SOURCE_UNREACHABLE")
            assert fault.struck
        assert dw.load(mirror).read_by == "log" and equal(dw, my)


def test_set_up_gives_the_statements_that_a_run_lacks(dw, my, monkeypatch):
    my.execute(START)
    with my.user("SELECT ON t") as user, my.setting(binlog_format="MIXED"):
        monkeypatch.setenv("DPONE_CONN_SHOP", user.url)
        dw.refuse(logged(my), "DPONE_CHANGES_NOT_SET_UP")
        [script] = logs.set_up([logged(my)], dw.bindings, apply=False)
        assert len(script.statements) == 2
        my.execute("; ".join(script.statements))
        assert not logs.set_up([logged(my)], dw.bindings, apply=False)[0].statements
        dw.load(logged(my))
        my.execute(CHANGE)
        assert dw.load(logged(my)).read_by == "log" and equal(dw, my)


@pytest.mark.parametrize(
    ("definition", "said"),
    [
        ("VIEW t AS SELECT 1 AS id", "is a view"),
        ("TABLE t (id int PRIMARY KEY) ENGINE = MyISAM", "MyISAM"),
        ("TABLE t (id int UNIQUE)", "no primary key"),
        ("TABLE t (id time PRIMARY KEY)", "time column"),
    ],
)
def test_a_table_that_cannot_be_followed_is_refused(dw, my, definition, said):
    my.execute(f"CREATE {definition}")
    assert said in dw.refuse(logged(my), "DPONE_CHANGES_UNAVAILABLE").message
    assert said in logs.set_up([logged(my)], dw.bindings, apply=False)[0].errors[0].message


@pytest.mark.slow
def test_a_replica_is_mirrored_though_it_does_not_log_what_it_applies(dw, monkeypatch, caplog):
    with mariadb_server() as primary, mariadb_server(server_id="2") as server:
        replica = replace(server, database="shop")
        [(file, offset, *_)] = primary.query("SHOW MASTER STATUS")
        server.execute(
            f"CHANGE MASTER TO master_host = '127.0.0.1', master_port = {primary.port},"
            f" master_user = 'root', master_password = '{primary.password}',"
            f" master_log_file = '{file}', master_log_pos = {offset}; START SLAVE"
        )
        monkeypatch.setenv("DPONE_CONN_SHOP", replica.url)
        for script in (f"CREATE DATABASE shop; USE shop; {START}", f"USE shop; {CHANGE}"):
            [(written,)] = primary.query(f"{script}; SELECT @@gtid_binlog_pos")
            assert server.query("SELECT MASTER_GTID_WAIT(%s, 60)", [written]) == [(0,)]
            dw.load(logged(replica))
            assert equal(dw, replica)
        assert "log_slave_updates is off" in caplog.text
        with replica.user("SELECT, PROCESS ON *.*") as user:
            at = from_url("shop", user.url)
            with mysql.open_reader(table(replica, cursor="id"), at) as reader:
                assert float("inf") in reader.history.writers("id").values()
        server.execute("STOP SLAVE")
        with mysql.open_reader(
            table(replica, cursor="id"), from_url("shop", replica.url)
        ) as reader:
            *_, delay, unseen = reader.history.writers("id").items()
        assert delay == ("the delay of replication 1", None)
        assert "this replica cannot see" in unseen[0] and unseen[1] == float("inf")


WRITES = [
    "INSERT INTO {t} VALUES ({a}, NULL, '{v}') ON DUPLICATE KEY UPDATE v = '{v}'",
    "REPLACE INTO t VALUES ({a}, {b}, '{v}')",
    "UPDATE {t} SET v = '{v}' WHERE id = {a}",
    "UPDATE {t} SET id = {b} WHERE id = {a}",
    "DELETE FROM {t} WHERE id = {a}",
]
MAINTENANCE = [
    "TRUNCATE t",
    "OPTIMIZE TABLE {t}",
    "FLUSH BINARY LOGS",
    "ALTER TABLE {t} MODIFY v varchar(1{a}) AFTER id",
    "ALTER TABLE {t} MODIFY v varchar(20) AFTER up",
]
SESSIONS = ["binlog_row_image = 'MINIMAL'", *["binlog_row_image = 'FULL'"] * 4]


class History:
    """Whatever happens to two tables, each mirror equals its source after a green run."""

    def __init__(self, dw, my, seed):
        self.dw, self.my, self.random = dw, my, random.Random(seed)
        self.open, self.steps, self.by_log = [], [], 0

    def play(self):
        self.my.execute(
            "DROP TABLE IF EXISTS t, u; CREATE TABLE u (id int PRIMARY KEY, up int, v varchar(20));"
            "CREATE TABLE t (id int PRIMARY KEY, up int, v varchar(20),"
            " FOREIGN KEY (up) REFERENCES u (id) ON DELETE CASCADE ON UPDATE CASCADE);"
            "INSERT INTO u VALUES (0, 0, ''), (2, 2, ''), (4, 4, ''); INSERT INTO t SELECT * FROM u"
        )
        self.run("t", "u")
        moves = [self.write, self.begin, self.end, self.maintain, self.run, self.kill]
        for move in self.random.choices(moves, [35, 15, 15, 6, 22, 7], k=16):
            self.steps.append(move.__name__)
            move()
        while self.open:
            self.end()
        self.run("t", "u")
        return self.by_log

    def connect(self):
        connection = self.my.connect()
        waits = "innodb_lock_wait_timeout = 0, lock_wait_timeout = 0"
        connection.query(f"SET {waits}, {self.random.choice(SESSIONS)}")
        return connection

    def attempt(self, connection, choices):
        """A statement that the source refuses, or that another's lock holds up, changes nothing."""
        a, b, v = (self.random.randrange(6) for _ in range(3))
        statement = self.random.choice(choices).format(a=a, b=b, v=v, t=self.random.choice("ttu"))
        self.steps.append(statement)
        with suppress(pymysql.Error):
            connection.query(statement)

    def write(self):
        with self.connect() as connection:
            self.attempt(self.random.choice([connection, *self.open]), WRITES)

    def begin(self):
        self.open.append(self.connect())
        self.open[-1].begin()
        self.attempt(self.open[-1], WRITES)

    def end(self):
        if self.open:
            with self.open.pop(self.random.randrange(len(self.open))) as connection:
                connection.query("ROLLBACK" if self.random.random() < 0.2 else "COMMIT")

    def maintain(self):
        with self.connect() as connection:
            self.attempt(connection, MAINTENANCE)

    def kill(self):
        with suppress(faults.Dead), faults.death(self.random.randrange(12)):
            self.dw.run(logged(self.my, self.random.choice("tu")))

    def run(self, *names):
        for name in names or self.random.choice("tu"):
            report = self.dw.run(logged(self.my, name))
            assert report.passed, (report.errors, self.steps)
            self.by_log += report.steps[0].read_by == "log"
            rows = self.my.query(f"SELECT CONCAT_WS('|', id, IFNULL(up, 'NULL'), v) FROM {name}")
            assert self.dw.rows("id, up, v", name) == sorted(row for (row,) in rows), self.steps


@pytest.mark.slow
def test_a_mirror_equals_its_source_after_every_run(dw, my):
    """DPONE_TEST_HISTORIES sets how many seeded histories are tried."""
    count = int(os.environ.get("DPONE_TEST_HISTORIES", "2"))
    assert sum(History(dw, my, seed).play() for seed in range(count)) > count


@pytest.mark.slow
def test_runs_beside_a_busy_writer_miss_nothing(dw, my, mirror):
    my.execute("CREATE TABLE u LIKE t")
    steps, running = (mirror, logged(my, "u")), True

    def write():
        noise = random.Random(0)
        with my.connect() as connection:
            while running:
                name, n = noise.choice("tu"), noise.randrange(2000)
                connection.query(f"REPLACE INTO {name} VALUES ({n}, '{noise.randrange(999)}')")
                connection.query(f"DELETE FROM {name} WHERE id = {noise.randrange(2000)}")
                time.sleep(0.002)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            assert all(dw.run(*steps).passed for _ in range(2))
        finally:
            running = False
        writer.result()
    assert [dw.load(step).read_by for step in steps] == ["log", "log"]
    assert equal(dw, my) and equal(dw, my, "u")
