"""How long `precis plan` takes as a whole process, beside the best published times and beside --exhaustive."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import report
from harness.servers import PRECIS, ROOT

SHARED = ROOT.parent / "shared"
# Seconds: the target, and the best time that ASAPPlanner or its paper published, on 56 cores.
WORKLOADS = {
    "quantiles-24h": (0.2, 92),
    "range-heavy": (0.2, 2.2),
    "rollup-heavy": (0.2, 0.52),
    "mixed": (0.28, 2.8),
    "mixed-16-metrics": (4, 40),
}


@dataclass(frozen=True)
class Run:
    plan: Any
    seconds: float
    peak_bytes: int


def run_once(path: Path, *flags: str) -> Run | None:
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        child = subprocess.Popen([PRECIS, "plan", path, "--format", "json", *flags], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = status
        output.seek(0)
        return Run(json.load(output), seconds, usage.ru_maxrss * 1024) if status == 0 else None


def proven(path: Path) -> Run:
    runs = [found for _ in range(5) if (found := run_once(path)) and found.plan["search"]["optimal"]]
    if len(runs) < 5:
        raise SystemExit(f"the plan for {path.name} was not proven optimal")
    return Run(runs[0].plan, statistics.median(one.seconds for one in runs), max(one.peak_bytes for one in runs))


def corpus() -> dict[str, Any]:
    """Panels over six hours every 30 s, and rules every minute."""
    entries = [json.loads(line) for path in sorted(SHARED.glob("corpus/*.jsonl")) for line in path.open()]
    panel, rule = {"every": "30s", "range": "6h", "step": "30s"}, {"every": "1m"}
    return {"queries": [{"promql": e["query"], **(panel if e["kind"] == "panel" else rule)} for e in entries]}


def report_time(case: str, found: Run, peer: str, gain: str, target: float) -> None:
    size, ours = len(found.plan["queries"]), report.milliseconds(found.seconds)
    report.row(case, size, ours, peer, gain, report.milliseconds(target), found.seconds <= target)


def beside_exhaustive(name: str, scratch: Path) -> None:
    """The first queries of a workload, in growing numbers, until trying every plan is no longer quick."""
    workload = json.loads((SHARED / f"workloads/{name}.json").read_text())
    finished = []
    for count in range(1, len(workload["queries"]) + 1):
        scratch.write_text(json.dumps(workload | {"queries": workload["queries"][:count]}))
        found, oracle = proven(scratch), run_once(scratch, "--exhaustive")
        if oracle is None:
            break
        if not math.isclose(found.plan["cost_per_second"], oracle.plan["cost_per_second"], rel_tol=1e-8):
            raise SystemExit(f"the search and --exhaustive disagree on {count} queries of {name}")
        finished.append((count, found.seconds, oracle.seconds))
        if oracle.seconds > 0.3:
            break
    size, ours, theirs = finished[-1]
    report.ratio(f"Planning the start of {name}", size, ours, "--exhaustive", theirs, 0)


def run() -> None:
    if not (SHARED / "workloads").exists():
        print("Planning is skipped: ../shared is absent.", file=sys.stderr)
        return
    for name, (target, published) in WORKLOADS.items():
        found = proven(SHARED / f"workloads/{name}.json")
        report_time(
            f"Planning {name}", found, f"published {published:g} s", f"{published / found.seconds:.0f}x", target
        )
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) / "workload.json"
        scratch.write_text(json.dumps(corpus()))
        found = proven(scratch)
        report_time("Planning the corpus", found, "", "", 5)
        megabytes = found.peak_bytes / 1e6
        report.row(
            "Its peak memory", len(found.plan["queries"]), f"{megabytes:.0f} MB", "", "", "500 MB", megabytes < 500
        )
        for name in ("quantiles-24h", "range-heavy", "rollup-heavy"):
            beside_exhaustive(name, scratch)
