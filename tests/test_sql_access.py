"""What SQL over the network may do, and who may send it."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import time

import pytest
from twins import wait_until

from harness.servers import PRECIS, Precis
from harness.tables import Tables, run


def test_network_sql_reads_only_the_tables(tables, tmp_path):
    tables.append("t", "x\n1\n")
    secret, written = tmp_path / "private.csv", tmp_path / "written"
    secret.write_text("hidden_column\nhidden_value\n")
    (segment,) = (tables.data / "segments").iterdir()
    read = f"read_csv('{secret}')"
    for statement in [
        f"FROM {read}",
        f"FROM '{secret}'",
        f"FROM read_parquet('{segment}')",
        f"FROM glob('{tmp_path}/*')",
        f"DESCRIBE FROM {read}",
        f"DESCRIBE '{secret}'",
        f"SUMMARIZE '{secret}'",
        f"EXPLAIN FROM {read}",
        f"SELECT nullif((FROM {read}), 1)",
        f"SELECT 1 LIMIT (SELECT count(*) FROM {read})",
        f"FROM unnest((SELECT list(hidden_column) FROM {read}))",
        f"WITH unused AS (FROM {read}) FROM unused",
        f"PIVOT {read} ON hidden_column",
        f"PIVOT {read} ON hidden_column IN ('a')",
        f"FROM query($${f'FROM {read}'}$$)",
        f"FROM query_table('{secret}')",
        f"SELECT json_serialize_plan($$FROM {read}$$)",
        f"CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t WHERE x::VARCHAR IN (FROM {read})",
        f"COPY t TO '{written}'",
        f"EXPLAIN ANALYZE COPY t TO '{written}'",
        f"SELECT 1; EXPORT DATABASE '{written}'",
        f"ATTACH '{written}'",
        f"IMPORT DATABASE '{tmp_path}'",
        "LOAD json",
        "SET threads = 1",
        "SET GLOBAL TimeZone = 'Asia/Tokyo'",
        "PRAGMA disable_optimizer",
        "CALL enable_logging()",
        "FROM enable_logging()",
        "FROM duckdb_settings()",
        "SELECT current_setting('temp_directory')",
        "FROM precis_files(0)",
        "SELECT precis_final('stddev', 'x'::BLOB)",
        "CREATE TEMP MACRO f() AS 1",
        "DROP VIEW t",
        "DROP TABLE t",
    ]:
        reply = tables.sql(statement)
        error = reply.json().get("error", "")
        assert reply.status == 400, statement
        assert "not allowed over the network" in error or f"name {secret} does not exist" in error, (statement, error)
        assert "hidden_value" not in error
    assert not written.exists()
    assert tables.do("SHOW TABLES").rows == [["t"]]
    assert tables.do("DESCRIBE t").rows[0][:2] == ["x", "BIGINT"]
    assert tables.do("SELECT sum(x) FROM t, range(3)").rows == [[3]]


def test_a_time_zone_lasts_for_one_request(tables):
    noon = "SELECT TIMESTAMPTZ '2024-01-01 12:00:00+00'"
    usual = tables.do(noon).rows
    assert tables.do(f"SET TimeZone = 'Pacific/Chatham'; {noon}").rows == [["2024-01-02 01:45:00+13:45"]]
    assert tables.do(noon).rows == usual
    assert tables.sql("SET TimeZone = 'Mars/Olympus'").status == 400


def test_time_and_memory_are_limited(start):
    hasty = start(Tables("--sql-timeout", "200ms"))
    reply = hasty.sql("SELECT sum(hash(i)) FROM range(1000000000000) r(i)")
    assert (reply.status, "--sql-timeout" in reply.json()["error"]) == (413, True)
    small = start(Tables("--memory-limit", "32MiB"))
    for greedy in ("SELECT length(repeat('x', 2000000000))", "SELECT list(i) FROM range(100000000000) r(i)"):
        reply = small.sql(greedy)
        assert (reply.status, "memory" in reply.json()["error"].lower()) == (413, True), reply.body
    assert "longer than 4 MiB" in small.sql("SELECT 1" + " " * (4 << 20)).json()["error"]
    assert small.do("SELECT 1").rows == [[1]]


def test_only_a_direct_local_client_needs_no_token(start, tmp_path):
    token = "a-token-of-some-length"
    (tmp_path / "token").write_text(f"{token}\n")
    guarded, plain = start(Tables("--token-file", tmp_path / "token")), start(Tables())
    for headers in [
        {"Host": "precis.example"},
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
    ]:
        for server, shown, status in [(plain, "", 403), (guarded, token[:-1] + "x", 403), (guarded, token, 200)]:
            sent = {**headers, "Authorization": f"Bearer {shown}", "Content-Type": "text/csv"}
            assert server.sql("SELECT 1", headers=sent).status == status, headers
            assert server.request("POST", "/precis/tables/t", b"x\n1\n", sent).status == status, headers
    assert plain.sql("SHOW TABLES", headers={"Origin": plain.url}).json()["rows"] == []


def test_a_proxy_that_adds_no_header_is_not_local(tables):
    """This is what nginx sends for a bare `proxy_pass`."""
    head = f"POST /precis/sql HTTP/1.0\r\nHost: {tables.address}\r\nConnection: close\r\nContent-Length: 8\r\n\r\n"
    for version, status in [("HTTP/1.0", b" 403 "), ("HTTP/1.1", b" 200 ")]:
        with socket.create_connection(("127.0.0.1", tables.port)) as link, link.makefile("rb") as reply:
            link.sendall(head.replace("HTTP/1.0", version).encode() + b"SELECT 1")
            assert status in reply.readline()


def test_wrong_requests_name_their_cause(tables):
    assert tables.get("/precis/sql").status == 405
    assert "auto, raw or strict" in tables.sql("SELECT 1", "fast").json()["error"]
    assert "syntax error" in tables.sql("SELEKT 1").json()["error"]
    assert tables.request("POST", "/precis/tables/t", b"x\n1\n", {"Content-Type": "text/plain"}).status == 415
    assert [tables.append(name, "x\n1\n").status for name in ("", "a%0Ab", "caf%E9")] == [400] * 3
    assert "UTF-8" in tables.append("t", "café\nx\n".encode("latin-1")).json()["error"]
    assert "--upstream" in tables.get("/api/v1/query?query=up").json()["error"]


def test_one_server_has_tables_beside_an_upstream(start, newest, tmp_path):
    both = start(Precis(newest.url, "--data-dir", str(tmp_path)))
    assert both.request("POST", "/precis/sql", b"SELECT 1").json()["rows"] == [[1]]
    assert both.get("/api/v1/query?query=1").json()["status"] == "success"
    assert "--data-dir" in start(Precis(newest.url)).request("POST", "/precis/sql", b"SELECT 1").json()["error"]


class TestCommandLine:
    @pytest.fixture
    def sql(self, tmp_path):
        return lambda *arguments, **options: run("sql", "--data-dir", tmp_path / "data", *arguments, **options)

    def test_ingest_is_all_or_nothing_across_files(self, sql, tmp_path):
        good, also, bad = tmp_path / "a[1].csv", tmp_path / "b.txt", tmp_path / "c.csv"
        for path, text in [
            (good, "x\n1\n"),
            (tmp_path / "a1.csv", "x\n9\n"),
            (also, '{"x": 2}\n'),
            (bad, "x\n3\nfour\n"),
        ]:
            path.write_text(text)
        refused = run("ingest", "--data-dir", tmp_path / "data", "t", good, bad)
        assert (refused.returncode, f"{bad}: line 3" in refused.stderr) == (1, True)
        done = run("ingest", "--data-dir", tmp_path / "data", "t", good, also)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "added 2 rows to t\n")
        assert sql("--format", "csv", "FROM t").stdout == "x\n1\n2\n"

    def test_formats(self, sql):
        query = """SELECT 'a,"b"' AS text, '=1+1' AS formula, '' AS empty, NULL::INT AS n, -0.5::DECIMAL(2, 2) AS d,
                   'inf'::DOUBLE AS f, [1] AS l, E'\\n' AS line"""
        csv = 'text,formula,empty,n,d,f,l,line\n"a,""b""","\'=1+1","",,-.50,inf,[1],"\n"\n'
        assert sql("--format", "csv", query).stdout == csv
        assert json.loads(sql("--format", "json", query).stdout)["rows"] == [
            ['a,"b"', "=1+1", "", None, -0.5, "Infinity", [1], "\n"]
        ]
        assert sql("SELECT 'é' AS name, 10 AS n").stdout == "name |  n\n-----+---\né    | 10\n(1 row, raw)\n"

    def test_a_script_stops_at_its_first_error(self, sql):
        result = sql("--format", "csv", stdin="SELECT ';' AS a; -- b;\nSELECT $q$;$q$\n AS b;\nFROM absent;\nSELECT 3;")
        assert (result.returncode, result.stdout, "absent" in result.stderr) == (1, "a\n;\nb\n;\n", True)
        assert sql("--mode", "fast", "SELECT 1").returncode == 2

    def test_nothing_that_looks_stored_is_lost_at_exit(self, sql):
        assert sql("CREATE TABLE t AS SELECT 1 AS a, 'x' AS b; INSERT INTO t (b) VALUES ('y')").returncode == 0
        assert sql("--format", "csv", "FROM t").stdout == "a,b\n1,x\n,y\n"
        for statement, cause in [
            ("CREATE VIEW v AS FROM t", "TEMP VIEW"),
            ("BEGIN", "no transactions"),
            ("CREATE TABLE big (x HUGEINT)", "Parquet cannot hold"),
            ("DELETE FROM t", "table t: its rows never change, so there is no DELETE"),
            ("TRUNCATE main.t", "no DELETE or TRUNCATE"),
            ("UPDATE memory.t SET a = 2", "no UPDATE"),
            ("ALTER TABLE t ADD c INT", "no ALTER"),
            ("ALTER VIEW t RENAME TO u", "no ALTER"),
            ("INSERT INTO t VALUES (1, 'z') RETURNING a", "ON CONFLICT or RETURNING"),
            ("COPY t FROM 'more.csv'", "precis ingest"),
            ("CREATE INDEX i ON t (a)", "no index"),
            ("DROP VIEW main.t", "use DROP TABLE"),
            ("COMPACT other.t", "no schema other"),
        ]:
            assert cause in sql(statement).stderr, statement
        own = "CREATE TEMP TABLE t AS FROM range(3); DELETE FROM t WHERE range > 0; FROM t"
        assert sql("--format", "csv", own).stdout == "range\n0\n"

    def test_names_may_be_qualified(self, sql):
        script = """CREATE TABLE main.t (x INT); CREATE MATERIALIZED VIEW main.v AS SELECT sum(x) FROM main.t;
            INSERT INTO main.t VALUES (1); INSERT INTO memory.main.t VALUES (2); COMPACT memory.main.t"""
        assert sql(script).returncode == 0
        assert sql("--format", "csv", "--mode", "strict", "SELECT sum(x) AS s FROM memory.t").stdout == "s\n3\n"
        assert "is a materialized view" in sql("DROP VIEW v").stderr
        assert sql("DROP MATERIALIZED VIEW main.v; DROP TABLE memory.t").returncode == 0
        assert sql("--format", "csv", "SHOW TABLES").stdout == "name\n"

    def test_only_a_new_table_makes_a_data_folder(self, sql, tmp_path):
        mistyped = sql("FROM t")
        assert (mistyped.returncode, f"{tmp_path}/data is not a data folder" in mistyped.stderr) == (1, True)
        assert sql("--format", "csv", "SELECT 1 AS x").stdout == "x\n1\n"
        assert not (tmp_path / "data").exists()
        made = sql("--format", "csv", stdin="SET TimeZone = 'UTC';\nCREATE TABLE t AS SELECT 2 AS x;\nFROM t;")
        assert (made.stdout, "is a new data folder" in made.stderr) == ("x\n2\n", True)
        assert sql("FROM t").stderr == ""

    def test_local_statements_never_see_stale_or_misread_state(self, sql, tmp_path):
        script = f"""CREATE TABLE t AS SELECT 1 AS x; CREATE MATERIALIZED VIEW v AS SELECT sum(x), sum(x / 2) FROM t;
            PREPARE p AS SELECT sum(x) AS s FROM t; EXECUTE p; INSERT INTO t VALUES (2); EXECUTE p;
            COPY (SELECT sum(x) AS s FROM t) TO '{tmp_path}/out.csv'; SET integer_division = true;
            SELECT sum(x / 2) FROM t"""
        answers = [json.loads(line) for line in sql("--format", "json", script).stdout.splitlines()]
        assert [(answer["rows"], answer["execution"]) for answer in answers] == [
            ([[1]], "summary"),
            ([[3]], "summary"),
            ([[1]], "raw"),
        ]
        assert (tmp_path / "out.csv").read_text() == "s\n3\n"
        assert "strict mode" in sql("--mode", "strict", f"COPY t TO '{tmp_path}/rows.csv'").stderr

    def test_the_prompt_outlives_errors_and_interrupts(self, tmp_path):
        ours, theirs = pty.openpty()
        command = [PRECIS, "sql", "--data-dir", tmp_path, "--format", "csv"]
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as prompt:

            def until(*texts):
                seen, deadline = "", time.monotonic() + 120
                while time.monotonic() < deadline:
                    if select.select([ours], [], [], 0.2)[0]:
                        seen += os.read(ours, 65536).decode()
                    if all(text in seen for text in texts):
                        return
                prompt.kill()
                pytest.fail(f"{texts} did not follow in {seen}")

            until("precis> ")
            os.write(ours, b"FROM absent;\n")
            until("does not exist", "precis> ")
            os.write(ours, b"SELECT 111 * 3; SELECT sum(hash(i)) FROM range(1000000000000) r(i);\n")
            until("333")
            prompt.send_signal(signal.SIGINT)
            until("Stopped.", "precis> ")
            os.write(ours, b"SELECT 6 *\n")
            until("...> ")
            os.write(ours, b"7000;\n")
            until("42000", "precis> ")
            # A Ctrl-D that comes before the line editor is ready counts as a letter, which Ctrl-U clears.
            try:
                wait_until(lambda: os.write(ours, b"\x15\x04") and prompt.poll() is not None)
            finally:
                prompt.kill()
        assert prompt.returncode == 0
