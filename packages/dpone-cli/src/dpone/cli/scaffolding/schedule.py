"""The schedule of a new pipeline, so that it runs once it is deployed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.errors import DponeError
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import Table
from dpone.manifest.authoring import compile_file
from dpone.manifest.project import read_project
from dpone.manifest.references import discover
from dpone.manifest.sql.tables import tables_read

NIGHTLY = {"cron": "0 3 * * *"}


def scheduled(flow: Mapping[str, Any], files: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """A recipe's own schedule stays. A model of the project's tables runs when they have loaded."""
    reads = set(_reads(flow, files))
    if "schedule" in flow or (reads and not reads.isdisjoint(_targets(root))):
        return dict(flow)
    return {"schedule": NIGHTLY, **flow}


def _reads(flow: Mapping[str, Any], files: Mapping[str, Any]) -> Iterator[Table]:
    for source in (process.get("source", {}) for process in flow["processes"]):
        if source.get("type") != CLICKHOUSE.type:
            continue
        if query := source.get("options", {}).get("query"):
            path = f"pipelines/{flow['metadata']['id']}/{query.get('sql_file')}"
            sql = str(query.get("sql") or files.get(path, ""))
            yield from tables_read(tokenize(sql, CLICKHOUSE.type), CLICKHOUSE.type)
        elif table := source.get("table"):
            yield Table(schema_name=str(table.get("schema")), name=str(table.get("name")))


def _targets(root: Path) -> Iterator[Table]:
    project = read_project(root)
    for path in discover(project):
        with suppress(DponeError):
            yield from (step.target.table for step in compile_file(project, path).steps)
