"""Compiles a source of any mode to the canonical batch, and that to checked steps."""

from dataclasses import dataclass
from pathlib import Path

from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.model import canonical_json, sha256
from dpone.contracts.plan import FileKind, Program, SourceFile, Step
from dpone.manifest.inputs import Inputs
from dpone.manifest.modes.authority import BATCH, authority
from dpone.manifest.modes.classic import expand
from dpone.manifest.modes.heading import Heading, heading_of
from dpone.manifest.project import Project, find_project
from dpone.manifest.python.graph import Graph, Written
from dpone.manifest.reading.marked import Map
from dpone.manifest.reading.yaml_file import from_data, parse_yaml, read_source
from dpone.manifest.references import under_root
from dpone.manifest.steps.columns import ColumnTypes, read_columns
from dpone.manifest.steps.links import linked
from dpone.manifest.steps.meaning import meaning_of
from dpone.manifest.steps.scope import Scope
from dpone.manifest.steps.step import (
    CompiledProcess,
    Place,
    Wired,
    compile_process,
    intended_target,
)


class AuthoringCompilationError(DponeError):
    """Every mistake that was found in one pipeline, and the targets that it meant to write."""

    targets: tuple[Place, ...] = ()


@dataclass(frozen=True)
class AuthoringCompilation(Heading):
    """A checked pipeline. Its mappings are read-only; `copy.deepcopy` gives plain ones."""

    source_path: str
    authoring_mode: str
    source_kind: str
    source: Map
    canonical: Map
    compiled: tuple[CompiledProcess, ...]
    columns: ColumnTypes
    files: tuple[SourceFile, ...]
    source_fingerprint: str
    semantic_fingerprint: str
    deprecated_aliases: tuple[str, ...]
    warnings: tuple[Problem, ...]
    canonical_kind: str = BATCH
    program: Program | None = None
    graph: Graph | None = None

    @property
    def processes(self) -> tuple[Map, ...]:
        """Each process with its defaults merged in and its templates filled, in running order."""
        return tuple(process.data for process in self.compiled)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(process.step for process in self.compiled)


class AuthoringCompiler:
    """Given no project, it finds each source's project from the source's path."""

    def __init__(self, project: Project | None = None) -> None:
        self._project = project

    def compile(self, payload: object, *, source_path: str | Path) -> AuthoringCompilation:
        """Compile a parsed source, or the bytes of one. The file itself need not exist."""
        try:
            file = Path(source_path)
            project = self._project or find_project(file.absolute().parent)
            path = under_root(project.root, file if self._project else file.absolute())
            return _compile(payload, Inputs(project, path))
        except AuthoringCompilationError:
            raise
        except DponeError as error:
            raise AuthoringCompilationError(*error.problems) from None


def compile_file(project: Project, path: str) -> AuthoringCompilation:
    """Read a primary source once, so that its digest is that of the bytes that were compiled."""
    return AuthoringCompiler(project).compile(read_source(project.root, path), source_path=path)


def _compile(payload: object, inputs: Inputs) -> AuthoringCompilation:
    """Runs the passes. Each reports its mistakes and goes on, so one check lists them all."""
    path, python = inputs.path, inputs.path.endswith(".py")
    written = _read(payload, inputs)
    source, wired = written.flow, written.wired
    shape = authority(source, inputs)
    batch = shape.to_batch(source, inputs)
    heading = heading_of(batch, inputs)
    columns = read_columns(inputs)
    processes = _processes(batch, inputs, columns, wired, implied=shape.modes[0] == "classic")

    if python and path in inputs.files:
        source_fingerprint = inputs.files[path].sha256
    else:
        source_fingerprint = sha256(canonical_json([source, *inputs.fragments]))
    return AuthoringCompilation(
        **vars(heading),
        source_path=path,
        authoring_mode="python" if python else shape.modes[0],
        source_kind="dpone.python.v1" if python else shape.kind,
        source=source,
        canonical=_as_classic(batch, heading.pipeline_id),
        compiled=processes,
        columns=columns,
        files=tuple(sorted(inputs.files.values(), key=lambda f: (f.path != path, f.path))),
        source_fingerprint=source_fingerprint,
        semantic_fingerprint=_semantic_fingerprint(heading, processes, written),
        deprecated_aliases=(shape.deprecation,) if shape.deprecation else (),
        warnings=inputs.problems.all(),
        program=written.program,
        graph=written.graph,
    )


def _read(payload: object, inputs: Inputs) -> Written:
    path, python = inputs.path, inputs.path.endswith(".py")
    if not isinstance(payload, bytes):
        return Written(from_data(payload, path))
    kind: FileKind = "python" if python else "manifest"
    inputs.files[path] = SourceFile(kind=kind, path=path, sha256=sha256(payload))
    if not python:
        return Written(parse_yaml(payload, path))
    from dpone.manifest.python.wiring import read_python

    return read_python(payload, inputs)


def _processes(
    batch: Map, inputs: Inputs, columns: ColumnTypes, wired: dict[str, Wired], *, implied: bool
) -> tuple[CompiledProcess, ...]:
    """The last pass, which raises every mistake that was noted."""
    results = [
        compile_process(
            Scope(data, values, inputs), columns, wired.get(str(data.get("name")), Wired())
        )
        for data, values in expand(batch, inputs, implied=implied)
    ]
    written, compiled = [data for data, _ in results], [found for _, found in results if found]
    processes = linked(written, compiled, inputs.problems, whole=not inputs.unread)
    if errors := inputs.problems.errors():
        failure = AuthoringCompilationError(*errors)
        failure.targets = tuple(map(intended_target, written))
        raise failure
    return processes


def _semantic_fingerprint(
    heading: Heading, processes: tuple[CompiledProcess, ...], written: Written
) -> str:
    metadata = heading.metadata.model_dump(exclude={"recipe"})
    meaning = {
        "metadata": {**metadata, "id": heading.pipeline_id, "tags": sorted(metadata["tags"])},
        "schedule": {**heading.schedule.model_dump(), "after": heading.after},
        "processes": {each.step.name: meaning_of(each.step) for each in processes},
        **({"verify": heading.verify.model_dump(exclude_defaults=True)} if heading.verify else {}),
    }
    code = {"program": written.graph.code()} if written.program and written.graph else {}
    return sha256(canonical_json({**meaning, **code}))


def _as_classic(batch: Map, pipeline_id: str) -> Map:
    """The canonical batch is itself a valid classic source, wherever it is saved."""
    batch = batch.put("metadata", batch.child("metadata").put("id", str(pipeline_id)))
    if batch.get("authoring"):
        return batch.put("authoring", batch.child("authoring").put("mode", "classic"))
    return batch
