"""The page at /precis/, and precis plan --format html."""

import json
import subprocess
import time

import psycopg
import pytest
from dataset import END, HOUR, every, series
from twins import wait_until

from harness.browser import CHROMEDRIVER, CHROMIUM, Browser
from harness.client import Query
from harness.servers import PRECIS, ROOT, free_port
from harness.tables import Tables, run

MARKUP = "</script><img src=x id=planted><b>@START@"
PANEL = Query("sum by (job) (rate(requests_total[5m]))", END, 3 * HOUR, 60)
TOKEN = "an operator's long token"
JSON = {"Content-Type": "application/json"}
A, B = {"X-Scope-OrgID": "a", "X-Secret": "hunter2"}, {"X-Scope-OrgID": "b"}


@pytest.fixture(scope="session")
def chromium():
    if not (CHROMIUM and CHROMEDRIVER):
        pytest.skip("chromium and chromedriver are not on PATH")
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    planted = chromium.run("return document.querySelectorAll('#planted, img').length")
    chromium.visit("about:blank")
    # The server refuses some requests, and has stopped by now.
    errors = [error for error in chromium.errors() if "Failed to load resource" not in error]
    assert (planted, errors) == (0, [])


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    return str(tmp_path / "token")


def seen(server, headers=None, parameters=""):
    return server.get(f"/precis/page/history?{parameters}", headers).json()


def serve_twice(precis, query, headers=None):
    replies = [precis.ask(query, {"X-Precis-Mode": "strict", **(headers or {})}) for _ in range(2)]
    assert replies[1].execution == "summary"


def try_out(browser, text):
    browser.wait_for("#trial-run:enabled")
    browser.enter("#trial-text", text)
    browser.click("#trial-run")


def plan_file(workload, folder):
    command = [PRECIS, "plan", "/dev/stdin", "--format", "html", "--time-limit", "2m"]
    (folder / "plan.html").write_bytes(subprocess.check_output(command, input=workload.encode()))
    return (folder / "plan.html").as_uri()


def test_a_plan_as_one_file(browser, tmp_path):
    target = {"max_error": 0.01, "accuracy_metric": "rank"}
    quantile = {"promql": "quantile_over_time(0.9, latency[1h])", "every": "1m", "accuracy": target}
    queries = [{"name": MARKUP, **quantile}, {"name": "lone", "promql": f'up{{a="{MARKUP}"}}'}]
    browser.visit(plan_file(json.dumps({"queries": queries, "sources": {"latency": {"interval": "5ms"}}}), tmp_path))
    assert browser.texts(".box.query .title") == [MARKUP, "lone"]
    assert browser.texts(".box.summary .title") == ["Kll"]
    assert len(browser.texts(".box.source")) == 2
    assert browser.texts("td .basis") == ["predicted"]
    (details,) = browser.texts("#details")
    assert "max_error=0.01" in details and "accepted rank (Kll)" in details and "its bound is relative" in details
    browser.click(".box.summary")
    assert "a month, predicted" in browser.texts("#details")[0]
    assert not browser.texts("#trial, #measure, #identity")


def test_a_plan_of_1728_queries_is_shown_a_part_at_a_time(browser, tmp_path):
    workload = ROOT.parent / "shared/workloads/mixed-16-metrics.json"
    if not workload.exists():
        pytest.skip("../shared/workloads is absent")
    browser.visit(plan_file(workload.read_text(), tmp_path))
    assert "1,728" in browser.texts("#pager")[0] and len(browser.texts(".box")) < 100
    last = json.loads(workload.read_text())["queries"][-1]
    browser.enter("#filter", last["name"])
    browser.click("td.query button")
    assert browser.texts("#details pre") == [last["sql"]]
    assert len(browser.texts(".box.selected")) == 1


