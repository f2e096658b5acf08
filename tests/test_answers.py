"""precis answers as each version of Prometheus does: cold, warm, on shifted grids and at fractional instants."""

import random

import pytest
from checks import assert_same, forwarded, reused, served
from dataset import END, HOUR, MINUTE, START
from expressions import random_expression

from harness.client import GZIP, STRICT, Query
from harness.servers import Prometheus

OVER_TIME = ["sum", "avg", "min", "max", "count", "last", "present", "stddev", "stdvar"]
WINDOW_FUNCTIONS = ["rate", "increase", "delta", "irate", "idelta", "resets", "changes", "deriv"]
WINDOW_FUNCTIONS += [f"{name}_over_time" for name in OVER_TIME]
MATH = "abs ceil floor round sgn sqrt exp ln log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

QUERIES = {
    "selectors": [
        "up",
        "odd",
        "sparse",
        "build_info",
        'requests_total{job="api",code!="200"}',
        'requests_total{instance=~"(api|web)-[02].*",code!~"2.."}',
        '{__name__=~"up|sparse",nothing=""}',
        'up{job=~"(?i)API"}',
        "up offset 7m",
        "temperature offset -3m",
        f"temperature @ {START + 2 * HOUR + 0.5}",
        f"temperature offset 1m @ {START + 2 * HOUR}",
        "timestamp(sparse)",
        "timestamp(temperature offset 1m)",
        "timestamp(-up)",
        f"timestamp(temperature @ {START + HOUR})",
        "no_such_metric",
    ],
    "short windows": [
        *(f"{name}(cpu_seconds_total[2m15s])" for name in WINDOW_FUNCTIONS),
        *(f"{name}(odd[4m])" for name in WINDOW_FUNCTIONS),
        "quantile_over_time(0.9, temperature[3m])",
        "quantile_over_time(0.5, odd[5m])",
        "predict_linear(temperature[10m], 600)",
        "absent_over_time(sparse[3m])",
        'absent_over_time(up{instance="api-2:80"}[1m])',
        "rate(requests_total[30s] offset 5m)",
        f"rate(requests_total[5m] @ {START + HOUR})",
        "rate(page_faults[5m]) /\n  rate(page_faults[10m])",
    ],
    "long windows": [
        *(f"{name}(cpu_seconds_total[2h])" for name in WINDOW_FUNCTIONS),
        *(f"{name}(odd[1h7m] offset 3m)" for name in WINDOW_FUNCTIONS),
        "quantile_over_time(0.99, temperature[2h])",
        "quantile_over_time(0.5, queue_length[1h])",
        "quantile_over_time(0, odd[3h])",
        "predict_linear(temperature[2h], 3600)",
        "sum by (job) (increase(requests_total[3h]))",
        "avg_over_time(up[3h]) < 1",
    ],
    "aggregations": [
        *(f"{name} by (job) (temperature)" for name in ["sum", "avg", "min", "max", "count", "stddev", "stdvar"]),
        *(f"{name}(odd)" for name in ["sum", "avg", "min", "max", "count", "group"]),
        "sum without (instance, code) (rate(requests_total[5m]))",
        'count by (__name__) ({job="db"})',
        "quantile by (job) (0.75, temperature)",
        "topk(3, temperature)",
        "bottomk by (job) (1, temperature)",
        "topk(0, up)",
        'count_values("length", queue_length)',
        'count_values without (number) ("value", odd)',
        "1 / sum(up * -0)",
        "max(sum by (job) (rate(cpu_seconds_total[5m])))",
        "SUM(up) BY (job,)",
    ],
    "operators": [
        *(f"temperature {operator} queue_length" for operator in ["+", "-", "*", "/", "%", "atan2", ">", "<=", "!="]),
        "queue_length ^ 2 - 2 ^ -queue_length",
        "-temperature ^ 2",
        "20 < temperature",
        "temperature >= bool 20",
        "queue_length == bool on (instance) up",
        "queue_length > ignoring (job) up",
        "odd * 2 > 1",
        'rate(requests_total{code="500"}[5m]) / ignoring (code) rate(requests_total{code="200"}[5m])',
        "temperature * on (instance) group_left (version, note) build_info",
        "sum by (job) (up) / on (job) group_right requests_total",
        "temperature > on (instance) group_right queue_length",
        "temperature > 30 and queue_length > 2",
        "temperature > 30 or on (job) queue_length",
        "requests_total unless ignoring (code) (queue_length > 1)",
        "sum(temperature > 55) or vector(0)",
        "temperature - scalar(sparse)",
        "time() - timestamp(up) + 0x10 + 010 + 1e1",
    ],
    "functions": [
        *(f"{name}(temperature / 30)" for name in [*MATH.split(), "rad", "deg"]),
        *(f"{name}(timestamp(up) * 37)" for name in ["minute", "hour", "day_of_week", "day_of_month", "days_in_month"]),
        "month() + year() + scalar(up * 0 + pi() > 4 or vector(1)) + scalar(count(up))",
        "round(temperature, 0.25)",
        "clamp(odd, 0.2, 0.8)",
        "clamp(temperature, 5, scalar(count(up)) - 5)",
        "clamp_min(odd, 0.5) + clamp_max(odd, 0.5)",
        'absent(up{instance="web-2:80",job=~"w.*"})',
        "absent(sum(sparse))",
        'absent(up{job="a",job="b",instance="c"})',
        'label_replace(up, "host", "$2/${1}x$$ $name $9 $", "instance", "(?P<name>.*)-(.):.*")',
        'label_replace(sum by (job) (up), "job", "", "job", "db")',
        'label_join(up, "both", "+", "job", "nothing", "instance")',
        "sort_desc(temperature)",
    ],
    "histograms": [
        "histogram_quantile(0.9, sum by (le, job) (rate(latency_bucket[5m])))",
        "histogram_quantile(0.37, rate(latency_bucket[5m]))",
        "histogram_quantile(1, latency_bucket)",
        'histogram_quantile(0.5, latency_bucket{le!="+Inf"})',
        "histogram_quantile(0.5, rate(broken_bucket[5m]))",
        "histogram_quantile(0.8,\n (broken_bucket * 1))",
    ],
    "annotations": [
        "quantile(1.5, temperature)",
        "quantile_over_time(-0.25, sparse[3m])",
        "histogram_quantile(NaN, latency_bucket)",
        "histogram_quantile(0.5, up)",
        'histogram_quantile(0.5, label_replace(up * 1, "le", "many", "", ""))',
    ],
    "ties that cannot show": [
        "count(topk(2, up))",
        "sum by (job) (bottomk by (job) (1, queue_length))",
        "temperature * on (job) group_left (note) topk by (job) (1, build_info)",
        "temperature and on (job) topk by (job) (2, up)",
    ],
    "subqueries": [
        "max_over_time(sum by (job) (rate(requests_total[2m]))[1h:1m])",
        "avg_over_time(temperature[20m:45s] offset 2m)",
        "rate(sum(requests_total)[10m:])",
        "max_over_time(deriv(rate(cpu_seconds_total[2m])[10m:30s])[30m:5m])",
        f"min_over_time(temperature[30m:1m] @ {START + 3 * HOUR})",
        "quantile_over_time(0.9, rate(page_faults[3m])[1h:2m])",
        "count_over_time(sparse[7s:1m])",
    ],
}


