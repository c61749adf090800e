"""Keys that a source's log has shown as changed, kept in the state database for a while.

Whichever run comes first copies the keys of all tables. Each table then takes its own, so one that
fails holds back neither the others nor the source's disk.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.sources.log import Unanswered

CHANGED_KEYS = "dpone_changes"
EVERY_TABLE = "*"
_COLUMNS = {
    "log": "String",
    "source_table": "String",
    "version": "UInt64",
    "key": "String",
    "note": "String",
}
_POSITION, _FOLLOWED, _LOST = "position", "followed", "lost: "
_KEPT_DAYS = 14
_BATCH_ROWS = 50_000
# About a million integers. Past that, or past a fifth of a large table, a scan is quicker.
MOST_BYTES, _MANY_KEYS, _MOST_SHARE = 16 << 20, 50_000, 0.2
_SHORT, _JOINED = 200, "arrayStringConcat(arraySort({}), ',')"


class Logged(NamedTuple):
    """A row's `key`, as a JSON object of texts, or else a `note` of why the keys are unknown.

    The `version` orders changes, so that a snapshot can say from which one on it may lack any.
    """

    table: str
    version: int
    key: str = ""
    note: str = ""

    @classmethod
    def gap(cls, version: int, why: str) -> "Logged":
        """Changes up to this version were lost, so every table must be read again."""
        return cls(EVERY_TABLE, version, note=_LOST + why)


def definition(state: Schema) -> str:
    columns = ", ".join(f"{name} {of}" for name, of in _COLUMNS.items())
    return (
        f"({columns}, copied_at DateTime('UTC') DEFAULT now())"
        f" {state.merge_tree('(log, source_table, version)', 'toDate(copied_at)')}"
        f" TTL copied_at + INTERVAL {_KEPT_DAYS + 1} DAY SETTINGS ttl_only_drop_parts = 1"
        " COMMENT 'dpone.changes.v1'"
    )


@dataclass(frozen=True)
class KeyStore:
    """`name` is the same for all tables that share a log. `now` is the state server's clock."""

    open_state: Callable[[], Schema]
    name: str
    now: int
    log: str = ""

    def of(self, log: str) -> "KeyStore":
        """The part for one log. Its name must change whenever versions may start again."""
        return replace(self, log=log)

    def position(self) -> int | None:
        """How far the log has been copied."""
        return self.progress()[0]

    def add(self, changes: Iterable[Logged]) -> None:
        rest = iter(changes)
        schema = pa.schema((name, of.lower()) for name, of in _COLUMNS.items())
        batches = (
            pa.record_batch([[self.log] * len(some), *zip(*some, strict=True)], schema)
            for some in iter(lambda: list(islice(rest, _BATCH_ROWS)), [])
        )
        self._state.client.insert(self._state.table(CHANGED_KEYS), batches, _COLUMNS)

    def move_to(self, position: int) -> None:
        """Call it once all keys before the position are added. The source may then drop them."""
        self.add([Logged(_POSITION, position)])
        self._state.catch_up(CHANGED_KEYS)

    def follow(self, tables: Iterable[str]) -> None:
        """For a source that keeps no list of the tables to copy. Each lasts as long as its keys."""
        self.add(Logged(_FOLLOWED, 0, table) for table in tables)

    def progress(self) -> tuple[int | None, dict[str, bool]]:
        """The position, and the tables given to `follow`: true if that was within the last day."""
        self._state.catch_up(CHANGED_KEYS)
        rows = self._state.client.query(
            f"SELECT source_table, key, max(version), max(copied_at) > {self.now - 86_400}"
            f" {self._of([_POSITION, _FOLLOWED])} GROUP BY source_table, key"
        )
        position = next((version for kind, _, version, _ in rows if kind == _POSITION), None)
        return position, {table: bool(fresh) for kind, table, _, fresh in rows if kind == _FOLLOWED}

    def forget(self, is_secret: Callable[[str], bool]) -> None:
        """Deletes the keys that have such a column, and follows their tables no more.

        Another table with a column of that name loses its keys too, and is told so by a note.
        """
        state, ours = self._state, f"startsWith(log, {sql.literal(self.name + ' ')})"
        state.catch_up(CHANGED_KEYS)
        # A followed table's name ends with the list of its key's columns.
        followed = "JSONExtract(key, -1, 'Array(String)')"
        columns = f"if(source_table = '{_FOLLOWED}', {followed}, JSONExtractKeys(key))"
        rows = f"FROM {state.sql(CHANGED_KEYS)} WHERE {ours}"
        known = state.client.query(f"SELECT DISTINCT arrayJoin({columns}) {rows}")
        if not (secret := [name for (name,) in known if is_secret(name)]):
            return
        held = f"hasAny({columns}, [{sql.literals(secret)}])"
        for log, table, version in state.client.query(
            f"SELECT log, source_table, max(version) {rows} AND {held}"
            f" AND source_table != '{_FOLLOWED}' GROUP BY log, source_table"
        ):
            self.of(log).add([Logged(table, version, note="a key of the same name is now masked")])
        state.run(
            f"ALTER TABLE {state.sql(CHANGED_KEYS)} DELETE WHERE {ours} AND {held}"
            " SETTINGS mutations_sync = 2"
        )

    def keys(
        self,
        tables: Collection[str],
        columns: Sequence[str],
        *,
        version: int,
        read_at: int,
        estimate: int | None,
    ) -> str:
        """A JSON array of the keys from a `version` on, for a table that was last `read_at` then.

        Raises `Unanswered` unless they are all known, and few enough to be worth reading by.
        """
        if self.now - read_at > _KEPT_DAYS * 86_400:
            raise Unanswered(f"changed keys are kept for {_KEPT_DAYS} days")
        rows = f"{self._of([*tables, EVERY_TABLE])} AND version >= {version}"
        whole = " AND ".join(f"JSONHas(key, {sql.literal(name)})" for name in columns)
        # Few and short keys come with the first answer. Others are fetched if they are worth it.
        few = f"groupUniqArrayIf({_MANY_KEYS})(key, length(key) < {_SHORT})"
        complete = f"length({few}) < {_MANY_KEYS} AND max(length(key)) < {_SHORT}"
        [(notes, lacking, count, size, listed)] = self._state.client.query(
            f"SELECT groupUniqArrayIf(note, note != ''), countIf(NOT ({whole})), uniq(key),"
            f" intDiv(sum(length(key) + 1), count() + 1),"
            f" if({complete}, {_JOINED.format(few)}, NULL) {rows}"
        )
        if lost := [note.removeprefix(_LOST) for note in notes if note.startswith(_LOST)]:
            raise Unanswered(lost[0], gap=True)
        if notes or lacking:
            raise Unanswered(min(notes, default="the log lacks a column of the key"))
        if count * size > MOST_BYTES or count > max(_MANY_KEYS, _MOST_SHARE * (estimate or 0)):
            raise Unanswered(f"about {count:,} rows have changed")
        if listed is None:
            [(listed, note)] = self._state.client.query(
                f"SELECT {_JOINED.format('groupUniqArray(key)')}, max(note) {rows}"
            )
            if note:  # Some may have been forgotten meanwhile.
                raise Unanswered(note.removeprefix(_LOST), gap=note.startswith(_LOST))
        return f"[{listed}]"

    @cached_property
    def _state(self) -> Schema:
        return self.open_state()

    def _of(self, tables: Iterable[str]) -> str:
        return (
            f"FROM {self._state.sql(CHANGED_KEYS)} WHERE log = {sql.literal(self.log)}"
            f" AND source_table IN ({sql.literals(tables)})"
        )
