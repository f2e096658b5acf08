"""A query that states a target may be answered from a sketch, within the bound that the answer states."""

import bisect
import math
import random

import pytest
from checks import served
from dataset import HOUR, START, every, series

from harness.client import STRICT, Query
from harness.servers import Prometheus, newest_prometheus

NOW = START + HOUR
USERS = 6000
P99 = "quantile_over_time(0.99, latency[40m])"
P50 = "quantile_over_time(0.5, latency[40m])"


@pytest.fixture(scope="module")
def upstream():
    chance = random.Random(5)
    with Prometheus(newest_prometheus()) as server:
        dense = [START + tick / 10 for tick in range(10 * HOUR + 1)]
        server.write(
            *(series("latency", ((at, chance.lognormvariate(n, 1)) for at in dense), n=str(n)) for n in range(4)),
            *(series("offset_ms", every(1, START, NOW, lambda at, n=n: n + at % 7 / 10), n=str(n)) for n in (-3, 2)),
            series("swing", every(1, START, NOW, lambda at: 1 if at % 2 else -1)),
            *(
                series(
                    "visits",
                    every(300, NOW - 900, NOW, lambda _: chance.paretovariate(1.1)),
                    user=str(n),
                    shard=str(n % 2),
                    page=str(int(chance.paretovariate(0.4))),
                )
                for n in range(USERS)
            ),
        )
        yield server


def workload(promql, family, *, over=None, **accuracy):
    times = {"range": over, "step": "1m"} if over else {}
    return {
        "queries": [{"promql": promql, "accuracy": {"max_error": 0.05, **accuracy}, "pin": {"family": family}, **times}]
    }


def points(reply):
    """Values by labels and time."""
    found = {}
    for result in reply.json()["data"]["result"]:
        for time, value in result.get("values") or [result["value"]]:
            found[tuple(sorted(result["metric"].items())), time] = float(value)
    return found


def estimated(precis, upstream, query, metric):
    """The estimates and the true values, once the answer is seen to state its bound."""
    reply = precis.ask(query, STRICT)
    bound = reply.headers["X-Precis-Accuracy"]
    assert bound.startswith("max_error=") and bound.endswith(f"accuracy_metric={metric}"), reply.body[:300]
    assert bound in reply.json()["warnings"][0]
    return points(reply), points(upstream.ask(query))


def assert_relative(estimates, truth, error):
    assert estimates.keys() == truth.keys()
    assert estimates != truth
    assert all(abs(estimates[key] - value) <= error * abs(value) for key, value in truth.items())


def assert_rank(estimate, values, rank, error):
    assert abs(bisect.bisect(sorted(values), estimate) / len(values) - rank) <= error


def test_a_comment_lets_the_planner_choose_a_sketch(upstream, precis_for):
    precis = precis_for(upstream)
    promql = f"{P99}  # precis: max_error=0.01, accuracy_metric=relative"
    precis.ask(Query(promql, NOW - 120), STRICT)  # Measures the source.
    for end in (NOW - 60.5, NOW):
        assert_relative(*estimated(precis, upstream, Query(promql, end), "relative"), 0.01)
    assert precis.ask(Query(promql, NOW), STRICT).execution == "summary"
    assert precis.get("/precis/plan").json()["summaries"][0]["family"] == "DDSketch"
    served(precis, upstream, Query(P99, NOW))


def test_kll_panes_keep_their_bound_in_rank(upstream, precis_for):
    precis = precis_for(upstream, workload=workload(P50, "Kll", max_error=0.02))
    for end in (NOW - 60, NOW):
        estimates, truth = estimated(precis, upstream, Query(P50, end), "rank")
        assert estimates != truth
        samples = points(upstream.ask(Query("latency[40m]", end)))
        for (labels, _), estimate in estimates.items():
            assert_rank(estimate, [value for (own, _), value in samples.items() if own[1:] == labels], 0.5, 0.02)
    served(precis, upstream, Query(P50, NOW), STRICT | {"FromAlert": "true"})


def test_estimated_steps_never_serve_an_exact_query(upstream, precis_for):
    promql = f"max({P99})"
    precis = precis_for(upstream, workload=workload(promql, "DDSketch", over="10m"))
    query = Query(promql, NOW, 600, 60)
    for _ in range(2):
        assert_relative(*estimated(precis, upstream, query, "relative"), 0.05)
    served(precis, upstream, Query(f"{promql} + 0", NOW, 600, 60))
    served(precis, upstream, Query(promql, NOW))


