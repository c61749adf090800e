"""The evidence that old rows are still what they were, and who may yet add rows with old stamps."""

import re
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass

from dpone.contracts.model import sha256
from dpone.runtime.sources import lookback
from dpone.runtime.sources.mysql.session import MySqlSession
from dpone.runtime.sources.mysql.tables import Relation

_WHERE = "WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_VIEW = f"SELECT VIEW_DEFINITION FROM information_schema.VIEWS {_WHERE}"
# TRUNCATE, a rebuild and EXCHANGE PARTITION each give InnoDB's table another number.
_STORAGE = """
SELECT TABLE_ID, NAME FROM information_schema.{} WHERE NAME = %s OR LEFT(NAME, %s) IN (%s, %s)
"""
_OLDEST_STATEMENT = """
SELECT MAX(TIME) FROM information_schema.PROCESSLIST
WHERE COMMAND IN ('Query', 'Execute') AND USER <> 'system user'
"""
# Galera, Group Replication and Aurora's readers replicate without a channel that is listed.
_SIGNS = """
SHOW GLOBAL VARIABLES WHERE Variable_name IN
  ('read_only', 'innodb_read_only', 'wsrep_on', 'group_replication_group_name')
"""
_APPLIERS = "SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'system user'"
_TRANSACTION = re.compile(rb"^---TRANSACTION .*?, ACTIVE (?:\(PREPARED\) )?(\d+) sec", re.M)


@dataclass(frozen=True)
class MySqlHistory:
    """Of a table or view, or of a query, which has no `relation`. Rows here have no versions."""

    session: MySqlSession
    relation: Relation | None
    at_work: Mapping[str, float | None]

    def evidence(self, columns: Collection[str]) -> dict[str, str]:
        facts: dict[str, object] = {"server": (self.session.server, self.session.started)}
        if found := self.relation:
            names = found.table.schema_name, found.table.name
            lowered = {name.lower() for name in columns}
            used = [astuple(each) for each in found.attributes if each.name.lower() in lowered]
            facts["columns of the table"] = used
            facts["table"] = found.created if found.engine else self.session.rows(_VIEW, *names)
            if found.engine == "InnoDB":
                facts |= self._storage(*names)
        return {name: sha256(repr(fact).encode())[:16] for name, fact in facts.items()}

    def writers(self, cursor: str) -> Mapping[str, float | None]:
        return self.at_work

    def row_version(self, key: Collection[str]) -> None:
        return None

    def written_since(self, version: int, evidence: Mapping[str, str]) -> None:
        return None

    def _storage(self, schema: str, name: str) -> dict[str, object]:
        as_file = "SELECT CAST(CONVERT(%s USING filename) AS BINARY)"
        names = [schema, name]
        if self.session.is_mariadb and not re.fullmatch(r"\w+", schema + name, re.ASCII):
            names = [self.session.rows(as_file, each)[0][0].decode() for each in names]
        listing = "INNODB_SYS_TABLES" if self.session.is_mariadb else "INNODB_TABLES"
        path = "/".join(names)
        parts = path, len(path) + 3, f"{path}#p#", f"{path}#P#"
        found = self.session.rows_if_granted(_STORAGE.format(listing), *parts)
        return {"table storage": sorted(found)} if found else {}


def writers(session: MySqlSession) -> dict[str, float | None]:
    """Asked before the snapshot, so that none ends unseen in between."""
    endpoint, [(oldest_statement,)] = session.endpoint, session.rows(_OLDEST_STATEMENT)
    if (report := transactions(session)) is None:
        return lookback.unseen(endpoint, "a transaction that this user cannot see", "grant PROCESS")
    if not report:
        hidden = "one of more transactions than the server lists"
        return lookback.unseen(endpoint, hidden, "run at a quieter time")
    ages = [oldest_statement or 0, *map(int, _TRANSACTION.findall(report))]
    return {"an open transaction": max(ages) + 1} | _other_servers(session)


def transactions(session: MySqlSession) -> bytes | None:
    """InnoDB's report on them. It is empty unless it lists all, and None without the privilege."""
    # INNODB_TRX is a cache, which is not refreshed while anyone keeps reading it.
    with session.undecoded():  # The report may cut a statement inside a character.
        status = session.rows_if_granted("SHOW ENGINE INNODB STATUS")
    if status is None:
        return None
    report: bytes = status[0][2]
    return (
        report if b"LIST OF TRANSACTIONS" in report and b"... truncated..." not in report else b""
    )


def _other_servers(session: MySqlSession) -> dict[str, float | None]:
    """The writers of which this server learns only by replication."""
    renamed = session.version >= (8, 0, 22)
    show = "ALL REPLICAS" if session.is_mariadb else "REPLICA" if renamed else "SLAVE"
    channels, delays = session.rows_if_granted(f"SHOW {show} STATUS"), {}
    if channels:
        names = [field.name for field in session.connection.fields]
        at = next(at for at, name in enumerate(names) if name.startswith("Seconds_Behind"))
        delays = {f"the delay of replication {n}": row[at] for n, row in enumerate(channels, 1)}
    turned_on = {name for name, value in session.rows(_SIGNS) if value not in (None, "", "OFF")}
    # A user who may not see the channels can tell a replica by its threads, or its being read-only.
    suspected = channels is None and ("read_only" in turned_on or session.rows(_APPLIERS))
    if channels or suspected or turned_on - {"read_only"}:
        return delays | lookback.on_primary(session.endpoint)
    return {}
