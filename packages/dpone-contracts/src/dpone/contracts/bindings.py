"""Bindings: what a plan's connection names mean in one environment. They hold no secret."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field

from dpone.contracts.model import Model
from dpone.contracts.plan import ConnectionRef, Engine, Table

EVERY_TABLE = "*"


class EnvSecret(Model):
    env: str


class FileSecret(Model):
    file: str


Secret = EnvSecret | FileSecret


class Connection(Model):
    """Reached by `host`, as a `bucket` or an `embedded` folder, or through `airflow`."""

    type: str
    embedded: str | None = None
    airflow: str | None = None
    host: str | None = None
    port: int | None = None
    database: str | None = None
    username: str | Secret | None = None
    password: Secret | None = None
    bucket: str | None = None
    prefix: str | None = None
    region: str | None = None
    endpoint: str | None = None
    protocol: Literal["http", "native"] | None = None
    secure: bool | None = None
    ca_file: str | None = None
    cluster: str | None = None
    pool: str | None = None
    plugin: str | None = None
    options: dict[str, str | int | bool | Secret] = {}


class SubprocessLauncher(Model):
    """Runs `command`, else $DPONE_RUNTIME, else `dpone-runtime`, on the Airflow worker."""

    type: Literal["subprocess"] = "subprocess"
    command: tuple[str, ...] | None = None


class SecretKey(Model):
    """One key of a Kubernetes Secret that already exists."""

    secret: str
    key: str


class KubernetesLauncher(Model):
    """Runs each task in a pod of its own."""

    type: Literal["kubernetes"] = "kubernetes"
    image: str
    namespace: str | None = None
    resources: dict[Literal["requests", "limits"], dict[str, str | int | float]] = {}
    service_account: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    secret_env: dict[str, SecretKey] = Field(
        default={}, description="Environment variables, each taken from an existing Secret."
    )
    secret_mounts: dict[str, str] = Field(
        default={}, description="Folders in the pod, each with the name of the Secret it shows."
    )
    pod_template_file: str | None = Field(
        default=None, description="A pod manifest on the worker, for volumes, tolerations and more."
    )
    kubernetes_conn_id: str = Field(
        default="kubernetes_default", description="The Airflow connection to the cluster."
    )
    startup_timeout_seconds: int = Field(default=600, gt=0)


Launcher = Annotated[SubprocessLauncher | KubernetesLauncher, Field(discriminator="type")]


class Prefix(Model):
    """An environment's `database_prefix`, with the whole project's tables, which it applies to."""

    text: str
    tables: dict[str, dict[str, tuple[str, ...]]] = Field(
        default={}, description="By connection, in upper case, and database. * is every table."
    )
    hooks: dict[str, Literal["skip", "run"]] = {}

    def covers(self, ref: ConnectionRef, table: Table) -> bool:
        """Whether it is one of the project's tables or, with no name, one of its databases."""
        names = self.tables.get(ref.name.upper(), {}).get(table.schema_name)
        return names is not None and (not table.name or table.name in names or EVERY_TABLE in names)

    def including(self, more: Iterable[tuple[ConnectionRef, Table]]) -> Self:
        tables = {name: dict(databases) for name, databases in self.tables.items()}
        for ref, table in more:
            databases = tables.setdefault(ref.name.upper(), {})
            names = {*databases.get(table.schema_name, ()), table.name} - {""}
            databases[table.schema_name] = tuple(sorted(names))
        return self.model_copy(update={"tables": tables})


class Bindings(Model):
    """Every path in here is absolute."""

    schema_: Literal["dpone.bindings.v1"] = "dpone.bindings.v1"
    environment: str = "dev"
    connections: dict[str, Connection] = {}
    file_root: str
    launcher: Launcher = SubprocessLauncher()
    implementations: tuple[Engine, ...] = Field(default=(), description="Most preferred first.")
    plugins: dict[str, str] = Field(default={}, description="Allowed packages, with versions.")
    mask_key: Secret | None = Field(default=None, description="Where the key of hashes is kept.")
    spark: Secret | None = Field(default=None, description="Where Spark Connect's URL is kept.")
    webhook: Secret | None = Field(default=None, description="Where the URL for events is kept.")
    prefix: Prefix | None = None

    @property
    def log_owner(self) -> str:
        """Names this environment's logs in the sources. Each prefix has logs of its own."""
        return f"{self.environment} {self.prefix.text}" if self.prefix else self.environment

    def table(self, ref: ConnectionRef, table: Table) -> Table:
        """A table of a plan, under the name that it has in this environment."""
        if self.prefix and self.prefix.covers(ref, table):
            return Table(schema_name=self.prefix.text + table.schema_name, name=table.name)
        return table

    def asset(self, uri: str) -> str:
        """An Airflow asset of a DAG spec, so that a load under a prefix triggers nothing else."""
        return f"{uri}/{self.prefix.text}" if self.prefix else uri
