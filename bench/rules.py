"""Sloth's rules in real time, evaluated by precis beside one Prometheus and by an identical Prometheus itself."""

import contextlib
import shutil
import sys
import time

from bench import report
from harness import sloth
from harness.ruling import Ruler, evaluating
from harness.servers import Prometheus, Server

SIZES = (1000, 4000)
SCRAPE = 30
INTERVAL = 10
# In these precis reads the history and builds its panes.
WARM_UP_ROUNDS = 2
ROUNDS = 6


def load(upstream: Prometheus, peer: Prometheus, metrics: sloth.ApiServers) -> None:
    """Leaves both running, with the same blocks."""
    metrics.write_until(time.time(), [upstream])
    upstream.settle()
    for server in (upstream, peer):
        server.stop()
    shutil.rmtree(peer.folder / "data")
    shutil.copytree(upstream.folder / "data", peer.folder / "data")
    evaluating(peer, sloth.RULES.read_text(), f"{INTERVAL}s")
    for server in (upstream, peer):
        server.start()


def play(rounds: int, metrics: sloth.ApiServers, stores: list[Prometheus], watched: list[Server]) -> list[float]:
    """Returns the CPU seconds of each watched server."""
    before = [server.cpu_seconds() for server in watched]
    end = time.monotonic() + rounds * INTERVAL
    while (left := end - time.monotonic()) > 0:
        # Samples arrive a little ahead of their time, so that both evaluate over the same ones.
        metrics.write_until(time.time() + 3, stores)
        time.sleep(min(left, 0.5))
    return [server.cpu_seconds() - cpu for server, cpu in zip(watched, before, strict=True)]


def measure(series: int) -> None:
    with contextlib.ExitStack() as servers:
        upstream, peer = (servers.enter_context(Prometheus("3")) for _ in range(2))
        metrics = sloth.ApiServers(series, time.time(), SCRAPE)
        load(upstream, peer, metrics)
        metrics.write_until(time.time() + 10, [upstream, peer])
        ruler = servers.enter_context(Ruler(upstream.url, sloth.RULES.read_text(), f"--rules-interval={INTERVAL}s"))
        first = play(WARM_UP_ROUNDS, metrics, [upstream, peer], [ruler, upstream, peer])
        checks = -ruler.metric("precis_comparisons_total")
        timed = play(ROUNDS, metrics, [upstream, peer], [ruler, upstream, peer])
        checks += ruler.metric("precis_comparisons_total")

        rules = ruler.rules()
        if any(rule["execution"] != "summary" for rule in rules if sloth.has_long_window(rule)):
            raise SystemExit("a rule with a long window was not answered from summaries")
        if ruler.metric("precis_rule_evaluation_failures") or ruler.metric("precis_rule_group_iterations_missed"):
            raise SystemExit(f"precis failed or missed an evaluation:\n{ruler.log}")
        if missed := peer.metric("prometheus_rule_group_iterations_missed_total"):
            print(f"Prometheus missed {missed:g} evaluations, so its CPU is understated.", file=sys.stderr)
        mismatch = sloth.not_comparable_yet(ruler, upstream, peer, ROUNDS // 2)
        if mismatch := mismatch or sloth.value_difference(ruler, upstream, peer, INTERVAL):
            raise SystemExit(f"precis and Prometheus disagree: {mismatch}")

        own, caused, theirs = (cpu / ROUNDS for cpu in timed)
        report.ratio("Sloth's rules, CPU for a round", series, own + caused, "Prometheus", theirs, 20)
        report.row(
            f"Of it in Prometheus (spot checks: {checks:g})", series, report.milliseconds(caused), "", "", "", True
        )
        report.ratio(f"The first {WARM_UP_ROUNDS} rounds, in all", series, sum(first[:2]), "Prometheus", first[2], 0)


def run() -> None:
    if not sloth.RULES.exists():
        print(f"Leaving out the rules: {sloth.RULES} is absent.", file=sys.stderr)
        return
    for series in SIZES:
        measure(series)
