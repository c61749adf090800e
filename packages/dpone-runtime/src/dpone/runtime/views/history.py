"""What a run knows of how the rollups stand to the target, before it changes either."""

from dataclasses import dataclass
from functools import cached_property

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.sources.interval import zone_of
from dpone.runtime.sources.scan import cursor_field
from dpone.runtime.target.contents import Contents
from dpone.runtime.target.journal import Census, Derived, had_earlier_table
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import earlier_rows, lacks_rows, standing_census, take_census
from dpone.runtime.views.definition import end_of_life
from dpone.runtime.views.graph import Graph, Rollup


@dataclass
class History:
    """`new` is the target as the load will leave it, and `writer` names the process."""

    state: Schema
    target: TargetState
    extracted: Extracted
    graph: Graph
    new: TableInfo
    writer: str

    @cached_property
    def lost_rows(self) -> bool:
        """Whether rows may have left the target since its last load, and no TTL accounts for it."""
        attempt, table, entry = self.extracted.attempt, self.target.table, self.target.entry
        if not (table and entry.sequence):
            return had_earlier_table(self.state, str(attempt.step.target.table))
        if table.contents.last_delete > entry.last_delete:
            return True
        schema, info, census = attempt.schema, table.info, entry.views.census
        earlier = earlier_rows(schema, self.state, info, entry) if entry.rows else "0"
        rows = schema.count(info.name, earlier) if earlier else table.rows
        if census and census.ends == end_of_life(info) and rows < entry.rows:
            return lacks_rows(schema, table, entry.views, earlier or "1")
        return rows != entry.rows

    @cached_property
    def _ttl_changed(self) -> bool:
        """If so, rows that have expired may be let in again."""
        census, table = self.target.entry.views.census, self.target.table
        earlier = {census.ends if census else "", end_of_life(table.info) if table else ""}
        return bool(earlier - {"", end_of_life(self.new)})

    def census(self) -> Census | None:
        """Of the target that the load leaves, for the next load's `lost_rows`."""
        attempt, table = self.extracted.attempt, self.target.table
        if self.new.keeps_every_row:
            return None
        known = standing_census(self.target)
        if known and table and table.info is self.new and not self.lost_rows:
            return known
        mode = attempt.step.target.strategy.mode
        return take_census(attempt.schema, self.new, attempt.server.now, mode)

    @property
    def first_rows(self) -> bool:
        """Whether the target is empty, and has never been loaded."""
        table = self.target.table
        return not (self.target.entry.sequence or (table and table.rows) or self.lost_rows)

    def derived(self, rollup: Rollup, contents: Contents, by: str) -> Derived | None:
        """Set if the rollup holds only what dpone computed from rows that the target still has."""
        table, known = self.target.table, self.target.entry.views
        record = known.derived.get(str(rollup.table))
        if not (record and record.by == by and record.describes(contents)):
            return None
        whole = table and table.info.keeps_every_row and not (known.census or self.lost_rows)
        return (
            record
            if whole and table and known.left and known.left.describes(table.contents)
            else None
        )

    def ahead(self, rollup: Rollup) -> bool:
        """Whether the rollup may count rows that the target has lost."""
        if self.first_rows:
            # What an empty table's rollup holds is from rows that are gone, or from another table.
            return not any(each.others for each in self.graph.leading_to(rollup))
        known = str(rollup.table) in self.target.entry.views.ahead
        return known or self._ttl_changed or self.lost_rows

    def may_return(self, rollup: Rollup, added: str) -> bool:
        """Whether any of these rows may be a lost one, which the rollup still counts."""
        return self.ahead(rollup) and not self._all_new(added)

    @cached_property
    def unseen(self) -> str | None:
        """The condition for the rows of an append that no earlier load can have brought."""
        if self._appends and (files := self.extracted.read.parts) and files.new:
            return "1"
        if not (self._cursor and self._newest):
            return None
        value, of = self._cursor
        return f"ifNull({value} > CAST({sql.literal(self._newest)}, {of}), 0)"

    def newest(self) -> dict[str, tuple[str, str]]:
        """For the next load's `unseen`. A watermark will not do: it can be behind the rows read."""
        entry, read, attempt = self.target.entry, self.extracted.read, self.extracted.attempt
        found = {n: v for n, v in entry.views.newest.items() if n in entry.writers}
        found.pop(self.writer, None)
        if self._cursor and (self._newest or read.by == "cursor" or read.covers == "everything"):
            staged = attempt.schema.sql(self.extracted.staged.table)
            asked = f"SELECT toString(maxOrNull({self._cursor[0]})) FROM {staged}"
            if value := attempt.schema.value(f"{asked} WHERE {self.unseen or 1}") or self._newest:
                found[self.writer] = self._cursor[0], value
        return found

    @property
    def _appends(self) -> bool:
        strategy = self.extracted.attempt.step.target.strategy
        return strategy.mode == "incremental_append" and not strategy.unique_key

    @cached_property
    def _cursor(self) -> tuple[str, str] | None:
        """Its SQL and its type, as a literal, if rows are appended to a table with a TTL."""
        attempt = self.extracted.attempt
        if not (self._appends and end_of_life(self.new)):
            return None
        if not (cursor := cursor_field(attempt.step, attempt.shape.fields)):
            return None
        of = cursor.type
        kind = sql.literal(f"DateTime64({of.scale}, 'UTC')" if of.family == "datetime" else of.base)
        return f"accurateCastOrNull({sql.name(cursor.name)}, {kind})", kind

    @property
    def _newest(self) -> str | None:
        cursor, value = self.target.entry.views.newest.get(self.writer, ("", None))
        return value if self._cursor and cursor == self._cursor[0] else None

    def _all_new(self, added: str) -> bool:
        attempt, read = self.extracted.attempt, self.extracted.read
        if read.parts and read.parts.new:
            return True
        if read.covers != "changes":
            return False
        newer = past_watermark(attempt, self.target.writer.position)
        older = f"SELECT count() FROM ({added}) WHERE NOT {newer}"
        return bool(newer) and not attempt.schema.value(older)


def past_watermark(attempt: Attempt, checkpoint: Checkpoint | None) -> str | None:
    """The condition for the rows above the checkpoint's watermark, if it has one."""
    cursor, mark = cursor_field(attempt.step, attempt.shape.fields), watermark(checkpoint)
    if not (cursor and mark):
        return None
    value, least = sql.name(cursor.name), sql.literal(mark)
    if cursor.type.temporal:
        unit = f"{cursor.type.scale}, {sql.literal(zone_of(cursor, attempt.server))}"
        value, least = (f"toDateTime64({each}, {unit})" for each in (value, least))
    else:
        least = f"CAST({least}, {sql.literal(cursor.type.base)})"
    return f"ifNull({value} > {least}, 0)"
