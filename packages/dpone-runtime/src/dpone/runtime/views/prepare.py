"""Computes the rows that a load owes one rollup, or refuses where that could lose any."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dpone.contracts.design import names_in
from dpone.contracts.errors import DponeError
from dpone.contracts.model import canonical_json, sha256
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import partitions_of
from dpone.runtime.publish import sums
from dpone.runtime.target.checks import require_all_visible, require_attached
from dpone.runtime.target.contents import Contents, read_contents
from dpone.runtime.target.journal import Debt, Derived, TableVersion
from dpone.runtime.views.definition import key_values, unexpired
from dpone.runtime.views.graph import Rollup, is_inner, refusal
from dpone.runtime.views.history import History
from dpone.runtime.views.obstacles import Obstacles
from dpone.runtime.views.proof import unexplained
from dpone.runtime.views.rows import Flow, Net, Versions, as_inserted, keep, types_of, union

_ANY_ORDER = ("MergeTree", "SummingMergeTree", "AggregatingMergeTree")
_INSERT = "sink.options.materialized_views: insert"


@dataclass(frozen=True)
class Owed:
    """Once any `debt` is paid, the rollup is `derived` from the target alone, or is not."""

    debt: Debt | None
    derived: bool


@dataclass
class Preparation:
    """`scratch` is beside the rollup, and `contents` are the rollup's.

    It `took_expired` if the rows that arrive past the target's TTL are among those that it is owed.
    """

    rollup: Rollup
    contents: Contents
    scratch: Scratch
    versions: Versions
    flow: Flow
    obstacles: Obstacles
    history: History
    took_expired: bool = False

    @cached_property
    def digest(self) -> str:
        """Changes with any view on the way to the rollup."""
        feeds = (feed for each in self.flow.graph.leading_to(self.rollup) for feed in each.feeds)
        return sha256(canonical_json([feed.view.query.text for feed in feeds]))

    def inserting(self) -> Owed:
        """New and changed rows go through the views, and nothing is taken out."""
        return Owed(self._adding(self._added(self.versions.net(self._columns_read))), False)

    def maintaining(self) -> Owed:
        versions, known = self.versions, self._derived
        if not self.contents.stored_rows and not (known and not known.rows) and not self._obstacle:
            if self.history.first_rows and versions.change:
                self.took_expired = True
                return Owed(self._adding(versions.written), True)
            return Owed(self._replacing(None, self._take_expired())[0], True)
        if versions.refreshed and not self._obstacle:
            debt, lost = self._replacing(None, self._late)
            if not lost:
                return Owed(debt, True)
        net = versions.net(self._columns_read)
        if not net.removed:
            debt = self._adding(self._added(net))
            if not (debt and net.added and self._may_count_twice(debt, net.added)):
                return Owed(debt, bool(known))
            self.took_expired = False
        if self._obstacle:
            raise self._refusal(net, self._obstacle)
        scope = self._scope(net)
        debt, lost = self._replacing(scope, self._late)
        if lost:
            raise self._refusal(net, "it holds rows that do not follow from the table's", lost)
        return Owed(debt, bool(known) or scope is None)

    @cached_property
    def _derived(self) -> Derived | None:
        if not self.versions.new.keeps_every_row:
            return None
        return self.history.derived(self.rollup, self.contents, self.digest)

    @cached_property
    def _obstacle(self) -> str | None:
        self.flow.into(self.rollup, self.versions.after)
        return self.obstacles.to_recomputing(self.rollup)

    @property
    def _columns_read(self) -> list[str]:
        """Of the target, by the views on the way to the rollup."""
        graph, columns = self.flow.graph, list(types_of(self.versions.new))
        feeds = (feed for each in graph.leading_to(self.rollup) for feed in each.feeds)
        first = [feed.view.query for feed in feeds if feed.source not in graph.rollups]
        return [name for name in columns if any(q.uses(name) for q in first)] or columns[:1]

    def _added(self, net: Net) -> str | None:
        """A row that has expired already may be one that the target has held before."""
        versions, first = self.versions, self.history.first_rows
        if versions.change and (first or (not versions.removes and self._never_counted())):
            self.took_expired = True
            return versions.written
        if first and (expired := self._take_expired()):
            return union([versions.after, expired])
        if not versions.removes and versions.change and versions.written and self.history.unseen:
            alive = unexpired(versions.new)
            return f"SELECT * FROM ({versions.written}) WHERE {alive} OR {self.history.unseen}"
        return union([*filter(None, (net.added, self._late))]) if self._late else net.added

    @cached_property
    def _late(self) -> str | None:
        """The rows that are past the TTL, and that no earlier load can have brought."""
        if not (self._expired and (unseen := self.history.unseen)):
            return None
        rows = self.versions.written if self.versions.change else self._expired
        late = f"SELECT * FROM ({rows}) WHERE NOT ({unexpired(self.versions.new)}) AND {unseen}"
        return late if rows and self.scratch.schema.value(f"SELECT count() FROM ({late})") else None

    @cached_property
    def _expired(self) -> str | None:
        """The rows that were read, and are past the TTL."""
        extracted, new = self.history.extracted, self.versions.new
        if (alive := unexpired(new)) == "1":
            return None
        given = {name: of.text for name, of in extracted.attempt.shape.columns.items()}
        staged = f"SELECT * FROM {extracted.attempt.schema.sql(extracted.staged.table)}"
        return f"SELECT * FROM ({as_inserted(staged, given, new)}) WHERE NOT ({alive})"

    def _take_expired(self) -> str | None:
        self.took_expired = True
        return self._expired

    def _never_counted(self) -> bool:
        """Whether expired rows were read, none of which the rollup can have had in any version."""
        info, schema, rows = self.rollup.info, self.scratch.schema, self._expired
        if not (rows and schema.value(f"SELECT count() FROM ({rows})")):
            return False
        if not self.contents.stored_rows:
            return True
        extracted = self.history.extracted
        strategy = extracted.attempt.step.target.strategy
        appends = strategy.mode == "incremental_append" and not strategy.unique_key
        # A merge may bring any row again with another time, and lineage is new in each load.
        timed = appends or strategy.mode == "partition_replace"
        from_source = {*self._columns_read} <= {*extracted.attempt.shape.names}
        if not (timed and from_source) or info.expires_rows or self._obstacle:
            return False
        times = {name for name, column in info.columns.items() if column.type.temporal}
        key = _digest([each for each in key_values(info.sorting_key) if times & names_in(each)])
        given = self.flow.into(self.rollup, rows)
        return not schema.count(info.name, f"{key} IN (SELECT {key} FROM ({given}))")

    def _adding(self, rows: str | None) -> Debt | None:
        if not rows:
            return None
        select = self.flow.into(self.rollup, rows, once=True, exact=True)
        return self._debt(self._fill_exactly(select, joins_old_rows=True))

    def _may_count_twice(self, debt: Debt, added: str) -> bool:
        """Rows that the target lost may be coming back, and the rollup never lost them."""
        info, schema = self.rollup.info, self.scratch.schema
        if not (self.contents.stored_rows and self.history.may_return(self.rollup, added)):
            return False
        key = _digest(key_values(info.sorting_key))
        same_key = f"{key} IN (SELECT {key} FROM {schema.sql(debt.rows_in)})"
        where = f"{info.within(debt.partitions)} AND {same_key}"
        if not schema.count(info.name, where):
            return False
        before = self._fill(self.flow.into(self.rollup, self.versions.before()), same_key)
        return bool(unexplained(self.scratch, info, where, [before]))

    def _scope(self, net: Net) -> str | None:
        """The condition for the partitions that the changed rows reach. None stands for all."""
        if not self.obstacles.by_partition(self.rollup):
            return None
        info = self.rollup.info
        values = key_values(info.partition_key)
        if self._may_be_null(values):
            values = [_digest(values)]  # IN finds no NULL.
        named = ", ".join(f"{value} AS __dpone__{n}" for n, value in enumerate(values))
        rows = union([*filter(None, (net.added, net.removed, self._late))])
        changed = self.flow.into(self.rollup, rows)
        table = keep(self.scratch, [f"SELECT DISTINCT {named} FROM ({changed})"])
        return f"(({', '.join(values)}) IN (SELECT * FROM {table}))"

    def _may_be_null(self, values: Sequence[str]) -> bool:
        info, schema = self.rollup.info, self.scratch.schema
        described = schema.client.query(
            f"DESCRIBE (SELECT {', '.join(values)} FROM {schema.sql(info.name)})"
        )
        return any("Nullable" in of for _, of, *_ in described)

    def _replacing(
        self, scope: str | None, more: str | None = None
    ) -> tuple[Debt | None, list[str]]:
        """The rows for these partitions, and the partitions in which they would lose others."""
        info, schema, versions = self.rollup.info, self.scratch.schema, self.versions
        old, where = versions.old, scope or "1"
        if old and old.rows != old.contents.stored_rows:
            require_all_visible(versions.scratch.schema, old.info)
        rows = union([versions.after, more]) if more else versions.after
        select = self.flow.into(self.rollup, rows, exact=True)
        # An aggregate without keys gives a row even for no rows, and no insert is of no rows.
        wanted = where if versions.has_rows or more else "0"
        table = self._fill_exactly(f"SELECT * FROM ({select}) WHERE {wanted}", joins_old_rows=False)
        held = sorted(self.contents.partitions)
        if scope:
            asked = (
                f"SELECT DISTINCT {info.partition_id} FROM {schema.sql(info.name)} WHERE {scope}"
            )
            held = sorted(partition for (partition,) in schema.client.query(asked))
        if not held:
            return self._debt(table), []
        require_attached(schema, info.name, self.contents)
        self._require_any_order(f"({select}) WHERE {where}")
        if self._derived:
            return self._debt(table, held), []
        require_all_visible(schema, info)
        before = self._fill(self.flow.into(self.rollup, versions.before()), where)
        lost = unexplained(self.scratch, info, info.within(held), [before, table])
        return self._debt(table, held), lost

    def _fill_exactly(self, select: str, *, joins_old_rows: bool) -> str:
        """Refuses totals that would wrap round. An insert folds rows, so they are kept as given."""
        info, schema, label = self.rollup.info, self.scratch.schema, self.rollup.label
        if not (summed := sums.totals_in(info)):
            return self._fill(select)
        given, columns = keep(self.scratch, [select]), types_of(info)
        table = self._fill(f"SELECT * FROM {given}")
        reached = info.within(partitions_of(schema, table)) if joins_old_rows else "0"

        def rows(old: str) -> str:
            tables = given, f"{schema.sql(info.name)} WHERE {reached} AND {old}"
            return f"({union([f'SELECT {sql.names(columns)} FROM {each}' for each in tables])})"

        if sums.surely_fit(schema.client, summed, rows("1")):
            return table
        key = _digest(key_values(info.sorting_key))
        same_key = rows(f"{key} IN (SELECT {key} FROM {given})")
        if total := sums.overflowing(schema.client, info, summed, same_key, columns):
            name, of, wide = total.column, info.columns[total.column].type, total.wider(info)
            fix = f"To widen it, run: ALTER TABLE {label} MODIFY COLUMN {sql.name(name)} {wide}"
            # An inner table's view would go on casting to the old type, and a state cannot be cast.
            if is_inner(info.name) or of.name == "AggregateFunction":
                fix = f"Create {label} anew with {name} as a {wide}, keeping any history first."
            raise sums.overflow(label, total, fix)
        return table

    def _require_any_order(self, rows: str) -> None:
        """Other engines choose among the rows of one key by the order of their inserts."""
        info, schema = self.rollup.info, self.scratch.schema
        arguments = info.engine_full.removeprefix(info.engine).partition(" ORDER BY ")[0]
        versioned = arguments.startswith("(") and not arguments.partition(")")[0].endswith(
            ("(", "'")
        )
        if info.family in _ANY_ORDER or (info.family == "ReplacingMergeTree" and versioned):
            return
        key = ", ".join(["0 + 0", *key_values(info.partition_key), *key_values(info.sorting_key)])
        if schema.client.query(f"SELECT 1 FROM {rows} GROUP BY {key} HAVING count() > 1 LIMIT 1"):
            why = f"its {info.family} engine goes by the order in which rows were inserted"
            raise self._refusal(None, why)

    def _fill(self, select: str, where: str = "1") -> str:
        """A new work table like the rollup, with these rows."""
        info, scratch = self.rollup.info, self.scratch
        table = scratch.create(secrets.token_hex(4), f"AS {scratch.schema.sql(info.name)}")
        computed = ("MATERIALIZED", "ALIAS")  # An EPHEMERAL column is what they may be made from.
        columns = [name for name, c in info.columns.items() if c.default_kind not in computed]
        scratch.insert(table, f"SELECT {sql.names(columns)} FROM ({select}) WHERE {where}", columns)
        scratch.schema.catch_up(table)
        return table

    def _debt(self, table: str, held: Sequence[str] = ()) -> Debt | None:
        schema, due = self.scratch.schema, self.scratch.rows[table]
        filled = read_contents(schema, [table]).get(table)
        if not filled or (self.rollup.info.keeps_every_row and filled.stored_rows != due):
            raise self.versions.scratch.miscount(filled.stored_rows if filled else 0, due)
        if not (held or filled.partitions):
            return None
        return Debt(
            table=self.rollup.table,
            label=self.rollup.label,
            rows_in=table,
            partitions=tuple(sorted(filled.partitions)),
            replaced=tuple(sorted({*held, *filled.partitions})) if held else (),
            found=TableVersion.of(self.contents),
            found_rows=self.contents.stored_rows,
        )

    def _refusal(self, net: Net | None, why: str, lost: Sequence[str] = ()) -> DponeError:
        rollup, target = self.rollup, self.history.extracted.attempt.step.target.table
        what = f"changes or removes rows of {target}"
        if net and not net.removed:
            what = f"may add rows again that {target} has lost and {rollup.label} still counts"
        where = f", in the partition {lost[0]}" if lost and rollup.info.partition_key else ""
        fix = (
            "Build that table with a SQL transform or a refreshable view instead, or keep its rows"
            f" and only ever add to them with {_INSERT}."
        )
        if lost:
            fix = (
                f"If {target} still has all that it should count, run `TRUNCATE TABLE"
                f" {rollup.label}`, and the next run fills it. If it holds history, partition it so"
                f" that the history stands apart, or only ever add to it with {_INSERT}."
            )
        message = f"This load {what}, and {rollup.label} cannot be computed again: {why}{where}."
        return refusal(message, fix)


def _digest(values: Sequence[str]) -> str:
    return f"sipHash128(formatRow('RowBinary', {', '.join(['0', *values])}))"
