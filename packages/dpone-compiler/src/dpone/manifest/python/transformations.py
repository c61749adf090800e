"""Reads each Transformation: its ports, and the functions that implement it."""

import ast
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import filterfalse
from typing import Any, get_args

from dpone.contracts.plan import Engine, Function
from dpone.manifest.inputs import sql_text
from dpone.manifest.python.models import Models
from dpone.manifest.python.module import SDK, Def, Module, is_implementation
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, choose
from dpone.manifest.sql.tokens import words
from dpone.manifest.steps.contract import Contract

Scalar = bool | int | float | str | Decimal
ParameterValue = Scalar | tuple[Scalar, ...]

MISMATCH = "DPONE_PORT_MISMATCH"
_PARAMETERS: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (float, int),
    "str": (str,),
    "decimal.Decimal": (int,),
}
_ONE_RETURN = (
    "A sql implementation is never called, so it is one `return`.",
    'Return the SQL as a literal or as SqlFile("name.sql"); for several outputs, a dict of those.',
)
_GROUPING = words(
    "group_by group_by_dynamic groupby groupBy over pivot pivot_table resample rolling"
)


@dataclass
class Transformation:
    """`parameters` gives the name of each one's type, and `sql` a query for each output.

    `grouping` names a method that one of the functions calls to combine rows.
    """

    name: str
    inputs: dict[str, Contract] = field(default_factory=dict)
    outputs: dict[str, Contract] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, ParameterValue] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    sql: dict[str, tuple[str, Mark]] = field(default_factory=dict)
    portable: Def | None = None
    grouping: str | None = None
    description: str | None = None


def read_transformations(module: Module, models: Models) -> dict[str, Transformation | None]:
    found: dict[str, Transformation | None] = {}
    for node in module.classes:
        if any(module.name(base) == f"{SDK}Transformation" for base in node.bases):
            found[node.name] = None
            with module.noting():
                found[node.name] = _interface(module, node, models)
    broken: set[str] = set()
    for function in (node for node in module.tree.body if isinstance(node, Def)):
        for decorator in filter(is_implementation, function.decorator_list):
            owner = ast.unparse(decorator).partition(".")[0]
            with module.noting():
                _implement(module, function, decorator, found)
                continue
            broken.add(owner)
    return found | dict.fromkeys(broken & found.keys())


def parameter(module: Module, node: ast.expr, name: str, kind: str) -> ParameterValue:
    if kind.startswith("list["):
        if isinstance(items := module.meaning(node), ast.List | ast.Tuple):
            return tuple(_scalar(module, item, name, kind[5:-1]) for item in items.elts)
        module.refuse(node, f"The parameter {name} takes a list.", "Give one.", MISMATCH)
    return _scalar(module, node, name, kind)


def as_json(value: ParameterValue) -> Any:
    """With each decimal as text, which keeps it exact."""
    if isinstance(value, tuple):
        return list(map(as_json, value))
    return f"{value:f}" if isinstance(value, Decimal) else value


def _scalar(module: Module, node: ast.expr, name: str, kind: str) -> Scalar:
    exact = kind == "decimal.Decimal"
    if exact and (number := module.decimal(node)) is not None:
        return number
    value: Scalar = module.value(node)
    if type(value) not in _PARAMETERS[kind]:
        fix = 'Write it as Decimal("1.50").' if exact else "Give one."
        module.refuse(node, f"The parameter {name} takes {kind} values.", fix, MISMATCH)
    return Decimal(value) if exact else float(value) if kind == "float" else value


def _parameter_type(module: Module, node: ast.expr) -> str | None:
    match node:
        case ast.Subscript(ast.Name("list"), item) if module.name(item) in _PARAMETERS:
            return f"list[{module.name(item)}]"
    return module.name(node) if module.name(node) in _PARAMETERS else None


def _interface(module: Module, node: ast.ClassDef, models: Models) -> Transformation:
    found = Transformation(node.name, description=ast.get_docstring(node))
    for member in module.members(node):
        match member:
            case ast.AnnAssign(ast.Name(name), ast.Subscript(port, of), default):
                role = module.name(port).removeprefix(SDK)
                if role == "Parameter" and (kind := _parameter_type(module, of)):
                    found.parameters[name] = kind
                    if default:
                        found.defaults[name] = parameter(module, default, name, kind)
                    continue
                if role in ("Input", "Output") and not default:
                    ports = found.inputs if role == "Input" else found.outputs
                    ports[name] = module.find(of, models, "a Data model")
                    continue
        fix = (
            "Write Input[Model], Output[Model], or a Parameter of bool, int, float, str, Decimal"
            " or a list of one of those."
        )
        module.refuse(member, "A Transformation holds only ports.", fix)
    if not (found.inputs and found.outputs):
        module.refuse(node, f"{node.name} needs an Input and an Output.", "Add them.", MISMATCH)
    return found


