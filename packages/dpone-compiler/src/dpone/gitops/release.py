"""From a build to a release: the same sources always give the same files and the same ID."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from dpone.contracts.dag_spec import DagSpec
from dpone.contracts.document import document_bytes
from dpone.contracts.errors import Exit, Problem
from dpone.contracts.model import sha256
from dpone.contracts.release import (
    CURRENT_FILE,
    INDEX_FILE,
    Index,
    ReleasedPipeline,
    dag_file,
    pack_file,
)
from dpone.gitops.build import Build, CompiledPipeline
from dpone.gitops.dag_spec import build_dag_spec
from dpone.gitops.files import write_file, write_folder
from dpone.gitops.pack import build_pack
from dpone.gitops.triggers import Trigger
from dpone.gitops.verification import build_verify_spec
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import problem

RELEASES_FOLDER = ".dpone/releases"


@dataclass(frozen=True)
class Release:
    id: str
    index: Index
    dags: tuple[DagSpec, ...]
    files: dict[str, bytes]
    warnings: tuple[Problem, ...]


def build_release(root: Path, build: Build) -> Release:
    """Pipelines with Airflow off are packed too, for `dpone_task_group`, but get no DAG."""
    files: dict[str, bytes] = {}
    entries: dict[str, ReleasedPipeline] = {}
    dags: list[DagSpec] = []
    warnings = list(build.warnings)
    for pipeline in build.pipelines:
        plan, compilation = pipeline.plan, pipeline.compilation
        dag = build_dag_spec(plan)
        pack = build_pack(root, plan, dag)
        if trigger := pipeline.trigger:
            warnings += _trigger_warnings(pipeline, trigger)
            dag = dag.model_copy(update={"after": trigger.after, "after_any": trigger.any})
        specs = [(dag, plan.airflow)]
        # With an entry and a pack of its own, this is the only DAG that an older provider refuses.
        specs += [(build_verify_spec(plan, compilation.verify), True)] if compilation.verify else []
        for dag, in_airflow in specs:
            dags += [dag] * in_airflow
            spec = files[dag_file(dag.dag_id)] = document_bytes(dag)
            files[pack_file(dag.dag_id)] = pack
            entries[dag.dag_id] = ReleasedPipeline(
                source=pipeline.path,
                authoring_mode=compilation.authoring_mode,
                source_fingerprint=compilation.source_fingerprint,
                semantic_fingerprint=compilation.semantic_fingerprint,
                airflow=in_airflow,
                dag_sha256=sha256(spec),
                pack_sha256=sha256(pack),
            )
    index = Index(compiler_version=version("dpone-compiler"), pipelines=entries)
    files[INDEX_FILE] = document_bytes(index)
    return Release(sha256(files[INDEX_FILE]), index, tuple(dags), files, tuple(warnings))


def write_release(release: Release, releases: Path) -> Path:
    """Write the release whole, and only then point `current` at it."""
    write_folder(releases / release.id, release.files)
    write_file(releases / CURRENT_FILE, f"{release.id}\n".encode())
    return releases / release.id


def _trigger_warnings(pipeline: CompiledPipeline, trigger: Trigger) -> Iterator[Problem]:
    for upstream in trigger.no_dag:
        fix = f"To wait for it, set `metadata.airflow: true` in {upstream}."
        message = f"{pipeline.id} will not wait for {upstream}, which has no DAG."
        yield problem("DPONE_UPSTREAM_HAS_NO_DAG", Mark(pipeline.path), message, fix, Exit.OK)
    for upstream in trigger.held_by:
        at = pipeline.compilation.canonical.at("schedule", "after")
        message = f"{pipeline.id} will run only when someone has started {upstream} by hand."
        fix = f"Take {upstream} out of this list, or give it a schedule."
        yield problem("DPONE_UPSTREAM_BY_HAND", at, message, fix, Exit.OK)
