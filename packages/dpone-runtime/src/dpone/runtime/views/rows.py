"""Queries for the rows that a load adds and removes, and for what the views make of them."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.server import one_line
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import Type, parse
from dpone.runtime.publish.sums import members, totals_in
from dpone.runtime.strategies.strategy import Change
from dpone.runtime.target.state import ExistingTable
from dpone.runtime.views.definition import unexpired
from dpone.runtime.views.graph import Feed, Graph, Rollup
from dpone.runtime.views.query import Functions
from dpone.runtime.views.sums import with_checked_sums

Types = Mapping[str, str]


def types_of(info: TableInfo) -> dict[str, str]:
    """The columns that a SELECT can read."""
    return {n: c.type.text for n, c in info.columns.items() if c.default_kind != "EPHEMERAL"}


def plain(of: Type) -> Type:
    return parse(of.arguments.partition(", ")[2]) if of.name == "SimpleAggregateFunction" else of


def as_inserted(
    select: str, given: Types, into: TableInfo, *, checked: bool = False, sums: Collection[str] = ()
) -> str:
    """The rows as an insert would store them: converted, and with the table's defaults.

    If they are `checked`, a number that its column has no room for fails the query.
    """
    values = []
    for name, column in into.columns.items():
        value, of = sql.name(name), sql.literal(column.type.text)
        if name not in given:
            value = column.default or f"defaultValueOfTypeName({of})"
        elif checked:
            value = _unwrapped(name, given[name], column.type.text, is_sum=name in sums)
        # A needless cast would keep a filter from reaching the table's indexes.
        same = given.get(name) == column.type.text
        values.append(value if same else f"CAST({value}, {of}) AS {sql.name(name)}")
    return f"SELECT {', '.join(values)} FROM ({select})"


def _unwrapped(name: str, given: str, stored: str, *, is_sum: bool) -> str:
    """SQL for a column's value, which throws where a cast to the `stored` type would wrap."""
    value, of, to = sql.name(name), plain(parse(given)), plain(parse(stored))
    if not (outside := _outside(value, of, to, is_sum=is_sum)):
        return value
    why = sql.literal(f"A value of {name} does not fit its {to.base}, so widen that column")
    throws = f"throwIf(ifNull({outside}, 0), {why})"
    return f"{value} + {throws}" if of.exact_number else f"arrayElement([{value}], 1 + {throws})"


def _outside(value: str, of: Type, to: Type, *, is_sum: bool) -> str:
    """The condition that a number anywhere in the value does not fit. Empty if none can fail to."""
    if of.name == "Map":
        value = f"arrayZip(mapKeys({value}), mapValues({value}))"
    if (of.name, to.name) == ("Tuple", "Map"):
        to = parse("Tuple(Array({}), Array({}))".format(*(t.text for t in members(to).values())))
    of, to = (
        parse(f"Array(Tuple({each.arguments}))") if each.name in ("Map", "Nested") else plain(each)
        for each in (of, to)
    )
    if of.element and to.element:
        item = f"__dpone__{len(of.text)}"
        test = _outside(item, of.element, to.element, is_sum=is_sum)
        return test and f"arrayExists({item} -> ifNull({test}, 0), {value})"
    if of.name == to.name == "Tuple":
        ours, theirs = members(of), members(to)
        if ours.keys().isdisjoint(theirs):  # A cast goes by name only if they share some.
            theirs = dict(zip(ours, theirs.values(), strict=False))
        tests = (
            _outside(f"tupleElement({value}, {n})", ours[key], theirs[key], is_sum=is_sum)
            for n, key in enumerate(ours, 1)
            if key in theirs
        )
        return " OR ".join(filter(None, tests))
    # No count reaches the top bit of a UInt64, and a hash loses nothing by the cast.
    harmless = (of.name, to.name) == ("UInt64", "Int64") and not is_sum
    if harmless or not (of.exact_number and to.exact_number):
        return ""
    (least, most), (lowest, highest) = to.limits, of.limits
    bounds = [("<", least)] * (lowest < least) + [(">", most)] * (highest > most)
    return " OR ".join(
        f"{value} {sign} CAST('{f'{limit:f}' if of.scale else int(limit)}', '{of.base}')"
        for sign, limit in bounds
    )


def union(selects: Sequence[str]) -> str:
    """It never opens with a bracket, which an INSERT on 25.8 takes for its list of columns."""
    both = " UNION ALL ".join(f"({each})" for each in selects)
    return selects[0] if len(selects) == 1 else f"SELECT * FROM ({both})"


@dataclass(frozen=True)
class Net:
    """The rows that one version of the target has more of than the other, if any."""

    added: str | None
    removed: str | None


