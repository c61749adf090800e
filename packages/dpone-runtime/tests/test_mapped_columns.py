"""Columns on the way in: renamed, spelt in snake case, and masked."""

import hmac
import json
import logging
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpone.contracts.bindings import EnvSecret
from dpone.contracts.errors import DponeError, failure
from dpone.contracts.names import snake_case
from dpone.contracts.run import Interval
from dpone.runtime.inspect.live import try_step
from dpone.runtime.sources.masked_errors import hiding_values, without_values
from dpone.runtime.sources.masks import hmac_sha256
from dpone.runtime.sources.select_list import is_written_out
from testbed.fixtures_clickhouse import shared_listener
from testbed.fixtures_loads import append, file, gate, merge, query, step, table

KEY = "a key that is long and random"
SNAKE = {"column_names": "snake_case"}
embedded = pytest.mark.parametrize("dw", ["embedded"], indirect=True)


def hashed(text, key=KEY):
    return hmac.digest(key.encode(), text.encode(), "sha256").hex()


@pytest.fixture
def keyed(dw, monkeypatch):
    monkeypatch.setenv("MASK_KEY", KEY)
    dw.bindings = dw.bindings.model_copy(update={"mask_key": EnvSecret(env="MASK_KEY")})


def test_snake_case():
    spellings = {
        "order_id": ["OrderID", "orderId", "Order ID", "ORDER_ID", "order-id", " Order  Id "],
        "http_server": ["HTTPServer"],
        "user_ids": ["UserIDs"],
        "is_us_state": ["IsUSState"],
        "address2_line": ["Address2Line"],
        "price_eur": ["Price (EUR)"],
        "größe_über": ["GrößeÜber"],
        "имя_клиента": ["ИмяКлиента"],
        "ग्राहक_नाम": ["ग्राहक नाम"],
        "_id": ["_ID"],
        "__dpone__load_id": [],
        "%": [],
    }
    for spelt, names in spellings.items():
        assert {snake_case(name) for name in [spelt, *names]} == {spelt}


@pytest.mark.parametrize("key", ["k", "k" * 64, "k" * 65])
def test_the_hash_is_hmac_sha256(key):
    assert hmac_sha256(key.encode())(b"anna") == hashed("anna", key)


@pytest.mark.parametrize("dw", ["native"], indirect=True)
@pytest.mark.parametrize("cursor", [None, "ChangedAt"])
def test_a_renamed_mirror_reads_only_what_changed(dw, shop, keyed, cursor):
    shop.execute(
        'CREATE TABLE t ("ID" int PRIMARY KEY, "EMail" text, "ChangedAt" timestamptz);'
        "INSERT INTO t SELECT n, 'e' || n, '2024-01-01'::date + n FROM generate_series(1, 9) n"
    )
    options = {"rename": {"EMail": "email"}, "mask": {"id": "hash"}, **SNAKE}
    mirror = merge(table(cursor=cursor), delete_missing=True, **options)
    dw.load(mirror)
    shop.execute("""UPDATE t SET "EMail" = 'x' WHERE "ID" = 2; DELETE FROM t WHERE "ID" > 2""")
    report = dw.load(mirror)
    assert (report.rows_read, report.rows_deleted) == (1, 7)
    assert dw.rows("email, id") == [f"e1|{hashed('1')}", f"x|{hashed('2')}"]
    shop.execute("ALTER TABLE t ADD \"ShipTo\" text DEFAULT 'Oslo'")
    options["rename"]["ShipTo"] = "ship_to"
    mirror = merge(table(cursor=cursor), delete_missing=True, **options)
    dw.load(mirror)
    assert dw.rows("ship_to") == ["Oslo", "Oslo"]
    assert dw.verify(mirror).differences == ()
    with dw.worker(mirror) as worker:
        assert try_step(worker, "shop", mirror, ()) == []


@embedded
def test_a_renamed_cursor_keeps_a_watermark_and_picks_an_interval(dw):
    dw.execute(
        "CREATE TABLE dw.s (Id UInt8, At Date, a String, b String) ORDER BY Id",
        "INSERT INTO dw.s VALUES (1, '2024-01-01', 'a', 'b'), (2, '2024-01-05', 'a', 'b')",
    )
    source = query("SELECT * FROM dw.s", cursor="At", lookback_seconds=0, predicate="a = 'a'")
    assert dw.load(merge(source, **SNAKE)).watermark == "2024-01-05"
    assert dw.load(merge(source, **SNAKE)).rows_read == 1
    # Old rows are read again, though no name or type of the target changes.
    dw.load(merge(source, rename={"a": "b", "b": "a"}, **SNAKE))
    assert dw.rows("id, a, b") == ["1|b|a", "2|b|a"]

    daily = step(source, "partition_replace", into="days", partition_by="at", **SNAKE)
    dw.load(daily)
    dw.execute("TRUNCATE dw.s", "INSERT INTO dw.s VALUES (3, '2024-01-02', 'a', 'b')")
    start, end = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, 3))
    dw.load(daily, interval=Interval(start=start, end=end))
    assert dw.rows("id", "days") == ["2", "3"]


