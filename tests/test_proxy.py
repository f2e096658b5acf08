"""The HTTP side: relaying, connections, TLS, limits and shutdown."""

import concurrent.futures
import random
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse

import pytest
from checks import eventually, forwarded, served
from dataset import END, HOUR

from harness.client import FORWARD, GZIP, STRICT, Client, Query
from harness.servers import ROOT, Precis, Prometheus

QUERY = Query("temperature", END, 5 * HOUR, 60)


@pytest.fixture
def shim(newest_loaded, shim_for):
    return shim_for(newest_loaded)


@pytest.fixture
def precis(shim, precis_for):
    return precis_for(shim)


def connect(server, request):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    connection.sendall(request)
    return connection


def receive_until(connection, ending):
    received = b""
    while ending not in received:
        piece = connection.recv(65536)
        assert piece, received
        received += piece
    return received


def test_grafanas_other_requests_are_relayed_unchanged(loaded, precis_for):
    precis = precis_for(loaded)
    for target in [
        "/api/v1/labels",
        "/api/v1/label/job/values?match[]=up",
        f"/api/v1/series?match[]=sparse&start={END - HOUR}&end={END}",
        "/api/v1/status/buildinfo",
        "/api/v1/metadata",
        "/api/v1/rules",
        "/api/v1/query_exemplars?query=test",
        "/api/v1/query?query=1%2B1&time=4",
        "/no/such/page",
        "/",
    ]:
        for headers in ({}, GZIP):
            reply, direct = precis.get(target, headers), loaded.get(target, headers)
            assert (reply.status, reply.wire, reply.execution) == (direct.status, direct.wire, "forwarded"), target
            for name in ("Content-Type", "Content-Encoding", "Location"):
                assert reply.headers[name] == direct.headers[name]
    forwarded(precis, loaded, QUERY, "mode is raw", FORWARD)


def test_a_request_reaches_the_upstream_as_it_was_sent(shim, precis):
    shim.respond = lambda call: (207, {"X-Reply": "yes", "Keep-Alive": "timeout=1"}, call.body)
    large = random.Random(1).randbytes(9 << 20)
    headers = {"Authorization": "Bearer t", "Connection": "keep-alive, X-Hop", "X-Hop": "1", **FORWARD}
    for method, body in [("PUT", b"small"), ("POST", large), ("POST", iter([large, b"!"])), ("DELETE", None)]:
        reply = precis.request(method, "/a%20b?x=%2F;y", body, headers)
        call = shim.calls[-1]
        assert (call.method, call.target, call.headers["Authorization"]) == (method, "/a%20b?x=%2F;y", "Bearer t")
        assert call.body == (body if isinstance(body, bytes) else large + b"!" if body else b"")
        assert [call.headers[name] for name in ("X-Hop", "X-Precis-Mode")] == [None, None]
        assert (reply.status, reply.headers["X-Reply"], reply.headers["Keep-Alive"]) == (207, "yes", None)
        assert reply.wire == call.body
    shim.respond = lambda call: (200, {}, b"12345")
    assert precis.request("HEAD", "/page").headers["Content-Length"] == "5"
    assert precis.get("/page").wire == b"12345"


def test_a_relayed_path_stays_under_the_prefix(start, shim):
    shim.respond = lambda call: (200, {}, call.target.encode())
    precis = start(Precis(f"{shim.url}/tenant-a"))
    assert precis.get("/a..b/c?d=/../").body == b"/tenant-a/a..b/c?d=/../"
    for path in ("/../tenant-b/api/v1/labels", "/x/%2e%2E/..%2Ftenant-b", "/..;/tenant-b"):
        reply = precis.get(path)
        assert (reply.status, "prefix" in reply.json()["error"]) == (400, True)
    assert len(shim.calls) == 1


def test_a_reply_is_relayed_as_it_comes_and_a_cut_one_stays_cut(shim, precis):
    go_on = threading.Event()

    def slowly(call):
        call.handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        go_on.wait(10)
        call.send_raw(b"6\r\nsecond\r\n")

    shim.respond = slowly
    with connect(precis, b"GET /stream HTTP/1.1\r\nHost: x\r\n\r\n") as connection:
        receive_until(connection, b"first\r\n")
        go_on.set()
        assert connection.makefile("rb").read() == b"6\r\nsecond\r\n"


def test_connections_are_kept_alive_on_both_sides(shim, precis):
    precis.get("/api/v1/labels")
    own_socket = precis.connection.sock
    for _ in range(3):
        served(precis, Client(shim.upstream_port), QUERY)
        precis.get("/api/v1/labels")
    assert precis.connection.sock is own_socket
    assert len({call.handler.client_address for call in shim.calls}) == 1
    with connect(precis, b"GET /precis/ready HTTP/1.1\r\nHost: x\r\n\r\nGET /precis/ready HTTP/1.0\r\n\r\n") as both:
        assert both.makefile("rb").read().count(b"ready\n") == 2


