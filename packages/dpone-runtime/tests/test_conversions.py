"""A value reaches the target's type unchanged, or fails, or follows the declared policy."""

import json
from datetime import datetime

import pyarrow as pa
import pytest

from dpone.runtime.clickhouse.server import Server
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.extract.batches import for_target
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.source import Column
from testbed.fixtures_loads import file, gate, merge, query, step, table

FAILS = None
# For each type: a text, what the column then shows, and what `clamp` makes of it if that differs.
CASES = {
    "UInt8": [("255", "255"), ("007", "7"), ("2.0", "2"), ("1e2", "100"), ("true", "1"),
              ("256", FAILS, "255"), ("-1", FAILS, "0"), ("1.5", FAILS, "2"),
              ("1" * 90, FAILS, "255"), ("x", FAILS, FAILS), ("-", FAILS, FAILS)],
    "Int64": [("-9223372036854775808",) * 2, ("9223372036854775808", FAILS, "9223372036854775807")],
    "Decimal(5, 2)": [("1.50", "1.5"), ("-999.99",) * 2, (".5", "0.5"), ("0.000", "0"),
                      ("1.239", FAILS, "1.24"), ("1000", FAILS, "999.99"), ("0.001", FAILS, "0"),
                      ("-Infinity", FAILS, "-999.99"), ("NaN", FAILS, FAILS),
                      (str(2**128 + 1), FAILS, "999.99"), (str(2**126 + 1), FAILS, "999.99")],
    "Decimal(76, 38)": [("0.1234567890123456789012345",) * 2,
                        ("1e45", FAILS, f"{'9' * 38}.{'9' * 38}")],
    "Float64": [("0.1",) * 2, ("1E21", "1e21"), ("NaN", "nan"), ("-0",) * 2,
                ("1e999", FAILS, FAILS), ("9007199254740993", FAILS, "9007199254740992")],
    "Bool": [("TRUE", "true"), ("0", "false"), ("2", FAILS, FAILS)],
    "Date": [("2149-06-06",) * 2, ("2024-01-02 00:00:00", "2024-01-02"),
             ("2024-01-02 10:00", FAILS, "2024-01-02"), ("1969-12-31", FAILS, "1970-01-01"),
             ("9999-12-31", FAILS, "2149-06-06"), ("infinity", FAILS, "2149-06-06"),
             ("2023-02-30", FAILS, FAILS), ("soon", FAILS, FAILS)],
    "DateTime64(3, 'UTC')": [("2025-01-01T00:15:00.1230+05:45", "2024-12-31 18:30:00.123"),
                             ("1969-12-31 23:59:59.5Z", "1969-12-31 23:59:59.500"),
                             ("2025-01-01 00:00:00.1239", FAILS, "2025-01-01 00:00:00.123"),
                             ("2025-01-01 25:00:00", FAILS, FAILS)],
    "DateTime('Europe/Berlin')": [("2025-01-01 10:00:00",) * 2,
                                  ("2025-01-01 10:00Z", "2025-01-01 11:00:00"),
                                  ("2025-03-30 02:30:00", FAILS, FAILS)],
    "UUID": [("00112233-4455-6677-8899-AABBCCDDEEFF", "00112233-4455-6677-8899-aabbccddeeff"),
             ("zz112233-4455-6677-8899-aabbccddeeff", FAILS, FAILS)],
    "Enum8('a' = 1, 'it\\'s' = 2)": [("it's",) * 2, ("b", FAILS, FAILS)],
    "FixedString(2)": [("ab",) * 2, ("abc", FAILS, FAILS)],
    "LowCardinality(String)": [("007",) * 2],
}  # fmt: skip


def texts(cases):
    rows = ", ".join(f"({n}, $${case[0]}$$)" for n, case in enumerate(cases))
    return query(f"SELECT * FROM values('id UInt8, v String', {rows})")


@pytest.mark.parametrize("to", CASES)
def test_text_converts_exactly_or_is_rejected(dw, to):
    cases = CASES[to]
    for policy, pick in (("fail", 1), ("clamp", -1)):
        options = {"column_types": {"v": to}, "on_out_of_range": policy, "max_rejected_rows": 99}
        report = dw.load(step(texts(cases), **options))
        shown = dict(dw.client.query("SELECT id, toString(v) FROM dw.t"))
        assert [(c[0], shown.get(n)) for n, c in enumerate(cases)] == [
            (c[0], c[pick]) for c in cases
        ]
        assert report.rows_rejected == sum(case[pick] is FAILS for case in cases)
    assert report.adjusted.get("v", 0) == sum(case[1] != case[-1] for case in cases)


