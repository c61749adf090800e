"""A link to a source that breaks, wherever it breaks, never gives a short read or a short table."""

# ruff: noqa: F811

import re
import struct
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import cycle
from typing import Any
from urllib.parse import urlsplit

import pytest

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import Table, TableSource
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.sources.postgres import ranges
from testbed import fixtures_loads, fixtures_mysql
from testbed.fixtures_clickhouse import empty_server
from testbed.fixtures_loads import merge, warehouse_at
from testbed.fixtures_mssql import CONNECTION, at_port, driver, mssql, peer  # noqa: F401
from testbed.fixtures_mysql import my  # noqa: F401
from testbed.relay import relay
from testbed.tds import packet_ends

pytestmark = pytest.mark.slow

# Each value ends in its row's number, by which the row's end is found in a reply.
SHORT = [(n, f"<{n}>".rjust(60, "x")) for n in range(1, 601)]
MIXED = [(n, body if n % 10 else body.rjust(4100, "x")) for n, body in SHORT]


@dataclass
class Subject:
    """A table behind a relay. `markers` are phrases of the statements that bring its rows."""

    link: Any
    source: TableSource
    rows: list
    markers: list
    edges: Any
    insert: Any
    window: bytes  # A phrase of the statement that reads from a watermark.

    @property
    def database(self):
        return import_module(f"dpone.runtime.sources.{self.source.connection.type}")

    @property
    def endpoint(self):
        return resolve(self.source.connection, Bindings(file_root="/"))

    def read(self):
        with self.database.open_reader(self.source, self.endpoint) as reader:
            batches = reader.read(reader.describe({}), None)
            return sorted(tuple(row.values()) for batch in batches for row in batch.to_pylist())

    def count(self):
        with self.database.open_reader(self.source, self.endpoint) as reader:
            return reader.count(None)

    def catalogue(self):
        return self.database.catalogue(self.source.table.schema_name, self.endpoint)

    def recorded(self, marker, work):
        """Where the reply's packets end, and where its rows do."""
        recording = self.link.record(marker)
        work()
        return self.edges(bytes(recording.reply))

    def cuts(self, marker, work, most):
        """Places in the reply: at the edges of packets and rows, beside them, and in between."""
        packets, rows = self.recorded(marker, work)
        end = packets.pop()
        places = {0, end - 1, *spread(packets, most // 3), *spread(rows, most // 3)}
        places |= {edge + 1 for edge in spread(packets, most // 10)}
        places |= set(spread([n for n in range(end) if n not in places], most - len(places)))
        return sorted(places)


def spread(places, count):
    """So many of them, evenly, with the first and the last."""
    if len(places) <= count or count < 2:
        return places[: max(count, 0)]
    return [places[n * (len(places) - 1) // (count - 1)] for n in range(count)]


@contextmanager
def behind_relay(url, monkeypatch):
    parts = urlsplit(url)
    with relay(parts.port, parts.hostname) as link:
        address = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{link.port}"
        monkeypatch.setenv("DPONE_CONN_SHOP", parts._replace(netloc=address).geturl())
        yield link


def sql_server(link, schema, rows, insert):
    def edges(reply):
        ends = packet_ends(reply)
        last = next(end for at, end in zip([0, *ends], ends, strict=False) if reply[at + 1] & 1)
        # Four zero bytes follow a (max) value.
        values = re.finditer(rb"<\0(\d\0)+>\0(\0{4})?", reply[:last])
        return ends[: ends.index(last) + 1], [value.end() for value in values]

    markers = ["<= 4000", "NOT (ISNULL"] if rows is MIXED else [".[t]\n;"]
    source = TableSource(connection=CONNECTION, table=Table(schema_name=schema, name="t"))
    markers = [utf16(marker) for marker in markers]
    return Subject(link, source, rows, markers, edges, insert, utf16("[id] >= "))


def utf16(text):
    return text.encode("utf-16-le")


@pytest.fixture(params=[SHORT, MIXED], ids=["short", "max"])
def rows(request):
    return request.param


@pytest.fixture
def scripted(peer, driver, rows, monkeypatch):
    peer.body_length = -1 if rows is MIXED else 100
    with behind_relay(at_port(peer.port, driver).url, monkeypatch) as link:
        yield sql_server(link, "dbo", rows, peer.rows.extend)


@pytest.fixture
def server(mssql, rows, monkeypatch):
    def insert(some):
        mssql.execute(f"INSERT INTO $.t VALUES {', '.join(map(repr, some))}")

    length = "max" if rows is MIXED else 100
    mssql.execute(f"CREATE TABLE $.t (id bigint PRIMARY KEY, body nvarchar({length}))")
    # The relay finds its marker only in a link that is not encrypted.
    with behind_relay(mssql.at(secure="false", trust_lookback="true").url, monkeypatch) as link:
        yield sql_server(link, mssql.schema, rows, insert)


@pytest.fixture(params=["1", "3"], ids=["one", "parallel"])
def postgres(request, pg, monkeypatch):
    def edges(reply):
        """The ends of the messages up to ReadyForQuery. Each row is one."""
        ends = [0]
        while len(ends) < 2 or reply[ends[-2]] != ord("Z"):
            ends.append(ends[-1] + 1 + struct.unpack_from(">i", reply, ends[-1] + 1)[0])
        return [*range(8192, ends[-5], 8192), *ends[-5:]], ends[1:-5]

    def insert(some):
        pg.execute(f"INSERT INTO t VALUES {', '.join(map(repr, some))}")

    monkeypatch.setattr(ranges, "LEAST_PAGES", 1)
    pg.execute("CREATE TABLE t (id bigint PRIMARY KEY, body text)")
    with behind_relay(f"{pg.url}?parallel_reads={request.param}", monkeypatch) as link:
        marker = b"COPY (" if request.param == "1" else b"ctid >= '(0,0)' AND ctid < '(2,0)')"
        yield Subject(link, fixtures_loads.table(), SHORT, [marker], edges, insert, b"COPY (")


@pytest.fixture
def mysql(my, monkeypatch):
    def edges(reply):
        """The ends of the packets up to the one that ends the rows. Each row is one."""
        ends, marks = [0], 0
        while marks < 2:
            marks += reply[ends[-1] + 4] == 0xFE
            ends.append(ends[-1] + 4 + int.from_bytes(reply[ends[-1] : ends[-1] + 3], "little"))
        return sorted({*range(16384, ends[-1], 16384), *ends[1:5], *ends[-2:]}), ends[5:-1]

    def insert(some):
        my.execute(f"INSERT INTO t VALUES {', '.join(map(repr, some))}")

    my.execute("CREATE TABLE t (id bigint PRIMARY KEY, body text)")
    executes = b"\x0a\0\0\0\x17"  # The start of the packet that runs a prepared statement.
    with behind_relay(f"{my.url}?ssl_mode=disabled&trust_lookback=true", monkeypatch) as link:
        yield Subject(link, fixtures_mysql.table(my), SHORT, [executes], edges, insert, b"`id` >= ")


@pytest.fixture
def dw(tmp_path_factory, tmp_path):
    with warehouse_at(empty_server("embedded", tmp_path_factory), tmp_path) as warehouse:
        yield warehouse


def fails_when_cut(subject, marker, work, most, hows=("close", "reset")):
    places = subject.cuts(marker, work, most)
    for after in places:
        for how in hows:
            fault = subject.link.cut(marker, after, how)
            with pytest.raises(DponeError) as caught:
                work()
            assert fault.struck
            error = caught.value
            assert (error.code, error.retryable) == ("DPONE_SOURCE_UNREACHABLE", True), (after, how)
    return len(places)


class Cuts:
    def test_no_cut_ends_a_read(self, subject):
        subject.insert(subject.rows)
        for marker in subject.markers:
            assert len(subject.recorded(marker, subject.read)[1]) >= 50  # It is the rows' reply.
        each = 50 // len(subject.markers)
        assert sum(fails_when_cut(subject, m, subject.read, each) for m in subject.markers) >= 50
        assert subject.read() == subject.rows

    def test_no_cut_is_published(self, subject, dw):
        whole = fixtures_loads.step(subject.source)
        cursor = {"cursor": "id", "lookback_seconds": 0}
        newer = merge(subject.source.model_copy(update=cursor), into="m")
        subject.insert(subject.rows[:20])
        dw.load(whole)
        assert dw.load(newer).watermark == "20"
        subject.insert(subject.rows[20:])
        for marker in subject.markers:
            packets, rows = subject.recorded(marker, subject.read)
            places = [*packets[:2], *spread(packets[2:-1], 2), *spread(rows, 2)]
            for after, how in zip(places, cycle(["close", "close", "reset"])):
                subject.link.cut(marker, after, how)
                dw.refuse(whole, "DPONE_SOURCE_UNREACHABLE")
        for after in packets[:2]:
            subject.link.cut(subject.window, after)
            dw.refuse(newer, "DPONE_SOURCE_UNREACHABLE")
        due = sorted(f"{n}|{body}" for n, body in subject.rows)
        # A watermark that had moved would leave rows out.
        assert dw.load(newer).watermark == "600" and dw.rows(table="m") == due
        assert dw.load(whole).rows_read == 600 and dw.rows() == due


class SqlServerCuts(Cuts):
    @pytest.mark.parametrize("rows", [SHORT], ids=["short"])
    def test_no_cut_ends_a_count_a_look_up_or_a_hook(self, subject):
        subject.insert(subject.rows)
        select = f"SELECT id, body FROM [{subject.source.table.schema_name}].[t]"

        def hook():
            subject.database.execute([select], subject.endpoint)

        for phrase, work in (
            ("COUNT_BIG(*)", subject.count),
            ("TABLE_NAME = @P2", subject.read),
            ("INFORMATION_SCHEMA.COLUMNS", subject.catalogue),
            (select, hook),
            ("COMMIT TRANSACTION", hook),
        ):
            assert fails_when_cut(subject, utf16(phrase), work, 9, ["close"]) == 9


class TestScriptedPeer(SqlServerCuts):
    @pytest.fixture
    def subject(self, scripted):
        return scripted

    @pytest.mark.parametrize("rows", [SHORT], ids=["short"])
    def test_no_cut_ends_a_plan(self, subject):
        assert fails_when_cut(subject, utf16("SELECT [id], "), subject.read, 9, ["close"]) == 9


@pytest.mark.mssql
class TestSqlServer(SqlServerCuts):
    @pytest.fixture
    def subject(self, server):
        return server


class TestPostgres(Cuts):
    @pytest.fixture
    def subject(self, postgres):
        return postgres

    def test_no_cut_ends_a_count_a_look_up_or_a_hook(self, subject):
        subject.insert(subject.rows)

        def hook():
            subject.database.execute(["TABLE t"], subject.endpoint)

        for marker, work in (
            (b"count(*)", subject.count),
            (b"json_build_array", subject.catalogue),
            (b"TABLE t", hook),
        ):
            assert fails_when_cut(subject, marker, work, 9, ["close"]) == 9


@pytest.mark.mysql
class TestMySql(Cuts):
    @pytest.fixture
    def subject(self, mysql):
        return mysql

    def test_no_cut_ends_a_count_a_look_up_or_a_hook(self, subject):
        subject.insert(subject.rows)

        def hook():
            subject.database.execute(["SELECT body FROM t"], subject.endpoint)

        for marker, work in (
            (b"COUNT(*)", subject.count),
            (b"information_schema.COLUMNS", subject.catalogue),
            (b"body FROM t", hook),
        ):
            assert fails_when_cut(subject, marker, work, 9, ["close"]) == 9
