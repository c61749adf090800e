"""Takes an endpoint's secrets out of text that is about to be shown."""

import base64
import json
import re
from urllib.parse import quote, quote_plus

from dpone.runtime.connections.endpoint import Endpoint

SECRET_OPTION = re.compile(
    "password|passwd|pwd|secret|token|(access|account|api|client|sas)_?key", re.I
)


def scrub(text: str, endpoint: Endpoint) -> str:
    """A driver's message with every spelling of every secret replaced by `***`."""
    secrets = [value for key, value in endpoint.options.items() if SECRET_OPTION.search(key)]
    secrets += endpoint.secrets
    if endpoint.password:
        basic = _bytes(f"{endpoint.username or 'default'}:{endpoint.password}")
        secrets += [endpoint.password, base64.b64encode(basic).decode()]
    spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(longest_first, "***", text) if spellings else text


def _spellings(secret: str) -> tuple[str, ...]:
    return (
        secret,
        quote(_bytes(secret)),
        quote(_bytes(secret), safe=""),
        quote_plus(_bytes(secret)),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(_bytes(secret))[2:-1],
        secret.replace("}", "}}"),  # In an ODBC connection string.
        secret.replace("\\", "\\\\").replace("'", "\\'"),  # In libpq's.
    )


def _bytes(secret: str) -> bytes:
    return secret.encode(errors="surrogateescape")
