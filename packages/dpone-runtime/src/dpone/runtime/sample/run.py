"""Runs a plan on its sources' first rows, in databases that are dropped afterwards."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dpone.contracts.bindings import Bindings
from dpone.contracts.document import altered, parse_document, read_artifact, read_document
from dpone.contracts.errors import Exit, Problem, failure
from dpone.contracts.plan import Step
from dpone.contracts.run import Event, RunOptions, StepFinished, StepReport
from dpone.contracts.sample import Handoff, SamplePlan, StepEvidence
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.prefix import prefixed
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.query import QueryResult, run_query
from dpone.runtime.run import run_plan
from dpone.runtime.sample.databases import temporary_home
from dpone.runtime.sample.rewrite import harmless
from dpone.runtime.sources.limited import open_limited

SHOWN_ROWS = 10


@dataclass(frozen=True)
class SampledStep:
    """Only `evidence` may be kept: the rest can hold values from the source."""

    evidence: StepEvidence
    first_rows: QueryResult | None
    errors: tuple[Problem, ...]
    warnings: tuple[Problem, ...]


def run_sample(
    root: Path,
    handoff: Path,
    bindings: Bindings,
    revalidate: Callable[[], None],
    on_event: Callable[[Event], None] | None = None,
) -> tuple[SampledStep, ...]:
    """`revalidate` is called with the targets' sessions open, just before the first write."""
    sample = _read_plan(root, handoff)
    steps = [step for step in prefixed(sample.plan, bindings).steps if step.name in sample.steps]
    inner: dict[str, Step] = {}
    reads: dict[str, dict[str, str]] = {}
    first_rows: dict[str, QueryResult] = {}

    def show(event: Event) -> None:
        if isinstance(event, StepFinished) and event.report.target_rows is not None:
            target = inner[event.report.step].target
            select = f"SELECT * FROM {sql.table(target.table)}"
            endpoint = endpoints[target.connection]
            first_rows[event.report.step] = run_query(endpoint, select, SHOWN_ROWS)
        if on_event:
            on_event(event)

    endpoints = {ref: resolve(ref, bindings) for ref in (s.target.connection for s in steps)}
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(connect(each))) for each in endpoints.values()]
        revalidate()
        home = stack.enter_context(temporary_home(clients))
        for step, changed, read in harmless(steps, home):
            inner[step.name], reads[step.name] = changed, read
        # Callbacks and webhooks would announce a load that never happened.
        sources = (step.source.implemented(bindings.implementations) for step in steps)
        program = sample.plan.program if any(each.runs_python for each in sources) else None
        quiet = program and program.model_copy(update={"middleware": (), "on_failure": None})
        report = run_plan(
            sample.plan.model_copy(update={"steps": tuple(inner.values()), "program": quiet}),
            bindings.model_copy(update={"webhook": None}),
            RunOptions(interval=sample.interval, retries=0),
            on_event=show,
            open_source=partial(open_limited, sample.rows),
        )
    return tuple(
        _sampled(step, outcome, reads[step.name], first_rows.get(step.name))
        for step, outcome in zip(steps, report.steps, strict=True)
    )


def _read_plan(root: Path, path: Path) -> SamplePlan:
    handoff = read_document(Handoff, path, wheel="dpone-runtime")
    file = root / handoff.plan.path
    data = read_artifact(file, handoff.plan.sha256)
    if len(data) != handoff.plan.bytes:
        raise altered(file)
    sample = parse_document(SamplePlan, data, file, wheel="dpone-runtime")
    if sample.source_snapshot != handoff.source_snapshot:
        raise failure(
            "DPONE_SAFE_SAMPLE_SNAPSHOT_MISSING",
            f"{handoff.plan.path} lacks the source snapshot that its handoff names.",
            "Run the sample again, which makes a new plan.",
            stage="safe_sample",
            exit_code=Exit.SAFETY,
        )
    return sample


def _sampled(
    step: Step, report: StepReport, read: dict[str, str], rows: QueryResult | None
) -> SampledStep:
    verdicts = {gate.name: "passed" if gate.passed else "failed" for gate in report.gates}
    facts = {
        **report.model_dump(include={"step", "rows_read", "rows_rejected"}),
        "target": str(step.target.table),
        "status": report.status if report.status in ("failed", "skipped") else "sampled",
        "columns": dict(zip(rows.columns, rows.types, strict=True)) if rows else {},
        "read": {} if report.status == "skipped" else read,
        "gates": {gate.name: verdicts.get(gate.name, "not_run") for gate in step.gates},
        "hooks_not_run": [hook.id for hook in (*step.pre_hooks, *step.post_hooks)],
    }
    return SampledStep(StepEvidence.model_validate(facts), rows, report.errors, report.warnings)
