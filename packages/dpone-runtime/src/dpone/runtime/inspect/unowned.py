"""Finds the tables that dpone has loaded and that no process loads any more."""

from collections.abc import Collection

from dpone.contracts.model import Model
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.publish.audit import LOADS
from dpone.runtime.target import journal
from dpone.runtime.target.catalogue import Catalogue


class UnownedTable(Model):
    """`loaded_by` are the processes that once did, each as pipeline/process."""

    connection: str
    table: Table
    rows: int | None
    loaded_by: tuple[str, ...]


def read_unowned(
    client: Client, catalogue: Catalogue, state_schema: str, targets: Collection[Table]
) -> list[UnownedTable]:
    """Those in that state database's journal which still exist and are not among the `targets`."""
    if journal.JOURNAL not in catalogue.state_tables(client, state_schema):
        return []
    state, found = catalogue.schema(client, state_schema), []
    for database, name, uuid, rows in client.query(
        "SELECT database, name, toString(uuid), total_rows FROM system.tables"
        f" WHERE toString(uuid) IN (SELECT table_uuid FROM {state.sql(journal.JOURNAL)})"
        " AND NOT startsWith(name, '__dpone_') ORDER BY database, name"
    ):
        table, connection = Table(schema_name=database, name=name), client.endpoint.name
        # A rollup's table is in the journal too once it has been swapped, but has no writer.
        if table not in targets and (writers := journal.read_entry(state, uuid).writers):
            found.append(
                UnownedTable(connection=connection, table=table, rows=rows, loaded_by=(*writers,))
            )
    return found


def read_gone(
    client: Client, catalogue: Catalogue, state_schema: str, tables: Collection[Table]
) -> set[Table]:
    """Those of the `tables` that were once loaded, and have been dropped or renamed."""
    if not tables or LOADS not in catalogue.state_tables(client, state_schema):
        return set()
    named = {str(table): table for table in tables}
    gone = client.query(
        f"SELECT DISTINCT target FROM {catalogue.schema(client, state_schema).sql(LOADS)}"
        f" WHERE target IN ({sql.literals(named)})"
        " AND target NOT IN (SELECT concat(database, '.', name) FROM system.tables)"
    )
    return {named[name] for (name,) in gone}