@embedded
def test_the_sinks_keys_take_the_targets_names(dw):
    dw.write("Order ID,Zip Code,order_id\n1,01.02.2024,x\n")
    source = file(exclude_columns=("order_id",))
    options = {"column_types": {"zip_code": "String"}, "order_by": ("order_id",), **SNAKE}
    dw.load(merge(source, "order_id", gates=(gate("not_null", "zip_code"),), **options))
    assert dw.rows() == ["1|01.02.2024"]


@embedded
@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (SNAKE, "DPONE_COLUMN_REPEATED", "UserId and user_id would both be called user_id"),
        ({"rename": {"EMail": "user_id"}}, "DPONE_COLUMN_REPEATED", "both be called user_id"),
        ({"rename": {"Email": "e"}}, "DPONE_COLUMN_UNKNOWN", "Did you mean EMail?"),
        ({"mask": {"email": "null"}}, "DPONE_COLUMN_UNKNOWN", "Did you mean EMail?"),
        ({"rename": {"EMail": "e"}, "mask": {"EMail": "null"}}, "DPONE_COLUMN_UNKNOWN", "mean e?"),
        ({"mask": {"tags": "hash"}}, "DPONE_TYPE_UNSUPPORTED", "cannot be hashed"),
        ({"mask": {"EMail": "hash"}}, "DPONE_MASK_KEY_MISSING", "mask_key: {env: MASK_KEY}"),
    ],
)
def test_refusals(dw, options, code, words):
    source = query("SELECT 1 AS UserId, 2 AS user_id, 'anna' AS EMail, ['a'] AS tags")
    error = dw.refuse(step(source, **options), code)
    assert words in f"{error.message} {error.fixes[0].description}"


@embedded
def test_equal_values_have_equal_hashes_from_any_source(dw, shop, keyed):
    texts = {
        "n": "42", "d": "0.00000001", "whole": "100", "f": "1.5", "ok": "true", "s": "Åsa",
        "u": "0a1b2c3d-0000-4000-8000-00000000000f", "day": "2024-03-01",
        "at": "2024-03-01 10:20:30.5", "none": None,
    }  # fmt: skip
    shop.execute(
        "CREATE TABLE t AS SELECT 42::int2 n, 1e-8::numeric(20, 10) d, 100.0::numeric whole,"
        f" 1.5::float4 f, true ok, 'Åsa'::varchar s, '{texts['u']}'::uuid u, '2024-03-01'::date"
        ' "day", \'2024-03-01 12:20:30.5+02\'::timestamptz at, NULL::text "none"'
    )
    selected = query(
        "SELECT 42::UInt128 n, toDecimal64('0.00000001', 9) d, toDecimal32(100, 2) whole, 1.5 f,"
        f" true ok, toLowCardinality('Åsa') s, toUUID('{texts['u']}') u, toDate('2024-03-01') day,"
        " toDateTime64('2024-03-01 19:20:30.5', 3, 'Asia/Tokyo') at, NULL none"
    )
    dw.write(",".join(texts) + "\n" + ",".join(text or "" for text in texts.values()) + "\n")
    typed = {"n": 42, "d": Decimal("1.0e-8"), "whole": 100, "f": 1.5, "ok": True}
    typed["at"] = datetime(2024, 3, 1, 10, 20, 30, 500_000, UTC)
    typed["day"] = typed["at"].date()
    pq.write_table(pa.Table.from_pylist([texts | typed]), dw.folder / "t.parquet")
    expected = ["NULL" if text is None else hashed(text) for text in texts.values()]
    for source in (table(), selected, file(), file("t.parquet")):
        dw.load(step(source, mask=dict.fromkeys(texts, "hash")))
        assert dw.rows()[0].split("|") == expected, source


