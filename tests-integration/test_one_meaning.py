"""A pipeline.py gives the same rows, or the same failure, whichever engine runs its steps."""

import json

import pytest

from dpone import api
from dpone.api import inspecting
from dpone.cli.main import invoke
from dpone.runtime.sample.confine import outward_calls
from testbed.fixtures_python import *  # noqa: F403

TABLE = 'type="clickhouse", connection_ref="warehouse", table="dw.a"'
FILE = 'type="file", path="t.csv"'
SINK = 'connection_ref="warehouse", strategy=LOAD'
CHAIN = """
    class Row(Data):
        id: int
        v: {given}
    class Half(Data):
        id: int
        v: {between}
    class First(Transformation):
        rows: Input[Row]
        result: Output[Half]
    @First.implementation("sql")
    def first():
        return "SELECT id, {value} AS v FROM rows"
    class Second(Transformation):
        rows: Input[Half]
        result: Output[Half]
    @Second.portable
    def second(rows):
        return rows.filter(F.col("id") > 1)
    class P(Pipeline):
        raw = Source(Row, {source})
        one = First.step(rows=raw)
        two = Second.step(rows=one.result)
        t = Sink(two.result, connection_ref="warehouse", table="dw.t", strategy=LOAD)
"""
MONEY = "Annotated[Decimal, 'Decimal(3, 1)']"


def codes():
    return [error.code for error in api.run().errors]


@pytest.mark.parametrize(
    ("source", "parts", "fault"),
    [
        (TABLE, {"between": "int = Field(ge=1)", "value": "v - 5"}, "not >= 1"),
        (FILE, {"between": "int = Field(ge=1)", "value": "v - 5"}, "not >= 1"),
        (TABLE, {"between": "Literal[7]"}, "other than 7"),
        (TABLE, {"given": "int = Field(gt=5)"}, "In the input rows of one"),
        (FILE, {"given": "int = Field(gt=5)"}, "In the input rows of one"),
        (TABLE, {"value": "nullIf(v, 7)"}, "is NULL"),
        (TABLE, {"value": "v / 2"}, "cannot hold exactly"),
        (TABLE, {"between": "Annotated[int, 'UInt32']", "value": "-v"}, "cannot hold exactly"),
        (TABLE, {"between": MONEY, "value": "v * 100"}, "cannot hold exactly"),
        (TABLE, {"between": MONEY, "value": "toDecimal64(v, 2) / 4"}, "cannot hold exactly"),
    ],
)
def test_rows_between_sql_steps_are_held_to_their_model(site, source, parts, fault):
    site.dw.execute(
        "CREATE TABLE dw.a ORDER BY id AS SELECT number + 1 AS id, 3 + 2 * id AS v FROM numbers(2)"
    )
    site.python(
        CHAIN.format(**{"given": "int", "between": "int", "value": "v"} | parts, source=source)
    )
    [error] = api.run().errors
    assert (error.code, fault in error.message) == ("DPONE_DATA_MISMATCH", True), error.message
    assert (site.dw.types(), site.dw.leftovers()) == ({}, [])


