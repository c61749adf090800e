"""Files as they really arrive: each gives the right table, or a message that names the cause."""

import io
import json
import re
import tempfile
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from struct import pack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.contracts.run import Interval
from dpone.runtime.inspect.live import try_step
from dpone.runtime.sources.file import files, open_files
from dpone.runtime.sources.interval_paths import with_interval_paths
from testbed.fixtures_loads import file, merge, step


@pytest.fixture
def load(tmp_path):
    """Gives each column's values. In text, ` / ` is a line break."""

    def load(content, name="a.csv", wanted=None, **options):
        for path, data in (content if isinstance(content, dict) else {name: content}).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(data, str)
            (tmp_path / path).write_bytes(data.replace(" / ", "\n").encode() if is_text else data)
        with open_files(FileSource(path=name, **options), tmp_path) as reader:
            columns = reader.describe(wanted or {})
            reader.require_headers((wanted or {}).__contains__)
            table = pa.Table.from_batches(reader.read(columns, None))
            load.warnings = [told(warning) for warning in reader.warnings]
        return table.to_pydict()

    return load


def told(error):
    (problem,) = error.problems
    return f"{problem.code} {problem.message} {problem.fixes[0].description}"


def zipped(**members):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packing:
        for name, content in members.items():
            packing.writestr(name, content)
    return archive.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


def far_int96():
    """Spark writes a far year with a time of day that has overflowed."""
    plain = {"compression": "none", "use_deprecated_int96_timestamps": True}
    pq.write_table(pa.table({"at": [datetime(1970, 1, 1)]}), sink := io.BytesIO(), **plain)
    return sink.getvalue().replace(pack("<qi", 0, 2_440_588), pack("<qi", -1000, 100_000_000))


def workbook(corner=(0, 0), **sheets):
    book = xlsxwriter.Workbook(sink := io.BytesIO(), {"default_date_format": "yyyy-mm-dd hh:mm"})
    for name, rows in sheets.items():
        sheet = book.add_worksheet(name)
        for number, row in enumerate(rows):
            sheet.write_row(corner[0] + number, corner[1], row)
    book.close()
    return sink.getvalue()


def numbers(*texts):
    return list(map(Decimal, texts))


def short(value):
    return ascii(value)[:40] if isinstance(value, str) else ""


ROWS = [["id", "qty"], [1, 5], [2, 6]]
SUBTOTALS = "n,v / N,2 / N,3 / N Total,5 / S,4 / S,5 / S Total,9 / Grand Total,14"
FORMULAS = [["v", "w"], [1, "=C4*2"]]
CITIES = [["Anna", "Oslo"], *zip("bcdefg", ["Bergen", "Moss", "Oslo"] * 2, strict=True)]
TSV, JSON, ZIP, XLSX = ({"name": f"a.{suffix}"} for suffix in ("tsv", "json", "zip", "xlsx"))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1,5 / 2,6", {"names": ("id", "qty")}),
        ("ID;Qty / 1;5 / 2;6", {"names": ("id", "qty"), "skip_rows": 1}),
        ("Sales report,March 2024 / id,qty / 1,5 / 2,6", {"skip_rows": 1}),
        ("'id','qty' / '1','5' / '2','6'", {"quote": "'"}),
        ('[{"id": 1, "qty": 5},\r\n {\n  "id": 2,\n  "qty": 6\n }\n]\n', JSON),
        ('Orders / [{"id": 1, "qty": 5}, {"id": 2, "qty": 6}]', JSON | {"skip_rows": 1}),
        (zipped(**{"x/1.csv": "id,qty\n1,5", "x/2.csv": "qty,id\n6,2", "__MACOSX/x": "?"}), ZIP),
        (zipped(**{"a.parquet": parquet(id=[1, 2], qty=[5, 6])}), ZIP),
        (zipped(**{"a.csv": "id,qty\n1,5\n2,6", "README.txt": "?"}), ZIP | {"member": "*.csv"}),
        (workbook(Orders=ROWS, Empty=[]), XLSX),
        (workbook((3, 2), Orders=ROWS), XLSX),
        (workbook((1, 0), Orders=[["Sales"], [], *ROWS]), XLSX | {"skip_rows": 2}),
        (workbook(Notes=[["x"]], Orders=ROWS), XLSX | {"sheet": "Orders"}),
        (workbook(Orders=ROWS[1:]), XLSX | {"names": ("id", "qty")}),
    ],
    ids=short,
)
def test_each_shape_gives_the_clean_table(load, content, options):
    assert (load(content, **options), load.warnings) == ({"id": [1, 2], "qty": [5, 6]}, [])


