"""Finds a project's tests, and checks each against the process that it names."""

import glob
import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dpone.api.testing.grammar import TestFile
from dpone.api.testing.implementations import engines, inputs
from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.files import UNUSED_OPTIONS, format_of
from dpone.contracts.plan import (
    FileSource,
    Plan,
    Source,
    Step,
    Table,
)
from dpone.gitops.build import Build, CompiledPipeline
from dpone.manifest.pipeline_id import is_pipeline_id
from dpone.manifest.reading.files import confine, unsafe
from dpone.manifest.reading.marked import Key, Map
from dpone.manifest.reading.problems import Invalid, Problems, choose, placed
from dpone.manifest.reading.validation import validate, validated
from dpone.manifest.reading.yaml_file import read_yaml


@dataclass(frozen=True)
class Case:
    """`fixtures` gives each fixture's path under the project root, by the way it was written."""

    name: str
    path: str
    file: TestFile
    written: Map
    plan: Plan
    step: Step
    fixtures: Mapping[str, str]
    source_types: Mapping[str, str]
    table_types: Mapping[str, Mapping[str, str]]

    def fixture(self, written: str) -> FileSource:
        """It has a header, and its rows of totals are meant, as after a GROUP BY ROLLUP."""
        path = glob.escape(self.fixtures[written])
        is_table = "keep_totals" not in UNUSED_OPTIONS[format_of(path) or "jsonl"]
        return FileSource(
            path=path, keep_totals=is_table or None, skip_rows=0 if is_table else None
        )

    @contextmanager
    def blaming(self, *keys: Key) -> Iterator[None]:
        try:
            yield
        except DponeError as error:
            mark = self.written.at(*keys)
            raise DponeError(*(placed(found, mark) for found in error.problems)) from None


def find_cases(
    root: Path, build: Build | None, ref: str | None, *, whole_project: bool
) -> tuple[list[Case], tuple[Problem, ...]]:
    """The tests of the selected processes, and their mistakes.

    With no `build`, because the pipelines do not compile, only the files' own keys are checked.
    """
    by_name = {
        name: pipeline
        for pipeline in (build.pipelines if build else ())
        for name in (pipeline.id, pipeline.path, posixpath.dirname(pipeline.path))
    }
    cases: list[Case] = []
    mistakes: list[Problem] = []
    for path in _test_files(root):
        problems = Problems()
        try:
            written = read_yaml(root, path)
            file, written = validate(TestFile, written, problems)
        except DponeError as error:
            # Which pipeline such a file tests is unknown, so it counts for all of them.
            mistakes += error.problems
            continue
        named = str(written.get("pipeline", ""))
        relative = posixpath.normpath(posixpath.join(posixpath.dirname(path), named))
        pipeline = by_name.get(named) or by_name.get(relative)
        if named not in ("", ref) and not pipeline and not whole_project:
            continue
        if named and not pipeline and build:
            fix = choose(named, {known.id for known in by_name.values()}, "Remove the test.")
            problems.add(
                "DPONE_PIPELINE_NOT_FOUND", written.at("pipeline"), "No such pipeline.", fix
            )
        if file and pipeline and (case := _case(root, path, file, written, pipeline, problems)):
            cases.append(case)
        mistakes += problems.all()
    return cases, tuple(mistakes)


def _test_files(root: Path) -> Iterator[str]:
    """Finds tests by file name or by `kind`, so that orders_test.yaml is not missed."""
    for found in sorted([*root.glob("tests/**/*.yaml"), *root.glob("tests/**/*.yml")]):
        path = found.relative_to(root).as_posix()
        with suppress(DponeError):
            if found.stem.endswith(".test") or read_yaml(root, path).get("kind") == "dpone.test.v1":
                yield path


def tested_by(root: Path, cwd: Path, ref: str | None) -> tuple[str, str] | None:
    """If `ref` is a test's file: its path, and a reference to its pipeline."""
    if not (ref and ref.endswith((".yaml", ".yml"))):
        return None
    meant = {os.path.normpath(start / ref) for start in (cwd.resolve(), root)}
    for path in (path for path in _test_files(root) if str(root / path) in meant):
        named = validated(TestFile, read_yaml(root, path)).pipeline
        beside = os.path.normpath(root / path / ".." / named)
        return path, named if is_pipeline_id(named) else beside
    return None


def table_named(name: str) -> Table:
    schema, _, table = name.partition(".")
    if not (schema and table):
        raise Invalid("This table has no schema.", "Write it as schema.table.")
    return Table(schema_name=schema, name=table)


def feeders(source: Source) -> list[str]:
    """The names whose rows the steps of a Python pipeline's process read."""
    return list(dict.fromkeys(port.feeder for port in inputs(source)))


