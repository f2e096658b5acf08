"""Materialized views beside raw DuckDB, and beside a summary table kept by hand in DuckDB."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import duckdb

from bench import report
from harness.servers import PRECIS, ROOT
from harness.tables import Answer, Tables, expected, mismatch

ROWS, SEGMENTS = 30_000_000, 3000
ROLLUP_HEAVY, ROLLUP_SCALE = ROOT.parent / "shared/workloads/rollup-heavy.json", 200
DUCKDB = ROOT / ".env/bin/duckdb"
COLUMNS = "ts TIMESTAMP, service VARCHAR, status INTEGER, latency DOUBLE, bytes BIGINT, user_id BIGINT"
SUMMARY = """SELECT date_trunc('day', ts) AS day, service, status, count(*) AS n, sum(bytes) AS sent,
    sum(latency) AS waited, count(latency) AS timed, max(latency) AS worst FROM http GROUP BY ALL"""
# Each query, and the same over the summary table.
QUERIES = {
    "SELECT service, status, count(*), sum(bytes), max(latency) FROM http GROUP BY ALL": (
        "SELECT service, status, sum(n), sum(sent), max(worst) FROM summary GROUP BY ALL"
    ),
    "SELECT date_trunc('week', ts) AS week, avg(latency) FROM http GROUP BY ALL ORDER BY week": (
        "SELECT date_trunc('week', day) AS week, sum(waited) / sum(timed) FROM summary GROUP BY ALL ORDER BY week"
    ),
    "SELECT service, count(*) FILTER (status >= 500) / count(*) AS bad FROM http GROUP BY 1 ORDER BY 2 DESC LIMIT 5": (
        "SELECT service, sum(n) FILTER (status >= 500) / sum(n) AS bad FROM summary GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
    ),
    "SELECT service, sum(bytes) FROM http WHERE ts >= '2024-05-08' AND ts < '2024-05-29' GROUP BY ROLLUP (service)": (
        "SELECT service, sum(sent) FROM summary WHERE day >= '2024-05-08' AND day < '2024-05-29' "
        "GROUP BY ROLLUP (service)"
    ),
}
# No view can hold fsum, so the server does not learn to serve this.
UNSERVED = "SELECT user_id % 100, fsum(latency) FROM http WHERE bytes > 100 GROUP BY ALL"


def rows(first: int, count: int) -> str:
    """Thirty days in order, with 150 groups a day."""
    return f"""SELECT TIMESTAMP '2024-05-01' + to_microseconds(i * {30 * 86_400_000_000 // ROWS}) AS ts,
        'service-' || hash(i) % 25 AS service,
        [200, 201, 301, 404, 500, 503][1 + ((hash(i) >> 8) % 6)::BIGINT] AS status,
        (hash(i) >> 16) % 500000 / 1000 AS latency, ((hash(i) >> 24) % 100000)::BIGINT AS bytes,
        ((hash(i) >> 32) % 1000000)::BIGINT AS user_id FROM range({first}, {first + count}) AS numbers(i)"""


def call(*command: str | Path, stdin: str | None = None) -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def precis(command: str, data: Path, *arguments: str | Path, stdin: str | None = None) -> str:
    done = subprocess.run(
        [PRECIS, command, "--data-dir", data, *arguments], input=stdin, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def peak_bytes_of_ingest(data: Path, *files: Path) -> int:
    """From /proc, since the peak that wait4 reports starts at this process's own."""
    peak = 0
    with subprocess.Popen([PRECIS, "ingest", "--data-dir", data, "http", *files], stderr=subprocess.PIPE) as ingest:
        while ingest.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{ingest.pid}/status").read_text())
            peak = max(peak, 1024 * int(found[1])) if found else peak
            time.sleep(0.01)
        if ingest.returncode != 0:
            raise SystemExit(ingest.communicate()[1].decode())
    return peak


def require_rows_in_view(data: Path, count: int) -> None:
    answer = Answer.parse(precis("sql", data, "--mode=strict", "--format=json", "SELECT count(*) FROM http"))
    if answer.rows != [[count]]:
        raise SystemExit("the view does not hold every row")


def compare_peaks(case: str, size: int, small: tuple[Path, list[Path]], large: tuple[Path, list[Path]]) -> None:
    """Each is a new data folder, and the files for it. The large ones have `size` rows, and the small ones a tenth."""
    less, more = (peak_bytes_of_ingest(create(data), *files) for data, files in (small, large))
    require_rows_in_view(small[0], size // 10)
    require_rows_in_view(large[0], size)
    beside = f"a tenth of the rows {less / 1e6:.0f} MB"
    report.row(case, size, f"{more / 1e6:.0f} MB", beside, f"{more / less - 1:+.0%}", "+25%", more <= 1.25 * less)


def create(data: Path, view: bool = True) -> Path:
    precis("sql", data, f"CREATE TABLE http ({COLUMNS}); {f'CREATE MATERIALIZED VIEW daily AS {SUMMARY}' * view}")
    return data


def over_files(data: Path) -> str:
    return f"CREATE OR REPLACE TEMP VIEW http AS FROM '{data}/segments/*.parquet';"


def raw_duckdb(data: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute(f"SET enable_progress_bar = false; {over_files(data)}")


def fetch(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    connection.execute(query).fetchall()


def medians(rounds: int, *sides: Sequence[Callable[[], object]]) -> list[float]:
    """Each side's seconds for one call, on average over its calls. The sides take turns, to share the noise."""
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for calls, own in zip(sides, samples, strict=True):
            began = time.perf_counter()
            for each in calls:
                each()
            own.append((time.perf_counter() - began) / len(calls))
    return [statistics.median(own) for own in samples]


def require(ours: Answer, theirs: Answer) -> None:
    if difference := mismatch(ours, theirs):
        raise SystemExit(f"precis and DuckDB disagree: {difference}")


def asking(server: Tables) -> list[Callable[[], object]]:
    return [partial(server.sql, query) for query in QUERIES]


def check_served(server: Tables) -> float:
    """Returns the seconds that raw DuckDB took for each query."""
    raw = raw_duckdb(server.data)
    began = time.perf_counter()
    answers = [expected(raw, query) for query in QUERIES]
    seconds = (time.perf_counter() - began) / len(QUERIES)
    for query, answer in [*zip(QUERIES, answers, strict=True)] * 3:
        reply = server.sql(query)
        if reply.execution != "summary":
            raise SystemExit(f"no view served {query}: {reply.reason}")
        require(Answer.parse(reply.body), answer)
    return seconds


def prepare(folder: Path) -> None:
    writer = duckdb.connect().execute("SET enable_progress_bar = false")
    writer.execute(f"COPY ({rows(0, ROWS)}) TO '{folder}/rows.parquet'")
    writer.execute(f"COPY ({rows(0, ROWS // 6)}) TO '{folder}/rows.csv'")
    parquet = [folder / "rows.parquet"]
    compare_peaks(
        "Peak memory of ingest, ten Parquet files",
        10 * ROWS,
        (folder / "small", parquet),
        (folder / "large", parquet * 10),
    )
    each = ROWS // SEGMENTS
    inserts = (f"INSERT INTO http {rows(first, each)};\n" for first in range(0, ROWS, each))
    precis("sql", create(folder / "many"), stdin="".join(inserts))
    call(DUCKDB, folder / "kept.duckdb", f"{over_files(folder / 'small')} CREATE TABLE summary AS {SUMMARY}")


def time_http(folder: Path) -> None:
    raw = raw_duckdb(folder / "small")
    raw.execute(f"CREATE TABLE summary AS {SUMMARY}")
    turns = iter(range(10**9))
    with Tables(data=folder / "small") as small, Tables(data=folder / "large") as large:
        with Tables("--manual-compaction", data=folder / "many") as many:
            _, large_raw, _ = (check_served(server) for server in (small, large, many))
            by_hand = [partial(fetch, raw, query) for query in QUERIES.values()]

            def ask_anew(query: str) -> None:
                small.sql(f"{query} -- {next(turns)}")

            anew = [partial(ask_anew, query) for query in QUERIES]
            ours, new, at_large, at_many, kept = medians(300, asking(small), anew, asking(large), asking(many), by_hand)
        (theirs,) = medians(3, [partial(fetch, raw, query) for query in QUERIES])
        report.ratio("Served over HTTP", ROWS, ours, "raw DuckDB", theirs, 200)
        report.ratio("Served over HTTP, each text new", ROWS, new, "raw DuckDB", theirs, 200)
        report.ratio("Served over HTTP", 10 * ROWS, at_large, "raw DuckDB", large_raw, 200)
        report.ratio("Served over HTTP", ROWS, ours, "summary table", kept, 1)
        report.ratio("Served over HTTP, each text new", ROWS, new, "summary table", kept, 1)
        overhead("Served over HTTP, ten times the rows", 10 * ROWS, at_large, "30M rows", ours, 0.05)
        overhead(f"Served over HTTP, {SEGMENTS:,} segments", ROWS, at_many, "few segments", ours, 0.05)

        require(small.do(UNSERVED), expected(raw, UNSERVED))
        ours, theirs = medians(11, [partial(small.sql, UNSERVED)], [partial(fetch, raw, UNSERVED)])
        overhead("Unserved over HTTP", ROWS, ours, "raw DuckDB", theirs, 0.05)


def time_command_line(folder: Path) -> None:
    by_hand = [partial(call, DUCKDB, "-readonly", "-json", folder / "kept.duckdb", query) for query in QUERIES.values()]
    for name, size, rounds in [("small", ROWS, 3), ("large", 10 * ROWS, 1)]:
        data = folder / name
        served = [partial(precis, "sql", data, "--mode", "strict", "--format", "json", query) for query in QUERIES]
        ours, kept = medians(15, served, by_hand)
        (theirs,) = medians(
            rounds, [partial(call, DUCKDB, "-json", "-c", over_files(data) + query) for query in QUERIES]
        )
        report.ratio("Served, as a whole process", size, ours, "duckdb, raw", theirs, 1)
        report.ratio("Served, as a whole process", size, ours, "duckdb, summary", kept, 1)


def time_ingest(folder: Path) -> None:
    for name, size in [("rows.parquet", ROWS), ("rows.csv", ROWS // 6)]:
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for view in [False, True] * 3:
            data = create(folder / "ingested", view)
            seconds[view] += medians(1, [partial(precis, "ingest", data, "http", folder / name)])
            if view:
                require_rows_in_view(data, size)
            shutil.rmtree(data)
        ours, without = (statistics.median(seconds[view]) for view in (True, False))
        overhead(f"Ingest of {name} with a view", size, ours, "no view", without, 0.25)


def measure_csv_ingest(folder: Path) -> None:
    header, body = (folder / "rows.csv").read_bytes().split(b"\n", 1)
    with (folder / "long.csv").open("wb") as long:
        long.writelines([header + b"\n", *[body] * 10])
    small, large = (folder / "short", [folder / "rows.csv"]), (folder / "long", [folder / "long.csv"])
    compare_peaks("Peak memory of ingest, one CSV file", 10 * (ROWS // 6), small, large)
    (folder / "long.csv").unlink()


def prepare_rollups(folder: Path) -> None:
    """Sixteen minutes of rollup-heavy's two tables. now() is held at their end, so that answers can be compared."""
    workload = json.loads(ROLLUP_HEAVY.read_text())
    # Half way through a minute, and through each narrower pane but a second, so that the edges have their usual length.
    now = f"TIMESTAMPTZ '{datetime.now(UTC).replace(second=37, microsecond=500_000)}'"
    for table, source in workload.pop("sources").items():
        rate = source["rows_per_second"] // ROLLUP_SCALE
        values = []
        for salt, (name, column) in enumerate(source["columns"].items()):
            drawn = f"hash(i * 8 + {salt})"
            uniform = f"(({drawn} >> 11) + 1) / 2 ^ 53"
            value = {
                "TIMESTAMP": f"{now} - INTERVAL 16 MINUTE + to_microseconds(i * 1000000 // {rate})",
                "VARCHAR": f"'v' || {drawn} % {column.get('distinct')}",
                "BIGINT": f"{column.get('distinct')} * ({uniform}) ^ 5",  # Zipf, with an exponent of 0.8.
                "DOUBLE": f"({uniform}) ^ -0.5",  # Pareto, with a shape of 2.
            }[column["type"]]
            values.append(f"CAST({value} AS {column['type']}) AS {name}")
        precis(
            "sql",
            folder / "rollups",
            f"CREATE TABLE {table} AS SELECT {', '.join(values)} FROM range({rate * 960}) r(i)",
        )
    for query in workload["queries"]:
        query["sql"] = query["sql"].replace("now()", now)
    (folder / "rollups.json").write_text(json.dumps(workload))
    with rollup_server(folder):
        pass


@contextmanager
def rollup_server(folder: Path) -> Iterator[Tables]:
    """Once it has built the plan's views."""
    with Tables("--workload", folder / "rollups.json", "--memory-limit", "8GiB", data=folder / "rollups") as server:
        while not server.get("/precis/plan").json()["queries"]:
            time.sleep(0.2)
        yield server


def time_rollups(folder: Path) -> None:
    queries = json.loads((folder / "rollups.json").read_text())["queries"]
    texts = [query["sql"] for query in queries]
    raw = duckdb.connect().execute("SET enable_progress_bar = false")
    for table in ("http", "flows"):
        raw.execute(f"CREATE VIEW {table} AS FROM '{folder}/rollups/segments/{table}-*.parquet'")
    truths, seconds, replies = {}, {}, []
    with rollup_server(folder) as server:
        for text in texts * 2:
            server.sql(text)
        # The two take turns, to share the noise.
        for text in texts:
            replies.append(server.sql(text))
            if text not in truths:
                began = time.perf_counter()
                found = raw.execute(text).fetchall()
                seconds[text] = time.perf_counter() - began
                truths[text] = {row[:-1]: row[-1] for row in found}
        size = sum(server.do(f"SELECT count(*) FROM {table}", "raw").rows[0][0] for table in ("http", "flows"))

    values = misses = 0
    for query, reply in zip(queries, replies, strict=True):
        truth, target = truths[query["sql"]], query["accuracy"]
        ours = {tuple(row[:-1]): row[-1] for row in reply.json()["rows"]}
        if ours.keys() != truth.keys():
            raise SystemExit(f"{query['name']} has other groups than DuckDB's")
        values += len(truth)
        misses += sum(abs(ours[key] / truth[key] - 1) > target["max_error"] for key in truth)
    allowed = min(query["accuracy"]["failure_probability"] for query in queries)
    served = sum(reply.execution == "summary" for reply in replies)
    case = f"rollup-heavy, {served} of {len(replies)} from views"
    report.ratio(case, size, report.total_seconds(replies), "raw DuckDB", sum(map(seconds.__getitem__, texts)), 100)
    report.row(
        "rollup-heavy, values past max_error",
        values,
        f"{misses / values:.2%}",
        "",
        "",
        f"{allowed:.0%}",
        misses <= allowed * values,
    )
    if misses > allowed * values:
        raise SystemExit("too many estimates are out of bounds")


def overhead(case: str, size: int, ours: float, peer: str, theirs: float, allowed: float) -> None:
    added = ours / theirs - 1
    compared = f"{peer} {report.milliseconds(theirs)}"
    result = f"{report.times(theirs / ours)}; {added:+.0%}"
    report.row(case, size, report.milliseconds(ours), compared, result, f"{allowed:+.0%}", added <= allowed)


def run() -> None:
    with tempfile.TemporaryDirectory(prefix="precis-") as scratch:
        folder = Path(scratch)
        prepare(folder)
        time_http(folder)
        time_command_line(folder)
        time_ingest(folder)
        measure_csv_ingest(folder)
        if not ROLLUP_HEAVY.exists():
            print(f"rollup-heavy is skipped: there is no {ROLLUP_HEAVY}", file=sys.stderr)
            return
        prepare_rollups(folder)
        time_rollups(folder)
