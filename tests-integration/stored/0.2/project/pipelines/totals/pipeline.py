from dpone.sdk import Data, Input, Output, Pipeline, Sink, Source, Transformation
from dpone.sdk import functions as F


class Order(Data):
    status: str


class Total(Data):
    status: str
    orders: int


class Count(Transformation):
    orders: Input[Order]
    result: Output[Total]


@Count.portable
def count(orders):
    return orders.groupBy("status").agg(F.count("status").alias("orders"))


class Totals(Pipeline):
    metadata = {"id": "totals"}

    orders = Source(Order, type="clickhouse", connection_ref="warehouse", table="analytics.orders")
    counted = Count.step(orders=orders)
    totals = Sink(
        counted.result,
        connection_ref="warehouse",
        table="marts.totals",
        strategy={"mode": "full_refresh"},
    )