@pytest.mark.parametrize("to", CASES)
def test_arrow_vouches_only_for_text_that_it_converts_exactly(to):
    of = parse(to)
    field = Field(Column("v", to, "text", unchecked=True), of, of, True, False, "fail")
    server = Server(0, "UTC", datetime(1900, 1, 1), datetime(2299, 12, 31))
    vouched = [c for c in CASES[to] if for_target(pa.array([c[0]]), field, server) is not None]
    assert [case for case in vouched if case[1] is FAILS] == []


def test_a_column_may_turn_odd_in_a_later_batch(dw):
    for day, amount in enumerate(["1.50", "2.25", "3.125", "4", "x", "6"]):
        dw.write(f"id,amount\n{day},{amount}\n", f"{day}.csv")
    options = {"column_types": {"amount": "Decimal(5, 2)"}, "on_out_of_range": "clamp"}
    report = dw.load(step(file("*.csv"), max_rejected_rows=1, **options))
    assert dw.rows("amount") == ["1.5", "2.25", "3.13", "4", "6"]
    assert (report.rows_read, report.rows_rejected, report.adjusted) == (6, 1, {"amount": 1})


def test_the_error_names_the_column_its_values_and_the_keys_to_set(dw):
    load = step(texts(CASES["UInt8"][4:7]), column_types={"v": "UInt8"})
    problem = dw.refuse(load, "DPONE_VALUE_OUT_OF_RANGE")
    assert problem.message == (
        "The column v has values that UInt8 cannot hold exactly: '-1', '256'."
    )
    assert "on_out_of_range.v" in problem.fixes[0].description


def test_dates_are_exact_where_the_server_holds_them(dw, shop):
    dates = ["0001-01-01", "1899-12-31", "2300-01-01", "9999-12-31"]
    shop.execute(
        "CREATE TABLE t AS SELECT d::date AS d, d::date + time '23:59:59.999999' AS at"
        f" FROM unnest(ARRAY{dates}) d"
    )
    if dw.value("SELECT version()").startswith("25."):
        assert "0001-01-01" in dw.refuse(step(table()), "DPONE_VALUE_OUT_OF_RANGE").message
        assert dw.load(step(table(), on_out_of_range="clamp")).adjusted == {"d": 4, "at": 4}
        assert dw.rows("min(d), max(at)") == ["1900-01-01|2299-12-31 23:59:59.999999"]
    else:
        dw.load(step(table()))
        assert dw.rows() == [f"{d}|{d} 23:59:59.999999" for d in dates]
    dw.load(step(table(), into="text", column_types={"d": "String", "at": "String"}))
    assert dw.rows(table="text") == [f"{d}|{d} 23:59:59.999999" for d in dates]


def test_values_that_no_server_holds_follow_their_columns_policy(dw, shop):
    shop.execute(
        "CREATE TABLE t (d date NOT NULL, n numeric(5, 2));"
        "INSERT INTO t VALUES ('infinity', 'NaN'), ('2024-01-01', 1), ('0044-03-15 BC', NULL)"
    )
    dw.refuse(step(table(), on_out_of_range={"n": "null"}), "DPONE_VALUE_OUT_OF_RANGE")
    dw.refuse(step(table(), on_out_of_range={"d": "null"}), "DPONE_VALUE_OUT_OF_RANGE")
    assert dw.load(step(table(), on_out_of_range="null")).adjusted == {"d": 2, "n": 1}
    assert dw.rows() == ["2024-01-01|1", "NULL|NULL", "NULL|NULL"]


@pytest.mark.parametrize("source", [file(), query("SELECT 1 AS id, NULL AS v")])
def test_null_into_a_column_that_is_not_nullable_fails(dw, source):
    dw.write("id,v\n1,\n")
    dw.execute("CREATE TABLE dw.t (id Int64, v String) ENGINE = MergeTree ORDER BY id")
    assert "column v is NULL" in dw.refuse(step(source), "DPONE_NULL_NOT_ALLOWED").message


