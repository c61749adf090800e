"""Real Spark judges the portable subset, and runs steps. One test has it all, for one JVM."""

import os
import re

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from dpone import api
from dpone.manifest.python.portable import calls, frame_methods
from testbed import portable_cases as cases
from testbed.fixtures_python import *  # noqa: F403
from testbed.portable_programs import programs, rows
from testbed.spark import Judge, local_spark

PROGRAMS = int(os.environ.get("DPONE_TEST_PROGRAMS", "8"))
ON_SPARK = """
    class Row(Data):
        id: Annotated[int, "UInt8"]
        v: Annotated[Decimal | None, "Decimal(9, 2)"]
        at: datetime
        tags: list[str]
    class Out(Row):
        v: Annotated[Decimal | None, "Decimal(18, 6)"]
    class Tax(Transformation):
        rows: Input[Row]
        rate: Parameter[Decimal] = Decimal("1.19")
        result: Output[Out]
    @Tax.portable
    def tax(rows, rate):
        # The places of the quotient depend on the digits that Spark gives the rate.
        return rows.withColumn("v", F.col("v") / rate).withColumn("at", F.date_trunc("day", "at"))
    class Same(Transformation):
        rows: Input[Out]
        result: Output[Out]
    @Same.implementation("pyspark")
    def same(rows):
        note(type(rows).__module__)
        return rows.where("1 / id > 0")
    class P(Pipeline):
        raw = Source(Row, type="file", path="t.jsonl")
        taxed = Tax.step(rows=raw)
        kept = Same.step(rows=taxed.result)
        t = Sink(kept.result, connection_ref="warehouse", table="dw.t", strategy=LOAD)
"""


def test_every_operation_has_a_case():
    written = " ".join([cases.EXPRESSIONS, cases.WINDOWS, cases.AGGREGATES, *cases.PROGRAMS])
    written += cases.computing([], "one.groupBy().agg(")
    functions, methods = ({*re.findall(rf"{f}\.(\w+)\(", written)} for f in (r"\bF", r"(?<!\bF)"))
    assert {*calls.FUNCTION_NAMES} - functions == set()
    named = {*calls.METHOD_NAMES, *frame_methods.FRAME_METHODS, *frame_methods.GROUP_METHODS}
    assert set(filter(str.isidentifier, named)) - methods == set()


@pytest.mark.slow
def test_with_real_spark(site, monkeypatch):
    with local_spark(site.root) as (spark, url):
        judge = Judge(spark, site.dw.client, site.root)
        each_operation_means_the_same(judge)
        generated_programs_mean_the_same(judge)
        monkeypatch.setenv("SPARK_URL", url)
        steps_run_here_and_through_connect(site)


def each_operation_means_the_same(judge):
    judge.hold(one=cases.ONE, two=cases.TWO)
    aggregates = cases.listed(cases.AGGREGATES)
    for body in (
        cases.computing(cases.listed(cases.EXPRESSIONS)),
        cases.computing(cases.listed(cases.WINDOWS)),
        cases.computing(aggregates, 'one.groupBy("k").agg('),
        cases.computing(aggregates, "one.filter(id < 0).agg("),
        *cases.PROGRAMS,
    ):
        assert judge.verdict(body) == "same", body
    for case in cases.listed(cases.FAILURES):
        assert judge.verdict(cases.computing([case])) == "both fail", case


def generated_programs_mean_the_same(judge):
    @seed(28)
    @settings(
        max_examples=PROGRAMS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(), rows, rows)
    def agree(body, one, two):
        judge.hold(one=one, two=two)
        assert judge.verdict(body) in ("same", "both fail")

    agree()


def steps_run_here_and_through_connect(site):
    site.python(ON_SPARK)
    row = '{"id": 1, "v": 1.05, "at": "2025-03-30 23:30:00", "tags": ["a", "я"]}\n'
    site.write("t.jsonl", row + '{"id": 2, "v": null, "at": "1969-12-31 12:00:00", "tags": []}\n')
    remote = {"implementations": ["pyspark"], "spark": {"env": "SPARK_URL"}}
    # In the first, ClickHouse runs the portable step.
    for keys in ({}, {"implementations": ["pyspark"]}, remote):
        site.environment(**keys)
        assert ("tax() in pyspark" in site.cli("plan")) == bool(keys)
        site.dw.execute("DROP TABLE IF EXISTS dw.t")
        site.load()
        assert site.dw.rows("id, ifNull(v, -1), at, tags") == [
            "1|0.882353|2025-03-30 00:00:00.000000|['a','я']",
            "2|-1|1969-12-31 00:00:00.000000|[]",
        ]
    assert [module.split(".")[2] for module in site.notes] == ["classic", "classic", "connect"]
    site.write("t.jsonl", row.replace('"id": 1', '"id": 0'))
    [error] = api.run().errors
    assert (error.code, "DIVIDE_BY_ZERO" in error.message) == ("DPONE_PYTHON_FAILED", True)
