"""Every MySQL type reaches ClickHouse unchanged, from a table, a view and a query."""

import struct
from datetime import datetime, timedelta
from decimal import Context, Decimal
from itertools import cycle

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from dpone.runtime.sources import cursor
from testbed.fixtures_loads import merge, step
from testbed.fixtures_mysql import my as my
from testbed.fixtures_mysql import query, table

pytestmark = [pytest.mark.mysql, pytest.mark.parametrize("dw", ["embedded"], indirect=True)]


def hexed(data):
    return f"X'{data.hex()}'"


def integers(bits, signed=True):
    least = -(2 ** (bits - 1)) if signed else 0
    ends = least, least + 2**bits - 1
    return (st.sampled_from(ends) | st.integers(*ends)).map(lambda n: (str(n), str(n).encode()))


def decimals(digits, scale):
    def both(units):
        text = f"{Decimal(units).scaleb(-scale, Context(99)):f}"
        return text, (text.rstrip("0").rstrip(".") if scale else text).encode()

    most = 10**digits - 1
    return (st.sampled_from([most, -most]) | st.integers(-most, most)).map(both)


def floats(width, form):
    """A literal cannot give a negative zero on every server."""
    numbers = st.floats(allow_nan=False, allow_infinity=False, width=width).map(lambda n: n + 0.0)
    return numbers.map(lambda n: (f"{n:.17e}", struct.pack(form, n)))


def texts(charset, codec, alphabet=None, size=300):
    def both(text):
        return f"_{charset} {hexed(text.encode(codec))}", text.encode()

    return st.text(alphabet or st.characters(codec=codec), max_size=size).map(both)


def spelt(strategy, form):
    return strategy.map(lambda value: (f"'{form(value)}'", form(value).encode()))


def moments(first, last, length):
    between = st.sampled_from([first, last]) | st.datetimes(first, last)
    return spelt(between, lambda at: at.isoformat(" ", "microseconds")[:length])


def duration(micros):
    seconds, fraction = divmod(abs(micros), 10**6)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return "-" * (micros < 0) + clock


def point(xy):
    return f"POINT({xy[0]}, {xy[1]})", struct.pack("<IBIdd", 0, 1, 1, *xy)


EVER = datetime(1000, 1, 1), datetime.max
UNIX = datetime(1970, 1, 1, 0, 0, 1), datetime(1970, 1, 1) + timedelta(seconds=2**31 - 1)
# A MySQL type, the ClickHouse type, and pairs of a literal and the bytes that should arrive.
TYPES = [
    *(
        (f"{name} {sign}", f"{'U' * bool(sign)}Int{width}", integers(bits, not sign))
        for name, bits, width in [
            ("tinyint(1)", 8, 8),
            ("smallint", 16, 16),
            ("mediumint", 24, 32),
            ("int", 32, 32),
            ("bigint", 64, 64),
        ]
        for sign in ("", "unsigned")
    ),
    ("int(7) zerofill", "UInt32", integers(32, False)),
    ("decimal(65,30)", "Decimal(65, 30)", decimals(65, 30)),
    ("decimal(38,0)", "Decimal(38, 0)", decimals(38, 0)),
    ("decimal(4,4)", "Decimal(4, 4)", decimals(4, 4)),
    ("decimal(9,2) zerofill", "Decimal(9, 2)", st.just(("1.5", b"1.5"))),
    ("float", "Float32", floats(32, "<f")),
    ("double", "Float64", floats(64, "<d")),
    ("float(7,2)", "Float32", st.just(("1.1", struct.pack("<f", 1.1)))),
    ("bit(1)", "Bool", st.sampled_from([("0", b"false"), ("1", b"true")])),
    ("bit(9)", "UInt64", integers(9, False)),
    ("bit(64)", "UInt64", integers(64, False)),
    ("year", "UInt16", st.sampled_from([0, 1901, 2155]).map(lambda n: (str(n), b"%d" % n))),
    ("date", "Date32", moments(*EVER, 10)),
    ("datetime", "DateTime64(0, 'UTC')", moments(*EVER, 19)),
    ("datetime(6)", "DateTime64(6, 'UTC')", moments(*EVER, 26)),
    ("timestamp(2) NULL", "DateTime64(2, 'UTC')", moments(*UNIX, 22)),
    ("time(6)", "String", spelt(st.integers(-3020399 * 10**6, 3020399 * 10**6), duration)),
    ("char(9)", "String", texts("utf8mb4", "utf-8", "aé😀\0", 9)),
    ("varchar(300)", "String", texts("utf8mb4", "utf-8")),
    ("text CHARSET utf16", "String", texts("utf16", "utf-16-be")),
    ("text CHARSET latin1", "String", texts("latin1", "cp1252")),
    ("text CHARSET sjis", "String", texts("sjis", "shift_jis", "a?日本語ｱ")),
    # 0x98 is no character, so a value that holds it arrives as its bytes.
    (
        "text CHARSET cp1251",
        "String",
        texts("cp1251", "cp1251") | st.just(("X'C098'", b"\xc0\x98")),
    ),
    ("binary(4)", "String", st.binary(max_size=4).map(lambda b: (hexed(b), b.ljust(4, b"\0")))),
    ("blob", "String", st.binary(max_size=300).map(lambda b: (hexed(b), b))),
    ("enum('2','1','unsigned')", "String", spelt(st.sampled_from(["1", "2", "unsigned"]), str)),
    ("set('a','b')", "String", spelt(st.sampled_from(["", "b", "a,b"]), str)),
    ("json", "String", spelt(st.sampled_from(["null", '{"é": [1, 1.5]}', str(2**64 - 1)]), str)),
    ("geometry", "String", st.tuples(st.integers(-9, 9), st.integers(-9, 9)).map(point)),
]
NAMES = [f"c{n}" for n in range(len(TYPES))]
ROW = st.tuples(*(st.just(("NULL", None)) | pairs | pairs for *_, pairs in TYPES))


