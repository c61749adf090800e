"""Compares staged rows with the target's, value for value, inside ClickHouse."""

from collections.abc import Sequence
from typing import Literal

from dpone.contracts.model import Model
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.keys import among
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.stage import Staged
from dpone.runtime.inspect.pending import Pending
from dpone.runtime.inspect.stored import Sides, as_stored
from dpone.runtime.sources.field import Field

Kind = Literal["missing", "extra", "differing", "repeated", "unfit", "pending"]


class Example(Model):
    """A key, or without one a whole row. `detail` lists its differing columns, or a reason."""

    values: dict[str, str | None]
    detail: tuple[str, ...] = ()


class Difference(Model):
    """`columns` counts, for each, the keys that differ in it."""

    kind: Kind
    count: int
    examples: tuple[Example, ...]
    columns: dict[str, int] = {}


def compare(
    attempt: Attempt,
    staged: Staged,
    info: TableInfo,
    within: str,
    limit: int,
    pending: Pending | None,
    superseded: Sequence[str],
) -> list[Difference]:
    """How the target's rows `within` a condition differ from the staged ones.

    `superseded` are queries for the keys of which the target rightly has a newer version.
    """
    schema, target, fields = attempt.schema, attempt.step.target, attempt.compared
    # Under names of our own, no column can clash with another word in these queries.
    named = {f"__dpone__{number}": field for number, field in enumerate(fields)}
    by_name = {field.name: alias for alias, field in named.items()}
    key = [by_name[name] for name in target.strategy.unique_key]
    shown = {alias: named[alias] for alias in key} or named
    sides = _both_sides(named, as_stored(attempt, staged.table, info, within))
    rows = staged.rows + schema.count(target.table.name, within)
    slices = attempt.scratch.sliced(sides, [f"{alias}_" for alias in shown], rows)
    if key:
        selects = [_by_key(named, key, each) for each in slices]
        if staged.rejects:
            # The target may hold an older version of a rejected row.
            rejected = f"SELECT __dpone__key FROM {schema.sql(staged.rejects)}"
            wanted = f"kind != 'extra' OR toString(tuple({', '.join(key)})) NOT IN ({rejected})"
            selects = [f"SELECT * FROM ({each}) WHERE {wanted}" for each in selects]
        if superseded:
            digest = sql.row(target.strategy.unique_key)
            newer = attempt.scratch.select_into(
                "superseded", [f"SELECT {digest} AS digest FROM ({each})" for each in superseded]
            )
            wanted = f"{sql.row(key)} NOT IN (SELECT digest FROM {schema.sql(newer)})"
            selects = [f"SELECT * FROM ({each}) WHERE {wanted}" for each in selects]
    else:
        selects = [
            f"SELECT {', '.join(named)}, if(ours > theirs, 'missing', 'extra') AS kind,"
            f" abs(ours - theirs) AS copies, emptyArrayString() AS columns"
            f" FROM ({_uneven(named, each)})"
            for each in slices
        ]
    if pending:
        explained = pending.explains(list(shown), [field.name for field in shown.values()])
        marked = f"SELECT * REPLACE (if({explained}, 'pending', kind) AS kind)"
        selects = [f"{marked} FROM ({each})" for each in selects]
    columns = "".join(f"{alias} {_type(field)}, " for alias, field in shown.items())
    columns += "kind String, copies UInt64, columns Array(String)"
    table = attempt.scratch.select_into("differences", selects, columns=columns)
    return _read(attempt, table, shown, limit)


def _value(field: Field) -> str:
    """Equal states may differ in their bytes, by the order in which they were merged."""
    name = sql.name(field.name)
    state = field.type.name == "AggregateFunction"
    return f"toString(finalizeAggregation({name}))" if state else name


def _type(field: Field) -> str:
    return "Nullable(String)" if field.type.name == "AggregateFunction" else field.type.text


def _bytes(value: str) -> str:
    return f"formatRow('RowBinary', {value})"


def _both_sides(named: dict[str, Field], sides: Sides) -> str:
    values = ", ".join(f"{_value(field)} AS {alias}_" for alias, field in named.items())
    return (
        f"SELECT {values}, 1 AS __dpone__ours FROM {sides.source}"
        f" UNION ALL SELECT {values}, 0 FROM {sides.target}"
    )


def _uneven(named: dict[str, Field], sides: str) -> str:
    """Each distinct row that one side has more often than the other, with both counts."""
    # Floats compare as bytes, where NaN equals itself and -0 is not 0. Not all composites group.
    odd = {alias for alias, field in named.items() if field.type.family in ("float", "composite")}
    kept = ", ".join(f"any({a}_) AS {a}" if a in odd else f"{a}_ AS {a}" for a in named)
    groups = ", ".join(_bytes(f"{alias}_") if alias in odd else f"{alias}_" for alias in named)
    return (
        f"SELECT {kept}, sum(__dpone__ours) AS ours, count() - ours AS theirs FROM {sides}"
        f" GROUP BY {groups} HAVING ours != theirs"
    )


def _by_key(named: dict[str, Field], key: list[str], sides: str) -> str:
    """Each key that the two sides do not both have once, with equal rows."""
    keys, names = ", ".join(f"{a}_" for a in key), sql.literals(f.name for f in named.values())
    row = sql.row(f"{alias}_" for alias in named)
    # Digests find the keys, so that only their rows are compared column by column.
    suspects = (
        f"SELECT {keys} FROM {sides} GROUP BY {keys} HAVING count() != 2 OR sum(__dpone__ours) != 1"
        f" OR groupBitXor(reinterpretAsUInt128({row})) != 0"
    )
    suspected = among({f"{alias}_": named[alias].type for alias in key}, suspects)
    digests = ", ".join(f"sipHash64({_bytes(f'{alias}_')})" for alias in named)
    return (
        f"SELECT {', '.join(f'{alias}_ AS {alias}' for alias in key)},"
        " multiIf(countIf(__dpone__ours = 0) AS theirs > 1, 'repeated', theirs = 0, 'missing',"
        " theirs = count(), 'extra', 'differing') AS kind, 1 AS copies,"
        f" arrayFilter((name, odd) -> odd != 0 AND kind = 'differing', [{names}],"
        f" groupBitXorForEach([{digests}])) AS columns"
        f" FROM {sides} WHERE {suspected} GROUP BY {keys}"
    )


def _read(attempt: Attempt, table: str, shown: dict[str, Field], limit: int) -> list[Difference]:
    query, rows = attempt.schema.client.query, f"FROM {attempt.schema.sql(table)}"
    texts = ", ".join(f"substringUTF8(toValidUTF8(toString({alias})), 1, 200)" for alias in shown)
    order = ", ".join(a for a, field in shown.items() if field.type.family != "composite") or "kind"
    names = [field.name for field in shown.values()]
    differences = []
    for kind, count in query(f"SELECT kind, sum(copies) {rows} GROUP BY 1 ORDER BY 1 DESC"):
        these = f"{rows} WHERE kind = {sql.literal(kind)}"
        examples = tuple(
            Example(values=dict(zip(names, values, strict=True)), detail=columns)
            for columns, *values in query(
                f"SELECT columns, {texts} {these} ORDER BY {order} LIMIT {limit}"
            )
        )
        columns = query(f"SELECT arrayJoin(columns), count() {these} GROUP BY 1 ORDER BY 2 DESC, 1")
        differences.append(
            Difference(kind=kind, count=count, examples=examples, columns=dict(columns))
        )
    return differences
