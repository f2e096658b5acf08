"""`precis serve --rules`, beside a real Prometheus and a real Alertmanager."""

import base64
import datetime
import itertools
import json
import signal
import subprocess
import time

import pytest
from checks import eventually

from harness import sloth
from harness.client import Query
from harness.remote_write import STALE
from harness.ruling import ALERTMANAGER, RULE_FILE, Alertmanager, Ruler, evaluating, recorded, rules_of
from harness.servers import (
    PRECIS,
    PROMETHEUS,
    VICTORIA_METRICS,
    Prometheus,
    VictoriaMetrics,
    free_port,
    newest_prometheus,
)

PATIENCE = 120
FAST = "--rules-interval=100ms"

needs_corpus = pytest.mark.skipif(not sloth.RULES.exists(), reason="../shared/corpus is absent")
needs_prometheus_3 = pytest.mark.skipif(not PROMETHEUS["3"].exists(), reason="Prometheus 3 comes from Debian, by apt")


def file_of(*rules, **group):
    return json.dumps({"groups": [{"name": "tests", **group, "rules": rules}]}, indent=1)


def soon(condition):
    eventually(condition, PATIENCE)


def now_in(prometheus, promql):
    result = prometheus.ask(Query(promql, time.time())).json()["data"]["result"]
    return {json.dumps(one["metric"], sort_keys=True): float(one["value"][1]) for one in result}


def set_gauge(prometheus, value, **labels):
    prometheus.write(({"__name__": "gauge", **labels}, [(time.time(), value)]))


def reload(ruler, rules):
    (ruler.folder / RULE_FILE).write_text(rules)
    ruler.process.send_signal(signal.SIGHUP)


def await_evaluations(ruler, count=3):
    """Of the first rule, from now on."""
    seen = {ruler.rules()[0]["lastEvaluation"]}
    soon(lambda: seen.add(ruler.rules()[0]["lastEvaluation"]) or len(seen) > count)


def refusal(folder, upstream, rules, *flags):
    (folder / RULE_FILE).write_text(rules)
    command = [PRECIS, "serve", f"--listen=127.0.0.1:{free_port()}", "--upstream", upstream, "--rules", RULE_FILE]
    done = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


@pytest.fixture
def ruler_for(start):
    return lambda upstream, rules, *flags: start(Ruler(upstream.url, rules, FAST, *flags))


@pytest.fixture
def alertmanager(start):
    if not ALERTMANAGER.exists():
        pytest.skip("Alertmanager is not installed: it comes from Debian, by apt")
    return start(Alertmanager())


@needs_corpus
@needs_prometheus_3
def test_sloths_rules_record_and_fire_as_in_prometheus(start):
    # One block for all the history, so that the test waits for no compaction.
    upstream, peer = (start(Prometheus("3", "--storage.tsdb.min-block-duration=10d")) for _ in range(2))
    sloth.ApiServers(50, time.time(), 60).write_until(time.time() + 540, [upstream, peer])
    rules = sloth.RULES.read_text()
    evaluating(peer, rules, "1s").request("POST", "/-/reload")
    ruler = start(Ruler(upstream.url, rules, "--rules-interval=1s"))

    long_rules = [index for index, rule in enumerate(ruler.rules()) if sloth.has_long_window(rule)]
    assert len(long_rules) == 4
    soon(lambda: all(ruler.rules()[index].get("execution") == "summary" for index in long_rules))
    (written,) = recorded(upstream, 'slo:sli_error:ratio_rate3d{category="latency"}').values()
    soon(lambda: time.sleep(0.2) or sloth.not_comparable_yet(ruler, upstream, peer, len(written) + 1) is None)
    assert sloth.value_difference(ruler, upstream, peer, 1) is None
    assert [rule["state"] for rule in ruler.rules() if "state" in rule] == ["firing", "firing", "inactive", "inactive"]
    assert ruler.metric("precis_rule_summary_evaluations_total") >= len(long_rules)
    assert ruler.metric("precis_rule_evaluation_failures_total") == 0

    ours, theirs = ({(rule["type"], key) for rule in all for key in rule} for all in (ruler.rules(), rules_of(peer)))
    assert {pair for pair in ours if pair[1] not in ("execution", "forwardReason")} == theirs


