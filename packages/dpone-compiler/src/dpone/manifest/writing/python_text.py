"""A flow as the text of a pipeline.py."""

import json
from collections.abc import Mapping
from typing import Any

from dpone.manifest.grammar.documents import SETTINGS

_COPY = '''"""dpone reads the declarations here as text, and calls functions only in a run.

To change the rows on their way, give the source a Data model, and wire a Transformation between it
and the sink. The scaffold of the recipe file-to-clickhouse has one.
"""

from dpone.sdk import Pipeline, Sink, Source


class Load(Pipeline):
'''
_WITH_A_STEP = '''"""dpone reads this as text, and turns the portable function into SQL."""

from decimal import Decimal

from pydantic import Field

from dpone.sdk import Data, Input, Output, Parameter, Pipeline, Sink, Source, Transformation
from dpone.sdk import functions as F


class Order(Data):
    id: int
    status: str
    amount: Decimal = Field(max_digits=12, decimal_places=2)


class Keep(Transformation):
    orders: Input[Order]
    status: Parameter[str]
    result: Output[Order]


@Keep.portable
def keep(orders, status):
    return orders.filter(F.col("status") == status)


class Load(Pipeline):
'''
# The one recipe whose rows have known columns, which are those of its example file.
EXAMPLE_RECIPE = "file-to-clickhouse"


def python_files(flow: Mapping[str, Any], stem: str, *, example: bool) -> dict[str, Any]:
    """A pipeline.py that means what a flow does. The `example` adds a step, and a test of it."""

    def call(head: str, keys: Mapping[str, Any]) -> str:
        if "table" in keys and "." not in "".join(map(str, keys["table"].values())):
            keys = {**keys, "table": f"{keys['table']['schema']}.{keys['table']['name']}"}
        arguments = "".join(f"        {key}={_python(value)},\n" for key, value in keys.items())
        return f"    {head}\n{arguments}    )\n"

    text = (_WITH_A_STEP if example else _COPY) + "".join(
        f"    {key} = {_python(flow[key])}\n" for key in SETTINGS if key in flow
    )
    for number, process in enumerate(flow["processes"]):
        rows, sink = (f"{role}{number + 1 if number else ''}" for role in ("source", "sink"))
        rest = {key: value for key, value in process.items() if key not in ("source", "sink")}
        model = "\n        Order," * example
        text += "\n" + call(f"{rows} = Source({model}", process["source"])
        if example:
            text, rows = (
                f'{text}    paid = Keep.step(orders={rows}, status="paid")\n',
                "paid.result",
            )
        text += call(f"{sink} = Sink(\n        {rows},", process["sink"] | rest)
    return {f"{stem}.py": text, **(_test(flow["metadata"]["id"]) if example else {})}


def _test(id: str) -> dict[str, Any]:
    fixtures = f"fixtures/{id}"
    return {
        f"tests/{id}.test.yaml": {
            "kind": "dpone.test.v1",
            "name": "only_paid_orders_are_loaded",
            "pipeline": id,
            "input": {"fixture": f"{fixtures}/source.csv"},
            "expect": {"output_fixture": f"{fixtures}/expected.jsonl"},
        },
        f"tests/{fixtures}/expected.jsonl": [{"id": 1, "status": "paid", "amount": 19.9}],
    }


def _python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_python(k)}: {_python(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
