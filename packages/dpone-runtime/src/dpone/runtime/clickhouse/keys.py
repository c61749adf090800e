"""Matches rows by a key in which NULL is a value like any other."""

from collections.abc import Mapping

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.types import Type


def among(key: Mapping[str, Type], select: str) -> str:
    """The condition that these columns equal those of a row of the `select`, which gives only them.

    It is in brackets, because older servers read `NOT (id) IN …` as `not(id) IN …`.
    """
    plain = [name for name, of in key.items() if not of.nullable]
    if len(plain) == len(key):
        return f"(({sql.names(key)}) IN ({select}))"

    def test(value: str) -> str:
        return f"(({value}) IN (SELECT {value} FROM ({select})))"

    # Even nullIn leaves NULL out of its set, so only a digest is exact. The test before it lets
    # the sort key skip rows.
    first = sql.name(next(iter(key)))
    near = test(sql.names(plain)) if plain else f"({first} IS NULL OR {test(first)})"
    return f"({near} AND {test(sql.row(key))})"