def test_a_rule_sees_what_its_group_has_just_recorded(prometheus, ruler_for):
    rules = file_of(
        {"record": "first", "expr": "time()", "labels": {"own": "rule"}},
        {"record": "second", "expr": "first + 1", "labels": {"own": ""}},
        {"record": "third", "expr": 'max_over_time({__name__=~"sec.nd"}[1h]) + 1'},
        labels={"own": "group", "team": "a"},
        query_offset="10s",
    )
    # Staleness is for dashboards, and never for rules.
    ruler = ruler_for(prometheus, rules, "--max-staleness=1m")
    await_evaluations(ruler, 6)
    labels = {"first": {"own": "rule"}, "second": {}, "third": {"own": "group"}}
    for step, (name, own) in enumerate(labels.items()):
        ((series, values),) = recorded(prometheus, name).items()
        assert dict(series) == {"__name__": name, "team": "a", **own}
        assert all(value == pytest.approx(at + step, abs=1e-4) for at, value in values.items())
        assert max(values) <= time.time() - 10


def test_a_rule_from_panes_sees_what_its_group_has_just_recorded(start, newest):
    latest = "max_over_time(first[1d])"
    # The first of these looks at the upstream before the write, and the last reads after it with no new look.
    rules = {"before": latest, "first": "time()", "second": latest}
    ruler = Ruler(newest.url, file_of(*({"record": name, "expr": expr} for name, expr in rules.items())), FAST)
    ruler.declare({"queries": [{"promql": latest, "every": "100ms", "pin": {"pane": "1m", "materialization": "kept"}}]})
    ruler.flags += ["--workload", "workload.json"]
    start(ruler)
    soon(lambda: ruler.rules()[2].get("execution") == "summary")
    await_evaluations(ruler, 6)
    (values,) = recorded(newest, "second").values()
    assert all(value == pytest.approx(at, abs=1e-4) for at, value in values.items())


@pytest.mark.skipif(not VICTORIA_METRICS.exists(), reason="VictoriaMetrics comes from Debian, by apt")
def test_victoria_metrics_does_not_hold_a_rule_back(start, ruler_for):
    victoria = start(VictoriaMetrics())
    ruler = ruler_for(victoria, file_of({"alert": "Clock", "expr": "time()"}))
    began = time.time()
    await_evaluations(ruler)
    assert float(ruler.rules()[0]["alerts"][0]["value"]) > began - 1


def test_rules_that_precis_computes_are_neither_stale_nor_approximate(start, newest):
    now = time.time()
    values = [(now - 3600 + second, second) for second in range(3500)]
    newest.write(*(({"__name__": "gauge", "n": str(n)}, values) for n in range(10)))
    median = "max(quantile_over_time(0.5, gauge[1d]))"
    rules = file_of(
        {"record": "most", "expr": "max(max_over_time(gauge[1d]))"},
        {"record": "median", "expr": median},
        {
            "record": "rough",
            "expr": "quantile_over_time(0.5, gauge[1d]) # precis: max_error=0.05, accuracy_metric=relative",
        },
        interval="500ms",
    )
    ruler = Ruler(newest.url, rules, "--max-staleness=1m", "--workload=workload.json")
    query = {"promql": median, "every": "1s", "accuracy": {"max_error": 0.2}}
    others = [{"promql": rule["expr"], "every": "1s"} for rule in json.loads(rules)["groups"][0]["rules"][::2]]
    (ruler.folder / "workload.json").write_text(json.dumps({"queries": [query, *others]}))
    start(ruler)
    soon(lambda: all(rule.get("execution") == "summary" for rule in ruler.rules()))
    assert list(now_in(newest, "median").values()) == [1749.5]
    (rough,) = now_in(newest, "max(rough)").values()
    assert 0 < abs(rough - 1749.5) <= 0.05 * 1749.5

    newest.write(({"__name__": "gauge", "n": "3"}, [(now - 50, 9000)]))
    written = time.time()
    await_evaluations(ruler)
    (most,) = recorded(newest, "most").values()
    assert {value for at, value in most.items() if at > written} == {9000}


