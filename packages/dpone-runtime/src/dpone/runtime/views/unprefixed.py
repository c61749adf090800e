"""Refuses, under a `database_prefix`, to read the project's tables by a way that it cannot move."""

from collections import defaultdict
from collections.abc import Iterator

from dpone.contracts.bindings import Prefix
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import ConnectionRef, Step, Table
from dpone.contracts.redirect import redirected_source, redirected_sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.sql import literal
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
                fix = (
                    f"Create {table} and its views with IF NOT EXISTS in a post_hook of the process"
                    f" that loads {own[0]}. Each prefix then gets its own."
                )
                raise _refusal(f"{table} is made from", own[0], prefix, fix)

    def check(ref: ConnectionRef, sql: str) -> str:
        reached = _reached(sessions.source(ref), ref, sql, prefix) if ref.is_clickhouse else ()
        for call, table in reached:
            if prefix.covers(ref, table):
                fix = "Name the table in the query itself, or in a Jinja macro."
                raise _refusal(f"{call}() reads", str(table).rstrip("."), prefix, fix)
        return sql

    step.source.rewritten(check)


def _reached(
    client: Client, ref: ConnectionRef, sql: str, prefix: Prefix
) -> Iterator[tuple[str, Table]]:
    """What the SQL reads through users' own functions, and through patterns of databases."""
    listed = "SELECT name, create_query FROM system.functions WHERE create_query != ''"
    functions, texts = dict(client.query(listed)), [sql]
    for text in texts:
        tokens = tokenize(text, "clickhouse")
        for call, bracket, first in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if bracket.word == "(" and call.name in functions:
                texts.append(functions.pop(call.name))
                redirected_sql((named := _Named(set)).note, ref, texts[-1])
                yield from ((call.value, table) for table in named[ref])
            elif (call.word, first.word) == ("MERGE", "REGEXP"):
                pattern = literal(tokens[tokens.index(first) + 2].value)
                for database in prefix.tables.get(ref.name.upper(), ()):
                    if client.query(f"SELECT match({literal(database)}, {pattern})")[0][0]:
                        yield "merge", Table(schema_name=database, name="")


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


def _refusal(subject: str, own: str, prefix: Prefix, fix: str) -> DponeError:
    message = f"{subject} {own}, and so lacks what this environment loads into {prefix.text}{own}."
    return failure("DPONE_VIEW_UNPREFIXED", message, fix, stage="source", exit_code=Exit.SAFETY)
