"""Checks a project offline, and runs its tests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from dpone.api.running import Selection
from dpone.api.testing.cases import Case, find_cases, tested_by
from dpone.api.testing.results import TestReport
from dpone.contracts.errors import DponeError, Problem
from dpone.gitops.bindings import check_connections
from dpone.gitops.build import CompiledPipeline, compile_project
from dpone.manifest.project import find_project, find_root


@dataclass(frozen=True)
class CheckReport:
    pipelines: tuple[CompiledPipeline, ...] = ()
    tests: tuple[Case, ...] = ()
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.errors


def check(ref: str | None = None, **selection: Unpack[Selection]) -> CheckReport:
    """Every mistake in what `ref` names and in its tests. Reads no secret and writes nothing."""
    cwd = selection["cwd"] = selection.get("cwd") or Path.cwd()
    try:
        project, build = find_project(cwd), None
    except DponeError as error:
        return CheckReport(errors=error.problems)
    found: list[Problem] = []
    try:
        build = compile_project(project, ref, spelling=True, **selection)
        found += build.warnings
    except DponeError as error:
        found += error.problems
    pipelines = build.pipelines if build else ()
    try:
        found += check_connections(project, pipelines)
    except DponeError as error:
        found += error.problems
    narrowed = selection.get("select") or selection.get("exclude")
    whole_project = ref in (None, ".", "./") and not narrowed
    cases, mistakes = find_cases(project.root, build, ref, whole_project=whole_project)
    found += mistakes
    return CheckReport(
        pipelines=pipelines,
        tests=tuple(cases),
        errors=tuple(problem for problem in found if problem.severity == "error"),
        warnings=tuple(problem for problem in found if problem.severity == "warning"),
    )


def test(ref: str | None = None, **selection: Unpack[Selection]) -> TestReport:
    """Run one test file, or the tests of what `ref` names. Raises whatever `check` finds."""
    root = find_root(cwd := selection.get("cwd") or Path.cwd())
    only, ref = tested_by(root, cwd, ref) or (None, ref)
    checked = check(ref, **selection)
    if not checked.passed:
        raise DponeError(*checked.errors)
    cases = [case for case in checked.tests if only in (None, case.path)]
    if not cases:
        return TestReport(tests=(), warnings=checked.warnings)

    from dpone.api.testing.engine import throwaway_engine
    from dpone.api.testing.runner import run_case

    with throwaway_engine(root) as engine:
        results = tuple(run_case(engine, case) for case in cases)
    return TestReport(tests=results, warnings=checked.warnings)
