"""Each file loads once: the ledger, and what a target learns from one file to the next."""

import gzip
import os
import pickle
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpone.contracts.plan import Plan
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import scratch
from dpone.runtime.inspect.status import read_status
from dpone.runtime.publish import swap
from dpone.runtime.sources.file import folder, ledger
from dpone.runtime.sources.file.reader import FileReader
from testbed.fixtures_loads import append, file, gate, merge, step

embedded = pytest.mark.parametrize("dw", ["embedded"], indirect=True)
FILES = file("in/**/*.csv")
APPEND = append(FILES)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """A few files are enough to need the ledger's table, and a table of names."""
    monkeypatch.setattr(ledger, "MOST_IN_CHECKPOINT", 2)
    monkeypatch.setattr(scratch, "_MOST_LITERALS", 2)


def put(dw, **files):
    """`a="…"` is in/a.csv."""
    for name, text in files.items():
        path = dw.folder / "in" / (name if "." in name else f"{name}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(" / ", "\n"))


def days(first, last):
    start, end = (datetime(2024, 1, day, tzinfo=UTC) for day in (first, last))
    return Interval(start=start, end=end)


def test_an_append_reads_new_files_and_replaces_the_rows_of_changed_ones(dw):
    put(dw, a="id,n / 1,5 / 1,5 / 1,5 / 9,9", b="id,n / 1,5", c="id,n / 2,12")
    dw.load(APPEND)
    put(dw, c="id,n / 2,12345", d="id,n / 1,5")  # The upload of c had paused.
    report = dw.load(APPEND)
    assert (report.rows_read, report.rows_written, report.rows_deleted) == (2, 2, 1)
    put(dw, a="id,n / 1,5 / 9,9 / 1,5", b="", d="id,n / 1,5 / 4,4")
    (dw.folder / "in/c.csv").unlink()
    dw.load(APPEND)
    assert dw.rows("id, n") == ["1|5", "1|5", "1|5", "2|12345", "4|4", "9|9"]
    report = dw.load(APPEND)
    assert (report.status, report.rows_read) == ("unchanged", 0)
    with dw.worker(APPEND) as worker:
        status = read_status(*worker.server_of(APPEND), "shop", APPEND)
    assert (status.files, status.latest_files[0]) == (4, "in/d.csv")


@embedded
def test_a_look_ends_a_quiet_run_and_misses_no_emptied_file(dw, monkeypatch):
    monkeypatch.setattr(folder, "_TICK_NANOSECONDS", -1)
    put(dw, a="id / 1", b="id / 2")
    dw.load(APPEND)
    dw.load(APPEND)
    events = []
    dw.load(APPEND, on_event=events.append)
    assert [event.event for event in events] == ["step_finished"]
    put(dw, a="id")
    dw.load(APPEND)
    assert dw.rows("id") == ["2"]


@embedded
def test_a_merge_does_not_read_a_file_again_that_was_only_touched_or_moved(dw):
    put(dw, a="id,v / 1,old / 2,old")
    dw.load(merge(FILES))
    put(dw, b="id,v / 1,new")
    assert dw.load(merge(FILES)).rows_read == 1
    os.utime(dw.folder / "in/a.csv", (0, 0))
    assert dw.load(merge(FILES)).rows_read == 0
    (dw.folder / "in/a.csv").rename(dw.folder / "in/z.csv")
    assert dw.load(merge(FILES)).rows_read == 0
    assert dw.rows() == ["1|new", "2|old"]


@embedded
def test_a_file_that_moves_is_not_doubled_and_an_equal_delivery_is_not_lost(dw):
    put(dw, a="id / 1", b="id / 2")
    os.utime(dw.folder / "in/b.csv", (0, 0))
    dw.load(APPEND)
    (dw.folder / "in/done").mkdir()
    shutil.copyfile(dw.folder / "in/a.csv", dw.folder / "in/done/a.csv")
    for name in "ab":
        (dw.folder / f"in/{name}.csv").unlink()
    put(dw, c="id / 2")  # Either b under a new name, or an equal delivery.
    dw.refuse(APPEND, "DPONE_FILE_AMBIGUOUS")
    dw.load(append(file(FILES.path, on_rewrite="keep")))
    assert dw.rows() == ["1|in/done/a.csv", "2|in/b.csv", "2|in/c.csv"]


@embedded
def test_a_value_that_does_not_fit_is_traced_to_its_file(dw):
    put(dw, a="id / 1", b="id / 500", c="id / 2")
    load = append(FILES, column_types={"id": "UInt8"})
    assert dw.refuse(load, "DPONE_VALUE_OUT_OF_RANGE").path == "in/b.csv"


@embedded
def test_a_merge_never_lets_an_old_file_undo_a_later_one_that_has_gone(dw):
    put(dw, a="id,v / 1,old / 2,old")
    dw.load(merge(FILES))
    put(dw, b="id,v / 1,new")
    dw.load(merge(FILES))
    (dw.folder / "in/b.csv").unlink()
    edited = merge(file("in/**/*.csv", null_values=("NA",)))
    dw.refuse(edited, "DPONE_FILE_AMBIGUOUS")
    (dw.folder / "in/a.csv").unlink()
    put(dw, c="id,v / 2,new")
    dw.load(edited)
    assert dw.rows() == ["1|new", "2|new"]


@embedded
@pytest.mark.parametrize(
    "name", ["a_2025-01-0{}", "2025{:02}", "year=2025/month={}/a", "a_0{}.01.2025", "batch_{}"]
)
def test_a_late_file_never_undoes_one_with_a_later_date(dw, name):
    def deliver(number, text):
        put(dw, **{f"{name.format(number)}.csv": f"id,v / {text}"})

    deliver(1, "1,typo")
    deliver(4, "4,paid")
    dw.load(load := merge(FILES))
    deliver(1, "1,open")
    dw.load(load)
    deliver(5, "1,shipped")
    dw.load(load)
    deliver(2, "2,open")
    dw.load(load)
    assert dw.rows("id, v") == ["1|shipped", "2|open", "4|paid"]
    for number, text in ((3, "4,open"), (1, "1,corrected")):
        deliver(number, text)
        assert name.format(5) in dw.refuse(load, "DPONE_FILE_AMBIGUOUS").message
        (dw.folder / f"in/{name.format(number)}.csv").unlink()
    put(dw, correction="id,v / 4,open")
    assert dw.load(load).rows_written == 1
    deliver(3, "4,held")
    assert dw.load(merge(file(FILES.path, on_late_file="merge"))).rows_read == 1
    assert dw.load(load).status == "unchanged"
    assert dw.rows("id, v") == ["1|shipped", "2|open", "4|held"]


@embedded
def test_a_correction_undoes_no_later_file_that_had_the_same_values(dw):
    put(dw, a_1="id,v / 1,a")
    dw.load(merge(FILES))
    put(dw, a_2="id,v / 1,a / 2,b")
    dw.load(merge(FILES))
    put(dw, a_1="id,v / 1,z")
    dw.refuse(merge(FILES), "DPONE_FILE_AMBIGUOUS")


@embedded
def test_a_correction_undoes_no_later_file_that_came_with_another_correction(dw):
    put(dw, a_1="id,v / 1,a / 2,a", a_2="id,v / 3,x")
    dw.load(merge(FILES))
    put(dw, a_2="id,v / 3,y", a_3="id,v / 1,new")
    dw.load(merge(FILES))
    put(dw, a_1="id,v / 1,a / 2,c")
    dw.refuse(merge(FILES), "DPONE_FILE_AMBIGUOUS")
    assert dw.rows() == ["1|new", "2|a", "3|y"]


@embedded
def test_a_file_that_is_put_into_an_archive_has_moved(dw):
    put(dw, **{"new/a.csv": "id / 1"})
    os.utime(dw.folder / "in/new/a.csv", (0, 0))
    dw.load(APPEND)
    (dw.folder / "in/new/a.csv").unlink()
    put(dw, **{"done/a.csv": "id / 1"})
    assert dw.load(APPEND).target_rows == 1


@embedded
def test_a_file_that_is_compressed_in_its_place_has_moved(dw):
    put(dw, a="id / 1", b="id / 2")
    os.utime(dw.folder / "in/b.csv", (0, 0))
    dw.load(load := append(file("in/*.csv*")))
    for name, text in (("b", b"id\n3"), ("a", b"id\n1")):
        (dw.folder / f"in/{name}.csv.gz").write_bytes(gzip.compress(text))
    shutil.copystat(dw.folder / "in/a.csv", dw.folder / "in/a.csv.gz")
    for name in "ab":
        (dw.folder / f"in/{name}.csv").unlink()
    dw.load(load)
    assert dw.rows() == ["1|in/a.csv.gz", "2|in/b.csv", "3|in/b.csv.gz"]


@embedded
def test_an_equal_delivery_in_the_next_days_folder_has_not_moved(dw):
    for day in (1, 2):
        shutil.rmtree(dw.folder / "in", ignore_errors=True)
        (path := dw.folder / f"in/2025-01-0{day}/part-0.csv").parent.mkdir(parents=True)
        path.write_text("id\n1\n")
        os.utime(path, (day, day))
        dw.load(append(file(FILES.path, on_rewrite="keep")))
    assert dw.rows() == ["1|in/2025-01-01/part-0.csv", "1|in/2025-01-02/part-0.csv"]


@embedded
@pytest.mark.parametrize("loss", ["dpone_files", "dpone_journal"])
def test_without_its_ledger_a_run_reads_all_and_doubles_nothing(dw, loss):
    put(dw, a="id / 1", b="id / 1", c="id / 3")
    dw.load(APPEND)
    dw.execute(f"TRUNCATE TABLE etl_state.{loss}")
    dw.bindings = dw.bindings.model_copy(update={"file_root": str(dw.folder / "in")})
    report = dw.load(append(file("*.csv")))
    assert (report.rows_read, report.rows_written) == (3, 0)
    assert dw.rows() == ["1|a.csv", "1|b.csv", "3|c.csv"]


@embedded
def test_rows_that_the_target_has_lost_come_back(dw):
    put(dw, a="id / 1 / 2")
    dw.load(APPEND)
    dw.execute("DELETE FROM dw.t WHERE id = 2")
    assert dw.load(APPEND).rows_written == 1


@pytest.mark.parametrize("dw", ["embedded", "http-25.8"], indirect=True)
def test_a_target_from_before_the_ledger_takes_it_up(dw, monkeypatch):
    load = append(FILES, schema_evolution="strict")
    put(dw, a="id / 1 / 1", old="id / 7 / 8")
    with monkeypatch.context() as earlier:
        earlier.delattr(FileReader, "tracked")
        dw.load(load)
    (dw.folder / "in/old.csv").unlink()
    put(dw, b="id / 2")
    assert dw.load(load).rows_written == 1
    assert dw.rows() == ["1|in/a.csv", "1|in/a.csv", "2|in/b.csv", "7|NULL", "8|NULL"]
    dw.refuse(load, "DPONE_FILES_ARCHIVED", full_refresh=True)
    put(dw, a="id / 3", old="id / 7 / 8")
    dw.load(load)
    assert dw.rows() == ["2|in/b.csv", "3|in/a.csv", "7|in/old.csv", "8|in/old.csv"]


class Killed(BaseException):
    pass


@embedded
@pytest.mark.parametrize("swapped", [False, True])
def test_a_run_that_is_killed_at_the_swap_loads_each_file_once(dw, monkeypatch, swapped):
    put(dw, a="id / 1", b="id / 2", c="id / 3")
    dw.load(APPEND)
    put(dw, a="id / 4", d="id / 5", e="id / 6")
    real = swap.swap

    def kill(*arguments, **options):
        if swapped:
            real(*arguments, **options)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(swap, "swap", kill)
        dw.run(APPEND)
    assert dw.rows("id") == list("23456" if swapped else "123")
    assert dw.load(APPEND).rows_read == (0 if swapped else 3)
    assert dw.rows("id") == list("23456")
    assert dw.value("SELECT uniqExact(set_id) FROM etl_state.dpone_files") == 2


DYING = """
import pickle, signal, sys
from dpone.runtime import run
from dpone.runtime.publish import swap
from dpone.runtime.sources.file import ledger
ledger.MOST_IN_CHECKPOINT = 2
swap.swap = lambda *_, **__: signal.raise_signal(signal.SIGKILL)
run.run_plan(*pickle.load(sys.stdin.buffer))
"""


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_sigkill_between_staging_and_the_swap_loses_and_doubles_no_file(dw):
    put(dw, a="id / 1", b="id / 2", c="id / 3")
    dw.load(APPEND)
    put(dw, a="id / 4", d="id / 5", e="id / 6")
    work = pickle.dumps((Plan(pipeline="shop", steps=(APPEND,)), dw.bindings))
    assert subprocess.run([sys.executable, "-c", DYING], input=work).returncode == -signal.SIGKILL
    left = "SELECT count() FROM system.tables WHERE startsWith(name, '__dpone_')"
    assert dw.value(left) and dw.rows("id") == list("123")
    assert dw.load(APPEND).rows_read == 3
    assert not dw.value(left) and dw.rows("id") == list("23456")
    assert dw.load(APPEND).rows_read == 0


@embedded
@pytest.mark.parametrize(
    "load",
    [APPEND, merge(FILES), step(FILES, "partition_replace", partition_by="ifNull(id, 0)")],
    ids=lambda load: load.target.strategy.mode,
)
def test_a_full_refresh_drops_the_rows_of_archived_files_only_when_told_to(dw, load):
    put(dw, a="id / 1", b="id / 2")
    dw.load(load)
    assert dw.load(load, full_refresh=True).rows_read == 2
    (dw.folder / "in/a.csv").unlink()
    assert "in/a.csv" in dw.refuse(load, "DPONE_FILES_ARCHIVED", full_refresh=True).message
    dw.load(load, full_refresh=True, drop_archived=True)
    dw.load(load, full_refresh=True)
    assert dw.rows("id") == ["2"]
    put(dw, a="id / 1")
    dw.load(load)
    assert dw.rows("id") == ["1", "2"]


@embedded
def test_other_options_have_every_file_read_again(dw):
    put(dw, a="id,v,w / 1,-,x")
    dw.load(append(file(FILES.path, exclude_columns=("w",))))
    assert dw.load(append(file(FILES.path, exclude_columns=("w",)))).rows_read == 0
    dw.load(append(file(FILES.path, null_values=("-",), file_column="source")))
    assert dw.rows("id, v, w, source") == ["1|NULL|x|in/a.csv"]


@embedded
def test_selected_and_renamed_columns_keep_the_ledger(dw):
    source = file(FILES.path, columns=("Order ID", "E"))
    load = append(source, column_names="snake_case", rename={"E": "mail"})
    put(dw, a="Order ID,E,x / 1,,x", b="Order ID,E,x / 2,,x")
    dw.load(load)
    put(dw, a="Order ID,E,x / 3,4,x")
    assert dw.load(load).rows_read == 1
    assert dw.rows("order_id, mail") == ["2|NULL", "3|4"]
    assert not dw.verify(load).differences


@embedded
def test_processes_that_share_a_target_replace_only_their_own_rows(dw):
    put(dw, a="id,v / 1,x")
    one, other = (
        append(file(FILES.path, columns=(name,)), name=name, shared=True, on_missing_column="keep")
        for name in ("id", "v")
    )
    for load in (one, other):
        dw.load(load)
    put(dw, a="id,v / 2,y")
    for load in (one, other, one):
        dw.load(load)
    assert dw.rows("id, v") == ["2|NULL", "NULL|y"]


@embedded
def test_a_changed_file_takes_back_its_rejected_rows(dw):
    def load(of):
        path = "in/{interval_start:%d}?.csv"
        return append(file(path), column_types={"n": of}, max_rejected_rows=5)

    put(dw, **{"01a": "n / 300", "01b": "n / 400"})
    dw.load(load("UInt8"), interval=days(1, 2))
    put(dw, **{"01a": "n / 3"})
    dw.load(load("UInt8"), interval=days(1, 2))
    dw.load(load("UInt16"), replay=True)
    dw.load(load("UInt16"), interval=days(1, 2))
    assert dw.rows() == ["3|in/01a.csv", "400|in/01b.csv"]


@embedded
def test_a_gate_on_the_whole_read_still_sees_every_file(dw):
    put(dw, a="id / 1 / 2")
    for _ in range(2):
        assert dw.load(append(FILES, gates=(gate("min_rows", threshold=2),))).target_rows == 2


@embedded
def test_a_path_takes_each_day_of_the_interval(dw):
    load = append(file("in/day={interval_start:%Y-%m-%d}/*.csv"))
    put(dw, **{f"day=2024-01-0{day}/a.csv": "id / 1" for day in (1, 2, 3, 4)})
    dw.refuse(load, "DPONE_INTERVAL_REQUIRED")
    assert dw.load(load, interval=days(3, 4)).rows_read == 1
    assert dw.load(load, interval=days(1, 4)).rows_read == 2
    assert dw.rows("day") == ["2024-01-01", "2024-01-02", "2024-01-03"]
    dw.refuse(load, "DPONE_FILES_ARCHIVED", interval=days(3, 5), full_refresh=True)


@embedded
def test_an_interval_fails_until_its_files_have_come(dw):
    source = file("in/{interval_start:%d}/*.csv")
    put(dw, **{"01/a.csv": "id / 1", "03/a.csv": "id / 3"})
    dw.load(append(source), interval=days(1, 2))
    dw.refuse(append(source), "DPONE_FILE_NOT_FOUND", interval=days(2, 3))
    for load in (append(source), step(source), append(file("in/{interval_start:%d}/a.csv"))):
        assert "in/02/" in dw.refuse(load, "DPONE_FILE_NOT_FOUND", interval=days(1, 4)).message
    dw.refuse(append(source), "DPONE_FILE_NOT_FOUND", interval=days(1, 9))
    (dw.folder / "in/01/a.csv").unlink()
    dw.load(append(source), interval=days(1, 2))
    assert dw.load(append(source, allow_empty=True), interval=days(2, 3)).target_rows == 1


@embedded
def test_one_days_file_is_no_weeks_unless_days_may_have_none(dw):
    put(dw, **{"01": "id / 1"})
    path = "in/{interval_start:%d}*.csv"
    problem = dw.refuse(step(file(path)), "DPONE_FILE_NOT_FOUND", interval=days(1, 8))
    assert "in/02*.csv" in problem.message
    weekly = step(file(path, allow_gaps=True))
    assert dw.load(weekly, interval=days(1, 8)).target_rows == 1
    dw.refuse(weekly, "DPONE_FILE_NOT_FOUND", interval=days(8, 15))


@embedded
@pytest.mark.parametrize("names", [["01_04"], ["01_02", "02_03", "03_04"]])
def test_a_long_interval_may_have_one_file_or_one_for_each_day(dw, names):
    put(dw, **dict.fromkeys(names, "id / 1"))
    load = append(file("in/{interval_start:%d}_{interval_end:%d}.csv"))
    assert dw.load(load, interval=days(1, 4)).target_rows == len(names)


@embedded
@pytest.mark.parametrize("load", [APPEND, merge(FILES), step(FILES, allow_empty=True)], ids="amf")
def test_no_type_is_fixed_from_no_values(dw, load):
    put(dw, a="id,paid,n")
    dw.load(load)
    put(dw, b='"id","paid","n" / "1","",""')
    dw.load(load)
    put(dw, c="id,paid / 2,2024-01-05")
    dw.load(load)
    put(dw, d="id,n / 3,7")
    dw.load(load)
    types = dw.types()
    assert (types["paid"], types["n"]) == ("Nullable(Date32)", "Nullable(Int64)")
    assert "Int64" in types["id"]
    assert dw.rows("id, paid, n") == ["1|NULL|NULL", "2|2024-01-05|NULL", "3|NULL|7"]


@embedded
def test_a_parquet_column_of_nulls_fixes_no_type(dw):
    for name, value in (("a", None), ("b", 1.5)):
        pq.write_table(pa.table({"v": [value]}), dw.folder / f"{name}.parquet")
        dw.load(append(file("*.parquet")))
    assert (dw.types()["v"], dw.rows("v")) == ("Nullable(Float64)", ["1.5", "NULL"])


@embedded
def test_a_duration_keeps_the_unit_of_its_first_load(dw):
    def deliver(name, count, unit):
        table = pa.table({"v": pa.array([count], pa.duration(unit))})
        pq.write_table(table, dw.folder / f"{name}.parquet")
        return append(file("*.parquet"))

    for delivery in (("a", 1000, "us"), ("b", 2_000_000, "ns"), ("c", 3, "ms")):
        dw.load(deliver(*delivery))
    assert dw.rows("v") == ["1000", "2000", "3000"]
    dw.refuse(load := deliver("d", 4, "ns"), "DPONE_FILE_TYPE_MISMATCH")
    dw.load(load, full_refresh=True)
    assert dw.rows("v") == ["1000000", "2000000", "3000000", "4"]


@embedded
@pytest.mark.parametrize("load", [append, merge, step])
def test_prices_widen_and_a_key_that_a_whole_day_lacks_is_null(dw, load):
    put(dw, **{"1.jsonl": '{"id": 1, "price": 20, "coupon": "x"}'})
    dw.load(load(file("in/*.jsonl")))
    (dw.folder / "in/1.jsonl").unlink()
    put(dw, **{"2.jsonl": '{"id": 2, "price": 7.25}'})
    dw.load(load(file("in/*.jsonl")))
    assert dw.rows("id, price, coupon") == ["1|20|x", "2|7.25|NULL"][load is step :]


@embedded
def test_a_later_file_must_spell_its_columns_as_earlier_ones_did(dw):
    put(dw, a="id,name / 1,x")
    dw.load(APPEND)
    put(dw, b="ID,Name / 2,y")
    assert "'ID' is spelt 'id'" in dw.refuse(APPEND, "DPONE_FILE_HEADER").message
    dw.load(append(file(FILES.path, names=("id", "name"), skip_rows=1)))
    assert dw.rows("id, name") == ["1|x", "2|y"]


@embedded
@pytest.mark.parametrize("load", [append, merge, step])
def test_a_column_that_a_later_file_renames_is_not_split_in_two(dw, load):
    put(dw, **{"shop=1/a.csv": "id,amount / 1,5"})
    dw.load(load(FILES))
    put(dw, **{"shop=1/b.csv": "id,amount,note / 2,6,x"})
    dw.load(load(FILES))
    put(dw, **{"shop=1/c.csv": "id,total,note / 3,7,y"})
    assert "a new one, 'total'" in dw.refuse(load(FILES), "DPONE_FILE_HEADER").message
    dw.load(load(FILES, on_missing_column="keep"))
    assert dw.rows("id, amount, total") == ["1|5|NULL", "2|6|NULL", "3|NULL|7"]


@embedded
def test_a_later_file_without_a_header_adds_no_columns(dw):
    put(dw, a="name,city / Anna,Oslo")
    dw.load(APPEND)
    put(dw, b="Tom,Bergen / Eva,Moss")
    assert "no name in common" in dw.refuse(APPEND, "DPONE_FILE_HEADER").message


@embedded
def test_folders_become_typed_columns(dw):
    put(dw, **{"country=NO/month=10/zip=0150/a.csv": "id / 1"})
    dw.load(APPEND)
    put(dw, **{"country=__HIVE_DEFAULT_PARTITION__/month=01/zip=a%2Fb/a.csv": "id / 2"})
    dw.load(APPEND)
    assert dw.rows("id, country, month + 1, zip") == ["1|NO|11|0150", "2|NULL|2|a/b"]


@embedded
def test_a_root_that_is_not_there_fails_and_a_pattern_without_files_warns(dw):
    put(dw, a="id / 1")
    (warning,) = dw.load(append(file("in/*.cvs"))).warnings
    assert (warning.code, "in/*.cvs" in warning.message) == ("DPONE_FILE_NO_MATCH", True)
    dw.bindings = dw.bindings.model_copy(update={"file_root": str(dw.folder / "mnt")})
    dw.refuse(APPEND, "DPONE_FILE_ROOT_UNAVAILABLE")


@embedded
def test_a_rollup_follows_a_changed_file(dw):
    put(dw, a="id,n / 1,12", b="id,n / 1,1")
    dw.load(APPEND)
    total = "SELECT assumeNotNull(id) AS id, sum(assumeNotNull(n)) AS n FROM dw.t GROUP BY 1"
    dw.execute(
        f"CREATE TABLE dw.sums ENGINE = SummingMergeTree ORDER BY id AS {total}",
        f"CREATE MATERIALIZED VIEW dw.summing TO dw.sums AS {total}",
    )
    put(dw, a="id,n / 1,12345", c="id,n / 1,4")
    dw.load(APPEND)
    assert dw.value("SELECT sum(n) FROM dw.sums") == 12350


@embedded
def test_a_delivery_that_overwrites_the_last_one_gets_a_warning(dw):
    said = []
    for text in ("id / 1 / 2", "id / 1 / 3 / 4", "id / 4 / 5"):
        put(dw, export=text)
        said.append([warning.code for warning in dw.load(APPEND).warnings])
    assert said == [[], [], ["DPONE_FILE_OVERWRITTEN"]]


@embedded
@pytest.mark.parametrize("load", [APPEND, merge(FILES)], ids="am")
@pytest.mark.parametrize("loss", ["DROP TABLE dw.t", "TRUNCATE TABLE dw.t"])
def test_a_lost_table_waits_for_its_archived_files(dw, load, loss):
    put(dw, a="id / 1", b="id / 2")
    dw.load(load)
    (dw.folder / "in/a.csv").unlink()
    put(dw, c="id / 3 / 4 / 5")
    dw.execute(loss)
    assert "in/a.csv" in dw.refuse(load, "DPONE_TARGET_LOST").message
    put(dw, a_again="id / 1")
    assert dw.load(load).target_rows == 5
    (dw.folder / "in/b.csv").unlink()
    dw.execute(loss)
    assert dw.load(load, full_refresh=True).target_rows == 4


@embedded
def test_a_parquet_file_with_no_values_changes_no_type(dw):
    def deliver(name, **columns):
        pq.write_table(pa.table(columns), dw.folder / f"{name}.parquet")

    load = append(file("*.parquet"))
    deliver("a", id=[2**60 + 1], tags=[[5]])
    deliver("b")
    dw.load(load)
    deliver("c", id=pa.array([], pa.float64()), tags=pa.array([], pa.float64()))
    dw.load(load)
    deliver("d", id=[2], tags=[[]])
    dw.load(load)
    assert dw.rows("toString(id), toTypeName(tags), length(tags)") == [
        f"{2**60 + 1}|Array(Nullable(Int64))|1",
        "2|Array(Nullable(Int64))|0",
    ]
