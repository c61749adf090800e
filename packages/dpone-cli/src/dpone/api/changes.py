"""Prepares the sources' logs for `changes: log`, removes that again, and watches them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from dpone.api.running import Selection, compiled, in_environment, prepare
from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, Problem, failure
from dpone.contracts.plan import ConnectionRef, Step
from dpone.gitops.bindings import load_bindings
from dpone.gitops.build import Build
from dpone.manifest.project import find_project
from dpone.runtime.inspect import logs
from dpone.runtime.inspect.logs import ConnectionScript
from dpone.runtime.sources.log import LogStatus


def setup(
    ref: str | None = None, *, env: str = "dev", apply: bool = False, **selection: Unpack[Selection]
) -> list[ConnectionScript]:
    """The SQL that each source still needs for these tables. With `apply`, it is run."""
    build, bindings = prepare(ref, env, **selection)
    return logs.set_up(_steps(build), bindings, apply=apply)


def drop(
    ref: str | None = None, *, env: str = "dev", apply: bool = False, **selection: Unpack[Selection]
) -> list[ConnectionScript]:
    """The SQL that leaves only what the other pipelines need. `ref` may name one that has gone."""
    cwd = selection.get("cwd") or Path.cwd()
    steps, chosen = _existing_steps(None, env, cwd=cwd), _existing_steps(ref, env, **selection)
    keep, bindings = [s for s in steps if s not in chosen], load_bindings(find_project(cwd), env)
    return logs.drop(steps, keep, bindings, apply=apply)


def drop_prefix(
    *, env: str = "dev", apply: bool = False, cwd: Path | None = None
) -> list[ConnectionScript]:
    """`drop` for the whole project, and the SQL that drops its databases under the prefix."""
    from dpone.runtime.inspect.prefixed_databases import drop_databases

    build, bindings = prepare(None, env, cwd=cwd)
    if not bindings.prefix:
        message = f"The environment {env} has no database_prefix, so its databases are not dropped."
        fix = "Give --env an environment that has one, or leave out --databases."
        raise failure("DPONE_PREFIX_INVALID", message, fix, stage="drop", exit_code=Exit.SAFETY)
    scripts = logs.drop(_steps(build), (), bindings, apply=apply)
    return [*scripts, *drop_databases(_steps(build), bindings, apply=apply)]


def watch(
    build: Build, bindings: Bindings, *, others: Iterable[ConnectionRef] = (), whole: bool = False
) -> tuple[list[LogStatus], list[Problem]]:
    """The logs behind a build and on `others`, and a warning for each that needs attention.

    If the build is the `whole` project, a log that it does not use is one of those.
    """
    logged = logs.logged_tables(_steps(build), bindings.log_owner)
    used = logs.names_in_use(_steps(build), bindings.log_owner)
    found: dict[str, LogStatus] = {}
    problems: list[Problem] = []
    for connection in dict.fromkeys([*logged, *others]):
        try:
            found = {log.name: log for log in logs.status(connection, bindings)} | found
        except DponeError as error:
            problems += error.problems if connection in logged else ()
    for log in found.values():
        danger, fix = log.danger, log.remedy or ""
        if whole and not log.name.startswith(used):
            danger = "is read by no pipeline, so it will fill the source's disk"
            fix = "Remove it with `dpone changes drop unused --apply`."
        if danger:
            message = f"The log {log.name} of connection {log.connection!r} {danger}."
            problems += failure(
                "DPONE_CHANGES_IN_DANGER", message, fix, stage="status", exit_code=Exit.OK
            ).problems
    warnings = [each.as_warning() for each in problems]
    return list(found.values()), warnings


def _existing_steps(ref: str | None, env: str, **selection: Unpack[Selection]) -> list[Step]:
    try:
        return _steps(in_environment(*compiled(ref, **selection), env)[0])
    except DponeError as error:
        if error.code != "DPONE_PIPELINE_NOT_FOUND":
            raise
        return []


def _steps(build: Build) -> list[Step]:
    return [step for _, step in build.selected_steps]
