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
from testbed.tds import Error, described_as, plan, tds_peer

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
    "sys.stats": [("PK",)],
    "SHOW_STATISTICS": [("PK",)],
}
DENIED = Error(229, "The SELECT permission was denied on the object 't'.")
MASKED = {"is_masked": [("body", 1)], "'COLUMN'": []}


@pytest.mark.parametrize(
    ("source", "answers", "code"),
    [
        (TABLE, {}, None),
        (QUERY, {}, None),
        (TABLE, {"SHOW_STATISTICS": DENIED}, "ROW_SECURITY"),
        (TABLE, {"sys.stats": []}, "ROW_SECURITY"),
        (QUERY, {"sys.stats": [], "security_predicates|masked_columns": [(1,)]}, None),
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


def catalogue(**objects):
    """The peer's answers for these objects in `dbo`, to a user who may see no others."""
    objects = {"t": described_as("U")} | objects
    return {
        "sys.sql_modules": lambda sql: [o for n, o in objects.items() if f"[dbo].[{n}]" in sql],
        "HAS_DBACCESS": [("shop", 1, 0)],
        r"^\W*USE ": None,
        r"SELECT 1 WHERE \(USER_NAME": [],
    }


def computed(formula):
    return described_as("U", column="body", formula=formula)


def function(body):
    return described_as("FN", f"CREATE FUNCTION f () RETURNS int AS BEGIN RETURN ({body}) END", 1)


LOOKUP = {"t": computed("([dbo].[f]([id]))"), "u": described_as("U")}


@pytest.mark.parametrize(
    ("source", "objects", "named"),
    [
        (QUERY, {"t": described_as("V")}, "dbo.t"),
        (QUERY, {"t": described_as("V", "SELECT * FROM dbo.chained")}, "dbo.chained in dbo.t"),
        (CALLING, {"f": described_as("FN", reads_tables=1)}, "dbo.f"),
        (TABLE, {"t": computed(None)}, "the column dbo.t.body"),
    ],
)
def test_a_hidden_definition_is_refused_until_it_is_shown(peer, at, source, objects, named):
    peer.script = catalogue(**objects)
    for endpoint in (at(), at(isolation="snapshot")):
        error = refusal(read, endpoint, source)
        assert error.code == "DPONE_SOURCE_DIRTY_READ" and f"of {named}," in str(error)
    assert "GRANT VIEW DEFINITION" in remedy(error) and "isolation: read_committed" in remedy(error)
    assert read(at(isolation="read_committed"), source) == ROWS


def test_what_reads_no_table_or_is_not_loaded_needs_no_grant(peer, at):
    peer.script = catalogue(f=described_as("FN", reads_tables=0)) | SELECT_ONLY
    assert read(at(), CALLING) == ROWS
    peer.script = catalogue(t=computed(None))
    with database.open_reader(TABLE.model_copy(update={"columns": ("id",)}), at()) as reader:
        assert reader.count(None) == len(ROWS)


def test_a_hint_behind_a_computed_column_is_refused(peer, at):
    peer.script = catalogue(**LOOKUP, f=function("SELECT 1 FROM u (NOLOCK)"))
    assert "NOLOCK in dbo.f" in str(refusal(read, at()))


@pytest.mark.parametrize(
    ("table", "answers", "code"),
    [
        ("u", {}, None),
        ("u", {r"SHOW_STATISTICS \(N'\[dbo\]\.\[u\]": DENIED}, "ROW_SECURITY"),
        ("u", MASKED | {"is_masked": lambda sql: [("pay", 1)] * ("[u]" in sql)}, "MASKED"),
        ("other.dbo.u", {}, "ROW_SECURITY"),
    ],
)
def test_without_plans_the_tables_behind_a_computed_column_need_proof(
    peer, at, table, answers, code
):
    objects = catalogue(**LOOKUP, f=function(f"SELECT 1 FROM {table}"))
    peer.script = answers | SELECT_ONLY | objects
    if code:
        error = refusal(read, at())
        assert error.code == f"DPONE_SOURCE_{code}" and "GRANT SHOWPLAN" in remedy(error)
        peer.script = objects
    assert read(at()) == ROWS


@pytest.mark.parametrize(
    ("view", "shown", "named"),
    [
        (described_as("V", "SELECT * FROM far.shop.dbo.t"), plan(), "far.shop.dbo.t in dbo.t"),
        (described_as("V", encrypted=1), plan(), "for dbo.t"),
        (described_as("V"), '<RelOp PhysicalOp="Remote Query"/>' + plan(), "behind dbo.t"),
    ],
    ids=["linked", "encrypted", "hidden"],
)
def test_what_no_grant_shows_is_read_only_with_every_declaration(peer, at, view, shown, named):
    peer.script, peer.plan = catalogue(t=view), shown
    options = {"isolation": "read_committed"}
    for option, code in (("row_security", "ROW_SECURITY"), ("masked_values", "MASKED")):
        error = refusal(read, at(**options), QUERY)
        assert error.code == f"DPONE_SOURCE_{code}" and named in str(error)
        options[option] = "true"
    assert read(at(**options), QUERY) == ROWS
    del options["isolation"]
    assert refusal(read, at(**options), QUERY).code == "DPONE_SOURCE_DIRTY_READ"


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
