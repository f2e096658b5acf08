"""Steps that the upstream computes: for what the engine lacks, and for Thanos and Mimir, played by a shim."""

import concurrent.futures
import json
import time
import urllib.parse

import pytest
from checks import delegated, eventually, forwarded, reused, served
from dataset import HOUR, MINUTE, START, every, series

from harness import remote_write
from harness.client import GZIP, STRICT, Client, Query
from harness.servers import PROMETHEUS, Precis, Prometheus

NOW = START + 5 * HOUR // 2  # Short of the three hours after which Prometheus writes a block.
AUTO = {}


def write_histograms(prometheus, first, last):
    for half_hour in range(first, last + 1, 1800):
        samples = (
            remote_write.encode_native_histogram({"__name__": "h", "n": str(n)}, at, at - START, n * (at - START) // 7)
            for n in range(3)
            for at in range(half_hour, min(half_hour + 1800, last + 1), 30)
        )
        remote_write.send(prometheus, b"".join(samples))


@pytest.fixture
def modern(start):
    if not PROMETHEUS["3"].exists():
        pytest.skip("Prometheus 3 is not installed: it comes from Debian, by apt")
    config = {"storage": {"tsdb": {"out_of_order_time_window": "5h"}}}
    return start(Prometheus("3", "--enable-feature=native-histograms,promql-experimental-functions", config=config))


def test_native_histograms(start, version, precis_for):
    if version == "2.34":
        pytest.skip("native histograms need Prometheus 2.40")
    prometheus = start(Prometheus(version, "--enable-feature=native-histograms"))
    write_histograms(prometheus, START, NOW - 5 * MINUTE)
    precis = precis_for(prometheus, "--max-staleness", "0s")
    queries = ["h", "sum(rate(h[5m]))", "histogram_quantile(0.9, rate(h[5m]))", "histogram_count(h) or vector(0)"]
    for promql in queries:
        assert delegated(precis, prometheus, Query(promql, NOW, 2 * HOUR, 15)).pieces == {"reused": 0, "built": 481}
    write_histograms(prometheus, NOW - 5 * MINUTE + 30, NOW + MINUTE)
    for promql in queries:
        pieces = reused(precis, prometheus, Query(promql, NOW + MINUTE, 2 * HOUR, 15), GZIP).pieces
        assert pieces == {"reused": 212, "built": 269}  # The hour that was still open, and the new minute.
    plan = precis.get("/precis/plan").json()["queries"]
    assert sorted(query["promql"] for query in plan) == sorted(queries)
    assert [query["execution"] for query in plan if query["promql"] in queries[:2]] == ["summary"] * 2
    assert (
        "histograms" in reused(precis, prometheus, Query("h", START + HOUR, 1200, 15), AUTO).json()["data"]["result"][0]
    )
    forwarded(precis, prometheus, Query("h", NOW), "")


def test_functions_that_the_engine_lacks(modern, precis_for):
    modern.write(*(series("m", every(15, START + n * 1500, NOW), n=str(n)) for n in range(4)))
    precis = precis_for(modern, "--max-staleness", "0s")
    for promql in ["ts_of_max_over_time(m[10m])", 'sort_by_label(m offset -20m, "n")', "limit_ratio by (n) (0.6, m)"]:
        delegated(precis, modern, Query(promql, NOW - 600, 2 * HOUR, 60))
        assert reused(precis, modern, Query(promql, NOW, 2 * HOUR, 60), AUTO).pieces["reused"] > 20
        reused(precis, modern, Query(promql, NOW + 600, 3 * HOUR, 60), AUTO, limit="2")
        assert precis.ask(Query(promql, NOW, 2 * HOUR, 60), STRICT).status == 422
    for promql in ["limitk(1, m)", "topk(1, ts_of_max_over_time(m[9m]))", "ts_of_max_over_time(m[9m] @ end())"]:
        forwarded(precis, modern, Query(promql, NOW, 2 * HOUR, 60), "whole range")
    assert forwarded(precis, modern, Query("ts_of_max_over_time(m)", NOW, HOUR, 60), "400").status == 400


def test_delegated_steps_follow_every_change(modern, precis_for):
    modern.write(series("m", every(15, START, NOW)))
    precis = precis_for(modern, "--max-staleness", "0s")
    query = Query("count(ts_of_last_over_time(m[2m] offset -10m))", NOW, 140 * MINUTE, 60)
    answers = [delegated(precis, modern, query).body]
    for age, executions in ((55 * MINUTE, ("summary",)), (2 * HOUR, ("summary", "delegated"))):
        modern.write(series("m", [(NOW - age, 1)], late=str(age)))
        answers.append(served(precis, modern, query, AUTO, executions).body)
    delete = urllib.parse.urlencode({"match[]": "m", "start": START + 600, "end": START + 1500})
    assert modern.request("POST", f"/api/v1/admin/tsdb/delete_series?{delete}").status == 204
    answers.append(delegated(precis, modern, query).body)
    assert len(set(answers)) == 4


def test_an_annotation_goes_with_the_steps_that_raised_it(modern, precis_for):
    modern.write(series("early", every(15, START, START + 600)), series("always", every(15, START, NOW)))
    precis = precis_for(modern, "--max-staleness", "0s")
    for name in ("early", "always"):
        promql = f'sort_by_label(rate({name}[2m]), "n")'
        assert delegated(precis, modern, Query(promql, NOW, NOW - START, 60)).json()["infos"]
        later = served(precis, modern, Query(promql, NOW, 2 * HOUR, 60), AUTO, ("summary", "delegated"))
        assert ("infos" in later.json(), later.execution == "summary") == (name == "always",) * 2


class Gateway:
    """Stands for Thanos or Mimir: a path prefix, tenants by header, and nothing but the query API."""

    PREFIX = "/prometheus"

    def __init__(self, shim, header, tenants):
        self.shim, self.header, self.tenants = shim, header, tenants
        self.edit = lambda answer, headers: None
        self.aligns = False
        self.ranges = []
        shim.respond = self.respond

    def respond(self, call):
        if call.headers[self.header] not in self.tenants:
            return 401, {}, b"no org id"
        if call.path not in (f"{self.PREFIX}/api/v1/query", f"{self.PREFIX}/api/v1/query_range"):
            return 404, {}, b""
        form = dict(urllib.parse.parse_qsl(call.body.decode()))
        if form.get("dedup") == "false":
            form["query"] = f"2 * ({form['query']})"
        if self.aligns and "step" in form:
            form |= {edge: str(float(form[edge]) // 60 * 60) for edge in ("start", "end")}
        if "step" in form and "vector(" not in form["query"]:
            self.ranges.append(float(form["end"]) - float(form["start"]))
        call.body, call.upstream_port = (
            urllib.parse.urlencode(form).encode(),
            self.tenants[call.headers[self.header]].port,
        )
        status, headers, body = call.relay(call.target.removeprefix(self.PREFIX))
        if "vector(" in form["query"] or "Content-Encoding" in headers:
            return status, headers, body
        answer = json.loads(body)
        self.edit(answer, headers)
        return status, headers, json.dumps(answer).encode()

    def ask(self, query, headers=None, **parameters):
        body = urllib.parse.urlencode(query.parameters | parameters).encode()
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.shim.request("POST", self.PREFIX + query.path, body, form | (headers or {}))


@pytest.fixture
def now():
    return int(time.time()) // 60 * 60


@pytest.fixture
def gateway(newest, shim_for, now):
    newest.write(series("m", every(15, now - 50 * MINUTE, now)))
    return Gateway(shim_for(newest), "X-Scope-OrgID", {"one": newest})


@pytest.fixture
def precis_behind(start):
    return lambda gateway, *flags: start(Precis(gateway.shim.url + Gateway.PREFIX, *flags))


ONE = {"X-Scope-OrgID": "one"}
LATENESS = ("--allowed-lateness", "10m", "--max-staleness", "0s")


def test_without_a_stated_lateness_everything_is_forwarded(gateway, precis_behind, now):
    precis = precis_behind(gateway)
    for _ in range(2):
        forwarded(precis, gateway, Query("sum(m)", now, HOUR, 60), "--allowed-lateness", ONE)


def test_only_the_open_steps_are_asked_for_again(gateway, newest, precis_behind, now):
    precis = precis_behind(gateway, *LATENESS)
    query = Query("sum(rate(m[5m]))", now, HOUR, 60)
    before = delegated(precis, gateway, query, ONE).body
    newest.write(series("m", every(15, now - 5 * MINUTE, now), late="yes"))
    reply = reused(precis, gateway, query, ONE)
    assert reply.body != before
    assert 5 <= reply.pieces["built"] <= 11
    assert (reply.pieces["built"] + 1) * 60 in gateway.ranges
    forwarded(precis, gateway, Query("sum(m)", now), "only it can evaluate", ONE)


@pytest.mark.parametrize("header", ["X-Scope-OrgID", "THANOS-TENANT"])
def test_tenants_and_parameters_keep_their_own_steps(start, gateway, newest, precis_behind, now, header):
    gateway.header = header
    gateway.tenants["two"] = start(Prometheus(newest.version))
    gateway.tenants["two"].write(series("m", every(15, now - 50 * MINUTE, now, lambda _: 7)))
    precis = precis_behind(gateway, *LATENESS)
    sealed = Query("sum(m)", now - 20 * MINUTE, 20 * MINUTE, 60)
    for check in (delegated, reused):
        cases = [({header: who}, {"dedup": dedup}) for who in ("one", "two") for dedup in ("true", "false")]
        assert len({check(precis, gateway, sealed, headers, **given).body for headers, given in cases}) == 4
    forwarded(precis, gateway, sealed, "parameter", {header: "one"}, shard_info="{}")
    assert forwarded(precis, gateway, sealed, "401").status == 401
    del gateway.tenants["one"]
    assert forwarded(precis, gateway, sealed, "401", {header: "one"}, dedup="true").status == 401


@pytest.mark.parametrize(
    ("in_body", "in_headers"),
    [({"warnings": ["no StoreAPIs matched"]}, {}), ({}, {"Cache-Control": "no-store"}), ({"isPartial": True}, {})],
)
def test_a_partial_answer_is_relayed_and_never_kept(gateway, precis_behind, now, in_body, in_headers):
    def partial(answer, headers):
        answer["data"]["result"] = []
        answer |= in_body
        headers |= in_headers

    precis = precis_behind(gateway, *LATENESS)
    query = Query("m", now, HOUR, 60)
    for check in (delegated, reused):
        whole, gateway.edit = gateway.edit, partial
        assert forwarded(precis, gateway, query, "", ONE).json()["data"]["result"] == []
        gateway.edit = whole
        assert check(precis, gateway, query, ONE).json()["data"]["result"] != []


def test_a_frontend_that_aligns_ranges(gateway, precis_behind, now):
    gateway.aligns = True
    precis = precis_behind(gateway, *LATENESS)
    forwarded(precis, gateway, Query("m", now - 17, HOUR, 60), "not aligned", ONE)
    delegated(precis, gateway, Query("m", now - 60, HOUR, 60), ONE)
    reused(precis, gateway, Query("m", now, HOUR, 60), ONE)


def test_the_audit_finds_what_came_later_than_promised(gateway, newest, precis_behind, now):
    precis = precis_behind(gateway, "--allowed-lateness", "1s", "--max-staleness", "0s")
    query = Query("sum(m)", now - 2 * MINUTE, 45 * MINUTE, 15)
    before = delegated(precis, gateway, query, ONE).body
    eventually(lambda: reused(precis, gateway, query, ONE) and precis.metric("precis_audits_total") > 0, 60)
    assert precis.metric("precis_audit_changes_total") == 0
    newest.write(series("m", [(now - 20 * MINUTE, 1000)], late="very"))
    eventually(lambda: precis.ask(query, ONE).body != before and precis.metric("precis_audit_changes_total") == 1, 60)
    assert reused(precis, gateway, query, ONE).body != before


def test_a_change_at_the_seam_drops_the_kept_steps(gateway, newest, precis_behind, now):
    precis = precis_behind(gateway, *LATENESS)
    delegated(precis, gateway, Query("sum(m)", now - 30 * MINUTE, 15 * MINUTE, 60), ONE)
    newest.write(series("m", every(15, now - 40 * MINUTE, now), late="very"))
    delegated(precis, gateway, Query("sum(m)", now - 29 * MINUTE, 15 * MINUTE, 60), ONE)


def test_many_viewers_cost_one_query(gateway, precis_behind, now):
    precis = precis_behind(gateway, "--allowed-lateness", "10m", "--max-staleness", "5m")
    query = Query("sum(m)", now, HOUR, 60)
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda _: Client(precis.port).ask(query, ONE), range(30)))
    assert sorted(reply.execution for reply in replies) == ["delegated"] + ["summary"] * 29
    assert gateway.ranges.count(HOUR) == 1


def test_a_periodic_query_is_fetched_ahead(gateway, precis_behind, now):
    precis = precis_behind(gateway, "--allowed-lateness", "10m")
    query = Query("sum(m)", now, HOUR, 60)
    delegated(precis, gateway, query, ONE)

    def finds_every_step_ready():
        time.sleep(1.5 - time.monotonic() % 1.5)
        return reused(precis, gateway, query, ONE).pieces["built"] == 0 and precis.metric(
            "precis_background_runs_total"
        )

    eventually(finds_every_step_ready, 120)


def test_a_query_that_the_upstream_keeps_failing_is_soon_asked_only_once(gateway, precis_behind, now):
    precis = precis_behind(gateway, *LATENESS)
    delegated(precis, gateway, Query("count(m)", now, HOUR, 60), ONE)
    gateway.shim.on(Gateway.PREFIX + "/api/v1/query_range", lambda call: (503, {}, b"overloaded"))
    asked = lambda: sum(b"sum" in call.body for call in gateway.shim.calls)  # noqa: E731
    assert {precis.ask(Query("sum(m)", now, HOUR, 60), ONE).status for _ in range(20)} == {503}
    assert 20 < asked() < 30
