"""Pinned panes: what each evaluation builds and fetches."""

import time

import pytest
from checks import eventually, let_answers_go_stale, only_value, reused, served
from dataset import HOUR, MINUTE, START, every, series

from harness.client import Query

P99 = "quantile_over_time(0.99, latency_ms[5m])"
NOW = START + HOUR


def workload(**pin):
    return {"queries": [{"name": "p99", "promql": P99, "every": "1m", "pin": {"pane": "1m", **pin}}]}


def write_latency(prometheus, first, last):
    prometheus.write(*(series("latency_ms", every(1, first, last), instance=str(number)) for number in range(10)))


@pytest.mark.parametrize("live", [False, True], ids=["written before", "written in between"])
@pytest.mark.parametrize("lateness", [(), ("--allowed-lateness", "0s")], ids=["default", "no lateness"])
def test_three_evaluations_build_5_1_and_1_panes(prometheus, shim_for, precis_for, lateness, live):
    write_latency(prometheus, NOW - 20 * MINUTE, NOW if live else NOW + 10 * MINUTE)
    shim = shim_for(prometheus)
    precis = precis_for(shim, *lateness, workload=workload(materialization="kept"))
    pieces, minutes_fetched = [], []
    for end in (NOW, NOW + MINUTE, NOW + 2 * MINUTE):
        if live and end > NOW:
            write_latency(prometheus, end - 59, end)
            let_answers_go_stale()
        pieces.append(served(precis, prometheus, Query(P99, end), headers={}).pieces)
        minutes_fetched.append(sum(last - first for first, last in shim.take_read_spans()) / MINUTE)
    assert pieces == [{"reused": 0, "built": 5}, {"reused": 4, "built": 1}, {"reused": 4, "built": 1}]
    if lateness:
        assert minutes_fetched == pytest.approx([5, 1, 1], abs=0.02)


def test_a_pane_that_was_read_while_open_gains_the_later_samples(prometheus, precis_for):
    write_latency(prometheus, NOW - 20 * MINUTE, NOW - 30)
    precis = precis_for(prometheus, workload=workload(materialization="kept"))
    served(precis, prometheus, Query(P99, NOW))
    prometheus.write(series("latency_ms", every(1, NOW - 29, NOW, lambda _: 5000), instance="3"))
    let_answers_go_stale()
    reply = reused(precis, prometheus, Query(P99, NOW))
    assert reply.pieces == {"reused": 4, "built": 1}
    assert reply.json()["data"]["result"][3]["value"][1] == "5000"


def test_a_pin_follows_the_meaning_and_shows_in_the_plan(newest, precis_for):
    write_latency(newest, NOW - 20 * MINUTE, NOW)
    precis = precis_for(newest, workload=workload(family="SortedValues", materialization="kept"))
    respelled = 'quantile_over_time( .99, {__name__="latency_ms"}[300s] ) # p99'
    assert served(precis, newest, Query(respelled, NOW - 10.5), headers={}).pieces["built"] == 4
    plan = precis.get("/precis/plan").json()
    assert [(query["name"], query["every"], query["summaries"]) for query in plan["queries"]] == [("p99", "1m", ["s1"])]
    wanted = {"family": "SortedValues", "pane": "1m", "materialization": "kept", "source": "latency_ms"}
    assert wanted.items() <= plan["summaries"][0].items()


def test_panes_pinned_to_query_time_are_built_anew(newest, precis_for):
    write_latency(newest, NOW - 20 * MINUTE, NOW)
    precis = precis_for(newest, workload=workload(materialization="query"))
    for _ in range(2):
        assert served(precis, newest, Query(P99, NOW), headers={}).pieces == {"reused": 0, "built": 5}


def test_panes_pinned_to_ingestion_are_built_before_any_request(newest, precis_for):
    now = int(time.time())
    write_latency(newest, now - 20 * MINUTE, now)
    precis = precis_for(newest, workload=workload(materialization="ingestion"))
    eventually(lambda: precis.metric('precis_state_bytes{kind="panes"}') > 10_000)
    assert reused(precis, newest, Query(P99, now), headers={}).pieces["reused"] >= 3


def test_a_huge_value_leaves_no_trace_once_it_has_slid_out(newest, precis_for):
    spikes = {START + 600: 1e300, START + 900: float("nan"), START + 1200: float("inf")}
    newest.write(series("m", every(15, START, START + 4 * HOUR, lambda time: spikes.get(time, 0.25))))
    precis = precis_for(newest)
    served(precis, newest, Query("sum_over_time(m[1h])", START + 4 * HOUR, 4 * HOUR, 60))
    for minutes in range(60, 100, 5):
        reply = served(precis, newest, Query("sum_over_time(m[1h])", START + minutes * MINUTE + 1))
    assert (reply.execution, only_value(reply)) == ("summary", 60)