@pytest.mark.parametrize(
    ("content", "options", "column", "values"),
    [
        ("p;v / 12,50;52.520 / 7,00;48.1372", {"decimal": ","}, "v", ["52.520", "48.1372"]),
        ("p;v / 12,50;1,5E-05 / 7,00;,5", {"decimal": ","}, "v", numbers("0.000015", "0.5")),
        (
            "v / 0.25 / 1e-05 / .097 / -.5 / 1.5e3",
            {},
            "v",
            numbers(*["0.25", "1e-5", ".097", "-.5", "1500"]),
        ),
        ("n,v / Shell,5 / BP,6 / Total,20", {}, "v", [5, 6, 20]),
        ("n,v / a,2 / b,3 / Sum,5", {"null_values": ("Sum",)}, "n", ["a", "b", None]),
        ("n,v / 1,2 / 2,3 / Sum,5", {"wanted": {"n": "String"}}, "n", ["1", "2", "Sum"]),
        (SUBTOTALS, {"keep_totals": True}, "v", [2, 3, 5, 4, 5, 9, 14]),
        ("n,v / 1,2 / 2,3 / 3,4 / ,9", {"keep_totals": True}, "v", [2, 3, 4, 9]),
        ("v,n / 1,Aim / 2,Crest / 3,Colgate Total / 4,Elmex", {}, "v", [1, 2, 3, 4]),
        ("n,w,v / a,x,1 / b,y,1 / c,z,1 / ,x,3", {}, "v", [1, 1, 1, 3]),
        ("word / word / wore / work", {}, "word", ["word", "wore", "work"]),
        ("name,n / name,1 / id,2 / name,3 / id,4 / id,5", {}, "n", [1, 2, 3, 4, 5]),
        ("name,city / Anna,Oslo", {}, "city", ["Oslo"]),
        ("Name,City / Anna,Oslo", {}, "City", ["Oslo"]),
        ("code,label / a,b", {}, "label", ["b"]),
        ("Имя;Питомец / Анна;Кот", {}, "Питомец", ["Кот"]),
        ("Kundenname;Produkt / Anna;Tee", {}, "Produkt", ["Tee"]),
        ("State,Capital / Ohio,Columbus", {}, "State", ["Ohio"]),
        ("Old name,New name / Bombay,Mumbai", {}, "New name", ["Mumbai"]),
        ("Land;Hauptstadt / Italien;Rom", {}, "Land", ["Italien"]),
        ("Artikel;Warengruppe / Apfel;Obst", {}, "Artikel", ["Apfel"]),
        ("Ключ;Значение / Цвет;Синий", {}, "Ключ", ["Цвет"]),
        ("keeper,pet / Anna,Cat", {}, "pet", ["Cat"]),
        ("Keeper,Tag / Anna,A-1 / Tom,A-2", {}, "Tag", ["A-1", "A-2"]),
        ("Keeper,Pet" + " / Al,Ox / Bo,Ox" * 20, {}, "Pet", ["Ox"] * 40),
        ("Keeper,Pet / Anna,Cat", {"skip_rows": 0}, "Pet", ["Cat"]),
        ({"1.csv": "Pet / Cat", "2.csv": "Pet / Dog"}, {"name": "*"}, "Pet", ["Cat", "Dog"]),
        (workbook(A=[["Name", "Pet"], ["Anna", "Cat"]]), XLSX, "Pet", ["Cat"]),
        ("mail,home / a@b.no,www.b.no", {}, "mail", ["a@b.no"]),
        ("pay,sales_to_date,date_key,update / 45297,45297,45297,45297", {}, "pay", [45297]),
        ("date / 45297 / 20240105", {}, "date", [45297, 20240105]),
        ("date / 45297", {"wanted": {"date": "Int64"}}, "date", ["45297"]),
        ('{"date": 45297}', JSON, "date", [45297]),
        (workbook(A=[["n", "v"], ["a", "12"], ["b", "-5"]]), XLSX, "v", [12, -5]),
        (workbook(A=[["n", "v"], ["a", "12"], ["b", "007"]]), XLSX, "v", ["12", "007"]),
        (workbook(A=[["n", "zip"], [1, "5003"], [2, "7010"]]), XLSX, "zip", ["5003", "7010"]),
        (workbook(Sums=[["=1+1"]], A=[["v"], [2]]), XLSX | {"sheet": "A"}, "v", [2]),
        ("n;v / 1;15 / 2;1 200", {"decimal": ","}, "v", [15, 1200]),
        ("n;v / 1;912 345 678", {"decimal": ","}, "v", ["912 345 678"]),
        (workbook(A=FORMULAS), XLSX | {"exclude_columns": ("w",)}, "v", [1]),
        (workbook(A=[["=TODAY()"], ["v"], [1]]), XLSX | {"skip_rows": 1}, "v", [1]),
        ('n;v / 1;"5,5"', {}, "v", numbers("5.5")),
        ("n,v / 1,5.5 / 2,5.50", {}, "v", numbers("5.5", "5.5")),
        ('"n","v" / "1","5.5"', {}, "v", numbers("5.5")),
        ('n,v / 1,"2024-01-05"', {}, "v", [date(2024, 1, 5)]),
        (",v / 0,x / 1,y", {}, "column_1", [0, 1]),
        ('"","v","w" / "1",5,6', {}, "v", [5]),
        ("v,x,x, / 1,2,3,4", {"columns": ("v",)}, "v", [1]),
        ("v,x,x / 1,2,3", {"exclude_columns": ("x",)}, "v", [1]),
        ('v,n / "5\\" \\\\ C:\\tmp",1 / a\\,b,2', {"escape": "\\"}, "v", ['5" \\ C:\\tmp', "a,b"]),
        ("v,n / \\N,1", {"escape": "\\", "null_values": ("\\N",)}, "v", [None]),
        ('n\tv / 1\t" / 2\t"', TSV | {"quote": ""}, "v", ['"', '"']),
        ('n\tv / 1\t"a / b\tc"', TSV | {"quote": '"'}, "v", ["a\nb\tc"]),
        ('n,v / 1,"Main St / Oslo, NO"', {}, "v", ["Main St\nOslo, NO"]),
        (workbook(A=[["v"], [1.234], ["(2.5)"]]), XLSX, "v", numbers("1.234", "-2.5")),
        (
            workbook(A=[["v"], [1.234], ["1.500"]]),
            XLSX | {"decimal": ","},
            "v",
            numbers("1.234", "1500"),
        ),
        ("land,2020,2021 / NO,5,6", {}, "2020", [5]),
        ("land,1/22/20,1/23/20 / NO,5,6", {}, "1/22/20", [5]),
        ("#,name / 1,x", {}, "#", [1]),
        ("Full name,v / Anna,NA / Tom,3.5", {"null_values": ("NA",)}, "v", [None, Decimal("3.5")]),
        (zipped(**{"b.csv": "v\n1"}), ZIP | {"file_column": "f"}, "f", ["a.zip/b.csv"]),
    ],
    ids=short,
)
def test_a_column_is_read_as_it_was_meant(load, content, options, column, values):
    assert (load(content, **options)[column], load.warnings) == (values, [])