def _case(
    root: Path,
    path: str,
    file: TestFile,
    written: Map,
    pipeline: CompiledPipeline,
    problems: Problems,
) -> Case | None:
    fixtures = {}
    for keys, name in _fixtures(file):
        with problems.at(written.at(*keys)):
            fixtures[name] = _existing(root, confine(name, posixpath.dirname(path)))
    steps = {step.name: step for step in pipeline.plan.steps}
    step = steps.get(file.process or (next(iter(steps)) if len(steps) == 1 else ""))
    if step is None:
        lacks = "no process of this name" if file.process else "several processes: name one"
        message = f"The pipeline {pipeline.id} has {lacks}."
        fix = choose(file.process or "", steps)
        problems.add("DPONE_TEST_INVALID", written.at("process"), message, fix)
        return None
    graph = pipeline.compilation.graph
    if graph and step.name in graph.unfused and (source := graph.unfused[step.name]()):
        source = source.model_copy(update={"columns": step.source.columns})
        step = step.model_copy(update={"source": source})
    if (engine := file.input.implementation) and engine not in engines(step.source):
        message, fix = f"No step of the process has a {engine} implementation.", "Remove it."
        problems.add("DPONE_TEST_INVALID", written.at("input", "implementation"), message, fix)
    for name in file.input.tables:
        with problems.at(written.at("input", "tables", name)):
            table_named(name)
    # A key that was misspelt beyond repair would be reported again here, as missing.
    for keys, message, fix in () if problems.all() else _gaps(file, step):
        problems.add("DPONE_TEST_INVALID", written.at(*keys), message, fix)
    if step.name not in pipeline.selected:
        return None
    name = file.name or Path(path).stem.removesuffix(".test")
    listed = pipeline.compilation.columns.get(str(step.source.table or ""), {})
    types = {column: type for column, type in listed.items() if type} | file.input.columns
    return Case(
        name, path, file, written, pipeline.plan, step, fixtures, types, pipeline.read_types
    )


def _fixtures(file: TestFile) -> list[tuple[tuple[Key, ...], str]]:
    given, initial = file.input, file.input.initial_target
    named: dict[tuple[Key, ...], str | None] = {
        ("input", "fixture"): given.fixture,
        ("input", "initial_target", "fixture"): initial.fixture if initial else None,
        **{("input", "tables", name): rows.fixture for name, rows in given.tables.items()},
        **{("input", "sources", name): fixture for name, fixture in given.sources.items()},
        ("expect", "output_fixture"): file.expect.output_fixture,
    }
    return [(keys, name) for keys, name in named.items() if name]


def _existing(root: Path, path: str) -> str:
    file = root / path
    if not file.is_file():
        fix = choose(file.name, (other.name for other in file.parent.glob("*")), "Create it.")
        raise Invalid(f"{path} does not exist.", fix, "DPONE_FILE_NOT_FOUND")
    if not file.resolve().is_relative_to(root):
        raise unsafe(f"{path} links to a file outside the project.", "Put the file in the project.")
    return path


def _gaps(file: TestFile, step: Step) -> Iterator[tuple[tuple[Key, ...], str, str]]:
    given, query = file.input, step.source.as_query()
    if not file.expect.model_dump(exclude_none=True):
        yield ("expect",), "Nothing is expected.", "Add rows, output_fixture or error."
    if given.interval and given.interval.start >= given.interval.end:
        yield ("input", "interval", "end"), "This is not after the start.", "Correct one of them."
    if str(step.target.table) in given.tables:
        keys = ("input", "tables", str(step.target.table))
        yield keys, "This is the process's target.", "Give its rows as input.initial_target."
    for to in dict.fromkeys(gate.to for gate in step.gates if gate.to):
        if str(to) not in given.tables and to != step.target.table:
            fix = f"Add `{to}: fixtures/{to.name}.csv` under input.tables."
            yield ("input", "tables"), f"A gate reads {to}, which has no rows here.", fix
    names = feeders(step.source)
    for name in given.sources.keys() - names:
        yield ("input", "sources", name), "No step reads this.", choose(name, names)
    if names:
        if given.columns:
            yield ("input", "columns"), "The Data models give the types.", "Remove it."
        if given.fixture and (given.sources or len(names) > 1):
            fix = f"Give {', '.join(names)} under input.sources alone."
            yield ("input", "fixture"), "It is not clear what this stands in for.", fix
        for port in () if given.fixture else inputs(step.source):
            name, read = port.feeder, port.source.as_query()
            tabled = read and all(str(table) in given.tables for table in read.reads)
            if name not in given.sources and not tabled:
                fix = f"Add `{name}: fixtures/{name}.csv` under input.sources."
                yield (
                    ("input", "sources"),
                    f"The process reads {name}, which has no rows here.",
                    fix,
                )
        for table in (table for each in step.source.staged_queries for table in each.reads):
            if str(table) not in given.tables and table != step.target.table:
                fix = f"Add `{table}: fixtures/{table.name}.csv` under input.tables."
                yield ("input", "tables"), f"A step reads {table}, which has no rows here.", fix
    if given.fixture or names:
        return
    if given.columns:
        fix = "Write a table as {fixture: …, columns: …} to give its types."
        yield ("input", "columns"), "There is no input.fixture to have these types.", fix
    if query is None:
        fix = "Add a file of the rows that it would return."
        yield ("input", "fixture"), "A test never reads the real source.", fix
    for table in query.reads if query else ():
        if str(table) not in given.tables and table != step.target.table:
            fix = f"Add `{table}: fixtures/{table.name}.csv` under input.tables."
            yield ("input", "tables"), f"The process reads {table}, which has no rows here.", fix
