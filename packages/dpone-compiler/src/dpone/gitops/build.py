"""Compiles a project, or a part of it, to plans in dependency order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dpone.contracts.errors import DponeError, Exit, Problem
from dpone.contracts.plan import Plan, Step
from dpone.contracts.release import read_index
from dpone.gitops import selectors
from dpone.gitops.dependencies import Dependencies, Node
from dpone.gitops.plan import has_dag, plan_of
from dpone.gitops.queries import check_queries, read_types
from dpone.gitops.triggers import Trigger, triggers
from dpone.manifest.authoring import AuthoringCompilation, AuthoringCompilationError, compile_file
from dpone.manifest.pipeline_id import PipelineId
from dpone.manifest.project import Project
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Problems, problem, refusal
from dpone.manifest.recipes.locks import broken_locks
from dpone.manifest.references import NO_PIPELINE_FIX, Reference, declared_id, discover, resolve
from dpone.manifest.steps.step import Place


@dataclass(frozen=True)
class CompiledPipeline:
    id: PipelineId
    path: str
    compilation: AuthoringCompilation
    plan: Plan
    selected: tuple[str, ...]
    read_types: dict[str, dict[str, str]]
    trigger: Trigger | None  # None without a DAG.

    @property
    def selected_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.plan.steps if step.name in self.selected)


@dataclass(frozen=True)
class Build:
    """`compilations` has every pipeline that compiled, selected or not, by its path."""

    pipelines: tuple[CompiledPipeline, ...]
    warnings: tuple[Problem, ...] = ()
    compilations: Mapping[str, AuthoringCompilation] = field(default_factory=dict)

    @property
    def chosen(self) -> list[tuple[Plan, tuple[str, ...]]]:
        return [(pipeline.plan, pipeline.selected) for pipeline in self.pipelines]

    @property
    def selected_steps(self) -> list[tuple[CompiledPipeline, Step]]:
        return [(pipeline, step) for pipeline in self.pipelines for step in pipeline.selected_steps]


@dataclass(frozen=True)
class _Broken:
    id: str
    path: str
    problems: tuple[Problem, ...]
    targets: tuple[Place, ...] = ()


def compile_project(
    project: Project,
    ref: str | None = None,
    *,
    select: Sequence[str] = (),
    exclude: Sequence[str] = (),
    state: Path | None = None,
    cwd: Path | None = None,
    spelling: bool = False,
) -> Build:
    """Every pipeline is read, to find dependencies, but only those asked for can fail.

    With `spelling`, it also warns of tables and columns that the project does not load.
    """
    wanted, unwanted = [*map(selectors.parse, select)], [*map(selectors.parse, exclude)]
    released = None if state is None else read_index(state)
    reference = resolve(project, ref, cwd)
    pipelines, broken = _compile_all(project, reference)
    dependencies = Dependencies(pipelines, {each.id: each.targets for each in broken})
    problems = Problems()
    for each in broken:
        if _asked_for(each, reference, wanted, unwanted):
            problems.extend(each.problems)
    if reference or wanted:
        problems.raise_errors()

    # Leaving out a pipeline that does not compile is no misspelt selector.
    only_broken = [s for s in unwanted if any(s.names(each.id) for each in broken)]
    unwanted = [s for s in unwanted if s not in only_broken or any(map(s.names, pipelines))]
    chosen = selectors.choose_processes(dependencies, wanted, unwanted, released)
    names = {name for name, _ in chosen}
    if reference:
        names = {name for name in names if pipelines[name].source_path == reference.path}
    dependencies.check(names, problems)
    check_queries(dependencies, names, problems)
    for name in (name for name in names if pipelines[name].verify):
        from dpone.gitops.verification import check_verification

        check_verification(pipelines[name], problems)
    problems.extend(broken_locks(project, [pipelines[name] for name in sorted(names)]))
    problems.raise_errors()
    if not names and released is None:
        raise _nothing(narrowed=bool(select or exclude))

    starts = triggers(dependencies, {n for n in pipelines if has_dag(pipelines[n], project)})
    compiled = [
        _planned(name, project, dependencies, chosen, starts.get(name))
        for name in dependencies.order
        if name in names
    ]
    problems.extend(warning for each in compiled for warning in each.compilation.warnings)
    if spelling and all(each.targets for each in broken):
        from dpone.gitops.spelling import check_spelling

        check_spelling(dependencies, names, problems)
    reading = any(process.reads for name in names for process in pipelines[name].compiled)
    upstream = {other for name in names for other in dependencies.after[name]}
    for each in broken:
        if each.id in upstream or (reading and not each.targets):
            message = f"{each.id} does not compile, and may load what is read here."
            fix = f"Run `dpone check {each.path}`."
            problems.add("DPONE_DEPENDENCY_UNCHECKED", Mark(each.path), message, fix, Exit.OK)
    by_path = {each.source_path: each for each in pipelines.values()}
    return Build(tuple(compiled), problems.all(), by_path)


def _planned(
    name: str,
    project: Project,
    dependencies: Dependencies,
    chosen: set[Node],
    trigger: Trigger | None,
) -> CompiledPipeline:
    found = dependencies.pipelines[name]
    plan, types = plan_of(found, project, dependencies), read_types(dependencies, found)
    selected = tuple(step.name for step in plan.steps if (name, step.name) in chosen)
    return CompiledPipeline(
        found.pipeline_id, found.source_path, found, plan, selected, types, trigger
    )


def _compile_all(
    project: Project, reference: Reference | None
) -> tuple[dict[str, AuthoringCompilation], list[_Broken]]:
    pipelines: dict[str, AuthoringCompilation] = {}
    broken = []
    asked = [reference.path] if reference else []
    for path in dict.fromkeys([*asked, *discover(project)]):
        try:
            each = compile_file(project, path)
        except DponeError as error:
            targets = error.targets if isinstance(error, AuthoringCompilationError) else ()
            broken.append(_Broken(declared_id(project, path), path, error.problems, targets))
            continue
        name, at = str(each.pipeline_id), each.canonical.at("metadata", "id")
        if reference and path == reference.path and reference.requested_id not in (None, name):
            message = f"The pipeline was asked for as '{reference.requested_id}', but is '{name}'."
            fix = "Make metadata.id and the name of its folder the same."
            raise refusal("DPONE_PIPELINE_ID_MISMATCH", at, message, fix)
        if (first := pipelines.setdefault(name, each)) is not each:
            message = f"{first.source_path} has the ID '{name}' too."
            found = problem("DPONE_PIPELINE_ID_DUPLICATE", at, message, "Give each its own ID.")
            broken.append(_Broken(name, first.source_path, (found,)))
    return pipelines, broken


def _asked_for(
    pipeline: _Broken,
    reference: Reference | None,
    select: Sequence[selectors.Selector],
    exclude: Sequence[selectors.Selector],
) -> bool:
    """Only a broken pipeline's ID is known, so it counts as matching any other selector."""
    if reference:
        return pipeline.path == reference.path
    might = (
        each.names(pipeline.id) or each.method != "id" or each.upstream or each.downstream
        for each in select
    )
    return (not select or any(might)) and not any(each.names(pipeline.id) for each in exclude)


def _nothing(*, narrowed: bool) -> DponeError:
    if narrowed:
        message, fix = "The selectors leave no process.", "Widen them."
        return refusal("DPONE_SELECTOR_EMPTY", None, message, fix, Exit.USAGE)
    message, fix = "The project has no pipeline.", NO_PIPELINE_FIX
    return refusal("DPONE_PIPELINE_NOT_FOUND", None, message, fix, Exit.USAGE)
