"""A connection's options, and the TLS that they ask for."""

import json
import re
import ssl
from dataclasses import dataclass

from dpone.contracts.errors import DponeError
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources import locks, lookback
from dpone.runtime.sources.mysql.errors import refusal

_ANY = ".+"
# Each option, with a pattern for its values.
_KNOWN = {
    "ssl_mode": "disabled|preferred|required|verify_ca|verify_identity",
    "ssl_ca": _ANY,
    "ssl_cert": _ANY,
    "ssl_key": _ANY,
    "unix_socket": _ANY,
    "connect_timeout": "[1-9][0-9]{0,3}",
    locks.OPTION: _ANY,
    lookback.OPTION: "true|false",
    "charset": "utf8(mb[34])?",  # URLs written for other tools have it. Text is always utf8mb4.
}
_AIRFLOW_HOOK_EXTRAS = ("client", "local_infile")


@dataclass(frozen=True)
class Options:
    ssl_mode: str
    ssl_ca: str | None
    ssl_cert: str | None
    ssl_key: str | None
    unix_socket: str | None
    connect_timeout: int
    lock_seconds: int | None


def options(endpoint: Endpoint) -> Options:
    given = {
        key.lower().replace("-", "_"): value
        for key, value in endpoint.options.items()
        if key not in _AIRFLOW_HOOK_EXTRAS
    }
    try:
        # Airflow keeps the files in one object: {"ca": …, "cert": …, "key": …}.
        given |= {f"ssl_{k}": str(v) for k, v in json.loads(given.pop("ssl", "{}")).items()}
    except (ValueError, AttributeError):
        raise _invalid(endpoint, "The option `ssl` is not an object", "Use `ssl_mode`.") from None
    for key, value in given.items():
        if key not in _KNOWN:
            raise _invalid(endpoint, f"There is no option `{key}`", f"Use: {', '.join(_KNOWN)}.")
        if not re.fullmatch(_KNOWN[key], value, re.I):
            fix = f"Give a value that matches {_KNOWN[key]}"
            raise _invalid(endpoint, f"The option `{key}` is invalid", fix)
    ca, host = endpoint.ca_file or given.get("ssl_ca"), endpoint.host or ""
    verified = bool(ca) if endpoint.secure is None else endpoint.secure
    return Options(
        given.get("ssl_mode", "verify_identity" if verified else "preferred").lower(),
        ca,
        given.get("ssl_cert"),
        given.get("ssl_key"),
        host if host.startswith("/") else given.get("unix_socket"),
        int(given.get("connect_timeout", 15)),
        locks.declared_seconds(endpoint, given.get(locks.OPTION)),
    )


def tls_context(endpoint: Endpoint, chosen: Options) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = chosen.ssl_mode == "verify_identity"
    try:
        if not chosen.ssl_mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif chosen.ssl_ca:
            context.load_verify_locations(chosen.ssl_ca)
        elif context.check_hostname:
            context.load_default_certs()
        else:
            said = "With `ssl_mode: verify_ca` alone, any public certificate would pass"
            raise _invalid(endpoint, said, "Set the connection's `ca_file`.")
        if chosen.ssl_cert:
            context.load_cert_chain(chosen.ssl_cert, chosen.ssl_key, password="")
    except OSError as error:
        fix = "Check `ca_file`, `ssl_cert` and `ssl_key`: each is a PEM file, with no passphrase."
        raise _invalid(endpoint, f"A file for TLS cannot be read: {error}", fix) from None
    return context


def _invalid(endpoint: Endpoint, said: str, fix: str) -> DponeError:
    return refusal(endpoint, "DPONE_CONNECTION_INVALID", said, fix)
