"""precis import."""

import json
import random
import re
import subprocess
import time

import pytest
from twins import wait_until

from harness.client import Query
from harness.servers import PRECIS, ROOT, Prometheus

SHARED = ROOT.parent / "shared/corpus"
RULES = """\
groups:
- name: fast
  interval: 15s
  rules:
  - &base {record: 'job:rate', expr: 'sum by (job) (rate(m[5m]))'}
  - {<<: *base, expr: 'sum(rate(m[1h]))'}
  - alert: Down
    expr: |
      up == 0
  - {record: broken, expr: 'sum('}
  - {record: bare}
- name: usual
  rules: [{record: one, expr: 1}]
"""
IMPORTED_RULES = [
    {"name": "job:rate", "promql": "sum by (job) (rate(m[5m]))", "every": "15s"},
    {"name": "job:rate #2", "promql": "sum(rate(m[1h]))", "every": "15s"},
    {"name": "Down", "promql": "up == 0", "every": "15s"},
    {"name": "one", "promql": "1", "every": "1m"},
]


def run(*arguments, stdin=None):
    return subprocess.run([PRECIS, *arguments], input=stdin, capture_output=True, timeout=120, check=False)


@pytest.fixture
def attempt(tmp_path):
    def attempt(content, *flags, name="input"):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("import", tmp_path / name, *flags)

    return attempt


@pytest.fixture
def imported(attempt):
    """The queries, and what was said on stderr."""

    def imported(content, *flags, **options):
        result = attempt(content, *flags, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["queries"], result.stderr.decode()

    return imported


def plan(workload):
    result = run("plan", "/dev/stdin", "--format", "json", stdin=workload)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def panel(*exprs, **settings):
    targets = [{"refId": chr(65 + n), **(e if isinstance(e, dict) else {"expr": e})} for n, e in enumerate(exprs)]
    return {"title": "P", "gridPos": {"w": 12}, "targets": targets, **settings}


def dashboard(*panels, variables=(), **settings):
    time_range = {"from": "now-24h", "to": "now"}
    return {
        "title": "D",
        "refresh": "30s",
        "time": time_range,
        "panels": panels,
        "templating": {"list": variables},
    } | settings


def variable(name, value=None, **settings):
    return {"name": name, "type": "query", "current": {"value": value}, **settings}


def texts(queries):
    return [query["promql"] for query in queries]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("node-exporter-full.json", 271),
        ("istio-service-dashboard.json", 76),
        ("sloth-kubernetes-apiserver.yml", 32),
        ("kubernetesControlPlane-prometheusRule.yaml", 134),
    ],
)
def test_each_published_file_imports_and_plans(name, count):
    if not SHARED.exists():
        pytest.skip("../shared/corpus is absent")
    result = run("import", SHARED / "files" / name)
    assert all(line.endswith("it is hidden") for line in result.stderr.decode().splitlines() if "skipped '" in line)
    found = plan(result.stdout)
    assert len(found["queries"]) == count
    assert not [text for text in texts(found["queries"]) if re.search(r"\$[a-z_{]", text)]
    assert found["cost_per_second"] < found["raw_cost_per_second"]


def test_rules_keep_their_interval_and_what_is_skipped_is_named(imported):
    queries, said = imported(RULES)
    assert queries == IMPORTED_RULES
    assert "skipped 'broken': parse error at 1:5" in said and "skipped 'bare': it needs" in said
    assert said.endswith("imported 4 queries; skipped 2; merged 0 repeats\n")


def indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        f"kind: Service\n---\nkind: PrometheusRule\nspec:\n{indented(RULES)}",
        f"kind: List\nitems:\n- kind: PrometheusRule\n  spec:\n{indented(RULES)}",
        f"kind: ConfigMap\ndata:\n  a.yml: |\n{indented(RULES)}  notes: nothing",
        "\ufeff" + RULES.replace("\n", "\r\n"),
        RULES.encode("utf-16"),
    ],
    ids=["manifest", "list", "config map", "windows", "utf-16"],
)
def test_rules_in_a_wrapper(imported, text):
    assert imported(text)[0] == IMPORTED_RULES


