"""Puts the rows of the last `make bench` into docs/benchmarks.md, and draws a plot of each table."""

import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench import report
from harness.servers import ROOT

PAGE = ROOT / "docs/benchmarks.md"
BLOCK = re.compile(r"<!-- ([a-z -]+) -->\n.*?<!-- end -->", re.DOTALL)
"""Its first comment names the parts whose rows it holds."""
WIN, LOSS = "#2f6fb3", "#d9711f"

Rows = Sequence[Sequence[str]]


def factor_in(cell: str) -> float | None:
    found = re.match(r"([\d,.]+)x", cell)
    return float(found[1].replace(",", "")) if found else None


def draw(rows: Rows, path: Path) -> None:
    """A bar from 1x to each result, and a tick at its target."""
    bars = [
        (f"{textwrap.shorten(case, 64)} ({size}; {re.sub(r' *[\d,.]+ *[a-zA-Z ]*$', '', peer)})", gain, target)
        for case, size, _, peer, result, target in rows
        if (gain := factor_in(result)) and peer
    ]
    figure = Figure(figsize=(10, 0.8 + 0.2 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, gain, target) in enumerate(bars):
        bar = axes.barh(place, gain - 1, left=1, height=0.7, color=WIN if gain >= 1 else LOSS)
        axes.bar_label(bar, [report.times(gain)], padding=4)
        if (least := factor_in(target) or 1) > 1:
            axes.vlines(least, place - 0.45, place + 0.45, color="black")
    gains = [1, *(gain for _, gain, _ in bars)]
    axes.set(xscale="log", xlim=(min(gains) / 2, max(gains) * 3), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("Times better than the peer; a tick marks the target")
    axes.set_yticks(range(len(bars)), [label.replace("`", "") for label, _, _ in bars])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(gains) < 300 * min(gains) else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})


def renewed(block: re.Match[str]) -> str:
    """A block stays as it is unless each of its parts has been run."""
    parts = block[1].split()
    results = [sorted(report.RESULTS.glob(f"{part}.*.json")) for part in parts]
    kept = [[row for path in paths for row in json.loads(path.read_text())] for paths in results]
    if not all(kept):
        return block[0]
    rows, plot = [row for own in kept for row in own], f"plots/{parts[0]}.svg"
    draw(rows, PAGE.parent / plot)
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in [*report.HEADING, *rows])
    return f"<!-- {block[1]} -->\n![The ratios of the table below]({plot})\n\n{table}<!-- end -->"


def main() -> None:
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "precis", "font.size": 8, "text.parse_math": False}
    )
    (PAGE.parent / "plots").mkdir(exist_ok=True)
    PAGE.write_text(BLOCK.sub(renewed, PAGE.read_text()))


if __name__ == "__main__":
    main()
