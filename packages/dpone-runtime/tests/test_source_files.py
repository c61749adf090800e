"""The file source on its own: what each file is read as, or why it is refused."""

import bz2
import gzip
import json
import lzma
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpone.contracts.errors import DponeError, Exit
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file import delimited, files, json_lines, open_files
from testbed.source_conformance import SourceConformance

TIME = "DateTime64(6, 'UTC')"


def read(root, path, wanted=None, **options):
    """Each column's type, bare of Nullable, and its values."""
    with open_files(FileSource(path=path, **options), root) as reader:
        columns = reader.describe(wanted or {})
        batches = list(reader.read(columns, None))
    return {
        column.name: (
            column.type.removeprefix("Nullable(")[:-1] if column.type[0] == "N" else column.type,
            [value for batch in batches for value in batch[column.name].to_pylist()],
        )
        for column in columns
    }


@pytest.fixture
def load(tmp_path):
    def load(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path, name, **options)

    return load


def quoted(value):
    return "" if value is None else '"' + str(value).replace('"', '""') + '"'


def one_column(*texts, delimiter=","):
    return "".join(f'"1"{delimiter}{quoted(text)}\n' for text in texts).join(
        [f"n{delimiter}v\n", ""]
    )


class Subject:
    def __init__(self, path):
        self.path = path

    def open(self):
        return open_files(FileSource(path=self.path.name), self.path.parent)

    def create(self, columns, rows):
        if self.path.suffix == ".parquet":
            types = {"integer": pa.int64(), "text": pa.string(), "decimal": pa.decimal128(18, 2)}
            types |= {"date": pa.date32(), "timestamp": pa.timestamp("us")}
            schema = pa.schema({name: types[kind] for name, kind in columns.items()})
            records = [dict(zip(columns, row, strict=True)) for row in rows]
            return pq.write_table(pa.Table.from_pylist(records, schema), self.path)
        if self.path.suffix == ".jsonl":
            lines = [json.dumps(dict(zip(columns, r, strict=True)), default=str) for r in rows]
        else:
            mark = "\t" if self.path.suffix == ".tsv" else ","
            lines = [mark.join(map(quoted, row)) for row in [columns, *rows]]
        return self.path.write_bytes("\n".join(lines).encode())


class TestFiles(SourceConformance):
    @pytest.fixture(params=["csv", "tsv", "parquet"])
    def subject(self, request, tmp_path):
        return Subject(tmp_path / f"a.{request.param}")


class TestJsonLines(SourceConformance):
    @pytest.fixture
    def subject(self, tmp_path):
        return Subject(tmp_path / "a.jsonl")

    def test_an_empty_source_has_columns_and_no_rows(self, load):
        """JSON Lines has no header: with no rows, it has no columns either."""
        assert load("\n", "a.jsonl") == {}


@pytest.mark.parametrize(
    ("texts", "type", "values"),
    [
        (["0", None, "-9223372036854775808", " 7 "], "Int64", [0, None, -(2**63), 7]),
        (["1", "1234.50"], "Decimal(38, 6)", [1, Decimal("1234.5")]),
        (["0.30000000000000004"], "Decimal(38, 19)", [Decimal("0.30000000000000004")]),
        (["0." + "1" * 25], "Decimal(76, 48)", [Decimal("0." + "1" * 25)]),
        (["−1", "(2.5)", "3.5-"], "Decimal(38, 6)", [-1, Decimal("-2.5"), Decimal("-3.5")]),
        (["1.5", "3.5-"], "Decimal(38, 6)", [Decimal("1.5"), Decimal("-3.5")]),
        (["true", "FALSE"], "Bool", [True, False]),
        (["0001-01-01", "2024/2/29"], "Date32", [date.min, date(2024, 2, 29)]),
        (["1.2.2024", "1 Feb 2024", "February 1, 2024"], "Date32", [date(2024, 2, 1)] * 3),
        (["9999-12-31T23:59:59.999999"], TIME, [datetime.max]),
        (["2024-01-02 12:05 AM"], TIME, [datetime(2024, 1, 2, 0, 5)]),
        (
            ["2025-01-01T00:15:00+05:45", "2024-12-31 18:30:00 UTC", "2024-12-31 19:30+01"],
            TIME,
            [datetime(2024, 12, 31, 18, 30, tzinfo=UTC)] * 3,
        ),
        (
            ["2024-01-01 00:00:00.000001000"],
            "DateTime64(9, 'UTC')",
            [datetime(2024, 1, 1, 0, 0, 0, 1)],
        ),
    ],
)
def test_a_column_gets_the_type_that_holds_every_value(load, texts, type, values):
    assert load(one_column(*texts))["v"] == (type, values)


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "007"],
        ["1", "1e5"],
        ["1", "-0"],
        ["1", "0x1F"],
        ["+4930123456"],
        ["555 123 456"],
        ["192.168.100.200"],
        ["9223372036854775808"],
        ["12345678901234567890"],
        ["0." + "1" * 39],
        ["1", "NULL", "n/a"],
        ["1", "", None],
        ["1,5", "x"],
        ["true", "1"],
        [None],
        ["2024-02-30"],
        ["31.04.2024"],
        ["13/13/2024"],
        ["2024-01-01 24:00:00"],
        ["2024-01-01 13:00 PM"],
        ["2024-01-01", "2024-01-01 10:00:00Z"],
        ["2024-01-01 10:00:00Z", "2024-01-01 10:00:00"],
        ["9999-12-31 23:59:59.9999999"],
        ["2024-01-01 00:00:00.1234567891"],
        ["paid", "Total"],
    ],
    ids=str,
)
def test_a_column_that_would_change_stays_as_written(load, texts):
    assert load(one_column(*texts))["v"] == ("String", texts)


