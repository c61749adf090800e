"""Putting a release in a DAG folder, and going back to the one before."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dpone.contracts.bindings import Bindings, KubernetesLauncher
from dpone.contracts.dag_spec import DagSpec
from dpone.contracts.deployment import STORE_FOLDER, Current, Deployment, Store
from dpone.contracts.document import document_bytes, parse_document, read_artifact
from dpone.contracts.errors import DponeError, Exit, Problem, failure
from dpone.contracts.model import sha256
from dpone.contracts.pack import Pack
from dpone.contracts.release import Index, dag_file, pack_file
from dpone.gitops.bindings import check_connections
from dpone.gitops.build import Build
from dpone.gitops.changes import Changes, Contents, compare
from dpone.gitops.files import write_file, write_folder
from dpone.gitops.release import Release
from dpone.manifest.project import Project
from dpone.manifest.reading.problems import problem

KEPT_DEPLOYMENTS = 20

_WHEEL = "dpone-compiler"

# Airflow reads only files that hold the words "airflow" and "dag".
_DAG_FILES = {
    "dpone_dags.py": '''\
"""An Airflow DAG for each deployed dpone pipeline. Deploying keeps your edits to this file."""

from dpone_airflow_pack import load_dpone_dags

load_dpone_dags()
''',
    "dpone_errors.py": '''\
"""Shows in Airflow why a dpone DAG is missing. An error here stops no DAG."""

from dpone_airflow_pack import raise_dpone_errors

raise_dpone_errors()
''',
}


def check_environment(project: Project, build: Build, bindings: Bindings) -> tuple[Problem, ...]:
    """Warns of unlisted connections. They are no error: a worker may have them in variables."""
    check_connections(project, build.pipelines)
    steps = (step for pipeline in build.pipelines for step in pipeline.plan.steps)
    refs = (ref for step in steps for ref in step.connections)
    fix = "Add it there, or give the runtime its URL in a DPONE_CONN_ variable."
    lacks = f"environments/{bindings.environment}.yaml lists no connection"
    return tuple(
        problem("DPONE_CONNECTION_UNLISTED", None, f"{lacks} '{name}'.", fix, Exit.OK)
        for name in sorted({ref.name for ref in refs if not ref.airflow} - {*bindings.connections})
    )


def deploy(release: Release, bindings: Bindings, dags_dir: Path) -> str:
    """Make the release, with these bindings, the current deployment, and return its ID."""
    _refuse_embedded_in_pods(release, bindings)
    store = Store(dags_dir, _WHEEL)
    before = _current(store)
    document = document_bytes(Deployment(release=release.id, bindings=bindings))
    deployment = sha256(document)
    # Read as a glob (Airflow 3) or as a regular expression (2.11), this means the same.
    write_file(store.folder / ".airflowignore", b"releases\ndeployments\n")
    write_folder(store.release_path(release.id), release.files)
    write_file(store.deployment_path(deployment), document)
    history = (before.deployment, *before.previous) if before else ()
    _activate(store, deployment, history[1:] if history[:1] == (deployment,) else history, before)
    for name, text in _DAG_FILES.items():
        if not (dags_dir / name).exists():
            write_file(dags_dir / name, text.encode())
    return deployment


def deploy_changes(release: Release, bindings: Bindings, dags_dir: Path) -> Changes:
    """What `deploy` would change. Raises whatever would make it refuse."""
    _refuse_embedded_in_pods(release, bindings)
    new = _contents(release.index, bindings, Path(), lambda path, _: release.files[path.as_posix()])
    return compare(_deployed(Store(dags_dir, _WHEEL)), new)


def rollback(dags_dir: Path) -> tuple[str, Deployment]:
    """Return to the deployment before the current one, once all its files prove intact."""
    store = Store(dags_dir, _WHEEL)
    before, _ = _previous(store)
    _activate(store, before.previous[0], before.previous[1:], before)
    return before.previous[0], store.deployment(before.previous[0])


def rollback_changes(dags_dir: Path) -> Changes:
    store = Store(dags_dir, _WHEEL)
    return compare(_deployed(store), _previous(store)[1])


def _previous(store: Store) -> tuple[Current, Contents]:
    current = _current(store)
    if not current or not current.previous:
        raise failure(
            "DPONE_NOTHING_TO_ROLL_BACK",
            f"{store.dags_dir} holds no {'earlier ' if current else ''}dpone deployment.",
            "Deploy the version that you want with `dpone airflow deploy`.",
            stage="deploy",
        )
    if (contents := _stored(store, current.previous[0])).unread:
        raise DponeError(*contents.unread)
    return current, contents


def _deployed(store: Store) -> Contents:
    """A damaged deployment can still be replaced, so what is wrong with it is only noted."""
    if not (current := _current(store)):
        return Contents()
    contents = _stored(store, current.deployment)
    fix = "Check the DAGs' schedules in Airflow afterwards."
    unread = (
        problem("DPONE_DEPLOY_UNCOMPARED", None, f"Not compared: {each.message}", fix, Exit.OK)
        for each in contents.unread
    )
    return replace(contents, unread=tuple(unread))


def _stored(store: Store, name: str) -> Contents:
    try:
        deployment = store.deployment(name)
        index, folder = store.index(deployment.release), store.release_path(deployment.release)
    except DponeError as error:
        return Contents(unread=error.problems)
    return _contents(index, deployment.bindings, folder, read_artifact)


def _contents(
    index: Index, bindings: Bindings, folder: Path, read: Callable[[Path, str], bytes]
) -> Contents:
    dags, plans, unread = {}, {}, list[Problem]()
    for name, entry in index.pipelines.items():
        try:
            path = folder / dag_file(name)
            dag = parse_document(DagSpec, read(path, entry.dag_sha256), path, wheel=_WHEEL)
            if entry.airflow:
                dags[name] = dag
            path = folder / pack_file(name)
            pack = read(path, entry.pack_sha256)
            if not dag.verifies:
                plans[name] = parse_document(Pack, pack, path, wheel=_WHEEL).plan
        except DponeError as error:
            unread += error.problems
    return Contents(bindings, dags, plans, tuple(unread))


def _current(store: Store) -> Current | None:
    if not (path := store.current_path).exists():
        return None
    fix = f"Restore or delete {STORE_FOLDER}/{path.name}, then deploy again."
    return parse_document(Current, read_artifact(path), path, wheel=_WHEEL, fix=fix)


def _activate(
    store: Store, deployment: str, previous: tuple[str, ...], before: Current | None
) -> None:
    """Replaced deployments stay on disk for a while, because runs in flight still read them."""
    known = tuple(dict.fromkeys((deployment, *(before.kept if before else ()))))
    kept, expired = known[:KEPT_DEPLOYMENTS], known[KEPT_DEPLOYMENTS:]
    previous = tuple(each for each in previous if each in kept)[:KEPT_DEPLOYMENTS]
    current = Current(deployment=deployment, previous=previous, kept=kept)
    write_file(store.current_path, document_bytes(current))
    for old in expired:
        # The deploy has happened: failing to tidy up must not say otherwise.
        with suppress(DponeError, OSError):
            release = store.deployment(old).release
            if all(store.deployment(each).release != release for each in kept):
                shutil.rmtree(store.release_path(release))
            store.deployment_path(old).unlink()


def _refuse_embedded_in_pods(release: Release, bindings: Bindings) -> None:
    if not isinstance(bindings.launcher, KubernetesLauncher):
        return
    used = {name for dag in release.dags for task in dag.tasks for name in task.connections}
    for name, connection in bindings.connections.items():
        if name in used and connection.embedded:
            raise failure(
                "DPONE_EMBEDDED_IN_POD",
                f"Connection {name} is an embedded database, whose rows would vanish with the pod.",
                f"In environments/{bindings.environment}.yaml, point {name} at a ClickHouse"
                " server, or use the subprocess launcher.",
                stage="deploy",
                exit_code=Exit.SAFETY,
            )
