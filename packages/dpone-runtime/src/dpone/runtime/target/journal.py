"""The journal: what each version of a target holds, filed under that table's UUID.

The current entry is the one whose UUID the target has, so rows and checkpoints move together.
"""

from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
from pydantic import Field

from dpone.contracts.document import document_bytes, parse_document
from dpone.contracts.model import Model
from dpone.contracts.plan import Table, Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.target.authored import Authored
from dpone.runtime.target.contents import Contents, WriteCounters

JOURNAL = "dpone_journal"
_COLUMNS = {"table_uuid": "String", "sequence": "UInt64", "target": "String", "entry": "String"}
_PRUNE_EVERY = 32


class TableVersion(Model):
    """A table at one moment. Its `marks` show any later write."""

    uuid: str
    marks: WriteCounters

    @classmethod
    def of(cls, contents: Contents) -> Self:
        return cls(uuid=contents.uuid, marks=contents.counters)

    def describes(self, contents: Contents) -> bool:
        """Whether nothing has been written since. Rows may have been dropped."""
        return self.uuid == contents.uuid and not contents.counters.grew_since(self.marks)


class Fingerprint(Model):
    """A digest of a small read that began `since` a checkpoint, and of the table that it left."""

    digest: str
    since: Checkpoint | None = None


class Writer(Model):
    """One process's part in a target. `rejected` names its rows in the dead-letter queue."""

    columns: tuple[str, ...] = ()
    kept: tuple[str, ...] = Field(default=(), description="Columns that the source has lost.")
    position: Checkpoint | None = None
    left: TableVersion | None = Field(
        default=None, description="Set if `position` holds only while nobody else writes."
    )
    fingerprint: Fingerprint | None = None
    rejected: str | None = None
    masks: dict[str, str] = Field(default={}, description="Each masked column's mask and key.")
    connection: str | None = Field(default=None, description="Its name for the target's server.")

    @property
    def filled(self) -> list[str]:
        return [name for name in self.columns if name not in self.kept]


class Debt(Model):
    """Rows for a materialized view's `table`, which wait beside it in the work table `rows_in`.

    They fill these `partitions` of it, and are added, or else take the place of those `replaced`.
    """

    table: Table
    label: str
    rows_in: str
    partitions: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    found: TableVersion = Field(description="The table when the rows were computed.")
    found_rows: int = 0
    derived_by: str | None = Field(default=None, description="Set if it will then be `Derived`.")


class Derived(Model):
    """A view's table as dpone left it, holding only what the views `by` made of the target."""

    by: str
    left: TableVersion
    rows: int = 0

    def describes(self, contents: Contents) -> bool:
        """Block numbers start again when a server restarts with a table that was emptied."""
        same = contents.counters.blocks.items() <= self.left.marks.blocks.items()
        return same and self.left.describes(contents) and contents.stored_rows <= self.rows


class Census(Model):
    """A table's `rows` `at` one Unix time, by a time until which its TTL is sure to keep them."""

    at: int
    ends: str = Field(description="The SQL for the time at which a row expires, if any does.")
    rows: dict[str, int]
    latest: dict[str, int] = Field(default={}, description="When the last of each group expires.")
    by_part: bool = Field(default=False, description="Each part's last row begins a group.")
    digested: tuple[str, ...] = Field(default=(), description="The columns of `values`.")
    values: dict[str, int] = Field(default={}, description="A digest of each group's values.")
    missing_until: int = Field(default=0, description="Stored entries may have it. It is not read.")


class Views(Model):
    """What a target owes its materialized views, and knows of their tables, by name."""

    owed: tuple[Debt, ...] = ()
    refresh: tuple[Table, ...] = Field(default=(), description="Refreshable views that are due.")
    derived: dict[str, Derived] = {}
    left: TableVersion | None = Field(
        default=None, description="The target. `derived` holds only while nobody else writes to it."
    )
    census: Census | None = Field(default=None, description="If the target's rows fold or expire.")
    ahead: tuple[str, ...] = Field(
        default=(), description="Those that may still count rows which the target has lost."
    )
    newest: dict[str, tuple[str, str]] = Field(
        default={}, description="For each append under a TTL, its cursor and the greatest value."
    )


class PlainView(Model):
    """A target that is a view, with a digest of its SQL and its columns."""

    uuid: str
    digest: str