@pytest.mark.listener
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_no_clear_value_and_no_key_reaches_the_server_or_a_message(dw, keyed, caplog):
    caplog.set_level(logging.DEBUG)
    dw.write("email,phone,n\nsecret-a,secret-1,1\nsecret-b,secret-2,x\n")
    options = {"mask": {"email": "hash", "phone": "null"}, "column_types": {"n": "UInt8"}}
    gates = (gate("accepted_values", "n", values=("0",), severity="warn"),)
    queued = merge(file(), "email", max_rejected_rows=5, gates=gates, **options)
    said = [dw.refuse(merge(file(), "email", **options), "DPONE_VALUE_OUT_OF_RANGE")]
    said += [dw.load(queued), dw.load(queued, replay=True), dw.verify(queued)]
    assert dw.rows() == [f"{hashed('secret-a')}|NULL|1"]
    said += [rejected := dw.client.query("SELECT key, toString(row) FROM etl_state.dpone_rejected")]
    assert hashed("secret-b") in rejected[0][0]
    said += [dw.client.query("SELECT entry FROM etl_state.dpone_journal"), caplog.text]

    dw.execute("CREATE TABLE dw.s ORDER BY () AS SELECT concat('secre', 't-c') AS email")
    dw.load(step(query("SELECT * FROM dw.s"), into="copy", mask={"email": "hash"}))
    assert dw.rows(table="copy") == [hashed("secret-c")]
    shared_listener().query("SYSTEM FLUSH LOGS")
    said += [log := dw.client.query("SELECT query, exception FROM system.query_log")]
    assert any("dw.s" in statement for statement, _ in log)
    assert not any(text in repr(said) for text in (KEY, "secret-a", "secret-b", "secret-c"))
    assert "secret-1" not in repr(said)


@embedded
def test_a_databases_error_shows_no_value(dw, shop, keyed):
    shop.execute(
        "CREATE TABLE t AS SELECT 1 AS id, 'secret' AS phone; CREATE FUNCTION valid(x text)"
        " RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'bad: %', x; END $$"
    )
    dw.execute("CREATE TABLE dw.s ORDER BY () AS SELECT 1 AS id, 'secret' AS phone")
    parsing = query("SELECT id, phone FROM dw.s WHERE toIPv4(phone) > 0")
    for source, mask, code in (
        (table(predicate="valid(phone)"), "null", "DPONE_SOURCE_QUERY_FAILED"),
        (parsing, "null", "DPONE_CLICKHOUSE_ERROR"),  # Run by the target's server.
        (parsing, "hash", "DPONE_CLICKHOUSE_ERROR"),
    ):
        assert "secret" in dw.refuse(step(source), code).message
        error = dw.refuse(step(source, mask={"phone": mask}), code)
        assert "secret" not in repr(error)
        assert "may hold a masked value" in error.message
    # A mistake in the SQL is met before any row, and is still explained.
    mistake = step(query("SELECT phone, nmae FROM dw.s"), mask={"phone": "null"})
    assert "nmae" in dw.refuse(mistake, "DPONE_CLICKHOUSE_ERROR").message


@pytest.mark.parametrize("code", ["DPONE_PYTHON_FAILED", "DPONE_FILE_UNREADABLE"])
def test_the_words_of_other_software_are_withheld(code):
    with (
        pytest.raises(DponeError, match=r"^tidy raised ValueError: \*\*\* ") as raised,
        hiding_values(),
    ):
        raise failure(code, "tidy raised ValueError: bad: secret", "Mend it.", stage="read")
    assert "secret" not in repr([raised.value, raised.value.problems])


def test_all_that_is_quoted_is_hidden():
    assert without_values("the file's cell 'cut sho", lambda _: False) == "the file's cell '***'"
    assert without_values("""a "O'Neil" or 'Ann' b""", lambda _: False) == "a '***' b"


@embedded
def test_a_misspelt_mask_lets_no_warning_quote_a_cell(dw):
    dw.write("id,salary\n1,$7123\n2,$8123\n")
    assert "123" in dw.load(step(file())).warnings[0].message
    report = dw.run(step(file(), into="u", mask={"salery": "null"})).steps[0]
    assert [error.code for error in report.errors] == ["DPONE_COLUMN_UNKNOWN"]
    assert "column 'salary' is loaded as text, since '***'" in report.warnings[0].message


@embedded
def test_a_value_in_a_files_path_cannot_be_masked(dw, keyed):
    (dw.folder / "EMail=secret").mkdir()
    dw.write("id\n1\n", "EMail=secret/t.csv")
    for name in ("e_mail", "path"):
        masked = append(file("*/t.csv", file_column="path"), mask={name: "hash"}, **SNAKE)
        assert f"{name} cannot be masked" in dw.refuse(masked, "DPONE_FILE_OPTION_INVALID").message


