"""`dpone-compile`: builds packs, releases and deployments where only the compiler is installed."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from dpone.contracts.errors import DponeError, Exit, Problem
from dpone.contracts.result import problem_text
from dpone.gitops.bindings import load_bindings
from dpone.gitops.build import compile_project
from dpone.gitops.changes import Changes
from dpone.gitops.deploy import (
    check_environment,
    deploy,
    deploy_changes,
    rollback,
    rollback_changes,
)
from dpone.gitops.pack import write_packs
from dpone.gitops.release import RELEASES_FOLDER, build_release, write_release
from dpone.manifest.project import find_project


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        print(_build(arguments))
    except DponeError as error:
        _show(error.problems)
        return error.exit_code.value
    except OSError as error:
        print(f"error: Cannot use {error.filename}: {error.strerror}.", file=sys.stderr)
        return Exit.INVALID.value
    return Exit.OK.value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dpone-compile", description="Build Airflow artifacts from the project in this folder."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    pack = commands.add_parser("pack", help="write packs, as `dpone gitops airflow pack` does")
    pack.add_argument("--check", action="store_true", help="fail if a pack is stale")
    pack.add_argument("--env", metavar="NAME", help="write this environment's bindings too")
    release = commands.add_parser("release", help="write a release, and print its folder")
    for command in (pack, release):
        command.add_argument("ref", nargs="?", metavar="REF", help="one pipeline, instead of all")
    forward = commands.add_parser("deploy", help="put the project's release in a DAG folder")
    forward.add_argument("--env", metavar="NAME", default="dev")
    forward.set_defaults(ref=None)
    back = commands.add_parser("rollback", help="return a DAG folder to the deployment before")
    for command in (forward, back):
        command.add_argument("dags_dir", type=Path, metavar="DAGS_DIR")
        command.add_argument("--dry-run", action="store_true", help="only show what would change")
        command.add_argument("--yes", action="store_true", help="go on if a DAG loses its trigger")
    return parser


def _build(arguments: argparse.Namespace) -> str:
    if arguments.command == "rollback":
        goes_on = _review(rollback_changes(arguments.dags_dir), arguments)
        return rollback(arguments.dags_dir)[0] if goes_on else ""
    project = find_project(Path.cwd())
    build = compile_project(project, arguments.ref, cwd=Path.cwd(), spelling=True)
    if arguments.command == "pack":
        _show(build.warnings)
        plans = [pipeline.plan for pipeline in build.pipelines]
        bindings = load_bindings(project, arguments.env, build) if arguments.env else None
        return "\n".join(write_packs(project.root, plans, bindings, check=arguments.check))
    release = build_release(project.root, build)
    _show(release.warnings)
    if arguments.command == "deploy":
        bindings = load_bindings(project, arguments.env, build)
        _show(check_environment(project, build, bindings))
        goes_on = _review(deploy_changes(release, bindings, arguments.dags_dir), arguments)
        return deploy(release, bindings, arguments.dags_dir) if goes_on else ""
    return str(write_release(release, project.root / RELEASES_FOLDER))


def _review(changes: Changes, arguments: argparse.Namespace) -> bool:
    """Shows the changes, and returns whether to make them."""
    print(*changes.lines(), sep="\n", file=sys.stderr)
    if changes.stops and not arguments.yes:
        raise DponeError(*changes.unread, *changes.stops)
    _show(changes.warnings())
    return not arguments.dry_run


def _show(problems: Sequence[Problem]) -> None:
    for problem in problems:
        print(problem_text(problem), file=sys.stderr)
