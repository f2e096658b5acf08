"""precis plan and precis calibrate."""

import json
import subprocess

import pytest

from harness.servers import PRECIS, ROOT

SHARED = ROOT.parent / "shared"
DENSE = {"latency": {"series": 100, "interval": "5ms"}}


def p(rank, **more):
    return {"name": f"p{rank}", "promql": f"quantile_over_time(0.{rank}, latency[1h])", "every": "1m", **more}


def run(workload, *flags):
    text = workload if isinstance(workload, str) else json.dumps(workload)
    command = [PRECIS, "plan", "/dev/stdin", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120, check=False)


def plan(workload, *flags):
    result = run(workload, "--format", "json", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


RANKS = {
    "queries": [p(rank, accuracy={"max_error": 0.01, "accuracy_metric": "rank"}) for rank in (50, 99)],
    "sources": DENSE,
}


def test_the_json_says_what_is_kept_and_why_the_rest_lost():
    found = plan(RANKS)
    (summary,) = found["summaries"]
    assert (summary["id"], summary["family"], summary["source"]) == ("s1", "Kll", "latency")
    assert summary["parameters"]["k"] > 269
    assert 0 < summary["cost_per_second"] < found["cost_per_second"] < found["raw_cost_per_second"]
    for query in found["queries"]:
        assert (query["execution"], query["summaries"]) == ("summary", ["s1"])
        assert query["accepted"] == "metric rank; accepted rank (Kll)"
        reasons = {entry["candidate"]: entry["reason"] for entry in query["rejected"]}
        assert reasons["DDSketch"] == "its bound is relative, and the target asks for rank"
        assert reasons["raw engine"].startswith("it costs")
    search = found["search"]
    assert (search["optimal"], search["components"], search["interchangeable_queries"]) == (True, [[0, 1]], [[0, 1]])
    oracle = plan(RANKS, "--exhaustive")
    assert found["cost_per_second"] == pytest.approx(oracle["cost_per_second"], rel=1e-9)
    assert search["runner_up_cost_per_second"] > found["cost_per_second"]


def test_the_text_and_the_graph_keep_a_name_as_text():
    workload = {"queries": [p(99, name='a"]; b\n\x1b[2J\\')], "sources": DENSE}
    text = run(workload, "--why").stdout
    assert "proven optimal" in text and "not raw engine: it costs" in text
    assert 'a"]; b  [2J\\  summary' in text
    assert "not raw engine" not in run(workload).stdout
    graph = run(workload, "--format", "dot").stdout
    assert 'label="a\\"]; b  [2J\\\\\\nsummary' in graph
    assert "r1 -> s1;" in graph and "s1 -> q1;" in graph


def test_a_price_list_and_a_memory_limit_change_the_plan():
    workload = {"queries": [p(99)], "sources": DENSE}
    assert plan(workload)["queries"][0]["execution"] == "summary"
    dear_memory = {"cost_model": {"cpu_second": 1, "memory_gib_second": 1000}}
    for found in (plan(workload | {"deployment": dear_memory}), plan(workload, "--memory-limit", "1MiB")):
        assert (found["queries"][0]["execution"], found["memory_bytes"]) == ("forwarded", 0)
        assert found["cost_per_second"] == found["raw_cost_per_second"]


def test_a_workload_that_cannot_be_met_lists_the_rejections_of_each_query_at_fault():
    queries = [p(50, max_latency_ms=0.01), p(90), p(99, max_latency_ms=0.01)]
    result = run({"queries": queries, "sources": DENSE})
    assert (result.returncode, result.stdout) == (1, "")
    assert "query 'p50'" in result.stderr and "query 'p99'" in result.stderr and "p90" not in result.stderr
    assert "raw engine: it would take" in result.stderr and "max_latency_ms allows 0.01 ms" in result.stderr

    pinned = {"queries": [p(50, pin={"pane": "1m"})], "sources": DENSE, "deployment": {"memory_limit": "1MiB"}}
    assert "the memory limit of 1 MiB" in run(pinned).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("queries: []\nsources:\n  m:\n    labels: {job: many}", "line 4: 'job' must be a positive number"),
        ("queries: []\nsources:\n  t:\n    columns: {a: {typ: INT}}", "line 4: unknown key 'typ'"),
        ("queries: []\nsources:\n  t: {time_column: ts, columns: {a: {type: INT}}}", "line 3: 'time_column'"),
        ("queries: []\nsources:\n  m: {}\n  m: {}", "line 4: 'm' is given twice"),
        ("queries: []\ndeployment:\n  cost_model: azure", "line 3: 'cost_model' must be one of"),
        ("queries: []\ndeployment:\n  cost_model: {cpu_second: -1}", "line 3: 'cpu_second' must be zero or"),
        ("queries:\n- promql: up\n- promql: rate(up)", "line 3: query 'query-2'"),
    ],
)
def test_a_malformed_workload_names_the_file_the_line_and_the_key(text, cause):
    result = run(text)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"/dev/stdin: {cause}" in result.stderr


