"""What a run knows of how the rollups stand to the target, before it changes either."""

from dataclasses import dataclass
from functools import cached_property

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.sources.interval import zone_of
from dpone.runtime.sources.scan import cursor_field
from dpone.runtime.target.contents import Contents
from dpone.runtime.target.journal import Census, Derived, had_earlier_table
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import earlier_rows, missing_until, standing_census, take_census
from dpone.runtime.views.definition import NEVER, end_of_life
from dpone.runtime.views.graph import Graph, Rollup


@dataclass
class History:
    """`new` is the target as the load will leave it."""

    state: Schema
    target: TargetState
    extracted: Extracted
    graph: Graph
    new: TableInfo

    @property
    def lost_rows(self) -> bool:
        """Whether rows may have left the target since its last load, and no TTL accounts for it."""
        return self._missing_until >= NEVER

    @cached_property
    def _missing_until(self) -> int:
        """The Unix time by which all the rows that may have left since would have expired."""
        attempt, table, entry = self.extracted.attempt, self.target.table, self.target.entry
        if not (table and entry.sequence):
            return NEVER * had_earlier_table(self.state, str(attempt.step.target.table))
        if table.contents.last_delete > entry.last_delete:
            return NEVER
        schema, info, census = attempt.schema, table.info, entry.views.census
        earlier = earlier_rows(schema, self.state, info, entry) if entry.rows else "0"
        rows = schema.count(info.name, earlier) if earlier else table.rows
        if rows == entry.rows:
            return 0
        if census and census.ends == end_of_life(info) and rows < entry.rows:
            return missing_until(schema, info, census, earlier or "1")
        return NEVER

    @property
    def _doubted_until(self) -> int:
        """Rows that expire by then may be ones that the target lost before their time."""
        census, now = self.target.entry.views.census, self.extracted.attempt.server.now
        until = max(self._missing_until % NEVER, census.missing_until if census else 0)
        return until if until > now else 0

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
        if known and table and table.info is self.new and not self._missing_until:
            return known
        taken = take_census(attempt.schema, self.new, attempt.server.now)
        return taken.model_copy(update={"missing_until": self._doubted_until})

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
        if self.ahead(rollup):
            return not self._all_new(added)
        if not ((ends := end_of_life(self.new)) and self._doubted_until):
            return False
        doubted = f"SELECT * FROM ({added}) WHERE {ends} <= {self._doubted_until}"
        found = self.extracted.attempt.schema.value(f"SELECT count() FROM ({doubted})")
        return bool(found) and not self._all_new(doubted)

    def _all_new(self, added: str) -> bool:
        attempt, read = self.extracted.attempt, self.extracted.read
        if read.parts and read.parts.new:
            return True
        if read.covers != "changes":
            return False
        cursor = cursor_field(attempt.step, attempt.shape.fields)
        mark = watermark(self.target.writer.position)
        if not (cursor and mark):
            return False
        value, least = sql.name(cursor.name), sql.literal(mark)
        if cursor.type.temporal:
            unit = f"{cursor.type.scale}, {sql.literal(zone_of(cursor, attempt.server))}"
            value, least = (f"toDateTime64({each}, {unit})" for each in (value, least))
        else:
            least = f"CAST({least}, {sql.literal(cursor.type.base)})"
        older = f"SELECT count() FROM ({added}) WHERE NOT ifNull({value} > {least}, 0)"
        return not attempt.schema.value(older)
