"""Files as people save them, and batches with a bad row."""

import pytest

from harness.tables import run

PLAIN = 'day,name,amount,count\n2024-05-01,Zoë,1234.5,1\n2024-05-13,"b, ""c""",,2\n'
ROWS = [["2024-05-01", "Zoë", 1234.5, 1], ["2024-05-13", 'b, "c"', None, 2]]
TYPES = ["DATE", "VARCHAR", "DOUBLE", "BIGINT"]
SEMICOLONS = PLAIN.replace(",", ";").replace("b;", "b,")
VARIANTS = {
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t").replace("b\t", "b,"),
    "decimal comma": SEMICOLONS.replace("1234.5", "1.234,5"),
    "spaces": 'day, name, amount, count\n2024-05-01, Zoë, 1234.5, 1\n2024-05-13, "b, ""c""", , 2\n',
    "thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "title": f"Sales as of May\n\n{PLAIN}",
    "padded title": f"Sales;;;\n;;;\n{SEMICOLONS}",
    "empty rows": PLAIN.replace("1\n2024", "1\n\n,,,\n2024") + "\n\n",
    "trailing delimiter": PLAIN.replace("\n", ",\n"),
    "day first": PLAIN.replace("2024-05-01", "01/05/2024").replace("2024-05-13", "13/05/2024"),
    "month first": PLAIN.replace("2024-05-01", "5/1/2024").replace("2024-05-13", "5/13/2024"),
    "dotted": PLAIN.replace("2024-05-01", "01.05.2024").replace("2024-05-13", "13.05.2024"),
    "named month": PLAIN.replace("2024-05-01", "1 May 2024").replace("2024-05-13", "13 May 2024"),
    "header's case": PLAIN.replace("day,name", " Day , NAME"),
}


def test_a_file_reads_the_same_however_it_was_saved(tables):
    assert tables.append("old", PLAIN).json() == {"rows": 2}
    for place, (variant, text) in enumerate(VARIANTS.items()):
        for table in (f"new{place}", "old"):
            reply = tables.append(table, text)
            assert reply.status == 200, (variant, reply.body)
        answer = tables.do(f"FROM new{place}")
        assert ([kind for _, kind in answer.columns], answer.rows) == (TYPES, ROWS), variant
    assert tables.do("FROM old").rows == ROWS * (len(VARIANTS) + 1)


def test_columns_match_by_name_in_every_format(twins):
    server = twins.server
    server.append("t", PLAIN)
    assert (
        server.append("t", '{"COUNT": 3, "day": "2024-06-01"}\n\n{"name": 7, "amount": 1e3}\n', ".ndjson").status == 200
    )
    twins.judge.execute(f"COPY (SELECT 4::TINYINT AS count, 0.5 AS amount) TO '{twins.scratch}/p.parquet'")
    assert server.append("t", (twins.scratch / "p.parquet").read_bytes(), ".parquet").status == 200
    assert server.do("FROM t OFFSET 2").rows == [
        ["2024-06-01", None, None, 3],
        [None, "7", 1000, None],
        [None, None, 0.5, 4],
    ]

    nested = '{"at": "2024-05-01T10:00:00Z", "tags": ["a"], "user": {"id": 1}}\n'
    assert server.append("j", nested, ".ndjson").status == 200
    assert server.append("j", nested.replace("Z", "+02:00"), ".ndjson").status == 200
    assert server.sql("FROM j").json()["rows"] == [
        [f"2024-05-01 {hour}:00:00", ["a"], {"id": 1}] for hour in ("10", "08")
    ]


def test_a_key_that_first_comes_late_in_a_long_file_is_read(tables):
    tables.append("t", PLAIN)
    lines = '{"count": 1.0}\n' * 30_000
    for body in (lines, lines + '{"name": "late", "count": "1.5e1"}\n'):
        assert tables.append("t", body, ".ndjson").status == 200
    assert tables.do("SELECT sum(count), max(name) FROM (FROM t OFFSET 2)").rows == [[60_015, "late"]]


