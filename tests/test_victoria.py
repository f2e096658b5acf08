"""In front of a real VictoriaMetrics, whose answers are the reference."""

import json
import math
import random
import re
import subprocess
import time

import pytest
from checks import assert_same, delegated, eventually, forwarded, only_value, reused, served
from dataset import HOUR, MINUTE, counter, every, series

from harness.client import GZIP, STRICT, Query
from harness.remote_write import STALE
from harness.servers import PRECIS, VICTORIA_METRICS, VictoriaMetrics

needs_victoria = pytest.mark.skipif(
    not VICTORIA_METRICS.exists(), reason="VictoriaMetrics is not installed: it comes from Debian, by apt"
)
AUTO = {}
NO_STALENESS = ("--max-staleness", "0s")

STITCHED = [
    "temperature",
    "odd",
    "sum(rate(requests_total)) by (job)",
    "increase(requests_total[5m]) keep_metric_names",
    'rate(requests_total{job="api" or instance="db-1"}[3i] offset 1.5h)',
    'WITH (some = {job!="web"}, f(m, l) = sum(m{some}) by (l), w = 10m) f(temperature, job) / count(lag(odd[w]))',
    "sum(temperature > 45) default 0",
    "temperature if temperature > 20",
    "median(rollup(temperature[5m])) by (rollup)",
    "share_gt_over_time(temperature[10m], 20) * 1Ki",
    'label_set(sum(temperature) by (job), "unit", "C" + "elsius")',
    '{__name__=~"temperature|odd"} offset -5m',
    "max_over_time(sum(rate(requests_total[2m]))[20m:1m])",
    "sum(temperature) / scalar(count(temperature))",
    'WITH (f(m) = sum(irate(m offset 5m)) by (job)) 9 * f(requests_total{instance=~".*-2"}) / f(requests_total)',
]
NEVER_STITCHED = [
    "running_sum(temperature)",
    "range_max(temperature)",
    "topk_avg(2, temperature)",
    "keep_last_value(temperature > 40)",
    "(temperature > 40) default 0",
    "WITH (f(x) = range_avg(x)) temperature - f(temperature)",
    "temperature @ end()",
    "sum(temperature) by (instance) limit 200",
    "histogram_share(1, temperature)",
    "histogram_quantile(0.5, temperature) > 1",
]
EXPORTED = [
    *(
        f"{name}_over_time({metric}[2h])"
        for name in ["sum", "avg", "min", "max", "count", "last", "present"]
        for metric in ["temperature", "odd"]
    ),
    "quantile_over_time(0.9, temperature[2h] offset 7m)",
    "median_over_time(temperature[90m])",
    'sum by (job) (count_over_time(temperature{instance=~".*-[01]"}[2h]) keep_metric_names)',
    "WITH (f(x) = max(x) without (instance)) f(max_over_time(temperature[2h])) - f(min_over_time(temperature[1h]))",
    "0 * avg(sum_over_time(odd[4h])) by (number) + 1",
]


def fill(victoria, now):
    chance = random.Random(3)
    found = []
    for job in ("api", "db", "web"):
        for number in range(3):
            # The last instance of each job comes and goes, and the others go on past the end of the test.
            first, last = (now - 2 * HOUR, now - 25 * MINUTE) if number == 2 else (now - 5 * HOUR, now + 20 * MINUTE)
            times = range(first + chance.randrange(15), last, 15)
            target = {"job": job, "instance": f"{job}-{number}"}
            ending = [(times[-1] + 15, STALE)]
            found.append(series("requests_total", [*counter(chance, times, 1), *ending], **target))
            found.append(
                series("temperature", [*((at, round(chance.gauss(20, 15), 3)) for at in times), *ending], **target)
            )
    for number, special in enumerate([math.inf, -math.inf, STALE, 1e21]):
        value = lambda at, special=special: special if at % 1800 == 0 else at % 7  # noqa: E731
        found.append(series("odd", every(30, now - 5 * HOUR, now + 20 * MINUTE, value), number=str(number), Zone="z"))
    found.append(series("sparse", every(11 * MINUTE, now - 5 * HOUR, now)))
    victoria.write(*found)


