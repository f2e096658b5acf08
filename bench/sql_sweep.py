"""Each feature of tables beside DuckDB, at two sizes. The worst ratios come first."""

import csv
import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from bench import report
from bench.views import DUCKDB, call, fetch, medians, precis, require
from harness.servers import PRECIS, free_port
from harness.tables import Answer, Tables, expected, reference

ROWS, GROUPS, FILES, SEGMENTS, VIEWS = 3_000_000, 1_000_000, 2000, 1000, 200
"""Each case also runs at a tenth of its size."""
FILE_ROWS = 500
COLUMNS = """id BIGINT, ts TIMESTAMP, shop VARCHAR, customer BIGINT, price DECIMAL(9, 2), weight DOUBLE, paid BOOLEAN,
    flags INTEGER, note VARCHAR"""
BY_DAY = "SELECT CAST(ts AS DATE) AS day, shop, count(*) AS n, sum(price) AS total FROM sales GROUP BY ALL"
BY_SHOP = "SELECT shop, count(*), sum(price) FROM sales GROUP BY ALL"
EXACT = {
    "count, sum and avg": "count(*), count_if(paid), sum(price), avg(weight)",
    "min, max and arg_max": "min(note), max(price), arg_max(note, id)",
    "bool and bit aggregates": "bool_and(paid), bit_or(flags), bit_xor(customer)",
    "variance and regression": "stddev(weight), corr(weight, flags), regr_slope(weight, id), kurtosis(weight)",
    "exact distinct": "count(DISTINCT flags)",
}
TARGET = "/* precis: max_error=0.05 */"

Work = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    case: str
    size: int
    ours: float
    peer: str
    theirs: float

    @property
    def gain(self) -> float:
        return self.theirs / self.ours


def sales(rows: int) -> str:
    """Ninety days in order, with three rows for each customer, and skewed shops."""
    return f"""SELECT i AS id, TIMESTAMP '2023-11-20' + to_microseconds(i * {90 * 86_400_000_000 // rows}) AS ts,
        'shop ' || floor(sqrt(hash(i) % 1600))::INTEGER AS shop, i * 7919 % {rows * GROUPS // ROWS} AS customer,
        CAST((hash(i) >> 12) % 100000 / 100 AS DECIMAL(9, 2)) AS price,
        CASE WHEN i % 50 > 0 THEN exp((hash(i) >> 20) % 9000 / 1000) END AS weight, (hash(i) >> 34) % 9 > 0 AS paid,
        ((hash(i) >> 40) % 64)::INTEGER AS flags, 'order "' || hex(hash(i) >> 30) || '", été' AS note
        FROM range({rows}) AS numbers(i)"""


def race(case: str, size: int, ours: Work, peer: str, theirs: Work) -> Timing:
    """Medians over about a third of a second, and at least three turns each, unless one takes seconds."""
    own, other = medians(1, [ours], [theirs])
    if own + other < 2:
        own, other = medians(max(3, min(200, int(0.3 / (own + other)))), [ours], [theirs])
    return Timing(case, size, own, peer, other)


def over(files: str | Path) -> str:
    return f"CREATE OR REPLACE TEMP VIEW sales AS FROM read_parquet('{files}', hive_partitioning = false);"


