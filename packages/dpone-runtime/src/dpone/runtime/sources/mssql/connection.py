"""Logs in, through mssql-python or, where the connection names an ODBC driver, through pyodbc."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources import locks, lookback

_OUR_OPTIONS = (
    "instance",
    "isolation",
    "login_timeout",
    "masked_values",
    "row_security",
    locks.OPTION,
    lookback.OPTION,
)
_SWITCHES = ("encrypt", "trustservercertificate", "trusted_connection", "multisubnetfailover")
# Each can lead to another machine, whatever the connection's host is.
_ADDRESSES = ("server", "addr", "address", "dsn", "servername")
_YES_NO = {"true": "yes", "1": "yes", "false": "no", "0": "no"}
_TRUST_LOCK = threading.Lock()


def option(endpoint: Endpoint, name: str) -> str | None:
    return next((value for key, value in endpoint.options.items() if key.lower() == name), None)


def switch(endpoint: Endpoint, name: str) -> bool:
    """One of our own options that is off unless it is set."""
    value = (option(endpoint, name) or "false").lower()
    if value not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise invalid(endpoint, f"has the {name} {value!r}", "Set it to true or false.")
    return value in ("true", "yes", "on", "1")


def unheeded_instance(endpoint: Endpoint) -> str | None:
    """The instance that the connection names, if a driver may not go by it: a port wins over it."""
    given = next(filter(None, (option(endpoint, key) for key in _ADDRESSES)), None)
    address = given or f"{endpoint.host},{endpoint.port or ''}"
    found = re.fullmatch(r"[^\\]*\\([^\\,]+)(,.*)?", address)  # A pipe's path has more backslashes.
    with_port = found[1].strip() if found and re.search(r",\s*\d", address) else None
    return option(endpoint, "instance") or with_port


def check_instance(endpoint: Endpoint, named: str, reached: str | None) -> None:
    if named.upper() != (reached or "MSSQLSERVER").upper():
        other = f"the instance {reached}" if reached else "the default instance"
        raise invalid(
            endpoint,
            f"names the instance {named}, but its address and port lead to {other}",
            f"Give the port that {named} listens on. Or remove the port, also from an Airflow"
            " connection, so that SQL Server Browser finds it.",
        )


def invalid(endpoint: Endpoint, cause: str, fix: str) -> DponeError:
    message = f"SQL Server connection {endpoint.name!r} {cause}."
    return failure("DPONE_CONNECTION_INVALID", message, fix, stage="connect")


def driver_module(endpoint: Endpoint) -> Any:
    name = "pyodbc" if option(endpoint, "driver") else "mssql_python"
    try:
        return import_module(name)
    except ImportError as error:
        raise failure(
            "DPONE_CONNECTOR_MISSING",
            f"SQL Server's driver {name} does not load: {error.__cause__ or error}.",
            "Install dpone-runtime with its `mssql` extra and, on Debian or Ubuntu, the packages"
            " libltdl7, libkrb5-3, libgssapi-krb5-2 and unixodbc.",
            stage="connect",
            exit_code=Exit.LIVE,
        ) from None


def connect(endpoint: Endpoint) -> Any:
    module, text = driver_module(endpoint), connection_string(endpoint)
    lookback.is_trusted(endpoint)  # A bad value fails every use, not only a read by a cursor.
    seconds = option(endpoint, "login_timeout") or "15"
    if not re.fullmatch("[0-9]{1,4}", seconds):
        raise invalid(endpoint, f"has the login_timeout {seconds!r}", "Give it in whole seconds.")
    # A pooled connection would pass one run's isolation level and trust on to the next.
    if option(endpoint, "driver"):
        module.pooling = False
    else:
        module.pooling(enabled=False)
    with _trusting(endpoint):
        return module.connect(text, autocommit=True, timeout=int(seconds))


def connection_string(endpoint: Endpoint) -> str:
    options = {key.lower(): value for key, value in endpoint.options.items()}
    if not all(re.fullmatch(r"\w[\w ]*", key) for key in options):
        raise invalid(endpoint, "has an option whose name is no ODBC keyword", "Correct its name.")
    for key in options.keys() & _SWITCHES:
        options[key] = _YES_NO.get(options[key].lower(), options[key].lower())
    if "driver" in options:
        options["driver"] = options["driver"].strip("{} ")  # Often copied with its braces.
    if endpoint.secure is None and options.keys() & _ADDRESSES:
        endpoint = replace(endpoint, secure=True)
    host = endpoint.host or "localhost"
    if options.get("instance"):
        if "\\" in host:
            fix = "Remove the option `instance`, or what follows the backslash in `host`."
            raise invalid(endpoint, "names an instance twice", fix)
        host += "\\" + options["instance"]
    if re.search("freetds|tdsodbc", options.get("driver", ""), re.IGNORECASE):
        address = _freetds(endpoint, host, options)
    else:
        address = {
            "server": f"{host},{endpoint.port}" if endpoint.port else host,
            "encrypt": "yes" if endpoint.secure else "no",
            # Even without Encrypt the log-in is encrypted, mostly under a self-signed certificate.
            "trustservercertificate": "no" if endpoint.secure or "encrypt" in options else "yes",
            # Or the driver would replace a broken link unasked, and a cut hook would go on.
            "connectretrycount": "0",
        }
    login = {"database": endpoint.database, "uid": endpoint.username, "pwd": endpoint.password}
    pairs = {"driver": None, **address, **login, "app": "dpone", **options}
    if any("\0" in value for value in pairs.values() if value):
        raise invalid(endpoint, "holds a NUL character, which ODBC cannot pass", "Remove it.")
    kept = {key: value for key, value in pairs.items() if value and key not in _OUR_OPTIONS}
    return ";".join(f"{key}={_escaped(value)}" for key, value in kept.items())


def _escaped(value: str) -> str:
    """Not every driver takes braces around every keyword's value, so a plain one gets none."""
    return value if re.fullmatch(r"[\w.,\\-]+", value) else "{" + value.replace("}", "}}") + "}"