CLEAN = "id,name,amount\n1,Zoë,1234.5\n2,Jo,\n"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        *((CLEAN.replace(",", mark), {}) for mark in (";", "\t", "|", ", ")),
        *(
            (CLEAN.replace("\n", end), {})
            for end in ("\r\n", "\r", "\n\n", "\n,,\n", "\n \n", ",,\n")
        ),
        (CLEAN.replace(",", "~"), {"delimiter": "~"}),
        (CLEAN.replace("\n", "\n,").join(",,"), {}),
        (CLEAN.strip(), {}),
        ("\n,,\n" + CLEAN, {}),
        ("sep=^\n" + CLEAN.replace(",", "^"), {}),
        ('Orders, "March\n\n' + CLEAN, {"skip_rows": 1}),
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace("1234.5", '"1.234,5"'), {"decimal": ","}),
        (CLEAN.replace("1234.5", '"1 234,5"'), {"decimal": ","}),
        (CLEAN.replace("1234.5", '"1,234.5"'), {"decimal": "."}),
        (CLEAN.replace("Jo,", "Jo,\\N"), {"null_values": ("\\N",)}),
        ('"id","name","amount"\n"1","Zoë","1234.5"\n"2","Jo",""\n', {}),
        (gzip.compress(CLEAN.encode()), {"name": "a.csv.gz"}),
        (bz2.compress(CLEAN.encode()), {"name": "a.csv.bz2"}),
        (lzma.compress(CLEAN.encode()), {"name": "a.CSV.xz"}),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {"name": "a.csv.zst"}),
        (CLEAN, {"name": "export", "format": "csv"}),
        (CLEAN, {"name": "a[1].csv"}),
        (
            '\ufeff{"id":1,"name":"Zo\\u00eb","amount":1.2345e3}\r\n\r\n{"name": "Jo", "id": 2}',
            {"name": "a.jsonl"},
        ),
    ],
    ids=lambda value: ascii(value)[:40] if "\\x" not in ascii(value)[:12] else "bytes",
)
def test_a_file_as_people_save_it_gives_the_clean_table(load, content, options):
    assert load(content, **options) == {
        "id": ("Int64", [1, 2]),
        "name": ("String", ["Zoë", "Jo"]),
        "amount": ("Decimal(38, 6)", [Decimal("1234.5"), None]),
    }


JSON = {"name": "a.jsonl"}


