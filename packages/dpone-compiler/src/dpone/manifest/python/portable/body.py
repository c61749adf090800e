"""Reads a portable function from its syntax tree. Nothing is imported, and nothing is run."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from itertools import count
from typing import Any

from dpone.manifest.python.module import SDK, Def, Module, assigned
from dpone.manifest.python.portable import calls
from dpone.manifest.python.portable.expressions import Expr, Mistake, Window, placing
from dpone.manifest.python.portable.frame_methods import FRAME_METHODS, GROUP_METHODS
from dpone.manifest.python.portable.frames import Frame, Groups
from dpone.manifest.python.portable.ports import as_output, input_frame
from dpone.manifest.python.portable.values import unsupported
from dpone.manifest.python.transformations import MISMATCH, ParameterValue, Transformation
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, choose
from dpone.manifest.sql.tokens import words

_FUNCTIONS = (f"{SDK}functions", "pyspark.sql.functions")
_WINDOWS = (f"{SDK}Window", "pyspark.sql.Window", "pyspark.sql.window.Window")
_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.Invert: "~", ast.USub: "unary -"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
# `frame.count` is PySpark's method, whatever columns there are. Longer names have a capital.
_OF_DATAFRAMES = words(
    "agg alias cache checkpoint coalesce collect columns corr count cov crosstab cube describe "
    "distinct drop dropna dtypes exists explain fillna filter first foreach groupby head hint "
    "intersect join limit melt na observe offset persist plot rdd repartition replace rollup "
    "sample scalar schema select show sort stat subtract summary tail take to transform "
    "transpose union unpersist unpivot where write zip"
)
_MAX_CALLS = 20


def read_portable(
    module: Module, of: Transformation, function: Def, parameters: Mapping[str, ParameterValue]
) -> dict[str, Frame]:
    """The frame of each output, with its model's columns."""
    numbers = count(1)
    try:
        with placing(module.mark(function)):
            given: dict[str, object] = {
                port: input_frame(port, model, numbers) for port, model in of.inputs.items()
            }
            given |= {n: list(v) if isinstance(v, tuple) else v for n, v in parameters.items()}
            result = _Body(module).call(function, [], given)
        with placing(module.mark(function.body[-1])):
            frames = result if isinstance(result, dict) else {next(iter(of.outputs)): result}
            if frames.keys() != of.outputs.keys() or not all(map(_is_frame, frames.values())):
                fix = f"Return a frame, or a dict with one for each of: {', '.join(of.outputs)}."
                raise Invalid(f"This is not the output of {of.name}.", fix, MISMATCH)
            return {port: as_output(frames[port], model) for port, model in of.outputs.items()}
    except Mistake as found:
        module.refuse(found.mark, str(found.error), found.error.fix, found.error.code)


def _needs_spark(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_needs_spark, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Expr | Window)


def _is_frame(value: object) -> bool:
    return isinstance(value, Frame)