def test_metrics_from_a_prediction_to_a_measured_gain(browser, newest, precis_for):
    now = int(time.time())
    newest.write(series("m", every(15, now - 1200, now + 300), note=MARKUP))
    declared = {"promql": "sum(rate(m[5m]))", "every": "30s", "range": "6h", "step": "1m"}
    precis = precis_for(newest, workload={"queries": [declared | {"pin": {"materialization": "kept"}}]})
    browser.visit(precis.url + "/precis")
    browser.wait_for("td .basis", "predicted")
    assert not browser.texts(".measured, #sides button")

    serve_twice(precis, Query(declared["promql"], now, 6 * HOUR, 60))
    precis.ask(Query(f'm{{note="{MARKUP}"}}', now), stats="all")
    browser.visit(precis.url + "/precis/")
    browser.wait_for("td.answered", "does not follow the parameter 'stats'")
    browser.wait_for("td.query", MARKUP)
    assert "2 of 3 requests" in browser.texts(".tile")[0]
    assert len(browser.texts("#plots canvas")) == 2 and not browser.texts(".measured")
    browser.click("#measure")
    browser.wait_for(".tile .basis", "measured")
    browser.wait_for(".u-legend", "Without precis, measured")
    assert precis.metric('precis_queries_total{execution="forwarded"}') > 1

    try_out(browser, "m / 7")
    browser.wait_for("#trial-verdict", "The answers agree")
    assert [MARKUP in text for text in browser.texts(".result")] == [True, True]
    try_out(browser, "sum(")
    browser.wait_for("#trial-verdict .error", "parse error")


def test_tables_alone(browser, tables):
    tables.append("t", f"name,n\n{MARKUP},9007199254740993\nb,2\n")
    browser.visit(tables.url + "/precis/")
    browser.wait_for("#trial-language", "SQL")
    try_out(browser, "CREATE MATERIALIZED VIEW v AS SELECT name, sum(n) FROM t GROUP BY name")
    browser.wait_for("#trial-verdict", "Done")
    try_out(browser, "SELECT name, max(n) FROM t GROUP BY name")
    browser.wait_for("#trial-verdict", "The answers agree")
    assert all(f"{MARKUP}\t9007199254740993" in text for text in browser.texts(".result"))
    try_out(browser, "SELECT random()")
    browser.wait_for("#trial-verdict", "The answers differ")

    assert tables.sql("SELECT name, sum(n) FROM t GROUP BY name", "strict").execution == "summary"
    browser.visit(tables.url + "/precis/")
    browser.wait_for("#measure:enabled")
    browser.click("#measure")
    browser.wait_for("td .basis", "measured")


def test_both_sides_and_the_choice_of_identity(browser, newest_loaded, precis_for, token_file):
    precis = precis_for(newest_loaded, "--data-dir", "data", "--page-token-file", token_file)
    serve_twice(precis, PANEL, B)
    precis.request("POST", "/precis/sql", b"SELECT 42")
    browser.visit(precis.url + "/precis/")
    browser.wait_for("#notice", "Only other identities")
    assert not browser.texts("td.query")
    for field, value in (("#headers", "X-Scope-OrgID: b"), ("#token", TOKEN)):
        browser.enter(field, value)
        browser.click("#apply")
        browser.wait_for(".box.query", PANEL.promql)
        browser.enter(field, "")
    assert browser.texts("#identities") == ["x-scope-orgid: b"]
    browser.click("#sides button:last-child")
    assert [text.strip() for text in browser.wait_for("td.query", "SELECT")] == ["SELECT 42"]


