"""A key that went by the log, and is masked later, leaves the store of changed keys for good."""

import pytest

from dpone.contracts.bindings import EnvSecret
from dpone.runtime.inspect import logs
from testbed import fixtures_mysql
from testbed.fixtures_loads import merge, table
from testbed.fixtures_mysql import my as my

pytestmark = [
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]
TABLES = """
CREATE TABLE t (mail varchar(9) PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY);
INSERT INTO t VALUES ('anna'); INSERT INTO u VALUES (1)
"""


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("kind", ["shop", pytest.param("mysql", marks=pytest.mark.mysql)])
def test_a_key_that_is_masked_later_is_copied_no_more(dw, request, monkeypatch, kind, dropped):
    source = request.getfixturevalue("my" if kind == "mysql" else kind)

    def load_of(name, key, changes="log", **options):
        of = fixtures_mysql.table(source, name) if kind == "mysql" else table(name)
        of = of.model_copy(update={"changes": changes})
        return merge(of, key, name=name, into=name, delete_missing=True, audit=False, **options)

    def in_clear():
        return dw.value("SELECT countIf(JSONHas(key, 'mail')) FROM etl_state.dpone_changes")

    monkeypatch.setenv("MASK_KEY", "k" * 32)
    dw.bindings = dw.bindings.model_copy(update={"mask_key": EnvSecret(env="MASK_KEY")})
    source.execute(TABLES)
    logged, other = load_of("t", "mail"), load_of("u", "id")
    masked = load_of("t", "mail", None, mask={"mail": "hash"})
    logs.set_up([logged, other], dw.bindings, apply=True)
    try:
        assert dw.run(logged, other).passed
        source.execute("INSERT INTO t VALUES ('bob')")
        dw.load(other)
        assert in_clear()
        source.execute("INSERT INTO t VALUES ('carl')")
        if dropped:
            dw.execute(f"DROP TABLE {masked.target.table}")
        if kind != "mysql":
            if dropped:
                assert [w.code for w in dw.load(masked).warnings] == ["DPONE_MASKED_KEY_PUBLISHED"]
            else:
                dw.refuse(masked, "DPONE_MASKED_KEY_PUBLISHED", full_refresh=True)
            logs.drop([masked], [other], dw.bindings, apply=True)
        dw.load(masked, full_refresh=True)
        source.execute("INSERT INTO t VALUES ('dora'); INSERT INTO u VALUES (2)")
        dw.load(other)
        assert (in_clear(), dw.rows(table="u")) == (0, ["1", "2"])
    finally:
        logs.drop([other], [], dw.bindings, apply=True)
