"""Checks a mapping against a model, reading past each mistake so as to find the next."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dpone.contracts.model import field_keys
from dpone.manifest.reading.marked import Key, Map, Mark, Seq
from dpone.manifest.reading.problems import Invalid, Problems, choose, meant

M = TypeVar("M", bound=BaseModel)
Repair = Callable[[Map, str], Map]

_EXPECTED = {
    "bool": "true or false",
    "dict": "a map of keys and values",
    "int": "a whole number",
    "list": "a list",
    "model": "a map of keys and values",
    "string": "text",
}
_CREDENTIALS = ("host", "port", "user", "username", "password", "url", "dsn", "token")


def validated(model: type[M], data: Map) -> M:
    """The model, or a `DponeError` with every mistake."""
    problems = Problems()
    value, _ = validate(model, data, problems)
    problems.raise_errors()
    assert value is not None
    return value


def validate(model: type[M], data: Map, problems: Problems) -> tuple[M | None, Map]:
    """The model, and its data with mistakes repaired. The model is None if too much is wrong."""
    touched: set[tuple[Key, ...]] = set()
    while True:
        try:
            return model.model_validate(data), data
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        # A key may be missing only because it is misspelt, so that is judged last.
        errors = [error for error in errors if error["type"] != "missing"] or errors
        before = data
        for error in errors:
            if error["loc"] in touched:
                # A block that was left incomplete by a repair holds no new mistake.
                problems.unusable.add(before.at(*error["loc"]))
            keys, repair = _report(model, error, before, problems)
            touched.update(keys[:length] for length in range(len(keys)))
            data = _repaired(data, keys, repair, problems) if keys else data
        if data == before:
            return None, data


def _report(
    model: type[BaseModel], error: ErrorDetails, data: Map, problems: Problems
) -> tuple[tuple[Key, ...], Repair | None]:
    """Reports a mistake, and returns the key to repair and how. Without a repair it is dropped."""
    keys, kind, context = error["loc"], error["type"], error.get("ctx", {})
    mark = data.at(*keys)
    if kind == "missing":
        field = _fields(_type_at(model, keys[:-1]))[str(keys[-1])]
        fix = f"Add `{keys[-1]}`. {field.description or ''}".strip()
        problems.add("DPONE_KEY_MISSING", mark, "This key is required.", fix)
        return keys[:-1], None
    if kind == "extra_forbidden":
        return keys, _unknown_key(model, keys, mark, problems)
    if kind == "literal_error":
        known, word = re.findall(r"'([^']*)'", context["expected"]), str(error["input"])
        match = meant(word, known)
        # Only a near miss is quoted: anything else might be a secret in the wrong place.
        message = f"'{word}' is not a known value." if match else "This is not a known value."
        problems.add("DPONE_VALUE_INVALID", mark, message, choose(word, known))
        if match and isinstance(keys[-1], str):
            return keys, lambda parent, key: parent.put(key, match)
    elif isinstance(cause := context.get("error"), Invalid):
        problems.note(cause, mark)
    elif expected := _EXPECTED.get(kind.split("_")[0]):
        known = list(_fields(_type_at(model, keys)))
        fix = f"Write {expected}" + (f", from: {', '.join(known)}." if known else ".")
        problems.add("DPONE_VALUE_INVALID", mark, f"This must be {expected}.", fix)
    elif kind == "too_short":
        problems.add("DPONE_VALUE_INVALID", mark, "This is empty.", "Add an entry.")
    else:
        message = f"{error['msg'].replace('Input', 'This')}."
        problems.add("DPONE_VALUE_INVALID", mark, message, "Correct it.")
    return keys, None


def _unknown_key(
    model: type[BaseModel], keys: tuple[Key, ...], mark: Mark, problems: Problems
) -> Repair | None:
    name, known = str(keys[-1]), _fields(_type_at(model, keys[:-1]))
    homes = list(_homes(model, name))
    homes = [home for home in homes if home.split(".")[0] == keys[0]] or homes
    match = meant(name, known)
    fix = choose(name, known)
    if len(homes) == 1 and homes[0]:
        match, fix = None, f"Move it under `{homes[0]}`."
    elif (parts := name.split("."))[0] in known and all(map(str.isidentifier, parts)):
        # Messages name a key by its path, which YAML does not take apart.
        nested = "".join(f"{part}: {{" for part in parts[:-1]) + f"{parts[-1]}: …"
        match, fix = None, f"Write each dot as a level: `{nested}{'}' * (len(parts) - 1)}`."
    elif name in _CREDENTIALS and "connection_ref" in known:
        match, fix = None, "Describe the connection in environments/dev.yaml, and name it here."
    problems.add("DPONE_KEY_UNKNOWN", mark, "This key is not known.", fix)
    if match is None:
        return None

    def rename(parent: Map, key: str) -> Map:
        rest = parent.without(key)
        return rest if match in rest else rest.put(match, parent[key], parent.marks[key])

    return rename


def _repaired(value: Any, keys: tuple[Key, ...], repair: Repair | None, problems: Problems) -> Any:
    key, rest = keys[0], keys[1:]
    if isinstance(value, Seq) and isinstance(key, int):
        item = _repaired(value[key], rest, repair, problems)
        return Seq([*value[:key], item, *value[key + 1 :]], value.marks)
    if not (isinstance(value, Map) and isinstance(key, str) and key in value):
        return value
    if isinstance(value[key], Map | Seq) and any(isinstance(inner, str) for inner in rest):
        return value.put(key, _repaired(value[key], rest, repair, problems))
    if repair and not rest:
        return repair(value, key)
    problems.unusable.add(value.marks[key])
    return value.without(key)


def _bare(annotation: Any) -> Any:
    """A type without its validators and its `| None`."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated or type(None) in arguments:
        return _bare(arguments[0])
    return annotation


def _fields(annotation: Any) -> dict[str, Any]:
    keys = field_keys(annotation) if hasattr(annotation, "model_fields") else {}
    return {key: annotation.model_fields[name] for name, key in keys.items()}


def _type_at(annotation: Any, keys: tuple[Key, ...]) -> Any:
    for key in keys:
        if field := _fields(annotation).get(str(key)):
            annotation = _bare(field.annotation)
        else:
            annotation = _bare(next((a for a in get_args(annotation)[::-1] if a is not ...), None))
    return annotation


def _homes(annotation: Any, name: str, keys: tuple[str, ...] = ()) -> Iterator[str]:
    """The blocks in which a key of this name belongs."""
    for key, field in _fields(annotation).items():
        if key == name:
            yield ".".join(keys)
        yield from _homes(_bare(field.annotation), name, (*keys, key))
