"""Where a portable function meets its models: the frames that it is given, and those it returns."""

from collections.abc import Iterator

from dpone.contracts.lexer import quoted
from dpone.contracts.plan import DataColumn
from dpone.manifest.python.portable.casts import cast
from dpone.manifest.python.portable.frames import Frame
from dpone.manifest.python.portable.values import (
    BOOLEAN,
    DOUBLE,
    NULL,
    STRING,
    Type,
    Value,
    mismatch,
    model_type,
    text,
)
from dpone.manifest.python.transformations import MISMATCH
from dpone.manifest.reading.problems import Invalid, closest
from dpone.manifest.sql.types import is_nullable
from dpone.manifest.steps.contract import Contract


def input_frame(port: str, model: Contract, numbers: Iterator[int]) -> Frame:
    columns = []
    for column in model.columns:
        of, sql = _type(column, model), quoted(column.name)
        if of == STRING:
            sql = f"toString({sql})"
        elif not (of.is_list or "Decimal" in column.type):
            plain = text(of.clickhouse)
            sql = f"CAST({sql}, {of.or_null if is_nullable(column.type) else plain})"
        columns.append((column.name, Value(sql, of)))
    frame = Frame(quoted(port), (), numbers).computing(columns)
    return Frame(frame.rows, frame.fields, numbers, made_by=("input", port))


def as_output(frame: Frame, model: Contract) -> Frame:
    """The frame with its model's columns. Raises unless its names and types are the model's."""
    names = [each.name for each in frame.fields]
    spare = [name for name in names if name not in model.names]
    for name in (name for name in model.names if name not in names):
        near = closest(name, spare)
        fix = f"Write '{name}' for '{near}'." if near else "Add it, or take it out of the model."
        raise Invalid(f"The result has no column '{name}', which {model.name} has.", fix, MISMATCH)
    if spare:
        message = f"The result has a column '{spare[0]}', which {model.name} does not."
        raise Invalid(message, "Drop it, or add it to the model.", MISMATCH)
    columns = []
    for column in model.columns:
        field, to = frame.field(column.name), _type(column, model)
        value = field.value
        if field.type == NULL:
            value = cast(value, to)
        elif not _holds(to, field.type):
            rounding = f"F.round(…, {to.scale})" if field.type.is_decimal else f'.cast("{to}")'
            message = f"The result's '{field.name}' is {field.type}, but {model.name} has {to}."
            raise mismatch(message, f"Use {rounding}, or change the model.")
        sql = f"toBool({value.sql})" if to == BOOLEAN else value.sql
        columns.append(field if sql == field.sql else (field.name, Value(sql, value.type)))
    result = frame.computing(columns)
    return Frame(result.rows, result.fields, frame.numbers, made_by=frame.made_by)


def _type(column: DataColumn, model: Contract) -> Type:
    if not (found := model_type(column.type)):
        message = f"Spark has no type for {model.name}.{column.name}, which is {column.type}."
        raise mismatch(message, "Give it another type, or use a sql implementation.")
    return found


def _holds(to: Type, given: Type) -> bool:
    """Whether it can, at least for small values. Each value is checked as it is loaded."""
    if to == DOUBLE:
        return given == DOUBLE or given.is_integer
    exact = to.is_number and given.is_number and given != DOUBLE
    return given.scale <= to.scale if exact else given == to