def test_a_connection_that_the_upstream_has_closed_is_replaced(shim, precis):
    shim.respond = lambda call: call.send_raw(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    assert [precis.request("POST", "/x", b"body").wire for _ in range(20)] == [b"ok"] * 20


def test_gzip_is_used_when_it_is_accepted(newest_loaded, precis):
    for query in (QUERY, QUERY, Query("latency_bucket", END)):
        plain = served(precis, newest_loaded, query, STRICT | {"Accept-Encoding": "gzip;q=0, br"})
        packed = served(precis, newest_loaded, query, STRICT | {"Accept-Encoding": "br, GZip;q=0.5"})
        assert (plain.headers["Content-Encoding"], packed.headers["Content-Encoding"]) == (None, "gzip")
        assert packed.body == plain.wire
        assert len(packed.wire) < 0.65 * len(plain.wire)


def test_an_upstream_under_a_path_prefix(start, newest_loaded):
    upstream = Prometheus(newest_loaded.version, "--web.route-prefix=/prom", "--web.external-url=http://localhost/prom")
    upstream.ready_path = "/prom/-/ready"
    start(upstream)
    precis = start(Precis(f"{upstream.url}/prom/"))
    assert precis.ask(QUERY, STRICT).execution == "raw"
    assert precis.get("/api/v1/labels").json()["status"] == "success"


def certified(folder, name):
    """A self-signed certificate's file, and a server's context with it."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    command = [ROOT / ".env/bin/openssl", *request, f"subjectAltName={name}", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


def test_tls_to_the_upstream_is_verified(tmp_path, newest_loaded, shim_for, precis_for):
    certificate, context = certified(tmp_path, "IP:127.0.0.1")
    shim = shim_for(newest_loaded, tls=context)
    untrusting = precis_for(shim).ask(QUERY)
    assert (untrusting.status, shim.calls) == (503, [])
    assert "self-signed certificate" in untrusting.json()["error"]
    trusting = precis_for(shim, "--upstream-ca-file", certificate)
    served(trusting, newest_loaded, QUERY)
    forwarded(trusting, newest_loaded, QUERY, "mode is raw", FORWARD)


def test_a_certificate_for_another_host_is_refused(tmp_path, newest_loaded, shim_for, precis_for):
    certificate, context = certified(tmp_path, "DNS:other.example")
    reply = precis_for(shim_for(newest_loaded, tls=context), "--upstream-ca-file", certificate).ask(QUERY)
    assert reply.status == 503
    assert "mismatch" in reply.json()["error"]


def test_upstream_concurrency_is_capped(shim, precis_for):
    running, peaks = [], []

    def count(call):
        running.append(call)
        peaks.append(len(running))
        time.sleep(0.05)
        running.pop()
        return 200, {}, b"ok"

    shim.respond = count
    precis = precis_for(shim, "--upstream-concurrency", "3")
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda _: Client(precis.port).get("/slow").wire, range(24))) == {b"ok"}
    assert max(peaks) == 3


@pytest.mark.parametrize(("mode", "path"), [("raw", QUERY.path), ("auto", "/api/v1/read")])
def test_a_request_that_nobody_waits_for_is_cancelled(newest_loaded, shim, precis, mode, path):
    reached, hung_up = threading.Event(), threading.Event()

    def stall(call):
        reached.set()
        if select.select([call.handler.connection], [], [], 10)[0]:
            hung_up.set()
        call.send_raw(b"")

    served(precis, newest_loaded, Query("vector(1)", END))
    shim.on(path, stall)
    target = f"{QUERY.path}?{urllib.parse.urlencode(QUERY.parameters)}"
    with connect(precis, f"GET {target} HTTP/1.1\r\nHost: x\r\nX-Precis-Mode: {mode}\r\n\r\n".encode()):
        assert reached.wait(10)
    assert hung_up.wait(3)
    shim.heal()
    served(precis, newest_loaded, QUERY)


def test_shutdown_finishes_the_requests_in_flight(shim, precis):
    finish = threading.Event()
    shim.respond = lambda call: finish.wait(10) and (200, {}, b"done")
    with connect(precis, b"GET /slow HTTP/1.1\r\nHost: x\r\n\r\n") as busy, connect(precis, b"") as idle:
        eventually(lambda: shim.calls)
        # Connections are accepted in order, so the idle one has been once a later one is answered.
        with connect(precis, b"GET /precis/ready HTTP/1.1\r\nHost: x\r\n\r\n") as later:
            assert later.recv(100).startswith(b"HTTP/1.1 200")
        precis.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            connect(precis, b"")
        finish.set()
        reply = busy.makefile("rb").read()
    assert reply.endswith(b"done") and b"Connection: close" in reply
    assert precis.process.wait(10) == 0


def test_malformed_and_oversized_requests_are_refused(precis):
    with connect(precis, b"NOT HTTP\r\n\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
    with connect(precis, b"GET / HTTP/1.1\r\n" + b"X-Filler: abcdefghij\r\n" * 60_000 + b"\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 431")
    assert "auto, raw or strict" in precis.ask(QUERY, {"X-Precis-Mode": "fast"}).json()["error"]
    assert precis.get("/precis/nothing").status == 404
    with connect(
        precis, b"POST /api/v1/labels HTTP/1.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n"
    ) as connection:
        receive_until(connection, b"100 Continue")


def test_text_from_a_request_cannot_add_a_header(precis):
    reply = precis.ask(QUERY, **{"x\r\nX-Injected: 1": "1"})
    assert (reply.status, reply.headers["X-Injected"]) == (200, None)
    assert "x??X-Injected" in reply.reason


def test_a_browser_is_told_what_the_upstream_would_tell_it(start, newest_loaded, precis_for):
    upstream = start(Prometheus(newest_loaded.version, r"--web.cors.origin=https://good\.example"))
    precis = precis_for(upstream)
    for origin, allowed in (("https://good.example", "https://good.example"), ("https://bad.example", None)):
        reply = served(precis, upstream, QUERY, STRICT | {"Origin": origin})
        assert reply.headers["Access-Control-Allow-Origin"] == allowed
