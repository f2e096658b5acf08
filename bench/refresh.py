"""Refreshes in real time under live writes, and what they cost in the upstream's CPU and in memory."""

import contextlib
import os
import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench import report
from bench.stage import DAY_DASHBOARD, QUERY_SETS, QuerySet, Stage, ask_all
from harness.servers import Server

MINUTES = 9
# After first sight, the refreshes from which precis learns a period. Neither side is timed on them.
WARM_UPS = 3
CYCLE = 15
PERIODIC, UNPREDICTABLE, STALE, VICTORIA = "Periodic", "Unpredictable", "Staleness 30 s", "VictoriaMetrics"


@dataclass
class Viewer:
    """Asks one set of queries of one server, once in each of the set's steps."""

    queries: QuerySet
    kind: str
    server: Server
    idle_bytes: int
    idle_code_bytes: int = 0
    seconds: list[float] = field(default_factory=list)
    upstream_cpu: list[float] = field(default_factory=list)

    def refresh(self, stage: Stage) -> None:
        cpu_before = stage.prometheus.cpu_seconds()
        replies = ask_all(self.server, self.queries.at(time.time()))
        self.upstream_cpu.append(stage.prometheus.cpu_seconds() - cpu_before)
        if self.kind != VICTORIA and self.seconds and any(reply.execution != "summary" for reply in replies):
            raise SystemExit(f"a refresh of the {self.queries.name} was not answered from stored state")
        self.seconds.append(report.total_seconds(replies))

    @property
    def mean_seconds(self) -> float:
        return statistics.mean(self.seconds[WARM_UPS:])


def timetable(viewers: list[Viewer], chance: random.Random) -> list[tuple[float, Viewer]]:
    """Seconds from a whole minute, and who asks then. Each refresh has a second to itself, and a periodic one also
    the second before it, in which precis reads ahead."""
    fixed = [viewer for viewer in viewers if viewer.kind == PERIODIC] + [
        viewer for viewer in viewers if viewer.kind == STALE
    ]
    slots = dict(zip(map(id, fixed), (1.0, 3.0, 5.0, 5.4, 5.55, 5.7), strict=True))
    table = []
    for minute in range(MINUTES):
        cycle_of = {id(viewer): 0 if id(viewer) in slots else chance.randrange(60 // CYCLE) for viewer in viewers}
        for cycle in range(60 // CYCLE):
            free = chance.sample(range(6, CYCLE), CYCLE - 6)
            for viewer in viewers:
                if viewer.queries.every == CYCLE or cycle == cycle_of[id(viewer)]:
                    second = slots.get(id(viewer)) or free.pop() + 0.6 * chance.random()
                    table.append((60 * minute + CYCLE * cycle + second, viewer))
    return sorted(table, key=lambda entry: entry[0])


def play(stage: Stage, viewers: list[Viewer]) -> None:
    with stage.live_writes():
        for viewer in viewers:
            viewer.refresh(stage)
            viewer.seconds.clear()
            viewer.upstream_cpu.clear()
        start = (time.time() // 60 + 1) * 60
        for second, viewer in timetable(viewers, random.Random(1)):
            time.sleep(max(0, start + second - time.time()))
            viewer.refresh(stage)


def check_answers(stage: Stage, viewers: list[Viewer]) -> dict[QuerySet, float]:
    """Compares every server's state, as the run has left it, with Prometheus. Returns Prometheus's CPU for each set."""
    now = stage.catch_up()
    time.sleep(30)  # The longest staleness in use.
    cpu = {}
    for queries in QUERY_SETS:
        before = stage.prometheus.cpu_seconds()
        references = ask_all(stage.prometheus, queries.at(now))
        cpu[queries] = stage.prometheus.cpu_seconds() - before
        for viewer in viewers:
            if viewer.queries == queries and viewer.kind != VICTORIA:
                report.require_same(ask_all(viewer.server, queries.at(now)), references)
    return cpu


def code_bytes(server: Server) -> int:
    """The resident pages that files back."""
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[2]) * os.sysconf("SC_PAGE_SIZE")


def report_memory(stage: Stage, viewer: Viewer) -> None:
    kept = sum(viewer.server.metric(f'precis_state_bytes{{kind="{kind}"}}') for kind in ("samples", "panes", "steps"))
    code = (code_bytes(viewer.server) - viewer.idle_code_bytes) / stage.series / 1000
    # Pages of code are shared between processes, and the kernel takes them back at will.
    beyond = (viewer.server.resident_bytes() - viewer.idle_bytes - kept) / stage.series / 1000 - code
    held = f"{kept / stage.series / 1000:.1f} kB kept"
    report.row(
        f"Memory for each series, {viewer.queries.name}",
        stage.series,
        f"{held}, {code:+.1f} kB of code",
        "",
        f"+{beyond:.1f} kB",
        "+2 kB",
        beyond < 2,
    )


def run(stage: Stage) -> None:
    with contextlib.ExitStack() as servers:
        viewers = []
        for queries in QUERY_SETS:
            viewers.append(Viewer(queries, VICTORIA, stage.victoria, 0))
            for kind, flags in ((PERIODIC, []), (UNPREDICTABLE, []), (STALE, ["--max-staleness", "30s"])):
                precis = servers.enter_context(stage.precis(*flags))
                viewers.append(Viewer(queries, kind, precis, precis.resident_bytes(), code_bytes(precis)))
        play(stage, viewers)

        by_case = {(viewer.queries, viewer.kind): viewer for viewer in viewers}
        for kind in (PERIODIC, UNPREDICTABLE, STALE):
            for queries in QUERY_SETS:
                target = {PERIODIC: 2, UNPREDICTABLE: 2 if queries == DAY_DASHBOARD else 1, STALE: 10}[kind]
                ours, theirs = (by_case[queries, who].mean_seconds for who in (kind, VICTORIA))
                report.ratio(f"{kind}, {queries.name}", stage.series, ours, VICTORIA, theirs, target)
        for queries in QUERY_SETS:
            report_memory(stage, by_case[queries, PERIODIC])

        # An unpredictable refresh makes all its reads while it is timed.
        cpu = statistics.mean(by_case[DAY_DASHBOARD, UNPREDICTABLE].upstream_cpu[WARM_UPS:])
        direct = check_answers(stage, viewers)[DAY_DASHBOARD]
        report.ratio("Prometheus's CPU for a 24 h refresh", stage.series, cpu, "asked directly", direct, 20)
