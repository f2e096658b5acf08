"""Running a server: its own endpoints, the log, TLS, the token, reloads and limits."""

import concurrent.futures
import contextlib
import http.client
import json
import random
import resource
import shlex
import signal
import socket
import ssl
import subprocess
import threading

import pytest
from checks import delegated, eventually, forwarded, reused, served
from dataset import END, HOUR, MINUTE, every, series
from test_proxy import certified, connect

from harness.client import FORWARD, STRICT, Client, Query
from harness.servers import PRECIS, ROOT, Precis
from harness.tables import Tables

PANEL = Query("sum(rate(requests_total[5m]))", END, 5 * HOUR, 60)
TOKEN, NEXT_TOKEN = "the-first-token-of-this-test", "the-second-token-of-this-test"
REMOTE = {"X-Forwarded-For": "192.0.2.1"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def reload(server):
    """Says whether every part was taken."""
    before = server.metric("precis_reloads_total")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.metric("precis_reloads_total") > before, 60)
    return server.metric("precis_last_reload_successful") == 1


def planned(precis, headers=None):
    return [query["name"] for query in precis.get("/precis/plan", headers).json()["queries"]]


def test_a_server_of_tables_alone_can_be_watched(tables):
    assert tables.get("/precis/ready").body == b"ready\n"
    tables.append("t", "x\n1\n")
    tables.append("t", "x\nno number\n")
    tables.do("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t")
    tables.do("SELECT count(*) FROM t", "strict")
    tables.sql("SELEKT")
    for execution in ("summary", "raw", "error"):
        assert tables.metric(f'precis_sql_requests_total{{execution="{execution}"}}') == 1
    for outcome in ("appended", "refused"):
        assert tables.metric(f'precis_table_batches_total{{outcome="{outcome}"}}') == 1


def test_one_tenant_never_sees_anothers_queries(newest_loaded, precis_for):
    precis = precis_for(newest_loaded)
    tenants = {"one": {"X-Scope-OrgID": "a"}, "two": {"X-Scope-OrgID": "b"}, "three": bearer("c"), "four": {}}
    for name, headers in tenants.items():
        served(precis, newest_loaded, Query(f'temperature{{job!="only-{name}"}}', END, HOUR, 60), STRICT | headers)
    for name, headers in {**tenants, None: {"Cookie": "new"}}.items():
        plan = precis.get("/precis/plan", headers).body.decode()
        assert [other for other in tenants if f"only-{other}" in plan] == ([name] if name else [])
    assert b"only-" not in precis.get("/precis/metrics").body


def test_forget_drops_only_the_callers_state(newest_loaded, precis_for):
    precis = precis_for(newest_loaded)
    mine, other = STRICT | {"X-Scope-OrgID": "a"}, STRICT | {"X-Scope-OrgID": "b"}
    for headers in (mine, other):
        served(precis, newest_loaded, PANEL, headers)
    assert (
        precis.request("POST", f"/precis/forget?start={END - 4 * HOUR}&end={END - 3 * HOUR}", None, mine).status == 204
    )
    assert 60 < reused(precis, newest_loaded, PANEL, mine).pieces["built"] < 70
    assert precis.request("POST", "/precis/forget", None, mine).status == 204
    assert (planned(precis, mine), planned(precis, other)) == ([], [PANEL.promql])
    assert [len(precis.get("/precis/page/history", headers).json()["queries"]) for headers in (mine, other)] == [0, 1]
    assert served(precis, newest_loaded, PANEL, mine).pieces["reused"] == 0
    assert reused(precis, newest_loaded, PANEL, other).pieces["built"] == 0

    assert precis.get("/precis/forget").status == 405
    assert precis.request("POST", "/precis/forget", None, REMOTE).status == 403
    for parameters, cause in [("start=soon", "'start'"), ("start=2&end=1", "before the start"), ("stop=1", "'stop'")]:
        reply = precis.request("POST", f"/precis/forget?{parameters}")
        assert (reply.status, cause in reply.json()["error"]) == (400, True)


def test_forget_shows_samples_that_were_later_than_promised(newest, precis_for):
    newest.write(series("m", every(15, END - 3 * HOUR, END), n="0"))
    precis = precis_for(newest, "--allowed-lateness", "1m")
    queries = [Query("count(m)", END - 5 * MINUTE, 2 * HOUR, 60), Query("sum_over_time(m[2h])", END - 5 * MINUTE)]
    chance = random.Random(1)
    for number in range(1, 8):
        before = [served(precis, newest, query).body for query in queries]
        first = END - chance.randrange(15 * MINUTE, 50 * MINUTE)
        newest.write(series("m", every(15, first, first + 90), n=str(number)))
        span = chance.choice([f"start={first}&end={first + 90}", f"start={first}", f"end={first + 90}"])
        assert precis.request("POST", f"/precis/forget?{span}").status == 204
        assert all(served(precis, newest, query).body not in before for query in queries)