def loaded(dw):
    shown = [
        f"hex({'reinterpretAsFixedString' if 'Float' in type_ else 'toString'}({name}))"
        for name, (_, type_, _) in zip(NAMES, TYPES, strict=True)
    ]
    rows = dw.client.query(f"SELECT {', '.join(shown)} FROM dw.t ORDER BY id")
    return [[None if cell is None else bytes.fromhex(cell) for cell in row] for row in rows]


@pytest.mark.slow
def test_every_type_arrives_unchanged(dw, my):
    declared = ", ".join(f"{name} {each[0]}" for name, each in zip(NAMES, TYPES, strict=True))
    my.execute(f"CREATE TABLE t (id int, {declared}); CREATE VIEW v AS SELECT * FROM t")
    # A LIMIT has the server copy the rows into a temporary table.
    sources = [table(my), table(my, "v"), query("SELECT * FROM t LIMIT 100")]

    turns = cycle(sources)

    @given(st.lists(ROW, min_size=4, max_size=8))
    @settings(
        max_examples=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=HealthCheck,
    )
    def round_trip(rows):
        listed = (", ".join([str(n), *(sql for sql, _ in row)]) for n, row in enumerate(rows))
        my.execute(f"DELETE FROM t; INSERT INTO t VALUES ({'), ('.join(listed)})")
        dw.execute("DROP TABLE IF EXISTS dw.t")
        dw.load(step(next(turns), audit=False))
        assert list(dw.types().values())[1:] == [f"Nullable({type_})" for _, type_, _ in TYPES]
        assert loaded(dw) == [[due for _, due in row] for row in rows]

    round_trip()


def test_a_change_of_any_type_among_many_old_rows_is_read(dw, my, monkeypatch):
    monkeypatch.setattr(cursor, "BURST_ROWS", 1)
    declared = ", ".join(f"{name} {each[0]}" for name, each in zip(NAMES, TYPES, strict=True))
    my.execute(
        f"CREATE TABLE t (id int, at datetime, f float, v text, {declared});"
        "INSERT INTO t (id, at, f, v) VALUES (1, '2020-01-01', 1, 'a')"
    )
    dw.load(load := merge(table(my, cursor="at")))
    for change in ("f = 1.0000001", "v = 'A'"):
        assert dw.load(load).rows_read == 0
        my.execute(f"UPDATE t SET {change}")
        assert dw.load(load).rows_written == 1


