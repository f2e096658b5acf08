"""precis over a data folder, and DuckDB over the same rows as its judge."""

import math
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from json import loads
from pathlib import Path
from typing import Any

import duckdb

from harness.client import Headers, Reply
from harness.servers import PRECIS, Precis, Server

CONTENT_TYPES = {".csv": "text/csv", ".ndjson": "application/x-ndjson", ".parquet": "application/vnd.apache.parquet"}
_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")


def run(*arguments: str | Path, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run([PRECIS, *arguments], input=stdin, capture_output=True, text=True, check=False)


@dataclass(frozen=True)
class Answer:
    columns: list[tuple[str, str]]
    rows: list[list[Any]]

    @staticmethod
    def parse(text: str | bytes) -> "Answer":
        reply = loads(text, parse_float=Decimal)
        columns = [(column["name"], column["type"]) for column in reply["columns"]]
        return Answer(columns, [_typed(columns, row) for row in reply["rows"]])


def _typed(columns: Sequence[tuple[str, str]], row: Sequence[Any]) -> list[Any]:
    def typed(kind: str, cell: Any) -> Any:
        if cell is None or kind.endswith("]"):
            return cell
        if kind in ("DOUBLE", "FLOAT"):
            return float(cell)
        if kind.removeprefix("U") in _INTEGERS:
            return int(cell)
        if kind.startswith("DECIMAL"):
            return Decimal(cell)
        return cell in (True, "true") if kind == "BOOLEAN" else cell

    return [typed(kind, cell) for (_, kind), cell in zip(columns, row, strict=True)]


def reference(threads: int = 1) -> duckdb.DuckDBPyConnection:
    judge = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    judge.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    # With it, DuckDB 1.4.3 takes date_trunc of a table's column for never NULL, and groups wrongly.
    judge.execute("SET disabled_optimizers = 'statistics_propagation'")
    return judge


def expected(judge: duckdb.DuckDBPyConnection, query: str) -> Answer:
    columns = [(row[0], row[1]) for row in judge.execute(f"DESCRIBE {query}").fetchall()]
    texts = ", ".join(f"CAST(#{place + 1} AS VARCHAR)" for place in range(len(columns)))
    rows = judge.execute(f"SELECT {texts} FROM ({query}\n)").fetchall()
    return Answer(columns, [_typed(columns, row) for row in rows])


def _same(ours: Any, theirs: Any) -> bool:
    if not isinstance(ours, float) or not isinstance(theirs, float):
        return bool(ours == theirs)
    # Floats are added in another order.
    return (math.isnan(ours) and math.isnan(theirs)) or math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)


def _place(row: Sequence[Any]) -> tuple[list[str], list[str]]:
    exact = [repr(cell) for cell in row if not isinstance(cell, float | Decimal)]
    return exact, [f"{cell + 0:.6g}" for cell in map(float, (c for c in row if isinstance(c, float | Decimal)))]


def mismatch(ours: Answer, theirs: Answer, ordered: bool = False) -> str | None:
    """How two answers differ in names, types or values, if they do."""
    if ours.columns != theirs.columns:
        return f"the columns are {ours.columns}, not {theirs.columns}"
    if len(ours.rows) != len(theirs.rows):
        return f"there are {len(ours.rows)} rows, not {len(theirs.rows)}"
    sides = [side.rows if ordered else sorted(side.rows, key=_place) for side in (ours, theirs)]
    for own, other in zip(*sides, strict=True):
        if not all(map(_same, own, other)):
            return f"a row is {own}, not {other}"
    return None


class Tables(Precis):
    """A server with no upstream. Its data folder is its own, unless one is given."""

    def __init__(self, *flags: str | Path, data: Path | None = None) -> None:
        Server.__init__(self)
        self.data = data or self.folder / "data"
        self.flags = ["--data-dir", str(self.data), *map(str, flags)]

    def sql(self, statements: str, mode: str = "auto", headers: Headers | None = None) -> Reply:
        return self.request("POST", "/precis/sql", statements.encode(), {"X-Precis-Mode": mode, **(headers or {})})

    def do(self, statements: str, mode: str = "auto") -> Answer:
        reply = self.sql(statements, mode)
        if reply.status != 200:
            raise RuntimeError(f"{statements}: {reply.body.decode()}")
        return Answer.parse(reply.body)

    def append(self, table: str, body: bytes | str, suffix: str = ".csv") -> Reply:
        data = body.encode() if isinstance(body, str) else body
        return self.request("POST", f"/precis/tables/{table}", data, {"Content-Type": CONTENT_TYPES[suffix]})
