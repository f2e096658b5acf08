"""The sketches beside Apache DataSketches, each on the same values cut into the same panes."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import datasketches
import numpy as np
from numpy.typing import NDArray

from bench import report
from harness.servers import ROOT

VALUES, PANES, TRIALS = 1_000_000, 100, 20
PERCENTS = np.arange(1, 100) / 100
KEYS_ASKED = 1000
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Run:
    add: float
    merge: float
    bytes: int
    estimates: list[float]


def run_ours(family: str, width: int, rows: int, values: Values) -> Run:
    with tempfile.NamedTemporaryFile() as file:
        values.tofile(file.name)
        command = [str(ROOT / "build/release/sketch-bench"), family, str(width), str(rows), str(PANES), file.name]
        return Run(**json.loads(subprocess.run(command, check=True, capture_output=True).stdout))


def fill_panes(values: Values, make: Callable[[], Any], takes_arrays: bool) -> tuple[list[Any], float]:
    parts = [part if takes_arrays else part.astype(np.int64).tolist() for part in np.split(values, PANES)]
    panes = [make() for _ in parts]
    began = time.perf_counter()
    for pane, part in zip(panes, parts, strict=True):
        update = pane.update
        for item in [part] if takes_arrays else part:
            update(item)
    return panes, time.perf_counter() - began


def merge_panes(panes: list[Any], make: Callable[[], Any], method: str) -> tuple[Any, float]:
    """The best of five rounds, as on the other side."""
    rounds = []
    for _ in range(5):
        began = time.perf_counter()
        merged = make()
        merge = getattr(merged, method)
        for pane in panes:
            merge(pane)
        rounds.append(time.perf_counter() - began)
    return merged, min(rounds)


def peer_kll(values: Values) -> Run:
    panes, adding = fill_panes(values, lambda: datasketches.kll_doubles_sketch(200), takes_arrays=True)
    merged, merging = merge_panes(panes, lambda: datasketches.kll_doubles_sketch(200), "merge")
    return Run(adding, merging, len(merged.serialize()), merged.get_quantiles(PERCENTS.tolist()))


def peer_hll(values: Values) -> Run:
    panes, adding = fill_panes(values, lambda: datasketches.hll_sketch(12, datasketches.HLL_8), takes_arrays=False)
    union, merging = merge_panes(panes, lambda: datasketches.hll_union(12), "update")
    merged = union.get_result(datasketches.HLL_8)
    return Run(adding, merging, len(merged.serialize_compact()), [merged.get_estimate()])


def peer_theta(values: Values) -> Run:
    panes, adding = fill_panes(values, lambda: datasketches.update_theta_sketch(12), takes_arrays=False)
    union, merging = merge_panes([pane.compact() for pane in panes], lambda: datasketches.theta_union(12), "update")
    merged = union.get_result()
    return Run(adding, merging, len(merged.serialize()), [merged.get_estimate()])


def peer_count_min(values: Values) -> Run:
    panes, adding = fill_panes(values, lambda: datasketches.count_min_sketch(5, 272), takes_arrays=False)
    merged, merging = merge_panes(panes, lambda: datasketches.count_min_sketch(5, 272), "merge")
    return Run(adding, merging, len(merged.serialize()), [merged.get_estimate(int(key)) for key in values[:KEYS_ASKED]])


def rank_errors(values: Values, estimates: list[float]) -> Values:
    return np.asarray(np.searchsorted(np.sort(values), estimates) / len(values) - PERCENTS)


def distinct_errors(values: Values, estimates: list[float]) -> Values:
    return np.array(estimates) / len(np.unique(values)) - 1


def weight_errors(values: Values, estimates: list[float]) -> Values:
    keys, counts = np.unique(values, return_counts=True)
    return np.asarray((np.array(estimates) - counts[np.searchsorted(keys, values[:KEYS_ASKED])]) / len(values))


def trial_values(trial: int) -> Values:
    return np.asarray(np.floor(np.random.default_rng(trial).lognormal(20, 1, VALUES)))


def compare(family: str, width: int, rows: int, peer: Callable[[Values], Run], errors: Callable[..., Values]) -> None:
    trials = [
        (values, run_ours(family, width, rows, values), peer(values)) for values in map(trial_values, range(TRIALS))
    ]
    sides = [[(values, runs[side]) for values, *runs in trials] for side in (0, 1)]
    ours, theirs = ([run for _, run in side] for side in sides)
    for work, count in (("add", VALUES), ("merge", PANES)):
        own, other = (min(getattr(run, work) for run in runs) / count * 1e9 for runs in (ours, theirs))
        report.row(
            f"{family}, {work}",
            count,
            f"{own:,.1f} ns",
            f"DataSketches {other:,.1f} ns",
            f"{other / own:.1f}x",
            "2x",
            other >= 2 * own,
        )
    own, other = (float(np.mean([run.bytes for run in runs])) for runs in (ours, theirs))
    report.row(
        f"{family}, encoded size",
        VALUES,
        f"{own:,.0f} B",
        f"DataSketches {other:,.0f} B",
        f"{other / own:.2f}x",
        "1x",
        own <= other,
    )
    own, other = (
        float(np.sqrt(np.mean([errors(values, run.estimates) ** 2 for values, run in side]))) for side in sides
    )
    report.row(f"{family}, root mean square error", VALUES, f"{own:.2%}", f"DataSketches {other:.2%}", "", "", True)


def time_alone(family: str, width: int, rows: int, unit: str, limit: float) -> None:
    each = run_ours(family, width, rows, trial_values(0)).add / VALUES / rows * 1e9
    report.row(f"{family}, add, for each {unit}", VALUES, f"{each:.1f} ns", "", "", f"{limit:g} ns", each < limit)


def run() -> None:
    compare("Kll", 200, 1, peer_kll, rank_errors)
    compare("Hll", 4096, 1, peer_hll, distinct_errors)
    compare("Kmv", 4096, 1, peer_theta, distinct_errors)
    compare("CountMin", 272, 5, peer_count_min, weight_errors)
    time_alone("DDSketch", 50, 1, "value", 5)
    time_alone("CountSketch", 1024, 5, "counter", 3)
