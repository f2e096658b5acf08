"""Every function and operator, and the shapes of data that the other benchmarks leave out, beside Prometheus.

`python -m bench.sweep PATTERN` runs only the cases whose names match.
"""

import collections
import contextlib
import math
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench import report
from bench.sweep_cases import CASES, RESTARTS, TENFOLD, Case
from bench.sweep_data import WRITERS, Loaded, loaded
from harness.client import GZIP, STRICT, Client, Query, Reply
from harness.compare import difference
from harness.servers import Precis

# A quick case is refreshed more often, since its times vary more.
MOST_REPEATS, SECONDS_OF_REPEATS = 5, 0.25
GROWTH_ALLOWED = 12


@dataclass(frozen=True)
class Timing:
    case: Case
    sight: str
    ours: float
    theirs: float
    forwarded: bool

    @property
    def gain(self) -> float:
        return self.theirs / self.ours


def checked(reply: Reply, direct: Reply, case: Case) -> Reply:
    if (direct.status != 200 or reply.body != direct.body) and (mismatch := difference(reply, direct)):
        raise SystemExit(f"precis and Prometheus disagree on {case.name}: {mismatch}")
    return reply


@contextlib.contextmanager
def precis_for(data: Loaded, *flags: str) -> Iterator[Precis]:
    """It allows no staleness, so each request waits for the reads behind it, as an unforeseen one does."""
    with Precis(f"http://127.0.0.1:{data.port}", "--max-staleness", "0s", *flags) as precis:
        precis.ask(Query("vector(1)", 0), STRICT)
        yield precis


def time_case(precis: Precis, data: Loaded, case: Case) -> list[Timing]:
    """The first request, and those after the second. Each has a new end time."""
    prometheus = Client(data.port)
    precis.request("POST", "/precis/forget")
    if case.after:
        precis.ask(replace(case, promql=case.after).at(data.end, 0), STRICT)

    def beside_direct(sight: str, steps_back: Sequence[int]) -> Timing:
        pairs = []
        for query in (case.at(data.end, back) for back in steps_back):
            data.stir()
            reply, direct = precis.ask(query, GZIP), prometheus.ask(query, GZIP)
            pairs.append((checked(reply, direct, case), direct))
        ours, theirs = (statistics.median(reply.seconds for reply in side) for side in zip(*pairs, strict=True))
        return Timing(case, sight, ours, theirs, pairs[-1][0].execution == "forwarded")

    first = beside_direct("first sight", [MOST_REPEATS + 1])
    data.stir()
    precis.ask(case.at(data.end, MOST_REPEATS), GZIP)
    repeats = min(math.ceil(SECONDS_OF_REPEATS / first.theirs), MOST_REPEATS)
    return [first, beside_direct("refreshed", [MOST_REPEATS - 1 - turn for turn in range(repeats)])]


def time_cases(data: Loaded, cases: Sequence[Case]) -> list[Timing]:
    with precis_for(data) as precis:
        timings = []
        for case in cases:
            first, refreshed = time_case(precis, data, case)
            # One pause of the machine is enough to make a quick case seem too slow, so that is timed anew.
            if is_too_slow(refreshed.ours, refreshed.theirs):
                refreshed = time_case(precis, data, case)[1]
            timings += [first, refreshed]
        return timings


def report_groups(timings: Sequence[Timing]) -> None:
    """A row for each group and sight, the worst first: its median case, and its worst."""
    groups = collections.defaultdict(list)
    for timing in sorted(timings, key=lambda timing: timing.gain):
        groups[timing.case.group, timing.sight].append(timing)
    for (group, sight), members in groups.items():
        middle = members[len(members) // 2]
        forwarded = sum(timing.forwarded for timing in members)
        slower = sum(is_too_slow(timing.ours, timing.theirs) for timing in members)
        report.row(
            f"{group}, {sight}" + (f" ({forwarded} forwarded)" if forwarded else ""),
            len(members),
            report.milliseconds(middle.ours),
            f"Prometheus {report.milliseconds(middle.theirs)}",
            f"{report.times(middle.gain)}; worst {report.times(members[0].gain)}",
            "" if sight == "first sight" else "+25% +0.5 ms",
            sight == "first sight" or slower == 0,
        )


def is_too_slow(ours: float, theirs: float) -> bool:
    return ours > 1.25 * theirs + 0.0005


def report_losses(timings: Sequence[Timing]) -> None:
    for timing in sorted(timings, key=lambda timing: timing.gain):
        if timing.sight == "refreshed" and is_too_slow(timing.ours, timing.theirs):
            name = f"Too slow, {timing.case.group}: `{timing.case.promql}`"
            report.ratio(name, 1, timing.ours, "Prometheus", timing.theirs, 0)


def peak_bytes(precis: Precis) -> int:
    status = Path(f"/proc/{precis.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def report_growth(case: str, size: int, unit: str, small: float, large: float) -> None:
    growth = large / small
    ours, peer = f"{large:,.1f} {unit}", f"a tenth: {small:,.1f} {unit}"
    report.row(case, size, ours, peer, f"{growth:.1f} times", f"{GROWTH_ALLOWED} times", growth <= GROWTH_ALLOWED)


def time_tenfold(data: Loaded, pair: tuple[Case, Case]) -> None:
    """precis's own CPU for a first sight, and the growth of its peak memory."""
    costs = []
    for case in pair:
        with precis_for(data) as precis:
            cpu, peak = precis.cpu_seconds(), peak_bytes(precis)
            reply = precis.ask(case.at(data.end, 0), STRICT)
            costs.append(((precis.cpu_seconds() - cpu) * 1000, (peak_bytes(precis) - peak) / 1e6))
        checked(reply, Client(data.port).ask(case.at(data.end, 0)), case)
    for what, unit, (small, large) in zip(("CPU", "memory"), ("ms", "MB"), zip(*costs, strict=True), strict=True):
        report_growth(f"{pair[0].group}, {what}", 1, unit, small, large)


def time_restart(data: Loaded, case: Case) -> None:
    with precis_for(data, "--data-dir", "data") as precis:
        precis.ask(case.at(data.end, 1), STRICT)
        began = time.perf_counter()
        precis.stop()
        stopped = time.perf_counter()
        precis.start()
        started = time.perf_counter()
        data.stir()
        reply = precis.ask(case.at(data.end, 0), GZIP)
    direct = Client(data.port).ask(case.at(data.end, 0), GZIP)
    if checked(reply, direct, case).execution != "summary":
        raise SystemExit(f"after a restart, {case.name} was not answered from stored state")
    for what, seconds in (("saving and stopping", stopped - began), ("starting", started - stopped)):
        report.row(f"Restart, {case.group}, {what}", 1, report.milliseconds(seconds), "", "", "", True)
    report.ratio(f"Restart, {case.group}, first answer", 1, reply.seconds, "Prometheus", direct.seconds, 0)


def run(pattern: str = "") -> None:
    timings = []
    for name in WRITERS:
        cases = [case for case in CASES if case.data == name and re.search(pattern, case.name)]
        pairs = [pair for pair in TENFOLD if pair[0].data == name and re.search(pattern, pair[0].name)]
        restarts = [case for case in RESTARTS if case.data == name and re.search(pattern, f"Restart, {case.name}")]
        if not (cases or pairs or restarts):
            continue
        with loaded(name) as data:
            timings += time_cases(data, cases)
            for pair in pairs:
                time_tenfold(data, pair)
            for case in restarts:
                time_restart(data, case)
    report_losses(timings)
    report_groups(timings)


if __name__ == "__main__":
    report.heading()
    run(*sys.argv[1:2])