def test_series_that_end_get_stale_markers_and_a_bad_reload_changes_nothing(newest, ruler_for):
    set_gauge(newest, 1, n="1")
    set_gauge(newest, 1, n="2")
    kept, dropped = {"record": "kept", "expr": "gauge > 0"}, {"record": "dropped", "expr": "vector(1)"}
    ruler = ruler_for(newest, file_of(kept, dropped))
    soon(lambda: len(now_in(newest, "kept")) == 2 and now_in(newest, "dropped"))
    set_gauge(newest, 0, n="2")
    soon(lambda: len(now_in(newest, "kept")) == 1)

    reload(ruler, file_of({"record": "kept", "expr": "rate(gauge)"}))
    soon(lambda: ruler.metric('precis_reload_failures_total{part="rules"}') == 1 and "rule 'kept'" in ruler.log)
    await_evaluations(ruler)
    assert [rule["name"] for rule in ruler.rules()] == ["kept", "dropped"]

    reload(ruler, file_of(kept))
    soon(lambda: not now_in(newest, "dropped"))
    assert len(now_in(newest, "kept")) == 1
    reload(ruler, "groups: []")
    soon(lambda: not now_in(newest, "kept"))


def test_a_failing_rule_says_why_and_spares_the_others(newest, ruler_for):
    for n in "123":
        set_gauge(newest, 1, n=n)
    newest.write(({"__name__": "taken"}, [(time.time() + 500, 1)]))
    rules = {
        "two series of its result are both": {"record": "same", "expr": "gauge", "labels": {"n": "0"}},
        "are both": {"alert": "Same", "expr": "gauge", "labels": {"n": "0"}},
        "3 series exceed the group's limit of 2": {"record": "many", "expr": "gauge"},
        "3 alerts exceed the group's limit of 2": {"alert": "Many", "expr": "gauge"},
        "many-to-many matching not allowed": {"record": "join", "expr": "gauge + on () gauge"},
        "out of order": {"record": "taken", "expr": "vector(2)"},
    }
    beyond_the_engine = {"record": "sound", "expr": 'count(absent(nothing{a!="1", a="2"}))'}
    ruler = ruler_for(newest, file_of(*rules.values(), beyond_the_engine, limit=2))
    await_evaluations(ruler, 1)
    *failed, sound = ruler.rules()
    for cause, rule in zip(rules, failed, strict=True):
        assert rule["health"] == "err"
        assert cause in rule["lastError"]
    assert (sound["health"], sound["execution"]) == ("ok", "forwarded")
    assert "versions differ" in sound["forwardReason"]
    assert list(now_in(newest, '{__name__=~"same|many|join|sound|ALERTS"}')) == ['{"__name__": "sound"}']


def test_writes_outlast_an_outage_and_a_late_group_counts_what_it_misses(newest, shim_for, ruler_for):
    shim = shim_for(newest)
    turns = itertools.cycle([False, False, True])
    shim.on("/api/v1/write", lambda call: call.relay() if next(turns) else (503, {}, b"busy"))
    rules = file_of({"record": "first", "expr": "time()"}, {"record": "second", "expr": "first"})
    ruler = ruler_for(newest, rules, f"--rules-write-url={shim.url}/api/v1/write")
    soon(lambda: ruler.metric("precis_rule_group_iterations_missed_total") > 0)
    assert now_in(newest, "second")
    assert ruler.metric("precis_rule_samples_dropped_total") == 0

    shim.on("/api/v1/write", lambda call: (403, {}, b""))
    soon(lambda: all(rule["health"] == "err" for rule in ruler.rules()) and "could not write" in ruler.log)
    assert "status 403" in ruler.rules()[0]["lastError"]
    await_evaluations(ruler, 1)
    in_outage = datetime.datetime.fromisoformat(ruler.rules()[0]["lastEvaluation"]).timestamp()
    await_evaluations(ruler, 3)
    # Its turn and those before it have failed, whenever the receiver comes back.
    last_failed = datetime.datetime.fromisoformat(ruler.rules()[0]["lastEvaluation"]).timestamp()
    shim.heal()
    soon(lambda: all(rule["health"] == "ok" for rule in ruler.rules()))
    (first,) = recorded(newest, "first").values()
    assert any(in_outage < at <= last_failed for at in first)
    assert ruler.metric("precis_rule_samples_dropped_total") == 0


