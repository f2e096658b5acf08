"""With no upstream, precis keeps what the workload needs of the samples that are pushed, and answers as Prometheus."""

import random
import time

import pytest
from checks import eventually, only_value, served
from dataset import END, HOUR, MINUTE, START, build_dataset, every, series
from pushing import NO_RAW_DATA, declared, fates, push_in_order, taken

from harness import remote_write
from harness.client import Query
from harness.servers import NODE_EXPORTER, PROMETHEUS, NodeExporter, Precis, Prometheus

pytestmark = pytest.mark.skipif(
    not PROMETHEUS["3"].exists(), reason="Prometheus 3 is the reference, from Debian by apt"
)

LONG_WINDOWS = [
    "sum by (job) (increase(requests_total[4h]))",
    'rate(requests_total{code="500"}[3h] offset 30m)',
    "sum by (job) (sum_over_time(queue_length[4h]))",
    "max_over_time(temperature[5h]) - min_over_time(temperature[5h])",
    "stddev_over_time(temperature[2h])",
    "quantile_over_time(0.9, temperature[2h])",
    "histogram_quantile(0.9, sum by (le) (rate(latency_bucket[1h])))",
    "count(up == 1)",
    "max_over_time(sum(rate(cpu_seconds_total[5m]))[2h:5m])",
]


@pytest.mark.parametrize(("protocol", "deployment"), [(1, {}), (2, NO_RAW_DATA)], ids=["raw kept", "panes alone"])
def test_answers_equal_prometheus(start, newest_loaded, protocol, deployment):
    ranged = {"promql": "sum by (job) (rate(requests_total[10m]))", "every": "5m", "range": "3h", "step": "5m"}
    workload = declared(*LONG_WINDOWS, ranged, every="5m", deployment=deployment)
    precis = start(Precis(None, "--allowed-lateness", "5m", workload=workload))
    data = build_dataset()
    for first, last in [(START - 1, END - 2 * HOUR), (END - 2 * HOUR, END - 10 * MINUTE), (END - 10 * MINUTE, END)]:
        push_in_order(precis, data, first, last, protocol)
        for text in LONG_WINDOWS:
            served(precis, newest_loaded, Query(text, last))
        served(precis, newest_loaded, Query(ranged["promql"], last, 3 * HOUR, 5 * MINUTE))
        precis.restart()
    assert precis.ask(Query(LONG_WINDOWS[0], END)).execution == "summary" or not deployment

    # Another rank or label value is read from the same panes.
    served(precis, newest_loaded, Query('quantile_over_time(0.5, temperature{job="db"}[1h])', END))
    between_panes = Query(LONG_WINDOWS[0], END - 7.5)
    if deployment:
        assert "multiple of 5m" in precis.ask(between_panes).json()["error"]
    else:
        served(precis, newest_loaded, between_panes)


def test_random_plans_of_pushed_samples_give_prometheus_answers(newest_loaded):
    data = [one for one in build_dataset() if one[0]["__name__"] in ("temperature", "queue_length")]
    for seed in range(4):
        chance = random.Random(seed)
        texts = []
        for _ in range(6):
            selector = chance.choice(["temperature", "queue_length"]) + chance.choice(
                ["", '{job="db"}', '{job=~"a.*"}']
            )
            window = f"{selector}[{chance.choice([20, 60, 180])}m]{chance.choice(['', ' offset 10m'])}"
            merge, function = chance.choice([("sum", "count"), ("max", "max"), ("min", "min"), ("max", "avg")])
            texts.append(f"{merge} by ({chance.choice(['', 'job', 'instance'])}) ({function}_over_time({window}))")
        workload = declared(*texts, every="10m", deployment=NO_RAW_DATA)
        with Precis(None, "--allowed-lateness", chance.choice(["0s", "20m"]), workload=workload) as precis:
            for now in range(START + HOUR, END + 1, HOUR):
                push_in_order(precis, data, now - HOUR - (now == START + HOUR), now)
                for text in texts:
                    served(precis, newest_loaded, Query(text, now))


