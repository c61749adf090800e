"""Row versions, which every table has, and the evidence that old rows are still what they were.

A row's `xmin` is the transaction that wrote it. A write that a snapshot lacks belongs to the oldest
transaction that was open then, or to a later one. That holds for a savepoint's rows too.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources import lookback
from dpone.runtime.sources.postgres.session import Connection
from dpone.runtime.sources.source import Changes

# `xmin` has 32 bits, so ages compare only well within half of that range.
_FARTHEST = 1 << 30
# Recovery from a crash keeps the start time, may lose commits, and resets the statistics.
_SERVER = """
SELECT txid_snapshot_xmin(snapshot), txid_snapshot_xmax(snapshot),
  concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
    (SELECT extract(epoch FROM stats_reset) FROM pg_stat_bgwriter),
    (SELECT oid FROM pg_database WHERE datname = current_database()))
FROM txid_current_snapshot() snapshot
"""
# The table and all under it. Attaching a partition again changes its row in pg_inherits.
_TABLES = """
WITH RECURSIVE tree(oid, link) AS (
  SELECT %(table)s::regclass::oid, ''
  UNION ALL SELECT inhrelid, link || '/' || i.xmin FROM tree JOIN pg_inherits i ON inhparent = oid)
SELECT oid::int8, relfilenode || link,
  relkind IN ('r', 'm', 'p') AND NOT relrowsecurity AND (relkind = 'p' OR NOT relhassubclass)
    AND (relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap'))
FROM tree JOIN pg_class USING (oid)
"""
# A label, a composite type's parts and a virtual column's formula change values in no row.
_COLUMNS = """
WITH RECURSIVE used(oid) AS (
  SELECT atttypid FROM pg_attribute
  WHERE attrelid = %(table)s::regclass AND attname = ANY(%(columns)s)
  UNION SELECT unnest(ARRAY[typbasetype, typelem]
    || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)
    || ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = used.oid))
  FROM used JOIN pg_type USING (oid) WHERE oid >= 16384)
SELECT md5(concat(
  string_agg(concat_ws(' ', attnum, attname, atttypid, CASE WHEN attgenerated <> '' THEN (
    SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))
    END), ',' ORDER BY attnum),
  CASE WHEN max(atttypid) >= 16384 THEN concat(
    (SELECT string_agg(oid || enumlabel, ',' ORDER BY oid) FROM pg_enum
     WHERE enumtypid IN (TABLE used)),
    (SELECT string_agg(concat_ws(' ', attrelid, atttypid), ',' ORDER BY attrelid, attnum)
     FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE reltype IN (TABLE used))) END))
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attname = ANY(%(columns)s)
"""
# Some extensions and forks keep rows where they have no `xmin`. Reading it needs a whole grant.
_COMPARABLE = """
SELECT has_table_privilege(%(table)s, 'SELECT') AND version() !~ '-YB-|Greenplum'
  AND NOT EXISTS (SELECT FROM pg_extension WHERE extname IN ('citus', 'timescaledb'))
  AND EXISTS (
    SELECT FROM pg_index WHERE indrelid = %(table)s::regclass AND indisunique AND indisvalid
      AND indpred IS NULL AND indexprs IS NULL
      AND (indkey::int2[])[:indnkeyatts - 1] <@ ARRAY(
        SELECT attnum FROM pg_attribute WHERE attrelid = indrelid AND attname = ANY(%(key)s)))
"""
# Asked before the snapshot, so that none ends unseen in between. pg_locks shows every transaction,
# but only a user's own or pg_read_all_stats show when it began. A prepared one has no process.
_WRITERS = """
SELECT DISTINCT concat('transaction ', virtualtransaction, ' of process ' || pid),
  CASE WHEN state <> 'disabled' THEN
    coalesce(ceil(extract(epoch FROM now() - xact_start)), 0)::float8 END
FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
WHERE virtualtransaction NOT LIKE '%/0' AND (
  pid IS NULL OR pid <> pg_backend_pid() AND datname = current_database() AND usesysid IS NOT NULL)
