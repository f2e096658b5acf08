"""With --data-dir, state survives a restart, and is used only while the upstream shows that it still holds."""

import resource
import signal

import pytest
from checks import only_value, reused, served
from dataset import END, HOUR, MINUTE, START, every, series
from pushing import declared

from harness.client import STRICT, Query
from harness.servers import Prometheus, newest_prometheus

NOW = START + 150 * MINUTE
PANEL = Query("sum by (n) (rate(m_total[5m]))", NOW, 2 * HOUR, 60)
RULE = Query("sum_over_time(m_total[2h])", NOW)
PINNED = {"promql": RULE.promql, "every": "1m", "pin": {"pane": "5m", "materialization": "kept"}}


@pytest.fixture
def upstream(start):
    config = {"storage": {"tsdb": {"out_of_order_time_window": "3h"}}}
    server = start(Prometheus(newest_prometheus(), config=config))
    server.write(*(series("m_total", every(15, START, NOW), n=str(n)) for n in range(5)))
    return server


@pytest.fixture
def precis(upstream, precis_for):
    server = precis_for(upstream, "--data-dir", "data", workload=declared(PINNED))
    for query in (PANEL, RULE):
        served(server, upstream, query)
    return server


def state_files(precis):
    return list((precis.folder / "data/metrics").glob("*.state"))


def test_panes_and_steps_survive_even_a_kill_after_the_restart(precis, upstream):
    for how in (signal.SIGTERM, signal.SIGKILL):
        precis.restart(how)
        assert reused(precis, upstream, PANEL).pieces == {"reused": 121, "built": 0}
        assert reused(precis, upstream, RULE).pieces == {"reused": 24, "built": 0}


def test_every_family_survives(newest_loaded, precis_for):
    functions = ["rate", "irate", "max_over_time", "stddev_over_time", "sum_over_time"]
    texts = [f"{function}(cpu_seconds_total[3h])" for function in functions]
    texts += ["quantile_over_time(0.5, temperature[3h])", "max by (job) (max_over_time(queue_length[3h]))"]
    queries = [{"promql": text, "every": "1m", "pin": {"pane": "10m", "materialization": "kept"}} for text in texts]
    estimate = "quantile_over_time(0.5, page_faults[3h]) # precis: max_error=0.05, accuracy_scope=per_value"
    queries.append(
        {"promql": estimate, "every": "1m", "pin": {"family": "Kll", "pane": "10m", "materialization": "kept"}}
    )
    precis = precis_for(newest_loaded, "--data-dir", "data", workload=declared(*queries))
    for text in texts:
        served(precis, newest_loaded, Query(text, END))
    before = precis.ask(Query(estimate, END), STRICT)
    precis.restart()
    for text in texts:
        assert reused(precis, newest_loaded, Query(text, END)).pieces["built"] == 0, text
    after = precis.ask(Query(estimate, END), STRICT)
    assert (after.pieces["built"], after.headers["X-Precis-Accuracy"]) == (0, before.headers["X-Precis-Accuracy"])
    assert len(after.json()["data"]["result"]) == len(before.json()["data"]["result"]) > 0


def test_the_learned_workload_survives_a_restart_of_the_upstream_too(precis, upstream):
    precis.stop()
    upstream.stop()
    upstream.start()
    precis.start()
    assert only_value(precis.ask(Query("vector(1)", NOW), STRICT)) == 1
    assert PANEL.promql in [query["name"] for query in precis.get("/precis/plan").json()["queries"]]
    served(precis, upstream, PANEL)


@pytest.mark.parametrize("change", ["late", "out of order", "delete"])
def test_what_changed_while_precis_was_down_shows(precis, upstream, change):
    precis.stop()
    if change == "delete":
        target = f'/api/v1/admin/tsdb/delete_series?match[]=m_total{{n="1"}}&start={START + HOUR}&end={START + HOUR}'
        assert upstream.request("POST", target).status == 204
    else:
        first = NOW - (50 if change == "late" else 110) * MINUTE
        upstream.write(series("m_total", every(15, first, first + MINUTE), n="new"))
    precis.start()
    for query in (PANEL, RULE):
        served(precis, upstream, query)


def test_a_damaged_file_is_done_without(precis, upstream):
    for damage in (lambda whole: whole[: len(whole) // 2], lambda whole: whole[:-99] + b"?" + whole[-98:]):
        precis.stop()
        (file,) = state_files(precis)
        file.write_bytes(damage(file.read_bytes()))
        precis.start()
        assert served(precis, upstream, PANEL).pieces["reused"] == 0
        assert precis.metric("precis_disk_failures_total") == 1


def test_a_full_disk_leaves_the_last_file_whole(precis, upstream):
    precis.restart()
    served(precis, upstream, PANEL)
    resource.prlimit(precis.process.pid, resource.RLIMIT_FSIZE, (4000, 4000))
    precis.restart()
    assert "state was not saved" in precis.log
    reused(precis, upstream, PANEL)


def test_identities_stay_apart_and_no_credential_reaches_the_disk(precis, upstream):
    secret = "a-secret-that-must-not-be-stored"
    known, stranger = (STRICT | {"Authorization": f"Bearer {token}"} for token in (secret, "another"))
    served(precis, upstream, PANEL, known)
    precis.restart()
    assert served(precis, upstream, PANEL, stranger).pieces["reused"] == 0
    reused(precis, upstream, PANEL, known)
    assert len(state_files(precis)) == 2
    for file in precis.folder.rglob("*"):
        assert secret not in file.name
        assert file.is_dir() or secret.encode() not in file.read_bytes()
