"""Copies changed keys from the binary log, and says which of them a snapshot needs.

A key's version is its place in the log. A checkpoint is a place before which all was visible to its
snapshot, so later keys are taken again.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from dpone.contracts.errors import DponeError
from dpone.runtime.sources import locks
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.key_store import EVERY_TABLE, KeyStore, Logged
from dpone.runtime.sources.log import Unanswered, not_set_up
from dpone.runtime.sources.mysql import positions, prerequisites
from dpone.runtime.sources.mysql.errors import refusal
from dpone.runtime.sources.mysql.keys import KeyReader
from dpone.runtime.sources.mysql.positions import Position
from dpone.runtime.sources.mysql.session import MySqlSession
from dpone.runtime.sources.mysql.tables import Relation
from dpone.runtime.sources.mysql.watches import Watch, watches
from dpone.runtime.sources.source import Changes, Reader

# A longer log than both of these takes more time to decode than its tables take to scan.
MOST_BYTES, _MOST_SHARE = 32 << 20, 0.1
_FARTHEST = 2**31  # The protocol's offsets have 32 bits.
_OF_TABLE = "FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_SIZE = f"SELECT SUM(DATA_LENGTH) {_OF_TABLE}"
# InnoDB notes the second of each write, logged or not, for as long as it has the table cached.
_LAST_WRITE = f"SELECT CAST(MAX(UPDATE_TIME) AS CHAR) {_OF_TABLE}"
# MariaDB lets a virtual column call these, and spells them so in its catalogue.
_UNSTEADY = re.compile(r"\b((cur(date|time|rent_)|utc_|sysdate|rand|uuid)\w*\(|unix_timestamp\(\))")


@dataclass(frozen=True)
class MySqlLog:
    """The snapshot shows all before `seen`, if that is known. `narrowed` takes conditions.

    `unlogged` changes when the server replicates what it does not log. `written` is the time of
    the table's last write before `seen`, if the server remembers it.
    """

    session: MySqlSession
    relation: Relation
    store: KeyStore
    watches: Sequence[Watch]
    seen: int | None
    unlogged: str
    written: str | None
    narrowed: Callable[[Sequence[str]], Reader]

    def checkpoint(self, since: Checkpoint | None) -> Checkpoint:
        if self.seen is None:
            return since or {}
        facts = {"log": self.store.log, "unlogged": self.unlogged, "written": self.written}
        return facts | {"version": self.seen, "read_at": self.store.now}

    def changes(self, since: Checkpoint) -> Changes:
        if not since:
            raise Unanswered("the last run met a commit that was in the log but not yet visible")
        if since["log"] != self.store.log:
            raise Unanswered("the binary log may have been reset", gap=True)
        if since["unlogged"] != self.unlogged:
            raise Unanswered("the server has replicated changes, and log_slave_updates is off")
        for each in self.relation.attributes:
            if self.session.is_mariadb and _UNSTEADY.search(each.formula or ""):
                raise Unanswered(f"the virtual column {each.name} changes without a write")
        names = self.watches[0].columns
        listed = self.store.keys(
            [watch.name for watch in self.watches],
            names,
            version=since["version"],
            read_at=since["read_at"],
            estimate=self.relation.rows,
        )
        parts = [each for name in names for each in self.relation.attributes if each.name == name]
        found = json.loads(listed)
        stored = [[bytes.fromhex(key[name]) for key in found] for name in names]
        if not found and self.written not in (None, since.get("written")):
            raise Unanswered("the table has a write that the log lacks, as under sql_log_bin = 0")
        keys = KeyReader(self.session, parts, stored)
        return Changes(self.narrowed(keys.conditions()), keys, stamp=self.written or "")


def open_log(
    session: MySqlSession,
    relation: Relation,
    key: Sequence[str],
    store: KeyStore,
    new_snapshot: Callable[[], None],
    narrowed: Callable[[Sequence[str]], Reader],
) -> MySqlLog:
    settings = prerequisites.variables(session)
    for what, _ in prerequisites.missing(session, settings):
        raise not_set_up(relation.table, what)
    prerequisites.require_key(session, relation, key)
    prerequisites.require_logged(session, needed := watches(session, relation.table, key))
    # RESET MASTER numbers the files from 1 again, and leaves no other trace than this count.
    [(_, resets)] = session.rows("SHOW GLOBAL STATUS LIKE 'Com_reset'")
    store = store.of(f"{store.name} {session.server} {session.started} {resets}")
    _follow(session, store, needed)

    [(written,)] = session.rows(_LAST_WRITE, relation.table.schema_name, relation.table.name)
    before = positions.end_of_log(session)
    seen = before.version if positions.commits_have_ended(session) else None
    new_snapshot()
    _copy_log(session, store, needed, before, positions.end_of_log(session))
    replicated = "" if settings["log_slave_updates"] == "ON" else settings["gtid_slave_pos"]
    return MySqlLog(session, relation, store, needed, seen, replicated, written, narrowed)


def _follow(session: MySqlSession, store: KeyStore, needed: Sequence[Watch]) -> None:
    """Have every pass from here on look out for these, whichever table's run makes it."""
    _, known = store.progress()
    if due := [watch.name for watch in needed if not known.get(watch.name)]:
        with _one_at_a_time(session, store):
            copied = _copied_so_far(store, store.position(), positions.end_of_log(session))
            why = "the binary log was not followed for this table until now"
            store.add(Logged(name, copied - 1, note=why) for name in due if name not in known)
            store.follow(due)


