"""The files of a pipeline that loads many tables, as a live catalogue describes them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from dpone.cli.outcome import usage_error
from dpone.cli.scaffolding.schedule import NIGHTLY
from dpone.cli.scaffolding.yaml_edit import with_tables
from dpone.contracts.plan import ConnectionRef
from dpone.manifest.modes.authority import BATCH
from dpone.manifest.modes.classic import MAX_PROCESSES, table_entries
from dpone.manifest.reading.marked import Map, Mark, plain
from dpone.manifest.reading.yaml_file import parse_yaml, read_source, read_yaml
from dpone.manifest.writing.yaml_text import as_yaml
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.inspect.survey import Surveyed

# ClickHouse names a file after a table, in three bytes for each byte that is not plain ASCII.
_LONGEST_TARGET = 200


def new_files(
    pipeline: str,
    source: ConnectionRef,
    schema: str,
    tables: Sequence[Surveyed],
    sink: tuple[str, str],
    *,
    airflow: bool,
) -> dict[str, str]:
    """`sink` is the ClickHouse connection and the database to load into."""
    path, columns = _paths(pipeline)
    entries = list(_entries(schema, tables, []))
    document = {
        "kind": BATCH,
        "authoring": {"mode": "classic", "source": path},
        "metadata": {"id": pipeline, "airflow": airflow},
        "schedule": NIGHTLY,
        # With its name spelt out, a process keeps it when a second schema has such a table too.
        "naming": {"sink_dataset": _verbatim(sink[1]), "process_name": "{{ src_table }}"},
        "defaults": {
            "source": {"type": source.type, "connection_ref": source.name},
            "sink": {"type": "clickhouse", "connection_ref": sink[0]},
        },
        "schemas": {schema: {"tables": entries}},
    }
    return {
        path: as_yaml(path, document, completion=True),
        columns: _columns_file(columns, {}, schema, tables),
        **_test_files(pipeline, tables, entries),
    }


def updated_files(
    root: Path, pipeline: str, source: ConnectionRef, schema: str, tables: Sequence[Surveyed]
) -> tuple[dict[str, str], list[Surveyed], list[str]]:
    """Returns the new files, the tables added, and all of the schema's listed tables."""
    path, columns = _paths(pipeline)
    data = read_source(root, path)
    document = parse_yaml(data, path)
    reads = document.child("defaults").child("source").get("connection_ref")
    if document.get("kind") != BATCH or (reads != source.name and "{" not in str(reads)):
        raise usage_error(
            f"{path} is not a classic file whose defaults read from {source.name}.",
            "Name the connection that it reads, or scaffold a pipeline with another ID.",
        )
    schemas = document.child("schemas")
    written = {name: table_entries(schemas, name) for name in schemas}
    listed = [str(entry.get("table")) for entry in written.get(schema, ())]
    known = plain(known_columns(root, pipeline))
    # A table that columns.yaml knows and the pipeline lacks was taken out on purpose.
    new = [t for t in tables if t.name not in listed and f"{schema}.{t.name}" not in known]
    files = {columns: _columns_file(columns, known, schema, tables)}
    if entries := list(_entries(schema, new, list(chain(*written.values())))):
        files[path] = with_tables(data.decode(), path, schema, entries)
    return files, new, listed + [table.name for table in new]


def known_columns(root: Path, pipeline: str) -> Map:
    _, path = _paths(pipeline)
    return (
        read_yaml(root, path).child("tables") if (root / path).exists() else Map({}, Mark(path), {})
    )


def _paths(pipeline: str) -> tuple[str, str]:
    return f"pipelines/{pipeline}/pipeline.yaml", f"pipelines/{pipeline}/columns.yaml"