@pytest.mark.parametrize(
    ("content", "options", "says"),
    [
        ("Anna,Oslo,2024-01-05,12.50 / Tom,Bergen,2024-01-06,7", {}, "HEADER .*options.names"),
        ("Anna,A-1001 / Tom,A-1002", {}, "HEADER .*options.names"),
        ("Anna,Oslo / Tom,Bergen", {}, "line 1: nothing shows.*options.names.*skip_rows to 0"),
        ("Anna,Oslo", {}, "nothing shows"),
        ("Анна;Москва / Иван;Тверь", {}, "nothing shows"),
        ("Anna,Mexico City / Tom,Bergen", {}, "nothing shows"),
        ("Anna,Customer / Tom,Guest", {}, "nothing shows"),
        ("Mobile / Desktop / Tablet", {}, "nothing shows"),
        ("Home,Office / Garden,Garage", {}, "nothing shows"),
        ("English,German / Polish,Dutch", {}, "nothing shows"),
        ("Customer / Guest / Staff", {}, "nothing shows"),
        ("Boise,ID / Austin,TX", {}, "nothing shows"),
        (dict.fromkeys(["1.csv", "2.csv"], "Al,Oslo / Bo,Moss"), {"name": "*"}, "nothing shows"),
        (workbook(A=CITIES[:3]), XLSX, "nothing shows"),
        ("Anna,Oslo / Tom,Oslo", {}, "HEADER .*options.names"),
        ("\n".join(map(",".join, CITIES)), {}, "'Oslo' looks like a value.*options.names"),
        (workbook(A=CITIES), XLSX, "'Oslo' looks like a value.*options.names"),
        ("Anna,anna@b.no / Tom,tom.lie@c.com", {}, "HEADER .*options.names"),
        ("Anna,https://b.no/a / Tom,https://c.com", {}, "HEADER .*options.names"),
        (f"Anna,{'ab12' * 8} / Tom,{'3c4d' * 8}", {}, "HEADER .*options.names"),
        ({"1.csv": "Al,Oslo / Bo,Moss", "2.csv": "Cy,Rome"}, {"name": "*"}, "2.csv.*no name in"),
        (SUBTOTALS, {}, "line 4: .* totals.*keep_totals"),
        ("n,v / a,1 / b,2 / c,4 / Totaal,7", {}, "line 5: .* totals"),
        ("n,v / a,1 / b,2 / c,4 / 合计,7 / d,1", {}, "line 5: .* totals"),
        ("n;v / a;1,5 / b;2 / c;3 / Summe Nord;6,5 / d;1", {}, "line 5: .* totals"),
        ("n,v / Total,9 / a,2 / b,3 / c,4", {}, "line 2: .* totals"),
        ("id,v / 1,2 / 2,3 / 3,4 / Subtotal,9 / 4,1", {}, "line 5: .* totals"),
        (workbook(A=[*ROWS, [3, 7], [None, 18]]), XLSX, "line 5: .* totals"),
        ("id,Order Date / 1, / 2,45297 / 3,45298", {}, "line 3: '45297'.*number for a date"),
        ("id;shippedAt / 1;45297,5", {}, "number for a date"),
        (workbook(A=[["created_at"], [45297.25]]), XLSX, "number for a date"),
        (workbook((2, 2), A=FORMULAS), XLSX, "D4 has never been calculated.* 'w'"),
        ("Anna,2020,2021 / Tom,2019,2020", {}, "HEADER .*options.names"),
        (workbook(Orders=ROWS[1:]), XLSX, "HEADER .*options.names"),
        ("no,count / 1,5", {"names": ("id", "qty")}, "HEADER .*skip_rows to 1"),
        ("Sales report / id;qty / 1;5", {}, "title.* seems to be 1"),
        ("Sales report / id;qty / 1;5", {"decimal": ","}, "title.* seems to be 1"),
        ("Sales report /  / id / 1", {}, "title.* seems to be 2"),
        ("Sales report,March 2024 / id,qty / 1,5", {}, "title.* seems to be 1"),
        ("Sales,March, / name,city,qty / a,b,5", {}, "title.* seems to be 1"),
        ("# made by x, y / name,city / Anna,Oslo", {}, "title.* seems to be 1"),
        ("# one / # two / id,qty / 1,5", {}, "title.* seems to be 2"),
        ("time,speed / s,m/s / 1,5", {}, "line 2 holds units"),
        (workbook((1, 1), Orders=[["Sales"], [], *ROWS]), XLSX, "line 2.* title.* seems to be 3"),
        ('n\tv / 1\t" / 2\t"', TSV, "BROKEN_QUOTE .*line 2.*quote to none"),
        ('n\tv\tw / 1\t"a\tx / 2\tb"\ty', TSV, "BROKEN_QUOTE .*line 2.*quote to none"),
        ('n,v,w / 1,",x / 2,",y', {}, "BROKEN_QUOTE .*line 2.*quote to none"),
        ('n,v / 1,"5\\" nail"', {}, "BROKEN_QUOTE .*options.escape"),
        ("id / 1".encode("utf-8-sig"), {"encoding": "cp1252"}, "ENCODING .* to utf-8"),
        ("id / 1".encode("utf-16"), {"encoding": "latin-1"}, "ENCODING .* to utf-16"),
        (
            "v;n / 52.520;1 / 48.1372;2",
            {"decimal": ",", "wanted": {"v": "Float64"}},
            "line 3: '48.1372'",
        ),
        ({"1.csv": "id,name / 1,x", "2.csv": "ID,Name / 2,y"}, {"name": "*.csv"}, "spelt 'id'"),
        ({"1.json": '{"a_b": 1}', "2.json": '{"aB": 1}'}, {"name": "*.json"}, "spelt 'a_b'"),
        ('[{"a": 1}, / {"a": 2}', JSON, "line 2: the array is never closed"),
        ('[{"a": 1}] / [{"a": 2}]', JSON, "line 2: '.' has no place"),
        ('[{"a": 1}, / {"a": }, {"a": 2222222222222222}]', JSON, "line 2: this is not JSON"),
        (zipped(**{"a.csv": "id\n1", "README.txt": "?"}), ZIP, "README.txt.*options.member"),
        (zipped(**{"a.csv": "id\n1"})[:-9], ZIP, "UNREADABLE"),
        (workbook(A=ROWS, B=ROWS), XLSX, "'A', 'B'.*options.sheet"),
        (workbook(A=ROWS), XLSX | {"sheet": "a"}, "'A'.*options.sheet"),
        (workbook(A=[*ROWS, ["Total", 11]]), XLSX, "line 4.* row of totals"),
        (workbook(A=[["n", "v"], ["a", 0.1], ["b", 0.2], ["Sum", 0.3]]), XLSX, "row of totals"),
        ("n;v / a;1,5 / b;NA / c;2 / Total:;3,5", {"wanted": {"n": "String"}}, "line 5.* totals"),
        (
            {"1.csv": "n,v / a,2 / b,3 / Sum,5", "2.csv": "n,v / b,1"},
            {"name": "*"},
            "1.csv.* totals",
        ),
        (workbook(A=[["id"], *[[]] * 9999, [None] * 9999 + [1]]), XLSX, "reaches to NTP10001"),
        (workbook(A=[["v"], [12], ["1.500"]]), XLSX, "line 3: '1.500'.*options.decimal"),
        (workbook(A=[["v"], [1.5], ["1,234.5"]]), XLSX, "line 3: '1,234.5'.*options.decimal"),
        (workbook(A=[["v"], [12], ["1 200"]]), XLSX, "line 3: '1 200'.*options.decimal"),
        ("id / 1", XLSX, "UNREADABLE"),
        ("", XLSX, "UNREADABLE .*it is empty"),
        ("id / 1", {"file_column": "id"}, "file_column is id, which the files have"),
        ("id / 1", {"file_column": "f", "columns": ("id",)}, "file_column is f, which is left out"),
        (
            parquet(at=pa.array([{"d": 3_000_000}], pa.struct({"d": pa.date32()}))),
            {"name": "a.parquet"},
            "column 'at' .* outside the years 1 to 9999",
        ),
        (
            far_int96(),
            {"name": "a.parquet"},
            "column 'at' holds a date outside the years",
        ),
    ],
    ids=short,
)
def test_a_file_that_would_be_misread_is_refused(load, content, options, says):
    with pytest.raises(DponeError) as caught:
        load(content, **options)
    assert re.search(says, told(caught.value))


