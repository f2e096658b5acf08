"""Published dashboards and rules, on series that match them: cold, and refreshed after new samples."""

import collections
import random

import pytest
from checks import assert_same
from dataset import START

from harness.client import STRICT, Query
from harness.corpus import Case, published, rounds_of, values_for
from harness.remote_write import STALE

SAMPLED = 200
SCRAPE, SCRAPES, COLD_SCRAPES = 15, 40, 32
ROUND = 1200


def test_the_corpus(prometheus, precis_for, in_full):
    queries = [entry["query"] for entry in published()]
    if not queries:
        pytest.skip("../shared/corpus is absent")
    if not in_full:
        queries = random.Random(1).sample(queries, SAMPLED)
    precis = precis_for(prometheus, "--max-staleness", "0s")
    counts, refusals = collections.Counter(), {}

    def compare(query, stage):
        direct, reply = prometheus.ask(query), precis.ask(query, STRICT)
        if reply.status != 200:
            refusals[query.promql] = reply.reason if direct.status == 200 else "Prometheus refuses it too"
            reply = precis.ask(query)
        if direct.status == 200:
            assert_same(reply, direct, query)
            counts[f"{stage} with series"] += bool(direct.json()["data"]["result"])
            counts[f"{stage} from stored state"] += reply.execution == "summary"
        else:
            assert (reply.status, reply.execution) == (direct.status, "forwarded"), query

    for number, cases in enumerate(rounds_of([Case.of(promql) for promql in queries])):
        times = [START + number * ROUND + SCRAPE * scrape + 1 for scrape in range(SCRAPES + 1)]
        series = {labels for case in cases for labels in case.series}
        samples = {labels: list(zip(times, [*values_for(labels, SCRAPES), STALE], strict=True)) for labels in series}
        for stage, part in (("cold", slice(COLD_SCRAPES)), ("refreshed", slice(COLD_SCRAPES, None))):
            prometheus.write(*((dict(labels), points[part]) for labels, points in sorted(samples.items())))
            end = times[part][-2] // 30 * 30
            for case in cases:
                compare(Query(case.promql, end, 420, 30), stage)
                if stage == "refreshed":
                    compare(Query(case.promql, end + 0.5), "instant")

    reasons = collections.Counter(refusals.values())
    print(f"Prometheus {prometheus.version}: {len(queries)} equal, {len(queries) - len(refusals)} in strict mode")
    print(dict(counts), dict(reasons), sep="\n")
    assert counts["cold with series"] > 0.8 * len(queries)
    assert counts["refreshed from stored state"] > 0.95 * len(queries)
    assert len(refusals) <= len(queries) / 100, refusals
