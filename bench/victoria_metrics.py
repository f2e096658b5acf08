"""A 24 h dashboard in front of VictoriaMetrics, beside VictoriaMetrics with its own cache."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench import report
from bench.stage import ask_all
from harness.client import Client
from harness.fleet import DAY, Fleet, dashboard
from harness.servers import Precis, VictoriaMetrics

SIZES = (1_000, 20_000)
# Seconds between refreshes, and how many there are. precis learns the period from the first few, which are not timed.
EVERY, REFRESHES, WARM_UPS = 5, 16, 4
PERIODIC, UNPREDICTABLE, DIRECT = "Periodic", "Unpredictable", "VictoriaMetrics"
SLOTS = {PERIODIC: 1.0, DIRECT: 1.6, UNPREDICTABLE: 2.5}
# In turn, added to the unpredictable viewer's slot. No gap is near the one before it.
DELAYS = (0, 1.6, 0.8, 1.2, 0.1, 1.5, 0.3, 0.9)


@contextmanager
def loaded(series: int) -> Iterator[tuple[Fleet, VictoriaMetrics]]:
    with VictoriaMetrics() as victoria:
        fleet = Fleet(series, time.time() - 26 * 3600)
        for _ in range(2):  # The second pass writes what fell due during the first.
            fleet.write_until(time.time(), [victoria])
        victoria.settle()
        victoria.merge()
        yield fleet, victoria


def play(viewers: dict[str, Client]) -> dict[str, float]:
    """Each viewer has a part of every cycle to itself. Returns its mean seconds for a refresh."""
    seconds: dict[str, list[float]] = {kind: [] for kind in viewers}
    start = time.time()
    for cycle in range(REFRESHES):
        for kind, slot in SLOTS.items():
            delay = DELAYS[cycle % len(DELAYS)] if kind == UNPREDICTABLE else 0
            time.sleep(max(0, start + cycle * EVERY + slot + delay - time.time()))
            replies = ask_all(viewers[kind], dashboard(time.time(), DAY, 60))
            if kind != DIRECT and any(reply.execution != "summary" for reply in replies):
                raise SystemExit("a refresh was not answered from stored state")
            seconds[kind].append(report.total_seconds(replies))
    return {kind: statistics.mean(times[WARM_UPS:]) for kind, times in seconds.items()}


def measure(series: int, fleet: Fleet, victoria: VictoriaMetrics) -> None:
    with Precis(victoria.url) as periodic, Precis(victoria.url) as unpredictable:
        viewers: dict[str, Client] = {DIRECT: victoria, PERIODIC: periodic, UNPREDICTABLE: unpredictable}
        with fleet.live([victoria.port]):
            time.sleep(7)  # Catching up may reset its cache once more.
            for viewer in viewers.values():
                ask_all(viewer, dashboard(time.time(), DAY, 60))
            means = play(viewers)
        if unpredictable.metric("precis_background_runs_total"):
            raise SystemExit("precis found a period in the unpredictable refreshes")
        victoria.get("/internal/force_flush")
        time.sleep(1.5)
        panels = dashboard(time.time(), DAY, 60)
        references = ask_all(victoria, panels)
        for kind in (PERIODIC, UNPREDICTABLE):
            report.require_same(ask_all(viewers[kind], panels), references)
            report.ratio(f"{kind}, in front of VictoriaMetrics", series, means[kind], DIRECT, means[DIRECT], 2)


def run() -> None:
    for series in SIZES:
        with loaded(series) as (fleet, victoria):
            measure(series, fleet, victoria)