def test_rows_nested_panels_and_exports(imported):
    board = dashboard(
        panel("a"),
        {"type": "row", "collapsed": True, "panels": [panel("b", {"expr": "hidden", "hide": True})]},
        panel({"expr": "c", "instant": True}, {"expr": "d", "instant": True, "range": True}),
        panel('{app="x"}', datasource={"type": "loki"}),
        panel('{app="y"}', datasource="${logs}"),
        {"libraryPanel": {"uid": "kept", "name": "Kept"}},
        {"libraryPanel": {"uid": "absent", "name": "Absent"}},
        panel("a"),
        variables=[variable("logs", type="datasource", query="loki")],
        rows=[{"panels": [{"title": "Old", "span": 6, "targets": [{"expr": "e"}]}]}],
    ) | {"__elements": {"kept": {"model": panel("f")}}}
    for content in (board, {"dashboard": board, "meta": {}}, [board], {"kind": "Dashboard", "spec": board}):
        queries, said = imported(content)
        assert [(query["promql"], "step" in query) for query in queries] == [
            ("a", True), ("b", True), ("c", False), ("d", False), ("d", True), ("f", True), ("e", True),
        ]  # fmt: skip
        assert queries[0] == {"name": "D / P", "promql": "a", "every": "30s", "range": "1d", "step": "2m"}
        assert "'D / P / B': it is hidden" in said and "'D / Absent': it is a library panel" in said
        assert said.count("its data source is loki") == 2 and "merged 1 repeat\n" in said


def test_a_dashboard_of_schema_v2(imported):
    query = {"kind": "DataQuery", "group": "prometheus", "spec": {"expr": 'rate(m{job=~"$job"}[$__rate_interval])'}}
    element = {"spec": {"title": "P", "data": {"spec": {"queries": [{"spec": {"query": query, "refId": "A"}}]}}}}
    grid = {"spec": {"items": [{"spec": {"width": 24, "element": {"name": "panel-1"}}}]}}
    spec = {
        "title": "D",
        "elements": {"panel-1": element},
        "layout": {"kind": "RowsLayout", "spec": {"rows": [{"spec": {"layout": grid}}]}},
        "timeSettings": {"from": "now-24h", "to": "now", "autoRefresh": "1m"},
        "variables": [{"kind": "CustomVariable", "spec": {"name": "job", "query": "a,b", "includeAll": True}}],
    }
    assert imported({"kind": "Dashboard", "spec": spec})[0] == [
        {"name": "D / P", "promql": 'rate(m{job=~"(a|b)"}[1m15s])', "every": "1m", "range": "1d", "step": "1m"}
    ]


def test_variables_are_written_as_grafana_writes_them(imported):
    variables = [
        variable("one", "a.b"),
        variable("many", ["10.0.3.17", "x"], multi=True),
        variable("all", "$__all", includeAll=True, options=[{"value": "$__all"}, {"value": "p"}, {"value": "q"}]),
        variable("wild", ["$__all"], includeAll=True, allValue=".+"),
        variable("inner", type="constant", query="$one-z"),
        variable("window", "$__auto_interval_window", type="interval"),
        variable("listed", type="custom", query="First : f, s"),
        variable("quoted", 'say "x"'),
        variable("unset"),
        variable("given", "saved", multi=True),
        variable("loop", type="constant", query="$loop$loop"),
    ]
    cases = {
        'm{a="$one",b="${one}",c="[[one]]"}': 'm{a="a.b",b="a.b",c="a.b"}',
        'm{a=~"$many",b=~"${many:pipe}"}': r'm{a=~"(10\\.0\\.3\\.17|x)",b=~"10.0.3.17|x"}',
        'm{a=~"$all",b=~"$wild"}': 'm{a=~"(p|q)",b=~".+"}',
        'rate(m{a="$inner",b="$listed"}[$window])': 'rate(m{a="a.b-z",b="f"}[2m])',
        'm{a="$quoted",b="$unset",c=~"$given"}': r'm{a="say \"x\"",b="unset",c=~"(u|v)"}',
        'label_replace(m, "a", "$1", "b", "(.*)$")': 'label_replace(m, "a", "$1", "b", "(.*)$")',
    }
    board = dashboard(panel(*cases, "rate(m[$absent])", 'm{a="$loop"}'), variables=variables)
    queries, said = imported(board, "--var", "given=u", "--var", "given=v")
    assert texts(queries) == list(cases.values())
    assert "$unset has no value" in said and "no variable $absent" in said and "contain each other" in said


