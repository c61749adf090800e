"""What `changes: log` needs of a server, its user and a table. dpone creates nothing there."""

import re
from collections.abc import Collection, Iterator, Sequence

from dpone.contracts.errors import DponeError, Problem
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.log import LoggedTable, LogStatus, Script, cannot_log
from dpone.runtime.sources.mysql import positions
from dpone.runtime.sources.mysql.keys import can_follow
from dpone.runtime.sources.mysql.session import MySqlSession, connect
from dpone.runtime.sources.mysql.tables import Relation, missing_table, primary_key, relations
from dpone.runtime.sources.mysql.types import quoted
from dpone.runtime.sources.mysql.watches import Watch, watches

# Each privilege, and the names under which a user may have it.
_PRIVILEGES = {
    "PROCESS": "PROCESS",
    "REPLICATION CLIENT": "REPLICATION CLIENT|BINLOG MONITOR",
    "REPLICATION SLAVE": "REPLICATION (SLAVE|REPLICA)",
}
_VARIABLES = """
SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'log_slave_updates',
  'log_replica_updates', 'gtid_slave_pos', 'wsrep_on')
"""


def log_setup(tables: Sequence[LoggedTable], endpoint: Endpoint) -> Script:
    problems: list[Problem] = []
    with connect(endpoint) as session:
        try:
            statements = [cure for _, cure in missing(session, variables(session))]
        except DponeError as error:
            return Script(problems=error.problems)
        for each in tables:
            try:
                found = relations(session, each.table.schema_name, each.table.name)
                if not found:
                    raise missing_table(session, each.table)
                require_key(session, found[0], each.key)
                if not statements:
                    require_logged(session, watches(session, found[0].table, each.key))
            except DponeError as error:
                problems += error.problems
    return Script(statements, problems)


def log_drop(names: str, keep: Collection[LoggedTable], endpoint: Endpoint) -> Script:
    """The log's format and the user's privileges stay, since others may depend on them."""
    return Script()


def log_status(names: str, endpoint: Endpoint) -> Sequence[LogStatus]:
    """The server purges its log on its own schedule, so dpone holds none of it."""
    return ()


def variables(session: MySqlSession) -> dict[str, str]:
    found: dict[str, str] = dict(session.rows(_VARIABLES))
    return found | {
        "log_slave_updates": found.get("log_replica_updates") or found["log_slave_updates"]
    }


def missing(session: MySqlSession, settings: dict[str, str]) -> Iterator[tuple[str, str]]:
    """What the server or the user lacks, each with its statement. Raises if no statement helps."""
    server = f"connection {session.endpoint.name!r}"
    if settings["log_bin"] != "ON":
        raise cannot_log(server, "its server keeps no binary log", "Start it with `log_bin`.")
    # Outside a cluster, MariaDB's default will do, since it shows when it has replicated anything.
    shows_replication = session.is_mariadb and settings.get("wsrep_on") != "ON"
    if settings["log_slave_updates"] != "ON" and not shows_replication:
        why = "its server does not log the changes that it gets from other servers"
        raise cannot_log(server, why, "Start it with `log_slave_updates`.")
    if settings.get("binlog_format", "ROW") != "ROW":
        scope = "GLOBAL" if session.is_mariadb else "PERSIST"
        yield "binlog_format is not ROW", f"SET {scope} binlog_format = 'ROW'"
    grants = (
        re.match(r"GRANT ([^`]*?) ON \*\.\* ", text) for (text,) in session.rows("SHOW GRANTS")
    )
    held = ", ".join(grant[1] for grant in grants if grant)
    lacking = ", ".join(
        name
        for name, spelt in _PRIVILEGES.items()
        if not re.search(f"(^|, )({spelt}|ALL PRIVILEGES)(,|$)", held)
    )
    if lacking:
        user, _, host = session.rows("SELECT CURRENT_USER()")[0][0].rpartition("@")
        yield f"{user} lacks {lacking}", f"GRANT {lacking} ON *.* TO {quoted(user)}@{quoted(host)}"


def require_key(session: MySqlSession, relation: Relation, key: Sequence[str]) -> None:
    table = relation.table
    if relation.engine != "InnoDB":
        why = f"its engine is {relation.engine}" if relation.engine else "it is a view"
        raise cannot_log(table, why, "Follow a table of InnoDB.")
    if set(primary_key(session, table)) != set(key):
        why = f"it has no primary key of exactly ({', '.join(key)})"
        raise cannot_log(table, why, "Make unique_key its primary key, or add one.")
    for each in relation.attributes:
        if each.name in key and not can_follow(each):
            why = f"its key has the {each.declared} column {each.name}"
            raise cannot_log(table, why, "Give it a key of whole numbers, dates, texts or bytes.")


def require_logged(session: MySqlSession, needed: Sequence[Watch]) -> None:
    only, never = (set(names.split(",")) - {""} for names in positions.status(session)[2:])
    for watch in needed:
        if watch.schema not in only if only else watch.schema in never:
            why = f"the binary log leaves out the database {watch.schema}"
            table = f"{needed[0].schema}.{needed[0].table}"
            raise cannot_log(table, why, "Correct the server's binlog_do_db or binlog_ignore_db.")