@pytest.mark.parametrize("topic", QUERIES)
def test_ranges_cold_warm_and_shifted(loaded, precis_for, topic):
    precis = precis_for(loaded)
    for promql in QUERIES[topic]:
        served(precis, loaded, Query(promql, END - 20 * MINUTE, 4 * HOUR, 60))
        assert reused(precis, loaded, Query(promql, END - 20 * MINUTE, 4 * HOUR, 60)).pieces["built"] == 0
        reused(precis, loaded, Query(promql, END - 19 * MINUTE, 4 * HOUR, 60), STRICT | GZIP)
        reused(precis, loaded, Query(promql, END + 10 * MINUTE, 7 * HOUR, 60), STRICT | GZIP)
        served(precis, loaded, Query(promql, END - 1042.345, HOUR, 17.5))


@pytest.mark.parametrize("topic", QUERIES)
def test_instants_whole_and_fractional(loaded, precis_for, topic):
    precis = precis_for(loaded)
    for promql in QUERIES[topic]:
        for time in (END - HOUR, END - HOUR + 12.345, END - 900.001, END + 200, START + 20):
            served(precis, loaded, Query(promql, time))


def test_long_windows_come_from_panes(loaded, precis_for):
    # A few sparse series are cheaper from their samples, so their panes are pinned.
    sparse = [promql for promql in QUERIES["long windows"] if "quantile" in promql or "odd[" in promql]
    pinned = [{"promql": promql, "every": "1m", "pin": {"pane": "5m"}} for promql in sparse]
    precis = precis_for(loaded, workload={"queries": pinned})
    for promql in QUERIES["long windows"]:
        served(precis, loaded, Query(promql, END - HOUR + 0.5))
        pieces = reused(precis, loaded, Query(promql, END - HOUR + 61.25)).pieces
        assert pieces["built"] <= 2 < pieces["reused"], promql