@pytest.mark.parametrize(("value", "code"), [("", "NULL_NOT_ALLOWED"), (300, "VALUE_OUT_OF_RANGE")])
def test_under_a_contract_the_advice_is_to_change_it(dw, value, code):
    dw.write(f"id,v\n1,{value}\n")
    load = step(file(), column_types={"id": "Int8", "v": "Int8"}, contracted=True)
    assert dw.refuse(load, f"DPONE_{code}").fixes[0].description.startswith("In the contract, ")


def test_a_code_never_becomes_a_number_because_yesterdays_looked_like_one(dw):
    dw.write("code\n7\n")
    dw.load(step(file()))
    dw.write("code\n007\n")
    dw.refuse(step(file()), "DPONE_VALUE_OUT_OF_RANGE")
    dw.load(step(file(), column_types={"code": "String"}))
    assert dw.rows() == ["007"]


def test_arrays_convert_only_if_every_element_does(dw):
    narrow = {"column_types": {"v": "Array(UInt8)"}}
    dw.load(step(query("SELECT [1::Int64, 255] AS v"), **narrow))
    dw.refuse(step(query("SELECT [1, 256] AS v"), **narrow), "DPONE_VALUE_OUT_OF_RANGE")


def test_rejected_rows_wait_in_the_queue_until_a_replay_can_load_them(dw):
    def queue():
        rows = dw.client.query("SELECT toJSONString(row), reason FROM etl_state.dpone_rejected")
        return sorted((json.loads(row)["id"], reason) for row, reason in rows)

    def load(to="UInt8", limit=3):
        gates = (gate("not_null", "v"),)
        return merge(file(), column_types={"v": to}, gates=gates, max_rejected_rows=limit)

    dw.write("id,v\n1,1\n2,300\n3,\n4,400\n")
    assert "3 rows were rejected" in dw.refuse(load(limit=2), "DPONE_DLQ_LIMIT").message
    for counts in ((4, 1, 3), (0, 0, 0)):
        report = dw.load(load())
        assert (report.rows_read, report.rows_loaded, report.rows_rejected) == counts
    unfit = "v does not fit Nullable(UInt8)"
    assert queue() == [("2", unfit), ("3", "failed the gate not_null"), ("4", unfit)]

    dw.write("id,v\n4,4\n")
    dw.load(load())
    assert [key for key, _ in queue()] == ["2", "3"]
    replayed = dw.load(load("UInt16"), replay=True)
    assert (replayed.rows_loaded, replayed.rows_rejected) == (1, 1)
    assert (dw.rows(), [key for key, _ in queue()]) == (["1|1", "2|300", "4|4"], ["3"])


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_the_typed_paths_of_json_are_checked_as_columns_are(dw):
    good = {"a": 255, "n": {"d": 1.5}, "t": "2025-01-01 10:00:00", "l": [1, 2], "s": "x", "free": 1}
    changes = [{"a": 1.5}, {"n": {"d": 1.555}}, {"l": [1.5]}, {"free": [2**53 + 1, 0.5]}]
    rows = [good, {"a": "7"}, {"l": []}, *(good | each for each in changes)]
    dw.write("".join(json.dumps({"id": n, "j": j}) + "\n" for n, j in enumerate(rows)), "t.jsonl")
    typed = (
        "JSON(max_dynamic_paths = 9, a UInt8, n.d Nullable(Decimal(5, 2)), l Array(UInt8),"
        " t Nullable(DateTime('UTC')), s LowCardinality(Nullable(String)))"
    )
    dw.load(step(file("t.jsonl"), column_types={"j": typed}, max_rejected_rows=99))
    assert dw.rows("id, j.a, j.n.d, j.l") == ["0|255|1.5|[1,2]", "1|7|NULL|[]"]

    def from_json(value, of):
        source = query(f"""SELECT CAST('{{"a": {value}, "b": 1}}', '{of}') AS j""")
        return step(source, into="u", column_types={"j": "JSON(a UInt8, SKIP b)"})

    for of in ("JSON", "JSON(a Float64)", "String"):
        dw.load(from_json(200, of))
        dw.refuse(from_json(1.5, of), "DPONE_VALUE_OUT_OF_RANGE")
