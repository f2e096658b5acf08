"""The peers, loaded with the same 26 hours of a fleet."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from harness.client import GZIP, STRICT, Client, Query, Reply
from harness.fleet import DAY, Fleet, dashboard, rules
from harness.servers import Precis, Prometheus, VictoriaMetrics


@dataclass(frozen=True)
class QuerySet:
    name: str
    every: int
    """Seconds between refreshes: one step, so that each has a new end time."""
    at: Callable[[float], list[Query]]


DAY_DASHBOARD = QuerySet("24 h dashboard", 60, lambda now: dashboard(now, DAY, 60))
QUERY_SETS = [
    DAY_DASHBOARD,
    QuerySet("1 h dashboard", 15, lambda now: dashboard(now, 3600, 15)),
    QuerySet("rules", 15, rules),
]


def ask_all(server: Client, queries: Sequence[Query]) -> list[Reply]:
    """In turn, and with gzip, as Grafana asks."""
    replies = [server.ask(query, GZIP) for query in queries]
    for reply in replies:
        if reply.status != 200:
            raise SystemExit(f"a query failed with {reply.status}: {reply.body[:300]!r}")
    return replies


@dataclass(frozen=True)
class Stage:
    series: int
    fleet: Fleet
    prometheus: Prometheus
    victoria: VictoriaMetrics

    def live_writes(self) -> AbstractContextManager[None]:
        return self.fleet.live([self.prometheus.port, self.victoria.port])

    def catch_up(self) -> float:
        """Writes the scrapes that are due, and returns the time up to which all are in."""
        now = time.time()
        self.fleet.write_until(now, [self.prometheus, self.victoria])
        return now

    @contextmanager
    def precis(self, *flags: str) -> Iterator[Precis]:
        """A new precis that has learned its upstream's dialect, and holds no data."""
        with Precis(self.prometheus.url, *flags) as server:
            server.ask(Query("vector(1)", 0), STRICT)
            yield server


@contextmanager
def loaded_stage(series: int) -> Iterator[Stage]:
    with Prometheus("3") as prometheus, VictoriaMetrics() as victoria:
        stage = Stage(series, Fleet(series, time.time() - 26 * 3600), prometheus, victoria)
        stage.catch_up()
        prometheus.settle()
        victoria.get("/internal/force_flush")
        victoria.merge()
        yield stage