def test_forget_drops_steps_that_the_upstream_computed(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    shim.respond = lambda call: call.relay() if call.path.startswith("/api/v1/query") else (404, {}, b"")
    precis = precis_for(shim, "--allowed-lateness", "1m")
    delegated(precis, newest_loaded, PANEL)
    assert planned(precis) == [PANEL.promql]
    precis.request("POST", f"/precis/forget?start={END - HOUR}")
    assert reused(precis, newest_loaded, PANEL, {}).pieces["built"] == 61
    precis.request("POST", "/precis/forget")
    delegated(precis, newest_loaded, PANEL)


@pytest.mark.parametrize("form", ["logfmt", "json"])
def test_the_log_has_fields_and_no_credentials(start, newest_loaded, shim_for, tmp_path, form):
    (tmp_path / "token").write_text(TOKEN)
    shim = shim_for(newest_loaded)
    shim.respond = lambda call: call.relay(call.target.removeprefix("/secret-prefix"))
    flags = ["--log-format", form, "--log-level", "debug", "--token-file", tmp_path / "token"]
    workload = {"queries": [{"promql": "up"}]}
    precis = start(Precis(f"{shim.url}/secret-prefix", *flags, workload=workload))
    served(precis, newest_loaded, PANEL, STRICT | bearer("secret-of-a-client") | {"Cookie": "secret"})
    precis.get("/api/v1/labels?api_key=secret", REMOTE | bearer(TOKEN))
    precis.get("/api/v1/labels", REMOTE | bearer("secret-but-wrong"))
    (precis.folder / "workload.json").write_bytes(b'{"a \\"b\\"\\nlevel=c \xff https://me:secret@host/?k=secret": 1}')
    assert not reload(precis)
    precis.stop()

    assert "secret" not in precis.log and TOKEN not in precis.log
    parse = json.loads if form == "json" else lambda line: dict(field.split("=", 1) for field in shlex.split(line))
    entries = [parse(line) for line in (precis.folder / "log").read_text().splitlines()]
    assert all(list(entry)[:3] == ["time", "level", "msg"] for entry in entries)
    listening = next(entry for entry in entries if entry["msg"] == "listening")
    assert {"url": precis.url, "upstream": shim.url}.items() <= listening.items()
    requests = [(entry.get("path"), entry.get("status"), entry.get("execution")) for entry in entries]
    assert {(PANEL.path, "200", "raw"), ("/api/v1/labels", "403", None)} <= set(requests)
    (failure,) = (entry for entry in entries if entry["level"] == "error")
    assert (failure["part"], 'a "b"' in failure["error"]) == ("workload", True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--upstream", "http://me:a secret@127.0.0.1:1"],
        ["--upstream", "me:secret@127.0.0.1:1"],
        ["--upstream", "http://127.0.0.1:1/?key=secret"],
        ["--upstrem", "http://me:secret@127.0.0.1:1"],
    ],
)
def test_a_refused_url_is_not_repeated(flags):
    result = subprocess.run([PRECIS, "serve", *flags], capture_output=True, text=True, timeout=60)
    assert (result.returncode, "secret" in result.stderr) == (2, False)