@pytest.mark.parametrize(
    ("values", "says"),
    [
        (["3.5", "NA"], "line 3: column 'v' is loaded as text, since 'NA'"),
        (["2024-01-05", "NULL"], "null_values"),
        (["m2", "3.5", "4"], "a unit under the header"),
        (["$5", "$1200.50"], "currency"),
        (["5 €", "7 €"], "currency"),
        (["12%", "n/a"], "per cent"),
        (["1e-300", "2"], "Float64"),
        (["1.23457E+11", "2"], "Float64"),
        (["2024-01-05", "45297"], "'45297' stands among dates"),
        (["007", "8"], None),
        (["12", "12a", "14b"], None),
        (["red", "green"], None),
    ],
    ids=str,
)
def test_numbers_that_stay_text_get_a_warning(load, values, says):
    assert load("\n".join(["n,v", *(f"1,{value}" for value in values)]))["v"] == values
    assert [str(says) in warning for warning in load.warnings] == [True] * bool(says), load.warnings


def test_a_workbook_keeps_its_numbers_and_dates(load):
    noon = datetime(2024, 2, 29, 12, 30, 15)
    columns = {
        "price": (
            [19.99, 1e-07, 0.1234567890123456],
            numbers("19.99", "1e-7", ".1234567890123456"),
        ),
        "count": ([2**53, -1, None], [2**53, -1, None]),
        "code": (["007", "1.10", "12"],) * 2,
        "day": ([date(2024, 2, 29), date(1900, 3, 1), None],) * 2,
        "at": ([noon, datetime(2024, 3, 1), None],) * 2,
        "paid": ([True, False, None],) * 2,
        "clock": ([time(1, 2, 3), None, None], ["01:02:03", None, None]),
    }
    rows = [list(columns), *zip(*(written for written, _ in columns.values()), strict=True)]
    assert load(workbook(A=rows), **XLSX) == {name: read for name, (_, read) in columns.items()}