@pytest.mark.parametrize(
    ("name", "families"),
    [
        ("quantiles-24h", {"DDSketch"}),
        ("example-4-b3", {"Kll"}),
        ("rollup-heavy-t10", {"Hll"}),
        ("range-heavy", {"DDSketch", "Sum", "Counter"}),
        ("mixed", {"DDSketch", "Sum", "Counter", "Hll"}),
    ],
)
def test_the_reference_workloads(name, families):
    found = plan(shared(f"workloads/{name}.json").read_text(), "--time-limit", "2m")
    stored = [summary for summary in found["summaries"] if summary["materialization"] != "query"]
    assert found["search"]["optimal"]
    assert {summary["family"] for summary in stored} >= families
    assert len(stored) <= max(1, len(found["queries"]) / 3)
    assert found["cost_per_second"] < found["raw_cost_per_second"] / 2


def test_every_published_query_is_planned():
    lines = [line for path in shared("corpus").glob("*.jsonl") for line in path.read_text().splitlines()]
    panel = {"range": "6h", "step": "30s"}
    entries = map(json.loads, lines)
    queries = [{"promql": e["query"], "every": "30s", **(panel if e["kind"] == "panel" else {})} for e in entries]
    found = plan({"queries": queries}, "--time-limit", "2m")
    assert found["search"]["optimal"]
    assert sorted(index for part in found["search"]["components"] for index in part) == list(range(len(lines)))
    assert sum(query["execution"] == "summary" for query in found["queries"]) > 0.9 * sum("range" in q for q in queries)


def test_calibrated_costs_go_into_a_workload(newest_loaded):
    command = [PRECIS, "calibrate", "--upstream", newest_loaded.url, "--selector", "latency_bucket"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    costs = dict(line.strip().split(": ") for line in result.stdout.splitlines() if line.startswith("    "))
    assert {"sample", "merge", "upstream_sample", "upstream_read_series", "table_row"} <= costs.keys()
    assert 0 < float(costs["sample"]) < float(costs["table_statement"])
    queries = "queries:\n- {promql: 'rate(m[1d])', every: 1m}\n"
    assert plan(queries + result.stdout)["raw_cost_per_second"] != plan(queries)["raw_cost_per_second"]

    missing = subprocess.run([*command[:-1], "absent"], capture_output=True, text=True, check=False)
    assert missing.returncode == 1 and "no recent series" in missing.stderr


def test_json_may_spell_a_letter_in_two_halves():
    name = "\U0001f4c8 \\ud83d\\udcc8"
    assert plan({"queries": [p(99, name=name)]})["queries"][0]["name"] == name


def test_the_json_has_what_a_graph_needs():
    sketched, _ = plan(RANKS)["queries"]
    assert (sketched["reads"], sketched["accuracy"]["accuracy_metric"]) == ([], "rank")
    assert sketched["raw_latency_ms"] > sketched["latency_ms"]
    (forwarded,) = plan({"queries": [p(99)], "sources": DENSE}, "--memory-limit", "1MiB")["queries"]
    assert (forwarded["reads"], forwarded["accuracy"]) == (["latency"], None)
    assert forwarded["raw_latency_ms"] == forwarded["latency_ms"]