def test_sql_takes_rows_from_a_file_a_database_and_a_python_step(site, pg, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    pg.execute("CREATE TABLE t AS SELECT 3 AS id, 30 AS v")
    site.dw.execute("CREATE TABLE dw.a ORDER BY id AS SELECT 4 AS id, 40 AS v")
    site.write(
        "pipelines/py/all.sql",
        "SELECT * FROM a UNION ALL SELECT * FROM b UNION ALL SELECT * FROM c",
    )
    site.python(f"""
        class Row(Data):
            id: int
            v: int
        class Twice(Transformation):
            rows: Input[Row]
            result: Output[Row]
        @Twice.implementation("polars")
        def twice(rows):
            return rows.with_columns(pl.col("v") * 2)
        class All(Transformation):
            a: Input[Row]
            b: Input[Row]
            c: Input[Row]
            result: Output[Row]
        @All.implementation("sql")
        def every():
            return SqlFile("all.sql")
        class P(Pipeline):
            files: Source[Row] = Source(Row, {FILE})
            shop = Source(Row, type="postgres", connection_ref="shop", table="public.t")
            near = Source(Row, {TABLE})
            doubled = Twice.step(rows=files)
            united = All.step(a=doubled.result, b=shop, c=near)
            again = Twice.step(rows=united.result)
            t: Sink[Row] = Sink(again.result, table="dw.t", {SINK})
    """)
    assert "united: sql on warehouse, with doubled, shop staged there first" in site.cli("plan")
    site.load()
    assert (site.dw.rows(), site.dw.leftovers()) == (["1|20", "2|28", "3|60", "4|80"], [])


def test_staged_sql_is_confined_in_a_sample_and_in_a_test(site):
    value = "(SELECT count() FROM file('other.csv'))"
    site.python(CHAIN.format(given="int", between="int", value=value, source=FILE))
    assert outward_calls(api.check().pipelines[0].plan.steps, site.dw.bindings) == {"file()"}
    site.dw.client.close()
    test = {"kind": "dpone.test.v1", "pipeline": "py", "expect": {"rows": 1}}
    site.write("tests/t.test.yaml", json.dumps(test | {"input": {"fixture": "../t.csv"}}))
    assert [error.code for error in api.test().errors] == ["DPONE_TEST_NOT_HERMETIC"]


@pytest.mark.parametrize(("total", "status"), [("pl.col('v').sum()", 1), ("total", 0)])
def test_a_test_runs_every_implementation_on_one_fixture(site, total, status):
    site.write("t.csv", "id,v\n1,5\n2,\n")
    site.python(f"""
        class Row(Data):
            id: int
            v: int | None
        class Sum(Transformation):
            rows: Input[Row]
            result: Output[Row]
        @Sum.implementation("sql")
        def in_sql():
            return "SELECT id, sum(v) AS v FROM rows GROUP BY id"
        total = pl.when(pl.col("v").count() > 0).then(pl.col("v").sum())
        @Sum.implementation("polars")
        def in_polars(rows):
            return rows.group_by("id").agg(v={total})
        class P(Pipeline):
            raw = Source(Row, {TABLE})
            summed = Sum.step(rows=raw)
            t = Sink(summed.result, table="dw.t", {SINK})
    """)
    site.dw.client.close()  # A process has one embedded engine open at a time.
    given = {"fixture": "../t.csv"} if status else {"tables": {"dw.a": "../t.csv"}}
    test = {"kind": "dpone.test.v1", "pipeline": "py", "input": given, "expect": {"rows": 2}}
    site.write("tests/t.test.yaml", json.dumps(test))
    [result] = api.test().tests
    if status:
        assert "polars lacks 1 of the rows that sql gives" in result.errors[0].message
        assert (result.difference.missing, result.difference.unexpected) == (
            (("2", None),),
            (("2", "0"),),
        )
    assert result.passed == (not status)


def test_a_step_that_feeds_two_sinks_runs_once(site):
    wiring = f'u = Sink(changed.result, table="dw.u", {SINK})'
    site.step("note('called') or rows.with_columns(v=int.from_bytes(os.urandom(4)))", wiring=wiring)
    report = site.load()
    assert [step.step for step in report.steps] == ["changed", "t", "u"]
    assert (site.notes, len(site.dw.rows())) == (["called"], 2)
    assert site.dw.rows() == site.dw.rows(table="u")
    site.dw.client.close()
    test = {"kind": "dpone.test.v1", "pipeline": "py", "process": "u", "expect": {"rows": 2}}
    site.write("tests/t.test.yaml", json.dumps(test | {"input": {"fixture": "../t.csv"}}))
    site.cli("test")


def test_sinks_share_a_step_whatever_they_wait_for_together_or_do_afterwards(site):
    site.write("t.csv", "id,interval_start\n1,5\n")
    hooks = "options=dict(hooks=dict(post_hook=[dict(id='h', sql='SELECT 1')]))"
    site.python(f"""
        class Row(Data):
            id: int
            interval_start: int
        class Draw(Transformation):
            rows: Input[Row]
            result: Output[Row]
        @Draw.implementation("sql")
        def draw():
            return "SELECT rand() AS id, interval_start FROM rows"
        class P(Pipeline):
            raw = Source(Row, {FILE})
            drawn = Draw.step(rows=raw)
            t = Sink(drawn.result, table="dw.t", {SINK}, depends_on=["first"], {hooks})
            u = Sink(drawn.result, table="dw.u", {SINK}, depends_on=["first"])
            first = Sink(raw, table="dw.first", {SINK})
    """)
    assert [step.step for step in site.load().steps] == ["first", "drawn", "t", "u"]
    assert site.dw.rows() == site.dw.rows(table="u") != []


def test_verify_stages_the_input_of_sql_steps_and_calls_no_python(site):
    def verified():
        [verdict] = inspecting.verify()
        assert site.dw.leftovers() == []
        return [error.code for error in verdict.errors]

    site.python(CHAIN.format(given="int", between="int", value="v", source=FILE))
    site.load()
    assert verified() == []
    site.write("t.csv", "id,v\n2,8\n")
    assert verified() == ["DPONE_VERIFY_DIFFERS"]
    site.step()
    assert verified() == ["DPONE_PYTHON_NOT_RUN"]


@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_the_outputs_of_a_step_come_from_one_run_of_it(site, engine):
    site.environment(implementations=[engine])
    site.python(f"""
        class Row(Data):
            id: int
            v: int
        class Listed(Data):
            id: int
            output: list[int]
        class Split(Transformation):
            rows: Input[Row]
            some: Output[Row]
            rest: Output[Listed]
        @Split.implementation("polars")
        def split(rows):
            note("called")
            return dict(some=rows[:1], rest=rows[1:].select("id", output=pl.concat_list("v")))
        @Split.implementation("sql")
        def in_sql():
            return dict(
                some="SELECT * FROM rows WHERE id = 1",
                rest="SELECT id, [v] AS output FROM rows WHERE id > 1",
            )
        class P(Pipeline):
            raw = Source(Row, {FILE})
            halves = Split.step(rows=raw)
            t = Sink(halves.some, table="dw.t", {SINK})
            u = Sink(halves.rest, table="dw.u", {SINK})
    """)
    assert [step.step for step in site.load().steps] == ["halves", "t", "u"]
    assert (site.dw.rows(), site.dw.rows(table="u")) == (["1|5"], ["2|[7]"])
    assert engine == "sql" or site.notes == ["called"]


def test_a_comment_changes_no_fingerprint_and_reads_nothing_again(site, pg, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", pg.url)
    pg.execute(
        "CREATE TABLE t AS SELECT id, date '2020-01-01' + id AS v FROM generate_series(1, 5) id"
    )
    site.step(given="date", batches=True)
    path = site.root / "pipelines/py/pipeline.py"
    source = (
        '"postgres", connection_ref="shop", table="public.t", options={"incremental_column": "v"}'
    )
    text = path.read_text().replace('"file", path="t.csv"', source)
    text = text.replace('"full_refresh"', '"incremental_merge", "unique_key": "id"')
    seen = []
    for edited in (
        text,
        f'# Why.\n\n"""What."""\n{text}',
        text.replace("return rows", "return rows.clone()"),
    ):
        site.write(path, edited)
        fingerprint = api.check().pipelines[0].compilation.semantic_fingerprint
        seen.append((fingerprint, site.load().steps[0].rows_read))
    assert seen[0][0] == seen[1][0] != seen[2][0]
    assert seen[0][1] == seen[2][1] == 5 > seen[1][1]


def test_models_and_helpers_may_be_in_files_beside_the_pipeline(site):
    site.write(
        "pipelines/py/models.py",
        "from dpone.sdk import Data\nclass Row(Data):\n    id: int\n    v: int\n",
    )
    site.write(
        "pipelines/py/sums.py",
        "def plus(rows, n):\n    return rows.with_columns(v=rows['v'] + 10 // n)\n",
    )
    steps = """\
from dpone.sdk import Input, Output, Parameter, Transformation
import models as m
from .sums import plus
class Add(Transformation):
    rows: Input[m.Row]
    n: Parameter[int]
    result: Output[m.Row]
@Add.implementation("polars")
def add(rows, n):
    return plus(rows, n)
"""
    site.write("pipelines/py/steps.py", steps)
    pipeline = f"""
        from models import Row as Raw
        from . import steps
        class P(Pipeline):
            raw = Source(Raw, {FILE})
            added = steps.Add.step(rows=raw, n=5)
            t = Sink(added.result, table="dw.t", {SINK})
    """
    site.python(pipeline)
    site.load()
    assert site.dw.rows() == ["1|7", "2|9"]
    site.python(pipeline.replace("n=5", "n=0"))
    [error] = api.run().errors
    assert (error.path, error.line) == ("pipelines/py/sums.py", 2)
    site.write("pipelines/py/steps.py", steps.replace("Output[m.Row]", "Output[Row]"))
    [error] = api.check().errors
    assert (error.path, error.line, "not imported" in error.message) == (
        "pipelines/py/steps.py",
        7,
        True,
    )


@pytest.mark.slow
def test_lists_enums_and_exact_parameters_serve_every_engine(site):
    site.dw.execute(
        "CREATE TABLE dw.a (id Int64, tags Array(String), sizes Array(Nullable(Int32)),"
        " kind Enum('a', 'b', 'c'), v Decimal(9, 2)) ORDER BY id",
        r"INSERT INTO dw.a VALUES (1, ['it\'s, [я]', '\01', 'NULL'], [1, NULL], 'a', 0.1),"
        " (2, [], [], 'b', 0.3), (3, [], [], 'a', 0.09), (4, [], [], 'c', 5)",
    )
    site.python(f"""
        from enum import StrEnum
        class Kind(StrEnum):
            A = "a"
            B = "b"
            C = "c"
        class Row(Data):
            id: int
            tags: list[str]
            sizes: list[int | None]
            kind: Kind
            v: Decimal = Field(max_digits=9, decimal_places=2)
        class Keep(Transformation):
            rows: Input[Row]
            least: Parameter[Decimal] = Decimal("0.10")
            kinds: Parameter[list[str]] = ["a", "b"]
            result: Output[Row]
        @Keep.portable
        def keep(rows, least, kinds):
            return rows.filter((rows.v >= least) & rows.kind.isin(kinds))
        @Keep.implementation("polars")
        def in_polars(rows, least, kinds):
            return rows.filter(pl.col("v") >= least, pl.col("kind").is_in(kinds))
        @Keep.implementation("pandas")
        def in_pandas(rows, least, kinds):
            return rows[(rows.v >= least) & rows.kind.isin(kinds)]
        class Again(Transformation):
            rows: Input[Row]
            least: Parameter[Decimal] = Decimal("0.1")
            ids: Parameter[list[int]] = [1, 2, -3]
            result: Output[Row]
        @Again.implementation("sql")
        def again():
            return "SELECT * FROM rows WHERE v >= {{{{ least }}}} AND id IN {{{{ ids }}}}"
        @Again.implementation("polars")
        def same(rows, least, ids):
            return rows
        class P(Pipeline):
            raw = Source(Row, {TABLE})
            kept = Keep.step(rows=raw)
            last = Again.step(rows=kept.result)
            t = Sink(last.result, table="dw.t", {SINK})
    """)
    for engines in (["sql"], ["polars"], ["pandas", "polars"]):
        site.environment(implementations=engines)
        site.dw.execute("DROP TABLE IF EXISTS dw.t")
        site.load()
        assert site.dw.rows() == site.dw.rows(table="a")[:2]
    assert [site.dw.types()[name] for name in ("tags", "kind")] == ["Array(String)", "String"]


def test_a_view_may_be_of_portable_steps(site):
    site.dw.execute("CREATE TABLE dw.a ORDER BY id AS SELECT number AS id, 5 AS v FROM numbers(3)")
    text = CHAIN.format(given="int", between="int", value="v", source=TABLE)
    site.python(text.replace("strategy=LOAD", "strategy={'mode': 'view'}"))
    site.environment(implementations=["pyspark"])
    site.load()
    site.dw.execute("INSERT INTO dw.a VALUES (9, 1)")
    assert site.dw.rows() == ["2|5", "9|1"]


def test_a_portable_step_fails_where_spark_would(site):
    text = CHAIN.format(given="int", between="int", value="v", source=FILE)
    site.python(text.replace('F.col("id") > 1', '1 / (F.col("v") - 7) > 0'))
    assert codes() == ["DPONE_PORTABLE_FAILED"]


@pytest.mark.slow
def test_the_scaffold_has_a_model_a_step_and_a_test(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    recipe = "--recipe file-to-clickhouse --authoring python"
    assert [invoke(line.split()) for line in (f"init pipeline ab {recipe}", "test")] == [0, 0]
    assert [step.rows_loaded for step in api.run().steps] == [2]