def test_samples_that_wait_are_written_before_precis_stops(newest, shim_for, ruler_for):
    shim = shim_for(newest)
    rules = file_of({"record": "waited", "expr": "time()"}, interval="3s")
    ruler = ruler_for(newest, rules, f"--rules-write-url={shim.url}/api/v1/write")
    shim.on("/api/v1/write", lambda call: (403, {}, b""))
    soon(lambda: ruler.rules()[0]["health"] == "err")
    failed = datetime.datetime.fromisoformat(ruler.rules()[0]["lastEvaluation"]).timestamp()
    shim.heal()
    ruler.stop()
    (times,) = recorded(newest, "waited").values()
    assert any(abs(at - failed) < 1 for at in times)


def test_alerts_reach_alertmanager_and_resolve(newest, alertmanager, shim_for, ruler_for):
    set_gauge(newest, 5, n="1")
    alert = {
        "alert": "High",
        "expr": "gauge > 1",
        "for": "1h",
        "labels": {"size": "{{ if gt $value 3.0 }}large{{ end }}"},
        "annotations": {"text": '"{{ $labels.n }}" is {{ $value }} in {{ $externalLabels.site }}'},
    }
    refusing = shim_for(alertmanager)
    refusing.respond = lambda call: (403, {}, b"")
    flags = ["--alertmanager", refusing.url, "--alertmanager", alertmanager.url]
    ruler = ruler_for(newest, file_of(alert), *flags, "--external-label=site=north", "--alert-resend-delay=1m")
    soon(lambda: now_in(newest, 'ALERTS{alertname="High", alertstate="pending", size="large"}'))
    await_evaluations(ruler)
    assert alertmanager.alerts() == []
    (pending,) = ruler.rules()[0]["alerts"]

    reload(ruler, file_of(alert | {"for": "200ms", "keep_firing_for": "1h"}))
    soon(alertmanager.alerts)
    (sent,) = alertmanager.alerts()
    assert sent["labels"] == {"alertname": "High", "n": "1", "size": "large", "site": "north"}
    assert sent["annotations"] == {"text": '"1" is 5 in north'}
    assert sent["generatorURL"] == f"{newest.url}/graph?g0.expr=gauge+%3E+1&g0.tab=1"
    assert ruler.rules()[0]["alerts"][0]["activeAt"] == pending["activeAt"]
    soon(lambda: [json.loads(series)["alertstate"] for series in now_in(newest, "ALERTS")] == ["firing"])

    set_gauge(newest, 0, n="1")
    soon(lambda: "keepFiringSince" in ruler.rules()[0]["alerts"][0])
    assert len(alertmanager.alerts()) == 1
    reload(ruler, file_of(alert | {"for": "200ms"}))
    soon(lambda: alertmanager.alerts() == [] and not now_in(newest, '{__name__=~"ALERTS.*"}'))
    soon(lambda: all(ruler.metric(f"precis_rule_alerts_{fate}_total") >= 2 for fate in ("sent", "dropped")))


def test_alerts_are_sent_again_to_an_alertmanager_that_lost_them(newest, alertmanager, ruler_for):
    rules = file_of({"alert": "Always", "expr": "vector(1)"})
    ruler_for(newest, rules, "--alertmanager", alertmanager.url, "--alert-resend-delay=500ms")
    soon(alertmanager.alerts)
    alertmanager.stop(signal.SIGKILL)
    alertmanager.start()
    soon(alertmanager.alerts)


@needs_prometheus_3
def test_a_restart_restores_the_time_spent_pending(newest, ruler_for):
    now = time.time()
    stopped = now - 1200
    saved = {
        "fired": [(stopped, int(stopped) - 7200)],
        "halfway": [(stopped, int(stopped) - 1800)],
        "nearly": [(stopped, int(stopped) - 3590)],
        "ended": [(stopped - 60, int(stopped) - 7200), (stopped, STALE)],
    }
    newest.write(*(({"__name__": "ALERTS_FOR_STATE", "alertname": "Slow", "n": n}, saved[n]) for n in saved))
    for n in [*saved, "new"]:
        set_gauge(newest, 1, n=n)
    ruler = ruler_for(newest, file_of({"alert": "Slow", "expr": "gauge", "for": "1h"}))
    await_evaluations(ruler, 1)

    def active_since():
        return {json.loads(series)["n"]: at for series, at in now_in(newest, "ALERTS_FOR_STATE").items()}

    since = active_since()
    began = since["new"]
    expected = {"fired": int(stopped) - 7200, "halfway": began - 1800, "nearly": began - 3000, "ended": began}
    assert since == pytest.approx(expected | {"new": began}, abs=1.5)
    assert [alert["labels"]["n"] for alert in ruler.rules()[0]["alerts"] if alert["state"] == "firing"] == ["fired"]

    ruler.stop(signal.SIGKILL)
    ruler.start()
    await_evaluations(ruler, 1)
    assert active_since()["fired"] == since["fired"]


