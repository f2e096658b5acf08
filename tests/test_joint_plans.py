"""precis serve runs the joint plan, and whatever that plan is, its answers are Prometheus's."""

import collections
import json
import math
import random
import subprocess
import time

import pytest
from checks import eventually, only_value, reused, served
from dataset import HOUR, MINUTE, START, every, series

from harness.client import STRICT, Query
from harness.servers import PRECIS, Prometheus, newest_prometheus

NOW = START + 2 * HOUR
SOURCES = {"m": {"series": 24, "interval": "1s", "labels": {"job": 2, "pod": 3, "zone": 4}}}


def write_m(prometheus, first, last):
    chance = random.Random(first)
    labels = [{"job": job, "pod": pod, "zone": zone} for job in "ab" for pod in "xyz" for zone in "1234"]
    # One zone has whole values, and one pod goes away for good.
    prometheus.write(
        *(
            series(
                "m",
                every(
                    1,
                    first,
                    min(last, NOW - 20 * MINUTE) if one["pod"] == "z" else last,
                    lambda _, one=one: round(chance.lognormvariate(3, 1), 0 if one["zone"] == "1" else 6) + 1,
                ),
                **one,
            )
            for one in labels
        )
    )


@pytest.fixture(scope="module")
def upstream():
    with Prometheus(newest_prometheus()) as server:
        write_m(server, START, NOW)
        yield server


def running_plan(precis):
    return precis.get("/precis/plan").json()


def declared(*texts, **more):
    return {"queries": [{"promql": text, "every": "1m"} for text in texts], "sources": SOURCES, **more}


def random_query(chance):
    selector = "m" + chance.choice(["", "", '{pod="x"}', '{pod="y"}', '{pod="z"}', '{job="a",zone=~"1|2"}'])
    window = f"{selector}[{chance.choice(['10m', '30m', '30m', '47m'])}]{chance.choice(['', '', '', ' offset 7m'])}"
    keys = chance.choice(["", "job", "job, zone", "zone"])
    quantile = lambda: f"quantile_over_time({chance.choice([0.5, 0.9])}, {window})"  # noqa: E731
    merge, function = chance.choice([("sum", "sum"), ("sum", "count"), ("max", "max"), ("min", "min")])
    text = chance.choice(
        [
            f"{merge} by ({keys}) ({function}_over_time({window}))",
            f"{merge} by ({keys}) ({function}_over_time({window})) / 2",
            f"topk({chance.choice([1, 2, 3])}, avg_over_time({window}))",
            f"sum by ({keys}) (delta({window}))",
            quantile(),
            f"{quantile()} / {quantile()}",
        ]
    )
    query = {"promql": text, "every": chance.choice(["1m", "1m", "20s"])}
    if "quantile" in text and chance.random() < 0.7:
        error = chance.choice([0.01, 0.05])
        query["promql"] += f" # precis: max_error={error}, accuracy_metric=relative"
    if chance.random() < 0.2:
        query |= {"range": "10m", "step": "2m"}
    if chance.random() < 0.15:
        query["pin"] = {"pane": chance.choice(["15s", "1m", "5m"])}
    return query


def points(reply):
    results = reply.json()["data"]["result"]
    return {
        (json.dumps(result["metric"], sort_keys=True), at): float(value)
        for result in results
        for at, value in result.get("values") or [result["value"]]
    }


def test_random_plans_give_the_upstreams_answers(upstream, precis_for):
    seen = collections.Counter()
    for seed in range(12):
        chance = random.Random(seed)
        queries = [random_query(chance) for _ in range(10)]
        for original in chance.sample(queries, 4):
            varied = original["promql"].replace('"x"', '"y"').replace("topk(1", "topk(3").replace("topk(2", "topk(1")
            queries.append(original | {"promql": f"{varied.partition(' #')[0]} * 3" if "*" not in varied else varied})
        # Distorted prices reach plans that the true ones seldom choose.
        costs = {name: chance.choice([0.1, 1, 10]) * usual for name, usual in [("merge", 5), ("sample", 5)]}
        prices = {"cpu_second": 1, "memory_gib_second": chance.choice([0, 0.1, 1])}
        deployment = {"operation_costs": costs | {"upstream_sample": 1000}, "cost_model": prices}
        workload = {"queries": queries, "sources": SOURCES, "deployment": deployment}
        precis = precis_for(upstream, workload=workload)
        for end in (NOW - 15 * MINUTE, NOW - 14 * MINUTE + 0.5, NOW + 10):
            for declaration in queries:
                query = Query(declaration["promql"], end, *((600, 120) if "range" in declaration else ()))
                reply = precis.ask(query, STRICT)
                if reply.headers["X-Precis-Accuracy"] in (None, "exact"):
                    served(precis, upstream, query)
                    continue
                error = float(reply.headers["X-Precis-Accuracy"].split(",")[0].removeprefix("max_error="))
                assert points(reply) == pytest.approx(points(upstream.ask(query)), rel=error), (seed, query)
                seen["estimated"] += 1
        for summary in running_plan(precis)["summaries"]:
            seen[summary["family"]] += 1
            seen["by group"] += summary["grouping"] is not None
            seen["in levels"] += summary["levels"] > 1
    assert all(seen[kind] > 2 for kind in ("estimated", "Sum", "Extremes", "KeptSteps", "by group", "in levels")), seen


