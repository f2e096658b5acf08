"""The queries of the sweep."""

from dataclasses import dataclass, replace

from bench.sweep_data import HOUR
from harness.client import Query
from harness.fleet import DAY


@dataclass(frozen=True)
class Case:
    data: str
    group: str
    promql: str
    span: int = 0
    step: int | None = None
    after: str = ""
    """Asked first, over the same range, so that its feed is there."""

    @property
    def name(self) -> str:
        return f"{self.group}: {self.promql}"

    def at(self, end: int, steps_back: int) -> Query:
        return Query(self.promql, end - steps_back * (self.step or 15), self.span, self.step)


# COUNTER, GAUGE and BUCKET stand for selectors.
WINDOW_FUNCTIONS = [
    *(f"{name}(COUNTER[5m])" for name in ("rate", "increase", "irate", "resets")),
    *(f"{name}(GAUGE[5m])" for name in ("delta", "idelta", "changes", "deriv")),
    *(
        f"{name}_over_time(GAUGE[5m])"
        for name in ("sum", "count", "avg", "min", "max", "stddev", "stdvar", "last", "present", "absent")
    ),
    "quantile_over_time(0.9, GAUGE[5m])",
    "predict_linear(GAUGE[5m], 600)",
]
VALUE_FUNCTIONS = [
    *(f"{name}(GAUGE)" for name in ("abs", "ceil", "floor", "round", "sgn", "sqrt", "ln", "log2", "log10", "rad")),
    *(f"{name}(GAUGE)" for name in ("deg", "atan", "asinh", "timestamp", "absent", "sort", "sort_desc")),
    *(
        f"{name}(GAUGE / 1000)"
        for name in ("exp", "sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "tanh", "atanh")
    ),
    *(f"{name}(timestamp(GAUGE))" for name in ("minute", "hour", "day_of_week", "day_of_month", "day_of_year")),
    *(f"{name}(timestamp(GAUGE))" for name in ("days_in_month", "month", "year")),
    *(f"histogram_{name}(GAUGE)" for name in ("count", "sum", "avg", "stddev", "stdvar")),
    "acosh(GAUGE + 1)",
    "clamp(GAUGE, 10, 40)",
    "clamp_min(GAUGE, 10)",
    "clamp_max(GAUGE, 40)",
    "vector(scalar(count(GAUGE)) * pi() + time())",
    'label_replace(GAUGE, "host", "$1", "instance", "(.*):.*")',
    'label_join(GAUGE, "both", "/", "job", "instance")',
    "histogram_quantile(0.9, rate(BUCKET[5m]))",
    "histogram_fraction(0.01, 0.3, rate(BUCKET[5m]))",
]
OPERATORS = [
    "-GAUGE",
    *(f"GAUGE {operator} 3" for operator in ("*", "^", ">")),
    *(f"GAUGE {operator} GAUGE offset 10m" for operator in ("+", "-", "*", "/", "%", "atan2")),
    *(f"GAUGE {operator} GAUGE offset 10m" for operator in ("==", "!=", "<", "<=", ">", ">=", "> bool")),
    *(f"(GAUGE > 20) {operator} (GAUGE offset 10m > 20)" for operator in ("and", "or", "unless")),
    "COUNTER * on (instance) group_left GAUGE",
    "GAUGE / ignoring (code, method) group_right COUNTER",
    "GAUGE - GAUGE @ end()",
]
AGGREGATES = [
    *(f"{name} by (job) (GAUGE)" for name in ("sum", "avg", "count", "min", "max", "group", "stddev", "stdvar")),
    "sum without (code) (COUNTER)",
    "quantile(0.9, GAUGE)",
    "quantile(time() % 10 / 10, GAUGE)",
    "topk(3, sum_over_time(sqrt(GAUGE)[5m:]))",
    "bottomk by (job) (1, sum_over_time(sqrt(GAUGE)[5m:]))",
    'count_values("tens", round(GAUGE, 10))',
]
SUBQUERIES = [
    "max_over_time(rate(COUNTER[5m])[1h:1m])",
    "avg_over_time(sum by (job) (rate(COUNTER[5m]))[1h:15s])",
    "quantile_over_time(0.9, GAUGE[1h:30s])",
    "max_over_time(deriv(rate(COUNTER[5m])[10m:1m])[30m:5m])",
]
# Of one instance, and of two hundred.
SIZES = {
    "small": {
        "COUNTER": 'http_requests_total{instance="10.0.0.1:8080"}',
        "GAUGE": 'latency_ms{instance="10.0.0.1:8080"}',
        "BUCKET": 'http_request_duration_seconds_bucket{instance="10.0.0.1:8080"}',
    },
    "large": {
        "COUNTER": "http_requests_total",
        "GAUGE": "latency_ms",
        "BUCKET": "http_request_duration_seconds_bucket",
    },
}


def of_each_size(kind: str, patterns: list[str], total: bool = True) -> list[Case]:
    """With `total`, a large case is summed, so that printing it does not hide the rest."""
    cases = []
    for size, selectors in SIZES.items():
        for promql in patterns:
            for placeholder, selector in selectors.items():
                promql = promql.replace(placeholder, selector)
            shown = f"sum by (job) ({promql})" if total and size == "large" else promql
            cases.append(Case("fleet", f"{kind}, {size}", shown, HOUR, 15))
    return cases


def instant(cases: list[Case]) -> list[Case]:
    return [replace(case, group=f"Instant, {case.group.split(', ')[1]}", span=0, step=None) for case in cases]


POD_RATE = "rate(pod_cpu_total[5m])"
POD_JOIN = f"sum by (node) ({POD_RATE} * on (pod) group_left (node) pod_info)"
HITS = "rate(hits_total[5m])"
HITS_JOIN = f"sum by (job) ({HITS} / on (host) group_left host_cores)"
ORDERS = "sum by (region) (rate(orders_total[1h]))"

CASES = [
    *of_each_size("Window functions", WINDOW_FUNCTIONS),
    *of_each_size("Other functions", VALUE_FUNCTIONS),
    *of_each_size("Operators", OPERATORS),
    *of_each_size("Aggregates", AGGREGATES, total=False),
    *of_each_size("Subqueries", SUBQUERIES),
    *instant(of_each_size("", ["GAUGE", "rate(COUNTER[5m])", "increase(COUNTER[3h])", *SUBQUERIES])),
    Case("fleet", "Wide results", "latency_ms", 3 * HOUR, 15),
    Case("fleet", "Wide results", "rate(http_requests_total[5m])", HOUR, 15),
    Case("fleet", "Wide results", "http_requests_total"),
    Case("fleet", "Wide results", "http_requests_total[30m]"),
    *(
        Case("churn", "High churn", promql, 10 * HOUR, 60)
        for promql in (
            POD_RATE,
            f"sum by (app) ({POD_RATE})",
            POD_JOIN,
            f"sum by (app) (max_over_time({POD_RATE}[30m:1m]))",
            f"count({POD_RATE} unless on (pod) pod_info)",
            f'sum by (wave) (label_replace({POD_RATE}, "wave", "$1", "pod", "pod-(.*)-.*"))',
        )
    ),
    Case("churn", "High churn", "sum by (app) (increase(pod_cpu_total[10h]))"),
    Case("many", "200,000 series", f"sum by (job) ({HITS})", 1200, 15),
    Case("many", "200,000 series", HITS_JOIN, 1200, 60),
    Case("many", "200,000 series", f"sum by (job) ({HITS})"),
    Case("many", "200,000 series", 'sum(rate(hits_total{host="host-7"}[5m]))', 1200, 15, f"sum({HITS})"),
    Case("month", "30 days", ORDERS, 30 * DAY, HOUR),
    Case("month", "30 days", "rate(orders_total[5m])", 30 * DAY, 2 * HOUR),
    Case("month", "30 days", "sum(increase(orders_total[1d]))", 30 * DAY, HOUR),
    Case("month", "30 days", "sum(increase(orders_total[30d]))"),
    Case("month", "30 days", "quantile_over_time(0.99, rate(orders_total[5m])[30d:5m])"),
]

TENTH_OF_JOIN = Case("many", "Ten times the series", HITS_JOIN.replace("total", 'total{job="job-1"}'), 1200, 60)
THREE_DAYS = Case("month", "Ten times the range", ORDERS, 3 * DAY, HOUR)
HOUR_OF_CHURN = Case("churn", "Ten times the range, with churn", POD_JOIN, HOUR, 60)
TENFOLD = [
    (TENTH_OF_JOIN, replace(TENTH_OF_JOIN, promql=HITS_JOIN)),
    (THREE_DAYS, replace(THREE_DAYS, span=30 * DAY)),
    (HOUR_OF_CHURN, replace(HOUR_OF_CHURN, span=10 * HOUR)),
]
RESTARTS = [
    Case("many", "200,000 series", f"sum by (job) ({HITS})", 1200, 15),
    Case("month", "30 days", ORDERS, 30 * DAY, HOUR),
]