def test_repeated_panels_and_rows(imported):
    variables = [variable("x", ["1", "2"], multi=True), variable("y", ["a.b", "c"], multi=True)]
    row = {"type": "row", "repeat": "x", "panels": []}
    board = dashboard(
        row, panel('m{x="$x",y=~"$y"}', repeat="y"), {"type": "row"}, panel('n{x=~"$x"}'), variables=variables
    )
    assert texts(imported(board)[0]) == [
        *(f'm{{x="{x}",y=~"{y}"}}' for x in "12" for y in (r"a\\.b", "c")),
        'n{x=~"(1|2)"}',
    ]


@pytest.mark.parametrize(
    ("span", "settings", "target", "expected"),
    [
        ("now-1h", {}, {}, ("1h", "15s", "1m 15s 3600s")),
        ("now-24h", {"gridPos": {"w": 24}}, {}, ("1d", "1m", "1m15s 1m 86400s")),
        ("now-7d", {"maxDataPoints": 100}, {}, ("1w", "2h", "2h15s 2h 604800s")),
        ("now-1h", {}, {"interval": "90s"}, ("1h", "1m30s", "6m 1m 3600s")),
        ("now-1h", {"interval": ">1m"}, {"intervalFactor": 2}, ("1h", "2m", "1m15s 2m 3600s")),
        ("now-1h", {"timeFrom": "30d"}, {}, ("30d", "1h", "1h15s 1h 2592000s")),
        ("now/d", {}, {}, ("1d", "2m", "2m15s 2m 86400s")),
    ],
)
def test_the_step_follows_the_range_and_the_width(imported, span, settings, target, expected):
    asked = {"expr": 'm{a="$__rate_interval $__interval ${__range}"}', **target}
    (query,), _ = imported(dashboard(panel(asked, **settings), time={"from": span, "to": "now"}))
    assert (query["range"], query["step"], query["promql"].split('"')[1]) == expected


def test_a_dashboard_that_does_not_refresh(imported):
    queries, said = imported(dashboard(panel("m"), refresh=False))
    assert "every" not in queries[0] and "no refresh period" in said
    assert imported(dashboard(panel("m"), refresh=""), "--every", "5m")[0][0]["every"] == "5m"


def test_variables_from_the_upstream(imported, attempt, newest):
    now = time.time()
    newest.write(
        *(({"__name__": "up", "job": j, "host": f"{j}.{n}"}, [(now, 1)]) for j in ("db", "api") for n in (1, 2))
    )
    variables = [
        variable("job", query={"query": "label_values(up, job)"}),
        variable("host", query='label_values(up{job="$job"}, host)', includeAll=True),
        variable("last", query="query_result(sum by (job) (up))", regex='/job="([^"]+)/', sort=2),
    ]
    board = dashboard(panel('up{job="$job",host=~"$host"} or up{job="$last"}'), variables=variables)
    queries, _ = imported(board, "--upstream", newest.url)
    assert texts(queries) == [r'up{job="api",host=~"(api\\.1|api\\.2)"} or up{job="db"}']
    refused = attempt(board, "--upstream", newest.url + "/elsewhere")
    assert (refused.returncode, refused.stdout) == (1, b"") and b"cannot ask the upstream" in refused.stderr


def test_a_real_query_log(start, version, imported):
    server = start(Prometheus(version, config={"global": {"query_log_file": "queries.log"}}))
    server.ask(Query("sum(up)", 7200, span=3600, step=30))
    server.ask(Query("up", 7200))
    log = server.folder / "queries.log"
    wait_until(lambda: log.read_text().count("\n") == 2)
    assert imported(log.read_text())[0] == [
        {"name": "line 1", "promql": "sum(up)", "range": "1h", "step": "30s"},
        {"name": "line 2", "promql": "up"},
    ]