@embedded
def test_files_that_arrive_later_are_renamed_and_masked_alike(dw, keyed):
    daily = append(file("*.csv"), rename={"EMail": "email"}, mask={"email": "hash"}, **SNAKE)
    for name, text in (("a", "OrderID,EMail,ShipTo\n2,7,Oslo\n"), ("b", "OrderID,EMail\n1,007\n")):
        dw.write(text, f"{name}.csv")
        assert dw.load(daily).rows_read == 1
        assert dw.load(daily).status == "unchanged"
    assert dw.rows("order_id, email, ship_to") == [
        f"1|{hashed('007')}|NULL",
        f"2|{hashed('7')}|Oslo",
    ]


@embedded
def test_a_later_file_cannot_bring_a_masked_column_under_another_name(dw):
    daily = append(file("*.csv"), mask={"email": "null"})
    dw.write("id,email\n1,anna\n", "a.csv")
    dw.load(daily)
    dw.write("id,Email\n2,tom\n", "b.csv")
    assert "'Email' is spelt 'email'" in dw.refuse(daily, "DPONE_FILE_HEADER").message
    dw.write("2,tom\n3,bo\n", "b.csv")
    trusting = append(file("b.csv", skip_rows=0), mask={"email": "null"})
    assert "tom" not in repr(dw.refuse(trusting, "DPONE_FILE_HEADER"))
    dw.write("id,contact\n2,tom\n", "b.csv")
    assert "'email', it has a new one" in dw.refuse(daily, "DPONE_FILE_HEADER").message
    uneven = partial(append, file("*.csv"), on_missing_column="keep")
    dw.refuse(uneven(mask={"email": "null"}), "DPONE_MASK_UNDECIDED")
    masks = {"email": "null", "contact": "null"}
    dw.load(uneven(mask=masks))
    assert dw.rows("id, email, contact") == ["1|NULL|NULL", "2|NULL|NULL"]
    # A name stays valid when no new file has it.
    allowing = uneven(mask=masks, rename={"city": "city"})
    for name, text in (("c", "id,city\n3,Oslo\n"), ("d", "id,email\n4,bo\n")):
        dw.write(text, f"{name}.csv")
        dw.load(allowing)
    assert dw.rows("id, city") == ["1|NULL", "2|NULL", "3|Oslo", "4|NULL"]


