"""What `precis plan` predicts beside what `precis serve` then uses, and the joint plan beside each query alone."""

import contextlib
import json
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench import dense_quantile, report
from harness.client import GZIP, Query
from harness.compare import difference
from harness.fleet import PANELS, RULES, Fleet
from harness.servers import PRECIS, Precis, Prometheus

SERIES, EVERY, HOURS = 5000, 5, 7
SETTLING_ROUNDS, MEASURED_ROUNDS = 10, 12
INSTANCES = SERIES // 25
TARGET = {"job": 10, "instance": INSTANCES}
SOURCES = {
    "http_requests_total": {"series": 9 * INSTANCES, "labels": TARGET | {"code": 3, "method": 3}},
    "http_request_duration_seconds_bucket": {"series": 10 * INSTANCES, "labels": TARGET | {"le": 10}},
    "cpu_seconds_total": {"series": 4 * INSTANCES, "labels": TARGET | {"mode": 4}},
    "memory_bytes": {"series": INSTANCES, "labels": TARGET},
    "latency_ms": {"series": INSTANCES, "labels": TARGET},
    "dense_ms": {"series": dense_quantile.SERIES, "interval": f"{dense_quantile.TICK_MS}ms", "sample_bytes": 7},
}
ESTIMATE = "# precis: max_error={}, accuracy_metric=relative"


@dataclass(frozen=True)
class Case:
    name: str
    texts: Sequence[str]
    span: int = 0

    def workload(self, texts: Sequence[str]) -> dict[str, Any]:
        times = {"range": f"{self.span}s", "step": "15s"} if self.span else {}
        return {"queries": [{"promql": text, "every": f"{EVERY}s", **times} for text in texts], "sources": SOURCES}

    def query(self, text: str, now: float) -> Query:
        return Query(text, now // 15 * 15, self.span, 15) if self.span else Query(text, now)


CASES = [
    Case("a dashboard", PANELS, span=6 * 3600),
    Case(
        "rules",
        [
            *(rule.replace("1d", window) for rule in RULES for window in ("1h", "6h")),
            *(f'sum(increase(cpu_seconds_total{{mode="{mode}"}}[6h]))' for mode in ("user", "system", "idle")),
        ],
    ),
    Case(
        "dense quantiles",
        [
            f"quantile_over_time({rank}, dense_ms[{window}]) {ESTIMATE.format(error)}"
            for rank, error in ((0.5, 0.02), (0.99, 0.01))
            for window in ("15m", "1h")
        ],
    ),
]


@dataclass(frozen=True)
class Use:
    cores: float
    memory: float


def predicted(precis: Precis) -> Use:
    command = [str(PRECIS), "plan", str(precis.folder / "workload.json"), "--format", "json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return Use(plan["cpu_cores"], plan["memory_bytes"])


class Trial:
    """One way of serving a case: a precis for all its queries, or one for each."""

    def __init__(self, case: Case, servers: Sequence[Precis]) -> None:
        self.case, self.servers = case, servers

    def ask(self, prometheus: Prometheus | None = None) -> None:
        now = time.time() - (2 if prometheus else 0)
        for index, text in enumerate(self.case.texts):
            query = self.case.query(text, now)
            reply = self.servers[index % len(self.servers)].ask(query, GZIP)
            if prometheus and reply.headers["X-Precis-Accuracy"] not in (None, "exact"):
                dense_quantile.require_within_bound(reply, prometheus.ask(query), 0.02)
            elif prometheus and (mismatch := difference(reply, prometheus.ask(query))):
                raise SystemExit(f"precis and Prometheus disagree: {mismatch}")

    def cpu_seconds(self) -> float:
        return sum(server.cpu_seconds() for server in self.servers)

    def state_bytes(self) -> float:
        return sum(server.metric("precis_state_bytes") for server in self.servers)


def run_rounds(trials: Sequence[Trial], count: int, began: float) -> None:
    for turn in range(count):
        for index, trial in enumerate(trials):
            time.sleep(max(0, began + EVERY * (turn + index / len(trials)) - time.time()))
            trial.ask()
    time.sleep(max(0, began + EVERY * count - time.time()))


def within_2x(case: str, size: int, used: float, prediction: float, unit: str) -> None:
    ratio = used / prediction
    report.row(
        case,
        size,
        f"{used:.3g} {unit}",
        f"predicted {prediction:.3g} {unit}",
        f"{ratio:.2f} times",
        "0.5 to 2 times",
        0.5 <= ratio <= 2,
    )


def run() -> None:
    with contextlib.ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus("3"))
        fleet = Fleet(SERIES, time.time() - HOURS * 3600)
        fleet.write_until(time.time() - 1800, [prometheus])
        dense = dense_quantile.Writer([prometheus.port], "dense_ms")
        dense.catch_up()
        fleet.write_until(time.time(), [prometheus])
        prometheus.settle()

        def start(case: Case, texts: Sequence[str]) -> Precis:
            return stack.enter_context(Precis(prometheus.url, workload=case.workload(texts)))

        joint = [Trial(case, [start(case, case.texts)]) for case in CASES]
        alone = [Trial(case, [start(case, [text]) for text in case.texts]) for case in CASES]
        trials = [*joint, *alone]
        done = threading.Event()
        writing = threading.Thread(target=dense.write_until, args=(done,))
        writing.start()
        try:
            with fleet.live([prometheus.port]):
                for trial in trials:
                    trial.ask()
                began = time.time()
                run_rounds(trials, SETTLING_ROUNDS, began)
                before = [trial.cpu_seconds() for trial in trials]
                run_rounds(trials, MEASURED_ROUNDS, began + EVERY * SETTLING_ROUNDS)
                used = [
                    Use((trial.cpu_seconds() - seconds) / (EVERY * MEASURED_ROUNDS), trial.state_bytes())
                    for trial, seconds in zip(trials, before, strict=True)
                ]
        finally:
            done.set()
            writing.join()
        time.sleep(1)

        for trial, together, apart in zip(joint, used, used[len(joint) :], strict=False):
            trial.ask(prometheus)
            name, size, prediction = trial.case.name, len(trial.case.texts), predicted(trial.servers[0])
            within_2x(f"CPU for {name}", size, 1000 * together.cores, 1000 * prediction.cores, "ms/s")
            within_2x(f"Memory for {name}", size, together.memory / 1e6, prediction.memory / 1e6, "MB")
            for what, ours, theirs, unit in (
                ("CPU", 1000 * together.cores, 1000 * apart.cores, "ms/s"),
                ("Memory", together.memory / 1e6, apart.memory / 1e6, "MB"),
            ):
                peer = f"each alone {theirs:.3g} {unit}"
                report.row(
                    f"{what} for {name}",
                    size,
                    f"{ours:.3g} {unit}",
                    peer,
                    f"{theirs / ours:.1f}x",
                    "1x",
                    ours <= theirs,
                )
