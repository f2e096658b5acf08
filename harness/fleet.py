"""Generated metrics of a fleet of web servers, and the dashboard and rules that watch it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from harness import remote_write
from harness.client import Client, Query

SCRAPE_MS = 15_000
SERIES_PER_INSTANCE = 25
DAY = 86_400

PANELS = [
    "sum by (job) (rate(http_requests_total[5m]))",
    "sum by (code) (rate(http_requests_total[5m]))",
    'sum by (job) (rate(http_requests_total{code=~"5.."}[5m])) / sum by (job) (rate(http_requests_total[5m]))',
    "histogram_quantile(0.99, sum by (job, le) (rate(http_request_duration_seconds_bucket[5m])))",
    "histogram_quantile(0.5, sum by (job, le) (rate(http_request_duration_seconds_bucket[5m])))",
    "sum by (mode) (rate(cpu_seconds_total[5m]))",
    "avg by (job) (memory_bytes)",
    "max by (job) (max_over_time(latency_ms[5m]))",
]
RULES = [
    'sum by (job) (rate(http_requests_total{code=~"5.."}[1d])) / sum by (job) (rate(http_requests_total[1d]))',
    "histogram_quantile(0.99, sum by (job, le) (increase(http_request_duration_seconds_bucket[1d])))",
    "max by (job) (avg_over_time(memory_bytes[1d]))",
]


def dashboard(now: float, span: int, step: int) -> list[Query]:
    """The panels' requests, aligned to the step as Grafana aligns them."""
    return [Query(panel, now // step * step, span, step) for panel in PANELS]


def rules(now: float) -> list[Query]:
    return [Query(rule, now) for rule in RULES]


class Fleet:
    """Each instance is scraped every 15 s at its own offset, and restarts about once in two days."""

    BOUNDS = (
        "0.005",
        "0.01",
        "0.025",
        "0.05",
        "0.1",
        "0.25",
        "0.5",
        "1",
        "2.5",
        "+Inf",
    )
    COUNTERS = 23

    def __init__(self, series: int, start: float, seed: int = 1) -> None:
        self.instances = series // SERIES_PER_INSTANCE
        self.random = np.random.default_rng(seed)
        self.next_scrape = int(start * 1000) // SCRAPE_MS * SCRAPE_MS + self.random.integers(
            0, SCRAPE_MS, self.instances
        )
        self.totals = np.zeros((self.instances, self.COUNTERS, 1))
        self.labels = [[remote_write.encode_labels(one) for one in self._labels(i)] for i in range(self.instances)]

    def _labels(self, instance: int) -> list[dict[str, str]]:
        target = {
            "job": f"service-{instance % 10}",
            "instance": f"10.0.{instance // 250}.{instance % 250}:8080",
        }
        series = [
            *(
                {"__name__": "http_requests_total", "method": method, "code": code}
                for method in ("GET", "POST", "PUT")
                for code in ("200", "404", "500")
            ),
            *({"__name__": "http_request_duration_seconds_bucket", "le": bound} for bound in self.BOUNDS),
            *({"__name__": "cpu_seconds_total", "mode": mode} for mode in ("user", "system", "iowait", "idle")),
            {"__name__": "memory_bytes"},
            {"__name__": "latency_ms"},
        ]
        return [labels | target for labels in series]

    def _scrape(self, who: NDArray[np.intp], count: int) -> bytes:
        """The next `count` scrapes of the instances `who`."""
        shape = (len(who), 1, count)
        steps = self.random.random((len(who), self.COUNTERS, count))
        steps *= np.array([600, 20, 4] * 3 + [20, 60, 200, 300, 200, 90, 30, 12, 5, 2] + [700, 200, 30, 2000])[:, None]
        steps = np.floor(steps)
        steps[:, 9:19] = steps[:, 9:19].cumsum(axis=1)
        totals = self.totals[who] + steps.cumsum(axis=2)
        for row, _, scrape in np.argwhere(self.random.random(shape) < 1e-4):
            totals[row, :, scrape:] -= totals[row, :, scrape : scrape + 1].copy()
        self.totals[who] = totals[:, :, -1:]
        totals[:, 19:] /= 100
        memory = 4096 * np.floor(self.random.normal(250_000, 2_000, shape))
        latency = np.round(self.random.lognormal(3, 0.6, shape), 2)
        values = np.concatenate([totals, memory, latency], axis=1).reshape(-1, count)
        times = self.next_scrape[who, None] + SCRAPE_MS * np.arange(count)
        self.next_scrape[who] += SCRAPE_MS * count
        labels = [series for instance in who for series in self.labels[instance]]
        return remote_write.encode_rows(labels, times.repeat(SERIES_PER_INSTANCE, axis=0), values)

    def write_until(self, now: float, servers: Sequence[Client]) -> None:
        """Sends every scrape that is due by `now` to each server."""
        while len(due := np.flatnonzero(self.next_scrape <= now * 1000)):
            count = min(120, int(now * 1000 - self.next_scrape[due].max()) // SCRAPE_MS + 1)
            for first in range(0, len(due), 40):
                request = self._scrape(due[first : first + 40], count)
                for server in servers:
                    remote_write.send(server, request)

    @contextmanager
    def live(self, ports: Sequence[int]) -> Iterator[None]:
        """Keeps writing scrapes as they fall due."""
        done = threading.Event()
        servers = [Client(port) for port in ports]

        def write() -> None:
            while not done.wait(0.1):
                self.write_until(time.time(), servers)

        self.write_until(time.time(), servers)
        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
            if not writer.is_alive():
                raise RuntimeError("the live writes stopped early")
        finally:
            done.set()
            writer.join()
