"""Reads the Pipeline class: a flow with one process for each sink, and what feeds each."""

import ast
from dataclasses import replace
from functools import partial

from dpone.contracts.plan import Program, Source
from dpone.manifest.grammar.documents import SETTINGS, Header
from dpone.manifest.grammar.process import Process
from dpone.manifest.inputs import Inputs
from dpone.manifest.pipeline_id import implied_id
from dpone.manifest.python.graph import Computed, Graph, Load, Rows, Stored, Written, first_stored
from dpone.manifest.python.masked import masked_columns
from dpone.manifest.python.models import read_models
from dpone.manifest.python.module import SDK, Module, assigned
from dpone.manifest.python.physical import Lowering
from dpone.manifest.python.sharing import OF_TABLE, Sharing
from dpone.manifest.python.transformations import MISMATCH, parameter, read_transformations
from dpone.manifest.reading.marked import Map, Mark, Seq, marked, merged
from dpone.manifest.reading.problems import choose
from dpone.manifest.sql.types import nullable
from dpone.manifest.steps.contract import Contract
from dpone.manifest.steps.scope import Scope
from dpone.manifest.steps.step import Wired

MAX_NODES = 100
_HOOKS = ("lifespan", "middleware", "on_failure")
_OF_PROCESS = Process.model_fields.keys() - {"source", "sink"}


def read_python(data: bytes, inputs: Inputs) -> Written:
    module = Module(data, inputs)
    wiring = _Wiring(module)
    classes = [c for c in module.classes if f"{SDK}Pipeline" in map(module.name, c.bases)]
    if len(classes) != 1:
        message = f"The file declares {len(classes)} pipelines."
        fix = "Declare one subclass of dpone.sdk.Pipeline."
        inputs.problems.add("DPONE_PYTHON_UNSUPPORTED", Mark(inputs.path), message, fix)
        inputs.problems.raise_errors()
    with module.noting():
        for member in module.members(classes[0]):
            with module.noting():
                wiring.read(member)
    wiring.refuse_unused()
    wiring.add_processes()
    texts = {path: file.text for path, file in module.files.by_path.items()}
    program = {"path": inputs.path, "text": texts.pop(inputs.path), "modules": texts}
    needed = wiring.hooks or wiring.calls_python
    return Written(
        wiring.flow(classes[0]),
        wiring.wired,
        Program.model_validate(program | wiring.hooks) if needed else None,
        wiring.graph,
    )


