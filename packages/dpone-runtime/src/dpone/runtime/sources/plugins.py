"""Loads a source plugin, if the environment allows its package at the installed version."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.scrub import scrub
from dpone.runtime.sources.source import ConnectorModule, Reader

GROUP = "dpone.sources"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _GuardedModule:
    """A plugin's module, with just the members that it has. Each raises only `DponeError`."""

    module: Any
    endpoint: Endpoint

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.module, name)
        if not callable(member):
            return member
        if name == "open_reader":
            return partial(self._reader, member)
        return self._readers if name == "open_readers" else _plugin_errors(self.endpoint)(member)

    @contextmanager
    def _reader(self, opener: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        with self._entered(opener, *arguments) as reader:
            yield _GuardedReader(reader, self.endpoint)

    @contextmanager
    def _readers(self, endpoint: Endpoint) -> Iterator[Any]:
        with self._entered(self.module.open_readers, endpoint) as opener:
            yield partial(self._reader, opener)

    @contextmanager
    def _entered(self, opener: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """The plugin sees an error from inside its context, but cannot swallow it."""
        with _plugin_errors(self.endpoint):
            opened = opener(*arguments)
            value = opened.__enter__()
        try:
            yield value
        finally:
            with _plugin_errors(self.endpoint):
                opened.__exit__(*sys.exc_info())


@dataclass(frozen=True)
class _GuardedReader:
    reader: Reader
    endpoint: Endpoint

    def read(self, *arguments: Any) -> Iterator[Any]:
        with _plugin_errors(self.endpoint):
            yield from self.reader.read(*arguments)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method not in vars(Reader):
            raise AttributeError(method)
        return _plugin_errors(self.endpoint)(
            lambda *arguments: getattr(self.reader, method)(*arguments)
        )


@contextmanager
def _plugin_errors(endpoint: Endpoint) -> Iterator[None]:
    """A plugin's own exception is no fault of dpone's, and may quote the connection's secrets."""
    try:
        yield
    except DponeError:
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {scrub(str(error), endpoint)[:500]}"
        raise failure(
            "DPONE_SOURCE_QUERY_FAILED",
            f"The plugin of connection {endpoint.name} raised {said}",
            "Check the connection and the table, or report it to the plugin's authors.",
            stage="read",
            exit_code=Exit.LIVE,
        ) from None


def load_plugin(endpoint: Endpoint, bindings: Bindings) -> ConnectorModule:
    """Nothing of a package is imported until it is known to be allowed."""
    from importlib.metadata import entry_points

    listed = bindings.connections.get(endpoint.name)
    name = endpoint.plugin or (listed and listed.plugin)
    allowed = {(_normal(package), version) for package, version in bindings.plugins.items()}
    offered = {
        (_normal(point.dist.name), point.dist.version): point
        for point in entry_points(group=GROUP)
        if point.name == name and point.dist
    }
    if not offered:
        raise failure(
            "DPONE_PLUGIN_MISSING",
            f"Connection {endpoint.name!r} needs the plugin {name}, which is not installed.",
            "Install its package where dpone-runtime runs.",
            stage="connect",
            exit_code=Exit.LIVE,
        )
    if len(chosen := offered.keys() & allowed) != 1:
        packages = ", ".join(f"{package} {version}" for package, version in sorted(offered))
        raise failure(
            "DPONE_PLUGIN_NOT_ALLOWED",
            f"The plugin {name} is in {packages}; {bindings.environment} allows"
            f" {'several' if chosen else 'no such package and version'}.",
            "If you trust one, list it under `plugins` in the environment's file.",
            stage="connect",
            exit_code=Exit.SAFETY,
        )
    [package] = chosen
    log.info("Connection %s uses the plugin %s, from %s %s.", endpoint.name, name, *package)
    try:
        return cast(ConnectorModule, _GuardedModule(offered[package].load(), endpoint))
    except Exception as error:
        raise failure(
            "DPONE_PLUGIN_MISSING",
            f"The plugin {name} cannot be imported ({type(error).__name__}).",
            f"Install {package[0]} again, with its dependencies.",
            stage="connect",
            exit_code=Exit.LIVE,
        ) from None


def _normal(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
