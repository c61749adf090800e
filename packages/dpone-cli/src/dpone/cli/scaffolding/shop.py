"""The demo's data: a small shop over two days, the same on every machine."""

from datetime import date, timedelta
from random import Random
from typing import NamedTuple

_COUNTRIES = ("Brazil", "Canada", "Germany", "India", "Japan", "Kenya")
_CUSTOMERS = 400
_ORDERS_A_DAY = (5000, 825)
_DELETE_ONE_IN = 200
_OPENING = date(2025, 3, 1)
_NEXT_STATUS = {"placed": "paid", "paid": "refunded"}


class _Order(NamedTuple):
    id: int
    customer_id: int
    status: str
    amount: str


def days() -> tuple[dict[str, str], dict[str, str]]:
    """The files that arrive on each day, by path. Day 2 also replaces day 1's orders."""
    # Of a generator's methods, only random() gives the same numbers in every Python version.
    chance = Random(2025).random

    def order(number: int) -> _Order:
        cents = 500 + int(chance() ** 2 * 24_500)
        status = "paid" if chance() < 0.9 else "placed"
        return _Order(number, 1 + int(chance() * _CUSTOMERS), status, f"{cents / 100:.2f}")

    customers = "id,country\n" + "".join(
        f"{number},{_COUNTRIES[int(chance() * len(_COUNTRIES))]}\n"
        for number in range(1, _CUSTOMERS + 1)
    )
    orders = [order(number) for number in range(1, sum(_ORDERS_A_DAY) + 1)]
    first, new = orders[: _ORDERS_A_DAY[0]], orders[_ORDERS_A_DAY[0] :]
    kept = [
        old._replace(status=_NEXT_STATUS[old.status])
        if chance() < (0.6 if old.status == "placed" else 0.02)
        else old
        for old in first
        if old.id % _DELETE_ONE_IN
    ]
    return {"data/customers.csv": customers, **_day(0, first)}, _day(0, kept) | _day(1, new)


def _day(number: int, orders: list[_Order]) -> dict[str, str]:
    day = str(_OPENING + timedelta(days=number))
    rows = [(*_Order._fields, "ordered_on"), *((*map(str, order), day) for order in orders)]
    return {f"data/orders_{day}.csv": "".join(",".join(row) + "\n" for row in rows)}