def _entries(schema: str, tables: Sequence[Surveyed], others: Sequence[Map]) -> Iterator[Any]:
    if len(tables) + len(others) > MAX_PROCESSES:
        message = f"A pipeline may have {MAX_PROCESSES:,} tables, and more than that match."
        raise usage_error(message, "Narrow the pattern, and make several.", "DPONE_LIMIT_EXCEEDED")
    processes, targets = set(), set()
    for other in others:
        own = other.child("overrides")
        processes.add(str(other.get("id") or own.get("name") or other.get("table")))
        targets.add(str(own.child("sink").child("table").get("name") or other.get("table")))
    ours = {table.name for table in tables}
    for table in tables:
        entry: dict[str, Any] = {"table": table.name}
        word = re.sub(r"\W+", "_", table.name)
        if word != table.name or word in processes:
            stem = f"{schema}_{word}" if word == table.name else word.strip("_") or "table"
            entry["id"] = _unused(re.sub(r"\W+", "_", stem)[:190], processes | ours)
        processes.add(entry.get("id", word))
        entry["overrides"] = _overrides(table)
        if table.name in targets or _stored_length(table.name) > _LONGEST_TARGET:
            stem = entry.get("id", word)
            while _stored_length(stem) > _LONGEST_TARGET - 10:
                stem = stem[:-1]
            entry["overrides"]["sink"]["table"] = {"name": (name := _unused(stem, targets | ours))}
            targets.add(name)
        yield entry


def _overrides(table: Surveyed) -> dict[str, Any]:
    reading: dict[str, Any] = {}
    strategy: dict[str, Any] = {"mode": "incremental_merge" if table.mirror else "full_refresh"}
    if key := [_verbatim(name) for name in table.key]:
        strategy["unique_key"] = key[0] if len(key) == 1 else key
    if table.cursor:
        reading["incremental_column"] = _verbatim(table.cursor)
    if table.by_log:
        reading["changes"] = "log"
    if table.mirror:
        strategy["delete_missing"] = True
    if table.rows == 0:
        strategy["allow_empty"] = True
    if table.unsupported:
        reading["exclude_columns"] = [_verbatim(column.name) for column in table.unsupported]
    return {**({"source": {"options": reading}} if reading else {}), "sink": {"strategy": strategy}}


def _verbatim(name: str) -> str:
    """Escapes a name, so that template rendering leaves it unchanged."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", name)


def _unused(stem: str, taken: set[str]) -> str:
    return next(n for n in chain([stem], (f"{stem}_{i}" for i in count(2))) if n not in taken)


def _stored_length(name: str) -> int:
    return len(re.sub(rb"\W", b"%00", name.encode()))


def _columns_file(
    path: str, known: Mapping[str, Any], schema: str, tables: Sequence[Surveyed]
) -> str:
    fresh = {f"{schema}.{table.name}": {c.name: c.type for c in table.columns} for table in tables}
    body = {"tables": {**known, **fresh}}
    return (
        as_yaml(path, {"schema": "dpone.columns.v1"}, completion=True)
        + "# Rewritten by `dpone init pipeline --update`, which adds only tables not listed here.\n"
        + yaml.dump(body, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=1000)
    )


def _test_files(
    pipeline: str, tables: Sequence[Surveyed], entries: Sequence[Any]
) -> dict[str, str]:
    """A test for one table: preferably one with a cursor, or else one with a key."""

    def row(table: Surveyed, key: int, version: int) -> dict[str, Any]:
        values = {
            column.name: _sample(column.type, key if column.name in table.key else version)
            for column in table.columns
        }
        return {name: value for name, value in values.items() if value is not None}

    fit = [
        (table, entry)
        for table, entry in zip(tables, entries, strict=True)
        if (named := row(table, 1, 1)) and {*table.key, table.cursor} <= {*named, None}
    ]
    if not fit:
        return {}
    table, entry = max(fit, key=lambda pair: (bool(pair[0].cursor), bool(pair[0].key)))
    rows = [row(table, 1, 1), row(table, 2, 2), *([row(table, 1, 3)] if table.cursor else [])]
    path, fixture = f"tests/{pipeline}.test.yaml", f"fixtures/{pipeline}.jsonl"
    test = {
        "kind": "dpone.test.v1",
        "name": "one_row_for_each_key" if table.cursor else "every_row_arrives",
        "pipeline": pipeline,
        "process": entry.get("id", table.name),
        "input": {"fixture": fixture},
        "expect": {"rows": 2},
    }
    return {
        path: as_yaml(path, test, completion=True),
        f"tests/{fixture}": "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows),
    }


def _sample(type: str | None, number: int) -> Any:
    of = parse(type or "String")
    by_kind = {
        "integer": number,
        "float": number + 0.5,
        "decimal": number / 10 if of.scale else number,
        "date": f"2025-01-0{number}",
        "datetime": f"2025-01-0{number} 12:00:00",
        "String": f"text {number}",
        "Bool": number % 2 == 1,
        "UUID": f"00000000-0000-0000-0000-00000000000{number}",
    }
    return by_kind.get(of.family, by_kind.get(of.name))
