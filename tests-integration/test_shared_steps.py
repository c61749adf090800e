"""The sinks of one step hold the same rows, or `check` says how to write the pipeline."""

import pytest

from dpone import api
from testbed.fixtures_loads import large  # noqa: F401
from testbed.fixtures_python import *  # noqa: F403

DRAW = """
    class Row(Data):
        id: int
        v: int
    class Drawn(Row):
        luck: str
    class Draw(Transformation):
        rows: Input[Row]
        result: Output[Drawn]
    @Draw.implementation("polars", batches=True)
    def draw(rows):
        return rows.with_columns(luck=pl.lit(os.urandom(8).hex()))
    class Copy(Transformation):
        rows: Input[Row]
        result: Output[Row]
    @Copy.portable
    def copy(rows):
        return rows
    class P(Pipeline):
"""
FILE = 'type="file", path="t.csv"'
TABLE = 'type="clickhouse", connection_ref="warehouse", table="dw.a"'
CURSOR = f'{TABLE}, options=dict(incremental_column="v", lookback="0s")'
MERGE = 'strategy=dict(mode="incremental_merge", unique_key="id")'
APPEND = 'strategy=dict(mode="incremental_append")'
MASK = "options=dict(mask=dict(v='hash'))"
HOOK = "options=dict(hooks=dict(pre_hook=[dict(id='h', sql='INSERT INTO dw.a VALUES (2, 2)')]))"
NOT_SHARED = "DPONE_STEP_NOT_SHARED"


def sink(name, rows="drawn.result", more="", strategy="strategy=LOAD"):
    return (
        f'{name} = Sink({rows}, connection_ref="warehouse", table="dw.{name}", {strategy}, {more})'
    )


def pipeline(site, source, *lines, step="drawn = Draw.step(rows=raw)"):
    lines = [f"raw = Source(Row, {source})", step, *lines]
    site.python(DRAW + "".join(f"        {line}\n" for line in lines))


@pytest.fixture(autouse=True)
def source_table(site):
    site.dw.execute("CREATE TABLE dw.a ORDER BY id AS SELECT 1::Int64 AS id, 1::Int64 AS v")


@pytest.mark.slow
def test_behind_a_cursor(site):
    history = MERGE.replace('"incremental_merge"', '"scd2", delete_missing=True')
    pipeline(site, CURSOR, sink("t", strategy=MERGE), sink("u", strategy=history))
    site.load()
    site.dw.execute("DELETE FROM dw.a WHERE id = 1", "INSERT INTO dw.a VALUES (2, 2)")
    site.load()
    assert api.check().pipelines[0].plan.steps[0].source.cursor == "v"
    assert site.dw.rows() == site.dw.rows("id, v, luck", "u")
    assert site.dw.rows("id, isNull(__dpone__valid_to)", "u") == ["1|0", "2|1"]


@pytest.mark.slow
@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("sinks", ["t", "tu"])
def test_a_mirror_behind_a_step_can_trust_its_cursor(site, sinks):
    source = CURSOR.replace("lookback", 'changes="cursor", lookback')
    mirror = MERGE.replace('"id"', '"id", delete_missing=True')
    pipeline(site, source, *(sink(name, strategy=mirror) for name in sinks))
    site.dw.execute("INSERT INTO dw.a VALUES (2, 2), (3, 3)")
    site.load()
    site.dw.execute("DELETE FROM dw.a WHERE id = 1", "INSERT INTO dw.a VALUES (4, 4)")
    assert site.load().steps[0].read_by == "cursor"
    assert all(site.dw.rows("id", name) == ["2", "3", "4"] for name in sinks)


@pytest.mark.parametrize(
    ("options", "strategy", "said"),
    [
        ('changes="log"', MERGE, "cannot read a log"),
        ('changes="cursor"', MERGE, "without incremental_column"),
        ('changes="cursor", incremental_column="v"', APPEND, "does not apply changes"),
    ],
)
def test_changes_that_a_step_has_no_use_for(site, options, strategy, said):
    pipeline(site, f"{TABLE}, options=dict({options})", sink("t", strategy=strategy))
    [error] = api.check().errors
    assert said in error.message


@pytest.mark.slow
def test_behind_a_cursor_that_picks_the_interval(site):
    site.dw.execute(
        "CREATE OR REPLACE TABLE dw.a ORDER BY id AS"
        " SELECT number AS id, toDate('2025-01-01') + id AS v FROM numbers(2)"
    )
    replace = 'strategy=dict(mode="partition_replace"), options=dict(partition_by="toYear(v)")'
    source = f'{TABLE}, options=dict(incremental_column="v")'
    pipeline(site, source, sink("t", strategy=replace), sink("u", strategy=replace))
    path = site.root / "pipelines/py/pipeline.py"
    site.write(path, path.read_text().replace("v: int", "v: date"))
    for day in (1, 2):
        site.cli(f"run --interval-start 2025-01-0{day} --interval-end 2025-01-0{day + 1}")
    assert (site.dw.rows(), site.dw.rows("id")) == (site.dw.rows(table="u"), ["0", "1"])


