"""What `changes: log` needs in PostgreSQL: a publication of its tables, and a logical slot."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from psycopg import sql

from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.model import sha256
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.log import LoggedTable, LogStatus, Script, cannot_log, not_set_up
from dpone.runtime.sources.postgres.errors import classified
from dpone.runtime.sources.postgres.session import Connection, begin, connect
from dpone.runtime.sources.postgres.tables import look_up

# A slot's name is unique in the whole server, and a publication's in its database.
SLOT_NAME = "%(name)s || '_' || (SELECT oid FROM pg_database WHERE datname = current_database())"
_ALL_CHANGES = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
_SERVER = """
SELECT current_setting('server_version_num')::int >= 130000, NOT pg_is_in_recovery(),
  current_setting('wal_level') = 'logical', quote_ident(current_user),
  (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user) OR EXISTS (
    SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
  NOT EXISTS (SELECT FROM pg_extension WHERE extname IN ('citus', 'timescaledb'))
"""
_LOG = f"""
SELECT slot, (SELECT wal_status IS DISTINCT FROM 'lost' FROM pg_replication_slots
              WHERE slot_name = slot),
  (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
   FROM pg_publication WHERE pubname = %(name)s),
  (SELECT xmin::text FROM pg_publication WHERE pubname = %(name)s)
FROM (SELECT {SLOT_NAME} AS slot) named
"""
# The table and its partitions. For each: whether its changes can be logged, an index on the key
# that may become its identity, and whether the log has that key. Others may rely on an identity, so
# none is replaced. A later partition starts with the primary key as its own.
_TABLES = """
WITH RECURSIVE tree(oid, link) AS (
  SELECT %(table)s::regclass::oid, ''
  UNION ALL SELECT inhrelid, link || '/' || i.xmin FROM tree JOIN pg_inherits i ON inhparent = oid)
SELECT oid::regclass::text, concat_ws(' ', oid, link, relreplident, identity),
  relkind IN ('r', 'p') AND relpersistence = 'p' AND (relkind = 'p' OR NOT relhassubclass)
    AND NOT (link = '' AND row_security_active(oid)),
  CASE WHEN relreplident = 'd' AND link = '' AND relkind = 'r' AND NOT EXISTS (
    SELECT FROM pg_index WHERE indrelid = tree.oid AND indisprimary) THEN on_key END,
  identity IS NOT NULL
FROM tree JOIN pg_class USING (oid), LATERAL (
  SELECT min(quote_ident(i.relname)) AS on_key, min(indexrelid::text) FILTER (
    WHERE CASE pg_class.relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false
      ELSE indisprimary END) AS identity
  FROM pg_index JOIN pg_class i ON i.oid = indexrelid, LATERAL (
    SELECT array_agg(attname::text) AS names, bool_and(attnotnull AND attgenerated = '') AS plain
    FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1])) columns
  WHERE indrelid = tree.oid AND indisunique AND indisvalid AND indimmediate AND plain
    AND indpred IS NULL AND indexprs IS NULL AND names @> %(key)s AND names <@ %(key)s) indexes
ORDER BY oid
"""
# From version 15, a publication can leave out rows and columns.
_MEMBERS = """
SELECT pubname, nspname, relname, r.oid::text,
  to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL
FROM pg_publication p LEFT JOIN (
  pg_publication_rel r JOIN pg_class c ON c.oid = prrelid
  JOIN pg_namespace n ON n.oid = relnamespace) ON prpubid = p.oid
WHERE pubname ~ %(names)s AND (%(table)s::text IS NULL OR c.oid = %(table)s::text::regclass)
ORDER BY 1, 2, 3
"""
_IDENTITY = """
SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
WHERE indrelid = %s::regclass AND (indisprimary OR indisreplident)
"""
_SLOTS = """
SELECT slot_name, pg_current_wal_lsn() - confirmed_flush_lsn, pg_current_wal_lsn() - restart_lsn,
  safe_wal_size, pg_size_bytes(current_setting('max_wal_size')), age(catalog_xmin)
