"""One row for each kind of database, which every wheel reads instead of testing for a name."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Syntax(NamedTuple):
    """How a database reads SQL. The defaults are standard SQL, and also allow `quoted names`."""

    # The lexer's patterns. `skipped` is a space or a line comment; `unclosed` opens a quote.
    skipped: str = r"\s+|--[^\r\n]*"
    comment: str = r"/\*"  # What opens a comment that runs to `*/`.
    string: str = r"'(?:[^']|'')*+'"
    quoted: str = r'"(?:[^"]|"")*+"|`(?:[^`]|``)*+`'
    unclosed: str = r"['\"`]"
    word: str = r"\w[\w$]*"
    backslash_escapes: bool = False
    nested_comments: bool = True
    # The compiler's rules for where a statement ends, and whether it writes.
    grammar: Literal["standard", "t-sql", "clickhouse"] = "standard"
    query_starts: tuple[str, ...] = ("SELECT", "WITH", "VALUES", "TABLE")
    takes_scripts: bool = False  # Whether one call may hold several statements.
    lowers_bare_names: bool = False
    moment: str | None = None  # How a run's parameter is written: a format for a datetime in UTC.
    sqlglot: str | None = None  # Without it, `check` does not look for unknown columns.
    # Patterns for the functions that take a key, and which argument that is, from 0.
    ciphers: Mapping[str, int] = {r"(AES_)?(EN|DE)CRYPT|HMAC": 1}
    secret_advice: str = "Keep it on the server, and refer to it there."


class Scheme(NamedTuple):
    """The start of a URL, and what it implies."""

    name: str
    port: int | None = None
    protocol: Literal["http", "native"] | None = None
    secure: bool | None = None


class Connector(NamedTuple):
    """`type` also names its package in the runtime, its extra and its OpenLineage scheme."""

    type: str
    schemes: tuple[Scheme, ...] = ()
    airflow_types: tuple[str, ...] = ()
    syntax: Syntax = Syntax()
    has_schemas: bool = True  # Otherwise a table's schema is its database.
    may_be_queue: bool = False  # Whether reading a table may take its rows away.
    row_versions: bool = False  # Whether it can tell which rows were written since an earlier read.
    rowversion: bool = False  # Whether it has a type of column that it moves on every write.
    change_log: bool = False  # Whether it has a log for `changes: log`.
    log_misses: str = ""  # The writes that its log does not show, if there are any.
    address_options: tuple[str, ...] = ()  # Those that can lead to another server or database.

    def default_port(self, protocol: str | None = None, *, secure: bool = False) -> int | None:
        for scheme in self.schemes:
            if scheme.protocol in (None, protocol or "http") and scheme.secure in (None, secure):
                return scheme.port
        return None


POSTGRES = Connector(
    "postgres",
    schemes=(Scheme("postgresql", 5432), Scheme("postgres", 5432)),
    airflow_types=("postgres", "postgresql"),
    row_versions=True,
    change_log=True,
    address_options=("host", "hostaddr", "port", "dbname", "service", "options"),
    syntax=Syntax(
        string=r"[eE]'(?:[^'\\]|''|\\.)*+'|'(?:[^']|'')*+'"
        r"|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
        quoted=r'"(?:[^"]|"")*+"',
        unclosed=r"[eE]?'|\"|\$(?:[^\W\d]\w*)?\$",
        takes_scripts=True,
        lowers_bare_names=True,
        moment="CAST('{0:%Y-%m-%d %H:%M:%S}+00' AS timestamptz)",
        sqlglot="postgres",
        ciphers={r"(PGP_SYM_)?(EN|DE)CRYPT(_BYTEA|_IV)?|HMAC": 1, r"PGP_PUB_DECRYPT\w*": 2},
        secret_advice="Keep it on the server, in a user mapping or a setting, and refer to that.",
    ),
)
SQL_SERVER = Connector(
    "mssql",
    schemes=(Scheme("mssql", 1433),),
    airflow_types=("mssql", "odbc"),
    rowversion=True,
    change_log=True,
    address_options=("instance", "server", "addr", "address", "dsn", "servername", "database"),
    syntax=Syntax(
        string=r"[nN]?'(?:[^']|'')*+'",
        quoted=r'"(?:[^"]|"")*+"|\[(?:[^\]]|\]\])*+\]',
        unclosed=r"['\"\[]",
        word=r"[@#$]*\w[\w$@#]*",
        grammar="t-sql",
        query_starts=("SELECT", "WITH"),
        takes_scripts=True,
        moment="CAST('{0:%Y-%m-%dT%H:%M:%S}' AS datetime2(0))",
        sqlglot="tsql",
        ciphers={"(EN|DE)CRYPTBYPASSPHRASE": 0},
        secret_advice="Keep it on the server, in a linked server or a credential, and refer to"
        " that.",
    ),
)
MYSQL = Connector(
    "mysql",
    schemes=(Scheme("mysql", 3306), Scheme("mariadb", 3306)),
    airflow_types=("mysql", "mariadb"),
    has_schemas=False,
    change_log=True,
    log_misses="writes under sql_log_bin = 0",
    address_options=("unix_socket", "unix-socket"),
    syntax=Syntax(
        skipped=r"\s+|(?:--(?![!-~\x80-\U0010ffff])|\#)[^\n]*",
        comment=r"/\*(?!M?!)",  # The server runs what is in /*! … */.
        string=r"""[nN]?'(?:[^'\\]|''|\\.)*+'|"(?:[^"\\]|""|\\.)*+\"""",
        quoted=r"`(?:[^`]|``)*+`",
        word=r"@*[\w$]+",
        backslash_escapes=True,
        nested_comments=False,
        moment="CONVERT_TZ(TIMESTAMP '{0:%Y-%m-%d %H:%M:%S}', '+00:00', @@session.time_zone)",
        sqlglot="mysql",
        ciphers={r"(AES|DES)_(EN|DE)CRYPT|(EN|DE)CODE": 1},
        secret_advice="Keep it on the server, in a view or a stored function, and refer to that.",
    ),
)
CLICKHOUSE = Connector(
    "clickhouse",
    schemes=(
        Scheme("clickhouse", 9000, "native", secure=False),
        Scheme("clickhouses", 9440, "native", secure=True),
        Scheme("http", 8123, "http", secure=False),
        Scheme("https", 8443, "http", secure=True),
    ),
    airflow_types=("clickhouse", "clickhousedb"),
    has_schemas=False,
    may_be_queue=True,  # A Kafka table is one.
    syntax=Syntax(
        # It takes zero-width spaces and typographic quotes too. An unmatched $tag$ is a name.
        skipped=r"[\s\u180e\u200b-\u200d\u2060\ufeff]+|(?:--|//|\#[ !])[^\n]*",
        string=r"'(?:[^'\\]|''|\\.)*+'|‘[^’]*+’|(?P<tag>\$[0-9A-Za-z_]*\$).*?(?P=tag)",
        quoted=r'"(?:[^"\\]|""|\\.)*+"|`(?:[^`\\]|``|\\.)*+`|“[^”]*+”',
        unclosed=r"['\"`‘“]",
        word=r"\d\w*|\$?\w[\w$]*",
        backslash_escapes=True,
        grammar="clickhouse",
        query_starts=("SELECT", "WITH", "FROM"),
        moment="CAST({seconds}, {type})",
        sqlglot="clickhouse",
        ciphers={r"(AES_|TRY)?(EN|DE)CRYPT(_MYSQL)?|HMAC": 2, r"IPCRYPT\w+": 1},
        secret_advice="Keep it on the server in a named collection (CREATE NAMED COLLECTION) and"
        " pass that, as in s3(my_bucket, filename = 'a.csv'), or give a cipher getMacro('name').",
    ),
)
# Its code comes from another package, which only the runtime may import.
PLUGIN = Connector("plugin", schemes=(Scheme("plugin"),), may_be_queue=True)

CONNECTORS = {row.type: row for row in (POSTGRES, SQL_SERVER, MYSQL, CLICKHOUSE, PLUGIN)}


def connector(type: str) -> Connector:
    """A pack may name a type that only a newer runtime knows. That one gets the defaults."""
    return CONNECTORS.get(type) or Connector(type)