def test_credentials_reach_only_their_own_server_and_never_the_log(start, newest, shim_for, tmp_path):
    upstream, receiver = shim_for(newest), shim_for(newest)
    headers = tmp_path / "headers"
    headers.write_text("# The tenant.\r\nX-Scope-OrgID: hush-tenant\r\n")
    with_user = upstream.url.replace("//", "//rules:hush%40+1@")
    write_url = receiver.url.replace("//", "//writer:hush2@") + "/api/v1/write"
    rules = file_of({"record": "one", "expr": "time()"})
    ruler = start(Ruler(with_user, rules, FAST, f"--rules-headers-file={headers}", f"--rules-write-url={write_url}"))
    soon(lambda: now_in(newest, "one"))

    def shown_to(shim):
        pairs = {(call.headers["Authorization"], call.headers["X-Scope-OrgID"]) for call in list(shim.calls)}
        return {(base64.b64decode(basic.removeprefix("Basic ")), tenant) for basic, tenant in pairs}

    assert shown_to(upstream) == {(b"rules:hush@+1", "hush-tenant")}
    assert shown_to(receiver) == {(b"writer:hush2", None)}
    ruler.get("/api/v1/labels")
    assert [call.headers["Authorization"] for call in list(upstream.calls) if call.path == "/api/v1/labels"] == [None]
    assert ruler.get("/precis/rules", {"X-Forwarded-For": "192.0.2.1"}).status == 403

    upstream.respond = lambda call: (401, {}, f"refused {call.headers['X-Scope-OrgID']}".encode())
    soon(lambda: "status 401" in ruler.log)
    assert "hush" not in ruler.log + json.dumps(ruler.rules())
    headers.write_text("hush-token\n")
    for url, flags, cause in [
        (upstream.url, [f"--rules-headers-file={headers}"], "line 1: expected a header"),
        (upstream.url.replace("//", "//rules:hush/1@"), [], "--upstream is not a URL"),
    ]:
        message = refusal(tmp_path, url, rules, *flags)
        assert cause in message
        assert "hush" not in message


def test_what_cannot_work_is_refused_at_start(start, newest, tmp_path):
    typo = "groups:\n- name: a\n  rules:\n  - record: b\n    expr: rat(x[5m])\n"
    message = refusal(tmp_path, newest.url, typo)
    assert "rules.yml, line 5: group 'a': rule 'b': expr: " in message
    assert "unknown function" in message
    sound = typo.replace("rat(", "rate(")
    assert "absent.yml" in refusal(tmp_path, newest.url, sound, "--rules=absent.yml")

    class WithoutReceiver(Prometheus):
        def command(self):
            return [word for word in super().command() if word != "--web.enable-remote-write-receiver"]

    closed = start(WithoutReceiver(newest_prometheus()))
    assert "--web.enable-remote-write-receiver" in refusal(tmp_path, closed.url, sound)


@needs_corpus
def test_kube_prometheus_rules_all_run(start, newest):
    manifest = sloth.RULES.with_name("kubernetesControlPlane-prometheusRule.yaml").read_text()
    ruler = start(Ruler(newest.url, manifest.replace("interval: 3m", "interval: 1s"), "--rules-interval=1s"))
    soon(lambda: time.sleep(0.2) or all(rule["health"] != "unknown" for rule in ruler.rules()))
    assert len(ruler.rules()) == manifest.count(" expr: ")
    assert [rule["lastError"] for rule in ruler.rules() if rule["health"] == "err"] == []
