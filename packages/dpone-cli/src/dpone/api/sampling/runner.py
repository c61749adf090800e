"""A safe sample: from one snapshot of a source, under an overlay, to its evidence."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from dpone.api.reporting import OnEvent
from dpone.api.running import Selection, compiled
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.model import Model, sha256
from dpone.contracts.plan import Plan
from dpone.contracts.run import Interval
from dpone.contracts.sample import BoundFile, Evidence, Handoff, SamplePlan, SourceSnapshot
from dpone.gitops.bindings import load_bindings
from dpone.gitops.build import CompiledPipeline
from dpone.gitops.files import write_file
from dpone.manifest.project import PROJECT_FILE, Project, read_project
from dpone.manifest.reading.yaml_file import read_source

if TYPE_CHECKING:
    from dpone.runtime.sample import SampledStep


@dataclass(frozen=True)
class Sample:
    """`folder`, a path under the project root, holds the plan, the handoff and the evidence."""

    folder: str
    source_snapshot: SourceSnapshot
    steps: "tuple[SampledStep, ...]"


def sample(
    ref: str | None,
    rows: int,
    *,
    overlay: Path | None = None,
    env: str = "dev",
    interval: Interval | None = None,
    on_event: OnEvent = None,
    **selection: Unpack[Selection],
) -> Sample:
    """Load at most `rows` rows a process into temporary tables.

    A sample that is refused raises `DponeError` with nothing written. A step that fails is in
    the result.
    """
    # Imported here, like the runtime below, so that checking a project pays for neither.
    from dpone.api.sampling.overlay import verify
    from dpone.api.sampling.permit import permit, permit_sql

    project, build = compiled(ref, **selection)
    root, pipeline = project.root, _only(build.pipelines)
    grant, authority = verify(root, overlay, pipeline.id)
    plan, bindings = pipeline.plan, load_bindings(project, env, build)

    def revalidate() -> None:
        permit(grant, rows, pipeline.selected_steps, bindings, root)
        _require_unchanged(project, plan)

    digest = next(file.sha256 for file in plan.files if file.path == pipeline.path)
    snapshot = SourceSnapshot(pipeline_id=plan.pipeline, path=pipeline.path, sha256=digest)
    planned = SamplePlan(
        source_snapshot=snapshot,
        authority=authority,
        environment=env,
        rows=rows,
        steps=pipeline.selected,
        interval=interval,
        plan=plan,
    )
    folder = f".dpone/samples/{pipeline.id}/{datetime.now(UTC):%Y%m%dT%H%M%S}"
    folder += f"-{secrets.token_hex(4)}"
    revalidate()
    permit_sql(pipeline.selected_steps, bindings)
    bound = _write(root, f"{folder}/plan.json", planned)
    handoff = _write(root, f"{folder}/handoff.json", Handoff(source_snapshot=snapshot, plan=bound))

    from dpone.runtime.sample import run_sample

    sampled: tuple[SampledStep, ...] = ()
    codes = ["DPONE_UNEXPECTED"]
    try:
        sampled = run_sample(root, root / handoff.path, bindings, revalidate, on_event)
        codes = [error.code for step in sampled for error in step.errors]
    except DponeError as error:
        codes = [problem.code for problem in error.problems]
        raise
    except KeyboardInterrupt:
        codes = ["DPONE_INTERRUPTED"]
        raise
    finally:
        evidence = Evidence(
            source_snapshot=snapshot,
            plan=bound,
            authority=authority,
            finished_at=datetime.now(UTC),
            passed=not codes,
            error_codes=tuple(codes),
            steps=tuple(step.evidence for step in sampled),
        )
        _write(root, f"{folder}/evidence.json", evidence)
    return Sample(folder, snapshot, sampled)


def _only(pipelines: Sequence[CompiledPipeline]) -> CompiledPipeline:
    if len(pipelines) != 1:
        raise failure(
            "DPONE_USAGE",
            f"A sample is of one pipeline, and {len(pipelines)} are selected.",
            "Name one: dpone run ID --sample N --target temporary",
            stage="safe_sample",
            exit_code=Exit.USAGE,
        )
    return pipelines[0]


def _require_unchanged(project: Project, plan: Plan) -> None:
    path = PROJECT_FILE
    with suppress(DponeError):  # It was readable when it was compiled, so this is a change too.
        if read_project(project.root) == project:
            for file in plan.files:
                if sha256(read_source(project.root, path := file.path)) != file.sha256:
                    break
            else:
                return
    raise failure(
        "DPONE_SAFE_SAMPLE_SOURCE_CHANGED",
        f"{path} changed after it was compiled, so the sample did not start.",
        "Run the sample again.",
        stage="safe_sample",
        exit_code=Exit.SAFETY,
    )


def _write(root: Path, path: str, document: Model) -> BoundFile:
    data = document.model_dump_json(indent=2).encode() + b"\n"
    write_file(root / path, data)
    return BoundFile(path=path, sha256=sha256(data), bytes=len(data))