@dataclass
class _Body:
    """One call of a function: `names` are its arguments, and what it has assigned."""

    module: Module
    names: dict[str, Any] = field(default_factory=dict)
    depth: int = 0

    def call(self, function: Def, args: list[object], keywords: Mapping[str, object]) -> Any:
        inner, taken = self._deeper(), function.args
        if isinstance(function, ast.AsyncFunctionDef) or taken.vararg or taken.kwarg:
            fix = "Write a plain def, and name each argument."
            raise unsupported(f"{function.name} is async, or takes * or **.", fix)
        ordered = [each.arg for each in (*taken.posonlyargs, *taken.args)]
        defaults = dict(zip(reversed(ordered), reversed(taken.defaults), strict=False))
        defaults |= {
            a.arg: d for a, d in zip(taken.kwonlyargs, taken.kw_defaults, strict=True) if d
        }
        given = dict(zip(ordered, args, strict=False)) | dict(keywords)
        given |= {name: inner.read(node) for name, node in defaults.items() if name not in given}
        if given.keys() != {*ordered, *(a.arg for a in taken.kwonlyargs)} or len(args) > len(
            ordered
        ):
            raise unsupported(f"These are not the arguments of {function.name}.", "Give each once.")
        inner.names = given
        for statement in function.body[1:] if ast.get_docstring(function) else function.body:
            if isinstance(statement, ast.Return) and statement.value:
                return inner.read(statement.value)
            with placing(self.module.mark(statement)):
                if not (found := assigned(statement)):
                    fix = "Choose between values with F.when, and repeat with a list comprehension."
                    raise unsupported(
                        "A portable function holds only assignments and a return.", fix
                    )
                inner.names[found[0]] = inner.read(found[1])
        raise unsupported(f"{function.name} returns nothing.", "End it with a return.")

    def read(self, node: ast.expr) -> Any:
        mark = self._mark(node)
        self.module.inputs.spend(64, mark)
        with placing(mark):
            return self._read(node, mark)

    def _deeper(self) -> "_Body":
        if self.depth > _MAX_CALLS:
            raise unsupported("This calls itself, or nests too deeply.", "Nest less.")
        return _Body(self.module, depth=self.depth + 1)

    def _mark(self, node: ast.expr) -> Mark:
        """In a chain of calls, each is on the line of its own name."""
        if isinstance(node, ast.Call) and isinstance(name := node.func, ast.Attribute):
            column = (name.end_col_offset or 0) - len(name.attr) + 1
            return Mark(self.module.path(node), name.end_lineno, column)
        return self.module.mark(node)

    def _read(self, node: ast.expr, mark: Mark) -> Any:
        match node:
            case ast.Constant():
                return self.module.value(node)
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name() | ast.Attribute() if self._global(node) in _WINDOWS:
                return Window()
            case ast.Name(name):
                if (meant := self.module.meaning(node)) is node:
                    raise unsupported(
                        f"'{name}' is no input, parameter or constant.", choose(name, self.names)
                    )
                if _needs_spark(value := self._deeper().read(meant)):
                    message = f"At the top level, '{name}' would need Spark at each import."
                    raise unsupported(message, "Return it from a plain function, and call that.")
                return value
            case ast.List(items) | ast.Tuple(items):
                found = list(self._items(items))
                return found if isinstance(node, ast.List) else tuple(found)
            case ast.Dict(keys, items) if all(keys):
                return {self._key(k): self.read(v) for k, v in zip(keys, items, strict=True) if k}
            case ast.JoinedStr(parts):
                return "".join(self._text(part) for part in parts)
            case ast.ListComp(item, [loop]):
                return [each.read(item) for each in self._turns(loop)]
            case ast.DictComp(key, item, [loop]):
                return {each._key(key): each.read(item) for each in self._turns(loop)}
            case ast.Subscript(owner, key):
                return _column_of(self.read(owner), self.read(key), mark)
            case ast.Attribute(owner, name):
                return _attribute(self.read(owner), name, mark)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return _operation(sign, [self.read(left), self.read(right)], mark)
            case ast.UnaryOp(ast.USub() | ast.Invert() as sign, operand):
                return _operation(sign, [self.read(operand)], mark)
            case ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Compare():
                fix = "Write (a > 1) & (b < 2), with |, ~ and brackets around each comparison."
                raise unsupported("Python's and, or, not and chains do not work on columns.", fix)
            case ast.Call():
                return self._call(node, mark)
        raise unsupported(
            "This Python is not in the portable subset.", "Write it with F's functions."
        )

    def _global(self, node: ast.expr) -> str:
        """What an imported name stands for, unless an argument or an assignment hides it."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        return "" if getattr(root, "id", "") in ("", *self.names) else self.module.name(node)

    def _call(self, node: ast.Call, mark: Mark) -> Any:
        called = self._global(node.func)
        library, _, name = called.rpartition(".")
        owner = None
        if isinstance(node.func, ast.Attribute) and library not in (
            *_FUNCTIONS,
            "datetime",
            "decimal",
        ):
            owner, name = self.read(node.func.value), node.func.attr
        args = list(self._items(node.args))
        keywords = {k: self.read(v) for k, v in self.module.keywords(node, len(node.args)).items()}
        if library in _FUNCTIONS:
            return calls.function(name, args, keywords, mark)
        if isinstance(owner, Expr):
            return calls.method(name, [owner, *args], keywords, mark)
        if isinstance(owner, Window):
            return calls.window(owner, name, args, keywords)
        if isinstance(owner, Frame | Groups):
            methods = FRAME_METHODS if isinstance(owner, Frame) else GROUP_METHODS
            if name not in methods:
                raise calls.outside("method", name, methods)
            call = calls.bound(name, methods[name], [owner, *args], keywords)
            call.apply_defaults()
            result = methods[name](*call.args, **call.kwargs)
            made_by = (name, *call.arguments.values())
            return replace(result, made_by=made_by) if isinstance(result, Frame) else result
        if called in self.module.functions and not self.module.functions[called].decorator_list:
            self.module.require_once(node.func, called)
            return self.call(self.module.functions[called], args, keywords)
        return _constant(called, args, keywords)

    def _items(self, nodes: list[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            yield from (
                self._listed(node.value) if isinstance(node, ast.Starred) else [self.read(node)]
            )

    def _listed(self, node: ast.expr) -> list[Any]:
        if not isinstance(items := self.read(node), list | tuple):
            raise unsupported("A list is needed here.", "Write one.")
        return list(items)

    def _turns(self, loop: ast.comprehension) -> Iterator["_Body"]:
        if loop.ifs or not isinstance(loop.target, ast.Name):
            raise unsupported("A comprehension has one name and no `if` here.", "Simplify it.")
        for item in self._listed(loop.iter):
            yield replace(self, names={**self.names, loop.target.id: item})

    def _key(self, node: ast.expr) -> str:
        if not isinstance(key := self.read(node), str):
            raise unsupported("A key is text here.", "Write a name.")
        return key

    def _text(self, part: ast.expr) -> str:
        match part:
            case ast.Constant(str(written)):
                return written
            case ast.FormattedValue(inner, -1, None) if type(value := self.read(inner)) in (
                str,
                int,
            ):
                return str(value)
        raise unsupported(
            "An f-string holds only text and integers here.", "Use F.concat for columns."
        )


def _column_of(frame: object, name: object, mark: Mark) -> Expr:
    if not isinstance(frame, Frame):
        raise unsupported("Only a frame's columns can be picked like this.", "Use F.col(…).")
    return Expr("own", (frame.field(name),), mark)


def _attribute(owner: object, name: str, mark: Mark) -> object:
    if owner == Window() and name in calls.WINDOW_EDGES:
        return calls.WINDOW_EDGES[name]
    if isinstance(owner, Frame) and (name in _OF_DATAFRAMES or not name.islower()):
        fix = f'For a column, write ["{name}"].'
        raise unsupported(f"To PySpark, .{name} may be a part of the frame itself.", fix)
    return _column_of(owner, name, mark)


def _operation(sign: ast.AST, sides: list[Any], mark: Mark) -> Any:
    spelt = _SIGNS.get(type(sign))
    if spelt == "unary -" and type(sides[0]) in (int, float, Decimal):
        return -sides[0]
    if not spelt:
        fix = "Use + - * / %, a comparison, & | ~, or .isNull() and .isin(…)."
        raise unsupported("This operator is not in the portable subset.", fix)
    if not any(isinstance(each, Expr) for each in sides):
        raise unsupported("Neither side is a column.", "Write F.col(…) or F.lit(…) for one.")
    return calls.method(spelt, sides, {}, mark)


def _constant(called: str, args: list[Any], keywords: Mapping[str, object]) -> Decimal | date:
    try:
        match called, args:
            case "decimal.Decimal", [str() | int() as digits] if not keywords:
                if "E" not in str(digits).upper() and Decimal(digits).is_finite():
                    return Decimal(digits)
            case "datetime.date", [int(year), int(month), int(day)] if not keywords:
                return date(year, month, day)
    except (ArithmeticError, ValueError):
        pass
    fix = (
        'Call F, a method, a plain function of the pipeline, Decimal("1.50") or date(2025, 1, 31).'
    )
    raise unsupported("This call is not in the portable subset.", fix)
