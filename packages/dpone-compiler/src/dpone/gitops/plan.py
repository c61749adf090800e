"""From a compilation to the Plan that the runtime executes."""

from dpone.contracts.plan import Plan, Step
from dpone.gitops.dependencies import Dependencies
from dpone.manifest.authoring import AuthoringCompilation
from dpone.manifest.graph import ordered
from dpone.manifest.project import Project


def plan_of(
    compilation: AuthoringCompilation, project: Project, dependencies: Dependencies
) -> Plan:
    """Adds what needs the whole project: upstream pipelines, and which targets are shared."""
    metadata, name = compilation.metadata, str(compilation.pipeline_id)
    steps = [
        _shared(process.step) if len(dependencies.writers[process.writes]) > 1 else process.step
        for process in compilation.compiled
    ]
    return Plan(
        pipeline=name,
        steps=_in_order(steps, dependencies.depends_on[name]),
        description=metadata.description,
        domain=metadata.domain,
        owner=metadata.owner,
        tags=tuple(sorted(metadata.tags)),
        airflow=has_dag(compilation, project),
        schedule=compilation.schedule,
        after=tuple(sorted(dependencies.after[name])),
        files=compilation.files,
        program=compilation.program,
    )


def has_dag(compilation: AuthoringCompilation, project: Project) -> bool:
    own = compilation.metadata.airflow
    return not project.airflow_disabled if own is None else own


def _in_order(steps: list[Step], needs: dict[str, set[str]]) -> tuple[Step, ...]:
    """A view in a hook, even another pipeline's, may tie one step to another."""
    if all(needs[step.name] == set(step.depends_on) for step in steps):
        return tuple(steps)
    named = {step.name: step for step in steps}
    return tuple(
        named[name].model_copy(update={"depends_on": tuple(sorted(needs[name]))})
        for name in ordered(needs)[0]
    )


def _shared(step: Step) -> Step:
    return step.model_copy(update={"target": step.target.model_copy(update={"shared": True})})