def test_amounts_that_a_workbook_stores_as_text_get_a_warning(load):
    assert load(workbook(A=[["v"], ["12,5"]]), **XLSX) == {"v": ["12,5"]}
    assert "stored as text" in load.warnings[0]
    assert load({}, **XLSX, wanted={"v": "Decimal(9, 2)"}) == {"v": ["12.5"]}


@pytest.mark.parametrize(
    ("content", "options", "values", "says"),
    [
        ('n,v / 1,"3.1" / 2,"3.10"', {}, ["3.1", "3.10"], "stored as text"),
        ('"n","v" / 1, / 2,"3.10"', {}, [None, "3.10"], "stored as text"),
        ('{"v": "12.50"}', JSON, ["12.50"], "stored as text"),
        ('{"v": 7} / {"v": "12.50"}', JSON, ["7", "12.50"], "stored as text"),
        ('{"v": "12"}', JSON, ["12"], None),
        (workbook(A=[["v"], ["12.50"]]), XLSX, ["12.50"], "stored as text"),
        (workbook(A=[["n", "v"], [1, "5"], [2, "120"]]), XLSX, ["5", "120"], "Int64"),
        (workbook(A=[["v"], [date(2024, 1, 5)], [45297]]), XLSX, ["2024-01-05", "45297"], "dates"),
    ],
    ids=short,
)
def test_amounts_that_are_marked_as_text_stay_text_and_say_so(load, content, options, values, says):
    assert load(content, **options)["v"] == values
    assert [str(says) in warning for warning in load.warnings] == [True] * bool(says), load.warnings