@pytest.fixture
def now():
    return int(time.time()) // 60 * 60


@pytest.fixture
def victoria(start, now):
    server = start(VictoriaMetrics())
    fill(server, now)
    server.settle()
    return server


@needs_victoria
def test_metricsql_ranges(victoria, precis_for, now):
    precis = precis_for(victoria, *NO_STALENESS)
    for promql in STITCHED:
        assert delegated(precis, victoria, Query(promql, now - 40 * MINUTE, 3 * HOUR, 60)).json()["data"]["result"], (
            promql
        )
        assert reused(precis, victoria, Query(promql, now, 3 * HOUR, 60), GZIP).pieces == {"reused": 141, "built": 40}
        # VictoriaMetrics moves this range onto the minute.
        assert reused(precis, victoria, Query(promql, now + 17.5, 3 * HOUR, 60), AUTO).pieces["built"] <= 14
    for promql in NEVER_STITCHED:
        for end in (now - 20 * MINUTE, now - 10 * MINUTE):
            assert forwarded(precis, victoria, Query(promql, end, 3 * HOUR, 60), "whole range").status == 200
    forwarded(precis, victoria, Query("temperature", now - 617, 600, 60), "not aligned")
    assert precis.ask(Query("rate(", now, HOUR, 60)).status == victoria.ask(Query("rate(", now, HOUR, 60)).status

    panel = Query("count(temperature)", now - HOUR, HOUR, 60)
    for check in (delegated, reused):
        bodies = {check(precis, victoria, panel, AUTO, **given).body for given in ({}, {"extra_label": "job=db"})}
        assert len(bodies) == 2
    forwarded(precis, victoria, panel, "nocache", nocache="1")

    # It fills the gaps of a sparse series only where the range holds enough of it, and the seam shows that.
    last = now - 5 * HOUR + 22 * 11 * MINUTE
    delegated(precis, victoria, Query("sparse", last + 9 * MINUTE, 3 * HOUR, 60))
    delegated(precis, victoria, Query("sparse", last + 10 * MINUTE, 3 * HOUR, 60))


