"""Generated metrics of Kubernetes API servers, and a comparison of what Sloth's rules make of them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness import remote_write
from harness.client import Client, Query
from harness.ruling import Ruler, label_set, recorded, rules_of
from harness.servers import ROOT

RULES = ROOT.parent / "shared/corpus/files/sloth-kubernetes-apiserver.yml"
HISTORY = 3 * 86_400 + 3600
SERIES_PER_ROUTE = 5


class ApiServers:
    """Each route has counters by status and of latency. Errors rise two hours before `now`, so that alerts fire."""

    def __init__(self, series: int, now: float, scrape_seconds: int) -> None:
        self.routes = series // SERIES_PER_ROUTE
        self.scrape_ms = 1000 * scrape_seconds
        self.trouble_ms = 1000 * (now - 7200)
        self.next_ms = int(1000 * (now - HISTORY))
        self.random = np.random.default_rng(1)
        self.totals = np.zeros((self.routes, SERIES_PER_ROUTE, 1))
        self.labels = [remote_write.encode_labels(one) for route in range(self.routes) for one in self._labels(route)]

    @staticmethod
    def _labels(route: int) -> list[dict[str, str]]:
        common = {
            "job": "apiserver",
            "instance": f"10.0.0.{route % 3}:6443",
            "verb": ("GET", "LIST", "POST", "WATCH", "PUT")[route % 5],
            "resource": f"resource-{route // 15}",
        }
        return [
            *({"__name__": "apiserver_request_total", "code": code} | common for code in ("200", "404", "500")),
            {"__name__": "apiserver_request_duration_seconds_count"} | common,
            {"__name__": "apiserver_request_duration_seconds_bucket", "le": "0.4"} | common,
        ]

    def write_until(self, end: float, servers: Sequence[Client]) -> None:
        while (due := int(1000 * end - self.next_ms) // self.scrape_ms + 1) > 0:
            times = self.next_ms + self.scrape_ms * np.arange(min(due, 1_800_000 // self.scrape_ms))
            self.next_ms = int(times[-1]) + self.scrape_ms
            shape = (self.routes, len(times))
            good, absent = self.random.poisson(300, shape), self.random.poisson(5, shape)
            failed = self.random.poisson(np.where(times > self.trouble_ms, 9, 0.1), shape)
            served = good + absent + failed
            steps = np.stack([good, absent, failed, served, self.random.binomial(served, 0.995)], axis=1)
            totals = self.totals + steps.cumsum(axis=2)
            for route, scrape in np.argwhere(self.random.random(shape) < 1e-4):  # Restarts.
                totals[route, :, scrape:] -= totals[route, :, scrape : scrape + 1].copy()
            self.totals = totals[:, :, -1:]
            values = totals.reshape(-1, len(times))
            request = remote_write.encode_rows(self.labels, np.broadcast_to(times, values.shape), values)
            for server in servers:
                remote_write.send(server, request)


def has_long_window(rule: Any) -> bool:
    return any(f"[{window}]" in rule["query"] for window in ("1d", "3d"))


def _firing(rules: list[Any]) -> set[object]:
    alerts = (alert for rule in rules for alert in rule.get("alerts", []) if alert["state"] == "firing")
    return {(label_set(alert["labels"]), label_set(alert["annotations"])) for alert in alerts}


def _is_close(value: float, wanted: float) -> bool:
    return math.isclose(value, wanted, rel_tol=1e-9)


def not_comparable_yet(ruler: Ruler, upstream: Client, peer: Client, times: int) -> str | None:
    """Why not, unless both have recorded the same series, each at this many of the same times, and fire alike."""
    ours, theirs = (recorded(server, '{sloth_id!=""}') for server in (upstream, peer))
    if len(ours) < sum(rule["type"] == "recording" for rule in ruler.rules()) or ours.keys() != theirs.keys():
        return f"{len(ours)} series were recorded, and these only by one: {ours.keys() ^ theirs.keys()}"
    if any(len(ours[series].keys() & theirs[series].keys()) < times for series in ours):
        return "too few evaluations were at the same times"
    firing, wanted = _firing(ruler.rules()), _firing(rules_of(peer))
    return None if firing and firing == wanted else f"the firing alerts are {firing}, and Prometheus's {wanted}"


def value_difference(ruler: Ruler, upstream: Client, peer: Client, interval: int) -> str | None:
    """The first value that precis has recorded in `upstream` and that departs from Prometheus's.

    A rule of raw metrics must equal the peer's own evaluation. One that reads recorded series depends on when each
    server began and on a race between groups, so it must equal Prometheus's answer over the series that precis wrote,
    at its time or one of the turns before."""
    for rule in ruler.rules():
        if rule["type"] != "recording":
            continue
        selector = f'{rule["name"]}{{sloth_id="{rule["labels"]["sloth_id"]}"}}'
        (ours,), (theirs,) = (recorded(server, selector).values() for server in (upstream, peer))
        # The budget is constant, but is absent in the turns before its group's first.
        with_fixed_budget = re.sub(r"slo:error_budget:ratio\{.*?\}", r"\g<0> @ end()", rule["query"])
        for at, value in ours.items():
            if "slo:" in rule["query"]:
                (series,) = upstream.ask(Query(with_fixed_budget, at, 100 * interval, interval)).json()["data"][
                    "result"
                ]
                wanted = [float(text) for _, text in series["values"]]
            else:
                wanted = [theirs[at]] if at in theirs else []
            if wanted and not any(_is_close(value, one) for one in wanted):
                return f"{selector} is {value} at {at}, not {wanted[-1]}"
    return None