def test_a_sketch_of_pushed_samples_keeps_its_bound(start, newest):
    text = "quantile_over_time(0.99, latency[30m])"
    query = {"promql": text, "every": "1m", "accuracy": {"max_error": 0.01, "accuracy_metric": "relative"}}
    workload = declared(query | {"pin": {"family": "DDSketch"}}, deployment=NO_RAW_DATA)
    precis = start(Precis(None, "--allowed-lateness", "10s", workload=workload))
    chance = random.Random(1)
    data = [series("latency", every(1, START, START + HOUR, lambda _: chance.lognormvariate(3, 1)))]
    newest.write(*data)
    push_in_order(precis, data, START - 1, START + HOUR)
    precis.restart()
    precis.restart()
    reply = precis.ask(Query(text, START + HOUR))
    assert "max_error=0.01" in reply.headers["X-Precis-Accuracy"]
    assert only_value(reply) == pytest.approx(only_value(newest.ask(Query(text, START + HOUR))), rel=0.01)
    assert "outside the plan" in precis.ask(Query(text, START + HOUR), {"FromAlert": "true"}).json()["error"]


@pytest.fixture
def counting(start):
    """It counts and sums the samples of `a` and of `b`, which may be ten minutes late."""
    texts = [f"sum({function}_over_time({name}[2h]))" for name in "ab" for function in ("count", "sum")]
    return start(Precis(None, "--allowed-lateness", "10m", workload=declared(*texts, deployment=NO_RAW_DATA)))


def count_of(precis, name, end):
    return only_value(precis.ask(Query(f"sum(count_over_time({name}[2h]))", end)))


def test_a_late_sample_is_included_or_else_refused_and_counted(counting):
    now = START + HOUR
    taken(counting.push(series("a", every(15, START + 15, now))))
    assert count_of(counting, "a", now) == 240
    taken(counting.push(series("a", [(now - 599, 1), (now - 600 + 0.5, 1)]), series("a", [(now - 600, 1)], new="one")))
    assert count_of(counting, "a", now) == 243

    reply = counting.push(series("a", [(now - 601, 1), (now + 1, 1)]), version=2)
    assert reply.status == 400
    assert b"--allowed-lateness" in reply.body
    assert reply.headers["X-Prometheus-Remote-Write-Samples-Written"] == "1"
    assert fates(counting)["late"] == 1
    assert count_of(counting, "a", now + 60) == 244


def test_each_source_has_its_own_watermark(counting):
    taken(counting.push(series("a", every(15, START + 15, START + HOUR))))
    taken(counting.push(series("b", every(15, START + 15, START + MINUTE))))
    assert count_of(counting, "b", START + MINUTE) == 4


def test_a_sample_from_the_far_future_closes_no_panes(counting):
    taken(counting.push(series("a", every(15, START + 15, START + HOUR))))
    for _ in range(2):
        taken(counting.push(series("a", [(START + 300 * HOUR, 1)])))
    assert b"in the future" in counting.push(series("a", [(time.time() + HOUR, 1)])).body
    for first in range(START + HOUR + 15, START + 2 * HOUR, 5 * MINUTE):
        taken(counting.push(series("a", every(15, first, first + 5 * MINUTE - 15))))
    assert count_of(counting, "a", START + 2 * HOUR) == 480


def test_a_resent_batch_counts_once_and_another_value_is_refused(counting):
    batch = series("a", every(15, START + 15, START + 5 * MINUTE, lambda _: 2))
    for protocol in (1, 2, 1):
        taken(counting.push(batch, version=protocol))
        counting.restart()
    assert b"another value" in counting.push(series("a", [(START + 15, 3)])).body
    assert only_value(counting.ask(Query("sum(sum_over_time(a[2h]))", START + 5 * MINUTE))) == 40