@dataclass
class Versions:
    """The target before a load and after it. Each query gives the columns of the `new` one.

    Without a `change`, any row may differ, and probably does if the table is `refreshed`.
    Rows that a TTL may remove count as gone.
    """

    scratch: Scratch
    old: ExistingTable | None
    new: TableInfo
    has_rows: bool
    change: Change | None
    removes: bool
    refreshed: bool = False
    _nets: dict[tuple[str, ...], Net] = field(default_factory=dict)

    @property
    def after(self) -> str:
        return self._stored(self.new)

    def before(self, where: str = "1") -> str:
        if not self.old:
            return f"SELECT * FROM ({self.after}) WHERE 0"
        info = self.old.info
        rows = as_inserted(self._stored(info, where), types_of(info), self.new)
        # The load may bring a TTL that the old table lacks.
        return f"SELECT * FROM ({rows}) WHERE {unexpired(self.new)}"

    @cached_property
    def written(self) -> str | None:
        """The rows that the change adds, whether they have expired or not."""
        assert self.change
        selects = []
        for rows in (each for each in self.change.add if each.count):
            types = {name: self.new.columns[name].type.text for name in rows.columns}
            columns = ", ".join(f"{sql.name(name)} {of}" for name, of in types.items())
            table = keep(self.scratch, rows.selects, columns=columns)
            selects.append(as_inserted(f"SELECT * FROM {table}", types, self.new))
        return union(selects) if selects else None

    @property
    def added(self) -> str | None:
        if not self.change:
            return self.after
        return self.written and f"SELECT * FROM ({self.written}) WHERE {unexpired(self.new)}"

    def net(self, columns: Sequence[str]) -> Net:
        """A row that is removed and added again with the same values in `columns` is neither."""
        if not self.removes:
            return Net(self.added, None)
        if (key := tuple(columns)) not in self._nets:
            self._nets[key] = self._net(columns)
        return self._nets[key]

    def _net(self, columns: Sequence[str]) -> Net:
        conditions = ["1"]
        if self.change and self.old:
            dropped = self.old.info.within(self.change.partitions)
            conditions = [f"({each}) AND NOT {dropped}" for each in self.change.remove]
            conditions += [dropped] * bool(self.change.partitions)
        sides = [(1, self.added), *((-1, self.before(where)) for where in conditions)]
        values = f"{sql.names(columns)}, {sql.row(columns)} AS __dpone__row"
        selects = [
            f"SELECT {values}, toInt8({n}) AS __dpone__side FROM ({s})" for n, s in sides if s
        ]
        both = keep(self.scratch, selects)
        count = self.scratch.schema.value(f"SELECT count() FROM {both}")
        slices = self.scratch.sliced(f"SELECT * FROM {both}", ["__dpone__row"], count)
        copy = "row_number() OVER (PARTITION BY __dpone__row, __dpone__side)"
        surplus = "__dpone__side * sum(__dpone__side) OVER (PARTITION BY __dpone__row)"
        net = keep(
            self.scratch, [f"SELECT * FROM {each} QUALIFY {copy} <= {surplus}" for each in slices]
        )
        found = self.scratch.schema.value(f"SELECT groupUniqArray(__dpone__side) FROM {net}")
        given = {name: self.new.columns[name].type.text for name in columns}
        added, removed = (
            as_inserted(f"SELECT * FROM {net} WHERE __dpone__side = {side}", given, self.new)
            if side in found
            else None
            for side in (1, -1)
        )
        return Net(added, removed)

    def _stored(self, info: TableInfo, where: str = "1") -> str:
        table = self.scratch.schema.sql(info.name) + " FINAL" * (info.family != "MergeTree")
        return (
            f"SELECT {sql.names(types_of(info))} FROM {table} WHERE ({where}) AND {unexpired(info)}"
        )


@dataclass
class Flow:
    """Passes rows of the target through a chain of views, as one insert would."""

    graph: Graph
    scratch: Scratch
    _gives: dict[Table, Types] = field(default_factory=dict)
    _kept: dict[tuple[Table, str], str] = field(default_factory=dict)

    def into(self, rollup: Rollup, rows: str, *, once: bool = False, exact: bool = False) -> str:
        """What these rows put into the rollup. With `once`, no view of a chain is run twice.

        If it must be `exact`, a view's sum that wraps round fails the query.
        """
        if once and (rollup.table, rows) in self._kept:
            return self._kept[rollup.table, rows]
        selects = []
        for feed in rollup.feeds:
            source, query = self.graph.rollups.get(feed.source), feed.view.query
            fed = self.into(source, rows, once=once, exact=exact) if source else rows
            select = query.reading(feed.named, fed)
            if feed.view.name not in self._gives:
                self._gives[feed.view.name] = self._describe(select)
            gives, sums = self._gives[feed.view.name], set[str]()
            if exact:
                select = self._with_checked_sums(feed, fed)
                sums = query.totals(Functions({"sum"}), ())
                sums |= {total.column for total in totals_in(rollup.info)}
            selects.append(as_inserted(select, gives, rollup.info, checked=True, sums=sums))
        result = union(selects)
        feeds = (feed for each in self.graph.rollups.values() for feed in each.feeds)
        if once and any(feed.source == rollup.table for feed in feeds):
            result = f"SELECT * FROM {keep(self.scratch, [result])}"
            self._kept[rollup.table, rows] = result
        return result

    def _with_checked_sums(self, feed: Feed, rows: str) -> str:
        select = with_checked_sums(feed.view.query).reading(feed.named, rows)
        names = self._gives[feed.view.name]
        if not any("(" in name for name in names):
            return select
        pairs = zip(self._describe(select), names, strict=True)
        values = (f"{sql.name(now)} AS {sql.name(name)}" for now, name in pairs)
        return f"SELECT {', '.join(values)} FROM ({select})"

    def _describe(self, select: str) -> Types:
        described = self.scratch.schema.client.query(f"DESCRIBE ({select})")
        return {name: one_line(of) for name, of, *_ in described}

    def defaulted(self, rollup: Rollup) -> list[str]:
        """The columns that some view leaves to the table. Known once rows have gone `into` it."""
        given = [self._gives[feed.view.name] for feed in rollup.feeds]
        return [name for name in rollup.info.columns if any(name not in each for each in given)]


def keep(scratch: Scratch, selects: Sequence[str], columns: str = "") -> str:
    """The name, in SQL, of a new work table with these rows."""
    role = f"views_{secrets.token_hex(4)}"
    return scratch.schema.sql(scratch.select_into(role, selects, columns=columns))
