"""Finds a project's environments, and checks its pipelines' connections against them."""

import re
from collections.abc import Iterable

from dpone.contracts.bindings import Bindings, Prefix
from dpone.contracts.errors import DponeError, Exit, Problem
from dpone.contracts.files import serves
from dpone.contracts.plan import ConnectionRef, Table
from dpone.contracts.writes import tables_written
from dpone.gitops.build import Build, CompiledPipeline
from dpone.manifest.authoring import compile_file
from dpone.manifest.environment import connection_types, read_environment
from dpone.manifest.project import Project
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Problems, choose, closest, refusal
from dpone.manifest.references import discover


def environments(project: Project) -> dict[str, str]:
    """Each environment's file under the root, by its name."""
    files = (
        file for kind in ("yml", "yaml") for file in project.root.glob(f"environments/*.{kind}")
    )
    return {file.stem: f"environments/{file.name}" for file in sorted(files, key=lambda f: f.stem)}


def load_bindings(
    project: Project, environment: str = "dev", build: Build | None = None
) -> Bindings:
    """Only dev may have no file; its connections then come from DPONE_CONN_ variables.

    A prefix needs the whole project, which is compiled here unless the `build` has it.
    """
    known = environments(project)
    if environment in known:
        bindings = read_environment(project.root, environment, known[environment])
        if not bindings.prefix:
            return bindings
        prefix = bindings.prefix.including(_own_tables(project, build or Build(())))
        _refuse_overlap(prefix, known[environment])
        return bindings.model_copy(update={"prefix": prefix})
    if environment == "dev":
        return Bindings(file_root=str(project.root))
    add = f"To add an environment, write environments/{environment}.yaml."
    fix = f"{choose(environment, known)} {add}" if known else add
    message = f"The project has no environment '{environment}'."
    raise refusal("DPONE_ENVIRONMENT_NOT_FOUND", None, message, fix, Exit.USAGE)


def _own_tables(project: Project, build: Build) -> list[tuple[ConnectionRef, Table]]:
    """All that the project writes. A pipeline that does not compile is an error here: its readers
    would otherwise be given another environment's table.
    """
    pipelines = (build.compilations.get(p) or compile_file(project, p) for p in discover(project))
    steps = [step for pipeline in pipelines for step in pipeline.steps]
    own = list(tables_written(steps))
    # Two connection names may mean one server, unless a table is copied from one to the other.
    reads = [(read, step.target.table) for step in steps for read in step.source.tables]
    copied = {read for read, target in reads if read[1] == target}
    names = {table for _, table in own}
    aliased = (read for read, _ in reads if read[0].is_clickhouse and read[1] in names)
    return [*own, *(read for read in aliased if read not in copied)]


def _refuse_overlap(prefix: Prefix, path: str) -> None:
    databases = {database for each in prefix.tables.values() for database in each}
    for database in sorted(databases):
        if prefix.text + database in databases:
            message = (
                f"The prefix {prefix.text} turns {database} into {prefix.text}{database}, which"
                " the project writes without a prefix."
            )
            fix = "Choose another prefix."
            raise refusal("DPONE_PREFIX_INVALID", Mark(path), message, fix, Exit.SAFETY)


def check_connections(
    project: Project, pipelines: Iterable[CompiledPipeline]
) -> tuple[Problem, ...]:
    """Returns a warning for each connection that no environment lists.

    Raises if an environment has a mistake, or lists a connection with another type.
    """
    problems = Problems()
    listed: dict[str, list[tuple[str, str]]] = {}
    for environment, path in environments(project).items():
        try:
            for name, kind in connection_types(project.root, environment, path).items():
                listed.setdefault(name, []).append((path, kind))
        except DponeError as error:
            problems.extend(error.problems)
    warned = set()
    for process in (each for pipeline in pipelines for each in pipeline.compilation.compiled):
        sources = [("source", ref) for ref in process.step.source.connections]
        for side, ref in [("sink", process.step.target.connection), *sources]:
            at = process.data.at(side, "connection_id" if ref.airflow else "connection_ref")
            for path, kind in listed.get(ref.name, ()):
                if not serves(kind, ref.type):
                    message = f"{path} lists '{ref.name}' as {kind}, not as {ref.type}."
                    fix = "Name another connection, or correct one of the two types."
                    problems.add("DPONE_CONNECTION_TYPE_MISMATCH", at, message, fix)
            if ref.name not in listed and not ref.airflow and ref.name not in warned:
                warned.add(ref.name)
                variable = re.sub(r"\W", "_", ref.name).upper()
                fix = f"Add it to environments/dev.yaml, or set DPONE_CONN_{variable} for a run."
                fix = choose(ref.name, listed) if closest(ref.name, listed) else fix
                message = f"No environment lists the connection '{ref.name}'."
                problems.add("DPONE_CONNECTION_UNLISTED", at, message, fix, Exit.OK)
    problems.raise_errors()
    return problems.all()
