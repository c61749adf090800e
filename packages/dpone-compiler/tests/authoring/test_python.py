"""A pipeline.py is read as text: its subset, its ports, and the steps that it becomes."""

import pytest

PATH = "pipelines/orders/pipeline.py"
BASE = '''\
from decimal import Decimal
from pydantic import Field
from dpone.sdk import Data, Input, Output, Parameter, Pipeline, Sink, Source, Transformation
LOAD = {"mode": "full_refresh"}
class Row(Data):
    id: int
    note: str | None = None
class Other(Data):
    id: str
class Keep(Transformation):
    rows: Input[Row]
    least: Parameter[int] = 0
    result: Output[Row]
@Keep.implementation("polars")
def keep(rows, least): ...
class Nest(Transformation):
    rows: Input[Row]
    more: Input[Row]
    word: Parameter[str] = "it's {{ text }}"
    result: Output[Row]
@Nest.implementation("sql")
def nest():
    return """SELECT * FROM rows WHERE note != {{ word }}
        UNION ALL SELECT id, note FROM more"""
class Orders(Pipeline):
    raw = Source(Row, type="clickhouse", connection_ref="warehouse", table="raw.a")
    far = Source(Row, type="clickhouse", connection_ref="warehouse", table="raw.b")
    first = Nest.step(rows=raw, more=far)
    second = Nest.step(rows=first.result, more=raw)
    kept = Keep.step(rows=second.result, least=1)
    load = Sink(kept.result, connection_ref="warehouse", table="dw.t", strategy=LOAD)
'''
UNSUPPORTED, PORT = "PYTHON_UNSUPPORTED", "PORT_MISMATCH"
FAR = 'far = Source(Row, type="clickhouse", connection_ref="warehouse"'


def test_adjacent_sql_steps_nest_under_a_python_step(work):
    work.write(PATH, BASE)
    pipeline = work.pipeline()
    [step] = pipeline.plan.steps
    query = step.source.inputs[0].source
    assert (step.source.name, step.source.parameters) == ("kept", {"least": 1})
    assert (query.stages, [*map(str, query.reads)]) == (("first", "second"), ["raw.a", "raw.b"])
    assert r"note != 'it\'s {{ text }}'" in query.sql
    assert step.target.column_types == {"id": "Int64", "note": "Nullable(String)"}
    assert (pipeline.compilation.authoring_mode, pipeline.plan.program.text) == ("python", BASE)


def test_a_preference_picks_only_among_what_can_run(work):
    both = BASE.replace(
        "class Orders", '@Nest.implementation("pandas")\ndef f(rows, more, word): ...\nclass Orders'
    )
    work.write(PATH, both)
    second = work.step().source.inputs[0].source
    assert second.implemented(()).stages == ("first", "second")
    assert second.implemented(("pandas",)).functions[0].name == "f"
    work.write(PATH, both.replace(FAR, FAR.replace("warehouse", "abroad")))
    assert work.step().source.inputs[0].source.implemented(("sql",)).kind == "python"


