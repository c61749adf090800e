"""Compiles an environment file to Bindings, whose paths are absolute and which hold no secret."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dpone.contracts.bindings import Bindings, Prefix
from dpone.contracts.connectors import CLICKHOUSE, PLUGIN
from dpone.contracts.errors import Exit
from dpone.contracts.files import BUCKETS
from dpone.manifest.grammar.environment import (
    PREFIX,
    SECRET_FIX,
    SECRET_OPTION,
    Connection,
    Environment,
    Launcher,
    PrefixVariable,
    Secret,
)
from dpone.manifest.reading.marked import Map
from dpone.manifest.reading.problems import Problems, refusal
from dpone.manifest.reading.validation import validate
from dpone.manifest.reading.yaml_file import read_yaml

_CREDENTIAL = re.compile(r"://[^/@]*:[^/@]*@|\b(password|pwd)\s*=", re.IGNORECASE)
_OF_BUCKET = ("bucket", "prefix", "region", "endpoint")
_NOT_FOR_BUCKET = {"s3": (), "gcs": ("region", "username"), "azure": ("region",)}
_OF_SERVER = ("port", "username", "password", "protocol", "secure", "ca_file", "cluster", "options")


def read_environment(root: Path, name: str, path: str) -> Bindings:
    """A prefix that is kept in a variable is read now. Its tables are left to the caller."""
    bindings, file, data = _read(root, name, path)
    if (text := file.database_prefix) is None:
        return bindings
    if isinstance(text, PrefixVariable):
        text = _prefix_in(text.env, data)
    return bindings.model_copy(update={"prefix": Prefix(text=text, hooks=file.hooks)})


def connection_types(root: Path, name: str, path: str) -> dict[str, str]:
    """Checks the whole file, and reads no variable."""
    return {key: each.type for key, each in _read(root, name, path)[0].connections.items()}


def _prefix_in(variable: str, data: Map) -> str:
    """Going on without one would load into the databases that the prefix is there to protect."""
    if re.fullmatch(PREFIX, text := os.environ.get(variable, "")):
        return text
    fault = "is empty" if variable in os.environ else "is not set"
    fault = "cannot start a database's name" if text else fault
    raise refusal(
        "DPONE_PREFIX_INVALID",
        data.at("database_prefix"),
        f"The prefix comes from the variable {variable}, which {fault}.",
        f"Set it to at most 40 letters, digits and underscores, as in `export {variable}=me_`.",
        Exit.SAFETY,
    )


def _read(root: Path, name: str, path: str) -> tuple[Bindings, Environment, Map]:
    problems = Problems()
    file, data = validate(Environment, read_yaml(root, path), problems)
    connections = {
        key: _connection(root, connection, data.child("connections").child(key), problems)
        for key, connection in (file.connections if file else {}).items()
    }
    launcher = _launcher((file and file.launcher) or Launcher(), data.child("launcher"), problems)
    if "database_prefix" not in data.marks:
        _unused(data, ("hooks",), "without database_prefix", problems)
    elif data.get("database_prefix") is None:
        message, fix = "The prefix is empty.", "Write one, such as pr42_, or remove the key."
        problems.add("DPONE_VALUE_INVALID", data.at("database_prefix"), message, fix)
    problems.raise_errors()
    assert file is not None
    bindings = Bindings.model_validate(
        {
            "environment": name,
            "connections": connections,
            "file_root": _absolute(root, file.file_root),
            "launcher": launcher,
            "implementations": file.implementations,
            "plugins": file.plugins,
            "mask_key": _bound(root, file.mask_key),
            "spark": _bound(root, file.spark),
            "webhook": _bound(root, file.webhook),
        }
    )
    return bindings, file, data


def _absolute(root: Path, path: str) -> str:
    return os.path.normpath(root / path)


def _bound(root: Path, value: Any) -> Any:
    if isinstance(value, Secret):
        return {"file": _absolute(root, value.file)} if value.file else {"env": value.env}
    return value


def _unused(data: Map, keys: Iterable[str], why: str, problems: Problems) -> None:
    for key in keys:
        if data.get(key) is not None:
            message = f"This does nothing {why}."
            problems.add("DPONE_KEY_CONFLICT", data.at(key), message, "Remove it.")


def _connection(
    root: Path, connection: Connection, data: Map, problems: Problems
) -> dict[str, Any]:
    ways = [way for way in ("embedded", "airflow", "host") if way in data.marks]
    if connection.type == PLUGIN.type:
        ways, fix = ["plugin"], "Add `plugin`: the name of its entry point."
    elif connection.type in BUCKETS:
        _unused(data, ("plugin", "host", "port", "database", "secure"), "for a bucket", problems)
        _unused(data, _NOT_FOR_BUCKET[connection.type], f"for {connection.type}", problems)
        ways, fix = ["bucket", "airflow"], "Add `bucket`."
    else:
        _unused(data, ("plugin",), f"for {connection.type}", problems)
        fix = "Add `host`, `embedded` or `airflow`."
    if connection.type not in BUCKETS:
        _unused(data, _OF_BUCKET, f"for {connection.type}", problems)
    if not any(data.get(way) or data.at(way) in problems.unusable for way in ways):
        problems.add("DPONE_KEY_MISSING", data.mark, "The connection leads nowhere.", fix)
    if connection.type != CLICKHOUSE.type:
        _unused(data, ("embedded", "protocol", "cluster"), f"for {connection.type}", problems)
    elif connection.embedded:
        _unused(data, ("airflow", "host", *_OF_SERVER), "beside embedded", problems)
    for key, value in connection.options.items():
        if not isinstance(value, Secret | bool) and (
            SECRET_OPTION.search(key) or _CREDENTIAL.search(str(value))
        ):
            message = "This looks like a secret, which an environment file never holds."
            problems.add("DPONE_SECRET_IN_FILE", data.at("options", key), message, SECRET_FIX)

    values = {key: _bound(root, value) for key, value in connection if value is not None}
    values["options"] = {key: _bound(root, value) for key, value in connection.options.items()}
    for key in values.keys() & {"embedded", "ca_file"}:
        values[key] = _absolute(root, values[key])
    if isinstance(connection.username, int):
        values["username"] = data.marks["username"].written
    return values


def _launcher(launcher: Launcher, data: Map, problems: Problems) -> dict[str, Any]:
    if launcher.type == "subprocess":
        of_pods = Launcher.model_fields.keys() - {"type", "command"}
        _unused(data, of_pods, "without `type: kubernetes`", problems)
        return {"type": launcher.type, "command": launcher.command}
    _unused(data, ("command",), "in a pod, which runs dpone-runtime", problems)
    if launcher.image is None:
        message, fix = "A pod needs an image.", "Add `image`: one that has dpone-runtime."
        problems.add("DPONE_KEY_MISSING", data.at("image"), message, fix)
    return launcher.model_dump(exclude_defaults=True)