class _Wiring:
    def __init__(self, module: Module) -> None:
        self.module, self.models = module, read_models(module)
        self.transformations = read_transformations(module, self.models)
        self.header = Map({}, Mark(module.inputs.path), {})
        self.hooks: dict[str, object] = {}
        # What each attribute offers: a step's outputs by name, or else its one set of rows.
        self.nodes: dict[str, dict[str, Rows] | None] = {}
        self.unused: dict[str, ast.stmt] = {}
        self.processes: list[Map] = []
        self.wired: dict[str, Wired] = {}
        self.calls_python = False
        self.graph = Graph(lambda: module.files.digest)

    def read(self, member: ast.stmt) -> None:
        module: Module = self.module
        if not (found := assigned(member)):
            fix = "Write `name = Source(…)`, `name = Some.step(…)` or `name = Sink(…)`."
            module.refuse(member, "A Pipeline holds only assignments.", fix)
        name, value = found
        if name in (*self.header, *self.hooks, *self.nodes):
            module.refuse(member, f"'{name}' is assigned twice.", "Rename one of them.")
        if name in Header.model_fields and name != "authoring" and not isinstance(value, ast.Call):
            self.header = self.header.put(name, module.value(value, name), module.mark(value, name))
            return
        if name in _HOOKS:
            listed = value.elts if name == "middleware" and hasattr(value, "elts") else [value]
            functions = (module.find(each, module.functions, "a function") for each in listed)
            names = list(map(module.callable_name, functions))
            self.hooks[name] = names if name == "middleware" else names[0]
            return
        self.nodes[name] = None
        match value:
            case ast.Call(called) if module.name(called) == f"{SDK}Source":
                keys = module.map(value, module.keywords(value, 1), name)
                model = (
                    module.find(value.args[0], self.models, "a Data model") if value.args else None
                )
                self.nodes[name] = {"": Stored(name, _with_table(keys), model)}
            case ast.Call(called, [rows, *_]) if module.name(called) == f"{SDK}Sink":
                keys = module.map(value, module.keywords(value, 1), name)
                self.nodes[name] = {"": self._sink(name, self._rows(rows), _with_table(keys))}
                return
            case ast.Call(ast.Attribute(owner, "step")):
                self.nodes[name] = self._step(name, value, owner)
            case _:
                settings = ", ".join((*SETTINGS, *_HOOKS))
                fix = f"Write Source(…), Some.step(…) or Sink(raw, …), or set one of: {settings}."
                module.refuse(value, "This is no source, step or sink.", fix)
        self.unused[name] = member

    def refuse_unused(self) -> None:
        module = self.module
        for name, member in () if module.inputs.unread else self.unused.items():
            with module.noting():
                fix = "Wire it to a step or a sink, or remove it."
                module.refuse(member, f"Nothing reads '{name}'.", fix, "DPONE_PORT_UNUSED")

    def add_processes(self) -> None:
        """One for each sink, and one for each step's rows that several sinks need."""
        sharing = Sharing(self.graph.loads, self.module.inputs.problems)
        sharing.arrange()
        for load in (*sharing.shared, *sharing.sinks):
            process = load.keys.only(*_OF_PROCESS).put("name", load.keys.get("name", load.process))
            sink, source = load.keys.without(*_OF_PROCESS), first_stored(load.rows).keys
            computed = None
            if isinstance(load.rows, Computed):
                # It is filed under its target, and its first source gives the options.
                source, computed = source.without("table"), partial(self._source, load, sharing)
            self.processes.append(
                process.put("source", source, source.mark).put("sink", sink, sink.mark)
            )
            self.wired[load.process] = Wired(load.table.model, computed)

    def _source(self, load: Load, sharing: Sharing, scope: Scope) -> Source | None:
        fused = Lowering(self.module, scope, sharing.kept)
        unfused = replace(fused, kept={}, fuse=False)
        self.graph.unfused[load.process] = partial(unfused.source, load.rows)
        source = fused.source(load.rows, masked_columns(load.rows, load.keys))
        return source and sharing.checked(load, source)

    def flow(self, node: ast.ClassDef) -> Map:
        implied = {
            "id": implied_id(self.module.inputs.path),
            "description": ast.get_docstring(node),
        }
        base = marked({"kind": "dpone.flow.v1", "metadata": implied}, self.module.mark(node))
        processes = Seq(self.processes, (each.mark for each in self.processes))
        header = Map(self.header, base.mark, self.header.marks)
        return merged(base, header).put("processes", processes)

    def _rows(self, node: ast.expr) -> Rows:
        owner, port = (node.value, node.attr) if isinstance(node, ast.Attribute) else (node, "")
        name = getattr(owner, "id", "")
        self.unused.pop(name, None)
        if name in self.nodes and (offered := self.nodes[name]):
            if port not in offered:
                written = [f"{name}.{each}".rstrip(".") for each in offered]
                fix = choose(ast.unparse(node), written)
                self.module.refuse(node, f"This is not an output of '{name}'.", fix, MISMATCH)
            return offered[port]
        return self.module.find(owner, self.nodes, "a source, step or sink")[port]

    def _step(self, name: str, call: ast.Call, owner: ast.expr) -> dict[str, Rows]:
        module: Module = self.module
        of = module.find(owner, self.transformations, "a Transformation")
        given, ports = module.keywords(call), [*of.inputs, *of.parameters]
        for port in given.keys() - ports:
            message = f"{of.name} has no input or parameter '{port}'."
            module.refuse(given[port], message, choose(port, ports), MISMATCH)
        if missing := [port for port in ports if port not in (*given, *of.defaults)]:
            module.refuse(call, f"{of.name} needs {', '.join(missing)}.", "Give each.", MISMATCH)
        if not (of.functions or of.sql or of.portable):
            fix = f'Add a function under @{of.name}.portable or @{of.name}.implementation("sql").'
            module.refuse(call, f"{of.name} has no implementation.", fix, "DPONE_STEP_UNRUNNABLE")
        inputs = {port: self._rows(given[port]) for port in of.inputs}
        for port, rows in inputs.items():
            if fault := _mismatch(rows, of.inputs[port]):
                message = f"{of.name}.{port} takes {of.inputs[port].name}, but {fault[0]}."
                module.refuse(given[port], message, fault[1], MISMATCH)
        values = {
            port: parameter(module, given[port], port, kind) if port in given else of.defaults[port]
            for port, kind in of.parameters.items()
        }
        size = 1 + sum(rows.size if isinstance(rows, Computed) else 1 for rows in inputs.values())
        if size > MAX_NODES:
            message = f"More than {MAX_NODES} sources and steps lead here."
            module.refuse(call, message, "Put a sink on the way.", "DPONE_LIMIT_EXCEEDED")
        self.calls_python |= bool(of.functions or of.portable)
        frames = {}
        if of.portable:
            from dpone.manifest.python.portable.body import read_portable

            frames = read_portable(module, of, of.portable, values)
        return {
            port: Computed(
                name, module.mark(call), of, port, inputs, values, size, frames.get(port)
            )
            for port in of.outputs
        }

    def _sink(self, attribute: str, rows: Rows, keys: Map) -> Stored:
        keys = keys if "type" in keys else keys.put("type", "clickhouse")
        changed = keys.child("options").get("mask")
        table = Stored(attribute, keys.only(*OF_TABLE), rows.model, gated=not changed)
        self.graph.loads.append(Load(str(keys.get("name", attribute)), rows, keys, table))
        return table


def _with_table(keys: Map) -> Map:
    """`table="schema.name"` is short for the YAML form."""
    table = keys.get("table")
    if not (isinstance(table, str) and table.count(".") == 1):
        return keys
    schema, name = table.split(".")
    return keys.put("table", marked({"schema": schema, "name": name}, keys.at("table")))


def _mismatch(rows: Rows, wanted: Contract) -> tuple[str, str] | None:
    if rows.model is None:
        return f"'{rows.name}' has no model", f"Write Source({wanted.name}, …)."
    types = {column.name: column.type for column in rows.model.columns}
    for column in wanted.columns:
        if (type := types.get(column.name)) is None:
            fix = choose(column.name, types)
            return f"{rows.model.name} has no column '{column.name}'", fix
        if column.type not in (type, nullable(type)):
            fault = f"{rows.model.name}.{column.name} is {type}, not {column.type}"
            return fault, "Make the two the same, or convert it in a step before."
    return None