@pytest.mark.parametrize(
    "promql",
    [f"{P99} / {P50}", f"-{P99} * {P50} * 3", f"sum({P99})", f"sort(abs({P99})) and latency", f"{P99} or vector(1)"],
)
def test_a_bound_passes_through_operators_that_have_a_rule(upstream, precis_for, promql):
    precis = precis_for(upstream, workload=workload(promql, "DDSketch"))
    assert_relative(*estimated(precis, upstream, Query(promql, NOW), "relative"), 0.05)


@pytest.mark.parametrize("promql", [f"{P99} > 10", f"{P99} - {P50}", f"sqrt({P99})", f"max_over_time({P99}[2m:1m])"])
def test_with_no_rule_there_is_no_sketch(upstream, precis_for, promql):
    precis = precis_for(upstream)
    for _ in range(2):
        served(precis, upstream, Query(f"{promql} # precis: max_error=0.05", NOW))


@pytest.mark.parametrize(
    ("promql", "family"),
    [
        ("sum(quantile_over_time(0.5, offset_ms[10m]))", "DDSketch"),
        ("quantile_over_time(0.5, swing[599s500ms])", "DDSketch"),
        ("sum by (n) (offset_ms)", "CountMin"),
        ("topk(1, offset_ms)", "CountMinHeap"),
    ],
)
def test_data_that_breaks_a_bound_gets_the_exact_answer(upstream, precis_for, promql, family):
    served(precis_for(upstream, workload=workload(promql, family)), upstream, Query(promql, NOW))


def test_a_quantile_over_series(upstream, precis_for):
    query = Query("quantile by (shard) (0.9, visits * 2)", NOW, 600, 300)
    precis = precis_for(upstream, workload=workload(query.promql, "DDSketch", over="10m"))
    assert_relative(*estimated(precis, upstream, query, "relative"), 0.05)

    query = Query("quantile(0.9, visits)", NOW)
    precis = precis_for(upstream, workload=workload(query.promql, "Kll"))
    (estimate,) = estimated(precis, upstream, query, "rank")[0].values()
    assert_rank(estimate, points(upstream.ask(Query("visits", NOW))).values(), 0.9, 0.05)


@pytest.mark.parametrize("family", ["Hll", "Kmv"])
def test_a_distinct_count(upstream, precis_for, family):
    query = Query("count by (shard) (count by (shard, user) (visits))", NOW, 600, 300)
    precis = precis_for(upstream, workload=workload(query.promql, family, over="10m", max_error=0.15))
    assert_relative(*estimated(precis, upstream, query, "relative"), 0.15)


@pytest.mark.parametrize(("family", "metric", "power"), [("CountMin", "l1_share", 1), ("CountSketch", "l2_share", 2)])
@pytest.mark.parametrize("promql", ["count by (page) (visits)", "sum by (user) (visits)"])
def test_totals_by_group(upstream, precis_for, promql, family, metric, power):
    precis = precis_for(upstream, workload=workload(promql, family, max_error=0.3))
    estimates, truth = estimated(precis, upstream, Query(promql, NOW), metric)
    norm = math.fsum(value**power for value in truth.values()) ** (1 / power)
    assert estimates.keys() == truth.keys()
    assert all(abs(estimates[key] - value) <= 0.3 * norm for key, value in truth.items())


def test_a_top_k_bounds_its_values_and_its_keys(upstream, precis_for):
    promql = "topk(3, count by (page) (visits))"
    precis = precis_for(upstream, workload=workload(promql, "CountMinHeap", max_error=0.02))
    estimates, _ = estimated(precis, upstream, Query(promql, NOW), "l1_share")
    assert "left out" in precis.ask(Query(promql, NOW)).json()["warnings"][0]
    truth = points(upstream.ask(Query("count by (page) (visits)", NOW)))
    assert len(estimates) == 3
    assert all(0 <= estimate - truth[key] <= 0.02 * USERS for key, estimate in estimates.items())
    lightest = min(truth[key] for key in estimates)
    assert all(value <= lightest + 0.02 * USERS for key, value in truth.items() if key not in estimates)


def test_a_bad_target_is_an_error_that_names_the_cause(upstream, precis_for):
    precis = precis_for(upstream)
    for comment, cause in [
        ("max_error=2", "'max_error' must be above 0 and below 1"),
        ("max_error=1%", "'max_error' must be a number"),
        ("accuracy_metric=rank", "needs 'max_error'"),
        ("max_error=0.1, metric=rank", "unknown key 'metric'"),
        ("max_error=0.1, accuracy_scope=all", "one of whole_result, per_value"),
    ]:
        reply = precis.ask(Query(f"{P99} # precis: {comment}", NOW))
        assert reply.status == 400
        assert cause in reply.json()["error"]
    served(precis, upstream, Query('swing{note!="# precis: max_error=2"}', NOW))
