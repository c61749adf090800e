"""`dpone docs`: what the page holds, and what it never does."""

import fcntl
import html
import re
import socket

import pytest

from dpone.cli.site.masking import masked, masked_sql

FILE = "{type: file, path: data/orders.csv}"


@pytest.fixture
def shown(root):
    def text():
        page = (root / ".dpone/docs/index.html").read_text()
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())

    return text


def test_a_new_project_gets_a_site_and_no_embedded_folder(cli, pipeline, write, root, shown):
    pipeline("orders", FILE, options="{column_types: {id: UInt8}}")
    columns = "{schema: dpone.columns.v1, tables: {analytics.orders: {id: Int64, note: String}}}"
    write({"pipelines/orders/columns.yaml": columns})
    result = cli("docs")
    assert result.out == (
        f"Wrote a site of 1 process: {root.as_uri()}/.dpone/docs/index.html\n"
        "It shows no loads from clickhouse_dev: nothing has been loaded there yet.\n"
        "\nNext: dpone status\n"
    )
    assert [path.name for path in (root / ".dpone").iterdir()] == ["docs"]
    assert "Columns from columns.yaml id UInt8 note String" in shown()
    assert "No loads from clickhouse_dev: nothing has been loaded there yet." in shown()


def test_a_dead_server_is_named_without_its_address(cli, pipeline, monkeypatch, root, shown):
    pipeline("orders", FILE)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://etl:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("DPONE_CONN_CLICKHOUSE_DEV", url)
        result = cli("docs --format json")
        assert cli("docs --offline --format json --output other").json["warnings"] == []
    assert (result.status, len(result.json["warnings"])) == (0, 1)
    assert "No loads from clickhouse_dev: it could not be read (DPONE_" in shown()
    assert not re.search("hunter2|127.0.0.1", (root / ".dpone/docs/index.html").read_text())


@pytest.mark.slow
def test_a_busy_folder_is_not_waited_for(cli, pipeline, root, shown):
    pipeline("orders", FILE)
    (root / ".dpone/data/metadata").mkdir(parents=True)
    with (root / ".dpone/data/dpone.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert cli("docs").status == 0
    assert "DPONE_CLICKHOUSE_FOLDER_IN_USE" in shown()


def test_a_failed_load_shows_its_code_and_none_of_its_rows(cli, pipeline, write, shown):
    pipeline("orders", FILE, gates="[{type: accepted_values, column: note, values: [plain]}]")
    write({"data/orders.csv": "id,note\n1,confidential\n"})
    assert "confidential" in cli("run").err
    assert cli("docs").status == 0
    assert "analytics.orders failed the gate accepted_values_note (1 offending row)" in shown()
    assert "failed DPONE_GATE_FAILED accepted_values_note" in shown()
    assert "confidential" not in shown()


def test_one_pipeline_shows_its_hooks_and_sql_without_credentials(cli, pipeline, shown):
    pipeline("orders", FILE)
    sql = "SELECT * FROM analytics.orders, mysql(shop, host = 'hunter2')"
    hook = "{id: warm, sql: SELECT 41}"
    options = f'{{query: {{sql: "{sql}"}}, hooks: {{pre_hook: [{hook}]}}}}'
    pipeline("mart", f"{{type: clickhouse, connection_ref: clickhouse_dev, options: {options}}}")
    assert cli("docs mart --offline").status == 0
    for text in (
        "1 pipeline, 1 table",
        "Reads analytics.orders",
        "warm on clickhouse_dev SELECT 41",
    ):
        assert text in shown()
    assert "mysql(shop, host = '***'" in shown()
    assert "hunter2" not in shown()


def test_only_its_own_page_is_overwritten(cli, pipeline, write, root):
    pipeline("orders", FILE)
    assert [cli("docs --output site").status for _ in range(2)] == [0, 0]
    write({"site/index.html": "<h1>Ours</h1>"})
    assert cli("docs --output site --format json").codes == ["DPONE_SCAFFOLD_CONFLICT"]
    assert (root / "site/index.html").read_text() == "<h1>Ours</h1>"


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("clickhouse", "SELECT 'a' -- it's (\nFROM t", "SELECT 'a' -- it's (\nFROM t"),
        (
            "clickhouse",
            "s3('u', f('k'), 's') WHERE a = 'b'",
            "s3('***', f('***'), '***') WHERE a = 'b'",
        ),
        (
            "clickhouse",
            "SOURCE(MYSQL(USER 'u' PASSWORD 'p'))",
            "SOURCE(MYSQL(USER '***' PASSWORD '***'))",
        ),
        ("clickhouse", "ALTER USER u IDENTIFIED BY 'p'", "ALTER USER u IDENTIFIED BY '***'"),
        ("clickhouse", "SELECT 1 /* ftp://u:p/q@h pwd=p */", "SELECT 1 /* ftp://***@h pwd=*** */"),
        ("postgres", "SELECT f($$host=h password=p$$)", "SELECT f('***')"),
        (
            "mssql",
            r"SELECT 'C:\', OPENROWSET('a', N'p')",
            r"SELECT 'C:\', OPENROWSET('***', '***')",
        ),
    ],
)
def test_credentials_in_sql_are_masked(dialect, sql, expected):
    assert masked_sql(sql, dialect) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT total_tokens, 'a', if(total_tokens > 5, 'long', 'short')",
        "SELECT total_tokens_used, 'a' WHERE token_type = 'bearer' AND secretary = 'Ann'",
        "SELECT token, 'a', password, 'b', if(token = x, 'c', 'd') WHERE tokens IN ('e')",
        "SELECT 'a' AS total_tokens, tokenize('b c') WHERE kind IN ('x', 'y') AND b = 'token'",
        "SELECT 'total_tokens: 5' -- total_tokens: the sum, and password_changed_at = the day",
    ],
)
def test_harmless_strings_are_shown(sql):
    assert masked_sql(sql, "clickhouse") == sql


@pytest.mark.parametrize(
    "text",
    [
        "password: 'three plain words'",
        "password  :   'three plain words'",
        "DB_PASSWORD = three plain words",
        '{"api_key": "three \\" plain words"}',
        "secret => 'three ''plain'' words'",
        "password: 'three\nplain words'",
        "password: 'three plain words",
        "password_of_the_replica=three plain words",
        "pwd := `three plain words`",
        "the passphrase is “three plain words”",
        "CREATE USER u IDENTIFIED WITH sha256_password BY 'three plain words'",
        "Authorization: three plain words",
    ],
)
def test_no_word_of_a_secret_in_a_comment_or_a_description_is_shown(text):
    sql = masked_sql(f"SELECT /* {text} */ 'kept'", "clickhouse")
    assert not re.search("three|plain|words", sql + masked(text))
    assert sql.endswith(" */ 'kept'")


@pytest.mark.parametrize(
    "sql",
    [
        "WHERE u.access_token != 'x' OR 'x' = password OR `api_key` NOT IN ('x', 'x')",
        "SELECT 'x' AS client_secret, map('password', 'x'), {'token': 'x'} WHERE pwd = MD5('x')",
    ],
)
def test_a_string_that_belongs_to_a_secrets_name_is_masked(sql):
    assert masked_sql(sql, "clickhouse") == sql.replace("'x'", "'***'")