def test_results_that_are_not_vectors(loaded, precis_for):
    precis = precis_for(loaded)
    for promql in [
        "1 + 1",
        "1e21 * 10",
        "1 / 0",
        "time()",
        "'a\\t\"\\u00e9'",
        "sparse[1h]",
        "sum(up)[5m:1m] offset 1m",
    ]:
        reply = served(precis, loaded, Query(promql, END - 1000.5))
        assert reply.json() == loaded.ask(Query(promql, END - 1000.5)).json()
    served(precis, loaded, Query("time() * 2", END, HOUR, 60))


def test_sorted_and_ranked_instants_keep_their_order(loaded, precis_for):
    precis = precis_for(loaded)
    for promql in [
        "sort(temperature)",
        "sort_desc(temperature) * 2",
        "topk(5, temperature)",
        "bottomk(4, temperature)",
    ]:
        query = Query(promql, END - 1000)
        assert served(precis, loaded, query).json() == loaded.ask(query).json()


def test_numbers_are_spelled_as_the_upstream_spells_them(loaded, precis_for):
    query = Query("odd", END, 6 * HOUR, 30)
    assert served(precis_for(loaded), loaded, query).body == loaded.ask(query).body


def test_syntax_of_some_versions_is_served_only_by_those(loaded, precis_for):
    precis = precis_for(loaded)
    for promql in [
        '{"up", "job"="api"}',
        'sum by ("job") (up)',
        "rate(requests_total[300])",
        "up * 1m + 1_000",
        "holt_winters(temperature[10m], 0.3, 0.6)",
        "day_of_year(timestamp(up))",
        'label_replace(up, "a.b", "$1", "job", "(.*)")',
        'count_values("a b", up)',
        "histogram_count(up) or histogram_sum(up) or up",
    ]:
        query = Query(promql, END - HOUR, HOUR, 60)
        if loaded.ask(query).status == 200:
            served(precis, loaded, query)
        else:
            assert forwarded(precis, loaded, query, because="").status in (400, 422)