class Entry(Model):
    schema_: Literal["dpone.journal.v1"] = "dpone.journal.v1"
    sequence: int = 0
    rows: int = 0
    last_delete: str = Field(default="", description="The last by others that `rows` allows for.")
    writers: dict[str, Writer] = {}
    own_definition: str | None = Field(
        default=None, description="The digest of the table's DDL, while dpone is its only author."
    )
    authored: Authored | None = None
    replaced: TableVersion | None = Field(
        default=None, description="The table whose place this took, as the run had read it."
    )
    lingering: tuple[TableVersion, ...] = Field(
        default=(), description="Earlier versions that an insert may still have been writing to."
    )
    made_by: tuple[str, str, float] | None = Field(
        default=None, description="A writer, its load's ID, and the Unix time at which that read."
    )
    views: Views = Views()
    view: PlainView | None = None
    refreshed: TableVersion | None = Field(
        default=None, description="The table, if all its rows are one result of a SQL model."
    )

    def for_writer(self, name: str, target: Target) -> "Entry":
        """A target's only writer may have been renamed."""
        if target.shared or len(self.writers) != 1:
            return self
        return self.model_copy(update={"writers": {name: next(iter(self.writers.values()))}})

    def without_checkpoints(self) -> "Entry":
        forgotten = {"position": None, "fingerprint": None}
        writers = {n: w.model_copy(update=forgotten) for n, w in self.writers.items()}
        return self.model_copy(update={"writers": writers})


def definition(state: Schema) -> str:
    columns = ", ".join(f"{name} {of}" for name, of in _COLUMNS.items())
    return (
        f"({columns}, written_at DateTime('UTC') DEFAULT now())"
        f" {state.merge_tree('(table_uuid, sequence)')} COMMENT 'dpone.journal.v1'"
    )


def select_entries(state: Schema, *uuids: str) -> str:
    """The query for each UUID, the text of its entry, and the name that was loaded."""
    return (
        "SELECT table_uuid, argMax(entry, sequence), argMax(target, sequence)"
        f" FROM {state.sql(JOURNAL)} WHERE table_uuid IN ({sql.literals(uuids)}) GROUP BY 1"
    )


def entry_subquery(state: Schema, uuid: str) -> str:
    """The SQL for the text of one entry, which is NULL if there is none."""
    return (
        f"(SELECT entry FROM {state.sql(JOURNAL)} WHERE table_uuid = {sql.literal(uuid)}"
        " ORDER BY sequence DESC LIMIT 1)"
    )


def parse_entry(state: Schema, uuid: str, text: str | None) -> Entry:
    if text is None:
        return Entry()
    place = Path(str(state.table(JOURNAL)))
    remedy = f"Delete its rows with table_uuid = '{uuid}'. The next run then reads everything."
    return parse_document(Entry, text.encode(), place, wheel="dpone-runtime", fix=remedy)


def read_entry(state: Schema, uuid: str) -> Entry:
    return parse_entry(state, uuid, state.value(f"SELECT {entry_subquery(state, uuid)}"))


def had_earlier_table(state: Schema, target: str) -> bool:
    """Whether a load under this name was ever completed, with its views."""
    return bool(state.count(JOURNAL, f"target = {sql.literal(target)} AND sequence > 1"))


def entry_of_dropped(state: Schema, target: str) -> Entry:
    """The last that was written under this name, unless its table has only been renamed."""
    for uuid, text in state.client.query(
        f"SELECT table_uuid, entry FROM {state.sql(JOURNAL)} WHERE target = {sql.literal(target)}"
        " ORDER BY written_at DESC, sequence DESC LIMIT 1"
    ):
        if not state.value(f"SELECT count() FROM system.tables WHERE uuid = {sql.literal(uuid)}"):
            return parse_entry(state, uuid, text)
    return Entry()


def forget(state: Schema, uuid: str) -> None:
    if read_entry(state, uuid).sequence:
        state.run(
            f"ALTER TABLE {state.sql(JOURNAL)} DELETE WHERE table_uuid = {sql.literal(uuid)}"
            " SETTINGS mutations_sync = 1"
        )


def write_entry(state: Schema, target: str, uuid: str, entry: Entry) -> Entry:
    """Store `entry` as the successor of the one whose `sequence` it has. Returns it as stored."""
    entry = entry.model_copy(update={"sequence": entry.sequence + 1})
    values = uuid, entry.sequence, target, document_bytes(entry).decode()
    row = pa.record_batch([[value] for value in values], names=list(_COLUMNS))
    state.client.insert(state.table(JOURNAL), [row], _COLUMNS)
    state.catch_up(JOURNAL)
    return entry


def prune(state: Schema, target: str, sequence: int) -> None:
    """Now and then, have the server drop the target's entries from before this current one."""
    if sequence % _PRUNE_EVERY == 0:
        state.run(
            f"ALTER TABLE {state.sql(JOURNAL)} DELETE WHERE target = {sql.literal(target)}"
            f" AND sequence < {sequence} SETTINGS mutations_sync = 0"
        )
