import argparse
import importlib
import sys

from bench import first_sight, refresh, report
from bench.stage import loaded_stage
from harness.servers import PROMETHEUS, VICTORIA_METRICS

# Each is a module with a `run`.
STANDALONE = [
    "sketches",
    "dense-quantile",
    "planning",
    "plan-accuracy",
    "sweep",
    "corpus",
    "views",
    "sql-sweep",
    "spark",
    "victoria-metrics",
    "rules",
    "ingest",
    "clients",
]
ON_A_FLEET = {"refresh": refresh.run, "first-sight": first_sight.run, "forwarding": first_sight.run_forwarding}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("only", nargs="?", choices=[*ON_A_FLEET, *STANDALONE])
    parser.add_argument("--series", type=int, nargs="+", default=[1000, 20_000])
    options = parser.parse_args()
    if not (PROMETHEUS["3"].exists() and VICTORIA_METRICS.exists()):
        sys.exit("The benchmarks need Prometheus 3 and VictoriaMetrics, which come from Debian by apt.")
    print("Refreshes run in real time: a whole run takes an hour and a half.", file=sys.stderr)
    report.heading()
    for name in STANDALONE:
        if options.only in (None, name):
            with report.keeping(name):
                importlib.import_module("bench." + name.replace("-", "_")).run()
    for series in [] if options.only in STANDALONE else options.series:
        with loaded_stage(series) as stage:
            for name, run in ON_A_FLEET.items():
                if options.only in (None, name):
                    with report.keeping(name, series):
                        run(stage)


main()