def test_features_behind_flags(start, newest_loaded, precis_for):
    if newest_loaded.version != "3":
        pytest.skip("these flags need Prometheus 3")
    flags = "--enable-feature=promql-experimental-functions,promql-duration-expr", "--query.lookback-delta=2m"
    upstream = start(Prometheus("3", *flags, config={"global": {"evaluation_interval": "20s"}}))
    upstream.write(({"__name__": "m"}, [(START + 15 * n, n * n % 17) for n in range(200) if n % 50 < 35]))
    precis = precis_for(upstream)
    for promql in [
        "m",
        "count_over_time(m[5m:])",
        "mad_over_time(m[5m])",
        "double_exponential_smoothing(m[5m], 0.3, 0.6)",
        "sum_over_time(m[2 * (1m + 30s)] offset (1m / 2))",
        "sum_over_time(m[-(1m - 4m) / 7] offset -(2 ^ 5))",
        "m offset 0 * 2 + (m offset -(1m)) / 2 + m offset (-1m / 3)",
    ]:
        served(precis, upstream, Query(promql, START + HOUR, HOUR, 30))
    assert "offset" in precis.ask(Query("m offset (1m) + 2", START + HOUR), STRICT).reason
    forwarded(precis, upstream, Query('sort_by_label(m, "a")', START + HOUR), "does not evaluate")


@pytest.mark.parametrize(
    "promql",
    [
        *["", "sum(", "up{", "up[5m", "1 > 2", "rate(up)", "nope(up)", 'up{job=~"("}', '{job=""}', "up offset 1m [5m]"],
        *["up[5m]", "sum(up, up)", "up and 1", "(up)[5m]", "up @ 1 @ 2", '"\\q"', "1.5s", "up + on (job) up"],
        '{__name__=~"up|temperature"} * 1',
        'rate({__name__=~"up|temperature"}[5m])',
        'label_replace(up, "instance", "x", "", "")',
        "requests_total * on (instance) up",
    ],
)
def test_a_bad_query_gets_the_upstreams_own_error(loaded, precis_for, promql):
    query = Query(promql, END - HOUR, 4 * HOUR, 60)
    reply, direct = precis_for(loaded).ask(query), loaded.ask(query)
    assert (reply.execution, reply.status) == ("forwarded", direct.status)
    assert direct.status in (400, 422)
    assert reply.json() == direct.json()


def test_what_precis_cannot_be_sure_of_is_forwarded(loaded, precis_for):
    precis = precis_for(loaded)
    day = lambda promql: Query(promql, END - HOUR, 4 * HOUR, 60)  # noqa: E731
    forwarded(precis, loaded, day("topk(2, up)"), "a tie in a ranking")
    forwarded(precis, loaded, day("up * on (job) group_left (version) topk by (job) (1, build_info)"), "a tie")
    forwarded(precis, loaded, day(f"predict_linear(temperature[10m] @ {END - HOUR}, 60)"), "varies by step")
    forwarded(precis, loaded, day("exp(up * 709.7) + log2(up + 1e-12)"), "last bits")
    forwarded(precis, loaded, day("(" * 300 + "up" + ")" * 300), "nests deeper")
    forwarded(precis, loaded, day("+".join(["sparse"] * 300)), "nests deeper")
    refused = precis.ask(day("topk(2, up)"), STRICT)
    assert (refused.status, refused.json()["status"]) == (422, "error")


def test_what_only_some_versions_mean_is_served_by_those(loaded, precis_for):
    precis = precis_for(loaded)
    for promql, versions, because in [
        ("topk(scalar(count(up)) - 7, temperature)", ("2.34", "3"), "varies by step"),
        ("quantile by (job) (time() % 600 / 600, temperature)", ("2.34", "3"), "varies by step"),
        ("histogram_fraction(0.2, 3, rate(latency_bucket[5m]))", ("3",), ""),
    ]:
        query = Query(promql, END - HOUR, 4 * HOUR, 60)
        if loaded.version in versions:
            served(precis, loaded, query)
            reused(precis, loaded, Query(promql, END - HOUR + 600, 4 * HOUR, 60))
        else:
            assert because in precis.ask(query, STRICT).json()["error"]


