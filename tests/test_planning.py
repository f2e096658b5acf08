"""What precis does with live traffic: routes, periods, sharing and memory."""

import concurrent.futures
import time

import pytest
from checks import eventually, forwarded, let_answers_go_stale, reused, served
from dataset import END, HOUR, every, series

from harness.client import STRICT, Client, Query
from harness.compare import difference
from harness.fleet import PANELS, Fleet, dashboard


@pytest.fixture
def fleet(newest):
    fleet = Fleet(250, time.time() - 2 * HOUR)
    fleet.write_until(time.time(), [newest])
    return fleet


def test_a_short_instant_query_is_forwarded_unless_its_feed_is_fresh(newest, fleet, precis_for):
    precis = precis_for(newest, "--max-staleness", "1m")
    now = time.time() - 20
    forwarded(precis, newest, Query(PANELS[0], now), "for less than")
    forwarded(precis, newest, Query("1+1", 4), "for less than")
    assert precis.metric("precis_remote_reads_total") == 0
    served(precis, newest, Query(PANELS[0], now, HOUR, 15), headers={})
    served(precis, newest, Query(PANELS[0], now), headers={})


def test_a_small_query_does_not_wait_for_a_look_once_it_is_known(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--max-staleness", "0s")
    small, large = Query("sparse", END, HOUR, 60), Query("sum(rate(latency_bucket[5m]))", END, 5 * HOUR, 15)
    for _ in range(2):
        served(precis, newest_loaded, small, headers={})
        served(precis, newest_loaded, large, headers={})
    forwarded(precis, newest_loaded, small, "for less than")
    reused(precis, newest_loaded, large, headers={})


def test_a_query_that_keeps_failing_is_tried_again_off_the_requests_path(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    precis = precis_for(shim, "--max-staleness", "1h")
    query = Query("sum(rate(latency_bucket[5h]))", END)
    shim.on("/api/v1/read", lambda call: (403, {}, b""))
    for _ in range(2):
        forwarded(precis, newest_loaded, query, "403")
    shim.heal()
    forwarded(precis, newest_loaded, query, "403")
    eventually(lambda: precis.ask(query).execution != "forwarded")
    served(precis, newest_loaded, query, headers={})
    assert len(shim.take_read_spans()) == 3


def test_series_that_come_and_go_take_memory_only_while_they_live(newest, precis_for):
    lives = [(str(pod), END - 10 * HOUR + 6 * pod) for pod in range(6000)]
    newest.write(
        *(series("cpu_total", every(60, born, born + 180, lambda time: time), pod=pod) for pod, born in lives),
        *(series("info", [(born, 1)], pod=pod, node=pod[-1]) for pod, born in lives),
    )
    # One value for each series and step would take 230 MB, and a join holds three such results.
    precis = precis_for(newest, "--memory-limit", "128MiB")
    join = "sum by (node) (rate(cpu_total[2m]) * on (pod) group_left (node) info)"
    assert len(served(precis, newest, Query(join, END, 10 * HOUR, 15)).json()["data"]["result"]) == 10


def test_sibling_panels_share_steps_and_narrow_selectors_share_a_feed(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--max-staleness", "1m")
    panel = lambda promql: Query(promql, END, 3 * HOUR, 60)  # noqa: E731
    served(precis, newest_loaded, panel("histogram_quantile(0.5, sum by (le) (rate(latency_bucket[5m])))"))
    reads = precis.metric("precis_remote_reads_total")
    sibling = reused(precis, newest_loaded, panel("histogram_quantile(0.9, sum(rate(latency_bucket[5m])) by (le))"))
    assert sibling.pieces["built"] == 0
    served(precis, newest_loaded, panel('latency_bucket{job=~"a.*",le!="1"}'))
    assert precis.metric("precis_remote_reads_total") == reads


def test_fifty_viewers_cost_one_read(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    precis = precis_for(shim, "--max-staleness", "1m")
    query = Query("sum by (job) (rate(requests_total[5m]))", END, 5 * HOUR, 60)
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda _: Client(precis.port).ask(query), range(50)))
    direct = newest_loaded.ask(query)
    assert all(difference(reply, direct) is None for reply in replies)
    assert sorted(reply.execution for reply in replies) == ["raw"] + ["summary"] * 49
    assert len(shim.take_read_spans()) == 1


def reads_during(precis, work):
    before = precis.metric("precis_remote_reads_total")
    work()
    return precis.metric("precis_remote_reads_total") - before


def test_a_periodic_query_is_refreshed_just_before_it_is_due(newest, fleet, precis_for):
    precis = precis_for(newest, "--max-staleness", "2s")
    began, waited_for = time.time(), []
    for turn in range(6):
        fleet.write_until(began + 15 * turn, [newest])
        time.sleep(max(0, began + 2.5 * turn - time.time()))
        query = Query(PANELS[0], began // 15 * 15 + 15 * turn, HOUR, 15)
        waited_for.append(reads_during(precis, lambda query=query: served(precis, newest, query, headers={})))
    assert waited_for[:3] == [1, 1, 1]
    assert 0 in waited_for[3:]
    assert precis.get("/precis/plan").json()["queries"][0]["every"].startswith("2s")
    # With nobody asking, the work stops.
    time.sleep(2.5)
    assert reads_during(precis, lambda: time.sleep(3)) == 0


def test_a_query_asked_more_often_than_the_staleness_never_waits(newest, fleet, precis_for):
    precis = precis_for(newest, "--max-staleness", "2s")
    query = Query(PANELS[0], time.time() // 15 * 15 - 60, HOUR, 15)

    def is_ingested():
        served(precis, newest, query, headers={})
        time.sleep(0.45)
        materialization = precis.get("/precis/plan").json()["summaries"][0]["materialization"]
        return materialization == "ingestion" and precis.metric("precis_background_runs_total") >= 4

    eventually(is_ingested, seconds=60)


def test_the_first_panel_wakes_the_rest_of_its_dashboard(newest, fleet, precis_for):
    precis = precis_for(newest)
    now = time.time()
    for _ in range(2):
        for query in dashboard(now, HOUR, 15):
            precis.ask(query)
    fleet.write_until(now + 15, [newest])
    let_answers_go_stale()
    before = precis.metric("precis_remote_reads_total")
    reused(precis, newest, dashboard(now + 15, HOUR, 15)[0], headers={})
    time.sleep(0.5)
    assert precis.metric("precis_remote_reads_total") - before == 5
    for query in dashboard(now + 15, HOUR, 15):
        reused(precis, newest, query)


def test_state_stays_under_the_limit_through_endless_variations(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--memory-limit", "2MiB")
    favourite = Query("sum(rate(requests_total[5m]))", END, 5 * HOUR, 60)
    served(precis, newest_loaded, favourite)
    for number in range(300):
        served(
            precis, newest_loaded, Query(f'temperature{{job!="{number}"}}', END, HOUR, 60), {"Cookie": f"{number % 9}"}
        )
        assert precis.metric("precis_state_bytes") <= 2 << 20
        if number % 3 == 0:
            reused(precis, newest_loaded, favourite)
    assert precis.metric("precis_evictions_total") > 100


def test_a_query_that_does_not_fit_is_forwarded(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--memory-limit", "64KiB")
    forwarded(precis, newest_loaded, Query("sum(rate(latency_bucket[5m]))", END, 6 * HOUR, 60), "memory limit")
    forwarded(precis, newest_loaded, Query("max_over_time(up[1h:1ms])", END), "memory limit")
    served(precis, newest_loaded, Query("sparse", END, HOUR, 60))


def test_one_query_cannot_take_all_the_memory(newest_loaded, precis_for):
    precis = precis_for(newest_loaded, "--memory-limit", "16MiB")
    many_results = "vector(1)"
    long_label = "sparse"
    for _ in range(12):
        many_results = f"vector(time()) + ({many_results})"
        long_label = f'label_replace({long_label}, "__name__", "{"$1" * 10}", "__name__", "(.*)")'
    assert "memory limit" in precis.ask(Query(f"count_over_time(({many_results})[3d:1s])", END), STRICT).reason
    assert "16 KiB" in precis.ask(Query(long_label, END - 480), STRICT).reason


def test_a_slow_evaluation_stops_at_its_timeout(loaded_servers, precis_for):
    precis = precis_for(loaded_servers("2.34"))
    endless = Query("holt_winters(vector(time())[30d:1s], 0.5, 0.5)", END, 10_000, 1)
    assert precis.ask(endless, STRICT, timeout="500ms").reason == "timed out"


def test_a_header_that_never_repeats_is_not_probed_for_each_time(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    precis = precis_for(shim)
    query = Query("sparse", END, 5 * HOUR, 60)
    reasons = [precis.ask(query, {"X-Nonce": str(number)}).reason for number in range(100)]
    assert sum("new identities" in reason for reason in reasons) > 70
    served(precis, newest_loaded, query, {"X-Nonce": "99"})


def test_a_periodic_rule_finds_its_window_summarised_ahead(newest, fleet, precis_for):
    rule = "sum by (job) (increase(http_requests_total[90m]))"
    precis = precis_for(newest, workload={"queries": [{"promql": rule, "every": "2s"}]})
    served(precis, newest, Query(rule, time.time()), headers={})
    began, before = time.time(), precis.metric('precis_state_bytes{kind="panes"}')
    for turn in (1, 2, 3):
        time.sleep(max(0, began + 2 * turn - time.time()))
        reused(precis, newest, Query(rule, time.time()), headers={})
    assert precis.metric('precis_state_bytes{kind="panes"}') > before
    # A late sample lands inside what was summarised.
    now = time.time()
    newest.write(({"__name__": "http_requests_total", "job": "service-1"}, [(now - 1800, 0), (now - 900, 1e6)]))
    reused(precis, newest, Query(rule, now), {"FromAlert": "true"})