@pytest.mark.parametrize(
    ("end", "line"),
    [
        (" / Total,600", 302),
        (" / Total,600 / Printed,", 302),
        (" / a Total,600" + " / b,1" * 200 + " / b Total,200 / Total,800", 503),
    ],
    ids=["last", "footer", "groups"],
)
def test_totals_are_summed_over_all_the_blocks_of_a_file(load, monkeypatch, end, line):
    monkeypatch.setattr(files, "BLOCK_BYTES", 500)
    with pytest.raises(DponeError, match=rf"line {line}.* row of totals"):
        load("n,v" + " / a,2" * 300 + end)
    with pytest.raises(DponeError, match="row of totals"):
        load("n,m,v" + " / a,x,2" * 300 + " / Paste Total,x,2 / ,Total,602")
    assert len(load("n,v" + " / a,3" * 300 + " / Total Wine,600")["v"]) == 301


def test_an_error_in_a_workbook_is_not_taken_for_a_blank(load):
    book = xlsxwriter.Workbook(sink := io.BytesIO())
    (sheet := book.add_worksheet()).write_column(0, 0, ["value", 1])
    sheet.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    book.close()
    assert load(sink.getvalue(), **XLSX) == {"value": ["1", "#DIV/0!"]}
    assert "null_values" in load.warnings[0]


