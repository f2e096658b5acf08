"""Prints each result as a row of a Markdown table, and keeps the rows of each part for the benchmark page."""

import contextlib
import json
from collections.abc import Iterator, Sequence

from harness.client import Reply
from harness.compare import difference
from harness.servers import ROOT

RESULTS = ROOT / "build/bench"
HEADING = [["Case", "Size", "precis", "Peer", "Result", "Target"], ["---", *["---:"] * 5]]
_COLUMNS = "| {:<44} | {:>6} | {:>12} | {:>26} | {:>8} | {:>15} |"
_rows: list[list[str]] = []


def heading() -> None:
    for cells in HEADING:
        print(_COLUMNS.format(*cells), flush=True)


def row(case: str, series: int, ours: str, peer: str, result: str, target: str, met: bool) -> None:
    """A result that begins like `2.5x` says how many times better precis is than the peer."""
    _rows.append([case.replace("|", "\\|"), f"{series:,}", ours, peer, result, target + ("" if met else ", missed")])
    print(_COLUMNS.format(*_rows[-1]), flush=True)


@contextlib.contextmanager
def keeping(part: str, series: int = 0) -> Iterator[None]:
    """Saves the rows of a part that ends well."""
    _rows.clear()
    yield
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{part}.{series:09}.json").write_text(json.dumps(_rows))


def times(gain: float) -> str:
    return f"{gain:,.{0 if gain >= 100 else 1 if gain >= 2 else 2}f}x"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.001 else 2}f} ms"


def ratio(case: str, series: int, ours: float, peer: str, theirs: float, target: float) -> None:
    """Both are seconds, and the target is how many times less precis should take."""
    gain = theirs / ours
    row(
        case,
        series,
        milliseconds(ours),
        f"{peer} {milliseconds(theirs)}",
        times(gain),
        f"{target:g}x" if target else "",
        gain >= target,
    )


def total_seconds(replies: Sequence[Reply]) -> float:
    return sum(reply.seconds for reply in replies)


def require_same(replies: Sequence[Reply], references: Sequence[Reply]) -> None:
    """Stops the run unless precis computed each answer, and it equals Prometheus's."""
    for reply, reference in zip(replies, references, strict=True):
        if reply.execution not in ("summary", "raw"):
            raise SystemExit(f"precis did not answer a query itself: {reply.reason}")
        if mismatch := difference(reply, reference):
            raise SystemExit(f"precis and Prometheus disagree: {mismatch}")
