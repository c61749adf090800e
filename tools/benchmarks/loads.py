"""Times dpone's loads beside its peers', checks that all loaded the same rows, and prints ratios.

Run it as `PYTHONPATH=tools python tools/benchmarks/loads.py [SCENARIO …]`.
"""

import argparse
import os
import secrets
import signal
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import orders
from bench import CAP, Bench, Cost, Rows, times, verdict, within
from buckets import AWS, bucket, ledger
from capped import capped
from flat import flat
from mirror import large_mirror, mirror
from orders import CHANGES, MERGE, REFRESH, TABLE
from portable import portable
from rollup import rollup
from schema import schema

from testbed.clickhouse import User, listener
from testbed.postgres import postgres_server

ROUTES = ("HTTP", "native", "embedded")

_MERGES = """
import os, sys, psycopg, dpone.api
with psycopg.connect(os.environ["DPONE_CONN_SHOP"], autocommit=True) as source:
    for change in sys.argv[1:]:
        source.execute(change)
        assert dpone.api.run("worn").steps[0].status == "loaded"
"""
_IN_SQL_SERVER = """
import sys
from benchmarks.orders import in_sql_server
from testbed.fixtures_mssql import SqlServer, odbc_driver
server, task = SqlServer(sys.argv[1]), sys.argv[2]
for statement in in_sql_server(int(task)) if task.isdigit() else [task]:
    server.execute(statement)
at = server.endpoint
print(f"Driver={at.options.get('driver') or odbc_driver()};Server={at.host},{at.port or 1433};"
      f"Database={at.database};UID={at.username};PWD={{{at.password}}};TrustServerCertificate=yes")
"""


def full(bench: Bench) -> Rows:
    """A full load from PostgreSQL, by every route and every peer."""
    source, costs = bench.source(bench.rows), {}
    copy = ["psql", source.url, "-o", os.devnull, "-c", "COPY orders TO STDOUT (FORMAT binary)"]
    yield "`COPY` to nowhere", bench.best(partial(bench.measure, *copy)), "the floor"
    pull = bench.bare("HTTP", "pulled", f"SELECT * FROM {bench.pull(source)}")
    bench.verify("HTTP", "pulled", bench.rows, source)
    yield "ClickHouse's `postgresql()`", pull, ""
    dlt = bench.best(partial(bench.peer, "dlt", source.url))
    bench.verify("HTTP", "dlt", bench.rows, source)
    yield "dlt with connectorx", dlt, ""
    # These take several times as long as the rest, so one run each says enough.
    for label, peer in (("psycopg `fetchmany` loop", "psycopg_loop"), ("Sling", "sling")):
        cost = bench.peer(peer, source.url)
        bench.verify("HTTP", peer, bench.rows, source)
        yield label, cost, times(cost.seconds, dlt.seconds, "dlt")
    bench.pipeline("orders", TABLE, REFRESH)
    for route in ROUTES:
        cost = costs[route] = bench.best(partial(bench.dpone, "orders", route, source.url))
        bench.verify(route, "orders", bench.rows, source)
        against = {
            "HTTP": [(dlt.seconds, "dlt", 0.5), (pull.seconds, "the pull")],
            "native": [(costs["HTTP"].seconds, "HTTP", 2)],
            "embedded": [(costs["HTTP"].seconds, "HTTP", 1)],
        }
        notes = [times(cost.seconds, *each) for each in against[route]]
        notes.append(within(cost, 700 if route == "embedded" else 400))
        yield f"dpone, {route}", cost, "; ".join(notes)
    cost = bench.best(partial(bench.dpone, "orders", "HTTP", f"{source.url}?parallel_reads=2"))
    bench.verify("HTTP", "orders", bench.rows, source)
    yield (
        "dpone, HTTP, `parallel_reads=2`",
        cost,
        times(cost.seconds, costs["HTTP"].seconds, "HTTP"),
    )


def files(bench: Bench) -> Rows:
    """A file on the embedded engine: with its types inferred, and again with the table's."""
    columns = ", ".join(
        f"CAST({name} AS {type_}) AS {name}" for name, type_ in orders.TYPES.items()
    )
    rows = f"SELECT {columns} FROM {orders.in_clickhouse(bench.rows, bench.rows)} ORDER BY id"
    for kind, format_ in (("CSV", "CSVWithNames"), ("Parquet", "Parquet")):
        name, path = kind.lower(), f"orders.{kind.lower()}"
        write = f"INSERT INTO FUNCTION file('{path}', {format_}) {rows}"
        bench.sql("embedded", "SET format_csv_null_representation = ''", write)
        own = bench.bare("embedded", "read", f"SELECT * FROM file('{path}')")
        yield f"{kind}, ClickHouse's `file()`", own, ""
        bench.pipeline(name, {"type": "file", "path": path}, REFRESH)
        cost = bench.best(partial(bench.dpone, name, "embedded"))
        for table in ("read", name):
            bench.verify("embedded", table, bench.rows)
        yield f"{kind}, dpone", cost, times(cost.seconds, own.seconds, "ClickHouse", 1.5)
        cost = bench.best(partial(bench.dpone, name, "embedded", anew=False))
        bench.verify("embedded", name, bench.rows)
        yield f"{kind}, dpone, again", cost, times(cost.seconds, own.seconds, "ClickHouse", 1.5)