def test_the_token_guards_the_listener_and_stays_with_precis(newest_loaded, shim_for, precis_for, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    shim = shim_for(newest_loaded)
    precis = precis_for(shim, "--token-file", tmp_path / "token")
    for path in ("/api/v1/query?query=1", "/api/v1/labels", "/precis/plan", "/precis/metrics"):
        assert [precis.get(path, REMOTE | shown).status for shown in ({}, bearer(TOKEN[:-1]))] == [403, 403]
        assert [precis.get(path, shown).status for shown in (REMOTE | bearer(TOKEN), {})] == [200, 200]
    assert precis.get("/precis/ready", REMOTE).status == 200
    assert precis.request("POST", "/precis/forget", None, REMOTE | bearer(TOKEN)).status == 204
    served(precis, newest_loaded, PANEL, STRICT | REMOTE | {"X-Precis-Token": TOKEN} | bearer("for-the-upstream"))
    assert any(call.headers["Authorization"] == "Bearer for-the-upstream" for call in shim.calls)

    def accepted():
        return [token for token in (TOKEN, NEXT_TOKEN) if precis.get("/metrics", REMOTE | bearer(token)).status == 200]

    (tmp_path / "token").write_text("short")
    assert (reload(precis), accepted()) == (False, [TOKEN])
    (tmp_path / "token").write_text(NEXT_TOKEN)
    assert (reload(precis), accepted()) == (True, [NEXT_TOKEN])
    assert precis.get("/api/v1/labels", bearer(TOKEN)).status == 200
    assert precis.metric('precis_reload_failures_total{part="token"}') == 1
    assert not any("token-of" in str(call.headers) for call in shim.calls)


def trusting(certificate):
    return ssl.create_default_context(cafile=certificate)


def test_tls_and_a_new_certificate(start, newest_loaded, tmp_path):
    certificate, _ = certified(tmp_path, "IP:127.0.0.1")
    flags = ["--tls-cert-file", certificate, "--tls-key-file", tmp_path / "key.pem"]
    precis, first = Precis(newest_loaded.url, *flags), trusting(certificate)
    precis.connection = http.client.HTTPSConnection("127.0.0.1", precis.port, context=first)
    start(precis)
    served(precis, newest_loaded, PANEL)
    served(precis, newest_loaded, Query("latency_bucket", END, 5 * HOUR, 60))
    forwarded(precis, newest_loaded, PANEL, "mode is raw", FORWARD)
    assert precis.request("POST", "/precis/forget", None, {"Origin": f"https://{precis.address}"}).status == 204
    assert b"only https" in Client(precis.port).get("/precis/ready").body

    def is_trusted_by(context):
        try:
            plain = socket.create_connection(("127.0.0.1", precis.port))
            with context.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as secure:
                secure.sendall(b"GET /precis/ready HTTP/1.1\r\nHost: x\r\n\r\nGET /precis/ready HTTP/1.0\r\n\r\n")
                return secure.makefile("rb").read().count(b"ready\n") == 2
        except ssl.SSLCertVerificationError:
            return False

    old_key = (tmp_path / "key.pem").read_bytes()
    second = trusting(certified(tmp_path, "IP:127.0.0.1")[0])
    new_key = (tmp_path / "key.pem").read_bytes()
    (tmp_path / "key.pem").write_bytes(old_key)
    assert (reload(precis), is_trusted_by(first), is_trusted_by(second)) == (False, True, False)
    refused = subprocess.run(precis.command(), capture_output=True, text=True, timeout=60)
    assert (refused.returncode, "key.pem" in refused.stderr) == (2, True)
    (tmp_path / "key.pem").write_bytes(new_key)
    assert (reload(precis), is_trusted_by(first), is_trusted_by(second)) == (True, False, True)


def test_a_new_workload_keeps_the_state(newest_loaded, precis_for):
    window = Query("quantile_over_time(0.9, temperature[4h])", END)
    estimated = {
        "name": "estimated",
        "promql": window.promql,
        "accuracy": {"max_error": 0.05, "accuracy_metric": "rank"},
        "pin": {"family": "Kll"},
    }
    precis = precis_for(newest_loaded, workload={"queries": [estimated]})
    served(precis, newest_loaded, PANEL)

    def take(workload):
        (precis.folder / "workload.json").write_text(json.dumps(workload))
        return reload(precis)

    exact = {"name": "exact", "promql": window.promql}
    for bad, cause in [
        ({"queries": [exact, {"promql": "sum("}]}, "parse error"),
        ({"queries": [exact, {"sql": "SELECT 1"}]}, "SQL needs --data-dir"),
        ({"queries": [exact], "deployment": {"memory_limit": "2GiB"}}, "needs a restart"),
    ]:
        assert (take(bad), cause in precis.log) == (False, True)
        assert precis.ask(window, STRICT).headers["X-Precis-Accuracy"].startswith("max_error")
    assert precis.metric('precis_reload_failures_total{part="workload"}') == 3
    assert take({"queries": [exact]})
    served(precis, newest_loaded, window)
    assert planned(precis) == ["exact"]
    assert reused(precis, newest_loaded, PANEL).pieces["built"] == 0


def test_a_new_workload_of_sql(start, tmp_path):
    def declare(name, sql):
        (tmp_path / "workload.json").write_text(json.dumps({"queries": [{"name": name, "sql": sql, "every": "1s"}]}))

    declare("first", "SELECT count(*) FROM t")
    tables = start(Tables("--workload", tmp_path / "workload.json"))
    tables.append("t", "x\n1\n")
    declare("two statements", "SELECT 1; SELECT 2")
    assert not reload(tables)
    eventually(lambda: planned(tables) == ["first"], 60)
    declare("second", "SELECT sum(x) FROM t")
    assert reload(tables)
    eventually(lambda: planned(tables) == ["second"], 60)


def test_each_limit_on_a_query_is_named(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--max-series", "3")
    for query, cause in [
        (Query("(" * 201 + "1" + ")" * 201, END), "deeper than 200"),
        (Query("1" + " " * (256 << 10), END), "256 KiB"),
        (Query("1" + " " * (5 << 20), END), "4 MiB"),
        (Query("1", END, 11_001, 1), "11,000 steps"),
        (Query("sum(temperature)", END, 5 * HOUR, 60), "--max-series"),
    ]:
        forwarded(precis, newest_loaded, query, cause)
        if cause != "4 MiB":  # A refusal does not wait for the rest of a body.
            refused = precis.ask(query, STRICT)
            assert (refused.status in (400, 422), cause in refused.json()["error"]) == (True, True)
    served(precis, newest_loaded, Query("sparse", END, HOUR, 60))


def test_requests_past_the_limit_get_a_503(newest_loaded, shim_for, precis_for):
    shim, finish = shim_for(newest_loaded), threading.Event()
    shim.respond = lambda call: finish.wait(120) and (200, {}, b"done")
    precis = precis_for(shim, "--max-concurrent-requests", "2")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(Client(precis.port).get, "/slow") for _ in range(2)]
        try:
            eventually(lambda: len(shim.calls) == 2, 60)
            refused = precis.ask(PANEL)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert "--max-concurrent-requests" in refused.json()["error"]
            assert precis.metric('precis_requests_refused_total{reason="busy"}') == 1
        finally:
            finish.set()
    assert [one.result().body for one in waiting] + [precis.get("/next").body] == [b"done"] * 3


@pytest.mark.skipif(PRECIS != ROOT / "build/release/precis", reason="a sanitizer needs too much memory for each thread")
def test_connections_past_the_limit_get_a_503(tables):
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if files < 5000:
        pytest.skip("this process may not open enough files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    def status(connection):
        return int(connection.recv(1000).split()[1])

    ready = b"GET /precis/ready HTTP/1.1\r\nHost: x\r\n\r\n"
    with contextlib.ExitStack() as held:
        # The harness has a connection of its own.
        assert tables.get("/precis/ready").status == 200
        for _ in range(4095):
            assert status(held.enter_context(connect(tables, ready))) == 200
        with connect(tables, ready) as one_more:
            assert status(one_more) == 503
    eventually(lambda: Client(tables.port).get("/precis/ready").status == 200)


def test_work_in_flight_counts_across_requests(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--memory-limit", "8MiB")
    large = Query("count_over_time(vector(time())[1d:1s])", END)
    served(precis, newest_loaded, large)
    precis.request("POST", "/precis/forget")
    # Each has sent the start of a body, for all of which precis sets memory aside.
    begun = b"POST /api/v1/query HTTP/1.1\r\nContent-Length: 4150000\r\n\r\n" + b" " * 100_000
    with connect(precis, begun), connect(precis, begun):
        eventually(lambda: precis.metric("precis_work_bytes") >= 8_300_000, 60)
        assert "memory limit" in precis.ask(large, STRICT).json()["error"]
        forwarded(precis, newest_loaded, Query("1" + " " * 200_000, END), "free of the memory limit")
        served(precis, newest_loaded, Query("vector(1)", END))
    eventually(lambda: precis.metric("precis_work_bytes") == 0, 60)
    served(precis, newest_loaded, large)


def test_state_is_evicted_to_make_room_for_work(newest, precis_for):
    newest.write(*(series("m", every(15, END - 3 * HOUR, END), n=str(number)) for number in range(300)))
    query = Query("sum(m)", END, 3 * HOUR, 60)
    # Its samples fit in this, and so do its intermediate results, but not both.
    assert precis_for(newest, "--memory-limit", "900KiB").ask(query).execution in ("forwarded", "delegated")

    precis = precis_for(newest, "--memory-limit", "4MiB")
    for number in range(8):
        served(precis, newest, query, {"Cookie": str(number)})
    assert precis.metric("precis_memory_shortages_total") > 0
    assert precis.metric("precis_state_bytes") < 4 << 20