GOOD = "2024-05-01,a,1,1\n"
HEADER = "day,name,amount,count\n"
BAD_BATCHES = [
    (".csv", HEADER + GOOD * 30_000 + "2024-05-01,a,lots,1\n", ["line 30002", 'column "amount"', "'lots'"]),
    (".csv", f'Title\n{HEADER}\n2024-05-01,"a\nb",1,1\n2024-05-01,a,1,1.5\n', ["line 6", 'column "count"', "'1.5'"]),
    (".csv", HEADER + "2024-05-01,a,1,9007199254740993.5\n", ["line 2", 'column "count"']),
    (".csv", HEADER + "2024-05-01,a,1,15e-1\n", ["line 2", 'column "count"']),
    (".csv", HEADER + GOOD + "2024-05-01 10:30,a,1,1\n", ["line 3", 'column "day"']),
    (".csv", HEADER + GOOD + "2024-02-30,a,1,1\n", ["line 3", 'column "day"']),
    (".csv", HEADER + "01/02/24,a,1,1\n", ["line 2", 'column "day"']),
    (".csv", HEADER + "01/02/2024,a,1,1\n", ['column "day"', "'01/02/2024' can be read in two ways"]),
    (".csv", HEADER + '2024-05-01,a,"1,234",1\n', ['column "amount"', "two ways"]),
    (".csv", HEADER + GOOD + "2024-05-01,a,1,1,5\n" + GOOD, ["line 3", "Expected Number of Columns: 4"]),
    (".csv", HEADER + GOOD + "2024-05-01,a\n", ["line 3", "Expected Number of Columns: 4"]),
    (".csv", HEADER + GOOD + '2024-05-01,"a,1,1\n' + GOOD, ["line 3", "quote"]),
    (".csv", "day,nmae\n2024-05-01,a\n", ['no column "nmae"']),
    (".csv", "name,Name\na,b\n", ["two columns named"]),
    (".csv", (HEADER + GOOD).encode("utf-16"), ["UTF-8"]),
    (".csv", (HEADER + GOOD + "2024-05-01,Zoë,1,1\n").encode("latin-1"), ["line 3", "unicode"]),
    (".csv", "", ["empty"]),
    (".ndjson", '{"count": 1}\n\n{"count": "x"}\n', ["line 3", 'column "count"']),
    (".ndjson", '{"count": 1}\n{"count": 2.5}\n', ["line 2", 'column "count"']),
    (".ndjson", '{"count": 1}\n{"count": 2}\n{"count": }\n', ["line 3", "JSON"]),
    (".ndjson", '{"count": 1}\n[1]\n', ["line 2", "JSON object"]),
    (".ndjson", '{"count": 1}\n' * 30_000 + '{"extra": 1}\n', ['no column "extra"']),
    (".ndjson", '{"count": 1}\n{"Count": 2}\n', ["another case"]),
    (".ndjson", '{"count": 1}\n' * 30_000 + '{"Count": 2}\n', ["another case"]),
    (".ndjson", '{"count": 1}\n' * 30_000 + '{"count": }\n', ["line 30001", "JSON"]),
    (".ndjson", '{"count": 1}\n' * 30_000 + "[1]\n", ["line 30001", "JSON object"]),
    (".parquet", "not Parquet at all", ["the batch", "magic bytes"]),
]


def test_a_batch_with_a_bad_row_is_refused_whole(twins):
    server = twins.server
    server.append("t", PLAIN)
    twins.judge.execute(f"COPY (SELECT unnest([1, 2.5]) AS count) TO '{twins.scratch}/p.parquet'")
    rounded = (".parquet", (twins.scratch / "p.parquet").read_bytes(), ["row 2", 'column "count"'])
    for suffix, body, causes in [*BAD_BATCHES, rounded]:
        reply = server.append("t", body, suffix)
        assert reply.status == 400, body[-60:]
        assert all(cause in reply.json()["error"] for cause in causes), reply.body
    assert server.do("FROM t").rows == ROWS


