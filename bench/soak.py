"""Fifty clients, churning series and endless variable values, for as long as asked: `make soak`."""

import argparse
import collections
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness import remote_write
from harness.client import Client, Query
from harness.compare import difference
from harness.servers import Precis, Prometheus, newest_prometheus

CLIENTS = 50
PODS = 1000
INTERVAL = 15
POD_LIFE = 1200
LIMIT = 128 << 20
PANELS = [
    'sum by (job) (rate(requests_total{{pod=~"pod-{pod}.*"}}[5m]))',
    'max_over_time(requests_total{{pod="pod-{pod}"}}[30m])',
    'sum by (job) (increase(requests_total{{pod!="pod-{pod}"}}[{minutes}m]))',
    'quantile_over_time(0.9, requests_total{{job="job-{job}"}}[10m])',
    "sum by (job) (rate(requests_total[5m]))",
]


def scrape(client: Client, now: int) -> None:
    """Each pod is replaced once in its life, and a few go in every scrape."""
    names = [pod + PODS * ((now + pod * POD_LIFE // PODS) // POD_LIFE % 1000) for pod in range(PODS)]
    labels = [
        remote_write.encode_labels({"__name__": "requests_total", "job": f"job-{name % 10}", "pod": f"pod-{name}"})
        for name in names
    ]
    values = (np.array(names) % 7 + 1) * (now % 100_000)
    remote_write.send(client, remote_write.encode_rows(labels, np.full((PODS, 1), now * 1000), values[:, None]))


class Soak:
    def __init__(self, prometheus: Prometheus, precis: Precis) -> None:
        self.prometheus, self.precis = prometheus, precis
        self.newest = 0
        self.has_ended = threading.Event()

    def browse(self, seed: int) -> collections.Counter[str]:
        chance = random.Random(seed)
        ours, theirs = Client(self.precis.port), Client(self.prometheus.port)
        seen: collections.Counter[str] = collections.Counter()
        while not self.has_ended.wait(chance.uniform(0.5, 4)):
            pod = PODS * (self.newest // POD_LIFE % 1000) + chance.randrange(-2 * PODS, PODS)
            text = chance.choice(PANELS).format(pod=pod, job=chance.randrange(10), minutes=chance.randrange(2, 30))
            # No sample arrives before the scrape that precis must have seen, so both servers have the same answer.
            end = (self.newest - INTERVAL) // 30 * 30
            query = Query(text, end, chance.choice([900, 3600]), 30)
            reply = ours.ask(query)
            seen[reply.execution or f"status {reply.status}"] += 1
            if chance.random() < 0.1:
                seen["compared"] += 1
                if mismatch := difference(reply, theirs.ask(query)):
                    print(f"{query}: {mismatch}", file=sys.stderr)
                    seen["wrong"] += 1
        return seen

    def run(self, seconds: float) -> bool:
        began = int(time.time())
        for self.newest in range(began - 5400, began + 1, INTERVAL):
            scrape(self.prometheus, self.newest)
        idle = self.precis.resident_bytes()
        state = 0.0
        growth = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self.browse, seed) for seed in range(CLIENTS)]
            try:
                while time.time() < began + seconds:
                    time.sleep(0.5)
                    if time.time() >= self.newest + INTERVAL:
                        scrape(self.prometheus, self.newest + INTERVAL)
                        self.newest += INTERVAL
                    state = max(state, self.precis.metric("precis_state_bytes"))
                    growth.append(self.precis.resident_bytes() - idle)
            finally:
                self.has_ended.set()
        seen = sum((client.result() for client in clients), collections.Counter[str]())
        print(dict(seen), f"{self.precis.metric('precis_evictions_total'):.0f} evictions")
        usual, high, peak = np.percentile(growth, [50, 99, 100]) / 2**20
        print(f"Limit {LIMIT >> 20} MiB; peak state {state / 2**20:.0f} MiB")
        print(f"Growth of the resident size: median {usual:.0f}, 99th percentile {high:.0f}, peak {peak:.0f} MiB")
        return seen["compared"] > 0 and seen["summary"] > 0 and not seen["wrong"] and max(growth) <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(prog="make soak")
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    with (
        Prometheus(newest_prometheus()) as prometheus,
        Precis(prometheus.url, "--memory-limit", f"{LIMIT >> 20}MiB") as precis,
    ):
        sys.exit(0 if Soak(prometheus, precis).run(60 * minutes) else "The soak has failed.")


if __name__ == "__main__":
    main()
