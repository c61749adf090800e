"""A target and its journal entry, as one process finds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from dpone.contracts.errors import failure
from dpone.contracts.model import sha256
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.target.authored import Authored
from dpone.runtime.target.contents import Contents
from dpone.runtime.target.journal import Entry, Writer


@dataclass(frozen=True)
class ExistingTable:
    """A SELECT sees that many `rows` in it."""

    info: TableInfo
    contents: Contents
    rows: int


@dataclass(frozen=True)
class Needs:
    """What a load's values have turned out to need: other `types` or columns, and NULLs."""

    types: Mapping[str, Type] = field(default_factory=dict)
    nullable: frozenset[str] = frozenset()

    def __or__(self, other: "Needs") -> "Needs":
        return Needs({**self.types, **other.types}, self.nullable | other.nullable)


@dataclass(frozen=True)
class TargetState:
    """`writer` holds this process's checkpoint for the target.

    What the `table` holds is known only under the lock. So is whether it was dropped or emptied,
    in which case `lost` is the entry that it had.
    """

    info: TableInfo | None
    entry: Entry
    writer: Writer
    table: ExistingTable | None = None
    needs: Needs = field(default_factory=Needs)
    lost: Entry | None = None

    @classmethod
    def of(cls, info: TableInfo | None, entry: Entry, name: str, target: Target) -> Self:
        """For the process `name`."""
        # The compiler compares targets by connection name, so it cannot see such a pair.
        for other, writer in entry.writers.items():
            aliased = writer.connection not in (None, target.connection.name)
            if aliased and name not in entry.writers:
                raise failure(
                    "DPONE_TARGET_SHARED",
                    f"{other} loads {target.table} through the connection {writer.connection},"
                    f" which is the same server as {target.connection.name}. Each process could"
                    " remove the other's rows.",
                    "Give both one connection name, or this one another table. If they are one"
                    " process, run it once under its old name with the new connection name.",
                    stage="lock",
                )
        entry = entry.for_writer(name, target)
        return cls(info, entry, entry.writers.get(name, Writer()))

    @property
    def own(self) -> bool:
        """Whether dpone made the table and nobody has altered it, so that it may be made anew."""
        info = self.info
        return info is None or sha256(info.definition.encode()) == self.entry.own_definition

    @property
    def authored(self) -> Authored:
        """An earlier release's entry tells of that only while the table is all dpone's `own`."""
        if self.entry.authored:
            return self.entry.authored
        columns = self.info.columns if self.info and self.own else {}
        created = self.own or self.entry.own_definition is not None
        return Authored(created=created, types={n: c.type.text for n, c in columns.items()})

    @property
    def chosen(self) -> set[str]:
        """The columns that dpone added, and to which nobody else has given another type."""
        columns, left = self.info.columns if self.info else {}, self.authored.types
        return {name for name, column in columns.items() if left.get(name) == column.type.text}
