"""Two replicas behind a real HAProxy, configured as the manual says."""

import http.client
import signal
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
from checks import assert_same, eventually, reused, served
from dataset import END, HOUR, MINUTE, every, series

from harness.balancer import HAPROXY, Balancer
from harness.client import STRICT, Client, Query

pytestmark = pytest.mark.skipif(not HAPROXY.exists(), reason="HAProxy is not installed: it comes from Debian, by apt")

TOKEN = {"X-Precis-Token": "the-token-of-both-replicas"}
ALLOWED = STRICT | TOKEN
METRICS = ["requests_total", "cpu_seconds_total", "page_faults", "temperature", "queue_length", "up", "latency_bucket"]


class ClientThatAsksOnce(Client):
    """The usual one asks again on a closed connection, which would hide a failure."""

    def request(self, method, target, body=None, headers=None):
        return self._exchange(method, target, body, headers or {})


@pytest.fixture
def balancer_for(start, precis_for, tmp_path):
    (tmp_path / "token").write_text(TOKEN["X-Precis-Token"])

    def balancer_for(upstream, *flags):
        return start(Balancer(*(precis_for(upstream, "--token-file", tmp_path / "token", *flags) for _ in range(2))))

    return balancer_for


def panel(metric, end=END):
    return Query(f"sum by (job) (sum_over_time({metric}[10m]))", end, HOUR, MINUTE)


def replica_of(reply):
    return reply.headers["X-Replica"]


def test_queries_of_one_metric_meet_on_one_replica(newest_loaded, balancer_for):
    balancer = balancer_for(newest_loaded)
    owners = {}
    for metric in METRICS:
        owner = owners[metric] = replica_of(served(balancer, newest_loaded, panel(metric, END - HOUR), ALLOWED))
        moved = panel(metric, END - HOUR + 5 * MINUTE)
        refresh = reused(balancer, newest_loaded, moved, ALLOWED)
        by_get = balancer.get(f"{moved.path}?{urllib.parse.urlencode(moved.parameters)}", ALLOWED)
        assert (by_get.body, by_get.pieces["built"]) == (refresh.body, 0)
        assert replica_of(refresh) == replica_of(by_get) == owner
        for sibling in [
            metric,
            f'max(max_over_time({metric}{{job="api"}}[5m])) without (instance)',
            f'# A comment\n1e2 * COUNT WITHOUT(instance)(\n  last_over_time ({metric}{{job=~"db|web"}}[1h])\n) / 2',
            f'count({{__name__="{metric}"}})',
        ]:
            assert replica_of(served(balancer, newest_loaded, Query(sibling, END - HOUR), ALLOWED)) == owner, sibling
    assert set(owners.values()) == {"one", "two"}

    # The balancer adds nothing to an identity, so a direct client sees the same state.
    for name, replica in balancer.replicas.items():
        plan = replica.get("/precis/plan").body.decode()
        assert [metric for metric in METRICS if f"({metric}[10m])" in plan] == [m for m in METRICS if owners[m] == name]

    tenants = [ALLOWED | {"X-Scope-OrgID": f"team-{number}"} for number in range(6)]
    first = [replica_of(served(balancer, newest_loaded, panel("up"), tenant)) for tenant in tenants]
    assert [replica_of(reused(balancer, newest_loaded, panel("up"), tenant)) for tenant in tenants] == first
    assert set(first) == {"one", "two"}


def test_the_token_is_needed_although_the_balancer_is_on_loopback(newest_loaded, balancer_for):
    balancer = balancer_for(newest_loaded, "--data-dir", "data")
    for target, body, headers in [
        ("/precis/tables/t", b"x\n1\n", {"Content-Type": "text/csv"}),
        ("/precis/sql", b"SELECT count(*) FROM t", {}),
        ("/api/v1/query?query=1", None, {}),
        ("/api/v1/labels", None, {}),
    ]:
        for shown in ({}, {"Host": "localhost"}, {"X-Precis-Token": "not-the-token-of-the-replicas"}):
            assert balancer.request("POST", target, body, headers | shown).status == 403, (target, shown)
        assert [balancer.request("POST", target, body, headers | TOKEN).status for _ in range(2)] == [200, 200]
    assert balancer.request("POST", "/precis/sql", b"SELECT count(*) FROM t", TOKEN).json()["rows"] == [[2]]

    for target in ("/precis/write", "/api/v1/write", "/precis/forget", "/precis/plan", "/precis/metrics", "/precis/"):
        reply = balancer.request("POST", target, None, TOKEN)
        assert (reply.status, reply.body) == (404, b"ask each replica directly\n")