def test_mariadbs_own_types_are_their_text(dw, my):
    uuid = "123e4567-e89b-12d3-a456-426655440000"
    [(version,)] = my.query("SELECT VERSION()")
    native = my.is_mariadb and not version.startswith("10.6.")
    declared = "u uuid, a inet6, z text COMPRESSED" if native else "u text, a text, z text"
    my.execute(f"CREATE TABLE t ({declared}); INSERT INTO t VALUES ('{uuid}', '::1', 'é')")
    dw.load(step(table(my)))
    assert dw.rows() == [f"{uuid}|::1|é"]
    assert dw.types()["u"] == f"Nullable({'UUID' if native else 'String'})"


@pytest.mark.parametrize(
    ("declared", "time", "odd"),
    [
        ("date", "", ["0000-00-00", "2021-00-09", "2021-02-30"]),
        ("datetime", " 00:00:00", ["0000-00-00", "2021-00-09"]),
        ("timestamp NULL", " 00:00:01", []),
    ],
)
def test_dates_that_are_none_never_become_another_value(dw, my, declared, time, odd):
    odd = [day + time for day in odd] or ["0000-00-00 00:00:00"]
    stored = sorted([*odd, f"1970-01-01{time}"])
    my.execute(f"CREATE TABLE t (d {declared}); INSERT INTO t VALUES (NULL)")
    my.execute("INSERT INTO t VALUES " + ", ".join(f"('{each}')" for each in stored))
    error = dw.refuse(step(table(my)), "DPONE_VALUE_OUT_OF_RANGE")
    assert all(each in error.message for each in odd)
    assert dw.load(step(table(my), on_out_of_range={"d": "null"})).adjusted == {"d": len(odd)}
    assert dw.rows() == [f"1970-01-01{time}", *["NULL"] * (len(odd) + 1)]
    dw.load(step(table(my), into="text", column_types={"d": "Nullable(String)"}))
    assert dw.rows(table="text") == [*stored, "NULL"]


def test_a_zero_date_in_a_required_column_can_become_null(dw, my):
    my.execute("CREATE TABLE t (d date NOT NULL); INSERT INTO t VALUES ('0000-00-00')")
    dw.load(step(table(my), column_types={"d": "Nullable(Date32)"}, on_out_of_range={"d": "null"}))
    assert dw.rows() == ["NULL"]


def test_a_tinyint_is_a_bool_only_if_it_holds_nothing_else(dw, my):
    my.execute("CREATE TABLE t (b tinyint(1) NOT NULL); INSERT INTO t VALUES (0), (1)")
    dw.load(as_bool := step(table(my), column_types={"b": "Bool"}))
    assert dw.rows() == ["false", "true"]
    my.execute("INSERT INTO t VALUES (5)")
    dw.refuse(as_bool, "DPONE_VALUE_OUT_OF_RANGE")


def test_a_datetime_keeps_its_clock_and_a_timestamp_its_instant(dw, my):
    my.execute(
        "CREATE TABLE t (clock datetime, instant timestamp NULL); SET time_zone = '-03:00';"
        "INSERT INTO t VALUES ('2025-06-01 12:00', '2025-06-01 12:00')"
    )
    dw.load(step(table(my)))
    assert dw.rows() == ["2025-06-01 12:00:00|2025-06-01 15:00:00"]
    tokyo = dict.fromkeys(["clock", "instant"], "DateTime('Asia/Tokyo')")
    dw.load(step(table(my), into="tokyo", column_types=tokyo))
    assert dw.rows(table="tokyo") == ["2025-06-01 12:00:00|2025-06-02 00:00:00"]


def test_expressions_keep_their_values(dw, my):
    my.execute("CREATE TABLE t (n int, d decimal(9, 2)); INSERT INTO t VALUES (2147483647, 1.25)")
    select = (
        "n + n AS a, SUM(d) / 3 AS b, NULL AS c, n > 0 AS e, GROUP_CONCAT(REPEAT('x', 2000)) AS f"
    )
    dw.load(step(query(f"SELECT {select} FROM t GROUP BY n")))
    assert dw.rows() == [f"4294967294|0.416667|NULL|1|{'x' * 2000}"]
