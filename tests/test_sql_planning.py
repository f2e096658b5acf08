"""SQL in `precis plan`, and the views that `precis serve` makes of a plan."""

import itertools
import json

import pytest
from twins import Twins, wait_until

from harness.servers import ROOT
from harness.tables import Answer, Tables, expected, run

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


def plan(tmp_path, *queries, **fields):
    accuracy = {"max_error": 0.05}
    declared = [{"sql": query, "every": "10s", "accuracy": accuracy, **fields} for query in queries]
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


def test_a_plan_has_only_what_serve_runs(tmp_path):
    rare = json.loads(plan(tmp_path, USERS, every="1y").stdout)
    assert (rare["summaries"], rare["queries"][0]["accepted"].endswith("exact")) == ([], True)
    (pinned,) = json.loads(plan(tmp_path, USERS, every="1y", pin={"family": "Kmv"}).stdout)["summaries"]
    assert (pinned["family"], pinned["materialization"]) == ("Kmv", "ingestion")
    for pin in ({"materialization": "kept"}, {"family": "Hll", "materialization": "query"}):
        assert "whose materialization is ingestion" in plan(tmp_path, USERS, pin=pin).stderr


def test_routes_are_priced_by_the_workloads_operation_costs(start, tmp_path):
    def execution(costs):
        (tmp_path / "costs.json").write_text(json.dumps({"queries": [], "deployment": {"operation_costs": costs}}))
        server = start(Tables("--workload", tmp_path / "costs.json"))
        server.append("t", "k\n1\n2\n")
        server.do("CREATE MATERIALIZED VIEW v AS SELECT k, count(*) FROM t GROUP BY k")
        return server.sql("SELECT count(*) FROM t").execution

    assert (execution({}), execution({"merge": 1e9})) == ("summary", "raw")


def test_a_query_that_does_not_bind_names_its_line(tmp_path):
    result = plan(tmp_path, USERS, "SELECT sum(latenzy) FROM http")
    line = next(n for n, text in enumerate((tmp_path / "workload.json").read_text().splitlines()) if "latenzy" in text)
    assert (result.returncode, f"line {line}" in result.stderr, "latenzy" in result.stderr) == (1, True, True)


@pytest.mark.skipif(not WORKLOADS.exists(), reason="the reference workloads are not in ../shared")
def test_every_rollup_heavy_query_is_served():
    planned = json.loads(run("plan", "--format", "json", WORKLOADS / "rollup-heavy.json").stdout)
    assert [query["execution"] for query in planned["queries"]] == ["summary"] * 62
    assert {summary["family"] for summary in planned["summaries"]} <= {"Hll", "Kmv", "DDSketch", "Kll"}


LIVE = """SELECT current_localtimestamp() - to_milliseconds(10 * i) AS ts, 's' || i % 3 AS service,
    CAST(hash(i) % 50000 AS BIGINT) AS user_id, CAST(1 + hash(i + 1) % 1000 AS DOUBLE) AS latency
    FROM range(400000) AS steps(i) ORDER BY ts"""
WINDOW = "FROM http WHERE ts > now() - INTERVAL 1 HOUR"


def planned_views(server):
    return [
        dict(zip(("name", "covered", "segments"), (row[0], row[3], row[4]), strict=True))
        for row in server.do("SHOW MATERIALIZED VIEWS").rows
        if row[2]
    ]


def test_serve_keeps_the_views_of_its_workload(start, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    users = f"SELECT service, count(DISTINCT user_id) {WINDOW} GROUP BY service ORDER BY service"
    estimates = [users, f"SELECT count(DISTINCT user_id) {WINDOW}", f"SELECT quantile_cont(latency, 0.9) {WINDOW}"]
    exact = "SELECT service, avg(latency) FROM http GROUP BY service"
    declared = [{"sql": query, "every": "1s", "accuracy": {"max_error": 0.05}} for query in estimates]
    (tmp_path / "workload.json").write_text(json.dumps({"queries": [*declared, {"sql": exact, "every": "1s"}]}))
    twins = Twins(start(Tables("--workload", tmp_path / "workload.json")), tmp_path)
    server = twins.server
    twins.judge.execute(f"CREATE TABLE live AS {LIVE}")
    twins.add("http", "FROM live")
    wait_until(
        lambda: [query["execution"] for query in server.get("/precis/plan").json()["queries"]] == ["summary"] * 4
    )

    twins.served(exact)
    for query in estimates:
        reply = twins.ask(query)
        assert (reply.execution, reply.headers["X-Precis-Accuracy"][:14]) == ("summary", "max_error=0.05"), reply.reason
        for own, other in zip(Answer.parse(reply.body).rows, expected(twins.judge, query).rows, strict=True):
            assert own == pytest.approx(other, rel=0.05)
    # The target is that of the declared text alone.
    assert twins.ask(f"{users} LIMIT 9").headers["X-Precis-Accuracy"] == "exact"

    twins.add("http", "SELECT * REPLACE (ts - INTERVAL 30 DAY AS ts) FROM live LIMIT 10")
    assert sorted({(view["covered"], view["segments"]) for view in planned_views(server)}) == [(1, 2), (2, 2)]
    assert twins.ask(users).pieces["built"] <= 1


def test_serve_learns_views_from_traffic_whose_time_range_moves(twins):
    start = "TIMESTAMP '2024-05-01'"
    twins.add("t", f"SELECT {start} + to_seconds(3 * i) AS ts, i % 5 AS k, i % 11 AS x FROM range(1000000) AS steps(i)")
    turns = itertools.count()

    def panel():
        begin = f"{start} + to_minutes({next(turns)})"
        return twins.compare(
            f"SELECT k, sum(x) FROM t WHERE ts >= {begin} AND ts < {begin} + INTERVAL 30 DAY GROUP BY k"
        )

    assert [panel().execution, panel().execution, planned_views(twins.server)] == ["raw", "raw", []]
    wait_until(lambda: panel().execution == "summary")
    assert len(planned_views(twins.server)) == 1