def _freetds(endpoint: Endpoint, host: str, options: dict[str, str]) -> dict[str, str | None]:
    """FreeTDS ignores Microsoft's keywords, and checks a certificate only by its own file."""
    encrypted = endpoint.secure or options.get("encrypt", "no") not in ("no", "optional")
    waived = "servername" in options or options.get("trustservercertificate") == "yes"
    if endpoint.ca_file or (encrypted and not waived):
        raise invalid(
            endpoint,
            "uses FreeTDS, which would not check the server's certificate",
            "Remove the option `driver`, or set the option `Servername` to a section of"
            " freetds.conf that has a `ca file`, in place of `ca_file`.",
        )
    address = {"server": host, "port": str(endpoint.port or "")}
    return {
        **({} if "servername" in options else address),
        "encryption": "require" if encrypted else "request",
        "tds_version": "7.4",
        "clientcharset": "UTF-8",
    }


@contextmanager
def _trusting(endpoint: Endpoint) -> Iterator[None]:
    """Microsoft's driver has no keyword for an authority: OpenSSL takes it from a variable."""
    if endpoint.ca_file and sys.platform == "win32":
        fix = "Import the certificate into the Windows certificate store instead."
        raise invalid(endpoint, "has a ca_file, which the driver ignores on Windows", fix)
    if endpoint.ca_file and not Path(endpoint.ca_file).is_file():
        raise invalid(
            endpoint, f"has the ca_file {endpoint.ca_file}, which is no file", "Correct it."
        )
    with _TRUST_LOCK:
        before = os.environ.get("SSL_CERT_FILE")
        if endpoint.ca_file:
            os.environ["SSL_CERT_FILE"] = endpoint.ca_file
        try:
            yield
        finally:
            if before is None:
                os.environ.pop("SSL_CERT_FILE", None)
            else:
                os.environ["SSL_CERT_FILE"] = before
