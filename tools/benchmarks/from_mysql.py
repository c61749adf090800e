"""Times loads from MariaDB beside dlt's and ClickHouse's own, and checks every loaded row.

Run it as `PYTHONPATH=tools python tools/benchmarks/from_mysql.py`.
"""

import argparse
import signal
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import orders
from bench import Bench, Cost, Rows, times, within

from testbed.clickhouse import listener
from testbed.mysql import MySql, mariadb_server

_TABLE = """
SET sql_log_bin = 0;
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int, status varchar(10), note varchar(40),
  amount decimal(18, 2), is_gift bool, ordered_on date, updated_at datetime(6));
"""
_INSERT = """
INSERT INTO orders SELECT seq, seq * 7919 % 100003,
  ELT(seq % 4 + 1, 'new', 'paid', 'shipped', 'returned'),
  IF(seq % 10 > 0, CONCAT('note ', MD5(seq)), NULL), seq * 31 % 1000000 * 0.01, seq % 2 = 0,
  '2024-01-01' + INTERVAL seq % 700 DAY, '2024-01-01' + INTERVAL seq * 7000123 MICROSECOND
FROM seq_{}_to_{}
"""


class FromMySql(Bench):
    def pull(self, source: MySql, table: str = "orders") -> str:
        return super().pull(source, table).replace("postgresql", "mysql", 1)


def loads(bench: Bench, source: MySql) -> Rows:
    table = {"schema": source.database, "name": "orders"}
    reading = {"type": "mysql", "connection_ref": "shop", "table": table}

    pull = bench.bare("HTTP", "pulled", f"SELECT * FROM {bench.pull(source)}")
    bench.verify("HTTP", "pulled", bench.rows)
    yield "ClickHouse's `mysql()`", pull, ""
    against = [(pull.seconds, "the pull", 1.3)]
    if bench.with_dlt:
        dlt = bench.best(partial(bench.peer, "dlt", source.url.replace(":", "+pymysql:", 1)))
        bench.verify("HTTP", "dlt", bench.rows)
        yield "dlt with connectorx", dlt, ""
        against.append((dlt.seconds, "dlt", 0.5))
    bench.pipeline("orders", reading, orders.REFRESH)
    cost = bench.best(partial(bench.dpone, "orders", "HTTP", source.url))
    bench.verify("HTTP", "orders", bench.rows)
    notes = [*(times(cost.seconds, *each) for each in against), within(cost, 250)]
    yield "dpone, HTTP", cost, "; ".join(notes)

    mirror = orders.MERGE | {"delete_missing": True}
    bench.pipeline("mirrored", reading | {"options": {"changes": "log"}}, mirror)
    first = bench.best(partial(bench.dpone, "mirrored", "HTTP", source.url))
    yield "a mirror by the log: first load", first, within(first, 250)
    step, batches = max(bench.rows // 10_000, 3), count()

    def mixed(batch: int) -> list[str]:
        updated, deleted = (range(2 * batch + n, bench.rows, 3 * step) for n in (1, 2))
        new = bench.rows + batch * (len(updated) + 1)
        return [
            _INSERT.format(new + 1, new + len(updated)),
            f"UPDATE orders SET amount = 1 WHERE id IN ({', '.join(map(str, updated))})",
            f"DELETE FROM orders WHERE id IN ({', '.join(map(str, deleted))})",
        ]

    def singly(batch: int) -> list[str]:
        keys = range(2 * batch + 1, bench.rows, step)
        return [f"UPDATE orders SET amount = 2 WHERE id = {key}" for key in keys]

    def changed(statements: Callable[[int], list[str]]) -> Cost:
        source.execute(";".join(statements(next(batches))))
        cost = bench.dpone("mirrored", "HTTP", source.url, anew=False)
        bench.compare("bench.mirrored", source)
        return cost

    for label, statements in [
        ("nothing new", lambda _: ["DO 0"]),
        ("10,000 inserts, updates and deletes", mixed),
        ("10,000 updates, each a transaction", singly),
    ]:
        cost = bench.best(partial(changed, statements))
        yield label, cost, times(cost.seconds, first.seconds, "the first load", 0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=5_000_000, help="at most 5 million, the default"
    )
    parser.add_argument("--repeats", type=int, default=2, help="runs of which the best counts")
    parser.add_argument("--no-dlt", action="store_true", help="leave dlt out")
    asked = parser.parse_args()
    if not (0 < asked.rows <= 5_000_000 and asked.repeats > 0):
        parser.error("--rows is from 1 to 5 million, and --repeats at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    roomy = {"innodb_buffer_pool_size": "1G", "innodb_log_file_size": "512M"}
    with (
        tempfile.TemporaryDirectory(prefix="dpone-bench-") as folder,
        mariadb_server(**roomy, default_time_zone="+00:00") as server,
        server.fresh_database() as source,
        listener() as clickhouse,
    ):
        source.execute(_TABLE + _INSERT.format(1, asked.rows))
        bench = FromMySql(
            Path(folder), source, clickhouse, asked.rows, asked.repeats, 1, not asked.no_dlt
        )
        bench.sql("HTTP", "CREATE DATABASE bench")
        print("| Load | Seconds | Client CPU | Peak MB | Ratio |\n|---|--:|--:|--:|---|")
        for label, (seconds, cpu, megabytes, _), notes in loads(bench, source):
            client = f"{cpu:.2f} | {megabytes:.0f}" if cpu else " |"
            print(f"| {label} | {seconds:.2f} | {client} | {notes} |", flush=True)


if __name__ == "__main__":
    main()
