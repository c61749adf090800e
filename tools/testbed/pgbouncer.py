"""PgBouncer in front of a PostgreSQL, handing out its connections a transaction at a time."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from testbed.postgres import Postgres, account_for_server, free_port, wait_until_ready

_SETTINGS = """
[databases]
* = host={server.host} port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
server_round_robin = 1
default_pool_size = {pool_size}
"""


@contextmanager
def pgbouncer(server: Postgres, pool_size: int = 20) -> Iterator[Postgres]:
    pooled = replace(server, port=free_port())
    with tempfile.TemporaryDirectory(prefix="dpone-pgbouncer-") as temporary:
        folder = Path(temporary)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"{server.username}" "{server.password}"')
        settings = _SETTINGS.format(server=server, port=pooled.port, pool_size=pool_size)
        (folder / "settings").write_text(settings)
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "settings"]
        with (log := folder / "log").open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stderr=output, **account_for_server())
        try:
            wait_until_ready(pooled, process, log)
            yield pooled
        finally:
            process.kill()
            process.wait()