@pytest.mark.parametrize("size", range(1, 24, 2))
def test_an_array_may_be_cut_anywhere(load, monkeypatch, size):
    monkeypatch.setattr(files, "BLOCK_BYTES", size)
    rows = [{"s": '😀]"}' * n, "j": [{"a": None}], "n": -1234.5, "b": False} for n in range(4)]
    table = load(json.dumps(rows, indent=1), **JSON)
    assert table["s"] == [row["s"] for row in rows]
    assert [json.loads(text) for text in table["j"]] == [[{"a": None}]] * 4


@pytest.mark.parametrize("size", [3, 7, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_indented_objects_are_rows(load, monkeypatch, size, newline):
    monkeypatch.setattr(files, "BLOCK_BYTES", size)
    text = "\n".join(json.dumps({"n": n, "s": "}\n{"}, indent=2) for n in range(2))
    assert load(text.replace("\n", newline), **JSON) == {"n": [0, 1], "s": ["}\n{"] * 2}


def test_a_pattern_takes_folders_as_columns_and_leaves_out_what_is_not_data(load):
    others = ("_SUCCESS", "_temporary/0/p.parquet", "c=NO/.p.parquet.crc", "c=NO/p.parquet.tmp")
    content = dict.fromkeys(others, parquet(id=[9]))
    content |= {"c=NO/_d=2024-01-05/p.parquet": parquet(id=[1]), "c=SE/p.parquet": parquet(id=[2])}
    content |= {"c=x/p.parquet": parquet(id=[3], c=["own"])}
    table = {"id": [1, 2, 3], "c": ["NO", "SE", "own"], "_d": ["2024-01-05", None, None]}
    assert (load(content, "**"), load.warnings) == (table, [])
    assert load({"_p.parquet": parquet(id=[9])}, "**/*.parquet") == table
    assert "_p.parquet is skipped" in load.warnings[0]
    assert load({}, "_*.parquet") == load({}, "_temporary/*/*") == {"id": [9]}


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/x", "Hudi"),
    ],
)
def test_the_files_of_a_table_are_refused(load, tmp_path, marker, kind):
    content = {"t/data/d=1/p.parquet": parquet(id=[1]), "t/metadata/notes.txt": ""}
    assert load(content, "t/data/*/*.parquet")["id"] == [1]
    with pytest.raises(DponeError, match=f"the {kind}.* table in t/"):
        load({f"t/{marker}": "{}"}, "t/data/*/*.parquet")
    inside = open_files(FileSource(path="*.parquet"), tmp_path / "t/data/d=1")
    with pytest.raises(DponeError, match=f"the {kind}.* table in ../../"), inside as reader:
        reader.describe({})


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("a.jsonl.zst", b'{"a": [', b"[],"),
        ("a.jsonl.zst", b"", b"[],"),
        ("a.json.zst", b'[{"a": [', b"[],"),
        ("a.csv.zst", b"a", b","),
        ("a.csv.zst", b"", b","),
        ("a.csv.zst", b"a,b\n1", b","),
    ],
)
def test_a_small_file_that_unpacks_to_one_vast_row_is_refused_in_little_memory(
    load, name, start, repeated
):
    content = pa.compress(start + repeated * 20_000_000, "zstd", asbytes=True)
    with pytest.raises(DponeError, match=r"over 10,000|over 2,000,000|no place|no header"):
        load(content, name)