@embedded
@pytest.mark.parametrize("kind", ["postgres", "clickhouse", "csv", "jsonl"])
def test_a_new_column_stays_out_until_the_pipeline_names_it(dw, request, kind):
    def load(mode="full_refresh", left_out=(), masked=(), **options):
        chosen = source.model_copy(update={"exclude_columns": left_out})
        return step(chosen, mode, "id", mask=dict.fromkeys(["mail", *masked], "null"), **options)

    def give(**row):
        select = "SELECT " + ", ".join(f"{value!r} AS {name}" for name, value in row.items())
        if kind == "postgres":
            request.getfixturevalue("shop").execute(
                f"DROP TABLE IF EXISTS t; CREATE TABLE t AS {select}"
            )
        dw.execute(f"CREATE OR REPLACE TABLE dw.s ORDER BY () AS {select}")
        dw.write(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
        dw.write(json.dumps(row), "t.jsonl")

    sources = {"postgres": table(), "clickhouse": query("SELECT *, 1 AS one FROM dw.s")}
    source = sources.get(kind) or file(f"t.{kind}")
    give(id=1, mail="anna")
    dw.load(load())
    give(id=1, mail="anna", pay="$7123", ssn="x", city="Oslo")
    for mode, anew in product(["full_refresh", "incremental_merge"], [False, True]):
        [report] = dw.run(load(mode), full_refresh=anew).steps
        assert [error.code for error in report.errors] == ["DPONE_MASK_UNDECIDED"]
        assert "gained pay, ssn, city," in report.errors[0].message
        assert "$7123" not in repr(report)
    with dw.worker(load()) as worker:
        assert [f.problem.code for f in try_step(worker, "shop", load(), ())][-1:] == [
            "DPONE_MASK_UNDECIDED"
        ]
    assert not {"pay", "ssn", "city"} & dw.types().keys()
    dw.load(load(left_out=("pay",), masked=["ssn"], rename={"city": "city"}))
    assert (dw.rows("ssn, city"), "pay" in dw.types()) == (["NULL|Oslo"], False)


@embedded
def test_the_users_own_edit_adds_a_column_beside_a_mask(dw):
    def load(select, **options):
        dw.load(step(query(select), mask={"mail": "null"}, **options))

    dw.execute("CREATE TABLE dw.s ORDER BY () AS SELECT 'a' mail, 'Oslo' ShipTo, 2 n")
    load("SELECT mail FROM dw.s")
    load("SELECT mail, ShipTo, n + 1 FROM dw.s")
    load("SELECT *, n * 2 AS twice FROM (SELECT mail, ShipTo, n FROM dw.s)")
    load("SELECT * FROM dw.s", **SNAKE)
    assert dw.rows("mail, ship_to, n") == ["NULL|Oslo|2"]


@pytest.mark.parametrize(
    ("select", "written_out"),
    [
        ("SELECT a * b, count(*) FROM t", True),
        ("SELECT t.*, u.Phone FROM t JOIN u USING (id)", True),
        ("WITH c AS (SELECT * FROM t) SELECT id, upper(x) FROM c", True),
        ("WITH t AS (SELECT id, x AS phone FROM t), u AS (SELECT * FROM t) SELECT * FROM u", True),
        ("(SELECT phone FROM t) UNION ALL (SELECT * FROM u)", True),
        ("SELECT * FROM t JOIN (SELECT id, phone FROM u) AS p ON p.id = t.id", True),
        ("SELECT TOP 5 * FROM t ORDER BY id, phone", False),
        ("SELECT * EXCEPT (a) FROM t WHERE id IN (SELECT phone FROM u)", False),
        ("WITH u AS (SELECT phone FROM v) SELECT t.* FROM t JOIN u ON t.x = u.phone", False),
        ("WITH t AS (SELECT * FROM t) SELECT * FROM t", False),
        ("SELECT * FROM t, (SELECT id FROM u) p", False),
        ("SELECT a IS DISTINCT FROM b, t.from, t.* FROM t", False),
        ("SELECT COLUMNS('p') FROM t", False),
        ("TABLE t", False),
    ],
)
def test_which_columns_a_query_writes_out(select, written_out):
    assert is_written_out("phone", select, "postgres") is written_out


@embedded
def test_a_null_mask_needs_no_key_and_no_readable_type(dw):
    source = query("SELECT 1 AS id, 5::Int32 AS age, ['a'] AS tags, 'a'::Enum('a') AS kind")
    masked = merge(source, mask=dict.fromkeys(("age", "tags", "kind"), "null"))
    dw.load(masked)
    assert dw.rows() == ["1|NULL|NULL|NULL"]
    assert [*dw.types().values()][1:] == ["Nullable(Int32)", *["Nullable(String)"] * 2]
    assert dw.load(masked).status == "unchanged"


@embedded
def test_old_rows_never_stay_under_another_mask(dw, keyed, monkeypatch):
    def with_mask(mask):
        return merge(file(), mask={"email": mask} if mask else {})

    dw.write("id,email\n1,anna\n")
    dw.load(with_mask(None))
    dw.write("id,email\n2,tom\n")
    assert "values in clear" in dw.refuse(with_mask("null"), "DPONE_MASK_CHANGED").message
    error = dw.refuse(with_mask("hash"), "DPONE_MASK_CHANGED")
    dw.execute(error.fixes[0].description.partition("first run: ")[2])
    dw.load(with_mask("hash"))
    assert dw.rows() == ["1|NULL", f"2|{hashed('tom')}"]
    dw.refuse(with_mask(None), "DPONE_MASK_CHANGED")

    dw.execute("DROP DATABASE etl_state SYNC")  # The values show that they are hashes.
    dw.load(with_mask("hash"))
    monkeypatch.setenv("MASK_KEY", "another")
    assert "another mask_key" in dw.refuse(with_mask("hash"), "DPONE_MASK_CHANGED").message
    dw.load(with_mask("hash"), full_refresh=True)
    assert dw.rows() == [f"2|{hashed('tom', 'another')}"]


@embedded
def test_rows_that_were_queued_before_a_mask_lose_that_value(dw, keyed):
    options = {"column_types": {"n": "UInt8"}, "max_rejected_rows": 5}
    dw.write("n,email\nx,anna\n")
    dw.load(append(file(), **options))
    masked = append(file("u.csv"), mask={"email": "hash"}, **options)
    dw.refuse(masked, "DPONE_MASK_CHANGED", replay=True)
    dw.write("n,email\n1,tom\n", "u.csv")
    dw.load(masked)
    queued = dw.value("SELECT groupArray(mapKeys(row)) FROM etl_state.dpone_rejected")
    assert queued == [["n", "__dpone__file"]]
