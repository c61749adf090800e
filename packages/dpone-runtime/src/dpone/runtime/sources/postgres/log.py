"""Copies changed keys from a logical slot, and says which of them a snapshot needs.

A key's version is its transaction, so it is taken again until a snapshot has seen that end.
The slot is read with SQL functions, which also work behind a pooler.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql

from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.key_store import EVERY_TABLE, KeyStore, Logged
from dpone.runtime.sources.log import Unanswered
from dpone.runtime.sources.postgres.copy import Copier
from dpone.runtime.sources.postgres.history import PostgresHistory
from dpone.runtime.sources.postgres.pgoutput import changed_keys
from dpone.runtime.sources.postgres.publication import SLOT_NAME
from dpone.runtime.sources.postgres.session import Connection, begin, connect
from dpone.runtime.sources.source import Changes

# A longer log than both of these takes more time to decode than its tables take to scan.
MOST_BYTES, _MOST_SHARE = 64 << 20, 0.25
# Unlike txid_current(), this uses up no number. age() counts back from the next one.
_NEXT_XID = """
SELECT newest + age((newest % 4294967296)::text::xid)
FROM txid_snapshot_xmax(txid_current_snapshot()) newest
"""
_WRITTEN = "SELECT pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0'"
# A commit can be visible before it is on disk, and a slot reads only what is. This flushes it.
_FLUSH = """
BEGIN; SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'dpone', '');
COMMIT
"""
_SLOT = f"""
SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots
WHERE slot_name = {SLOT_NAME}
"""
_PUBLISHED = """
SELECT oid::int8, relpages::int8 * current_setting('block_size')::int,
  ARRAY(SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid
        WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY(conkey))
FROM pg_get_publication_tables(%s) published JOIN pg_class c ON c.oid = published.relid
"""
_PEEK = """
SELECT data FROM pg_logical_slot_peek_binary_changes(
  {}, {}, NULL, 'proto_version', '1', 'publication_names', {})
"""


@dataclass(frozen=True)
class PostgresLog:
    """`setup` changes with anything that decides which of the table's changes are logged.

    No transaction from the `horizon` on had begun when that was seen.
    """

    history: PostgresHistory
    store: KeyStore
    key: Sequence[str]
    setup: str
    horizon: int
    estimate: int | None
    with_keys: Callable[[str], Changes]

    def checkpoint(self, since: Checkpoint | None) -> Checkpoint:
        return {
            "setup": self.setup,
            "horizon": since["horizon"] if since and since["setup"] == self.setup else self.horizon,
            "version": self.history.oldest_open,
            "read_at": self.store.now,
        }

    def changes(self, since: Checkpoint) -> Changes:
        if since["setup"] != self.setup:
            raise Unanswered("the table's partitions, key or publication have changed")
        if since["version"] < since["horizon"]:
            raise Unanswered("the last run met transactions that may be older than the set-up")
        return self.with_keys(
            self.store.keys(
                self.history.storage,
                self.key,
                version=since["version"],
                read_at=since["read_at"],
                estimate=self.estimate,
            )
        )


def copy_log(endpoint: Endpoint, server: str, store: KeyStore) -> tuple[int, KeyStore]:
    """Copy what is committed by now. Returns the next transaction's number, and the log's keys."""
    store = store.of(f"{store.name} {server}")
    with connect(endpoint) as connection:
        [(written, flushed)] = connection.execute(_WRITTEN)
        [(horizon,)] = connection.execute(_NEXT_XID)
        begin(connection, endpoint)
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [store.name])
        position = store.position()
        if position is None or position < written:
            if flushed < written:
                with connect(endpoint) as other:
                    other.execute(_FLUSH)
            _copy(connection, store, position)
        connection.execute("ROLLBACK")
    return int(horizon), store


def _copy(connection: Connection, store: KeyStore, position: int | None) -> None:
    """Keys are stored before the slot lets go of them, so a run may die at any point."""
    [(slot, start)] = connection.execute(_SLOT, {"name": store.name})
    [(_, end)] = connection.execute(_WRITTEN)
    # A transaction asks for the next number only once, so this comes after the log's end.
    [(next_xid,)] = connection.execute(_NEXT_XID)
    tables = connection.execute(_PUBLISHED, [store.name]).fetchall()
    lsn = "{:X}/{:X}".format(*divmod(int(end), 2**32))

    def skip(why: str) -> None:
        store.add([Logged(EVERY_TABLE, next_xid - 1, note=why)])

    if position is None:
        skip("the log is read for the first time since the server started")
    elif end - start > max(MOST_BYTES, _MOST_SHARE * sum(size for _, size, _ in tables)):
        skip(f"{int(end - start) >> 20:,} MB of log take longer to read than the tables")
    else:
        try:
            with connection.transaction():
                messages = _peek(connection, slot, lsn, store.name)
                found = changed_keys(messages, next_xid, {oid: key for oid, _, key in tables})
                # A table that has left the publication may have done so to hide its key.
                published = {str(oid) for oid, *_ in tables}
                store.add(each for each in found if each.table in published)
        except (psycopg.errors.UndefinedObject, psycopg.DataError):
            # Its publication was missing for a time, or a text is invalid. Neither goes away.
            skip("a part of the log cannot be decoded")
    [(_, start)] = connection.execute(_SLOT, {"name": store.name})
    if position is not None and start > position:
        store.add([Logged.gap(next_xid - 1, f"the slot {slot} was made anew or read by another")])
    store.move_to(int(end))
    if end > start:
        connection.execute("SELECT pg_replication_slot_advance(%s, %s::pg_lsn)", [slot, lsn])


def _peek(connection: Connection, *arguments: str) -> Iterator[bytes]:
    for data, starts in Copier(connection).rows(_PEEK.format(*map(sql.quote, arguments))):
        for start in starts.tolist():
            # A row has its number of columns in two bytes, and then the value's length in four.
            size = int.from_bytes(data[start + 2 : start + 6])
            yield bytes(data[start + 6 : start + 6 + size])
