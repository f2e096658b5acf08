"""SQL in `precis plan`, and the views that `precis serve` makes of a plan."""

import json

import pytest

from harness.servers import ROOT
from harness.tables import run

WORKLOADS = ROOT.parent / "shared/workloads"
COLUMNS = {
    "ts": {"type": "TIMESTAMP"},
    "service": {"type": "VARCHAR", "distinct": 20},
    "user_id": {"type": "BIGINT", "distinct": 1_000_000},
    "latency": {"type": "DOUBLE"},
}
SOURCES = {"http": {"rows_per_second": 100_000, "time_column": "ts", "columns": COLUMNS}}
RECENT = "FROM http WHERE ts > now() - INTERVAL 1 HOUR"
USERS = f"SELECT service, count(DISTINCT user_id) AS n {RECENT} GROUP BY service"
BY_USER = f"SELECT user_id, count(*) AS c {RECENT} GROUP BY user_id"


def plan(tmp_path, *queries):
    accuracy = {"max_error": 0.05}
    declared = [{"sql": query, "every": "10s", "accuracy": accuracy} for query in queries]
    (tmp_path / "workload.json").write_text(json.dumps({"queries": declared, "sources": SOURCES}, indent=1))
    return run("plan", "--format", "json", tmp_path / "workload.json")


@pytest.mark.parametrize(
    ("query", "families"),
    [
        (f"SELECT service, sum(latency) {RECENT} GROUP BY ALL HAVING sum(latency) > 1", {"Sum"}),
        (USERS, {"Hll"}),
        (f"SELECT median(latency) {RECENT}", {"DDSketch", "Kll"}),
        (f"SELECT median(latency) {RECENT} -- precis: max_error=0.01, accuracy_metric=rank", {"Kll"}),
        (f"{BY_USER} ORDER BY c DESC LIMIT 10", {"CountMinHeap"}),
        (f"SELECT sqrt(sum(c * c)) FROM ({BY_USER})", {"CountSketch"}),
    ],
)
def test_each_kind_of_aggregate_gets_its_summary(tmp_path, query, families):
    (summary,) = json.loads(plan(tmp_path, query).stdout)["summaries"]
    assert (summary["family"] in families, summary["source"], summary["materialization"] != "query") == (
        True,
        "http",
        True,
    )


def test_a_value_that_decides_something_is_planned_exact(tmp_path):
    queries = [f"{USERS} HAVING n > 5", f"SELECT sum(c * c) FROM ({BY_USER})", "FROM http LIMIT 3"]
    planned = json.loads(plan(tmp_path, *queries).stdout)["queries"]
    assert all(query["accepted"].endswith("exact") for query in planned)
    assert planned[2]["execution"] == "raw"


def test_a_query_that_does_not_bind_names_its_line(tmp_path):
    result = plan(tmp_path, USERS, "SELECT sum(latenzy) FROM http")
    line = next(n for n, text in enumerate((tmp_path / "workload.json").read_text().splitlines()) if "latenzy" in text)
    assert (result.returncode, f"line {line}" in result.stderr, "latenzy" in result.stderr) == (1, True, True)


@pytest.mark.skipif(not WORKLOADS.exists(), reason="the reference workloads are not in ../shared")
def test_every_rollup_heavy_query_is_served():
    planned = json.loads(run("plan", "--format", "json", WORKLOADS / "rollup-heavy.json").stdout)
    assert [query["execution"] for query in planned["queries"]] == ["summary"] * 62
    assert {summary["family"] for summary in planned["summaries"]} <= {"Hll", "Kmv", "DDSketch", "Kll"}