def test_a_batch_is_refused_while_the_rest_of_it_is_being_read(tables):
    tables.append("t", "a,b\n1,1\n")
    body = "a,b\n1.5,1\n" + "".join(f"{n},{n}\n" for n in range(1_500_000))
    for _ in range(4):
        assert "line 2" in tables.append("t", body).json()["error"]
    assert tables.do("FROM t").rows == [[1, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n", "add a header"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 3"),
        ("d\n01/02/2024\n", "two ways"),
        ("k,n\n1,5\n2,6\nTotal,11\n", 'line 4, column "k"'),
        ("a,b\n", "no row"),
        ("a;b\nz;1.234\n", "two ways"),
        ("name\nSmith, John\nDoe, Jane\n", "may be a title"),
    ],
)
def test_a_refused_first_batch_makes_no_table(tables, text, cause):
    assert cause in tables.append("t", text).json()["error"]
    assert tables.do("SHOW TABLES").rows == []


def test_no_value_changes_on_the_way_in(tables):
    long_ids = [12345678901234567890123, 12345678901234567890124]
    assert tables.append("ids", "id\n" + "\n".join(map(str, long_ids))).status == 200
    assert tables.do("FROM ids").rows == [[one] for one in long_ids]

    for _ in range(2):
        assert tables.append("lists", '{"l": ["01-02-03"], "s": {"date": "2024-05-01"}}', ".ndjson").status == 200
    assert tables.sql("FROM lists").json()["rows"] == [[["01-02-03"], {"date": "2024-05-01"}]] * 2

    assert run("sql", "--data-dir", tables.data, "CREATE TABLE t (d DECIMAL(10, 2), t TIME)").returncode == 0
    assert tables.append("t", "d,t\n4e-2,10:00:00\n").status == 200
    for row, column in (("4e-3,10:00:00", "d"), ("1.23_4,10:00:00", "d"), ("1,10:00:00+02", "t")):
        assert f'column "{column}"' in tables.append("t", f"d,t\n{row}\n").json()["error"]


@pytest.mark.parametrize(
    "statements",
    [
        "CREATE TABLE t (n BIGINT, s VARCHAR); INSERT INTO t VALUES (9007199254740993, 1), (1e300 / 1e299, 2.50)",
        "CREATE TABLE t (n BIGINT, d DOUBLE); INSERT INTO t (d, n) VALUES (1.5, '1'), ('NaN', 2), (DEFAULT, 3)",
        "CREATE TABLE t AS SELECT 1e0 AS a, (SELECT 1e-1 * 3) AS b FROM (VALUES (2e0))",
        "CREATE TABLE t AS SELECT 1 AS a; CREATE TEMP TABLE t AS SELECT 2 AS a; INSERT INTO t VALUES (3); DROP TABLE t",
        "CREATE TABLE t AS SELECT 1 AS a; ATTACH '' AS o; USE o; CREATE TABLE t (a INT); DROP TABLE t; USE memory",
    ],
)
def test_statements_store_what_duckdb_stores(twins, statements):
    done = run("sql", "--data-dir", twins.server.data, statements)
    assert done.returncode == 0, done.stderr
    twins.judge.execute(statements)
    assert twins.compare("FROM t").json()["rows"]


def test_what_would_be_lost_or_hidden_is_refused(tables):
    for statements, cause in (("CREATE SCHEMA s", "outlast"), ("CREATE TABLE t (a INT); DROP VIEW t", "DROP TABLE")):
        assert cause in run("sql", "--data-dir", tables.data, statements).stderr
    assert "depth" in tables.sql("SELECT " + " + ".join("1" * 900)).json()["error"]


def test_only_numbers_that_json_lacks_become_strings(tables):
    query = """SELECT ['Infinity War', 'a"NaN'], {'NaN': ['nan'::DOUBLE, 1, '-inf']}"""
    assert tables.sql(query).json()["rows"] == [[["Infinity War", 'a"NaN'], {"NaN": ["NaN", 1, "-Infinity"]}]]
