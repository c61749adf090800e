"""The keys of an environment file."""

import re
import shlex
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, ValidationError

from dpone.contracts.connectors import CONNECTORS
from dpone.contracts.files import BUCKETS
from dpone.contracts.plan import Engine
from dpone.manifest.grammar.values import (
    Address,
    Block,
    Count,
    Name,
    Names,
    Text,
    Texts,
    key,
    matching,
)
from dpone.manifest.reading.problems import Invalid

SECRET_OPTION = re.compile(
    r"(password|passwd|pwd|secret|token|(api|access|account|sas)_?key)$", re.IGNORECASE
)
PREFIX = r"[A-Za-z0-9_]{1,40}"
SECRET_FIX = "Write {env: VARIABLE} or {file: /path}, and change the secret if it was committed."


Variable = Annotated[
    Text, matching(r"[A-Za-z_]\w*", "This is not a variable's name.", "Write the name, with no $.")
]
AirflowId = Annotated[
    Text, matching(r"[\w.-]+", "This is not a connection ID.", "Write the ID that Airflow shows.")
]


class Secret(Block):
    env: Variable | None = key("The environment variable that holds the value.", None)
    file: Name | None = key("The file that holds the value.", None)


class PrefixVariable(Block):
    env: Variable = key("The environment variable that holds the prefix.")


def _reference(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) != 1 or None in value.values():
        message = "An environment file names where a secret is kept, and never holds one."
        raise Invalid(message, SECRET_FIX, "DPONE_SECRET_IN_FILE")
    return value


def _setting(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return str(value) if isinstance(value, float) else value
    try:
        return Secret.model_validate(_reference(value))
    except (ValidationError, Invalid):
        fix = "Write a value, {env: VARIABLE} or {file: /path}."
        raise Invalid("This is neither a value nor a secret's place.", fix) from None


def _prefix(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(PREFIX, value):
        return value
    if isinstance(value, dict) and list(value) == ["env"]:
        with suppress(ValidationError):
            return PrefixVariable.model_validate(value)
    fix = "Write up to 40 letters, digits and underscores, such as pr42_, or {env: VARIABLE}."
    raise Invalid("This cannot start a database's name.", fix)


def _command(value: Any) -> Any:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise Invalid("A quote is never closed.", "Write the command as a list.") from None


Kept = Annotated[Secret, BeforeValidator(_reference)]
Command = Annotated[Texts, BeforeValidator(_command)]
Setting = Annotated[
    Any, PlainValidator(_setting, json_schema_input_type=str | float | bool | Secret)
]
PrefixOrVariable = Annotated[
    Any, PlainValidator(_prefix, json_schema_input_type=str | PrefixVariable)
]
Host = Annotated[
    Address,
    matching(
        r"(?![^:]*:\d+$)[^\s/@;=]+|/[^@;=]+",
        "This is not a host's name or address.",
        "Give the other parts keys of their own, or put a URL in DPONE_CONN_<NAME>.",
    ),
]
Bucket = Annotated[
    Address,
    matching(
        r"[\w.-]+", "This is not a bucket's name.", "Write the name, and a folder as `prefix`."
    ),
]
WebAddress = Annotated[
    Address,
    matching(
        r"https?://[^\s@?#]+",
        "This is not a URL without keys in it.",
        "Write it like https://store.example.com:9000, and the keys as `username` and `password`.",
    ),
]


class Connection(Block):
    type: Literal[*CONNECTORS, *BUCKETS] = key("The kind of database or bucket.")  # type: ignore[valid-type]
    plugin: Name | None = key("For a plugin: the name of its entry point in dpone.sources.", None)
    embedded: Name | None = key("A folder for the embedded ClickHouse engine.", None)
    airflow: AirflowId | None = key("The ID of an Airflow connection that holds the rest.", None)
    host: Host | None = key("The server's name or address.", None)
    port: Annotated[Count, Field(ge=1, le=65535)] | None = key("The server's port.", None)
    database: Address | None = key("The database to connect to.", None)
    bucket: Bucket | None = key("The bucket, or in Azure the container.", None)
    prefix: Address | None = key("The bucket's folder at which file paths start.", None)
    region: Address | None = key("For s3: the bucket's region.", None)
    endpoint: WebAddress | None = key("The URL of a compatible store or an emulator.", None)
    username: Setting = key("The user's name, or where it is kept.", None)
    password: Kept | None = key("Where the password is kept.", None)
    protocol: Literal["http", "native"] | None = key("How to talk to ClickHouse.", None)
    secure: bool | None = key("Whether to use TLS.", None)
    ca_file: Name | None = key("A file of certificates to trust.", None)
    cluster: Name | None = key("The ClickHouse cluster that DDL must reach.", None)
    pool: Name | None = key("The Airflow pool of tasks that use this connection.", None)
    options: dict[str, Setting] = key("Settings for the driver.", {})


class Resources(Block):
    requests: dict[str, Text] = key("What a pod asks for, such as {memory: 1Gi}.", {})
    limits: dict[str, Text] = key("What a pod may use at most.", {})


class SecretKey(Block):
    secret: Name = key("The name of a Kubernetes Secret.")
    entry: Name = key("A key of that Secret.", alias="key")


class Launcher(Block):
    type: Literal["subprocess", "kubernetes"] = key("How Airflow starts a load.", "subprocess")
    command: Command | None = key("For subprocess: the runtime's command.", None, min_length=1)
    image: Name | None = key("For kubernetes: an image that has the runtime.", None)
    namespace: Name | None = key("For kubernetes: where pods run.", None)
    resources: Resources | None = key("For kubernetes: each pod's CPU and memory.", None)
    service_account: Name | None = key("For kubernetes: the pods' service account.", None)
    image_pull_secrets: Names = key("For kubernetes: Secrets that open the image's registry.", [])
    secret_env: dict[str, SecretKey] = key("For kubernetes: variables taken from Secrets.", {})
    secret_mounts: dict[str, Name] = key("For kubernetes: the Secret to show in each folder.", {})
    pod_template_file: Name | None = key("For kubernetes: a pod manifest on the worker.", None)
    kubernetes_conn_id: Name | None = key("For kubernetes: Airflow's connection to it.", None)
    startup_timeout_seconds: Annotated[Count, Field(gt=0)] | None = key(
        "For kubernetes: how long a pod may take to start; 600.", None
    )


class Environment(Block):
    """What connection names mean in one place, such as dev or prod."""

    schema_: Literal["dpone.environment.v1"] = key("Always dpone.environment.v1.")
    connections: dict[str, Connection] = key("Connections, by the names that pipelines use.", {})
    database_prefix: PrefixOrVariable = key(
        "Goes before each database that the project writes.", None
    )
    hooks: dict[str, Literal["skip", "run"]] = key(
        "By ID, what to do with each hook that reaches past database_prefix.", {}
    )
    file_root: Name = key("Where file paths start; relative to the project root.", ".")
    launcher: Launcher | None = key("How Airflow starts the runtime.", None)
    implementations: list[Engine] = key("The engines to prefer for Python pipelines' steps.", [])
    plugins: dict[str, Name] = key("The packages that may give sources, each with its version.", {})
    mask_key: Kept | None = key("Where the key for `mask: hash` is kept.", None)
    spark: Kept | None = key("Where the sc:// URL of a Spark Connect server is kept.", None)
    webhook: Kept | None = key("Where the URL is kept that is told of each finished step.", None)
