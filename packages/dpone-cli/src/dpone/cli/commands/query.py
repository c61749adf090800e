"""`dpone query`: show the result of a read-only query."""

import os
import re
from pathlib import Path

import click

from dpone.cli import options
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.text import Line, Span, count, nullable, table
from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.plan import ConnectionRef
from dpone.runtime.connections.prefix import prefixed_sql
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.query import QueryResult, run_query

_NUMBER = re.compile(r"(LowCardinality\()?(Nullable\()?(U?Int\d|Float|Decimal)")
_CLICKHOUSE_URL = re.compile(r"(clickhouses?|https?|chdb)://")


@click.command("query")
@click.argument("sql")
@click.option(
    "--connection", metavar="NAME", help="By default, the environment's only ClickHouse connection."
)
@options.env
@options.limit(100, "Show at most N rows.")
def command(sql: str, connection: str | None, env: str, limit: int) -> Outcome:
    """Show the result of a read-only ClickHouse query."""
    # `dpone run` imports this module too, and does without the compiler.
    from dpone.gitops.bindings import load_bindings
    from dpone.manifest.project import find_project

    bindings = load_bindings(find_project(Path.cwd()), env)
    name = connection or _only_clickhouse(bindings)
    in_airflow = f"AIRFLOW_CONN_{name.upper()}" in os.environ
    ref = ConnectionRef(name=name, type="clickhouse", airflow=in_airflow)
    result = run_query(resolve(ref, bindings), prefixed_sql(sql, ref, bindings), limit)
    shown = count(len(result.rows), "row")
    footer = f"The first {shown}. Raise --limit for more." if result.truncated else shown
    return Outcome(
        text=[*result_table(result), Span(footer, "dim")],
        data=vars(result),
    )


def result_table(result: QueryResult) -> list[Line]:
    rows = [list(map(nullable, row)) for row in result.rows]
    numbers = [index for index, type in enumerate(result.types) if _NUMBER.match(type)]
    return table(result.columns, rows, right=numbers)


def clickhouse_connections(bindings: Bindings) -> list[str]:
    names = [name for name, found in bindings.connections.items() if found.type == CLICKHOUSE.type]
    return names or [
        variable.removeprefix("DPONE_CONN_").lower()
        for variable, url in os.environ.items()
        if variable.startswith("DPONE_CONN_") and _CLICKHOUSE_URL.match(url)
    ]


def _only_clickhouse(bindings: Bindings) -> str:
    names = clickhouse_connections(bindings)
    if len(names) == 1:
        return names[0]
    raise usage_error(
        f"Environment {bindings.environment} has {count(len(names), 'ClickHouse connection')}.",
        f"Pick one with --connection: {', '.join(sorted(names))}."
        if names
        else f"Run this in a project, with one listed in environments/{bindings.environment}.yaml.",
    )