@needs_victoria
def test_a_histogram_is_kept_only_while_its_buckets_stay(start, precis_for, now):
    victoria = start(VictoriaMetrics("-search.disableCache"))
    first, change = now - 5 * HOUR, now - 2 * HOUR
    chance = random.Random(1)

    def histogram(name, *spans, **labels):
        """Each bucket counts at random, so that some fall below the one before."""
        return [
            series(name, counter(chance, range(*span, 15), 1), le=bound, **labels)
            for bound, span in zip(("0.1", "0.5", "1", "+Inf"), spans, strict=False)
        ]

    always, early, late = (first, now), (first, change), (change, now)
    victoria.write(
        *histogram("steady", *[always] * 4, job="a"),
        *histogram("steady", *[early] * 4, job="b"),
        *histogram("steady", *[late] * 3, job="c"),
        *histogram("goes", always, early, always, always),
        *histogram("comes", late, always, always, always),
        # Its buckets change during a gap, so that every step has all of them or none.
        *histogram("replaced", *[(first, change - HOUR)] * 2),
        *(series("replaced", counter(chance, range(*late, 15), 1), le=bound) for bound in ("0.3", "0.7")),
        series("ranges", every(15, first, now), vmrange="1...2"),
    )
    victoria.settle()
    precis = precis_for(victoria, *NO_STALENESS)
    ends = range(now - 3 * HOUR - 10 * MINUTE, now - 10 * MINUTE, 6 * MINUTE)

    def slide(promql):
        """The first letter of each execution."""
        letters = ""
        for query in (Query(promql, end, HOUR, 60) for end in ends):
            assert_same(reply := precis.ask(query), victoria.ask(query), query)
            letters += reply.execution[0]
        return letters

    for promql in (
        "histogram_quantile(0.9, sum by (job, le) (rate(steady[5m])))",
        "1000 * histogram_quantile(0, rate(steady[5m]))",
        'WITH (q(x) = histogram_quantile(x, sum(increase(steady{job!="c"}[10m])) by (le))) q(1) / q(0.3)',
    ):
        assert slide(promql) == "d" + "s" * (len(ends) - 1)
    for name in ("goes", "comes"):
        promql = f"histogram_quantile(0.5, sum by (le) (rate({name}[5m])))"
        assert re.fullmatch("ds{9,}f{9,}[dsf]*", slide(promql))
        forwarded(precis, victoria, Query(promql, ends[-1], 4 * HOUR, 60), "comes or goes")
        delegated(precis, victoria, Query(promql, ends[-1] - 5 * MINUTE, 30 * MINUTE, 60))
        reused(precis, victoria, Query(promql, ends[-1], 30 * MINUTE, 60), AUTO)
    replaced = "histogram_quantile(0.5, rate(replaced[5m]))"
    delegated(precis, victoria, Query(replaced, change - 30 * MINUTE, 2 * HOUR, 60))
    forwarded(precis, victoria, Query(replaced, change + 30 * MINUTE, 2 * HOUR, 60), "comes or goes")
    forwarded(precis, victoria, Query("histogram_quantile(0.5, rate(ranges[5m]))", change, HOUR, 60), "vmrange")


@needs_victoria
def test_panels_share_one_read_of_their_newest_steps(victoria, shim_for, precis_for, now):
    shim = shim_for(victoria)
    precis = precis_for(shim, "--max-staleness", "1h")
    total = "sum by (job) (rate(requests_total[5m]))"
    panels = [
        total,
        "sum by (instance) (rate(requests_total[5m])) * 60",
        f'sum by (job) (rate(requests_total{{instance=~"d.-[02]"}}[5m])) / {total}',
        'sum(rate(requests_total{job="none"}[5m]))',
    ]
    began = time.monotonic()
    for promql in panels:
        delegated(precis, victoria, Query(promql, now - 50 * MINUTE, 3 * HOUR, 60))
    for end in (now - 40 * MINUTE, now - 20 * MINUTE):  # The first shows precis which labels are wanted.
        # Uneven gaps, so that precis sees no rhythm and reads nothing ahead.
        time.sleep(2 * (time.monotonic() - began) * (end == now - 20 * MINUTE))
        shim.calls.clear()
        for promql in panels:
            reused(precis, victoria, Query(promql, end, 3 * HOUR, 60), AUTO)
    assert sum(b"default" in call.body for call in shim.calls) == 1
    assert precis.metric("precis_delegated_queries_total") <= len(panels) + 3


@needs_victoria
def test_what_depends_on_which_series_there_are(start, precis_for, now):
    victoria = start(VictoriaMetrics("-search.disableCache"))
    first = now - 5 * HOUR
    victoria.write(
        series("lone", every(15, first, now)),
        series("up", every(15, first, now), job="a", instance="z"),
        series("up", every(15, first, now), job="b", instance="c"),
    )
    victoria.settle()
    precis = precis_for(victoria, *NO_STALENESS)
    end = now - 10 * MINUTE
    by_scalar = Query("sum by (job) (sum_over_time(lone[4h])) / sum by (job) (sum_over_time(up[4h]))", end)
    assert "no labels" in precis.ask(by_scalar, STRICT).reason

    replies = [server.ask(Query("up", end, HOUR, 60)) for server in (precis, victoria)]
    ours, theirs = (sorted(one.json()["data"]["result"], key=lambda row: row["metric"]["job"]) for one in replies)
    assert (replies[0].execution, ours) == ("delegated", theirs)