def test_the_plan_that_is_printed_is_the_one_that_runs(upstream, precis_for):
    texts = [f'sum(sum_over_time(m{{pod="{pod}"}}[1h]))' for pod in "xyz"]
    precis = precis_for(upstream, "--max-staleness", "10s", workload=declared(*texts))
    command = [PRECIS, "plan", precis.folder / "workload.json", "--format", "json", "--max-staleness", "10s"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(one["grouping"], one["filter"]) for one in printed["summaries"]] == [(["pod"], [])]
    assert running_plan(precis)["summaries"] == printed["summaries"]

    served(precis, upstream, Query(texts[0], NOW - 30.5), headers={})
    for text in texts[1:]:
        assert reused(precis, upstream, Query(text, NOW - 30.5), headers={}).pieces["built"] == 0
    assert precis.metric("precis_series") == 24


def test_panes_by_group_follow_late_samples_new_series_and_deletes(newest, precis_for):
    write_m(newest, NOW - HOUR, NOW - 10 * MINUTE)
    texts = ["sum by (job, zone) (sum_over_time(m[50m]))", "sum by (job) (count_over_time(m[50m]))"]
    workload = declared(*texts, deployment={"cost_model": {"cpu_second": 1, "memory_gib_second": 100}})
    for query in workload["queries"]:
        query["pin"] = {"pane": "1m", "materialization": "kept"}
    precis = precis_for(newest, "--max-staleness", "0s", workload=workload)
    changes = [
        lambda: None,
        lambda: write_m(newest, NOW - 10 * MINUTE + 1, NOW),
        lambda: newest.write(series("m", [(NOW - 30 * MINUTE, 0.1)], job="a", zone="1", pod="new")),
        lambda: newest.write(series("m", [(NOW - 30 * MINUTE, 7)], job="new")),
        lambda: newest.request("POST", '/api/v1/admin/tsdb/delete_series?match[]=m{zone="2"}'),
    ]
    for change in changes:
        change()
        for text in texts:
            served(precis, newest, Query(text, NOW - 0.5))
    assert [summary["grouping"] for summary in running_plan(precis)["summaries"]] == [["job", "zone"]]


def test_a_shared_result_and_a_shared_ranking_are_computed_once(upstream, precis_for):
    total, mean = "sum by (job) (delta(m[1h]))", "avg_over_time(m[1h])"
    pairs = [(f"{total} * 2", f"abs({total})"), (f"topk(2, {mean})", f"topk(5, {mean})")]
    precis = precis_for(upstream, "--max-staleness", "30s", workload=declared(*pairs[0], *pairs[1]))
    for first, second in pairs:
        assert served(precis, upstream, Query(first, NOW - 5)).pieces["built"] > 0
        assert reused(precis, upstream, Query(second, NOW - 5)).pieces == {"reused": 1, "built": 0}
        assert reused(precis, upstream, Query(second, NOW - 4)).pieces["reused"] > 1


def test_live_traffic_is_learned_measured_and_planned_together(upstream, precis_for):
    precis = precis_for(upstream)
    texts = [f'max(max_over_time(m{{pod="{pod}",zone="{zone}"}}[1h]))' for pod in "xyz" for zone in "1234"]

    def shares_one_summary():
        for text in texts:
            served(precis, upstream, Query(text, NOW - 30))
        time.sleep(0.5)
        return len(running_plan(precis)["summaries"]) == 1

    assert not shares_one_summary()
    eventually(shares_one_summary, seconds=60)
    plan = running_plan(precis)
    assert [(scan["filter"], scan["series"], scan["interval"]) for scan in plan["scans"]] == [([], 24, "1s")]
    assert all(query["every"] and query["summaries"] == ["s1"] for query in plan["queries"])
    for text in texts:
        served(precis, upstream, Query(text, NOW - 30))
    assert reused(precis, upstream, Query(texts[0], NOW - 29)).pieces["built"] == 0


