"""The benchmark's servers and project, and the measuring of one process."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orders
import urllib3

from testbed.clickhouse import ClickHouse
from testbed.postgres import Postgres

CAP = 300_000_000  # The `max_memory_usage` of the user `capped`.

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dpone-benchmarks")
_PEERS = [
    "dlt[clickhouse,sql_database,parquet,s3]==1.31.0",
    "connectorx==0.4.6",
    "psycopg[binary]==3.3.11",
    "pymysql==1.2.4",
    "pyodbc==5.5.0",
    # The `sling` package would fetch this program from the web when first run.
    f"sling-{sys.platform}-{'amd64' if platform.machine() == 'x86_64' else 'arm64'}==1.4.11",
]
_NO_TELEMETRY = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "SLING_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
}
_IN_ENGINE = """
import sys, chdb.state
with chdb.state.connect(sys.argv[1]) as engine:
    for statement in sys.argv[2:]:
        sys.stdout.buffer.write(engine.query(statement, "TSV").bytes())
"""


class Cost(NamedTuple):
    """A client's CPU and memory. A bare statement to a server has no client."""

    seconds: float
    cpu: float | None = None
    megabytes: float | None = None
    output: str = ""


# What was measured, its cost, and how that compares.
Rows = Iterator[tuple[str, Cost, str]]


def best_of(costs: list[Cost]) -> Cost:
    """The fastest, with the most memory that any of them took."""
    return min(costs)._replace(megabytes=max(cost.megabytes or 0 for cost in costs) or None)


def times(value: float, base: float, of: str, most: float | None = None) -> str:
    return f"{value / base:.2f}× {of}" + (verdict(value / base, most, "×") if most else "")


def within(cost: Cost, megabytes: int) -> str:
    return "memory" + verdict(cost.megabytes, megabytes, " MB")


def verdict(value: float, most: float, unit: str) -> str:
    return f" (target {most:g}{unit}: {'met' if value <= most else '**missed**'})"