def test_no_identity_sees_or_measures_the_queries_of_another(newest_loaded, precis_for, token_file):
    precis = precis_for(newest_loaded, "--page-token-file", token_file)
    serve_twice(precis, PANEL, A)
    (query,) = seen(precis, A)["queries"]
    assert (query["text"], query["requests"], query["raw_latency_ms"]) == (PANEL.promql, 2, None)

    ticks = seen(precis, A)["ticks_of_all"]
    assert sum(tick["served"] for tick in ticks) == 2
    assert 0 < sum(tick["reads"] for tick in ticks) <= precis.metric("precis_remote_reads_total")

    operator = {"X-Precis-Page-Token": TOKEN}
    (identity,) = seen(precis, operator)["identities"]
    assert identity["label"] == "x-scope-orgid: a, x-secret"
    as_a = f"identity={identity['id']}"
    for other in (B, {}, {"X-Scope-OrgID": "a"}, {"X-Precis-Page-Token": TOKEN[:-1]}):
        for path in ("history", "plan"):
            assert b"requests_total" not in precis.get(f"/precis/page/{path}", other).body
            assert precis.get(f"/precis/page/{path}?{as_a}", other).status == 403
        assert precis.request("POST", f"/precis/page/measure?query={query['id']}", b"{}", other | JSON).status >= 400
    assert precis.request("POST", f"/precis/page/measure?query={query['id']}", b"{}", A).status == 400
    assert seen(precis, A)["queries"] == [query]

    measured = precis.request("POST", f"/precis/page/measure?query={query['id']}&{as_a}", b"{}", operator | JSON)
    assert (measured.status, measured.json()) == (200, {})
    (after,) = seen(precis, operator, as_a)["queries"]
    assert after["raw_latency_ms"] > 0 and after | {"raw_latency_ms": None} == query


def test_sql_is_shown_only_to_clients_that_may_run_it_and_only_a_query_runs_again(start, token_file):
    tables = start(Tables("--token-file", token_file))
    tables.append("t", "n\n1\n")
    script = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; SELECT sum(n) FROM t"
    assert tables.sql(script, "strict").execution == "summary"
    (query,) = seen(tables, parameters="of=tables")["queries"]
    assert tables.request("POST", f"/precis/page/measure?of=tables&query={query['id']}", b"{}", JSON).status == 404
    assert tables.get("/precis/page/history?of=tables", {"Host": "example.com"}).status == 403
    assert seen(tables, B, "of=tables")["queries"] == []
    assert tables.get("/precis/page/history?of=tables", {"X-Precis-Page-Token": TOKEN}).status == 403


def test_a_postgres_clients_queries_are_counted_and_shown(start):
    port = free_port()
    tables = start(Tables("--pg-listen", f"127.0.0.1:{port}"))
    tables.append("t", "n\n1\n2\n")
    tables.do("CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t")
    text = "SELECT sum(n) FROM t"
    with psycopg.connect(f"host=127.0.0.1 port={port} user=ann", autocommit=True) as client:
        client.execute("SET precis.mode = strict")
        client.execute("SELECT version()")
        assert client.execute(text).fetchall() == [(3,)]
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            client.execute("SELECT n FROM t")
    for execution in ("summary", "raw", "error"):
        assert tables.metric(f'precis_sql_requests_total{{execution="{execution}"}}') == 1

    ann = {"X-Postgres-User": "ann"}
    (query,) = seen(tables, ann, "of=tables")["queries"]
    assert (query["text"], query["execution"]) == (text, "summary")
    assert (
        tables.request("POST", f"/precis/page/measure?of=tables&query={query['id']}", b"{}", ann | JSON).status == 200
    )
    assert seen(tables, ann, "of=tables")["queries"][0]["raw_latency_ms"] > 0


def test_the_plan_of_the_tables_leaves_out_what_another_identity_asked(tables):
    assert run("sql", "--data-dir", tables.data, "CREATE TABLE t AS FROM range(2000000)").returncode == 0
    text = "SELECT count(DISTINCT range % 7), avg(range) AS confidential FROM t"
    wait_until(lambda: tables.sql(text, headers=A) and b"confidential" in tables.get("/precis/sql/plan", A).body)
    for path in ("/precis/page/plan?of=tables", "/precis/sql/plan", "/precis/plan"):
        own, other = (tables.get(path, headers) for headers in (A, B))
        assert [query["sql"] for query in own.json()["queries"]] == [text]
        assert len(other.json()["queries"]) == 1 and b"confidential" not in other.body
