"""The DAG spec: all that Airflow needs to draw and schedule a pipeline, and none of its SQL."""

from typing import Literal
from urllib.parse import quote

from pydantic import Field

from dpone.contracts.model import Model
from dpone.contracts.plan import Schedule, Target

PIN_TASK = "dpone_release"
END_TASK = "dpone_loaded"


class Task(Model):
    """Loads one process or, with `hook`, runs one of its hooks."""

    id: str = Field(description="Inside a group, it starts with the group's ID and a dot.")
    step: str
    hook: str | None = None
    group: str | None = None
    upstream: tuple[str, ...] = Field(default=(), description="Tasks that are listed earlier.")
    connections: tuple[str, ...] = Field(default=(), description="By name, the source's first.")
    outlet: str | None = None


class Verification(Model):
    """The DAG's tasks compare each target with its source, and load nothing."""

    allow_extra: bool = False


class DagSpec(Model):
    schema_: Literal["dpone.dag-spec.v1"] = "dpone.dag-spec.v1"
    dag_id: str
    description: str | None = None
    owner: str | None = None
    tags: tuple[str, ...] = ()
    schedule: Schedule = Schedule()
    after: tuple[str, ...] = Field(default=(), description="Pipelines whose loads start a run.")
    after_any: bool = Field(default=False, description="One of them is enough.")
    verifies: Verification | None = None
    tasks: tuple[Task, ...] = Field(min_length=1)

    @property
    def trigger(self) -> str:
        """When it runs, in words."""
        if self.schedule.cron:
            return f"on {self.schedule.cron} ({self.schedule.timezone})"
        names = (" or " if self.after_any else ", ").join(self.after)
        return f"after {names}" if names else "when triggered by hand"

    @property
    def leaves(self) -> list[str]:
        """The tasks that none waits for. If there are several, END_TASK follows them."""
        if self.verifies:
            return []  # Nothing has loaded, so no asset is updated.
        awaited = {name for task in self.tasks for name in task.upstream}
        return [task.id for task in self.tasks if task.id not in awaited]


def verify_dag_id(pipeline: str) -> str:
    return f"{pipeline}.verify"  # No pipeline's ID has a dot.


# Airflow leaves a scheme that starts with `x-` alone, whichever providers are installed.
def pipeline_asset(pipeline: str) -> str:
    return f"x-dpone://pipeline/{pipeline}"


def table_asset(target: Target) -> str:
    parts = (target.connection.name, target.table.schema_name, target.table.name)
    return "x-dpone://table/" + "/".join(quote(part, safe="") for part in parts)
