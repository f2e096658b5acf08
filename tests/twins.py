"""The same tables in precis and in DuckDB."""

import time

import pytest

from harness.tables import Answer, Tables, expected, mismatch, reference, run


class Twins:
    def __init__(self, server, scratch):
        self.server, self.scratch = server, scratch
        self.judge = reference()
        self.zone = "UTC"

    def add(self, table, query):
        """One segment."""
        path = self.scratch / "batch.parquet"
        self.judge.execute(f"COPY ({query}) TO '{path}'")
        self.judge.execute(f"CREATE TABLE IF NOT EXISTS {table} AS FROM '{path}' LIMIT 0")
        self.judge.execute(f"INSERT INTO {table} FROM '{path}'")
        reply = self.server.append(table, path.read_bytes(), ".parquet")
        assert reply.status == 200, reply.body

    def attach(self, table, folder):
        result = run("attach", "--data-dir", self.server.data, table, folder)
        assert result.returncode == 0, result.stderr
        self.judge.execute(f"CREATE VIEW {table} AS FROM read_parquet('{folder}/**/*.parquet', union_by_name = true)")

    def set_zone(self, zone):
        self.zone = zone
        self.judge.execute(f"SET TimeZone = '{zone}'")

    def ask(self, statement, mode="auto"):
        return self.server.sql(f"SET TimeZone = '{self.zone}';\n{statement}", mode)

    def view(self, name, query):
        reply = self.ask(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        assert reply.status == 200, reply.body

    def compare(self, query, mode="auto", ordered=False):
        reply = self.ask(query, mode)
        assert reply.status == 200, f"{query}\n{reply.body}"
        difference = mismatch(Answer.parse(reply.body), expected(self.judge, query), ordered)
        assert difference is None, f"{query}\n{difference}"
        return reply

    def served(self, query, mode="strict"):
        """From the state files, then from memory, then by the kept plan."""
        for _ in range(3):
            reply = self.compare(query, mode)
            assert (reply.execution, reply.reason) == ("summary", ""), query
        return reply

    def unserved(self, query, reason):
        reply = self.compare(query)
        assert reply.execution == "raw"
        assert reason in reply.reason
        refused = self.ask(query, "strict")
        assert (refused.status, "strict mode" in refused.json()["error"]) == (422, True)


@pytest.fixture
def tables(start):
    return start(Tables())


@pytest.fixture
def twins(tables, tmp_path):
    return Twins(tables, tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
