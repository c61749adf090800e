"""Loads from S3, as moto plays it on loopback, and how each kind of bucket is named."""

import gzip
import io
import json
import threading
import zipfile
from datetime import timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpone.contracts.bindings import Bindings, Connection, EnvSecret
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import ConnectionRef
from dpone.runtime import run
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.sources.file import bucket as buckets
from dpone.runtime.sources.file import bucket_login
from testbed import bucket as moto
from testbed.fixtures_loads import append, file, step

LAKE = ConnectionRef(name="lake", type="file")
embedded = pytest.mark.parametrize("dw", ["embedded"], indirect=True)


@pytest.fixture
def s3(monkeypatch):
    with moto.bucket() as bucket:
        for name, value in {**moto.ENVIRONMENT, "DPONE_CONN_LAKE": bucket.url("prod")}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(bucket_login, "FIRST_PAUSE", timedelta(milliseconds=1))
        monkeypatch.setattr(run, "FIRST_BACK_OFF_SECONDS", 0)
        yield bucket


def lake(path="in/**/*.csv", **options):
    return file(path, bucket=LAKE, **options)


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), row_group_size=500)
    return sink.getvalue()


@embedded
def test_each_object_loads_once_however_late_it_comes(dw, s3):
    load = append(lake())
    s3.put("prod/in/day=2024-01-02/a b%3A+é.csv", "id\n2\n")
    for key in ("prod/in/", "prod/in/_temporary/0/x.csv", "prod/in2/x.csv", "production/in/x.csv"):
        s3.put(key, "" if key.endswith("/") else "id\n9\n")
    dw.load(load)
    assert s3.fetched() == ["prod/in/day=2024-01-02/a b%3A+é.csv"]
    s3.put("prod/in/day=2024-01-01/a.csv", "id\n1\n")
    assert dw.load(load).rows_read == 1
    assert s3.fetched() == ["prod/in/day=2024-01-01/a.csv"]
    s3.put("prod/in/day=2024-01-01/a.csv", "id\n3\n")  # At the same size, and in the same second.
    dw.load(load)
    assert dw.rows("day, id") == ["2024-01-01|3", "2024-01-02|2"]
    s3.fetched()
    assert (dw.load(load).status, s3.fetched()) == ("unchanged", [])


@embedded
def test_a_key_that_is_no_path_is_named(dw, s3):
    s3.put("prod/in//a.csv", "id\n1\n")
    assert "prod/in//a.csv" in str(dw.refuse(append(lake()), "DPONE_FILE_UNREADABLE"))


@pytest.mark.slow
@embedded
@pytest.mark.parametrize(
    ("odd", "columns", "last"),
    [
        ({"id": [99]}, None, "99"),
        ({"id": [99], "v": ["x"]}, None, "99|x"),
        ({"id": [99], "v": ["x"]}, ("id", "v"), "99|x"),
    ],
)
def test_a_few_footers_give_the_types_unless_another_object_differs(dw, s3, odd, columns, last):
    for number in range(15):  # The footers of the even ones are read first.
        s3.put(f"prod/in/{number:02}.parquet", parquet(**odd if number == 5 else {"id": [number]}))
    report = dw.load(step(lake("in/*.parquet", columns=columns)))
    rows = dw.rows(", ".join(odd))
    assert (report.rows_read, len(rows)) == (15, 15) and last in rows
    footers = [request for request in s3.requests if request.path.endswith("/03.parquet")]
    assert len(odd) > 1 or len(footers) == 1


@embedded
def test_a_listing_goes_past_its_first_page(dw, s3):
    for number in range(1001):
        s3.put(f"prod/in/{number:04}.csv", f"id\n{number}\n")
    dw.load(append(lake("in/*.csv")))
    s3.put("prod/in/0000a.csv", "id\n1001\n")
    assert dw.load(append(lake("in/*.csv"))).rows_read == 1
    assert dw.rows("count(), uniqExact(id)") == ["1002|1002"]


@embedded
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.zip"])
def test_a_large_object_comes_in_pieces(dw, s3, monkeypatch, name):
    monkeypatch.setattr(buckets, "PIECE_BYTES", 1500)
    text = "\n".join(["id", *map(str, range(2000))]).encode()
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packing:
        packing.writestr("a.csv", text)
    others = {"a.csv.gz": gzip.compress(text), "a.zip": archive.getvalue()}
    s3.put(f"prod/{name}", (others | {"a.parquet": parquet(id=range(2000))}).get(name, text))
    dw.load(step(lake(name)))
    assert dw.rows("count(), sum(id)") == ["2000|1999000"]
    gets = [request for request in s3.requests if request.method == "GET"]
    assert len(gets) > 2 and all(get.if_match for get in gets)
    s3.fault = lambda request, _: moto.refusal(403, "AccessDenied") if request.range else None
    dw.refuse(step(lake(name)), "DPONE_BUCKET_DENIED")