UNION ALL
SELECT 'the standby''s delay',
  ceil(extract(epoch FROM now() - pg_last_xact_replay_timestamp()))::float8
WHERE pg_is_in_recovery()
UNION ALL
SELECT concat('transaction ', id, ' on the primary'), NULL
FROM txid_current_snapshot() snapshot, txid_snapshot_xmax(snapshot) newest, generate_series(
  CASE WHEN pg_is_in_recovery() THEN txid_snapshot_xmin(snapshot) END,
  newest + age((newest % 4294967296)::text::xid) - 1) id
WHERE txid_status(id) = 'in progress'
"""
# Each session draws from its own block of numbers, for as long as it lives.
_CACHED = """
SELECT format('the CACHE of the sequence %%s', seqrelid::regclass), 'infinity'::float8
FROM pg_sequence, pg_attribute WHERE seqcache > 1
  AND attrelid = %(table)s::regclass AND attname = %(cursor)s AND seqrelid IN (
    SELECT objid FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum)
    UNION ALL SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON objid = d.oid
    WHERE (adrelid, adnum) = (attrelid, attnum))
"""


def writers(connection: Connection, endpoint: Endpoint) -> dict[str, float | None]:
    """A row may bear the time at which its transaction began, long before a standby hears of it."""
    found: dict[str, float | None] = dict(connection.execute(_WRITERS).fetchall())
    return found | (lookback.on_primary(endpoint) if "the standby's delay" in found else {})


@dataclass(frozen=True)
class PostgresHistory:
    """Of a `table`, or of a query without one.

    `scanning` takes the `storage`, and conditions for all rows and for the changed ones among them.
    `at_work` is what `writers` gave.
    """

    query: Callable[[str, Mapping[str, Any] | None], list[tuple[Any, ...]]]
    table: str | None
    scanning: Callable[[list[str], str, str], Changes]
    at_work: Mapping[str, float | None]

    def evidence(self, columns: Collection[str]) -> dict[str, str]:
        facts = {"server": self.server}
        if self.table:
            [(defined,)] = self.query(_COLUMNS, {"table": self.table, "columns": list(columns)})
            facts |= {"columns of the table": defined[:16], "table": str(self._tables[0][0])}
            facts |= {f"table {oid}": storage for oid, storage, _ in self._tables}
        return facts

    def writers(self, cursor: str) -> Mapping[str, float | None]:
        cached = self.query(_CACHED, {"table": self.table, "cursor": cursor}) if self.table else []
        return {**self.at_work, **dict(cached)}

    def row_version(self, key: Collection[str]) -> int | None:
        if not self.table or not all(plain for *_, plain in self._tables):
            return None
        [(comparable,)] = self.query(_COMPARABLE, {"table": self.table, "key": list(key)})
        return self.oldest_open if comparable else None

    def written_since(self, version: int, evidence: Mapping[str, str]) -> Changes | None:
        if not 0 <= self._server[1] - version < _FARTHEST:
            return None
        # A frozen row keeps its number, which after a wraparound can look like a future one.
        recent = f"age(xmin) <= (SELECT age('{version % 2**32}'::xid)) AND age(xmin) >= 0"
        # A partition that was attached since then has old rows that were never read.
        if attached := [str(oid) for oid, *_ in self._tables if f"table {oid}" not in evidence]:
            recent += f" OR tableoid IN ({', '.join(attached)})"
        # One that is being attached now is read by PostgreSQL, though the snapshot lacks it.
        known = f"tableoid IN ({', '.join(self.storage)})" if len(self._tables) > 1 else "true"
        return self.scanning(self.storage, known, recent)

    @property
    def storage(self) -> list[str]:
        """The OIDs of the table and its partitions."""
        return [str(oid) for oid, *_ in self._tables]

    @property
    def server(self) -> str:
        return str(self._server[2])

    @property
    def oldest_open(self) -> int:
        return int(self._server[0])

    @cached_property
    def _server(self) -> tuple[Any, ...]:
        return self.query(_SERVER, None)[0]

    @cached_property
    def _tables(self) -> list[tuple[Any, ...]]:
        return self.query(_TABLES, {"table": self.table})
