"""A pipeline as a contract in the Data Pipeline Contract Standard, version 1.

It has the logical graph, and nothing of an environment: no address, engine or work table.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from dpone.contracts.plan import Plan, Step
from dpone.manifest.python.graph import Computed, Graph, Rows
from dpone.manifest.writing.dtcs import steps_of, unused
from dpone.manifest.writing.odcs import present

_TABLES, _DEFINITION = "tables", "definition"


def write_dpcs(
    plan: Plan, graph: Graph | None, contracted: Collection[str], version: str
) -> dict[str, Any]:
    """`contracted` are the processes whose tables are in the pipeline's ODCS contract."""
    found = _Contract(plan, {load.table: load.process for load in graph.loads} if graph else {})
    steps = steps_of(graph) if graph else {}
    found.ids |= {("step", name): name for name in steps}
    for step in steps.values():
        found.transform(step)
    fed = {load.process: load.rows for load in graph.loads} if graph else {}
    loads = [step for step in plan.steps if not graph or step.name in fed]
    for process in loads:
        found.load(process, fed.get(process.name), contracted=process.name in contracted)
    names, cron = {each.name for each in loads}, plan.schedule.cron
    waits = [(before, each.name) for each in loads for before in _waits(plan, each, names)]
    return present(
        dpcsVersion="1.0.0",
        id=plan.pipeline,
        name=plan.pipeline,
        version=version,
        metadata=present(description=plan.description, owner=plan.owner, tags=list(plan.tags)),
        interface={"inputs": list(found.inputs.values()), "outputs": found.outputs},
        contractReferences=list(found.references.values()),
        steps=found.steps,
        graph={"edges": [{"from": a, "to": b} for a, b in dict.fromkeys(found.edges)]},
        dataFlow=found.flows,
        controlFlow=[{"from": found.load_id(a), "to": found.load_id(b)} for a, b in waits],
        scheduling=cron
        and [{"mode": "scheduled", "cron": cron, "timezone": plan.schedule.timezone}],
        **{"x-dpone-after": list(plan.after)},
    )


def _waits(plan: Plan, step: Step, loads: Collection[str]) -> list[str]:
    """The loads that it waits for, also through a process that only passes a step's rows on."""
    found = set()
    for before in (each for each in plan.steps if each.name in step.depends_on):
        found |= {before.name} if before.name in loads else {*_waits(plan, before, loads)}
    return sorted(found)


@dataclass
class _Contract:
    """`loaded` gives the process behind each sink's table."""

    plan: Plan
    loaded: dict[Any, str]
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    references: dict[str, dict[str, str]] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    flows: list[dict[str, str]] = field(default_factory=list)
    edges: list[tuple[str, str]] = field(default_factory=list)
    ids: dict[tuple[str, str], str] = field(default_factory=dict)

    def id(self, kind: str, name: str) -> str:
        """One that nothing else has. A dot would divide an address in the data flow."""
        if (kind, name) not in self.ids:
            self.ids[kind, name] = unused(name.replace(".", "_"), self.ids.values())
        return self.ids[kind, name]

    def load_id(self, process: str) -> str:
        return self.id("load", f"load_{process}")

    def refer(self, id: str, type: str, location: str) -> str:
        self.references[id] = {"id": id, "type": type, "location": location}
        return id

    def transform(self, step: Computed) -> None:
        contract = f"{step.name}_transform"
        self.refer(contract, "dtcs", f"{self.plan.pipeline}.{step.name}.dtcs.yaml")
        self.steps.append(
            {
                "id": step.name,
                "type": "dtcs:transform",
                "contractRef": contract,
                "inputs": [{"id": port} for port in step.of.inputs],
                "outputs": [{"id": port} for port in step.of.outputs],
            }
        )
        for port, rows in step.inputs.items():
            self._feed(rows, step.name, port, contract)

    def load(self, process: Step, rows: Rows | None, *, contracted: bool) -> None:
        id, target = self.load_id(process.name), process.target
        self.steps.append(
            {
                "id": id,
                "type": "dpone:load",
                "inputs": [{"id": "rows"}],
                "outputs": [{"id": "table"}],
                "x-dpone-strategy": target.strategy.model_dump(mode="json", exclude_defaults=True),
                "x-dpone-gates": [gate.name for gate in process.gates],
            }
        )
        # Each port needs a contract. Of a table with none, the pipeline's file says all there is.
        contract = (
            self.refer(_TABLES, "odcs", f"{self.plan.pipeline}.odcs.yaml")
            if contracted
            else self.refer(_DEFINITION, "dpone:pipeline", self.plan.files[0].path)
        )
        if rows:
            self._feed(rows, id, "rows", contract)
        else:
            self._read(f"{id}_source", process.source.label, id, "rows", contract)
        name = self.id("output", process.name)
        port = present(id=name, name=str(target.table), contractRef=contract)
        self.outputs.append({**port, "purpose": "A table that the pipeline loads."})
        self._flow(f"steps.{id}.outputs.table", f"interface.outputs.{name}", str(target.table))

    def _feed(self, rows: Rows, step: str, port: str, contract: str) -> None:
        if isinstance(rows, Computed):
            before, output, dataset = rows.name, rows.output, f"{rows.name}.{rows.output}"
        elif rows in self.loaded:
            table = next(s.target.table for s in self.plan.steps if s.name == self.loaded[rows])
            before, output, dataset = self.load_id(self.loaded[rows]), "table", str(table)
        else:
            return self._read(rows.name, rows.name, step, port, contract)
        self.edges.append((before, step))
        return self._flow(
            f"steps.{before}.outputs.{output}", f"steps.{step}.inputs.{port}", dataset
        )

    def _read(self, id: str, name: str, step: str, port: str, contract: str) -> None:
        id, purpose = self.id("input", id), "Rows that the pipeline reads."
        self.inputs[id] = {"id": id, "name": name, "contractRef": contract, "purpose": purpose}
        self._flow(f"interface.inputs.{id}", f"steps.{step}.inputs.{port}", id)

    def _flow(self, start: str, end: str, dataset: str) -> None:
        self.flows.append({"from": start, "to": end, "dataset": dataset})
