"""The exports, as the standards' own tools read them."""

import json
import shutil
import subprocess
from pathlib import Path

import dtcs
import pytest
import yaml
from contractmodel import DataContract

from testbed.fixtures_python import *  # noqa: F403

EXAMPLE = Path(__file__).parents[1] / "examples" / "orders"
DPCS = "@eddiethedean/dpcs@0.13.1"
VALIDATE = """
import * as dpcs from "@eddiethedean/dpcs";
const texts = process.argv.slice(1);
console.log(JSON.stringify(texts.map(text => dpcs.validate_yaml(text).diagnostics)));
"""
JOINED = """
    class Order(Data):
        shop: str
        qty: int
        price: Decimal = Field(max_digits=9, decimal_places=2, ge=0)
    class Shop(Data):
        shop: str
        city: str
    class Total(Data):
        town: str
        orders: int
        total: Decimal | None = Field(max_digits=38, decimal_places=2)
    class Totals(Transformation):
        orders: Input[Order]
        shops: Input[Shop]
        least: Parameter[Decimal] = Decimal("1.5")
        result: Output[Total]
    @Totals.portable
    def totals(orders, shops, least):
        kept = orders.filter((orders.price >= least) & ~orders.shop.isin("x", "y")).distinct()
        towns = shops.select("shop", F.upper("city").alias("at")).withColumnRenamed("at", "town")
        counted = kept.withColumn("qty", F.when(F.col("qty") > 0, F.col("qty")).otherwise(1))
        return towns.join(counted, "shop").groupBy("town").agg(
            F.count("*").alias("orders"), F.sum(F.col("price") * F.col("qty")).alias("total")
        )
    class P(Pipeline):
        schedule = {"cron": "0 3 * * *"}
        orders = Source(Order, type="file", path="orders.jsonl")
        shops = Source(Shop, type="file", path="shops.jsonl")
        summed = Totals.step(orders=orders, shops=shops)
        t = Sink(summed.result, connection_ref="warehouse", table="dw.t", strategy=LOAD)
        u = Sink(summed.result, connection_ref="warehouse", table="dw.u", strategy=LOAD)
"""


@pytest.fixture(autouse=True)
def pipelines(site):
    shutil.copytree(EXAMPLE / "pipelines/orders", site.root / "pipelines/orders")
    site.python(JOINED)


def valid_dtcs(text):
    contract = dtcs.parse(text)["contract"]
    assert [d for d in dtcs.validate(contract)["diagnostics"] if d["severity"] == "error"] == []
    return contract


def test_dtcs_runs_a_portable_step_to_the_same_rows(site):
    orders = [
        ("a", 2, 1.5),
        ("a", 2, 1.5),
        ("a", 0, 4.25),
        ("b", 1, 1.25),
        ("x", 1, 9.5),
        ("c", 3, 2.5),
    ]
    rows = {
        "orders": [dict(zip(("shop", "qty", "price"), row, strict=True)) for row in orders],
        "shops": [
            {"shop": s, "city": c}
            for s, c in zip("abcx", ("Oslo", "Rom", "Köln", "Ulm"), strict=True)
        ],
    }
    for name, given in rows.items():
        site.write(f"{name}.jsonl", "\n".join(map(json.dumps, given)))
    site.cli("run py")
    exported = site.cli("contract export py --standard dtcs")
    exact = yaml.safe_load(exported)["inputs"][0]["dpone:columns"]["price"]
    assert exact == {"type": "Decimal(9, 2)", "bounds": {">=": "0"}}
    plan = dtcs.compile_plan(dtcs.plan_lower(valid_dtcs(exported))["plan"])["plan"]
    result = dtcs.runtime_execute(plan, {"orders_port": rows["orders"], "shops": rows["shops"]})
    theirs = [f"{r['town']}|{r['orders']}|{r['total']:g}" for r in result["outputs"]["result"]]
    assert sorted(theirs) == site.dw.rows() == ["KÖLN|1|7.5", "OSLO|2|7.25"]


