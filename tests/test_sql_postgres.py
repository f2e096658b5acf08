"""--pg-listen, as psql, psycopg and the JDBC driver see it."""

import contextlib
import os
import random
import shutil
import socket
import struct
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import psycopg
import pytest
from psycopg import errors
from psycopg.types import TypeInfo
from twins import Twins, wait_until

from harness.servers import ROOT, free_port
from harness.tables import Tables, run

JDBC_DRIVER = ROOT / ".tools/peers/postgresql.jar"
TOKEN = "a-token-of-some-length"
ROWS = """SELECT TIMESTAMP '2024-05-01' + to_minutes(i) AS ts, 's' || i % 3 AS service,
    CAST(i % 7 AS INTEGER) AS status, CAST(i / 8 AS DECIMAL(9, 3)) AS price, i / 4 AS latency, i % 1000 AS user_id
    FROM range(5000) AS steps(i)"""
MEASURES = "count(*) AS n, sum(price) AS paid, max(latency) AS worst, min(status) AS least, max(ts) AS latest"
SERVED = f"SELECT service, {MEASURES} FROM http WHERE ts >= ? AND service = ? GROUP BY service"
ENDLESS = "SELECT sum(hash(i)) FROM range(1000000000000) r(i)"


class Postgres(Tables):
    def __init__(self, *flags, data=None):
        self.pg_port = free_port()
        super().__init__("--pg-listen", f"127.0.0.1:{self.pg_port}", *flags, data=data)
        self.target = f"host=127.0.0.1 port={self.pg_port} user=ann dbname=shop password={TOKEN}"

    def get(self, _):
        """Stands in for the readiness check, since the certificate is for the HTTP port too."""
        socket.create_connection(("127.0.0.1", self.pg_port)).close()
        return SimpleNamespace(status=200)

    def connect(self, **options):
        return psycopg.connect(self.target, **{"autocommit": True, **options})

    def psql(self, *commands):
        flags = [f"--command={command}" for command in commands]
        command = [ROOT / ".env/bin/psql", "--no-psqlrc", "--no-align", self.target, *flags]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "token").write_text(TOKEN)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([ROOT / ".env/bin/openssl", *request.split(), *names], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def shop(secrets):
    """With a token, TLS and a table."""
    with Tables(data=secrets / "data") as filler:
        twins = Twins(filler, secrets)
        twins.add("http", ROWS)
        twins.view("daily", f"SELECT date_trunc('day', ts), service, {MEASURES} FROM http GROUP BY ALL")
        twins.view("users", "SELECT count(DISTINCT user_id) FROM http /* precis: max_error=0.05 */")
    tls = ["--tls-cert-file", secrets / "cert.pem", "--tls-key-file", secrets / "key.pem"]
    with Postgres("--token-file", secrets / "token", *tls, data=filler.data) as twins.server:
        yield twins


@pytest.fixture
def client(shop):
    with shop.server.connect(options="-c TimeZone=UTC") as connection:
        yield connection


def truth(shop, query, *parameters):
    return shop.judge.execute(query, parameters).fetchall()


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_gets_served_answers(shop, client, binary):
    client.execute("SET precis.mode = strict")
    for day in range(1, 9):  # From the sixth on, psycopg prepares the statement.
        since = datetime(2024, 5, 1 + day % 3)
        cursor = client.execute(SERVED.replace("?", "%s"), (since, "s1"), binary=binary)
        assert cursor.fetchall() == truth(shop, SERVED, since, "s1")
    types = [column.type_display for column in cursor.description]
    assert types == ["text", "int8", "numeric(38,3)", "float8", "int4", "timestamp"]
    assert client.execute("SHOW precis.execution").fetchone() == ("summary",)

    among = client.execute("SELECT count(*) FROM http WHERE service = ANY(%s)", [["s0", "it's"]])
    assert among.fetchone() == (1667,)
    with pytest.raises(errors.FeatureNotSupported, match="strict mode"):
        client.execute("FROM http")
    client.execute("RESET precis.mode")
    assert client.execute("SELECT count(*) FROM http WHERE service <> ALL(%s)", [[]]).fetchone() == (5000,)


def test_an_estimate_comes_with_a_notice(client):
    notices = []
    client.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    (users,) = client.execute("SELECT count(DISTINCT user_id) FROM http /* precis: max_error=0.05 */").fetchone()
    assert (users, ["max_error=0.05" in notice for notice in notices]) == (pytest.approx(1000, rel=0.05), [True])


@pytest.mark.parametrize("binary", [False, True])
def test_each_type_arrives_as_its_counterpart(client, binary):
    client.execute("SET TIME ZONE 'Europe/Amsterdam'")
    for expression, name, value in [
        ("true", "bool", True),
        ("-128::INTEGER", "int4", -128),
        ("255::UTINYINT", "int2", 255),
        ("4294967295::UINTEGER", "int8", 4294967295),
        ("'-170141183460469231731687303715884105728'::HUGEINT", "numeric", -(2**127)),
        ("-0.05::DECIMAL(2, 2)", "numeric(2,2)", Decimal("-0.05")),
        ("1.5::FLOAT", "float4", 1.5),
        ("'-inf'::DOUBLE", "float8", float("-inf")),
        ("'é'", "text", "é"),
        ("'a'::ENUM('a')", "text", "a"),
        ("NULL::DATE", "date", None),
        (r"'a\x00\x5C\xFF'::BLOB", "bytea", b"a\0\\\xff"),
        ("DATE '1969-12-31'", "date", date(1969, 12, 31)),
        ("TIMETZ '01:02:03.5-04:30'", "timetz", time(1, 2, 3, 500_000, timezone(-timedelta(hours=4.5)))),
        ("TIMESTAMP_NS '2024-01-01 00:00:00.123456789'", "timestamp", datetime(2024, 1, 1, 0, 0, 0, 123456)),
        ("TIMESTAMPTZ '2024-07-01 12:00:00+00'", "timestamptz", datetime(2024, 7, 1, 12, tzinfo=UTC)),
        ("TIMESTAMPTZ '1800-07-01 12:00:00+00'", "timestamptz", datetime(1800, 7, 1, 12, tzinfo=UTC)),
        ("INTERVAL '2 months -3 days 100 hours'", "interval", timedelta(days=57, hours=100)),
        ("INTERVAL '0 days'", "interval", timedelta()),
        ("['NULL', NULL, '', 'a \"b\\', '{}']", "text[]", ["NULL", None, "", 'a "b\\', "{}"]),
        ("[12345678901234567.891]", "numeric(20,3)[]", [Decimal("12345678901234567.891")]),
        ("[TIMESTAMPTZ '1800-07-01 12:00:00+00']", "timestamptz[]", [datetime(1800, 7, 1, 12, tzinfo=UTC)]),
        ("[]::DATE[]", "date[]", []),
        ("[1, 2]::INTEGER[2]", "int4[]", [1, 2]),
        ("[[1], []]", "json", [[1], []]),
        ("{'a': [1]}", "json", {"a": [1]}),
    ]:
        cursor = client.execute(f"SELECT {expression}", binary=binary)
        assert (cursor.description[0].type_display, cursor.fetchone()[0]) == (name, value), expression


def test_times_beyond_python_have_postgres_forms(client):
    def raw(expression, binary):
        return client.pgconn.exec_params(f"SELECT {expression}".encode(), [], result_format=binary).get_value(0, 0)

    assert raw("TIMESTAMP '0044-03-15 (BC) 12:00:00'", 0) == b"0044-03-15 12:00:00 BC"
    assert raw("DATE '0001-12-31 (BC)'", 1) == struct.pack("!i", -date(2000, 1, 1).toordinal())
    assert raw("'-infinity'::TIMESTAMP", 1) == struct.pack("!q", -(2**63))
    assert raw("INTERVAL '-14 months 1 day'", 0) == b"-1 years -2 mons +1 day"
    assert client.execute("SELECT CAST(%s::DATE AS VARCHAR)", ["0044-03-15 BC"]).fetchone() == ("0044-03-15 (BC)",)


def test_a_parameter_keeps_its_nanoseconds(client):
    moment = "2024-01-01 00:00:00.123456789"
    query = f"SELECT count(*) FROM (SELECT TIMESTAMP_NS '{moment}' AS ts) WHERE ts = %s"
    assert client.execute(query, [moment]).fetchone() == (1,)


def test_random_parameters_come_back_unchanged(client):
    draw = random.Random(8)

    def text():
        return "".join(
            draw.choices(["'", '"', "\\", "$1", "$$", "--", "/*", ";", ",", "{", " ", "\n", "é", "\xa0"], k=5)
        )

    def moment():
        return datetime(1, 1, 2) + timedelta(microseconds=draw.randrange(3 * 10**17))

    makers = [
        text,
        moment,
        lambda: [text(), None, text()],
        lambda: draw.randrange(-(10 ** draw.randrange(37)), 10 ** draw.randrange(37)),
        lambda: Decimal(draw.randrange(-(10**12), 10**12)).scaleb(draw.randrange(-25, 20)),
        lambda: [draw.uniform(-1, 1) * 10.0 ** draw.randrange(-300, 300)],
        lambda: draw.randbytes(draw.randrange(5)),
        lambda: moment().date(),
        lambda: moment().time(),
        lambda: moment().replace(tzinfo=timezone(timedelta(minutes=draw.randrange(-700, 700)))),
        lambda: moment() - moment(),
        lambda: uuid.UUID(int=draw.getrandbits(128)),
        lambda: draw.random() < 0.5,
    ]
    for _ in range(40):
        values = tuple(make() for make in makers)
        places = [draw.choice(["%t", "%b"]) for _ in values]
        places[2] += "::TEXT[]"
        assert (
            client.execute(f"SELECT /* it's */ {', '.join(places)}", values, binary=draw.random() < 0.5).fetchone()
            == values
        )


def test_a_statement_is_described_before_it_has_values(shop, client):
    query = b"SELECT date_trunc($1, ts) AS at, count(*) FROM http WHERE status < $2 AND ts >= $3 GROUP BY 1 ORDER BY 1"
    connection = client.pgconn
    connection.prepare(b"p", query)
    described = connection.describe_prepared(b"p")
    assert [described.param_type(place) for place in range(3)] == [25, 23, 1114]
    assert [(described.fname(place), described.ftype(place)) for place in range(2)] == [
        (b"at", 1114),
        (b"count_star()", 20),
    ]
    # As in Postgres, a timestamp ignores the offset.
    first = connection.exec_prepared(b"p", [b"hour", b"7", b"2024-05-02 03:00:00+02"])
    assert (first.get_value(0, 0), first.get_value(0, 1)) == (b"2024-05-02 03:00:00", b"60")
    assert b"type integer" in connection.exec_prepared(b"p", [b"hour", b"1.5", b"2024-05-02"]).error_message
    assert b"takes 3" in connection.exec_prepared(b"p", [b"hour"]).error_message


def test_transactions_cursors_and_pipelines(shop):
    with shop.server.connect(autocommit=False) as client:
        client.execute("SET application_name = 'undone'")
        with pytest.raises(errors.ActiveSqlTransaction):
            client.execute("COMPACT http")
        with pytest.raises(errors.InFailedSqlTransaction):
            client.execute("SELECT 1")
        client.rollback()
        assert client.info.parameter_status("application_name") == ""

        client.execute("SET LOCAL precis.mode = raw")
        with contextlib.suppress(errors.UndefinedTable), client.transaction():
            client.execute("FROM absent")
        with client.cursor("pages") as cursor:
            cursor.execute("FROM range(%s)", [5])
            assert (cursor.fetchmany(2), cursor.fetchall()) == ([(0,), (1,)], [(2,), (3,), (4,)])
        assert client.execute("SHOW precis.mode").fetchone() == ("raw",)
        client.commit()
        client.autocommit = True
        assert client.execute("SHOW precis.mode").fetchone() == ("auto",)

        with pytest.raises(errors.SyntaxError), client.pipeline():
            client.execute("SELEKT %s", [1])
            client.execute("SET application_name = 'skipped'")
        assert client.execute("SHOW application_name").fetchone() == ("",)
        assert client.execute("COMPACT http").statusmessage == "COMPACT"


def test_what_drivers_and_tools_ask_at_the_start(client):
    for statement, rows in [
        (
            "SET extra_float_digits = 3; SET DateStyle TO ISO; SET NAMES 'UTF8'; SET search_path = \"$user\", public",
            None,
        ),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", None),
        ("SET TIME ZONE INTERVAL '+00:00' HOUR TO MINUTE; DISCARD ALL; DEALLOCATE ALL; UNLISTEN *; CLOSE ALL", None),
        ("-- ping", None),
        ("select pg_catalog.version()", [("PostgreSQL 14.0 (precis)",)]),
        ("SELECT current_schema(), current_database(), current_user", [("main", "shop", "ann")]),
        ("SELECT current_setting('server_version_num')::int / 100", [(1400,)]),
        ("show transaction isolation level", [("read committed",)]),
        ("SELECT set_config('TimeZone', 'Asia/Tokyo', false)", [("Asia/Tokyo",)]),
        ('SELECT count(*) FROM "shop"."main".http', [(5000,)]),
        ("SHOW TABLES", [("http",)]),
        ("SELECT table_name, table_type FROM information_schema.tables", [("http", "BASE TABLE")]),
        (
            "SELECT data_type, numeric_scale FROM information_schema.columns WHERE column_name = 'price'",
            [("numeric", 3)],
        ),
        (
            "WITH own AS (SELECT 'main.http'::regclass AS id) SELECT relname FROM pg_class, own WHERE oid = id",
            [("http",)],
        ),
    ]:
        cursor = client.execute(statement)
        assert (cursor.fetchall() if cursor.description else None) == rows, statement
    assert (TypeInfo.fetch(client, "int4").array_oid, TypeInfo.fetch(client, "hstore")) == (1007, None)
    for statement, error in [
        ("SET client_encoding = 'LATIN1'", errors.InvalidParameterValue),
        ("SET TimeZone = 'Mars/Olympus'", errors.InvalidParameterValue),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", errors.FeatureNotSupported),
        ("SELECT absent FROM http", errors.UndefinedColumn),
    ]:
        with pytest.raises(error):
            client.execute(statement)


def test_a_table_comes_before_a_relation_of_the_catalog(start, tmp_path):
    assert run("sql", "--data-dir", tmp_path, "CREATE TABLE pg_user AS SELECT 'own' AS usename").returncode == 0
    with start(Postgres(data=tmp_path)).connect() as client:
        names = [client.execute(f"SELECT usename FROM {name}").fetchone() for name in ("pg_user", "pg_catalog.pg_user")]
    assert names == [("own",), ("ann",)]


def test_a_time_zone_is_the_connections_own(shop, client):
    hour = "SELECT hour(TIMESTAMPTZ '2024-01-01 12:00:00+00')"
    with shop.server.connect(options="-c timezone=GMT-02:00") as east:
        assert [one.execute(hour).fetchone()[0] for one in (east, client, east)] == [14, 12, 14]


def test_psql(shop):
    query = "SELECT service, count(*) AS n FROM http GROUP BY 1 ORDER BY 1 LIMIT 1"
    done = shop.server.psql(
        f"SET precis.mode = strict; {query}", r"\dt", r"\dn", r"\d http", r"\d+ http", r"\dt+", r"\l"
    )
    assert done.stderr == ""
    lines = done.stdout.splitlines()
    assert lines[:3] == ["SET", "service|n", "s0|1667"]
    assert {"main|http|table|precis", "main|precis", "price|numeric(9,3)|||"} <= set(lines)
    assert any(line.startswith("shop|") for line in lines)


@pytest.mark.skipif(not JDBC_DRIVER.exists(), reason="the JDBC driver is not installed: it comes from Debian, by apt")
@pytest.mark.skipif(not shutil.which("javac"), reason="there is no JDK")
def test_jdbc(shop, secrets):
    url = f"jdbc:postgresql://127.0.0.1:{shop.server.pg_port}/shop?user=ann&password={TOKEN}"
    url += f"&sslmode=verify-full&sslrootcert={secrets}/cert.pem"
    java = ["java", "-XX:TieredStopAtLevel=1", "-Duser.timezone=Asia/Tokyo", "-cp", JDBC_DRIVER]
    done = subprocess.run([*java, ROOT / "tests/JdbcClient.java", url, SERVED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ((_, count, paid, worst, least, latest),) = truth(shop, SERVED, datetime(2024, 5, 2), "s1")
    assert dict(line.split("=") for line in done.stdout.splitlines()) == {
        "served": f"String s1|Long {count}|BigDecimal {paid}|Double {worst}|Integer {least}|Timestamp {latest}.0",
        "execution": "summary",
        "echo": "-12345.67890|true|00000000-0000-0001-0000-000000000002|3",
        "schemas": "main|pg_catalog",
        "tables": "http",
        "columns": "ts|timestamp|service|text|status|int4|price|numeric|latency|float8|user_id|int8",
        "keys": "",
        "references": "",
        "indexes": "",
        "types": "true",
        "keywords": "true",
        "state": "main|true|true",
        "paged": "0|1|2|3|4",
        "cancelled": "57014",
    }


def test_the_token_is_the_password(shop, secrets):
    server = shop.server
    checked = {"sslmode": "verify-full", "sslrootcert": secrets / "cert.pem", "channel_binding": "require"}
    for options in [checked, {"channel_binding": "disable"}, {"sslmode": "disable"}, {"max_protocol_version": "3.2"}]:
        with server.connect(require_auth="scram-sha-256", **options) as client:
            assert client.pgconn.ssl_in_use == (options.get("sslmode") != "disable")
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            server.connect(password=TOKEN[:-1], **options)
    with pytest.raises(psycopg.OperationalError, match="no password supplied"):
        server.connect(password="")


def test_a_query_is_cancelled_or_runs_out_of_time(client):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.execute, ENDLESS)
        wait_until(lambda: client.cancel_safe() or running.done())
    assert "user request" in str(running.exception())
    client.execute("SET statement_timeout = '50ms'")
    with pytest.raises(errors.QueryCanceled, match="statement timeout"):
        client.execute(ENDLESS)


def test_the_network_limits_hold(client, tmp_path):
    (tmp_path / "private.csv").write_text("x\n1\n")
    for statement in [
        f"FROM read_csv('{tmp_path}/private.csv')",
        f"SELECT * FROM pg_class, read_csv('{tmp_path}/private.csv')",
        f"COPY http TO '{tmp_path}/written'",
        "DROP TABLE http",
        "SELECT current_setting('temp_' || 'directory')",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            client.execute(statement)
        client.pgconn.prepare(b"", statement.encode())
        assert b"not allowed over the network" in client.pgconn.describe_prepared(b"").error_message
    for statement in ["SET threads = 1", "SELECT current_setting('temp_directory')"]:
        with pytest.raises(errors.UndefinedObject):
            client.execute(statement)
    for statement, parameters in [
        ("SELECT 1" + " " * (4 << 20), None),
        ("SELECT %(a)s, %(a)s", {"a": "x" * (3 << 20)}),
    ]:
        with pytest.raises(errors.ProgramLimitExceeded, match="4 MiB"):
            client.execute(statement, parameters)
    assert client.execute("SELECT 1").fetchone() == (1,)


def test_with_no_token_a_local_client_needs_no_password(start):
    server = start(Postgres("--sql-timeout", "200ms"))
    with server.connect(password="", require_auth="none") as client:
        with pytest.raises(errors.QueryCanceled, match="--sql-timeout"):
            client.execute(ENDLESS)
        with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
            server.connect(sslmode="require")
        # An idle connection does not hold up the end.
        assert server.stop() == 0
        with pytest.raises(psycopg.OperationalError):
            client.execute("SELECT 1")
    assert "--data-dir" in run("serve", "--pg-listen", "127.0.0.1:0").stderr


def test_malformed_messages_get_errors(start):
    server = start(Postgres())
    draw = random.Random(3)

    def framed(letter, body):
        return letter + struct.pack("!i", len(body) + 4) + body

    def exchange(sent):
        with socket.create_connection(("127.0.0.1", server.pg_port)) as raw:
            raw.sendall(sent)
            return raw.makefile("rb").read()

    assert b"speaks the Postgres protocol" in exchange(b"GET ")
    login = framed(b"", struct.pack("!i", 3 << 16) + b"user\0ann\0\0")
    values = {
        1700: struct.pack("!hhHhh", 1, 0, 0, 0, 7),
        1007: struct.pack("!7i", 1, 0, 23, 1, 1, 4, 7),
        1184: bytes(8),
        1082: bytes(4),
        1266: bytes(12),
        1186: bytes(16),
    }

    def request(oid, damage):
        value = values[oid]
        bind = b"\0\0" + struct.pack("!hhhi", 1, 1, 1, len(value)) + value + struct.pack("!hh", 1, 1)
        parts = {
            b"P": b"\0SELECT $1\0" + struct.pack("!hi", 1, oid),
            b"B": bind,
            b"D": b"P\0",
            b"E": bytes(5),
            b"S": b"",
        }
        return b"".join(framed(letter, damage(body)) for letter, body in parts.items())

    def damaged(body):
        kept = body[: draw.randrange(len(body) + 1)] if draw.random() < 0.1 else body
        return bytes(draw.choice([0, 1, 127, 128, 255]) if draw.random() < 0.04 else byte for byte in kept)

    whole = exchange(login + b"".join(request(oid, bytes) for oid in values) + framed(b"X", b""))
    assert whole.count(b"SELECT 1\0") == len(values)
    replies = exchange(
        login + b"".join(request(draw.choice(list(values)), damaged) for _ in range(300)) + framed(b"X", b"")
    )
    assert (replies.count(framed(b"Z", b"I")), replies.count(b"SERROR") > 100) == (301, True)