def test_an_annotation_that_precis_cannot_word_is_the_upstreams(loaded, precis_for):
    precis = precis_for(loaded)
    served(precis, loaded, Query("histogram_quantile(0.5, broken_bucket)", END - HOUR))
    for promql in ("histogram_quantile(0.5, broken_bucket)", "rate(page_faults[10m:1m])"):
        served(precis, loaded, Query(promql, END - 2 * HOUR, 3 * HOUR, 60), {}, ("raw", "delegated"))
        reused(precis, loaded, Query(promql, END - 110 * MINUTE, 3 * HOUR, 60), {})


def test_limit(loaded, precis_for):
    precis = precis_for(loaded)
    for promql in ("build_info", "rate(page_faults[5m])", "quantile by (job) (2, up)"):
        for limit in ("0", "1", "2", "3", "12", "100"):
            reply = served(precis, loaded, Query(promql, END, 6 * HOUR, 600), STRICT | GZIP, limit=limit)
            assert (len(reply.json()["data"]["result"]) == 1) == (limit == "1" and loaded.version == "3")
    served(precis, loaded, Query("up", END - HOUR), limit="100")
    if loaded.version == "3":
        assert "limit" in precis.ask(Query("up", END - HOUR), STRICT, limit="2").reason
        disguised = Query('label_replace(up, "resultType", "matrix", "", "")', END - HOUR)
        assert "limit" in precis.ask(disguised, STRICT, limit="2").reason
    forwarded(precis, loaded, Query("up", END, HOUR, 60), "limit", limit="-1")


def test_parameters_are_read_as_the_upstream_reads_them(loaded, precis_for):
    precis = precis_for(loaded)

    def both(target, body=None):
        headers = STRICT | {"Content-Type": "application/x-www-form-urlencoded; charset=UTF-8"}
        return [server.request("POST" if body else "GET", target, body, headers) for server in (precis, loaded)]

    for target, body in [
        ("/api/v1/query?query=temperature&time=2023-11-15T03:00:00.0129%2B01:00", None),
        (f"/api/v1/query?query=timestamp(-up)&time={END - 100}.0006&timeout=30s", None),
        (f"/api/v1/query?query=up&query=odd&time={START}", f"time={END - 100}".encode()),
        (f"/api/v1/query_range?query=up+*+time()&start={END - 100}&end={END - 90}&step=1.001", None),
        (f"/api/v1/query_range?query=sparse&start={START}&end={END}&step=1h30m", None),
        (f"/api/v1/query_range?query=sparse&start={START}&end={START + 11_000}&step=1", None),
        ("/api/v1/query_range?query=time()&start=-10.5&end=3&step=2", None),
    ]:
        assert_same(*both(target, body), target)
    for parameters in [f"start={END}&end={START}&step=1", f"start={START}&end={START + 11_001}&step=1", "step=1.5s"]:
        target = f"/api/v1/query_range?query=up&{parameters}"
        assert precis.get(target).body == loaded.get(target).body
    for parameter in ({"stats": "all"}, {"dedup": "false"}):
        assert "parameter" in precis.ask(Query("up", END, 4 * HOUR, 60), **parameter).reason


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions(loaded, precis_for, seed, in_full):
    precis = precis_for(loaded)
    chance = random.Random(seed)
    answered = total = 0
    for _ in range(1500 if in_full else 150):
        promql = random_expression(chance)
        end, step = END - chance.randrange(4 * HOUR), chance.choice([15, 60, 100, 600])
        for query in (
            Query(promql, end, 20 * step, step),
            Query(promql, end + 2 * step, 20 * step, step),
            Query(promql, end),
        ):
            reply, direct = precis.ask(query, STRICT), loaded.ask(query)
            total += direct.status == 200
            answered += reply.status == 200
            if reply.status not in (400, 422):
                assert_same(reply, direct, query)
    print(f"Prometheus {loaded.version}: strict mode answered {answered} of {total}")
    assert answered > 0.8 * total
