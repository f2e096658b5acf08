"""Whether any published query is slower through precis than direct, once it has been seen twice.

Each selector matches about three series, so Prometheus answers at its quickest, and whatever precis adds shows most.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bench import report
from bench.sweep import is_too_slow, peak_bytes, report_growth
from harness import remote_write
from harness.client import FORWARD, GZIP, STRICT, Client, Query
from harness.compare import difference
from harness.corpus import Case, published, values_for
from harness.servers import Precis, Prometheus

SCRAPE, HISTORY, MOST_REFRESHES = 15, 280, 200
WARM_UPS, TIMED = 2, 3
# A query that seems too slow is timed anew, this many times, since a pause of the machine, or the reads
# ahead for a query beside it, are enough for that. Both delay a direct request as often.
RETIMED = 21
STALENESS = 1.05
ALERT = {"FromAlert": "true"}


class Scrapes:
    """The series of all the queries, which gain one sample for each refresh."""

    def __init__(self, prometheus: Client, entries: Sequence[dict[str, str]]) -> None:
        series = sorted({labels for entry in entries for labels in Case.of(entry["query"]).series})
        self.prometheus = prometheus
        self.labels = [remote_write.encode_labels(dict(labels)) for labels in series]
        self.values = np.array([values_for(labels, HISTORY + MOST_REFRESHES) for labels in series])
        self.start = (int(time.time()) // SCRAPE - HISTORY - MOST_REFRESHES) * SCRAPE
        self.written = 0
        self.write(HISTORY // 2)
        self.write(HISTORY // 2)

    def write(self, count: int = 1) -> int:
        """Returns the time of the newest sample."""
        values = self.values[:, self.written : self.written + count]
        times = self.start + SCRAPE * np.arange(self.written, self.written + count)
        request = remote_write.encode_rows(self.labels, np.broadcast_to(times * 1000, values.shape), values)
        remote_write.send(self.prometheus, request)
        self.written += count
        return int(times[-1])


@dataclass
class Timed:
    entry: dict[str, str]
    headers: dict[str, str]
    ours: list[float]
    theirs: list[float]
    forwarded: bool = False

    def at(self, end: int) -> Query:
        return Query(self.entry["query"], end, *((3600, SCRAPE) if self.entry["kind"] == "panel" else (0, None)))

    @property
    def medians(self) -> tuple[float, float]:
        return statistics.median(self.ours), statistics.median(self.theirs)


def refresh(precis: Precis, scrapes: Scrapes, queries: Sequence[Timed], is_timed: bool = True) -> None:
    end = scrapes.write()
    time.sleep(STALENESS)
    precis.ask(Query("1", end), FORWARD)  # Wakes both.
    for timed in queries:
        if not is_timed:
            precis.ask(timed.at(end), GZIP | timed.headers)
            continue
        # Whoever is asked second finds Prometheus's caches warm, so the two take turns.
        servers = [precis, scrapes.prometheus][:: 1 if len(timed.ours) % 2 else -1]
        replies = {server: server.ask(timed.at(end), GZIP | timed.headers) for server in servers}
        reply, direct = replies[precis], replies[scrapes.prometheus]
        timed.forwarded = reply.execution == "forwarded"
        if direct.status != 200:
            mismatch = None if timed.forwarded and reply.status == direct.status else "Prometheus refuses it"
        else:
            mismatch = None if timed.forwarded or reply.body == direct.body else difference(reply, direct)
        if mismatch:
            raise SystemExit(f"precis and Prometheus disagree on {timed.entry['query']}: {mismatch}")
        timed.ours.append(reply.seconds)
        timed.theirs.append(direct.seconds)


@contextlib.contextmanager
def precis_for(prometheus: Client) -> Iterator[Precis]:
    with Precis(f"http://127.0.0.1:{prometheus.connection.port}") as precis:
        precis.ask(Query("vector(1)", 0), STRICT)
        yield precis


def time_queries(
    case: str, scrapes: Scrapes, entries: Sequence[dict[str, str]], headers: dict[str, str]
) -> tuple[float, float]:
    """Returns the milliseconds of precis's CPU, and the megabytes by which its peak memory grew."""
    queries = [Timed(entry, headers, [], []) for entry in entries]
    with precis_for(scrapes.prometheus) as precis:
        cpu, peak = precis.cpu_seconds(), peak_bytes(precis)
        for turn in range(WARM_UPS + TIMED):
            refresh(precis, scrapes, queries, is_timed=turn >= WARM_UPS)
        cost = (precis.cpu_seconds() - cpu) * 1000, (peak_bytes(precis) - peak) / 1e6
        suspects = [timed for timed in queries if is_too_slow(*timed.medians)]
        for timed in suspects:
            timed.ours, timed.theirs = [], []
        for _ in range(RETIMED if suspects else 0):
            refresh(precis, scrapes, suspects)

    slower = [timed for timed in suspects if is_too_slow(*timed.medians)]
    ours, theirs = (statistics.median(side) for side in zip(*(timed.medians for timed in queries), strict=True))
    report.row(
        f"{case} ({sum(timed.forwarded for timed in queries):,} forwarded)",
        len(queries),
        report.milliseconds(ours),
        f"Prometheus {report.milliseconds(theirs)}",
        f"{report.times(theirs / ours)}; {len(slower)} too slow",
        "+25% +0.5 ms",
        not slower,
    )
    for timed in sorted(slower, key=lambda timed: timed.medians[1] / timed.medians[0])[:10]:
        name = "`" + " ".join(timed.entry["query"].split())[:100] + "`"
        report.ratio(
            name + (", forwarded" if timed.forwarded else ""), 1, timed.medians[0], "Prometheus", timed.medians[1], 0
        )
    return cost


def measure(scrapes: Scrapes, entries: Sequence[dict[str, str]]) -> None:
    whole = time_queries("The corpus, in turn", scrapes, entries, {})
    tenth = time_queries("A tenth of it, in turn", scrapes, entries[::10], {})
    # With no staleness, no request can use a look at Prometheus or a read that another has paid for.
    time_queries("A tenth of it, with no staleness", scrapes, entries[::10], ALERT)
    for what, unit, small, large in zip(("CPU", "memory"), ("ms", "MB"), tenth, whole, strict=True):
        report_growth(f"Ten times the queries, {what}", len(entries), unit, small, large)


def run() -> None:
    entries = published()
    if not entries:
        raise SystemExit("../shared/corpus is absent")
    with Prometheus("3") as prometheus:
        measure(Scrapes(prometheus, entries), entries)


if __name__ == "__main__":
    report.heading()
    run()
