"""Mistakes that caches in front of Prometheus have shipped."""

import json

import pytest
from checks import assert_same, delegated, eventually, forwarded, let_answers_go_stale, only_value, reused, served
from dataset import HOUR, MINUTE, START, every, series

from harness import remote_write
from harness.client import STRICT, Query
from harness.servers import Prometheus

NOW = START + 6 * HOUR


def pinned(promql, pane):
    return {"queries": [{"promql": promql, "pin": {"pane": pane, "materialization": "kept"}}]}


def test_m1_emptiness_is_not_kept(prometheus, precis_for):
    prometheus.write(series("up", every(15, NOW - HOUR, NOW)))
    precis = precis_for(prometheus)
    query = Query("job_done", NOW, 15 * MINUTE, 15)
    assert served(precis, prometheus, query).json()["data"]["result"] == []
    prometheus.write(series("job_done", every(15, NOW - 4 * MINUTE, NOW - 3 * MINUTE)))
    let_answers_go_stale()
    assert served(precis, prometheus, query).json()["data"]["result"] != []


def test_m2_the_hole_between_two_ranges(prometheus, shim_for, precis_for):
    prometheus.write(series("m", every(15, START, NOW)))
    prometheus.settle()
    shim = shim_for(prometheus)
    precis = precis_for(shim)
    served(precis, prometheus, Query("m", START + 2 * HOUR, HOUR, 60))
    served(precis, prometheus, Query("m", START + 6 * HOUR, HOUR, 60))
    for first, last in shim.take_read_spans():
        assert last <= START + 2 * HOUR or first >= START + 5 * HOUR - 5 * MINUTE
    assert reused(precis, prometheus, Query("m", START + 6 * HOUR, 5 * HOUR, 60)).pieces == {
        "reused": 122,
        "built": 179,
    }


def test_m3_a_parameter_outside_the_key(prometheus, precis_for):
    prometheus.write(series("m", [(NOW, 1)]))
    precis = precis_for(prometheus)
    query = Query("m", NOW + 180, 180, 60)
    plain = served(precis, prometheus, query)
    short = served(precis, prometheus, query, lookback_delta="1m")
    assert (short.json() == plain.json()) == (prometheus.version == "2.34")
    assert reused(precis, prometheus, query, lookback_delta="60").body == short.body
    assert reused(precis, prometheus, query, lookback_delta="0").body == plain.body
    assert served(precis, prometheus, Query("m", NOW + 400), lookback_delta="10m")


def test_m4_same_step_other_phase(prometheus, precis_for):
    prometheus.write(series("up", every(15, START, NOW)))
    precis = precis_for(prometheus)
    served(precis, prometheus, Query("time() * count(up)", NOW - 60, HOUR, 60))
    assert served(precis, prometheus, Query("time() * count(up)", NOW - 43, HOUR, 60)).pieces["reused"] == 0
    reused(precis, prometheus, Query("time() * count(up)", NOW + 17, HOUR, 60))


def test_m5_at_end_in_pieces(prometheus, precis_for):
    end = START + 72 * HOUR
    prometheus.write(series("m", every(120, START, end + HOUR, lambda time: time)))
    precis = precis_for(prometheus)
    for promql in ("sum(m @ end())", "sum(m) - sum(m @ start())", "max_over_time(sum(m)[1h:5m] @ end())"):
        for query in (Query(promql, end, 72 * HOUR, 600), Query(promql, end + HOUR, 72 * HOUR, 600)):
            served(precis, prometheus, query)
            served(precis, prometheus, query)


def test_m6_looking_ahead(prometheus, precis_for):
    prometheus.write(series("m", every(15, START, NOW)))
    precis = precis_for(prometheus)
    query = Query("m offset -2h", NOW - HOUR, 2 * HOUR, 60)
    before = served(precis, prometheus, query).body
    prometheus.write(series("m", every(15, NOW + 15, NOW + 30 * MINUTE)))
    let_answers_go_stale()
    assert len(reused(precis, prometheus, query).body) > len(before)


