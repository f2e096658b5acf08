"""The data of the sweep: four sets, each for a Prometheus of its own, which stay as they are once written."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from harness import remote_write
from harness.client import Client
from harness.fleet import DAY, Fleet
from harness.servers import Prometheus

HOUR = 3600
FLEET_SERIES = 5000
PODS_AT_ONCE, POD_LIFE, CHURN_SPAN = 400, 1200, 12 * HOUR
MANY_SERIES, MANY_HOSTS = 200_000, 2000
MONTH_SERIES = 40


@dataclass(frozen=True)
class Loaded:
    port: int
    end: int

    def stir(self) -> None:
        """Appends one sample. Without any, precis would see from Prometheus's metrics that it need not read."""
        labels = {"__name__": "stirred", "at": str(time.time_ns())}
        remote_write.send(Client(self.port), remote_write.encode_series(labels, [(self.end, 1)]))


def write_counters(server: Client, labels: list[bytes], first: int, interval: int, count: int) -> None:
    """Whole numbers that follow from the series' place and the time, so that a later call continues them."""
    seconds = first + interval * np.arange(count)
    scrapes = seconds // interval % 1_000_000
    for start in range(0, len(labels), rows := max(1, 1_000_000 // count // 4)):
        part = labels[start : start + rows]
        places = np.arange(start, start + len(part))[:, None]
        values = scrapes * (1000 + 13 * places) + (scrapes * 7919 + places * 104_729) ** 2 % 997
        remote_write.send(server, remote_write.encode_rows(part, np.broadcast_to(seconds * 1000, values.shape), values))


def write_fleet(server: Client, end: int) -> None:
    Fleet(FLEET_SERIES, end - 4 * HOUR).write_until(end, [server])


def write_churn(server: Client, end: int) -> None:
    """Pods that live for twenty minutes, with a quarter of them replaced every five."""
    for wave, born in enumerate(range(end - CHURN_SPAN - POD_LIFE, end, POD_LIFE // 4)):
        pods = [{"app": f"app-{pod % 10}", "pod": f"pod-{wave}-{pod}"} for pod in range(PODS_AT_ONCE // 4)]
        count = min(POD_LIFE, end - born) // 30
        cpu = [remote_write.encode_labels(pod | {"__name__": "pod_cpu_total"}) for pod in pods]
        write_counters(server, cpu, born, 30, count)
        info = [
            remote_write.encode_labels(pod | {"__name__": "pod_info", "node": f"node-{place % 20}"})
            for place, pod in enumerate(pods)
        ]
        times = np.broadcast_to((born + 30 * np.arange(count)) * 1000, (len(pods), count))
        remote_write.send(server, remote_write.encode_rows(info, times, np.ones(times.shape)))


def write_many(server: Client, end: int) -> None:
    def label(name: str, value: str) -> bytes:
        return remote_write.encode_labels({name: value})

    hosts = [label("host", f"host-{host}") + label("job", f"job-{host % 10}") for host in range(MANY_HOSTS)]
    paths = [label("path", f"/path/{path}") for path in range(MANY_SERIES // MANY_HOSTS)]
    name = label("__name__", "hits_total")
    write_counters(server, [name + host + path for host in hosts for path in paths], end - 29 * 60, 60, 30)
    write_counters(server, [label("__name__", "host_cores") + host for host in hosts], end - 29 * 60, 60, 30)


def write_month(server: Client, end: int) -> None:
    labels = [
        remote_write.encode_labels({"__name__": "orders_total", "shop": f"shop-{shop}", "region": f"r{shop % 4}"})
        for shop in range(MONTH_SERIES)
    ]
    for first in range(end - 31 * DAY + 60, end, DAY):
        write_counters(server, labels, first, 60, DAY // 60)


WRITERS: dict[str, Callable[[Client, int], None]] = {
    "fleet": write_fleet,
    "churn": write_churn,
    "many": write_many,
    "month": write_month,
}


@contextlib.contextmanager
def loaded(name: str) -> Iterator[Loaded]:
    end = int(time.time()) // HOUR * HOUR
    with Prometheus("3", "--storage.tsdb.retention.time=60d") as prometheus:
        WRITERS[name](prometheus, end)
        prometheus.settle()
        yield Loaded(prometheus.port, end)
