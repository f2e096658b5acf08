"""A view's backfill through Spark, beside the same GROUP BY in Spark SQL on the same cluster and files."""

import itertools
import json
import math
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb

from bench import report
from bench.views import ROWS, SUMMARY, precis, rows
from harness import spark
from harness.servers import PRECIS, ROOT
from harness.tables import Answer

FILES, RUNS = 12, 6
QUERY = " ".join(SUMMARY.split())
# Its default of 200 would have Spark SQL run that many tasks on two cores, until it adapts.
SETTINGS = {"spark.sql.shuffle.partitions": "2", "spark.sql.session.timeZone": "UTC"}

Rows = list[list[Any]]


def timed(began: float, work: Callable[[], bytes]) -> tuple[float, float, bytes]:
    """From the program's start to its first result, the median of the later ones, and the last result."""
    ends = [began]
    for _ in range(RUNS):
        result = work()
        ends.append(time.perf_counter())
    return (
        ends[1] - began,
        statistics.median(end - start for start, end in itertools.pairwise(ends[1:])),
        result,
    )


def through_precis(cluster: spark.Spark, data: Path) -> tuple[float, float, Rows]:
    command: list[str | Path] = [PRECIS, "sql", "--data-dir", data, "--format=json", "--spark", cluster.url]
    statements = f"DROP MATERIALIZED VIEW IF EXISTS daily; CREATE MATERIALIZED VIEW daily AS {QUERY}; {QUERY};"
    began = time.perf_counter()
    with spark.Conversation(command, cluster.environment(SETTINGS)) as program:
        first, usual, result = timed(began, lambda: program.ask(statements))
        if program.finish() != 0 or program.log.count(f"Spark built {FILES} state files") != RUNS:
            raise SystemExit(f"Spark did not build each state file:\n{program.log}")
    if json.loads(result)["execution"] != "summary":
        raise SystemExit("the view did not serve its query")
    return first, usual, Answer.parse(result).rows


def through_spark_sql(cluster: spark.Spark, lake: Path) -> tuple[float, float, Rows]:
    address = cluster.folder / "socket"
    job = ROOT / "bench/spark_sql_job.py"
    command: list[str | Path] = [spark.SPARK / "bin/spark-submit", "--master", cluster.url, job, lake, address]
    began = time.perf_counter()
    with (
        socket.create_server(str(address), family=socket.AF_UNIX) as listener,
        spark.Conversation(command, cluster.environment(SETTINGS) | {"TZ": "UTC"}),
    ):
        listener.settimeout(300)
        with listener.accept()[0] as link, link.makefile("rb") as replies:

            def ask() -> bytes:
                link.sendall(QUERY.encode() + b"\n")
                return replies.readline()

            first, usual, result = timed(began, ask)
    return first, usual, json.loads(result)


def require_same(ours: Rows, theirs: Rows) -> None:
    # DuckDB truncates a time to a date, and Spark to a time.
    sides = [sorted([day[:10], *rest] for day, *rest in side) for side in (ours, theirs)]
    for own, other in zip(*sides, strict=True):
        if own[:3] != other[:3] or not all(map(math.isclose, own[3:], other[3:])):
            raise SystemExit(f"precis has the row {own}, and Spark SQL {other}")


def run() -> None:
    if not spark.is_installed():
        return print("Leaving out Spark, which `make spark` installs.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="precis-") as folder, spark.Spark() as cluster:
        lake, data = Path(folder, "lake"), Path(folder, "data")
        lake.mkdir()
        for file in range(FILES):
            duckdb.execute(f"COPY ({rows(file * ROWS // FILES, ROWS // FILES)}) TO '{lake}/{file}.parquet'")
        precis("attach", data, "http", lake)
        our_first, our_usual, ours = through_precis(cluster, data)
        their_first, their_usual, theirs = through_spark_sql(cluster, lake)
        require_same(ours, theirs)
        began = time.perf_counter()
        precis("sql", data, f"DROP MATERIALIZED VIEW daily; CREATE MATERIALIZED VIEW daily AS {QUERY}; {QUERY}")
        alone = time.perf_counter() - began
        size = sum(file.stat().st_size for file in lake.iterdir())
    report.ratio(f"Backfill of {size / 1e6:.0f} MB on a running Spark", ROWS, our_usual, "Spark SQL", their_usual, 2)
    report.ratio("Spark's start-up", ROWS, our_first - our_usual, "Spark SQL", their_first - their_usual, 0)
    report.ratio("The same backfill with no Spark", ROWS, our_usual, "one precis", alone, 0)