@embedded
@pytest.mark.parametrize("obeys_if_match", [True, False])
def test_an_object_that_is_overwritten_during_a_read_gives_its_new_rows(
    dw, s3, monkeypatch, obeys_if_match
):
    monkeypatch.setattr(buckets, "PIECE_BYTES", 100)
    s3.put("prod/a.csv", "v\n" + "oak\n" * 100)
    pending = ["v\n" + "elm\n" * 100]

    def overwrite(request, _):
        if pending and request.range and request.range.ranges[0][0]:
            s3.put("prod/a.csv", pending.pop())
        if not obeys_if_match:
            request.environ.pop("HTTP_IF_MATCH", None)

    s3.fault = overwrite
    dw.load(append(lake("a.csv")), retries=1)
    assert dw.rows("v, count() OVER ()") == ["elm|100"] * 100


def _cut_short(answer):
    answer.data, answer.content_length = answer.data[:-3], len(answer.data)
    answer.headers["Connection"] = "close"
    answer.response = _then_hang_up(answer.data)
    return answer


def _then_hang_up(data):
    yield data
    raise ConnectionError


FAULTS = {
    "throttled": (lambda _: moto.refusal(503, "SlowDown"), "UNAVAILABLE"),
    "denied": (lambda _: moto.refusal(403, "AccessDenied"), "DENIED"),
    "cut short": (lambda answer: _cut_short(answer()), "UNAVAILABLE"),
}


