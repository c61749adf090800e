"""Transactions that a reader cannot see. Any of them may commit rows below a watermark."""

import math

from dpone.contracts.errors import failure
from dpone.runtime.connections.endpoint import Endpoint

OPTION = "trust_lookback"
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def is_trusted(endpoint: Endpoint) -> bool:
    """Whether the connection declares that `lookback` covers every transaction that is hidden."""
    options = {key.lower().replace("-", "_"): text for key, text in endpoint.options.items()}
    if (value := options.get(OPTION, "false").lower()) not in _YES + _NO:
        message = f"Connection {endpoint.name!r} has an invalid option `{OPTION}`."
        raise failure(
            "DPONE_CONNECTION_INVALID", message, "Set it to true or false.", stage="connect"
        )
    return value in _YES


def unseen(endpoint: Endpoint, writer: str, remedy: str) -> dict[str, float | None]:
    """A writer of any age, for which the next run reads everything, unless it is trusted."""
    if is_trusted(endpoint):
        return {}
    return {f"{writer} ({remedy}, or set the connection's option `{OPTION}: true`)": math.inf}


def on_primary(endpoint: Endpoint) -> dict[str, float | None]:
    """A replica hears of a transaction only once that has written, or even committed."""
    return unseen(endpoint, "a transaction that this replica cannot see", "read the primary")