FROM pg_replication_slots WHERE database = current_database() AND slot_name ~ %s ORDER BY 1
"""
_OLD_XIDS = 200_000_000
_SET_UP_AGAIN = "Run `dpone changes setup --apply`. The next run then reads everything."
_CATCH_UP = (
    "Run its pipelines more often. Or remove their `changes: log`, and then the log with"
    " `dpone changes drop unused --apply`."
)


def require_set_up(connection: Connection, wanted: LoggedTable) -> str:
    """Returns a digest of the set-up, which changes whenever the log may have left changes out."""
    facts: list[str] = []
    _require_server(connection, wanted.table)
    for what, _ in _missing(connection, [wanted], facts):
        raise not_set_up(wanted.table, what)
    return sha256(" ".join(facts).encode())[:16]


def log_setup(tables: Sequence[LoggedTable], endpoint: Endpoint) -> Script:
    statements, fit = [], []
    problems: list[Problem] = []
    with connect(endpoint) as connection, classified(endpoint):
        begin(connection, endpoint)
        try:
            _require_server(connection, f"connection {endpoint.name!r}")
        except DponeError as error:
            return Script(problems=error.problems)
        for each in tables:
            try:
                look_up(connection, each.table, endpoint)
                list(_table_lacks(connection, each, []))
                fit.append(each)
            except DponeError as error:
                problems += error.problems
        for _, group in groupby(sorted(fit, key=lambda t: t.name), key=lambda t: t.name):
            statements += [cure for _, cure in _missing(connection, list(group), [])]
    return Script(list(dict.fromkeys(statements)), problems)


def log_drop(names: str, keep: Collection[LoggedTable], endpoint: Endpoint) -> Script:
    """A table keeps its REPLICA IDENTITY, on which others may have come to rely."""
    used, kept = {each.name for each in keep}, {(each.name, each.table) for each in keep}
    with connect(endpoint) as connection, classified(endpoint):
        slots = [slot for slot, *_ in connection.execute(_SLOTS, [f"^{names}_"])]
        members = connection.execute(_MEMBERS, {"names": f"^{names}$", "table": None}).fetchall()
    statements = [_drop_slot(slot) for slot in slots if re.sub(r"_\d+$", "", slot) not in used]
    for name, schema, table, *_ in members:
        if name not in used:
            statements.append(f"DROP PUBLICATION {name}")
        elif table and (name, (member := Table(schema_name=schema, name=table))) not in kept:
            statements.append(f"ALTER PUBLICATION {name} DROP TABLE ONLY {_name(member)}")
    return Script(list(dict.fromkeys(statements)))


def log_status(names: str, endpoint: Endpoint) -> Sequence[LogStatus]:
    with connect(endpoint) as connection, classified(endpoint):
        slots = connection.execute(_SLOTS, [f"^{names}_"]).fetchall()
    return [
        LogStatus(
            connection=endpoint.name,
            name=slot,
            lag_bytes=lag,
            held_bytes=held,
            danger=(danger := _danger(held, *more)),
            remedy=danger and (_SET_UP_AGAIN if held is None else _CATCH_UP),
        )
        for slot, lag, held, *more in slots
    ]


def published_columns(log: str, table: Table, endpoint: Endpoint) -> list[str]:
    with connect(endpoint) as connection, classified(endpoint):
        begin(connection, endpoint)
        look_up(connection, table, endpoint)
        if not connection.execute(_MEMBERS, {"names": f"^{log}$", "table": _name(table)}).rowcount:
            return []
        return [name for (name,) in connection.execute(_IDENTITY, [_name(table)])]


def _danger(held: int | None, room: int | None, usual: int, age: int | None) -> str | None:
    if held is None:
        return "was given up by the server"
    if room is not None and room < held:
        return "is over halfway to max_slot_wal_keep_size, at which the server gives it up"
    if room is None and held > usual:
        return "holds more than max_wal_size, and nothing keeps it from filling the source's disk"
    return "keeps VACUUM from freezing old rows" if (age or 0) > _OLD_XIDS else None


def _require_server(connection: Connection, subject: object) -> None:
    [(recent, primary, logical, user, allowed, plain)] = connection.execute(_SERVER)
    for holds, why, fix in (
        (recent, "the server is older than PostgreSQL 13", "Upgrade it."),
        (primary, "the server is a standby", "Point the connection at the primary."),
        (plain, "Citus and TimescaleDB keep rows in other tables", "Use another database."),
        (
            logical,
            "the server's wal_level is not logical",
            "Run `ALTER SYSTEM SET wal_level = logical`, or set your provider's parameter for"
            " logical replication, and restart the server.",
        ),
        (
            allowed,
            f"{user} may not use replication slots",
            f"Run `ALTER ROLE {user} REPLICATION`, or on RDS `GRANT rds_replication TO {user}`.",
        ),
    ):
        if not holds:
            raise cannot_log(subject, why, fix)


def _missing(
    connection: Connection, tables: Sequence[LoggedTable], facts: list[str]
) -> Iterator[tuple[str, str]]:
    """What one log lacks, each with its statement. What it has is noted in `facts`."""
    name = tables[0].name
    [(slot, usable, complete, made)] = connection.execute(_LOG, {"name": name})
    facts.append(made)
    if complete is None:
        yield f"the publication {name} is missing", f"CREATE PUBLICATION {name}"
    elif not complete:
        yield f"{name} leaves changes out", f"ALTER PUBLICATION {name} SET ({_ALL_CHANGES})"
    for each in tables:
        yield from _table_lacks(connection, each, facts)
    if usable is False:
        yield f"the server has given up the slot {slot}", _drop_slot(slot)
    if not usable:
        create = f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        yield f"the slot {slot} is missing", create


def _table_lacks(
    connection: Connection, wanted: LoggedTable, facts: list[str]
) -> Iterator[tuple[str, str]]:
    """Publishing a table with no identity would make the application's updates fail."""
    name, key = _name(wanted.table), ", ".join(wanted.key)
    for part, fact, loggable, index, identified in connection.execute(
        _TABLES, {"table": name, "key": list(wanted.key)}
    ).fetchall():
        facts.append(fact)
        if not loggable:
            why = f"{part} is no ordinary logged table, or has INHERITS children or row security"
            raise cannot_log(wanted.table, why, "Name a table that is.")
        if not (identified or index):
            why = f"{part} has no primary key of exactly ({key})"
            raise cannot_log(wanted.table, why, "Make unique_key its primary key, or add one.")
        if not identified:
            alter = f"ALTER TABLE {name} REPLICA IDENTITY USING INDEX {index}"
            yield f"its log does not have the key ({key})", alter
    asked = {"names": f"^{wanted.name}$", "table": name}
    member = connection.execute(_MEMBERS, asked).fetchone()
    if member and not member[4]:
        drop = f"ALTER PUBLICATION {wanted.name} DROP TABLE ONLY {name}"
        yield f"{wanted.name} leaves some of its rows or columns out", drop
    if member and member[4]:
        facts.append(member[3])
    else:
        add = f"ALTER PUBLICATION {wanted.name} ADD TABLE {name}"
        yield f"it is not in the publication {wanted.name}", add


def _drop_slot(slot: str) -> str:
    return f"SELECT pg_drop_replication_slot({sql.quote(slot)})"


def _name(table: Table) -> str:
    return sql.Identifier(table.schema_name, table.name).as_string()