@needs_victoria
def test_a_late_sample_that_is_not_searchable_at_the_reset_still_shows(victoria, shim_for, precis_for, now):
    shim = shim_for(victoria)
    precis = precis_for(shim, *NO_STALENESS)
    window = Query("sum(count_over_time(temperature[3h]))", now - 10 * MINUTE)
    before = only_value(served(precis, victoria, window))
    resets = victoria.cache_resets()
    victoria.write(series("temperature", [(now - HOUR, 1)], late="very"))
    victoria.settle(resets)
    hiding = True

    def respond(call):
        if b"count_over_time" in call.body:  # The sampled comparison must not be what finds it.
            return 503, {}, b""
        status, headers, body = call.relay()
        return status, headers, b"".join(line for line in body.splitlines(True) if not (hiding and b'"very"' in line))

    shim.respond = respond
    assert only_value(precis.ask(window, STRICT)) == before
    hiding = False
    eventually(lambda: only_value(precis.ask(window, STRICT)) == before + 1, seconds=30)


@needs_victoria
def test_the_newest_points_are_held_back_as_it_holds_them(victoria, precis_for):
    precis = precis_for(victoria, *NO_STALENESS)

    def agrees(query, headers):
        before, reply, after = victoria.ask(query), precis.ask(query, headers), victoria.ask(query)
        if before.json()["data"] != after.json()["data"]:
            return False  # Its clock has passed a step or a sample.
        assert_same(reply, after, query)
        return reply.execution == "summary"

    eventually(lambda: agrees(Query('temperature{instance="db-0"}', time.time() // 15 * 15, HOUR, 15), AUTO), 60)
    eventually(lambda: agrees(Query('last_over_time(temperature{instance="db-0"}[2h])', time.time()), STRICT), 60)


@needs_victoria
def test_windows_and_sketches_come_from_its_export(victoria, shim_for, precis_for, now):
    shim = shim_for(victoria)
    pinned = [{"metricsql": promql, "every": "1m", "pin": {"pane": "5m"}} for promql in EXPORTED]
    precis = precis_for(shim, *NO_STALENESS, workload={"queries": pinned})
    for promql in EXPORTED:
        served(precis, victoria, Query(promql, now - 30 * MINUTE + 0.5))
        assert reused(precis, victoria, Query(promql, now - 29 * MINUTE)).json()["data"]["result"], promql
        served(precis, victoria, Query(promql, now - 10 * MINUTE - 7, HOUR, 60))
    assert not any(b"_over_time" in call.body for call in shim.calls)
    for promql in ("rate(requests_total[2h])", "max_over_time(temperature)", "sum(odd) + max_over_time(odd[1h])"):
        forwarded(precis, victoria, Query(promql, now - HOUR), "only VictoriaMetrics evaluates")
    forwarded(precis, victoria, Query("sum_over_time(odd[40d])", now - HOUR), "retention")

    exact = 'quantile_over_time(0.9, temperature{instance="db-0"}[4h])'
    workload = {
        "queries": [
            {
                "metricsql": exact,
                "accuracy": {"max_error": 0.02, "accuracy_metric": "relative"},
                "pin": {"family": "DDSketch", "pane": "5m", "materialization": "kept"},
            }
        ]
    }
    sketching = precis_for(victoria, workload=workload)
    for end, execution in ((now - 11 * MINUTE, "raw"), (now - 10 * MINUTE, "summary")):
        reply = sketching.ask(Query(exact, end), STRICT)
        assert (reply.execution, reply.headers["X-Precis-Accuracy"][:14]) == (execution, "max_error=0.02")
        assert only_value(reply) == pytest.approx(only_value(victoria.ask(Query(exact, end))), rel=0.02)

    shim.on("/api/v1/export", lambda call: (200, {}, call.relay()[2][:-40]))
    assert "inside a line" in precis.ask(Query("max_over_time(requests_total[2h])", now - HOUR), STRICT).reason


@needs_victoria
def test_precis_is_never_staler_than_its_cache(victoria, precis_for, now):
    precis = precis_for(victoria, *NO_STALENESS)
    panel, window = (
        Query("count(temperature)", now, 3 * HOUR, 60),
        Query("sum(count_over_time(temperature[3h]))", now - MINUTE),
    )

    def answers():
        return served(precis, victoria, panel, AUTO, ("delegated", "summary")).body, served(
            precis, victoria, window
        ).body

    seen = [answers()]
    assert reused(precis, victoria, panel, AUTO).body == seen[0][0]
    resets = victoria.cache_resets()
    victoria.write(series("temperature", every(15, now - 2 * HOUR, now - 100 * MINUTE), late="very"))
    victoria.settle(resets)
    seen.append(answers())
    resets = victoria.cache_resets()
    assert victoria.request("POST", '/api/v1/admin/tsdb/delete_series?match[]={job="db"}').status == 204
    victoria.settle(resets)
    seen.append(answers())
    assert [len(set(bodies)) for bodies in zip(*seen, strict=True)] == [3, 3]


@needs_victoria
def test_without_its_resets_only_a_stated_lateness_is_served(start, shim_for, precis_for, now):
    victoria = start(VictoriaMetrics("-search.disableAutoCacheReset"))
    victoria.write(series("m", every(15, now - 2 * HOUR, now)))
    query = Query("sum(m)", now, HOUR, 60)
    eventually(
        lambda: victoria.get("/internal/force_flush") and victoria.ask(query, nocache="1").json()["data"]["result"], 60
    )
    forwarded(precis_for(victoria), victoria, query, "--allowed-lateness")
    # As a cluster, whose /metrics are not under a tenant's path.
    hidden = shim_for(victoria)
    hidden.on("/metrics", lambda call: (400, {}, b"unsupported path"))
    forwarded(precis_for(hidden), victoria, query, "--allowed-lateness")
    for upstream in (victoria, hidden):
        precis = precis_for(upstream, "--allowed-lateness", "10m", *NO_STALENESS)
        delegated(precis, victoria, query)
        reused(precis, victoria, query, AUTO)


def test_metricsql_is_a_front_end_of_the_planner(tmp_path):
    def plan(**queries):
        listed = [{"name": name, "every": "1m", **query} for name, query in queries.items()]
        (tmp_path / "workload.json").write_text(json.dumps({"queries": listed}))
        command = [PRECIS, "plan", tmp_path / "workload.json", "--format", "json"]
        return subprocess.run(command, capture_output=True, text=True)

    day = {"range": "24h", "step": "1m"}
    done = plan(
        promql={"promql": 'max_over_time(m{job="a"}[1d])'},
        template={"metricsql": 'WITH (f(x) = max_over_time(x{job="a"}[24h]) keep_metric_names) f(m)'},
        panel={"metricsql": "sum(rate(requests_total)) default 0", **day},
        running={"metricsql": "running_sum(m)", **day},
        instant={"metricsql": "rate(m[1d])"},
    )
    assert done.returncode == 0, done.stderr
    queries = {query["name"]: query for query in json.loads(done.stdout)["queries"]}
    summaries = {summary["id"]: summary for summary in json.loads(done.stdout)["summaries"]}
    assert set(queries["promql"]["summaries"]) & set(queries["template"]["summaries"])
    assert {summaries[id]["source"] for id in queries["panel"]["summaries"]} == {"requests_total"}
    assert (queries["running"]["summaries"], "whole range" in json.dumps(queries["running"])) == ([], True)
    assert queries["instant"]["summaries"] == []
    for text, cause in (("rait(m)", "no function rait()"), ("WITH (f(x) = x) f()", "takes 1 arguments")):
        refused = plan(bad={"metricsql": text})
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
