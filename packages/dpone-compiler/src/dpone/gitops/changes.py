"""What going from one deployment to another changes, and what it must not do unasked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pydantic import Field

from dpone.contracts.bindings import Bindings
from dpone.contracts.dag_spec import DagSpec
from dpone.contracts.errors import Exit, Problem
from dpone.contracts.lexer import tokenize
from dpone.contracts.model import Model
from dpone.contracts.plan import ConnectionRef, Plan, Step, Table
from dpone.gitops.full_reads import DeployedStep, why_read_in_full
from dpone.gitops.hook_tables import Name, feeding, name_of
from dpone.manifest.graph import ordered, reach, reverse
from dpone.manifest.reading.problems import problem
from dpone.manifest.sql.tables import tables_read

_MOST_SHOWN = 20
_OR_GO_ON = "If this is what you want, add --yes."


@dataclass(frozen=True)
class Contents:
    """A deployment's DAGs and plans, each by its ID. `unread` says what could not be opened."""

    bindings: Bindings | None = None
    dags: Mapping[str, DagSpec] = field(default_factory=dict)
    plans: Mapping[str, Plan] = field(default_factory=dict)
    unread: tuple[Problem, ...] = ()

    @property
    def steps(self) -> list[tuple[str, Step]]:
        return [(name, step) for name, plan in self.plans.items() for step in plan.steps]


class Changes(Model):
    """Each part maps a name to a few words about it. `stops` hold the deploy until told."""

    environment: dict[str, str] = {}
    dags_added: dict[str, str] = {}
    added_without_dag: dict[str, str] = {}
    dags_removed: dict[str, str] = {}
    schedules: dict[str, str] = {}
    pipelines_changed: dict[str, str] = {}
    targets_left_behind: dict[str, str] = {}
    read_in_full: dict[str, str] = {}
    stops: tuple[Problem, ...] = Field(default=(), exclude=True)
    unread: tuple[Problem, ...] = Field(default=(), exclude=True)

    def lines(self) -> list[str]:
        parts = {
            "Another environment:": self.environment,
            "DAGs added (Airflow pauses a new DAG by default):": self.dags_added,
            "Pipelines added that Airflow will not run:": self.added_without_dag,
            "DAGs removed:": self.dags_removed,
            "Schedules:": self.schedules,
            "Pipelines changed:": self.pipelines_changed,
            "Targets left behind, which keep their rows and get no more:": self.targets_left_behind,
            "Read in full by the next run:": self.read_in_full,
        }
        lines = []
        for title, part in parts.items():
            shown = list(part)[:_MOST_SHOWN]
            width = max(map(len, shown), default=0)
            lines += [title] * bool(part) + [f"  {name:{width}}  {part[name]}" for name in shown]
            lines += [f"  and {len(part) - len(shown):,} more"] * (len(part) > len(shown))
        return lines or ["No DAG, schedule or load changes."]

    def warnings(self) -> list[Problem]:
        """For a deploy that goes on."""
        return [each.as_warning(exit_code=Exit.OK) for each in (*self.unread, *self.stops)]


def compare(old: Contents, new: Contents) -> Changes:
    before, after = _loads(old), _loads(new)
    was, now = ({name: _when(dag) for name, dag in each.dags.items()} for each in (old, new))
    environments = [each.bindings.environment for each in (old, new) if each.bindings]
    return Changes(
        environment={environments[-1]: f"was {environments[0]}"}
        if environments[0] != environments[-1]
        else {},
        dags_added={name: f"runs {when}" for name, when in now.items() if name not in was},
        added_without_dag={
            name: "has no DAG: set `metadata.airflow: true` for one"
            for name in new.plans
            if name not in old.plans and name not in now
        },
        dags_removed={name: f"ran {when}" for name, when in was.items() if name not in now},
        schedules={
            name: f"runs {when}; ran {was[name]}"
            for name, when in now.items()
            if was.get(name, when) != when
        },
        pipelines_changed={
            name: edits
            for name, plan in new.plans.items()
            if name in old.plans and (edits := _edits(old.plans[name], plan))
        },
        targets_left_behind={
            str(table): f"was loaded by {load.name}"
            for table, loads in before.items()
            for load in loads
            if not any(_same_server(load, other) for other in after.get(table, ()))
        },
        read_in_full={
            load.name: f"into {table}: {why}"
            for table, loads in after.items()
            for load in loads
            if (why := why_read_in_full(_predecessor(load, before.get(table, [])), load))
        },
        stops=(*_prefix_stop(old, new), *_stops(old, new)),
        unread=old.unread,
    )


def _when(dag: DagSpec) -> str:
    start, missed = dag.schedule.start_date, dag.schedule.catchup
    return dag.trigger + (f" from {start}" if start else "") + ", catching up" * missed


def _edits(old: Plan, new: Plan) -> str:
    was, now = ({step.name: step for step in plan.steps} for plan in (old, new))
    kinds = {
        "adds": [name for name in now if name not in was],
        "removes": [name for name in was if name not in now],
        "changes": [name for name, step in now.items() if was.get(name, step) != step],
    }
    return "; ".join(
        f"{verb} {', '.join(names) if len(names) <= 5 else f'{len(names):,} processes'}"
        for verb, names in kinds.items()
        if names
    )


def _loads(contents: Contents) -> dict[Table, list[DeployedStep]]:
    loads = defaultdict(list)
    if bindings := contents.bindings:
        for name, step in contents.steps:
            load = DeployedStep(name, step.implemented(bindings.implementations), bindings)
            loads[bindings.table(step.target.connection, step.target.table)].append(load)
    return loads