def test_a_longer_window_on_the_same_feed_is_followed_by_tail_reads_too(newest, precis_for):
    write_m(newest, NOW - HOUR, NOW - 30)
    precis = precis_for(newest, "--max-staleness", "0s")
    for end in (NOW - 20, NOW - 10, NOW):
        before = precis.metric("precis_remote_read_bytes_total")
        write_m(newest, end - 9, end)
        for window in ("5m", "50m"):
            served(precis, newest, Query(f"count_over_time(m[{window}])", end))
    assert 0 < precis.metric("precis_remote_read_bytes_total") - before < before / 5


def test_panes_by_group_keep_the_sign_of_a_zero(newest, precis_for):
    newest.write(
        series("m", every(1, NOW - HOUR, NOW, lambda at: -1 if at < NOW - 600 else -0.0), n="a"),
        series("m", every(1, NOW - HOUR, NOW, lambda _: 0.0), n="b"),
    )
    text = "1 / max(max_over_time(m[50m]))"
    query = {"promql": text, "every": "1m", "pin": {"pane": "1m", "materialization": "kept"}}
    precis = precis_for(newest, workload={"queries": [query], "sources": {"m": {"series": 2, "interval": "1s"}}})
    assert only_value(served(precis, newest, Query(text, NOW))) == -math.inf
    assert running_plan(precis)["summaries"][0]["grouping"] == []


def test_a_wider_scan_that_cannot_be_read_is_given_up(newest, precis_for):
    write_m(newest, NOW - HOUR, NOW - 30 * MINUTE)
    newest.write(*(series("m", every(60, NOW - HOUR, NOW), pod=f"unwatched-{number}") for number in range(8000)))
    texts = [f'sum(sum_over_time(m{{pod="{pod}"}}[1h]))' for pod in "xyz"]
    precis = precis_for(newest, "--memory-limit", "1MiB", workload=declared(*texts))
    assert [scan["filter"] for scan in running_plan(precis)["scans"]] == [[]]
    precis.ask(Query(texts[0], NOW), STRICT)
    for text in texts:
        served(precis, newest, Query(text, NOW))


def test_one_panel_at_two_ranges_keeps_its_place_in_the_plan(upstream, precis_for):
    texts = [f'sum(rate(m{{pod="{pod}"}}[1m]))' for pod in "xyz"]
    workload = declared(*texts)
    for query in workload["queries"]:
        query |= {"range": "30m", "step": "15s"}
    precis = precis_for(upstream, workload=workload)
    for span in (30 * MINUTE, 5 * MINUTE, 30 * MINUTE, 5 * MINUTE):
        for text in texts:
            served(precis, upstream, Query(text, NOW - 30 * MINUTE, span, 15))
    assert precis.metric("precis_series") == 24


def test_a_learned_period_changes_the_panes_and_no_request_builds_them(newest, precis_for):
    newest.write(*(series("m", every(15, START, START + 12 * HOUR), n=str(number)) for number in range(100)))
    newest.settle()
    precis = precis_for(newest)
    query = Query("sum(rate(m[12h]))", START + 12 * HOUR - 7)
    pane = lambda: running_plan(precis)["summaries"][0]["pane"]  # noqa: E731
    served(precis, newest, query)
    first = pane()
    for _ in range(2):
        time.sleep(0.5)
        assert reused(precis, newest, query).pieces["built"] == 0
    held = precis.metric('precis_state_bytes{kind="panes"}')
    eventually(lambda: pane() != first and precis.metric('precis_state_bytes{kind="panes"}') > 2 * held, seconds=60)
    assert reused(precis, newest, query).pieces["built"] == 0


def test_history_that_no_plan_holds_is_let_go_and_its_steps_stay(newest, precis_for):
    newest.write(*(series("m", every(15, START, START + 12 * HOUR), n=str(number)) for number in range(20)))
    newest.settle()
    query = Query("sum(m)", START + 12 * HOUR, 12 * HOUR, 60)
    panel = {"promql": query.promql, "every": "2s", "range": "12h", "step": "1m"}
    precis = precis_for(newest, workload={"queries": [panel]})
    served(precis, newest, query)
    samples = lambda: precis.metric('precis_state_bytes{kind="samples"}')  # noqa: E731
    whole = samples()
    eventually(lambda: samples() < whole / 3, seconds=90)
    assert reused(precis, newest, query).pieces["built"] == 0
    served(precis, newest, Query(query.promql, query.end, query.span, 90))
