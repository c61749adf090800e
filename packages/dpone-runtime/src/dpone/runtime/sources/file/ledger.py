"""The ledger: which version of each file a target holds.

It is part of the checkpoint, so it changes with the swap and only then. The checkpoint lists the
latest files itself. The rest are a set of rows in a table, which is written once and never changed.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import uuid_of
from dpone.runtime.sources.destination import Destination

LEDGER = "dpone_files"
MOST_IN_CHECKPOINT = 100


class Loaded(NamedTuple):
    """`read_as` is a digest of the options and types that the file was read with.

    A file that has gone has no `version`, so `rewrites` keeps there what it knows of that file.
    """

    version: str
    checksum: str
    modified: str
    read_as: str
    loaded_at: str


_COLUMNS = dict.fromkeys(("set_id", "target", "process", "name", *Loaded._fields), "String")


def definition(state: Schema) -> str:
    columns = ", ".join(f"{name} {of}" for name, of in _COLUMNS.items())
    return f"({columns}) {state.merge_tree('name', 'set_id')} COMMENT 'dpone.files.v1'"


@dataclass(frozen=True)
class Ledger:
    """`saved` is what `save` gave the last load."""

    load: Destination
    target: str
    saved: Mapping[str, Any]

    def read(self) -> dict[str, Loaded] | None:
        """None if rows of it are lost."""
        files = {}
        if set_id := self.saved.get("set"):
            state = self.load.state()
            if not uuid_of(state, LEDGER):
                return None
            rows = state.client.query(
                f"SELECT name, {', '.join(Loaded._fields)} FROM {state.sql(LEDGER)}"
                f" WHERE set_id = {sql.literal(set_id)}"
            )
            files = {name: Loaded(*facts) for name, *facts in rows}
            if len(files) != self.saved["set_size"]:
                return None
        for name, facts in self.saved.get("recent", {}).items():
            files[name] = Loaded(*facts)
        for name in self.saved.get("moved", ()):
            files.pop(name, None)
        return files

    def save(self, before: Mapping[str, Loaded], after: Mapping[str, Loaded]) -> dict[str, Any]:
        """The checkpoint's part, for a ledger that was read as `before`."""
        saved = self.saved if before and after else {}
        recent = {
            name: list(loaded)
            for name, loaded in after.items()
            if name in saved.get("recent", ()) or before.get(name) != loaded
        }
        moved = sorted({*saved.get("moved", ()), *before} - after.keys()) if "set" in saved else []
        if len(recent) + len(moved) <= MOST_IN_CHECKPOINT:
            return {**saved, "recent": recent, "moved": moved}
        state, set_id = self.load.state_with(LEDGER, definition), secrets.token_hex(8)
        self._drop_unused_sets(state)
        rows = [
            (set_id, self.target, self.load.process, name, *each) for name, each in after.items()
        ]
        batch = pa.record_batch(list(map(list, zip(*rows, strict=True))), names=list(_COLUMNS))
        state.client.insert(state.table(LEDGER), [batch], _COLUMNS)
        state.catch_up(LEDGER)
        return {"set": set_id, "set_size": len(rows), "recent": {}, "moved": []}

    def _drop_unused_sets(self, state: Schema) -> None:
        """The last load's stays, since this one may yet fail."""
        ours = sql.literals([self.target, self.load.process])
        for (set_id,) in state.client.query(
            f"SELECT DISTINCT set_id FROM {state.sql(LEDGER)} WHERE (target, process) = ({ours})"
        ):
            if set_id != self.saved.get("set"):
                state.run(f"ALTER TABLE {state.sql(LEDGER)} DROP PARTITION {sql.literal(set_id)}")
