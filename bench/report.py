"""Prints each result as a row of a Markdown table."""

from collections.abc import Sequence

from harness.client import Reply
from harness.compare import difference

_COLUMNS = "| {:<44} | {:>6} | {:>12} | {:>26} | {:>8} | {:>15} |"


def heading() -> None:
    print(_COLUMNS.format("Case", "Size", "precis", "Peer", "Result", "Target"))
    print(_COLUMNS.format("---", "---:", "---:", "---:", "---:", "---:"), flush=True)


def row(case: str, series: int, ours: str, peer: str, result: str, target: str, met: bool) -> None:
    print(_COLUMNS.format(case, f"{series:,}", ours, peer, result, target + ("" if met else ", missed")), flush=True)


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
        f"{gain:.1f}x",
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
