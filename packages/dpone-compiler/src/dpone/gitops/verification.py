"""The DAG that a pipeline's `verify` asks for: a task for each process that can be compared."""

from dpone.contracts.dag_spec import DagSpec, Verification, verify_dag_id
from dpone.contracts.errors import Exit
from dpone.contracts.plan import Plan, Schedule, Step
from dpone.gitops.dag_spec import build_dag_spec
from dpone.manifest.authoring import AuthoringCompilation
from dpone.manifest.grammar.schedule import Verify
from dpone.manifest.reading.problems import Problems, choose
from dpone.manifest.steps.interval import reads_an_interval


def check_verification(pipeline: AuthoringCompilation, problems: Problems) -> None:
    if not (verify := pipeline.verify):
        return
    at, names = pipeline.canonical.at, [step.name for step in pipeline.steps]
    for index, name in enumerate(verify.exclude):
        if name not in names:
            message, fix = f"The pipeline has no process '{name}'.", choose(name, names)
            problems.add("DPONE_VALUE_INVALID", at("verify", "exclude", index), message, fix)
    wanted = {step.name: _obstacle(step) for step in pipeline.steps}
    wanted = {name: why for name, why in wanted.items() if name not in verify.exclude}
    if all(wanted.values()):
        reasons = "".join(f" {name} {why}." for name, why in wanted.items())
        message = f"No process is left to verify.{reasons}"
        problems.add("DPONE_KEY_CONFLICT", at("verify"), message, "Remove `verify`.")
        return
    for name in filter(wanted.get, wanted):
        message = f"The process {name} will not be verified, since it {wanted[name]}."
        fix = f"To accept that, add {name} to verify.exclude."
        problems.add("DPONE_VERIFY_LEFT_OUT", at("verify"), message, fix, Exit.OK)


def build_verify_spec(plan: Plan, verify: Verify) -> DagSpec:
    """No task waits for another, so that one difference hides no other."""
    alone = {"depends_on": (), "pre_hooks": (), "post_hooks": (), "visibility": "inline"}
    steps = tuple(
        step.model_copy(update=alone)
        for step in plan.steps
        if step.name not in verify.exclude and not _obstacle(step)
    )
    loads = build_dag_spec(plan.model_copy(update={"steps": steps}))
    return DagSpec(
        dag_id=verify_dag_id(plan.pipeline),
        description=f"Compares the targets of {plan.pipeline} with their sources.",
        owner=loads.owner,
        tags=loads.tags,
        schedule=Schedule(
            cron=" ".join(verify.cron.split()),
            timezone=verify.timezone or plan.schedule.timezone,
            retries=plan.schedule.retries,
            pool=plan.schedule.pool,
        ),
        verifies=Verification(allow_extra=verify.allow_extra),
        tasks=tuple(task.model_copy(update={"outlet": None}) for task in loads.tasks),
    )


def _obstacle(step: Step) -> str | None:
    if any(not function.query for function in step.source.implemented(()).all_functions):
        return "runs Python"
    return "reads one interval at a time" if reads_an_interval(step.source) else None