@pytest.mark.parametrize(
    ("content", "options", "code", "line", "says"),
    [
        ('a,b\n"x\ny",1\n\n2\n', {}, "RAGGED_ROW", 5, "1 cells, but the header has 2"),
        ("a,b\r\n1,2\r\n1,2,3\r\n", {}, "RAGGED_ROW", 3, "3 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', {}, "BROKEN_QUOTE", 3, "never closed"),
        ('a,b\n1,"x"y\n', {}, "BROKEN_QUOTE", 2, "text follows"),
        ('"a,b\n1,2\n', {}, "BROKEN_QUOTE", 1, "never closed"),
        ("a,b,a\n1,2,3\n", {}, "REPEATED_NAME", None, "'a' twice"),
        ("Orders\n\na;b\n1;2\n", {}, "HEADER", 1, "skip_rows to the number of lines above"),
        ("Orders,,\nMarch,,\na,b,c\n1,2,3\n", {}, "HEADER", 1, "seems to be 2"),
        ("Orders, March\na,b,c\n1,2,3\n", {}, "HEADER", 1, "skip_rows"),
        ("1,x\n2,y\n", {}, "HEADER", 1, "options.names"),
        ("a,b,\n1,2,\n,,\n1,2,3\n", {}, "HEADER", 4, "column 3 has a value"),
        ("a,b\n1,2\na,b\n", {}, "HEADER", 3, "appears again"),
        ("a,b\n1,2\nTotal,2\n", {}, "AMBIGUOUS_VALUE", 3, "row of totals"),
        ("a;b,c\n1;2,5\n", {}, "AMBIGUOUS_DELIMITER", 1, "options.delimiter"),
        ("a\nx\n\xe9\n".encode("cp1252"), {}, "ENCODING", 3, "options.encoding"),
        ("a\n1\n".encode("utf-16"), {}, "ENCODING", 1, "options.encoding"),
        ("a\n1\n".encode("utf-16-le"), {}, "ENCODING", 1, "options.encoding"),
        (one_column(None, "01/02/2024"), {}, "AMBIGUOUS_VALUE", 3, '"%d/%m/%Y" or "%m/%d/%Y"'),
        (one_column("1/2/24", "1/13/24"), {}, "AMBIGUOUS_VALUE", 2, 'date_format to "%m/%d/%y".'),
        ("a;b\n1;1,5\n2;1.234\n", {}, "AMBIGUOUS_VALUE", 3, "options.decimal"),
        ("a;b\n1,5;1.234\n", {}, "AMBIGUOUS_VALUE", 2, "'1.234' in column 'b'"),
        ("a;b\n1;1,234\n", {}, "AMBIGUOUS_VALUE", 2, "options.decimal"),
        ("a;b\n1;1.234\n", {"wanted": {"b": "Float64"}}, "AMBIGUOUS_VALUE", 2, "options.decimal"),
        (one_column("1.5", "1,234"), {}, "AMBIGUOUS_VALUE", 3, "options.decimal"),
        (
            one_column("1,2"),
            {},
            "AMBIGUOUS_VALUE",
            2,
            "the type String in sink.options.column_types",
        ),
        (one_column("1.234,5"), {}, "AMBIGUOUS_VALUE", 2, "options.decimal"),
        ('{"a":1}\n\n{"a":', JSON, "INVALID_JSON", 3, "not JSON"),
        ('[{"a":1},\n7]', JSON, "INVALID_JSON", 2, "array of objects"),
        ('{\n"a":1}\n{\n"a":?}', JSON, "INVALID_JSON", 4, "not JSON"),
        ('{\n"a":1}\n{\n"a":"b', JSON, "INVALID_JSON", 4, "never closed"),
        ('{\n"a":1},\n{"a":2}', JSON, "INVALID_JSON", 2, "series of objects"),
        ("7", JSON, "INVALID_JSON", 1, "not a JSON object"),
        ('{"a":"\\ud800"}', JSON, "INVALID_JSON", 1, "surrogate"),
        ('{"a":' * 9999, JSON, "INVALID_JSON", 1, "too deeply"),
        ('{"a":1,"a":1}', JSON, "REPEATED_NAME", 1, "'a' appears twice"),
        (json.dumps(dict.fromkeys(range(10_001))), JSON, "HEADER", 1, "different keys"),
        (gzip.compress(b"a\n1\n" * 99)[:-9], {"name": "a.csv.gz"}, "UNREADABLE", None, "complete"),
        (CLEAN, {"name": "a.parquet"}, "UNREADABLE", None, "complete"),
        (CLEAN, {"name": "a.pdf"}, "FORMAT_UNKNOWN", None, "options.format"),
        (CLEAN, {"delimiter": "\\t"}, "OPTION_INVALID", None, "double quotes"),
        (CLEAN, {"encoding": "hex"}, "OPTION_INVALID", None, "unknown"),
        (CLEAN, {"date_format": "DD/MM/YYYY"}, "OPTION_INVALID", None, "%d/%m/%Y"),
        (CLEAN, {"date_format": "%d/%m/%Y %Q"}, "OPTION_INVALID", None, "%d/%m/%Y"),
        ("{}", JSON | {"decimal": ","}, "OPTION_INVALID", None, "does not apply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_line(load, content, options, code, line, says):
    with pytest.raises(DponeError) as caught:
        load(content, **options)
    (problem,) = caught.value.problems
    assert (problem.code, problem.line, problem.exit_code) == (f"DPONE_FILE_{code}", line, 1)
    assert says in f"{problem.message} {problem.fixes[0].description}"


@pytest.mark.parametrize(
    ("type", "options", "written", "delivered"),
    [
        ("String", {"decimal": ","}, [" 1,5", "", "1.2.2024"], [" 1,5", "", "1.2.2024"]),
        ("Float64", {}, ["1,5", "1,234", "1e5", "a,b"], ["1.5", "1.234", "1e5", "a,b"]),
        ("Float64", {}, ["0.125", "1.234"], ["0.125", "1.234"]),
        ("Int32", {"decimal": ","}, ["1.234", "1,23", "007"], ["1234", "1.23", "007"]),
        ("Bool", {}, ["TRUE", "0", "Maybe"], ["true", "0", "Maybe"]),
        ("Date", {}, ["01/02/2024", "1.2.2024"], ["01/02/2024", "2024-02-01"]),
        ("Date", {"date_format": "%Y%m%d"}, ["20240111", "2024111"], ["2024-01-11", "2024111"]),
        (
            "DateTime",
            {"date_format": "%m/%d/%y"},
            ["1/2/69 3:04 pm", "soon"],
            ["1969-01-02 15:04:00", "soon"],
        ),
        (
            "DateTime64(3)",
            {"date_format": "%d %B %Y, %H.%M.%S,%f %z"},
            ["2 March 2024, 10.11.12,5 +0100"],
            ["2024-03-02 10:11:12.5+01:00"],
        ),
        ("Array(Nullable(String))", {}, ['["null", null]'], ["['null', NULL]"]),
        ("Array(String)", {}, ['["it\'s", "\\u00e9"]', "['a']"], ["['it\\'s', 'é']", "['a']"]),
    ],
)
def test_a_wanted_column_is_text_in_clickhouse_spelling(load, type, options, written, delivered):
    table = load(one_column(*written, delimiter=";"), wanted={"v": type}, **options)
    assert table["v"] == (type, delivered)


def test_json_keeps_numbers_exact_and_strings_and_nested_values_as_text(load):
    rows = [
        '{"n": 0.1000000000000000055, "s": "1", "m": 1, "j": {"a": 1.10, "a": [ "}" ]}}',
        '{"big": 12345678901234567890, "j" : [] , "m": "x", "s": ""}',
        '{"m": true, "n": null}',
    ]
    assert load("\n".join(rows), "a.jsonl") == {
        "n": ("Decimal(76, 48)", [Decimal("0.1000000000000000055"), None, None]),
        "s": ("String", ["1", "", None]),
        "m": ("String", ["1", "x", "true"]),
        "j": ("String", ['{"a": 1.10, "a": [ "}" ]}', "[]", None]),
        "big": ("String", [None, "12345678901234567890", None]),
    }


@pytest.mark.parametrize("size", range(16, 32))
def test_a_block_may_end_anywhere(load, monkeypatch, size):
    monkeypatch.setattr(files, "BLOCK_BYTES", size)
    texts = ['a"\r\n,é', "\ufeffb", "\n" * 40, None, "😀"] * 2
    content = (
        "v,n\r\n" + "".join(f"{quoted(text)},1\r\n" for text in texts) + '\ufeff5" nail,007\r\n'
    )
    assert load(content) == {
        "v": ("String", [*texts, '\ufeff5" nail']),
        "n": ("String", ["1"] * 10 + ["007"]),
    }
    with pytest.raises(DponeError, match=f"line {content.count(chr(10)) + 1}:"):
        load(content + "x\r\n")
    lines = "\n".join(json.dumps({"v": text}, ensure_ascii=False) for text in texts)
    assert load(lines, "a.jsonl") == {"v": ("String", texts)}


@pytest.mark.parametrize(("name", "start"), [("a.csv", 'v\n"'), ("a.jsonl", '{}\n{"v":"')])
def test_a_row_past_the_limit_is_refused(load, monkeypatch, name, start):
    monkeypatch.setattr(files, "BLOCK_BYTES", 16)
    for module in (delimited, json_lines):
        monkeypatch.setattr(module, "ROW_LIMIT_BYTES", 100)
    with pytest.raises(DponeError, match=r"line 2: .* longer than"):
        load(start + "x" * 200, name)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_batches_stay_small_when_values_are_large(tmp_path, suffix):
    subject = Subject(tmp_path / f"a.{suffix}")
    subject.create({"body": "text"}, [("x" * 2**20,)] * 40)
    with subject.open() as reader:
        sizes = [batch.nbytes for batch in reader.read(reader.describe({}), None)]
    assert max(sizes) < 17 * 2**20 < 40 * 2**20 < sum(sizes)


def test_a_pattern_reads_files_in_order_and_columns_by_name(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/2.csv").write_text("c;a\nx;2,5\n")
    (tmp_path / "in/1.csv").write_text("a,b\n1,true\n")
    (tmp_path / "in/.3.csv").write_text("a\n3\n")
    (tmp_path / "in/empty.csv").touch()
    assert read(tmp_path, "in/**/*.csv") == {
        "a": ("Decimal(38, 6)", [1, Decimal("2.5")]),
        "b": ("Bool", [True, None]),
        "c": ("String", [None, "x"]),
    }
    assert read(tmp_path, "in/*.parquet") == {}
    (tmp_path / "in/4.jsonl").touch()
    with pytest.raises(DponeError, match="different formats"):
        read(tmp_path, "in/*")
    with pytest.raises(DponeError, match="no such file"):
        read(tmp_path, "in")


@pytest.mark.parametrize("path", ["../a.csv", "../*.csv", "link.csv", "l*.csv"])
def test_a_path_stays_under_the_root(tmp_path, path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link.csv").symlink_to(tmp_path / "a.csv")
    with pytest.raises(DponeError) as caught:
        read(tmp_path / "root", path)
    assert (caught.value.code, caught.value.exit_code) == ("DPONE_FILE_OUTSIDE_ROOT", Exit.SAFETY)


@pytest.mark.parametrize("content", ["a\n1\n2\n", "a\nnot a number\n", None])
def test_a_file_that_changes_fails_the_read(tmp_path, content):
    path = tmp_path / "a.csv"
    path.write_text("a\n1\n")
    with open_files(FileSource(path="a.csv"), tmp_path) as reader:
        columns = reader.describe({})
        path.write_text(content) if content else path.unlink()
        with pytest.raises(DponeError, match="changed while it was being read"):
            list(reader.read(columns, None))


def test_a_column_that_is_left_out_raises_no_question(load):
    assert load(one_column("01/02/2024"), exclude_columns=("v",))["n"] == ("Int64", [1])


def test_parquet_files_widen_but_round_no_value(tmp_path):
    pq.write_table(pa.table({"a": pa.array([1], pa.int8())}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [2**60 + 1]}), tmp_path / "2.parquet")
    assert read(tmp_path, "*") == {"a": ("Int64", [1, 2**60 + 1]), "b": ("String", [None, "x"])}
    pq.write_table(pa.table({"a": [1.5]}), tmp_path / "3.parquet")
    with pytest.raises(DponeError, match=r"2\.parquet: column 'a' has a value that"):
        read(tmp_path, "*")


def test_int96_times_keep_their_years_or_are_refused(tmp_path):
    def write(times):
        path = tmp_path / "a.parquet"
        pq.write_table(pa.table({"at": times}), path, use_deprecated_int96_timestamps=True)

    write([datetime.max, None])
    assert read(tmp_path, "a.parquet")["at"] == (TIME, [datetime.max.replace(tzinfo=UTC), None])
    write(pa.array([1], pa.timestamp("ns")))
    with pytest.raises(DponeError, match="nanoseconds"):
        read(tmp_path, "a.parquet")