def test_a_full_temporary_disk_is_not_blamed_on_the_file(load, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: open("/dev/full", "r+b", **how))  # noqa: PTH123, SIM115
    with pytest.raises(DponeError, match="that disk is full"):
        load(zipped(**{"a.parquet": parquet(id=[1])}), **ZIP)


@pytest.mark.parametrize(
    ("path", "hours", "paths"),
    [
        ("{interval_start:%Y/%m/%d}", 24, ["2024/01/31"]),
        ("{interval_start:%m-%d}", 25, ["01-31"]),
        ("{interval_start:%m-%d}", 72, ["01-31", "02-01", "02-02"]),
        ("{interval_start:%Y-%m}", 72, ["2024-01", "2024-02"]),
        ("{interval_end:%d}", 1, ["31"]),
        ("{interval_start:%d}/{interval_start:%H}", 3, ["31/22", "31/23", "01/00"]),
        ("{interval_start:%d}-{interval_end:%d}", 48, ["31-01", "01-02", "31-02"]),
    ],
)
def test_an_interval_gives_a_path_for_each_of_its_periods(path, hours, paths):
    start = datetime(2024, 1, 31, 22, tzinfo=UTC)
    interval = Interval(start=start, end=start + timedelta(hours=hours))
    assert list(with_interval_paths(FileSource(path=path), interval).interval_paths) == paths


@pytest.mark.parametrize("dw", ["embedded"], indirect=True)
def test_a_first_row_of_text_is_never_lost(dw):
    dw.write("Anna,Oslo\nTom,Bergen\n")
    dw.refuse(step(file()), "DPONE_FILE_HEADER")
    dw.load(step(file(names=("who", "where"))))
    assert dw.rows() == ["Anna|Oslo", "Tom|Bergen"]

    # The pipeline shows the first file's header, and the table that of the next.
    dw.write("Keeper,Pet\nAnna,Cat\n", "pets_1.csv")
    dw.load(merge(file("pets_*.csv"), "keeper", into="pets", column_names="snake_case"))
    dw.write("Keeper,Pet\nTom,Dog\n", "pets_1.csv")
    again = step(file("pets_*.csv"), into="pets", column_names="snake_case")
    with dw.worker(again) as worker:
        assert try_step(worker, "shop", again, ()) == []
    dw.load(again)
    assert dw.rows(table="pets") == ["Tom|Dog"]


def test_a_date_among_times_is_its_midnight(load):
    days = {"a.csv": "at / 2024-01-02", "b.csv": "at / 2024-01-01 10:00:00"}
    times = [datetime.fromisoformat(text) for text in ("2024-01-02", "2024-01-01 10:00")]
    assert load(days, "*.csv") == {"at": times}
    days = {"a.csv": "at / 9999-12-31", "b.csv": "at / 2024-01-01 10:00:00.123456789"}
    assert load(days, "*.csv") == {"at": ["9999-12-31", "2024-01-01 10:00:00.123456789"]}


def test_an_archive_with_no_members_has_no_rows(load, tmp_path):
    zipfile.ZipFile(tmp_path / "b.zip", "w").close()
    assert load({"a.csv": "id / 1"}, "*") == {"id": [1]}
