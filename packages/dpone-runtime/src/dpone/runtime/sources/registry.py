"""Finds the module that reads a source. Built-in connectors and plugins take the same path."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import cast

from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import PLUGIN, connector
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.files import format_of
from dpone.contracts.plan import ConnectionRef, FileSource, PythonSource, Source, Step, Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.prefix import require_confined
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.connections.scrub import SECRET_OPTION
from dpone.runtime.sources.changes import ChangeSource
from dpone.runtime.sources.log import LogReader
from dpone.runtime.sources.plugins import load_plugin
from dpone.runtime.sources.source import (
    CatalogueTable,
    Column,
    ConnectorModule,
    DatabaseSource,
    History,
    Opener,
    Reader,
)

OpenSource = Callable[[Source, Bindings], AbstractContextManager[Reader]]


# The key or option that asks a connector for each thing that it may lack.
_ASKED_BY = {
    "query": "source.options.query",
    "predicate": "source.options.custom_predicate",
    "execute": "a hook on the source",
    "catalogue": "--from",
}


@dataclass(frozen=True)
class Database:
    """A connector at one address. What its module lacks gets a fallback, or is refused."""

    module: ConnectorModule
    endpoint: Endpoint

    def supports(self, feature: str) -> bool:
        """`feature` is an entry of the module's `SUPPORTS`, or one of its functions."""
        if feature in ("query", "predicate"):
            return feature in getattr(self.module, "SUPPORTS", ())
        return hasattr(self.module, feature)

    def require(self, feature: str) -> None:
        if not self.supports(feature):
            raise failure(
                "DPONE_CONNECTOR_UNSUPPORTED",
                f"Connection {self.endpoint.name!r} cannot be used with {_ASKED_BY[feature]}:"
                f" its connector does not support `{feature}`.",
                "Do without it, or install a version of the plugin that supports it.",
                stage="connect",
            )

    def open_reader(
        self, source: DatabaseSource, shared: Opener | None = None
    ) -> AbstractContextManager[Reader]:
        """Over the `shared` connection from `log_in`, or else over one of its own."""
        if source.sql is not None:
            self.require("query")
        if source.predicate:
            self.require("predicate")
        return shared(source) if shared else self.module.open_reader(source, self.endpoint)

    def log_in(self) -> AbstractContextManager[Opener | None]:
        sharing = self.supports("open_readers")
        return self.module.open_readers(self.endpoint) if sharing else nullcontext()

    def execute(self, statements: Sequence[str]) -> None:
        self.require("execute")
        self.module.execute(statements, self.endpoint)

    def catalogue(self, schema: str) -> Sequence[CatalogueTable]:
        self.require("catalogue")
        return self.module.catalogue(schema, self.endpoint)

    def published_columns(self, log: str, table: Table) -> Sequence[str]:
        """Those that the source sends to a log until an administrator takes the table out."""
        ask = getattr(self.module, "published_columns", None)
        return ask(log, table, self.endpoint) if ask else ()

    def first_rows(
        self, source: DatabaseSource, columns: Sequence[Column], rows: int
    ) -> DatabaseSource:
        limits = self.supports("first_rows")
        return self.module.first_rows(source, columns, rows) if limits else source


def database(ref: ConnectionRef, bindings: Bindings) -> Database:
    endpoint = resolve(ref, bindings)
    if ref.type == PLUGIN.type:
        return Database(load_plugin(endpoint, bindings), endpoint)
    try:
        module = import_module(f"dpone.runtime.sources.{ref.type}")
    except ModuleNotFoundError as error:
        raise failure(
            "DPONE_CONNECTOR_MISSING",
            f"The {ref.type} connector needs {error.name}, which is not installed.",
            f"In a checkout of dpone, run: pip install './packages/dpone-runtime[{ref.type}]'",
            stage="connect",
            exit_code=Exit.LIVE,
        ) from None
    return Database(cast(ConnectorModule, module), endpoint)


def import_ahead(source: Source) -> None:
    """Imports a source's driver while the load waits for ClickHouse's first answers."""
    if isinstance(source, FileSource):
        is_parquet = (source.format or format_of(source.path)) == "parquet"
        packages = ["file.bucket" if source.bucket else "file", *["file.parquet"] * is_parquet]
    else:
        packages = [ref.type for ref in source.connections if ref.type != PLUGIN.type]
    names = [f"dpone.runtime.sources.{package}" for package in packages]

    def import_all() -> None:
        with suppress(Exception):  # Opening the source meets the same error, and explains it.
            for name in names:
                import_module(name)

    if not sys.modules.keys() >= set(names):
        threading.Thread(target=import_all, name="dpone-import").start()


def require_hooks(step: Step, bindings: Bindings) -> None:
    """Refuses a hook that cannot or may not run here, before the load changes anything."""
    for hook in (*step.pre_hooks, *step.post_hooks):
        require_confined(hook, step, bindings)
        database(hook.connection, bindings).require("execute")


def open_source(source: Source, bindings: Bindings) -> AbstractContextManager[Reader]:
    if isinstance(source, FileSource):
        from dpone.runtime.sources.file import open_files

        bucket = resolve(source.bucket, bindings) if source.bucket else None
        return open_files(source, Path(bindings.file_root), bucket)
    if isinstance(source, PythonSource):
        raise failure(
            "DPONE_PYTHON_NOT_RUN",
            f"These rows come from the Python step {source.name}, which only a run calls.",
            "Leave the process out with --exclude, and cover it with `dpone test`.",
            stage="connect",
            exit_code=Exit.USAGE,
        )
    return database(source.connection, bindings).open_reader(source)


def guessing_types(reader: Reader) -> AbstractContextManager[None]:
    """In here a text file is described by its first rows, and read once instead of twice.

    After a `WrongGuess`, start again outside the context.
    """
    return cast(AbstractContextManager[None], getattr(reader, "guessing", nullcontext)())


def history_of(reader: Reader) -> History | None:
    return getattr(reader, "history", None)


def lacks_snapshot(reader: Reader) -> bool:
    """Whether each of the reader's statements is known to see another moment."""
    return getattr(reader, "lacks_snapshot", False)


def cursor_shows_all(reader: Reader) -> bool:
    """Whether the source itself moves the cursor whenever a row changes."""
    return bool(getattr(reader, "cursor_shows_all", bool)())


def ledger_of(reader: Reader) -> Callable[..., ChangeSource] | None:
    """For a reader that remembers in the target what it has loaded: makes a source of its scan."""
    return getattr(reader, "tracked", None)


def log_of(reader: Reader) -> LogReader | None:
    return cast(LogReader, reader) if hasattr(reader, "log") else None


def origin(source: Source, bindings: Bindings) -> str:
    """The source database's address, on which a watermark depends. Empty if there is none."""
    for connection in source.connections:
        with suppress(DponeError):
            endpoint = resolve(connection, bindings)
            server = "\\".join([str(endpoint.host), *_further_address(endpoint)])
            return f"{server}:{endpoint.port}/{endpoint.database}"
    return ""


def _further_address(endpoint: Endpoint) -> list[str]:
    """What else may pick the data. For a plugin that is any option but a credential."""
    if endpoint.type != PLUGIN.type:
        options = {key.lower(): text for key, text in endpoint.options.items() if text}
        return [options[key] for key in connector(endpoint.type).address_options if key in options]
    plain = sorted(each for each in endpoint.options.items() if not SECRET_OPTION.search(each[0]))
    return [f"{key}={text}" for key, text in plain]