def _copy_log(
    session: MySqlSession, store: KeyStore, needed: Sequence[Watch], before: Position, end: Position
) -> None:
    """Keys are stored before the position moves, so a run may die at any point."""
    with _one_at_a_time(session, store):
        position, names = store.progress()
        if any(watch.name not in names for watch in needed):
            said = "Another run has just had this table's keys forgotten"
            raise refusal(session.endpoint, "DPONE_SOURCE_BUSY", said, "Run again.", retryable=True)
        start = end.at(_copied_so_far(store, position, before))
        if start.version >= end.version:
            return
        followed = list(map(Watch.named, names))
        if start.version < before.version and (size := _too_long(session, start, end, followed)):
            why = f"{size >> 20:,} MB of log take longer to read than the tables"
            store.add([Logged(EVERY_TABLE, before.version - 1, note=why)])
            start = before
        if start != end:
            _copy(session, store, followed, start, end)
        store.move_to(end.version)


def _copy(
    session: MySqlSession,
    store: KeyStore,
    followed: Sequence[Watch],
    start: Position,
    end: Position,
) -> None:
    from dpone.runtime.sources.mysql import binlog, events  # Their library is slow to import.

    # MySQL reports a commit's position before it is on disk, and streams it only afterwards.
    for pause in (0, 0.2, 2):
        time.sleep(pause)
        with suppress(events.EndedEarly):
            return store.add(binlog.changes(session, followed, start, end))
    said = f"The binary log ended before {end.file}:{end.offset}"
    raise refusal(session.endpoint, "DPONE_SOURCE_BUSY", said, "Run again.", retryable=True)


def _copied_so_far(store: KeyStore, position: int | None, now: Position) -> int:
    if position is not None:
        return position
    why = "the binary log is read for the first time since the server started"
    store.add([Logged(EVERY_TABLE, now.version - 1, note=why)])
    store.move_to(now.version)
    return now.version


def _too_long(
    session: MySqlSession, start: Position, end: Position, followed: Sequence[Watch]
) -> int:
    """The log's length, if it is better skipped. Otherwise 0."""
    size = positions.bytes_between(session, start, end)
    if size > _FARTHEST or start.offset >= 2 * _FARTHEST:
        return max(size, start.offset)
    if size <= MOST_BYTES:
        return 0
    tables = {(watch.schema, watch.table) for watch in followed if watch.what == "keys"}
    scanned = sum(int(session.rows(_SIZE, *names)[0][0] or 0) for names in tables)
    return size if size > _MOST_SHARE * scanned else 0


@contextmanager
def _one_at_a_time(session: MySqlSession, store: KeyStore) -> Iterator[None]:
    seconds = session.options.lock_seconds or locks.DEFAULT_SECONDS
    if session.rows("SELECT GET_LOCK(%s, %s)", store.name, seconds) != [(1,)]:
        said = f"Another run has been copying the binary log for {seconds} s"
        raise refusal(session.endpoint, "DPONE_SOURCE_LOCKED", said, locks.REMEDY)
    try:
        yield
    finally:
        with suppress(DponeError):  # A lost connection has released it.
            session.rows("DO RELEASE_LOCK(%s)", store.name)
