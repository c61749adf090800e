"""A project that reads a bucket, through each command that touches its source."""

import json

import pytest

from dpone.cli.main import invoke
from testbed import bucket as moto

SOURCE = {
    "type": "file",
    "connection_ref": "lake",
    "path": "orders/day={interval_start:%Y-%m-%d}/*.csv",
    "options": {"file_column": "source_file", "names": ["id"], "quote": "none", "escape": "\\"},
}
SINK = {
    "type": "clickhouse",
    "connection_ref": "dw",
    "table": {"schema": "raw", "name": "orders"},
    "strategy": {"mode": "incremental_append"},
}
DAYS = "--interval-start", "2024-01-01", "--interval-end", "2024-01-03"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {**moto.ENVIRONMENT, "LAKE_SECRET": moto.SECRET}.items():
        monkeypatch.setenv(name, value)
    with moto.bucket() as bucket:
        lake = {"type": "s3", "bucket": bucket.name, "prefix": "prod", "endpoint": bucket.endpoint}
        lake |= {"region": moto.REGION, "username": moto.KEY, "password": {"env": "LAKE_SECRET"}}
        connections = {"lake": lake, "dw": {"type": "clickhouse", "embedded": "data"}}
        write(tmp_path / "dpone.yaml", schema="dpone.project.v1")
        write(
            tmp_path / "environments/dev.yaml",
            schema="dpone.environment.v1",
            connections=connections,
        )
        pipeline(tmp_path, SOURCE)
        yield bucket


def write(path, **document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def pipeline(root, source):
    processes = [{"name": "orders", "source": source, "sink": SINK}]
    path = root / "pipelines/orders/pipeline.yaml"
    write(path, kind="dpone.flow.v1", metadata={"id": "orders"}, processes=processes)


@pytest.fixture
def dpone(capsys):
    def dpone(*words, status=0):
        ended, said = invoke(words), "".join(capsys.readouterr())
        assert ended == status and moto.SECRET not in said, said
        return said

    return dpone


@pytest.mark.slow
def test_from_check_to_a_full_refresh(s3, dpone, tmp_path):
    for day in (1, 2):
        s3.put(f"prod/orders/day=2024-01-0{day}/a.csv", f"{day}\n")
    dpone("check", "--live")
    assert "on lake" in dpone("plan", "orders")
    dpone("run", *DAYS)
    assert "2 files loaded, the latest orders/day=2024-01-02/a.csv" in dpone("status")
    dpone("verify", *DAYS)
    dpone("check", "--live")
    dpone("docs")
    s3.delete("prod/orders/day=2024-01-01/a.csv")
    assert "--drop-archived" in dpone("run", *DAYS, "--full-refresh", status=4)
    dpone("run", *DAYS, "--full-refresh", "--drop-archived")
    rows = dpone("query", "SELECT concat(id, ' ', source_file) FROM raw.orders")
    assert "2 orders/day=2024-01-02/a.csv" in rows and "01-01" not in rows

    s3.fetched()
    (tmp_path / "rows.csv").write_text("7\n")
    case = {"input": {"fixture": "../rows.csv"}, "expect": {"rows": 1}}
    write(tmp_path / "tests/orders.test.yaml", kind="dpone.test.v1", pipeline="orders", **case)
    dpone("test")
    assert not s3.requests


@pytest.mark.slow
def test_totals_load_on_request_and_from_any_fixture(s3, dpone, tmp_path):
    rows = "region,amount\nNorth,2\nSouth,3\nWest,4\nTotal,9\n"
    s3.put("prod/sales.csv", rows)
    source = {"type": "file", "connection_ref": "lake", "path": "sales.csv"}
    pipeline(tmp_path, source)
    assert "keep_totals" in dpone("run", status=1)
    pipeline(tmp_path, source | {"options": {"keep_totals": True}})
    dpone("run")
    assert "18" in dpone("query", "SELECT sum(amount) FROM raw.orders")
    (tmp_path / "rows.csv").write_text(rows)
    case = {"input": {"fixture": "../rows.csv"}, "expect": {"output_fixture": "../rows.csv"}}
    write(tmp_path / "tests/orders.test.yaml", kind="dpone.test.v1", pipeline="orders", **case)
    dpone("test")


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"path": "{interval_start:DateTime}.csv"}, "{interval_start:%Y-%m-%d}"),
        ({"path": "s3://landing/a.csv"}, "connection_ref"),
        ({"connection_ref": "dw"}, "as clickhouse, not as file"),
        ({"options": {"sheet": "a"}}, "for csv files"),
        ({"options": {"member": "a"}}, "without a zip archive"),
        ({"options": {"quote": "ab"}}, "one punctuation mark"),
    ],
)
def test_check_finds_mistakes_in_a_file_source(s3, dpone, tmp_path, changes, says):
    pipeline(tmp_path, SOURCE | changes)
    assert says in dpone("check", status=4 if "://" in changes.get("path", "") else 1)
