"""The scenarios `mirror` and `large_mirror`: changes found by row versions and by the log."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import orders
from bench import Bench, Cost, Rows, best_of, times, within

from testbed.postgres import Postgres, postgres_server

_MEANS = {"row versions": "by_versions", "the log": "by_log"}
_STAMP = "updated_at = localtimestamp"


def mirror(bench: Bench) -> Rows:
    """Mirrors with nothing new, 10,000 scattered changes, and a million; and dlt's merge."""
    rows, step = bench.rows, max(bench.rows // 10_000, 3)
    updates = f"UPDATE orders SET amount = amount + 1, {_STAMP} WHERE"
    changes = [
        ("nothing new", lambda _: "SELECT", (None, None)),
        ("10,000 updates", lambda n: f"{updates} id % {step} = {n}", (0.3, 0.3)),
        ("10,000 inserts, updates and deletes", lambda n: _mixed(rows, n, rows), (0.6, 0.3)),
        ("a fifth of the rows updated", lambda n: f"{updates} id % 5 = {n % 5}", (1.5, 1.5)),
    ]
    with _source(bench, rows) as source, tempfile.TemporaryDirectory() as home:
        base = best_of([bench.best(partial(_run, bench, source, m, anew=True)) for m in _MEANS])
        yield "first load", base, within(base, 250)
        if bench.with_dlt:
            source.execute("CREATE INDEX ON orders (updated_at)")
            bench.sql("HTTP", "CREATE DATABASE mirror_dlt")
            bench.run_peer("dlt_schema", "mirror_dlt", source.url, Path(home))
            _run(bench, source, "the log")
        for label, change, targets in changes:
            costs, dlt = {means: [] for means in _MEANS}, []
            for batch in range(1, bench.repeats + 1):
                source.execute(change(batch))
                for means, table in _MEANS.items():
                    costs[means].append(_run(bench, source, means))
                    bench.compare(f"bench.{table}", source)
                if bench.with_dlt and "10,000" in label:
                    dlt.append(bench.run_peer("dlt_schema", "mirror_dlt", source.url, Path(home)))
            for means, most in zip(_MEANS, targets, strict=True):
                cost = best_of(costs[means])
                ratio = times(cost.seconds, base.seconds, "the first load", most)
                yield f"{label}, by {means}", cost, f"{ratio}; {within(cost, 250)}"
            if dlt:
                ratio = times(best_of(dlt).seconds, base.seconds, "dpone's first load")
                yield f"{label}, dlt's merge by a cursor, which misses deletes", best_of(dlt), ratio


def large_mirror(bench: Bench) -> Rows:
    """Ten times the rows, by the log: 10,000 changes among the newest rows, and all over."""
    rows, batches = 10 * bench.rows, count(1)
    with _source(bench, rows) as source:

        def changed(among: int) -> Cost:
            source.execute(_mixed(rows, next(batches), among))
            return _run(bench, source, "the log")

        first = _run(bench, source, "the log")
        yield f"first load of {rows:,} rows", first, within(first, 250)
        spreads = {"among the newest rows": min(orders.RECENT, rows), "scattered": rows}
        for label, among in spreads.items():
            cost = bench.best(partial(changed, among))
            ratio = f"{cost.seconds / first.seconds:.3f}× the first load (target 0.04×: "
            met = "met" if cost.seconds <= 0.04 * first.seconds else "**missed**"
            yield f"10,000 inserts, updates and deletes, {label}", cost, f"{ratio}{met})"
        bench.compare("bench.by_log", source)


def _mixed(rows: int, batch: int, among: int) -> str:
    """A third each, with the updates and deletes spread evenly over the newest `among` rows."""
    step = max(among // 3_333, 5)
    spread = f"SELECT generate_series({rows - among} + {{}}, {rows}, {step})"
    first = rows + (batch - 1) * 3_334 + 1
    return f"""
        INSERT INTO orders SELECT {", ".join(list(orders.TYPES)[:-1])}, localtimestamp
        FROM ({orders.in_postgres(rows, first, first + 3_333)}) AS new;
        UPDATE orders SET amount = 1, {_STAMP} WHERE id = ANY(ARRAY({spread.format(2 * batch)}));
        DELETE FROM orders WHERE id = ANY(ARRAY({spread.format(2 * batch + 1)}))"""


@contextmanager
def _source(bench: Bench, rows: int) -> Iterator[Postgres]:
    """A server of its own, since the shared one writes too little to its log."""
    with postgres_server(maintenance_work_mem="512MB") as source:
        source.execute(f"CREATE TABLE orders AS {orders.in_postgres(rows, 1, rows)}")
        source.execute("ALTER TABLE orders ADD PRIMARY KEY (id)")
        source.execute("VACUUM ANALYZE orders")
        strategy = orders.MERGE | {"delete_missing": True}
        bench.pipeline("by_versions", orders.TABLE, strategy)
        bench.pipeline("by_log", orders.TABLE | {"options": {"changes": "log"}}, strategy)
        places = bench.connections("HTTP", source.url)
        bench.command("changes", "setup", "by_log", "--apply", environment=places)
        yield source
        bench.sql("HTTP", *(f"DROP TABLE IF EXISTS bench.{name} SYNC" for name in _MEANS.values()))


def _run(bench: Bench, source: Postgres, means: str, *, anew: bool = False) -> Cost:
    return bench.dpone(_MEANS[means], "HTTP", source.url, anew=anew)