@dataclass
class Bench:
    folder: Path
    postgres: Postgres
    clickhouse: ClickHouse
    rows: int
    repeats: int
    tables: int
    with_dlt: bool
    _sources: dict[int, Postgres] = field(default_factory=dict)
    _digests: dict[tuple[int, int], tuple[int, ...]] = field(default_factory=dict)

    def source(self, rows: int) -> Postgres:
        """A database whose table `orders` starts with this many rows."""
        if rows not in self._sources:
            self.postgres.execute(f"CREATE DATABASE rows_{rows}")
            source = Postgres(**{**vars(self.postgres), "database": f"rows_{rows}"})
            source.execute(f"CREATE TABLE orders AS {orders.in_postgres(rows, 1, rows)}")
            source.execute("ALTER TABLE orders ADD PRIMARY KEY (id)")
            source.execute("CREATE INDEX ON orders (updated_at)")
            source.execute("VACUUM ANALYZE orders")
            self._sources[rows] = source
        return self._sources[rows]

    def pull(self, source: Postgres, table: str = "orders") -> str:
        """The table function with which ClickHouse reads the source itself."""
        place = f"'{source.host}:{source.port}', '{source.database}', '{table}'"
        return f"postgresql({place}, '{source.username}', '{source.password}')"

    def best(self, once: Callable[[], Cost]) -> Cost:
        return best_of([once() for _ in range(self.repeats)])

    def measure(self, *command: object, environment: Mapping[str, str] | None = None) -> Cost:
        # As after any ordinary install, Python finds its modules compiled.
        inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        own = {"PYTHONPYCACHEPREFIX": str(_CACHE / "bytecode"), "TZ": "UTC", **_NO_TELEMETRY}
        with tempfile.TemporaryFile("w+") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**inherited, **own, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            _, process.returncode, used = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            output.seek(0)
            said = output.read()
        if process.returncode:
            sys.exit(f"{command[0]} failed:\n{said[-4000:]}")
        megabytes = used.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
        return Cost(seconds, used.ru_utime + used.ru_stime, megabytes, said)

    def sql(self, route: str, *statements: str) -> Cost:
        """Run statements on the listener, or in a process of their own on the embedded engine."""
        if route == "embedded":
            return self.measure(sys.executable, "-c", _IN_ENGINE, "engine", *statements)
        login = {"X-ClickHouse-User": "dpone", "X-ClickHouse-Key": self.clickhouse.password}
        url, started = f"http://127.0.0.1:{self.clickhouse.ports['http']}", time.perf_counter()
        for statement in statements:
            reply = urllib3.request("POST", url, body=statement, headers=login, timeout=None)
            if reply.status != 200:
                sys.exit(f"{statement} failed:\n{reply.data.decode()}")
        return Cost(time.perf_counter() - started, output=reply.data.decode())

    def settle(self) -> None:
        """A load leaves the server merging parts, which is no cost of the runs that follow."""
        while int(self.sql("HTTP", "SELECT count() FROM system.merges").output):
            time.sleep(0.5)

    def bare(self, route: str, table: str, select: str) -> Cost:
        """ClickHouse's own load of a query into a new table."""

        def once() -> Cost:
            self.sql(route, f"DROP TABLE IF EXISTS bench.{table} SYNC")
            self.settle()
            return self.sql(route, f"CREATE TABLE bench.{table} ORDER BY tuple() AS {select}")

        return self.best(once)

    def pipeline(self, name: str, source: object, strategy: object, **options: object) -> None:
        """A pipeline into bench.NAME."""
        table = {"schema": "bench", "name": name}
        sink = {"type": "clickhouse", "connection_ref": "dw", "table": table, "strategy": strategy}
        process = {"name": name, "source": source, "sink": sink | {"options": options}}
        flow = {"kind": "dpone.flow.v1", "metadata": {"id": name}, "processes": [process]}
        (self.folder / "pipelines" / name).mkdir(parents=True, exist_ok=True)
        (self.folder / "pipelines" / name / "pipeline.yaml").write_text(json.dumps(flow))
        (self.folder / "dpone.yaml").write_text("schema: dpone.project.v1")

    def connections(self, route: str, source: str) -> dict[str, str]:
        targets = {
            "HTTP": self.clickhouse.url("http"),
            "native": self.clickhouse.url("clickhouse"),
            "embedded": f"chdb://{self.folder}/engine",
        }
        return {"DPONE_CONN_DW": targets[route], "DPONE_CONN_SHOP": source or self.postgres.url}

    def dpone(self, name: str, route: str, source: str = "", *, anew: bool = True) -> Cost:
        if anew:
            self.sql(route, f"DROP TABLE IF EXISTS bench.{name} SYNC")
        self.settle()
        return self.command("run", name, environment=self.connections(route, source))

    def command(self, *words: str, environment: Mapping[str, str] | None = None) -> Cost:
        return self.measure(
            Path(sys.executable).with_name("dpone"), *words, environment=environment
        )

    def peer(self, name: str, source: str) -> Cost:
        for table in (
            name,
            *self.sql("HTTP", "SHOW TABLES FROM bench LIKE '%dlt%'").output.split(),
        ):
            self.sql("HTTP", f"DROP TABLE IF EXISTS bench.{table} SYNC")
        if name.endswith("_loop"):
            self.sql("HTTP", f"CREATE TABLE bench.{name} {orders.DEFINITION}")
        with tempfile.TemporaryDirectory() as home:
            return self.run_peer(name, name, source, Path(home))

    def run_peer(self, name: str, target: str, source: str, home: Path) -> Cost:
        """`home` is where the peer keeps its state from one run to the next."""
        places = {"HTTP": self.clickhouse.url("http"), "NATIVE": self.clickhouse.url("clickhouse")}
        places |= {"SOURCE": source, "DLT_DATA_DIR": str(home), "SLING_HOME_DIR": str(home)}
        script = Path(__file__).with_name("peers.py")
        self.settle()
        return self.measure(_peers_python(), script, name, target, environment=places)

    def verify(self, route: str, table: str, rows: int, source: Postgres | None = None) -> None:
        """Compare with the table's formulas, and for rows that may have changed with the source."""
        settled = max(rows - orders.RECENT, 0) if source else rows
        if (rows, settled) not in self._digests:
            self._digests[rows, settled] = self._digest("HTTP", orders.in_clickhouse(rows, settled))
        due = self._digests[rows, settled]
        if source:
            recent = self._digest("HTTP", f"{self.pull(source)} WHERE id > {settled}")
            due = tuple(map(sum, zip(due, recent, strict=True)))
        if (found := self._digest(route, f"bench.{table}")) != due:
            sys.exit(f"bench.{table} differs from its source: rows and digest {found}, not {due}.")

    def compare(self, target: str, source: Postgres, table: str = "orders") -> None:
        """Compare every value of a table on the listener with the source as it is now."""
        found, due = (self._digest("HTTP", each) for each in (target, self.pull(source, table)))
        if found != due:
            sys.exit(f"{target} differs from its source: rows and digest {found}, not {due}.")

    def logged(self, aggregate: str, where: str) -> int:
        """An aggregate over the statements that have ended on the listener."""
        self.clickhouse.query("SYSTEM FLUSH LOGS")
        ended = f"system.query_log WHERE type != 'QueryStart' AND {where}"
        return int(self.clickhouse.query(f"SELECT {aggregate} FROM {ended}")[0][0])

    def _digest(self, route: str, source: str) -> tuple[int, ...]:
        return tuple(map(int, self.sql(route, orders.digest(source)).output.split()))


def _peers_python() -> Path:
    environment = _CACHE / f"peers-{sys.implementation.cache_tag}"
    python, stamp = environment / "bin/python", environment / "installed"
    if not (python.exists() and stamp.exists() and stamp.read_text().split() == _PEERS):
        uv = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}") or "uv"
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, environment], check=True)
        subprocess.run([uv, "pip", "install", "-q", "-p", python, *_PEERS], check=True)
        stamp.write_text("\n".join(_PEERS))
    return python
