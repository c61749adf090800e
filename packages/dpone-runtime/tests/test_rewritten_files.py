"""Under an append, files that were combined, split or written anew double no row."""

import json
import os
import uuid
from datetime import UTC, datetime

import pytest

from dpone.contracts.bindings import EnvSecret
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import scratch
from dpone.runtime.sources.file import folder, ledger
from testbed.fixtures_loads import append, file

embedded = pytest.mark.parametrize("dw", ["embedded"], indirect=True)
AMBIGUOUS = "DPONE_FILE_AMBIGUOUS"


def load(on_rewrite=None, path="in/**/*.csv", **options):
    return append(file(path, on_rewrite=on_rewrite), **options)


@pytest.fixture(autouse=True)
def settled_files(monkeypatch):
    """As if no file had been written just now, so that a look can end a run."""
    monkeypatch.setattr(folder, "_TICK_NANOSECONDS", -1)


def leave(dw, files, header="id"):
    """The folder has just these files, each with a line for each of its values."""
    for path in list(dw.folder.glob("in/**/*.csv")):
        if str(path.relative_to(dw.folder / "in").with_suffix("")) not in files:
            path.unlink()
    for name, values in files.items():
        path, text = dw.folder / f"in/{name}.csv", "".join(f"{v}\n" for v in [header, *values])
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def ids(dw):
    return sorted(map(int, dw.rows("id")))


def spark(number):
    return f"part-00000-{uuid.uuid5(uuid.NAMESPACE_URL, str(number))}-c000"


DAYS = {"2026-01-01": [1, 2], "2026-01-02": [3]}
REWRITES = {
    "combined": (DAYS, {"january": [1, 2, 3, 4]}),
    "combined in the series": ({"part-0": [1], "part-1": [2]}, {"part-2": [2, 1]}),
    "split": ({"all": range(30)}, {"x/a": range(10), "x/b": range(10, 20), "x/c": range(20, 30)}),
    "corrected": ({"v1": range(50)}, {"v2": [*range(48), 98, 99]}),
    "corrected in every row": ({"orders": [1, 2]}, {"orders_fixed": [3, 4]}),
    "without repeats": ({"raw": [1, 1, 2]}, {"clean": [1, 2]}),
    "with fewer repeats": ({"v1": [*range(20)] * 2}, {"v2": range(20)}),
    "from a day into its month": ({"20260111": [1]}, {"202601": [1, 2]}),
    "moved sideways": ({"jan/fees": [1]}, {"feb/fees": [1]}),
    "out of its partition": ({"day=1/a": [1], "day=9/a": [9]}, {"all": [1], "day=9/a": [9]}),
    "into one partition": ({"hour=1/a": [1], "hour=2/a": [2]}, {"hour=0/a": [1, 2]}),
    "added to a file": ({"month": [1], "day": [2]}, {"month": [1, 2]}),
    "renumbered": ({"part-0": [1, 2]}, {"part-1": [1, 2]}),
    "renumbered and sorted": ({"part-0": [2, 1]}, {"part-1": [1, 2]}),
    "into another partition": ({"day=1/a": range(20)}, {"day=2/a": range(20)}),
    "by Spark": ({spark(1): [1]}, {spark(2): [2]}),
    "by Trino": ({"20250105_031500_00007_abcde_0": [1]}, {"20250106_031500_00002_fghij_0": [2]}),
    "by Arrow": ({f"day=5/{'5e' * 16}-0": [1]}, {f"day=5/{'f7' * 16}-0": [2]}),
}


