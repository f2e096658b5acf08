"""p99 over an hour of 100 series that are sampled every 100 ms, at 1% error, refreshed every minute."""

import contextlib
import statistics
import threading
import time

import numpy as np

from bench import report
from bench.stage import ask_all
from harness import remote_write
from harness.client import Client, Query, Reply
from harness.servers import Precis, Prometheus, VictoriaMetrics

SERIES, TICK_MS, ERROR, REFRESHES = 100, 100, 0.01, 4
P99 = "quantile_over_time(0.99, latency_ms[1h])"
SOURCES = {"latency_ms": {"series": SERIES, "interval": f"{TICK_MS}ms"}}


class Writer:
    def __init__(self, ports: list[int], metric: str) -> None:
        self.labels = [remote_write.encode_labels({"__name__": metric, "instance": str(n)}) for n in range(SERIES)]
        self.servers = [Client(port) for port in ports]
        self.random = np.random.default_rng(1)
        self.next_ms = (int(time.time()) - 3700) * 1000

    def catch_up(self) -> None:
        while len(times := np.arange(self.next_ms, min(int(time.time() * 1000), self.next_ms + 300_000), TICK_MS)):
            values = np.round(self.random.lognormal(3, 0.6, (SERIES, len(times))), 2)
            request = remote_write.encode_rows(self.labels, np.broadcast_to(times, values.shape), values)
            for server in self.servers:
                remote_write.send(server, request)
            self.next_ms = int(times[-1]) + TICK_MS

    def write_until(self, done: threading.Event) -> None:
        while not done.wait(1):
            self.catch_up()


def values_of(reply: Reply) -> dict[str, float]:
    return {series["metric"]["instance"]: float(series["value"][1]) for series in reply.json()["data"]["result"]}


def require_within_bound(reply: Reply, reference: Reply, error: float) -> None:
    estimates, truth = values_of(reply), values_of(reference)
    if not reply.headers["X-Precis-Accuracy"].startswith("max_error") or estimates.keys() != truth.keys():
        raise SystemExit("precis did not estimate every series")
    if any(abs(estimates[name] / value - 1) > error for name, value in truth.items()):
        raise SystemExit("an estimate lies outside its bound")


def run() -> None:
    with contextlib.ExitStack() as stack:
        prometheus, victoria = stack.enter_context(Prometheus("3")), stack.enter_context(VictoriaMetrics())
        writer = Writer([prometheus.port, victoria.port], "latency_ms")
        writer.catch_up()
        victoria.get("/internal/force_flush")
        exact = {"promql": P99, "every": "1m"}
        approximate = exact | {"accuracy": {"max_error": ERROR, "accuracy_metric": "relative"}}
        sketched, unsketched = (
            stack.enter_context(
                Precis(prometheus.url, "--max-staleness", "30s", workload={"queries": [query], "sources": SOURCES})
            )
            for query in (approximate, exact)
        )
        done = threading.Event()
        writing = threading.Thread(target=writer.write_until, args=(done,))
        writing.start()
        servers = (sketched, victoria, prometheus, unsketched)
        try:
            began, rounds = time.time(), []
            for turn in range(REFRESHES + 1):
                time.sleep(max(0, began + 60 * turn - time.time()))
                rounds.append([ask_all(server, [Query(P99, time.time())])[0].seconds for server in servers])
        finally:
            done.set()
            writing.join()

        settled = Query(P99, time.time() - 31)
        require_within_bound(sketched.ask(settled), prometheus.ask(settled), ERROR)
        ours, *peers, _ = (statistics.mean(seconds) for seconds in zip(*rounds[1:], strict=True))
        for peer, theirs, target in zip(("VictoriaMetrics", "Prometheus"), peers, (100, 200), strict=True):
            report.ratio("p99 of an hour of dense samples, at 1%", SERIES, ours, peer, theirs, target)
        own, other = (
            server.metric('precis_state_bytes{kind="panes"}') / SERIES / 1000 for server in (sketched, unsketched)
        )
        report.row(
            "Its panes, for each series",
            SERIES,
            f"{own:.0f} kB",
            f"exact {other:.0f} kB",
            f"{other / own:.1f}x",
            "20x",
            other >= 20 * own,
        )
