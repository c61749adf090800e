"""Evidence that old rows are still what they were, and the transactions that are open."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dpone.contracts.errors import DponeError
from dpone.contracts.model import sha256
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources import lookback
from dpone.runtime.sources.mssql.dependencies import Reach
from dpone.runtime.sources.mssql.session import SqlServerSession

_REFUSALS = (
    "DPONE_SOURCE_PERMISSION_DENIED",
    "DPONE_SOURCE_TABLE_MISSING",
    "DPONE_SOURCE_QUERY_FAILED",
)
# A restore, and a failover that loses data, start a new fork. Azure SQL Database lacks the view.
_FORK = """
IF OBJECT_ID('sys.database_recovery_status') IS NOT NULL AND SERVERPROPERTY('Babelfish') IS NULL
EXEC ('SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status
  WHERE database_id = DB_ID()')"""
# A column that is dropped and added again has a new number.
_COLUMNS = """
SELECT c.object_id, c.name, c.column_id, f.definition FROM sys.columns AS c
JOIN sys.tables AS t ON t.object_id = c.object_id
LEFT JOIN sys.computed_columns AS f ON f.object_id = c.object_id AND f.column_id = c.column_id
WHERE c.object_id = OBJECT_ID(?) ORDER BY c.column_id"""
# SWITCH gives a partition another table's storage, with its rows and their old rowversions.
STORAGE = """
SELECT hobt_id FROM sys.partitions WHERE object_id = OBJECT_ID(?) AND index_id < 2 ORDER BY 1"""
UPDATES = "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))"
# A transaction has a time in `d` from its first write, but may have read the clock before that.
WRITERS = """
SELECT d.transaction_id, DATEDIFF(second, a.transaction_begin_time, GETDATE()) + 1
FROM sys.dm_tran_database_transactions AS d
JOIN sys.dm_tran_active_transactions AS a ON a.transaction_id = d.transaction_id
WHERE d.database_id = DB_ID() AND (d.database_transaction_begin_time IS NOT NULL
  OR d.transaction_id IN (
    SELECT transaction_id FROM sys.dm_tran_session_transactions WHERE session_id <> @@SPID
    UNION ALL
    SELECT transaction_id FROM sys.dm_exec_requests
    WHERE command IN ('INSERT', 'UPDATE', 'MERGE')))"""


@dataclass(frozen=True)
class SqlServerHistory:
    """Of a `table`, or of a view or query without one. A rowversion is read as a cursor.

    `storage` is what `STORAGE` gave before the snapshot, for a table that has a cursor.
    """

    session: SqlServerSession
    endpoint: Endpoint
    reach: Reach
    table: str | None
    storage: Sequence[int]

    def evidence(self, columns: Collection[str]) -> dict[str, str]:
        fork = self.session.query(_FORK)
        facts = {"server": str(fork[0][0])} if fork else {}
        used = {name.lower() for name in columns}
        if rows := self.session.query(_COLUMNS, self.table) if self.table else []:
            defined = repr([tuple(row[1:]) for row in rows if row[1].lower() in used]).encode()
            facts |= {"table": str(rows[0][0]), "columns of the table": sha256(defined)[:16]}
        if self.storage:
            facts["table storage"] = sha256(repr(list(self.storage)).encode())[:16]
        return facts

    def writers(self, cursor: str) -> Mapping[str, float | None]:
        unseen = partial(lookback.unseen, self.endpoint)
        try:
            found = self.session.query(WRITERS)
        except DponeError as error:  # Azure's tiers each ask for another right, so this is tried.
            if error.code not in _REFUSALS:
                raise
            return unseen("a transaction that this user cannot see", "grant VIEW SERVER STATE")
        ages: dict[str, float | None] = {f"transaction {id_}": max(age, 0) for id_, age in found}
        if self.reach == Reach.OTHER_DATABASES:
            return ages | unseen("a transaction in another database", "connect to that one")
        if self.reach == Reach.UNKNOWN:
            return ages | unseen("a transaction behind a hidden view", "grant VIEW DEFINITION")
        replica = self.session.query(UPDATES)[0][0] == "READ_ONLY"
        return ages | (lookback.on_primary(self.endpoint) if replica else {})

    def row_version(self, key: Collection[str]) -> None:
        return None

    def written_since(self, version: int, evidence: Mapping[str, str]) -> None:
        return None
