"""`dpone init pipeline --from`: surveys a schema, writes its pipeline, and says what it chose."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

from dpone.cli import options
from dpone.cli.commands.query import clickhouse_connections
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.progress import progress
from dpone.cli.scaffolding import scaffold, whole_schema
from dpone.cli.text import Line, Span, command_line, count, indent, table
from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import CONNECTORS
from dpone.contracts.errors import DponeError, Exit, Problem, failure
from dpone.contracts.plan import ConnectionRef
from dpone.gitops.bindings import load_bindings
from dpone.gitops.files import holds, write_file
from dpone.manifest.project import find_project
from dpone.manifest.reading.marked import Map
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.inspect.survey import Surveyed, survey
from dpone.runtime.sources.sessions import Sessions


def from_catalogue(
    pipeline: str, origin: str, to: str | None, env: str, *, update: bool, airflow: bool
) -> Outcome:
    name, _, place = origin.partition(":")
    schema, _, pattern = place.partition(".")
    if not (name and schema and pattern) or schema.startswith("//"):
        message = "--from takes a connection's name, a schema and a pattern of tables."
        raise usage_error(message, "Write it like --from 'postgres_dev:public.*'")
    project = find_project(Path.cwd())
    root, bindings = project.root, load_bindings(project, env)
    if os.path.lexists(root / f"pipelines/{pipeline}/pipeline.yaml") != update:
        message = f"The pipeline {pipeline} {'does not exist' if update else 'exists already'}."
        fix = "Leave out --update." if update else "Add --update, or choose another ID."
        raise usage_error(message, fix, "DPONE_SCAFFOLD_CONFLICT")
    source = _connection(name, bindings)
    sink = None if update else _sink(to, pipeline, source, bindings)
    with progress(quiet=True), closing(Sessions(bindings)) as sessions:
        found = list(survey(sessions, source, schema, pattern))
    tables = [each for each in found if not each.unreadable]
    warnings = [
        _warning(
            f"{schema}.{each.name} was left out. {each.unreadable}",
            "To add it, remove the cause and run this again with --update.",
        )
        for each in found
        if each.unreadable
    ]
    if not tables:
        errors = [
            w.model_copy(update={"severity": "error", "exit_code": Exit.LIVE}) for w in warnings
        ]
        raise DponeError(*errors)
    if sink:
        files = whole_schema.new_files(pipeline, source, schema, tables, sink, airflow=airflow)
        created, changed = scaffold.create(root, files, scaffold.support_files(root)), []
        added, listed = tables, [each.name for each in tables]
    else:
        files, added, listed = whole_schema.updated_files(root, pipeline, source, schema, tables)
        known = whole_schema.known_columns(root, pipeline)
        warnings += _lost_columns(schema, [each for each in tables if each.name in listed], known)
        created, changed = [], _replace(root, files)
    present = {each.name for each in found}
    warnings += [
        _warning(f"{schema}.{gone} is no longer in the source.", "Remove it from the pipeline.")
        for gone in listed
        if gone not in present and fnmatchcase(gone.lower(), pattern.lower())
    ]
    warnings += [
        _warning(
            f"The column {column.name} of {schema}.{each.name} is a {column.source_type}, which"
            f" cannot be loaded exactly{'. It was left out' * (each in added)}.",
            "Keep it under exclude_columns, or cast it in a SQL file.",
        )
        for each in tables
        for column in each.unsupported
        if each.name in listed
    ]
    whole = sorted((each for each in added if each.no_cursor), key=lambda t: -(t.rows or 0))
    return Outcome(
        text=[*scaffold.listing(created, changed), "", *_summary(added, whole)],
        data={
            "pipeline_id": pipeline,
            "created": created,
            "updated": changed,
            "added": [{"table": t.name, "key": t.key, "cursor": t.cursor} for t in added],
            "no_cursor": [{"table": t.name, "rows": t.rows, "reason": t.no_cursor} for t in whole],
        },
        warnings=warnings,
        next_command=command_line("check", pipeline, "--live", *options.given("env")),
    )


def _connection(name: str, bindings: Bindings) -> ConnectionRef:
    """Finds a connection's type, by trying each until its entry or its URL fits."""
    listed = [entry.type] if (entry := bindings.connections.get(name)) else []
    refusals = []
    for ref in (ConnectionRef(name=name, type=type) for type in (*listed, *CONNECTORS)):
        try:
            resolve(ref, bindings)
            return ref
        except DponeError as error:
            refusals.append(error)
    raise refusals[0]


def _sink(
    to: str | None, pipeline: str, source: ConnectionRef, bindings: Bindings
) -> tuple[str, str]:
    name, _, database = (to or "").partition(":")
    if database.startswith("//"):
        message = "--to takes a connection's name and a database, not a URL."
        raise usage_error(message, "Write it like --to clickhouse_dev:analytics")
    names = [name] if name else clickhouse_connections(bindings) or ["clickhouse_dev"]
    names = [other for other in names if other != source.name] or names
    if len(names) > 1:
        message = f"Environment {bindings.environment} has several ClickHouse connections."
        raise usage_error(message, f"Pick one with --to: {', '.join(names)}.")
    return names[0], database or pipeline


def _replace(root: Path, files: Mapping[str, str]) -> list[str]:
    """The pipeline goes first: once columns.yaml lists a table, no update adds it."""
    changed = [p for p in sorted(files, reverse=True) if not holds(root / p, files[p].encode())]
    for path in changed:
        write_file(root / path, files[path].encode())
    return changed


def _lost_columns(schema: str, tables: Sequence[Surveyed], known: Map) -> Iterator[Problem]:
    for each in tables:
        present = {column.name for column in each.columns}
        if lost := [name for name in known.child(f"{schema}.{each.name}") if name not in present]:
            yield _warning(
                f"{schema}.{each.name} has lost {count(len(lost), 'column')}: {', '.join(lost)}.",
                "Set sink.options.schema_evolution.on_missing_column to keep or drop, and run"
                " `dpone check` on the whole project to find the SQL that needs a change.",
            )


def _summary(added: Sequence[Surveyed], whole: Sequence[Surveyed]) -> list[Line]:
    if not added:
        return ["No new tables."]
    mirrors = sum(each.mirror for each in added)
    lines: list[Line] = [f"Added {count(len(added), 'table')}, {mirrors:,} of them as mirrors."]
    if whole:
        rows = [(t.name, f"{t.rows or 0:,}", Span(t.no_cursor or "", "dim")) for t in whole]
        lines += ["Every run reads these in full:"]
        lines += indent(table(("table", "rows", "why"), rows, right=[1]))
    for means in sorted({each.inexact for each in whole if each.inexact}):
        names = ", ".join(each.name for each in whole if each.inexact == means)
        option = f"the source option `changes: {means}`"
        lines += [f"To take that risk and read less, give {names} {option}."]
    return lines


def _warning(message: str, fix: str) -> Problem:
    [problem] = failure("DPONE_LEFT_OUT", message, fix, stage="init", exit_code=Exit.OK).problems
    return problem.as_warning()
