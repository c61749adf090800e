"""The scenarios `bucket` and `ledger`: Parquet objects in S3, and one new file among many."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import orders
import urllib3
from bench import Bench, Cost, Rows, times, verdict, within

# For this process and all that it starts, so that no client looks for keys anywhere else.
AWS = {
    "AWS_ACCESS_KEY_ID": "bench",
    "AWS_SECRET_ACCESS_KEY": "bench-secret",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
OBJECTS = 50
_KEYS = AWS["AWS_ACCESS_KEY_ID"], AWS["AWS_SECRET_ACCESS_KEY"]
_LISTING = """
import pathlib, sys, time
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file import open_files
started = time.perf_counter()
with open_files(FileSource(path=sys.argv[1]), pathlib.Path()):
    print(time.perf_counter() - started)
"""


def bucket(bench: Bench) -> Rows:
    """Parquet objects in S3, as moto plays it on loopback, into the listener."""
    typed = ", ".join(f"CAST({name} AS {of}) AS {name}" for name, of in orders.TYPES.items())
    rows = f"SELECT {typed} FROM {orders.in_clickhouse(bench.rows, bench.rows)}"
    with _moto() as endpoint:

        def s3(name: str) -> str:
            return "s3('{}/lake/orders/{}.parquet', '{}', '{}', Parquet)".format(
                endpoint, name, *_KEYS
            )

        by_object = f"PARTITION BY intDiv((id - 1) * {OBJECTS}, {bench.rows})"
        bench.sql("HTTP", f"INSERT INTO FUNCTION {s3('{_partition_id}')} {by_object} {rows}")
        own = bench.bare("HTTP", "pulled", f"SELECT * FROM {s3('*')}")
        bench.verify("HTTP", "pulled", bench.rows)
        yield "ClickHouse's `s3()`", own, ""
        notes = [(own.seconds, "`s3()`", 1.5)]
        if bench.with_dlt:
            dlt = bench.peer("dlt_bucket", endpoint)
            bench.verify("HTTP", "dlt_bucket", bench.rows)
            yield "dlt's filesystem source", dlt, ""
            notes.append((dlt.seconds, "dlt", 0.6))
        source = {"type": "file", "connection_ref": "shop", "path": "orders/*.parquet"}
        url = "s3://{}:{}@lake?region={}&endpoint={}".format(*_KEYS, AWS["AWS_REGION"], endpoint)
        for mode in ("full_refresh", "incremental_append"):
            bench.pipeline(mode, source, {"mode": mode})
            cost = bench.best(partial(bench.dpone, mode, "HTTP", url))
            bench.verify("HTTP", mode, bench.rows)
            told = [*(times(cost.seconds, *each) for each in notes), within(cost, 400)]
            yield f"dpone, `{mode}`", cost, "; ".join(told)


def ledger(bench: Bench) -> Rows:
    """One new file in a folder of 100, and in one of 10,000: a file for each 500 of `--rows`."""
    costs = []
    for count in (100, max(bench.rows // 500, 200)):
        name = f"among_{count}"
        (folder := bench.folder / name).mkdir()
        bench.pipeline(
            name, {"type": "file", "path": f"{name}/*.csv"}, {"mode": "incremental_append"}
        )

        def deliver(files: int, folder=folder, name=name) -> Cost:
            first = len(list(folder.iterdir()))
            for number in range(first, first + files):
                lines = (f"{number * 10 + row},2024-01-05,{row}.50\n" for row in range(10))
                (folder / f"{number:06}.csv").write_text("id,day,amount\n" + "".join(lines))
            time.sleep(2)  # A file that is younger is compared by its bytes once more.
            return bench.dpone(name, "HTTP", anew=False)

        yield f"first load of {count:,} files", deliver(count), ""
        costs.append(cost := bench.best(partial(deliver, 1)))
        loaded = bench.sql("HTTP", f"SELECT count(), uniqExact(id) FROM bench.{name}").output
        if set(loaded.split()) != {str(10 * (count + bench.repeats))}:
            sys.exit(f"bench.{name} has these rows and keys: {loaded}")
        listing = float(bench.measure(sys.executable, "-c", _LISTING, f"{name}/*.csv").output)
        ratio = (cost.seconds - listing) / costs[0].seconds
        told = f"less {listing:.2f} s of listing, {ratio:.2f}× that" + verdict(ratio, 2, "×")
        yield f"one new among {count:,}", cost, told * (len(costs) > 1)


@contextmanager
def _moto() -> Iterator[str]:
    """In a process of its own, since a child's peak memory would count this one's."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            patiently = urllib3.Retry(60, backoff_factor=0.1, backoff_max=1)
            urllib3.request("PUT", f"http://127.0.0.1:{port}/lake", retries=patiently)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
