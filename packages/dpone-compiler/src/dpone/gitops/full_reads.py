"""Whether a step's first run after a deploy will read its whole source, and why."""

from dataclasses import dataclass

from dpone.contracts import checkpoints
from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import connector
from dpone.contracts.plan import ConnectionRef, Step
from dpone.manifest.steps.interval import reads_an_interval

# The modes that can go on from a checkpoint, and those of them that replace a row by its key.
BY_KEY = ("incremental_merge", "scd2")
INCREMENTAL = ("incremental_append", *BY_KEY)


@dataclass(frozen=True)
class DeployedStep:
    """A step as one deployment runs it."""

    pipeline: str
    step: Step
    bindings: Bindings

    @property
    def name(self) -> str:
        return f"{self.pipeline}/{self.step.name}"

    @property
    def server(self) -> object:
        """The target's."""
        return self.address(self.step.target.connection)[0]

    def address(self, ref: ConnectionRef) -> tuple[object, str | None]:
        """The server and the database, as far as the environment file tells."""
        if not (listed := self.bindings.connections.get(ref.name)):
            return ref.name.upper(), None
        options = {key.lower(): value for key, value in listed.options.items()}
        picking = options if listed.plugin else connector(ref.type).address_options
        further = [(key, options[key]) for key in sorted(picking) if key in options]
        return (listed.airflow, listed.embedded, listed.host, further), listed.database


def why_read_in_full(before: DeployedStep | None, after: DeployedStep) -> str | None:
    """None if it will read no more than it did. `before` loaded the same target."""
    step = after.step
    if step.target.strategy.mode == "view" or reads_an_interval(step.source):
        return None
    if before is None:
        return "it is new" + ", unless an earlier run left a checkpoint" * _is_incremental(step)
    if not _is_incremental(step):
        return (
            "every run will read everything from now on" if _is_incremental(before.step) else None
        )
    if not _is_incremental(before.step):
        return "it has no checkpoint yet"
    if checkpoints.ttl_changes(before.step.target.design.ttl, step.target):
        return "the ttl changed"
    old, new = _facts(before), _facts(after)
    if before.step.source.changes == step.source.changes == "log":
        old["delete_missing"] = checkpoints.log_facts(before.step)
        new["delete_missing"] = checkpoints.log_facts(step)
    changed = (name for name in (*new, *old) if (old.get(name) or None) != (new.get(name) or None))
    if name := next(changed, None):
        return f"{name} changed"
    if checkpoints.trusts_cursor(before.step) and not checkpoints.trusts_cursor(step):
        return f"every run will read everything, unless {step.source.cursor} is a rowversion"
    return None


def _is_incremental(step: Step) -> bool:
    """Whether a run reads only what has changed since the last one."""
    source, strategy = step.source, step.target.strategy
    if strategy.mode not in INCREMENTAL or reads_an_interval(step.source):
        return False
    if source.paths:
        return not (
            source.runs_python or strategy.delete_missing or checkpoints.judges_the_read(step)
        )
    by_key = checkpoints.may_use_log(step) or checkpoints.may_use_versions(step)
    by_cursor = source.cursor and checkpoints.may_use_cursor(step)
    return bool(by_cursor or (by_key and strategy.mode in BY_KEY))


def _facts(load: DeployedStep) -> checkpoints.Facts:
    """The checkpoint's facts, with the pipeline's keys in place of what a server would say."""
    step, target = load.step, load.step.target
    journal = {"the target's address": load.server, "state_schema": target.state_schema}
    if step.source.paths:
        return journal | checkpoints.file_facts(step, load.name * target.shared)
    origin = [
        (load.address(ref), listed and (listed.port or connector(ref.type).default_port()))
        for ref in step.source.connections[:1]
        for listed in [load.bindings.connections.get(ref.name)]
    ]
    facts = checkpoints.row_facts(step, origin, (target.column_types, target.on_out_of_range))
    by_versions = target.strategy.mode in BY_KEY and checkpoints.may_use_versions(step)
    # In a list, so that "row versions, with no gates" differs from "no row versions".
    versions = {name: [fact] for name, fact in checkpoints.version_facts(step, by_versions).items()}
    return journal | facts | versions
