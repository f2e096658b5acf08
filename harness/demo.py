"""`make demo`: a dashboard and some rules, asked of a real Prometheus and through precis."""

import sys
import time

from harness.client import GZIP, Query, Reply
from harness.compare import difference
from harness.fleet import DAY, Fleet, dashboard, rules
from harness.servers import Precis, Prometheus, newest_prometheus

SERIES = 1000
ROW = "{:<52} {:>12} {:>9}  {:>12} {:>9}  {}"


def last_value(reply: Reply) -> str:
    first = min(reply.json()["data"]["result"], key=lambda series: sorted(series["metric"].items()))
    return f"{float((first.get('values') or [first['value']])[-1][1]):.7g}"


def show(title: str, queries: list[Query], prometheus: Prometheus, precis: Precis) -> bool:
    """Prints both answers and times, and says whether all the answers agree."""
    ours = [precis.ask(query, GZIP) for query in queries]
    theirs = [prometheus.ask(query, GZIP) for query in queries]
    print("\n" + ROW.format(title, "Prometheus", "", "precis", "", ""))
    agree = True
    for query, direct, reply in zip(queries, theirs, ours, strict=True):
        mismatch = difference(reply, direct)
        agree = agree and mismatch is None
        text = query.promql if len(query.promql) <= 50 else query.promql[:47] + "..."
        times = [f"{one.seconds * 1000:.1f} ms" for one in (direct, reply)]
        verdict = f"DIFFERS: {mismatch}" if mismatch else f"same, {reply.execution}"
        print(ROW.format("  " + text, last_value(direct), times[0], last_value(reply), times[1], verdict))
    slow, fast = (1000 * sum(reply.seconds for reply in replies) for replies in (theirs, ours))
    print(ROW.format("  in all", "", f"{slow:.1f} ms", "", f"{fast:.1f} ms", f"{slow / fast:.0f}x faster"))
    return agree


def main() -> int:
    version = newest_prometheus()
    print(f"Starting Prometheus {version} and writing a day of {SERIES:,} generated series to it...", flush=True)
    with Prometheus(version) as prometheus, Precis(prometheus.url) as precis:
        now = time.time() - 60
        fleet = Fleet(SERIES, now - DAY - 3600)
        fleet.write_until(now, [prometheus])
        prometheus.settle()
        print(f"Started: precis serve --upstream {prometheus.url}")
        print("Every point of every answer is compared. Shown is the last value of the first series.")
        agree = show(
            "A 24 h dashboard and 3 rules, at first sight", dashboard(now, DAY, 60) + rules(now), prometheus, precis
        )

        now += 60
        fleet.write_until(now, [prometheus])
        time.sleep(1)  # The default --max-staleness.
        agree &= show("A minute of new samples later", dashboard(now, DAY, 60) + rules(now), prometheus, precis)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