@embedded
@pytest.mark.parametrize(("old", "new"), REWRITES.values(), ids=REWRITES)
def test_a_rewrite_stops_an_append_or_takes_the_place_of_the_old_rows(dw, old, new):
    leave(dw, old | {"archived": [100]})
    for path in dw.folder.glob("in/**/*.csv"):
        os.utime(path, (0, 0))
    dw.load(load())
    leave(dw, new)
    assert min(old.keys() - new.keys()) in dw.refuse(load(), AMBIGUOUS).message
    dw.load(load("replace"))
    assert dw.load(load()).status == "unchanged"
    assert ids(dw) == sorted([100, *(value for values in new.values() for value in values)])


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_files_that_were_combined_before_they_went_stop_the_next_run(dw, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_IN_CHECKPOINT", 1)
    monkeypatch.setattr(scratch, "_MOST_LITERALS", 0)
    days, header = {"01": ["1,x,", "2,,nan"], "02": ["3,y,0.5"]}, "id,name,share"
    month, types = {"january": [*days["01"], *days["02"]]}, {"share": "Nullable(Float64)"}
    for files in (days, days | month, days | month):
        leave(dw, files, header)
        dw.load(load(column_types=types))
    leave(dw, month, header)
    problem = dw.refuse(load(column_types=types), AMBIGUOUS)
    assert "in/january.csv repeats" in problem.message and "in/02.csv" in problem.message
    assert dw.load(load("replace", column_types=types)).rows_deleted == 3
    assert ids(dw) == [1, 2, 3]


@embedded
@pytest.mark.parametrize("loses_ledger", [False, True])
def test_rows_that_were_archived_long_ago_are_known_in_wider_columns(dw, loses_ledger):
    leave(dw, {"01": ["1,20,2026-01-01"]}, "id,price,at")
    dw.load(load())
    leave(dw, {})
    dw.load(load())
    leave(dw, {"02": ["2,7.25,2026-02-01 10:00:00,x"]}, "id,price,at,note")
    dw.load(load())
    if loses_ledger:
        dw.execute("TRUNCATE TABLE etl_state.dpone_journal")
    leave(dw, {"january": ["1,20.0,2026-01-01 00:00:00,"]}, "id,price,at,note")
    assert "in/01.csv" in dw.refuse(load(), AMBIGUOUS).message


@embedded
@pytest.mark.parametrize("overlap", [False, True])
def test_rows_are_known_when_they_come_again_with_a_later_column(dw, overlap):
    leave(dw, {"old": [1, 2]})
    dw.load(load())
    (dw.folder / "in/new.csv").write_text("id,region\n3,north\n")
    dw.load(load())
    (dw.folder / "in/again.csv").write_text("id,region\n1,south\n2,north\n")
    if overlap:
        dw.load(load())
    (dw.folder / "in/old.csv").unlink()
    dw.refuse(load(), AMBIGUOUS)
    dw.load(load("replace"))
    assert dw.rows("id, region") == ["1|south", "2|north", "3|north"]


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_rows_of_every_kind_of_type_compare(dw):
    far = "2299-12-31" if "25.8" in dw.value("SELECT version()") else "9999-12-31"
    columns = {
        "Date32": far,
        "Nullable(Date)": "2149-06-06",
        "DateTime('Asia/Tokyo')": "2026-01-01 10:00:00",
        "DateTime64(3, 'UTC')": f"{far} 23:59:59.999",
        "DateTime64(9, 'UTC')": "1900-01-01 00:00:00.000000001",
        "LowCardinality(Nullable(String))": "x",
        "FixedString(2)": "xy",
        "Enum8('a' = 1)": "a",
        "UUID": str(uuid.UUID(int=7)),
        "IPv6": "::1",
        "Bool": True,
        "Decimal(76, 2)": 1.5,
        "Array(Nullable(Int8))": [1, None],
        "JSON": {"a": {"b": 1}},
    }
    row = json.dumps({f"c{n}": value for n, value in enumerate(columns.values())})
    types = {f"c{n}": of for n, of in enumerate(columns)}
    for name in ("a", "b"):
        (dw.folder / f"{name}.jsonl").write_text(row)
        dw.load(step := load(path="*.jsonl", column_types=types))
    (dw.folder / "a.jsonl").unlink()
    dw.refuse(step, AMBIGUOUS)


@embedded
def test_paths_masks_and_other_writers_hide_no_rewrite(dw, monkeypatch):
    monkeypatch.setenv("MASK_KEY", "k" * 32)
    dw.bindings = dw.bindings.model_copy(update={"mask_key": EnvSecret(env="MASK_KEY")})
    sink = {"shared": True, "rename": {"from": "path"}, "mask": {"id": "hash"}}

    def writer(name, **options):
        return append(file(f"in/{name}/*.csv", file_column="from", **options), name=name, **sink)

    leave(dw, {"a/x": [1, 2, 3], "b/y": [1, 2], "b/z": [3]})
    for name in "ab":
        dw.load(writer(name))
    leave(dw, {"b/all": [1, 2, 3]})
    dw.load(writer("a"))
    dw.refuse(writer("b"), AMBIGUOUS)
    report = dw.load(writer("b", on_rewrite="replace"))
    assert (report.rows_deleted, report.target_rows) == (3, 6)


@embedded
def test_keep_settles_only_the_files_that_were_doubted(dw):
    leave(dw, {spark(1): [1], "day": [7]})
    dw.load(load())
    leave(dw, {spark(2): [1, 2]})
    dw.load(load("keep"))
    dw.load(load())
    assert ids(dw) == [1, 1, 2, 7]
    leave(dw, {"month": [7, 8]})
    assert "in/day.csv" in dw.refuse(load(), AMBIGUOUS).message


@embedded
def test_pieces_that_come_in_several_runs_add_up(dw):
    pieces = {}
    leave(dw, {"all": range(90)})
    dw.load(load())
    for number, name in enumerate("abc"):
        leave(dw, pieces := pieces | {name: [*range(number, 90, 3), *range(100 + number, 190, 3)]})
        dw.load(load("replace"))
    assert ids(dw) == [*range(90), *range(100, 190)]


@embedded
def test_the_same_bytes_are_known_after_the_table_is_edited(dw):
    leave(dw, {"jan": [1]})
    os.utime(dw.folder / "in/jan.csv", (0, 0))
    dw.load(load())
    dw.execute("ALTER TABLE dw.t UPDATE id = 0 WHERE 1")
    leave(dw, {"jan_final": [1]})
    assert "the same bytes" in dw.refuse(load(), AMBIGUOUS).message


@embedded
def test_replace_spares_rows_that_nothing_has_rewritten(dw):
    leave(dw, {spark(1): ["1,EUR"]}, "id,unit")
    dw.load(load())
    leave(dw, {spark(2): []}, "id,unit")
    dw.load(load("replace"))
    leave(dw, {"other": ["5,EUR"]}, "n,unit")
    dw.load(load("replace", on_missing_column="keep"))
    leave(dw, {spark(3): ["6,USD"]}, "n,unit")
    narrower = f"in/{spark(3)}*"
    assert dw.load(load("replace", narrower, on_missing_column="keep")).target_rows == 3


@embedded
def test_the_files_of_another_interval_have_not_gone(dw):
    leave(dw, {"01": range(20), "02": range(20)})
    for day in (1, 2):
        start, end = (datetime(2024, 1, each, tzinfo=UTC) for each in (day, day + 1))
        dw.load(load(path="in/{interval_start:%d}.csv"), interval=Interval(start=start, end=end))
    assert len(ids(dw)) == 40


@embedded
@pytest.mark.parametrize(
    "deliveries",
    [
        {f"day=5/{spark(1)}": [1], f"day=6/{spark(2)}": [2]},
        {str(uuid.UUID(int=3**80)): range(40), str(uuid.UUID(int=3**79)): range(38, 80)},
        {"shop=1/20250105031500123456": [1], "shop=1/20250106031500123456": [2]},
        {"fees_2025-01": [1], "none": [], "fees_2025-02": [1]},
        {"one": [1], "none": [], "two": [2]},
    ],
)
def test_deliveries_that_are_archived_in_turn_are_no_rewrite(dw, deliveries):
    for name, values in deliveries.items():
        leave(dw, {name: values})
        dw.load(load())
    assert ids(dw) == sorted(value for values in deliveries.values() for value in values)


@embedded
@pytest.mark.parametrize(("name", "size"), [("day={}/snapshot", 20), ("part-{}", 2)])
def test_snapshots_that_are_kept_for_a_while_are_no_rewrite(dw, name, size):
    """They stay the same for three days, and then change."""
    days = {name.format(day): range(day // 3 * size, (day // 3 + 1) * size) for day in range(6)}
    for day in range(6):
        leave(dw, {name: days[name] for name in [*days][max(day - 1, 0) : day + 1]})
        dw.load(load())
    assert ids(dw) == sorted(value for values in days.values() for value in values)
    leave(dw, {f"{name.format(0)}_again": days[name.format(0)]})
    assert name.format(0) in dw.refuse(load(), AMBIGUOUS).message


@embedded
@pytest.mark.parametrize(
    ("kept", "days"), [(3, [range(n, n + 20) for n in (0, 20, 20, 40, 60)]), (1, [[5], [7], [5]])]
)
def test_two_days_may_be_equal_by_chance(dw, kept, days):
    for day in range(len(days)):
        leave(dw, {f"day={n}/a": days[n] for n in range(max(day + 1 - kept, 0), day + 1)})
        dw.load(load())
    for _ in range(2):
        dw.load(load(lineage="minimal"))
    assert len(ids(dw)) == sum(map(len, days))


@embedded
@pytest.mark.parametrize("rest_comes", [True, False])
def test_a_first_piece_stops_a_run_and_deletes_nothing(dw, rest_comes):
    for files in ({"all": range(5000)}, {}, {"other": [-1]}):
        leave(dw, files)
        dw.load(load())
    leave(dw, {"a": range(4)})
    dw.refuse(load(), AMBIGUOUS)
    leave(dw, files := {"a": range(20)})
    for policy in (None, "replace"):
        problem = dw.refuse(load(policy), AMBIGUOUS)
        assert "in/a.csv may be a piece" in problem.message
    if rest_comes:
        leave(dw, files | {"b": range(20, 5000)})
    else:
        dw.execute(f"DELETE FROM dw.t WHERE {problem.fixes[0].description.split('WHERE')[1][:-1]}")
    dw.load(load("replace"))
    assert ids(dw) == [-1, *range(5000 if rest_comes else 20)]


@embedded
def test_a_copy_beside_its_original_stops_an_append(dw):
    leave(dw, {"orders (1)": range(20), "orders (2)": range(20)})
    dw.refuse(load(), AMBIGUOUS)
    for name in ("fee (1)", "fee - Copy"):
        leave(dw, {"fee": [1], name: [1]})
        dw.refuse(load(), AMBIGUOUS)
    leave(dw, files := {"orders": range(20), "none": []})
    dw.load(load())
    leave(dw, files | {"orders (1)": range(20), "nothing": []})
    assert "same bytes as in/orders.csv" in dw.refuse(load(), AMBIGUOUS).message
    leave(dw, files | {"nothing": []})
    assert dw.load(load()).target_rows == 20
    leave(dw, files | {"again": range(20)})
    assert dw.load(load("keep")).target_rows == 40


@embedded
def test_a_small_file_that_returns_renumbered_later_stops_an_append(dw):
    for files in ({"part-0": [1, 2]}, {}):
        leave(dw, files)
        dw.load(load())
    leave(dw, {"part-1": [1, 2]})
    dw.refuse(load(), AMBIGUOUS)
    dw.load(load("replace"))
    assert ids(dw) == [1, 2]


@embedded
def test_a_piece_that_was_loaded_beside_its_original_stops_a_run_when_that_goes(dw):
    files = {}
    for name, values in {"all": range(5000), "a": range(20), "other": [-1]}.items():
        leave(dw, files := files | {name: values})
        dw.load(load())
    del files["all"]
    leave(dw, files)
    assert "in/a.csv may be a piece" in dw.refuse(load(), AMBIGUOUS).message
    leave(dw, files | {"b": range(20, 5000)})
    dw.load(load("replace"))
    assert ids(dw) == [-1, *range(5000)]


def sales(days, amount=5):
    return [f"{shop},2026-01-{day:02},{amount}" for day in days for shop in (1, 2)]


def orders(numbers, amount=5):
    return [f"{uuid.UUID(int=3**60 + number)},,{amount}" for number in numbers]


DELIVERED = {
    "the next day": (sales([1]), sales([2])),
    "an earlier day": (sales([2]), sales([1])),
    "a rolling week": (sales(range(1, 8)), sales(range(2, 9))),
    "other IDs": (orders(range(20)), orders(range(20, 30))),
    "a few IDs": (orders(range(3)), orders(range(3, 6))),
    "after a quiet day": (orders(range(3)), orders(range(3, 20))),
    "far more IDs": (orders(range(12)), orders(range(12, 50_000))),
    "rolling IDs": (orders(range(200)), orders(range(10, 210))),
    "other codes": ([f"1,,c{n}" for n in range(20)], [f"1,,d{n}" for n in range(20)]),
    "a day as a number": (
        [f"{n},20260101,5" for n in range(20)],
        [f"{n},20260102,5" for n in range(20)],
    ),
    "no rows": (orders(range(20)), []),
}
CORRECTED = {
    "other values": (sales(range(1, 8)), sales(range(1, 8), 6)),
    "a day more": (sales([1]), sales([1, 2])),
    "a day less": (sales([1, 2]), sales([2])),
    "the same IDs": (orders(range(50)), orders(range(50), 6)),
    "other codes for the same IDs": (
        [f"{n},,c{n}" for n in range(20)],
        [f"{n},,d{n}" for n in range(20)],
    ),
    "far more of the same IDs": (orders(range(12)), orders(range(500))),
    "a rare date": (["0,2026-01-01,5", *orders(range(20))], ["0,2026-01-02,5", *orders(range(20))]),
    "fewer IDs": (orders(range(50)), orders(range(20))),
    "a few other IDs": (orders(range(50)), orders(range(3, 53))),
}


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_a_new_delivery_under_the_same_name_stops_an_append_and_a_correction_does_not(dw):
    for number, (kind, (old, new)) in enumerate((DELIVERED | CORRECTED).items()):
        leave(dw, {"export": old}, "id,day,amount")
        dw.load(load(into=(into := f"t{number}")))
        leave(dw, {"export": new}, "id,day,amount")
        if kind in DELIVERED:
            assert "was overwritten" in dw.refuse(load("keep", into=into), AMBIGUOUS).message, kind
        report = dw.load(load("replace" if kind in DELIVERED else None, into=into))
        assert report.target_rows == len(new), kind


@embedded
@pytest.mark.parametrize(
    ("header", "row"),
    [("line,invoice", "{0},{1}"), ("shop,OrderNumber", "{0},{1}"), ("a", "{1}.5")],
)
def test_neither_line_numbers_nor_a_shops_number_make_a_delivery_a_correction(dw, header, row):
    for first in (100, 200):
        leave(dw, {"store_101112": [row.format(n, first + n) for n in range(20)]}, header)
        assert dw.run(load()).passed == (first == 100)


@embedded
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"log": range(20)}, {"log": range(25, 40), "log.1": range(25)}),
        ({"a": range(20), "b": range(20, 40)}, {"a": range(0, 40, 2), "b": range(1, 40, 2)}),
    ],
)
def test_a_file_may_have_other_rows_if_another_has_the_old_ones(dw, old, new):
    for files in (old, new):
        leave(dw, files)
        dw.load(load())
    assert ids(dw) == sorted(value for values in new.values() for value in values)


@embedded
def test_a_days_file_may_be_exported_again_but_not_with_other_ids(dw):
    for first, hour in ((0, 10), (0, 11), (20, 12)):
        rows = [f"{n},2026-01-02 {hour}:00:00" for n in range(first, first + 20)]
        leave(dw, {"2026-01-01/orders": rows}, "id,export_time")
        assert dw.run(load()).passed == (first == 0)