def transform(bench: Bench) -> Rows:
    """A SQL transform that copies a table, over HTTP."""
    rows = orders.in_clickhouse(bench.rows, bench.rows)
    create = f"CREATE OR REPLACE TABLE bench.facts {orders.DEFINITION}"
    bench.sql("HTTP", create, f"INSERT INTO bench.facts SELECT * FROM {rows}")
    bench.settle()
    costs = {}
    for name, query in (("tiny", "bench.facts LIMIT 1"), ("mart", "bench.facts")):
        inline = {"mode": "inline", "sql": f"SELECT * FROM {query}"}
        bench.pipeline(
            name,
            {"type": "clickhouse", "connection_ref": "dw", "options": {"query": inline}},
            REFRESH,
        )
        costs[name] = bench.best(partial(bench.dpone, name, "HTTP"))
    bare = bench.bare("HTTP", "copied", "SELECT * FROM bench.facts")
    for table in ("copied", "mart"):
        bench.verify("HTTP", table, bench.rows)
    yield "bare `INSERT … SELECT`", bare, ""
    yield "dpone, one row", costs["tiny"], "start-up"
    net = costs["mart"].seconds - costs["tiny"].seconds
    yield "dpone", costs["mart"], "less start-up, " + times(net, bare.seconds, "bare", 1.15)


def unchanged(bench: Bench) -> Rows:
    """A merge's first load, and then a run that finds nothing new."""
    source = bench.source(bench.rows)
    bench.pipeline("kept", CHANGES, MERGE)
    identity = "SELECT uuid FROM system.tables WHERE database = 'bench' AND name = 'kept'"
    for route in ("HTTP", "embedded"):
        cost = bench.dpone("kept", route, source.url)
        yield f"first merge, {route}", cost, within(cost, 700 if route == "embedded" else 400)
        before = bench.sql(route, identity).output
        cost = bench.best(partial(bench.dpone, "kept", route, source.url, anew=False))
        bench.verify(route, "kept", bench.rows, source)
        if bench.sql(route, identity).output != before:
            sys.exit("A run with nothing new swapped the table.")
        yield f"nothing new, {route}", cost, "no swap; time" + verdict(cost.seconds, 1, " s")