def _implement(
    module: Module, function: Def, call: ast.expr, known: dict[str, Transformation | None]
) -> None:
    if isinstance(call, ast.Attribute) and call.attr == "portable":
        owner = module.find(call.value, known, "a Transformation")
        if owner.portable:
            module.refuse(call, f"{owner.name} already has a portable function.", "Keep one.")
        for other in filterfalse(is_implementation, function.decorator_list):
            module.refuse(other, "On ClickHouse, this decorator would not run.", "Remove it.")
        _require_ports(module, function, owner)
        owner.portable = function
        return
    if getattr(getattr(call, "func", None), "attr", "") == "portable":
        module.refuse(call, "portable takes no arguments.", "Remove the brackets.")
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args):
        module.refuse(call, "This names no engine.", 'Write .implementation("polars").')
    owner = module.find(call.func.value, known, "a Transformation")
    engine, options = module.value(call.args[0]), module.map(call, module.keywords(call, 1))
    if engine not in get_args(Engine):
        module.refuse(call, "This is not an engine.", choose(str(engine), get_args(Engine)))
    batches = options.get("batches", False)
    if options.keys() - {"batches"} or batches not in (False, engine != "sql"):
        module.refuse(call, "The one option is batches=True, for Python.", "Remove the rest.")
    if engine in [each.engine for each in owner.functions] or (engine == "sql" and owner.sql):
        module.refuse(call, f"{owner.name} already has a {engine} implementation.", "Keep one.")
    if engine == "sql":
        owner.sql = _queries(module, function, owner)
        return
    _require_ports(module, function, owner)
    name = module.callable_name(function)
    owner.functions.append(Function(engine=engine, name=name, batches=batches))
    owner.grouping = owner.grouping or min(module.methods(function) & _GROUPING, default=None)


def _require_ports(module: Module, function: Def, owner: Transformation) -> None:
    module.require_once(function, function.name)
    arguments, ports = function.args, [*owner.inputs, *owner.parameters]
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    taken = [each.arg for each in (*arguments.args, *arguments.kwonlyargs)]
    for name, default in zip(taken, [*defaults, *arguments.kw_defaults], strict=False):
        if name not in ports and not default:
            fix = choose(name, {*ports} - {*taken}, "Give it a default, such as Resource(…).")
            module.refuse(function, f"{owner.name} has no port '{name}'.", fix, MISMATCH)
    if missing := [name for name in ports if name not in taken]:
        message = f"{function.name} does not take {', '.join(missing)} by name."
        module.refuse(function, message, "Give it an argument for each port.", MISMATCH)


def _queries(module: Module, function: Def, owner: Transformation) -> dict[str, tuple[str, Mark]]:
    queries: dict[str, ast.expr] = {}
    match function.body[1:] if ast.get_docstring(function) else function.body:
        case [ast.Return(ast.expr() as result)]:
            match module.meaning(result):
                case ast.Dict(names, items):
                    ports = (str(name and module.value(name)) for name in names)
                    queries = dict(zip(ports, items, strict=True))
                case ast.Call(ast.Name("dict")) as call:
                    queries = module.keywords(call)
                case _:
                    queries = dict.fromkeys(list(owner.outputs)[:1], result)
    if queries.keys() != owner.outputs.keys():
        module.refuse(function, *_ONE_RETURN)
    return {port: _query(module, node) for port, node in queries.items()}


def _query(module: Module, node: ast.expr) -> tuple[str, Mark]:
    """The SQL as it is written, and the place of its first line."""
    match node := module.meaning(node):
        case ast.Call(called, [written], []) if module.name(called) == f"{SDK}SqlFile":
            try:
                path, data = module.inputs.read(str(module.value(written)), "sql_file")
                return sql_text(path, data), Mark(path, 1)
            except Invalid as error:
                module.refuse(node, str(error), error.fix, error.code)
    if not isinstance(text := module.value(node), str):
        module.refuse(node, *_ONE_RETURN)
    return text, module.mark(node)