def test_killing_a_replica_under_load_loses_no_answer(newest, balancer_for):
    def write(first, last):
        newest.write(*(series(metric, every(15, first, last), job=job) for metric in METRICS for job in ("a", "b")))

    written_until = END
    write(END - 2 * HOUR, END)
    balancer = balancer_for(newest, "--max-staleness", "0s")
    answers, stopping = [], threading.Event()

    def keep_writing():
        nonlocal written_until
        while not stopping.wait(0.1):
            write(written_until + 15, written_until + MINUTE)
            written_until += MINUTE

    def keep_asking():
        client, judge = ClientThatAsksOnce(balancer.port), Client(newest.port)
        while not stopping.is_set():
            for metric in METRICS:
                query = panel(metric, written_until)
                reply = served(client, judge, query, ALLOWED)
                answers.append((query.end, metric, replica_of(reply), reply.execution))

    def await_owners():
        """Who answers from summaries for each metric, over samples that are yet to be written."""
        after = written_until + MINUTE

        def owners():
            for worker in workers:
                assert not worker.done(), worker.result()
            found = {metric: name for end, metric, name, how in answers if end > after and how == "summary"}
            return found if len(found) == len(METRICS) else None

        return eventually(owners)

    victim = balancer.replicas["one"]
    with ThreadPoolExecutor(5) as pool:
        workers = [pool.submit(keep_writing), *(pool.submit(keep_asking) for _ in range(4))]
        try:
            before = await_owners()
            assert set(before.values()) == {"one", "two"}
            victim.stop(signal.SIGKILL)
            try:
                assert set(await_owners().values()) == {"two"}
                eventually(lambda: balancer.has_seen("one", "DOWN"))
            finally:
                victim.start()
            eventually(lambda: balancer.has_seen("one", "UP"))
            eventually(lambda: await_owners() == before)
        finally:
            stopping.set()
    for worker in workers:
        worker.result()


def test_a_request_that_dies_with_its_replica_is_sent_again_only_if_it_reads(newest_loaded, shim_for, balancer_for):
    def ask_and_kill(path, ask):
        """Kills the replica that has the request, once the upstream has seen it."""
        shim = shim_for(newest_loaded)
        balancer = balancer_for(shim)
        arrived, killed = threading.Event(), threading.Event()

        def hold_the_first(call):
            if arrived.is_set():
                return call.relay()
            arrived.set()
            killed.wait()

        shim.respond = hold_the_first
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(ask, ClientThatAsksOnce(balancer.port))
            try:
                eventually(arrived.is_set)
                (victim,) = (one for one in balancer.replicas.values() if one.metric("precis_requests_in_progress"))
                victim.stop(signal.SIGKILL)
            finally:
                killed.set()
        victim.start()
        return reply.result(), [call.path for call in shim.calls].count(path)

    query = panel("up")
    reply, sent = ask_and_kill(query.path, lambda client: client.ask(query, TOKEN | {"X-Precis-Mode": "raw"}))
    assert_same(reply, newest_loaded.ask(query))
    assert sent == 2
    reply, sent = ask_and_kill("/-/no-read", lambda client: client.request("POST", "/-/no-read", None, TOKEN))
    assert (reply.status, sent) == (502, 1)


def test_a_reply_streams_and_is_never_taken_for_whole_if_its_replica_dies(newest_loaded, shim_for, balancer_for):
    shim = shim_for(newest_loaded)
    balancer = balancer_for(shim)
    killed = threading.Event()

    def send_half(call):
        call.send_raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
        killed.wait()

    shim.respond = send_half
    try:
        balancer.connection.request("GET", "/federate", headers=TOKEN)
        reply = balancer.connection.getresponse()
        assert reply.read(4) == b"half"
        balancer.replicas[replica_of(reply)].restart(signal.SIGKILL)
    finally:
        killed.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        reply.read()