@pytest.mark.parametrize(
    ("old", "new", "code", "line"),
    [
        ("rows: Input[Row]\n    least", "rows: Input[Other]\n    least", PORT, 30),
        ("note: str | None = None", "note: dict", UNSUPPORTED, 7),
        ("note: str | None = None", "note: Decimal", UNSUPPORTED, 7),
        ("note: str | None = None", "note: str = 'x'", UNSUPPORTED, 7),
        ("note: str | None = None", "note: str = Field(pattern='x')", UNSUPPORTED, 7),
        ("note: str | None = None", "note: str = Field(None)", UNSUPPORTED, 7),
        ("note: str | None = None", "str: str | None = None", UNSUPPORTED, 7),
        ("note: str | None = None", "note: int | str", UNSUPPORTED, 7),
        ("note: str | None = None", "note: int = Field(ge=Decimal('1) OR (1'))", UNSUPPORTED, 7),
        ("note: str | None = None", "def check(self): ...", UNSUPPORTED, 7),
        ("least=1", "lest=1", PORT, 30),
        ("least=1", "least='1'", PORT, 30),
        ("least=1", "least=1 + 1", UNSUPPORTED, 30),
        ("least=1", "**LOAD", UNSUPPORTED, 30),
        ("rows=second.result, ", "", PORT, 30),
        ("second.result", "second.reslt", PORT, 30),
        ("second.result", "load", "PYTHON_NAME_UNKNOWN", 30),
        ("keep(rows, least)", "keep(row, least)", PORT, 15),
        ("keep(rows, least)", "keep(rows)", PORT, 15),
        ('"polars"', '"spark"', UNSUPPORTED, 14),
        ('@Keep.implementation("polars")', "", "STEP_UNRUNNABLE", 30),
        ("more=far", "more=raw", "PORT_UNUSED", 27),
        ("far = Source(Row,", "far = Source(", PORT, 28),
        ("SELECT * FROM rows", "SELECT id, note AS notes FROM rows", PORT, 23),
        ("!= {{ word }}", "!= '{{ word }}'", "SQL_INVALID", 23),
        ("!= {{ word }}", '!= "{{ word }}"', "SQL_INVALID", 23),
        ("note: str | None = None", "note: list[str] | None", UNSUPPORTED, 7),
        ("note: str | None = None", "note: list[list[str]]", UNSUPPORTED, 7),
        ('"raw.a"', '"raw.a", options={"incremental_column": "id"}', "STEP_NOT_INCREMENTAL", 28),
        ('table="raw.b"', 'table="raw.b", optons={}', "KEY_UNKNOWN", 27),
        ("SELECT id, note", "SELECT id, noet", "COLUMN_UNKNOWN", 24),
        ("FROM more", "FROM mor", PORT, 23),
        ("FROM more", "FROM more; DROP TABLE raw.a", "SQL_NOT_READ_ONLY", 24),
        ('return """', 'return f"""{LOAD}', UNSUPPORTED, 23),
        ("class Row", "LOAD['mode'] = 'x'\nclass Row", UNSUPPORTED, 32),
        ("class Row", "from . import shared\nclass Row", UNSUPPORTED, 5),
        ("class Row", "if LOAD:\n    class Late(Data): ...\nclass Row", UNSUPPORTED, 6),
        ("    kept =", "    for n in (1, 2): ...\n    kept =", UNSUPPORTED, 30),
        ("strategy=LOAD", "strategy={'mode': 'full_refersh'}", "VALUE_INVALID", 31),
        ("strategy=LOAD", "strategy=LOAD, options={'order_by': 'di'}", "COLUMN_UNKNOWN", 31),
        ("class Orders(Pipeline)", "class Orders", UNSUPPORTED, None),
        ("least=1", "least=1, least=2", "PYTHON_INVALID", 30),
    ],
)
def test_a_mistake_has_a_line(work, old, new, code, line):
    assert old in BASE
    work.write(PATH, BASE.replace(old, new))
    [problem] = [each for each in work.problems() if each.code != "DPONE_KEY_CONFLICT"]
    assert (problem.code, problem.path, problem.line) == (f"DPONE_{code}", PATH, line)


def test_mistakes_are_reported_together(work):
    work.write(PATH, BASE.replace("id: str", "id: set").replace("least=1", "least=None"))
    assert [problem.line for problem in work.problems()] == [9, 30]