def wide(bench: Bench) -> Rows:
    """Text values of 1 MB, one for every 5,000 rows of the other scenarios."""
    count = max(bench.rows // 5000, 1)
    with bench.postgres.fresh_database() as source:
        source.execute(
            "CREATE TABLE orders AS SELECT n AS id, repeat(md5(n::text), 32768) AS note"
            f" FROM generate_series(1, {count}) AS n"
        )
        bench.pipeline("wide", TABLE, REFRESH)
        for route in ROUTES[:2]:
            cost = bench.dpone("wide", route, source.url)
            right = "note = repeat(lower(hex(MD5(toString(id)))), 32768)"
            check = f"SELECT count(), uniqExactIf(id, {right}) FROM bench.wide"
            if (
                bench.sql(route, f"{check} SETTINGS max_block_size = 64").output.split()
                != [str(count)] * 2
            ):
                sys.exit("bench.wide differs from its source.")
            yield f"{count:,} values, {route}", cost, within(cost, 400)


def mssql(bench: Bench) -> Rows:
    """A fifth of the rows from the SQL Server that DPONE_TEST_MSSQL_URL names, over HTTP."""
    if not (server := os.environ.get("DPONE_TEST_MSSQL_URL")):
        print("mssql is left out: DPONE_TEST_MSSQL_URL is not set.", file=sys.stderr)
        return
    rows, database = max(bench.rows // 5, 1), f"dpone_bench_{secrets.token_hex(4)}"
    url = urlsplit(server)._replace(path=f"/{database}").geturl()
    tools = {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    execute = partial(bench.measure, sys.executable, "-c", _IN_SQL_SERVER, environment=tools)
    execute(server, f"CREATE DATABASE {database}")
    try:
        odbc = execute(url, rows).output.strip()
        loop = bench.peer("pyodbc_loop", odbc)
        source = TABLE | {"type": "mssql", "table": {"schema": "dbo", "name": "orders"}}
        bench.pipeline("from_mssql", source, REFRESH)
        cost = bench.dpone("from_mssql", "HTTP", url)
    finally:
        execute(server, f"DROP DATABASE {database}")
    for table in ("pyodbc_loop", "from_mssql"):
        bench.verify("HTTP", table, rows)
    yield f"{rows:,} rows, pyodbc `fetchmany` loop", loop, ""
    yield f"{rows:,} rows, dpone", cost, times(cost.cpu, loop.cpu, "its CPU", 0.4)


def merge(bench: Bench) -> Rows:
    """Ten times the rows over HTTP: a first load, and then two merges of 10,000 recent changes."""
    rows, first = bench.rows * 10, {}
    bench.pipeline("plain", CHANGES, MERGE)
    small = bench.dpone("plain", "HTTP", bench.source(bench.rows).url)
    source = bench.source(rows)
    months = {"partition_by": "toYYYYMM(ordered_on)"}
    bench.pipeline("partitioned", CHANGES, MERGE, **months)
    for name in ("plain", "partitioned"):
        cost = first[name] = bench.dpone(name, "HTTP", source.url)
        growth = times(cost.seconds, small.seconds, "a tenth of the rows") + "; "
        notes = growth * (name == "plain") + within(cost, 400)
        yield f"first load of {rows:,} rows, {name}", cost, notes
    for batch, label in enumerate(("10,000 changes", "10,000 more"), 1):
        source.execute(orders.change(rows, batch, 10_000))
        for name, whole in first.items():
            cost = bench.dpone(name, "HTTP", source.url, anew=False)
            share = 100 * cost.seconds / whole.seconds
            yield f"{label}, {name}", cost, f"{share:.1f}% of it" + verdict(share, 5, "%")
    for name in first:
        bench.verify("HTTP", name, rows, source)


def wear(bench: Bench) -> Rows:
    """A scan after 200 merges of 200 changes, each on an embedded engine started just for it."""
    source = bench.source(bench.rows)
    bench.pipeline("worn", CHANGES, MERGE)
    bench.dpone("worn", "embedded", source.url)
    changes = [orders.change(bench.rows, batch, 200) for batch in range(1, 201)]
    connections = bench.connections("embedded", source.url)
    cost = bench.measure(sys.executable, "-c", _MERGES, *changes, environment=connections)
    bench.verify("embedded", "worn", bench.rows, source)
    yield "200 merges through `dpone.api`", cost, ""
    bench.pipeline("fresh", CHANGES, MERGE)
    bench.dpone("fresh", "embedded", source.url)
    bench.verify("embedded", "fresh", bench.rows, source)
    scans = {}
    for table in ("fresh", "worn"):
        scan = f"SELECT status, sum(amount), max(note) FROM bench.{table} GROUP BY 1 FORMAT Null"
        clock = "SELECT toUnixTimestamp64Micro(now64(6))"
        marks = list(map(int, bench.sql("embedded", *[clock, scan] * 15, clock).output.split()))
        scans[table] = min(end - start for start, end in pairwise(marks)) / 1e6
    yield "scan of a fresh copy", Cost(scans["fresh"]), ""
    yield "scan after them", Cost(scans["worn"]), times(scans["worn"], scans["fresh"], "fresh", 1.2)


# `wear` changes the table that the others read, so it comes last.
_IN_ORDER = (
    full,
    files,
    bucket,
    ledger,
    transform,
    unchanged,
    wide,
    mssql,
    capped,
    schema,
    flat,
    mirror,
    large_mirror,
    portable,
    rollup,
    merge,
    wear,
)
SCENARIOS = {scenario.__name__: scenario for scenario in _IN_ORDER}


def main() -> None:
    listed = "\n".join(f"  {name:<10} {each.__doc__}" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"scenarios:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="by default, all")
    parser.add_argument("--rows", type=int, default=5_000_000, help="by default, 5 million")
    parser.add_argument("--repeats", type=int, default=2, help="runs of which the best counts")
    parser.add_argument("--tables", type=int, default=100, help="in `schema`; by default, 100")
    parser.add_argument(
        "--no-dlt", action="store_true", help="leave dlt out of `bucket`, `schema` and `mirror`"
    )
    asked = parser.parse_args()
    if unknown := set(asked.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is called {unknown.pop()}")
    if min(asked.rows, asked.repeats, asked.tables) < 1:
        parser.error("--rows, --repeats and --tables must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.update(AWS)
    quick = {"wal_level": "minimal", "max_wal_senders": "0", "maintenance_work_mem": "512MB"}
    with (
        tempfile.TemporaryDirectory(prefix="dpone-bench-") as folder,
        postgres_server(**quick) as postgres,
        listener({"capped": User({"max_memory_usage": CAP})}) as clickhouse,
    ):
        bench = Bench(
            Path(folder),
            postgres,
            clickhouse,
            asked.rows,
            asked.repeats,
            asked.tables,
            not asked.no_dlt,
        )
        for route in ("HTTP", "embedded"):
            bench.sql(route, "CREATE DATABASE bench")
        print("| Scenario | Load | Seconds | Client CPU | Peak MB | Ratio |")
        print("|---|---|--:|--:|--:|---|")
        for name in (name for name in SCENARIOS if name in (asked.scenarios or SCENARIOS)):
            for label, (seconds, cpu, megabytes, _), notes in SCENARIOS[name](bench):
                client = f"{cpu:.2f} | {megabytes:.0f}" if cpu else " |"
                wall = f"{seconds:.{2 if seconds >= 0.5 else 3}f}"
                print(f"| {name} | {label} | {wall} | {client} | {notes} |", flush=True)


if __name__ == "__main__":
    main()