def test_a_query_outside_the_plan_says_why(counting):
    taken(counting.push(series("a", every(15, START, START + 6 * HOUR)), series("c", [(START, 1)])))
    assert fates(counting)["unplanned"] == 1
    for text, end, cause in [
        ("c", START, "no query of the workload keeps all of"),
        ('{__name__="a", __name__!="b"}', START, "no query of the workload keeps all of"),
        ("max_over_time(a[2h])", START + 6 * HOUR, "are not kept"),
        ("sum(count_over_time(a[2h]))", START + 3 * HOUR, "are not kept"),
    ]:
        reply = counting.ask(Query(text, end))
        assert reply.status == 422
        assert "outside the plan" in reply.json()["error"]
        assert cause in reply.json()["error"]
    assert counting.ask(Query("sum(", START)).status == 400


def test_memory_follows_the_plan_and_not_the_history(start):
    workload = declared("sum by (job) (sum_over_time(m[3h]))", every="10m", deployment=NO_RAW_DATA)
    precis = start(Precis(None, "--allowed-lateness", "1m", workload=workload))
    sizes = []
    for hour in range(24):
        # Every series and group is new each hour.
        first = START + hour * HOUR
        data = [series("m", every(15, first + 15, first + HOUR, lambda _: 1), job=f"{hour}-{n}") for n in range(40)]
        push_in_order(precis, data, first, first + HOUR)
        result = precis.ask(Query("sum by (job) (sum_over_time(m[3h]))", first + HOUR)).json()["data"]["result"]
        assert {one["metric"]["job"]: one["value"][1] for one in result} == {
            f"{past}-{n}": "240" for past in range(max(hour - 2, 0), hour + 1) for n in range(40)
        }
        sizes.append(precis.metric("precis_state_bytes"))
    assert max(sizes[16:]) < 1.3 * max(sizes[:12])


def test_past_the_memory_limit_new_series_are_refused_and_old_ones_go_on(start):
    precis = start(Precis(None, "--memory-limit", "2MiB", workload=declared("count(m)")))
    batches = ([series("m", [(START, 1)], n=f"{batch}-{n}") for n in range(200)] for batch in range(100))
    refused = next(reply for batch in batches if (reply := precis.push(*batch)).status != 204)
    assert refused.status == 400
    assert b"--memory-limit" in refused.body
    taken(precis.push(series("m", [(START + 15, 1)], n="0-0")))
    stored = fates(precis)["stored"]
    precis.restart()
    assert len(precis.get("/api/v1/series?match[]=m").json()["data"]) == stored - 1


def test_series_that_have_gone_make_room_for_those_that_were_refused(start):
    precis = start(Precis(None, "--memory-limit", "2MiB", "--allowed-lateness", "1m", workload=declared("count(m)")))
    while precis.push(*(series("m", [(START, 1)], n=f"{time.time()}-{n}") for n in range(200))).status == 204:
        pass
    rollout = lambda at: precis.push(*(series("m", [(at, 1)], new=str(n)) for n in range(200)))  # noqa: E731
    assert rollout(START + 2 * HOUR).status == 400
    taken(rollout(START + 2 * HOUR + 15))
    assert only_value(precis.ask(Query("count(m)", START + 2 * HOUR + 15))) == 200


def test_queries_of_empty_times_never_crowd_out_writes(start):
    text = "sum_over_time(m[1d])"
    precis = start(Precis(None, "--memory-limit", "2MiB", workload=declared(text, deployment=NO_RAW_DATA)))
    taken(precis.push(series("m", every(15, START + 15, START + HOUR, lambda _: 1))))
    for day in range(2, 30):
        for end in (START + day * 24 * HOUR, START - day * 24 * HOUR):
            assert precis.ask(Query(text, end)).json()["data"]["result"] == []
    taken(precis.push(series("m", [(START + HOUR + 15, 1)], new="one")))
    assert only_value(precis.ask(Query(f"sum({text})", START + 2 * HOUR))) == 241


def test_a_tie_is_settled_and_variables_are_listed(start):
    precis = start(Precis(None, workload=declared("topk(1, m)")))
    taken(precis.push(series("m", [(START, 1)], job="a"), series("m", [(START, 1)], job="b", zone="z")))
    assert only_value(precis.ask(Query("topk(1, m)", START))) == 1
    assert precis.get("/api/v1/labels").json()["data"] == ["__name__", "job", "zone"]
    assert precis.get('/api/v1/label/job/values?match[]={zone="z"}').json()["data"] == ["b"]
    assert precis.get(f"/api/v1/series?match[]=m&start={START + 1}").json()["data"] == []


