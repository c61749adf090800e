"""The SQL Server source with both real drivers, against a scripted peer that runs no SQL."""

# ruff: noqa: F811

import json
import re
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import QuerySource, Table, TableSource
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.sources import locks
from dpone.runtime.sources import mssql as database
from dpone.runtime.sources.mssql.session import SqlServerSession
from dpone.runtime.sources.mssql.types import ServerColumn
from testbed.fixtures_mssql import CONNECTION, SqlServer, at_port, driver, peer  # noqa: F401
from testbed.relay import relay
from testbed.tds import Error, plan, tds_peer

TABLE = TableSource(connection=CONNECTION, table=Table(schema_name="dbo", name="t"))
ROWS = [(1, "one"), (2, "two")]
SELECT = r"SELECT \[id\], "


@pytest.fixture
def at(peer, driver):
    """The peer's endpoint, with these options."""
    peer.rows = ROWS
    return lambda **options: at_port(peer.port, driver, **options).endpoint


def read(endpoint, source=TABLE):
    with database.open_reader(source, endpoint) as reader:
        batches = reader.read(reader.describe({}), None)
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def refusal(call, *arguments):
    with pytest.raises(DponeError) as caught:
        call(*arguments)
    return caught.value


def remedy(error):
    return error.problems[0].fixes[0].description


@pytest.mark.parametrize(
    ("receipt", "said"),
    [([(3, 0)], "2 of its 3 rows arrived"), ([(2, 601)], "error 601"), (None, "never arrived")],
)
def test_rows_count_only_if_the_servers_account_agrees(peer, at, receipt, said):
    with closing(SqlServerSession(at())) as session:
        peer.script["ROWCOUNT_BIG"] = receipt
        fields = [ServerColumn("id", "bigint"), ServerColumn("body", "nvarchar", 9)]
        assert said in str(refusal(list, session.stream("SELECT * FROM [dbo].[t]", fields)))


@pytest.mark.parametrize(("number", "code"), [(8134, "QUERY_FAILED"), (1222, "LOCKED")])
@pytest.mark.parametrize("rows", [ROWS * 3000, [(1, "x" * 3000)] * 9], ids=["short", "max"])
def test_an_error_after_some_rows_fails_the_read_for_good(peer, at, rows, number, code):
    peer.body_length = -1 if len(rows[0][1]) > 100 else 100
    peer.script[r"NOT \(ISNULL" if peer.body_length < 0 else SELECT] = [*rows, Error(number, "No.")]
    error = refusal(read, at())
    assert (error.code, error.retryable) == (f"DPONE_SOURCE_{code}", False)


@pytest.mark.slow
def test_closing_a_session_cancels_a_fetch_that_waits_for_rows(peer, driver):
    peer.rows = [(n, "x") for n in range(9000)]
    fields = [ServerColumn("id", "bigint"), ServerColumn("body", "nvarchar", 9)]
    with ThreadPoolExecutor(1) as pool, relay(peer.port) as link:
        with closing(SqlServerSession(at_port(link.port, driver).endpoint)) as session:
            link.cut("[dbo]".encode("utf-16-le"), 20_000, "stall")
            reading = pool.submit(list, session.stream("SELECT * FROM [dbo].[t]", fields))
            with pytest.raises(TimeoutError):
                reading.result(0.5)
        assert reading.exception(30).code == "DPONE_SOURCE_CANCELLED"
        assert peer.cancelled.wait(30)


@pytest.mark.parametrize(
    ("sessions", "said"),
    [
        ([(77, "app", "Billing")], "waits for a lock on dbo.u, behind session 77 (app, Billing)"),
        ([], "cannot see why. If it waits for a lock on dbo.t, it gives up after 600 s."),
    ],
    ids=["seen", "unseen"],
)
def test_a_wait_for_a_lock_is_logged_and_its_end_is_not_retried(
    peer, at, sessions, said, caplog, monkeypatch
):
    def blocked(_):
        deadline = time.monotonic() + 30
        while said not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.02)
        return Error(1222, "Lock request time out period exceeded.")

    monkeypatch.setattr(locks, "LOOK_SECONDS", 0.05)
    peer.script = {SELECT: blocked, "sysprocesses": sessions, "dm_tran_locks": [("dbo.u",)]}
    error = refusal(read, at())
    assert (error.code, error.retryable) == ("DPONE_SOURCE_LOCKED", False)
    assert said in caplog.text and "lock_timeout_seconds" in remedy(error)
    assert "It waited for a lock on dbo." in str(error) and "The limit is 600 s." in str(error)


@pytest.mark.parametrize("form", ["option", "host", "airflow"])
def test_a_port_that_leads_to_another_instance_is_refused(peer, at, driver, form):
    airflow = {"conn_type": "mssql", "host": "127.0.0.1\\Sales", "port": peer.port, "login": "etl"}
    airflow |= {"password": "hunter2", "extra": {"driver": driver}}
    endpoint = {
        "option": at(instance="Sales"),
        "host": SqlServer(at_port(peer.port, driver).url.replace(".1:", ".1%5CSales:")).endpoint,
        "airflow": resolve(
            CONNECTION.model_copy(update={"airflow": True}),
            Bindings(file_root="/"),
            {"AIRFLOW_CONN_SHOP": json.dumps(airflow)},
        ),
    }[form]
    for peer.instance, said in ((None, "the default instance"), ("HR", "the instance HR")):
        for error in (refusal(read, endpoint), refusal(database.execute, ["DELETE t"], endpoint)):
            assert error.code == "DPONE_CONNECTION_INVALID" and said in str(error)
    assert "DELETE t" not in peer.statements
    peer.instance = "SALES"
    assert read(endpoint) == ROWS


