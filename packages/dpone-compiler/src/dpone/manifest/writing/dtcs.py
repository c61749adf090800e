"""A pipeline's steps as contracts in the Data Transformation Contract Standard, version 3."""

import re
from collections.abc import Container
from typing import Any

from dpone.contracts.plan import DataColumn, Plan
from dpone.manifest.python.graph import Computed, Graph, upstream
from dpone.manifest.python.transformations import as_json
from dpone.manifest.sql.types import is_nullable, logical_type
from dpone.manifest.steps.contract import Contract
from dpone.manifest.writing.dtcs_actions import actions_of
from dpone.manifest.writing.dtcs_expressions import Inexpressible
from dpone.manifest.writing.odcs import present

_TYPES = {"number": "decimal", "timestamp": "datetime", "object": "string"}


def steps_of(graph: Graph) -> dict[str, Computed]:
    """Each step by its name, as one of its outputs. Each comes after those that it reads."""
    every = (rows for load in graph.loads for rows in upstream(load.rows))
    return {rows.name: rows for rows in every if isinstance(rows, Computed)}


def unused(name: str, taken: Container[str]) -> str:
    return unused(f"{name}_", taken) if name in taken else name


def write_dtcs(plan: Plan, step: Computed, version: str) -> dict[str, Any]:
    """What the standard has no word for, such as a decimal's places, is under `dpone:` keys."""
    of, ports = step.of, step.of.inputs | step.of.outputs
    # To the standard, an action's target is a column if any column has its name.
    columns = {name for model in ports.values() for name in model.names}
    ids = {
        port: unused(f"{port}_port", {*columns, *ports}) if port in columns else port
        for port in ports
    }
    inputs = [ids[port] for port in of.inputs]
    engines = [*["portable"] * bool(of.portable), *["sql"] * bool(of.sql)]
    actions: list[dict[str, Any]] = []
    left_out = None
    if step.portable:
        try:
            actions, main = actions_of(step.portable, of.inputs, len(of.outputs), ids)
            inputs.sort(key=lambda port: port != main)
        except Inexpressible as error:
            left_out = f"DTCS cannot express {error}."
    ordering = {"mode": "explicit", "order": [action["id"] for action in actions]}
    return present(
        dtcsVersion="3.0.0",
        id=f"{plan.pipeline}.{step.name}",
        name=of.name,
        version=version,
        metadata=present(description=of.description),
        inputs=[_port(ids[name], model) for name, model in of.inputs.items()],
        outputs=[_port(ids[name], model) for name, model in of.outputs.items()],
        semanticActions=actions,
        semantics=actions and {"ordering": ordering},
        lineage={
            "mappings": [
                {"output": port, "inputs": [*inputs], "operation": "dtcs:derive", "flow": "derived"}
                for port in map(ids.get, of.outputs)
            ]
        },
        **{
            "dpone:parameters": {name: as_json(value) for name, value in step.parameters.items()},
            "dpone:implementations": [*engines, *(each.engine for each in of.functions)],
            "dpone:actionsLeftOut": left_out,
        },
    )


def _port(name: str, model: Contract) -> dict[str, Any]:
    fields = [
        {"name": each.name, "type": _type(each.type), "nullable": is_nullable(each.type)}
        for each in model.columns
    ]
    exact = {each.name: _exact(each) for each in model.columns}
    return {
        "id": name,
        "schema": {"fields": fields},
        "dpone:model": model.name,
        "dpone:columns": exact,
    }


def _exact(column: DataColumn) -> dict[str, Any]:
    return present(type=column.type, values=list(column.values), bounds=dict(column.bounds))


def _type(clickhouse: str) -> str:
    if item := re.fullmatch(r"Array\((.*)\)", clickhouse):
        return f"list<{_type(item[1])}>"
    return _TYPES.get(logical_type(clickhouse), logical_type(clickhouse))