def _same_server(one: DeployedStep, other: DeployedStep) -> bool:
    names = {load.step.target.connection.name.upper() for load in (one, other)}
    return len(names) == 1 or one.server == other.server


def _predecessor(load: DeployedStep, earlier: list[DeployedStep]) -> DeployedStep | None:
    """A target's only writer keeps its checkpoint under a new name."""
    earlier = [each for each in earlier if _same_server(each, load)]
    if len(earlier) == 1 and not load.step.target.shared:
        return earlier[0]
    return next((each for each in earlier if each.name == load.name), None)


def _prefix_stop(old: Contents, new: Contents) -> Iterator[Problem]:
    """DAG IDs have no prefix, so a pull request's deployment would replace production's."""
    if old.bindings and new.bindings:
        prefixes = (old.bindings.prefix, new.bindings.prefix)
        was, now = (f"the prefix {each.text}" if each else "no prefix" for each in prefixes)
        if was != now:
            message = f"These DAGs load databases with {was}, and would load those with {now}."
            fix = f"Give each prefix an Airflow of its own. {_OR_GO_ON}"
            found = problem("DPONE_PREFIX_CHANGED", None, message, fix, Exit.SAFETY)
            yield found.model_copy(update={"stage": "deploy"})


def _stops(old: Contents, new: Contents) -> Iterator[Problem]:
    orphaned = _reading_what_stops(old, new)
    ran, runs = _scheduled(old.dags), _scheduled(new.dags)
    halted, moved = (ran - runs) & new.dags.keys(), _filled(old, ran) - _filled(new, runs)
    followers = reverse({name: dag.after for name, dag in new.dags.items()})
    for name in new.plans:
        was, now, said = old.dags.get(name), new.dags.get(name), []
        fix = "Give it a schedule.cron, or make it follow a pipeline that has one."
        if tables := orphaned.get(name):
            said.append(f"{name} reads {_listed(tables)}, which will no longer be loaded.")
            fix = "Make it read a table that is loaded, or keep the pipeline that loads this one."
        if was and now and was.trigger != now.trigger:
            unscheduled = ", which nothing schedules" * bool(now.after)
            if name in halted or (was.after and not (now.after or now.schedule.cron)):
                said.append(
                    f"{name} would lose its trigger: it ran {was.trigger}, and would run only"
                    f" {now.trigger}{unscheduled}."
                )
                if also := sorted((reach([name], followers) - {name}) & halted):
                    said.append(f"That stops {', '.join(also)} too.")
        if now and name not in ran and (tables := moved & _filled(new, [name])):
            said.append(
                f"{name} takes over {_listed(tables)} from a scheduled DAG, and has no schedule."
            )
        if said:
            fix = f"{fix} {_OR_GO_ON}"
            found = problem("DPONE_TRIGGER_LOST", None, " ".join(said), fix, Exit.SAFETY)
            yield found.model_copy(update={"stage": "deploy"})


def _listed(tables: set[Name]) -> str:
    return ", ".join(sorted(".".join(table) for table in tables))


def _scheduled(dags: Mapping[str, DagSpec]) -> set[str]:
    """The DAGs that run with nobody's help."""
    found: set[str] = set()
    for name in ordered({name: dag.after for name, dag in dags.items()})[0]:
        dag = dags[name]
        if dag.schedule.cron or (dag.after and found.issuperset(dag.after)):
            found.add(name)
    return found


def _reading_what_stops(old: Contents, new: Contents) -> dict[str, set[Name]]:
    """For each pipeline, the tables that it reads, even through a view, and that lose their load.

    It may have another trigger, and would then go on for ever with their last rows.
    """
    gone = _filled(old, old.plans) - (kept := _filled(new, new.plans))
    off = _filled(old, old.dags) - _filled(new, new.dags)
    if not (gone or off):
        return {}
    views = feeding(step for _, step in old.steps) | feeding(step for _, step in new.steps)
    views = {table: behind for table, behind in views.items() if table not in kept}
    # What was copied from one server to another under its own name is not that copy.
    originals = {
        (ref, table)
        for _, step in old.steps
        for ref, table in step.source.tables
        if table == step.target.table and ref != step.target.connection
    }
    found = defaultdict[str, set[Name]](set)
    for name, step in new.steps:
        reads = (name_of(table, step) for _, table in _reads(step) - originals)
        found[name] |= reach(reads, views) & (gone | off if name in new.dags else gone)
    return found


def _filled(contents: Contents, pipelines: Iterable[str]) -> set[Name]:
    """The targets, and the tables that hooks make. A view's table is filled by what it reads."""
    steps = [s for name in pipelines if name in contents.plans for s in contents.plans[name].steps]
    by_hooks = {table for table, behind in feeding(steps).items() if not behind}
    return by_hooks | {name_of(step.target.table, step) for step in steps}


def _reads(step: Step) -> set[tuple[ConnectionRef, Table]]:
    """Its ClickHouse tables. A plan lists neither a predicate's, nor those without a database."""
    found = {*step.source.tables, *((step.target.connection, g.to) for g in step.gates if g.to)}

    def look(ref: ConnectionRef, sql: str) -> str:
        found.update((ref, table) for table in tables_read(tokenize(sql, ref.type), ref.type))
        return sql

    step.source.rewritten(look)
    for gate in step.gates:
        look(step.target.connection, gate.sql or "")
    return {(ref, table) for ref, table in found if ref.is_clickhouse}