def following(error, url):
    """The URL with the option that the error's remedy spells for one."""
    return SqlServer(url + "&" + re.search(r"in a URL, \?([\w=]+)", remedy(error))[1]).endpoint


@pytest.mark.slow
def test_the_remedy_for_a_stock_servers_certificate_works(driver, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out crt"
    command = ["openssl", *request.split(), "-subj", "/CN=SSL_Self_Signed_Fallback"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with tds_peer(context) as peer:
        peer.rows, server = ROWS, at_port(peer.port, driver, secure="true")
        for options in ({}, {"ca_file": str(tmp_path / "crt")}):
            error = refusal(read, server.at(**options).endpoint)
            assert (error.code, error.retryable) == ("DPONE_SOURCE_TLS_FAILED", False)
        assert read(following(error, server.url)) == ROWS


def test_the_remedy_for_a_server_without_tls_works(peer, at, driver):
    error = refusal(read, at(secure="true"))
    assert (error.code, error.retryable) == ("DPONE_SOURCE_TLS_FAILED", False)
    assert read(following(error, at_port(peer.port, driver, secure="true").url)) == ROWS


QUERY = QuerySource(connection=CONNECTION, sql="SELECT * FROM [dbo].[t]")
CALLING = QuerySource(connection=CONNECTION, sql="SELECT *, dbo.f(id) AS n FROM [dbo].[t]")
MASK = "DataMask([shop].[dbo].[t].[body],0x07000000,(1),(0),(0),(0))"


@pytest.mark.parametrize(
    ("shown", "source", "code", "option"),
    [
        (plan(policy="true"), TABLE, "ROW_SECURITY", "row_security"),
        (plan(policy="true"), QUERY, "ROW_SECURITY", "row_security"),
        (plan(scalar=MASK), QUERY, "MASKED", "masked_values"),
    ],
    ids=["policy on a table", "policy under a query", "mask"],
)
def test_a_plan_with_a_policy_or_mask_is_refused_unless_declared(
    peer, at, shown, source, code, option
):
    assert read(at(), source) == ROWS
    peer.plan = shown
    error = refusal(read, at(), source)
    assert error.code == f"DPONE_SOURCE_{code}" and f"`{option}: true`" in remedy(error)
    assert read(at(**{option: "true"}), source) == ROWS
    assert refusal(read, at(**{option: "maybe"}), source).code == "DPONE_CONNECTION_INVALID"


def test_half_a_plan_proves_nothing(peer, at):
    peer.plan = plan()[:-5]
    assert refusal(read, at()).code == "DPONE_SOURCE_UNREACHABLE"


SELECT_ONLY = {
    "'SHOWPLAN'": [(0, 0)],
    "security_predicates|masked_columns": [],
    r"RTRIM\(type\)": lambda sql: [("FN" if "dbo.f" in sql else "U",)],
    "sys.stats": [("PK",)],
    "SHOW_STATISTICS": [("PK",)],
}
DENIED = Error(229, "The SELECT permission was denied on the object 't'.")
VIEW = {r"RTRIM\(type\)": [("V",)]}
MASKED = {"is_masked": [("body", 1)], "'COLUMN'": []}


@pytest.mark.parametrize(
    ("source", "answers", "code"),
    [
        (TABLE, {}, None),
        (QUERY, {}, None),
        (TABLE, {"SHOW_STATISTICS": DENIED}, "ROW_SECURITY"),
        (TABLE, {"sys.stats": []}, "ROW_SECURITY"),
        (CALLING, {}, "ROW_SECURITY"),
        (QUERY, VIEW, "ROW_SECURITY"),
        (QUERY, VIEW | {"security_predicates|masked_columns": [(1,)]}, None),
        (QUERY, MASKED, "MASKED"),
    ],
)
def test_without_plans_a_read_needs_other_proof(peer, at, source, answers, code):
    peer.script = SELECT_ONLY | answers
    if code:
        error = refusal(read, at(), source)
        assert error.code == f"DPONE_SOURCE_{code}" and "GRANT SHOWPLAN" in remedy(error)
        peer.script = {}
    assert read(at(), source) == ROWS


@pytest.mark.parametrize(
    ("answer", "trusted", "ages"),
    [
        ([(9, 60)], "false", [60]),
        (Error(297, "The user does not have permission."), "false", [float("inf")]),
        (Error(297, "The user does not have permission."), "true", []),
    ],
)
def test_transactions_that_the_user_may_not_see_are_of_any_age(peer, at, answer, trusted, ages):
    peer.script["dm_tran_database_transactions"] = answer
    source = TABLE.model_copy(update={"cursor": "id"})
    with database.open_reader(source, at(trust_lookback=trusted)) as reader:
        assert list(reader.history.writers("id").values()) == ages
        assert reader.count(None) == len(ROWS)
