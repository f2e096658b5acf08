"""Queries that precis has never seen, and those that it only forwards."""

import statistics

from bench import report
from bench.stage import DAY_DASHBOARD, Stage, ask_all
from harness.client import GZIP, Query
from harness.fleet import DAY, SERIES_PER_INSTANCE

ROUNDS = 3
FORWARDED_ROUNDS = 3000


def time_first_sight(stage: Stage, case: str, queries: list[Query], target: float) -> None:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with stage.precis() as precis:
            replies = ask_all(precis, queries)
        references = ask_all(stage.prometheus, queries)
        report.require_same(replies, references)
        ours.append(report.total_seconds(replies))
        theirs.append(report.total_seconds(references))
    report.ratio(case, stage.series, statistics.median(ours), "Prometheus", statistics.median(theirs), target)


def run(stage: Stage) -> None:
    # An end before the live writes keeps the answers still, so that they can be compared.
    now = stage.catch_up()
    quantile = Query("quantile_over_time(0.99, latency_ms[1h])", now // 60 * 60, DAY, 60)
    with stage.live_writes():
        time_first_sight(stage, "First sight, 24 h dashboard", DAY_DASHBOARD.at(now), 4)
        time_first_sight(
            stage, f"First sight, p99 of {stage.series // SERIES_PER_INSTANCE} series over 24 h", [quantile], 50
        )


def run_forwarding(stage: Stage) -> None:
    """Each text is new, so precis parses and prices every one before it forwards it."""
    now = stage.catch_up()
    selectors = (f'http_requests_total{{instance="10.0.0.1:8080",code!="x{turn}"}}' for turn in range(FORWARDED_ROUNDS))
    queries = [Query(f"sum(rate({selector}[5m]))", now) for selector in selectors]
    with stage.precis() as precis, stage.live_writes():
        pairs = [(precis.ask(query, GZIP), stage.prometheus.ask(query, GZIP)) for query in queries]
    if any(reply.execution != "forwarded" or reply.body != direct.body for reply, direct in pairs):
        raise SystemExit("the query was not forwarded unchanged")
    ours, theirs = (statistics.median(reply.seconds for reply in side) for side in zip(*pairs, strict=True))
    added = f"{report.times(theirs / ours)}; +{report.milliseconds(ours - theirs)}"
    peer = f"Prometheus {report.milliseconds(theirs)}"
    report.row(
        "A forwarded query", stage.series, report.milliseconds(ours), peer, added, "+0.3 ms", ours - theirs <= 0.0003
    )