def test_a_bad_write_names_the_cause_and_spares_the_rest(counting):
    good = remote_write.encode([series("a", [(START, 1)])], 1)
    label = lambda name, value: remote_write.field(1, remote_write.field(1, name) + remote_write.field(2, value))  # noqa: E731
    row = lambda *labels: remote_write.encode_rows([b"".join(labels)], [[START * 1000]], [[1]])  # noqa: E731
    name = label(b"__name__", b"a")
    for body, headers, status, cause in [
        (good[:-3], {}, 400, b"well-formed"),
        (good, {"Content-Type": "application/json"}, 415, b"Content-Type"),
        (good, {"Content-Encoding": "gzip"}, 415, b"snappy"),
        (good, {"X-Scope-OrgID": "one"}, 400, b"tenants"),
        (bytes(65 << 20), {}, 413, b"at most"),
        (remote_write.field(5, remote_write.field(1, b"\x01\x02")), remote_write.headers_for(2), 400, b"well-formed"),
        (row(name, label(b"x", b"1"), label(b"x", b"2")), {}, 400, b"repeated"),
        (row(name, label(b"x", b"\xff")), {}, 400, b"UTF-8"),
        (row(name, label(b"x", b"1\0y\0002")), {}, 400, b"label"),
        (remote_write.encode_native_histogram({"__name__": "a"}, START) + good, {}, 400, b"native histograms"),
        (row(label(b"z", b"1"), label(b"empty", b""), name), {}, 204, b""),
        (b"", {}, 204, b""),
    ]:
        reply = remote_write.post(counting, "/api/v1/write", body, headers=headers)
        assert (reply.status, cause in reply.body) == (status, True), reply.body
    assert counting.request("POST", "/precis/write", b"\x09junk", remote_write.headers_for(1)).status == 400
    assert counting.get("/api/v1/series?match[]=a").json()["data"] == [{"__name__": "a"}, {"__name__": "a", "z": "1"}]


@pytest.mark.skipif(not NODE_EXPORTER.exists(), reason="the node exporter comes from Debian, by apt")
@pytest.mark.parametrize("message", ["prometheus.WriteRequest", "io.prometheus.write.v2.Request"])
def test_a_real_prometheus_pushes_a_real_node_exporter(start, message):
    texts = [
        "sum by (mode) (rate(node_cpu_seconds_total[1m]))",
        "avg_over_time(node_load1[1m])",
        'count_over_time({job="node", __name__=~"up"}[1m])',
        "node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes",
    ]
    precis = start(Precis(None, workload=declared(*texts)))
    target = {"targets": [start(NodeExporter()).address]}
    queue = {"batch_send_deadline": "50ms"}
    config = {
        "scrape_configs": [{"job_name": "node", "scrape_interval": "500ms", "static_configs": [target]}],
        "remote_write": [{"url": f"{precis.url}/api/v1/write", "protobuf_message": message, "queue_config": queue}],
    }
    prometheus = start(Prometheus("3", "--scrape.discovery-reload-interval=50ms", config=config))

    scrapes = "sum(count_over_time(node_load1[1m])) or vector(0)"
    eventually(lambda: only_value(precis.ask(Query(scrapes, time.time()))) >= 3, 120)
    last_scrape = lambda: only_value(precis.ask(Query("max(timestamp(node_load1)) or vector(0)", time.time())))  # noqa: E731
    end = eventually(last_scrape, 120)
    # The sender keeps the order of its scrapes, so a later one shows that all up to `end` have come.
    eventually(lambda: last_scrape() > end, 120)
    for text in texts:
        assert precis.ask(Query(text, end)).json()["data"]["result"]
        served(precis, prometheus, Query(text, end))
    assert {fate for fate, count in fates(precis).items() if count} <= {"stored", "unplanned", "repeated"}