@embedded
@pytest.mark.parametrize("during", ["listing", "read"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bucket_that_fails_part_way_changes_nothing(dw, s3, monkeypatch, fault, during):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    monkeypatch.setattr(bucket_login, "RETRIES", 2)
    load, (strike, code) = append(lake()), FAULTS[fault]
    s3.put("prod/in/0.csv", "id\n1000\n")
    dw.load(load)
    for number in (1, 2, 3):
        s3.put(f"prod/in/{number}.csv", f"id\n{number}000\n")

    def is_struck(request):
        return (
            "continuation-token" in request.args if during == "listing" else "3.csv" in request.path
        )

    s3.fault = lambda request, answer: strike(answer) if is_struck(request) else None
    problem = dw.refuse(load, f"DPONE_BUCKET_{code}")
    assert problem.retryable == (code == "UNAVAILABLE") and moto.SECRET not in problem.message
    # A fault that passes is waited out.
    strikes = count(0 if fault == "throttled" else 2)
    s3.fault = lambda r, answer: strike(answer) if is_struck(r) and next(strikes) < 2 else None
    dw.load(load)
    assert dw.rows("id") == ["1000", "1000", "2000", "3000"]


@embedded
@pytest.mark.parametrize("path", ["t/**/*.parquet", "t/day=1/*.parquet", "t/*.parquet"])
def test_a_delta_table_is_refused(dw, s3, monkeypatch, path):
    for key in ("prod/t/day=1/a.parquet", "prod/t/a.parquet"):
        s3.put(key, parquet(id=[1]))
    for folder_and_marker in ("prod/t/spark.parquet/", "prod/t/spark.parquet/_SUCCESS"):
        s3.put(folder_and_marker, "")
    dw.load(step(lake(path)))
    s3.put("prod/t/_delta_log/00000000000000000000.json", "{}")
    assert "deltaLake()" in dw.refuse(step(lake(path)), "DPONE_FILE_IN_TABLE").fixes[0].description
    monkeypatch.setenv("DPONE_CONN_LAKE", s3.url("prod/t/day=1"))
    dw.refuse(step(lake("**/*.parquet")), "DPONE_FILE_IN_TABLE")


@embedded
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_objects_are_fetched_several_at_a_time(dw, s3, format):
    """No object is sent until three are asked for, so one at a time would break the barrier."""
    for number in range(12):
        content = f"id\n{number}\n" if format == "csv" else parquet(id=[number])
        s3.put(f"prod/in/{number:02}.{format}", content)
    together, asked = threading.Barrier(3, timeout=10), count()

    def wait_for_others(request, _):
        is_whole_object = request.method == "GET" and not (request.args or request.range)
        if is_whole_object and next(asked) < together.parties:
            together.wait()

    s3.fault = wait_for_others
    assert dw.load(step(lake(f"in/*.{format}"))).rows_read == 12
    assert next(asked) >= 12 and not together.broken


@embedded
def test_what_is_not_there_is_named(dw, s3, monkeypatch):
    assert f"s3://{s3.name}/prod/" in dw.refuse(step(lake("a.csv")), "DPONE_FILE_NOT_FOUND").message
    assert [w.code for w in dw.load(append(lake())).warnings] == ["DPONE_FILE_NO_MATCH"]
    monkeypatch.setenv("DPONE_CONN_LAKE", s3.url().replace(s3.name, "misspelt"))
    dw.refuse(append(lake()), "DPONE_BUCKET_NOT_FOUND")
    monkeypatch.setenv("DPONE_CONN_LAKE", f"{s3.url()}&regoin=x")
    assert "regoin" in dw.refuse(append(lake()), "DPONE_CONNECTION_INVALID").message


@embedded
@pytest.mark.parametrize("way", ["entry", "airflow", "profile"])
def test_keys_come_from_an_entry_from_airflow_or_from_a_profile(dw, s3, monkeypatch, tmp_path, way):
    monkeypatch.delenv("DPONE_CONN_LAKE")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    s3.put("prod/a.csv", "id\n1\n")
    entry = {"region": moto.REGION, "endpoint": s3.endpoint}
    if way == "entry":
        monkeypatch.setenv("LAKE_SECRET", moto.SECRET)
        entry |= {"username": moto.KEY, "password": EnvSecret(env="LAKE_SECRET")}
    elif way == "airflow":
        extra = {"region_name": moto.REGION, "endpoint_url": s3.endpoint, "config_kwargs": {"a": 1}}
        given = {"conn_type": "aws", "login": moto.KEY, "password": moto.SECRET, "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_AWS", json.dumps(given))
        entry = {"airflow": "aws"}
    else:
        keys = f"[etl]\naws_access_key_id={moto.KEY}\naws_secret_access_key={moto.SECRET}"
        (tmp_path / "keys").write_text(keys)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        entry |= {"options": {"profile": "etl"}}
    listed = Connection(type="s3", bucket=s3.name, prefix="/prod/", **entry)
    dw.bindings = dw.bindings.model_copy(update={"connections": {"lake": listed}})
    assert dw.load(step(lake("a.csv"))).target_rows == 1
    assert all(moto.KEY in request.headers["Authorization"] for request in s3.requests)
    assert not any("X-Amz-Security-Token" in request.headers for request in s3.requests)


HERE = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("given", "type", "config"),
    [
        (f"az://acct:a2V5@box/p?endpoint={HERE}", "azure", {"account_key": "a2V5"}),
        (f"gs://box/p?endpoint={HERE}&bearer_token=t", "gcs", {"base_url": HERE}),
        (
            {"conn_type": "wasb", "host": HERE, "login": "acct", "password": "a2V5"},
            "azure",
            {"account_name": "acct", "account_key": "a2V5", "endpoint": HERE},
        ),
        (
            {
                "conn_type": "wasb",
                "extra": {
                    "connection_string": f"AccountName=a;AccountKey=aw==;BlobEndpoint={HERE}"
                },
            },
            "azure",
            {"account_name": "a", "account_key": "aw==", "endpoint": HERE},
        ),
    ],
)
def test_a_client_is_made_for_the_other_clouds(given, type, config):
    """It sends nothing."""
    if isinstance(given, str):
        endpoint = resolve(LAKE, Bindings(file_root="/"), {"DPONE_CONN_LAKE": given})
    else:
        endpoint = _through_airflow(type, given)
    assert (endpoint.type, endpoint.host, endpoint.database) == (type, "box", "p")
    assert config.items() <= bucket_login.log_in(endpoint).config.items()


def _through_airflow(type, given):
    listed = {"lake": Connection(type=type, airflow="x", bucket="box", prefix="p")}
    bindings = Bindings(file_root="/", connections=listed)
    return resolve(LAKE, bindings, {"AIRFLOW_CONN_X": json.dumps(given)})


def test_airflow_log_ins_are_translated_or_refused():
    google = {"conn_type": "google_cloud_platform"}
    key = {"extra__google_cloud_platform__keyfile_dict": {"a": 1}, "num_retries": 5}
    options = _through_airflow("gcs", google | {"extra": key}).options
    assert options == {"service_account_key": '{"a": 1}'}
    application = {"host": "acct.blob.core.windows.net", "login": "app", "password": "s"}
    azure = application | {"conn_type": "wasb", "extra": {"tenant_id": "t"}}
    assert _through_airflow("azure", azure).options == (
        {"tenant_id": "t", "client_id": "app", "client_secret": "s", "account_name": "acct"}
    )
    with pytest.raises(DponeError, match="impersonation_chain"):
        _through_airflow("gcs", google | {"extra": {"impersonation_chain": "x"}})
    with pytest.raises(DponeError, match="used as file, but AIRFLOW_CONN_X gives postgres"):
        _through_airflow("s3", {"conn_type": "postgres"})
