"""Which type each column gets: the declared one, the table's, or one that follows the source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from dpone.contracts.checkpoints import ttl_changes
from dpone.contracts.design import NULL_FLAG, names_in
from dpone.contracts.plan import Step
from dpone.contracts.run import RunOptions
from dpone.runtime.clickhouse.types import Type, parse
from dpone.runtime.clickhouse.widening import UNSIZED_DECIMAL, for_sums, is_respelt, widened
from dpone.runtime.extract.lineage import added_types, lineage_types
from dpone.runtime.sources.field import Field, Leeway
from dpone.runtime.sources.scan import is_current
from dpone.runtime.sources.source import Column
from dpone.runtime.target.state import TargetState


def as_first_loaded(column: Column) -> Column:
    """The column with the type that a new table gives it, which for most is the source's own."""
    of = parse(column.type or "")
    if column.unchecked and of.family == "decimal":
        return replace(column, type=UNSIZED_DECIMAL.with_nulls(of.nullable).text)
    return column


@dataclass(frozen=True)
class Evolution:
    """The rules for one load, which is `replacing` all of the target's rows or not."""

    step: Step
    options: RunOptions
    target: TargetState
    replacing: bool

    @cached_property
    def existing(self) -> dict[str, Type]:
        info = self.target.info
        return {name: column.type for name, column in info.columns.items()} if info else {}

    @cached_property
    def chosen(self) -> set[str]:
        """The columns that may change with the source: dpone's own, under the default mode."""
        return self.target.chosen if self.step.target.schema_evolution == "additive" else set()

    @property
    def follows(self) -> bool:
        """Whether the `chosen` columns become what they would be in a new table."""
        return self.replacing and self.target.authored.created and not self.options.replay

    @property
    def afresh(self) -> bool:
        """Whether even what dpone learned from earlier values is forgotten."""
        return self.follows and self.options.full_refresh

    @property
    def has_rows(self) -> bool:
        """Whether rows stay in the target, which have no value for a new column."""
        return self.target.info is not None and not self.replacing

    @property
    def loaded(self) -> tuple[str, ...]:
        """The columns that earlier runs of this process filled."""
        if self.target.own and not self.step.target.shared:
            added = lineage_types("standard") | added_types(self.step.target)
            return tuple(name for name in self.existing if name not in added)
        return self.target.writer.columns

    @property
    def ttl_changes(self) -> bool:
        return ttl_changes(self.target.authored.design.ttl, self.step.target)

    def wanted(self, declared: Mapping[str, Type]) -> dict[str, str]:
        """The types that a source should adopt, where it has none of its own."""

        def stays(name: str, of: Type) -> bool:
            if not (self.follows and name in self.chosen):
                return True
            return not self.afresh and (bool(of.element) or not is_current(self.step))

        types = {name: of for name, of in self.existing.items() if stays(name, of)}
        types |= self.target.needs.types
        types |= {name: declared[text] for name, text in self.step.target.column_types.items()}
        # Only the dead-letter queue has the flags itself.
        made_here = () if self.options.replay else self.flags
        return {name: of.text for name, of in types.items() if name not in made_here}

    @cached_property
    def flags(self) -> set[str]:
        """The columns that say where an array is NULL, which a ClickHouse source's never is."""
        if self.step.source.as_query():
            return set()
        named = {*self.target.needs.types, *self.step.target.column_types, *self.loaded}
        beside = {name + NULL_FLAG for name, of in self.existing.items() if of.element}
        return {name for name in named if name.endswith(NULL_FLAG)} | beside & set(self.existing)

    def field(self, column: Column, types: Mapping[str, Type]) -> Field:
        """`types` has each type's text as the server spells it."""
        sink, name, source_type = self.step.target, column.name, types[column.type or ""]
        key, old = name in sink.strategy.unique_key, self.existing.get(name)
        policies = sink.on_out_of_range
        policy = policies.get(name, "fail") if isinstance(policies, dict) else policies
        declared = types[sink.column_types[name]] if name in sink.column_types else None
        leeway, needed = self._leeway(name), self.target.needs.types.get(name)
        fresh = old is None or (self.follows and name in self.chosen)
        of = declared or needed or self._by_source(column, source_type, leeway)

        may_not_fit = column.unchecked or source_type.temporal or source_type.family == "decimal"
        nulled = policy == "null" and not key and (may_not_fit or bool(declared))
        if declared and (declared.nullable or (sink.contracted and not self.has_rows)):
            nullable = declared.nullable
        elif name in self.target.needs.nullable:
            nullable = True
        elif old and not fresh:
            nullable = old.nullable or (old.family == "composite" and source_type.nullable)
        elif self.has_rows:
            nullable = not (key or name in self.flags)
        elif key or name in self._in_design:
            # These work best without NULLs, so they get them only once one has been seen.
            seen = bool(old and old.nullable and not self.afresh)
            nullable = nulled or (seen and source_type.nullable)
        else:
            nullable = nulled or source_type.nullable
        typed = column, source_type, of.with_nulls(nullable), bool(declared)
        return Field(*typed, key, policy, leeway, bool(needed), self._may_flag(name))

    def _may_flag(self, name: str) -> bool:
        sink, source = self.step.target, self.step.source
        if sink.contracted or source.runs_python or source.as_query():
            return False
        unwanted = name in sink.strategy.unique_key or name + NULL_FLAG in source.exclude_columns
        return not unwanted and (sink.schema_evolution == "additive" or not self.target.info)

    @cached_property
    def _in_design(self) -> set[str]:
        """The columns that an engine, a TTL or an index reads, be it declared or added by hand."""
        info = None if self.target.own else self.target.info
        by_hand = {name for name in self.existing if info and info.is_referenced(name)}
        return names_in(*self.step.target.design.expressions) | by_hand

    def _is_summed(self, name: str) -> bool:
        """Whether the engine adds up this column over several of the source's rows."""
        sink, info = self.step.target, self.target.info
        if sink.design.family != "SummingMergeTree" or sink.strategy.unique_key:
            return False
        order = sink.order_by or ([info.sorting_key] if info else [])
        partition = sink.partition_by or (info.partition_key if info else "")
        return name not in {*order, *names_in(*order, partition)}

    def _leeway(self, name: str) -> Leeway:
        sink, exists = self.step.target, name in self.existing
        if sink.contracted or (exists and name not in self.chosen):
            return Leeway.NONE
        if name in sink.column_types:
            return Leeway.NULLS
        return Leeway.ANY if self.follows or not exists else Leeway.WIDER

    def _by_source(self, column: Column, given: Type, leeway: Leeway) -> Type:
        old = self.existing.get(column.name)
        # A query's bare NULL says nothing of the column's type.
        if old and (leeway == Leeway.NONE or "(Nothing)" in column.source_type):
            return old
        if column.unchecked and given.family == "decimal":
            sized = old and old.family == "decimal" and not self.afresh
            given = old if old and sized else UNSIZED_DECIMAL
        if self._is_summed(column.name):
            given = for_sums(given)
        if not old or leeway == Leeway.ANY or column.sets_type:
            return given
        wider = widened(old, given)
        key = column.name in self.step.target.strategy.unique_key
        return old if key and is_respelt(old, wider) else wider