def duckdb_over(files: str | Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute(f"SET enable_progress_bar = false; {over(files)}")


def new_table(data: Path, *statements: str) -> Path:
    shutil.rmtree(data, ignore_errors=True)
    precis("sql", data, stdin=";\n".join([f"CREATE TABLE sales ({COLUMNS})", *statements]))
    return data


def view(name: str, query: str) -> str:
    return f"CREATE OR REPLACE MATERIALIZED VIEW {name} AS {query}"


class Server(Tables):
    def __init__(self, data: Path) -> None:
        self.pg_port = free_port()
        super().__init__("--pg-listen", f"127.0.0.1:{self.pg_port}", "--manual-compaction", data=data)

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(host="127.0.0.1", port=self.pg_port, user="bench", autocommit=True)

    def served(self, query: str) -> Answer:
        reply = self.sql(query)
        if reply.execution != "summary":
            raise SystemExit(f"no view served {query}: {reply.reason or reply.body.decode()}")
        return Answer.parse(reply.body)


def require_equal(ours: object, theirs: object, what: str) -> None:
    if ours != theirs:
        raise SystemExit(f"precis and DuckDB disagree on {what}")


def race_http(case: str, size: int, server: Server, raw: duckdb.DuckDBPyConnection, query: str) -> Timing:
    require(server.served(query), expected(raw, query))
    return race(f"HTTP: {case}", size, partial(server.sql, query), "raw", partial(fetch, raw, query))


def race_process(case: str, size: int, data: Path, files: str | Path, query: str) -> Timing:
    ours = partial(precis, "sql", data, "--format=json", query)
    require(Answer.parse(ours("--mode=strict")), expected(duckdb_over(files), query))
    return race(f"Process: {case}", size, ours, "raw", partial(call, DUCKDB, "-json", "-c", over(files) + query))


def aggregates(folder: Path, share: int) -> Iterator[Timing]:
    rows = ROWS // share
    data = new_table(folder / "data", f"INSERT INTO sales {sales(rows)}")
    raw = duckdb_over(data / "segments/*")
    with Server(data) as server:

        def backfill(name: str, query: str) -> Timing:
            ours = partial(server.do, view("v", query))
            theirs = partial(raw.execute, f"COPY ({query}) TO '{folder}/summary.parquet'")
            drop = partial(server.do, "DROP MATERIALIZED VIEW IF EXISTS v")
            _, own, other = medians(3, [drop], [ours], [theirs])
            return Timing(f"CREATE VIEW: {name}", rows, own, "COPY", other)

        for name, measures in EXACT.items():
            yield backfill(name, f"SELECT CAST(ts AS DATE), shop, {measures} FROM sales GROUP BY ALL")
            yield race_http(name, rows, server, raw, f"SELECT shop, {measures} FROM sales GROUP BY ALL")

        def estimate(name: str, definition: str, query: str, scale: float | None = None) -> Iterator[Timing]:
            """The error is relative, or a share of `scale`."""
            yield backfill(name, f"{definition} {TARGET}")
            ours, theirs = (
                sorted(float(row[-1]) for row in answer.rows)
                for answer in (server.served(query + TARGET), expected(raw, query))
            )
            if any(abs(own - true) > 0.05 * (scale or true) for own, true in zip(ours, theirs, strict=True)):
                raise SystemExit(f"{name} is past its bound")
            yield race(f"HTTP: {name}", rows, partial(server.sql, query + TARGET), "raw", partial(fetch, raw, query))

        for name, measure in [("Hll", "count(DISTINCT customer)"), ("DDSketch", "quantile_cont(weight, 0.9)")]:
            daily = f"SELECT CAST(ts AS DATE), shop, {measure} FROM sales GROUP BY ALL"
            yield from estimate(name, daily, f"SELECT shop, {measure} FROM sales GROUP BY ALL")
        heaviest = "SELECT shop, count(*) FROM sales GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
        yield from estimate("CountMinHeap", heaviest, heaviest, rows)
        norm = "SELECT sqrt(sum(c * c)) FROM (SELECT count(*) AS c FROM sales GROUP BY customer)"
        yield from estimate("CountSketch", norm, norm)

        groups = rows * GROUPS // ROWS
        by_customer = "SELECT customer, count(*) AS n, sum(price) AS total FROM sales GROUP BY ALL"
        yield backfill("a group for 3 rows", by_customer)
        best = f"FROM ({by_customer}) ORDER BY total DESC, customer LIMIT 10"
        yield race_http("best 10 of many groups", groups, server, raw, best)
        raw.execute(f"CREATE TABLE summary AS {by_customer}")
        by_hand = partial(fetch, raw, best.replace(f"({by_customer})", "summary"))
        yield race("HTTP: best 10, beside a summary table", groups, partial(server.sql, best), "summary", by_hand)
        one = "SELECT count(*), sum(price) FROM sales WHERE customer = 4242"
        yield race_http("one of many groups", groups, server, raw, one)
    yield race_process("best 10 of many groups", groups, data, data / "segments/*", best)


def parameters(folder: Path, share: int) -> Iterator[Timing]:
    rows = ROWS // share
    data = new_table(folder / "data", view("daily", BY_DAY), f"INSERT INTO sales {sales(rows)}")
    raw = duckdb_over(data / "segments/*")
    query = "SELECT count(*), sum(price) FROM sales WHERE shop = ? AND ts >= ?"
    with Server(data) as server, server.connect() as client:
        for name, step in [("whole days", timedelta(days=1)), ("cut days", timedelta(hours=25, seconds=1))]:

            def values(turn: int, step: timedelta = step) -> tuple[str, datetime]:
                return f"shop {turn % 37}", datetime(2023, 11, 21) + turn % 61 * step

            def ours(turns: Iterator[int]) -> list[tuple[Any, ...]]:
                return client.execute(query.replace("?", "%s"), values(next(turns)), prepare=True).fetchall()

            def theirs(turns: Iterator[int]) -> list[tuple[Any, ...]]:
                return raw.execute(query, values(next(turns))).fetchall()

            own, other = partial(ours, count(1)), partial(theirs, count(1))
            require_equal([own() for _ in range(3)], [other() for _ in range(3)], query)
            require_equal(client.execute("SHOW precis.execution").fetchall(), [("summary",)], "the use of a view")
            yield race(f"Postgres: new parameters, {name}", rows, own, "raw", other)


def results(folder: Path, share: int) -> Iterator[Timing]:
    """The peer of a server is DuckDB's COPY to a file, which writes text on all cores and sends it nowhere."""
    rows, out = GROUPS // share, folder / "out"
    data = new_table(folder / "data", f"INSERT INTO sales {sales(rows)}")
    files = data / "segments/*"
    raw = duckdb_over(files)
    wide = f"SELECT {', '.join(f'price + {n} AS p{n}' for n in range(500))} FROM sales WHERE id < {rows // 200}"

    def write(*command: str | Path) -> None:
        with out.open("wb") as file:
            subprocess.run(command, stdout=file, check=True)

    def check(ours: Sequence[Any], query: str, cells_of: Callable[[Any], Sequence[Any]]) -> None:
        """The count, and the text of every thousandth row."""
        texts = f"SELECT coalesce(CAST(COLUMNS(*) AS VARCHAR), '') FROM ({query})"
        theirs = raw.execute(f"{texts} QUALIFY row_number() OVER () % 1000 = 1").fetchall()
        spelled = {None: "", "NULL": "", True: "true", False: "false"}
        sample = [tuple(spelled.get(cell, cell) for cell in cells_of(row)) for row in ours[::1000]]
        require_equal(
            (sample, [(len(ours),)]), (theirs, raw.execute(f"SELECT count(*) FROM ({query})").fetchall()), query
        )

    def json_rows(text: bytes) -> list[Any]:
        return list(json.loads(text, parse_int=str, parse_float=str)["rows"])

    query = "FROM sales"
    for own, other in [("csv", "-csv"), ("json", "-json"), ("table", "-column")]:
        ours = partial(write, PRECIS, "sql", "--data-dir", data, "--format", own, query)
        ours()
        if own == "json":
            check(json_rows(out.read_bytes()), query, list)
        elif own == "csv":
            check(out.read_text().splitlines()[1:], query, lambda line: next(csv.reader([line])))
        else:
            check(out.read_text().splitlines()[2:-1], query, lambda line: [cell.strip() for cell in line.split("|")])
        theirs = partial(write, DUCKDB, other, "-c", over(files) + query)
        yield race(f"Process: long result, {own}", rows, ours, "duckdb", theirs)

    with Server(data) as server, server.connect() as client:
        for shape, query, size in [("long result", "FROM sales", rows), ("500 columns", wide, rows // 200)]:
            copy = partial(raw.execute, f"COPY ({query}) TO '{out}' (FORMAT csv, USE_TMP_FILE false)")
            check(json_rows(server.sql(query).body), query, list)
            yield race(f"HTTP: {shape}", size, partial(server.sql, query), "COPY", copy)
            sample = raw.execute(f"FROM ({query}) QUALIFY row_number() OVER () % 1000 = 1").fetchall()
            for form in ("text", "binary"):
                ask = partial(client.execute, query, binary=form == "binary")
                cursor = ask()
                for place, row in enumerate(sample):
                    cursor.scroll(1000 * place, "absolute")
                    require_equal((cursor.fetchone(), cursor.rowcount), (row, size), query)
                yield race(f"Postgres: {shape}, {form}", size, ask, "COPY", copy)


def many_views(folder: Path, share: int) -> Iterator[Timing]:
    views = VIEWS // share
    others = [view(f"v{n}", f"SELECT flags, sum(price * {n}) FROM sales GROUP BY ALL") for n in range(1, views)]
    data = new_table(folder / "data", *others, view("daily", BY_DAY), f"INSERT INTO sales {sales(ROWS // 30)}")
    raw, turns = duckdb_over(data / "segments/*"), count()
    with Server(data) as server:
        require(server.served(BY_SHOP), expected(raw, BY_SHOP))
        theirs = partial(fetch, raw, BY_SHOP)
        yield race(
            "HTTP: many views, new text", views, lambda: server.sql(f"{BY_SHOP} -- {next(turns)}"), "raw", theirs
        )
    yield race_process("many views", views, data, data / "segments/*", BY_SHOP)


def once(case: str, size: int, ours: Work, peer: str, theirs: Work) -> Timing:
    own, other = medians(1, [ours], [theirs])
    return Timing(case, size, own, peer, other)


def small_files(lake: Path, files: int) -> Path:
    lake.mkdir()
    writer = reference().execute(f"CREATE TABLE sales AS {sales(files * FILE_ROWS)}")
    for file in range(files):
        rows = f"FROM sales WHERE id BETWEEN {file * FILE_ROWS} AND {(file + 1) * FILE_ROWS - 1}"
        writer.execute(f"COPY ({rows}) TO '{lake}/{file:05}.parquet'")
    return lake


def attached(folder: Path, share: int) -> Iterator[Timing]:
    files, data = FILES // share, folder / "data"
    lake = small_files(folder / "lake", files)
    raw = duckdb_over(lake / "*")
    footers = partial(fetch, raw, f"SELECT max(stats_max_value) FROM parquet_metadata('{lake}/*')")
    yield once("attach", files, partial(precis, "attach", data, "sales", lake), "footers", footers)
    summary = partial(raw.execute, f"COPY ({BY_DAY}) TO '{folder}/summary.parquet'")
    yield once(
        "CREATE VIEW: attached files", files, partial(precis, "sql", data, view("daily", BY_DAY)), "COPY", summary
    )
    yield race_process("attached files", files, data, lake / "*", BY_SHOP)
    with Server(data) as server:
        yield race_http("attached files", files, server, raw, BY_SHOP)


def many_segments(folder: Path, share: int) -> Iterator[Timing]:
    files = SEGMENTS // share
    lake = small_files(folder / "lake", files)
    raw = duckdb_over(lake / "*")
    data = new_table(folder / "data", view("daily", BY_DAY))
    kept = duckdb.connect(folder / "kept.duckdb").execute(f"CREATE TABLE sales ({COLUMNS})")
    with Server(data) as server:
        turns = []
        for batch in sorted(lake.iterdir()):
            post = partial(server.append, "sales", batch.read_bytes(), ".parquet")
            turns.append(medians(1, [post], [partial(kept.execute, f"INSERT INTO sales FROM '{batch}'")]))
        ours, theirs = map(statistics.median, zip(*turns[-100:], strict=True))
        yield Timing(f"HTTP: one more batch of {FILE_ROWS} rows", files, ours, "INSERT", theirs)
        yield race_http("many segments", files, server, raw, BY_SHOP)
    yield race_process("many segments", files, data, lake / "*", BY_SHOP)
    yield race(
        "Process: start-up",
        files,
        partial(precis, "sql", data, "SELECT 1"),
        "duckdb",
        partial(call, DUCKDB, "-c", "SELECT 1"),
    )
    joined = partial(raw.execute, f"COPY sales TO '{folder}/joined.parquet'")
    yield once("COMPACT", files, partial(precis, "sql", data, "COMPACT sales"), "COPY", joined)
    require(Answer.parse(precis("sql", data, "--mode=strict", "--format=json", BY_SHOP)), expected(raw, BY_SHOP))


def ingest(folder: Path, share: int) -> Iterator[Timing]:
    rows, data = GROUPS // share, folder / "data"
    writer = duckdb.connect().execute(f"SET enable_progress_bar = false; CREATE TABLE sales AS {sales(rows)}")
    digest = "SELECT count(*), bit_xor(hash(*COLUMNS(*))) FROM sales"
    for kind in ("csv", "ndjson", "parquet"):
        file = folder / f"rows.{kind}"
        writer.execute(f"COPY sales TO '{file}' (FORMAT {kind.removeprefix('nd')})")
        theirs = partial(call, DUCKDB, "-c", f"COPY (FROM '{file}') TO '{folder}/copy.parquet' (PARQUET_VERSION V2)")
        turns = []
        for _ in range(3):
            turns.append(medians(1, [partial(precis, "ingest", new_table(data), "sales", file)], [theirs]))
        require(Answer.parse(precis("sql", data, "--format=json", digest)), expected(writer, digest))
        ours, other = map(statistics.median, zip(*turns, strict=True))
        yield Timing(f"ingest: {kind}", rows, ours, "COPY", other)


PARTS = [aggregates, parameters, results, many_views, attached, many_segments, ingest]


def measure(part: Callable[[Path, int], Iterator[Timing]], share: int) -> list[Timing]:
    with tempfile.TemporaryDirectory(prefix="precis-") as scratch:
        return list(part(Path(scratch), share))


def show(small: Sequence[Timing], large: Sequence[Timing]) -> None:
    for less, more in sorted(zip(small, large, strict=True), key=lambda pair: pair[1].gain):
        peer = f"{more.peer} {report.milliseconds(more.theirs)}"
        result = f"{report.times(more.gain)}; at a tenth {report.times(less.gain)}"
        report.row(more.case, more.size, report.milliseconds(more.ours), peer, result, "", True)
    growths = sorted(
        (more.ours / less.ours, more.theirs / less.theirs, more.case, more.size)
        for less, more in zip(small, large, strict=True)
    )
    for ours, theirs, case, size in growths[:-6:-1]:
        report.row(f"Growth of {case}", size, f"{ours:.1f} times", f"{theirs:.1f} times", "", "12 times", ours <= 12)


def run() -> None:
    show(*([timing for part in PARTS for timing in measure(part, share)] for share in (10, 1)))
