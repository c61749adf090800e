"""Drops the databases that a project writes under a `database_prefix`."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import Step, Table
from dpone.contracts.writes import tables_written
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.inspect.logs import ConnectionScript
from dpone.runtime.inspect.unowned import read_unowned
from dpone.runtime.target.catalogue import Catalogue


def drop_databases(
    steps: Sequence[Step], bindings: Bindings, *, apply: bool
) -> Iterator[ConnectionScript]:
    """`steps` are the whole project's, and have the prefix."""
    for ref in dict.fromkeys(step.target.connection for step in steps):
        own = {table.schema_name for at, table in tables_written(steps) if at == ref}
        names = [name for name in own if bindings.prefix and name.startswith(bindings.prefix.text)]
        with closing(connect(resolve(ref, bindings))) as client:
            statements = _statements(client, names, steps)
            for statement in statements if apply else ():
                client.command(statement)
        applied = len(statements) * apply
        yield ConnectionScript(connection=ref.name, statements=statements, applied=applied)


def _statements(client: Client, names: Sequence[str], steps: Sequence[Step]) -> tuple[str, ...]:
    states = {step.target.state_schema for step in steps}
    own = {table for _, table in tables_written(steps)}
    own |= {each.table for state in states for each in read_unowned(client, Catalogue(), state, ())}
    found = client.query(
        "SELECT d.name, groupArrayIf(t.name, NOT match(t.name, '^((__)?dpone_|[.]inner|$)'))"
        " FROM system.databases AS d LEFT JOIN system.tables AS t ON t.database = d.name"
        f" WHERE d.name IN ({sql.literals(names)}) GROUP BY d.name"
        # A second attempt needs the state, and a dictionary keeps its source from being dropped.
        f" ORDER BY d.name IN ({sql.literals(states)}), -countIf(t.engine = 'Dictionary'), d.name"
    )
    held = {Table(schema_name=database, name=name) for database, some in found for name in some}
    if others := ", ".join(sorted(map(str, held - own))):
        message = f"The project does not write {others}, which would be dropped too."
        fix = "Drop each such table, or move it to another database, and run this again."
        raise failure("DPONE_DATABASE_SHARED", message, fix, stage="drop", exit_code=Exit.SAFETY)
    everywhere = sql.on_cluster(client.endpoint.cluster)
    return tuple(f"DROP DATABASE IF EXISTS {sql.name(name)}{everywhere} SYNC" for name, _ in found)