@pytest.mark.parametrize(("values", "increase"), [((10, 12, 70, 72), 82.33), ((10, 12, 3, 5), 9.33)])
def test_m7_the_jump_between_panes(prometheus, precis_for, values, increase):
    prometheus.write(series("c_total", zip((START + 15, START + 45, START + 75, START + 105), values, strict=True)))
    precis = precis_for(prometheus, workload=pinned("increase(c_total[2m])", "1m"))
    query = Query("increase(c_total[2m])", START + 120)
    assert served(precis, prometheus, query).pieces == {"reused": 0, "built": 2}
    assert only_value(reused(precis, prometheus, query)) == pytest.approx(increase, abs=0.01)


def test_m8_a_sample_on_the_edge(prometheus, precis_for):
    prometheus.write(series("m", every(60, START, NOW)))
    precis = precis_for(prometheus, workload=pinned("count_over_time(m[3h])", "1m"))
    served(precis, prometheus, Query("count_over_time(m[3h])", NOW - HOUR))
    reply = reused(precis, prometheus, Query("count_over_time(m[3h])", NOW))
    assert only_value(reply) == (180 if prometheus.version == "3" else 181)


def test_m9_a_partial_answer_is_not_kept(prometheus, shim_for, precis_for):
    prometheus.write(*(series("m", every(15, START, NOW), half=half) for half in "ab"))
    shim = shim_for(prometheus)
    precis = precis_for(shim)
    query = Query("m", NOW, 5 * HOUR, 60)
    served(precis, prometheus, Query("vector(1)", NOW))

    def partial(call):
        status, headers, body = call.relay()
        if call.path == "/api/v1/read":
            body = body[: len(body) // 2]
        if call.path == query.path:
            answer = json.loads(body)
            del answer["data"]["result"][1:]
            body = json.dumps(answer | {"warnings": ["a store is down"]}).encode()
        return status, headers | {"Cache-Control": "no-store"}, body

    shim.respond = partial
    reply = precis.ask(query)
    assert (reply.json()["warnings"], reply.headers["Cache-Control"]) == (["a store is down"], "no-store")
    shim.heal()
    assert len(served(precis, prometheus, query, headers={}).json()["data"]["result"]) == 2


@pytest.mark.parametrize("header", ["Authorization", "X-Scope-OrgID", "Cookie", "X-Any-Tenant"])
def test_m10_whose_data(start, newest, shim_for, precis_for, header):
    backends = {"one": newest, "two": start(Prometheus(newest.version))}
    for value, backend in enumerate(backends.values()):
        backend.write(series("m", every(15, START, NOW, lambda _, value=value: value)))
        backend.settle()
    admitted = set(backends)

    def gateway(call):
        who = call.headers[header]
        if who in backends:
            call.upstream_port = backends[who].port
        # Like many gateways, it leaves /metrics open.
        return call.relay() if who in admitted or call.path == "/metrics" else (401, {}, b"who are you?")

    shim = shim_for(newest)
    shim.respond = gateway
    precis = precis_for(shim)
    sealed = Query("sum(m)", START + 3 * HOUR, 2 * HOUR, 60)
    for check in (served, reused):
        answers = {check(precis, shim, sealed, {header: who}).body for who in backends}
        assert len(answers) == 2
        assert forwarded(precis, shim, sealed, "401").status == 401
    # A panel's number does not split what is kept.
    reused(precis, shim, sealed, STRICT | {header: "one", "X-Panel-Id": "7", "traceparent": "00-1-2-01"})
    assert precis.get("/precis/plan").json()["queries"] == []

    admitted.remove("one")
    let_answers_go_stale()
    assert "401" in precis.ask(sealed, STRICT | {header: "one"}).reason
    assert forwarded(precis, shim, sealed, "", {header: "one"}).status == 401
    reused(precis, shim, sealed, STRICT | {header: "two"})


def test_m11_external_label_collision(start, version, precis_for):
    prometheus = start(Prometheus(version, config={"global": {"external_labels": {"site": "a.x", "zone": "z"}}}))
    stored = [{}, {"site": "a.x"}, {"site": "b"}, {"zone": "z"}, {"site": "a.x", "zone": "z"}]
    others = [series("e", every(15, NOW - HOUR, NOW, lambda _: 0), n=str(number)) for number in range(60)]
    prometheus.write(
        *others, *(series("e", [(NOW - 3000, n + 1), (NOW - 200, n + 1)], **labels) for n, labels in enumerate(stored))
    )
    precis = precis_for(prometheus)
    assert only_value(served(precis, prometheus, Query('e{site="a.x",zone=""}', NOW))) == 2
    assert only_value(served(precis, prometheus, Query("sum(e)", NOW))) == 15
    queries = [Query(promql, NOW, HOUR, 60) for promql in ['e{site="a.x"}', 'e{site=""}', 'e{site!="a.x"}', "e"]]
    for query in queries:
        served(precis, prometheus, query)
    prometheus.write(*(series("e", [(NOW - 100, 10 * n)], **labels) for n, labels in enumerate(stored)))
    let_answers_go_stale()
    for query in queries:
        served(precis, prometheus, query)
    assert precis.metric("precis_tail_reads_total") > 0


def test_m12_history_rewritten(start, version, precis_for):
    out_of_order = version != "2.34"
    config = {"storage": {"tsdb": {"out_of_order_time_window": "5h"}}} if out_of_order else {}
    prometheus = start(Prometheus(version, config=config))
    prometheus.write(series("m", every(15, START, NOW, lambda _: 1)))
    prometheus.settle()
    precis = precis_for(prometheus)
    query = Query("sum(m)", NOW, 6 * HOUR, 60)
    served(precis, prometheus, query)
    prometheus.write(series("m", [(NOW - 50 * MINUTE, 10)], late="yes"))
    if out_of_order:
        prometheus.write(series("m", [(NOW - 4 * HOUR, 100)], late="very"))
    let_answers_go_stale()
    values = {value for _, value in reused(precis, prometheus, query).json()["data"]["result"][0]["values"]}
    assert values == ({"1", "11", "101"} if out_of_order else {"1", "11"})


def test_m13_outliving_retention(start, version, precis_for):
    prometheus = start(Prometheus(version, "--storage.tsdb.retention.time=5h"))
    prometheus.write(series("m", every(15, START, NOW)))
    prometheus.settle()
    precis = precis_for(prometheus)
    queries = [Query("sum_over_time(m[30m])", NOW, 6 * HOUR, 60), Query("sum_over_time(m[5h])", NOW)]
    before = [served(precis, prometheus, query).body for query in queries]
    prometheus.write(series("other", every(60, NOW, NOW + 4 * HOUR)))
    eventually(lambda: prometheus.metric("prometheus_tsdb_time_retentions_total") > 0)
    prometheus.settle()
    let_answers_go_stale()
    for query, old in zip(queries, before, strict=True):
        assert reused(precis, prometheus, query).body != old


def test_m14_last_bits_that_matter(prometheus, precis_for):
    # The upstream adds series in the order in which it first saw them, which here is not the order of their labels.
    counts = {"1": (0.1, 0.2, 0.3), "2": (0.1, 0.2, 0.3), "+Inf": (0.2, 0.4, 0.6)}
    order = {"1": (2, 1, 0), "2": (0, 1, 2), "+Inf": (0, 1, 2)}
    for bound, values in counts.items():
        for n in order[bound]:
            prometheus.write(series("b", every(15, NOW - HOUR, NOW, lambda _, v=values[n]: v), le=bound, n=str(n)))
    precis = precis_for(prometheus)
    for promql in (
        "histogram_quantile(0.5, sum by (le) (b))",
        'sum(b{le="1"}) > 0.6',
        'ceil(sum(b{le="1"}) * 1e16 / 2)',
    ):
        query = Query(promql, NOW, 50 * MINUTE, 15)
        for _ in range(2):
            assert_same(precis.ask(query), prometheus.ask(query), promql)
    # A rank that is clear of the equal buckets is served by any version.
    served(precis, prometheus, Query("histogram_quantile(0.3, sum by (le) (b))", NOW, 50 * MINUTE, 15))


def test_m14_merged_panes_do_not_fire_an_alert(prometheus, precis_for):
    prometheus.write(
        series("x", every(300, START + 1, NOW, lambda _: 0.1), kind="constant"),
        series("x", every(300, START + 1, NOW, lambda time: (0.05, 0.15, 0.1)[time // 300 % 3]), kind="varying"),
    )
    for promql in ("avg_over_time(x[1h]) > 0.1", "avg_over_time(x[1h]) == 0.1", "floor(sum_over_time(x[1h]) * 10)"):
        precis = precis_for(prometheus, workload=pinned(promql, "15m"))
        for end in (NOW - 300, NOW):
            served(precis, prometheus, Query(promql, end))


def test_m15_two_sample_types_in_one_group(start, version, precis_for):
    if version == "2.34":
        pytest.skip("native histograms need Prometheus 2.40")
    prometheus = start(Prometheus(version, "--enable-feature=native-histograms"))
    prometheus.write(*(series("m", every(15, NOW - 3 * HOUR, NOW), n=str(number)) for number in range(3)))
    precis = precis_for(prometheus)
    query = Query("sum(m)", NOW, 3 * HOUR, 60)
    before = served(precis, prometheus, query).body
    remote_write.send(prometheus, remote_write.encode_native_histogram({"__name__": "m", "n": "native"}, NOW - 100))
    let_answers_go_stale()
    assert delegated(precis, prometheus, query).body != before
    assert "native histograms" in precis.ask(query, STRICT).reason


@pytest.mark.parametrize("operand", ["topk(1, m)", "m * on (pod) m"])
def test_series_that_collide_across_refreshes(prometheus, precis_for, operand):
    """Most versions refuse a range in which two series get the same labels, though they never meet."""
    prometheus.write(
        series("m", every(15, NOW - HOUR, NOW - 30 * MINUTE), pod="old"),
        series("m", every(15, NOW - 10 * MINUTE, NOW), pod="new"),
    )
    precis = precis_for(prometheus)
    promql = f'sum(label_replace({operand}, "pod", "any", "", ""))'
    served(precis, prometheus, Query(promql, NOW - 21 * MINUTE, HOUR, 60))
    reused(precis, prometheus, Query(promql, NOW - 20 * MINUTE, HOUR, 60))
    both = Query(promql, NOW, HOUR, 60)
    assert (precis.ask(both, STRICT).status == 200) == (prometheus.ask(both).status == 200)


@pytest.mark.parametrize("shape", ["{}", "sum({})", "max_over_time({}[1m:1m])"])
def test_series_that_collide_in_two_kept_ranges(prometheus, precis_for, shape):
    prometheus.write(
        series("m", every(15, NOW - HOUR, NOW - 50 * MINUTE), pod="old"),
        series("m", every(15, NOW - 10 * MINUTE, NOW), pod="new"),
    )
    precis = precis_for(prometheus)
    promql = shape.format('label_replace(m, "pod", "any", "", "")')
    for end in (NOW - 30 * MINUTE, NOW):
        served(precis, prometheus, Query(promql, end, 30 * MINUTE, 60))
    both = Query(promql, NOW, HOUR, 60)
    assert (precis.ask(both, STRICT).status == 200) == (prometheus.ask(both).status == 200)