def test_a_logged_query_gets_its_usual_period(imported):
    def line(second):
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S.120Z", time.gmtime(second))
        return json.dumps({"params": {"query": "up", "start": stamp, "end": stamp, "step": 0}, "ts": stamp}) + "\n"

    queries, said = imported("".join(map(line, [0, 0, 30, 30, 60, 60, 9000, 9030])) + '{"params": {"que')
    assert queries == [{"name": "line 1", "promql": "up", "every": "30s"}]
    assert "skipped 'line 9'" in said


def test_sql_is_bound_against_its_tables_and_never_run(attempt, imported, tmp_path):
    script = f"""\
SELECT service, count(*) FROM http WHERE note <> ';' GROUP BY ALL; -- precis: max_error=0.1
CREATE TABLE http (ts TIMESTAMP, service VARCHAR, note VARCHAR);
CREATE MATERIALIZED VIEW latest AS SELECT max(ts) FROM http;
COPY (SELECT 1) TO '{tmp_path}/written.csv';
SELECT absent FROM http;
SELEC 1"""
    result = attempt(script, "--every", "5m", name="report.sql")
    found = plan(result.stdout)["queries"]
    assert [(query["name"], query["every"]) for query in found] == [("report 1", "5m"), ("latest", "5m")]
    assert found[0]["accuracy"]["max_error"] == 0.1
    assert re.search(r"4': it is not a query\n.*5': .*absent.*\n.*6': .*syntax error", result.stderr.decode())
    assert not (tmp_path / "written.csv").exists()

    assert "the columns of table t are not known" in imported("SELECT sum(x) FROM t", name="t.sql")[1]
    run("sql", "--data-dir", tmp_path / "data", "CREATE TABLE t AS SELECT 1 AS x")
    known = attempt("SELECT sum(x) FROM t", "--data-dir", tmp_path / "data", name="t.sql").stdout
    assert json.loads(known)["sources"] == {"t": {"rows": 1, "columns": {"x": {"type": "INTEGER"}}}}
    assert len(plan(known)["queries"]) == 1


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}{'x' * 5000}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is not a Grafana dashboard"),
        ({"queries": []}, "it is not a Grafana dashboard"),
        ('{"panels": [\n{"targets": [', "line "),
        ("groups:\n- rules:\n  - {record: a, expr: b, expr: c}", "line 3: 'expr' is given twice"),
        ("groups: []", "no query to import"),
        pytest.param(ALIASES, "aliases expand too far", id="aliases"),
    ],
)
def test_a_file_that_cannot_be_used_fails_with_the_cause(attempt, content, cause):
    result = attempt(content)
    assert (result.returncode, result.stdout) == (1, b"")
    assert cause in result.stderr.decode()


def test_whatever_imports_from_a_mangled_dashboard_also_plans(attempt):
    chance = random.Random(1)
    junk = [None, True, -1, 0, 1e300, "", "$a", "${a:odd}", "now-9999y", '\U0001f600\x1b"\\', [], {}, ["$__all"], [[]]]

    def mangled(value):
        if chance.random() < 0.04:
            return chance.choice(junk)
        if isinstance(value, dict):
            return {key: mangled(part) for key, part in value.items()}
        return [mangled(part) for part in value] if isinstance(value, list | tuple) else value

    target = {"expr": 'rate(m{a=~"$a"}[$__rate_interval])', "interval": "1m", "intervalFactor": 1}
    shown = panel(target, "m offset $__interval", repeat="a", timeFrom="2h", maxDataPoints=50, interval="30s")
    board = dashboard(shown, variables=[variable("a", ["x", "y"], multi=True, allValue="")])
    result = attempt([mangled(board) for _ in range(400)])
    assert result.returncode == 0, result.stderr[-500:]
    assert b"\x1b" not in result.stderr
    assert len(plan(result.stdout)["queries"]) > 10
