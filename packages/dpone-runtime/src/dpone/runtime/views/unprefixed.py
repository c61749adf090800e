"""Refuses, under a `database_prefix`, to read the project's tables through someone else's view."""

from collections import defaultdict

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import ConnectionRef, Step, Table
from dpone.contracts.redirect import redirected_source, redirected_sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.views.graph import tables_behind


class _Named(defaultdict[ConnectionRef, set[Table]]):
    """Notes each table that a redirection comes upon, and moves none."""

    def note(self, ref: ConnectionRef, table: Table) -> str:
        self[ref].add(table)
        return table.schema_name


def require_own_rows(step: Step, sessions: Sessions) -> None:
    """A view or a dictionary that no hook creates has no prefixed copy, and shows others' rows."""
    if not (prefix := sessions.bindings.prefix):
        return
    redirected_source((named := _Named(set)).note, step.source)
    for ref, tables in named.items():
        client = sessions.source(ref)
        default = client.endpoint.database or "default"
        read = [Table(schema_name=each.schema_name or default, name=each.name) for each in tables]
        for table, behind in tables_behind(client, read, _definitions(client, ref)).items():
            if own := sorted(str(each).rstrip(".") for each in behind if prefix.covers(ref, each)):
                raise failure(
                    "DPONE_VIEW_UNPREFIXED",
                    f"{table} is made from {own[0]}, and so lacks what this environment loads into"
                    f" {prefix.text}{own[0]}.",
                    f"Create {table} and its views with IF NOT EXISTS in a post_hook of the process"
                    f" that loads {own[0]}. Each prefix then gets its own.",
                    stage="source",
                    exit_code=Exit.SAFETY,
                )


def _definitions(client: Client, ref: ConnectionRef) -> dict[Table, set[Table]]:
    """For each table that shows the rows of others, those that its definition names."""
    found = {}
    for database, name, text in client.query(
        "SELECT database, name, if(as_select = '', create_table_query, as_select)"
        " FROM system.tables WHERE lower(database) NOT IN ('system', 'information_schema')"
        " AND engine IN ('Dictionary', 'Merge', 'Distributed', 'Buffer', 'View')"
    ):
        redirected_sql((named := _Named(set)).note, ref, text)
        found[Table(schema_name=database, name=name)] = named[ref]
    return found