def test_with_a_mask_a_pre_hook_and_other_things_to_wait_for(site, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    site.environment(mask_key={"env": "KEY"})
    pipeline(
        site,
        TABLE,
        sink("u", more=f"{MASK.replace('v=', 'luck=')}, depends_on=['first', 'last']").replace(
            "dw.", "open."
        ),
        sink("t", more=HOOK),
        sink("last", "t"),
        sink("first", "raw"),
    )
    assert [step.step for step in site.load().steps] == ["first", "drawn", "t", "last", "u"]
    hashed = "SELECT lower(hex(HMAC('sha256', luck, 'k'))) FROM dw.t"
    assert sorted(site.dw.client.query(f"SELECT id FROM open.u WHERE luck IN ({hashed})")) == [
        (1,),
        (2,),
    ]
    assert site.dw.client.query("SELECT name FROM system.tables WHERE database = 'open'") == [
        ("u",)
    ]


def test_what_every_sink_masks_is_masked_once_and_kept_nowhere_in_clear(site, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    site.environment(mask_key={"env": "KEY"})
    mask = "options=dict(mask=dict(luck='hash'))"
    pipeline(site, FILE, sink("t", more=mask), sink("u", more=mask, strategy=MERGE))
    site.load()
    assert site.dw.rows() == site.dw.rows(table="u") == site.dw.rows(table="t__drawn")
    assert site.dw.rows("length(luck)") == ["64", "64"]
    monkeypatch.setenv("KEY", "other")
    assert [error.code for error in api.run().errors] == ["DPONE_MASK_CHANGED"]


@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_outputs_with_columns_that_cannot_be_null(site, engine):
    site.environment(implementations=[engine])
    site.python(f"""
        class Row(Data):
            id: int
            v: int
        class Rich(Data):
            m: Annotated[str, "Map(String, UInt8)"]
            p: Annotated[str, "Tuple(a UInt8, b Date)"]
            j: Annotated[str, "JSON"]
        class Split(Transformation):
            rows: Input[Row]
            plain: Output[Row]
            rich: Output[Rich]
        @Split.implementation("polars")
        def split(rows):
            rich = dict(m=["{{'a':1}}"], p=["(1,'2025-01-01')"], j=['{{"a":1}}'])
            return dict(plain=rows, rich=pl.DataFrame(rich))
        @Split.implementation("sql")
        def in_sql():
            return dict(
                plain="SELECT * FROM rows",
                rich="SELECT map('a', 1) AS m, (1, toDate('2025-01-01')) AS p,"
                " CAST(map('a', 1), 'JSON') AS j",
            )
        class P(Pipeline):
            raw = Source(Row, {TABLE})
            halves = Split.step(rows=raw)
            {sink("t", "halves.plain")}
            {sink("u", "halves.rich")}
    """)
    assert [step.step for step in site.load().steps] == ["halves", "t", "u"]
    assert site.dw.rows() + site.dw.rows(table="u") == [
        "1|1",
        """{'a':1}|(1,'2025-01-01')|{"a":1}""",
    ]


def test_what_cannot_be_shared_fails_the_check_and_the_remedy_passes(site):
    append = 'strategy=dict(mode="incremental_append")'
    for source, one, other, why in [
        (FILE.replace("t.csv", "{interval_start:%Y}.csv"), {}, {}, "the run's interval"),
        (TABLE.replace("dw.a", "dw.t"), {}, {}, "reads the table of t"),
        (FILE, {"more": MASK}, {"rows": "copied.result", "more": MASK}, "would hold in clear"),
        (FILE, {}, {"more": f"{HOOK}, depends_on=['t']"}, "yet after t"),
        (CURSOR, {"strategy": MERGE}, {"strategy": append}, "gather in different ways"),
    ]:
        copied = ["copied = Copy.step(rows=drawn.result)"] * ("rows" in other)
        pipeline(site, source, *copied, sink("t", **one), sink("u", **other))
        [error] = [each for each in api.check().errors if each.code == NOT_SHARED]
        assert why in error.message
        pipeline(site, source, sink("t", **one), sink("u", "t"))
        assert api.check().errors == ()


def test_a_portable_step_over_a_loaded_table_may_run_twice(site):
    steps = "drawn = Copy.step(rows=first)", "again = Copy.step(rows=drawn.result)"
    sinks = sink("t", more=MASK), sink("u", "again.result", more=MASK)
    pipeline(site, FILE, *steps, *sinks, step=sink("first", "raw"))
    assert [step.name for step in api.check().pipelines[0].plan.steps] == ["first", "t", "u"]
    path = site.root / "pipelines/py/pipeline.py"
    site.write(path, path.read_text().replace("return rows\n", "return rows.sort('v').limit(1)\n"))
    assert [error.code for error in api.check().errors] == [NOT_SHARED]