NULLS = """
    class Row(Data):
        id: int
        v: int | None
    class Keep(Transformation):
        rows: Input[Row]
        result: Output[Row]
    @Keep.portable
    def keep(rows):
        return rows.{}
    class P(Pipeline):
        raw = Source(Row, type="file", path="t.csv")
        kept = Keep.step(rows=raw)
        t = Sink(kept.result, connection_ref="warehouse", table="dw.t", strategy=LOAD)
"""


def test_null_means_in_dtcs_what_it_does_in_the_step_or_the_actions_are_left_out(site):
    rows = [{"id": 1, "v": 5}, {"id": 2, "v": None}, {"id": 3, "v": 7}]
    for body, kept in {
        "filter(rows.v != 5)": [3],
        "filter(~rows.v.isin(5, 6))": [3],
        "filter(~((rows.v + 1 > 7) & (rows.id < 9)))": [1],
        "filter(F.when(rows.v < 6, 0).otherwise(1) == 1)": [2, 3],
        "withColumn('v', rows.v + 1)": "a calculation on v, which may be NULL",
        "groupBy('id').agg(F.sum('v').alias('v'))": "sum of v, which may be NULL",
        "agg(F.count('*').alias('id'), F.max('v').alias('v'))": "an aggregate with no groups",
    }.items():
        site.python(NULLS.format(body))
        contract = valid_dtcs(exported := site.cli("contract export py --standard dtcs"))
        if isinstance(kept, str):
            assert kept in yaml.safe_load(exported)["dpone:actionsLeftOut"]
            continue
        plan = dtcs.compile_plan(dtcs.plan_lower(contract)["plan"])["plan"]
        result = dtcs.runtime_execute(plan, {"rows": rows})["outputs"]["result"]
        assert [row["id"] for row in result] == kept, body


def test_each_step_is_valid_dtcs_and_says_what_is_left_out(site):
    documents = site.cli("contract export orders --standard dtcs").split("---\n")
    assert [valid_dtcs(each)["id"] for each in documents] == ["orders.cleaned", "orders.totals"]
    assert site.cli("contract export orders --standard dtcs --step totals") == documents[1]
    site.python(JOINED.replace('F.upper("city")', 'F.lpad("city", 9, ".")'))
    valid_dtcs(exported := site.cli("contract export py --standard dtcs"))
    assert "semanticActions" not in exported
    assert yaml.safe_load(exported)["dpone:actionsLeftOut"] == "DTCS cannot express lpad."


def test_contractmodel_reads_the_odcs(site):
    contract = DataContract.from_odcs_dict(yaml.safe_load(site.cli("contract export orders")))
    tables = {table.name: [each.name for each in table.children] for table in contract.fields}
    assert tables["revenue"] == ["country", "orders", "revenue"]


@pytest.mark.slow
def test_the_graph_is_valid_dpcs(site):
    site.cli("init pipeline plain --recipe postgres-to-clickhouse-incremental")
    texts = [site.cli(f"contract export {id} --standard dpcs") for id in ("orders", "py", "plain")]
    # Names that would give two things one ID, and a wait that passes through the shared step.
    clashing = JOINED.replace("summed", "load_t").replace('"dw.u",', '"dw.u", name="shops",')
    first = 'first = Sink(shops, connection_ref="warehouse", table="dw.s", strategy=LOAD)'
    site.python(clashing.replace('"dw.t",', '"dw.t", depends_on=["first"],') + f"        {first}")
    texts.append(site.cli("contract export py --standard dpcs"))
    assert {"from": "load_first", "to": "load_shops"} in yaml.safe_load(texts[-1])["controlFlow"]
    broken = texts[0].replace("steps.totals.inputs.orders", "steps.totals.inputs.other")
    install = [
        "npm",
        "install",
        "--silent",
        "--no-audit",
        "--ignore-scripts",
        "--prefix",
        ".",
        DPCS,
    ]
    subprocess.run(install, check=True)
    node = ["node", "--experimental-wasm-modules", "--input-type=module", "-e", VALIDATE]
    *found, refused = json.loads(subprocess.check_output([*node, *texts, broken], text=True))
    assert (found, bool(refused)) == ([[]] * 4, True)
    assert [step["id"] for step in yaml.safe_load(texts[1])["steps"]] == [
        "summed",
        "load_t",
        "load_u",
    ]
