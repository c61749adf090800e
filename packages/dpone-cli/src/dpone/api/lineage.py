"""A project's tables and files, the processes that load them, and what each of those reads."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from dpone.contracts.plan import ConnectionRef, Step, Table
from dpone.gitops.build import CompiledPipeline
from dpone.gitops.dependencies import Node as ProcessId
from dpone.manifest.graph import reach
from dpone.manifest.steps.step import CompiledProcess, Place


@dataclass
class Dataset:
    """A table or a file pattern. `inputs` are the keys of those from which its rows come.

    Its `key` is made of names alone, so it stays the same whatever else the project gains.
    """

    key: str
    name: str
    kind: str  # A connection's type, or "file".
    connection: str
    table: Table | None = None  # Set for a ClickHouse table.
    writers: list["Process"] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)


@dataclass
class Process:
    """`target`, `inputs` and `checked` are datasets' keys. Only its gates read the `checked`."""

    pipeline: CompiledPipeline
    compiled: CompiledProcess
    step: Step
    target: str
    inputs: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)

    @property
    def id(self) -> ProcessId:
        return self.pipeline.plan.pipeline, self.step.name


class Lineage:
    def __init__(self, pipelines: Iterable[CompiledPipeline]) -> None:
        self.datasets: dict[str, Dataset] = {}
        self.processes: dict[ProcessId, Process] = {}
        self._of_pipeline = defaultdict[str, list[ProcessId]](list)
        # By the database and name that the pipelines give them.
        self._writers = defaultdict[tuple[str, ...], list[Process]](list)
        for pipeline in pipelines:
            compiled = {each.step.name: each for each in pipeline.compilation.compiled}
            for step in pipeline.plan.steps:
                target = self._table(step.target.connection, step.target.table)
                process = Process(pipeline, compiled[step.name], step, target.key)
                self.processes[process.id] = process
                self._of_pipeline[process.id[0]].append(process.id)
                self._writers[process.compiled.writes[1:]].append(process)
                target.writers.append(process)
        for process in self.processes.values():
            self._add_reads(process)

    def add_view(self, ref: ConnectionRef, view: Table, behind: Collection[Table]) -> None:
        """Note the targets behind a view or a rollup that no pipeline loads."""
        keys = (_key(ref.name, table) for table in behind)
        if loaded := {key for key in keys if key in self.datasets and self.datasets[key].writers}:
            read = [each for each in self.datasets.values() if each.table == view]
            for dataset in read or [self._table(ref, view)]:
                dataset.inputs |= set() if dataset.writers else loaded

    def views_of(self, keys: Collection[str]) -> set[str]:
        """The views and rollups of these tables that no pipeline loads."""
        views = (each for each in self.datasets.values() if not each.writers)
        return {each.key for each in views if not each.inputs.isdisjoint(keys)}

    def writers(self, keys: Iterable[str]) -> set[ProcessId]:
        """The processes that load these datasets, or the tables behind those that none loads."""
        datasets = (self.datasets[key] for key in keys)
        loaded = (key for each in datasets for key in ([each.key] if each.writers else each.inputs))
        return {process.id for key in loaded for process in self.datasets[key].writers}

    def feeders(self, process: Process) -> set[ProcessId]:
        """The processes whose rows it reads."""
        return self.writers(process.inputs) - {process.id}

    def awaited(self, process: Process) -> set[ProcessId]:
        """The processes that it is told to wait for, and those whose rows its gates read."""
        named = {(process.id[0], name) for name in process.step.depends_on}
        earlier = self._all_of(process.pipeline.compilation.after)
        return (named | earlier | self.writers(process.checked)) - {process.id}

    def blockers(self, process: Process) -> set[ProcessId]:
        """All whose failure makes a run skip it, since a pipeline waits for whole pipelines."""
        after = self._all_of(process.pipeline.plan.after)
        return after | self.feeders(process) | self.awaited(process)

    def with_upstream(self, ids: Iterable[ProcessId]) -> set[ProcessId]:
        """These, and all that decide whether their tables are right."""
        processes = self.processes.items()
        return reach(ids, {id: self.blockers(p) | self.writers([p.target]) for id, p in processes})

    def _all_of(self, pipelines: Sequence[str]) -> set[ProcessId]:
        return {id for name in pipelines for id in self._of_pipeline[name]}

    def _add_reads(self, process: Process) -> None:
        source, near = process.compiled.step.source, process.compiled.writes[1]
        for each in source.stored:
            if each.path is not None:
                bucket = each.bucket.name if each.bucket else ""
                key = f"file:{each.path}{f'@{bucket.lower()}' if bucket else ''}"
                self.datasets.setdefault(key, Dataset(key, each.path, "file", bucket))
                process.inputs.add(key)
        process.inputs |= {self._table(r, t).key for r, t in source.tables if not r.is_clickhouse}
        selected = {(t.schema_name or near, t.name) for r, t in source.tables if r.is_clickhouse}
        filters = " ".join(each.predicate or "" for each in source.stored)
        gates = " ".join(f"{gate.to or ''} {gate.sql or ''}" for gate in process.step.gates)
        for place in sorted(process.compiled.reads):
            gives_rows = place[1:] in selected or place[2] in filters or place[2] not in gates
            (process.inputs if gives_rows else process.checked).update(self._read(process, place))
        process.checked -= {process.target, *process.inputs}
        process.inputs -= {process.target}
        self.datasets[process.target].inputs |= process.inputs

    def _read(self, process: Process, place: Place) -> set[str]:
        """Two connection names count as one server where the compiler orders the loads so."""
        namesakes, step = self._writers[place[1:]], process.step
        before = self._all_of(process.pipeline.plan.after)
        before |= {(process.id[0], name) for name in step.depends_on}
        sure = {each.target for each in namesakes if each.compiled.writes == place}
        likely = {e.target for e in namesakes if e.id in before and place not in e.compiled.reads}
        if sure or likely:
            return sure or likely
        ref = next((r for r in step.connections if r.name.upper() == place[0]), step.connections[0])
        return {self._table(ref, Table(schema_name=place[1], name=place[2])).key}

    def _table(self, ref: ConnectionRef, table: Table) -> Dataset:
        key, name = _key(ref.name, table), str(table) if table.schema_name else table.name
        new = Dataset(key, name, ref.type, ref.name, table if ref.is_clickhouse else None)
        return self.datasets.setdefault(key, new)


def _key(connection: str, table: Table) -> str:
    parts = (f"`{part}`" if "." in part else part for part in (table.schema_name, table.name))
    return f"{'.'.join(filter(None, parts))}@{connection.lower()}"
