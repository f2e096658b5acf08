"""`precis verify`, and the sampled comparison inside `serve`."""

import json
import subprocess

import pytest
from checks import eventually, forwarded, reused, served
from dataset import END, HOUR

from harness.client import GZIP, STRICT, Query
from harness.servers import PRECIS

WORKLOAD = {
    "queries": [
        {"name": "panel", "promql": "sum by (job) (rate(requests_total[5m]))", "range": "4h", "step": "1m"},
        {"name": "rule", "promql": "max(avg_over_time(temperature[3h]))", "every": "1m"},
        {"name": "tie", "promql": "topk(2, up)", "range": "4h", "step": "1m"},
        {"name": "table", "sql": "SELECT 1"},
    ]
}


def doubled(call):
    """An upstream whose engine disagrees with its raw samples about one metric."""
    if call.path.startswith("/api/v1/query") and b"requests_total" in call.body:
        call.body = call.body.replace(b"query=", b"query=2*")
    return call.relay()


@pytest.fixture
def verify(tmp_path):
    def run(upstream, *flags, workload=WORKLOAD):
        (tmp_path / "workload.json").write_text(json.dumps(workload))
        command = [
            PRECIS,
            "verify",
            "--upstream",
            upstream.url,
            "--at",
            str(END - 600),
            *flags,
            tmp_path / "workload.json",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        return done, {line.split()[0]: line.split(maxsplit=1)[1] for line in done.stdout.splitlines()[1:]}

    return run


def test_verify_reports_agreement_and_speed(newest_loaded, verify):
    done, rows = verify(newest_loaded)
    assert (done.returncode, list(rows)) == (0, ["panel", "rule", "tie"]), done
    for name in ("panel", "rule"):
        execution, *_, speed_up, verdict = rows[name].split()
        assert (execution, verdict) == ("summary", "equal")
        assert float(speed_up.removesuffix("x")) >= 0
    assert rows["tie"].startswith("forwarded") and "a tie in a ranking" in rows["tie"]


def test_verify_fails_on_a_difference(newest_loaded, shim_for, verify):
    shim = shim_for(newest_loaded)
    shim.respond = doubled
    done, rows = verify(shim)
    assert done.returncode == 1
    assert "DIFFERS" in rows["panel"] and '"job":"api"' in rows["panel"]
    assert rows["rule"].endswith("equal")
    assert "1 of 3 queries" in done.stderr


def test_verify_sends_its_headers_and_names_what_is_wrong(newest_loaded, shim_for, verify):
    shim = shim_for(newest_loaded)
    shim.respond = lambda call: call.relay() if call.headers["X-Scope-OrgID"] == "one" else (401, {}, b"")
    assert verify(shim, "--header", "X-Scope-OrgID: one")[0].returncode == 0
    refused, rows = verify(shim)
    assert (refused.returncode, "status 401" in rows["panel"]) == (1, True)
    assert verify(shim, "--header", "X-A: 1\r\nX-B: 2")[0].returncode == 2
    empty = verify(shim, workload={"queries": []})[0]
    assert (empty.returncode, "no PromQL" in empty.stderr) == (1, True)


def test_a_sampled_mismatch_is_logged_counted_and_then_forwarded(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    shim.respond = doubled
    # With fresh feeds, so small a query is never cheaper upstream.
    wrong, right = (precis_for(upstream, "--max-staleness", "10m") for upstream in (shim, newest_loaded))
    query = Query('sum(rate(requests_total{job="api"}[5m]))', END, 5 * HOUR, 60)

    def both_have_compared():
        counts = [precis.metric("precis_comparisons_total") for precis in (wrong, right)]
        wrong.ask(query, GZIP)
        right.ask(query, GZIP)
        return all(counts)

    eventually(both_have_compared, 120)
    assert [precis.metric("precis_mismatches_total") for precis in (wrong, right)] == [1, 0]
    assert "mismatch with the upstream" in wrong.log and "requests_total" in wrong.log
    forwarded(wrong, shim, query, "mismatch")
    forwarded(wrong, shim, Query('sum(rate(requests_total{job="db"}[1m]))', END, 5 * HOUR, 60), "mismatch")
    assert wrong.ask(query, STRICT).status == 422
    served(wrong, shim, Query("sum(temperature)", END, 5 * HOUR, 60))
    reused(right, newest_loaded, query)
