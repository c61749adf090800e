"""Before a sink that masks, an input is staged unless a masked value may come from it."""

from dpone import api
from testbed.fixtures_python import *  # noqa: F403

JOINED = """
    class Person(Data):
        id: int
        email: str
    class Score(Data):
        id: int
        v: int
    class Out(Person):
        v: int
    class Same(Transformation):
        rows: Input[Person]
        result: Output[Person]
    @Same.portable
    def same(rows):
        return rows
    class Join(Transformation):
        people: Input[Person]
        scores: Input[Score]
        result: Output[Out]
    @Join.{how}
    def join({ports}):
        return {body}
    class P(Pipeline):
        raw = Source(Person, type="clickhouse", connection_ref="warehouse", table="dw.a")
        people = Same.step(rows=raw)
        scores = Source(Score, type="file", path="t.csv")
        joined = Join.step(people=people.result, scores=scores)
        t = Sink(
            joined.result, connection_ref="warehouse", table="dw.t", strategy=LOAD,
            options=dict(mask=dict(email="hash")),
        )
"""
BOTH = "FROM people AS p JOIN scores AS s USING (id)"
PORTABLE = 'people.join(scores, "id")'


def write(site, body):
    if body.startswith(PORTABLE):
        site.python(JOINED.format(how="portable", ports="people, scores", body=body))
    else:
        site.python(JOINED.format(how='implementation("sql")', ports="", body=repr(body)))


def test_an_input_that_has_no_masked_value_is_staged(site, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    site.dw.execute("CREATE TABLE dw.a ORDER BY id AS SELECT 1 AS id, 'a@example.com' AS email")
    for body, engines in [
        (PORTABLE, []),
        (f"SELECT id, lower(p.email) AS email, 2 * v AS v {BOTH}", ["pyspark"]),
    ]:
        site.environment(mask_key={"env": "KEY"}, implementations=engines)
        write(site, body)
        assert "on warehouse, with scores staged there first" in site.cli("plan")
        site.load()
        assert site.dw.rows("id, length(email)") == ["1|64"]


def test_a_masked_column_is_never_staged_in_clear(site):
    for body in (
        f'{PORTABLE}.withColumn("w", F.col("v").cast("string"))'
        '.withColumn("email", F.col("w")).drop("w")',
        f"SELECT id, toString(v) email, 1 AS v {BOTH}",
        f"WITH toString(s.v) AS w SELECT * REPLACE (w AS email) {BOTH}",
        f"SELECT id, toString(tuple(*)) AS email, 1 AS v {BOTH}",
        "SELECT id, email, 1 AS v FROM people UNION ALL SELECT id, toString(v), 1 FROM scores",
        "SELECT id, email, 1 AS v FROM (SELECT id, toString(v) FROM scores) AS s (id, email)",
    ):
        write(site, body)
        [error] = api.check().errors
        assert "its input scores would be staged" in error.message, body