@pytest.mark.parametrize(
    "saved", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_plain_copy_is_its_yaml_twin(work, saved):
    twin = work.flow("orders")
    expected = work.pipeline()
    twin.unlink()
    text = """from dpone import sdk
class Orders(sdk.Pipeline):
    raw = sdk.Source(type="postgres", connection_ref="shop", table="public.orders")
    orders = sdk.Sink(
        raw, connection_ref="warehouse", table="analytics.orders", strategy={"mode": "full_refresh"}
    )
"""
    work.write(PATH, saved(text))
    found = work.pipeline()
    assert found.compilation.semantic_fingerprint == expected.compilation.semantic_fingerprint
    assert (found.plan.steps, found.plan.program) == (expected.plan.steps, None)


def test_everyday_spellings_mean_the_same(work):
    plain = "amount: Decimal | None = Field(max_digits=9, decimal_places=2, ge=0.01)"
    work.write(PATH, BASE.replace("    note: str |", f"    {plain}\n    note: str |"))
    expected = work.step()
    aliases = """from typing import Annotated, Optional, Union
Money = Annotated[Decimal, Field(max_digits=9, decimal_places=2, ge=Decimal("0.01"))]
SCHEMA = "dw"
LOAD = dict(mode="full_refresh")"""
    columns = """id: int = Field(...)
    "The key."
    amount: Optional[Money] = Field(default=None)
    note: Union[None, str] = Field(None)
    ..."""
    text = BASE.replace('LOAD = {"mode": "full_refresh"}', aliases)
    text = text.replace("id: int\n    note: str | None = None", columns)
    work.write(PATH, text.replace('"dw.t"', 'f"{SCHEMA}.t"'))
    found = work.step()
    assert (found.source.model, found.target) == (expected.source.model, expected.target)


@pytest.mark.parametrize(
    ("ports", "body", "cause"),
    [
        (["rows"], "rows.filter(id=1)", None),
        (["rows"], "rows.pipe(totals)", "it calls group_by()"),
        (["rows", "more"], "rows.join(more, 'id')", "it has several inputs"),
    ],
)
def test_a_cursor_passes_only_a_step_that_takes_each_row_by_itself(work, ports, body, cause):
    wires = dict(zip(ports, ("raw", "stock"), strict=False))
    text = f"""{BASE.partition("class Keep")[0]}
class Each(Transformation):
    {"; ".join(f"{port}: Input[Row]" for port in ports)}
    result: Output[Row]
def totals(rows): return rows.group_by("note").max()
@Each.implementation("polars", batches=True)
def each({", ".join(ports)}): return {body}
class Orders(Pipeline):
    raw = Source(Row, type="postgres", connection_ref="shop", table="public.a",
        options={{"incremental_column": "id"}})
    stock = Source(Row, type="postgres", connection_ref="shop", table="public.b")
    copy = Sink(stock, connection_ref="warehouse", table="dw.b", strategy=LOAD)
    done = Each.step({", ".join(f"{port}={wire}" for port, wire in wires.items())})
    load = Sink(done.result, connection_ref="warehouse", table="dw.t",
        strategy={{"mode": "incremental_append"}})
"""
    work.write(PATH, text)
    if cause:
        assert cause in work.problem().message
    else:
        assert [step.source.cursor for step in work.pipeline().plan.steps] == [None, "id"]


@pytest.mark.parametrize(
    ("old", "new", "reads"),
    [
        (
            "",
            "",
            {"second": {"raw.a", "raw.b"}, "load": {"dw.u__second"}, "more": {"dw.u__second"}},
        ),
        ("more = Sink(second", "more = Sink(kept", {"kept", "load", "more"}),
        ('"dw.u",', '"dw.u", name="second",', {"second_rows", "load", "second"}),
        ('"dw.u",', '"dw.u", depends_on=["load"],', {"second", "load", "more"}),
    ],
)
def test_rows_for_two_sinks_get_a_process(work, old, new, reads):
    more = '    more = Sink(second.result, connection_ref="warehouse", table="dw.u", strategy=LOAD)'
    work.write(PATH, (BASE + more).replace(old, new))
    found = {s.name: {str(t) for _, t in s.source.tables} for s in work.pipeline().plan.steps}
    assert (found if isinstance(reads, dict) else {*found}) == reads
